//! Finds rules that are well typed but cannot be what their author meant.

use crate::items::{File, Rule, Set, SetKind};
use crate::terms::Terms;
use proc_macro2::{TokenStream, TokenTree};
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use syn::{Error, Result};
use upat_ops::rule::{Case, Kind, Lanes, Limit, Term, Ty};

/// The checks of one set, which see its rules in order.
pub struct Lints<'a> {
    file: &'a File,
    kind: SetKind,
    /// Whether the set is the expansion of an own op that is elementwise.
    is_expansion: bool,
    names: HashSet<String>,
    /// The cases that fire wherever they match, each with the ops and literals that it needs.
    certain: Vec<(u128, &'a Rule, Case)>,
}

impl<'a> Lints<'a> {
    pub fn new(file: &'a File, set: &Set) -> Self {
        let is_expansion = file.ops.iter().any(|op| std::ptr::eq(&op.expansion, set) && op.shape.is_none());
        Lints { file, kind: set.kind, is_expansion, names: HashSet::new(), certain: Vec::new() }
    }

    pub fn check(&mut self, rule: &'a Rule, cases: &[Case]) -> Result<()> {
        let refuse = |message: String| Err(Error::new(rule.name.span(), message));
        if rule.cfg.is_empty() && !self.names.insert(rule.name.to_string()) {
            return refuse(format!("this set already has a rule named `{}`", rule.name));
        }
        for case in cases {
            self.lone_names(rule, case)?;
            if matches!(self.kind, SetKind::Rules | SetKind::Lower) && same(&case.pattern, &case.result, case) {
                return refuse("both sides are the same, so this rule would fire for ever".into());
            }
        }
        if self.is_expansion {
            cases.iter().try_for_each(|case| self.elementwise(&case.result))?;
        }
        if self.kind == SetKind::Explore {
            return Ok(());
        }
        let hiding = |case: &Case| {
            let has = features(&case.pattern);
            let mut earlier =
                self.certain.iter().filter(|(needs, first, _)| needs & !has == 0 && first.math <= rule.math);
            let commutes = self.kind != SetKind::Spell;
            let covers = |first: &Case| {
                Cover { cases: (first, case), commutes }.test(vec![(&first.pattern, &case.pattern)], &[])
            };
            earlier.find(|(.., first)| covers(first)).map(|(_, first, _)| first.name.clone())
        };
        if let Some(first) = cases.iter().map(hiding).collect::<Option<Vec<_>>>() {
            return refuse(format!("`{}` comes first and matches all that this does, so this never fires", first[0]));
        }
        // A computed constant may not fit, and then its rule gives way.
        let may_fail = |term: &Term| match term.kind {
            Kind::Exact => !matches!(term.args[0].kind, Kind::Constant(_)),
            ref kind => matches!(kind, Kind::Rust(_) | Kind::Item | Kind::Slice | Kind::Range | Kind::Built(..)),
        };
        let certain = cases.iter().filter(|case| {
            rule.cfg.is_empty() && case.guard.is_none() && !case.broadcasts && !case.result.any(&may_fail)
        });
        self.certain.extend(certain.map(|case| (features(&case.pattern), rule, case.clone())));
        Ok(())
    }

    fn elementwise(&self, term: &Term) -> Result<()> {
        match term.kind {
            Kind::Op(op) if op.is_on_tensors() => {
                let advice = "give the op's result a shape, as in `-> f32[m, 1]`";
                Err(self.file.terms.error(term.at, format!("`{}` is not elementwise; {advice}", op.name())))
            }
            _ => term.args.iter().try_for_each(|arg| self.elementwise(arg)),
        }
    }

    /// A name that stands once is a slip of the pen, unless it carries a type limit or stands in a shape.
    fn lone_names(&self, rule: &Rule, case: &Case) -> Result<()> {
        let (mut counts, mut firsts) = (HashMap::<String, usize>::new(), Vec::new());
        for root in case.terms() {
            root.walk(&mut |term| {
                let names = match &term.kind {
                    Kind::Limit(limit) => {
                        let lanes = if let Some(Lanes::Named(name)) = &limit.lanes { Some(name) } else { None };
                        name_of(&term.args[0]).into_iter().chain(lanes).cloned().collect()
                    }
                    Kind::Shaped => {
                        let mut names: Vec<String> = name_of(&term.args[0]).into_iter().cloned().collect();
                        term.args[1].walk(&mut |size| names.extend(name_of(size).cloned()));
                        names
                    }
                    Kind::Rust(block) => words(&self.file.terms, *block),
                    _ => name_of(term).into_iter().cloned().collect::<Vec<_>>(),
                };
                names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
            });
        }
        // A call of a bound op has become that op.
        rule.result.walk(&mut |term| {
            if let Kind::Again(name) = &term.kind {
                *counts.entry(name.clone()).or_default() += 1;
            }
        });
        case.pattern.walk(&mut |term| firsts.extend(name_of(term).map(|name| (name, term.at))));
        match firsts.into_iter().find(|(name, _)| counts[*name] == 1 && !name.starts_with('_')) {
            Some((name, at)) => {
                Err(self.file.terms.error(at, format!("`{name}` occurs only once; write `_` if any value will do")))
            }
            None => Ok(()),
        }
    }
}

fn name_of(term: &Term) -> Option<&String> {
    match &term.kind {
        Kind::Name(name) | Kind::Constant(name) | Kind::Bind(name) | Kind::Spread(name) | Kind::Again(name) => {
            Some(name)
        }
        _ => None,
    }
}

/// The identifiers in a `rust { }` block.
pub fn words(terms: &Terms, block: usize) -> Vec<String> {
    fn gather(tokens: TokenStream, found: &mut Vec<String>) {
        for token in tokens {
            match token {
                TokenTree::Ident(ident) => found.push(ident.to_string()),
                TokenTree::Group(group) => gather(group.stream(), found),
                _ => {}
            }
        }
    }
    let mut found = Vec::new();
    gather(terms.blocks[block].1.stream(), &mut found);
    found
}

fn same_head(a: &Kind, b: &Kind) -> bool {
    match (a, b) {
        (Kind::Float(a), Kind::Float(b)) => a.to_bits() == b.to_bits(),
        _ => a == b,
    }
}

/// Whether a result only builds its pattern again.
fn same(pattern: &Term, result: &Term, case: &Case) -> bool {
    let (pattern, result) = (pattern.unlimited(), result.unlimited());
    let dtypes = |term: &Term| case.classes[term.class].dtypes.only();
    match (&pattern.kind, &result.kind) {
        _ if pattern.class != result.class && (dtypes(pattern).is_none() || dtypes(pattern) != dtypes(result)) => false,
        (Kind::Bind(bound), Kind::Name(name)) if bound == name => true,
        (Kind::Bind(_), _) => same(&pattern.args[0], result, case),
        (Kind::Constant(_), Kind::Exact) => pattern.kind == result.args[0].kind,
        (a, b) => {
            let mut pairs = pattern.args.iter().zip(&result.args);
            same_head(a, b) && pattern.args.len() == result.args.len() && pairs.all(|(a, b)| same(a, b, case))
        }
    }
}

/// A bit for each op and literal, so that most pairs of patterns are told apart at once.
fn features(pattern: &Term) -> u128 {
    let mut bits = 0;
    pattern.walk(&mut |term| {
        let mut hasher = DefaultHasher::new();
        match term.kind {
            Kind::Op(op) => op.hash(&mut hasher),
            Kind::Int(value) => value.hash(&mut hasher),
            _ => return,
        }
        bits |= 1 << (hasher.finish() % 128);
    });
    bits
}

/// Tests whether the first case's pattern matches all that the second's does.
struct Cover<'a> {
    cases: (&'a Case, &'a Case),
    commutes: bool,
}

impl<'a> Cover<'a> {
    fn test(&self, mut pairs: Vec<(&'a Term, &'a Term)>, bound: &[(&'a String, &'a Term)]) -> bool {
        let Some((general, special)) = pairs.pop() else { return true };
        if !self.cases.1.classes[special.class].dtypes.within(self.cases.0.classes[general.class].dtypes) {
            return false;
        }
        let core = special.core();
        let equal = |name| bound.iter().find(|known| known.0 == name).map(|known| identical(known.1, core));
        match &general.kind {
            Kind::Any => self.test(pairs, bound),
            Kind::Limit(Limit { lanes: None, ty: None | Some(Ty::Of(_)), .. }) => {
                pairs.push((&general.args[0], special));
                self.test(pairs, bound)
            }
            Kind::Constant(_) if !core.is_literal() && !matches!(core.kind, Kind::Constant(_)) => false,
            Kind::Name(name) | Kind::Constant(name) => {
                equal(name).unwrap_or(true) && self.test(pairs, &[bound, &[(name, core)]].concat())
            }
            Kind::Limit(_) | Kind::Bind(_) | Kind::Spread(_) | Kind::Shaped => false,
            kind if !same_head(kind, &core.kind) || general.args.len() != core.args.len() => false,
            kind => {
                let swaps = self.commutes && matches!(kind, Kind::Op(op) if op.commutes()) && core.args.len() > 1;
                (0..=usize::from(swaps)).any(|swap| {
                    let place = |at: usize| if at < 2 { at ^ swap } else { at };
                    let operands = general.args.iter().enumerate().map(|(at, arg)| (arg, &core.args[place(at)]));
                    self.test(pairs.iter().copied().chain(operands).collect(), bound)
                })
            }
        }
    }
}

fn identical(a: &Term, b: &Term) -> bool {
    let (a, b) = (a.core(), b.core());
    let mut pairs = a.args.iter().zip(&b.args);
    a.kind != Kind::Any
        && same_head(&a.kind, &b.kind)
        && a.args.len() == b.args.len()
        && pairs.all(|(a, b)| identical(a, b))
}
