//! The kernel for a map whose loads run along another axis than its stores: they pass through a square of local memory.

use super::super::Scheduler;
use super::super::action::Part;
use super::super::formula::{Dependence, Formula, length};
use super::check_group;
use upat_engine::{Id, Op, bail};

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
            (axis, self.loads(formula.value).into_iter().filter(turns).take(2).collect::<Vec<_>>())
        };
        (formula.reduction(graph).is_none() && is_long(&last)).then_some(())?;
        (0..last).filter(is_long).map(turned).filter(|found| !found.1.is_empty()).max_by_key(|found| found.1.len())
    }

    pub(super) fn transpose(&mut self, formula: &Formula) -> Option<Id> {
        let ((turned, loads), gpu, mut others) = (self.turned_loads(formula)?, self.gpu(), formula.axes.clone());
        let bytes: i64 = loads.iter().map(|load| self.graph.dtype(*load).bytes().max(4) as i64).sum();
        let side = if check_group(gpu, 32, 32 * 33 * bytes).is_ok() { 32 } else { 16 };
        let usual = [(Part::Tile, side), (Part::Threads, self.group_size())];
        let [side, threads] = self.plan_numbers(formula, usual, |[side, threads]| {
            if !(side..=side * side).contains(&threads) || side * side > 32 * threads {
                bail!("the threads must cover a row of the tile, and have 1 to 32 elements each");
            }
            check_group(gpu, threads, side * (side + 1) * bytes)
        });
        let [columns, rows] = [others.pop()?, others.remove(turned)].map(|axis| self.dimension(&[axis]));
        let batch = self.dimension(&others);
        let grid = [batch.size, self.ceil_div(rows.size, side), self.ceil_div(columns.size, side)];
        Some(self.launch(&grid, threads, |this, group, thread| {
            // One more column keeps the elements of a column in different banks.
            let tiles: Vec<Id> =
                loads.iter().map(|load| this.shared("tile", this.graph.dtype(*load), side * (side + 1))).collect();
            let ([slow, fast], outer, always) =
                (this.divide(thread, side), this.point(&batch, group[0], 1), this.graph.truth(true));
            let slows: Vec<Id> =
                (0..side).step_by((threads / side) as usize).map(|turn| this.with(Op::Add, slow, turn)).collect();
            let element = |this: &mut Self, row: Id, column: Id| {
                let [(first, is_row), (second, is_column)] = [(&rows, group[1], row), (&columns, group[2], column)]
                    .map(|(dimension, block, own)| {
                        let place = this.scaled(block, side, own);
                        this.held_point(dimension, place, 1, side)
                    });
                (
                    [&outer[..], &first, &second].concat(),
                    this.scaled(row, side + 1, column),
                    this.op(Op::And, is_row, is_column),
                )
            };
            for slow in &slows {
                let (point, position, _) = element(this, fast, *slow);
                for (load, tile) in loads.iter().zip(&tiles) {
                    let value = this.replace(*load, &point);
                    this.emit(Op::Store, &[*tile, position, value, always]);
                }
            }
            let version = this.barrier();
            for slow in &slows {
                let (mut point, position, inside) = element(this, *slow, fast);
                point.extend(
                    loads.iter().zip(&tiles).map(|(load, tile)| (*load, this.read_shared(*tile, version, position))),
                );
                let [position, value] = [formula.position, formula.value].map(|root| this.replace(root, &point));
                this.emit(Op::Store, &[formula.buffer, position, value, inside]);
            }
        }))
    }
}
