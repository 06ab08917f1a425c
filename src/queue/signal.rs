//! Signals, and the waits of the host.

use super::Inner;
use crate::{Device, Error, Result};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use upat_backends::Backend;
use upat_backends::gpu::lock;
use upat_engine::bail;

/// How many queues are at work. Whatever a wait can be for changes before `CHANGED` is told.
static WORKING: Mutex<usize> = Mutex::new(0);
static CHANGED: Condvar = Condvar::new();

/// How long a wait on a real device gives other threads to end it, once no queue is at work.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn announce(more_working: isize) {
    let mut working = lock(&WORKING);
    *working = working.saturating_add_signed(more_working);
    CHANGED.notify_all();
}

/// A number that queues and the host set and wait for. A clone is the same signal.
#[derive(Clone)]
pub struct Signal(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub address: u64,
    pub state: Mutex<State>,
    /// Its device's.
    pub error: Arc<Mutex<Option<Error>>>,
    patience: Duration,
}

#[derive(Default)]
pub(super) struct State {
    pub value: u64,
    pub time: Option<Duration>,
    /// Each queue that waits, the value that it waits for, and whether it must be just that.
    pub waiters: Vec<(Arc<Inner>, u64, bool)>,
}

pub(super) fn ends_wait(value: u64, wanted: u64, is_exact: bool) -> bool {
    value == wanted || value > wanted && !is_exact
}

impl Signal {
    fn new(backend: &dyn Backend, error: Arc<Mutex<Option<Error>>>) -> Result<Signal> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (address, patience) = match backend.as_null() {
            Some(null) => (null.addresses(16)?, Duration::ZERO),
            None => (COUNT.fetch_add(1, Relaxed), PATIENCE),
        };
        Ok(Signal(Arc::new(Shared { address, state: Mutex::default(), error, patience })))
    }

    /// Its present value, which starts as 0.
    pub fn value(&self) -> u64 {
        lock(&self.0.state).value
    }

    /// The time of the latest timestamp command on it, from the opening of that command's device.
    pub fn timestamp(&self) -> Option<Duration> {
        lock(&self.0.state).time
    }

    /// Sets it from the host.
    pub fn set(&self, value: u64) {
        self.update(|_| value);
    }

    fn update(&self, change: impl FnOnce(u64) -> u64) {
        let mut state = lock(&self.0.state);
        let value = change(state.value);
        let ended: Vec<_> = state.waiters.extract_if(.., |waiter| ends_wait(value, waiter.1, waiter.2)).collect();
        state.value = value;
        drop(state);
        ended.into_iter().for_each(|waiter| waiter.0.release());
        announce(0);
    }

    /// Waits until it is at least `value`. It is an error if its device has one, or if nothing is left to set it: on a
    /// null device at once, and elsewhere when no queue has worked for 10 seconds.
    pub fn wait(&self, value: u64) -> Result<()> {
        self.wait_until(|| {
            (self.value() < value).then(|| format!("a signal is {}, and the host waits for {value}", self.value()))
        })
    }

    /// Waits until `obstacle` names none.
    pub(super) fn wait_until(&self, obstacle: impl Fn() -> Option<String>) -> Result<()> {
        let (mut working, mut idle) = (lock(&WORKING), None);
        loop {
            let obstacle = obstacle();
            lock(&self.0.error).clone().map_or(Ok(()), Err)?;
            let Some(obstacle) = obstacle else { return Ok(()) };
            idle = (*working == 0).then(|| idle.unwrap_or_else(Instant::now));
            if idle.is_some_and(|since| since.elapsed() >= self.0.patience) {
                bail!("this wait can never end: {obstacle}, but no queue is at work");
            }
            working =
                CHANGED.wait_timeout(working, Duration::from_millis(100)).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl std::fmt::Debug for Signal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Signal").field(&self.value()).finish()
    }
}

/// How far a device has come with what was submitted.
pub(crate) struct Progress {
    pub(super) timeline: Signal,
    pub(super) opened: Instant,
    /// How many submissions there have been, and those that are not done.
    submissions: Mutex<(u64, BTreeSet<u64>)>,
}

impl Progress {
    pub fn new(backend: &dyn Backend) -> Result<Progress> {
        Ok(Progress {
            timeline: Signal::new(backend, Arc::default())?,
            opened: Instant::now(),
            submissions: Mutex::default(),
        })
    }

    pub(super) fn begin(&self) -> u64 {
        let (count, open) = &mut *lock(&self.submissions);
        *count += 1;
        open.insert(*count);
        *count
    }

    pub(super) fn end(&self, number: u64) {
        let mut submissions = lock(&self.submissions);
        submissions.1.remove(&number);
        let done = submissions.1.first().map_or(submissions.0, |first| first - 1);
        drop(submissions);
        self.timeline.update(|value| value.max(done));
    }
}

impl Device {
    /// A new signal. The queues of any device can use it.
    pub fn signal(&self) -> Result<Signal> {
        Signal::new(&*self.backend, self.timeline().0.error.clone())
    }

    /// A signal that reaches the number of each submission to its queues once that and all before it are done.
    pub fn timeline(&self) -> &Signal {
        &self.state.progress.timeline
    }

    /// Why one of its queues failed, which then dropped the rest of that list. Until this is taken, each wait on the
    /// device gives it, and the device takes no submission.
    pub fn error(&self) -> Option<Error> {
        lock(&self.timeline().0.error).clone()
    }

    /// Gives [`Device::error`], and clears it.
    pub fn take_error(&self) -> Option<Error> {
        lock(&self.timeline().0.error).take()
    }
}
