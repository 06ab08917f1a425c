//! Skips the terms of a contraction that padding makes 0, where they are 0 for a whole register tile.
//!
//! ```text
//! for k in 0..3 { acc[i] += (if 1 <= i + k { x[i + k - 1] } else { 0.0 }) * w[k] }
//! ```
//!
//! In the tile over `first..stop`, this loop starts at `max(0, 2 - stop)`.

use super::plan::Schedule;
use crate::schedule::Scheduler;
use crate::schedule::formula::Reduction;
use crate::schedule::gaps::{conditions, uncast};
use crate::schedule::nest::Block;
use rustc_hash::FxHashMap;
use std::ops::Range;
use upat_engine::{Graph, Id, Op, linear};

/// For a tensor that is stored with a border of zeros, the part of each dimension that lies inside it.
pub type Interiors = FxHashMap<Id, Vec<Range<i64>>>;

/// The terms of `left - right`, for a condition `left < right` on indices.
fn excess(graph: &Graph, condition: Id) -> Option<Vec<linear::Term>> {
    let (Op::Lt, &[left, right]) = (graph.op(condition), graph.operands(condition)) else { return None };
    let is_on_indices = graph.dtype(left) == upat_engine::DType::Index;
    linear::difference(graph, left, right).filter(|_| is_on_indices).map(|terms| terms.to_vec())
}

fn interior(graph: &Graph, define: Id) -> Option<Vec<Range<i64>>> {
    let [buffer, coordinates, value] = graph.srcs(define);
    let whole = graph.dims(buffer).iter().map(|size| Some(0..graph.int(*size)? as i64)).collect::<Option<Vec<_>>>()?;
    let mut inside = whole.clone();
    for mut terms in conditions(graph, value).into_iter().filter_map(|condition| excess(graph, condition)) {
        let constant: i64 = terms.extract_if(.., |term| term.atom == Id::NONE).map(|term| term.coefficient).sum();
        let [term] = terms[..] else { continue };
        match graph.operands(coordinates).iter().position(|own| *own == term.atom) {
            Some(place) if term.coefficient == 1 => inside[place].end = -constant,
            Some(place) if term.coefficient == -1 => inside[place].start = constant + 1,
            _ => {}
        }
    }
    (inside != whole).then_some(inside)
}

/// Of the tensors that one formula gives, and that nothing else may change.
pub fn interiors(graph: &Graph, statements: &[Id]) -> Interiors {
    let mut writers: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
    for &statement in statements {
        let is_formula = graph.op(statement) == Op::Define;
        let written = if is_formula { vec![graph.operands(statement)[0]] } else { graph.find(statement, Op::Var) };
        written.into_iter().for_each(|buffer| writers.entry(buffer).or_default().push(statement));
    }
    let of_buffer = |(buffer, writers): (Id, Vec<Id>)| match writers[..] {
        [only] if graph.op(only) == Op::Define => Some((buffer, interior(graph, only)?)),
        _ => None,
    };
    writers.into_iter().filter_map(of_buffer).collect()
}

impl Scheduler<'_> {
    /// Those of [`conditions`] for a load from a tensor that is stored with its border.
    fn conditions_of_border(&mut self, factor: Id) -> Vec<Id> {
        let load = uncast(self.graph, factor);
        let (Op::Load, &[buffer, position, mask, _]) = (self.graph.op(load), self.graph.operands(load)) else {
            return Vec::new();
        };
        let Some(inside) = self.interiors.get(&buffer).filter(|_| self.graph.is_true(mask)).cloned() else {
            return Vec::new();
        };
        let mut found = Vec::new();
        let mut outer = position;
        for (size, range) in self.graph.dims(buffer).to_vec().into_iter().zip(inside).rev() {
            let coordinate = self.op(Op::FloorMod, outer, size);
            let before = self.graph.index(range.start - 1);
            found.push(self.op(Op::Lt, before, coordinate));
            found.push(self.with(Op::Lt, coordinate, range.end));
            outer = self.op(Op::FloorDiv, outer, size);
        }
        found
    }

    /// The least that a term is in a tile of `rows`, as a value from outside the loops over the `varying` axes.
    fn least_in_tile(&mut self, term: linear::Term, rows: Block, varying: &[Id]) -> Option<Id> {
        let linear::Term { atom, coefficient } = term;
        if atom == Id::NONE {
            return Some(self.graph.index(coefficient));
        }
        let is_quotient = self.graph.op(atom) == Op::FloorDiv && {
            let [dividend, divisor] = self.graph.srcs(atom);
            dividend == rows.axis && self.graph.int(divisor) > Some(0)
        };
        let reads_memory = !self.graph.find(atom, Op::Load).is_empty();
        let extreme = if atom == rows.axis || is_quotient {
            let point = if coefficient > 0 { rows.start } else { self.with(Op::Sub, rows.end, 1) };
            self.replace(atom, &[(rows.axis, point)])
        } else if reads_memory || varying.iter().any(|axis| self.graph.reaches(atom, *axis)) {
            let facts = self.graph.facts(atom);
            let bound = i32::try_from(if coefficient > 0 { facts.lo } else { facts.hi }).ok()?;
            self.graph.index(bound.into())
        } else {
            atom
        };
        Some(self.with(Op::Mul, extreme, coefficient))
    }

    /// Drops the points of a reduced axis at which a condition fails throughout the tile.
    fn narrow(&mut self, block: &mut Block, condition: Id, rows: Block, varying: &[Id]) -> Option<()> {
        let mut terms = excess(self.graph, condition)?;
        let step = terms.extract_if(.., |term| term.atom == block.axis).next()?.coefficient;
        let mut rest = self.graph.index(0);
        for term in terms {
            let least = self.least_in_tile(term, rows, varying)?;
            rest = self.op(Op::Add, rest, least);
        }
        // The points that are left have `step * axis + rest < 0`.
        if step > 0 {
            let room = self.with(Op::Mul, rest, -1);
            let end = self.ceil_div(room, step);
            block.end = self.op(Op::Min, block.end, end);
        } else {
            let last_skipped = self.with(Op::FloorDiv, rest, -step);
            let start = self.with(Op::Add, last_skipped, 1);
            block.start = self.op(Op::Max, block.start, start);
        }
        Some(())
    }

    /// The blocks of a contraction's axes, with those of its reduction narrowed for the tile `rows`.
    pub(super) fn without_padding(
        &mut self,
        reduction: &Reduction,
        schedule: &Schedule,
        blocks: &[Block],
        rows: Block,
    ) -> Vec<Block> {
        let mut blocks = blocks.to_vec();
        if !self.may_skip_zeros(reduction) {
            return blocks;
        }
        let first = blocks.len() - reduction.axes.len();
        let is_varying =
            |place: &usize| *place >= first || schedule.tile(*place) > 1 || blocks[*place].axis == rows.axis;
        let varying: Vec<Id> = (0..blocks.len()).filter(is_varying).map(|place| blocks[place].axis).collect();
        // The innermost loop keeps its length. A masked operand is packed, and the loops inside the first are then one.
        let last = blocks.len() - 1;
        for factor in self.graph.operands(reduction.term).to_vec() {
            let masked = conditions(self.graph, factor).into_iter().map(|condition| (condition, last.min(first + 1)));
            let bordered = self.conditions_of_border(factor).into_iter().map(|condition| (condition, last));
            for (condition, end) in masked.chain(bordered) {
                for place in (first..end).filter(|place| schedule.tile(*place) == 1) {
                    self.narrow(&mut blocks[place], condition, rows, &varying);
                }
            }
        }
        blocks
    }
}
