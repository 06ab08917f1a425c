//! `sin`, `cos` and `tan`, as straight-line code that serves scalars and vectors alike.

use upat_engine::shipped::upat;

upat! {
    /// Rounding must not take a sine past 1.
    fn held(y) { raw_min(1.0, raw_max(-1.0, y)) }

    /// `sin(r)`, for `r` within `pi / 2` of 0.
    fn near_sin(r) {
        let s = r * r;
        held(r * fma(fma(fma(fma(fma(-2.3886587e-8, s, 2.7525255e-6), s, -0.00019840866), s, 0.008333331), s, -0.16666667), s, 1.0))
    }

    fn near_sin_double(r) {
        let s = r * r;
        let high = fma(fma(fma(2.720992679789818e-15, s, -7.642974500745477e-13), s, 1.605893906596748e-10), s, -2.505210686033672e-8);
        let low = fma(fma(fma(high, s, 2.7557319211004113e-6), s, -0.0001984126984120846), s, 0.008333333333333193);
        held(r * fma(fma(low, s, -0.16666666666666666), s, 1.0))
    }

    /// The cosine of 0 is exactly 1.
    fn even(x, cosine) { select(abs(x) < 1e-9, 1.0, cosine) }

    /// `x`, negated where the top bit of `sign` is set.
    fn flipped(x, sign) { bitcast(bitcast(x, unsigned(T)) ^ sign & 1 << bits(T) - 1, T) }

    /// `sin(x - turns * pi)`, negated where `shifted` is odd. The first parts of pi have so few digits that their
    /// products are exact.
    fn turned(x, turns, shifted) {
        let r = f32(f64(x) - f64(turns) * 3.1415926534682512 - f64(turns) * 1.2154201013012384e-10);
        flipped(near_sin(r), bitcast(shifted, u32) << 31)
    }

    fn turned_double(x, turns, shifted) {
        let r = x - turns * 3.1415926534682512 - turns * 1.2154201012607932e-10;
        flipped(near_sin_double(r - (turns * 4.044532497422333e-21 + turns * 1.69568553207378e-31)), bitcast(shifted, u64) << 63)
    }

    /// For a target whose library takes the rare large arguments. A sum with 1.5 * 2^23, or 2^52, rounds to a whole number.
    pub lower circular {
        #[math(default)]
        sin_f32: sin(x: T @ f32) => {
            let shifted = fma(x, 0.31830987, 12582912.0);
            far_sin(turned(x, shifted - 12582912.0, shifted), x)
        };
        #[math(default)]
        cos_f32: cos(x: T @ f32) => {
            let shifted = fma(x, 0.31830987, 0.5) + 12582912.0;
            far_cos(even(x, turned(x, shifted - 12582912.0 - 0.5, shifted)), x)
        };
        #[math(default)]
        sin_f64: sin(x: T @ f64) => {
            let shifted = fma(x, 0.3183098861837907, 6755399441055744.0);
            far_sin(turned_double(x, shifted - 6755399441055744.0, shifted), x)
        };
        #[math(default)]
        cos_f64: cos(x: T @ f64) => {
            let shifted = fma(x, 0.3183098861837907, 0.5) + 6755399441055744.0;
            far_cos(even(x, turned_double(x, shifted - 6755399441055744.0 - 0.5, shifted)), x)
        };
    }

    /// A sine or a cosine is least accurate near 1. There it is corrected by the other, since their squares sum to 1.
    fn corrected(own, other) {
        let excess = fma(other, other, fma(own, own, -1.0));
        select(abs(own) > 0.8, fma(own, -0.5 * excess, own), own)
    }

    pub lower tangent {
        #[math(default)]
        tan_as_quotient: tan(x: f32 or f64) => corrected(sin(x), cos(x)) / corrected(cos(x), sin(x));
    }

    fn pick(j, first, a, b, c, d, rest) {
        select(j == first, a, select(j == first + 1, b, select(j == first + 2, c, select(j == first + 3, d, rest))))
    }

    /// The binary digits of `1 / pi`, after two words of zeros.
    fn word(j) { pick(j, 2, u32(0x517c_c1b7), 0x2722_0a94, 0xfe13_abe8, 0xfa9a_6ee0, pick(j, 6, 0x6db1_4acc, 0x9e21_c820, 0xff28_b1d5, 0xef5d_e2b0, 0)) }

    fn long_word(j) {
        let last = pick(j, 18, u64(0x9e83_9cfb_c529_4975), 0x35fd_afd8_8fc6_ae84, 0x2b01_9823_7e3d_b5d5, 0xf867_de10_4d7a_1b0e, 0);
        let fourth = pick(j, 14, 0xf797_88c5_ad05_368f, 0xb69b_3f67_93e5_84db, 0xa7a3_1fb3_4f2f_f516, 0xba93_dd63_f5f2_f8bd, last);
        let third = pick(j, 10, 0x74ce_3813_5a2f_bf20, 0x9cc8_eb1c_c1a9_9cfa, 0x4e42_2fc5_defc_941d, 0x8ffc_4bff_ef02_cc07, fourth);
        let second = pick(j, 6, 0xdb92_371d_2126_e970, 0x0324_9775_04e8_c90e, 0x7f0e_f58e_5894_d39f, 0x7441_1afa_975d_a242, third);
        pick(j, 2, 0x517c_c1b7_2722_0a94, 0xfe13_abe8_fa9a_6ee0, 0x6db1_4acc_9e21_c820, 0xff28_b1d5_ef5d_e2b0, second)
    }

    fn low_half(a) { a & (1 << bits(T) / 2) - 1 }

    fn high_half(a) { a >> bits(T) / 2 }

    fn high_product(a, b) {
        let middle = high_half(a) * low_half(b) + high_half(low_half(a) * low_half(b));
        high_half(a) * high_half(b) + high_half(middle) + high_half(low_half(a) * high_half(b) + low_half(middle))
    }

    /// The word that starts `place` bits into the pair `a`, `b`, modulo the width.
    fn window(a, b, place) { a << place | b >> 1 >> !place }

    /// A signed count of `2^-bits(T)` turns and a fraction of one, as an angle. `2 * pi` is `big + small`.
    fn angle(count, fraction, big, small) {
        let near = T(count);
        let rest = T(count - raw_cast(near, signed(T))) + T(fraction) * (1.0 / (1 << bits(T)));
        fma(near, big, fma(near, small, rest * big)) * (1.0 / (1 << bits(T)))
    }

    /// An angle within `pi / 2` of 0 with the sine of `mantissa * 2^n + quarters * pi / 2`. `a` to `d` are the words
    /// of `1 / pi` from `place` on; the digits before them give only whole turns.
    fn reduced(mantissa, place, a, b, c, d, quarters, big, small) {
        let middle = window(b, c, place);
        let low = mantissa * middle + high_product(mantissa, window(c, d, place));
        let carry = select(low < mantissa * middle, 1, 0);
        let high = mantissa * window(a, b, place) + high_product(mantissa, middle) + carry + (quarters << bits(T) - 2);
        let count = (bitcast(high << 1, signed(T)) >> 1) + bitcast(low >> bits(T) - 1, signed(T));
        flipped(angle(count, bitcast(low, signed(T)), big, small), high + (1 << bits(T) - 2))
    }

    fn reduced_float(x, quarters) {
        let size = bitcast(raw_max(0.0001220703125, abs(x)), u32);
        let place = (size >> 23) - 87;
        let j = place >> 5;
        reduced(size & 0x7f_ffff | 0x80_0000, place, word(j), word(j + 1), word(j + 2), word(j + 3), quarters, 6.2831855, -1.7484555e-7)
    }

    fn reduced_double(x, quarters) {
        let size = bitcast(raw_max(7.450580596923828e-9, abs(x)), u64);
        let place = (size >> 52) - 948;
        let j = place >> 6;
        reduced(
            size & (1 << 52) - 1 | 1 << 52, place, long_word(j), long_word(j + 1), long_word(j + 2), long_word(j + 3), quarters,
            6.283185307179586, 2.4492935982947064e-16,
        )
    }

    fn odd(x, r) { select(abs(x) < 1.5, x, flipped(r, bitcast(x, unsigned(T)))) }

    /// For a target with no library: any argument is reduced in integers of its own width.
    pub lower circular_by_table {
        #[math(default)]
        sin_f32_by_table: sin(x: T @ f32) => select(abs(x) < inf, near_sin(odd(x, reduced_float(x, 0))), nan);
        #[math(default)]
        cos_f32_by_table: cos(x: T @ f32) => select(abs(x) < inf, even(x, near_sin(reduced_float(x, 1))), nan);
        #[math(default)]
        sin_f64_by_table: sin(x: T @ f64) => select(abs(x) < inf, near_sin_double(odd(x, reduced_double(x, 0))), nan);
        #[math(default)]
        cos_f64_by_table: cos(x: T @ f64) => select(abs(x) < inf, even(x, near_sin_double(reduced_double(x, 1))), nan);
    }
}
