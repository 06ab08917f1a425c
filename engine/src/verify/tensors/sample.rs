//! Tests a rule on tensors: its compiled code runs on small examples of its pattern, and both sides are interpreted.

use super::super::evidence::{Counterexample, Evidence};
use super::algebra::Values;
use super::example::Example;
use super::symbolic::{Choices, Halt, Match, Meaning};
use super::{compare, greatest_rank, has_op, is_interpreted};
use crate::print::type_text;
use crate::rewrite::{Refusal, Rewriter, RuleRef};
use crate::{Graph, Id, Math, Misfit};
use fastrand::Rng;
use upat_ops::rule::Case;

/// A case is tried until it has fired so often, or at most this many times as often.
const ATTEMPTS_PER_FIRING: usize = 40;
/// How many examples are made at the sizes that the solver suggests.
const EXAMPLES_PER_MODEL: u64 = 60;
/// After so many attempts with no hit, or so many hits, the next rank is tried too.
const ATTEMPTS_PER_RANK: usize = 100;
const HITS_PER_RANK: usize = 40;

/// The way to a match on which the rule has fired.
struct Hit {
    rank: usize,
    choices: Choices,
}

/// Tries a case until it has fired so often. The small ranks come first.
pub fn sample(rule: RuleRef, case: &Case, wanted: usize, evidence: &mut Evidence) -> Result<(), Counterexample> {
    if has_op(case, |op| !is_interpreted(op)) {
        return Ok(());
    }
    let mut rng = Rng::with_seed(wanted as u64);
    let mut hits: Vec<Hit> = Vec::new();
    for attempt in 0..wanted * ATTEMPTS_PER_FIRING {
        let seed = rng.u64(..);
        // Half of the attempts start as an earlier hit did, so that a pattern that is seldom met is met often.
        let Hit { rank, choices } = match rng.choice(&hits).filter(|_| rng.bool()) {
            Some(hit) => Hit { choices: hit.choices.random_after(rng.usize(..=hit.choices.count()), seed), ..*hit },
            None => Hit {
                rank: next_rank(attempt, &hits, &mut rng).min(greatest_rank(case)),
                choices: Choices::random(seed),
            },
        };
        let mut found = Match::new(rule, case, Meaning::default(), rank);
        found.choices = choices;
        match found.match_pattern(case) {
            Ok(()) => {}
            Err(Halt::Unsupported(_)) => break,
            Err(_) => continue,
        }
        let Some(found) = follow_further(found, case, &mut rng) else { continue };
        if run(rule, case, &found, &Values::new(), seed, evidence)? {
            hits.push(Hit { rank, choices: found.choices });
        }
        if hits.len() == wanted {
            break;
        }
    }
    Ok(())
}

/// The greatest rank for a new attempt. It rises until the rule fires, and then on to 3 or 4.
fn next_rank(attempt: usize, hits: &[Hit], rng: &mut Rng) -> usize {
    match hits.first() {
        Some(first) => (first.rank + hits.len() / HITS_PER_RANK).min(first.rank.max(3) + rng.usize(0..=1)),
        None => 1 + attempt / ATTEMPTS_PER_RANK,
    }
}

/// What the guard and the result assume makes the rule fire often. Sometimes less is assumed, and sometimes a match
/// that the guard rules out is kept, so that the compiled code alone decides.
fn follow_further(mut found: Match, case: &Case, rng: &mut Rng) -> Option<Match> {
    let steps = [Match::assume_guard, Match::build_result, Match::fit_results];
    let count = if rng.bool() { steps.len() } else { rng.usize(0..=steps.len()) };
    for (place, step) in steps[..count].iter().enumerate() {
        let mut further = found.clone();
        match step(&mut further, case) {
            Ok(()) => found = further,
            Err(Halt::Never) if place == 0 => return rng.bool().then_some(found),
            Err(_) => break,
        }
    }
    Some(found)
}

/// Tries one match, some of whose sizes are given.
pub fn at_sizes(
    rule: RuleRef,
    case: &Case,
    found: &Match,
    sizes: &Values,
    evidence: &mut Evidence,
) -> Result<(), Counterexample> {
    let mut seeds = 0..if has_op(case, |op| !is_interpreted(op)) { 0 } else { EXAMPLES_PER_MODEL };
    seeds.try_for_each(|seed| run(rule, case, found, sizes, seed, evidence).map(drop))
}

/// Whether the rule fired on one example, and gave elements to compare.
fn run(
    rule: RuleRef,
    case: &Case,
    found: &Match,
    sizes: &Values,
    seed: u64,
    evidence: &mut Evidence,
) -> Result<bool, Counterexample> {
    let Some(mut example) = Example::new(found, case, rule.math, sizes, seed) else { return Ok(false) };
    let Some(roots) = example.build() else { return Ok(false) };
    let graph = &mut example.graph;
    let root = if let [only] = roots[..] { only } else { graph.list(&roots) };
    let rules = rule.alone();
    let mut rewriter = Rewriter::new(&rules, Math::Fast);
    let Some(result) = rewriter.each_of(graph, root, |_| true, |_| true, |_, result| Some(result)) else {
        let why = match rewriter.refusal() {
            Some(Refusal::Op(op, Misfit::IllFormed(why))) => {
                format!("the result's `{}` is not well formed: {why}", op.name())
            }
            Some(Refusal::Result(result))
                if case.speaks_of_shapes() && roots.len() == 1 && !may_fit(graph, result, root) =>
            {
                format!("the pattern is {}, but the result {}", type_text(graph, root), type_text(graph, result))
            }
            _ => return Ok(false),
        };
        return Err(format!("with {}, {why}", example.describe()));
    };
    evidence.terms.extend(evidence.wants_terms(rule).then(|| (graph.clone(), root)));
    let results = if roots.len() == 1 { vec![result] } else { graph.operands(result).to_vec() };
    let sides: Vec<Id> = roots.iter().zip(&results).flat_map(|(root, result)| [*root, *result]).collect();
    let sides = graph.list(&sides);
    let Ok(sides) = graph.expand_composites(sides, None) else { return Ok(false) };
    let parts = graph.postorder(&[sides]);
    if !parts.iter().all(|id| is_interpreted(graph.op(*id))) {
        return Ok(false);
    }
    let sides = graph.operands(sides).to_vec();
    // Only a `rust` block can build an op that is not checked.
    let unchecked: Vec<Id> = parts.into_iter().filter(|id| case.has_rust() && graph.op(*id).is_on_tensors()).collect();
    let misfit = |id: Id| {
        let node = graph.node(id).clone();
        graph.tensor_op(node.op, &node.srcs).err().map(|misfit| (node.op, misfit))
    };
    if let Some((op, Misfit::IllFormed(why) | Misfit::Unknown(why))) = unchecked.into_iter().find_map(misfit) {
        return Err(format!("with {}, the result's `{}` is not well formed: {why}", example.describe(), op.name()));
    }
    let place = seed as usize % roots.len();
    let sides = [sides[2 * place], sides[2 * place + 1]];
    let outcome = compare::compare(&mut example, sides, rule.math);
    evidence.firings += usize::from(outcome.is_some());
    let Some(Err(difference)) = outcome else { return Ok(outcome.is_some()) };
    let root = if roots.len() > 1 { format!("at root {place}, ") } else { String::new() };
    Err(format!("with {}, {root}{difference}", example.describe()))
}

/// Whether a result has its root's shape, or one that broadcasts to that.
fn may_fit(graph: &Graph, result: Id, root: Id) -> bool {
    graph.common_dims([graph.dims(result), graph.dims(root)]).is_some_and(|common| common == graph.dims(root))
}
