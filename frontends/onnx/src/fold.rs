//! Works out the elements of small tensors when compiling, so that arithmetic on shapes becomes sizes.
//!
//! ```text
//! concat([reshape(i64(batch), [1]), i64([12, 64])], 0) * 2    has the elements    batch * 2, 24, 128
//! ```
//!
//! It reads upat's ops, so it serves each operator that is made of them.

use rustc_hash::FxHashMap;
use std::rc::Rc;
use upat_engine::{DType, Graph, Group, Id, Op, Result, Role, eval};
use upat_notation::{Typer, Value};

/// A tensor of integers with no more elements is a literal, and any other is a `const` parameter.
pub const SMALL: usize = 64;
/// The most elements of a tensor on the way to a shape, and of all those of one model.
const MOST_ELEMENTS: usize = 1 << 16;
const FUEL: usize = 1 << 22;

/// Scalars that depend at most on dimensions and counters, in row-major order. Each integer is an `index`.
pub type Scalars = Rc<[Id]>;

#[derive(Default)]
pub struct Folder {
    /// What has been tried by [`Folder::simplest`], and what by [`Folder::scalars`].
    known: [FxHashMap<Id, Option<Scalars>>; 2],
    spent: usize,
}

/// A size or a truth about sizes, in its normal form, and as a constant if its bounds decide it.
pub fn settled(graph: &mut Graph, id: Id) -> Id {
    graph.transform(id, |graph, id, operands| {
        let id = graph.again(id, operands)?;
        Some(graph.fold(id).unwrap_or_else(|| settled_op(graph, id)))
    })
}

fn settled_op(graph: &mut Graph, id: Id) -> Id {
    let op = graph.op(id);
    let on_sizes = graph.operands(id).iter().all(|operand| graph.dtype(*operand) == DType::Index);
    let id = match *graph.operands(id) {
        [condition, a, b] if op == Op::Select && graph.op(condition) == Op::Const => {
            if graph.is_true(condition) {
                a
            } else {
                b
            }
        }
        [a, b] if on_sizes && matches!(op, Op::Lt | Op::Le | Op::Eq | Op::Ne) => {
            let operands = [graph.size_op(Op::Sub, a, b), graph.index(0)];
            graph.make(op, &operands)
        }
        [a, b] if on_sizes && matches!(op, Op::Min | Op::Max) => {
            let difference = graph.size_op(Op::Sub, a, b);
            match graph.facts(difference) {
                facts if facts.hi <= 0 => {
                    if op == Op::Min {
                        a
                    } else {
                        b
                    }
                }
                facts if facts.lo >= 0 => {
                    if op == Op::Min {
                        b
                    } else {
                        a
                    }
                }
                _ => id,
            }
        }
        _ if graph.dtype(id) == DType::Index => graph.normal_size(id),
        _ => id,
    };
    match *graph.facts(id) {
        facts if facts.lo == facts.hi && graph.op(id) != Op::Var => graph.bits(graph.ty(id), facts.lo as u64),
        _ => id,
    }
}

fn fixed_shape(graph: &Graph, id: Id) -> Option<Vec<usize>> {
    graph.dims(id).iter().map(|dim| usize::try_from(graph.int(*dim)?).ok()).collect()
}

fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, size| count.saturating_mul(*size))
}

fn coordinates(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut found = vec![0; shape.len()];
    for (coordinate, size) in found.iter_mut().zip(shape).rev() {
        *coordinate = position % size;
        position /= size;
    }
    found
}

fn position(coordinates: &[usize], shape: &[usize]) -> usize {
    coordinates.iter().zip(shape).fold(0, |position, (coordinate, size)| position * size + coordinate)
}

/// The scalar with these bits of a `dtype`.
fn scalar(graph: &mut Graph, dtype: DType, bits: u64) -> Option<Id> {
    match dtype.is_int() {
        true => graph.constant(DType::Index, eval::to_int(dtype, bits)),
        false => Some(graph.bits(dtype.into(), bits)),
    }
}

/// `op` on scalars that stand for values of the dtype `from`, giving one that stands for a `to`.
fn apply(graph: &mut Graph, op: Op, to: DType, from: DType, operands: &[Id]) -> Option<Id> {
    if operands.iter().all(|operand| graph.op(*operand) == Op::Const) {
        let bits: Vec<u64> = operands.iter().map(|operand| graph.node(*operand).arg).collect();
        return scalar(graph, to, eval::scalar(op, to, from, &bits)?);
    }
    // Sizes are taken not to wrap in 32 bits or more.
    let is_plain =
        !matches!(op, Op::Bitcast | Op::Shl | Op::Shr) && (!to.is_int() || to.is_signed() && to.bits() >= 32);
    let dtype = if to.is_int() { DType::Index } else { to };
    let id = graph.build(op, operands, Some(dtype), 0, 1).filter(|_| is_plain)?;
    Some(settled_op(graph, id))
}

impl Folder {
    /// The elements of a tensor, unless it is large or depends on a call's data.
    pub fn scalars(&mut self, graph: &mut Graph, id: Id) -> Option<Scalars> {
        self.evaluate(graph, id, true)
    }

    /// A tensor that follows from literals and dimensions, as a list of its elements. Any other is left as it is.
    pub fn simplest(&mut self, typer: &mut Typer, id: Id) -> Result<Id> {
        let graph = &mut typer.graph;
        let dtype = graph.dtype(id);
        let Some(scalars) = (dtype != DType::Void).then(|| self.evaluate(graph, id, false)).flatten() else {
            return Ok(id);
        };
        let shape = fixed_shape(graph, id).expect("it has been evaluated");
        if scalars.iter().all(|scalar| graph.op(*scalar) == Op::Const) {
            let mut bytes = vec![0; scalars.len() * dtype.bytes()];
            scalars
                .iter()
                .enumerate()
                .for_each(|(at, scalar)| eval::write(dtype, &mut bytes, at, graph.node(*scalar).arg));
            return Ok(typer.tensor_literal(dtype, &shape, bytes));
        }
        let typed: Vec<Id> = scalars.iter().map(|scalar| graph.cast(*scalar, dtype)).collect();
        if shape.is_empty() {
            return Ok(typed[0]);
        }
        let one = graph.index(1);
        let one = graph.list(&[one]);
        let parts = typed.into_iter().map(|scalar| Value::Node(graph.make(Op::Reshape, &[scalar, one]))).collect();
        let dims = graph.dims(id).iter().copied().map(Value::Node).collect();
        let tensor = typer
            .formula("reshape(concat(parts, 0), dims)", [("parts", Value::List(parts)), ("dims", Value::List(dims))])?;
        let tensor = typer.typed(&tensor, None)?;
        self.known.iter_mut().for_each(|known| _ = known.insert(tensor, Some(scalars.clone())));
        Ok(tensor)
    }

    /// Only where it `is_needed` does it read weights, or take on more than a few elements.
    fn evaluate(&mut self, graph: &mut Graph, root: Id, is_needed: bool) -> Option<Scalars> {
        let known = &mut self.known[usize::from(is_needed)];
        let most = if is_needed { MOST_ELEMENTS } else { SMALL };
        let is_small = |graph: &Graph, id: Id| fixed_shape(graph, id).is_some_and(|shape| count(&shape) <= most);
        for id in graph.postorder_within(&[root], |id| !known.contains_key(&id) && is_small(graph, id)) {
            if !known.contains_key(&id) && graph.op(id) != Op::List {
                let may_try = is_small(graph, id) && self.spent < FUEL;
                let is_weight = graph.as_constant(id).is_some_and(|constant| !constant.is_literal);
                let scalars = match graph.op(id).group() {
                    _ if !may_try || is_weight && !is_needed => None,
                    Group::Ordered | Group::Control => None,
                    Group::Composite => through_expansion(graph, id, known),
                    _ => elements(graph, id, known),
                };
                self.spent += scalars.as_ref().map_or(0, Vec::len);
                known.insert(id, scalars.map(Into::into));
            }
        }
        known.get(&root).cloned().flatten()
    }
}

/// The elements of a composite op, from those of its operands.
fn through_expansion(graph: &mut Graph, id: Id, known: &mut FxHashMap<Id, Option<Scalars>>) -> Option<Vec<Id>> {
    graph.operands(id).iter().try_for_each(|operand| known.get(operand)?.as_ref().map(drop))?;
    let expansion = graph.expand_one(id).ok()?;
    for part in graph.postorder_within(&[expansion], |part| !known.contains_key(&part)) {
        if !known.contains_key(&part) && graph.op(part) != Op::List {
            fixed_shape(graph, part).filter(|shape| count(shape) <= MOST_ELEMENTS)?;
            let scalars = elements(graph, part, known);
            known.insert(part, scalars.map(Into::into));
        }
    }
    known[&expansion].as_deref().map(<[Id]>::to_vec)
}

/// The elements of `id`, from those of its operands.
fn elements(graph: &mut Graph, id: Id, known: &FxHashMap<Id, Option<Scalars>>) -> Option<Vec<Id>> {
    let node = graph.node(id).clone();
    let dtype = node.ty.dtype;
    let shape = fixed_shape(graph, id)?;
    let all = 0..count(&shape);
    let operand = |place: usize| known.get(&node.srcs[place]).cloned().flatten();
    match node.op {
        Op::Const => Some(vec![scalar(graph, dtype, node.arg)?; all.len()]),
        Op::Var if matches!(graph.variable(id).role, Role::Dim | Role::Counter) => Some(vec![id]),
        Op::Var => {
            let stored = graph.as_constant(id)?.elements.clone()?;
            all.map(|at| scalar(graph, dtype, eval::read(dtype, stored.bytes(), at))).collect()
        }
        Op::Iota => Some(all.map(|at| graph.index(at as i64)).collect()),
        Op::Reshape => Some(operand(0)?.to_vec()),
        op if op.is_elementwise() => {
            let operands = (0..node.srcs.len()).map(operand).collect::<Option<Vec<_>>>()?;
            let from = graph.dtype(node.srcs[0]);
            all.map(|at| apply(graph, op, dtype, from, &operands.iter().map(|own| own[at]).collect::<Vec<_>>()))
                .collect()
        }
        op if op.group() == Group::Reduction => {
            let source_shape = fixed_shape(graph, node.srcs[0])?;
            let mut totals = vec![None; all.len()];
            for (at, &term) in operand(0)?.iter().enumerate() {
                let place: Vec<usize> =
                    coordinates(at, &source_shape).iter().zip(&shape).map(|(own, size)| own % size).collect();
                let total = &mut totals[position(&place, &shape)];
                *total =
                    Some(total.map_or(Some(term), |total| apply(graph, op.combiner()?, dtype, dtype, &[total, term]))?);
            }
            let identity = eval::identity(op.combiner()?, dtype);
            totals.into_iter().map(|total| total.or_else(|| scalar(graph, dtype, identity))).collect()
        }
        _ => {
            let zero = scalar(graph, dtype, 0)?;
            all.map(|at| moved(graph, id, coordinates(at, &shape), &operand, zero)).collect()
        }
    }
}

/// The element that a movement op has at some coordinates.
fn moved(
    graph: &Graph,
    id: Id,
    mut at: Vec<usize>,
    operand: &dyn Fn(usize) -> Option<Scalars>,
    zero: Id,
) -> Option<Id> {
    let srcs = graph.operands(id);
    let shape = fixed_shape(graph, srcs[0])?;
    let number = |id: Id| usize::try_from(graph.int(id)?).ok();
    let start = |axis: usize| number(graph.operands(graph.operands(srcs[1])[axis])[0]);
    match graph.op(id) {
        Op::Permute => graph.axes(srcs[1])?.into_iter().zip(at.clone()).for_each(|(axis, own)| at[axis] = own),
        Op::Expand => at = at[at.len() - shape.len()..].iter().zip(&shape).map(|(own, size)| own % size).collect(),
        Op::Flip => graph.axes(srcs[1])?.into_iter().for_each(|axis| at[axis] = shape[axis] - 1 - at[axis]),
        Op::Shrink => at = (0..at.len()).map(|axis| Some(at[axis] + start(axis)?)).collect::<Option<_>>()?,
        Op::Unfold => {
            let inside = at.pop()?;
            let axis = number(srcs[1])?;
            at[axis] = at[axis] * number(srcs[3])? + inside;
        }
        Op::Pad => {
            for axis in 0..at.len() {
                match at[axis].checked_sub(start(axis)?).filter(|own| *own < shape[axis]) {
                    Some(own) => at[axis] = own,
                    None => return Some(operand(2)?[0]),
                }
            }
        }
        Op::Concat => {
            let axis = number(srcs[2])?;
            if at[axis] >= shape[axis] {
                at[axis] -= shape[axis];
                return Some(operand(1)?[position(&at, &fixed_shape(graph, srcs[1])?)]);
            }
        }
        Op::Take => {
            let axis = number(srcs[2])?;
            let own_shape = fixed_shape(graph, srcs[1])?;
            let own = axis..axis + own_shape.len();
            let index = graph.int(operand(1)?[position(&at[own.clone()], &own_shape)])?;
            let Some(index) = usize::try_from(index).ok().filter(|index| *index < shape[axis]) else {
                return Some(zero);
            };
            at.splice(own, [index]);
        }
        _ => return None,
    }
    Some(operand(0)?[position(&at, &shape)])
}
