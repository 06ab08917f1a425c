//! What the drivers did, for traces and statistics.

use super::search::Search;
use super::{RuleRef, Stop};
use crate::Id;
use std::ops::Range;
use std::time::Duration;

/// One firing of a rule.
#[derive(Clone, Copy)]
pub struct Step {
    /// None where constants were folded.
    pub rule: Option<RuleRef>,
    pub before: Id,
    pub after: Id,
}

/// One action of a schedule, and the nest of loops that it changed.
#[derive(Clone, Copy)]
pub struct Action {
    pub kernel: usize,
    pub action: Id,
    pub before: Id,
    pub after: Id,
}

#[derive(Clone, Default)]
pub struct Log {
    pub steps: Vec<Step>,
    /// Each time that a pattern matched: the rule, and the time that its guard and result took.
    pub tries: Vec<(RuleRef, Duration)>,
    /// The rule of each union that saturation made.
    pub unions: Vec<RuleRef>,
    /// Why each saturation stopped.
    pub stops: Vec<Stop>,
    /// Whether each saturation leaves a record in `searches`.
    pub keeps_searches: bool,
    pub searches: Vec<Search>,
    /// Each formula or job that was worked on, after the number of its first step.
    pub formulas: Vec<(usize, Id)>,
    /// The steps that were tried on a copy, which is kept only if it pays.
    pub trials: Vec<Range<usize>>,
    pub actions: Vec<Action>,
}

impl Step {
    pub fn name(&self) -> &'static str {
        self.rule.map_or("fold", |rule| rule.set.rules[rule.number].name)
    }
}

impl Log {
    pub fn fired(&self) -> impl Iterator<Item = RuleRef> {
        self.steps.iter().filter_map(|step| step.rule).chain(self.unions.iter().copied())
    }

    /// Has the next steps belong to this formula or job.
    pub fn enter(&mut self, formula: Id) {
        self.formulas.push((self.steps.len(), formula));
    }

    /// A record for a saturation of `root` that starts now, if such are kept.
    pub(super) fn new_search(&self, root: Id) -> Option<Search> {
        self.keeps_searches.then(|| Search::new(root, self.steps.len()))
    }
}
