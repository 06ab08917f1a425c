//! Contractions by a GPU's matrix instruction: each subgroup has some small matrices of a group's tile.

use super::check_group;
use super::contract::{Contraction, Shape};
use super::tiles::{PADDING, Side};
use crate::Instruction;
use crate::schedule::Scheduler;
use crate::schedule::action::Part;
use crate::schedule::formula::Formula;
use crate::schedule::nest::{Block, Digit, Step, term};
use std::cmp::Reverse;
use upat_engine::matrix::{Coordinate, MatrixUnit, THREADS};
use upat_engine::rewrite::{Kind, Rewriter};
use upat_engine::{Id, Math, Op, Result, bail};

/// The most neighbours that a thread reads or writes at once.
const LONGEST_RUN: i64 = 4;

/// The small matrices of a group's tile.
pub struct Matrices {
    unit: &'static MatrixUnit,
    /// Along each side, how many subgroups there are, and how many matrices each has.
    subgroups: [i64; 2],
    each: [i64; 2],
}

/// The two operands of an instruction, each with its side.
type Factors = [(Id, usize); 2];

impl Matrices {
    /// The digits of a matrix's number along a side.
    fn numbering(&self, side: usize) -> [Digit; 2] {
        let stride = THREADS * if side == 0 { self.subgroups[1] } else { 1 };
        [Digit::Threaded { count: self.subgroups[side], stride }, Digit::Unrolled(self.each[side])]
    }

    fn side(&self, side: usize) -> Side {
        let Coordinate { thread, lane } = self.unit.result.place[side];
        let of_thread = thread.iter().map(|&[stride, count, weight]| (weight, Digit::Threaded { count, stride }));
        let of_lane = lane.iter().map(|&[_, count, weight]| (weight, Digit::Unrolled(count)));
        let mut fields: Vec<(i64, Digit)> = of_thread.chain(of_lane).collect();
        fields.sort_by_key(|field| Reverse(field.0));
        let mut digits: Vec<Digit> =
            self.numbering(side).into_iter().chain(fields.into_iter().map(|field| field.1)).collect();
        match digits.pop() {
            Some(Digit::Unrolled(lanes @ ..=LONGEST_RUN)) => digits.push(Digit::Vectorised(lanes)),
            last => digits.extend(last.into_iter().chain([Digit::Vectorised(1)])),
        }
        Side { extent: self.subgroups[side] * self.each[side] * self.unit.sizes[side], digits }
    }
}

/// The fields that give a lane's slot along a coordinate, and how many slots there are.
fn slots(coordinate: &Coordinate) -> (Vec<[i64; 3]>, i64) {
    let mut fields = coordinate.lane.to_vec();
    fields.sort_by_key(|[_, _, weight]| *weight);
    let mut slots = 1;
    for [_, count, weight] in &mut fields {
        *weight = slots;
        slots *= *count;
    }
    (fields, slots)
}

impl Scheduler<'_> {
    /// The first instruction whose rules allow the term, and its two operands as they are before any cast.
    pub(super) fn matrix_unit(&mut self, contraction: &Contraction) -> Result<Option<(&'static MatrixUnit, Factors)>> {
        let reduction = &contraction.reduction;
        let &[(left, 0), (right, 1)] = &contraction.operands[..] else { return Ok(None) };
        let graph = &*self.graph;
        let is_product = reduction.op == Op::Add
            && graph.op(reduction.term) == Op::Mul
            && [left, right].iter().all(|operand| graph.operands(reduction.term).contains(operand));
        let [left, right] =
            [left, right].map(|own| if graph.op(own) == Op::Cast { graph.operands(own)[0] } else { own });
        if !is_product || graph.dtype(left) != graph.dtype(right) || self.math == Math::Strict {
            return Ok(None);
        }
        for instruction in &self.instructions {
            let Instruction::Matrices { unit, terms } = instruction else { continue };
            let rules = self.options.rules_for(None, terms.clone())?;
            let mut rewriter = Rewriter::new(&rules, self.math);
            if rewriter.describe(self.graph, reduction.term, Kind::Check).is_some() && rewriter.pieces.is_empty() {
                return Ok(Some((unit, [(left, 0), (right, 1)])));
            }
        }
        Ok(None)
    }

    pub(super) fn shape_for_matrices(
        &mut self,
        formula: &Formula,
        contraction: &Contraction,
        unit: &'static MatrixUnit,
        operand: Id,
    ) -> Shape {
        let (extents, groups) = self.best_tile(contraction);
        let gpu = self.gpu();
        let [high, wide, deep] = unit.sizes;
        let bytes = self.graph.dtype(operand).bytes() as i64;
        let check = |[rows, columns, down, across, depth, _]: [i64; 6]| -> Result<()> {
            let threads = rows * columns * THREADS;
            let extents = [rows * down * high, columns * across * wide];
            if depth < deep
                || down * across * i64::from(unit.result.lanes) > 128
                || extents[0].max(extents[1]) * depth > 32 * threads
            {
                bail!(
                    "the depth is at least {deep}; a thread may have 128 totals, and load 32 elements of an operand at a time"
                );
            }
            check_group(gpu, threads, 2 * (extents[0] + extents[1]) * (depth + 2 * PADDING) * bytes)
        };
        let rows = (extents[0] / 32).clamp(1, 2);
        let columns = (extents[1] / 32).clamp(1, 4);
        let chunks = self.usual_chunks(&contraction.terms, groups.saturating_mul(super::GROUP));
        let numbers = |depth: i64| {
            [rows, columns, (extents[0] / rows / high).max(1), (extents[1] / columns / wide).max(1), depth, chunks]
        };
        let usual = numbers([32, 16].into_iter().find(|depth| check(numbers(*depth)).is_ok()).unwrap_or(deep));
        let parts = [
            Part::RowSubgroups,
            Part::ColumnSubgroups,
            Part::RowMatrices,
            Part::ColumnMatrices,
            Part::Depth,
            Part::Chunks,
        ];
        let [rows, columns, down, across, depth, chunks] =
            self.plan_numbers(formula, std::array::from_fn(|at| (parts[at], usual[at])), check);
        let matrices = Matrices { unit, subgroups: [rows, columns], each: [down, across] };
        let sides = [0, 1].map(|side| matrices.side(side));
        Shape { sides, threads: rows * columns * THREADS, depth, chunks, matrices: Some(matrices) }
    }

    /// Puts the instruction in place of the loops over a block of terms, whose factors these reads give.
    pub(super) fn use_matrices(
        &mut self,
        loops: &mut Id,
        matrices: &Matrices,
        terms: Block,
        reads: [Id; 2],
        total: Id,
    ) -> Result<()> {
        let unit = matrices.unit;
        let sides = [0, 1].map(|side| {
            let fragment = &unit.operands[side];
            let [rows, along] = fragment.place.each_ref().map(|coordinate| [coordinate.thread, coordinate.lane]);
            let neighbours = fragment.place[1].lane.iter().find(|[divisor, _, weight]| (*divisor, *weight) == (1, 1));
            let run = neighbours.map_or(1, |[_, count, _]| LONGEST_RUN.min(*count));
            let operand = term(self.graph, Op::List, &[&reads[side], &rows, &along, &i64::from(fragment.lanes), &run]);
            let [subgroups, each] = matrices.numbering(side);
            let digits = [subgroups, each, Digit::Vectorised(1)];
            let count = matrices.subgroups[side] * matrices.each[side];
            let (fields, slots) = slots(&unit.result.place[side]);
            term(self.graph, Op::List, &[&digits, &count, &unit.sizes[side], &slots, &&fields[..], &operand])
        });
        let dtypes = [reads[0], total].map(|value| self.graph.dtype(value));
        let Some(product) = unit.product(self.graph, dtypes[0], dtypes[1]) else {
            bail!("a matrix instruction takes floats, not {} and {}", dtypes[0], dtypes[1]);
        };
        self.act(
            loops,
            Step::UseMatrices { axis: terms.axis, product, deep: unit.sizes[2], depth: terms.length, sides },
        )
    }
}
