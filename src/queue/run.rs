//! Interprets a queue's packets: a null device's on the caller's thread, and another's on a thread of their own.

use super::list::{Command, Given, Held, Slot, Value, buffer, is_in_place};
use super::plan::{Plan, launch_buffers};
use super::signal::{announce, ends_wait};
use super::{Inner, Packet};
use crate::{Argument, Buffer, Compiled, Error, Input, Launcher, Result};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, TryLockError, TryLockResult};
use std::time::Instant;
use upat_backends::gpu::lock;
use upat_backends::null::Batch;

struct Submission {
    plan: Arc<Plan>,
    batch: Arc<Batch>,
    values: Vec<Value>,
    number: u64,
    /// The first packet that has not been started.
    next: usize,
}

#[derive(Default)]
pub(super) struct State {
    pending: VecDeque<Submission>,
    is_working: bool,
    /// The wait that holds it up.
    blocked: Option<String>,
}

impl State {
    pub fn obstacle(&self) -> Option<String> {
        self.blocked
            .clone()
            .or_else(|| (self.is_working || !self.pending.is_empty()).then(|| "a queue has more to do".into()))
    }
}

impl Inner {
    pub(super) fn push(self: &Arc<Self>, plan: Arc<Plan>, batch: Arc<Batch>, values: Vec<Value>) -> u64 {
        announce(1);
        let (mut state, number) = (lock(&self.state), self.device.state.progress.begin());
        state.pending.push_back(Submission { plan, batch, values, number, next: 0 });
        drop(state);
        self.start();
        announce(-1);
        number
    }

    /// Ends its wait.
    pub(super) fn release(self: &Arc<Self>) {
        announce(1);
        lock(&self.state).blocked = None;
        self.start();
        announce(-1);
    }

    fn start(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if state.blocked.is_some() || std::mem::replace(&mut state.is_working, true) {
            return;
        }
        drop(state);
        announce(1);
        let (own, thread) = (self.clone(), std::thread::Builder::new());
        if self.device.backend.is_null() || thread.name("upat-queue".into()).spawn(move || own.work()).is_err() {
            self.work();
        }
    }

    fn work(self: &Arc<Self>) {
        loop {
            let mut state = lock(&self.state);
            let next = if state.blocked.is_none() { state.pending.pop_front() } else { None };
            state.is_working = next.is_some();
            drop(state);
            let Some(mut submission) = next else { return announce(-1) };
            // A backend from outside may panic, and the waits must end then too.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.advance(&mut submission)));
            match outcome.unwrap_or_else(|_| Err(Error::new("it panicked"))) {
                Ok(false) => lock(&self.state).pending.push_front(submission),
                outcome => {
                    if let Err(error) = outcome {
                        let number = submission.plan.origins.get(submission.next.saturating_sub(1)).unwrap_or(&0);
                        lock(&self.device.timeline().0.error)
                            .get_or_insert(Error::because(format_args!("command {number}"), error));
                    }
                    self.device.state.progress.end(submission.number);
                }
            }
        }
    }

    /// Runs packets until one must wait, and says whether it came to the end.
    fn advance(self: &Arc<Self>, Submission { plan, batch, values, next, .. }: &mut Submission) -> Result<bool> {
        let (null, recorder) = (self.device.backend.as_null(), self.device.recorder());
        let finish = || self.own.iter().filter(|_| null.is_none()).try_for_each(|own| own.finish());
        while let Some(packet) = batch.packet(*next) {
            let origin = plan.origins[*next];
            *next += 1;
            match (packet, &plan.commands[origin]) {
                (Packet::Exec { event, .. }, Command::Exec(compiled, args, results)) => match null {
                    Some(null) => null.pass(&batch.events[event as usize], recorder),
                    None => self.exec(compiled, args, results, values)?,
                },
                (Packet::Exec { event, .. }, Command::Launch(launcher, args)) => match null {
                    Some(null) => null.pass(&batch.events[event as usize], recorder),
                    None => self.launch(launcher, args, values)?,
                },
                (Packet::Copy { event, .. }, &Command::Copy { to, from }) => {
                    let (to, from) = (buffer(values, to)?, buffer(values, from)?);
                    let start = finish().map(|()| Instant::now())?;
                    with_buffers(&[from], &[to], |sources, mut places| {
                        places[0].storage.data_mut().copy(sources[0].storage.data())?;
                        places[0].storage.data().settle()
                    })?;
                    match null {
                        Some(null) => null.pass(&batch.events[event as usize], recorder),
                        None => recorder
                            .into_iter()
                            .for_each(|own| own.copied(&from.device, &to.device, to.bytes, start, start.elapsed())),
                    }
                }
                (Packet::Wait { value, is_exact, .. }, Command::Wait { signal, .. }) => {
                    let mut state = lock(&signal.0.state);
                    if !ends_wait(state.value, value, is_exact) {
                        let bound = if is_exact { "exactly" } else { "at least" };
                        lock(&self.state).blocked =
                            Some(format!("command {origin} of a list waits for a signal to be {bound} {value}"));
                        state.waiters.push((self.clone(), value, is_exact));
                        return Ok(false);
                    }
                }
                (Packet::Signal { value, .. }, Command::Signal(signal, _)) => finish().map(|()| signal.set(value))?,
                (Packet::Timestamp { .. }, Command::Timestamp(signal)) => {
                    let now = finish().map(|()| {
                        null.map_or_else(|| self.device.state.progress.opened.elapsed(), |null| null.now())
                    })?;
                    lock(&signal.0.state).time = Some(now);
                }
                _ => unreachable!("a packet is of its command's kind"),
            }
        }
        finish().map(|()| true)
    }

    fn exec(&self, compiled: &Compiled, args: &[Slot], results: &[Slot], values: &[Value]) -> Result<()> {
        let program = &compiled.program.0;
        let updates: Vec<_> = program.overwrites.iter().filter(|own| is_in_place(own, args, results, values)).collect();
        let read: Vec<usize> = (0..args.len()).filter(|param| updates.iter().all(|own| own.param != *param)).collect();
        let sources: Vec<_> = read.iter().filter_map(|param| buffer(values, args[*param]).ok()).collect();
        let places: Vec<_> = results.iter().filter_map(|slot| buffer(values, *slot).ok()).collect();
        with_buffers(&sources, &places, |sources, places| {
            let mut call = compiled.call();
            call.queue = self.own.as_ref();
            for (result, place) in places.into_iter().enumerate() {
                call = match updates.iter().find(|own| own.result == result) {
                    Some(own) => call.update(program.param_name(own.param), place),
                    None => call.out(place),
                };
            }
            let mut sources = sources.into_iter();
            let inputs = read.iter().map(|param| match values[args[*param].0].0 {
                Given::Scalar(dtype, bits) => Input::scalar(dtype, bits),
                Given::Buffer(_) => sources.next().expect("each buffer is held").into(),
            });
            call.args(inputs).run()
        })
    }

    fn launch(&self, launcher: &Launcher, args: &[Slot], values: &[Value]) -> Result<()> {
        let (read, written) = launch_buffers(launcher, args, values)?;
        with_buffers(&read, &written, |sources, places| {
            let mut sources = sources.into_iter();
            let mut places = places.into_iter();
            let argument = |slot: &Slot| match &values[slot.0].0 {
                Given::Scalar(dtype, bits) => Some(Argument::of_bits(*dtype, *bits)),
                Given::Buffer(own) if written.iter().any(|other| Arc::ptr_eq(other, &own.0)) => {
                    places.next().map(Into::into)
                }
                Given::Buffer(_) => sources.next().map(Into::into),
            };
            launcher.run_and_check(args.iter().filter_map(argument).collect(), self.own.as_ref()).map(drop)
        })
    }
}

/// Holds buffers to read and others to write. It waits only while it holds none, so the host may take them in any order.
fn with_buffers<T>(
    read: &[&Arc<Held>],
    written: &[&Arc<Held>],
    work: impl FnOnce(Vec<&Buffer>, Vec<&mut Buffer>) -> T,
) -> T {
    fn taken<G>(outcome: TryLockResult<G>) -> Option<G> {
        match outcome {
            Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
            outcome => outcome.ok(),
        }
    }
    loop {
        let readers = read.iter().map(|own| taken(own.buffer.try_read()).ok_or(own)).collect::<Result<Vec<_>, _>>();
        let Ok(readers) = readers.map_err(|busy| drop(busy.buffer.read())) else { continue };
        match written.iter().map(|own| taken(own.buffer.try_write()).ok_or(own)).collect::<Result<Vec<_>, _>>() {
            Ok(mut writers) => {
                return work(
                    readers.iter().map(|own| &**own).collect(),
                    writers.iter_mut().map(|own| &mut **own).collect(),
                );
            }
            Err(busy) => {
                drop(readers);
                drop(busy.buffer.write());
            }
        }
    }
}
