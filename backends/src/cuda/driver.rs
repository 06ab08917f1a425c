//! The part of the interface of NVIDIA's driver that is used, and its status codes as errors.

use crate::runtime::foreign;
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::OnceLock;
use upat_engine::{Result, bail};

/// A context, a stream, an event, a module, a function, a graph, or an address on the card.
pub type Object = usize;

pub const MULTIPROCESSOR_COUNT: u32 = 16;
pub const CAPABILITY_MAJOR: u32 = 75;
pub const CAPABILITY_MINOR: u32 = 76;
pub const NON_BLOCKING: u32 = 1;
pub const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
pub const DISABLE_TIMING: u32 = 2;
pub const OUT_OF_MEMORY: u32 = 2;
pub const JIT_ERROR_LOG_BUFFER: u32 = 5;
pub const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;

/// `CUDA_KERNEL_NODE_PARAMS_v2`
#[repr(C)]
pub struct KernelNode {
    pub function: Object,
    pub groups: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    pub args: *mut *mut c_void,
    pub extra: *mut *mut c_void,
    /// These two are read only where there is no function.
    pub kernel: Object,
    pub context: Object,
}

foreign!(Functions {
    cuDriverGetVersion(*mut u32);
    cuGetErrorName(u32, *mut *const c_char);
    cuInit(u32);
    cuDeviceGetCount(*mut i32);
    cuDeviceGet(*mut i32, i32);
    cuDeviceGetName(*mut u8, i32, i32);
    cuDeviceGetAttribute(*mut u32, u32, i32);
    cuDeviceTotalMem_v2(*mut usize, i32);
    cuDevicePrimaryCtxRetain(*mut Object, i32);
    cuDevicePrimaryCtxRelease_v2(i32);
    cuCtxGetDevice(*mut i32);
    cuCtxPushCurrent_v2(Object);
    cuCtxPopCurrent_v2(*mut Object);
    cuStreamCreate(*mut Object, u32);
    cuStreamDestroy_v2(Object);
    cuStreamSynchronize(Object);
    cuStreamWaitEvent(Object, Object, u32);
    cuMemAlloc_v2(*mut Object, usize);
    cuMemFree_v2(Object);
    cuMemAllocHost_v2(*mut Object, usize);
    cuMemFreeHost(Object);
    cuMemcpyHtoDAsync_v2(Object, *const u8, usize, Object);
    cuMemcpyDtoHAsync_v2(*mut u8, Object, usize, Object);
    cuMemcpyDtoDAsync_v2(Object, Object, usize, Object);
    cuModuleLoadDataEx(*mut Object, *const u8, u32, *const u32, *mut usize);
    cuModuleUnload(Object);
    cuModuleGetFunction(*mut Object, Object, *const c_char);
    cuFuncSetAttribute(Object, u32, u32);
    cuLaunchKernel(Object, u32, u32, u32, u32, u32, u32, u32, Object, *mut *mut c_void, *mut *mut c_void);
    cuGraphCreate(*mut Object, u32);
    cuGraphDestroy(Object);
    cuGraphAddKernelNode_v2(*mut Object, Object, *const Object, usize, *const KernelNode);
    cuGraphInstantiateWithFlags(*mut Object, Object, u64);
    cuGraphExecDestroy(Object);
    cuGraphExecKernelNodeSetParams_v2(Object, Object, *const KernelNode);
    cuGraphLaunch(Object, Object);
    cuEventCreate(*mut Object, u32);
    cuEventDestroy_v2(Object);
    cuEventRecord(Object, Object);
    cuEventSynchronize(Object);
    cuEventElapsedTime(*mut f32, Object, Object);
});

/// Calls one of the driver's functions, and gives its status.
macro_rules! status {
    ($function:ident($($arg:expr),*)) => {
        // SAFETY: each caller passes live handles of the current context, and memory of the size that it states.
        $crate::cuda::driver::functions().map(|functions| unsafe { (functions.$function)($($arg),*) })
    };
}

/// Calls one of the driver's functions, whose failure becomes an error that names it.
macro_rules! call {
    ($function:ident($($arg:expr),*)) => {
        $crate::cuda::driver::status!($function($($arg),*))
            .and_then(|status| $crate::cuda::driver::functions()?.check(stringify!($function), status))
    };
}
pub(super) use {call, status};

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
