//! Arithmetic, comparisons, casts and activations.

use super::{Body, Operator, many, one};
use crate::node::{AsOperand, Node, eval, only};
use crate::tensor;
use upat_engine::{DType, Id, Number, Result, bail};

/// An operator that is one formula of its inputs `x`, `y` and `z`, whose first dtype is `T`.
#[derive(Clone, Copy)]
pub struct Formula {
    text: &'static str,
    /// Its attributes and their defaults.
    attributes: &'static [(&'static str, f32)],
    /// Whether 16-bit floats go through it as `f32`.
    widens: bool,
}

impl Formula {
    pub fn apply(self, node: &mut Node) -> Result<Id> {
        let inputs = node.all_inputs()?;
        let dtype = node.dtype(inputs[0]);
        let inputs: Vec<Id> =
            inputs.into_iter().map(|input| if self.widens { node.widened(input) } else { input }).collect();
        let mut names = vec![("T", node.dtype(inputs[0]).operand())];
        names.extend(["x", "y", "z"].into_iter().zip(inputs.iter().map(Id::operand)));
        for &(name, usual) in self.attributes {
            names.push((name, node.float(name, usual)?.operand()));
        }
        let result = node.formula(self.text, names)?;
        Ok(if self.widens { node.cast(result, dtype) } else { result })
    }
}

const fn plain(name: &'static str, text: &'static str) -> Operator {
    Operator { name, domain: "", body: Body::Formula(Formula { text, attributes: &[], widens: false }) }
}

/// A formula that would round several times.
const fn real(name: &'static str, attributes: &'static [(&'static str, f32)], text: &'static str) -> Operator {
    Operator { name, domain: "", body: Body::Formula(Formula { text, attributes, widens: true }) }
}

pub const OPERATORS: &[Operator] = &[
    plain("Add", "x + y"),
    plain("Sub", "x - y"),
    plain("Mul", "x * y"),
    plain("Div", "x / y"),
    plain("Neg", "-x"),
    plain("Abs", "abs(x)"),
    plain("Sign", "select(x > 0, T(1), select(x < 0, -T(1), x))"),
    plain("Reciprocal", "1.0 / x"),
    plain("Sqrt", "sqrt(x)"),
    plain("Floor", "floor(x)"),
    plain("Ceil", "ceil(x)"),
    plain("Round", "round(x)"),
    one("Pow", power),
    one("Mod", remainder),
    one("Sum", |node| joined(node, "total + x")),
    one("Max", |node| joined(node, "max(total, x)")),
    one("Min", |node| joined(node, "min(total, x)")),
    one("Mean", mean),
    one("Clip", clip),
    plain("Equal", "x == y"),
    plain("Less", "x < y"),
    plain("LessOrEqual", "x <= y"),
    plain("Greater", "x > y"),
    plain("GreaterOrEqual", "x >= y"),
    plain("IsNaN", "x != x"),
    one("IsInf", is_infinite),
    plain("Where", "select(x, y, z)"),
    plain("Not", "!x"),
    plain("And", "x & y"),
    plain("Or", "x | y"),
    plain("Xor", "x ^ y"),
    plain("BitwiseNot", "!x"),
    plain("BitwiseAnd", "x & y"),
    plain("BitwiseOr", "x | y"),
    plain("BitwiseXor", "x ^ y"),
    one("BitShift", shift),
    one("Cast", |node| eval!(node, "T(x)", x = node.input(0)?, T = tensor::dtype(node.needed_int("to")?)?)),
    one("CastLike", cast_like),
    one("BitCast", |node| eval!(node, "bitcast(x, T)", x = node.input(0)?, T = tensor::dtype(node.needed_int("to")?)?)),
    plain("Exp", "exp(x)"),
    plain("Expm1", "expm1(x)"),
    plain("Log", "log(x)"),
    plain("Log1p", "log1p(x)"),
    plain("Erf", "erf(x)"),
    plain("Sin", "sin(x)"),
    plain("Cos", "cos(x)"),
    plain("Tan", "tan(x)"),
    plain("Asin", "asin(x)"),
    plain("Acos", "acos(x)"),
    plain("Atan", "atan(x)"),
    plain("Tanh", "tanh(x)"),
    // `e * e` overflows later than `exp(x)` does.
    real(
        "Sinh",
        &[],
        "let e = exp(0.5 * abs(x)); select(abs(x) < 20.0, 0.5 * (expm1(x) - expm1(-x)), select(x < 0.0, -0.5, 0.5) * e * e)",
    ),
    real("Cosh", &[], "let e = exp(0.5 * x); 0.5 * e * e + 0.5 / e / e"),
    real(
        "Asinh",
        &[],
        "let a = abs(x);
         let size = select(a < 1e9, log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))), log(a) + 0.6931471805599453);
         select(x < 0.0, -size, size)",
    ),
    real(
        "Acosh",
        &[],
        "let t = x - 1.0; select(x < 1e9, log1p(t + sqrt(t) * sqrt(t + 2.0)), log(x) + 0.6931471805599453)",
    ),
    real("Atanh", &[], "0.5 * (log1p(x) - log1p(-x))"),
    plain("Relu", "max(x, 0)"),
    plain("PRelu", "select(x < 0, x * y, x)"),
    real("LeakyRelu", &[("alpha", 0.01)], "select(x < 0.0, alpha * x, x)"),
    real("ThresholdedRelu", &[("alpha", 1.0)], "select(x > alpha, x, 0.0)"),
    real("Elu", &[("alpha", 1.0)], "select(x < 0.0, alpha * expm1(x), x)"),
    real("Celu", &[("alpha", 1.0)], "max(x, 0.0) + min(alpha * expm1(x / alpha), 0.0)"),
    real("Selu", &[("alpha", 1.6732632), ("gamma", 1.050701)], "gamma * select(x > 0.0, x, alpha * expm1(x))"),
    real("Sigmoid", &[], "1.0 / (1.0 + exp(-x))"),
    real("HardSigmoid", &[("alpha", 0.2), ("beta", 0.5)], "min(max(alpha * x + beta, 0.0), 1.0)"),
    real("HardSwish", &[], "x * min(max(x * (1.0 / 6.0) + 0.5, 0.0), 1.0)"),
    real("Swish", &[("alpha", 1.0)], "x / (1.0 + exp(-alpha * x))"),
    real("SwiGLU", &[("alpha", 1.0)], "x / (1.0 + exp(-alpha * x)) * y"),
    real("Softplus", &[], "max(x, 0.0) + log1p(exp(-abs(x)))"),
    real("Softsign", &[], "x / (1.0 + abs(x))"),
    real("Mish", &[], "x * tanh(max(x, 0.0) + log1p(exp(-abs(x))))"),
    one("Shrink", shrink),
    one("Gelu", |node| gelu(node, None)),
    one("GeGLU", |node| gelu(node, Some(node.input(1)?))),
    real("Gelu", &[], GELU).of_runtime(),
    real("QuickGelu", &[("alpha", 1.702)], "x / (1.0 + exp(-alpha * x))").of_runtime(),
    many("Dropout", dropout),
];

const GELU: &str = "0.5 * x * (1.0 + erf(x * 0.7071067811865476))";
const GELU_BY_TANH: &str = "0.5 * x * (1.0 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))";

fn gelu(node: &mut Node, factor: Option<Id>) -> Result<Id> {
    let x = node.input(0)?;
    let text = if node.choice("approximate", &["none", "tanh"])? == "tanh" { GELU_BY_TANH } else { GELU };
    let mut result = eval!(node, text, x = node.widened(x))?;
    if let Some(factor) = factor {
        result = eval!(node, "result * factor", result, factor = node.widened(factor))?;
    }
    Ok(node.cast(result, node.dtype(x)))
}

fn joined(node: &mut Node, text: &str) -> Result<Id> {
    let inputs = node.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, x| eval!(node, text, total, x))
}

fn mean(node: &mut Node) -> Result<Id> {
    let inputs: Vec<Id> = node.all_inputs()?.into_iter().map(|x| node.widened(x)).collect();
    let total = inputs[1..].iter().try_fold(inputs[0], |total, x| eval!(node, "total + x", total, x))?;
    eval!(node, "T(total / count)", total, count = inputs.len(), T = node.dtype(node.input(0)?))
}

fn power(node: &mut Node) -> Result<Id> {
    let [x, y] = node.inputs()?;
    let dtype = node.dtype(x);
    // Exporters write squares and cubes so.
    let is_lone = node.rank(y) <= node.rank(x) && node.dims(y).iter().all(|size| node.known(*size) == Some(1));
    let importer = &mut *node.importer;
    let exponent = is_lone.then(|| importer.folder.scalars(&mut importer.typer.graph, y)).flatten();
    let result = match exponent.and_then(|exponent| node.graph().number(exponent[0])).map(Number::as_f64) {
        Some(2.0) => eval!(node, "x * x", x)?,
        Some(3.0) => eval!(node, "x * x * x", x = node.widened(x))?,
        _ if dtype.is_float() => {
            let x = node.widened(x);
            eval!(node, "pow(x, T(y))", x, y, T = node.dtype(x))?
        }
        // A whole power must not be cut down for the sake of its last digit.
        _ => {
            eval!(node, "let p = pow(f64(x), f64(y)); select(abs(p - round(p)) <= 1e-14 * abs(p), round(p), p)", x, y)?
        }
    };
    Ok(node.cast(result, dtype))
}

fn remainder(node: &mut Node) -> Result<Id> {
    let [x, y] = node.inputs()?;
    let text = match (node.flag("fmod", false)?, node.dtype(x).is_float()) {
        (true, _) => "x % y",
        (false, false) => "floormod(x, y)",
        (false, true) => {
            "let r = x % y; select(r == 0.0, select(y < 0.0, -0.0, 0.0), select((r < 0.0) != (y < 0.0), r + y, r))"
        }
    };
    eval!(node, text, x, y)
}

fn shift(node: &mut Node) -> Result<Id> {
    let [x, y] = node.inputs()?;
    let text = match node.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => "select((0 <= y) & (y < bits), x << y, 0)",
        _ => "select((0 <= y) & (y < bits), x >> y, x >> (bits - 1) >> 1)",
    };
    eval!(node, text, x, y, bits = node.dtype(x).bits())
}

fn clip(node: &mut Node) -> Result<Id> {
    let mut x = node.input(0)?;
    for (place, name, text) in [(1, "min", "max(x, bound)"), (2, "max", "min(x, bound)")] {
        if let Some(bound) = node.optional_float(name)? {
            x = eval!(node, &text.replace("bound", "T(f32(bound))"), x, bound, T = node.dtype(x))?;
        } else if let Some(bound) = node.optional(place)? {
            x = eval!(node, text, x, bound = node.scalar(bound)?)?;
        }
    }
    Ok(x)
}

fn is_infinite(node: &mut Node) -> Result<Id> {
    let positive = node.flag("detect_positive", true)?;
    let negative = node.flag("detect_negative", true)?;
    eval!(node, "(x == inf) & positive | (x == -inf) & negative", x = node.input(0)?, positive, negative)
}

fn cast_like(node: &mut Node) -> Result<Id> {
    let [x, like] = node.inputs()?;
    if node.packed_bits(like).is_some() {
        bail!("a cast to integers of fewer than 8 bits is not supported");
    }
    Ok(node.cast(x, node.dtype(like)))
}

fn shrink(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let wide = if node.dtype(x).is_float() { node.widened(x) } else { node.cast(x, DType::F64) };
    let text = "T(select(x < -limit, x + bias, select(x > limit, x - bias, 0.0)))";
    eval!(node, text, x = wide, limit = node.float("lambd", 0.5)?, bias = node.float("bias", 0.0)?, T = node.dtype(x))
}

fn dropout(node: &mut Node) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    node.attribute("ratio");
    if let Some(trains) = node.optional(2)?
        && only(node.numbers(trains)?)?.holds()
    {
        let ratio = match node.optional(1)? {
            Some(ratio) => node.scalar(ratio)?,
            None => eval!(node, "f32(0.5)")?,
        };
        let mask = eval!(node, "u >= f32(ratio)", u = node.fractions(&node.dims(x), 0)?, ratio)?;
        return Ok(vec![eval!(node, "x * T(mask) / T(1.0 - ratio)", x, mask, ratio, T = node.dtype(x))?, mask]);
    }
    let mask_type = if node.opset() < 10 { node.dtype(x) } else { DType::Bool };
    Ok(vec![x, eval!(node, "expand(T(true), dims)", dims = node.dims(x), T = mask_type)?])
}
