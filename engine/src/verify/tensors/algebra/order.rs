//! Comparisons and quotients, decided where the ranges of coordinates allow.

use super::{Atom, Function, Monomial, Poly, Rational, by_cases, multiply};
use num_traits::{One, Signed};
use std::rc::Rc;

/// How many terms a long division may take out.
const MOST_STEPS: usize = 64;

impl Atom {
    fn bounds(&self) -> Option<[Poly; 2]> {
        match self {
            Atom::Counter(_, end) => Some([0.into(), end - Poly::from(1)]),
            Atom::Positive(_) | Atom::Zero(_) => Some([0.into(), 1.into()]),
            Atom::Apply(function, _) => function.bounds.clone().try_into().ok(),
            _ => None,
        }
    }

    fn is_natural(&self) -> bool {
        match self {
            Atom::Size(_) => true,
            Atom::Quotient(dividend, _) => dividend.is_natural(),
            Atom::Sum { ends, body, .. } => ends.iter().chain([body]).all(Poly::is_natural),
            _ => self.is_call_of(Function::EXP) || self.bounds().is_some_and(|[least, _]| least.is_natural()),
        }
    }
}

impl Poly {
    fn has_natural_terms(&self) -> bool {
        let is_natural = |(atom, power): &(Rc<Atom>, i32)| power % 2 == 0 || atom.is_natural();
        self.terms().all(|(monomial, coefficient)| coefficient.is_positive() && monomial.iter().all(is_natural))
    }

    /// Whether it is known not to be negative.
    pub fn is_natural(&self) -> bool {
        if self.has_natural_terms() {
            return true;
        }
        // A line is least at one end of its range.
        let line = self.atoms().find_map(|atom| atom.bounds().and_then(|bounds| Some((bounds, self.as_line(atom)?))));
        let Some(([least, greatest], (slope, rest))) = line else { return false };
        let holds_at = |end: Poly| (&slope * end + &rest).is_natural();
        ((-&slope).has_natural_terms() || holds_at(least)) && (slope.has_natural_terms() || holds_at(greatest))
    }

    /// A bound on its absolute value, if each factor has bounds.
    pub(super) fn magnitude(&self) -> Option<Poly> {
        let of_factor = |(atom, power): &(Rc<Atom>, i32)| {
            let bound = match &**atom {
                Atom::Sum { ends, body, .. } => ends.iter().map(Poly::abs).product::<Poly>() * body.magnitude()?,
                _ => atom.bounds().map(|[least, greatest]| greatest.greater(&-&least).greater(&0.into()))?,
            };
            (*power > 0 && !bound.any(&|part| matches!(part, Atom::Bound(..)))).then(|| bound.power(*power))
        };
        let of_term = |(monomial, coefficient): (&Monomial, &Rational)| {
            Some(monomial.iter().map(of_factor).product::<Option<Poly>>()? * Poly::term(Vec::new(), coefficient.abs()))
        };
        self.terms().map(of_term).sum()
    }

    /// Whether it is known to lie in `0..end`.
    pub fn lies_below(&self, end: &Poly) -> bool {
        self.is_natural() && (end - self - Poly::from(1)).is_natural()
    }

    pub fn is_positive(&self) -> Poly {
        by_cases(std::slice::from_ref(self), &|args| {
            let value = &args[0];
            if (-value).is_natural() {
                return 0.into();
            }
            let is_known = value.atoms().next().is_none() || value.is_integer() && (value - Poly::from(1)).is_natural();
            if is_known { 1.into() } else { Atom::Positive(value.clone()).into() }
        })
    }

    pub fn is_zero(&self) -> Poly {
        by_cases(std::slice::from_ref(self), &|args| {
            let value = if args[0].leads_with_minus() { -&args[0] } else { args[0].clone() };
            match value.vanishes() {
                true => 1.into(),
                false if value.is_positive().is(1) || (-&value).is_positive().is(1) => 0.into(),
                false => Atom::Zero(value).into(),
            }
        })
    }

    pub fn is_less(&self, other: &Poly) -> Poly {
        (other - self).is_positive()
    }

    pub fn is_at_most(&self, other: &Poly) -> Poly {
        match (other - self).is_integer() {
            true => self.is_less(&(other + Poly::from(1))),
            false => other.is_less(self).not(),
        }
    }

    /// The truth of `0 <= self < end`.
    pub fn is_in_range(&self, end: &Poly) -> Poly {
        Poly::from(0).is_at_most(self) * self.is_less(end)
    }

    pub fn greater(&self, other: &Poly) -> Poly {
        let [first, second] = if self < other { [self, other] } else { [other, self] };
        match (second - first).is_natural() {
            true => second.clone(),
            false => first.is_less(second).select(second, first),
        }
    }

    pub fn lesser(&self, other: &Poly) -> Poly {
        self + other - self.greater(other)
    }

    pub fn sign(&self) -> Poly {
        self.is_positive() - (-self).is_positive()
    }

    pub fn abs(&self) -> Poly {
        self.greater(&-self)
    }

    /// `whole` and `rest` such that it is `whole * divisor + rest`.
    pub fn divide(&self, divisor: &Poly) -> (Poly, Poly) {
        let mut whole = Poly::default();
        let mut rest = self.clone();
        let degree = |monomial: &Monomial| monomial.iter().map(|factor| factor.1).sum::<i32>();
        let Some((lead, by)) = divisor.terms().max_by_key(|term| degree(term.0)) else { return (whole, rest) };
        let inverse: Monomial = lead.iter().map(|(atom, power)| (atom.clone(), -power)).collect();
        let multiple = |(monomial, coefficient): (&Monomial, &Rational)| {
            let times = if monomial.is_empty() { (coefficient / by).floor() } else { coefficient / by };
            let multiple = Poly::term(multiply(monomial, &inverse), times);
            (multiple.is_integer() && !multiple.vanishes()).then_some(multiple)
        };
        for _ in 0..if divisor.atoms().any(|atom| atom.is_truth()) { 0 } else { MOST_STEPS } {
            let Some(next) = rest.terms().find_map(multiple) else { break };
            rest = rest - &next * divisor;
            whole = whole + next;
        }
        (whole, rest)
    }

    /// The quotient, if the ranges decide it.
    fn known_quotient(&self, divisor: &Poly) -> Option<Poly> {
        let (whole, rest) = self.divide(divisor);
        if rest.vanishes() || rest.lies_below(divisor) {
            return Some(whole);
        }
        (rest + divisor).lies_below(divisor).then(|| whole - Poly::from(1))
    }

    /// Rounded down. It means nothing unless the divisor is positive.
    pub fn quotient(&self, divisor: &Poly) -> Poly {
        by_cases(&[self.clone(), divisor.clone()], &|args| {
            let divisor = &args[1];
            if (-divisor).is_natural() {
                return 0.into();
            }
            if let Some(quotient) = args[0].known_quotient(divisor) {
                return quotient;
            }
            let (whole, rest) = args[0].divide(divisor);
            let factors = divisor.as_term().filter(|_| divisor.is_natural()).into_iter().flat_map(|(monomial, by)| {
                let number = (!by.is_one()).then(|| Poly::term(Vec::new(), by.clone()));
                monomial
                    .iter()
                    .filter(|factor| factor.0.is_natural())
                    .map(|factor| factor.0.clone().into())
                    .chain(number)
            });
            for factor in factors.filter(|factor| factor != divisor) {
                if let Some(part) = rest.known_quotient(&factor) {
                    return whole + part.quotient(&divisor.divide(&factor).0);
                }
            }
            match rest.as_atom().map(|atom| &**atom) {
                Some(Atom::Quotient(dividend, first)) => whole + dividend.quotient(&(first * divisor)),
                _ => whole + Poly::from(Atom::Quotient(rest, divisor.clone())),
            }
        })
    }

    /// `floordiv`, which gives 0 for a divisor of 0.
    pub fn floor_div(&self, divisor: &Poly) -> Poly {
        let negated = -divisor;
        divisor.is_positive() * self.quotient(divisor) + negated.is_positive() * (-self).quotient(&negated)
    }
}
