//! 16-bit floats, for a target that can only hold their bits.

use upat_engine::shipped::upat;

upat! {
    pub lower halves {
        // An f32 has more than twice their digits, so rounding its result gives what one rounding would.
        half_unary: f @ (neg or abs or exp or exp2 or log or log2 or sin or cos or tanh or erf or sqrt or floor or trunc)(
            x: T @ f16 or bf16
        ) => T(f(f32(x)));
        half_derived: f @ (log1p or expm1 or tan or asin or acos or atan or rsqrt or ceil or round)(x: T @ f16 or bf16) => T(f(f32(x)));
        half_binary: f @ (+ or - or * or / or % or max or min or pow or atan2)(a: T @ f16 or bf16, b) => T(f(f32(a), f32(b)));
        half_compare: f @ (< or <= or == or !=)(a: f16 or bf16, b) => f(f32(a), f32(b));

        widen_bf16: f32(x: bf16) => bitcast(u32(bitcast(x, u16)) << 16, f32);
        from_half: cast(x: f16 or bf16): T @ int or bool or f16 or bf16 or f64 => T(f32(x));

        round_bf16: bf16(x: f32) => {
            let bits = bitcast(x, u32);
            bitcast(u16(select(x == x, (bits + 0x7fff + (bits >> 16 & 1)) >> 16, 0x7fc0)), bf16)
        };

        // An inexact value goes to its neighbour with an odd last digit, which a second rounding cannot take for a tie.
        double_to_half: cast(x: f64): T @ f16 or bf16 => {
            let near = f32(x);
            let odd = (bitcast(near, u32) - select(abs(x) < abs(f64(near)), 1, 0)) | 1;
            T(select((f64(near) == x) | (x != x), near, bitcast(odd, f32)))
        };
        short_to_half: cast(x: i8 or u8 or i16 or u16): T @ f16 or bf16 => T(f32(x));
        long_to_half: cast(x: U @ i32 or u32 or i64 or u64): T @ f16 or bf16 => {
            let size = abs(f32(x));
            let last = U(1) << select(size < 1 << 24, 0, select(size < 1 << 37, 13, select(size < 1 << 50, 26, 40)));
            T(f32(x & -last | select(x & (last - 1) == 0, 0, last)))
        };
    }

    /// For a target that does not convert between `f16` and `f32` itself.
    #[part_of(halves)]
    pub lower f16_conversions {
        // In its new place the exponent is 112 too small. No f32 on the way is subnormal, which is slow, or 0 on some GPUs.
        widen_f16: f32(x: f16) => {
            let bits = u32(bitcast(x, u16));
            let moved = (bits & 0x7fff) << 13;
            let finite = select(moved < 0x80_0000, bitcast(f32(i32(bits & 0x3ff)) * (1.0 / (1 << 24)), u32), moved + (112 << 23));
            bitcast(select(moved < 0x0f80_0000, finite, moved | 0x7f80_0000) | (bits & 0x8000) << 16, f32)
        };
        // The last digit of 0.5 is that of a subnormal f16, so an addition rounds to it.
        round_f16: f16(x: f32) => {
            let size = bitcast(abs(x), u32);
            let normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
            let subnormal = bitcast(abs(x) + 0.5, u32) - 0x3f00_0000;
            let large = select(size <= 0x7f80_0000, 0x7c00, 0x7e00);
            let rounded = select(size < 0x3880_0000, subnormal, select(size < 0x4780_0000, normal, large));
            bitcast(u16(rounded | bitcast(x, u32) >> 16 & 0x8000), f16)
        };
    }
}
