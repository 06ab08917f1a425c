//! The instructions that the threads of a warp run together.

use super::{Decoder, Opcode, misfit, unknown};
use crate::Result;
use crate::kernel::{Action, Collective, Product, SINK, Shuffle, Vote};
use crate::syntax::Operand;
use crate::types::{BF16, F16, F32, Kind, S32};

impl Decoder<'_> {
    fn on_whole_warp(&mut self, what: Collective) -> Action {
        Action::Together { members: self.literal(u32::MAX.into()), what: Box::new(what) }
    }

    pub fn shuffle(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        opcode.demand(&["sync", "b32"])?;
        let mode = match opcode.one_of(&["up", "down", "bfly", "idx"]) {
            Some("up") => Shuffle::Up,
            Some("down") => Shuffle::Down,
            Some("bfly") => Shuffle::Butterfly,
            Some(_) => Shuffle::Index,
            None => return unknown(),
        };
        let [results, value, lane, limits, members] = operands else { return misfit() };
        let (result, is_valid) = match results {
            Operand::Both(result, is_valid) => (self.register(result)?, self.register(is_valid)?),
            _ => (self.result(results)?, SINK),
        };
        let value = self.source(value, S32)?;
        let lane = self.source(lane, S32)?;
        let limits = self.source(limits, S32)?;
        let what = Box::new(Collective::Shuffle { mode, result, is_valid, value, lane, limits });
        Ok(Action::Together { members: self.source(members, S32)?, what })
    }

    pub fn vote(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        opcode.demand(&["sync"])?;
        let ty = opcode.ty()?;
        let mode = match opcode.one_of(&["all", "any", "uni", "ballot"]) {
            Some("all") => Vote::All,
            Some("any") => Vote::Any,
            Some("uni") => Vote::Uniform,
            Some(_) => Vote::Ballot,
            None => return unknown(),
        };
        let [result, value, members] = operands else { return misfit() };
        let what = Box::new(Collective::Vote { mode, result: self.result(result)?, value: self.source(value, ty)? });
        Ok(Action::Together { members: self.source(members, S32)?, what })
    }

    pub fn load_matrices(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        opcode.demand(&["sync", "aligned", "m8n8", "b16"])?;
        let [results, address] = operands else { return misfit() };
        let results = self.results(results)?;
        if opcode.one_of(&["x1", "x2", "x4"]) != Some(&format!("x{}", results.len())) {
            return misfit();
        }
        let address = self.address(address, opcode.space())?;
        Ok(self.on_whole_warp(Collective::LoadMatrices { results, address, transposes: opcode.has("trans") }))
    }

    pub fn product(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        opcode.demand(&["sync", "aligned"])?;
        let layouts = [opcode.one_of(&["row", "col"]), opcode.one_of(&["row", "col"])];
        let shape = opcode.take(|shape| {
            let (rows, terms) = shape.strip_prefix('m')?.split_once("n8k")?;
            Some((rows.parse::<usize>().ok()?, terms.parse::<usize>().ok()?))
        });
        let [total, left, right, before] = [opcode.ty()?, opcode.ty()?, opcode.ty()?, opcode.ty()?];
        let is_float = total == F32 && left == right;
        let is_of_bytes = total == S32 && [left, right].iter().all(|ty| ty.is_integer() && ty.bits == 8);
        let (rows, terms) = match shape {
            _ if layouts != [Some("row"), Some("col")] || total != before => return unknown(),
            Some(shape @ (16, 8 | 16)) if is_float && (left == F16 || left == BF16) => shape,
            Some(shape @ (16, 4 | 8)) if is_float && left.kind == Kind::Tensor => shape,
            Some(shape @ ((16, 16 | 32) | (8, 16))) if is_of_bytes => shape,
            _ => return unknown(),
        };
        let [d, a, b, c] = operands else { return misfit() };
        let product = Product {
            rows,
            terms,
            types: [left, right],
            saturates: is_of_bytes && opcode.has("satfinite"),
            d: self.results(d)?,
            a: self.sources(a, S32)?,
            b: self.sources(b, S32)?,
            c: self.sources(c, total)?,
        };
        let registers = |lines: usize| lines * terms * left.bits as usize / (32 * 32);
        if [&product.d, &product.a, &product.b, &product.c].map(Vec::len)
            != [rows / 4, registers(rows), registers(8), rows / 4]
        {
            return misfit();
        }
        Ok(self.on_whole_warp(Collective::Multiply(product)))
    }
}
