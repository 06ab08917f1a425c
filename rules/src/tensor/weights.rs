//! Scales and shifts by constants join each other and the weights, where they cost nothing at a call.
//!
//! ```text
//! matmul(x * gain + shift, w) * scale
//! ```
//!
//! becomes `matmul(x, w2) + bias`. That is how a norm is folded into the layer before or after it.

use upat_engine::shipped::upat;

upat! {
    fn are_constant(a, b) { is_constant(a) && is_constant(b) }

    fn are_ones(sizes) { all(n == 1 for n in sizes) }

    /// Of the sizes of `x`, those that make up a run with `before` elements outside it and `after` inside. All others
    /// become 1.
    fn run_of(x, before, after) {
        [
            if product(shape(x)[..A]) >= before && product(shape(x)[A + 1..]) >= after { size(x, A) } else { 1 }
            for A in 0..rank(x)
        ]
    }

    /// The sizes that a scale of the channels of `y` must have for `x`, which is `y` in another shape.
    fn channels_of(x, y, inner) {
        run_of(x, product(shape(y)[..-1 - len(inner)]), product(shape(y)[rank(y) - len(inner)..]))
    }

    pub explore weights {
        #[math(fast)]
        scale_twice: (x: f32 or f64) * (a: [..]) * (b: [..]) => x * (a * b) if are_constant(a, b) && !is_constant(x);
        #[math(fast)]
        shift_twice: (x: f32 or f64) + (a: [..]) + (b: [..]) => x + (a + b) if are_constant(a, b) && !is_constant(x);
        #[math(fast)]
        subtract_constant: (x: f32 or f64) - (a: [..]) => x + -a if is_constant(a) && !is_constant(x);
        #[math(fast)]
        divide_by_constant: (x: f32 or f64) / (a: [..]) => x * (1.0 / a) if is_constant(a) && !is_constant(x);
        #[math(fast)]
        scale_shifted: ((x: f32 or f64) + (a: [..])) * (s: [..]) => x * s + a * s if are_constant(a, s) && !is_constant(x);

        #[math(fast)]
        scale_inputs: matmul((x: f32 or f64[.., k]) * (s: [ones.., k]), w: [k, _]) => matmul(x, reshape(s, [k, 1]) * w)
            if are_constant(s, w) && are_ones(ones);
        #[math(fast)]
        shift_inputs: matmul((x: f32 or f64[.., k]) + (a: [ones.., k]), w: [k, _])
            => matmul(x, w) + matmul(reshape(a, [1, k]), w) if are_constant(a, w) && are_ones(ones);
        #[math(fast)]
        scale_outputs: matmul(x: f32 or f64, w: [_, n]) * (s: [ones.., n]) => matmul(x, w * reshape(s, [n]))
            if are_constant(s, w) && are_ones(ones);

        // A convolution is a reshape of a sum of products.
        #[math(fast)]
        scale_terms: reduce_add(p @ ((x: f32 or f64[..]) * (w: [..])), [axes..]) * (s: [..]) => reduce_add(x * (w * s), [axes..])
            if are_constant(s, w) && !is_constant(x) && rank(s) <= rank(p)
            && all(axis + rank(s) < rank(p) || size(s, axis - rank(p)) == 1 for axis in axes);
        scale_channels: (y @ reshape(x, _)) * (s: [1, c, inner..] or s: [c, inner..])
            => reshape(x * reshape(s, channels_of(x, y, inner)), shape(y))
            if is_constant(s) && !is_constant(x) && are_ones(inner) && product(channels_of(x, y, inner)) == c && product(shape(y)) > 0;
    }
}
