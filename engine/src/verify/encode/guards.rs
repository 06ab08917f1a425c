//! Translates the guards' language: exact arithmetic on constants, and facts.

use super::super::arithmetic::{Int, Theory};
use super::super::instance::LANES;
use super::{Encoder, Exact, Result, Value, all, on_truths, truth};
use crate::{DType, Number, Op};
use upat_ops::rule::{Func, Kind, Term};

impl Encoder<'_> {
    /// A computed constant as a `dtype`. The rule fires only where it is defined and fits.
    pub(super) fn typed(&mut self, Exact(value, defined): Exact, dtype: DType) -> Result<Value> {
        self.script.assert(&defined);
        match value {
            Value::Int(Int { known: Some(known), .. }) if dtype.is_float() => {
                let bits = Number::Int(known).to_bits(dtype);
                self.script.assert(&bits.is_some().to_string());
                self.constant(dtype, bits.unwrap_or(0))
            }
            Value::Int(int) if !dtype.is_float() => {
                self.script.assert(&self.script.fits(&int, dtype));
                Ok(if dtype == DType::Bool { Value::Truth(self.script.is(&int, Op::Eq, 1)) } else { Value::Int(int) })
            }
            Value::Float(ref text, from) if dtype.is_float() => {
                let Value::Float(rounded, _) = self.cast(dtype, from, &value)? else {
                    unreachable!("a float was asked for")
                };
                self.script.assert(&format!("(= (fp.isInfinite {text}) (fp.isInfinite {rounded}))"));
                Ok(Value::Float(rounded, dtype))
            }
            Value::Truth(_) if dtype == DType::Bool => Ok(value),
            _ => Err("a constant of another kind of type".into()),
        }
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
            (_, kind) => {
                let (values, defined): (Vec<Value>, Vec<String>) = term
                    .args
                    .iter()
                    .map(|arg| self.exact(arg).map(|exact| (exact.0, exact.1)))
                    .collect::<Result<_>>()?;
                match kind {
                    Kind::Op(op) => self.exact_op(*op, values, defined),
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
            _ => Err("`gcd`".into()),
        }
    }

    /// In a proof, a fact is anything that could be known of the value.
    fn fact(&mut self, function: Func, term: &Term) -> Result<Exact> {
        let (subject, always) = (&term.args[0], "true".to_string());
        let (Kind::Name(name) | Kind::Constant(name)) = &subject.kind else { return Err("this fact".into()) };
        let key = format!("{}({name})", format!("{function:?}").to_lowercase());
        if function == Func::Splits {
            return Ok(Exact(Value::Truth(self.script.declare(&format!("{key} {term:?}"), "Bool").0), always));
        }
        if function == Func::Lanes {
            // All parts of a pattern have the same lanes.
            return Ok(Exact(self.unknown(if self.lets.contains(name) { &key } else { LANES }, DType::U16)?, always));
        }
        if function == Func::Depth {
            return Ok(Exact(self.unknown(&key, DType::U8)?, always));
        }
        let dtype = self.dtypes[subject.class];
        let value = self.unknown(name, dtype).and_then(|value| self.int(&value))?;
        if function == Func::MultipleOf {
            let Exact(factor, defined) = self.exact(&term.args[1])?;
            let factor = self.int(&factor)?;
            let (rest, is_known) = (
                self.script.divide(&value, &factor, true).1,
                self.script.declare(&format!("{key} {}", factor.text), "Bool").0,
            );
            let divides = format!("(and {} {})", self.script.is(&factor, Op::Ne, 0), self.script.is(&rest, Op::Eq, 0));
            return Ok(Exact(Value::Truth(always), format!("(and {defined} {is_known} {divides})")));
        }
        if matches!(subject.kind, Kind::Constant(_)) {
            return Ok(Exact(Value::Int(value), always));
        }
        let bound = self
            .unknown(&key, if dtype == DType::Bool { DType::U8 } else { dtype })
            .and_then(|bound| self.int(&bound))?;
        self.script.assert(&if function == Func::Lo {
            self.script.compare(Op::Le, &bound, &value)
        } else {
            self.script.compare(Op::Le, &value, &bound)
        });
        self.script.products.gaps.extend(value.polynomial.minus(&bound.polynomial));
        Ok(Exact(Value::Int(bound), always))
    }
}
