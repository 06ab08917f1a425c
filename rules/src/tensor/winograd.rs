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

    /// `x` with one axis replaced by the rows of `m`, each of which combines its points.
    fn along(m, x, place) {
        let before = shape(x)[..place];
        let after = shape(x)[place + 1..];
        let factors = reshape(m, [shape(m).., 1 for _n in after]);
        let sums = reduce_add(reshape(x, [before.., 1, size(x, place), after..]) * factors, [place + 1]);
        reshape(sums, [before.., size(m, 0), after..])
    }

    /// A convolution of each tile by itself, with the channels last.
    pub op tile_conv(tiles: f32[n, down, across, side, side, c], w: f32[o, c, 3, 3]) -> f32[n, down, across, side - 2, side - 2, o] {
        let windows = unfold(unfold(tiles, 3, 3, 1), 4, 3, 1);
        let terms = reshape(windows, [n, down, across, side - 2, side - 2, 1, c, 3, 3]) * w;
        reshape(reduce_add(terms, [6, 7, 8]), [n, down, across, side - 2, side - 2, o])
    }

    /// The convolution of `x`, which is `[batch, inputs, rows, columns]`, by tiles of results with this side.
    fn in_tiles(x, w, side) {
        let [batch, _, high, wide] = shape(x);
        let down = floordiv(high + side - 3, side);
        let across = floordiv(wide + side - 3, side);
        let whole = pad(x, [[0, 0], [0, 0], [0, down * side + 2 - high], [0, across * side + 2 - wide]], 0.0);
        let tiles = permute(unfold(unfold(whole, 2, side + 2, side), 3, side + 2, side), [0, 2, 3, 4, 5, 1]);
        let rows = reshape(permute(tile_conv(tiles, w), [0, 5, 1, 3, 2, 4]), [batch, size(w, 0), down * side, across * side]);
        shrink(rows, [[0, batch], [0, size(w, 0)], [0, high - 2], [0, wide - 2]])
    }

    fn at_points(tiles, w, of_input, of_weights, of_products) {
        let values = along(of_input, along(of_input, tiles, 3), 4);
        let weights = along(of_weights, along(of_weights, permute(w, [2, 3, 1, 0]), 0), 1);
        let products = reduce_add(reshape(values, [shape(values).., 1]) * weights, [5]);
        along(of_products, along(of_products, reshape(products, [shape(tiles)[..5].., size(w, 0)]), 3), 4)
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
        at_points(x, w, of_input, of_weights, of_products)
    }

    fn in_twos(x, w) {
        let of_input = matrix(4, 4, [1, 0, -1, 0, 0, 1, 1, 0, 0, -1, 1, 0, 0, 1, 0, -1]);
        let of_weights = matrix(4, 3, [2, 0, 0, 1, 1, 1, 1, -1, 1, 0, 0, 2]) / 2.0;
        at_points(x, w, of_input, of_weights, matrix(2, 4, [1, 1, 1, 0, 0, 1, -1, -1]))
    }

    /// With fewer channels or results, the transforms would cost more than they save.
    fn pays(inputs, outputs, results) { min(inputs, outputs) >= 16 && !known(results < 25) }

    fn tiled(r, x, w, results) { reshape(if known(results < 100) { in_tiles(x, w, 2) } else { in_tiles(x, w, 4) }, shape(r)) }

    pub rules winograd {
        // The windows have an axis of 1 for the outputs, and the weights two for the places. ONNX has one for groups too.
        #[math(fast)]
        into_tiles: r @ reduce_add(
            (reshape(unfold(unfold(x: f32[n, C, _, _], 2, 3, 1), 3, 3, 1), _): [n, 1, C, high, wide, 3, 3]) * (w: [O, C, 1, 1, 3, 3]),
            [2, 5, 6]
        ) or r @ reduce_add(
            (reshape(unfold(unfold(x: f32[n, C, _, _], 2, 3, 1), 3, 3, 1), _): [n, 1, 1, C, high, wide, 3, 3]) * (w: [1, O, C, 1, 1, 3, 3]),
            [3, 6, 7]
        ) => tiled(r, x, reshape(w, [O, C, 3, 3]), high * wide)
            if is_constant(w) && !is_constant(x) && pays(C, O, high * wide) && high + 2 == size(x, 2) && wide + 2 == size(x, 3);

        #[math(fast)]
        four_by_four: tile_conv(tiles: [_, _, _, 6, 6, _], w) => in_fours(tiles, w);
        #[math(fast)]
        two_by_two: tile_conv(tiles: [_, _, _, 4, 4, _], w) => in_twos(tiles, w);
    }
}
