//! Lowers the form of loops to statements: tasks and groups, loops with their tails, copies, vectors and barriers.
//!
//! `lowered(loops, point)` goes down from the kernel. The `point` pairs each axis with its value so far, and a statement
//! gets those values once for each point of the tiles around it:
//!
//! ```text
//! for a..b in 0..20 by 16, peeled { for i in a..b as unrolled 2, vectorised 8 { y[i] = x[i]; } }
//! ```
//!
//! becomes
//!
//! ```text
//! y[ramp<8>(0, 1)] = x[ramp<8>(0, 1)];
//! y[ramp<8>(8, 1)] = x[ramp<8>(8, 1)];
//! y[ramp<8>(16, 1)] = load(x, ramp<8>(16, 1), ramp<8>(16, 1) < 20, 0.0) if ramp<8>(16, 1) < 20;
//! ```

use upat_engine::shipped::upat;

upat! {
    /// The number of blocks in a span that starts at 0.
    fn count_of(s) {
        let span(_, _, _, end, size) = s;
        floordiv(end + (size - 1), size)
    }

    /// The number of tasks or groups, with bounds that say that it fits.
    fn grid_size(spans) {
        let mut count = 1;
        for s in spans { count = count * count_of(s); }
        if known(hi(count) <= 1 << 62) { count } else { within(count, 0, 1 << 60) }
    }

    fn is_full(start, end, size) { size == 1 || known(multiple_of(end - start, size)) }

    pub rules grids {
        as_tasks: lowered(kernel(0, spans, body), point) => {
            let count = grid_size(spans);
            let task = new_counter(0, 1, 0, hi(count) - 1, 1);
            exec(task, count, numbered(spans, task, body, point))
        };
        as_groups: lowered(kernel(THREADS, spans, body), [point..]) => {
            let count = grid_size(spans);
            let group = if hi(count) > 1 { group_id(0, hi(count)) } else { 0 };
            let own = [point.., [thread(), if THREADS > 1 { local_id(0, THREADS) } else { 0 }]];
            launch([count, 1, 1], [THREADS, 1, 1], numbered(spans, group, body, own))
        };

        // The last span varies fastest.
        last_block_number: numbered([outer.., s @ span(first, stop, _, end, SIZE)], number, body, [point..]) => {
            let start = (if len(outer) == 0 { number } else { floormod(number, count_of(s)) }) * SIZE;
            let limit = if is_full(0, end, SIZE) { start + SIZE } else { min(start + SIZE, end) };
            numbered([outer..], floordiv(number, count_of(s)), body, [point.., [first, start], [stop, limit]])
        };
        all_numbered: numbered([], _, body, point) => lowered(body, point);
    }

    /// An axis of which no bound is needed.
    fn any_axis(level) { new_axis(1 << 60, level) }

    /// A loop whose counter has no bounds but those of its span.
    fn anywhere(s, limit, full, body, point) { turns(s, 0, 1 << 62, limit, full, body, point) }

    /// Loops over blocks, with their tails.
    pub rules tails {
        // The counter starts at 0, so that it is the position in a stage.
        serial_loop: lowered(serial(range(i, start, end), body), point) => {
            let offset = any_axis(depth(i));
            lowered(blocks(span(offset, any_axis(0), 0, end - start, 1), in_turn(), replace(body, [[i, start + offset]])), point)
        };
        one_loop: lowered(blocks(span(first, stop, from, to, SIZE), in_turn(), body), point) => {
            let [start, end] = replace([from, to], point);
            anywhere(span(first, stop, start, end, SIZE), end, if is_full(start, end, SIZE) { true } else { false }, body, point)
        };
        // The counter of each segment has its own bounds, which decide the masks of a border.
        peeled_segments: lowered(blocks(span(first, stop, from, to, SIZE), segments(stops..), body), point) => {
            let [start, end] = replace([from, to], point);
            seq(
                turns(span(first, stop, max(start, a), min(end, b), SIZE), a, b, b, if b % SIZE == 0 { true } else { false }, body, point)
                for (a, b) in zip(stops[..len(stops) - 1], stops[1..])
            )
        };
        // Only the very last block needs a mask, which is dear on some machines.
        peeled_remainder: lowered(blocks(span(first, stop, from, to, SIZE), remainder(STEP), body), point) => {
            let [start, end] = replace([from, to], point);
            let left = floormod(end - start, SIZE);
            let last = end - floormod(left, STEP);
            seq(
                anywhere(span(first, stop, start, end - (SIZE - 1), SIZE), end, true, body, point),
                anywhere(span(first, stop, end - left, last, STEP), end, true, body, point),
                anywhere(span(first, stop, last, end, STEP), end, false, body, point)
            )
        };

        // `turns(span, LEAST, BOUND, limit, FULL, body, point)` is one loop, whose counter lies in `LEAST..BOUND`. Unless
        // each block is `FULL`, the last ends at `limit`.
        no_turn: turns(span(_, _, start, end, _), LEAST, BOUND, ..) => seq()
            if known(end <= start) || lo(start) >= BOUND || hi(end) <= LEAST;
        one_turn: turns(span(first, stop, start, end, SIZE), _, _, limit, FULL, body, [point..])
            => lowered(body, [point.., [first, start], [stop, if FULL { start + SIZE } else { min(start + SIZE, limit) }]])
            if known(start < end) && known(end <= start + SIZE);
        many_turns: turns(span(first, stop, start, end, SIZE), LEAST, BOUND, limit, FULL, body, [point..]) => {
            let i = new_counter(start, SIZE, LEAST, min(hi(end - 1), BOUND - 1), depth([point..]) + 1);
            let value = if lo(i) == hi(i) { lo(i) } else { i };
            let own = [point.., [first, value], [stop, if FULL { value + SIZE } else { min(value + SIZE, limit) }]];
            repeat(i, start, end, SIZE, lowered(body, own))
        };
    }

    /// `copies(range, [digits], offset, slot, body, point)` has the digits so far in `offset`, and in `slot` those that
    /// are not threads.
    pub rules tiles {
        tile_copies: lowered(tile(range(i, from, to), digits, body), point) => {
            let [start, end] = replace([from, to], point);
            copies(range(i, start, end), digits, 0, 0, body, point)
        };
        unrolled_copies: copies(r, [unrolled(N), rest..], offset, SLOT, body, point)
            => seq(copies(r, [rest..], offset * N + I, SLOT * N + I, body, point) for I in 0..N);
        threaded_copy: copies(r, [threaded(N, STRIDE), rest..], offset, slots, body, point)
            => copies(r, [rest..], offset * N + floormod(floordiv(replace(thread(), point), STRIDE), N), slots, body, point);

        copy_past_end: copies(range(_, start, end), [vectorised(N)], offset, ..) => seq() if known(end <= start + offset * N);
        copy_in_block: copies(range(i, start, min(stop, end)), digits @ [vectorised(N)], offset, slots, body, point)
            => copies(range(i, start, end), digits, offset, slots, body, point) if known(start + offset * N + N <= stop);
        vector_copy: copies(range(i, start, end), [vectorised(N)], offset, SLOT, body, [point..]) => {
            let points = ramp(start + offset * N, 1, N);
            let slots = ramp(SLOT * N, 1, N);
            let own = [point.., [i, points], [slot(i), slots], [partial(i), slots]];
            if known(start + offset * N + N <= end) {
                lowered(body, own)
            } else {
                lowered(masked(body, inside(i), i), [own.., [inside(i), points < end]])
            }
        };
    }

    pub rules bodies {
        each_statement: lowered(seq(parts..), point) => seq(lowered(part, point) for part in parts);
        accumulators: lowered(fold(states, body), point)
            => seq(reset(name, first) for state(register(name, _, _), first, _, _) in states, lowered(body, point));
        private_stage: lowered(stage(fill, body), point) => seq(lowered(fill, point), lowered(body, point));
        // The first barrier waits for those that still read what the stage held before.
        stage_barriers: lowered(group_stage(fill, body), point) => seq(barrier(false), lowered(fill, point), barrier(false), lowered(body, point));
        machine_code: lowered(implemented(_, code), point) => lowered(code, point);
        statement_at_point: lowered(statement @ (store or update or now or ahead or reset or barrier or commit_copies or await_copies)(..), point)
            => replace(statement, point);
    }

    /// An aligned copy goes past the registers.
    pub rules copies_ahead {
        zeros_ahead: ahead(store(p, at, select(c, load(q, from, m, 0), 0), true)) => ahead(store(p, at, load(q, from, m & c, 0), true));
        zeros_packed: packed(select(c, load(p, at, m, 0), 0)) => packed(load(p, at, m & c, 0));
        copy_run: ahead(store(p: T, ramp(i, 1): index<N>, load(q, ramp(j, 1), true, _), true))
            => start_copy(p, i, q, j, true, N * bits(T) / 8) if multiple_of(i, N) && multiple_of(j, N) && N * bits(T) >= 32;
        copy_run_if: ahead(store(p: T, ramp(i, 1): index<N>, load(q, ramp(j, 1), splat(m), 0), true))
            => start_copy(p, i, q, j, m, N * bits(T) / 8) if multiple_of(i, N) && multiple_of(j, N) && N * bits(T) >= 32;
    }
}
