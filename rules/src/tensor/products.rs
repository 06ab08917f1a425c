//! Products of matrices: chains, transposes, common operands and scales.

use upat_engine::shipped::upat;

upat! {
    fn columns(x, start, end) { shrink(x, [[0, n] for n in shape(x)[..-1], [start, end]]) }

    fn transposed(x) { permute(x, [A for A in 0..rank(x) - 2, -1, -2]) }

    fn is_transpose(axes) { axes == [A for A in 0..len(axes) - 2, len(axes) - 1, len(axes) - 2] }

    /// The product of `x` with its transpose, in so many bands of rows. Each band ends with its part of the diagonal.
    fn lower_part(x, n, k, bands) {
        let band = n / (16 * bands) * 16;
        let mut all = shrink(x, [[0, 0], [0, 0]]);
        for B in 0..bands {
            all = {
                let end = if B + 1 == bands { n } else { (B + 1) * band };
                let product = matmul(shrink(x, [[B * band, end], [0, k]]), transposed(shrink(x, [[0, end], [0, k]])));
                let rows = pad(product, [[0, 0], [0, n - end]], 0);
                if B == 0 { rows } else { concat([all, rows], 0) }
            };
        }
        all
    }

    pub rules symmetric {
        // With fewer terms, mirroring would cost more than it saves.
        mirrored_product: matmul(x: [N, K], permute(x, [1, 0])) or matmul((x @ permute(y, [1, 0])): [N, K], y) => {
            let lower = lower_part(x, N, K, if N < 1024 { 4 } else { 8 });
            select(iota(N) <= reshape(iota(N), [N, 1]), lower, transposed(lower))
        } if N >= 192 && K >= 512;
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
