//! One element of a tensor, as a polynomial in the elements of the pattern's leaves.

use super::super::algebra::{Atom, Function, Poly};
use super::{Family, Flow, Match, Node, Tensor, Type, Value, unsupported};
use crate::{DTypes, Op};
use std::collections::BTreeMap;

/// How many tensors may be read for one claim. One that is used twice is read twice.
const MOST_READS: usize = 5_000;
/// The same, where sums are spelled out. Each element is then read only once.
const MOST_SPELLED_READS: usize = 200_000;
/// The longest axis that is spelled out.
const SHORT_AXIS: i128 = 6;

#[derive(Clone, Copy, Default)]
pub struct Meaning {
    /// If not, a float is a code of which only the sign means something.
    pub is_over_reals: bool,
    /// Whether a leaf is a function of a row-major position, and not of coordinates.
    pub has_flat_leaves: bool,
    /// Whether each point of a short fixed axis is taken by itself, in a sum and in the result.
    pub spells_out: bool,
}

pub struct Reader<'a> {
    pub(super) found: &'a mut Match,
    /// The truth that the element in hand is chosen.
    is_chosen: Poly,
    /// The truth that the sums around it have terms.
    has_terms: Poly,
    /// What must hold for the elements so far to be real numbers.
    pub needs: Vec<Need>,
    reads: usize,
    /// Where sums are spelled out: the elements so far that need nothing, by their tensors' addresses.
    known: BTreeMap<(*const Tensor, Vec<Poly>), Poly>,
}

pub struct Need {
    pub truth: Poly,
    /// That it holds wherever its element is read.
    pub where_read: Poly,
}

fn flat(coordinates: &[Poly], sizes: &[Poly]) -> Poly {
    coordinates.iter().zip(sizes).fold(0.into(), |position, (coordinate, size)| position * size + coordinate)
}

fn firsts(pairs: &Value) -> Flow<Vec<Poly>> {
    pairs.items()?.iter().map(|pair| pair.items()?[0].int().cloned()).collect()
}

impl Match {
    /// Any coordinate along an axis.
    pub fn coordinate(&mut self, size: &Poly) -> Poly {
        if self.is_one(size) { 0.into() } else { self.sizes.counter(size) }
    }

    /// Coordinates that together stand for each point in these sizes: one list, unless short axes are spelled out.
    pub fn points(&mut self, sizes: &[Poly]) -> Vec<Vec<Poly>> {
        let mut points = vec![Vec::new()];
        for size in sizes {
            let own: Vec<Poly> = match self.sizes.resolve(size).as_int() {
                Some(count @ 2..=SHORT_AXIS) if self.meaning.spells_out => (0..count).map(Poly::from).collect(),
                _ => vec![self.coordinate(size)],
            };
            let longer = |point: &Vec<Poly>| {
                own.iter().map(|last| [&point[..], std::slice::from_ref(last)].concat()).collect::<Vec<_>>()
            };
            points = points.iter().flat_map(longer).collect();
        }
        points
    }

    /// If the root is an element that is read, the truths that its tensor is not empty.
    pub fn ranges_of_element(&self) -> Vec<Poly> {
        let (Node::Op(Op::At, operands), false) = (&self.roots[0].node, self.is_masked) else { return Vec::new() };
        operands[0]
            .tensor()
            .iter()
            .flat_map(|tensor| &tensor.dims)
            .map(|size| self.sizes.resolve(size).is_positive())
            .collect()
    }

    /// The coordinates in the shape `to` that have the position of `coordinates` in the shape `from`.
    pub(super) fn same_position(&self, coordinates: &[Poly], from: &[Poly], to: &[Poly]) -> Vec<Poly> {
        let count = |sizes: &[Poly]| self.sizes.resolve(&sizes.iter().product());
        let mut found = Vec::new();
        let mut start = 0;
        // Runs of axes with one product are matched up, so that a division stays within its run.
        for end in (1..from.len()).chain([from.len()]) {
            let rest = &to[found.len()..];
            let wanted = count(&from[start..end]);
            let length = if end == from.len() {
                Some(rest.len())
            } else {
                (0..=rest.len()).find(|own| count(&rest[..*own]) == wanted)
            };
            let Some(length) = length.filter(|_| end == from.len() || !self.meaning.has_flat_leaves) else { continue };
            let position = self.sizes.resolve(&flat(&coordinates[start..end], &from[start..end]));
            let mut outer = Poly::default();
            for axis in 0..length {
                let whole = position.quotient(&count(&rest[axis + 1..length]));
                found.push(self.sizes.resolve(&(&whole - outer * &rest[axis])));
                outer = whole;
            }
            start = end;
        }
        found
    }
}

impl<'a> Reader<'a> {
    pub fn new(found: &'a mut Match) -> Self {
        Reader { found, is_chosen: 1.into(), has_terms: 1.into(), needs: Vec::new(), reads: 0, known: BTreeMap::new() }
    }

    fn resolve(&self, size: &Poly) -> Poly {
        self.found.sizes.resolve(size)
    }

    /// An element, in a form that is the same for equal values of its dtype.
    pub fn comparable_element(&mut self, tensor: &Tensor, coordinates: &[Poly]) -> Flow<Poly> {
        let element = self.element(tensor, coordinates)?;
        Ok(if self.found.types.dtypes(tensor.ty) == DTypes::BOOL { element.is_positive() } else { element })
    }

    /// An element, with an integer wrapped to its dtype.
    pub(super) fn exact_element(&mut self, tensor: &Tensor, coordinates: &[Poly]) -> Flow<Poly> {
        match &tensor.node {
            Node::Constant(unknown) if self.found.family(tensor.ty)? == Family::Word => {
                Ok(self.resolve(&unknown.clone().into()))
            }
            _ => self.element(tensor, coordinates).and_then(|element| self.exact(&element, tensor.ty)),
        }
    }

    /// Notes a truth without which the element in hand is no real number.
    pub(super) fn need(&mut self, truth: Poly) {
        // What is needed of single elements is taken to hold even in an empty sum, as it does once the sum is any longer.
        let reads_data =
            truth.any(&|atom| matches!(atom, Atom::Apply(..))) && !truth.any(&|atom| matches!(atom, Atom::Sum { .. }));
        let is_read = if reads_data { self.is_chosen.clone() } else { &self.is_chosen * &self.has_terms };
        self.needs.extend((!truth.is(1)).then(|| Need { where_read: is_read.implies(&truth), truth }));
    }

    /// `first` where the condition holds, and else `second`.
    fn either(
        &mut self,
        condition: &Poly,
        first: impl FnOnce(&mut Self) -> Flow<Poly>,
        second: impl FnOnce(&mut Self) -> Flow<Poly>,
    ) -> Flow<Poly> {
        let outer = self.is_chosen.clone();
        self.is_chosen = &outer * condition;
        let first = if condition.is(0) { 0.into() } else { first(self)? };
        self.is_chosen = &outer * condition.not();
        let second = if condition.is(1) { 0.into() } else { second(self)? };
        self.is_chosen = outer;
        Ok(condition.select(&first, &second))
    }

    /// A function that gives values of this type.
    pub(super) fn function(&mut self, name: String, ty: Type) -> Flow<Function> {
        let is_real = self.found.meaning.is_over_reals && self.found.family(ty)? == Family::Float;
        Ok(Function { is_real, ..Function::named(name) })
    }

    fn element(&mut self, tensor: &Tensor, at: &[Poly]) -> Flow<Poly> {
        if !self.found.meaning.spells_out {
            return self.read(tensor, at, MOST_READS);
        }
        let key = (std::ptr::from_ref(tensor), at.to_vec());
        if let Some(element) = self.known.get(&key) {
            return Ok(element.clone());
        }
        let needs = self.needs.len();
        let element = self.read(tensor, at, MOST_SPELLED_READS)?;
        self.known.extend((self.needs.len() == needs).then(|| (key, element.clone())));
        Ok(element)
    }

    fn read(&mut self, tensor: &Tensor, at: &[Poly], most_reads: usize) -> Flow<Poly> {
        self.reads += 1;
        if self.reads > most_reads {
            return unsupported("so long a formula");
        }
        let ty = tensor.ty;
        let element = match &tensor.node {
            Node::Leaf(number) => {
                let mut function = self.function(format!("leaf {number}"), ty)?;
                function.bounds = match self.found.bounds.get(number) {
                    Some(asked) => asked.iter().map(|bound| self.resolve(bound)).collect(),
                    None => self.limits(ty),
                };
                let at = if self.found.meaning.has_flat_leaves { &[flat(at, &tensor.dims)] } else { at };
                function.of(&at.iter().map(|coordinate| self.resolve(coordinate)).collect::<Vec<_>>())
            }
            Node::Constant(unknown) => match self.found.family(ty)? {
                Family::Float => self.function(format!("{unknown:?}"), ty)?.of(&[]),
                _ => self.resolve(&unknown.clone().into()),
            },
            Node::Literal(number) => self.literal(*number, ty)?,
            Node::Identity(op) => self.reduction(*op, ty, |_, _| Ok(0.into()), &[0.into()])?,
            Node::Computed(value) => self.computed(self.resolve(value), ty)?,
            Node::Own(_, _, Some(expansion)) => self.element(expansion, at)?,
            Node::Own(op, operands, None) => {
                let mut name = format!("{} at {}", op.name(), op.rule().line);
                name.extend(
                    operands.iter().flat_map(Value::tensor).map(|operand| self.found.types.name(operand.ty) + " "),
                );
                self.opaque(name, operands, ty, at)?
            }
            Node::AnyOp(number, operands) => self.opaque(format!("op {number}"), operands, ty, at)?,
            Node::Op(Op::Select, operands) => {
                let condition = self.exact_element(operands[0].tensor()?, at)?.is_positive();
                self.either(&condition, |this| this.of(&operands[1], at), |this| this.of(&operands[2], at))?
            }
            Node::Op(op, operands) if op.is_elementwise() => {
                let elements = operands.iter().map(|operand| self.of(operand, at)).collect::<Flow<Vec<_>>>()?;
                self.elementwise(*op, &elements, operands[0].tensor()?.ty, ty)?
            }
            Node::Op(Op::Iota, _) => at[0].clone(),
            Node::Op(op, operands) if op.group() == crate::Group::Movement => self.moved(*op, operands, tensor, at)?,
            Node::Op(Op::At, operands) => {
                let is_read = self.exact_element(operands[2].tensor()?, &[])?;
                let coordinates: Vec<Poly> = operands[1].ints()?.iter().map(|own| self.resolve(own)).collect();
                let anything = format!("unread {}", self.found.sizes.number());
                let anything = self.function(anything, ty)?.of(&[]);
                let has_rank = coordinates.len() == operands[0].tensor()?.dims.len();
                let is_read = if has_rank { is_read } else { 0.into() };
                self.either(&is_read, |this| this.of(&operands[0], &coordinates), |_| Ok(anything))?
            }
            Node::Op(Op::MatMul, operands) => self.product(operands, tensor, at)?,
            Node::Op(op, _) if op.group() == crate::Group::Ordered => return unsupported(format!("`{}`", op.name())),
            Node::Op(op, operands) => self.reduced(*op, operands, at)?,
        };
        if element.is_large() { unsupported("so long a formula") } else { Ok(element) }
    }

    fn of(&mut self, tensor: &Value, at: &[Poly]) -> Flow<Poly> {
        self.element(tensor.tensor()?, at)
    }

    fn opaque(&mut self, name: String, operands: &[Value], ty: Type, at: &[Poly]) -> Flow<Poly> {
        let elements = operands.iter().map(|operand| self.of(operand, at)).collect::<Flow<Vec<_>>>()?;
        Ok(self.function(name, ty)?.of(&elements))
    }

    /// The coordinates in the shape `from` that a broadcast to the shape `to` reads.
    fn before_broadcast(&self, at: &[Poly], from: &[Poly], to: &[Poly]) -> Vec<Poly> {
        let skipped = to.len() - from.len();
        let coordinate = |(axis, size): (usize, &Poly)| match self.resolve(&(size - &to[skipped + axis])).vanishes() {
            true if !self.found.is_one(size) => at[skipped + axis].clone(),
            _ => self.resolve(size).not().is_zero().not() * &at[skipped + axis],
        };
        from.iter().enumerate().map(coordinate).collect()
    }

    fn moved(&mut self, op: Op, operands: &[Value], tensor: &Tensor, at: &[Poly]) -> Flow<Poly> {
        let operand = operands[0].tensor()?;
        let sizes: Vec<Poly> = operand.dims.iter().map(|size| self.resolve(size)).collect();
        let mut inner = at.to_vec();
        match op {
            Op::Reshape => inner = self.found.same_position(at, &tensor.dims, &sizes),
            Op::Expand => inner = self.before_broadcast(at, &sizes, &tensor.dims),
            Op::Permute => operands[1].as_axes().into_iter().zip(at).for_each(|(axis, own)| inner[axis] = own.clone()),
            Op::Flip => {
                for axis in operands[1].as_axes() {
                    inner[axis] = &sizes[axis] - Poly::from(1) - &at[axis];
                }
            }
            Op::Shrink => {
                inner = at.iter().zip(firsts(&operands[1])?).map(|(own, start)| own + self.resolve(&start)).collect()
            }
            Op::Unfold => {
                let axis = operands[1].as_axis();
                let offset = inner.pop().expect("a window is the last axis");
                inner[axis] = &at[axis] * self.resolve(operands[3].int()?) + offset;
            }
            Op::Pad => {
                inner = at.iter().zip(firsts(&operands[1])?).map(|(own, before)| own - self.resolve(&before)).collect();
                let is_inside = inner.iter().zip(&sizes).map(|(own, size)| own.is_in_range(size)).product();
                return self.either(
                    &is_inside,
                    |this| this.element(operand, &inner),
                    |this| this.of(&operands[2], &[]),
                );
            }
            Op::Concat => {
                let axis = operands[2].as_axis();
                inner[axis] = &at[axis] - &sizes[axis];
                let is_first = at[axis].is_less(&sizes[axis]);
                return self.either(&is_first, |this| this.element(operand, at), |this| this.of(&operands[1], &inner));
            }
            _ => {
                let axis = operands[2].as_axis();
                let indices = operands[1].tensor()?;
                let own = axis..axis + indices.dims.len();
                let index = self.exact_element(indices, &at[own.clone()])?;
                let is_inside = index.is_in_range(&sizes[axis]);
                inner.splice(own, [index]);
                return self.either(&is_inside, |this| this.element(operand, &inner), |this| this.zero(tensor.ty));
            }
        }
        self.element(operand, &inner)
    }

    /// The sum of `term` over all coordinates in these sizes.
    pub(super) fn sum(&mut self, sizes: &[Poly], mut term: impl FnMut(&mut Self, &[Poly]) -> Flow<Poly>) -> Flow<Poly> {
        let sizes: Vec<Poly> = sizes.iter().map(|size| self.resolve(size)).collect();
        let has_terms: Poly = sizes.iter().map(Poly::is_positive).product();
        if has_terms.is(0) {
            return Ok(0.into());
        }
        let points = self.found.points(&sizes);
        let outer = self.has_terms.clone();
        self.has_terms = &outer * &has_terms;
        let earlier = self.needs.len();
        let mut sum = Poly::default();
        for point in points {
            sum = sum + term(self, &point)?.sum_over(&point);
        }
        self.has_terms = outer;
        // A divisor that has moved out of the sum may be cancelled, but is 0 perhaps where there are no terms.
        let is_conditional = self.needs[earlier..].iter().any(|need| need.where_read != need.truth);
        Ok(if is_conditional { sum * has_terms } else { sum })
    }

    fn reduced(&mut self, op: Op, operands: &[Value], at: &[Poly]) -> Flow<Poly> {
        let operand = operands[0].tensor()?;
        let axes = if op.combiner().is_some() { operands[1].as_axes() } else { vec![operands[1].as_axis()] };
        let sizes: Vec<Poly> = axes.iter().map(|axis| operand.dims[*axis].clone()).collect();
        let term = |this: &mut Self, counters: &[Poly]| {
            let mut inner = at.to_vec();
            axes.iter().zip(counters).for_each(|(axis, counter)| inner[*axis] = counter.clone());
            this.element(operand, &inner)
        };
        self.reduction(op, operand.ty, term, &sizes)
    }

    fn product(&mut self, operands: &[Value], tensor: &Tensor, at: &[Poly]) -> Flow<Poly> {
        let [left, right] = [operands[0].tensor()?, operands[1].tensor()?];
        let batch = at.len() - 2;
        let term = |this: &mut Self, counters: &[Poly]| {
            let mut factors = Vec::new();
            for (factor, last) in [(left, [&at[batch], &counters[0]]), (right, [&counters[0], &at[batch + 1]])] {
                let own = &factor.dims[..factor.dims.len() - 2];
                let mut inner = this.before_broadcast(at, own, &tensor.dims[..batch]);
                inner.extend(last.map(Poly::clone));
                factors.push(this.element(factor, &inner)?);
            }
            this.term_of_product(&factors, tensor.ty)
        };
        self.reduction(Op::ReduceAdd, tensor.ty, term, &left.dims[left.dims.len() - 1..])
    }
}
