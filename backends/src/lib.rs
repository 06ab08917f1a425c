//! The targets, one folder each, and the runtime that they share.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod c;
mod cpu;
pub mod gpu;
mod interp;
mod opencl;
mod runtime;
pub mod samples;
mod webgpu;

pub use runtime::{Backend, Built, Call, Data, DataMut, Executable, Memory, Settings, Storage};
use std::sync::Arc;
use upat_engine::{Result, RuleSet, bail};

/// The names of the devices that this build knows.
pub const DEVICES: [&str; 4] = ["cpu", "interp", "opencl", "webgpu"];

/// The backend called `name` or `name:variant`. One that only emits code need not suit this machine.
pub fn open(name: &str, settings: &Settings, runs: bool) -> Result<Arc<dyn Backend>> {
    let (family, variant) = name.split_once(':').map_or((name, None), |(family, variant)| (family, Some(variant)));
    Ok(match family {
        "cpu" => Arc::new(cpu::Cpu::open(variant, settings, runs)?),
        "interp" => Arc::new(interp::Interp::open(variant, settings)?),
        "opencl" => Arc::new(opencl::open(variant, settings, runs)?),
        "webgpu" => Arc::new(webgpu::open(variant, settings, runs)?),
        _ => bail!("unknown device `{name}`; choose {}", DEVICES.join(", ")),
    })
}

/// The backends' own rules that rewrite values.
pub fn shipped() -> RuleSet {
    c::lower() + webgpu::words()
}
