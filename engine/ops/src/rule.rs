//! Rules as data: what the macro parses and checks, and what the verifier reads.

use crate::{DType, DTypes, Op, Slot, TypeFn};
use serde::{Deserialize, Serialize};

/// One alternative of a rule, with helpers inlined and op sets expanded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub pattern: Term,
    pub guard: Option<Term>,
    pub result: Term,
    /// The distinct types of the terms; filled in by [`infer`](crate::infer).
    pub classes: Vec<Class>,
    /// Whether the operands of its elementwise ops broadcast, as in a program. If not, only scalars do.
    pub broadcasts: bool,
    /// What its compiled code is handed by a match, in order. Messages show the values.
    pub slots: Vec<Need>,
}

/// Something that a match must hand over.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Need {
    Value(String),
    /// The very node that a name matched, among the equal ones of its class.
    Node(String),
    Number(String),
    Operands(String),
    /// A node whose type is that of this class.
    Type(usize),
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
    /// `args[0]: [sizes]`, where `args[1]` is that list.
    Shaped,
    /// In a pattern, `args[0]` or what a broadcast makes of it.
    Broadcast,
    /// `(a, b)`: values that need no common parent.
    Roots,
    /// `name..`: the remaining operands.
    Spread(String),
    /// `args[0]..`: the items of a list, among other operands.
    Splice,
    /// `args[0][args[1]]`
    Item,
    /// `args[0][args[1]..args[2]]`
    Slice,
    /// `args[0]..args[1]`, as the source of a loop.
    Range,
    /// `shape(x)`: the list of its sizes.
    Shape,
    /// `reindex(coordinates, sizes, other_sizes)`: the coordinates that have the same row-major position in another shape.
    Reindex,
    /// `sum(sizes)` or `product(sizes)`
    Total(Op),
    /// `if args[0] { args[1] } else { args[2] }`
    If,
    /// A value that starts as `args[0]`, and that each iteration of the loop `args[1]` gives anew.
    Fold(String),
    /// The operands of `args[0]`, as a list. It must have this op.
    Operands(Op),
    /// A function that builds what no op can. A variable that it makes gets the name of its `let`.
    Built(Builder, String),
    /// `name(..)`: the op that `name` matched, on new operands.
    Again(String),
    /// `let name = args[0]; args[1]`
    Let(String),
    /// `args[0] for name in args[1] if args[2]`, over a list or a range. The condition may be left out.
    Each(String),
    /// A constant that is computed in the guards' language.
    Exact,
    /// A function of the guards' language.
    Call(Func),
    /// A fact that rules define: its number among those that the file names.
    Fact(usize),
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

/// The functions that results have for terms that bind names, as loops do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Builder {
    Replace,
    ZeroLike,
    NewLocal,
    NewAxis,
    NewCounter,
    PrivateBuffer,
    GroupBuffer,
    GlobalBuffer,
}

impl Builder {
    /// Each with its number of arguments. A helper or an own op may take their names.
    pub const ALL: [(&str, Builder, usize); 8] = [
        ("replace", Builder::Replace, 2),
        ("zero_like", Builder::ZeroLike, 1),
        ("new_local", Builder::NewLocal, 1),
        ("new_axis", Builder::NewAxis, 2),
        ("new_counter", Builder::NewCounter, 5),
        ("private_buffer", Builder::PrivateBuffer, 2),
        ("group_buffer", Builder::GroupBuffer, 2),
        ("global_buffer", Builder::GlobalBuffer, 2),
    ];

    pub fn name(self) -> &'static str {
        Builder::ALL[self as usize].0
    }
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
    KnownZeros,
    KnownOnes,
    NeverNan,
    IsConstant,
    /// Whether its second argument is a part of its first.
    Depends,
    /// Whether a condition is known to hold. It is never undefined.
    Known,
    /// The length of each of its lists, which must be the same.
    Len,
    Position,
    All,
    Any,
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

    /// Those whose names a helper or an own op may take.
    pub const SHADOWABLE: [(&str, Func, usize); 10] = [
        ("known", Func::Known, 1),
        ("depends", Func::Depends, 2),
        ("known_zeros", Func::KnownZeros, 1),
        ("known_ones", Func::KnownOnes, 1),
        ("never_nan", Func::NeverNan, 1),
        ("is_constant", Func::IsConstant, 1),
        ("len", Func::Len, 1),
        ("position", Func::Position, 2),
        ("all", Func::All, 1),
        ("any", Func::Any, 1),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Func::Both => "&&",
            Func::OneOf => "||",
            Func::Least => "min",
            Func::Greatest => "max",
            _ => Func::NAMED.iter().chain(&Func::SHADOWABLE).find(|row| row.1 == self).map_or("", |row| row.0),
        }
    }

    /// Whether the first argument is a matched value, not a number.
    pub fn reads_value(self) -> bool {
        use Func::*;
        matches!(self, Lo | Hi | MultipleOf | Splits | Lanes | Depth | KnownZeros | KnownOnes | NeverNan | IsConstant)
    }

    pub fn is_test(self) -> bool {
        use Func::*;
        matches!(
            self,
            Both | OneOf | MultipleOf | Splits | IsPow2 | NeverNan | IsConstant | Depends | Known | All | Any
        )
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

    /// The term without the type limits, shapes and names around it.
    pub fn core(&self) -> &Term {
        match self.kind {
            Kind::Limit(_) | Kind::Bind(_) | Kind::Shaped => self.args[0].core(),
            _ => self,
        }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.kind, Kind::Int(_) | Kind::Float(_) | Kind::Bool(_))
    }

    /// Whether a part of a pattern matches only constants.
    pub fn is_constant(&self) -> bool {
        self.core().is_literal() || matches!(self.core().kind, Kind::Constant(_))
    }

    /// How many ops lie on its longest path.
    pub fn depth(&self) -> usize {
        let is_op = matches!(self.kind, Kind::Op(_) | Kind::Own(_) | Kind::Elementwise | Kind::Broadcast);
        usize::from(is_op) + self.args.iter().map(Term::depth).max().unwrap_or(0)
    }

    /// Whether it stands for any number of operands.
    pub fn is_several(&self) -> bool {
        matches!(self.kind, Kind::Spread(_) | Kind::Each(_) | Kind::Splice)
    }

    /// Whether a term in a guard is made of sizes, which may be symbolic, or is a list of them.
    pub fn reads_sizes(&self) -> bool {
        match self.kind {
            Kind::Name(_) | Kind::Item | Kind::Slice | Kind::Shape | Kind::Total(_) | Kind::Fold(_) => true,
            Kind::Op(Op::List) => true,
            Kind::Op(op) => op.info().result != Slot::Bool && self.args.iter().any(Term::reads_sizes),
            Kind::If => self.args[1..].iter().any(Term::reads_sizes),
            _ => false,
        }
    }

    /// Whether it is a comparison that the sizes' facts must decide.
    pub fn compares_sizes(&self) -> bool {
        matches!(self.kind, Kind::Op(op) if op.info().result == Slot::Bool) && self.args.iter().any(Term::reads_sizes)
    }

    /// The conditions that `&&` joins.
    pub fn conditions(&self) -> Vec<&Term> {
        match self.kind {
            Kind::Call(Func::Both) => self.args.iter().flat_map(Term::conditions).collect(),
            _ => vec![self],
        }
    }

    /// The operands of a pattern before its spread, the spread's name, and the operands after it.
    pub fn around_spread(&self) -> (&[Term], Option<&str>, &[Term]) {
        for (place, arg) in self.args.iter().enumerate() {
            if let Kind::Spread(name) = &arg.kind {
                return (&self.args[..place], Some(name), &self.args[place + 1..]);
            }
        }
        (&self.args, None, &[])
    }
}

impl Case {
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        [&self.pattern, &self.result].into_iter().chain(&self.guard)
    }

    pub fn any(&self, test: impl Fn(&Term) -> bool) -> bool {
        self.terms().any(|term| term.any(&test))
    }

    pub fn has_rust(&self) -> bool {
        self.any(|term| matches!(term.kind, Kind::Rust(_)))
    }

    /// Whether it speaks of the form of loops, or of the names that terms bind.
    pub fn is_on_loops(&self) -> bool {
        self.any(|term| match term.kind {
            Kind::Op(op) => op.group() == crate::Group::Loops || matches!(op, Op::PlaceOfMax | Op::PlaceOfMin),
            Kind::Built(..) | Kind::Operands(_) | Kind::Call(Func::Depends) => true,
            _ => false,
        })
    }

    /// Whether it may give a matched constant any shape, as a `rust` block or `zero @ 0.0` can.
    pub fn reshapes_constants(&self) -> bool {
        self.has_rust() || self.pattern.any(&|term| matches!(term.kind, Kind::Bind(_)) && term.is_constant())
    }

    /// Whether it has a shape, several roots, or an op that is short for others.
    pub fn speaks_of_shapes(&self) -> bool {
        self.any(|term| match term.kind {
            Kind::Shaped | Kind::Shape | Kind::Roots => true,
            Kind::Op(op) => matches!(op.group(), crate::Group::Composite | crate::Group::Ordered),
            _ => false,
        })
    }

    /// The pattern of each root.
    pub fn roots(&self) -> &[Term] {
        if self.pattern.kind == Kind::Roots { &self.pattern.args } else { std::slice::from_ref(&self.pattern) }
    }

    /// Whether the whole result is broadcast to the root's shape, as an operand of the root may have been.
    pub fn broadcasts_result(&self) -> bool {
        self.pattern.core().args.iter().any(|operand| operand.kind == Kind::Broadcast)
    }
}
