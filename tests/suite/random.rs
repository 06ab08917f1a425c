//! Seeded random programs, against the interpreter.

use crate::devices::{self, agrees, is_thorough, small_inputs};
use crate::samples;
use std::process::Command;
use upat::{Compiler, Device, Math, Program};

/// The programs of these seeds as one, with all their parameters and results.
fn joined(seeds: &[u64]) -> String {
    let (mut params, mut lets, mut results) = (Vec::new(), String::new(), Vec::new());
    for seed in seeds {
        let text = samples::program(*seed);
        // Only its parameters and values have such names.
        let rename = |word: &str| match word
            .strip_prefix(['p', 'v'])
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        {
            true => format!("s{seed}_{word}"),
            false => word.into(),
        };
        let text: String = text.split_inclusive(|c: char| !c.is_alphanumeric()).map(rename).collect();
        let (head, rest) = text.strip_prefix("fn main(").unwrap().split_once(") {\n").unwrap();
        let (body, last) = rest.strip_suffix(")\n}\n").unwrap().rsplit_once("    (").unwrap();
        params.push(head.to_owned());
        lets += body;
        results.push(last.to_owned());
    }
    format!("fn main({}) {{\n{lets}    ({})\n}}\n", params.join(", "), results.join(", "))
}

/// Why these programs fail, which it finds by halves.
fn failures(device: &Device, math: Math, seeds: &[u64]) -> Vec<String> {
    let text = joined(seeds);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let program = Program::parse(&text)?;
        agrees(&Compiler::new(device).math(math), &program, &small_inputs(&program, seeds[0], samples::dim))
    }));
    if matches!(outcome, Ok(Ok(()))) {
        return Vec::new();
    }
    let halves = seeds.chunks(seeds.len().div_ceil(2)).filter(|_| seeds.len() > 1);
    let found: Vec<String> = halves.flat_map(|half| failures(device, math, half)).collect();
    if found.is_empty() { vec![format!("seeds {seeds:?} on {}: {outcome:?}\n{text}", device.name())] } else { found }
}

pub fn check(device: &Device, seeds: std::ops::Range<u64>) {
    let seeds: Vec<u64> =
        seeds.filter(|seed| device.name() != "metal" || !samples::program(*seed).contains("f64")).collect();
    let batches = seeds
        .chunks(if device.name().starts_with("interp") { 1 } else { 10 })
        .zip([Math::Strict, Math::Default, Math::Default, Math::Default].iter().cycle());
    let mut failures: Vec<String> = batches.flat_map(|(seeds, math)| failures(device, *math, seeds)).collect();
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} failed; the shortest:\n{}",
        failures.len(),
        failures[..failures.len().min(5)].join("\n")
    );
}

/// `count` seeds from `start` in the slow tests, and a share of them otherwise.
pub fn share(start: u64, count: u64) -> std::ops::Range<u64> {
    start..start + if is_thorough() { count } else { (count / 25).clamp(20, 40) }
}

#[test]
fn on_the_cpu() {
    check(&devices::cpu(), share(100_000, 2500));
}

#[test]
fn more_on_the_cpu() {
    check(&devices::cpu(), share(102_500, 2500));
}

#[test]
fn through_llvm() {
    devices::clang().into_iter().for_each(|_| check(&devices::open("llvm", "cc").unwrap(), share(20_000, 500)));
}

#[test]
#[ignore = "another test runs it in a process that has the sanitizers' library"]
fn with_sanitizers() {
    // SAFETY: this test is the only one of its process. The compiler would be slow under the library.
    unsafe { std::env::remove_var("LD_PRELOAD") };
    check(
        &devices::open("cpu", "gcc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all")
            .unwrap(),
        share(110_000, 500),
    );
}

#[test]
fn under_the_sanitizers() {
    let Some(gcc) = devices::tool(&["gcc"]) else { return };
    let library =
        String::from_utf8(Command::new(gcc).arg("-print-file-name=libasan.so").output().unwrap().stdout).unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--ignored", "--exact", "random::with_sanitizers"])
        .env("LD_PRELOAD", library.trim())
        .env("ASAN_OPTIONS", "detect_leaks=0");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

#[test]
fn on_each_cpu() {
    let each = if is_thorough() { 100 } else { 10 };
    for (number, device) in (0..).zip(devices::all_cpus()) {
        check(&device, 10_000 + number * each..10_000 + (number + 1) * each);
    }
}

#[test]
fn on_each_gpu() {
    for device in devices::gpus() {
        check(&device, share(30_000, 500));
    }
}

#[test]
fn as_scheduled_for_a_gpu() {
    for (start, target) in [(40_000, "schedule:opencl"), (50_000, "lower:webgpu")] {
        check(
            &Device::open(&format!("interp:{target}")).unwrap(),
            start..start + if is_thorough() { 1000 } else { 100 },
        );
    }
}

#[test]
fn after_scheduling() {
    check(&Device::open("interp:schedule").unwrap(), 0..if is_thorough() { 4000 } else { 300 });
}

#[test]
fn after_lowering() {
    check(&Device::open("interp:lower").unwrap(), 5000..if is_thorough() { 7000 } else { 5300 });
}

#[test]
fn printing_round_trips() {
    for seed in 0..1000 {
        let program = Program::parse(&samples::program(seed)).unwrap();
        let text = program.to_string();
        assert_eq!(Program::parse(&text).expect(&text).to_string(), text, "seed {seed}");
    }
}
