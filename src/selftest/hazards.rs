//! Small programs that kernel compilers often get wrong.

use super::Case;
use super::inputs::{from_values, to_values};
use crate::{Compiler, DType, Device, Dim, Param, Program, Result};
use upat_engine::bail;

const HAZARDS: &str = include_str!("hazards.uop");

fn values(text: &str) -> Vec<f64> {
    let run = |item: &str| {
        let numbers: Vec<f64> =
            item.split_whitespace().step_by(2).map(|word| word.parse().expect("the file holds numbers")).collect();
        let (first, step) = (numbers[0], numbers.get(2).copied());
        (0..numbers.get(1).map_or(1, |count| *count as usize))
            .map(move |at| step.map_or(first, |step| first + at as f64 * step))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).flat_map(run).collect()
}

fn check(case: &str, device: &Device) -> Result<()> {
    let (note, program) = (
        |start: &str| values(case.lines().find_map(|line| line.strip_prefix(start)).unwrap_or("")),
        Program::parse(case)?,
    );
    let input = |param: Param| {
        let shape: Vec<usize> =
            param.dims.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 0 }).collect();
        from_values(param.dtype, &shape, note(&format!("// {} =", param.name)))
    };
    let inputs: Vec<_> = program.params().into_iter().map(input).collect();
    let result = Compiler::new(device).compile(&program)?.run(&inputs)?.remove(0);
    let (found, wanted) = (to_values(&result)?, note("// gives"));
    if found.len() != wanted.len() {
        bail!("it gives {} values, not {}", found.len(), wanted.len());
    }
    for (at, (found, wanted)) in found.into_iter().zip(wanted).enumerate() {
        let is_close =
            result.dtype() == DType::F32 && (found - wanted).abs() < 1e-5 * wanted.abs() && wanted.is_finite();
        if !(is_close || found.to_bits() == wanted.to_bits() || found.is_nan() && wanted.is_nan()) {
            bail!("value {at} is {found:?}, not {wanted:?}");
        }
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let case = |text: &'static str| -> Option<Case> {
        Some((text.split_once("\nfn ")?.1.split_once('(')?.0.into(), Box::new(move |device| check(text, device))))
    };
    HAZARDS.split("\n\n").filter_map(case).collect()
}
