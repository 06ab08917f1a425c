//! The heuristic that picks a schedule for one formula, from the strides of its accesses.

use super::tables::fits_table;
use crate::Machine;
use crate::schedule::costs::{Costs, effort};
use crate::schedule::formula::{Dependence, Formula, Reduction, length, parts, volume};
use crate::schedule::nest::WHOLE;
use upat_engine::{DType, Graph, Id, Op, Result, bail};

/// About how many operations on elements one task does.
pub const TASK_WORK: i64 = 1 << 16;
/// A contraction needs so many rows and terms to pay for packing.
pub const FEWEST_ROWS: i64 = 5;
const FEWEST_TERMS: i64 = 8;
/// How much dearer an access is when packing than in a loop that it shares with arithmetic.
const PACKING: f64 = 4.0;
/// The longest reduction that a contraction packs at once.
const PACKED_TERMS: i64 = 1024;
/// Totals in memory are one chain of additions, so only this many rows may go to them.
const MOST_SWEPT_ROWS: i128 = 4096;
/// A reduction of no more terms is written out in full.
const UNROLLED_TERMS: i64 = 16;

/// How one formula runs. Axes are numbered as in [`Formula::all_axes`].
#[derive(Clone)]
pub struct Schedule {
    pub lanes: u16,
    /// The axis along which vectors run.
    pub vector: Option<usize>,
    /// How many points, or vectors, of each axis a register tile holds.
    pub unroll: Vec<i64>,
    /// How much of each axis a task takes; of the first reduced axis, how much is added to memory at a time.
    pub block: Vec<i64>,
    /// The axis along which strided operands are loaded, to be transposed in registers.
    pub turned: Option<usize>,
    /// For a contraction, the axis along which the operands that vary across the lanes are reused. They are packed.
    pub rows: Option<usize>,
    /// Whether a block's totals go to a buffer, from which a second pass finishes the formula.
    pub in_memory: bool,
}

struct Planner<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    formula: &'a Formula,
    reduction: Option<Reduction>,
    axes: &'a [Id],
    lengths: Vec<i64>,
    dependence: Dependence<'a>,
    lanes: i64,
    /// The loads of the reduction's term, and those outside it.
    inner: Vec<Id>,
    outer: Vec<Id>,
    /// Those of both that read constants, whose layout is free.
    constants: Vec<Id>,
}

impl Schedule {
    pub fn choose(graph: &Graph, machine: &Machine, formula: &Formula) -> Schedule {
        Schedule::priced(graph, machine, formula).0
    }

    /// The best schedule, and its estimated cost for each point.
    pub fn priced(graph: &Graph, machine: &Machine, formula: &Formula) -> (Schedule, f64) {
        let axes = formula.all_axes(graph);
        let planner = Planner::new(graph, machine, formula, &axes, None);
        let options = (0..axes.len())
            .rev()
            .filter(|axis| planner.lanes > 1 && planner.is_free(*axis))
            .map(|axis| (Some(axis), planner.cost(Some(axis))));
        let (vector, cost) = options
            .chain([(None, planner.cost(None))])
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("scalars are an option");
        (planner.complete(vector), cost)
    }

    /// For a formula without a reduction, whose vectors must be these.
    pub fn along(graph: &Graph, machine: &Machine, formula: &Formula, vector: usize, lanes: u16) -> Schedule {
        Planner::new(graph, machine, formula, &formula.axes, Some(lanes)).complete(Some(vector))
    }

    /// Whether it is a contraction whose panels are constants.
    pub fn has_tables(&self, graph: &Graph, machine: &Machine, formula: &Formula) -> bool {
        let axes = formula.all_axes(graph);
        self.rows
            .and(self.vector)
            .is_some_and(|vector| Planner::new(graph, machine, formula, &axes, None).has_tables(vector))
    }

    /// Scalar loops, as one task.
    pub fn plain(axes: usize) -> Schedule {
        Schedule {
            lanes: 1,
            vector: None,
            unroll: vec![1; axes],
            block: vec![WHOLE; axes],
            turned: None,
            rows: None,
            in_memory: false,
        }
    }

    /// An error unless the loops can be built this way.
    pub fn validate(&self, graph: &Graph, machine: &Machine, formula: &Formula) -> Result<()> {
        let axes = formula.all_axes(graph);
        let (planner, own) = (Planner::new(graph, machine, formula, &axes, None), formula.axes.len());
        let is_cut = |axis: &usize| self.tile(*axis) > 1 || self.block[*axis] > 1 && *axis >= formula.shared;
        if let Some(axis) = (0..axes.len()).filter(is_cut).find(|axis| !planner.is_free(*axis)) {
            bail!("a task has only one point of i{axis}, so it can only be split by 1");
        }
        if self.vector.is_some() && !(self.lanes.is_power_of_two() && (2..=planner.lanes).contains(&self.lanes.into()))
        {
            bail!("the lanes must be a power of two from 2 to {}", planner.lanes);
        }
        let across = self.vector.filter(|vector| *vector < own);
        if (self.in_memory || self.rows.is_some()) && (across.is_none() || axes.len() == own) {
            bail!("`pack` and `accumulate` need a reduction, and vectors along an axis that is not reduced");
        }
        if (self.in_memory || self.rows.is_some()) && planner.is_search() {
            bail!("`pack` and `accumulate` do not take `argmax` or `argmin`");
        }
        if self.rows.is_some_and(|rows| rows >= own || Some(rows) == across) {
            bail!("`pack` needs an axis that is neither reduced nor vectorised");
        }
        if self.turned.is_some() && (across.is_none() || self.turned == across || planner.reduction.is_some()) {
            bail!("`transpose` needs vectors along another axis, and no reduction");
        }
        if (own + usize::from(self.in_memory)..axes.len()).any(|axis| self.block[axis] != WHOLE) {
            bail!("of the reduced axes only the first can be split, and only with `accumulate in memory`");
        }
        Ok(())
    }

    /// How many points of an axis a register tile covers.
    pub fn tile(&self, axis: usize) -> i64 {
        self.unroll[axis] * if self.vector == Some(axis) { self.lanes.into() } else { 1 }
    }
}

fn ceil_div(a: i64, b: i64) -> i64 {
    (a - 1) / b + 1
}

/// The size of equal blocks of at most about `most`, in a multiple of `tile`.
fn even_block(length: i64, most: i64, tile: i64) -> i64 {
    ceil_div(ceil_div(length, ceil_div(length, most.max(tile))), tile) * tile
}

impl<'a> Planner<'a> {
    fn new(graph: &'a Graph, machine: &'a Machine, formula: &'a Formula, axes: &'a [Id], lanes: Option<u16>) -> Self {
        let (reduction, all) = (formula.reduction(graph), parts(graph, formula.value));
        let is_load = |id: &Id| graph.op(*id) == Op::Load;
        let inner: Vec<Id> =
            reduction.iter().flat_map(|reduction| parts(graph, reduction.term)).filter(is_load).collect();
        let outer = all.iter().copied().filter(|id| is_load(id) && !inner.contains(id)).collect();
        let constants = all.iter().copied().filter(|id| is_load(id) && fits_table(graph, *id)).collect();
        let data = all.iter().map(|id| graph.dtype(*id)).filter(|dtype| *dtype != DType::Index);
        let widest = data.map(DType::bytes).fold(4, usize::max);
        let lanes = lanes.map_or((machine.vector_bytes / widest).max(1) as i64, i64::from);
        let dependence = Dependence::new(graph, axes, &[formula.value, formula.position]);
        let lengths = axes.iter().map(|axis| length(graph, *axis)).collect();
        Planner { graph, machine, formula, reduction, axes, lengths, dependence, lanes, inner, outer, constants }
    }

    fn own(&self) -> usize {
        self.formula.axes.len()
    }

    fn is_search(&self) -> bool {
        self.reduction.as_ref().is_some_and(|reduction| reduction.is_search(self.graph))
    }

    fn terms(&self) -> i64 {
        volume(self.graph, &self.axes[self.own()..])
    }

    fn is_fixed(&self, axis: usize) -> bool {
        self.graph.int(self.graph.operands(self.axes[axis])[0]).is_some()
    }

    /// Whether a tile may cover several points of an axis: a task has several, and no size depends on it.
    fn is_free(&self, axis: usize) -> bool {
        let sizes_on_it = |other: &Id| self.graph.reaches(self.graph.operands(*other)[0], self.axes[axis]);
        axis + 1 >= self.formula.shared && !self.axes.iter().any(sizes_on_it)
    }

    fn stride(&self, load: Id, axis: usize) -> Option<i64> {
        self.dependence.stride(self.graph.operands(load)[1], axis)
    }

    /// The axis along which a load that is strided across the lanes runs on.
    fn turns(&self, load: Id, vector: usize, among: std::ops::Range<usize>) -> Option<usize> {
        let is_strided = self.stride(load, vector).is_none_or(|stride| stride.abs() > 2)
            && self.graph.is_true(self.graph.operands(load)[2])
            && !self.constants.contains(&load);
        let runs_on = |axis: &usize| {
            *axis != vector
                && self.is_free(*axis)
                && self.lengths[*axis] >= self.lanes
                && self.stride(load, *axis) == Some(1)
        };
        among.rev().find(runs_on).filter(|_| is_strided)
    }

    /// An output axis along which all that varies across the lanes stays the same.
    fn reuse(&self, vector: usize) -> Option<usize> {
        let is_apart = |axis: usize| self.dependence.are_apart(&self.inner, vector, axis);
        let reuses = |axis: &usize| self.is_free(*axis) && is_apart(*axis);
        (0..self.own()).filter(reuses).max_by_key(|axis| self.lengths[*axis].min(64)).filter(|_| !is_apart(vector))
    }

    fn contraction(&self, vector: usize) -> Option<usize> {
        // A word of a dot product holds two terms at least.
        let has_words = self.reduction.as_ref().is_some_and(|reduction| self.graph.op(reduction.term) == Op::Summand);
        let terms = self.terms().saturating_mul(1 + i64::from(has_words));
        let may_pack = vector < self.own() && terms >= FEWEST_TERMS && !self.is_search();
        self.reuse(vector).filter(|rows| may_pack && self.lengths[*rows] >= FEWEST_ROWS)
    }

    /// The cost of one vector's access, where a contiguous one costs 1.
    fn access(&self, stride: Option<i64>, turns: bool) -> f64 {
        if turns { Costs::TRANSPOSED } else { Costs::of(self.machine, self.lanes).access(stride) }
    }

    /// As [`Planner::access`], for a load. A constant that needs a table costs a little more than one that does not.
    fn read(&self, load: Id, vector: usize, turns: bool) -> f64 {
        // One element, under a mask that differs from lane to lane, is read for each.
        let is_masked = self.dependence.on(self.graph.operands(load)[2], vector);
        let cost = self.access(self.stride(load, vector).filter(|stride| *stride != 0 || !is_masked), turns);
        if self.constants.contains(&load) { cost.min(1.01) } else { cost }
    }

    /// Whether all of a contraction that varies across the lanes is constant.
    fn has_tables(&self, vector: usize) -> bool {
        self.inner.iter().all(|load| self.constants.contains(load) || !self.dependence.on(*load, vector))
    }

    /// The estimated cost of one point, with vectors along this axis.
    fn cost(&self, vector: Option<usize>) -> f64 {
        let arithmetic = |root: Id| effort(self.graph, root) as f64 / 4.0;
        let (terms, inner_ops) =
            (self.terms() as f64, self.reduction.as_ref().map_or(0.0, |reduction| arithmetic(reduction.term) + 0.5));
        let scalar_finish = (self.outer.len() as f64 + arithmetic(self.formula.value) + 1.0) / terms;
        let Some(vector) = vector else { return self.inner.len() as f64 + inner_ops + scalar_finish };
        let used = self.lengths[vector] as f64 / ceil_div(self.lengths[vector], self.lanes) as f64;
        let rows = self.contraction(vector);
        let load = |load: &Id| match rows {
            Some(_) if self.constants.contains(load) && self.dependence.on(*load, vector) => 0.1,
            Some(rows) => {
                0.1 + PACKING
                    * self.access(self.stride(*load, vector), self.turns(*load, vector, 0..self.axes.len()).is_some())
                    / self.lengths[rows].min(256) as f64
            }
            None => self.read(*load, vector, false),
        };
        let inner = (self.inner.iter().map(load).sum::<f64>() + inner_ops) / used;
        if vector >= self.own() {
            return inner + scalar_finish + 8.0 / terms;
        }
        let turns = |load: Id| self.reduction.is_none() && self.turns(load, vector, 0..self.own()).is_some();
        let loads: f64 = self.outer.iter().map(|load| self.read(*load, vector, turns(*load))).sum();
        let store = if self.dependence.stride(self.formula.position, vector) == Some(1) {
            1.0
        } else {
            2.0 * self.lanes as f64
        };
        inner + (loads + store + arithmetic(self.formula.value)) / terms / used
    }

    fn complete(&self, vector: Option<usize>) -> Schedule {
        let (count, lanes) = (self.axes.len(), if vector.is_some() { self.lanes as u16 } else { 1 });
        let mut schedule = Schedule { lanes, vector, ..Schedule::plain(count) };
        let vectors = vector.map_or(1, |axis| ceil_div(self.lengths[axis], self.lanes));
        let weight = effort(self.graph, self.reduction.as_ref().map_or(self.formula.value, |reduction| reduction.term));
        let copies = (96 / weight.max(1)).clamp(1, 4).min(vectors);
        match vector {
            None => self.unroll_terms(&mut schedule),
            Some(vector) if self.reduction.is_none() => {
                schedule.turned =
                    self.outer.iter().find_map(|load| self.turns(*load, vector, 0..count)).filter(|_| weight <= 32);
                schedule.turned.into_iter().for_each(|axis| schedule.unroll[axis] = self.lanes);
                schedule.unroll[vector] = if schedule.turned.is_some() { 1 } else { copies };
            }
            Some(vector) if vector >= self.own() => self.along_rows(&mut schedule, vector, copies),
            Some(vector) => match self.contraction(vector) {
                Some(rows) => return self.contract(schedule, vector, rows),
                None => self.down_columns(&mut schedule, vector, copies),
            },
        }
        self.split_into_tasks(&mut schedule, weight);
        schedule
    }

    fn unroll_terms(&self, schedule: &mut Schedule) {
        let mut total = 1;
        for axis in (self.own()..self.axes.len()).rev().take_while(|axis| self.is_fixed(*axis)) {
            total = self.lengths[axis].saturating_mul(total);
            if total <= UNROLLED_TERMS && schedule.vector != Some(axis) {
                schedule.unroll[axis] = self.lengths[axis];
            }
        }
    }

    /// Vectors run along a reduced axis. Rows that share an operand are taken together.
    fn along_rows(&self, schedule: &mut Schedule, vector: usize, copies: i64) {
        let shares = |axis: &usize| {
            self.is_free(*axis)
                && self.inner.iter().any(|load| self.dependence.on(*load, vector) && !self.dependence.on(*load, *axis))
        };
        let mut room = self.machine.vector_registers as i64 / 2;
        for axis in (0..self.own()).rev().filter(shares).take(2) {
            schedule.unroll[axis] = self.lengths[axis].min(4).min(room);
            room /= schedule.unroll[axis];
        }
        let rows: i64 = schedule.unroll.iter().product();
        schedule.unroll[vector] = copies.min((8 / rows).max(1));
    }

    /// Vectors run along an output axis, and each lane has a reduction of its own.
    fn down_columns(&self, schedule: &mut Schedule, vector: usize, copies: i64) {
        schedule.unroll[vector] = copies;
        if let Some(rows) = self.reuse(vector) {
            schedule.unroll[rows] = self.lengths[rows].min(4).min(self.machine.vector_registers as i64 / 2 / copies);
        }
        self.unroll_terms(schedule);
        let first = self.own();
        let is_far = |load: &Id| {
            self.stride(*load, vector) == Some(1)
                && !self.constants.contains(load)
                && self.stride(*load, first).is_none_or(|stride| stride.abs() > 2 * schedule.tile(vector))
        };
        // A tile that ran down the whole column would touch a few lines of each page. Sweep a few rows at a time.
        if self.axes.len() == first + 1
            && self.lengths[first] >= 32
            && self.graph.facts(self.graph.operands(self.axes[first])[0]).hi <= MOST_SWEPT_ROWS
            && self.lengths[vector] > 2 * schedule.tile(vector)
            && self.inner.iter().any(is_far)
            && !self.is_search()
        {
            (schedule.in_memory, schedule.block[first]) =
                (true, if schedule.unroll.iter().product::<i64>() > 8 { 16 } else { 8 });
        }
    }

    fn split_into_tasks(&self, schedule: &mut Schedule, weight: i64) {
        let mut room = (TASK_WORK / self.terms().saturating_mul(weight.clamp(1, 16))).max(1);
        for axis in (0..self.own()).rev() {
            let (length, tile) = (self.lengths[axis], schedule.tile(axis));
            let most = match schedule.vector == Some(axis) {
                _ if schedule.turned.is_some() && tile > 1 => 8 * tile,
                true if schedule.in_memory => 2048,
                _ if schedule.in_memory => tile,
                // Each panel of a table is a run of its own.
                true if self.reduction.is_some() && self.has_tables(axis) => room,
                true => room.max(4 * tile),
                false => room,
            };
            let is_whole = self.is_fixed(axis) && length <= most && self.is_free(axis) || axis < self.formula.shared;
            let block = if self.is_fixed(axis) { even_block(length, most, tile) } else { ceil_div(most, tile) * tile };
            schedule.block[axis] = if is_whole {
                WHOLE
            } else if self.is_free(axis) {
                block
            } else {
                1
            };
            room = (room / length.min(schedule.block[axis])).max(1);
        }
    }

    /// How many terms a contraction takes in one iteration of its innermost loop.
    fn terms_at_once(&self, has_tables: bool, weight: i64) -> i64 {
        let last = self.axes.len() - 1;
        let is_window = has_tables && last > self.own();
        // With 16 registers a tile has so few multiply-adds that the loop's own instructions hold them up.
        let is_light = self.machine.has_fma && self.machine.vector_registers <= 16 && self.lanes > 1 && weight <= 6;
        match self.lengths[last] {
            _ if !self.is_fixed(last) => 1,
            length @ ..=4 if is_window => length,
            length @ ..=8 if is_window && is_light => length,
            length if is_light && length % 2 == 0 => 2,
            _ => 1,
        }
    }

    /// The BLIS nest: a panel of the operand that varies across the lanes is packed, and stays in the cache while
    /// register tiles run down the rows.
    fn contract(&self, mut schedule: Schedule, vector: usize, rows: usize) -> Schedule {
        let (registers, first) = (self.machine.vector_registers as i64, self.own());
        let weight = self.reduction.as_ref().map_or(0, |reduction| effort(self.graph, reduction.term));
        let vectors = ceil_div(self.lengths[vector], self.lanes);
        let wide = even_block(vectors, registers / 8, 1);
        let spare = wide + if self.machine.has_fma && weight <= 6 { 2 } else { 4 };
        (schedule.rows, schedule.unroll[vector]) = (Some(rows), wide);
        schedule.unroll[rows] = ((registers - spare) / wide)
            .min(if wide == 4 {
                6
            } else if wide > 2 || !self.is_fixed(first) {
                8
            } else {
                12
            })
            .min(self.lengths[rows]);

        // Rows that must be packed too are packed for each block of columns, which should then be wide and shallow.
        let packs_rows = self
            .inner
            .iter()
            .any(|load| self.dependence.on(*load, rows) && self.stride(*load, self.axes.len() - 1) != Some(1));
        let has_tables = self.has_tables(vector);
        let panel_bytes = wide * self.machine.vector_bytes as i64;
        let most_terms = match (packs_rows, has_tables) {
            (true, false) => PACKED_TERMS / 4,
            (_, true) => self.machine.cache_bytes as i64 / 2 / panel_bytes,
            (false, false) => PACKED_TERMS,
        };
        let deepest = (most_terms / volume(self.graph, &self.axes[first + 1..])).max(1);
        schedule.unroll[self.axes.len() - 1] = self.terms_at_once(has_tables, weight);
        if self.graph.facts(self.graph.operands(self.axes[first])[0]).hi > deepest.into() {
            schedule.block[first] = if self.is_fixed(first) {
                even_block(self.lengths[first], deepest, self.lanes.min(deepest))
            } else {
                deepest
            };
        }
        schedule.in_memory = schedule.block[first] != WHOLE || effort(self.graph, self.formula.value) > 8;

        let depth = self.terms() / self.lengths[first] * self.lengths[first].min(schedule.block[first]);
        let budget = self.machine.cache_bytes as i64 / 4 / (self.machine.vector_bytes as i64 / self.lanes);
        let mut room = if schedule.in_memory { 512 } else { 1024 };
        // Tables need no packing, so few rows suffice for a task. They and their results then stay in the cache.
        let is_tall = has_tables && self.is_fixed(rows) && self.lengths[rows] > self.lengths[vector];
        if has_tables {
            room = room.min((2 * budget / (depth + self.lengths[vector].min(256))).max(256));
        }
        for axis in (0..first).rev().filter(|axis| *axis != vector) {
            let is_reused = self.is_free(axis) && self.dependence.are_apart(&self.inner, vector, axis);
            let most = if axis == rows {
                room
            } else if is_reused && axis < rows {
                room.max(1)
            } else {
                1
            };
            schedule.block[axis] = even_block(self.lengths[axis], most, schedule.unroll[axis]);
            room /= if is_reused { schedule.block[axis] } else { 1 };
        }
        let mut widest = if schedule.in_memory { budget / schedule.block[rows] } else { 1024 };
        if !has_tables {
            widest = widest.min(budget / depth);
        }
        schedule.block[vector] = even_block(self.lengths[vector], widest, schedule.tile(vector));
        // A task takes several points of another axis of the columns too, if that saves packing the rows again.
        let is_of_columns = |axis: &usize| {
            ![rows, vector].contains(axis) && self.is_free(*axis) && self.dependence.are_apart(&self.inner, rows, *axis)
        };
        if let Some(axis) = (self.formula.shared..first).rev().find(is_of_columns).filter(|_| packs_rows) {
            let room = (widest / self.lengths[vector]).min(self.lengths[axis] / 4);
            schedule.block[axis] = schedule.block[axis].max(even_block(self.lengths[axis], room, 1));
        }
        if self.formula.shared == 0 {
            let halved: &[(usize, i64)] = match packs_rows || is_tall {
                // A call may have few rows, so the columns alone must make tasks enough.
                _ if has_tables && !self.is_fixed(rows) => &[(vector, if packs_rows { 2 } else { 1 })],
                true => &[(rows, 12), (vector, 4), (rows, 6)],
                false => &[(vector, 1), (rows, 8)],
            };
            self.feed_threads(&mut schedule, halved, has_tables);
        }
        schedule
    }

    /// Halves the blocks of these axes, in turn and down to so many tiles, until each thread has several tasks.
    fn feed_threads(&self, schedule: &mut Schedule, axes: &[(usize, i64)], counts_only_fixed: bool) {
        let tasks = |schedule: &Schedule| {
            (0..self.own())
                .filter(|axis| self.is_fixed(*axis) || !counts_only_fixed)
                .fold(1i64, |tasks, axis| tasks.saturating_mul(ceil_div(self.lengths[axis], schedule.block[axis])))
        };
        for &(axis, least) in axes {
            let tile = schedule.tile(axis);
            while tasks(schedule) < 6 * Costs::of(self.machine, self.lanes).units
                && schedule.block[axis] >= 2 * least * tile
            {
                schedule.block[axis] = ceil_div(schedule.block[axis], 2 * tile) * tile;
            }
        }
    }
}
