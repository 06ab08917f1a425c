//! The meaning of each elementwise op on one element.
//!
//! An element is a `u64`: an integer extended by its sign, a float's own bits, or 0 or 1.

mod float8;

use crate::{DType, Op};
use half::{bf16, f16};

/// Past this size, `far_sin` and `far_cos` compute their function.
pub const FAR_ANGLE: f64 = 5e5;

#[inline]
pub fn to_int(dtype: DType, bits: u64) -> i128 {
    if dtype.is_signed() { (bits as i64).into() } else { bits.into() }
}

#[inline]
pub fn to_f64(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
        DType::F8E4M3 | DType::F8E5M2 => float8::to_f64(dtype, bits),
        _ => f64::from_bits(bits),
    }
}

/// `value` rounded once to a float type.
#[inline]
pub fn from_f64(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F32 => (value as f32).to_bits().into(),
        DType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
        DType::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
        DType::F8E4M3 | DType::F8E5M2 => float8::from_f64(dtype, value),
        _ => value.to_bits(),
    }
}

/// The neighbour of an inexact `value` whose last bit is set, which a second rounding takes where one would have.
fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if f64::from(near) == value || value.is_nan() {
        return near;
    }
    f32::from_bits((near.to_bits() - u32::from(f64::from(near).abs() > value.abs())) | 1)
}

pub fn int_to_float(dtype: DType, value: i128) -> u64 {
    let spare = (128 - value.unsigned_abs().leading_zeros()).saturating_sub(50);
    let sticky = i128::from(value & ((1 << spare) - 1) != 0);
    from_f64(dtype, if dtype == DType::F64 { value } else { (value >> spare | sticky) << spare } as f64)
}

/// Reads the element at `index` of a buffer.
#[inline(always)]
pub fn read(dtype: DType, bytes: &[u8], index: usize) -> u64 {
    fn at<const N: usize>(bytes: &[u8], index: usize) -> [u8; N] {
        bytes.as_chunks().0[index]
    }
    match dtype {
        DType::Bool => (bytes[index] != 0).into(),
        DType::U8 | DType::F8E4M3 | DType::F8E5M2 => bytes[index].into(),
        DType::I8 => bytes[index] as i8 as u64,
        DType::I16 => i16::from_ne_bytes(at(bytes, index)) as u64,
        DType::I32 => i32::from_ne_bytes(at(bytes, index)) as u64,
        DType::U16 | DType::F16 | DType::BF16 => u16::from_ne_bytes(at(bytes, index)).into(),
        DType::U32 | DType::F32 => u32::from_ne_bytes(at(bytes, index)).into(),
        _ => u64::from_ne_bytes(at(bytes, index)),
    }
}

#[inline(always)]
pub fn write(dtype: DType, bytes: &mut [u8], index: usize, bits: u64) {
    match dtype.bytes() {
        1 => bytes[index] = bits as u8,
        2 => bytes.as_chunks_mut().0[index] = (bits as u16).to_ne_bytes(),
        4 => bytes.as_chunks_mut().0[index] = (bits as u32).to_ne_bytes(),
        _ => bytes.as_chunks_mut().0[index] = bits.to_ne_bytes(),
    }
}

/// What an empty reduction with `op` gives.
pub fn identity(op: Op, dtype: DType) -> u64 {
    let (float, int) = match op {
        Op::Max => (f64::NEG_INFINITY, dtype.limits().0),
        Op::Min => (f64::INFINITY, dtype.limits().1),
        Op::Mul => (1.0, 1),
        _ => (0.0, 0),
    };
    if dtype.is_float() { from_f64(dtype, float) } else { int as u64 }
}

pub fn gcd(mut a: u128, mut b: u128) -> u128 {
    while b != 0 {
        (a, b) = (b, if let (Ok(a), Ok(b)) = (u64::try_from(a), u64::try_from(b)) { (a % b).into() } else { a % b });
    }
    a
}

#[inline]
pub fn compare<T: PartialOrd>(op: Op, a: T, b: T) -> bool {
    match op {
        Op::Lt => a < b,
        Op::Le => a <= b,
        Op::Eq => a == b,
        _ => a != b,
    }
}

/// An op on unbounded integers; none where it is undefined or outgrows an `i128`.
#[inline]
pub fn exact(op: Op, a: i128, b: i128) -> Option<i128> {
    let floor = || Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
    match op {
        Op::Add => a.checked_add(b),
        Op::Sub => a.checked_sub(b),
        Op::Mul => a.checked_mul(b),
        Op::Div | Op::RawDiv => a.checked_div(b),
        Op::Rem | Op::RawRem => a.checked_rem(b),
        Op::FloorDiv => floor(),
        Op::FloorMod => Some(a - floor()? * b),
        Op::Neg => a.checked_neg(),
        Op::Abs => a.checked_abs(),
        Op::Not => Some(!a),
        Op::And => Some(a & b),
        Op::Or => Some(a | b),
        Op::Xor => Some(a ^ b),
        Op::Shl | Op::RawShl => a.checked_mul((0..127).contains(&b).then(|| 1 << b)?),
        Op::Shr | Op::RawShr => (0..127).contains(&b).then(|| a >> b),
        Op::Max => Some(a.max(b)),
        Op::Min => Some(a.min(b)),
        Op::Within => Some(a),
        _ => None,
    }
}

/// `op` on operands of the type `from`, giving a `to`.
///
/// There is no value where a machine op's precondition fails, or where an `index` outgrows 64 bits.
#[inline(always)]
pub fn scalar(op: Op, to: DType, from: DType, operands: &[u64]) -> Option<u64> {
    let (a, b) = (operands[0], operands.get(1).copied().unwrap_or(0));
    match op {
        Op::Select => Some(if a != 0 { b } else { operands[2] }),
        Op::Rounded => Some(a),
        Op::Threefry => Some(threefry(a, b)),
        Op::ToE4m3 => Some(from_f64(DType::F8E4M3, to_f64(from, a))),
        Op::ToE5m2 => Some(from_f64(DType::F8E5M2, to_f64(from, a))),
        Op::FromE4m3 => Some(from_f64(to, to_f64(DType::F8E4M3, a))),
        Op::FromE5m2 => Some(from_f64(to, to_f64(DType::F8E5M2, a))),
        Op::Cast | Op::RawCast => cast(to, from, a, op == Op::RawCast),
        Op::Bitcast => Some(if to.is_float() { a & u64::MAX >> (64 - to.bits()) } else { to.wrap(a.into()) as u64 }),
        Op::Lt | Op::Le | Op::Eq | Op::Ne if from.is_float() => {
            Some(compare(op, to_f64(from, a), to_f64(from, b)).into())
        }
        Op::Lt | Op::Le | Op::Eq | Op::Ne => Some(compare(op, to_int(from, a), to_int(from, b)).into()),
        Op::Neg if to.is_float() => Some(a ^ 1 << (to.bits() - 1)),
        Op::Abs if to.is_float() => Some(a & !(1 << (to.bits() - 1))),
        Op::Scale
            if to_f64(to, b).abs() > if to == DType::F64 { 2000.0 } else { 250.0 }
                || to_f64(to, b).fract().abs() > 0.0 =>
        {
            None
        }
        Op::Scale if to_f64(to, b).is_nan() && !to_f64(to, a).is_nan() => None,
        Op::Fma if to == DType::F32 => {
            let [a, b, c] = [a, b, operands[2]].map(|bits| f32::from_bits(bits as u32));
            Some(a.mul_add(b, c).to_bits().into())
        }
        Op::Fma => Some(from_f64(to, to_f64(to, a).mul_add(to_f64(to, b), to_f64(to, operands[2])))),
        Op::Rsqrt if to != DType::F64 => Some(from_f64(to, (1.0 / (to_f64(to, a) as f32).sqrt()).into())),
        // A 16-bit op is the `f32` op, rounded.
        _ if to.is_float() && to.bits() < 32 => {
            Some(from_f64(to, f64::from(float(op, to_f64(to, a), to_f64(to, b)) as f32)))
        }
        // An f64 holds more than twice the digits of the narrower types, so rounding twice changes nothing.
        _ if to.is_float() => Some(from_f64(to, float(op, to_f64(to, a), to_f64(to, b)))),
        _ => integer(op, to, to_int(to, a), to_int(to, b)),
    }
}

fn threefry(counter: u64, key: u64) -> u64 {
    const ROTATIONS: [u32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
    let keys = [key as u32, (key >> 32) as u32, (key ^ key >> 32) as u32 ^ 0x1bd1_1bda];
    let mut low = (counter as u32).wrapping_add(keys[0]);
    let mut high = ((counter >> 32) as u32).wrapping_add(keys[1]);
    for round in 1..=20 {
        low = low.wrapping_add(high);
        high = high.rotate_left(ROTATIONS[(round - 1) % 8]) ^ low;
        if round % 4 == 0 {
            let injection = round / 4;
            low = low.wrapping_add(keys[injection % 3]);
            high = high.wrapping_add(keys[(injection + 1) % 3]).wrapping_add(injection as u32);
        }
    }
    u64::from(high) << 32 | u64::from(low)
}

fn cast(to: DType, from: DType, bits: u64, is_raw: bool) -> Option<u64> {
    if !from.is_float() {
        let value = to_int(from, bits);
        return Some(match to {
            DType::Bool => (value != 0).into(),
            _ if to.is_float() => int_to_float(to, value),
            _ => to.wrap(value) as u64,
        });
    }
    let value = to_f64(from, bits);
    match to {
        DType::Bool => Some((value != 0.0).into()),
        _ if to.is_float() => Some(from_f64(to, value)),
        _ => {
            let held = (value as i128).clamp(to.limits().0, to.limits().1);
            (!is_raw || held == value as i128 && !value.is_nan()).then_some(held as u64)
        }
    }
}

#[inline(always)]
fn float(op: Op, a: f64, b: f64) -> f64 {
    match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Div => a / b,
        Op::Rem => a % b,
        Op::Max | Op::Min if a.is_nan() => a,
        Op::Max | Op::RawMax if a > b => a,
        Op::Min | Op::RawMin if a < b => a,
        Op::Max | Op::Min | Op::RawMax | Op::RawMin => b,
        Op::Exp => libm::exp(a),
        Op::Exp2 => libm::exp2(a),
        Op::Log => libm::log(a),
        Op::Log2 => libm::log2(a),
        Op::Sin => libm::sin(a),
        Op::Cos => libm::cos(a),
        Op::Tanh => libm::tanh(a),
        Op::Erf => libm::erf(a),
        Op::Log1p => libm::log1p(a),
        Op::Expm1 => libm::expm1(a),
        Op::Tan => libm::tan(a),
        Op::Asin => libm::asin(a),
        Op::Acos => libm::acos(a),
        Op::Atan => libm::atan(a),
        Op::Atan2 => libm::atan2(a, b),
        Op::Sqrt => a.sqrt(),
        Op::Rsqrt => 1.0 / a.sqrt(),
        Op::Ceil => a.ceil(),
        Op::Round => a.round_ties_even(),
        Op::Pow => libm::pow(a, b),
        Op::FarSin if b.abs() > FAR_ANGLE => libm::sin(b),
        Op::FarCos if b.abs() > FAR_ANGLE => libm::cos(b),
        Op::FarSin | Op::FarCos => a,
        Op::Scale if b.is_nan() => b,
        Op::Scale => libm::scalbn(a, b as i32),
        Op::Floor => a.floor(),
        Op::Trunc => a.trunc(),
        _ => unreachable!("{} is not an op on floats", op.name()),
    }
}

#[inline]
fn integer(op: Op, dtype: DType, a: i128, b: i128) -> Option<u64> {
    let width = i128::from(dtype.bits());
    let word = a as u64 & u64::MAX >> (64 - width);
    let value = match op {
        Op::Not if dtype == DType::Bool => a ^ 1,
        Op::Mul => a.wrapping_mul(b),
        Op::Div | Op::FloorDiv if b == 0 => 0,
        Op::Rem | Op::FloorMod if b == 0 => a,
        Op::Shl => a << (b & (width - 1)),
        Op::Shr => a >> (b & (width - 1)),
        Op::Rotl => i128::from(word) << (b & (width - 1)) | i128::from(word) >> (width - (b & (width - 1))),
        Op::Popcount => word.count_ones().into(),
        Op::Clz => i128::from(word.leading_zeros()) - (64 - width),
        Op::Ctz => i128::from(word.trailing_zeros()).min(width),
        Op::MulHigh => a.wrapping_mul(b) >> width,
        Op::RawDiv | Op::RawRem if b == -1 && a == dtype.limits().0 => return None,
        Op::RawShl | Op::RawShr if !(0..width).contains(&b) => return None,
        _ => exact(op, a, b)?,
    };
    let wrapped = dtype.wrap(value);
    (wrapped == value || dtype != DType::Index).then_some(wrapped as u64)
}
