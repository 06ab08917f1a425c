//! What all backends share: their interface, memory, the list of commands, and the disk cache.

mod cache;
mod commands;
mod constants;
mod driver;
mod files;
mod foreign;
mod leftovers;
mod memory;
mod packets;
mod process;
mod profile;
mod source;
mod storage;
mod toolchain;
mod translation;
mod work;

pub use cache::Cache;
pub use commands::{Arg, Command, Commands, Given, Homes, variables_of};
pub use constants::{Preparation, compile};
pub use driver::{Allocation, Dispatch, Driver, Handle, Queue, Value, copy_through_host, lock, pack};
pub use files::{Staged, write_all};
pub(crate) use foreign::foreign;
pub use leftovers::remove_leftovers;
pub use memory::Memory;
pub use packets::{Encoder, Packet, Word};
pub use process::Workshop;
pub use profile::{Profile, Recorder, Spent};
pub use source::{Dialect, Kernel, Names, Param, Rendered, Signature, Source, legal, orders_all_memory, render};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
pub use storage::{Call, Data, DataMut, Storage};
pub use toolchain::{Artifact, Clang, Toolchain, locate, stamp};
pub use translation::Translation;
use upat_engine::interp::Traffic;
use upat_engine::{Bindings, ErrorKind, Graph, Program, Result, bail};
use upat_planner::{Lowered, Options, Target};
pub use work::{Launch, Listing, Operand};

pub trait Backend: std::any::Any + Send + Sync {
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

    /// The backend that takes its place for a user who has `spell` rules, if there is another.
    fn for_own_spellings(&self) -> Option<Arc<dyn Backend>> {
        None
    }

    /// Whether it only pretends to run, so that its buffers hold nothing.
    fn is_null(&self) -> bool {
        false
    }

    /// Where its buffers lie, unless that is the host's memory.
    fn driver(&self) -> Option<&Arc<dyn Driver>> {
        None
    }

    /// Makes rendered code ready to run.
    fn load(
        &self,
        program: &Program,
        graph: Graph,
        rendered: Rendered,
        uses_cache: bool,
    ) -> Result<Box<dyn Executable>>;

    /// A program's code. [`compile`] also prepares its constants.
    fn build(&self, program: &Arc<Program>, options: &Options, uses_cache: bool) -> Result<Built> {
        let cache = self.cache().filter(|_| uses_cache);
        let Translation { graph, rendered, constants, times } = Translation::new(self, program, options, cache)?;
        let preparation = Preparation::new(program, &graph, &constants)?;
        let kernels = rendered.kernels.len();
        options.report(format_args!("compiling {} kernels", rendered.source.kernels.len()));
        let start = Instant::now();
        let executable =
            self.load(program, graph, rendered, uses_cache).map_err(|error| error.or_kind(ErrorKind::Toolchain))?;
        Ok(Built { executable, preparation, kernels, times, toolchain_time: start.elapsed() })
    }
}

pub trait Executable: Send + Sync {
    /// An interpreter of kernels also gives what it counted.
    fn run(&self, call: Call) -> Result<Option<Traffic>>;

    /// What a null device would run.
    fn listing(&self, _bindings: &Bindings) -> Result<Listing> {
        bail!("a null device runs only what was compiled for one")
    }
}

pub struct Built {
    pub executable: Box<dyn Executable>,
    /// The inputs that it needs beyond a call's arguments.
    pub preparation: Preparation,
    pub kernels: usize,
    /// Of each stage.
    pub times: Vec<Duration>,
    pub toolchain_time: Duration,
}

/// How a device is set up.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The C compiler, and any arguments of its own.
    pub c_compiler: Option<OsString>,
    pub cache: Option<PathBuf>,
    pub cache_megabytes: Option<usize>,
    pub threads: Option<usize>,
    pub clang: Option<PathBuf>,
    /// The only folder in which to look for NVIDIA's compilers.
    pub cuda_home: Option<PathBuf>,
    /// Whether machine code of our own is named in the file that `perf` reads.
    pub tells_perf: bool,
    /// Whether a null device runs its target's compiler, and whether its buffers may be read.
    pub null_compiles: bool,
    pub null_reads: bool,
}

/// The positive number in a variable of the environment, if that is set.
pub fn count_in(name: &str) -> Result<Option<usize>> {
    match std::env::var_os(name)
        .filter(|text| !text.is_empty())
        .map(|text| text.to_string_lossy().parse().map_err(|_| text))
    {
        Some(Ok(0)) => bail!("{name} must be at least 1"),
        Some(Err(text)) => bail!("{name} must be a number, not {text:?}"),
        count => Ok(count.and_then(Result::ok)),
    }
}

impl Settings {
    pub fn cache(&self) -> Option<Cache> {
        self.cache
            .as_deref()
            .map(|root| Cache::new(root, (self.cache_megabytes.unwrap_or(1000) as u64).saturating_mul(1_000_000)))
    }

    pub fn from_environment() -> Result<Settings> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let home = variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(PathBuf::from(variable("HOME")?).join(".cache")));
        let cache = variable("UPAT_CACHE").map(PathBuf::from).or(home.map(|home| home.join("upat")));
        Ok(Settings {
            c_compiler: variable("CC"),
            cache,
            cache_megabytes: count_in("UPAT_CACHE_MB")?,
            threads: count_in("UPAT_THREADS")?,
            clang: variable("UPAT_CLANG").map(Into::into),
            cuda_home: variable("UPAT_CUDA").map(Into::into),
            tells_perf: variable("UPAT_PERF_MAP").is_some(),
            ..Settings::default()
        })
    }
}
