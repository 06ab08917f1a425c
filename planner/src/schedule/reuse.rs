//! Schedules equal runs of formulas once. A later run repeats the kernels of the first, on its own buffers.

use super::Scheduler;
use crate::Given;
use crate::constants::Prepared;
use crate::repeats::{Outline, Renaming, Repeat, outline};
use std::ops::Range;
use upat_engine::{Id, Result};

/// Some formulas, what is known of the borders of their buffers, and the numbers that say all else that their kernels
/// depend on.
pub type Key = (Outline, Vec<Option<Vec<Range<i64>>>>, Vec<usize>);

/// What became of a run of formulas.
pub struct Done {
    buffers: Vec<Id>,
    /// How many of the formulas its kernels compute.
    formulas: usize,
    /// Its places in the program's steps.
    steps: Range<usize>,
    tables: Range<usize>,
    /// How many loops of the program lie around it.
    depth: usize,
}

impl Scheduler<'_> {
    /// Adds the steps for the first of `formulas`, and says for how many. `schedule` gives new kernels and that count.
    pub fn once(
        &mut self,
        formulas: &[Id],
        context: Vec<usize>,
        schedule: impl FnOnce(&mut Self) -> Result<(Vec<Id>, usize)>,
    ) -> Result<usize> {
        let (outline, buffers) = outline(self.graph, formulas);
        let interiors = buffers.iter().map(|buffer| self.interiors.get(buffer).cloned()).collect();
        let key = (outline, interiors, context);
        let next = self.steps.last().map_or(0, |step| step.formulas.end);
        if let Some(done) = self.done.get(&key).filter(|done| self.is_given_again(done.steps.clone())) {
            let mut renaming = Renaming::new(self.graph, &done.buffers, &buffers);
            for table in done.tables.clone() {
                let Prepared { param, value } = self.tables[table];
                let name = self.graph.variable(param).name.clone();
                let value = renaming.apply(self.graph, value);
                let own = Prepared::new(self.graph, &name, self.graph.ty(param), value);
                renaming = renaming.then(&Renaming::new(self.graph, &[param], &[own.param]));
                self.tables.push(own);
            }
            for step in done.steps.clone() {
                let first = &self.steps[step];
                let loops = [&self.loops[..], &first.loops[done.depth..]].concat();
                let formulas = next..next + done.formulas;
                self.steps.push(Repeat { renaming: renaming.clone(), loops, formulas, ..first.clone() });
            }
            self.lines.extend_from_within(done.steps.clone());
            self.fusion.push(done.formulas);
            return Ok(done.formulas);
        }
        let start = self.steps.len();
        let first_table = self.tables.len();
        let (kernels, formulas) = schedule(self)?;
        let mut guards = std::mem::take(&mut self.guards).into_iter();
        for kernel in kernels {
            let guard = guards.next();
            let loops = self.loops.iter().copied().chain(guard.map(|guard| guard.0)).collect();
            let after_usual = guard.map_or(0, |guard| guard.1);
            let formulas = next..next + formulas;
            self.steps.push(Repeat { of: self.kernels.len(), loops, after_usual, formulas, ..Repeat::default() });
            self.kernels.push(kernel);
        }
        self.done.insert(
            key,
            Done {
                buffers,
                formulas,
                depth: self.loops.len(),
                steps: start..self.steps.len(),
                tables: first_table..self.tables.len(),
            },
        );
        self.fusion.push(formulas);
        Ok(formulas)
    }

    /// Whether the user's schedule, if there is one, goes on with the lines that it had for these steps.
    fn is_given_again(&self, steps: Range<usize>) -> bool {
        let Some(Given { kernels: given, .. }) = &self.options.schedule else { return true };
        let lines_before = |step: usize| self.lines[..step].iter().map(Vec::len).sum::<usize>();
        let earlier = given.get(lines_before(steps.start)..lines_before(steps.end));
        let rest = given.get(lines_before(self.lines.len())..);
        earlier.zip(rest).is_some_and(|(earlier, rest)| rest.starts_with(earlier))
    }
}
