upat_engine::upat! {
    spell mistakes {
        levels unary, left sum;
        hole: a + _ => sum "{a} + {b}";
        level: -a => unray "-{a}";
        brace: abs(a) => "abs({a)";
        override nothing: !a => "!{a}";
    }
}

fn main() {}
