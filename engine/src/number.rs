//! The values of the guards' language: exact integers, floats and truths.

use crate::{DType, Op, eval};
use std::fmt;

/// A constant, as guards and `rust { }` blocks see it. Integers are exact: they never wrap.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Number {
    Int(i128),
    Float(f64),
    Bool(bool),
    /// What a division by zero gives. A rule that needs it does not fire.
    Undefined,
}

use Number::*;

impl Number {
    /// The value, if it is an integer.
    pub fn as_int(self) -> Option<i128> {
        if let Int(value) = self { Some(value) } else { None }
    }

    /// The nearest `f64`: 0 or 1 for a truth, and NaN if undefined.
    pub fn as_f64(self) -> f64 {
        match self {
            Int(value) => value as f64,
            Float(value) => value,
            Bool(value) => f64::from(u8::from(value)),
            Undefined => f64::NAN,
        }
    }
}

#[doc(hidden)]
impl Number {
    #[inline]
    pub fn from_bits(dtype: DType, bits: u64) -> Number {
        match dtype {
            DType::Bool => Bool(bits != 0),
            _ if dtype.is_real() => Float(eval::to_f64(dtype, bits)),
            _ => Int(eval::to_int(dtype, bits)),
        }
    }

    /// The bits of this value as a `dtype`, if it fits. A float is rounded, but not to an infinity.
    #[inline]
    pub fn to_bits(self, dtype: DType) -> Option<u64> {
        match self {
            Bool(value) => (dtype == DType::Bool).then_some(value.into()),
            Int(_) | Float(_) if dtype.is_real() => {
                let bits = self
                    .as_int()
                    .map_or_else(|| eval::from_f64(dtype, self.as_f64()), |n| eval::int_to_float(dtype, n));
                let rounded = eval::to_f64(dtype, bits);
                (rounded.is_finite() == self.as_f64().is_finite() && rounded.is_nan() == self.as_f64().is_nan())
                    .then_some(bits)
            }
            Int(value) => (dtype.limits().0..=dtype.limits().1).contains(&value).then_some(value as u64),
            _ => None,
        }
    }

    #[inline]
    pub fn holds(self) -> bool {
        self == Bool(true)
    }

    pub fn defined(self) -> Option<Number> {
        (self != Undefined).then_some(self)
    }

    /// `self || next` if `decides`, else `self && next`, where `self` did not decide.
    pub fn then(self, decides: bool, next: Number) -> Number {
        if self == Bool(!decides) || next == Bool(decides) { next } else { Undefined }
    }

    /// The value of a literal in a rule.
    pub fn of_literal(term: &upat_ops::rule::Term) -> Option<Number> {
        use upat_ops::rule::Kind;
        match term.kind {
            Kind::Int(value) => Some(Int(value)),
            Kind::Float(value) => Some(Float(value)),
            Kind::Bool(value) => Some(Bool(value)),
            _ => None,
        }
    }

    pub fn known(self) -> Number {
        Bool(self.holds())
    }

    pub fn common_length(lengths: &[usize]) -> Number {
        if lengths.iter().all(|length| *length == lengths[0]) { Int(lengths[0] as i128) } else { Undefined }
    }

    pub fn bits(dtype: DType) -> Number {
        Int(dtype.bits().into())
    }

    pub fn least(dtype: DType) -> Number {
        Number::from_bits(dtype, eval::identity(Op::Max, dtype))
    }

    pub fn greatest(dtype: DType) -> Number {
        Number::from_bits(dtype, eval::identity(Op::Min, dtype))
    }

    pub fn is_pow2(self) -> Number {
        self.as_int().map_or(Undefined, |value| Bool(value > 0 && value.count_ones() == 1))
    }

    pub fn ilog2(self) -> Number {
        self.as_int().and_then(i128::checked_ilog2).map_or(Undefined, |log| Int(log.into()))
    }

    pub fn gcd(self, other: Number) -> Number {
        let both = self.as_int().zip(other.as_int());
        both.and_then(|(a, b)| eval::gcd(a.unsigned_abs(), b.unsigned_abs()).try_into().ok()).map_or(Undefined, Int)
    }

    pub fn apply(op: Op, operands: &[Number]) -> Number {
        match *operands {
            [Int(a), Int(b)] if op.info().result == crate::Slot::Bool => Bool(eval::compare(op, a, b)),
            [Int(a), Int(b)] => eval::exact(op, a, b).map_or(Undefined, Int),
            [Int(a)] if op.info().dtypes.has(DType::Index) => eval::exact(op, a, 0).map_or(Undefined, Int),
            [Bool(condition), a, b] => [b, a][usize::from(condition)],
            _ if operands.contains(&Undefined) => Undefined,
            _ => {
                let truths = operands.iter().filter(|operand| matches!(operand, Bool(_))).count();
                let dtype = if truths == 0 { DType::F64 } else { DType::Bool };
                if truths % operands.len() != 0 || !op.info().dtypes.has(dtype) {
                    return Undefined;
                }
                let result = if op.info().result == crate::Slot::Bool { DType::Bool } else { dtype };
                let bits: Option<Vec<u64>> = operands.iter().map(|operand| operand.to_bits(dtype)).collect();
                let value = bits.and_then(|bits| eval::scalar(op, result, dtype, &bits));
                value.map_or(Undefined, |bits| Number::from_bits(result, bits))
            }
        }
    }

    /// The shortest text that reads back as this value of `dtype`.
    pub fn text(self, dtype: DType) -> String {
        match self {
            Float(value) if value.is_nan() => "nan".into(),
            Float(value) => {
                let short = format!("{:?}", value as f32);
                let reads_back =
                    dtype != DType::F64 && short.parse().is_ok_and(|read: f64| f64::from(read as f32) == value);
                if reads_back { short } else { format!("{value:?}") }
            }
            Int(value) => value.to_string(),
            Bool(value) => value.to_string(),
            Undefined => "undefined".into(),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(DType::F64))
    }
}

macro_rules! numbers {
    ($($variant:ident: $($from:ty),*;)*) => {$($(
        impl From<$from> for Number {
            fn from(value: $from) -> Number {
                $variant(value.into())
            }
        }
    )*)*};
}

numbers! {
    Int: i8, i16, i32, i64, i128, u8, u16, u32, u64;
    Float: half::f16, half::bf16, f32, f64;
    Bool: bool;
}
