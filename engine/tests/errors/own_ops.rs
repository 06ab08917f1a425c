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
