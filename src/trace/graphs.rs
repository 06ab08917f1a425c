//! The whole program as a graph: of tensor ops, of formulas, and of the kernels that a call runs.

use super::folding::{self, Folding};
use super::formulas::{Formulas, unique, written};
use crate::Stage;
use rustc_hash::FxHashMap;
use serde::Serialize;
use upat_backends::Rendered;
use upat_engine::print::{Listing, excerpt_with, label, type_text, type_text_with};
use upat_engine::{Graph, Group, Id, Op};
use upat_planner::Lowered;

/// An operand that is no node is cut to so many characters.
const LONGEST_OPERAND: usize = 28;

#[derive(Default, Serialize)]
pub struct Node {
    pub title: String,
    pub shape: String,
    pub origins: Vec<usize>,
    pub formulas: Vec<usize>,
    pub run: Option<usize>,
    /// In the order of its operands.
    #[serde(skip)]
    pub inputs: Vec<usize>,
}

#[derive(Serialize)]
pub struct Drawing {
    nodes: Vec<Node>,
    /// The first folds nothing.
    foldings: Vec<Folding>,
}

type Names<'a> = FxHashMap<Id, &'a str>;

fn names(listing: &Listing) -> Names<'_> {
    listing.names.iter().map(|(id, name)| (*id, name.as_str())).collect()
}

pub fn shortened(text: String, most: usize) -> String {
    if text.chars().count() <= most { text } else { text.chars().take(most - 1).chain(['…']).collect() }
}

/// Constants and lists of sizes stand in the titles of their users, and a dot for each operand that has no name.
fn tensor_ops(graph: &Graph, root: Id, names: &Names, formulas: &Formulas) -> Vec<Node> {
    let is_drawn = |id: Id| !matches!(graph.op(id), Op::List | Op::Const) && graph.as_constant(id).is_none();
    let name_of = |id: Id| names.get(&id).copied();
    let mut nodes = Vec::new();
    let mut places = FxHashMap::default();
    for id in graph.postorder_within(graph.operands(root), is_drawn).into_iter().filter(|id| is_drawn(*id)) {
        let operand = |operand: &Id| match names.get(operand) {
            Some(name) => shortened(name.to_string(), LONGEST_OPERAND),
            None if is_drawn(*operand) => "·".into(),
            None => shortened(excerpt_with(graph, *operand, name_of), LONGEST_OPERAND),
        };
        let op = label(graph, id);
        let call = match &graph.operands(id).iter().map(operand).collect::<Vec<_>>()[..] {
            [left, right] if graph.op(id).symbol().is_some() => format!("{left} {op} {right}"),
            operands => format!("{op}({})", operands.join(", ")),
        };
        places.insert(id, nodes.len());
        nodes.push(Node {
            title: match names.get(&id) {
                Some(name) if graph.op(id) == Op::Var => name.to_string(),
                Some(name) => format!("{name} = {call}"),
                None => call,
            },
            shape: type_text_with(graph, id, name_of),
            origins: graph.origin_number(id).filter(|_| graph.op(id) != Op::Var).into_iter().collect(),
            formulas: formulas.of_tensors.get(&id).cloned().unwrap_or_default(),
            run: None,
            inputs: graph.operands(id).iter().filter_map(|operand| places.get(operand).copied()).collect(),
        });
    }
    nodes
}

/// Nodes for formulas or runs, each after those for the parameters that it is the first to read.
struct Flow<'a> {
    graph: &'a Graph,
    nodes: Vec<Node>,
    of_params: FxHashMap<Id, usize>,
}

impl Flow<'_> {
    fn new(graph: &Graph) -> Flow<'_> {
        Flow { graph, nodes: Vec::new(), of_params: FxHashMap::default() }
    }

    fn add(&mut self, mut node: Node, formulas: &Formulas) -> usize {
        let own = || node.formulas.iter().map(|place| &formulas.all[*place]);
        node.origins = unique(own().flat_map(|formula| formula.origins.iter().copied()));
        for param in unique(own().flat_map(|formula| formula.params.iter().copied())) {
            node.inputs.push(*self.of_params.entry(param).or_insert_with(|| {
                let title = self.graph.variable(param).name.clone();
                self.nodes.push(Node { title, shape: type_text(self.graph, param), ..Node::default() });
                self.nodes.len() - 1
            }));
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }
}

fn result_shape(graph: &Graph, statement: Id) -> String {
    written(graph, statement).first().map_or(String::new(), |buffer| type_text(graph, *buffer))
}

fn formula_nodes(graph: &Graph, statements: &[Id], names: &Names, formulas: &Formulas) -> Vec<Node> {
    let mut flow = Flow::new(graph);
    let mut places: Vec<usize> = Vec::new();
    for (place, (&statement, formula)) in statements.iter().zip(&formulas.all).enumerate() {
        let buffers: Vec<&str> = written(graph, statement).iter().filter_map(|id| names.get(id).copied()).collect();
        let reduction = graph.postorder(&[statement]).into_iter().find(|id| graph.op(*id).group() == Group::Reduction);
        let kind = match graph.op(statement) {
            Op::Define => reduction.map_or("map", |reduction| graph.op_name(reduction)),
            op => op.name(),
        };
        let node = Node {
            title: format!("{}: {kind}", buffers.join(", ")),
            shape: result_shape(graph, statement),
            formulas: vec![place],
            inputs: formula.inputs.iter().map(|input| places[*input]).collect(),
            ..Node::default()
        };
        places.push(flow.add(node, formulas));
    }
    flow.nodes
}

fn run_nodes(lowered: &Lowered, kernels: &[String], formulas: &Formulas) -> Vec<Node> {
    let mut flow = Flow::new(&lowered.graph);
    // The nodes that give each formula's result. A copy that was dropped has those of what it copied.
    let mut givers: Vec<Vec<usize>> = Vec::new();
    let givers_of = |givers: &[Vec<usize>], place: usize| -> Vec<usize> {
        formulas.all[place].inputs.iter().filter_map(|input| givers.get(*input)).flatten().copied().collect()
    };
    for (run, step) in lowered.steps.iter().enumerate() {
        while givers.len() < step.formulas.start {
            givers.push(givers_of(&givers, givers.len()));
        }
        // A formula may take several kernels in turn, and may have variants, which stand side by side.
        let mut earlier = givers.split_off(step.formulas.start).pop().unwrap_or_default();
        let starts_variant = run > 0 && step.after_usual > lowered.steps[run - 1].after_usual;
        let mut inputs: Vec<usize> = step.formulas.clone().flat_map(|place| givers_of(&givers, place)).collect();
        if !starts_variant && let Some(first_half) = earlier.pop() {
            inputs = vec![first_half];
        }
        let node = Node {
            title: kernels[run].clone(),
            shape: result_shape(&lowered.graph, formulas.simplified[step.formulas.end - 1]),
            formulas: step.formulas.clone().collect(),
            run: Some(run),
            inputs: unique(inputs),
            ..Node::default()
        };
        earlier.push(flow.add(node, formulas));
        givers.resize(step.formulas.end, earlier);
    }
    flow.nodes
}

/// The graphs of the stages up to `loops`.
pub fn draw(lowered: &Lowered, listings: &[Listing], formulas: &Formulas, rendered: Option<&Rendered>) -> Vec<Drawing> {
    let graph = &lowered.graph;
    let names = |stage: Stage| names(&listings[stage as usize]);
    let kernel = |run: usize| match rendered {
        Some(rendered) => rendered.source.kernels[rendered.kernels[run]].name.clone(),
        None => format!("kernel {run}"),
    };
    let kernels: Vec<String> = (0..lowered.steps.len()).map(kernel).collect();
    let graphs = [
        tensor_ops(graph, lowered.stages[Stage::Tensor as usize].1, &names(Stage::Tensor), formulas),
        formula_nodes(graph, &formulas.fused, &names(Stage::Fuse), formulas),
        formula_nodes(graph, &formulas.simplified, &names(Stage::Simplify), formulas),
        run_nodes(lowered, &kernels, formulas),
    ];
    let drawing = |(): &mut (), nodes: Vec<Node>| Drawing { foldings: folding::all(lowered, &kernels, &nodes), nodes };
    upat_engine::parallel::map(graphs.into(), || (), drawing)
}
