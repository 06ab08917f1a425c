//! Checks rules against the notation's meaning: by samples, and then by a solver.

mod arithmetic;
mod encode;
mod evidence;
mod instance;
mod intervals;
mod judge;
mod loops;
mod products;
mod proof;
mod reals;
mod sample;
mod solver;
mod tensors;

use crate::rewrite::{Kind, RuleRef};
use crate::{DType, Graph, Id, OwnOp, RuleSet};
use evidence::{Counterexample, Evidence};
use instance::{Instance, is_on_scalars};
pub use loops::loops;
use proof::Proof;
use solver::Solver;
pub use solver::USUAL_WORK;
use std::path::Path;
use upat_ops::rule::{self, Case};

/// It is part of the key of each stored answer. Raise it when an answer to the same query would mean something else.
const VERSION: u32 = 1;
/// How many samples a rule gets at each type before the solver is asked, and in place of a proof.
const FIRST_SAMPLES: usize = 400;
const MORE_SAMPLES: usize = 6_000;
/// The same for a rule on tensors, as firings of all its alternatives.
const FIRST_TENSORS: usize = 200;
const MORE_TENSORS: usize = 2_000;

/// What is known of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is right at every type, value and size, by what its math mode promises. For tensors, the report says up to
    /// which rank.
    Proved,
    /// It gave the right value each time that it was tried.
    Tested,
    /// It gave a wrong value or a wrong shape, or can never fire.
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
    /// Some terms on which it has fired, if it is greedy.
    terms: Vec<(Graph, Id)>,
}

/// Keeps a solver's answers from run to run.
pub trait Store: Sync {
    fn read(&self, key: &str) -> Option<Vec<u8>>;
    fn write(&self, key: &str, answers: &[u8]);
}

/// None if it does not work.
pub fn solver_version(solver: &Path) -> Option<String> {
    Solver::new(solver, USUAL_WORK, &[]).version()
}

/// A finding for each rule that rewrites, and one for each own op of theirs that disagrees with itself. Rules on
/// vectors and memory are left untested.
pub fn verify(rules: &RuleSet, solver: Option<&Path>, most_work: u32, store: Option<&dyn Store>) -> Vec<Finding> {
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
        let mut solver = solver.map(|program| Solver::new(program, most_work, &earlier));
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
    Some(Finding {
        rule,
        verdict: Verdict::Refuted,
        detail,
        has_fired: true,
        is_on_scalars: true,
        dtypes: Vec::new(),
        terms: Vec::new(),
    })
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
    let (verdict, detail) = match decide(rule, cases, &mut instances, &mut evidence, solver) {
        Err(counterexample) => (Verdict::Refuted, counterexample),
        Ok(Proof::Found { rank, is_over_reals }) => {
            let reach = match rank {
                Some(rank) => format!("for any sizes, at ranks 0 to {rank}"),
                None => format!("at {} type{}", instances.len(), if instances.len() == 1 { "" } else { "s" }),
            };
            let reals = if is_over_reals { ", over the reals" } else { "" };
            (Verdict::Proved, format!("{reach}{reals}{}", evidence.misfits()))
        }
        Ok(Proof::Missing(why)) => match evidence.lack() {
            Some(lack) => (Verdict::Untested, format!("{why}, and {lack}")),
            None => (Verdict::Tested, format!("{} ({why}){}", evidence.summary(rule.math), evidence.misfits())),
        },
    };
    let is_on_scalars = cases.iter().all(|case| is_on_scalars(rule, case));
    Finding { rule, verdict, detail, has_fired: evidence.has_fired(), is_on_scalars, dtypes, terms: evidence.terms }
}

fn decide(
    rule: RuleRef,
    cases: &[Case],
    instances: &mut [Instance],
    evidence: &mut Evidence,
    mut solver: Option<&mut Solver>,
) -> Result<Proof, Counterexample> {
    if cases.iter().any(Case::is_on_loops) {
        return Ok(Proof::Missing("it is on loops".into()));
    }
    instances.iter_mut().try_for_each(|instance| evidence.sample(instance, FIRST_SAMPLES, false))?;
    let on_tensors: Vec<&Case> = cases.iter().filter(|case| !is_on_scalars(rule, case)).collect();
    evidence.sample_tensors(rule, &on_tensors, FIRST_TENSORS)?;
    let proof = match solver.as_deref_mut() {
        _ if rule.has_rust => Proof::Missing("it has a Rust block".into()),
        None => Proof::Missing("there is no solver".into()),
        Some(solver) => proof::prove(rule, instances, &on_tensors, evidence, solver)?,
    };
    if let Proof::Missing(_) = proof {
        evidence.sample_tensors(rule, &on_tensors, MORE_TENSORS)?;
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
