//! Exponentials and logarithms, and what is made of them, as straight-line code that serves scalars and vectors alike.
//!
//! `scripts/fit_polynomials.py` prints the coefficients.

use upat_engine::shipped::upat;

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

    /// The bits of `x`, less those of `sqrt(0.5)`: its exponent and digits when the mantissa lies around 1.
    fn centred_bits(x) { bitcast(select(x < 1.1754944e-38, x * 8388608.0, x), i32) - 0x3f35_04f3 }

    fn exponent(x, bits) { f32(bits >> 23) - select(x < 1.1754944e-38, 23.0, 0.0) }

    fn log_of_mantissa(bits) {
        let f = bitcast((bits & 0x7f_ffff) + 0x3f35_04f3, f32) - 1.0;
        let high = fma(fma(fma(0.08734841, f, -0.14307521), f, 0.14917974), f, -0.16570508);
        fma(f * f, fma(fma(fma(fma(high, f, 0.19962072), f, -0.25001755), f, 0.3333395), f, -0.4999999), f)
    }

    fn log_or_limit(x, value) { select(0.0 < x, select(x < inf, value, x), select(x == 0.0, -inf, nan)) }

    fn with_sign_of(x, size) { bitcast(bitcast(size, unsigned(T)) | bitcast(x, unsigned(T)) & 1 << bits(T) - 1, T) }

    /// `pow(x, y)`, given `pow(abs(x), y)`.
    fn signed_power(x, y, power) {
        let is_whole = floor(y) == y;
        let signed = select(is_whole & (floor(y * 0.5) != y * 0.5), with_sign_of(x, power), power);
        let is_one = (y == 0.0) | (x == 1.0) | (x == -1.0) & (abs(y) == inf);
        select(is_one, 1.0, select((x < 0.0) & (-inf < x) & !is_whole, nan, signed))
    }

    pub lower exponential {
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
        tanh_f32: tanh(x: T @ f32) => {
            let held = raw_min(20.0, abs(x + x));
            let shifted = shifted_round(held, 1.442695);
            let power = bitcast((bitcast(shifted, u32) << 23) + 0x3f80_0000, f32);
            let e = fma(near_expm1(less_logs(held, shifted - 12582912.0)), power, power - 1.0);
            with_sign_of(x, e / (e + 2.0))
        };
        #[math(default)]
        erf_f32: erf(x: T @ f32) => {
            let s = x * x;
            let high = fma(fma(fma(7.889123e-5, s, -0.0008020842), s, 0.0051895357), s, -0.026854444);
            let small = fma(fma(fma(fma(high, s, 0.112836), s, -0.37612626), s, 0.12837917), x, x);
            let t = raw_min(4.0, abs(x)) - 1.0;
            let far = fma(fma(fma(0.00018557403, t, -0.0018261633), t, 0.009890892), t, -0.041500688);
            select(s < 1.0, small, with_sign_of(x, 1.0 - exp(fma(fma(fma(far, t, -0.8431183), t, -2.6389668), t, -1.8496056))))
        };
        // `2^(y * log2(|x|))`. The exponent needs more digits than the result has, so it is an f64.
        #[math(default)]
        pow_f32: pow(x: T @ f32, y) => {
            let size = abs(x);
            let bits = centred_bits(size);
            let whole = exponent_or_limit(size, exponent(size, bits));
            let m = f64(bitcast((bits & 0x7f_ffff) + 0x3f35_04f3, f32));
            let q = (m - 1.0) / (m + 1.0);
            let s = q * q;
            let series = (((((s * (1.0 / 13.0) + 1.0 / 11.0) * s + 1.0 / 9.0) * s + 1.0 / 7.0) * s + 0.2) * s + 1.0 / 3.0) * s + 1.0;
            let t = f64(y) * (f64(whole) + q * series * 2.8853900817779268);
            let n = raw_min(170.0, raw_max(-170.0, f32(t))) + 12582912.0 - 12582912.0;
            signed_power(x, y, scale(near_exp2(select(160.0 < abs(n), 0.0, f32(t - f64(n)))), n))
        };
    }

    /// `a + b x + c x^2 + d x^3 + rest x^4`
    fn four(x, a, b, c, d, rest) { fma(fma(fma(fma(rest, x, d), x, c), x, b), x, a) }

    fn round_double(x) { x + 6755399441055744.0 - 6755399441055744.0 }

    /// `e^(x - n * log(2)) - 1`
    fn expm1_double(x, n) {
        let r = fma(n, 4.2009150726810846e-11, fma(n, -0.6931471806019545, x));
        let high = fma(fma(2.0875294032758804e-9, r, 2.5109083743886863e-8), r, 2.7557403055541886e-7);
        let middle = four(r, 0.0013888888888962975, 0.0001984126988621598, 2.480158717170302e-5, 2.7557244096873347e-6, high);
        fma(r * r, four(r, 0.5, 0.16666666666666677, 0.041666666666666505, 0.008333333333321603, middle), r)
    }

    fn near_exp2_double(r) {
        let high = fma(fma(fma(4.434762442647065e-10, r, 7.073784038614908e-9), r, 1.0178199636686607e-7), r, 1.3215435277183983e-6);
        let middle = four(r, 0.009618129107594109, 0.001333355814677483, 0.00015403530457123795, 1.5252733492952324e-5, high);
        four(r, 1.0, 0.6931471805599453, 0.2402265069591013, 0.055504108664820084, middle)
    }

    fn centred_double(x) { bitcast(select(x < 2.2250738585072014e-308, x * (1 << 52), x), i64) - 0x3fe6_a09e_667f_3bcd }

    fn mantissa_double(bits) { bitcast((bits & (1 << 52) - 1) + 0x3fe6_a09e_667f_3bcd, f64) }

    /// Few processors convert vectors of `i64`, so the exponent becomes the low digits of 1.5 * 2^52.
    fn exponent_double(x, bits) {
        bitcast((bits >> 52) + 0x4338_0000_0000_0000, f64) - 6755399441055744.0 - select(x < 2.2250738585072014e-308, 52.0, 0.0)
    }

    /// With `q = (m - 1) / (m + 1)` and `s = q^2`, `log(m)` is `q (2 + s (2/3 + s * this))`.
    fn log_series_double(s) {
        let high = fma(fma(fma(0.11990502957015317, s, 0.11674639043607786), s, 0.1333632629769335), s, 0.1538455663890711);
        four(s, 0.3999999999999998, 0.2857142857144523, 0.2222222221750823, 0.18181818873742706, high)
    }

    /// `2 q` is `f - q f`, whose larger part is exact.
    fn log_of_double(m) {
        let f = m - 1.0;
        let q = f / (m + 1.0);
        let s = q * q;
        fma(q, fma(s, fma(s, log_series_double(s), 0.6666666666666666), -f), f)
    }

    /// The first half of the digits of `x`.
    fn top(x) { bitcast(bitcast(x, signed(T)) & -(1 << select(bits(T) == 32, 12, 27)), T) }

    /// What rounding took from `a * b`, with no need for a fused multiply-add.
    fn lost(a, b) { top(a) * top(b) - a * b + top(a) * (b - top(b)) + (a - top(a)) * top(b) + (a - top(a)) * (b - top(b)) }

    /// `2^(y * (whole + log2(m)))`, whose exponent lies within `limit` or makes it 0 or infinite. Each value on the way
    /// is a pair of a float and what it lacks, and so are the constants 2/3 and `log2(e)`.
    fn power_in_pairs(y, whole, m, q, series, third, third_low, log2e, log2e_low, limit) {
        let q_low = (m - 1.0 - q * (m + 1.0) - lost(q, m + 1.0) - q * (m - (m + 1.0 - 1.0))) / (m + 1.0);
        let s = q * q;
        let tail = s * series + third_low;
        let w = third + tail;
        let v_low = lost(s, w) + (lost(q, q) + 2.0 * q * q_low) * w + s * (third - w + tail);
        let g = 2.0 + s * w;
        let l_low = lost(q, g) + q_low * g + q * (2.0 - g + s * w + v_low);
        let k = q * g * log2e;
        let h = whole + k;
        let h_low = whole - h + k + (lost(q * g, log2e) + l_low * log2e + q * g * log2e_low);
        let held = raw_min(limit, raw_max(-limit, y * h));
        let n = floor(held + 0.5);
        scale(exp2(select(limit <= abs(held), 0.0, held - n + (lost(y, h) + y * h_low))), n)
    }

    fn exponent_or_limit(size, whole) { select(size == 0.0, -inf, select(size < inf, whole, size)) }

    /// For a target on which `f64` is slow or missing.
    pub lower pow_in_pairs {
        #[math(default)]
        pow_f32_in_pairs: pow(x: T @ f32, y) => {
            let bits = centred_bits(abs(x));
            let m = bitcast((bits & 0x7f_ffff) + 0x3f35_04f3, f32);
            let q = (m - 1.0) / (m + 1.0);
            let series = fma(fma(0.23419958, q * q, 0.28547078), q * q, 0.40000153);
            let whole = exponent_or_limit(abs(x), exponent(abs(x), bits));
            signed_power(x, y, power_in_pairs(y, whole, m, q, series, 0.6666667, -1.9868216e-8, 1.442695, 1.925963e-8, 170.0))
        };
    }

    /// The same on `f64`.
    pub lower exponential_doubles {
        #[math(default)]
        exp_f64: exp(x: f64) => {
            let held = raw_min(710.0, raw_max(-746.0, x));
            let n = round_double(held * 1.4426950408889634);
            scale(select(x < -746.0, 0.0, expm1_double(held, n) + 1.0), n)
        };
        #[math(default)]
        exp2_f64: exp2(x: f64) => {
            let held = raw_min(1025.0, raw_max(-1076.0, x));
            scale(select(x < -1076.0, 0.0, near_exp2_double(held - round_double(held))), round_double(held))
        };
        #[math(default)]
        log_f64: log(x: f64) => {
            let bits = centred_double(x);
            let n = exponent_double(x, bits);
            log_or_limit(x, fma(n, 0.6931471806019545, fma(n, -4.2009150726810846e-11, log_of_double(mantissa_double(bits)))))
        };
        #[math(default)]
        log2_f64: log2(x: f64) => {
            let bits = centred_double(x);
            log_or_limit(x, fma(log_of_double(mantissa_double(bits)), 1.4426950408889634, exponent_double(x, bits)))
        };
        #[math(default)]
        tanh_f64: tanh(x: T @ f64) => {
            let held = raw_min(40.0, abs(x + x));
            let shifted = fma(held, 1.4426950408889634, 6755399441055744.0);
            let power = bitcast((bitcast(shifted, u64) << 52) + 0x3ff0_0000_0000_0000, f64);
            let e = fma(expm1_double(held, shifted - 6755399441055744.0), power, power - 1.0);
            with_sign_of(x, e / (e + 2.0))
        };
        #[math(default)]
        erf_f64: erf(x: T @ f64) => {
            let s = x * x;
            let high = fma(fma(fma(-7.801155675589434e-10, s, 1.3722956847442788e-8), s, -1.6209170995090375e-7), s, 1.6447516972481062e-6);
            let middle = four(s, 0.005223977607420333, -0.0008548325989561954, 0.0001205529531686396, -1.4924744600305055e-5, high);
            let small = four(s, 0.12837916709551256, -0.3761263890318355, 0.11283791670945251, -0.026866170643275792, middle);
            let t = raw_min(6.0, abs(x)) - 1.0;
            let last = fma(-4.86053285880606e-12, t, 1.1923967182641743e-10);
            let fourth = four(t, 5.798489858125111e-8, -3.337934518978811e-8, 8.515112076230454e-9, -1.318369027599902e-9, last);
            let third = four(t, -2.7198996361330558e-5, 9.671416696781492e-6, -2.1319880864558463e-6, 2.0485428772464735e-7, fourth);
            let second = four(t, 0.010033825179015887, -0.001977901215109093, 0.0002373164315872557, 2.629633716165356e-5, third);
            let far = four(t, -1.8496055099332482, -2.6389675142347757, -0.8431072563594149, -0.041561098025065475, second);
            select(s < 1.0, fma(small, x, x), with_sign_of(x, 1.0 - exp(far)))
        };
        #[math(default)]
        pow_f64: pow(x: T @ f64, y) => {
            let bits = centred_double(abs(x));
            let m = mantissa_double(bits);
            let q = (m - 1.0) / (m + 1.0);
            signed_power(x, y, power_in_pairs(
                y, exponent_or_limit(abs(x), exponent_double(abs(x), bits)), m, q, log_series_double(q * q),
                0.6666666666666666, 3.700743415417188e-17, (1.4426950408889634: f64), 2.0355273740931033e-17, 1100.0,
            ))
        };
        #[math(default)]
        scale_f64: scale(x: f64, n) => {
            let whole = bitcast(n + 6755399441055744.0, u64) - 0x4338_0000_0000_0000 + 2046;
            x * bitcast(whole >> 1 << 52, f64) * bitcast((whole - (whole >> 1)) << 52, f64)
        };
    }

    /// `2^n (e + 1) - 1`. The power is halved so that it cannot overflow, which a tiny `x` would not survive.
    fn scaled_less_one(x, e, n) {
        let half = scale(select(x == x, 0.5, x), n);
        select(abs(x) < 1e-17, x, fma(e, half, half - 0.5) * 2.0)
    }

    /// `log(1 + x)` and `exp(x) - 1`, with all their digits near 0.
    pub lower near_zero {
        // The quotient gives back what rounding took from the sum.
        #[math(default)]
        log1p_corrected: log1p(x: f32 or f64) => {
            let sum = 1.0 + x;
            let taken = select((0.0 < sum) & (sum < 1e30), (x - (sum - 1.0)) / sum, 0.0);
            select(sum == 1.0, x, log(sum) + taken)
        };
        #[math(default)]
        expm1_f32: expm1(x: f32) => {
            let held = raw_min(89.0, raw_max(-20.0, x));
            let n = floor(fma(held, 1.442695, 0.5));
            scaled_less_one(x, near_expm1(less_logs(held, n)), n)
        };
        #[math(default)]
        expm1_f64: expm1(x: f64) => {
            let held = raw_min(710.0, raw_max(-40.0, x));
            let n = floor(fma(held, 1.4426950408889634, 0.5));
            scaled_less_one(x, expm1_double(held, n), n)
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
