//! The part of the interface of NVIDIA's driver that is used, and its status codes as errors.

use crate::runtime::foreign;
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::OnceLock;
use upat_engine::{Result, bail};

/// A context, a stream, an event, a module, a function, or an address on the card.
pub type Object = usize;

pub const MULTIPROCESSOR_COUNT: u32 = 16;
pub const CAPABILITY_MAJOR: u32 = 75;
pub const CAPABILITY_MINOR: u32 = 76;
pub const NON_BLOCKING: u32 = 1;

foreign!(Functions {
    cuDriverGetVersion(*mut u32);
    cuGetErrorName(u32, *mut *const c_char);
    cuInit(u32);
    cuDeviceGetCount(*mut i32);
    cuDeviceGet(*mut i32, i32);
    cuDeviceGetName(*mut u8, i32, i32);
    cuDeviceGetAttribute(*mut u32, u32, i32);
    cuDevicePrimaryCtxRetain(*mut Object, i32);
    cuDevicePrimaryCtxRelease_v2(i32);
    cuCtxGetDevice(*mut i32);
    cuCtxPushCurrent_v2(Object);
    cuCtxPopCurrent_v2(*mut Object);
    cuStreamCreate(*mut Object, u32);
    cuStreamDestroy_v2(Object);
    cuStreamSynchronize(Object);
    cuMemAlloc_v2(*mut Object, usize);
    cuMemFree_v2(Object);
    cuMemcpyHtoDAsync_v2(Object, *const u8, usize, Object);
    cuMemcpyDtoHAsync_v2(*mut u8, Object, usize, Object);
    cuMemcpyDtoDAsync_v2(Object, Object, usize, Object);
    cuModuleLoadData(*mut Object, *const u8);
    cuModuleUnload(Object);
    cuModuleGetFunction(*mut Object, Object, *const c_char);
    cuLaunchKernel(Object, u32, u32, u32, u32, u32, u32, u32, Object, *mut *mut c_void, *mut *mut c_void);
    cuEventCreate(*mut Object, u32);
    cuEventDestroy_v2(Object);
    cuEventRecord(Object, Object);
    cuEventSynchronize(Object);
    cuEventElapsedTime(*mut f32, Object, Object);
});

/// Calls one of the driver's functions, whose failure becomes an error that names it.
macro_rules! call {
    ($function:ident($($arg:expr),*)) => {
        $crate::cuda::driver::functions().and_then(|functions| {
            // SAFETY: each caller passes live handles of the current context, and memory of the size that it states.
            functions.check(stringify!($function), unsafe { (functions.$function)($($arg),*) })
        })
    };
}
pub(super) use call;

/// Only the driver has this name. `libcuda.so` may be a toolkit's stub, whose functions all fail.
pub fn functions() -> Result<&'static Functions> {
    static FUNCTIONS: OnceLock<Result<Functions>> = OnceLock::new();
    match FUNCTIONS.get_or_init(|| Functions::load(Path::new("libcuda.so.1"), str::to_owned)) {
        Ok(functions) => Ok(functions),
        Err(_) => bail!("NVIDIA's driver (libcuda.so.1) was not found, or is older than version 525"),
    }
}

/// The newest major version of CUDA whose code the driver loads.
pub fn version() -> Result<u32> {
    let mut version = 0;
    call!(cuDriverGetVersion(&mut version)).map(|()| version / 1000)
}

impl Functions {
    pub fn check(&self, function: &str, status: u32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the driver gives a string of its own, or fails.
        let name =
            unsafe { ((self.cuGetErrorName)(status, &mut name) == 0).then(|| CStr::from_ptr(name).to_string_lossy()) };
        bail!(Device: "CUDA's {function} failed: {}", name.unwrap_or_else(|| status.to_string().into()))
    }
}
