//! Running totals, and the greatest elements along an axis.

use super::{Operator, many, one};
use crate::node::{Node, axis, eval, only};
use upat_engine::{DType, Id, Result};

pub const OPERATORS: &[Operator] = &[
    one("CumSum", |node| running(node, "scan_add(x, axis)", 0)),
    one("CumProd", |node| running(node, "scan_mul(x, axis)", 1)),
    one("LogCumSumExp", running_log_sum),
    many("TopK", top),
];

fn running(node: &mut Node, text: &str, identity: i64) -> Result<Id> {
    let [input, place] = node.inputs()?;
    let axis = axis(only(node.integers(place)?)?, node.rank(input))?;
    let is_reversed = node.flag("reverse", false)?;
    let x = node.widened(input);
    let mut x = node.flip_if(is_reversed, x, axis)?;
    if node.flag("exclusive", false)? {
        let fill = eval!(node, "T(identity)", identity, T = node.dtype(x))?;
        let shift = [node.size(1), node.size(-1)];
        x = node.pad_axis(x, axis, shift, fill)?;
    }
    let totals = eval!(node, text, x, axis)?;
    let totals = node.flip_if(is_reversed, totals, axis)?;
    Ok(node.cast(totals, node.dtype(input)))
}

/// It carries the greatest term so far, and the sum of the others' exponentials relative to that.
fn running_log_sum(node: &mut Node) -> Result<Id> {
    let input = node.input(0)?;
    let axis = node.axis(input, 0)?;
    let x = node.widened(input);
    let mut dims = node.dims(x);
    let length = dims.remove(axis);
    let dtype = node.dtype(x);
    let firsts =
        [eval!(node, "expand(T(-inf), dims)", dims, T = dtype)?, eval!(node, "expand(T(0), dims)", dims, T = dtype)?];
    let outputs = node.iterate(length, &firsts, |node, t, carried| {
        let term = eval!(node, "take(x, t, axis)", x, t, axis)?;
        let text = "let ratio = select(term == most, 1.0, exp(-abs(term - most)));
                    select(term > most, (rest + 1.0) * ratio, rest + ratio)";
        let rest = eval!(node, text, term, most = carried[0], rest = carried[1])?;
        let most = eval!(node, "max(most, term)", term, most = carried[0])?;
        Ok(vec![most, rest, eval!(node, "most + log1p(rest)", most, rest)?])
    })?;
    let totals = node.move_first_axis(outputs[2], axis)?;
    Ok(node.cast(totals, node.dtype(input)))
}

fn top(node: &mut Node) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    let axis = node.axis(x, -1)?;
    let k = match node.optional_int("k")? {
        Some(k) => node.size(k),
        None => only(node.sizes(node.input(1)?)?)?,
    };
    // They are sorted in any case.
    node.attribute("sorted");
    let is_largest = node.flag("largest", true)?;
    if !is_largest && node.dtype(x).is_float() {
        // Negating would put NaN first.
        let order = eval!(node, "argsort(x, axis)", x, axis)?;
        let values = eval!(node, "sort(x, axis)", x, axis)?;
        let first = node.size(0);
        let places = node.narrow(order, axis, first, k)?;
        return Ok(vec![node.narrow(values, axis, first, k)?, node.cast(places, DType::I64)]);
    }
    let in_order = if is_largest { "x" } else { "!x" };
    let x = eval!(node, in_order, x)?;
    let values = eval!(node, "top_values(x, k, axis)", x, k, axis)?;
    let places = eval!(node, "top_places(x, k, axis)", x, k, axis)?;
    Ok(vec![eval!(node, in_order, x = values)?, node.cast(places, DType::I64)])
}
