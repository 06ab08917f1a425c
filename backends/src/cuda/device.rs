//! An NVIDIA card, through its driver. All work is in the card's primary context, which is current only during a call.

use super::Capability;
use crate::gpu::{Dispatch, Driver, Handle, Opened, Source, pack};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;
use upat_engine::{Result, bail};

/// The newest of the functions that are called. cudarc would panic on one that the driver lacks.
const NEWEST: &str = "cuDevicePrimaryCtxRelease_v2";
const NON_BLOCKING: u32 = 1;

/// Calls one of the driver's functions, whose failure becomes an error that names it.
macro_rules! call {
    ($function:ident($($arg:expr),*)) => {
        // SAFETY: each caller passes live handles of the current context, and memory of the size that it states.
        match unsafe { sys::$function($($arg),*) } {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(upat_engine::Error::new(format_args!("CUDA's {} failed: {status:?}", stringify!($function)))),
        }
    };
}

struct Context {
    device: sys::CUdevice,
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
        call!(cuCtxPushCurrent_v2(self.handle as _))?;
        let outcome = work();
        call!(cuCtxPopCurrent_v2(&mut null_mut())).and(outcome)
    }

    fn own<T>(
        self: &Arc<Self>,
        make: impl FnOnce(*mut T) -> Result<()>,
        free: fn(usize) -> Result<()>,
    ) -> Result<Owned> {
        const { assert!(size_of::<T>() == size_of::<usize>()) };
        let mut handle = 0usize;
        self.with(|| make((&raw mut handle).cast())).map(|()| Owned { context: self.clone(), handle, free })
    }

    fn stream(self: &Arc<Self>) -> Result<Owned> {
        self.own(|stream| call!(cuStreamCreate(stream, NON_BLOCKING)), |stream| call!(cuStreamDestroy_v2(stream as _)))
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

fn attribute(ordinal: usize, attribute: Attribute) -> Result<u32> {
    let (mut device, mut value) = (0, 0);
    call!(cuDeviceGet(&mut device, ordinal as i32))?;
    call!(cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
}

fn capability(ordinal: usize) -> Result<Capability> {
    let major = attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok(Capability(major * 10 + attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
}

/// The card with this number or capability; else that of the thread's current context, or the first.
pub fn find(ordinal: Option<usize>, wanted: Option<Capability>) -> Result<usize> {
    // SAFETY: this only loads NVIDIA's library, and looks up a name.
    if !unsafe { sys::is_culib_present() && sys::culib().get::<*const c_void>(NEWEST.as_bytes()).is_ok() } {
        bail!("NVIDIA's driver (libcuda.so.1) was not found, or is older than version 450");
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
    let (capability, units) =
        (capability(ordinal)?, attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?);
    let (mut device, mut name, mut handle) = (0, [0u8; 256], null_mut());
    call!(cuDeviceGet(&mut device, ordinal as i32))?;
    call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
    call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
    let (stream, name) = (
        Arc::new(Context { device, handle: handle as usize }).stream()?,
        String::from_utf8_lossy(&name).replace('\0', ""),
    );
    Ok((
        super::target(capability, units as usize),
        Arc::new(Cuda { description: format!("{name}, {capability}, {units} multiprocessors"), stream }),
    ))
}

impl Cuda {
    fn stream(&self, queue: Option<&Handle>) -> sys::CUstream {
        queue.map_or(&self.stream, Handle::get).handle as _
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
            .own(|memory| call!(cuMemAlloc_v2(memory, bytes)), |memory| call!(cuMemFree_v2(memory as _)))
            .map(Handle::new)
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        self.with(|| {
            call!(cuMemcpyHtoDAsync_v2(raw(memory) as _, bytes.as_ptr().cast(), bytes.len(), self.stream(None)))
        })
        .and(self.finish(None))
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        self.with(|| {
            call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), raw(memory) as _, bytes.len(), self.stream(None)))
        })
        .and(self.finish(None))
    }

    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        let [to, from] = [to, from].map(|(memory, offset)| (raw(memory) + offset) as _);
        self.with(|| call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream(None)))).and(self.finish(None))
    }

    fn load(&self, source: &Source, object: &[u8]) -> Result<Handle> {
        // PTX must end with a zero byte, which does a cubin no harm.
        let image = [object, &[0]].concat();
        let code = self.stream.context.own(
            |module| call!(cuModuleLoadData(module, image.as_ptr().cast())),
            |module| call!(cuModuleUnload(module as _)),
        )?;
        let find = |kernel: &crate::runtime::Kernel| {
            let (mut function, name) = (null_mut(), CString::new(kernel.name.clone()).unwrap_or_default());
            call!(cuModuleGetFunction(&mut function, code.handle as _, name.as_ptr())).map(|()| function as usize)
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
                function as _,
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
        let event = self
            .stream
            .context
            .own(|event| call!(cuEventCreate(event, 0)), |event| call!(cuEventDestroy_v2(event as _)))?;
        self.with(|| call!(cuEventRecord(event.handle as _, self.stream(queue)))).map(|()| Handle::new(event))
    }

    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration> {
        let mut milliseconds = 0f32;
        self.with(|| {
            [start, end].into_iter().try_for_each(|event| call!(cuEventSynchronize(raw(event) as _)))?;
            // SAFETY: the function has this type in every driver, where cudarc knows only its successor.
            let status = unsafe {
                let function =
                    sys::culib().get::<unsafe extern "C" fn(*mut f32, usize, usize) -> u32>(b"cuEventElapsedTime");
                function.map_or(u32::MAX, |function| function(&mut milliseconds, raw(start), raw(end)))
            };
            if status == 0 {
                Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
            } else {
                bail!("CUDA's cuEventElapsedTime failed with status {status}")
            }
        })
    }
}
