//! Writes small ONNX models.

use prost::Message;
use std::path::{Path, PathBuf};
use upat_onnx::proto::{self, Attribute, Graph, Node, Tensor, ValueInfo};

pub const FLOAT: i32 = 1;
pub const INT64: i32 = 7;

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(|word| if word == "_" { String::new() } else { word.into() }).collect()
}

/// A node that is written as `y z = Op a b`, with `domain:Op` for another domain and `_` for an input that is left out.
pub fn node(text: &str, attributes: impl IntoIterator<Item = Attribute>) -> Node {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (op, inputs) = call.split_once(' ').unwrap_or((call, ""));
    let (domain, op_type) = op.split_once(':').unwrap_or(("", op));
    Node {
        name: format!("/{outputs}/{op_type}"),
        op_type: op_type.into(),
        domain: domain.into(),
        inputs: words(inputs),
        outputs: words(outputs),
        attributes: attributes.into_iter().collect(),
        ..Node::default()
    }
}

pub fn int(name: &str, int: i64) -> Attribute {
    Attribute { name: name.into(), kind: 2, int, ..Attribute::default() }
}

pub fn ints(name: &str, ints: &[i64]) -> Attribute {
    Attribute { name: name.into(), kind: 7, ints: ints.into(), ..Attribute::default() }
}

/// A branch that is one node.
pub fn branch(name: &str, only: Node) -> Attribute {
    let graph = graph([], &only.outputs.join(" "), [], [only]);
    Attribute { name: name.into(), kind: 5, graph: Some(graph.into()), ..Attribute::default() }
}

/// Each word of `shape` is a size or a name.
pub fn input(name: &str, data_type: i32, shape: &str) -> ValueInfo {
    let dim = |word: String| proto::Dim {
        value: word.parse().ok(),
        name: if word.parse::<i64>().is_ok() { String::new() } else { word },
    };
    let shape = Some(proto::Shape { dims: words(shape).into_iter().map(dim).collect() });
    ValueInfo { name: name.into(), ty: Some(proto::Type { tensor: Some(proto::TensorType { data_type, shape }) }) }
}

pub fn raw(name: &str, data_type: i32, dims: &[i64], bytes: Vec<u8>) -> Tensor {
    Tensor { name: name.into(), data_type, dims: dims.into(), raw_data: bytes.into(), ..Tensor::default() }
}

pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> Tensor {
    raw(name, FLOAT, dims, values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

pub fn integers(name: &str, dims: &[i64], values: &[i64]) -> Tensor {
    Tensor { int64_data: values.into(), ..raw(name, INT64, dims, Vec::new()) }
}

pub fn graph(
    inputs: impl IntoIterator<Item = ValueInfo>,
    outputs: &str,
    initializers: impl IntoIterator<Item = Tensor>,
    nodes: impl IntoIterator<Item = Node>,
) -> Graph {
    Graph {
        inputs: inputs.into_iter().collect(),
        outputs: words(outputs).into_iter().map(|name| ValueInfo { name, ty: None }).collect(),
        initializers: initializers.into_iter().collect(),
        nodes: nodes.into_iter().collect(),
        ..Graph::default()
    }
}

pub fn model(graph: Graph) -> proto::Model {
    proto::Model {
        graph: Some(graph),
        opsets: vec![proto::Opset { domain: String::new(), version: 21 }],
        functions: Vec::new(),
    }
}

/// Writes `m.onnx`.
pub fn save(model: &proto::Model, folder: &Path) -> PathBuf {
    std::fs::write(folder.join("m.onnx"), model.encode_to_vec()).unwrap();
    folder.join("m.onnx")
}
