//! The compiled matcher against egg's own patterns, on one e-graph that is saturated from the index corpus.
//!
//! Both look for each shipped pattern that egg can express, with guards left out and sums matched only as written.

use egg::{ENodeOrVar, Pattern, PatternAst, Searcher, Var};
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};
use upat_engine::rewrite::{ENode, Fuel, Matcher, Saturation, Set};
use upat_engine::{DType, DTypes, Graph, Id, Math, Node, Number, Op, Role};
use upat_notation::Module;
use upat_ops::rule::{Case, Kind, Term};

const NODES: usize = 100_000;
const RUNS: usize = 9;

/// An e-graph of the corpus.
fn saturated() -> Saturation {
    let module = Module::parse("index.uop", include_str!("../tests/data/index.uop"), &[]).unwrap();
    let (mut graph, mut roots) = (Graph::default(), Vec::new());
    for program in module.programs().map(Result::unwrap) {
        let mut copies: HashMap<Id, Id> = HashMap::new();
        for id in program.graph.postorder(program.results()) {
            let node = program.graph.node(id);
            let copy = match node.op {
                Op::Var => graph.declare("v", node.ty, Role::Local, *program.graph.facts(id)),
                _ => graph.intern(Node { srcs: node.srcs.iter().map(|src| copies[src]).collect(), ..*node }),
            };
            copies.insert(id, copy);
        }
        roots.push(copies[&program.results()[0]]);
    }
    let mut saturation = Saturation::new(&graph, &roots);
    let fuel = Fuel::new(20, NODES - saturation.egraph.total_size() + NODES / 20);
    saturation.run(&upat_rules::scalar::all(), Math::Default, fuel, None).unwrap();
    saturation
}

/// One of egg's patterns, and what it leaves to check: each variable's type, and whether it must be a constant.
#[derive(Clone, Default)]
struct Translation {
    ast: PatternAst<ENode>,
    checks: Vec<(Var, DType, bool)>,
}

/// `start` extended by `term`, once for each order of its commutative operands.
fn translate(term: &Term, dtypes: &[DType], start: &Translation) -> Option<Vec<(Translation, egg::Id)>> {
    let (term, dtype, mut next) = (term.core(), dtypes[term.class], start.clone());
    let constant = |number: Number| {
        Some(ENodeOrVar::ENode(ENode {
            op: Op::Const,
            ty: dtype.into(),
            arg: number.to_bits(dtype)?,
            srcs: Default::default(),
        }))
    };
    let leaf = match &term.kind {
        Kind::Int(value) => constant(Number::Int(*value))?,
        Kind::Bool(value) => constant(Number::Bool(*value))?,
        Kind::Op(op) => {
            let mut partial = vec![(next, Vec::new())];
            for arg in &term.args {
                let extended = partial.iter().map(|(so_far, ids)| {
                    Some(
                        translate(arg, dtypes, so_far)?
                            .into_iter()
                            .map(|(new, id)| (new, [&ids[..], &[id]].concat()))
                            .collect::<Vec<_>>(),
                    )
                });
                partial = extended.collect::<Option<Vec<_>>>()?.concat();
            }
            let swapped = partial
                .iter()
                .filter(|_| op.commutes())
                .map(|(so_far, ids)| (so_far.clone(), vec![ids[1], ids[0]]))
                .collect::<Vec<_>>();
            let finish = |(mut so_far, ids): (Translation, Vec<egg::Id>)| {
                let id =
                    so_far.ast.add(ENodeOrVar::ENode(ENode { op: *op, ty: dtype.into(), arg: 0, srcs: ids.into() }));
                (so_far, id)
            };
            return Some(partial.into_iter().chain(swapped).map(finish).collect());
        }
        kind => {
            let name = match kind {
                Kind::Name(name) | Kind::Constant(name) => name.clone(),
                Kind::Any => format!("_{}", next.ast.len()),
                _ => return None,
            };
            let variable: Var = format!("?{name}").parse().ok()?;
            next.checks.push((variable, dtype, matches!(kind, Kind::Constant(_))));
            ENodeOrVar::Var(variable)
        }
    };
    let id = next.ast.add(leaf);
    Some(vec![(next, id)])
}

/// egg's patterns for a case, at the two types that the corpus has; none if it has none.
fn patterns(case: &Case) -> Vec<Translation> {
    let mut choices = vec![Vec::new()];
    for class in &case.classes {
        let own =
            (class.dtypes & DTypes::of(&[DType::Index, DType::Bool])).iter().take(if class.matched { 2 } else { 1 });
        choices =
            choices.iter().flat_map(|chosen| own.clone().map(move |dtype| [&chosen[..], &[dtype]].concat())).collect();
    }
    let each = choices.iter().filter_map(|dtypes| translate(&case.pattern, dtypes, &Translation::default()));
    each.flatten().map(|translation| translation.0).collect()
}

fn best<T>(mut run: impl FnMut() -> T) -> (T, Duration) {
    let timed = (0..RUNS).map(|_| (Instant::now(), run())).map(|(start, value)| (value, start.elapsed()));
    timed.min_by_key(|run| run.1).unwrap()
}

fn main() {
    let saturation = saturated();
    let (egraph, mut sets) = (&saturation.egraph, Vec::<&Set>::new());
    upat_rules::scalar::all().rules().for_each(|rule| {
        sets.extend(sets.last().is_none_or(|last| !std::ptr::eq(*last, rule.set)).then_some(rule.set))
    });
    let mut theirs = Vec::new();
    for (set, cases) in sets.iter().map(|set| set.decode().concat()).enumerate() {
        for (number, case) in cases.iter().enumerate() {
            theirs.extend(
                patterns(case)
                    .into_iter()
                    .map(|translation| ((set, number), Pattern::new(translation.ast), translation.checks)),
            );
        }
    }
    let (egg_matches, egg_time) = best(|| {
        let mut found = Vec::new();
        for (case, pattern, checks) in &theirs {
            let holds = |subst: &egg::Subst| {
                checks.iter().all(|(name, dtype, is_constant)| {
                    let class = &egraph[subst[*name]];
                    class.nodes[0].ty.dtype == *dtype && (!is_constant || class.data.1.is_some())
                })
            };
            found.extend(
                pattern
                    .search(egraph)
                    .into_iter()
                    .filter(|found| found.substs.iter().any(holds))
                    .map(|found| (*case, found.eclass)),
            );
        }
        found
    });
    let (view, view_time) = best(|| saturation.view());
    let (our_matches, our_time) = best(|| {
        let (mut matcher, mut found) = (Matcher::as_written(), Vec::new());
        for class in egraph.classes() {
            for (number, set) in sets.iter().enumerate() {
                matcher.search(&view.graph, set, view.head(class.id));
                found.extend(matcher.cases().map(|case| ((number, case), class.id)));
            }
        }
        found
    });
    let expressible: BTreeSet<_> = theirs.iter().map(|pattern| pattern.0).collect();
    let ours: BTreeSet<_> = our_matches.into_iter().filter(|found| expressible.contains(&found.0)).collect();
    assert!(ours == egg_matches.into_iter().collect(), "the two matchers disagree");
    println!(
        "{} nodes, {} patterns, {} pairs of a pattern and a class that match",
        egraph.total_size(),
        expressible.len(),
        ours.len()
    );
    let ratio = |time: Duration| egg_time.as_secs_f64() / time.as_secs_f64();
    println!(
        "egg {egg_time:.1?}; upat! {our_time:.1?} ({:.1}x), and {view_time:.1?} to lay the classes out ({:.1}x with that)",
        ratio(our_time),
        ratio(our_time + view_time)
    );
}
