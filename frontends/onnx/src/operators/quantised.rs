//! Quantised tensors: integers that stand for `(x - zero) * scale`.

use super::{Operator, many, one};
use crate::constants::unpacked;
use crate::importer::Importer;
use crate::node::{Node, axis, eval};
use crate::tensor::{self, Element, Tensor};
use std::sync::Arc;
use upat_engine::{DType, Id, Op, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("QuantizeLinear", quantise),
    one("DequantizeLinear", dequantise),
    one("QuantizeLinear", quantise).of_runtime(),
    one("DequantizeLinear", dequantise).of_runtime(),
    many("DynamicQuantizeLinear", quantise_dynamically),
    one("MatMulInteger", |node| integer_product(node, [0, 2], [1, 3])),
    one("ConvInteger", |node| integer_convolution(node, [0, 2], [1, 3])),
    one("QLinearMatMul", |node| {
        let sums = integer_product(node, [0, 2], [3, 5])?;
        let left = for_rows(node, 1)?;
        let right = scale(node, 4)?;
        requantised(node, sums, [left, right], 6)
    }),
    one("QLinearConv", |node| {
        let sums = integer_convolution(node, [0, 2], [3, 5])?;
        let sums = node.with_bias(sums, 8)?;
        let scales = [scale(node, 1)?, scale(node, 4)?];
        let for_channels = node.along(scales[1], 1, node.rank(sums))?;
        requantised(node, sums, [scales[0], for_channels], 6)
    }),
    one("QGemm", gemm).of_runtime(),
    one("MatMulNBits", block_product).of_runtime(),
    one("QLinearAdd", |node| on_reals(node, "x + y", &[0, 3], 6)).of_runtime(),
    one("QLinearMul", |node| on_reals(node, "x * y", &[0, 3], 6)).of_runtime(),
    one("QLinearSigmoid", |node| on_reals(node, "1.0 / (1.0 + exp(-x))", &[0], 3)).of_runtime(),
    one("QLinearLeakyRelu", |node| {
        let x = real(node, 0)?;
        let result = eval!(node, "select(x < 0.0, alpha * x, x)", x, alpha = node.float("alpha", 0.01)?)?;
        rounded(node, result, 3, node.dtype(node.input(0)?))
    })
    .of_runtime(),
    one("QLinearWhere", |node| {
        let result =
            eval!(node, "select(condition, x, y)", condition = node.input(0)?, x = real(node, 1)?, y = real(node, 4)?)?;
        rounded(node, result, 7, node.dtype(node.input(1)?))
    })
    .of_runtime(),
    one("QLinearSoftmax", |node| {
        let x = real(node, 0)?;
        let first = node.axis(x, -1)?;
        let end = if node.int("opset", 13)? < 13 { node.rank(x) } else { first + 1 };
        let result = node.softmax(x, &(first..end).collect::<Vec<_>>())?;
        rounded(node, result, 3, node.dtype(node.input(0)?))
    })
    .of_runtime(),
    one("QLinearConcat", |node| {
        let parts =
            (2..node.proto.inputs.len()).step_by(3).map(|place| real(node, place)).collect::<Result<Vec<_>>>()?;
        let result = eval!(node, "concat(parts, axis)", parts, axis = node.needed_int("axis")?)?;
        rounded(node, result, 0, node.dtype(node.input(2)?))
    })
    .of_runtime(),
    one("QLinearAveragePool", |node| pool(node, |node, x| node.average_pool(x))).of_runtime(),
    one("QLinearGlobalAveragePool", |node| pool(node, |node, x| node.mean(x, &super::pooling::places(node)?)))
        .of_runtime(),
];

impl Node<'_, '_> {
    /// How many bits the integers of `x` have, if that is fewer than 8.
    pub fn packed_bits(&self, x: Id) -> Option<u32> {
        let Importer { packed, typer, .. } = &*self.importer;
        let graph = &typer.graph;
        let is_view = |id: Id| graph.dtype(id) == graph.dtype(x);
        let parts = if packed.is_empty() { Vec::new() } else { graph.postorder_within(&[x], is_view) };
        parts.iter().find_map(|part| packed.get(part)).copied()
    }
}

/// A scale or a zero point as data, even if it is one number, so that layers which differ only in those share code.
fn as_data(node: &mut Node, x: Id) -> Result<Id> {
    let is_lone = node.dims(x).iter().all(|size| node.known(*size) == Some(1));
    let bits = node.graph().node(x).arg;
    if node.graph().op(x) != Op::Const || !is_lone || bits == 0 {
        return if is_lone { node.scalar(x) } else { Ok(x) };
    }
    let dtype = node.dtype(x);
    let elements = Arc::new(bits.to_le_bytes()[..dtype.bytes()].to_vec());
    node.importer.parameter("quantisation", Tensor { dtype, shape: Vec::new(), elements })
}

fn scale(node: &mut Node, place: usize) -> Result<Id> {
    let scale = as_data(node, node.input(place)?)?;
    Ok(node.cast(scale, DType::F32))
}

/// The zero point at this place, as a `dtype`; 0 if it is left out.
fn zero_point(node: &mut Node, place: usize, dtype: DType) -> Result<Id> {
    let zero = node.optional(place)?.map_or(Ok(node.size(0)), |zero| as_data(node, zero))?;
    Ok(node.cast(zero, dtype))
}

/// The real values of the input at this place, which its scale and zero point follow.
fn real(node: &mut Node, place: usize) -> Result<Id> {
    let zero = zero_point(node, place + 2, DType::F32)?;
    eval!(node, "(f32(x) - zero) * scale", x = node.input(place)?, zero, scale = scale(node, place + 1)?)
}

/// Real values as a `dtype`, by the scale at this place and the zero point after it. A cast saturates.
fn rounded(node: &mut Node, x: Id, place: usize, dtype: DType) -> Result<Id> {
    let zero = zero_point(node, place + 1, DType::F32)?;
    eval!(node, "T(round(x / scale) + zero)", x, scale = scale(node, place)?, zero, T = dtype)
}

fn on_reals(node: &mut Node, text: &str, places: &[usize], result_place: usize) -> Result<Id> {
    let result = eval!(node, text, x = real(node, places[0])?, y = real(node, places[places.len() - 1])?)?;
    rounded(node, result, result_place, node.dtype(node.input(0)?))
}

fn pool(node: &mut Node, apply: fn(&mut Node, Id) -> Result<Id>) -> Result<Id> {
    if node.flag("channels_last", false)? {
        bail!("`channels_last` is not supported");
    }
    let x = real(node, 0)?;
    let means = apply(node, x)?;
    rounded(node, means, 3, node.dtype(node.input(0)?))
}

/// A scale or a zero point for the whole of `x`, for each place of an axis, or for each block of one.
fn spread(node: &mut Node, values: Id, x: Id) -> Result<Id> {
    let place = node.int("axis", 1)?;
    let block = node.int("block_size", 0)?;
    if node.rank(values) == 0 {
        return Ok(values);
    }
    let axis = axis(place, node.rank(x))?;
    match block {
        0 => node.along(values, axis, node.rank(x)),
        _ => eval!(node, "take(values, iota(size(x, axis)) / block, axis)", values, x, axis, block),
    }
}

fn quantise(node: &mut Node) -> Result<Id> {
    let [x, scale] = node.inputs()?;
    let element = match (node.int("output_dtype", 0)?, node.optional(2)?) {
        (0, Some(zero)) => Element { dtype: node.dtype(zero), bits: node.packed_bits(zero).unwrap_or(8) },
        (0, None) => Element { dtype: DType::U8, bits: 8 },
        (code, _) => Element::of_code(code)?,
    };
    let precision = match node.int("precision", 0)? {
        0 if node.dtype(scale).is_float() => node.dtype(scale),
        0 => DType::F64,
        code => tensor::dtype(code)?,
    };
    let scale = as_data(node, scale)?;
    let scale = spread(node, scale, x)?;
    let zero = zero_point(node, 2, DType::F32)?;
    let zero = spread(node, zero, x)?;
    let mut values = eval!(node, "f32(round(P(x) / P(scale))) + zero", x, scale, zero, P = precision)?;
    if element.is_packed() {
        let least = if element.dtype.is_signed() { -1i64 << (element.bits - 1) } else { 0 };
        values = eval!(node, "min(max(values, least), least + (1 << bits) - 1)", values, least, bits = element.bits)?;
    }
    Ok(node.cast(values, element.dtype))
}

fn dequantise(node: &mut Node) -> Result<Id> {
    let [x, given] = node.inputs()?;
    let dtype = match node.int("output_dtype", 0)? {
        0 => node.dtype(given),
        code => tensor::dtype(code)?,
    };
    let scale = scale(node, 1)?;
    let scale = spread(node, scale, x)?;
    let zero = zero_point(node, 2, DType::F32)?;
    let zero = spread(node, zero, x)?;
    eval!(node, "T((f32(x) - zero) * scale)", x, zero, scale, T = dtype)
}

fn quantise_dynamically(node: &mut Node) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    let axes: Vec<usize> = (0..node.rank(x)).collect();
    let least = eval!(node, "reshape(min(reduce_min(x, axes), 0.0), [])", x, axes)?;
    let text =
        "let range = reshape(max(reduce_max(x, axes), 0.0), []) - least; select(range == 0.0, 1.0, range / 255.0)";
    let scale = eval!(node, text, x, axes, least)?;
    let zero = eval!(node, "u8(round(-least / scale))", least, scale)?;
    Ok(vec![eval!(node, "u8(round(x / scale) + f32(zero))", x, scale, zero)?, scale, zero])
}

/// The scale at this place, as a column if it has one for each row.
fn for_rows(node: &mut Node, place: usize) -> Result<Id> {
    let values = scale(node, place)?;
    if node.rank(values) == 1 { node.along(values, 0, 2) } else { Ok(values) }
}

/// Each pair has the places of a factor and of its zero point.
fn integer_product(node: &mut Node, left: [usize; 2], right: [usize; 2]) -> Result<Id> {
    let zero = zero_point(node, left[1], DType::I32)?;
    let zero = if node.rank(zero) == 1 { node.along(zero, 0, 2)? } else { zero };
    let a = node.input(left[0])?;
    let a = eval!(node, "i32(a) - zero", a = node.transposed_if(a, "transA")?, zero)?;
    let b = node.input(right[0])?;
    let b = eval!(
        node,
        "i32(b) - zero",
        b = node.transposed_if(b, "transB")?,
        zero = zero_point(node, right[1], DType::I32)?
    )?;
    node.matmul(a, b)
}

/// Each pair has the places of a factor and of its zero point.
fn integer_convolution(node: &mut Node, input: [usize; 2], weights: [usize; 2]) -> Result<Id> {
    let x = eval!(node, "i32(x) - zero", x = node.input(input[0])?, zero = zero_point(node, input[1], DType::I32)?)?;
    let w = node.input(weights[0])?;
    let zero = zero_point(node, weights[1], DType::I32)?;
    let w = eval!(node, "i32(w) - zero", w, zero = node.along(zero, 0, node.rank(w))?)?;
    node.convolution(x, w)
}

/// Sums of products of integers with these scales, by the scale at this place and the zero point after it.
fn requantised(node: &mut Node, sums: Id, [a, b]: [Id; 2], place: usize) -> Result<Id> {
    let dtype = node.dtype(node.input(place + 1)?);
    let zero = zero_point(node, place + 1, DType::F32)?;
    eval!(
        node,
        "T(round(f32(sums) * (a * b / scale)) + zero)",
        sums,
        a,
        b,
        scale = scale(node, place)?,
        zero,
        T = dtype
    )
}

fn gemm(node: &mut Node) -> Result<Id> {
    let mut sums = integer_product(node, [0, 2], [3, 5])?;
    if let Some(bias) = node.optional(6)? {
        sums = eval!(node, "sums + bias", sums, bias)?;
    }
    let a = eval!(node, "scale * alpha", scale = scale(node, 1)?, alpha = node.float("alpha", 1.0)?)?;
    let b = scale(node, 4)?;
    match node.optional(7)? {
        Some(_) => requantised(node, sums, [a, b], 7),
        None => eval!(node, "f32(sums) * (a * b)", sums, a, b),
    }
}

/// Each row of the weights is cut into blocks, which have a scale and a zero point each.
fn block_product(node: &mut Node) -> Result<Id> {
    let [x, packed, scales] = node.inputs()?;
    let k = node.needed_int("K")?;
    let n = node.needed_int("N")?;
    let block = node.needed_int("block_size")?;
    let bits = match node.int("bits", 4)? {
        bits @ (2 | 4 | 8) => bits as u32,
        bits => bail!("its weights have {bits} bits, and must have 2, 4 or 8"),
    };
    let blocks = eval!(node, "(k + block - 1) / block", k, block)?;
    let bytes = eval!(node, "reshape(packed, [n, blocks, block * bits / 8])", packed, n, blocks, block, bits)?;
    let mut values = unpacked(node.importer, bytes, bits)?;
    let zeros = match node.optional(3)? {
        // As signed bytes they need no subtraction in each call.
        None if bits == 8 => {
            values = eval!(node, "i8(values ^ 128)", values)?;
            eval!(node, "expand(u8(0), [n, blocks])", n, blocks)?
        }
        None => eval!(node, "expand(u8(1 << (bits - 1)), [n, blocks])", bits, n, blocks)?,
        Some(zeros) if node.dtype(zeros).is_float() => zeros,
        Some(zeros) => {
            let rows = eval!(node, "reshape(zeros, [n, -1])", zeros, n)?;
            eval!(node, "shrink(all, [[0, n], [0, blocks]])", all = unpacked(node.importer, rows, bits)?, n, blocks)?
        }
    };
    let groups = node.optional(4)?;
    let mut for_blocks = |values: Id| match groups {
        None => eval!(node, "reshape(f32(values), [n, blocks, 1])", values, n, blocks),
        Some(groups) => {
            let text = "let each = take(reshape(f32(values), [n, blocks]), groups, 1);
                        reshape(pad(each, [[0, 0], [0, blocks * block - size(each, 1)]]), [n, blocks, block])";
            eval!(node, text, values, n, blocks, block, groups)
        }
    };
    let zeros = for_blocks(zeros)?;
    let scales = for_blocks(scales)?;
    let text =
        "permute(shrink(reshape(T((f32(values) - zeros) * scales), [n, blocks * block]), [[0, n], [0, k]]), [1, 0])";
    let weights = eval!(node, text, values, zeros, scales, n, blocks, block, k, T = node.dtype(x))?;
    let product = node.matmul(x, weights)?;
    node.optional(5)?.map_or(Ok(product), |bias| eval!(node, "product + bias", product, bias))
}
