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
            let r = held - n;
            let high = fma(fma(fma(0.00015353362, r, 0.0013398874), r, 0.009618437), r, 0.055503324);
            scale(select(x < -151.0, 0.0, fma(fma(fma(high, r, 0.24022648), r, 0.6931472), r, 1.0)), n)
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
