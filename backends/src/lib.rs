//! The targets, one folder each, and the runtime that they share.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod amd;
mod c;
mod cpu;
pub mod cuda;
pub mod export;
mod flatten;
pub mod gpu;
mod interp;
mod llvm;
mod machine;
pub mod metal;
pub mod null;
mod opencl;
mod ptx;
mod runtime;
mod webgpu;
mod x86;

#[doc(hidden)]
pub use amd::PACKET_LAYOUT;
pub use amd::{Assembly, AssemblyArgument};
pub use c::scalars as c_scalars;
pub use runtime::{
    Arg, Artifact, Backend, Built, Cache, Call, Data, DataMut, Dialect, Encoder, Executable, Launch, Memory, Packet,
    Profile, Recorder, Rendered, Settings, Signature, Spent, Staged, Storage, Toolchain, Word, compile,
    remove_leftovers, write_all,
};
use std::sync::Arc;
use upat_engine::{Result, RuleSet, bail};

/// The names of the devices that this build knows.
pub const DEVICES: [&str; 11] =
    ["cpu", "x86", "interp", "llvm", "opencl", "webgpu", "cuda", "ptx", "amd", "metal", "null"];

/// The backend called `name` or `name:variant`. One that only emits code need not suit this machine.
pub fn open(name: &str, settings: &Settings, runs: bool) -> Result<Arc<dyn Backend>> {
    Ok(match split(name) {
        ("cpu", variant) => Arc::new(cpu::Cpu::open(variant, settings, runs)?),
        ("x86", variant) => Arc::new(x86::X86::open(variant, settings, runs)?),
        ("null", variant) => Arc::new(null::open(variant, settings)?),
        ("interp", variant) => Arc::new(interp::Interp::open(variant, settings)?),
        ("llvm", variant) if !variant.is_some_and(llvm::is_gpu) => {
            Arc::new(cpu::Cpu::open(variant, settings, runs)?.through_llvm())
        }
        _ => Arc::new(gpu_backend(name, settings, runs)?),
    })
}

/// The best backend for this machine's processor, and its name.
pub fn open_host(settings: &Settings) -> Result<(&'static str, Arc<dyn Backend>)> {
    x86::X86::or_cpu(settings)
}

pub fn gpu_backend(name: &str, settings: &Settings, runs: bool) -> Result<gpu::GpuBackend> {
    match split(name) {
        ("opencl", variant) => opencl::open(variant, settings, runs),
        ("webgpu", variant) => webgpu::open(variant, settings, runs),
        ("cuda", variant) => cuda::open(variant, settings, runs).and_then(ptx::unless_nvrtc_serves),
        ("ptx", variant) => cuda::open(variant, settings, runs).and_then(ptx::instead_of),
        ("amd", variant) => amd::open(variant, settings, runs),
        ("metal", variant) => metal::open(variant, settings, runs),
        ("llvm", Some(processor)) => llvm::for_gpu(processor, settings, runs),
        _ => bail!("unknown device `{name}`; choose {}", DEVICES.join(", ")),
    }
}

fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once(':').map_or((name, None), |(family, variant)| (family, Some(variant)))
}

/// The backends' own rules that rewrite values.
pub fn shipped() -> RuleSet {
    c::lower() + llvm::selects() + x86::shipped()
}
