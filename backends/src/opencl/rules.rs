//! How OpenCL C differs from the other dialects of C for GPUs.

use crate::c::device;
use crate::gpu::space;
use upat_engine::shipped::upat;
use upat_engine::{Op, Space};

upat! {
    /// Each is switched off on a device that has the extension.
    #[part_of(limits)]
    pub check no_doubles {
        doubles: _: f64 => deny "this OpenCL device has no f64 (cl_khr_fp64)";
    }

    #[part_of(limits)]
    pub check no_long_atomics {
        long_atomics: atomic(_: i64 or u64 or f64, ..) => deny "this OpenCL device has no 64-bit atomics (cl_khr_int64_base_atomics)";
    }

    pub spell opencl extends device {
        override double_type: type f64<1> => "double" needs "#pragma OPENCL EXTENSION cl_khr_fp64 : enable";
        override long_word: C: u64<1> => "{C}ul";

        float_vector: type f32<N> => "float{N}" if N > 1;
        double_vector: type f64<N> => "double{N}" if N > 1;
        bytes: type i8<N> => "char{N}" if N > 1;
        unsigned_bytes: type u8<N> => "uchar{N}" if N > 1;
        shorts: type i16<N> => "short{N}" if N > 1;
        unsigned_shorts: type u16 or f16 or bf16<N> => "ushort{N}" if N > 1;
        ints: type i32<N> => "int{N}" if N > 1;
        unsigned_ints: type u32<N> => "uint{N}" if N > 1;
        longs: type i64<N> => "long{N}" if N > 1;
        unsigned_longs: type u64<N> => "ulong{N}" if N > 1;
        override lanes: vector(xs..): T => unary "({T})({xs..})";
        override lane: lane(v, I) => "{v}.s{I}";

        local: space(p) => "__local " if rust { space(graph, p) == Space::Group };
        override anywhere: space(_) => "__global ";
        group: group_id(AXIS: T, _) => unary "({T})get_group_id({AXIS})";
        thread: local_id(AXIS: T, _) => unary "({T})get_local_id({AXIS})";
        local_barrier: barrier(false) => statement "barrier(CLK_LOCAL_MEM_FENCE);";
        full_barrier: barrier(true) => statement "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);";
        // Without the last barrier, PoCL takes the first thread's way through the statements before it for all.
        when_together: when(c, body) => statement "if ({c}) {{\n    {body}\n    barrier(CLK_LOCAL_MEM_FENCE);\n}}"
            if rust { !graph.find(body, Op::Barrier).is_empty() };

        override fetch_add: atomic(old: T @ i32 or u32, p, i, f @ (+ or max or min)(old, v) or f @ (+ or max or min)(v, old), seq())
            => statement "{T} {old} = atomic_{f:name}(&{p}[{i}], {v});";
        // A first guess of 0 spares a plain read, which would race with the other threads' changes.
        override update: atomic(old: T, p, i, new, statements) => statement "
            {T} {old} = 0;
            for (;;) {{
                {statements}
                union {{ {T} value; {unsigned(T)} bits; }} guess = {{{old}}}, changed = {{{new}}}, found;
                found.bits = swap{bits(T)}(({space(p)}{unsigned(T)} *)&{p}[{i}], guess.bits, changed.bits);
                if (found.bits == guess.bits) break;
                {old} = found.value;
            }}" needs "#define swap32 atomic_cmpxchg" needs "#define swap64 atom_cmpxchg"
            needs "#ifdef cl_khr_int64_base_atomics\n#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n#endif";
    }
}
