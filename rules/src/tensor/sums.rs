//! Reductions: factors that move out of sums, and orders that make no difference.

use upat_engine::shipped::upat;

upat! {
    /// The axes of `whole`, counted from the end, as they are for an operand that was broadcast to it.
    fn from_the_end(axes, whole) { [axis - rank(whole) for axis in axes] }

    fn is_same_along(s, axes) { all(rank(s) < -axis || size(s, axis) == 1 for axis in axes) }

    pub explore factors {
        #[math(fast)]
        constant_factor: reduce_add((x: f32 or f64) * C, axes) => reduce_add(x, axes) * C;
        #[math(fast)]
        common_factor: reduce_add(p @ ((x: f32 or f64[..]) * (s: [..])), [axes..]) => reduce_add(x, from_the_end(axes, p)) * s
            if is_same_along(s, from_the_end(axes, p));
        integer_constant_factor: reduce_add((x: signed or unsigned) * C, axes) => reduce_add(x, axes) * C;
        integer_common_factor: reduce_add(p @ ((x: signed or unsigned[..]) * (s: [..])), [axes..])
            => reduce_add(x, from_the_end(axes, p)) * s if is_same_along(s, from_the_end(axes, p));

        // The sums of a product are products of sums.
        #[math(fast)]
        sum_of_rows: reduce_add(matmul(a: f32 or f64, b), [-2]) => matmul(reduce_add(a, [-2]), b);
        #[math(fast)]
        sum_of_columns: reduce_add(matmul(a: f32 or f64, b), [-1]) => matmul(a, reduce_add(b, [-1]));

        reduce_flipped: r @ (reduce_max or reduce_min)(flip(x, [flipped..]), [axes..]) => r(x, [axes..])
            if all(contains(axes, axis) for axis in flipped);
    }
}
