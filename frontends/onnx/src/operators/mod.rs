//! The operators, by topic. Each is a few formulas in the notation.

mod attention;
mod control;
mod convolution;
mod elementwise;
mod gathering;
mod generators;
mod linear_attention;
mod loops;
mod losses;
mod movement;
mod normalisation;
mod pooling;
mod products;
mod quantised;
mod random;
mod recurrent;
mod reductions;
mod resampling;
mod scans;
mod scattering;
mod sequences;
mod shapes;
mod steps;
mod windows;

use crate::node::Node;
use crate::proto;
use elementwise::Formula;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;
use upat_engine::{Id, Result};

/// The domain of ONNX Runtime's own operators.
const RUNTIME: &str = "com.microsoft";

/// These can never be supported, since a program's shapes follow from those of its arguments.
pub const DATA_DECIDES_SHAPE: [&str; 4] = ["Compress", "NonMaxSuppression", "NonZero", "Unique"];

const TOPICS: [(&str, &[Operator]); 21] = [
    ("Elementwise", elementwise::OPERATORS),
    ("Shapes", shapes::OPERATORS),
    ("Movement", movement::OPERATORS),
    ("Gathering", gathering::OPERATORS),
    ("Scattering", scattering::OPERATORS),
    ("Random numbers", random::OPERATORS),
    ("Constants and ranges", generators::OPERATORS),
    ("Reductions", reductions::OPERATORS),
    ("Running totals and ranking", scans::OPERATORS),
    ("Products", products::OPERATORS),
    ("Convolution", convolution::OPERATORS),
    ("Pooling", pooling::OPERATORS),
    ("Resampling", resampling::OPERATORS),
    ("Normalisation", normalisation::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Quantisation", quantised::OPERATORS),
    ("Losses", losses::OPERATORS),
    ("Sequences inside a model", sequences::OPERATORS),
    ("Branches", control::OPERATORS),
    ("Loops", loops::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
];

pub struct Operator {
    name: &'static str,
    domain: &'static str,
    body: Body,
}

#[derive(Clone, Copy)]
enum Body {
    Formula(Formula),
    /// An operator with one output.
    One(fn(&mut Node) -> Result<Id>),
    Many(fn(&mut Node) -> Result<Vec<Id>>),
}

const fn one(name: &'static str, translate: fn(&mut Node) -> Result<Id>) -> Operator {
    Operator { name, domain: "", body: Body::One(translate) }
}

const fn many(name: &'static str, translate: fn(&mut Node) -> Result<Vec<Id>>) -> Operator {
    Operator { name, domain: "", body: Body::Many(translate) }
}

impl Operator {
    const fn of_runtime(self) -> Operator {
        Operator { domain: RUNTIME, ..self }
    }

    /// The node's outputs.
    pub fn translate(&self, node: &mut Node) -> Result<Vec<Id>> {
        let outputs = match self.body {
            Body::Formula(formula) => vec![formula.apply(node)?],
            Body::One(translate) => vec![translate(node)?],
            Body::Many(translate) => translate(node)?,
        };
        node.check_all_read().map(|()| outputs)
    }
}

pub fn find(node: &proto::Node) -> Option<&'static Operator> {
    type Table = FxHashMap<&'static str, Vec<&'static Operator>>;
    static BY_NAME: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        TOPICS
            .iter()
            .flat_map(|topic| topic.1)
            .for_each(|operator| table.entry(operator.name).or_default().push(operator));
        table
    });
    BY_NAME.get(&*node.op_type)?.iter().copied().find(|operator| operator.domain == proto::domain(&node.domain))
}

/// The manual's page that lists the operators.
pub fn operator_page() -> String {
    let mut page = String::from(
        "# ONNX operators\n\n\
         These are supported, in each version from opset 7 on. [Models](models.md) says how they are read.\n\
         The tests write this page from the tables in `frontends/onnx/src/operators`.\n\n\
         | Topic | ONNX's own | ONNX Runtime's (`com.microsoft`) |\n|---|---|---|\n",
    );
    for (topic, operators) in TOPICS {
        let names = |domain: &str| {
            let mut names: Vec<&str> =
                operators.iter().filter(|own| own.domain == domain).map(|own| own.name).collect();
            names.sort();
            names.join(", ")
        };
        page += &format!("| {topic} | {} | {} |\n", names(""), names(RUNTIME));
    }
    page + &format!(
        "\nThe shape of their output depends on data, so these cannot be supported: {}.\n",
        DATA_DECIDES_SHAPE.join(", ")
    )
}
