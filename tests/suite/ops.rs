//! Each elementwise op at each dtype, on the values where compilers go wrong.

use crate::devices::{self, from_bits, interpret, is_thorough, to_bits};
use upat::{Compiler, DType, Device, Math, Number, Program};
use upat_engine::{DTypes, eval};

const NUMBER: &[&str] = &["a + b", "a - b", "a * b", "a / b", "a % b", "-a", "abs(a)"];
const VALUE: &[&str] = &["a < b", "a <= b", "a == b", "a != b", "select(a < b, a, b)"];
const BITS: &[&str] = &["!a", "a & b", "a | b", "a ^ b", "max(a, b)", "min(a, b)"];
const INT: &[&str] = &[
    "a << b",
    "a >> b",
    "floordiv(a, b)",
    "floormod(a, b)",
    "a / 7",
    "a % 7",
    "floordiv(a, 7)",
    "floormod(a, 8)",
    "1 << b",
    "100 >> b",
];
// Which zero `max` gives is open, so a zero is added.
const FLOAT: &[&str] =
    &["sqrt(a)", "floor(a)", "trunc(a)", "max(a, b) + 0.0", "min(a, b) + 0.0", "max(a, 1.0)", "min(a, -1.0)"];
const FUNCTIONS: &[&str] =
    &["exp(a)", "exp2(a)", "log(a)", "log2(a)", "sin(a)", "cos(a)", "tanh(a)", "erf(a)", "pow(a, b)"];

fn edges(dtype: DType) -> Vec<u64> {
    if dtype.is_float() {
        let sizes = [
            0.0,
            0.5,
            1.0,
            1.5,
            2.0,
            3.0,
            127.5,
            255.9,
            2049.0,
            65520.0,
            2147483648.0,
            9.3e18,
            1e-7,
            1e-40,
            3e38,
            f64::INFINITY,
        ];
        return sizes
            .into_iter()
            .flat_map(|size| [size, -size])
            .chain([f64::NAN, 2049.0000001])
            .map(|value| eval::from_f64(dtype, value))
            .collect();
    }
    let (lo, hi) = dtype.limits();
    let values = [
        0,
        1,
        -1,
        2,
        7,
        -7,
        8,
        31,
        32,
        33,
        63,
        64,
        100,
        -100,
        257,
        lo,
        lo + 1,
        hi,
        hi - 1,
        (1 << 53) + (1 << 45) + 1,
        (1 << 24) + (1 << 16) + 1,
    ];
    values.into_iter().map(|value| if dtype == DType::Bool { value & 1 } else { dtype.wrap(value) } as u64).collect()
}

/// How many last digits apart two floats are. Signed zeros differ.
fn distance(dtype: DType, a: u64, b: u64) -> u64 {
    let [x, y] = [a, b].map(|bits| eval::to_f64(dtype, bits));
    match () {
        () if a == b || x.is_nan() && y.is_nan() => 0,
        () if x.is_finite() && y.is_finite() => a.abs_diff(b),
        () => u64::MAX,
    }
}

/// Runs `terms` on each pair, with vectors or one at a time, and allows floats to be `ulps` off.
fn compare(compiler: &Compiler, dtype: DType, terms: &[String], [a, b]: [&[u64]; 2], ulps: u64, in_vectors: bool) {
    let count = if in_vectors { a.len() } else { 1 };
    let program =
        Program::parse(&format!("fn main(a: {dtype}[{count}], b: {dtype}[{count}]) {{ ({}) }}", terms.join(", ")))
            .unwrap();
    let compiled = compiler.compile(&program).unwrap();
    for (a, b) in a.chunks(count).zip(b.chunks(count)) {
        let inputs = [a, b].map(|bits| from_bits(dtype, &[count], bits.iter().copied()));
        for ((result, reference), term) in
            compiled.run(&inputs).unwrap().iter().zip(interpret(&program, &inputs)).zip(terms)
        {
            for (at, (found, wanted)) in to_bits(result).into_iter().zip(to_bits(&reference)).enumerate() {
                let to = result.dtype();
                let [a, b, x, y] = [(dtype, a[at]), (dtype, b[at]), (to, found), (to, wanted)]
                    .map(|(dtype, bits)| Number::from_bits(dtype, bits));
                let is_right = if to.is_float() { distance(to, found, wanted) <= ulps } else { found == wanted };
                assert!(is_right, "{term} on {dtype}, a = {a}, b = {b}: {x}, not {y} (in vectors: {in_vectors})");
            }
        }
    }
}

fn check(device: &Device) {
    for dtype in DTypes::VALUE.iter().filter(|dtype| *dtype != DType::Index) {
        let families = [
            (DTypes::NUMBER, NUMBER),
            (DTypes::VALUE, VALUE),
            (DTypes::BITS, BITS),
            (DTypes::INT, INT),
            (DTypes::FLOAT, FLOAT),
        ];
        let mut terms: Vec<String> = families
            .iter()
            .filter(|family| family.0.has(dtype))
            .flat_map(|family| family.1)
            .map(|term| term.to_string())
            .collect();
        terms.extend(DTypes::VALUE.iter().map(|to| format!("{to}(a)")));
        let same_width = DTypes::SIZED.iter().filter(|to| to.bits() == dtype.bits() && DTypes::INT.has(dtype));
        terms.extend(same_width.map(|to| format!("bitcast(a, {to})")));
        let edges = edges(dtype);
        let (a, b): (Vec<u64>, Vec<u64>) = edges.iter().flat_map(|a| edges.iter().map(|b| (*a, *b))).unzip();
        for in_vectors in [true, false] {
            compare(&Compiler::new(device).math(Math::Strict), dtype, &terms, [&a, &b], 0, in_vectors);
            if dtype.is_float() {
                let functions: Vec<String> = FUNCTIONS.iter().map(|term| term.to_string()).collect();
                compare(
                    &Compiler::new(device),
                    dtype,
                    &functions,
                    [&a, &b],
                    if dtype.bits() < 32 { 1 } else { 4 },
                    in_vectors,
                );
            }
        }
    }
}

#[test]
fn on_each_cpu() {
    let devices = devices::all_cpus();
    // The best level with gcc, and the plainest with clang.
    let ends = [0, devices.len() - 1];
    devices
        .iter()
        .enumerate()
        .filter(|(number, _)| is_thorough() || ends.contains(number))
        .for_each(|(_, device)| check(device));
}

#[test]
fn with_preconditions_checked() {
    check(&Device::open("interp:lower").unwrap());
}

#[test]
fn functions_are_within_four_ulp_for_any_argument() {
    let count = if is_thorough() { 1 << 20 } else { 1 << 17 };
    let mut rng = fastrand::Rng::with_seed(1);
    let functions: Vec<String> = FUNCTIONS.iter().map(|term| term.to_string()).collect();
    for dtype in [DType::F32, DType::F64] {
        let mut sample = |at: usize| match at % 2 {
            0 => rng.u64(..) >> (64 - dtype.bits()),
            _ => eval::from_f64(dtype, (rng.f64() - 0.5) * [4.0, 30.0, 220.0, 1500.0, 1e6][at % 5]),
        };
        let [a, b] = [(); 2].map(|()| (0..count).map(&mut sample).collect::<Vec<_>>());
        for device in devices::all_cpus() {
            compare(&Compiler::new(&device), dtype, &functions, [&a, &b], 3, true);
        }
        let standalone = upat_rules::lower::pow_in_pairs() + upat_rules::lower::circular_by_table();
        compare(
            &Compiler::new(&devices::cpu()).rules(upat::Stage::Lower, standalone),
            dtype,
            &functions,
            [&a, &b],
            3,
            true,
        );
    }
}
