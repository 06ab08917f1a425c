//! Schedules: the heuristic's on kernels of each family, a user's, and the search.

use crate::devices::{self, agrees, cpu, from_values, interpret, is_thorough, small_inputs, to_values};
use crate::samples::FAMILIES;
use std::time::Duration;
use upat::{Compiler, DType, Device, Math, Program, Schedule, Stage};

#[test]
fn each_family_is_uops_that_the_interpreter_runs() {
    let cpus = devices::all_cpus();
    for (number, text) in FAMILIES.into_iter().enumerate() {
        let program = Program::parse(text).unwrap();
        let interpreters = [
            "interp:loops:avx2",
            "interp:loops:cuda:sm_90",
            "interp:schedule:avx512",
            "interp:lower:avx2",
            "interp:lower:opencl",
            "interp:lower:webgpu",
            "interp:lower:amd:gfx1100",
        ]
        .map(|name| Device::open(name).unwrap());
        // In the quick tests, the families take turns at the devices.
        let step = if is_thorough() { 1 } else { 4 };
        for device in interpreters.into_iter().chain(cpus.clone()).skip(number % step).step_by(step) {
            agrees(&Compiler::new(&device), &program, &small_inputs(&program, 0, |_| 21)).expect(text);
        }
    }
}

#[test]
fn each_legal_schedule_gives_the_same_result() {
    let (mut rng, mut legal) = (fastrand::Rng::with_seed(0), 0);
    for (text, target) in FAMILIES.into_iter().flat_map(|text| ["avx2", "cuda:sm_90"].map(|target| (text, target))) {
        let compiler = Compiler::new(&Device::open(&format!("interp:schedule:{target}")).unwrap());
        let program = Program::parse(text).unwrap();
        let (inputs, mut schedule) = (small_inputs(&program, 0, |_| 21), compiler.schedule_of(&program).unwrap());
        for _ in 0..if is_thorough() { 40 } else { 2 } {
            let next = rng.choice(schedule.neighbours()).unwrap();
            let Ok(printed) = compiler.clone().schedule(next).schedule_of(&program) else { continue };
            schedule = printed.to_string().parse().unwrap();
            agrees(&compiler.clone().schedule(schedule.clone()), &program, &inputs)
                .unwrap_or_else(|error| panic!("{error}\n{text}\n{schedule}"));
            legal += 1;
        }
    }
    assert!(legal > 50, "{legal}");
}

#[test]
fn a_stored_schedule_is_read_and_a_bad_one_refused() {
    let (program, compiler) = (Program::parse(FAMILIES[0]).unwrap(), Compiler::new(&cpu()));
    let with = |text: &str| {
        text.parse::<Schedule>().and_then(|schedule| {
            agrees(&compiler.clone().schedule(schedule), &program, &small_inputs(&program, 0, |_| 0))
        })
    };
    with("upat schedule 1\r\nout[13, 70; 37]: split i1 by 8, split i2 by 5, vectorise i1 by 4, unroll i0 by 3, pack for i0, accumulate in memory\r\n").unwrap();
    for (text, cause) in [
        ("out[13, 70; 37]: as written", "starts with the line"),
        ("upat schedule 3", "version 3"),
        ("upat schedule 1\nout[4]: as written", "of another program"),
        ("upat schedule 1\nout[13, 70; 37]: as written\nout[4]: as written", "left over"),
        (
            "upat schedule 1\nout[13, 70; 37]: split i3 by 2",
            "line 2 of the schedule, `out[13, 70; 37]`: `i3` is not one of its 3 axes",
        ),
        ("upat schedule 1\nout[13, 70; 37]: vectorise i1 by 3", "power of two"),
        ("upat schedule 1\nout[13, 70; 37]: pack for i0", "need a reduction, and vectors"),
        ("upat schedule 1\nout[13, 70; 37]: unroll i0 by 9999", "more than 256 copies"),
    ] {
        assert!(with(text).is_err_and(|error| error.message().contains(cause)), "{text}: {:?}", with(text));
    }
}

#[test]
fn version_2_fixes_the_tensors_the_instructions_and_the_fusion() {
    let text = "fn f(a: i8[9, 40], b: i8[40, 24], w: f32[24, 30], v: f32[30, 2]) {
        let x = f32(matmul(i32(a), i32(b)));
        matmul(matmul(x - reduce_max(x, [1]), w), v)
    }";
    let program = Program::parse(text).unwrap();
    let compiler = Compiler::new(&Device::open("interp:schedule:avx2").unwrap()).math(Math::Fast);
    let usual = compiler.schedule_of(&program).unwrap().to_string();
    insta::assert_snapshot!(usual);
    let with = |text: &str| compiler.clone().schedule(text.parse()?).schedule_of(&program).map(|own| own.to_string());
    assert_eq!(with(&usual).unwrap(), usual);
    agrees(&compiler.clone().schedule(usual.parse().unwrap()), &program, &small_inputs(&program, 0, |_| 0)).unwrap();

    let line = |start: &str| usual.lines().find(|line| line.starts_with(start)).unwrap();
    for (old, new, cause) in [
        (line("tensors"), "tensors: none", "of another program"),
        (line("tensors"), "tensors: products::gone", "made with the rule `products::gone`"),
        (line("instructions"), "instructions: none", "of another program"),
        (line("fusion"), "fusion: 1, 1, 1, 1, 1", "of another program"),
        (line("instructions"), "instructions: gone", "made with the instruction `gone`"),
        (line("fusion"), "fusions: 1", "line 4 of the schedule: `fusions` is not"),
        (line("fusion"), "fusion: 0", "line 4 of the schedule: `0` is not a count"),
    ] {
        let outcome = with(&usual.replace(old, new));
        assert!(outcome.as_ref().is_err_and(|error| error.message().contains(cause)), "{new}: {outcome:?}");
    }
}

#[test]
fn a_schedule_can_keep_formulas_apart() {
    let program = Program::parse("fn f(x: f32[16, 40]) { x - reduce_max(x, [1]) }").unwrap();
    let schedule = "upat schedule 2\nfusion: 1, 1\nt[16; 40]: as written\nout[16, 40]: as written";
    for target in ["avx2", "cuda:sm_90"] {
        let fused = Compiler::new(&Device::open(&format!("interp:schedule:{target}")).unwrap());
        let apart = fused.clone().schedule(schedule.parse().unwrap());
        let stores = |compiler: &Compiler| compiler.emit(&program, Stage::Loops).unwrap().contains("global t0");
        assert!(stores(&apart) && !stores(&fused), "{target}");
        agrees(&apart, &program, &small_inputs(&program, 0, |_| 0)).unwrap();
    }
}

#[test]
fn version_1_has_argmax_and_integer_products_as_they_were() {
    let program = Program::parse("fn f(a: i8[9, 40], b: i8[40, 24]) { argmax(matmul(i32(a), i32(b)), 1) }").unwrap();
    let stored = include_str!("../stored/version1_argmax.schedule");
    let compiler = Compiler::new(&Device::open("interp:lower:avx2").unwrap()).schedule(stored.parse().unwrap());
    assert_eq!(compiler.schedule_of(&program).unwrap().to_string(), stored);
    agrees(&compiler, &program, &small_inputs(&program, 0, |_| 0)).unwrap();
}

#[test]
fn the_search_keeps_its_winner() {
    let folder = tempfile::tempdir().unwrap();
    let (compiler, program) = (
        Compiler::new(&Device::options().cache(folder.path()).open("cpu").unwrap()),
        Program::parse(FAMILIES[0]).unwrap(),
    );
    let inputs = small_inputs(&program, 0, |_| 0);
    let tuned = compiler.tune(&program, &inputs, Duration::from_secs(3), |_| ()).unwrap();
    agrees(&compiler.clone().schedule(tuned.clone()), &program, &inputs).unwrap();
    assert_eq!(compiler.tune(&program, &inputs, Duration::MAX, |_| panic!("it searched again")).unwrap(), tuned);
}

#[test]
fn a_mask_shortens_rows_but_keeps_their_nans() {
    let rows = "reshape(iota(100), [100, 1])";
    for (masked, is_short) in [
        (format!("select(iota(300) <= {rows}, s, -inf)"), true),
        (format!("select(iota(300) + 70 < {rows} * 2, s, -inf)"), true),
        (format!("select(iota(300) > 163 - {rows}, -inf, s)"), true),
        (format!("select(iota(300) >= {rows}, s, -inf)"), false),
        (format!("select(iota(300) <= {rows}, s, 0.0)"), false),
    ] {
        let text = format!("fn f(q: f32[100, 4], k: f32[4, 300], v: f32[300, 5]) {{
            let s = matmul(q, k); let s = {masked}; let e = exp(s - reduce_max(s, [1])); matmul(e / reduce_add(e, [1]), v) }}");
        let (program, compiler) = (Program::parse(&text).unwrap(), Compiler::new(&cpu()));
        let mut inputs = small_inputs(&program, 0, |_| 0);
        let spoilt = to_values(&inputs[0])
            .unwrap()
            .into_iter()
            .enumerate()
            .map(|(at, value)| if at % 97 == 0 { [f64::NAN, f64::INFINITY][at % 2] } else { value });
        inputs[0] = from_values(DType::F32, &[100, 4], spoilt);
        agrees(&compiler, &program, &inputs).expect(&masked);
        agrees(&Compiler::new(&Device::open("interp:schedule:opencl").unwrap()), &program, &inputs).expect(&masked);
        assert_eq!(compiler.schedule_of(&program).unwrap().to_string().contains('?'), is_short, "{masked}");
        assert!(!compiler.math(Math::Strict).schedule_of(&program).unwrap().to_string().contains('?'));
    }
}

#[test]
fn a_result_that_no_cache_holds_is_streamed_at_any_alignment() {
    const COUNT: usize = 17_000_000;
    let program = Program::parse(&format!("fn f() {{ i32(iota({COUNT})) }}")).unwrap();
    assert!(Compiler::for_target("cpu:avx2").unwrap().emit(&program, Stage::Source).unwrap().contains("_stream_"));
    let (compiled, mut room) = (Compiler::new(&cpu()).compile(&program).unwrap(), vec![0i32; COUNT + 16]);
    for start in [room.as_ptr().align_offset(64), room.as_ptr().align_offset(64) ^ 1] {
        compiled.call().out((&mut room[start..start + COUNT], [COUNT])).run().unwrap();
        assert!(room[start..start + COUNT].iter().copied().eq(0..COUNT as i32));
    }
}

/// Builds one kernel for Arm with a `main` that reads its arguments and writes its result, and runs that under qemu.
#[test]
fn neon_code_runs_right_under_qemu() {
    use std::process::Command;
    let (Some(clang), Some(qemu), Some(_)) =
        (devices::clang(), devices::tool(&["qemu-aarch64"]), devices::tool(&["aarch64-linux-gnu-gcc"]))
    else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let bytes = "fn bytes(a: i8[13, 37], b: i8[37, 20]) { matmul(i32(a), i32(b)) }";
    let functions = "fn functions(x: f32[21], y: f32[21]) { exp(x) + log(abs(y) + 1.0) * sin(x) + erf(y) + pow(abs(x) + 1.0, y) + floor(x / 2.0) + f32(i8(y) >> 1) }";
    let plain = FAMILIES[..10].iter().chain([&functions]).map(|text| (*text, "cpu:neon", "-march=armv8-a"));
    for (text, target, features) in plain.chain([(bytes, "cpu:neondot", "-march=armv8.2-a+dotprod")]) {
        let compiler = Compiler::for_target(target).unwrap();
        let program = Program::parse(text).unwrap();
        let (source, lowered) =
            (compiler.emit(&program, Stage::Source).unwrap(), compiler.emit(&program, Stage::Lower).unwrap());
        assert_eq!(source.contains("vdotq_s32"), target == "cpu:neondot");
        let (inputs, mut bytes) = (small_inputs(&program, 0, |_| 0), Vec::new());
        let reference = interpret(&program, &inputs).unwrap().remove(0);
        let size = |buffer: &upat::Buffer| buffer.shape().iter().product::<usize>() * buffer.dtype().bytes();
        let reads: String = inputs
            .iter()
            .enumerate()
            .map(|(at, input)| format!("fread(args[{at}], 1, {}, stdin);", size(input)))
            .collect();
        let tasks = lowered
            .split_once("exec task0 in 0..")
            .unwrap()
            .1
            .trim_start_matches("i64(")
            .split([')', ' '])
            .next()
            .unwrap();
        let main = format!("#include <stdio.h>\n#include <stdlib.h>\nint main() {{ void *args[16]; for (int i = 0; i < 16; i++) args[i] = calloc(1, 1 << 20);
            {reads} {}_k0(args, 0, {tasks}); fwrite(args[{}], 1, {}, stdout); }}", program.name(), inputs.len(), size(&reference));
        inputs.iter().for_each(|input| input.write_bytes(&mut bytes).unwrap());
        std::fs::write(folder.path().join("a.c"), source + &main)
            .and_then(|()| std::fs::write(folder.path().join("input"), bytes))
            .unwrap();
        let flags = ["--target=aarch64-linux-gnu", features, "-O2", "-ffp-contract=off", "-w", "-static", "a.c", "-lm"];
        assert!(Command::new(clang).args(flags).current_dir(folder.path()).status().unwrap().success(), "{text}");
        let output = Command::new(qemu)
            .arg(folder.path().join("a.out"))
            .stdin(std::fs::File::open(folder.path().join("input")).unwrap())
            .output()
            .unwrap();
        cpu()
            .read_bytes(reference.dtype(), reference.shape(), &mut &output.stdout[..])
            .and_then(|result| result.check_against(&reference))
            .expect(text);
    }
}
