//! The conformance suite, on each device that runs here.

use crate::devices::{self, is_thorough};
use upat::{Conformance, Device};

/// Runs these parts of the suite, in which the device may refuse only the cases that are named.
pub fn check(device: &Device, parts: &[&str], refused: &[&str]) {
    for part in parts {
        let found = Conformance::of_some(device, part, |_| ());
        assert!(
            found.is_ok() && found.refused().all(|case| refused.contains(&case)),
            "{:?}\n{found}",
            device.describe()
        );
    }
}

#[test]
fn on_each_cpu() {
    let devices = devices::all_cpus();
    for (number, device) in devices.iter().enumerate() {
        let quick: &[&str] = if number == devices.len() - 1 {
            &["hazards", "ops/i8", "ops/i64", "layers/z"]
        } else {
            [&["ops/f32"], &["ops/i8"], &["ops/f16"]][number % 3]
        };
        // `x86` runs all of it, with the same schedules.
        let first: &[&str] = &["ops/f16", "ops/u64", "functions/f32", "kernels", "ordered/scan", "layers/m"];
        let parts = if number == 0 { first } else { quick };
        check(device, if is_thorough() { &[""] } else { parts }, &[]);
    }
}

#[test]
fn on_the_interpreter() {
    check(&Device::open("interp").unwrap(), if is_thorough() { &[""] } else { &["hazards", "kernels"] }, &[]);
}

#[test]
fn with_preconditions_checked() {
    let hazards: Vec<String> = include_str!("../../src/selftest/hazards.uop")
        .split("\nfn ")
        .skip(1)
        .filter(|case| !case.lines().next().unwrap().split(|c: char| !c.is_ascii_digit()).any(|size| size.len() > 5))
        .map(|case| format!("hazards/{}", case.split('(').next().unwrap()))
        .collect();
    assert!(hazards.len() > 30);
    let parts: Vec<&str> = hazards.iter().map(String::as_str).chain(["ops", "functions", "kernels"]).collect();
    for name in ["interp:lower", "interp:lower:opencl"] {
        check(&Device::open(name).unwrap(), &parts, &[]);
    }
}

#[test]
fn through_llvm() {
    let parts: &[&str] = if is_thorough() {
        &[""]
    } else {
        &["hazards", "ops/i8", "ops/f16", "functions/f32", "schedules/p", "schedules/s", "kernels"]
    };
    devices::clang().into_iter().for_each(|_| check(&devices::open("llvm", "cc").unwrap(), parts, &[]));
}

/// A driver takes about a second to compile a program, so only the slow tests give it the whole suite.
fn on_a_driver() -> &'static [&'static str] {
    let quick = &["ops/i8", "ops/u64", "ops/f16", "functions/f32", "schedules/s", "schedules/h", "kernels", "layers/m"];
    if is_thorough() { &[""] } else { quick }
}

#[test]
fn on_opencl() {
    devices::gpu("opencl").into_iter().for_each(|device| check(&device, on_a_driver(), &[]));
}

#[test]
fn on_webgpu() {
    devices::gpu("webgpu").into_iter().for_each(|device| check(&device, on_a_driver(), &["kernels/long_atomics"]));
}

#[test]
fn on_webgpu_as_a_browser_has_it() {
    let parts: &[&str] = if is_thorough() { &[""] } else { &["hazards", "ops/i64", "ops/f64", "kernels"] };
    devices::gpu("webgpu:portable").into_iter().for_each(|device| check(&device, parts, &["kernels/long_atomics"]));
}

upat::upat! {
    lower spoilt {
        forgets_the_sign: abs(x: f32) => x;
    }
}

#[test]
fn a_device_that_is_wrong_fails() {
    let mut backend =
        upat_backends::gpu_backend("webgpu", &Default::default(), devices::gpu("webgpu").is_some()).unwrap();
    backend.target.lower = spoilt() + backend.target.lower;
    let found = Conformance::of_some(&Device::of_backend("spoilt", std::sync::Arc::new(backend)), "ops/f32", |_| ());
    assert!(!found.is_ok() && found.to_string().contains("FAILED ops/f32: "), "{found}");
    assert!(!Conformance::of_some(&devices::cpu(), "no such case", |_| ()).is_ok());
}
