//! Runs scheduled kernels one statement at a time, and reports what a device would do silently.

use super::filled;
use crate::notation::excerpt;
use crate::{Bindings, Graph, Id, Op, Result, Role, Space, bail, eval};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

type Lanes = SmallVec<[u64; 16]>;

/// Runs a list of commands whose kernels are in [`order`](crate::order).
///
/// It is an error to touch memory outside a buffer, to leave a result unwritten, or to break a machine op's precondition.
pub fn run_kernels(
    graph: &Graph,
    root: Id,
    bindings: &Bindings,
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
) -> Result<()> {
    let mut machine = Machine { graph, bindings, locals: FxHashMap::default(), buffers: FxHashMap::default() };
    let variables = graph.find(root, Op::Var);
    for &id in &variables {
        let (dtype, role) = (graph.dtype(id), graph.variable(id).role);
        if !matches!(role, Role::Dim | Role::Local) {
            let mut elements = filled(bindings.bytes(graph, id)? / dtype.bytes(), None)?;
            if let Role::Param(number) = role {
                elements
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, element)| *element = Some(eval::read(dtype, inputs[number], at)));
            }
            machine.buffers.insert(id, elements);
        }
    }
    machine.statement(root)?;
    for id in variables {
        let Role::Result(number) = graph.variable(id).role else { continue };
        for (at, element) in machine.buffers[&id].iter().enumerate() {
            let Some(bits) = element else { bail!("no kernel writes element {at} of result {number}") };
            eval::write(graph.dtype(id), outputs[number], at, *bits);
        }
    }
    Ok(())
}

struct Machine<'a> {
    graph: &'a Graph,
    bindings: &'a Bindings,
    locals: FxHashMap<Id, Lanes>,
    /// None for an element that has not been written.
    buffers: FxHashMap<Id, Vec<Option<u64>>>,
}

impl Machine<'_> {
    fn integer(&self, id: Id) -> Result<i64> {
        Ok(self.value(id)?[0] as i64)
    }

    fn statement(&mut self, id: Id) -> Result<()> {
        let graph = self.graph;
        match (graph.op(id), graph.operands(id)) {
            (Op::Seq, statements) => statements.iter().try_for_each(|statement| self.statement(*statement))?,
            (Op::Exec, &[task, tasks, body]) => {
                for number in 0..self.integer(tasks)? {
                    let private = self
                        .buffers
                        .iter_mut()
                        .filter(|buffer| graph.variable(*buffer.0).role == Role::Scratch(Space::Private));
                    private.for_each(|(_, elements)| elements.fill(None));
                    self.locals.insert(task, smallvec![number as u64]);
                    self.statement(body)?;
                }
            }
            (Op::Loop, &[counter, start, end, step, body]) => {
                for turn in (self.integer(start)?..self.integer(end)?).step_by(self.integer(step)? as usize) {
                    self.locals.insert(counter, smallvec![turn as u64]);
                    self.statement(body)?;
                }
            }
            (Op::If, &[condition, body]) if self.integer(condition)? != 0 => self.statement(body)?,
            (Op::If, _) => {}
            (Op::Declare | Op::Assign, &[local, value]) => drop(self.locals.insert(local, self.value(value)?)),
            (Op::Store, &[buffer, positions, values, mask]) => {
                let (positions, values) = (self.value(positions)?, self.value(values)?);
                for lane in self.value(mask)?.iter().enumerate().filter(|lane| *lane.1 != 0).map(|lane| lane.0) {
                    self.element(buffer, positions[lane])?;
                    self.buffers.entry(buffer).or_default()[positions[lane] as usize] = Some(values[lane]);
                }
            }
            (op, _) => bail!("the interpreter cannot run the statement `{}`", op.name()),
        }
        Ok(())
    }

    fn element(&self, buffer: Id, position: u64) -> Result<Option<u64>> {
        match self.buffers[&buffer].get(position as usize) {
            Some(element) => Ok(*element),
            None => bail!("position {} lies outside `{}`", position as i64, self.graph.variable(buffer).name),
        }
    }

    fn value(&self, id: Id) -> Result<Lanes> {
        let (graph, node) = (self.graph, self.graph.node(id));
        let lanes = 0..usize::from(node.ty.lanes);
        let skipped = usize::from(node.op == Op::Load);
        let operands = node.srcs[skipped..].iter().map(|src| self.value(*src)).collect::<Result<Vec<Lanes>>>()?;
        Ok(match node.op {
            Op::Const => lanes.map(|_| node.arg).collect(),
            Op::Var => match self.locals.get(&id) {
                Some(value) => value.clone(),
                None => match self.bindings.value(graph, id) {
                    Some(value) => smallvec![value],
                    None if graph.variable(id).role == Role::Local => {
                        bail!("`{}` is read before it is set", excerpt(graph, id))
                    }
                    None => bail!("the buffer `{}` is read as a value", excerpt(graph, id)),
                },
            },
            Op::Splat => lanes.map(|_| operands[0][0]).collect(),
            Op::Ramp => lanes
                .map(|lane| {
                    node.ty.dtype.wrap(i128::from(operands[0][0]) + i128::from(operands[1][0]) * lane as i128) as u64
                })
                .collect(),
            Op::Vector => operands.iter().map(|operand| operand[0]).collect(),
            Op::Lane => smallvec![operands[0][operands[1][0] as usize]],
            Op::Shuffle => lanes
                .map(|lane| [&operands[0][..], &operands[1][..]].concat()[operands[2 + lane][0] as usize])
                .collect(),
            Op::Load => {
                // Memory that was never written reads as a pattern that no test expects.
                let read = |lane: usize| {
                    Ok(self.element(node.srcs[0], operands[0][lane])?.unwrap_or(eval::read(
                        node.ty.dtype,
                        &[0x7f; 8],
                        0,
                    )))
                };
                lanes
                    .map(|lane| if operands[1][lane] != 0 { read(lane) } else { Ok(operands[2][lane]) })
                    .collect::<Result<_>>()?
            }
            op if op.is_elementwise() => {
                let each = |lane: usize| {
                    graph.evaluate(node, &operands.iter().map(|operand| operand[lane]).collect::<SmallVec<[u64; 4]>>())
                };
                let Some(value) = lanes.map(each).collect() else {
                    bail!("`{}` breaks a precondition", excerpt(graph, id))
                };
                value
            }
            op => bail!("the interpreter cannot run `{}` in a kernel", op.name()),
        })
    }
}
