//! Tables: operands that depend only on constants, and so are packed once, when compiling.
//!
//! A table is one more parameter, in the layout that a stage would have. Its value is a tensor that the runtime
//! computes as it does other constants.

use super::plan::Schedule;
use crate::constants::{Prepared, bytes};
use crate::schedule::Scheduler;
use crate::schedule::formula::{Dependence, Formula, loads, parts, volume};
use crate::schedule::nest::{Block, WHOLE};
use upat_engine::{DType, Graph, Id, Op, Result};

/// Whether a table can take the place of a value, and be no larger than the constants that go into it.
pub fn fits_table(graph: &Graph, value: Id) -> bool {
    let variables = graph.find(value, Op::Var);
    let axes = graph.find(value, Op::Axis);
    let is_fixed = |axis: &Id| graph.int(graph.operands(*axis)[0]).is_some_and(|size| size > 0);
    // The words of a dot product may have twice the bits of their elements.
    let growth = if graph.dtype(value) == DType::U32 { 2 } else { 1 };
    let room: i128 = variables.iter().map(|variable| growth * bytes(graph, *variable)).sum();
    variables.iter().all(|variable| graph.variable(*variable).is_prepared)
        && axes.iter().all(is_fixed)
        && i128::from(volume(graph, &axes)) * graph.dtype(value).bytes() as i128 <= room + room / 4
}

/// Whether the vectors run along an axis of a reduction's results, on which each task starts a new panel.
fn has_whole_panels(formula: &Formula, schedule: &Schedule, vector: usize) -> bool {
    let block = schedule.block[vector];
    (formula.shared..formula.axes.len()).contains(&vector) && (block == WHOLE || block % schedule.tile(vector) == 0)
}

/// A tensor with the value at each point of these axes.
fn at_each_point(graph: &mut Graph, value: Id, axes: &[Id]) -> Id {
    let sizes: Vec<Id> = axes.iter().map(|axis| graph.operands(*axis)[0]).collect();
    let one = graph.index(1);
    let tensor = graph.transform(value, |graph, id, operands| match (graph.op(id), operands) {
        (Op::Axis, &[size]) => {
            let own: Vec<Id> = axes.iter().map(|axis| if *axis == id { size } else { one }).collect();
            let own = graph.list(&own);
            let points = graph.make(Op::Iota, &[size]);
            let points = graph.make(Op::Reshape, &[points, own]);
            graph.broadcast_to(points, &sizes)
        }
        (Op::Load, &[buffer, position, mask, fill]) => {
            let dims = graph.dims(buffer).to_vec();
            let count = graph.product(&dims);
            let count = graph.list(&[count]);
            let flat = graph.make(Op::Reshape, &[buffer, count]);
            let first = graph.index(0);
            let taken = graph.make(Op::Take, &[flat, position, first]);
            graph.apply(Op::Select, &[mask, taken, fill])
        }
        _ => None,
    });
    graph.broadcast_to(tensor, &sizes).expect("each part has all the axes, or none")
}

impl Scheduler<'_> {
    fn whole_sides(&mut self, axes: &[Id]) -> Vec<[Id; 3]> {
        axes.iter().map(|axis| [*axis, self.graph.index(0), self.size(*axis)]).collect()
    }

    /// Makes a table of the buffer of a layout's load. It has `value` at each point of the axes, in their order.
    fn fill_once(&mut self, read: Id, value: Id, axes: &[Id]) -> Id {
        let buffer = self.graph.find(read, Op::Var)[0];
        let value = at_each_point(self.graph, value, axes);
        let table = Prepared::new(self.graph, "table", self.graph.ty(buffer), value);
        self.tables.push(table);
        let read = self.replace(read, &[(buffer, table.param)]);
        self.simple(read)
    }

    /// The parts of a term that tables of panels take the place of, each with its load.
    pub(super) fn constant_panels(
        &mut self,
        term: Id,
        formula: &Formula,
        schedule: &Schedule,
        panel: Block,
    ) -> Result<Vec<(Id, Id)>> {
        let Some(vector) = schedule.vector.filter(|vector| has_whole_panels(formula, schedule, *vector)) else {
            return Ok(Vec::new());
        };
        let graph = &*self.graph;
        let axes = formula.all_axes(graph);
        let dependence = Dependence::new(graph, &axes, &[term]);
        let across_lanes = |root: Id| loads(graph, root).into_iter().filter(|load| dependence.on(*load, vector));
        let mut values = Vec::new();
        if let Some(rows) = schedule.rows {
            for operand in dependence.operands(term, &[vector], &[rows]) {
                if fits_table(graph, operand) {
                    values.push(operand);
                } else if across_lanes(operand).all(|load| fits_table(graph, load)) {
                    // They are widened in registers.
                    values.extend(across_lanes(operand));
                }
            }
        } else {
            values.extend(across_lanes(term).filter(|load| fits_table(graph, *load)));
        }
        values.into_iter().map(|value| Ok((value, self.table_of_panels(value, formula, panel)?))).collect()
    }

    /// A load of `value` from a table in which each panel is one run.
    fn table_of_panels(&mut self, value: Id, formula: &Formula, panel: Block) -> Result<Id> {
        let used = parts(self.graph, value);
        let mut outer = formula.all_axes(self.graph);
        outer.retain(|axis| used.contains(axis) && *axis != panel.axis);
        let terms = outer.split_off(outer.partition_point(|axis| formula.axes.contains(axis)));
        let [outer_sides, term_sides, side] = [&outer[..], &terms, &[panel.axis]].map(|axes| self.whole_sides(axes));
        let [read] = self.built_parts(
            Op::InPanels,
            &[&value, &&outer_sides[..], &&term_sides[..], &side[0], &panel.start, &panel.length],
        )?;

        // The last panel is filled up with the last column.
        let size = self.size(panel.axis);
        let count = self.ceil_div(size, panel.length);
        let width = self.graph.index(panel.length);
        let [number, lane] = [count, width].map(|size| self.axis_like(panel.axis, size));
        let column = self.graph.flat(&[number, lane], &[count, width]);
        let last = self.with(Op::Sub, size, 1);
        let column = self.op(Op::Min, column, last);
        let value = self.replace(value, &[(panel.axis, column)]);
        Ok(self.fill_once(read, value, &[&outer[..], &[number], &terms, &[lane]].concat()))
    }

    /// A load of `value` from a table with those of these axes that it has, if it fits one.
    pub fn table_of_rows(&mut self, value: Id, mut axes: Vec<Id>) -> Result<Option<Id>> {
        if !fits_table(self.graph, value) {
            return Ok(None);
        }
        let used = parts(self.graph, value);
        axes.retain(|axis| used.contains(axis));
        let sides = self.whole_sides(&axes);
        let [read] = self.built_parts(Op::InRows, &[&value, &&sides[..]])?;
        Ok(Some(self.fill_once(read, value, &axes)))
    }

    /// Constants that lie across the lanes are read from tables in which they run along them.
    pub(super) fn turn_constants(&mut self, formula: &Formula, schedule: &Schedule) -> Result<Formula> {
        let Some(vector) = schedule.vector.filter(|_| schedule.rows.is_none()) else { return Ok(formula.clone()) };
        let all = formula.all_axes(self.graph);
        let dependence = Dependence::new(self.graph, &all, &[formula.value]);
        let mut strided = loads(self.graph, formula.value);
        strided.retain(|load| !matches!(dependence.stride(self.graph.operands(*load)[1], vector), Some(0 | 1)));
        if let Some(reduction) = formula.reduction(self.graph).filter(|_| has_whole_panels(formula, schedule, vector)) {
            strided.retain(|load| !self.graph.reaches(reduction.term, *load));
        }
        let mut reads = Vec::new();
        for load in strided {
            let mut axes = all.clone();
            axes.sort_by_key(|axis| *axis == all[vector]);
            reads.extend(self.table_of_rows(load, axes)?.map(|read| (load, read)));
        }
        Ok(Formula { value: self.replace(formula.value, &reads), ..formula.clone() })
    }
}
