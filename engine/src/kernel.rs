//! A `kernel` function at one list of argument types, and the variables that a launch binds.

use crate::{DType, Graph, Id, Op, Program, Role};
use std::fmt;

/// The most threads in a group on any device.
pub const MOST_GROUP_THREADS: usize = 1024;
/// The most threads along one axis of a launch.
pub const MOST_THREADS: usize = (1 << 31) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ArgumentType {
    /// Of a complex number, that of its parts.
    pub dtype: DType,
    pub is_complex: bool,
    /// 0 for a scalar.
    pub rank: usize,
}

/// A name, and its type if that is stated.
pub type Parameter = (String, Option<ArgumentType>);

impl fmt::Display for ArgumentType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_complex { write!(f, "c{}", 2 * self.dtype.bits()) } else { self.dtype.fmt(f) }?;
        if self.rank == 0 { Ok(()) } else { write!(f, "[{}]", vec!["_"; self.rank].join(", ")) }
    }
}

/// Elements at `offset + index[0] * strides[0] + ..` in a buffer, where a complex number takes two places.
#[derive(Clone, Debug)]
pub struct Array {
    pub buffer: Id,
    pub is_complex: bool,
    pub offset: Id,
    pub sizes: Vec<Id>,
    pub strides: Vec<Id>,
    pub is_written: bool,
}

/// What a launch binds for an argument, beyond what [`Program::bind`] does.
#[derive(Clone, Debug)]
pub enum Argument {
    Real,
    Complex { imaginary: Id },
    Array(Array),
}

/// The sizes of a launch, along each axis.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub global: [Id; 3],
    pub local: [Id; 3],
    pub groups: [Id; 3],
}

/// The buffer of argument `n` is input `n` of its program, or result `n` if it is written. After those comes a result
/// of one `i32`, which an access outside an array sets to 1 more than the number of its site. A barrier that only some
/// threads reach may set it to the negative of that.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub program: std::sync::Arc<Program>,
    pub arguments: Vec<Argument>,
    pub grid: Grid,
}

/// The buffer in which a kernel's program reports a fault.
pub fn faults(program: &Program) -> Option<Id> {
    let graph = &program.graph;
    let is_faults =
        |id: &Id| graph.op(*id) == Op::Var && graph.variable(*id).role == Role::Result(program.params.len());
    (0..graph.size() as u32).map(Id).find(is_faults)
}

/// A hand-written kernel as a tensor program launches it, with that program's sizes and scalars.
#[derive(Clone, Debug)]
pub struct Launch {
    pub name: String,
    /// A `launch`.
    pub code: Id,
    /// The buffer that stands for each argument that is a tensor, with that argument's place among the operands.
    pub buffers: Vec<(usize, Id)>,
    pub faults: Id,
    /// Whether its first operand is a count of threads. If not, its first two are lists of groups and of threads.
    pub is_for_all: bool,
}

#[doc(hidden)]
impl Graph {
    /// Each array that the kernel writes is a `carried` among the operands.
    pub fn launched(&mut self, launch: Launch, operands: &[Id]) -> Id {
        self.launches.push(launch);
        self.build(Op::Launched, operands, None, self.launches.len() as u64 - 1, 1).expect("it takes any operands")
    }

    pub fn launch_of(&self, launched: Id) -> &Launch {
        &self.launches[self.node(launched).arg as usize]
    }

    pub fn has_launches(&self) -> bool {
        !self.launches.is_empty()
    }
}

impl Argument {
    pub fn is_written(&self) -> bool {
        matches!(self, Argument::Array(array) if array.is_written)
    }
}
