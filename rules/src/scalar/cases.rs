//! Splits a comparison into cases that bounds can decide. Terms grow on the way, so the result is kept only if it is a
//! constant.

use upat_engine::shipped::upat;

upat! {
    pub rules cases {
        split_equal: (x: index) == C => (x < C + 1) & (-x < 1 - C);
        split_unequal: (x: index) != C => (x < C) | (-x < -C);

        // A division keeps order, so a choice under it moves out.
        div_min: floordiv(min(a: index, b), C) => min(floordiv(a, C), floordiv(b, C)) if C > 0;
        div_max: floordiv(max(a: index, b), C) => max(floordiv(a, C), floordiv(b, C)) if C > 0;
        div_rising: floordiv(f @ (min or max)(a: index, b) * A + y, C) => f(floordiv(a * A + y, C), floordiv(b * A + y, C)) if C > 0 && A > 0;
        div_falling_min: floordiv(min(a: index, b) * A + y, C) => max(floordiv(a * A + y, C), floordiv(b * A + y, C)) if C > 0 && A < 0;
        div_falling_max: floordiv(max(a: index, b) * A + y, C) => min(floordiv(a * A + y, C), floordiv(b * A + y, C)) if C > 0 && A < 0;
        scale_rising: f @ (min or max)(a: index, b) * A => f(a * A, b * A) if A > 0;
        scale_falling_min: min(a: index, b) * A => max(a * A, b * A) if A < 0;
        scale_falling_max: max(a: index, b) * A => min(a * A, b * A) if A < 0;

        // What must hold on both sides is split first, so that each side can choose its own alternative later.
        both_sides: max(a: index, b) < C => (a < C) & (b < C);
        both_sides_sum: max(a: index, b) + y < C => (a + y < C) & (b + y < C);
        either_side: min(a: index, b) < C => (a < C) | (b < C);
        either_side_sum: min(a: index, b) + y < C => (a + y < C) | (b + y < C);
        each_branch: select(c, a: index, b) * A + y < C => (!c | (a * A + y < C)) & (c | (b * A + y < C));

        drop_digits: (x: index) * A + y < C => x * (A / abs(A)) + floordiv(y - C, abs(A)) < 0 if abs(A) > 1 && splits(y, -C, abs(A));

        // Multiplying out a divisor leaves a remainder, whose bounds are known.
        clear_div: floordiv(x: index, D) + y < C => x + y * D < C * D if D > 0;
        clear_negated_div: y - floordiv(x: index, D) < C => y * D - x < (C - 1) * D + 1 if D > 0;
        clear_scaled_div: floordiv(x: index, D) * A + y < C => (x - floormod(x, D)) * A + y * D < (C - 1) * D + 1 if D > 0;
    }
}
