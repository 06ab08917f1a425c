//! The CPU backend: C with explicit vectors, built by the system's compiler and run on a thread pool.

mod level;
mod pool;
mod program;
mod rules;
mod source;
mod toolchain;

use crate::runtime::{Backend, Built, Cache, Settings};
use level::Level;
use std::sync::Arc;
use std::time::Instant;
use toolchain::Toolchain;
use upat_engine::{Program, Result, bail};
use upat_rules::{Lowered, Options, Stage, Target};

pub struct Cpu {
    level: Level,
    target: Target,
    settings: Settings,
}

impl Cpu {
    /// Code for a named level that is only emitted is the same on every machine.
    pub fn open(level: Option<&str>, settings: &Settings, runs: bool) -> Result<Cpu> {
        let (is_host, level) = (runs || level.is_none(), level.map_or(Ok(Level::host()), Level::named)?);
        if runs && !level.runs_here() {
            bail!("this processor cannot run `cpu:{}`; its best is `cpu:{}`", level.name(), Level::host().name());
        }
        let target = match is_host {
            true => level.target(settings.threads.unwrap_or(usize::MAX).min(pool::cores()), level::host_cache()),
            false => level.target(level::USUAL_THREADS, level::USUAL_CACHE),
        };
        Ok(Cpu { level, target, settings: settings.clone() })
    }
}

impl Backend for Cpu {
    fn describe(&self) -> Result<String> {
        let (toolchain, threads) = (Toolchain::find(&self.settings, self.level)?, self.target.machine.threads);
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
        self.settings.cache.as_deref().map(Cache::new)
    }

    fn source(&self, lowered: &mut Lowered, options: &Options) -> Result<String> {
        source::render(lowered, &self.target, options).map(|source| source.text)
    }

    fn build(&self, program: &Arc<Program>, options: &Options, uses_cache: bool) -> Result<Built> {
        let start = Instant::now();
        let mut lowered = upat_rules::lower(program, &self.target, options, Stage::Lower, false)?;
        let source = source::render(&mut lowered, &self.target, options).map_err(|error| error.at(&program.place))?;
        let (lower_time, kernels) = (start.elapsed(), source.commands.kernels.len());
        let library =
            Toolchain::find(&self.settings, self.level)?.load(&source.text, self.cache().filter(|_| uses_cache))?;
        let executable = Box::new(program::Loaded::new(lowered.graph, source, library, self.target.machine.threads)?);
        Ok(Built { executable, kernels, lower_time, toolchain_time: start.elapsed() - lower_time })
    }
}
