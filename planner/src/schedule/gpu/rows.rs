//! The kernel for maps, reductions and chains of them: some threads take different rows, and some a row's terms.
//!
//! A short row is written out in full, so its elements are loaded once and stay in registers through the chain.

use super::{Dimension, Sharing, check_group, rounded_up, runs};
use crate::schedule::Scheduler;
use crate::schedule::action::Part;
use crate::schedule::formula::Formula;
use crate::schedule::fusion::chain::Chain;
use crate::schedule::nest::{Block, Digit, Step, Tail};
use upat_engine::{Id, Op, Result, bail};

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

/// How a kernel's threads cover its rows and their terms.
struct Cover {
    rows: Block,
    row_digits: [Digit; 3],
    terms: Id,
    /// The terms that the threads of a row take in one iteration, and their digits.
    step: i64,
    term_digits: [Digit; 3],
    sharing: Sharing,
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
        let ([rows, terms], group, wanted) =
            (self.dimensions(formula), self.group_size(), self.costs().units * UNIT_THREADS);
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

    /// The user's plan for a chain, or else the usual one.
    fn listed_plan(&mut self, chain: &Chain) -> Plan {
        let first = &chain.steps[0].formula;
        let [rows, terms] = self.dimensions(first);
        let plan = self.plan_for_rows(first);
        let gpu = self.gpu();
        let values: Vec<Id> = chain.steps.iter().map(|step| step.formula.value).collect();
        let widest = self.widest(&values, if plan.across_rows { &rows } else { &terms }).max(plan.lanes);
        let may_split = chain.steps.len() == 1 && !terms.axes.is_empty();
        let usual = [
            (Part::RowThreads, plan.row_threads),
            (Part::TermThreads, plan.term_threads),
            (Part::Copies, plan.copies),
            (Part::Lanes, plan.lanes),
            (Part::Chunks, if may_split { plan.chunks } else { 1 }),
        ];
        let check = |[rows, across, copies, lanes, chunks]: [i64; 5]| {
            if lanes > widest || copies > 8 || chunks > 1 && !may_split || across > 1 && terms.axes.is_empty() {
                bail!(
                    "it may have {widest} lanes and 8 copies; term threads need a reduction, and chunks one that stands alone"
                );
            }
            check_group(gpu, rows * across, if across > 1 { rows * across * copies * lanes * 8 } else { 0 })
        };
        let [row_threads, term_threads, copies, lanes, chunks] = self.plan_numbers(first, usual, check);
        Plan { row_threads, term_threads, copies, lanes, chunks, ..plan }
    }

    fn cover(&mut self, plan: Plan, rows: Id, terms: Id, spans: &mut Vec<Id>) -> Cover {
        let Plan { row_threads, term_threads, copies, .. } = plan;
        let (row_lanes, term_lanes) = plan.split_lanes();
        let (row_stride, stride) = if plan.across_rows { (1, row_threads) } else { (term_threads, 1) };
        let run = term_threads * term_lanes;
        let turns = (self.graph.facts(self.size(terms)).hi.min(1 << 40) as i64 + run - 1) / run;
        let turns = if turns * plan.lanes * copies <= UNROLLED_TERMS { turns.max(1) } else { TURNS };
        let threads = row_threads * term_threads;
        Cover {
            rows: self.cut(rows, row_threads * row_lanes * copies, spans),
            row_digits: runs(copies, row_threads, row_stride, row_lanes),
            terms,
            step: turns * run,
            term_digits: runs(turns, term_threads, stride, term_lanes),
            sharing: Sharing {
                count: term_threads,
                stride,
                rows,
                slots: copies * row_lanes,
                threads,
                buffers: Vec::new(),
            },
        }
    }

    /// The kernels for a chain. One that only finishes a split reduction `is_listed` in no schedule.
    pub fn rows(&mut self, chain: &Chain, is_listed: bool) -> Result<Vec<Id>> {
        let first = &chain.steps[0].formula;
        let [rows, terms] = self.dimensions(first);
        let plan = if is_listed {
            self.listed_plan(chain)
        } else {
            self.lines.push(Vec::new());
            Plan { chunks: 1, ..self.plan_for_rows(first) }
        };
        let grain = plan.term_threads * plan.split_lanes().1;
        let mut split = self.split_terms(first, &terms, plan.chunks, grain)?;
        let mut point = Vec::new();
        let row = self.one_axis(&rows, &mut point)?;
        let mut cover = self.cover(plan, row, split.axis, &mut split.spans);

        let mut nests = Vec::new();
        for (place, step) in chain.steps.iter().enumerate() {
            let is_of_row = place == 0 || step.variable.is_some();
            let axes = if is_of_row { &[row][..] } else { &[row, split.axis] };
            let mut formula = match place {
                0 => self.over(&split.formula, &point, axes, split.axis),
                _ => self.over(&step.formula, &[&point[..], &split.point].concat(), axes, split.axis),
            };
            if let Some(variable) = step.variable {
                let register = self.register("row", variable, &[row]);
                point.push((variable, register));
                nests.push(self.row_loops(&Formula { buffer: register, ..formula.clone() }, &mut cover)?);
                formula.value = register;
            }
            if step.is_stored {
                nests.push(self.row_loops(&formula, &mut cover)?);
            }
        }
        let body = self.graph.make(Op::Seq, &nests);
        self.kernels_for(cover.sharing.threads, &split.spans, body, split.rest)
    }

    /// The loops of a formula that has a value for each row, or for each term of each.
    fn row_loops(&mut self, formula: &Formula, cover: &mut Cover) -> Result<Id> {
        let reduction = formula.reduction(self.graph);
        let has_terms = reduction.is_some() || formula.axes.len() > 1;
        let blocks: Vec<Block> = [cover.rows].into_iter().chain(has_terms.then(|| self.whole(cover.terms))).collect();
        let mut loops = self.loops(formula, &blocks)?;
        if formula.axes.len() == 1 && self.graph.op(formula.buffer) != Op::Register && cover.sharing.count > 1 {
            self.act(&mut loops, Step::OnOneThread(cover.term_digits[1]))?;
        }
        if let Some(reduction) = &reduction {
            self.share_terms(&mut loops, cover.terms, &mut cover.sharing)?;
            self.bound_chain(&mut loops, reduction, cover.terms, cover.sharing.count, cover.step)?;
        }
        if has_terms {
            let block = self.tile_block(cover.terms, cover.step);
            self.act(&mut loops, Step::Split(block, Tail::InTurn))?;
        }
        self.act(&mut loops, Step::Spread(cover.rows.axis, &cover.row_digits))?;
        if has_terms {
            self.act(&mut loops, Step::Spread(cover.terms, &cover.term_digits))?;
        }
        Ok(loops)
    }
}
