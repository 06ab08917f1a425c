//! The arena of hash-consed UOps.

use crate::{DType, Facts, Group, Number, Op, OwnOp, Slot};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::hash::BuildHasher;
use std::sync::LazyLock;

/// A value in a [`Graph`]. Two ids of one graph are equal when their terms are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub(crate) u32);

impl Id {
    #[doc(hidden)]
    pub const NONE: Id = Id(u32::MAX);

    #[doc(hidden)]
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Type {
    pub dtype: DType,
    pub lanes: u16,
    /// The list of a tensor's sizes, or [`Id::NONE`] for a scalar or a vector.
    pub shape: Id,
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        Type { dtype, lanes: 1, shape: Id::NONE }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    pub op: Op,
    pub ty: Type,
    pub srcs: SmallVec<[Id; 4]>,
    /// A constant's bits, or the number of a variable, an axis or an own op.
    pub arg: u64,
}

impl Node {
    #[inline]
    pub fn is_sum(&self) -> bool {
        matches!(self.op, Op::Add | Op::Sub) && self.ty.dtype.is_int()
    }
}

/// Who shares a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Global,
    /// The threads of one workgroup.
    Group,
    /// One task or thread.
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The program's parameter with this number.
    Param(usize),
    /// The graph's constant with this number.
    Constant(usize),
    /// A named dimension, or another scalar that each call binds.
    Dim,
    /// The counter of a `for` loop over tensors. The host binds it for each iteration.
    Counter,
    /// A tensor that the loop carries whose counter has this number.
    Carried(usize),
    /// The first group along this axis, where a launch is too large for one dispatch.
    FirstGroup(usize),
    /// A function or a string, whose name stands as it is. A linker sees those that are `public`.
    Function {
        public: bool,
    },
    /// The buffer for the program's result with this number.
    Result(usize),
    Scratch(Space),
    /// A name that a statement binds.
    Local,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub role: Role,
    /// Of a buffer, those of its elements.
    pub facts: Facts,
    /// Whether it is a buffer that an `atomic` changes.
    pub is_atomic: bool,
    /// Whether it is a parameter that is computed from constants, when compiling.
    pub is_prepared: bool,
}

/// A set of terms that share their equal parts.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) facts: Vec<Facts>,
    /// For each node, the first nodes of which it is the newest operand. Most lookups end here, in memory that is warm.
    users: Vec<[Id; 2]>,
    /// The nodes that have no place in `users`, each with its hash.
    table: HashTable<(u32, Id)>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) constants: Vec<crate::Constant>,
    /// The start and the end of each `for` loop, by its counter's number.
    pub(crate) ranges: rustc_hash::FxHashMap<u64, [Id; 2]>,
    /// The hand-written kernels that the words of its `launched`s stand for.
    pub(crate) launches: Vec<crate::kernel::Launch>,
    pub(crate) origins: crate::origin::Origins,
    pub(crate) own_ops: Vec<&'static OwnOp>,
    /// The layouts that the words of its `matrix_product`s stand for.
    pub(crate) matrix_units: Vec<&'static crate::matrix::MatrixUnit>,
    /// In a view of an e-graph, the first node and the size of each node's class. Nodes past its end stand alone.
    pub(crate) classes: Vec<(Id, u32)>,
    pub(crate) answers: crate::analysis::Answers,
}

impl Graph {
    /// The op at the top of a value.
    #[inline]
    pub fn op(&self, id: Id) -> Op {
        self.node(id).op
    }

    /// The operands of a value.
    #[inline]
    pub fn operands(&self, id: Id) -> &[Id] {
        &self.node(id).srcs
    }

    /// The type of each of a value's elements.
    #[inline]
    pub fn dtype(&self, id: Id) -> DType {
        self.node(id).ty.dtype
    }

    /// The number of lanes: 1 for all but vectors.
    #[inline]
    pub fn lanes(&self, id: Id) -> u16 {
        self.node(id).ty.lanes
    }

    /// The value of a constant.
    #[inline]
    pub fn number(&self, id: Id) -> Option<Number> {
        let node = self.node(id);
        (node.op == Op::Const).then(|| Number::from_bits(node.ty.dtype, node.arg))
    }

    /// A scalar constant, if `value` fits `dtype`.
    pub fn constant(&mut self, dtype: DType, value: impl Into<Number>) -> Option<Id> {
        Some(self.bits(dtype.into(), value.into().to_bits(dtype)?))
    }

    /// `op` on these operands, if their types allow it. A scalar operand goes to each lane or element of the others.
    pub fn apply(&mut self, op: Op, operands: &[Id]) -> Option<Id> {
        self.build(op, operands, None, 0, 1)
    }

    /// `value` converted to `dtype`.
    pub fn cast(&mut self, value: Id, dtype: DType) -> Id {
        self.build(Op::Cast, &[value], Some(dtype), 0, 1).expect("any value can be cast")
    }
}

#[doc(hidden)]
impl Graph {
    #[inline]
    pub fn node(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }

    #[inline]
    pub fn ty(&self, id: Id) -> Type {
        self.node(id).ty
    }

    #[inline]
    pub fn facts(&self, id: Id) -> &Facts {
        &self.facts[id.index()]
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// The operands of a value that has exactly `N`.
    pub fn srcs<const N: usize>(&self, id: Id) -> [Id; N] {
        self.operands(id).try_into().expect("the op fixes the number of operands")
    }

    /// The value of an integer constant.
    #[inline]
    pub fn int(&self, id: Id) -> Option<i128> {
        if let Number::Int(value) = self.number(id)? { Some(value) } else { None }
    }

    /// The value of an integer whose bounds leave only one.
    pub fn known_int(&self, id: Id) -> Option<i128> {
        let facts = self.facts(id);
        (facts.lo == facts.hi && facts.is_bounded() && self.dtype(id).is_int()).then_some(facts.lo)
    }

    /// The items of a list, or of a shape.
    #[inline]
    pub fn items(&self, list: Id) -> &[Id] {
        if list == Id::NONE { &[] } else { self.operands(list) }
    }

    pub fn is_true(&self, id: Id) -> bool {
        self.number(id) == Some(Number::Bool(true))
    }

    /// The nodes that are known to equal `id`: in an arena, only itself.
    #[inline]
    pub fn members(&self, id: Id) -> impl Iterator<Item = (Id, &Node)> {
        let count = self.classes.get(id.index()).map_or(1, |class| class.1 as usize);
        self.nodes[id.index()..id.index() + count]
            .iter()
            .enumerate()
            .map(move |(at, node)| (Id(id.0 + at as u32), node))
    }

    #[inline]
    pub fn class(&self, id: Id) -> Id {
        self.classes.get(id.index()).map_or(id, |class| class.0)
    }

    pub fn variable_mut(&mut self, id: Id) -> &mut Variable {
        let number = self.node(id).arg as usize;
        &mut self.variables[number]
    }

    /// Gives a variable a narrower range. Nodes that are already made keep their facts, which still hold.
    pub fn narrow_variable(&mut self, id: Id, facts: Facts) {
        self.facts[id.index()] = facts;
        self.variable_mut(id).facts = facts;
    }

    pub fn variable(&self, id: Id) -> &Variable {
        // The variables of an e-graph's view are values of another graph.
        static UNNAMED: LazyLock<Variable> = LazyLock::new(|| Variable {
            name: "value".into(),
            role: Role::Local,
            facts: Facts::NONE,
            is_atomic: false,
            is_prepared: false,
        });
        self.variables.get(self.node(id).arg as usize).unwrap_or(&UNNAMED)
    }

    /// The role of the variable with this number.
    pub fn role_of(&self, number: u64) -> Role {
        self.variables[number as usize].role
    }

    /// A new variable, unequal to any other.
    pub fn declare(&mut self, name: &str, ty: Type, role: Role, facts: Facts) -> Id {
        self.variables.push(Variable { name: name.into(), role, facts, is_atomic: false, is_prepared: false });
        self.intern(Node { op: Op::Var, ty, srcs: SmallVec::new(), arg: self.variables.len() as u64 - 1 })
    }

    pub fn bits(&mut self, ty: Type, bits: u64) -> Id {
        self.intern(Node { op: Op::Const, ty, srcs: SmallVec::new(), arg: bits })
    }

    pub fn index(&mut self, value: i64) -> Id {
        self.bits(DType::Index.into(), value as u64)
    }

    pub fn truth(&mut self, value: bool) -> Id {
        self.bits(DType::Bool.into(), value.into())
    }

    pub fn list(&mut self, items: &[Id]) -> Id {
        self.intern(Node { op: Op::List, ty: DType::Void.into(), srcs: items.into(), arg: 0 })
    }

    /// [`Graph::apply`], for a caller that knows the types to be right.
    #[track_caller]
    pub fn make(&mut self, op: Op, operands: &[Id]) -> Id {
        self.apply(op, operands).unwrap_or_else(|| {
            panic!("{} of {:?}", op.name(), operands.iter().map(|id| self.ty(*id)).collect::<Vec<_>>())
        })
    }

    /// [`Graph::make`], for an access or a barrier that stands at this one of a program's sites.
    pub fn make_at(&mut self, op: Op, operands: &[Id], site: usize) -> Id {
        self.build(op, operands, None, site as u64 + 1, 1).expect("the caller has checked the types")
    }

    /// A new coordinate. `owner` tells apart those of one size and depth.
    pub fn axis(&mut self, size: Id, owner: usize, depth: usize) -> Id {
        self.build(Op::Axis, &[size], None, (owner << 8 | depth) as u64, 1).expect("a size is an index")
    }

    /// An axis that differs from all others.
    pub fn new_axis(&mut self, size: Id, depth: u8) -> Id {
        self.axis(size, self.size(), depth.into())
    }

    /// `group_id` or `local_id` along an axis that has at most `most`.
    pub fn thread_id(&mut self, op: Op, axis: usize, most: i128) -> Id {
        let operands = [axis as i64, most.min(i64::MAX.into()) as i64].map(|value| self.index(value));
        if most > 1 { self.make(op, &operands) } else { self.index(0) }
    }

    /// The op of `like`, on operands that equal its own. A movement op keeps its sizes as they are written, since two
    /// shapes are equal only if their terms are.
    pub fn again(&mut self, like: Id, operands: &[Id]) -> Option<Id> {
        let node = self.node(like);
        if !matches!(node.op.group(), Group::Movement | Group::Ordered) {
            return self.with_operands(like, operands);
        }
        let is_size = |place: usize| matches!(node.op.info().operand(place), Some(Slot::Void | Slot::Index));
        let kept: Vec<Id> =
            (0..operands.len()).map(|place| if is_size(place) { node.srcs[place] } else { operands[place] }).collect();
        self.with_operands(like, &kept)
    }

    /// The op of `like`, on other operands.
    pub fn with_operands(&mut self, like: Id, operands: &[Id]) -> Option<Id> {
        self.follow_origin(like);
        let node = self.node(like);
        match node.srcs[..] == *operands {
            true => Some(self.class(like)),
            false => self.build(node.op, operands, Some(node.ty.dtype), node.arg, node.ty.lanes),
        }
    }

    /// Makes a node by the type rule of `op`. Only a cast takes the `dtype`, and only a ramp or a splat the `lanes`.
    pub fn build(&mut self, op: Op, operands: &[Id], dtype: Option<DType>, arg: u64, lanes: u16) -> Option<Id> {
        let dtype = self.result_dtype(op, operands, dtype, arg)?;
        let (mut srcs, mut ty) = (SmallVec::<[Id; 4]>::from_slice(operands), Type::from(dtype));
        match op {
            Op::Cast | Op::Bitcast if self.dtype(srcs[0]) == dtype => return Some(srcs[0]),
            Op::Bitcast if self.dtype(srcs[0]).bits() != dtype.bits() => return None,
            Op::Ramp | Op::Splat if srcs.iter().any(|src| self.lanes(*src) > 1) => return None,
            Op::Ramp | Op::Splat if lanes == 1 => return Some(srcs[0]),
            Op::Splat if self.op(srcs[0]) == Op::Const => {
                return Some(self.bits(Type { lanes, ..ty }, self.node(srcs[0]).arg));
            }
            Op::Ramp | Op::Splat => ty.lanes = lanes,
            Op::Vector => ty.lanes = srcs.len().try_into().ok()?,
            Op::Shuffle => ty.lanes = (srcs.len() - 2).try_into().ok()?,
            Op::Address => ty.lanes = self.lanes(srcs[1]),
            Op::MatrixProduct => ty.lanes = self.lanes(srcs[2]),
            Op::LoadMatrices => {
                ty.lanes = (self.known_int(srcs[2])? * 32 / i128::from(dtype.bits())).try_into().ok()?
            }
            Op::Load | Op::ReadLanes => ty.lanes = self.align(&mut srcs[1..])?.lanes,
            Op::ReadAt => ty.lanes = self.lanes(srcs[3]),
            Op::LowHalf | Op::HighHalf => ty.lanes = Some(self.lanes(srcs[0]) / 2).filter(|half| *half > 0)?,
            Op::Joined => ty.lanes = self.align(&mut srcs)?.lanes.checked_mul(2)?,
            Op::Store | Op::WriteLanes => drop(self.align(&mut srcs[1..])?),
            Op::Register => {
                ty.lanes = self.operands(srcs[1]).iter().chain(&srcs[2..]).map(|at| self.lanes(*at)).max()?
            }
            Op::Masked | Op::Packed | Op::Carried | Op::Outcome => ty = self.ty(srcs[0]),
            Op::Carry | Op::Set => drop(self.align(&mut srcs)?),
            _ => match op.group() {
                Group::Leaf => return None,
                Group::Elementwise => ty = Type { dtype, ..self.align(&mut srcs)? },
                Group::Composite if op == Op::OwnTensor => ty.shape = self.own_ops[arg as usize].shape(self, &srcs)?,
                Group::Movement | Group::Reduction | Group::Ordered | Group::Composite => {
                    ty.shape = self.shape_of(op, &srcs)?
                }
                Group::Control | Group::Value | Group::Statement | Group::Loops => {}
            },
        }
        Some(self.intern(Node { op, ty, srcs, arg }))
    }

    fn result_dtype(&self, op: Op, operands: &[Id], given: Option<DType>, arg: u64) -> Option<DType> {
        let (info, mut variable) = (op.info(), None);
        if op.is_own() {
            return self.own_ops[arg as usize].result(operands.iter().map(|id| self.dtype(*id)));
        }
        if op == Op::List {
            return Some(DType::Void);
        }
        // An 8-bit float is only ever made from its bits, or taken apart into them.
        if let (Op::Bitcast, &[operand], Some(to)) = (op, operands, given)
            && (self.dtype(operand).is_float8() && to == DType::U8
                || self.dtype(operand) == DType::U8 && to.is_float8())
        {
            return given;
        }
        for (place, operand) in operands.iter().enumerate() {
            let (slot, dtype) = (info.operand(place)?, self.dtype(*operand));
            if !info.admits(slot).has(dtype) || slot == Slot::T && *variable.get_or_insert(dtype) != dtype {
                return None;
            }
        }
        match info.result {
            _ if operands.len() < info.operands.len() => None,
            Slot::T => variable,
            Slot::U => given.filter(|dtype| info.dtypes.has(*dtype)),
            slot => info.admits(slot).only(),
        }
    }

    /// Spreads the scalars among `operands` over the lanes and the shape of the others.
    fn align(&mut self, operands: &mut [Id]) -> Option<Type> {
        let mut wide = self.ty(*operands.first()?);
        for operand in &operands[1..] {
            let ty = self.ty(*operand);
            (wide.lanes, wide.shape) = (wide.lanes.max(ty.lanes), wide.shape.min(ty.shape));
        }
        for operand in operands {
            *operand = self.spread(*operand, wide)?;
        }
        Some(wide)
    }

    /// `value` with the lanes and the shape of `like`, if it has them, or is a scalar or a constant.
    #[inline]
    pub fn spread(&mut self, value: Id, like: Type) -> Option<Id> {
        let node = self.node(value);
        let wanted = Type { dtype: node.ty.dtype, ..like };
        match node.op {
            _ if node.ty == wanted => Some(value),
            Op::Const => Some(self.bits(wanted, node.arg)),
            _ if node.ty != wanted.dtype.into() => None,
            _ if like.lanes > 1 => self.build(Op::Splat, &[value], None, 0, like.lanes),
            _ => self.apply(Op::Expand, &[value, like.shape]),
        }
    }

    /// The id of this very node, which must be well typed.
    pub fn intern(&mut self, node: Node) -> Id {
        match self.find_or_place(&node) {
            Some(id) => self.class(id),
            None => self.push(self.deduce(&node), node),
        }
    }

    /// Adds a node with the facts of its class, as a view of an e-graph needs.
    pub(crate) fn append(&mut self, node: Node, facts: Facts) -> Id {
        self.find_or_place(&node);
        self.push(facts, node)
    }

    /// The id that `node` has. If it has none, the next id is noted as its own.
    #[inline]
    fn find_or_place(&mut self, node: &Node) -> Option<Id> {
        let next = Id(self.nodes.len() as u32);
        if let Some(newest) = node.srcs.iter().max() {
            self.users.resize(self.users.len().max(newest.index() + 1), [Id::NONE; 2]);
            for user in &mut self.users[newest.index()] {
                if *user == Id::NONE {
                    *user = next;
                    return None;
                }
                if self.nodes[user.index()] == *node {
                    return Some(*user);
                }
            }
        }
        let (hash, spread) = (FxBuildHasher.hash_one(node) as u32, |hash: u32| u64::from(hash) << 32 | u64::from(hash));
        let found = self
            .table
            .find(spread(hash), |entry| entry.0 == hash && self.nodes[entry.1.index()] == *node)
            .map(|entry| entry.1);
        if found.is_none() {
            self.table.insert_unique(spread(hash), (hash, next), |entry| spread(entry.0));
        }
        found
    }

    fn push(&mut self, facts: Facts, node: Node) -> Id {
        self.nodes.push(node);
        self.facts.push(facts);
        let id = Id(self.nodes.len() as u32 - 1);
        self.origins.note(id);
        id
    }

    /// The constant that an elementwise op on constants gives.
    pub fn fold(&mut self, id: Id) -> Option<Id> {
        let node = self.node(id);
        if !node.op.is_elementwise() || node.srcs.iter().any(|src| self.op(*src) != Op::Const) {
            return None;
        }
        let operands: SmallVec<[u64; 4]> = node.srcs.iter().map(|src| self.node(*src).arg).collect();
        let bits = self.evaluate(node, &operands)?;
        Some(self.bits(node.ty, bits))
    }

    /// The value of an elementwise node on these scalars; none where a precondition fails or an index outgrows 64 bits.
    #[inline]
    pub fn evaluate(&self, node: &Node, operands: &[u64]) -> Option<u64> {
        match node.op {
            Op::Own => {
                let operands = node.srcs.iter().zip(operands).map(|(src, bits)| (self.dtype(*src), *bits));
                self.own_ops[node.arg as usize].evaluate(operands, node.ty.dtype)
            }
            op => crate::eval::scalar(op, node.ty.dtype, self.dtype(node.srcs[0]), operands),
        }
    }
}
