//! What a rule's compiled guard and result call.

use super::matcher::{Found, Held};
use super::{Matcher, Set};
use crate::own::OwnOperand;
use crate::{DType, Graph, Id, Misfit, Number, Op, OwnOp, linear};
use std::any::Any;

/// Where a hole lies in its text, and so which operands need parentheses there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Free,
    Left,
    Right,
    Neither,
    Atom,
    Level(&'static str),
}

/// A part of the text that a `spell` or `check` rule gives.
#[derive(Clone, Debug)]
pub enum Piece {
    Text(&'static str),
    Value(Id, Side),
    Values(Vec<Id>),
    Type(DType, u16),
    Number(Number, DType),
    /// What follows is a definition for the top of the file.
    Needs,
}

/// Why a rule whose pattern matched did not fire.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    /// The guard's condition at this place had this value.
    Guard(usize, Number),
    /// The condition of an `if` was undefined.
    Undecided,
    Constant(Number, DType),
    Op(Op, Misfit),
    /// The result, which does not have the type of its pattern.
    Result(Id),
}

/// One match, while its rule runs.
pub struct Apply<'a> {
    pub(super) graph: &'a mut Graph,
    pub(super) matcher: &'a mut Matcher,
    context: Option<&'a mut dyn Any>,
    pieces: &'a mut Vec<Piece>,
    root: Id,
    found: Found,
    /// How many of the guard's conditions have held.
    conditions: usize,
    broadcasts: bool,
    reshapes_constants: bool,
}

impl<'a> Apply<'a> {
    #[inline]
    pub(super) fn new(
        graph: &'a mut Graph,
        matcher: &'a mut Matcher,
        context: Option<&'a mut dyn Any>,
        pieces: &'a mut Vec<Piece>,
        root: Id,
        found: Found,
    ) -> Self {
        Apply {
            graph,
            matcher,
            context,
            pieces,
            root,
            found,
            conditions: 0,
            broadcasts: false,
            reshapes_constants: false,
        }
    }

    /// Runs the rule, and gives its result with the root's shape and lanes.
    pub(super) fn run(&mut self, set: &Set) -> Option<Id> {
        self.pieces.clear();
        let (rule, applier) = set.cases[self.found.case];
        let result = applier(self)?;
        if set.has_roots && set.rules[rule].roots > 1 {
            return self.fit_roots(result, set);
        }
        let result = self.fit(result, self.root, set)?;
        match self.found.kept {
            Some(kept) => {
                let kept = self.id(kept);
                self.graph.apply(Op::Add, &[kept, result])
            }
            None => Some(result),
        }
    }

    #[inline]
    fn fit(&mut self, result: Id, root: Id, set: &Set) -> Option<Id> {
        let ty = self.graph.ty(root);
        let fitted = match self.graph.ty(result) {
            own if own == ty => Some(result),
            own if own.dtype != ty.dtype && set.kind != super::Kind::Lower => None,
            _ if ty.dtype == DType::Void => Some(result),
            own if own.shape != ty.shape && own.shape != Id::NONE && !self.reshapes_constants => None,
            _ => self.graph.spread(result, ty),
        };
        fitted.or_else(|| self.refuse(Refusal::Result(result)))
    }

    fn fit_roots(&mut self, results: Id, set: &Set) -> Option<Id> {
        if self.graph.op(self.root) != Op::List {
            return Some(results);
        }
        let roots = self.graph.operands(self.root).to_vec();
        let pairs = self.graph.operands(results).to_vec().into_iter().zip(roots);
        let fitted = pairs.map(|(result, root)| self.fit(result, root, set)).collect::<Option<Vec<_>>>()?;
        Some(self.graph.list(&fitted))
    }

    /// What one of several roots gives by itself: its place, and the values that it must share with the others.
    pub fn key(&mut self, place: usize, count: usize) -> Option<Id> {
        let mut key = vec![self.graph.index(place as i64)];
        key.extend((0..count).map(|slot| self.value(slot)));
        (self.graph.op(self.root) != Op::List).then(|| self.graph.list(&key))
    }

    pub(super) fn refuse<T>(&mut self, why: Refusal) -> Option<T> {
        self.matcher.refusal = Some(why);
        None
    }

    pub fn allow_broadcasts(&mut self) {
        self.broadcasts = true;
    }

    pub fn allow_reshaped_constants(&mut self) {
        self.reshapes_constants = true;
    }

    /// Takes the guard's next condition.
    #[inline]
    pub fn demand(&mut self, condition: Number) -> Option<()> {
        if !condition.holds() {
            return self.refuse(Refusal::Guard(self.conditions, condition));
        }
        self.conditions += 1;
        Some(())
    }

    pub fn decide(&mut self, condition: Number) -> Option<bool> {
        if let Number::Bool(holds) = condition { Some(holds) } else { self.refuse(Refusal::Undecided) }
    }

    pub fn like_root(&mut self, result: Id) -> Option<Id> {
        let dims = self.graph.dims(self.root).to_vec();
        self.graph.broadcast_to(result, &dims).or_else(|| self.refuse(Refusal::Result(result)))
    }

    fn held(&self, slot: usize) -> Held {
        self.matcher.held[self.found.slots + slot]
    }

    fn id(&mut self, held: Held) -> Id {
        match held {
            Held::Rest { start, end, like } => {
                linear::join(self.graph, self.graph.ty(like), &self.matcher.rests[start as usize..end as usize])
            }
            Held::Word(word) => Id(word as u32),
            Held::Operands(node, ..) => node,
        }
    }

    fn word(&self, slot: usize) -> u64 {
        if let Held::Word(word) = self.held(slot) { word } else { unreachable!("the macro knows each slot's kind") }
    }

    pub fn root(&self) -> Id {
        self.root
    }

    pub fn graph(&mut self) -> &mut Graph {
        self.graph
    }

    pub fn with_context<C: Any>(&mut self) -> Option<(&mut Graph, &mut C)> {
        Some((self.graph, self.context.as_mut()?.downcast_mut()?))
    }

    pub fn value(&mut self, slot: usize) -> Id {
        let id = self.id(self.held(slot));
        self.matcher.held[self.found.slots + slot] = Held::Word(id.0.into());
        id
    }

    pub fn number(&self, slot: usize, dtype: DType) -> Number {
        Number::from_bits(dtype, self.word(slot))
    }

    pub fn dtype(&self, slot: usize) -> DType {
        self.graph.dtype(Id(self.word(slot) as u32))
    }

    pub fn operands(&self, slot: usize) -> Vec<Id> {
        let Held::Operands(node, before, after) = self.held(slot) else {
            unreachable!("the macro knows each slot's kind")
        };
        let items = self.graph.items(node);
        items[before.into()..items.len() - usize::from(after)].to_vec()
    }

    /// The lanes of the matched operation, which are those of the vectors that it makes or takes.
    pub fn width(&self) -> u16 {
        self.graph
            .operands(self.root)
            .iter()
            .fold(self.graph.lanes(self.root), |most, id| most.max(self.graph.lanes(*id)))
    }

    pub fn constant(&mut self, dtype: DType, value: Number) -> Option<Id> {
        let constant = self.graph.constant(dtype, value);
        self.matcher.has_met_unfit_constant |= constant.is_none() && value != Number::Undefined;
        constant.or_else(|| self.refuse(Refusal::Constant(value, dtype)))
    }

    pub fn constant_like(&mut self, slot: usize, value: Number) -> Option<Id> {
        let ty = self.graph.ty(Id(self.word(slot) as u32));
        Some(self.graph.bits(ty, value.to_bits(ty.dtype)?))
    }

    pub fn op(&mut self, op: Op, operands: &[Id]) -> Option<Id> {
        let built = match op {
            _ if op.is_elementwise() => {
                let aligned = self.aligned(op, operands)?;
                self.graph.apply(op, aligned.as_deref().unwrap_or(operands))
            }
            _ if op.is_on_tensors() && !self.reduces_scalars(op, operands) => {
                return self.graph.tensor_op(op, operands).map_or_else(|why| self.refuse(Refusal::Op(op, why)), Some);
            }
            Op::Ramp if operands.len() == 3 => {
                let lanes = u16::try_from(self.known(operands[2]).as_int()?).ok().filter(|lanes| *lanes > 0)?;
                self.graph.build(op, &operands[..2], None, 0, lanes)
            }
            Op::Ramp | Op::Splat => self.graph.build(op, operands, None, 0, self.width()),
            Op::Axis if operands.len() == 2 => {
                let depth = u8::try_from(self.known(operands[1]).as_int()?).ok()?;
                Some(self.graph.axis(operands[0], 1, depth.into()))
            }
            _ => self.graph.apply(op, operands),
        };
        built.or_else(|| self.refuse(Refusal::Op(op, Misfit::TYPES)))
    }

    /// Whether it is a reduction as it stands once indices are explicit.
    fn reduces_scalars(&self, op: Op, operands: &[Id]) -> bool {
        let is_on_axes = |axes: &Id| self.graph.operands(*axes).iter().any(|axis| self.graph.op(*axis) == Op::Axis);
        op.combiner().is_some() && (self.graph.op(self.root) == Op::At || operands.get(1).is_some_and(is_on_axes))
    }

    /// The operands of an elementwise op after their broadcast, if they need one.
    #[inline]
    fn aligned(&mut self, op: Op, operands: &[Id]) -> Option<Option<Vec<Id>>> {
        let mut shapes = operands.iter().map(|id| self.graph.ty(*id).shape).filter(|shape| *shape != Id::NONE);
        let first = shapes.next();
        if shapes.all(|shape| Some(shape) == first) || self.reshapes_constants && !self.broadcasts {
            return Some(None);
        }
        match self.broadcasts.then(|| self.graph.broadcast(operands)).flatten() {
            None => self.refuse(Refusal::Op(op, Misfit::Unknown("its operands have different shapes"))),
            aligned => Some(aligned),
        }
    }

    pub fn cast(&mut self, op: Op, dtype: DType, operands: &[Id]) -> Option<Id> {
        let cast = self.graph.build(op, operands, Some(dtype), 0, 1)?;
        self.graph.fold(cast).or(Some(cast))
    }

    pub fn own(&mut self, op: &'static OwnOp, operands: &[Id]) -> Option<Id> {
        let aligned = if op.is_on_tensors() { None } else { self.aligned(Op::Own, operands)? };
        let call = self.graph.own(op, aligned.as_deref().unwrap_or(operands));
        call.or_else(|| self.refuse(Refusal::Op(Op::Own, Misfit::TYPES)))
    }

    /// As [`Apply::own`], where only the op knows the type of some numbers.
    pub fn own_with_numbers(&mut self, op: &'static OwnOp, operands: &[OwnOperand]) -> Option<Id> {
        let dtype =
            |operand: &OwnOperand| if let OwnOperand::Value(id) = operand { Some(self.graph.dtype(*id)) } else { None };
        let dtypes: Vec<Option<DType>> = operands.iter().map(dtype).collect();
        let typed = |(place, operand): (usize, &OwnOperand)| match *operand {
            OwnOperand::Value(id) => Some(id),
            OwnOperand::Number(number) => self.constant(op.dtype_of_number(place, number, &dtypes)?, number),
        };
        let operands = operands.iter().enumerate().map(typed).collect::<Option<Vec<_>>>()?;
        self.own(op, &operands)
    }

    pub fn again(&mut self, slot: usize, operands: &[Id]) -> Option<Id> {
        let like = Id(self.word(slot) as u32);
        let op = self.graph.op(like);
        if op.is_on_tensors()
            && !op.is_own()
            && self.graph.operands(like) != operands
            && !self.reduces_scalars(op, operands)
        {
            self.graph.follow_origin(like);
            return self.op(op, operands);
        }
        let aligned = if op.is_elementwise() { self.aligned(op, operands)? } else { None };
        self.graph.with_operands(like, aligned.as_deref().unwrap_or(operands))
    }

    pub fn type_of(&self, value: Id) -> Piece {
        Piece::Type(self.graph.dtype(value), self.graph.lanes(value))
    }

    pub fn write(&mut self, piece: Piece) {
        self.pieces.push(piece);
    }
}
