upat_engine::upat! {
    pub explore shapes {
        swapped: matmul(a: f32[m, k], b: f32[k, n]) => matmul(b, a) if m > n;
        turned: permute(x: f32[m, n], [1, 0]) => x if m > n;
        no_such_axis: reduce_add(x: f32[m, _], [2]) => x if m > 0;
        too_few: permute(x: f32[m, m, m], [1, 0]) => x;
        no_broadcast: (a: f32[2, 3]) + (b: f32[4]) => b + a;
        one_result: (exp(x), exp(-x)) => exp(x);
        not_a_list: flip(x, [axes..]) => flip(x, [axes]);
        two_spreads: (x: f32[first.., last..]) + 0.0 => reshape(x, [last.., first..]);
    }
}

fn main() {}
