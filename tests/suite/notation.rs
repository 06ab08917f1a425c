//! The meaning of programs, on the interpreter and on the CPU.

use crate::devices::{cpu, interpret, small_inputs, to_values};
use upat::{Compiler, DType, Device, Program, Source};

#[track_caller]
fn gives(body: &str, dtype: DType, values: &[f64]) {
    let program =
        Program::parse(&if body.contains("fn ") { body.into() } else { format!("fn main() {{ {body} }}") }).unwrap();
    let printed = Program::parse(&program.to_string()).unwrap();
    for (device, program) in [(Device::open("interp").unwrap(), &printed), (cpu(), &program)] {
        let result = Compiler::new(&device).compile(program).unwrap().call().results().unwrap().remove(0);
        assert_eq!((result.dtype(), &to_values(&result).unwrap()[..]), (dtype, values), "{body} on {}", device.name());
    }
}

#[test]
fn literals_stay_untyped_until_they_meet_a_type() {
    gives("1 + 2 * 3", DType::I64, &[7.0]);
    gives("1 + 0.5", DType::F32, &[1.5]);
    gives("let big = 200 + 100; u8(iota(2)) + (big - 50)", DType::U8, &[250.0, 251.0]);
    gives("f16(iota(2)) + select(iota(2) == 0, 1, 2) * 2", DType::F16, &[2.0, 5.0]);
    gives("fn twice(x) { x + x } fn main() { f64(iota(1)) + twice(0.1) }", DType::F64, &[0.2]);
    gives("u8(iota(2)) | !0xf", DType::U8, &[240.0, 241.0]);
    gives("u64(0xffff_ffff_ffff_ffff) >> 63", DType::U64, &[1.0]);
    gives("i32(-7 / 2)", DType::I32, &[-3.0]);
}

#[test]
fn precedence_is_rusts() {
    gives("1 + 2 << 3 & 0xf0 | 1 ^ 2", DType::I64, &[19.0]);
    gives("-2 * -3 - 1 - 1", DType::I64, &[4.0]);
    gives("iota(3) & 1 == 0", DType::Bool, &[1.0, 0.0, 1.0]);
    gives("iota(4) > 0 && iota(4) < 2 || iota(4) == 3", DType::Bool, &[0.0, 1.0, 0.0, 1.0]);
}

#[test]
fn functions_and_lets_hide_earlier_names() {
    gives("fn exp(x) { x + 1 } fn main() { let a = exp(1); let a = a * a; a } fn last() { 0 }", DType::I64, &[4.0]);
    gives(
        "fn both(x: index[n]) { (x + n, x) } fn last() { let (a, b) = both(iota(2)); a * b }",
        DType::I64,
        &[0.0, 3.0],
    );
}

#[test]
fn movement_ops() {
    let x = "let x = reshape(iota(6), [2, 3]);";
    for (term, values) in [
        ("permute(x, [1, 0])", &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0][..]),
        ("flip(x, [1])", &[2.0, 1.0, 0.0, 5.0, 4.0, 3.0]),
        ("shrink(pad(x, [[0, 0], [1, 0]], 9), [[1, 2], [0, 3]])", &[9.0, 3.0, 4.0]),
        ("unfold(x, 1, 2, 1)", &[0.0, 1.0, 1.0, 2.0, 3.0, 4.0, 4.0, 5.0]),
        ("concat([x, shrink(x, [[0, 2], [0, 0]]), reduce_max(x, [1])], 1)", &[0.0, 1.0, 2.0, 2.0, 3.0, 4.0, 5.0, 5.0]),
        ("take(x, 3 - iota(2), 1)", &[0.0, 2.0, 0.0, 5.0]),
        ("take(x, 1, 0)", &[3.0, 4.0, 5.0]),
        ("matmul(x, permute(x, [1, 0]))", &[5.0, 14.0, 14.0, 50.0]),
        ("reduce_mul(x + 1, [0, 1]) * 2", &[1440.0]),
    ] {
        gives(&format!("{x} {term}"), DType::I64, values);
    }
}

#[test]
fn an_empty_reduction_gives_its_identity() {
    gives(
        "concat([reduce_add(i8(iota(0)), [0]), reduce_mul(i8(iota(0)), [0]), reduce_max(i8(iota(0)), [0])], 0)",
        DType::I8,
        &[0.0, 1.0, -128.0],
    );
    gives("reduce_min(f32(iota(0)), [0])", DType::F32, &[f64::INFINITY]);
}

#[test]
fn half_sums_accumulate_in_f32() {
    gives("reduce_add(expand(f16(1), [4096]), [0])", DType::F16, &[4096.0]);
}

#[test]
fn text_as_editors_save_it() {
    gives(
        "\u{feff}#![version(1)]\r\nfn main() { /* a /* nested */ note */\r\n\tlet größe = 3; // three\r\n\treshape(größe, [1,],)\r\n}",
        DType::I64,
        &[3.0],
    );
}

#[test]
fn the_entry_can_be_named() {
    let text = "fn one() { 1 } fn main() { 2 }";
    assert_eq!(Source::new(text).entry("one").parse().unwrap().name(), "one");
    assert_eq!(
        Source::new(text).entry("ono").parse().unwrap_err().message(),
        "<source> has no function `ono`; did you mean `one`?"
    );
}

#[test]
fn a_size_is_printed_whole_unless_it_would_never_end() {
    let printed = |steps: usize| {
        let sizes = "let m = m / 2 + m / 3;".repeat(steps);
        let text = format!("fn f(x: f32[n]) {{ let m = n; {sizes} expand(1.0, [m]) }}");
        Program::parse(&text).unwrap().to_string()
    };
    assert_eq!(printed(6).matches("n, 2)").count(), 32);
    let again = Program::parse(&printed(6)).unwrap();
    let results = interpret(&again, &small_inputs(&again, 0, |_| 100)).unwrap();
    // The size goes from 100 to 83, 68, 56, 46, 38 and 31.
    assert_eq!(results[0].shape(), [31]);
    assert!(printed(60).len() < 20_000);
}

#[test]
fn a_deep_chain_needs_no_deep_stack() {
    let depth = 100_000;
    let nested = format!("fn main(x: f32) {{ {}x{} }}", "sin(1.0 + ".repeat(depth), ")".repeat(depth));
    let work = move || {
        let simple = Compiler::for_target("cpu").unwrap().simplify(Program::parse(&nested).unwrap()).unwrap();
        assert_eq!(Program::parse(&simple.to_string()).unwrap().to_string().matches("sin").count(), depth);
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
}
