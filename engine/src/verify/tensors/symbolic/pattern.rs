//! Makes the most general tensors that a pattern matches. Each part is told its sizes, and finds those of its operands.

use super::super::algebra::{Atom, Poly};
use super::{Flow, Match, Node, Part, Tensor, Value, only_if, unsupported};
use crate::{DType, DTypes, Number, Op};
use std::rc::Rc;
use upat_ops::rule::{Case, Kind, Term};

/// The most operands that `elementwise(..)` is taken to have.
const MOST_OPERANDS: usize = 3;

/// An operand or an item that the pattern leaves to `..`.
static ANY: Term = Term { kind: Kind::Any, args: Vec::new(), class: usize::MAX, at: 0 };

/// The term for each of `count` operands or items, if it can have so many.
fn operands(term: &Term, count: usize) -> Option<Vec<&Term>> {
    let (first, spread, last) = term.around_spread();
    let others = count.checked_sub(first.len() + last.len()).filter(|others| *others == 0 || spread.is_some())?;
    Some(first.iter().chain(vec![&ANY; others]).chain(last).collect())
}

/// The term for each of the `count` items of a list that an argument matches, if it can have so many.
fn items(argument: &Term, count: usize) -> Option<Vec<&Term>> {
    if argument.core().kind == Kind::Op(Op::List) { operands(argument.core(), count) } else { Some(vec![&ANY; count]) }
}

/// False only if it is plain that a term cannot have this rank.
fn may_have_rank(term: &Term, rank: usize) -> bool {
    match (&term.kind, &term.args[..]) {
        (Kind::Limit(_) | Kind::Bind(_) | Kind::Broadcast, [inner]) => may_have_rank(inner, rank),
        (Kind::Shaped | Kind::Op(Op::Permute | Op::Pad | Op::Shrink), [inner, list, ..]) => {
            items(list, rank).is_some() && may_have_rank(inner, rank)
        }
        (Kind::Op(Op::Reshape | Op::Expand), [_, sizes]) => items(sizes, rank).is_some(),
        (Kind::Op(Op::MatMul), _) => rank >= 2,
        (Kind::Op(Op::Iota), _) => rank == 1,
        (Kind::Op(Op::At), _) => rank == 0,
        _ => true,
    }
}

fn replaced(dims: &[Poly], axis: usize, size: Poly) -> Vec<Poly> {
    [&dims[..axis], &[size], &dims[axis + 1..]].concat()
}

impl Match {
    pub fn match_pattern(&mut self, case: &Case) -> Flow<()> {
        if case.pattern.core().args.iter().any(|part| part.any(&|term| term.kind == Kind::Op(Op::At))) {
            return unsupported("`at` below the root");
        }
        for root in case.roots() {
            let tensor = self.of_any_shape(root)?;
            self.roots.push(tensor);
        }
        self.part = Part::Guard;
        Ok(())
    }

    fn bound_to(&self, term: &Term) -> Option<&Value> {
        let (Kind::Name(name) | Kind::Constant(name)) = &term.core().kind else { return None };
        self.scope.names.get(name)
    }

    fn choose_rank(&mut self, term: &Term, ranks: impl Iterator<Item = usize>) -> Flow<usize> {
        let known = match (&term.core().kind, self.bound_to(term)) {
            (Kind::Name(_), Some(Value::Tensor(tensor))) => Some(tensor.dims.len()),
            _ => None,
        };
        self.choices.among(ranks.filter(|rank| may_have_rank(term, *rank) && known.is_none_or(|known| known == *rank)))
    }

    fn new_sizes(&mut self, rank: usize) -> Vec<Poly> {
        (0..rank).map(|_| self.sizes.size()).collect()
    }

    fn of_any_shape(&mut self, term: &Term) -> Flow<Rc<Tensor>> {
        let rank = self.choose_rank(term, 0..=self.most_rank)?;
        let dims = self.new_sizes(rank);
        self.pattern(term, &dims)
    }

    fn pattern(&mut self, term: &Term, dims: &[Poly]) -> Flow<Rc<Tensor>> {
        only_if(dims.len() <= self.most_rank && may_have_rank(term, dims.len()))?;
        self.rank = self.rank.max(dims.len());
        let ty = self.type_of(term);
        let node = match (&term.kind, self.bound_to(term).cloned()) {
            (Kind::Limit(limit), _) if limit.lanes.is_some() => return unsupported("lanes"),
            (Kind::Limit(_), _) => return self.pattern(&term.args[0], dims),
            (Kind::Shaped, _) => {
                self.bind(&term.args[1], &Value::sizes(dims))?;
                return self.pattern(&term.args[0], dims);
            }
            (Kind::Bind(name), _) => {
                let tensor = self.pattern(&term.args[0], dims)?;
                return self.name(name, &(&tensor).into()).map(|()| tensor);
            }
            (Kind::Name(_), Some(known)) => {
                let tensor = self.as_tensor(known)?;
                return self.assume_same_sizes(&tensor.dims, dims).map(|()| tensor);
            }
            (Kind::Constant(_), Some(known)) => self.as_tensor(known)?.node.clone(),
            (Kind::Name(_) | Kind::Any, _) => Node::Leaf(self.sizes.number()),
            (Kind::Constant(_), _) => Node::Constant(Atom::Integer(self.sizes.number()).into()),
            (Kind::Op(op), _) => {
                let operands = self.operands_of(*op, term, dims)?;
                self.bind_spread(term, &operands)?;
                self.check_types(*op, &operands, ty)?;
                Node::Op(*op, operands)
            }
            (Kind::Elementwise, _) => {
                let terms = self.choices.among((1..=MOST_OPERANDS).filter_map(|count| operands(term, count)))?;
                let operands = self.elementwise_operands(&terms, dims)?;
                self.bind_spread(term, &operands)?;
                Node::AnyOp(self.sizes.number(), operands)
            }
            (Kind::Own(number), _) => return self.own_pattern(*number, term, dims),
            _ => Node::Literal(Number::of_literal(term).map_or_else(|| unsupported(format!("`{term}`")), Ok)?),
        };
        let tensor = Tensor::new(dims, ty, node);
        match &term.kind {
            Kind::Name(name) | Kind::Constant(name) if self.bound_to(term).is_none() => {
                self.name(name, &(&tensor).into())?
            }
            Kind::Any => self.named.push(("_".into(), (&tensor).into())),
            _ => {}
        }
        Ok(tensor)
    }

    fn operand(&mut self, term: &Term, dims: &[Poly]) -> Flow<Value> {
        self.pattern(term, dims).map(Value::Tensor)
    }

    fn own_pattern(&mut self, number: usize, term: &Term, dims: &[Poly]) -> Flow<Rc<Tensor>> {
        let op = self.scope.own_ops[number];
        let terms = self.choices.among(operands(term, op.operands().len()))?;
        let operands = if op.is_on_tensors() {
            let cases = op.cases();
            let params = cases.iter().take(1).flat_map(|case| &case.pattern.core().args);
            terms.iter().zip(params).map(|(term, param)| self.own_operand(term, param)).collect::<Flow<_>>()?
        } else {
            self.elementwise_operands(&terms, dims)?
        };
        self.bind_spread(term, &operands)?;
        let ty = self.type_of(term);
        let tensor = self.own(op, operands, ty)?;
        self.assume_same_sizes(&tensor.dims, dims).map(|()| tensor)
    }

    fn own_operand(&mut self, term: &Term, param: &Term) -> Flow<Value> {
        if param.is_constant() && matches!(term.core().kind, Kind::Name(_) | Kind::Any) && self.bound_to(term).is_none()
        {
            let ty = self.type_of(term);
            let constant =
                Value::Tensor(Tensor::new(&[], ty, Node::Constant(Atom::Integer(self.sizes.number()).into())));
            return self.bind(term, &constant).map(|()| constant);
        }
        if term.is_constant() { self.operand(term, &[]) } else { self.of_any_shape(term).map(Value::Tensor) }
    }

    fn elementwise_operands(&mut self, terms: &[&Term], dims: &[Poly]) -> Flow<Vec<Value>> {
        let is_narrow = |term: &&&Term| term.kind == Kind::Broadcast;
        let narrow: Vec<&Term> = terms.iter().filter(is_narrow).map(|term| &term.args[0]).collect();
        let is_covered = terms.iter().any(|term| !is_narrow(&term) && !term.is_constant());
        let mut shapes = self.broadcast_from(&narrow, dims, 0, is_covered)?.into_iter();
        let operand = |term: &&Term| match is_narrow(&term).then(|| shapes.next()).flatten() {
            Some(shape) => Ok(Value::Tensor(self.pattern(&term.args[0], &shape)?.expanded(dims))),
            None => self.operand(term, dims),
        };
        terms.iter().map(operand).collect()
    }

    /// For each term, sizes that broadcast to `dims`. It has `more` axes after those. Unless another value `is_covered`
    /// by `dims`, they must broadcast to just that.
    fn broadcast_from(
        &mut self,
        terms: &[&Term],
        dims: &[Poly],
        more: usize,
        is_covered: bool,
    ) -> Flow<Vec<Vec<Poly>>> {
        let mut covered = vec![is_covered; dims.len()];
        let mut has_rank = is_covered;
        let mut shapes = Vec::new();
        for (place, term) in terms.iter().enumerate() {
            let is_last = place + 1 == terms.len();
            let needs = |axis: &usize| is_last && (!has_rank || !covered[*axis] && !self.is_one(&dims[*axis]));
            let least = (0..dims.len()).find(needs).map_or(0, |axis| dims.len() - axis);
            let rank = self.choose_rank(term, least + more..=dims.len() + more)? - more;
            has_rank |= rank == dims.len();
            let mut shape = Vec::new();
            for (size, is_covered) in dims.iter().zip(&mut covered).skip(dims.len() - rank) {
                let grows = !self.is_one(size) && (*is_covered || !is_last) && self.choices.among([false, true])?;
                *is_covered |= !grows;
                shape.push(if grows { 1.into() } else { size.clone() });
            }
            shapes.push(shape);
        }
        Ok(shapes)
    }

    fn choose_axis(&mut self, term: &Term, axes: impl Iterator<Item = usize>) -> Flow<usize> {
        let known = match (&term.core().kind, self.bound_to(term)) {
            (Kind::Int(axis), _) => Some(*axis),
            (_, Some(Value::Int(axis))) => axis.as_int(),
            _ => None,
        };
        self.choices.among(axes.filter(|axis| known.is_none_or(|known| known == *axis as i128)))
    }

    /// An order of all axes, or some of them in rising order.
    fn choose_axes(&mut self, term: &Term, rank: usize, is_order: bool) -> Flow<Vec<usize>> {
        if let Some(known) = self.bound_to(term).cloned() {
            return known.items()?.iter().map(|axis| self.axis(axis, rank)).collect();
        }
        let counts = if is_order { rank..=rank } else { 1..=rank };
        let terms = self.choices.among(counts.filter_map(|count| items(term, count)))?;
        let mut axes: Vec<usize> = Vec::new();
        for (place, item) in terms.iter().enumerate() {
            let next = axes.last().map_or(0, |last| last + 1);
            let range = if is_order { 0..rank } else { next..rank + place + 1 - terms.len() };
            axes.push(self.choose_axis(item, range.filter(|axis| !axes.contains(axis)))?);
        }
        Ok(axes)
    }

    /// The operands with which `op` gives these sizes.
    fn operands_of(&mut self, op: Op, term: &Term, dims: &[Poly]) -> Flow<Vec<Value>> {
        if !op.is_elementwise() && !op.is_on_tensors() && op != Op::At || op == Op::SortedBy {
            return unsupported(format!("`{}`", op.name()));
        }
        let terms = self.choices.among(operands(term, op.info().operands.len()))?;
        let operands = match op {
            _ if op.is_elementwise() => return self.elementwise_operands(&terms, dims),
            Op::MatMul => return self.factors(&terms, dims),
            Op::At => return self.at_operands(&terms),
            Op::Concat => self.parts(&terms, dims)?,
            Op::Take => self.table_and_indices(&terms, dims)?,
            Op::Iota => vec![Value::Int(dims[0].clone())],
            _ if op.is_scatter() => self.scatter_operands(&terms, dims)?,
            _ => {
                let (sizes, mut operands) = self.operand_sizes(op, &terms, dims)?;
                operands.insert(0, self.operand(terms[0], &sizes)?);
                operands
            }
        };
        for (place, (term, value)) in terms.iter().zip(&operands).enumerate() {
            if op.argument(place).is_some() {
                self.bind(term, value)?;
            }
        }
        Ok(operands)
    }

    /// The sizes of the one tensor that `op` rearranges or reduces, and its other operands.
    fn operand_sizes(&mut self, op: Op, terms: &[&Term], dims: &[Poly]) -> Flow<(Vec<Poly>, Vec<Value>)> {
        let rank = dims.len();
        let mut sizes = dims.to_vec();
        let argument = match op {
            Op::Reshape => {
                let rank = self.choose_rank(terms[0], 0..=self.most_rank)?;
                sizes = self.new_sizes(rank);
                self.assume_equal(&sizes.iter().product(), &dims.iter().product())?;
                Value::sizes(dims)
            }
            Op::Expand => {
                sizes = self.broadcast_from(&terms[..1], dims, 0, true)?.remove(0);
                Value::sizes(dims)
            }
            Op::Permute => {
                let axes = self.choose_axes(terms[1], rank, true)?;
                only_if(axes.len() == rank)?;
                axes.iter().zip(dims).for_each(|(axis, size)| sizes[*axis] = size.clone());
                Value::axes(&axes)
            }
            Op::Flip => Value::axes(&self.choose_axes(terms[1], rank, false)?),
            Op::Pad => {
                let mut widths = Vec::new();
                for size in &mut sizes {
                    let [before, inner, after] = [(); 3].map(|()| self.sizes.size());
                    self.assume_equal(size, &(&before + &inner + &after))?;
                    widths.push(Value::sizes(&[before, after]));
                    *size = inner;
                }
                return Ok((sizes, vec![Value::List(widths.into()), self.operand(terms[2], &[])?]));
            }
            Op::Shrink => {
                let span = |size: &mut Poly| {
                    let start = self.sizes.size();
                    let end = &start + &*size;
                    *size = &end + self.sizes.size();
                    Value::sizes(&[start, end])
                };
                Value::List(sizes.iter_mut().map(span).collect())
            }
            Op::Unfold => {
                let window = self.choices.among(sizes.pop())?;
                let axis = self.choose_axis(terms[1], 0..sizes.len())?;
                let [steps, unused, more] = [(); 3].map(|()| self.sizes.size());
                let step = &unused + more + Poly::from(1);
                self.assume_equal(&sizes[axis], &(&steps + Poly::from(1)))?;
                sizes[axis] = steps * &step + &window + unused;
                return Ok((sizes, vec![Value::number(axis), Value::Int(window), Value::Int(step)]));
            }
            Op::TopValues | Op::TopPlaces => {
                let axis = self.choose_axis(terms[2], 0..rank)?;
                sizes[axis] = &dims[axis] + self.sizes.size();
                return Ok((sizes, vec![Value::Int(dims[axis].clone()), Value::number(axis)]));
            }
            _ if op.group() == crate::Group::Ordered => Value::number(self.choose_axis(terms[1], 0..rank)?),
            Op::ArgMax | Op::ArgMin => {
                let axis = self.choose_axis(terms[1], 0..rank)?;
                self.assume_equal(&dims[axis], &1.into())?;
                sizes[axis] = self.sizes.size() + Poly::from(1);
                Value::number(axis)
            }
            _ => {
                let axes = self.choose_axes(terms[1], rank, false)?;
                for axis in &axes {
                    self.assume_equal(&dims[*axis], &1.into())?;
                    sizes[*axis] = self.sizes.size();
                }
                Value::axes(&axes)
            }
        };
        Ok((sizes, vec![argument]))
    }

    fn factors(&mut self, terms: &[&Term], dims: &[Poly]) -> Flow<Vec<Value>> {
        let (batch, [rows, columns]) = self.choices.among(dims.split_last_chunk())?;
        let inner = self.sizes.size();
        let mut shapes = self.broadcast_from(terms, batch, 2, false)?;
        shapes[0].extend([rows.clone(), inner.clone()]);
        shapes[1].extend([inner, columns.clone()]);
        terms.iter().zip(shapes).map(|(term, shape)| self.operand(term, &shape)).collect()
    }

    fn parts(&mut self, terms: &[&Term], dims: &[Poly]) -> Flow<Vec<Value>> {
        let axis = self.choose_axis(terms[2], 0..dims.len())?;
        self.bind(terms[2], &Value::number(axis))?;
        let [first, second] = [(); 2].map(|()| self.sizes.size());
        self.assume_equal(&dims[axis], &(&first + &second))?;
        let first = self.operand(terms[0], &replaced(dims, axis, first))?;
        let second = self.operand(terms[1], &replaced(dims, axis, second))?;
        Ok(vec![first, second, Value::number(axis)])
    }

    fn scatter_operands(&mut self, terms: &[&Term], dims: &[Poly]) -> Flow<Vec<Value>> {
        let axis = self.choose_axis(terms[3], 0..dims.len())?;
        let rank = self.choose_rank(terms[1], 0..=2)?;
        let places = self.new_sizes(rank);
        let updates = [&dims[..axis], &places, &dims[axis + 1..]].concat();
        Ok(vec![
            self.operand(terms[0], dims)?,
            self.operand(terms[1], &places)?,
            self.operand(terms[2], &updates)?,
            Value::number(axis),
        ])
    }

    fn table_and_indices(&mut self, terms: &[&Term], dims: &[Poly]) -> Flow<Vec<Value>> {
        let count = self.choose_rank(terms[1], 0..=dims.len())?;
        let axis = self.choose_axis(terms[2], 0..=dims.len() - count)?;
        self.bind(terms[2], &Value::number(axis))?;
        let sizes = [&dims[..axis], &[self.sizes.size()], &dims[axis + count..]].concat();
        let table = self.operand(terms[0], &sizes)?;
        Ok(vec![table, self.operand(terms[1], &dims[axis..axis + count])?, Value::number(axis)])
    }

    /// Where the mask is false, the coordinates may be anything.
    fn at_operands(&mut self, terms: &[&Term]) -> Flow<Vec<Value>> {
        let tensor = self.of_any_shape(terms[0])?;
        self.is_masked = self.choices.among([false, true])?;
        let mut coordinates = Vec::new();
        for size in &tensor.dims {
            coordinates.push(if self.is_masked { self.sizes.integer() } else { self.sizes.counter(size) });
        }
        let ty = self.types.among(DTypes::BOOL);
        let mask = Tensor::new(&[], ty, Node::Literal(Number::Bool(!self.is_masked)));
        let operands = vec![Value::Tensor(tensor), Value::sizes(&coordinates), Value::Tensor(mask)];
        terms.iter().zip(&operands).skip(1).try_for_each(|(term, value)| self.bind(term, value))?;
        Ok(operands)
    }

    /// Matches a value that is there already.
    pub(super) fn bind(&mut self, term: &Term, value: &Value) -> Flow<()> {
        match (&term.kind, value) {
            (Kind::Any, _) => Ok(()),
            (Kind::Constant(_), Value::Tensor(tensor)) if !tensor.is_constant() => {
                unsupported(format!("`{term}` as any tensor"))
            }
            (Kind::Name(name) | Kind::Constant(name), _) => self.name(name, value),
            (Kind::Bind(name), _) => self.name(name, value).and_then(|()| self.bind(&term.args[0], value)),
            (Kind::Limit(_), _) => {
                let wanted = self.type_of(term);
                match value {
                    Value::Tensor(tensor) => self.types.unify(wanted, tensor.ty)?,
                    Value::Int(_) => self.types.limit(wanted, DType::Index.into())?,
                    _ => {}
                }
                self.bind(&term.args[0], value)
            }
            (Kind::Shaped, Value::Tensor(tensor)) => {
                self.bind(&term.args[1], &Value::sizes(&tensor.dims))?;
                self.bind(&term.args[0], value)
            }
            (Kind::Int(wanted), Value::Int(found)) => self.assume_equal(found, &(*wanted).into()),
            (Kind::Op(Op::List), _) => {
                let values = value.items()?;
                let terms = self.choices.among(operands(term, values.len()))?;
                terms.iter().zip(values).try_for_each(|(term, value)| self.bind(term, value))?;
                self.bind_spread(term, values)
            }
            _ => unsupported(format!("`{term}` as an argument")),
        }
    }

    fn bind_spread(&mut self, term: &Term, values: &[Value]) -> Flow<()> {
        match term.around_spread() {
            (first, Some(name), last) if name != "_" => {
                self.name(name, &Value::List(values[first.len()..values.len() - last.len()].into()))
            }
            _ => Ok(()),
        }
    }

    fn name(&mut self, name: &str, value: &Value) -> Flow<()> {
        if let Some(earlier) = self.scope.names.get(name).cloned() {
            return self.assume_same(&earlier, value);
        }
        self.scope.names.insert(name.into(), value.clone());
        self.named.extend((self.scope.depth == 0).then(|| (name.into(), value.clone())));
        Ok(())
    }

    fn assume_same(&mut self, a: &Value, b: &Value) -> Flow<()> {
        match (a, b) {
            (Value::List(a), Value::List(b)) => {
                only_if(a.len() == b.len())?;
                a.iter().zip(b.iter()).try_for_each(|(a, b)| self.assume_same(a, b))
            }
            (Value::Int(a), Value::Int(b)) => self.assume_equal(a, b),
            (Value::Tensor(a), Value::Tensor(b)) if Rc::ptr_eq(a, b) => Ok(()),
            _ => unsupported("a name that stands for two parts of the pattern"),
        }
    }
}

impl Tensor {
    pub(super) fn is_constant(&self) -> bool {
        match &self.node {
            Node::Op(Op::Expand, operands) => operands[0].tensor().is_ok_and(|scalar| scalar.is_constant()),
            node => matches!(node, Node::Constant(_) | Node::Literal(_) | Node::Identity(_) | Node::Computed(_)),
        }
    }
}
