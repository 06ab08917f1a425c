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

    /// A thread's part of one operand, for the matrix `number` along `i`, and the `step` along `k`. It is read in runs
    /// of `run` neighbouring terms, from memory or from registers. `slots` says how a lane's register is numbered.
    fn fragment(layout, i, start, number, k, first, step) {
        let [read, rows, terms, count, run, slots, _] = layout;
        let [row_slots, row_fields, term_slots, term_fields] = slots;
        let runs = [
            replace(read, [
                [slot(i), slot(number) * row_slots + fields_of(R, row_fields)],
                [slot(k), slot(step) * term_slots + fields_of(R, term_fields)],
                [i, start + coordinate(rows, run * R)],
                [k, ramp(first + coordinate(terms, run * R), 1, run)]
            ])
            for R in 0..count / run
        ];
        vector(if run == 1 { runs[L] } else { lane(runs[L / run], L % run) } for L in 0..count)
    }

    /// The same by one `load_matrices`, which serves so many neighbouring matrices `together`. Each word of a thread's
    /// part comes from one of its matrices, and eight threads say where that lies.
    fn loaded_fragment(layout, i, start, size, number, k, first) {
        let [load(buffer, at, _, _), [_, row_fields], [_, term_fields], count, run, _, [together, turned]] = layout;
        let words = count / run;
        let own = floormod(slot(number), together);
        let matrix = floormod(floordiv(thread(), 8), words * together);
        let first_lane = floormod(matrix, words) * run;
        let line = floormod(thread(), 8);
        let row = start + (floordiv(matrix, words) - own) * size + fields_of(first_lane, row_fields) + line * (1 - turned);
        let term = first + fields_of(first_lane, term_fields) + line * turned;
        let all = load_matrices(buffer, replace(at, [[i, row], [k, term]]), words * together, if turned == 1 { true } else { false });
        if together == 1 { all } else { vector(lane(all, own * count + L) for L in 0..count) }
    }

    fn operand(layout, i, top, size, number, k, first, step) {
        let [_, _, _, _, _, _, [together, _]] = layout;
        if together == 0 {
            fragment(layout, i, top + number * size, number, k, first, step)
        } else {
            loaded_fragment(layout, i, top + number * size, size, number, k, first)
        }
    }

    /// Of two registers, an even thread gives its second for the first of its odd neighbour.
    fn traded(total, i, row, j, column) {
        let low = replace(total, [[slot(i), row], [slot(j), column]]);
        let high = replace(total, [[slot(i), row], [slot(j), column + 2]]);
        let is_even = floormod(thread(), 2) < 1;
        let got = exchange(select(is_even, high, low), 1);
        now(update(set(low, select(is_even, low, got)), set(high, select(is_even, got, high))))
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
                [a, operand(left_operand, i, top, high, down, k, first + step * DEEP, step)],
                [b, operand(right_operand, j, start, wide, across, k, first + step * DEEP, step)],
                [c, vector(totals..)]
            ]);
            let one = now(update(set(totals[L], lane(result, L)) for L in 0..lanes(c)));
            let all = tile(range(down, 0, rows), row_digits, tile(range(across, 0, columns), column_digits, one));
            implemented(loops, tile(range(step, 0, DEPTH / DEEP), [unrolled(DEPTH / DEEP), vectorised(1)], all))
        };

        // A thread has two neighbouring totals of each of two matrices, and trades them for four of one. Then the
        // stores of four threads fill a sector, though their elements have 16 bits.
        paired_columns: act(
            pair_columns(j, digits, ROWS, COLUMNS),
            seq(summing @ fold([state(total, _, _, _)], _), tile(rows @ range(i, ..), row_digits, tile(columns @ range(j, ..), _, finish)))
        ) => {
            let trades = seq(seq(traded(total, i, R, j, C / 2 * 4 + C % 2) for C in 0..COLUMNS / 2) for R in 0..ROWS);
            seq(summing, implemented(seq(), trades), tile(rows, row_digits, tile(columns, digits, finish)))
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
