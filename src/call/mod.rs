//! One call of a compiled program: its arguments, checked before anything is written.

mod places;

use crate::buffer::{byte_count, stored};
use crate::{Buffer, Compiled, DType, Error, ErrorKind, Result, Traffic};
pub use places::{Input, Output};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::sync::Arc;
use upat_backends::gpu::Queue;
use upat_backends::{Data, DataMut};
use upat_engine::print::type_text;
use upat_engine::{Bindings, bail};

enum Argument<'a> {
    Read(Input<'a>),
    /// It is also the place of the result that overwrites it.
    Updated(Output<'a>),
}

impl Argument<'_> {
    fn as_input(&self) -> Input<'_> {
        match self {
            Argument::Read(input) => input.reborrow(),
            Argument::Updated(output) => output.as_input(),
        }
    }
}

/// A call that is being put together. A mistake is reported when it runs.
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a> {
    compiled: &'a Compiled,
    inputs: SmallVec<[Option<Argument<'a>>; 4]>,
    outputs: SmallVec<[Output<'a>; 1]>,
    error: Option<Error>,
    pub(crate) queue: Option<&'a Arc<Queue>>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(compiled: &'a Compiled) -> Self {
        Call {
            compiled,
            inputs: compiled.program.0.params.iter().map(|_| None).collect(),
            outputs: SmallVec::new(),
            error: None,
            queue: None,
        }
    }

    /// Gives the parameter called `name`.
    pub fn arg(self, name: &str, value: impl Into<Input<'a>>) -> Self {
        self.named(name, Argument::Read(value.into()))
    }

    /// Gives a parameter that the program `overwrite`s, to be changed where it lies. Its result then needs no
    /// [`Call::out`], and is not among the [`Call::results`]. With [`Call::arg`] the argument is copied, and stays as it is.
    ///
    /// ```
    /// use upat::{Compiler, Device, Program};
    ///
    /// let text = "fn put(log: i32[n], at: i32[1], x: i32[1]) { overwrite(log, scatter(log, at, x, 0)) }";
    /// let put = Compiler::new(&Device::open("cpu")?).compile(&Program::parse(text)?)?;
    /// let mut log = [1, 2, 3];
    /// put.call().update("log", (&mut log[..], [3])).arg("at", (&[1][..], [1])).arg("x", (&[9][..], [1])).run()?;
    /// assert_eq!(log, [1, 9, 3]);
    /// # Ok::<(), upat::Error>(())
    /// ```
    pub fn update(self, name: &str, place: impl Into<Output<'a>>) -> Self {
        self.named(name, Argument::Updated(place.into()))
    }

    fn named(mut self, name: &str, value: Argument<'a>) -> Self {
        let program = &self.compiled.program.0;
        let names = || (0..program.params.len()).map(|number| program.param_name(number));
        if let Some(number) = names().position(|known| known == name) {
            return self.arg_at(number, value);
        }
        let is_constant = program
            .graph
            .constants()
            .iter()
            .any(|own| !own.is_literal && program.graph.variable(own.variable).name == name);
        let message = match is_constant {
            true => format!("`{name}` is a constant of `{}`, so no call gives it", program.name),
            false => format!(
                "`{}` has no parameter `{name}`; it has: {}",
                program.name,
                names().collect::<Vec<_>>().join(", ")
            ),
        };
        self.error.get_or_insert(Error::new(message));
        self
    }

    /// Gives the first parameters that have no argument yet, in order.
    pub fn args(self, values: impl IntoIterator<Item = impl Into<Input<'a>>>) -> Self {
        values.into_iter().fold(self, |call, value| {
            let number = call.inputs.iter().position(Option::is_none).unwrap_or(call.inputs.len());
            call.arg_at(number, Argument::Read(value.into()))
        })
    }

    fn arg_at(mut self, number: usize, value: Argument<'a>) -> Self {
        let program = &self.compiled.program.0;
        let mistake = match self.inputs.get_mut(number).map(|input| input.replace(value)) {
            Some(None) => return self,
            Some(Some(_)) => format!("`{}` is given twice", program.param_name(number)),
            None => format!("`{}` is given more arguments than its {} parameters", program.name, program.params.len()),
        };
        self.error.get_or_insert(Error::new(mistake));
        self
    }

    /// Gives the place for the next result.
    pub fn out(mut self, place: impl Into<Output<'a>>) -> Self {
        self.outputs.push(place.into());
        self
    }

    fn bind(&mut self) -> Result<Bindings> {
        self.bindings().map_err(|error| error.with_kind(ErrorKind::Argument))
    }

    fn bindings(&mut self) -> Result<Bindings> {
        self.error.take().map_or(Ok(()), Err)?;
        let program = &self.compiled.program.0;
        let mut inputs = SmallVec::<[Input; 4]>::new();
        for (number, given) in self.inputs.iter().enumerate() {
            let name = program.param_name(number);
            let Some(given) = given else {
                bail!("no argument is given for `{name}`: {}", type_text(&program.graph, program.params[number]))
            };
            if let Argument::Updated(place) = given {
                if program.overwrites.iter().all(|own| own.param != number) {
                    bail!("`{}` does not overwrite `{name}`; give it with `arg`", program.name);
                }
                place.fetch()?;
            }
            inputs.push(given.as_input());
            inputs[number].check_filled(name)?;
        }
        let inputs = || inputs.iter();
        let read = |(number, input): (usize, &'_ Input)| {
            let is_null = input.data().virtual_address().is_some() && !input.shape.is_empty();
            if program.reads_elements(number) && !is_null {
                input.data().read().map(Cow::into_owned)
            } else {
                Ok(Vec::new())
            }
        };
        if inputs().all(|input| matches!(input.data(), Data::Host(_))) {
            return program.bind(inputs().map(|input| (input.dtype, &input.shape[..], input.data().bytes())));
        }
        let copies = inputs().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        program.bind(inputs().zip(&copies).map(|(input, bytes)| (input.dtype, &input.shape[..], &bytes[..])))
    }

    /// The numbers of the results that need a place of their own.
    fn open_results(&self) -> SmallVec<[usize; 4]> {
        let program = &self.compiled.program.0;
        let is_placed = |result: usize| {
            let mut overwrites = program.overwrites.iter();
            overwrites.any(|own| own.result == result && matches!(self.inputs[own.param], Some(Argument::Updated(_))))
        };
        (0..program.results().len()).filter(|result| !is_placed(*result)).collect()
    }

    /// `places` are those of the open results.
    fn execute<'s>(
        &'s mut self,
        bindings: &Bindings,
        places: impl Iterator<Item = DataMut<'s>>,
    ) -> Result<Option<Traffic>> {
        let program = &self.compiled.program.0;
        let mut outputs: SmallVec<[(usize, DataMut); 4]> = self.open_results().into_iter().zip(places).collect();
        let mut inputs = SmallVec::<[Data; 8]>::new();
        for (number, given) in self.inputs.iter_mut().flatten().enumerate() {
            let heir = program.overwrites.iter().find(|own| own.param == number).map(|own| own.result);
            match given {
                Argument::Read(input) => {
                    // The kernels find an overwritten argument in its result's place.
                    if let Some((_, place)) = outputs.iter_mut().find(|output| Some(output.0) == heir) {
                        place.copy(input.data())?;
                    }
                    inputs.push(input.data());
                }
                Argument::Updated(place) => {
                    outputs.push((heir.expect("the call is checked"), place.data()));
                    inputs.push(Data::Host(&[]));
                }
            }
        }
        outputs.sort_by_key(|output| output.0);
        let mut outputs: SmallVec<[DataMut; 4]> = outputs.into_iter().map(|output| output.1).collect();
        if outputs.iter().all(|output| output.shared().size() == 0) {
            return Ok(Some(Traffic::default()));
        }
        let call = upat_backends::Call {
            bindings,
            inputs: &inputs,
            outputs: &mut outputs,
            queue: self.queue,
            recorder: self.compiled.device.recorder(),
        };
        self.compiled.built.executable.run(call).map_err(|error| error.or_kind(ErrorKind::Device))
    }

    fn put_back(&self) -> Result<()> {
        self.inputs.iter().try_for_each(|given| match given {
            Some(Argument::Updated(place)) => place.put_back(),
            _ => Ok(()),
        })
    }

    /// Runs the program, and writes each result to its [`Call::out`].
    ///
    /// On `cuda`, a call whose results lie on the card returns before it is done. Reading one waits, and gives any error.
    pub fn run(mut self) -> Result<()> {
        let bindings = self.bind()?;
        let open = self.open_results();
        if self.outputs.len() != open.len() {
            bail!(
                Argument: "`{}` has {} result(s){}, but `out` is given {} time(s); `results` allocates them",
                self.compiled.program.name(),
                open.len(),
                if open.len() < self.compiled.program.result_count() { " beside its updates" } else { "" },
                self.outputs.len()
            );
        }
        let mut outputs = std::mem::take(&mut self.outputs);
        for (number, output) in open.into_iter().zip(&mut outputs) {
            let bytes = output.data().shared().size();
            self.compiled.check_result(&bindings, number, (output.dtype, &output.shape, bytes))?;
        }
        self.execute(&bindings, outputs.iter_mut().map(Output::data))?;
        outputs.iter().try_for_each(Output::put_back)?;
        self.put_back()
    }

    /// Runs the program, and gives its results in new buffers.
    pub fn results(self) -> Result<Vec<Buffer>> {
        self.allocate_and_run().map(|outcome| outcome.0)
    }

    /// Runs the program, and gives the result with this name, as [`Program::result_names`](crate::Program::result_names) has it.
    pub fn result(self, name: &str) -> Result<Buffer> {
        let program = &self.compiled.program.0;
        let names: Vec<String> = self.open_results().into_iter().map(|number| program.result_name(number)).collect();
        match names.iter().position(|known| known == name) {
            Some(number) => Ok(self.results()?.swap_remove(number)),
            None => {
                bail!(Argument: "`{}` has no result `{name}`; it has: {}", self.compiled.program.name(), names.join(", "))
            }
        }
    }

    /// Runs the program on `interp:schedule:TARGET`, which counts what that GPU's memory would do.
    pub fn traffic(self) -> Result<Traffic> {
        self.allocate_and_run()?
            .1
            .map_or_else(|| bail!("only a device such as `interp:schedule:opencl` counts traffic"), Ok)
    }

    fn allocate_and_run(mut self) -> Result<(Vec<Buffer>, Option<Traffic>)> {
        let bindings = self.bind()?;
        let program = &self.compiled.program.0;
        if !self.outputs.is_empty() {
            bail!(Argument: "`results` allocates the results; to write to the places that `out` gives, call `run`");
        }
        let allocate = |number: usize| {
            let result = program.results()[number];
            self.compiled.device.allocate(program.graph.dtype(result), &bindings.shape(&program.graph, result)?)
        };
        let mut buffers = self.open_results().into_iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let traffic = self.execute(&bindings, buffers.iter_mut().map(|buffer| buffer.storage.data_mut()))?;
        self.put_back()?;
        Ok((buffers, traffic))
    }
}

impl Compiled {
    /// An error unless a place with this dtype, shape and number of bytes suits a result.
    pub(crate) fn check_result(
        &self,
        bindings: &Bindings,
        number: usize,
        place: (DType, &[usize], usize),
    ) -> Result<()> {
        let graph = &self.program.0.graph;
        let result = self.program.0.results()[number];
        let dtype = stored(graph.dtype(result));
        let shape = bindings.shape(graph, result)?;
        if (dtype, &shape[..], byte_count(dtype, &shape)?) != place {
            let given = place.0;
            let sizes = place.1;
            let count = place.2 / place.0.bytes();
            bail!(Argument: "result {number} is {dtype}{shape:?}, but its place is {given}{sizes:?} with {count} elements");
        }
        Ok(())
    }
}
