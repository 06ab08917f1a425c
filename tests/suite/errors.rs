//! Bad programs get an error with their place and cause.

use upat::{Compiler, Source, Stage};

const PROGRAMS: &str = "
fn main(x: f32[4]) { x + }
fn main(x: f32[4]) { (x + 1.0 }
fn main(x: f32[4]) { x $ 1.0 }
fn main(x: f32[4]) { x; }
fn main(x: f33[4]) { x }
fn main(x: f32[-4]) { x }
fn main(x: f32[4], x: f32[4]) { x }
fn main(x) { x }
fn main(loop: f32) { 1 }
fn main(x: f32) { x * 2.0f32 }
fn main(x: f32) { 0.0 < x < 1.0 }
fn main(x: f32) { x } /* open
fn main(value: f32) { valeu }
fn main(x: f32[4]) { reduce_sum(x, [0]) }
fn main(x: f32[4]) { raw_div(x, x) }
fn main(x: f32[4]) { max(x) }
fn main(x: f32[4, 8], y: f32[4]) { x + y }
fn main(x: f32[n]) { x + pad(x, [[0, 1]]) }
fn main(x: f32[4], y: f64[4]) { x * y }
fn main(x: i32[4]) { exp(x) }
fn main(x: i32[4]) { x * 0.5 }
fn main(x: u8[4]) { x + 256 }
fn main(x: f16) { x + 1e6 }
fn main(x: f32) { x * (1 / 2) }
fn main(x: f32) { select(x, 1, 2) }
fn main(x: i32) { x && x }
fn main(x: f32) { bitcast(x, u16) }
fn main(x: f32[4, 6]) { reshape(x, [5, 5]) }
fn main(x: f32[4, 6]) { reshape(x, [-1, 5]) }
fn main(x: f32[4, 6]) { permute(x, [0, 0]) }
fn main(x: f32[4, 6]) { expand(x, [8, 6]) }
fn main(x: f32[4, 6]) { reduce_add(x, [-3]) }
fn main(x: f32[4, 6]) { reduce_add(x, [2]) }
fn main(x: f32[4]) { shrink(x, [[2, 5]]) }
fn main(x: f32[4]) { pad(x, [1, 1]) }
fn main(x: f32[4]) { unfold(x, 0, 5, 1) }
fn main(x: f32[4]) { unfold(x, 0, 2, 0) }
fn main(x: f32[4, 2], y: f32[4, 3]) { concat([x, y], 0) }
fn main(x: f32[4]) { take(x, x, 0) }
fn main(x: index[1]) { iota(reshape(x, [])) }
fn main(a: f32[4, 2], b: f32[4, 2]) { matmul(a, b) }
fn main(x: f32[4]) { let (values, places) = top_k(x, 5, 0); values }
fn main(x: f32[4, 2], at: i32[3]) { scatter(x, at, x, 0) }
fn main(x: f32[4]) { scatter_add(x, x, x, 0) }
fn main(x: bool[4]) { scan_add(x, 0) }
fn main(x: f32[4]) { let mut h = x; for t in 0..3 { h = concat([h, x], 0); } h }
fn main(x: f32[4]) { let mut h = x; for t in 0..3 { h = f64(h); } h }
fn main(x: f32[4]) { let h = x; for t in 0..3 { h = h + x; } h }
fn main(x: f32[4]) { let mut h = x; for t in 0..5 { h = h + shrink(x, [[t + 4, t + 5]]); } h }
fn main(x: f32[4]) { let mut a = 0; for t in 0..4 { a += 1; } a }
fn main(x: f32[4]) { overwrite(x + 1.0, x) }
fn main(x: f32[4]) { overwrite(x, x * 2.0) + 1.0 }
kernel fn k(x) { let y = x[0]; } fn main(x: f32[4]) { forall(k, 4, x) }
fn main(x: f32[4294967296, 4294967296]) { x }
fn main(i: index) { i << 63 }
fn main(i: index[4]) { i * i }
fn f(x) { g(x) } fn g(x) { f(x) } fn main(x: f32) { f(x) }
fn f(x: f32[n, n]) { x } fn main(x: f32[2, 3]) { f(x) }
fn f(x) { x } fn f(x) { x }
#![version(2)] fn main() { 1 }
// nothing
";

#[test]
fn each_mistake_has_a_place_and_a_cause() {
    let compiler = Compiler::for_target("cpu:portable").unwrap();
    let report = |text: &str| {
        let error = Source::new(text)
            .file("a.uop")
            .parse()
            .and_then(|program| compiler.emit(&program, Stage::Source))
            .expect_err(text);
        assert!(error.line_and_column().is_some(), "{error}");
        format!("{text}\n{error}\n\n")
    };
    insta::assert_snapshot!(PROGRAMS.trim().lines().map(report).collect::<String>());
}

#[test]
fn damaged_text_never_panics() {
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(0), 0);
    let pieces =
        ["(", ")", "[", "]", ",", "-", "0", "99999999999", "1e9", "x", "p0", "é", "iota(3)", "true", "f16", "[]", ""];
    for seed in 0..3000 {
        let mut text = crate::samples::program(seed);
        let at = rng.usize(..text.len() - 3);
        text.replace_range(at..at + rng.usize(..3), pieces[rng.usize(..pieces.len())]);
        refused += usize::from(upat::Program::parse(&text).is_err());
    }
    assert!(refused > 2000);
}

#[test]
fn an_error_has_a_kind_a_file_and_a_source() {
    use std::error::Error as _;
    use upat::{Compiler, Device, Error, ErrorKind, Program, Source};
    let wrong = Source::new("fn f(x: f32) { y }").file("f.uop").parse().unwrap_err();
    assert_eq!((wrong.kind(), wrong.file()), (ErrorKind::Program, Some("f.uop".as_ref())));
    let program = Program::parse("fn f(x: f64) { x + x }").unwrap();
    let with = |compiler: &str| Compiler::new(&crate::devices::open("cpu", compiler)?).compile(&program)?.run([1u8]);
    assert_eq!(["cc", "false"].map(|name| with(name).unwrap_err().kind()), [ErrorKind::Argument, ErrorKind::Toolchain]);
    assert_eq!(Device::open("cuda:99").unwrap_err().kind(), ErrorKind::Device);
    let missing = upat::cuda::Library::load("no.upatlib").unwrap_err();
    assert_eq!((missing.kind(), missing.file()), (ErrorKind::Io, Some("no.upatlib".as_ref())));
    assert!(std::iter::successors(missing.source(), |&error| error.source()).any(|error| error.is::<std::io::Error>()));
    let refusal = Compiler::for_target("metal").unwrap().emit(&program, upat::Stage::Source).unwrap_err();
    assert!(Error::because("command 0", refusal).is_refusal());
}
