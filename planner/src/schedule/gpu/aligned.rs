//! A second kernel for a product with symbolic sizes, for the calls in which its rows start at whole loads.

use super::Contraction;
use crate::schedule::Scheduler;
use crate::schedule::formula::Formula;
use upat_engine::{DType, Id, Op, Result};

impl Scheduler<'_> {
    /// The formula where these sizes are multiples of `grain`.
    fn aligned(&mut self, formula: &Formula, sizes: &[Id], grain: i64) -> Formula {
        let mut pairs = Vec::new();
        for &size in sizes {
            let grains = self.with(Op::FloorDiv, size, grain);
            pairs.push((size, self.with(Op::Mul, grains, grain)));
        }
        let mut rounded = |id: Id| self.graph.substitute(id, &pairs);
        let axes = formula.axes.iter().copied().map(&mut rounded).collect();
        let formula = Formula { position: rounded(formula.position), value: rounded(formula.value), axes, ..*formula };
        self.simplified(&formula)
    }

    /// The symbolic sizes that keep a matrix instruction's operands from whole loads, and the elements of such a load.
    fn unaligned_sizes(&mut self, contraction: &Contraction) -> Result<(Vec<Id>, i64)> {
        let Some(product) = self.matrix_product(contraction)? else { return Ok((Vec::new(), 1)) };
        let grain = (self.machine.vector_bytes / self.graph.dtype(product.factors[0]).bytes()).max(1) as i64;
        let mut sizes = Vec::new();
        for (side, factor) in product.factors.into_iter().enumerate() {
            let dimensions = [&contraction.sides[side], &contraction.terms];
            let along = dimensions[usize::from(self.operand(factor, side, dimensions, &[]).is_along_terms)];
            let size = self.size(*along.axes.last().expect("a contraction has each kind of axis"));
            let is_free = self.graph.op(size) == Op::Var && self.graph.dtype(size) == DType::Index;
            if is_free && self.graph.op(factor) == Op::Load && !sizes.contains(&size) {
                sizes.push(size);
            }
        }
        Ok((sizes, grain))
    }

    pub(super) fn contract_in_variants(&mut self, formula: &Formula, contraction: &Contraction) -> Result<Vec<Id>> {
        let (sizes, grain) = self.unaligned_sizes(contraction)?;
        let mut kernels = self.contract(formula, contraction)?;
        if sizes.is_empty() || grain == 1 || self.options.follows_version_1() {
            return Ok(kernels);
        }
        let formula = self.aligned(formula, &sizes, grain);
        let Some(contraction) = self.contraction(&formula) else { return Ok(kernels) };
        let mut is_aligned = self.graph.truth(true);
        for size in sizes {
            let rest = self.with(Op::FloorMod, size, grain);
            let is_whole = self.with(Op::Eq, rest, 0);
            is_aligned = self.op(Op::And, is_aligned, is_whole);
        }
        let is_ragged = self.graph.make(Op::Not, &[is_aligned]);
        let [usual, aligned] = [is_ragged, is_aligned].map(|condition| self.guard(condition));
        let start = kernels.len();
        self.guards = vec![(usual, 0); start];
        kernels.extend(self.contract(&formula, &contraction)?);
        self.guards.resize(kernels.len(), (aligned, start));
        self.fuses_as_version_1 = false;
        Ok(kernels)
    }
}
