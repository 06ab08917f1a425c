//! Chooses which axis of each stored tensor varies fastest in memory, for a machine with vectors or matrices.
//!
//! A product with constant weights wants its vectors along the axis that only the weights have, since a table then
//! holds them just so. For a convolution that is the channels. What is computed from such a tensor keeps its layout.

use crate::repeats::unnested;
use rustc_hash::{FxHashMap, FxHashSet};
use upat_engine::{Graph, Group, Id, Op, Role, Space, Type};

/// Fewer would leave the lanes of a vector empty.
const FEWEST_FEATURES: i128 = 8;

/// For each buffer that has features, the place of their axis, which goes last.
type Turned = FxHashMap<Id, usize>;

/// The axis that the weights of a product have, and its other operands lack.
fn features(graph: &Graph, axes: &[Id], term: Id) -> Option<usize> {
    let (weights, others): (Vec<Id>, Vec<Id>) = [graph.find(term, Op::At), graph.find(term, Op::Load)]
        .concat()
        .into_iter()
        .partition(|read| graph.variable(graph.operands(*read)[0]).is_prepared);
    let have = |reads: &[Id], axis: Id| reads.iter().any(|read| graph.reaches(*read, axis));
    let is_long = |axis: Id| graph.op(axis) == Op::Axis && graph.facts(graph.operands(axis)[0]).lo >= FEWEST_FEATURES;
    let is_feature = |axis: &Id| is_long(*axis) && have(&weights, *axis) && !have(&others, *axis);
    axes.iter().rposition(is_feature).filter(|_| axes.iter().any(|axis| have(&others, *axis)))
}

/// The last of these axes to run along the features of a buffer that `root` reads. A coordinate that has one of the
/// `inner` axes runs along that.
fn runs_along(graph: &Graph, turned: &Turned, axes: &[Id], inner: &[Id], root: Id) -> Option<usize> {
    graph.find(root, Op::At).into_iter().find_map(|element| {
        let [buffer, coordinates, _] = graph.srcs(element);
        let coordinate = graph.operands(coordinates)[*turned.get(&buffer)?];
        let has = |axis: &Id| graph.reaches(coordinate, *axis);
        axes.iter().rposition(has).filter(|_| !inner.iter().any(has))
    })
}

fn with_last<T: Copy>(items: &[T], place: usize) -> Vec<T> {
    [&items[..place], &items[place + 1..], &[items[place]]].concat()
}

/// The buffers whose layout something other than a formula's coordinates counts on.
fn pinned(graph: &Graph, root: Id) -> FxHashSet<Id> {
    let mut found = FxHashSet::default();
    for id in graph.postorder(&[root]) {
        let by_coordinates = usize::from(matches!(graph.op(id), Op::At | Op::Define));
        found.extend(graph.operands(id)[by_coordinates..].iter().filter(|operand| graph.op(**operand) == Op::Var));
    }
    found
}

/// The formulas with a `permute` of a new buffer in place of each that is turned, and with the reduced axis that runs
/// along such a buffer innermost.
pub fn turn_buffers(graph: &mut Graph, root: Id) -> Id {
    let pinned = pinned(graph, root);
    let mut turned = Turned::default();
    let mut changes = FxHashMap::default();
    for (define, _) in unnested(graph, root) {
        let (Op::Define, &[buffer, coordinates, value]) = (graph.op(define), graph.operands(define)) else { continue };
        let axes = graph.operands(coordinates).to_vec();
        let reduction = graph.postorder(&[value]).into_iter().find(|id| graph.op(*id).group() == Group::Reduction);
        let is_scan = reduction.is_some_and(|id| axes.iter().any(|axis| graph.reaches(graph.operands(id)[1], *axis)));
        let mut place = None;
        let mut inner_axes = Vec::new();
        if let Some(reduction) = reduction.filter(|_| !is_scan) {
            let [term, reduced] = graph.srcs(reduction);
            place = features(graph, &axes, term);
            // A convolution in groups keeps its channels last, though it reduces some of them.
            if !graph.find(term, Op::Var).iter().any(|buffer| graph.variable(*buffer).is_prepared) {
                inner_axes = graph.operands(reduced).to_vec();
            }
            if let Some(inner) = runs_along(graph, &turned, graph.operands(reduced), &[], term) {
                let reordered = with_last(graph.operands(reduced), inner);
                let reordered = graph.list(&reordered);
                let formula = graph.replace(define, &[(reduced, reordered)]).expect("both are lists");
                changes.extend((formula != define).then_some((define, formula)));
            }
        }
        let is_free = graph.variable(buffer).role == Role::Scratch(Space::Global) && !pinned.contains(&buffer);
        let place = place.or_else(|| runs_along(graph, &turned, &axes, &inner_axes, value));
        if let Some(place) = place.filter(|place| is_free && !is_scan || place + 1 == axes.len()) {
            turned.insert(buffer, place);
        }
    }
    turned.retain(|buffer, place| *place + 1 < graph.dims(*buffer).len());
    if turned.is_empty() && changes.is_empty() {
        return root;
    }
    let root = graph.transform(root, |_, id, _| changes.get(&id).copied());
    graph.transform(root, |graph, id, _| turned.get(&id).map(|place| turned_view(graph, id, *place)))
}

/// A view with the shape of `buffer`, of a new one that has this axis last.
fn turned_view(graph: &mut Graph, buffer: Id, place: usize) -> Id {
    let sizes = with_last(graph.dims(buffer), place);
    let ty = Type { shape: graph.shape(&sizes), ..graph.ty(buffer) };
    let name = graph.variable(buffer).name.clone();
    graph.follow_origin(buffer);
    let new = graph.declare(&name, ty, Role::Scratch(Space::Global), *graph.facts(buffer));
    let mut order: Vec<Id> = (0..sizes.len() as i64).map(|axis| graph.index(axis)).collect();
    order[place..].rotate_right(1);
    let order = graph.list(&order);
    graph.make(Op::Permute, &[new, order])
}
