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

        #[math(fast)]
        quick_exp: exp(x: f32) => "exp2({x:product} * 1.44269504f)";
        round_brain: bf16(x: f32) => "round_bf16({x})"
            needs r#"static inline uint16_t round_bf16(float x) {{ uint16_t y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }}"#;

        // A choice between narrow lanes would take the words apart, and so wait for the load.
        read_words_if: load(p: T, ramp(i, 1): int<N>, splat(m), 0) => "read_{T}_if({m}, &{p}[{i}])" needs "
            static inline {T} read_{T}_if(bool is_read, const void *p) {{
                struct __attribute__((aligned({N * bits(T) / 8}))) Words {{ uint32_t at[{N * bits(T) / 32}]; }};
                union {{ Words words; {T} lanes; }} both = {{}};
                if (is_read) both.words = *(const Words *)p;
                return both.lanes;
            }}" if bits(T) < 32 && N * bits(T) >= 32;

        // Only a copy of 16 bytes can pass the first cache by.
        copy_line: start_copy(p, i, q, j, m, 16) => statement "copy_16(&{p}[{i}], &{q}[{j}], {m});" needs r#"
            static inline void copy_16(void *to, const void *from, bool is_read) {{
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                    :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from), "r"(is_read ? 16 : 0) : "memory");
            }}"#;
        copy_words: start_copy(p, i, q, j, m, BYTES) => statement "copy_{BYTES}(&{p}[{i}], &{q}[{j}], {m});" needs r#"
            static inline void copy_{BYTES}(void *to, const void *from, bool is_read) {{
                asm volatile("cp.async.ca.shared.global [%0], [%1], {BYTES}, %2;"
                    :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from), "r"(is_read ? {BYTES} : 0) : "memory");
            }}"#;
        commit: commit_copies() => statement "commit_copies();"
            needs r#"static inline void commit_copies() {{ asm volatile("cp.async.commit_group;" ::: "memory"); }}"#;
        await_batches: await_copies(LEFT) => statement "await_copies_{LEFT}();"
            needs r#"static inline void await_copies_{LEFT}() {{ asm volatile("cp.async.wait_group {LEFT};" ::: "memory"); }}"#;

        one_matrix: load_matrices(p, i, 1, is_turned): T => "load_{T}(&{p}[{i}], {is_turned})" needs r#"
            static inline {T} load_{T}(const void *row, bool is_turned) {{
                {T} x;
                uint32_t *w = (uint32_t *)&x, at = __cvta_generic_to_shared(row);
                if (is_turned) asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {{%0}}, [%1];" : "=r"(w[0]) : "r"(at) : "memory");
                else asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%0}}, [%1];" : "=r"(w[0]) : "r"(at) : "memory");
                return x;
            }}"#;
        two_matrices: load_matrices(p, i, 2, is_turned): T => "load_{T}(&{p}[{i}], {is_turned})" needs r#"
            static inline {T} load_{T}(const void *row, bool is_turned) {{
                {T} x;
                uint32_t *w = (uint32_t *)&x, at = __cvta_generic_to_shared(row);
                if (is_turned) asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {{%0, %1}}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "r"(at) : "memory");
                else asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%0, %1}}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "r"(at) : "memory");
                return x;
            }}"#;
        four_matrices: load_matrices(p, i, 4, is_turned): T => "load_{T}(&{p}[{i}], {is_turned})" needs r#"
            static inline {T} load_{T}(const void *row, bool is_turned) {{
                {T} x;
                uint32_t *w = (uint32_t *)&x, at = __cvta_generic_to_shared(row);
                if (is_turned) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {{%0, %1, %2, %3}}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(at) : "memory");
                else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%0, %1, %2, %3}}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(at) : "memory");
                return x;
            }}"#;

        byte_product: matrix_product(a: A @ i8 or u8, b: B, c) => "mma_k32_{A:name}_{B:name}({a}, {b}, {c})" needs r#"
            static inline {c:type} mma_k32_{A:name}_{B:name}({a:type} a, {b:type} b, {c:type} c) {{
                const uint32_t *x = (const uint32_t *)&a, *y = (const uint32_t *)&b;
                asm volatile("mma.sync.aligned.m16n8k32.row.col.s32" PTX_{A:name} PTX_{B:name} ".s32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
                    : "+r"(c.at[0]), "+r"(c.at[1]), "+r"(c.at[2]), "+r"(c.at[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
                return c;
            }}"# needs "#define PTX_i8 \".s8\"\n#define PTX_u8 \".u8\"";
        word_product: matrix_product(a: f32, b, c) => "mma_k8_tf32({a}, {b}, {c})" needs r#"
            static inline {c:type} mma_k8_tf32({a:type} a, {b:type} b, {c:type} c) {{
                uint32_t x[6];
                for (int i = 0; i < 6; i++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x[i]) : "f"(i < 4 ? a.at[i] : b.at[i - 4]));
                asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
                    : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(x[4]), "r"(x[5]));
                return c;
            }}"#;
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
