//! An NVIDIA card, through its driver. All work is in the card's primary context, which is current only during a call.

use super::Capability;
use super::driver::{self, NON_BLOCKING, Object, call};
use crate::gpu::{Dispatch, Driver, Handle, Opened, Source, pack};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;
use upat_engine::{Result, bail};

struct Context {
    device: i32,
    handle: usize,
}

/// Something of a context, which `free` ends.
struct Owned {
    context: Arc<Context>,
    handle: usize,
    free: fn(usize) -> Result<()>,
}

struct Module {
    functions: Vec<usize>,
    _code: Owned,
}

struct Cuda {
    description: String,
    stream: Owned,
}

impl Context {
    fn with<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        call!(cuCtxPushCurrent_v2(self.handle))?;
        let outcome = work();
        call!(cuCtxPopCurrent_v2(&mut 0)).and(outcome)
    }

    fn own(
        self: &Arc<Self>,
        make: impl FnOnce(*mut Object) -> Result<()>,
        free: fn(usize) -> Result<()>,
    ) -> Result<Owned> {
        let mut handle = 0usize;
        self.with(|| make(&mut handle)).map(|()| Owned { context: self.clone(), handle, free })
    }

    fn stream(self: &Arc<Self>) -> Result<Owned> {
        self.own(|stream| call!(cuStreamCreate(stream, NON_BLOCKING)), |stream| call!(cuStreamDestroy_v2(stream)))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        _ = call!(cuDevicePrimaryCtxRelease_v2(self.device));
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        _ = self.context.with(|| (self.free)(self.handle));
    }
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
    let mut handle = 0;
    call!(cuDeviceGet(&mut device, ordinal as i32))?;
    call!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
    call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
    let (stream, name) =
        (Arc::new(Context { device, handle }).stream()?, String::from_utf8_lossy(&name).replace('\0', ""));
    Ok((
        super::target(capability, units as usize),
        Arc::new(Cuda { description: format!("{name}, {capability}, {units} multiprocessors"), stream }),
    ))
}

impl Cuda {
    fn stream(&self, queue: Option<&Handle>) -> Object {
        queue.map_or(&self.stream, Handle::get).handle
    }

    fn with<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.stream.context.with(work)
    }
}

fn raw(handle: &Handle) -> usize {
    handle.get::<Owned>().handle
}

impl Driver for Cuda {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        self.stream
            .context
            .own(|memory| call!(cuMemAlloc_v2(memory, bytes)), |memory| call!(cuMemFree_v2(memory)))
            .map(Handle::new)
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        self.with(|| call!(cuMemcpyHtoDAsync_v2(raw(memory), bytes.as_ptr(), bytes.len(), self.stream(None))))
            .and(self.finish(None))
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        self.with(|| call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr(), raw(memory), bytes.len(), self.stream(None))))
            .and(self.finish(None))
    }

    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        let [to, from] = [to, from].map(|(memory, offset)| raw(memory) + offset);
        self.with(|| call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream(None)))).and(self.finish(None))
    }

    fn load(&self, source: &Source, object: &[u8]) -> Result<Handle> {
        // PTX must end with a zero byte, which does a cubin no harm.
        let image = [object, &[0]].concat();
        let code = self
            .stream
            .context
            .own(|module| call!(cuModuleLoadData(module, image.as_ptr())), |module| call!(cuModuleUnload(module)));
        let version = driver::version()?;
        let code = code
            .map_err(|error| error.note(format_args!("this driver loads what CUDA {version} or earlier has built")))?;
        let find = |kernel: &crate::runtime::Kernel| {
            let mut function = 0;
            let name = CString::new(kernel.name.clone()).unwrap_or_default();
            call!(cuModuleGetFunction(&mut function, code.handle, name.as_ptr())).map(|()| function)
        };
        Ok(Handle::new(Module { functions: self.with(|| source.kernels.iter().map(find).collect())?, _code: code }))
    }

    fn queue(&self) -> Result<Handle> {
        self.stream.context.stream().map(Handle::new)
    }

    fn submit(&self, queue: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let launch = |Dispatch { kernel, groups, threads, args }: &Dispatch| {
            let (mut bytes, places) = pack(args.iter().map(|arg| arg.packed(|memory| raw(memory) as u64)));
            let (start, function) = (bytes.as_mut_ptr(), module.get::<Module>().functions[*kernel]);
            let mut values: Vec<*mut c_void> =
                places.iter().map(|place| start.wrapping_add(place.start).cast()).collect();
            let ([x, y, z], [wide, high, deep]) = (groups.map(|count| count as u32), threads.map(|count| count as u32));
            call!(cuLaunchKernel(
                function,
                x,
                y,
                z,
                wide,
                high,
                deep,
                0,
                self.stream(queue),
                values.as_mut_ptr(),
                null_mut()
            ))
        };
        self.with(|| dispatches.iter().try_for_each(launch))
    }

    fn finish(&self, queue: Option<&Handle>) -> Result<()> {
        self.with(|| call!(cuStreamSynchronize(self.stream(queue))))
    }

    fn event(&self, queue: Option<&Handle>) -> Result<Handle> {
        let event =
            self.stream.context.own(|event| call!(cuEventCreate(event, 0)), |event| call!(cuEventDestroy_v2(event)))?;
        self.with(|| call!(cuEventRecord(event.handle, self.stream(queue)))).map(|()| Handle::new(event))
    }

    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration> {
        let mut milliseconds = 0f32;
        self.with(|| {
            [start, end].into_iter().try_for_each(|event| call!(cuEventSynchronize(raw(event))))?;
            call!(cuEventElapsedTime(&mut milliseconds, raw(start), raw(end)))
        })?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}
