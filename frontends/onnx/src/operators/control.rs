//! Branches.

use super::{Operator, many};
use crate::node::{Node, eval, only};
use upat_engine::{DType, Id, Result, bail};

pub const OPERATORS: &[Operator] = &[many("If", branch)];

/// A condition that is known picks one branch. Under any other both are computed, if their outputs are alike and they
/// demand nothing of a call's sizes.
fn branch(node: &mut Node) -> Result<Vec<Id>> {
    let condition = node.input(0)?;
    let graphs = ["else_branch", "then_branch"].map(|name| node.attribute(name).and_then(|own| own.graph.as_deref()));
    let ([Some(otherwise), Some(then)], DType::Bool) = (graphs, node.dtype(condition)) else {
        bail!("it needs a truth and two branches");
    };
    let importer = &mut *node.importer;
    let outputs_of = importer.subgraph;
    let known =
        importer.folder.scalars(&mut importer.typer.graph, condition).map(|known| only(known.to_vec())).transpose()?;
    if let Some(truth) = known.and_then(|truth| importer.typer.graph.number(truth)) {
        return outputs_of(importer, if truth.holds() { then } else { otherwise }, node.scope, &[]);
    }
    let requirements = importer.typer.requirement_count();
    let both = outputs_of(importer, then, node.scope, &[])
        .and_then(|first| Ok((first, outputs_of(importer, otherwise, node.scope, &[])?)));
    let graph = &importer.typer.graph;
    let is_alike = |(a, b): (&Id, &Id)| graph.ty(*a) == graph.ty(*b) && graph.dtype(*a) != DType::Void;
    match both {
        Ok((first, second))
            if first.iter().zip(&second).all(is_alike) && importer.typer.requirement_count() == requirements =>
        {
            let condition = node.scalar(condition)?;
            first.iter().zip(second).map(|(a, b)| eval!(node, "select(condition, a, b)", condition, a, b)).collect()
        }
        Ok(_) => Err(node.demand(known.unwrap_or(condition))),
        Err(error) => Err(node.demand(known.unwrap_or(condition)).note(error)),
    }
}
