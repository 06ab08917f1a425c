//! Winograd's convolution of 3 by 3 (Lavin and Gray, 2016).
//!
//! A tile of the input and the weights are both taken to their values at a few points, as polynomials. There they are
//! multiplied, and the tile of results is interpolated. A tile of 4 by 4 takes 36 products for 144, and one of 2 by 2
//! takes 16 for 36. The points are 0, ±1, for the larger one ±2, and infinity.

use upat_engine::shipped::upat;

upat! {
    fn matrix(rows, columns, values) {
        let mut all = iota(rows * columns) * 0;
        for K in 0..len(values) { all = select(iota(rows * columns) == K, values[K], all); }
        reshape(f32(all), [rows, columns])
    }

    /// The axis `A` of `x`, as the rows of `m` combine its points.
    fn along(m, x, place) {
        let before = shape(x)[..place];
        let after = shape(x)[place + 1..];
        let factors = reshape(m, [shape(m).., 1 for _n in after]);
        let sums = reduce_add(reshape(x, [before.., 1, size(x, place), after..]) * factors, [place + 1]);
        reshape(sums, [before.., size(m, 0), after..])
    }

    /// `x` is `[batch, inputs, rows, columns]`, and `w` is `[outputs, inputs, 3, 3]`. All that lies between has its
    /// channels last.
    fn in_tiles(x, w, of_input, of_weights, of_products) {
        let side = size(of_products, 0);
        let points = side + 2;
        let [batch, inputs, high, wide] = shape(x);
        let outputs = size(w, 0);
        let down = floordiv(high + side - 3, side);
        let across = floordiv(wide + side - 3, side);
        let whole = pad(x, [[0, 0], [0, 0], [0, down * side + 2 - high], [0, across * side + 2 - wide]], 0.0);
        let tiles = permute(unfold(unfold(whole, 2, points, side), 3, points, side), [0, 2, 3, 4, 5, 1]);
        let values = along(of_input, along(of_input, tiles, 3), 4);
        let weights = along(of_weights, along(of_weights, permute(w, [2, 3, 1, 0]), 0), 1);
        let products = reduce_add(reshape(values, [shape(values).., 1]) * weights, [5]);
        let results = along(of_products, along(of_products, reshape(products, [batch, down, across, points, points, outputs]), 3), 4);
        let rows = reshape(permute(results, [0, 5, 1, 3, 2, 4]), [batch, outputs, down * side, across * side]);
        shrink(rows, [[0, batch], [0, outputs], [0, high - 2], [0, wide - 2]])
    }

    fn in_fours(x, w) {
        let of_input = matrix(6, 6, [
            4, 0, -5, 0, 1, 0,
            0, -4, -4, 1, 1, 0,
            0, 4, -4, -1, 1, 0,
            0, -2, -1, 2, 1, 0,
            0, 2, -1, -2, 1, 0,
            0, 4, 0, -5, 0, 1
        ]);
        let of_weights = matrix(6, 3, [6, 0, 0, -4, -4, -4, -4, 4, -4, 1, 2, 4, 1, -2, 4, 0, 0, 24]) / 24.0;
        let of_products = matrix(4, 6, [1, 1, 1, 1, 1, 0, 0, 1, -1, 2, -2, 0, 0, 1, 1, 4, 4, 0, 0, 1, -1, 8, -8, 1]);
        in_tiles(x, w, of_input, of_weights, of_products)
    }

    fn in_twos(x, w) {
        let of_input = matrix(4, 4, [1, 0, -1, 0, 0, 1, 1, 0, 0, -1, 1, 0, 0, 1, 0, -1]);
        let of_weights = matrix(4, 3, [2, 0, 0, 1, 1, 1, 1, -1, 1, 0, 0, 2]) / 2.0;
        in_tiles(x, w, of_input, of_weights, matrix(2, 4, [1, 1, 1, 0, 0, 1, -1, -1]))
    }

    fn long_sizes(sizes) { [n for n in sizes if !known(n == 1)] }

    pub rules winograd {
        // The windows have an axis of 1 for the outputs, and the weights two for the places.
        #[math(fast)]
        in_small_tiles: r @ reduce_add(
            (windows @ reshape(unfold(unfold(x: f32[n, C, _, _], 2, 3, 1), 3, 3, 1), [outer.., 1, C, high, wide, 3, 3]): [..])
                * (w: [ones.., O, C, 1, 1, 3, 3]),
            [-5, -2, -1]
        ) => {
            let weights = reshape(w, [O, C, 3, 3]);
            reshape(if known(high * wide < 100) { in_twos(x, weights) } else { in_fours(x, weights) }, shape(r))
        } if is_constant(w) && !is_constant(windows) && min(C, O) >= 16 && !known(high * wide < 25)
            && all(one == 1 for one in ones) && long_sizes(outer) == long_sizes([n]) && len(ones) < len(outer);
    }
}
