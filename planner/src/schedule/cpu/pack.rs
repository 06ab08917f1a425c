//! What a task keeps in private memory: the packed operands of a contraction, and totals between blocks of terms.

use super::plan::Schedule;
use crate::schedule::Scheduler;
use crate::schedule::formula::{Dependence, Formula, Reduction, loads, read};
use crate::schedule::nest::{Block, Kept, Step, WHOLE};
use upat_engine::{Id, Op, Result};

/// An operand of a contraction, and the places of the axes along which it varies.
type Packed = (Id, Vec<usize>);

impl Scheduler<'_> {
    /// The blocks as the rules for layouts take them.
    fn sides(&mut self, blocks: &[Block]) -> Vec<[Id; 3]> {
        blocks.iter().map(|block| [block.axis, block.start, block.extent(self.graph)]).collect()
    }

    /// The formula that stores `value` where `load` reads it.
    fn filling(&mut self, load: Id, value: Id, blocks: &[Block]) -> Formula {
        let [buffer, position, ..] = self.graph.srcs::<4>(load);
        let axes = blocks.iter().map(|block| block.axis).collect();
        Formula { buffer, position: self.simple(position), value, axes, shared: 0 }
    }

    /// Those that vary with the terms, and do not lie in memory as the tile reads them.
    fn operands_to_pack(&self, term: Id, schedule: &Schedule, blocks: &[Block], own: usize) -> Vec<Packed> {
        let Some((vector, rows)) = schedule.vector.zip(schedule.rows) else { return Vec::new() };
        let graph = &*self.graph;
        let last = blocks.len() - 1;
        let axes: Vec<Id> = blocks.iter().map(|block| block.axis).collect();
        let dependence = Dependence::new(graph, &axes, &[term]);
        let axes_of = |operand: Id| -> Vec<usize> {
            (0..=last).filter(|axis| dependence.on(operand, *axis) && !blocks[*axis].is_bound()).collect()
        };
        let stride = |operand: Id, axis: usize| {
            (graph.op(operand) == Op::Load).then(|| dependence.stride(graph.operands(operand)[1], axis))?
        };
        let is_plain_run =
            |operand: Id, axis: usize| stride(operand, axis) == Some(1) && graph.is_true(graph.operands(operand)[2]);
        let mut packed = Vec::new();
        for operand in dependence.operands(term, &[vector], &[rows]) {
            let is_dense = stride(operand, last).is_some_and(|stride| stride.abs() <= schedule.tile(vector));
            let has_table = loads(graph, operand).iter().any(|load| graph.op(graph.operands(*load)[0]) == Op::Padded);
            if !(has_table || is_plain_run(operand, vector) && last == own && is_dense) {
                packed.push((operand, axes_of(operand)));
            }
        }
        for operand in dependence.operands(term, &[rows], &[vector]) {
            if !is_plain_run(operand, last) {
                let mut axes = axes_of(operand);
                axes.sort_by_key(|axis| stride(operand, *axis) == Some(1));
                packed.push((operand, axes));
            }
        }
        packed.retain(|(_, axes)| axes.iter().any(|axis| *axis >= own));
        packed
    }

    /// Stages the operands of a contraction outside the loop over its panels, and gives its term as it then is.
    pub(super) fn pack(
        &mut self,
        loops: &mut Id,
        formula: &Formula,
        schedule: &Schedule,
        blocks: &[Block],
        panel: Block,
    ) -> Result<Id> {
        let term = formula.reduction(self.graph).expect("a contraction has a reduction").term;
        let tables = self.constant_panels(term, formula, schedule, panel)?;
        *loops = self.replace(*loops, &tables);
        let term = self.replace(term, &tables);
        let mut kept = Vec::new();
        for (value, axes) in self.operands_to_pack(term, schedule, blocks, formula.axes.len()) {
            let own: Vec<Block> = axes.iter().map(|axis| blocks[*axis]).collect();
            kept.push(match own.iter().any(|block| block.axis == panel.axis) {
                true => self.pack_panels(value, own, formula, schedule, panel)?,
                false => self.pack_rows(value, &own)?,
            });
        }
        if !kept.is_empty() {
            self.act(loops, Step::Keep(panel.start, &kept))?;
        }
        Ok(self.replace(term, &kept.iter().map(|own| (own.value, own.read)).collect::<Vec<_>>()))
    }

    fn pack_rows(&mut self, value: Id, blocks: &[Block]) -> Result<Kept> {
        let sides = self.sides(blocks);
        let [read] = self.built_parts(Op::InRows, &[&value, &&sides[..]])?;
        let formula = self.filling(read, value, blocks);
        let fill = self.map(&formula, &Schedule::choose(self.graph, self.machine, &formula), blocks, None)?;
        Ok(Kept { value, read: self.simple(read), fill })
    }

    fn pack_panels(
        &mut self,
        value: Id,
        mut blocks: Vec<Block>,
        reader: &Formula,
        schedule: &Schedule,
        panel: Block,
    ) -> Result<Kept> {
        blocks.sort_by_key(|block| block.axis == panel.axis);
        let sides = self.sides(&blocks);
        let vector = blocks.len() - 1;
        let (outer, terms) =
            sides[..vector].split_at(blocks[..vector].partition_point(|block| reader.axes.contains(&block.axis)));
        let [read] =
            self.built_parts(Op::InPanels, &[&value, &outer, &terms, &sides[vector], &panel.start, &panel.length])?;
        let formula = self.filling(read, value, &blocks);
        let mut own = Schedule::along(self.graph, self.machine, &formula, vector, schedule.lanes);
        own.unroll[vector] = panel.length / i64::from(schedule.lanes);
        let fill = self.map(&formula, &own, &blocks, Some(panel))?;
        Ok(Kept { value, read: self.simple(read), fill })
    }

    /// Each block of terms is added to totals in memory, from which a second nest finishes the formula.
    pub(super) fn reduce_in_memory(
        &mut self,
        formula: &Formula,
        schedule: &Schedule,
        mut blocks: Vec<Block>,
        reduction: &Reduction,
    ) -> Result<Id> {
        let first = formula.axes.len();
        let vector = schedule.vector.expect("totals in memory are vectors");
        let own: Vec<Block> = blocks[..first].iter().copied().filter(|block| !block.is_bound()).collect();
        let mut order = own.clone();
        order.sort_by_key(|block| block.axis == formula.axes[vector]);
        let sides = self.sides(&order);
        let [totals] = self.built_parts(Op::InTotals, &[&reduction.id, &&sides[..], &schedule.tile(vector)])?;
        let Formula { buffer, position, .. } = self.filling(totals, reduction.id, &order);

        let mut adding = Formula { buffer, position, value: reduction.id, ..formula.clone() };
        let mut spans = Vec::new();
        let size = blocks[first].end;
        if schedule.block[first] != WHOLE && self.graph.facts(size).hi > schedule.block[first].into() {
            let terms = self.tile_block(blocks[first].axis, schedule.block[first]);
            // With no terms, one block must still write the identity.
            let end = self.with(Op::Max, size, 1);
            spans.push(self.span(terms, end));
            blocks[first] =
                if end == size { terms } else { Block { end: self.graph.make(Op::Min, &[terms.end, size]), ..terms } };
            let total = adding.target(self.graph);
            adding.value = self.built(Op::AfterEarlier, &[&reduction.id, &total, &terms.start])?;
        }
        let added = self.reduce(&adding, schedule, &blocks, reduction)?;
        let added = self.in_turn(&spans, added);

        // The second nest has tiles of its own, for which the buffer is not padded.
        let total = read(self.graph, self.graph.operands(buffer)[0], position);
        let value = self.replace(formula.value, &[(reduction.id, total)]);
        let rest = Formula { value, axes: own.iter().map(|block| block.axis).collect(), shared: 0, ..*formula };
        let finished = self.map(&rest, &Schedule::choose(self.graph, self.machine, &rest), &own, None)?;
        Ok(self.graph.make(Op::Seq, &[added, finished]))
    }
}
