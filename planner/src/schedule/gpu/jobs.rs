//! A job on a GPU: one thread for each point.

use super::{rounded_up, runs};
use crate::schedule::Scheduler;
use crate::schedule::nest::{Step, term};
use upat_engine::{Id, Op, Result};

impl Scheduler<'_> {
    pub fn job_in_groups(&mut self, axes: &[Id], job: Id) -> Result<Id> {
        self.lines.push(Vec::new());
        let points = self.dimension(axes);
        let mut coordinates = Vec::new();
        let axis = self.one_axis(&points, &mut coordinates)?;
        let job = self.replace(job, &coordinates);
        let threads = rounded_up(points.length).min(self.group_size());
        let mut spans = Vec::new();
        let block = self.cut(axis, threads, &mut spans);
        let mut loops = self.job_loops(job, &[block])?;
        self.act(&mut loops, Step::Spread(axis, &runs(1, threads, 1, 1)))?;
        Ok(term(self.graph, Op::Kernel, &[&threads, &&spans[..], &loops]))
    }
}
