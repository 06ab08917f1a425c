//! The passes on whole tensors.

use super::{Pipeline, without_checks};
use crate::{Stage, constants, marks};
use upat_engine::rewrite::{Log, Rewriter};
use upat_engine::{Id, Math, Result, RuleSet};
use upat_rules::tensor;

fn greedy_rules(pipeline: &Pipeline) -> Result<RuleSet> {
    pipeline.options.rules_for(Some(Stage::Tensor), tensor::reductions()).and_then(|own| Ok(own + pipeline.algebra()?))
}

/// Greedy rules run before saturation, and again on what it has chosen.
pub fn choose_forms(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let options = pipeline.options;
    let greedy = greedy_rules(pipeline)?;
    let written = pipeline.rewrite(Stage::Tensor, &greedy, root)?;
    let mut chosen = written;
    if !options.greedy && !options.is_as_written {
        let mut log = Log::default();
        let rules = options.rules_for(Some(Stage::Tensor), tensor::forms())?;
        let wanted_log = pipeline.keeps_logs.then_some(&mut log);
        chosen = options.saturate_tensors(&mut pipeline.lowered.graph, written, &rules, wanted_log)?;
        pipeline.note(Stage::Tensor, log);
    }
    pipeline.lowered.is_as_written = chosen == written;
    if chosen != written {
        chosen = pipeline.rewrite(Stage::Tensor, &greedy, chosen)?;
    }
    // A user's set that names no composite op may match what one expands to.
    let mut own = without_checks(greedy);
    own.retain(|rule| !rule.set.is_shipped);
    if own.rules().next().is_none() || own.knows_composites() {
        return Ok(chosen);
    }
    Rewriter::new(&own, pipeline.math).rewrite_through_composites(&mut pipeline.lowered.graph, chosen)
}

/// The greedy rules have rewritten all else, and now see what the expansions bring.
pub fn expand_composites(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let mut log = Log::default();
    let expanded = pipeline.lowered.graph.expand_composites(root, Some(&mut log))?;
    pipeline.note(Stage::Fuse, log);
    if expanded == root { Ok(root) } else { pipeline.rewrite(Stage::Fuse, &greedy_rules(pipeline)?, expanded) }
}

pub fn bound_counts(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    Ok(marks::bound_counts(&mut pipeline.lowered.graph, root))
}

/// What depends only on constants becomes a parameter.
pub fn take_out_constants(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let (root, values) = constants::split(&mut pipeline.lowered.graph, root, pipeline.program.params.len());
    pipeline.lowered.constants = values;
    Ok(root)
}

/// A product and a sum become one `fma`.
pub fn fuse_products(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    if !pipeline.target.machine.has_fma || pipeline.math == Math::Strict {
        return Ok(root);
    }
    let root = marks::mark_shared_products(&mut pipeline.lowered.graph, root);
    pipeline.rewrite(Stage::Tensor, &pipeline.options.rules_for(None, tensor::contract())?, root)
}
