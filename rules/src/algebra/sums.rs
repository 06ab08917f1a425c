//! Sums and products.

use upat_engine::{linear, upat};

upat! {
    #[whole_sums]
    pub rules sums {
        known: (x @ elementwise(..)): int or bool => lo(x) if lo(x) == hi(x);
        collect: (s @ (_ + _ or _ - _ or -_ or _ * _C)): int => rust { linear::collect(graph, s) };
        idle_within: within(x, LO, HI) => x if lo(x) >= LO && hi(x) <= HI;
    }

    pub lower tidy {
        subtract: (a: signed or index) + b * -1 => a - b;
        subtract_constant: (a: signed or index) + C => a - -C if C < 0;
        negate: (a: signed or index) * -1 => -a;
        add_negated: (a: int) + -b => a - b;
    }
}
