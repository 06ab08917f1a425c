//! A kernel in the form that runs: its instructions and those of the functions that it calls, with all names resolved.

use crate::types::{Space, Type};
use std::ops::Range;

/// A place in a thread's registers. Literals and special registers have places too.
pub type Register = usize;

/// `%tid`, `%ntid`, `%ctaid` and `%nctaid` take three registers each, in this order, and these follow.
pub const SPECIAL: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];
pub const LANE: Register = 12;
pub const CARRY: Register = 13;
/// Holds 1, and guards each instruction that has no guard of its own.
pub const TRUE: Register = 14;
/// `_`: takes the results that nothing needs.
pub const SINK: Register = 15;

/// What registers and memory hold before they are written. As a float of any width it is NaN.
pub const GARBAGE: u8 = 0xff;

/// Variable `n` has the address `(n + 1) * SPACING`, so an access that leaves one does not land in the next.
pub const SPACING: u64 = 1 << 20;

/// What an instruction makes of its sources.
pub type Function = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

#[derive(Default)]
pub struct Kernel {
    pub instructions: Vec<Instruction>,
    /// The first value of each register, and the bits that it can hold.
    pub registers: Vec<u64>,
    pub masks: Vec<u64>,
    pub variables: Vec<Variable>,
    /// Where each parameter lies in a thread's own memory.
    pub parameters: Vec<Range<usize>>,
    /// The size of a thread's own memory, which holds `.local` and `.param` variables.
    pub own_bytes: usize,
    /// The size of the `.shared` variables that state one.
    pub shared_bytes: usize,
    /// The module's `.global` and `.const` variables.
    pub tables: Vec<u8>,
    /// From `.maxntid`.
    pub most_threads: Option<u64>,
}

pub struct Variable {
    pub name: String,
    pub space: Space,
    /// Its place in the memory of its space. The `.extern .shared` array has none until a launch.
    pub place: Option<Range<usize>>,
}

pub struct Instruction {
    /// It is skipped if the guard holds `skips_on`.
    pub guard: Register,
    pub skips_on: u64,
    pub action: Action,
    pub line: usize,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Register,
    pub offset: u64,
}

pub enum Action {
    Compute {
        result: Register,
        sources: [Register; 4],
        function: Function,
    },
    ComputeSeveral {
        results: Vec<(Register, Function)>,
        sources: [Register; 4],
    },
    Load {
        results: Vec<Register>,
        ty: Type,
        address: Address,
    },
    Store {
        values: Vec<Register>,
        ty: Type,
        address: Address,
    },
    /// The function gets the old value, and then the sources.
    Atomic {
        result: Register,
        ty: Type,
        address: Address,
        sources: [Register; 2],
        function: Function,
    },
    /// `cp.async`: reads `read` of the bytes, and fills the rest with zeros.
    StartCopy {
        to: Address,
        from: Address,
        bytes: usize,
        read: Register,
    },
    CommitCopies,
    /// Lands all groups of copies but so many of the latest.
    WaitForCopies(usize),
    /// Copies within a thread's own memory, to pass an argument or a result.
    Pass {
        from: Range<usize>,
        to: usize,
    },
    Jump(usize),
    Call(usize),
    Return,
    Exit,
    Trap,
    Barrier,
    /// Waits for the lanes of its warp that the register names.
    Together {
        members: Register,
        what: Box<Collective>,
    },
}

/// What the threads of a warp do together.
pub enum Collective {
    Meet,
    Shuffle { mode: Shuffle, result: Register, is_valid: Register, value: Register, lane: Register, limits: Register },
    Vote { mode: Vote, result: Register, value: Register },
    LoadMatrices { results: Vec<Register>, address: Address, transposes: bool },
    Multiply(Product),
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

/// `mma.sync`: `d = a * b + c`, with 8 columns.
pub struct Product {
    pub rows: usize,
    pub terms: usize,
    /// Those of `a` and `b`. Integers are summed in `s32`, and floats in `f32`.
    pub types: [Type; 2],
    pub saturates: bool,
    pub d: Vec<Register>,
    pub a: Vec<Register>,
    pub b: Vec<Register>,
    pub c: Vec<Register>,
}
