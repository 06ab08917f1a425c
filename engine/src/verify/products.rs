//! Products of unknowns, made linear.
//!
//! z3 seldom finds the factor that a proof about division turns on. So integers are kept as polynomials here, the
//! solver sees each product as one more unknown, and it is told true things about the products that matter.

use super::arithmetic::Script;
use std::collections::{BTreeMap, BTreeSet};

/// A sorted product of symbols.
pub type Monomial = Vec<String>;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Polynomial(BTreeMap<Monomial, i128>);

fn quotient(monomial: &Monomial, by: &Monomial) -> Option<Monomial> {
    let mut left = monomial.clone();
    by.iter().try_for_each(|symbol| left.iter().position(|own| own == symbol).map(|at| drop(left.remove(at))))?;
    Some(left)
}

impl Polynomial {
    pub fn term(monomial: Monomial, coefficient: i128) -> Self {
        Polynomial([(monomial, coefficient)].into_iter().filter(|term| term.1 != 0).collect())
    }

    /// `self + other * by`; none if a coefficient overflows.
    pub fn plus(&self, other: &Self, by: &Self) -> Option<Self> {
        let mut sum = self.0.clone();
        for ((a, m), (b, n)) in other.0.iter().flat_map(|a| by.0.iter().map(move |b| (a, b))) {
            let mut monomial = [&a[..], &b[..]].concat();
            monomial.sort();
            let total = sum.entry(monomial).or_default();
            *total = total.checked_add(m.checked_mul(*n)?)?;
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Some(Polynomial(sum))
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(other, &Polynomial::term(Vec::new(), -1))
    }

    /// The exact quotient by a polynomial of one term.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let (by, scale) = divisor.0.first_key_value().filter(|_| divisor.0.len() == 1)?;
        self.0
            .iter()
            .map(|(monomial, own)| Some((quotient(monomial, by)?, (own % scale == 0).then(|| own / scale)?)))
            .collect::<Option<_>>()
            .map(Polynomial)
    }

    /// The product of symbols that divides each term.
    fn content(&self) -> Self {
        let all_have = |common: &Monomial| self.0.keys().all(|monomial| quotient(monomial, common).is_some());
        let grow = |common: Monomial, symbol: &String| {
            Some([&common[..], std::slice::from_ref(symbol)].concat()).filter(all_have).unwrap_or(common)
        };
        Polynomial::term(self.0.keys().next().map_or(Vec::new(), |first| first.iter().fold(Vec::new(), grow)), 1)
    }

    fn is_constant(&self) -> bool {
        self.0.keys().all(Vec::is_empty)
    }
}

#[derive(Default)]
pub struct Products {
    monomials: BTreeSet<Monomial>,
    /// What the guard says that some products are.
    equalities: Vec<(Monomial, Polynomial)>,
    /// Each division's quotient, remainder and divisor.
    pub divisions: Vec<[Polynomial; 3]>,
    /// Other values whose sign may matter.
    pub gaps: Vec<Polynomial>,
}

impl Products {
    /// Notes that `zero` is 0, so that one of its terms is written as the others from now on.
    pub fn equate(&mut self, zero: &Polynomial) {
        let is_apart =
            |own: &Monomial| zero.0.keys().filter(|other| other.iter().any(|symbol| own.contains(symbol))).count() == 1;
        let solved = zero
            .0
            .iter()
            .filter(|term| term.1.abs() == 1 && !term.0.is_empty() && is_apart(term.0))
            .min_by_key(|term| (-term.1, term.0.len()));
        if let Some((monomial, sign)) = solved {
            self.equalities.extend(
                Polynomial::term(monomial.clone(), 1)
                    .plus(zero, &Polynomial::term(Vec::new(), -sign))
                    .map(|rest| (monomial.clone(), rest)),
            );
        }
    }

    pub fn reduce(&self, polynomial: &Polynomial) -> Option<Polynomial> {
        self.equalities.iter().try_fold(polynomial.clone(), |polynomial, (known, value)| {
            polynomial.0.iter().try_fold(Polynomial::default(), |sum, (monomial, coefficient)| {
                match quotient(monomial, known) {
                    Some(rest) => sum.plus(value, &Polynomial::term(rest, *coefficient)),
                    None => {
                        sum.plus(&Polynomial::term(monomial.clone(), 1), &Polynomial::term(Vec::new(), *coefficient))
                    }
                }
            })
        })
    }
}

impl Script {
    /// A polynomial as a linear term.
    pub fn linear(&mut self, polynomial: &Polynomial) -> String {
        let mut terms = String::new();
        for (monomial, coefficient) in &polynomial.0 {
            self.products.monomials.insert(monomial.clone());
            let symbol = if monomial.len() > 1 {
                self.declare(&monomial.join("*"), "Int").0
            } else {
                monomial.first().map_or("1".into(), Clone::clone)
            };
            terms += &format!(" (* {} {symbol})", self.int(*coefficient).text);
        }
        format!("(+ 0 0{terms})")
    }

    /// Says what each product really is, which makes a query exact and hard.
    pub fn exact_products(&mut self) -> String {
        let products: Vec<Monomial> =
            self.products.monomials.iter().filter(|monomial| monomial.len() > 1).cloned().collect();
        products
            .iter()
            .map(|product| {
                format!("(assert (= {} (* {})))\n", self.declare(&product.join("*"), "Int").0, product.join(" "))
            })
            .collect()
    }

    /// Asserts, for likely pairs of factors, how the signs of two integers bound their product.
    pub fn bound_products(&mut self, goals: &[Polynomial]) {
        let Products { monomials, divisions, gaps, .. } = &self.products;
        if monomials.iter().all(|monomial| monomial.len() < 2) {
            return;
        }
        let (one, mut factors) = (Polynomial::term(Vec::new(), 1), gaps.iter().cloned().map(Some).collect::<Vec<_>>());
        for (place, [quotient, rest, divisor]) in divisions.iter().enumerate() {
            factors.extend([
                Some(quotient.clone()),
                Some(rest.clone()),
                Some(divisor.clone()),
                divisor.minus(rest).and_then(|room| room.minus(&one)),
            ]);
            for [other, other_rest, _] in &divisions[..place] {
                factors.extend([
                    quotient.minus(other),
                    rest.minus(other_rest).and_then(|difference| difference.over(divisor)),
                ]);
            }
        }
        for goal in goals {
            factors.extend(
                [Some(goal.clone()), goal.over(&goal.content())]
                    .into_iter()
                    .chain(divisions.iter().map(|division| goal.over(&division[2]))),
            );
        }
        factors.extend(monomials.iter().flatten().map(|symbol| Some(Polynomial::term(vec![symbol.clone()], 1))));
        let factors: BTreeSet<Polynomial> = factors
            .iter()
            .flatten()
            .filter_map(|factor| self.products.reduce(factor))
            .filter(|factor| !factor.is_constant())
            .collect();
        let mut pairs = BTreeSet::new();
        for factor in &factors {
            // A divisor, or any product by which it gives only terms that are there already.
            let cofactors = monomials
                .iter()
                .filter_map(|known| quotient(known, factor.0.keys().next_back()?))
                .map(|rest| Polynomial::term(rest, 1));
            let is_known = |other: &Polynomial| {
                Polynomial::default()
                    .plus(factor, other)
                    .is_some_and(|product| product.0.keys().all(|monomial| monomials.contains(monomial)))
            };
            let others = cofactors
                .filter(is_known)
                .chain(divisions.iter().filter_map(|division| self.products.reduce(&division[2])));
            pairs.extend(others.filter(|other| !other.is_constant()).map(|other| (factor.clone(), other)));
        }
        for [quotient, _, divisor] in divisions {
            let apart =
                divisions.iter().filter_map(|other| divisor.minus(&other[2])).filter(|apart| !apart.is_constant());
            pairs.extend(apart.map(|apart| (apart, quotient.clone())));
        }
        for (a, b) in pairs {
            let Some(product) = Polynomial::default().plus(&a, &b).and_then(|product| self.products.reduce(&product))
            else {
                continue;
            };
            let [a, b, product] = [a, b, product].map(|polynomial| self.linear(&polynomial));
            self.assert(&format!(
                "(let ((a {a}) (b {b}) (p {product})) (and (=> (or (= a 0) (= b 0)) (= p 0)) (=> (= a 1) (= p b)) (=> (= b 1) (= p a)) (=> (= b (- 1)) (= p (- a)))
                (=> (and (> a 0) (> b 0)) (>= p (+ a b (- 1)))) (=> (and (< a 0) (> b 0)) (<= p (+ (- a b) 1)))
                (=> (and (> a 0) (< b 0)) (<= p (+ (- b a) 1))) (=> (and (< a 0) (< b 0)) (>= p (- 0 a b 1)))))"
            ));
        }
    }
}
