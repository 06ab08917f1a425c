//! The registers and the steps that a compiled decision tree runs on.

use super::{Refusal, Set};
use crate::linear::{self, Term};
use crate::{DType, DTypes, Graph, Id, Node, Number};
use std::ops::Range;

/// What multiplies a term of a pattern's sum.
#[derive(Clone, Copy)]
pub enum Factor {
    Is(i64),
    /// Any factor; it goes into the register, times the sign.
    Into(usize, i64),
}

/// Where a match keeps something that its rule needs.
pub enum Bound {
    In(usize),
    /// The terms that a sum has left, times a sign.
    Rest(usize, i64),
    /// The operands of a node, without so many at the start and so many at the end.
    Operands(usize, usize, usize),
}

#[derive(Clone, Copy)]
pub(super) enum Held {
    /// An id, or a constant's bits.
    Word(u64),
    /// The sum of some of [`Matcher::rests`], with the type of a node. It is only built if a rule asks for it.
    Rest {
        start: u32,
        end: u32,
        like: Id,
    },
    Operands(Id, u16, u16),
}

#[derive(Clone, Copy)]
pub(super) struct Found {
    pub case: usize,
    in_sums: bool,
    /// The terms of the root that the pattern left alone.
    pub kept: Option<Held>,
    /// Where its slots start in [`Matcher::held`].
    pub slots: usize,
}

#[derive(Clone)]
struct Sum {
    node: Id,
    dtype: DType,
    /// In [`Matcher::terms`]. The last is spare, for a constant that [`Matcher::take`] may leave.
    terms: Range<usize>,
}

pub struct Matcher {
    registers: [u64; 128],
    sums: Vec<Sum>,
    /// The terms of the open sums. One that is taken has the coefficient 0.
    terms: Vec<Term>,
    /// The coefficients that were changed, in groups that `marks` delimits.
    changes: Vec<(usize, i64)>,
    marks: Vec<usize>,
    wanted: Vec<Term>,
    pub(super) found: Vec<Found>,
    pub(super) held: Vec<Held>,
    pub(super) rests: Vec<Term>,
    /// How many more terms may be tried. When it runs out, sums match only as they are written.
    pub(super) fuel: usize,
    /// Whether a rule has not fired because a constant of its result did not fit.
    pub(super) has_met_unfit_constant: bool,
    /// Why the latest rule that matched did not fire.
    pub(super) refusal: Option<Refusal>,
}

impl Default for Matcher {
    fn default() -> Self {
        let (sums, terms, changes, marks, wanted, found, held, rests) = Default::default();
        Matcher {
            registers: [0; 128],
            sums,
            terms,
            changes,
            marks,
            wanted,
            found,
            held,
            rests,
            fuel: usize::MAX,
            has_met_unfit_constant: false,
            refusal: None,
        }
    }
}

impl Matcher {
    /// A matcher that does not look for terms within longer sums.
    pub fn as_written() -> Self {
        Matcher { fuel: 0, ..Matcher::default() }
    }

    /// The cases that the last search found.
    pub fn cases(&self) -> impl Iterator<Item = usize> {
        self.found.iter().map(|found| found.case)
    }

    /// Finds all matches of `set` at `root`, in the order of its rules, and gives their number.
    #[inline]
    pub fn search(&mut self, graph: &Graph, set: &Set, root: Id) -> usize {
        self.registers[0] = root.0.into();
        self.sums.clear();
        self.terms.clear();
        self.found.clear();
        self.held.clear();
        self.rests.clear();
        (set.search)(graph, self);
        if self.found.len() > 1 {
            self.found.sort_by_key(|found| (found.case, found.in_sums));
        }
        self.found.len()
    }

    #[inline]
    pub fn id(&self, register: usize) -> Id {
        Id(self.registers[register] as u32)
    }

    #[inline]
    pub fn enter(&mut self, id: Id, node: &Node, into: usize, count: usize, exactly: bool) -> bool {
        let srcs = &node.srcs[..];
        if srcs.len() < count || exactly && srcs.len() > count {
            return false;
        }
        self.registers[into] = id.0.into();
        (0..count).for_each(|place| self.registers[into + 1 + place] = srcs[place].0.into());
        true
    }

    /// As [`Matcher::enter`], for the list of a value's sizes.
    pub fn sizes(&mut self, graph: &Graph, of: usize, into: usize, count: usize, exactly: bool) -> bool {
        let shape = graph.ty(self.id(of)).shape;
        self.put(into, shape);
        if shape == Id::NONE { count == 0 } else { self.enter(shape, graph.node(shape), into, count, exactly) }
    }

    /// Takes the last `count` items of a list that has at least `before` others.
    pub fn last(&mut self, graph: &Graph, list: usize, before: usize, into: usize, count: usize) -> bool {
        let items = graph.items(self.id(list));
        let Some(start) = items.len().checked_sub(count).filter(|start| *start >= before) else { return false };
        (0..count).for_each(|place| self.put(into + place, items[start + place]));
        true
    }

    #[inline]
    pub fn put(&mut self, register: usize, id: Id) {
        self.registers[register] = id.0.into();
    }

    /// Whether a node has the shape that these values broadcast to.
    pub fn broadcasts(&self, graph: &Graph, node: usize, values: &[usize]) -> bool {
        let shapes = values.iter().map(|value| graph.dims(self.id(*value)));
        graph.common_dims(shapes).is_some_and(|dims| dims == graph.dims(self.id(node)))
    }

    pub fn same_operands(&self, graph: &Graph, both: [Bound; 2]) -> bool {
        let [a, b] = both.map(|bound| {
            let Bound::Operands(node, before, after) = bound else { unreachable!("the macro compares only operands") };
            let items = graph.items(self.id(node));
            &items[before..items.len() - after]
        });
        a == b
    }

    /// In how many orders the operands in this register and the next can stand.
    #[inline]
    pub fn orders(&self, first: usize) -> usize {
        1 + usize::from(!self.same(first, first + 1))
    }

    #[inline]
    pub fn swap(&mut self, first: usize) {
        self.registers.swap(first, first + 1);
    }

    #[inline]
    pub fn constant(&mut self, graph: &Graph, of: usize, into: usize) -> bool {
        let node = graph.node(self.id(of));
        self.registers[into] = node.arg;
        node.op == crate::Op::Const
    }

    #[inline]
    pub fn literal(&self, graph: &Graph, of: usize, value: Number) -> bool {
        let node = graph.node(self.id(of));
        node.op == crate::Op::Const && is_literal(node, value)
    }

    #[inline]
    pub fn same(&self, a: usize, b: usize) -> bool {
        self.registers[a] == self.registers[b]
    }

    #[inline]
    pub fn types(&self, graph: &Graph, of: usize, dtypes: u32) -> bool {
        DTypes(dtypes).has(graph.dtype(self.id(of)))
    }

    #[inline]
    pub fn same_type(&self, graph: &Graph, a: usize, b: usize) -> bool {
        graph.dtype(self.id(a)) == graph.dtype(self.id(b))
    }

    #[inline]
    pub fn count_lanes(&mut self, graph: &Graph, of: usize, into: usize) {
        self.registers[into] = graph.lanes(self.id(of)).into();
    }

    pub fn open(&mut self, graph: &Graph, of: usize, into: usize) -> bool {
        let (node, start) = (self.id(of), self.terms.len());
        if self.fuel == 0 || linear::flatten(graph, node, 1, &mut self.terms).is_none() {
            self.terms.truncate(start);
            return false;
        }
        self.terms.push(Term { atom: Id::NONE, coefficient: 0 });
        self.fuel = self.fuel.saturating_sub(self.terms.len() - start);
        self.registers[into] = self.sums.len() as u64;
        self.sums.push(Sum { node, dtype: graph.dtype(node), terms: start..self.terms.len() });
        true
    }

    #[inline]
    fn sum(&self, register: usize) -> &Sum {
        &self.sums[self.registers[register] as usize]
    }

    #[inline]
    pub fn terms(&mut self, sum: usize) -> Range<usize> {
        let terms = self.sum(sum).terms.clone();
        self.fuel = self.fuel.saturating_sub(terms.len());
        if self.fuel == 0 { 0..0 } else { terms }
    }

    /// Whether a term with this coefficient suits `factor`.
    #[inline]
    fn suits(&mut self, dtype: DType, coefficient: i64, factor: Factor) -> bool {
        match factor {
            Factor::Is(wanted) => linear::coefficient(dtype, wanted.into()) == Some(coefficient),
            Factor::Into(register, sign) => linear::coefficient(dtype, i128::from(coefficient) * i128::from(sign))
                .map(|value| self.registers[register] = value as u64)
                .is_some(),
        }
    }

    #[inline]
    fn change(&mut self, term: usize, coefficient: i64) {
        self.changes.push((term, std::mem::replace(&mut self.terms[term].coefficient, coefficient)));
    }

    /// Takes one term out of a sum: with `into` an atom, and without it a constant.
    #[inline]
    pub fn pick(&mut self, sum: usize, term: usize, into: Option<usize>, factor: Factor) -> bool {
        let Term { atom, coefficient } = self.terms[term];
        if coefficient == 0
            || (atom == Id::NONE) != into.is_none()
            || !self.suits(self.sum(sum).dtype, coefficient, factor)
        {
            return false;
        }
        if let Some(into) = into {
            self.registers[into] = atom.0.into();
        }
        self.marks.push(self.changes.len());
        self.change(term, 0);
        true
    }

    /// Takes out of a sum all the terms of a value, or with a `sign` all that another sum has left.
    pub fn take(&mut self, graph: &Graph, sum: usize, value: usize, sign: Option<i64>, factor: Factor) -> bool {
        let mut wanted = std::mem::take(&mut self.wanted);
        wanted.clear();
        let is_listed = match sign {
            Some(sign) => self.left(value, sign, &mut wanted),
            None => linear::flatten(graph, self.id(value), 1, &mut wanted),
        };
        self.marks.push(self.changes.len());
        let is_taken = is_listed.and_then(|()| self.take_all(self.sum(sum).clone(), &wanted, factor)).is_some();
        if !is_taken {
            self.undo();
        }
        self.wanted = wanted;
        is_taken
    }

    fn take_all(&mut self, Sum { dtype, terms, .. }: Sum, wanted: &[Term], factor: Factor) -> Option<()> {
        self.fuel = self.fuel.checked_sub(terms.len())?;
        let place = |this: &Self, atom| {
            terms.clone().find(|at| this.terms[*at].atom == atom && this.terms[*at].coefficient != 0)
        };
        let first = wanted.iter().find(|term| term.atom != Id::NONE)?;
        let scale = match factor {
            Factor::Is(scale) => scale,
            Factor::Into(..) => self.terms[place(self, first.atom)?].coefficient.checked_div(first.coefficient)?,
        };
        let scale = linear::coefficient(dtype, scale.into()).filter(|scale| self.suits(dtype, *scale, factor))?;
        for Term { atom, coefficient } in wanted {
            let at = place(self, *atom).or((*atom == Id::NONE).then_some(terms.end - 1))?;
            let left = i128::from(self.terms[at].coefficient) - i128::from(*coefficient) * i128::from(scale);
            // An atom must be there in full. A constant may leave a difference.
            self.change(at, linear::coefficient(dtype, left).filter(|left| *left == 0 || *atom == Id::NONE)?);
        }
        Some(())
    }

    #[inline]
    pub fn undo(&mut self) {
        let mark = self.marks.pop().expect("each undo follows a change");
        self.changes.drain(mark..).rev().for_each(|(term, coefficient)| self.terms[term].coefficient = coefficient);
    }

    #[inline]
    pub fn any_left(&self, sum: usize) -> bool {
        self.terms[self.sum(sum).terms.clone()].iter().any(|term| term.coefficient != 0)
    }

    fn left(&self, sum: usize, sign: i64, into: &mut Vec<Term>) -> Option<()> {
        let Sum { dtype, terms, .. } = self.sum(sum);
        for term in self.terms[terms.clone()].iter().filter(|term| term.coefficient != 0) {
            into.push(Term {
                coefficient: linear::coefficient(*dtype, i128::from(term.coefficient) * i128::from(sign))?,
                ..*term
            });
        }
        Some(())
    }

    fn rest(&mut self, sum: usize, sign: i64) -> Option<Held> {
        let mut rests = std::mem::take(&mut self.rests);
        let (start, fits) = (rests.len() as u32, self.left(sum, sign, &mut rests));
        self.rests = rests;
        self.fuel = self.fuel.saturating_sub(self.sum(sum).terms.len());
        fits.map(|()| Held::Rest { start, end: self.rests.len() as u32, like: self.sum(sum).node })
    }

    pub fn found(&mut self, case: usize, in_sums: bool, kept: Option<usize>, bound: &[Bound]) {
        let slots = self.held.len();
        for bound in bound {
            let held = match *bound {
                Bound::In(register) => Some(Held::Word(self.registers[register])),
                Bound::Rest(sum, sign) => self.rest(sum, sign),
                Bound::Operands(node, before, after) => {
                    Some(Held::Operands(self.id(node), before as u16, after as u16))
                }
            };
            let Some(held) = held else { return };
            self.held.push(held);
        }
        let kept = kept.filter(|sum| self.any_left(*sum)).and_then(|sum| self.rest(sum, 1));
        self.found.push(Found { case, in_sums, kept, slots });
    }
}

#[inline]
fn is_literal(constant: &Node, value: Number) -> bool {
    match (Number::from_bits(constant.ty.dtype, constant.arg), value) {
        (Number::Float(found), Number::Float(wanted)) if wanted.is_nan() => found.is_nan(),
        (Number::Float(_), _) => value.to_bits(constant.ty.dtype) == Some(constant.arg),
        (found, _) => found == value,
    }
}
