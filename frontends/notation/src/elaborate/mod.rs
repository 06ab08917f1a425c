//! Runs a function's code on a [`Typer`], and so inlines the functions that it calls.

mod kernels;
mod origins;
mod statements;

use crate::syntax::lexer::Source;
use crate::syntax::parser::{self, COMPLEX, Code, Codes, Dim, Function, Kind, Param};
use crate::typer::{Size, Typer, Value, suggest};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;
use upat_engine::kernel::ArgumentType;
use upat_engine::{DType, Id, Op, OwnOp, Program, Result, SourceFile, bail};

const DEEPEST_CALL: usize = 100;
const MOST_NOTED_CALLS: usize = 1 << 20;
/// The most steps that inlining may take.
const MOST_STEPS: usize = 20_000_000;

/// The functions of one source text.
pub struct Module<'a> {
    pub(crate) source: Source<'a>,
    /// What origins point into. A front end's formulas have none, since they come from its nodes.
    file: Option<Arc<SourceFile>>,
    pub(crate) functions: Vec<Function<'a>>,
    numbers: FxHashMap<&'a str, usize>,
    pub(crate) own_ops: &'a [&'static OwnOp],
}

pub(crate) type Scope<'a> = FxHashMap<&'a str, Value>;

impl<'a> Module<'a> {
    pub fn parse(file: &str, text: &'a str, own_ops: &'a [&'static OwnOp]) -> Result<Self> {
        if text.len() > crate::MOST_SOURCE_BYTES {
            bail!("{file} is longer than {} MiB, which no source may be", crate::MOST_SOURCE_BYTES >> 20);
        }
        let source = Source::new(file, text);
        let (functions, mut numbers) = (parser::parse(&source)?, FxHashMap::default());
        for (number, function) in functions.iter().enumerate() {
            if numbers.insert(function.name, number).is_some() {
                return Err(
                    source.error(function.offset, format_args!("there is already a function `{}`", function.name))
                );
            }
        }
        if functions.is_empty() {
            return Err(source.error(0, "there is no function here; write one, as in `fn main(x: f32[4]) { x * 2.0 }`"));
        }
        Ok(Module { file: Some(Arc::new(source.to_file())), source, functions, numbers, own_ops })
    }

    /// The function called `name`, else `main`, else the last one.
    pub fn entry(&self, name: Option<&str>) -> Result<Program> {
        match (self.numbers.get(name.unwrap_or("main")), name) {
            (Some(number), _) => self.program(&self.functions[*number]),
            (None, None) => self.program(&self.functions[self.functions.len() - 1]),
            (None, Some(name)) => {
                let advice = suggest(name, self.functions.iter().map(|function| function.name));
                bail!("{} has no function `{name}`{advice}", self.source.place(0).file)
            }
        }
    }

    /// Each tensor function that is not a template.
    pub fn programs(&self) -> impl Iterator<Item = Result<Program>> {
        let is_typed = |function: &&Function| {
            function.kind == Kind::Plain && function.params.iter().all(|param| param.dtype.is_some())
        };
        self.functions.iter().filter(is_typed).map(|function| self.program(function))
    }

    fn program(&self, function: &Function<'a>) -> Result<Program> {
        if function.kind != Kind::Plain {
            let message = format!(
                "`{}` is no tensor program; launch it with `upat::Kernel`, or from a program with `forall`",
                function.name
            );
            return Err(self.source.error(function.offset, message));
        }
        let mut run = Run::new(self, Typer::new(self.own_ops));
        let mut scope = Scope::default();
        for param in &function.params {
            run.declare(param, &mut scope).map_err(|error| error.at(&self.source.place(param.offset)))?;
        }
        let result = run.body(function, scope)?;
        let end = function.code.last().map_or(function.offset, |step| step.1);
        let program = run.typer.finish(function.name, result, self.source.place(function.offset));
        program.map_err(|error| error.at(&self.source.place(end)))
    }
}

pub(crate) struct Run<'m, 'a> {
    module: &'m Module<'a>,
    pub typer: Typer,
    calls: Vec<&'a str>,
    layers: origins::Layers<'a>,
    steps: usize,
    /// The device functions at each list of types; none for one that is inlined.
    pub specialised: FxHashMap<(&'a str, Vec<DType>), Option<Id>>,
}

impl<'m, 'a> Run<'m, 'a> {
    pub fn new(module: &'m Module<'a>, typer: Typer) -> Self {
        Run {
            module,
            typer,
            calls: Vec::new(),
            layers: Default::default(),
            steps: 0,
            specialised: FxHashMap::default(),
        }
    }

    fn declare(&mut self, param: &Param<'a>, scope: &mut Scope<'a>) -> Result<()> {
        let Some(dtype) = param.dtype else {
            bail!("the entry's parameter `{}` needs a type, as in `{0}: f32[4, 8]`", param.name);
        };
        if param.is_complex {
            bail!("only a `kernel` function has complex numbers");
        }
        let sizes = self.sizes(param, scope)?;
        let declare = if param.is_const { Typer::constant_param } else { Typer::param };
        scope
            .insert(param.name, Value::Node(declare(&mut self.typer, param.name, dtype, &sizes, param.range.clone())?));
        self.typer.place_requirements(|| self.module.source.place(param.offset));
        Ok(())
    }

    /// The sizes that an entry's parameter states, whose names it declares.
    pub fn sizes(&mut self, param: &Param<'a>, scope: &mut Scope<'a>) -> Result<Vec<Size>> {
        let mut sizes = Vec::new();
        for dim in &param.dims {
            sizes.push(match dim {
                Dim::Fixed(size) => Size::Fixed(*size),
                Dim::Named(name, range) => {
                    let dim = self.typer.dim(name, range.clone())?;
                    scope.insert(name, Value::Node(dim));
                    Size::Value(dim)
                }
                Dim::Computed(..) if self.typer.body.is_some() => {
                    bail!("a size of a kernel's array is a number or a name")
                }
                Dim::Computed(code, _) => {
                    for (step, _) in code {
                        if let Code::Name(name) = step
                            && !scope.contains_key(name)
                        {
                            scope.insert(name, Value::Node(self.typer.dim(name, None)?));
                        }
                    }
                    let size = self.execute(code, scope.clone())?;
                    Size::Value(self.typer.at_least(&size, 0, "a size")?)
                }
            });
        }
        Ok(sizes)
    }

    pub fn body(&mut self, function: &Function<'a>, scope: Scope<'a>) -> Result<Value> {
        let outer = self.enter_layer(function.name);
        self.calls.push(function.name);
        let result = self.execute(&function.code, scope)?;
        self.calls.pop();
        self.layers.present = outer;
        Ok(result)
    }

    fn execute(&mut self, codes: &Codes<'a>, mut scope: Scope<'a>) -> Result<Value> {
        let mut stack = Vec::new();
        let mut outer = Vec::new();
        let mut blocks = Vec::new();
        for (at, (code, offset)) in codes.iter().enumerate() {
            let place = || self.module.source.place(*offset);
            self.steps += 1;
            self.typer.locate(place);
            let is_origin = self.begin_origin(code, *offset);
            let outcome = match code {
                _ if self.steps > MOST_STEPS => Err(upat_engine::Error::new(format_args!(
                    "the program has more than {MOST_STEPS} operations once its functions are inlined"
                ))),
                Code::Kernel(step) if self.typer.body.is_none() => {
                    self.tensor_step(step, &codes[at + 1..], &mut stack, &mut scope, &mut blocks)
                }
                Code::Nothing if !blocks.is_empty() => {
                    stack.push(Value::Nothing);
                    Ok(())
                }
                Code::Kernel(step) => self.kernel_step(step, &mut stack, &mut scope, &mut outer),
                _ => self.step(code, &mut stack, &mut scope, *offset),
            };
            if is_origin {
                self.typer.graph.end_origin();
            }
            outcome.map_err(|error| error.at(&place()))?;
            self.typer.place_requirements(place);
        }
        Ok(stack.pop().expect("a body ends with its result"))
    }

    fn step(&mut self, code: &Code<'a>, stack: &mut Vec<Value>, scope: &mut Scope<'a>, offset: usize) -> Result<()> {
        let in_kernel = self.typer.body.is_some();
        let mut pop = |count: usize| stack.drain(stack.len() - count..).collect::<SmallVec<[Value; 3]>>();
        let value = match code {
            Code::Number(number) => self.typer.literal(*number),
            Code::Name(name) => {
                match (scope.get(name), DType::named(name), COMPLEX.iter().find(|complex| complex.0 == *name)) {
                    (Some(value), ..) => self.typer.current(value.clone()),
                    (None, Some(dtype), _) => Value::Type(dtype),
                    (None, _, Some(complex)) if in_kernel => Value::ComplexType(complex.1),
                    _ => match self.module.numbers.get(name) {
                        Some(&number) if self.module.functions[number].kind == Kind::Kernel => Value::Kernel(number),
                        _ => bail!("unknown name `{name}`{}", suggest(name, scope.keys().copied())),
                    },
                }
            }
            Code::Nothing if in_kernel => Value::Nothing,
            Code::Nothing => bail!("expected a value, found `}}`"),
            // In a kernel the right operand runs only where it matters, so it may rely on the left.
            Code::Shortcut(op) if in_kernel => {
                let left = pop(1);
                let matters = if *op == Op::And { left[0].clone() } else { self.typer.elementwise(Op::Not, &left)? };
                return self.typer.begin_if(&matters);
            }
            Code::Infix { op, level, .. } if in_kernel && *level < Op::COMPARISON => {
                let (right, decided) =
                    (self.typer.parts_like(&pop(1)[0], DType::Bool, false)?[0], self.typer.graph.truth(*op == Op::Or));
                self.typer.begin_else(Value::Node(right))?;
                self.typer.end_if(Value::Node(decided))?
            }
            Code::Shortcut(_) | Code::Kernel(_) => return Ok(()),
            Code::Prefix(op) => self.typer.elementwise(*op, &pop(1))?,
            Code::Infix { op, level, swapped } => {
                let mut operands = pop(2);
                operands.rotate_left(usize::from(*swapped));
                let value = self.typer.elementwise(*op, &operands)?;
                if *level < Op::COMPARISON
                    && !matches!(value, Value::Node(id) if self.typer.graph.dtype(id) == DType::Bool)
                {
                    bail!("`{0}{0}` takes bool; write `{0}` for integers", op.label());
                }
                value
            }
            Code::Call(name, count) => match self.module.numbers.get(name) {
                Some(number) => self.call(&self.module.functions[*number], pop(*count).into_vec(), offset)?,
                None if !in_kernel && matches!(*name, "launch" | "forall") && !self.typer.has_own_op(name) => {
                    self.launch(name, &pop(*count), offset)?
                }
                None => {
                    let name = match scope.get(name) {
                        Some(Value::Type(dtype)) if name.starts_with(char::is_uppercase) => dtype.name(),
                        _ => name,
                    };
                    self.typer.call(name, &pop(*count), self.module.functions.iter().map(|function| function.name))?
                }
            },
            Code::List(count) => self.typer.list(pop(*count).into_vec())?,
            Code::Tuple(count) => Value::tuple(pop(*count).into_vec())?,
            Code::Let(name) => {
                let value = pop(1).remove(0);
                self.typer.name_array(name, &value);
                scope.insert(name, value);
                return Ok(());
            }
            Code::Unpack(names) => {
                match &pop(1)[0] {
                    Value::Tuple(items) if items.len() == names.len() => {
                        names.iter().zip(items.iter()).for_each(|(name, item)| self.typer.name_array(name, item));
                        scope.extend(names.iter().copied().zip(items.iter().cloned()))
                    }
                    _ => bail!("expected a tuple of {} to unpack", names.len()),
                }
                return Ok(());
            }
        };
        stack.push(value);
        Ok(())
    }

    fn call(&mut self, function: &Function<'a>, args: Vec<Value>, offset: usize) -> Result<Value> {
        let name = function.name;
        match function.kind {
            Kind::Kernel => bail!(
                "`{name}` is a kernel, which cannot be called; a tensor program runs it with `launch` or `forall`"
            ),
            Kind::External(_) if self.typer.body.is_none() => {
                bail!("only a `kernel` function can call the `extern` function `{name}`")
            }
            Kind::External(_) if self.typer.body.as_ref().is_some_and(|body| body.is_in_program) => {
                bail!("only a CUDA library can link the `extern` function `{name}`")
            }
            _ => {}
        }
        self.enter(function, args, offset)
    }

    fn check_count(&self, function: &Function, count: usize) -> Result<()> {
        if count != function.params.len() {
            bail!("`{}` takes {}, but is given {count}", function.name, crate::typer::arguments(function.params.len()));
        }
        Ok(())
    }

    /// Runs a function's body on these arguments.
    fn enter(&mut self, function: &Function<'a>, args: Vec<Value>, offset: usize) -> Result<Value> {
        let name = function.name;
        if self.calls.contains(&name) {
            bail!("`{name}` calls itself, which no function may");
        }
        if self.calls.len() == DEEPEST_CALL {
            bail!("calls are nested more than {DEEPEST_CALL} deep");
        }
        self.check_count(function, args.len())?;
        let mut scope = Scope::default();
        for (param, arg) in function.params.iter().zip(args) {
            let value = self.pass(param, arg, &mut scope)?;
            if scope.insert(param.name, value).is_some() {
                return Err(self.module.source.error(param.offset, format_args!("`{}` is declared twice", param.name)));
            }
        }
        for param in &function.params {
            self.check_computed_sizes(param, &mut scope)?;
        }
        let source = &self.module.source;
        self.typer.place_requirements(|| source.place(offset));
        let args = scope.values().flat_map(Value::nodes).collect();
        let result =
            if self.typer.body.is_some() { self.device_call(function, scope) } else { self.body(function, scope) };
        if let Some(result) = result.as_ref().ok().filter(|_| self.typer.calls.len() < MOST_NOTED_CALLS) {
            self.typer.calls.push(upat_engine::Inlined { name: name.into(), args, results: result.nodes() });
        }
        result.map_err(|error| match self.calls.len() > 8 {
            true => error,
            false => error.note(format_args!("in `{name}`, called at {}", source.place(offset))),
        })
    }

    /// Checks an argument against its parameter's type, and binds the dimensions that this names.
    fn pass(&mut self, param: &Param<'a>, arg: Value, scope: &mut Scope<'a>) -> Result<Value> {
        if param.is_const && !self.typer.is_constant(&arg) {
            bail!("`{}` is `const`, but is given what depends on a call's arguments", param.name);
        }
        let Some(dtype) = param.dtype else { return Ok(arg) };
        let (id, sizes, is_complex, value) = match arg {
            Value::Array(_) => {
                self.typer.array(&arg).map(|array| (array.buffer, array.sizes, array.is_complex, arg))?
            }
            Value::Complex(real, _) => (real, Vec::new(), true, arg),
            _ => self
                .typer
                .typed(&arg, Some(dtype))
                .map(|id| (id, self.typer.graph.dims(id).to_vec(), false, Value::Node(id)))?,
        };
        let given = ArgumentType { dtype: self.typer.graph.dtype(id), is_complex, rank: sizes.len() };
        let failure = |typer: &Typer| match value {
            Value::Node(_) => mismatch(param, &upat_engine::print::type_text(&typer.graph, id)),
            _ => mismatch(param, &given.to_string()),
        };
        if kernels::stated(param) != Some(given) {
            bail!("{}", failure(&self.typer));
        }
        let mut ranges = vec![(param.name, id, &param.range)];
        let mut stated = Vec::new();
        for (dim, size) in param.dims.iter().zip(sizes) {
            let wanted = match dim {
                Dim::Fixed(fixed) => self.typer.graph.constant(DType::Index, *fixed),
                Dim::Named(name, range) => {
                    ranges.push((name, size, range));
                    let known = scope.entry(name).or_insert(Value::Node(size));
                    known.nodes().pop().filter(|known| self.typer.graph.ty(*known) == DType::Index.into())
                }
                Dim::Computed(..) => Some(size).filter(|_| self.typer.body.is_none()),
            };
            let Some(wanted) = wanted.filter(|wanted| *wanted == size || self.typer.body.is_none()) else {
                bail!("{}", failure(&self.typer))
            };
            stated.push(self.typer.equate(size, wanted, failure)?);
        }
        for (name, value, range) in ranges {
            range.iter().try_for_each(|range| self.typer.require_range(name, value, range))?;
        }
        let Value::Node(id) = value else { return Ok(value) };
        if self.typer.graph.dims(id) == stated {
            return Ok(value);
        }
        let bits = self.typer.plain_bits(id);
        let resized = self.typer.resized(bits, &stated);
        Ok(Value::Node(self.typer.with_bits(resized, dtype)))
    }

    /// Checks those sizes of an argument that its parameter states as expressions.
    fn check_computed_sizes(&mut self, param: &Param<'a>, scope: &mut Scope<'a>) -> Result<()> {
        for (axis, dim) in param.dims.iter().enumerate() {
            let (Dim::Computed(code, _), Some(&Value::Node(id))) = (dim, scope.get(param.name)) else { continue };
            let wanted = self.execute(code, scope.clone())?;
            let wanted = self.typer.at_least(&wanted, 0, "a size")?;
            let failure = |typer: &Typer| mismatch(param, &upat_engine::print::type_text(&typer.graph, id));
            self.typer.equate(self.typer.graph.dims(id)[axis], wanted, failure)?;
        }
        Ok(())
    }
}

fn mismatch(param: &Param, given: &str) -> String {
    let dims = param.dims.iter().map(|dim| match dim {
        Dim::Fixed(size) => size.to_string(),
        Dim::Named(text, _) | Dim::Computed(_, text) => text.to_string(),
    });
    let dims = if param.dims.is_empty() { String::new() } else { format!("[{}]", dims.collect::<Vec<_>>().join(", ")) };
    let dtype = param.dtype.expect("only a parameter with a type can be given another");
    let wanted = ArgumentType { dtype, is_complex: param.is_complex, rank: 0 };
    format!("`{}` takes {wanted}{dims}, but is given {given}", param.name)
}

impl Typer {
    /// Evaluates the body of a function, for a front end. Neither its errors nor its requirements have a place.
    pub fn formula<'a>(&mut self, text: &'a str, names: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Value> {
        let source = Source::new("", text);
        let code = parser::parse_body(&source)?;
        let module = Module { source, file: None, functions: Vec::new(), numbers: FxHashMap::default(), own_ops: &[] };
        let placed = self.placed;
        let mut run = Run::new(&module, std::mem::replace(self, Typer::new(&[])));
        let result = run.execute(&code, names.into_iter().collect());
        *self = run.typer;
        self.placed = placed;
        result.map_err(|error| upat_engine::Error::new(error.message()))
    }
}
