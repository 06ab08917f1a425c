//! What a rule's compiled code asks of values and of lists.

use super::Apply;
use crate::{DType, Fact, Id, Number, Op, linear};

/// The most iterations of a loop in a rule.
const LONGEST_RANGE: i128 = u16::MAX as i128;

impl Apply<'_> {
    fn bounds(&mut self, value: Id) -> [Number; 2] {
        let facts = self.graph.facts(value);
        if self.graph.dtype(value).is_float() {
            let bounds = self.graph.float_bounds(value);
            return [bounds.lo, bounds.hi].map(Number::Float);
        }
        if facts.is_bounded() { [facts.lo, facts.hi].map(Number::Int) } else { [Number::Undefined; 2] }
    }

    pub fn lo(&mut self, value: Id) -> Number {
        self.bounds(value)[0]
    }

    pub fn hi(&mut self, value: Id) -> Number {
        self.bounds(value)[1]
    }

    fn bounds_of_expression(&mut self, value: Id) -> [Number; 2] {
        match self.graph.dtype(value) {
            DType::Index => self.graph.sum_bounds(value).map(|bound| bound.map_or(Number::Undefined, Number::Int)),
            // Wrapping cannot change a sum in which all that varies cancels.
            dtype => match linear::terms(self.graph, value).as_deref().filter(|_| dtype.is_int()) {
                Some([only]) if only.atom == Id::NONE => [Number::Int(dtype.wrap(only.coefficient.into())); 2],
                _ => self.bounds(value),
            },
        }
    }

    pub fn lo_of_expression(&mut self, value: Id) -> Number {
        self.bounds_of_expression(value)[0]
    }

    pub fn hi_of_expression(&mut self, value: Id) -> Number {
        self.bounds_of_expression(value)[1]
    }

    pub fn known_zeros(&mut self, value: Id) -> Number {
        Number::from_bits(self.graph.dtype(value), self.graph.known_bits(value).zeros)
    }

    pub fn known_ones(&mut self, value: Id) -> Number {
        Number::from_bits(self.graph.dtype(value), self.graph.known_bits(value).ones)
    }

    pub fn never_nan(&mut self, value: Id) -> Number {
        if self.graph.float_bounds(value).may_be_nan { Number::Undefined } else { Number::Bool(true) }
    }

    pub fn is_constant(&mut self, value: Id) -> Number {
        Number::Bool(self.graph.depends_only_on_constants(value))
    }

    pub fn fact(&mut self, fact: &Fact, value: Id) -> Number {
        fact.of(self.graph, value)
    }

    /// True or undefined, never false: better facts may yet show it.
    pub fn multiple_of(&self, value: Id, factor: Number) -> Number {
        match factor.as_int().is_some_and(|factor| self.graph.facts(value).is_multiple_of(factor)) {
            true => Number::Bool(true),
            false => Number::Undefined,
        }
    }

    /// Whether `floordiv(value + offset, divisor)` is a sum with no division: without the multiples of the divisor, or
    /// with each coefficient less the nearest one, it stays between two multiples. It tells a rule when a step pays, and says nothing that a proof can use.
    pub fn splits(&self, value: Id, offset: Number, divisor: Number) -> Number {
        let splits = || {
            let (divisor, offset) = (divisor.as_int().filter(|divisor| *divisor > 0)?, offset.as_int()?);
            let terms = linear::terms(self.graph, value)?;
            let nearest = |value: i64| (divisor / 2 - (divisor / 2 - i128::from(value)).rem_euclid(divisor)) as i64;
            let stays = |reduces: bool| {
                let small = terms.iter().filter(|term| nearest(term.coefficient) != 0);
                let (lo, hi) = linear::bounds(
                    self.graph,
                    small.map(|term| {
                        if reduces { linear::Term { coefficient: nearest(term.coefficient), ..*term } } else { *term }
                    }),
                )?;
                Some(lo.checked_add(offset)?.div_euclid(divisor) == hi.checked_add(offset)?.div_euclid(divisor))
            };
            Some(stays(false)? || stays(true)?)
        };
        Number::Bool(splits() == Some(true))
    }

    pub fn lanes(&self, value: Id) -> Number {
        self.graph.lanes(value).into()
    }

    pub fn depth(&self, value: Id) -> Number {
        self.graph.facts(value).depth.into()
    }

    /// The number that a size or an axis is known to be.
    pub fn known(&self, value: Id) -> Number {
        self.graph.number(value).or(self.graph.known_int(value).map(Number::Int)).unwrap_or(Number::Undefined)
    }

    /// A comparison of two sizes, or of two lists of them. It is undefined unless it is the same in each call.
    pub fn compare(&mut self, op: Op, a: Id, b: Id) -> Number {
        self.graph.compare(op, a, b).map_or(Number::Undefined, Number::Bool)
    }

    pub fn items(&self, list: Id) -> Option<Vec<Id>> {
        (self.graph.op(list) == Op::List).then(|| self.graph.operands(list).to_vec())
    }

    pub fn item(&self, items: &[Id], place: Number) -> Option<Id> {
        items.get(from_either_end(items, place)?).copied()
    }

    pub fn slice(&self, items: &[Id], start: Number, end: Number) -> Option<Vec<Id>> {
        items.get(from_either_end(items, start)?..from_either_end(items, end)?).map(<[Id]>::to_vec)
    }

    pub fn range(&self, start: Number, end: Number) -> Option<impl Iterator<Item = Number> + use<>> {
        let range = start.as_int()?..end.as_int()?;
        (range.end.checked_sub(range.start)? <= LONGEST_RANGE).then(|| range.map(Number::Int))
    }

    pub fn total(&mut self, op: Op, items: &[Id]) -> Option<Id> {
        if items.iter().any(|item| self.graph.ty(*item) != DType::Index.into()) {
            return None;
        }
        let zero = self.graph.index(0);
        Some(match op {
            Op::Mul => self.graph.product(items),
            _ => items.iter().fold(zero, |total, item| self.graph.size_op(op, total, *item)),
        })
    }

    pub fn position(&mut self, items: &[Id], wanted: Id) -> Number {
        for (place, item) in items.iter().enumerate() {
            match self.graph.compare(Op::Eq, *item, wanted) {
                Some(true) => return Number::Int(place as i128),
                Some(false) => {}
                None => break,
            }
        }
        Number::Undefined
    }
}

/// A negative place counts from the end.
fn from_either_end(items: &[Id], place: Number) -> Option<usize> {
    let place = place.as_int()?;
    usize::try_from(if place < 0 { place + items.len() as i128 } else { place }).ok()
}
