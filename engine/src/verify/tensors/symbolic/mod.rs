//! Runs a rule's text on unknown tensors.
//!
//! Ranks, axes and the outcomes of conditions are chosen, and sizes stay unknown. So
//!
//! ```text
//! shrink(x, [spans..])
//! ```
//!
//! is matched at rank 1 by a tensor of size `before + length + after`, with the span `[before, before + length]`.
//! The prover tries each sequence of choices, and the sampler random ones.

mod choices;
mod element;
mod guard;
mod ops;
mod pattern;
mod reductions;
mod result;
mod scalars;
mod sizes;
mod types;

use super::algebra::{Atom, Poly};
use crate::rewrite::RuleRef;
use crate::{Number, Op, OwnOp};
pub use choices::Choices;
pub use element::{Meaning, Reader};
use sizes::Sizes;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
pub use types::Type;
use types::{Family, Types};
use upat_ops::rule::{Case, Term};

/// Why a run ends early.
#[derive(Debug)]
pub enum Halt {
    /// With these choices the rule does not fire.
    Never,
    /// The rule holds this, whose meaning is not known here.
    Unsupported(String),
    /// It was only asked what holds without a choice.
    Undecided,
}

pub type Flow<T> = Result<T, Halt>;

fn unsupported<T>(what: impl Into<String>) -> Flow<T> {
    Err(Halt::Unsupported(what.into()))
}

fn only_if(condition: bool) -> Flow<()> {
    if condition { Ok(()) } else { Err(Halt::Never) }
}

#[derive(Clone)]
pub enum Value {
    /// A size, an axis, a coordinate, or an integer of the guards' language.
    Int(Poly),
    Real(Poly),
    List(Rc<[Value]>),
    Tensor(Rc<Tensor>),
}

pub struct Tensor {
    pub dims: Vec<Poly>,
    pub ty: Type,
    pub node: Node,
}

#[derive(Clone)]
pub enum Node {
    /// Any tensor, with a number of its own.
    Leaf(usize),
    /// What an upper-case name matched.
    Constant(Rc<Atom>),
    Literal(Number),
    /// What this reduction gives for no elements.
    Identity(Op),
    /// A size, or a constant that a result computes.
    Computed(Poly),
    Op(Op, Vec<Value>),
    /// Any elementwise op, with a number of its own.
    AnyOp(usize, Vec<Value>),
    /// With its expansion, if that is its meaning.
    Own(&'static OwnOp, Vec<Value>, Option<Rc<Tensor>>),
}

/// The part of a rule that is being followed.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Pattern,
    Guard,
    Result,
}

/// What the names in a rule, or in an own op's expansion, stand for.
#[derive(Clone)]
struct Scope {
    own_ops: Rc<[&'static OwnOp]>,
    names: HashMap<String, Value>,
    /// That of each class.
    types: Rc<[Type]>,
    broadcasts: bool,
    /// How many expansions lie around it.
    depth: usize,
}

/// One way in which a rule may match, as far as it has been followed.
#[derive(Clone)]
pub struct Match {
    pub choices: Choices,
    pub sizes: Sizes,
    pub types: Types,
    pub meaning: Meaning,
    scope: Scope,
    /// No tensor of the pattern has a greater rank.
    most_rank: usize,
    /// The greatest rank that one has.
    pub rank: usize,
    pub roots: Vec<Rc<Tensor>>,
    pub results: Vec<Rc<Tensor>>,
    /// The values of the pattern's names, in order.
    pub named: Vec<(String, Value)>,
    /// `lo` and `hi` of each leaf of which the rule asks.
    pub bounds: HashMap<usize, [Poly; 2]>,
    /// What the rule was told by `is_constant`.
    pub constants: Vec<(Rc<Tensor>, bool)>,
    /// What it was told by `known`.
    answers: BTreeMap<(Op, Poly, Poly), bool>,
    /// The truths that must hold for the result to be well formed.
    pub obligations: Vec<Poly>,
    /// Whether the root is an element whose value does not matter.
    pub is_masked: bool,
    part: Part,
    /// Whether the rule fires only where its result has its root's dtype.
    keeps_types: bool,
}

impl Match {
    pub fn new(rule: RuleRef, case: &Case, meaning: Meaning, most_rank: usize) -> Match {
        let mut types = Types::default();
        Match {
            scope: Scope::new(rule, case, &mut types, 0),
            choices: Choices::default(),
            sizes: Sizes::default(),
            types,
            meaning,
            most_rank,
            rank: 0,
            roots: Vec::new(),
            results: Vec::new(),
            named: Vec::new(),
            bounds: HashMap::new(),
            constants: Vec::new(),
            answers: BTreeMap::new(),
            obligations: Vec::new(),
            is_masked: false,
            part: Part::Pattern,
            keeps_types: rule.set.kind != crate::rewrite::Kind::Lower,
        }
    }

    /// The type of a term. An operand that `..` stands for has a type of its own.
    fn type_of(&mut self, term: &Term) -> Type {
        self.scope.types.get(term.class).copied().unwrap_or_else(|| self.types.any())
    }

    fn family(&mut self, ty: Type) -> Flow<Family> {
        self.types.family(ty, &mut self.choices)
    }

    fn assume_equal(&mut self, a: &Poly, b: &Poly) -> Flow<()> {
        self.assume_relation(Op::Eq, a, b)
    }

    fn assume_same_sizes(&mut self, a: &[Poly], b: &[Poly]) -> Flow<()> {
        only_if(a.len() == b.len())?;
        a.iter().zip(b).try_for_each(|(a, b)| self.assume_equal(a, b))
    }

    /// Assumes `a < b`, or another comparison.
    fn assume_relation(&mut self, op: Op, a: &Poly, b: &Poly) -> Flow<()> {
        if self.choices.are_closed {
            // A compiled rule may not draw the conclusions that this does, so only numbers decide.
            let sign = (a - b).as_int().ok_or(Halt::Undecided)?;
            return only_if(crate::eval::compare(op, sign, 0));
        }
        self.sizes.assume(op, a, b)
    }

    /// What an op needs of its sizes. A pattern is well formed, and a result must be shown to be.
    fn require(&mut self, op: Op, a: &Poly, b: &Poly) -> Flow<()> {
        match self.part {
            Part::Pattern => self.assume_relation(op, a, b)?,
            Part::Guard => {}
            Part::Result => self.obligations.push(sizes::compare(op, &self.sizes.resolve(a), &self.sizes.resolve(b))),
        }
        Ok(())
    }

    fn is_one(&self, size: &Poly) -> bool {
        self.sizes.resolve(size).is(1)
    }
}

impl Scope {
    fn new(rule: RuleRef, case: &Case, types: &mut Types, depth: usize) -> Scope {
        Scope {
            own_ops: (rule.set.own_ops)().into(),
            names: HashMap::new(),
            types: types.of_classes(&case.classes).into(),
            broadcasts: case.broadcasts,
            depth,
        }
    }
}

impl Value {
    fn number(value: usize) -> Value {
        Value::Int((value as i128).into())
    }

    fn sizes(sizes: &[Poly]) -> Value {
        Value::List(sizes.iter().cloned().map(Value::Int).collect())
    }

    fn axes(axes: &[usize]) -> Value {
        Value::List(axes.iter().copied().map(Value::number).collect())
    }

    pub fn items(&self) -> Flow<&[Value]> {
        if let Value::List(items) = self { Ok(items) } else { Err(Halt::Never) }
    }

    pub fn int(&self) -> Flow<&Poly> {
        if let Value::Int(value) = self { Ok(value) } else { unsupported("a size that is computed from data") }
    }

    fn ints(&self) -> Flow<Vec<Poly>> {
        self.items()?.iter().map(|item| item.int().cloned()).collect()
    }

    pub fn tensor(&self) -> Flow<&Rc<Tensor>> {
        if let Value::Tensor(tensor) = self { Ok(tensor) } else { Err(Halt::Never) }
    }
}

impl Tensor {
    fn new(dims: &[Poly], ty: Type, node: Node) -> Rc<Tensor> {
        Rc::new(Tensor { dims: dims.to_vec(), ty, node })
    }

    fn expanded(self: &Rc<Tensor>, dims: &[Poly]) -> Rc<Tensor> {
        match self.dims == dims {
            true => self.clone(),
            false => Tensor::new(dims, self.ty, Node::Op(Op::Expand, vec![self.into(), Value::sizes(dims)])),
        }
    }
}

impl From<&Rc<Tensor>> for Value {
    fn from(tensor: &Rc<Tensor>) -> Value {
        Value::Tensor(tensor.clone())
    }
}
