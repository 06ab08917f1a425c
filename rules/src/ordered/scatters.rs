//! A scatter changes a buffer that already holds its first operand.
//!
//! ```text
//! for c in 0..columns { for j in 0..count { out[places[j], c] += updates[j, c] if 0 <= places[j] < rows; } }
//! ```
//!
//! Its places are taken in order, and all other axes at once.

use upat_engine::shipped::upat;

upat! {
    fn bounded(value) {
        if known(-(1 << 62) <= lo(value) && hi(value) <= 1 << 62) { value } else { within(value, 0, 1 << 60) }
    }

    fn flat(i, sizes) {
        let mut position = index(i[0]);
        for (c, n) in zip(i[1..], sizes[1..]) { position = position * n + c; }
        position
    }

    fn long_axes(axes) { [i for i in axes if !known(hi(i) == 0 && depth(i) == 0)] }

    fn coordinates(x) { [if known(size(x, A) == 1) { 0 } else { axis(bounded(size(x, A)), A + 1) } for A in 0..rank(x)] }

    /// The axes that are taken at once and those of the places, where an update goes, whether that is inside, and its value.
    fn one_update(sizes, x, places, updates, first) {
        let i = coordinates(updates);
        let last = first + rank(places);
        let n = bounded(size(x, first));
        let wanted = index(at(places, i[first..last], true));
        let inside = (0 <= wanted) & (wanted < n);
        let position = flat([i[..first].., within(wanted, 0, max(hi(n) - 1, 0)), i[last..]..], sizes);
        [long_axes([i[..first].., i[last..]..]), long_axes(i[first..last]), position, inside, at(updates, [i..], true)]
    }

    fn old(p, position, inside) { load(p, position, inside, zero_like(p)) }

    /// `stored_in(buffer, [sizes], tensor)` gives the statements that leave the tensor in a buffer with these sizes.
    pub rules scatters {
        // With two more operands, the tensor is a part of a `concat` that starts there.
        part_stores: stored_in(p, [sizes..], x, AXIS, start) => {
            let i = coordinates(x);
            let place = within(start, 0, hi(bounded(sizes[AXIS]))) + i[AXIS];
            each_point(long_axes(i), in_order([], store(p, flat([i[..AXIS].., place, i[AXIS + 1..]..], sizes), at(x, i, true), true)))
        };
        scatter_stores: stored_in(p, [sizes..], scatter(x, places, updates, AXIS)) => {
            let [own, ordered, position, inside, new] = one_update(sizes, x, places, updates, AXIS);
            each_point(own, in_order(ordered, store(p, position, new, inside)))
        };
        scatter_sums: stored_in(p, [sizes..], scatter_add(x, places, updates, AXIS)) => {
            let [own, ordered, position, inside, new] = one_update(sizes, x, places, updates, AXIS);
            each_point(own, in_order(ordered, store(p, position, old(p, position, inside) + new, inside)))
        };
        scatter_products: stored_in(p, [sizes..], scatter_mul(x, places, updates, AXIS)) => {
            let [own, ordered, position, inside, new] = one_update(sizes, x, places, updates, AXIS);
            each_point(own, in_order(ordered, store(p, position, old(p, position, inside) * new, inside)))
        };
        scatter_maxima: stored_in(p, [sizes..], scatter_max(x, places, updates, AXIS)) => {
            let [own, ordered, position, inside, new] = one_update(sizes, x, places, updates, AXIS);
            each_point(own, in_order(ordered, store(p, position, max(old(p, position, inside), new), inside)))
        };
        scatter_minima: stored_in(p, [sizes..], scatter_min(x, places, updates, AXIS)) => {
            let [own, ordered, position, inside, new] = one_update(sizes, x, places, updates, AXIS);
            each_point(own, in_order(ordered, store(p, position, min(old(p, position, inside), new), inside)))
        };
    }

    pub rules store_loops {
        stores_in_order: job_loops(in_order([ordered..], statement), [own..])
            => nested([own.., { let axis(size) = i; range(i, 0, size) } for i in ordered], statement);
        copy_loop: job_loops(hand_over(to, from), [all @ range(i, ..)])
            => serial(all, store(to, i, load(from, i, true, zero_like(from)), true));
    }
}
