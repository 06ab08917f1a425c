mod ops {
    upat_engine::upat! {
        pub op softplus(x: T @ float) -> T { log(1.0 + exp(x)) }
    }
}

upat_engine::upat! {
    pub rules mistakes {
        arity: ops::softplus(x, x) => x;
        types: ops::softplus(x: i32) => x;
    }
}

fn main() {
    mistakes();
}

upat_engine::upat! {
    op row_sum(x: f32) -> f32 { reduce_add(x, [1]) }

    rules wrapping {
        not_constant: (x: u8) + y => x + wrap(y, u8);
    }
}
