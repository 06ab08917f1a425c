//! The passes that make a formula for each stored tensor, and simplify it.

use super::Pipeline;
use crate::constants::Prepared;
use crate::simplify::Simplifier;
use crate::{Stage, float8, fuse, layouts, limits, repeats};
use upat_engine::rewrite::Log;
use upat_engine::{Id, Math, Op, Overwrite, Result};
use upat_rules::{ordered, tensor};

pub fn choose_stored(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let most_buffers = pipeline.target.machine.gpu.map(|gpu| gpu.buffers);
    let graph = &mut pipeline.lowered.graph;
    let with_param = |own: &Overwrite| (float8::as_bytes(graph, pipeline.program.params[own.param]), *own);
    let overwrites: Vec<(Id, Overwrite)> = pipeline.program.overwrites.iter().map(with_param).collect();
    let is_version_1 = pipeline.options.follows_version_1();
    let fused = fuse::fuse(graph, root, &overwrites, fuse::Limits { most_buffers, is_version_1 });
    pipeline.overwritten = fused.overwritten;
    pipeline.lowered.choices.is_version_1 &= fused.is_version_1;
    Ok(fused.statements)
}

/// Movement ops become arithmetic on coordinates.
pub fn index_elements(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let rules = pipeline.options.rules_for(Some(Stage::Fuse), tensor::elements() + ordered::statements())?;
    pipeline.rewrite(Stage::Fuse, &rules, root)
}

/// Formulas that differ only in their buffers are simplified once.
pub fn simplify(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let options = pipeline.options;
    let graph = &mut pipeline.lowered.graph;
    let (statements, loops): (Vec<Id>, Vec<Vec<Id>>) = repeats::unnested(graph, root).into_iter().unzip();
    let (firsts, mut formulas) = repeats::distinct(graph, &statements);
    let distinct = graph.make(Op::Seq, &firsts);
    let rules = pipeline.algebra_and_checks()? + options.rules_for(None, tensor::indexed())?;
    let greedy = pipeline.rewrite(Stage::Simplify, &rules, distinct)?;

    let algebra = pipeline.algebra()?;
    for (formula, loops) in formulas.iter_mut().zip(&loops) {
        formula.loops =
            loops.iter().map(|own| pipeline.rewrite(Stage::Simplify, &algebra, *own)).collect::<Result<_>>()?;
    }
    let costs = options.costs(pipeline.target.costs.clone());
    let simplifier = Simplifier::new(options, &algebra, &*costs)?;
    let graph = &mut pipeline.lowered.graph;
    let mut defines = graph.operands(greedy).to_vec();
    let mut log = Log { keeps_searches: true, ..Log::default() };
    for (define, written) in defines.iter_mut().zip(firsts) {
        let searches = log.searches.len();
        let improved = simplifier.improve(graph, *define, pipeline.keeps_logs.then_some(&mut log))?;
        // An equal form can have wider bounds on the way, so the simplest one that fits is taken.
        let fitting = [improved, *define, written].into_iter().find(|form| limits::indices_fit(graph, *form).is_ok());
        *define = fitting.map_or_else(|| limits::indices_fit(graph, *define).map(|()| written), Ok)?;
        log.searches[searches..].iter_mut().for_each(|search| search.is_taken &= *define == improved);
    }
    let root = repeats::written_out(graph, &defines, &formulas);
    pipeline.note(Stage::Simplify, log);
    Ok(root)
}

/// Stored tensors get the layouts that their kernels want. On a GPU, only a matrix instruction wants any.
pub fn choose_layouts(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let graph = &pipeline.lowered.graph;
    let is_narrow = |own: &Prepared| graph.dtype(own.param).bytes() <= 2 && graph.dims(own.param).len() > 1;
    let uses_matrices =
        pipeline.target.has_matrices() && (pipeline.math == Math::Fast || pipeline.prepared.iter().any(is_narrow));
    if pipeline.target.machine.gpu.is_some() && !uses_matrices || pipeline.prepared.is_empty() {
        return Ok(root);
    }
    let turned = layouts::turn_buffers(&mut pipeline.lowered.graph, root);
    if turned == root { Ok(root) } else { pipeline.rewrite(Stage::Simplify, &tensor::turned_buffers(), turned) }
}
