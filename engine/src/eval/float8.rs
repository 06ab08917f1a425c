//! The OCP 8-bit floats. `f8e5m2` has infinities as IEEE 754 does. `f8e4m3` has none, and only one NaN of each sign.

use crate::DType;

const SIGN: u64 = 0x80;

struct Format {
    fraction_bits: i32,
    bias: i32,
    /// The bits of the greatest finite value. The next stand for what is larger.
    greatest: u64,
    nan: u64,
}

fn format(dtype: DType) -> Format {
    match dtype {
        DType::F8E4M3 => Format { fraction_bits: 3, bias: 7, greatest: 0x7e, nan: 0x7f },
        _ => Format { fraction_bits: 2, bias: 15, greatest: 0x7b, nan: 0x7e },
    }
}

pub fn to_f64(dtype: DType, bits: u64) -> f64 {
    let Format { fraction_bits, bias, greatest, .. } = format(dtype);
    let magnitude = bits & !SIGN;
    let size = if magnitude <= greatest {
        let exponent = (magnitude >> fraction_bits).max(1);
        let digits = magnitude - ((exponent - 1) << fraction_bits);
        libm::scalbn(digits as f64, exponent as i32 - bias - fraction_bits)
    } else if dtype == DType::F8E5M2 && magnitude == greatest + 1 {
        f64::INFINITY
    } else {
        f64::NAN
    };
    if bits & SIGN == 0 { size } else { -size }
}

/// Rounds to the nearest, and a tie to even.
pub fn from_f64(dtype: DType, value: f64) -> u64 {
    let Format { fraction_bits, bias, greatest, nan } = format(dtype);
    let sign = if value.is_sign_negative() { SIGN } else { 0 };
    if value.is_nan() {
        return sign | nan;
    }
    let size = value.abs().min(1e6);
    let exponent = libm::ilogb(size).max(1 - bias);
    let digits = libm::scalbn(size, fraction_bits - exponent).round_ties_even() as u64;
    let magnitude = (((exponent + bias - 1) as u64) << fraction_bits) + digits;
    sign | magnitude.min(greatest + 1)
}
