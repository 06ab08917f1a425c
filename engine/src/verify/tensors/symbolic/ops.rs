//! The type and the sizes that each op in a result gives, and what it needs of its operands.

use super::super::algebra::Poly;
use super::{Flow, Halt, Match, Node, Tensor, Type, Value, only_if, scalars, unsupported};
use crate::{MOST_ELEMENTS, Op, Slot};
use std::rc::Rc;
use upat_ops::Argument;

impl Match {
    /// Ties the types of an op's operands and result together.
    pub(super) fn check_types(&mut self, op: Op, operands: &[Value], result: Type) -> Flow<()> {
        let info = op.info();
        only_if(operands.len() == info.operands.len())?;
        let variable = self.types.among(info.dtypes);
        let types = operands.iter().map(|operand| operand.tensor().ok().map(|tensor| tensor.ty));
        for (slot, ty) in info.operands.iter().zip(types).chain([(&info.result, Some(result))]) {
            match (slot, ty) {
                (Slot::T, Some(ty)) => self.types.unify(variable, ty)?,
                (_, Some(ty)) => self.types.limit(ty, info.admits(*slot))?,
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn op(&mut self, op: Op, operands: Vec<Value>, ty: Type) -> Flow<Value> {
        let (dims, operands) = match op {
            Op::Within => return self.within(&operands),
            _ if op.is_elementwise() => {
                let sizes = operands.iter().map(|operand| operand.int().cloned()).collect::<Flow<Vec<_>>>();
                let size = sizes.ok().filter(|_| op.info().result == Slot::T);
                if let Some(size) = size.and_then(|sizes| scalars::on_integers(op, &sizes)) {
                    return if size.is_large() { unsupported("so long a formula") } else { Ok(Value::Int(size)) };
                }
                self.aligned(operands)?
            }
            Op::Concat => return self.concat(operands, ty),
            Op::At => (Vec::new(), self.at(operands)?),
            _ if op.is_on_tensors() => {
                let mut operands = self.arguments(op, operands)?;
                let dims = self.sizes_of(op, &mut operands)?;
                if op.argument(1) == Some(Argument::Axes) && operands[1].items()?.is_empty() {
                    return Ok(operands.swap_remove(0));
                }
                (dims, operands)
            }
            _ => return unsupported(format!("`{}`", op.name())),
        };
        self.check_types(op, &operands, ty)?;
        Ok(Value::Tensor(Tensor::new(&dims, ty, Node::Op(op, operands))))
    }

    /// The bounds must hold wherever the value matters. No size or position exceeds the most elements of a tensor.
    fn within(&mut self, operands: &[Value]) -> Flow<Value> {
        let [value, least, greatest] = operands else { return Err(Halt::Never) };
        let value = self.integer(value)?;
        let least = self.integer(least)?;
        let greatest = self.integer(greatest)?;
        if !self.is_masked {
            self.require(Op::Le, &least, &value)?;
        }
        if !self.is_masked && !greatest.is(MOST_ELEMENTS.into()) {
            self.require(Op::Le, &value, &greatest)?;
        }
        Ok(Value::Int(value))
    }

    /// Where its mask holds, an element must lie in its tensor.
    fn at(&mut self, operands: Vec<Value>) -> Flow<Vec<Value>> {
        let [tensor, coordinates, mask] = &operands[..] else { return Err(Halt::Never) };
        let tensor = self.as_tensor(tensor.clone())?;
        let coordinates = coordinates.items()?.iter().map(|item| self.integer(item)).collect::<Flow<Vec<_>>>()?;
        let is_read = self.integer(mask)?;
        self.obligations.push(i128::from(coordinates.len() == tensor.dims.len()).into());
        for (coordinate, size) in coordinates.iter().zip(&tensor.dims) {
            self.obligations
                .push(is_read.implies(&self.sizes.resolve(coordinate).is_in_range(&self.sizes.resolve(size))));
        }
        Ok(vec![Value::Tensor(tensor), Value::sizes(&coordinates), mask.clone()])
    }

    /// The shape of an elementwise op, and its operands in that shape.
    pub(super) fn aligned(&mut self, operands: Vec<Value>) -> Flow<(Vec<Poly>, Vec<Value>)> {
        let tensors = operands.into_iter().map(|operand| self.as_tensor(operand)).collect::<Flow<Vec<_>>>()?;
        let mut dims = Vec::new();
        for tensor in tensors.iter().filter(|tensor| !tensor.dims.is_empty()) {
            if self.scope.broadcasts || dims.is_empty() {
                dims = self.common_sizes(&dims, &tensor.dims)?;
            } else {
                self.assume_same_sizes(&dims, &tensor.dims)?;
            }
        }
        let operands = tensors.iter().map(|tensor| Value::Tensor(tensor.expanded(&dims))).collect();
        Ok((dims, operands))
    }

    fn common_sizes(&mut self, a: &[Poly], b: &[Poly]) -> Flow<Vec<Poly>> {
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let mut common = long.to_vec();
        for (size, other) in common.iter_mut().rev().zip(short.iter().rev()) {
            if self.is_one(size) || !self.is_plain_broadcast(other, size) && self.choices.among([false, true])? {
                self.assume_equal(size, &1.into())?;
                size.clone_from(other);
            } else {
                self.assume_broadcast(other, size)?;
            }
        }
        Ok(common)
    }

    fn is_plain_broadcast(&self, from: &Poly, to: &Poly) -> bool {
        self.is_one(from) || self.sizes.resolve(&(from - to)).vanishes()
    }

    fn assume_broadcast(&mut self, from: &Poly, to: &Poly) -> Flow<()> {
        if self.is_plain_broadcast(from, to) {
            return Ok(());
        }
        let size = self.choices.among([to.clone(), 1.into()])?;
        self.assume_equal(from, &size)
    }

    pub(super) fn broadcast_to(&mut self, tensor: &Rc<Tensor>, dims: &[Poly]) -> Flow<Rc<Tensor>> {
        only_if(tensor.dims.len() <= dims.len())?;
        let mut pairs = tensor.dims.iter().rev().zip(dims.iter().rev());
        pairs.try_for_each(|(from, to)| self.assume_broadcast(from, to)).map(|()| tensor.expanded(dims))
    }

    pub(super) fn axis(&mut self, axis: &Value, rank: usize) -> Flow<usize> {
        let value = self.integer(axis)?;
        let rank = rank as i128;
        let known = self.sizes.resolve(&value).as_int();
        let axis = self.choices.among((-rank..rank).filter(|axis| known.is_none_or(|known| known == *axis)))?;
        self.assume_equal(&value, &axis.into()).map(|()| axis.rem_euclid(rank) as usize)
    }

    /// The operands as the graph has them.
    fn arguments(&mut self, op: Op, operands: Vec<Value>) -> Flow<Vec<Value>> {
        only_if(operands.len() == op.info().operands.len())?;
        let rank = operands[0].tensor().map_or(0, |tensor| tensor.dims.len());
        let operand = |(place, value): (usize, Value)| match op.argument(place) {
            Some(argument) => self.argument(argument, &value, rank),
            None => self.as_tensor(value).map(Value::Tensor),
        };
        operands.into_iter().enumerate().map(operand).collect()
    }

    fn argument(&mut self, argument: Argument, value: &Value, rank: usize) -> Flow<Value> {
        let item = match argument {
            Argument::Size => return self.integer(value).map(Value::Int),
            Argument::Axis => return self.axis(value, rank).map(Value::number),
            Argument::Sizes => Argument::Size,
            Argument::Pairs => Argument::Sizes,
            Argument::Order | Argument::Axes => {
                let mut axes = value.items()?.iter().map(|axis| self.axis(axis, rank)).collect::<Flow<Vec<_>>>()?;
                only_if((0..axes.len()).all(|place| !axes[..place].contains(&axes[place])))?;
                if argument == Argument::Axes {
                    axes.sort();
                }
                return Ok(Value::axes(&axes));
            }
        };
        value.items()?.iter().map(|own| self.argument(item, own, rank)).collect::<Flow<_>>().map(Value::List)
    }

    fn require_sizes(&mut self, sizes: &[Poly]) -> Flow<()> {
        sizes.iter().try_for_each(|size| self.require(Op::Le, &0.into(), size))
    }

    fn sizes_of(&mut self, op: Op, operands: &mut [Value]) -> Flow<Vec<Poly>> {
        if op == Op::Iota {
            let dims = vec![operands[0].int()?.clone()];
            return self.require_sizes(&dims).map(|()| dims);
        }
        let operand = operands[0].tensor()?.clone();
        let mut dims = operand.dims.clone();
        match op {
            Op::Reshape => {
                dims = self.reshaped_sizes(&dims, operands[1].ints()?)?;
                operands[1] = Value::sizes(&dims);
            }
            Op::Expand => {
                dims = operands[1].ints()?;
                self.require_sizes(&dims)?;
                self.broadcast_to(&operand, &dims)?;
            }
            Op::Permute => {
                dims = operands[1].as_axes().into_iter().map(|axis| dims[axis].clone()).collect();
                only_if(dims.len() == operand.dims.len())?;
            }
            Op::TopValues | Op::TopPlaces => {
                let count = operands[1].int()?;
                let size = std::mem::replace(&mut dims[operands[2].as_axis()], count.clone());
                self.require_sizes(&[count.clone(), size - count])?;
            }
            _ if op.is_scatter() => {
                let mut taken = dims.clone();
                let axis = operands[3].as_axis();
                taken.splice(axis..=axis, operands[1].tensor()?.dims.iter().cloned());
                operands[2] = Value::Tensor(self.broadcast_to(operands[2].tensor()?, &taken)?);
            }
            _ if op == Op::Flip || op.group() == crate::Group::Ordered => {}
            Op::Pad | Op::Shrink => {
                let pairs = operands[1].items()?;
                only_if(pairs.len() == dims.len() && operands[2..].iter().all(Value::is_scalar))?;
                for (size, pair) in dims.iter_mut().zip(pairs) {
                    let [first, second] = pair.ints()?.try_into().map_err(|_| Halt::Never)?;
                    let (parts, new) = match op {
                        Op::Pad => (vec![first.clone(), second.clone()], first + &*size + second),
                        _ => (vec![&second - &first, &*size - &second, first.clone()], second - first),
                    };
                    self.require_sizes(&parts)?;
                    *size = new;
                }
            }
            Op::Unfold => {
                let axis = operands[1].as_axis();
                let window = operands[2].int()?;
                let step = operands[3].int()?;
                let spare = self.sizes.resolve(&(&dims[axis] - window));
                self.require_sizes(&[window.clone(), spare.clone(), step - Poly::from(1)])?;
                dims[axis] = spare.quotient(&self.sizes.resolve(step)) + Poly::from(1);
                dims.push(window.clone());
            }
            Op::Take => {
                let axis = operands[2].as_axis();
                dims.splice(axis..=axis, operands[1].tensor()?.dims.iter().cloned());
            }
            Op::ArgMax | Op::ArgMin => {
                let size = std::mem::replace(&mut dims[operands[1].as_axis()], 1.into());
                self.require(Op::Lt, &0.into(), &size)?;
            }
            Op::MatMul => {
                let (left, [m, columns]) = operand.dims.split_last_chunk().ok_or(Halt::Never)?;
                let (right, [rows, n]) = operands[1].tensor()?.dims.split_last_chunk().ok_or(Halt::Never)?;
                self.assume_equal(columns, rows)?;
                dims = self.common_sizes(left, right)?;
                dims.extend([m.clone(), n.clone()]);
            }
            _ => operands[1].as_axes().into_iter().for_each(|axis| dims[axis] = 1.into()),
        }
        Ok(dims)
    }

    /// With what -1 stands for.
    fn reshaped_sizes(&mut self, old: &[Poly], mut new: Vec<Poly>) -> Flow<Vec<Poly>> {
        let count: Poly = old.iter().product();
        if let Some(open) = new.iter().position(|size| size.is(-1)) {
            new.remove(open);
            let divisor = self.sizes.resolve(&new.iter().product());
            let (whole, rest) = self.sizes.resolve(&count).divide(&divisor);
            if !rest.vanishes() || divisor.vanishes() {
                self.assume_relation(Op::Lt, &0.into(), &divisor)?;
            }
            new.insert(open, whole + rest.quotient(&divisor));
        }
        self.require_sizes(&new)?;
        self.require(Op::Eq, &count, &new.iter().product()).map(|()| new)
    }

    fn concat(&mut self, mut operands: Vec<Value>, ty: Type) -> Flow<Value> {
        let axis = operands.pop().ok_or(Halt::Never)?;
        let (first, others) = operands.split_first().ok_or(Halt::Never)?;
        let mut joined = first.tensor()?.clone();
        let axis = self.axis(&axis, joined.dims.len())?;
        for part in others {
            let mut dims = part.tensor()?.dims.clone();
            let length = std::mem::replace(dims.get_mut(axis).ok_or(Halt::Never)?, joined.dims[axis].clone());
            self.assume_same_sizes(&dims, &joined.dims)?;
            dims[axis] = length + &joined.dims[axis];
            let operands = vec![Value::Tensor(joined), part.clone(), Value::number(axis)];
            self.check_types(Op::Concat, &operands, ty)?;
            joined = Tensor::new(&dims, ty, Node::Op(Op::Concat, operands));
        }
        Ok(Value::Tensor(joined))
    }

    /// Outside their shape, coordinates may give any others.
    pub(super) fn reindex(&mut self, coordinates: &[Poly], from: &[Poly], to: &[Poly]) -> Flow<Value> {
        only_if(coordinates.len() == from.len())?;
        let lies_below = |(coordinate, size)| self.sizes.resolve(coordinate).lies_below(&self.sizes.resolve(size));
        if !coordinates.iter().zip(from).all(lies_below) {
            return Ok(Value::List(to.iter().map(|_| Value::Int(self.sizes.integer())).collect()));
        }
        self.require(Op::Eq, &from.iter().product(), &to.iter().product())?;
        Ok(Value::sizes(&self.same_position(coordinates, from, to)))
    }
}

impl Value {
    fn is_scalar(&self) -> bool {
        self.tensor().is_ok_and(|tensor| tensor.dims.is_empty())
    }

    /// The axis that an op has been given.
    pub(super) fn as_axis(&self) -> usize {
        self.int().ok().and_then(Poly::as_int).expect("axes are chosen") as usize
    }

    pub(super) fn as_axes(&self) -> Vec<usize> {
        self.items().expect("axes stand in a list").iter().map(Value::as_axis).collect()
    }
}
