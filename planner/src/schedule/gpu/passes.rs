//! The kernel for folds over scores that are never stored. A group takes some rows, and passes over their keys.
//!
//! Each fold is a pass, with the scores of one block of keys staged in registers. So is the last contraction. Where
//! the law of rescaling holds, the rules in `rules/src/loops/softmax.rs` merge the passes.

use super::attention::Cover;
use super::matrices::{Product, digits_of};
use super::tiles::{Operand, PADDING, Side, Tile};
use super::{Point, Sharing};
use crate::schedule::Scheduler;
use crate::schedule::formula::{Formula, Reduction};
use crate::schedule::fusion::masks::Past;
use crate::schedule::fusion::online::{Factor, Online};
use crate::schedule::fusion::scores::{Attention, Fold};
use crate::schedule::nest::{Block, Digit, Kept, Step, Tail, term};
use upat_engine::{Id, Op, Result};

/// What the passes of one kernel share.
struct Passes {
    /// The values of the formulas' axes, and the registers for a score and for each fold's total.
    point: Point,
    /// The keys in view, one block of them, and how threads cover that.
    keys: Block,
    block: Block,
    key_side: Side,
    /// Computes the scores of a block.
    scores: Kept,
    sharing: Sharing,
    /// The tile of the last contraction, and its operand that is in memory.
    tile: Tile,
    values: Operand,
}

impl Scheduler<'_> {
    /// None if separate kernels should do it.
    pub(super) fn in_passes(&mut self, attention: &Attention) -> Result<Option<Id>> {
        let Attention { first, features, .. } = attention;
        if self.should_split_keys(attention) {
            self.fuses_as_version_1 = false;
            return Ok(None);
        }
        let Some(Cover { sides: [row_side, key_side, feature_side], threads, depth, sharing, matrices }) =
            self.cover_of_attention(attention)
        else {
            return Ok(None);
        };
        self.fuses_as_version_1 &= attention.is_in_version_1;
        let [of_scores, of_results] = matrices.map_or([None, None], |both| both.map(Some));

        let mut point = Point::new();
        let dimensions = [&first.batch, &first.sides[0], features, &first.sides[1], &first.terms];
        let [batch, row, feature, key, inner] = self.one_axis_each(dimensions, &mut point)?;
        let mut spans = Vec::new();
        self.bind(batch, &mut spans);
        let rows = self.cut(row, row_side.extent, &mut spans);
        let columns = self.cut(feature, feature_side.extent, &mut spans);
        let keys = Block { end: self.keys_in_view(attention, &point, rows, key_side.extent), ..self.whole(key) };
        let block = self.tile_block(key, key_side.extent);

        let score = self.register("score", attention.score, &[row, key]);
        let scoring = Tile {
            blocks: [rows, block],
            sides: [row_side.clone(), key_side.clone()],
            threads,
            depth,
            matrices: of_scores,
        };
        let dimensions = |side: usize| [&first.sides[side], &first.terms];
        let mut prologue = Vec::new();
        let (operands, values) = match &attention.products {
            Some([Product { factors: [queries, keys], .. }, Product { factors: [_, values], .. }]) => {
                let mut queries = self.operand(*queries, 0, dimensions(0), &point);
                prologue.push(self.hold_queries(&scoring, &mut queries, inner)?);
                let keys = self.copied_operand(*keys, 1, dimensions(1), [key, inner], &point);
                (
                    vec![queries, keys],
                    self.copied_operand(*values, 1, [features, &first.sides[1]], [feature, key], &point),
                )
            }
            None => {
                let operand = |&(value, side): &(Id, usize)| self.operand(value, side, dimensions(side), &point);
                let operands = first.operands.iter().map(operand).collect();
                (operands, self.operand(attention.values, 1, [features, &first.sides[1]], &point))
            }
        };
        let formula = Formula { buffer: score, ..self.over(&attention.scores, &point, &[row, key], inner) };
        let scores = Kept { value: score, read: score, fill: self.contract_in_tiles(&formula, &scoring, &operands)? };

        point.push((attention.score, score));
        point.extend(attention.folds.iter().map(|fold| (fold.variable, self.register("total", fold.variable, &[row]))));
        let [count, stride, slots] = sharing;
        let mut passes = Passes {
            values,
            point,
            keys,
            block,
            scores,
            sharing: Sharing { count, stride, rows: row, slots, threads, buffers: Vec::new() },
            tile: Tile {
                blocks: [rows, columns],
                sides: [row_side, feature_side],
                threads,
                depth: block.length,
                matrices: of_results,
            },
            key_side,
        };
        let all = match &attention.online {
            Some(online) => self.merged_passes(attention, online, &mut passes)?,
            None => self.separate_passes(attention, &mut passes)?,
        };
        let mut loops = self.graph.make(Op::Seq, &all);
        self.act(&mut loops, Step::KeepInside(block.start, &[passes.scores]))?;
        if !prologue.is_empty() {
            loops = self.graph.make(Op::Seq, &[&prologue[..], &[loops]].concat());
        }
        Ok(Some(term(self.graph, Op::Kernel, &[&threads, &&spans[..], &loops])))
    }

    /// The statements by which threads take their queries into registers, for all the passes.
    fn hold_queries(&mut self, tile: &Tile, queries: &mut Operand, terms: Id) -> Result<Id> {
        let unit = tile.matrices.as_ref().expect("only an instruction reads them").unit;
        let [rows, _] = tile.blocks;
        let [row_end, term_end] = [rows.axis, terms].map(|axis| self.size(axis));
        let steps = Digit::Unrolled(tile.depth / unit.sizes[2]);
        let mut digits = [vec![steps], digits_of(&unit.operands[0].place[1])].concat();
        if !queries.is_along_terms {
            digits = Side { extent: tile.depth, digits }.in_scalars();
        }
        let row_digits = tile.sides[0].in_scalars();
        let down =
            term(self.graph, Op::List, &[&rows.axis, &rows.start, &row_end, &tile.sides[0].extent, &&row_digits[..]]);
        let across = term(self.graph, Op::List, &[&terms, &term_end, &tile.depth, &&digits[..]]);
        let [register, fill] = self.built_parts(Op::InFragments, &[&queries.value, &down, &across])?;
        queries.held = Some(register);
        Ok(fill)
    }

    /// The weights as the matrix instruction reads them from registers: narrow, and 0 past the ends.
    fn weights_in_registers(&mut self, factor: Id, passes: &Passes) -> Result<Id> {
        let dtype = self.graph.dtype(passes.values.value);
        let narrow = match *self.graph.operands(factor) {
            [narrow] if self.graph.op(factor) == Op::Cast && self.graph.dtype(narrow) == dtype => narrow,
            _ => self.graph.cast(factor, dtype),
        };
        let sides =
            [(passes.tile.blocks[0].axis, passes.tile.sides[0].extent), (passes.keys.axis, passes.block.length)];
        let sides = sides.map(|(axis, extent)| {
            let end = self.size(axis);
            term(self.graph, Op::List, &[&axis, &end, &extent])
        });
        self.built(Op::ZeroPast, &[&narrow, &sides[0], &sides[1]])
    }

    /// How many keys a block of rows can see, in whole tiles.
    fn keys_in_view(&mut self, attention: &Attention, point: &Point, rows: Block, tile: i64) -> Id {
        let [own, keys] = &attention.first.sides;
        let may_skip = attention.online.as_ref().is_some_and(|online| online.vanishes && online.weighs_values());
        let (&[row], &[key], true) = (&own.axes[..], &keys.axes[..], may_skip) else { return keys.size };
        let batch: Point = point.iter().copied().filter(|pair| attention.first.batch.axes.contains(&pair.0)).collect();
        let ends = self.first_and_last(rows).map(|end| [&batch[..], &[(row, end)]].concat());
        let Some((Past::Lowest, visible)) = self.visible(attention.scores.value, key, [&ends[0], &ends[1]]) else {
            return keys.size;
        };
        let visible = self.rounded_up_to(visible, tile);
        self.op(Op::Min, visible, keys.size)
    }

    /// A reduction like this one, of another term, along the keys.
    fn along_keys(&mut self, like: &Reduction, summed: Id, passes: &Passes) -> Id {
        let summed = self.replace(summed, &passes.point);
        term(self.graph, self.graph.op(like.id), &[&summed, &[passes.keys.axis]])
    }

    /// The pass that sets a register to `value`, which has a reduction along the keys.
    fn row_pass(&mut self, register: Id, value: Id, passes: &mut Passes, is_separate: bool) -> Result<Id> {
        let [rows, _] = passes.tile.blocks;
        let key = passes.keys.axis;
        let formula = Formula { buffer: register, position: Id::NONE, value, axes: vec![rows.axis], shared: 0 };
        let reduction = formula.reduction(self.graph).expect("a fold has a reduction");
        let mut loops = self.loops(&formula, &[rows, passes.keys])?;
        self.share_terms(&mut loops, key, &mut passes.sharing)?;
        if is_separate {
            self.bound_chain(&mut loops, &reduction, key, passes.sharing.count, passes.block.length)?;
        }
        self.act(&mut loops, Step::Split(passes.block, Tail::InTurn))?;
        self.act(&mut loops, Step::Spread(rows.axis, &passes.tile.sides[0].in_scalars()))?;
        self.act(&mut loops, Step::Spread(key, &passes.key_side.digits))?;
        Ok(loops)
    }

    /// The pass of the last contraction, by this factor. `finish` gives what stands for its total in the result.
    fn weighing_pass(
        &mut self,
        attention: &Attention,
        factor: Id,
        passes: &Passes,
        is_separate: bool,
        finish: impl FnOnce(&mut Self, Id) -> Result<Id>,
    ) -> Result<Id> {
        let Passes { tile, keys, block, .. } = passes;
        let [rows, columns] = tile.blocks;
        let product = self.graph.make(Op::Mul, &[factor, attention.values]);
        let total = self.along_keys(&attention.second, product, passes);
        let point = [passes.point.clone(), vec![(attention.second.id, finish(self, total)?)]].concat();
        let [position, value] =
            [attention.result.position, attention.result.value].map(|root| self.replace(root, &point));
        let formula = Formula { position, value, axes: vec![rows.axis, columns.axis], ..attention.result };
        let mut loops = self.loops(&formula, &[rows, columns, *keys])?;
        if is_separate {
            let at_once = tile.matrices.as_ref().map_or(1, |matrices| matrices.unit.sizes[2]);
            self.bound_chain(&mut loops, &attention.second, keys.axis, at_once, block.length)?;
        }
        self.act(&mut loops, Step::Split(*block, Tail::InTurn))?;
        self.spread_tile(&mut loops, tile)?;

        let value = self.replace(factor, &passes.point);
        if let Some(matrices) = &tile.matrices {
            let values = self.stage(tile, &passes.values, *block, 1)?;
            self.act(&mut loops, Step::KeepInGroup(keys.axis, &[values]))?;
            let weights = self.weights_in_registers(value, passes)?;
            let reads = [(weights, None), (values.read, Some(self.layout(tile, &passes.values)))];
            self.use_matrices(&mut loops, matrices, *block, reads, total)?;
            self.widen_stores(&mut loops, tile, &formula)?;
            return Ok(loops);
        }
        let stride = tile.sides[0].extent + PADDING;
        let down = term(self.graph, Op::List, &[&rows, &1, &&tile.sides[0].in_scalars()[..]]);
        let across = term(self.graph, Op::List, &[block, &stride, &&passes.key_side.digits[..]]);
        let [read, fill] = self.built_parts(Op::HandedOver, &[&value, &down, &across, &(block.length * stride)])?;
        let kept = [self.stage(tile, &passes.values, *block, 1)?, Kept { value, read, fill }];
        self.act(&mut loops, Step::KeepInGroup(keys.axis, &kept))?;
        self.hold_rows(&mut loops, tile, keys.axis, &[read])?;
        Ok(loops)
    }

    fn separate_passes(&mut self, attention: &Attention, passes: &mut Passes) -> Result<Vec<Id>> {
        let mut all = Vec::new();
        for Fold { variable, reduction } in &attention.folds {
            let register = self.replace(*variable, &passes.point);
            let total = self.along_keys(reduction, reduction.term, passes);
            all.push(self.row_pass(register, total, passes, true)?);
        }
        all.push(self.weighing_pass(attention, attention.factor, passes, true, |_, total| Ok(total))?);
        Ok(all)
    }

    /// Merges a later pass into the one so far, whose maximum it reads.
    fn merge_pass(&mut self, earlier: Id, later: Id, scale: Id, tile: &Tile, sides: usize) -> Result<Id> {
        let mut loops = self.graph.make(Op::Seq, &[earlier, later]);
        self.act(&mut loops, Step::Rescaled { scale, blocks: &tile.blocks[..sides] })?;
        match sides {
            1 => self.act(&mut loops, Step::Spread(tile.blocks[0].axis, &tile.sides[0].in_scalars()))?,
            _ => self.spread_tile(&mut loops, tile)?,
        }
        Ok(loops)
    }

    /// The online softmax: totals are kept against the maximum so far.
    fn merged_passes(&mut self, attention: &Attention, online: &Online, passes: &mut Passes) -> Result<Vec<Id>> {
        let [rows, _] = passes.tile.blocks;
        let [most, sum] = [online.most, online.sum].map(|variable| self.replace(variable, &passes.point));
        let lowest = self.float(most, f64::NEG_INFINITY);
        let old = self.register("old", most, &[rows.axis]);
        let weight = self.replace(online.weight, &passes.point);
        let vanishes = self.graph.truth(online.vanishes);
        let [weight, scale] =
            self.built_parts(Op::OnlineTerms, &[&weight, &passes.scores.value, &most, &old, &vanishes])?;

        let greatest = self.along_keys(&attention.folds[0].reduction, attention.score, passes);
        let greatest = self.graph.make(Op::Max, &[most, greatest]);
        let mut loops = self.row_pass(most, greatest, passes, false)?;
        self.act(&mut loops, Step::Running { most, old, first: lowest, rows })?;

        let zero = self.graph.index(0);
        let has_keys = self.op(Op::Lt, zero, self.size(passes.keys.axis));
        let total = self.along_keys(&attention.folds[1].reduction, weight, passes);
        let [total, _] = self.built_parts(Op::OnlineTotals, &[&total, &sum, &most, &has_keys])?;
        let summing = self.row_pass(sum, total, passes, false)?;
        loops = self.merge_pass(loops, summing, scale, &passes.tile, 1)?;
        if !online.weighs_values() {
            return Ok(vec![
                loops,
                self.weighing_pass(attention, attention.factor, passes, true, |_, total| Ok(total))?,
            ]);
        }
        let weighing = self.weighing_pass(attention, weight, passes, false, |this, total| {
            let [total, share] = this.built_parts(Op::OnlineTotals, &[&total, &sum, &most, &has_keys])?;
            Ok(if online.factor == Factor::Share { share } else { total })
        })?;
        Ok(vec![self.merge_pass(loops, weighing, scale, &passes.tile, 2)?])
    }
}
