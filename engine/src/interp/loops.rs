//! Runs the form of loops, one point at a time. Kinds change nothing here, and a join has nothing left to do.

use super::filled;
use crate::print::excerpt;
use crate::{Bindings, Error, Graph, Id, Op, Program, Result, Role, bail, eval};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::rc::Rc;

/// The points of a register's axes.
type Slots = SmallVec<[u64; 4]>;

#[derive(Default)]
struct Registers {
    first: Option<u64>,
    values: FxHashMap<Slots, u64>,
}

struct Runner<'a> {
    graph: &'a Graph,
    bindings: Bindings,
    /// The value of each axis that a loop has bound.
    axes: FxHashMap<Id, u64>,
    registers: FxHashMap<Id, Registers>,
    /// None for an element that has not been written.
    buffers: FxHashMap<Id, Vec<Option<u64>>>,
    /// The parts of each value that has been evaluated, operands first.
    orders: FxHashMap<Id, Rc<[Id]>>,
    parts: Vec<u64>,
}

/// It is an error to touch memory outside a buffer, to read what nothing has written, or to leave a result unwritten.
pub fn run_loops(
    program: &Program,
    (graph, root): (&Graph, Id),
    bindings: &Bindings,
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
) -> Result<()> {
    let mut buffers = FxHashMap::default();
    for id in graph.find(root, Op::Var).into_iter().filter(|id| !graph.dims(*id).is_empty()) {
        let dtype = graph.dtype(id);
        let mut elements = filled(bindings.bytes(graph, id)? / dtype.bytes(), None)?;
        let given = match graph.variable(id).role {
            Role::Param(number) => inputs[number],
            Role::Result(number) if !program.writes_whole(number) => outputs[number],
            _ => &[],
        };
        (0..given.len() / dtype.bytes()).for_each(|at| elements[at] = Some(eval::read(dtype, given, at)));
        buffers.insert(id, elements);
    }
    let mut runner = Runner {
        graph,
        bindings: bindings.clone(),
        axes: FxHashMap::default(),
        registers: FxHashMap::default(),
        buffers,
        orders: FxHashMap::default(),
        parts: vec![0; graph.size()],
    };
    runner.statement(root)?;
    for (id, elements) in runner.buffers {
        let Role::Result(number) = graph.variable(id).role else { continue };
        for (at, element) in elements.into_iter().enumerate() {
            let Some(bits) = element else { bail!("no kernel writes element {at} of result {number}") };
            eval::write(graph.dtype(id), outputs[number], at, bits);
        }
    }
    Ok(())
}

impl Runner<'_> {
    fn statement(&mut self, id: Id) -> Result<()> {
        let graph = self.graph;
        match (graph.op(id), graph.operands(id)) {
            (Op::Seq | Op::Now | Op::Ahead | Op::Stage | Op::GroupStage, parts) => {
                parts.iter().try_for_each(|part| self.statement(*part))?
            }
            (Op::Loop, &[counter, .., body]) => {
                for count in self.bindings.counts(graph, id)? {
                    self.bindings.set(graph, counter, count);
                    self.statement(body)?;
                }
            }
            (Op::Launched, _) => {
                return Err(
                    Error::new("a hand-written kernel has no form of loops; choose `interp:schedule`").refusal()
                );
            }
            (Op::Implemented, &[loops, _]) => self.statement(loops)?,
            (Op::Barrier | Op::CommitCopies | Op::AwaitCopies | Op::JoinLanes | Op::JoinThreads, _) => {}
            (Op::Kernel, &[_, spans, body]) => self.blocks(graph.operands(spans), body)?,
            (Op::Blocks, &[span, _, body]) => self.blocks(&[span], body)?,
            (Op::Serial | Op::Tile, &[range, .., body]) => {
                let [axis, start, end] = graph.srcs(range);
                for point in self.value(start)? as i64..self.value(end)? as i64 {
                    self.axes.insert(axis, point as u64);
                    self.statement(body)?;
                }
            }
            (Op::Fold, &[states, body]) => {
                for state in graph.operands(states) {
                    let [register, first, ..] = graph.srcs::<4>(*state);
                    let first = Some(self.value(first)?);
                    self.registers.insert(graph.operands(register)[0], Registers { first, ..Registers::default() });
                }
                self.statement(body)?;
            }
            (Op::Update, sets) => {
                let values = sets.iter().map(|set| self.value(graph.operands(*set)[1])).collect::<Result<Slots>>()?;
                for (set, value) in sets.iter().zip(values) {
                    let (name, slots) = self.place(graph.operands(*set)[0])?;
                    self.registers.entry(name).or_default().values.insert(slots, value);
                }
            }
            (Op::Store, &[buffer, position, value, mask]) => {
                if self.value(mask)? != 0 {
                    let position = self.value(position)?;
                    *self.element(buffer, position)? = Some(self.value(value)?);
                }
            }
            (op, _) => bail!("the interpreter cannot run `{}` among loops", op.name()),
        }
        Ok(())
    }

    fn blocks(&mut self, spans: &[Id], body: Id) -> Result<()> {
        let Some((span, inner)) = spans.split_first() else { return self.statement(body) };
        let [first, stop, start, end, size] = self.graph.srcs(*span);
        let end = self.value(end)? as i64;
        let size = self.value(size)? as i64;
        for point in (self.value(start)? as i64..end).step_by(size.max(1) as usize) {
            self.axes.insert(first, point as u64);
            self.axes.insert(stop, end.min(point + size) as u64);
            self.blocks(inner, body)?;
        }
        Ok(())
    }

    fn axis(&self, axis: Id) -> Result<u64> {
        match self.axes.get(&axis) {
            Some(value) => Ok(*value),
            None => bail!("no loop gives the axis `{}` a value", excerpt(self.graph, axis)),
        }
    }

    /// A register has a value for each point of its axes.
    fn place(&self, register: Id) -> Result<(Id, Slots)> {
        let [name, slots, _] = self.graph.srcs(register);
        let slots = self.graph.operands(slots).iter().flat_map(|slot| self.graph.operands(*slot));
        Ok((name, slots.map(|axis| self.axis(*axis)).collect::<Result<_>>()?))
    }

    fn element(&mut self, mut buffer: Id, position: u64) -> Result<&mut Option<u64>> {
        if self.graph.op(buffer) == Op::Padded {
            buffer = self.graph.operands(buffer)[0];
        }
        match self.buffers.get_mut(&buffer).and_then(|elements| elements.get_mut(position as usize)) {
            Some(element) => Ok(element),
            None => bail!("position {} lies outside `{}`", position as i64, excerpt(self.graph, buffer)),
        }
    }

    fn value(&mut self, root: Id) -> Result<u64> {
        let graph = self.graph;
        let is_leaf = |id: Id| matches!(graph.op(id), Op::Axis | Op::Register | Op::Padded);
        let order = self
            .orders
            .entry(root)
            .or_insert_with(|| graph.postorder_within(&[root], |id| !is_leaf(id)).into())
            .clone();
        for &id in order.iter() {
            let node = graph.node(id);
            let operands: Slots = node.srcs.iter().map(|src| self.parts[src.index()]).collect();
            let value = match node.op {
                Op::Padded => Some(0),
                Op::Var if !graph.dims(id).is_empty() => Some(0),
                Op::Const | Op::Var => self.bindings.value(graph, id),
                Op::Axis => Some(self.axis(id)?),
                Op::Register => {
                    let (name, slots) = self.place(id)?;
                    self.registers.get(&name).and_then(|own| own.values.get(&slots).copied().or(own.first))
                }
                Op::Packed => Some(operands[0]),
                Op::Load if operands[2] == 0 => Some(operands[3]),
                Op::Load => *self.element(node.srcs[0], operands[1])?,
                op if op.is_elementwise() => graph.evaluate(node, &operands),
                _ => None,
            };
            let Some(value) = value else { bail!("`{}` has no value here", excerpt(graph, id)) };
            self.parts[id.index()] = value;
        }
        Ok(self.parts[root.index()])
    }
}
