//! Checks a list against the values of a replay, and encodes it.

use super::list::{Command, Count, Given, Held, Slot, Value, buffer, given, is_in_place, shapes};
use super::{CommandList, Inner};
use crate::{Compiled, DType, Error, Launcher, Result};
use std::collections::HashMap;
use std::sync::Arc;
use upat_backends::gpu::lock;
use upat_backends::null::{Event, Listing, Operand, Region};
use upat_backends::{Encoder, Word};
use upat_engine::{Op, bail};

/// What a plan relies on in one value.
#[derive(Debug, PartialEq)]
enum Kind {
    /// With the first slot that has the same buffer.
    Buffer(DType, Vec<usize>, Arc<str>, usize),
    Scalar(DType, u64),
}

pub(super) struct Plan {
    pub commands: Arc<Vec<Command>>,
    pub words: Vec<Word>,
    pub arguments: Vec<Word>,
    pub events: Arc<[Event]>,
    /// The command of each packet.
    pub origins: Vec<usize>,
    queue: std::sync::Weak<Inner>,
    kinds: Vec<Kind>,
    /// The slots whose scalars a kernel takes.
    operands: Vec<usize>,
    _scratch: Option<Region>,
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Plan").field(&self.kinds).finish()
    }
}

fn kinds(values: &[Value], operands: &[usize]) -> Vec<Kind> {
    let mut firsts = HashMap::new();
    let kind = |(slot, value): (usize, &Value)| match &value.0 {
        Given::Buffer(own) => Kind::Buffer(
            own.0.dtype,
            own.0.shape.clone(),
            own.0.device.clone(),
            *firsts.entry(Arc::as_ptr(&own.0)).or_insert(slot),
        ),
        Given::Scalar(dtype, bits) => {
            Kind::Scalar(*dtype, if operands.binary_search(&slot).is_ok() { *bits } else { 0 })
        }
    };
    values.iter().enumerate().map(kind).collect()
}

impl CommandList {
    pub(super) fn plan(&self, queue: &Arc<Inner>, values: &[Value]) -> Result<Arc<Plan>> {
        let mut last = lock(&self.plan);
        match last
            .take()
            .filter(|plan| plan.queue.as_ptr() == Arc::as_ptr(queue) && plan.kinds == kinds(values, &plan.operands))
        {
            Some(plan) => Ok(last.insert(plan).clone()),
            None => Ok(last.insert(Arc::new(self.encode(queue, values)?)).clone()),
        }
    }

    fn encode(&self, queue: &Arc<Inner>, values: &[Value]) -> Result<Plan> {
        let checked = |(number, command)| {
            check(queue, command, values).map_err(|error| {
                Error::because(format_args!("command {number}"), error).or_kind(crate::ErrorKind::Argument)
            })
        };
        let listings = self.commands.iter().enumerate().map(checked).collect::<Result<Vec<_>>>()?;
        let bytes = listings.iter().flatten().map(|listing| listing.scratch_bytes).max().unwrap_or(0);
        let scratch = queue.device.backend.as_null().map(|null| null.region(bytes)).transpose()?;
        let (mut encoder, mut arguments, mut events, mut origins, mut operands) =
            (Encoder::default(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (origin, (command, listing)) in self.commands.iter().zip(listings).enumerate() {
            let mut push = |op, words: &[Word]| (encoder.push(op, words), origins.push(origin)).0;
            let (at, number) =
                (|signal: &super::Signal| Word::Fixed(signal.0.address), |count: usize| Word::Fixed(count as u64));
            match command {
                Command::Exec(_, args, _) | Command::Launch(_, args) => {
                    let results = if let Command::Exec(_, _, results) = command { results } else { args };
                    operands.extend(args.iter().map(|slot| slot.0));
                    // A real device takes a whole program in one packet.
                    let Some(listing) = listing else {
                        push(Op::Run, &[number(0), number(0), number(0)]);
                        continue;
                    };
                    for (launch, own) in listing.kernels {
                        push(Op::Run, &[Word::Argument(arguments.len()), number(own.len()), number(events.len())]);
                        arguments.extend(own.into_iter().map(|operand| match operand {
                            Operand::Input(number) => Word::Slot(args[number].0),
                            // A null device reports no fault of a hand-written kernel, so that needs no place.
                            Operand::Output(number) => {
                                results.get(number).map_or(Word::Fixed(0), |slot| Word::Slot(slot.0))
                            }
                            Operand::Scratch(offset) => {
                                Word::Fixed(scratch.as_ref().map_or(0, |own| own.address) + offset)
                            }
                            Operand::Bits(bits) => Word::Fixed(bits),
                        }));
                        events.push(Event::Kernel(launch));
                    }
                }
                &Command::Copy { to, from } => {
                    push(Op::Copy, &[Word::Slot(to.0), Word::Slot(from.0), number(events.len())]);
                    let (to, from) = (buffer(values, to)?, buffer(values, from)?);
                    events.push(Event::Copy { from: from.device.clone(), to: to.device.clone(), bytes: to.bytes });
                }
                Command::Wait { signal, value, is_exact } => {
                    push(Op::Wait, &[at(signal), value.0, number((*is_exact).into())])
                }
                Command::Signal(signal, value) => push(Op::Signal, &[at(signal), value.0]),
                Command::Timestamp(signal) => push(Op::Timestamp, &[at(signal)]),
            }
        }
        operands.sort();
        let (commands, words, kinds, queue) =
            (self.commands.clone(), encoder.encode()?, kinds(values, &operands), Arc::downgrade(queue));
        Ok(Plan {
            commands,
            words,
            arguments,
            events: events.into(),
            origins,
            queue,
            kinds,
            operands,
            _scratch: scratch,
        })
    }
}

/// For an exec on a null device it gives the kernels.
fn check(queue: &Inner, command: &Command, values: &[Value]) -> Result<Option<Listing>> {
    match *command {
        Command::Exec(ref compiled, ref args, ref results) => {
            return check_exec(queue, compiled, args, results, values);
        }
        Command::Launch(ref launcher, ref args) => return check_launch(queue, launcher, args, values),
        Command::Copy { to, from } => match (buffer(values, to)?, buffer(values, from)?) {
            (to, from) if Arc::ptr_eq(to, from) => bail!("it copies a buffer to itself"),
            (to, from) if (to.dtype, &to.shape) != (from.dtype, &from.shape) => {
                bail!("it copies {}{:?} to {}{:?}", from.dtype, from.shape, to.dtype, to.shape)
            }
            _ => {}
        },
        Command::Wait { value: Count(Word::Slot(slot)), .. } | Command::Signal(_, Count(Word::Slot(slot)))
            if !matches!(given(values, Slot(slot))?, Given::Scalar(DType::U64, _)) =>
        {
            bail!("slot {slot} is a signal's value, and must be a u64");
        }
        _ => {}
    }
    Ok(None)
}

/// An error unless each buffer that is written stands only once, and the device can reach them all.
fn check_apart<'a>(queue: &Inner, mut buffers: Vec<&'a Arc<Held>>, written: &[&'a Arc<Held>]) -> Result<()> {
    for output in written {
        if buffers.iter().any(|other| Arc::ptr_eq(other, output)) {
            bail!("a result's buffer is also an argument or another result");
        }
        buffers.push(output);
    }
    let is_foreign = |buffer: &&&Arc<Held>| buffer.address.is_none() && !buffer.shape.is_empty();
    match buffers.iter().find(is_foreign).filter(|_| queue.device.backend.is_null()) {
        Some(other) => bail!("a null device's kernel is given a buffer of `{}`; copy it first", other.device),
        None => Ok(()),
    }
}

fn check_launch(queue: &Inner, launcher: &Launcher, args: &[Slot], values: &[Value]) -> Result<Option<Listing>> {
    queue.admit(launcher.device())?;
    let (read, written) = launch_buffers(launcher, args, values)?;
    check_apart(queue, read, &written)?;
    queue.device.backend.is_null().then(|| launcher.listing(&mut shapes(values, args)?)).transpose()
}

type Buffers<'v> = Vec<&'v Arc<Held>>;

/// The buffers that a launch only reads, and those that it writes to.
pub(super) fn launch_buffers<'v>(
    launcher: &Launcher,
    args: &[Slot],
    values: &'v [Value],
) -> Result<(Buffers<'v>, Buffers<'v>)> {
    let mut read = Vec::new();
    let mut written = Vec::new();
    for (slot, is_written) in args.iter().zip(launcher.written(&mut shapes(values, args)?)?) {
        if is_written { &mut written } else { &mut read }.extend(buffer(values, *slot).ok());
    }
    Ok((read, written))
}

fn check_exec(
    queue: &Inner,
    compiled: &Compiled,
    args: &[Slot],
    results: &[Slot],
    values: &[Value],
) -> Result<Option<Listing>> {
    let (program, is_null) = (&compiled.program.0, queue.device.backend.is_null());
    queue.admit(&compiled.device)?;
    if (args.len(), results.len()) != (program.params.len(), program.results().len()) {
        let (name, params, count) = (&program.name, program.params.len(), program.results().len());
        bail!(
            "`{name}` has {params} parameter(s) and {count} result(s), but is given {} and {}",
            args.len(),
            results.len()
        );
    }
    let bytes = |given: &Given| if let Given::Scalar(_, bits) = given { bits.to_ne_bytes() } else { [0; 8] };
    let inputs =
        args.iter().map(|slot| given(values, *slot).map(|given| (given, bytes(given)))).collect::<Result<Vec<_>>>()?;
    let outputs = results.iter().map(|slot| buffer(values, *slot)).collect::<Result<Vec<_>>>()?;
    let is_updated =
        |param| program.overwrites.iter().any(|own| own.param == param && is_in_place(own, args, results, values));
    let read = args.iter().enumerate().filter(|arg| !is_updated(arg.0));
    let buffers: Vec<&Arc<Held>> = read.filter_map(|(_, slot)| buffer(values, *slot).ok()).collect();
    if buffers.iter().any(|buffer| buffer.shape.is_empty()) {
        bail!("a scalar parameter takes a number, not a buffer");
    }
    check_apart(queue, buffers, &outputs)?;
    let bindings = program.bind(inputs.iter().map(|(given, bytes)| match given {
        Given::Buffer(buffer) => (buffer.0.dtype, &buffer.0.shape[..], &[][..]),
        Given::Scalar(dtype, _) => (*dtype, &[][..], &bytes[..dtype.bytes()]),
    }))?;
    outputs
        .iter()
        .enumerate()
        .try_for_each(|(number, own)| compiled.check_result(&bindings, number, (own.dtype, &own.shape, own.bytes)))?;
    is_null.then(|| compiled.built.executable.listing(&bindings)).transpose()
}
