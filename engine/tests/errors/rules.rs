// Each rule has one mistake, and gets one error.
upat_engine::upat! {
    rules mistakes {
        unknown_op: flordiv(x, 1) => x;
        unknown_type: (x: f33) + 0.5 => x;
        arity: max(x) => x;
        unbound: value + 0 => valeu;
        lone: select(c, a, a) => a;
        impossible: exp(x: i32) => x;
        other_type: (x: f32) < x => x;
        may_differ: x < y => x & y;
        twice: x * 1 => x;
        twice: x / 1 => x;
        general: (x: int) & _ => x;
        hidden: 1 & (x: u8) => x;
        same: abs(x) => abs(x);
        not_constant: x % y => x if y > 3;
        two_way: x + x <=> x * 2;
        syntax: x + => x;
        #[math(quick)]
        mode: sin(x) => x;
    }
}

fn main() {
    mistakes();
}
