//! Finds a chain of rules that joins two terms.

use super::{Kind, Log, Rewriter, RuleSet, Step};
use crate::{Graph, Id, Math, Result};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How many terms the search may look at.
const FUEL: usize = 3_000;

/// The steps from `a` and from `b` to one term, if the search finds one. Commutative operands may differ in order.
///
/// Each term is rewritten greedily, and from there each `explore` rule is tried at each part, the smallest terms first.
pub fn explain(graph: &mut Graph, a: Id, b: Id, rules: &RuleSet, math: Math) -> Result<Option<[Vec<Step>; 2]>> {
    let mut paths: [FxHashMap<Id, Vec<Step>>; 2] = Default::default();
    let mut queue = BinaryHeap::from([(Reverse(0), Reverse(0), 0), (Reverse(0), Reverse(1), 1)]);
    let mut pending = vec![(a, Vec::new()), (b, Vec::new())];
    while let Some((_, Reverse(number), side)) = queue.pop().filter(|_| paths[0].len() + paths[1].len() < FUEL) {
        let ((start, mut steps), mut log) = (std::mem::replace(&mut pending[number], (a, Vec::new())), Log::default());
        let mut rewriter = Rewriter::new(rules, math);
        rewriter.log = Some(&mut log);
        let term = rewriter.rewrite(graph, start)?;
        steps.extend(log.steps);
        let key = graph.sorted(term);
        if let Some(other) = paths[1 - side].remove(&key) {
            return Ok(Some(if side == 0 { [steps, other] } else { [other, steps] }));
        }
        if paths[side].contains_key(&key) {
            continue;
        }
        let (mut rewriter, mut moves) = (Rewriter::new(rules, math), Vec::new());
        for before in graph.postorder(&[term]) {
            rewriter.each(
                graph,
                before,
                |set| set.kind == Kind::Explore,
                |rule, after| {
                    moves.push(Step { rule: Some(rule), before, after });
                    None::<()>
                },
            );
        }
        for step in moves {
            let next = graph.substitute(term, &[(step.before, step.after)]);
            queue.push((Reverse(graph.postorder(&[next]).len() + steps.len()), Reverse(pending.len()), side));
            pending.push((next, [&steps[..], &[step]].concat()));
        }
        paths[side].insert(key, steps);
    }
    Ok(None)
}
