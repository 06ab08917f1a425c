//! Queues of commands, which run while the host goes on.
//!
//! ```
//! use upat::queue::{CommandList, Slot};
//! use upat::{Compiler, Device, Program};
//!
//! let (host, device) = (Device::open("cpu")?, Device::open("cpu")?);
//! let twice = Compiler::new(&device).compile(&Program::parse("fn twice(x: i32[n]) { x * 2 }")?)?;
//! let (copies, compute, arrived) = (device.copy_queue()?, device.queue()?, device.signal()?);
//!
//! let (mut send, mut work) = (CommandList::new(), CommandList::new());
//! send.copy(Slot(0), Slot(1)).signal(&arrived, Slot(2));
//! work.wait(&arrived, Slot(2)).exec(&twice, [Slot(0)], [Slot(1)]);
//!
//! for n in 1..=3 {
//!     let source = host.upload(&vec![7; n], [n])?.share();
//!     let (x, y) = (device.zeros::<i32>([n])?.share(), device.zeros::<i32>([n])?.share());
//!     compute.submit(&work, [(&x).into(), (&y).into(), (n as u64).into()])?;
//!     let last = copies.submit(&send, [(&x).into(), (&source).into(), (n as u64).into()])?;
//!     device.timeline().wait(last)?;
//!     assert_eq!(y.read().to_vec::<i32>()?, vec![14; n]);
//! }
//! # Ok::<(), upat::Error>(())
//! ```

mod list;
mod plan;
mod run;
mod signal;

use crate::kernel::Form;
use crate::{Device, Result};
pub use list::{CommandList, Count, Shared, Slot, Value};
pub(crate) use signal::Progress;
pub use signal::Signal;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use upat_backends::gpu::{self, lock};
use upat_backends::null::Batch;
pub use upat_backends::null::Stream;
pub use upat_backends::{Launch, Packet};
use upat_engine::bail;

/// Runs lists of commands and launches of kernels, in order. A clone is the same queue.
///
/// On a GPU, a launch whose arrays all lie on the device returns before it is done; whatever else then uses those
/// arrays waits for it.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    device: Device,
    computes: bool,
    own: Option<Arc<gpu::Queue>>,
    /// Where each kernel that was launched so far reports an access outside an array.
    pub faults: Mutex<Vec<(Arc<Form>, upat_backends::Storage)>>,
    state: Mutex<run::State>,
}

impl Device {
    fn new_queue(&self, computes: bool) -> Result<Queue> {
        let own = self.backend.driver().map(gpu::Queue::new).transpose()?;
        Ok(Queue(Arc::new(Inner {
            device: self.clone(),
            computes,
            own,
            faults: Mutex::default(),
            state: Mutex::default(),
        })))
    }

    /// A new compute queue, which takes any command.
    pub fn queue(&self) -> Result<Queue> {
        self.new_queue(true)
    }

    /// A new copy queue, which takes no exec and no launch. Its copies overlap with the work of other queues.
    pub fn copy_queue(&self) -> Result<Queue> {
        self.new_queue(false)
    }
}

impl Inner {
    /// An error unless it can run code of this device.
    fn admit(&self, device: &Device) -> Result<()> {
        let is_own = match self.device.backend.driver().zip(device.backend.driver()) {
            Some((one, other)) => Arc::ptr_eq(one, other),
            None => self.device.name() == device.name(),
        };
        match (self.computes, is_own) {
            (false, _) => bail!("a copy queue runs no kernel"),
            (_, false) => {
                bail!("the queue is one of `{}`, and the launch is on `{}`", self.device.name(), device.name())
            }
            _ => Ok(()),
        }
    }
}

impl Queue {
    /// Replays a list with these values in its slots, and gives the number that the device's timeline then reaches.
    ///
    /// The dtypes and shapes are checked before anything runs. A null device runs the list now, as far as it can.
    pub fn submit(&self, list: &CommandList, values: impl IntoIterator<Item = Value>) -> Result<u64> {
        let (device, values) = (&self.0.device, values.into_iter().collect::<Vec<_>>());
        device
            .error()
            .map_or(Ok(()), |error| Err(error.note("the device takes nothing until `take_error` is called")))?;
        let plan = list.plan(&self.0, &values)?;
        let slot = |number: usize| match &values[number].0 {
            list::Given::Buffer(buffer) => buffer.0.address.unwrap_or(0),
            list::Given::Scalar(_, bits) => *bits,
        };
        let batch = Batch::new(device.backend.as_null(), &plan.words, &plan.arguments, plan.events.clone(), slot)?;
        Ok(self.0.push(plan, batch, values))
    }

    fn drain(&self) -> Result<()> {
        self.0.device.timeline().wait_until(|| lock(&self.0.state).obstacle())
    }

    /// Waits for its lists, and gives the device's own queue for a launch.
    pub(crate) fn for_launch(&self, device: &Device) -> Result<Option<&Arc<gpu::Queue>>> {
        self.0.admit(device).and_then(|()| self.drain()).map(|()| self.0.own.as_ref())
    }

    /// An event that follows all that it has been given.
    pub fn event(&self) -> Result<Event> {
        let handle = self.drain().and_then(|()| {
            self.0.own.as_ref().map_or_else(|| Ok(gpu::Handle::new(Instant::now())), |own| own.event())
        })?;
        Ok(Event(self.0.device.backend.driver().cloned(), handle))
    }

    /// Waits for all that it has been given, and gives the first error on the device. As with [`Signal::wait`], a
    /// command that waits for what can never come is an error too.
    pub fn wait(&self) -> Result<()> {
        self.drain()?;
        let faults = std::mem::take(&mut *lock(&self.0.faults));
        self.0.own.iter().try_for_each(|own| own.finish())?;
        faults.into_iter().try_for_each(|(form, fault)| form.check(fault))
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Queue").field(&self.0.device).finish()
    }
}

/// The moment at which a [`Queue`] has done all that it was given before. A CUDA card notes it by its own clock.
pub struct Event(Option<Arc<dyn gpu::Driver>>, gpu::Handle);

impl Event {
    /// The time from an earlier event on the same device. It waits for both.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        match (&self.0, &earlier.0) {
            (None, None) => Ok(self.1.get::<Instant>().saturating_duration_since(*earlier.1.get())),
            (Some(driver), Some(other)) if Arc::ptr_eq(driver, other) => driver.elapsed(&earlier.1, &self.1),
            _ => bail!("the two events are on different devices"),
        }
    }
}
