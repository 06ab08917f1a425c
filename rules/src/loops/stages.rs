//! Stages: the layouts in which a value can be kept, and the actions that put a stage into loops.
//!
//! A layout gives the load that takes the place of the value. Those that can be filled in only one way give that too.

use upat_engine::shipped::upat;

upat! {
    fn read(buffer, at) { load(buffer, at, true, zero_like(buffer)) }

    /// A side is `[axis, start, extent]`: the points of one block.
    fn extents(sides) { [extent for [_, _, extent] in sides] }

    fn position_in(sides) {
        let mut at = 0;
        for [i, start, extent] in sides { at = at * extent + (i - start); }
        at
    }

    fn volume(sides) {
        let mut count = 1;
        for [_, _, extent] in sides { count = count * extent; }
        count
    }

    fn whole_tiles(extent, width) { floordiv(extent + (width - 1), width) * width }

    /// Whether a point lies before the end, where tiles of this extent cover all.
    fn lies_inside(i, end, extent) { if known(multiple_of(end, extent)) { true } else { i < end } }

    /// The value at a point of a tile, or 0 past the ends.
    fn or_zero(x, is_inside) { select(is_inside, masked(x, is_inside, true), zero_like(x)) }

    /// The runs of a row change places, in a pattern that has `count` forms and changes after each `period` rows. So
    /// the same run of neighbouring rows lies in different banks.
    fn swizzled(column, row, swizzle) {
        let [run, period, count] = swizzle;
        if count == 1 { column } else { (floordiv(column, run) ^ floormod(floordiv(row, period), count)) * run + floormod(column, run) }
    }

    fn place_in_tile(offset, p, p_stride, q, q_stride, swizzle) {
        if hi(q_stride) == 1 {
            offset + p * p_stride + swizzled(q, p, swizzle)
        } else {
            offset + swizzled(p, q, swizzle) * p_stride + q * q_stride
        }
    }

    pub rules layouts {
        row_layout: in_rows(x, sides) => {
            let packed = private_buffer(x, extents(sides));
            [read(packed, position_in(sides))]
        };
        totals_layout: in_totals(x, [outer.., [v, start, extent]], WIDTH) => {
            let sides = [outer.., [v, start, whole_tiles(extent, WIDTH)]];
            let totals = private_buffer(x, extents(sides));
            [read(padded(totals, [v]), position_in(sides))]
        };
        // The vectors of one register tile, which starts at `origin`, follow each other term after term.
        panel_layout: in_panels(x, [outer..], terms, [v, start, extent], origin, WIDTH) => {
            let panels = [outer.., [origin, start, whole_tiles(extent, WIDTH)]];
            let packed = private_buffer(x, [extents(panels).., volume(terms)]);
            [read(padded(packed, [v]), position_in(panels) * volume(terms) + position_in(terms) * WIDTH + (v - origin))]
        };
        register_layout: in_registers(x, r @ range(i, _, _), digits) => {
            let held = new_local(x);
            let own = register(held, [slot(i)], 0);
            [own, tile(r, digits, update(set(own, x)))]
        };

        // A group copies a tile to its memory, with 0 past the ends. A side is `[axis, start, end, EXTENT, stride, digits]`.
        group_layout: in_group_tile(x, [a, a_start, a_end, A, a_stride, a_digits], [b, b_start, b_end, B, b_stride, b_digits], offset, length, swizzle) => {
            let buffer = { let tile = group_buffer(x, [length]); tile };
            let p = new_axis(A, depth(a));
            let q = new_axis(B, depth(b));
            let is_inside = lies_inside(a_start + p, a_end, A) & lies_inside(b_start + q, b_end, B);
            let value = or_zero(replace(x, [[a, a_start + p], [b, b_start + q]]), is_inside);
            let copy = store(buffer, place_in_tile(offset, p, a_stride, q, b_stride, swizzle), value, true);
            [
                read(padded(buffer, [a, b]), place_in_tile(offset, a - a_start, a_stride, b - b_start, b_stride, swizzle)),
                tile(range(p, 0, A), a_digits, tile(range(q, 0, B), b_digits, copy))
            ]
        };
        // Threads hold a tile in their registers, as a matrix instruction wants it. Only that instruction reads them.
        fragment_layout: in_fragments(x, [a, a_start, a_end, A, a_digits], [b, b_end, B, b_digits]) => {
            let held = new_local(x);
            let p = new_axis(A, depth(a));
            let q = new_axis(B, depth(b));
            let value = or_zero(replace(x, [[a, a_start + p], [b, q]]), lies_inside(a_start + p, a_end, A) & lies_inside(q, b_end, B));
            let copy = now(update(set(register(held, [slot(p), slot(q)], 0), value)));
            [register(held, [slot(a), slot(b)], 0), implemented(seq(), tile(range(p, 0, A), a_digits, tile(range(q, 0, B), b_digits, copy)))]
        };
        // What threads have computed in their registers is such a tile too, but may hold anything past the ends.
        zero_past_ends: zero_past(x, [a, a_end, A], [b, b_end, B]) => or_zero(x, lies_inside(a, a_end, A) & lies_inside(b, b_end, B));
        // Threads hand over a value that they have in their registers. A side is `[range, stride, digits]`.
        handed_layout: handed_over(x, [rows @ range(a, a_start, _), a_stride, a_digits], [columns @ range(b, b_start, _), b_stride, b_digits], length) => {
            let buffer = { let tile = group_buffer(x, [length]); padded(tile, [a, b]) };
            let at = (a - a_start) * a_stride + (b - b_start) * b_stride;
            [read(buffer, at), tile(rows, a_digits, tile(columns, b_digits, store(buffer, at, x, true)))]
        };
    }

    /// A copy that reads memory only if it is wanted.
    fn fetched_if(fill, is_wanted) {
        let tile(slow, a, tile(fast, b, store(buffer, at, x, m))) = fill;
        tile(slow, a, tile(fast, b, store(buffer, at, masked(x, is_wanted, true), m)))
    }

    /// Starts the copies for the block at `start`, as one batch.
    fn batch(fills, first, start, end) {
        let copies = [fetched_if(replace(fill, [[first, start]]), start < end) for fill in fills];
        seq(tile(slow, a, tile(fast, b, ahead(copy))) for tile(slow, a, tile(fast, b, copy)) in copies, commit_copies())
    }

    pub rules stage_actions {
        // The stage goes around the loop over `i`, in which `reads` pairs each value with its load.
        keep_privately: act(keep(i, fill, reads), loops @ serial(range(i, ..), _)) or act(keep(i, fill, reads), loops @ blocks(span(i, ..), ..))
            => stage(fill, replace(loops, reads));
        keep_for_group: act(keep_in_group(i, fill, reads), loops @ serial(range(i, ..), _)) => group_stage(fill, replace(loops, reads));
        // It goes inside the loop, and is filled anew in each iteration.
        keep_each_point: act(keep_inside(i, fill, reads), serial(r @ range(i, ..), body)) => serial(r, stage(fill, replace(body, reads)));
        keep_each_block: act(keep_inside(i, fill, reads), blocks(s @ span(i, ..), tail, body))
            => blocks(s, tail, stage(fill, replace(body, reads)));

        // Double buffering: while the group works on one block, each thread fetches its part of the next into registers.
        // It stores that in the other half of the buffer. So one barrier serves each iteration.
        prefetch_stage: act(prefetch(first), blocks(s @ span(first, _, start, end, size), tail, group_stage(seq(fills..), body))) => {
            let next = first + size;
            let prologue = seq(fetched_if(replace(fill, [[first, start]]), start < end) for fill in fills);
            pipelined(prologue, s, tail, [halves(fetched_if(replace(fill, [[first, next]]), next < end)) for fill in fills], body)
        };
        // The buffer has room for `STAGES` blocks, and copies for all but one are under way while the group works. Past
        // the barrier all threads' copies for this block have landed, and none still reads the block before it.
        copy_stages_ahead: act(copy_ahead(first, STAGES), blocks(s @ span(first, _, start, end, size), tail, group_stage(seq(fills..), body))) => {
            let next = batch(fills, first, first + (STAGES - 1) * size, end);
            seq(
                barrier(false),
                batch(fills, first, start + S * size, end) for S in 0..STAGES - 1,
                blocks(s, tail, seq(await_copies(STAGES - 2), barrier(false), next, body)),
                await_copies(0)
            )
        };
        fetch_and_deliver: halves(tile(slow @ range(p, ..), a, tile(fast @ range(q, ..), b, store(buffer, at, x, m)))) => {
            let fetched = new_local(x);
            let own = register(fetched, [slot(p), slot(q)], 0);
            [tile(slow, a, tile(fast, b, now(update(set(own, packed(x)))))), tile(slow, a, tile(fast, b, store(buffer, at, packed(own), m)))]
        };
        pipeline: pipelined(prologue, s, tail, [copies..], body) => seq(
            prologue,
            barrier(false),
            blocks(s, tail, seq(fetch for [fetch, _] in copies, body, deliver for [_, deliver] in copies, barrier(false)))
        );
    }
}
