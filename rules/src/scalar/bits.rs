//! Bitwise ops, shifts, and casts of integers.

use upat_engine::shipped::upat;

upat! {
    pub rules bits {
        no_bits: (| or ^ or << or >>)(x: int, 0) => x;
        all_bits: (x: signed or index) & -1 => x;
        covering_mask: (x: int) & C => x if is_pow2(C + 1) && lo(x) >= 0 && hi(x) <= C;
        xor_same: (x: int) ^ x => 0;
        xor_twice: (x ^ y) ^ y => x;
        merge_masks: (x: signed or unsigned) & A & B => x & (A & B);
        abs_natural: abs(x: int) => x if lo(x) >= 0;

        // On an index these are arithmetic, for which there are more rules.
        index_shl: (x: index) << C => x * (1 << C) if C > 0 && C < 63;
        index_shr: (x: index) >> C => floordiv(x, 1 << C) if C > 0 && C < 63;
        index_mask: (x: index) & C => floormod(x, C + 1) if is_pow2(C + 1);
        index_not: !(x: index) => -1 - x;

        // A cast that keeps the value is no step at all.
        exact_cast: cast((cast(x: int): U @ int)): T => T(x) if lo(x) >= min(U) && hi(x) <= max(U);
        narrower_cast: cast((cast(x: int): U @ signed or unsigned)): T @ signed or unsigned => T(x) if bits(T) <= bits(U);
        truth_again: (cast(c: bool): int) != 0 => c;
        bitcast_twice: bitcast(bitcast(x: int, int), T) => bitcast(x, T);
    }
}
