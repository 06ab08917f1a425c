//! The transcendental functions on `f32`, as straight-line code that serves scalars and vectors alike.
//!
//! `scripts/fit_polynomials.py` prints the coefficients.

use upat_engine::upat;

upat! {
    /// `x * by`, rounded to a whole number and left in the low digits of 1.5 * 2^23.
    fn shifted_round(x, by) { fma(x, by, 12582912.0) }

    /// `x - n * log(2)`. The first part of the constant has so few digits that its product is exact.
    fn less_logs(x, n) { fma(n, 2.1219444e-4, fma(n, -0.693359375, x)) }

    /// `e^r - 1`, for `r` within `log(2) / 2` of 0.
    fn near_expm1(r) {
        let q = fma(fma(fma(fma(0.001388251, r, 0.00836658), r, 0.0416672), r, 0.16666543), r, 0.49999997);
        fma(r * r, q, r)
    }

    /// `2^r`, for `r` within a half of 0.
    fn near_exp2(r) {
        let high = fma(fma(fma(0.00015353362, r, 0.0013398874), r, 0.009618437), r, 0.055503324);
        fma(fma(fma(high, r, 0.24022648), r, 0.6931472), r, 1.0)
    }

    /// `sin(x - turns * pi)`, negated where `shifted` is odd. The first part of pi has so few digits that its product
    /// is exact.
    fn turned_sin(x, turns, shifted) {
        let r = f32(f64(x) - f64(turns) * 3.1415926534682512 - f64(turns) * 1.2154201013012384e-10);
        let s = r * r;
        let series = fma(fma(fma(fma(-2.3886587e-8, s, 2.7525255e-6), s, -0.00019840866), s, 0.008333331), s, -0.16666667);
        bitcast(bitcast(r * fma(series, s, 1.0), u32) ^ bitcast(shifted, u32) << 31, f32)
    }

    /// The bits of `x`, less those of `sqrt(0.5)`: its exponent and digits when the mantissa lies around 1.
    fn centred_bits(x) { bitcast(select(x < 1.1754944e-38, x * 8388608.0, x), i32) - 0x3f35_04f3 }

    fn exponent(x, bits) { f32(bits >> 23) - select(x < 1.1754944e-38, 23.0, 0.0) }

    fn log_of_mantissa(bits) {
        let f = bitcast((bits & 0x7f_ffff) + 0x3f35_04f3, f32) - 1.0;
        let high = fma(fma(fma(0.08734841, f, -0.14307521), f, 0.14917974), f, -0.16570508);
        fma(f * f, fma(fma(fma(fma(high, f, 0.19962072), f, -0.25001755), f, 0.3333395), f, -0.4999999), f)
    }

    fn log_or_limit(x, value) { select(0.0 < x, select(x < inf, value, x), select(x == 0.0, -inf, nan)) }

    fn with_sign_of(x, size) { bitcast(bitcast(size, u32) | bitcast(x, u32) & 0x8000_0000, f32) }

    pub lower math {
        // A result that rounds to 0 is made from 0, since an underflow is slow on some processors.
        #[math(default)]
        exp_f32: exp(x: f32) => {
            let held = raw_min(89.0, raw_max(-104.0, x));
            let n = shifted_round(held, 1.442695) - 12582912.0;
            scale(select(x < -104.0, 0.0, near_expm1(less_logs(held, n)) + 1.0), n)
        };
        #[math(default)]
        exp2_f32: exp2(x: f32) => {
            let held = raw_min(129.0, raw_max(-151.0, x));
            let n = held + 12582912.0 - 12582912.0;
            scale(select(x < -151.0, 0.0, near_exp2(held - n)), n)
        };
        #[math(default)]
        log_f32: log(x: f32) => {
            let bits = centred_bits(x);
            let n = exponent(x, bits);
            log_or_limit(x, fma(n, 0.693359375, fma(n, -2.1219444e-4, log_of_mantissa(bits))))
        };
        #[math(default)]
        log2_f32: log2(x: f32) => {
            let bits = centred_bits(x);
            log_or_limit(x, fma(log_of_mantissa(bits), 1.442695, exponent(x, bits)))
        };
        // With e = exp(2|x|) - 1 it is e / (e + 2), which loses nothing near 0.
        #[math(default)]
        tanh_f32: tanh(x: f32) => {
            let held = raw_min(20.0, abs(x + x));
            let shifted = shifted_round(held, 1.442695);
            let power = bitcast((bitcast(shifted, u32) << 23) + 0x3f80_0000, f32);
            let e = fma(near_expm1(less_logs(held, shifted - 12582912.0)), power, power - 1.0);
            with_sign_of(x, e / (e + 2.0))
        };
        #[math(default)]
        sin_f32: sin(x: f32) => {
            let shifted = shifted_round(x, 0.31830987);
            far_sin(turned_sin(x, shifted - 12582912.0, shifted), x)
        };
        #[math(default)]
        cos_f32: cos(x: f32) => {
            let shifted = fma(x, 0.31830987, 0.5) + 12582912.0;
            far_cos(turned_sin(x, shifted - 12582912.0 - 0.5, shifted), x)
        };
        #[math(default)]
        erf_f32: erf(x: f32) => {
            let s = x * x;
            let high = fma(fma(fma(7.889123e-5, s, -0.0008020842), s, 0.0051895357), s, -0.026854444);
            let small = fma(fma(fma(fma(high, s, 0.112836), s, -0.37612626), s, 0.12837917), x, x);
            let t = raw_min(4.0, abs(x)) - 1.0;
            let far = fma(fma(fma(0.00018557403, t, -0.0018261633), t, 0.009890892), t, -0.041500688);
            select(s < 1.0, small, with_sign_of(x, 1.0 - exp(fma(fma(fma(far, t, -0.8431183), t, -2.6389668), t, -1.8496056))))
        };
        // `2^(y * log2(|x|))`. The exponent needs more digits than the result has, so it is an f64.
        #[math(default)]
        pow_f32: pow(x: f32, y) => {
            let size = abs(x);
            let bits = centred_bits(size);
            let whole = select(size == 0.0, -inf, select(size < inf, exponent(size, bits), size));
            let m = f64(bitcast((bits & 0x7f_ffff) + 0x3f35_04f3, f32));
            let q = (m - 1.0) / (m + 1.0);
            let s = q * q;
            let series = (((((s * (1.0 / 13.0) + 1.0 / 11.0) * s + 1.0 / 9.0) * s + 1.0 / 7.0) * s + 0.2) * s + 1.0 / 3.0) * s + 1.0;
            let t = f64(y) * (f64(whole) + q * series * 2.8853900817779268);
            let n = raw_min(170.0, raw_max(-170.0, f32(t))) + 12582912.0 - 12582912.0;
            let power = scale(near_exp2(select(160.0 < abs(n), 0.0, f32(t - f64(n)))), n);
            let is_whole = floor(y) == y;
            let signed = select(is_whole & (floor(y * 0.5) != y * 0.5), with_sign_of(x, power), power);
            let is_one = (y == 0.0) | (x == 1.0) | (x == -1.0) & (abs(y) == inf);
            select(is_one, 1.0, select((x < 0.0) & (size < inf) & !is_whole, nan, signed))
        };
    }

    /// For a target that cannot scale by a power of two in one step.
    pub lower scaling {
        // Two factors reach past the exponents that one can have.
        #[math(default)]
        scale_in_halves: scale(x: f32, n) => {
            let whole = bitcast(n + 12582912.0, i32) - 0x4b40_0000;
            let half = whole >> 1;
            x * bitcast((half + 127) << 23, f32) * bitcast((whole - half + 127) << 23, f32)
        };
    }
}
