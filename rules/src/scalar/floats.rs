//! Floats: the few identities that hold for NaN, infinities and both zeros, and the algebra that `fast` allows.

use upat_engine::shipped::upat;

upat! {
    pub rules floats {
        times_one: (x: float) * 1.0 => x;
        over_one: (x: float) / 1.0 => x;
        plus_zero: (x: float) + -0.0 or (x: float) - 0.0 => x;
        negate_twice: --(x: float) => x;
        abs_again: abs((abs or -)(x: float)) => abs(x);
        wider_first: cast(f32(x: f16 or bf16)): T @ float => T(x);
        double_first: cast(f64(x: f16 or bf16 or f32)): T @ float => T(x);

        #[math(default)]
        square: pow(x, 2.0) => x * x;

        #[math(fast)]
        times_zero: (_: float) * 0.0 => 0.0;
        #[math(fast)]
        plus_any_zero: (x: float) + 0.0 => x;
        #[math(fast)]
        minus_itself: (x: float) - x => 0.0;
        #[math(fast)]
        reciprocal: (x: f32 or f64) / C => x * (1.0 / C) if C != 0.0;
        #[math(fast)]
        gather_factors: (x: f32 or f64) * A * B => x * (A * B);
        #[math(fast)]
        gather_terms: (x: f32 or f64) + A + B => x + (A + B);
        #[math(fast)]
        log_exp: log(exp(x)) => x;
    }
}
