//! The CPU backend: C with explicit vectors, built by the system's compiler and run on a thread pool.

mod level;
mod pool;
mod program;
pub mod rules;
mod source;
mod toolchain;

use crate::runtime::{Artifact, Backend, Cache, Executable, Rendered, Settings};
pub use level::Level;
pub use pool::cores;
pub use program::{Entry, Loaded};
pub use rules::outgrows_caches;
pub use toolchain::C_FLAGS;
use toolchain::Toolchain;
use upat_engine::{Graph, Program, Result, bail};
use upat_planner::{Lowered, Options, Target};

pub struct Cpu {
    level: Level,
    target: Target,
    settings: Settings,
    /// Whether its source is LLVM IR, and not C.
    is_llvm: bool,
}

/// A level's target, with this machine's cores and cache or with the usual ones.
pub fn target(level: Level, settings: &Settings, is_host: bool) -> Target {
    match is_host {
        true => level.target(settings.threads.unwrap_or(usize::MAX).min(pool::cores()), level::host_cache()),
        false => level.target(level::USUAL_THREADS, level::USUAL_CACHE),
    }
}

impl Cpu {
    /// Code for a named level that is only emitted is the same on every machine.
    pub fn open(level: Option<&str>, settings: &Settings, runs: bool) -> Result<Cpu> {
        let (is_host, level) = (runs || level.is_none(), level.map_or(Ok(Level::host()), Level::named)?);
        if runs && !level.runs_here() {
            bail!("this processor cannot run `cpu:{}`; its best is `cpu:{}`", level.name(), Level::host().name());
        }
        Ok(Cpu { level, target: target(level, settings, is_host), settings: settings.clone(), is_llvm: false })
    }

    /// The same processor, through LLVM IR.
    pub fn through_llvm(self) -> Cpu {
        let target = crate::llvm::for_cpu(Target { instructions: Vec::new(), ..self.target });
        Cpu { target, is_llvm: true, ..self }
    }

    fn toolchain(&self) -> Result<Toolchain> {
        if self.is_llvm {
            Toolchain::for_llvm(&self.settings, self.level)
        } else {
            Toolchain::find(&self.settings, self.level)
        }
    }
}

impl Backend for Cpu {
    fn describe(&self) -> Result<String> {
        let (toolchain, threads) = (self.toolchain()?, self.target.machine.threads);
        Ok(format!(
            "{}, {threads} thread{}, compiled by {toolchain}",
            self.level.name(),
            if threads == 1 { "" } else { "s" }
        ))
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn in_place(&self) -> bool {
        true
    }

    fn cache(&self) -> Option<Cache> {
        self.settings.cache()
    }

    fn render(&self, lowered: &mut Lowered, options: &Options) -> Result<Rendered> {
        let dialect = if self.is_llvm { &crate::llvm::FOR_CPU } else { &source::C };
        crate::runtime::render(lowered, &self.target, dialect, options)
    }

    fn artifact(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        let is_foreign = self.level != Level::Portable && self.level.is_arm() != cfg!(target_arch = "aarch64");
        let advice = |error: upat_engine::Error| {
            if is_foreign { error.note("this level is another processor's, so name its compiler in CC") } else { error }
        };
        self.toolchain()?.build(source, artifact).map_err(advice)
    }

    fn load(&self, _: &Program, graph: Graph, rendered: Rendered, uses_cache: bool) -> Result<Box<dyn Executable>> {
        let toolchain = self.toolchain()?;
        let cache = self.cache().filter(|_| uses_cache);
        let files = rendered.source.files(pool::cores());
        let libraries = upat_engine::parallel::map(files, || (), |(), text| toolchain.load(&text, cache.clone()));
        let libraries = libraries.into_iter().collect::<Result<Vec<_>>>()?;
        let entry = |number: &usize| {
            let name = rendered.source.kernels[*number].name.as_bytes();
            // SAFETY: the source defines each of these symbols with the signature of `Entry`.
            unsafe { libraries[number % libraries.len()].get::<Entry>(name) }.map(|entry| *entry)
        };
        let entries = rendered.kernels.iter().map(entry).collect::<Result<_, _>>();
        let entries = entries.map_err(|error| upat_engine::Error::because("cannot find a kernel", error))?;
        Ok(Box::new(Loaded::new(graph, rendered, entries, Box::new(libraries), self.target.machine.threads)))
    }
}
