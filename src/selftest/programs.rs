//! The programs of `ordered.uop` and `layers.uop`, each on inputs of several sizes.

use super::Case;
use super::inputs::{from_values, interpret};
use crate::{Buffer, Compiler, DType, Device, Dim, Error, Param, Program, Result};

/// The sizes of the dimensions `m` and `n`, in each call.
const SIZES: [[usize; 2]; 5] = [[0, 5], [5, 0], [1, 1], [19, 37], [3, 150]];
const WILD: [f64; 6] = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];

/// Each paragraph of a file but the first, with its name. It may call the functions of the first.
fn paragraphs(file: &'static str) -> impl Iterator<Item = (&'static str, String)> {
    let (head, rest) = file.split_once("\n\n").unwrap_or_default();
    rest.split("\n\n").filter_map(move |text| {
        let name = text.lines().find_map(|line| line.strip_prefix("fn "))?.split_once('(')?.0;
        Some((name, format!("{head}\n{text}")))
    })
}

/// Programs with scans, scatters, sorts and loops.
pub fn ordered() -> impl Iterator<Item = (&'static str, String)> {
    paragraphs(include_str!("ordered.uop"))
}

/// Programs with constant weights, small sizes and many parts.
pub fn layers() -> impl Iterator<Item = (&'static str, String)> {
    paragraphs(include_str!("layers.uop"))
}

fn input(param: &Param, shape: &[usize], rng: &mut fastrand::Rng) -> Buffer {
    let stated = param.range.clone().filter(|range| range.end() - range.start() < 1 << 13);
    let range = stated.unwrap_or(if param.dtype == DType::Bool { 0..=1 } else { -3..=3 });
    let is_wild = param.name.starts_with("wild");
    let value =
        |_| if is_wild && rng.u8(..8) == 0 { WILD[rng.usize(..WILD.len())] } else { rng.i128(range.clone()) as f64 };
    from_values(param.dtype, shape, (0..shape.iter().product()).map(value))
}

fn check(text: &str, device: &Device) -> Result<()> {
    let program = Program::parse(text)?;
    let compiled = Compiler::new(device).compile(&program)?;
    let params = program.params();
    let has_dims = params.iter().flat_map(|param| &param.dims).any(|dim| matches!(dim, Dim::Named(_)));
    let mut rng = fastrand::Rng::with_seed(0);
    for [m, n] in SIZES.into_iter().take(if has_dims { SIZES.len() } else { 2 }) {
        let mut inputs = Vec::new();
        for (number, param) in params.iter().enumerate() {
            let shape = program.param_shape(number, |name| Ok(if name == "m" { m } else { n }))?;
            inputs.push(input(param, &shape, &mut rng));
        }
        for (number, (result, reference)) in
            compiled.run(&inputs)?.iter().zip(interpret(&program, &inputs)?).enumerate()
        {
            let in_context = |error| Error::because(format_args!("result {number}, with m = {m} and n = {n}"), error);
            result.check_against(&reference).map_err(in_context)?;
        }
    }
    Ok(())
}

pub fn cases(programs: impl Iterator<Item = (&'static str, String)>) -> Vec<Case> {
    programs.map(|(name, text)| -> Case { (name.into(), Box::new(move |device| check(&text, device))) }).collect()
}
