//! Each elementwise op at each dtype, on the values where compilers go wrong.

use super::Case;
use super::inputs::{from_bits, interpret, to_bits};
use crate::{Compiler, DType, Math, Number, Program, Result};
use upat_engine::{DTypes, bail, eval};
use upat_planner::Leeway;

/// How many arguments each function gets beyond the edges.
const SAMPLES: usize = 1 << 13;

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
const WORD: &[&str] = &["rotl(a, b)", "rotl(a, 3)", "popcount(a)", "clz(a)", "ctz(a)", "mul_high(a, b)"];
// Which zero `max` gives is open, so a zero is added.
const FLOAT: &[&str] = &[
    "sqrt(a)",
    "floor(a)",
    "trunc(a)",
    "ceil(a)",
    "round(a)",
    "rsqrt(a)",
    "max(a, b) + 0.0",
    "min(a, b) + 0.0",
    "max(a, 1.0)",
    "min(a, -1.0)",
];
const FUNCTIONS: &[&str] =
    &["exp(a)", "exp2(a)", "log(a)", "log2(a)", "sin(a)", "cos(a)", "tanh(a)", "erf(a)", "pow(a, b)"];
const DERIVED: &[&str] = &["log1p(a)", "expm1(a)", "tan(a)", "asin(a)", "acos(a)", "atan(a)", "atan2(a, b)"];

fn edges(dtype: DType) -> Vec<u64> {
    if dtype.is_float() {
        let sizes = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 127.5, 255.9, 2049.0, 65520.0].into_iter();
        let sizes = sizes.chain([2147483648.0, 9.3e18, 1e-7, 1e-40, 3e38, f64::INFINITY]);
        return sizes
            .flat_map(|size| [size, -size])
            .chain([f64::NAN, 2049.0000001])
            .map(|value| eval::from_f64(dtype, value))
            .collect();
    }
    let (lo, hi) = dtype.limits();
    let small = [0, 1, -1, 2, 7, -7, 8, 31, 32, 33, 63, 64, 100, -100, 257];
    let values =
        small.into_iter().chain([lo, lo + 1, hi, hi - 1, (1 << 53) + (1 << 45) + 1, (1 << 24) + (1 << 16) + 1]);
    values.map(|value| if dtype == DType::Bool { value & 1 } else { dtype.wrap(value) } as u64).collect()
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

/// How many more ulps a device's standard allows a term, given `a`, `b` and the right value; none if it promises nothing.
fn allowance(leeway: Leeway, term: &str, values: [(DType, u64); 3]) -> Option<u64> {
    let size = |(dtype, bits): (DType, u64)| if dtype.is_float() { eval::to_f64(dtype, bits).abs() } else { 1.0 };
    let [a, b, wanted] = values.map(size);
    let least = f64::from(f32::MIN_POSITIVE);
    let is_subnormal = |size: f64| 0.0 < size && size < least;
    let operands = if term.contains(" b") { &[a, b][..] } else { &[a] };
    let divides = ["/", "sqrt", "tan", "asin", "acos", "log1p", "pow"].iter().any(|op| term.contains(op));
    match values[0].0 {
        DType::F64 => Some(0),
        _ if leeway.flushes_subnormals && operands.iter().chain([&wanted]).copied().any(is_subnormal) => None,
        _ if !divides || leeway.division_ulps == 0 => Some(0),
        // A quotient may be a product with a reciprocal, which would be subnormal.
        _ if operands.iter().any(|size| size.is_finite() && is_subnormal(1.0 / size)) => None,
        _ => Some(leeway.division_ulps * if term.contains("rsqrt") { 2 } else { 1 }),
    }
}

/// Runs `terms` on each pair, `count` at a time, and allows floats to be `ulps` off.
fn compare(
    compiler: &Compiler,
    dtype: DType,
    terms: &[String],
    [a, b]: &[Vec<u64>; 2],
    ulps: u64,
    count: usize,
) -> Result<()> {
    let program =
        Program::parse(&format!("fn main(a: {dtype}[{count}], b: {dtype}[{count}]) {{ ({}) }}", terms.join(", ")))?;
    let (compiled, mut wrong) = (compiler.compile(&program)?, Vec::new());
    for (a, b) in a.chunks(count).zip(b.chunks(count)) {
        let inputs = [a, b].map(|bits| from_bits(dtype, &[count], bits.iter().copied()));
        for ((result, reference), term) in compiled.run(&inputs)?.iter().zip(interpret(&program, &inputs)?).zip(terms) {
            let to = result.dtype();
            let pairs = to_bits(result)?.into_iter().zip(to_bits(&reference)?).enumerate();
            let mut failures = pairs.filter(|&(at, (found, wanted))| {
                let values = [(dtype, a[at]), (dtype, b[at]), (to, wanted)];
                match allowance(compiler.backend.target().leeway, term, values) {
                    Some(more) if to.is_float() => distance(to, found, wanted) > ulps + more,
                    Some(_) => found != wanted,
                    None => false,
                }
            });
            wrong.extend(failures.next().map(|(at, (found, wanted))| {
                let [a, b, x, y] = [(dtype, a[at]), (dtype, b[at]), (to, found), (to, wanted)]
                    .map(|(dtype, bits)| Number::from_bits(dtype, bits).text(dtype));
                format!("`{term}` with a = {a} and b = {b} is {x}, not {y}")
            }));
        }
        if !wrong.is_empty() {
            bail!("{}", wrong.join("\n  "));
        }
    }
    Ok(())
}

/// Each pair of edges, and a few more so that vectors divide their number.
fn pairs(dtype: DType) -> [Vec<u64>; 2] {
    let edges = edges(dtype);
    let all = edges.iter().flat_map(|a| edges.iter().map(|b| (*a, *b)));
    all.cycle().take(edges.len().pow(2).next_multiple_of(4)).unzip().into()
}

/// On a CPU scalars and vectors are different code, so each is run.
fn case(name: String, (dtype, terms): (DType, Vec<String>), pairs: [Vec<u64>; 2], math: Math, ulps: u64) -> Case {
    let test = move |device: &crate::Device| {
        let compiler = Compiler::new(device).math(math);
        compare(&compiler, dtype, &terms, &pairs, ulps, pairs[0].len())?;
        let edges = pairs.clone().map(|all| all[..all.len().min(1200)].to_vec());
        if device.backend.target().machine.gpu.is_none() {
            compare(&compiler, dtype, &terms, &edges, ulps, 1)
        } else {
            Ok(())
        }
    };
    (name, Box::new(test))
}

/// What gives an `f64` stands apart, for the devices that have none.
pub fn exact() -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in DTypes::VALUE.iter().filter(|dtype| *dtype != DType::Index) {
        let families = [
            (DTypes::NUMBER, NUMBER),
            (DTypes::VALUE, VALUE),
            (DTypes::BITS, BITS),
            (DTypes::INT, INT),
            (DTypes::WORD, WORD),
            (DTypes::FLOAT, FLOAT),
        ];
        let mut terms: Vec<String> = families
            .iter()
            .filter(|family| family.0.has(dtype))
            .flat_map(|family| family.1)
            .map(|term| term.to_string())
            .collect();
        terms.extend(DTypes::VALUE.iter().filter(|to| *to != DType::F64).map(|to| format!("{to}(a)")));
        let same_width =
            DTypes::SIZED.iter().filter(|to| to.bits() == dtype.bits() && DTypes::INT.has(dtype) && *to != DType::F64);
        terms.extend(same_width.map(|to| format!("bitcast(a, {to})")));
        cases.push(case(dtype.to_string(), (dtype, terms), pairs(dtype), Math::Strict, 0));
        let is_word = DTypes::INT.has(dtype) && dtype.bits() == 64;
        let terms = ["f64(a)".into()].into_iter().chain(is_word.then(|| "bitcast(a, f64)".into())).collect();
        cases.push(case(format!("{dtype}_to_f64"), (dtype, terms), pairs(dtype), Math::Strict, 0));
    }
    cases
}

pub fn functions() -> Vec<Case> {
    let mut rng = fastrand::Rng::with_seed(1);
    let case = |dtype: DType| {
        let mut sample = |at: usize| match at % 2 {
            0 => rng.u64(..) >> (64 - dtype.bits()),
            _ => eval::from_f64(dtype, (rng.f64() - 0.5) * [4.0, 30.0, 220.0, 1500.0, 1e6][at % 5]),
        };
        let pairs = pairs(dtype).map(|edges| edges.into_iter().chain((0..SAMPLES).map(&mut sample)).collect());
        case(
            dtype.to_string(),
            (dtype, FUNCTIONS.iter().chain(DERIVED).map(ToString::to_string).collect()),
            pairs,
            Math::Default,
            if dtype.bits() < 32 { 1 } else { 4 },
        )
    };
    DTypes::FLOAT.iter().map(case).collect()
}
