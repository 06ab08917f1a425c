//! The formats of floats, and rounding to them in each direction.

use crate::types::{F32, F64, Kind, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn named(name: &str) -> Option<Rounding> {
        match name {
            "rn" => Some(Rounding::NearestEven),
            "rna" => Some(Rounding::NearestAway),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        }
    }

    pub fn to_whole(self, value: f64) -> f64 {
        match self {
            Rounding::NearestEven => value.round_ties_even(),
            Rounding::NearestAway => value.round(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    /// Whether it never makes a value of this sign larger in size.
    fn shrinks(self, is_negative: bool) -> bool {
        self == Rounding::Zero || self == if is_negative { Rounding::Up } else { Rounding::Down }
    }

    /// The `f64` for the exact value `nearest + error`.
    pub fn adjust(self, nearest: f64, error: f64) -> f64 {
        let goes_down = self == Rounding::Down || self == Rounding::Zero && nearest > 0.0;
        let goes_up = self == Rounding::Up || self == Rounding::Zero && nearest < 0.0;
        match () {
            () if goes_down && error < 0.0 => nearest.next_down(),
            () if goes_up && error > 0.0 => nearest.next_up(),
            () => nearest,
        }
    }
}

/// How many bits the exponent and the fraction of a format narrower than `f64` have.
fn fields(ty: Type) -> (i32, i32) {
    match (ty.kind, ty.bits) {
        (Kind::Brain, _) => (8, 7),
        (Kind::Tensor, _) => (8, 10),
        (_, 16) => (5, 10),
        _ => (8, 23),
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The float in a register.
pub fn value(ty: Type, register: u64) -> f64 {
    match (ty.kind, ty.bits) {
        (Kind::Float, 32) => f32::from_bits(register as u32).into(),
        (Kind::Float, 64) => f64::from_bits(register),
        (Kind::Brain, _) => f32::from_bits((register as u32) << 16).into(),
        (Kind::Tensor, _) => f32::from_bits(register as u32 & !0x1fff).into(),
        _ => {
            let fraction = (register & 0x3ff) as f64;
            let size = match (register >> 10 & 31) as i32 {
                0 => fraction * power_of_two(-24),
                31 if fraction == 0.0 => f64::INFINITY,
                31 => f64::NAN,
                exponent => (fraction + 1024.0) * power_of_two(exponent - 25),
            };
            if register & 0x8000 == 0 { size } else { -size }
        }
    }
}

/// The bits of `value` in a format. Below `f64` a GPU has one NaN, with each bit set but the sign.
pub fn rounded(ty: Type, value: f64, rounding: Rounding) -> u64 {
    if ty == F64 {
        return value.to_bits();
    }
    if value.is_nan() {
        return ty.mask() >> 1;
    }
    if ty == F32 && rounding == Rounding::NearestEven {
        return (value as f32).to_bits().into();
    }
    let (exponent_bits, fraction_bits) = fields(ty);
    let least_exponent = 2 - (1 << (exponent_bits - 1));
    let infinity = ((1 << exponent_bits) - 1) << fraction_bits;
    let size = if value.is_infinite() {
        infinity
    } else {
        let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(least_exponent);
        let digits = rounding.to_whole(value / power_of_two(exponent - fraction_bits)).abs() as u64;
        // The leading digit of a normal number adds one to the exponent's field.
        let size = (((exponent - least_exponent) as u64) << fraction_bits) + digits;
        size.min(infinity - u64::from(rounding.shrinks(value < 0.0)))
    };
    let unused_bits = ty.bits as i32 - 1 - exponent_bits - fraction_bits;
    u64::from(value.is_sign_negative()) << (ty.bits - 1) | size << unused_bits
}

/// A register in which a subnormal `f32` or `f64` has become a zero of its sign.
pub fn flushed(ty: Type, register: u64) -> u64 {
    let exponent = if ty == F64 { 0x7ff << 52 } else { 0xff << 23 };
    if register & exponent == 0 { register & 1 << (ty.bits - 1) } else { register }
}

/// The nearest `f64` to a sum, and what that lacks.
pub fn sum_and_error(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let part_of_b = sum - a;
    (sum, (a - (sum - part_of_b)) + (b - part_of_b))
}

/// An `f64` that a narrower format rounds as it would `nearest + error`: if that is inexact, its odd neighbour.
pub fn to_odd(nearest: f64, error: f64) -> f64 {
    match nearest.to_bits() & 1 {
        0 if error > 0.0 => nearest.next_up(),
        0 if error < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}
