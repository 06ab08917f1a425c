//! Walks a model's graph, and has each node's operator add its ops to one program.

use crate::fold::Folder;
use crate::importer::{Functions, Importer, Scope};
use crate::node::Node;
use crate::signature::{self, Length};
use crate::{Fixed, Model, operators, proto, survey};
use rustc_hash::FxHashMap;
use upat_engine::{Bindings, DType, Error, Id, Op, Program, Requirement, Result, bail};
use upat_notation::{Size, Typer, Value};

/// The most ops of the program. A function that is called with a graph as an attribute can outgrow the survey's count.
const MOST_OPS: usize = 20_000_000;
const MOST_STEPS: usize = 2_000_000;

impl<'m> Importer<'m> {
    pub fn run(model: &'m Model, fixed: &Fixed, needed: &'m mut Fixed) -> Result<Program> {
        let graph = model.file.graph();
        let mut importer = Importer {
            model,
            typer: Typer::new(&[]),
            folder: Folder::default(),
            needed,
            packed: FxHashMap::default(),
            functions: Functions::of(&model.file.model),
            steps: 0,
            counters: Vec::new(),
            subgraph: Importer::inner_graph,
        };
        let mut scope = Scope {
            values: FxHashMap::default(),
            outer: None,
            attributes: Vec::new(),
            opset: survey::opset(&model.file.model.opsets).unwrap_or(i64::MAX),
            path: String::new(),
            depth: 0,
        };
        importer.declare_inputs(&mut scope, fixed)?;
        let results = importer.graph(graph, scope)?;
        importer.fix_dims_that_broadcast()?;
        for (output, result) in graph.outputs.iter().zip(&results) {
            let in_context = |error| Error::because(format_args!("the output `{}`", output.name), error);
            if output.ty.as_ref().is_some_and(|ty| ty.tensor.as_ref().is_none_or(|tensor| tensor.data_type != 0)) {
                signature::tensor_type(output).map_err(in_context)?;
            }
            if importer.typer.graph.dtype(*result) == DType::Void {
                return Err(in_context(Error::new("it is a sequence, and only tensors can be passed")));
            }
        }
        if results.is_empty() {
            bail!("it has no outputs");
        }
        let name = std::path::Path::new(&*model.place.file).file_stem().unwrap_or_default().to_string_lossy();
        let results = Value::tuple(results.into_iter().map(Value::Node).collect())?;
        let mut program = importer.typer.finish(&name, results, model.place.clone())?;
        program.result_names = graph.outputs.iter().map(|output| output.name.clone()).collect();
        Ok(program)
    }

    fn declare_inputs(&mut self, scope: &mut Scope<'_, 'm>, fixed: &Fixed) -> Result<()> {
        let Model { inputs, offered, .. } = self.model;
        for input in inputs {
            let name = &*input.name;
            if input.has_default || fixed.inputs.contains(name) {
                if let Some(value) = offered.values.get(name) {
                    scope.values.insert(name, self.constant(name, value.clone(), true)?);
                }
                continue;
            }
            let mut size = |length: &Length| match length {
                Length::Fixed(size) => Ok(Size::Fixed(*size as i128)),
                Length::Named(dim) if fixed.dims.contains(dim) => Ok(Size::Fixed(offered.dims[dim] as i128)),
                Length::Named(dim) => self.typer.dim(dim, None).map(Size::Value),
            };
            let sizes: Vec<Size> = match (&input.shape, offered.shapes.get(name)) {
                (Some(shape), _) => shape.iter().map(&mut size).collect::<Result<_>>()?,
                (None, Some(shape)) => shape.iter().map(|size| Size::Fixed(*size as i128)).collect(),
                (None, None) => bail!("the input `{name}` states no shape, so it must be given when compiling"),
            };
            scope.values.insert(name, self.typer.param(name, input.dtype, &sizes, None)?);
        }
        Ok(())
    }

    /// ONNX broadcasts a dimension that happens to be 1, and a program only a size that always is. So where the offered
    /// sizes fail a requirement, the next attempt takes those that are 1 as constants.
    fn fix_dims_that_broadcast(&mut self) -> Result<()> {
        let graph = &self.typer.graph;
        let offered = |dim: &Id| self.model.offered.dims.get(&graph.variable(*dim).name).copied();
        for Requirement { condition, failure, .. } in &self.typer.requirements {
            let dims = graph.find(*condition, Op::Var);
            let mut bindings = Bindings::default();
            for (dim, size) in dims.iter().filter_map(|dim| Some((*dim, offered(dim)?))) {
                bindings.set(graph, dim, size as u64);
            }
            let ones: Vec<Id> = dims.into_iter().filter(|dim| offered(dim) == Some(1)).collect();
            if !ones.is_empty() && bindings.value(graph, *condition) == Some(0) {
                self.needed.dims.extend(ones.into_iter().map(|dim| graph.variable(dim).name.clone()));
                bail!("{failure}");
            }
        }
        Ok(())
    }

    /// The outputs of a graph, whose inputs are in `scope`.
    fn graph(&mut self, graph: &'m proto::Graph, mut scope: Scope<'_, 'm>) -> Result<Vec<Id>> {
        if !graph.sparse_initializers.is_empty() {
            bail!("sparse initializers are not supported");
        }
        let mut uses = FxHashMap::<&str, usize>::default();
        graph.nodes.iter().flat_map(|node| &node.inputs).for_each(|name| *uses.entry(name).or_default() += 1);
        for stored in &graph.initializers {
            let name = &*stored.name;
            if !scope.values.contains_key(name) {
                let is_shared = uses.get(name).is_some_and(|uses| *uses > 1);
                let in_context = |error| Error::because(format_args!("the initializer `{name}`"), error);
                scope.values.insert(name, self.stored(name, stored, is_shared).map_err(in_context)?);
            }
        }
        self.nodes(&graph.nodes, &mut scope)?;
        graph.outputs.iter().map(|output| scope.output(&output.name)).collect()
    }

    /// The outputs of a branch of an `If`, or of the body of a loop.
    fn inner_graph(&mut self, graph: &'m proto::Graph, outer: &Scope<'_, 'm>, inputs: &[Id]) -> Result<Vec<Id>> {
        if graph.inputs.len() < inputs.len() {
            bail!("its graph takes {} input(s), and must take {}", graph.inputs.len(), inputs.len());
        }
        let scope = Scope {
            values: graph.inputs.iter().map(|input| &*input.name).zip(inputs.iter().copied()).collect(),
            outer: Some(outer),
            attributes: outer.attributes.clone(),
            opset: outer.opset,
            path: outer.path.clone(),
            depth: outer.depth + 1,
        };
        self.graph(graph, scope)
    }

    fn nodes(&mut self, nodes: &'m [proto::Node], scope: &mut Scope<'_, 'm>) -> Result<()> {
        for node in nodes {
            self.steps += 1;
            if self.steps > MOST_STEPS || self.typer.graph.size() > MOST_OPS || scope.depth > survey::DEEPEST + 1 {
                bail!("the model is too large or too deep once its functions are inlined");
            }
            let name = format!("{}{}", scope.path, node.label());
            let context = format!("the node `{name}` ({})", node.op_type);
            let site = upat_engine::Site::Node { name: name.clone(), operator: node.op_type.clone() };
            let layer = format!("{}{}", scope.path, node.layer()).trim_matches('/').into();
            self.typer.graph.begin_origin(upat_engine::Origin { site, layer });
            let outputs = self.node(node, &name, scope).map_err(|error| Error::because(&context, error))?;
            self.typer.graph.end_origin();
            self.typer.describe_requirements(&self.model.place, &format!("{context}: "));
            for (place, output) in node.outputs.iter().enumerate().filter(|output| !output.1.is_empty()) {
                let Some(value) = outputs.get(place) else {
                    bail!("{context}: its output `{output}` is not supported")
                };
                scope.values.insert(output, self.folder.simplest(&mut self.typer, *value)?);
            }
        }
        Ok(())
    }

    fn node(&mut self, node: &'m proto::Node, name: &str, scope: &Scope<'_, 'm>) -> Result<Vec<Id>> {
        // A function's input that its call leaves out has the value `Id::NONE`.
        let input = |name: &String| if name.is_empty() { Ok(Id::NONE) } else { scope.needed(name) };
        let inputs = node.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let mut attributes = scope.attributes_of(node);
        let Some(function) = self.functions.called_by(node) else {
            let operator = operators::find(node).expect("the survey found each operator");
            return operator.translate(&mut Node::new(self, node, scope, inputs, attributes));
        };
        attributes.extend(function.defaults.iter().map(|default| (&*default.name, default)));
        let arguments = inputs.into_iter().chain(std::iter::repeat(Id::NONE));
        let mut inner = Scope {
            values: function.inputs.iter().map(String::as_str).zip(arguments).collect(),
            outer: None,
            attributes,
            opset: survey::opset(&function.opsets).unwrap_or(scope.opset),
            path: format!("{name}/"),
            depth: scope.depth + 1,
        };
        self.nodes(&function.nodes, &mut inner)?;
        function.outputs.iter().map(|output| inner.output(output)).collect()
    }
}
