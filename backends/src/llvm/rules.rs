//! How LLVM IR spells each instruction, and what a GPU has beyond those. Each pointer is in the flat address space.

use upat_engine::shipped::upat;

upat! {
    pub spell ir {
        truth: type bool<1> => "i1";
        float_type: type f32<1> => "float";
        double_type: type f64<1> => "double";
        integer_type: type T<1> => "i{bits(T)}";
        vector_type: type T<N> => "<{N} x {lane(T)}>" if N > 1;

        constant_vector: C: T<N> => "splat ({lane(T)} {T(C)})" if N > 1;
        half: C: f16 or bf16<1> => "{bitcast(C, u16)}";
        float: C: T @ f32 or f64<1> => "bitcast (i{bits(T)} {bitcast(C, unsigned(T))} to {T})";
        constant: C => "{C}";
        typed: parameter(x: T) => "{T} {x}";
        constants: vector(xs..) => "<{xs..}>";

        room: declare(x: T, x) => statement "{x} = alloca {T}";
        read_local: declare(t: T, x @ var()) => statement "{t} = load {T}, ptr {x}";
        assign: assign(x: T, v) => statement "store {T} {v}, ptr {x}";
        counted_lanes: declare(t: T<N>, ramp(base, step)) => statement "
            {t}.base = insertelement {T} poison, {parameter(base)}, i32 0
            {t}.bases = shufflevector {T} {t}.base, {T} poison, <{N} x i32> zeroinitializer
            {t}.step = insertelement {T} poison, {parameter(step)}, i32 0
            {t}.steps = shufflevector {T} {t}.step, {T} poison, <{N} x i32> zeroinitializer
            {t}.offsets = mul {T} {t}.steps, {vector(parameter(T(I)) for I in 0..N)}
            {t} = add {T} {t}.bases, {t}.offsets";
        same_lanes: declare(t: T<N>, splat(x)) => statement "
            {t}.first = insertelement {T} poison, {parameter(x)}, i32 0
            {t} = shufflevector {T} {t}.first, {T} poison, <{N} x i32> zeroinitializer";
        instruction: declare(t, v) => statement "{t} = {v}";

        float_arithmetic: f @ (+ or - or * or / or %)(a: T @ float, b) => "f{f:name} {T} {a}, {b}";
        arithmetic: f @ (+ or - or *)(a: T, b) => "{f:name} {T} {a}, {b}";
        float_negation: -(a: T @ float) => "fneg {T} {a}";
        negation: -(a: T) => "sub {T} zeroinitializer, {a}";
        signed_div: raw_div(a: T @ signed, b) => "sdiv {T} {a}, {b}";
        signed_rem: raw_rem(a: T @ signed, b) => "srem {T} {a}, {b}";
        signed_shift: raw_shr(a: T @ signed, b) => "ashr {T} {a}, {b}";
        div: raw_div(a: T, b) => "udiv {T} {a}, {b}";
        rem: raw_rem(a: T, b) => "urem {T} {a}, {b}";
        shift_right: raw_shr(a: T, b) => "lshr {T} {a}, {b}";
        shift_left: raw_shl(a: T, b) => "shl {T} {a}, {b}";
        and: (a: T) & b => "and {T} {a}, {b}";
        or: (a: T) | b => "or {T} {a}, {b}";
        xor: (a: T) ^ b => "xor {T} {a}, {b}";
        not: !(a: T<1>) => "xor {T} {a}, -1";
        not_lanes: !(a: T<N>) => "xor {T} {a}, splat ({lane(T)} -1)" if N > 1;

        unequal_floats: (a: T @ float) != b => "fcmp une {T} {a}, {b}";
        compare_floats: f @ (< or <= or ==)(a: T @ float, b) => "fcmp o{f:name} {T} {a}, {b}";
        equal: f @ (== or !=)(a: T, b) => "icmp {f:name} {T} {a}, {b}";
        compare_signed: f @ (< or <=)(a: T @ signed, b) => "icmp s{f:name} {T} {a}, {b}";
        compare: f @ (< or <=)(a: T, b) => "icmp u{f:name} {T} {a}, {b}";
        pick: select(c, a, b) => "select {parameter(c)}, {parameter(a)}, {parameter(b)}";

        absolute: abs(x: T<1>) => "call {T} @llvm.fabs.{T:name}({T} {x})";
        absolute_lanes: abs(x: T<N>) => "call {T} @llvm.fabs.v{N}{T:name}({T} {x})";
        intrinsic: f @ (sqrt or floor or trunc)(x: T<1>) => "call {T} @llvm.{f:name}.{T:name}({T} {x})";
        intrinsic_lanes: f @ (sqrt or floor or trunc)(x: T<N>) => "call {T} @llvm.{f:name}.v{N}{T:name}({T} {x})";
        fused: fma(a: T<1>, b, c) => "call {T} @llvm.fma.{T:name}({T} {a}, {T} {b}, {T} {c})";
        fused_lanes: fma(a: T<N>, b, c) => "call {T} @llvm.fma.v{N}{T:name}({T} {a}, {T} {b}, {T} {c})";

        widen_float: f64(x: f32) => "fpext {parameter(x)} to {f64}";
        round_float: f32(x: f64) => "fptrunc {parameter(x)} to {f32}";
        from_signed: cast(x: signed): T @ float => "sitofp {parameter(x)} to {T}";
        from_unsigned: cast(x: unsigned): T @ float => "uitofp {parameter(x)} to {T}";
        to_signed: raw_cast(x: float): T @ signed => "fptosi {parameter(x)} to {T}";
        to_unsigned: raw_cast(x: float): T @ unsigned => "fptoui {parameter(x)} to {T}";
        shorten: cast(x: U): T => "trunc {parameter(x)} to {T}" if bits(T) < bits(U);
        extend_sign: cast(x: U @ signed): T => "sext {parameter(x)} to {T}" if bits(T) > bits(U);
        extend_zeros: cast(x: U): T => "zext {parameter(x)} to {T}" if bits(T) > bits(U);
        reinterpret: (cast or bitcast)(x): T => "bitcast {parameter(x)} to {T}";

        lane: lane(v, i) => "extractelement {parameter(v)}, {parameter(i)}";
        shuffle: shuffle(a, b, places..): T<N>
            => "shufflevector {parameter(a)}, {parameter(b)}, <{N} x i32> {vector(parameter(i32(place)) for place in places)}";

        address: address(p: T, i) => "getelementptr {lane(T)}, ptr {p}, {parameter(i)}";
        read: load(p: T<1>, _, true, _) => "load {T}, ptr {p}, align {bits(T) / 8}";
        read_run: load(p: T @ f32 or f64<1>, _, m: bool<N>, fill) => "call {T} @llvm.masked.load.v{N}{T:name}.p0(ptr {p}, i32 {bits(T) / 8}, {parameter(m)}, {T} {fill})";
        read_words: load(p: T<1>, _, m: bool<N>, fill)
            => "call {T} @llvm.masked.load.v{N}i{bits(T)}.p0(ptr {p}, i32 {bits(T) / 8}, {parameter(m)}, {T} {fill})";
        gather: load(p: T @ f32 or f64<N>, _, m, fill) => "call {T} @llvm.masked.gather.v{N}{T:name}.v{N}p0(<{N} x ptr> {p}, i32 1, {parameter(m)}, {T} {fill})";
        gather_words: load(p: T<N>, _, m, fill) => "call {T} @llvm.masked.gather.v{N}i{bits(T)}.v{N}p0(<{N} x ptr> {p}, i32 1, {parameter(m)}, {T} {fill})";
        write: store(p: T<1>, _, v, true) => statement "store {T} {v}, ptr {p}, align {bits(T) / 8}";
        write_run: store(p: T<1>, _, v, m: bool<N>) => statement "
            {p}.words = bitcast {T} {v} to {unsigned(T)}
            call void @llvm.masked.store.v{N}i{bits(T)}.p0({unsigned(T)} {p}.words, ptr {p}, i32 {bits(T) / 8}, {parameter(m)})";
        scatter: store(p: T<N>, _, v, m) => statement "
            {p}.words = bitcast {T} {v} to {unsigned(T)}
            call void @llvm.masked.scatter.v{N}i{bits(T)}.v{N}p0({unsigned(T)} {p}.words, <{N} x ptr> {p}, i32 1, {parameter(m)})";
        update: atomic(old: T, p, _, new, statements) => statement "
            br label {old}.try
            {old}.try:
            {old}.bits = load atomic {unsigned(T)}, ptr {p} monotonic, align {bits(T) / 8}
            {old} = bitcast {unsigned(T)} {old}.bits to {T}
            {statements}
            {old}.new = bitcast {T} {new} to {unsigned(T)}
            {old}.found = cmpxchg ptr {p}, {unsigned(T)} {old}.bits, {unsigned(T)} {old}.new monotonic monotonic
            {old}.swapped = extractvalue {{ {unsigned(T)}, i1 }} {old}.found, 1
            br i1 {old}.swapped, label {old}.done, label {old}.try
            {old}.done:";

        sequence: seq(statements..) => statement "{statements..}";
        when: when(c, body) => statement "br i1 {c}, label {c}.then, label {c}.end\n{c}.then:\n{body}\nbr label {c}.end\n{c}.end:";
        until: repeat_while(c, body) => statement "br label {c}.loop\n{c}.loop:\n{body}\nbr i1 {c}, label {c}.loop, label {c}.end\n{c}.end:";
        function: function(f: T, body, params..) => statement "define internal {T} @{f}({params..}) {{\n    {body}\n}}";
        call: call(f: T, args..) => "call {T} @{f}({list(parameter(x) for x in args)})";
        list: list(xs..) => "{xs..}";
        give: give(v) => statement "ret {parameter(v)}";
    }

    /// LLVM has no instruction with the meaning of these.
    pub lower selects {
        select_max: max(a: signed or unsigned, b) => select(a < b, b, a);
        select_min: min(a: signed or unsigned, b) => select(a < b, a, b);
        select_raw_max: raw_max(a, b) => select(b < a, a, b);
        select_raw_min: raw_min(a, b) => select(a < b, a, b);
    }

    pub spell on_gpus extends ir {
        // A GPU's `frem` divides, and so is not exact. Each of these subtractions is.
        exact_rem: (a: T @ float) % b => "call {T} @fmod.{T:name}({T} {a}, {T} {b})" needs "
            define internal {T} @fmod.{T:name}({T} %x, {T} %y) {{
            start:
                %size = call {T} @llvm.fabs.{T:name}({T} %x)
                %least = call {T} @llvm.fabs.{T:name}({T} %y)
                %finite = fcmp olt {T} %size, {T(inf)}
                %positive = fcmp ogt {T} %least, 0.0
                %defined = and i1 %finite, %positive
                %small = fcmp olt {T} %size, %least
                %needed = select i1 %small, i1 false, i1 %defined
                %plain = select i1 %defined, {T} %size, {T} {T(nan)}
                br i1 %needed, label %up, label %end
            up:
                %high = phi {T} [%least, %start], [%twice, %up]
                %twice = fadd {T} %high, %high
                %fits = fcmp ole {T} %twice, %size
                br i1 %fits, label %up, label %down
            down:
                %step = phi {T} [%high, %up], [%half, %down]
                %left = phi {T} [%size, %up], [%rest, %down]
                %goes = fcmp ole {T} %step, %left
                %less = fsub {T} %left, %step
                %rest = select i1 %goes, {T} %less, {T} %left
                %half = fmul {T} %step, 0.5
                %more = fcmp ole {T} %least, %half
                br i1 %more, label %down, label %end
            end:
                %result = phi {T} [%plain, %start], [%rest, %down]
                %signed = call {T} @llvm.copysign.{T:name}({T} %result, {T} %x)
                ret {T} %signed
            }}";
        long_id: declare(t: i64, f @ (group_id or local_id)(AXIS, _)) => statement "{t}.short = {f(i32(AXIS), 2)}\n{t} = zext i32 {t}.short to i64";
    }

    pub spell amdgcn extends on_gpus {
        override room: declare(x: T, x) => statement "{x}.own = alloca {T}, addrspace(5)\n{x} = addrspacecast ptr addrspace(5) {x}.own to ptr";
        group_x: group_id(0: i32, _) => "call i32 @llvm.amdgcn.workgroup.id.x()";
        group_y: group_id(1: i32, _) => "call i32 @llvm.amdgcn.workgroup.id.y()";
        group_z: group_id(2: i32, _) => "call i32 @llvm.amdgcn.workgroup.id.z()";
        thread_x: local_id(0: i32, _) => "call i32 @llvm.amdgcn.workitem.id.x()";
        thread_y: local_id(1: i32, _) => "call i32 @llvm.amdgcn.workitem.id.y()";
        thread_z: local_id(2: i32, _) => "call i32 @llvm.amdgcn.workitem.id.z()";
        barrier: barrier(_) => statement r#"
            fence syncscope("workgroup") release
            call void @llvm.amdgcn.s.barrier()
            fence syncscope("workgroup") acquire"#;
    }

    pub spell nvptx extends on_gpus {
        group_x: group_id(0: i32, _) => "call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()";
        group_y: group_id(1: i32, _) => "call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()";
        group_z: group_id(2: i32, _) => "call i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()";
        thread_x: local_id(0: i32, _) => "call i32 @llvm.nvvm.read.ptx.sreg.tid.x()";
        thread_y: local_id(1: i32, _) => "call i32 @llvm.nvvm.read.ptx.sreg.tid.y()";
        thread_z: local_id(2: i32, _) => "call i32 @llvm.nvvm.read.ptx.sreg.tid.z()";
        barrier: barrier(_) => statement "call void @llvm.nvvm.barrier0()";
    }
}
