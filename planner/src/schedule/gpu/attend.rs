//! The kernel for attention. A group takes some rows, and passes over their scores a tile at a time.

use super::super::Scheduler;
use super::super::action::Part;
use super::super::formula::Reduction;
use super::super::skip::Past;
use super::attention::{Attention, Fold};
use super::chain::Lifetime;
use super::online::{Factor, Online};
use super::tiles::{PADDING, Staged, Tile};
use super::{Point, check_group, rounded_up};
use upat_engine::{Facts, Id, Op, Result, bail};

/// One of a thread's scores in a tile.
struct Score {
    value: Id,
    /// The key's axes, and whether it lies before the end of the row.
    key: Point,
    is_key: Id,
}

/// The second contraction, whose tiles pass through local memory.
struct Weighing<'t> {
    tile: &'t Tile,
    /// The factors, and the values.
    staged: [Staged; 2],
    product: Reduction,
}

impl<'a> Scheduler<'a> {
    /// The launch for an attention that the first of `defines` starts, and how many of them it takes.
    pub(super) fn attention(&mut self, defines: &[Id], lifetime: Lifetime<'_, 'a>) -> Option<(usize, Id)> {
        let attention = self.find_attention(defines, lifetime)?;
        let Attention { first, features, .. } = &attention;
        let gpu = self.gpu();
        let bytes = self.graph.dtype(attention.second.id).bytes().max(first.widest) as i64;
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
        let [rows, columns, high, wide, deep, depth] =
            self.plan_numbers(&attention.result, std::array::from_fn(|at| (parts[at], usual[at])), check);
        self.has_first_fusion &= attention.has_first_spelling;

        let grid = [
            first.batch.size,
            self.ceil_div(first.sides[0].size, rows * high),
            self.ceil_div(features.size, columns * deep),
        ];
        let launch = self.launch(&grid, rows * columns, |this, group, thread| {
            let [row, column] = this.divide(thread, columns);
            let zero = this.graph.index(0);
            let bytes = bytes as usize;
            let own_rows = this.side(&first.sides[0], group[1], (row, rows), high, bytes);
            let keys = this.side(&first.sides[1], zero, (column, columns), wide, bytes);
            let outer = this.point(&first.batch, group[0], 1);
            let thread = (thread, rows * columns);
            let weighing = Tile {
                sides: [own_rows.clone(), this.side(features, group[2], (column, columns), deep, bytes)],
                terms: first.sides[1].clone(),
                depth: keys.extent,
                outer: outer.clone(),
                thread,
                matrices: None,
            };
            let scoring =
                Tile { sides: [own_rows, keys], terms: first.terms.clone(), depth, outer, thread, matrices: None };
            this.attend(&attention, scoring, &weighing);
        });
        Some((attention.count, launch))
    }

    fn attend(&mut self, attention: &Attention, mut scoring: Tile, tile: &Tile) {
        let factor = self.placeholder(self.graph.dtype(attention.second.id));
        let weighing = Weighing {
            tile,
            staged: [self.stage(tile, factor, 0, 1), self.stage(tile, attention.values, 1, 1)],
            product: Reduction {
                term: self.graph.make(Op::Mul, &[factor, attention.values]),
                ..attention.second.clone()
            },
        };
        // What is known of each of the thread's rows: its axes, and the totals of the folds so far.
        let rows = self.points(&scoring.sides[0], 1).into_iter();
        let mut rows: Vec<Point> = rows.map(|(row, _)| [scoring.outer.clone(), row].concat()).collect();
        let totals = match &attention.online {
            Some(online) => {
                let weighing = online.weighs_values().then_some(&weighing);
                self.online_pass(attention, online, &mut scoring, weighing, &mut rows)
            }
            None => {
                attention.folds.iter().for_each(|fold| self.fold_pass(attention, fold, &mut scoring, &mut rows));
                None
            }
        };
        let totals = totals.unwrap_or_else(|| self.weighing_pass(attention, &mut scoring, &weighing, &rows));
        self.store_totals(tile, &attention.result, (attention.second.id, &totals), &rows);
    }

    /// A thread's scores in the tile of keys from `start` on, row by row. Past the last key they are `-inf`.
    fn scores(&mut self, attention: &Attention, tile: &mut Tile, start: Id) -> Vec<Vec<Score>> {
        tile.sides[1].start = start;
        let Attention { first, scores, .. } = attention;
        let zero = self.graph.index(0);
        let lowest = self.float(attention.score, f64::NEG_INFINITY);
        let totals = self.accumulate_tile(tile, &first.reduction, &first.operands, (zero, 1));
        let keys = self.points(&tile.sides[1], 1);
        let mut rows = Vec::new();
        for ((row, _), totals) in self.points(&tile.sides[0], 1).into_iter().zip(totals.chunks(keys.len())) {
            let mut own = Vec::new();
            for ((key, is_key), total) in keys.iter().cloned().zip(totals) {
                let point = [&tile.outer[..], &row, &key, &[(first.reduction.id, *total)]].concat();
                let value = self.replace(scores.value, &point);
                let value = self.graph.make(Op::Select, &[is_key, value, lowest]);
                own.push(Score { value: self.pin(vec![value])[0], key, is_key });
            }
            rows.push(own);
        }
        rows
    }

    /// A term at one score, or `otherwise` past the last key.
    fn term_at(&mut self, attention: &Attention, term: Id, row: &Point, score: &Score, otherwise: Id) -> Id {
        let term = self.replace(term, &[&row[..], &score.key, &[(attention.score, score.value)]].concat());
        self.graph.make(Op::Select, &[score.is_key, term, otherwise])
    }

    /// Joins one value for each of a thread's rows with those of the other threads that have these rows.
    fn join_rows(&mut self, op: Op, values: Vec<Id>, scoring: &Tile) -> Vec<Id> {
        let keys = &scoring.sides[1];
        self.join(op, values, scoring.thread, 1, keys.extent / keys.count() as i64)
    }

    /// Adds a fold's total to what is known of each row.
    fn fold_pass(&mut self, attention: &Attention, fold: &Fold, scoring: &mut Tile, rows: &mut [Point]) {
        let Reduction { op, term, .. } = fold.reduction;
        let identity = self.identity(&fold.reduction, 1);
        let keys = scoring.sides[1].clone();
        let range = [self.graph.index(0), keys.dimension.size];
        let step = (keys.extent, keys.count() as i64);
        let totals = self.fold(op, range, step, vec![identity; rows.len()], &mut |this, start, mut totals| {
            for (row, scores) in this.scores(attention, scoring, start).iter().enumerate() {
                for score in scores {
                    let term = this.term_at(attention, term, &rows[row], score, identity);
                    totals[row] = this.graph.make(op, &[totals[row], term]);
                }
            }
            totals
        });
        for (row, total) in rows.iter_mut().zip(self.join_rows(op, totals, scoring)) {
            row.push((fold.variable, total));
        }
    }

    /// Puts a thread's factors of one row into local memory.
    fn share_factors(&mut self, scoring: &Tile, weighing: &Weighing, row: usize, factors: &[Id]) {
        let [rows, keys] = &scoring.sides;
        let staged = &weighing.staged[0];
        let always = self.graph.truth(true);
        for (key, factor) in factors.iter().enumerate() {
            let key_run = keys.runs[key / keys.lanes as usize];
            let run = self.scaled(key_run, staged.strides[0], rows.runs[row / rows.lanes as usize]);
            let lane = key as i64 % keys.lanes * staged.strides[0] + row as i64 % rows.lanes;
            let place = self.with(Op::Add, run, lane);
            self.emit(Op::Store, &[staged.buffer, place, *factor, always]);
        }
    }

    /// The totals of the second contraction, once all folds are known.
    fn weighing_pass(
        &mut self,
        attention: &Attention,
        scoring: &mut Tile,
        weighing: &Weighing,
        rows: &[Point],
    ) -> Vec<Id> {
        let Weighing { tile, staged, product } = weighing;
        let zero = self.graph.index(0);
        let always = self.graph.truth(true);
        let nought = self.float(product.id, 0.0);
        let first = vec![nought; rows.len() * tile.sides[1].count()];
        self.fold(Op::Add, [zero, tile.terms.size], (tile.depth, tile.depth), first, &mut |this, start, totals| {
            let scores = this.scores(attention, scoring, start);
            let fetched = this.fetch(tile, &staged[1], start, always);
            for (row, scores) in scores.iter().enumerate() {
                let factor = |score| this.term_at(attention, attention.factor, &rows[row], score, nought);
                let factors: Vec<Id> = scores.iter().map(factor).collect();
                this.share_factors(scoring, weighing, row, &factors);
            }
            this.deliver(&staged[1], zero, fetched);
            this.barrier();
            this.multiply(tile, product, staged, [zero, start], totals)
        })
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

    /// The factor that rescales a row's totals when its maximum goes from `old` to `new`, and the weights of `scores`.
    fn weights(
        &mut self,
        attention: &Attention,
        online: &Online,
        row: &Point,
        [old, new]: [Id; 2],
        scores: &[Score],
    ) -> (Id, Vec<Id>) {
        let [nought, one, lowest] = [0.0, 1.0, f64::NEG_INFINITY].map(|value| self.float(old, value));
        // A row that has seen only `-inf` has no maximum to subtract yet.
        let is_empty = self.graph.make(Op::Eq, &[new, lowest]);
        let base = self.graph.make(Op::Select, &[is_empty, nought, new]);
        let mut weigh = |score: Id| {
            self.replace(online.weight, &[&row[..], &[(attention.score, score), (online.most, base)]].concat())
        };
        let mut scale = weigh(old);
        let mut weights: Vec<Id> = scores.iter().map(|score| weigh(score.value)).collect();
        if !online.vanishes {
            let was_empty = self.graph.make(Op::Eq, &[old, lowest]);
            scale = self.graph.make(Op::Select, &[was_empty, one, scale]);
            for (weight, score) in weights.iter_mut().zip(scores) {
                *weight = self.graph.make(Op::Select, &[score.is_key, *weight, nought]);
            }
        }
        (scale, weights)
    }

    /// Adds the maximum and the sum to what is known of each row. With `weighing`, it gives that one's totals too.
    fn online_pass(
        &mut self,
        attention: &Attention,
        online: &Online,
        scoring: &mut Tile,
        weighing: Option<&Weighing>,
        rows: &mut [Point],
    ) -> Option<Vec<Id>> {
        let zero = self.graph.index(0);
        let always = self.graph.truth(true);
        let [nought, lowest, nan] = [0.0, f64::NEG_INFINITY, f64::NAN].map(|value| self.float(online.sum, value));
        let keys = scoring.sides[1].clone();
        let high = rows.len();
        let deep = weighing.map_or(0, |weighing| weighing.tile.sides[1].count());
        let end = if online.vanishes { self.keys_in_view(attention, scoring) } else { keys.dimension.size };

        // The loop carries each row's maximum, then each row's sum, then each row's totals.
        let first = [vec![lowest; high], vec![nought; high + high * deep]].concat();
        let last = self.repeat([zero, end], keys.extent, Facts::NONE, first, &mut |this, start, carried| {
            let scores = this.scores(attention, scoring, start);
            let fetched = weighing.map(|weighing| this.fetch(weighing.tile, &weighing.staged[1], start, always));
            let greatest = |(scores, most): (&Vec<Score>, &Id)| {
                scores.iter().fold(*most, |most, score| this.graph.make(Op::Max, &[most, score.value]))
            };
            let most = scores.iter().zip(&carried).map(greatest).collect();
            let most = this.join_rows(Op::Max, most, scoring);
            let mut sums = Vec::new();
            let mut totals = Vec::new();
            for (row, scores) in scores.iter().enumerate() {
                let (scale, weights) = this.weights(attention, online, &rows[row], [carried[row], most[row]], scores);
                let sum = this.graph.make(Op::Mul, &[carried[high + row], scale]);
                sums.push(weights.iter().fold(sum, |sum, weight| this.graph.make(Op::Add, &[sum, *weight])));
                let own = &carried[2 * high + row * deep..][..deep];
                totals.extend(own.iter().map(|total| this.graph.make(Op::Mul, &[*total, scale])));
                if let Some(weighing) = weighing {
                    this.share_factors(scoring, weighing, row, &weights);
                }
            }
            let sums = this.pin(sums);
            if let Some((Weighing { tile, staged, product }, fetched)) = weighing.zip(fetched) {
                this.deliver(&staged[1], zero, fetched);
                this.barrier();
                totals = this.multiply(tile, product, staged, [zero, start], totals);
            }
            [most, sums, totals].concat()
        });

        let sums = self.join_rows(Op::Add, last[high..2 * high].to_vec(), scoring);
        let has_keys = self.op(Op::Lt, zero, keys.dimension.size);
        let mut totals = last[2 * high..].to_vec();
        for (row, known) in rows.iter_mut().enumerate() {
            // As written, a row with keys but none in view is NaN.
            let is_empty = self.graph.make(Op::Eq, &[last[row], lowest]);
            let is_spoilt = self.graph.make(Op::And, &[is_empty, has_keys]);
            known.push((online.most, last[row]));
            known.push((online.sum, self.graph.make(Op::Select, &[is_spoilt, nan, sums[row]])));
            for total in &mut totals[row * deep..][..deep] {
                let share = self.graph.make(Op::Div, &[*total, sums[row]]);
                let divides = online.factor == Factor::Share;
                let choice = if divides { [has_keys, share, nought] } else { [is_spoilt, nan, *total] };
                *total = self.graph.make(Op::Select, &choice);
            }
        }
        weighing.map(|_| totals)
    }
}
