//! `cvt`, between each two types and into pairs of 16-bit floats.

use super::Opcode;
use super::reals::saturated;
use super::values::{Operation, binary, unary};
use crate::Result;
use crate::floats::{Rounding, flushed, rounded, to_odd, value};
use crate::types::{BF16, F16, F32, F64, Kind, Type};

const NEEDS_ROUNDING: &str = "it needs a way to round";

pub fn operation(opcode: &mut Opcode, to: Type, from: Type) -> Result<Operation> {
    let saturates = opcode.has("sat");
    match (from.is_integer(), to.is_integer()) {
        (true, true) if saturates => Ok(unary(move |a| to.saturate(from.integer(a)))),
        (true, true) => Ok(unary(move |a| to.extend(from.extend(a)))),
        (true, false) if !saturates => of_integer(opcode, to, from),
        (true, false) => super::unknown(),
        (false, _) => of_float(opcode, to, from, saturates),
    }
}

fn of_integer(opcode: &mut Opcode, to: Type, from: Type) -> Result<Operation> {
    let rounding = opcode.take(Rounding::named).ok_or(NEEDS_ROUNDING)?;
    Ok(unary(move |a| {
        let exact = from.integer(a);
        let nearest = exact as f64;
        let error = (exact - nearest as i128) as f64;
        rounded(to, if to == F64 { rounding.adjust(nearest, error) } else { to_odd(nearest, error) }, rounding)
    }))
}

fn of_float(opcode: &mut Opcode, to: Type, from: Type, saturates: bool) -> Result<Operation> {
    let flushes = opcode.has("ftz");
    let flush = move |ty: Type, register: u64| if flushes && ty == F32 { flushed(ty, register) } else { register };
    let read = move |register: u64| value(from, flush(from, register));
    let to_whole = opcode.take(|modifier| Rounding::named(modifier.strip_suffix('i')?));
    if to.is_integer() {
        let to_whole = to_whole.ok_or(NEEDS_ROUNDING)?;
        let of_nan = if from == F64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
        return Ok(unary(
            move |a| if read(a).is_nan() { of_nan } else { to.saturate(to_whole.to_whole(read(a)) as i128) },
        ));
    }
    let element = match to.kind {
        Kind::FloatPair => F16,
        Kind::BrainPair => BF16,
        _ => to,
    };
    let rounding = match opcode.take(Rounding::named) {
        None if element.bits < from.bits || to.kind == Kind::Tensor => return Err(NEEDS_ROUNDING.into()),
        rounding => rounding.unwrap_or(Rounding::NearestEven),
    };
    let drops_negatives = opcode.has("relu");
    let convert = move |register: u64| {
        let exact = to_whole.map_or(read(register), |to_whole| to_whole.to_whole(read(register)));
        let exact = if saturates || drops_negatives && exact < 0.0 { saturated(exact) } else { exact };
        flush(element, rounded(element, exact, rounding))
    };
    Ok(if element == to { unary(convert) } else { binary(move |high, low| convert(high) << 16 | convert(low)) })
}
