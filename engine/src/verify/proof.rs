//! Puts a rule to the solver. Each model that it finds is run, so a rule is refuted only by its own compiled code.

use super::encode::Query;
use super::evidence::{Counterexample, Evidence};
use super::instance::Instance;
use super::solver::{Answer, Solver};
use super::{reals, tensors};
use crate::Math;
use crate::rewrite::RuleRef;
use upat_ops::rule::Case;

/// With so many samples that meet its guard, an instance needs none from the solver.
const ENOUGH_HITS: usize = 64;

pub enum Proof {
    /// For each value of each type, and for tensors up to a rank.
    Found { rank: Option<usize>, is_over_reals: bool },
    /// Why there is none.
    Missing(String),
}

pub fn prove(
    rule: RuleRef,
    instances: &mut [Instance],
    on_tensors: &[&Case],
    evidence: &mut Evidence,
    solver: &mut Solver,
) -> Result<Proof, Counterexample> {
    let mut rank = None;
    let mut is_over_reals = false;
    if !on_tensors.is_empty() {
        match tensors::prove(rule, on_tensors, evidence, solver)? {
            Proof::Found { rank: reached, is_over_reals: needs_reals } => {
                rank = reached;
                is_over_reals = needs_reals;
            }
            missing => return Ok(missing),
        }
    } else if instances.is_empty() {
        return Ok(Proof::Missing("no types suit it".into()));
    } else if !evidence.has_fired() && !can_fire(instances, evidence, solver)? {
        return Err("it can never fire: its guard can never hold, or its result never fits".into());
    }
    for instance in instances {
        if rule.math == Math::Fast && reals::prove(instance, evidence, solver)? {
            is_over_reals = true;
        } else if let Some(why) = prove_instance(instance, evidence, solver)? {
            return Ok(Proof::Missing(why));
        }
    }
    Ok(Proof::Found { rank, is_over_reals })
}

/// False only if the solver shows that no values meet the rule's conditions.
fn can_fire(instances: &mut [Instance], evidence: &mut Evidence, solver: &mut Solver) -> Result<bool, Counterexample> {
    let mut can_fire = false;
    for instance in instances {
        let queries = instance.theories().into_iter().filter_map(|theory| Query::new(instance, theory, &[]).ok());
        let mut answers = queries.map(|query| solver.ask(&(query.conditions + &query.products), &query.symbols));
        let answer = answers.find(|answer| matches!(answer, Answer::Never | Answer::Model(_)));
        can_fire |= answer != Some(Answer::Never);
        if let Some(Answer::Model(model)) = answer {
            evidence.add_model(instance, &model)?;
        }
    }
    Ok(can_fire)
}

/// Has the solver find samples for a guard that few random ones meet: any, and one with each constant negative.
pub fn meet_guard(instance: &mut Instance, evidence: &mut Evidence, solver: &mut Solver) -> Result<(), Counterexample> {
    if instance.case.guard.is_none() || instance.hits.len() >= ENOUGH_HITS {
        return Ok(());
    }
    let Some(query) = instance.theories().into_iter().find_map(|theory| Query::of_guard(instance, theory).ok()) else {
        return Ok(());
    };
    for wish in &query.goals {
        match solver.ask(&format!("{}{}(assert {wish})\n", query.conditions, query.products), &query.symbols) {
            Answer::Model(model) => evidence.add_model(instance, &model)?,
            Answer::Never => {}
            _ => break,
        }
    }
    Ok(())
}

/// Why there is no proof, if there is none.
fn prove_instance(
    instance: &mut Instance,
    evidence: &mut Evidence,
    solver: &mut Solver,
) -> Result<Option<String>, Counterexample> {
    let types = instance.types();
    'splits: for fixed in instance.splits() {
        let mut why = None;
        let mut unsupported = None;
        for theory in instance.theories() {
            let query = match Query::new(instance, theory, &fixed) {
                Ok(query) => query,
                Err(unknown) => {
                    unsupported = unsupported.filter(|known| known != "floats").or(Some(unknown));
                    continue;
                }
            };
            let exact =
                query.goals.last().filter(|_| !query.products.is_empty()).map(|goal| (goal, &query.products[..]));
            for (goal, products) in query.goals.iter().map(|goal| (goal, "")).chain(exact) {
                let script = format!("{}{products}(assert (not {goal}))\n", query.conditions);
                why = Some(match solver.ask(&script, &query.symbols) {
                    Answer::Never => continue 'splits,
                    Answer::Model(model) => {
                        evidence.add_model(instance, &model)?;
                        format!("the solver has a doubt at {types} that the interpreter does not share")
                    }
                    Answer::Unknown => format!("the solver gave up at {types}"),
                    Answer::Failed => format!("the solver failed at {types}"),
                });
            }
        }
        return Ok(why.or(Some(format!("the solver is not told the meaning of {}", unsupported.unwrap_or_default()))));
    }
    Ok(None)
}
