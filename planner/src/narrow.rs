//! Gives each `index` a width, from its bounds, and each buffer and argument the dtype that it has in memory.

use crate::Machine;
use rustc_hash::FxHashSet;
use upat_engine::{DType, Graph, Id, Node, Op, Role, Type};

/// The counters that could outgrow an `i32`, if only with their last step.
fn long_counters(graph: &Graph, root: Id) -> FxHashSet<Id> {
    let is_long = |bound: &Id| graph.facts(*bound).lo.abs().max(graph.facts(*bound).hi.abs()) >= 1 << 30;
    let loops = graph.find(root, Op::Loop).into_iter().map(|id| graph.operands(id));
    loops.filter(|operands| operands[1..4].iter().any(is_long)).map(|operands| operands[0]).collect()
}

pub fn narrow(graph: &mut Graph, root: Id, machine: &Machine) -> Id {
    let long_counters = if machine.prefers_i32 { long_counters(graph, root) } else { FxHashSet::default() };
    graph.transform(root, |graph, id, operands| {
        let (node, mut operands) = (graph.node(id).clone(), operands.to_vec());
        if matches!(node.ty.dtype, DType::Index | DType::Bool) {
            // Once indices have widths, only this tells them from the program's own arithmetic.
            graph.follow_origin(Id::NONE);
        }
        let is_index = |graph: &Graph, id: &Id| graph.dtype(*id) == DType::Index;
        let indices: Vec<Id> = node.srcs.iter().chain([&id]).copied().filter(|id| is_index(graph, id)).collect();
        let may_be_short = match node.op {
            Op::Shl | Op::Shr if !(graph.facts(node.srcs[1]).lo >= 0 && graph.facts(node.srcs[1]).hi < 32) => false,
            Op::Var => machine.prefers_i32 && node.ty.shape == Id::NONE && !long_counters.contains(&id),
            Op::Const | Op::GroupId | Op::LocalId | Op::Ramp | Op::Exchange => machine.prefers_i32,
            op => op.is_elementwise() && (node.ty.lanes > 1 || machine.prefers_i32),
        };
        let width = match node.op {
            // A variable has its width already.
            Op::Loop | Op::Carry | Op::Declare | Op::Assign | Op::After if is_index(graph, &node.srcs[0]) => {
                graph.dtype(operands[0])
            }
            _ if may_be_short && indices.iter().all(|id| graph.facts(*id).fits(DType::I32)) => DType::I32,
            _ => DType::I64,
        };
        // Positions and sizes may have any width.
        let is_kept = |place: usize| {
            matches!(
                (node.op, place),
                (Op::Load | Op::LoadMatrices | Op::Store, 1) | (Op::Atomic, 2) | (Op::List | Op::StartCopy, _)
            )
        };
        for place in (0..operands.len()).filter(|place| !is_kept(*place)) {
            if is_index(graph, &node.srcs[place]) {
                operands[place] = convert(graph, operands[place], width);
            }
        }
        let dtype = if node.ty.dtype == DType::Index { width } else { node.ty.dtype };
        match node.op {
            Op::Var
                if dtype == DType::Bool && !matches!(graph.variable(id).role, Role::Local | Role::Function { .. }) =>
            {
                let bytes = graph.intern(Node { ty: Type { dtype: DType::U8, ..node.ty }, ..node });
                Some(if graph.dims(id).is_empty() { graph.cast(bytes, DType::Bool) } else { bytes })
            }
            Op::Var | Op::Const => Some(graph.intern(Node { ty: Type { dtype, ..node.ty }, ..node })),
            Op::Within => Some(operands[0]),
            Op::Load if dtype == DType::Bool => {
                operands[3] = graph.cast(operands[3], DType::U8);
                graph.apply(Op::Load, &operands).map(|byte| graph.cast(byte, DType::Bool))
            }
            Op::Store => {
                operands[2] = graph.cast(operands[2], graph.dtype(operands[0]));
                graph.apply(Op::Store, &operands)
            }
            _ => graph.build(node.op, &operands, Some(dtype), node.arg, node.ty.lanes),
        }
    })
}

fn convert(graph: &mut Graph, value: Id, dtype: DType) -> Id {
    if graph.dtype(value) != dtype && matches!(graph.op(value), Op::Ramp | Op::Splat) {
        let operands: Vec<Id> =
            graph.operands(value).to_vec().into_iter().map(|scalar| convert(graph, scalar, dtype)).collect();
        return graph.again(value, &operands).expect("both operands have one type");
    }
    let cast = graph.cast(value, dtype);
    graph.fold(cast).unwrap_or(cast)
}
