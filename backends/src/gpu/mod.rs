//! What all GPU backends share: a backend is a target, a dialect of source code, and a driver.

mod program;
mod sizes;

pub use crate::runtime::{Allocation, Dispatch, Driver, Handle, Queue, Value, copy_through_host, lock, pack};
use crate::runtime::{Artifact, Backend, Built, Cache, Dialect, Executable, Rendered, Settings, Toolchain, render};
pub use crate::runtime::{Kernel, Source};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use upat_engine::{ErrorKind, Graph, Id, Program, Result, Role, RuleSet, Space, bail};
use upat_planner::{Gpu, Lowered, Machine, Options, Target};
use upat_rules::lower;

pub type Opened = (Target, Arc<dyn Driver>);

#[derive(Clone)]
pub struct GpuBackend {
    pub target: Target,
    pub dialect: Dialect,
    /// None if the driver compiles source code itself.
    pub toolchain: Option<Arc<dyn Toolchain>>,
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
    let lower = own + lower::machine_ops();
    Target::new(name, machine, lower, spell)
}

/// All transcendental functions but `sin` and `cos`, each in its own width.
pub fn exponentials() -> RuleSet {
    lower::pow_in_pairs()
        + lower::exponential()
        + lower::exponential_doubles()
        + lower::derived_functions()
        + lower::scaling()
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

/// A device as it was opened before, if it is still in use, so that all users of one share its memory.
pub fn opened(name: (&'static str, Option<usize>), open: impl FnOnce() -> Result<Opened>) -> Result<Opened> {
    type Known = BTreeMap<(&'static str, Option<usize>), (Target, Weak<dyn Driver>)>;
    static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());
    let mut known = lock(&KNOWN);
    let opened = known
        .get(&name)
        .and_then(|(target, driver)| Some((target.clone(), driver.upgrade()?)))
        .map_or_else(open, Ok)?;
    known.insert(name, (opened.0.clone(), Arc::downgrade(&opened.1)));
    Ok(opened)
}

/// For a driver that is slow to open, or that may not outlive being closed on another thread.
pub fn keep_open(opened: &Opened) {
    std::mem::forget(opened.1.clone());
}

pub fn left_out<T>(family: &str, _ordinal: Option<usize>) -> Result<T> {
    bail!("this upat was built without its `{family}` feature")
}

impl dyn Backend {
    /// The backend of a GPU, for what only those do.
    pub fn as_gpu(&self) -> Option<&GpuBackend> {
        (self as &dyn std::any::Any).downcast_ref()
    }
}

impl Backend for GpuBackend {
    fn describe(&self) -> Result<String> {
        self.toolchain.iter().try_for_each(|toolchain| toolchain.identity().map(drop))?;
        Ok(self.device()?.describe())
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn cache(&self) -> Option<Cache> {
        self.settings.cache()
    }

    fn driver(&self) -> Option<&Arc<dyn Driver>> {
        self.driver.as_ref()
    }

    fn artifact(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        let Some(toolchain) = &self.toolchain else {
            bail!("only its driver compiles `{}`; choose the stage `source`", self.target.name)
        };
        toolchain.build(source, artifact)
    }

    fn render(&self, lowered: &mut Lowered, options: &Options) -> Result<Rendered> {
        render(lowered, &self.target, &self.dialect, options)
    }

    fn load(
        &self,
        program: &Program,
        graph: Graph,
        rendered: Rendered,
        uses_cache: bool,
    ) -> Result<Box<dyn Executable>> {
        let cache = self.cache().filter(|_| uses_cache);
        let object =
            self.toolchain.as_ref().map_or(Ok(Vec::new()), |own| own.object(&rendered.source.text(), cache))?;
        let module =
            self.device()?.load(&rendered.source, &object).map_err(|error| error.or_kind(ErrorKind::Device))?;
        self.loaded(program, graph, rendered, module).map(|built| built.executable)
    }
}

impl GpuBackend {
    pub fn device(&self) -> Result<&Arc<dyn Driver>> {
        self.driver.as_ref().map_or_else(|| bail!("`{}` is only a target here", self.target.name), Ok)
    }

    /// A program whose code the device has loaded.
    pub fn loaded(&self, program: &Program, graph: Graph, rendered: Rendered, module: Handle) -> Result<Built> {
        let (driver, most_groups, kernels) = (
            self.device()?.clone(),
            self.target.machine.gpu.map_or([usize::MAX; 3], |gpu| gpu.groups),
            rendered.kernels.len(),
        );
        let executable = Box::new(program::Loaded {
            sizes: sizes::LastSizes::new(&graph, &rendered),
            graph,
            rendered,
            module,
            driver,
            most_groups,
            writes_whole: (0..program.results().len()).map(|result| program.writes_whole(result)).collect(),
            spare: Default::default(),
        });
        Ok(Built {
            executable,
            preparation: Default::default(),
            kernels,
            times: Vec::new(),
            toolchain_time: Duration::ZERO,
        })
    }
}
