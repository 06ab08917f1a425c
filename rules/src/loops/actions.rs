//! The actions that split loops and give them kinds, and the way of any action to the loops that it changes.
//!
//! Ranges are absolute, so an action leaves the body as it is. `split(i, ..)` by 8 and then `spread(i, [unrolled(8), ..])`:
//!
//! ```text
//! for i in 0..n { fold .. { for k in 0..m { STEP } } STORE }
//! ```
//!
//! becomes
//!
//! ```text
//! for a..b in 0..n by 8 {
//!     fold .. { for k in 0..m { for i in a..b as unrolled 8 { STEP } } }
//!     for i in a..b as unrolled 8 { STORE }
//! }
//! ```

use upat_engine::shipped::upat;

upat! {
    pub rules loop_actions {
        split_loop: act(split(i, first, stop, size, tail), serial(range(i, start, end), body))
            => blocks(span(first, stop, start, end, size), tail, serial(range(i, first, stop), body));
        iterate_loop: act(iterate(i, tail), serial(range(i, start, end), body))
            => blocks(span(i, new_axis(end + 1, depth(i)), start, end, 1), tail, body);
        spread_loop: act(spread(i, digits), serial(r @ range(i, _, _), body)) => tile(r, digits, body);

        // For a body that reads the two axes only as `outer * size + inner`.
        flatten_loops: act(flatten(outer, inner, both), serial(range(outer, start, end), serial(range(inner, 0, size), body)))
            => serial(range(both, start * size, end * size), replace(body, [[outer, 0], [inner, both]]));
        // For a body that changes nothing past the end. Its loop then has a constant number of iterations.
        extend_loop: act(extend(i, size), serial(range(i, start, _), body)) => serial(range(i, start, start + size), body);

        // Groups take a band of columns at a time, so those that run at once share both their operands in the cache.
        // The columns are a whole number of bands, but for the end of the last block.
        banded_groups: act(in_bands(WIDTH), kernel(threads, [outer.., rows, span(first, stop, 0, end, SIZE)], body)) => {
            let band = new_axis(end, depth(first));
            let offset = new_axis(WIDTH * SIZE, depth(first));
            let bands = span(band, new_axis(end + 1, depth(first)), 0, end, WIDTH * SIZE);
            let columns = span(offset, new_axis(WIDTH * SIZE + 1, depth(first)), 0, WIDTH * SIZE, SIZE);
            let limit = if known(multiple_of(end, SIZE)) { band + offset + SIZE } else { min(band + offset + SIZE, end) };
            kernel(threads, [outer.., bands, rows, columns], replace(body, [[first, band + offset], [stop, limit]]))
        };

        // A new loop over blocks goes outside the loops over points, so the order of the splits is that of the loops.
        interchange: serial(r @ range(i, _, _), blocks(s, tail, body)) => blocks(s, tail, serial(r, body)) if !depends(s, i);

        // Unroll and jam: a tile sinks to the statements. Registers have a slot for each of its points.
        jam_serial: tile(r @ range(i, _, _), digits, serial(inner, body)) => serial(inner, tile(r, digits, body)) if !depends(inner, i);
        jam_blocks: tile(r @ range(i, _, _), digits, blocks(s, tail, body)) => blocks(s, tail, tile(r, digits, body)) if !depends(s, i);
        jam_sequence: tile(r, digits, seq(parts..)) => seq(tile(r, digits, part) for part in parts);
        jam_fold: tile(r, digits, fold(states, body)) => fold(states, tile(r, digits, body));
        jam_join: tile(_, _, join @ join_threads(..)) => join;
    }

    /// Takes an action that does not apply where it stands further in.
    pub rules descent {
        into_serial: act(action, serial(r, body)) => serial(r, act(action, body));
        into_blocks: act(action, blocks(s, tail, body)) => blocks(s, tail, act(action, body));
        into_fold: act(action, fold(states, body)) => fold(states, act(action, body));
        into_sequence: act(action, seq(parts..)) => seq(act(action, part) for part in parts);
        into_stage: act(action, s @ (stage or group_stage)(fill, body)) => s(fill, act(action, body));
        no_further: act(_, statement) => statement;
    }
}
