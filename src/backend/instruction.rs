//! Instructions that stand for several iterations of a sum of products.

use crate::{DType, OwnOp, Result, RuleSet};
pub use upat_engine::matrix::{Coordinate, Fragment, MatrixUnit};

/// The description of an instruction. A contraction uses the first one that suits it, of those that
/// [`Compiler::instruction`](crate::Compiler::instruction) and [`Target::instruction`](super::Target::instruction) list.
#[derive(Clone)]
pub struct Instruction(pub(crate) upat_planner::Instruction);

impl Instruction {
    /// `op(total, a, b)` adds to `total` the products of the elements that the `u32`s `a` and `b` hold, the first in the
    /// lowest bits. These are their types, of 8 or 16 bits. The total is an `i32`, or an `f32` for floats.
    ///
    /// It is for a target that runs tasks. The op's expansion is tried on samples, and it is an error if that is no such sum.
    pub fn dot_product(op: &'static OwnOp, operands: [DType; 2]) -> Result<Instruction> {
        upat_planner::Instruction::dot_product(op, operands).map(Instruction)
    }

    /// `matrix_product(a, b, c)` in this layout, on a subgroup of 32 or 64 threads. `terms` is a `check` set that allows each
    /// term of a sum which it can take, such as `f32(_: f16) * f32(_: f16)`.
    ///
    /// It is for a target that runs groups. It is an error if the layout does not cover its matrices.
    pub fn matrices(unit: &'static MatrixUnit, terms: RuleSet) -> Result<Instruction> {
        unit.validate().map(|()| Instruction(upat_planner::Instruction::Matrices { unit, terms }))
    }

    /// `load_matrices`, which reads the operands of a matrix instruction as NVIDIA's `ldmatrix` does.
    pub fn matrix_loads() -> Instruction {
        Instruction(upat_planner::Instruction::MatrixLoads)
    }

    /// `start_copy`, `commit_copies` and `await_copies`, which fill a group's memory while its threads go on.
    pub fn copies_ahead() -> Instruction {
        Instruction(upat_planner::Instruction::CopiesAhead)
    }
}

impl std::fmt::Debug for Instruction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Instruction").finish_non_exhaustive()
    }
}
