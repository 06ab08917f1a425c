//! Finds the padded inputs of convolutions with constant weights. Each element of those is read very often, so it pays
//! to store them with their borders. The convolution then needs no mask, and packs nothing.

use super::{is_view, tensor_operands};
use rustc_hash::FxHashSet;
use upat_engine::{Graph, Id, Op};

/// For how many of a product's results each window must be read.
const FEWEST_READS: i128 = 8;

/// What a value shows, through views and casts.
fn shown(graph: &Graph, mut id: Id) -> Id {
    while is_view(graph.op(id)) || graph.op(id) == Op::Cast {
        id = graph.operands(id)[0];
    }
    id
}

/// How often a broadcast repeats each element, as far as its sizes are fixed.
fn repeats(graph: &Graph, id: Id) -> i128 {
    let count = |id: Id| graph.dims(id).iter().filter_map(|size| graph.int(*size)).fold(1, i128::saturating_mul);
    if graph.op(id) == Op::Expand { count(id) / count(graph.operands(id)[0]).max(1) } else { 1 }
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
            if has_weights && is_padded && repeats(graph, windows) >= FEWEST_READS {
                found.push(input);
            }
        }
    }
    found
}
