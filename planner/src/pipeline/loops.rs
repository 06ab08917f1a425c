//! The passes that make and simplify the loops of kernels.

use super::Pipeline;
use crate::constants::Prepared;
use crate::schedule::{self, Rewriters};
use crate::{Lowered, Stage, registers, sharing};
use rustc_hash::FxHashSet;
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
    let rules = [rules_in_loops(pipeline)?, loops::actions()];
    let mut logs = [Log::default(), Log::default()];
    let mut rewriters = rules.each_ref().map(|rules| Rewriter::new(rules, options.math));
    rewriters.iter_mut().zip(&mut logs).for_each(|(rewriter, log)| rewriter.log = pipeline.keeps_logs.then_some(log));
    let [simplifier, actions] = rewriters;
    let scheduled =
        schedule::schedule(&mut pipeline.lowered.graph, root, target, options, Rewriters { simplifier, actions })?;
    let graph = &mut pipeline.lowered.graph;
    let sources: Vec<(Id, Id)> = pipeline.prepared.iter().map(|own| (own.param, own.value)).collect();
    for table in scheduled.tables {
        let value = graph.replace(table.value, &sources).expect("a table reads its constants as flat lists");
        pipeline.prepared.push(Prepared { value, ..table });
    }
    pipeline.number_prepared();
    pipeline.lowered.steps = scheduled.steps;
    pipeline.lowered.schedules = scheduled.lines;
    let choices = &mut pipeline.lowered.choices;
    choices.is_version_1 &= scheduled.fuses_as_version_1 && scheduled.dot_products.is_empty();
    let instructions = choices.instructions.get_or_insert_default();
    instructions.extend(scheduled.dot_products.into_iter().map(String::from));
    instructions.sort();
    instructions.dedup();
    choices.fusion = Some(scheduled.fusion);
    logs.into_iter().for_each(|log| pipeline.note(Stage::Loops, log));
    Ok(scheduled.kernels)
}

/// Drops the copies between buffers that can be one.
pub fn share_buffers(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let Lowered { graph, steps, schedules, .. } = &mut pipeline.lowered;
    let variables: Vec<Vec<Id>> = graph.operands(root).iter().map(|kernel| graph.find(*kernel, Op::Var)).collect();
    for step in steps.iter_mut() {
        step.buffers = variables[step.of].iter().map(|id| step.renaming.number(graph.node(*id).arg)).collect();
    }
    let is_needed = sharing::share_buffers(graph, graph.operands(root), steps, &pipeline.overwritten);
    let all = std::mem::take(steps).into_iter().zip(std::mem::take(schedules));
    (*steps, *schedules) = all.zip(is_needed).filter_map(|(step, is_needed)| is_needed.then_some(step)).unzip();
    Ok(root)
}

/// Kernels may read a constant only through tables that are made of it.
pub fn drop_unread_constants(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let Lowered { graph, steps, .. } = &pipeline.lowered;
    let read: FxHashSet<u64> = steps.iter().flat_map(|step| &step.buffers).copied().collect();
    pipeline.prepared.retain(|own| read.contains(&graph.node(own.param).arg));
    pipeline.number_prepared();
    Ok(root)
}

/// The user's and the target's rules on loops may use the shipped actions.
pub fn apply_own_rules(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let own = pipeline.options.rules_for(Some(Stage::Loops), pipeline.target.loops.clone())?;
    let actions = if own.rules().next().is_some() { loops::actions() } else { RuleSet::default() };
    pipeline.rewrite(Stage::Loops, &(own + actions + loops::well_formed()), root)
}

/// Loops become statements, and registers values.
pub fn lower_kinds(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let Pipeline { target, options, .. } = *pipeline;
    let fused = if target.machine.has_fma { loops::fused_steps() } else { RuleSet::default() };
    let rules = loops::lowering() + options.rules_for(None, fused)? + rules_in_loops(pipeline)?;
    let mut log = Log::default();
    let mut rewriter = Rewriter::new(&rules, options.math);
    rewriter.log = pipeline.keeps_logs.then_some(&mut log);

    let graph = &mut pipeline.lowered.graph;
    let nowhere = graph.list(&[]);
    let mut kernels = graph.operands(root).to_vec();
    for kernel in &mut kernels {
        if graph.op(*kernel) != Op::Launched {
            *kernel = graph.make(Op::Lowered, &[*kernel, nowhere]);
        }
    }
    let kernels = graph.make(Op::Seq, &kernels);
    let mut root = rewriter.rewrite(graph, kernels)?;
    if target.machine.gpu.is_some() {
        // A GPU's thread computes on scalars, and has vectors only to load and store.
        root = pipeline.rewrite(Stage::Schedule, &options.rules_for(None, loops::scalars() + lower::lanes())?, root)?;
    }
    root = registers::promote(&mut pipeline.lowered.graph, root)?;
    root = rewriter.rewrite(&mut pipeline.lowered.graph, root)?;
    pipeline.note(Stage::Schedule, log);
    Ok(root)
}

/// The statements are simplified already, unless the user's rules change them.
pub fn finish_statements(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let has_own = pipeline.options.rules.iter().any(|own| own.0 == Stage::Schedule);
    let rules = pipeline.options.rules_for(Some(Stage::Schedule), loops::scheduled())?;
    if has_own {
        return pipeline.rewrite(Stage::Schedule, &(rules + rules_in_loops(pipeline)?), root);
    }
    Rewriter::new(&rules, pipeline.math).check(&mut pipeline.lowered.graph, root).map(|()| root)
}
