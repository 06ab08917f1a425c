//! What an operator sees of its node: inputs, attributes, and the values that must be known when compiling.

use crate::fold::settled;
use crate::importer::{Importer, Scope};
use crate::proto;
use std::cell::Cell;
use upat_engine::{DType, Error, Graph, Id, Number, Op, Result, Role, bail};
use upat_notation::{Typer, Value};

/// These change no result of ours: they are hints, or concern training or types that are refused.
const HARMLESS: [&str; 8] =
    ["accuracy_level", "consumed_inputs", "is_test", "kernel_shape", "round_mode", "saturate", "seed", "stash_type"];

/// Adds a formula in the notation to the program. Its names are Rust variables, or given as in `name = value`.
macro_rules! eval {
    ($node:expr, $text:expr $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        let names = vec![$((stringify!($name), eval!(@operand $name $($value)?))),*];
        $node.formula($text, names)
    }};
    (@operand $name:ident) => { $crate::node::AsOperand::operand(&$name) };
    (@operand $name:ident $value:expr) => { $crate::node::AsOperand::operand(&$value) };
}
pub(crate) use eval;

/// What a name in a formula stands for.
pub enum Operand {
    Value(Value),
    Literal(Number),
    List(Vec<Operand>),
}

pub trait AsOperand {
    fn operand(&self) -> Operand;
}

macro_rules! operands {
    ($($from:ty => |$value:ident| $operand:expr;)*) => {$(
        impl AsOperand for $from {
            fn operand(&self) -> Operand {
                let $value = *self;
                $operand
            }
        }
    )*};
}

operands! {
    Id => |id| Operand::Value(Value::Node(id));
    DType => |dtype| Operand::Value(Value::Type(dtype));
    bool => |truth| Operand::Literal(truth.into());
    i64 => |number| Operand::Literal(number.into());
    u32 => |number| Operand::Literal(number.into());
    usize => |number| Operand::Literal((number as u64).into());
    f64 => |number| Operand::Literal(number.into());
}

impl<T: AsOperand> AsOperand for [T] {
    fn operand(&self) -> Operand {
        Operand::List(self.iter().map(T::operand).collect())
    }
}

impl<T: AsOperand> AsOperand for Vec<T> {
    fn operand(&self) -> Operand {
        self[..].operand()
    }
}

impl<T: AsOperand, const N: usize> AsOperand for [T; N] {
    fn operand(&self) -> Operand {
        self[..].operand()
    }
}

impl<T: AsOperand + ?Sized> AsOperand for &T {
    fn operand(&self) -> Operand {
        T::operand(self)
    }
}

impl Operand {
    fn value(self, typer: &mut Typer) -> Value {
        match self {
            Operand::Value(value) => value,
            Operand::Literal(number) => typer.literal(number),
            Operand::List(items) => Value::List(items.into_iter().map(|item| item.value(typer)).collect()),
        }
    }
}

impl Importer<'_> {
    /// The value of a formula. One that is a size is in its normal form.
    pub fn formula(&mut self, text: &str, names: Vec<(&'static str, Operand)>) -> Result<Id> {
        let names: Vec<_> = names.into_iter().map(|(name, operand)| (name, operand.value(&mut self.typer))).collect();
        let value = self.typer.formula(text, names)?;
        let id = self.typer.typed(&value, None)?;
        let graph = &mut self.typer.graph;
        Ok(if graph.ty(id) == DType::Index.into() && graph.is_size(id) { settled(graph, id) } else { id })
    }
}

pub struct Node<'n, 'm> {
    pub importer: &'n mut Importer<'m>,
    pub proto: &'m proto::Node,
    pub scope: &'n Scope<'n, 'm>,
    /// [`Id::NONE`] for one that is left out.
    inputs: Vec<Id>,
    /// Each with whether the operator has read it.
    attributes: Vec<(&'m str, &'m proto::Attribute, Cell<bool>)>,
}

impl<'n, 'm> Node<'n, 'm> {
    pub fn new(
        importer: &'n mut Importer<'m>,
        proto: &'m proto::Node,
        scope: &'n Scope<'n, 'm>,
        inputs: Vec<Id>,
        attributes: Vec<(&'m str, &'m proto::Attribute)>,
    ) -> Self {
        let attributes = attributes.into_iter().map(|(name, attribute)| (name, attribute, Cell::new(false))).collect();
        Node { importer, proto, scope, inputs, attributes }
    }

    /// An attribute that the operator has not read might change its outputs, and so is an error.
    pub fn check_all_read(&self) -> Result<()> {
        let is_ignored = |name: &str| HARMLESS.contains(&name) || name.starts_with('_');
        match self.attributes.iter().find(|(name, _, is_read)| !is_read.get() && !is_ignored(name)) {
            Some((name, ..)) => bail!("its attribute `{name}` is not supported"),
            None => Ok(()),
        }
    }

    pub fn formula(&mut self, text: &str, names: Vec<(&'static str, Operand)>) -> Result<Id> {
        self.importer.formula(text, names)
    }

    pub fn graph(&mut self) -> &mut Graph {
        &mut self.importer.typer.graph
    }

    pub fn opset(&self) -> i64 {
        self.scope.opset
    }

    /// Whether the model reads this output.
    pub fn wants(&self, place: usize) -> bool {
        self.proto.outputs.get(place).is_some_and(|name| !name.is_empty())
    }

    /// An input that may be a sequence, which is a list.
    pub fn any_input(&self, place: usize) -> Option<Id> {
        self.inputs.get(place).copied().filter(|input| *input != Id::NONE)
    }

    pub fn optional(&self, place: usize) -> Result<Option<Id>> {
        match self.any_input(place) {
            Some(input) if self.dtype(input) == DType::Void => bail!("its input {place} is a sequence, and no tensor"),
            input => Ok(input),
        }
    }

    pub fn input(&self, place: usize) -> Result<Id> {
        self.optional(place)?.map_or_else(|| bail!("it needs input {place}"), Ok)
    }

    /// The inputs from this place on.
    pub fn inputs_from(&self, first: usize) -> Result<Vec<Id>> {
        (first..self.inputs.len()).map(|place| self.input(place)).collect()
    }

    /// The first so many inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[Id; N]> {
        let inputs = (0..N).map(|place| self.input(place)).collect::<Result<Vec<_>>>()?;
        Ok(inputs.try_into().expect("there are so many"))
    }

    /// All inputs, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<Id>> {
        (0..self.inputs.len().max(1)).map(|place| self.input(place)).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'m proto::Attribute> {
        let (_, attribute, is_read) = self.attributes.iter().find(|attribute| attribute.0 == name)?;
        is_read.set(true);
        Some(attribute)
    }

    /// An attribute, unless it has another kind than the one with this number.
    fn of_kind(&self, name: &str, kind: i32, what: &str) -> Result<Option<&'m proto::Attribute>> {
        match self.attribute(name) {
            Some(attribute) if attribute.kind != 0 && attribute.kind != kind => {
                bail!("its attribute `{name}` must be {what}")
            }
            attribute => Ok(attribute),
        }
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.of_kind(name, 2, "an integer")?.map(|attribute| attribute.int))
    }

    pub fn int(&self, name: &str, usual: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(usual))
    }

    pub fn needed_int(&self, name: &str) -> Result<i64> {
        self.optional_int(name)?.map_or_else(|| bail!("it needs the attribute `{name}`"), Ok)
    }

    pub fn flag(&self, name: &str, usual: bool) -> Result<bool> {
        Ok(self.int(name, usual.into())? != 0)
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.of_kind(name, 1, "a float")?.map(|attribute| attribute.float.into()))
    }

    /// ONNX's defaults are `f32` too.
    pub fn float(&self, name: &str, usual: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(usual.into()))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.of_kind(name, 7, "a list of integers")?.map(|attribute| attribute.ints.clone()))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.of_kind(name, 3, "a string")?.map(|attribute| String::from_utf8_lossy(&attribute.text).into()))
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f32>> {
        Ok(self.of_kind(name, 6, "a list of floats")?.map(|attribute| attribute.floats.clone()).unwrap_or_default())
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        let texts = self.of_kind(name, 8, "a list of strings")?.into_iter().flat_map(|attribute| &attribute.texts);
        Ok(texts.map(|text| String::from_utf8_lossy(text).into()).collect())
    }

    /// An attribute that is one of these words, and the first unless it is given.
    pub fn choice(&self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        let Some(text) = self.text(name)? else { return Ok(words[0]) };
        match words.iter().find(|word| **word == text) {
            Some(word) => Ok(word),
            None => bail!("its `{name}` is `{text}`, and must be one of {}", words.join(", ")),
        }
    }

    pub fn dtype(&self, x: Id) -> DType {
        self.importer.typer.graph.dtype(x)
    }

    pub fn dims(&self, x: Id) -> Vec<Id> {
        self.importer.typer.graph.dims(x).to_vec()
    }

    pub fn rank(&self, x: Id) -> usize {
        self.importer.typer.graph.dims(x).len()
    }

    /// The sizes of a tensor that must have so many.
    pub fn shape<const N: usize>(&self, x: Id) -> Result<[Id; N]> {
        self.dims(x).try_into().or_else(|_| bail!("it needs a tensor of {N} axes, and has one of {}", self.rank(x)))
    }

    pub fn size(&mut self, size: i64) -> Id {
        self.graph().index(size)
    }

    pub fn product(&mut self, sizes: &[Id]) -> Id {
        self.graph().product(sizes)
    }

    /// A size's value, if it is the same in each call.
    pub fn known(&self, size: Id) -> Option<i64> {
        self.importer.typer.graph.int(size).map(|size| size as i64)
    }

    /// A size that must be the same in each call.
    pub fn fixed(&mut self, size: Id) -> Result<i64> {
        self.known(size).ok_or_else(|| self.demand(size))
    }

    /// The elements of a tensor as scalars, which may depend on dimensions. Each integer is an `index`.
    pub fn scalars(&mut self, x: Id) -> Result<Vec<Id>> {
        let Importer { folder, typer, .. } = &mut *self.importer;
        folder.scalars(&mut typer.graph, x).map(|scalars| scalars.to_vec()).ok_or_else(|| self.demand(x))
    }

    /// The elements of a tensor of integers, as sizes.
    pub fn sizes(&mut self, x: Id) -> Result<Vec<Id>> {
        if self.dtype(x).is_int() { self.scalars(x) } else { bail!("it needs integers, and has {}", self.dtype(x)) }
    }

    /// The elements of a tensor that must be the same in each call.
    pub fn numbers(&mut self, x: Id) -> Result<Vec<Number>> {
        let scalars = self.scalars(x)?;
        scalars.into_iter().map(|scalar| self.graph().number(scalar).ok_or_else(|| self.demand(scalar))).collect()
    }

    pub fn integers(&mut self, x: Id) -> Result<Vec<i64>> {
        self.sizes(x)?.into_iter().map(|size| self.fixed(size)).collect()
    }

    /// A list of integers that older opsets have as an attribute, and newer ones as an input.
    pub fn attribute_or_input(&mut self, name: &str, place: usize) -> Result<Option<Vec<Id>>> {
        match (self.ints(name)?, self.optional(place)?) {
            (Some(values), _) => Ok(Some(values.into_iter().map(|value| self.size(value)).collect())),
            (None, input) => input.map(|input| self.sizes(input)).transpose(),
        }
    }

    /// Such a list of different axes of a tensor with this rank.
    pub fn axes(&mut self, place: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(given) = self.attribute_or_input("axes", place)? else { return Ok(None) };
        let mut axes = Vec::new();
        for value in given {
            let axis = axis(self.fixed(value)?, rank)?;
            if axes.contains(&axis) {
                bail!("the axis {axis} is listed twice");
            }
            axes.push(axis);
        }
        Ok(Some(axes))
    }

    /// The attribute `axis`, as one of `x`.
    pub fn axis(&self, x: Id, usual: i64) -> Result<usize> {
        axis(self.int("axis", usual)?, self.rank(x))
    }

    /// The error for a value that is needed when compiling. If the user has offered all that it depends on, the next
    /// attempt takes that as constant.
    pub fn demand(&mut self, value: Id) -> Error {
        let Importer { typer, model, needed, .. } = &mut *self.importer;
        let graph = &typer.graph;
        let mut parts = graph.postorder(&[value]);
        parts.extend(graph.postorder(&parts.iter().flat_map(|part| graph.dims(*part)).copied().collect::<Vec<_>>()));
        let named = |is_wanted: fn(Role) -> bool| {
            let variables = parts.iter().filter(|part| graph.op(**part) == Op::Var).map(|part| graph.variable(*part));
            let mut names: Vec<String> =
                variables.filter(|own| is_wanted(own.role)).map(|own| own.name.clone()).collect();
            names.sort();
            names.dedup();
            names
        };
        let inputs = named(|role| matches!(role, Role::Param(_)));
        let dims = named(|role| role == Role::Dim);
        let message = if !inputs.is_empty() {
            if inputs.iter().all(|name| model.offered.values.contains_key(name)) {
                needed.inputs.extend(inputs.clone());
            }
            format!(
                "the value of the input `{}`, which must then be small, and be given when compiling",
                inputs.join("` and `")
            )
        } else if !dims.is_empty() {
            if dims.iter().all(|name| model.offered.dims.contains_key(name)) {
                needed.dims.extend(dims.clone());
            }
            format!("the dimension `{}`, which must then be given when compiling", dims.join("` and `"))
        } else if !named(|role| matches!(role, Role::Counter | Role::Carried(_))).is_empty() {
            "the iteration of a loop".into()
        } else {
            "more data than can be worked out when compiling".into()
        };
        Error::new(format_args!("a shape, an axis or a branch depends on {message}"))
    }
}

/// An axis that may count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    match rank as i64 {
        count if (-count..count).contains(&axis) => Ok(axis.rem_euclid(count) as usize),
        _ => bail!("a tensor of {rank} axes has no axis {axis}"),
    }
}

/// The one item of a list.
pub fn only<T>(mut items: Vec<T>) -> Result<T> {
    match (items.pop(), items.len()) {
        (Some(item), 0) => Ok(item),
        (item, rest) => bail!("it needs one number, and has {}", rest + usize::from(item.is_some())),
    }
}
