//! What AVX2 does in its own way, or lacks. A mask is a vector with 32 bits for each lane, all ones or all zeros.

use super::{conversions, floats, vectors};
use upat_engine::shipped::upat;
use upat_rules::lower;

upat! {
    pub op vpcmpgt(a: T @ i32 or i64, b: T) -> bool { b < a }
    pub op vpcmpeq(a: T @ i32 or i64 or u32 or u64, b: T) -> bool { a == b }

    fn start_of(p) { pointer(p): i64 }

    fn top_bit() { 1 << bits(T) - 1 }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        compare_in_words: f @ (< or ==)(a: i8 or u8 or i16 or u16, b) => f(i32(a), i32(b));
        less_as_signed: (a: T @ u32 or u64) < b => signed(T)(a ^ top_bit()) < signed(T)(b ^ top_bit());
        lanes_less: (a: i32 or i64) < b => vpcmpgt(b, a);
        lanes_equal: (a: i32 or i64 or u32 or u64) == b => vpcmpeq(a, b);
        at_most_by_less: (a: signed or unsigned) <= b => !(b < a);
        unequal_by_equal: (a: signed or unsigned) != b => !(a == b);
        long_max: max(a: i64 or u64, b) => select(a < b, b, a);
        long_min: min(a: i64 or u64, b) => select(a < b, a, b);

        long_mul_as_unsigned: (a: i64) * b => i64(u64(a) * u64(b));
        long_mul: (a: u64) * b
            => vectors::vpmuludq(a, b) + raw_shl(u64(vectors::vpmuludq(raw_shr(a, 32), b)) + vectors::vpmuludq(a, raw_shr(b, 32)), 32);
        short_shl: raw_shl(x: i16 or u16, C) => vectors::vpsll(x, C);
        short_shr: raw_shr(x: u16, C) => vectors::vpsrl(x, C);
        short_sar: raw_shr(x: i16, C) => vectors::vpsra(x, C);
        shift_in_words: f @ (raw_shl or raw_shr)(x: T @ i16 or u16, n) => T(f(i32(x), i32(n)));
        // The bits of a negative number are flipped for the shift.
        long_sar: raw_shr(x: i64, n) => {
            let sign = select(x < 0, i64(-1), 0);
            i64(raw_shr(u64(x ^ sign), u64(n))) ^ sign
        };

        small_to_float: cast(x: u32 or i64 or u64): T @ f32 or f64 => T(i32(x)) if lo(x) >= min(i32) && hi(x) <= max(i32);
        natural_to_float: cast(x: u32<1>): T @ f32 or f64 => T(i64(x));
        natural_to_single: f32(x: u32) => f32(i32(raw_shr(x, 16))) * 65536.0 + f32(i32(x & 0xffff));
        // The bits of 2^52, whose last digits count in ones.
        natural_to_double: f64(x: u32) => bitcast(u64(x) | 0x4330_0000_0000_0000, f64) - 4503599627370496.0;
        // A half that is odd if the whole was rounds as the whole does.
        long_natural_to_float: cast(x: u64): T @ f32 or f64 => {
            let is_large = i64(x) < 0;
            let near = T(i64(select(is_large, raw_shr(x, 1) | x & 1, x)));
            select(is_large, near + near, near)
        };
        float_to_natural: raw_cast(x: f32 or f64): T @ u32 or u64 => {
            let is_large = top_bit() <= x;
            T(raw_cast(select(is_large, x - top_bit(), x), signed(T))) ^ select(is_large, T(top_bit()), 0)
        };
        longs_by_lanes: f @ cast(x: i64<N>): f32 or f64 or f @ raw_cast(x: float<N>): i64 => vector(f(lane(x, i32(I))) for I in 0..N) if N > 1;

        // Only lanes of 32 bits or more have masks of their own, and only in whole registers.
        read_lane_by_lane: read_at(p: T, lower::place(base, i, scale, OFFSET: i64), m: bool<N>, fill) => vector(
            read_at(p, lower::place(base, i, scale, OFFSET + I * bits(T) / 8), lane(m, i32(I)), lane(fill, i32(I))) for I in 0..N
        ) if is_partial(m) && !fills_register();
        write_lane_by_lane: write_at(p: T, lower::place(base, i, scale, OFFSET: i64), v, m: bool<N>) => seq(
            write_at(p, lower::place(base, i, scale, OFFSET + I * bits(T) / 8), lane(v, i32(I)), lane(m, i32(I))) for I in 0..N
        ) if is_partial(m) && !fills_register();
        gather_words: load(p: T, at: i32<N>, m, fill) => read_lanes(p, at, m, fill) if bits(T) == 32 && N >= 4 && !known(lower::is_ramp(at));
    }

    fn fills_register() { bits(T) >= 32 && N * bits(T) >= 128 }

    fn is_predicate(number) { number <= 2 || number == 4 }

    fn is_partial(m) { N > 1 && !known(lo(m) == 1) }

    /// For `vpshufb`: the low `to` bytes of each `from`. Those of the upper 128 bits go to the places after the lower's.
    fn narrowing(from, to) {
        vector(u8(narrowed_byte(I % 16 - I / 16 * (16 * to / from), from, to)) for I in 0..32)
    }

    fn narrowed_byte(place, from, to) { select(place >= 0 && place < 16 * to / from, place / to * from + place % to, 0x80) }

    /// For `vpermd`: the words of the lanes at `places`, with the sign set for those of the second vector.
    fn words_at(places, size) {
        vector(u32(lo(places[I / size]) % N * size + I % size + (lo(places[I / size]) / N << 31)) for I in 0..8)
    }

    pub spell spelled {
        mask: type bool<N> => "vmovmskps" if N > 1;
        mask_of_truth: splat(x: bool) => "movzx eax, {x}\n neg eax\n vmovd $out:128, eax\n vpbroadcastd $out, $out:128";
        high_mask: high_half(m: bool<8>) => "vextractf128 $out, {m}, 1";
        joined_masks: joined(a: bool<4>, b) => "vinsertf128 $out, {a}:256, {b}, 1";

        compared: floats::vcmp(a: T @ float<1>, b, P) => "vcmp{T} $vector, {a}, {b}:m, {P}\n vmovd $out:32, $vector\n and $out:32, 1"
            if is_predicate(P);
        compared_singles: floats::vcmp(a: f32, b, P) => "vcmpps $out, {a}, {b}:m, {P}" if is_predicate(P);
        compared_doubles: floats::vcmp(a: f64, b, P) => "
            vcmppd $vector, {a}, {b}:m, {P}
            vextractf128 $out, $vector:256, 1
            vshufps $out, $vector:128, $out, 0x88" if is_predicate(P);
        compared_words: f @ vpcmpgt(a: i32<N>, b) or f @ vpcmpeq(a: i32 or u32<N>, b) => "{f:name}d $out, {a}, {b}:m" if N > 1;
        compared_longs: f @ vpcmpgt(a: i64<N>, b) or f @ vpcmpeq(a: i64 or u64<N>, b) => "
            {f:name}q $vector, {a}, {b}:m
            vextractf128 $out, $vector:256, 1
            vshufps $out, $vector:128, $out, 0x88" if N > 1;

        picked_by_comparison: floats::vblend(floats::vcmp(x: T @ float<1>, y, P), a: T, b)
            => "vcmp{T} $vector, {x}, {y}:m, {P}\n vblendvps $out, {b}, {a}, $vector";
        picked: floats::vblend(c, a: f32 or f64<1>, b) => "movzx eax, {c}\n neg rax\n vmovq $vector, rax\n vblendvps $out, {b}, {a}, $vector";
        blended_words: floats::vblend(c, a: T<N>, b) => "vblendvps $out, {b}, {a}:m, {c}" if N > 1 && bits(T) == 32;
        blended_longs: floats::vblend(c, a: T<N>, b) => "vpmovsxdq $vector, {c}\n vblendvps $out, {b}, {a}:m, $vector" if N > 1 && bits(T) == 64;
        blended_shorts: floats::vblend(c, a: T<N>, b) => "
            vextractf128 $out, {c}:256, 1
            vpackssdw $out, {c}:128, $out
            vpblendvb $out, {b}, {a}, $out" if N > 1 && bits(T) == 16;
        blended_bytes: floats::vblend(c, a: T<N>, b) => "
            vextractf128 $out, {c}:256, 1
            vpackssdw $out, {c}:128, $out
            vpacksswb $out, $out, $out
            vpblendvb $out, {b}, {a}, $out" if N > 1;

        rounded: floats::vround(x: T<1>, MODE) => "vround{T} $out, {x}, {x}, {MODE + 8}" if MODE < 4;
        rounded_lanes: floats::vround(x: T, MODE) => "vround{T} $out, {x}:m, {MODE + 8}" if MODE < 4;
        narrowed: conversions::vpmov(_: T<N>, x: U) => "
            vpshufb $vector, {x}:256, {narrowing(bits(U) / 8, bits(T) / 8)}:m
            vextractf128 $out, $vector, 1
            vorps $out, $out, $vector:128" if N > 1 && bits(T) < bits(U);

        high_128: high_half(x: T<N>) => "vextractf128 $out, {x}, 1" if N * bits(T) == 256;
        joined_128: joined(a: T<N>, b) => "vinsertf128 $out, {a}:256, {b}, 1" if N * bits(T) == 128;
        halves_picked: shuffle(a: T<N>, b, places..) => "vperm2f128 $out, {a}, {b}:m, {(lo(places[0]) + 16 * lo(places[N / 2])) * 2 / N}"
            if crosses_halves(places) && all(lo(places[I]) == lo(places[I / (N / 2) * (N / 2)]) / (N / 2) * (N / 2) + I % (N / 2) for I in 0..N);
        pairs_picked: shuffle(a: T<8>, b, places..)
            => "vshufps $out, {a}, {b}:m, {picks(places, 2)}" if picks_pairs(places, 2, 4);
        pairs_picked_and_sorted: shuffle(a: T<8>, b, places..)
            => "vshufps $out, {a}, {b}:m, {picks(places, 4)}\n vpermpd $out, $out, 0xd8" if picks_pairs(places, 4, 2);
        permuted: shuffle(a: T<N>, a, places..) => "vpermd $out, {words_at([places..], 8 / N)}, {a}" if crosses_halves(places);
        permuted_two: shuffle(a: T<N>, b, places..) => "
            vpermd $vector, {words_at([places..], 8 / N)}, {a}
            vpermd $out, {words_at([places..], 8 / N)}, {b}
            vblendvps $out, $vector, $out, {words_at([places..], 8 / N)}" if crosses_halves(places);

        read_words_or_zero: read_at(_: T, address, m: bool<N>, 0) => "vmaskmovps $out, {m}, {address}" if is_partial(m) && bits(T) == 32;
        read_words: read_at(_: T, address, m: bool<N>, fill) => "vmaskmovps $vector, {m}, {address}\n vblendvps $out, {fill}, $vector, {m}"
            if is_partial(m) && bits(T) == 32;
        read_longs: read_at(_, address, m: bool<N>, fill) => "
            vpmovsxdq $vector, {m}
            vmaskmovpd $out, $vector, {address}
            vblendvps $out, {fill}, $out, $vector" if is_partial(m);
        write_words: write_at(_: T, address, v, m: bool<N>) => "vmaskmovps {address}, {m}, {v}" if is_partial(m) && bits(T) == 32;
        write_longs: write_at(_, address, v, m: bool<N>) => "vpmovsxdq $vector, {m}\n vmaskmovpd {address}, $vector, {v}" if is_partial(m);
        gathered: read_lanes(p, at, m, fill) => "vmovaps $vector, {m}\n vpgatherdd +{fill}, [{start_of(p)} + {at}*4], $vector";
    }

    /// For `vshufps`: where in their halves the first two lanes lie, and the two from `second` on.
    fn picks(places, second) {
        lo(places[0]) % 4 + lo(places[1]) % 4 * 4 + lo(places[second]) % 4 * 16 + lo(places[second + 1]) % 4 * 64
    }

    /// Whether one bit of a lane's number says which vector it comes from, and another which half, alike in both halves.
    fn picks_pairs(places, of_vector, of_half) {
        len(places) == 8 && bits(T) == 32
            && all(lo(places[I]) == I / of_vector % 2 * 8 + I / of_half % 2 * 4 + lo(places[I & !of_half]) % 4 for I in 0..8)
    }

    fn crosses_halves(places) {
        len(places) == N && N * bits(T) == 256 && any(lo(places[I]) % N / (N / 2) != I / (N / 2) for I in 0..N)
    }
}
