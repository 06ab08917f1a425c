//! Truths and `select`.

use upat_engine::upat;

upat! {
    pub rules logic {
        and_true: x & true => x;
        or_false: x | false => x;
        and_same: x & x => x;
        select_true: select(true, a, _) => a;
        select_false: select(false, _, b) => b;
        min_known: min(a: int, b) => a if hi(a) <= lo(b);
        max_known: max(a: int, b) => a if lo(a) >= hi(b);
    }
}
