//! What makes models and ordinary programs quick on a CPU. These tests count work, and hold results to the interpreter.

use crate::conformance::check;
use crate::devices::{agrees, cpu, from_values, is_thorough, small_inputs};
use upat::{Compiler, Device, Math, Program, Stage, Verdict};

pub const CONVOLUTIONS: &str = "
fn conv(x, w) {
    let windows = unfold(unfold(pad(x, [[0, 0], [0, 0], [1, 1], [1, 1]]), 2, 3, 1), 3, 3, 1);
    let terms = reshape(windows, [1, 1, 16, size(x, 2), size(x, 3), 3, 3]) * reshape(w, [16, 16, 1, 1, 3, 3]);
    reshape(reduce_add(terms, [2, 5, 6]), [1, 16, size(x, 2), size(x, 3)])
}
fn main(x: f32[1, 16, SIDE, SIDE], const a: f32[16, 16, 3, 3], const b: f32[16, 16, 3, 3]) { conv(max(conv(x, a), 0.0), b) }";

/// With other small whole numbers for each constant.
pub fn with_constants(text: &str) -> Program {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut program = Program::parse(text).unwrap();
    for constant in program.constants() {
        let size = |dim: &upat::Dim| if let upat::Dim::Fixed(size) = dim { *size } else { unreachable!() };
        let shape: Vec<usize> = constant.dims.iter().map(size).collect();
        let values = (0..shape.iter().product()).map(|_| f64::from(rng.i8(-3..=3)));
        program = program.with_constant(&constant.name, &from_values(constant.dtype, &shape, values)).unwrap();
    }
    program
}

fn emit(target: &str, math: Math, text: &str, stage: Stage) -> String {
    Compiler::for_target(target).unwrap().math(math).emit(&Program::parse(text).unwrap(), stage).unwrap()
}

/// How many kernels a call runs, and their FLOPs.
fn work(program: &Program, math: Math, size: impl Fn(&str) -> usize) -> (u64, u64) {
    let device = Device::open("null:cpu:avx2").unwrap();
    let compiled = Compiler::new(&device).math(math).compile(program).unwrap();
    compiled.run(&small_inputs(program, 0, size)).unwrap();
    let report = device.take_stream().unwrap().report();
    let words: Vec<&str> = report.lines().last().unwrap().split(' ').collect();
    (words[0].parse().expect(&report), words[2].parse().expect(&report))
}

#[test]
fn each_access_lies_in_its_buffer() {
    check(&Device::open("interp:lower:avx512bf16").unwrap(), &["layers"], &[]);
    for name in ["interp:loops:avx2", "interp:lower:neondot"].into_iter().filter(|_| is_thorough()) {
        check(&Device::open(name).unwrap(), &["layers"], &[]);
    }
}

#[test]
fn convolutions_read_tables_and_keep_their_channels_last() {
    let text = CONVOLUTIONS.replace("SIDE", "5");
    let loops = emit("cpu:avx2", Math::Default, &text, Stage::Loops);
    assert!(!loops.contains("stage"), "{loops}");
    insta::assert_snapshot!(emit("cpu:avx2", Math::Default, &text, Stage::Simplify) + &loops);
}

#[test]
fn layers_that_share_a_kernel_have_their_own_tables() {
    let text = "fn f(x: f32[n, 40], const a: f32[40, 40], const b: f32[40, 40], const c: f32[40, 40], d: f32[40, 40]) {
        matmul(matmul(matmul(matmul(matmul(matmul(x, a), b) % 5.0, c) % 5.0, d) % 5.0, a) % 5.0, b) + take(a, 0, 0)
    }";
    let program = with_constants(text);
    for rows in [1, 23] {
        agrees(&Compiler::new(&cpu()), &program, &small_inputs(&program, 0, |_| rows)).unwrap();
    }
}

#[test]
fn narrow_weights_stay_narrow() {
    for rows in ["1", "n"] {
        let text = format!(
            "fn f(x: f32[{rows}, 512], const w: u8[512, 16, 16, 1], const scales: f32[512, 16, 1, 1]) {{
                let weights = (f32(w >> u8([0, 4]) & 15) - 8.0) * scales;
                matmul(x, permute(reshape(weights, [512, 512]), [1, 0]))
            }}"
        );
        let source = emit("cpu:avx2", Math::Default, &text, Stage::Source);
        assert!(source.contains("const uint8_t *restrict table") && !source.contains("packed"), "{source}");
        assert!(!emit("cpu:avx2", Math::Default, &text, Stage::Loops).contains("global"));
    }
}

#[test]
fn a_level_uses_its_dot_products() {
    let bytes = "fn f(a: i8[64, 64], b: u8[64, 64], z: u8[64]) { matmul(i32(a), i32(b) - i32(z)) }";
    assert!(emit("cpu:avx512vnni", Math::Default, bytes, Stage::Source).contains("dpbusd"));
    assert!(emit("cpu:avx2", Math::Default, bytes, Stage::Source).contains("madd_epi16"));
    let halves = "fn f(a: bf16[64, 64], b: bf16[64, 64]) { matmul(a, b) }";
    for math in [Math::Default, Math::Fast] {
        assert_eq!(emit("cpu:avx512bf16", math, halves, Stage::Source).contains("dpbf16"), math == Math::Fast);
    }
    let program = Program::parse(halves).unwrap();
    agrees(&Compiler::new(&cpu()).math(Math::Fast), &program, &small_inputs(&program, 0, |_| 0)).unwrap();
}

#[test]
fn winograd_is_right_with_either_tile() {
    for side in ["5", "9", "13", "n"] {
        let program = with_constants(&CONVOLUTIONS.replace("SIDE", side));
        let compiler = Compiler::new(&cpu()).math(Math::Fast);
        assert_eq!(compiler.trace(&program).unwrap().statistics().firings("into_tiles"), 2);
        agrees(&compiler, &program, &small_inputs(&program, 0, |_| 6)).unwrap();
    }
}

upat::upat! {
    /// The first two sums of neighbours, by a table with this last entry.
    fn by_table(x, n, last) {
        let place = reshape(iota(6), [2, 3]);
        let table = select(place == 4, last, f32((place < 2) | (place == 5)));
        reshape(reduce_add(reshape(x, [n, 1, 3]) * table, [2]), [n, 2, 1])
    }

    explore tables {
        #[math(fast)]
        right: reduce_add(unfold(x: f32[n, 3], 1, 2, 1), [2]) => by_table(x, n, 1.0);
        #[math(fast)]
        nearly: reduce_add(unfold(x: f32[n, 3], 1, 2, 1), [2]) => by_table(x, n, 1.0000001);
    }
}

#[test]
fn a_table_is_proved_only_if_each_entry_is_right() {
    let Some(_) = crate::devices::tool(&["z3"]) else { return };
    let report = upat::verify(&tables());
    let are_proved: Vec<bool> = report.verdicts().map(|(_, verdict)| verdict == Verdict::Proved).collect();
    assert_eq!(are_proved, [true, false], "{report}");
}

#[test]
fn a_mask_of_infinities_works_under_fast_math() {
    let text = "fn f(q: f32[40, 8], k: f32[8, 40], const gain: f32[40]) {
        let mask = select(iota(40) <= reshape(iota(40), [40, 1]), 0.0, -inf);
        let s = (matmul(q, k) * gain + mask + gain) / 8.0;
        let e = exp(s - reduce_max(s, [1]));
        matmul(e / reduce_add(e, [1]), q)
    }";
    let program = with_constants(text);
    agrees(&Compiler::new(&cpu()).math(Math::Fast), &program, &small_inputs(&program, 0, |_| 0)).unwrap();
}

#[test]
fn a_symmetric_product_does_little_more_than_half() {
    let program = Program::parse("fn f(x: f32[1024, 512]) { matmul(x, permute(x, [1, 0])) }").unwrap();
    assert_eq!(work(&program, Math::Default, |_| 0).1, 2 * 1024 * 1024 * 512 * 9 / 16);
    let uneven = Program::parse("fn f(x: i32[512, 203]) { matmul(permute(x, [1, 0]), x) }").unwrap();
    agrees(&Compiler::new(&cpu()), &uneven, &small_inputs(&uneven, 0, |_| 0)).unwrap();
}

#[test]
fn each_call_runs_one_variant() {
    let text = "fn f(a: f32[m, k], b: f32[k, n]) { matmul(a, b) }";
    assert_eq!(emit("cpu:avx2", Math::Default, text, Stage::Loops).matches("for chosen").count(), 5);
    let program = Program::parse(text).unwrap();
    for sizes @ [m, k, n] in [[30, 20, 1], [30, 8, 8], [30, 20, 5], [3, 20, 40], [30, 20, 40]] {
        let size = |name: &str| sizes["mkn".find(name).unwrap()];
        assert_eq!(work(&program, Math::Default, size).1, 2 * (m * k * n) as u64, "{sizes:?}");
        agrees(&Compiler::new(&cpu()), &program, &small_inputs(&program, 0, size)).unwrap();
    }
}

#[test]
fn the_code_of_a_long_chain_does_not_grow() {
    let chain = |step: &str, count: usize| format!("fn f(x: f32[60, 70]) {{ let y = x; {} y }}", step.repeat(count));
    for step in ["let y = tanh(y) * 1.5 + 0.25;", "let y = permute(reshape(y, [70, 60]), [1, 0]);"] {
        let [short, long] =
            [1000, 3000].map(|count| emit("cpu:avx2", Math::Default, &chain(step, count), Stage::Source).len());
        assert!(2 * long < 3 * short, "{short} and {long} bytes for {step}");
        let program = Program::parse(&chain(step, 50)).unwrap();
        agrees(&Compiler::new(&cpu()), &program, &small_inputs(&program, 0, |_| 0)).unwrap();
    }
}

#[test]
fn like_parts_of_a_concat_share_a_kernel() {
    let names: Vec<String> = (0..300).map(|number| format!("x{number}")).collect();
    let text = format!("fn f({}: f32[3, 20]) {{ concat([{}], 1) }}", names.join(": f32[3, 20], "), names.join(", "));
    assert_eq!(emit("cpu:avx2", Math::Default, &text, Stage::Source).matches("static void f_k").count(), 1);
    let program = Program::parse(&text).unwrap();
    agrees(&Compiler::new(&cpu()), &program, &small_inputs(&program, 0, |_| 0)).unwrap();
}

#[test]
fn the_gaps_of_a_stride_are_not_multiplied() {
    let text = "fn f(x: f32[64, 1], w: f32[8]) { reduce_add(unfold(reshape(pad(x, [[0, 0], [0, 3]]), [256]), 0, 8, 1) * w, [1]) }";
    for (math, terms) in [(Math::Strict, "; 8]"), (Math::Default, "; 2]")] {
        assert!(emit("cpu:avx2", math, text, Stage::Loops).contains(terms));
    }
}

#[test]
fn rows_of_padding_are_not_multiplied() {
    let text = CONVOLUTIONS.replace("SIDE", "6");
    let window_loops = |math| {
        let loops = emit("cpu:avx2", math, &text, Stage::Loops);
        loops.lines().filter(|line| line.trim_start().starts_with("for ") && line.contains(" in max(")).count()
    };
    assert_eq!([window_loops(Math::Default), window_loops(Math::Strict)], [2, 0]);
    for side in ["1", "2", "6", "7"] {
        let program = with_constants(&CONVOLUTIONS.replace("SIDE", side));
        agrees(&Compiler::new(&cpu()), &program, &small_inputs(&program, 0, |_| 0)).unwrap();
    }
}

#[test]
fn a_mask_of_64_bits_leaves_a_product_its_lanes() {
    let text = "fn f(q: f32[24, 16], k: f32[16, 40], mask: i64[40]) { matmul(q, k) + (1.0 - f32(mask)) * -64.0 }";
    let loops = emit("cpu:avx2", Math::Default, text, Stage::Loops);
    let product = loops.lines().find(|line| line.contains("pack for")).unwrap();
    assert!(product.contains("vectorise i1 by 8"), "{loops}");

    let program = Program::parse(text).unwrap();
    let compiler = Compiler::new(&cpu());
    let inputs = small_inputs(&program, 0, |_| 0);
    agrees(&compiler, &program, &inputs).unwrap();
    // Release 0.1 made one formula of it.
    let stored = "upat schedule 1\nout[24, 40; 16]: vectorise i1 by 2".parse().unwrap();
    agrees(&compiler.schedule(stored), &program, &inputs).unwrap();
}

#[test]
fn only_the_last_vector_of_a_row_has_a_mask() {
    let text = "fn f(x: f32[n]) { x + 1.0 }";
    let code = emit("cpu:avx2", Math::Default, text, Stage::Schedule);
    let stores: Vec<bool> =
        code.lines().filter(|line| line.contains("out[ramp")).map(|line| line.contains(" if ")).collect();
    // A tile of four vectors, the whole vectors that are left, and a part of one.
    assert_eq!(stores, [false, false, false, false, false, true], "{code}");

    let program = Program::parse(text).unwrap();
    let compiler = Compiler::new(&cpu());
    for size in [0, 7, 8, 16, 31, 32, 41, 56, 127] {
        agrees(&compiler, &program, &small_inputs(&program, 0, |_| size)).unwrap();
    }
}
