//! The kernels that are no plain formulas: scans, scatters, the steps of sorts, copies and hand-written ones.
//!
//! The points of a job write apart, and rules give its loops. So all that is left to choose is how those points are
//! dealt out to tasks and lanes, or to threads.

use super::Scheduler;
use super::nest::Block;
use upat_engine::{Id, Op, Result};

impl Scheduler<'_> {
    pub fn plan_job(&mut self, statement: Id) -> Result<()> {
        let is_new = self.kernels.len();
        self.once(&[statement], Vec::new(), |this| Ok((this.kernels_of_job(statement)?, 1)))?;
        // A step that repeats another has these from it, on the buffers of the kernel.
        if self.kernels.len() > is_new {
            let copies = (self.graph.op(statement) == Op::HandOver).then(|| self.graph.srcs(statement));
            let amends = self.amended(statement);
            let step = self.steps.last_mut().expect("a job has a kernel");
            (step.copies, step.amends) = (copies, amends);
        }
        Ok(())
    }

    /// The buffer that a scatter changes, and how many updates it has.
    fn amended(&mut self, statement: Id) -> Option<[Id; 2]> {
        let [own, job] =
            Some(statement).filter(|id| self.graph.op(*id) == Op::EachPoint).map(|id| self.graph.srcs(id))?;
        let [ordered, store] =
            Some(job).filter(|id| self.graph.op(*id) == Op::InOrder).map(|id| self.graph.srcs(id))?;
        let axes = [self.graph.operands(own), self.graph.operands(ordered)].concat();
        let sizes: Vec<Id> = axes.into_iter().map(|axis| self.size(axis)).collect();
        Some([self.graph.operands(store)[0], self.graph.product(&sizes)])
    }

    fn kernels_of_job(&mut self, statement: Id) -> Result<Vec<Id>> {
        match self.graph.op(statement) {
            Op::Define => {
                let formula = self.flatten(statement, 0)?;
                self.scan_kernels(&formula, 0)
            }
            Op::Launched => {
                self.lines.push(Vec::new());
                Ok(vec![statement])
            }
            Op::HandOver => {
                let sizes = self.graph.dims(self.graph.operands(statement)[0]).to_vec();
                let count = self.graph.product(&sizes);
                let count = self.graph.bounded(count);
                let all = self.graph.new_axis(count, 1);
                Ok(vec![self.job_kernel(&[all], statement)?])
            }
            _ => {
                let [axes, job] = self.graph.srcs(statement);
                let axes = self.graph.operands(axes).to_vec();
                let job = self.carry_out(job)?;
                Ok(vec![self.job_kernel(&axes, job)?])
            }
        }
    }

    fn job_kernel(&mut self, axes: &[Id], job: Id) -> Result<Id> {
        match self.machine.gpu {
            Some(_) => self.job_in_groups(axes, job),
            None => self.job_in_tasks(axes, job, &[], None),
        }
    }

    /// A job's plain loops, over a block of each of its axes.
    pub fn job_loops(&mut self, job: Id, blocks: &[Block]) -> Result<Id> {
        self.built(Op::JobLoops, &[&job, &blocks])
    }
}
