//! The operators that write elements at indices. One that is out of range is passed over.

use super::{Operator, one};
use crate::node::{Node, eval};
use upat_engine::{DType, Id, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("Scatter", scatter_elements),
    one("ScatterElements", scatter_elements),
    one("ScatterND", |node| {
        let [x, indices] = node.inputs()?;
        let (positions, axes) = node.point_positions(x, indices, 0)?;
        reduce_into(node, positions, axes)
    }),
    one("TensorScatter", update_cache),
    one("MaxUnpool", unpool),
];

fn scatter_elements(node: &mut Node) -> Result<Id> {
    let [x, indices] = node.inputs()?;
    let positions = node.element_positions(x, indices, node.axis(x, 0)?)?;
    reduce_into(node, positions, node.rank(x))
}

/// Writes the node's updates to some positions in the first `axes` of its data.
fn reduce_into(node: &mut Node, at: Id, axes: usize) -> Result<Id> {
    let [x, _, updates] = node.inputs()?;
    let rows = node.as_rows(x, axes)?;
    let rows = match node.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])? {
        "none" => eval!(node, "scatter(rows, at, updates, 0)", rows, at, updates)?,
        "mean" => mean_into(node, rows, at, updates)?,
        name => eval!(node, &format!("scatter_{name}(rows, at, updates, 0)"), rows, at, updates)?,
    };
    node.reshape(rows, &node.dims(x))
}

/// The mean of each row and its updates. Each term is divided first, so that no sum overflows.
fn mean_into(node: &mut Node, rows: Id, at: Id, updates: Id) -> Result<Id> {
    let dtype = node.dtype(rows);
    let wide = match dtype {
        DType::Bool => bail!("truths have no mean"),
        DType::F64 | DType::U64 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I64,
    };
    let counts = eval!(node, "W(scatter_add(expand(i32(1), [size(rows, 0)]), at, 1, 0))", rows, at, W = wide)?;
    let n = node.along(counts, 0, node.rank(rows))?;
    let m = eval!(node, "max(take(n, at, 0), 1)", n, at)?;
    let text = match dtype.is_float() {
        true => "T(scatter_add(x / n, at, u / m, 0))",
        false => {
            "let wholes = scatter_add(floordiv(x, n), at, floordiv(u, m), 0);
             T(wholes + floordiv(scatter_add(floormod(x, n), at, floormod(u, m), 0), n))"
        }
    };
    eval!(node, text, x = node.cast(rows, wide), u = node.cast(updates, wide), n, m, at, T = dtype)
}

fn update_cache(node: &mut Node) -> Result<Id> {
    let [cache, updates] = node.inputs()?;
    let dims = node.dims(cache);
    let axis = node.axis(cache, -2)?;
    if axis == 0 || node.rank(updates) != dims.len() {
        bail!("its axis cannot be that of the batch, and its updates must have as many axes as its cache");
    }
    let leading = node.dims(updates)[..=axis].to_vec();
    let like = eval!(node, "expand(false, leading)", leading)?;
    let mut coordinates = (0..=axis).map(|own| node.places(like, own)).collect::<Result<Vec<_>>>()?;
    if let Some(starts) = node.optional(2)? {
        coordinates[axis] =
            eval!(node, "t + i64(starts)", t = coordinates[axis], starts = node.along(starts, 0, axis + 1)?)?;
    }
    if node.choice("mode", &["linear", "circular"])? == "circular" {
        coordinates[axis] = eval!(node, "floormod(t, i64(max(n, 1)))", t = coordinates[axis], n = dims[axis])?;
    }
    let at = node.positions(&coordinates, &dims)?;
    eval!(
        node,
        "reshape(scatter(rows, at, updates, 0), dims)",
        rows = node.as_rows(cache, axis + 1)?,
        at,
        updates,
        dims
    )
}

fn unpool(node: &mut Node) -> Result<Id> {
    let [x, at] = node.inputs()?;
    let mut dims = node.dims(x);
    let kernel = node.ints("kernel_shape")?.unwrap_or_default();
    let strides = node.ints("strides")?.unwrap_or_else(|| vec![1; kernel.len()]);
    let pads = node.ints("pads")?.unwrap_or_else(|| vec![0; 2 * kernel.len()]);
    if [dims.len(), strides.len() + 2, pads.len() / 2 + 2] != [kernel.len() + 2; 3] {
        bail!("its kernel, strides and pads do not suit a tensor of {} axes", dims.len());
    }
    for (axis, size) in dims[2..].iter_mut().enumerate() {
        let text = "(n - 1) * stride + width - before - after";
        let [before, after] = [pads[axis], pads[axis + kernel.len()]];
        *size = eval!(node, text, n = *size, stride = strides[axis], width = kernel[axis], before, after)?;
    }
    if let Some(shape) = node.optional(2)? {
        dims = node.sizes(shape)?;
    }
    let text = "reshape(scatter(expand(zero, [count]), at, x, 0), dims)";
    eval!(node, text, zero = node.zero(x), count = node.product(&dims), at, x, dims)
}
