//! Checks the shapes of broadcasts, movement ops and reductions. What only a call can decide becomes a requirement.

use super::typer::{MOST_DIM, Typer, Value};
use super::{excerpt, type_text};
use crate::{DType, DTypes, Facts, Id, Op, Requirement, Result, Role, bail};
use smallvec::SmallVec;
use std::ops::RangeInclusive;

const MOST_ELEMENTS: i64 = 1 << 60;
const MOST_RANK: usize = 32;

/// Each function's name, number of arguments, and how it is called.
pub const USAGE: [(&str, usize, &str); 18] = [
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
];

fn items<'v>(value: &'v Value, what: &str) -> Result<&'v [Value]> {
    if let Value::List(items) = value { Ok(items) } else { bail!("expected a list of {what}, in square brackets") }
}

impl Typer {
    fn text(&self, id: Id) -> String {
        type_text(&self.graph, id)
    }

    /// Demands `a op b` of two sizes, now if that can be decided and else at each call.
    fn require(&mut self, a: Id, op: Op, b: Id, failure: impl FnOnce(&Self) -> String) -> Result<()> {
        let (difference, zero) = (self.graph.size_op(Op::Sub, a, b), self.graph.index(0));
        let condition = self.graph.make(op, &[difference, zero]);
        match *self.graph.facts(condition) {
            _ if self.graph.facts(difference).lo > 0 => bail!("{}", failure(self)),
            Facts { hi: 0, .. } => bail!("{}", failure(self)),
            Facts { lo: 1, .. } => {}
            _ if self.requirements.iter().any(|known| known.condition == condition) => {}
            _ => self.requirements.push(Requirement { condition, failure: failure(self), place: None }),
        }
        Ok(())
    }

    pub(super) fn require_range(&mut self, name: &str, value: Id, range: &RangeInclusive<i128>) -> Result<()> {
        let facts = self.graph.facts(value);
        if range.contains(&facts.lo) && range.contains(&facts.hi) {
            return Ok(());
        }
        let failure = |_: &Self| format!("`{name}` must lie in {range:?}");
        let Some(size) = self.size(&Value::Node(value)).ok().filter(|_| self.body.is_none()) else {
            bail!("`{name}` must be known to lie in {range:?}")
        };
        let [lo, hi] = [range.start(), range.end()]
            .map(|bound| self.graph.index((*bound).clamp(i64::MIN.into(), i64::MAX.into()) as i64));
        self.require(lo, Op::Le, size, failure)?;
        self.require(size, Op::Le, hi, failure)
    }

    pub(super) fn limit_size(&mut self, id: Id) -> Result<Id> {
        let dims = self.graph.dims(id).to_vec();
        if dims.len() > MOST_RANK {
            bail!("a tensor has at most {MOST_RANK} axes, and this has {}", dims.len());
        }
        // An empty tensor's other sizes must fit too, for the sake of its strides.
        let factors: Vec<Id> = dims.into_iter().filter(|dim| self.graph.int(*dim) != Some(0)).collect();
        let (count, most) = (self.graph.product(&factors), self.graph.index(MOST_ELEMENTS));
        self.require(count, Op::Le, most, |this| format!("{} has more than 2^60 elements", this.text(id)))?;
        Ok(id)
    }

    /// A product of dimensions is as large as a tensor may be, and no larger, whatever its bounds say.
    pub(super) fn limit_count(&mut self, id: Id) -> Result<()> {
        if self.graph.is_large_count(id) {
            let failure = |this: &Self| format!("`{}` is larger than 2^60", excerpt(&this.graph, id));
            let (size, most) = (self.graph.make(Op::Abs, &[id]), self.graph.index(MOST_ELEMENTS));
            self.require(size, Op::Le, most, failure)?;
        }
        Ok(())
    }

    /// An `index` expression of literals, dimensions and scalar parameters.
    fn size(&mut self, value: &Value) -> Result<Id> {
        let id = self.typed(value, Some(DType::Index))?;
        if self.graph.ty(id) != DType::Index.into() {
            bail!("a size is a scalar `index`, not {}", self.text(id));
        }
        for part in self.graph.postorder(&[id]) {
            if self.graph.ty(part).shape != Id::NONE {
                bail!("a size cannot depend on a tensor's data");
            }
            if self.graph.op(part) == Op::Var
                && matches!(self.graph.variable(part).role, Role::Param(_))
                && self.graph.dtype(part) == DType::Index
            {
                self.narrow(part, Facts::between(-MOST_DIM, MOST_DIM));
            }
        }
        Ok(self.graph.normal_size(id))
    }

    fn at_least(&mut self, value: &Value, least: i64, what: &str) -> Result<Id> {
        let (size, bound) = (self.size(value)?, self.graph.index(least));
        let failure =
            |this: &Self| format!("{what} must be at least {least}, and `{}` is not", excerpt(&this.graph, size));
        self.require(bound, Op::Le, size, failure).map(|()| size)
    }

    fn sizes(&mut self, value: &Value) -> Result<Vec<Id>> {
        items(value, "sizes")?.iter().map(|size| self.at_least(size, 0, "a size")).collect()
    }

    fn axis(&mut self, value: &Value, of: Id) -> Result<usize> {
        let (axis, rank) = (self.size(value)?, self.graph.dims(of).len());
        match self.graph.int(axis) {
            Some(axis) if (0..rank as i128).contains(&axis) => Ok(axis as usize),
            Some(axis) if axis < 0 => bail!("the axis {axis} is negative; axes count from 0"),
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

    fn with_list(&mut self, op: Op, x: Id, items: &[Id]) -> Id {
        let list = self.graph.list(items);
        self.graph.make(op, &[x, list])
    }

    /// The shape that all of `shapes` broadcast to.
    fn common_shape(&mut self, shapes: &[&[Id]]) -> Option<Vec<Id>> {
        let one = self.graph.index(1);
        let mut common = vec![one; shapes.iter().map(|shape| shape.len()).max()?];
        for shape in shapes {
            for (size, common) in shape.iter().rev().zip(common.iter_mut().rev()).filter(|pair| *pair.0 != one) {
                *common = Some(*size).filter(|size| *common == one || common == size)?;
            }
        }
        Some(common)
    }

    fn expand(&mut self, x: Id, dims: &[Id]) -> Id {
        let ty = crate::Type { shape: self.graph.shape(dims), ..self.graph.ty(x) };
        self.graph.spread(x, ty).unwrap_or_else(|| self.with_list(Op::Expand, x, dims))
    }

    pub(super) fn broadcast(&mut self, label: &str, operands: &[Id]) -> Result<SmallVec<[Id; 3]>> {
        if operands.iter().all(|id| self.graph.ty(*id).shape == self.graph.ty(operands[0]).shape) {
            return Ok(SmallVec::from_slice(operands));
        }
        let shapes: Vec<Vec<Id>> = operands.iter().map(|id| self.graph.dims(*id).to_vec()).collect();
        let Some(dims) = self.common_shape(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>()) else {
            let types: Vec<String> = operands.iter().map(|id| self.text(*id)).collect();
            let advice = "from the last axis back, sizes must be equal or 1; add axes of size 1 with `reshape`";
            bail!("`{label}` cannot broadcast {}: {advice}", types.join(" and "));
        };
        let all: SmallVec<[Id; 3]> = operands.iter().map(|id| self.expand(*id, &dims)).collect();
        self.limit_size(all[0]).map(|_| all)
    }

    pub(super) fn tensor_op(&mut self, name: &str, args: &[Value]) -> Result<Id> {
        match name {
            "iota" => return self.at_least(&args[0], 0, "a size").map(|size| self.graph.make(Op::Iota, &[size])),
            "concat" => return self.concat(items(&args[0], "tensors")?, &args[1]),
            _ => {}
        }
        let x = self.typed(&args[0], None)?;
        let (dims, dtype) = (self.graph.dims(x).to_vec(), self.graph.dtype(x));
        match Op::named(name) {
            Some(Op::Bitcast) => {
                let Value::Type(to) = args[1] else { bail!("`bitcast` takes a type as its second argument") };
                match self.graph.build(Op::Bitcast, &[x], Some(to), 0, 1) {
                    Some(id) => Ok(id),
                    None => bail!("cannot bitcast {dtype} to {to}: both must be sized numbers of one width"),
                }
            }
            Some(Op::Reshape) => {
                let sizes = self.sizes(&args[1])?;
                let (new, before, after) =
                    (self.with_list(Op::Reshape, x, &sizes), self.graph.product(&dims), self.graph.product(&sizes));
                let failure = |this: &Self| {
                    format!("cannot reshape {} to {}: the counts of elements differ", this.text(x), this.text(new))
                };
                self.require(before, Op::Eq, after, failure).map(|()| new)
            }
            Some(Op::Expand) => {
                let sizes = self.sizes(&args[1])?;
                if self.common_shape(&[&dims, &sizes]).as_ref() != Some(&sizes) {
                    let list = self.graph.list(&sizes);
                    bail!(
                        "cannot expand {} to {}: only an axis of size 1 can grow",
                        self.text(x),
                        excerpt(&self.graph, list)
                    );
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
            None if name == "argmax" => self.first_place(Op::ReduceMax, x, &args[1]),
            None if name == "argmin" => self.first_place(Op::ReduceMin, x, &args[1]),
            None => self.typed(&args[1], Some(dtype)).and_then(|y| self.matmul(x, y)),
        }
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
        let mut parts = parts.iter().map(|part| self.typed(part, None)).collect::<Result<Vec<_>>>()?;
        let Some(&first) = parts.first() else { bail!("`concat` needs at least one tensor") };
        let axis = self.axis(axis, first)?;
        let rest = |id: Id| {
            (
                self.graph.dtype(id),
                self.graph.dims(id).len(),
                self.graph.dims(id).iter().enumerate().filter(|dim| dim.0 != axis).collect::<Vec<_>>(),
            )
        };
        if let Some(other) = parts.iter().find(|part| rest(**part) != rest(first)) {
            bail!(
                "cannot concat {} and {}: they may differ only in the size of axis {axis}",
                self.text(first),
                self.text(*other)
            );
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
        let refuse =
            |this: &Self, why: &str| bail!("`matmul` cannot take {} and {}: {why}", this.text(a), this.text(b));
        let (&[ref batch @ .., m, k], &[ref others @ .., rows, n]) = (&left[..], &right[..]) else {
            return refuse(self, "each needs at least two axes");
        };
        if dtype != self.graph.dtype(b) || !DTypes::NUMBER.has(dtype) {
            return refuse(self, "both must be numbers of one type");
        }
        if k != rows {
            return refuse(self, "the columns of the first must be as many as the rows of the second");
        }
        let Some(common) = self.common_shape(&[batch, others]) else {
            return refuse(self, "the leading axes do not broadcast");
        };
        let (wide, one) = (if dtype.is_float() && dtype.bits() < 32 { DType::F32 } else { dtype }, self.graph.index(1));
        let factors = [(a, [batch, &[m, k, one]].concat()), (b, [others, &[one, k, n]].concat())].map(|(x, dims)| {
            let x = self.graph.cast(x, wide);
            self.with_list(Op::Reshape, x, &dims)
        });
        let product = self.checked_product(factors)?;
        let sums = self.with_axes(Op::ReduceAdd, product, &[common.len() + 1]);
        let result = self.with_list(Op::Reshape, sums, &[&common[..], &[m, n]].concat());
        Ok(self.graph.cast(result, dtype))
    }

    /// Where an axis first has what the reduction `op` gives. If it has a NaN, that is its first NaN.
    fn first_place(&mut self, op: Op, x: Id, axis: &Value) -> Result<Id> {
        let (axis, dims, one) = (self.axis(axis, x)?, self.graph.dims(x).to_vec(), self.graph.index(1));
        let size = self.at_least(&Value::Node(dims[axis]), 1, "the length of an axis that is searched")?;
        let (best, counted, last) = (
            self.with_axes(op, x, &[axis]),
            self.graph.make(Op::Iota, &[size]),
            self.graph.size_op(Op::Sub, size, one),
        );
        let along: Vec<Id> = (0..dims.len()).map(|other| if other == axis { size } else { one }).collect();
        let counted = self.with_list(Op::Reshape, counted, &along);
        let [best, counted, last] = [best, counted, last].map(|value| self.expand(value, &dims));
        let tests = [self.graph.make(Op::Eq, &[x, best]), self.graph.make(Op::Ne, &[x, x])];
        let is_best = self.graph.make(Op::Or, &tests);
        let places = self.graph.make(Op::Select, &[is_best, counted, last]);
        // The bounds of a reduction allow for an empty axis, so they are stated again.
        let bounds = [
            (Op::Min, self.graph.index((self.graph.facts(size).hi - 1).min(MOST_ELEMENTS.into()) as i64)),
            (Op::Max, self.graph.index(0)),
        ];
        Ok(bounds.into_iter().fold(self.with_axes(Op::ReduceMin, places, &[axis]), |first, (op, bound)| {
            self.graph.make(op, &[first, bound])
        }))
    }

    fn checked_product(&mut self, factors: [Id; 2]) -> Result<Id> {
        self.broadcast("matmul", &factors).map(|factors| self.graph.make(Op::Mul, &factors))
    }
}
