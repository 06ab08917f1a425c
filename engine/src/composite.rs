//! What `matmul`, `argmax`, `argmin` and own ops on tensors are short for. These rules are their meaning.

use crate::rewrite::{Log, Rewriter, Step};
use crate::shipped::upat;
use crate::{Graph, Group, Id, Math, Op, Result, bail, print};

/// How deep own ops may expand to others.
const DEEPEST_EXPANSION: usize = 64;

upat! {
    /// Where an axis of `x` first has `best`. If it has a NaN, that is its first NaN.
    fn first_place(x, best, axis) {
        let n = size(x, axis);
        let counted = reshape(iota(n), [if A == axis { n } else { 1 } for A in 0..rank(x)]);
        let first = reduce_min(select((x == best) | (x != x), counted, sum([n, -1])), [axis]);
        // The bounds of a reduction allow for an empty axis, so they are stated again.
        max(min(first, if known(hi(n) <= 1 << 60) { hi(n) - 1 } else { 1 << 60 }), 0)
    }

    pub lower composites {
        matmul_of_halves: matmul(a: T @ f16 or bf16, b) => T(matmul(f32(a), f32(b)));
        matmul_as_sum: p @ matmul(a: [left.., m, k], b: [right.., k, n]) => {
            let products = reshape(a, [left.., m, k, 1]) * reshape(b, [right.., 1, k, n]);
            reshape(reduce_add(products, [-2]), shape(p))
        };
        argmax_as_minimum: argmax(x, AXIS) => first_place(x, reduce_max(x, [AXIS]), AXIS);
        argmin_as_minimum: argmin(x, AXIS) => first_place(x, reduce_min(x, [AXIS]), AXIS);
    }
}

impl Rewriter<'_> {
    /// [`Rewriter::rewrite`], for rules that know composite ops only by their expansions. Those are taken if a rule
    /// changes them.
    pub fn rewrite_through_composites(&mut self, graph: &mut Graph, root: Id) -> Result<Id> {
        let whole = self.rewrite(graph, root)?;
        let expanded = graph.expand_composites(whole, None)?;
        self.rewrite(graph, expanded).map(|new| if new == expanded { whole } else { new })
    }
}

#[doc(hidden)]
impl Graph {
    /// One step from a composite op towards others.
    pub fn expansion(&mut self, id: Id) -> Result<Step> {
        let node = self.node(id);
        let rules = if node.op == Op::OwnTensor { self.own_ops[node.arg as usize].expansion() } else { composites() };
        self.follow_origin(id);
        let Some((rule, after)) = Rewriter::new(&rules, Math::Strict).step(self, id) else {
            let types: Vec<String> = self.operands(id).iter().map(|src| print::type_text(self, *src)).collect();
            let wanted = print::type_text(self, id);
            bail!("the expansion of `{}` does not give {wanted} on {}", self.op_name(id), types.join(" and "));
        };
        Ok(Step { rule: Some(rule), before: id, after })
    }

    /// `root` with no composite op, but those that `stays` and those in the parts that `enters` refuses.
    pub fn expand_within(
        &mut self,
        mut root: Id,
        enters: impl Fn(Id) -> bool,
        stays: impl Fn(Op) -> bool,
        mut log: Option<&mut Log>,
    ) -> Result<Id> {
        let expands = |op: Op| op.group() == Group::Composite && !stays(op);
        for _ in 0..DEEPEST_EXPANSION {
            let mut order = self.postorder_within(&[root], &enters);
            order.retain(|id| enters(*id));
            if order.iter().all(|id| !expands(self.op(*id))) {
                return Ok(root);
            }
            let mut done = rustc_hash::FxHashMap::default();
            for id in order {
                let srcs: Vec<Id> = self.operands(id).iter().map(|src| *done.get(src).unwrap_or(src)).collect();
                let Some(mut new) = self.again(id, &srcs) else {
                    bail!("`{}` cannot take an expansion", self.op_name(id))
                };
                if expands(self.op(new)) {
                    let step = self.expansion(new)?;
                    log.iter_mut().for_each(|log| log.steps.push(step));
                    new = step.after;
                }
                done.insert(id, new);
            }
            root = done[&root];
        }
        bail!("own ops still expand to others after {DEEPEST_EXPANSION} rounds")
    }

    /// `root` with no composite op.
    pub fn expand_composites(&mut self, root: Id, log: Option<&mut Log>) -> Result<Id> {
        self.expand_within(root, |_| true, |_| false, log)
    }

    /// The composite op `id` in terms of its operands, which are left as they are.
    pub fn expand_one(&mut self, id: Id) -> Result<Id> {
        let operands = self.operands(id).to_vec();
        self.expand_within(id, |part| !operands.contains(&part), |_| false, None)
    }
}
