//! The part of the HSA runtime's interface that is used, and its status codes as errors.

use crate::runtime::foreign;
use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;
use std::path::Path;
use upat_engine::{Result, bail};

/// An agent, a region, a pool, a signal, an executable, a reader or a symbol.
pub type Object = u64;
pub type Visitor = extern "C" fn(Object, *mut c_void) -> u32;
pub type Alarm = extern "C" fn(u32, *mut Ring, *mut c_void);

pub const AGENT_NAME: u32 = 0;
pub const AGENT_PROFILE: u32 = 4;
pub const AGENT_QUEUE_MAX_SIZE: u32 = 14;
pub const AGENT_DEVICE: u32 = 17;
pub const AGENT_COMPUTE_UNITS: u32 = 0xa002;
pub const DEVICE_GPU: u32 = 1;
/// These and the flags have the same numbers for a pool.
pub const REGION_SEGMENT: u32 = 0;
pub const REGION_FLAGS: u32 = 1;
pub const REGION_ALLOWS_ALLOCATION: u32 = 5;
pub const SEGMENT_GLOBAL: u32 = 0;
pub const FLAG_KERNARG: u32 = 1;
pub const FLAG_FINE: u32 = 2;
pub const FLAG_COARSE: u32 = 4;
pub const SYMBOL_KERNARG_BYTES: u32 = 11;
pub const SYMBOL_GROUP_BYTES: u32 = 13;
pub const SYMBOL_PRIVATE_BYTES: u32 = 14;
pub const SYMBOL_KERNEL_OBJECT: u32 = 22;
pub const QUEUE_SINGLE: u32 = 1;
pub const CONDITION_EQUAL: u32 = 0;
pub const WAIT_BLOCKED: u32 = 0;
/// A dispatch in three dimensions that waits for the packets before it, with both fences on the whole system.
pub const DISPATCH_HEADER: u32 = 2 | 1 << 8 | 2 << 9 | 2 << 11 | 3 << 16;

/// `hsa_queue_t`
#[repr(C)]
pub struct Ring {
    kind: u32,
    features: u32,
    pub packets: *mut Packet,
    pub doorbell: Object,
    pub size: u32,
}

/// `hsa_kernel_dispatch_packet_t`, with `header` and `setup` as the one word that is written last.
#[repr(C)]
#[derive(Default)]
pub struct Packet {
    pub header: u32,
    pub group: [u16; 3],
    pub reserved: u16,
    pub grid: [u32; 3],
    pub private_bytes: u32,
    pub group_bytes: u32,
    pub kernel: u64,
    pub arguments: u64,
    pub unused: u64,
    pub signal: Object,
}

/// What the header must give for each of these expressions.
pub const PACKET_LAYOUT: [(&str, usize); 11] = [
    ("sizeof(hsa_kernel_dispatch_packet_t)", size_of::<Packet>()),
    ("offsetof(hsa_kernel_dispatch_packet_t, workgroup_size_x)", offset_of!(Packet, group)),
    ("offsetof(hsa_kernel_dispatch_packet_t, grid_size_x)", offset_of!(Packet, grid)),
    ("offsetof(hsa_kernel_dispatch_packet_t, private_segment_size)", offset_of!(Packet, private_bytes)),
    ("offsetof(hsa_kernel_dispatch_packet_t, group_segment_size)", offset_of!(Packet, group_bytes)),
    ("offsetof(hsa_kernel_dispatch_packet_t, kernel_object)", offset_of!(Packet, kernel)),
    ("offsetof(hsa_kernel_dispatch_packet_t, kernarg_address)", offset_of!(Packet, arguments)),
    ("offsetof(hsa_kernel_dispatch_packet_t, completion_signal)", offset_of!(Packet, signal)),
    ("offsetof(hsa_queue_t, base_address)", offset_of!(Ring, packets)),
    ("offsetof(hsa_queue_t, doorbell_signal)", offset_of!(Ring, doorbell)),
    ("offsetof(hsa_queue_t, size)", offset_of!(Ring, size)),
];

foreign!(Functions {
    hsa_init();
    hsa_shut_down();
    hsa_status_string(u32, *mut *const c_char);
    hsa_iterate_agents(Visitor, *mut c_void);
    hsa_agent_get_info(Object, u32, *mut c_void);
    hsa_agent_iterate_regions(Object, Visitor, *mut c_void);
    hsa_region_get_info(Object, u32, *mut c_void);
    hsa_memory_allocate(Object, usize, *mut u64);
    hsa_memory_free(u64);
    hsa_amd_agent_iterate_memory_pools(Object, Visitor, *mut c_void);
    hsa_amd_memory_pool_get_info(Object, u32, *mut c_void);
    hsa_amd_memory_pool_allocate(Object, usize, u32, *mut u64);
    hsa_amd_memory_pool_free(u64);
    hsa_memory_copy(u64, u64, usize);
    hsa_code_object_reader_create_from_memory(*const u8, usize, *mut Object);
    hsa_code_object_reader_destroy(Object);
    hsa_executable_create_alt(u32, u32, *const c_char, *mut Object);
    hsa_executable_load_agent_code_object(Object, Object, Object, *const c_char, *mut Object);
    hsa_executable_freeze(Object, *const c_char);
    hsa_executable_get_symbol_by_name(Object, *const c_char, *const Object, *mut Object);
    hsa_executable_symbol_get_info(Object, u32, *mut c_void);
    hsa_executable_destroy(Object);
    hsa_queue_create(Object, u32, u32, Alarm, *const c_void, u32, u32, *mut u64);
    hsa_queue_destroy(u64);
    hsa_queue_load_read_index_scacquire(u64) -> u64;
    hsa_queue_add_write_index_screlease(u64, u64) -> u64;
    hsa_signal_create(i64, u32, *const Object, *mut Object);
    hsa_signal_destroy(Object);
    hsa_signal_store_screlease(Object, i64) -> ();
    hsa_signal_wait_scacquire(Object, u32, i64, u64, u32) -> i64;
});

/// The runtime, from its start to its end.
pub struct Runtime(pub &'static Functions);

/// Calls one of the runtime's functions; with `?`, one whose status may be a failure.
macro_rules! hsa {
    ($runtime:expr, $function:ident($($arg:expr),*)) => {
        // SAFETY: each caller passes live objects of this runtime, and memory of the size that the function takes.
        unsafe { ($runtime.0.$function)($($arg),*) }
    };
    ($runtime:expr, $function:ident($($arg:expr),*)?) => { $runtime.check(stringify!($function), hsa!($runtime, $function($($arg),*))) };
}

pub(super) use hsa;

impl Runtime {
    pub fn start() -> Result<Runtime> {
        // It may have threads of its own, so it is never unloaded.
        static FUNCTIONS: std::sync::OnceLock<Result<Functions>> = std::sync::OnceLock::new();
        let load = || {
            Functions::load(Path::new("libhsa-runtime64.so.1"), str::to_owned)
                .or_else(|_| Functions::load(Path::new("/opt/rocm/lib/libhsa-runtime64.so.1"), str::to_owned))
        };
        let Ok(functions) = FUNCTIONS.get_or_init(load) else {
            bail!(
                "AMD's runtime (libhsa-runtime64.so.1) was not found; install that of ROCm 6 or later, which for gfx12 is 6.4"
            )
        };
        let runtime = std::mem::ManuallyDrop::new(Runtime(functions));
        hsa!(runtime, hsa_init()?)
            .or_else(|error| bail!("it needs an AMD card, its driver, and access to /dev/kfd; {error}"))?;
        Ok(std::mem::ManuallyDrop::into_inner(runtime))
    }

    pub fn check(&self, what: &str, status: u32) -> Result<()> {
        let mut text = std::ptr::null();
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the runtime gives a string of its own, or none.
        let text = unsafe {
            ((self.0.hsa_status_string)(status, &mut text) == 0 && !text.is_null())
                .then(|| CStr::from_ptr(text).to_string_lossy())
        };
        bail!("HSA's {what} failed with status {status:#x}{}", text.map_or(String::new(), |text| format!(": {text}")))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        hsa!(self, hsa_shut_down());
    }
}
