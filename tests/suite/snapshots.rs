//! Pins each stage and the emitted code. Each program here also runs against the interpreter.

use crate::devices::{agrees, cpu, small_inputs};
use upat::{Compiler, Device, Program, Schedule, Stage};

fn emit(text: &str, target: &str, stage: Stage) -> String {
    let program = Program::parse(text).unwrap();
    agrees(&Compiler::new(&cpu()), &program, &small_inputs(&program, 0, |_| 37)).unwrap();
    if let Some(device) = ["opencl", "webgpu"].contains(&target).then(|| crate::devices::gpu(target)).flatten() {
        agrees(&Compiler::new(&device), &program, &small_inputs(&program, 0, |_| 37)).unwrap();
    }
    Compiler::for_target(target).unwrap().emit(&program, stage).unwrap()
}

#[test]
fn each_stage() {
    let text = "fn centre(x: f32[64, 20], gain: f32) { (x - reduce_add(x, [1]) / 20.0) * gain + 1.0 }";
    for &stage in Stage::ALL {
        insta::assert_snapshot!(format!("centre_{}", stage.name()), emit(text, "cpu:avx2", stage));
    }
}

#[test]
fn views_become_indices() {
    let text = "fn views(x: i32[6, 4]) { pad(reshape(permute(flip(x, [0]), [1, 0]), [8, 3]), [[1, 0], [0, 0]], 7) }";
    insta::assert_snapshot!(emit(text, "cpu:avx2", Stage::Fuse) + &emit(text, "cpu:avx2", Stage::Simplify));
}

#[test]
fn contraction() {
    insta::assert_snapshot!(emit(
        "fn product(a: f32[12, 40], b: f32[40, 16]) { matmul(a, b) }",
        "cpu:avx2",
        Stage::Schedule
    ));
}

/// The smallest program of each family of schedules, as loops and as code.
#[test]
fn each_family() {
    let attention = "fn f(q: f32[16, 8], k: f32[16, 8], v: f32[16, 16]) {
        let s = matmul(q, permute(k, [1, 0]));
        let e = exp(s - reduce_max(s, [1]));
        matmul(e / reduce_add(e, [1]), v)
    }";
    let families = [
        (
            "packed",
            "cpu:avx2",
            "fn f(a: f32[4, 40], b: f32[8, 40]) { matmul(a, permute(b, [1, 0])) }",
            "split i0 by 4, vectorise i1 by 8, unroll i0 by 2, pack for i0",
        ),
        (
            "tiles",
            "cuda:sm_90",
            "fn f(a: f32[16, 16], b: f32[16, 16]) { matmul(a, b) }",
            "row threads 8, column threads 8, rows each 2, columns each 1, depth 8",
        ),
        (
            "matrices",
            "cuda:sm_90",
            "fn f(a: f16[64, 32], b: f16[32, 64]) { matmul(a, b) }",
            "row subgroups 2, column subgroups 2, row matrices 1, column matrices 1, depth 16",
        ),
        (
            "attention",
            "cuda:sm_90",
            attention,
            "row threads 8, column threads 8, rows each 1, columns each 1, features each 1",
        ),
    ];
    for (name, target, text, actions) in families {
        let program = Program::parse(text).unwrap();
        let compiler = Compiler::for_target(target).unwrap();
        let usual = compiler.schedule_of(&program).unwrap().to_string();
        let (heading, _) = usual.split_once(':').unwrap();
        let schedule: Schedule = format!("{heading}: {actions}").parse().unwrap();
        let device = Device::open(&format!("interp:lower:{target}")).unwrap();
        agrees(&Compiler::new(&device).schedule(schedule.clone()), &program, &small_inputs(&program, 0, |_| 0))
            .unwrap();
        let compiler = compiler.schedule(schedule);
        insta::assert_snapshot!(format!("{name}_loops"), compiler.emit(&program, Stage::Loops).unwrap());
        insta::assert_snapshot!(format!("{name}_code"), compiler.emit(&program, Stage::Source).unwrap());
    }
}

#[test]
fn each_level() {
    for level in ["avx512", "avx2", "sse2", "neon"] {
        let text = "fn relu(a: f32, x: f32[n], y: f32[n]) { max(a * x + y, 0.0) }";
        insta::assert_snapshot!(format!("relu_{level}"), emit(text, &format!("cpu:{level}"), Stage::Source));
    }
}

#[test]
fn each_gpu() {
    let kernel = upat::Kernel::parse(
        "kernel fn count(x: u8[n], hits: f32[1]) { if x[global_id(0)] > 7 { atomic_add(hits, 0, 0.5); } }",
    )
    .unwrap();
    for target in ["opencl", "webgpu", "cuda:sm_90", "ptx:sm_90", "amd:gfx1100", "llvm:gfx1100", "metal"] {
        let family = target.split(':').next().unwrap();
        let text = "fn centre(x: i32[8, 32], bias: i8[8, 1]) { i8(reduce_add(x, [1])) + bias }";
        insta::assert_snapshot!(format!("centre_{family}"), emit(text, target, Stage::Source));
        insta::assert_snapshot!(
            format!("count_{family}"),
            Compiler::for_target(target).unwrap().emit_kernel(&kernel, Stage::Source).unwrap()
        );
    }
}

#[test]
fn integers_never_overflow_in_c() {
    let text = "fn ints(a: i32, b: i32, int: u16, c: i8) { (a * b + a / b, int * int, -c << c, i8(f32(a))) }";
    insta::assert_snapshot!(emit(text, "cpu:portable", Stage::Source));
}

#[test]
fn a_missing_spelling_names_the_op_and_the_target() {
    let program = Program::parse("fn main(x: f32) { x + 1.0 }").unwrap();
    let compiler = Compiler::for_target("cpu:sse2").unwrap().without("add_float");
    let error = compiler.emit(&program, Stage::Source).unwrap_err().to_string();
    assert!(error.contains("the target `cpu:sse2` has no rule that spells the op `add` on f32"), "{error}");
}
