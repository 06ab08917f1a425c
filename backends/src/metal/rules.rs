//! How Metal Shading Language differs from the other dialects of C for GPUs.

use crate::c::device;
use crate::gpu::space;
use upat_engine::Space;
use upat_engine::shipped::upat;

upat! {
    pub check limits {
        doubles: _: f64 => deny "Metal has no f64";
        long_atomics: atomic(_: i64 or u64, ..) => deny "Metal has no 64-bit atomics";
    }

    pub spell metal extends device {
        override long_word: C: u64<1> => "{C}ul";
        override float_limit: C: f32<1> => "as_type<float>({bitcast(C, u32)})" if !(abs(C) < inf);
        // C++ computes narrow integers as `int`, and `as_type` takes only the same width.
        override reinterpret: bitcast(x: U<1>, T) => "as_type<{T}>(({U}){x:unary})";
        widen_half: f32(x: f16) => unary "(float)as_type<half>((uint16_t){x:unary})";
        widen_brain: f32(x: bf16) => unary "(float)as_type<bfloat>((uint16_t){x:unary})";
        round_half: f16(x: f32) => "as_type<uint16_t>((half){x:unary})";
        round_brain: bf16(x: f32) => "as_type<uint16_t>((bfloat){x:unary})";

        // Which function the plain name means is up to the compiler's flags, whatever the source says.
        precise_root: sqrt(x: f32) => "precise::sqrt({x})";
        override float_rem: (a: f32) % b => "precise::fmod({a}, {b})";
        // Both arms must lie in one address space.
        override read_run_if: load(p: T, ramp(i, 1), splat(m), fill) => choice "{m} ? {T}(*(const {space(p)}{T} *)&{p}[{i}]) : {fill}";
        local: space(p) => "threadgroup " if rust { space(graph, p) == Space::Group };
        private: space(p) => "thread " if rust { space(graph, p) == Space::Private };
        override anywhere: space(_) => "device ";
        group: group_id(AXIS: T, _) => unary "({T})group[{AXIS}]";
        place: local_id(AXIS: T, _) => unary "({T})place[{AXIS}]";
        local_barrier: barrier(false) => statement "threadgroup_barrier(mem_flags::mem_threadgroup);";
        full_barrier: barrier(true) => statement "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);";
        exchange: exchange(x: T, BITS) => "simd_shuffle_xor(({T}){x:unary}, (ushort){BITS})";
        short_count: repeat(i: T, 0, END, 1, body)
            => statement "#pragma unroll\nfor ({T} {i} = 0; {i} < {END}; {i}++) {{\n    {body}\n}}" if END <= 64;

        product: matrix_product(a: T, b, c) => "multiply_{T:name}({a}, {b}, {c})" needs "
            static inline {c:type} multiply_{T:name}({a:type} a, {b:type} b, {c:type} c) {{
                simdgroup_float8x8 x, y, z;
                for (int i = 0; i < 2; i++) {{
                    x.thread_elements()[i] = {T:name}_value(a.at[i]);
                    y.thread_elements()[i] = {T:name}_value(b.at[i]);
                    z.thread_elements()[i] = c.at[i];
                }}
                simdgroup_multiply_accumulate(z, x, y, z);
                return {c:type}{{{{z.thread_elements()[0], z.thread_elements()[1]}}}};
            }}" needs "#define f16_value as_type<half>\n#define bf16_value (float)as_type<bfloat>";

        override fetch_add: atomic(old: T @ i32 or u32, p, i, f @ (+ or max or min)(old, v) or f @ (+ or max or min)(v, old), seq())
            => statement "{T} {old} = atomic_fetch_{f:name}_explicit(({space(p)}atomic<{T}> *)&{p}[{i}], ({T}){v:unary}, memory_order_relaxed);";
        override update: atomic(old: T, p, i, new, statements) => statement "
            {T} {old};
            for (uint32_t guess = 0;;) {{
                {old} = as_type<{T}>(guess);
                {statements}
                uint32_t changed = as_type<uint32_t>(({T}){new:unary});
                {space(p)}atomic_uint *word = ({space(p)}atomic_uint *)&{p}[{i}];
                if (atomic_compare_exchange_weak_explicit(word, &guess, changed, memory_order_relaxed, memory_order_relaxed)) break;
            }}";
    }
}
