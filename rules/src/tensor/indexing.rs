//! Movement ops become index arithmetic: `at` moves down from each formula to the buffers that it reads.
//!
//! ```text
//! at(flip(permute(x, [1, 0]), [0]), [i, j], m)
//! ```
//!
//! becomes `at(x, [j, n - 1 - i], m)`. Where the mask `m` is false, the element may be any value and nothing is read.

use upat_engine::shipped::upat;

upat! {
    /// The zero of whichever type is needed.
    fn zero() { cast(false) }

    /// A size or a position, with bounds that say that it fits.
    fn bounded(value) {
        if known(-(1 << 62) <= lo(value) && hi(value) <= 1 << 62) { value } else { within(value, 0, 1 << 60) }
    }

    fn long_sizes(sizes) { [n for n in sizes if !known(n == 1)] }

    fn is_empty_along(x, axes) { any(known(size(x, axis) == 0) for axis in axes) }

    /// The row-major position of the coordinates `i`.
    fn flat(i, sizes) {
        let mut position = i[0];
        for (c, n) in zip(i[1..], sizes[1..]) { position = position * n + c; }
        position
    }

    fn in_range(c, n) { (0 <= c) & (c < n) }

    /// Whether the coordinates `i` lie in a tensor.
    fn is_inside(i, x) {
        let mut inside = true;
        for (c, n) in zip(i, shape(x)) {
            inside = if known(0 <= c && c < n) { inside } else { inside & in_range(c, bounded(n)) };
        }
        inside
    }

    /// A loop for a reduction, which lies `inner` levels inside those of the coordinates `i`.
    fn inner_axis(size, i, inner) {
        let mut deepest = 0;
        for c in i { deepest = max(deepest, depth(c)); }
        axis(bounded(size), deepest + inner)
    }

    fn element_along(x, i, place, k, m) { at(x, [i[..place].., k, i[place + 1..]..], m) }

    pub rules elements {
        at_constant: at(C, _, _) => C;
        at_empty: at(x, _, _) => zero() if any(known(n == 0) for n in shape(x));
        at_scalar: at(x @ var(), [], _) => x;
        at_elementwise: at(f @ elementwise(xs..), i, m) => f(at(x, i, m) for x in xs);
        at_iota: at(iota(_), [i], _) => i;

        // A buffer is flat, so a new shape for it needs no division.
        at_buffer: at(reshape(x @ var(), [sizes..]), [i..], m) => load(x, flat(i, sizes), m, zero())
            if rank(x) > 0 && !known(long_sizes(sizes) == long_sizes(shape(x)));
        at_reshape: at(reshape(x, [sizes..]), [i..], m) => at(x, reindex(i, sizes, shape(x)), m);
        at_permute: at(permute(x, [axes..]), [i..], m) => at(x, [i[position(axes, A)] for A in 0..rank(x)], m);
        at_expand: at(expand(x, _), [i..], m)
            => at(x, [if known(n == 1) { 0 } else { c } for (c, n) in zip(i[len(i) - rank(x)..], shape(x))], m);
        at_flip: at(flip(x, [axes..]), [i..], m)
            => at(x, [if contains(axes, A) { bounded(size(x, A)) - 1 - i[A] } else { i[A] } for A in 0..rank(x)], m);
        at_shrink: at(shrink(x, [spans..]), [i..], m)
            => at(x, [if known(start == 0) { c } else { c + bounded(start) } for (c, [start, _]) in zip(i, spans)], m);
        at_unfold: at(unfold(x, AXIS, _, step), [i.., inner], m)
            => at(x, [i[..AXIS].., bounded(i[AXIS] * step + inner), i[AXIS + 1..]..], m);

        // The mask follows the element down, so that no load leaves its buffer.
        at_pad: at(pad(x, [widths..], fill), [i..], m) => {
            let j = [if known(before == 0) { c } else { c - bounded(before) } for (c, [before, _]) in zip(i, widths)];
            let inside = is_inside(j, x);
            select(inside, at(x, j, m & inside), at(fill, [], true))
        };
        at_concat: at(concat([a, b], AXIS), [i..], m) => {
            let n = bounded(size(a, AXIS));
            let first = i[AXIS] < n;
            select(first, at(a, [i..], m & first), at(b, [i[..AXIS].., i[AXIS] - n, i[AXIS + 1..]..], m & !first))
        };
        at_take: at(take(x, indices, AXIS), [i..], m) => {
            let n = bounded(size(x, AXIS));
            let wanted = index(at(indices, i[AXIS..AXIS + rank(indices)], m));
            let inside = in_range(wanted, n);
            let place = within(select(inside, wanted, 0), 0, max(hi(n) - 1, 0));
            select(inside, at(x, [i[..AXIS].., place, i[AXIS + rank(indices)..]..], m & inside), zero())
        };

        at_empty_sum: at(reduce_add(x, [axes..]), _, _) => 0 if is_empty_along(x, axes);
        at_empty_product: at(reduce_mul(x, [axes..]), _, _) => 1 if is_empty_along(x, axes);
        at_empty_maximum: at(reduce_max(x: T, [axes..]), _, _) => min(T) if is_empty_along(x, axes);
        at_empty_minimum: at(reduce_min(x: T, [axes..]), _, _) => max(T) if is_empty_along(x, axes);
        // Each axis that is reduced becomes a loop inside those of the coordinates.
        at_reduction: at(r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x, [axes..]), [i..], m) => {
            let long = [a for a in axes if !known(size(x, a) == 1)];
            let loops = [inner_axis(size(x, long[K]), i, K + 1) for K in 0..len(long)];
            let j = [
                if contains(long, A) { loops[position(long, A)] } else if contains(axes, A) { 0 } else { i[A] }
                for A in 0..rank(x)
            ];
            r(at(x, j, m), loops)
        };
        at_only_place: at((argmax or argmin)(x, AXIS), _, _) => 0 if known(size(x, AXIS) <= 1);
        at_argmax: at(argmax(x, AXIS), [i..], m) => {
            let k = inner_axis(size(x, AXIS), i, 1);
            place_of_max(element_along(x, i, AXIS, k, m), [k])
        };
        at_argmin: at(argmin(x, AXIS), [i..], m) => {
            let k = inner_axis(size(x, AXIS), i, 1);
            place_of_min(element_along(x, i, AXIS, k, m), [k])
        };
    }

    fn size_of(i) {
        let axis(size) = i;
        size
    }

    /// For formulas in which a `permute` of another buffer has taken the place of one.
    pub rules turned_buffers {
        read_turned: at(permute(p @ var(), [axes..]), [i..], m) => at(p, [i[position(axes, A)] for A in 0..rank(p)], m);
        store_turned: define(permute(p @ var(), [axes..]), [i..], x) => {
            let old = [i[position(axes, A)] for A in 0..rank(p)];
            let new = [axis(size_of(old[A]), A + 1) for A in 0..rank(p)];
            define(p, new, replace(x, [[a, b] for (a, b) in zip(old, new)]))
        };
    }

    pub check indexed {
        views: (reshape or permute or expand or flip or pad or shrink or unfold or concat or take or iota)(..)
            => deny "a movement op survived";
        ordered: (stored_in or sort or argsort or top_values or top_places or scan_add or scan_mul or scan_max or scan_min)(..)
            => deny "a scan, a scatter or a sort was not lowered";
        stored_element: at(var(), _, _) => allow;
        element: at(..) => deny "an element of a tensor that is not stored was not computed";
    }
}
