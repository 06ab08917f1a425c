//! Fits kernels to a machine that runs independent tasks, each on a block of a formula's axes.

mod jobs;
mod pack;
pub mod padding;
pub mod plan;
mod tables;
mod tiles;
mod variants;

use super::Scheduler;
use super::formula::Formula;
use super::fusion::rows::Group;
use super::nest::{Block, term};
use plan::Schedule;
use upat_engine::{Facts, Id, Op, Result, Role, Space, Type};
use variants::Variant;

/// A kernel that does less runs as one task, since waking a thread would cost more.
const PARALLEL_WORK: i64 = 1 << 17;

impl Scheduler<'_> {
    pub fn plan_tasks(&mut self, defines: &[Id]) -> Result<()> {
        for group in self.groups(defines)? {
            let is_private = |define: &Id| usize::from(group.private.contains(&self.graph.operands(*define)[0]));
            let context = group.defines.iter().map(is_private).chain([group.shared, group.block as usize]).collect();
            self.once(&group.defines, context, |this| Ok((this.kernels_of(&group)?, group.defines.len())))?;
        }
        Ok(())
    }

    fn kernels_of(&mut self, group: &Group) -> Result<Vec<Id>> {
        if group.shared > 0 {
            return Ok(vec![self.shared_kernel(group)?]);
        }
        let plain = self.flatten(group.defines[0], 0)?;
        let mut kernels = Vec::new();
        for Variant { formula, guard } in self.variants(&plain)? {
            let start = kernels.len();
            for part in self.split_reduction(formula)? {
                kernels.push(self.lone_kernel(&part)?);
                self.guards.extend(guard.map(|guard| (guard, start)));
            }
        }
        Ok(kernels)
    }

    /// The formula with the axes that suit its accesses best.
    fn with_best_axes(&mut self, mut formula: Formula) -> Result<Formula> {
        self.skip_gaps(&mut formula)?;
        self.split_axes(&mut formula)?;
        self.merge_axes(&mut formula)?;
        self.use_dot_product(&mut formula)?;
        self.fill_lanes(&mut formula)?;
        self.fill_rows(&mut formula)?;
        self.skip_empty(&mut formula)?;
        Ok(formula)
    }

    /// A kernel that runs `body` on each block of the spans.
    fn tasks(&mut self, spans: &[Id], work: i64, body: Id) -> Id {
        let is_fixed = |span: &Id| self.graph.int(self.graph.operands(*span)[3]).is_some();
        let is_serial = work < PARALLEL_WORK && spans.iter().all(is_fixed);
        let (parallel, serial) = spans.split_at(if is_serial { 0 } else { spans.len() });
        let body = self.in_turn(serial, body);
        term(self.graph, Op::Kernel, &[&0, &parallel, &body])
    }

    /// Adds a block of each further axis to `blocks`, and gives the spans that run over them.
    fn cut_axes(&mut self, formula: &Formula, schedule: &Schedule, blocks: &mut Vec<Block>) -> Vec<Id> {
        let mut spans = Vec::new();
        for (place, &axis) in formula.axes.iter().enumerate().skip(blocks.len()) {
            // A size that depends on an axis needs its value outside the nest.
            let decides_a_size =
                formula.all_axes(self.graph).iter().any(|other| self.graph.reaches(self.size(*other), axis));
            blocks.push(if decides_a_size {
                self.bind(axis, &mut spans)
            } else {
                self.cut(axis, schedule.block[place], &mut spans)
            });
        }
        spans
    }

    pub fn lone_kernel(&mut self, formula: &Formula) -> Result<Id> {
        self.lines.push(Vec::new());
        let schedule = self.plan(formula);
        let mut blocks = Vec::new();
        let spans = self.cut_axes(formula, &schedule, &mut blocks);
        let body = self.nest(formula, &schedule, &blocks)?;
        Ok(self.tasks(&spans, formula.work(self.graph), body))
    }

    /// A kernel of several formulas, which each task computes in turn on one block of their shared axes.
    fn shared_kernel(&mut self, group: &Group) -> Result<Id> {
        self.lines.push(Vec::new());
        let axes = self.axes(group.defines[0]);
        let mut spans = Vec::new();
        let mut shared: Vec<Block> = axes[..group.shared - 1].iter().map(|axis| self.bind(*axis, &mut spans)).collect();
        let length = self.plan_rows(group.shared - 1, group.block);
        let rows = self.cut(axes[group.shared - 1], length, &mut spans);
        shared.push(rows);

        // Each private tensor so far, and the rows that stand for it.
        let mut homes: Vec<(Id, Id)> = Vec::new();
        let mut nests = Vec::new();
        let defines = self.shortened(group, &shared).unwrap_or_else(|| group.defines.clone());
        for (place, define) in defines.into_iter().enumerate() {
            let tensor = self.graph.operands(define)[0];
            if group.private.contains(&tensor) {
                let spent = self.overwritten(group, place).and_then(|spent| homes.iter().find(|home| home.0 == spent));
                let home = spent.map_or_else(|| self.private_rows(tensor, group.shared, rows), |spent| spent.1);
                homes.push((tensor, home));
            }
            let define = self.replace(define, &homes);
            let formula = self.flatten(define, group.shared)?;
            let formula = self.with_best_axes(formula)?;
            let schedule = self.plan(&formula);
            let mut blocks: Vec<Block> =
                shared.iter().zip(&formula.axes).map(|(block, &axis)| Block { axis, ..*block }).collect();
            let own_spans = self.cut_axes(&formula, &schedule, &mut blocks);
            let nest = self.nest(&formula, &schedule, &blocks)?;
            nests.push(self.in_turn(&own_spans, nest));
        }
        let body = self.graph.make(Op::Seq, &nests);
        Ok(self.tasks(&spans, group.work, body))
    }

    /// Room for one task's rows of a tensor.
    fn private_rows(&mut self, tensor: Id, shared: usize, rows: Block) -> Id {
        let sizes = [&[rows.extent(self.graph)], &self.graph.dims(tensor)[shared..]].concat();
        let ty = Type { shape: self.graph.shape(&sizes), ..self.graph.ty(tensor) };
        let facts = Facts { depth: 0, ..*self.graph.facts(tensor) };
        let buffer = self.graph.declare("rows", ty, Role::Scratch(Space::Private), facts);
        term(self.graph, Op::RowsFrom, &[&buffer, &rows.start, &(shared as i64)])
    }
}
