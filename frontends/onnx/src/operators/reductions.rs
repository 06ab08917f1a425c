//! Reductions, searches and the softmax family.

use super::{Operator, one};
use crate::node::{Node, eval};
use upat_engine::{DType, Id, Result};

pub const OPERATORS: &[Operator] = &[
    one("ReduceSum", |node| reduce(node, "reduce_add(x, axes)", Terms::Widened)),
    one("ReduceProd", |node| reduce(node, "reduce_mul(x, axes)", Terms::Widened)),
    one("ReduceMax", |node| reduce(node, "reduce_max(x, axes)", Terms::Widened)),
    one("ReduceMin", |node| reduce(node, "reduce_min(x, axes)", Terms::Widened)),
    one("ReduceMean", |node| reduce(node, "reduce_add(x, axes) / T(count)", Terms::Widened)),
    one("ReduceL1", |node| reduce(node, "reduce_add(abs(x), axes)", Terms::Widened)),
    one("ReduceSumSquare", |node| reduce(node, "reduce_add(x * x, axes)", Terms::Widened)),
    one("ReduceL2", |node| reduce(node, "sqrt(reduce_add(x * x, axes))", Terms::Floats)),
    one("ReduceLogSum", |node| reduce(node, "log(reduce_add(x, axes))", Terms::Floats)),
    one("ReduceLogSumExp", |node| {
        let text = "let most = reduce_max(x, axes);
                    let shift = select(abs(most) < inf, most, 0.0);
                    log(reduce_add(exp(x - shift), axes)) + shift";
        reduce(node, text, Terms::Floats)
    }),
    one("ArgMax", |node| search(node, "argmax(x, axis)")),
    one("ArgMin", |node| search(node, "argmin(x, axis)")),
    one("Softmax", |node| along_classes(node, |node, x, axes| node.softmax(x, axes))),
    one("LogSoftmax", |node| along_classes(node, |node, x, axes| node.log_softmax(x, axes))),
    one("Hardmax", |node| along_classes(node, hardmax)),
];

/// The type in which a reduction works.
#[derive(PartialEq)]
enum Terms {
    /// The input's, but `f32` for 16-bit floats.
    Widened,
    /// That, but `f64` for integers.
    Floats,
}

fn reduce(node: &mut Node, text: &str, terms: Terms) -> Result<Id> {
    let input = node.input(0)?;
    let dims = node.dims(input);
    let dtype = node.dtype(input);
    let none_means_none = node.flag("noop_with_empty_axes", false)?;
    let mut axes = node.axes(1, dims.len())?.unwrap_or_default();
    if axes.is_empty() && !none_means_none {
        axes.extend(0..dims.len());
    }
    let x =
        if terms == Terms::Floats && !dtype.is_float() { node.cast(input, DType::F64) } else { node.widened(input) };
    let count = node.product(&axes.iter().map(|axis| dims[*axis]).collect::<Vec<_>>());
    let result = eval!(node, text, x, axes, count, T = node.dtype(x))?;
    let result = node.cast(result, dtype);
    if node.flag("keepdims", true)? { Ok(result) } else { node.squeeze(result, &axes) }
}

fn search(node: &mut Node, text: &str) -> Result<Id> {
    let x = node.input(0)?;
    let axis = node.axis(x, 0)?;
    let place = match node.flag("select_last_index", false)? {
        false => eval!(node, text, x, axis)?,
        true => {
            let from_end = eval!(node, text, x = eval!(node, "flip(x, [axis])", x, axis)?, axis)?;
            eval!(node, "size(x, axis) - 1 - from_end", x, axis, from_end)?
        }
    };
    let place = node.cast(place, DType::I64);
    if node.flag("keepdims", true)? { Ok(place) } else { node.squeeze(place, &[axis]) }
}

/// Before opset 13, the classes run along all axes from the given one on.
fn along_classes(node: &mut Node, apply: fn(&mut Node, Id, &[usize]) -> Result<Id>) -> Result<Id> {
    let x = node.input(0)?;
    let axes: Vec<usize> =
        if node.opset() < 13 { (node.axis(x, 1)?..node.rank(x)).collect() } else { vec![node.axis(x, -1)?] };
    let wide = node.widened(x);
    let result = apply(node, wide, &axes)?;
    Ok(node.cast(result, node.dtype(x)))
}

fn hardmax(node: &mut Node, x: Id, axes: &[usize]) -> Result<Id> {
    let dims = node.dims(x);
    let classes = axes[0]..axes[0] + axes.len();
    let count = node.product(&dims[classes.clone()]);
    let rows = node.regroup(x, classes, &[count])?;
    let places = node.places(rows, axes[0])?;
    eval!(node, "reshape(places == i64(argmax(rows, axis)), dims)", places, rows, axis = axes[0], dims)
}
