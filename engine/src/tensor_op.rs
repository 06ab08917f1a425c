//! Builds an op on tensors for a rule, in the form that the notation gives it.
//!
//! A program's sizes may be checked at each call, but a rule cannot add a check. So sizes that must be equal must be
//! known to be. A count or a bound is only refused if it is known to be wrong, and else the rule's proof must show it.

use crate::{DType, Graph, Id, Op, Type};
use upat_ops::Argument;

/// Why a rule cannot build an op.
#[derive(Clone, Copy, Debug)]
pub enum Misfit {
    /// The rule does not apply here.
    Unknown(&'static str),
    /// The rule is wrong.
    IllFormed(&'static str),
}

impl Misfit {
    pub const TYPES: Misfit = Misfit::Unknown("the types or shapes of its operands do not suit it");
    const AXES: Misfit = Misfit::Unknown("its operand lacks that axis");
}

type Result<T> = std::result::Result<T, Misfit>;

#[doc(hidden)]
impl Graph {
    /// The shape that all of `shapes` are known to broadcast to.
    pub fn common_dims<'a>(&self, shapes: impl IntoIterator<Item = &'a [Id]>) -> Option<Vec<Id>> {
        let mut common: Vec<Id> = Vec::new();
        for shape in shapes {
            common.splice(..0, shape[..shape.len().saturating_sub(common.len())].iter().copied());
            for (common, size) in common.iter_mut().rev().zip(shape.iter().rev()) {
                if self.int(*common) == Some(1) {
                    *common = *size;
                } else if common != size && self.int(*size) != Some(1) {
                    return None;
                }
            }
        }
        Some(common)
    }

    pub fn broadcast_to(&mut self, value: Id, dims: &[Id]) -> Option<Id> {
        self.common_dims([self.dims(value), dims]).filter(|common| common == dims)?;
        let ty = Type { shape: self.shape(dims), ..self.ty(value) };
        self.spread(value, ty).or_else(|| self.apply(Op::Expand, &[value, ty.shape]))
    }

    pub fn broadcast(&mut self, values: &[Id]) -> Option<Vec<Id>> {
        let dims = self.common_dims(values.iter().map(|value| self.dims(*value)))?;
        values.iter().map(|value| self.broadcast_to(*value, &dims)).collect()
    }

    /// `value`, and each value that it is a broadcast of.
    pub fn unbroadcast(&self, value: Id) -> impl Iterator<Item = Id> {
        let expansions = self.members(value).filter(|member| member.1.op == Op::Expand);
        [value].into_iter().chain(expansions.map(|member| member.1.srcs[0]))
    }

    /// A comparison of two sizes or of two lists, if it is the same in each call.
    pub fn compare(&mut self, op: Op, a: Id, b: Id) -> Option<bool> {
        if let Some((a, b)) = self.number(a).zip(self.number(b)) {
            return crate::Number::apply(op, &[a, b]).defined().map(crate::Number::holds);
        }
        if self.op(a) == Op::List && self.op(b) == Op::List {
            let equal = self.are_equal_lists(a, b).filter(|_| matches!(op, Op::Eq | Op::Ne))?;
            return Some(equal == (op == Op::Eq));
        }
        if [a, b].iter().any(|side| self.ty(*side) != DType::Index.into()) {
            return None;
        }
        let [lo, hi] = match self.difference_bounds(a, b) {
            [Some(lo), Some(hi)] if lo == hi || lo > 0 || hi < 0 => [Some(lo), Some(hi)],
            // Sizes have a normal form in which products cancel too.
            _ if self.are_compound_sizes([a, b]) => {
                let difference = self.size_op(Op::Sub, a, b);
                self.sum_bounds(difference)
            }
            bounds => bounds,
        };
        let signs = lo.map_or(-1, i128::signum)..=hi.map_or(1, i128::signum);
        let mut outcomes = signs.map(|sign| crate::eval::compare(op, sign, 0));
        outcomes.next().filter(|first| outcomes.all(|other| other == *first))
    }

    /// Whether both are the same for all of a kernel's threads and iterations, and not both mere names.
    fn are_compound_sizes(&self, sides: [Id; 2]) -> bool {
        let is_of_sizes = |id: Id| match self.op(id) {
            Op::List | Op::LocalId | Op::GroupId => false,
            Op::Var if self.variable(id).role == crate::Role::Local && self.facts(id).depth > 0 => false,
            _ => self.dims(id).is_empty(),
        };
        sides.iter().any(|side| !self.operands(*side).is_empty()) && self.postorder(&sides).into_iter().all(is_of_sizes)
    }

    fn are_equal_lists(&mut self, a: Id, b: Id) -> Option<bool> {
        let [a, b] = [a, b].map(|list| self.operands(list).to_vec());
        let outcomes: Vec<Option<bool>> = a.iter().zip(&b).map(|(a, b)| self.compare(Op::Eq, *a, *b)).collect();
        if a.len() != b.len() || outcomes.contains(&Some(false)) {
            return Some(false);
        }
        (!outcomes.contains(&None)).then_some(true)
    }

    pub(crate) fn tensor_op(&mut self, op: Op, operands: &[Id]) -> Result<Id> {
        if op == Op::Concat {
            return self.concat(operands);
        }
        let mut srcs = operands.to_vec();
        for (place, src) in srcs.iter_mut().enumerate() {
            if let Some(argument) = op.argument(place) {
                *src = self.argument(argument, *src, operands[0])?;
            }
        }
        match (op, &srcs[..]) {
            (Op::Expand, &[x, sizes]) => {
                let dims = self.operands(sizes).to_vec();
                self.check_sizes(&dims)?;
                return self.broadcast_to(x, &dims).ok_or(Misfit::Unknown("only an axis of size 1 can grow"));
            }
            (Op::Reshape, &[x, sizes]) => srcs[1] = self.new_sizes(x, sizes)?,
            (_, &[x, indices, updates, axis]) if op.is_scatter() => {
                let taken = self.apply(Op::Take, &[x, indices, axis]).ok_or(Misfit::TYPES)?;
                let dims = self.dims(taken).to_vec();
                srcs[2] = self.broadcast_to(updates, &dims).ok_or(Misfit::TYPES)?;
            }
            (Op::Pad, &[_, _, fill]) if !self.dims(fill).is_empty() => return Err(Misfit::TYPES),
            (_, &[x, axes]) if op.argument(1) == Some(Argument::Axes) && self.operands(axes).is_empty() => {
                return Ok(x);
            }
            (Op::Permute, &[x, axes]) if self.operands(axes).is_empty() && self.dims(x).is_empty() => return Ok(x),
            _ => {}
        }
        let id = self.apply(op, &srcs).ok_or(Misfit::TYPES)?;
        self.check_bounds(id).map(|()| id)
    }

    fn argument(&mut self, argument: Argument, value: Id, operand: Id) -> Result<Id> {
        let item = match argument {
            Argument::Size if self.ty(value) == DType::Index.into() && self.is_size(value) => {
                return Ok(self.normal_size(value));
            }
            Argument::Size => return Err(Misfit::Unknown("a size cannot depend on a tensor's data")),
            Argument::Axis => {
                let rank = self.dims(operand).len() as i128;
                let axis = self.known_int(value).filter(|axis| (-rank..rank).contains(axis)).ok_or(Misfit::AXES)?;
                return Ok(self.index(axis.rem_euclid(rank) as i64));
            }
            _ if self.op(value) != Op::List => return Err(Misfit::TYPES),
            Argument::Sizes => Argument::Size,
            Argument::Order | Argument::Axes => Argument::Axis,
            Argument::Pairs => Argument::Sizes,
        };
        let items = self.operands(value).to_vec();
        let mut items = items.into_iter().map(|own| self.argument(item, own, operand)).collect::<Result<Vec<_>>>()?;
        if argument == Argument::Axes {
            items.sort_by_key(|axis| self.int(*axis));
        }
        Ok(self.list(&items))
    }

    /// The sizes of a `reshape`, with what -1 stands for.
    fn new_sizes(&mut self, x: Id, sizes: Id) -> Result<Id> {
        let old = self.dims(x).to_vec();
        let mut new = self.operands(sizes).to_vec();
        if let Some(open) = new.iter().position(|size| self.int(*size) == Some(-1)) {
            new.remove(open);
            if new.iter().any(|size| self.int(*size) == Some(0)) {
                return Err(Misfit::Unknown("beside a size of 0, -1 could stand for any size"));
            }
            let rest = self.size_quotient(&old, &new);
            new.insert(open, rest);
        }
        self.check_sizes(&new)?;
        let before = self.product(&old);
        let after = self.product(&new);
        self.check(before, Op::Eq, after, "the counts of elements differ")?;
        Ok(self.list(&new))
    }

    fn concat(&mut self, operands: &[Id]) -> Result<Id> {
        let (&axis, parts) = operands.split_last().filter(|(_, parts)| !parts.is_empty()).ok_or(Misfit::TYPES)?;
        let axis = self.argument(Argument::Axis, axis, parts[0])?;
        let place = self.node(axis).arg as usize;
        let others = |part: &Id| {
            let dims = self.dims(*part).iter().enumerate();
            dims.map(|(own, size)| (own != place).then_some(*size)).collect::<Vec<_>>()
        };
        if parts.iter().any(|part| others(part) != others(&parts[0])) {
            return Err(Misfit::Unknown("its parts may differ only along its axis"));
        }
        let mut parts = parts.to_vec();
        while parts.len() > 1 {
            let join =
                |pair: &[Id]| if let [a, b] = *pair { self.apply(Op::Concat, &[a, b, axis]) } else { Some(pair[0]) };
            parts = parts.chunks(2).map(join).collect::<Option<_>>().ok_or(Misfit::TYPES)?;
        }
        Ok(parts[0])
    }

    fn check(&mut self, a: Id, op: Op, b: Id, why: &'static str) -> Result<()> {
        if self.compare(op, a, b) == Some(false) { Err(Misfit::IllFormed(why)) } else { Ok(()) }
    }

    fn check_sizes(&self, sizes: &[Id]) -> Result<()> {
        let is_negative = sizes.iter().any(|size| self.facts(*size).hi < 0);
        if is_negative { Err(Misfit::IllFormed("a size is negative")) } else { Ok(()) }
    }

    fn check_bounds(&mut self, id: Id) -> Result<()> {
        let srcs = self.operands(id).to_vec();
        let dims = self.dims(srcs[0]).to_vec();
        let one = self.index(1);
        match self.op(id) {
            Op::Iota => self.check_sizes(&srcs),
            Op::Pad => self.operands(srcs[1]).iter().try_for_each(|pair| self.check_sizes(self.operands(*pair))),
            Op::Shrink => self.operands(srcs[1]).to_vec().into_iter().zip(dims).try_for_each(|(span, size)| {
                let [start, end] = self.srcs(span);
                self.check_sizes(&[start])?;
                self.check(start, Op::Le, end, "a span ends before it starts")?;
                self.check(end, Op::Le, size, "a span does not lie in its axis")
            }),
            Op::Unfold => {
                self.check_sizes(&srcs[2..])?;
                self.check(one, Op::Le, srcs[3], "a step is less than 1")?;
                self.check(srcs[2], Op::Le, dims[self.node(srcs[1]).arg as usize], "a window is longer than its axis")
            }
            Op::TopValues | Op::TopPlaces => {
                self.check_sizes(&srcs[1..2])?;
                self.check(srcs[1], Op::Le, dims[self.node(srcs[2]).arg as usize], "it takes more than its axis has")
            }
            Op::ArgMax | Op::ArgMin => {
                self.check(one, Op::Le, dims[self.node(srcs[1]).arg as usize], "its axis is empty")
            }
            _ => Ok(()),
        }
    }
}
