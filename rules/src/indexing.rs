//! Movement ops become index arithmetic: `at` moves down from each formula to the buffers that it reads.

use upat_engine::{DType, Graph, Id, Op, upat};

/// No tensor has more elements.
const MOST_ELEMENTS: i64 = 1 << 60;

upat! {
    pub rules elements {
        at_constant: at(C, _, _) => C;
        at_empty: at(x, _, _) => rust { Some(graph.bits(graph.dtype(x).into(), 0)) } if rust { is_empty(graph, x) };
        at_scalar: at(x @ var(), [], _) => x;
        at_elementwise: at(f @ elementwise(xs..), i, m) => f(at(x, i, m) for x in xs);
        at_iota: at(iota(_), [i: index], _) => i;

        // A buffer is flat, so a new shape for it needs no division.
        at_buffer: at(r @ reshape(x @ var(), _), [i..], m) => rust { flat_load(graph, r, x, &i, m) };
        at_reshape: at(r @ reshape(x, _), [i..], m) => at(x, rust { reshaped(graph, r, x, &i) }, m);
        at_permute: at(permute(x, axes), [i..], m) => at(x, rust { permuted(graph, axes, &i) }, m);
        at_expand: at(expand(x, _), [i..], m) => at(x, rust { unexpanded(graph, x, &i) }, m);
        at_flip: at(flip(x, axes), [i..], m) => at(x, rust { flipped(graph, x, axes, i) }, m);
        at_shrink: at(shrink(x, [spans..]), [i..], m) => at(x, rust { shifted(graph, Op::Add, &i, &spans) }, m);
        at_unfold: at(unfold(x, axis, _, step), [i..], m) => at(x, rust { unfolded(graph, axis, step, i) }, m);

        // The mask follows the element down, so that no load leaves its buffer.
        at_pad: at(pad(x, [widths..], fill), [i..], m) => {
            let j = rust { shifted(graph, Op::Sub, &i, &widths) };
            let inside = rust { let j = shifted(graph, Op::Sub, &i, &widths); inside(graph, x, j) }: bool;
            select(inside, at(x, j, m & inside), at(fill, [], true))
        };
        at_concat: at(concat(a, b, axis), [i..], m) => {
            let first = rust { before_end(graph, a, axis, &i) }: bool;
            select(first, at(a, [i..], m & first), at(b, rust { past_end(graph, a, axis, i) }, m & !first))
        };
        at_take: at(take(x, indices, axis), [i..], m) => rust { taken(graph, x, indices, axis, i, m) };
        at_reduction: at(r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x, axes), [i..], m)
            => rust { reduced(graph, r, x, axes, i, m) };
    }
}

/// A new coordinate. `owner` tells apart those of one size and depth.
pub fn axis(graph: &mut Graph, size: Id, owner: usize, depth: usize) -> Id {
    graph.build(Op::Axis, &[size], None, (owner << 8 | depth) as u64, 1).expect("a size is an index")
}

/// A size or a flat position, with bounds that say that it fits.
pub fn bounded(graph: &mut Graph, value: Id) -> Id {
    let facts = graph.facts(value);
    if facts.lo.abs().max(facts.hi.abs()) <= 1 << 62 {
        return value;
    }
    let (lo, hi) = (graph.index(0), graph.index(MOST_ELEMENTS));
    graph.make(Op::Within, &[value, lo, hi])
}

/// The row-major position of `coordinates` in a tensor with these sizes.
pub fn flat(graph: &mut Graph, coordinates: &[Id], sizes: &[Id]) -> Id {
    let Some(&first) = coordinates.first() else { return graph.index(0) };
    coordinates.iter().zip(sizes).skip(1).fold(first, |outer, (coordinate, size)| {
        let start = graph.make(Op::Mul, &[outer, *size]);
        graph.make(Op::Add, &[start, *coordinate])
    })
}

fn is_empty(graph: &Graph, tensor: Id) -> bool {
    graph.dims(tensor).iter().any(|size| graph.int(*size) == Some(0))
}

fn size(graph: &mut Graph, tensor: Id, axis: usize) -> Id {
    bounded(graph, graph.dims(tensor)[axis])
}

fn number(graph: &Graph, axis: Id) -> usize {
    graph.int(axis).expect("an axis is a constant") as usize
}

/// The place and size of each axis whose size is not 1.
fn long_axes(graph: &mut Graph, tensor: Id) -> (Vec<usize>, Vec<Id>) {
    let sizes = graph.dims(tensor).to_vec().into_iter().map(|size| graph.normal_size(size)).collect::<Vec<_>>();
    sizes.into_iter().enumerate().filter(|axis| graph.int(axis.1) != Some(1)).unzip()
}

fn flat_load(graph: &mut Graph, view: Id, buffer: Id, coordinates: &[Id], mask: Id) -> Option<Id> {
    if long_axes(graph, view).1 == long_axes(graph, buffer).1 || graph.dims(buffer).is_empty() {
        return None;
    }
    let sizes = graph.dims(view).to_vec();
    let position = flat(graph, coordinates, &sizes);
    let fill = graph.bits(graph.dtype(buffer).into(), 0);
    graph.apply(Op::Load, &[buffer, position, mask, fill])
}

/// Runs of axes with one product are matched up, so that a division stays within its run.
fn reshaped(graph: &mut Graph, view: Id, source: Id, coordinates: &[Id]) -> Id {
    let ((new_places, new), (old_places, old)) = (long_axes(graph, view), long_axes(graph, source));
    let mut found = vec![graph.index(0); graph.dims(source).len()];
    let (mut from, mut old_from) = (0, 0);
    for end in (1..=new.len()).filter(|_| !old.is_empty()) {
        let count = graph.product(&new[from..end]);
        let old_end = if end == new.len() {
            Some(old.len())
        } else {
            (old_from + 1..old.len()).find(|end| graph.product(&old[old_from..*end]) == count)
        };
        let Some(old_end) = old_end else { continue };
        let run: Vec<Id> = new_places[from..end].iter().map(|place| coordinates[*place]).collect();
        let position = flat(graph, &run, &new[from..end]);
        let mut position = bounded(graph, position);
        for axis in (old_from + 1..old_end).rev() {
            let size = bounded(graph, old[axis]);
            found[old_places[axis]] = graph.make(Op::FloorMod, &[position, size]);
            position = graph.make(Op::FloorDiv, &[position, size]);
        }
        found[old_places[old_from]] = position;
        (from, old_from) = (end, old_end);
    }
    graph.list(&found)
}

fn permuted(graph: &mut Graph, axes: Id, coordinates: &[Id]) -> Option<Id> {
    let mut found = coordinates.to_vec();
    graph.axes(axes)?.into_iter().zip(coordinates).for_each(|(axis, coordinate)| found[axis] = *coordinate);
    Some(graph.list(&found))
}

fn unexpanded(graph: &mut Graph, source: Id, coordinates: &[Id]) -> Id {
    let (zero, sizes) = (graph.index(0), graph.dims(source));
    let kept = sizes.iter().zip(&coordinates[coordinates.len() - sizes.len()..]);
    let found: Vec<Id> =
        kept.map(|(size, coordinate)| if graph.int(*size) == Some(1) { zero } else { *coordinate }).collect();
    graph.list(&found)
}

fn flipped(graph: &mut Graph, source: Id, axes: Id, mut coordinates: Vec<Id>) -> Option<Id> {
    for axis in graph.axes(axes)? {
        let (size, one) = (size(graph, source, axis), graph.index(1));
        let last = graph.make(Op::Sub, &[size, one]);
        coordinates[axis] = graph.make(Op::Sub, &[last, coordinates[axis]]);
    }
    Some(graph.list(&coordinates))
}

/// Each coordinate plus or minus the first of its pair.
fn shifted(graph: &mut Graph, op: Op, coordinates: &[Id], pairs: &[Id]) -> Id {
    let mut shift = |(coordinate, pair): (&Id, &Id)| {
        let by = bounded(graph, graph.operands(*pair)[0]);
        if graph.int(by) == Some(0) { *coordinate } else { graph.make(op, &[*coordinate, by]) }
    };
    let found: Vec<Id> = coordinates.iter().zip(pairs).map(&mut shift).collect();
    graph.list(&found)
}

fn unfolded(graph: &mut Graph, axis: Id, step: Id, mut coordinates: Vec<Id>) -> Option<Id> {
    let (axis, inside) = (number(graph, axis), coordinates.pop()?);
    let position = flat(graph, &[coordinates[axis], inside], &[step, step]);
    coordinates[axis] = bounded(graph, position);
    Some(graph.list(&coordinates))
}

fn in_range(graph: &mut Graph, coordinate: Id, size: Id) -> Id {
    let zero = graph.index(0);
    let sides = [graph.make(Op::Le, &[zero, coordinate]), graph.make(Op::Lt, &[coordinate, size])];
    graph.make(Op::And, &sides)
}

fn inside(graph: &mut Graph, tensor: Id, coordinates: Id) -> Id {
    let mut all = graph.truth(true);
    for (axis, coordinate) in graph.operands(coordinates).to_vec().into_iter().enumerate() {
        let size = size(graph, tensor, axis);
        // Facts alone cannot show that a coordinate lies below a symbolic size.
        if graph.op(coordinate) != Op::Axis || graph.operands(coordinate) != [size] {
            let is_in = in_range(graph, coordinate, size);
            all = graph.make(Op::And, &[all, is_in]);
        }
    }
    all
}

fn before_end(graph: &mut Graph, tensor: Id, axis: Id, coordinates: &[Id]) -> Id {
    let size = size(graph, tensor, number(graph, axis));
    graph.make(Op::Lt, &[coordinates[number(graph, axis)], size])
}

fn past_end(graph: &mut Graph, tensor: Id, axis: Id, mut coordinates: Vec<Id>) -> Id {
    let axis = number(graph, axis);
    let size = size(graph, tensor, axis);
    coordinates[axis] = graph.make(Op::Sub, &[coordinates[axis], size]);
    graph.list(&coordinates)
}

fn taken(graph: &mut Graph, source: Id, indices: Id, axis: Id, mut coordinates: Vec<Id>, mask: Id) -> Id {
    let axis = number(graph, axis);
    let own = axis..axis + graph.dims(indices).len();
    let (place, size) = (graph.list(&coordinates[own.clone()]), size(graph, source, axis));
    let index = graph.make(Op::At, &[indices, place, mask]);
    let index = graph.cast(index, DType::Index);
    let (is_in, zero, last) =
        (in_range(graph, index, size), graph.index(0), graph.index((graph.facts(size).hi - 1).max(0) as i64));
    let held = graph.make(Op::Select, &[is_in, index, zero]);
    coordinates.splice(own, [graph.make(Op::Within, &[held, zero, last])]);
    let (place, mask) = (graph.list(&coordinates), graph.make(Op::And, &[mask, is_in]));
    let (element, fill) = (graph.make(Op::At, &[source, place, mask]), graph.bits(graph.dtype(source).into(), 0));
    graph.make(Op::Select, &[is_in, element, fill])
}

fn reduced(graph: &mut Graph, reduction: Id, source: Id, axes: Id, mut coordinates: Vec<Id>, mask: Id) -> Option<Id> {
    let (op, dtype, mut own) = (graph.op(reduction), graph.dtype(reduction), Vec::new());
    let depth = coordinates.iter().map(|id| graph.facts(*id).depth).max().unwrap_or(0).into();
    for place in graph.axes(axes)? {
        let size = size(graph, source, place);
        coordinates[place] = match graph.int(size) {
            Some(0) => return Some(graph.bits(dtype.into(), upat_engine::eval::identity(op.combiner()?, dtype))),
            Some(1) => graph.index(0),
            _ => {
                own.push(axis(graph, size, 1, usize::saturating_add(depth, own.len() + 1)));
                own[own.len() - 1]
            }
        };
    }
    let (place, axes) = (graph.list(&coordinates), graph.list(&own));
    let term = graph.make(Op::At, &[source, place, mask]);
    graph.apply(op, &[term, axes])
}
