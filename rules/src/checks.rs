//! What is legal after each stage.

use upat_engine::notation::excerpt;
use upat_engine::{DType, Graph, Id, Op, Result, bail, upat};

upat! {
    pub check indexed {
        views: (reshape or permute or expand or flip or pad or shrink or unfold or concat or take or iota)(..)
            => deny "a movement op survived";
        stored_element: at(var(), _, _) => allow;
        element: at(..) => deny "an element of a tensor that is not stored was not computed";
    }

    pub check scheduled {
        formulas: (define or at or axis or reduce_add or reduce_mul or reduce_max or reduce_min)(..)
            => deny "a formula was not scheduled";
    }

    pub check lowered {
        wide: _: index => deny "an index has no width";
    }
}

/// Each index must fit 64 bits. Positions in tensors are known to, whatever the bounds of their parts.
pub fn indices_fit(graph: &Graph, root: Id) -> Result<()> {
    let is_position = |id: Id| matches!(graph.op(id), Op::Within | Op::Load);
    let mut roots = vec![root];
    roots.extend(graph.find(root, Op::Load).into_iter().map(|load| graph.operands(load)[2]));
    for id in graph.postorder_within(&roots, |id| !is_position(id)) {
        if graph.dtype(id) == DType::Index && graph.op(id) != Op::Var && !graph.facts(id).fits(DType::I64) {
            let advice =
                "state a range for its parameters, as in `i: index in 0..=1000`, or compute in `i64`, which wraps";
            bail!("the index `{}` may not fit 64 bits; {advice}", excerpt(graph, id));
        }
    }
    Ok(())
}
