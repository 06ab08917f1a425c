//! Finds what the lanes of a vector have in common, so that loads are contiguous and uniform work stays scalar.

use upat_engine::shipped::upat;
use upat_engine::{Graph, Id, Op};

upat! {
    pub rules vectors {
        uniform: f @ elementwise(xs..) => splat(rust { on_scalars(graph, f, &xs) }) if lanes(f) > 1;
        ramp_add: ramp(a, s) + ramp(b, t) => ramp(a + b, s + t);
        ramp_shift: ramp(a, s) + splat(b) => ramp(a + b, s);
        ramp_offset: ramp(a, s) + C => ramp(a + C, s);
        ramp_scale: ramp(a, s) * C => ramp(a * C, s * C);
        ramp_stretch: ramp(a, s) * splat(b) => ramp(a * b, s * b);

        // An aligned run does not cross a multiple of the divisor.
        ramp_div: floordiv(ramp(a, 1): index<N>, C) => splat(floordiv(a, C)) if C > 0 && C % N == 0 && multiple_of(a, N);
        ramp_mod: floormod(ramp(a, 1): index<N>, C) => ramp(floormod(a, C), 1) if C > 0 && C % N == 0 && multiple_of(a, N);

        never_load: load(_, _, false, fill) => fill;
        unused_fill: load(p, i, true, fill) => load(p, i, true, rust { graph.bits(graph.dtype(fill).into(), 0) });
        filled_load: select(m, load(p, i, m, _), fill) => load(p, i, m, fill);
        uniform_load: l @ load(p, xs..) => splat(rust { uniform_load(graph, p, &xs) }) if lanes(l) > 1;
        same_lanes: s @ shuffle(C, C, ..) => C if lanes(s) > 1;

        never_store: store(_, _, _, false) => seq();
    }

    fn is_far(a) { known(lo(a) < -(1 << 30) || hi(a) > 1 << 30) }

    fn is_modest(a) { max(-lo(a), hi(a)) < 1 << 61 }

    fn clamped(a) { max(min(a, 1 << 28), -(1 << 28)) }

    /// The element of a row at `floormod(i + y, n)`.
    fn rotated(p, start, i, n, y, m, fill) {
        let place = i + floormod(y, n);
        let is_first = place < n;
        select(is_first, load(p, start + place, m & is_first, fill), load(p, start + place - n, m & !is_first, fill))
    }

    /// For a machine that shuffles the lanes of a vector cheaply.
    #[part_of(vectors)]
    pub rules shuffled_loads {
        // Only the distance to a border matters, so the lanes of a mask need no more than 32 bits. The vectors of a tile
        // differ by a constant, and so share that distance.
        near_border_by: (ramp(a + K, STEP): index<N>) < C => ramp(clamped(a - C) + K, STEP) < 0
            if N * abs(STEP) + abs(K) < 1 << 28 && is_far(a) && is_modest(a) && is_modest(C);
        near_border: (ramp(a, STEP): index<N>) < C => ramp(clamped(a - C), STEP) < 0
            if N * abs(STEP) < 1 << 28 && is_far(a) && is_modest(a) && is_modest(C);

        // A rotation is two runs.
        rotated_load: load(p, start + (within(floormod(i @ axis(n) + y, n), _, _) or floormod(i @ axis(n) + y, n)), m, fill)
            => rotated(p, start, i, n, y, m, fill) if depth(y) == 0 && !depends(start, i);
        rotated_list: load(p, within(floormod(i @ axis(n) + y, n), _, _) or floormod(i @ axis(n) + y, n), m, fill)
            => rotated(p, 0, i, n, y, m, fill) if depth(y) == 0;

        reversed_load: load(p, ramp(i, -1): index<N>, m, fill) => {
            let forward = load(p, ramp(i - (N - 1), 1), shuffle(m, m, N - 1 - I for I in 0..N), shuffle(fill, fill, N - 1 - I for I in 0..N));
            shuffle(forward, forward, N - 1 - I for I in 0..N)
        };
        // The second half starts one element early, so that nothing past the last lane is read.
        every_other: load(p, ramp(i, 2): index<N>, true, _) => shuffle(
            load(p, ramp(i, 1), true, 0), load(p, ramp(i + (N - 1), 1), true, 0), 2 * I + I / (N / 2) for I in 0..N
        );
        every_other_masked: load(p, ramp(i, 2): index<N>, m, FILL) => {
            let none = splat(false);
            let low = load(p, ramp(i, 1), shuffle(m, none, select(I % 2 == 0, I / 2, N) for I in 0..N), FILL);
            let high = load(p, ramp(i + N, 1), shuffle(m, none, select(I % 2 == 0, (I + N) / 2, N) for I in 0..N), FILL);
            shuffle(low, high, 2 * I for I in 0..N)
        };
    }
}

/// The scalar that is in each lane of each of `vectors`, if all are uniform.
fn scalars(graph: &mut Graph, vectors: &[Id]) -> Option<Vec<Id>> {
    if !vectors.iter().all(|vector| matches!(graph.op(*vector), Op::Splat | Op::Const)) {
        return None;
    }
    vectors
        .iter()
        .map(|vector| {
            graph.operands(*vector).first().copied().or_else(|| graph.spread(*vector, graph.dtype(*vector).into()))
        })
        .collect()
}

fn on_scalars(graph: &mut Graph, like: Id, operands: &[Id]) -> Option<Id> {
    let operands = scalars(graph, operands)?;
    graph.again(like, &operands)
}

fn uniform_load(graph: &mut Graph, buffer: Id, operands: &[Id]) -> Option<Id> {
    let operands = scalars(graph, operands)?;
    graph.apply(Op::Load, &[&[buffer], &operands[..]].concat())
}
