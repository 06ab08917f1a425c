//! Chooses the vectors that no register holds, and has rules cut each in two.
//!
//! ```text
//! f64(x: f32<16>) + y
//! ```
//!
//! becomes `joined(f64(low_half(x)) + low_half(y), f64(high_half(x)) + high_half(y))`. A half of a pair is then one of
//! its parts, so in the end no value is a pair unless a register holds it.

use upat_engine::rewrite::{Log, Rewriter, Step};
use upat_engine::{Graph, Id, Math, Op, Role, RuleSet, Type};

/// Whether it makes or takes a vector of more than so many bytes. A lane counts as 4 at least, as that of a mask is.
fn is_too_wide(graph: &Graph, id: Id, vector_bytes: usize) -> bool {
    let is_wide = |id: &Id| usize::from(graph.lanes(*id)) * graph.dtype(*id).bytes().max(4) > vector_bytes;
    // An access computes a ramp of positions as it goes.
    let is_run = |place: usize, operand: Id| {
        place == 1 && matches!(graph.op(id), Op::Load | Op::Store) && graph.op(operand) == Op::Ramp
    };
    is_wide(&id) || graph.operands(id).iter().enumerate().any(|(place, own)| is_wide(own) && !is_run(place, *own))
}

fn two_locals(graph: &mut Graph, local: Id) -> Id {
    let name = graph.variable(local).name.clone();
    let facts = *graph.facts(local);
    let half = Type { lanes: graph.lanes(local) / 2, ..graph.ty(local) };
    let halves = [(); 2].map(|()| graph.declare(&name, half, Role::Local, facts));
    graph.make(Op::Joined, &halves)
}

/// Cuts each such value once. None if there is none that a rule cuts.
pub fn halve(graph: &mut Graph, root: Id, vector_bytes: usize, rules: &RuleSet, log: &mut Log) -> Option<Id> {
    if !graph.postorder(&[root]).into_iter().any(|id| is_too_wide(graph, id, vector_bytes) && graph.op(id) != Op::Ramp)
    {
        return None;
    }
    let mut rewriter = Rewriter::new(rules, Math::Strict);
    let halved = graph.transform(root, |graph, id, operands| {
        if graph.op(id) == Op::Loop {
            // What carried a wide value has become a `seq` of two that carry its halves.
            let parts =
                |carry: &Id| if graph.op(*carry) == Op::Seq { graph.operands(*carry).to_vec() } else { vec![*carry] };
            let carries: Vec<Id> = operands[5..].iter().flat_map(parts).collect();
            return graph.again(id, &[&operands[..5], &carries].concat());
        }
        if !is_too_wide(graph, id, vector_bytes) {
            return None;
        }
        if graph.op(id) == Op::Var {
            return Some(two_locals(graph, id));
        }
        let before = graph.again(id, operands)?;
        let (rule, after) = rewriter.step(graph, before)?;
        log.steps.push(Step { rule: Some(rule), before, after });
        Some(after)
    });
    (halved != root).then_some(halved)
}
