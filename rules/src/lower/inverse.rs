//! `asin`, `acos`, `atan` and `atan2`, as straight-line code that serves scalars and vectors alike.
//!
//! `scripts/fit_polynomials.py` prints the coefficients.

use upat_engine::shipped::upat;

upat! {
    /// `a + b x + c x^2 + d x^3 + rest x^4`
    fn four(x, a, b, c, d, rest) { fma(fma(fma(fma(rest, x, d), x, c), x, b), x, a) }
    /// `t + t^3 * series`
    fn odd_series(t, series) { fma(t * t * series, t, t) }

    /// The series of `atan(t)` in `s = t^2`, for `t` from 0 to 1.
    fn atan_series(s) {
        let high = fma(fma(fma(0.0029196008, s, -0.016363578), s, 0.043204825), s, -0.07551623);
        four(s, -0.33333153, 0.19993764, -0.14210987, 0.10665731, high)
    }
    fn atan_series_double(s) {
        let last = fma(fma(fma(1.3215141678010921e-5, s, -0.00015206050782540535), s, 0.0008308525300822186), s, -0.002883570485934786);
        let fourth = four(s, -0.029900409495915405, 0.021980710618671535, -0.013896735328897267, 0.00719384276046564, last);
        let third = four(s, -0.05253504955198675, 0.047222777503485226, -0.04219066175181543, 0.036639679039495256, fourth);
        let second = four(s, -0.09090906996394962, 0.07692279766596935, -0.06666403494990168, 0.05880524626693227, third);
        four(s, -0.33333333333333065, 0.19999999999951232, -0.14285714282561313, 0.11111111006632662, second)
    }
    /// The series of `asin(t)` in `s = t^2`, for `t` up to a half.
    fn asin_series(s) { four(s, 0.16666752, 0.07495298, 0.045470327, 0.02417981, 0.042165753) }
    fn asin_series_double(s) {
        let last = fma(fma(fma(0.03191108195556978, s, -0.01622250921051374), s, 0.019527150482530307), s, 0.006528382271924273);
        let second = four(s, 0.022371758138224902, 0.017359703378685924, 0.013885249503153623, 0.012169118140108754, last);
        four(s, 0.16666666666665408, 0.07500000000336952, 0.04464285682839905, 0.030381959133583353, second)
    }

    /// This sees the sign of a zero too.
    fn is_negative(x) { bitcast(x, signed(T)) < 0 }
    fn with_sign_of(x, size) { select(is_negative(x), -size, size) }

    /// The tangent of the angle between the point and the nearer axis. It is NaN if either is.
    fn slope(y, x) {
        let is_steep = abs(x) < abs(y);
        let quotient = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x));
        select(abs(x) == abs(y), select(x == 0.0, 0.0, 1.0), quotient)
    }
    /// The angle of the point, given the one that it has to the nearer axis.
    fn in_its_octant(y, x, angle) {
        let in_quadrant = select(abs(x) < abs(y), 1.5707963267948966 - angle, angle);
        with_sign_of(y, select(is_negative(x), 3.141592653589793 - in_quadrant, in_quadrant))
    }

    /// A sine of at most a half: `abs(x)`, or that of half the angle whose cosine is `abs(x)`.
    fn small_sine(x) { select(abs(x) <= 0.5, abs(x), sqrt(0.5 - 0.5 * abs(x))) }
    /// `angle` is that of the small sine.
    fn whole_asin(x, angle) { with_sign_of(x, select(abs(x) <= 0.5, angle, 1.5707963267948966 - 2.0 * angle)) }
    fn whole_acos(x, angle) {
        let far = select(x < 0.0, 3.141592653589793 - 2.0 * angle, 2.0 * angle);
        select(abs(x) <= 0.5, 1.5707963267948966 - with_sign_of(x, angle), far)
    }
    fn small_asin(t) { odd_series(t, asin_series(t * t)) }
    fn small_asin_double(t) { odd_series(t, asin_series_double(t * t)) }

    pub lower inverse_circular {
        #[math(default)]
        atan_as_angle: atan(x: f32 or f64) => atan2(x, 1.0);
        #[math(default)]
        atan2_f32: atan2(y: T @ f32, x) => {
            let t = slope(y, x);
            in_its_octant(y, x, odd_series(t, atan_series(t * t)))
        };
        #[math(default)]
        atan2_f64: atan2(y: T @ f64, x) => {
            let t = slope(y, x);
            in_its_octant(y, x, odd_series(t, atan_series_double(t * t)))
        };
        #[math(default)]
        asin_f32: asin(x: T @ f32) => whole_asin(x, small_asin(small_sine(x)));
        #[math(default)]
        asin_f64: asin(x: T @ f64) => whole_asin(x, small_asin_double(small_sine(x)));
        #[math(default)]
        acos_f32: acos(x: T @ f32) => whole_acos(x, small_asin(small_sine(x)));
        #[math(default)]
        acos_f64: acos(x: T @ f64) => whole_acos(x, small_asin_double(small_sine(x)));
    }
}
