//! Checks rules against the notation's meaning: by samples, and then by a solver.

mod arithmetic;
mod encode;
mod evidence;
mod instance;
mod intervals;
mod judge;
mod products;
mod proof;
mod reals;
mod sample;
mod solver;
mod tensors;

use crate::rewrite::{Kind, RuleRef};
use crate::{DType, OwnOp, RuleSet};
use evidence::{Counterexample, Evidence};
use instance::{Instance, is_on_scalars};
use proof::Proof;
use solver::Solver;
use std::path::Path;
use upat_ops::rule::{self, Case};

/// It is part of the key of each stored answer. Raise it when an answer to the same query would mean something else.
const VERSION: u32 = 1;
/// How many samples a rule gets at each type before the solver is asked, and in place of a proof.
const FIRST_SAMPLES: usize = 400;
const MORE_SAMPLES: usize = 6_000;

/// What is known of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// A solver showed that it is right at every type and value, by what its math mode promises.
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
    /// Whether each of its alternatives is on scalars.
    pub is_on_scalars: bool,
    /// The dtypes of a rule on scalar values, as its patterns have them; empty for any other rule.
    pub dtypes: Vec<DType>,
}

/// Keeps a solver's answers from run to run.
pub trait Store: Sync {
    fn read(&self, key: &str) -> Option<Vec<u8>>;
    fn write(&self, key: &str, answers: &[u8]);
}

/// None if it does not work.
pub fn solver_version(solver: &Path) -> Option<String> {
    Solver::new(solver, &[]).version()
}

/// A finding for each rule that rewrites, and one for each own op of theirs that disagrees with itself. Rules on
/// vectors and memory are left untested.
pub fn verify(rules: &RuleSet, solver: Option<&Path>, store: Option<&dyn Store>) -> Vec<Finding> {
    let mut work = Vec::new();
    for part in rules.parts.iter().filter(|part| !matches!(part.set.kind, Kind::Spell | Kind::Check | Kind::Fact)) {
        let all =
            part.set.decode().into_iter().enumerate().map(|(number, cases)| (RuleRef { set: part.set, number }, cases));
        work.extend(all.filter(|(rule, _)| part.is_on[rule.number]));
    }
    let mut own_ops = Vec::new();
    work.iter().for_each(|(rule, cases)| gather_own_ops(*rule, cases, &mut own_ops));
    let check_one = |(): &mut (), (rule, cases): (RuleRef, Vec<Case>)| {
        let key = format!("verifier {VERSION}\n{}::{}", rule.set.name, rule.text);
        let earlier = store.and_then(|store| store.read(&key)).unwrap_or_default();
        // A process for each rule, so that no answer depends on which thread had which rule.
        let mut solver = solver.map(|program| Solver::new(program, &earlier));
        let finding = check(rule, &cases, solver.as_mut());
        if let Some((store, answers)) = store.zip(solver.and_then(|solver| solver.news())) {
            store.write(&key, &answers);
        }
        finding
    };
    let mut findings = crate::parallel::map(work, || (), check_one);
    findings.extend(own_ops.into_iter().filter_map(check_own_op));
    findings
}

/// Adds the own ops that a rule names, and those that they expand to.
fn gather_own_ops(rule: RuleRef, cases: &[Case], found: &mut Vec<&'static OwnOp>) {
    for root in cases.iter().flat_map(Case::terms) {
        root.walk(&mut |term| {
            let rule::Kind::Own(number) = term.kind else { return };
            let op = (rule.set.own_ops)()[number];
            if !found.iter().any(|known| std::ptr::eq(*known, op)) {
                found.push(op);
                gather_own_ops(op.rule(), &op.cases(), found);
            }
        });
    }
}

/// A finding if an op's expansion disagrees with its `rust` block.
fn check_own_op(op: &OwnOp) -> Option<Finding> {
    let rule = op.has_evaluation().then(|| op.rule())?;
    let sample = |mut instance: Instance| {
        instance.is_expansion = true;
        Evidence::default().sample(&mut instance, MORE_SAMPLES, true).err()
    };
    let detail = instances(rule, &op.cases()).into_iter().find_map(sample)?;
    Some(Finding { rule, verdict: Verdict::Refuted, detail, has_fired: true, is_on_scalars: true, dtypes: Vec::new() })
}

/// The narrowest types come first, where a counterexample is a small one.
fn instances(rule: RuleRef, cases: &[Case]) -> Vec<Instance> {
    let mut instances: Vec<Instance> = cases.iter().flat_map(|case| Instance::all(rule, case)).collect();
    instances.sort_by_key(|instance| instance.dtypes.iter().map(|dtype| dtype.bits()).sum::<u32>());
    instances
}

fn check(rule: RuleRef, cases: &[Case], solver: Option<&mut Solver>) -> Finding {
    let mut instances = instances(rule, cases);
    let mut dtypes: Vec<DType> = instances.iter().flat_map(|instance| instance.dtypes.iter().copied()).collect();
    dtypes.sort();
    dtypes.dedup();
    let mut evidence = Evidence::default();
    let types = format!("at {} type{}", instances.len(), if instances.len() == 1 { "" } else { "s" });
    let (verdict, detail) = match decide(rule, cases, &mut instances, &mut evidence, solver) {
        Err(counterexample) => (Verdict::Refuted, counterexample),
        Ok(Proof::OverReals) => (Verdict::Proved, format!("{types}, over the reals{}", evidence.misfits())),
        Ok(Proof::Whole) => (Verdict::Proved, types + &evidence.misfits()),
        Ok(Proof::Missing(why)) => match evidence.lack() {
            Some(lack) => (Verdict::Untested, format!("{why}, and {lack}")),
            None => (Verdict::Tested, format!("{} ({why}){}", evidence.summary(rule.math), evidence.misfits())),
        },
    };
    let is_on_scalars = cases.iter().all(is_on_scalars);
    Finding { rule, verdict, detail, has_fired: evidence.has_fired(), is_on_scalars, dtypes }
}

fn decide(
    rule: RuleRef,
    cases: &[Case],
    instances: &mut [Instance],
    evidence: &mut Evidence,
    mut solver: Option<&mut Solver>,
) -> Result<Proof, Counterexample> {
    instances.iter_mut().try_for_each(|instance| evidence.sample(instance, FIRST_SAMPLES, false))?;
    for case in cases.iter().filter(|case| !is_on_scalars(case)) {
        evidence.firings += tensors::sample(rule, case)?;
    }
    let proof = match solver.as_deref_mut() {
        _ if instances.is_empty() || !cases.iter().all(is_on_scalars) => Proof::Missing("it is not on scalars".into()),
        _ if rule.has_rust => Proof::Missing("it has a Rust block".into()),
        None => Proof::Missing("there is no solver".into()),
        Some(solver) => proof::prove(instances, evidence, solver)?,
    };
    if let Proof::Missing(_) = proof {
        let count = MORE_SAMPLES * if instances.len() < 3 { 10 } else { 1 };
        for instance in instances {
            if let Some(solver) = solver.as_deref_mut() {
                proof::meet_guard(instance, evidence, solver)?;
            }
            evidence.sample(instance, count, true)?;
        }
    }
    Ok(proof)
}
