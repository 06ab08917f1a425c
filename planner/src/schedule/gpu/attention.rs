//! Picks how threads cover the scores and the results of attention, with or without a matrix instruction.

use super::matrices::{MATRIX_PARTS, Matrices, Product};
use super::tiles::{PADDING, Side};
use super::{Contraction, check_group, rounded_up};
use crate::schedule::Scheduler;
use crate::schedule::action::Part;
use crate::schedule::fusion::scores::Attention;
use upat_engine::{Id, Math, Op, Result, bail};

/// The most terms of a score for which a thread has room for its queries, and the most features of a group.
const WIDEST_HEAD: i64 = 128;
/// With no more queries and no fewer keys, a row of keys may be split among groups.
const FEW_QUERIES: i64 = 64;
const MANY_KEYS: i64 = 2048;

/// How a group covers its rows, a block of keys, and its features.
pub struct Cover {
    pub sides: [Side; 3],
    pub threads: i64,
    /// How many terms of the scores local memory holds at a time.
    pub depth: i64,
    /// How many threads share a row, how far apart they are, and how many rows each has.
    pub sharing: [i64; 3],
    /// Those of the scores, and those of the results.
    pub matrices: Option<[Matrices; 2]>,
}

impl Scheduler<'_> {
    /// Both products, if one instruction takes them and leaves the scores in the threads that need the weights.
    pub fn products_of_attention(
        &mut self,
        first: &Contraction,
        [mut factor, values]: [Id; 2],
        has_small_weights: bool,
    ) -> Option<[Product; 2]> {
        if self.options.follows_version_1() && !self.is_given_next(&MATRIX_PARTS) {
            return None;
        }
        let scoring = self.matrix_product(first).ok()??;
        // Fast math may round such weights as the values are.
        if has_small_weights && self.math == Math::Fast && self.graph.op(values) == Op::Cast {
            let narrow = self.graph.dtype(self.graph.operands(values)[0]);
            let rounded = self.graph.cast(factor, if narrow.is_float() { narrow } else { self.graph.dtype(factor) });
            factor = self.graph.cast(rounded, self.graph.dtype(values));
        }
        let weighing = self.product_of([factor, values]).ok()??;
        let unit = weighing.unit;
        let [weights, scores] = [&unit.operands[0], &unit.result].map(|own| own.place.each_ref().map(|own| own.thread));
        let is_chained = unit == scoring.unit && weights == scores && scores[1].len() == 1;
        let fits = self.graph.facts(first.terms.size).hi <= WIDEST_HEAD.into();
        (is_chained && fits && self.gpu().subgroup as i64 >= unit.threads()).then_some([scoring, weighing])
    }

    /// Whether so few groups would pass over so many keys that the separate kernels, which split them, are quicker.
    /// Their scores are few enough to store.
    pub(super) fn should_split_keys(&self, attention: &Attention) -> bool {
        let [rows, keys] = &attention.first.sides;
        let has_few_groups = attention.first.batch.length.saturating_mul(2) <= self.costs().units;
        let is_long = self.graph.facts(keys.size).hi >= MANY_KEYS.into() && keys.length >= MANY_KEYS / 2;
        let is_demanded = self.options.follows_version_1() || self.most_formulas(self.fusion.len()) == attention.count;
        rows.length <= FEW_QUERIES && is_long && has_few_groups && !is_demanded
    }

    /// None if the device has no room for it.
    pub(super) fn cover_of_attention(&mut self, attention: &Attention) -> Option<Cover> {
        match &attention.products {
            Some(products) => self.cover_by_matrices(attention, products),
            None => self.cover_by_threads(attention),
        }
    }

    /// Each subgroup has whole rows, so the weights stay in its registers.
    fn cover_by_matrices(&mut self, attention: &Attention, products: &[Product; 2]) -> Option<Cover> {
        let unit = products[0].unit;
        let [high, wide, deep] = unit.sizes;
        let gpu = self.gpu();
        let bytes = self.graph.dtype(products[0].factors[1]).bytes() as i64;
        let depth = rounded_up(self.graph.facts(attention.first.terms.size).hi as i64).max(deep);
        let features = rounded_up(attention.features.length).clamp(wide, WIDEST_HEAD);
        let check = |[subgroups, down, across]: [i64; 3]| -> Result<()> {
            let keys = across * wide;
            let threads = subgroups * unit.threads();
            if keys < deep
                || down * high * (keys + features) > 128 * unit.threads()
                || keys * depth.max(features) > 128 * threads
            {
                bail!(
                    "a block has at least {deep} keys; a thread may have 128 totals, and load 128 elements at a time"
                );
            }
            check_group(gpu, threads, (keys + 2 * PADDING) * (depth + features + 2 * PADDING) * bytes)
        };
        let subgroups = (rounded_up(attention.first.sides[0].length) / high).clamp(1, 4);
        let longest = rounded_up(attention.first.sides[1].length).max(deep);
        let choices = [64, 32, 16].map(|keys| [subgroups, 1, keys.min(longest) / wide]);
        let usual = choices.into_iter().find(|numbers| check(*numbers).is_ok())?;
        let parts = [Part::RowSubgroups, Part::RowMatrices, Part::ColumnMatrices];
        let [subgroups, down, across] =
            self.plan_numbers(&attention.result, std::array::from_fn(|at| (parts[at], usual[at])), check);

        let [scores, results] = [across, features / wide].map(|columns| Matrices {
            unit,
            subgroups: [subgroups, 1],
            each: [down, columns],
        });
        let [stride, count, _] = unit.result.place[1].thread[0];
        Some(Cover {
            sides: [scores.side(0), scores.side(1), results.side(1)],
            threads: scores.threads(),
            depth,
            sharing: [count, stride, scores.slots(0)],
            matrices: Some([scores, results]),
        })
    }

    fn cover_by_threads(&mut self, attention: &Attention) -> Option<Cover> {
        let Attention { first, features, .. } = attention;
        let gpu = self.gpu();
        let bytes = self.graph.dtype(attention.second.id).bytes().max(first.widest);
        let check = |[rows, columns, high, wide, deep, depth]: [i64; 6]| -> Result<()> {
            if high * (wide + deep) > 128
                || (rows * high).max(columns * wide) * depth.max(columns * deep / 4) > 32 * rows * columns
            {
                bail!("a thread may have 128 totals, and load 32 elements of an operand at a time");
            }
            let scoring = attention.passes() * first.local_bytes([rows * high, columns * wide], depth);
            let weighing = columns * wide * (rows * high + columns * deep + 2 * PADDING) + rows * columns * high;
            check_group(gpu, rows * columns, scoring + weighing * bytes as i64)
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
        let [down, across, high, wide, deep, depth] =
            self.plan_numbers(&attention.result, std::array::from_fn(|at| (parts[at], usual[at])), check);
        let [rows, keys] = self.sides_of_threads([down, across], [high, wide], bytes);
        let [_, features] = self.sides_of_threads([down, across], [high, deep], bytes);
        Some(Cover {
            sides: [rows, keys, features],
            threads: down * across,
            depth,
            sharing: [across, 1, high],
            matrices: None,
        })
    }
}
