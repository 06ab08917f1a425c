//! The passes that leave only what the target has.

use super::{Pipeline, without_checks};
use crate::own_ops::Expander;
use crate::{Stage, limits, narrow, wide};
use upat_engine::rewrite::{Kind, Log, Rewriter};
use upat_engine::{Error, Id, Math, Op, Result, RuleSet, bail};
use upat_rules::{lower, scalar};

const DEEPEST_EXPANSION: usize = 64;

/// Writes the simplifier's normal forms as people would.
pub fn tidy(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    pipeline.rewrite(Stage::Lower, &pipeline.options.rules_for(None, scalar::tidy())?, root)
}

pub fn check_limits(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    limits::within_limits(&pipeline.lowered.graph, root, pipeline.target).map(|()| root).map_err(Error::refusal)
}

/// Gives each `index` a width.
pub fn narrow_indices(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    Ok(narrow::narrow(&mut pipeline.lowered.graph, root, &pipeline.target.machine))
}

/// Expands what the target lacks, and selects its machine ops.
pub fn select_ops(pipeline: &mut Pipeline, mut root: Id) -> Result<Id> {
    let of_target = pipeline.target.lower.clone() + lower::lowered();
    let mut rules = pipeline.options.rules_for(Some(Stage::Lower), of_target.clone())?;
    if !pipeline.target.has_library && pipeline.math == Math::Strict {
        // The user's rules see the strict mode, and then the target's expand what it cannot spell.
        root = rewrite_and_expand(pipeline, &without_checks(rules), root)?;
        pipeline.math = Math::Default;
        rules = pipeline.options.rules_for(None, of_target)?;
    }
    rewrite_and_expand(pipeline, &rules, root)
}

/// Rewrites, and expands the own ops that are then left and have no spelling, until there are none.
fn rewrite_and_expand(pipeline: &mut Pipeline, rules: &RuleSet, mut root: Id) -> Result<Id> {
    let rewrites = without_checks(rules.clone());
    let spell = pipeline.options.rules_for(Some(Stage::Source), pipeline.target.spell.clone())?;
    let expander = Expander::new(&pipeline.lowered.graph, root, spell);
    for _ in 0..DEEPEST_EXPANSION {
        root = pipeline.rewrite(Stage::Lower, &rewrites, root)?;
        let mut log = Log::default();
        let expanded = expander.expand(&mut pipeline.lowered.graph, root, &mut log);
        if expanded == root {
            // Once a program is lowered, what is denied is what the target lacks.
            let checked = Rewriter::new(rules, pipeline.math).check(&mut pipeline.lowered.graph, root);
            return checked.map(|()| root).map_err(Error::refusal);
        }
        pipeline.note(Stage::Lower, log);
        root = expanded;
    }
    bail!("own ops still expand to others after {DEEPEST_EXPANSION} rounds")
}

/// Spellings count on the exact expansions, so what a switched-off one would have taken may not be left.
pub fn check_expanded(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let target = pipeline.target;
    for name in &pipeline.options.off {
        let mut others = target.lower.clone();
        others.switch_off(name);
        let mut needed = target.lower.clone().except(&others);
        needed.retain(|rule| rule.set.is_shipped && rule.set.kind == Kind::Lower);
        if Rewriter::new(&needed, Math::Strict).rewrite(&mut pipeline.lowered.graph, root)? != root {
            bail!("`{}` needs the rule `{name}` for this program, or another in its place", target.name);
        }
    }
    Ok(root)
}

/// Where a target has no compiler to do it, cuts the vectors that are wider than a register.
pub fn halve_wide_vectors(pipeline: &mut Pipeline, mut root: Id) -> Result<Id> {
    if pipeline.target.selection.is_none() {
        return Ok(root);
    }
    let cuts = pipeline.options.rules_for(None, lower::in_halves())?;
    let parts = pipeline.options.rules_for(None, lower::halves_of())?;
    let vector_bytes = pipeline.target.machine.vector_bytes;
    let mut log = Log::default();
    while let Some(halved) = wide::halve(&mut pipeline.lowered.graph, root, vector_bytes, &cuts, &mut log) {
        pipeline.note(Stage::Lower, std::mem::take(&mut log));
        root = pipeline.rewrite(Stage::Lower, &parts, halved)?;
    }
    Ok(root)
}

/// Only the bodies of kernels and functions become instructions. The host computes how many tasks there are.
pub fn select_instructions(pipeline: &mut Pipeline, root: Id) -> Result<Id> {
    let Some(selection) = &pipeline.target.selection else { return Ok(root) };
    let rules = pipeline.options.rules_for(None, selection.clone())?;
    let graph = &mut pipeline.lowered.graph;
    let mut commands = graph.operands(root).to_vec();
    let place_of_body = |graph: &upat_engine::Graph, command: Id| if graph.op(command) == Op::Function { 1 } else { 2 };
    let bodies: Vec<Id> = commands.iter().map(|own| graph.operands(*own)[place_of_body(graph, *own)]).collect();
    let bodies = graph.make(Op::Seq, &bodies);
    let selected = pipeline.rewrite(Stage::Lower, &rules, bodies)?;

    let graph = &mut pipeline.lowered.graph;
    for (command, body) in commands.iter_mut().zip(graph.operands(selected).to_vec()) {
        let mut operands = graph.operands(*command).to_vec();
        operands[place_of_body(graph, *command)] = body;
        *command = graph.again(*command, &operands).expect("a body stays a statement");
    }
    Ok(graph.make(Op::Seq, &commands))
}
