//! The typed actions on a nest of loops. Each is carried out by the rule that matches its term.

use super::Scheduler;
use super::formula::{Formula, Reduction};
use upat_engine::{DType, Facts, Graph, Id, MOST_ELEMENTS, Op, Result, Role, bail, print};

/// The length of a block that covers its axis.
pub const WHOLE: i64 = i64::MAX;

/// The points of an axis that a nest covers.
#[derive(Clone, Copy)]
pub struct Block {
    pub axis: Id,
    pub start: Id,
    pub end: Id,
    /// The start is a multiple of this, and the block no longer.
    pub length: i64,
}

impl Block {
    /// Whether a loop outside the nest gives the axis its value.
    pub fn is_bound(&self) -> bool {
        self.start == self.axis
    }

    /// The most points that it can have.
    pub fn extent(&self, graph: &mut Graph) -> Id {
        match self.length {
            WHOLE if graph.find(self.end, Op::Axis).is_empty() => self.end,
            WHOLE => graph.index(graph.facts(self.end).hi as i64),
            length => graph.index(length),
        }
    }
}

/// How a loop over blocks treats those that are not like the others.
pub enum Tail {
    InTurn,
    /// A loop for each stretch between two of these stops.
    Segments(Vec<i64>),
    /// What the full blocks leave is taken in blocks of this size.
    Remainder(i64),
}

/// One digit of a point's offset in its tile. The first of a tile's digits is the most significant.
#[derive(Clone, Copy)]
pub enum Digit {
    Unrolled(i64),
    Threaded { count: i64, stride: i64 },
    Vectorised(i64),
}

/// A value that a stage keeps: the read that takes its place, and the loops that fill the stage.
#[derive(Clone, Copy)]
pub struct Kept {
    pub value: Id,
    pub read: Id,
    pub fill: Id,
}

/// An action on a nest. The rules in `rules/src/loops` show what each does.
pub enum Step<'s> {
    /// Makes a loop over such blocks of an axis.
    Split(Block, Tail),
    /// As `Split`, by 1.
    Iterate(Id, Tail),
    /// Makes the loop over an axis a tile.
    Spread(Id, &'s [Digit]),
    Flatten {
        outer: Id,
        inner: Id,
        both: Id,
    },
    /// Runs the loop over an axis for so many iterations.
    Extend(Id, i64),
    Subtotals,
    AcrossLanes {
        axis: Id,
        copies: i64,
        lanes: i64,
    },
    AcrossThreads {
        axis: Id,
        rows: Id,
        slots: i64,
        count: i64,
        stride: i64,
        subgroup: i64,
        buffers: &'s [Id],
    },
    /// Has a running total along the lanes of an axis made by shuffles. `first` is the total of no terms.
    ScanLanes {
        axis: Id,
        first: Id,
    },
    OnOneThread(Digit),
    /// Stages values around the loop that binds a name.
    Keep(Id, &'s [Kept]),
    KeepInGroup(Id, &'s [Kept]),
    /// Stages them inside that loop.
    KeepInside(Id, &'s [Kept]),
    Prefetch(Block),
    /// Has the copies for a group's stages start so many blocks ahead, less one.
    CopyAhead(Block, i64),
    /// Orders a kernel's groups in bands of so many along its last span.
    InBands(i64),
    /// Has neighbouring threads trade totals, so that they are stored by other digits. Each has so many `slots`.
    PairColumns {
        axis: Id,
        digits: &'s [Digit],
        slots: [i64; 2],
    },
    TransposeLoads {
        axis: Id,
        loads: &'s [Id],
    },
    UseMatrices {
        axis: Id,
        product: Id,
        deep: i64,
        depth: i64,
        sides: [Id; 2],
    },
    Running {
        most: Id,
        old: Id,
        first: Id,
        rows: Block,
    },
    Rescaled {
        scale: Id,
        blocks: &'s [Block],
    },
}

/// An action on a formula's axes, which names the first that it changes by its place.
pub enum Reshape {
    Split {
        place: usize,
        factor: i64,
    },
    /// Two that run on become one of this size.
    Join {
        place: usize,
        size: Id,
    },
    /// Any two do, by a division.
    Merge {
        place: usize,
        size: Id,
    },
    Resize {
        place: usize,
        size: Id,
    },
}

/// What can be an operand of a term.
pub trait Operand {
    fn id(&self, graph: &mut Graph) -> Id;
}

impl Operand for Id {
    fn id(&self, _: &mut Graph) -> Id {
        *self
    }
}

impl Operand for i64 {
    fn id(&self, graph: &mut Graph) -> Id {
        graph.index(*self)
    }
}

impl<T: Operand> Operand for &[T] {
    fn id(&self, graph: &mut Graph) -> Id {
        let items: Vec<Id> = self.iter().map(|item| item.id(graph)).collect();
        graph.list(&items)
    }
}

impl<T: Operand, const N: usize> Operand for [T; N] {
    fn id(&self, graph: &mut Graph) -> Id {
        self.as_slice().id(graph)
    }
}

/// The op on these operands.
pub fn term(graph: &mut Graph, op: Op, operands: &[&dyn Operand]) -> Id {
    let operands: Vec<Id> = operands.iter().map(|operand| operand.id(graph)).collect();
    graph.make(op, &operands)
}

impl Operand for Block {
    fn id(&self, graph: &mut Graph) -> Id {
        graph.make(Op::Range, &[self.axis, self.start, self.end])
    }
}

impl Operand for Tail {
    fn id(&self, graph: &mut Graph) -> Id {
        match self {
            Tail::InTurn => term(graph, Op::InTurn, &[]),
            Tail::Segments(stops) => term(graph, Op::Segments, &stops.iter().map(|stop| stop as _).collect::<Vec<_>>()),
            Tail::Remainder(size) => term(graph, Op::Remainder, &[size]),
        }
    }
}

impl Operand for Digit {
    fn id(&self, graph: &mut Graph) -> Id {
        match self {
            Digit::Unrolled(copies) => term(graph, Op::Unrolled, &[copies]),
            Digit::Threaded { count, stride } => term(graph, Op::Threaded, &[count, stride]),
            Digit::Vectorised(lanes) => term(graph, Op::Vectorised, &[lanes]),
        }
    }
}

impl Operand for Step<'_> {
    fn id(&self, graph: &mut Graph) -> Id {
        let mut keep = |op: Op, name: &Id, kept: &[Kept]| {
            let fills: Vec<Id> = kept.iter().map(|own| own.fill).collect();
            let fills = graph.make(Op::Seq, &fills);
            let reads: Vec<[Id; 2]> = kept.iter().map(|own| [own.value, own.read]).collect();
            term(graph, op, &[name, &fills, &&reads[..]])
        };
        match self {
            Step::Keep(name, kept) => keep(Op::Keep, name, kept),
            Step::KeepInGroup(name, kept) => keep(Op::KeepInGroup, name, kept),
            Step::KeepInside(name, kept) => keep(Op::KeepInside, name, kept),
            Step::Split(Block { axis, start, end, length }, tail) => {
                term(graph, Op::Split, &[axis, start, end, length, tail])
            }
            Step::Iterate(axis, tail) => term(graph, Op::Iterate, &[axis, tail]),
            Step::Spread(axis, digits) => term(graph, Op::Spread, &[axis, digits]),
            Step::Flatten { outer, inner, both } => term(graph, Op::Flatten, &[outer, inner, both]),
            Step::Extend(axis, size) => term(graph, Op::Extend, &[axis, size]),
            Step::Subtotals => term(graph, Op::Subtotals, &[]),
            Step::AcrossLanes { axis, copies, lanes } => term(graph, Op::AcrossLanes, &[axis, copies, lanes]),
            Step::AcrossThreads { axis, rows, slots, count, stride, subgroup, buffers } => {
                let rows = term(graph, Op::List, &[rows, slots]);
                term(graph, Op::AcrossThreads, &[axis, &rows, count, stride, subgroup, buffers])
            }
            Step::ScanLanes { axis, first } => term(graph, Op::ScanLanes, &[axis, first]),
            Step::OnOneThread(threads) => term(graph, Op::OnOneThread, &[threads]),
            Step::Prefetch(block) => term(graph, Op::Prefetch, &[&block.start]),
            Step::CopyAhead(block, stages) => term(graph, Op::CopyAhead, &[&block.start, stages]),
            Step::InBands(width) => term(graph, Op::InBands, &[width]),
            Step::PairColumns { axis, digits, slots: [rows, columns] } => {
                term(graph, Op::PairColumns, &[axis, digits, rows, columns])
            }
            Step::TransposeLoads { axis, loads } => term(graph, Op::TransposeLoads, &[axis, loads]),
            Step::UseMatrices { axis, product, deep, depth, sides: [left, right] } => {
                term(graph, Op::UseMatrices, &[axis, product, &[*deep, *depth], left, right])
            }
            Step::Running { most, old, first, rows } => term(graph, Op::Running, &[most, old, first, &[*rows]]),
            Step::Rescaled { scale, blocks } => term(graph, Op::Rescaled, &[scale, blocks]),
        }
    }
}

impl Scheduler<'_> {
    pub fn carry_out(&mut self, term: Id) -> Result<Id> {
        self.rewriters.actions.rewrite(self.graph, term)
    }

    /// What the rules make of an op on these operands.
    pub fn built(&mut self, op: Op, operands: &[&dyn Operand]) -> Result<Id> {
        let asked = term(self.graph, op, operands);
        let answer = self.carry_out(asked)?;
        if self.graph.op(answer) == op {
            bail!("no rule takes `{}`", print::excerpt(self.graph, answer));
        }
        Ok(answer)
    }

    /// As [`Scheduler::built`], where the rules give a list.
    pub fn built_parts<const N: usize>(&mut self, op: Op, operands: &[&dyn Operand]) -> Result<[Id; N]> {
        self.built(op, operands).map(|list| self.graph.srcs(list))
    }

    /// A formula's plain loops, over a block of each of its axes and then of the reduced ones.
    pub fn loops(&mut self, formula: &Formula, blocks: &[Block]) -> Result<Id> {
        let (own, reduced) = blocks.split_at(formula.axes.len());
        let own: Vec<Block> = own.iter().copied().filter(|block| !block.is_bound()).collect();
        let reduction = formula.reduction(self.graph).map_or_else(|| self.graph.list(&[]), |reduction| reduction.id);
        let target = formula.target(self.graph);
        self.graph.follow_origin(if self.graph.op(reduction) == Op::List { formula.value } else { reduction });
        self.built(Op::LoopsOf, &[&target, &formula.value, &&own[..], &reduction, &reduced])
    }

    pub fn act(&mut self, loops: &mut Id, step: Step) -> Result<()> {
        let action = step.id(self.graph);
        let changed = self.built(Op::Act, &[&action, loops])?;
        if let Some(log) = &mut self.rewriters.actions.log {
            // The open kernel is that of the last lines, and those since the last step are new.
            let kernel = (self.kernels.len() + self.lines.len()).saturating_sub(self.steps.len() + 1);
            log.actions.push(upat_engine::rewrite::Action { kernel, action, before: *loops, after: changed });
        }
        if std::mem::replace(loops, changed) == changed {
            bail!("the action `{}` finds no loop to change", print::excerpt(self.graph, action));
        }
        Ok(())
    }

    pub fn reshaped(&mut self, formula: &Formula, reshape: Reshape) -> Result<Formula> {
        let (op, place, size) = match reshape {
            Reshape::Split { place, factor } => (Op::SplitAxis, place, self.graph.index(factor)),
            Reshape::Join { place, size } => (Op::JoinAxes, place, size),
            Reshape::Merge { place, size } => (Op::MergeAxes, place, size),
            Reshape::Resize { place, size } => (Op::ResizeAxis, place, size),
        };
        let action = term(self.graph, op, &[&(place as i64), &size]);
        let all = formula.all_axes(self.graph);
        let (own, reduced) = all.split_at(formula.axes.len());
        let parts = term(self.graph, Op::List, &[&formula.position, &formula.value, &own, &reduced]);
        let [position, value, axes, _] = self.built_parts(Op::Act, &[&action, &parts])?;
        Ok(self.simplified(&Formula { position, value, axes: self.graph.operands(axes).to_vec(), ..*formula }))
    }

    /// A new axis at the depth of `like`.
    pub fn axis_like(&mut self, like: Id, size: Id) -> Id {
        self.graph.new_axis(size, self.graph.facts(like).depth)
    }

    pub fn whole(&mut self, axis: Id) -> Block {
        Block { axis, start: self.graph.index(0), end: self.size(axis), length: WHOLE }
    }

    /// Any block of so many points of an axis, with new names for its ends.
    pub fn block(&mut self, axis: Id, length: i64) -> Block {
        let past_end = self.with(Op::Add, self.size(axis), 1);
        Block { axis, start: self.axis_like(axis, self.size(axis)), end: self.axis_like(axis, past_end), length }
    }

    /// As [`Scheduler::block`], for one tile. Its lanes may lie past the end, so nothing is known of its start.
    pub fn tile_block(&mut self, axis: Id, length: i64) -> Block {
        let far = self.graph.index(MOST_ELEMENTS);
        Block { start: self.axis_like(axis, far), ..self.block(axis, length) }
    }

    /// Cuts a whole axis into blocks. Unless one covers it, this adds the span that runs over them to `spans`.
    pub fn cut(&mut self, axis: Id, length: i64, spans: &mut Vec<Id>) -> Block {
        if self.graph.facts(self.size(axis)).hi <= length.into() {
            return self.whole(axis);
        }
        let block = self.block(axis, length);
        spans.push(self.span(block, self.size(axis)));
        block
    }

    /// Adds a span that binds the axis itself.
    pub fn bind(&mut self, axis: Id, spans: &mut Vec<Id>) -> Block {
        let block = Block { start: axis, ..self.block(axis, 1) };
        spans.push(self.span(block, self.size(axis)));
        block
    }

    pub fn span(&mut self, block: Block, end: Id) -> Id {
        term(self.graph, Op::Span, &[&block.start, &block.end, &0, &end, &block.length])
    }

    /// `loops` for each block of these spans in turn.
    pub fn in_turn(&mut self, spans: &[Id], loops: Id) -> Id {
        spans.iter().rfold(loops, |body, span| term(self.graph, Op::Blocks, &[span, &Tail::InTurn, &body]))
    }

    /// Adds a float sum in blocks of so many points of an axis, which bounds its rounding error.
    pub fn add_in_blocks(&mut self, loops: &mut Id, axis: Id, length: i64) -> Result<()> {
        let block = self.block(axis, length);
        self.act(loops, Step::Split(block, Tail::InTurn))?;
        self.act(loops, Step::Subtotals)
    }

    /// A new register for a value like this one, at each point of the tiles over these axes.
    pub fn register(&mut self, name: &str, like: Id, axes: &[Id]) -> Id {
        let name = self.graph.declare(
            name,
            self.graph.dtype(like).into(),
            Role::Local,
            Facts { depth: 0, ..*self.graph.facts(like) },
        );
        let slots: Vec<Id> = axes.iter().map(|axis| self.graph.make(Op::Slot, &[*axis])).collect();
        term(self.graph, Op::Register, &[&name, &&slots[..], &0])
    }

    /// A loop of the host that has one iteration in the calls in which the condition holds, and none in others.
    pub fn guard(&mut self, condition: Id) -> Id {
        let counter = self.graph.declare("chosen", DType::Index.into(), Role::Counter, Facts::between(0, 0));
        let count = term(self.graph, Op::Select, &[&condition, &1, &0]);
        let nothing = self.graph.make(Op::Seq, &[]);
        term(self.graph, Op::Loop, &[&counter, &0, &count, &1, &nothing])
    }

    /// A variable that stands for a value like this one.
    pub fn placeholder(&mut self, name: &str, like: Id) -> Id {
        let dtype = self.graph.dtype(like);
        self.graph.declare(name, dtype.into(), Role::Local, Facts::stored(dtype))
    }

    /// Splits a reduction's first axis into `count` chunks, which can run at once.
    pub fn in_chunks(&mut self, formula: &Formula, reduction: &Reduction, count: Id, length: Id) -> Result<Chunked> {
        let [chunk, offset, total, partial, joined] =
            self.built_parts(Op::InChunks, &[&reduction.id, &&formula.axes[..], &count, &length])?;
        // An axis is known by its size too, so that must be simple before anything refers to it.
        let simple_offset = self.simple(offset);
        let partial = self.replace(partial, &[(offset, simple_offset)]);
        let term = self.graph.flat(&[chunk, simple_offset], &[count, length]);
        let [buffer, position, ..] = self.graph.srcs::<4>(total);
        let first =
            Formula { buffer, position, value: partial, axes: [&[chunk], &formula.axes[..]].concat(), shared: 0 };
        let value = self.replace(formula.value, &[(reduction.id, joined)]);
        let second = self.simplified(&Formula { value, ..formula.clone() });
        Ok(Chunked { first, second, term })
    }
}

/// A reduction in two kernels.
pub struct Chunked {
    /// Gives each chunk's total. The chunks are its first axis.
    pub first: Formula,
    pub second: Formula,
    /// What stands for the axis that was split, in the first.
    pub term: Id,
}
