//! Chooses a formula's axes: which to split since they are divided, which to merge, and which reductions to cut in two.

use super::Scheduler;
use super::cpu::plan::Schedule;
use super::formula::{Formula, parts, volume};
use super::nest::Reshape;
use upat_engine::{Id, Op, Result, linear};

/// How many terms one task of a split reduction takes, at least.
const CHUNK: i64 = 1 << 15;
/// How many rows one task takes of a reduction down long columns.
const COLUMN_CHUNK: i64 = 1024;

impl Scheduler<'_> {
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

    pub fn split_axes(&mut self, formula: &mut Formula) -> Result<()> {
        while let Some((axis, factor)) = self.divided_axis(formula) {
            let place = formula.all_axes(self.graph).iter().position(|own| *own == axis).expect("it has no other axes");
            *formula = self.reshaped(formula, Reshape::Split { place, factor })?;
        }
        Ok(())
    }

    /// Whether `root` reads two axes only as their row-major position.
    pub fn runs_on(&mut self, root: Id, outer: Id, inner: Id) -> bool {
        let zero = self.graph.index(0);
        let joint = self.graph.flat(&[outer, inner], &[self.size(outer), self.size(inner)]);
        let joined = self.replace(root, &[(outer, zero), (inner, joint)]);
        self.simple(joined) == self.simple(root)
    }

    pub fn merge_axes(&mut self, formula: &mut Formula) -> Result<()> {
        let mut place = formula.shared;
        while let Some(&[outer, inner]) = formula.all_axes(self.graph).get(place..place + 2) {
            let reduction = formula.reduction(self.graph).filter(|_| place >= formula.axes.len());
            let roots = reduction.map_or([formula.position, formula.value], |reduction| [reduction.term; 2]);
            if place + 1 != formula.axes.len() && roots.into_iter().all(|root| self.runs_on(root, outer, inner)) {
                let size = self.op(Op::Mul, self.size(outer), self.size(inner));
                let size = self.graph.bounded(size);
                *formula = self.reshaped(formula, Reshape::Join { place, size })?;
            } else {
                place += 1;
            }
        }
        Ok(())
    }

    /// Runs a contraction's vectors on across the end of a short axis, where fuller lanes pay for the harder packing.
    pub fn fill_lanes(&mut self, formula: &mut Formula) -> Result<()> {
        let (mut schedule, mut cost) = Schedule::priced(self.graph, self.machine, formula);
        while let Some(vector) = schedule.rows.and(schedule.vector).filter(|vector| *vector > formula.shared) {
            let place = vector - 1;
            let [Some(outer), Some(inner)] = [place, vector].map(|own| self.graph.int(self.size(formula.axes[own])))
            else {
                break;
            };
            let size = self.graph.index((outer * inner) as i64);
            let candidate = self.reshaped(formula, Reshape::Merge { place, size })?;
            let (new_schedule, new_cost) = Schedule::priced(self.graph, self.machine, &candidate);
            if new_cost >= cost || new_schedule.vector != Some(place) {
                break;
            }
            *formula = candidate;
            schedule = new_schedule;
            cost = new_cost;
        }
        Ok(())
    }

    /// Runs the register tiles of a contraction with tables on across the end of its rows, so that they are full.
    pub fn fill_rows(&mut self, formula: &mut Formula) -> Result<()> {
        loop {
            let schedule = Schedule::choose(self.graph, self.machine, formula);
            let has_tables = schedule.has_tables(self.graph, self.machine, formula);
            let Some(rows) = schedule.rows.filter(|rows| has_tables && *rows > formula.shared) else { return Ok(()) };
            let place = rows - 1;
            let [Some(outer), Some(inner)] = [place, rows].map(|own| self.graph.int(self.size(formula.axes[own])))
            else {
                return Ok(());
            };
            let size = self.graph.index((outer * inner) as i64);
            let merged = self.reshaped(formula, Reshape::Merge { place, size })?;
            if Schedule::choose(self.graph, self.machine, &merged).rows != Some(place) {
                return Ok(());
            }
            *formula = merged;
        }
    }

    /// A long outer loop of a reduction gets no iterations where an inner one has none.
    pub fn skip_empty(&mut self, formula: &mut Formula) -> Result<()> {
        let Some(reduction) = formula.reduction(self.graph) else { return Ok(()) };
        let Some((&outer, inner)) = reduction.axes.split_first() else { return Ok(()) };
        let mut size = self.size(outer);
        if self.graph.facts(size).hi <= CHUNK.into() {
            return Ok(());
        }
        let zero = self.graph.index(0);
        for axis in inner {
            let has_terms = self.op(Op::Lt, zero, self.size(*axis));
            size = self.graph.make(Op::Select, &[has_terms, size, zero]);
        }
        let size = self.simple(size);
        if size != self.size(outer) {
            *formula = self.reshaped(formula, Reshape::Resize { place: formula.axes.len(), size })?;
        }
        Ok(())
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
