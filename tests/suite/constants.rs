//! `const` parameters, tensor literals, and layers that repeat.

use crate::devices::{cpu, gpus, interpret, small_inputs};
use upat::{Buffer, Compiler, DType, Device, Program, Stage};

/// The program with small whole numbers for its constants.
fn given(text: &str) -> Program {
    let mut program = Program::parse(text).unwrap();
    for (number, constant) in program.constants().into_iter().enumerate() {
        let shape: Vec<usize> =
            constant.dims.iter().map(|dim| if let upat::Dim::Fixed(size) = dim { *size } else { 0 }).collect();
        let values = (0..shape.iter().product()).map(|at: usize| ((at * 7 + number) % 5) as f64);
        program = program
            .with_constant(&constant.name, &crate::devices::from_values(constant.dtype, &shape, values))
            .unwrap();
    }
    program
}

/// How many kernels a call runs, once its results have been checked.
fn kernels(program: &Program, device: &Device) -> usize {
    let inputs = small_inputs(program, 0, |_| 5);
    let compiled = Compiler::new(device).compile(program).unwrap();
    for (found, wanted) in compiled.run(&inputs).unwrap().iter().zip(interpret(program, &inputs).unwrap()) {
        found.check_against(&wanted).unwrap_or_else(|error| panic!("{device:?}: {program}: {error}"));
    }
    compiled.kernels()
}

fn literal(body: &str) -> upat::Result<String> {
    let program = Program::parse(&format!("fn main() {{ {body} }}"))?;
    let value = |program: &Program| interpret(program, &[]).map(|results: Vec<Buffer>| results[0].to_string());
    assert_eq!(value(&Program::parse(&program.to_string())?)?, value(&program)?);
    value(&program)
}

#[test]
fn a_tensor_literal_is_typed_as_a_literal_is() {
    assert_eq!(literal("[1, 2]").unwrap(), "i64[2] = [1, 2]");
    assert_eq!(literal("[[1, 0.5], [-inf, nan]]").unwrap(), "f32[2, 2] = [1.0, 0.5, -inf, nan]");
    assert_eq!(literal("let t = [1, 2] * 3; u8(1) + t").unwrap(), "u8[2] = [4, 7]");
    assert_eq!(literal("f64([[[[1, 2]], [[3, 4]]]])").unwrap(), "f64[1, 2, 1, 2] = [1.0, 2.0, 3.0, 4.0]");
    assert_eq!(literal("select([true, false], 1, i8(2))").unwrap(), "i8[2] = [1, 2]");
    assert_eq!(literal("take(concat([[1], i16([2, 3])], 0), [2, 0], 0)").unwrap(), "i16[2] = [3, 1]");
    assert_eq!(literal("matmul([[1, 2]], f64([[3], [4]]))").unwrap(), "f64[1, 1] = [11.0]");
    for (body, cause) in
        [("u8([1, 256])", "256 does not fit u8"), ("[[1], [2, 3]]", "one shape"), ("[iota(2), 1]", "only literals")]
    {
        assert!(literal(body).unwrap_err().message().contains(cause), "{body}");
    }
}

#[test]
fn what_depends_only_on_constants_is_computed_once() {
    let program = given(
        "fn main(x: f32[n, 16], const w: f32[24, 16], const k: i32, const q: i8[24]) {
            let unit = w / (reduce_add(w, [1]) + f32(k));
            (matmul(x, permute(unit, [1, 0])) * f32(q) + reshape(reduce_max(w, [0, 1]), []), exp([0.5, 1.0]) * f32(k))
        }",
    );
    for device in [cpu(), Device::open("interp:lower").unwrap()].into_iter().chain(gpus()) {
        assert_eq!(kernels(&program, &device), 2, "{device:?}");
    }
    let source = Compiler::for_target("cpu:avx2").unwrap().emit(&program, Stage::Fuse).unwrap();
    assert!(!source.contains("exp") && !source.contains("reduce_max"), "{source}");
}

#[test]
fn weights_that_would_grow_stay_as_they_are() {
    let text =
        "fn main(x: f32[512], const w: i8[512, 512], const s: f32[512, 1]) { reduce_add(f32(w) * exp(s) * x, [1]) }";
    let source = Compiler::for_target("cpu:avx2").unwrap().emit(&Program::parse(text).unwrap(), Stage::Source).unwrap();
    assert!(source.contains("const int8_t *restrict"), "{source}");
    assert_eq!(kernels(&given(text), &cpu()), 1);
}

#[test]
fn a_constant_is_given_once_and_before_compiling() {
    let program = Program::parse("fn f(x: f32, const `layer.0.w`: u8[2] in 0..=9) { f32(`layer.0.w`) * x }").unwrap();
    assert_eq!(Program::parse(&program.to_string()).unwrap().constants(), program.constants());
    let missing = Compiler::new(&cpu()).compile(&program).unwrap_err();
    assert_eq!(missing.message(), "no value is given for the constant `layer.0.w`: u8[2]");
    let with = |values: &[u8]| program.clone().with_constant("layer.0.w", (values, [values.len()]));
    assert_eq!(with(&[1]).unwrap_err().message(), "`layer.0.w` takes u8[2], but is given u8[1]");
    assert_eq!(with(&[1, 10]).unwrap_err().message(), "`layer.0.w` must lie in 0..=9, but is given 10");
    assert!(with(&[1, 2]).unwrap().with_constant("layer.0.w", 1u8).unwrap_err().message().contains("no constant"));
    let compiled = Compiler::new(&cpu()).compile(&with(&[1, 2]).unwrap()).unwrap();
    assert_eq!(compiled.call().arg("x", 2.0f32).result("out").unwrap().to_vec::<f32>().unwrap(), [2.0, 4.0]);
    assert!(compiled.call().arg("layer.0.w", 1u8).results().unwrap_err().message().contains("is a constant"));
    assert!(
        Program::parse("fn f(const w: f32[n], x: f32[n]) { w + x }").unwrap_err().message().contains("must be numbers")
    );

    let built = Program::build("f", |b| (b.constant("a.b", DType::F32, [2]) * b.array([1.0, 2.0])).into()).unwrap();
    assert_eq!(
        interpret(&built.with_constant("a.b", (&[3.0f32, 4.0][..], [2])).unwrap(), &[]).unwrap()[0]
            .to_vec::<f32>()
            .unwrap(),
        [3.0, 8.0]
    );
}

fn layers(count: usize) -> String {
    let params: String = (0..count).map(|layer| format!(", const w{layer}: f32[32, 32]")).collect();
    let body: String = (0..count).map(|layer| format!("let x = layer(x, w{layer}); ")).collect();
    format!(
        "fn layer(x, w) {{ let y = matmul(x, w); x + y / (1.0 + reduce_add(abs(y), [1])) }}
         fn main(x: f32[n, 32]{params}) {{ {body}x }}"
    )
}

#[test]
fn equal_layers_are_lowered_once() {
    for device in [cpu(), Device::open("interp:schedule:opencl").unwrap()].into_iter().chain(gpus()) {
        assert_eq!(kernels(&given(&layers(8)), &device), 2 * kernels(&given(&layers(4)), &device));
    }
    for target in ["cpu:avx2", "cuda:sm_90"] {
        let compiler = Compiler::for_target(target).unwrap();
        let [few, many] = [6, 30].map(|count| Program::parse(&layers(count)).unwrap());
        // The last kernel has the names of the last layer's weights.
        let lines = |program| compiler.emit(program, Stage::Source).unwrap().lines().count();
        assert_eq!(lines(&few), lines(&many));
        let tries = |program| compiler.trace(program).unwrap().statistics().to_string();
        let firings = |text: &str| {
            text.lines().find(|line| line.contains("collect")).unwrap().split_whitespace().nth(2).map(String::from)
        };
        assert_eq!(firings(&tries(&few)), firings(&tries(&many)));
    }
}

#[test]
fn a_schedule_may_treat_equal_layers_differently() {
    let program = given(&layers(4));
    let compiler = Compiler::new(&cpu());
    let mut lines: Vec<String> = compiler.schedule_of(&program).unwrap().to_string().lines().map(Into::into).collect();
    let place = lines.iter().rposition(|line| line.contains("pack")).unwrap();
    lines[place] = format!("{}: as written", lines[place].split_once(':').unwrap().0);
    let compiler = compiler.schedule(lines.join("\n").parse().unwrap());
    assert_eq!(compiler.schedule_of(&program).unwrap().to_string().lines().collect::<Vec<_>>(), lines);
    let inputs = small_inputs(&program, 0, |_| 5);
    compiler.compile(&program).unwrap().run(&inputs).unwrap()[0]
        .check_against(&interpret(&program, &inputs).unwrap()[0])
        .unwrap();
}

#[test]
fn the_cache_spares_the_lowering_and_holds_no_weights() {
    let folder = tempfile::tempdir().unwrap();
    let device = Device::options().cache(folder.path()).open("cpu").unwrap();
    let text = "fn main(x: f32[n, 1024], const w: f32[1024, 1024], const k: f32) { matmul(x, w * w) * k }";
    let run = |weight: f32, math| {
        let program = Program::parse(text).unwrap().with_constant("k", weight).unwrap();
        let program = program.with_constant("w", (&vec![weight; 1 << 20][..], [1024, 1024])).unwrap();
        let (sender, steps) = std::sync::mpsc::channel();
        let compiler = Compiler::new(&device).math(math).progress(move |step| sender.send(step.to_string()).unwrap());
        let results = compiler.compile(&program).unwrap().run([(&[1.0f32; 1024][..], [1, 1024])]).unwrap();
        (results[0].to_vec::<f32>().unwrap()[0], steps.try_iter().any(|step| step.starts_with("lowering")))
    };
    assert_eq!(run(1.0, upat::Math::Default), (1024.0, true));
    assert_eq!(run(2.0, upat::Math::Default), (8192.0, false));
    assert_eq!(run(2.0, upat::Math::Strict), (8192.0, true));
    let entries = std::fs::read_dir(folder.path().join("v1")).unwrap();
    assert!(entries.map(|entry| entry.unwrap().metadata().unwrap().len()).sum::<u64>() < 1 << 20);
}
