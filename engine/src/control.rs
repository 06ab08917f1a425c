//! `for` loops over tensors: their counters, and the loop that each value belongs in.
//!
//! ```text
//! let mut h = x;
//! for t in 0..n { h = tanh(matmul(h, w * 2.0)); }
//! ```
//!
//! is `outcome(h, for_loop(t, 0, n, carried(h, x, tanh(..))))`. The body is no block, but only what depends on `h` or
//! on `t`. So `w * 2.0` lies outside the loop.

use crate::{Bindings, DType, Facts, Graph, Id, MOST_ELEMENTS, Op, Result, Role, bail};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A loop, by its counter's number. One that lies inside another has a greater number.
type Loop = u64;

/// The loops that each of some values depends on, the innermost last.
#[derive(Default)]
pub struct Nesting(FxHashMap<Id, SmallVec<[Loop; 2]>>);

impl Nesting {
    pub fn new(graph: &Graph, roots: &[Id]) -> Nesting {
        let mut nesting = Nesting::default();
        if !graph.ranges.is_empty() {
            graph.postorder(roots).into_iter().for_each(|id| nesting.add(graph, id));
        }
        nesting
    }

    fn add(&mut self, graph: &Graph, id: Id) {
        let node = graph.node(id);
        let mut loops: SmallVec<[Loop; 2]> =
            node.srcs.iter().flat_map(|src| self.0.get(src)).flatten().copied().collect();
        match node.op {
            Op::Var | Op::Const => {
                let variables = graph.postorder(graph.dims(id)).into_iter().chain([id]);
                loops.extend(variables.filter_map(|variable| graph.loop_of(variable)));
            }
            Op::ForLoop => loops.retain(|own| *own != graph.node(node.srcs[0]).arg),
            Op::Outcome => loops = self.0.get(&node.srcs[1]).cloned().unwrap_or_default(),
            _ => {}
        }
        loops.sort();
        loops.dedup();
        if !loops.is_empty() {
            self.0.insert(id, loops);
        }
    }

    /// The number of the counter of the innermost loop that a value changes in.
    pub fn home(&self, id: Id) -> Option<u64> {
        self.0.get(&id)?.last().copied()
    }
}

#[doc(hidden)]
impl Graph {
    /// The counter of a new loop over `start..end`.
    pub fn new_counter(&mut self, name: &str, start: Id, end: Id) -> Id {
        let most = i128::from(MOST_ELEMENTS);
        let facts = Facts::between(self.facts(start).lo.max(-most), self.facts(end).hi.min(most) - 1);
        let counter = self.declare(name, DType::Index.into(), Role::Counter, facts);
        self.ranges.insert(self.node(counter).arg, [start, end]);
        counter
    }

    fn loop_of(&self, id: Id) -> Option<Loop> {
        match self.variable(id).role {
            _ if self.op(id) != Op::Var => None,
            Role::Counter => Some(self.node(id).arg),
            Role::Carried(number) => Some(number as u64),
            _ => None,
        }
    }

    /// A `repeat` with no body, which says only what values a counter takes.
    pub fn iterations(&mut self, counter: Id, step: Id) -> Id {
        let [start, end] = self.ranges[&self.node(counter).arg];
        let nothing = self.make(Op::Seq, &[]);
        self.make(Op::Loop, &[counter, start, end, step, nothing])
    }

    /// Whether this is a `repeat` that the host runs, around kernels.
    pub fn is_host_loop(&self, id: Id) -> bool {
        self.op(id) == Op::Loop && self.variable(self.operands(id)[0]).role == Role::Counter
    }

    /// A size that depends on no counter, and that `size` does not exceed in any iteration.
    pub fn greatest_size(&mut self, size: Id) -> Id {
        if self.ranges.is_empty() {
            return size;
        }
        let [_, greatest] = self.extremes(size);
        if greatest == size {
            return size;
        }
        let zero = self.index(0);
        self.size_op(Op::Max, greatest, zero)
    }

    /// The least and the greatest value of a size, by interval arithmetic on the ranges of the counters.
    fn extremes(&mut self, size: Id) -> [Id; 2] {
        let mut known = FxHashMap::<Id, [Id; 2]>::default();
        for id in self.postorder(&[size]) {
            let op = self.op(id);
            let operands: Vec<[Id; 2]> =
                self.operands(id).iter().map(|src| *known.get(src).unwrap_or(&[*src; 2])).collect();
            let extremes = match (op, &operands[..]) {
                (Op::Var, _) if self.variable(id).role == Role::Counter => {
                    let [start, end] = self.ranges[&self.node(id).arg].map(|bound| self.extremes(bound));
                    let one = self.index(1);
                    [start[0], self.size_op(Op::Sub, end[1], one)]
                }
                _ if self.operands(id).iter().all(|src| !known.contains_key(src)) => continue,
                (Op::Within, &[value, ..]) => value,
                _ if self.dtype(id) == DType::Bool => [self.truth(false), self.truth(true)],
                (Op::Add | Op::Sub | Op::Mul | Op::Min | Op::Max, &[a, b]) => self.corners(id, a, b),
                (Op::Div | Op::FloorDiv, &[a, b]) if self.facts(b[0]).lo > 0 => self.corners(id, a, b),
                (Op::Select, &[_, a, b]) if self.dtype(id) == DType::Index => {
                    [self.size_op(Op::Min, a[0], b[0]), self.size_op(Op::Max, a[1], b[1])]
                }
                // None of these is further from 0 than an operand.
                (Op::Div | Op::FloorDiv | Op::Rem | Op::FloorMod | Op::Shr | Op::Neg | Op::Abs, all)
                    if self.dtype(id) == DType::Index =>
                {
                    let zero = self.index(0);
                    let mut most = zero;
                    for &[least, greatest] in all {
                        let depth = self.size_op(Op::Sub, zero, least);
                        let reach = self.size_op(Op::Max, depth, greatest);
                        most = self.size_op(Op::Max, most, reach);
                    }
                    [self.size_op(Op::Sub, zero, most), most]
                }
                _ => {
                    let Facts { lo, hi, .. } = *self.facts(id);
                    [lo, hi].map(|bound| self.index(bound.clamp((-MOST_ELEMENTS).into(), MOST_ELEMENTS.into()) as i64))
                }
            };
            known.insert(id, extremes);
        }
        *known.get(&size).unwrap_or(&[size; 2])
    }

    /// The extremes of an op that is monotonic in each operand.
    fn corners(&mut self, like: Id, a: [Id; 2], b: [Id; 2]) -> [Id; 2] {
        let op = self.op(like);
        if self.dtype(like) != DType::Index {
            return [like; 2];
        }
        let mut corners = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(i, j)| self.size_op(op, a[i], b[j])).to_vec();
        corners.sort();
        corners.dedup();
        [Op::Min, Op::Max].map(|pick| corners[1..].iter().fold(corners[0], |all, own| self.size_op(pick, all, *own)))
    }
}

impl Bindings {
    /// The values that the counter of a `repeat` or a `for_loop` takes.
    pub fn counts(&self, graph: &Graph, repeat: Id) -> Result<impl Iterator<Item = u64> + use<>> {
        let operands = graph.operands(repeat);
        let value = |bound: Id| match self.value(graph, bound) {
            Some(value) => Ok(value as i64),
            None => bail!("the bound `{}` of a loop is too large", crate::print::excerpt(graph, bound)),
        };
        let step = if graph.op(repeat) == Op::Loop { value(operands[3])? } else { 1 };
        Ok((value(operands[1])?..value(operands[2])?).step_by(step.max(1) as usize).map(|count| count as u64))
    }

    /// Calls `body` for each iteration of some nested loops.
    pub fn each_iteration(
        &mut self,
        graph: &Graph,
        loops: &[Id],
        body: &mut dyn FnMut(&mut Bindings) -> Result<()>,
    ) -> Result<()> {
        let Some((&outer, inner)) = loops.split_first() else { return body(self) };
        for count in self.counts(graph, outer)? {
            self.set(graph, graph.operands(outer)[0], count);
            self.each_iteration(graph, inner, body)?;
        }
        Ok(())
    }
}
