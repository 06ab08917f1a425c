//! What the pipeline must know of the hardware that it compiles for.

use crate::Instruction;
use std::sync::Arc;
use upat_engine::rewrite::Costs;
use upat_engine::{Graph, Node, Op, RuleSet};

/// The figures that schedules are fitted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    pub vector_bytes: usize,
    pub vector_registers: usize,
    /// The largest cache that a core has to itself.
    pub cache_bytes: usize,
    /// How many tasks run at once, or a GPU's compute units. On a CPU it never changes the order of a reduction.
    pub threads: usize,
    pub has_fma: bool,
    /// Whether scalar indices should be `i32` where their bounds allow. Vectors of them always are.
    pub prefers_i32: bool,
    pub gpu: Option<Gpu>,
}

/// What a machine that runs groups of threads offers, and its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The most threads in a group, and along each of its axes.
    pub group_threads: usize,
    pub group_size: [usize; 3],
    /// The most groups along each axis of one dispatch.
    pub groups: [usize; 3],
    /// The local memory of a group.
    pub local_bytes: usize,
    /// How many neighbouring threads can exchange values; 1 if none can.
    pub subgroup: usize,
    /// The most buffers of one kernel.
    pub buffers: usize,
}

#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub machine: Machine,
    pub costs: Arc<Costs>,
    /// Expands what the target lacks and selects its machine ops; `check` rules here say what may be left.
    pub lower: RuleSet,
    /// For a target that makes machine code, the rules that then select its instructions. They see no vector that is
    /// wider than a register.
    pub selection: Option<RuleSet>,
    pub spell: RuleSet,
    /// Whether it spells the transcendental functions. If not, they are expanded under `strict` too.
    pub has_library: bool,
    /// The first that suits a contraction is used.
    pub instructions: Vec<Instruction>,
    /// Its own rules on the form of loops.
    pub loops: RuleSet,
    pub leeway: Leeway,
}

/// Where a device's standard lets its `f32` arithmetic differ from IEEE 754.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leeway {
    pub flushes_subnormals: bool,
    /// How far a quotient or a square root may be from the nearest float.
    pub division_ulps: u64,
}

impl Target {
    /// One with the usual costs, no library of functions and no instructions.
    pub fn new(name: String, machine: Machine, lower: RuleSet, spell: RuleSet) -> Target {
        let costs = Arc::new(usual_costs);
        Target {
            name,
            machine,
            costs,
            lower,
            selection: None,
            spell,
            has_library: false,
            instructions: Vec::new(),
            loops: RuleSet::default(),
            leeway: Leeway::default(),
        }
    }

    pub fn has_matrices(&self) -> bool {
        self.instructions.iter().any(|own| matches!(own, Instruction::Matrices { .. }))
    }

    /// All of its own rules.
    pub fn rules(&self) -> RuleSet {
        self.lower.clone() + self.selection.clone().unwrap_or_default() + self.spell.clone() + self.loops.clone()
    }
}

/// Costs in which the last entry with an op's name takes the place of the others.
pub fn costs_by_name(named: Vec<(&'static str, u32)>, others: Arc<Costs>) -> Arc<Costs> {
    Arc::new(move |graph: &Graph, node: &Node| {
        let name = if node.op.is_own() { graph.own_ops()[node.arg as usize].name() } else { node.op.name() };
        named.iter().rfind(|cost| cost.0 == name).map_or_else(|| others(graph, node), |cost| cost.1)
    })
}

/// The costs of a machine on which a division is dear unless it is by a power of two.
pub fn usual_costs(graph: &Graph, node: &Node) -> u32 {
    let constant = || node.srcs.iter().rev().find_map(|src| graph.int(*src));
    match node.op {
        op if !op.is_elementwise() => 0,
        Op::Div | Op::Rem | Op::FloorDiv | Op::FloorMod => match graph.int(node.srcs[1]) {
            Some(divisor) if divisor > 0 && divisor.count_ones() == 1 => 2,
            _ => 8,
        },
        // It becomes a subtraction.
        Op::Mul if constant() == Some(-1) => 0,
        Op::Mul | Op::Shl | Op::Shr => 2,
        Op::And if constant().is_some() => 2,
        op if (Op::Threefry..=Op::Pow).contains(&op) || op == Op::Own => 16,
        Op::ToE4m3 | Op::ToE5m2 | Op::FromE4m3 | Op::FromE5m2 => 4,
        _ => 1,
    }
}
