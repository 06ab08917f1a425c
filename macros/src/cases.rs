//! Turns a rule as written into typed cases: one for each alternative, with helpers inlined.

use crate::inline::Inliner;
use crate::items::{File, Rule, SetKind};
use crate::names::{SHORTHANDS, named_op, unknown_op};
use crate::patterns;
use syn::Result;
use upat_ops::Op;
use upat_ops::rule::{Case, Func, Kind, Term};

const MOST_CASES: usize = 256;

pub fn cases(file: &File, rule: &Rule, kind: SetKind) -> Result<Vec<Case>> {
    let directions = match rule.two_way {
        true => vec![patterns::one_way(&rule.pattern, &rule.result), patterns::one_way(&rule.result, &rule.pattern)],
        false => vec![(rule.pattern.clone(), rule.result.clone())],
    };
    let mut cases = Vec::new();
    for (pattern, result) in directions {
        for mut pattern in alternatives(file, &pattern)? {
            check_roots(file, &pattern, &result, kind)?;
            let conditions = patterns::as_in_the_graph(&mut pattern).into_iter().chain(rule.guard.clone());
            let guard = conditions.reduce(|a, b| Term::new(Kind::Call(Func::Both), vec![a, b], pattern.at));
            let mut inliner = Inliner::new(file, &pattern);
            let result = inliner.result(&result)?;
            let guard = guard.map(|guard| inliner.guard(&guard)).transpose()?;
            let mut case = Case { pattern, guard, result, classes: Vec::new(), broadcasts: false, slots: Vec::new() };
            patterns::allow_broadcasts(&mut case);
            let checked =
                upat_ops::infer(&mut case, kind == SetKind::Lower).and_then(|()| upat_ops::check_shapes(&case));
            checked.map_err(|mistake| file.terms.error(mistake.at, mistake.message))?;
            cases.push(case);
        }
    }
    Ok(cases)
}

/// Several roots stand only at the top of a rule that rewrites.
fn check_roots(file: &File, pattern: &Term, mut result: &Term, kind: SetKind) -> Result<()> {
    let mut parts: Vec<&Term> = pattern.args.iter().collect();
    parts.extend((!matches!(kind, SetKind::Rules | SetKind::Explore | SetKind::Lower)).then_some(pattern));
    while let Kind::Let(_) = result.kind {
        parts.push(&result.args[0]);
        result = &result.args[1];
    }
    parts.extend(&result.args);
    let mut misplaced = None;
    for part in parts {
        part.walk(&mut |term| misplaced = misplaced.or((term.kind == Kind::Roots).then_some(term.at)));
    }
    misplaced
        .map_or(Ok(()), |at| Err(file.terms.error(at, "several roots stand only at the top of a rule that rewrites")))
}

/// The patterns without `or` that together match what `pattern` does.
fn alternatives(file: &File, pattern: &Term) -> Result<Vec<Term>> {
    let refuse = |message: &str| Err(file.terms.error(pattern.at, message));
    let kind = match &pattern.kind {
        Kind::Either => {
            let choices = pattern.args.iter().map(|choice| alternatives(file, choice));
            return Ok(choices.collect::<Result<Vec<_>>>()?.concat());
        }
        Kind::Again(name) if file.helpers.iter().any(|helper| helper.name == *name) => {
            return refuse("a helper builds results and guards; it cannot be matched");
        }
        // The guard will compare what is found there with this.
        Kind::Again(name) if named_op(file, name).is_none() && SHORTHANDS.iter().any(|row| row.0 == name) => {
            return Ok(vec![Term::new(Kind::Exact, vec![pattern.clone()], pattern.at)]);
        }
        Kind::Op(Op::Concat) if pattern.args.iter().rev().skip(1).any(Term::is_several) => {
            return refuse("a pattern names each part of a `concat`");
        }
        Kind::Again(name) => named_op(file, name).ok_or_else(|| unknown_op(file, name, pattern.at))?,
        Kind::Let(_) | Kind::Each(_) | Kind::Rust(_) => return refuse("this builds a result; it cannot be matched"),
        Kind::Bind(name) if name.starts_with(char::is_uppercase) => {
            return refuse("a part of a pattern takes a lower-case name");
        }
        Kind::Limit(_) if pattern.args[0].kind == Kind::Op(Op::Cast) && is_typed_literal(&pattern.args[0]) => {
            return Ok(vec![Term::new(pattern.kind.clone(), pattern.args[0].args.clone(), pattern.at)]);
        }
        kind => kind.clone(),
    };
    let spreads = pattern.args.iter().filter(|arg| matches!(arg.kind, Kind::Spread(_))).count();
    if spreads > 1 {
        return refuse("`..` stands for all the other items, so a list has only one");
    }
    if kind != Kind::Op(Op::List) && !pattern.around_spread().2.is_empty() {
        return refuse("`..` stands for the remaining operands, so it comes last");
    }
    let mut found = vec![Term::new(kind, Vec::new(), pattern.at)];
    for arg in &pattern.args {
        let choices = alternatives(file, arg)?;
        if found.len() * choices.len() > MOST_CASES {
            return refuse(&format!("this has more than {MOST_CASES} alternatives; split the rule"));
        }
        let with = |mut term: Term, choice: &Term| {
            term.args.push(choice.clone());
            term
        };
        found = found.iter().flat_map(|term| choices.iter().map(|choice| with(term.clone(), choice))).collect();
    }
    Ok(found)
}

fn is_typed_literal(cast: &Term) -> bool {
    matches!(&cast.args[..], [literal] if literal.is_literal())
}
