//! The devices that tests run on, and buffers for them.

use std::process::Command;
pub use upat::__inputs::*;
use upat::Device;

/// Whether the slow tests run at their full size.
pub fn is_thorough() -> bool {
    std::env::var_os("UPAT_THOROUGH").is_some()
}

/// The first of these programs that is installed. A test goes on without it, except in CI.
pub fn tool(names: &[&'static str]) -> Option<&'static str> {
    let found = names.iter().copied().find(|name| Command::new(name).arg("--version").output().is_ok());
    assert!(found.is_some() || std::env::var_os("CI").is_none(), "{} is not installed", names[0]);
    found.or_else(|| {
        eprintln!("skipped: {} is not installed", names[0]);
        None
    })
}

pub fn clang() -> Option<&'static str> {
    tool(&["clang-19", "clang"])
}

pub fn open(name: &str, compiler: &str) -> upat::Result<Device> {
    Device::options().cache(concat!(env!("CARGO_TARGET_TMPDIR"), "/cache")).c_compiler(compiler).open(name)
}

pub fn cpu() -> Device {
    open("cpu", "cc").unwrap()
}

/// Each level that this processor runs, with gcc and then with clang.
pub fn all_cpus() -> Vec<Device> {
    let compilers = tool(&["gcc"]).into_iter().chain(clang());
    let levels = ["cpu:avx512bf16", "cpu:avx512", "cpu:avx2", "cpu:sse2", "cpu:neon"];
    compilers.flat_map(|compiler| levels.into_iter().filter_map(move |level| open(level, compiler).ok())).collect()
}

/// A GPU device. A test goes on without it, except in CI.
pub fn gpu(name: &str) -> Option<Device> {
    let device = open(name, "cc");
    assert!(device.is_ok() || std::env::var_os("CI").is_none(), "{device:?}");
    device.inspect_err(|error| eprintln!("skipped: {error}")).ok()
}

pub fn gpus() -> Vec<Device> {
    ["opencl", "webgpu"].into_iter().filter_map(gpu).collect()
}
