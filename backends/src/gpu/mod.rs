//! What all GPU backends share: a backend is a target, a dialect of source code, and a driver.

mod driver;
mod program;
mod source;

use crate::runtime::{Backend, Built, Cache, Settings};
pub use driver::{Allocation, Dispatch, Driver, Handle, Queue, Value, lock, pack};
pub use source::{Dialect, Signature, Source};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use upat_engine::{Graph, Id, Program, Result, Role, RuleSet, Space, bail};
use upat_rules::{Gpu, Lowered, Machine, Options, Stage, Target, lower};

pub type Opened = (Target, Arc<dyn Driver>);

#[derive(Clone)]
pub struct GpuBackend {
    pub target: Target,
    pub dialect: Dialect,
    /// None if it only emits code.
    pub driver: Option<Arc<dyn Driver>>,
    pub settings: Settings,
}

/// The limits that are assumed where the device is not known, which nearly all meet.
pub const USUAL: Gpu = Gpu {
    group_threads: 256,
    group_size: [256, 256, 64],
    groups: [65535; 3],
    local_bytes: 32 << 10,
    subgroup: 1,
    buffers: 31,
};
pub const USUAL_UNITS: usize = 64;

/// A target that expands what no GPU has, after its `own` rules.
pub fn target(name: String, gpu: Gpu, units: usize, own: RuleSet, spell: RuleSet) -> Target {
    let machine = Machine {
        vector_bytes: 16,
        vector_registers: 0,
        cache_bytes: 0,
        threads: units,
        has_fma: true,
        prefers_i32: true,
        gpu: Some(gpu),
    };
    let lower = own + lower::halves() + lower::integers() + lower::values();
    Target { name, machine, costs: Arc::new(upat_rules::usual_costs), lower, spell, has_library: false }
}

/// All transcendental functions but `sin` and `cos`, each in its own width.
pub fn exponentials() -> RuleSet {
    lower::pow_in_pairs() + lower::exponential() + lower::exponential_doubles() + lower::scaling()
}

/// The memory in which a buffer lies.
pub fn space(graph: &Graph, buffer: Id) -> Space {
    if let Role::Scratch(space) = graph.variable(buffer).role { space } else { Space::Global }
}

/// Which of several devices `family:N` names.
pub fn ordinal(family: &str, variant: Option<&str>) -> Result<Option<usize>> {
    variant
        .map(|text| {
            text.parse().or_else(|_| {
                bail!("unknown device `{family}:{text}`; choose `{family}`, or `{family}:N` for the Nth from 0")
            })
        })
        .transpose()
}

/// A device as it was first opened, so that all users of one share its memory.
pub fn opened(name: (&'static str, Option<usize>), open: impl FnOnce() -> Result<Opened>) -> Result<Opened> {
    static OPENED: Mutex<BTreeMap<(&str, Option<usize>), Opened>> = Mutex::new(BTreeMap::new());
    match driver::lock(&OPENED).entry(name) {
        Entry::Occupied(entry) => Ok(entry.get().clone()),
        Entry::Vacant(entry) => Ok(entry.insert(open()?).clone()),
    }
}

pub fn left_out(family: &str, _ordinal: Option<usize>) -> Result<GpuBackend> {
    bail!("this upat was built without its `{family}` feature")
}

impl Backend for GpuBackend {
    fn describe(&self) -> Result<String> {
        self.driver.as_ref().map_or_else(|| bail!("this is only a target"), |driver| Ok(driver.describe()))
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn cache(&self) -> Option<Cache> {
        self.settings.cache.as_deref().map(Cache::new)
    }

    fn driver(&self) -> Option<&Arc<dyn Driver>> {
        self.driver.as_ref()
    }

    fn source(&self, lowered: &mut Lowered, options: &Options) -> Result<String> {
        source::render(lowered, &self.target, &self.dialect, options).map(|rendered| rendered.source.text())
    }

    fn build(&self, program: &Arc<Program>, options: &Options, uses_cache: bool) -> Result<Built> {
        let Some(driver) = self.driver.clone() else { bail!("this is only a target") };
        let start = Instant::now();
        let mut lowered = upat_rules::lower(program, &self.target, options, Stage::Lower, false)?;
        let rendered = source::render(&mut lowered, &self.target, &self.dialect, options)
            .map_err(|error| error.at(&program.place))?;
        let (lower_time, kernels) = (start.elapsed(), rendered.kernels.len());
        let module = driver.load(&rendered.source, self.cache().filter(|_| uses_cache))?;
        let (gpu, updates) = (self.target.machine.gpu.expect("a GPU's target has its limits"), program.is_kernel());
        let executable = Box::new(program::Loaded {
            graph: lowered.graph,
            rendered,
            module,
            driver,
            gpu,
            updates,
            spare: Default::default(),
        });
        Ok(Built { executable, kernels, lower_time, toolchain_time: start.elapsed() - lower_time })
    }
}
