//! Finds greedy rules that never finish, by running a set on the terms on which each of its rules has fired.

use super::Finding;
use crate::rewrite::{Kind, Rewriter, RuleRef};
use crate::{Math, RuleSet};

/// A set that takes more steps on a term the size of one pattern is taken to have no end.
const MOST_STEPS: usize = 20_000;

/// A message for each group of rules that go round, with a term that shows it.
pub fn loops(rules: &RuleSet, findings: &[Finding]) -> Vec<String> {
    let is_greedy = |rule: RuleRef| matches!(rule.set.kind, Kind::Rules | Kind::Lower);
    let mut seen: Vec<RuleRef> = Vec::new();
    let mut messages = Vec::new();
    for finding in findings.iter().filter(|finding| is_greedy(finding.rule)) {
        // Shipped sets run at different stages, and may undo each other.
        let set = finding.rule.set;
        let mut together = rules.clone();
        together.retain(|other| if set.is_shipped { std::ptr::eq(other.set, set) } else { is_greedy(other) });
        for (graph, term) in &finding.terms {
            let mut rewriter = Rewriter::new(&together, Math::Fast);
            rewriter.fuel = MOST_STEPS;
            let Err(error) = rewriter.rewrite(&mut graph.clone(), *term) else { continue };
            if rewriter.endless.iter().any(|rule| !seen.contains(rule)) {
                messages.push(error.message().into());
            }
            if !rewriter.endless.is_empty() {
                seen.append(&mut rewriter.endless);
                break;
            }
        }
    }
    messages
}
