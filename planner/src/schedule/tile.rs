//! Register tiles: a formula at several points at once, with one axis in the lanes of vectors.

use super::Scheduler;
use super::formula::{Dependence, Reduction, parts};
use super::plan::{Schedule, WHOLE};
use super::sweep::{Cut, Span, Tiling};
use rustc_hash::FxHashMap;
use upat_engine::{Id, Math, Op, Type, eval};

/// The most terms that one float accumulator takes before it is added to another. It bounds the rounding error.
const LONGEST_CHAIN: i64 = 640;
/// A longer sum is added in blocks of so many.
const BLOCK_CHAIN: i64 = 256;

/// The values of the axes at one point of a tile.
#[derive(Clone, Default)]
pub struct Point {
    values: Vec<(Id, Id)>,
    /// The axis in the lanes, its value in the first lane, and where it ends if that may be before the last.
    vector: Option<(Id, Id, Option<Id>)>,
    /// In a tile that is transposed: that axis, its first value in the tile, and this point's offset.
    turned: Option<(Id, Id, usize)>,
    /// The accumulator that its terms go to.
    slot: usize,
}

/// One axis of a loop nest.
#[derive(Clone)]
pub struct Level {
    pub axis: Id,
    pub span: Span,
    pub tiling: Tiling,
    pub borders: Vec<(i64, i64)>,
    pub is_turned: bool,
    /// A variable that stands for the first point of the tile.
    pub origin: Option<Id>,
}

pub type TileBody<'b, 'a> = &'b mut dyn FnMut(&mut Scheduler<'a>, &[Point]);

impl<'a> Scheduler<'a> {
    /// The levels for some of a schedule's axes, with the one in the lanes innermost.
    pub fn levels(&self, schedule: &Schedule, first: usize, axes: &[Id], spans: &[Span], root: Id) -> Vec<Level> {
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order.sort_by_key(|place| schedule.vector == Some(first + place));
        let mut budget = 2;
        let level = |place: usize| {
            let lanes = if schedule.vector == Some(first + place) { schedule.lanes } else { 1 };
            // Each axis that is split at its borders multiplies the code.
            let borders =
                if budget > 0 && schedule.rows.is_none() { self.borders(root, axes[place]) } else { Vec::new() };
            budget -= i32::from(!borders.is_empty());
            let (tiling, is_turned) =
                (Tiling { lanes, unroll: schedule.unroll[first + place] }, schedule.turned == Some(first + place));
            Level { axis: axes[place], span: spans[place], tiling, borders, is_turned, origin: None }
        };
        let mut levels: Vec<Level> = order.into_iter().rev().map(level).collect();
        levels.reverse();
        levels
    }

    /// Each of `points` at each point of a cut. The lanes vary fastest, so that few operands are alive at once.
    fn widen(&mut self, points: &[Point], level: &Level, cut: &Cut, spreads: bool) -> Vec<Point> {
        let (lanes, one, mut wider) = (level.tiling.lanes, self.graph.index(1), Vec::new());
        for copy in 0..cut.count {
            let first = self.with(Op::Add, cut.first, copy * i64::from(lanes));
            let value = self.graph.build(Op::Ramp, &[first, one], None, 0, lanes).expect("it is a scalar index");
            for point in points {
                let mut point = point.clone();
                point
                    .values
                    .extend([(level.axis, value)].into_iter().chain(level.origin.map(|origin| (origin, cut.first))));
                point.vector = if lanes > 1 { Some((level.axis, first, cut.end)) } else { point.vector };
                if level.is_turned && cut.count == level.tiling.unroll {
                    point.turned = Some((level.axis, cut.first, copy as usize));
                }
                point.slot += if spreads { copy as usize } else { 0 };
                wider.push(point);
            }
        }
        if lanes > 1 && !spreads {
            let count = points.len();
            return (0..wider.len())
                .map(|at| wider[at % cut.count as usize * count + at / cut.count as usize].clone())
                .collect();
        }
        wider
    }

    /// Runs `body` on the points of each tile of a nest.
    pub fn tiles(&mut self, levels: &[Level], points: &[Point], body: TileBody<'_, 'a>) {
        let Some((level, inner)) = levels.split_first() else { return body(self, points) };
        self.sweep(level.span, level.tiling, &level.borders, Vec::new(), &mut |this, cut, carried| {
            let points = this.widen(points, level, &cut, false);
            this.tiles(inner, &points, body);
            carried
        });
    }

    /// Which lanes of a point lie inside its axis; none if all do.
    fn tail(&mut self, point: &Point, buffer: Option<Id>) -> Option<Id> {
        let buffer = buffer.map(|buffer| *self.graph.operands(buffer).first().unwrap_or(&buffer));
        let (axis, _, end) = point.vector.filter(|_| buffer.is_none_or(|buffer| !self.padded.contains(&buffer)))?;
        let ramp = point.values.iter().find(|pair| pair.0 == axis)?.1;
        Some(self.op(Op::Lt, ramp, end?))
    }

    /// `root` at one point, with `known` in place of some of its parts.
    pub fn at(&mut self, root: Id, point: &Point, known: &[(Id, Id)]) -> Id {
        let mut done: FxHashMap<Id, Id> = point.values.iter().chain(known).copied().collect();
        self.rebuild(root, &mut done, |this, id, operands| {
            let &[buffer, position, mask, fill] = operands else { return None };
            // A lane past the end can also make the mask true at a position that all lanes share.
            (this.graph.op(id) == Op::Load && this.graph.lanes(position).max(this.graph.lanes(mask)) > 1)
                .then_some(())?;
            let inside = this.tail(point, Some(buffer))?;
            let mask = this.graph.make(Op::And, &[mask, inside]);
            Some(this.graph.make(Op::Load, &[buffer, position, mask, fill]))
        })
    }

    pub fn store(&mut self, buffer: Id, position: Id, value: Id, point: &Point) {
        let position = self.at(position, point, &[]);
        let mask = self.tail(point, Some(buffer)).unwrap_or_else(|| self.graph.truth(true));
        self.emit(Op::Store, &[buffer, position, value, mask]);
    }

    /// Stores `value` at each point. Where the tile is transposed, strided loads run along that axis and are turned.
    pub fn store_tile(&mut self, buffer: Id, position: Id, value: Id, points: &[Point]) {
        let mut loads = Vec::new();
        if let (Some((turned, ..)), Some((vector, ..))) = (points[0].turned, points[0].vector) {
            let (graph, axes) = (&*self.graph, [turned, vector]);
            let dependence = Dependence::new(graph, &axes, &[value]);
            let turns = |id: &Id| match *graph.operands(*id) {
                [_, at, mask, _] if graph.op(*id) == Op::Load && graph.is_true(mask) => {
                    dependence.stride(at, 0) == Some(1) && dependence.on(at, 1)
                }
                _ => false,
            };
            loads = parts(graph, value).into_iter().filter(turns).collect();
        }
        let (mut squares, mut points) = (FxHashMap::default(), points.to_vec());
        // One square at a time fits the registers.
        points.sort_by_key(|point| point.vector.filter(|_| !loads.is_empty()).map(|vector| vector.1));
        for point in &points {
            let mut known = Vec::new();
            for (&load, (axis, _, offset)) in loads.iter().zip(point.turned.into_iter().cycle()) {
                let others: Vec<(Id, Id)> = point.values.iter().copied().filter(|pair| pair.0 != axis).collect();
                known.push((load, squares.entry((load, others)).or_insert_with(|| self.turned(load, point))[offset]));
            }
            let value = self.at(value, point, &known);
            self.store(buffer, position, value, point);
        }
    }

    /// A load's vectors at each point of the transposed axis.
    fn turned(&mut self, load: Id, point: &Point) -> Vec<Id> {
        let ((axis, first, _), (vector, start, end)) = point.turned.zip(point.vector).expect("the tile is transposed");
        let lanes = point.values.iter().map(|pair| self.graph.lanes(pair.1)).max().unwrap_or(1);
        let (one, [buffer, position, always, fill]) = (self.graph.index(1), self.graph.srcs(load));
        let along = self.graph.build(Op::Ramp, &[first, one], None, 0, lanes).expect("it is a scalar index");
        let mut rows = Vec::new();
        for lane in 0..lanes {
            let row = self.with(Op::Add, start, lane.into());
            let mask = end.map_or(always, |end| self.op(Op::Lt, row, end));
            let position = self.replace(position, &[&point.values[..], &[(axis, along), (vector, row)]].concat());
            rows.push(self.graph.make(Op::Load, &[buffer, position, mask, fill]));
        }
        // Each round swaps the blocks off the diagonal of squares of one size.
        let lanes = usize::from(lanes);
        for size in (0..lanes.ilog2()).map(|round| 1 << round) {
            for low in (0..lanes).filter(|row| row & size == 0) {
                let (a, b) = (rows[low], rows[low + size]);
                rows[low] = self.shuffle(a, b, |lane| if lane & size == 0 { lane } else { lanes + lane - size });
                rows[low + size] = self.shuffle(a, b, |lane| if lane & size == 0 { lane + size } else { lanes + lane });
            }
        }
        rows
    }

    fn shuffle(&mut self, a: Id, b: Id, source: impl Fn(usize) -> usize) -> Id {
        let lanes: Vec<Id> =
            (0..self.graph.lanes(a).into()).map(|lane| self.graph.index(source(lane) as i64)).collect();
        self.graph.make(Op::Shuffle, &[&[a, b], &lanes[..]].concat())
    }

    pub fn identity(&mut self, reduction: &Reduction, lanes: u16) -> Id {
        let dtype = self.graph.dtype(reduction.id);
        self.graph.bits(Type { lanes, ..dtype.into() }, eval::identity(reduction.op, dtype))
    }

    /// The total of a reduction's terms over `levels`, at each point.
    pub fn reduce(&mut self, reduction: &Reduction, levels: &[Level], points: &[Point], lanes: u16) -> Vec<Id> {
        let across = levels.last().filter(|level| level.tiling.lanes > 1);
        let slots = across.map_or(1, |level| level.tiling.unroll as usize);
        let points: Vec<Point> =
            points.iter().enumerate().map(|(at, point)| Point { slot: at * slots, ..point.clone() }).collect();
        let first = vec![self.identity(reduction, lanes); points.len() * slots];
        let totals = self.accumulate(reduction, levels, &points, first);
        let mut join = |totals: &[Id]| {
            let mut total =
                totals.iter().copied().reduce(|a, b| self.graph.make(reduction.op, &[a, b])).expect("there is a slot");
            if across.is_none() {
                return total;
            }
            for distance in (0..lanes.ilog2()).rev().map(|round| 1 << round) {
                let other = self.shuffle(total, total, |lane| lane ^ distance);
                total = self.graph.make(reduction.op, &[total, other]);
            }
            let zero = self.graph.index(0);
            self.graph.make(Op::Lane, &[total, zero])
        };
        totals.chunks(slots).map(&mut join).collect()
    }

    /// The most terms that these levels give one accumulator.
    fn chain(&self, levels: &[Level]) -> i64 {
        let turns = |level: &Level| {
            let step = if level.tiling.lanes > 1 { i64::from(level.tiling.lanes) * level.tiling.unroll } else { 1 };
            (self.graph.facts(level.span.size).hi.min(level.span.block.into()) as i64 / step).max(1)
        };
        levels.iter().fold(1, |chain, level| chain.saturating_mul(turns(level)))
    }

    fn accumulate(
        &mut self,
        reduction: &Reduction,
        levels: &[Level],
        points: &[Point],
        mut totals: Vec<Id>,
    ) -> Vec<Id> {
        let Some((level, inner)) = levels.split_first() else {
            points.iter().for_each(|point| totals[point.slot] = self.add_term(reduction, point, totals[point.slot]));
            return totals;
        };
        // The size of a chunk of a split reduction depends on which chunk it is.
        let [end, size] = [level.span.end, level.span.size].map(|bound| {
            let bound = self.replace(bound, &points[0].values);
            self.simple(bound)
        });
        let sweep = |this: &mut Self, span: Span, totals: Vec<Id>| {
            this.sweep(span, level.tiling, &level.borders, totals, &mut |this, cut, totals| {
                let points = this.widen(points, level, &cut, level.tiling.lanes > 1);
                this.accumulate(reduction, inner, &points, totals)
            })
        };
        let (span, rounds) =
            (Span { end, size, ..level.span }, self.graph.dtype(reduction.id).is_float() && reduction.op == Op::Add);
        if !rounds || self.chain(levels) <= LONGEST_CHAIN {
            return sweep(self, span, totals);
        }
        let tile = i64::from(level.tiling.lanes) * level.tiling.unroll;
        let block = (BLOCK_CHAIN / self.chain(inner) / if level.tiling.lanes > 1 { 1 } else { tile }).max(1) * tile;
        let fresh = vec![self.identity(reduction, self.graph.lanes(totals[0])); totals.len()];
        self.each_block(span, block.min(WHOLE - 1), totals, &mut |this, span, totals| {
            let sums = sweep(this, span, fresh.clone());
            totals.into_iter().zip(sums).map(|(total, sum)| this.graph.make(Op::Add, &[total, sum])).collect()
        })
    }

    fn add_term(&mut self, reduction: &Reduction, point: &Point, total: Id) -> Id {
        let (term, fuses) = (reduction.term, self.machine.has_fma && self.math > Math::Strict);
        let next = if fuses
            && reduction.op == Op::Add
            && self.graph.op(term) == Op::Mul
            && self.graph.dtype(term).is_float()
        {
            let [a, b] = self.graph.srcs(term).map(|factor| self.at(factor, point, &[]));
            self.graph.make(Op::Fma, &[a, b, total])
        } else {
            let term = self.at(term, point, &[]);
            self.graph.make(reduction.op, &[total, term])
        };
        let is_reduced = point.vector.is_some_and(|(axis, ..)| reduction.axes.contains(&axis));
        self.tail(point, None)
            .filter(|_| is_reduced)
            .map_or(next, |inside| self.graph.make(Op::Select, &[inside, next, total]))
    }
}
