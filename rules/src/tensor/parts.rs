//! Where only a part of a tensor is wanted, the part is taken before the work is done.
//!
//! ```text
//! take(f32(table) * scales, tokens, 0)
//! ```
//!
//! becomes `f32(take(table, tokens, 0)) * take(scales, tokens, 0)`.

use upat_engine::shipped::upat;

upat! {
    /// `take` gives 0 for an index out of range, and most ops make something else of a 0.
    fn is_in_range(indices, n) { 0 <= lo(indices) && hi(indices) < n }

    pub explore gathers {
        take_before_op: take(f @ elementwise(xs..), i, AXIS) => f(take(x, i, AXIS) for x in xs)
            if is_in_range(i, size(f, AXIS));
        take_before_cast: take(f @ cast(x), i, axis) => f(take(x, i, axis));
        take_before_arithmetic: take(f @ (+ or - or *)(a, b), i, axis) => f(take(a, i, axis), take(b, i, axis));
        take_before_expand: t @ take(expand(x: [n, rest..], [n, others..]), i, 0) => expand(take(x, i, 0), shape(t))
            if len(rest) == len(others);
        take_before_reshape: t @ take(reshape(x: [n, rest..], [n, others..]), i, 0) => reshape(take(x, i, 0), shape(t))
            if product(rest) == product(others);
        take_before_product: take(matmul(a: [m, k], b: [k, n]), i: [_, ..], 0) => matmul(take(a, i, 0), b)
            if is_in_range(i, m);
        take_twice: take(take(x, inner: [n], AXIS), i, AXIS) => take(x, take(inner, i, 0), AXIS) if is_in_range(i, n);
    }

    fn whole(sizes) { [[0, n] for n in sizes] }

    /// The spans of a broadcast's result, as spans of its operand `x`.
    fn before_broadcast(x, spans) {
        [if known(n == 1) { [0, 1] } else { span } for (n, span) in zip(shape(x), spans[len(spans) - rank(x)..])]
    }

    pub explore slices {
        slice_before_op: shrink(f @ elementwise(xs..), spans) => f(shrink(x, spans) for x in xs);
        slice_before_expand: s @ shrink(expand(x: [_, ..], _), [spans..]) => expand(shrink(x, before_broadcast(x, spans)), shape(s));
        slice_before_reduction: shrink(r @ (reduce_add or reduce_max)(x, [axes..]), [spans..])
            => r(shrink(x, [if contains(axes, A) { [0, size(x, A)] } else { spans[A] } for A in 0..rank(x)]), [axes..])
            if all(spans[axis] == [0, 1] for axis in axes);
        rows_of_product: shrink(matmul(a, b: [k, n]), [rows.., [0, n]]) => matmul(shrink(a, [rows.., [0, k]]), b);
        columns_of_product: shrink(matmul(a: [sizes.., k], b: [k, _]), [rows.., columns])
            => matmul(a, shrink(b, [[0, k], columns])) if rows == whole(sizes);
    }
}
