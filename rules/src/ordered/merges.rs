//! A merge sort, of which each step is parallel.
//!
//! Each element of a run of 32 counts those that come before it, and goes to that place. Then each pass merges pairs of
//! runs. A point of a pass finds by a binary search where its 64 results start in both runs (the merge path), and
//! merges so many. The passes go to spare buffers and back.

use upat_engine::shipped::upat;

upat! {
    fn bounded(value) {
        if known(-(1 << 62) <= lo(value) && hi(value) <= 1 << 62) { value } else { within(value, 0, 1 << 60) }
    }

    fn run_length(n) { min(hi(n), 32) }

    fn chunk_length() { 64 }

    /// How many pairs of passes the longest row needs.
    fn most_rounds(n) { if hi(n) <= 32 { 0 } else { (ilog2(min(hi(n), 1 << 56) - 1) - 3) / 2 } }

    fn ranked(items, keys, row, n, start, targets) {
        let run = axis(floordiv(n + (run_length(n) - 1), run_length(n)), 2);
        let own = axis(run_length(n), 3);
        let other = axis(run_length(n), 4);
        let i = run * run_length(n) + own;
        let j = run * run_length(n) + other;
        let key = at(keys, [row, i], i < n);
        let rival = at(keys, [row, j], j < n);
        let is_before = (j < n) & ((rival < key) | (rival == key) & (other < own));
        let moves = [[targets[0], key], [targets[1], at(items, [row, i], i < n)]];
        each_point([row, run, own], ranking(other, is_before, start + run * run_length(n), i < n, moves))
    }

    /// `stored_in(buffer, [sizes], sorted, counter)`
    pub rules merge_sort {
        sort_in_passes: stored_in(p, [_, stride], sorted_by(items, keys), counter) => {
            let n = bounded(size(keys, 1));
            let row = axis(bounded(size(keys, 0)), 1);
            let start = bounded(row * stride);
            let sorted = [{ let keys = global_buffer(keys, shape(p)); keys }, p];
            let spare = [{ let keys = global_buffer(keys, shape(p)); keys }, { let items = global_buffer(p, shape(p)); items }];
            let chunk = axis(floordiv(n + (chunk_length() - 1), chunk_length()), 2);
            let mut rounds = 0;
            for R in 0..most_rounds(n) { rounds = rounds + select(32 << 2 * R < n, 1, 0); }
            let level = within(counter, 0, max(most_rounds(n) - 1, 0)) * 2 + 5;
            let passes = seq(
                each_point([row, chunk], merging(sorted, spare, [start, n, level], chunk)),
                each_point([row, chunk], merging(spare, sorted, [start, n, level + 1], chunk))
            );
            seq(ranked(items, keys, row, n, start, sorted), repeat(counter, 0, rounds, 1, passes) for _R in 0..min(most_rounds(n), 1))
        };
    }

    /// A fold's one state, which counts from 0 at each point of some ranges.
    fn count_at(like, ranges) {
        let count = new_local(like);
        let own = register(count, [slot(i) for range(i, _, _) in ranges], 0);
        let other = new_local(like);
        state(own, zero_like(like), other, own + other)
    }

    fn register_of(count) {
        let state(own, _, _, _) = count;
        own
    }

    fn value_of(count, most) { within(index(register_of(count)), 0, most) }

    fn counting(count, k, length, before, more) {
        fold([count], serial(range(k, 0, length), seq(before.., update(set(register_of(count), register_of(count) + more)))))
    }

    fn read(p, position, mask) { load(p, position, mask, zero_like(p)) }

    pub rules merge_loops {
        // `ranking(j, is_before, start, inside, [[buffer, value]..])`
        count_and_move: job_loops(ranking(j @ axis(length), is_before, start, inside, [moves..]), [own..]) => {
            let rank = count_at(i32(j), own);
            let stores = seq(store(p, start + value_of(rank, hi(j)), x, true) for [p, x] in moves);
            nested([own..], seq(counting(rank, j, length, [], i32(is_before)), masked(stores, inside, true)))
        };

        // `merging([keys, items], [their targets], [row's start, its length, log2 of a run's length], chunk)`. The
        // places `a` and `b` of the next element of each run add up to `middle` and that of the next result.
        search_and_merge: job_loops(merging([keys, items], [to_keys, to_items], [row, n, level], chunk), [own..]) => {
            let start = chunk * chunk_length();
            let width = 1 << level;
            let pair = start >> level + 1 << level + 1;
            let middle = min(pair + width, n);
            let end = min(pair + width * 2, n);
            let least = max(pair, start + middle - end);

            let [like] = if hi(n) <= max(i32) { [i32(n)] } else { [i64(n)] };
            let skipped = count_at(like, own);
            let halving = new_axis(level + 1, 3);
            let probe = least + value_of(skipped, hi(n)) + (width >> halving);
            let is_inside = probe <= min(start, middle);
            let is_taken = read(keys, row + probe - 1, is_inside) <= read(keys, row + middle + start - probe, is_inside);
            let [leap] = if hi(n) <= max(i32) { [i32(width >> halving)] } else { [i64(width >> halving)] };
            let search = counting(skipped, halving, level + 1, [], select(is_inside & is_taken, leap, zero_like(leap)));

            let taken = count_at(i32(n), own);
            let k = new_axis(chunk_length(), 3);
            let a = least + value_of(skipped, hi(n)) + value_of(taken, chunk_length());
            let b = middle + start + k - a;
            let left = read(keys, row + min(a, n - 1), true);
            let right = read(keys, row + min(b, n - 1), true);
            let is_left = (a < middle) & ((end <= b) | (left <= right));
            let is_wanted = start + k < n;
            let stores = [
                store(to_keys, row + start + k, select(is_left, left, right), is_wanted),
                store(to_items, row + start + k, read(items, row + select(is_left, min(a, n - 1), min(b, n - 1)), true), is_wanted)
            ];
            nested([own..], seq(search, counting(taken, k, chunk_length(), stores, i32(is_left))))
        };
    }
}
