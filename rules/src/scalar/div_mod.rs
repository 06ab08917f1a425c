//! Division and remainder.

use upat_engine::shipped::upat;

upat! {
    /// `f` at each of the two values of `x`, as a line through them.
    fn line(x, first, second) { (x - lo(x)) * (second - first) + first }

    fn is_pair(x) { hi(x) == lo(x) + 1 }

    pub rules div_mod {
        // Truncation is rounding down where nothing is negative.
        natural_div: (x: int) / y => floordiv(x, y) if lo(x) >= 0 && lo(y) >= 0;
        natural_rem: (x: int) % y => floormod(x, y) if lo(x) >= 0 && lo(y) >= 0;
        div_one: (floordiv or /)(x: int, 1) => x;
        negative_divisor: floordiv(x: index, C) => floordiv(-x, -C) if C < 0 && lo(x) > -(1 << 62);

        // The bounds decide the quotient.
        small_mod: floormod(x: int, y) => x if lo(x) >= 0 && hi(x) < lo(y);
        one_block: floormod(x: index, C) => x - floordiv(lo(x), C) * C if C > 0 && floordiv(lo(x), C) == floordiv(hi(x), C);

        // Undo the split that a reshape made.
        recombine: floordiv(x, C) * A + floormod(x, C) * B => x * B if A == B * C;
        recombine_low: floormod(floordiv(x: index, C), D) * A + floormod(x, C) * B => floormod(x, C * D) * B
            if A == B * C && C > 0 && D > 0;
        recombine_high: floordiv(x: index, E) * A + floormod(floordiv(x, C), D) * B => floordiv(x, C) * B
            if A == B * D && E == C * D && C > 0 && D > 0;

        // A multiple of the divisor leaves a quotient, and drops out of a remainder.
        div_multiple: floordiv((x: index) * A, C) => x * (A / C) if C > 0 && A % C == 0;
        div_term: floordiv((x: index) * A + y, C) => x * (A / C) + floordiv(y, C) if C > 0 && A % C == 0;
        mod_term: floormod((_x: index) * A + y, C) => floormod(y, C) if C > 0 && A % C == 0;
        div_offset: floordiv((x: index) + A, C) => floordiv(x + floormod(A, C), C) + floordiv(A, C) if C > 0 && (A >= C || A < 0);
        mod_offset: floormod((x: index) + A, C) => floormod(x + floormod(A, C), C) if C > 0 && (A >= C || A < 0);

        // So does the nearest multiple, where what is left of all the terms cannot carry.
        div_near: floordiv(s @ ((x: index) * A + y), C) => x * nearest(A, C) + floordiv(x * residue(A, C) + y, C)
            if C > 1 && nearest(A, C) != 0 && splits(s, 0, C);
        mod_near: floormod(s @ ((x: index) * A + y), C) => floormod(x * residue(A, C) + y, C) if C > 1 && nearest(A, C) != 0 && splits(s, 0, C);
        div_scaled_near: floordiv(s @ ((x: index) * A), C) => x * nearest(A, C) + floordiv(x * residue(A, C), C)
            if C > 1 && nearest(A, C) != 0 && splits(s, 0, C);
        mod_scaled_near: floormod(s @ ((x: index) * A), C) => floormod(x * residue(A, C), C) if C > 1 && nearest(A, C) != 0 && splits(s, 0, C);

        // A factor that the divisor shares with the large terms cancels, where the small ones cannot carry into them.
        div_factor: floordiv((x: index) * A, C) => floordiv(x * (A / gcd(A, C)), C / gcd(A, C)) if C > 0 && gcd(A, C) > 1;
        div_digits: floordiv((x: index) * A + y, C) => {
            let G = gcd(A, C);
            floordiv(x * (A / G) + floordiv(y, G), C / G)
        } if C > 0 && gcd(A, C) > 1 && splits(y, 0, gcd(A, C));
        mod_factor: floormod((x: index) * A, C) => floormod(x, C / A) * A if C > 0 && A > 1 && C % A == 0;
        mod_digits: floormod((x: index) * A + y, C) => floormod(x + floordiv(y, A), C / A) * A + floormod(y, A)
            if C > 0 && A > 1 && C % A == 0 && splits(y, 0, A);

        // One division in place of two.
        nested: floordiv(floordiv(x: index, A), B) => floordiv(x, A * B) if A > 0 && B > 0;
        // Where the inner division splits, `div_digits` would undo this.
        nested_sum: floordiv(floordiv(x: index, A) + y, B) => floordiv(x + y * A, A * B)
            if A > 0 && B > 0 && is_modest(y, A) && !splits(x, 0, A);
        mod_mod: floormod(floormod(x: index, A), B) => floormod(x, B) if A > 0 && B > 0 && A % B == 0;
        mod_mod_sum: floormod(floormod(x: index, A) * K + y, B) => floormod(x * K + y, B)
            if A > 0 && B > 0 && A * K % B == 0 && is_modest(x, K);
        div_mod: floordiv(floormod(x: index, A), B) => floormod(floordiv(x, B), A / B) if A > 0 && B > 0 && A % B == 0;

        // Through two points there is always a line.
        div_pair: floordiv((x: index) * A + B, C) => line(x, floordiv(lo(x) * A + B, C), floordiv(hi(x) * A + B, C)) if is_pair(x);
        mod_pair: floormod((x: index) * A + B, C) => line(x, floormod(lo(x) * A + B, C), floormod(hi(x) * A + B, C)) if is_pair(x);
        div_scaled_pair: floordiv((x: index) * A, C) => line(x, floordiv(lo(x) * A, C), floordiv(hi(x) * A, C)) if is_pair(x);
        mod_scaled_pair: floormod((x: index) * A, C) => line(x, floormod(lo(x) * A, C), floormod(hi(x) * A, C)) if is_pair(x);

        // Divisors that are not constants. A coordinate lies below its size, which is then not 0.
        recombine_any: floordiv(x: int, n) * n + floormod(x, n) => x;
        div_own_multiple: floordiv((x: index) * n, n) => x if lo(n) > 0;
        div_own_term: floordiv((x: index) * n * K + y, n) => x * K + floordiv(y, n) if lo(n) > 0;
        div_own_factor: floordiv((x: index) * n * w * K + y, n) => x * w * K + floordiv(y, n) if lo(n) > 0;
        div_own_remainder: floordiv(floormod(_: int, n), n) => 0 if lo(n) > 0;
        mod_own_multiple: floormod((_x: index) * n, n) => 0;
        mod_own_row: floormod((_x: index) * n + y, n) => floormod(y, n);
        mod_own_term: floormod((_x: index) * n * _K + y, n) or floormod((_x: index) * n * _ * _K + y, n) => floormod(y, n) if lo(n) > 0;
        mod_twice: floormod(r @ floormod(_: int, n), n) => r;
        div_coordinate: floordiv(x * n + axis(n), n) => x;
        mod_coordinate: floormod(i @ axis(n), n) => i;
        mod_below_size: floormod(axis(n) + _, n) + n * -1 < 0 => true;
    }

    /// Whether a product stays well inside 64 bits.
    fn is_modest(x, factor) { max(-lo(x), hi(x)) * abs(factor) < 1 << 60 }

    /// Steps that cost more at first, and pay where the quotient is there already or the terms then cancel.
    pub explore trades {
        trade_mod: floormod(x: index, C) => x - floordiv(x, C) * C if C > 0 && is_modest(x, 2);
        trade_term: floormod(x: index, C) * A + y => (x - floordiv(x, C) * C) * A + y if C > 0 && is_modest(x, A);
        trade_any: floormod(x: index, n) => x - floordiv(x, n) * n if lo(n) < hi(n) && is_modest(x, max(-lo(n), hi(n)));
        trade_back: floordiv(x: index, C) * A + x * B => floormod(x, C) * B if C > 0 && A == -B * C;
        reduce_div: floordiv((x: index) * A + y, C) => x * nearest(A, C) + floordiv(x * residue(A, C) + y, C)
            if C > 1 && nearest(A, C) != 0;
        reduce_mod: floormod((x: index) * A + y, C) => floormod(x * residue(A, C) + y, C) if C > 1 && nearest(A, C) != 0;
        reduce_scaled_div: floordiv((x: index) * A, C) => x * nearest(A, C) + floordiv(x * residue(A, C), C)
            if C > 1 && nearest(A, C) != 0;
        reduce_scaled_mod: floormod((x: index) * A, C) => floormod(x * residue(A, C), C) if C > 1 && nearest(A, C) != 0;
        trade_div: floordiv(x: index, C) * A + y => (x - floormod(x, C)) * (A / C) + y if C > 0 && A % C == 0 && is_modest(x, A);
        split_mod: floormod(floordiv(x: index, A), B) => floordiv(floormod(x, A * B), A) if A > 0 && B > 0;
    }

    fn nearest(value, divisor) { floordiv(2 * value + divisor - 1, 2 * divisor) }

    fn residue(value, divisor) { value - nearest(value, divisor) * divisor }
}
