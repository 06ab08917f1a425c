//! What the pipeline must know of a new target.

use super::Instruction;
use crate::{Op, Result, RuleSet};
use upat_backends::gpu;
use upat_engine::bail;
use upat_planner::{Gpu, Leeway, Machine};
use upat_rules::lower;

/// A target's name, its rules, and what its hardware has.
#[derive(Clone)]
#[must_use]
pub struct Target {
    pub(super) inner: upat_planner::Target,
    pub(super) head: &'static str,
    subgroup: Option<usize>,
    costs: Vec<(&'static str, u32)>,
}

impl Target {
    /// One that runs a kernel as independent tasks, as a CPU does. It has only scalars, until [`Target::vectors`].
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
        let inner = upat_planner::Target::new(name.into(), machine, lower + lower::unlinked(), spell);
        Target { inner, head: "", subgroup: None, costs: Vec::new() }
    }

    /// It as the planner takes it, whatever the order in which its methods were called.
    pub(super) fn finish(self) -> Result<upat_planner::Target> {
        let mut target = self.inner;
        match (self.subgroup, &mut target.machine.gpu) {
            (Some(threads), Some(gpu)) => gpu.subgroup = threads,
            (Some(_), None) => bail!("the target `{}` has `subgroups`, and so needs `groups`", target.name),
            (None, _) => {}
        }
        let own_ops = target.rules().own_ops();
        let is_op = |name: &str| Op::named(name).is_some() || own_ops.iter().any(|op| op.name() == name);
        if let Some((name, _)) = self.costs.iter().find(|cost| !is_op(cost.0)) {
            bail!("the target `{}` has no op `{name}` to give a cost", target.name);
        }
        target.costs = upat_planner::costs_by_name(self.costs, target.costs);
        Ok(target)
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

    /// Gives it so many vector registers, of so many bytes each. The bytes are rounded down to a power of two, from 4 to 256.
    ///
    /// The rules of a target that runs tasks must then take each op on vectors, and `ramp`, `splat`, `vector`, `lane` and
    /// `shuffle`. One that runs groups has vectors only in aligned loads and stores, and in `vector` and `lane`.
    pub fn vectors(mut self, bytes: usize, registers: usize) -> Self {
        self.inner.machine.vector_bytes = 1 << bytes.clamp(4, 256).ilog2();
        self.inner.machine.vector_registers = registers.clamp(8, 64);
        self
    }

    /// Has so many neighbouring threads of a group exchange values, which its rules must then spell as `exchange`. It
    /// is rounded down to a power of two. The target must have [`Target::groups`].
    pub fn subgroups(self, threads: usize) -> Self {
        Target { subgroup: Some(1 << threads.max(1).ilog2()), ..self }
    }

    /// Adds an instruction, which its rules must then spell.
    pub fn instruction(mut self, instruction: Instruction) -> Self {
        self.inner.instructions.push(instruction.0);
        self
    }

    /// What the op called `name` costs when saturation chooses between equal scalars. An addition costs 1.
    pub fn cost(mut self, name: &'static str, cost: u32) -> Self {
        self.costs.push((name, cost));
        self
    }

    /// Says that it has no fused multiply-add. Products and sums then stay apart.
    pub fn without_fma(mut self) -> Self {
        self.inner.machine.has_fma = false;
        self.inner.lower = self.inner.lower + lower::unfused();
        self
    }

    /// Says that its rules spell `exp` and its kin. Strict math then keeps its `#[math(default)]` rules off. For other
    /// targets they stay on, since [`float_functions`] are such rules.
    pub fn with_library(mut self) -> Self {
        self.inner.has_library = true;
        self
    }

    /// What [`Conformance`](crate::Conformance) allows its `f32` arithmetic: subnormals that become 0, and quotients and
    /// square roots that are so many ulp off.
    pub fn leeway(mut self, flushes_subnormals: bool, division_ulps: u64) -> Self {
        self.inner.leeway = Leeway { flushes_subnormals, division_ulps };
        self
    }

    /// Adds rules on [the form of loops](crate::Stage::Loops). They run once each kernel has had its schedule's actions.
    pub fn loops(mut self, rules: RuleSet) -> Self {
        self.inner.loops = self.inner.loops + rules;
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

impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Target").field(&self.inner.name).finish()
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
