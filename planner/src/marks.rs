//! Marks what later rules must know of a tensor, and could not see from where they match.

use rustc_hash::FxHashSet;
use upat_engine::{Graph, Group, Id, Op};

/// Tells the later stages that each product of dimensions fits, which each call checks.
pub fn bound_counts(graph: &mut Graph, root: Id) -> Id {
    let mut order = graph.postorder_within(&[root], |id| id == root || graph.op(id) != Op::List);
    let large: FxHashSet<Id> = order.iter().copied().filter(|id| graph.large_count(*id).is_some()).collect();
    if large.is_empty() {
        return root;
    }
    order.retain(|id| !large.contains(id) && (graph.op(*id) != Op::List || *id == root));
    let readers: FxHashSet<Id> = order.into_iter().collect();
    let [lo, hi] = [-1 << 60, 1 << 60].map(|bound| graph.index(bound));
    graph.transform(root, |graph, id, operands| {
        let written = readers.contains(&id).then(|| graph.operands(id).to_vec())?;
        let bound =
            |(old, new): (&Id, &Id)| if large.contains(old) { graph.make(Op::Within, &[*new, lo, hi]) } else { *new };
        let operands: Vec<Id> = written.iter().zip(operands).map(bound).collect();
        graph.again(id, &operands)
    })
}

/// Wraps in `rounded` each float product that has several uses, so that all of them see one value.
pub fn mark_shared_products(graph: &mut Graph, root: Id) -> Id {
    let order = graph.postorder(&[root]);
    let mut shared: FxHashSet<Id> =
        graph.uses(&order).into_iter().filter(|uses| uses.1 > 1).map(|uses| uses.0).collect();
    for id in order.into_iter().rev() {
        if graph.op(id).group() == Group::Movement && shared.contains(&id) {
            shared.extend(graph.operands(id));
        }
    }
    graph.transform(root, |graph, id, operands| {
        let is_shared = graph.op(id) == Op::Mul && graph.dtype(id).is_float() && shared.contains(&id);
        is_shared.then(|| graph.make(Op::Mul, operands)).map(|product| graph.make(Op::Rounded, &[product]))
    })
}
