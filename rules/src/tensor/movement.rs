//! Movement ops that cancel or merge.

use upat_engine::shipped::upat;

upat! {
    fn is_rising(axes) { all(axes[K - 1] < axes[K] for K in 1..len(axes)) }

    pub explore movement {
        view_of_constant: (reshape or permute or expand or flip or shrink or unfold)(C, ..) => C;
        same_shape: (reshape or expand)(x: [sizes..], [sizes..]) => x;
        reshape_twice: reshape(reshape(x, _), sizes) => reshape(x, sizes);
        expand_twice: expand(expand(x, _), sizes) => expand(x, sizes);

        permute_nothing: permute(x, [axes..]) => x if is_rising(axes);
        permute_twice: permute(permute(x, [ps..]), [qs..]) => permute(x, [ps[q] for q in qs]);
        // Axes of size 1 move no element.
        permute_ones: p @ permute(x, [axes..]) => reshape(x, shape(p))
            if is_rising([axis for axis in axes if !known(size(x, axis) == 1)]);

        flip_twice: flip(flip(x, [ps..]), [qs..])
            => flip(x, [p for p in ps if !contains(qs, p), q for q in qs if !contains(ps, q)]);

        shrink_nothing: shrink(x, [spans..]) => x if all(span == [0, n] for (span, n) in zip(spans, shape(x)));
        shrink_twice: shrink(shrink(x, [outer..]), [inner..])
            => shrink(x, [[first + start, first + end] for ([first, _], [start, end]) in zip(outer, inner)]);
        pad_nothing: pad(x, [widths..], _) => x if all(pair == [0, 0] for pair in widths);
        pad_twice: pad(pad(x, [inner..], fill), [outer..], fill)
            => pad(x, [[a + c, b + d] for ([a, b], [c, d]) in zip(inner, outer)], fill);
        shrink_of_pad: shrink(pad(x, [widths..], _), [spans..])
            => shrink(x, [[start - before, end - before] for ([before, _], [start, end]) in zip(widths, spans)])
            if all(before <= start && end <= before + n for ([before, _], [start, end], n) in zip(widths, spans, shape(x)));

        first_part: shrink(concat([a, _], AXIS), [spans..]) => shrink(a, [spans..]) if spans[AXIS][1] <= size(a, AXIS);
        second_part: shrink(concat([a, b], AXIS), [spans..])
            => shrink(b, [spans[..AXIS].., [end - size(a, AXIS) for end in spans[AXIS]], spans[AXIS + 1..]..])
            if size(a, AXIS) <= spans[AXIS][0];
        rejoin: concat([shrink(x, [first..]), shrink(x, [second..])], AXIS)
            => shrink(x, [first[..AXIS].., [first[AXIS][0], second[AXIS][1]], first[AXIS + 1..]..])
            if first[AXIS][1] == second[AXIS][0] && all(A == AXIS || first[A] == second[A] for A in 0..rank(x));
        empty_part: concat([x, empty], AXIS) or concat([empty, x], AXIS) => x if size(empty, AXIS) == 0;

        // A view that moves past elementwise ops may meet another, and before a broadcast there is less to do.
        view_after_op: f @ elementwise(view @ (permute or expand)(x, how)) => view(f(x), how);
        view_after_scaling: f @ (+ or *)(view @ (permute or expand)(x, how), C) => view(f(x, C), how);
        permute_after_op: f @ elementwise(permute(a, axes), permute(b, axes)) => permute(f(a, b), axes);
    }
}
