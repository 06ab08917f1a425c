//! The CUDA and HSA devices, and CUDA's libraries, end to end against the test doubles in `tests/host`.
#![cfg(feature = "cuda")]

use crate::devices::{interpret, small_inputs};
use crate::host::{FOLDER, build_for_host, has_compiler, shared_library};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use upat::cuda::{Capability, Library};
use upat::{Compiler, Device, Kernel, Program, Result, Stage};

/// It has more launches than the HSA double's queue has places.
const PROGRAM: &str = "fn f(x: f32[n, 40], w: f32[40, 40], by: i8) {
    let mut y = matmul(x, w);
    for t in 0..min(n, 2) { y = matmul(y * 0.25, w); }
    let z = matmul(matmul(min(y, 2.0), w) * 0.25, w);
    z - reduce_max(z, [0]) * f32(by)
}";
const KERNEL: &str = "kernel fn step(x: i32[n], z: c64) { x[global_id(0)] = x[global_id(0)] * 2 + i32(imag(z)); }";

fn use_kernel(kernel: &Kernel, device: &Device) -> Result<()> {
    let (queue, mut x) = (device.queue()?, device.zeros::<i32>([70])?);
    let (start, launcher) = (queue.event()?, kernel.forall(device, 70).queue(&queue));
    (0..3).try_for_each(|_| launcher.run((&mut x, upat::Complex::new(0f32, 1.0))))?;
    let time = queue.event()?.since(&start)?;
    assert!(!device.name().starts_with("cuda") || time.as_secs_f32() == 3e-3);
    assert_eq!(x.to_vec::<i32>()?, [7; 70]);
    queue.wait()
}

fn use_device(name: &str) -> Result<()> {
    let (device, program) = (Device::open(name)?, Program::parse(PROGRAM)?);
    let inputs = small_inputs(&program, 0, |_| 9);
    let Some(folder) = std::env::var_os("UPAT_SAVED").map(PathBuf::from) else {
        let compiled = Compiler::new(&device).compile(&program)?;
        // The second call has its result elsewhere.
        let results = [compiled.run(&inputs)?, compiled.run(&inputs)?];
        let wanted = interpret(&program, &inputs)?;
        results.iter().try_for_each(|own| own[0].check_against(&wanted[0]).map(drop))?;
        drop(compiled);
        return use_kernel(&Kernel::parse(KERNEL)?, &device);
    };
    let (library, kernel) =
        (Library::load(folder.join("program.upatlib"))?, Library::load(folder.join("kernel.upatlib"))?);
    for _ in 0..2 {
        library.compiled(&device)?.run(&inputs)?[0].check_against(&interpret(&program, &inputs)?[0])?;
        use_kernel(&kernel.kernel()?, &device)?;
    }
    assert!(
        library.compiled(&device)?.run(&inputs[..2]).unwrap_err().message().contains("no argument is given for `by`")
    );
    assert_eq!(kernel.log(None)?, kernel.log("sm_90".parse().ok())?);
    Ok(())
}

#[test]
#[ignore = "other tests run it in a process that has a double for its driver"]
fn with_a_double() {
    println!("outcome: {:?}", use_device(&std::env::var("UPAT_DEVICE").unwrap()));
}

pub struct Double(pub tempfile::TempDir);

impl Double {
    /// The double of a library, with the kernels of these sources.
    pub fn with_kernels(source: &str, library: &str, target: &str, kernels: &[String]) -> Option<Double> {
        let has_header = !target.starts_with("amd") || Path::new("/usr/include/hsa/hsa.h").exists();
        assert!(has_header || std::env::var_os("CI").is_none(), "libhsa-runtime-dev is not installed");
        if !has_header || !has_compiler(target) {
            eprintln!("skipped: {source} or its kernels cannot be built");
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut flags = ["-x", "none", "-Wl,--no-as-needed"].map(String::from).to_vec();
        for (number, source) in kernels.iter().enumerate() {
            let part = folder.path().join(format!("part{number}.so"));
            build_for_host(target, source, &part).unwrap();
            flags.push(part.display().to_string());
        }
        let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
        shared_library(Path::new("/dev/null"), &folder.path().join("kernels.so"), &flags).unwrap();
        let flags = ["-O0", "-lstdc++", "-Wl,-z,nodelete"];
        shared_library(&Path::new(FOLDER).join(source), &folder.path().join(library), &flags).unwrap();
        Some(Double(folder))
    }

    /// With the kernels that `use_device` runs.
    fn new(source: &str, library: &str, target: &str) -> Option<Double> {
        let compiler = Compiler::for_target(target).unwrap();
        let program = compiler.emit(&Program::parse(PROGRAM).unwrap(), Stage::Source).unwrap();
        let kernel = compiler.emit_kernel(&Kernel::parse(KERNEL).unwrap(), Stage::Source).unwrap();
        Double::with_kernels(source, library, target, &[program, kernel])
    }

    /// Runs an ignored test in a process that has the double. It gives what that printed, and how often it called each
    /// function. The double must have no complaint.
    pub fn run_test(&self, test: &str, settings: &[(&str, &str)]) -> (String, Vec<(String, usize)>) {
        let path = self.0.path();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .env("LD_LIBRARY_PATH", path)
            .env("DOUBLE_KERNELS", path.join("kernels.so"))
            .env("DOUBLE_CALLS", path.join("calls"));
        command.env("UPAT_CACHE", path).envs(settings.iter().copied());
        let output = command.args(["--ignored", "--exact", test, "--nocapture"]).output().unwrap();
        let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            output.status.success() && out.contains("1 passed") && !errors.contains("double:"),
            "{test} {settings:?}: {}: {out}{errors}",
            output.status
        );
        let call =
            |line: &str| line.split_once(' ').map(|(name, count)| (name.to_string(), count.parse().unwrap())).unwrap();
        (out.into(), std::fs::read_to_string(path.join("calls")).unwrap().lines().map(call).collect())
    }

    /// What `use_device` gives, and the calls.
    fn run(&self, device: &str, settings: &[(&str, &str)]) -> (String, Vec<(String, usize)>) {
        let (out, calls) = self.run_test("doubles::with_a_double", &[&[("UPAT_DEVICE", device)], settings].concat());
        (out.split_once("outcome: ").unwrap().1.lines().next().unwrap().into(), calls)
    }

    /// Fails the first and the last call of each function in turn.
    fn check(&self, device: &str, loads: &str) {
        let (outcome, calls) = self.run(device, &[]);
        assert!(outcome == "Ok(())" && calls.contains(&(loads.into(), 2)) && calls.len() > 12, "{outcome} {calls:?}");
        let failures: BTreeSet<_> = calls.iter().flat_map(|(name, count)| [(name, 1), (name, *count)]).collect();
        for (name, number) in failures {
            let outcome = self.run(device, &[("DOUBLE_FAILS", &format!("{name}:{number}"))]).0;
            // The last wait is that of a destructor, after all results have been read.
            let is_reported = outcome.contains(&format!("{} failed", name.replace("dispatch", "queue")));
            assert!(is_reported || name == "cuStreamSynchronize" && number > 1, "{name}:{number} gives {outcome}");
        }
    }
}

#[test]
fn cuda() {
    let Some(double) = Double::new("libcuda.cpp", "libcuda.so.1", "cuda:sm_90") else { return };
    // A toolkit's stub has this name.
    shared_library(Path::new("/dev/null"), &double.0.path().join("libcuda.so"), &[]).unwrap();
    assert!(double.run("cuda", &[("DOUBLE_VERSION", "11080")]).0.contains("needs version 525"));
    // The double finds none of the kernels that were built for the host, so each of these must give it PTX.
    let interpreter = std::env::current_exe().unwrap().with_file_name("libptx_interpreter.so");
    let only_ptx = [("DOUBLE_PTX", interpreter.to_str().unwrap()), ("DOUBLE_KERNELS", "/nowhere")];
    let only_cuda_13 = double.0.path().join("toolkit");
    std::fs::create_dir(&only_cuda_13).unwrap();
    for name in ["libnvrtc.so.13", "libnvJitLink.so.13"] {
        std::fs::write(only_cuda_13.join(name), "").unwrap();
    }
    for (device, settings) in [
        ("ptx:sm_86", &[][..]),
        ("cuda", &[("UPAT_CUDA", "/nowhere")]),
        // CUDA 13 does not compile for this card.
        ("cuda", &[("DOUBLE_MAJOR", "7")]),
        ("cuda", &[("DOUBLE_VERSION", "12040"), ("UPAT_CUDA", only_cuda_13.to_str().unwrap())]),
    ] {
        assert_eq!(double.run(device, &[&only_ptx, settings].concat()).0, "Ok(())", "{device} {settings:?}");
    }
    let rejects = [("UPAT_DEVICE", "ptx"), ("DOUBLE_REJECTS", "line 3: no such type")];
    let printed = double.run_test("doubles::with_a_double", &rejects).0;
    assert!(printed.contains("line 3: no such type"), "{printed}");
    double.check("cuda", "cuModuleLoadDataEx");
    assert_eq!(["cuda:1", "cuda:sm_86"].map(|name| double.run(name, &[]).0), ["Ok(())"; 2]);
    assert!(double.run("cuda:2", &[]).0.contains("cuda:0 is sm_90, cuda:1 is sm_86"));

    let (program, kernel) = (
        Library::of_program(&Program::parse(PROGRAM).unwrap(), &Compiler::for_target("cpu").unwrap()),
        Library::of_kernel(&Kernel::parse(KERNEL).unwrap()),
    );
    for (library, name) in [(program.unwrap(), "program.upatlib"), (kernel.unwrap(), "kernel.upatlib")] {
        ["sm_80", "sm_90"].iter().for_each(|name| drop(library.cubin(name.parse().ok()).unwrap()));
        library.save(double.0.path().join(name)).unwrap();
    }
    for device in ["cuda:0", "cuda:1"] {
        let (outcome, calls) =
            double.run(device, &[("UPAT_SAVED", double.0.path().to_str().unwrap()), ("UPAT_CUDA", "/nowhere")]);
        assert!(outcome == "Ok(())" && calls.contains(&("cuModuleLoadDataEx".into(), 2)), "{outcome} {calls:?}");
    }
}

#[test]
fn hsa() {
    let Some(double) = Double::new("libhsa.cpp", "libhsa-runtime64.so.1", "amd:gfx1100") else { return };
    double.check("amd", "hsa_executable_freeze");
    assert_eq!(double.run("amd:1", &[]).0, "Ok(())");
    assert!(double.run("amd:gfx1200", &[]).0.contains("amd:0 is gfx1100, amd:1 is gfx942"));
    let checks =
        upat_backends::PACKET_LAYOUT.map(|(expression, value)| format!("static_assert({expression} == {value});\n"));
    let file = double.0.path().join("layout.cpp");
    std::fs::write(
        &file,
        format!(
            "#include <hsa/hsa_ext_amd.h>\nstatic_assert(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT == 0xA002);\n{}",
            checks.concat()
        ),
    )
    .unwrap();
    shared_library(&file, &file.with_extension("so"), &[]).unwrap();
}

fn sm_90() -> Option<Capability> {
    has_compiler("cuda:sm_90").then(|| "sm_90".parse().unwrap())
}

fn caller() -> Library {
    Library::of_kernel(
        &Kernel::parse(
            "extern fn outer(x: f32) -> f32; kernel fn f(x: f32[n]) { x[global_id(0)] = outer(x[global_id(0)]); }",
        )
        .unwrap(),
    )
    .unwrap()
}

#[test]
fn libraries_link_through_any_depth_and_each_once() {
    let Some(capability) = sm_90() else { return };
    let (inner, outer) = (
        Library::of_functions("fn inner(x: f32) { x * 1234.5 }").unwrap(),
        Library::of_functions("extern fn inner(x: f32) -> f32; fn outer(x: f32) { inner(x) + 1.0 }").unwrap(),
    );
    let (library, both) = (caller(), caller());
    outer.link(&inner).and(library.link(&outer)).and(both.link(&inner)).and(both.link(&outer)).unwrap();
    assert!(library.sass(capability).unwrap().contains("1234.5") && both.cubin(capability).is_ok());
    assert!(
        library.source(capability).unwrap().contains("float outer(float")
            && library.ptx(capability).unwrap().contains(".extern .func")
    );
    for (outcome, cause) in [
        (caller().cubin(capability).map(drop), "outer"),
        (library.link(&inner), "is finalised"),
        (inner.max_registers(32), "is finalised"),
        (caller().link(&library), "of device functions"),
        (inner.kernel().map(drop), "has only device functions, and no kernel"),
        (outer.save("unused"), "links more"),
        (Library::of_functions("fn f(x: f32[4]) { x[0] }").map(drop), "real scalars"),
        (caller().link_file("a.txt"), "its extension is none of"),
    ] {
        assert!(outcome.as_ref().is_err_and(|error| error.message().contains(cause)), "{outcome:?}");
    }
}

#[test]
fn files_link_and_are_carried_by_a_saved_library() {
    let (Some(capability), folder) = (sm_90(), tempfile::tempdir().unwrap()) else { return };
    let functions = Library::of_functions("fn outer(x: f32) { x * 1234.5 }").unwrap();
    let source = "extern \"C\" __device__ float outer(float x) { return x * 1234.5f; }";
    for (name, content) in [("a.cu", source.into()), ("a.ptx", functions.ptx(capability).unwrap())] {
        let (library, file, saved) = (caller(), folder.path().join(name), folder.path().join("saved"));
        std::fs::write(&file, content).unwrap();
        library.link_file(&file).and(library.line_info()).unwrap();
        std::fs::remove_file(file).unwrap();
        library.cubin(capability).and(library.save(&saved)).unwrap();
        let loaded = Library::load(&saved).unwrap();
        let forms = |library: &Library| {
            (library.source(capability), library.ptx(capability), library.cubin(capability), library.log(capability))
        };
        assert!(
            forms(&loaded) == forms(&library)
                && loaded.sass(capability).unwrap().contains("1234.5")
                && loaded.ptx(capability).unwrap().contains(".loc")
        );
        assert!(loaded.cubin("sm_80".parse().ok()).unwrap_err().message().contains("was saved for sm_90"));
        let bytes = std::fs::read(&saved).unwrap();
        for (bytes, cause) in [
            (&bytes[..bytes.len() - 1], "cut short"),
            (b"upat cuda library 4\n", "version 4"),
            (b"", "not a saved library"),
        ] {
            std::fs::write(&saved, bytes).unwrap();
            assert!(Library::load(&saved).unwrap_err().message().contains(cause));
        }
    }
}

#[test]
fn options_reach_the_compilers() {
    let Some(capability) = sm_90() else { return };
    let product = || {
        Library::of_program(
            &Program::parse("fn f(a: f32[2048, 512], b: f32[512, 2048]) { matmul(a, b) }").unwrap(),
            &Compiler::for_target("cpu").unwrap(),
        )
        .unwrap()
    };
    let registers = |log: String| log.split("Used ").nth(1).unwrap().split(' ').next().unwrap().parse::<u32>().unwrap();
    let (limited, debugged, flagged) = (product(), product(), product());
    limited.max_registers(40).and(debugged.debug()).and(flagged.flag("--no-such-flag")).unwrap();
    assert!(registers(limited.log(capability).unwrap()) <= 40 && registers(product().log(capability).unwrap()) > 64);
    assert_eq!(registers(product().log(capability).unwrap()), registers(product().log(capability).unwrap()));
    assert!(debugged.ptx(capability).unwrap().contains("debug") && debugged.cubin(capability).is_ok());
    assert!(flagged.ptx(capability).unwrap_err().message().contains("no-such-flag"));
}
