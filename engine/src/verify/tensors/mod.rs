//! Tests a rule on tensors: its pattern is built at random with small shapes, and both sides are interpreted.

mod compare;
mod maker;

use super::evidence::Counterexample;
use super::instance::fire;
use crate::notation::{Typer, Value};
use crate::rewrite::RuleRef;
use crate::{DType, Graph, Group, Id, Number, Op, eval};
use maker::Maker;
use upat_ops::rule::{Case, Kind, Term};

/// How often a pattern is built. Many attempts are not well formed, or do not meet the guard.
const ATTEMPTS: u64 = 2_000;
/// Where a guard lets few through, it is built up to so often, until it has fired often enough.
const MOST_ATTEMPTS: u64 = 20_000;
const ENOUGH_FIRINGS: usize = 400;

/// How often the case fired and was right.
pub fn sample(rule: RuleRef, case: &Case) -> Result<usize, Counterexample> {
    if !has_op(case, is_on_tensors) || has_op(case, |op| !is_interpreted(op)) {
        return Ok(0);
    }
    let rules = rule.alone();
    let mut firings = 0;
    for seed in 0..MOST_ATTEMPTS {
        if seed >= ATTEMPTS && (case.guard.is_none() || !(1..ENOUGH_FIRINGS).contains(&firings)) {
            break;
        }
        let Some(mut maker) = Maker::new(rule, case, seed) else { continue };
        let Some(root) = maker.value(&case.pattern, None) else { continue };
        let Some(&result) = fire(&rules, &mut maker.typer.graph, root).0.first() else { continue };
        let given = maker.describe();
        let Maker { mut typer, inputs, .. } = maker;
        let parts = typer.graph.postorder(&[root, result]);
        if !parts.iter().all(|id| is_interpreted(typer.graph.op(*id))) {
            continue;
        }
        if let Some(error) = parts.iter().find_map(|id| mistake(&mut typer, *id)) {
            return Err(format!("with {given}, the result is not well formed: {}", error.message()));
        }
        match compare::compare(typer, &inputs, [root, result], rule.math) {
            Some(Ok(())) => firings += 1,
            Some(Err(difference)) => return Err(format!("with {given}, {difference}")),
            None => {}
        }
    }
    Ok(firings)
}

fn has_op(case: &Case, test: fn(Op) -> bool) -> bool {
    case.terms().any(|root| root.any(&|term: &Term| matches!(term.kind, Kind::Op(op) if test(op))))
}

/// Whether its floats depend on the order of its terms, which is open.
fn is_ordered(op: Op) -> bool {
    matches!(op, Op::ReduceAdd | Op::ReduceMul)
}

fn is_on_tensors(op: Op) -> bool {
    matches!(op.group(), Group::Movement | Group::Reduction)
}

fn is_interpreted(op: Op) -> bool {
    is_on_tensors(op) || op.is_elementwise() || matches!(op, Op::List | Op::Const | Op::Var)
}

/// What the notation would say against this node, if it is a tensor op whose arguments do not suit it.
fn mistake(typer: &mut Typer, id: Id) -> Option<crate::Error> {
    let node = typer.graph.node(id).clone();
    is_on_tensors(node.op).then(|| check(typer, node.op, &node.srcs).err())?
}

/// A node as the notation has it.
fn value(graph: &Graph, id: Id) -> Value {
    match graph.op(id) {
        Op::List => Value::List(graph.operands(id).iter().map(|item| value(graph, *item)).collect()),
        _ => Value::Node(id),
    }
}

fn check(typer: &mut Typer, op: Op, operands: &[Id]) -> crate::Result<()> {
    let names = &["a", "b", "c", "d"][..operands.len()];
    let call =
        if op == Op::Concat { "concat([a, b], c)".into() } else { format!("{}({})", op.name(), names.join(", ")) };
    let values: Vec<_> = names.iter().zip(operands).map(|(name, id)| (*name, value(&typer.graph, *id))).collect();
    typer.formula(&call, values).map(drop)
}

fn numbers(dtype: DType, bytes: &[u8]) -> Vec<Number> {
    (0..bytes.len() / dtype.bytes()).map(|at| Number::from_bits(dtype, eval::read(dtype, bytes, at))).collect()
}
