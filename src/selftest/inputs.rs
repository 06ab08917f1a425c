//! Buffers for tests, and the comparison with the interpreter.

#![allow(missing_docs)]

use crate::{Buffer, Compiler, DType, Device, Number, Param, Program, Result};
use upat_engine::eval;

fn interpreter() -> Device {
    Device::open("interp").expect("the interpreter is always there")
}

/// A buffer of these elements, each given as its bits.
pub fn from_bits(dtype: DType, shape: &[usize], bits: impl IntoIterator<Item = u64>) -> Buffer {
    let mut bytes = vec![0; shape.iter().product::<usize>() * dtype.bytes()];
    bits.into_iter().enumerate().for_each(|(at, bits)| eval::write(dtype, &mut bytes, at, bits));
    interpreter().read_bytes(dtype, shape, &mut &bytes[..]).expect("the bytes fill the shape")
}

pub fn to_bits(buffer: &Buffer) -> Result<Vec<u64>> {
    let bytes = buffer.storage.data().read()?;
    Ok((0..bytes.len() / buffer.dtype.bytes()).map(|at| eval::read(buffer.dtype, &bytes, at)).collect())
}

pub fn from_values(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Buffer {
    let bits = |value: f64| if dtype.is_real() { eval::from_f64(dtype, value) } else { value as i64 as u64 };
    from_bits(dtype, shape, values.into_iter().map(bits))
}

pub fn to_values(buffer: &Buffer) -> Result<Vec<f64>> {
    Ok(to_bits(buffer)?.into_iter().map(|bits| Number::from_bits(buffer.dtype, bits).as_f64()).collect())
}

/// Small whole numbers for each parameter, so that float sums are exact in any order. A named dimension is `size`.
pub fn small_inputs(program: &Program, seed: u64, size: impl Fn(&str) -> usize) -> Vec<Buffer> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let input = |(number, Param { dtype, range, .. }): (usize, Param)| {
        let shape = program.param_shape(number, |name| Ok(size(name))).expect("the sizes suit the program");
        let (lo, hi) = range.map_or(if dtype == DType::Bool { (0, 1) } else { (-3, 3) }, |range| range.into_inner());
        let lo = lo.max(-3).min(hi);
        from_values(dtype, &shape, (0..shape.iter().product()).map(|_| rng.i128(lo..=hi.min(lo.max(0) + 3)) as f64))
    };
    program.params().into_iter().enumerate().map(input).collect()
}

pub fn interpret(program: &Program, inputs: &[Buffer]) -> Result<Vec<Buffer>> {
    Compiler::new(&interpreter()).compile(program)?.run(inputs)
}

/// An error unless `compiler` gives the interpreter's results.
pub fn agrees(compiler: &Compiler, program: &Program, inputs: &[Buffer]) -> Result<()> {
    let results = compiler.compile(program)?.run(inputs)?;
    results
        .iter()
        .zip(interpret(program, inputs)?)
        .try_for_each(|(result, reference)| compiler.check(result, &reference).map(drop))
}
