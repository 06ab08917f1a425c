//! An NVIDIA card, through its driver.
//!
//! Copies, and calls with no queue, go to one stream in order, and the host waits only when it reads. Each queue has a
//! stream of its own, whose launches follow all that the device's stream was given before them.

use super::Capability;
use super::context::{Context, Event, Stream};
use super::driver::{self, Object, call};
use super::module::Module;
use super::pool::{Block, Pool};
use super::staging::Staging;
use crate::gpu::{Dispatch, Driver, Handle, Opened, Source, lock};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use upat_engine::{Result, bail};

struct Cuda {
    description: String,
    stream: Arc<Stream>,
    pool: Arc<Pool>,
    staging: Staging,
}

struct Queue {
    stream: Stream,
    /// The point of the device's stream that it last followed.
    start: Mutex<Event>,
}

fn attribute(ordinal: usize, attribute: u32) -> Result<u32> {
    let (mut device, mut value) = (0, 0);
    call!(cuDeviceGet(&mut device, ordinal as i32))?;
    call!(cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value)
}

fn capability(ordinal: usize) -> Result<Capability> {
    let major = attribute(ordinal, driver::CAPABILITY_MAJOR)?;
    Ok(Capability(major * 10 + attribute(ordinal, driver::CAPABILITY_MINOR)?))
}

/// The card with this number or capability; else that of the thread's current context, or the first.
pub fn find(ordinal: Option<usize>, wanted: Option<Capability>) -> Result<usize> {
    if driver::version()? < 12 {
        bail!("NVIDIA's driver is too old: CUDA 12 needs version 525 or later");
    }
    let (mut count, mut current) = (0, 0);
    call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count)))?;
    let all = (0..count as usize).map(capability).collect::<Result<Vec<_>>>()?;
    let found = match (ordinal, wanted) {
        (_, Some(wanted)) => all.iter().position(|own| *own == wanted),
        (Some(ordinal), _) => Some(ordinal),
        _ => Some(call!(cuCtxGetDevice(&mut current)).map_or(0, |()| current as usize)),
    };
    let list =
        || all.iter().enumerate().map(|(number, own)| format!("cuda:{number} is {own}")).collect::<Vec<_>>().join(", ");
    found.filter(|found| *found < all.len()).map_or_else(
        || bail!("there is no such card; {}", if all.is_empty() { "the driver has none".into() } else { list() }),
        Ok,
    )
}

pub fn open(ordinal: usize) -> Result<Opened> {
    let capability = capability(ordinal)?;
    let units = attribute(ordinal, driver::MULTIPROCESSOR_COUNT)?;
    let mut device = 0;
    let mut name = [0u8; 256];
    let mut card_bytes = 0;
    call!(cuDeviceGet(&mut device, ordinal as i32))?;
    call!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
    call!(cuDeviceTotalMem_v2(&mut card_bytes, device))?;
    let name = String::from_utf8_lossy(&name).replace('\0', "");
    let stream = Arc::new(Context::retain(device)?.stream()?);
    let cuda = Cuda {
        description: format!("{name}, {capability}, {units} multiprocessors"),
        pool: Pool::new(&stream, card_bytes),
        staging: Staging::new(&stream)?,
        stream,
    };
    Ok((super::target(capability, units as usize), Arc::new(cuda)))
}

impl Cuda {
    fn context(&self) -> &Arc<Context> {
        self.stream.context()
    }

    /// The stream for a queue's next work, which follows all that the device's own has been given.
    fn next_on<'a>(&'a self, queue: Option<&'a Handle>) -> Result<&'a Stream> {
        let Some(Queue { stream, start }) = queue.map(Handle::get) else { return Ok(&self.stream) };
        let start = lock(start);
        self.stream.record(&start)?;
        stream.follow(&start)?;
        Ok(stream)
    }
}

fn address(memory: &Handle) -> Object {
    memory.get::<Block>().address()
}

impl Driver for Cuda {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn runs_behind(&self) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        self.pool.take(bytes).map(Handle::new)
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        self.staging.write(address(memory), bytes)
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        self.staging.read(address(memory), bytes)
    }

    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        let [to, from] = [to, from].map(|(memory, offset)| address(memory) + offset);
        self.context().with(|| call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream.handle())))
    }

    fn load(&self, source: &Source, object: &[u8]) -> Result<Handle> {
        // PTX must end with a zero byte, which does a cubin no harm.
        let image = [object, &[0]].concat();
        let mut log = [0u8; 4096];
        let options = [driver::JIT_ERROR_LOG_BUFFER, driver::JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr() as usize, log.len()];
        let load = |module| call!(cuModuleLoadDataEx(module, image.as_ptr(), 2, options.as_ptr(), values.as_mut_ptr()));
        let code = self.context().own(load, |module| call!(cuModuleUnload(module)));
        let version = driver::version()?;
        let code = code.map_err(|error| match String::from_utf8_lossy(&log).trim_matches(['\0', '\n']) {
            "" => error.note(format_args!("this driver loads what CUDA {version} or earlier has built")),
            log => error.note(log),
        })?;
        Module::new(&self.stream, code, source).map(Handle::new)
    }

    fn queue(&self) -> Result<Handle> {
        let start = self.context().event(driver::DISABLE_TIMING)?.into();
        Ok(Handle::new(Queue { stream: self.context().stream()?, start }))
    }

    fn submit(&self, queue: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        module.get::<Module>().submit(self.next_on(queue)?, dispatches, address)
    }

    fn finish(&self, queue: Option<&Handle>) -> Result<()> {
        queue.map_or(&*self.stream, |queue| &queue.get::<Queue>().stream).wait()
    }

    fn event(&self, queue: Option<&Handle>) -> Result<Handle> {
        let event = self.context().event(0)?;
        self.next_on(queue)?.record(&event)?;
        Ok(Handle::new(event))
    }

    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration> {
        let [start, end] = [start, end].map(Handle::get::<Event>);
        let mut milliseconds = 0f32;
        start.wait()?;
        end.wait()?;
        self.context().with(|| call!(cuEventElapsedTime(&mut milliseconds, start.0.handle, end.0.handle)))?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}
