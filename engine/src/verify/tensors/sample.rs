//! Tests a rule on tensors: its compiled code runs on small examples of its pattern, and both sides are interpreted.

use super::super::evidence::{Counterexample, Evidence};
use super::algebra::Values;
use super::example::Example;
use super::symbolic::{Choices, Match, Meaning, Stop};
use super::{compare, greatest_rank, has_op, is_interpreted, mistake};
use crate::notation::type_text;
use crate::rewrite::{Refusal, Rewriter, RuleRef};
use crate::{Graph, Id, Math, Misfit};
use fastrand::Rng;
use upat_ops::rule::Case;

/// A case is tried until it has fired so often, or at most this many times as often.
const ATTEMPTS_PER_FIRING: usize = 40;
/// How many examples are made at the sizes that the solver suggests.
const EXAMPLES_PER_MODEL: u64 = 60;

/// Tries a case until it has fired so often. The small ranks come first.
pub fn sample(rule: RuleRef, case: &Case, wanted: usize, evidence: &mut Evidence) -> Result<(), Counterexample> {
    if has_op(case, |op| !is_interpreted(op)) {
        return Ok(());
    }
    let greatest = greatest_rank(case);
    let mut rng = Rng::with_seed(wanted as u64);
    let mut firings = 0;
    let mut ranks_seen = 0;
    let mut hits: Vec<(usize, Choices)> = Vec::new();
    for attempt in 0..wanted * ATTEMPTS_PER_FIRING {
        let seed = rng.u64(..);
        let (rank, choices) = match rng.choice(&hits).filter(|_| rng.bool()) {
            Some((rank, hit)) => (*rank, hit.random_after(rng.usize(..=hit.count()), seed)),
            None => {
                let limit = if hits.is_empty() {
                    1 + attempt / 100
                } else {
                    (ranks_seen + firings / 40).min(ranks_seen.max(3) + rng.usize(..2))
                };
                (limit.min(greatest), Choices::random(seed))
            }
        };
        let mut found = Match::new(rule, case, Meaning::default(), rank);
        found.choices = choices;
        match found.match_pattern(case) {
            Ok(()) => {}
            Err(Stop::Unsupported(_)) => break,
            Err(_) => continue,
        }
        // What the text assumes makes the rule fire often. Without it, the compiled code alone decides.
        let steps = [Match::assume_guard, Match::build_result, Match::fit_results];
        let mut is_ruled_out = false;
        for (place, step) in steps.iter().enumerate().take(rng.usize(..8)) {
            let mut further = found.clone();
            if let Err(stop) = step(&mut further, case) {
                is_ruled_out = matches!(stop, Stop::Never) && place == 0;
                break;
            }
            found = further;
        }
        if is_ruled_out && rng.u8(..4) > 0 {
            continue;
        }
        if run(rule, case, &found, &Values::new(), seed, evidence)? {
            if hits.is_empty() {
                ranks_seen = rank;
            }
            hits.push((rank, found.choices));
            firings += 1;
        }
        if firings == wanted {
            break;
        }
    }
    Ok(())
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
    let graph = &mut example.typer.graph;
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
    if let Some(error) = parts.iter().filter(|_| case.has_rust()).find_map(|id| mistake(&mut example.typer, *id)) {
        return Err(format!("with {}, the result is not well formed: {}", example.describe(), error.message()));
    }
    let place = seed as usize % roots.len();
    let sides = [sides[2 * place], sides[2 * place + 1]];
    let outcome = compare::compare(example.typer, &example.inputs, sides, rule.math);
    evidence.firings += usize::from(outcome.is_some());
    let Some(Err(difference)) = outcome else { return Ok(outcome.is_some()) };
    let mut again = Example::new(found, case, rule.math, sizes, seed).expect("it is the same example");
    again.build();
    let root = if roots.len() > 1 { format!("at root {place}, ") } else { String::new() };
    Err(format!("with {}, {root}{difference}", again.describe()))
}

/// Whether a result has its root's shape, or one that broadcasts to that.
fn may_fit(graph: &Graph, result: Id, root: Id) -> bool {
    graph.common_dims([graph.dims(result), graph.dims(root)]).is_some_and(|common| common == graph.dims(root))
}
