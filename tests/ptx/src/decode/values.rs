//! The instructions that compute registers from registers: their operands, and those that serve each type.

use super::{Decoder, Opcode, conversions, integers, misfit, reals, unknown};
use crate::Result;
use crate::floats::{flushed, value};
use crate::kernel::{Action, CARRY, Function, Register, TRUE};
use crate::syntax::Operand;
use crate::types::{F32, F64, Kind, Type};
use std::cmp::Ordering;

/// How many sources an instruction has, and what it makes of them.
pub struct Operation(pub usize, pub Function);

pub fn unary(function: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Operation {
    Operation(1, Box::new(move |[a, ..]| function(a)))
}

pub fn binary(function: impl Fn(u64, u64) -> u64 + Send + Sync + 'static) -> Operation {
    Operation(2, Box::new(move |[a, b, ..]| function(a, b)))
}

pub fn ternary(function: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Operation {
    Operation(3, Box::new(move |[a, b, c, _]| function(a, b, c)))
}

/// Whether a comparison holds if its first operand is less, equal, greater, or not ordered.
fn relation(name: &str) -> Option<[bool; 4]> {
    let (ordered, if_unordered) = name.strip_suffix('u').map_or((name, name == "nan"), |stem| (stem, true));
    let [less, equal, greater] = match ordered {
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "lt" | "lo" => [true, false, false],
        "le" | "ls" => [true, true, false],
        "gt" | "hi" => [false, false, true],
        "ge" | "hs" => [false, true, true],
        "num" => [true; 3],
        "nan" => [false; 3],
        _ => return None,
    };
    Some([less, equal, greater, if_unordered])
}

fn comparison(opcode: &mut Opcode, ty: Type) -> Result<Operation> {
    let Some(outcomes) = opcode.take(relation) else { return unknown() };
    let holds = move |order: Option<Ordering>| outcomes[order.map_or(3, |order| (order as isize + 1) as usize)].into();
    Ok(match ty.is_integer() {
        true => binary(move |a, b| holds(Some(ty.integer(a).cmp(&ty.integer(b))))),
        false if opcode.has("ftz") => {
            binary(move |a, b| holds(value(ty, flushed(ty, a)).partial_cmp(&value(ty, flushed(ty, b)))))
        }
        false => binary(move |a, b| holds(value(ty, a).partial_cmp(&value(ty, b)))),
    })
}

/// A comparison, perhaps joined to a third source.
fn predicate(opcode: &mut Opcode, ty: Type) -> Result<Operation> {
    let Operation(count, holds) = comparison(opcode, ty)?;
    let join: fn(u64, u64) -> u64 = match opcode.one_of(&["and", "or", "xor"]) {
        Some("and") => |a, b| a & b,
        Some("or") => |a, b| a | b,
        Some(_) => |a, b| a ^ b,
        None => return Ok(Operation(count, holds)),
    };
    Ok(Operation(3, Box::new(move |sources| join(holds(sources), sources[2]))))
}

fn operation(opcode: &mut Opcode, ty: Type) -> Result<Operation> {
    match opcode.name {
        "mov" => Ok(unary(|a| a)),
        "selp" => Ok(ternary(|a, b, c| if c & 1 == 1 { a } else { b })),
        "setp" => predicate(opcode, ty),
        "cvta" => {
            let window = opcode.space().window();
            let shift = if opcode.has("to") { window.wrapping_neg() } else { window };
            Ok(unary(move |address| address.wrapping_add(shift)))
        }
        _ if ty.is_integer() => integers::operation(opcode, ty),
        _ if ty == F32 || ty == F64 => reals::operation(opcode, ty),
        _ => unknown(),
    }
}

impl Decoder<'_> {
    /// `count` sources, and registers of no meaning after them.
    fn padded(&mut self, operands: &[Operand], count: usize, ty: Type) -> Result<[Register; 4]> {
        if operands.len() != count {
            return misfit();
        }
        let mut sources = [TRUE; 4];
        for (source, operand) in sources.iter_mut().zip(operands) {
            *source = self.source(operand, ty)?;
        }
        Ok(sources)
    }

    pub fn value(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        let Ok(mut ty) = opcode.ty() else { return unknown() };
        let [result, rest @ ..] = operands else { return misfit() };
        let writes_carry = opcode.has("cc");
        let Operation(count, function) = match (opcode.name, result, rest) {
            ("mov", Operand::List(_), [whole]) => return self.unpack(ty, result, whole),
            ("mov", _, [Operand::List(parts)]) => return self.pack(ty, result, parts),
            _ if writes_carry || ["addc", "subc", "madc"].contains(&opcode.name) => {
                return self.with_carry(opcode, ty, writes_carry, operands);
            }
            ("cvt", ..) => {
                let to = std::mem::replace(&mut ty, opcode.ty()?);
                conversions::operation(opcode, to, ty)?
            }
            _ => operation(opcode, ty)?,
        };
        Ok(Action::Compute { sources: self.padded(rest, count, ty)?, result: self.result(result)?, function })
    }

    /// The type of each of so many parts of a register, of which the first is the lowest.
    fn part(whole: Type, count: usize) -> Result<Type> {
        let fits = [2, 4].contains(&count) && whole.bytes() >= count;
        if fits { Ok(Type { kind: Kind::Bits, bits: whole.bits / count as u32 }) } else { misfit() }
    }

    fn pack(&mut self, ty: Type, result: &Operand, parts: &[Operand]) -> Result<Action> {
        let count = parts.len();
        let part = Self::part(ty, count)?;
        let function = Box::new(move |parts: [u64; 4]| {
            parts[..count].iter().rfold(0, |high, low| high << part.bits | part.extend(*low))
        });
        Ok(Action::Compute { sources: self.padded(parts, count, part)?, result: self.result(result)?, function })
    }

    fn unpack(&mut self, ty: Type, parts: &Operand, whole: &Operand) -> Result<Action> {
        let parts = self.results(parts)?;
        let part = Self::part(ty, parts.len())?;
        let take =
            |number: u32| -> Function { Box::new(move |[whole, ..]| part.extend(whole >> (number * part.bits))) };
        let results = parts.into_iter().zip((0..).map(take)).collect();
        Ok(Action::ComputeSeveral { results, sources: [self.source(whole, ty)?; 4] })
    }

    /// Arithmetic on numbers of several words. The carry is the last source.
    fn with_carry(
        &mut self,
        opcode: &mut Opcode,
        ty: Type,
        writes_carry: bool,
        operands: &[Operand],
    ) -> Result<Action> {
        let name = opcode.name.trim_end_matches('c');
        let word = move |register: u64| u128::from(register & ty.mask());
        let shift = if opcode.one_of(&["lo", "hi"]) == Some("hi") { ty.bits } else { 0 };
        let (count, multiplies, subtracts) = match name {
            "add" | "sub" => (2, false, name == "sub"),
            "mad" => (3, true, false),
            _ => return unknown(),
        };
        let exact = move |[a, b, c, carry]: [u64; 4]| match () {
            () if multiplies => {
                word((ty.integer(a).wrapping_mul(ty.integer(b)) >> shift) as u64) + word(c) + word(carry & 1)
            }
            () if subtracts => word(a).wrapping_sub(word(b) + word(carry & 1)),
            () => word(a) + word(b) + word(carry & 1),
        };
        let mut sources = self.padded(&operands[1..], count, ty)?;
        sources[3] = if name == opcode.name { self.literal(0) } else { CARRY };
        let mut results: Vec<(Register, Function)> =
            vec![(self.result(&operands[0])?, Box::new(move |all| exact(all) as u64))];
        if writes_carry {
            results.push((CARRY, Box::new(move |all| (exact(all) >> ty.bits) as u64 & 1)));
        }
        Ok(Action::ComputeSeveral { results, sources })
    }
}
