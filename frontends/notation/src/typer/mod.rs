//! Builds a typed program from parameters, literals and elementwise ops. Text and the Rust builder both come here.

mod arrays;
mod body;
mod complex;
mod float8;
mod launches;
mod literals;
mod loops;
mod ordered;
mod sizes;
mod tensor_ops;

use literals::Table;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::ops::RangeInclusive;
use std::rc::Rc;
use upat_engine::MOST_DIM;
use upat_engine::print::type_text;
use upat_engine::{
    Constant, DType, DTypes, Facts, Graph, Id, Number, Op, OwnOp, Place, Program, Requirement, Result, Role, Slot, Type,
};
use upat_engine::{bail, eval};

#[derive(Clone)]
pub enum Value {
    Node(Id),
    /// A literal or a term of literals, which has no type yet.
    Untyped(usize),
    List(Rc<[Value]>),
    Tuple(Rc<[Value]>),
    Type(DType),
    /// A `let mut` name.
    Mutable(usize),
    /// A `kernel` function, by its place in its file.
    Kernel(usize),
    /// The rest are only in kernels. A complex type is known by the dtype of its parts.
    ComplexType(DType),
    Complex(Id, Id),
    Array(usize),
    Nothing,
}

impl Value {
    /// The typed values that it is or holds.
    pub fn nodes(&self) -> Vec<Id> {
        match self {
            Value::Node(id) => vec![*id],
            Value::List(items) | Value::Tuple(items) => items.iter().flat_map(Value::nodes).collect(),
            _ => Vec::new(),
        }
    }

    pub fn tuple(items: Vec<Value>) -> Result<Value> {
        if items.is_empty() || items.iter().any(|item| matches!(item, Value::Tuple(_))) {
            bail!("a tuple holds at least one value, and no other tuple");
        }
        Ok(Value::Tuple(items.into()))
    }
}

pub enum Size {
    Fixed(i128),
    Value(Id),
}

pub(crate) struct Untyped {
    pub form: Form,
    is_float: bool,
    /// It holds a quotient of integers, and so cannot stand for a float.
    pub divides: bool,
}

pub(crate) enum Form {
    Literal(Number),
    Table(Rc<Table>),
    Op(Op, Vec<Value>),
}

pub struct Typer {
    pub graph: Graph,
    pub(crate) untyped: Vec<Untyped>,
    typed: FxHashMap<(usize, DType), Id>,
    params: Vec<Id>,
    names: FxHashMap<String, Id>,
    pub requirements: Vec<Requirement>,
    pub(crate) calls: Vec<upat_engine::Inlined>,
    /// Each size that is required to equal a plainer one.
    pub(crate) equal_sizes: FxHashMap<Id, Id>,
    /// The tensor literals so far, by their types and bytes.
    pub(crate) literals: FxHashMap<(Type, Vec<u8>), Id>,
    pub(crate) placed: usize,
    own_ops: Vec<&'static OwnOp>,
    /// What each `let mut` name of a tensor program stands for now.
    variables: Vec<Value>,
    loops: Vec<loops::OpenLoop>,
    /// Each parameter's number, and the value that takes over its buffer.
    overwrites: Vec<(usize, Id)>,
    /// Those of the kernels that a tensor program has launched.
    sites: Vec<(Place, String)>,
    /// The statements so far, if this is a kernel.
    pub(crate) body: Option<body::Body>,
}

pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near = upat_engine::nearest(name, known).filter(|_| name.len() > 2 && name.len() < 100);
    near.map_or(String::new(), |near| format!("; did you mean `{near}`?"))
}

pub(crate) fn arguments(count: usize) -> String {
    format!("{count} argument{}", if count == 1 { "" } else { "s" })
}

impl Typer {
    pub fn new(own_ops: &[&'static OwnOp]) -> Self {
        Typer {
            graph: Graph::default(),
            untyped: Vec::new(),
            typed: FxHashMap::default(),
            params: Vec::new(),
            names: FxHashMap::default(),
            requirements: Vec::new(),
            equal_sizes: FxHashMap::default(),
            literals: FxHashMap::default(),
            calls: Vec::new(),
            placed: 0,
            own_ops: own_ops.to_vec(),
            variables: Vec::new(),
            loops: Vec::new(),
            overwrites: Vec::new(),
            sites: Vec::new(),
            body: None,
        }
    }

    fn declare(&mut self, name: &str, ty: Type, role: Role, facts: Facts) -> Result<Id> {
        if name.is_empty() {
            bail!("a name cannot be empty");
        }
        let id = self.graph.declare(name, ty, role, facts);
        if self.names.insert(name.into(), id).is_some() {
            bail!("`{name}` already names a parameter or a dimension");
        }
        Ok(id)
    }

    fn range(name: &str, range: Option<RangeInclusive<i128>>, most: Facts) -> Result<Facts> {
        match range.map(RangeInclusive::into_inner) {
            None => Ok(most),
            Some((lo, hi)) if lo > hi => bail!("the range {lo}..={hi} of `{name}` is empty"),
            Some((lo, hi)) if lo < most.lo || hi > most.hi => {
                bail!("the range of `{name}` must lie in {}..={}", most.lo, most.hi)
            }
            Some((lo, hi)) => Ok(Facts::between(lo, hi)),
        }
    }

    /// Whether a parameter or a dimension has this name.
    pub fn is_declared(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// The dimension with this name, declared if it is new.
    pub fn dim(&mut self, name: &str, range: Option<RangeInclusive<i128>>) -> Result<Id> {
        let (is_stated, facts) = (range.is_some(), Self::range(name, range, Facts::between(0, MOST_DIM))?);
        match self.names.get(name).copied().filter(|id| self.graph.variable(*id).role == Role::Dim) {
            Some(id) if is_stated && !self.narrow(id, facts) => {
                bail!("the ranges that are stated for `{name}` have nothing in common")
            }
            Some(id) => Ok(id),
            None => self.declare(name, DType::Index.into(), Role::Dim, facts),
        }
    }

    /// Narrows the range of a parameter or a dimension, which each call checks, unless that would leave none.
    pub(crate) fn narrow(&mut self, variable: Id, range: Facts) -> bool {
        let Some(facts) = self.graph.facts(variable).both(&range) else { return false };
        self.graph.narrow_variable(variable, facts);
        true
    }

    /// A parameter that each call gives.
    pub fn param(
        &mut self,
        name: &str,
        dtype: DType,
        sizes: &[Size],
        range: Option<RangeInclusive<i128>>,
    ) -> Result<Id> {
        let id = self.variable(name, dtype, sizes, range, Role::Param(self.params.len()))?;
        self.params.push(id);
        Ok(id)
    }

    /// A `const` parameter, which has no value yet.
    pub fn constant_param(
        &mut self,
        name: &str,
        dtype: DType,
        sizes: &[Size],
        range: Option<RangeInclusive<i128>>,
    ) -> Result<Id> {
        let variable = self.variable(name, dtype, sizes, range, Role::Constant(self.graph.constants().len()))?;
        if self.graph.dims(variable).iter().any(|dim| self.graph.int(*dim).is_none()) {
            bail!("the sizes of the constant `{name}` must be numbers, since its value is known when compiling");
        }
        self.graph.add_constant(Constant { variable, elements: None, is_literal: false });
        Ok(variable)
    }

    fn variable(
        &mut self,
        name: &str,
        dtype: DType,
        sizes: &[Size],
        range: Option<RangeInclusive<i128>>,
        role: Role,
    ) -> Result<Id> {
        if dtype.is_float8() && (self.body.is_some() || sizes.is_empty()) {
            bail!("`{name}` cannot be {dtype}: 8-bit floats are only for tensors, outside kernels");
        }
        if range.is_some() && !dtype.is_int() {
            bail!("only an integer can have a range, and `{name}` is {dtype}");
        }
        let mut dims = Vec::new();
        for size in sizes {
            dims.push(match size {
                Size::Fixed(size) if *size < 0 => bail!("`{name}` has the negative size {size}"),
                Size::Fixed(size) => self.constant(Number::Int(*size), DType::Index)?,
                Size::Value(id) => self.at_least(&Value::Node(*id), 0, "a size")?,
            });
        }
        let ty = Type { dtype, lanes: 1, shape: self.graph.shape(&dims) };
        let id = self.declare(name, ty, role, Self::range(name, range, Facts::stored(dtype))?)?;
        if dims.iter().all(|dim| self.graph.int(*dim).is_some()) { self.limit_size(id) } else { Ok(id) }
    }

    /// Whether nothing that a call gives goes into a value.
    pub(crate) fn is_constant(&self, value: &Value) -> bool {
        let parts = self.graph.postorder(&value.nodes());
        parts.into_iter().all(|id| self.graph.op(id) != Op::Var || self.graph.as_constant(id).is_some())
    }

    pub fn requirement_count(&self) -> usize {
        self.requirements.len()
    }

    /// Gives a place to the requirements that have none yet, and starts their messages with `context`.
    pub fn describe_requirements(&mut self, place: &Place, context: &str) {
        self.requirements[self.placed..].iter_mut().for_each(|requirement| requirement.failure.insert_str(0, context));
        self.place_requirements(|| place.clone());
    }

    /// Gives a place to the requirements that have none yet.
    pub fn place_requirements(&mut self, place: impl Fn() -> Place) {
        self.requirements[self.placed..].iter_mut().for_each(|requirement| requirement.place = Some(place()));
        self.placed = self.requirements.len();
    }

    pub fn finish(mut self, name: &str, result: Value, place: Place) -> Result<Program> {
        let items = if let Value::Tuple(items) = result { items.to_vec() } else { vec![result] };
        let results: Vec<Id> = items.iter().map(|item| self.typed(item, None)).collect::<Result<_>>()?;
        let is_sized = |dim: &Id| self.params.iter().any(|param| self.graph.dims(*param).contains(dim));
        if let Some((name, _)) =
            self.names.iter().find(|(_, id)| self.graph.variable(**id).role == Role::Dim && !is_sized(id))
        {
            bail!("no parameter has the dimension `{name}` as one of its sizes, so no call could bind it");
        }
        let overwrites = self.overwritten(&results)?;
        let root = self.graph.list(&results);
        let sites = std::mem::take(&mut self.sites);
        Ok(Program { overwrites, ..self.into_program(name, root, place, sites) })
    }

    pub(crate) fn into_program(self, name: &str, root: Id, place: Place, sites: Vec<(Place, String)>) -> Program {
        let Typer { graph, params, requirements, calls, .. } = self;
        let (result_names, overwrites) = Default::default();
        Program { root, graph, name: name.into(), place, params, result_names, requirements, sites, calls, overwrites }
    }

    pub(crate) fn untyped(&mut self, form: Form, is_float: bool, divides: bool) -> Value {
        self.untyped.push(Untyped { form, is_float, divides });
        Value::Untyped(self.untyped.len() - 1)
    }

    pub fn literal(&mut self, number: Number) -> Value {
        match number {
            Number::Bool(value) => Value::Node(self.graph.truth(value)),
            _ => self.untyped(Form::Literal(number), matches!(number, Number::Float(_)), false),
        }
    }

    fn number(&self, value: &Value) -> Option<Number> {
        let Value::Untyped(number) = value else { return None };
        if let Form::Literal(number) = self.untyped[*number].form { Some(number) } else { None }
    }

    fn constant(&mut self, number: Number, dtype: DType) -> Result<Id> {
        Ok(self.graph.bits(dtype.into(), bits_of(number, dtype)?))
    }

    /// The node for `value`. If that has no type yet it takes `dtype`, or else `index` or `f32`.
    pub fn typed(&mut self, value: &Value, dtype: Option<DType>) -> Result<Id> {
        let root = match value {
            Value::Node(id) => return Ok(*id),
            Value::Untyped(root) => *root,
            Value::List(_) => return self.tabled(value).and_then(|table| self.typed(&table, dtype)),
            Value::Tuple(_) => bail!("expected a value, found a tuple; unpack it with `let (a, b) = ..`"),
            Value::Type(dtype) => bail!("expected a value, found the type `{dtype}`"),
            Value::ComplexType(_) => bail!("expected a value, found a type"),
            Value::Complex(..) => {
                bail!("expected a real number, found a complex one; take its `real`, `imag` or `abs`")
            }
            Value::Array(_) => bail!("expected a value, found an array; take an element, as in `x[i]`"),
            Value::Kernel(_) => bail!("expected a value, found a kernel; run it with `launch` or `forall`"),
            Value::Mutable(_) | Value::Nothing => bail!("expected a value, but this has none"),
        };
        let dtype = dtype.unwrap_or(if self.untyped[root].is_float { DType::F32 } else { DType::Index });
        if self.untyped[root].divides && dtype.is_real() {
            bail!(
                "a quotient of integer literals cannot stand for {dtype}; write one of them as a float, as in `1.0 / 2`"
            );
        }
        match &self.untyped[root].form {
            Form::Literal(number) => return self.constant(*number, dtype),
            Form::Table(table) => return self.typed_table(&table.clone(), dtype),
            Form::Op(..) if dtype.is_float8() => {
                return self.typed(value, Some(DType::F32)).map(|wide| self.convert(wide, dtype));
            }
            Form::Op(..) => {}
        }
        let (mut stack, mut needed) = (vec![root], FxHashSet::default());
        while let Some(next) = stack.pop() {
            if let (Form::Op(_, args), false) = (&self.untyped[next].form, self.typed.contains_key(&(next, dtype)))
                && needed.insert(next)
            {
                stack.extend(
                    args.iter().filter_map(|arg| if let Value::Untyped(inner) = arg { Some(*inner) } else { None }),
                );
            }
        }
        let mut needed: Vec<usize> = needed.into_iter().collect();
        needed.sort();
        for next in needed {
            let Form::Op(op, args) = &self.untyped[next].form else { continue };
            let (op, args) = (*op, args.clone());
            let operands = args.iter().map(|arg| self.typed(arg, Some(dtype))).collect::<Result<Vec<_>>>()?;
            let id = self.checked(op, &operands)?;
            self.typed.insert((next, dtype), id);
        }
        Ok(self.typed[&(root, dtype)])
    }

    /// The type that untyped values take beside `neighbours`.
    pub(crate) fn common<'v>(&self, neighbours: impl Iterator<Item = &'v Value> + Clone) -> DType {
        let typed = neighbours
            .clone()
            .find_map(|value| if let Value::Node(id) = value { Some(self.graph.dtype(*id)) } else { None });
        let is_float = |value: &Value| matches!(value, Value::Untyped(number) if self.untyped[*number].is_float);
        typed.unwrap_or(if neighbours.into_iter().any(is_float) { DType::F32 } else { DType::Index })
    }

    pub fn elementwise(&mut self, op: Op, args: &[Value]) -> Result<Value> {
        if let Some(Value::Complex(real, _)) = args.iter().find(|arg| matches!(arg, Value::Complex(..))) {
            return self.complex_op(op, args, self.graph.dtype(*real));
        }
        let args = &args.iter().map(|arg| self.tabled(arg)).collect::<Result<SmallVec<[Value; 3]>>>()?[..];
        let (info, first) = (op.info(), usize::from(op == Op::Select));
        let untyped = |arg: &Value| if let Value::Untyped(number) = arg { Some(&self.untyped[*number]) } else { None };
        if let Some(parts) = args[first..].iter().map(untyped).collect::<Option<Vec<_>>>() {
            let is_float = info.dtypes == DTypes::FLOAT || parts.iter().any(|part| part.is_float);
            let divides = parts.iter().any(|part| part.divides) || op == Op::Div && !is_float;
            let numbers = args.iter().map(|arg| self.number(arg)).collect::<Option<Vec<_>>>().filter(|_| first == 0);
            if let Some(number) =
                numbers.and_then(|numbers| fold(op, &numbers, is_float)).filter(|_| !(divides && is_float))
            {
                return Ok(if info.result == Slot::Bool {
                    self.literal(number)
                } else {
                    self.untyped(Form::Literal(number), is_float, divides)
                });
            }
            if info.result == Slot::T {
                let mut args = args.to_vec();
                for condition in &mut args[..first] {
                    *condition = Value::Node(self.typed(condition, Some(DType::Bool))?);
                }
                return Ok(self.untyped(Form::Op(op, args), is_float, divides));
            }
        }
        let dtype = self.common(args[first..].iter());
        let typed = |(place, arg)| self.typed(arg, Some(if place < first { DType::Bool } else { dtype }));
        let operands = args.iter().enumerate().map(typed).collect::<Result<SmallVec<[Id; 3]>>>()?;
        if dtype.is_float8() && operands[first..].iter().all(|operand| self.graph.dtype(*operand) == dtype) {
            return self.in_f32(dtype, &operands, |this, wide| this.checked(op, wide)).map(Value::Node);
        }
        self.checked(op, &operands).map(Value::Node)
    }

    pub(crate) fn checked(&mut self, op: Op, operands: &[Id]) -> Result<Id> {
        let (values, dtypes) = (&operands[usize::from(op == Op::Select)..], op.info().dtypes);
        let (dtype, label, last) = (self.graph.dtype(values[0]), op.label(), values[values.len() - 1]);
        if op == Op::Select && self.graph.dtype(operands[0]) != DType::Bool {
            bail!("the condition of `select` is {}, not bool", type_text(&self.graph, operands[0]));
        }
        if self.graph.dtype(last) != dtype {
            let (a, b) = (type_text(&self.graph, values[0]), type_text(&self.graph, last));
            bail!("`{label}` cannot take {a} and {b}; nothing converts implicitly, so cast one, as in `{dtype}(..)`");
        }
        if !dtypes.has(dtype) {
            bail!("`{label}` takes {dtypes}, not {dtype}");
        }
        let count = self.graph.facts(last);
        if matches!(op, Op::Shl | Op::Shr) && dtype == DType::Index && (count.hi < 0 || count.lo > 62) {
            bail!("an `index` shifts by 0..=62, not by {}", upat_engine::print::excerpt(&self.graph, last));
        }
        let operands = self.broadcast(label, operands)?;
        let id = self.graph.make(op, &operands);
        // Nothing bounds a kernel's locals, so there an index that may outgrow 64 bits wraps.
        if self.body.is_some() && self.graph.dtype(id) == DType::Index && !self.graph.facts(id).fits(DType::I64) {
            let words: Vec<Id> = operands.iter().map(|operand| self.graph.cast(*operand, DType::I64)).collect();
            let word = self.graph.make(op, &words);
            return Ok(self.graph.cast(word, DType::Index));
        }
        self.limit_count(id).map(|()| id)
    }

    pub fn cast(&mut self, value: &Value, dtype: DType) -> Result<Value> {
        let id = self.typed(value, Some(dtype).filter(|dtype| *dtype != DType::Bool))?;
        Ok(Value::Node(self.convert(id, dtype)))
    }

    pub fn own(&mut self, op: &'static OwnOp, args: &[Value]) -> Result<Value> {
        let slots = op.operands();
        if args.len() != slots.len() {
            bail!("`{}` takes {}, but is given {}", op.name(), arguments(slots.len()), args.len());
        }
        let args = args.iter().map(|arg| self.tabled(arg)).collect::<Result<Vec<_>>>()?;
        let mut operands = Vec::new();
        for (arg, slot) in args.iter().zip(slots) {
            let usual =
                self.common(args.iter().zip(slots).filter(|other| other.1.class == slot.class).map(|other| other.0));
            let dtype = [usual, DType::F32].into_iter().chain(slot.dtypes.iter()).find(|dtype| slot.dtypes.has(*dtype));
            operands.push(self.typed(arg, dtype)?);
        }
        if let Some(&operand) = operands.iter().find(|id| self.graph.dtype(**id).is_float8()) {
            bail!("`{}` does not take {}", op.name(), self.graph.dtype(operand));
        }
        if op.is_on_tensors() {
            return self.own_tensor_op(op, &operands).map(Value::Node);
        }
        let operands = self.broadcast(op.name(), &operands)?;
        let Some(id) = self.graph.own(op, &operands) else {
            let types: Vec<_> = operands.iter().map(|id| self.graph.dtype(*id).name()).collect();
            bail!("`{}` does not take {}", op.name(), types.join(" and "));
        };
        Ok(Value::Node(id))
    }

    pub(crate) fn has_own_op(&self, name: &str) -> bool {
        self.own_ops.iter().any(|op| op.name() == name)
    }

    /// A built-in function. `others` are the names that a misspelt one may also have meant.
    pub fn call<'n>(&mut self, name: &str, args: &[Value], others: impl Iterator<Item = &'n str>) -> Result<Value> {
        let is_public = |op: &Op| op.symbol().is_none() && (Op::Max..=Op::Trunc).contains(op);
        if let Some(op) = self.own_ops.iter().find(|op| op.name() == name) {
            return self.own(op, args);
        }
        if let Some(value) = self.kernel_call(name, args)? {
            return Ok(value);
        }
        let in_kernel = self.body.is_some();
        if let (Some(complex), [value]) =
            (crate::syntax::parser::COMPLEX.iter().find(|complex| in_kernel && complex.0 == name), args)
        {
            return self.complex_cast(value, complex.1);
        }
        let (dtype, op) = (DType::named(name), Op::named(name).filter(is_public));
        let tensor_op = tensor_ops::USAGE.iter().find(|usage| usage.0 == name);
        if in_kernel && dtype.is_some_and(DType::is_float8) {
            bail!("a kernel has no 8-bit floats; convert them in a tensor program");
        }
        if in_kernel && tensor_op.is_some() && name != "bitcast" {
            bail!("`{name}` works on tensors, and a kernel on one element at a time");
        }
        let Some(count) = dtype.map(|_| 1).or(op.map(|op| op.info().operands.len())).or(tensor_op.map(|usage| usage.1))
        else {
            let ops =
                Op::ALL.iter().copied().filter(is_public).map(Op::name).chain(DTypes::STORED.iter().map(DType::name));
            let own = arrays::USAGE.iter().map(|usage| usage.0).filter(|_| in_kernel);
            let known: Vec<&str> = ops.chain(tensor_ops::USAGE.iter().map(|usage| usage.0)).chain(own).collect();
            bail!("unknown function `{name}`{}", suggest(name, known.into_iter().chain(others)));
        };
        if args.len() != count && (name, args.len()) != ("pad", 2) {
            let usage = tensor_op.map_or(String::new(), |usage| format!(": `{name}({})`", usage.2));
            bail!("`{name}` takes {}, but is given {}{usage}", arguments(count), args.len());
        }
        match (dtype, op) {
            (Some(dtype), _) => self.cast(&args[0], dtype),
            (_, Some(op)) => self.elementwise(op, args),
            _ if name == "top_k" => {
                let pair = ["top_values", "top_places"].map(|part| self.any_tensor_op(part, args).map(Value::Node));
                Value::tuple(pair.into_iter().collect::<Result<_>>()?)
            }
            _ if name == "overwrite" => self.overwrite(&args[0], &args[1]),
            _ => self.any_tensor_op(name, args).and_then(|id| self.limit_size(id)).map(Value::Node),
        }
    }
}

/// An op on literals: exact on integers, and in `f64` on floats.
fn fold(op: Op, numbers: &[Number], is_float: bool) -> Option<Number> {
    if is_float && op.info().dtypes.has(DType::F64) && op.info().result == Slot::T {
        let bits: Vec<u64> = numbers.iter().map(|number| number.as_f64().to_bits()).collect();
        return eval::scalar(op, DType::F64, DType::F64, &bits).map(|bits| Number::from_bits(DType::F64, bits));
    }
    // What `!` gives depends on the width, which is not known yet.
    Number::apply(op, numbers).defined().filter(|_| op != Op::Not)
}

/// A literal as an element of `dtype`, which it must fit.
pub(crate) fn bits_of(number: Number, dtype: DType) -> Result<u64> {
    match number.to_bits(dtype) {
        Some(bits) => Ok(bits),
        None if matches!(number, Number::Float(_)) && !dtype.is_real() => {
            bail!("the literal {number} is a float, but {dtype} is needed")
        }
        None if dtype == DType::Bool => bail!("the literal {number} is not a bool; write `true` or `false`"),
        None => bail!("the literal {number} does not fit {dtype}"),
    }
}
