//! Programs that test rules and backends: random ones, and some for what those seldom reach.

/// The sizes of the named dimensions `d0` to `d3`.
pub const DIMS: [usize; 4] = [1, 5, 19, 70];

/// Programs on which some rare rules fire.
pub const CHOSEN: [&str; 13] = [
    "fn f(x: index[30, 40] in 0..=99) { (flip(x, [1]), permute(x, [1, 0]), scan_max(x, 1), argmax(x, 1), argmax(x, 0)) }",
    "fn f(a: f16[9, 16], b: f16[16, 40]) { matmul(f32(a) * 0.5, f32(b)) }",
    "fn f(x: f32[n, m], e: f32[0]) { (reshape(reshape(x + 1.0, [n * m]) * 2.0, [n, m]) + x, pad(e, [[1, 1]]), iota(40) * n + iota(40)) }",
    "fn f(x: f64[40], y: f64[40]) { (sin(x), pow(abs(x), y), pow(2.0, x), sin(cos(x)), pow(abs(x), reshape(reduce_max(y, [0]), []))) }",
    "fn f(x: f32[3, 130]) { (reduce_max(unfold(x, 1, 2, 2), [2]), reduce_add(unfold(pad(x, [[0, 0], [1, 1]]), 1, 3, 2), [2])) }",
    "fn f(x: f32[3], y: f32[n]) { (take(x, floordiv(iota(100), 32), 0), take(y, floormod(iota(100), 32), 0), iota(40) * n + iota(40) * iota(40)) }",
    "fn f(x: i32[40]) { reduce_add(iota(40) * index(x & 7), [0]) + reduce_max(iota(9), [0]) }",
    "fn f(x: i32[n]) { (reduce_add(iota(n) * 4_000_000, [0]), reshape(iota(32), [32, 1]) * 4_000_000_000 + iota(16), x) }",
    "fn f(a: u8[6, 64], b: i8[64, 16], c: i8[6, 64]) { (matmul(i32(a), i32(b)), matmul(i32(c), i32(b))) }",
    "fn f(x: f32[n, m], y: f32[m, 40]) { (reshape(permute(x, [1, 0]), [n * m]) + 1.0, flip(matmul(x, y), [1])) }",
    "fn f(x: i32[40, 300]) { (reduce_mul(x, [0]), reduce_max(x, [0]), reduce_min(x, [0])) }",
    "fn f(x: f16[n], y: f32[3, 1], z: i8[m, 2, n]) { (argmax(x, 0), argmin(y, 1), reduce_add(flip(z, [0]), [0, 2])) }",
    "fn f(e: i32[3, 0]) { (reduce_add(e, [1]), reduce_mul(e, [1]), reduce_max(e, [1]), reduce_min(e, [1])) }",
];

/// The smallest product that is mirrored.
pub const SYMMETRIC: &str = "fn f(x: f32[192, 512]) { matmul(x, permute(x, [1, 0])) }";

/// One whose groups take its columns in bands.
pub const WIDE: &str = "fn f(a: f32[d0, 8], b: f32[8, 3072]) { matmul(a, b) }";

/// A kernel that can leave its array.
pub const KERNEL: &str =
    "kernel fn f(x: i32[n]) { let i = global_id(0); if i >= 0 { x[i] += 1; } if i < 0 { x[i] = 0; } }";

/// A program for each kind of schedule. The first ten are one kernel each on a CPU.
pub const FAMILIES: [&str; 32] = [
    "fn product(a: f32[13, 37], b: f32[37, 70]) { max(matmul(a, b), 1.0) }",
    "fn turned(a: f16[20, 9], b: f16[35, 20]) { matmul(permute(a, [1, 0]), permute(b, [1, 0])) }",
    "fn tropical(a: i32[9, 1, 20], b: i32[21, 20]) { reduce_min(a + b, [2]) }",
    "fn conv(x: f32[3, 7, 7], w: f32[8, 3, 1, 1, 3, 3]) { reduce_add(unfold(unfold(pad(x, [[0, 0], [1, 1], [1, 1]]), 1, 3, 1), 2, 3, 1) * w, [1, 4, 5]) }",
    "fn pool(x: f32[2, 9, 70]) { reduce_max(unfold(unfold(pad(x, [[0, 0], [1, 1], [1, 1]], -inf), 1, 3, 2), 2, 3, 2), [3, 4]) }",
    "fn transpose(x: u8[37, 50]) { permute(x, [1, 0]) }",
    "fn norm(x: f32[9, 100]) { let c = x - reduce_add(x, [1]) / 100.0; tanh(c / sqrt(reduce_add(c * c, [1]))) }",
    "fn columns(x: f64[70, 150]) { reduce_add(x * x, [0]) }",
    "fn causal(q: f32[110, 5], k: f32[5, 140], v: f32[140, 6]) {
        let s = select(iota(140) <= reshape(iota(110), [110, 1]), matmul(q, k) * 0.125, -inf);
        let e = exp(s - reduce_max(s, [1]));
        matmul(e / reduce_add(e, [1]), v)
    }",
    "fn deep(a: f32[6, 1100], b: f32[1100, 18]) { matmul(a, b) }",
    "fn symbolic(a: f32[m, k], b: f32[n, k]) { matmul(a, permute(b, [1, 0])) }",
    "fn ragged(x: f32[70001]) { reduce_add(x, [0]) }",
    "fn long_columns(x: f32[2500, 33]) { reduce_add(x, [0]) }",
    "fn aligned(a: f32[2, 128, 64], b: f32[2, 64, 128], c: f32[128]) { matmul(a, b) + c }",
    "fn channels(x: f32[2, 5, 9, 9], w: f32[20, 5, 1, 1, 3, 3]) {
        reduce_add(reshape(unfold(unfold(pad(x, [[0, 0], [0, 0], [1, 1], [1, 1]]), 2, 3, 2), 3, 3, 2), [2, 1, 5, 5, 5, 3, 3]) * w, [2, 5, 6])
    }",
    "fn halves(a: f16[70, 48], b: f16[48, 40], c: bf16[33, 20], d: bf16[50, 20]) { (matmul(a, b), matmul(c, permute(d, [1, 0]))) }",
    "fn halves_staged(a: f16[40, 168], b: f16[168, 72], c: bf16[136, 32], d: bf16[24, 136], e: f16[n, 16], g: f16[16, n]) {
        (matmul(a, b), matmul(permute(c, [1, 0]), permute(d, [1, 0])), matmul(g, e))
    }",
    "fn halves_attention(q: f16[2, 72, 24], k: f16[2, n, 24], v: f16[2, n, 16]) {
        let s = matmul(f32(q), f32(permute(k, [0, 2, 1]))) * 0.125;
        let e = exp(s - reduce_max(s, [2]));
        matmul(f16(e / reduce_add(e, [2])), v)
    }",
    "fn bytes_staged(a: i8[20, 208], b: u8[24, 208], c: i8[208, 16]) {
        (matmul(i32(a), i32(permute(b, [1, 0]))), matmul(i32(b), i32(c)))
    }",
    "fn softmax(x: f32[5, 1024]) { let e = exp(x - reduce_max(x, [1])); e / reduce_add(e, [1]) }",
    "fn any_softmax(x: f64[rows, n]) { let e = exp(x - reduce_max(x, [1])); (e, e / reduce_add(e, [1])) }",
    "fn middle(x: f32[3, 40, 24]) { let s = x - reduce_max(x, [1]); s - log(reduce_add(exp(s), [1])) }",
    "fn heads(q: f32[2, 70, 16], k: f32[2, n, 16], v: f32[2, n, 24]) {
        let s = matmul(q, permute(k, [0, 2, 1])) * 0.125;
        let e = exp(s - reduce_max(s, [2]));
        matmul(e, v) / reduce_add(e, [2])
    }",
    "fn late(q: f32[70, 8], k: f32[8, 90], v: f32[90, 8]) {
        let s = select(iota(90) + 3 < reshape(iota(70), [70, 1]), matmul(q, k) * 0.125, -inf);
        let e = exp(s - reduce_max(s, [1]));
        matmul(e / reduce_add(e, [1]), v)
    }",
    "fn two_passes(q: f32[37, 8], k: f32[8, 90], v: f32[90, 20], scale: f32) {
        let s = matmul(q, k);
        let e = exp2((s - reduce_max(s, [1])) * (scale * 0.125));
        matmul(e / (reduce_add(e, [1]) + 1.0), v)
    }",
    "fn quantised(a: u8[9, 37], b: i8[37, 20]) { matmul(i32(a) - 128, i32(b)) }",
    "fn places(x: f32[9, 70], y: i8[40, 33]) { (argmax(x, 1), argmin(y, 0), reduce_mul(x * 0.01 + 1.0, [1])) }",
    "fn rotate(x: f32[6, 32], y: f32[6, 34]) { concat([shrink(x, [[0, 6], [16, 32]]), -shrink(x, [[0, 6], [0, 16]])], 1) + shrink(y, [[0, 6], [1, 33]]) }",
    "fn repeated(x: f32[8, 1]) { let r = reshape(expand(x, [8, 2]), [16]); (concat([r, r], 0), reduce_add(pad(reshape(expand(x, [8, 6]), [48]), [[48, 0]]), [0])) }",
    "fn bordered(x: f32[n, 32], y: f32[n, 32]) { concat([max(x, 0.0), sqrt(abs(y))], 0) + pad(x * y + 1.0, [[n, 0], [0, 0]]) }",
    "fn truths(x: bool[40, 300], y: i8[300, 40]) { (reduce_min(x, [1]), permute(x, [1, 0]) & (y < 0), reduce_add(y, [0])) }",
    "fn long(x: f32[n], y: f32[1, 5000], w: f32[5000, 12]) { (reduce_add(x, [0]), matmul(y, w)) }",
];

/// The size to give a named dimension of a sample.
pub fn dim(name: &str) -> usize {
    name.strip_prefix('d').and_then(|number| DIMS.get(number.parse::<usize>().ok()?)).copied().unwrap_or(37)
}

/// The test suite's generator has written these. Their floats are small whole numbers, so any order of a sum gives
/// the same result.
pub fn random() -> impl Iterator<Item = &'static str> {
    include_str!("random.txt").split_inclusive("\n}\n")
}
