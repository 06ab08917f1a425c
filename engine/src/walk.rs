//! Walks over a graph that never recurse on its depth.

use crate::{Graph, Id, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

#[doc(hidden)]
impl Graph {
    /// All that `roots` reach, each once and after its operands.
    pub fn postorder(&self, roots: &[Id]) -> Vec<Id> {
        self.postorder_within(roots, |_| true)
    }

    /// [`Graph::postorder`], without the operands of the nodes that `enters` refuses.
    pub fn postorder_within(&self, roots: &[Id], mut enters: impl FnMut(Id) -> bool) -> Vec<Id> {
        let (mut order, mut seen) =
            (Vec::with_capacity(48), FxHashSet::with_capacity_and_hasher(48, Default::default()));
        let mut stack: SmallVec<[(Id, bool); 64]> = roots.iter().rev().map(|root| (*root, false)).collect();
        while let Some((id, is_ready)) = stack.pop() {
            if is_ready {
                order.push(id);
            } else if seen.insert(id) {
                stack.push((id, true));
                if enters(id) {
                    stack.extend(self.operands(id).iter().rev().map(|src| (*src, false)));
                }
            }
        }
        order
    }

    /// How often each node of `order` is an operand of another.
    pub fn uses(&self, order: &[Id]) -> FxHashMap<Id, u32> {
        let mut uses = FxHashMap::default();
        order.iter().flat_map(|id| self.operands(*id)).for_each(|src| *uses.entry(*src).or_default() += 1);
        uses
    }

    /// The nodes with this op that `root` reaches.
    pub fn find(&self, root: Id, op: Op) -> Vec<Id> {
        self.postorder(&[root]).into_iter().filter(|id| self.op(*id) == op).collect()
    }

    /// The buffers that the statements under `root` write to.
    pub fn written(&self, root: Id) -> FxHashSet<Id> {
        let buffer = |id: Id| match self.op(id) {
            Op::Store | Op::StartCopy => Some(self.operands(id)[0]),
            Op::Atomic => Some(self.operands(id)[1]),
            _ => None,
        };
        self.postorder(&[root]).into_iter().filter_map(buffer).collect()
    }

    pub fn reaches(&self, root: Id, wanted: Id) -> bool {
        // An operand is older than its user.
        self.postorder_within(&[root], |id| id > wanted).contains(&wanted)
    }

    /// Rebuilds `root` from the leaves up. `visit` gets each node and its new operands, and may give a replacement.
    pub fn transform(&mut self, root: Id, mut visit: impl FnMut(&mut Graph, Id, &[Id]) -> Option<Id>) -> Id {
        let mut done = FxHashMap::default();
        for id in self.postorder(&[root]) {
            let srcs: SmallVec<[Id; 4]> = self.operands(id).iter().map(|src| done[src]).collect();
            self.follow_origin(id);
            let new = visit(self, id, &srcs).or_else(|| self.again(id, &srcs));
            done.insert(id, new.expect("replacements keep their types"));
        }
        done[&root]
    }

    /// `root` with the operands of each commutative op in one order.
    pub fn sorted(&mut self, root: Id) -> Id {
        self.transform(root, |graph, id, operands| {
            let swaps = graph.op(id).commutes() && operands[0] > operands[1];
            swaps.then(|| graph.again(id, &[&[operands[1], operands[0]], &operands[2..]].concat()))?
        })
    }

    /// A copy of a value of another graph. `done` has the copies so far, among which must be those of all variables.
    pub fn import(&mut self, source: &Graph, root: Id, done: &mut FxHashMap<Id, Id>) -> Id {
        for id in source.postorder_within(&[root], |id| !done.contains_key(&id)) {
            if done.contains_key(&id) {
                continue;
            }
            let mut node = source.node(id).clone();
            if node.ty.shape != Id::NONE {
                node.ty.shape = self.import(source, node.ty.shape, done);
            }
            node.srcs.iter_mut().for_each(|src| *src = done[src]);
            if node.op.is_own() && self.own_ops.len() != source.own_ops.len() {
                self.own_ops.clone_from(&source.own_ops);
            }
            self.mark_like(source, id);
            done.insert(id, self.intern(node));
        }
        done[&root]
    }

    /// As [`Graph::import`], where each variable that has no copy yet gets a new one.
    pub fn import_with_variables(&mut self, source: &Graph, root: Id, done: &mut FxHashMap<Id, Id>) -> Id {
        for id in source.postorder_within(&[root], |id| !done.contains_key(&id)) {
            if source.op(id) != Op::Var || done.contains_key(&id) {
                continue;
            }
            let mut ty = source.ty(id);
            if ty.shape != Id::NONE {
                ty.shape = self.import_with_variables(source, ty.shape, done);
            }
            let variable = source.variable(id);
            self.mark_like(source, id);
            done.insert(id, self.declare(&variable.name, ty, variable.role, *source.facts(id)));
        }
        self.import(source, root, done)
    }

    /// `root` with the second of each pair in place of the first, if the types allow it. Of two pairs for one value the
    /// later counts. Axes keep their sizes.
    pub fn replace(&mut self, root: Id, pairs: &[(Id, Id)]) -> Option<Id> {
        let mut done: FxHashMap<Id, Id> = pairs.iter().copied().collect();
        let oldest = pairs.iter().map(|pair| pair.0).min().unwrap_or(Id::NONE);
        // An operand is older than its user.
        let may_change = |graph: &Graph, id: Id| id > oldest && graph.op(id) != Op::Axis;
        for id in self.postorder_within(&[root], |id| may_change(self, id) && !done.contains_key(&id)) {
            if may_change(self, id) && !done.contains_key(&id) {
                let srcs: SmallVec<[Id; 4]> =
                    self.operands(id).iter().map(|src| *done.get(src).unwrap_or(src)).collect();
                done.insert(id, self.again(id, &srcs)?);
            }
        }
        Some(*done.get(&root).unwrap_or(&root))
    }

    pub fn substitute(&mut self, root: Id, pairs: &[(Id, Id)]) -> Id {
        self.transform(root, |_, id, _| pairs.iter().find(|pair| pair.0 == id).map(|pair| pair.1))
    }
}
