//! Loops that a machine does in its own way: transposes in registers, dot products, and products of matrices.

use upat_engine::shipped::upat;

upat! {
    fn row(name, number, width) { register(name, [number, ramp(0, 1, width)], 0) }

    /// Row `number` of a square, once the blocks of this size that lie off the diagonal have changed places.
    fn swapped(name, number, size, width) {
        let low = row(name, number & !size, width);
        let high = row(name, number | size, width);
        shuffle(low, high, (if L & size == 0 { L } else { width + L - size }) + (number & size) for L in 0..width)
    }

    /// The sum of the bit fields of a number, each of which is `[divisor, count, weight]`.
    fn fields_of(number, fields) {
        let mut total = 0;
        for [divisor, count, weight] in fields { total = total + floormod(floordiv(number, divisor), count) * weight; }
        total
    }

    fn coordinate(place, number) {
        let [of_thread, of_lane] = place;
        fields_of(thread(), of_thread) + fields_of(number, of_lane)
    }

    /// A thread's part of one operand. It is read in runs of `run` neighbouring terms.
    fn fragment(layout, i, start, k, first) {
        let [read, rows, terms, count, run] = layout;
        let runs = [
            replace(read, [[i, start + coordinate(rows, run * R)], [k, ramp(first + coordinate(terms, run * R), 1, run)]])
            for R in 0..count / run
        ];
        vector(if run == 1 { runs[L] } else { lane(runs[L / run], L % run) } for L in 0..count)
    }

    pub rules instruction_actions {
        // Loads that run along `t` are read as vectors along it, and each square of them is transposed by shuffles.
        transpose_squares: act(
            transpose_loads(t, [loads..]),
            loops @ tile(across @ range(t, ..), _, tile(range(v, start, end), [unrolled(COPIES), vectorised(N)], body))
        ) => {
            let names = [{ let square = new_local(x); square } for x in loads];
            let loaded = update(set(register(name, [slot(v), slot(t)], 0), x) for (name, x) in zip(names, loads));
            let turned = replace(body, [[x, register(name, [slot(t), slot(v)], 0)] for (name, x) in zip(names, loads)]);
            let shuffled = seq(seq(
                update(set(row(name, I, N), swapped(name, I, 1 << K, N)) for I in 0..N) for K in 0..ilog2(N)
            ) for name in names);
            implemented(loops, seq(seq(
                reset(name, zero_like(name)) for name in names,
                tile(range(v, start + C * N, end), [unrolled(N), vectorised(1)], tile(across, [vectorised(N)], loaded)),
                shuffled,
                tile(across, [unrolled(N), vectorised(1)], tile(range(v, start + C * N, end), [vectorised(N)], turned))
            ) for C in 0..COPIES))
        };

        // A subgroup's instruction takes the place of the loops over `DEEP` terms of one small matrix. A side is
        // `[digits of the matrices, their number, the size of one, a thread's slots in one, their fields, operand]`.
        multiply_matrices: act(
            use_matrices(k, instruction @ matrix_product(a, b, c), [DEEP, DEPTH], left, right),
            loops @ serial(range(k, first, _), tile(range(i, top, _), _, tile(range(j, start, _), _, update(set(acc, _)))))
        ) => {
            let [row_digits, rows, high, row_slots, row_fields, left_operand] = left;
            let [column_digits, columns, wide, column_slots, column_fields, right_operand] = right;
            let step = new_axis(DEPTH / DEEP, depth(k));
            let down = new_axis(rows, depth(i));
            let across = new_axis(columns, depth(j));
            let totals = [
                replace(acc, [
                    [slot(i), slot(down) * row_slots + fields_of(L, row_fields)],
                    [slot(j), slot(across) * column_slots + fields_of(L, column_fields)]
                ])
                for L in 0..lanes(c)
            ];
            let result = replace(instruction, [
                [a, fragment(left_operand, i, top + down * high, k, first + step * DEEP)],
                [b, fragment(right_operand, j, start + across * wide, k, first + step * DEEP)],
                [c, vector(totals..)]
            ]);
            let one = update(set(totals[L], lane(result, L)) for L in 0..lanes(c));
            let all = tile(range(down, 0, rows), row_digits, tile(range(across, 0, columns), column_digits, one));
            implemented(loops, tile(range(step, 0, DEPTH / DEEP), [unrolled(DEPTH / DEEP), vectorised(1)], all))
        };
    }

    pub rules dot_products {
        // A sum of products becomes one of dot products, each of the terms along `k` that fit a word.
        sum_of_words: in_words(reduce_add(_, [terms..]), k @ axis(size), a: T, b, instruction @ elementwise(before, x, y)) => {
            let words = new_axis(floordiv(size + (32 / bits(T) - 1), 32 / bits(T)), depth(k));
            let step = replace(instruction, [[x, word(a, k, words): u32], [y, word(b, k, words): u32]]);
            reduce_add(summand(step, before), [if depends(term, k) { words } else { term } for term in terms])
        };
        // The first term has the lowest bits. Past the last there are zeros.
        packed_word: word(x: T, k @ axis(size), words): u32 => {
            let mut packed = u32(0);
            for I in 0..32 / bits(T) {
                packed = packed | {
                    let term = words * (32 / bits(T)) + I;
                    let is_term = if known(multiple_of(size, 32 / bits(T))) { true } else { term < size };
                    let value = select(is_term, masked(replace(x, [[k, term]]), is_term, true), 0);
                    u32(bitcast(value, unsigned(T))) << u32(I * bits(T))
                };
            }
            packed
        };
    }
}
