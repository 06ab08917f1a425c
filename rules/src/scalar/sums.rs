//! Sums and products.

use upat_engine::linear;
use upat_engine::shipped::upat;

upat! {
    #[whole_sums]
    pub rules sums {
        known: (x @ elementwise(..)): int or bool => lo(x) if lo(x) == hi(x);
        collect: (s @ (_ + _ or _ - _ or -_ or _ * _C)): int => rust { linear::collect(graph, s) };
        scale_last: (a: int) * C * b => a * b * C if C != 0;
        scale_out: (a: index) * (b * C + c) => a * (b + floordiv(c, C)) * C if C > 1 && multiple_of(c, C) && splits(c, 0, C);
        idle_within: within(x, LO, HI) => x if lo(x) >= LO && hi(x) <= HI;
    }

    pub lower tidy {
        subtract: (a: int) + -b => a - b;
        subtract_constant: (a: signed or index) + C => a - -C if C < 0;
        negate: (a: signed or index) * -1 => -a;
        subtract_wrapped: (a: T @ unsigned) + C => a - (max(T) + 1 - C) if C > max(T) - 64;
        negate_wrapped: (a: T @ unsigned) * C => -a if C == max(T);
        turn_round: -(a: index) < C => -C < a;
        sides: (a: index) - b < 0 => a < b;

        // Two comparisons with one limit are one.
        both_below: ((a: index) < C) & (b < C) => max(a, b) < C;
        both_above: (C <= (a: index)) & (C <= b) => C <= min(a, b);
        both_below_last: m & ((a: index) < C) & (b < C) => m & (max(a, b) < C);
        both_above_last: m & (C <= (a: index)) & (C <= b) => m & (C <= min(a, b));
        one_value: (A <= (a: index)) & (a < B) => a == A if B == A + 1;
        one_value_last: m & (A <= (a: index)) & (a < B) => m & (a == A) if B == A + 1;

        // A quotient that has only two values is a comparison.
        two_quotients: floordiv(x: index, C) => select(x < top(x, C) * C, top(x, C) - 1, top(x, C)) if has_two(x, C);
        two_remainders: floormod(x: index, C) => select(x < C, x, x - C) if has_two(x, C) && lo(x) >= 0 && hi(x) < 2 * C;
    }

    fn top(x, divisor) { floordiv(hi(x), divisor) }

    fn has_two(x, divisor) { divisor > 0 && !is_pow2(divisor) && floordiv(lo(x), divisor) + 1 == top(x, divisor) }
}
