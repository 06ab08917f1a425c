//! Sizes that are computed, spelled in several ways, or checked at the call.

use crate::devices::{cpu, interpret, small_inputs};
use upat::{Compiler, DType, Dim, Program};

/// The first result on inputs that count from 0, on the CPU and on the interpreter.
fn result(text: &str, shapes: &[&[usize]]) -> upat::Result<(Vec<usize>, Vec<f32>)> {
    let program = Program::parse(text)?;
    assert_eq!(Program::parse(&program.to_string())?.params(), program.params(), "{program}");
    let counting = |shape: &&[usize]| {
        cpu().upload(&(0..shape.iter().product()).map(|at: usize| at as f32).collect::<Vec<_>>(), shape)
    };
    let inputs = shapes.iter().map(counting).collect::<upat::Result<Vec<_>>>()?;
    let found = Compiler::new(&cpu()).compile(&program)?.run(&inputs)?.remove(0);
    found.check_against(&interpret(&program, &inputs)?[0])?;
    Ok((found.shape().to_vec(), found.to_vec()?))
}

fn error(text: &str, shapes: &[&[usize]]) -> String {
    result(text, shapes).unwrap_err().to_string()
}

#[test]
fn a_signature_may_compute_a_size() {
    let text =
        "fn main(y: f32[n + 1], x: f32[n], z: f32[2 * n]) { x + shrink(y, [[1, n + 1]]) + shrink(z, [[n, 2 * n]]) }";
    assert_eq!(result(text, &[&[3], &[2], &[4]]).unwrap().1, [3.0, 6.0]);
    assert_eq!(error(text, &[&[3], &[2], &[5]]), "`z` takes f32[n * 2], but is given f32[5], and `n * 2` is 4");
    assert_eq!(Program::parse(text).unwrap().params()[0].dims, [Dim::Computed("n + 1".into())]);
    assert!(error("fn main(z: f32[2 * n]) { z }", &[]).contains("no parameter has the dimension `n`"));

    let call = "fn rest(x: f32[n], y: f32[n + 1]) { x } fn main(a: f32[k], b: f32[m]) { rest(a, b) }";
    assert_eq!(result(call, &[&[2], &[3]]).unwrap().1, [0.0, 1.0]);
    assert!(error(call, &[&[2], &[2]]).contains("`y` takes f32[n + 1], but is given f32[m], with"));
}

#[test]
fn equal_sizes_need_no_check_however_they_are_spelled() {
    let pool = "fn main(x: f32[n]) { reduce_max(unfold(x, 0, 2, 2), [1]) + reduce_add(reshape(x, [n / 2, 2]), [1]) }";
    assert_eq!(result(pool, &[&[4]]).unwrap(), (vec![2, 1], vec![2.0, 8.0]));
    let halves = "fn main(x: f32[n]) { shrink(x, [[0, n / 2]]) + f32(iota(floordiv(n, 2))) }";
    assert_eq!(result(halves, &[&[5]]).unwrap().1, [0.0, 2.0]);
    assert_eq!(Program::parse(halves).unwrap().to_string().matches("shrink").count(), 1);
}

#[test]
fn sizes_that_may_be_equal_are_checked_at_the_call() {
    let sum = "fn main(x: f32[n], y: f32[m]) { x + y }";
    assert_eq!(result(sum, &[&[2], &[2]]).unwrap().1, [0.0, 2.0]);
    assert!(error(sum, &[&[2], &[1]]).starts_with("<source>:1:35: `+` cannot broadcast f32[n] and f32[m]"));
    let product = "fn main(a: f32[1, k], b: f32[2, n]) { matmul(a, b) }";
    assert_eq!(result(product, &[&[1, 2], &[2, 2]]).unwrap().1, [2.0, 3.0]);
    assert!(error(product, &[&[1, 3], &[2, 2]]).ends_with("with k = 3"));
    let joined = "fn main(a: f32[n, 1], b: f32[m, 2]) { concat([a, b], -1) }";
    assert_eq!(result(joined, &[&[1, 1], &[1, 2]]).unwrap().1, [0.0, 0.0, 1.0]);
    assert!(error(joined, &[&[2, 1], &[1, 2]]).contains("cannot concat"));
    assert!(error("fn main(x: f32[n], y: f32[n + 1]) { x + y }", &[]).contains("cannot broadcast"));
}

#[test]
fn size_negative_axes_and_an_open_size() {
    let mean = "fn mean(x) { reduce_add(x, [-1]) / f32(size(x, -1)) } fn main(x: f32[n, 4]) { mean(x) }";
    assert_eq!(result(mean, &[&[2, 4]]).unwrap().1, [1.5, 5.5]);
    let heads = "fn main(x: f32[b, n, 6]) { reshape(x, [n * b, -1, 3]) }";
    assert_eq!(result(heads, &[&[2, 0, 6]]).unwrap().0, [0, 2, 3]);
    assert_eq!(result("fn main(x: f32[n]) { reshape(x, [-1, 2]) }", &[&[6]]).unwrap().0, [3, 2]);
    assert!(error("fn main(x: f32[n]) { reshape(x, [-1, 2]) }", &[&[5]]).contains("counts of elements differ"));
    assert!(error("fn main(x: f32[4]) { reshape(x, [-1, -1]) }", &[]).contains("only one size"));
    assert!(error("fn main(x: f32[4]) { flip(x, [-2]) }", &[]).contains("has no axis -2"));

    let built = Program::build("f", |b| {
        let x = b.param("x", DType::F32, [b.dim("n"), b.dim("n") + 1]);
        (x.reshape([-1]).reduce_add([-1]) / x.size(-1).cast(DType::F32)).into()
    });
    assert_eq!(result(&built.unwrap().to_string(), &[&[1, 2]]).unwrap().1, [0.5]);
}

#[test]
fn flat_positions_fit_where_their_tensor_does() {
    let text = "fn main(x: f32[b, n, c], t: i64[b, n]) {
        take(reshape(x, [b * n * c]), i64(reshape(iota(b * n), [b, n]) * c) + t, 0)
    }";
    let program = Program::parse(text).unwrap();
    let inputs = small_inputs(&program, 0, |name| name.len() + 3);
    let found = Compiler::new(&cpu()).compile(&program).unwrap().run(&inputs).unwrap();
    found[0].check_against(&interpret(&program, &inputs).unwrap()[0]).unwrap();
    let huge = "fn main(x: f32[n]) { f32(iota(n) * n * n * n * n * n) }";
    assert!(error(huge, &[&[2000]]).contains("larger than 2^60"));
}

upat::upat! {
    // Programs and rules of release 0.1 may have taken the names of later built-ins.
    fn round(x) { x + 1 }
    op ceil(x: i32) -> i32 { round(x) }
    rules own_names {
        next: ceil(x) => round(x);
    }
}

#[test]
fn a_name_of_the_users_hides_a_later_built_in() {
    let text = "fn size(x) { x + 1.0 } fn round(x) { -x } fn main(tan: f32[2]) { round(size(tan)) }";
    assert_eq!(result(text, &[&[2]]).unwrap().1, [-1.0, -2.0]);
    let program = upat::Source::new("fn f(a: i32) { ceil(a) }").op(&ceil).parse().unwrap();
    assert!(upat::Rewriter::new(own_names()).rewrite(&program).unwrap().to_string().contains("a + 1"));
}
