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

    /// Whether `a` is no NaN, and `b` either greater or a NaN.
    fn is_beaten(a, b) { !(b <= a) & (a == a) }

    fn is_undercut(a, b) { !(a <= b) & (a == a) }

    /// A fold over a pair: the best term so far, and its place. The terms of one accumulator come in order, so a step
    /// keeps the earlier of two that tie. A merge has to compare their places.
    fn searched(target, value, own, reduction, terms, k, x, worst, best, rival, wins, loses) {
        let [count] = if hi(k) <= max(i32) { [i32(k)] } else { [i64(k)] };
        let place = accumulator(count, own);
        let other = new_local(count);
        let states = [
            state(best, worst, rival, select(wins, rival, best)),
            state(place, zero_like(count), other, select(wins | !loses & (other < place), other, place))
        ];
        let is_better = replace(wins, [[rival, x]]);
        let step = update(set(best, select(is_better, x, best)), set(place, select(is_better, count, place)));
        let found = replace(value, [[reduction, within(index(place), 0, hi(k))]]);
        nested(own, seq(fold(states, nested(terms, step)), update(set(target, found))))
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

        search_halves: loops_of(target, value, own, r @ (place_of_max or place_of_min)(x: f16 or bf16, axes), terms)
            => loops_of(target, replace(value, [[r, r(f32(x), axes)]]), own, r(f32(x), axes), terms);
        search_maximum: loops_of(target, value, own, r @ place_of_max(x: T, [k]), terms) => {
            let best = accumulator(x, own);
            let rival = new_local(x);
            searched(target, value, own, r, terms, k, x, min(T), best, rival, is_beaten(best, rival), is_beaten(rival, best))
        };
        search_minimum: loops_of(target, value, own, r @ place_of_min(x: T, [k]), terms) => {
            let best = accumulator(x, own);
            let rival = new_local(x);
            searched(target, value, own, r, terms, k, x, max(T), best, rival, is_undercut(best, rival), is_undercut(rival, best))
        };

        nested_loops: nested([ranges..], body) => {
            let mut loops = body;
            for K in 0..len(ranges) { loops = serial(ranges[len(ranges) - 1 - K], loops); }
            loops
        };
        set_memory: update(set(load(p, at, _, _), value)) => store(p, at, value, true);
    }

    /// The axis of the chunks, that of the terms in one, and that by which a second reduction takes their totals.
    fn chunk_axes(k, own, count, length) {
        let chunk = new_axis(count, depth(if len(own) > 0 { own[0] } else { k }));
        [chunk, new_axis(min(length, size_of(k) - chunk * length), depth(k)), new_axis(count, depth(k))]
    }

    fn total_of_chunk(like, chunk, own) {
        let sizes = [size_of(i) for i in [chunk, own..]];
        let partial = global_buffer(like, sizes);
        load(partial, flat([chunk, own..], sizes), true, zero_like(like))
    }

    /// Split-K: `in_chunks(reduction, [own axes], count, length)` gives each chunk of the first reduced axis a total. The
    /// result has the axes of the chunks and of their terms, where a total goes, its value, and the joined totals.
    pub rules chunks {
        reduction_in_chunks: in_chunks(r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x, [k, rest..]), [own..], count, length) => {
            let [chunk, offset, again] = chunk_axes(k, own, count, length);
            let total = total_of_chunk(x, chunk, own);
            let partial = r(replace(x, [[k, chunk * length + offset]]), [offset, rest..]);
            [chunk, offset, total, partial, r(replace(total, [[chunk, again]]), [again])]
        };
        // A chunk gives its best place, where the term is computed again. An empty one gives the last of all.
        search_in_chunks: in_chunks(r @ (place_of_max or place_of_min)(x, [k]), [own..], count, length) => {
            let [chunk, offset, again] = chunk_axes(k, own, count, length);
            let total = total_of_chunk(k, chunk, own);
            let place = within(total, 0, hi(k));
            let partial = min(chunk * length + r(replace(x, [[k, chunk * length + offset]]), [offset]), size_of(k) - 1);
            let winner = r(replace(x, [[k, replace(place, [[chunk, again]])]]), [again]);
            [chunk, offset, total, partial, replace(place, [[chunk, winner]])]
        };
    }
}
