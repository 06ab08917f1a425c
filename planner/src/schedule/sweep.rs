//! Loops over one axis, a tile at a time, with the borders and the tail apart from the interior.

use super::Scheduler;
use super::formula::parts;
use super::plan::WHOLE;
use upat_engine::{DType, Facts, Graph, Id, Op, Role, linear};

/// A wider border is not worth loops of its own.
const WIDEST_BORDER: i128 = 16;
const MOST_SEGMENTS: usize = 8;

/// The part of an axis that one block covers.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Id,
    pub end: Id,
    /// Of the whole axis.
    pub size: Id,
    /// The start is a multiple of this, and the span no longer.
    pub block: i64,
}

impl Span {
    /// The most points that it can have.
    pub fn extent(&self, graph: &mut Graph) -> Id {
        let varies = |graph: &Graph, id: Id| {
            graph.op(id) == Op::Axis || graph.op(id) == Op::Var && graph.variable(id).role == Role::Local
        };
        match self.block {
            WHOLE if graph.postorder(&[self.size]).into_iter().any(|id| varies(graph, id)) => {
                graph.index(graph.facts(self.size).hi as i64)
            }
            WHOLE => self.size,
            block => graph.index(block),
        }
    }
}

/// How an axis is cut into tiles.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub lanes: u16,
    pub unroll: i64,
}

/// One tile of an axis.
pub struct Cut {
    pub first: Id,
    /// How many points, or vectors, it has.
    pub count: i64,
    /// Where the axis ends, if that may be inside a vector.
    pub end: Option<Id>,
}

pub type Body<'b, 'a, T> = &'b mut dyn FnMut(&mut Scheduler<'a>, T, Vec<Id>) -> Vec<Id>;

impl<'a> Scheduler<'a> {
    pub fn whole(&mut self, axis: Id) -> Span {
        let (size, zero) = (self.size(axis), self.graph.index(0));
        self.span(size, zero, WHOLE)
    }

    pub fn span(&mut self, size: Id, start: Id, block: i64) -> Span {
        let end = match block {
            WHOLE => size,
            _ => self.with(Op::Add, start, block),
        };
        let is_full = block == 1 || block == WHOLE || self.graph.facts(size).is_multiple_of(block.into());
        Span { start, end: if is_full { end } else { self.op(Op::Min, end, size) }, size, block }
    }

    /// A loop that hands `carried` from turn to turn, and gives their last values. Its counter is known to lie `within`.
    pub fn repeat(
        &mut self,
        [start, end]: [Id; 2],
        step: i64,
        within: Facts,
        carried: Vec<Id>,
        body: Body<'_, 'a, Id>,
    ) -> Vec<Id> {
        let span = self.op(Op::Sub, end, start);
        let (span, facts) =
            (*self.graph.facts(span), Facts::counter(self.graph.facts(start), self.graph.facts(end), step.into(), 0));
        if span.hi <= 0 {
            return carried;
        }
        if span.lo > 0 && span.hi <= step.into() {
            return body(self, start, carried);
        }
        let facts = facts.both(&within).unwrap_or(facts);
        let counter = self.local("i", DType::Index.into(), facts);
        let fresh = |this: &mut Self| -> Vec<Id> {
            carried
                .iter()
                .map(|first| this.local("acc", this.graph.ty(*first), Facts::stored(this.graph.dtype(*first))))
                .collect()
        };
        let (inside, outside) = (fresh(self), fresh(self));
        let value = if facts.lo == facts.hi { self.graph.index(facts.lo as i64) } else { counter };
        let (statements, next) = self.block(|this| body(this, value, inside.clone()));
        let mut operands = vec![counter, start, end, self.graph.index(step), statements];
        operands.extend(
            (0..carried.len()).map(|at| self.graph.make(Op::Carry, &[inside[at], carried[at], next[at], outside[at]])),
        );
        self.emit(Op::Loop, &operands);
        outside
    }

    pub fn each(&mut self, start: Id, end: Id, step: i64, body: impl FnOnce(&mut Self, Id)) {
        let mut body = Some(body);
        self.repeat([start, end], step, Facts::NONE, Vec::new(), &mut |this, counter, carried| {
            body.take().expect("a loop has one body")(this, counter);
            carried
        });
    }

    pub fn each_block(&mut self, span: Span, block: i64, carried: Vec<Id>, body: Body<'_, 'a, Span>) -> Vec<Id> {
        let length = self.op(Op::Sub, span.end, span.start);
        if block >= span.block || self.graph.facts(length).hi <= block.into() {
            return body(self, span, carried);
        }
        self.repeat([span.start, span.end], block, Facts::NONE, carried, &mut |this, start, carried| {
            // A block that may start anywhere is treated as an axis of its own that ends with the span.
            let size = if span.block == WHOLE || span.block % block == 0 { span.size } else { span.end };
            let inner = this.span(size, start, block);
            body(this, inner, carried)
        })
    }

    /// The points of an axis at which a comparison in `root` is decided from there on, or was until there.
    pub fn borders(&self, root: Id, axis: Id) -> Vec<(i64, i64)> {
        let graph = &*self.graph;
        let comparisons = parts(graph, root).into_iter().filter(|id| matches!(graph.op(*id), Op::Lt | Op::Le));
        let border = |id: Id| {
            let terms = linear::difference(graph, graph.operands(id)[0], graph.operands(id)[1])?;
            let scale = i128::from(terms.iter().find(|term| term.atom == axis)?.coefficient);
            // The comparison is `scale * axis + rest < 0`.
            let (lo, hi) = linear::bounds(graph, terms.into_iter().filter(|term| term.atom != axis))?;
            let [lo, hi] = [lo, hi].map(|bound| bound - i128::from(graph.op(id) == Op::Le));
            let turn =
                |rest: i128| if scale > 0 { (-rest - 1).div_euclid(scale) + 1 } else { rest.div_euclid(-scale) + 1 };
            let (first, last) = (turn(lo).min(turn(hi)), turn(lo).max(turn(hi)));
            (last - first <= WIDEST_BORDER).then_some((first.try_into().ok()?, last.try_into().ok()?))
        };
        comparisons.filter_map(border).collect()
    }

    /// Runs `body` on each tile of a span.
    pub fn sweep(
        &mut self,
        span: Span,
        tiling: Tiling,
        borders: &[(i64, i64)],
        mut carried: Vec<Id>,
        body: Body<'_, 'a, Cut>,
    ) -> Vec<Id> {
        let (lanes, unroll) = (i64::from(tiling.lanes), tiling.unroll);
        let tile = lanes * unroll;
        let mut run = |this: &mut Self,
                       bounds: [Id; 2],
                       step: i64,
                       within: Facts,
                       count: i64,
                       end: Option<Id>,
                       carried: Vec<Id>| {
            this.repeat(bounds, step, within, carried, &mut |this, first, carried| {
                body(this, Cut { first, count, end }, carried)
            })
        };
        let is_aligned =
            self.graph.facts(span.start).is_multiple_of(tile.into()) && (span.block == WHOLE || span.block % tile == 0);
        let Some(size) = self.graph.int(span.size).filter(|_| is_aligned).map(|size| size as i64) else {
            let within = Facts::between(0, self.graph.facts(span.end).hi - 1);
            let last = self.with(Op::Sub, span.end, tile - 1);
            carried = run(self, [span.start, last], tile, within, unroll, None, carried);
            let length = self.op(Op::Sub, span.end, span.start);
            let left = self.with(Op::FloorMod, length, tile);
            let tail = [self.op(Op::Sub, span.end, left), span.end];
            return match lanes {
                1 => run(self, tail, 1, within, 1, None, carried),
                _ => run(self, tail, tile, within, unroll, Some(span.end), carried),
            };
        };
        let full = size / tile * tile;
        let mut stops: Vec<i64> = borders
            .iter()
            .flat_map(|(first, last)| {
                [first.clamp(&0, &full) / tile * tile, (last.clamp(&0, &full) + tile - 1) / tile * tile]
            })
            .collect();
        stops.extend([0, full]);
        stops.sort();
        stops.dedup();
        if stops.len() > MOST_SEGMENTS + 1 {
            stops = vec![0, full];
        }
        stops.extend((full < size).then_some(size));
        for pair in stops.windows(2) {
            let start = if pair[0] == 0 { span.start } else { self.with(Op::Max, span.start, pair[0]) };
            let end = if pair[1] == size { span.end } else { self.with(Op::Min, span.end, pair[1]) };
            let (count, is_ragged) =
                if pair[1] > full { ((size - full + lanes - 1) / lanes, size % lanes != 0) } else { (unroll, false) };
            carried = run(
                self,
                [start, end],
                tile,
                Facts::between(pair[0].into(), (pair[1] - 1).into()),
                count,
                is_ragged.then_some(span.size),
                carried,
            );
        }
        carried
    }
}
