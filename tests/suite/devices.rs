//! The devices that tests run on, and buffers for them.

use std::process::Command;
use upat::{Buffer, Compiler, DType, Device, Program};
use upat_engine::eval;

/// Whether the slow tests run at their full size.
pub fn is_thorough() -> bool {
    std::env::var_os("UPAT_THOROUGH").is_some()
}

/// The first of these programs that is installed. A test goes on without it, except in CI.
pub fn tool(names: &[&'static str]) -> Option<&'static str> {
    let found = names.iter().copied().find(|name| Command::new(name).arg("--version").output().is_ok());
    assert!(found.is_some() || std::env::var_os("CI").is_none(), "{} is not installed", names[0]);
    found.or_else(|| {
        eprintln!("skipped: {} is not installed", names[0]);
        None
    })
}

pub fn clang() -> Option<&'static str> {
    tool(&["clang-19", "clang"])
}

pub fn open(name: &str, compiler: &str) -> upat::Result<Device> {
    Device::options().cache(concat!(env!("CARGO_TARGET_TMPDIR"), "/cache")).c_compiler(compiler).open(name)
}

pub fn cpu() -> Device {
    open("cpu", "cc").unwrap()
}

/// Each level that this processor runs, with gcc and then with clang.
pub fn all_cpus() -> Vec<Device> {
    let compilers = tool(&["gcc"]).into_iter().chain(clang());
    let levels = ["cpu:avx512", "cpu:avx2", "cpu:sse2", "cpu:neon"];
    compilers.flat_map(|compiler| levels.into_iter().filter_map(move |level| open(level, compiler).ok())).collect()
}

/// A buffer of these elements, each given as its bits.
pub fn from_bits(dtype: DType, shape: &[usize], bits: impl IntoIterator<Item = u64>) -> Buffer {
    let mut bytes = vec![0; shape.iter().product::<usize>() * dtype.bytes()];
    bits.into_iter().enumerate().for_each(|(at, bits)| eval::write(dtype, &mut bytes, at, bits));
    Device::open("interp").unwrap().read_bytes(dtype, shape, &mut &bytes[..]).unwrap()
}

pub fn to_bits(buffer: &Buffer) -> Vec<u64> {
    let mut bytes = Vec::new();
    buffer.write_bytes(&mut bytes).unwrap();
    (0..bytes.len() / buffer.dtype().bytes()).map(|at| eval::read(buffer.dtype(), &bytes, at)).collect()
}

pub fn from_values(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Buffer {
    from_bits(
        dtype,
        shape,
        values
            .into_iter()
            .map(|value| if dtype.is_float() { eval::from_f64(dtype, value) } else { value as i64 as u64 }),
    )
}

pub fn to_values(buffer: &Buffer) -> Vec<f64> {
    to_bits(buffer).into_iter().map(|bits| upat::Number::from_bits(buffer.dtype(), bits).as_f64()).collect()
}

/// Small whole numbers for each parameter, so that float sums are exact in any order. A named dimension is `size`.
pub fn small_inputs(program: &Program, seed: u64, size: impl Fn(&str) -> usize) -> Vec<Buffer> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let input = |param: upat::Param| {
        let size = |dim: &upat::Dim| match dim {
            upat::Dim::Fixed(size) => *size,
            upat::Dim::Named(name) => size(name),
            _ => unreachable!(),
        };
        let shape: Vec<usize> = param.dims.iter().map(size).collect();
        let (lo, hi) = param.range.map_or((-3, 3), |range| (*range.start().max(&-3), *range.end().min(&3)));
        let range = if param.dtype == DType::Bool { 0..=1 } else { lo..=hi.max(lo) };
        from_values(param.dtype, &shape, (0..shape.iter().product()).map(|_| rng.i128(range.clone()) as f64))
    };
    program.params().into_iter().map(input).collect()
}

pub fn interpret(program: &Program, inputs: &[Buffer]) -> Vec<Buffer> {
    Compiler::new(&Device::open("interp").unwrap()).compile(program).unwrap().run(inputs).unwrap()
}

/// An error unless `compiler` gives the interpreter's results.
pub fn agrees(compiler: &Compiler, program: &Program, inputs: &[Buffer]) -> upat::Result<()> {
    let results = compiler.compile(program)?.run(inputs)?;
    results
        .iter()
        .zip(interpret(program, inputs))
        .try_for_each(|(result, reference)| result.check_against(&reference).map(drop))
}
