//! Runs the code of a `kernel` function, and of the device functions that it calls.

use super::{Module, Run, Scope};
use crate::syntax::parser::{Function, Kind, Param, Step};
use crate::typer::{Typer, Value, suggest};
use upat_engine::kernel::{ArgumentType, Kernel, Parameter};
use upat_engine::{DType, Facts, Id, Op, Result, Role, bail};

impl<'a> Module<'a> {
    /// The function called `name`, else the only kernel.
    fn find_kernel(&self, name: Option<&str>) -> Result<&Function<'a>> {
        let (file, kernels) =
            (self.source.place(0).file, self.functions.iter().filter(|function| function.kind == Kind::Kernel));
        let names: Vec<&str> = kernels.clone().map(|kernel| kernel.name).collect();
        match (kernels.clone().find(|kernel| name.map_or(names.len() == 1, |name| name == kernel.name)), name) {
            (Some(kernel), _) => Ok(kernel),
            (None, Some(name)) => bail!("{file} has no kernel `{name}`{}", suggest(name, names)),
            (None, None) if names.is_empty() => {
                bail!("{file} has no kernel; write one, as in `kernel fn fill(x) {{ x[global_id(0)] = 1; }}`")
            }
            (None, None) => bail!("{file} has several kernels; name one of {}", names.join(", ")),
        }
    }

    /// Whether the function that [`Module::entry`] picks is a kernel.
    pub fn is_kernel(&self, name: Option<&str>) -> bool {
        let named = self.functions.iter().find(|function| function.name == name.unwrap_or("main"));
        named.or(self.functions.last().filter(|_| name.is_none())).is_some_and(|function| function.kind == Kind::Kernel)
    }

    /// A kernel's name and parameters.
    pub fn signature(&self, name: Option<&str>) -> Result<(String, Vec<Parameter>)> {
        let kernel = self.find_kernel(name)?;
        Ok((kernel.name.into(), kernel.params.iter().map(|param| (param.name.into(), stated(param))).collect()))
    }

    /// A kernel, with these types for the parameters that state none.
    pub fn kernel(&self, name: &str, types: &[ArgumentType]) -> Result<Kernel> {
        let function = self.find_kernel(Some(name))?;
        let place = self.source.place(function.offset);
        let (mut run, mut scope) =
            (Run::new(self, Typer::for_kernel(self.own_ops, place.clone(), types.len())?), Scope::default());
        for (param, ty) in function.params.iter().zip(types) {
            if param.is_const {
                return Err(self.source.error(param.offset, "a kernel has no `const` parameters"));
            }
            let value = run.sizes(param, &mut scope).and_then(|sizes| {
                run.typer.argument(param.name, stated(param).unwrap_or(*ty), sizes, param.range.clone())
            });
            scope.insert(param.name, value.map_err(|error| error.at(&self.source.place(param.offset)))?);
        }
        let result = run.body(function, scope)?;
        let end = self.source.place(function.code.last().map_or(function.offset, |step| step.1));
        run.typer.finish_kernel(name, &result, place).map_err(|error| error.at(&end))
    }
}

impl Module<'_> {
    /// A program of no kernel, in which each typed function of scalars is public under its own name.
    pub fn device_functions(&self) -> Result<upat_engine::Program> {
        let place = self.source.place(0);
        let (mut run, mut count) = (Run::new(self, Typer::for_kernel(self.own_ops, place.clone(), 0)?), 0);
        for function in self.functions.iter().filter(|function| function.kind == Kind::Plain) {
            let Some(types) = function.params.iter().map(stated).collect::<Option<Vec<_>>>() else { continue };
            let is_plain = function.name.is_ascii()
                && types.iter().all(|ty| ty.rank == 0 && !ty.is_complex && ty.dtype != DType::Index);
            let dtypes: Vec<DType> = types.iter().map(|ty| ty.dtype).collect();
            let Some(symbol) = is_plain.then(|| run.specialise(function, &dtypes)).transpose()?.flatten() else {
                let message = "a library's typed function has an ASCII name, takes and gives real scalars with stated widths, and does nothing else";
                return Err(self.source.error(function.offset, message));
            };
            let variable = run.typer.graph.variable_mut(symbol);
            variable.name = function.name.into();
            variable.role = Role::Function { public: true };
            count += 1;
        }
        if count == 0 {
            bail!("{} has no function that states its types", place.file);
        }
        let functions = std::mem::take(&mut run.typer.body().functions);
        let root = run.typer.graph.make(Op::Seq, &functions);
        Ok(run.typer.into_program("functions", root, place, Vec::new()))
    }
}

pub(crate) fn stated(param: &Param) -> Option<ArgumentType> {
    param.dtype.map(|dtype| ArgumentType { dtype, is_complex: param.is_complex, rank: param.dims.len() })
}

impl<'a> Run<'_, 'a> {
    /// `outer` holds the names that were visible before each open block.
    pub(crate) fn kernel_step(
        &mut self,
        step: &Step<'a>,
        stack: &mut Vec<Value>,
        scope: &mut Scope<'a>,
        outer: &mut Vec<Scope<'a>>,
    ) -> Result<()> {
        let typer = &mut self.typer;
        let mut pop = |count: usize| stack.split_off(stack.len() - count);
        let named = |name: &str| {
            scope
                .get(name)
                .cloned()
                .map_or_else(|| bail!("unknown name `{name}`{}", suggest(name, scope.keys().copied())), Ok)
        };
        match *step {
            Step::Element(name, count) => {
                let value = typer.element(Some(name), &named(name)?, &pop(count))?;
                stack.push(value);
            }
            Step::Store(name, count, op) => {
                let (array, mut value, indices) = (named(name)?, pop(1).remove(0), pop(count));
                if let Some(op) = op {
                    let old = typer.element(Some(name), &array, &indices)?;
                    value = typer.elementwise(op, &[old, value])?;
                }
                typer.store(Some(name), &array, &indices, &value)?;
            }
            Step::LetMut(name) => drop(scope.insert(name, typer.mutable(name, &pop(1)[0])?)),
            Step::Assign(name, op) => {
                let (target, mut value) = (named(name)?, pop(1).remove(0));
                if let Some(op) = op {
                    let old = typer.current(target.clone());
                    value = typer.elementwise(op, &[old, value])?;
                }
                typer.assign(&target, &value)?;
            }
            Step::Drop => drop(pop(1)),
            Step::If => typer.begin_if(&pop(1)[0]).map(|()| outer.push(scope.clone()))?,
            Step::Else => typer.begin_else(pop(1).remove(0)).map(|()| scope.clone_from(&outer[outer.len() - 1]))?,
            Step::EndIf => {
                let value = typer.end_if(pop(1).remove(0))?;
                stack.push(value);
            }
            Step::For(name) => {
                outer.push(scope.clone());
                scope.insert(name, typer.begin_for(name, &pop(3))?);
            }
            Step::While => typer.begin_while().map(|()| outer.push(scope.clone()))?,
            Step::Do => typer.proceed(&pop(1)[0])?,
            Step::EndLoop => {
                pop(1);
                typer.end_loop();
            }
            Step::Exit(exit) => typer.exit(exit)?,
        }
        if matches!(step, Step::EndIf | Step::EndLoop) {
            *scope = outer.pop().expect("the parser matches each end with a start");
        }
        Ok(())
    }

    /// A call from a kernel, whose arguments are in `scope`.
    ///
    /// A function from sized scalars to one, with no other effect, is made once for each list of types. Others are inlined.
    pub(crate) fn device_call(&mut self, function: &Function<'a>, scope: Scope<'a>) -> Result<Value> {
        let scalar = |param: &Param| match scope[param.name] {
            Value::Node(id) if self.typer.graph.dtype(id) != DType::Index && param.range.is_none() => Some(id),
            _ => None,
        };
        let args = function.params.iter().map(scalar).collect::<Option<Vec<Id>>>();
        if let Some(args) = args.filter(|_| !self.typer.body().is_in_program) {
            let key = (function.name, args.iter().map(|arg| self.typer.graph.dtype(*arg)).collect::<Vec<_>>());
            if !self.specialised.contains_key(&key) {
                let made = self.specialise(function, &key.1)?;
                self.specialised.insert(key.clone(), made);
            }
            if let Some(symbol) = self.specialised[&key] {
                let call = self.typer.graph.make(Op::Call, &[&[symbol], &args[..]].concat());
                return Ok(Value::Node(self.typer.pin(call)));
            }
        }
        self.typer.begin_function()?;
        let result = self.body(function, scope)?;
        self.typer.end_function(&result).map(|statements| self.typer.push(statements)).map(|()| result)
    }

    pub(crate) fn specialise(&mut self, function: &Function<'a>, dtypes: &[DType]) -> Result<Option<Id>> {
        let (typer, mut scope, mut operands) = (&mut self.typer, Scope::default(), Vec::new());
        for (param, dtype) in function.params.iter().zip(dtypes) {
            let local = typer.local(param.name, *dtype, Facts::stored(*dtype));
            scope.insert(param.name, Value::Node(local));
            operands.push(typer.graph.make(Op::Parameter, &[local]));
        }
        let (op, name, dtype) = if let Kind::External(dtype) = function.kind {
            if !function.name.is_ascii() {
                bail!("the name of an `extern` function must be ASCII");
            }
            (Op::External, function.name.into(), dtype)
        } else {
            let effects = typer.body().effects;
            typer.begin_function()?;
            let result = self.body(function, scope)?;
            let (typer, statements) =
                self.typer.end_function(&result).map(|statements| (&mut self.typer, statements))?;
            let Value::Node(result) = result else { return Ok(None) };
            if typer.body().effects > effects || typer.graph.dtype(result) == DType::Index {
                return Ok(None);
            }
            let last = typer.graph.make(Op::Return, &[result]);
            operands.insert(0, typer.graph.make(Op::Seq, &[statements, last]));
            let stem: String = function.name.chars().filter(|c| c.is_ascii_alphanumeric()).collect();
            (Op::Function, format!("fn{}_{stem}", typer.body().functions.len()), typer.graph.dtype(result))
        };
        let symbol = self.typer.graph.declare(
            &name,
            dtype.into(),
            Role::Function { public: op == Op::External },
            Facts::stored(dtype),
        );
        let definition = self.typer.graph.make(op, &[&[symbol], &operands[..]].concat());
        self.typer.body().functions.push(definition);
        Ok(Some(symbol))
    }
}
