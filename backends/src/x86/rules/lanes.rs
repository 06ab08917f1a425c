//! Making vectors and taking them apart, as far as AVX2 and AVX-512 do it alike.

use upat_engine::shipped::upat;

upat! {
    /// For `vpshufb`: the bytes of the lanes at `places` that lie in `first..first + N`, and zeros for the others.
    fn bytes_from(places, first, size) {
        vector(
            u8(select(lo(places[I / size]) / N == first / N, (lo(places[I / size]) % N * size + I % size) % 16, 0x80))
            for I in 0..N * size
        )
    }

    pub spell spelled {
        broadcast_single: splat(x: f32) => "vbroadcastss $out, {x}:m";
        broadcast_double: splat(x: f64) => "vpbroadcastq $out, {x}:m";
        broadcast_load: splat(x @ read_at(_, _, true, _: T)) => "vpbroadcast{T} $out, {x}:m";
        broadcast: splat(x: T @ signed or unsigned or f16 or bf16) => "vmovq $out:128, {x}:64\n vpbroadcast{T} $out, $out:128";

        two_singles: vector(a: f32, b) => "vinsertps $out, {a}, {b}:m, 16";
        two_doubles: vector(a: f64, b) => "vunpcklpd $out, {a}, {b}";
        two_integers: vector(a: T @ signed or unsigned or f16 or bf16, b) => "vmovq $out, {a}:64\n vpinsr{T} $out, $out, {b}:w, 1";
        joined_words: joined(a: T<N>, b) => "vpunpcklwd $out, {a}, {b}" if N * bits(T) == 16;
        joined_double_words: joined(a: T<N>, b) => "vpunpckldq $out, {a}, {b}" if N * bits(T) == 32;
        joined_quad_words: joined(a: T<N>, b) => "vpunpcklqdq $out, {a}, {b}" if N * bits(T) == 64;

        low_lanes: low_half(x) => "{x}";
        high_lanes: high_half(x: T<N>) => "vpsrldq $out, {x}, {N * bits(T) / 16}" if N * bits(T) <= 128;

        // The type of a mask is spelled as the instruction that makes a bit of each lane.
        truth: type bool<1> => "movzx";
        lane_of_mask: lane(m: bool, I) => "{bool} $out:32, {m}\n shr $out:32, {I}\n and $out:32, 1";
        first_float: lane(v: f32 or f64, 0) => "{v}";
        float_lane: lane(v: T @ f32 or f64, I) => "vpsrldq $out, {v}, {I * bits(T) / 8}";
        integer_lane: lane(v: T, I) => "vpextr{T} $out:w, {v}, {I}";

        // Each lane comes from the 128 bits of `a` or `b` that it goes to.
        shuffle_of_one: shuffle(a: T<N>, a, places..) => "vpshufb $out, {a}, {bytes_from([i32(lo(p) % N) for p in places], 0, bits(T) / 8)}:m"
            if len(places) == N && stays_near(places);
        shuffle_of_two: shuffle(a: T<N>, b, places..) => "
            vpshufb $vector, {a}, {bytes_from([places..], 0, bits(T) / 8)}:m
            vpshufb $out, {b}, {bytes_from([places..], N, bits(T) / 8)}:m
            vorps $out, $out, $vector" if len(places) == N && stays_near(places);
    }

    fn stays_near(places) { all(lo(places[I]) % N * bits(T) / 128 == I * bits(T) / 128 for I in 0..N) }
}
