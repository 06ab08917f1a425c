//! Conversions. The first operand of each only says what type the result has.

use upat_engine::shipped::upat;

upat! {
    /// Between vectors of integers.
    pub op vpmov(_like: T @ signed or unsigned, x: signed or unsigned) -> T { T(x) }
    pub op vcvt(_like: T @ f16 or f32 or f64, x: i32 or i64 or u32 or u64 or f16 or f32 or f64) -> T { T(x) }
    pub op vcvtt(_like: T @ i32 or i64 or u32 or u64, x: f32 or f64) -> T { raw_cast(x, T) }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        // Bytes are slow to shift, so their fields are taken out of words.
        low_field: cast(raw_shr(raw_shl(x: u8<N>, A), A)): T @ i32 or u32 => T(x) & T(255 >> A) if N > 1;
        signed_field: cast(raw_shr(raw_shl(x: i8<N>, A), B)): T @ i32 => raw_shr(raw_shl(T(x), T(24 + A)), T(24 + B)) if N > 1;
        high_field: i32(raw_shr(x: i8 or u8<N>, A)) => raw_shr(i32(x), i32(A)) if N > 1;
        low_byte: vpmov(_: T @ i32 or u32, vpmov(_: u8, x: u32)) => T(x & 255);

        resize_lanes: cast(x: U @ signed or unsigned<N>): T @ signed or unsigned => vpmov(T(0), x) if N > 1 && bits(T) != bits(U);

        short_to_float: cast(x: i8 or u8 or i16 or u16): T @ f32 or f64 => T(i32(x));
        float_to_short: raw_cast(x: f32 or f64): T @ i8 or u8 or i16 or u16 => T(raw_cast(x, i32));
        to_float: cast(x: i32 or i64 or u32 or u64 or f32 or f64): T @ f32 or f64 => vcvt(T(0), x);
        to_integer: raw_cast(x: f32 or f64): T @ i32 or i64 or u32 or u64 => vcvtt(T(0), x);
        widen_half: f32(x: f16) => vcvt(f32(0), x);
        round_half: f16(x: f32) => vcvt(f16(0), x);
    }

    pub spell spelled {
        same_lanes: cast(x: U @ signed or unsigned): T @ signed or unsigned => "{x}" if bits(T) == bits(U);
        sign_extended_lanes: vpmov(_: T<N>, x: U @ signed) => "vpmovsx{U}{T} $out, {x}:m" if N > 1 && bits(T) > bits(U);
        zero_extended_lanes: vpmov(_: T<N>, x: U @ unsigned) => "vpmovzx{U}{T} $out, {x}:m" if N > 1 && bits(T) > bits(U);

        bits_of_single: bitcast(x: f32<1>, i32 or u32) => "vmovd $out, {x}";
        bits_of_double: bitcast(x: f64<1>, i64 or u64) => "vmovq $out, {x}";
        single_of_bits: bitcast(x: int<1>, f32) => "vmovd $out, {x}";
        double_of_bits: bitcast(x: int<1>, f64) => "vmovq $out, {x}";
        same_bits: bitcast(x, T) => "{x}";

        // A scalar conversion keeps the other lanes of a register. With one that is 0 it waits for nothing.
        of_integer: vcvt(zero: T @ f32 or f64<1>, x: signed) => "vcvtsi2{T} $out, {zero}, {x}";
        of_natural: vcvt(zero: T @ f32 or f64<1>, x: unsigned) => "vcvtusi2{T} $out, {zero}, {x}";
        of_float: vcvt(_: T @ f32 or f64<1>, x: U @ f32 or f64) => "vcvt{U}2{T} $out, {x}, {x}" if bits(T) != bits(U);
        of_half: vcvt(_: f32<1>, x: f16) => "vmovd $out, {x}:32\n vcvtph2ps $out, $out";
        to_half: vcvt(_: f16<1>, x: f32) => "vcvtps2ph $vector, {x}, 0\n vmovd $out:32, $vector";
        truncated: vcvtt(_: signed<1>, x: U) => "vcvtt{U}2si $out, {x}:m";
        truncated_natural: vcvtt(_: unsigned<1>, x: U) => "vcvtt{U}2usi $out, {x}:m";

        of_integers: vcvt(_: T @ f32 or f64, x: U @ signed) => "vcvt{U}q2{T} $out, {x}";
        of_naturals: vcvt(_: T @ f32 or f64, x: U @ unsigned) => "vcvtu{U}q2{T} $out, {x}";
        of_floats: vcvt(_: T @ f32 or f64, x: U @ f32 or f64) => "vcvt{U}2{T} $out, {x}" if bits(T) != bits(U);
        of_halves: vcvt(_: f32, x: f16) => "vcvtph2ps $out, {x}:m";
        to_halves: vcvt(_: f16, x: f32) => "vcvtps2ph $out, {x}, 0";
        truncated_lanes: vcvtt(_: T @ signed, x: U) => "vcvtt{U}2{T}q $out, {x}";
        truncated_naturals: vcvtt(_: T @ unsigned, x: U) => "vcvtt{U}2u{T}q $out, {x}";
    }
}
