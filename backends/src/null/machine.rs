//! The state of one null device: its addresses, its clock, and what it has been sent.

use super::{Batch, Event, Stream};
use crate::gpu::{Dispatch, Driver, Handle, Source, Value, lock};
use crate::runtime::{Encoder, Launch, Recorder, Word};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use upat_engine::{Op, Result, bail};

/// The top byte of an address says whose it is.
const ADDRESS_BITS: u32 = 56;
const MOST_DEVICES: u64 = 255;
const PAGE: u64 = 4096;
const STEP: Duration = Duration::from_micros(1);
/// It remembers at most so many words of its stream, or its last batch.
const MOST_WORDS: usize = 1 << 20;

pub struct Machine {
    pub number: u64,
    allows_reads: bool,
    opened: Instant,
    steps: AtomicU64,
    next_address: AtomicU64,
    /// The bytes that are allocated, and the most that have been.
    memory: Arc<[AtomicU64; 2]>,
    /// The latest batches, and how many words they have.
    stream: Mutex<(VecDeque<Arc<Batch>>, usize)>,
}

/// Addresses with no memory behind them.
pub struct Region {
    pub address: u64,
    bytes: u64,
    memory: Arc<[AtomicU64; 2]>,
}

impl Drop for Region {
    fn drop(&mut self) {
        self.memory[0].fetch_sub(self.bytes, Relaxed);
    }
}

impl Machine {
    /// With no number it takes the lowest that no open one has.
    pub fn new(number: Option<u64>, allows_reads: bool) -> Result<Arc<Machine>> {
        static OPEN: Mutex<Vec<(u64, Weak<Machine>)>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        open.retain(|known| known.1.strong_count() > 0);
        let is_free = |number: &u64| open.iter().all(|known| known.0 != *number);
        let number = match number.or_else(|| (0..).find(is_free)) {
            Some(number) if !is_free(&number) => {
                bail!("`null:{number}` is open already; clone that device, or leave the number out")
            }
            Some(number @ ..MOST_DEVICES) => number,
            _ => bail!("there are {MOST_DEVICES} null devices, numbered from 0"),
        };
        let (steps, next_address, memory, stream) = Default::default();
        let machine =
            Arc::new(Machine { number, allows_reads, opened: Instant::now(), steps, next_address, memory, stream });
        open.push((number, Arc::downgrade(&machine)));
        Ok(machine)
    }

    /// An address that nothing else has had.
    pub fn addresses(&self, bytes: usize) -> Result<u64> {
        let room = (bytes as u64 / PAGE + 1) * PAGE;
        match self
            .next_address
            .fetch_update(Relaxed, Relaxed, |next| next.checked_add(room).filter(|end| end >> ADDRESS_BITS == 0))
        {
            Ok(start) => Ok((self.number + 1) << ADDRESS_BITS | start),
            Err(_) => bail!("a null device has 2^{ADDRESS_BITS} addresses, and {bytes} more are past them"),
        }
    }

    pub fn region(&self, bytes: usize) -> Result<Region> {
        let (address, bytes) = (self.addresses(bytes)?, bytes as u64);
        self.memory[1].fetch_max(self.memory[0].fetch_add(bytes, Relaxed) + bytes, Relaxed);
        Ok(Region { address, bytes, memory: self.memory.clone() })
    }

    pub fn may_read(&self) -> Result<()> {
        if !self.allows_reads {
            bail!("a null device has no data to copy out; `--allow-reads` or `DeviceOptions::null_reads` gives zeros");
        }
        Ok(())
    }

    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.steps.load(Relaxed) * STEP.as_nanos() as u64)
    }

    /// Lets the time of a kernel or a copy pass.
    pub fn pass(&self, event: &Event, recorder: Option<&Recorder>) {
        let steps = self.steps.fetch_add(1, Relaxed);
        let Some((recorder, start)) =
            recorder.map(|own| (own, self.opened + Duration::from_nanos(steps * STEP.as_nanos() as u64)))
        else {
            return;
        };
        match event {
            Event::Kernel(launch) => recorder.kernel(launch.clone(), start, STEP),
            Event::Copy { from, to, bytes } => recorder.copied(from, to, *bytes, start, STEP),
        }
    }

    /// Takes one launch of code that upat did not compile.
    pub fn launch(self: &Arc<Self>, launch: Launch, args: &[Value], recorder: Option<&Recorder>) -> Result<()> {
        let word = |arg: &Value| Word::Fixed(arg.packed(|memory| memory.get::<Region>().address).1);
        let arguments: Vec<Word> = args.iter().map(word).collect();
        let mut encoder = Encoder::default();
        encoder.push(Op::Run, &[Word::Argument(0), Word::Fixed(args.len() as u64), Word::Fixed(0)]);
        let batch = Batch::new(Some(self), &encoder.encode()?, &arguments, [Event::Kernel(launch)].into(), |_| 0)?;
        self.pass(&batch.events[0], recorder);
        Ok(())
    }

    pub(super) fn note(&self, batch: &Arc<Batch>) {
        let (batches, words) = &mut *lock(&self.stream);
        while *words + batch.size() > MOST_WORDS && !batches.is_empty() {
            *words -= batches.pop_front().map_or(0, |oldest| oldest.size());
        }
        *words += batch.size();
        batches.push_back(batch.clone());
    }

    pub fn take_stream(&self) -> Stream {
        Stream { batches: std::mem::take(&mut *lock(&self.stream)).0.into(), peak: self.memory[1].load(Relaxed) }
    }
}

impl Driver for Machine {
    fn describe(&self) -> String {
        "runs nothing and holds no data".into()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        self.region(bytes).map(Handle::new)
    }

    fn write(&self, _: &Handle, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Handle, bytes: &mut [u8]) -> Result<()> {
        self.may_read().map(|()| bytes.fill(0))
    }

    fn copy(&self, _: (&Handle, usize), _: (&Handle, usize), _: usize) -> Result<()> {
        Ok(())
    }

    fn load(&self, _: &Source, _: &[u8]) -> Result<Handle> {
        Ok(Handle::new(()))
    }

    fn submit(&self, _: Option<&Handle>, _: &Handle, _: &[Dispatch]) -> Result<()> {
        Ok(())
    }

    fn event(&self, _: Option<&Handle>) -> Result<Handle> {
        Ok(Handle::new(self.opened + self.now()))
    }
}
