//! Calls for the functions that no rule expands: all under `--math strict`, and else those of rare arguments.
//!
//! `upat_library` takes its operands at `rsp` and `rsp + 64`, and changes the lanes at `rsp + 128` that `edx` has bits for.

use crate::cpu::rules as cpu;
use upat_engine::shipped::upat;

upat! {
    /// The call is skipped unless a lane needs it.
    pub op sin_where(near: T @ f32 or f64, is_far: bool, x: T) -> T { select(is_far, sin(x), near) }
    pub op cos_where(near: T @ f32 or f64, is_far: bool, x: T) -> T { select(is_far, cos(x), near) }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        rare_sine: far_sin(near: f32 or f64, x) => sin_where(near, 5e5 < abs(x), x);
        rare_cosine: far_cos(near: f32 or f64, x) => cos_where(near, 5e5 < abs(x), x);
    }

    pub spell spelled {
        unary_call: f @ (exp or exp2 or log or log2 or sin or cos or tanh or erf or log1p or expm1 or tan or asin or acos or atan)(
            x: T @ f32 or f64<N>
        ) => "
            vmovups [rsp], {x}
            mov edx, {(1 << N) - 1}
            mov eax, offset {f:name}_{T:name}
            call upat_library
            vmovups $out, [rsp + 128]";
        binary_call: f @ (pow or % or atan2)(x: T @ f32 or f64<N>, y) => "
            vmovups [rsp], {x}
            vmovups [rsp + 64], {y}
            mov edx, {(1 << N) - 1}
            mov eax, offset {f:name}_{T:name}
            call upat_library
            vmovups $out, [rsp + 128]";

        rare_call: f @ sin_where(near: T<N>, is_far, x) or f @ cos_where(near: T<N>, is_far, x) => "
            {bool} edx, {is_far}
            and edx, {(1 << N) - 1}
            jz $done
            vmovups [rsp], {x}
            vmovups [rsp + 128], +{near}
            mov eax, offset {f:name}_{T:name}
            call upat_library
            vmovups $out, [rsp + 128]
            $done:";
        rare_remainder: cpu::far_rem(near: T<N>, is_far, x, y) => "
            {bool} edx, {is_far}
            and edx, {(1 << N) - 1}
            jz $done
            vmovups [rsp], {x}
            vmovups [rsp + 64], {y}
            vmovups [rsp + 128], +{near}
            mov eax, offset rem_f32
            call upat_library
            vmovups $out, [rsp + 128]
            $done:" if N > 1;
    }
}
