//! The passes that make a formula for each stored tensor, and simplify it.

use super::Pipeline;
use crate::simplify::Simplifier;
use crate::{Stage, fuse, limits, repeats};
use upat_engine::rewrite::Log;
use upat_engine::{Id, Op, Result};
use upat_rules::tensor;

pub fn choose_stored(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let most_buffers = pipeline.target.machine.gpu.map(|gpu| gpu.buffers);
    Ok(fuse::fuse(&mut pipeline.lowered.graph, root, most_buffers))
}

/// Movement ops become arithmetic on coordinates.
pub fn index_elements(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    pipeline.rewrite(Stage::Fuse, &pipeline.options.rules_for(Some(Stage::Fuse), tensor::elements())?, root)
}

/// Formulas that differ only in their buffers are simplified once.
pub fn simplify(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let options = pipeline.options;
    let graph = &mut pipeline.lowered.graph;
    let (firsts, formulas) = repeats::distinct(graph, graph.operands(root));
    let distinct = graph.make(Op::Seq, &firsts);
    let rules = pipeline.algebra_and_checks()? + options.rules_for(None, tensor::indexed())?;
    let greedy = pipeline.rewrite(Stage::Simplify, &rules, distinct)?;

    let algebra = pipeline.algebra()?;
    let costs = options.costs(pipeline.target.costs.clone());
    let simplifier = Simplifier::new(options, &algebra, &*costs)?;
    let graph = &mut pipeline.lowered.graph;
    let mut defines = graph.operands(greedy).to_vec();
    let mut log = Log::default();
    for (define, written) in defines.iter_mut().zip(firsts) {
        let improved = simplifier.improve(graph, *define, pipeline.keeps_logs.then_some(&mut log))?;
        // An equal form can have wider bounds on the way, so the simplest one that fits is taken.
        let fitting = [improved, *define, written].into_iter().find(|form| limits::indices_fit(graph, *form).is_ok());
        *define = fitting.map_or_else(|| limits::indices_fit(graph, *define).map(|()| written), Ok)?;
    }
    let root = repeats::written_out(graph, &defines, &formulas);
    pipeline.note(Stage::Simplify, log);
    Ok(root)
}
