//! What a rule's compiled guard and result call.

use super::matcher::{Found, Held};
use super::{Matcher, Set};
use crate::own::OwnOperand;
use crate::{DType, Graph, Id, Number, Op, OwnOp, linear};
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

/// One match, while its rule runs.
pub struct Apply<'a> {
    pub(super) graph: &'a mut Graph,
    pub(super) matcher: &'a mut Matcher,
    pub(super) context: Option<&'a mut dyn Any>,
    pub(super) pieces: &'a mut Vec<Piece>,
    pub(super) root: Id,
    pub(super) found: Found,
}

impl Apply<'_> {
    /// Runs the rule, and gives its result with the root's shape and lanes.
    pub(super) fn run(mut self, set: &Set) -> Option<Id> {
        self.pieces.clear();
        let result = (set.cases[self.found.case].1)(&mut self)?;
        let ty = self.graph.ty(self.root);
        if self.graph.dtype(result) != ty.dtype && set.kind != super::Kind::Lower {
            return None;
        }
        let result = if ty.dtype == DType::Void { result } else { self.graph.spread(result, ty)? };
        match self.found.kept {
            Some(kept) => {
                let kept = self.id(kept);
                self.graph.apply(Op::Add, &[kept, result])
            }
            None => Some(result),
        }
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
            Held::Operands(node, _) => node,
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
        let Held::Operands(node, from) = self.held(slot) else { unreachable!("the macro knows each slot's kind") };
        self.graph.operands(node)[from as usize..].to_vec()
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
        constant
    }

    pub fn constant_like(&mut self, slot: usize, value: Number) -> Option<Id> {
        let ty = self.graph.ty(Id(self.word(slot) as u32));
        Some(self.graph.bits(ty, value.to_bits(ty.dtype)?))
    }

    pub fn op(&mut self, op: Op, operands: &[Id]) -> Option<Id> {
        let lanes = if matches!(op, Op::Ramp | Op::Splat) { self.width() } else { 1 };
        self.graph.build(op, operands, None, 0, lanes)
    }

    pub fn cast(&mut self, op: Op, dtype: DType, operands: &[Id]) -> Option<Id> {
        let cast = self.graph.build(op, operands, Some(dtype), 0, 1)?;
        self.graph.fold(cast).or(Some(cast))
    }

    pub fn own(&mut self, op: &'static OwnOp, operands: &[Id]) -> Option<Id> {
        self.graph.own(op, operands)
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
        self.graph.with_operands(Id(self.word(slot) as u32), operands)
    }

    fn bound(&self, value: Id, bound: i128) -> Number {
        if self.graph.facts(value).is_bounded() { Number::Int(bound) } else { Number::Undefined }
    }

    pub fn lo(&self, value: Id) -> Number {
        self.bound(value, self.graph.facts(value).lo)
    }

    pub fn hi(&self, value: Id) -> Number {
        self.bound(value, self.graph.facts(value).hi)
    }

    /// True or undefined, never false: better facts may yet show it.
    pub fn multiple_of(&self, value: Id, factor: Number) -> Number {
        match factor.as_int().is_some_and(|factor| self.graph.facts(value).is_multiple_of(factor)) {
            true => Number::Bool(true),
            false => Number::Undefined,
        }
    }

    /// Whether `floordiv(value + offset, divisor)` is a sum with no division: without the multiples of the divisor, or
    /// with each coefficient less the nearest one, it stays between two multiples. It tells a rule when a step pays, and says nothing that a proof can use.
    pub fn splits(&self, value: Id, offset: Number, divisor: Number) -> Number {
        let splits = || {
            let (divisor, offset) = (divisor.as_int().filter(|divisor| *divisor > 0)?, offset.as_int()?);
            let terms = linear::terms(self.graph, value)?;
            let nearest = |value: i64| (divisor / 2 - (divisor / 2 - i128::from(value)).rem_euclid(divisor)) as i64;
            let stays = |reduces: bool| {
                let small = terms.iter().filter(|term| nearest(term.coefficient) != 0);
                let (lo, hi) = linear::bounds(
                    self.graph,
                    small.map(|term| {
                        if reduces { linear::Term { coefficient: nearest(term.coefficient), ..*term } } else { *term }
                    }),
                )?;
                Some(lo.checked_add(offset)?.div_euclid(divisor) == hi.checked_add(offset)?.div_euclid(divisor))
            };
            Some(stays(false)? || stays(true)?)
        };
        Number::Bool(splits() == Some(true))
    }

    pub fn lanes(&self, value: Id) -> Number {
        self.graph.lanes(value).into()
    }

    pub fn depth(&self, value: Id) -> Number {
        self.graph.facts(value).depth.into()
    }

    pub fn type_of(&self, value: Id) -> Piece {
        Piece::Type(self.graph.dtype(value), self.graph.lanes(value))
    }

    pub fn write(&mut self, piece: Piece) {
        self.pieces.push(piece);
    }
}
