//! Checks and builds movement ops, reductions and products.

use super::{Typer, Value};
use upat_engine::print::excerpt;
use upat_engine::{DType, DTypes, Group, Id, Op, OwnOp, Result, bail};

/// Each function's name, number of arguments, and how it is called.
pub const USAGE: [(&str, usize, &str); 34] = [
    ("size", 2, "x, axis"),
    ("bitcast", 2, "x, type"),
    ("reshape", 2, "x, [sizes]"),
    ("permute", 2, "x, [axes]"),
    ("expand", 2, "x, [sizes]"),
    ("flip", 2, "x, [axes]"),
    ("pad", 3, "x, [[before, after], ..], fill"),
    ("shrink", 2, "x, [[start, end], ..]"),
    ("unfold", 4, "x, axis, size, step"),
    ("concat", 2, "[a, b, ..], axis"),
    ("take", 3, "x, indices, axis"),
    ("iota", 1, "size"),
    ("reduce_add", 2, "x, [axes]"),
    ("reduce_mul", 2, "x, [axes]"),
    ("reduce_max", 2, "x, [axes]"),
    ("reduce_min", 2, "x, [axes]"),
    ("argmax", 2, "x, axis"),
    ("argmin", 2, "x, axis"),
    ("matmul", 2, "a, b"),
    ("scan_add", 2, "x, axis"),
    ("scan_mul", 2, "x, axis"),
    ("scan_max", 2, "x, axis"),
    ("scan_min", 2, "x, axis"),
    ("scatter", 4, "x, indices, updates, axis"),
    ("scatter_add", 4, "x, indices, updates, axis"),
    ("scatter_mul", 4, "x, indices, updates, axis"),
    ("scatter_max", 4, "x, indices, updates, axis"),
    ("scatter_min", 4, "x, indices, updates, axis"),
    ("sort", 2, "x, axis"),
    ("argsort", 2, "x, axis"),
    ("top_k", 3, "x, k, axis"),
    ("top_values", 3, "x, k, axis"),
    ("top_places", 3, "x, k, axis"),
    ("overwrite", 2, "parameter, value"),
];

pub(crate) fn items<'v>(value: &'v Value, what: &str) -> Result<&'v [Value]> {
    if let Value::List(items) = value { Ok(items) } else { bail!("expected a list of {what}, in square brackets") }
}

impl Typer {
    pub(crate) fn axis(&mut self, value: &Value, of: Id) -> Result<usize> {
        let (axis, rank) = (self.size(value)?, self.graph.dims(of).len());
        match self.graph.int(axis) {
            Some(axis) if (-(rank as i128)..rank as i128).contains(&axis) => Ok(axis.rem_euclid(rank as i128) as usize),
            Some(axis) => bail!("{} has no axis {axis}", self.text(of)),
            None => bail!("an axis must be a constant"),
        }
    }

    fn axes(&mut self, value: &Value, of: Id) -> Result<Vec<usize>> {
        let axes = items(value, "axes")?.iter().map(|axis| self.axis(axis, of)).collect::<Result<Vec<_>>>()?;
        match axes.iter().enumerate().find(|(place, axis)| axes[..*place].contains(axis)) {
            Some((_, axis)) => bail!("the axis {axis} is listed twice"),
            None => Ok(axes),
        }
    }

    fn with_axes(&mut self, op: Op, x: Id, axes: &[usize]) -> Id {
        let axes: Vec<Id> = axes.iter().map(|axis| self.graph.index(*axis as i64)).collect();
        self.with_list(op, x, &axes)
    }

    pub(crate) fn with_list(&mut self, op: Op, x: Id, items: &[Id]) -> Id {
        let list = self.graph.list(items);
        self.graph.make(op, &[x, list])
    }

    pub(crate) fn tensor_op(&mut self, name: &str, args: &[Value]) -> Result<Id> {
        match name {
            "iota" => return self.at_least(&args[0], 0, "a size").map(|size| self.graph.make(Op::Iota, &[size])),
            "concat" => return self.concat(items(&args[0], "tensors")?, &args[1]),
            _ => {}
        }
        // A literal takes the type of the other factor, or of the updates.
        let other = if name.starts_with("scatter") { args.get(2) } else { args.get(1).filter(|_| name == "matmul") };
        let neighbour = other.and_then(|other| other.nodes().pop()).map(|other| self.graph.dtype(other));
        let x = self.typed(&args[0], neighbour)?;
        let (dims, dtype) = (self.graph.dims(x).to_vec(), self.graph.dtype(x));
        match Op::named(name) {
            Some(Op::Bitcast) => {
                let Value::Type(to) = args[1] else { bail!("`bitcast` takes a type as its second argument") };
                match self.graph.build(Op::Bitcast, &[x], Some(to), 0, 1) {
                    Some(id) => Ok(id),
                    None => bail!("cannot bitcast {dtype} to {to}: both must be sized numbers of one width"),
                }
            }
            Some(Op::Reshape) => self.reshape(x, items(&args[1], "sizes")?),
            Some(Op::Expand) => {
                let sizes = self.sizes(&args[1])?;
                let list = self.graph.list(&sizes);
                let failure = |this: &Self| {
                    format!(
                        "cannot expand {} to {}: only an axis of size 1 can grow",
                        this.text(x),
                        excerpt(&this.graph, list)
                    )
                };
                if dims.len() > sizes.len() {
                    bail!("{}", failure(self));
                }
                for (own, size) in dims.iter().rev().zip(sizes.iter().rev()) {
                    if self.graph.int(*own) != Some(1) {
                        self.equate(*own, *size, failure)?;
                    }
                }
                Ok(self.expand(x, &sizes))
            }
            Some(op @ (Op::Pad | Op::Shrink)) => self.spans(op, x, &args[1], args.get(2)),
            Some(Op::Unfold) => {
                let axis = self.axis(&args[1], x)?;
                let (size, step) =
                    (self.at_least(&args[2], 0, "a window's size")?, self.at_least(&args[3], 1, "a step")?);
                self.require(size, Op::Le, dims[axis], |this| {
                    format!("a window of {} is longer than axis {axis} of {}", excerpt(&this.graph, size), this.text(x))
                })?;
                let axis = self.graph.index(axis as i64);
                Ok(self.graph.make(Op::Unfold, &[x, axis, size, step]))
            }
            Some(Op::Take) => {
                let (indices, axis) = (self.typed(&args[1], Some(DType::Index))?, self.axis(&args[2], x)?);
                if !self.graph.dtype(indices).is_int() {
                    bail!("`take` needs integer indices, not {}", self.text(indices));
                }
                let axis = self.graph.index(axis as i64);
                Ok(self.graph.make(Op::Take, &[x, indices, axis]))
            }
            Some(Op::MatMul) => self.typed(&args[1], Some(dtype)).and_then(|y| self.matmul(x, y)),
            Some(op @ (Op::ArgMax | Op::ArgMin)) => {
                let axis = self.axis(&args[1], x)?;
                self.at_least(&Value::Node(dims[axis]), 1, "the length of an axis that is searched")?;
                let axis = self.graph.index(axis as i64);
                Ok(self.graph.make(op, &[x, axis]))
            }
            Some(op) if op.group() == Group::Ordered => self.ordered(op, x, &args[1..]),
            Some(op) => {
                let mut axes = self.axes(&args[1], x)?;
                if op == Op::Permute && axes.len() != dims.len() {
                    bail!("`permute` must list each axis of {} once", self.text(x));
                }
                if !op.info().dtypes.has(dtype) {
                    bail!("`{name}` takes {}, not {dtype}; cast first, as in `i32(..)`", op.info().dtypes);
                }
                if op != Op::Permute {
                    axes.sort();
                }
                Ok(if axes.is_empty() { x } else { self.with_axes(op, x, &axes) })
            }
            None => self.axis(&args[1], x).map(|axis| dims[axis]),
        }
    }

    pub(crate) fn own_tensor_op(&mut self, op: &'static OwnOp, operands: &[Id]) -> Result<Id> {
        if self.body.is_some() {
            bail!("`{}` works on tensors, and a kernel on one element at a time", op.name());
        }
        let Some(id) = self.graph.own(op, operands) else {
            let types: Vec<String> = operands.iter().map(|id| self.text(*id)).collect();
            bail!("`{}` does not take {}", op.name(), types.join(" and "));
        };
        // What its expansion needs of symbolic sizes is checked at each call, as if the program had spelled it out.
        let expansion = self.graph.expand_one(id)?;
        for part in self.graph.postorder_within(&[expansion], |part| !operands.contains(&part)) {
            if self.graph.op(part).is_on_tensors() && !operands.contains(&part) {
                self.check_arguments(part)?;
            }
        }
        self.limit_size(id)
    }

    /// A node as a value of the notation.
    pub(crate) fn value_of(&self, id: Id) -> Value {
        match self.graph.op(id) {
            Op::List => Value::List(self.graph.operands(id).iter().map(|item| self.value_of(*item)).collect()),
            _ => Value::Node(id),
        }
    }

    /// Checks an op on tensors that a rule has built, as if a program had written it.
    pub(crate) fn check_arguments(&mut self, id: Id) -> Result<()> {
        let op = self.graph.op(id);
        let mut args: Vec<Value> = self.graph.operands(id).iter().map(|src| self.value_of(*src)).collect();
        if op == Op::Concat {
            args = vec![Value::List(args[..2].into()), args[2].clone()];
        }
        self.tensor_op(op.name(), &args).and_then(|id| self.limit_size(id)).map(drop)
    }

    fn reshape(&mut self, x: Id, sizes: &[Value]) -> Result<Id> {
        let dims: Vec<Id> = self.graph.dims(x).iter().map(|dim| self.plainest(*dim)).collect();
        let x = self.resized(x, &dims);
        let mut known = Vec::new();
        let mut open = None;
        for (place, size) in sizes.iter().enumerate() {
            let value = self.size(size)?;
            if self.graph.int(value) != Some(-1) {
                known.push(self.at_least(size, 0, "a size")?);
            } else if open.replace(place).is_some() {
                bail!("only one size of a `reshape` can be -1");
            }
        }
        let mut plain: Vec<Id> = known.iter().map(|size| self.plainest(*size)).collect();
        if let Some(place) = open {
            if plain.iter().any(|size| self.graph.int(*size) == Some(0)) {
                bail!("cannot reshape {}: beside a size of 0, -1 could stand for any size", self.text(x));
            }
            let rest = self.graph.size_quotient(&dims, &plain);
            known.insert(place, rest);
            plain.insert(place, rest);
        }
        let new = self.with_list(Op::Reshape, x, &plain);
        let before = self.graph.product(&dims);
        let after = self.graph.product(&plain);
        let failure = |this: &Self| {
            format!("cannot reshape {} to {}: the counts of elements differ", this.text(x), this.text(new))
        };
        self.require(before, Op::Eq, after, failure)?;
        Ok(self.resized(new, &known))
    }

    fn spans(&mut self, op: Op, x: Id, pairs: &Value, fill: Option<&Value>) -> Result<Id> {
        let (dims, dtype, pairs) = (self.graph.dims(x).to_vec(), self.graph.dtype(x), items(pairs, "pairs")?);
        if pairs.len() != dims.len() {
            bail!("`{}` takes one pair for each axis of {}, but is given {}", op.name(), self.text(x), pairs.len());
        }
        let mut lists = Vec::new();
        for (axis, pair) in pairs.iter().enumerate() {
            let [first, second] = items(pair, "two sizes")? else { bail!("expected a pair of sizes for axis {axis}") };
            let what = if op == Op::Pad { "a padding" } else { "the start or end of a span" };
            let (first, second) = (self.at_least(first, 0, what)?, self.at_least(second, 0, what)?);
            let list = self.graph.list(&[first, second]);
            if op == Op::Shrink {
                let failure = |this: &Self| {
                    format!("the span {} does not lie in axis {axis} of {}", excerpt(&this.graph, list), this.text(x))
                };
                self.require(first, Op::Le, second, failure)?;
                self.require(second, Op::Le, dims[axis], failure)?;
            }
            lists.push(list);
        }
        if op == Op::Shrink {
            return Ok(self.with_list(op, x, &lists));
        }
        let fill = fill.map_or(Ok(None), |fill| self.typed(fill, Some(dtype)).map(Some))?;
        let (list, fill) = (self.graph.list(&lists), fill.unwrap_or_else(|| self.graph.bits(dtype.into(), 0)));
        if self.graph.ty(fill) != dtype.into() {
            bail!("the fill of `pad` must be a scalar {dtype}, not {}", self.text(fill));
        }
        Ok(self.graph.make(op, &[x, list, fill]))
    }

    fn concat(&mut self, parts: &[Value], axis: &Value) -> Result<Id> {
        let parts = parts.iter().map(|part| self.tabled(part)).collect::<Result<Vec<_>>>()?;
        let dtype = self.common(parts.iter());
        let mut parts = parts.iter().map(|part| self.typed(part, Some(dtype))).collect::<Result<Vec<_>>>()?;
        let Some(&first) = parts.first() else { bail!("`concat` needs at least one tensor") };
        let axis = self.axis(axis, first)?;
        let mut dims = self.graph.dims(first).to_vec();
        for &other in &parts {
            let failure = |this: &Self| {
                format!(
                    "cannot concat {} and {}: they may differ only in the size of axis {axis}",
                    this.text(first),
                    this.text(other)
                )
            };
            if self.graph.dtype(other) != dtype || self.graph.dims(other).len() != dims.len() {
                bail!("{}", failure(self));
            }
            for place in (0..dims.len()).filter(|place| *place != axis) {
                dims[place] = self.equate(dims[place], self.graph.dims(other)[place], failure)?;
            }
        }
        for part in &mut parts {
            dims[axis] = self.graph.dims(*part)[axis];
            *part = self.resized(*part, &dims);
        }
        let axis = self.graph.index(axis as i64);
        while parts.len() > 1 {
            let join =
                |pair: &[Id]| if let [a, b] = *pair { self.graph.make(Op::Concat, &[a, b, axis]) } else { pair[0] };
            parts = parts.chunks(2).map(join).collect();
        }
        Ok(parts[0])
    }

    fn matmul(&mut self, a: Id, b: Id) -> Result<Id> {
        let (left, right, dtype) = (self.graph.dims(a).to_vec(), self.graph.dims(b).to_vec(), self.graph.dtype(a));
        let failure = |why: &'static str| {
            move |this: &Self| format!("`matmul` cannot take {} and {}: {why}", this.text(a), this.text(b))
        };
        let (&[ref batch @ .., m, columns], &[ref others @ .., rows, n]) = (&left[..], &right[..]) else {
            bail!("{}", failure("each needs at least two axes")(self));
        };
        if dtype != self.graph.dtype(b) || !DTypes::NUMBER.has(dtype) {
            bail!("{}", failure("both must be numbers of one type")(self));
        }
        let k =
            self.equate(columns, rows, failure("the columns of the first must be as many as the rows of the second"))?;
        let common = self.common_shape(&[batch, others], failure("the leading axes do not broadcast"))?;
        let a = self.resized(a, &[&common[..], &[m, k]].concat());
        let b = self.resized(b, &[&common[..], &[k, n]].concat());
        // Its expansion has a tensor of all the products.
        let products =
            upat_engine::Type { shape: self.graph.shape(&[&common[..], &[m, k, n]].concat()), ..self.graph.ty(a) };
        let products = self.graph.bits(products, 0);
        self.limit_size(products)?;
        Ok(self.graph.make(Op::MatMul, &[a, b]))
    }
}
