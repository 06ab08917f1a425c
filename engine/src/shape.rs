//! Sizes as polynomials, and the shape that each tensor op gives.

use crate::{DType, Graph, Id, Op, Role};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A longer polynomial is left as it was written.
const MOST_TERMS: usize = 64;

/// The coefficient of each sorted product of atoms.
type Polynomial = BTreeMap<Vec<Id>, i64>;

fn sum(mut a: Polynomial, b: impl IntoIterator<Item = (Vec<Id>, Option<i64>)>) -> Option<Polynomial> {
    for (atoms, coefficient) in b {
        let total = a.entry(atoms).or_default();
        *total = total.checked_add(coefficient?)?;
    }
    a.retain(|_, coefficient| *coefficient != 0);
    (a.len() <= MOST_TERMS && a.keys().all(|atoms| atoms.len() <= MOST_TERMS)).then_some(a)
}

fn scaled(a: &Polynomial, by: i64) -> impl Iterator<Item = (Vec<Id>, Option<i64>)> {
    a.iter().map(move |(atoms, coefficient)| (atoms.clone(), coefficient.checked_mul(by)))
}

fn polynomial(op: Op, operands: &[&Polynomial]) -> Option<Polynomial> {
    match (op, operands) {
        (Op::Add, [a, b]) => sum((*a).clone(), scaled(b, 1)),
        (Op::Sub, [a, b]) => sum((*a).clone(), scaled(b, -1)),
        (Op::Neg, [a]) => sum(Polynomial::new(), scaled(a, -1)),
        (Op::Mul, [a, b]) => {
            let products = a.iter().flat_map(|(first, by)| {
                scaled(b, *by).map(move |(mut atoms, coefficient)| {
                    atoms.extend(first);
                    atoms.sort();
                    (atoms, coefficient)
                })
            });
            sum(Polynomial::new(), products)
        }
        (Op::Div | Op::FloorDiv, [a, b]) => {
            let by = *b.get(&[][..]).filter(|by| b.len() == 1 && **by > 0)?;
            a.iter()
                .map(|(atoms, coefficient)| (coefficient % by == 0).then(|| (atoms.clone(), coefficient / by)))
                .collect()
        }
        _ => None,
    }
}

#[doc(hidden)]
impl Graph {
    /// A tensor's sizes; none for a scalar.
    pub fn dims(&self, id: Id) -> &[Id] {
        self.items(self.ty(id).shape)
    }

    pub fn shape(&mut self, dims: &[Id]) -> Id {
        if dims.is_empty() { Id::NONE } else { self.list(dims) }
    }

    /// For an `index` that is made of dimensions and `iota`s alone and whose bounds do not fit 64 bits, a size that
    /// none of its elements exceeds. Each call must check that size.
    pub fn large_count(&mut self, id: Id) -> Option<Id> {
        if self.dtype(id) != DType::Index || self.facts(id).fits(DType::I64) || !self.is_count(id) {
            return None;
        }
        let mut sizes = FxHashMap::<Id, Id>::default();
        for part in self.postorder_within(&[id], |part| !self.is_size(part)) {
            let operand = |place: usize| sizes.get(self.operands(part).get(place)?).copied();
            let size = match (self.op(part), operand(0), operand(1)) {
                _ if self.dtype(part) != DType::Index => continue,
                (Op::Const, ..) => self.index((self.node(part).arg as i64).checked_abs()?),
                _ if self.is_size(part) => self.make(Op::Abs, &[part]),
                (Op::Iota, length, _) => length?,
                (Op::Mul, a, b) => self.make(Op::Mul, &[a?, b?]),
                (Op::Add | Op::Sub | Op::Max | Op::Min | Op::Rem | Op::FloorMod, a, b) => self.make(Op::Add, &[a?, b?]),
                (Op::Neg | Op::Abs | Op::Div | Op::FloorDiv, a, _) => a?,
                (Op::Reshape | Op::Expand | Op::Permute | Op::Flip | Op::Shrink | Op::Unfold, a, _) => a?,
                _ => return None,
            };
            sizes.insert(part, size);
        }
        sizes.get(&id).copied()
    }

    /// Whether no tensor goes into `id`, so that a call can evaluate it by itself.
    pub fn is_size(&self, id: Id) -> bool {
        let is_scalar = |part: &Id| self.dims(*part).is_empty() && self.op(*part) != Op::List;
        is_scalar(&id) && self.postorder(&[id]).iter().all(is_scalar)
    }

    /// Whether no data goes into `id`.
    fn is_count(&self, id: Id) -> bool {
        self.postorder(&[id]).into_iter().all(|part| self.op(part) != Op::Var || self.variable(part).role == Role::Dim)
    }

    /// The items of a list of axes.
    pub fn axes(&self, list: Id) -> Option<Vec<usize>> {
        self.operands(list).iter().map(|axis| self.int(*axis)?.try_into().ok()).collect()
    }

    /// The one form that all `index` expressions with this polynomial share.
    pub fn normal_size(&mut self, size: Id) -> Id {
        if self.operands(size).is_empty() { size } else { self.as_polynomial(size).0 }
    }

    /// A size's normal form, and its polynomial.
    fn as_polynomial(&mut self, size: Id) -> (Id, Polynomial) {
        let mut done: FxHashMap<Id, (Id, Polynomial)> = FxHashMap::default();
        for id in self.postorder(&[size]) {
            let (srcs, operands): (Vec<Id>, Vec<_>) =
                self.operands(id).iter().map(|src| (done[src].0, &done[src].1)).unzip();
            let found = match self.dtype(id) {
                DType::Index => polynomial(self.op(id), &operands).or_else(|| self.division(id, &srcs, &operands)),
                _ => None,
            };
            let normal = match found {
                Some(polynomial) => (self.write_polynomial(&polynomial), polynomial),
                None => {
                    let atom =
                        self.keeping_origin(|graph| graph.again(id, &srcs)).expect("the operands keep their types");
                    let atom = self.fold(atom).unwrap_or(atom);
                    (atom, self.monomial(atom))
                }
            };
            done.insert(id, normal);
        }
        done.remove(&size).expect("the walk ends at the root")
    }

    fn monomial(&self, atom: Id) -> Polynomial {
        let term = self.int(atom).map_or((vec![atom], 1), |value| (vec![], value as i64));
        [term].into_iter().filter(|term| term.1 != 0).collect()
    }

    /// A division by a positive constant, rounding down and with whole multiples taken out: `(n - 2) / 2` is
    /// `floordiv(n, 2) - 1` if it is known not to be negative.
    fn division(&mut self, id: Id, srcs: &[Id], operands: &[&Polynomial]) -> Option<Polynomial> {
        let &[dividend, divisor] = srcs else { return None };
        let rounds_down = self.op(id) == Op::FloorDiv || self.op(id) == Op::Div && self.facts(dividend).lo >= 0;
        let by = self.int(divisor).filter(|by| rounds_down && *by > 0)? as i64;
        let part = |of: fn(i64, i64) -> i64| {
            sum(Polynomial::new(), operands[0].iter().map(|(atoms, factor)| (atoms.clone(), Some(of(*factor, by)))))
        };
        let rest = self.write_polynomial(&part(i64::rem_euclid)?);
        let quotient = self.make(Op::FloorDiv, &[rest, divisor]);
        let quotient = self.fold(quotient).unwrap_or(quotient);
        sum(part(i64::div_euclid)?, scaled(&self.monomial(quotient), 1))
    }

    /// How often the product of `factors` goes into that of `dims`. A factor that they share is cancelled, even
    /// though it may be 0.
    pub fn size_quotient(&mut self, dims: &[Id], factors: &[Id]) -> Id {
        let mut left = dims.to_vec();
        let mut factors = factors.to_vec();
        factors.retain(|factor| left.iter().position(|dim| dim == factor).map(|place| left.remove(place)).is_none());
        let total = self.product(&left);
        let divisor = self.product(&factors);
        let mut terms = self.as_polynomial(total).1;
        let mut divisors = self.as_polynomial(divisor).1;
        while let Some(&atom) =
            divisors.keys().flatten().find(|atom| terms.keys().chain(divisors.keys()).all(|atoms| atoms.contains(atom)))
        {
            let cancel = |(mut atoms, coefficient): (Vec<Id>, i64)| {
                atoms.remove(atoms.iter().position(|own| *own == atom).expect("each term has it"));
                (atoms, coefficient)
            };
            terms = terms.into_iter().map(cancel).collect();
            divisors = divisors.into_iter().map(cancel).collect();
        }
        let total = self.write_polynomial(&terms);
        let divisor = self.write_polynomial(&divisors);
        self.size_op(Op::FloorDiv, total, divisor)
    }

    fn write_polynomial(&mut self, polynomial: &Polynomial) -> Id {
        let mut total = None;
        for (atoms, coefficient) in polynomial.iter().rev() {
            let subtracts = total.is_some() && *coefficient < 0 && *coefficient != i64::MIN;
            let coefficient = if subtracts { -coefficient } else { *coefficient };
            let scale = (coefficient != 1 || atoms.is_empty()).then(|| self.index(coefficient));
            let term = atoms.iter().copied().chain(scale).reduce(|a, b| self.make(Op::Mul, &[a, b]));
            let op = if subtracts { Op::Sub } else { Op::Add };
            total = total.into_iter().chain(term).reduce(|a, b| self.make(op, &[a, b]));
        }
        total.unwrap_or_else(|| self.index(0))
    }

    /// `op` on two sizes, in the normal form.
    pub fn size_op(&mut self, op: Op, a: Id, b: Id) -> Id {
        let fixed = self.int(a).zip(self.int(b)).and_then(|(a, b)| crate::eval::exact(op, a, b));
        if let Some(size) = fixed.and_then(|size| i64::try_from(size).ok()) {
            return self.index(size);
        }
        let size = self.make(op, &[a, b]);
        self.fold(size).unwrap_or_else(|| self.normal_size(size))
    }

    pub fn product(&mut self, dims: &[Id]) -> Id {
        let one = self.index(1);
        let zero = dims.iter().copied().find(|dim| self.int(*dim) == Some(0));
        zero.unwrap_or_else(|| dims.iter().fold(one, |product, dim| self.size_op(Op::Mul, product, *dim)))
    }

    /// The shape of a built-in op on tensors; none if its arguments do not suit its operand's rank.
    pub(crate) fn shape_of(&mut self, op: Op, srcs: &[Id]) -> Option<Id> {
        let (mut dims, one) = (self.dims(srcs[0]).to_vec(), self.index(1));
        let axis = |graph: &Graph, place: usize| {
            usize::try_from(graph.int(srcs[place])?).ok().filter(|axis| *axis < graph.dims(srcs[0]).len())
        };
        let distinct_axes = |graph: &Graph| {
            let axes = graph.axes(srcs[1])?;
            let is_new =
                |(place, axis): (usize, &usize)| *axis < graph.dims(srcs[0]).len() && !axes[..place].contains(axis);
            axes.iter().enumerate().all(is_new).then_some(axes)
        };
        match op {
            Op::Iota => dims = vec![self.normal_size(srcs[0])],
            Op::Reshape | Op::Expand => {
                dims = self.operands(srcs[1]).to_vec();
                dims.iter_mut().for_each(|dim| *dim = self.normal_size(*dim));
            }
            Op::Permute => {
                let axes = distinct_axes(self).filter(|axes| axes.len() == dims.len())?;
                dims = axes.iter().map(|axis| dims[*axis]).collect();
            }
            Op::Flip => drop(distinct_axes(self)?),
            Op::Pad | Op::Shrink => {
                let pairs = Some(self.operands(srcs[1]).to_vec()).filter(|pairs| pairs.len() == dims.len())?;
                for (place, dim) in dims.iter_mut().enumerate() {
                    let &[first, second] = self.operands(*pairs.get(place)?) else { return None };
                    let span = self.size_op(if op == Op::Pad { Op::Add } else { Op::Sub }, second, first);
                    *dim = if op == Op::Pad { self.size_op(Op::Add, *dim, span) } else { span };
                }
            }
            Op::Unfold => {
                let axis = axis(self, 1)?;
                let spare = self.size_op(Op::Sub, dims[axis], srcs[2]);
                let steps = self.size_op(Op::FloorDiv, spare, srcs[3]);
                dims[axis] = self.size_op(Op::Add, steps, one);
                dims.push(self.normal_size(srcs[2]));
            }
            Op::Concat => {
                let axis = axis(self, 2)?;
                dims[axis] = self.size_op(Op::Add, dims[axis], *self.dims(srcs[1]).get(axis)?);
            }
            Op::Take => {
                let axis = axis(self, 2)?;
                dims.splice(axis..=axis, self.dims(srcs[1]).iter().copied());
            }
            Op::ArgMax | Op::ArgMin => dims[axis(self, 1)?] = one,
            Op::TopValues | Op::TopPlaces => dims[axis(self, 2)?] = self.normal_size(srcs[1]),
            Op::SortedBy => return (dims.len() == 2 && dims == self.dims(srcs[1])).then(|| self.shape(&dims)),
            _ if op.is_scatter() => {
                let updates = self.shape_of(Op::Take, &[srcs[0], srcs[1], srcs[3]])?;
                return (updates == self.ty(srcs[2]).shape).then(|| self.shape(&dims));
            }
            _ if op.group() == crate::Group::Ordered => drop(axis(self, 1)?),
            Op::MatMul => {
                let (left, &[m, columns]) = self.dims(srcs[0]).split_last_chunk()?;
                let (right, &[rows, n]) = self.dims(srcs[1]).split_last_chunk()?;
                dims = self.common_dims([left, right]).filter(|_| columns == rows)?;
                dims.extend([m, n]);
            }
            Op::PlaceOfMax | Op::PlaceOfMin => {
                let is_on_one_axis = matches!(self.operands(srcs[1]), [axis] if self.op(*axis) == Op::Axis);
                return (dims.is_empty() && is_on_one_axis).then_some(Id::NONE);
            }
            // Once indices are explicit, a reduction is a scalar that runs over `axis` nodes.
            _ if dims.is_empty() && self.operands(srcs[1]).iter().all(|axis| self.op(*axis) == Op::Axis) => {}
            _ => distinct_axes(self)?.into_iter().for_each(|axis| dims[axis] = one),
        }
        Some(self.shape(&dims))
    }
}
