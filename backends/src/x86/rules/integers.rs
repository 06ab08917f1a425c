//! Integers and truths in general registers. Only the bits of a value's type count, and a truth is a byte.

use upat_engine::shipped::upat;

upat! {
    pub op iadd(a: T @ signed or unsigned, b: T) -> T { a + b }
    pub op isub(a: T @ signed or unsigned, b: T) -> T { a - b }
    pub op imul(a: T @ signed or unsigned, b: T) -> T { a * b }
    pub op ineg(x: T @ signed or unsigned) -> T { -x }
    pub op idiv(a: T @ i32 or i64 or u32 or u64, b: T) -> T { raw_div(a, b) }
    pub op irem(a: T @ i32 or i64 or u32 or u64, b: T) -> T { raw_rem(a, b) }

    pub op iand(a: T @ signed or unsigned or bool, b: T) -> T { a & b }
    pub op ior(a: T @ signed or unsigned or bool, b: T) -> T { a | b }
    pub op ixor(a: T @ signed or unsigned or bool, b: T) -> T { a ^ b }
    pub op ishl(x: T @ i32 or i64 or u32 or u64, n: T) -> T { x << n }
    pub op ishr(x: T @ i32 or i64 or u32 or u64, n: T) -> T { x >> n }

    pub op movsx(x: i8 or i16 or i32) -> i64 { i64(x) }
    pub op movzx(x: u8 or u16 or u32 or bool) -> u64 { u64(x) }

    pub op set_less(a: T @ signed or unsigned, b: T) -> bool { a < b }
    pub op set_at_most(a: T @ signed or unsigned, b: T) -> bool { a <= b }
    pub op set_equal(a: T @ signed or unsigned, b: T) -> bool { a == b }
    pub op set_unequal(a: T @ signed or unsigned, b: T) -> bool { a != b }
    pub op cmov(c: bool, a: T @ signed or unsigned or f16 or bf16, b: T) -> T { select(c, a, b) }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        plus_nothing: (x: signed or unsigned) + 0 => x;
        times_one: (x: signed or unsigned) * 1 => x;
        times_power: (x: signed or unsigned) * C => raw_shl(x, ilog2(C)) if is_pow2(C);
        scalar_add: (a: signed or unsigned<1>) + b => iadd(a, b);
        scalar_sub_constant: (a: T @ signed or unsigned<1>) - C => iadd(a, T(wrap(-C, T)));
        scalar_sub: (a: signed or unsigned<1>) - b => isub(a, b);
        scalar_mul: (a: signed or unsigned<1>) * b => imul(a, b);
        scalar_neg: -(x: signed or unsigned<1>) => ineg(x);

        in_a_word: f @ (raw_div or raw_rem or raw_shl or raw_shr)(a: T @ i8 or u8 or i16 or u16<1>, b) => T(f(i32(a), i32(b)));
        scalar_div: raw_div(a: i32 or i64 or u32 or u64<1>, b) => idiv(a, b);
        scalar_rem: raw_rem(a: i32 or i64 or u32 or u64<1>, b) => irem(a, b);
        scalar_shl: raw_shl(x: i32 or i64 or u32 or u64<1>, n) => ishl(x, n);
        scalar_shr: raw_shr(x: i32 or i64 or u32 or u64<1>, n) => ishr(x, n);

        scalar_and: (a: signed or unsigned or bool<1>) & b => iand(a, b);
        scalar_or: (a: signed or unsigned or bool<1>) | b => ior(a, b);
        scalar_xor: (a: signed or unsigned or bool<1>) ^ b => ixor(a, b);
        not_by_xor: !(x: T @ signed or unsigned) => x ^ T(wrap(-1, T));
        not_truth: !(x: bool) => x ^ true;

        // A cast to as many bits, or fewer, is no instruction.
        sign_extend: cast(x: U @ i8 or i16 or i32<1>): T @ signed or unsigned => T(movsx(x)) if bits(T) > bits(U);
        zero_extend: cast(x: U @ u8 or u16 or u32<1>): T @ signed or unsigned => T(movzx(x)) if bits(T) > bits(U);
        count_truth: select(c: bool<1>, 1, 0): T @ signed or unsigned => T(movzx(c));

        scalar_less: (a: signed or unsigned<1>) < b => set_less(a, b);
        scalar_at_most: (a: signed or unsigned<1>) <= b => set_at_most(a, b);
        scalar_equal: (a: signed or unsigned<1>) == b => set_equal(a, b);
        scalar_unequal: (a: signed or unsigned<1>) != b => set_unequal(a, b);
        scalar_max: max(a: signed or unsigned<1>, b) => select(a < b, b, a);
        scalar_min: min(a: signed or unsigned<1>, b) => select(a < b, a, b);
        scalar_select: select(c, a: signed or unsigned or f16 or bf16<1>, b) => cmov(c, a, b);
    }

    pub spell spelled {
        // The type of a scalar is spelled as the condition that means "less" for it.
        signed_condition: type signed<1> => "l";
        unsigned_condition: type unsigned<1> => "b";

        scaled_sum: iadd(a: i32 or i64 or u32 or u64<1>, ishl(b, N)) or iadd(ishl(b, N), a: i32 or i64 or u32 or u64<1>)
            => "lea $out, [{a}:64 + {b}:64*{1 << N}]" if N >= 0 && N <= 3;
        sum: iadd(a: int<1>, b) => "lea $out:w, [%{a}:64 + {b}:64i]";
        difference: isub(a: int<1>, b) => "sub +{a}:w, {b}:wm";
        multiple: imul(a: int<1>, c @ C) or imul(c @ C, a: int<1>) => "imul $out:w, {a}:wm, {c}:i" if abs(C) < 1 << 31;
        product: imul(a: int<1>, b) => "imul +%{a}:w, {b}:wm";
        negation: ineg(x: int<1>) => "neg +{x}:w";

        quotient: idiv(a: i32<1>, b) => "mov eax, {a}\n cdq\n idiv {b}\n mov $out, eax";
        long_quotient: idiv(a: i64<1>, b) => "mov rax, {a}\n cqo\n idiv {b}\n mov $out, rax";
        natural_quotient: idiv(a: unsigned<1>, b) => "mov rax, {a}:64\n xor edx, edx\n div {b}\n mov $out:64, rax";
        remainder: irem(a: i32<1>, b) => "mov eax, {a}\n cdq\n idiv {b}\n mov $out, edx";
        long_remainder: irem(a: i64<1>, b) => "mov rax, {a}\n cqo\n idiv {b}\n mov $out, rdx";
        natural_remainder: irem(a: unsigned<1>, b) => "mov rax, {a}:64\n xor edx, edx\n div {b}\n mov $out:64, rdx";

        and: iand(a: T<1>, b) => "and +%{a}:w, {b}:wmi";
        or: ior(a: T<1>, b) => "or +%{a}:w, {b}:wmi";
        xor: ixor(a: T<1>, b) => "xor +%{a}:w, {b}:wmi";
        left_by_constant: ishl(x: T<1>, N) => "shl +{x}, {N & bits(T) - 1}";
        left: ishl(x: T<1>, n) => "shlx $out, {x}:m, {n}";
        signed_right_by_constant: ishr(x: T @ signed<1>, N) => "sar +{x}, {N & bits(T) - 1}";
        right_by_constant: ishr(x: T<1>, N) => "shr +{x}, {N & bits(T) - 1}";
        signed_right: ishr(x: signed<1>, n) => "sarx $out, {x}:m, {n}";
        right: ishr(x: T<1>, n) => "shrx $out, {x}:m, {n}";

        sign_extended_word: movsx(x: i32<1>) => "movsxd $out, {x}:m";
        sign_extended: movsx(x: T<1>) => "movsx $out, {x}:m";
        zero_extended_word: movzx(x: u32<1>) => "mov $out:32, {x}:m";
        zero_extended: movzx(x: T<1>) => "movzx $out:32, {x}:m";
        low_bits: cast(x: U @ signed or unsigned<1>): T @ signed or unsigned => "{x}" if bits(T) <= bits(U);

        less: set_less(a: T<1>, b) => "cmp {a}, {b}:mi\n set{T} $out";
        at_most: set_at_most(a: T<1>, b) => "cmp {a}, {b}:mi\n set{T}e $out";
        equal: set_equal(a: T<1>, b) => "cmp %{a}, {b}:mi\n sete $out";
        unequal: set_unequal(a: T<1>, b) => "cmp %{a}, {b}:mi\n setne $out";

        // A comparison that has no other use stays in the flags.
        move_if_less: cmov(set_less(x: T<1>, y), a, b) => "cmp {x}, {y}:mi\n cmov{T} +{b}:w, {a}:w";
        move_if_at_most: cmov(set_at_most(x: T<1>, y), a, b) => "cmp {x}, {y}:mi\n cmov{T}e +{b}:w, {a}:w";
        move_if_equal: cmov(set_equal(x: T<1>, y), a, b) => "cmp %{x}, {y}:mi\n cmove +{b}:w, {a}:w";
        move_if: cmov(c: bool<1>, a, b) => "test {c}, {c}\n cmovne +{b}:w, {a}:w";
    }
}
