//! What the samples of one rule have shown.

use super::instance::{Instance, Outcome, Sample};
use super::judge::Judgement;
use super::sample::Sampler;
use crate::rewrite::{Kind, RuleRef};
use crate::{Graph, Id, Math};
use std::collections::HashMap;
use upat_ops::rule::Case;

/// How many of the samples that fired an instance are kept, to make more from.
const MOST_HITS: usize = 256;
/// How many terms on which it fired are kept of one instance, and of one rule.
const TERMS_OF_AN_INSTANCE: usize = 16;
const MOST_TERMS: usize = 128;

/// The values on which a rule is wrong, as text.
pub type Counterexample = String;

#[derive(Default)]
pub struct Evidence {
    /// Those that gave a right value.
    pub firings: usize,
    /// Those of whose values the rule's mode promises nothing.
    open: usize,
    /// The matches that met the guard, but on which a new constant did not fit.
    unfit: usize,
    /// The largest error.
    ulps: u64,
    /// Whether a value was right only over the reals.
    needs_reals: bool,
    is_exhaustive: bool,
    pub terms: Vec<(Graph, Id)>,
}

impl Evidence {
    fn add(&mut self, instance: &mut Instance, sample: Sample) -> Result<(), Counterexample> {
        match instance.run(&sample) {
            Outcome::Idle => {}
            Outcome::Unfit => self.unfit += 1,
            Outcome::Fired(Judgement::Open) => self.open += 1,
            Outcome::Fired(Judgement::Wrong(sides)) => return Err(instance.smallest(sample, sides)),
            Outcome::Fired(judgement) => {
                match judgement {
                    Judgement::Near(ulps) => self.ulps = self.ulps.max(ulps),
                    _ => self.needs_reals = true,
                }
                self.firings += 1;
                if self.wants_terms(instance.rule) && instance.terms_kept < TERMS_OF_AN_INSTANCE {
                    instance.terms_kept += 1;
                    self.terms.extend(instance.pattern(&sample));
                }
                if instance.case.guard.is_some() && instance.hits.len() < MOST_HITS {
                    instance.hits.push(sample);
                }
            }
        }
        Ok(())
    }

    pub fn wants_terms(&self, rule: RuleRef) -> bool {
        rule.set.kind != Kind::Explore && self.terms.len() < MOST_TERMS
    }

    /// Tries the values that a solver has found.
    pub fn add_model(&mut self, instance: &mut Instance, model: &HashMap<String, i128>) -> Result<(), Counterexample> {
        instance.samples(model).into_iter().try_for_each(|sample| self.add(instance, sample))
    }

    /// Tries so many random samples, and if it `enumerates`, all values of at most two bytes.
    pub fn sample(&mut self, instance: &mut Instance, count: usize, enumerates: bool) -> Result<(), Counterexample> {
        let mut sampler = Sampler::new(instance, self.firings as u64);
        for _ in 0..count {
            let sample = sampler.next(&instance.hits);
            self.add(instance, sample)?;
        }
        let all = sampler.all_bytes().filter(|_| enumerates);
        self.is_exhaustive |= all.is_some();
        all.into_iter().flatten().try_for_each(|sample| self.add(instance, sample))
    }

    /// Tries cases on tensors until they have fired about so often.
    pub fn sample_tensors(&mut self, rule: RuleRef, cases: &[&Case], count: usize) -> Result<(), Counterexample> {
        for case in cases {
            super::tensors::sample(rule, case, (count / cases.len()).max(count / 4), self)?;
        }
        Ok(())
    }

    pub fn has_fired(&self) -> bool {
        self.firings + self.open > 0
    }

    /// Why it is too little to call the rule tested, if it is.
    pub fn lack(&self) -> Option<&'static str> {
        match self.has_fired() {
            false => Some("no sample made it fire"),
            true => (self.firings * 20 < self.open).then_some("hardly a sample gave it a value to compare"),
        }
    }

    pub fn summary(&self, math: Math) -> String {
        let how = if self.is_exhaustive { "all 8-bit values and edge values" } else { "edge and random values" };
        let error = match math {
            _ if self.needs_reals => "; equal over the reals".into(),
            Math::Strict => String::new(),
            _ => format!("; largest error {} ulp", self.ulps),
        };
        format!("on {how}, {} firings{error}", self.firings)
    }

    /// A remark on a rule that mostly does not fire where it matches and its guard holds.
    pub fn misfits(&self) -> String {
        let fired = self.firings + self.open;
        if self.unfit <= fired {
            return String::new();
        }
        format!(
            "; but it fires on only {}% of its matches, since a new constant does not fit its type; `wrap(C, T)` keeps the low bits",
            fired * 100 / (fired + self.unfit)
        )
    }
}
