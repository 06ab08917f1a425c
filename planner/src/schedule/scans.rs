//! Finds the formulas that are running totals, and cuts the long ones into chunks that can run at once.
//!
//! A first kernel then gives each chunk but the last its total, and a second scans those. The chunks follow from the
//! sizes alone, so the result does not depend on the number of threads.

use super::Scheduler;
use super::formula::{Formula, Reduction, parts, volume};
use super::fusion::chain::Chain;
use super::nest::{Block, term};
use upat_engine::{Group, Id, Op, Result, bail, eval};

/// The length of a chunk, and how often the totals are themselves cut, for tasks and for threads.
const TASK_CHUNKS: (i64, usize) = (1024, 1);
const THREAD_CHUNKS: (i64, usize) = (128, 2);
/// So many lines keep a unit's lanes or threads busy, with no chunks.
const TASK_LINES: i64 = 64;
const THREAD_LINES: i64 = 1 << 14;

/// The running total of a formula.
struct Scan {
    reduction: Reduction,
    /// The axis that it runs along, and the formula's others.
    axis: Id,
    others: Vec<Id>,
    /// The total of no terms.
    first: Id,
    /// A load of the total of the chunks up to one, and the axis of the chunks.
    totals: Option<[Id; 2]>,
}

impl Scheduler<'_> {
    /// Whether the number of a `define`'s terms depends on one of its coordinates.
    pub fn is_scan(&self, define: Id) -> bool {
        let graph = &*self.graph;
        let reductions = parts(graph, define).into_iter().filter(|id| graph.op(*id).group() == Group::Reduction);
        let mut reduced = reductions.flat_map(|id| graph.operands(graph.operands(id)[1]));
        reduced.any(|axis| !graph.find(self.size(*axis), Op::Axis).is_empty())
    }

    fn scan_of(&mut self, formula: &Formula) -> Result<Scan> {
        let reduction = formula.reduction(self.graph).expect("a scan is a reduction");
        let axis = self.with(Op::Sub, self.size(reduction.axes[0]), 1);
        let others: Vec<Id> = formula.axes.iter().copied().filter(|own| *own != axis).collect();
        if others.len() == formula.axes.len()
            || reduction.axes.len() > 1
            || parts(self.graph, reduction.term).contains(&axis)
        {
            bail!(
                "the terms of `{}` depend on a coordinate, but it is no scan",
                upat_engine::print::excerpt(self.graph, reduction.id)
            );
        }
        let dtype = self.graph.dtype(reduction.id);
        let first = self.graph.bits(dtype.into(), eval::identity(reduction.op, dtype));
        Ok(Scan { reduction, axis, others, first, totals: None })
    }

    /// `level` is how many scans this one has the totals of.
    pub fn scan_kernels(&mut self, formula: &Formula, level: usize) -> Result<Vec<Id>> {
        let mut scan = self.scan_of(formula)?;
        let is_gpu = self.machine.gpu.is_some();
        let ((length, levels), enough) = if is_gpu { (THREAD_CHUNKS, THREAD_LINES) } else { (TASK_CHUNKS, TASK_LINES) };
        let most = self.graph.facts(self.size(scan.axis)).hi;
        // Chunks also bound the rounding error of a sum.
        let is_inexact = scan.reduction.rounds(self.graph) && most >= (2 * TASK_CHUNKS.0).into();
        let pays = most >= (2 * length).into() && (volume(self.graph, &scan.others) < enough || is_inexact);
        let mut kernels = Vec::new();
        if pays && level < levels {
            kernels = self.total_chunks(&mut scan, length, level)?;
        }
        kernels.push(if is_gpu {
            self.scan_in_groups(formula, &scan, length)?
        } else {
            self.scan_in_tasks(formula, &scan, length)?
        });
        Ok(kernels)
    }

    fn total_chunks(&mut self, scan: &mut Scan, length: i64, level: usize) -> Result<Vec<Id>> {
        let last = self.with(Op::Sub, self.size(scan.axis), 1);
        let last = self.with(Op::Max, last, 0);
        let count = self.with(Op::FloorDiv, last, length);
        let [chunk, total, partial, running, scanned] =
            self.built_parts(Op::ScanChunks, &[&scan.reduction.id, &&scan.others[..], &count, &length])?;
        let [totals, scanned] = [(total, partial), (running, scanned)].map(|(target, value)| {
            let [buffer, position, ..] = self.graph.srcs::<4>(target);
            self.simplified(&Formula {
                buffer,
                position,
                value,
                axes: [&[chunk], &scan.others[..]].concat(),
                shared: 0,
            })
        });
        let mut kernels = match self.machine.gpu {
            Some(_) => self.rows(&Chain::of(totals), true)?,
            None => vec![self.lone_kernel(&totals)?],
        };
        // With one chunk its coordinate is 0, and there is nothing to scan.
        if self.graph.facts(count).hi > 1 {
            kernels.extend(self.scan_kernels(&scanned, level + 1)?);
            scan.totals = Some([running, chunk]);
        } else {
            scan.totals = Some([total, chunk]);
        }
        Ok(kernels)
    }

    /// The job that scans the points `along`, which lie in the chunk with this number. Only those `inside` exist.
    fn scanning(&mut self, formula: &Formula, scan: &Scan, along: Block, number: Id, inside: Id) -> Id {
        let total = self.placeholder("total", scan.reduction.id);
        let value = self.replace(formula.value, &[(scan.reduction.id, total)]);
        let own_term = self.replace(scan.reduction.term, &[(scan.reduction.axes[0], scan.axis)]);
        let mut terms = vec![term(self.graph, Op::Range, &[&along.axis, &along.start, &along.end]), own_term];
        if let Some([totals, chunk]) = scan.totals {
            let previous = self.with(Op::Sub, number, 1);
            let [buffer, position, ..] = self.graph.srcs::<4>(totals);
            let position = self.replace(position, &[(chunk, previous)]);
            let has_previous = term(self.graph, Op::Lt, &[&0, &number]);
            terms.push(self.graph.make(Op::Load, &[buffer, position, has_previous, scan.first]));
        }
        let target = formula.target(self.graph);
        let joined = self.graph.make(scan.reduction.op, &[total, scan.first]);
        term(self.graph, Op::Scanning, &[&target, &value, &total, &&terms[..], &joined, &inside])
    }

    fn scan_in_tasks(&mut self, formula: &Formula, scan: &Scan, length: i64) -> Result<Id> {
        let mut spans = Vec::new();
        let along = if scan.totals.is_some() { self.cut(scan.axis, length, &mut spans) } else { self.whole(scan.axis) };
        let number = self.with(Op::FloorDiv, along.start, length);
        let always = self.graph.truth(true);
        let job = self.scanning(formula, scan, along, number, always);
        self.job_in_tasks(&scan.others, job, &spans, Some((along, scan.first)))
    }

    /// Each thread takes one chunk of one line.
    fn scan_in_groups(&mut self, formula: &Formula, scan: &Scan, length: i64) -> Result<Id> {
        let size = self.size(scan.axis);
        if scan.totals.is_none() {
            let along = self.whole(scan.axis);
            let always = self.graph.truth(true);
            let job = self.scanning(formula, scan, along, along.start, always);
            return self.job_in_groups(&scan.others, job);
        }
        let count = self.ceil_div(size, length);
        let length = self.graph.index(length);
        let chunk = self.axis_like(scan.axis, count);
        let offset = self.axis_like(scan.axis, length);
        let place = self.graph.flat(&[chunk, offset], &[count, length]);
        let inside = self.graph.make(Op::Lt, &[place, size]);
        let along = self.whole(offset);
        let job = self.scanning(formula, scan, along, chunk, inside);
        let job = self.replace(job, &[(scan.axis, place)]);
        self.job_in_groups(&[&[chunk], &scan.others[..]].concat(), job)
    }
}
