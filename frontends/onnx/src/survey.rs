//! Looks over a whole model before any of it is translated: for operators that are not supported, and for its size.

use crate::importer::Functions;
use crate::operators::{self, DATA_DECIDES_SHAPE};
use crate::proto::{self, domain};
use std::collections::BTreeMap;
use upat_engine::{Result, bail};

const OLDEST_OPSET: i64 = 7;
/// How deep branches and calls of functions may nest.
pub const DEEPEST: usize = 32;
/// The most nodes, once functions are inlined.
const MOST_NODES: usize = 1_000_000;

/// The version of ONNX's own operators among some imports.
pub fn opset(imports: &[proto::Opset]) -> Option<i64> {
    imports.iter().find(|import| domain(&import.domain).is_empty()).map(|import| import.version)
}

struct Survey<'a> {
    functions: Functions<'a>,
    nodes: usize,
    /// Each operator that is not supported, and its first node.
    unsupported: BTreeMap<String, &'a proto::Node>,
}

impl<'a> Survey<'a> {
    fn visit(&mut self, nodes: &'a [proto::Node], depth: usize) -> Result<()> {
        self.nodes += nodes.len();
        if self.nodes > MOST_NODES {
            bail!("it has more than {MOST_NODES} nodes once its functions are inlined");
        }
        for node in nodes {
            if depth > DEEPEST {
                bail!("its branches and functions nest more than {DEEPEST} deep, at the node `{}`", node.label());
            }
            let function = self.functions.called_by(node);
            if let Some(function) = function {
                self.visit(&function.nodes, depth + 1)?;
            } else if operators::find(node).is_none() {
                let name = [domain(&node.domain), &node.op_type].join(".");
                self.unsupported.entry(name.trim_start_matches('.').into()).or_insert(node);
            }
            let attributes = node.attributes.iter().chain(function.into_iter().flat_map(|own| &own.defaults));
            for graph in attributes.filter_map(|attribute| attribute.graph.as_ref()) {
                self.visit(&graph.nodes, depth + 1)?;
            }
        }
        Ok(())
    }
}

pub fn check(model: &proto::Model) -> Result<()> {
    if let Some(version) = opset(&model.opsets).filter(|version| *version < OLDEST_OPSET) {
        bail!(
            "its opset is {version}, and the oldest that is read is {OLDEST_OPSET}; `onnx.version_converter` updates a model"
        );
    }
    let mut survey = Survey { functions: Functions::of(model), nodes: 0, unsupported: BTreeMap::new() };
    model.graph.iter().try_for_each(|graph| survey.visit(&graph.nodes, 0))?;
    let line = |(name, node): (&String, &&proto::Node)| {
        let why = if DATA_DECIDES_SHAPE.contains(&&**name) { ": the shape of its output depends on data" } else { "" };
        format!("\n  {name}, in the node `{}`{why}", node.label())
    };
    match survey.unsupported.iter().map(line).collect::<String>() {
        lines if lines.is_empty() => Ok(()),
        lines => bail!("these operators are not supported:{lines}"),
    }
}
