//! Rules on the statements of kernels, and on the vectors of a machine that has them only in memory.

use upat_engine::shipped::upat;
use upat_engine::{DType, Graph, Id, Op};

upat! {
    pub rules statements {
        report: require(inside, faults, site, _, _) => store(faults, 0, site, !inside);
        always: when(true, body) => body;
        never: when(false, _) => seq();
    }

    /// A comparison that an aligned run cannot straddle.
    pub rules aligned_runs {
        run_below: (ramp(a, 1): index<N>) < C => splat(a < C) if C % N == 0 && multiple_of(a, N);
        run_below_size: (ramp(a, 1): index<N>) < splat(b) => splat(a < b) if multiple_of(b, N) && multiple_of(a, N);
    }

    fn lane_of(x, i) { if lanes(x) > 1 { lane(x, i) } else { x } }

    /// Leaves only aligned loads and stores as vectors.
    pub lower scalars {
        lane_of_op: lane(f @ elementwise(xs..), i) => f(lane(x, i) for x in xs);
        lane_of_ramp: lane(ramp(a: index, step), i: index) => a + step * i;
        lane_of_load: lane(load(p, at, m, fill), i) => load(p, lane(at, i), lane(m, i), lane(fill, i))
            if rust { !is_aligned(graph, p, at, m) || graph.op(fill) != Op::Const };
        lane_of_register: lane(register(name, [slots..], part), i)
            => register(name, [lane_of(slot, i) for slot in slots], lane_of(part, i));
        store_at_once: ahead(statement) => statement;
        pack_lanes: packed(x: T<N>) => packed(vector(lane(x, I) for I in 0..N))
            if N > 1 && rust { !is_packed(graph, x) && graph.op(x) != Op::Register };
        // The lanes take their turns, so several may add to one register.
        update_lanes: update(first @ set(_: T<N>, value), rest..)
            => seq(update(set(lane(r, I), lane(x, I)) for set(r, x) in [first, rest..]) for I in 0..N)
            if N > 1 && rust { graph.op(value) != Op::Packed };
        store_lanes: store(p, at: index<N>, v, m) => seq(store(p, lane(at, I), lane(v, I), lane(m, I)) for I in 0..N)
            if N > 1 && rust { !is_aligned(graph, p, at, m) };
        store_vector: store(p, at: index<N>, v, m) => store(p, at, vector(lane(v, I) for I in 0..N), m)
            if N > 1 && rust { !is_packed(graph, v) };
    }
}

/// Whether a vector is one as it stands, and not an op on each lane.
fn is_packed(graph: &Graph, vector: Id) -> bool {
    match (graph.op(vector), graph.operands(vector)) {
        (Op::Load, &[buffer, position, mask, fill]) => {
            is_aligned(graph, buffer, position, mask) && graph.op(fill) == Op::Const
        }
        (op, _) => matches!(op, Op::Vector | Op::Packed),
    }
}

fn is_aligned(graph: &Graph, buffer: Id, position: Id, mask: Id) -> bool {
    let &[start, step] = graph.operands(position) else { return false };
    let is_run = graph.op(position) == Op::Ramp && graph.int(step) == Some(1);
    is_run
        && graph.facts(start).is_multiple_of(graph.lanes(position).into())
        && matches!(graph.op(mask), Op::Const | Op::Splat)
        && graph.dtype(buffer) != DType::Bool
}
