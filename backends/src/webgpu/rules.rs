//! How WGSL spells each op.
//!
//! It has no types of 8 or 16 bits. Such a value is held in a word, extended by its sign or by zeros, and a global
//! buffer packs them. A driver may treat floats as real numbers, so `keep` hides from it what each one is made of.

use crate::gpu::space;
use upat_engine::shipped::upat;
use upat_engine::{Graph, Id, Role, Space};

upat! {
    #[part_of(limits)]
    pub check no_doubles {
        doubles: _: f64 => deny "this WebGPU device has no f64 (SHADER_F64)";
    }

    pub check limits {
        long_atomics: atomic(_: i64 or u64 or f64, ..) => deny "WebGPU has no 64-bit atomics";
    }

    pub spell wgsl {
        levels unary, left product, left sum, loose;

        truth: type bool => "bool";
        signed_word: type i8 or i16 => "i32";
        unsigned_word: type u8 or u16 or f16 or bf16 => "u32";
        float_type: type f32 => "f32" needs "fn keep_f32(x: f32) -> f32 {{ return bitcast<f32>(bitcast<u32>(x) ^ zero_t); }}";
        double_type: type f64 => "f64" needs "enable wgpu_f64;"
            needs "fn keep_f64(x: f64) -> f64 {{ return bitcast<f64>(bitcast<u64>(x) ^ u64(zero_t)); }}";
        own_type: type T @ i32 or u32 or i64 or u64 => "{T:name}";

        yes_or_no: C: bool => "{C}";
        least: C: T @ i32 or i64 => sum "{T(C + 1)} - 1" if C == min(T);
        word: C: i8 or i16 or i32 => unary "{C}i";
        unsigned_constant: C: u8 or u16 or u32 => "{C}u";
        long: C: i64 => unary "{C}li";
        unsigned_long: C: u64 => "{C}lu";
        half: C: f16 or bf16 => "{bitcast(C, u16)}";
        // No constant may be infinite or NaN, and a driver would drop a 0.
        hidden_float: C: f32 => "bitcast<f32>({bitcast(C, u32)} ^ zero_t)" if C == 0.0 || !(abs(C) < inf);
        hidden_double: C: f64 => "{f64}({f32(C)})" if C == 0.0 || !(abs(C) < inf);
        // The shortest text of the greatest float is a little more than that.
        greatest_float: C: f32 => "bitcast<f32>({bitcast(C, u32)})" if abs(C) > 3.402823e38;
        float: C: f32 => unary "{C}f";
        double: C: f64 => unary "{C}lf";

        // Each float type brings its `keep`. A sum of products stays in view, since any order of it is allowed.
        keep: rounded(x: T) => "keep_{T}({x})";
        add_float: (a: T @ float) + b => "keep_{T}({a:sum} + {b:product})";
        sub_itself: (a: T @ float) - a => "keep_{T}({a:sum} - {rounded(a)})";
        sub_float: (a: T @ float) - b => "keep_{T}({a:sum} - {b:product})";
        mul_float: (a: T @ float) * b => "keep_{T}({a:product} * {b:unary})";
        root: sqrt(x: T) => "keep_{T}(sqrt({x}))";
        fma_constant: fma(a: T, b, c) => "keep_{T}(fma({a}, {b}, {c}))" if rust { [a, b, c].iter().any(|id| graph.number(*id).is_some()) };
        add: a + b => sum "{a} + {b}";
        sub: a - b => sum "{a} - {b}";
        mul: a * b => product "{a} * {b}";
        neg_unsigned: -(a: unsigned) => sum "0 - {a}";
        neg: -a => unary "-{a}";
        divide: (a: float) / b or raw_div(a, b) => product "{a} / {b}";
        remainder: raw_rem(a, b) => product "{a} % {b}";
        // Without their own parentheses, `<` and `>>` in one list would read as a template's brackets.
        shift_left: raw_shl(a, n) => "({a} << {u32(n)})";
        shift_right: raw_shr(a, n) => "({a} >> {u32(n)})";
        float_rem: (a: T @ float) % b => "fmod_{T}({a}, {b})" needs "
            fn fmod_{T}(x: {T}, y: {T}) -> {T} {{
                var left = abs(x);
                var step = abs(y);
                if (!(left < {T(inf)}) | !(0 < step)) {{ return {T(nan)}; }}
                if (left < step) {{ return x; }}
                while (step + step <= left) {{ step += step; }}
                for (; abs(y) <= step; step *= 0.5) {{ left -= select(0, step, step <= left); }}
                return bitcast<{T}>(bitcast<u{bits(T)}>(left) | (bitcast<u{bits(T)}>(x) ^ bitcast<u{bits(T)}>(abs(x))));
            }}";

        not_truth: !(a: bool) => unary "!{a}";
        not: !a => unary "~{a}";
        and: a & b => loose "{a:unary} & {b:unary}";
        or: a | b => loose "{a:unary} | {b:unary}";
        differ: (a: bool) ^ b => loose "{a} != {b}";
        xor: a ^ b => loose "{a:unary} ^ {b:unary}";
        // lavapipe narrows the comparison of a widened integer with a constant, and gets it wrong.
        below_long: (a: i64) < C => loose "{a} < ({C} ^ i64(zero_t))";
        above_long: C < (b: i64) => loose "({C} ^ i64(zero_t)) < {b}";
        at_most_long: (a: i64) <= C => loose "{a} <= ({C} ^ i64(zero_t))";
        at_least_long: C <= (b: i64) => loose "({C} ^ i64(zero_t)) <= {b}";
        less: a < b => loose "{a} < {b}";
        at_most: a <= b => loose "{a} <= {b}";
        equal: a == b => loose "{a} == {b}";
        unequal_float: (a: float) != b => unary "!({a:sum} == {b:sum})";
        unequal: a != b => loose "{a} != {b}";
        pick: select(c, a, b) => "select({b}, {a}, {c})";
        greater: raw_max(a: T, b) => "max_{T}({a}, {b})" needs "fn max_{T}(a: {T}, b: {T}) -> {T} {{ return select(b, a, b < a); }}";
        lesser: raw_min(a: T, b) => "min_{T}({a}, {b})" needs "fn min_{T}(a: {T}, b: {T}) -> {T} {{ return select(b, a, a < b); }}";
        // Some drivers drop the sign of a zero here.
        trunc_double: trunc(x: f64) => "trunc_f64({x})" needs "fn trunc_f64(x: f64) -> f64 {{ return select(floor(x), -floor(-x), x < 0); }}";
        builtin: f @ (max or min or abs or floor or trunc or fma)(xs..) => "{f:name}({xs..})";

        to_narrow: (cast or raw_cast or bitcast)(x): T @ i8 or u8 or i16 or u16 or f16 or bf16 => "extractBits({T}({x}), 0u, {bits(T)}u)";
        extend_sign: cast(x: i8 or i16 or i32): u64 => "u64({i64(x)})";
        extend_zeros: cast(x: u8 or u16 or u32): i64 => "i64({u64(x)})";
        convert: (cast or raw_cast)(x): T => "{T}({x})";
        reinterpret: bitcast(x, T) => "bitcast<{T}>({x})";

        // Each position in a buffer fits a word, and some drivers take no other.
        read_near: load(p, i: i64, m, fill) => "{load(p, u32(i), m, fill)}";
        write_near: store(p, i: i64, v, m) => statement "{store(p, u32(i), v, m)}";
        update_near: atomic(old, p, i: i64, new, statements) => statement "{atomic(old, p, u32(i), new, statements)}";
        read_packed: load(p: T, i, true, _) => "extractBits({T}({p}[{i:product} / {32 / bits(T)}]), u32({i}) % {32 / bits(T)} * {bits(T)}, {bits(T)}u)"
            if rust { is_packed(graph, p) && !is_atomic(graph, p) };
        read_shared_word: load(p: T, i, true, _)
            => "extractBits({T}(atomicLoad(&{p}[{i:product} / {32 / bits(T)}])), u32({i}) % {32 / bits(T)} * {bits(T)}, {bits(T)}u)"
            if rust { is_packed(graph, p) };
        read_atomic: load(p: T, i, true, _) => "bitcast<{T}>(atomicLoad(&{p}[{i}]))" if rust { is_atomic(graph, p) };
        read: load(p, i, true, _) => "{p}[{i}]";
        // WebGPU keeps each access inside its buffer, so a masked one may be made.
        read_if: load(p, i, m, fill) => "select({fill}, {load(p, i, true, fill)}, {m})";
        write_packed: store(p: T, i, v, true) => statement "
            {{
                let word = u32({i}) / {32 / bits(T)};
                let place = u32({i}) % {32 / bits(T)} * {bits(T)};
                let bits = insertBits(0u, u32({v}), place, {bits(T)}u);
                atomicAnd(&{p}[word], insertBits(0xffffffffu, 0u, place, {bits(T)}u));
                atomicOr(&{p}[word], bits);
            }}" if rust { is_packed(graph, p) };
        write_atomic_float: store(p: f32, i, v, true) => statement "atomicStore(&{p}[{i}], bitcast<u32>({v}));" if rust { is_atomic(graph, p) };
        write_atomic: store(p, i, v, true) => statement "atomicStore(&{p}[{i}], {v});" if rust { is_atomic(graph, p) };
        write: store(p, i, v, true) => statement "{p}[{i}] = {v};";
        write_if: store(p, i, v, m) => statement "if ({m}) {{ {store(p, i, v, true)} }}";
        fetch_add: atomic(old: i32 or u32, p, i, old + v or v + old, seq()) => statement "let {old} = atomicAdd(&{p}[{i}], {v});";
        update_signed: atomic(old: i32, p, i, new, statements) => statement "
            var {old} = atomicLoad(&{p}[{i}]);
            loop {{
                {statements}
                let found = atomicCompareExchangeWeak(&{p}[{i}], {old}, {new});
                if (found.exchanged) {{ break; }}
                {old} = found.old_value;
            }}";
        update: atomic(old: T, p, i, new, statements) => statement "
            var {old} = bitcast<{T}>(atomicLoad(&{p}[{i}]));
            loop {{
                {statements}
                let found = atomicCompareExchangeWeak(&{p}[{i}], bitcast<u32>({old}), bitcast<u32>({new}));
                if (found.exchanged) {{ break; }}
                {old} = bitcast<{T}>(found.old_value);
            }}";

        group: group_id(AXIS: T, _) => "{T}(group[{AXIS}])";
        thread: local_id(AXIS: T, _) => "{T}(thread[{AXIS}])";
        exchange: exchange(x, BITS) => "subgroupShuffleXor({x}, {BITS}u)";
        local_barrier: barrier(false) => statement "workgroupBarrier();";
        full_barrier: barrier(true) => statement "storageBarrier();\nworkgroupBarrier();";
        declare: declare(name, v) => statement "var {name} = {v};";
        assign: assign(name, v) => statement "{name} = {v};";
        sequence: seq(statements..) => statement "{statements..}";
        when: when(c, body) => statement "if ({c}) {{\n    {body}\n}}";
        until: repeat_while(c, body) => statement "while ({c}) {{\n    {body}\n}}";
        count: repeat(i, start, end, step, body) => statement "for (var {i} = {start}; {i} < {end:sum}; {i} += {step:sum}) {{\n    {body}\n}}";
        parameter: parameter(x: T) => "{x}: {T}";
        function: function(f: T, body, params..) => statement "fn {f}({params..}) -> {T} {{\n    {body}\n}}";
        call: call(f, args..) => "{f}({args..})";
        give: give(v) => statement "return {v};";
    }
}

pub fn is_packed(graph: &Graph, buffer: Id) -> bool {
    graph.dtype(buffer).bits() < 32 && !graph.dims(buffer).is_empty() && space(graph, buffer) == Space::Global
}

/// Several threads may write to one word of a packed buffer.
pub fn is_atomic(graph: &Graph, buffer: Id) -> bool {
    graph.variable(buffer).is_atomic
        || is_packed(graph, buffer) && !matches!(graph.variable(buffer).role, Role::Param(_))
}
