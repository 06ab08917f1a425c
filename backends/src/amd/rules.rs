//! How HIP differs from the other dialects of C for GPUs. It has no library here, only clang's builtins.

use crate::c::device;
use upat_engine::shipped::upat;

upat! {
    pub spell hip extends device {
        group_x: group_id(0: T, _) => unary "({T})__builtin_amdgcn_workgroup_id_x()";
        group_y: group_id(1: T, _) => unary "({T})__builtin_amdgcn_workgroup_id_y()";
        group_z: group_id(2: T, _) => unary "({T})__builtin_amdgcn_workgroup_id_z()";
        thread_x: local_id(0: T, _) => unary "({T})__builtin_amdgcn_workitem_id_x()";
        thread_y: local_id(1: T, _) => unary "({T})__builtin_amdgcn_workitem_id_y()";
        thread_z: local_id(2: T, _) => unary "({T})__builtin_amdgcn_workitem_id_z()";
        local_barrier: barrier(false) => statement "local_barrier();" needs r#"
            static inline void local_barrier() {{
                __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
                __builtin_amdgcn_s_barrier();
                __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
            }}"#;
        full_barrier: barrier(true) => statement "full_barrier();" needs r#"
            static inline void full_barrier() {{
                __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
                __builtin_amdgcn_s_barrier();
                __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
            }}"#;
        // The instruction takes a thread's number modulo the size of the wave, in bytes.
        exchange: exchange(x: T, BITS) => "exchange_{T:name}({x}, {BITS})" needs "
            static inline {T} exchange_{T:name}({T} x, int bits) {{
                return __builtin_bit_cast({T}, __builtin_amdgcn_ds_bpermute((__builtin_amdgcn_workitem_id_x() ^ bits) * 4, __builtin_bit_cast(int, x)));
            }}";

        float_builtin: f @ (sqrt or floor or trunc or fma)(xs..): f32 => "__builtin_{f:name}f({xs..})";
        double_builtin: f @ (sqrt or floor or trunc or fma)(xs..): f64 => "__builtin_{f:name}({xs..})";
        override float_abs: abs(x: f32) => "__builtin_fabsf({x})";
        override double_abs: abs(x: f64) => "__builtin_fabs({x})";
        // The instructions for this divide, and so are not exact. Each of these subtractions is.
        override float_rem: (a: T @ float) % b => "fmod_{T:name}({a}, {b})" needs "
            static inline {T} fmod_{T:name}({T} x, {T} y) {{
                {T} left = __builtin_fabs(x), least = __builtin_fabs(y), step = least;
                if (!(left < __builtin_inf() && 0 < step)) return __builtin_nan(\"\");
                if (left < step) return x;
                while (step + step <= left) step += step;
                for (; least <= step; step *= ({T})0.5) left -= step <= left ? step : 0;
                return __builtin_copysign(left, x);
            }}";
        widen_half: f32(x: f16) => unary "(float)__builtin_bit_cast(_Float16, (uint16_t){x:unary})";
        round_half: f16(x: f32) => "__builtin_bit_cast(uint16_t, (_Float16){x:unary})";

        // These four give the transpose of the product, so their operands change places.
        half_mfma: matrix_product(a: f16<4>, b, c) => "mfma_f16({a}, {b}, {c})" needs "
            static inline {c:type} mfma_f16({a:type} a, {b:type} b, {c:type} c) {{
                typedef _Float16 In __attribute__((ext_vector_type(4)));
                typedef float Out __attribute__((ext_vector_type(4)));
                Out d = __builtin_amdgcn_mfma_f32_16x16x16f16(__builtin_bit_cast(In, b), __builtin_bit_cast(In, a), __builtin_bit_cast(Out, c), 0, 0, 0);
                return __builtin_bit_cast({c:type}, d);
            }}";
        brain_mfma: matrix_product(a: bf16<4>, b, c) => "mfma_bf16({a}, {b}, {c})" needs "
            static inline {c:type} mfma_bf16({a:type} a, {b:type} b, {c:type} c) {{
                typedef short In __attribute__((ext_vector_type(4)));
                typedef float Out __attribute__((ext_vector_type(4)));
                Out d = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(__builtin_bit_cast(In, b), __builtin_bit_cast(In, a), __builtin_bit_cast(Out, c), 0, 0, 0);
                return __builtin_bit_cast({c:type}, d);
            }}";
        half_wmma_12: matrix_product(a: f16<8>, b, c) => "wmma_f16({a}, {b}, {c})" needs "
            static inline {c:type} wmma_f16({a:type} a, {b:type} b, {c:type} c) {{
                typedef _Float16 In __attribute__((ext_vector_type(8)));
                typedef float Out __attribute__((ext_vector_type(8)));
                Out d = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(__builtin_bit_cast(In, b), __builtin_bit_cast(In, a), __builtin_bit_cast(Out, c));
                return __builtin_bit_cast({c:type}, d);
            }}";
        brain_wmma_12: matrix_product(a: bf16<8>, b, c) => "wmma_bf16({a}, {b}, {c})" needs "
            static inline {c:type} wmma_bf16({a:type} a, {b:type} b, {c:type} c) {{
                typedef short In __attribute__((ext_vector_type(8)));
                typedef float Out __attribute__((ext_vector_type(8)));
                Out d = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(__builtin_bit_cast(In, b), __builtin_bit_cast(In, a), __builtin_bit_cast(Out, c));
                return __builtin_bit_cast({c:type}, d);
            }}";

        half_product: matrix_product(a: f16, b, c) => "wmma_f16({a}, {b}, {c})" needs "
            static inline {c:type} wmma_f16({a:type} a, {b:type} b, {c:type} c) {{
                typedef _Float16 In __attribute__((ext_vector_type(16)));
                typedef float Out __attribute__((ext_vector_type(8)));
                Out d = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(__builtin_bit_cast(In, a), __builtin_bit_cast(In, b), __builtin_bit_cast(Out, c));
                return __builtin_bit_cast({c:type}, d);
            }}";
        brain_product: matrix_product(a: bf16, b, c) => "wmma_bf16({a}, {b}, {c})" needs "
            static inline {c:type} wmma_bf16({a:type} a, {b:type} b, {c:type} c) {{
                typedef short In __attribute__((ext_vector_type(16)));
                typedef float Out __attribute__((ext_vector_type(8)));
                Out d = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(__builtin_bit_cast(In, a), __builtin_bit_cast(In, b), __builtin_bit_cast(Out, c));
                return __builtin_bit_cast({c:type}, d);
            }}";
    }
}
