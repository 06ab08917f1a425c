//! Finds the values that a rule with several roots matches together.
//!
//! ```text
//! (matmul(x, a), matmul(x, b)) => ..
//! ```
//!
//! Each root is first matched by itself. Only matches that agree on the names that all roots share, here `x`, are
//! then tried together.

use super::{Kind, Rewriter, RuleRef, Set, Step};
use crate::{Graph, Id};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many partners are tried for one value.
const MOST_TRIES: usize = 64;

/// The values that match each root of one rule, with the same shared names.
struct Candidates {
    rule: RuleRef,
    of_roots: Vec<Vec<Id>>,
}

impl Candidates {
    /// The lists of distinct values that start with `first`.
    fn lists(&self, first: Id, is_free: impl Fn(Id) -> bool) -> Vec<Vec<Id>> {
        let mut lists = vec![vec![first]];
        for values in &self.of_roots[1..] {
            let longer = lists.iter().flat_map(|list: &Vec<Id>| {
                let others = values.iter().filter(|value| is_free(**value) && !list.contains(value));
                others.map(|value| [&list[..], &[*value]].concat())
            });
            lists = longer.take(MOST_TRIES).collect();
        }
        lists
    }
}

impl Rewriter<'_> {
    fn candidates(&mut self, graph: &mut Graph, values: &[Id], takes: impl Fn(&Set) -> bool) -> Vec<Candidates> {
        let mut found = Vec::new();
        let mut places = FxHashMap::default();
        for &value in values {
            let mut keys = Vec::new();
            let note = |rule, key| {
                keys.push((rule, key));
                None::<()>
            };
            self.each_of(graph, value, |set| set.has_roots && takes(set), |rule| rule.roots > 1, note);
            for (rule, key) in keys {
                let (root, shared) = graph.operands(key).split_first().expect("a key starts with its root's place");
                let key = (std::ptr::from_ref(rule.set), rule.number, shared.to_vec());
                let place = *places.entry(key).or_insert_with(|| {
                    found.push(Candidates { rule, of_roots: vec![Vec::new(); rule.roots] });
                    found.len() - 1
                });
                let values = &mut found[place].of_roots[graph.node(*root).arg as usize];
                values.extend((values.last() != Some(&value)).then_some(value));
            }
        }
        found
    }

    /// Matches among `values` that `accepts` takes, each as a step from a list of roots to a list of results. No
    /// value is a root twice, and none that `is_spent` for the rule.
    pub(super) fn steps_at_roots(
        &mut self,
        graph: &mut Graph,
        values: &[Id],
        takes: impl Fn(&Set) -> bool,
        is_spent: impl Fn(RuleRef, Id) -> bool,
        accepts: impl Fn(&Graph, Step) -> bool,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        for candidates in self.candidates(graph, values, takes) {
            let rule = candidates.rule;
            let mut taken = FxHashSet::<Id>::default();
            for &first in &candidates.of_roots[0] {
                let is_free = |value: Id| !taken.contains(&value) && !is_spent(rule, value);
                let lists = if is_free(first) { candidates.lists(first, is_free) } else { Vec::new() };
                let step = lists.iter().find_map(|roots| {
                    graph.follow_origin(first);
                    let before = graph.list(roots);
                    let is_its_set = |set: &Set| std::ptr::eq(set, rule.set);
                    let after = self.each_of(graph, before, is_its_set, |other| other == rule, |_, new| Some(new))?;
                    Some(Step { rule: Some(rule), before, after })
                        .filter(|step| after != before && accepts(graph, *step))
                });
                taken.extend(step.iter().flat_map(|step| graph.operands(step.before)));
                steps.extend(step);
            }
        }
        steps
    }

    /// The first greedy step at several roots below `root`, and what `root` then is.
    pub(super) fn step_at_roots(&mut self, graph: &mut Graph, root: Id) -> Option<(Step, Id)> {
        let mut values = graph.postorder(&[root]);
        values.retain(|id| graph.dtype(*id) != crate::DType::Void);
        // Where one root is made from another, that one would still be needed.
        let replaces_all = |graph: &Graph, step: Step| {
            let pairs = graph.operands(step.before).iter().zip(graph.operands(step.after));
            pairs.into_iter().all(|(old, new)| old == new || !graph.reaches(step.after, *old))
        };
        let is_greedy = |set: &Set| matches!(set.kind, Kind::Rules | Kind::Lower);
        let step = *self.steps_at_roots(graph, &values, is_greedy, |_, _| false, replaces_all).first()?;
        let pairs = graph.operands(step.before).iter().copied().zip(graph.operands(step.after).iter().copied());
        let pairs: Vec<(Id, Id)> = pairs.collect();
        Some((step, graph.substitute(root, &pairs)))
    }
}
