//! Actions that give a formula other axes, before it has loops.
//!
//! A formula is `[position, value, [own axes], [reduced axes]]`. An action names an axis by its place among all of them.
//!
//! ```text
//! out[i in 0..12] = x[floordiv(i, 4)]
//! ```
//!
//! becomes `out[a * 4 + b for a in 0..3, b in 0..4] = x[a]` by `split_axis(0, 4)`.

use upat_engine::shipped::upat;

upat! {
    fn size_of(i) {
        let axis(size) = i;
        size
    }

    fn axis_at(formula, place) {
        let [_, _, own, reduced] = formula;
        [own.., reduced..][place]
    }

    fn spliced(axes, place, count, new) {
        if 0 <= place && place < len(axes) { [axes[..place].., new.., axes[place + count..]..] } else { axes }
    }

    /// The formula with the `new` axes in place of so many, whose values `pairs` gives.
    fn reindexed(formula, place, count, new, pairs) {
        let [_, _, own, reduced] = formula;
        let lists = [[own, spliced(own, place, count, new)], [reduced, spliced(reduced, place - len(own), count, new)]];
        replace(formula, [lists.., pairs..])
    }

    pub rules axis_actions {
        split_one_axis: act(split_axis(PLACE, FACTOR), formula) => {
            let old = axis_at(formula, PLACE);
            let outer = new_axis(hi(size_of(old)) / FACTOR, depth(old));
            let inner = new_axis(FACTOR, depth(old));
            reindexed(formula, PLACE, 1, [outer, inner], [[old, outer * FACTOR + inner]])
        };
        // For a formula that reads the two only as `outer * size_of(inner) + inner`.
        join_two_axes: act(join_axes(PLACE, size), formula) => {
            let inner = axis_at(formula, PLACE + 1);
            let both = new_axis(size, depth(inner));
            reindexed(formula, PLACE, 2, [both], [[axis_at(formula, PLACE), 0], [inner, both]])
        };
        merge_two_axes: act(merge_axes(PLACE, size), formula) => {
            let inner = axis_at(formula, PLACE + 1);
            let both = new_axis(size, depth(inner));
            reindexed(formula, PLACE, 2, [both], [[axis_at(formula, PLACE), floordiv(both, size_of(inner))], [inner, floormod(both, size_of(inner))]])
        };
        drop_one_axis: act(resize_axis(PLACE, 1), formula) => reindexed(formula, PLACE, 1, [], [[axis_at(formula, PLACE), 0]]);
        resize_one_axis: act(resize_axis(PLACE, size), formula) => {
            let old = axis_at(formula, PLACE);
            let new = new_axis(size, depth(old));
            reindexed(formula, PLACE, 1, [new], [[old, new]])
        };

        // For a sum whose terms along `k` are zeros, but for each `STRIDE`th from `first` on.
        terms_in_phase: in_phase(reduce_add(a * b, [terms..]), k @ axis(size), STRIDE, first) => {
            let j = new_axis(floordiv(size + (STRIDE - 1), STRIDE), depth(k));
            let tap = j * STRIDE + first;
            let is_tap = if known(multiple_of(size, STRIDE)) { true } else { tap < size };
            let [left, right] = [select(is_tap, masked(replace(x, [[k, tap]]), is_tap, true), zero_like(x)) for x in [a, b]];
            reduce_add(left * right, [if depends(term, k) { j } else { term } for term in terms])
        };

        // Pairs each axis with its value at a row-major position.
        position_digits: digits_of(position, [first, rest..]) => {
            let mut found = [position];
            for K in 0..len(rest) {
                found = {
                    let i = rest[len(rest) - 1 - K];
                    [floordiv(found[0], size_of(i)), [i, floormod(found[0], size_of(i))], found[1..]..]
                };
            }
            [[first, found[0]], found[1..]..]
        };
    }
}
