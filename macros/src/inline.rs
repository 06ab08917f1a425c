//! Puts helpers and `let`s in place in a result or a guard, and resolves the names that it calls.

use crate::items::File;
use crate::names::{SHORTHANDS, named_op, unknown_op};
use std::collections::HashMap;
use syn::Result;
use upat_ops::rule::{Builder, Func, Kind, Term, Ty, is_exact};
use upat_ops::{DType, Op};

const DEEPEST_HELPER: usize = 32;

type Scope = HashMap<String, Term>;

pub struct Inliner<'a> {
    file: &'a File,
    pattern: &'a Term,
    lets: usize,
    depth: usize,
    in_guard: bool,
}

impl<'a> Inliner<'a> {
    pub fn new(file: &'a File, pattern: &'a Term) -> Self {
        Inliner { file, pattern, lets: 0, depth: 0, in_guard: false }
    }

    pub fn result(&mut self, result: &Term) -> Result<Term> {
        self.term(result, &Scope::new()).map(mark_exact)
    }

    pub fn guard(&mut self, guard: &Term) -> Result<Term> {
        self.condition(guard, &Scope::new())
    }

    fn condition(&mut self, term: &Term, scope: &Scope) -> Result<Term> {
        let was_in_guard = std::mem::replace(&mut self.in_guard, true);
        let condition = self.term(term, scope);
        self.in_guard = was_in_guard;
        condition
    }

    /// A name that no other has, which `name` stands for in `scope` from now on.
    fn fresh(&mut self, name: &str, kind: fn(String) -> Kind, at: u32, scope: &mut Scope) -> String {
        self.lets += 1;
        let fresh = format!("{name}'{}", self.lets);
        scope.insert(name.into(), Term::new(kind(fresh.clone()), vec![], at));
        fresh
    }

    fn is_spread(&self, name: &str) -> bool {
        self.pattern.any(&|part| matches!(&part.kind, Kind::Spread(own) if own == name))
    }

    fn takes_a_condition(&self, name: &str, args: &[Term]) -> bool {
        let is_hidden =
            self.file.helpers.iter().any(|helper| helper.name == name) || named_op(self.file, name).is_some();
        matches!(name, "all" | "any" | "known") && args.len() == 1 && !is_hidden
    }

    fn term(&mut self, term: &Term, scope: &Scope) -> Result<Term> {
        let refuse = |message: &str| Err(self.file.terms.error(term.at, message));
        match &term.kind {
            Kind::Name(name) | Kind::Constant(name) if scope.contains_key(name) => return Ok(scope[name].clone()),
            Kind::Shaped => return refuse("only a pattern states shapes; those of a result follow from its ops"),
            Kind::Any | Kind::Either | Kind::Bind(_) | Kind::Elementwise => {
                return refuse("this can only be matched; a result or a guard cannot hold it");
            }
            Kind::Spread(name) if name == "_" => return refuse("name the operands in the pattern, as in `rest..`"),
            Kind::Spread(name) if scope.contains_key(name) || !self.is_spread(name) => {
                let list = self.term(&Term::new(Kind::Name(name.clone()), vec![], term.at), scope)?;
                return Ok(Term::new(Kind::Splice, vec![list], term.at));
            }
            Kind::Op(op) if op.info().group == upat_ops::Group::Leaf => return refuse("this can only be matched"),
            Kind::Let(name) => {
                let mut value = self.term(&term.args[0], scope)?;
                if let Kind::Built(_, variable) = &mut value.kind {
                    variable.clone_from(name);
                }
                return self.bind(vec![(name.clone(), value)], &term.args[1], scope.clone());
            }
            Kind::Each(name) => {
                let source = self.term(&term.args[1], scope)?;
                let mut inner = scope.clone();
                let kind = if source.kind == Kind::Range { Kind::Constant } else { Kind::Name };
                let fresh = self.fresh(name, kind, term.at, &mut inner);
                let mut args = vec![self.term(&term.args[0], &inner)?, source];
                args.extend(term.args.get(2).map(|condition| self.condition(condition, &inner)).transpose()?);
                return Ok(Term::new(Kind::Each(fresh), args, term.at));
            }
            Kind::Fold(name) => {
                let first = self.term(&term.args[0], scope)?;
                let mut inner = scope.clone();
                let fresh = self.fresh(name, Kind::Name, term.at, &mut inner);
                return Ok(Term::new(Kind::Fold(fresh), vec![first, self.term(&term.args[1], &inner)?], term.at));
            }
            Kind::If => {
                let condition = self.condition(&term.args[0], scope)?;
                let args = vec![condition, self.term(&term.args[1], scope)?, self.term(&term.args[2], scope)?];
                return Ok(Term::new(Kind::If, args, term.at));
            }
            Kind::Again(name) if self.takes_a_condition(name, &term.args) => {
                let each = self.condition(&term.args[0], scope)?;
                return self.call(name, vec![each], term.at);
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
                None => return self.built_in(name, args, at),
                Some(op) => op,
            },
        };
        Ok(Term::new(kind, args, at))
    }

    /// A fact of this file, or a function that it does not hide.
    fn built_in(&mut self, name: &str, mut args: Vec<Term>, at: u32) -> Result<Term> {
        let term = |kind: Kind, args: Vec<Term>| Term::new(kind, args, at);
        if let Some((_, fact)) = self.file.facts.iter().find(|fact| fact.0 == name) {
            return Ok(term(fact.clone(), args));
        }
        let function = Func::SHADOWABLE.iter().find(|row| row.0 == name);
        let builder = Builder::ALL.iter().find(|row| row.0 == name);
        let shorthand = SHORTHANDS.iter().find(|row| row.0 == name);
        let count = function.map(|row| row.2).or(builder.map(|row| row.2)).or(shorthand.map(|row| row.1));
        let count = count.ok_or_else(|| unknown_op(self.file, name, at))?;
        if count != args.len() {
            return Err(self.file.terms.error(at, format!("`{name}` takes {count}, not {}", args.len())));
        }
        if let Some(row) = builder {
            return Ok(term(Kind::Built(row.1, "v".into()), args));
        }
        // `sum(n for n in sizes)` needs no brackets.
        if args[0].is_several() && !matches!(name, "all" | "any") {
            args[0] = term(Kind::Op(Op::List), vec![args[0].clone()]);
        }
        let second = args.get(1).cloned().into_iter();
        Ok(match (name, function) {
            (_, Some(row)) => term(Kind::Call(row.1), args),
            ("shape", _) => term(Kind::Shape, args),
            ("reindex", _) => term(Kind::Reindex, args),
            ("rank", _) => term(Kind::Call(Func::Len), vec![term(Kind::Shape, args)]),
            ("size", _) => {
                term(Kind::Item, [term(Kind::Shape, args[..1].to_vec())].into_iter().chain(second).collect())
            }
            ("sum", _) => term(Kind::Total(Op::Add), args),
            ("product", _) => term(Kind::Total(Op::Mul), args),
            _ => {
                let item = self.fresh("item", Kind::Name, at, &mut Scope::new());
                let sides = [term(Kind::Name(item.clone()), vec![])].into_iter().chain(second).collect();
                let each = term(Kind::Each(item), vec![term(Kind::Op(Op::Eq), sides), args.swap_remove(0)]);
                term(Kind::Call(Func::Any), vec![each])
            }
        })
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
                lets.push((self.fresh(&name, Kind::Name, value.at, &mut scope), value));
            }
        }
        let body = self.term(body, &scope)?;
        let at = body.at;
        Ok(lets.into_iter().rfold(body, |body, (name, value)| Term::new(Kind::Let(name), vec![value, body], at)))
    }
}

fn is_constant(term: &Term) -> bool {
    match term.kind {
        Kind::Constant(_) | Kind::Call(_) | Kind::Fact(_) => true,
        Kind::If => term.args[1..].iter().all(is_constant),
        Kind::Op(op) => is_exact(op) && term.args.iter().all(is_constant),
        _ => term.is_literal(),
    }
}

/// Wraps each greatest part that is arithmetic on constants.
fn mark_exact(mut term: Term) -> Term {
    if term.kind == Kind::Exact {
        return term;
    }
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
