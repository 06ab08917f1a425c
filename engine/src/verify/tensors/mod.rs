//! Proves and tests rules on tensors.

mod algebra;
mod compare;
mod example;
mod proof;
mod sample;
mod symbolic;

use crate::{DType, Math, Number, Op, eval};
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

fn has_op(case: &Case, test: impl Fn(Op) -> bool) -> bool {
    case.terms().any(|root| root.any(&|term: &Term| matches!(term.kind, Kind::Op(op) if test(op))))
}

/// Whether it is open how its floats are rounded: by the order of its terms, or by a product that is fused.
fn is_loose(op: Op, math: Math) -> bool {
    matches!(op, Op::ReduceAdd | Op::ReduceMul | Op::MatMul) || op == Op::Fma && math > Math::Strict
}

fn is_interpreted(op: Op) -> bool {
    op.is_on_tensors() || op.is_elementwise() || matches!(op, Op::List | Op::Const | Op::Var)
}

fn numbers(dtype: DType, bytes: &[u8]) -> Vec<Number> {
    (0..bytes.len() / dtype.bytes()).map(|at| Number::from_bits(dtype, eval::read(dtype, bytes, at))).collect()
}

#[cfg(test)]
mod tests;
