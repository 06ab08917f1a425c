//! Running totals.
//!
//! ```text
//! out[k in 0..n] = reduce_add(x[j] for j in 0..k + 1) * 2.0
//! ```
//!
//! is what `scan_add(x, 0) * 2.0` means. Each total is the one before it and one more term, so it runs as
//!
//! ```text
//! fold acc = 0.0 { for k in 0..n { acc = acc + x[k]; out[k] = acc * 2.0; } }
//! ```

use upat_engine::shipped::upat;

upat! {
    /// Gives each scan, and each scatter of indices, the type that it accumulates in.
    pub rules wide_scans {
        widen_scan: s @ (scan_add or scan_mul or scan_max or scan_min)(x: T @ f16 or bf16, axis) => T(s(f32(x), axis));
        index_scan: s @ (scan_add or scan_mul or scan_max or scan_min)(x: index, axis)
            => within(index(s(i64(x), axis)), lo(s), hi(s));
        index_scatter: s @ (scatter_add or scatter_mul)(x: index, places, updates, axis)
            => within(index(s(i64(x), places, i64(updates), axis)), lo(s), hi(s));
    }

    /// The axis of the terms up to the coordinate `i[place]`.
    fn so_far(i, place) { axis(i[place] + 1, len(i) + 1) }

    fn term(x, i, place, m) { at(x, [i[..place].., so_far(i, place), i[place + 1..]..], m) }

    pub rules running_totals {
        at_scan_add: at(scan_add(x, AXIS), [i..], m) => reduce_add(term(x, i, AXIS, m), [so_far(i, AXIS)]);
        at_scan_mul: at(scan_mul(x, AXIS), [i..], m) => reduce_mul(term(x, i, AXIS, m), [so_far(i, AXIS)]);
        at_scan_max: at(scan_max(x, AXIS), [i..], m) => reduce_max(term(x, i, AXIS, m), [so_far(i, AXIS)]);
        at_scan_min: at(scan_min(x, AXIS), [i..], m) => reduce_min(term(x, i, AXIS, m), [so_far(i, AXIS)]);
    }

    fn accumulator(like, ranges) {
        let acc = new_local(like);
        register(acc, [slot(i) for range(i, _, _) in ranges], 0)
    }

    fn size_of(i) {
        let axis(size) = i;
        size
    }

    /// A load from a new buffer that has an element for each point of some axes.
    fn element_of_new(like, axes) {
        let totals = global_buffer(like, [size_of(i) for i in axes]);
        let mut position = 0;
        for i in axes { position = position * size_of(i) + i; }
        load(totals, position, true, zero_like(like))
    }

    pub rules scan_loops {
        // `scanning(target, value, total, [range, term, earlier..], total + FIRST, inside)`: `value` reads the running
        // total as `total`. The op of `total + FIRST` joins the terms, and `earlier` is the total of other chunks.
        running_fold: job_loops(
            scanning(target, value, total, [along, x, earlier..], f @ (+ or * or max or min)(total, FIRST), inside), [own..]
        ) => {
            let acc = accumulator(x, own);
            let seen = accumulator(x, [own.., along]);
            let other = new_local(x);
            let next = f(acc, masked(x, inside, true));
            let mut whole = seen;
            for before in earlier { whole = f(before, whole); }
            let stored = masked(update(set(target, replace(value, [[total, whole]]))), inside, true);
            let steps = serial(along, seq(update(set(acc, next), set(seen, next)), stored));
            nested([own..], fold([state(acc, FIRST, other, f(acc, other))], steps))
        };

        // `scan_chunks(reduction, [other axes], count, length)` gives each of so many chunks a total, and scans those.
        // The result has the axis of the chunks, and then for both formulas where an element goes and its value.
        totals_of_chunks: scan_chunks(r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x, [k]), [own..], count, length) => {
            let chunk = new_axis(count, 1);
            let offset = new_axis(length, depth(k));
            let earlier = new_axis(chunk + 1, depth(k));
            let total = element_of_new(x, [chunk, own..]);
            let partial = r(replace(x, [[k, chunk * length + offset]]), [offset]);
            [chunk, total, partial, element_of_new(x, [chunk, own..]), r(replace(total, [[chunk, earlier]]), [earlier])]
        };

        // The terms of one vector are scanned by shifts that double, and then all joined to the total before them.
        scan_by_shuffles: act(
            scan_lanes(k, FIRST),
            loops @ tile(along @ range(k, ..), digits @ [_, vectorised(N)], update(set(acc, f @ (+ or * or max or min)(acc, x)), set(seen, _)))
        ) => {
            let all = replace(seen, [[slot(k), ramp(0, 1, N)]]);
            let none = vector(FIRST for _L in 0..N);
            implemented(loops, seq(
                tile(along, digits, update(set(seen, x))),
                update(set(all, f(shuffle(none, all, N + L - (1 << K) for L in 0..N), all))) for K in 0..ilog2(N),
                update(set(all, f(acc, all)), set(acc, f(acc, lane(all, N - 1))))
            ))
        };
    }
}
