//! The loop nest of one formula on one block: packing, register tiles, and totals that are kept in memory.

use super::Scheduler;
use super::formula::{Dependence, Formula, Reduction, parts};
use super::plan::{Schedule, WHOLE};
use super::sweep::Span;
use super::tile::{Level, Point};
use upat_engine::{DType, Facts, Id, Op};

/// A formula's axes on one block, reduced ones too.
struct Block<'b> {
    formula: &'b Formula,
    schedule: &'b Schedule,
    axes: Vec<Id>,
    spans: Vec<Span>,
    /// Stands for the first point of a tile along the lanes.
    origin: Id,
}

impl Scheduler<'_> {
    pub fn nest(&mut self, formula: &Formula, schedule: &Schedule, spans: &[Span]) {
        let Some(reduction) = formula.reduction(self.graph) else { return self.map(formula, schedule, spans, None) };
        let origin = self.local("origin", DType::Index.into(), Facts::between(0, 1 << 60));
        let spans = spans.iter().copied().chain(reduction.axes.iter().map(|axis| self.whole(*axis))).collect();
        let block = Block { formula, schedule, axes: formula.all_axes(self.graph), spans, origin };
        if schedule.in_memory {
            return self.reduce_in_memory(block, &reduction);
        }
        self.reduce_block(&block, &reduction, |this, point, total| {
            let value = this.at(formula.value, point, &[(reduction.id, total)]);
            this.store(formula.buffer, formula.position, value, point);
        });
    }

    /// A formula without a reduction.
    fn map(&mut self, formula: &Formula, schedule: &Schedule, spans: &[Span], origin: Option<Id>) {
        let mut levels = self.levels(schedule, 0, &formula.axes, spans, formula.value);
        levels.last_mut().into_iter().for_each(|level| level.origin = origin);
        if origin.is_some() {
            // A panel is small, so the order of its loops is free. Those that decide masks go outside the others.
            let (graph, dependence) = (&*self.graph, Dependence::new(self.graph, &formula.axes, &[formula.value]));
            let masks: Vec<Id> =
                parts(graph, formula.value).into_iter().filter(|id| graph.dtype(*id) == DType::Bool).collect();
            let is_free = |axis: usize| masks.iter().all(|mask| !dependence.on(*mask, axis));
            levels.sort_by_key(|level| formula.axes.iter().position(|axis| *axis == level.axis).is_some_and(is_free));
        }
        self.tiles(&levels, &[Point::default()], &mut |this, points| {
            this.store_tile(formula.buffer, formula.position, formula.value, points)
        });
    }

    /// Packs the operands, and hands `finish` the total at each point.
    fn reduce_block(&mut self, block: &Block, reduction: &Reduction, mut finish: impl FnMut(&mut Self, &Point, Id)) {
        let (Block { formula, schedule, spans, .. }, own) = (block, block.formula.axes.len());
        let mut reduction = Reduction { term: self.pack_operands(block, reduction.term), ..reduction.clone() };
        let mut outer: Vec<Level> = self.levels(schedule, 0, &formula.axes, &spans[..own], formula.value);
        let mut inner = self.levels(schedule, own, &reduction.axes, &spans[own..], reduction.term);
        if schedule.rows.is_some() {
            self.merge_packed(&mut reduction, &mut inner);
        }
        if schedule.rows.is_some() {
            // One packed panel serves all the rows before the next is touched.
            outer.rotate_right(1);
            outer[0].origin = Some(block.origin);
        }
        self.tiles(&outer, &[Point::default()], &mut |this, points| {
            let totals = this.reduce(&reduction, &inner, points, schedule.lanes);
            points.iter().zip(totals).for_each(|(point, total)| finish(this, point, total));
        });
    }

    /// Packing makes the terms of a window run on, so that one loop can take them all.
    fn merge_packed(&mut self, reduction: &mut Reduction, levels: &mut Vec<Level>) {
        while let [.., outer, inner] = &levels[..] {
            let (Some(size), 1) =
                (self.graph.int(inner.span.size).map(|size| size as i64), outer.tiling.unroll * inner.tiling.unroll)
            else {
                return;
            };
            let (zero, joint) =
                (self.graph.index(0), self.graph.flat(&[outer.axis, inner.axis], &[inner.span.size; 2]));
            let joined = self.replace(reduction.term, &[(outer.axis, zero), (inner.axis, joint)]);
            if self.simple(joined) != self.simple(reduction.term) {
                return;
            }
            let [start, end, whole] =
                [outer.span.start, outer.span.end, outer.span.size].map(|bound| self.with(Op::Mul, bound, size));
            let axis = self.axis_like(inner.axis, whole);
            reduction.term = self.replace(reduction.term, &[(outer.axis, zero), (inner.axis, axis)]);
            let merged = Level {
                axis,
                span: Span { start, end, size: whole, block: outer.span.block.saturating_mul(size) },
                ..inner.clone()
            };
            levels.splice(levels.len() - 2.., [merged]);
        }
    }

    fn reduce_in_memory(&mut self, mut block: Block, reduction: &Reduction) {
        let (formula, schedule, own) = (block.formula, block.schedule, block.formula.axes.len());
        let vector = schedule.vector.expect("totals in memory are vectors");
        let order: Vec<usize> = (0..own).filter(|axis| *axis != vector).chain([vector]).collect();
        let (totals, position) = self.buffer_over("totals", reduction.id, &block, &order, Some(schedule.tile(vector)));
        self.padded.insert(totals);
        let (identity, whole) = (self.identity(reduction, 1), block.spans[own]);
        // The size of a chunk of a split reduction depends on which chunk it is, and a block has only one.
        let chunks: Vec<(Id, Id)> =
            formula.axes.iter().zip(&block.spans).map(|(axis, span)| (*axis, span.start)).collect();
        let size = self.replace(whole.size, &chunks);
        let (size, step) = (self.simple(size), schedule.block[own]);
        // With no terms, one turn must still write the identity.
        let turns = Span { end: self.with(Op::Max, size, 1), size, ..whole };
        self.each_block(turns, step, Vec::new(), &mut |this, span, carried| {
            block.spans[own] =
                if span.block == WHOLE { Span { end: size, ..span } } else { this.span(size, span.start, span.block) };
            block.spans[own].end = if this.graph.facts(size).lo > 0 {
                block.spans[own].end
            } else {
                this.op(Op::Min, block.spans[own].end, size)
            };
            let (version, is_later) = (this.fence(), this.op(Op::Lt, whole.start, span.start));
            let buffer = this.graph.make(Op::After, &[totals, version]);
            let earlier = this.graph.make(Op::Load, &[buffer, position, is_later, identity]);
            this.reduce_block(&block, reduction, |this, point, mut total| {
                if span.block != WHOLE {
                    let earlier = this.at(earlier, point, &[]);
                    total = this.graph.make(reduction.op, &[earlier, total]);
                }
                this.store(totals, position, total, point);
            });
            carried
        });
        let total = self.read(totals, position);
        let rest = Formula { value: self.replace(formula.value, &[(reduction.id, total)]), ..formula.clone() };
        self.padded.remove(&totals);
        self.map(&rest, &Schedule::choose(self.graph, self.machine, &rest), &block.spans[..own], None);
    }

    /// A private buffer with an element for each point of these axes in a block, and the position of that point.
    fn buffer_over(&mut self, name: &str, value: Id, block: &Block, axes: &[usize], row: Option<i64>) -> (Id, Id) {
        let (coordinates, mut sizes) = self.coordinates(block, axes);
        if let Some((last, tile)) = sizes.last_mut().zip(row) {
            let tiles = self.ceil_div(*last, tile);
            *last = self.with(Op::Mul, tiles, tile);
        }
        let position = self.graph.flat(&coordinates, &sizes);
        (self.private(name, value, &sizes), self.simple(position))
    }

    fn coordinates(&mut self, block: &Block, axes: &[usize]) -> (Vec<Id>, Vec<Id>) {
        axes.iter()
            .map(|axis| {
                (self.op(Op::Sub, block.axes[*axis], block.spans[*axis].start), block.spans[*axis].extent(self.graph))
            })
            .unzip()
    }

    /// A load of what the statements so far have stored.
    fn read(&mut self, buffer: Id, position: Id) -> Id {
        let (version, always, fill) =
            (self.fence(), self.graph.truth(true), self.graph.bits(self.graph.dtype(buffer).into(), 0));
        let buffer = self.graph.make(Op::After, &[buffer, version]);
        self.graph.make(Op::Load, &[buffer, position, always, fill])
    }

    /// The term of a contraction, with its operands read from the buffers that this packs them into.
    fn pack_operands(&mut self, block: &Block, term: Id) -> Id {
        let Some((vector, rows)) = block.schedule.vector.zip(block.schedule.rows) else { return term };
        let (graph, own, last) = (&*self.graph, block.formula.axes.len(), block.axes.len() - 1);
        let dependence = Dependence::new(graph, &block.axes, &[term]);
        let axes_of = |operand: Id| -> Vec<usize> { (0..=last).filter(|axis| dependence.on(operand, *axis)).collect() };
        let runs_on = |operand: Id, axis: usize| {
            graph.op(operand) == Op::Load && dependence.stride(graph.operands(operand)[1], axis) == Some(1)
        };
        let mut operands: Vec<(Id, Vec<usize>)> =
            dependence.operands(term, &[vector], &[rows]).into_iter().map(|id| (id, axes_of(id))).collect();
        // An operand that has the layout of a panel already needs no packing.
        let is_panel = |operand: Id| {
            runs_on(operand, vector)
                && graph.is_true(graph.operands(operand)[2])
                && last == own
                && dependence
                    .stride(graph.operands(operand)[1], last)
                    .is_some_and(|stride| stride.abs() <= block.schedule.tile(vector))
        };
        operands.retain(|(operand, _)| !is_panel(*operand));
        // Rows that run on in memory are read where they lie.
        for operand in dependence.operands(term, &[rows], &[vector]) {
            if !runs_on(operand, last) || !graph.is_true(graph.operands(operand)[2]) {
                let mut axes = axes_of(operand);
                axes.sort_by_key(|axis| runs_on(operand, *axis));
                operands.push((operand, axes));
            }
        }
        operands.retain(|(_, axes)| axes.iter().any(|axis| *axis >= own));
        let pack = |(operand, axes): (Id, Vec<usize>)| {
            (
                operand,
                if axes.contains(&vector) {
                    self.pack_panels(block, operand, axes, vector)
                } else {
                    self.pack_rows(block, operand, &axes)
                },
            )
        };
        let packed: Vec<(Id, Id)> = operands.into_iter().map(pack).collect();
        self.replace(term, &packed)
    }

    fn part(block: &Block, buffer: Id, position: Id, value: Id, axes: &[usize]) -> (Formula, Vec<Span>) {
        let (axes, spans) = axes.iter().map(|axis| (block.axes[*axis], block.spans[*axis])).unzip();
        (Formula { buffer, position, value, axes, shared: 0 }, spans)
    }

    fn pack_rows(&mut self, block: &Block, operand: Id, axes: &[usize]) -> Id {
        let (buffer, position) = self.buffer_over("packed", operand, block, axes, None);
        let (formula, spans) = Self::part(block, buffer, position, operand, axes);
        self.map(&formula, &Schedule::choose(self.graph, self.machine, &formula), &spans, None);
        self.read(buffer, position)
    }

    /// Packs an operand so that the vectors of one register tile follow each other, term after term.
    fn pack_panels(&mut self, block: &Block, operand: Id, mut axes: Vec<usize>, vector: usize) -> Id {
        axes.retain(|axis| *axis != vector);
        let (tile, span) = (block.schedule.tile(vector), block.spans[vector]);
        let (outer, terms) = axes.split_at(axes.partition_point(|axis| *axis < block.formula.axes.len()));
        let ((mut panel, mut sizes), (term, depths)) = (self.coordinates(block, outer), self.coordinates(block, terms));
        let (extent, width) = (span.extent(self.graph), self.graph.index(tile));
        let tiles = self.ceil_div(extent, tile);
        panel.push(self.op(Op::Sub, block.origin, span.start));
        sizes.push(self.with(Op::Mul, tiles, tile));
        let depth =
            depths.iter().copied().reduce(|a, b| self.op(Op::Mul, a, b)).expect("it varies with a reduced axis");
        let (panel, term, lane) = (
            self.graph.flat(&panel, &sizes),
            self.graph.flat(&term, &depths),
            self.op(Op::Sub, block.axes[vector], block.origin),
        );
        let inside = self.graph.flat(&[term, lane], &[depth, width]);
        let position = self.graph.flat(&[panel, inside], &[depth, depth]);
        let (buffer, position) =
            (self.private("packed", operand, &[&sizes[..], &[depth]].concat()), self.simple(position));
        self.padded.insert(buffer);

        axes.push(vector);
        let (formula, spans) = Self::part(block, buffer, position, operand, &axes);
        let mut schedule = Schedule::along(self.graph, self.machine, &formula, axes.len() - 1, block.schedule.lanes);
        schedule.unroll[axes.len() - 1] = block.schedule.unroll[vector];
        self.map(&formula, &schedule, &spans, Some(block.origin));
        self.read(buffer, position)
    }
}
