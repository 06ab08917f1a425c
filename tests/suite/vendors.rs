//! The vendors' targets with no GPU: their code is built by the real compilers where those exist, and run on the host.

use crate::conformance::check;
use crate::devices::{is_thorough, tool};
use crate::gpus::examples;
use crate::host::{self, has_compiler};
use upat::{Argument, Artifact, Compiler, Conformance, Kernel, Program, Stage};

const QUICK: [&str; 6] = ["schedules/h", "kernels", "ops/i8", "ops/f16", "functions/f32", "ordered/la"];

fn build(target: &str, text: &str, artifact: Artifact) -> Vec<u8> {
    let compiler = Compiler::for_target(target).unwrap();
    compiler
        .emit(&Program::parse(text).unwrap(), Stage::Source)
        .and_then(|source| compiler.assemble(&source, artifact))
        .expect(text)
}

fn run_on_host(target: &str, quick: &[&str]) {
    if has_compiler(target) {
        let device = host::device(target, true).0;
        check(&device, if is_thorough() { &[""] } else { quick }, &[]);
        crate::random::check(&device, 60_000..if is_thorough() { 60_100 } else { 60_010 });
    }
}

#[test]
fn cuda_source_runs_on_the_host() {
    run_on_host("cuda:sm_90", &QUICK);
    run_on_host("cuda:sm_75", &["schedules/halves"]);
}

#[test]
fn hip_source_runs_on_the_host() {
    run_on_host("amd:gfx1100", &QUICK);
    run_on_host("amd:gfx942", &["schedules/softmax", "schedules/heads"]);
}

#[test]
fn metal_source_runs_on_the_host() {
    if has_compiler("metal") {
        let device = host::device("metal", true).0;
        for part in if is_thorough() { &[""][..] } else { &QUICK } {
            let found = Conformance::of_some(&device, part, |_| ());
            let is_stated =
                |line: &str| line.contains("Metal has no f64") || line.contains("Metal has no 64-bit atomics");
            assert!(
                found.is_ok() && found.to_string().lines().filter(|line| line.contains('/')).all(is_stated),
                "{found}"
            );
        }
        crate::random::check(&device, 60_000..if is_thorough() { 60_150 } else { 60_015 });

        let text = "fn f(x: f32[64]) { erf(x) + pow(abs(x), 1.5) + sin(x) * tanh(x) }";
        let (program, fast) = (Program::parse(text).unwrap(), Compiler::new(&device).math(upat::Math::Fast));
        crate::devices::agrees(&fast, &program, &crate::devices::small_inputs(&program, 0, |_| 1)).unwrap();
        let (names, mut total) = ((0..40).map(|number| format!("a{number}")).collect::<Vec<_>>(), [0i32]);
        let kernel = Kernel::parse(&format!(
            "kernel fn f({}, out) {{ out[0] = i32({}); }}",
            names.join(", "),
            names.join(") + i32(")
        ));
        let scalar =
            |number: u8| if number.is_multiple_of(3) { Argument::from(number) } else { i64::from(number).into() };
        let args: Vec<Argument> = (0..40).map(scalar).chain([(&mut total[..]).into()]).collect();
        kernel.unwrap().forall(&device, 1).run(args).unwrap();
        assert_eq!(total, [780]);
    }
}

#[test]
fn the_suite_builds_for_each_other_architecture() {
    let others = ["llvm:gfx1100", "llvm:sm_90", "cuda:sm_80", "cuda:sm_120", "amd:gfx1200"];
    for target in others.into_iter().take(if is_thorough() { 5 } else { 2 }).filter(|target| has_compiler(target)) {
        for part in if is_thorough() {
            &[""][..]
        } else {
            &["kernels/t", "kernels/atomics", "kernels/ids", "ops/f32", "schedules/causal"]
        } {
            let found = Conformance::of_some(&host::device(target, false).0, part, |_| ()).to_string();
            assert!(
                found.lines().filter(|line| line.contains('/')).all(|line| line.ends_with(host::BUILT))
                    && found.contains(host::BUILT),
                "{target}: {found}"
            );
        }
    }
}

#[test]
fn the_examples_build_for_each_architecture() {
    let targets = [
        "amd:gfx1100",
        "cuda:sm_75",
        "cuda:sm_80",
        "cuda:sm_120",
        "amd:gfx1200",
        "amd:gfx942",
        "llvm:gfx942",
        "llvm:sm_90",
    ];
    for target in targets.into_iter().take(if is_thorough() { 8 } else { 1 }).filter(|target| has_compiler(target)) {
        examples()
            .iter()
            .for_each(|example| assert!(build(target, &example.1, Artifact::Object).starts_with(b"\x7fELF")));
    }
}

#[test]
fn no_example_spills_on_sm_90() {
    let compiler = Compiler::for_target("cpu").unwrap();
    for (name, text) in examples().into_iter().take(if has_compiler("cuda:sm_90") { 16 } else { 0 }) {
        let log = upat::cuda::Library::of_program(&Program::parse(&text).unwrap(), &compiler)
            .unwrap()
            .log("sm_90".parse().ok())
            .unwrap();
        let spills: Vec<&str> = log.lines().filter(|line| line.contains("spill")).collect();
        assert!(
            !spills.is_empty() && spills.iter().all(|line| line.contains(" 0 bytes spill stores, 0 bytes spill loads")),
            "{name}: {log}"
        );
    }
}

#[test]
fn a_product_of_halves_uses_the_matrix_instruction() {
    for (target, dtype, instruction) in [
        ("cuda:sm_90", "f16", "HMMA.16816.F32"),
        ("cuda:sm_90", "bf16", "HMMA.16816.F32.BF16"),
        ("cuda:sm_75", "f16", "HMMA.1688"),
        ("amd:gfx1100", "f16", "v_wmma_f32_16x16x16_f16"),
    ] {
        let text = format!("fn f(a: {dtype}[512, 256], b: {dtype}[256, 512]) {{ matmul(a, b) }}");
        assert!(
            !has_compiler(target)
                || String::from_utf8(build(target, &text, Artifact::Asm)).unwrap().contains(instruction),
            "{target}"
        );
        let rule = if dtype == "f16" { "half_products" } else { "brain_products" };
        let plain = Compiler::for_target(target).unwrap().without(rule);
        assert!(!plain.emit(&Program::parse(&text).unwrap(), Stage::Schedule).unwrap().contains("matrix_product"));
    }
}

#[test]
fn arguments_lie_where_the_compilers_put_them() {
    let mut rng = fastrand::Rng::with_seed(0);
    for target in ["amd:gfx1100", "cuda:sm_90"]
        .into_iter()
        .filter(|target| has_compiler(target))
        .cycle()
        .take(if is_thorough() { 60 } else { 12 })
    {
        let ((device, driver), data, count) = (host::device(target, false), [0u16; 2], rng.usize(1..12));
        let pick = |_| match rng.u8(..8) {
            0 => ("i64(_)", Argument::from(true)),
            1 => ("i64(_)", 1i8.into()),
            2 => ("i64(_)", upat::f16::ONE.into()),
            3 => ("i64(_)", 1u32.into()),
            4 => ("i64(_)", 1f64.into()),
            5 => ("i64(real(_) + imag(_))", upat::Complex::new(1f32, 1.0).into()),
            6 => ("i64(_)", 1i16.into()),
            _ => ("i64(_[1])", (&data[..]).into()),
        };
        let ((terms, mut args), mut out): ((Vec<_>, Vec<_>), _) = ((0..count).map(pick).unzip(), [0i64]);
        let (names, terms): (Vec<_>, Vec<_>) =
            terms.iter().enumerate().map(|(at, term)| (format!("a{at}"), term.replace('_', &format!("a{at}")))).unzip();
        args.push((&mut out[..]).into());
        let kernel =
            Kernel::parse(&format!("kernel fn f({}, out) {{ out[0] = {}; }}", names.join(", "), terms.join(" ^ ")))
                .unwrap();
        assert_eq!(kernel.forall(&device, 1).run(args).unwrap_err().message(), host::BUILT);

        let ((source, object, ours), file) =
            (driver.last.lock().unwrap().clone(), tempfile::NamedTempFile::new().unwrap());
        let theirs: Vec<_> = if target.starts_with("amd") {
            std::fs::write(file.path(), object).unwrap();
            let notes = std::process::Command::new(tool(&["llvm-readelf-19", "llvm-readelf"]).unwrap())
                .arg("--notes")
                .arg(file.path())
                .output()
                .unwrap()
                .stdout;
            let numbers = |key: &str| {
                String::from_utf8_lossy(&notes)
                    .lines()
                    .filter_map(|line| line.split_once(key)?.1.trim().parse().ok())
                    .collect::<Vec<usize>>()
            };
            numbers(" .offset:")
                .into_iter()
                .zip(numbers(" .size:"))
                .map(|(offset, size)| offset..offset + size)
                .collect()
        } else {
            // PTX gives each parameter the alignment of its type.
            let ptx = String::from_utf8(Compiler::new(&device).assemble(&source, Artifact::Ptx).unwrap()).unwrap();
            let sizes = ptx
                .lines()
                .filter_map(|line| line.trim().strip_prefix(".param .")?[1..].split(' ').next()?.parse::<usize>().ok());
            sizes
                .scan(0usize, |end, bits| {
                    Some(end.next_multiple_of(bits / 8))
                        .inspect(|start| *end = start + bits / 8)
                        .map(|start| start..*end)
                })
                .collect()
        };
        assert_eq!(ours, theirs, "{source}");
    }
}

#[test]
#[cfg(feature = "cli")]
fn each_failure_is_an_error_with_its_cause() {
    let folder = crate::command::Folder::with("fn f(x: f32[64]) { x + 1.0 }");
    let mut cases = vec![
        ("emit a.uop --target cuda:ampere", "unknown architecture `ampere`"),
        ("emit a.uop --target amd:gfx803", "unknown architecture `gfx803`"),
        ("emit a.uop --target amd --stage sass", "only NVIDIA's targets have `sass`"),
        ("emit a.uop --target opencl --stage object", "only its driver compiles"),
        ("UPAT_CUDA=/nowhere emit a.uop --target cuda --stage ptx", "pip install 'nvidia-cuda-nvrtc"),
        ("UPAT_CLANG=/nowhere emit a.uop --target amd --stage object", "correct or unset UPAT_CLANG"),
        ("run a.uop --device llvm:sm_90", "only a target"),
    ];
    cases.extend(
        has_compiler("cuda:sm_90").then_some(("emit a.uop --target cuda:sm_99 --stage cubin", "NVRTC cannot compile")),
    );
    cases.extend(has_compiler("amd:gfx1100").then_some(("emit a.uop --target amd:gfx1199 --stage asm", "gfx1199")));
    for (line, cause) in cases {
        assert!(folder.run(line).is_err_and(|error| error.contains(cause)), "{line}: {:?}", folder.run(line));
    }
    assert!(folder.run("emit a.uop --stage asm").unwrap().contains("f_k0"));
}

#[test]
fn a_barrier_makes_nvidias_compiler_load_again() {
    let text = "kernel fn f(x: i32[1], out: i32[64]) {
        let before = x[0]; barrier(); if local_id(0) == 0 { x[0] = 7; } barrier(); out[local_id(0)] = x[0] - before;
    }";
    for target in ["cuda:sm_90", "llvm:sm_90"].into_iter().filter(|target| has_compiler(target)) {
        let compiler = Compiler::for_target(target).unwrap();
        let source = compiler.emit_kernel(&Kernel::parse(text).unwrap(), Stage::Source).unwrap();
        let ptx = String::from_utf8(compiler.assemble(&source, Artifact::Ptx).unwrap()).unwrap();
        assert!(ptx.rsplit_once("bar.sync").unwrap().1.contains("ld.global"), "{ptx}");
    }
}
