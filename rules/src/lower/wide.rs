//! Vectors that are wider than a register, as pairs of halves.

use upat_engine::shipped::upat;

upat! {
    /// The lanes at `places` of `a` and `b`, which have `N` lanes each, by shuffles of their halves.
    fn of_four(a, b, places) {
        let of_a = shuffle(low_half(a), high_half(a), i32(lo(p) % N) for p in places);
        let of_b = shuffle(low_half(b), high_half(b), i32(lo(p) % N) for p in places);
        shuffle(of_a, of_b, i32(I + lo(places[I]) / N * (N / 2)) for I in 0..N / 2)
    }

    /// The planner applies these to each value that is too wide, once it has made two of each such local.
    pub lower in_halves {
        op_in_halves: f @ elementwise(xs..) => joined(f(low_half(x) for x in xs), f(high_half(x) for x in xs));
        load_in_halves: load(p, xs..) => joined(load(p, low_half(x) for x in xs), load(p, high_half(x) for x in xs));
        store_in_halves: store(p, xs..) => seq(store(p, low_half(x) for x in xs), store(p, high_half(x) for x in xs));
        shuffle_in_halves: shuffle(a: T<N>, b, places..) => joined(of_four(a, b, [places[..N / 2]..]), of_four(a, b, [places[N / 2..]..]))
            if len(places) == N;
        local_in_halves: f @ (carry or declare)(xs..) => seq(f(low_half(x) for x in xs), f(high_half(x) for x in xs));
    }

    #[part_of(in_halves)]
    pub lower halves_of {
        of_pair: low_half(joined(x, _)) or high_half(joined(_, x)) => x;
        of_splat: (low_half or high_half)(splat(x)) => x;
        of_literal: (low_half or high_half)(C) => C;
        low_of_ramp: low_half(ramp(a, step): T<N>) => ramp(a, step, N / 2);
        high_of_ramp: high_half(ramp(a, step): T<N>) => ramp(a + step * T(N / 2), step, N / 2);
        low_of_vector: low_half(vector(xs..): T<N>) => vector(xs[..N / 2]..);
        high_of_vector: high_half(vector(xs..): T<N>) => vector(xs[N / 2..]..);
        lane_of_pair: lane(joined(a: T<N>, b), I) => if I < N { lane(a, I) } else { lane(b, I - N) };
    }
}
