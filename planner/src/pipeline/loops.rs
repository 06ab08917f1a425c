//! The passes that make and simplify the loops of kernels.

use super::Pipeline;
use crate::{Repeat, Stage, threads};
use upat_engine::rewrite::{Log, Rewriter};
use upat_engine::{Id, Op, Result, RuleSet};
use upat_rules::{loops, lower};

/// The rules on vectors that suit the target, and those on scalars.
fn rules_in_loops(pipeline: &Pipeline) -> Result<RuleSet> {
    let on_vectors = match pipeline.target.machine.gpu {
        Some(_) => loops::aligned_runs() + loops::vectors(),
        None => loops::vectors() + loops::shuffled_loads(),
    };
    Ok(pipeline.options.rules_for(None, on_vectors)? + pipeline.algebra()?)
}

/// Formulas become kernels.
pub fn schedule(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let Pipeline { target, options, .. } = *pipeline;
    let rules = rules_in_loops(pipeline)?;
    let mut log = Log::default();
    let mut rewriter = Rewriter::new(&rules, options.math);
    rewriter.log = pipeline.keeps_logs.then_some(&mut log);
    let scheduled = crate::schedule::schedule(&mut pipeline.lowered.graph, root, target, options, rewriter)?;
    pipeline.lowered.steps = scheduled.steps;
    pipeline.lowered.schedules = scheduled.lines;
    pipeline.lowered.is_as_written &= scheduled.has_first_fusion;
    pipeline.note(Stage::Schedule, log);
    Ok(scheduled.commands)
}

/// A GPU's thread computes on scalars, and has vectors only to load and store.
pub fn keep_vectors_for_memory(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    if pipeline.target.machine.gpu.is_none() {
        return Ok(root);
    }
    let root = pipeline.rewrite(Stage::Schedule, &rules_in_loops(pipeline)?, root)?;
    pipeline.rewrite(Stage::Schedule, &pipeline.options.rules_for(None, loops::scalars() + lower::lanes())?, root)
}

pub fn simplify_loops(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let own = pipeline.options.rules_for(Some(Stage::Schedule), loops::scheduled())?;
    pipeline.rewrite(Stage::Schedule, &(own + rules_in_loops(pipeline)?), root)
}

pub fn simplify_statements(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let statements =
        pipeline.options.rules_for(None, loops::statements() + loops::vectors() + loops::shuffled_loads())?;
    pipeline.rewrite(Stage::Simplify, &(pipeline.algebra_and_checks()? + statements), root)
}

/// On a CPU, a launch of threads becomes tasks with loops over them.
pub fn run_threads(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let faults = upat_engine::kernel::faults(pipeline.program).filter(|_| pipeline.target.machine.gpu.is_none());
    let commands = pipeline.lowered.graph.transform(root, |graph, id, _| {
        let faults = faults.filter(|_| graph.op(id) == Op::Launch)?;
        Some(threads::launch_as_tasks(graph, id, faults))
    });
    pipeline.lowered.schedules.push(Vec::new());
    pipeline.lowered.steps.push(Repeat::default());
    let own = pipeline.options.rules_for(Some(Stage::Schedule), RuleSet::default())?;
    pipeline.rewrite(Stage::Schedule, &(own + pipeline.algebra()?), commands)
}
