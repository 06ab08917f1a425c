//! Division and remainder.

use upat_engine::upat;

upat! {
    pub rules div_mod {
        recombine: floordiv(x, C) * A + floormod(x, C) * B => x * B if A == B * C;
        small_mod: floormod(x: int, C) => x if lo(x) >= 0 && hi(x) < C;
        div_one: floordiv(x, 1) => x;
        nested: floordiv(floordiv(x: index, A), B) => floordiv(x, A * B) if A > 0 && B > 0;
        div_term: floordiv((x: index) * A + y, C) => x * (A / C) + floordiv(y, C) if C > 0 && A % C == 0;
        mod_term: floormod((_x: index) * A + y, C) => floormod(y, C) if C > 0 && A % C == 0;
        div_scaled: floordiv((x: index) * A, C) => x * (A / C) if C > 0 && A % C == 0;
    }
}
