//! The cost model: what an access, a formula and a grid of tiles cost on any target.
//!
//! A machine has neighbours that access memory at once, which are a vector's lanes or a warp's threads, and units that
//! each run one task or group at a time. Only the figures differ.

use super::formula::{Formula, volume};
use crate::Machine;
use upat_engine::{Graph, Id, Op};

/// A GPU with fewer compute units counts as having so many, which keeps its kernels like those of large ones.
const FEWEST_GPU_UNITS: i64 = 64;
/// How many terms a tile adds in the time that it loads one element.
const TERMS_FOR_A_LOAD: i64 = 32;

/// One access by all neighbours costs 1 where their elements follow each other.
#[derive(Clone, Copy)]
pub struct Costs {
    /// Where they all have the same element.
    uniform: f64,
    /// For each element of a stride up to `longest_stride`, and for running backwards.
    strided: f64,
    longest_stride: i64,
    reversed: f64,
    /// Where their elements lie anywhere.
    gathered: f64,
    pub units: i64,
}

impl Costs {
    /// Those of squares that are transposed in registers.
    pub const TRANSPOSED: f64 = 5.0;

    /// `lanes` is the width of a CPU's vectors, in the widest dtype of the formula.
    pub fn of(machine: &Machine, lanes: i64) -> Costs {
        let units = machine.threads as i64;
        match machine.gpu {
            // A warp pays for the sectors that it touches.
            Some(_) => Costs {
                uniform: 0.0,
                strided: 1.0,
                longest_stride: 8,
                reversed: 1.0,
                gathered: 8.0,
                units: units.max(FEWEST_GPU_UNITS),
            },
            // Short strides are shuffled, and others loaded lane by lane.
            None => Costs {
                uniform: 0.5,
                strided: 1.5,
                longest_stride: 2,
                reversed: 3.0,
                gathered: 1.5 * lanes as f64,
                units,
            },
        }
    }

    /// The stride is none if it is no constant.
    pub fn access(&self, stride: Option<i64>) -> f64 {
        match stride {
            Some(0) => self.uniform,
            Some(1) => 1.0,
            Some(-1) => self.reversed,
            Some(..-1) if self.reversed > 1.0 => self.gathered,
            Some(stride) if stride.saturating_abs() <= self.longest_stride => self.strided * stride.abs() as f64,
            _ => self.gathered,
        }
    }

    /// The time for one term of a contraction, where the units take so many tiles of this size in waves.
    pub fn tiles(&self, count: i64, [rows, columns]: [i64; 2]) -> i64 {
        let waves = (count - 1) / self.units + 1;
        waves.saturating_mul(rows * columns + TERMS_FOR_A_LOAD * (rows + columns))
    }
}

/// The arithmetic in one evaluation of `root`, without that on positions.
pub fn effort(graph: &Graph, root: Id) -> i64 {
    let parts = graph.postorder_within(&[root], |id| graph.op(id).is_elementwise());
    // No processor divides the integers of a vector at once.
    let divides_lanes = |id: Id| {
        graph.dtype(id).is_int()
            && matches!(graph.op(id), Op::Div | Op::Rem | Op::FloorDiv | Op::FloorMod)
            && graph.int(graph.operands(id)[1]).is_none()
    };
    parts
        .into_iter()
        .map(|id| {
            i64::from(crate::usual_costs(graph, graph.node(id)).min(16) * if divides_lanes(id) { 8 } else { 1 })
                + i64::from(graph.op(id) == Op::Load)
        })
        .sum()
}

impl Formula {
    /// About how many operations on elements it does.
    pub fn work(&self, graph: &Graph) -> i64 {
        let inner = self
            .reduction(graph)
            .map_or(0, |reduction| volume(graph, &reduction.axes).saturating_mul(effort(graph, reduction.term).max(1)));
        volume(graph, &self.axes).saturating_mul(inner.saturating_add(effort(graph, self.value) + 1))
    }
}
