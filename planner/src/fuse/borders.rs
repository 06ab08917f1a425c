//! Finds the padded inputs of convolutions with constant weights. Each element of those is read very often, so it pays
//! to store them with their borders. The convolution then needs no mask, and packs nothing.

use super::{elements, is_view, tensor_operands};
use rustc_hash::FxHashSet;
use upat_engine::{Graph, Id, Op};

/// How often each element must be read.
const FEWEST_READS: i64 = 16;

/// What a value shows, through views and casts.
fn shown(graph: &Graph, mut id: Id) -> Id {
    while is_view(graph.op(id)) || graph.op(id) == Op::Cast {
        id = graph.operands(id)[0];
    }
    id
}

/// `order` has each value after its operands.
pub fn padded_inputs(graph: &Graph, order: &[Id]) -> Vec<Id> {
    let mut varying = FxHashSet::default();
    let mut with_constants = FxHashSet::default();
    let mut found = Vec::new();
    for &id in order {
        for (set, is_prepared) in [(&mut varying, false), (&mut with_constants, true)] {
            let is_source = graph.op(id) == Op::Var && graph.variable(id).is_prepared == is_prepared;
            if is_source || tensor_operands(graph, id).any(|operand| set.contains(&operand)) {
                set.insert(id);
            }
        }
        if graph.op(id) != Op::ReduceAdd || graph.op(graph.operands(id)[0]) != Op::Mul {
            continue;
        }
        let [a, b] = graph.srcs(graph.operands(id)[0]);
        for (windows, weights) in [(a, b), (b, a)] {
            let input = shown(graph, windows);
            let has_weights = !varying.contains(&weights) && with_constants.contains(&weights);
            // Zeros between the elements are better skipped.
            let is_padded = graph.op(input) == Op::Pad
                && varying.contains(&input)
                && graph.op(shown(graph, graph.operands(input)[0])) != Op::Pad;
            if has_weights && is_padded && elements(graph, windows) / elements(graph, input) >= FEWEST_READS {
                found.push(input);
            }
        }
    }
    found
}
