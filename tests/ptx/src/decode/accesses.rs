//! Loads, stores, atomics and asynchronous copies.

use super::{Decoder, Opcode, misfit, unknown};
use crate::Result;
use crate::floats::{Rounding, flushed, rounded, value};
use crate::kernel::{Action, Function, SINK, TRUE};
use crate::syntax::Operand;
use crate::types::{F32, F64, S32, Space, Type};

const ORDERS: &[&str] = &["weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "gpu", "sys"];
const CACHES: &[&str] = &["nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"];
const PREFETCHES: &[&str] = &["L2::64B", "L2::128B", "L2::256B"];

/// What an atomic makes of the old value and its operands.
fn update(name: &str, ty: Type, space: Space) -> Option<Function> {
    let sum = move |a, b| rounded(ty, value(ty, a) + value(ty, b), Rounding::NearestEven);
    Some(match name {
        "add" if ty == F32 && space != Space::Shared => {
            Box::new(move |[old, b, ..]| flushed(ty, sum(flushed(ty, old), flushed(ty, b))))
        }
        "add" if ty == F32 || ty == F64 => Box::new(move |[old, b, ..]| sum(old, b)),
        _ if !ty.is_integer() => return None,
        "add" => Box::new(|[old, b, ..]| old.wrapping_add(b)),
        "and" => Box::new(|[old, b, ..]| old & b),
        "or" => Box::new(|[old, b, ..]| old | b),
        "xor" => Box::new(|[old, b, ..]| old ^ b),
        "min" => Box::new(move |[old, b, ..]| ty.integer(old).min(ty.integer(b)) as u64),
        "max" => Box::new(move |[old, b, ..]| ty.integer(old).max(ty.integer(b)) as u64),
        "exch" => Box::new(|[_, b, ..]| b),
        "cas" => Box::new(move |[old, b, c, _]| if ty.extend(old) == ty.extend(b) { c } else { old }),
        _ => return None,
    })
}

impl Decoder<'_> {
    pub fn load_or_store(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        [ORDERS, CACHES, PREFETCHES].iter().for_each(|hints| opcode.ignore(hints));
        let space = opcode.space();
        let ty = opcode.ty()?;
        let lanes = opcode.take(|modifier| modifier.strip_prefix('v')?.parse().ok()).unwrap_or(1usize);
        let action = match (opcode.name, operands) {
            ("ld", [results, from]) => {
                Action::Load { results: self.results(results)?, ty, address: self.address(from, space)? }
            }
            ("st", [to, values]) => {
                Action::Store { values: self.sources(values, ty)?, ty, address: self.address(to, space)? }
            }
            _ => return misfit(),
        };
        match &action {
            Action::Load { results: all, .. } | Action::Store { values: all, .. }
                if all.len() == lanes && lanes > 0 =>
            {
                Ok(action)
            }
            _ => misfit(),
        }
    }

    pub fn atomic(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        opcode.ignore(ORDERS);
        let space = opcode.space();
        let ty = opcode.ty()?;
        let Some(function) = opcode.take(|name| update(name, ty, space)) else { return unknown() };
        let (result, rest) = match operands {
            [result, rest @ ..] if opcode.name == "atom" => (self.result(result)?, rest),
            _ => (SINK, operands),
        };
        let sources = match rest {
            [_, b] => [self.source(b, ty)?, TRUE],
            [_, b, c] => [self.source(b, ty)?, self.source(c, ty)?],
            _ => return misfit(),
        };
        Ok(Action::Atomic { result, ty, address: self.address(&rest[0], space)?, sources, function })
    }

    pub fn copy(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        opcode.demand(&["async"])?;
        opcode.ignore(PREFETCHES);
        match (opcode.one_of(&["commit_group", "wait_group", "wait_all", "ca", "cg"]), operands) {
            (Some("commit_group"), []) => Ok(Action::CommitCopies),
            (Some("wait_group"), [Operand::Bits(latest)]) => Ok(Action::WaitForCopies(*latest as usize)),
            (Some("wait_all"), []) => {
                self.emit(Action::CommitCopies);
                Ok(Action::WaitForCopies(0))
            }
            (Some("ca"), [to, from, Operand::Bits(bytes @ (4 | 8 | 16)), rest @ ..])
            | (Some("cg"), [to, from, Operand::Bits(bytes @ 16), rest @ ..]) => {
                if [opcode.space(), opcode.space()] != [Space::Shared, Space::Global] {
                    return Err("it needs `.shared.global`".into());
                }
                let read = self.bytes_read(*bytes, rest)?;
                let to = self.address(to, Space::Shared)?;
                let from = self.address(from, Space::Global)?;
                Ok(Action::StartCopy { to, from, bytes: *bytes as usize, read })
            }
            _ => misfit(),
        }
    }

    /// A copy's last operand is how many bytes it reads, or a predicate that says to read none.
    fn bytes_read(&mut self, bytes: u64, operands: &[Operand]) -> Result<usize> {
        let given = match operands {
            [] => return Ok(self.literal(bytes)),
            [given] => self.source(given, S32)?,
            _ => return misfit(),
        };
        if self.kernel.masks[given] != 1 {
            return Ok(given);
        }
        let result = self.new_register(u64::MAX);
        let function = Box::new(move |[ignores, ..]: [u64; 4]| if ignores == 1 { 0 } else { bytes });
        self.emit(Action::Compute { result, sources: [given; 4], function });
        Ok(result)
    }
}
