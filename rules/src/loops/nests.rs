//! A formula becomes plain loops, on which actions then work.
//!
//! ```text
//! out[i in 0..m] = reduce_add(x[i, k] for k in 0..n) * 2.0
//! ```
//!
//! becomes
//!
//! ```text
//! for i in 0..m {
//!     fold acc = 0.0 { for k in 0..n { acc = acc + x[i * n + k]; } }
//!     out[i] = acc * 2.0;
//! }
//! ```

use upat_engine::shipped::upat;

upat! {
    /// The row-major position of the coordinates `i`.
    fn flat(i, sizes) {
        let mut position = i[0];
        for (c, n) in zip(i[1..], sizes[1..]) { position = position * n + c; }
        position
    }

    fn size_of(i) {
        let axis(size) = i;
        size
    }

    pub rules positions {
        // `rows_from(buffer, first, SHARED)` holds one block of a tensor's first `SHARED` axes. It has one point of each
        // but the last, whose points start at `first`.
        kept_rows: at(rows_from(buffer, first, SHARED), [i..], m) => at(buffer, [i[SHARED - 1] - first, i[SHARED..]..], m);
        flat_position: at(x @ var(), [i..], m) => load(x, flat(i, shape(x)), m, zero_like(x));
    }

    fn accumulator(like, ranges) {
        let acc = new_local(like);
        register(acc, [slot(i) for range(i, _, _) in ranges], 0)
    }

    /// The loops of a fold with one state, whose total takes the place of `reduction` in `value`.
    fn folded(target, value, own, reduction, terms, total, step) {
        let state(result, _, _, _) = total;
        nested(own, seq(fold([total], nested(terms, step)), update(set(target, replace(value, [[reduction, result]])))))
    }

    fn merged(target, value, own, reduction, terms, total, term) {
        let state(result, _, _, _) = total;
        folded(target, value, own, reduction, terms, total, merge([total], [result], [term]))
    }

    /// `loops_of(target, value, [own ranges], reduction, [reduced ranges])`. The target is a load or a register.
    pub rules nests {
        map_loops: loops_of(target, value, own, [], _) => nested(own, update(set(target, value)));

        // `summand(x, before)` is `x` with 0 in place of `before`, which `x` adds to its other operands.
        summand_loops: loops_of(target, value, own, r @ reduce_add(summand(x, before), _), terms) => {
            let acc = accumulator(x, own);
            let other = new_local(x);
            folded(target, value, own, r, terms, state(acc, 0, other, acc + other), update(set(acc, replace(x, [[before, acc]]))))
        };
        sum_loops: loops_of(target, value, own, r @ reduce_add(x, _), terms) => {
            let acc = accumulator(x, own);
            let other = new_local(x);
            merged(target, value, own, r, terms, state(acc, 0, other, acc + other), x)
        };
        product_loops: loops_of(target, value, own, r @ reduce_mul(x, _), terms) => {
            let acc = accumulator(x, own);
            let other = new_local(x);
            merged(target, value, own, r, terms, state(acc, 1, other, acc * other), x)
        };
        maximum_loops: loops_of(target, value, own, r @ reduce_max(x: T, _), terms) => {
            let acc = accumulator(x, own);
            let other = new_local(x);
            merged(target, value, own, r, terms, state(acc, min(T), other, max(acc, other)), x)
        };
        minimum_loops: loops_of(target, value, own, r @ reduce_min(x: T, _), terms) => {
            let acc = accumulator(x, own);
            let other = new_local(x);
            merged(target, value, own, r, terms, state(acc, max(T), other, min(acc, other)), x)
        };

        nested_loops: nested([ranges..], body) => {
            let mut loops = body;
            for K in 0..len(ranges) { loops = serial(ranges[len(ranges) - 1 - K], loops); }
            loops
        };
        set_memory: update(set(load(p, at, _, _), value)) => store(p, at, value, true);

        // Split-K: `count` chunks of a reduction's first axis each get a total, which a second reduction joins. The result
        // has the axis of the chunks, where a total goes, both reductions, and what became of the first axis.
        chunks: in_chunks(r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x, [k, rest..]), [own..], count, length) => {
            let chunk = new_axis(count, depth(if len(own) > 0 { own[0] } else { k }));
            let offset = new_axis(min(length, size_of(k) - chunk * length), depth(k));
            let again = new_axis(count, depth(k));
            let sizes = [count, size_of(i) for i in own];
            let partial = global_buffer(x, sizes);
            let total = load(partial, flat([chunk, own..], sizes), true, zero_like(x));
            let term = chunk * length + offset;
            [chunk, total, r(replace(x, [[k, term]]), [offset, rest..]), r(replace(total, [[chunk, again]]), [again]), term]
        };
    }
}
