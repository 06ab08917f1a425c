//! Sizes, and how shapes broadcast. What only a call can decide becomes a requirement.

use super::tensor_ops::items;
use super::{Typer, Value};
use smallvec::SmallVec;
use std::ops::RangeInclusive;
use upat_engine::MOST_DIM;
use upat_engine::print::{excerpt, type_text};
use upat_engine::{DType, Facts, Id, MOST_ELEMENTS, Op, Requirement, Result, Role, bail};

pub(crate) const MOST_RANK: usize = 32;

impl Typer {
    pub(crate) fn text(&self, id: Id) -> String {
        type_text(&self.graph, id)
    }

    /// Demands `a op b` of two sizes, now if that can be decided and else at each call.
    pub fn require(&mut self, a: Id, op: Op, b: Id, failure: impl FnOnce(&Self) -> String) -> Result<()> {
        let difference = self.graph.size_op(Op::Sub, a, b);
        let zero = self.graph.index(0);
        let condition = self.graph.make(op, &[difference, zero]);
        match *self.graph.facts(condition) {
            _ if self.loops.iter().any(|open| open.is_empty) => {}
            _ if self.graph.facts(difference).lo > 0 => bail!("{}", failure(self)),
            Facts { hi: 0, .. } => bail!("{}", failure(self)),
            Facts { lo: 1, .. } => {}
            _ if self.requirements.iter().any(|known| known.condition == condition) => {}
            _ => self.requirements.push(Requirement {
                condition,
                failure: failure(self),
                place: None,
                loops: Vec::new(),
            }),
        }
        Ok(())
    }

    pub(crate) fn require_range(&mut self, name: &str, value: Id, range: &RangeInclusive<i128>) -> Result<()> {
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

    pub fn limit_size(&mut self, id: Id) -> Result<Id> {
        let dims = self.graph.dims(id).to_vec();
        if dims.len() > MOST_RANK {
            bail!("a tensor has at most {MOST_RANK} axes, and this has {}", dims.len());
        }
        // An empty tensor's other sizes must fit too, for the sake of its strides.
        let factors: Vec<Id> = dims.into_iter().filter(|dim| self.graph.int(*dim) != Some(0)).collect();
        let count = self.graph.product(&factors);
        let most = self.graph.index(MOST_ELEMENTS);
        self.require(count, Op::Le, most, |this| format!("{} has more than 2^60 elements", this.text(id)))?;
        Ok(id)
    }

    /// A product of dimensions is as large as a tensor may be, and no larger, whatever its bounds say.
    pub(crate) fn limit_count(&mut self, id: Id) -> Result<()> {
        if let Some(size) = self.graph.large_count(id) {
            let failure = |this: &Self| format!("`{}` is larger than 2^60", excerpt(&this.graph, id));
            let most = self.graph.index(MOST_ELEMENTS);
            self.require(size, Op::Le, most, failure)?;
        }
        Ok(())
    }

    /// An `index` expression of literals, dimensions and scalar parameters.
    pub(crate) fn size(&mut self, value: &Value) -> Result<Id> {
        let id = self.typed(value, Some(DType::Index))?;
        if self.graph.ty(id) != DType::Index.into() {
            bail!("a size is a scalar `index`, not {}", self.text(id));
        }
        for part in self.graph.postorder(&[id]) {
            if self.graph.ty(part).shape != Id::NONE {
                bail!("a size cannot depend on a tensor's data");
            }
            if self.graph.op(part) == Op::Var
                && matches!(self.graph.variable(part).role, Role::Param(_) | Role::Constant(_))
                && self.graph.dtype(part) == DType::Index
            {
                self.narrow(part, Facts::between(-MOST_DIM, MOST_DIM));
            }
        }
        Ok(self.graph.normal_size(id))
    }

    pub(crate) fn at_least(&mut self, value: &Value, least: i64, what: &str) -> Result<Id> {
        let (size, bound) = (self.size(value)?, self.graph.index(least));
        let failure =
            |this: &Self| format!("{what} must be at least {least}, and `{}` is not", excerpt(&this.graph, size));
        self.require(bound, Op::Le, size, failure).map(|()| size)
    }

    pub(crate) fn sizes(&mut self, value: &Value) -> Result<Vec<Id>> {
        items(value, "sizes")?.iter().map(|size| self.at_least(size, 0, "a size")).collect()
    }

    /// Demands that two sizes be equal, and gives the plainer one.
    pub fn equate(&mut self, a: Id, b: Id, failure: impl FnOnce(&Self) -> String) -> Result<Id> {
        if a == b {
            return Ok(a);
        }
        let mut pair = [a, b];
        pair.sort_by_key(|size| (self.graph.int(*size).is_none(), self.graph.postorder(&[*size]).len(), *size));
        let [plain, other] = pair;
        self.require(plain, Op::Eq, other, failure)?;
        self.equal_sizes.entry(other).or_insert(plain);
        Ok(plain)
    }

    /// The plainest size that each call must make equal to this one.
    pub(crate) fn plainest(&self, mut size: Id) -> Id {
        while let Some(plainer) = self.equal_sizes.get(&size) {
            size = *plainer;
        }
        size
    }

    /// `x` with its last sizes spelled as in `dims`, which must be equal to them or else broadcast them.
    pub(crate) fn resized(&mut self, x: Id, dims: &[Id]) -> Id {
        let mut sizes = self.graph.dims(x).to_vec();
        for (size, other) in sizes.iter_mut().rev().zip(dims.iter().rev()) {
            if self.graph.int(*size) != Some(1) {
                *size = *other;
            }
        }
        if sizes == self.graph.dims(x) {
            return x;
        }
        let zero = self.graph.index(0);
        let spans: Vec<Id> = sizes.iter().map(|size| self.graph.list(&[zero, *size])).collect();
        self.with_list(Op::Shrink, x, &spans)
    }

    /// The shape that all of `shapes` broadcast to.
    pub(crate) fn common_shape(&mut self, shapes: &[&[Id]], failure: impl Fn(&Self) -> String) -> Result<Vec<Id>> {
        let one = self.graph.index(1);
        let mut common = vec![one; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
        for shape in shapes {
            for (size, common) in shape.iter().rev().zip(common.iter_mut().rev()).filter(|pair| *pair.0 != one) {
                *common = if *common == one { *size } else { self.equate(*common, *size, &failure)? };
            }
        }
        Ok(common)
    }

    pub(crate) fn expand(&mut self, x: Id, dims: &[Id]) -> Id {
        let ty = upat_engine::Type { shape: self.graph.shape(dims), ..self.graph.ty(x) };
        if let Some(spread) = self.graph.spread(x, ty) {
            return spread;
        }
        let x = self.resized(x, dims);
        if self.graph.dims(x) == dims { x } else { self.with_list(Op::Expand, x, dims) }
    }

    pub(crate) fn broadcast(&mut self, label: &str, operands: &[Id]) -> Result<SmallVec<[Id; 3]>> {
        if operands.iter().all(|id| self.graph.ty(*id).shape == self.graph.ty(operands[0]).shape) {
            return Ok(SmallVec::from_slice(operands));
        }
        let shapes: Vec<Vec<Id>> = operands.iter().map(|id| self.graph.dims(*id).to_vec()).collect();
        let failure = |this: &Self| {
            let types: Vec<String> = operands.iter().map(|id| this.text(*id)).collect();
            let advice = "from the last axis back, sizes must be equal or 1; add axes of size 1 with `reshape`";
            format!("`{label}` cannot broadcast {}: {advice}", types.join(" and "))
        };
        let dims = self.common_shape(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>(), failure)?;
        let all: SmallVec<[Id; 3]> = operands.iter().map(|id| self.expand(*id, &dims)).collect();
        self.limit_size(all[0]).map(|_| all)
    }
}
