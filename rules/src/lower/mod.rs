//! Expansions of the ops that targets lack. A target picks the sets that it needs.

mod accesses;
mod bits;
mod bytes;
mod circular;
mod exponential;
mod halves;
mod integers;
mod inverse;
mod threefry;
mod wide;

pub use accesses::{accesses, is_ramp, lanes_in_registers, meanings, place};
pub use circular::{circular, circular_by_table, tangent};
pub use exponential::{exponential, exponential_doubles, near_zero, pow_in_pairs, scaling};
pub use halves::f16_conversions;
pub use inverse::inverse_circular;
use upat_engine::RuleSet;
use upat_engine::shipped::upat;
pub use wide::{halves_of, in_halves};

upat! {
    /// Floats, truths and casts, down to what a machine does.
    pub lower values {
        drop_rounded: rounded(x) => x;

        // `raw_max` gives its second operand if either is NaN.
        max_constant: max(x: float, C) => raw_max(C, x) if C == C;
        min_constant: min(x: float, C) => raw_min(C, x) if C == C;
        max_float: max(a: float, b) => select(b == b, raw_max(b, a), b);
        min_float: min(a: float, b) => select(b == b, raw_min(b, a), b);

        reciprocal_root: rsqrt(x: f32 or f64) => 1.0 / sqrt(x);
        ceil_by_floor: ceil(x: f32 or f64) => -floor(-x);
        round_double: round(x: f64) => nearest(x);

        max_truth: max(a: bool, b) => a | b;
        min_truth: min(a: bool, b) => a & b;
        lt_truth: (a: bool) < b => !a & b;
        le_truth: (a: bool) <= b => !a | b;
        eq_truth: (a: bool) == b => !(a ^ b);
        ne_truth: (a: bool) != b => a ^ b;
        select_truth: select(c, a: bool, b) => c & a | !c & b;
        to_truth: bool(x: int or float) => x != 0;
        from_truth: cast(x: bool): T @ int or float => select(x, T(1), 0);

        saturate_short: cast(x: f32): T @ i8 or u8 or i16 or u16
            => T(raw_cast(raw_min(raw_max(select(x == x, x, 0.0), min(T)), max(T)), i32));
        // One past the greatest integer is a power of two, so a float holds it exactly.
        saturate: cast(x: f32 or f64): T @ signed or unsigned => {
            let fits = (min(T) <= x) & (x < max(T) + 1);
            select(fits, raw_cast(select(fits, x, 0), T), select(0 < x, max(T), select(x < 0, min(T), 0)))
        };
    }

    /// For a target that does not round an `f32` itself.
    #[part_of(values)]
    pub lower rounding {
        round_by_floor: round(x: f32) => nearest(x);
    }

    fn nearest(x) {
        let down = floor(abs(x));
        let rest = abs(x) - down;
        let is_odd = floor(down * 0.5) != down * 0.5;
        let size = select((0.5 < rest) | (rest == 0.5) & is_odd, down + 1.0, down);
        select(x < 0.0, -size, select(x == 0.0, x, size))
    }

    /// The ops that could leave the range of a narrow type are done in a word, and cast back.
    pub lower words {
        narrow_binary: f @ (+ or - or * or raw_shl)(a: T @ i8 or u8 or i16 or u16, b) => T(f(i32(a), i32(b)));
        narrow_unary: f @ (neg or not)(a: T @ i8 or u8 or i16 or u16) => T(f(i32(a)));
    }

    pub lower small_powers {
        #[math(default)]
        first_power: pow(x: f32 or f64, 1.0) => x;
        #[math(default)]
        cube: pow(x: f32 or f64, 3.0) => x * x * x;
        #[math(default)]
        fourth_power: pow(x: f32 or f64, 4.0) => x * x * (x * x);
        #[math(default)]
        inverse_power: pow(x: f32 or f64, -1.0) => 1.0 / x;
        #[math(default)]
        half_power: pow(x: f32 or f64, 0.5) => select(x == -inf, inf, abs(sqrt(x)));
    }

    /// For a target whose library has some functions only on scalars.
    pub lower lane_by_lane {
        each_lane: f @ (exp or exp2 or log or log2 or sin or cos or tanh or erf or log1p or expm1 or tan or asin or acos or atan)(x: float<N>)
            => vector(f(lane(x, i32(I))) for I in 0..N) if N > 1;
        each_pair: f @ (pow or % or atan2)(x: float<N>, y) => vector(f(lane(x, i32(I)), lane(y, i32(I))) for I in 0..N) if N > 1;
    }

    /// For an own op that is spelled only on scalars.
    #[part_of(lane_by_lane)]
    pub lower own_op_by_lanes {
        own_op_by_lane: f @ elementwise(xs..) => vector(f(lane(x, i32(I)) for x in xs) for I in 0..lanes(f));
    }

    pub lower lanes {
        lane_of_vector: lane(vector(xs..), I) => xs[I];
        lane_of_splat: lane(splat(x), _) => x;
        lane_of_constant: lane(C, _) => C;
    }

    /// The terms of a sum that a matrix instruction may take.
    pub check matrix_terms {
        half_products: f32(_: f16) * f32(_: f16) => allow;
    }

    #[part_of(matrix_terms)]
    pub check brain_matrix_terms {
        brain_products: f32(_: bf16) * f32(_: bf16) => allow;
    }

    #[part_of(matrix_terms)]
    pub check byte_matrix_terms {
        byte_products: i32(_: i8 or u8) * i32(_: i8 or u8) => allow;
    }

    /// For an instruction that keeps only 11 bits of each factor.
    #[part_of(matrix_terms)]
    pub check short_matrix_terms {
        #[math(fast)]
        tf32_products: (_: f32) * (_: f32) => allow;
    }

    pub check lowered {
        wide: _: index => deny "an index has no width";
    }

    pub check unlinked {
        externals: external(..) => deny "only a CUDA library can link an `extern` function";
    }

    /// For a target with no fused multiply-add.
    pub lower unfused {
        #[math(default)]
        unfuse: fma(a, b, c) => a * b + c;
    }
}

/// The expansions after which only ops that a machine has are left.
pub fn machine_ops() -> RuleSet {
    let floats = bytes::bytes() + f16_conversions() + halves::halves();
    floats
        + threefry::random_bits()
        + bits::bit_counts()
        + integers::integers()
        + values()
        + rounding()
        + small_powers()
}

/// The functions that are expanded to `exp`, `log`, `sin`, `cos`, `scale` and arithmetic, whatever becomes of those.
pub fn derived_functions() -> RuleSet {
    near_zero() + tangent() + inverse_circular()
}

pub(crate) fn all() -> RuleSet {
    let functions = exponential() + exponential_doubles() + pow_in_pairs() + circular() + circular_by_table();
    let in_registers = in_halves() + halves_of() + accesses() + lanes_in_registers();
    let optional = scaling() + lane_by_lane() + lanes() + unfused() + words();
    machine_ops() + functions + derived_functions() + optional + in_registers
}
