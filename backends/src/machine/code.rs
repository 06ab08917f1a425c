//! A kernel as a list of instructions on values, of which there may be more than registers.

use super::Argument;
use super::template::Form;
use smallvec::SmallVec;
use std::rc::Rc;

/// A set of registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    General,
    Vector,
    Mask,
}

impl Class {
    pub const ALL: [Class; 3] = [Class::General, Class::Vector, Class::Mask];
}

/// How a register holds a value. Its other bits may be anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub class: Class,
    pub bits: u16,
    pub lane_bits: u16,
}

/// A virtual register: a place in [`Code::values`].
pub type Value = usize;

pub struct Info {
    pub kind: Kind,
    pub origin: Origin,
}

pub enum Origin {
    /// One instruction gives it.
    Result,
    /// It is set more than once, as a counter or a total is.
    Variable,
    Argument(Argument),
    /// A constant that needs no memory.
    Immediate(i64),
    /// The one with this place in [`Code::constants`].
    Constant {
        number: usize,
        is_broadcast: bool,
    },
}

/// The lanes of a constant in memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Constant {
    pub lane_bits: u16,
    pub lanes: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Read,
    /// It is read from a register or from memory, wherever it is.
    ReadAnywhere,
    /// It is read from the register that gets the result.
    Tied,
    /// It is the result, or a temporary.
    Written,
}

#[derive(Clone, Copy)]
pub enum Operand {
    /// `view` is the part of the register that the instruction names.
    Value {
        value: Value,
        view: Kind,
        usage: Usage,
    },
    Memory {
        base: Value,
        index: Option<(Value, u8)>,
        offset: i64,
        extent: super::Extent,
    },
    Number(i128),
}

/// One line of assembly, or several that no move may come between.
pub struct Instruction {
    pub form: Rc<Form>,
    pub operands: SmallVec<[Operand; 4]>,
    pub result: Option<Value>,
    /// The number of the first label of its template.
    pub labels: usize,
    /// What it is a part of, in the kernel's graph.
    pub of: upat_engine::Id,
}

#[expect(clippy::large_enum_variant, reason = "nearly all items are instructions")]
pub enum Item {
    Instruction(Instruction),
    Copy {
        to: Value,
        from: Value,
    },
    /// The start of a region: items that may be skipped or, in a loop, repeated. Values lie in the same places at its
    /// start and at its end, so the jumps that follow either need no moves.
    Enter {
        is_loop: bool,
    },
    Leave,
}

#[derive(Default)]
pub struct Code {
    pub items: Vec<Item>,
    pub values: Vec<Info>,
    pub constants: Vec<Constant>,
}

impl Operand {
    /// The values that it names, and how.
    pub fn values(self) -> impl Iterator<Item = (Value, Usage)> {
        let values = match self {
            Operand::Value { value, usage, .. } => [Some((value, usage)), None],
            Operand::Memory { base, index, .. } => {
                [Some((base, Usage::Read)), index.map(|index| (index.0, Usage::Read))]
            }
            Operand::Number(_) => [None, None],
        };
        values.into_iter().flatten()
    }
}

impl Instruction {
    pub fn values(&self) -> impl Iterator<Item = (Value, Usage)> {
        self.operands.iter().flat_map(|operand| operand.values())
    }

    pub fn tied(&self) -> Option<Value> {
        self.values().find(|(_, usage)| *usage == Usage::Tied).map(|(value, _)| value)
    }
}

impl Info {
    pub fn is_variable(&self) -> bool {
        matches!(self.origin, Origin::Variable)
    }

    /// Whether it can be had without a register from the kernel's start on.
    pub fn is_given(&self) -> bool {
        !matches!(self.origin, Origin::Result | Origin::Variable)
    }
}
