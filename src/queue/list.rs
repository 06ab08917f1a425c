//! Recorded commands, and what each replay gives them.

use super::Signal;
use crate::{Argument, Buffer, Compiled, DType, Element, Launcher, Result};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use upat_engine::{Overwrite, bail};

/// A [`Buffer`] that queues and the host share. Each command has it to itself while it writes to it.
#[derive(Clone)]
pub struct Shared(pub(super) Arc<Held>);

pub(super) struct Held {
    pub buffer: RwLock<Buffer>,
    /// These are the buffer's, and never change.
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: usize,
    pub device: Arc<str>,
    pub address: Option<u64>,
}

impl Buffer {
    /// It as a buffer that lists of commands can use while the host goes on.
    pub fn share(self) -> Shared {
        let (data, device) = (self.storage.data(), self.device.name.clone());
        let (dtype, shape, bytes, address) = (self.dtype, self.shape.clone(), data.size(), data.virtual_address());
        Shared(Arc::new(Held { buffer: RwLock::new(self), dtype, shape, bytes, device, address }))
    }
}

impl Shared {
    /// The buffer as it is now. A command that writes to it waits until this is dropped.
    pub fn read(&self) -> impl std::ops::Deref<Target = Buffer> {
        self.0.buffer.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Shared({}{:?})", self.0.dtype, self.0.shape)
    }
}

/// A place in a [`CommandList`] that each replay fills: the value with this number, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub usize);

/// What fills a [`Slot`]: a `&Shared` or a scalar.
#[derive(Clone, Debug)]
pub struct Value(pub(super) Given);

#[derive(Clone, Debug)]
pub(super) enum Given {
    Buffer(Shared),
    Scalar(DType, u64),
}

impl From<&Shared> for Value {
    fn from(buffer: &Shared) -> Value {
        Value(Given::Buffer(buffer.clone()))
    }
}

impl<T: Element> From<T> for Value {
    fn from(value: T) -> Value {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(crate::buffer::bytes_of(&[value]));
        Value(Given::Scalar(T::DTYPE, u64::from_ne_bytes(bytes)))
    }
}

/// A signal's value in a command: a `u64`, or the [`Slot`] of one.
#[derive(Clone, Copy, Debug)]
pub struct Count(pub(super) upat_backends::Word);

impl From<u64> for Count {
    fn from(value: u64) -> Count {
        Count(upat_backends::Word::Fixed(value))
    }
}

impl From<Slot> for Count {
    fn from(slot: Slot) -> Count {
        Count(upat_backends::Word::Slot(slot.0))
    }
}

#[derive(Clone, Debug)]
pub(super) enum Command {
    Exec(Compiled, Vec<Slot>, Vec<Slot>),
    Launch(Launcher, Vec<Slot>),
    Copy { to: Slot, from: Slot },
    Wait { signal: Signal, value: Count, is_exact: bool },
    Signal(Signal, Count),
    Timestamp(Signal),
}

/// Commands that a [`Queue`](super::Queue) runs in order, each time with the buffers and scalars that it is given.
#[derive(Debug, Default)]
pub struct CommandList {
    pub(super) commands: Arc<Vec<Command>>,
    /// What its last replay needed, which the next can use if it has the same shapes.
    pub(super) plan: Mutex<Option<Arc<super::plan::Plan>>>,
}

impl CommandList {
    /// An empty list.
    pub fn new() -> CommandList {
        CommandList::default()
    }

    fn push(&mut self, command: Command) -> &mut Self {
        self.plan = Mutex::default();
        Arc::make_mut(&mut self.commands).push(command);
        self
    }

    /// Runs a program on these arguments, in its parameters' order, and writes its results to these buffers.
    ///
    /// A result that `overwrite`s a parameter may have that argument's slot, and then changes it in place.
    pub fn exec(
        &mut self,
        program: &Compiled,
        args: impl IntoIterator<Item = Slot>,
        results: impl IntoIterator<Item = Slot>,
    ) -> &mut Self {
        self.push(Command::Exec(program.clone(), args.into_iter().collect(), results.into_iter().collect()))
    }

    /// Launches a hand-written kernel on these arguments. It runs on the list's queue, whichever the launcher names.
    pub fn launch(&mut self, launcher: &Launcher, args: impl IntoIterator<Item = Slot>) -> &mut Self {
        self.push(Command::Launch(launcher.clone(), args.into_iter().collect()))
    }

    /// Copies a buffer to another of its dtype and shape. They may be of any devices.
    pub fn copy(&mut self, to: Slot, from: Slot) -> &mut Self {
        self.push(Command::Copy { to, from })
    }

    /// Waits until a signal is at least `value`.
    pub fn wait(&mut self, signal: &Signal, value: impl Into<Count>) -> &mut Self {
        self.push(Command::Wait { signal: signal.clone(), value: value.into(), is_exact: false })
    }

    /// Waits until a signal is just `value`.
    pub fn wait_equal(&mut self, signal: &Signal, value: impl Into<Count>) -> &mut Self {
        self.push(Command::Wait { signal: signal.clone(), value: value.into(), is_exact: true })
    }

    /// Sets a signal, once the commands before this are done.
    pub fn signal(&mut self, signal: &Signal, value: impl Into<Count>) -> &mut Self {
        self.push(Command::Signal(signal.clone(), value.into()))
    }

    /// Notes the time in a signal, once the commands before this are done.
    pub fn timestamp(&mut self, signal: &Signal) -> &mut Self {
        self.push(Command::Timestamp(signal.clone()))
    }
}

pub(super) fn given(values: &[Value], slot: Slot) -> Result<&Given> {
    values.get(slot.0).map_or_else(
        || bail!("it uses slot {}, but the replay fills only {}", slot.0, values.len()),
        |value| Ok(&value.0),
    )
}

pub(super) fn buffer(values: &[Value], slot: Slot) -> Result<&Arc<Held>> {
    match given(values, slot)? {
        Given::Buffer(buffer) => Ok(&buffer.0),
        Given::Scalar(..) => bail!("slot {} must be a buffer, not a scalar", slot.0),
    }
}

/// A kernel's arguments, with the shapes of the buffers but not their memory.
pub(super) fn shapes(values: &[Value], args: &[Slot]) -> Result<Vec<Argument<'static>>> {
    let argument = |slot: &Slot| match given(values, *slot)? {
        Given::Buffer(own) if own.0.shape.is_empty() => bail!("a scalar parameter takes a number, not a buffer"),
        Given::Buffer(own) => Ok(Argument::of_shape(own.0.dtype, &own.0.shape)),
        Given::Scalar(dtype, bits) => Ok(Argument::of_bits(*dtype, *bits)),
    };
    args.iter().map(argument).collect()
}

/// Whether a parameter of a program has the buffer of the result that overwrites it.
pub(super) fn is_in_place(own: &Overwrite, args: &[Slot], results: &[Slot], values: &[Value]) -> bool {
    let slots = [args[own.param], results[own.result]];
    matches!(slots.map(|slot| buffer(values, slot)), [Ok(one), Ok(other)] if Arc::ptr_eq(one, other))
}
