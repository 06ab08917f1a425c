//! Small programs that kernel compilers often get wrong.

use crate::devices::{self, from_values, to_values};
use upat::{Compiler, DType, Device, Dim, Source};

const HAZARDS: &str = include_str!("../data/hazards.uop");

fn values(text: &str) -> Vec<f64> {
    let run = |item: &str| {
        let numbers: Vec<f64> = item.split_whitespace().step_by(2).map(|word| word.parse().unwrap()).collect();
        let (first, step) = (numbers[0], numbers.get(2).copied());
        (0..numbers.get(1).map_or(1, |count| *count as usize))
            .map(move |at| step.map_or(first, |step| first + at as f64 * step))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).flat_map(run).collect()
}

/// Runs each case of at most `most` elements, and gives how many it ran.
fn check(device: &Device, most: usize) -> usize {
    let mut count = 0;
    for case in HAZARDS.split("\n\n").filter(|case| case.contains("\nfn ")) {
        let note = |start: &str| values(case.lines().find_map(|line| line.strip_prefix(start)).unwrap());
        let program = Source::new(case).parse().unwrap();
        let shape = |dims: &[Dim]| {
            dims.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 0 }).collect::<Vec<_>>()
        };
        if program.params().iter().any(|param| shape(&param.dims).iter().product::<usize>() > most) {
            continue;
        }
        let input =
            |param: upat::Param| from_values(param.dtype, &shape(&param.dims), note(&format!("// {} =", param.name)));
        let inputs: Vec<_> = program.params().into_iter().map(input).collect();
        let name = format!("{} on {}", program.name(), device.describe().unwrap());
        let result =
            Compiler::new(device).compile(&program).and_then(|compiled| compiled.run(&inputs)).expect(&name).remove(0);
        let (found, wanted) = (to_values(&result), note("// gives"));
        assert_eq!(found.len(), wanted.len(), "{name}");
        for (at, (found, wanted)) in found.into_iter().zip(wanted).enumerate() {
            let is_close =
                result.dtype() == DType::F32 && (found - wanted).abs() < 1e-5 * wanted.abs() && wanted.is_finite();
            let is_same = found.to_bits() == wanted.to_bits() || found.is_nan() && wanted.is_nan();
            assert!(is_close || is_same, "{name}: value {at} is {found}, not {wanted}");
        }
        count += 1;
    }
    count
}

#[test]
fn on_each_cpu() {
    for device in devices::all_cpus() {
        assert_eq!(check(&device, usize::MAX), 44);
    }
}

#[test]
fn on_the_interpreter() {
    assert_eq!(check(&Device::open("interp").unwrap(), usize::MAX), 44);
}

#[test]
fn on_the_interpreter_after_each_stage() {
    for name in ["interp:schedule", "interp:lower"] {
        assert_eq!(check(&Device::open(name).unwrap(), 1 << 16), 40);
    }
}
