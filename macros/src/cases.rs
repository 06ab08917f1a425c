//! Turns a rule as written into typed cases: one for each alternative, with helpers inlined.

use crate::items::{File, Rule, SetKind};
use crate::terms::unknown;
use std::collections::HashMap;
use syn::Result;
use upat_ops::rule::{Case, Func, Kind, Term, Ty, is_exact};
use upat_ops::{DType, Op};

const MOST_CASES: usize = 256;
const DEEPEST_HELPER: usize = 32;

type Scope = HashMap<String, Term>;

pub fn cases(file: &File, rule: &Rule, kind: SetKind) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let back = rule.two_way.then_some((&rule.result, &rule.pattern));
    for (pattern, result) in [(&rule.pattern, &rule.result)].into_iter().chain(back) {
        for pattern in alternatives(file, pattern)? {
            let mut inliner = Inliner { file, pattern: &pattern, lets: 0, depth: 0, in_guard: false };
            let result = mark_exact(inliner.term(result, &Scope::new())?);
            inliner.in_guard = true;
            let guard = rule.guard.as_ref().map(|guard| inliner.term(guard, &Scope::new())).transpose()?;
            let mut case = Case { pattern, guard, result, classes: Vec::new() };
            let inferred = upat_ops::infer(&mut case, kind == SetKind::Lower);
            inferred.map_err(|mistake| file.terms.error(mistake.at, mistake.message))?;
            cases.push(case);
        }
    }
    Ok(cases)
}

/// The file's own op of this name, or else the built-in one.
fn named_op(file: &File, name: &str) -> Option<Kind> {
    match file.ops.iter().find(|op| op.expansion.name == name) {
        Some(op) => Some(op.expansion.rules[0].pattern.core().kind.clone()),
        None => Op::named(name).map(Kind::Op),
    }
}

fn unknown_op(file: &File, name: &str, at: u32) -> syn::Error {
    let helpers = file.helpers.iter().map(|helper| helper.name.as_str());
    let known = Op::ALL.iter().map(|op| op.name()).chain(Func::NAMED.iter().map(|row| row.0)).chain(helpers);
    unknown(name, file.terms.spans[at as usize], "op", known)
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
    if pattern.args.iter().rev().skip(1).any(|arg| matches!(arg.kind, Kind::Spread(_))) {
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

struct Inliner<'a> {
    file: &'a File,
    pattern: &'a Term,
    lets: usize,
    depth: usize,
    in_guard: bool,
}

impl Inliner<'_> {
    fn term(&mut self, term: &Term, scope: &Scope) -> Result<Term> {
        let refuse = |message: &str| Err(self.file.terms.error(term.at, message));
        match &term.kind {
            Kind::Name(name) | Kind::Constant(name) if scope.contains_key(name) => return Ok(scope[name].clone()),
            Kind::Any | Kind::Either | Kind::Bind(_) | Kind::Elementwise => {
                return refuse("this can only be matched; a result or a guard cannot hold it");
            }
            Kind::Spread(name) if name == "_" => return refuse("name the operands in the pattern, as in `rest..`"),
            Kind::Op(op) if op.info().group == upat_ops::Group::Leaf => return refuse("this can only be matched"),
            Kind::Let(name) => {
                let value = self.term(&term.args[0], scope)?;
                return self.bind(vec![(name.clone(), value)], &term.args[1], scope.clone());
            }
            Kind::Each(name) => {
                let mut inner = scope.clone();
                inner.remove(name);
                let args = vec![self.term(&term.args[0], &inner)?, self.term(&term.args[1], scope)?];
                return Ok(Term::new(term.kind.clone(), args, term.at));
            }
            _ => {}
        }
        let args = term.args.iter().map(|arg| self.term(arg, scope)).collect::<Result<Vec<_>>>()?;
        match &term.kind {
            Kind::Again(name) => self.call(name, args, term.at),
            kind => Ok(Term::new(kind.clone(), args, term.at)),
        }
    }

    fn call(&mut self, name: &str, args: Vec<Term>, at: u32) -> Result<Term> {
        let mut bound = None;
        self.pattern.walk(&mut |part| {
            if matches!(&part.kind, Kind::Bind(known) if known == name) {
                bound = Some(&part.core().kind);
            }
        });
        let kind = match (bound, self.file.helpers.iter().find(|helper| helper.name == name)) {
            (Some(Kind::Op(op)), _) if op.info().result != upat_ops::Slot::U => Kind::Op(*op),
            (Some(Kind::Op(_) | Kind::Elementwise | Kind::Own(_)), _) => Kind::Again(name.into()),
            (_, Some(helper)) if helper.params.len() != args.len() => {
                let message = format!("`{name}` takes {}, not {}", helper.params.len(), args.len());
                return Err(self.file.terms.error(at, message));
            }
            (_, Some(_)) if self.depth == DEEPEST_HELPER => {
                return Err(self.file.terms.error(at, format!("`{name}` calls itself")));
            }
            (_, Some(helper)) => {
                self.depth += 1;
                let body = self.bind(helper.params.iter().cloned().zip(args).collect(), &helper.body, Scope::new());
                self.depth -= 1;
                return body;
            }
            _ => match named_op(self.file, name) {
                None if name == "wrap" => return self.wrap(&args, at),
                op => op.ok_or_else(|| unknown_op(self.file, name, at))?,
            },
        };
        Ok(Term::new(kind, args, at))
    }

    /// `wrap(C, T)` is `floormod(C - min(T), max(T) - min(T) + 1) + min(T)`.
    fn wrap(&self, args: &[Term], at: u32) -> Result<Term> {
        let mistake = || self.file.terms.error(at, "`wrap` takes a constant and a type, as in `wrap(A * B, T)`");
        let [value, Term { kind: ty, .. }] = args else { return Err(mistake()) };
        let ty = match ty {
            _ if !is_constant(value) => return Err(mistake()),
            Kind::Constant(name) => Ty::Named(name.clone()),
            Kind::Name(name) => Ty::Of(DType::named(name).ok_or_else(mistake)?),
            _ => return Err(mistake()),
        };
        let term = |kind: Kind, args: &[&Term]| Term::new(kind, args.iter().copied().cloned().collect(), at);
        let op = |op: Op, a: &Term, b: &Term| term(Kind::Op(op), &[a, b]);
        let ty = term(Kind::Type(ty), &[]);
        let least = term(Kind::Call(Func::Least), &[&ty]);
        let greatest = term(Kind::Call(Func::Greatest), &[&ty]);
        let count = op(Op::Add, &op(Op::Sub, &greatest, &least), &term(Kind::Int(1), &[]));
        Ok(op(Op::Add, &op(Op::FloorMod, &op(Op::Sub, value, &least), &count), &least))
    }

    /// `body` under these names. Constants are put in place, so that they stay exact and untyped.
    fn bind(&mut self, values: Vec<(String, Term)>, body: &Term, mut scope: Scope) -> Result<Term> {
        let mut lets = Vec::new();
        for (name, value) in values {
            if self.in_guard || is_constant(&value) || matches!(value.kind, Kind::Name(_)) {
                scope.insert(name, value);
            } else {
                self.lets += 1;
                let fresh = format!("{name}'{}", self.lets);
                scope.insert(name, Term::new(Kind::Name(fresh.clone()), vec![], value.at));
                lets.push((fresh, value));
            }
        }
        let body = self.term(body, &scope)?;
        let at = body.at;
        Ok(lets.into_iter().rfold(body, |body, (name, value)| Term::new(Kind::Let(name), vec![value, body], at)))
    }
}

fn is_constant(term: &Term) -> bool {
    match term.kind {
        Kind::Constant(_) | Kind::Call(_) => true,
        Kind::Op(op) => is_exact(op) && term.args.iter().all(is_constant),
        _ => term.is_literal(),
    }
}

/// Wraps each greatest part that is arithmetic on constants.
fn mark_exact(mut term: Term) -> Term {
    if is_constant(&term) && !term.is_literal() {
        let at = term.at;
        return Term::new(Kind::Exact, vec![term], at);
    }
    // A cast of a constant only gives it a type.
    if let (Kind::Limit(_), [Term { kind: Kind::Op(Op::Cast), args, .. }]) = (&term.kind, &term.args[..])
        && matches!(&args[..], [only] if is_constant(only))
    {
        term.args = args.clone();
    }
    term.args = term.args.into_iter().map(mark_exact).collect();
    term
}
