//! Chooses how formulas become kernels: which share one, and the actions on each one's loops.
//!
//! `fusion/` finds the formulas that share a kernel. `cpu/` and `gpu/` fit a kernel to tasks or to groups of threads.
//! Both change loops only through `nest.rs`, whose actions are the rules in `rules/src/loops`.

mod action;
mod costs;
mod cpu;
mod dot;
mod formula;
mod fusion;
mod gaps;
mod gpu;
mod jobs;
mod nest;
mod reshape;
mod reuse;
mod scans;
mod search;
mod text;

use crate::constants::Prepared;
use crate::{Instruction, Machine, Options, Repeat, Target};
pub use formula::estimate;
use rustc_hash::FxHashMap;
pub use search::neighbours;
use std::collections::BTreeSet;
use upat_engine::rewrite::Rewriter;
use upat_engine::{Error, Graph, Id, Math, Op, Result, bail};

struct Scheduler<'a> {
    graph: &'a mut Graph,
    machine: &'a Machine,
    instructions: Vec<&'a Instruction>,
    options: &'a Options,
    math: Math,
    rewriters: Rewriters<'a>,
    /// The first error that the simplifier gave.
    error: Option<Error>,
    /// The lines of each step's schedule so far.
    lines: Vec<Vec<String>>,
    kernels: Vec<Id>,
    steps: Vec<Repeat>,
    /// The host's loops around the statements at hand.
    loops: Vec<Id>,
    /// For each kernel at hand, if they are variants: the loop that decides whether it runs, and its variant's first kernel.
    guards: Vec<(Id, usize)>,
    /// How many of the program's statements have each buffer.
    mentions: FxHashMap<Id, usize>,
    interiors: cpu::padding::Interiors,
    done: FxHashMap<reuse::Key, reuse::Done>,
    fusion: Vec<usize>,
    fuses_as_version_1: bool,
    dot_products: BTreeSet<&'static str>,
    tables: Vec<Prepared>,
}

pub struct Rewriters<'a> {
    pub simplifier: Rewriter<'a>,
    /// It has no rule on values, so an action can name a part of a formula.
    pub actions: Rewriter<'a>,
}

/// A program as kernels.
pub struct Scheduled {
    /// The sequence of those kernels that differ in more than their buffers, in the form of loops.
    pub kernels: Id,
    /// What a call runs.
    pub steps: Vec<Repeat>,
    /// The lines of each step's schedule.
    pub lines: Vec<Vec<String>>,
    /// How many formulas each kernel takes, and whether version 1 of schedules has it so.
    pub fusion: Vec<usize>,
    pub fuses_as_version_1: bool,
    pub dot_products: BTreeSet<&'static str>,
    /// The constants that kernels want in layouts of their own. The values are terms of the earlier ones' parameters.
    pub tables: Vec<Prepared>,
}

pub fn schedule<'a>(
    graph: &'a mut Graph,
    statements: Id,
    target: &'a Target,
    options: &'a Options,
    rewriters: Rewriters<'a>,
) -> Result<Scheduled> {
    let statements = crate::unnested(graph, statements);
    let mut mentions = FxHashMap::default();
    statements.iter().flat_map(|own| graph.find(own.0, Op::Var)).for_each(|id| *mentions.entry(id).or_default() += 1);
    let interiors = cpu::padding::interiors(graph, &statements.iter().map(|own| own.0).collect::<Vec<_>>());
    let mut scheduler = Scheduler {
        graph,
        interiors,
        machine: &target.machine,
        instructions: options.instructions.iter().chain(&target.instructions).collect(),
        options,
        math: options.math,
        rewriters,
        error: None,
        lines: Vec::new(),
        kernels: Vec::new(),
        steps: Vec::new(),
        loops: Vec::new(),
        guards: Vec::new(),
        mentions,
        done: FxHashMap::default(),
        fusion: Vec::new(),
        fuses_as_version_1: true,
        dot_products: BTreeSet::new(),
        tables: Vec::new(),
    };
    scheduler.check_listed_instructions()?;
    let outcome = scheduler.plan_statements(&statements);
    let Scheduler { graph, error, lines, kernels, steps, fusion, fuses_as_version_1, dot_products, tables, .. } =
        scheduler;
    error.map_or(outcome, Err)?;
    if let Some(extra) = options.schedule.as_ref().and_then(|given| given.kernels.get(lines.concat().len())) {
        bail!("the schedule's line `{extra}` is left over; the schedule is of another program");
    }
    if options.choices().and_then(|choices| choices.fusion.as_ref()).is_some_and(|given| *given != fusion) {
        bail!("the schedule's line `fusion` does not fit the program, whose kernels then take {fusion:?} formulas");
    }
    Ok(Scheduled {
        kernels: graph.make(Op::Seq, &kernels),
        steps,
        lines,
        fusion,
        fuses_as_version_1,
        dot_products,
        tables,
    })
}

impl Scheduler<'_> {
    /// Only plain formulas that follow each other in one loop can share a kernel.
    fn plan_statements(&mut self, statements: &[(Id, Vec<Id>)]) -> Result<()> {
        let is_plain = |own: &(Id, Vec<Id>)| self.graph.op(own.0) == Op::Define && !self.is_scan(own.0);
        let marked: Vec<(&(Id, Vec<Id>), bool)> = statements.iter().map(|own| (own, is_plain(own))).collect();
        for run in marked.chunk_by(|a, b| a.1 && b.1 && a.0.1 == b.0.1) {
            let ((first, loops), is_plain) = run[0];
            self.loops.clone_from(loops);
            let defines: Vec<Id> = run.iter().map(|own| own.0.0).collect();
            match self.machine.gpu {
                _ if !is_plain => self.plan_job(*first)?,
                Some(_) => self.plan_groups(&defines)?,
                None => self.plan_tasks(&defines)?,
            }
        }
        Ok(())
    }

    /// The most formulas that the user's schedule lets this one of the kernels take.
    fn most_formulas(&self, kernel: usize) -> usize {
        let fusion = self.options.choices().and_then(|choices| choices.fusion.as_ref());
        fusion.and_then(|counts| counts.get(kernel)).copied().unwrap_or(usize::MAX)
    }
}

/// Arithmetic on sizes, for the planner's own use.
impl Scheduler<'_> {
    fn simple(&mut self, id: Id) -> Id {
        self.rewriters.simplifier.rewrite(self.graph, id).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            id
        })
    }

    /// A simplified op on indices.
    fn op(&mut self, op: Op, a: Id, b: Id) -> Id {
        let id = self.graph.make(op, &[a, b]);
        self.simple(id)
    }

    fn with(&mut self, op: Op, a: Id, b: i64) -> Id {
        let b = self.graph.index(b);
        self.op(op, a, b)
    }

    fn ceil_div(&mut self, a: Id, b: i64) -> Id {
        let more = self.with(Op::Add, a, b - 1);
        self.with(Op::FloorDiv, more, b)
    }

    fn rounded_up_to(&mut self, a: Id, grain: i64) -> Id {
        let grains = self.ceil_div(a, grain);
        self.with(Op::Mul, grains, grain)
    }
}
