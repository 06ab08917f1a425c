//! Translates the guards' language: exact arithmetic on constants, and facts.

use super::super::arithmetic::{Int, Theory};
use super::{Encoder, Exact, Result, Value, all, on_truths, truth};
use crate::{DType, Number, Op};
use upat_ops::rule::{Func, Kind, Term};

impl Encoder<'_> {
    /// A computed constant as a `dtype`. The rule fires only where it is defined and fits.
    pub(super) fn typed(&mut self, Exact(value, defined): Exact, dtype: DType) -> Result<Value> {
        self.fires_only_if(&defined);
        match value {
            Value::Int(Int { known: Some(known), .. }) if dtype.is_float() => {
                let bits = Number::Int(known).to_bits(dtype);
                self.fires_only_if(&bits.is_some().to_string());
                self.constant(dtype, bits.unwrap_or(0))
            }
            Value::Int(int) if !dtype.is_float() => {
                self.fires_only_if(&self.script.fits(&int, dtype));
                Ok(if dtype == DType::Bool { Value::Truth(self.script.is(&int, Op::Eq, 1)) } else { Value::Int(int) })
            }
            Value::Float(ref text, from) if dtype.is_float() => {
                let Value::Float(rounded, _) = self.cast(dtype, from, &value)? else {
                    unreachable!("a float was asked for")
                };
                self.fires_only_if(&format!("(= (fp.isInfinite {text}) (fp.isInfinite {rounded}))"));
                Ok(Value::Float(rounded, dtype))
            }
            Value::Truth(_) if dtype == DType::Bool => Ok(value),
            _ => Err("a constant of another kind of type".into()),
        }
    }

    fn fires_only_if(&mut self, condition: &str) {
        let condition = self.branches.iter().fold(condition.into(), |inner, taken| format!("(=> {taken} {inner})"));
        self.script.assert(&condition);
    }

    /// An `if` in a result. Only the branch that is taken is built.
    pub(super) fn branch(&mut self, term: &Term) -> Result<Value> {
        let Exact(condition, defined) = self.exact(&term.args[0])?;
        let condition = truth(&condition)?;
        self.fires_only_if(&defined);
        let mut values = Vec::new();
        for (body, taken) in term.args[1..].iter().zip([condition.clone(), format!("(not {condition})")]) {
            let earlier = self.preconditions.len();
            self.branches.push(taken.clone());
            values.push(self.term(body)?);
            self.branches.pop();
            self.preconditions[earlier..].iter_mut().for_each(|own| *own = format!("(=> {taken} {own})"));
        }
        self.select(&condition, &values[0], &values[1])
    }

    /// The value of a term of the guards' language that has no unknown in it.
    fn closed(&self, term: &Term) -> Option<Number> {
        let args = || term.args.iter().map(|arg| self.closed(arg)).collect::<Option<Vec<_>>>();
        let dtype = || self.dtypes[term.args[0].class];
        match &term.kind {
            Kind::Exact => self.closed(&term.args[0]),
            Kind::Constant(name) => self.fixed.iter().find(|fixed| fixed.0 == *name).map(|fixed| Number::Int(fixed.1)),
            Kind::Op(op) => Some(Number::apply(*op, &args()?)),
            Kind::Call(Func::Bits) => Some(Number::bits(dtype())),
            Kind::Call(Func::Least) => Some(Number::least(dtype())),
            Kind::Call(Func::Greatest) => Some(Number::greatest(dtype())),
            Kind::Call(Func::IsPow2) => Some(args()?[0].is_pow2()),
            Kind::Call(Func::Ilog2) => Some(args()?[0].ilog2()),
            _ => Number::of_literal(term),
        }
    }

    pub(super) fn exact(&mut self, term: &Term) -> Result<Exact> {
        let always = |value: Value| Ok(Exact(value, "true".into()));
        match (self.closed(term), &term.kind) {
            (Some(Number::Int(value)), _) => always(Value::Int(self.script.int(value))),
            (Some(Number::Float(value)), _) => always(self.constant(DType::F64, value.to_bits())?),
            (Some(number), _) => {
                Ok(Exact(Value::Truth(number.holds().to_string()), number.defined().is_some().to_string()))
            }
            (_, Kind::Exact) => self.exact(&term.args[0]),
            (_, Kind::Constant(name)) => always(self.unknown(name, self.dtypes[term.class])?),
            (_, Kind::Call(function)) if function.reads_value() => self.fact(*function, term),
            (_, Kind::Fact(_)) => Err("a fact that rules define".into()),
            (_, Kind::Call(Func::Known)) => {
                let Exact(condition, defined) = self.exact(&term.args[0])?;
                let reads_facts = term.any(&|part| matches!(part.kind, Kind::Call(function) if function.reads_value()));
                let is_seen =
                    if reads_facts { self.script.declare(&format!("{term:?}"), "Bool").0 } else { "true".into() };
                always(Value::Truth(all(&[is_seen, defined, truth(&condition)?])))
            }
            (_, kind) => {
                let (values, defined): (Vec<Value>, Vec<String>) = term
                    .args
                    .iter()
                    .map(|arg| self.exact(arg).map(|exact| (exact.0, exact.1)))
                    .collect::<Result<_>>()?;
                match kind {
                    Kind::Op(op) => self.exact_op(*op, values, defined),
                    Kind::If => self.exact_op(Op::Select, values, defined),
                    Kind::Call(function) => self.call(*function, &values, &defined),
                    _ => Err("this constant".into()),
                }
            }
        }
    }

    fn exact_op(&mut self, op: Op, values: Vec<Value>, mut defined: Vec<String>) -> Result<Exact> {
        if op == Op::Select {
            let condition = truth(&values[0])?;
            let defined = format!("(and {} (ite {condition} {} {}))", defined[0], defined[1], defined[2]);
            return Ok(Exact(self.select(&condition, &values[1], &values[2])?, defined));
        }
        if values.iter().any(|value| matches!(value, Value::Float(..))) {
            let widen = |value: &Value| {
                self.cast(DType::F64, if let Value::Float(_, from) = value { *from } else { DType::Index }, value)
            };
            let values = values.iter().map(widen).collect::<Result<Vec<_>>>()?;
            return Ok(Exact(self.on_floats(op, DType::F64, &values)?, all(&defined)));
        }
        let value = match (&values[0], &values[values.len() - 1]) {
            (Value::Truth(a), Value::Truth(b)) => Value::Truth(on_truths(op, a, b)?),
            (_, last) => {
                let last = self.int(last)?;
                defined.extend(
                    matches!(op, Op::Div | Op::Rem | Op::FloorDiv | Op::FloorMod)
                        .then(|| self.script.is(&last, Op::Ne, 0)),
                );
                defined.extend(matches!(op, Op::Shl | Op::Shr).then(|| self.script.between(&last, 0, 126)));
                // A quotient that leaves nothing over is known, and is no new unknown.
                let (first, products) = (self.int(&values[0])?, &self.script.products);
                let whole = products
                    .reduce(&first.polynomial)
                    .zip(products.reduce(&last.polynomial))
                    .and_then(|(a, b)| a.over(&b));
                match whole.filter(|_| self.script.theory == Theory::Integers && matches!(op, Op::Div | Op::FloorDiv)) {
                    Some(quotient) => Value::Int(self.script.polynomial(quotient)),
                    None => self.on_integers(op, None, &values)?,
                }
            }
        };
        Ok(Exact(value, all(&defined)))
    }

    fn call(&mut self, function: Func, values: &[Value], defined: &[String]) -> Result<Exact> {
        if matches!(function, Func::Both | Func::OneOf) {
            // Either side decides by itself, whether or not the other is defined.
            let sides = values.iter().map(truth).collect::<Result<Vec<_>>>()?;
            let decides =
                |side: usize| format!("(and {} (= {} {}))", defined[side], sides[side], function == Func::OneOf);
            let decided = self.script.define(format!("(or {} {})", decides(0), decides(1)), "Bool");
            return Ok(Exact(
                Value::Truth(format!("(= {decided} {})", function == Func::OneOf)),
                format!("(or {decided} {})", all(defined)),
            ));
        }
        let (a, script) = (self.int(&values[0])?, &mut self.script);
        match function {
            Func::IsPow2 => Ok(Exact(
                Value::Truth(format!(
                    "(or {})",
                    (0..127).map(|power| script.is(&a, Op::Eq, 1 << power)).collect::<Vec<_>>().join(" ")
                )),
                all(defined),
            )),
            Func::Ilog2 => {
                let logs = (1..127).map(|power| (script.is(&a, Op::Lt, 1 << power), power - 1)).collect();
                let log = script.first_of(logs, 126);
                Ok(Exact(Value::Int(log), format!("(and {} (not {}))", all(defined), script.is(&a, Op::Le, 0))))
            }
            // Any common divisor stands for the greatest.
            Func::Gcd if script.theory == Theory::Integers => {
                let (b, script) = (self.int(&values[1])?, &mut self.script);
                let divisor = script.unknown(&format!("gcd {} {}", a.text, b.text), DType::Index).0;
                script.assert(&format!("(>= {} 0)", divisor.text));
                for multiple in [&a, &b] {
                    let times = script.unknown(&format!("{} in {}", divisor.text, multiple.text), DType::Index).0;
                    let product = script.ring(Op::Mul, &times, &divisor, None);
                    script.assert(&script.compare(Op::Eq, multiple, &product));
                    let zero = script.ring(Op::Sub, multiple, &product, None);
                    script.products.equate(&zero.polynomial);
                }
                Ok(Exact(Value::Int(divisor), all(defined)))
            }
            _ => Err(format!("`{}`", function.name())),
        }
    }
}
