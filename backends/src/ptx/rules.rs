//! How PTX spells each instruction.
//!
//! An integer of 8 or 16 bits is held in a word, extended by its sign or by zeros. A vector `%v` is the registers
//! `%v$0`, `%v$1` and so on, in which narrow lanes stay packed. A spelling may use `%address`, `%word` and `%truth`
//! until its end. It writes its result last, since that may be one of its operands.

use upat_engine::shipped::upat;

upat! {
    fn register_bits(lane_bits) { max(lane_bits, 32) }

    fn lanes_in_register(lane_bits) { max(32 / lane_bits, 1) }

    fn register_count(count, lane_bits) { max(count / lanes_in_register(lane_bits), 1) }

    fn nth_register(v, number, lane_bits) { lane(v, i32(number * lanes_in_register(lane_bits))) }

    /// The registers of a vector, between braces.
    fn registers(v, count, lane_bits) { list(nth_register(v, I, lane_bits) for I in 0..register_count(count, lane_bits)) }

    /// Types, constants and arithmetic.
    spell scalars {
        truth: type bool => "pred";
        // Only a matrix instruction names the type of a vector.
        signed_bytes: type i8<N> => "s8" if N > 1;
        unsigned_bytes: type u8<N> => "u8" if N > 1;
        signed_type: type T @ signed => "s{register_bits(bits(T))}";
        unsigned_type: type T @ unsigned => "u{register_bits(bits(T))}";
        half_type: type f16 or bf16 => "b16";
        float_type: type T @ f32 or f64 => "{T:name}";

        yes: true: bool<1> => "1";
        no: false: bool<1> => "0";
        half: C: f16 or bf16<1> => "{bitcast(C, u16)}";
        float: C: f32<1> => "0f#{bitcast(C, u32)}";
        double: C: f64<1> => "0d#{bitcast(C, u64)}";
        integer: C: int<1> => "{C}";

        room: declare(x: T<1>, x) => statement ".reg .{T} {x};";
        copy: assign(t: T<1>, x @ (var() or constant())) => statement "mov.{T} {t}, {x};";

        // With `.rn` the assembler does not fuse a product into a sum.
        float_arithmetic: assign(t: T @ f32 or f64, f @ (+ or - or * or /)(a, b)) => statement "{f:name}.rn.{T} {t}, {a}, {b};";
        fused: assign(t: T, fma(a, b, c)) => statement "fma.rn.{T} {t}, {a}, {b}, {c};";
        root: assign(t: T, sqrt(x)) => statement "sqrt.rn.{T} {t}, {x};";
        float_sign: assign(t: T @ f32 or f64, f @ (neg or abs)(x)) => statement "{f:name}.{T} {t}, {x};";
        floor: assign(t: T, floor(x)) => statement "cvt.rmi.{T}.{T} {t}, {x};";
        trunc: assign(t: T, trunc(x)) => statement "cvt.rzi.{T}.{T} {t}, {x};";
        greater: assign(t: T, raw_max(a, b)) => statement "setp.lt.{T} %truth, {b}, {a};\nselp.{T} {t}, {a}, {b}, %truth;";
        lesser: assign(t: T, raw_min(a, b)) => statement "setp.lt.{T} %truth, {a}, {b};\nselp.{T} {t}, {a}, {b}, %truth;";
        // It subtracts the divisor times each power of two in turn, which is exact.
        float_rem: assign(t: T @ f32 or f64, a % b) => statement "
            {{
                .reg .{T} left, least, step, twice;
                abs.{T} left, {a};
                abs.{T} least, {b};
                setp.lt.{T} %truth, left, {T(inf)};
                setp.gt.and.{T} %truth, least, {T(0.0)}, %truth;
                selp.{T} left, left, {T(nan)}, %truth;
                setp.le.{T} %truth, least, left;
                @!%truth bra done;
                mov.{T} twice, least;
                up:
                mov.{T} step, twice;
                add.rn.{T} twice, step, step;
                setp.le.{T} %truth, twice, left;
                @%truth bra up;
                down:
                setp.le.{T} %truth, step, left;
                @%truth sub.rn.{T} left, left, step;
                mul.rn.{T} step, step, {T(0.5)};
                setp.le.{T} %truth, least, step;
                @%truth bra down;
                done:
                copysign.{T} {t}, {a}, left;
            }}";

        sum: assign(t: T @ i32 or u32 or i64 or u64, f @ (+ or -)(a, b)) => statement "{f:name}.{T} {t}, {a}, {b};";
        product: assign(t: T @ i32 or u32 or i64 or u64, a * b) => statement "mul.lo.{T} {t}, {a}, {b};";
        negation: assign(t: T @ i32 or u32 or i64 or u64, -x) => statement "neg.s{bits(T)} {t}, {x};";
        quotient: assign(t: T, raw_div(a, b)) => statement "div.{T} {t}, {a}, {b};";
        remainder: assign(t: T, raw_rem(a, b)) => statement "rem.{T} {t}, {a}, {b};";
        extreme: assign(t: T @ int, f @ (max or min)(a, b)) => statement "{f:name}.{T} {t}, {a}, {b};";

        // A count has 32 bits, whatever is shifted.
        long_left: assign(t: i64 or u64, raw_shl(x, n @ var())) => statement "cvt.u32.u64 %word, {n};\nshl.b64 {t}, {x}, %word;";
        long_right: assign(t: T @ i64 or u64, raw_shr(x, n @ var())) => statement "cvt.u32.u64 %word, {n};\nshr.{T} {t}, {x}, %word;";
        left: assign(t: T @ i32 or u32 or i64 or u64, raw_shl(x, n)) => statement "shl.b{bits(T)} {t}, {x}, {n};";
        right: assign(t: T, raw_shr(x, n)) => statement "shr.{T} {t}, {x}, {n};";

        both: assign(t: bool, a & b) => statement "and.pred {t}, {a}, {b};";
        either: assign(t: bool, a | b) => statement "or.pred {t}, {a}, {b};";
        differ: assign(t: bool, a ^ b) => statement "xor.pred {t}, {a}, {b};";
        not_truth: assign(t: bool, !x) => statement "not.pred {t}, {x};";
        and: assign(t: T @ int, a & b) => statement "and.b{register_bits(bits(T))} {t}, {a}, {b};";
        or: assign(t: T @ int, a | b) => statement "or.b{register_bits(bits(T))} {t}, {a}, {b};";
        xor: assign(t: T @ int, a ^ b) => statement "xor.b{register_bits(bits(T))} {t}, {a}, {b};";
        not: assign(t: T @ i32 or u32 or i64 or u64, !x) => statement "not.b{bits(T)} {t}, {x};";

        unequal_floats: assign(t, (a: T @ float) != b) => statement "setp.neu.{T} {t}, {a}, {b};";
        compare: assign(t, f @ (< or <= or == or !=)(a: T, b)) => statement "setp.{f:name}.{T} {t}, {a}, {b};";
        pick: assign(t: T<1>, select(c, a, b)) => statement "selp.{T} {t}, {a}, {b}, {c};";

        // A result that is narrower than its register is extended.
        to_signed: assign(t: T @ signed, (cast or bitcast)(x: U @ int)) => statement "cvt.s{bits(T)}.{U} {t}, {x};";
        to_unsigned: assign(t: T @ unsigned, (cast or bitcast)(x: U @ int)) => statement "cvt.u{bits(T)}.{U} {t}, {x};";
        to_float: assign(t: T @ f32 or f64, cast(x: U @ int)) => statement "cvt.rn.{T}.{U} {t}, {x};";
        to_integer: assign(t: T @ int, raw_cast(x: U @ f32 or f64)) => statement "cvt.rzi.{T}.{U} {t}, {x};";
        widen_float: assign(t: T @ f32 or f64, cast(x: U @ float)) => statement "cvt.{T}.{U:name} {t}, {x};" if bits(T) > bits(U);
        round_float: assign(t: T @ float, cast(x: U @ f32 or f64)) => statement "cvt.rn.{T:name}.{U} {t}, {x};" if bits(T) < bits(U);
        signed_of_half: assign(t: i16, bitcast(x: f16 or bf16, i16)) => statement "cvt.s32.s16 {t}, {x};";
        unsigned_of_half: assign(t: u16, bitcast(x: f16 or bf16, u16)) => statement "cvt.u32.u16 {t}, {x};";
        half_of_bits: assign(t: T @ f16 or bf16, bitcast(x: int, T)) => statement "cvt.u16.u32 {t}, {x};";
        reinterpret: assign(t: T, bitcast(x, T)) => statement "mov.b{bits(T)} {t}, {x};";
    }

    /// Making vectors and taking them apart. `lane(v, I)` is spelled as the register that holds that lane.
    spell vectors extends scalars {
        vector_room: declare(v: T<N>, v) => statement ".reg .b{register_bits(bits(T))} {v}$<{register_count(N, bits(T))}>;" if N > 1;
        register: lane(v @ var(): T, I) => "{v}${I / lanes_in_register(bits(T))}";
        low_register: lane(low_half(v), I) => "{lane(v, I)}";
        high_register: lane(high_half(v: T<N>), I) => "{lane(v, i32(I + N / 2))}";
        braces: list(xs..) => "{{{xs..}}}";

        constant_vector: assign(t: T<N>, C) => statement "{assign(t, vector(T(C) for I in 0..N))}" if N > 1;
        copy_vector: assign(t: T<N>, v @ var()) => statement
            "{seq(assign(nth_register(t, I, bits(T)), nth_register(v, I, bits(T))) for I in 0..register_count(N, bits(T)))}" if N > 1;
        copy_register: assign(t @ lane(_: T, _), v @ lane(..)) => statement "mov.b{register_bits(bits(T))} {t}, {v};";

        set_pair: assign(t @ lane(..), vector(low, high)) => statement "mov.b32 {t}, {{{low}, {high}}};";
        set_part: assign(t @ lane(_: T, I), x) => statement "bfi.b32 {t}, {x}, {t}, {I * bits(T) % 32}, {bits(T)};" if I * bits(T) % 32 > 0;
        set_register: assign(t @ lane(_: T, _), x) => statement "mov.b{register_bits(bits(T))} {t}, {x};";
        by_pairs: assign(t: f16 or bf16<N>, vector(xs..))
            => statement "{seq(assign(lane(t, i32(2 * I)), vector(xs[2 * I], xs[2 * I + 1])) for I in 0..N / 2)}";
        by_lanes: assign(t: T<N>, vector(xs..)) => statement "{seq(assign(lane(t, i32(I)), xs[I]) for I in 0..N)}";

        low_of_pair: assign(t: f16 or bf16, x @ lane(_, I)) => statement "mov.b32 {{{t}, _}}, {x};" if I % 2 == 0;
        high_of_pair: assign(t: f16 or bf16, x @ lane(..)) => statement "mov.b32 {{_, {t}}}, {x};";
        part: assign(t: T, x @ lane(_, I)) => statement "bfe.{T} {t}, {x}, {I * bits(T) % 32}, {bits(T)};" if bits(T) < 32;
        whole_register: assign(t: T, x @ lane(..)) => statement "mov.b{bits(T)} {t}, {x};";
    }

    /// Loads, stores and atomics. `address(p, i)` is spelled as the instructions that set `%address`.
    spell accesses extends vectors {
        buffer: after(p, _) => "{p}";
        space: space(after(_, name)) => "{name}";
        run_address: address(p, ramp(i, 1)) => "{address(p, i)}";
        fixed_address: address(p: T, I) => "add.s64 %address, {p}, {I * bits(T) / 8};";
        offset_address: address(p: T, i + OFFSET) => "{address(p, i)}\nadd.s64 %address, %address, {OFFSET * bits(T) / 8};";
        long_address: address(p: T, i: i64 or u64) => "mad.lo.s64 %address, {i}, {bits(T) / 8}, {p};";
        address: address(p: T, i: U) => "mad.wide.{U} %address, {i}, {bits(T) / 8}, {p};";

        read_truth: assign(t: bool<1>, load(p, i, true, _))
            => statement "{address(p, i)}\nld.{space(p)}.u8 %word, [%address];\nsetp.ne.u32 {t}, %word, 0;";
        read_signed: assign(t: T @ signed<1>, load(p, i, true, _)) => statement "{address(p, i)}\nld.{space(p)}.s{bits(T)} {t}, [%address];";
        read: assign(t: T<1>, load(p, i, true, _)) => statement "{address(p, i)}\nld.{space(p)}.b{bits(T)} {t}, [%address];";
        write_truth: store(p, i, v: bool<1>, true) => statement "{address(p, i)}\nselp.u32 %word, 1, 0, {v};\nst.{space(p)}.u8 [%address], %word;";
        write: store(p, i, v: T<1>, true) => statement "{address(p, i)}\nst.{space(p)}.b{bits(T)} [%address], {v};";

        // One instruction moves 16 bytes at most.
        read_halves: assign(t: T<N>, load(p, ramp(i, 1), true, _)) => statement "
            {assign(low_half(t), load(p, ramp(i, 1, N / 2), true, 0))}
            {assign(high_half(t), load(p, ramp(i + N / 2, 1, N / 2), true, 0))}" if N * bits(T) > 128;
        write_halves: store(p, ramp(i, 1), v: T<N>, true) => statement "
            {store(p, ramp(i, 1, N / 2), low_half(v), true)}
            {store(p, ramp(i + N / 2, 1, N / 2), high_half(v), true)}" if N * bits(T) > 128;
        read_word: assign(t: T<N>, load(p, i @ ramp(_, 1), true, _))
            => statement "{address(p, i)}\nld.{space(p)}.b{N * bits(T)} {lane(t, i32(0))}, [%address];" if N * bits(T) <= 32;
        write_word: store(p, i @ ramp(_, 1), v: T<N>, true)
            => statement "{address(p, i)}\nst.{space(p)}.b{N * bits(T)} [%address], {lane(v, i32(0))};" if N * bits(T) <= 32;
        read_run: assign(t: T<N>, load(p, i @ ramp(_, 1), true, _)) => statement "
            {address(p, i)}
            ld.{space(p)}.v{register_count(N, bits(T))}.b{register_bits(bits(T))} {registers(t, N, bits(T))}, [%address];";
        write_run: store(p, i @ ramp(_, 1), v: T<N>, true) => statement "
            {address(p, i)}
            st.{space(p)}.v{register_count(N, bits(T))}.b{register_bits(bits(T))} [%address], {registers(v, N, bits(T))};";

        load_turned: assign(t: T<N>, load_matrices(p, i, COUNT, true)) => statement "
            {address(p, i)}
            ldmatrix.sync.aligned.m8n8.x{COUNT}.trans.shared.b16 {registers(t, N, bits(T))}, [%address];" if N > 1;
        load_matrices: assign(t: T<N>, load_matrices(p, i, COUNT, false)) => statement "
            {address(p, i)}
            ldmatrix.sync.aligned.m8n8.x{COUNT}.shared.b16 {registers(t, N, bits(T))}, [%address];" if N > 1;

        // Only a copy of 16 bytes can pass the first cache by.
        copy_line: start_copy(p, i, q, j, m, 16) => statement "
            {{
                .reg .b64 to;
                {address(p, i)}
                mov.b64 to, %address;
                {address(q, j)}
                selp.u32 %word, 16, 0, {m};
                cp.async.cg.shared.global [to], [%address], 16, %word;
            }}";
        copy_words: start_copy(p, i, q, j, m, BYTES) => statement "
            {{
                .reg .b64 to;
                {address(p, i)}
                mov.b64 to, %address;
                {address(q, j)}
                selp.u32 %word, {BYTES}, 0, {m};
                cp.async.ca.shared.global [to], [%address], {BYTES}, %word;
            }}";
        commit: commit_copies() => statement "cp.async.commit_group;";
        await_batches: await_copies(LEFT) => statement "cp.async.wait_group {LEFT};";

        fetch_add: atomic(old: T @ int, p, i, old + v or v + old, seq())
            => statement "{address(p, i)}\natom.{space(p)}.add.u{bits(T)} {old}, [%address], {v};";
        fetch_add_float: atomic(old: f32, p, i, old + v or v + old, seq())
            => statement "{address(p, i)}\natom.{space(p)}.add.f32 {old}, [%address], {v};";
        fetch_extreme: atomic(old: T @ int, p, i, f @ (max or min)(old, v) or f @ (max or min)(v, old), seq())
            => statement "{address(p, i)}\natom.{space(p)}.{f:name}.{T} {old}, [%address], {v};";
        update: atomic(old: T, p, i, new, statements) => statement "
            {{
                .reg .b{bits(T)} guess;
                {assign(old, load(p, i, true, old))}
                again:
                {statements}
                mov.b{bits(T)} guess, {old};
                {assign(old, new)}
                {address(p, i)}
                atom.{space(p)}.cas.b{bits(T)} {old}, [%address], guess, {old};
                setp.ne.b{bits(T)} %truth, {old}, guess;
                @%truth bra again;
            }}";
    }

    /// Control flow, functions, and what threads do together.
    pub spell ptx extends accesses {
        sequence: seq(statements..) => statement "{statements..}";
        when: when(c, body) => statement "@!{c} bra {c}$end;\n{body}\n{c}$end:";
        until: repeat_while(c, body) => statement "{c}$again:\n{body}\n@{c} bra {c}$again;";

        // A register `%x` is passed as the parameter `%x$given`.
        parameter: parameter(x: T) => ".param .b{bits(T)} {x}$given";
        receive: declare(x, given @ parameter(x)) => statement "{declare(x, x)}\n{assign(x, given)}";
        take_truth: assign(t: bool, parameter(x)) => statement "ld.param.u8 %word, [{x}$given];\nsetp.ne.u32 {t}, %word, 0;";
        take_signed: assign(t: T @ signed, parameter(x)) => statement "ld.param.s{bits(T)} {t}, [{x}$given];";
        take: assign(t: T, parameter(x)) => statement "ld.param.b{bits(T)} {t}, [{x}$given];";
        pass_truth: argument(_, x: bool) => statement "{parameter(x)};\nselp.u32 %word, 1, 0, {x};\nst.param.u8 [{x}$given], %word;";
        pass: argument(_, x: T) => statement "{parameter(x)};\nst.param.b{bits(T)} [{x}$given], {x};";
        passed: space(x @ var()) => "{x}$given";
        call: assign(t, call(f, args..)) => statement "
            {{
                {seq(argument(0, x) for x in args)}
                {parameter(t)};
                call ({t}$given), {f}, {call(f, space(x) for x in args)};
                {assign(t, parameter(t))}
            }}";
        arguments: call(_, args..) => "({args..})";
        function: function(f: T, body, params..) => statement "
            .func (.param .b{bits(T)} result) {f}({params..})
            {{
                .reg .b32 %word;
                .reg .pred %truth;
                {seq(declare(x, parameter(x)) for parameter(x) in params)}
                {body}
            }}";
        give_truth: give(v: bool) => statement "selp.u32 %word, 1, 0, {v};\nst.param.u8 [result], %word;\nret;";
        give: give(v: T) => statement "st.param.b{bits(T)} [result], {v};\nret;";

        group_x: group_id(0, _) => "%ctaid.x";
        group_y: group_id(1, _) => "%ctaid.y";
        group_z: group_id(2, _) => "%ctaid.z";
        thread_x: local_id(0, _) => "%tid.x";
        thread_y: local_id(1, _) => "%tid.y";
        thread_z: local_id(2, _) => "%tid.z";
        id: assign(t: T, id @ (group_id or local_id)(..)) => statement "cvt.{T}.u32 {t}, {id};";
        barrier: barrier(_) => statement "bar.sync 0;";
        exchange: assign(t: f32 or i32 or u32, exchange(x, BITS)) => statement "shfl.sync.bfly.b32 {t}, {x}, {BITS}, 31, 0xffffffff;";

        byte_product: assign(t: i32, matrix_product(a: i8 or u8<16>, b, c)) => statement "
            mma.sync.aligned.m16n8k32.row.col.s32.{a:type}.{b:type}.s32
                {registers(t, 4, 32)}, {registers(a, 16, 8)}, {registers(b, 8, 8)}, {registers(c, 4, 32)};";
        word_product: assign(t: f32, matrix_product(a: f32<4>, b, c)) => statement "
            {{
                .reg .b32 left<4>, right<2>;
                cvt.rna.tf32.f32 left0, {lane(a, i32(0))};
                cvt.rna.tf32.f32 left1, {lane(a, i32(1))};
                cvt.rna.tf32.f32 left2, {lane(a, i32(2))};
                cvt.rna.tf32.f32 left3, {lane(a, i32(3))};
                cvt.rna.tf32.f32 right0, {lane(b, i32(0))};
                cvt.rna.tf32.f32 right1, {lane(b, i32(1))};
                mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
                    {registers(t, 4, 32)}, {{left0, left1, left2, left3}}, {{right0, right1}}, {registers(c, 4, 32)};
            }}";
        half_product: assign(t: f32, matrix_product(a: T @ f16 or bf16<N>, b, c)) => statement "
            mma.sync.aligned.m16n8k{2 * N}.row.col.f32.{T:name}.{T:name}.f32
                {registers(t, 4, 32)}, {registers(a, N, bits(T))}, {registers(b, N / 2, bits(T))}, {registers(c, 4, 32)};";
    }
}
