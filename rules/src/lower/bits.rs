//! Rotations, counts of bits and high products, in terms of shifts, masks and sums.

use upat_engine::shipped::upat;

upat! {
    pub lower bit_counts {
        unary_as_unsigned: f @ (popcount or clz or ctz)(x: T @ signed) => T(f(unsigned(T)(x)));
        rotl_as_unsigned: rotl(x: T @ signed, n) => T(rotl(unsigned(T)(x), unsigned(T)(n)));
        rotl_by_shifts: rotl(x: unsigned, n) => x << n | x >> -n;

        // The masks are 0x55.., 0x33.., 0x0f.. and 0x01.. at each width.
        popcount_by_sums: popcount(x: T @ unsigned) => {
            let pairs = x - (x >> 1 & max(T) / 3);
            let nibbles = (pairs & max(T) / 5) + (pairs >> 2 & max(T) / 5);
            let bytes = (nibbles + (nibbles >> 4)) & max(T) / 17;
            bytes * (max(T) / 255) >> bits(T) - 8
        };
        ctz_by_popcount: ctz(x: unsigned) => popcount(!x & (x - 1));
        // The highest bit is copied to all below it.
        clz_by_popcount: clz(x: T @ unsigned) => {
            let a = x | x >> 1;
            let b = a | a >> 2;
            let c = b | b >> 4;
            let d = c | c >> 8 % bits(T);
            let e = d | d >> 16 % bits(T);
            popcount(!(e | e >> 32 % bits(T)))
        };

        mul_high_by_widening: mul_high(a: T @ i8 or i16 or i32 or u8 or u16 or u32, b)
            => T(wider(T)(a) * wider(T)(b) >> bits(T));
        mul_high_as_unsigned: mul_high(a: i64, b) => i64(mul_high(u64(a), u64(b))) - (a >> 63 & b) - (b >> 63 & a);
        mul_high_by_halves: mul_high(a: u64, b) => {
            let low = (a & 0xffff_ffff) * (b & 0xffff_ffff);
            let first = (a >> 32) * (b & 0xffff_ffff) + (low >> 32);
            let second = (a & 0xffff_ffff) * (b >> 32) + (first & 0xffff_ffff);
            (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)
        };
    }
}
