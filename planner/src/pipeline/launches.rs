//! The passes on hand-written kernels: those that stand alone, and those that a tensor program launches.

use super::{Pipeline, tensors};
use crate::{Repeat, Stage, threads};
use upat_engine::{Id, Op, Result, RuleSet};
use upat_rules::loops;

pub fn simplify_statements(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let statements =
        pipeline.options.rules_for(None, loops::statements() + loops::vectors() + loops::shuffled_loads())?;
    pipeline.rewrite(Stage::Simplify, &(pipeline.algebra_and_checks()? + statements), root)
}

/// On a CPU, a launch of threads becomes tasks with loops over them.
fn as_commands(pipeline: &mut Pipeline, root: Id, faults: Option<Id>) -> Result<Id> {
    let faults = faults.filter(|_| pipeline.target.machine.gpu.is_none());
    let commands = pipeline.lowered.graph.transform(root, |graph, id, _| {
        let faults = faults.filter(|_| graph.op(id) == Op::Launch)?;
        Some(threads::launch_as_tasks(graph, id, faults))
    });
    let own = pipeline.options.rules_for(Some(Stage::Schedule), RuleSet::default())?;
    pipeline.rewrite(Stage::Schedule, &(own + pipeline.algebra()?), commands)
}

pub fn run_threads(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    pipeline.lowered.schedules.push(Vec::new());
    pipeline.lowered.steps.push(Repeat::default());
    as_commands(pipeline, root, upat_engine::kernel::faults(pipeline.program))
}

/// Each launch of a tensor program becomes its kernel's code, on the program's buffers.
pub fn insert_code(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let mut commands = pipeline.lowered.graph.operands(root).to_vec();
    for command in &mut commands {
        let graph = &mut pipeline.lowered.graph;
        if graph.op(*command) != Op::Launched {
            continue;
        }
        let launch = graph.launch_of(*command).clone();
        let buffers = graph.operands(*command).to_vec();
        let faults = buffers[launch.buffers.len()];
        let pairs: Vec<(Id, Id)> = launch.buffers.iter().map(|own| own.1).chain([launch.faults]).zip(buffers).collect();
        for &(stand_in, buffer) in &pairs {
            graph.variable_mut(buffer).is_atomic |= graph.variable(stand_in).is_atomic;
        }
        let code = graph.substitute(launch.code, &pairs);
        let code = tensors::fuse_products(pipeline, code)?;
        let code = simplify_statements(pipeline, code)?;
        *command = as_commands(pipeline, code, Some(faults))?;
    }
    Ok(pipeline.lowered.graph.make(Op::Seq, &commands))
}
