//! A group's tile of a contraction: its operands pass through local memory, and each thread has a tile in registers.

use super::layouts::Layout;
use super::matrices::Matrices;
use super::{Dimension, runs};
use crate::schedule::Scheduler;
use crate::schedule::formula::Formula;
use crate::schedule::nest::{Block, Digit, Kept, Step, Tail, term};
use upat_engine::{Id, Op, Result};

/// What a row in local memory has beyond its elements, so that a column lies in several banks and vectors stay aligned.
pub const PADDING: i64 = 4;

/// How threads cover the rows or the columns of a group's tile.
#[derive(Clone)]
pub struct Side {
    pub extent: i64,
    pub digits: Vec<Digit>,
}

impl Side {
    /// The same digits, with copies in place of the lanes. A statement has vectors along only one axis.
    pub fn in_scalars(&self) -> Vec<Digit> {
        let scalar =
            |digit: &Digit| if let Digit::Vectorised(lanes) = *digit { Digit::Unrolled(lanes) } else { *digit };
        self.digits.iter().map(scalar).chain([Digit::Vectorised(1)]).collect()
    }
}

pub struct Tile {
    pub blocks: [Block; 2],
    pub sides: [Side; 2],
    pub threads: i64,
    /// How many terms local memory holds at a time.
    pub depth: i64,
    pub matrices: Option<Matrices>,
}

/// A part of a term that varies along the terms and one side.
#[derive(Clone, Copy)]
pub struct Operand {
    pub value: Id,
    pub side: usize,
    /// Whether neighbouring threads load neighbouring terms, and the most lanes that their loads may have.
    pub is_along_terms: bool,
    pub lanes: i64,
    /// The register in which threads hold it already, as a matrix instruction wants it.
    pub held: Option<Id>,
}

impl Scheduler<'_> {
    /// The sides of a tile in which each of so many threads along a side takes `each` points, of so many bytes.
    pub(super) fn sides_of_threads(&self, threads: [i64; 2], each: [i64; 2], bytes: usize) -> [Side; 2] {
        [0, 1].map(|side| {
            let lanes = each[side].min((self.machine.vector_bytes / bytes.max(4)).max(1) as i64);
            let stride = if side == 0 { threads[1] } else { 1 };
            Side {
                extent: threads[side] * each[side],
                digits: runs(each[side] / lanes, threads[side], stride, lanes).into(),
            }
        })
    }

    /// `value` at `point`, and the way in which its loads are coalesced.
    pub(super) fn operand(
        &mut self,
        value: Id,
        side: usize,
        [own, terms]: [&Dimension; 2],
        point: &[(Id, Id)],
    ) -> Operand {
        let is_along_terms = self.scatter(value, terms) < self.scatter(value, own);
        let lanes = self.widest(&[value], if is_along_terms { terms } else { own });
        Operand { value: self.replace(value, point), side, is_along_terms, lanes, held: None }
    }

    /// As [`Scheduler::operand`], for a matrix instruction. It is only copied, so its lanes fill a whole load. `axes` are
    /// those of its side and of the terms at `point`, along which it may run further than along the last of its own.
    pub(super) fn copied_operand(
        &mut self,
        value: Id,
        side: usize,
        dimensions: [&Dimension; 2],
        axes: [Id; 2],
        point: &[(Id, Id)],
    ) -> Operand {
        let operand = self.operand(value, side, dimensions, point);
        let along = usize::from(operand.is_along_terms);
        let flat = self.dimension(&[axes[along]]);
        let flattened = self.simple(operand.value);
        let is_copy = self.graph.op(value) == Op::Load;
        let least_bytes = if is_copy { 1 } else { 4 };
        let lanes = self.widest_of(&[value], dimensions[along], least_bytes);
        Operand { lanes: lanes.max(self.widest_of(&[flattened], &flat, least_bytes)), ..operand }
    }

    /// Has the group copy an operand's tile for a block of terms to local memory, which has room for so many `copies`.
    pub(super) fn stage(&mut self, tile: &Tile, operand: &Operand, terms: Block, copies: i64) -> Result<Kept> {
        let extent = tile.sides[operand.side].extent;
        let Layout { is_along_terms, stride, length, swizzle, .. } = self.layout(tile, operand);
        let strides = if is_along_terms { [stride, 1] } else { [1, stride] };
        let mut axes = [(tile.blocks[operand.side], extent, strides[0]), (terms, tile.depth, strides[1])];
        if !operand.is_along_terms {
            axes.reverse();
        }
        let [slow, fast] = axes.map(|axis| axis.1);
        let lanes = operand.lanes.min(fast).min((slow * fast / tile.threads).max(1));
        let across = (fast / lanes).min(tile.threads);
        let down = tile.threads / across;
        let digits = [runs((slow / down).max(1), down, across, 1), runs(fast / lanes / across, across, 1, lanes)];
        let [slow, fast] = [0, 1].map(|place| {
            let (block, extent, stride) = axes[place];
            let end = self.size(block.axis);
            term(self.graph, Op::List, &[&block.axis, &block.start, &end, &extent, &stride, &digits[place]])
        });
        let number = self.with(Op::FloorDiv, terms.start, tile.depth);
        let copy = self.with(Op::FloorMod, number, copies);
        let offset = self.with(Op::Mul, copy, length);
        let [read, fill] =
            self.built_parts(Op::InGroupTile, &[&operand.value, &slow, &fast, &offset, &(copies * length), &swizzle])?;
        Ok(Kept { value: operand.value, read: self.simple(read), fill })
    }

    pub(super) fn spread_tile(&mut self, loops: &mut Id, tile: &Tile) -> Result<()> {
        self.act(loops, Step::Spread(tile.blocks[1].axis, &tile.sides[1].digits))?;
        self.act(loops, Step::Spread(tile.blocks[0].axis, &tile.sides[0].in_scalars()))
    }

    /// Has each thread take its rows of these reads into registers at each term, so that it can read them as vectors.
    pub(super) fn hold_rows(&mut self, loops: &mut Id, tile: &Tile, terms: Id, reads: &[Id]) -> Result<()> {
        let [rows, _] = tile.blocks;
        // A copy that is known to lie past the end is left out, so a vector could reach a row that nothing has written.
        let is_ragged = self.graph.facts(self.size(rows.axis)).hi < tile.sides[0].extent.into()
            && self.graph.facts(self.size(rows.axis)).hi % 4 != 0;
        let digits = if is_ragged { tile.sides[0].in_scalars() } else { tile.sides[0].digits.clone() };
        let mut kept = Vec::new();
        for &value in reads {
            let [read, fill] = self.built_parts(Op::InRegisters, &[&value, &rows, &&digits[..]])?;
            kept.push(Kept { value, read, fill });
        }
        self.act(loops, Step::KeepInside(terms, &kept))
    }

    /// The loops of a contraction over two axes and one of terms. While the group works on one block of terms, it
    /// loads the next.
    pub(super) fn contract_in_tiles(&mut self, formula: &Formula, tile: &Tile, operands: &[Operand]) -> Result<Id> {
        let reduction = formula.reduction(self.graph).expect("a contraction has a reduction");
        let axis = reduction.axes[0];
        let whole = self.whole(axis);
        let mut loops = self.loops(formula, &[tile.blocks[0], tile.blocks[1], whole])?;
        // A matrix instruction rounds once for all its terms.
        let at_once = tile.matrices.as_ref().map_or(1, |matrices| matrices.unit.sizes[2]);
        self.bound_chain(&mut loops, &reduction, axis, at_once, tile.depth)?;
        let terms = self.tile_block(axis, tile.depth);
        self.act(&mut loops, Step::Split(terms, Tail::InTurn))?;
        self.spread_tile(&mut loops, tile)?;

        let has_next = self.graph.facts(whole.end).hi > tile.depth.into();
        let stages = self.stages_ahead(tile, operands, whole.end);
        let copies = stages.unwrap_or(1 + i64::from(has_next));
        let staged = operands.iter().filter(|operand| operand.held.is_none());
        let kept = staged.map(|operand| self.stage(tile, operand, terms, copies)).collect::<Result<Vec<_>>>()?;
        self.act(&mut loops, Step::KeepInGroup(axis, &kept))?;
        match &tile.matrices {
            Some(matrices) => {
                let left = match operands[0].held {
                    Some(register) => (register, None),
                    None => (kept[0].read, Some(self.layout(tile, &operands[0]))),
                };
                let right = (kept[kept.len() - 1].read, Some(self.layout(tile, &operands[1])));
                self.use_matrices(&mut loops, matrices, terms, [left, right], reduction.id)?;
            }
            None => {
                // Past the last term a product of two operands is 0, and adds nothing.
                let is_staged = |factor: &Id| operands.iter().any(|operand| operand.value == *factor);
                let is_product = reduction.op == Op::Add
                    && self.graph.op(reduction.term) == Op::Mul
                    && self.graph.operands(reduction.term).iter().all(is_staged);
                if is_product {
                    self.act(&mut loops, Step::Extend(axis, tile.depth))?;
                }
                let of_rows = operands.iter().zip(&kept).filter(|(operand, _)| operand.side == 0);
                self.hold_rows(&mut loops, tile, axis, &of_rows.map(|(_, kept)| kept.read).collect::<Vec<_>>())?;
            }
        }
        match stages {
            Some(stages) => self.act(&mut loops, Step::CopyAhead(terms, stages))?,
            None if has_next => self.act(&mut loops, Step::Prefetch(terms))?,
            None => {}
        }
        self.widen_stores(&mut loops, tile, formula)?;
        Ok(loops)
    }
}
