//! Exports, built with CMake in an empty folder and called as an application would.
#![cfg(feature = "cli")]

use crate::command::Folder;
use crate::devices::{cpu, interpret, is_thorough, small_inputs, tool};
use crate::host::{FOLDER, build_for_host, has_compiler, shared_library};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use upat::{DType, Program};

const MIXED: &str = include_str!("../export/mixed.uop");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/export");

fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}{}", output.status, String::from_utf8_lossy(&output.stderr));
    output
}

/// Exports `a.uop` to `out`, and builds that in `build`.
fn build(folder: &Folder, flags: &str, settings: &[String]) {
    folder.run(&format!("export a.uop -o out {flags}")).unwrap();
    let cmake = || {
        let mut command = Command::new("cmake");
        command.current_dir(folder.path()).env("CXXFLAGS", "-Wall -Werror -Wno-unused");
        command
    };
    succeed(cmake().args(["-S", "out", "-B", "build"]).args(settings));
    succeed(cmake().args(["--build", "build"]));
}

/// PyTorch's folder. Only the slow tests have it.
fn torch() -> Option<PathBuf> {
    let script = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], end='')";
    let found = is_thorough().then(|| succeed(Command::new("python3").args(["-c", script])).stdout);
    found.map(|path| String::from_utf8(path).unwrap().into()).or_else(|| {
        eprintln!("skipped: only `scripts/test.sh --all` installs PyTorch");
        None
    })
}

/// Builds `main.cpp` with the export, and the kernels that a double runs.
fn application(folder: &Folder, target: &str, flags: &[String]) -> impl Fn(&[(&str, &str)]) -> String + use<> {
    let (path, mut parts) = (folder.path().to_owned(), ["-x", "none", "-Wl,--no-as-needed"].map(String::from).to_vec());
    for file in std::fs::read_dir(path.join("out")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "cu" || extension == "metal") {
            let library = path.join(file.file_name().unwrap()).with_extension("so");
            build_for_host(target, &std::fs::read_to_string(&file).unwrap(), &library).unwrap();
            parts.push(library.display().to_string());
        }
    }
    if parts.len() > 3 {
        shared_library(
            Path::new("/dev/null"),
            &path.join("kernels.so"),
            &parts.iter().map(String::as_str).collect::<Vec<_>>(),
        )
        .unwrap();
    }
    let words = format!("-std=c++17 -Iout {SOURCES}/main.cpp -o main -Lbuild -lmixed");
    succeed(Command::new("c++").current_dir(&path).args(words.split(' ')).args(flags));

    let program = Program::parse(MIXED).unwrap();
    let (inputs, mut bytes) = (small_inputs(&program, 0, |_| 9), Vec::new());
    inputs.iter().for_each(|input| input.write_bytes(&mut bytes).unwrap());
    std::fs::write(path.join("inputs"), bytes).unwrap();
    move |settings| {
        let mut command = Command::new(path.join("main"));
        command
            .current_dir(&path)
            .env("LD_LIBRARY_PATH", "build:.:lib")
            .env("DOUBLE_KERNELS", "./kernels.so")
            .env("DOUBLE_CALLS", "calls");
        let output =
            succeed(command.envs(settings.iter().copied()).stdin(std::fs::File::open(path.join("inputs")).unwrap()));
        let (log, mut results) = (String::from_utf8(output.stderr).unwrap(), &output.stdout[..]);
        for wanted in interpret(&program, &inputs).unwrap().iter().cycle().take(if settings.is_empty() { 4 } else { 0 })
        {
            cpu().read_bytes(DType::F32, [9, 40], &mut results).unwrap().check_against(wanted).expect(&log);
        }
        log
    }
}

const STATUSES: &str = "status 0 \nstatus 0 \nstatus 1 `n` must lie in 1..=100\nstatus 1 `row` must lie in 0..=0\n";

#[test]
fn for_the_cpu() {
    let (Some(_), folder) = (tool(&["cmake"]), Folder::with(MIXED)) else { return };
    build(&folder, "--target cpu", &[]);
    assert_eq!(application(&folder, "cpu", &[])(&[]), STATUSES);
    succeed(Command::new("cc").args(["-std=c99", "-fsyntax-only"]).arg(folder.path().join("out/mixed.h")));

    build(&folder, "--target cpu:portable --debug-print mixed_k0", &[]);
    let (log, x) = (
        application(&folder, "cpu", &[])(&[]),
        small_inputs(&Program::parse(MIXED).unwrap(), 0, |_| 9)[0].to_vec::<f32>().unwrap(),
    );
    let line = log.lines().find_map(|line| line.strip_prefix("after mixed_k0: x f32[9, 40] min ")).expect(&log);
    let wanted =
        [x.iter().copied().fold(9.0, f32::min), x.iter().copied().fold(-9.0, f32::max), x.iter().sum::<f32>() / 360.0];
    assert!(
        line.split(' ')
            .step_by(2)
            .zip(wanted)
            .all(|(text, wanted)| (text.parse::<f32>().unwrap() - wanted).abs() < 1e-4),
        "{line}"
    );
    assert!(log.starts_with("before mixed_k0: x") && !log.contains("mixed_k1"), "{log}");
}

#[test]
fn with_a_loop_a_launch_and_an_update_in_place() {
    let text = "kernel fn bump(x) { x[global_id(0)] += 1; }
    fn steps(log: i32[n], x: i32[3], count: index in 0..=9) {
        let mut all = log;
        let mut y = x;
        for t in 0..count {
            y = forall(bump, 2, scan_add(sort(y, 0), 0));
            all = scatter(all, t, take(y, 2, 0), 0);
        }
        (y, overwrite(log, all))
    }";
    let main = r#"#include "steps.h"
    #include <stdio.h>
    int main(void) {
        int32_t log[] = {0, 0, 7}, x[] = {3, 1, 2}, y[3], copy[3];
        int apart = steps_run(3, log, x, 1, y, copy, 0, 0);
        printf("%d: %d %d %d, %d\n", apart, copy[0], copy[1], copy[2], log[0]);
        int in_place = steps_run(3, log, x, 2, y, log, 0, 0);
        printf("%d: %d %d %d, %d %d %d\n", in_place, log[0], log[1], log[2], y[0], y[1], y[2]);
    }"#;
    let (Some(_), folder) = (tool(&["cmake"]), Folder::with(text)) else { return };
    build(&folder, "--target cpu", &[]);
    std::fs::write(folder.path().join("main.c"), main).unwrap();
    let printed = folder.shell("cc -Iout main.c -Lbuild -lsteps && LD_LIBRARY_PATH=build ./a.out");
    assert_eq!(printed, "0: 6 0 7, 0\n0: 6 12 7, 3 7 12\n");
}

#[test]
fn for_cuda_with_a_step_on_the_cpu() {
    let (Some(_), true, folder) = (tool(&["cmake"]), has_compiler("cuda:sm_90"), Folder::with(MIXED)) else { return };
    build(&folder, "--target cuda:sm_90 --on-cpu precise", &[]);
    shared_library(&Path::new(FOLDER).join("libcuda.cpp"), &folder.path().join("libcuda.so.1"), &["-lstdc++"]).unwrap();
    let run = application(&folder, "cuda:sm_90", &["-DCUDA".into(), "-L.".into(), "-l:libcuda.so.1".into()]);
    // A wrapper keeps its context, its modules and its constants for as long as the process lives.
    assert_eq!(
        run(&[]).replace("double: a context leaked\n", "").replacen("double: a module leaked\n", "", 2).replacen(
            "double: a buffer leaked\n",
            "",
            1
        ),
        STATUSES
    );
    assert!(
        run(&[("DOUBLE_FAILS", "cuLaunchKernel:2")])
            .starts_with("status 3 cuLaunchKernel failed with status 700\nstatus 0")
    );
}

#[test]
fn for_metal_with_a_step_on_the_cpu() {
    let (Some(_), true, folder) = (tool(&["cmake"]), has_compiler("metal"), Folder::with(MIXED)) else { return };
    build(&folder, "--target metal --abi c --on-cpu precise", &[]);
    shared_library(&Path::new(FOLDER).join("libobjc.cpp"), &folder.path().join("libobjc.so"), &["-lstdc++"]).unwrap();
    let run = application(&folder, "metal", &["-DMETAL".into(), "-L.".into(), "-lobjc".into()]);
    // A wrapper keeps its copy of each constant for as long as the process lives.
    let run = |settings: &[(&str, &str)]| run(settings).replacen("double: a buffer leaked\n", "", 1);
    assert_eq!(run(&[]), STATUSES);
    assert!(
        std::fs::read_to_string(folder.path().join("calls"))
            .unwrap()
            .contains("newLibraryWithSource:options:error: 2\n")
    );
    assert!(
        run(&[("DOUBLE_FAILS", "supportsFamily::1")]).starts_with("status 3 the kernels need one of Apple's own GPUs")
    );
    for selector in ["newLibraryWithSource:options:error:", "newFunctionWithName:", "commandBuffer"] {
        let log = run(&[("DOUBLE_FAILS", &format!("{selector}:2"))]);
        assert!(log.starts_with("status 3 Metal failed") && log.ends_with(&STATUSES[10..]), "{selector}: {log}");
    }
}

#[test]
fn for_pytorchs_metal_with_a_step_on_the_cpu() {
    let (Some(torch), folder) = (torch(), Folder::with(MIXED)) else { return };
    let (path, include) = (folder.path(), format!("-I{}/include", torch.display()));
    std::os::unix::fs::symlink(torch.join("include"), path.join("include"))
        .and_then(|()| std::fs::create_dir(path.join("lib")))
        .unwrap();
    shared_library(&Path::new(FOLDER).join("libtorch.cpp"), &path.join("lib/libtorch_cpu.so"), &["-lstdc++", &include])
        .unwrap();
    build(&folder, "--target metal --on-cpu precise", &[format!("-DTORCH_DIR={}", path.display())]);
    let run = application(&folder, "metal", &["-DMPS".into(), include, "-Llib".into(), "-ltorch_cpu".into()]);
    // A wrapper keeps its copy of each constant for as long as the process lives.
    let run = |settings: &[(&str, &str)]| {
        run(settings).replacen("double: a storage leaked\n", "", 1).replacen("double: a tensor leaked\n", "", 1)
    };
    assert_eq!(run(&[]), STATUSES);
    let [calls, wrapper] = ["calls", "out/mixed.cpp"].map(|name| std::fs::read_to_string(path.join(name)).unwrap());
    let kernels = wrapper.matches("kernel void").count();
    assert!(
        calls.contains("create_shader_library 2\n") && calls.contains(&format!("get_kernel_function {kernels}\n")),
        "{calls}"
    );
    for function in calls
        .lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|name| name.contains("_mps_") || name.contains("_get_"))
    {
        let log = run(&[("DOUBLE_FAILS", &format!("{function}:1"))]);
        assert!(log.starts_with("status 3 PyTorch") && log.ends_with(&STATUSES[10..]), "{function}: {log}");
    }
}

#[test]
fn for_pytorch() {
    let (Some(torch), folder) = (torch(), Folder::with(MIXED)) else { return };
    build(&folder, "--abi aoti", &[]);
    succeed(
        Command::new("python3").arg(format!("{SOURCES}/against_torch.py")).arg(folder.path().join("build/libmixed.so")),
    );
    folder.run("export a.uop -o cuda --target cuda --abi aoti --on-cpu precise --debug-print").unwrap();
    let mut command = Command::new("c++");
    succeed(
        command
            .args(["-std=c++17", "-fsyntax-only", "-I"])
            .arg(torch.join("include"))
            .arg(folder.path().join("cuda/mixed.cpp")),
    );
}

#[test]
fn any_name_and_any_size_compiles() {
    let text = "fn time(call: f32[new in 2..=9], CHECK: bool, 变量: bf16[m, 0], 变数: u64 in 1..=9, out: index, run: f16, `0`: f32[2]) {
        (pad(unfold(call, 0, 2, 2), [[0, floordiv(new, 2)], [m % 3, 0]]), select(CHECK, 变数, 0), 变量, call, call, run, out, `0` + 1.0) }";
    let (Some(_), folder) = (tool(&["cmake"]), Folder::with(text)) else { return };
    build(&folder, "--debug-print", &[]);
    assert!(folder.path().join("build/libtime_upat.so").exists());
    folder.run("export a.uop -o metal --target metal").unwrap();
    let source = std::fs::read_to_string(folder.path().join("metal/time_upat_kernels.metal")).unwrap();
    assert!(!has_compiler("metal") || build_for_host("metal", &source, &folder.path().join("kernels.so")).is_ok());
}

#[test]
fn wrappers_are_pinned() {
    let folder = Folder::with(
        "fn odd(x) { x * 3 }\nfn twice(x: i32[n in 1..=4096], by: f32) { let y = odd(x + 1); (f32(y) * by, reduce_max(x, [0])) }",
    );
    for (target, flags) in [("cpu", "cpu:avx2"), ("metal", "metal --on-cpu odd")] {
        folder.run(&format!("export a.uop -o {target} --target {flags}")).unwrap();
        let read = |name: &str| std::fs::read_to_string(folder.path().join(target).join(name)).unwrap();
        let text = [read("twice.h"), read("twice.cpp")].concat();
        let lines = text.lines().filter(|line| !line.starts_with("        \"") && !line.starts_with("// Written"));
        insta::assert_snapshot!(format!("wrapper_{target}"), lines.collect::<Vec<_>>().join("\n"));
    }
}

#[test]
fn a_summary_has_its_results_name() {
    let folder = Folder::with("fn f(x: f32[n]) { (x + 1.0, x + 1.0, x * 2.0) }");
    folder.run("export a.uop -o out --debug-print").unwrap();
    let wrapper = std::fs::read_to_string(folder.path().join("out/f.cpp")).unwrap();
    assert!(wrapper.contains("after f_k1: out2") && !wrapper.contains(": out1"), "{wrapper}");
}

#[test]
fn nothing_is_lost_or_left_behind() {
    let folder = Folder::with(MIXED);
    let header = folder.path().join("out/mixed.h");
    (0..2).for_each(|_| drop(folder.run("export a.uop -o out").unwrap()));
    let edited = format!("// Mine.\n{}", std::fs::read_to_string(&header).unwrap());
    std::fs::write(&header, &edited).and_then(|()| std::fs::remove_file(folder.path().join("out/mixed.cpp"))).unwrap();
    let scalars: Vec<String> = (0..40).map(|number| format!("s{number}")).collect();
    let many = format!("fn f(x: f32[4], {}: f32) {{ x * ({}) }}", scalars.join(": f32, "), scalars.join(" + "));
    std::fs::write(folder.path().join("many.uop"), many).unwrap();
    std::fs::write(folder.path().join("double.uop"), "fn f(wide: f64[4], x: f32[4]) { x }").unwrap();
    for (line, cause) in [
        ("a.uop -o out", "mixed.h was not written by an export, or has been edited"),
        ("a.uop -o new/deep --target metal", "Metal has no f64"),
        ("a.uop -o new --target metal --on-cpu exact", "no function `exact` to place on the CPU; it calls [precise]"),
        ("a.uop -o new --target opencl", "cannot be exported"),
        ("a.uop -o new --debug-print k9", "there is no kernel `k9` to print; choose among mixed_k0"),
        ("many.uop -o new --target metal", "the wrapper cannot pass `s30`"),
        ("double.uop -o new --target metal", "the wrapper cannot pass `wide`"),
        (&format!("a.uop -o new/deep --name {}", "n".repeat(250)), "cannot write"),
    ] {
        assert!(
            folder.run(&format!("export {line}")).is_err_and(|error| error.contains(cause)),
            "{line}: {:?}",
            folder.run(&format!("export {line}"))
        );
    }
    assert!(!folder.path().join("new").exists() && !folder.path().join("out/mixed.cpp").exists());
    assert_eq!(std::fs::read_to_string(header).unwrap(), edited);
}
