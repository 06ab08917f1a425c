//! Pools, as reductions over windows.

use super::windows::Window;
use super::{Operator, many, one};
use crate::node::{Node, eval};
use upat_engine::{Id, Op, Result, bail, eval::identity};

pub const OPERATORS: &[Operator] = &[
    many("MaxPool", max_pool),
    one("AveragePool", |node| {
        let x = node.input(0)?;
        let means = node.average_pool(x)?;
        Ok(node.cast(means, node.dtype(x)))
    }),
    one("LpPool", |node| {
        let x = node.input(0)?;
        let pool = Pool::of(node, x)?;
        let zero = node.zero(x);
        let terms = node.unfolded(x, &pool.windows, zero)?;
        let norms = norm(node, terms, &pool.axes)?;
        node.squeeze(norms, &pool.axes)
    }),
    one("GlobalMaxPool", |node| eval!(node, "reduce_max(x, axes)", x = node.input(0)?, axes = places(node)?)),
    one("GlobalAveragePool", |node| {
        let x = node.input(0)?;
        let wide = node.widened(x);
        let means = node.mean(wide, &places(node)?)?;
        Ok(node.cast(means, node.dtype(x)))
    }),
    one("GlobalLpPool", |node| norm(node, node.input(0)?, &places(node)?)),
];

/// The input's axes after its batch and its channels.
pub fn places(node: &Node) -> Result<Vec<usize>> {
    Ok((2..node.rank(node.input(0)?)).collect())
}

fn norm(node: &mut Node, x: Id, axes: &[usize]) -> Result<Id> {
    let p = node.int("p", 2)? as f64;
    let text =
        if p == 2.0 { "T(sqrt(reduce_add(x * x, axes)))" } else { "T(pow(reduce_add(pow(abs(x), p), axes), 1.0 / p))" };
    eval!(node, text, T = node.dtype(x), x = node.widened(x), axes, p)
}

struct Pool {
    /// With the padding that the node asks for.
    stated: Vec<Window>,
    /// With more after each axis, where `ceil_mode` adds a window.
    windows: Vec<Window>,
    /// The axes of the taps, once the input is unfolded.
    axes: Vec<usize>,
}

impl Pool {
    fn of(node: &mut Node, x: Id) -> Result<Pool> {
        let taps = node.ints("kernel_shape")?.unwrap_or_default();
        let stated = node.windows(x, &taps)?;
        let mut windows = stated.clone();
        if node.flag("ceil_mode", false)? && node.auto_pad()? == "NOTSET" {
            for (window, n) in windows.iter_mut().zip(&node.dims(x)[2..]) {
                // The last window must start before the padding.
                let text =
                    "let steps = min(-floordiv(span - n - before - after, stride), floordiv(n + before - 1, stride));
                            steps * stride + span - n - before";
                let [before, after] = window.pads;
                window.pads[1] = eval!(node, text, n, before, after, span = window.span(), stride = window.stride)?;
            }
        }
        Ok(Pool { stated, windows, axes: (2 + taps.len()..2 + 2 * taps.len()).collect() })
    }

    fn reduce(&self, node: &mut Node, text: &str, terms: Id) -> Result<Id> {
        let totals = eval!(node, text, terms, axes = self.axes)?;
        node.squeeze(totals, &self.axes)
    }
}

fn max_pool(node: &mut Node) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    let pool = Pool::of(node, x)?;
    let dtype = node.dtype(x);
    let least = node.graph().bits(dtype.into(), identity(Op::Max, dtype));
    let terms = node.unfolded(x, &pool.windows, least)?;
    let greatest = pool.reduce(node, "reduce_max(terms, axes)", terms)?;
    let is_column_major = node.flag("storage_order", false)?;
    if !node.wants(1) {
        return Ok(vec![greatest]);
    }
    let dims = node.dims(x);
    let count = node.product(&dims);
    let numbered = eval!(node, "reshape(i64(iota(count)), dims)", count, dims)?;
    let nowhere = eval!(node, "i64(count)", count)?;
    let numbers = node.unfolded(numbered, &pool.windows, nowhere)?;
    let text = "select((terms == reduce_max(terms, axes)) | (terms != terms), numbers, nowhere)";
    let candidates = eval!(node, text, terms, axes = pool.axes, numbers, nowhere)?;
    let mut indices = pool.reduce(node, "reduce_min(terms, axes)", candidates)?;
    if is_column_major {
        let turned: Vec<usize> = (0..2).chain((2..dims.len()).rev()).collect();
        let sizes: Vec<Id> = turned.iter().map(|axis| dims[*axis]).collect();
        let text = "take(reshape(permute(reshape(numbered, sizes), turned), [count]), indices, 0)";
        indices = eval!(node, text, numbered, sizes, turned, count, indices)?;
    }
    Ok(vec![greatest, indices])
}

impl Node<'_, '_> {
    /// The means of a pool with the node's attributes; of 16-bit floats, as `f32`.
    pub fn average_pool(&mut self, x: Id) -> Result<Id> {
        let x = self.widened(x);
        let pool = Pool::of(self, x)?;
        let zero = self.zero(x);
        let terms = self.unfolded(x, &pool.windows, zero)?;
        let sums = pool.reduce(self, "reduce_add(terms, axes)", terms)?;
        let counts_pads = self.flag("count_include_pad", false)?;
        let mut counts = eval!(self, "T(1)", T = self.dtype(x))?;
        for (place, (window, stated)) in pool.windows.iter().zip(&pool.stated).enumerate() {
            let axis = place + 2;
            // Past the padding, ONNX's reference counts taps and PyTorch and ONNX Runtime do not. Without dilations
            // the node means what its exporter does.
            let overhang = eval!(self, "max(own - stated, 0)", own = window.pads[1], stated = stated.pads[1])?;
            if counts_pads && window.dilation > 1 && self.known(overhang) != Some(0) {
                bail!("runtimes disagree on what `ceil_mode` and `count_include_pad` mean together with dilations");
            }
            // How far the taps that count may reach past each end.
            let [before, after] = if counts_pads { stated.pads } else { [self.size(0); 2] };
            let taps = match [before, after] == window.pads {
                true => self.size(window.taps),
                false => {
                    let text = "let start = iota(size(sums, axis)) * stride - padding;
                                let first = max(-floordiv(start + before, dilation), 0);
                                min(-floordiv(start - size(x, axis) - after, dilation), taps) - first";
                    let Window { stride, dilation, taps, pads: [padding, _] } = *window;
                    let own = eval!(self, text, sums, x, axis, stride, padding, before, after, dilation, taps)?;
                    self.along(own, axis, self.rank(x))?
                }
            };
            counts = eval!(self, "counts * T(taps)", counts, taps, T = self.dtype(x))?;
        }
        eval!(self, "sums / counts", sums, counts)
    }
}
