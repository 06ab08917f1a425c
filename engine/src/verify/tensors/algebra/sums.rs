//! The normal form of sums.
//!
//! Each sum ends up as sums from 0 of single products that have no factor to move out. Their variables are shifted and
//! ordered by where they first stand. So with `P(n)` for the sum of `x(k)` over `0..n`,
//!
//! ```text
//! sum(select(k < n, x(k), x(k - n)) for k in 0..n + m)
//! ```
//!
//! becomes `P(n) + P(m)`. Each step holds for any ends, since a sum whose end is before its start is negative.

use super::{Atom, Monomial, Poly, Values, by_cases};
use num_traits::One;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// So many terms at the end of a range may be written out.
const MOST_UNROLLED: i128 = 4;

/// Its ends do not depend on the variables of the other ranges of a sum.
#[derive(Clone)]
struct Range {
    variable: Rc<Atom>,
    start: Poly,
    end: Poly,
}

impl Range {
    fn up_to(end: &Poly) -> Range {
        // No number outlasts the call that makes it, and only their order matters.
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let variable = Rc::new(Atom::Open(COUNT.fetch_add(1, Ordering::Relaxed)));
        Range { variable, start: 0.into(), end: end.clone() }
    }

    fn value(&self) -> Poly {
        self.variable.clone().into()
    }

    /// Whether `value` rises with the variable, and the rest of it, if its slope is 1 or -1.
    fn unit_slope(&self, value: &Poly) -> Option<(bool, Poly)> {
        let (slope, rest) = value.as_line(&self.variable)?;
        (slope.is(1) || slope.is(-1)).then(|| (slope.is(1), rest))
    }
}

fn is_variable(ranges: &[Range], atom: &Atom) -> bool {
    ranges.iter().any(|range| *range.variable == *atom)
}

fn varies(ranges: &[Range], value: &Poly) -> bool {
    value.any(&|atom| is_variable(ranges, atom))
}

fn without(ranges: &[Range], place: usize) -> Vec<Range> {
    [&ranges[..place], &ranges[place + 1..]].concat()
}

fn product(factors: &[(Rc<Atom>, i32)]) -> Poly {
    Poly::term(factors.to_vec(), One::one())
}

impl Poly {
    /// Its sum over all values of these counters.
    pub fn sum_over(&self, counters: &[Poly]) -> Poly {
        let mut ranges = Vec::new();
        let mut values = Values::new();
        for counter in counters.iter().filter_map(Poly::as_atom) {
            let Atom::Counter(_, end) = &**counter else { unreachable!("a sum is over counters") };
            let range = Range::up_to(end);
            values.insert(counter.clone(), range.value());
            ranges.push(range);
        }
        sum(&ranges, &self.substitute(&values))
    }

    /// With short sums written out, and the last terms of one that ends at `n + 1`. This is left for last, since such
    /// a sum no longer joins others.
    pub fn unrolled(&self) -> Poly {
        let mut sums = Vec::new();
        self.find_all(&|atom| matches!(atom, Atom::Sum { .. }), &mut sums);
        let written_out = |atom: Rc<Atom>| {
            let Atom::Sum { level, ends, body } = &*atom else { return None };
            let (ranges, body) = open(*level, ends, body, Values::new());
            unrolled(&ranges, &body).map(|terms| (atom, terms))
        };
        let is_outermost =
            |atom: &Rc<Atom>| !sums.iter().any(|other| other != atom && other.any(&|part| part == &**atom));
        let values: Values = sums.iter().filter(|atom| is_outermost(atom)).cloned().filter_map(written_out).collect();
        if values.is_empty() { self.clone() } else { self.substitute(&values).unrolled() }
    }
}

/// New variables for a sum, and its body in those and with `values`.
fn open(level: usize, ends: &[Poly], body: &Poly, mut values: Values) -> (Vec<Range>, Poly) {
    let ranges: Vec<Range> = ends.iter().map(Range::up_to).collect();
    values.extend(ranges.iter().enumerate().map(|(place, range)| (Atom::Bound(level, place).into(), range.value())));
    (ranges, body.substitute(&values))
}

pub fn substitute(level: usize, ends: &[Poly], body: &Poly, values: &Values) -> Poly {
    let (ranges, body) = open(level, ends, body, values.clone());
    sum(&ranges, &body)
}

fn sum(ranges: &[Range], body: &Poly) -> Poly {
    if ranges.is_empty() {
        return body.clone();
    }
    let of_term = |(monomial, coefficient): (&Monomial, &super::Rational)| {
        let (inside, outside): (Monomial, Monomial) =
            monomial.iter().cloned().partition(|factor| factor.0.any(&|atom| is_variable(ranges, atom)));
        Poly::term(outside, coefficient.clone()) * sum_of_product(ranges, &inside)
    };
    body.terms().map(of_term).sum()
}

/// Each factor depends on a variable.
fn sum_of_product(ranges: &[Range], factors: &Monomial) -> Poly {
    let steps = [narrowed, flattened, separated, merged];
    steps.iter().find_map(|step| step(ranges, factors)).unwrap_or_else(|| {
        let (ranges, body) = shifted(ranges, product(factors));
        from_zero(&ranges, &body)
    })
}

/// A condition on a variable becomes an end of its range.
fn narrowed(ranges: &[Range], factors: &Monomial) -> Option<Poly> {
    for (atom, _) in factors {
        let (Atom::Positive(value) | Atom::Zero(value)) = &**atom else { continue };
        for (place, range) in ranges.iter().enumerate().filter(|_| value.is_integer()) {
            let Some((rises, rest)) = range.unit_slope(value) else { continue };
            let root = if rises { -&rest } else { rest };
            let body = product(factors).with(atom, &1.into());
            if let Atom::Zero(_) = **atom {
                let is_met = range.start.is_at_most(&root) - range.end.is_at_most(&root);
                return Some(sum(&without(ranges, place), &(is_met * body.substitute_one(&range.variable, &root))));
            }
            if !varies(ranges, &root) {
                let clamp = |end: &Poly| if rises { end.greater(&(&root + Poly::from(1))) } else { end.lesser(&root) };
                let mut ranges = ranges.to_vec();
                ranges[place].start = clamp(&range.start);
                ranges[place].end = clamp(&range.end);
                return Some(sum(&ranges, &body));
            }
        }
    }
    None
}

/// A sum in a sum joins it.
fn flattened(ranges: &[Range], factors: &Monomial) -> Option<Poly> {
    factors.iter().enumerate().find_map(|(place, (atom, power))| match &**atom {
        Atom::Sum { level, ends, body } if *power > 0 && !ends.iter().any(|end| varies(ranges, end)) => {
            let (inner, body) = open(*level, ends, body, Values::new());
            let mut others = factors.clone();
            others[place].1 -= 1;
            others.retain(|factor| factor.1 != 0);
            Some(sum(&[ranges, &inner].concat(), &(product(&others) * body)))
        }
        _ => None,
    })
}

/// Factors that share no variable are summed apart.
fn separated(ranges: &[Range], factors: &Monomial) -> Option<Poly> {
    if factors.is_empty() {
        return Some(ranges.iter().map(|range| &range.end - &range.start).product());
    }
    let mut joined: Monomial = factors[..1].to_vec();
    loop {
        let (own, other): (Vec<Range>, Vec<Range>) =
            ranges.iter().cloned().partition(|range| varies(std::slice::from_ref(range), &product(&joined)));
        let (more, rest): (Monomial, Monomial) =
            factors.iter().cloned().partition(|factor| factor.0.any(&|atom| is_variable(&own, atom)));
        if more.len() == joined.len() {
            return (!other.is_empty()).then(|| sum(&own, &product(&more)) * sum(&other, &product(&rest)));
        }
        joined = more;
    }
}

/// The integers in a body that hold a variable as a factor of a term, in order.
fn uses(ranges: &[Range], body: &Poly, found: &mut Vec<Poly>) {
    if body.atoms().any(|atom| is_variable(ranges, atom)) {
        found.push(body.clone());
    }
    body.atoms().flat_map(|atom| atom.parts()).for_each(|part| uses(ranges, part, found));
}

/// Two variables that stand only as `outer * length + inner` become one.
fn merged(ranges: &[Range], factors: &Monomial) -> Option<Poly> {
    let body = product(factors);
    let mut found = Vec::new();
    uses(ranges, &body, &mut found);
    let pairs = (0..ranges.len()).flat_map(|outer| (0..ranges.len()).map(move |inner| (outer, inner)));
    pairs.filter(|(outer, inner)| outer != inner).find_map(|(outer_place, inner_place)| {
        let outer = &ranges[outer_place];
        let inner = &ranges[inner_place];
        found.iter().find(|value| [outer, inner].iter().all(|own| value.atoms().any(|atom| *atom == own.variable)))?;
        let length = &inner.end - &inner.start;
        let body = body.substitute_one(&inner.variable, &(inner.value() - outer.value() * &length));
        (!varies(std::slice::from_ref(outer), &body)).then(|| {
            let mut ranges = ranges.to_vec();
            ranges[inner_place].start = &outer.start * &length + &inner.start;
            ranges[inner_place].end = &outer.end * &length + &inner.start;
            sum(&without(&ranges, outer_place), &body)
        })
    })
}

/// Each variable is shifted and flipped so that it first stands alone, and they are put in that order.
fn shifted(ranges: &[Range], mut body: Poly) -> (Vec<Range>, Poly) {
    let mut shifted = Vec::new();
    for range in ranges {
        let mut found = Vec::new();
        uses(ranges, &body, &mut found);
        let first = found.iter().position(|value| value.atoms().any(|atom| *atom == range.variable));
        let line = found.iter().filter_map(|value| range.unit_slope(value)).find(|line| !varies(ranges, &line.1));
        // An offset that a sum further out runs over would keep the two from joining.
        let is_outer = |atom: &Atom| matches!(atom, Atom::Counter(..) | Atom::Open(_) | Atom::Bound(..));
        let fixed = |offset: Poly| offset.partition(|monomial| !product(monomial).any(&is_outer)).0;
        let mut new = range.clone();
        match line.map(|(rises, offset)| (rises, fixed(offset))) {
            Some((true, offset)) if !offset.vanishes() => {
                body = body.substitute_one(&range.variable, &(range.value() - &offset));
                new.start = &range.start + &offset;
                new.end = &range.end + &offset;
            }
            Some((false, offset)) => {
                body = body.substitute_one(&range.variable, &(&offset - range.value()));
                new.start = &offset - &range.end + Poly::from(1);
                new.end = &offset - &range.start + Poly::from(1);
            }
            _ => {}
        }
        shifted.push((first, new));
    }
    shifted.sort_by_key(|range| range.0);
    (shifted.into_iter().map(|range| range.1).collect(), body)
}

/// Each range becomes a difference of two from 0.
fn from_zero(ranges: &[Range], body: &Poly) -> Poly {
    let up_to = |place: usize, end: &Poly| {
        let mut ranges = ranges.to_vec();
        ranges[place].start = 0.into();
        ranges[place].end = end.clone();
        from_zero(&ranges, body)
    };
    for (place, range) in ranges.iter().enumerate() {
        if range.start == range.end {
            return 0.into();
        }
        if !range.start.vanishes() {
            return up_to(place, &range.end) - up_to(place, &range.start);
        }
    }
    let ends: Vec<Poly> = ranges.iter().map(|range| range.end.clone()).collect();
    by_cases(&ends, &|ends| {
        let ranges: Vec<Range> =
            ranges.iter().zip(ends).map(|(range, end)| Range { end: end.clone(), ..range.clone() }).collect();
        match ranges.iter().position(|range| range.end.is(0) || range.end.is(1)) {
            Some(place) => {
                let first = body.substitute_one(&ranges[place].variable, &0.into());
                &ranges[place].end * sum(&without(&ranges, place), &first)
            }
            None => closed(&ranges, body),
        }
    })
}

/// A few terms at the end of a range are written out.
fn unrolled(ranges: &[Range], body: &Poly) -> Option<Poly> {
    ranges.iter().enumerate().find_map(|(place, range)| {
        let (count, base) = range.end.partition(Vec::is_empty);
        let count = count.as_int().filter(|count| (1..=MOST_UNROLLED).contains(&count.abs()))?;
        let at = |step: i128| body.substitute_one(&range.variable, &(&base + Poly::from(step)));
        let terms = (0..count).map(at).sum::<Poly>() - (count..0).map(at).sum::<Poly>();
        let mut shorter = ranges.to_vec();
        shorter[place].end = base;
        Some(from_zero(&shorter, body) + sum(&without(ranges, place), &terms))
    })
}

fn closed(ranges: &[Range], body: &Poly) -> Poly {
    // A level is above those of the sums inside, and apart from those of the sums around.
    let level_of = |atom: &Atom| match atom {
        Atom::Sum { level, .. } => Some(*level),
        _ => None,
    };
    let mut inner = Vec::new();
    body.find_all(&|atom| level_of(atom).is_some(), &mut inner);
    let mut level = inner.iter().filter_map(|atom| level_of(atom)).max().map_or(0, |deepest| deepest + 1);
    while body.any(&|atom| matches!(atom, Atom::Bound(own, _) if *own == level)) {
        level += 1;
    }
    let bound = |(place, range): (usize, &Range)| (range.variable.clone(), Atom::Bound(level, place).into());
    let body = body.substitute(&ranges.iter().enumerate().map(bound).collect());
    let ends: Vec<Poly> = ranges.iter().map(|range| range.end.clone()).collect();
    let of_term = |(monomial, coefficient): (&Monomial, &super::Rational)| {
        let sum = Atom::Sum { level, ends: ends.clone(), body: product(monomial) };
        Poly::term(vec![(sum.into(), 1)], coefficient.clone())
    };
    body.terms().map(of_term).sum()
}
