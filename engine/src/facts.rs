//! What is known of each value: its bounds, its remainder, and the loops that it depends on.

use crate::eval::{exact, gcd};
use crate::{DType, Graph, Group, Id, Node, Op};

/// Stands for no bound at all.
const FAR: i128 = 1 << 120;

/// Facts that hold for each element and lane. Those of a float say only where it varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Facts {
    pub lo: i128,
    pub hi: i128,
    /// The value is `residue` more than a multiple of `modulus`.
    pub modulus: u32,
    pub residue: u32,
    /// The nesting of the innermost loop that the value depends on; 0 for none.
    pub depth: u8,
}

impl Facts {
    pub const NONE: Facts = Facts { lo: -FAR, hi: FAR, modulus: 1, residue: 0, depth: 0 };

    pub fn between(lo: i128, hi: i128) -> Facts {
        Facts { lo: lo.clamp(-FAR, FAR), hi: hi.max(lo).clamp(-FAR, FAR), ..Facts::NONE }
    }

    /// What holds of any value of `dtype` that was read from memory.
    pub fn stored(dtype: DType) -> Facts {
        match dtype.is_int() || dtype == DType::Bool || dtype.is_float8() {
            true => Facts::between(dtype.limits().0, dtype.limits().1),
            false => Facts::NONE,
        }
    }

    /// The facts of a loop's counter.
    pub fn counter(start: &Facts, end: &Facts, step: i128, depth: u8) -> Facts {
        let (modulus, residue) = start.congruence();
        Facts { depth, ..Facts::between(start.lo, end.hi - 1).congruent(gcd(modulus, step as u128), residue) }
    }

    /// These facts, of a value that is also no less than `least`.
    pub fn at_least(&self, least: i128) -> Facts {
        let lo = self.lo.max(least);
        Facts { lo, hi: self.hi.max(lo), ..*self }.congruent(self.modulus.into(), self.residue.into())
    }

    pub fn is_bounded(&self) -> bool {
        self.lo > -FAR && self.hi < FAR
    }

    pub fn fits(&self, dtype: DType) -> bool {
        self.lo >= dtype.limits().0 && self.hi <= dtype.limits().1
    }

    /// The modulus and the residue; the modulus of a constant is 0.
    pub fn congruence(&self) -> (u128, i128) {
        if self.lo == self.hi && self.is_bounded() { (0, self.lo) } else { (self.modulus.into(), self.residue.into()) }
    }

    pub fn is_multiple_of(&self, factor: i128) -> bool {
        let (modulus, residue) = self.congruence();
        factor != 0 && modulus.is_multiple_of(factor.unsigned_abs()) && residue % factor == 0
    }

    /// These facts with a congruence, and the bounds moved in to values that satisfy it.
    fn congruent(mut self, modulus: u128, residue: i128) -> Facts {
        if modulus == 0 {
            return Facts { depth: self.depth, ..Facts::between(residue, residue) };
        }
        let modulus = u32::try_from(modulus).unwrap_or(1 << modulus.trailing_zeros().min(31));
        if modulus > 1 && self.is_bounded() {
            let step = i128::from(modulus);
            let (lo, hi) =
                (self.lo + (residue - self.lo).rem_euclid(step), self.hi - (self.hi - residue).rem_euclid(step));
            (self.lo, self.hi, self.modulus, self.residue) = (lo, hi.max(lo), modulus, residue.rem_euclid(step) as u32);
        }
        self
    }

    /// What holds of a value that may be either.
    pub fn either(&self, other: &Facts) -> Facts {
        let ((m, r), (n, s)) = (self.congruence(), other.congruence());
        let hull = Facts::between(self.lo.min(other.lo), self.hi.max(other.hi));
        Facts { depth: self.depth.max(other.depth), ..hull.congruent(gcd(gcd(m, n), r.abs_diff(s)), r) }
    }

    /// What holds of a value of which both hold; none if they contradict each other.
    pub fn both(&self, other: &Facts) -> Option<Facts> {
        let (lo, hi) = (self.lo.max(other.lo), self.hi.min(other.hi));
        let finer = if self.modulus >= other.modulus { self } else { other };
        (lo <= hi).then_some(Facts { lo, hi, depth: self.depth.min(other.depth), ..*finer })
    }

    fn hull(values: impl IntoIterator<Item = i128>) -> Facts {
        let (lo, hi) = values.into_iter().fold((FAR, -FAR), |(lo, hi), value| (lo.min(value), hi.max(value)));
        Facts::between(lo, hi)
    }

    /// The bounds of a function that is monotonic in each operand.
    fn corners(&self, other: &Facts, function: impl Fn(i128, i128) -> Option<i128>) -> Facts {
        let corners = [(self.lo, other.lo), (self.lo, other.hi), (self.hi, other.lo), (self.hi, other.hi)];
        match corners.map(|(a, b)| function(a, b)) {
            [Some(a), Some(b), Some(c), Some(d)] if self.is_bounded() && other.is_bounded() => {
                Facts::hull([a, b, c, d])
            }
            _ => Facts::NONE,
        }
    }

    fn ring(op: Op, a: &Facts, b: &Facts) -> Facts {
        let bounds = a.corners(b, |a, b| exact(op, a, b));
        let ((m, r), (n, s)) = (a.congruence(), b.congruence());
        if !bounds.is_bounded() {
            return bounds;
        }
        let across = || gcd(gcd(m * n, m.saturating_mul(s.unsigned_abs())), n.saturating_mul(r.unsigned_abs()));
        let is_small = r.unsigned_abs().max(s.unsigned_abs()) <= 1 << 64;
        match exact(op, r, s) {
            Some(residue) if is_small => bounds.congruent(if op == Op::Mul { across() } else { gcd(m, n) }, residue),
            _ => bounds,
        }
    }

    fn quotient(op: Op, a: &Facts, b: &Facts) -> Facts {
        let positive = (b.hi > 0).then(|| Facts::between(b.lo.max(1), b.hi));
        let negative = (b.lo < 0).then(|| Facts::between(b.lo, b.hi.min(-1)));
        let parts = [positive, negative].into_iter().flatten().map(|b| a.corners(&b, |a, b| exact(op, a, b)));
        let zero = (b.lo <= 0 && b.hi >= 0).then(|| Facts::between(0, 0));
        let bounds = Facts::hull(parts.chain(zero).flat_map(|part| [part.lo, part.hi]));
        let (modulus, residue) = a.congruence();
        match op == Op::FloorDiv && b.lo == b.hi && b.lo > 0 && modulus.is_multiple_of(b.lo as u128) {
            true => bounds.congruent(modulus / b.lo as u128, residue.div_euclid(b.lo)),
            false => bounds,
        }
    }

    fn remainder(floors: bool, a: &Facts, b: &Facts) -> Facts {
        if !b.is_bounded() {
            return Facts::NONE;
        }
        let most = b.lo.abs().max(b.hi.abs()) - 1;
        let mut bounds = match floors {
            true if a.lo >= 0 && b.lo >= 0 => Facts::between(0, a.hi.min(most)),
            true => Facts::between((b.lo + 1).min(0), (b.hi - 1).max(0)),
            false => Facts::between(a.lo.max(-most).min(0), a.hi.min(most).max(0)),
        };
        if b.lo <= 0 && b.hi >= 0 {
            bounds = Facts::hull([bounds.lo, bounds.hi, a.lo, a.hi]);
        }
        let ((m, r), (n, s)) = (a.congruence(), b.congruence());
        if floors && n == 0 && s > 0 && a.is_bounded() && a.lo.div_euclid(s) == a.hi.div_euclid(s) {
            bounds = Facts::between(a.lo.rem_euclid(s), a.hi.rem_euclid(s));
        }
        bounds.congruent(gcd(m, gcd(n, s.unsigned_abs())), r)
    }

    fn bitwise(op: Op, a: &Facts, b: &Facts) -> Facts {
        let most = [a.lo, a.hi, b.lo, b.hi].into_iter().map(|bound| if bound < 0 { !bound } else { bound }).max();
        let ones = (1 << (128 - most.unwrap_or(0).leading_zeros())) - 1;
        match op {
            _ if a.lo == a.hi && b.lo == b.hi => a.corners(b, |a, b| exact(op, a, b)),
            Op::And if a.lo >= 0 && b.lo >= 0 => Facts::between(0, a.hi.min(b.hi)),
            Op::And if a.lo >= 0 || b.lo >= 0 => Facts::between(0, if a.lo >= 0 { a.hi } else { b.hi }),
            _ if a.lo >= 0 && b.lo >= 0 => Facts::between(if op == Op::Or { a.lo.max(b.lo) } else { 0 }, ones),
            _ if a.is_bounded() && b.is_bounded() => Facts::between(!ones, ones),
            _ => Facts::NONE,
        }
    }

    fn comparison(op: Op, a: &Facts, b: &Facts) -> Facts {
        let ((m, r), (n, s)) = (a.congruence(), b.congruence());
        let differ = a.hi < b.lo || b.hi < a.lo || !r.abs_diff(s).is_multiple_of(gcd(m, n));
        let (always, never) = match op {
            _ if !a.is_bounded() || !b.is_bounded() => (false, false),
            Op::Lt => (a.hi < b.lo, a.lo >= b.hi),
            Op::Le => (a.hi <= b.lo, a.lo > b.hi),
            Op::Eq => (m + n == 0 && !differ, differ),
            _ => (differ, m + n == 0 && !differ),
        };
        Facts::between(always.into(), (!never).into())
    }

    /// The facts of an elementwise op on integers or truths, before it wraps.
    fn of_op(op: Op, dtype: DType, a: &Facts, b: &Facts) -> Facts {
        let point = |value| Facts::between(value, value);
        match op {
            Op::Add | Op::Sub | Op::Mul => Facts::ring(op, a, b),
            Op::Neg => Facts::ring(Op::Sub, &point(0), a),
            Op::Not => Facts::ring(Op::Sub, &point(if dtype == DType::Bool { 1 } else { -1 }), a),
            Op::Abs => Facts::between(a.lo.max(-a.hi).max(0), a.hi.max(-a.lo)),
            Op::Div | Op::RawDiv | Op::FloorDiv => Facts::quotient(op, a, b),
            Op::Rem | Op::RawRem | Op::FloorMod => Facts::remainder(op == Op::FloorMod, a, b),
            Op::And | Op::Or | Op::Xor => Facts::bitwise(op, a, b),
            Op::Shl | Op::Shr | Op::RawShl | Op::RawShr => {
                let most = i128::from(dtype.bits()) - 1;
                let (lo, hi) = if b.lo >= 0 && b.hi <= most { (b.lo, b.hi) } else { (0, most) };
                let scale = Facts::between(1 << lo, 1 << hi);
                Facts::of_op(if matches!(op, Op::Shl | Op::RawShl) { Op::Mul } else { Op::FloorDiv }, dtype, a, &scale)
            }
            Op::Max => Facts { lo: a.lo.max(b.lo), ..a.either(b) },
            Op::Min => Facts { hi: a.hi.min(b.hi), ..a.either(b) },
            Op::Lt | Op::Le | Op::Eq | Op::Ne => Facts::comparison(op, a, b),
            Op::Cast if dtype == DType::Bool => Facts::comparison(Op::Ne, a, &point(0)),
            Op::Cast | Op::Bitcast => *a,
            Op::Popcount | Op::Clz | Op::Ctz => Facts::between(0, dtype.bits().into()),
            _ => Facts::stored(dtype),
        }
    }

    /// The facts of a node that is no variable and no reduction, from those of its operands.
    pub(crate) fn of_node(node: &Node, operand: impl Fn(Id) -> Facts) -> Facts {
        let (dtype, src) = (node.ty.dtype, |place: usize| operand(node.srcs[place]));
        let depth = node.srcs.iter().map(|id| operand(*id).depth).max().unwrap_or(0);
        if !dtype.is_int() && dtype != DType::Bool {
            return Facts { depth, ..Facts::NONE };
        }
        let facts = match node.op {
            Op::Const => Facts::hull([crate::eval::to_int(dtype, node.arg)]),
            Op::Axis | Op::Iota => Facts::between(0, src(0).hi - 1),
            Op::GroupId | Op::LocalId => Facts::between(0, src(1).hi - 1),
            Op::Select => src(1).either(&src(2)),
            Op::Within => Facts::between(src(0).lo.max(src(1).lo), src(0).hi.min(src(2).hi)),
            Op::Ramp => {
                let lanes = Facts::between(0, i128::from(node.ty.lanes) - 1);
                Facts::ring(Op::Add, &src(0), &Facts::ring(Op::Mul, &src(1), &lanes))
            }
            Op::Take => src(0).either(&Facts::between(0, 0)),
            Op::Own | Op::OwnTensor | Op::Type => Facts::stored(dtype),
            op if op.is_elementwise() => Facts::of_op(op, dtype, &src(0), &src(node.srcs.len() - 1)),
            // The other ops hand on elements of those operands that have their type.
            op => {
                let is_source = |place: &usize| op.info().operand(*place) == Some(crate::Slot::T);
                (0..node.srcs.len()).filter(is_source).map(src).reduce(|a, b| a.either(&b)).unwrap_or(Facts::NONE)
            }
        };
        let wraps = !facts.fits(dtype) && (dtype != DType::Index || node.op == Op::Cast);
        let (modulus, residue) = facts.congruence();
        let low_bits = 1 << modulus.trailing_zeros().min(dtype.bits()).min(31);
        Facts { depth, ..if wraps { Facts::stored(dtype).congruent(low_bits, residue) } else { facts } }
    }
}

impl Graph {
    pub(crate) fn deduce(&self, node: &Node) -> Facts {
        match node.op {
            Op::Var => self.variables[node.arg as usize].facts,
            // The low byte of an axis's number is its place in the nest.
            Op::Axis => Facts { depth: node.arg as u8, ..Facts::of_node(node, |id| *self.facts(id)) },
            Op::ArgMax | Op::ArgMin | Op::ArgSort | Op::TopPlaces => {
                Facts::between(0, (self.facts(self.length_along(node)).hi - 1).min(crate::MOST_ELEMENTS.into()))
            }
            op @ (Op::ScanAdd | Op::ScanMul) => {
                let first = self.facts(node.srcs[0]);
                let joiner = op.joiner().expect("it is a scan");
                let last = self.reduced(joiner, node.ty.dtype, first, [self.length_along(node)].into_iter());
                Facts::hull([first.lo, first.hi, last.lo, last.hi])
            }
            Op::ScatterAdd if node.ty.dtype == DType::Index => {
                let update = self.facts(node.srcs[2]);
                let update = Facts::hull([0, update.lo, update.hi]);
                let added = self.reduced(Op::Add, DType::Index, &update, self.dims(node.srcs[1]).iter().copied());
                Facts::ring(Op::Add, self.facts(node.srcs[0]), &added)
            }
            Op::ScatterAdd | Op::ScatterMul => Facts::stored(node.ty.dtype),
            Op::PlaceOfMax | Op::PlaceOfMin => {
                let axes = self.facts(node.srcs[1]);
                let last = self.operands(node.srcs[1]).iter().map(|axis| self.facts(*axis).hi).max();
                Facts { depth: axes.depth.max(self.facts(node.srcs[0]).depth), ..Facts::between(0, last.unwrap_or(0)) }
            }
            Op::MatMul => {
                let term = Facts::of_node(&Node { op: Op::Mul, ..node.clone() }, |id| *self.facts(id));
                self.reduced(Op::Add, node.ty.dtype, &term, self.dims(node.srcs[0]).last().copied().into_iter())
            }
            op if op.group() == Group::Reduction => {
                let sizes = self.operands(node.srcs[1]).iter().map(|axis| match self.int(*axis) {
                    Some(axis) => self.dims(node.srcs[0])[axis as usize],
                    None => self.operands(*axis)[0],
                });
                self.reduced(op.combiner().expect("it is a reduction"), node.ty.dtype, self.facts(node.srcs[0]), sizes)
            }
            _ => Facts::of_node(node, |id| *self.facts(id)),
        }
    }

    /// The size of the axis that is an op's last operand.
    fn length_along(&self, node: &Node) -> Id {
        self.dims(node.srcs[0])[self.node(node.srcs[node.srcs.len() - 1]).arg as usize]
    }

    fn reduced(&self, combiner: Op, dtype: DType, term: &Facts, sizes: impl Iterator<Item = Id>) -> Facts {
        let count = sizes.fold(Facts::between(1, 1), |count, size| Facts::ring(Op::Mul, &count, self.facts(size)));
        let count = Facts::between(count.lo.max(0), count.hi.min(1 << 60));
        let facts = match combiner {
            _ if dtype.is_float() => Facts::NONE,
            Op::Add => count.corners(term, i128::checked_mul),
            Op::Mul => {
                let most = term.lo.abs().max(term.hi.abs()).max(1).checked_pow(count.hi.min(200) as u32);
                most.map_or(Facts::NONE, |most| Facts::between(if term.lo >= 0 { 0 } else { -most }, most))
            }
            _ if count.lo > 0 => *term,
            op => term.either(&Facts::hull([crate::eval::to_int(dtype, crate::eval::identity(op, dtype))])),
        };
        Facts {
            depth: term.depth,
            ..if dtype == DType::Index || facts.fits(dtype) { facts } else { Facts::stored(dtype) }
        }
    }
}
