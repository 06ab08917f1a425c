//! The sorting ops, in terms of one: `sorted_by(items, keys)`, on the rows of matrices whose keys are integers.

use upat_engine::shipped::upat;

upat! {
    fn outer_size(x, place) { product(shape(x)[..place]) }

    fn inner_size(x, place) { product(shape(x)[place + 1..]) }

    /// A matrix with a row for each line along an axis.
    fn as_rows(x, place) {
        let lines = permute(reshape(x, [outer_size(x, place), size(x, place), inner_size(x, place)]), [0, 2, 1]);
        reshape(lines, [product([outer_size(x, place), inner_size(x, place)]), size(x, place)])
    }

    /// The inverse of `as_rows`, for a result with the shape of `like`.
    fn as_lines(rows, like, place) {
        let lines = reshape(rows, [outer_size(like, place), inner_size(like, place), size(like, place)]);
        reshape(permute(lines, [0, 2, 1]), shape(like))
    }

    /// For each of `places`, the element of `x` that is there in the same line.
    fn picked(x, places, place) {
        let outer = outer_size(x, place);
        let inner = inner_size(x, place);
        let own = reshape(places, [outer, size(places, place), inner]);
        let positions = (reshape(iota(outer), [outer, 1, 1]) * size(x, place) + own) * inner + iota(inner);
        reshape(take(reshape(x, [product(shape(x))]), within(positions, 0, 1 << 60), 0), shape(places))
    }

    fn first_of_rows(x, count) { shrink(x, [[0, size(x, 0)], [0, count]]) }

    fn as_places(x, n) { within(index(x), 0, max(min(hi(n), 1 << 60) - 1, 0)) }

    /// An integer that orders floats, from their bits. Both zeros give 0, and each NaN the greatest.
    fn key_of(bits, size, infinity) { select(infinity < size, infinity + 1, select(bits < 0, -size, size)) }

    /// About the root of `n / k`, so that there are as many blocks as the best `k` of them have elements.
    fn block_size(n, k) { 1 << ilog2(max((if lo(n) == hi(n) { hi(n) } else { min(hi(n), 1 << 16) }) / max(hi(k), 1), 1)) / 2 }

    pub rules sorts {
        sort_by_places: sort(x: [..], AXIS) => picked(x, argsort(x, AXIS), AXIS);
        top_by_places: top_values(x: [..], k, AXIS) => picked(x, top_places(x, k, AXIS), AXIS);

        half_keys: f @ (argsort or top_places)(x: f16 or bf16, rest..) => f(f32(x), rest..);
        float_keys: f @ (argsort or top_places)(x: f32, rest..)
            => f(key_of(bitcast(x, i32), bitcast(x, i32) & max(i32), 0x7f80_0000), rest..);
        double_keys: f @ (argsort or top_places)(x: f64, rest..)
            => f(key_of(bitcast(x, i64), bitcast(x, i64) & max(i64), 0x7ff0_0000_0000_0000), rest..);
        short_keys: f @ (argsort or top_places)(x: bool or i8 or u8 or i16 or u16, rest..) => f(i32(x), rest..);
        short_index_keys: f @ (argsort or top_places)(x: index, rest..) => f(i32(x), rest..)
            if lo(x) >= min(i32) && hi(x) <= max(i32);
        index_keys: f @ (argsort or top_places)(x: index, rest..) => f(i64(x), rest..);

        short_order: p @ argsort(x: [..], AXIS) => {
            let keys = as_rows(x, AXIS);
            let n = size(x, AXIS);
            as_lines(as_places(sorted_by(expand(i32(iota(n)), shape(keys)), keys), n), p, AXIS)
        } if hi(size(x, AXIS)) <= max(i32);
        long_order: p @ argsort(x: [..], AXIS) => {
            let keys = as_rows(x, AXIS);
            let n = size(x, AXIS);
            as_lines(as_places(sorted_by(expand(i64(iota(n)), shape(keys)), keys), n), p, AXIS)
        };

        // The `k` greatest lie in the `k` blocks with the greatest maxima. Those keep their order, so that ties do.
        top_of_blocks: p @ top_places((x: signed or unsigned): T[..], k, AXIS) => {
            let keys = as_rows(x, AXIS);
            let rows = size(keys, 0);
            let n = size(x, AXIS);
            let width = block_size(n, k);
            let blocks = floordiv(n + (width - 1), width);
            let whole = pad(keys, [[0, 0], [0, blocks * width - n]], min(T));
            let maxima = reshape(reduce_max(reshape(whole, [rows, blocks, width]), [2]), [rows, blocks]);
            let count = min(k, blocks);
            let best = sort(first_of_rows(argsort(!maxima, 1), count), 1);
            let places = reshape(reshape(best, [rows, count, 1]) * width + iota(width), [rows, count * width]);
            let order = first_of_rows(argsort(!picked(whole, places, 1), 1), k);
            as_lines(as_places(picked(places, order, 1), n), p, AXIS)
        } if block_size(size(x, AXIS), k) >= 4;
        top_of_all: p @ top_places((x: signed or unsigned): [..], _, AXIS)
            => shrink(argsort(!x, AXIS), [[0, n] for n in shape(p)]);
    }
}
