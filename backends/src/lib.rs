//! The targets, one folder each, and the runtime that they share.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod c;
mod cpu;
mod interp;
mod runtime;
pub mod samples;

pub use runtime::{Backend, Built, Executable, Memory, Settings};
use std::sync::Arc;
use upat_engine::{Result, RuleSet, bail};

/// The names of the devices that this build knows.
pub const DEVICES: [&str; 2] = ["cpu", "interp"];

/// The backend called `name` or `name:variant`. One that only emits code need not suit this machine.
pub fn open(name: &str, settings: &Settings, runs: bool) -> Result<Arc<dyn Backend>> {
    let (family, variant) = name.split_once(':').map_or((name, None), |(family, variant)| (family, Some(variant)));
    match family {
        "cpu" => Ok(Arc::new(cpu::Cpu::open(variant, settings, runs)?)),
        "interp" => Ok(Arc::new(interp::Interp::open(variant, settings)?)),
        _ => bail!("unknown device `{name}`; choose {}", DEVICES.join(" or ")),
    }
}

/// The backends' own rules that rewrite values.
pub fn shipped() -> RuleSet {
    c::lower()
}
