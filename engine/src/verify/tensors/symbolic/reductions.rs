//! What reductions mean, and `max` and `min` too.
//!
//! One that is no sum of integers or reals is a function of the multiset of its terms, and a multiset is the sum of
//! `one(term)`. So all reductions share the normal form of sums.

use super::super::algebra::{Atom, Function, Monomial, Poly, by_cases};
use super::{Family, Flow, Reader, Type, unsupported};
use crate::Op;
use num_traits::Signed;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A function of multisets.
struct Reduction {
    op: Op,
    one: Function,
    total: Function,
    /// Whether its terms are numbers, and not the codes of floats.
    has_numbers: bool,
}

impl Reduction {
    /// The multiset of one term. A term that is such a reduction itself gives its own terms, if no rounding shows that.
    fn one(&self, term: &Poly) -> Poly {
        by_cases(std::slice::from_ref(term), &|args| match args[0].as_call_of(&self.total.name) {
            Some([terms]) if self.has_numbers || self.op == Op::ReduceMax => terms.clone(),
            _ if self.has_numbers && self.op == Op::ReduceMul && args[0].is(1) => 0.into(),
            _ => self.one.of(args),
        })
    }

    fn total(&self, terms: &Poly) -> Poly {
        by_cases(std::slice::from_ref(terms), &|args| match (self.op, self.parts(&args[0])) {
            (Op::ReduceMax | Op::ReduceMin, Some(parts)) => {
                let distinct = parts.into_iter().map(|(part, count)| part * count.is_positive()).sum();
                by_cases(&[distinct], &|args| self.extreme(&args[0]))
            }
            (Op::ReduceMul, Some(parts)) if self.has_numbers => {
                let factor = |(part, count): (Poly, Poly)| match part.as_call_of(&self.one.name) {
                    Some([term]) if count.is(1) => term.clone(),
                    _ => self.total.of(&[part * count]),
                };
                parts.into_iter().map(factor).product()
            }
            _ => self.total.of(args),
        })
    }

    /// The multisets that make up `terms`, each with how often it is there; none if one may be subtracted.
    fn parts(&self, terms: &Poly) -> Option<BTreeMap<Poly, Poly>> {
        let mut parts = BTreeMap::<Poly, Poly>::new();
        for (monomial, coefficient) in terms.terms() {
            let is_part = |factor: &(Rc<Atom>, i32)| factor.0.any(&|atom| atom.is_call_of(&self.one.name));
            let (part, count): (Monomial, Monomial) = monomial.iter().cloned().partition(is_part);
            let [(part, 1)] = &part[..] else { return None };
            let count = Poly::term(count, coefficient.clone());
            let is_natural = match &**part {
                Atom::Sum { ends, body, .. } => ends.iter().all(Poly::is_natural) && self.parts(body).is_some(),
                other => other.is_call_of(&self.one.name),
            };
            (is_natural && coefficient.is_positive() && count.is_natural()).then_some(())?;
            let total = parts.entry(part.clone().into()).or_default();
            *total = &*total + count;
        }
        Some(parts)
    }

    /// The greatest or the least of distinct terms.
    fn extreme(&self, terms: &Poly) -> Poly {
        let single = |atom: &Rc<Atom>| Poly::from(atom.clone()).as_call_of(&self.one.name).map(|args| args[0].clone());
        let singles: Option<Vec<Poly>> = terms.atoms().map(single).collect();
        let combine = |a: Poly, b: Poly| if self.op == Op::ReduceMax { a.greater(&b) } else { a.lesser(&b) };
        let known = singles.filter(|singles| self.has_numbers || singles.len() == 1);
        known
            .and_then(|singles| singles.into_iter().reduce(combine))
            .unwrap_or_else(|| self.total.of(std::slice::from_ref(terms)))
    }
}

impl Reader<'_> {
    fn of_multisets(&mut self, op: Op, ty: Type) -> Flow<Reduction> {
        let has_numbers = self.found.family(ty)? != Family::Float || self.found.meaning.is_over_reals;
        let name = format!("{} of {}", op.name(), self.found.types.name(ty));
        let one = Function::named(format!("one for {name}"));
        let mut total = self.function(name, ty)?;
        if self.found.family(ty)? == Family::Bool {
            total.bounds = vec![0.into(), 1.into()];
        }
        Ok(Reduction { op, one, total, has_numbers })
    }

    /// On floats, the least is the negated greatest of the negated terms. Gives the op to use, and the sign.
    fn as_maximum(&mut self, op: Op, ty: Type) -> Flow<(Op, Poly)> {
        Ok(match (op, self.found.family(ty)?) {
            (Op::ReduceMin, Family::Float) => (Op::ReduceMax, (-1).into()),
            (Op::ArgMin, Family::Float) => (Op::ArgMax, (-1).into()),
            _ => (op, 1.into()),
        })
    }

    /// `max` or `min` of two values.
    pub(super) fn extreme(&mut self, op: Op, operands: &[Poly], ty: Type) -> Flow<Poly> {
        let (op, sign) = self.as_maximum(if op == Op::Max { Op::ReduceMax } else { Op::ReduceMin }, ty)?;
        let reduction = self.of_multisets(op, ty)?;
        let terms = operands.iter().map(|operand| Ok(reduction.one(&(self.exact(operand, ty)? * &sign))));
        Ok(reduction.total(&terms.sum::<Flow<Poly>>()?) * &sign)
    }

    /// A reduction of `term` over all coordinates in these sizes.
    pub(super) fn reduction(
        &mut self,
        op: Op,
        ty: Type,
        mut term: impl FnMut(&mut Self, &[Poly]) -> Flow<Poly>,
        sizes: &[Poly],
    ) -> Flow<Poly> {
        let (op, sign) = self.as_maximum(op, ty)?;
        let mut reduction = self.of_multisets(op, ty)?;
        if op == Op::ReduceAdd && reduction.has_numbers {
            return self.sum(sizes, term);
        }
        if self.found.meaning.spells_out {
            return unsupported(format!("`{}` among sums that are spelled out", op.name()));
        }
        let is_over_reals = reduction.total.is_real;
        let mut offset = Poly::default();
        let terms = self.sum(sizes, |this, counters| {
            let term = term(this, counters)?;
            let mut term = if op == Op::ReduceMul { term } else { this.exact(&term, ty)? * &sign };
            if op.combiner().is_none() {
                return Ok(reduction.one.of(&[term, counters[0].clone()]));
            }
            // What is added to each term is added to the greatest.
            if is_over_reals && op == Op::ReduceMax {
                let is_counter =
                    |atom: &Atom| counters.iter().any(|own| own.as_atom().is_some_and(|own| **own == *atom));
                let (varying, fixed) =
                    term.partition(|monomial| monomial.iter().any(|factor| factor.0.any(&is_counter)));
                if !varying.vanishes() && !term.atoms().any(|atom| atom.is_truth()) {
                    term = varying;
                    offset = fixed;
                }
            }
            Ok(reduction.one(&term))
        })?;
        if matches!(op, Op::ReduceAdd | Op::ReduceMul) && terms.vanishes() {
            return self.computed(i128::from(op == Op::ReduceMul).into(), ty);
        }
        if op.combiner().is_none() {
            reduction.total.is_real = false;
            reduction.total.bounds = vec![0.into(), self.found.sizes.resolve(&sizes[0]) - Poly::from(1)];
            return Ok(reduction.total.of(&[terms]));
        }
        if is_over_reals && op == Op::ReduceMax {
            sizes.iter().for_each(|size| self.need(self.found.sizes.resolve(size).is_positive()));
        }
        Ok((reduction.total(&terms) + offset) * sign)
    }
}
