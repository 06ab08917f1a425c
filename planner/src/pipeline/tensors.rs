//! The passes on whole tensors.

use super::{Pipeline, without_checks};
use crate::{Instruction, Stage, constants, float8, marks};
use std::collections::BTreeSet;
use upat_engine::rewrite::{Log, Rewriter, RuleRef};
use upat_engine::{DType, Group, Id, Math, Op, Result, RuleSet, bail};
use upat_rules::{ordered, tensor};

fn greedy_rules(pipeline: &Pipeline) -> Result<RuleSet> {
    pipeline
        .options
        .rules_for(Some(Stage::Tensor), tensor::reductions() + ordered::wide_scans())
        .and_then(|own| Ok(own + pipeline.algebra()?))
}

fn full_name(rule: RuleRef) -> String {
    format!("{}::{}", rule.set.name, rule.name)
}

/// The rules that saturation runs: all, or those that the user's schedule lists.
fn rules_to_explore(pipeline: &Pipeline) -> Result<RuleSet> {
    let mut rules = pipeline.options.rules_for(Some(Stage::Tensor), tensor::forms())?;
    if let Some(listed) = pipeline.options.choices().and_then(|choices| choices.tensors.as_ref()) {
        if let Some(name) = listed.iter().find(|name| rules.rules().all(|rule| full_name(rule) != **name)) {
            bail!("the schedule was made with the rule `{name}`, which is missing or switched off");
        }
        rules.retain(|rule| listed.contains(&full_name(rule)));
    }
    Ok(rules)
}

pub fn take_floats_as_bytes(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    Ok(float8::as_bytes(&mut pipeline.lowered.graph, root))
}

/// Greedy rules run before saturation, and again on what it has chosen.
pub fn choose_forms(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let options = pipeline.options;
    let greedy = greedy_rules(pipeline)?;
    let written = pipeline.rewrite(Stage::Tensor, &greedy, root)?;
    let mut chosen = written;
    let mut log = Log { keeps_searches: pipeline.keeps_logs, ..Log::default() };
    if !options.greedy && !options.follows_version_1() {
        let rules = rules_to_explore(pipeline)?;
        chosen = options.saturate_tensors(&mut pipeline.lowered.graph, written, &rules, Some(&mut log))?;
    }
    let names: BTreeSet<String> = log.fired().filter(|_| chosen != written).map(full_name).collect();
    pipeline.lowered.choices.tensors = Some(names.into_iter().collect());
    pipeline.lowered.choices.is_version_1 = chosen == written;
    pipeline.note(Stage::Tensor, log);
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

/// Prepares products of bytes for a dot product of `u8` and `i8`, if the target has one that may be used.
pub fn take_out_offsets(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let options = pipeline.options;
    let of_bytes = |instruction: &Instruction| match instruction {
        Instruction::DotProduct { op, operands: [DType::U8, DType::I8], .. } => Some(op.name()),
        _ => None,
    };
    let names = options.instructions.iter().chain(&pipeline.target.instructions).filter_map(of_bytes);
    let Some(name) = names.into_iter().find(|name| options.allows_instruction(name)) else { return Ok(root) };
    let plain = pipeline.rewrite(Stage::Fuse, &options.rules_for(None, tensor::offsets())?, root)?;
    if plain != root {
        pipeline.lowered.choices.instructions = Some(vec![name.into()]);
        pipeline.lowered.choices.is_version_1 = false;
    }
    Ok(plain)
}

/// On a CPU, convolutions with constant weights and symmetric products get forms with fewer multiplications.
pub fn multiply_less(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    if pipeline.target.machine.gpu.is_some() || pipeline.options.follows_version_1() {
        return Ok(root);
    }
    let fewer = pipeline.rewrite(Stage::Fuse, &pipeline.options.rules_for(None, tensor::fewer_products())?, root)?;
    pipeline.lowered.choices.is_version_1 &= fewer == root;
    Ok(fewer)
}

/// The greedy rules have rewritten all else, and now see what the expansions bring.
pub fn expand_composites(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let mut log = Log::default();
    // Version 1 of schedules has `argmax` as two reductions. Otherwise it becomes one fold.
    let stays = |op: Op| op.gives_place() && !pipeline.options.follows_version_1();
    let graph = &mut pipeline.lowered.graph;
    let expanded = graph.expand_within(root, |_| true, stays, Some(&mut log))?;
    pipeline.lowered.choices.is_version_1 &= !graph.postorder(&[expanded]).iter().any(|id| graph.op(*id).gives_place());
    pipeline.note(Stage::Fuse, log);
    if expanded == root { Ok(root) } else { pipeline.rewrite(Stage::Fuse, &greedy_rules(pipeline)?, expanded) }
}

/// Each sorting op becomes a sort of rows by integer keys.
pub fn expand_sorts(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let graph = &pipeline.lowered.graph;
    if graph.postorder(&[root]).iter().all(|id| graph.op(*id).group() != Group::Ordered) {
        return Ok(root);
    }
    pipeline.rewrite(
        Stage::Fuse,
        &(pipeline.options.rules_for(None, ordered::sorts())? + greedy_rules(pipeline)?),
        root,
    )
}

pub fn bound_counts(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    Ok(marks::bound_counts(&mut pipeline.lowered.graph, root))
}

/// What depends only on constants becomes a parameter.
pub fn take_out_constants(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let (root, prepared) = constants::split(&mut pipeline.lowered.graph, root, pipeline.target.has_matrices());
    pipeline.prepared = prepared;
    pipeline.number_prepared();
    Ok(root)
}

/// A product and a sum become one `fma`.
pub fn fuse_products(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    if !pipeline.target.machine.has_fma || pipeline.math == Math::Strict {
        return Ok(root);
    }
    let root = marks::mark_shared_products(&mut pipeline.lowered.graph, root);
    pipeline.rewrite(Stage::Fuse, &pipeline.options.rules_for(None, tensor::contract())?, root)
}
