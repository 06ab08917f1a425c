//! What is assumed of sizes.
//!
//! Where it can, an assumption replaces an unknown: `a <= b` makes `b` into `a + slack`. Comparisons that follow from
//! it are then decided by the signs of their terms.

use super::super::algebra::{Atom, Monomial, Poly, Values};
use super::{Flow, only_if};
use crate::Op;
use std::rc::Rc;

#[derive(Clone, Default)]
pub struct Sizes {
    count: usize,
    solved: Values,
    /// What is 0, and could not be solved for an unknown.
    zeros: Vec<Poly>,
}

pub fn compare(op: Op, a: &Poly, b: &Poly) -> Poly {
    match op {
        Op::Lt => a.is_less(b),
        Op::Le => a.is_at_most(b),
        Op::Eq => (a - b).is_zero(),
        _ => (a - b).is_zero().not(),
    }
}

impl Sizes {
    /// One that nothing else has.
    pub fn number(&mut self) -> usize {
        self.count += 1;
        self.count
    }

    pub(super) fn size(&mut self) -> Poly {
        Atom::Size(self.number()).into()
    }

    pub(super) fn integer(&mut self) -> Poly {
        Atom::Integer(self.number()).into()
    }

    /// One of the coordinates along an axis.
    pub fn counter(&mut self, size: &Poly) -> Poly {
        Atom::Counter(self.number(), self.resolve(size)).into()
    }

    pub fn zeros(&self) -> &[Poly] {
        &self.zeros
    }

    /// In the unknowns that are left.
    pub fn substitute(&self, value: &Poly) -> Poly {
        value.substitute(&self.solved)
    }

    /// As [`Sizes::substitute`], and of two equal products always with the same.
    pub fn resolve(&self, value: &Poly) -> Poly {
        let is_plain =
            |zero: &&Poly| zero.terms().len() == 2 && zero.atoms().all(|atom| matches!(**atom, Atom::Size(_)));
        self.zeros.iter().filter(is_plain).fold(self.substitute(value), |value, zero| value.divide(zero).1)
    }

    pub(super) fn assume(&mut self, op: Op, a: &Poly, b: &Poly) -> Flow<()> {
        if op == Op::Eq && a == b {
            return Ok(());
        }
        let gap = self.resolve(&(b - a));
        let truth = compare(op, &0.into(), &gap);
        if let Some(holds) = truth.as_int() {
            return only_if(holds == 1);
        }
        match op {
            Op::Eq if gap.is_integer() => self.assume_zero(gap),
            Op::Le | Op::Lt if gap.is_integer() => {
                let slack = self.size() + Poly::from(i128::from(op == Op::Lt));
                self.assume_zero(gap - slack)
            }
            Op::Ne if gap.is_integer() && gap.is_natural() => self.assume(Op::Lt, a, b),
            Op::Ne if gap.is_integer() && (-&gap).is_natural() => self.assume(Op::Lt, b, a),
            _ => self.assume_zero(truth.not()),
        }
    }

    fn assume_zero(&mut self, zero: Poly) -> Flow<()> {
        let zero = self.substitute(&zero);
        if let Some(holds) = zero.is_zero().as_int() {
            return only_if(holds == 1);
        }
        let values = solutions(&zero);
        if values.is_empty() {
            self.zeros.push(zero);
            return Ok(());
        }
        for (unknown, value) in &values {
            if matches!(**unknown, Atom::Size(_)) && !value.is_natural() {
                self.zeros.push(Poly::from(0).is_at_most(value).not());
            }
        }
        self.solved.values_mut().for_each(|earlier| *earlier = earlier.substitute(&values));
        self.solved.extend(values);
        let mut again = std::mem::take(&mut self.zeros);
        again.push(zero);
        again.into_iter().try_for_each(|zero| self.assume_zero(zero))
    }
}

fn is_size(factor: &(Rc<Atom>, i32)) -> bool {
    matches!(*factor.0, Atom::Size(_)) && factor.1 > 0
}

/// The values that unknowns must have for `zero` to be 0.
fn solutions(zero: &Poly) -> Values {
    let zero = if zero.leads_with_minus() { -zero } else { zero.clone() };
    let all_at = |value: i128, monomials: Vec<&Monomial>| {
        monomials.into_iter().flatten().map(|factor| (factor.0.clone(), value.into())).collect()
    };
    if zero.terms().all(|term| term.0.iter().all(is_size)) && zero.is_natural() {
        return all_at(0, zero.terms().map(|term| term.0).filter(|monomial| monomial.len() == 1).collect());
    }
    let product = &zero + Poly::from(1);
    if let Some((monomial, _)) = product.as_term().filter(|term| term.0.iter().all(is_size) && product.is_natural()) {
        return all_at(1, vec![monomial]);
    }
    let solve = |unknown: &Rc<Atom>| {
        let (slope, rest) = zero.as_line(unknown).filter(|_| matches!(**unknown, Atom::Size(_) | Atom::Integer(_)))?;
        let value = (-&rest) * slope.as_int().filter(|slope| *slope != 0).map(|_| slope.power(-1))?;
        value.is_integer().then(|| (unknown.clone(), value))
    };
    // It is best to keep what is known of signs, and else to lose it for the newest size, which is often a slack.
    let merit = |(unknown, value): &(Rc<Atom>, Poly)| {
        (matches!(**unknown, Atom::Integer(_)), value.is_natural(), unknown.clone())
    };
    zero.atoms().filter_map(solve).max_by_key(merit).into_iter().collect()
}
