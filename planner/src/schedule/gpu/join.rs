//! The steps of a reduction on a GPU: each thread's own terms, and then the totals of a group's threads.

use super::super::Scheduler;
use super::super::sweep::Body;
use upat_engine::{DType, Facts, Id, Math, Op};

/// The most terms that one float accumulator takes before it is added to another. It bounds the rounding error.
const LONGEST_CHAIN: i64 = 1024;
/// How many totals a thread reads from local memory in one round.
const RADIX: i64 = 8;

impl<'a> Scheduler<'a> {
    /// A total with one more term, whose parts `lane` picks.
    pub(super) fn add_to(&mut self, op: Op, total: Id, term: Id, mut lane: impl FnMut(&mut Self, Id) -> Id) -> Id {
        let is_product = op == Op::Add && self.graph.op(term) == Op::Mul && self.graph.dtype(term).is_float();
        if is_product && self.machine.has_fma && self.math > Math::Strict {
            let [a, b] = self.graph.srcs(term).map(|factor| lane(self, factor));
            return self.graph.make(Op::Fma, &[a, b, total]);
        }
        let term = lane(self, term);
        self.graph.make(op, &[total, term])
    }

    /// The totals of a loop in which each turn adds so many `terms` to each. A long float sum is added in blocks.
    pub(super) fn fold(
        &mut self,
        op: Op,
        [start, end]: [Id; 2],
        (step, terms): (i64, i64),
        first: Vec<Id>,
        body: Body<'_, 'a, Id>,
    ) -> Vec<Id> {
        let block = (LONGEST_CHAIN / terms).max(1) * step;
        if op != Op::Add || !self.graph.dtype(first[0]).is_float() || self.graph.facts(end).hi <= i128::from(2 * block)
        {
            return self.repeat([start, end], step, Facts::NONE, first, body);
        }
        self.repeat([start, end], block, Facts::NONE, first.clone(), &mut |this, start, totals| {
            let stop = this.with(Op::Add, start, block);
            let stop = this.op(Op::Min, stop, end);
            let sums = this.repeat([start, stop], step, Facts::NONE, first.clone(), body);
            totals.into_iter().zip(sums).map(|(total, sum)| this.graph.make(op, &[total, sum])).collect()
        })
    }

    /// Gives each of `count` threads, whose numbers are `stride` apart, what `op` makes of all their values.
    pub(super) fn join(
        &mut self,
        op: Op,
        mut values: Vec<Id>,
        (thread, threads): (Id, i64),
        mut stride: i64,
        count: i64,
    ) -> Vec<Id> {
        let (dtype, end) = (self.graph.dtype(values[0]), stride * count);
        while stride < end.min(self.gpu().subgroup as i64) && matches!(dtype, DType::F32 | DType::I32 | DType::U32) {
            let distance = self.graph.index(stride);
            let step = |value: &Id| {
                let other = self.graph.make(Op::Exchange, &[*value, distance]);
                self.graph.make(op, &[*value, other])
            };
            values = values.iter().map(step).collect();
            (values, stride) = (self.pin(values), 2 * stride);
        }
        while stride < end {
            let (radix, length, always) =
                (RADIX.min(end / stride), values.len() as i64 * threads, self.graph.truth(true));
            let suits = |buffer: &&Id| {
                self.graph.dtype(**buffer) == dtype
                    && self.graph.int(self.graph.dims(**buffer)[0]) == Some(length.into())
            };
            let buffer = match self.joins.iter().find(suits).copied() {
                Some(buffer) => {
                    self.barrier();
                    buffer
                }
                None => self.shared("totals", dtype, length),
            };
            self.joins.push(buffer);
            for (place, value) in values.iter().enumerate() {
                let position = self.with(Op::Add, thread, place as i64 * threads);
                self.emit(Op::Store, &[buffer, position, *value, always]);
            }
            let (version, high, low) = (
                self.barrier(),
                self.with(Op::FloorDiv, thread, stride * radix),
                self.with(Op::FloorMod, thread, stride),
            );
            let first = self.scaled(high, stride * radix, low);
            for (place, value) in values.iter_mut().enumerate() {
                let read = |other: i64| {
                    let position = self.with(Op::Add, first, place as i64 * threads + other * stride);
                    self.read_shared(buffer, version, position)
                };
                let parts: Vec<Id> = (0..radix).map(read).collect();
                *value = parts[1..].iter().fold(parts[0], |total, part| self.graph.make(op, &[total, *part]));
            }
            (values, stride) = (self.pin(values), stride * radix);
        }
        values
    }
}
