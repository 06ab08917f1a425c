//! What an op on tensors costs, from its shapes. One addition of two elements costs 1.

use crate::{Options, constants, usual_costs};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use upat_engine::rewrite::{Price, Work};
use upat_engine::{Bindings, DType, Graph, Group, Id, MOST_ELEMENTS, Op, Result};

/// What a symbolic size is taken to be: once small, and once large.
const GUESSES: [i128; 2] = [1, 1024];
/// What it costs to start a kernel, as each reduction does.
const KERNEL: u64 = 2_000;
/// What it costs to write an element to memory and read it again.
const STORE: u64 = 4;
/// What a sort costs for each element.
const SORT: u64 = 100;

/// A user's cost function.
pub type TensorCost = Arc<dyn Fn(&TensorOp) -> Option<u64> + Send + Sync>;

/// An op on tensors, for a cost function to look at.
///
/// Where a program has symbolic sizes, the function is called twice: with each at 1 and at 1024, as far as their ranges
/// allow. A form is taken if it is cheaper at one of those, and no dearer at the other.
#[derive(Clone, Copy)]
pub struct TensorOp<'a> {
    graph: &'a Graph,
    id: Id,
    guess: i128,
}

impl<'a> TensorOp<'a> {
    /// The op's name as a rule calls it, such as `matmul` or `add`. A parameter is a `var`.
    pub fn name(&self) -> &'static str {
        self.graph.op_name(self.id)
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.graph.dtype(self.id)
    }

    /// The sizes of its result.
    pub fn shape(&self) -> Vec<u64> {
        self.graph.dims(self.id).iter().map(|dim| self.size(*dim)).collect()
    }

    /// Its operands, without sizes and axes.
    pub fn operands(&self) -> Vec<TensorOp<'a>> {
        crate::tensor_operands(self.graph, self.id).map(|id| TensorOp { id, ..*self }).collect()
    }

    fn size(&self, size: Id) -> u64 {
        if let Some(size) = self.graph.int(size) {
            return size as u64;
        }
        let mut bindings = Bindings::default();
        for variable in self.graph.find(size, Op::Var) {
            let facts = self.graph.facts(variable);
            bindings.set(self.graph, variable, self.guess.clamp(facts.lo, facts.hi) as u64);
        }
        bindings.value(self.graph, size).map_or(MOST_ELEMENTS, |size| (size as i64).max(0)) as u64
    }

    fn elements(&self) -> u64 {
        self.graph.dims(self.id).iter().fold(1, |count, dim| count.saturating_mul(self.size(*dim)))
    }

    /// That of a built-in op. A view costs nothing, since a kernel reads through it.
    fn usual_cost(&self) -> u64 {
        let node = self.graph.node(self.id);
        let first = || TensorOp { id: node.srcs[0], ..*self };
        match node.op {
            Op::MatMul => self.elements().saturating_mul(first().shape().pop().unwrap_or(1)).saturating_add(KERNEL),
            Op::ArgMax | Op::ArgMin => first().elements().saturating_mul(4).saturating_add(2 * KERNEL),
            Op::Sort | Op::ArgSort => first().elements().saturating_mul(SORT).saturating_add(KERNEL),
            op if op.group() == Group::Ordered => first().elements().saturating_mul(STORE).saturating_add(KERNEL),
            Op::Pad | Op::Concat | Op::Take => self.elements(),
            op if op.group() == Group::Reduction => first().elements().saturating_add(KERNEL),
            _ => self.elements().saturating_mul(usual_costs(self.graph, node).into()),
        }
    }
}

impl std::fmt::Debug for TensorOp<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}{:?}", self.name(), self.dtype(), self.shape())
    }
}

/// An own op on tensors costs what its expansion does, unless the user says otherwise.
fn work(graph: &mut Graph, id: Id, options: &Options) -> Result<Work> {
    let stated = GUESSES.map(|guess| {
        let op = TensorOp { graph, id, guess };
        let for_each_element = || options.costs.iter().rfind(|cost| cost.0 == op.name());
        let own = options.tensor_cost.as_ref().and_then(|cost| cost(&op));
        let own = own.or_else(|| for_each_element().map(|cost| op.elements().saturating_mul(cost.1.into())));
        own.or_else(|| (graph.op(id) != Op::OwnTensor).then(|| op.usual_cost())).map(i128::from)
    });
    if let [Some(small), Some(large)] = stated {
        return Ok(Work([small, large]));
    }
    let operands = graph.operands(id).to_vec();
    let expansion = graph.expansion(id)?.after;
    let mut parts =
        graph.postorder_within(&[expansion], |part| !operands.contains(&part) && graph.op(part) != Op::List);
    parts.retain(|part| !operands.contains(part));
    parts.into_iter().try_fold(Work::default(), |total, part| Ok(total + work(graph, part, options)?))
}

/// Whether a value is computed where it is read, as long as only one reads it.
fn is_fused(graph: &Graph, id: Id, precomputed: &FxHashMap<Id, bool>) -> bool {
    let mut base = id;
    while crate::fuse::is_view(graph.op(base)) && precomputed.get(&base) != Some(&true) {
        base = graph.operands(base)[0];
    }
    graph.op(base).is_elementwise() && precomputed.get(&base) == Some(&false)
}

/// The price of each node of an e-graph.
pub fn prices(graph: &mut Graph, members: &[Id], options: &Options) -> Result<Vec<Price>> {
    let heads: Vec<Id> = members.iter().copied().filter(|id| graph.class(*id) == *id).collect();
    let precomputed: FxHashMap<Id, bool> = heads.iter().copied().zip(constants::are_kept(graph, &heads)).collect();
    let mut prices = Vec::new();
    for &id in members {
        let is_precomputed = precomputed[&graph.class(id)];
        let mut price = Price { is_precomputed, ..Price::default() };
        if !is_precomputed {
            // Of two forms that cost the same, the one with fewer ops wins.
            price.work = Work(work(graph, id, options)?.0.map(|work| work * Work::ADDITION + 1));
        }
        if graph.class(id) == id && is_fused(graph, id, &precomputed) {
            let stored = |guess| i128::from(TensorOp { graph, id, guess }.elements().saturating_mul(STORE));
            price.sharing = Work(GUESSES.map(|guess| stored(guess) * Work::ADDITION));
        }
        prices.push(price);
    }
    Ok(prices)
}

/// What a whole program costs, with each shared value counted once.
pub fn cost(graph: &Graph, root: Id) -> u64 {
    let mut graph = std::borrow::Cow::Borrowed(graph);
    let mut total = 0u64;
    for id in graph.postorder(&[root]) {
        total = total.saturating_add(match graph.op(id) {
            Op::OwnTensor => work(graph.to_mut(), id, &Options::default())
                .map_or(u64::MAX, |work| work.0[1].try_into().unwrap_or(u64::MAX)),
            _ => TensorOp { graph: &graph, id, guess: GUESSES[1] }.usual_cost(),
        });
    }
    total
}
