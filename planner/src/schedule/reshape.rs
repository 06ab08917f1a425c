//! Changes a formula's axes: splits those that are divided, merges those that run on, and cuts long reductions in two.

use super::Scheduler;
use super::cpu::plan::Schedule;
use super::formula::{Formula, length, parts, volume};
use upat_engine::{Id, Op, Result, linear};

/// How many terms one task of a split reduction takes, at least.
const CHUNK: i64 = 1 << 15;
/// How many rows one task takes of a reduction down long columns.
const COLUMN_CHUNK: i64 = 1024;

impl Scheduler<'_> {
    /// A new axis that differs from all of the graph's others, at the depth of `like`.
    pub fn axis_like(&mut self, like: Id, size: Id) -> Id {
        self.graph.new_axis(size, self.graph.facts(like).depth)
    }

    /// The formula with the axes `new` in place of the run `old`, each of which takes the value that `pairs` gives.
    fn reindex(&mut self, formula: &Formula, old: &[Id], new: &[Id], pairs: &[(Id, Id)]) -> Formula {
        let swap = |axes: &mut Vec<Id>| {
            axes.iter()
                .position(|axis| *axis == old[0])
                .map(|at| drop(axes.splice(at..at + old.len(), new.iter().copied())))
        };
        let (mut axes, mut pairs) = (formula.axes.clone(), pairs.to_vec());
        if let (None, Some(mut reduction)) = (swap(&mut axes), formula.reduction(self.graph)) {
            swap(&mut reduction.axes);
            pairs.push((self.graph.operands(reduction.id)[1], self.graph.list(&reduction.axes)));
        }
        let [position, value] = [formula.position, formula.value].map(|root| {
            let new = self.replace(root, &pairs);
            self.simple(new)
        });
        Formula { position, value, axes, ..*formula }
    }

    /// An axis, and a factor of its size by which a position divides it.
    fn divided_axis(&self, formula: &Formula) -> Option<(Id, i64)> {
        let graph = &*self.graph;
        let search = formula.reduction(graph).filter(|reduction| reduction.is_search(graph));
        let searched = search.map_or(Vec::new(), |reduction| reduction.axes);
        let divisions =
            parts(graph, formula.value).into_iter().filter(|id| matches!(graph.op(*id), Op::FloorDiv | Op::FloorMod));
        divisions.filter(|id| graph.dtype(*id) == upat_engine::DType::Index).find_map(|id| {
            let [dividend, divisor] = graph.srcs(id);
            let divisor = graph.int(divisor)? as i64;
            linear::terms(graph, dividend)?.into_iter().find_map(|term| {
                let is_free = term.atom != Id::NONE
                    && graph.op(term.atom) == Op::Axis
                    && !formula.axes[..formula.shared].contains(&term.atom)
                    && !searched.contains(&term.atom);
                let size = graph.int(self.size(Some(term.atom).filter(|_| is_free)?))? as i64;
                let factor = divisor.checked_div(term.coefficient)?.checked_abs()?;
                (divisor % term.coefficient == 0 && 1 < factor && factor < size && size % factor == 0)
                    .then_some((term.atom, factor))
            })
        })
    }

    pub fn split_axes(&mut self, formula: &mut Formula) {
        while let Some((old, factor)) = self.divided_axis(formula) {
            let sizes = [length(self.graph, old) / factor, factor].map(|size| self.graph.index(size));
            let new = sizes.map(|size| self.axis_like(old, size));
            let value = self.graph.flat(&new, &sizes);
            *formula = self.reindex(formula, &[old], &new, &[(old, value)]);
        }
    }

    pub fn merge_axes(&mut self, formula: &mut Formula) {
        let (zero, mut place) = (self.graph.index(0), formula.shared);
        while let Some(&[outer, inner]) = formula.all_axes(self.graph).get(place..place + 2) {
            if place + 1 != formula.axes.len() {
                let sizes = [outer, inner].map(|axis| self.size(axis));
                let size = self.op(Op::Mul, sizes[0], sizes[1]);
                let size = self.graph.bounded(size);
                let (merged, joint) = (self.axis_like(inner, size), self.graph.flat(&[outer, inner], &sizes));
                // They run on if the formula reads them only as this one sum.
                let joined = self.reindex(formula, &[outer, inner], &[outer, inner], &[(outer, zero), (inner, joint)]);
                if (joined.position, joined.value) == (formula.position, formula.value) {
                    *formula = self.reindex(formula, &[outer, inner], &[merged], &[(outer, zero), (inner, merged)]);
                    continue;
                }
            }
            place += 1;
        }
    }

    /// Runs a contraction's vectors on across the end of a short axis, where fuller lanes pay for the harder packing.
    pub fn fill_lanes(&mut self, formula: &mut Formula) {
        let (mut schedule, mut cost) = Schedule::priced(self.graph, self.machine, formula);
        while let Some(place) = schedule.rows.and(schedule.vector).filter(|place| *place > formula.shared) {
            let old = [formula.axes[place - 1], formula.axes[place]];
            let [Some(outer), Some(inner)] = old.map(|axis| self.graph.int(self.size(axis)).map(|size| size as i64))
            else {
                return;
            };
            let size = self.graph.index(outer * inner);
            let merged = self.axis_like(old[1], size);
            let values = [Op::FloorDiv, Op::FloorMod].map(|op| self.with(op, merged, inner));
            let candidate = self.reindex(formula, &old, &[merged], &[(old[0], values[0]), (old[1], values[1])]);
            let priced = Schedule::priced(self.graph, self.machine, &candidate);
            if priced.1 >= cost || priced.0.vector != Some(place - 1) {
                return;
            }
            (*formula, (schedule, cost)) = (candidate, priced);
        }
    }

    /// Gives the outer loop of a reduction no turns where an inner one has none.
    pub fn skip_empty(&mut self, formula: &mut Formula) {
        let Some(reduction) = formula.reduction(self.graph) else { return };
        let Some((&old, inner)) = reduction.axes.split_first() else { return };
        let (mut size, zero) = (self.size(old), self.graph.index(0));
        for inner in inner.iter().filter(|_| self.graph.facts(size).hi > CHUNK.into()).collect::<Vec<_>>() {
            let has_terms = self.op(Op::Lt, zero, self.size(*inner));
            size = self.graph.make(Op::Select, &[has_terms, size, zero]);
        }
        let size = self.simple(size);
        if size != self.size(old) {
            let new = self.axis_like(old, size);
            *formula = self.reindex(formula, &[old], &[new], &[(old, new)]);
        }
    }

    /// A long reduction to few results becomes two: of chunks, which can run at once, and of their results.
    ///
    /// The chunks follow from the sizes alone, so the result does not depend on the number of threads.
    pub fn split_reduction(&mut self, formula: Formula) -> Result<Vec<Formula>> {
        let Some(reduction) = formula.reduction(self.graph).filter(|reduction| !reduction.axes.is_empty()) else {
            return Ok(vec![formula]);
        };
        let (graph, old) = (&*self.graph, reduction.axes[0]);
        let (size, results, inner) =
            (self.size(old), volume(graph, &formula.axes), volume(graph, &reduction.axes[1..]));
        let schedule = Schedule::choose(graph, self.machine, &formula);
        let runs_down_columns = schedule.vector.is_some_and(|axis| axis < formula.axes.len());
        let most = graph.facts(size).hi.min(1 << 40) as i64;
        let mut chunk = match schedule.rows {
            Some(_) if results <= 1 << 12 => 1 << 13,
            None if runs_down_columns => (COLUMN_CHUNK / inner).max(CHUNK / results.saturating_mul(inner)).max(1),
            None if results < 16 => (CHUNK / inner).max(1),
            _ => most,
        };
        if most < 2 * chunk {
            return Ok(vec![formula]);
        }
        if graph.int(size).is_some() {
            chunk = (chunk..2 * chunk).find(|chunk| most % chunk == 0).unwrap_or(chunk);
        }
        let count = self.ceil_div(size, chunk);
        let length = self.graph.index(chunk);
        let chunked = self.in_chunks(&formula, &reduction, count, length)?;
        Ok(vec![self.simplified(&chunked.first), chunked.second])
    }
}
