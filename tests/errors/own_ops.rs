mod ops {
    upat::upat! {
        pub op softplus(x: T @ float) -> T { log(1.0 + exp(x)) }
    }
}

upat::upat! {
    pub rules mistakes {
        arity: ops::softplus(x, x) => x;
        types: ops::softplus(x: i32) => x;
    }
}

fn main() {
    mistakes();
}
