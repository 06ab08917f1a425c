//! The interface for C, which `tests/host/ptx.h` declares. An error is printed, and gives null or a negative number.

use crate::{Launch, Module, Result};
use std::ffi::{CStr, c_char};
use std::slice;

fn reported<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| eprintln!("double: {error}")).ok()
}

/// # Safety
/// The text must end with a zero byte.
#[unsafe(no_mangle)]
unsafe extern "C" fn ptx_load(text: *const c_char) -> Option<Box<Module>> {
    // SAFETY: the caller vouches for it.
    let text = unsafe { CStr::from_ptr(text) };
    reported(Module::parse(&text.to_string_lossy())).map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn ptx_unload(module: Option<Box<Module>>) {
    drop(module);
}

/// The size of a kernel's parameter: 0 past the last, and -1 if there is no such kernel.
///
/// # Safety
/// The name must end with a zero byte.
#[unsafe(no_mangle)]
unsafe extern "C" fn ptx_parameter_size(module: &Module, name: *const c_char, number: usize) -> isize {
    // SAFETY: the caller vouches for it.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let Ok(kernel) = module.kernel(&name) else { return -1 };
    kernel.parameters.get(number).map_or(0, |place| place.len() as isize)
}

/// `sizes` has those of the grid and then those of a group. Each buffer is its first address and the one past its last.
///
/// # Safety
/// `arguments` must point to a value for each parameter, and `buffers` to `count` that [`Module::run`] may use.
#[unsafe(no_mangle)]
unsafe extern "C" fn ptx_run(
    module: &Module,
    name: *const c_char,
    sizes: &[[u32; 3]; 2],
    shared_bytes: usize,
    arguments: *const *const u8,
    buffers: *const [u64; 2],
    count: usize,
) -> i32 {
    // SAFETY: the caller vouches for each pointer.
    unsafe {
        let name = CStr::from_ptr(name).to_string_lossy();
        let Some(kernel) = reported(module.kernel(&name)) else { return -1 };
        let places = kernel.parameters.iter().enumerate();
        let arguments: Vec<_> =
            places.map(|(at, place)| slice::from_raw_parts(*arguments.add(at), place.len())).collect();
        let buffers: Vec<_> = (0..count).map(|at| *buffers.add(at)).map(|[start, end]| start..end).collect();
        let launch =
            Launch { groups: sizes[0], threads: sizes[1], shared_bytes, arguments: &arguments, buffers: &buffers };
        reported(module.run(&name, &launch)).map_or(-1, |()| 0)
    }
}
