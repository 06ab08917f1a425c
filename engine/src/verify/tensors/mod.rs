//! Proves and tests rules on tensors.

mod algebra;
mod compare;
mod example;
mod proof;
mod sample;
mod symbolic;

use crate::notation::{Typer, Value};
use crate::{DType, Graph, Id, Number, Op, eval};
pub use proof::prove;
pub use sample::sample;
use upat_ops::rule::{Case, Kind, Term};

/// Rules are checked up to this rank, or to the one that their own lists and axes need, but not past the second.
const RANKS: std::ops::RangeInclusive<usize> = 5..=9;

fn greatest_rank(case: &Case) -> usize {
    let mut ranks = vec![*RANKS.start()];
    case.pattern.walk(&mut |term| {
        ranks.extend((term.kind == Kind::Op(Op::List)).then_some(term.args.len()));
        let Kind::Op(op) = term.kind else { return };
        for (_, axes) in
            term.args.iter().enumerate().filter(|arg| op.argument(arg.0).is_some_and(|own| own.holds_axes()))
        {
            axes.walk(&mut |axis| ranks.extend(Number::of_literal(axis).map(|axis| axis.as_f64() as usize + 1)));
        }
    });
    ranks.into_iter().filter(|rank| RANKS.contains(rank)).max().unwrap_or_default()
}

fn has_op(case: &Case, test: fn(Op) -> bool) -> bool {
    case.terms().any(|root| root.any(&|term: &Term| matches!(term.kind, Kind::Op(op) if test(op))))
}

/// Whether its floats depend on the order of its terms, which is open.
fn is_ordered(op: Op) -> bool {
    matches!(op, Op::ReduceAdd | Op::ReduceMul | Op::MatMul)
}

fn is_interpreted(op: Op) -> bool {
    op.is_on_tensors() || op.is_elementwise() || matches!(op, Op::List | Op::Const | Op::Var)
}

/// What the notation would say against this node, if it is a tensor op whose arguments do not suit it.
fn mistake(typer: &mut Typer, id: Id) -> Option<crate::Error> {
    let node = typer.graph.node(id).clone();
    node.op.is_on_tensors().then(|| check(typer, node.op, &node.srcs).err())?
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

#[cfg(test)]
mod tests;
