//! Proves a rule on tensors, rank by rank, by comparing its two sides at unknown coordinates.

use super::super::evidence::{Counterexample, Evidence};
use super::super::proof::Proof;
use super::super::solver::{Answer, Solver};
use super::algebra::{Atom, Poly, Script, Values};
use super::symbolic::{Flow, Halt, Match, Meaning, Reader};
use super::{greatest_rank, has_op, sample};
use crate::rewrite::RuleRef;
use crate::{Math, Op};
use std::collections::BTreeSet;
use upat_ops::rule::Case;

/// A proof must reach this rank. It ends before the first greater one that takes too much work.
const LEAST_RANK: usize = 3;
/// For one rank of one case: the most runs of the rule's text, and the most questions to the solver.
const MOST_RUNS: usize = 45_000;
const MOST_QUESTIONS: usize = 600;
/// The solver is asked for a counterexample with sizes up to each of these.
const SMALL_SIZES: [i128; 4] = [2, 5, 20, 200];

enum Failure {
    Refuted(Counterexample),
    /// It has too many cases.
    Length,
    /// It is too hard for the solver.
    Effort(String),
    /// The rule may be wrong, or holds what has no meaning here.
    Doubt(String),
}

struct Prover<'a> {
    rule: RuleRef,
    case: &'a Case,
    evidence: &'a mut Evidence,
    solver: &'a mut Solver,
    runs: usize,
    asked: BTreeSet<String>,
    can_fire: bool,
}

/// Something that must be 0.
struct Claim {
    zero: Poly,
    /// The truths that hold wherever it matters.
    givens: Vec<Poly>,
    /// What a failure would mean.
    doubt: &'static str,
}

/// How far all cases are proved, or why one is not.
pub fn prove(
    rule: RuleRef,
    cases: &[&Case],
    evidence: &mut Evidence,
    solver: &mut Solver,
) -> Result<Proof, Counterexample> {
    let mut least_rank = usize::MAX;
    let mut needs_reals = false;
    for case in cases {
        match prove_case(rule, case, evidence, solver)? {
            Proof::Found { rank, is_over_reals } => {
                least_rank = rank.map_or(least_rank, |rank| rank.min(least_rank));
                needs_reals |= is_over_reals;
            }
            missing => return Ok(missing),
        }
    }
    // Assumptions that contradict each other would prove anything. The interpreter runs no `at`, so programs try those.
    let is_vacuous = !evidence.has_fired() && !cases.iter().any(|case| has_op(case, |op| op == Op::At));
    Ok(match is_vacuous {
        true => Proof::Missing("its guard may never hold".into()),
        false => Proof::Found { rank: Some(least_rank), is_over_reals: needs_reals },
    })
}

fn prove_case(
    rule: RuleRef,
    case: &Case,
    evidence: &mut Evidence,
    solver: &mut Solver,
) -> Result<Proof, Counterexample> {
    if case.reshapes_constants() {
        return Ok(Proof::Missing("it names a constant as a tensor".into()));
    }
    let mut first_failure = None;
    for is_over_reals in [true, false].into_iter().filter(|is_over_reals| !is_over_reals || rule.math == Math::Fast) {
        let reshapes = has_op(case, |op| op == Op::Reshape);
        let plain = Meaning { is_over_reals, ..Meaning::default() };
        let with_flat_leaves = reshapes.then_some(Meaning { has_flat_leaves: true, ..plain });
        // A table of coefficients has no law but its entries.
        let has_table = is_over_reals && has_op(case, |op| op == Op::Iota) && has_op(case, |op| op == Op::ReduceAdd);
        let spelled_out =
            (has_table && !has_op(case, |op| op == Op::At)).then_some(Meaning { spells_out: true, ..plain });
        for meaning in [spelled_out, Some(plain), with_flat_leaves].into_iter().flatten() {
            let mut prover = Prover { rule, case, evidence, solver, runs: 0, asked: BTreeSet::new(), can_fire: false };
            match prover.all_ranks(meaning) {
                Ok(rank) => return Ok(Proof::Found { rank: Some(rank), is_over_reals }),
                Err(Failure::Refuted(counterexample)) => return Err(counterexample),
                Err(Failure::Length) => return Ok(Proof::Missing("it matches in too many ways".into())),
                Err(Failure::Effort(why) | Failure::Doubt(why)) => _ = first_failure.get_or_insert(why),
            }
        }
    }
    Ok(Proof::Missing(first_failure.unwrap_or_default()))
}

impl Prover<'_> {
    fn all_ranks(&mut self, meaning: Meaning) -> Result<usize, Failure> {
        let greatest = greatest_rank(self.case);
        for rank in 0..=greatest {
            let has_fired = self.can_fire;
            match self.one_rank(meaning, rank) {
                Err(Failure::Length | Failure::Effort(_)) if rank > LEAST_RANK && has_fired => return Ok(rank - 1),
                outcome => outcome?,
            }
        }
        if self.can_fire { Ok(greatest) } else { Err(Failure::Doubt(format!("it has no match up to rank {greatest}"))) }
    }

    /// Each way to take one more step.
    fn branches<T>(&mut self, from: &Match, step: impl Fn(&mut Match) -> Flow<T>) -> Result<Vec<(Match, T)>, Failure> {
        let mut found = Vec::new();
        for branch in from.branches(step) {
            self.runs += 1;
            match branch {
                _ if self.runs > MOST_RUNS => return Err(Failure::Length),
                Ok(branch) => found.push(branch),
                Err(Halt::Unsupported(what)) => {
                    return Err(Failure::Doubt(format!("the solver is not told the meaning of {what}")));
                }
                Err(Halt::Never | Halt::Undecided) => {}
            }
        }
        Ok(found)
    }

    /// The matches in which a tensor has just this rank.
    fn one_rank(&mut self, meaning: Meaning, rank: usize) -> Result<(), Failure> {
        let case = self.case;
        self.runs = 0;
        self.asked.clear();
        let matches = |found: &mut Match| {
            found.match_pattern(case)?;
            if found.rank == rank { found.assume_guard(case) } else { Err(Halt::Never) }
        };
        let matches = self.branches(&Match::new(self.rule, case, meaning, rank), matches)?;
        if self.runs + 2 * matches.len() > MOST_RUNS {
            return Err(Failure::Length);
        }
        for (found, ()) in matches {
            for (built, ()) in self.branches(&found, |found| found.build_result(case))? {
                self.well_formed(&built)?;
                let compare = |built: &mut Match| built.fit_results(case).and_then(|()| equalities(built));
                for (fitted, claims) in self.branches(&built, compare)? {
                    self.can_fire = true;
                    if !self.evidence.has_fired() && self.asked.len() < MOST_QUESTIONS / 20 {
                        self.find_a_firing(&fitted).map_err(Failure::Refuted)?;
                    }
                    claims.iter().try_for_each(|claim| self.check(&fitted, claim))?;
                }
            }
        }
        Ok(())
    }

    fn well_formed(&mut self, built: &Match) -> Result<(), Failure> {
        let obligations = built.obligations.iter().map(|truth| (truth.clone(), "its result may not be well formed"));
        let shapes =
            built.shape_claims().into_iter().map(|truth| (truth, "its result may not have its pattern's shape"));
        for (truth, doubt) in obligations.chain(shapes) {
            let givens = built.ranges_of_element();
            self.check(built, &Claim { zero: built.sizes.substitute(&truth).not(), givens, doubt })?;
        }
        Ok(())
    }

    fn check(&mut self, found: &Match, claim: &Claim) -> Result<(), Failure> {
        if claim.zero.vanishes() {
            return Ok(());
        }
        let mut script = assumptions(found);
        claim.givens.iter().for_each(|given| script.assume(given));
        script.deny_zero(&claim.zero);
        if !self.asked.insert(script.text.clone()) {
            return Ok(());
        }
        if self.asked.len() > MOST_QUESTIONS {
            return Err(Failure::Length);
        }
        match self.solver.ask(&script.text, &[]) {
            Answer::Never => Ok(()),
            Answer::Model(_) => {
                self.try_models(found, &script).map_err(Failure::Refuted)?;
                Err(Failure::Doubt(format!("{} at rank {}", claim.doubt, found.rank)))
            }
            Answer::Unknown => Err(Failure::Effort(format!("the solver gave up at rank {}", found.rank))),
            Answer::Failed => Err(Failure::Doubt(format!("the solver failed at rank {}", found.rank))),
        }
    }

    /// Has the solver find sizes for a guard that no random ones have met.
    fn find_a_firing(&mut self, found: &Match) -> Result<(), Counterexample> {
        let mut script = assumptions(found);
        found.roots[0].dims.iter().for_each(|size| script.assume(&found.sizes.substitute(size).is_positive()));
        let is_new = !has_op(self.case, |op| op == Op::At) && self.asked.insert(script.text.clone());
        if is_new { self.try_models(found, &script) } else { Ok(()) }
    }

    /// Runs the rule at the sizes that the solver suggests, the small ones first.
    fn try_models(&mut self, found: &Match, script: &Script) -> Result<(), Counterexample> {
        let symbols: Vec<(String, String)> = script.unknowns.iter().map(|own| (own.1.clone(), own.1.clone())).collect();
        let sizes = || script.unknowns.iter().filter(|unknown| matches!(*unknown.0, Atom::Size(_)));
        for most in SMALL_SIZES.map(Some).into_iter().chain([None]) {
            let limits: String = most
                .iter()
                .flat_map(|most| sizes().map(move |size| format!("(assert (<= {} {most}))\n", size.1)))
                .collect();
            let Answer::Model(model) = self.solver.ask(&format!("{}{limits}", script.text), &symbols) else { continue };
            let value = |(unknown, symbol): &(_, String)| Some((Clone::clone(unknown), (*model.get(symbol)?).into()));
            let sizes = script.unknowns.iter().filter_map(value).collect();
            sample::at_sizes(self.rule, self.case, found, &sizes, self.evidence)?;
        }
        Ok(())
    }
}

fn assumptions(found: &Match) -> Script {
    let mut script = Script::default();
    found.sizes.zeros().iter().for_each(|zero| script.assume_zero(zero));
    script
}

/// The claims that each result is a number where its root is, and the same one.
fn equalities(found: &mut Match) -> Flow<Vec<Claim>> {
    let mut claims = Vec::new();
    let sides: Vec<_> = found.roots.iter().cloned().zip(found.results.clone()).filter(|_| !found.is_masked).collect();
    let mut elements = Vec::new();
    for (root, result) in &sides {
        elements.extend(found.points(&root.dims).into_iter().map(|at| (root, result, at)));
    }
    for (root, result, at) in elements {
        let mut givens = found.ranges_of_element();
        givens.extend(root.dims.iter().map(|size| found.sizes.resolve(size).is_positive()));
        if givens.iter().any(|given| given.is(0)) {
            continue;
        }
        let last_outer = found.sizes.number();
        let mut reader = Reader::new(found);
        let wanted = reader.comparable_element(root, &at)?;
        let granted: Vec<Poly> = reader.needs.drain(..).map(|need| renumbered(&need.where_read, last_outer)).collect();
        let given = reader.comparable_element(result, &at)?;
        let is_outer =
            |need: &&Poly| !need.any(&|atom| matches!(atom, Atom::Counter(number, _) if *number > last_outer));
        givens.extend(granted.iter().filter(is_outer).cloned());
        for need in &reader.needs {
            let where_read = renumbered(&need.where_read, last_outer);
            if !granted.contains(&where_read) && !granted.contains(&renumbered(&need.truth, last_outer)) {
                claims.push(Claim {
                    zero: where_read.not(),
                    givens: givens.clone(),
                    doubt: "its result may be undefined",
                });
            }
        }
        claims.push(Claim {
            zero: (wanted - given).unrolled(),
            givens,
            doubt: "the solver has a doubt that no sample confirms",
        });
    }
    Ok(claims)
}

/// With the counters of sums numbered in the order in which they stand.
fn renumbered(truth: &Poly, last_outer: usize) -> Poly {
    let mut counters = Vec::new();
    truth.find_all(&|atom| matches!(atom, Atom::Counter(number, _) if *number > last_outer), &mut counters);
    let mut values = Values::new();
    for (place, counter) in counters.into_iter().enumerate() {
        if let Atom::Counter(_, end) = &*counter {
            let new = Atom::Counter(last_outer + 1 + place, end.clone());
            values.insert(counter, new.into());
        }
    }
    truth.substitute(&values)
}
