//! The kernel for maps, reductions and chains of them: some threads take different rows, and some a row's terms.
//!
//! A short row is written out in full, so its elements are loaded once and stay in registers through the chain.

use super::super::Scheduler;
use super::super::action::Part;
use super::super::formula::{Formula, Reduction};
use super::chain::Chain;
use super::{Dimension, Point, check_group, rounded_up};
use upat_engine::{DType, Facts, Id, Op, bail};

/// How many threads keep one compute unit busy.
const UNIT_THREADS: i64 = 512;
/// The most terms of a thread that are written out in full, and how many turns a loop over more takes at once.
const UNROLLED_TERMS: i64 = 32;
const TURNS: i64 = 4;

#[derive(Clone, Copy)]
pub struct Plan {
    /// Whether neighbouring threads, and lanes, take different rows.
    across_rows: bool,
    row_threads: i64,
    term_threads: i64,
    /// How many rows, or vectors of them, a thread takes.
    copies: i64,
    lanes: i64,
    /// Among how many groups a row's terms are split.
    pub chunks: i64,
}

/// One thread's part of a launch.
struct Share {
    plan: Plan,
    terms: Dimension,
    /// The thread's number and the group's size.
    thread: (Id, i64),
    /// Where its first term lies, and that of its group.
    offset: Id,
    start: Id,
    /// Each of its rows, with the values that the steps so far have there, and whether it is one.
    rows: Vec<(Point, Id)>,
}

impl Plan {
    /// The lanes along the rows and along the terms.
    fn split_lanes(&self) -> (i64, i64) {
        if self.across_rows { (self.lanes, 1) } else { (1, self.lanes) }
    }
}

impl Scheduler<'_> {
    fn dimensions(&mut self, formula: &Formula) -> [Dimension; 2] {
        let terms = formula.reduction(self.graph).map_or(Vec::new(), |reduction| reduction.axes);
        [self.dimension(&formula.axes), self.dimension(&terms)]
    }

    pub(super) fn plan_for_rows(&mut self, formula: &Formula) -> Plan {
        let ([rows, terms], group, wanted) = (self.dimensions(formula), self.group_size(), self.units() * UNIT_THREADS);
        let term = formula.reduction(self.graph).map_or(formula.value, |reduction| reduction.term);
        let is_fixed = self.graph.int(terms.size).is_some();
        let across_rows = terms.length <= 16 && is_fixed || self.scatter(term, &rows) < self.scatter(term, &terms);
        let lanes = if across_rows { self.widest(&[formula.value], &rows) } else { self.widest(&[term], &terms) };
        let (count, each) =
            if across_rows { (rows.length / lanes, terms.length) } else { (rows.length, terms.length / lanes) };
        let most = rounded_up(each / 4).min(group);
        let term_threads = match across_rows {
            true if each <= 16 => 1,
            true => rounded_up(wanted / count.max(1)).min(most).min(group / rounded_up(count).min(32).min(group)),
            false => {
                if is_fixed || count >= wanted / most {
                    most
                } else {
                    group
                }
            }
        };
        let row_threads = (group / term_threads).min(rounded_up(count));
        let copies = if terms.axes.is_empty() && lanes == 1 && count >= 4 * wanted { 4 } else { 1 };
        let most_terms = (self.graph.facts(terms.size).hi
            / i128::from(term_threads * if across_rows { 1 } else { lanes }))
        .min(1 << 30) as i64;
        let spare = if self.graph.int(rows.size).is_some() || is_fixed {
            wanted / count.saturating_mul(term_threads).max(1)
        } else {
            1
        };
        let chunks = if spare >= 2 && most_terms >= 32 { rounded_up(spare.min(most_terms / 16)).min(1024) } else { 1 };
        Plan { across_rows, row_threads, term_threads, copies, lanes, chunks }
    }

    /// Adds the launches for a chain. One that only finishes a split reduction `is_listed` in no schedule.
    pub(super) fn rows(&mut self, chain: &Chain, is_listed: bool, launches: &mut Vec<Id>) {
        let first = &chain.steps[0].formula;
        let ([rows, terms], mut plan, gpu) = (self.dimensions(first), self.plan_for_rows(first), self.gpu());
        let (values, along) = (
            chain.steps.iter().map(|step| step.formula.value).collect::<Vec<_>>(),
            if plan.across_rows { &rows } else { &terms },
        );
        let (widest, may_split) =
            (self.widest(&values, along).max(plan.lanes), chain.steps.len() == 1 && !terms.axes.is_empty());
        if is_listed {
            let usual = [
                (Part::RowThreads, plan.row_threads),
                (Part::TermThreads, plan.term_threads),
                (Part::Copies, plan.copies),
                (Part::Lanes, plan.lanes),
                (Part::Chunks, if may_split { plan.chunks } else { 1 }),
            ];
            [plan.row_threads, plan.term_threads, plan.copies, plan.lanes, plan.chunks] = self.plan_numbers(first, usual, |[rows, across, copies, lanes, chunks]| {
                if lanes > widest || copies > 8 || chunks > 1 && !may_split || across > 1 && terms.axes.is_empty() {
                    bail!("it may have {widest} lanes and 8 copies; term threads need a reduction, and chunks one that stands alone");
                }
                check_group(gpu, rows * across, if across > 1 { rows * across * copies * lanes * 8 } else { 0 })
            });
        } else {
            plan.chunks = 1;
            self.lines.push(Vec::new());
        }
        let (stand_in, (row_lanes, term_lanes)) = (self.placeholder(DType::Index), plan.split_lanes());
        let (partial, rest) = self.in_chunks(first, plan.chunks, stand_in);
        let (block, threads) = (plan.row_threads * row_lanes * plan.copies, plan.row_threads * plan.term_threads);
        let grid = [self.graph.index(plan.chunks), self.ceil_div(rows.size, block)];
        launches.push(self.launch(&grid, threads, |this, group, thread| {
            let [mut row, mut term] =
                this.divide(thread, if plan.across_rows { plan.row_threads } else { plan.term_threads });
            if plan.across_rows {
                (row, term) = (term, row);
            }
            let copy = |copy: i64| {
                let own = this.with(Op::Add, row, copy * plan.row_threads);
                let own = this.with(Op::Mul, own, row_lanes);
                let place = this.scaled(group[1], block, own);
                let (point, inside) = this.held_point(&rows, place, row_lanes, block);
                ([point, vec![(stand_in, group[0])]].concat(), inside)
            };
            let rows = (0..plan.copies).map(copy).collect();
            let (offset, start) =
                (this.with(Op::Mul, term, term_lanes), this.with(Op::Mul, group[0], plan.term_threads * term_lanes));
            let mut share = Share { plan, terms, thread: (thread, threads), offset, start, rows };
            for (place, step) in chain.steps.iter().enumerate() {
                let formula = if place == 0 { &partial } else { &step.formula };
                if place == 0 || step.variable.is_some() {
                    this.row_step(&mut share, formula, step.variable, step.is_stored);
                } else if step.is_stored {
                    this.term_step(&share, formula);
                }
            }
        }));
        rest.into_iter().for_each(|rest| self.rows(&Chain::of(rest), false, launches));
    }

    /// Runs `body` on each vector of a thread's terms, with whether it lies in the row.
    fn each_term(
        &mut self,
        share: &Share,
        op: Op,
        first: Vec<Id>,
        mut body: impl FnMut(&mut Self, &Point, Id, Vec<Id>) -> Vec<Id>,
    ) -> Vec<Id> {
        let (lanes, plan) = (share.plan.split_lanes().1, share.plan);
        let (step, most) = (plan.term_threads * lanes * plan.chunks, self.graph.facts(share.terms.size).hi);
        let turns = (most.min(1 << 40) as i64 + step - 1) / step;
        let turns = if turns * plan.lanes * plan.copies <= UNROLLED_TERMS { turns.max(1) } else { TURNS };
        let is_whole = i128::from(turns * step) >= most;
        let mut turn = |this: &mut Self, start: Id, carried: Vec<Id>| {
            (0..turns).fold(carried, |carried, turn| {
                let place = this.with(Op::Add, start, turn * step);
                let place = this.op(Op::Add, place, share.offset);
                let (point, inside) = (
                    this.point(&share.terms, place, lanes),
                    this.inside(&share.terms, place, if is_whole { 0 } else { step * turns }),
                );
                body(this, &point, inside, carried)
            })
        };
        match () {
            () if is_whole => turn(self, share.start, first),
            () if first.is_empty() => {
                self.repeat([share.start, share.terms.size], step * turns, Facts::NONE, first, &mut turn)
            }
            () => self.fold(op, [share.start, share.terms.size], (step * turns, turns * lanes), first, &mut turn),
        }
    }

    /// A reduction's total in each lane of each of a thread's rows.
    fn totals(&mut self, share: &Share, reduction: &Reduction) -> Vec<Id> {
        let (plan, (row_lanes, term_lanes)) = (share.plan, share.plan.split_lanes());
        let first = vec![self.identity(reduction, 1); share.rows.len() * row_lanes as usize];
        let totals = self.each_term(share, reduction.op, first, |this, terms, inside, mut totals| {
            for ((row, _), totals) in share.rows.iter().zip(totals.chunks_mut(row_lanes as usize)) {
                let term = this.masked(reduction.term, &[&row[..], terms].concat(), inside);
                for (lane, total) in totals.iter_mut().enumerate() {
                    let next = (0..term_lanes as usize).fold(*total, |total, other| {
                        this.add_to(reduction.op, total, term, |this, part| {
                            this.lanes_of(part, plan.lanes)[lane + other]
                        })
                    });
                    *total = this.graph.make(Op::Select, &[inside, next, *total]);
                }
            }
            totals
        });
        self.join(
            reduction.op,
            totals,
            share.thread,
            if plan.across_rows { plan.row_threads } else { 1 },
            plan.term_threads,
        )
    }

    /// A formula with one value for each row.
    fn row_step(&mut self, share: &mut Share, formula: &Formula, variable: Option<Id>, is_stored: bool) {
        let (reduction, lanes) = (formula.reduction(self.graph), share.plan.split_lanes().0 as usize);
        let totals = reduction.as_ref().map_or(Vec::new(), |reduction| self.totals(share, reduction));
        let is_first = self.with(Op::Eq, share.offset, 0);
        for (copy, (row, inside)) in share.rows.iter_mut().enumerate() {
            let total =
                reduction.as_ref().map(|reduction| (reduction.id, self.vector(&totals[copy * lanes..][..lanes])));
            let value = self.replace(formula.value, &[&row[..], total.as_slice()].concat());
            if is_stored {
                let (position, mask) = (self.replace(formula.position, row), self.op(Op::And, *inside, is_first));
                self.emit(Op::Store, &[formula.buffer, position, value, mask]);
            }
            row.extend(variable.map(|variable| (variable, value)));
        }
    }

    /// A formula with a value for each term of each row.
    fn term_step(&mut self, share: &Share, formula: &Formula) {
        self.each_term(share, Op::Add, Vec::new(), |this, terms, inside, carried| {
            for (row, is_row) in &share.rows {
                let [position, value] = [formula.position, formula.value]
                    .map(|root| this.masked(root, &[&row[..], terms].concat(), inside));
                let mask = this.op(Op::And, inside, *is_row);
                this.emit(Op::Store, &[formula.buffer, position, value, mask]);
            }
            carried
        });
    }
}
