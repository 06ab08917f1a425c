//! Products of matrices: chains, transposes, common operands and scales.

use upat_engine::shipped::upat;

upat! {
    fn columns(x, start, end) { shrink(x, [[0, n] for n in shape(x)[..-1], [start, end]]) }

    fn transposed(x) { permute(x, [A for A in 0..rank(x) - 2, -1, -2]) }

    fn is_transpose(axes) { axes == [A for A in 0..len(axes) - 2, len(axes) - 1, len(axes) - 2] }

    /// The product of `x`, of `n` by `k`, with its transpose.
    fn in_corners(x, n, k) {
        let top = shrink(x, [[0, n / 128 * 64], [0, k]]);
        let bottom = shrink(x, [[n / 128 * 64, n], [0, k]]);
        let corner = matmul(top, transposed(bottom));
        concat([concat([matmul(top, transposed(top)), corner], 1), concat([transposed(corner), matmul(bottom, transposed(bottom))], 1)], 0)
    }

    /// A product with its own transpose is symmetric, so one corner gives the other.
    pub rules symmetric {
        symmetric_rows: matmul(x: [N, K], permute(x, [1, 0])) => in_corners(x, N, K) if N >= 256 && K >= 256;
        symmetric_columns: matmul(t @ permute(x: [K, N], [1, 0]), x) => in_corners(t, N, K) if N >= 256 && K >= 256;
    }

    pub explore products {
        #[math(fast)]
        associate: matmul(matmul(a: float, b), c) <=> matmul(a, matmul(b, c));
        associate_integers: matmul(matmul(a: signed or unsigned, b), c) <=> matmul(a, matmul(b, c));

        #[math(fast)]
        common_left: matmul(x, a: [sizes..]) + matmul(x, b: [sizes..]) => matmul(x, a + b);
        #[math(fast)]
        common_right: matmul(a: [sizes..], x) + matmul(b: [sizes..], x) => matmul(a + b, x);

        // Each alternative saves at least one transpose.
        transposed_product: permute(matmul(a @ permute(..), b) or matmul(a, b @ permute(..)), [axes..])
            => matmul(transposed(b), transposed(a)) if is_transpose(axes);

        // Two products become one kernel.
        siblings: (matmul(x, a: [k, m]), matmul(x, b: [k, n])) => {
            let both = matmul(x, concat([a, b], 1));
            (columns(both, 0, m), columns(both, m, m + n))
        } if is_constant(a) && is_constant(b);

        // A scale goes to where there are the fewest elements.
        #[math(fast)]
        scale_left: matmul((a: f32 or f64) * C, b) <=> matmul(a, b) * C;
        #[math(fast)]
        scale_right: matmul(a: f32 or f64, b * C) <=> matmul(a, b) * C;
        #[math(fast)]
        scale_rows: matmul((a: [.., k]) * (s: [.., 1]), b: f32 or f64[.., k, _]) => matmul(a, b) * s;
        #[math(fast)]
        scale_columns: matmul(a: f32 or f64[.., k], (b: [.., k, _]) * (s: [.., 1, _] or s: [_])) => matmul(a, b) * s;
    }
}
