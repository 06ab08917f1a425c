//! Checks rules on scalars against the notation's meaning: by samples, and then by a solver.

mod arithmetic;
mod encode;
mod instance;
mod products;
mod sample;
mod solver;

use crate::rewrite::{Kind, RuleRef};
use crate::{DType, Math, RuleSet};
use encode::Query;
use instance::{Instance, Outcome};
use sample::Sampler;
use solver::{Answer, Solver};
use std::path::Path;
use upat_ops::rule::Case;

/// How many samples a rule gets at each type before the solver is asked, and in place of a proof.
const FIRST_SAMPLES: usize = 400;
const MORE_SAMPLES: usize = 6_000;

/// What is known of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// A solver showed that it is right at every type and value.
    Proved,
    /// It gave the right value each time that it was tried.
    Tested,
    /// It gave a wrong value, or can never fire.
    Refuted,
    /// Nothing that was tried made it fire.
    Untested,
}

pub struct Finding {
    pub rule: RuleRef,
    pub verdict: Verdict,
    pub detail: String,
    /// Whether its compiled code was seen to fire.
    pub has_fired: bool,
    /// The dtypes of a rule on scalar values, as its patterns have them; empty for any other rule.
    pub dtypes: Vec<DType>,
}

pub fn has_solver(solver: &Path) -> bool {
    Solver::new(solver).works()
}

/// A finding for each rule that rewrites. Those that are not on scalars are left untested.
pub fn verify(rules: &RuleSet, solver: Option<&Path>) -> Vec<Finding> {
    let mut work = Vec::new();
    for part in rules.parts.iter().filter(|part| !matches!(part.set.kind, Kind::Spell | Kind::Check)) {
        let all =
            part.set.decode().into_iter().enumerate().map(|(number, cases)| (RuleRef { set: part.set, number }, cases));
        work.extend(all.filter(|(rule, _)| part.is_on[rule.number]));
    }
    crate::parallel::map(work, || solver.map(Solver::new), |solver, (rule, cases)| check(rule, &cases, solver.as_mut()))
}

/// What the samples of one rule have shown.
#[derive(Default)]
struct Evidence {
    firings: usize,
    /// Of an inexact rule, in units of the last place.
    error: f64,
    /// Whether it has changed whether a value is finite.
    changes_kind: bool,
    is_exhaustive: bool,
}

impl Evidence {
    fn add(&mut self, instance: &mut Instance, mut values: Vec<instance::Value>) -> Result<(), String> {
        match instance.run(&values) {
            Outcome::Idle => return Ok(()),
            Outcome::Right => {}
            Outcome::Wrong { error: f64::INFINITY, .. } if instance.rule.math > Math::Strict => {
                self.changes_kind = true
            }
            Outcome::Wrong { error, .. } if instance.rule.math > Math::Strict => self.error = self.error.max(error),
            Outcome::Wrong { .. } => return Err(instance.smallest(&mut values)),
        }
        self.firings += 1;
        Ok(())
    }

    fn sample(&mut self, instance: &mut Instance, count: usize, enumerates: bool) -> Result<(), String> {
        let mut sampler = Sampler::new(instance, self.firings as u64);
        let all = sampler.all_bytes().filter(|_| enumerates);
        self.is_exhaustive |= all.is_some();
        all.into_iter().flatten().try_for_each(|values| self.add(instance, values))?;
        (0..count).try_for_each(|_| self.add(instance, sampler.next()))
    }
}

fn check(rule: RuleRef, cases: &[Case], solver: Option<&mut Solver>) -> Finding {
    let mut instances: Vec<Instance> = cases.iter().flat_map(|case| Instance::all(rule, case)).collect();
    // A counterexample at a narrow type is a small one.
    instances.sort_by_key(|instance| instance.dtypes.iter().map(|dtype| dtype.bits()).sum::<u32>());
    let mut dtypes: Vec<DType> = instances.iter().flat_map(|instance| instance.dtypes.iter().copied()).collect();
    dtypes.sort();
    dtypes.dedup();
    let mut evidence = Evidence::default();
    let (verdict, detail) = match decide(&mut instances, &mut evidence, solver) {
        Err(counterexample) => (Verdict::Refuted, counterexample),
        Ok(None) => {
            (Verdict::Proved, format!("at {} type{}", instances.len(), if instances.len() == 1 { "" } else { "s" }))
        }
        Ok(Some(why)) if evidence.firings == 0 => (Verdict::Untested, format!("{why}, and no sample made it fire")),
        Ok(Some(why)) => {
            let how =
                if evidence.is_exhaustive { "all 8-bit values and edge values" } else { "edge and random values" };
            let error = match evidence.error {
                _ if rule.math == Math::Strict => String::new(),
                error if error < 1e6 => format!("; largest error {error:.1} ulp"),
                error => format!("; largest error {error:.1e} ulp"),
            };
            let error = error + if evidence.changes_kind { ", and a NaN or an infinity can differ" } else { "" };
            (Verdict::Tested, format!("on {how}, {} firings{error} ({why})", evidence.firings))
        }
    };
    Finding { rule, verdict, detail, has_fired: evidence.firings > 0, dtypes }
}

/// Why the rule is not proved, if it is not; or a counterexample.
fn decide(
    instances: &mut [Instance],
    evidence: &mut Evidence,
    mut solver: Option<&mut Solver>,
) -> Result<Option<String>, String> {
    let Some(rule) = instances.first().map(|instance| instance.rule) else {
        return Ok(Some("it is not on scalars".into()));
    };
    instances.iter_mut().try_for_each(|instance| evidence.sample(instance, FIRST_SAMPLES, false))?;
    let mut why = match &solver {
        _ if rule.math > Math::Strict => Some("it is inexact".to_string()),
        _ if rule.has_rust => Some("it has a Rust block".into()),
        None => Some("there is no solver".into()),
        Some(_) => None,
    };
    if let Some(solver) = solver.as_mut().filter(|_| why.is_none()) {
        if evidence.firings == 0 && !can_fire(instances, evidence, solver)? {
            return Err("it can never fire: its guard can never hold, or its result never fits".into());
        }
        for instance in instances.iter_mut() {
            why = why.map_or_else(|| prove(instance, evidence, solver), |why| Ok(Some(why)))?;
        }
    }
    if why.is_some() {
        let count = MORE_SAMPLES * if instances.len() < 3 { 10 } else { 1 };
        instances.iter_mut().try_for_each(|instance| evidence.sample(instance, count, true))?;
    }
    Ok(why)
}

/// False only if the solver shows that no values meet the rule's conditions.
fn can_fire(instances: &mut [Instance], evidence: &mut Evidence, solver: &mut Solver) -> Result<bool, String> {
    let mut can_fire = false;
    for instance in instances {
        let mut answer = Answer::Unknown;
        for theory in instance.theories() {
            if let (Answer::Unknown, Ok(query)) = (&answer, Query::new(instance, theory, &[])) {
                answer = solver.ask(&(query.conditions + &query.products), &query.symbols);
            }
        }
        can_fire |= answer != Answer::Never;
        if let Answer::Model(model) = answer {
            let values = instance.values(&model);
            evidence.add(instance, values)?;
        }
    }
    Ok(can_fire)
}

fn prove(instance: &mut Instance, evidence: &mut Evidence, solver: &mut Solver) -> Result<Option<String>, String> {
    let types = instance.dtypes.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
    'splits: for fixed in instance.splits() {
        let mut why = None;
        for theory in instance.theories() {
            let query = match Query::new(instance, theory, &fixed) {
                Ok(query) => query,
                Err(unknown) => {
                    why = why.or(Some(format!("the solver is not told the meaning of {unknown}")));
                    continue;
                }
            };
            let exact =
                query.goals.last().filter(|_| !query.products.is_empty()).map(|goal| (goal, &query.products[..]));
            for (goal, products) in query.goals.iter().map(|goal| (goal, "")).chain(exact) {
                match solver.ask(&format!("{}{products}(assert (not {goal}))\n", query.conditions), &query.symbols) {
                    Answer::Never => continue 'splits,
                    Answer::Model(model) => {
                        let values = instance.values(&model);
                        evidence.add(instance, values)?;
                        why = Some(format!("the solver has a doubt at {types} that the interpreter does not share"));
                    }
                    Answer::Unknown => why = Some(format!("the solver ran out of time at {types}")),
                }
            }
        }
        return Ok(why.or(Some("there was no query".into())));
    }
    Ok(None)
}
