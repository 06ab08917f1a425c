//! A job on a CPU: blocks of its points for tasks, and lanes along the axis that its accesses run along.

use super::plan::TASK_WORK;
use crate::schedule::Scheduler;
use crate::schedule::costs::{Costs, effort};
use crate::schedule::formula::{Dependence, length, parts, volume};
use crate::schedule::nest::{Block, Digit, Step, Tail};
use upat_engine::{DType, Id, Op, Result};

/// How many vectors or points are taken at once, so that none waits for the one before it.
const COPIES: i64 = 4;
/// About how many operations one step of a job has, at least.
const STEP_WORK: i64 = 16;
/// With fewer, copies would only lengthen the code.
const FEW_POINTS: i64 = 1 << 12;
/// The fewest points of a scatter that a task takes.
const SCATTERED_RUN: i64 = 256;
/// What the shuffles of a running total cost, beside one access.
const SHUFFLES: f64 = 4.0;

impl Scheduler<'_> {
    /// The axis among these for the lanes, if vectors pay, and how many lanes there are.
    fn lanes_for(&mut self, loops: Id, axes: &[Id], scanned: Option<Id>) -> Option<(Id, i64)> {
        let all = parts(self.graph, loops);
        let accesses: Vec<Id> =
            all.iter().copied().filter(|id| matches!(self.graph.op(*id), Op::Load | Op::Store)).collect();
        let positions: Vec<Id> = accesses.iter().map(|access| self.simple(self.graph.operands(*access)[1])).collect();
        let graph = &*self.graph;
        let axes: Vec<Id> = axes.iter().copied().chain(scanned).collect();
        let dependence = Dependence::new(graph, &axes, &[&positions[..], &[loops]].concat());
        let varies = |id: &&Id| (0..axes.len()).any(|place| dependence.on(**id, place));
        let data = all.iter().filter(varies).map(|id| graph.dtype(*id)).filter(|dtype| *dtype != DType::Index);
        let lanes = (self.machine.vector_bytes / data.map(DType::bytes).fold(4, usize::max)) as i64;
        let costs = Costs::of(self.machine, lanes);
        let cost = |place: usize| {
            let memory: f64 = positions.iter().map(|position| costs.access(dependence.stride(*position, place))).sum();
            let shuffles = if Some(axes[place]) == scanned { SHUFFLES } else { 0.0 };
            (memory + shuffles) / lanes.min(length(graph, axes[place])) as f64
        };
        let best = (0..axes.len()).rev().min_by(|a, b| cost(*a).total_cmp(&cost(*b)))?;
        (lanes > 1 && cost(best) < positions.len() as f64).then_some((axes[best], lanes))
    }

    /// `spans` are those that the job has made of other axes. A scan gives its points, and the total of no terms.
    pub fn job_in_tasks(&mut self, axes: &[Id], job: Id, spans: &[Id], scan: Option<(Block, Id)>) -> Result<Id> {
        self.lines.push(Vec::new());
        let whole: Vec<Block> = axes.iter().map(|axis| self.whole(*axis)).collect();
        let plain = self.job_loops(job, &whole)?;
        let vector = self.lanes_for(plain, axes, scan.map(|scan| scan.0.axis));
        let has_fold = !self.graph.find(plain, Op::Fold).is_empty();
        let (tiled, lanes) = vector.map_or((axes.last().copied().filter(|_| has_fold), 1), |own| (Some(own.0), own.1));
        let runs_along = scan.filter(|scan| Some(scan.0.axis) == tiled);
        let copies = match tiled {
            Some(axis) if runs_along.is_none() && (has_fold || volume(self.graph, axes) >= FEW_POINTS) => {
                (length(self.graph, axis) / lanes).clamp(1, COPIES)
            }
            _ => 1,
        };

        let ranges = self.graph.find(plain, Op::Range).into_iter().map(|range| self.graph.operands(range)[0]);
        let mut serial: Vec<Id> = ranges.filter(|axis| !axes.contains(axis)).collect();
        serial.sort_by_key(|axis| self.graph.facts(*axis).depth);
        let steps = serial.iter().map(|axis| length(self.graph, *axis)).max().unwrap_or(1);
        let stored = self.graph.find(plain, Op::Store).into_iter().map(|store| self.graph.operands(store)[2]);
        let step_work = stored.map(|value| effort(self.graph, value)).fold(STEP_WORK, i64::max);
        let work = volume(self.graph, axes).saturating_mul(steps).saturating_mul(step_work);
        let steps = scan.map_or(steps, |scan| steps.min(scan.0.length));
        // Stores to places that the data gives wait for memory, so each takes a long run.
        let is_scatter = !has_fold && !serial.is_empty();
        let least = if is_scatter && lanes > 1 { SCATTERED_RUN } else { 1 };
        let mut room = (TASK_WORK / steps.saturating_mul(step_work)).max(least);
        let mut spans = spans.to_vec();
        let mut blocks = Vec::new();
        for &axis in axes.iter().rev() {
            let tile = if Some(axis) == tiled { lanes * copies } else { 1 };
            let points = (room + tile - 1) / tile * tile;
            blocks.insert(0, self.cut(axis, points, &mut spans));
            room = (room / points.min(length(self.graph, axis))).max(1);
        }
        spans.reverse();

        let mut loops = self.job_loops(job, &blocks)?;
        if let Some(axis) = tiled.filter(|_| lanes * copies > 1) {
            for other in axes.iter().filter(|other| **other != axis) {
                self.act(&mut loops, Step::Iterate(*other, Tail::InTurn))?;
            }
            for ordered in serial.iter().filter(|_| is_scatter) {
                self.act(&mut loops, Step::Iterate(*ordered, Tail::InTurn))?;
            }
            let block = self.tile_block(axis, lanes * copies);
            self.act(&mut loops, Step::Split(block, Tail::Remainder(if lanes > 1 { lanes } else { 1 })))?;
            self.act(&mut loops, Step::Spread(axis, &[Digit::Unrolled(copies), Digit::Vectorised(lanes)]))?;
            if let Some((_, first)) = runs_along {
                self.act(&mut loops, Step::ScanLanes { axis, first })?;
            }
        }
        Ok(self.tasks(&spans, work, loops))
    }
}
