//! GPU schedules, by what the interpreter counts, and the limits of the devices that run here.

use crate::devices::{self, agrees, is_thorough, small_inputs};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use upat::{Compiler, Conformance, Device, Program, Stage, Traffic};

pub fn examples() -> Vec<(String, String)> {
    let paths =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| {
        (path.file_stem().unwrap().to_str().unwrap().into(), std::fs::read_to_string(path).unwrap())
    };
    let examples: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "uop")).map(read).collect();
    assert_eq!(examples.len(), 16);
    examples
}

/// What an example does at reduced sizes, and the bytes of its inputs and result.
fn count(name: &str, target: &str, smaller: &[(&str, &str)]) -> (Traffic, u64) {
    let text = examples().into_iter().find(|example| example.0 == name).unwrap().1;
    let program = Program::parse(&smaller.iter().fold(text, |text, (from, to)| text.replace(from, to))).unwrap();
    let (compiler, inputs) =
        (Compiler::new(&Device::open(&format!("interp:schedule:{target}")).unwrap()), small_inputs(&program, 0, |_| 0));
    let compiled = compiler.compile(&program).unwrap();
    let call =
        program.params().iter().zip(&inputs).fold(compiled.call(), |call, (param, input)| call.arg(&param.name, input));
    let buffers = devices::interpret(&program, &inputs).unwrap();
    (
        call.traffic().unwrap(),
        4 * inputs.iter().chain(&buffers).map(|buffer| buffer.shape().iter().product::<usize>() as u64).sum::<u64>(),
    )
}

#[test]
fn memory_bound_kernels_move_their_bytes_once() {
    let sizes = [("4194304", "65536"), ("8388608", "262144"), ("[4096,", "[32,"), ("2048, 2048", "256, 256")];
    for (name, target) in ["axpy", "gelu", "sum", "softmax", "transpose"]
        .into_iter()
        .flat_map(|name| ["opencl", "webgpu"].map(|target| (name, target)))
    {
        let (traffic, bytes) = count(name, target, &sizes);
        eprintln!("{name} on {target}: {:.3} times its bytes", (traffic.sectors * 32) as f64 / bytes as f64);
        assert!(
            (bytes..=bytes * 6 / 5).contains(&(traffic.sectors * 32)),
            "{name} on {target}: {bytes} bytes, {traffic:?}"
        );
        assert!(name != "transpose" || traffic.bank_conflicts == 0, "{traffic:?}");
    }
}

#[test]
fn contractions_reuse_what_they_load() {
    for (name, sizes) in [("matmul", &[("1024", "128")][..]), ("conv3x3", &[("[4, ", "[1, "), ("56", "12")])] {
        for target in ["opencl", "webgpu"] {
            let traffic = count(name, target, sizes).0;
            eprintln!(
                "{name} on {target}: {:.1} multiply-adds for each element",
                traffic.multiply_adds as f64 / traffic.elements_loaded as f64
            );
            assert!(
                traffic.multiply_adds >= 16 * traffic.elements_loaded && traffic.elements_loaded > 0,
                "{name} on {target}: {traffic:?}"
            );
        }
    }
}

#[test]
fn each_example_has_threads_enough() {
    for ((name, text), target) in
        examples().iter().flat_map(|example| ["opencl", "webgpu"].map(|target| (example, target)))
    {
        let kernels =
            Compiler::for_target(target).unwrap().emit(&Program::parse(text).unwrap(), Stage::Schedule).unwrap();
        let threads = |line: &str| {
            line.split('[').skip(1).map(|list| list.split(',').next().unwrap().parse::<u64>().unwrap()).product::<u64>()
        };
        let counts: Vec<u64> = kernels.lines().filter(|line| line.starts_with("launch ")).map(threads).collect();
        assert!(counts[0] >= 16_384, "{name} on {target}: {counts:?}");
        assert!(
            counts.len() == 1 || !["attention", "softmax", "layer_norm"].contains(&name.as_str()),
            "{name} on {target}: {counts:?}"
        );
    }
}

#[test]
fn the_examples_agree_at_full_size() {
    for device in devices::gpus() {
        for (name, text) in examples()
            .into_iter()
            .filter(|example| is_thorough() || ["softmax", "transpose"].contains(&example.0.as_str()))
        {
            let program = Program::parse(&text).unwrap();
            let inputs: Vec<_> = small_inputs(&program, 0, |_| 0);
            agrees(&Compiler::new(&device), &program, &inputs)
                .unwrap_or_else(|error| panic!("{name} on {}: {error}", device.name()));
        }
    }
}

#[test]
fn a_fusion_is_split_at_the_most_buffers() {
    let (params, terms): (Vec<String>, Vec<String>) =
        (0..40).map(|at| (format!("x{at}: f32[3, 50]"), format!("x{at} * {at}.0"))).unzip();
    let text = format!(
        "fn f({}) {{ let all = {}; all - reduce_max(all + x0 * x39, [1]) }}",
        params.join(", "),
        terms.join(" + ")
    );
    let program = Program::parse(&text).unwrap();
    for device in devices::gpu("webgpu").into_iter().chain(Device::open("interp:lower:webgpu")) {
        agrees(&Compiler::new(&device), &program, &small_inputs(&program, 0, |_| 0)).unwrap();
    }
}

/// lavapipe puts in the values of a kernel's uniforms if that halves it, as taking `rest` for 0 would.
#[test]
fn a_rounding_survives_a_driver_that_knows_the_uniforms() {
    let series = (0..30).fold("rest".to_string(), |series, _| format!("({series} * rest + 0.5)"));
    let text = format!("fn f(x: f32[4]) {{ let rest = x - (x + 12582912.0 - 12582912.0); {series} }}");
    let program = Program::parse(&text).unwrap();
    for device in ["webgpu", "webgpu:portable"].into_iter().filter_map(devices::gpu) {
        let compiled = Compiler::new(&device).compile(&program).unwrap();
        let results = compiled.run([(&[1.25f32, 0.75, -2.5, 3.0][..], [4])]).unwrap();
        let sums = results[0].to_vec::<f32>().unwrap();
        for (sum, rest) in sums.into_iter().zip([0.25, -0.25, -0.5, 0.0]) {
            assert!((sum - 0.5 / (1.0 - rest)).abs() < 1e-6, "{sum} for {rest}");
        }
    }
}

#[test]
fn a_long_buffer_runs_and_a_longer_one_is_refused_by_name() {
    const COUNT: usize = 30_000_000;
    let Some(device) = devices::gpu("webgpu") else { return };
    // One element a thread, in groups of 256, takes two dispatches.
    let program = Program::parse("fn f(x: f32[n]) { flip(x, [0]) + 1.0 }").unwrap();
    let (compiled, x) = (
        Compiler::new(&device).compile(&program).unwrap(),
        (0..COUNT).map(|at| (at % 1000) as f32).collect::<Vec<_>>(),
    );
    let y = compiled.run([(&x[..], [COUNT])]).unwrap()[0].to_vec::<f32>().unwrap();
    assert!(y.iter().zip(x.iter().rev()).all(|(y, x)| *y == x + 1.0));
    let error = device.zeros::<u8>([1 << 32]).unwrap_err();
    assert!(error.message().contains("max_storage_buffer_binding_size"), "{error}");
    let error = Compiler::new(&device)
        .compile(&Program::parse("fn f() { f32(iota(2000000000)) }").unwrap())
        .unwrap()
        .call()
        .results()
        .unwrap_err();
    assert!(error.message().contains("8000000000 bytes is past the device's binding limit"), "{error}");
}

#[test]
fn buffers_go_from_one_device_to_another() {
    let program =
        Program::parse("fn f(x: i16[n] in -5..=50, by: i16) { (x * by, reshape(reduce_add(x, [0]), [])) }").unwrap();
    let all: Vec<Device> =
        devices::gpus().into_iter().chain([devices::cpu(), Device::open("interp").unwrap()]).collect();
    for (from, to) in all.iter().flat_map(|from| all.iter().map(move |to| (from, to))) {
        let (compiled, x) = (Compiler::new(to).compile(&program).unwrap(), from.upload(&[1i16, -2, 3], [3]).unwrap());
        let (mut y, mut sum) = (from.zeros::<i16>([3]).unwrap(), [0i16]);
        compiled.call().arg("x", &x).arg("by", -7i16).out(&mut y).out((&mut sum[..], [0; 0])).run().unwrap();
        assert_eq!((y.to_vec::<i16>().unwrap(), sum), (vec![-7, 14, -21], [2]));
        assert!(
            compiled
                .call()
                .arg("x", &y)
                .arg("by", 1i16)
                .results()
                .unwrap_err()
                .message()
                .contains("must lie in -5..=50")
        );
    }
}

#[test]
fn the_search_works_on_a_gpu() {
    let (Some(_), folder) = (devices::gpu("webgpu"), tempfile::tempdir().unwrap()) else { return };
    let compiler = Compiler::new(&Device::options().cache(folder.path()).open("webgpu").unwrap());
    let (program, mut tried) = (Program::parse("fn f(x: f32[300, 700]) { reduce_add(x, [1]) }").unwrap(), 0);
    let inputs = small_inputs(&program, 0, |_| 0);
    let tuned = compiler.tune(&program, &inputs, Duration::from_secs(4), |_| tried += 1).unwrap();
    agrees(&compiler.clone().schedule(tuned), &program, &inputs).unwrap();
    assert!(tried > 1);
    for (line, cause) in [
        ("term threads 3", "a power of two"),
        ("term threads 4096", "a group would have"),
        ("unroll i0 by 2", "not one of its actions"),
    ] {
        let error = compiler
            .clone()
            .schedule(format!("upat schedule 1\nout[300; 700]: {line}").parse().unwrap())
            .compile(&program)
            .unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

upat::upat! {
    lower careless {
        no_barrier: barrier(_) => seq();
    }
}

/// Oclgrind's optimiser makes `llvm.abs` and `llvm.fshl` in some cases, which it then cannot run.
fn set_oclgrinds_options(case: &str) {
    let has_those = ["ops/", "ordered/", "hazards/published_random_bits"].iter().any(|start| case.starts_with(start));
    // SAFETY: the test that calls this is the only one of its process, and no kernel is being built or run.
    unsafe { std::env::set_var("OCLGRIND_BUILD_OPTIONS", if has_those { "-cl-opt-disable" } else { "" }) };
}

/// What `oclgrind_finds_only_a_removed_barrier` runs in a process of its own.
#[test]
#[ignore = "another test runs it under Oclgrind"]
fn under_oclgrind() {
    let device = Device::open("opencl").unwrap();
    assert!(device.describe().unwrap().contains("Oclgrind"));
    let check = |part: &str| {
        let found = Conformance::of_some(&device, part, set_oclgrinds_options);
        assert!(found.is_ok() && found.refused().all(|case| case == "kernels/long_atomics"), "{found}");
    };
    match &std::env::var("UPAT_PART").unwrap()[..] {
        "careless" => {
            let program = Program::parse("fn f(x: f32[32, 32]) { permute(x, [1, 0]) }").unwrap();
            _ = agrees(
                &Compiler::new(&device).rules(Stage::Lower, careless()),
                &program,
                &small_inputs(&program, 0, |_| 0),
            );
        }
        "ordered" => {
            for (name, text) in crate::ordered::named_programs() {
                let case = format!("ordered/{name}");
                if name.ends_with("_spans") {
                    // Oclgrind takes a quarter of a minute for each turn of these loops.
                    let program = Program::parse(text).unwrap();
                    set_oclgrinds_options(&case);
                    agrees(&Compiler::new(&device), &program, &small_inputs(&program, 0, |_| 3)).unwrap();
                } else {
                    check(&case);
                }
            }
        }
        part => check(part),
    }
}

#[test]
fn oclgrind_finds_only_a_removed_barrier() {
    let Some(_) = devices::tool(&["oclgrind"]) else { return };
    let folders = ["/usr/lib/oclgrind", "/usr/lib/x86_64-linux-gnu/oclgrind", "/usr/lib", "/usr/local/lib"];
    let driver = folders
        .map(|folder| Path::new(folder).join("liboclgrind-rt-icd.so"))
        .into_iter()
        .find(|path| path.exists())
        .unwrap();
    let log = |part: &str| {
        let (log, mut command) =
            (tempfile::NamedTempFile::new().unwrap(), Command::new(std::env::current_exe().unwrap()));
        command
            .env("OCL_ICD_VENDORS", &driver)
            .env("OCLGRIND_DATA_RACES", "1")
            .env("OCLGRIND_LOG", log.path())
            .env("UPAT_PART", part);
        let output = command.args(["--ignored", "--exact", "gpus::under_oclgrind"]).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && text.contains("1 passed"), "{text}");
        std::fs::read_to_string(log.path()).unwrap()
    };
    assert!(log("careless").contains("data race"));
    let parts = ["kernels", "schedules", "ordered", "hazards", "ops", "functions", "random"];
    for part in parts.into_iter().take(if is_thorough() { parts.len() } else { 2 }) {
        assert_eq!(log(part), "");
    }
}

#[test]
#[cfg(feature = "cli")]
fn a_missing_driver_is_a_line_and_an_error() {
    let (folder, none) =
        (crate::command::Folder::with("fn f(x: f32[64]) { x }"), "OCL_ICD_VENDORS=/nowhere VK_ICD_FILENAMES=/nowhere");
    let list = folder.run(&format!("{none} devices")).unwrap();
    assert!(
        list.contains("opencl  unavailable: no OpenCL driver")
            && list.contains("webgpu  unavailable: no Vulkan driver"),
        "{list}"
    );
    assert!(folder.run(&format!("{none} run a.uop --device opencl")).unwrap_err().contains("pocl-opencl-icd"));
    assert!(folder.run(&format!("{none} emit a.uop --target webgpu")).unwrap().contains("@compute"));
    assert!(folder.run(&format!("{none} traffic a.uop")).unwrap().starts_with("global sectors   16 (512 bytes)"));
    assert!(
        folder
            .run("selftest --device interp --only kernels/ids")
            .unwrap()
            .contains("kernels            1        0       0")
    );
}

#[test]
fn a_long_loop_runs_to_its_end_or_is_refused() {
    let kernel =
        upat::Kernel::parse("kernel fn f(x: u32[1], n: i32) { for i in 0..n { x[0] = x[0] * 3 + 1; } }").unwrap();
    for (device, turns) in devices::gpus().iter().flat_map(|device| [(device, 60_000), (device, 70_000)]) {
        let mut x = [0u32];
        match kernel.forall(device, 1).run((&mut x[..], turns)) {
            Ok(()) => assert_eq!(x[0], (0..turns).fold(0u32, |x, _| x.wrapping_mul(3).wrapping_add(1))),
            Err(error) => assert!(turns > 65_535 && error.is_refusal() && error.message().contains("turns"), "{error}"),
        }
    }
}
