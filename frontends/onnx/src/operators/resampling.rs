//! The operators that read a tensor between its elements. Coordinates are `f32`, as ONNX Runtime's are.

use super::{Operator, one};
use crate::node::{Node, eval, only};
use upat_engine::{DType, Id, Number, Result, bail};

pub const OPERATORS: &[Operator] =
    &[one("Resize", resize), one("Upsample", resize), one("GridSample", grid_sample), one("AffineGrid", affine_grid)];

/// The weight of an element at the distance `d`.
const LINEAR: &str = "max(1.0 - d, 0.0)";
const CUBIC: &str = "select(d <= 1.0, ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0, select(d < 2.0, a * (((d - 5.0) * d + 8.0) * d - 4.0), 0.0))";

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Target {
    axis: usize,
    length: Id,
    /// An `f32` scalar.
    scale: Id,
    /// The part of the axis that `tf_crop_and_resize` reads.
    region: [f64; 2],
}

/// The scale that the node gives for each axis, if it gives scales.
fn scales(node: &mut Node) -> Result<Vec<f64>> {
    if let Some(scales) = node.attribute("scales") {
        return Ok(scales.floats.iter().map(|scale| f64::from(*scale)).collect());
    }
    let given = node.optional(if node.opset() < 11 { 1 } else { 2 })?;
    Ok(given.map_or(Ok(Vec::new()), |scales| node.numbers(scales))?.into_iter().map(Number::as_f64).collect())
}

fn targets(node: &mut Node, x: Id, crops: bool) -> Result<Vec<Target>> {
    let dims = node.dims(x);
    let axes = node.axes(4, dims.len())?.unwrap_or_else(|| (0..dims.len()).collect());
    let policy = node.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let region = if crops { node.numbers(node.input(1)?)? } else { Vec::new() };
    let scales = scales(node)?;
    let sizes = node.optional(3)?.map_or(Ok(Vec::new()), |sizes| node.sizes(sizes))?;
    if scales.len() + sizes.len() != axes.len()
        || scales.len().min(sizes.len()) > 0
        || crops && region.len() != 2 * axes.len()
    {
        bail!("it needs either a scale or a size for each of {} axes", axes.len());
    }
    let mut targets = Vec::new();
    for (place, &axis) in axes.iter().enumerate() {
        let n = dims[axis];
        let (length, scale) = match scales.get(place) {
            Some(&scale) if scale.fract() == 0.0 => {
                (eval!(node, "n * scale", n, scale = scale as i64)?, eval!(node, "f32(scale)", scale)?)
            }
            Some(&scale) => (eval!(node, "index(f32(n) * scale)", n, scale)?, eval!(node, "f32(scale)", scale)?),
            None => (sizes[place], eval!(node, "f32(length) / f32(n)", length = sizes[place], n)?),
        };
        let region = if crops { [place, place + axes.len()].map(|at| region[at].as_f64()) } else { [0.0, 1.0] };
        targets.push(Target { axis, length, scale, region });
    }
    if let Some(first) = targets.first().filter(|_| policy != "stretch" && scales.is_empty()) {
        let text = if policy == "not_larger" { "min(a, b)" } else { "max(a, b)" };
        let scale = targets.iter().try_fold(first.scale, |a, target| eval!(node, text, a, b = target.scale))?;
        for target in &mut targets {
            target.scale = scale;
            target.length = eval!(node, "index(f32(n) * scale + 0.5)", n = dims[target.axis], scale)?;
        }
    }
    let is_same = |target: &Target| {
        let is_stretched = scales
            .get(axes.iter().position(|axis| *axis == target.axis).unwrap_or(0))
            .is_some_and(|scale| *scale != 1.0);
        target.length == dims[target.axis] && !is_stretched && target.region == [0.0, 1.0]
    };
    targets.retain(|target| !is_same(target));
    Ok(targets)
}

/// Each `coordinate_transformation_mode`, and where it reads for the place `i` of `m` in an axis of `n`.
const SOURCES: [(&str, &str); 7] = [
    ("half_pixel", "(i + 0.5) / scale - 0.5"),
    ("half_pixel_symmetric", "n / 2.0 * (1.0 - m / (n * scale)) + (i + 0.5) / scale - 0.5"),
    ("pytorch_half_pixel", "select(m > 1.0, (i + 0.5) / scale - 0.5, 0.0)"),
    ("tf_half_pixel_for_nn", "(i + 0.5) / scale"),
    ("align_corners", "select(m > 1.0, i * (n - 1.0) / (m - 1.0), 0.0)"),
    ("asymmetric", "i / scale"),
    (
        "tf_crop_and_resize",
        "select(m > 1.0, start * (n - 1.0) + i * (end - start) * (n - 1.0) / (m - 1.0), 0.5 * (start + end) * (n - 1.0))",
    ),
];

/// Each `nearest_mode`, and how it rounds.
const ROUNDINGS: [(&str, &str); 4] = [
    ("round_prefer_floor", "ceil(at - 0.5)"),
    ("round_prefer_ceil", "floor(at + 0.5)"),
    ("floor", "floor(at)"),
    ("ceil", "ceil(at)"),
];

/// The formula that an attribute picks from a table.
fn chosen<const N: usize>(node: &Node, name: &str, table: [(&'static str, &'static str); N]) -> Result<&'static str> {
    let word = node.choice(name, &table.map(|row| row.0))?;
    Ok(table.iter().find(|row| row.0 == word).expect("it is one of the table's").1)
}

/// One axis after another.
fn resize(node: &mut Node) -> Result<Id> {
    let input = node.input(0)?;
    let is_old = node.opset() < 11;
    let mode = node.choice("mode", &["nearest", "linear", "cubic"])?;
    let source = if is_old { "i / scale" } else { chosen(node, "coordinate_transformation_mode", SOURCES)? };
    let rounding =
        if is_old { "select(scale < 1.0, ceil(at), floor(at))" } else { chosen(node, "nearest_mode", ROUNDINGS)? };
    let crops = node.text("coordinate_transformation_mode")?.is_some_and(|mode| mode == "tf_crop_and_resize");
    let filter = Filter {
        is_cubic: mode == "cubic",
        a: node.float("cubic_coeff_a", -0.75)?,
        antialias: node.flag("antialias", false)?,
        excludes_outside: node.flag("exclude_outside", false)?,
    };
    let fill = node.float("extrapolation_value", 0.0)?;
    let mut x = match node.dtype(input).is_float() {
        _ if mode == "nearest" => input,
        true => node.widened(input),
        false => node.cast(input, DType::F32),
    };
    let mut inside = eval!(node, "true")?;
    for target in targets(node, x, crops)? {
        let Target { axis, length, scale, region: [start, end] } = target;
        let n = eval!(node, "f32(size(x, axis))", x, axis)?;
        let i = eval!(node, "f32(iota(length))", length)?;
        let at = eval!(node, source, i, n, m = node.cast(length, DType::F32), scale, start, end)?;
        x = match mode {
            "nearest" => {
                let nearest = eval!(node, rounding, at, scale)?;
                eval!(node, "take(x, i32(min(max(nearest, 0.0), n - 1.0)), axis)", x, nearest, n, axis)?
            }
            _ => filter.apply(node, x, at, target)?,
        };
        if crops {
            let at = node.along(at, axis, node.rank(x))?;
            inside = eval!(node, "inside & (0.0 <= at) & (at <= n - 1.0)", inside, at, n)?;
        }
    }
    if crops {
        x = eval!(node, "select(inside, x, T(f32(fill)))", inside, x, fill, T = node.dtype(x))?;
    }
    Ok(node.cast(x, node.dtype(input)))
}

struct Filter {
    is_cubic: bool,
    a: f64,
    antialias: bool,
    excludes_outside: bool,
}

impl Filter {
    /// The weighted sums of `x` around the coordinates `at` of one axis.
    fn apply(&self, node: &mut Node, x: Id, at: Id, Target { axis, length, scale, .. }: Target) -> Result<Id> {
        // Against aliasing the filter is stretched by as much as the axis shrinks.
        let squeeze = if self.antialias { only(node.numbers(scale)?)?.as_f64().clamp(1e-9, 1.0) } else { 1.0 };
        let reach = (if self.is_cubic { 2.0 } else { 1.0 } / squeeze).ceil() as i64;
        let at = eval!(node, "reshape(at, [length, 1])", at, length)?;
        let taps = eval!(node, "floor(at) + f32(iota(2 * reach) - (reach - 1))", at, reach)?;
        let d = eval!(node, "abs(taps - at) * squeeze", taps, at, squeeze)?;
        let mut weights = eval!(node, if self.is_cubic { CUBIC } else { LINEAR }, d, a = self.a)?;
        let last = eval!(node, "f32(size(x, axis) - 1)", x, axis)?;
        if self.excludes_outside {
            weights = eval!(node, "select((0.0 <= taps) & (taps <= last), weights, 0.0)", taps, last, weights)?;
        }
        if self.excludes_outside || self.antialias {
            weights = eval!(node, "weights / reduce_add(weights, [1])", weights)?;
        }
        let weights = node.along(weights, axis, node.rank(x) + 1)?;
        let text = "reduce_add(take(x, i32(min(max(taps, 0.0), last)), axis) * T(weights), [axis + 1])";
        let sums = eval!(node, text, x, taps, last, axis, weights, T = node.dtype(x))?;
        node.squeeze(sums, &[axis + 1])
    }
}

fn grid_sample(node: &mut Node) -> Result<Id> {
    let [input, grid] = node.inputs()?;
    let dims = node.dims(input);
    let grid_dims = node.dims(grid);
    if dims.len() < 3
        || grid_dims.len() != dims.len()
        || node.known(grid_dims[dims.len() - 1]) != Some(dims.len() as i64 - 2)
    {
        bail!("its grid does not suit its input");
    }
    let mode = node.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let padding = node.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let margin = if node.flag("align_corners", false)? { 0.0 } else { 0.5 };
    let held = match padding {
        "zeros" => "at",
        "border" => "min(max(at, 0.0), n - 1.0)",
        _ => {
            "let span = n - 1.0 + 2.0 * margin;
              let folded = span - abs(abs(at + margin) % (2.0 * span) - span) - margin;
              select(span > 0.0, min(max(folded, 0.0), n - 1.0), 0.0)"
        }
    };
    let [batch, channels] = [dims[0], dims[1]];
    let places = &grid_dims[1..dims.len() - 1];
    let points = node.product(places);
    // Each coordinate is `[batch, points, taps..]`, with an axis of taps for each axis of the input.
    let rank = dims.len();
    let grid = eval!(node, "reshape(f32(grid), [batch, points, size(grid, -1)])", grid, batch, points)?;
    let batches = eval!(node, "i64(iota(batch))", batch)?;
    let mut coordinates = vec![node.along(batches, 0, rank)?];
    let mut weights = eval!(node, "f32(1)")?;
    for (axis, n) in dims.iter().enumerate().skip(2) {
        let n = node.cast(*n, DType::F32);
        let text = "(take(grid, place, 2) + 1.0) / 2.0 * (n - 1.0 + 2.0 * margin) - margin";
        let at = eval!(node, text, grid, place = rank - 1 - axis, n, margin)?;
        let mut at = node.along(at, 0, rank)?;
        let reach: i64 = if mode.ends_with("cubic") { 2 } else { 1 };
        if reach == 1 {
            at = eval!(node, held, at, n, margin)?;
        }
        let mut taps = eval!(node, "round(at)", at)?;
        if mode != "nearest" {
            let offsets = eval!(node, "f32(iota(2 * reach) - (reach - 1))", reach)?;
            taps = eval!(node, "floor(at) + offsets", at, offsets = node.along(offsets, axis, rank)?)?;
            let d = eval!(node, "abs(taps - at)", taps, at)?;
            let own = eval!(node, if reach == 2 { CUBIC } else { LINEAR }, d, a = -0.75)?;
            weights = eval!(node, "weights * own", weights, own)?;
        }
        let taps = eval!(node, held, at = taps, n, margin)?;
        coordinates.push(node.cast(taps, DType::I64));
    }
    let sizes = [&[batch], &dims[2..]].concat();
    let positions = node.positions(&coordinates, &sizes)?;
    let x = node.permute(input, &[1, 0].into_iter().chain(2..rank).collect::<Vec<_>>())?;
    let x = if node.dtype(x).is_float() || mode == "nearest" { node.widened(x) } else { node.cast(x, DType::F32) };
    let text = "let terms = take(reshape(x, [channels, count]), positions, 1) * W(weights);
                T(permute(reshape(reduce_add(terms, axes), [channels, batch, points]), [1, 0, 2]))";
    let axes: Vec<usize> = (3..=rank).collect();
    let count = node.product(&sizes);
    let samples = eval!(
        node,
        text,
        x,
        channels,
        count,
        positions,
        weights,
        axes,
        batch,
        points,
        W = node.dtype(x),
        T = node.dtype(input)
    )?;
    node.regroup(samples, 2..3, places)
}

fn affine_grid(node: &mut Node) -> Result<Id> {
    let [theta, sizes] = node.inputs()?;
    let sizes = node.sizes(sizes)?;
    let [batch, count, _] = node.shape(theta)?;
    if node.known(count).map(|count| count + 2) != Some(sizes.len() as i64) {
        bail!("its matrices do not suit its sizes");
    }
    let text = match node.flag("align_corners", false)? {
        true => "T(2 * iota(n)) / T(max(n - 1, 1)) - 1.0",
        false => "T(2 * iota(n) + 1) / T(n) - 1.0",
    };
    let rank = sizes.len();
    let shape = [vec![batch], vec![node.size(1); rank - 2], vec![count]].concat();
    let wide = node.widened(theta);
    let column =
        |node: &mut Node, place: usize| eval!(node, "reshape(take(wide, place, 2), shape)", wide, place, shape);
    let mut grid = column(node, rank - 2)?;
    for (place, n) in sizes[2..].iter().enumerate() {
        let steps = eval!(node, text, n, T = node.dtype(wide))?;
        let steps = node.along(steps, place + 1, rank)?;
        grid = eval!(node, "grid + steps * factor", grid, steps, factor = column(node, rank - 3 - place)?)?;
    }
    Ok(node.cast(grid, node.dtype(theta)))
}
