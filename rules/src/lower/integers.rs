//! The total ops on integers, in terms of machine ops that have preconditions.

use upat_engine::shipped::upat;

upat! {
    /// A divisor that the machine can take: 1 in place of 0 and -1.
    fn safe(y) { select((y == 0) | (y == -1), 1, y) }

    /// Enough binary places for a reciprocal to be exact on all of `x`, and that reciprocal.
    fn places(x, divisor) { ilog2(hi(x)) + ilog2(divisor) + 2 }

    fn reciprocal(x, divisor) { (1 << places(x, divisor)) / divisor + 1 }

    fn has_reciprocal(x, divisor) {
        lo(x) >= 0 && divisor > 2 && hi(x) * reciprocal(x, divisor) <= max(T) && places(x, divisor) < bits(T)
    }

    pub lower integers {
        div_by_product: (x: T @ i32 or u32 or i64 or u64) / C => raw_shr(x * reciprocal(x, C), places(x, C)) if has_reciprocal(x, C);
        rem_by_product: (x: T @ i32 or u32 or i64 or u64) % C => x - x / C * C if has_reciprocal(x, C);
        plain_div: (x: signed or unsigned) / y => raw_div(x, y) if lo(y) > 0 || hi(y) < -1;
        plain_rem: (x: signed or unsigned) % y => raw_rem(x, y) if lo(y) > 0 || hi(y) < -1;
        unsigned_div: (x: unsigned) / y => select(y == 0, 0, raw_div(x, max(y, 1)));
        unsigned_rem: (x: unsigned) % y => select(y == 0, x, raw_rem(x, max(y, 1)));
        signed_div: (x: signed) / y => select(y == 0, 0, select(y == -1, -x, raw_div(x, safe(y))));
        signed_rem: (x: signed) % y => select(y == 0, x, raw_rem(x, safe(y)));

        floordiv_shift: floordiv(x: signed or unsigned, C) => raw_shr(x, ilog2(C)) if is_pow2(C);
        floormod_mask: floormod(x: signed or unsigned, C) => x & (C - 1) if is_pow2(C);
        floordiv_natural: floordiv(x: signed or unsigned, y) => x / y if lo(x) >= 0 && lo(y) >= 0;
        floormod_natural: floormod(x: signed or unsigned, y) => x % y if lo(x) >= 0 && lo(y) >= 0;
        floordiv_signed: floordiv(x: signed, y) => {
            let r = x % y;
            x / y - select((r != 0) & (y != 0) & ((r < 0) ^ (y < 0)), 1, 0)
        };
        floormod_signed: floormod(x: signed, y) => {
            let r = x % y;
            select((r != 0) & ((r < 0) ^ (y < 0)), r + y, r)
        };

        plain_shl: (x: T @ signed or unsigned) << n => raw_shl(x, n) if lo(n) >= 0 && hi(n) < bits(T);
        plain_shr: (x: T @ signed or unsigned) >> n => raw_shr(x, n) if lo(n) >= 0 && hi(n) < bits(T);
        wrapped_shl: (x: T @ signed or unsigned) << n => raw_shl(x, n & (bits(T) - 1));
        wrapped_shr: (x: T @ signed or unsigned) >> n => raw_shr(x, n & (bits(T) - 1));

        abs_unsigned: abs(x: unsigned) => x;
        abs_signed: abs(x: signed) => select(x < 0, -x, x);
    }
}
