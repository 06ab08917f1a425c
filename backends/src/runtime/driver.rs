//! What a GPU's driver does, and the buffers and queues that make it safe to use.

use super::Source;
use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use upat_engine::{Result, bail};

/// Something of a driver's own: memory, loaded code, or a queue.
#[derive(Clone)]
pub struct Handle(Arc<dyn Any + Send + Sync>);

impl Handle {
    pub fn new(value: impl Any + Send + Sync) -> Handle {
        Handle(Arc::new(value))
    }

    pub fn get<T: Any>(&self) -> &T {
        self.0.downcast_ref().expect("a driver gets only its own handles")
    }
}

/// An argument of a kernel.
#[derive(Clone)]
pub enum Value {
    Buffer(Handle),
    /// A signed integer's bits are extended by its sign.
    Scalar {
        bytes: usize,
        bits: u64,
    },
    /// So many bytes that each task needs to itself.
    Room(usize),
}

impl Value {
    /// Its width and bits, for [`pack`].
    pub fn packed(&self, address: impl Fn(&Handle) -> u64) -> (usize, u64) {
        match self {
            Value::Buffer(memory) => (size_of::<usize>(), address(memory)),
            Value::Scalar { bytes, bits } => (*bytes, *bits),
            Value::Room(bytes) => (size_of::<usize>(), *bytes as u64),
        }
    }
}

pub struct Dispatch {
    /// Its place in [`Source::kernels`].
    pub kernel: usize,
    pub groups: [usize; 3],
    pub threads: [usize; 3],
    pub args: Vec<Value>,
}

/// Lays out values, each so many bytes wide, in order and with natural alignment. It gives the place of each too.
pub fn pack(values: impl IntoIterator<Item = (usize, u64)>) -> (Vec<u8>, Vec<Range<usize>>) {
    let (mut bytes, mut places) = (Vec::new(), Vec::new());
    for (width, bits) in values {
        let start = bytes.len().next_multiple_of(width);
        bytes.resize(start, 0);
        bytes.extend(&bits.to_le_bytes()[..width]);
        places.push(start..bytes.len());
    }
    (bytes, places)
}

/// Where no queue is given, a driver uses one of its own. Its methods may be called from several threads at once.
pub trait Driver: Send + Sync {
    fn describe(&self) -> String;

    /// Whether its own queue runs behind the host, which then waits only to read. Such a driver keeps that queue's
    /// copies and kernels in order, starts those of another queue after them, and frees nothing that they still use.
    fn runs_behind(&self) -> bool {
        false
    }

    /// An error if no buffer can be so large.
    fn admits(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Memory with any content, aligned for any vector. The size is a positive multiple of 16.
    fn allocate(&self, bytes: usize) -> Result<Handle>;

    /// Both copy from the start of the memory, and are done with `bytes` when they return.
    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()>;
    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()>;

    /// Copies between two buffers, each from an offset. It is done before anything else uses them.
    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        copy_through_host(self, to, from, bytes)
    }

    /// `object` is what the backend's toolchain made of the source, if it has one.
    fn load(&self, source: &Source, object: &[u8]) -> Result<Handle>;

    /// With the default, and that of `finish`, each kernel is done when `submit` returns.
    fn queue(&self) -> Result<Handle> {
        Ok(Handle::new(()))
    }

    /// Starts kernels, each after the one before. All that they use lives until [`Driver::finish`] returns.
    fn submit(&self, queue: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()>;

    fn finish(&self, _queue: Option<&Handle>) -> Result<()> {
        Ok(())
    }

    /// The moment at which a queue has done all that it was given so far.
    fn event(&self, queue: Option<&Handle>) -> Result<Handle> {
        self.finish(queue).map(|()| Handle::new(Instant::now()))
    }

    /// Waits for two events, and gives the time between them.
    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration> {
        Ok(end.get::<Instant>().saturating_duration_since(*start.get()))
    }
}

pub fn copy_through_host(
    driver: &(impl Driver + ?Sized),
    to: (&Handle, usize),
    from: (&Handle, usize),
    bytes: usize,
) -> Result<()> {
    let read = |(memory, offset): (&Handle, usize)| {
        let mut all = upat_engine::interp::filled((offset + bytes).next_multiple_of(16), 0)?;
        driver.read(memory, &mut all).map(|()| all)
    };
    let (mut changed, source) = (read(to)?, read(from)?);
    changed[to.1..][..bytes].copy_from_slice(&source[from.1..][..bytes]);
    driver.write(to.0, &changed)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Allocation {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) memory: Handle,
    pub size: usize,
    /// The queue that may still be using it.
    busy: Mutex<Weak<Queue>>,
}

impl Allocation {
    /// Memory with any content.
    pub fn new(driver: &Arc<dyn Driver>, size: usize) -> Result<Arc<Allocation>> {
        let Some(room) = size.max(1).checked_next_multiple_of(16).filter(|room| *room < 1 << 60) else {
            bail!("cannot allocate {size} bytes")
        };
        let memory = driver.admits(size).and_then(|()| driver.allocate(room))?;
        Ok(Arc::new(Allocation { driver: driver.clone(), memory, size, busy: Mutex::default() }))
    }

    pub fn with(driver: &Arc<dyn Driver>, bytes: &[u8]) -> Result<Arc<Allocation>> {
        Allocation::new(driver, bytes.len()).and_then(|allocation| allocation.write(bytes).map(|()| allocation))
    }

    /// Waits for any other queue that uses it, and notes that this one does.
    pub(crate) fn pass_to(&self, queue: Option<&Arc<Queue>>) -> Result<()> {
        let (mut busy, next) = (lock(&self.busy), queue.map_or(Weak::new(), Arc::downgrade));
        if let Some(earlier) = busy.upgrade().filter(|_| !busy.ptr_eq(&next)) {
            earlier.finish()?;
        }
        *busy = next;
        Ok(())
    }

    /// The driver's own value for it, if that is a `T`.
    pub(crate) fn memory_as<T: Any>(&self) -> Option<&T> {
        self.memory.0.downcast_ref()
    }

    pub fn is_beside(&self, other: &Allocation) -> bool {
        Arc::ptr_eq(&self.driver, &other.driver)
    }

    /// Room for so many bytes on the same device.
    pub fn another(&self, size: usize) -> Result<Arc<Allocation>> {
        Allocation::new(&self.driver, size)
    }

    /// Some of its bytes, to be read. They are copied unless they are its first.
    pub fn part(&self, bytes: Range<usize>) -> Result<Arc<Allocation>> {
        if bytes.start == 0 {
            let (driver, memory) = (self.driver.clone(), self.memory.clone());
            return self
                .pass_to(None)
                .map(|()| Arc::new(Allocation { driver, memory, size: bytes.end, busy: Mutex::default() }));
        }
        self.another(bytes.len()).and_then(|part| part.copy(0, self, bytes).map(|()| part))
    }

    /// Takes these bytes of a buffer that lies beside it.
    pub fn copy(&self, offset: usize, from: &Allocation, bytes: Range<usize>) -> Result<()> {
        assert!(self.is_beside(from) && offset + bytes.len() <= self.size && bytes.end <= from.size);
        self.pass_to(None).and_then(|()| from.pass_to(None))?;
        if bytes.is_empty() {
            Ok(())
        } else {
            self.driver.copy((&self.memory, offset), (&from.memory, bytes.start), bytes.len())
        }
    }

    /// Waits until the copies to it are done.
    pub fn settle(&self) -> Result<()> {
        if self.driver.runs_behind() { self.driver.finish(None) } else { Ok(()) }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.size);
        self.pass_to(None).and_then(|()| if bytes.is_empty() { Ok(()) } else { self.driver.write(&self.memory, bytes) })
    }

    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.size);
        self.pass_to(None).and_then(|()| if bytes.is_empty() { Ok(()) } else { self.driver.read(&self.memory, bytes) })
    }
}

/// Launches that run in order, while the host goes on.
pub struct Queue {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) handle: Handle,
    /// What its launches use.
    pub(crate) held: Mutex<Vec<Handle>>,
}

impl Queue {
    pub fn new(driver: &Arc<dyn Driver>) -> Result<Arc<Queue>> {
        Ok(Arc::new(Queue { driver: driver.clone(), handle: driver.queue()?, held: Mutex::default() }))
    }

    pub fn event(&self) -> Result<Handle> {
        self.driver.event(Some(&self.handle))
    }

    pub fn finish(&self) -> Result<()> {
        let mut held = lock(&self.held);
        self.driver.finish(Some(&self.handle)).map(|()| held.clear())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        _ = self.finish();
    }
}
