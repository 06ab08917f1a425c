//! Ahead-of-time export to C++.

use crate::{Compiler, Program, Result};
use std::path::{Path, PathBuf};
pub use upat_backends::export::Abi;

/// Writes a program as sources, a header and a CMake file, which need nothing of upat's to build or run.
///
/// ```
/// // In a `build.rs`, the folder would lie in `OUT_DIR`.
/// let folder = std::env::temp_dir().join(format!("twice-{}", std::process::id()));
/// let program = upat::Program::parse("fn twice(x: f32[n]) { x * 2.0 }")?;
/// upat::Compiler::for_target("cpu:portable")?.export().write(&program, &folder)?;
/// assert!(std::fs::read_to_string(folder.join("twice.h"))?.contains("int twice_run("));
/// # std::fs::remove_dir_all(folder)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Export(upat_backends::export::Export);

impl Compiler {
    /// An export with this compiler's options, for its target: a CPU's level, `cuda` or `metal`.
    pub fn export(&self) -> Export {
        Export(upat_backends::export::Export {
            backend: self.backend.clone(),
            options: self.options.clone(),
            abi: if self.backend.target().name == "metal" { Abi::Aoti } else { Abi::C },
            name: None,
            on_cpu: Vec::new(),
            level: "portable".into(),
            prints: None,
        })
    }
}

impl Export {
    /// The interface. Unless told it is [`Abi::C`], and [`Abi::Aoti`] for Metal.
    pub fn abi(mut self, abi: Abi) -> Self {
        self.0.abi = abi;
        self
    }

    /// The stem of the files and functions, in place of the program's name.
    pub fn name(mut self, name: &str) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// Runs each call of this function of the program's text on the CPU, with copies to and from the GPU.
    pub fn on_cpu(mut self, function: &str) -> Self {
        self.0.on_cpu.push(function.into());
        self
    }

    /// The level for those steps, such as `neon`. Unless told it is `portable`.
    pub fn cpu_level(mut self, level: &str) -> Self {
        self.0.level = level.into();
        self
    }

    /// Has the wrapper print the buffers of these kernels before and after each call; of all, if there are no names.
    pub fn debug_print<S: Into<String>>(mut self, kernels: impl IntoIterator<Item = S>) -> Self {
        self.0.prints = Some(kernels.into_iter().map(Into::into).collect());
        self
    }

    /// Writes all the files or none, and gives their paths. It replaces only files that an export wrote.
    pub fn write(&self, program: &Program, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        upat_backends::export::write(folder.as_ref(), &self.0.files(&program.0)?)
    }
}
