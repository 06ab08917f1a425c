//! Prices terms as DAGs, and picks the cheapest one out of an e-graph.

use super::search::Outcome;
use crate::{Graph, Id, Node, Op};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// What one node costs on a target, without its operands; `u32::MAX` for an op that the target lacks.
pub type Costs = dyn Fn(&Graph, &Node) -> u32 + Send + Sync;

/// How much dearer a value is for each loop that it lies in.
const LOOP_WEIGHT: u64 = 4;
/// Of two trees with one cost the smaller wins: each node adds 1 to its cost times this.
const TIE_BREAK: u64 = 64;
/// How many nodes the search for shared values may visit.
const SEARCH_FUEL: usize = 200_000;

/// A rough cost that needs no target, and is never 0 for an op, so that the cheapest tree has no cycle.
pub(super) fn size(op: Op) -> u64 {
    match op {
        Op::Const => 0,
        Op::Div | Op::Rem | Op::FloorDiv | Op::FloorMod => 8,
        Op::Mul => 2,
        _ => 1,
    }
}

fn weighted(graph: &Graph, id: Id, costs: &Costs) -> u64 {
    match costs(graph, graph.node(id)) {
        u32::MAX => 1 << 52,
        cost => u64::from(cost) * LOOP_WEIGHT.pow(graph.facts(id).depth.min(8).into()),
    }
}

/// The cost of all that `root` reaches, with each shared value counted once.
pub fn cost(graph: &Graph, root: Id, costs: &Costs) -> u64 {
    graph.postorder(&[root]).into_iter().fold(0, |total, id| total.saturating_add(weighted(graph, id, costs)))
}

struct Extractor<'a> {
    view: &'a Graph,
    roots: &'a [Id],
    prices: Vec<u64>,
    /// The chosen node of each class, at the class's id.
    choice: Vec<Id>,
    /// When each class was last entered, and last left.
    visits: Vec<(u32, u32)>,
    clock: u32,
    fuel: usize,
}

impl Extractor<'_> {
    /// Chooses the cheapest tree for each class.
    fn choose_trees(&mut self) {
        let (mut best, mut improved) = (vec![u64::MAX; self.view.size()], true);
        while std::mem::take(&mut improved) {
            for (id, node) in self.view.nodes.iter().enumerate() {
                let own = self.prices[id].saturating_mul(TIE_BREAK).saturating_add(u64::from(node.op != Op::Const));
                let add = |total: u64, src: &Id| {
                    (best[src.index()] < u64::MAX).then(|| total.saturating_add(best[src.index()]))
                };
                let class = self.view.class(Id(id as u32)).index();
                if let Some(total) = node.srcs.iter().try_fold(own, add).map(|total| total.min(u64::MAX - 1))
                    && total < best[class]
                {
                    (best[class], self.choice[class], improved) = (total, Id(id as u32), true);
                }
            }
        }
    }

    /// The cost of the present choice and its classes, operands first; none if it has a cycle.
    fn price(&mut self, order: &mut Vec<Id>) -> Option<u64> {
        self.clock += 1;
        order.clear();
        let (mut total, mut stack) =
            (0u64, self.roots.iter().map(|root| (*root, false)).collect::<SmallVec<[_; 64]>>());
        while let Some((class, is_ready)) = stack.pop() {
            let (visit, node) = (&mut self.visits[class.index()], self.choice[class.index()]);
            if is_ready {
                visit.1 = self.clock;
                total = total.saturating_add(self.prices[node.index()]);
                order.push(class);
            } else if visit.0 != self.clock {
                visit.0 = self.clock;
                self.fuel = self.fuel.saturating_sub(1);
                stack.push((class, true));
                stack.extend(self.view.operands(node).iter().map(|src| (*src, false)));
            } else if visit.1 != self.clock {
                return None;
            }
        }
        Some(total)
    }

    /// Changes one choice at a time while that makes the whole DAG cheaper, and gives its classes.
    fn share(&mut self) -> Vec<Id> {
        let (mut order, mut scratch) = (Vec::new(), Vec::new());
        let (mut best, mut improved) = (self.price(&mut order).expect("the cheapest trees have no cycle"), true);
        while std::mem::take(&mut improved) {
            for class in order.clone() {
                for (member, _) in self.view.members(class) {
                    let before = std::mem::replace(&mut self.choice[class.index()], member);
                    match (member != before && self.fuel > 0).then(|| self.price(&mut scratch)).flatten() {
                        Some(total) if total < best => (best, order, improved) = (total, scratch.clone(), true),
                        _ => self.choice[class.index()] = before,
                    }
                }
            }
        }
        order
    }

    fn outcome(&mut self, form: Id, is_used: bool) -> Outcome {
        let class = self.view.class(form).index();
        let chosen = std::mem::replace(&mut self.choice[class], form);
        let total = if is_used { self.price(&mut Vec::new()) } else { None };
        self.choice[class] = chosen;
        let cost = self.prices[form.index()] as f64;
        Outcome { is_extracted: is_used && form == chosen, cost, total: total.map(|total| total as f64) }
    }
}

/// Builds in `graph` a cheap term for each of the `roots` of a view. `outcomes` gets one for each node of the view.
pub(super) fn extract(
    view: &Graph,
    roots: &[Id],
    costs: &Costs,
    graph: &mut Graph,
    outcomes: Option<&mut Vec<Outcome>>,
) -> Vec<Id> {
    let ids = || (0..view.size() as u32).map(Id);
    let (prices, visits) = (ids().map(|id| weighted(view, id, costs)).collect(), vec![(0, 0); view.size()]);
    let mut extractor = Extractor { view, roots, prices, choice: ids().collect(), visits, clock: 0, fuel: SEARCH_FUEL };
    extractor.choose_trees();
    let mut built: FxHashMap<Id, Id> = FxHashMap::default();
    for class in extractor.share() {
        let node = view.node(extractor.choice[class.index()]);
        let id = match node.op {
            Op::Var => Id(node.arg as u32),
            _ => graph.intern(Node { srcs: node.srcs.iter().map(|src| built[src]).collect(), ..*node }),
        };
        built.insert(class, id);
    }
    if let Some(outcomes) = outcomes {
        outcomes.extend(ids().map(|form| extractor.outcome(form, built.contains_key(&view.class(form)))));
    }
    roots.iter().map(|root| built[root]).collect()
}
