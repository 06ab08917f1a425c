//! How C spells statements and ops on scalars, and the operators that its vectors share with them.
//!
//! C promotes narrow integers and leaves signed overflow undefined, so arithmetic that may wrap is done unsigned.

use upat_engine::shipped::upat;

upat! {
    fn fits(least, greatest) { least >= min(T) && greatest <= max(T) }

    fn product_fits(a, b) { max(-lo(a), hi(a)) * max(-lo(b), hi(b)) <= max(T) }

    pub spell scalars {
        levels unary, left product, left sum, left shift, relation, left bit_and, left bit_xor, left bit_or, right choice;

        truth: type bool<1> => "_Bool";
        signed_type: type T @ signed<1> => "int{bits(T)}_t" needs "#include <stdint.h>";
        unsigned_type: type T @ unsigned or f16 or bf16<1> => "uint{bits(T)}_t" needs "#include <stdint.h>";
        float_type: type f32<1> => "float";
        double_type: type f64<1> => "double";

        yes: true: bool<1> => "1";
        no: false: bool<1> => "0";
        least: C: T @ i32 or i64<1> => "INT{bits(T)}_MIN" if C == min(T);
        word: C: u32<1> => "{C}u";
        long_word: C: u64<1> => "{C}ull";
        integer: C: signed or u8 or u16<1> => unary "{C}";
        half: C: f16 or bf16<1> => "{bitcast(C, u16)}";
        not_a_number: nan: T @ f32 or f64<1> => unary "({T})__builtin_nan(\"\")";
        infinity: inf: T @ f32 or f64<1> => unary "({T})__builtin_inf()";
        minus_infinity: -inf: T @ f32 or f64<1> => unary "({T})-__builtin_inf()";
        float: C: f32<1> => unary "{C}f" if abs(C) < inf;
        double: C: f64<1> => unary "{C}" if abs(C) < inf;

        add_float: (a: float or u32 or u64) + b => sum "{a} + {b}";
        sub_float: (a: float or u32 or u64) - b => sum "{a} - {b}";
        mul_float: (a: float or u32 or u64) * b => product "{a} * {b}";
        neg_float: -(a: float or u32 or u64) => unary "-{a}";
        add_exact: (a: T) + b => sum "{a} + {b}" if fits(lo(a) + lo(b), hi(a) + hi(b));
        sub_exact: (a: T) - b => sum "{a} - {b}" if fits(lo(a) - hi(b), hi(a) - lo(b));
        mul_exact: (a: T @ signed) * b => product "{a} * {b}" if product_fits(a, b);
        neg_exact: -(a: T) => unary "-{a}" if fits(-hi(a), -lo(a));
        mul_narrow: (a: T @ i8 or u8 or i16 or u16<1>) * b => unary "({T})((unsigned){a:unary} * {b:unary})";
        add_wrapping: (a: T @ signed or u8 or u16) + b => unary "({T})(({unsigned(T)}){a:unary} + ({unsigned(T)}){b:unary})";
        sub_wrapping: (a: T @ signed or u8 or u16) - b => unary "({T})(({unsigned(T)}){a:unary} - ({unsigned(T)}){b:unary})";
        mul_wrapping: (a: T @ signed or u8 or u16<N>) * b => unary "({T})(({unsigned(T)}){a:unary} * ({unsigned(T)}){b:unary})"
            if N > 1 || bits(T) >= 32;
        neg_wrapping: -(a: T @ signed or u8 or u16) => unary "({T})-({unsigned(T)}){a}";
        divide: (a: float) / b or raw_div(a, b) => product "{a} / {b}";
        remainder: raw_rem(a, b) => product "{a} % {b}";
        shift_left: raw_shl(a: T, n) => unary "({T})(({unsigned(T)}){a:unary} << {n:unary})";
        // A small literal is an `int`, whatever type it stands for.
        shift_literal: raw_shr(C: i64<1>, n) => shift "(int64_t){C} >> {n:unary}";
        shift_right: raw_shr(a, n) => shift "{a:unary} >> {n:unary}";

        not_truth: !(a: bool<1>) => unary "!{a}";
        not_narrow: !(a: T @ u8 or u16<1>) => unary "({T})~{a}";
        not: !(a: T<N>) => unary "~{a}" if N > 1 || min(T) < 0 || bits(T) >= 32;
        and: a & b => bit_and "{a} & {b}";
        or: a | b => bit_or "{a} | {b}";
        xor: a ^ b => bit_xor "{a} ^ {b}";
        less: (a: T<N>) < b => relation "{a} < {b}" if N == 1 || bits(T) == 32;
        at_most: (a: T<N>) <= b => relation "{a} <= {b}" if N == 1 || bits(T) == 32;
        equal: (a: T<N>) == b => relation "{a} == {b}" if N == 1 || bits(T) == 32;
        unequal: (a: T<N>) != b => relation "{a} != {b}" if N == 1 || bits(T) == 32;
        pick_literal: select(c, A: i64<1>, B) => choice "{c} ? (int64_t){A} : {i64(B)}";
        pick: select(c: bool<1>, a, b) => choice "{c} ? {a} : {b}";
        greater: (max or raw_max)(a: T<1>, b) => "max_{T}({a}, {b})"
            needs "static inline {T} max_{T}({T} a, {T} b) {{ return b < a ? a : b; }}";
        lesser: (min or raw_min)(a: T<1>, b) => "min_{T}({a}, {b})"
            needs "static inline {T} min_{T}({T} a, {T} b) {{ return a < b ? a : b; }}";

        float_function: f @ (exp or exp2 or log or log2 or sin or cos or tanh or erf or sqrt or floor or trunc or pow or fma
            or log1p or expm1 or tan or asin or acos or atan or atan2)(xs..): f32<1>
            => "__builtin_{f:name}f({xs..})";
        double_function: f @ (exp or exp2 or log or log2 or sin or cos or tanh or erf or sqrt or floor or trunc or pow or fma
            or log1p or expm1 or tan or asin or acos or atan or atan2)(xs..): f64<1>
            => "__builtin_{f:name}({xs..})";
        far_sine: far_sin(near: T<1>, x) => choice "{5e5 < abs(x)} ? {sin(x)} : {near}";
        far_cosine: far_cos(near: T<1>, x) => choice "{5e5 < abs(x)} ? {cos(x)} : {near}";
        float_abs: abs(x: f32<1>) => "__builtin_fabsf({x})";
        double_abs: abs(x: f64<1>) => "__builtin_fabs({x})";
        float_rem: (a: f32<1>) % b => "__builtin_fmodf({a}, {b})";
        double_rem: (a: f64<1>) % b => "__builtin_fmod({a}, {b})";

        convert: (cast or raw_cast)(x): T<1> => unary "({T}){x}";
        reinterpret: bitcast(x: U<1>, T) => "{T}_from_{U}({x})"
            needs "static inline {T} {T}_from_{U}({U} x) {{ {T} y; __builtin_memcpy(&y, &x, sizeof y); return y; }}";

        read: load(p, i: int<1>, true, _) => "{p}[{i}]";
        read_if: load(p, i: int<1>, m, fill) => choice "{m} ? {p}[{i}] : {fill}";
        write: store(p, i: int<1>, v, true) => statement "{p}[{i}] = {v};";
        write_if: store(p, i: int<1>, v, m) => statement "if ({m}) {p}[{i}] = {v};";
        declare: declare(name: T, v) => statement "{T} {name} = {v};";
        assign: assign(name, v) => statement "{name} = {v};";
        sequence: seq(statements..) => statement "{statements..}";
        when: when(c, body) => statement "if ({c}) {{\n    {body}\n}}";
        until: repeat_while(c, body) => statement "while ({c}) {{\n    {body}\n}}";
        parameter: parameter(x: T) => "{T} {x}";
        function: function(f: T, body, params..) => statement "static {T} {f}({params..}) {{\n    {body}\n}}";
        external: external(f: T, params..) => statement "{T} {f}({params..});";
        call: call(f, args..) => "{f}({args..})";
        give: give(v) => statement "return {v};";
        fetch_add: atomic(old: T @ signed or unsigned, p, i, old + v or v + old, seq())
            => statement "{T} {old} = __atomic_fetch_add(&{p}[{i}], {v}, __ATOMIC_RELAXED);";
        update: atomic(old: T, p, i, new, statements) => statement "
            {T} {old};
            for (__atomic_load(&{p}[{i}], &{old}, __ATOMIC_RELAXED);;) {{
                {statements}
                {T} changed = {new};
                if (__atomic_compare_exchange(&{p}[{i}], &{old}, &changed, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) break;
            }}";
        count: repeat(i: T, start, end, 1, body) => statement "for ({T} {i} = {start}; {i} < {end:sum}; {i}++) {{\n    {body}\n}}";
        stride: repeat(i: T, start, end, step, body)
            => statement "for ({T} {i} = {start}; {i} < {end:sum}; {i} += {step:sum}) {{\n    {body}\n}}";
    }
}
