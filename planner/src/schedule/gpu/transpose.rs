//! The kernel for a map whose loads run along another axis than its stores: they pass through a square of local memory.

use super::layouts::NO_SWIZZLE;
use super::{check_group, runs};
use crate::schedule::Scheduler;
use crate::schedule::action::Part;
use crate::schedule::formula::{Dependence, Formula, length, loads};
use crate::schedule::nest::{Kept, Step, term};
use upat_engine::{Id, Op, Result, bail};

/// Along a shorter axis a tile would be mostly empty.
const SHORTEST: i64 = 8;

impl Scheduler<'_> {
    /// An axis, and the loads that run along it but are far apart along the last.
    fn turned_loads(&self, formula: &Formula) -> Option<(usize, Vec<Id>)> {
        let (graph, last) = (&*self.graph, formula.axes.len().checked_sub(1)?);
        let (dependence, is_long) = (Dependence::new(graph, &formula.axes, &[formula.value]), |axis: &usize| {
            length(graph, formula.axes[*axis]) >= SHORTEST
        });
        let turned = |axis: usize| {
            let stride =
                |load: &Id, axis: usize| dependence.stride(graph.operands(*load)[1], axis).map(i64::saturating_abs);
            let turns = |load: &Id| stride(load, axis) == Some(1) && stride(load, last).is_none_or(|stride| stride > 2);
            (axis, loads(graph, formula.value).into_iter().filter(turns).take(2).collect::<Vec<_>>())
        };
        (formula.reduction(graph).is_none() && is_long(&last)).then_some(())?;
        (0..last).filter(is_long).map(turned).filter(|found| !found.1.is_empty()).max_by_key(|found| found.1.len())
    }

    pub(super) fn transpose(&mut self, formula: &Formula) -> Result<Option<Id>> {
        let Some((turned, loads)) = self.turned_loads(formula) else { return Ok(None) };
        let gpu = self.gpu();
        let bytes: i64 = loads.iter().map(|load| self.graph.dtype(*load).bytes().max(4) as i64).sum();
        let side = if check_group(gpu, 32, 32 * 33 * bytes).is_ok() { 32 } else { 16 };
        let usual = [(Part::Tile, side), (Part::Threads, self.group_size())];
        let [side, threads] = self.plan_numbers(formula, usual, |[side, threads]| {
            if !(side..=side * side).contains(&threads) || side * side > 32 * threads {
                bail!("the threads must cover a row of the tile, and have 1 to 32 elements each");
            }
            check_group(gpu, threads, side * (side + 1) * bytes)
        });
        let mut others = formula.axes.clone();
        let axes = [others.remove(turned), others.remove(others.len() - 1)];
        let mut point = Vec::new();
        let mut spans = Vec::new();
        let batch = self.dimension(&others);
        let batch = self.one_axis(&batch, &mut point)?;
        self.bind(batch, &mut spans);
        let [rows, columns] = axes.map(|axis| self.cut(axis, side, &mut spans));
        let formula = self.over(formula, &point, &axes, Id::NONE);

        // Neighbouring threads read along the rows, and write along the columns.
        let slow = runs(side * side / threads, threads / side, side, 1);
        let fast = runs(1, side, 1, 1);
        let ends = axes.map(|axis| self.size(axis));
        // One more column keeps the elements of a column in different banks.
        let along = term(self.graph, Op::List, &[&rows.axis, &rows.start, &ends[0], &side, &(side + 1), &fast]);
        let across = term(self.graph, Op::List, &[&columns.axis, &columns.start, &ends[1], &side, &1, &slow]);
        let mut kept = Vec::new();
        for load in loads {
            let value = self.replace(load, &point);
            let [read, fill] =
                self.built_parts(Op::InGroupTile, &[&value, &across, &along, &0, &(side * (side + 1)), &NO_SWIZZLE])?;
            kept.push(Kept { value, read, fill });
        }
        let mut loops = self.loops(&formula, &[rows, columns])?;
        self.act(&mut loops, Step::KeepInGroup(rows.axis, &kept))?;
        self.act(&mut loops, Step::Spread(columns.axis, &fast))?;
        self.act(&mut loops, Step::Spread(rows.axis, &slow))?;
        Ok(Some(term(self.graph, Op::Kernel, &[&threads, &&spans[..], &loops])))
    }
}
