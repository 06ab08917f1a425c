//! Contractions by a GPU's matrix instruction: each subgroup has some small matrices of a group's tile.

use super::super::Scheduler;
use super::super::action::Part;
use super::super::formula::Formula;
use super::check_group;
use super::contract::{Contraction, Shape};
use super::tiles::{PADDING, Side, Staged, Tile};
use upat_engine::matrix::{Coordinate, MatrixUnit, THREADS, fields};
use upat_engine::rewrite::{Kind, Rewriter};
use upat_engine::{Id, Op, Result, bail};

/// One thread's view of its subgroup's matrices.
pub struct Matrices {
    unit: &'static MatrixUnit,
    thread: Id,
    /// Where in the tile each starts, along each side.
    starts: [Vec<Id>; 2],
}

/// The different parts that a thread's lanes add to a coordinate, in order, and how many in a row are neighbours.
fn offsets(coordinate: &Coordinate, lanes: u16) -> (Vec<i64>, i64) {
    let mut all: Vec<i64> = (0..lanes.into()).map(|lane| fields(coordinate.lane, lane)).collect();
    all.sort();
    all.dedup();
    let run = (0..).zip(&all).take_while(|(place, offset)| place == *offset).count();
    (all, run.min(4) as i64)
}

impl Scheduler<'_> {
    /// The instruction, if the target's rules allow the term, and its two operands as they are before any cast.
    pub(super) fn matrix_unit(&mut self, contraction: &Contraction) -> Option<(&'static MatrixUnit, [(Id, usize); 2])> {
        let ((unit, rules), reduction) = (self.matrices.as_ref()?, &contraction.reduction);
        Rewriter::new(rules, self.math).describe(self.graph, reduction.term, Kind::Check)?;
        let &[(left, 0), (right, 1)] = &contraction.operands[..] else { return None };
        let narrow =
            |operand: Id| if self.graph.op(operand) == Op::Cast { self.graph.operands(operand)[0] } else { operand };
        let is_whole = [left, right].iter().all(|operand| self.graph.operands(reduction.term).contains(operand));
        (is_whole && reduction.op == Op::Add && self.graph.dtype(narrow(left)) == self.graph.dtype(narrow(right)))
            .then(|| (*unit, [(narrow(left), 0), (narrow(right), 1)]))
    }

    fn thread_part(&mut self, coordinate: &Coordinate, thread: Id) -> Id {
        coordinate.thread.iter().fold(self.graph.index(0), |sum, &[divisor, count, weight]| {
            let high = self.with(Op::FloorDiv, thread, divisor);
            let field = self.with(Op::FloorMod, high, count);
            self.scaled(field, weight, sum)
        })
    }

    pub(super) fn contract_matrices(
        &mut self,
        formula: &Formula,
        contraction: &Contraction,
        (unit, operands): (&'static MatrixUnit, &[(Id, usize)]),
        launches: &mut Vec<Id>,
    ) {
        let ((extents, groups), gpu, [high, wide, deep]) = (self.best_tile(contraction), self.gpu(), unit.sizes);
        let bytes = self.graph.dtype(operands[0].0).bytes() as i64;
        let check = |[rows, columns, down, across, depth, _]: [i64; 6]| -> Result<()> {
            let (threads, extents) = (rows * columns * THREADS, [rows * down * high, columns * across * wide]);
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
        let (rows, columns) = ((extents[0] / 32).clamp(1, 2), (extents[1] / 32).clamp(1, 4));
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
        let shape = Shape {
            extents: [rows * down * high, columns * across * wide],
            threads: rows * columns * THREADS,
            depth,
            chunks,
        };
        let extents = shape.extents;
        self.launch_tiles(formula, contraction, operands, shape, launches, |this, blocks, thread| {
            let subgroup = this.with(Op::FloorDiv, thread, THREADS);
            let (places, counts) = (this.divide(subgroup, columns), [down, across]);
            let starts = [0, 1].map(|side| {
                let first = this.with(Op::Mul, places[side], counts[side] * unit.sizes[side]);
                (0..counts[side]).map(|number| this.with(Op::Add, first, number * unit.sizes[side])).collect::<Vec<_>>()
            });
            let sides = [0, 1].map(|side| {
                let (own, (offsets, lanes)) = (
                    this.thread_part(&unit.result.place[side], thread),
                    offsets(&unit.result.place[side], unit.result.lanes),
                );
                let run = |(start, offset): (Id, i64)| {
                    let first = this.op(Op::Add, start, own);
                    this.with(Op::Add, first, offset)
                };
                let runs = starts[side]
                    .iter()
                    .flat_map(|start| offsets.iter().step_by(lanes as usize).map(|offset| (*start, *offset)))
                    .map(run)
                    .collect();
                Side {
                    dimension: contraction.sides[side].clone(),
                    start: this.with(Op::Mul, blocks[side], extents[side]),
                    extent: extents[side],
                    runs,
                    lanes,
                }
            });
            (sides, Some(Matrices { unit, thread, starts }))
        });
    }

    /// A thread's part of the operand of one instruction, which lies from `start` on in local memory.
    fn fragment(&mut self, matrices: &Matrices, staged: &Staged, version: Id, start: Id) -> Id {
        let (fragment, mut lanes) = (&matrices.unit.operands[staged.side], Vec::new());
        let ([row, term], run) = (
            fragment.place.each_ref().map(|coordinate| self.thread_part(coordinate, matrices.thread)),
            offsets(&fragment.place[1], fragment.lanes).1,
        );
        let first = self.op(Op::Add, start, term);
        let first = self.scaled(row, staged.strides[1], first);
        for lane in (0..fragment.lanes.into()).step_by(run as usize) {
            let [row, term] = fragment.at(0, lane).map(|offset| offset as i64);
            let position = self.with(Op::Add, first, row * staged.strides[1] + term);
            let position = self.ramp(position, run);
            let load = self.read_shared(staged.buffer, version, position);
            lanes.extend(self.lanes_of(load, run));
        }
        self.vector(&lanes)
    }

    /// Adds to a thread's totals, row by row, the terms that one copy of the staged operands holds.
    pub(super) fn multiply_matrices(
        &mut self,
        tile: &Tile,
        matrices: &Matrices,
        staged: &[Staged],
        copy: Id,
        mut totals: Vec<Id>,
    ) -> Vec<Id> {
        let (version, result, width) = (self.fence(), &matrices.unit.result, tile.sides[1].count());
        let offsets = result.place.each_ref().map(|coordinate| offsets(coordinate, result.lanes).0);
        for term in (0..tile.depth).step_by(matrices.unit.sizes[2] as usize) {
            let [lefts, rights] = [0, 1].map(|side| {
                let first = self.with(Op::Mul, copy, staged[side].length);
                let first = self.with(Op::Add, first, term);
                let fragment = |start: &Id| {
                    let start = self.scaled(*start, staged[side].strides[1], first);
                    self.fragment(matrices, &staged[side], version, start)
                };
                matrices.starts[side].iter().map(fragment).collect::<Vec<_>>()
            });
            for (numbers, operands) in lefts
                .iter()
                .enumerate()
                .flat_map(|left| rights.iter().enumerate().map(move |right| ([left.0, right.0], [*left.1, *right.1])))
            {
                let place = |lane: i64| {
                    let [row, column] = [0, 1].map(|side| {
                        numbers[side] * offsets[side].len()
                            + offsets[side].partition_point(|offset| *offset < result.at(0, lane)[side] as i64)
                    });
                    row * width + column
                };
                let places: Vec<usize> = (0..result.lanes.into()).map(place).collect();
                let before = self.vector(&places.iter().map(|place| totals[*place]).collect::<Vec<_>>());
                let after = self.graph.make(Op::MatrixProduct, &[operands[0], operands[1], before]);
                places
                    .into_iter()
                    .zip(self.lanes_of(after, result.lanes.into()))
                    .for_each(|(place, total)| totals[place] = total);
            }
        }
        self.pin(totals)
    }
}
