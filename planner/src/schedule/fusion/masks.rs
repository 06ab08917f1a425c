//! Shortens the rows of a kernel to the part that a mask leaves, as in causal attention.
//!
//! Past the mask each of the kernel's private tensors is 0 or `-inf`, or else NaN throughout its row. Sums and maxima
//! ignore the former. One masked element is kept, so that a NaN still reaches them.

use super::rows::Group;
use crate::schedule::Scheduler;
use crate::schedule::formula::{Dependence, parts};
use crate::schedule::nest::{Block, WHOLE};
use rustc_hash::FxHashMap;
use upat_engine::{Graph, Id, Math, Op, linear};

/// A row's length is rounded up to whole register tiles of any width.
const GRAIN: i64 = 64;

/// What a value is past the mask, unless it is NaN.
#[derive(Clone, Copy, PartialEq)]
pub enum Past {
    Zero,
    Lowest,
}

/// Whether a value is only read, and perhaps widened. Any arithmetic could make an infinity or a NaN of finite inputs.
fn is_read(graph: &Graph, id: Id) -> bool {
    match (graph.op(id), graph.operands(id)) {
        (Op::Cast, &[from]) => graph.dtype(from).bits() < graph.dtype(id).bits() && is_read(graph, from),
        (op, _) => matches!(op, Op::At | Op::Load),
    }
}

/// What `root` is past the mask, given that of some tensors. `column` is the masked axis.
fn past(graph: &Graph, root: Id, column: Id, tensors: &FxHashMap<Id, Past>, is_term: bool) -> Option<Past> {
    let (axes, mut known) = ([column], FxHashMap::default());
    let dependence = Dependence::new(graph, &axes, &[root]);
    for id in parts(graph, root) {
        let operands = graph.operands(id);
        // A sum's term may be skipped whatever its other factor holds in memory.
        let is_skipped = |other: Id| is_term && id == root && graph.op(id) == Op::Mul && is_read(graph, other);
        let side = |place: usize| {
            operands.get(place).and_then(|src| known.get(src)).copied().filter(|_| {
                operands.len() == 1 || is_skipped(operands[1 - place]) || !dependence.on(operands[1 - place], 0)
            })
        };
        let value = match graph.op(id) {
            Op::At if graph.operands(operands[1]).last() == Some(&column) => tensors.get(&operands[0]).copied(),
            Op::Rounded => side(0),
            Op::Cast if graph.dtype(id).is_float() => side(0),
            Op::Sub => side(0).filter(|past| *past == Past::Lowest),
            Op::Exp | Op::Exp2 => side(0).filter(|past| *past == Past::Lowest).map(|_| Past::Zero),
            Op::Div => side(0).filter(|past| *past == Past::Zero),
            Op::Mul => side(0).or(side(1)).filter(|past| *past == Past::Zero),
            _ => None,
        };
        known.extend(value.map(|value| (id, value)));
    }
    known.get(&root).copied()
}

impl Scheduler<'_> {
    /// For a value that is masked from some column on: what it is there, and how many columns are visible in any row
    /// between two, for which `ends` gives the other axes.
    pub fn visible(&mut self, value: Id, column: Id, ends: [&[(Id, Id)]; 2]) -> Option<(Past, Id)> {
        let &[mask, a, b] = self.graph.operands(value) else { return None };
        (self.math > Math::Strict && self.graph.op(value) == Op::Select && self.graph.op(mask) == Op::Lt)
            .then_some(())?;
        let (fill, sign) =
            self.graph.number(b).map(|fill| (fill, 1)).or(self.graph.number(a).map(|fill| (fill, -1)))?;
        let fill = [(0.0, Past::Zero), (f64::NEG_INFINITY, Past::Lowest)]
            .into_iter()
            .find(|known| known.0 == fill.as_f64())?
            .1;
        // What is visible has `column + rest < 0`, or `<= 0` where the mask is turned round.
        let mut rest = linear::difference(self.graph, self.graph.operands(mask)[0], self.graph.operands(mask)[1])?;
        rest.extract_if(.., |term| term.atom == column).next().filter(|term| term.coefficient == sign)?;
        let is_plain =
            |atom: Id| atom == Id::NONE || ends[0].iter().any(|end| end.0 == atom) || self.graph.op(atom) == Op::Var;
        rest.iter().all(|term| is_plain(term.atom)).then_some(())?;
        let rest = linear::join(self.graph, self.graph.ty(column), &rest);
        let reach = self.with(Op::Mul, rest, -sign);
        let [first, last] = ends.map(|end| self.replace(reach, end));
        let reach = self.op(Op::Max, first, last);
        let reach = self.with(Op::Max, reach, 0);
        Some((fill, self.with(Op::Add, reach, (sign < 0).into())))
    }

    /// The first and the last point of a block, with the closest bounds.
    pub fn first_and_last(&mut self, block: Block) -> [Id; 2] {
        if block.length == WHOLE {
            return [block.start, self.with(Op::Sub, block.end, 1)];
        }
        let number = self.with(Op::FloorDiv, block.start, block.length);
        let first = self.with(Op::Mul, number, block.length);
        let end = self.with(Op::Add, first, block.length);
        let end = self.op(Op::Min, end, self.size(block.axis));
        [first, self.with(Op::Sub, end, 1)]
    }

    /// The group's formulas for one task, on rows that end soon after its mask does; none if it has no such mask.
    pub fn shortened(&mut self, group: &Group, blocks: &[Block]) -> Option<Vec<Id>> {
        let (axes, [tensor, _, value], shared) =
            (self.axes(group.defines[0]), self.graph.srcs(group.defines[0]), group.shared);
        let &[column] = &axes[shared..] else { return None };
        let mut first: Vec<(Id, Id)> = blocks.iter().map(|block| (block.axis, block.start)).collect();
        let mut last = first.clone();
        [first[shared - 1].1, last[shared - 1].1] = self.first_and_last(blocks[shared - 1]);
        let (fill, visible) = self.visible(value, column, [&first, &last])?;
        let columns = self.masked_axes(group, (tensor, fill), column)?;
        let kept = self.with(Op::Add, visible, 1);
        let length = self.rounded_up_to(kept, GRAIN);
        let length = self.op(Op::Min, length, self.size(column));
        let shorten = |(define, old): (&Id, Option<Id>)| {
            old.map_or(*define, |old| {
                let new = self.axis_like(old, length);
                self.replace(*define, &[(old, new)])
            })
        };
        Some(group.defines.iter().zip(columns).map(shorten).collect())
    }

    /// The masked axis of each formula that has one; none if any needs what lies past the mask.
    fn masked_axes(&self, group: &Group, first: (Id, Past), column: Id) -> Option<Vec<Option<Id>>> {
        let (graph, mut tensors, mut columns) = (&*self.graph, FxHashMap::from_iter([first]), vec![Some(column)]);
        for &define in &group.defines[1..] {
            let ([tensor, _, value], own) = (graph.srcs(define), self.axes(define));
            let reads = |root: Id| {
                parts(graph, root)
                    .into_iter()
                    .filter(|id| graph.op(*id) == Op::At && tensors.contains_key(&graph.operands(*id)[0]))
                    .collect::<Vec<_>>()
            };
            let lasts: Vec<Id> = reads(value)
                .into_iter()
                .filter_map(|read| graph.operands(graph.operands(read)[1]).last().copied())
                .collect();
            columns.push(lasts.first().copied());
            let Some(&axis) = lasts.first() else { continue };
            (graph.op(axis) == Op::Axis
                && self.size(axis) == self.size(column)
                && lasts.iter().all(|last| *last == axis))
            .then_some(())?;
            if own[group.shared..] == [axis] {
                tensors.insert(tensor, past(graph, value, axis, &tensors, false)?);
                continue;
            }
            let reduction = parts(graph, value)
                .into_iter()
                .find(|id| graph.op(*id).combiner().is_some() && graph.operands(graph.operands(*id)[1]) == [axis])?;
            let is_sum = graph.op(reduction) == Op::ReduceAdd;
            let wanted = if is_sum {
                Past::Zero
            } else {
                Some(Past::Lowest).filter(|_| graph.op(reduction) == Op::ReduceMax)?
            };
            (past(graph, graph.operands(reduction)[0], axis, &tensors, is_sum)? == wanted).then_some(())?;
        }
        tensors.keys().all(|tensor| group.private.contains(tensor)).then_some(columns)
    }
}
