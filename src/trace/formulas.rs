//! Links the tensor ops to the formulas that compute them, and the formulas to each other.
//!
//! A formula here is any statement of the stages `fuse` and `simplify`, which have the same ones in the same order.

use super::terms::{NodeNames, Terms};
use crate::Stage;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use upat_engine::print::Listing;
use upat_engine::rewrite::Log;
use upat_engine::{Graph, Id, Op, Role};
use upat_planner::Lowered;

#[derive(Serialize)]
pub struct Formula {
    /// The ops that it computes or reads through. The first is the one that it is known by.
    pub origins: Vec<usize>,
    /// Like formulas are lowered once, so their later forms have the origins of the first. This pairs each of those
    /// with its own.
    pairs: Vec<[usize; 2]>,
    /// The formulas whose results it reads.
    #[serde(skip)]
    pub inputs: Vec<usize>,
    /// The program's parameters that it reads.
    #[serde(skip)]
    pub params: Vec<Id>,
}

pub struct Formulas {
    pub all: Vec<Formula>,
    pub fused: Vec<Id>,
    pub simplified: Vec<Id>,
    /// For each value of the stage `tensor`, the formulas that have a part in it. It has none if it is computed when
    /// compiling.
    pub of_tensors: FxHashMap<Id, Vec<usize>>,
    /// The first formula that writes each buffer, in the stage `fuse`.
    writers: FxHashMap<Id, usize>,
}

/// The buffers that a statement may change.
pub fn written(graph: &Graph, statement: Id) -> Vec<Id> {
    let operands = graph.operands(statement);
    let is_changed = |id: &Id| match graph.op(*id) {
        Op::Var => matches!(graph.variable(*id).role, Role::Scratch(_) | Role::Result(_)),
        _ => false,
    };
    match graph.op(statement) {
        Op::Define | Op::HandOver | Op::StoredIn => vec![operands[0]],
        Op::Launched => operands.iter().copied().filter(is_changed).collect(),
        Op::EachPoint => written(graph, operands[1]),
        Op::Ranking => graph.operands(operands[4]).iter().map(|pair| graph.operands(*pair)[0]).collect(),
        Op::Merging => graph.operands(operands[1]).to_vec(),
        _ => {
            let mut buffers: Vec<Id> = graph.written(statement).into_iter().collect();
            buffers.sort();
            buffers
        }
    }
}

/// The origin of each part of a formula that has one of its own. Like formulas give lists that line up.
fn part_origins(graph: &Graph, statement: Id) -> Vec<Option<usize>> {
    let known_by = written(graph, statement).first().and_then(|buffer| graph.origin_number(*buffer));
    let parts = graph.postorder(&[statement]).into_iter().filter(|id| graph.is_arithmetic(*id));
    [known_by].into_iter().chain(parts.map(|id| graph.origin_number(id))).collect()
}

/// The items that repeat no earlier one.
pub fn unique<T: Copy + Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = FxHashSet::default();
    items.into_iter().filter(|item| seen.insert(*item)).collect()
}

impl Formulas {
    pub fn new(lowered: &mut Lowered) -> Formulas {
        let [fused, simplified]: [Vec<Id>; 2] = [Stage::Fuse, Stage::Simplify].map(|stage| {
            let root = lowered.stages[stage as usize].1;
            upat_planner::unnested(&mut lowered.graph, root).into_iter().map(|nested| nested.0).collect()
        });
        let graph = &lowered.graph;
        let (firsts, repeats) = upat_planner::distinct(graph, &fused);
        let mut all = Vec::new();
        let mut writers = FxHashMap::default();
        let mut last_writers = FxHashMap::default();
        for (place, (&statement, repeat)) in fused.iter().zip(repeats).enumerate() {
            let own = part_origins(graph, statement);
            let pairs = part_origins(graph, firsts[repeat.of]).into_iter().zip(&own);
            let variables = graph.find(statement, Op::Var);
            let is_param = |id: &Id| {
                let variable = graph.variable(*id);
                matches!(variable.role, Role::Param(_)) && !variable.is_prepared
            };
            all.push(Formula {
                origins: unique(own.iter().copied().flatten()),
                pairs: unique(pairs.filter_map(|(first, own)| Some([first?, (*own)?]))),
                inputs: unique(variables.iter().filter_map(|buffer| last_writers.get(buffer).copied())),
                params: variables.into_iter().filter(is_param).collect(),
            });
            for buffer in written(graph, statement) {
                writers.entry(buffer).or_insert(place);
                last_writers.insert(buffer, place);
            }
        }
        let mut formulas = Formulas { all, fused, simplified, of_tensors: FxHashMap::default(), writers };
        formulas.place_tensors(lowered);
        formulas
    }

    /// An op that leaves no arithmetic of its own, such as a view, belongs to the formulas of its users.
    fn place_tensors(&mut self, lowered: &Lowered) {
        let graph = &lowered.graph;
        let mut of_origins = FxHashMap::<usize, Vec<usize>>::default();
        for (place, formula) in self.all.iter().enumerate() {
            formula.origins.iter().for_each(|origin| of_origins.entry(*origin).or_default().push(place));
        }
        let prepared: FxHashSet<Id> = graph.postorder(&lowered.constants).into_iter().collect();
        for id in graph.postorder(&[lowered.stages[Stage::Tensor as usize].1]).into_iter().rev() {
            let of_users = self.of_tensors.remove(&id).unwrap_or_default();
            if prepared.contains(&id) || !graph.is_arithmetic(id) {
                continue;
            }
            let origin = graph.origin_number(id);
            let places = origin.and_then(|origin| of_origins.get(&origin).cloned()).unwrap_or_else(|| {
                let places = unique(of_users);
                places.iter().for_each(|place| self.all[*place].origins.extend(origin));
                places
            });
            graph.operands(id).iter().for_each(|operand| self.of_tensors.entry(*operand).or_default().extend(&places));
            self.of_tensors.insert(id, places);
        }
        self.all.iter_mut().for_each(|formula| formula.origins = unique(formula.origins.iter().copied()));
    }

    /// Which formula a statement is, in any form before its buffer's layout changes.
    pub fn place_of(&self, graph: &Graph, statement: Id) -> Option<usize> {
        let by_buffer = || self.writers.get(graph.operands(statement).first()?).copied();
        let exactly = |all: &[Id]| all.iter().position(|own| *own == statement);
        match graph.op(statement) {
            Op::Define | Op::StoredIn | Op::EachPoint => exactly(&self.fused).or_else(by_buffer),
            _ => None,
        }
    }

    /// What a stage's result calls the nodes of the table: everywhere, and in each formula.
    pub fn names(
        &self,
        stage: Stage,
        listing: &Listing,
        logs: &[(Stage, Log)],
        terms: &Terms,
    ) -> (NodeNames, Vec<NodeNames>) {
        let graph = terms.graph;
        let mut everywhere = listing.names.clone();
        if !matches!(stage, Stage::Fuse | Stage::Simplify) {
            return (terms.named(everywhere), Vec::new());
        }
        everywhere.retain(|(id, _)| graph.op(*id) == Op::Var);
        let mut sections = listing.sections.clone();
        if stage == Stage::Simplify {
            let turns = turned_axes(graph, logs);
            for ((names, fused), simplified) in sections.iter_mut().zip(&self.fused).zip(&self.simplified) {
                let buffers = [fused, simplified].map(|statement| graph.operands(*statement).first());
                let [Some(old), Some(new)] = buffers else { continue };
                let Some(axes) = turns.get(new) else { continue };
                // The formula was simplified before its buffer was turned, which numbered its axes anew.
                names.iter_mut().for_each(|named| named.0 = *axes.get(&named.0).unwrap_or(&named.0));
                let name = everywhere.iter().find(|named| named.0 == *new).map(|named| format!("{}′", named.1));
                everywhere.extend(name.map(|name| (*old, name)));
            }
        }
        (terms.named(everywhere), sections.into_iter().map(|names| terms.named(names)).collect())
    }
}

/// For each buffer that has taken the place of one with another layout, the old axis that each of its formula's was.
fn turned_axes(graph: &Graph, logs: &[(Stage, Log)]) -> FxHashMap<Id, FxHashMap<Id, Id>> {
    let mut turns = FxHashMap::default();
    for step in logs.iter().filter(|log| log.0 == Stage::Simplify).flat_map(|log| &log.1.steps) {
        if step.name() != "store_turned" || !step.rule.is_some_and(|rule| rule.set.is_shipped) {
            continue;
        }
        let [view, old_axes, _] = graph.srcs(step.before);
        let [buffer, new_axes, _] = graph.srcs(step.after);
        let order = graph.axes(graph.operands(view)[1]).unwrap_or_default();
        let pairs = order.into_iter().zip(graph.operands(old_axes));
        turns.insert(buffer, pairs.map(|(place, old)| (graph.operands(new_axes)[place], *old)).collect());
    }
    turns
}
