//! One call of a compiled program: its arguments, checked before anything is written.

use crate::buffer::{byte_count, bytes_of, stored};
use crate::{Buffer, Compiled, DType, Element, Error, ErrorKind, Result, Traffic};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use upat_backends::gpu::{Allocation, Queue};
use upat_backends::{Data, DataMut, Memory, Storage};
use upat_engine::print::type_text;
use upat_engine::{Bindings, Elements, bail};

type Shape = SmallVec<[usize; 4]>;

/// An argument: a `&Buffer`, a scalar, or a slice with its shape, as in `(&data[..], [2, 3])`.
///
/// It is copied only if it lies in another memory than the device's.
pub struct Input<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    /// None for a scalar that lies in `scalar`.
    data: Option<Data<'a>>,
    scalar: [u64; 1],
    /// Some rows of a buffer on a GPU, which take the place of `data`.
    part: Option<Arc<Allocation>>,
}

/// Where a result goes: a `&mut Buffer`, or a mutable slice with its shape.
pub struct Output<'a> {
    dtype: DType,
    shape: Shape,
    data: DataMut<'a>,
    /// For some rows of a buffer on a GPU, where the result lies first, and the byte at which it then goes.
    part: Option<(Arc<Allocation>, usize)>,
}

impl Buffer {
    /// The shape and the bytes of a range of its first axis.
    fn span(&self, rows: Range<usize>) -> Result<(Shape, Range<usize>)> {
        let mut shape = Shape::from_slice(&self.shape);
        if shape.first().is_none_or(|count| rows.start > rows.end || rows.end > *count) {
            bail!(Argument: "{}{:?} has no rows {rows:?}", self.dtype, self.shape);
        }
        let row = self.storage.data().size() / std::mem::replace(&mut shape[0], rows.len()).max(1);
        Ok((shape, rows.start * row..rows.end * row))
    }

    /// A range of its first axis, as an argument. A GPU copies it, unless it starts at 0.
    pub fn rows(&self, rows: Range<usize>) -> Result<Input<'_>> {
        let (shape, bytes) = self.span(rows)?;
        Ok(match &self.storage {
            Storage::Host(memory) => Input { shape, data: Some(Data::Host(&memory[bytes])), ..self.into() },
            Storage::Device(whole) => Input { shape, part: Some(whole.part(bytes)?), ..self.into() },
        })
    }

    /// A range of its first axis, as the place for a result. So a call updates a part of it, and keeps the rest.
    ///
    /// ```
    /// use upat::{Compiler, Device, Program};
    ///
    /// let device = Device::open("cpu")?;
    /// let twice = Compiler::new(&device).compile(&Program::parse("fn f(x: i32[n]) { x * 2 }")?)?;
    /// let (x, mut all) = (device.upload(&[1, 2, 3], [3])?, device.zeros::<i32>([4])?);
    /// twice.call().arg("x", x.rows(1..3)?).out(all.rows_mut(2..4)?).run()?;
    /// assert_eq!(all.to_vec::<i32>()?, [0, 0, 4, 6]);
    /// # Ok::<(), upat::Error>(())
    /// ```
    pub fn rows_mut(&mut self, rows: Range<usize>) -> Result<Output<'_>> {
        let ((shape, bytes), dtype) = (self.span(rows)?, self.dtype);
        Ok(match &mut self.storage {
            Storage::Host(memory) => Output { dtype, shape, data: DataMut::Host(&mut memory[bytes]), part: None },
            Storage::Device(whole) => Output {
                dtype,
                shape,
                part: Some((whole.another(bytes.len())?, bytes.start)),
                data: DataMut::Device(whole),
            },
        })
    }
}

impl<'a> From<&'a Buffer> for Input<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Input {
            dtype: buffer.dtype,
            shape: Shape::from_slice(&buffer.shape),
            data: Some(buffer.storage.data()),
            scalar: [0],
            part: None,
        }
    }
}

impl<'a, T: Element, S: AsRef<[usize]>> From<(&'a [T], S)> for Input<'a> {
    fn from((elements, shape): (&'a [T], S)) -> Self {
        Input {
            dtype: T::DTYPE,
            shape: shape.as_ref().into(),
            data: Some(Data::Host(bytes_of(elements))),
            scalar: [0],
            part: None,
        }
    }
}

impl<T: Element> From<T> for Input<'_> {
    fn from(value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytes_of(&[value]));
        Input { dtype: T::DTYPE, shape: Shape::new(), data: None, scalar: [u64::from_ne_bytes(bytes)], part: None }
    }
}

impl<'a> From<&'a mut Buffer> for Output<'a> {
    fn from(buffer: &'a mut Buffer) -> Self {
        Output {
            dtype: buffer.dtype,
            shape: Shape::from_slice(&buffer.shape),
            data: buffer.storage.data_mut(),
            part: None,
        }
    }
}

impl<'a, T: Element, S: AsRef<[usize]>> From<(&'a mut [T], S)> for Output<'a> {
    fn from((elements, shape): (&'a mut [T], S)) -> Self {
        // SAFETY: no element has padding, and a program writes only valid values of the dtype that is checked.
        let bytes = unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
        Output { dtype: T::DTYPE, shape: shape.as_ref().into(), data: DataMut::Host(bytes), part: None }
    }
}

impl Input<'_> {
    fn data(&self) -> Data<'_> {
        let given = self.part.as_ref().map(Data::Device).or(self.data);
        given.unwrap_or_else(|| Data::Host(&bytes_of(&self.scalar)[..self.dtype.bytes()]))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.data().size()
    }

    fn check_filled(&self, name: &str) -> Result<()> {
        if byte_count(self.dtype, &self.shape)? != self.bytes() {
            bail!(
                Argument: "`{name}` is given {} elements, which do not fill the shape {:?}",
                self.bytes() / self.dtype.bytes(),
                self.shape
            );
        }
        Ok(())
    }

    /// A copy of it on the host, as the value of a constant.
    pub(crate) fn copied(&self, name: &str) -> Result<Arc<dyn Elements>> {
        self.check_filled(name)?;
        let mut memory = Memory::zeroed(self.bytes())?;
        DataMut::Host(&mut memory).copy(self.data())?;
        Ok(Arc::new(memory))
    }

    pub(crate) fn scalar(dtype: DType, bits: u64) -> Self {
        Input { dtype, ..bits.into() }
    }
}

impl Output<'_> {
    fn data(&mut self) -> DataMut<'_> {
        self.part.as_ref().map_or_else(|| self.data.reborrow(), |part| DataMut::Device(&part.0))
    }
}

/// A call that is being put together. A mistake is reported when it runs.
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a> {
    compiled: &'a Compiled,
    inputs: SmallVec<[Option<Input<'a>>; 4]>,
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
    pub fn arg(mut self, name: &str, value: impl Into<Input<'a>>) -> Self {
        let program = &self.compiled.program.0;
        let names = || (0..program.params.len()).map(|number| program.param_name(number));
        if let Some(number) = names().position(|known| known == name) {
            return self.arg_at(number, value.into());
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
            call.arg_at(number, value.into())
        })
    }

    fn arg_at(mut self, number: usize, value: Input<'a>) -> Self {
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
        for (number, input) in self.inputs.iter().enumerate() {
            let name = program.param_name(number);
            let Some(input) = input else {
                bail!("no argument is given for `{name}`: {}", type_text(&program.graph, program.params[number]))
            };
            input.check_filled(name)?;
        }
        let inputs = || self.inputs.iter().flatten();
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

    fn execute<'s>(
        &'s self,
        bindings: &Bindings,
        outputs: impl Iterator<Item = DataMut<'s>>,
    ) -> Result<Option<Traffic>> {
        let mut outputs: SmallVec<[DataMut; 4]> = outputs.collect();
        if outputs.iter().all(|output| output.shared().size() == 0) {
            return Ok(Some(Traffic::default()));
        }
        let inputs: SmallVec<[Data; 8]> = self.inputs.iter().flatten().map(Input::data).collect();
        let call = upat_backends::Call {
            bindings,
            inputs: &inputs,
            outputs: &mut outputs,
            queue: self.queue,
            recorder: self.compiled.device.recorder(),
        };
        self.compiled.built.executable.run(call).map_err(|error| error.or_kind(ErrorKind::Device))
    }

    /// Runs the program, and writes each result to its [`Call::out`].
    pub fn run(mut self) -> Result<()> {
        let (bindings, program) = (self.bind()?, &self.compiled.program.0);
        if self.outputs.len() != program.results().len() {
            bail!(
                Argument: "`{}` has {} result(s), but `out` is given {} time(s); `results` allocates them",
                program.name,
                program.results().len(),
                self.outputs.len()
            );
        }
        let mut outputs = std::mem::take(&mut self.outputs);
        for (number, output) in outputs.iter_mut().enumerate() {
            let bytes = output.data().shared().size();
            self.compiled.check_result(&bindings, number, (output.dtype, &output.shape, bytes))?;
        }
        self.execute(&bindings, outputs.iter_mut().map(Output::data))?;
        outputs.iter().try_for_each(|output| match (&output.data, &output.part) {
            (DataMut::Device(whole), Some((part, start))) => whole.copy(*start, part, 0..part.size),
            _ => Ok(()),
        })
    }

    /// Runs the program, and gives its results in new buffers.
    pub fn results(self) -> Result<Vec<Buffer>> {
        self.allocate_and_run().map(|outcome| outcome.0)
    }

    /// Runs the program, and gives the result with this name, as [`Program::result_names`](crate::Program::result_names) has it.
    pub fn result(self, name: &str) -> Result<Buffer> {
        let names = self.compiled.program.result_names();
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
        let (bindings, program) = (self.bind()?, &self.compiled.program.0);
        if !self.outputs.is_empty() {
            bail!(Argument: "`results` allocates the results; to write to the places that `out` gives, call `run`");
        }
        let allocate = |result: &_| {
            self.compiled.device.allocate(program.graph.dtype(*result), &bindings.shape(&program.graph, *result)?)
        };
        let mut buffers = program.results().iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let traffic = self.execute(&bindings, buffers.iter_mut().map(|buffer| buffer.storage.data_mut()))?;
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
        let (graph, result) = (&self.program.0.graph, self.program.0.results()[number]);
        let (dtype, shape) = (stored(graph.dtype(result)), bindings.shape(graph, result)?);
        if (dtype, &shape[..], byte_count(dtype, &shape)?) != place {
            let (given, sizes, count) = (place.0, place.1, place.2 / place.0.bytes());
            bail!(Argument: "result {number} is {dtype}{shape:?}, but its place is {given}{sizes:?} with {count} elements");
        }
        Ok(())
    }
}
