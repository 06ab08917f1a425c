//! The bounds of a float, and whether it can be NaN.

use crate::{DType, Graph, Id, Op, eval};
use rustc_hash::FxHashMap;
use std::f64::consts::PI;

/// The value lies between the bounds, unless it is NaN. They do not tell the two zeros apart.
#[derive(Clone, Copy, Debug)]
pub struct FloatBounds {
    pub lo: f64,
    pub hi: f64,
    pub may_be_nan: bool,
}

impl FloatBounds {
    pub const NONE: FloatBounds = FloatBounds { lo: f64::NEG_INFINITY, hi: f64::INFINITY, may_be_nan: true };

    pub fn exactly(value: f64) -> FloatBounds {
        FloatBounds::hull([value], false)
    }

    fn hull<const N: usize>(values: [f64; N], may_be_nan: bool) -> FloatBounds {
        if values.iter().any(|value| value.is_nan()) {
            return FloatBounds::NONE;
        }
        let lo = values.into_iter().fold(f64::INFINITY, f64::min);
        let hi = values.into_iter().fold(f64::NEG_INFINITY, f64::max);
        FloatBounds { lo, hi, may_be_nan }
    }

    pub(crate) fn either(self, other: FloatBounds) -> FloatBounds {
        FloatBounds::hull([self.lo, self.hi, other.lo, other.hi], self.may_be_nan || other.may_be_nan)
    }

    fn has_zero(self) -> bool {
        self.lo <= 0.0 && 0.0 <= self.hi
    }

    fn has_infinity(self) -> bool {
        self.lo.is_infinite() || self.hi.is_infinite()
    }

    fn abs(self) -> FloatBounds {
        FloatBounds { lo: self.lo.max(-self.hi).max(0.0), hi: self.hi.max(-self.lo), ..self }
    }

    /// With room for a fused product, or for a quotient or a root that a device rounds loosely.
    fn loosened(self, dtype: DType) -> FloatBounds {
        let away = |bound: f64, sign: f64| {
            let bits = eval::from_f64(dtype, bound.abs());
            let size = match bound * sign > 0.0 {
                true => eval::to_f64(dtype, (bits + 4).min(eval::from_f64(dtype, f64::INFINITY))),
                false => eval::to_f64(dtype, bits.saturating_sub(4)),
            };
            size.copysign(bound)
        };
        FloatBounds { lo: away(self.lo, -1.0), hi: away(self.hi, 1.0), ..self }
    }
}

fn step(graph: &Graph, id: Id, known: &FxHashMap<Id, FloatBounds>) -> FloatBounds {
    let dtype = graph.dtype(id);
    let srcs = graph.operands(id);
    let (Some(&first), Some(&last), true) = (srcs.first(), srcs.last(), dtype.is_float()) else {
        return graph.number(id).map_or(FloatBounds::NONE, |number| FloatBounds::exactly(number.as_f64()));
    };
    let op = graph.op(id);
    let a = known[&first];
    let b = known[&last];
    let either_nan = a.may_be_nan || b.may_be_nan;
    let rounded = |value: f64| eval::to_f64(dtype, eval::from_f64(dtype, value));
    let apply = |x: f64, y: f64| {
        let bits = eval::scalar(op, dtype, dtype, &[x, y].map(|value| eval::from_f64(dtype, value)));
        bits.map_or(f64::NAN, |bits| eval::to_f64(dtype, bits))
    };
    let corners = |a: FloatBounds, b: FloatBounds, may_be_nan| {
        FloatBounds::hull([apply(a.lo, b.lo), apply(a.lo, b.hi), apply(a.hi, b.lo), apply(a.hi, b.hi)], may_be_nan)
    };
    match op {
        Op::Abs => a.abs(),
        Op::Neg | Op::Floor | Op::Ceil | Op::Round | Op::Trunc | Op::Max | Op::Min => corners(a, b, either_nan),
        Op::Add | Op::Sub => corners(a, b, either_nan),
        Op::Mul if first == last => {
            let FloatBounds { lo, hi, .. } = a.abs();
            FloatBounds::hull([apply(lo, lo), apply(hi, hi)], either_nan).loosened(dtype)
        }
        Op::Mul => {
            let has_no_value = a.has_zero() && b.has_infinity() || a.has_infinity() && b.has_zero();
            corners(a, b, either_nan || has_no_value).loosened(dtype)
        }
        Op::Div if !b.has_zero() => corners(a, b, either_nan).loosened(dtype),
        Op::Sqrt => {
            let natural = FloatBounds { lo: a.lo.max(0.0), ..a };
            corners(natural, natural, either_nan || a.lo < 0.0).loosened(dtype)
        }
        Op::Exp | Op::Exp2 => FloatBounds { lo: 0.0, hi: f64::INFINITY, ..a },
        Op::Tanh | Op::Erf => FloatBounds { lo: -1.0, hi: 1.0, ..a },
        Op::Sin | Op::Cos => FloatBounds { lo: -1.0, hi: 1.0, may_be_nan: either_nan || a.has_infinity() },
        Op::Atan | Op::Atan2 => FloatBounds::hull([-PI, PI].map(rounded), either_nan).loosened(dtype),
        Op::Cast if graph.dtype(first).is_float() => FloatBounds::hull([a.lo, a.hi].map(rounded), either_nan),
        Op::Cast if graph.facts(first).is_bounded() => {
            let bounds = [graph.facts(first).lo, graph.facts(first).hi];
            FloatBounds::hull(bounds.map(|bound| eval::to_f64(dtype, eval::int_to_float(dtype, bound))), false)
        }
        Op::Select => known[&srcs[1]].either(b),
        Op::Concat => a.either(known[&srcs[1]]),
        Op::Pad => a.either(b),
        Op::Take => a.either(FloatBounds::exactly(0.0)),
        Op::Rounded | Op::Splat | Op::Reshape | Op::Permute | Op::Expand | Op::Flip | Op::Shrink | Op::Unfold => a,
        _ => FloatBounds::NONE,
    }
}

impl Graph {
    #[doc(hidden)]
    pub fn float_bounds(&mut self, root: Id) -> FloatBounds {
        self.analyse(root, |answers| &mut answers.floats, step)
    }
}
