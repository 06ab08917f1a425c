//! Loads and stores in terms of addresses, and vectors in terms of their lanes, for a target that selects instructions.
//!
//! The target's own rules come first. They take the gathers that it has instructions for.

use upat_engine::shipped::upat;

upat! {
    /// An address as an instruction holds it. It is worked out anew at each access, which costs nothing.
    pub op place(base: i64, index: i64, scale: i64, offset: i64) -> i64 { base + index * scale + offset }

    /// Where the element `i` of a buffer of `T` lies.
    fn element(p, i) { place(pointer(p): i64, i64(i), i64(bits(T) / 8), 0) }

    fn words_at(p, i, count) { read_at(p, place(pointer(p): i64, i, 1, 0), true, vector(u32(0) for _ in 0..count)) }

    fact is_literal {
        of_constant: _C => true;
    }

    pub fact is_ramp {
        of_ramp: ramp(..) => true;
    }

    #[top_down]
    pub lower accesses {
        same_pointer: pointer(after(p, _)) => pointer(p): i64;

        // A dot product's operands are packed so. The second half starts three bytes early, so that nothing past
        // the last lane is read.
        every_fourth: load(p: T @ i8 or u8, ramp(i, 4): i64<N>, true, _)
            => T(joined(words_at(p, i, N / 2), raw_shr(words_at(p, i + (2 * N - 3), N / 2), 24))) if N >= 4;

        read_one: load(p: T, i: int<1>, m, fill) => read_at(p, element(p, i), m, fill);
        read_run_if: load(p: T, ramp(i, 1), splat(m), fill) => read_at(p, element(p, i), m, fill);
        read_run: load(p: T, ramp(i, 1), m, fill) => read_at(p, element(p, i), m, fill);
        read_by_steps: load(p, ramp(i, STEP): int<N>, m, fill)
            => vector(load(p, i + I * STEP, lane(m, i32(I)), lane(fill, i32(I))) for I in 0..N);
        read_by_lanes: load(p, at: int<N>, m, fill) => vector(load(p, lane(at, i32(I)), lane(m, i32(I)), lane(fill, i32(I))) for I in 0..N);

        write_one: store(p: T, i: int<1>, v, m) => write_at(p, element(p, i), v, m);
        write_run_if: store(p: T, ramp(i, 1), v, splat(m)) => write_at(p, element(p, i), v, m);
        write_run: store(p: T, ramp(i, 1), v, m) => write_at(p, element(p, i), v, m);
        write_by_steps: store(p, ramp(i, STEP): int<N>, v, m) => seq(store(p, i + I * STEP, lane(v, i32(I)), lane(m, i32(I))) for I in 0..N);
        write_by_lanes: store(p, at: int<N>, v, m) => seq(store(p, lane(at, i32(I)), lane(v, i32(I)), lane(m, i32(I))) for I in 0..N);
    }

    /// They leave vectors that are literals or pairs, and lanes of vectors that have 128 bits at most.
    #[top_down]
    pub lower lanes_in_registers {
        lane_of_ramp: lane(ramp(a: T, step), I) => a + step * T(I);
        lane_by_halves: lane(v: T<N>, I) => if I < N / 2 { lane(low_half(v), I) } else { lane(high_half(v), I - N / 2) }
            if N * bits(T) > 128;

        // The vectors of a tile share a broadcast.
        ramp_with_offset: ramp(a + FIRST, STEP): T<N> => a + vector(T(wrap(FIRST + I * STEP, T)) for I in 0..N);
        ramp_of_literals: ramp(a, STEP): T<N> => a + vector(T(wrap(I * STEP, T)) for I in 0..N);
        ramp_of_product: ramp(a, step): T<N> => a + step * vector(T(I) for I in 0..N);

        vector_by_halves: vector(xs..): T<N> => joined(vector(xs[..N / 2]..), vector(xs[N / 2..]..))
            if N > 2 && !known(all(is_literal(x) for x in xs));
        shuffled_truths: shuffle(a: bool, b, places..) => shuffle(select(a, i32(1), 0), select(b, i32(1), 0), places..) != 0;
    }

    /// What the ops that only such a target has mean. Each buffer is taken to lie at address 0.
    pub lower meanings {
        of_pointer: pointer(_) => 0;
        of_words: read_at(p: i8 or u8, address, true, _: u32<N>) => {
            let mut word = u32(0);
            for I in 0..4 { word = word | u32(u8(load(p, ramp(address + I, 4, N), true, 0))) << u32(8 * I); }
            word
        };
        of_read: read_at(p: T, address, m, fill: T<N>) => load(p, ramp(address / (bits(T) / 8), 1, N), m, fill);
        of_write: write_at(p, address, v: T<N>, m) => store(p, ramp(address / (bits(T) / 8), 1, N), v, m);
        of_gather: read_lanes(p, at, m, fill) => load(p, at, m, fill);
        of_scatter: write_lanes(p, at, v, m) => store(p, at, v, m);
        of_low_half: low_half(x: T<N>) => shuffle(x, x, I for I in 0..N / 2);
        of_high_half: high_half(x: T<N>) => shuffle(x, x, I for I in N / 2..N);
        of_joined: joined(a: T<N>, b) => shuffle(a, b, I for I in 0..2 * N);
    }
}
