//! The operators that make a tensor from nothing, or from a few numbers.

use super::{Operator, one};
use crate::node::{Node, eval, only};
use crate::tensor::{self, Tensor};
use std::sync::Arc;
use upat_engine::{DType, Id, Op, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("Constant", constant),
    one("ConstantOfShape", filled),
    one("Range", range),
    one("EyeLike", eye),
    one("HannWindow", |node| window(node, [0.5, 0.5, 0.0])),
    one("BlackmanWindow", |node| window(node, [0.42, 0.5, 0.08])),
    one("HammingWindow", |node| {
        let [alpha, beta] = if node.opset() < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
        window(node, [node.float("alpha", alpha)?, node.float("beta", beta)?, 0.0])
    }),
];

fn constant(node: &mut Node) -> Result<Id> {
    let name = node.proto.outputs.first().map_or("", String::as_str);
    if let Some(stored) = node.attribute("value").and_then(|value| value.tensor.as_ref()) {
        return node.importer.stored(name, stored, true);
    }
    let (dtype, shape, bytes) = if let Some(value) = node.attribute("value_float") {
        (DType::F32, vec![], value.float.to_ne_bytes().to_vec())
    } else if let Some(value) = node.attribute("value_int") {
        (DType::I64, vec![], value.int.to_ne_bytes().to_vec())
    } else if let Some(value) = node.attribute("value_floats") {
        (DType::F32, vec![value.floats.len()], value.floats.iter().flat_map(|own| own.to_ne_bytes()).collect())
    } else if let Some(value) = node.attribute("value_ints") {
        (DType::I64, vec![value.ints.len()], value.ints.iter().flat_map(|own| own.to_ne_bytes()).collect())
    } else {
        bail!("it has no value, or one that is sparse or a string");
    };
    node.importer.constant(name, Tensor { dtype, shape, elements: Arc::new(bytes) }, true)
}

fn filled(node: &mut Node) -> Result<Id> {
    let sizes = node.sizes(node.input(0)?)?;
    let value = match node.attribute("value").and_then(|value| value.tensor.as_ref()) {
        Some(stored) => node.importer.stored("", stored, true)?,
        None => eval!(node, "f32(0)")?,
    };
    eval!(node, "expand(value, sizes)", value = node.scalar(value)?, sizes)
}

/// A scalar as a size, if it is a whole number or a size that was cast to a float.
fn whole(node: &mut Node, scalar: Id) -> Option<Id> {
    let graph = node.graph();
    match graph.number(scalar).map(|number| number.as_f64()) {
        _ if graph.dtype(scalar) == DType::Index => Some(scalar),
        Some(value) => (value.fract() == 0.0 && value.abs() < 1e15).then(|| graph.index(value as i64)),
        None if graph.op(scalar) == Op::Cast => {
            Some(graph.operands(scalar)[0]).filter(|size| graph.dtype(*size) == DType::Index)
        }
        None => None,
    }
}

fn range(node: &mut Node) -> Result<Id> {
    let inputs = node.inputs()?;
    let dtype = node.dtype(inputs[0]);
    let [start, limit, delta] = inputs.map(|input| {
        let input = node.widened(input);
        only(node.scalars(input)?)
    });
    let [start, limit, delta] = [start?, limit?, delta?];
    if node.graph().number(delta).is_some_and(|delta| delta.as_f64() == 0.0) {
        bail!("its step is 0");
    }
    if let [Some(start), Some(limit), Some(delta)] = [start, limit, delta].map(|scalar| whole(node, scalar)) {
        let count = eval!(node, "max(-floordiv(start - limit, delta), 0)", start, limit, delta)?;
        return eval!(node, "T(iota(count) * delta + start)", count, delta, start, T = dtype);
    }
    let count = eval!(node, "index(max(ceil((f64(limit) - f64(start)) / f64(delta)), 0.0))", start, limit, delta)?;
    eval!(node, "T(W(iota(count)) * delta + start)", count, delta, start, T = dtype, W = node.dtype(start))
}

fn eye(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let [rows, columns] = node.shape(x)?;
    let dtype = node.optional_int("dtype")?.map_or(Ok(node.dtype(x)), tensor::dtype)?;
    let text = "T(i64(iota(columns)) - reshape(i64(iota(rows)), [rows, 1]) == k)";
    eval!(node, text, rows, columns, k = node.int("k", 0)?, T = dtype)
}

fn window(node: &mut Node, [a, b, c]: [f64; 3]) -> Result<Id> {
    let n = only(node.sizes(node.input(0)?)?)?;
    let dtype = tensor::dtype(node.int("output_datatype", 1)?)?;
    let spare = i64::from(!node.flag("periodic", true)?);
    let text = "let t = W(iota(n)) * (6.283185307179586 / W(n - spare)); T(a - b * cos(t) + c * cos(2.0 * t))";
    eval!(node, text, n, spare, a, b, c, T = dtype, W = if dtype == DType::F64 { dtype } else { DType::F32 })
}
