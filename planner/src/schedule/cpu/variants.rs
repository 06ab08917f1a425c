//! More kernels for a formula with symbolic sizes, for the calls in which some of those are small.
//!
//! The usual kernel takes each such size to be large. A variant is the same formula with narrower bounds, so the
//! heuristic plans it anew. Each call runs the first whose bounds hold.

use super::plan::{FEWEST_ROWS, Schedule};
use crate::schedule::Scheduler;
use crate::schedule::formula::Formula;
use crate::schedule::nest::{Reshape, term};
use upat_engine::{DType, Facts, Id, Op, Result};

const FEW_ROWS: i64 = FEWEST_ROWS - 1;
/// A kernel with fewer is quick with any schedule.
const FEW_POINTS: i128 = 1 << 13;

/// Some variables, each with its least and its greatest value.
type Bounds = Vec<(Id, [i64; 2])>;

pub struct Variant {
    pub formula: Formula,
    /// A loop of the host that has one iteration in the calls that it serves, and none in others.
    pub guard: Option<Id>,
}

impl Scheduler<'_> {
    /// The one variable that an axis's size depends on, if that size may be short or long.
    fn free_size(&self, axis: Id, short: i64) -> Option<Id> {
        let Facts { lo, hi, .. } = *self.graph.facts(self.size(axis));
        match self.graph.find(self.size(axis), Op::Var)[..] {
            [variable]
                if lo <= short.into() && hi > 4 * i128::from(short) && self.graph.dtype(variable) == DType::Index =>
            {
                Some(variable)
                    .filter(|variable| self.graph.dims(*variable).is_empty() && self.graph.facts(*variable).lo >= 0)
            }
            _ => None,
        }
    }

    /// The cases in which the usual schedule is poor.
    fn poor_cases(&self, usual: &Formula) -> Vec<Bounds> {
        let schedule = Schedule::choose(self.graph, self.machine, usual);
        let axes = usual.all_axes(self.graph);
        let Some(vector) = schedule.vector.filter(|_| axes.len() > 1) else { return Vec::new() };
        let lanes = i64::from(schedule.lanes);
        let mut cases = Vec::new();
        if let Some(size) = self.free_size(axes[vector], lanes) {
            cases.push(vec![(size, [1, 1])]);
            let mut inner: Vec<Id> = axes[1..].iter().filter_map(|axis| self.free_size(*axis, lanes)).collect();
            inner.sort();
            inner.dedup();
            cases.extend((inner.len() > 1).then(|| inner.iter().map(|size| (*size, [0, lanes])).collect()));
            cases.push(vec![(size, [0, lanes])]);
        }
        let rows = schedule.rows.filter(|_| !schedule.has_tables(self.graph, self.machine, usual));
        cases
            .extend(rows.and_then(|rows| self.free_size(axes[rows], FEW_ROWS)).map(|size| vec![(size, [0, FEW_ROWS])]));
        cases
    }

    fn within(&mut self, formula: &Formula, bounds: &Bounds) -> Result<Formula> {
        let mut pairs = Vec::new();
        for (variable, [least, greatest]) in bounds {
            let narrowed = term(self.graph, Op::Within, &[variable, least, greatest]);
            pairs.push((*variable, if least == greatest { self.graph.index(*least) } else { narrowed }));
        }
        let mut formula = formula.clone();
        for (place, axis) in formula.all_axes(self.graph).into_iter().enumerate().rev() {
            let size = self.graph.substitute(self.size(axis), &pairs);
            let size = self.simple(size);
            if self.graph.int(size) == Some(1) {
                formula = self.reshaped(&formula, Reshape::Resize { place, size })?;
            }
        }
        let mut narrow = |id: Id| self.graph.substitute(id, &pairs);
        let axes = formula.axes.iter().copied().map(&mut narrow).collect();
        let formula = Formula { position: narrow(formula.position), value: narrow(formula.value), axes, ..formula };
        Ok(self.simplified(&formula))
    }

    /// The usual one comes first. `plain` has flat positions, and its axes as they are.
    pub(super) fn variants(&mut self, plain: &Formula) -> Result<Vec<Variant>> {
        let usual = self.with_best_axes(plain.clone())?;
        let cases = if self.options.follows_version_1() { Vec::new() } else { self.poor_cases(&usual) };
        let mut others = Vec::new();
        let mut is_left = self.graph.truth(true);
        for bounds in cases {
            let formula = self.within(plain, &bounds)?;
            let most = |axis: Id| self.graph.facts(self.size(axis)).hi;
            if formula.all_axes(self.graph).into_iter().map(most).fold(1, i128::saturating_mul) < FEW_POINTS {
                continue;
            }
            let mut holds = self.graph.truth(true);
            for (variable, [least, greatest]) in &bounds {
                for limit in
                    [term(self.graph, Op::Le, &[least, variable]), term(self.graph, Op::Le, &[variable, greatest])]
                {
                    holds = self.op(Op::And, holds, limit);
                }
            }
            let is_chosen = self.op(Op::And, is_left, holds);
            let fails = self.graph.make(Op::Not, &[holds]);
            is_left = self.op(Op::And, is_left, fails);
            others.push(Variant { formula: self.with_best_axes(formula)?, guard: Some(self.guard(is_chosen)) });
        }
        self.fuses_as_version_1 &= others.is_empty();
        let guard = (!others.is_empty()).then(|| self.guard(is_left));
        Ok([Variant { formula: usual, guard }].into_iter().chain(others).collect())
    }
}
