//! Vectors of integers, as far as AVX2 and AVX-512 take them alike.

use crate::cpu::rules as cpu;
use upat_engine::shipped::upat;

upat! {
    pub op vpadd(a: T @ signed or unsigned, b: T) -> T { a + b }
    pub op vpsub(a: T @ signed or unsigned, b: T) -> T { a - b }
    pub op vpmull(a: T @ i16 or i32 or i64 or u16 or u32 or u64, b: T) -> T { a * b }
    pub op vpmuludq(a: u64, b: u64) -> u64 { (a & 0xffff_ffff) * (b & 0xffff_ffff) }
    pub op vpmax(a: T @ signed or unsigned, b: T) -> T { max(a, b) }
    pub op vpmin(a: T @ signed or unsigned, b: T) -> T { min(a, b) }

    pub op vand(a: T @ signed or unsigned or bool, b: T) -> T { a & b }
    pub op vandn(a: T @ signed or unsigned or bool, b: T) -> T { !a & b }
    pub op vor(a: T @ signed or unsigned or bool, b: T) -> T { a | b }
    pub op vxor(a: T @ signed or unsigned or bool, b: T) -> T { a ^ b }

    fn is_count(n) { unsigned(T)(n) < bits(T) }

    pub op vpsll(x: T @ i16 or i32 or i64 or u16 or u32 or u64, n: T) -> T { select(is_count(n), x << n, 0) }
    pub op vpsrl(x: T @ u16 or u32 or u64, n: T) -> T { select(is_count(n), x >> n, 0) }
    pub op vpsra(x: T @ i16 or i32 or i64, n: T) -> T { x >> select(is_count(n), n, bits(T) - 1) }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        vector_add: (a: signed or unsigned) + b => vpadd(a, b);
        vector_sub: (a: signed or unsigned) - b => vpsub(a, b);
        vector_neg: -(x: signed or unsigned) => vpsub(0, x);
        vector_max: max(a: signed or unsigned, b) => vpmax(a, b);
        vector_min: min(a: signed or unsigned, b) => vpmin(a, b);

        bytes_in_words: f @ (* or raw_shl or raw_shr)(a: T @ i8 or u8, b) => T(f(i32(a), i32(b)));
        vector_mul: (a: i16 or i32 or i64 or u16 or u32 or u64) * b => vpmull(a, b);
        vector_shl: raw_shl(x: i16 or i32 or i64 or u16 or u32 or u64, n) => vpsll(x, n);
        vector_shr: raw_shr(x: u16 or u32 or u64, n) => vpsrl(x, n);
        vector_sar: raw_shr(x: i16 or i32 or i64, n) => vpsra(x, n);

        vector_and_not: !(a: signed or unsigned or bool) & b => vandn(a, b);
        vector_and: (a: signed or unsigned or bool) & b => vand(a, b);
        vector_or: (a: signed or unsigned or bool) | b => vor(a, b);
        vector_xor: (a: signed or unsigned or bool) ^ b => vxor(a, b);
    }

    /// No instruction divides vectors of integers. These come before wide vectors are cut, since they make some.
    pub lower division {
        // The quotient of two words is never so near a whole number that an `f64` rounds to it.
        div_by_doubles: raw_div(a: T @ i8 or u8 or i16 or u16 or i32 or u32<N>, b) => raw_cast(f64(a) / f64(b), T) if N > 1;
        div_by_lanes: raw_div(a: i64 or u64<N>, b) => vector(raw_div(lane(a, i32(I)), lane(b, i32(I))) for I in 0..N) if N > 1;
        rem_by_div: raw_rem(a: signed or unsigned<N>, b) => a - raw_div(a, b) * b if N > 1;
    }

    pub spell spelled {
        bytes: type i8 or u8 => "b";
        words: type i16 or u16 or f16 or bf16 => "w";
        double_words: type i32 or u32 => "d";
        quad_words: type i64 or u64 => "q";

        commutative_integers: f @ vpadd(a: T<N>, b) or f @ vpmull(a: T<N>, b) => "{f:name}{T} $out, %{a}, {b}:mb" if N > 1;
        differences: vpsub(a: T<N>, b) => "vpsub{T} $out, {a}, {b}:mb" if N > 1;
        low_products: vpmuludq(a: T<N>, b) => "vpmuludq $out, %{a}, {b}:mb" if N > 1;
        signed_extremes: f @ vpmax(a: T @ signed<N>, b) or f @ vpmin(a: T @ signed<N>, b) => "{f:name}s{T} $out, %{a}, {b}:mb" if N > 1;
        extremes: f @ vpmax(a: T<N>, b) or f @ vpmin(a: T<N>, b) => "{f:name}u{T} $out, %{a}, {b}:mb" if N > 1;
        pairs: cpu::dot_of_pairs(total: T<N>, a, b) => "vpmaddwd $vector, %{a}, {b}:m\n vpaddd +{total}, +{total}, $vector" if N > 1;

        // The forms for floats exist at each level and for each register.
        long_and_not: vandn(a: i64 or u64<N>, b) => "vandnpd $out, {a}, {b}:mb" if N > 1;
        and_not: vandn(a: T<N>, b) => "vandnps $out, {a}, {b}:mb" if N > 1;
        long_bits: f @ vand(a: i64 or u64<N>, b) or f @ vor(a: i64 or u64<N>, b) or f @ vxor(a: i64 or u64<N>, b)
            => "{f:name}pd $out, %{a}, {b}:mb" if N > 1;
        bits: f @ vand(a: T<N>, b) or f @ vor(a: T<N>, b) or f @ vxor(a: T<N>, b) => "{f:name}ps $out, %{a}, {b}:mb" if N > 1;

        shifts_by_constant: f @ vpsll(x: T<N>, C) or f @ vpsrl(x: T<N>, C) or f @ vpsra(x: T<N>, C) => "{f:name}{T} $out, {x}, {C}"
            if N > 1 && C >= 0 && C < 256;
        shifts: f @ vpsll(x: T<N>, n) or f @ vpsrl(x: T<N>, n) or f @ vpsra(x: T<N>, n) => "{f:name}v{T} $out, {x}, {n}:mb" if N > 1;
    }
}
