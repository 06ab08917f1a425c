//! Rules on tensors that look right and are not.

use crate::upat;

upat! {
    pub explore wrong {
        composed_backwards: permute(permute(x, [ps..]), [qs..]) => permute(x, [qs[p] for p in ps]);
        any_turn_undone: permute(permute(x, axes), axes) => x;
        reshape_as_transpose: reshape(x: [m, n], [n, m]) => permute(x, [1, 0]);
        parts_not_swapped: flip(concat([a, b], 0), [0]) => concat([flip(a, [0]), flip(b, [0])], 0);
        slice_not_mirrored: shrink(flip(x: [_], [0]), spans) => flip(shrink(x, spans), [0]);
        offset_forgotten: shrink(shrink(x: [_], [[_, _]]), [[a, b]]) => shrink(x, [[a, b]]);
        other_fill: pad(pad(x: [_], [[a, b]], _), [[c, d]], fill) => pad(x, [[a + c, b + d]], fill);
        fill_not_mapped: exp(pad(x, widths, fill)) => pad(exp(x), widths, fill);
        index_out_of_range: take(exp(x), i, AXIS) => exp(take(x, i, AXIS));
        past_the_end: shrink(x: [_], [[a, b]]) => shrink(shrink(x, [[a, b + 1]]), [[0, b - a]]);
        commuted: matmul(a: [n, n], b: [n, n]) => matmul(b, a);
        not_reversed: permute(matmul(a: [n, n], b: [n, n]), [1, 0]) => matmul(permute(a, [1, 0]), permute(b, [1, 0]));
        not_in_its_mode: matmul(matmul(a: f32, b), c) => matmul(a, matmul(b, c));
        #[math(fast)]
        inner_scale: matmul((a: f32[n, n]) * (s: f32[1, n]), b: f32[n, n]) => matmul(a, b) * s;
        #[math(fast)]
        sum_of_products: reduce_add((a: f32) * b, axes) => reduce_add(a, axes) * reduce_add(b, axes);
        #[math(fast)]
        shift_once: reduce_add((x: f32) + C, axes) => reduce_add(x, axes) + C;
        #[math(fast)]
        negative_scale: reduce_max((x: f32) * C, axes) => reduce_max(x, axes) * C;
        padded_with_zeros: reduce_max(pad(x: i32[_], _, 0), [0]) => reduce_max(x, [0]);
        wrapped_negation: reduce_min(-(x: i8), axes) => -reduce_max(x, axes);
        narrow_sum: reduce_add(i32(x: i8), axes) => i32(reduce_add(x, axes));
        #[math(fast)]
        overflows: f32(matmul(a: i16[_, K], b: [K, _])) => matmul(f32(a), f32(b))
            if K <= 3 && 100 <= lo(a) && hi(a) <= 110 && 100 <= lo(b) && hi(b) <= 110;
        #[math(fast)]
        shares_add_up: reduce_add((x: f32[_]) / reduce_add(x, [0]), [0]) => 1.0;
        rest_dropped: reduce_add(x: i32[N], [0]) => reshape(reduce_add(reshape(shrink(x, [[0, N / 2 * 2]]), [N / 2, 2]), [0, 1]), [1]);
        wrong_axis: reduce_max(x: [..], [0]) => reduce_max(x, [-1]);
        at_one_size: flip(x: [N], [0]) => x if N * N + 37 == 38 * N;
        at_size_zero: reduce_max(expand(x: i32[1], [_]), [0]) => x;
        at_size_one: flip(x: [N], [0]) => concat([shrink(x, [[N - 1, N]]), flip(shrink(x, [[1, N - 1]]), [0]), shrink(x, [[0, 1]])], 0) if N > 0;
        on_ties: argmax(flip(x: i32[n], [0]), 0) => n - 1 - argmax(x, 0);
        at_rank_four: permute(x, [axes..]) => x if all(A == axes[A] || A > 1 for A in 0..len(axes));
        roots_swapped: (matmul(x, a: i32[k, n]), matmul(x, b: i32[k, n])) => (matmul(x, b), matmul(x, a));
    }
}
