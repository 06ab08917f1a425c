//! Arithmetic and logic on integers and predicates. A result may have bits beyond its register, which drops them.

use super::values::{Operation, binary, ternary, unary};
use super::{Opcode, unknown};
use crate::Result;
use crate::types::{Kind, Type};

pub fn operation(opcode: &mut Opcode, ty: Type) -> Result<Operation> {
    Ok(match opcode.name {
        "add" => binary(u64::wrapping_add),
        "sub" => binary(u64::wrapping_sub),
        "neg" => unary(u64::wrapping_neg),
        "abs" => unary(move |a| ty.integer(a).unsigned_abs() as u64),
        "min" => binary(move |a, b| ty.integer(a).min(ty.integer(b)) as u64),
        "max" => binary(move |a, b| ty.integer(a).max(ty.integer(b)) as u64),
        "mul" | "mad" => product(opcode, ty)?,
        "dp2a" | "dp4a" => dot_product(opcode, ty)?,
        // A divisor of 0 gives a value that the ISA leaves open.
        "div" => binary(move |a, b| ty.integer(a).checked_div(ty.integer(b)).unwrap_or(-1) as u64),
        "rem" => binary(move |a, b| ty.integer(a).checked_rem(ty.integer(b)).unwrap_or(-1) as u64),

        "and" => binary(|a, b| a & b),
        "or" => binary(|a, b| a | b),
        "xor" => binary(|a, b| a ^ b),
        "not" => unary(|a| !a),
        "shl" => binary(|a, count| a.checked_shl(count as u32).unwrap_or(0)),
        "shr" => binary(move |a, count| (ty.integer(a) >> (count as u32).min(ty.bits)) as u64),
        "shf" => funnel_shift(opcode)?,

        "popc" => unary(move |a| ty.extend(a).count_ones().into()),
        "clz" => unary(move |a| (ty.extend(a).leading_zeros() - (64 - ty.bits)).into()),
        "brev" => unary(move |a| a.reverse_bits() >> (64 - ty.bits)),
        "bfind" if ty.kind == Kind::Unsigned => {
            let counts_from_top = opcode.has("shiftamt");
            let place = move |highest: u32| if counts_from_top { ty.bits - 1 - highest } else { highest };
            unary(move |a| ty.extend(a).checked_ilog2().map_or(u32::MAX, place).into())
        }
        "bfe" => ternary(move |a, start, length| extract(ty, a, start as u8, length as u8)),
        "bfi" => Operation(4, Box::new(|[field, base, start, length]| insert(field, base, start as u8, length as u8))),
        "prmt" => ternary(permute),
        _ => return unknown(),
    })
}

fn product(opcode: &mut Opcode, ty: Type) -> Result<Operation> {
    let count = if opcode.name == "mad" { 3 } else { 2 };
    let addend = move |c: u64| if count == 3 { c } else { 0 };
    let high = move |a, b| (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64;
    Ok(match opcode.one_of(&["lo", "wide", "hi"]) {
        Some("hi") => Operation(count, Box::new(move |[a, b, c, _]| high(a, b).wrapping_add(addend(c)))),
        // These differ only in the width of the result's register.
        Some(_) => Operation(
            count,
            Box::new(move |[a, b, c, _]| ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(addend(c))),
        ),
        None => return Err("it needs `.lo`, `.hi` or `.wide`".into()),
    })
}

/// Adds the products of the first source's halves or bytes with bytes of the second.
fn dot_product(opcode: &mut Opcode, ty: Type) -> Result<Operation> {
    let count = if opcode.name == "dp2a" { 2 } else { 4 };
    let left = Type { bits: 32 / count, ..ty };
    let right = Type { bits: 8, ..opcode.ty()? };
    let first_byte = if count == 2 && opcode.one_of(&["lo", "hi"]) == Some("hi") { 2 } else { 0 };
    let term = move |a: u64, b: u64, at: u32| {
        left.integer(a >> (at * left.bits)) * right.integer(b >> ((first_byte + at) * 8))
    };
    Ok(ternary(move |a, b, c| c.wrapping_add((0..count).map(|at| term(a, b, at)).sum::<i128>() as u64)))
}

fn funnel_shift(opcode: &mut Opcode) -> Result<Operation> {
    let (Some(direction), Some(mode)) = (opcode.one_of(&["l", "r"]), opcode.one_of(&["wrap", "clamp"])) else {
        return unknown();
    };
    let goes_left = direction == "l";
    let wraps = mode == "wrap";
    Ok(ternary(move |low, high, count| {
        let both = high << 32 | low & 0xffff_ffff;
        let count = if wraps { count as u32 % 32 } else { (count as u32).min(32) };
        if goes_left { both << count >> 32 } else { both >> count }
    }))
}

/// A field of bits, extended by its sign if the type has one.
fn extract(ty: Type, register: u64, start: u8, length: u8) -> u64 {
    if length == 0 {
        return 0;
    }
    let field = Type { bits: ty.bits.min(length.into()), ..ty };
    field.extend((ty.integer(register) >> ty.bits.min(start.into())) as u64)
}

fn insert(field: u64, base: u64, start: u8, length: u8) -> u64 {
    let start = start.min(64);
    let mask = (((1u128 << length.min(64)) - 1) << start) as u64;
    base & !mask | (u128::from(field) << start) as u64 & mask
}

/// Each digit of `choices` picks one of the eight bytes, or with its top bit that byte's sign.
fn permute(low: u64, high: u64, choices: u64) -> u64 {
    let bytes = (high << 32 | low & 0xffff_ffff).to_le_bytes();
    let pick = |place: u64| {
        let choice = choices >> (4 * place);
        let byte = bytes[choice as usize & 7];
        if choice & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    };
    u32::from_le_bytes([0, 1, 2, 3].map(pick)).into()
}
