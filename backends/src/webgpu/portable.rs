//! The WGSL that a browser takes, which has no 64-bit integers and must see that all threads reach each barrier.
//!
//! A 64-bit integer is a `vec2u` of its low and its high word, which lies in memory as the integer would.

use super::rules::wgsl;
use crate::runtime::orders_all_memory;
use upat_engine::shipped::upat;

upat! {
    pub spell portable extends wgsl {
        levels unary, left product, left sum, loose;
        pair_type: type i64 or u64 => "vec2u";
        pair: C: i64 or u64 => "vec2u({C & 0xffff_ffff}, {C >> 32 & 0xffff_ffff})";

        add_pair: (a: i64 or u64) + b => "add64({a}, {b})"
            needs "fn add64(a: vec2u, b: vec2u) -> vec2u {{ let sum = a + b; return sum + vec2u(0, u32(sum.x < a.x)); }}";
        sub_pair: (a: i64 or u64) - b => "sub64({a}, {b})"
            needs "fn sub64(a: vec2u, b: vec2u) -> vec2u {{ return a - b - vec2u(0, u32(a.x < b.x)); }}";
        neg_pair: -(a: T @ i64 or u64) => "{T(0) - a}";
        mul_pair: (a: i64 or u64) * b => "mul64({a}, {b})" needs "
            fn mul64(a: vec2u, b: vec2u) -> vec2u {{
                let x = vec2u(a.x & 0xffff, a.x >> 16);
                let y = vec2u(b.x & 0xffff, b.x >> 16);
                let middle = x.y * y.x + ((x.x * y.x) >> 16);
                let carry = (x.x * y.y + (middle & 0xffff)) >> 16;
                return vec2u(a.x * b.x, x.y * y.y + (middle >> 16) + carry + a.x * b.y + a.y * b.x);
            }}";

        divide_unsigned: f @ (raw_div or raw_rem)(a: u64, b) => "divide64({a}, {b}).{f:name}"
            needs "struct Division {{ raw_div: vec2u, raw_rem: vec2u }}" needs "
            fn divide64(a: vec2u, b: vec2u) -> Division {{
                if ((a.y | b.y) == 0) {{ return Division(vec2u(a.x / b.x, 0), vec2u(a.x % b.x, 0)); }}
                var quotient = a;
                var rest = vec2u();
                for (var turn = 0; turn < 64; turn++) {{
                    rest = (rest << vec2u(1)) | (vec2u(quotient.y, rest.x) >> vec2u(31));
                    quotient = (quotient << vec2u(1)) | vec2u(0, quotient.x >> 31);
                    if (b.y < rest.y || (b.y == rest.y && b.x <= rest.x)) {{
                        rest = rest - b - vec2u(0, u32(rest.x < b.x));
                        quotient.x |= 1u;
                    }}
                }}
                return Division(quotient, rest);
            }}";
        divide_signed: raw_div(a: i64, b) => "signed64({raw_div(u64(abs(a)), u64(abs(b)))}, {a:unary}.y ^ {b:unary}.y)"
            needs "fn signed64(a: vec2u, sign: u32) -> vec2u {{ return select(a, ~a + vec2u(1, u32(a.x == 0)), sign >= 0x80000000); }}";
        rem_signed: raw_rem(a: i64, b) => "signed64({raw_rem(u64(abs(a)), u64(abs(b)))}, {a:unary}.y)"
            needs "fn signed64(a: vec2u, sign: u32) -> vec2u {{ return select(a, ~a + vec2u(1, u32(a.x == 0)), sign >= 0x80000000); }}";
        abs_pair: abs(a: i64) => "abs64({a})"
            needs "fn abs64(a: vec2u) -> vec2u {{ return select(a, ~a + vec2u(1, u32(a.x == 0)), a.y >= 0x80000000); }}";
        abs_unsigned: abs(a: u64) => "({a})";

        // A count is taken modulo 32, so a shift by `32 - n` is made in two steps.
        shl_pair: raw_shl(a: i64 or u64, n) => "shl64({a}, {u32(n)})" needs "
            fn shl64(a: vec2u, n: u32) -> vec2u {{
                let low = a.x << (n & 31);
                return select(vec2u(0, low), vec2u(low, (a.y << (n & 31)) | ((a.x >> 1) >> (~n & 31))), n < 32);
            }}";
        shr_pair: raw_shr(a: T @ i64 or u64, n) => "shr_{T:name}({a}, {u32(n)})" needs "
            fn shr_{T:name}(a: vec2u, n: u32) -> vec2u {{
                let word = {narrower(T)}(a.y);
                let high = u32(word >> (n & 31));
                return select(vec2u(high, u32((word >> 31) >> 1)), vec2u((a.x >> (n & 31)) | ((a.y << 1) << (~n & 31)), high), n < 32);
            }}";

        less_pair: (a: T @ i64 or u64) < b => "less_{T:name}({a}, {b})"
            needs "fn less_{T:name}(a: vec2u, b: vec2u) -> bool {{ return select({narrower(T)}(a.y) < {narrower(T)}(b.y), a.x < b.x, a.y == b.y); }}";
        at_most_pair: (a: i64 or u64) <= b => unary "!{b < a}";
        equal_pair: (a: i64 or u64) == b => "all({a:sum} == {b:sum})";
        unequal_pair: (a: i64 or u64) != b => "any({a:sum} != {b:sum})";
        max_pair: max(a: T @ i64 or u64, b) => "max_{T:name}({a}, {b})"
            needs "fn max_{T:name}(a: vec2u, b: vec2u) -> vec2u {{ return select(a, b, select({narrower(T)}(a.y) < {narrower(T)}(b.y), a.x < b.x, a.y == b.y)); }}";
        min_pair: min(a: T @ i64 or u64, b) => "min_{T:name}({a}, {b})"
            needs "fn min_{T:name}(a: vec2u, b: vec2u) -> vec2u {{ return select(b, a, select({narrower(T)}(a.y) < {narrower(T)}(b.y), a.x < b.x, a.y == b.y)); }}";

        same_pair: (cast or bitcast)(x: i64 or u64): i64 or u64 => "({x})";
        low_word: cast(x: i64 or u64): u32 => "{x}.x";
        from_pair: cast(x: i64 or u64): T @ i8 or u8 or i16 or u16 or i32 => "{T(u32(x))}";
        from_unsigned: cast(x: u8 or u16 or u32): i64 or u64 => "vec2u({x}, 0)";
        from_signed: cast(x: i8 or i16 or i32): i64 or u64 => "extend64({x})"
            needs "fn extend64(x: i32) -> vec2u {{ return vec2u(u32(x), u32(x >> 31)); }}";
        // The bits that are dropped leave a 1 in the last place, so that the word is rounded as the whole would be.
        unsigned_to_float: f32(x: u64) => "float_of64({x})" needs "
            fn float_of64(a: vec2u) -> f32 {{
                if (a.y == 0) {{ return f32(a.x); }}
                let n = countLeadingZeros(a.y);
                return ldexp(f32((a.y << n) | ((a.x >> 1) >> (31 - n)) | u32((a.x << n) != 0)), i32(32 - n));
            }}";
        signed_to_float: f32(x: i64) => "bitcast<f32>(bitcast<u32>({f32(u64(abs(x)))}) | ({x:unary}.y & 0x80000000))";
        float_to_pair: raw_cast(x: f32): i64 or u64 => "pair_of({x})" needs "
            fn pair_of(x: f32) -> vec2u {{
                let high = floor(abs(x) / 4294967296.0);
                let a = vec2u(u32(abs(x) - high * 4294967296.0), u32(high));
                return select(a, ~a + vec2u(1, u32(a.x == 0)), x < 0);
            }}";

        group_pair: group_id(AXIS: i64, _) => "vec2u(group[{AXIS}], 0)";
        thread_pair: local_id(AXIS: i64, _) => "vec2u(thread[{AXIS}], 0)";
        count_pair: repeat(i: i64, start, end, step, body)
            => statement "for (var {i} = {start}; {i < end}; {i} = {i + step}) {{\n    {body}\n}}" if rust { !orders_all_memory(graph, body) };

        // A hand-written kernel's conditions are the same for all its threads, but only this load shows that.
        together: exchange(c: bool, 0) => "together({c}, thread)" needs "var<workgroup> decided_t: u32;" needs "
            fn together(holds: bool, thread: vec3u) -> bool {{
                if (all(thread == vec3u())) {{ decided_t = u32(holds); }}
                return workgroupUniformLoad(&decided_t) != 0;
            }}";
        when_together: when(c, body) => statement "if ({exchange(c, 0)}) {{\n    {body}\n}}" if rust { orders_all_memory(graph, body) };
        until_together: repeat_while(c, body) => statement "while ({exchange(c, 0)}) {{\n    {body}\n}}" if rust { orders_all_memory(graph, body) };
        count_together: repeat(i, start, end, step, body)
            => statement "for (var {i} = {start}; {exchange(i < end, 0)}; {i} = {i + step}) {{\n    {body}\n}}" if rust { orders_all_memory(graph, body) };

        // No browser has `f64`. What has it has 64-bit integers too, which pairs pass through.
        bits_of_double: bitcast(x: f64): i64 or u64 => "split64(bitcast<u64>({x}))"
            needs "fn split64(x: u64) -> vec2u {{ return vec2u(u32(x), u32(x >> 32)); }}";
        double_to_pair: raw_cast(x: f64): T @ i64 or u64 => "split64(u64({T:name}({x})))"
            needs "fn split64(x: u64) -> vec2u {{ return vec2u(u32(x), u32(x >> 32)); }}";
        double_of_bits: bitcast(x: i64 or u64): T @ f64 => "bitcast<{T}>(join64({x}))"
            needs "fn join64(a: vec2u) -> u64 {{ return u64(a.x) | (u64(a.y) << 32); }}";
        pair_to_double: cast(x: U @ i64 or u64): T @ f64 => "{T}({U:name}(join64({x})))"
            needs "fn join64(a: vec2u) -> u64 {{ return u64(a.x) | (u64(a.y) << 32); }}";
    }
}
