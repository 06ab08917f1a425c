//! Programs, and reading them from text.

use crate::{DType, Id, Input, Op, OwnOp, Result};
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use upat_engine::print;
use upat_engine::{Bindings, Role, bail};
use upat_notation::Module;

/// A typed tensor program. It prints in the notation, and reads back as the same program.
///
/// ```
/// let program = upat::Program::parse("fn means(x: f32[rows, 8]) { reduce_add(x, [1]) / 8.0 }")?;
/// assert_eq!(program.params()[0].dims, [upat::Dim::Named("rows".into()), upat::Dim::Fixed(8)]);
/// # Ok::<(), upat::Error>(())
/// ```
#[derive(Clone)]
pub struct Program(pub(crate) Arc<upat_engine::Program>);

/// A parameter of a [`Program`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// The name by which a call gives it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes; none for a scalar.
    pub dims: Vec<Dim>,
    /// The values that an integer may take.
    pub range: Option<RangeInclusive<i128>>,
}

/// A size of a [`Param`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// The same in each call.
    Fixed(usize),
    /// Bound at each call.
    Named(String),
    /// An expression of named dimensions, in the notation. Each call checks it.
    Computed(String),
}

impl Program {
    /// Reads the entry of `text`: the function `main`, else the last one. [`Source`] has more options.
    pub fn parse(text: &str) -> Result<Program> {
        Source::new(text).parse()
    }

    /// The name of its function.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The parameters that each call gives, in order.
    pub fn params(&self) -> Vec<Param> {
        self.0.params.iter().map(|id| self.param(*id)).collect()
    }

    /// The `const` parameters that have no value yet, in order.
    pub fn constants(&self) -> Vec<Param> {
        self.open_constants().map(|id| self.param(id)).collect()
    }

    fn open_constants(&self) -> impl Iterator<Item = Id> {
        self.0.graph.constants().iter().filter(|constant| constant.elements.is_none()).map(|constant| constant.variable)
    }

    fn param(&self, id: Id) -> Param {
        let graph = &self.0.graph;
        let dim = |dim: &Id| match graph.int(*dim) {
            Some(size) => Dim::Fixed(size as usize),
            None if graph.op(*dim) == Op::Var && graph.variable(*dim).role == Role::Dim => {
                Dim::Named(graph.variable(*dim).name.clone())
            }
            None => Dim::Computed(print::term(graph, *dim)),
        };
        Param {
            name: graph.variable(id).name.clone(),
            dtype: graph.dtype(id),
            dims: graph.dims(id).iter().map(dim).collect(),
            range: graph.dtype(id).is_int().then(|| graph.facts(id).lo..=graph.facts(id).hi),
        }
    }

    /// The program with a copy of `value` for its `const` parameter called `name`.
    ///
    /// ```
    /// use upat::{Compiler, Device, Program};
    ///
    /// let program = Program::parse("fn f(x: f32[2], const w: f32[2]) { x * sqrt(w) }")?;
    /// let program = program.with_constant("w", (&[4.0f32, 9.0][..], [2]))?;
    /// let compiled = Compiler::new(&Device::open("cpu")?).compile(&program)?;
    /// assert_eq!(compiled.run([(&[1.0f32, 2.0][..], [2])])?[0].to_vec::<f32>()?, [2.0, 6.0]);
    /// # Ok::<(), upat::Error>(())
    /// ```
    pub fn with_constant<'a>(mut self, name: &str, value: impl Into<Input<'a>>) -> Result<Program> {
        let Some(constant) = self.open_constants().find(|id| self.0.graph.variable(*id).name == name) else {
            let open: Vec<String> = self.constants().into_iter().map(|constant| constant.name).take(20).collect();
            bail!(Argument: "`{}` has no constant `{name}` that lacks a value; it has [{}]", self.name(), open.join(", "));
        };
        let value = value.into();
        Arc::make_mut(&mut self.0)
            .graph
            .give(constant, value.dtype, &value.shape, value.copied(name)?)
            .map_err(|error| error.with_kind(crate::ErrorKind::Argument))?;
        Ok(self)
    }

    /// The shape of the parameter with this number, where `dim` gives the size of each named dimension.
    #[doc(hidden)]
    pub fn param_shape(&self, number: usize, dim: impl Fn(&str) -> Result<usize>) -> Result<Vec<usize>> {
        let graph = &self.0.graph;
        let param = self.0.params[number];
        let mut bindings = Bindings::of_constants(graph)?;
        for id in graph.postorder(graph.dims(param)) {
            if graph.op(id) == Op::Var && graph.as_constant(id).is_none() {
                bindings.set(graph, id, dim(&graph.variable(id).name)? as u64);
            }
        }
        Ok(bindings.shape(graph, param)?.to_vec())
    }

    /// The name of each result: a model's own, or else `out`, `out1` and so on.
    pub fn result_names(&self) -> Vec<String> {
        (0..self.result_count()).map(|number| self.0.result_name(number)).collect()
    }

    /// What its ops cost on a usual machine, each shared value counted once: an addition 1, a product 2, a division 8.
    /// An op on tensors costs that for each element, with symbolic sizes taken as 1024.
    pub fn cost(&self) -> u64 {
        upat_planner::cost(&self.0.graph, self.0.root)
    }

    /// How many results it has.
    pub fn result_count(&self) -> usize {
        self.0.results().len()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&print::function(&self.0, &self.0.graph, self.0.root).text)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A text in the notation, and how to read it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Source<'a> {
    text: &'a str,
    file: &'a str,
    entry: Option<&'a str>,
    ops: Vec<&'static OwnOp>,
}

impl<'a> Source<'a> {
    /// Starts from this text.
    pub fn new(text: &'a str) -> Self {
        Source { text, file: upat_engine::UNNAMED_FILE, entry: None, ops: Vec::new() }
    }

    /// The name by which errors call the text.
    pub fn file(self, file: &'a str) -> Self {
        Source { file, ..self }
    }

    /// The function that [`Source::parse`] reads.
    pub fn entry(self, name: &'a str) -> Self {
        Source { entry: Some(name), ..self }
    }

    /// Lets the text call an op that `upat!` declared.
    pub fn op(mut self, op: &'static OwnOp) -> Self {
        self.ops.push(op);
        self
    }

    /// The entry, with the functions that it calls inlined.
    pub fn parse(&self) -> Result<Program> {
        Module::parse(self.file, self.text, &self.ops)?
            .entry(self.entry)
            .map(|program| Program(Arc::new(program)))
            .map_err(|error| error.or_kind(crate::ErrorKind::Program))
    }

    /// The `kernel` function that is the entry, else the only one.
    pub fn kernel(&self) -> Result<crate::Kernel> {
        crate::Kernel::of_text(self.file, self.text, self.entry, &self.ops)
            .map_err(|error| error.or_kind(crate::ErrorKind::Program))
    }

    /// Whether the entry is a `kernel` function.
    pub fn is_kernel(&self) -> Result<bool> {
        Ok(Module::parse(self.file, self.text, &self.ops)?.is_kernel(self.entry))
    }

    /// Each tensor function that is not a template.
    pub fn parse_all(&self) -> Result<Vec<Program>> {
        Module::parse(self.file, self.text, &self.ops)?
            .programs()
            .map(|program| Ok(Program(Arc::new(program?))))
            .collect()
    }
}
