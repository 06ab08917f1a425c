//! Turns formulas into kernels: which share one, how each is cut into tasks, and its loops, vectors and buffers.

mod action;
mod formula;
mod gpu;
mod group;
mod nest;
mod plan;
mod reshape;
mod reuse;
mod search;
mod skip;
mod sweep;
mod text;
mod tile;

use crate::{Machine, Options, Repeat, Target};
use formula::Formula;
use group::Group;
use plan::{Schedule, WHOLE};
use rustc_hash::{FxHashMap, FxHashSet};
pub use search::neighbours;
use sweep::Span;
use upat_engine::rewrite::Rewriter;
use upat_engine::{DType, Error, Facts, Graph, Id, Math, Op, Result, Role, Space, Type, bail};

/// A kernel that does less runs as one task, since waking a thread would cost more.
const PARALLEL_WORK: i64 = 1 << 17;

struct Scheduler<'a> {
    graph: &'a mut Graph,
    machine: &'a Machine,
    matrices: Option<(&'static upat_engine::matrix::MatrixUnit, upat_engine::RuleSet)>,
    options: &'a Options,
    math: Math,
    rewriter: Rewriter<'a>,
    /// The first error that a rule set gave.
    error: Option<Error>,
    /// The statements of each open loop, the innermost last.
    blocks: Vec<Vec<Id>>,
    /// Buffers with room for whole vectors, which need no mask at a tail.
    padded: FxHashSet<Id>,
    /// The group memory through which the open launch's threads join their totals.
    joins: Vec<Id>,
    /// The lines of the user's schedule.
    given: Option<&'a [String]>,
    /// The lines of each step's schedule so far.
    lines: Vec<Vec<String>>,
    commands: Vec<Id>,
    steps: Vec<Repeat>,
    done: FxHashMap<reuse::Key, reuse::Done>,
    has_first_fusion: bool,
}

/// A program as kernels.
pub struct Scheduled {
    /// The sequence of those commands that differ in more than their buffers.
    pub commands: Id,
    /// What a call runs.
    pub steps: Vec<Repeat>,
    /// The lines of each step's schedule.
    pub lines: Vec<Vec<String>>,
    /// Whether formulas share kernels as version 1 of schedules has it.
    pub has_first_fusion: bool,
}

pub fn schedule<'a>(
    graph: &'a mut Graph,
    defines: Id,
    target: &'a Target,
    options: &'a Options,
    rewriter: Rewriter<'a>,
) -> Result<Scheduled> {
    let defines = graph.operands(defines).to_vec();
    let given = options.schedule.as_deref();
    let matrices = target.matrices.clone().filter(|_| options.math > Math::Strict);
    let mut scheduler = Scheduler {
        graph,
        machine: &target.machine,
        matrices: matrices
            .map(|(unit, rules)| options.rules_for(None, rules).map(|rules| (unit, rules)))
            .transpose()?,
        options,
        math: options.math,
        rewriter,
        error: None,
        blocks: Vec::new(),
        padded: FxHashSet::default(),
        joins: Vec::new(),
        given,
        lines: Vec::new(),
        commands: Vec::new(),
        steps: Vec::new(),
        done: FxHashMap::default(),
        has_first_fusion: true,
    };
    match target.machine.gpu {
        Some(_) => scheduler.launches(&defines),
        None => scheduler.execs(&defines),
    }
    let Scheduler { graph, error, lines, commands, steps, has_first_fusion, .. } = scheduler;
    error.map_or(Ok(()), Err)?;
    if let Some(extra) = given.and_then(|given| given.get(lines.concat().len())) {
        bail!("the schedule's line `{extra}` is left over; the schedule is of another program");
    }
    Ok(Scheduled { commands: graph.make(Op::Seq, &commands), steps, lines, has_first_fusion })
}

impl Scheduler<'_> {
    fn execs(&mut self, defines: &[Id]) {
        for group in self.groups(defines) {
            let is_private = |define: &Id| usize::from(group.private.contains(&self.graph.operands(*define)[0]));
            let context = group.defines.iter().map(is_private).chain([group.shared, group.block as usize]).collect();
            self.once(&group.defines, context, |this| (this.kernels(&group), group.defines.len()));
        }
    }

    fn kernels(&mut self, group: &Group) -> Vec<Id> {
        if group.shared > 0 {
            return vec![self.shared_kernel(group)];
        }
        let formula = self.formula(group.defines[0], 0, &[]);
        self.split_reduction(formula).iter().map(|formula| self.kernel(formula)).collect()
    }

    fn simple(&mut self, id: Id) -> Id {
        self.rewriter.rewrite(self.graph, id).unwrap_or_else(|error| {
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

    fn emit(&mut self, op: Op, operands: &[Id]) {
        let statement = self.graph.make(op, operands);
        self.blocks.last_mut().expect("a kernel is open").push(statement);
    }

    fn block<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> (Id, T) {
        self.blocks.push(Vec::new());
        let value = fill(self);
        let statements = self.blocks.pop().expect("it was just opened");
        (self.graph.make(Op::Seq, &statements), value)
    }

    fn local(&mut self, name: &str, ty: Type, facts: Facts) -> Id {
        self.graph.declare(name, ty, Role::Local, Facts { depth: self.blocks.len() as u8 + 1, ..facts })
    }

    /// A buffer for one task, of elements like `value`.
    fn private(&mut self, name: &str, value: Id, sizes: &[Id]) -> Id {
        let ty = Type { shape: self.graph.shape(sizes), ..self.graph.dtype(value).into() };
        self.graph.declare(name, ty, Role::Scratch(Space::Private), Facts { depth: 0, ..*self.graph.facts(value) })
    }

    /// Names the present state of memory, for the loads that follow.
    fn fence(&mut self) -> Id {
        let version = self.local("version", DType::Void.into(), Facts::NONE);
        self.emit(Op::Fence, &[version]);
        version
    }

    /// A command that runs `body` on each block of a grid. `axes` has each one's size and the size of its blocks.
    fn exec(&mut self, axes: &[(Id, i64)], work: i64, body: impl FnOnce(&mut Self, Vec<Span>)) -> Id {
        let (zero, one) = (self.graph.index(0), self.graph.index(1));
        let counts: Vec<Id> =
            axes.iter().map(|(size, block)| if *block == WHOLE { one } else { self.ceil_div(*size, *block) }).collect();
        let tasks = counts.iter().fold(one, |tasks, count| self.op(Op::Mul, tasks, *count));
        let tasks = self.graph.bounded(tasks);
        let each = |this: &mut Self, mut number: Id| {
            let mut spans = Vec::new();
            for (place, (&(size, block), count)) in axes.iter().zip(&counts).enumerate().rev() {
                let own = if counts[..place].iter().all(|count| *count == one) {
                    number
                } else {
                    this.op(Op::FloorMod, number, *count)
                };
                number = this.op(Op::FloorDiv, number, *count);
                let start = if *count == one { zero } else { this.with(Op::Mul, own, block) };
                spans.insert(0, this.span(size, start, if *count == one { WHOLE } else { block }));
            }
            body(this, spans);
        };
        let is_serial = work < PARALLEL_WORK && self.graph.int(tasks).is_some();
        let count = if is_serial { one } else { tasks };
        let task = self.local("task", DType::Index.into(), Facts::between(0, self.graph.facts(count).hi - 1));
        let (body, ()) = self.block(|this| match is_serial {
            true => this.each(zero, tasks, 1, each),
            false => each(this, task),
        });
        self.graph.make(Op::Exec, &[task, count, body])
    }

    fn kernel(&mut self, formula: &Formula) -> Id {
        self.lines.push(Vec::new());
        let schedule = self.plan(formula);
        let axes: Vec<(Id, i64)> =
            formula.axes.iter().zip(&schedule.block).map(|(axis, block)| (self.size(*axis), *block)).collect();
        self.exec(&axes, formula.work(self.graph), |this, spans| this.nest(formula, &schedule, &spans))
    }

    /// A kernel of several formulas, which each task computes in turn on one block of their shared axes.
    fn shared_kernel(&mut self, group: &Group) -> Id {
        self.lines.push(Vec::new());
        let sizes: Vec<Id> = self.axes(group.defines[0])[..group.shared].iter().map(|axis| self.size(*axis)).collect();
        let mut axes: Vec<(Id, i64)> = sizes.iter().map(|size| (*size, 1)).collect();
        axes[group.shared - 1].1 = self.plan_rows(group.shared - 1, group.block);
        self.exec(&axes, group.work, |this, shared| {
            let mut written: Vec<formula::Home> = Vec::new();
            for (place, define) in
                this.shortened(group, &shared).unwrap_or_else(|| group.defines.clone()).into_iter().enumerate()
            {
                let buffer = this.graph.operands(define)[0];
                let rows = shared[group.shared - 1];
                let mut home = formula::Home { tensor: buffer, buffer, rows: None, version: None };
                if group.private.contains(&buffer) {
                    let sizes = [&[rows.extent(this.graph)], &this.graph.dims(buffer)[group.shared..]].concat();
                    let spent = this
                        .overwritten(group, place)
                        .and_then(|spent| written.iter().find(|home| home.tensor == spent));
                    home.buffer = spent.map_or_else(|| this.private("rows", buffer, &sizes), |spent| spent.buffer);
                    home.rows = Some(rows.start);
                }
                written.push(home);
                let formula = this.formula(define, group.shared, &written);
                let schedule = this.plan(&formula);
                this.blocks_of(&formula, &schedule, shared.clone());
                written.last_mut().expect("it was just added").version = Some(this.fence());
            }
        })
    }

    /// Runs a formula on each block of the axes that `spans` does not cover yet.
    fn blocks_of(&mut self, formula: &Formula, schedule: &Schedule, spans: Vec<Span>) {
        let Some(&axis) = formula.axes.get(spans.len()) else { return self.nest(formula, schedule, &spans) };
        let whole = self.whole(axis);
        self.each_block(whole, schedule.block[spans.len()], Vec::new(), &mut |this, span, carried| {
            this.blocks_of(formula, schedule, [&spans[..], &[span]].concat());
            carried
        });
    }
}
