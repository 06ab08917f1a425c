//! How Rust spells each machine op and statement, and the rules on vectors and loops that come before that.

upat::upat! {
    fn byte(word, number) { i32(word << (24 - 8 * number)) >> 24 }

    /// An instruction, as the sum that it stands for.
    pub op dot_of_bytes(total: i32, a: u32, b: u32) -> i32 {
        total + byte(a, 0) * byte(b, 0) + byte(a, 1) * byte(b, 1) + byte(a, 2) * byte(b, 2) + byte(a, 3) * byte(b, 3)
    }

    /// `rustc` is slow on long kernels, so a tail gets masks and no loop of its own.
    pub rules short_loops {
        unpeeled: blocks(s, (segments or remainder)(..), body) => blocks(s, in_turn(), body);
    }

    fn part(v, number) { lane(v, i32(number)) }

    /// A vector is an array here, and each op on it is written out for `rustc` to join again.
    pub lower arrays {
        pick_lane: lane(vector(xs..), I) => xs[I];
        constant_lane: lane(C, _) => C;
        each_op: f @ elementwise(xs..) => vector(f(part(x, I) for x in xs) for I in 0..lanes(f)) if lanes(f) > 1;
        each_splat: splat(x): T<N> => vector(x for _I in 0..N);
        each_ramp: ramp(a, step): T<N> => vector(a + step * I for I in 0..N);
        each_shuffle: shuffle(a: T<N>, b, places..) => vector(if lo(p) < N { part(a, lo(p)) } else { part(b, lo(p) - N) } for p in [places..]);
        each_load: load(p, i: T<N>, m, fill) => vector(load(p, part(i, I), part(m, I), part(fill, I)) for I in 0..N) if N > 1;
        each_store: store(p, i: T<N>, v, m) => seq(store(p, part(i, I), part(v, I), part(m, I)) for I in 0..N) if N > 1;
    }

    pub spell rust {
        levels unary, left conversion, left product, left sum, left shift, left bit_and, left bit_xor, left bit_or, relation, choice;

        vector_type: type T<N> => "[{lane(T)}; {N}]" if N > 1;
        vector_constant: C: T<N> => "[{T(C)}; {N}]" if N > 1;
        vector: vector(xs..) => "[{xs..}]";
        lane: lane(v, I) => "{v}[{I}]";
        dot: dot_of_bytes(total: i32<1>, a, b) => "dot_of_bytes({total}, {a}, {b})" needs "
            fn dot_of_bytes(total: i32, a: u32, b: u32) -> i32 {{
                let products = a.to_le_bytes().into_iter().zip(b.to_le_bytes()).map(|(a, b)| i32::from(a as i8) * i32::from(b as i8));
                products.fold(total, i32::wrapping_add)
            }}";

        half_type: type f16 or bf16<1> => "u16";
        named_type: type T<1> => "{T:name}";

        truth: C: bool => "{C}";
        half: C: f16 or bf16 => "{bitcast(C, u16)}";
        finite: C: T @ float => unary "{C}_{T}" if abs(C) < inf;
        other_float: C: T @ float => "{T}::from_bits({bitcast(C, unsigned(T))})";
        integer: C: T => unary "{C}_{T}";

        add: (a: float) + b => sum "{a} + {b}";
        sub: (a: float) - b => sum "{a} - {b}";
        mul: (a: float) * b => product "{a} * {b}";
        neg: -(a: float) => unary "-{a}";
        wrapping: f @ (+ or - or *)(xs..): T => "{T}::wrapping_{f:name}({xs..})";
        divide: (a: float) / b or raw_div(a, b) => product "{a} / {b}";
        remainder: (a: float) % b or raw_rem(a, b) => product "{a} % {b}";
        // After a type, `<` would open its arguments.
        shift_left: raw_shl(a, n) => shift "{a:unary} << {n}";
        shift_right: raw_shr(a, n) => shift "{a} >> {n}";
        less: a < b => relation "{a:unary} < {b}";
        at_most: a <= b => relation "{a} <= {b}";
        equal: a == b => relation "{a} == {b}";
        unequal: a != b => relation "{a} != {b}";
        not: !a => unary "!{a}";
        and: a & b => bit_and "{a} & {b}";
        xor: a ^ b => bit_xor "{a} ^ {b}";
        or: a | b => bit_or "{a} | {b}";
        pick: select(c, a, b) => choice "if {c} {{ {a} }} else {{ {b} }}";
        greater: raw_max(a, b) => "greater({a}, {b})" needs "fn greater<T: PartialOrd>(a: T, b: T) -> T {{ if b < a {{ a }} else {{ b }} }}";
        lesser: raw_min(a, b) => "lesser({a}, {b})" needs "fn lesser<T: PartialOrd>(a: T, b: T) -> T {{ if a < b {{ a }} else {{ b }} }}";
        method: f @ (max or min or abs or sqrt or floor or trunc)(xs..): T => "{T}::{f:name}({xs..})";
        fused: fma(xs..): T => "{T}::mul_add({xs..})";
        convert: (cast or raw_cast)(x): T => conversion "{x} as {T}";
        reinterpret: bitcast(x: U, T) => "transmute::<{U}, {T}>({x})" needs "use std::mem::transmute;";

        read: load(p, i, true, _) => unary "*{p}.add({i:conversion} as usize)";
        read_if: load(p, i, m, fill) => choice "if {m} {{ *{p}.add({i:conversion} as usize) }} else {{ {fill} }}";
        write: store(p, i, v, true) => statement "*{p}.add({i:conversion} as usize) = {v};";
        write_if: store(p, i, v, m) => statement "if {m} {{ *{p}.add({i:conversion} as usize) = {v}; }}";
        declare: declare(name: T, v) => statement "let mut {name}: {T} = {v};";
        assign: assign(name, v) => statement "{name} = {v};";
        sequence: seq(statements..) => statement "{statements..}";
        when: when(c, body) => statement "if {c} {{\n    {body}\n}}";
        until: repeat_while(c, body) => statement "while {c} {{\n    {body}\n}}";
        count: repeat(i, start, end, step, body)
            => statement "let mut {i} = {start};\nwhile {i} < {end:sum} {{\n    {body}\n    {i} += {step};\n}}";
        // One task runs at a time, so nothing comes between the read and the write.
        atomic: atomic(old, p, i, new, statements)
            => statement "let {old} = *{p}.add({i:conversion} as usize);\n{statements}\n*{p}.add({i:conversion} as usize) = {new};";

        parameter: parameter(x: T) => "{x}: {T}";
        function: function(f: T, body, params..) => statement "unsafe fn {f}({params..}) -> {T} {{\n    {body}\n}}";
        call: call(f, args..) => "{f}({args..})";
        give: give(v) => statement "return {v};";
    }
}
