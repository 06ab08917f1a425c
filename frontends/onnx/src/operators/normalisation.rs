//! The operators that scale a tensor by its own statistics. Those of 16-bit floats are taken in `f32`.

use super::{Operator, many, one};
use crate::node::{Node, eval};
use upat_engine::{Id, Result, bail};

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", batch_norm),
    one("InstanceNormalization", instance_norm),
    one("GroupNormalization", group_norm),
    many("LayerNormalization", layer_norm),
    one("RMSNormalization", rms_norm),
    one("LpNormalization", lp_norm),
    one("MeanVarianceNormalization", mean_variance),
    one("LRN", local_response),
];

struct Moments {
    mean: Id,
    centred: Id,
    variance: Id,
}

fn moments(node: &mut Node, x: Id, axes: &[usize]) -> Result<Moments> {
    let x = node.widened(x);
    let mean = node.mean(x, axes)?;
    let centred = eval!(node, "x - mean", x, mean)?;
    let squares = eval!(node, "centred * centred", centred)?;
    Ok(Moments { mean, centred, variance: node.mean(squares, axes)? })
}

fn inverse_deviation(node: &mut Node, variance: Id) -> Result<Id> {
    eval!(node, "rsqrt(variance + epsilon)", variance, epsilon = node.float("epsilon", 1e-5)?)
}

fn standardised(node: &mut Node, x: Id, axes: &[usize]) -> Result<Id> {
    let Moments { centred, variance, .. } = moments(node, x, axes)?;
    eval!(node, "centred * factor", centred, factor = inverse_deviation(node, variance)?)
}

/// An input that has a value for each channel of `x`, ready to broadcast and in the dtype of `x`.
fn for_channels(node: &mut Node, place: usize, x: Id) -> Result<Id> {
    let values = node.along(node.input(place)?, usize::from(node.rank(x) > 1), node.rank(x))?;
    Ok(node.cast(values, node.dtype(x)))
}

/// `x` times the second input plus the third, for each channel.
fn affine(node: &mut Node, x: Id) -> Result<Id> {
    eval!(node, "x * scale + bias", x, scale = for_channels(node, 1, x)?, bias = for_channels(node, 2, x)?)
}

fn batch_norm(node: &mut Node) -> Result<Vec<Id>> {
    let input = node.input(0)?;
    let dtype = node.dtype(input);
    let x = node.widened(input);
    let momentum = node.float("momentum", 0.9)?;
    // The shapes of the other inputs say the same.
    node.attribute("spatial");
    if !node.flag("training_mode", false)? {
        let variance = for_channels(node, 4, x)?;
        let factor = eval!(
            node,
            "scale * inverse",
            scale = for_channels(node, 1, x)?,
            inverse = inverse_deviation(node, variance)?
        )?;
        let text = "T((x - mean) * factor + bias)";
        return Ok(vec![eval!(
            node,
            text,
            x,
            factor,
            mean = for_channels(node, 3, x)?,
            bias = for_channels(node, 2, x)?,
            T = dtype
        )?]);
    }
    let axes: Vec<usize> = (0..node.rank(x)).filter(|axis| *axis != 1).collect();
    let result = standardised(node, x, &axes)?;
    let result = affine(node, result)?;
    let Moments { mean, variance, .. } = moments(node, x, &axes)?;
    let mut outputs = vec![node.cast(result, dtype)];
    for (old, new) in [(node.input(3)?, mean), (node.input(4)?, variance)] {
        let text = "old * momentum + T(reshape(new, dims)) * (1.0 - momentum)";
        outputs.push(eval!(node, text, old, new, momentum, dims = node.dims(old), T = node.dtype(old))?);
    }
    Ok(outputs)
}

fn instance_norm(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let result = standardised(node, x, &super::pooling::places(node)?)?;
    let result = affine(node, result)?;
    Ok(node.cast(result, node.dtype(x)))
}

/// Before opset 21 the scale and the bias are those of a group.
fn group_norm(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let groups = node.needed_int("num_groups")?;
    let sizes = [node.size(groups), eval!(node, "size(x, 1) / groups", x, groups)?];
    let grouped = node.regroup(x, 1..2, &sizes)?;
    let mut result = standardised(node, grouped, &(2..=node.rank(x)).collect::<Vec<_>>())?;
    if node.opset() >= 21 {
        result = node.reshape(result, &node.dims(x))?;
    }
    let result = affine(node, result)?;
    eval!(node, "T(reshape(result, dims))", result, dims = node.dims(x), T = node.dtype(x))
}

fn layer_norm(node: &mut Node) -> Result<Vec<Id>> {
    let [x, scale] = node.inputs()?;
    let axes: Vec<usize> = (node.axis(x, -1)?..node.rank(x)).collect();
    let Moments { mean, centred, variance } = moments(node, x, &axes)?;
    let factor = inverse_deviation(node, variance)?;
    let mut result = eval!(node, "centred * factor * scale", centred, factor, scale = node.widened(scale))?;
    if let Some(bias) = node.optional(2)? {
        result = eval!(node, "result + bias", result, bias = node.widened(bias))?;
    }
    let stash = crate::tensor::dtype(node.int("stash_type", 1)?)?;
    Ok(vec![node.cast(result, node.dtype(x)), node.cast(mean, stash), node.cast(factor, stash)])
}

fn rms_norm(node: &mut Node) -> Result<Id> {
    let [x, scale] = node.inputs()?;
    let axes: Vec<usize> = (node.axis(x, -1)?..node.rank(x)).collect();
    let x = node.widened(x);
    let squares = eval!(node, "x * x", x)?;
    let mean = node.mean(squares, &axes)?;
    eval!(node, "T(x * factor) * scale", x, factor = inverse_deviation(node, mean)?, scale, T = node.dtype(scale))
}

fn lp_norm(node: &mut Node) -> Result<Id> {
    let input = node.input(0)?;
    let x = node.widened(input);
    let text = match node.int("p", 2)? {
        1 => "reduce_add(abs(x), [axis])",
        2 => "sqrt(reduce_add(x * x, [axis]))",
        p => bail!("its `p` is {p}, and must be 1 or 2"),
    };
    let norm = eval!(node, text, x, axis = node.axis(x, -1)?)?;
    eval!(node, "T(select(norm == 0.0, 0.0, x / norm))", x, norm, T = node.dtype(input))
}

fn mean_variance(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let mut axes = node.axes(1, node.rank(x))?.unwrap_or(vec![0, 2, 3]);
    if axes.is_empty() {
        axes.extend(0..node.rank(x));
    }
    let Moments { centred, variance, .. } = moments(node, x, &axes)?;
    eval!(
        node,
        "T(centred / (sqrt(variance) + epsilon))",
        centred,
        variance,
        epsilon = node.float("epsilon", 1e-9)?,
        T = node.dtype(x)
    )
}

fn local_response(node: &mut Node) -> Result<Id> {
    let input = node.input(0)?;
    let x = node.widened(input);
    let count = node.needed_int("size")?;
    let widths = [eval!(node, "(count - 1) / 2", count)?, eval!(node, "count / 2", count)?];
    let zero = node.zero(x);
    let padded = node.pad_axis(x, 1, widths, zero)?;
    let text = "let near = unfold(padded, 1, count, 1);
                T(x / pow(bias + alpha / count * reshape(reduce_add(near * near, [-1]), dims), beta))";
    let alpha = node.float("alpha", 1e-4)?;
    let beta = node.float("beta", 0.75)?;
    eval!(
        node,
        text,
        x,
        padded,
        count,
        alpha,
        beta,
        bias = node.float("bias", 1.0)?,
        dims = node.dims(x),
        T = node.dtype(input)
    )
}
