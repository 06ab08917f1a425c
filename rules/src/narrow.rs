//! Gives each `index` a width, from its bounds, and each buffer the dtype that it has in memory.

use crate::Machine;
use upat_engine::{DType, Graph, Id, Node, Op, Role, Type};

pub fn narrow(graph: &mut Graph, root: Id, machine: &Machine) -> Id {
    graph.transform(root, |graph, id, operands| {
        let (node, mut operands) = (graph.node(id).clone(), operands.to_vec());
        let is_index = |graph: &Graph, id: &Id| graph.dtype(*id) == DType::Index;
        let indices: Vec<Id> = node.srcs.iter().chain([&id]).copied().filter(|id| is_index(graph, id)).collect();
        let shifts_far = matches!(node.op, Op::Shl | Op::Shr)
            && !(graph.facts(node.srcs[1]).lo >= 0 && graph.facts(node.srcs[1]).hi < 32);
        let is_computed = node.op.is_elementwise() && (node.ty.lanes > 1 || machine.prefers_i32) && !shifts_far;
        let width = if is_computed && indices.iter().all(|id| graph.facts(*id).fits(DType::I32)) {
            DType::I32
        } else {
            DType::I64
        };
        // A gather takes its positions in any width.
        let is_kept = |place: usize| matches!(node.op, Op::Load | Op::Store) && place == 1;
        for place in (0..operands.len()).filter(|place| !is_kept(*place)) {
            if is_index(graph, &node.srcs[place]) {
                operands[place] = convert(graph, operands[place], width);
            }
        }
        let dtype = if node.ty.dtype == DType::Index { width } else { node.ty.dtype };
        match node.op {
            Op::Var if dtype == DType::Bool && graph.variable(id).role != Role::Local && node.ty.shape != Id::NONE => {
                Some(graph.intern(Node { ty: Type { dtype: DType::U8, ..node.ty }, ..node }))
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
