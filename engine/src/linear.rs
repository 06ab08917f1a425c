//! Integer sums as lists of terms with coefficients.

use crate::{DType, Graph, Id, Op, Type};
use smallvec::SmallVec;

/// A longer sum is left as it is.
const MOST_TERMS: usize = 1024;

/// `atom * coefficient`; the atom of a constant is [`Id::NONE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub atom: Id,
    pub coefficient: i64,
}

/// `value` as a coefficient in a sum of `dtype`. Sized integers wrap, and `index` must not need to.
#[inline]
pub fn coefficient(dtype: DType, value: i128) -> Option<i64> {
    if dtype == DType::Index { value.try_into().ok() } else { Some(dtype.wrap(value) as i64) }
}

/// Appends the terms of `sum * scale`, in order and with equal atoms left apart.
pub fn flatten(graph: &Graph, sum: Id, scale: i64, terms: &mut Vec<Term>) -> Option<()> {
    let (dtype, first) = (graph.dtype(sum), terms.len());
    let times = |a: i64, b: i64| coefficient(dtype, i128::from(a) * i128::from(b));
    let mut stack = SmallVec::<[(Id, i64); 32]>::new();
    stack.push((sum, times(scale, 1)?));
    while let Some((id, scale)) = stack.pop() {
        let node = graph.node(id);
        let factor = |place: usize| {
            Some(graph.node(node.srcs[place])).filter(|src| src.op == Op::Const).map(|src| src.arg as i64)
        };
        match node.op {
            Op::Add => stack.extend([(node.srcs[1], scale), (node.srcs[0], scale)]),
            Op::Sub => stack.extend([(node.srcs[1], times(scale, -1)?), (node.srcs[0], scale)]),
            Op::Neg => stack.push((node.srcs[0], times(scale, -1)?)),
            Op::Mul if factor(1).is_some() => stack.push((node.srcs[0], times(scale, factor(1)?)?)),
            Op::Mul if factor(0).is_some() => stack.push((node.srcs[1], times(scale, factor(0)?)?)),
            Op::Const => terms.push(Term { atom: Id::NONE, coefficient: times(scale, node.arg as i64)? }),
            _ => terms.push(Term { atom: id, coefficient: scale }),
        }
        if terms.len() - first + stack.len() > MOST_TERMS {
            return None;
        }
    }
    Some(())
}

/// The terms of `sum` with equal atoms merged: the outer loops' first, and the constant last.
pub fn terms(graph: &Graph, sum: Id) -> Option<Vec<Term>> {
    let mut terms = Vec::with_capacity(8);
    flatten(graph, sum, 1, &mut terms)?;
    merge(graph, graph.dtype(sum), &mut terms)?;
    Some(terms)
}

pub fn merge(graph: &Graph, dtype: DType, terms: &mut Vec<Term>) -> Option<()> {
    terms.sort_by_key(|term| (if term.atom == Id::NONE { u8::MAX } else { graph.facts(term.atom).depth }, term.atom));
    let mut fits = true;
    terms.dedup_by(|next, kept| {
        let total = coefficient(dtype, i128::from(kept.coefficient) + i128::from(next.coefficient));
        if next.atom == kept.atom {
            (fits, kept.coefficient) = (fits && total.is_some(), total.unwrap_or(0));
        }
        next.atom == kept.atom
    });
    terms.retain(|term| term.coefficient != 0);
    fits.then_some(())
}

/// The least and the greatest value of a sum of `index` terms.
pub fn bounds(graph: &Graph, terms: impl IntoIterator<Item = Term>) -> Option<(i128, i128)> {
    terms.into_iter().try_fold((0i128, 0i128), |(lo, hi), Term { atom, coefficient }| {
        let (least, most) = if atom == Id::NONE {
            (1, 1)
        } else {
            Some(graph.facts(atom)).filter(|facts| facts.is_bounded()).map(|facts| (facts.lo, facts.hi))?
        };
        let (a, b) = (least.checked_mul(coefficient.into())?, most.checked_mul(coefficient.into())?);
        Some((lo.checked_add(a.min(b))?, hi.checked_add(a.max(b))?))
    })
}

/// The merged terms of `a - b`, which are `index`.
pub fn difference(graph: &Graph, a: Id, b: Id) -> Option<Vec<Term>> {
    let mut terms = Vec::new();
    (graph.dtype(a) == DType::Index).then_some(())?;
    flatten(graph, a, 1, &mut terms).and(flatten(graph, b, -1, &mut terms))?;
    merge(graph, DType::Index, &mut terms).map(|()| terms)
}

/// The sum of `terms`, in their order.
pub fn join(graph: &mut Graph, ty: Type, terms: &[Term]) -> Id {
    let mut total = None;
    for Term { atom, coefficient } in terms {
        let value = match (*atom, *coefficient) {
            (Id::NONE, value) => graph.bits(ty, value as u64),
            (atom, 1) => atom,
            (atom, scale) => {
                let scale = graph.bits(ty, scale as u64);
                graph.make(Op::Mul, &[atom, scale])
            }
        };
        total = Some(total.map_or(value, |total| graph.make(Op::Add, &[total, value])));
    }
    total.unwrap_or_else(|| graph.bits(ty, 0))
}

/// The one form that all sums with these terms share.
pub fn collect(graph: &mut Graph, sum: Id) -> Option<Id> {
    let terms = terms(graph, sum)?;
    Some(join(graph, graph.ty(sum), &terms))
}
