//! The kernel for folds over scores that are never stored. A group takes some rows, and passes over their keys.
//!
//! Each fold is a pass, with the scores of one block of keys staged in registers. So is the last contraction. Where
//! the law of rescaling holds, the rules in `rules/src/loops/softmax.rs` merge the passes.

use super::tiles::{Operand, PADDING, Side, Tile};
use super::{Point, Sharing, check_group, rounded_up};
use crate::schedule::Scheduler;
use crate::schedule::action::Part;
use crate::schedule::formula::{Formula, Reduction};
use crate::schedule::fusion::masks::Past;
use crate::schedule::fusion::online::{Factor, Online};
use crate::schedule::fusion::scores::{Attention, Fold};
use crate::schedule::nest::{Block, Kept, Step, Tail, term};
use upat_engine::{Id, Op, Result, bail};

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
    /// The threads along the rows and the columns, each one's rows, keys and features, and the depth of the scores.
    fn sizes_of_passes(&mut self, attention: &Attention, bytes: i64) -> Option<[i64; 6]> {
        let Attention { first, features, .. } = attention;
        let gpu = self.gpu();
        let check = |[rows, columns, high, wide, deep, depth]: [i64; 6]| -> Result<()> {
            if high * (wide + deep) > 128
                || (rows * high).max(columns * wide) * depth.max(columns * deep / 4) > 32 * rows * columns
            {
                bail!("a thread may have 128 totals, and load 32 elements of an operand at a time");
            }
            let scoring = attention.passes() * first.local_bytes([rows * high, columns * wide], depth);
            let weighing = columns * wide * (rows * high + columns * deep + 2 * PADDING) + rows * columns * high;
            check_group(gpu, rows * columns, scoring + weighing * bytes)
        };
        let rows = (rounded_up(first.sides[0].length) / 4).clamp(4, 16);
        let deep = (rounded_up(features.length) / 16).clamp(1, 8);
        let choices = [
            [rows, 16, 4, 4, deep, 8],
            [rows, 16, 4, 2, deep, 8],
            [rows, 16, 2, 2, deep, 8],
            [4, 16, 4, 1, deep.min(4), 8],
        ];
        let usual = choices.into_iter().find(|numbers| check(*numbers).is_ok())?;
        let parts =
            [Part::RowThreads, Part::ColumnThreads, Part::RowsEach, Part::ColumnsEach, Part::FeaturesEach, Part::Depth];
        Some(self.plan_numbers(&attention.result, std::array::from_fn(|at| (parts[at], usual[at])), check))
    }

    /// None if the device has no room for it.
    pub(super) fn in_passes(&mut self, attention: &Attention) -> Result<Option<Id>> {
        let Attention { first, features, .. } = attention;
        let bytes = self.graph.dtype(attention.second.id).bytes().max(first.widest);
        let Some([down, across, high, wide, deep, depth]) = self.sizes_of_passes(attention, bytes as i64) else {
            return Ok(None);
        };
        self.fuses_as_version_1 &= attention.is_in_version_1;
        let threads = down * across;
        let [row_side, key_side] = self.sides_of_threads([down, across], [high, wide], bytes);
        let [_, feature_side] = self.sides_of_threads([down, across], [high, deep], bytes);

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
        let scoring =
            Tile { blocks: [rows, block], sides: [row_side.clone(), key_side.clone()], threads, depth, matrices: None };
        let operand =
            |&(value, side): &(Id, usize)| self.operand(value, side, [&first.sides[side], &first.terms], &point);
        let operands: Vec<Operand> = first.operands.iter().map(operand).collect();
        let formula = Formula { buffer: score, ..self.over(&attention.scores, &point, &[row, key], inner) };
        let scores = Kept { value: score, read: score, fill: self.contract_in_tiles(&formula, &scoring, &operands)? };

        point.push((attention.score, score));
        point.extend(attention.folds.iter().map(|fold| (fold.variable, self.register("total", fold.variable, &[row]))));
        let mut passes = Passes {
            values: self.operand(attention.values, 1, [features, &first.sides[1]], &point),
            point,
            keys,
            block,
            scores,
            sharing: Sharing { count: across, stride: 1, rows: row, slots: high, threads, buffers: Vec::new() },
            tile: Tile {
                blocks: [rows, columns],
                sides: [row_side, feature_side],
                threads,
                depth: block.length,
                matrices: None,
            },
            key_side,
        };
        let all = match &attention.online {
            Some(online) => self.merged_passes(attention, online, &mut passes)?,
            None => self.separate_passes(attention, &mut passes)?,
        };
        let mut loops = self.graph.make(Op::Seq, &all);
        self.act(&mut loops, Step::KeepInside(block.start, &[passes.scores]))?;
        Ok(Some(term(self.graph, Op::Kernel, &[&threads, &&spans[..], &loops])))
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
            self.bound_chain(&mut loops, &attention.second, keys.axis, 1, block.length)?;
        }
        self.act(&mut loops, Step::Split(*block, Tail::InTurn))?;
        self.spread_tile(&mut loops, tile)?;

        let value = self.replace(factor, &passes.point);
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
