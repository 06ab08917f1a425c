//! How CUDA C differs from the other dialects of C for GPUs. Inline PTX stands only in the prelude's functions.

use crate::c::device;
use upat_engine::shipped::upat;

upat! {
    pub spell cuda extends device {
        group_x: group_id(0: T, _) => unary "({T})blockIdx.x";
        group_y: group_id(1: T, _) => unary "({T})blockIdx.y";
        group_z: group_id(2: T, _) => unary "({T})blockIdx.z";
        thread_x: local_id(0: T, _) => unary "({T})threadIdx.x";
        thread_y: local_id(1: T, _) => unary "({T})threadIdx.y";
        thread_z: local_id(2: T, _) => unary "({T})threadIdx.z";
        barrier: barrier(_) => statement "__syncthreads();";
        exchange: exchange(x, BITS) => "__shfl_xor_sync(0xffffffff, {x}, {BITS})";
        short_count: repeat(i: T, 0, END, 1, body)
            => statement "#pragma unroll\nfor ({T} {i} = 0; {i} < {END}; {i}++) {{\n    {body}\n}}" if END <= 64;

        widen_half: f32(x: f16) => "widen_f16({x})"
            needs r#"static inline float widen_f16(uint16_t x) {{ float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }}"#;
        round_half: f16(x: f32) => "round_f16({x})"
            needs r#"static inline uint16_t round_f16(float x) {{ uint16_t y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }}"#;

        // Each register holds two neighbouring lanes.
        long_product: matrix_product(a: T<8>, b, c) => "mma_k16_{T:name}({a}, {b}, {c})" needs r#"
            static inline {c:type} mma_k16_{T:name}({a:type} a, {b:type} b, {c:type} c) {{
                const uint32_t *x = (const uint32_t *)&a, *y = (const uint32_t *)&b;
                asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.{T:name}.{T:name}.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
                    : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
                return c;
            }}"#;
        short_product: matrix_product(a: f16<4>, b, c) => "mma_k8_f16({a}, {b}, {c})" needs r#"
            static inline {c:type} mma_k8_f16({a:type} a, {b:type} b, {c:type} c) {{
                const uint32_t *x = (const uint32_t *)&a, *y = (const uint32_t *)&b;
                asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{%0, %1, %2, %3}}, {{%4, %5}}, {{%6}}, {{%0, %1, %2, %3}};"
                    : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3]) : "r"(x[0]), "r"(x[1]), "r"(y[0]));
                return c;
            }}"#;

        override fetch_add: atomic(old: T @ i32 or u32 or u64 or f32, p, i, old + v or v + old, seq())
            => statement "{T} {old} = atomicAdd(&{p}[{i}], {v});";
        fetch_max: atomic(old: T @ signed or unsigned, p, i, max(old, v) or max(v, old), seq()) => statement "{T} {old} = atomicMax(&{p}[{i}], {v});";
        fetch_min: atomic(old: T @ signed or unsigned, p, i, min(old, v) or min(v, old), seq()) => statement "{T} {old} = atomicMin(&{p}[{i}], {v});";
        override update: atomic(old: T, p, i, new, statements) => statement "
            {T} {old} = {p}[{i}];
            for (;;) {{
                {statements}
                union {{ {T} value; {unsigned(T)} bits; }} guess = {{{old}}}, changed = {{{new}}}, found;
                found.bits = atomicCAS(({unsigned(T)} *)&{p}[{i}], guess.bits, changed.bits);
                if (found.bits == guess.bits) break;
                {old} = found.value;
            }}";
    }
}
