//! Rules as data: what the macro parses and checks, and what the verifier reads.

use crate::{DType, DTypes, Op, TypeFn};
use serde::{Deserialize, Serialize};

/// One alternative of a rule, with helpers inlined and op sets expanded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub pattern: Term,
    pub guard: Option<Term>,
    pub result: Term,
    /// The distinct types of the terms; filled in by [`infer`](crate::infer).
    pub classes: Vec<Class>,
}

/// The terms of a case that must share one dtype.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Class {
    pub dtypes: DTypes,
    /// Set where the dtype follows from that of another class.
    pub from: Option<(TypeFn, usize)>,
    /// Whether a part of the pattern has this type, so that a match decides it.
    pub matched: bool,
}

/// A pattern, a guard or a result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Term {
    pub kind: Kind,
    pub args: Vec<Term>,
    /// Index into [`Case::classes`]. Inside exact arithmetic only names and types have one.
    pub class: usize,
    /// Which token the macro blames for a mistake here.
    #[serde(skip)]
    pub at: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// `_`
    Any,
    /// A lower-case name: any value.
    Name(String),
    /// An upper-case name: a constant.
    Constant(String),
    Int(i128),
    Float(f64),
    Bool(bool),
    Op(Op),
    /// An op of another crate: its number among those that the set names.
    Own(usize),
    /// `elementwise(..)`
    Elementwise,
    /// `a or b`
    Either,
    /// `name @ pattern`
    Bind(String),
    /// `term: limit`
    Limit(Limit),
    /// `name..`: the remaining operands.
    Spread(String),
    /// `name(..)`: the op that `name` matched, on new operands.
    Again(String),
    /// `let name = args[0]; args[1]`
    Let(String),
    /// `args[0] for name in args[1]`, over a spread or over `0..count`.
    Each(String),
    /// A constant that is computed in the guards' language.
    Exact,
    /// A function of the guards' language.
    Call(Func),
    /// A type, as an argument or a hole.
    Type(Ty),
    /// `rust { }`: the block's number in the set.
    Rust(usize),
    /// The pieces of a spelling, or of a check's verdict, which only the macro reads.
    Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub dtypes: DTypes,
    pub ty: Option<Ty>,
    pub lanes: Option<Lanes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lanes {
    Exactly(u16),
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ty {
    Of(DType),
    Named(String),
    Apply(TypeFn, Box<Ty>),
}

/// The functions of the guards' language that are not ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Func {
    Both,
    OneOf,
    Lo,
    Hi,
    MultipleOf,
    Splits,
    Lanes,
    Depth,
    IsPow2,
    Ilog2,
    Gcd,
    Bits,
    Least,
    Greatest,
}

impl Func {
    /// Those that are called by name, with their number of arguments.
    pub const NAMED: [(&str, Func, usize); 10] = [
        ("lo", Func::Lo, 1),
        ("hi", Func::Hi, 1),
        ("multiple_of", Func::MultipleOf, 2),
        ("splits", Func::Splits, 3),
        ("lanes", Func::Lanes, 1),
        ("depth", Func::Depth, 1),
        ("is_pow2", Func::IsPow2, 1),
        ("ilog2", Func::Ilog2, 1),
        ("gcd", Func::Gcd, 2),
        ("bits", Func::Bits, 1),
    ];

    /// Whether the first argument is a matched value, not a number.
    pub fn reads_value(self) -> bool {
        matches!(self, Func::Lo | Func::Hi | Func::MultipleOf | Func::Splits | Func::Lanes | Func::Depth)
    }
}

/// Whether the guards' language has this op.
pub fn is_exact(op: Op) -> bool {
    use Op::*;
    op.symbol().is_some() || matches!(op, Max | Min | Abs | Select | FloorDiv | FloorMod)
}

impl Term {
    pub fn new(kind: Kind, args: Vec<Term>, at: u32) -> Self {
        Term { kind, args, class: 0, at }
    }

    /// Calls `visit` on this term and all below it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Term)) {
        visit(self);
        self.args.iter().for_each(|arg| arg.walk(visit));
    }

    pub fn any(&self, test: &impl Fn(&Term) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    /// The term without the type limits around it.
    pub fn unlimited(&self) -> &Term {
        match self.kind {
            Kind::Limit(_) => self.args[0].unlimited(),
            _ => self,
        }
    }

    /// The term without the type limits and names around it.
    pub fn core(&self) -> &Term {
        match self.kind {
            Kind::Limit(_) | Kind::Bind(_) => self.args[0].core(),
            _ => self,
        }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.kind, Kind::Int(_) | Kind::Float(_) | Kind::Bool(_))
    }
}

impl Case {
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        [&self.pattern, &self.result].into_iter().chain(&self.guard)
    }

    pub fn has_rust(&self) -> bool {
        self.terms().any(|term| term.any(&|term| matches!(term.kind, Kind::Rust(_))))
    }
}
