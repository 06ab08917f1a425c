//! What all backends share: their interface, memory, the list of commands, and the disk cache.

mod cache;
mod commands;
mod files;
mod foreign;
mod memory;
mod process;
mod source;
mod storage;
mod toolchain;

pub use cache::Cache;
pub use commands::{Arg, Command, Commands};
pub use files::write_all;
pub(crate) use foreign::foreign;
pub use memory::Memory;
pub use process::run_tool;
pub use source::{Dialect, Kernel, Rendered, Signature, Source, legal, render};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
pub use storage::{Call, Data, DataMut, Storage};
pub use toolchain::{Artifact, Clang, Toolchain, convert, locate, stamp};
use upat_engine::interp::Traffic;
use upat_engine::{Program, Result, bail};
use upat_rules::{Lowered, Options, Target};

pub trait Backend: Send + Sync {
    /// A line on the device, or why it cannot be used.
    fn describe(&self) -> Result<String>;

    fn target(&self) -> &Target;

    fn cache(&self) -> Option<Cache> {
        None
    }

    /// Whether it touches only the elements of a buffer that a kernel names.
    fn in_place(&self) -> bool {
        false
    }

    /// The source code and the commands of a program that is fully lowered.
    fn render(&self, lowered: &mut Lowered, options: &Options) -> Result<Rendered>;

    /// What its compiler makes of source code.
    fn artifact(&self, _source: &str, _artifact: Artifact) -> Result<Vec<u8>> {
        bail!("only its driver compiles `{}`; choose the stage `source`", self.target().name)
    }

    /// The backend of a GPU, for what only those do.
    fn as_gpu(&self) -> Option<&crate::gpu::GpuBackend> {
        None
    }

    fn build(&self, program: &Arc<Program>, options: &Options, uses_cache: bool) -> Result<Built>;
}

impl dyn Backend + '_ {
    /// Where its buffers lie, unless that is the host's memory.
    pub fn driver(&self) -> Option<&Arc<dyn crate::gpu::Driver>> {
        self.as_gpu()?.driver.as_ref()
    }
}

pub trait Executable: Send + Sync {
    /// An interpreter of kernels also gives what it counted.
    fn run(&self, call: Call) -> Result<Option<Traffic>>;
}

pub struct Built {
    pub executable: Box<dyn Executable>,
    pub kernels: usize,
    pub lower_time: Duration,
    pub toolchain_time: Duration,
}

/// How a device is set up.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The C compiler, and any arguments of its own.
    pub c_compiler: Option<OsString>,
    pub cache: Option<PathBuf>,
    pub threads: Option<usize>,
    pub clang: Option<PathBuf>,
    /// The only folder in which to look for NVIDIA's compilers.
    pub cuda_home: Option<PathBuf>,
}

impl Settings {
    pub fn from_environment() -> Result<Settings> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let home = variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(PathBuf::from(variable("HOME")?).join(".cache")));
        let threads = match variable("UPAT_THREADS").map(|text| text.to_string_lossy().parse().map_err(|_| text)) {
            Some(Ok(0)) => bail!("UPAT_THREADS must be at least 1"),
            Some(Err(text)) => bail!("UPAT_THREADS must be a number, not {text:?}"),
            threads => threads.and_then(Result::ok),
        };
        let cache = variable("UPAT_CACHE").map(PathBuf::from).or(home.map(|home| home.join("upat")));
        Ok(Settings {
            c_compiler: variable("CC"),
            cache,
            threads,
            clang: variable("UPAT_CLANG").map(Into::into),
            cuda_home: variable("UPAT_CUDA").map(Into::into),
        })
    }
}
