//! In a proof, a fact is anything that could be known of the value.

use super::super::instance::LANES;
use super::{Encoder, Exact, Result, Value};
use crate::{DType, Op};
use upat_ops::rule::{Func, Kind, Term};

impl Encoder<'_> {
    pub(super) fn fact(&mut self, function: Func, term: &Term) -> Result<Exact> {
        let subject = &term.args[0];
        let name = match &subject.kind {
            Kind::Name(name) | Kind::Constant(name) => name.clone(),
            _ => format!("{subject:?}"),
        };
        let key = format!("{}({name})", function.name());
        let answer = match function {
            Func::Splits => Value::Truth(self.script.declare(&format!("{key} {term:?}"), "Bool").0),
            // All parts of a pattern have the same lanes.
            Func::Lanes => self.unknown(if self.lets.contains(&name) { &key } else { LANES }, DType::U16)?,
            Func::Depth => self.unknown(&key, DType::U8)?,
            Func::IsConstant => self.unknown(&key, DType::Bool)?,
            Func::MultipleOf => return self.multiple_of(&key, term),
            _ => match self.subject(subject)? {
                Value::Float(value, dtype) => return self.fact_of_float(function, &key, &value, dtype),
                value => self.fact_of_integer(function, &key, &value, subject)?,
            },
        };
        Ok(Exact(answer, "true".into()))
    }

    /// The value of which a fact is asked. A guard may never get that far, so nothing is assumed on the way.
    fn subject(&mut self, term: &Term) -> Result<Value> {
        let preconditions = self.preconditions.len();
        self.branches.push("false".into());
        let value = self.term(term);
        self.branches.pop();
        self.preconditions.truncate(preconditions);
        value
    }

    fn multiple_of(&mut self, key: &str, term: &Term) -> Result<Exact> {
        let value = self.subject(&term.args[0]).and_then(|value| self.int(&value))?;
        let Exact(factor, defined) = self.exact(&term.args[1])?;
        let factor = self.int(&factor)?;
        let rest = self.script.divide(&value, &factor, true).1;
        let is_known = self.script.declare(&format!("{key} {}", factor.text), "Bool").0;
        let divides = format!("(and {} {})", self.script.is(&factor, Op::Ne, 0), self.script.is(&rest, Op::Eq, 0));
        Ok(Exact(Value::Truth("true".into()), format!("(and {defined} {is_known} {divides})")))
    }

    fn fact_of_float(&mut self, function: Func, key: &str, value: &str, dtype: DType) -> Result<Exact> {
        if function == Func::NeverNan {
            let is_known = self.script.declare(key, "Bool").0;
            return Ok(Exact(Value::Truth("true".into()), format!("(and {is_known} (not (fp.isNaN {value})))")));
        }
        let Value::Float(bound, _) = self.unknown(key, dtype)? else { unreachable!("a float was asked for") };
        let order = if function == Func::Lo { "leq" } else { "geq" };
        self.script
            .assert(&format!("(and (not (fp.isNaN {bound})) (or (fp.isNaN {value}) (fp.{order} {bound} {value})))"));
        Ok(Exact(Value::Float(bound, dtype), "true".into()))
    }

    fn fact_of_integer(&mut self, function: Func, key: &str, value: &Value, subject: &Term) -> Result<Value> {
        let dtype = self.dtypes[subject.class];
        let value = self.int(value)?;
        if matches!((function, &subject.kind), (Func::Lo | Func::Hi, Kind::Constant(_))) {
            return Ok(Value::Int(value));
        }
        let answer = self.unknown(key, if dtype == DType::Bool { DType::U8 } else { dtype })?;
        let answer = self.int(&answer)?;
        let script = &mut self.script;
        let holds = match function {
            Func::Lo => script.compare(Op::Le, &answer, &value),
            Func::Hi => script.compare(Op::Le, &value, &answer),
            _ => {
                let masked = script.bitwise(Op::And, &value, &answer)?;
                if function == Func::KnownZeros {
                    script.is(&masked, Op::Eq, 0)
                } else {
                    script.compare(Op::Eq, &masked, &answer)
                }
            }
        };
        script.assert(&holds);
        script.products.gaps.extend(value.polynomial.minus(&answer.polynomial));
        Ok(Value::Int(answer))
    }
}
