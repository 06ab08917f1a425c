//! What only AVX-512 has: mask registers, scatters, and most ops for each type.

use super::{conversions, floats, vectors};
use crate::cpu::rules as cpu;
use upat_engine::shipped::upat;
use upat_rules::lower;

upat! {
    pub op vscalef(x: T @ f32 or f64, n: T) -> T { scale(x, n) }

    /// With 16 lanes it is a lookup in a table, for which only the low 4 bits of `i` count.
    pub op vpermps(i: i32, offset: f32) -> f32 { f32(i & 15) - offset }

    fn start_of(p) { pointer(p): i64 }

    /// Whether one instruction takes elements of `T` at positions of `U`, and no lanes beyond them.
    fn fills_register() { bits(T) >= 32 && N * max(bits(T), bits(U)) >= 128 }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        scale_by_instruction: scale(x: f32 or f64, n) => vscalef(x, n);
        nibble_by_table: f32(x: signed or unsigned<16>) - C => vpermps(i32(x), C) if lo(x) >= 0 && hi(x) < 16;
        table_takes_low_bits: vpermps(vectors::vand(i: i32, 15), offset) => vpermps(i, offset);

        gather: load(p: T, at: U @ i32 or i64<N>, m, fill) => read_lanes(p, at, m, fill)
            if N > 1 && fills_register() && !known(lower::is_ramp(at));
        scatter: store(p: T, at: U @ i32 or i64<N>, v, m) => write_lanes(p, at, v, m)
            if N > 1 && fills_register() && !known(lower::is_ramp(at));
    }

    /// For `vpermi2`, in which the lanes of `b` follow a whole register.
    fn of_two(places) { vector(signed(T)(lo(p) % N + lo(p) / N * max(N, 128 / bits(T))) for p in places) }

    fn of_one(places) { vector(signed(T)(lo(p) % N) for p in places) }

    pub spell spelled {
        mask: type bool<N> => "kmovw" if N > 1;
        mask_of_truth: splat(x: bool) => "movzx eax, {x}\n neg eax\n kmovw $out, eax";
        mask_and: vectors::vand(a: bool<N>, b) => "kandw $out, {a}, {b}" if N > 1;
        mask_and_not: vectors::vandn(a: bool<N>, b) => "kandnw $out, {a}, {b}" if N > 1;
        mask_or: vectors::vor(a: bool<N>, b) => "korw $out, {a}, {b}" if N > 1;
        mask_not: vectors::vxor(a: bool<N>, true) => "knotw $out, {a}" if N > 1;
        mask_xor: vectors::vxor(a: bool<N>, b) => "kxorw $out, {a}, {b}" if N > 1;
        high_mask: high_half(m: bool<N>) => "kshiftrw $out, {m}, {N / 2}";
        joined_masks: joined(a: bool<8>, b) => "kunpckbw $out, {b}, {a}";

        compared: floats::vcmp(a: T @ float<1>, b, P) => "vcmp{T} k0, {a}, {b}:m, {P}\n kmovw $out:32, k0" if is_predicate(P);
        compared_floats: floats::vcmp(a: T @ float, b, P) => "vcmp{T} $out, {a}, {b}:mb, {P}" if is_predicate(P);
        compared_integers: floats::vcmp(a: T @ signed<N>, b, P) => "vpcmp{T} $out, {a}, {b}:mb, {P}" if N > 1 && is_predicate(P);
        compared_naturals: floats::vcmp(a: T @ unsigned<N>, b, P) => "vpcmpu{T} $out, {a}, {b}:mb, {P}" if N > 1 && is_predicate(P);

        picked_by_comparison: floats::vblend(floats::vcmp(x: U @ float<1>, y, P), a: f32 or f64, b)
            => "vcmp{U} $mask, {x}, {y}:m, {P}\n vblendmpd $out{{$mask}}, {b}, {a}";
        picked: floats::vblend(c, a: f32 or f64<1>, b) => "kmovw $mask, {c}:32\n vblendmpd $out{{$mask}}, {b}, {a}";
        blended_floats: floats::vblend(c, a: T @ f32 or f64, b) => "vblendm{T} $out{{{c}}}, {b}, {a}:mb";
        blended: floats::vblend(c, a: T<N>, b) => "vpblendm{T} $out{{{c}}}, {b}, {a}:mb" if N > 1;

        rounded: floats::vround(x: T<1>, MODE) => "vrndscale{T} $out, {x}, {x}, {MODE + 8}" if MODE < 4;
        rounded_lanes: floats::vround(x: T, MODE) => "vrndscale{T} $out, {x}:mb, {MODE + 8}" if MODE < 4;
        scaled: vscalef(x: T, n) => "vscalef{T} $out, {x}, {n}:mb";
        looked_up: vpermps(i: i32<16>, C) => "vpermps $out, {i}, {vector(f32(I - C) for I in 0..16)}";
        narrowed: conversions::vpmov(_: T<N>, x: U) => "vpmov{U}{T} $out, {x}" if N > 1 && bits(T) < bits(U);

        integer_in_lanes: splat(x @ read_at(_, _, true, _: T @ signed or unsigned or f16 or bf16)) => "vpbroadcast{T} $out, {x}:m";
        register_in_lanes: splat(x: T @ signed or unsigned or f16 or bf16) => "vpbroadcast{T} $out, {x}:w";
        high_256: high_half(x: T<N>) => "vextractf64x4 $out, {x}, 1" if N * bits(T) == 512;
        high_128: high_half(x: T<N>) => "vextractf32x4 $out, {x}, 1" if N * bits(T) == 256;
        joined_256: joined(a: T<N>, b) => "vinsertf64x4 $out, {a}:512, {b}, 1" if N * bits(T) == 256;
        joined_128: joined(a: T<N>, b) => "vinsertf32x4 $out, {a}:256, {b}, 1" if N * bits(T) == 128;
        permuted: shuffle(a: T<N>, a, places..) => "vperm{signed(T)} $out, {of_one([places..])}, {a}" if len(places) == N && N * bits(T) >= 256;
        permuted_two: shuffle(a: T<N>, b, places..) => "vpermi2{signed(T)} +{of_two([places..])}, {a}, {b}:m"
            if len(places) == N && N * bits(T) >= 256;

        // A vector that does not fill its register needs a mask with no bits past its lanes.
        short_read: read_at(_: T, address, m: bool<N>, fill) => "kandw $mask, {m}, {splat(true)}\n vmovdqu{bits(T)} +{fill}{{$mask}}, {address}"
            if is_short(m);
        short_write: write_at(_: T, address, v, m: bool<N>) => "kandw $mask, {m}, {splat(true)}\n vmovdqu{bits(T)} {address}{{$mask}}, {v}"
            if is_short(m);
        read_or_zero: read_at(_: T, address, m: bool<N>, 0) => "vmovdqu{bits(T)} $out{{{m}}}{{z}}, {address}" if is_partial(m);
        read_some: read_at(_: T, address, m: bool<N>, fill) => "vmovdqu{bits(T)} +{fill}{{{m}}}, {address}" if is_partial(m);
        write_some: write_at(_: T, address, v, m: bool<N>) => "vmovdqu{bits(T)} {address}{{{m}}}, {v}" if is_partial(m);

        gathered: read_lanes(p: T, at: U, m, fill)
            => "kmovw $mask, {m}\n vpgather{U}{signed(T)} +{fill}{{$mask}}, [{start_of(p)} + {at}*{bits(T) / 8}]";
        scattered: write_lanes(p: T, at: U, v, m)
            => "kmovw $mask, {m}\n vpscatter{U}{signed(T)} [{start_of(p)} + {at}*{bits(T) / 8}]{{$mask}}, {v}";
    }

    fn is_predicate(number) { number <= 2 || number == 4 }

    fn is_partial(m) { N > 1 && !known(lo(m) == 1) }

    fn is_short(m) { is_partial(m) && N * bits(T) < 128 }

    pub spell dot_products {
        dot_of_bytes: cpu::dot_of_bytes(total: T<N>, a, b) => "vpdpbusd +{total}, {a}, {b}:mb" if N > 1;
        dot_of_pairs: cpu::dot_of_pairs(total: T<N>, a, b) => "vpdpwssd +{total}, %{a}, {b}:mb" if N > 1;
        dot_of_bf16: cpu::dot_of_bf16(total: T<N>, a, b) => "vdpbf16ps +{total}, %{a}, {b}:mb" if N > 1;
    }
}
