//! A group's tile of a contraction: its operands pass through local memory, and each thread has a tile in registers.

use super::super::Scheduler;
use super::super::formula::Reduction;
use super::{Dimension, Point};
use upat_engine::{Facts, Id, Op};

/// The rows or the columns of a group's tile, as one thread sees them.
#[derive(Clone)]
pub struct Side {
    pub dimension: Dimension,
    /// Where the tile starts, and how much it covers.
    pub start: Id,
    pub extent: i64,
    /// Where in the tile each of the thread's runs starts, and the length of one.
    pub runs: Vec<Id>,
    pub lanes: i64,
}

/// An operand that varies along the terms and one side.
#[derive(Clone)]
pub struct Staged {
    pub operand: Id,
    pub side: usize,
    pub buffer: Id,
    /// How far apart in it two terms are, and two points of the side; and the length of one copy.
    pub strides: [i64; 2],
    pub length: i64,
}

pub struct Tile {
    pub sides: [Side; 2],
    pub terms: Dimension,
    /// How many terms local memory holds at a time.
    pub depth: i64,
    /// The axes that are the same throughout.
    pub outer: Point,
    /// The thread's number and the group's size.
    pub thread: (Id, i64),
    pub matrices: Option<super::matrices::Matrices>,
}

/// What a row in local memory has beyond its elements, so that a column lies in several banks and vectors stay aligned.
pub const PADDING: i64 = 4;

impl Side {
    pub fn count(&self) -> usize {
        self.runs.len() * self.lanes as usize
    }
}

/// What a thread has loaded for a tile in local memory: the position, the lanes and the mask of each store.
type Fetched = Vec<(Id, Vec<Id>, Id)>;

impl Scheduler<'_> {
    /// The side of the `block`th tile, of which the `own`th of `threads` takes `each` points.
    pub(super) fn side(
        &mut self,
        dimension: &Dimension,
        block: Id,
        (own, threads): (Id, i64),
        each: i64,
        bytes: usize,
    ) -> Side {
        let lanes = each.min((self.machine.vector_bytes / bytes.max(4)).max(1) as i64);
        let run = |run: i64| {
            let number = self.with(Op::Add, own, run * threads);
            self.with(Op::Mul, number, lanes)
        };
        let runs = (0..each / lanes).map(run).collect();
        Side {
            dimension: dimension.clone(),
            start: self.with(Op::Mul, block, threads * each),
            extent: threads * each,
            runs,
            lanes,
        }
    }

    /// A thread's points along a side in vectors of `lanes`, each with whether it lies inside.
    pub(super) fn points(&mut self, side: &Side, lanes: i64) -> Vec<(Point, Id)> {
        let places =
            side.runs.iter().flat_map(|run| (0..side.lanes).step_by(lanes as usize).map(move |lane| (*run, lane)));
        let point = |(run, lane): (Id, i64)| {
            let place = self.op(Op::Add, side.start, run);
            let place = self.with(Op::Add, place, lane);
            self.held_point(&side.dimension, place, lanes, side.extent)
        };
        places.map(point).collect()
    }

    /// Local memory for so many `copies` of an operand's tile.
    pub(super) fn stage(&mut self, tile: &Tile, operand: Id, side: usize, copies: i64) -> Staged {
        let (extent, row) = (tile.sides[side].extent, tile.sides[side].extent + PADDING);
        // A thread of a matrix instruction takes neighbouring terms, and any other neighbouring points.
        let (strides, length) = match tile.matrices {
            Some(_) => ([1, tile.depth + 2 * PADDING], extent * (tile.depth + 2 * PADDING)),
            None => ([row, 1], tile.depth * row),
        };
        Staged {
            operand,
            side,
            buffer: self.shared("tile", self.graph.dtype(operand), copies * length),
            strides,
            length,
        }
    }

    /// Loads this thread's part of an operand, from the term `first` on. Past the last term it is 0.
    pub(super) fn fetch(&mut self, tile: &Tile, staged: &Staged, first: Id, is_wanted: Id) -> Fetched {
        let (side, (thread, threads), operand) = (&tile.sides[staged.side], tile.thread, staged.operand);
        let along_terms = self.scatter(operand, &tile.terms) < self.scatter(operand, &side.dimension);
        let (fast, length) = if along_terms { (&tile.terms, tile.depth) } else { (&side.dimension, side.extent) };
        let lanes = self.widest(&[operand], fast).min(length).min((side.extent * tile.depth / threads).max(1));
        let (runs, zero) = (side.extent * tile.depth / lanes, self.graph.bits(self.graph.dtype(operand).into(), 0));
        let mut fetched = Vec::new();
        for turn in (0..runs).step_by(threads as usize) {
            let run = self.with(Op::Add, thread, turn);
            let ([slow, fast], is_run) = (self.divide(run, length / lanes), self.with(Op::Lt, run, runs));
            let fast = self.with(Op::Mul, fast, lanes);
            let ((term, own), (term_lanes, own_lanes)) =
                if along_terms { ((fast, slow), (lanes, 1)) } else { ((slow, fast), (1, lanes)) };
            let (place, at) = (self.op(Op::Add, side.start, own), self.op(Op::Add, first, term));
            let point = [
                tile.outer.clone(),
                self.held_point(&side.dimension, place, own_lanes, side.extent).0,
                self.point(&tile.terms, at, term_lanes),
            ];
            let (is_term, mask) = (self.inside(&tile.terms, at, tile.depth), self.op(Op::And, is_run, is_wanted));
            let reads = self.op(Op::And, mask, is_term);
            let value = self.masked(operand, &point.concat(), reads);
            let is_zero_already = self.graph.op(operand) == Op::Load && self.graph.operands(operand)[3] == zero;
            let value = if is_zero_already { value } else { self.graph.make(Op::Select, &[is_term, value, zero]) };
            let (values, first) = (self.lanes_of(value, lanes), self.with(Op::Mul, own, staged.strides[1]));
            let (position, stride) =
                (self.scaled(term, staged.strides[0], first), staged.strides[usize::from(!along_terms)]);
            for (lane, values) in self.pin(values).chunks(if stride == 1 { lanes as usize } else { 1 }).enumerate() {
                fetched.push((self.with(Op::Add, position, lane as i64 * stride), values.to_vec(), is_run));
            }
        }
        fetched
    }

    /// Stores what was fetched in one copy of the tile.
    pub(super) fn deliver(&mut self, staged: &Staged, copy: Id, fetched: Fetched) {
        for (position, lanes, mask) in fetched {
            let position = self.scaled(copy, staged.length, position);
            let operands = [staged.buffer, self.ramp(position, lanes.len() as i64), self.vector(&lanes), mask];
            self.emit(Op::Store, &operands);
        }
    }

    /// Adds to a thread's totals, row by row, the terms from `first` on that one copy of the staged operands holds.
    pub(super) fn multiply(
        &mut self,
        tile: &Tile,
        reduction: &Reduction,
        staged: &[Staged],
        [copy, first]: [Id; 2],
        totals: Vec<Id>,
    ) -> Vec<Id> {
        let (version, zero, mut count) = (self.fence(), self.graph.index(0), self.graph.index(tile.depth));
        // Past the last term a product of two operands is 0, and adds nothing.
        let is_staged = |factor: &Id| staged.iter().any(|own| own.operand == *factor);
        let is_product = reduction.op == Op::Add
            && self.graph.op(reduction.term) == Op::Mul
            && self.graph.operands(reduction.term).iter().all(is_staged);
        if !is_product && !self.graph.facts(tile.terms.size).is_multiple_of(tile.depth.into()) {
            let left = self.op(Op::Sub, tile.terms.size, first);
            count = self.op(Op::Min, count, left);
        }
        let points = tile.sides.each_ref().map(|side| self.points(side, 1));
        let totals = self.repeat([zero, count], 1, Facts::NONE, totals, &mut |this, term, totals| {
            let (mut points, row, at) =
                (points.clone(), this.scaled(copy, tile.depth, term), this.op(Op::Add, first, term));
            for own in staged {
                let side = &tile.sides[own.side];
                for (run, points) in side.runs.iter().zip(points[own.side].chunks_mut(side.lanes as usize)) {
                    let position = this.scaled(row, own.strides[0], *run);
                    let position = this.ramp(position, side.lanes);
                    let load = this.read_shared(own.buffer, version, position);
                    points
                        .iter_mut()
                        .zip(this.lanes_of(load, side.lanes))
                        .for_each(|(point, lane)| point.0.push((own.operand, lane)));
                }
            }
            let shared = [tile.outer.clone(), this.point(&tile.terms, at, 1)].concat();
            let all = points[0]
                .iter()
                .flat_map(|row| points[1].iter().map(|column| [&shared[..], &row.0, &column.0].concat()));
            all.zip(totals)
                .map(|(point, total)| {
                    this.add_to(reduction.op, total, reduction.term, |this, part| this.replace(part, &point))
                })
                .collect()
        });
        self.pin(totals)
    }

    /// A thread's totals over every `chunks`th tile of terms from the `chunk`th on. While the group works on one
    /// copy of its operands, it loads the next.
    pub(super) fn accumulate_tile(
        &mut self,
        tile: &Tile,
        reduction: &Reduction,
        operands: &[(Id, usize)],
        (chunk, chunks): (Id, i64),
    ) -> Vec<Id> {
        let staged: Vec<Staged> = operands.iter().map(|(operand, side)| self.stage(tile, *operand, *side, 2)).collect();
        let (start, step, zero) = (self.with(Op::Mul, chunk, tile.depth), chunks * tile.depth, self.graph.index(0));
        let fetch = |this: &mut Self, first: Id| -> Vec<Fetched> {
            let is_wanted = this.op(Op::Lt, first, tile.terms.size);
            staged.iter().map(|own| this.fetch(tile, own, first, is_wanted)).collect()
        };
        let deliver = |this: &mut Self, copy: Id, fetched: Vec<Fetched>| {
            staged.iter().zip(fetched).for_each(|(own, fetched)| this.deliver(own, copy, fetched));
            this.barrier();
        };
        let fetched = fetch(self, start);
        deliver(self, zero, fetched);
        let first = vec![self.identity(reduction, 1); tile.sides[0].count() * tile.sides[1].count()];
        self.fold(reduction.op, [start, tile.terms.size], (step, tile.depth), first, &mut |this, first, totals| {
            let next = this.with(Op::Add, first, step);
            let [copy, other] = [first, next].map(|term| {
                let turn = this.with(Op::FloorDiv, term, step);
                this.with(Op::FloorMod, turn, 2)
            });
            let fetched = fetch(this, next);
            let totals = match &tile.matrices {
                Some(matrices) => this.multiply_matrices(tile, matrices, &staged, copy, totals),
                None => this.multiply(tile, reduction, &staged, [copy, first], totals),
            };
            deliver(this, other, fetched);
            totals
        })
    }
}
