//! Truths and `select`.

use upat_engine::shipped::upat;

upat! {
    pub rules logic {
        and_true: x & true => x;
        or_false: x | false => x;
        xor_false: x ^ false => x;
        xor_true: x ^ true => !x;
        is_true: (x == true or x != false) => x;
        is_false: (x == false or x != true) => !x;
        and_not: (x: bool) & !x => false;
        or_not: (x: bool) | !x => true;
        same_twice: (& or |)(x, x) => x;
        repeated: r @ (a & _) & a or r @ (a | _) | a => r;
        absorbed: (a & _) | a or (a | _) & a => a;
        not_not: !!x => x;
        not_less: !((a: int) < b) => b <= a;
        not_at_most: !((a: int) <= b) => b < a;
        not_equal: !(a == b) => a != b;
        not_unequal: !(a != b) => a == b;
        tighter: ((x: int) < A) & (x < B) => x < min(A, B);
        looser: ((x: int) < A) | (x < B) => x < max(A, B);

        select_true: select(true, a, _) => a;
        select_false: select(false, _, b) => b;
        select_same: select(_, a, a) => a;
        select_not: select(!c, a, b) => select(c, b, a);
        select_inner: select(c, select(c, a, _), b) or select(c, a, select(c, _, b)) => select(c, a, b);
        select_both: select(c, select(d, a, b), b) => select(c & d, a, b);
        select_either: select(c, a, select(d, a, b)) => select(c | d, a, b);
        select_and: select(c, a, false) => c & a;
        select_or: select(c, true, b) => c | b;
        select_and_not: select(c, false, b) => !c & b;
        select_or_not: select(c, a, true) => !c | a;
        compare_choice: f @ (< or == or !=)(select(c, A: int, B), C) => select(c, f(A, C), f(B, C));
        scale_choice: f @ (* or floordiv or floormod)(select(c, A: index, B), C) => select(c, f(A, C), f(B, C));
    }
}
