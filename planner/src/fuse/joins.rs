//! Finds each `concat` of many parts. As one formula it would cost its elements times its parts, so each part is
//! written to its place by a kernel of its own.

use rustc_hash::{FxHashMap, FxHashSet};
use upat_engine::{Graph, Id, Op};

/// With no more, each part gets a loop of its own in one kernel.
const MOST_PARTS: usize = 8;

/// A long list is a tree of `concat`s.
#[derive(Default)]
pub struct Joins {
    pub roots: FxHashSet<Id>,
    /// The roots, and the `concat`s below them that nothing else reads.
    pub members: FxHashSet<Id>,
}

fn has_axis_of(graph: &Graph, id: Id, whole: Id) -> bool {
    graph.op(id) == Op::Concat && graph.operands(id)[2] == graph.operands(whole)[2]
}

/// The parts of a `concat` in order, through those on its axis that `is_inner` allows.
pub fn parts(graph: &Graph, whole: Id, mut is_inner: impl FnMut(Id) -> bool) -> Vec<Id> {
    let mut found = Vec::new();
    let mut open = vec![whole];
    while let Some(id) = open.pop() {
        if id == whole || has_axis_of(graph, id, whole) && is_inner(id) {
            open.extend([graph.operands(id)[1], graph.operands(id)[0]]);
        } else {
            found.push(id);
        }
    }
    found
}

impl Joins {
    /// `order` has each value after its operands.
    pub fn find(graph: &Graph, order: &[Id], results: &[Id]) -> Joins {
        let mut readers = FxHashMap::<Id, usize>::default();
        for operand in order.iter().flat_map(|id| graph.operands(*id)).chain(results) {
            *readers.entry(*operand).or_default() += 1;
        }
        let mut joins = Joins::default();
        for &whole in order.iter().rev().filter(|id| graph.op(**id) == Op::Concat) {
            if joins.members.contains(&whole) {
                continue;
            }
            let mut members = vec![whole];
            let is_inner = |id: Id| {
                members.extend((readers[&id] == 1).then_some(id));
                readers[&id] == 1
            };
            if parts(graph, whole, is_inner).len() > MOST_PARTS {
                joins.roots.insert(whole);
                joins.members.extend(members);
            }
        }
        joins
    }
}
