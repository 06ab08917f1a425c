//! Folds that are split into parts, and the joining of those parts: by blocks, by lanes and by threads.

use upat_engine::shipped::upat;

upat! {
    fn registers(states) { [r for state(r, _, _, _) in states] }

    /// The states' registers, for one part of their totals.
    fn parts(states, part) { [register(name, slots, part) for state(register(name, slots, _), _, _, _) in states] }

    fn in_parts(body, states, part) { replace(body, [[r, own] for (r, own) in zip(registers(states), parts(states, part))]) }

    fn assigned(targets, values) { update(set(target, value) for (target, value) in zip(targets, values)) }

    /// The number 0, in each lane of the tile over `k`. So the lanes take their turns at one register.
    fn first_part(k) { min(partial(k), 0) }

    pub rules merges {
        // `merge([states], [totals], [values])` merges the values into the totals, as the states say.
        merge_states: merge([states..], [totals..], [values..]) => {
            let pairs = [
                [r, total] for (state(r, _, _, _), total) in zip(states, totals),
                [other, value] for (state(_, _, other, _), value) in zip(states, values)
            ];
            assigned(totals, [replace(merged, pairs) for state(_, _, _, merged) in states])
        };
    }

    pub rules fold_actions {
        // Blocked summation: each block gets a total of its own, so that no accumulator takes too many terms.
        blocked_fold: act(subtotals(), fold(states, blocks(s, tail, body @ serial(..)))) => {
            let renamed = [[name, { let acc = new_local(name); acc }] for state(register(name, _, _), _, _, _) in states];
            let inner = replace(states, renamed);
            fold(states, blocks(s, tail, seq(fold(inner, replace(body, renamed)), merge(states, registers(states), registers(inner)))))
        };

        // `after_earlier(reduction, total, first)` joins a block's terms to the total in memory of the blocks before it.
        sum_after_earlier: after_earlier(r @ reduce_add(..), load(p, at, ..), first) => load(p, at, 0 < first, 0) + r;
        product_after_earlier: after_earlier(r @ reduce_mul(..), load(p, at, ..), first) => load(p, at, 0 < first, 1) * r;
        maximum_after_earlier: after_earlier(r @ reduce_max(..): T, load(p, at, ..), first) => max(load(p, at, 0 < first, min(T)), r);
        minimum_after_earlier: after_earlier(r @ reduce_min(..): T, load(p, at, ..), first) => min(load(p, at, 0 < first, max(T)), r);

        // Each lane of each copy of the tile over `k` gets a partial total.
        totals_by_lane: act(across_lanes(k, copies, width), fold(states, body @ serial(..)))
            => seq(fold(states, in_parts(body, states, partial(k))), join_lanes(states, copies, width));

        // Each thread gets one. A thread has `SLOTS` points of the rows `i`.
        totals_by_thread: act(across_threads(k, [i, SLOTS], count, stride, subgroup, buffers), seq(fold(states, body), rest..)) => seq(
            fold(states, in_parts(body, states, first_part(k))),
            join_threads([replace(states, [[slot(i), S]]) for S in 0..SLOTS], count, stride, subgroup, buffers),
            rest..
        );

        // After a join all its threads have the result, and the first stores it.
        first_thread: act(on_one_thread(threads), s @ store(..)) => tile(range(new_axis(1, 0), 0, 1), [threads, vectorised(1)], s);
    }

    fn read(buffers, at) { [load(p, at, true, zero_like(p)) for p in buffers] }

    /// How many totals a thread reads from the group's memory in one round.
    fn radix(count) { min(count, 8) }

    pub rules joins {
        // The copies are merged, and then the lanes in a butterfly.
        join_by_shuffles: lowered(join_lanes(states, COPIES, N), point) => {
            let totals = parts(states, ramp(0, 1, N));
            lowered(seq(
                merge(states, totals, parts(states, ramp(I * N, 1, N))) for I in 1..COPIES,
                merge(states, totals, [shuffle(x, x, L ^ (N >> (K + 1)) for L in 0..N) for x in totals]) for K in 0..ilog2(N),
                assigned(registers(states), [lane(x, 0) for x in totals])
            ), point)
        };

        join_one_thread: lowered(join_threads(_, 1, ..), _) => seq();
        // All of a subgroup's threads must reach an exchange, so it may not wait until its value is needed.
        join_by_exchange: lowered(join_threads([rows..], COUNT, STRIDE, SUBGROUP, buffers), point) => lowered(seq(
            now(merge(states, registers(states), [exchange(r, STRIDE) for r in registers(states)])) for states in rows,
            join_threads([rows..], COUNT / 2, STRIDE * 2, SUBGROUP, buffers)
        ), point) if STRIDE < SUBGROUP;
        join_in_memory: lowered(join_threads([rows..], COUNT, STRIDE, SUBGROUP, buffers), point) => {
            let threads = floordiv(size(buffers[0], 0), len(rows));
            let first = floordiv(thread(), STRIDE * radix(COUNT)) * (STRIDE * radix(COUNT)) + floormod(thread(), STRIDE);
            let written = seq(
                seq(store(p, thread() + threads * R, r, true) for (p, r) in zip(buffers, registers(rows[R]))) for R in 0..len(rows)
            );
            let joined = seq(seq(
                assigned(registers(rows[R]), read(buffers, first + threads * R)),
                merge(rows[R], registers(rows[R]), read(buffers, first + threads * R + I * STRIDE)) for I in 1..radix(COUNT)
            ) for R in 0..len(rows));
            let rest = join_threads([rows..], COUNT / radix(COUNT), STRIDE * radix(COUNT), SUBGROUP, buffers);
            lowered(seq(group_stage(written, joined), rest), point)
        };
    }

    /// For a machine with a fused multiply-add.
    pub rules fused_steps {
        #[math(default)]
        fused_step: set(r @ register(..), r + (a: float) * b) => set(r, fma(a, b, r));
    }
}
