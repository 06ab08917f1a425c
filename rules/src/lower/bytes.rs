//! 8-bit floats, in terms of the bits of an `f32`.

use upat_engine::shipped::upat;

upat! {
    /// The magnitude of `x` with so many bits of fraction, and an exponent whose bias is smaller by `shift`.
    fn rounded_bits(x, fraction, shift) {
        let size = bitcast(abs(x), u32);
        (size - (shift << 23) + ((1 << 22 - fraction) - 1) + (size >> 23 - fraction & 1)) >> 23 - fraction
    }

    fn with_sign_of(x, magnitude) { u8(magnitude | bitcast(x, u32) >> 24 & 0x80) }

    /// An inexact value goes to its neighbour with an odd last digit, which a second rounding cannot take for a tie.
    fn odd_single(x) {
        let near = f32(x);
        let odd = (bitcast(near, u32) - select(abs(x) < abs(f64(near)), 1, 0)) | 1;
        select((f64(near) == x) | (x != x), near, bitcast(odd, f32))
    }

    pub lower bytes {
        byte_of_half: f @ (to_e4m3 or to_e5m2)(x: f16 or bf16) => f(f32(x));
        byte_of_double: f @ (to_e4m3 or to_e5m2)(x: f64) => f(odd_single(x));

        // The last digit of the number that is added is that of a subnormal result, so the addition rounds to it.
        round_e4m3: to_e4m3(x: f32) => {
            let subnormal = bitcast(abs(x) + 16384.0, u32) - 0x4680_0000;
            with_sign_of(x, select(bitcast(abs(x), u32) < 0x3c80_0000, subnormal, min(rounded_bits(x, 3, 120), 0x7f)))
        };
        round_e5m2: to_e5m2(x: f32) => {
            let size = bitcast(abs(x), u32);
            let subnormal = bitcast(abs(x) + 128.0, u32) - 0x4300_0000;
            let large = select(size <= 0x7f80_0000, min(rounded_bits(x, 2, 112), 0x7c), 0x7e);
            with_sign_of(x, select(size < 0x3880_0000, subnormal, large))
        };

        widen_e4m3: from_e4m3(byte) => {
            let size = u32(byte) & 0x7f;
            let finite = select(size < 8, bitcast(f32(i32(size)) * (1.0 / 512), u32), (size << 20) + (120 << 23));
            bitcast(select(size == 0x7f, 0x7fc0_0000, finite) | (u32(byte) & 0x80) << 24, f32)
        };
        widen_e5m2: from_e5m2(byte) => f32(bitcast(u16(byte) << 8, f16));
    }
}
