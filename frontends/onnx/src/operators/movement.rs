//! The operators that rearrange, cut, join, repeat and pad tensors.

use super::{Operator, many, one};
use crate::node::{Node, axis, eval};
use upat_engine::{Id, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("Transpose", transpose),
    one("Expand", expand),
    one("Tile", tile),
    one("Concat", |node| {
        eval!(node, "concat(parts, axis)", parts = node.all_inputs()?, axis = node.needed_int("axis")?)
    }),
    many("Split", split),
    one("Slice", slice),
    one("Pad", pad),
    one("CenterCropPad", centre),
    one("DepthToSpace", depth_to_space),
    one("SpaceToDepth", space_to_depth),
    one("Trilu", triangle),
];

fn transpose(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let rank = node.rank(x);
    let axes = match node.ints("perm")? {
        Some(axes) => axes.into_iter().map(|own| axis(own, rank)).collect::<Result<Vec<_>>>()?,
        None => (0..rank).rev().collect(),
    };
    node.permute(x, &axes)
}

fn expand(node: &mut Node) -> Result<Id> {
    let [x, shape] = node.inputs()?;
    let dims = node.dims(x);
    let mut sizes = node.sizes(shape)?;
    sizes.splice(..0, dims[..dims.len().saturating_sub(sizes.len())].iter().copied());
    for (size, own) in sizes.iter_mut().rev().zip(dims.iter().rev()).filter(|pair| node.known(*pair.0) == Some(1)) {
        *size = *own;
    }
    eval!(node, "expand(x, sizes)", x, sizes)
}

fn tile(node: &mut Node) -> Result<Id> {
    let [mut x, repeats] = node.inputs()?;
    let repeats = node.sizes(repeats)?;
    if repeats.len() != node.rank(x) {
        bail!("it needs a count for each of {} axes, and has {}", node.rank(x), repeats.len());
    }
    for (axis, count) in repeats.into_iter().enumerate() {
        x = node.repeat(x, axis, count, true)?;
    }
    Ok(x)
}

impl Node<'_, '_> {
    /// `x` with one axis repeated: as a whole, or else element by element.
    pub fn repeat(&mut self, x: Id, axis: usize, count: Id, as_whole: bool) -> Result<Id> {
        if self.known(count) == Some(1) {
            return Ok(x);
        }
        let mut dims = self.dims(x);
        let length = self.product(&[dims[axis], count]);
        let new_axis = axis + usize::from(!as_whole);
        dims.insert(new_axis, self.size(1));
        let x = self.reshape(x, &dims)?;
        dims[new_axis] = count;
        let copies = eval!(self, "expand(x, dims)", x, dims)?;
        self.regroup(copies, axis..axis + 2, &[length])
    }

    /// The parts of these lengths along an axis, which they must fill.
    pub fn split(&mut self, x: Id, axis: usize, lengths: &[Id]) -> Result<Vec<Id>> {
        let mut start = self.size(0);
        let mut parts = Vec::new();
        for length in lengths {
            let end = eval!(self, "start + length", start, length)?;
            parts.push(self.narrow(x, axis, start, end)?);
            start = end;
        }
        let whole = self.dims(x)[axis];
        self.importer.typer.equate(start, whole, |_| format!("its parts do not fill axis {axis}"))?;
        Ok(parts)
    }
}

fn split(node: &mut Node) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    let axis = node.axis(x, 0)?;
    let count = node.proto.outputs.len().max(1);
    if node.int("num_outputs", count as i64)? != count as i64 {
        bail!("its `num_outputs` is not the number of its outputs");
    }
    let lengths = match node.attribute_or_input("split", 1)? {
        Some(lengths) if !lengths.is_empty() => lengths,
        _ => {
            let each = eval!(node, "floordiv(size(x, axis) + count - 1, count)", x, axis, count)?;
            let mut lengths = vec![each; count - 1];
            lengths.push(eval!(node, "size(x, axis) - each * (count - 1)", x, axis, each, count)?);
            lengths
        }
    };
    if lengths.len() < count {
        bail!("it has {count} outputs, and lengths for only {}", lengths.len());
    }
    node.split(x, axis, &lengths)
}

fn slice(node: &mut Node) -> Result<Id> {
    let mut x = node.input(0)?;
    let starts = node.attribute_or_input("starts", 1)?.unwrap_or_default();
    let ends = node.attribute_or_input("ends", 2)?.unwrap_or_default();
    let axes = node.axes(3, node.rank(x))?.unwrap_or_else(|| (0..starts.len()).collect());
    let steps = node.optional(4)?.map_or(Ok(vec![1; starts.len()]), |steps| node.integers(steps))?;
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        bail!("it needs a start, an end and a step other than 0 for each axis");
    }
    for (place, axis) in axes.into_iter().enumerate() {
        let n = eval!(node, "size(x, axis)", x, axis)?;
        // No axis is so long, and sums of such bounds cannot overflow.
        let step = steps[place].clamp(-1 << 60, 1 << 60);
        let mut bounded = |at: Id, least: i64| {
            let at = eval!(node, "min(max(at, -most), most)", at, most = 1i64 << 61)?;
            eval!(
                node,
                "min(max(select(at < 0, at + n, at), least), n - back)",
                at,
                n,
                least,
                back = i64::from(step < 0)
            )
        };
        let start = bounded(starts[place], 0)?;
        let end = bounded(ends[place], -i64::from(step < 0))?;
        x = if step == 1 {
            let end = eval!(node, "max(start, end)", start, end)?;
            node.narrow(x, axis, start, end)?
        } else {
            let count = eval!(
                node,
                "max(-floordiv((start - end) * sign, step * sign), 0)",
                start,
                end,
                step,
                sign = step.signum()
            )?;
            eval!(node, "take(x, iota(count) * step + start, axis)", x, count, step, start, axis)?
        };
    }
    Ok(x)
}

fn pad(node: &mut Node) -> Result<Id> {
    let mut x = node.input(0)?;
    let rank = node.rank(x);
    let pads = node.attribute_or_input("pads", 1)?.unwrap_or_default();
    let axes = node.axes(3, rank)?.unwrap_or_else(|| (0..rank).collect());
    if pads.len() != 2 * axes.len() {
        bail!("it needs two widths for each of {} axes, and has {}", axes.len(), pads.len());
    }
    let mut widths = vec![[node.size(0); 2]; rank];
    axes.iter().enumerate().for_each(|(place, axis)| widths[*axis] = [pads[place], pads[place + axes.len()]]);
    let fill = match (node.optional_float("value")?, node.optional(2)?) {
        (Some(value), _) => eval!(node, "T(f32(value))", value, T = node.dtype(x))?,
        (None, Some(value)) if node.dims(value).iter().all(|size| node.known(*size) != Some(0)) => {
            node.scalar(value)?
        }
        _ => node.zero(x),
    };
    let source = match node.choice("mode", &["constant", "edge", "wrap", "reflect"])? {
        "constant" => return node.pad(x, &widths, fill),
        "edge" => "min(max(i, 0), n - 1)",
        "wrap" => "floormod(i, n)",
        _ => "n - 1 - abs(floormod(i, max(2 * n - 2, 1)) - (n - 1))",
    };
    for (axis, [before, after]) in widths.into_iter().enumerate() {
        let cuts = [eval!(node, "min(before, 0)", before)?, eval!(node, "min(after, 0)", after)?];
        x = node.pad_axis(x, axis, cuts, fill)?;
        let n = node.dims(x)[axis];
        let length = eval!(node, "n + max(before, 0) + max(after, 0)", n, before, after)?;
        if length != n {
            let i = eval!(node, "iota(length) - max(before, 0)", length, before)?;
            x = eval!(node, "take(x, source, axis)", x, axis, source = eval!(node, source, i, n)?)?;
        }
    }
    Ok(x)
}

fn centre(node: &mut Node) -> Result<Id> {
    let [mut x, shape] = node.inputs()?;
    let axes = node.axes(2, node.rank(x))?.unwrap_or_else(|| (0..node.rank(x)).collect());
    let zero = node.zero(x);
    for (axis, wanted) in axes.into_iter().zip(node.sizes(shape)?) {
        let before = eval!(node, "(wanted - size(x, axis)) / 2", wanted, x, axis)?;
        let after = eval!(node, "wanted - size(x, axis) - before", wanted, x, axis, before)?;
        x = node.pad_axis(x, axis, [before, after], zero)?;
    }
    Ok(x)
}

fn depth_to_space(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let [n, c, h, w] = node.shape(x)?;
    let b = node.needed_int("blocksize")?;
    let blocks = match node.choice("mode", &["DCR", "CRD"])? {
        "DCR" => {
            eval!(node, "permute(reshape(x, [n, b, b, c / (b * b), h, w]), [0, 3, 4, 1, 5, 2])", x, n, c, h, w, b)?
        }
        _ => eval!(node, "permute(reshape(x, [n, c / (b * b), b, b, h, w]), [0, 1, 4, 2, 5, 3])", x, n, c, h, w, b)?,
    };
    eval!(node, "reshape(blocks, [n, c / (b * b), h * b, w * b])", blocks, n, c, h, w, b)
}

fn space_to_depth(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let [n, c, h, w] = node.shape(x)?;
    let b = node.needed_int("blocksize")?;
    let axes: [usize; 6] =
        if node.choice("mode", &["DCR", "CRD"])? == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let text = "reshape(permute(reshape(x, [n, c, h / b, b, w / b, b]), axes), [n, c * b * b, h / b, w / b])";
    eval!(node, text, x, n, c, h, w, b, axes)
}

fn triangle(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let k = node.optional(1)?.map_or(Ok(node.size(0)), |k| node.scalar(k))?;
    let offset = eval!(node, "i64(iota(size(x, -1))) - reshape(i64(iota(size(x, -2))), [size(x, -2), 1])", x)?;
    let text = if node.flag("upper", true)? {
        "select(offset >= i64(k), x, zero)"
    } else {
        "select(offset <= i64(k), x, zero)"
    };
    eval!(node, text, offset, k, x, zero = node.zero(x))
}
