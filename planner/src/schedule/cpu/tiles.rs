//! The actions that a schedule stands for on one block: register tiles, peeled borders and tails, and blocked sums.

use super::plan::Schedule;
use crate::schedule::Scheduler;
use crate::schedule::formula::{Dependence, Formula, Reduction, loads, parts};
use crate::schedule::nest::{Block, Digit, Step, Tail, WHOLE};
use upat_engine::{DType, Graph, Id, Op, Result, linear};

/// The most terms that one float accumulator takes before it is added to another. It bounds the rounding error.
const LONGEST_CHAIN: i64 = 640;
/// A longer sum is added in blocks of so many.
const BLOCK_CHAIN: i64 = 256;
/// A wider border is not worth loops of its own.
const WIDEST_BORDER: i128 = 16;
const MOST_SEGMENTS: usize = 8;

/// One axis of a nest, and its part of the register tile.
#[derive(Clone)]
struct Level {
    block: Block,
    lanes: i64,
    copies: i64,
    borders: Vec<(i64, i64)>,
    /// The names of a tile's ends, if other loops have them.
    ends: Option<Block>,
}

impl Level {
    fn tile(&self) -> i64 {
        self.lanes * self.copies
    }

    /// Where the size is known, the borders and the tail get loops of their own.
    fn tail(&self, graph: &Graph, is_panel: bool) -> Tail {
        let tile = self.tile();
        let is_aligned = self.block.length == WHOLE || self.block.length % tile == 0;
        let Some(size) = graph.int(graph.operands(self.block.axis)[0]).filter(|_| is_aligned) else {
            return Tail::Remainder(if is_panel { tile } else { self.lanes });
        };
        let full = size as i64 / tile * tile;
        let mut stops = vec![0, full];
        for (first, last) in &self.borders {
            stops.push(first.clamp(&0, &full) / tile * tile);
            stops.push((last.clamp(&0, &full) + tile - 1) / tile * tile);
        }
        stops.sort();
        stops.dedup();
        if stops.len() > MOST_SEGMENTS + 1 {
            stops = vec![0, full];
        }
        stops.extend((full < size as i64).then_some(size as i64));
        Tail::Segments(stops)
    }
}

/// The points of an axis at which a comparison in `root` is decided from there on, or was until there.
fn borders(graph: &Graph, root: Id, axis: Id) -> Vec<(i64, i64)> {
    let comparisons = parts(graph, root).into_iter().filter(|id| matches!(graph.op(*id), Op::Lt | Op::Le));
    let border = |id: Id| {
        let [left, right] = graph.srcs(id);
        let terms = linear::difference(graph, left, right)?;
        let scale = i128::from(terms.iter().find(|term| term.atom == axis)?.coefficient);
        // The comparison is `scale * axis + rest < 0`.
        let (lo, hi) = linear::bounds(graph, terms.into_iter().filter(|term| term.atom != axis))?;
        let turn = |bound: i128| {
            let rest = bound - i128::from(graph.op(id) == Op::Le);
            if scale > 0 { (-rest - 1).div_euclid(scale) + 1 } else { rest.div_euclid(-scale) + 1 }
        };
        let first = turn(lo).min(turn(hi));
        let last = turn(lo).max(turn(hi));
        (last - first <= WIDEST_BORDER).then_some((first.try_into().ok()?, last.try_into().ok()?))
    };
    comparisons.filter_map(border).collect()
}

/// The levels for a schedule's axes from `first` on, with the one in the lanes innermost.
fn levels(graph: &Graph, schedule: &Schedule, first: usize, blocks: &[Block], root: Id) -> Vec<Level> {
    let mut levels = Vec::new();
    for (place, &block) in (first..).zip(blocks).filter(|(_, block)| !block.is_bound()) {
        let lanes = if schedule.vector == Some(place) { schedule.lanes.into() } else { 1 };
        levels.push(Level { block, lanes, copies: schedule.unroll[place], borders: Vec::new(), ends: None });
    }
    levels.sort_by_key(|level| level.lanes > 1);
    // Each axis that is split at its borders multiplies the code.
    let is_last_in_lanes =
        levels.last().is_some_and(|level| level.lanes > 1 && borders(graph, root, level.block.axis).is_empty());
    let mut budget = match schedule.rows {
        Some(_) => 0,
        None if is_last_in_lanes => 1,
        None => 2,
    };
    for level in levels.iter_mut().rev() {
        if budget > 0 {
            level.borders = borders(graph, root, level.block.axis);
            budget -= i32::from(!level.borders.is_empty());
        }
    }
    levels
}

/// The most terms that these levels give one accumulator.
fn chain(graph: &Graph, levels: &[Level]) -> i64 {
    let turns = |level: &Level| {
        let points = graph.facts(graph.operands(level.block.axis)[0]).hi.min(level.block.length.into()) as i64;
        (points / if level.lanes > 1 { level.tile() } else { 1 }).max(1)
    };
    levels.iter().fold(1, |chain, level| chain.saturating_mul(turns(level)))
}

impl Scheduler<'_> {
    /// The loops of a formula on one block of its own axes.
    pub(super) fn nest(&mut self, formula: &Formula, schedule: &Schedule, own: &[Block]) -> Result<Id> {
        let formula = &self.turn_constants(formula, schedule)?;
        let Some(reduction) = formula.reduction(self.graph) else { return self.map(formula, schedule, own, None) };
        let blocks: Vec<Block> =
            own.iter().copied().chain(reduction.axes.iter().map(|axis| self.whole(*axis))).collect();
        if schedule.in_memory {
            return self.reduce_in_memory(formula, schedule, blocks, &reduction);
        }
        self.reduce(formula, schedule, &blocks, &reduction)
    }

    /// Gives each level a loop over its tiles, in this order. Those of the lanes are `panel`, if that is given.
    fn split_levels(&mut self, loops: &mut Id, levels: &[Level], panel: Option<Block>) -> Result<()> {
        for level in levels {
            let axis = level.block.axis;
            let panel = panel.filter(|_| level.lanes > 1);
            let tail = level.tail(self.graph, panel.is_some());
            let step = match panel.or(level.ends) {
                Some(ends) => Step::Split(ends, tail),
                None if level.tile() == 1 => Step::Iterate(axis, tail),
                None => Step::Split(self.tile_block(axis, level.tile()), tail),
            };
            self.act(loops, step)?;
        }
        Ok(())
    }

    /// Makes tiles of these levels. The lanes vary fastest, so that few operands are alive at once.
    fn spread_levels(&mut self, loops: &mut Id, levels: &[Level]) -> Result<()> {
        let mut tiled: Vec<&Level> = levels.iter().rev().filter(|level| level.tile() > 1).collect();
        tiled.sort_by_key(|level| level.lanes == 1);
        for level in tiled {
            self.act(
                loops,
                Step::Spread(level.block.axis, &[Digit::Unrolled(level.copies), Digit::Vectorised(level.lanes)]),
            )?;
        }
        Ok(())
    }

    /// A formula without a reduction. If it fills panels, `panel` is the tile of one.
    pub(super) fn map(
        &mut self,
        formula: &Formula,
        schedule: &Schedule,
        blocks: &[Block],
        panel: Option<Block>,
    ) -> Result<Id> {
        let mut loops = self.loops(formula, blocks)?;
        let graph = &*self.graph;
        let dependence = Dependence::new(graph, &formula.axes, &[formula.value]);
        let mut levels = levels(graph, schedule, 0, blocks, formula.value);
        if panel.is_some() {
            // A panel is small, so the order of its loops is free. Those that decide masks go outside the others.
            let mut masks = parts(graph, formula.value);
            masks.retain(|id| graph.dtype(*id) == DType::Bool);
            let is_free = |axis: usize| masks.iter().all(|mask| !dependence.on(*mask, axis));
            levels.sort_by_key(|level| {
                formula.axes.iter().position(|axis| *axis == level.block.axis).is_some_and(is_free)
            });
        }
        let mut turned = Vec::new();
        if let Some((along, vector)) = schedule.turned.zip(schedule.vector) {
            turned = loads(graph, formula.value);
            turned.retain(|load| {
                let [_, at, mask, _] = graph.srcs(*load);
                graph.is_true(mask) && dependence.stride(at, along) == Some(1) && dependence.on(at, vector)
            });
        }
        self.split_levels(&mut loops, &levels, panel)?;
        if let Some(axis) = schedule.turned.map(|along| formula.axes[along]).filter(|_| !turned.is_empty()) {
            let square: Vec<Level> =
                levels.extract_if(.., |level| level.lanes > 1 || level.block.axis == axis).collect();
            self.spread_levels(&mut loops, &square)?;
            self.act(&mut loops, Step::TransposeLoads { axis, loads: &turned })?;
        }
        self.spread_levels(&mut loops, &levels)?;
        Ok(loops)
    }

    /// A formula whose totals stay in registers. `blocks` has the reduced axes too.
    pub(super) fn reduce(
        &mut self,
        formula: &Formula,
        schedule: &Schedule,
        blocks: &[Block],
        reduction: &Reduction,
    ) -> Result<Id> {
        let (own, reduced) = blocks.split_at(formula.axes.len());
        let mut outer = levels(self.graph, schedule, 0, own, formula.value);
        let mut narrowed = blocks.to_vec();
        let is_rows = |level: &&mut Level| schedule.rows.is_some_and(|rows| blocks[rows].axis == level.block.axis);
        if let Some(rows) = outer.iter_mut().find(is_rows).filter(|level| level.tile() > 1) {
            let ends = self.tile_block(rows.block.axis, rows.tile());
            rows.ends = Some(ends);
            narrowed = self.without_padding(reduction, schedule, blocks, ends);
        }
        let mut loops = self.loops(formula, &narrowed)?;
        let mut inner = levels(self.graph, schedule, own.len(), reduced, reduction.term);
        match schedule.vector.filter(|vector| *vector < own.len()) {
            None => self.split_levels(&mut loops, &outer, None)?,
            Some(vector) if schedule.rows.is_none() => {
                let panel = self.tile_block(blocks[vector].axis, schedule.tile(vector));
                let tables = self.constant_panels(reduction.term, formula, schedule, panel)?;
                self.split_levels(&mut loops, &outer, (!tables.is_empty()).then_some(panel))?;
                loops = self.replace(loops, &tables);
            }
            Some(vector) => {
                // One packed panel serves all the rows before the next is touched.
                outer.rotate_right(1);
                let panel = self.tile_block(blocks[vector].axis, schedule.tile(vector));
                self.split_levels(&mut loops, &outer, Some(panel))?;
                let term = self.pack(&mut loops, formula, schedule, blocks, panel)?;
                // Only the outermost of those loops may have lost points to the padding.
                let is_narrowed = |(own, whole): (&Block, &Block)| (own.start, own.end) != (whole.start, whole.end);
                let last = narrowed.iter().zip(blocks).rposition(is_narrowed).map(|place| blocks[place].axis);
                let first = inner.iter().position(|level| Some(level.block.axis) == last).unwrap_or(0);
                let mut window = inner.split_off(first);
                self.flatten_window(&mut loops, term, &mut window)?;
                inner.extend(window);
            }
        }
        if reduction.rounds(self.graph) {
            self.bound_chains(&mut loops, &inner)?;
        }
        if let Some(&Level { block, lanes: lanes @ 2.., copies, .. }) = inner.last() {
            self.act(&mut loops, Step::AcrossLanes { axis: block.axis, copies, lanes })?;
        }
        self.split_levels(&mut loops, &inner, None)?;
        self.spread_levels(&mut loops, &outer)?;
        self.spread_levels(&mut loops, &inner)?;
        Ok(loops)
    }

    /// Packing makes the terms of a window run on, so that one loop can take them all.
    fn flatten_window(&mut self, loops: &mut Id, mut term: Id, levels: &mut Vec<Level>) -> Result<()> {
        while let [.., Level { block: outer, copies: 1, .. }, Level { block: inner, copies: 1, .. }] = levels[..] {
            let Some(size) = self.graph.int(inner.end).map(|size| size as i64) else { break };
            if !self.runs_on(term, outer.axis, inner.axis) {
                break;
            }
            let zero = self.graph.index(0);
            let whole = self.with(Op::Mul, self.size(outer.axis), size);
            let both = self.axis_like(inner.axis, whole);
            self.act(loops, Step::Flatten { outer: outer.axis, inner: inner.axis, both })?;
            term = self.replace(term, &[(outer.axis, zero), (inner.axis, both)]);
            let [start, end] = [outer.start, outer.end].map(|bound| self.with(Op::Mul, bound, size));
            let block = Block { axis: both, start, end, length: outer.length.saturating_mul(size) };
            levels.splice(levels.len() - 2.., [Level { block, lanes: 1, copies: 1, borders: Vec::new(), ends: None }]);
        }
        Ok(())
    }

    fn bound_chains(&mut self, loops: &mut Id, levels: &[Level]) -> Result<()> {
        for (place, level) in levels.iter().enumerate() {
            if chain(self.graph, &levels[place..]) > LONGEST_CHAIN {
                let terms_of_tile = if level.lanes > 1 { 1 } else { level.tile() };
                let tiles = BLOCK_CHAIN / chain(self.graph, &levels[place + 1..]) / terms_of_tile;
                self.add_in_blocks(loops, level.block.axis, tiles.max(1) * level.tile())?;
            }
        }
        Ok(())
    }
}
