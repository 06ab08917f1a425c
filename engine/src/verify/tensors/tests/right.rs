//! Rules on tensors that are right, as an author from outside would write them.

use crate::upat;

upat! {
    pub explore movements {
        turn_twice: permute(permute(x, [ps..]), [qs..]) => permute(x, [ps[q] for q in qs]);
        transpose_twice: permute(permute(x, [1, 0]), [1, 0]) => x;
        flip_back: flip(flip(x, axes), axes) => x;
        flip_of_transpose: flip(permute(x, [1, 0]), [0]) <=> permute(flip(x, [1]), [1, 0]);
        flip_of_concat: flip(concat([a, b], 0), [0]) => concat([flip(b, [0]), flip(a, [0])], 0);
        concat_regrouped: concat([concat([a, b], AXIS), c], AXIS) <=> concat([a, concat([b, c], AXIS)], AXIS);
        transposed_concat: permute(concat([a, b], 0), [1, 0]) => concat([permute(a, [1, 0]), permute(b, [1, 0])], 1);
        flatten_and_back: reshape(reshape(x: [m, n], [m * n]), [m, n]) => x;
        flattened_concat: reshape(concat([a: [m, k], b: [n, k]], 0), [_]) => concat([reshape(a, [-1]), reshape(b, [-1])], 0);
        halves: reshape(x: [N], [2, _]) => concat([reshape(shrink(x, [[0, N / 2]]), [1, N / 2]), reshape(shrink(x, [[N / 2, N]]), [1, N / 2])], 0);
        pad_as_concat: pad(x: [n], [[0, after]], fill) => concat([x, expand(fill, [after])], 0);
        unpad: shrink(pad(x: [n], [[p, _]], _), [[p, p + n]]) => x;
        flipped_slice: shrink(flip(x: [n], [0]), [[a, b]]) => flip(shrink(x, [[n - b, n - a]]), [0]);
        windows_as_rows: unfold(x: [N], 0, W, W) => reshape(x, [N / W, W]) if N % W == 0;
        single_windows: unfold(x: [n], 0, 1, 1) => reshape(x, [n, 1]);
        take_all: take(x: [n, ..], iota(n), 0) => x;
        take_of_transpose: take(permute(x, [1, 0]), i: [_], 0) => permute(take(x, i, 1), [1, 0]);
        take_both: take(x, concat([i: [_], j], 0), AXIS) => concat([take(x, i, AXIS), take(x, j, AXIS)], AXIS);
        iota_slice: shrink(iota(_), [[0, n]]) => iota(n);
        op_of_concat: exp(concat([a, b], AXIS)) <=> concat([exp(a), exp(b)], AXIS);
        sum_of_transposes: permute(a, ps) + permute(b, ps) => permute(a + b, ps);
        padded_product: pad(a: signed, widths, 0) * pad(b, widths, 0) => pad(a * b, widths, 0);
    }

    pub explore reductions {
        #[math(fast)]
        sum_twice: reduce_add(reduce_add(x, [0]), [1]) => reduce_add(x, [0, 1]);
        maximum_twice: reduce_max(reduce_max(x, [0]), [1]) => reduce_max(x, [0, 1]);
        #[math(fast)]
        sum_of_concat: reduce_add(concat([a, b], AXIS), [AXIS]) => reduce_add(a, [AXIS]) + reduce_add(b, [AXIS]);
        maximum_of_concat: reduce_max(concat([a, b], AXIS), [AXIS]) => max(reduce_max(a, [AXIS]), reduce_max(b, [AXIS]));
        product_of_concat: reduce_mul(concat([a: signed, b], 0), [0]) => reduce_mul(a, [0]) * reduce_mul(b, [0]);
        #[math(fast)]
        sum_of_sums: reduce_add(a + b, axes) => reduce_add(a, axes) + reduce_add(b, axes);
        sum_of_flip: reduce_add(flip(x, [0]), [0]) => reduce_add(x, [0]);
        sum_of_transpose: reduce_add(permute(x, [1, 0]), [0]) => permute(reduce_add(x, [1]), [1, 0]);
        sum_of_padding: reduce_add(pad(x: i32[_], _, 0), [0]) => reduce_add(x, [0]);
        maximum_of_padding: reduce_max(pad(x: f32[_], _, -inf), [0]) => reduce_max(x, [0]);
        sum_of_copies: reduce_add(expand(x: i32[1], [N]), [0]) => x * N;
        maximum_of_copies: reduce_max(expand(x: [1], [n]), [0]) => x if n > 0;
        maximum_of_one: reduce_max(x, [AXIS]) => x if size(x, AXIS) == 1;
        sum_of_all: reduce_add(reshape(x: i64[m, n], [_]), [0]) => reshape(reduce_add(x, [0, 1]), [1]);
        sum_in_blocks: reduce_add(x: i32[N], [0]) => reshape(reduce_add(reduce_add(reshape(x, [N / 4, 4]), [1]), [0]), [1]) if N % 4 == 0;
        sum_in_two: reduce_add(x: u8[n], [0]) => reduce_add(shrink(x, [[0, n / 2]]), [0]) + reduce_add(shrink(x, [[n / 2, n]]), [0]);
        least_of_negated: reduce_min(-(x: float), axes) => -reduce_max(x, axes);
        place_of_negated: argmax(-(x: float), AXIS) => argmin(x, AXIS);
        place_of_transpose: argmax(permute(x, [1, 0]), 0) => permute(argmax(x, 1), [1, 0]);
        #[math(fast)]
        shifted_maximum: reduce_max((x: f32[m, n]) + (c: f32[m, 1]), [1]) => reduce_max(x, [1]) + c;
        #[math(fast)]
        divided_sum: reduce_add((x: f32[m, n]) / (s: f32[m, 1]), [1]) => reduce_add(x, [1]) / s;
        #[math(fast)]
        softmax_shift: exp((x: f32[m, n]) - (c: f32[m, 1])) / reduce_add(exp(x - c), [1]) => exp(x) / reduce_add(exp(x), [1]);
    }

    pub explore products {
        #[math(fast)]
        associate: matmul(matmul(a, b), c) <=> matmul(a, matmul(b, c));
        #[math(fast)]
        distribute: matmul(a: f32[m, k], (b: f32[k, n]) + (c: f32[k, n])) <=> matmul(a, b) + matmul(a, c);
        transposed: permute(matmul(a: [m, k], b: [k, n]), [1, 0]) => matmul(permute(b, [1, 0]), permute(a, [1, 0]));
        stacked: matmul(concat([a: [_, k], b], 0), w: [k, _]) => concat([matmul(a, w), matmul(b, w)], 0);
        #[math(fast)]
        blocks: matmul(concat([a: [m, p], b], 1), concat([c: [p, n], d], 0)) => matmul(a, c) + matmul(b, d);
        batch_as_rows: matmul(x: T[b, m, k], w: T[k, n]) => reshape(matmul(reshape(x, [b * m, k]), w), [b, m, n]);
        as_sum: matmul(a: f32[m, k], b: f32[k, n]) => reshape(reduce_add(reshape(a, [m, k, 1]) * reshape(b, [1, k, n]), [1]), [m, n]);
        outer: matmul(a: i32[m, 1], b: i32[1, n]) => a * b;
        #[math(fast)]
        row_scale: matmul((a: T[batch.., m, k]) * (s: T[batch.., m, 1]), b) => matmul(a, b) * s;
        padded_inner: matmul(pad(a: i32[m, k], [[0, 0], [0, p]], 0), pad(b: [k, n], [[0, p], [0, 0]], 0)) => matmul(a, b);
        reversed_inner: matmul(flip(a: i8[m, k], [1]), flip(b: [k, n], [0])) => matmul(a, b);
        #[math(fast)]
        bytes_as_floats: f32(matmul(i32(a: u8[_, k]), i32(b: i8[k, _]))) => matmul(f32(a), f32(b)) if k <= 60_000;
        #[math(fast)]
        small_as_floats: f32(matmul(a: i32[_, K], b: [K, _])) => matmul(f32(a), f32(b))
            if K <= 30_000 && -255 <= lo(a) && hi(a) <= 255 && -255 <= lo(b) && hi(b) <= 255;
        siblings: (matmul(x: [m, k], a: [k, p]), matmul(x, b: [k, q])) => {
            let both = matmul(x, concat([a, b], 1));
            (shrink(both, [[0, m], [0, p]]), shrink(both, [[0, m], [p, p + q]]))
        };
    }
}
