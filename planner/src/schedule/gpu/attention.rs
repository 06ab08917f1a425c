//! The kernel for a softmax between two contractions. It takes the scores a tile at a time and never stores them.
//!
//! Each row keeps its greatest score so far. When that grows, what has been added up is scaled down to suit it.

use super::super::Scheduler;
use super::super::formula::{Formula, Reduction, parts};
use super::super::skip::Past;
use super::chain::Lifetime;
use super::contract::Contraction;
use super::tiles::{PADDING, Side, Tile};
use super::{Dimension, Point, check_group, rounded_up};
use upat_engine::{Facts, Id, Math, Op, Result, bail};

/// All its formulas are over the axes of the softmax.
pub(super) struct Attention {
    scores: Formula,
    first: Contraction,
    /// The variables for a row's greatest score, and for the sum of its weights.
    most: Id,
    sum: Id,
    result: Formula,
    second: Reduction,
    /// The operand that the weights multiply, and the axes that only it has.
    values: Id,
    features: Dimension,
    /// Whether the weights are divided by their sum.
    divides: bool,
}

impl<'a> Scheduler<'a> {
    /// The attention that the first of `defines` starts, and how many it takes.
    pub(super) fn find_attention(&mut self, defines: &[Id], lifetime: Lifetime<'_, 'a>) -> Option<(usize, Attention)> {
        let [scores, coordinates, _] = self.graph.srcs(defines[0]);
        let &[_, _, greatest] = self.graph.operands(*defines.get(1)?) else { return None };
        (self.math > Math::Strict && self.graph.op(greatest) == Op::ReduceMax && self.graph.dtype(scores).is_float())
            .then_some(())?;
        let chain = self.find_chain(&defines[1..], &|_, _| None)?;
        let count = chain.steps.len() + 2;
        let (result, tensors) = (
            self.follow(&chain, *defines.get(count - 1)?)?.formula,
            chain.steps.iter().map(|step| step.formula.buffer),
        );
        tensors.chain([scores]).all(|tensor| lifetime(self, tensor).is_some_and(|end| end <= count)).then_some(())?;
        let &[most, sum] = &chain.steps.iter().filter(|step| step.variable.is_some()).collect::<Vec<_>>()[..] else {
            return None;
        };

        // The scores must be read as they lie, each once.
        let (read, mut axes) = (self.graph.operands(greatest)[0], most.formula.all_axes(self.graph));
        (self.graph.op(read) == Op::At && self.graph.operands(read)[0] == scores).then_some(())?;
        let mut places = self.graph.operands(self.graph.operands(read)[1]).to_vec();
        let pairs: Point = self.graph.operands(coordinates).iter().copied().zip(places.clone()).collect();
        places.sort();
        axes.sort();
        (places == axes && pairs.iter().all(|pair| self.size(pair.0) == self.size(pair.1))).then_some(())?;
        let (largest, mut pairs) = (most.formula.reduction(self.graph)?, pairs);
        let inner = self.flatten(defines[0], 0, &[]).reduction(self.graph)?.axes;
        pairs.extend(inner.into_iter().map(|axis| (axis, self.axis_like(axis, self.size(axis)))).collect::<Vec<_>>());
        let define = self.replace(defines[0], &pairs);
        let formula = self.flatten(define, 0, &[]);
        let mut first = self.contraction(&formula)?;
        if first.sides[0].axes == largest.axes {
            first.sides.reverse();
            first.bytes.reverse();
            first.operands.iter_mut().for_each(|operand| operand.1 = 1 - operand.1);
        }

        let (most, total, sum) = (most.variable?, sum.formula.value, sum.variable?);
        let shifted = self.graph.apply(Op::Sub, &[largest.term, most])?;
        let weight = self.graph.make(Op::Exp, &[shifted]);
        let (share, second) = (self.graph.apply(Op::Div, &[weight, sum])?, result.reduction(self.graph)?);
        (self.graph.op(total) == Op::ReduceAdd && self.graph.operands(total)[0] == weight).then_some(())?;
        (first.sides[1].axes == largest.axes
            && second.axes == largest.axes
            && second.op == Op::Add
            && self.graph.op(second.term) == Op::Mul)
            .then_some(())?;
        let [a, b] = self.graph.srcs(second.term);
        let (factor, values) = [(a, b), (b, a)].into_iter().find(|pair| [weight, share].contains(&pair.0))?;
        let (own, rest) = (parts(self.graph, values), self.replace(result.value, &[(second.id, sum)]));
        first.sides[0].axes.iter().chain([&most, &sum, &scores]).all(|other| !own.contains(other)).then_some(())?;
        let features: Vec<Id> = result.axes.iter().copied().filter(|axis| !axes.contains(axis)).collect();
        (!self.graph.reaches(rest, scores)
            && result.axes.len() + 1 == axes.len() + features.len()
            && self.has_room_for([&formula, &result]))
        .then_some(())?;
        Some((
            count,
            Attention {
                scores: formula,
                first,
                most,
                sum,
                result,
                second,
                values,
                features: self.dimension(&features),
                divides: factor == share,
            },
        ))
    }

    /// The launch for an attention that the first of `defines` starts, and how many of them it takes.
    pub(super) fn attention(&mut self, defines: &[Id], lifetime: Lifetime<'_, 'a>) -> Option<(usize, Id)> {
        let ((count, attention), gpu) = (self.find_attention(defines, lifetime)?, self.gpu());
        let (Attention { first, features, .. }, bytes) =
            (&attention, self.graph.dtype(attention.sum).bytes().max(attention.first.widest) as i64);
        let check = |[rows, columns, high, wide, deep, depth]: [i64; 6]| -> Result<()> {
            if high * (wide + deep) > 128
                || (rows * high).max(columns * wide) * depth.max(columns * deep / 4) > 32 * rows * columns
            {
                bail!("a thread may have 128 totals, and load 32 elements of an operand at a time");
            }
            let second = columns * wide * (rows * high + columns * deep + 2 * PADDING) + rows * columns * high;
            check_group(gpu, rows * columns, first.local_bytes([rows * high, columns * wide], depth) + second * bytes)
        };
        let (rows, deep) =
            ((rounded_up(first.sides[0].length) / 4).clamp(4, 16), (rounded_up(features.length) / 16).clamp(1, 8));
        let choices = [
            [rows, 16, 4, 4, deep, 8],
            [rows, 16, 4, 2, deep, 8],
            [rows, 16, 2, 2, deep, 8],
            [4, 16, 4, 1, deep.min(4), 8],
        ];
        let usual = choices.into_iter().find(|numbers| check(*numbers).is_ok())?;
        let names = ["row threads", "column threads", "rows each", "columns each", "features each", "depth"];
        let [rows, columns, high, wide, deep, depth] =
            self.plan_numbers(&attention.result, std::array::from_fn(|at| (names[at], usual[at])), check);
        let grid = [
            first.batch.size,
            self.ceil_div(first.sides[0].size, rows * high),
            self.ceil_div(features.size, columns * deep),
        ];
        let launch = self.launch(&grid, rows * columns, |this, group, thread| {
            let ([row, column], zero, bytes) = (this.divide(thread, columns), this.graph.index(0), bytes as usize);
            let (own_rows, keys) = (
                this.side(&first.sides[0], group[1], (row, rows), high, bytes),
                this.side(&first.sides[1], zero, (column, columns), wide, bytes),
            );
            let (outer, thread) = (this.point(&first.batch, group[0], 1), (thread, rows * columns));
            let sides = [own_rows.clone(), this.side(features, group[2], (column, columns), deep, bytes)];
            let weighing = Tile {
                sides,
                terms: first.sides[1].clone(),
                depth: keys.extent,
                outer: outer.clone(),
                thread,
                matrices: None,
            };
            this.attend(
                &attention,
                Tile { sides: [own_rows, keys], terms: first.terms.clone(), depth, outer, thread, matrices: None },
                &weighing,
            );
        });
        Some((count, launch))
    }

    /// How many keys a tile's rows can see.
    fn keys_in_view(&mut self, attention: &Attention, tile: &Tile) -> Id {
        let [rows, keys] = &tile.sides;
        let last = self.with(Op::Add, rows.start, rows.extent - 1);
        let ends = [rows.start, last]
            .map(|row| [tile.outer.clone(), self.held_point(&rows.dimension, row, 1, rows.extent).0].concat());
        match (
            self.visible(attention.scores.value, keys.dimension.axes[0], [&ends[0], &ends[1]]),
            &rows.dimension.axes[..],
            &keys.dimension.axes[..],
        ) {
            (Some((Past::Lowest, visible)), [_], [_]) => self.op(Op::Min, visible, keys.dimension.size),
            _ => keys.dimension.size,
        }
    }

    /// A thread's scores, row by row. Past the last key they are `lowest`.
    fn scores(&mut self, attention: &Attention, tile: &Tile, lowest: Id) -> Vec<Id> {
        let (first, zero, mut scores) = (&attention.first, self.graph.index(0), Vec::new());
        let mut totals = self.accumulate_tile(tile, &first.reduction, &first.operands, (zero, 1)).into_iter();
        let keys = self.points(&tile.sides[1], 1);
        for (row, _) in self.points(&tile.sides[0], 1) {
            for ((key, is_key), total) in keys.iter().zip(&mut totals) {
                let score = self.replace(
                    attention.scores.value,
                    &[&tile.outer[..], &row, key, &[(first.reduction.id, total)]].concat(),
                );
                scores.push(self.graph.make(Op::Select, &[*is_key, score, lowest]));
            }
        }
        self.pin(scores)
    }

    fn attend(&mut self, attention: &Attention, mut scoring: Tile, weighing: &Tile) {
        let (dtype, zero, always) = (self.graph.dtype(attention.sum), self.graph.index(0), self.graph.truth(true));
        let [nought, lowest, nan] = [0.0, f64::NEG_INFINITY, f64::NAN]
            .map(|value| self.graph.constant(dtype, value).expect("scores are floats"));
        let (rows, Side { runs, lanes, extent, .. }) = (scoring.sides[0].clone(), scoring.sides[1].clone());
        let (high, wide, deep) = (rows.count(), scoring.sides[1].count(), weighing.sides[1].count());
        let (weight, across) = (self.placeholder(dtype), extent / wide as i64);
        let staged = [self.stage(weighing, weight, 0, 1), self.stage(weighing, attention.values, 1, 1)];
        let product =
            Reduction { term: self.graph.make(Op::Mul, &[weight, attention.values]), ..attention.second.clone() };
        let (end, first) =
            (self.keys_in_view(attention, &scoring), [vec![lowest; high], vec![nought; high + high * deep]].concat());
        let last = self.repeat([zero, end], extent, Facts::NONE, first, &mut |this, start, carried| {
            scoring.sides[1].start = start;
            let (scores, fetched) =
                (this.scores(attention, &scoring, lowest), this.fetch(weighing, &staged[1], start, always));
            let most = scores
                .chunks(wide)
                .zip(&carried)
                .map(|(row, most)| row.iter().fold(*most, |most, score| this.graph.make(Op::Max, &[most, *score])))
                .collect();
            let most = this.join(Op::Max, most, scoring.thread, 1, across);
            let (mut sums, mut scales) = (Vec::new(), Vec::new());
            for (row, scores) in scores.chunks(wide).enumerate() {
                // A row that has seen nothing yet has weights of 0.
                let is_empty = this.graph.make(Op::Eq, &[most[row], lowest]);
                let base = this.graph.make(Op::Select, &[is_empty, nought, most[row]]);
                let weigh = |this: &mut Self, score: Id| {
                    let shifted = this.graph.make(Op::Sub, &[score, base]);
                    this.graph.make(Op::Exp, &[shifted])
                };
                scales.push(weigh(this, carried[row]));
                let mut sum = this.graph.make(Op::Mul, &[carried[high + row], scales[row]]);
                for (key, score) in scores.iter().enumerate() {
                    let (weight, place) = (
                        weigh(this, *score),
                        this.scaled(
                            runs[key / lanes as usize],
                            staged[0].strides[0],
                            rows.runs[row / rows.lanes as usize],
                        ),
                    );
                    let place =
                        this.with(Op::Add, place, key as i64 % lanes * staged[0].strides[0] + row as i64 % rows.lanes);
                    this.emit(Op::Store, &[staged[0].buffer, place, weight, always]);
                    sum = this.graph.make(Op::Add, &[sum, weight]);
                }
                sums.push(sum);
            }
            let sums = this.pin(sums);
            this.deliver(&staged[1], zero, fetched);
            this.barrier();
            let totals = carried[2 * high..]
                .iter()
                .enumerate()
                .map(|(at, total)| this.graph.make(Op::Mul, &[*total, scales[at / deep]]))
                .collect();
            [most, sums, this.multiply(weighing, &product, &staged, [zero, start], totals)].concat()
        });
        let (sums, has_keys) = (
            self.join(Op::Add, last[high..2 * high].to_vec(), scoring.thread, 1, across),
            self.op(Op::Lt, zero, weighing.terms.size),
        );
        let (mut totals, mut known) = (last[2 * high..].to_vec(), Vec::new());
        for (row, totals) in totals.chunks_mut(deep).enumerate() {
            // As written, a row with keys but none in view is NaN.
            let is_empty = self.graph.make(Op::Eq, &[last[row], lowest]);
            let is_spoilt = self.graph.make(Op::And, &[is_empty, has_keys]);
            known.push(vec![
                (attention.most, last[row]),
                (attention.sum, self.graph.make(Op::Select, &[is_spoilt, nan, sums[row]])),
            ]);
            for total in totals {
                let share = self.graph.make(Op::Div, &[*total, sums[row]]);
                *total = self.graph.make(
                    Op::Select,
                    &if attention.divides { [has_keys, share, nought] } else { [is_spoilt, nan, *total] },
                );
            }
        }
        self.store_totals(weighing, &attention.result, (attention.second.id, &totals), &known);
    }
}
