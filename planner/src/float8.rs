//! Takes 8-bit floats as the bytes that they are. Only conversions, which have bytes on one side, know what they mean.

use upat_engine::{DType, Graph, Id, Node, Op, Type};

pub fn as_bytes(graph: &mut Graph, root: Id) -> Id {
    if graph.postorder(&[root]).iter().all(|id| !graph.dtype(*id).is_float8()) {
        return root;
    }
    graph.transform(root, |graph, id, operands| {
        let node = graph.node(id).clone();
        match node.op {
            Op::Bitcast if node.ty.dtype.is_float8() || graph.dtype(node.srcs[0]).is_float8() => Some(operands[0]),
            _ => node
                .ty
                .dtype
                .is_float8()
                .then(|| graph.intern(Node { ty: Type { dtype: DType::U8, ..node.ty }, ..node })),
        }
    })
}
