//! Picks one form for each value, so that the whole program is cheap.
//!
//! It starts from the program as written, and changes a choice only if that lowers the total, in which a value counts
//! once however many use it. A value that nothing uses yet gets the form that is cheapest as a tree.

use super::super::search::Outcome;
use crate::{Graph, Id};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::{Add, Sub};

/// How often all values are visited, at most.
const PASSES: usize = 4;

/// An amount of work where each symbolic size is small, and where each is large.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work(pub [i128; 2]);

impl Add for Work {
    type Output = Work;

    fn add(self, other: Work) -> Work {
        Work([0, 1].map(|place| self.0[place].saturating_add(other.0[place])))
    }
}

impl Sub for Work {
    type Output = Work;

    fn sub(self, other: Work) -> Work {
        Work([0, 1].map(|place| self.0[place].saturating_sub(other.0[place])))
    }
}

impl Work {
    /// How many units one addition costs. Each op costs one more, so that of two equal forms the shorter wins.
    pub const ADDITION: i128 = 1024;

    /// How many additions it is worth at large sizes.
    fn additions(self) -> f64 {
        (self.0[1] / Work::ADDITION) as f64
    }

    /// Whether a change by so much helps at one end of the sizes, and does no harm at the other.
    fn is_gain(self) -> bool {
        self.0.iter().all(|change| *change <= 0) && self != Work::default()
    }
}

/// What one node costs, without its operands. All but `work` is read only of a value's oldest form.
#[derive(Clone, Copy, Debug, Default)]
pub struct Price {
    pub work: Work,
    /// What the value costs besides if it has several users.
    pub sharing: Work,
    /// Whether it is computed when compiling, so that its operands cost nothing.
    pub is_precomputed: bool,
}

/// Nodes go by their places in the layout, and a value by that of its oldest form.
struct Extractor {
    prices: Vec<Price>,
    /// The distinct values that each form needs.
    operands: Vec<SmallVec<[usize; 3]>>,
    value_of: Vec<usize>,
    /// The chosen forms never make a cycle, even among values that nothing uses.
    choice: Vec<usize>,
    users: Vec<u32>,
    /// The cost of each value as a tree, at large sizes.
    trees: Vec<i128>,
    /// Values have one number here if their forms lead from each to the other.
    components: Vec<usize>,
}

impl Extractor {
    fn paid_operands(&self, form: usize) -> &[usize] {
        if self.prices[self.value_of[form]].is_precomputed { &[] } else { &self.operands[form] }
    }

    /// Counts one more user of a value, or one fewer, and gives the work that comes or goes with that.
    fn count_user(&mut self, value: usize, is_added: bool) -> Work {
        let mut work = Work::default();
        let mut stack = SmallVec::<[usize; 16]>::from_slice(&[value]);
        while let Some(value) = stack.pop() {
            let others = self.users[value] - u32::from(!is_added);
            self.users[value] = others + u32::from(is_added);
            if others == 0 {
                work = work + self.prices[self.choice[value]].work;
                stack.extend_from_slice(self.paid_operands(self.choice[value]));
            } else if others == 1 {
                work = work + self.prices[value].sharing;
            }
        }
        work
    }

    /// Chooses a form for its value, and gives the change in the total.
    fn switch_to(&mut self, form: usize) -> Work {
        let value = self.value_of[form];
        let old = std::mem::replace(&mut self.choice[value], form);
        if self.users[value] == 0 {
            return Work::default();
        }
        let mut change = self.prices[form].work - self.prices[old].work;
        self.operands[form].clone().into_iter().for_each(|operand| change = change + self.count_user(operand, true));
        self.operands[old].clone().into_iter().for_each(|operand| change = change - self.count_user(operand, false));
        change
    }

    fn makes_cycle(&self, form: usize) -> bool {
        let value = self.value_of[form];
        let mut seen = rustc_hash::FxHashSet::default();
        let mut stack = self.operands[form].clone();
        while let Some(next) = stack.pop() {
            if next == value {
                return true;
            }
            if self.components[next] == self.components[value] && seen.insert(next) {
                stack.extend_from_slice(&self.operands[self.choice[next]]);
            }
        }
        false
    }

    /// Chooses these forms if together they lower the total.
    fn try_forms(&mut self, forms: &[usize]) -> bool {
        let mut change = Work::default();
        let mut old = SmallVec::<[usize; 2]>::new();
        for &form in forms {
            if !self.makes_cycle(form) {
                old.push(self.choice[self.value_of[form]]);
                change = change + self.switch_to(form);
            }
        }
        if !change.is_gain() {
            old.into_iter().rev().for_each(|form| _ = self.switch_to(form));
        }
        change.is_gain()
    }

    /// What several values use is there anyway.
    fn tree(&self, form: usize) -> i128 {
        let own = self.paid_operands(form).iter().filter(|operand| self.users[**operand] < 2);
        own.fold(self.prices[form].work.0[1], |total, operand| total.saturating_add(self.trees[*operand]))
    }

    /// Whether it changed the value's choice.
    fn improve(&mut self, value: usize) -> bool {
        let before = self.choice[value];
        let count = self.value_of[value..].iter().take_while(|own| **own == value).count();
        for form in (value..value + count).filter(|_| count > 1) {
            if self.users[value] > 0 {
                self.try_forms(&[form]);
            } else if self.tree(form) < self.tree(self.choice[value]) && !self.makes_cycle(form) {
                self.switch_to(form);
            }
        }
        self.trees[value] = self.tree(self.choice[value]);
        self.choice[value] != before
    }

    /// What became of each form, once all are chosen.
    fn outcomes(&mut self, roots: &[usize]) -> Vec<Outcome> {
        let mut is_used = vec![false; self.value_of.len()];
        let mut stack = roots.to_vec();
        while let Some(value) = stack.pop() {
            if !std::mem::replace(&mut is_used[value], true) {
                stack.extend_from_slice(&self.operands[self.choice[value]]);
            }
        }
        roots.iter().for_each(|root| _ = self.count_user(*root, false));
        let whole = roots.iter().fold(Work::default(), |work, root| work + self.count_user(*root, true));
        let mut outcomes = Vec::new();
        for form in 0..self.value_of.len() {
            let value = self.value_of[form];
            let chosen = self.choice[value];
            let mut total = None;
            if self.users[value] > 0 && !self.prices[value].is_precomputed && !self.makes_cycle(form) {
                total = Some((whole + self.switch_to(form)).additions());
                self.switch_to(chosen);
            }
            let cost = self.prices[form].work.additions();
            outcomes.push(Outcome { is_extracted: is_used[value] && form == chosen, cost, total });
        }
        outcomes
    }

    /// The values in groups that lead to each other, operands first.
    fn find_components(&mut self) -> Vec<Vec<usize>> {
        let mut edges = petgraph::Graph::<(), ()>::new();
        let nodes: Vec<_> = self.value_of.iter().map(|_| edges.add_node(())).collect();
        for (operands, value) in self.operands.iter().zip(&self.value_of) {
            edges.extend_with_edges(operands.iter().map(|operand| (nodes[*value], nodes[*operand])));
        }
        let mut components = Vec::new();
        for component in petgraph::algo::kosaraju_scc(&edges) {
            let mut values: Vec<usize> = component.iter().map(|node| node.index()).collect();
            values.retain(|value| self.value_of[*value] == *value);
            values.sort();
            values.iter().for_each(|value| self.components[*value] = components.len());
            components.push(values);
        }
        components
    }
}

/// The form to take for each value of a layout. The forms in each of `joint` are also tried together.
/// `outcomes` gets one for each member.
pub fn choose(
    graph: &Graph,
    members: &[Id],
    prices: Vec<Price>,
    roots: &[Id],
    joint: &[Vec<Id>],
    outcomes: Option<&mut Vec<Outcome>>,
) -> FxHashMap<Id, Id> {
    let place = |id: &Id| id.index().checked_sub(members.first()?.index());
    let value_of: Vec<usize> = members.iter().filter_map(|member| place(&graph.class(*member))).collect();
    let is_precomputed: Vec<bool> = value_of.iter().map(|value| prices[*value].is_precomputed).collect();
    let operands_of = |member: &Id| {
        let mut operands: SmallVec<[usize; 3]> = graph.operands(*member).iter().filter_map(place).collect();
        operands.sort();
        operands.dedup();
        operands
    };
    let mut extractor = Extractor {
        operands: members.iter().map(operands_of).collect(),
        prices,
        choice: value_of.clone(),
        users: vec![0; members.len()],
        trees: vec![0; members.len()],
        components: vec![0; members.len()],
        value_of,
    };
    roots.iter().filter_map(place).for_each(|root| _ = extractor.count_user(root, true));
    (0..members.len()).for_each(|form| extractor.trees[form] = extractor.tree(form));
    let mut order = extractor.find_components().concat();
    order.retain(|value| !is_precomputed[*value]);
    for _ in 0..PASSES {
        let mut has_changed = false;
        order.iter().for_each(|value| has_changed |= extractor.improve(*value));
        for forms in joint {
            let forms: Vec<usize> = forms.iter().filter_map(place).filter(|form| !is_precomputed[*form]).collect();
            has_changed |= extractor.try_forms(&forms);
        }
        if !has_changed {
            break;
        }
    }
    if let Some(outcomes) = outcomes {
        *outcomes = extractor.outcomes(&roots.iter().filter_map(place).collect::<Vec<_>>());
    }
    order.iter().map(|value| (members[*value], members[extractor.choice[*value]])).collect()
}
