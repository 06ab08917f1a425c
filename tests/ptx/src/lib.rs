//! Runs PTX on the host, for tests. It holds our reading of NVIDIA's ISA, and has not been compared with a GPU.
//!
//! Where a GPU has a choice, it takes the one that shows a mistake:
//!
//! - Each thread runs alone until it must wait, so a missing barrier gives a wrong result.
//! - An asynchronous copy spoils its destination at once, and lands only when its thread waits for it.
//! - Registers and memory start as garbage, and each access is checked for its bounds and alignment.
//! - An instruction or a modifier that it does not know is an error.
//!
//! An `.approx` instruction gives the nearest result, so a GPU's will be less accurate.

mod decode;
mod floats;
mod foreign;
mod kernel;
mod run;
mod syntax;
mod types;

use kernel::Kernel;
use std::collections::HashMap;
use std::ops::Range;

/// An error is a message for people.
pub type Result<T> = std::result::Result<T, String>;

/// The kernels of one text, ready to run.
pub struct Module {
    kernels: HashMap<String, Kernel>,
}

/// What a kernel is run with.
pub struct Launch<'a> {
    pub groups: [u32; 3],
    pub threads: [u32; 3],
    /// The size of the `.extern .shared` array.
    pub shared_bytes: usize,
    /// The bytes of each parameter.
    pub arguments: &'a [&'a [u8]],
    /// The host's addresses that are global memory.
    pub buffers: &'a [Range<u64>],
}

impl Module {
    pub fn parse(text: &str) -> Result<Module> {
        let unit = syntax::parse(text)?;
        let mut kernels = HashMap::new();
        for function in unit.functions.iter().filter(|function| function.is_entry) {
            kernels.insert(function.name.to_string(), decode::kernel(&unit, function)?);
        }
        Ok(Module { kernels })
    }

    fn kernel(&self, name: &str) -> Result<&Kernel> {
        self.kernels.get(name).ok_or_else(|| format!("there is no kernel `{name}`"))
    }

    /// Runs each group of a launch in turn.
    ///
    /// # Safety
    /// The launch's buffers must be memory that may be read and written, and that nothing else changes meanwhile.
    pub unsafe fn run(&self, kernel: &str, launch: &Launch) -> Result<()> {
        // SAFETY: the caller vouches for the buffers.
        unsafe { run::launch(self.kernel(kernel)?, launch) }.map_err(|error| format!("{kernel}: {error}"))
    }
}
