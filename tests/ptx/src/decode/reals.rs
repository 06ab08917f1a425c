//! Arithmetic on `f32` and `f64`. It is done in `f64`, in such a way that an `f32` is rounded only once.

use super::values::{Operation, binary, unary};
use super::{Opcode, unknown};
use crate::Result;
use crate::floats::{Rounding, flushed, rounded, sum_and_error, to_odd, value};
use crate::types::{F32, F64, Type};

/// What stands around an instruction's arithmetic.
#[derive(Clone, Copy)]
struct Mode {
    ty: Type,
    rounding: Rounding,
    flushes: bool,
    saturates: bool,
}

impl Mode {
    fn flush(self, register: u64) -> u64 {
        if self.flushes { flushed(self.ty, register) } else { register }
    }

    fn of<const N: usize>(self, function: impl Fn([f64; N]) -> f64 + Send + Sync + 'static) -> Operation {
        let whole = move |sources: [u64; 4]| {
            let exact = function(std::array::from_fn(|at| value(self.ty, self.flush(sources[at]))));
            self.flush(rounded(self.ty, if self.saturates { saturated(exact) } else { exact }, self.rounding))
        };
        Operation(N, Box::new(whole))
    }

    fn sum(self, a: f64, b: f64) -> f64 {
        let (nearest, error) = sum_and_error(a, b);
        match () {
            // Terms that cancel give -0 only when rounding down.
            () if nearest == 0.0 && self.rounding == Rounding::Down => -(-a - b),
            () if self.ty == F64 => self.rounding.adjust(nearest, error),
            () => to_odd(nearest, error),
        }
    }
}

/// `.sat`: the nearest value from 0 to 1, and 0 for NaN.
pub fn saturated(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// The lesser of two floats, or the greater. NaN gives way to a number, and -0 is less than 0.
fn extreme(a: f64, b: f64, takes_first: bool) -> f64 {
    if b.is_nan() || !a.is_nan() && takes_first { a } else { b }
}

pub fn operation(opcode: &mut Opcode, ty: Type) -> Result<Operation> {
    let is_approximate = opcode.one_of(&["approx", "full"]).is_some();
    let rounding = opcode.take(Rounding::named).unwrap_or(Rounding::NearestEven);
    let mode = Mode { ty, rounding, flushes: opcode.has("ftz"), saturates: opcode.has("sat") };
    let sign = 1 << (ty.bits - 1);
    Ok(match opcode.name {
        "neg" => unary(move |a| mode.flush(a) ^ sign),
        "abs" => unary(move |a| mode.flush(a) & !sign),
        "copysign" => binary(move |a, b| a & sign | b & !sign),
        "min" => mode.of(|[a, b]| extreme(a, b, a.total_cmp(&b).is_le())),
        "max" => mode.of(|[a, b]| extreme(a, b, a.total_cmp(&b).is_ge())),
        "testp" => match opcode.one_of(&["finite", "infinite", "number", "notanumber"]) {
            Some("finite") => unary(move |a| value(ty, a).is_finite().into()),
            Some("infinite") => unary(move |a| value(ty, a).is_infinite().into()),
            Some("number") => unary(move |a| (!value(ty, a).is_nan()).into()),
            Some(_) => unary(move |a| value(ty, a).is_nan().into()),
            None => return unknown(),
        },

        "add" => mode.of(move |[a, b]| mode.sum(a, b)),
        "sub" => mode.of(move |[a, b]| mode.sum(a, -b)),
        "fma" | "mad" if ty == F32 => mode.of(move |[a, b, c]| mode.sum(a * b, c)),
        "mul" if ty == F64 => mode.of(move |[a, b]| rounding.adjust(a * b, a.mul_add(b, -(a * b)))),
        _ if ty == F64 && rounding != Rounding::NearestEven => return unknown(),
        "fma" | "mad" => mode.of(|[a, b, c]| a.mul_add(b, c)),
        "mul" => mode.of(|[a, b]| a * b),
        "div" => mode.of(|[a, b]| a / b),
        "sqrt" => mode.of(|[a]| a.sqrt()),

        // This one reads and writes only the high word.
        "rcp" if ty == F64 && is_approximate => {
            let high = move |register: u64| mode.flush(register) & !0xffff_ffff;
            unary(move |a| high((1.0 / f64::from_bits(high(a))).to_bits()))
        }
        "rcp" => mode.of(|[a]| 1.0 / a),
        _ if !is_approximate => return unknown(),
        "rsqrt" => mode.of(|[a]| 1.0 / a.sqrt()),
        "ex2" => mode.of(|[a]| a.exp2()),
        "lg2" => mode.of(|[a]| a.log2()),
        "sin" => mode.of(|[a]| a.sin()),
        "cos" => mode.of(|[a]| a.cos()),
        "tanh" => mode.of(|[a]| a.tanh()),
        _ => return unknown(),
    })
}
