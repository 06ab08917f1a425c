//! Convolutions, as sums over windows.

use super::windows::Window;
use super::{Operator, many, one};
use crate::node::{Node, eval};
use upat_engine::{Id, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("Conv", |node| {
        let [x, weights] = node.inputs()?;
        let sums = node.convolution(x, weights)?;
        finished(node, sums, x)
    }),
    one("ConvTranspose", transposed),
    many("CausalConvWithState", causal),
];

impl Node<'_, '_> {
    fn taps(&mut self, weights: Id) -> Result<Vec<i64>> {
        self.dims(weights).into_iter().skip(2).map(|size| self.fixed(size)).collect()
    }

    /// The sums of a convolution with the node's attributes; of 16-bit floats, as `f32`.
    pub fn convolution(&mut self, x: Id, weights: Id) -> Result<Id> {
        let taps = self.taps(weights)?;
        let windows = self.windows(x, &taps)?;
        let groups = self.int("group", 1)?;
        let groups = self.size(groups);
        convolve(self, x, weights, &windows, groups)
    }
}

/// `x` is `[batch, groups * inputs, places..]`, and the weights are `[groups * outputs, inputs, taps..]`.
fn convolve(node: &mut Node, x: Id, weights: Id, windows: &[Window], groups: Id) -> Result<Id> {
    let [channels, inputs, ..] = node.dims(weights)[..] else { bail!("its weights need at least two axes") };
    let one = node.size(1);
    let outputs = eval!(node, "channels / groups", channels, groups)?;
    let zero = node.zero(x);
    let terms = node.unfolded(x, windows, zero)?;
    let terms = node.regroup(terms, 1..2, &[groups, one, inputs])?;
    let weights = node.regroup(weights, 0..2, &[vec![groups, outputs, inputs], vec![one; windows.len()]].concat())?;
    let axes: Vec<usize> = [3].into_iter().chain(4 + windows.len()..4 + 2 * windows.len()).collect();
    let sums = eval!(
        node,
        "reduce_add(terms * weights, axes)",
        terms = node.widened(terms),
        weights = node.widened(weights),
        axes
    )?;
    let sums = node.squeeze(sums, &axes)?;
    node.regroup(sums, 1..3, &[channels])
}

/// The sums with the bias, in the dtype of `x`.
fn finished(node: &mut Node, sums: Id, x: Id) -> Result<Id> {
    let result = node.with_bias(sums, 2)?;
    Ok(node.cast(result, node.dtype(x)))
}

/// A convolution of the input with zeros between its elements, by the flipped weights.
fn transposed(node: &mut Node) -> Result<Id> {
    let [input, weights] = node.inputs()?;
    let taps = node.taps(weights)?;
    let mut windows = node.stated_windows(input, &taps)?;
    let [inputs, outputs, ..] = node.dims(weights)[..] else { bail!("its weights need at least two axes") };
    let extras = node.for_each_axis("output_padding", taps.len(), 0)?;
    let wanted = node.ints("output_shape")?.unwrap_or_default();
    let zero = node.zero(input);
    let mut x = input;
    for (place, window) in windows.iter_mut().enumerate() {
        let axis = place + 2;
        let n = node.dims(x)[axis];
        let Window { stride, .. } = *window;
        let full =
            eval!(node, "stride * (n - 1) + extra + span", stride, n, extra = extras[place], span = window.span())?;
        let length = (wanted.len() + place).checked_sub(taps.len()).map(|place| wanted[place]);
        let [before, after] = match length {
            Some(length) => {
                // What is wanted beyond the full length comes after it.
                let total = eval!(node, "max(full - length, 0)", full, length)?;
                let [before, _] = node.halves(total)?;
                [before, eval!(node, "full - length - before", full, length, before)?]
            }
            None if node.auto_pad()?.starts_with("SAME") => {
                let total = eval!(node, "max(full - n * stride, 0)", full, n, stride)?;
                node.halves(total)?
            }
            None => window.pads,
        };
        let sizes = [n, node.size(1)];
        x = node.regroup(x, axis..axis + 1, &sizes)?;
        let gaps = [node.size(0), node.size(stride - 1)];
        x = node.pad_axis(x, axis + 1, gaps, zero)?;
        let spread = eval!(node, "n * stride", n, stride)?;
        x = node.regroup(x, axis..axis + 2, &[spread])?;
        let pads = [
            eval!(node, "span - 1 - before", span = window.span(), before)?,
            eval!(node, "full - after - spread", full, after, spread)?,
        ];
        *window = Window { stride: 1, pads, ..*window };
    }
    let groups = node.int("group", 1)?;
    let groups = node.size(groups);
    let each = eval!(node, "inputs / groups", inputs, groups)?;
    let weights = eval!(node, "flip(weights, axes)", weights, axes = (2..taps.len() + 2).collect::<Vec<_>>())?;
    let weights = node.regroup(weights, 0..1, &[groups, each])?;
    let weights = node.permute(weights, &[0, 2, 1].into_iter().chain(3..taps.len() + 3).collect::<Vec<_>>())?;
    let channels = node.product(&[groups, outputs]);
    let weights = node.regroup(weights, 0..2, &[channels])?;
    let sums = convolve(node, x, weights, &windows, groups)?;
    finished(node, sums, input)
}

fn causal(node: &mut Node) -> Result<Vec<Id>> {
    let [x, weights] = node.inputs()?;
    let [_, channels, length] = node.shape(x)?;
    let [_, _, taps] = node.shape(weights)?;
    let taps = node.fixed(taps)?;
    let window = Window { dilation: node.int("dilation", 1)?.clamp(0, 1 << 30), ..node.stated_windows(x, &[taps])?[0] };
    if window.dilation == 0 {
        bail!("its dilation must be at least 1");
    }
    let all = match node.optional(3)? {
        Some(past) => eval!(node, "concat([past, x], 2)", past, x)?,
        None => eval!(node, "pad(x, [[0, 0], [0, 0], [span - 1, 0]])", x, span = window.span())?,
    };
    let present = node.narrow(all, 2, length, node.dims(all)[2])?;
    let activation = node.choice("activation", &["none", "silu", "swish"])?;
    if node.known(length) == Some(0) {
        return Ok(vec![x, present]);
    }
    let sums = convolve(node, all, weights, &[window], channels)?;
    let z = node.with_bias(sums, 2)?;
    let result = if activation == "none" { z } else { eval!(node, "z / (1.0 + exp(-z))", z)? };
    Ok(vec![node.cast(result, node.dtype(x)), present])
}
