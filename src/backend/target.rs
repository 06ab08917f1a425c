//! What the pipeline must know of a new target.

use crate::RuleSet;
use upat_backends::gpu;
use upat_planner::{Gpu, Machine};
use upat_rules::lower;

/// A target's name, its rules, and what its hardware has.
#[derive(Clone)]
#[must_use]
pub struct Target {
    pub(super) inner: upat_planner::Target,
    pub(super) head: &'static str,
}

impl Target {
    /// One that runs a kernel as independent tasks, as a CPU does. It has only scalars.
    ///
    /// `lower` expands what it lacks, and `spell` gives the text of all that is then left.
    pub fn new(name: &str, lower: RuleSet, spell: RuleSet) -> Target {
        let machine = Machine {
            vector_bytes: 4,
            vector_registers: 16,
            cache_bytes: 1 << 20,
            threads: 4,
            has_fma: true,
            prefers_i32: false,
            gpu: None,
        };
        Target { inner: upat_planner::Target::new(name.into(), machine, lower + lower::unlinked(), spell), head: "" }
    }

    /// Has it run groups of threads with barriers and local memory, as a GPU does, within these limits.
    ///
    /// Its rules must then also spell `group_id`, `local_id` and `barrier`.
    pub fn groups(mut self, threads: usize, local_bytes: usize, buffers: usize) -> Self {
        let (threads, machine) = (threads.max(1), &mut self.inner.machine);
        let limits = Gpu {
            group_threads: threads,
            group_size: [threads; 3],
            local_bytes,
            buffers: buffers.max(4),
            ..gpu::USUAL
        };
        (machine.gpu, machine.prefers_i32, machine.threads) = (Some(limits), true, gpu::USUAL_UNITS);
        self
    }

    /// How many tasks or groups it runs at once.
    pub fn units(mut self, count: usize) -> Self {
        self.inner.machine.threads = count.max(1);
        self
    }

    /// The text with which each source file starts.
    pub fn head(self, head: &'static str) -> Self {
        Target { head, ..self }
    }
}

/// Lowers the notation's ops to machine ops, which is all that a target must spell but for the float functions.
///
/// What is left has no `index`, `floordiv`, `floormod`, `rsqrt`, `ceil`, `round`, float `max` or `min`, or op on
/// 16-bit floats but `bitcast` and `select`. Divisions, shifts and conversions to integers are the `raw_` ones.
pub fn machine_ops() -> RuleSet {
    lower::machine_ops()
}

/// Expands the exponentials, the logarithms, the circular functions, `tanh`, `erf` and `pow` to arithmetic, `sqrt`,
/// `floor` and `fma`.
pub fn float_functions() -> RuleSet {
    gpu::exponentials() + lower::circular_by_table()
}

/// How C spells scalars and statements, for a `spell` set to extend. It is right only after [`machine_ops`].
pub fn c() -> RuleSet {
    upat_backends::c_scalars()
}
