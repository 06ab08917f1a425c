//! Rules on whole tensors.

mod movement;
mod parts;
mod products;
mod sums;
mod weights;

use rustc_hash::FxHashSet;
use upat_engine::{Graph, Group, Id, Op, RuleSet, upat};

/// The equal forms among which the e-graph chooses.
pub fn forms() -> RuleSet {
    movement::movement()
        + parts::gathers()
        + parts::slices()
        + products::products()
        + sums::factors()
        + weights::weights()
}

upat! {
    /// Gives each reduction the type that it accumulates in.
    pub rules reductions {
        widen_reduction: r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x: T @ f16 or bf16, axes)
            => T(r(f32(x), axes));
        index_reduction: r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x: index, axes)
            => within(index(r(i64(x), axes)), lo(r), hi(r));
    }

    /// Fuses products into sums. This is done on tensors, where a value is still one node however often it is recomputed.
    pub lower contract {
        #[math(default)]
        fuse_add: (a: f32 or f64) * b + c => fma(a, b, c);
        #[math(default)]
        fuse_sub: (a: f32 or f64) * b - c => fma(a, b, -c);
        #[math(default)]
        fuse_sub_from: c - (a: f32 or f64) * b => fma(-a, b, c);
    }
}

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
