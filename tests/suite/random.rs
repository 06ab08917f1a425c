//! Seeded random programs, against the interpreter.

use crate::devices::{self, agrees, is_thorough, small_inputs};
use upat::{Compiler, Device, Math, Program};
use upat_backends::samples;

pub fn check(device: &Device, seeds: std::ops::Range<u64>) {
    let mut failures = Vec::new();
    for seed in seeds {
        let text = samples::program(seed);
        let compiler = Compiler::new(device).math(if seed % 5 == 0 { Math::Strict } else { Math::Default });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let program = Program::parse(&text)?;
            agrees(&compiler, &program, &small_inputs(&program, seed, samples::dim))
        }));
        let lacks_doubles = matches!(&outcome, Ok(Err(error)) if error.message().contains("Metal has no f64"));
        if !matches!(outcome, Ok(Ok(()))) && !lacks_doubles {
            failures.push(format!("seed {seed} on {}: {outcome:?}\n{text}", device.name()));
        }
    }
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} failed; the shortest:\n{}",
        failures.len(),
        failures[..failures.len().min(5)].join("\n")
    );
}

#[test]
fn on_each_cpu() {
    let each = if is_thorough() { 70 } else { 25 };
    for (number, device) in (0..).zip(devices::all_cpus()) {
        check(&device, 10_000 + number * each..10_000 + (number + 1) * each);
    }
}

#[test]
fn on_each_gpu() {
    for device in devices::gpus() {
        check(&device, 30_000..if is_thorough() { 30_250 } else { 30_015 });
    }
}

#[test]
fn as_scheduled_for_a_gpu() {
    for (start, target) in [(40_000, "schedule:opencl"), (50_000, "lower:webgpu")] {
        check(
            &Device::open(&format!("interp:{target}")).unwrap(),
            start..start + if is_thorough() { 2000 } else { 300 },
        );
    }
}

#[test]
fn after_scheduling() {
    check(&Device::open("interp:schedule").unwrap(), 0..if is_thorough() { 4000 } else { 600 });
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
