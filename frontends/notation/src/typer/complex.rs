//! Complex numbers, which a `kernel` function has as pairs of floats.

use super::{Typer, Value};
use upat_engine::kernel::ArgumentType;
use upat_engine::{DType, Id, Op, Result, bail};

impl Value {
    /// A real number of one part, or a complex one of two.
    pub(crate) fn of_parts(parts: &[Id]) -> Value {
        if let &[real, imaginary] = parts { Value::Complex(real, imaginary) } else { Value::Node(parts[0]) }
    }
}

impl Typer {
    pub(crate) fn parts(&mut self, value: &Value, dtype: Option<DType>) -> Result<Vec<Id>> {
        if let Value::Complex(real, imaginary) = value {
            Ok(vec![*real, *imaginary])
        } else {
            Ok(vec![self.typed(value, dtype)?])
        }
    }

    /// The parts of a value that must have this type. A real number may stand for a complex one.
    pub(crate) fn parts_like(&mut self, value: &Value, dtype: DType, is_complex: bool) -> Result<Vec<Id>> {
        let mut parts = self.parts(value, Some(dtype))?;
        let found = ArgumentType { dtype: self.graph.dtype(parts[0]), is_complex: parts.len() > 1, rank: 0 };
        if found.dtype != dtype || found.is_complex && !is_complex {
            let wanted = ArgumentType { dtype, is_complex, rank: 0 };
            bail!("expected {wanted}, found {found}; nothing converts implicitly, so cast it, as in `{wanted}(..)`");
        }
        parts.resize(1 + usize::from(is_complex), self.graph.bits(dtype.into(), 0));
        Ok(parts)
    }

    pub(crate) fn complex_cast(&mut self, value: &Value, dtype: DType) -> Result<Value> {
        let mut parts: Vec<Id> =
            self.parts(value, Some(dtype))?.into_iter().map(|part| self.graph.cast(part, dtype)).collect();
        parts.resize(2, self.graph.bits(dtype.into(), 0));
        Ok(Value::of_parts(&parts))
    }

    pub(crate) fn complex_call(&mut self, name: &str, args: &[Value]) -> Result<Value> {
        if name == "complex" {
            let is_typed = args.iter().any(|arg| matches!(arg, Value::Node(_)));
            let dtype = if is_typed { self.common(args.iter()) } else { DType::F32 };
            if !matches!(dtype, DType::F32 | DType::F64) {
                bail!("the parts of a complex number are f32 or f64, not {dtype}");
            }
            return Ok(Value::Complex(
                self.parts_like(&args[0], dtype, false)?[0],
                self.parts_like(&args[1], dtype, false)?[0],
            ));
        }
        let Value::Complex(real, imaginary) = args[0] else { bail!("`{name}` takes a complex number") };
        Ok(match name {
            "real" => Value::Node(real),
            "imag" => Value::Node(imaginary),
            _ => Value::Complex(real, self.graph.make(Op::Neg, &[imaginary])),
        })
    }

    /// An elementwise op on values of which some are complex, with parts of `dtype`.
    pub(crate) fn complex_op(&mut self, op: Op, args: &[Value], dtype: DType) -> Result<Value> {
        let (condition, args) = args.split_at(usize::from(op == Op::Select));
        let condition =
            condition.first().map(|condition| self.parts_like(condition, DType::Bool, false)).transpose()?;
        let (first, last) = (&args[0], &args[args.len() - 1]);
        let (x, y) = (self.parts_like(first, dtype, true)?, self.parts_like(last, dtype, true)?);
        let ([a, b, c, d], is_real) = ([x[0], x[1], y[0], y[1]], |value: &Value| !matches!(value, Value::Complex(..)));
        let [zero, one, infinity] =
            [0.0, 1.0, f64::INFINITY].map(|value| self.graph.constant(dtype, value).expect("it is a float"));
        let graph = std::cell::RefCell::new(&mut self.graph);
        let make = |op: Op, operands: &[Id]| graph.borrow_mut().make(op, operands);
        let [add, sub, mul, div] = [Op::Add, Op::Sub, Op::Mul, Op::Div].map(|op| move |a: Id, b: Id| make(op, &[a, b]));
        let (abs, pick) = (|x: Id| make(Op::Abs, &[x]), |c: Id, a: Id, b: Id| make(Op::Select, &[c, a, b]));
        Ok(match (op, condition) {
            (_, Some(condition)) => Value::Complex(pick(condition[0], a, c), pick(condition[0], b, d)),
            (Op::Add | Op::Sub, _) => Value::Complex(make(op, &[a, c]), make(op, &[b, d])),
            (Op::Neg, _) => Value::Complex(make(op, &[a]), make(op, &[b])),
            (Op::Mul | Op::Div, _) if is_real(last) => Value::Complex(make(op, &[a, c]), make(op, &[b, c])),
            (Op::Mul, _) if is_real(first) => Value::Complex(mul(a, c), mul(a, d)),
            (Op::Mul, _) => Value::Complex(sub(mul(a, c), mul(b, d)), add(mul(a, d), mul(b, c))),
            // Both sides are scaled by the divisor's larger part, so that no square overflows.
            (Op::Div, _) => {
                let is_flat = make(Op::Le, &[abs(d), abs(c)]);
                let ratio = div(pick(is_flat, d, c), pick(is_flat, c, d));
                let (p, q) = (pick(is_flat, one, ratio), pick(is_flat, ratio, one));
                let scale = add(mul(c, p), mul(d, q));
                Value::Complex(div(add(mul(a, p), mul(b, q)), scale), div(sub(mul(b, p), mul(a, q)), scale))
            }
            (Op::Abs, _) => {
                let (large, small) = (make(Op::Max, &[abs(a), abs(b)]), make(Op::Min, &[abs(a), abs(b)]));
                let (ratio, is_plain) = (
                    div(small, large),
                    make(Op::Or, &[make(Op::Eq, &[large, zero]), make(Op::Eq, &[large, infinity])]),
                );
                Value::Node(pick(is_plain, large, mul(large, make(Op::Sqrt, &[add(one, mul(ratio, ratio))]))))
            }
            (Op::Exp, _) => {
                Value::Complex(mul(make(op, &[a]), make(Op::Cos, &[b])), mul(make(op, &[a]), make(Op::Sin, &[b])))
            }
            (Op::Eq | Op::Ne, _) => {
                Value::Node(make(if op == Op::Eq { Op::And } else { Op::Or }, &[make(op, &[a, c]), make(op, &[b, d])]))
            }
            _ => bail!("`{}` does not take complex numbers", op.label()),
        })
    }
}
