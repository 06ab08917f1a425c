//! Comparisons, `min` and `max`.

use upat_engine::shipped::upat;

upat! {
    /// Whether it can be moved to the other side of a comparison and still fit 64 bits.
    fn is_modest(x, factor) { max(-lo(x), hi(x)) * abs(factor) < 1 << 60 }

    fn ceil_div(a, b) { -floordiv(-a, b) }

    pub rules compare {
        never_less: (< or !=)(x: int or bool, x) => false;
        always_equal: (<= or ==)(x: int or bool, x) => true;

        // All terms to the left, and the constant to the right.
        move_offset: f @ (< or == or !=)((x: index) + A, C) => f(x, C - A);
        at_most: (a: index) <= b => a - b < 1 if is_modest(a, 1) && is_modest(b, 1);
        move_terms: f @ (< or == or !=)(a: index, b) => f(a - b, 0)
            if lo(b) < hi(b) && is_modest(a, 1) && is_modest(b, 1) && lo(a) < hi(a);
        more_than: C < (b: index) => -b < -C if is_modest(b, 1);

        less_scaled: (x: index) * A < C => x * (A / abs(A)) < ceil_div(C, abs(A)) if abs(A) > 1;
        equal_scaled: f @ (== or !=)((x: index) * A, C) => f(x, C / A) if A != 0 && C % A == 0;
        less_quotient: floordiv(x: index, A) < C => x < C * A if A > 0;
        more_quotient: floordiv(x: index, A) * -1 < C => -x < (C - 1) * A + 1 if A > 0 && is_modest(x, 1);

        min_known: min(a: int, b) => a if hi(a) <= lo(b);
        max_known: max(a: int, b) => a if lo(a) >= hi(b);
        same_extreme: (min or max)(x, x) => x;
        extreme_twice: min(r @ min(a, _), a) or max(r @ max(a, _), a) => r;
        absorb: min(max(a: int, _), a) or max(min(a: int, _), a) => a;
        min_constants: min(min(x: int, A), B) => min(x, min(A, B));
        max_constants: max(max(x: int, A), B) => max(x, max(A, B));
        min_offset: min((x: index) + A, x) => x + min(A, 0);
        max_offset: max((x: index) + A, x) => x + max(A, 0);
        min_offsets: min((x: index) + A, x + B) => x + min(A, B);
        max_offsets: max((x: index) + A, x + B) => x + max(A, B);
        min_and_max: min(a: int, b) + max(a, b) => a + b;

        // A limit that lies on the other side of the constant does not matter.
        less_min: min(x: int, A) < C => x < C if A >= C;
        less_max: max(x: int, A) < C => x < C if A < C;
        more_min: min(x: index, A) * -1 < C => -x < C if -A < C;
        more_max: max(x: index, A) * -1 < C => -x < C if -A >= C;

        select_min: select((a: int) < b, a, b) => min(a, b);
        select_max: select((a: int) < b, b, a) => max(a, b);
        clamp_above: select((x: int) < C, x, B) => min(x, B) if B == C - 1;
        clamp_below: select((x: int) < C, B, x) => max(x, B) if B == C - 1;
        // The condition is on the same sum, but for its constant or its scale.
        clamp_offset_below: select((x: index) < C, B, x * K + A) => max(x * K + A, B) if K > 0 && (C - 1) * K + A <= B && B <= C * K + A;
        clamp_offset_above: select((x: index) < C, x * K + A, B) => min(x * K + A, B) if K > 0 && (C - 1) * K + A <= B && B <= C * K + A;
        clamp_negated_above: select((x: index) * -1 < C, B, x) => min(x, B) if B == -C || B == 1 - C;
        clamp_negated_below: select((x: index) * -1 < C, x, B) => max(x, B) if B == -C || B == 1 - C;
    }

    /// These shorten a comparison, which is a loss where its sum is needed anyway.
    pub explore shorter {
        // The small terms cannot change the outcome.
        less_digits: (x: index) * A + y < C => x * (A / abs(A)) + floordiv(y - C, abs(A)) < 0 if abs(A) > 1 && splits(y, -C, abs(A));
        // Any `x` but 0 decides it, and would with a smaller coefficient.
        decisive_fall: (x: index) * A + y < C => y - x < C if A < -1 && lo(x) >= 0 && hi(y) <= C;
        decisive_rise: (x: index) * A + y < C => y + x < C if A > 1 && lo(x) >= 0 && lo(y) + 1 >= C;
        // Only the last value of `x` can reach the limit, or only its first stay below.
        last_digit: (x: index) * A + y < C => (x < hi(x)) | (y < C - hi(x) * A) if A > 1 && (hi(x) - 1) * A + hi(y) < C;
        first_digit: (x: index) * A + y < C => (x < lo(x) + 1) & (y < C - lo(x) * A) if A > 1 && (lo(x) + 1) * A + lo(y) >= C;
    }
}
