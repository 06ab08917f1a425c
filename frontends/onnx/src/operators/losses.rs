//! The losses of classifiers.

use super::{Operator, many, one};
use crate::node::{Node, eval};
use upat_engine::{Id, Result};

pub const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", |node| {
        let x = node.widened(node.input(0)?);
        likelihood(node, x)
    }),
    many("SoftmaxCrossEntropyLoss", |node| {
        let x = node.input(0)?;
        let wide = node.widened(x);
        let logs = node.log_softmax(wide, &[1])?;
        Ok(vec![likelihood(node, logs)?, node.cast(logs, node.dtype(x))])
    }),
];

/// `logs` has the logarithm of each class's probability along axis 1.
fn likelihood(node: &mut Node, logs: Id) -> Result<Id> {
    let targets = eval!(node, "i64(targets)", targets = node.input(1)?)?;
    let dtype = node.dtype(logs);
    let one = node.size(1);
    let indices = node.regroup(targets, 1..1, &[one])?;
    let picked = node.gather_elements(logs, indices, 1)?;
    let picked = node.squeeze(picked, &[1])?;
    let mut weights = match node.optional(2)? {
        Some(weights) => eval!(node, "T(take(weights, targets, 0))", weights, targets, T = dtype)?,
        None => eval!(node, "expand(T(1), dims)", dims = node.dims(targets), T = dtype)?,
    };
    let mut losses = eval!(node, "-picked * weights", picked, weights)?;
    if let Some(ignored) = node.optional_int("ignore_index")? {
        weights = eval!(node, "select(targets == ignored, 0.0, weights)", targets, ignored, weights)?;
        losses = eval!(node, "select(targets == ignored, 0.0, losses)", targets, ignored, losses)?;
    }
    let text = match node.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => "T(reshape(reduce_add(losses, axes) / reduce_add(weights, axes), []))",
        "sum" => "T(reshape(reduce_add(losses, axes), []))",
        _ => "T(losses)",
    };
    eval!(
        node,
        text,
        losses,
        weights,
        axes = (0..node.rank(losses)).collect::<Vec<_>>(),
        T = node.dtype(node.input(0)?)
    )
}
