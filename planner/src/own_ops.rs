//! What becomes of the own ops that lowering leaves: each is spelled if it can be, and else expanded.

use upat_engine::rewrite::{Kind, Log, Rewriter, RuleRef, Step};
use upat_engine::{DType, Graph, Id, Math, Op, RuleSet};
use upat_rules::lower::own_op_by_lanes;

pub struct Expander {
    spell: RuleSet,
    /// The numbers of the own ops that were there before lowering. A `lower` rule that makes one chooses its lanes.
    vectorised: Vec<u64>,
}

impl Expander {
    pub fn new(graph: &Graph, root: Id, spell: RuleSet) -> Expander {
        let calls = if graph.own_ops().is_empty() { Vec::new() } else { graph.find(root, Op::Own) };
        Expander { spell, vectorised: calls.into_iter().map(|call| graph.node(call).arg).collect() }
    }

    pub fn expand(&self, graph: &mut Graph, root: Id, log: &mut Log) -> Id {
        if graph.own_ops().is_empty() {
            return root;
        }
        graph.transform(root, |graph, id, operands| {
            let before = (graph.op(id) == Op::Own).then(|| graph.again(id, operands))??;
            let rules = self.rules_for(graph, before)?;
            let (rule, after) = Rewriter::new(&rules, Math::Strict).step(graph, before)?;
            log.steps.push(Step { rule: Some(rule), before, after });
            Some(after)
        })
    }

    fn spelling(&self, graph: &mut Graph, call: Id) -> Option<RuleRef> {
        Rewriter::new(&self.spell, Math::Strict).describe(graph, call, Kind::Spell)
    }

    /// None for a call that is spelled as it is.
    fn rules_for(&self, graph: &mut Graph, call: Id) -> Option<RuleSet> {
        let node = graph.node(call).clone();
        let expansion = graph.own_ops()[node.arg as usize].expansion();
        let spelling = self.spelling(graph, call);
        if node.ty.lanes == 1 || spelling.is_some() && !self.vectorised.contains(&node.arg) {
            return spelling.is_none().then_some(expansion);
        }
        let zero = graph.bits(DType::I32.into(), 0);
        let lanes: Vec<Id> = node.srcs.iter().map(|src| graph.make(Op::Lane, &[*src, zero])).collect();
        let scalar = graph.with_operands(call, &lanes)?;
        let has_masks = node.srcs.iter().chain([&call]).any(|id| graph.dtype(*id) == DType::Bool);
        // A spelling that serves scalars may be a function that takes nothing else.
        match self.spelling(graph, scalar) {
            of_scalar if spelling.is_some() && spelling != of_scalar => None,
            Some(_) if !has_masks => Some(own_op_by_lanes()),
            _ => Some(expansion),
        }
    }
}
