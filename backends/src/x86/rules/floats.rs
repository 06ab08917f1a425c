//! Floats. One instruction serves scalars and vectors, with the suffix of its type.

use upat_engine::shipped::upat;

upat! {
    pub op vadd(a: T @ f32 or f64, b: T) -> T { a + b }
    pub op vsub(a: T @ f32 or f64, b: T) -> T { a - b }
    pub op vmul(a: T @ f32 or f64, b: T) -> T { a * b }
    pub op vdiv(a: T @ f32 or f64, b: T) -> T { a / b }
    pub op vmax(a: T @ f32 or f64, b: T) -> T { select(b < a, a, b) }
    pub op vmin(a: T @ f32 or f64, b: T) -> T { select(a < b, a, b) }
    pub op vsqrt(x: T @ f32 or f64) -> T { sqrt(x) }
    pub op vneg(x: T @ f32 or f64) -> T { -x }
    pub op vabs(x: T @ f32 or f64) -> T { abs(x) }
    pub op vfmadd(a: T @ f32 or f64, b: T, c: T) -> T { fma(a, b, c) }
    pub op vfnmadd(a: T @ f32 or f64, b: T, c: T) -> T { fma(-a, b, c) }
    pub op vfmsub(a: T @ f32 or f64, b: T, c: T) -> T { fma(a, b, -c) }

    pub op vround(x: T @ f32 or f64, mode: u8) -> T {
        select(mode == 0, round(x), select(mode == 1, floor(x), select(mode == 2, ceil(x), trunc(x))))
    }

    /// On integers it is `vpcmp`, which only AVX-512 has.
    pub op vcmp(a: T @ f32 or f64 or signed or unsigned, b: T, predicate: u8) -> bool {
        select(predicate == 0, a == b, select(predicate == 1, a < b, select(predicate == 2, a <= b, a != b)))
    }

    /// A blend of vectors of any type, or of two floats.
    pub op vblend(c: bool, a: T @ signed or unsigned or float, b: T) -> T { select(c, a, b) }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        float_add: (a: f32 or f64) + b => vadd(a, b);
        float_sub: (a: f32 or f64) - b => vsub(a, b);
        float_mul: (a: f32 or f64) * b => vmul(a, b);
        float_div: (a: f32 or f64) / b => vdiv(a, b);
        float_max: raw_max(a: f32 or f64, b) => vmax(a, b);
        float_min: raw_min(a: f32 or f64, b) => vmin(a, b);
        float_sqrt: sqrt(x: f32 or f64) => vsqrt(x);
        float_neg: -(x: f32 or f64) => vneg(x);
        float_abs: abs(x: f32 or f64) => vabs(x);
        less_product: fma(-(a: f32 or f64), b, c) => vfnmadd(a, b, c);
        product_less: fma(a: f32 or f64, b, -c) => vfmsub(a, b, c);
        plus_product: fma(a: f32 or f64, b, c) => vfmadd(a, b, c);

        round_to_even: round(x: f32 or f64) => vround(x, 0);
        round_down: floor(x: f32 or f64) => vround(x, 1);
        round_to_zero: trunc(x: f32 or f64) => vround(x, 3);

        compare_equal: (a: f32 or f64 or signed or unsigned) == b => vcmp(a, b, 0);
        compare_less: (a: f32 or f64 or signed or unsigned) < b => vcmp(a, b, 1);
        compare_at_most: (a: f32 or f64 or signed or unsigned) <= b => vcmp(a, b, 2);
        compare_unequal: (a: f32 or f64 or signed or unsigned) != b => vcmp(a, b, 4);
        blend: select(c, a: signed or unsigned or float, b) => vblend(c, a, b);
    }

    pub spell spelled {
        single: type f32<1> => "ss";
        double: type f64<1> => "sd";
        singles: type f32 => "ps";
        doubles: type f64 => "pd";

        // An addend that is a constant comes from memory, and a factor gives up its register.
        plus_constant: f @ vfmadd(a: T, b, c @ _C) or f @ vfnmadd(a: T, b, c @ _C) => "{f:name}213{T} +%{a}, {b}, {c}:mb";
        fused: f @ vfmadd(a: T, b, c) or f @ vfnmadd(a: T, b, c) or f @ vfmsub(a: T, b, c) => "{f:name}231{T} +{c}, %{a}, {b}:mb";
        commutative: f @ vadd(a: T, b) or f @ vmul(a: T, b) => "{f:name}{T} $out, %{a}, {b}:mb";
        binary: f @ vsub(a: T, b) or f @ vdiv(a: T, b) or f @ vmax(a: T, b) or f @ vmin(a: T, b) => "{f:name}{T} $out, {a}, {b}:mb";
        root: vsqrt(x: T<1>) => "vsqrt{T} $out, {x}, {x}";
        roots: vsqrt(x: T) => "vsqrt{T} $out, {x}:mb";
        sign_flipped: vneg(x: T) => "vxorps $out, {x}, {splat(T(-0.0))}";
        sign_cleared: vabs(x: T) => "vandnps $out, {splat(T(-0.0))}, {x}";
    }
}
