//! Facts that are worked out only when a guard asks for them, and then kept.

mod bits;
mod floats;
mod own;
mod sums;

use crate::{Graph, Id, Number, Op};
pub(crate) use bits::KnownBits;
pub use floats::FloatBounds;
pub use own::Fact;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default)]
pub(crate) struct Answers {
    pub is_constant: FxHashMap<Id, bool>,
    pub bits: FxHashMap<Id, KnownBits>,
    pub floats: FxHashMap<Id, FloatBounds>,
    /// By the address of the fact's rules.
    own: FxHashMap<(usize, Id), Number>,
}

impl Graph {
    /// The answer for `root`, after those for its operands, which `step` may read in the table.
    fn analyse<T: Copy>(
        &mut self,
        root: Id,
        table: fn(&mut Answers) -> &mut FxHashMap<Id, T>,
        step: impl Fn(&Graph, Id, &FxHashMap<Id, T>) -> T,
    ) -> T {
        let mut known = std::mem::take(table(&mut self.answers));
        if !known.contains_key(&root) {
            for id in self.postorder_within(&[root], |id| !known.contains_key(&id)) {
                if !known.contains_key(&id) {
                    known.insert(id, step(self, id, &known));
                }
            }
        }
        let answer = known[&root];
        *table(&mut self.answers) = known;
        answer
    }

    /// Whether a value is known when compiling, so that no call needs to compute it.
    #[doc(hidden)]
    pub fn depends_only_on_constants(&mut self, root: Id) -> bool {
        let step = |graph: &Graph, id: Id, known: &FxHashMap<Id, bool>| match graph.op(id) {
            _ if graph.dims(id).iter().any(|size| graph.int(*size).is_none()) => false,
            Op::Var => graph.as_constant(id).is_some(),
            op => {
                let is_pure = op.is_elementwise() || op.is_on_tensors() || matches!(op, Op::Const | Op::List);
                is_pure && graph.operands(id).iter().all(|operand| known[operand])
            }
        };
        self.analyse(root, |answers| &mut answers.is_constant, step)
    }
}
