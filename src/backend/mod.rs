//! A new target and its device, from outside this crate. `examples/backend` is a whole one.

mod instruction;
mod target;

use crate::{Device, DeviceOptions, Result};
pub use instruction::{Coordinate, Fragment, Instruction, MatrixUnit};
use std::sync::Arc;
pub use target::{Target, c, float_functions, machine_ops};
use upat_backends::gpu::{Dispatch, Driver, GpuBackend, Handle, Source, Value};
use upat_backends::{Arg, Dialect, Signature};
use upat_engine::render::Renderer;
use upat_engine::{Op, Space};

/// All that a new backend supplies. Its methods may be called from several threads at once.
///
/// # Safety
///
/// `read` must give the bytes that `write` or a kernel left there, and kernels must compute what their ops mean: those
/// bytes become Rust values, such as `bool`s, unchecked.
pub unsafe trait Backend: Send + Sync + 'static {
    /// A buffer on the device.
    type Memory: Send + Sync + 'static;
    /// A program's kernels, ready to run.
    type Code: Send + Sync + 'static;

    /// Its rules and its hardware.
    fn target(&self) -> Target;

    /// The text of one kernel.
    fn kernel(kernel: &KernelText) -> String;

    /// Memory with any content, aligned to 16 bytes. The size is a positive multiple of that.
    fn allocate(&self, bytes: usize) -> Result<Self::Memory>;

    /// Copies to the start of a buffer.
    fn write(&self, memory: &Self::Memory, bytes: &[u8]) -> Result<()>;

    /// Copies from the start of a buffer.
    fn read(&self, memory: &Self::Memory, bytes: &mut [u8]) -> Result<()>;

    /// Compiles a source file.
    fn load(&self, source: &str) -> Result<Self::Code>;

    /// Runs one kernel to its end.
    fn run(&self, code: &Self::Code, launch: &Launch<Self::Memory>) -> Result<()>;

    /// A line on the device.
    fn describe(&self) -> String {
        self.target().inner.name
    }
}

/// The parts of one kernel's text. Its names are marks, which become identifiers once the text is whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelText {
    /// What [`Launch::name`] will be.
    pub name: String,
    /// In the order of [`Launch::args`]. A kernel of groups has no argument for a buffer of its own, and declares it.
    pub params: Vec<Param>,
    /// The `i64` that says which task this is. A kernel of groups has none.
    pub task: Option<String>,
    /// Its statements.
    pub body: String,
}

/// A variable that a kernel's statements use and do not declare.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Param {
    /// Its mark.
    pub name: String,
    /// Its type or that of its elements, as the rules spell it.
    pub ty: String,
    /// Where it lies.
    pub place: Place,
    /// Whether the kernel writes to it.
    pub is_written: bool,
    /// The number of its elements, if that is fixed. For a group's or a thread's own buffer it is.
    pub length: Option<usize>,
}

/// Where a [`Param`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// It is passed by value.
    Scalar,
    /// In a buffer that all tasks and threads share.
    Global,
    /// In a group's local memory.
    Group,
    /// In a buffer that a task or a thread has to itself.
    Private,
}

/// One run of a kernel.
#[derive(Debug)]
#[non_exhaustive]
pub struct Launch<'a, Memory> {
    /// The kernel's.
    pub name: &'a str,
    /// Along each axis. Tasks are counted along the first.
    pub groups: [usize; 3],
    /// Those of a group.
    pub threads: [usize; 3],
    /// Its arguments.
    pub args: Vec<Argument<'a, Memory>>,
}

/// An argument of a [`Launch`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Argument<'a, Memory> {
    /// For a [`Place::Global`].
    Buffer(&'a Memory),
    /// A scalar's bits, in the low ones.
    Scalar(u64),
    /// For a task's [`Place::Private`]: so many bytes, with any content.
    Room(usize),
}

fn kernel<B: Backend>(renderer: &mut Renderer, signature: &Signature) -> Result<String> {
    let params = signature.params.iter().map(|param| {
        let place = match param.arg {
            Arg::Scalar | Arg::FirstGroup(_) => Place::Scalar,
            Arg::Own(Space::Group) => Place::Group,
            Arg::Own(_) => Place::Private,
            _ => Place::Global,
        };
        let length = param.length.filter(|_| renderer.graph().dims(param.id).len() == 1);
        Param {
            name: param.name.clone(),
            ty: param.ty.clone(),
            place,
            is_written: param.is_written,
            length: length.map(|length| length as usize),
        }
    });
    let (params, graph) = (params.collect(), renderer.graph());
    let task = (graph.op(signature.command) == Op::Exec).then(|| graph.operands(signature.command)[0]);
    let (task, body) = (task.map(|task| renderer.text(task)).transpose()?, renderer.text(signature.body)?);
    Ok(B::kernel(&KernelText { name: Signature::NAME.into(), params, task, body }))
}

struct Outside<B>(B);

impl<B: Backend> Driver for Outside<B> {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        self.0.allocate(bytes).map(Handle::new)
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        self.0.write(memory.get(), bytes)
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        self.0.read(memory.get(), bytes)
    }

    fn load(&self, source: &Source, _: &[u8]) -> Result<Handle> {
        let names: Vec<String> = source.kernels.iter().map(|kernel| kernel.name.clone()).collect();
        self.0.load(&source.text()).map(|code| Handle::new((code, names)))
    }

    fn submit(&self, _: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let (code, names) = module.get::<(B::Code, Vec<String>)>();
        dispatches.iter().try_for_each(|&Dispatch { kernel, groups, threads, ref args }| {
            let args = args.iter().map(|arg| match arg {
                Value::Buffer(memory) => Argument::Buffer(memory.get()),
                Value::Scalar { bits, .. } => Argument::Scalar(*bits),
                Value::Room(bytes) => Argument::Room(*bytes),
            });
            self.0.run(code, &Launch { name: &names[kernel], groups, threads, args: args.collect() })
        })
    }
}

impl Device {
    /// The device of a new backend.
    pub fn with_backend<B: Backend>(backend: B) -> Result<Device> {
        Device::options().with_backend(backend)
    }
}

impl DeviceOptions {
    /// The device of a new backend, with these options.
    pub fn with_backend<B: Backend>(self, backend: B) -> Result<Device> {
        let described = backend.target();
        let head = described.head;
        let target = described.finish()?;
        let settings = self.settings()?;
        let name = target.name.clone();
        let driver = Arc::new(Outside(backend));
        let backend = GpuBackend {
            target,
            dialect: Dialect::new(head, kernel::<B>),
            toolchain: None,
            driver: Some(driver),
            settings,
        };
        Device::new(&name, Arc::new(backend), self.1.as_ref())
    }
}
