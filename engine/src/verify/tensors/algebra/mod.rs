//! Polynomials over unknowns, in which sizes, coordinates and elements are all written.
//!
//! A truth is 0 or 1, so `select(c, a, b)` is `c * a + (1 - c) * b`. Each constructor gives a normal form, and so the
//! two sides of most rules come out the same with no solver.

mod order;
mod smt;
mod sums;

use num_rational::BigRational as Rational;
use num_traits::{One, Signed, ToPrimitive, Zero};
pub use smt::Script;
use std::collections::btree_map::{BTreeMap, Entry};
use std::rc::Rc;

/// A function of more conditions than these is not split by them.
const MOST_CONDITIONS: usize = 10;

/// A larger polynomial is not worked with.
const MOST_TERMS: usize = 2_000;
const GREATEST_POWER: i32 = 64;

/// A sorted product of powers.
pub type Monomial = Vec<(Rc<Atom>, i32)>;

/// Unknowns, each with its value.
pub type Values = BTreeMap<Rc<Atom>, Poly>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Poly(Rc<BTreeMap<Monomial, Rational>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atom {
    Apply(Function, Vec<Poly>),
    /// The sum of `body` as each `Bound(level, place)` runs from 0 to `ends[place]`. To a negative end it counts down,
    /// and subtracts.
    Sum {
        level: usize,
        ends: Vec<Poly>,
        body: Poly,
    },
    /// Rounded down. It means nothing unless the divisor is positive.
    Quotient(Poly, Poly),
    /// The truth of `value > 0`.
    Positive(Poly),
    /// The truth of `value == 0`.
    Zero(Poly),
    /// A numbered coordinate, from 0 up to this end.
    Counter(usize, Poly),
    Bound(usize, usize),
    /// The variable of a sum, while that is brought to its normal form.
    Open(usize),
    Integer(usize),
    /// An integer that is not negative.
    Size(usize),
}

/// A function of which nothing else is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub name: String,
    /// If not, it gives integers.
    pub is_real: bool,
    /// Whether its first two arguments may change places.
    pub commutes: bool,
    /// Its least and greatest value, or none.
    pub bounds: Vec<Poly>,
}

impl Function {
    pub const EXP: &str = "exp";
    pub const SQRT: &str = "sqrt";
    /// How the name starts of one that gives its argument wherever that lies within its bounds.
    pub const WRAP: &str = "wrap to";
    const INVERSE: &str = "inverse";

    pub fn named(name: impl Into<String>) -> Function {
        Function { name: name.into(), ..Function::default() }
    }

    pub fn real(name: impl Into<String>) -> Function {
        Function { is_real: true, ..Function::named(name) }
    }

    pub fn of(&self, args: &[Poly]) -> Poly {
        by_cases(args, &|args| {
            let mut args = args.to_vec();
            if self.commutes {
                args[..2].sort();
            }
            Atom::Apply(self.clone(), args).into()
        })
    }
}

/// `function(args)`, split by each condition in `args`, so that `function` sees none.
pub fn by_cases(args: &[Poly], function: &dyn Fn(&[Poly]) -> Poly) -> Poly {
    let mut conditions: Vec<&Rc<Atom>> = args.iter().flat_map(Poly::atoms).filter(|atom| atom.is_truth()).collect();
    conditions.sort();
    conditions.dedup();
    if !(1..=MOST_CONDITIONS).contains(&conditions.len()) {
        return function(args);
    }
    let case = |holds: i128| {
        let args: Vec<Poly> = args.iter().map(|arg| arg.with(conditions[0], &holds.into())).collect();
        by_cases(&args, function)
    };
    Poly::from(conditions[0].clone()).select(&case(1), &case(0))
}

impl Atom {
    pub fn is_truth(&self) -> bool {
        matches!(self, Atom::Positive(_) | Atom::Zero(_))
    }

    pub fn is_call_of(&self, name: &str) -> bool {
        matches!(self, Atom::Apply(function, _) if function.name == name)
    }

    fn is_real(&self) -> bool {
        match self {
            Atom::Apply(function, _) => function.is_real,
            Atom::Sum { body, .. } => !body.is_integer(),
            _ => false,
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Poly> {
        let (first, second): (&[Poly], &[Poly]) = match self {
            Atom::Apply(function, args) => (args, &function.bounds),
            Atom::Sum { ends, body, .. } => (ends, std::slice::from_ref(body)),
            Atom::Quotient(a, b) => (std::slice::from_ref(a), std::slice::from_ref(b)),
            Atom::Positive(a) | Atom::Zero(a) | Atom::Counter(_, a) => (std::slice::from_ref(a), &[]),
            _ => (&[], &[]),
        };
        first.iter().chain(second)
    }

    /// Whether it passes the test, or an atom inside it does.
    pub fn any(&self, test: &dyn Fn(&Atom) -> bool) -> bool {
        test(self) || self.parts().any(|part| part.any(test))
    }

    fn substitute(self: &Rc<Atom>, values: &Values) -> Poly {
        if let Some(value) = values.get(self) {
            return value.clone();
        }
        let all = |parts: &[Poly]| parts.iter().map(|part| part.substitute(values)).collect::<Vec<_>>();
        match &**self {
            Atom::Apply(function, args) => {
                Function { bounds: all(&function.bounds), ..function.clone() }.of(&all(args))
            }
            Atom::Sum { level, ends, body } => sums::substitute(*level, &all(ends), body, values),
            Atom::Quotient(a, b) => a.substitute(values).quotient(&b.substitute(values)),
            Atom::Positive(a) => a.substitute(values).is_positive(),
            Atom::Zero(a) => a.substitute(values).is_zero(),
            Atom::Counter(number, end) => Atom::Counter(*number, end.substitute(values)).into(),
            _ => self.clone().into(),
        }
    }
}

impl Poly {
    pub fn term(monomial: Monomial, coefficient: Rational) -> Poly {
        let mut poly = Poly::default();
        poly.add_term(monomial, coefficient);
        poly
    }

    /// The decimal that an author wrote.
    pub fn decimal(value: f64) -> Option<Poly> {
        let text = value.to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let ratio = format!("{whole}{fraction}/1{}", "0".repeat(fraction.len()));
        Some(Poly::term(Vec::new(), ratio.parse().ok()?))
    }

    fn add_term(&mut self, monomial: Monomial, coefficient: Rational) {
        match Rc::make_mut(&mut self.0).entry(monomial) {
            Entry::Vacant(_) if coefficient.is_zero() => {}
            Entry::Vacant(entry) => _ = entry.insert(coefficient),
            Entry::Occupied(mut entry) => {
                *entry.get_mut() += coefficient;
                if entry.get().is_zero() {
                    entry.remove();
                }
            }
        }
    }

    pub fn terms(&self) -> impl ExactSizeIterator<Item = (&Monomial, &Rational)> {
        self.0.iter()
    }

    /// The factors of its terms.
    pub fn atoms(&self) -> impl Iterator<Item = &Rc<Atom>> {
        self.0.keys().flatten().map(|factor| &factor.0)
    }

    pub fn any(&self, test: &dyn Fn(&Atom) -> bool) -> bool {
        self.atoms().any(|atom| atom.any(test))
    }

    /// Each atom at any depth that passes the test, in the order in which they first stand.
    pub fn find_all(&self, test: &dyn Fn(&Atom) -> bool, found: &mut Vec<Rc<Atom>>) {
        for atom in self.atoms() {
            if test(atom) && !found.contains(atom) {
                found.push(atom.clone());
            }
            atom.parts().for_each(|part| part.find_all(test, found));
        }
    }

    pub fn is_large(&self) -> bool {
        let has_large_term = |(monomial, coefficient): (&Monomial, &Rational)| {
            monomial.iter().any(|factor| factor.1.abs() > GREATEST_POWER) || coefficient.numer().bits() > 1 << 12
        };
        self.0.len() > MOST_TERMS || self.terms().any(has_large_term)
    }

    pub fn vanishes(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_int(&self) -> Option<i128> {
        match self.as_term() {
            Some((monomial, number)) if monomial.is_empty() && number.is_integer() => number.numer().to_i128(),
            _ => self.vanishes().then_some(0),
        }
    }

    pub fn is(&self, value: i128) -> bool {
        self.as_int() == Some(value)
    }

    pub fn as_term(&self) -> Option<(&Monomial, &Rational)> {
        self.0.first_key_value().filter(|_| self.0.len() == 1)
    }

    pub fn as_atom(&self) -> Option<&Rc<Atom>> {
        let (monomial, coefficient) = self.as_term()?;
        if let [(atom, 1)] = &monomial[..] { coefficient.is_one().then_some(atom) } else { None }
    }

    /// Its arguments, if it is only a call of this function.
    pub fn as_call_of(&self, name: &str) -> Option<&[Poly]> {
        match &**self.as_atom()? {
            Atom::Apply(function, args) if function.name == name => Some(args),
            _ => None,
        }
    }

    pub fn is_integer(&self) -> bool {
        let is_whole = |(atom, power): &(Rc<Atom>, i32)| *power > 0 && !atom.is_real();
        self.terms().all(|(monomial, coefficient)| coefficient.is_integer() && monomial.iter().all(is_whole))
    }

    /// Of `self` and `-self`, it holds for at most one.
    pub fn leads_with_minus(&self) -> bool {
        self.0.values().next_back().is_some_and(Signed::is_negative)
    }

    /// The terms that pass the test, and the others.
    pub fn partition(&self, test: impl Fn(&Monomial) -> bool) -> (Poly, Poly) {
        let (passed, others) = (*self.0).clone().into_iter().partition(|term| test(&term.0));
        (Poly(Rc::new(passed)), Poly(Rc::new(others)))
    }

    /// `a` where this truth holds, and else `b`.
    pub fn select(&self, a: &Poly, b: &Poly) -> Poly {
        match self.as_int() {
            Some(0) => b.clone(),
            Some(_) => a.clone(),
            None => self * (a - b) + b,
        }
    }

    pub fn not(&self) -> Poly {
        Poly::from(1) - self
    }

    pub fn implies(&self, other: &Poly) -> Poly {
        self.select(other, &1.into())
    }

    /// A negative power means nothing where its base is 0.
    pub fn power(&self, exponent: i32) -> Poly {
        if exponent >= 0 {
            return (0..exponent).map(|_| self.clone()).product();
        }
        let inverse = by_cases(std::slice::from_ref(self), &|args| match args[0].as_term() {
            Some((monomial, coefficient)) => {
                let inverted = monomial.iter().map(|(atom, power)| match &**atom {
                    Atom::Apply(function, args) if function.name == Function::INVERSE => args[0].power(*power),
                    _ => Poly::term(vec![(atom.clone(), -power)], One::one()),
                });
                inverted.product::<Poly>() * Poly::term(Vec::new(), coefficient.recip())
            }
            None => Function::real(Function::INVERSE).of(args),
        });
        inverse.power(-exponent)
    }

    /// With another value for `atom` where that is a factor of a term, but not deeper.
    fn with(&self, atom: &Rc<Atom>, value: &Poly) -> Poly {
        self.map_atoms(|own| (own == atom).then(|| value.clone()))
    }

    pub fn substitute(&self, values: &Values) -> Poly {
        if !self.any(&|atom| values.contains_key(atom)) {
            return self.clone();
        }
        self.map_atoms(|atom| atom.any(&|part| values.contains_key(part)).then(|| atom.substitute(values)))
    }

    pub fn substitute_one(&self, unknown: &Rc<Atom>, value: &Poly) -> Poly {
        self.substitute(&[(unknown.clone(), value.clone())].into())
    }

    fn map_atoms(&self, change: impl Fn(&Rc<Atom>) -> Option<Poly>) -> Poly {
        let mut total = Poly::default();
        for (monomial, coefficient) in self.terms() {
            let mut kept = Vec::new();
            let mut changed = Vec::new();
            for (atom, power) in monomial {
                match change(atom) {
                    Some(value) => changed.push(if *power == 1 { value } else { value.power(*power) }),
                    None => kept.push((atom.clone(), *power)),
                }
            }
            let product = changed.iter().fold(Poly::term(kept, coefficient.clone()), |product, next| product * next);
            total = total + product;
        }
        total
    }

    /// `slope` and `rest` such that it is `slope * atom + rest`, if the atom stands in neither.
    pub fn as_line(&self, atom: &Rc<Atom>) -> Option<(Poly, Poly)> {
        let (with, rest) = self.partition(|monomial| monomial.contains(&(atom.clone(), 1)));
        let slope = with.with(atom, &1.into());
        let is_deeper = [&slope, &rest].iter().any(|part| part.any(&|own| own == &**atom));
        (!is_deeper).then_some((slope, rest))
    }
}

fn multiply(a: &Monomial, b: &Monomial) -> Monomial {
    let mut product = a.clone();
    for (atom, power) in b {
        match product.binary_search_by(|own| own.0.cmp(atom)) {
            Ok(_) if atom.is_truth() => {}
            Ok(place) => product[place].1 += power,
            Err(place) => product.insert(place, (atom.clone(), *power)),
        }
    }
    product.retain(|factor| factor.1 != 0);
    product
}

fn add(mut a: Poly, b: &Poly) -> Poly {
    if a.vanishes() {
        return b.clone();
    }
    b.terms().for_each(|(monomial, coefficient)| a.add_term(monomial.clone(), coefficient.clone()));
    a
}

fn sub(mut a: Poly, b: &Poly) -> Poly {
    b.terms().for_each(|(monomial, coefficient)| a.add_term(monomial.clone(), -coefficient));
    a
}

fn mul(a: Poly, b: &Poly) -> Poly {
    if a.is(1) || b.is(1) {
        return if a.is(1) { b.clone() } else { a };
    }
    let mut product = Poly::default();
    for (first, by) in a.terms() {
        for (second, other) in b.terms() {
            product.add_term(multiply(first, second), if by.is_one() { other.clone() } else { by * other });
        }
    }
    product
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: std::borrow::Borrow<Poly>> std::ops::$trait<T> for Poly {
            type Output = Poly;

            fn $method(self, other: T) -> Poly {
                $method(self, other.borrow())
            }
        }

        impl<T: std::borrow::Borrow<Poly>> std::ops::$trait<T> for &Poly {
            type Output = Poly;

            fn $method(self, other: T) -> Poly {
                $method(self.clone(), other.borrow())
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul);

impl std::ops::Neg for &Poly {
    type Output = Poly;

    fn neg(self) -> Poly {
        Poly::default() - self
    }
}

impl<T: std::borrow::Borrow<Poly>> std::iter::Sum<T> for Poly {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Poly {
        terms.fold(Poly::default(), |total, term| total + term)
    }
}

impl<T: std::borrow::Borrow<Poly>> std::iter::Product<T> for Poly {
    fn product<I: Iterator<Item = T>>(factors: I) -> Poly {
        factors.fold(1.into(), |product, factor| product * factor)
    }
}

impl From<i128> for Poly {
    fn from(value: i128) -> Poly {
        Poly::term(Vec::new(), Rational::from_integer(value.into()))
    }
}

impl From<Rc<Atom>> for Poly {
    fn from(atom: Rc<Atom>) -> Poly {
        Poly::term(vec![(atom, 1)], One::one())
    }
}

impl From<Atom> for Poly {
    fn from(atom: Atom) -> Poly {
        Rc::new(atom).into()
    }
}

#[cfg(test)]
mod tests;
