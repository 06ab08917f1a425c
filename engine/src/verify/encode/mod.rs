//! Translates a rule to SMT-LIB. This is a second statement of each op's meaning, which a test holds to the first.

use super::arithmetic::{Int, Script, Theory, Unsupported};
use super::instance::{Instance, LANES};
use super::judge::MOST_ULPS;
use crate::{DType, Math, Number, Op, OwnOp};
use choices::Choices;
use std::collections::HashMap;
use upat_ops::rule::{Func, Kind, Term};

mod bits;
mod choices;
mod facts;
mod guards;
mod own;

type Result<T> = std::result::Result<T, Unsupported>;

pub struct Query {
    /// Declarations, and all that holds when the rule fires.
    pub conditions: String,
    /// What the products in the conditions stand for. A proof without these is one with them.
    pub products: String,
    /// If any one of these follows from the conditions, the rule is right.
    pub goals: Vec<String>,
    /// The symbol of each name and each bound.
    pub symbols: Vec<(String, String)>,
}

#[derive(Clone)]
enum Value {
    Truth(String),
    Int(Int),
    /// Equal to the value modulo its type's size. Sums and products need no more, so it is wrapped only when read.
    Unwrapped(Int, DType),
    Float(String, DType),
}

/// A number of the guards' language, and the condition under which it is defined.
struct Exact(Value, String);

struct Encoder<'a> {
    script: Script,
    dtypes: &'a [DType],
    fixed: &'a [(String, i128)],
    names: HashMap<String, Value>,
    /// The op that each bound name matched.
    ops: HashMap<String, Op>,
    symbols: Vec<(String, String)>,
    /// The preconditions of the machine ops so far.
    preconditions: Vec<String>,
    /// The conditions of the `if`s around the term in hand.
    branches: Vec<String>,
    /// The names that a result binds.
    lets: Vec<String>,
    own_ops: Vec<&'static OwnOp>,
    choices: Choices,
    /// Whether the rule must give its pattern's very value.
    is_exact: bool,
}

fn format(dtype: DType) -> &'static str {
    [(DType::F16, "5 11"), (DType::BF16, "8 8"), (DType::F32, "8 24")]
        .iter()
        .find(|row| row.0 == dtype)
        .map_or("11 53", |row| row.1)
}

/// A whole number beside a float. z3 cannot round a `bf16` itself.
fn rounded(mode: &str, text: &str, dtype: DType) -> String {
    match dtype {
        DType::BF16 => format!("((_ to_fp 8 8) RNE (fp.roundToIntegral {mode} ((_ to_fp 8 24) RNE {text})))"),
        _ => format!("(fp.roundToIntegral {mode} {text})"),
    }
}

fn all(conditions: &[String]) -> String {
    format!("(and true {})", conditions.join(" "))
}

impl Query {
    /// The query for one instance, with a constant at the one value in `fixed`, or at none of several.
    pub fn new(instance: &Instance, theory: Theory, fixed: &[(String, i128)]) -> Result<Query> {
        let case = &instance.case;
        let mut encoder = Encoder::guarded(instance, theory, if fixed.len() == 1 { fixed } else { &[] })?;
        let before = encoder.term(&case.pattern)?;
        let given = all(&std::mem::take(&mut encoder.preconditions));
        encoder.script.assert(&given);
        if let [(name, _), _, ..] = fixed {
            let value = encoder.names[name].clone();
            let value = encoder.int(&value)?;
            fixed.iter().for_each(|other| encoder.script.assert(&encoder.script.is(&value, Op::Ne, other.1)));
        }
        let after = encoder.term(&case.result)?;
        let (mut goals, mut differences) = (Vec::new(), Vec::new());
        if let (Value::Int(a) | Value::Unwrapped(a, _), Value::Int(b) | Value::Unwrapped(b, _)) = (&before, &after) {
            differences.extend(
                a.polynomial.minus(&b.polynomial).and_then(|difference| encoder.script.products.reduce(&difference)),
            );
        }
        if let (Theory::Integers, Value::Unwrapped(a, from), Value::Unwrapped(b, to)) = (theory, &before, &after)
            && from == to
        {
            goals.push(encoder.script.compare(Op::Eq, a, b));
        }
        let before = encoder.read(before);
        let after = encoder.read(after);
        let mut allowed = vec![encoder.near(&before, &after, instance.rule.math)?];
        if instance.dtypes.iter().any(|dtype| dtype.is_float()) {
            allowed.extend(encoder.other_meanings(&case.pattern, &after, instance.rule.math)?);
        }
        goals.push(format!("(or false {})", allowed.join(" ")));
        let goals = goals.into_iter().map(|goal| format!("(and {goal} {})", all(&encoder.preconditions))).collect();
        encoder.script.bound_products(&differences);
        Ok(encoder.query(goals))
    }

    /// Only the guard. Its goals are wishes for a model: none, and then each constant negative.
    pub fn of_guard(instance: &Instance, theory: Theory) -> Result<Query> {
        let mut encoder = Encoder::guarded(instance, theory, &[])?;
        let mut wishes = vec!["true".to_string()];
        for unknown in instance.unknowns.iter().filter(|unknown| unknown.is_constant) {
            match encoder.unknown(&unknown.name, unknown.dtype)? {
                Value::Int(int) if unknown.dtype.is_signed() => wishes.push(encoder.script.is(&int, Op::Lt, 0)),
                Value::Float(text, _) => wishes.push(format!("(and (fp.isNegative {text}) (fp.isNormal {text}))")),
                _ => {}
            }
        }
        Ok(encoder.query(wishes))
    }
}

fn truth(value: &Value) -> Result<String> {
    if let Value::Truth(text) = value { Ok(text.clone()) } else { Err("a number as a truth".into()) }
}

impl<'a> Encoder<'a> {
    fn new(theory: Theory, dtypes: &'a [DType], fixed: &'a [(String, i128)]) -> Self {
        Encoder {
            script: Script::new(theory),
            dtypes,
            fixed,
            names: HashMap::new(),
            ops: HashMap::new(),
            symbols: Vec::new(),
            preconditions: Vec::new(),
            branches: Vec::new(),
            lets: Vec::new(),
            own_ops: Vec::new(),
            choices: Choices::default(),
            is_exact: false,
        }
    }

    /// One that knows an instance's lanes and its guard.
    fn guarded(instance: &'a Instance, theory: Theory, fixed: &'a [(String, i128)]) -> Result<Self> {
        let mut encoder = Encoder::new(theory, &instance.dtypes, fixed);
        encoder.own_ops = (instance.rule.set.own_ops)();
        encoder.is_exact = instance.rule.math == Math::Strict;
        if instance.reads_lanes() {
            let lanes = encoder.unknown(LANES, DType::U16)?;
            let count = encoder.int(&lanes)?;
            let (least, most) = instance.lanes.map_or((1, u16::MAX), |stated| (stated, stated));
            encoder.script.assert(&encoder.script.between(&count, least.into(), most.into()));
            encoder.names.extend(instance.names_of_lanes().into_iter().map(|name| (name, lanes.clone())));
        }
        instance.case.guard.iter().try_for_each(|guard| encoder.assume(guard))?;
        Ok(encoder)
    }

    fn query(mut self, goals: Vec<String>) -> Query {
        Query { products: self.script.exact_products(), conditions: self.script.text, goals, symbols: self.symbols }
    }

    fn assume(&mut self, guard: &Term) -> Result<()> {
        if guard.kind == Kind::Call(Func::Both) {
            return guard.args.iter().try_for_each(|part| self.assume(part));
        }
        let Exact(holds, defined) = self.exact(guard)?;
        self.script.assert(&format!("(and {defined} {})", truth(&holds)?));
        if guard.kind == Kind::Op(Op::Eq)
            && let (Value::Int(a), Value::Int(b)) = (self.exact(&guard.args[0])?.0, self.exact(&guard.args[1])?.0)
        {
            a.polynomial.minus(&b.polynomial).into_iter().for_each(|zero| self.script.products.equate(&zero));
        }
        Ok(())
    }

    fn read(&mut self, value: Value) -> Value {
        if let Value::Unwrapped(int, dtype) = &value { Value::Int(self.script.wrap(int, *dtype)) } else { value }
    }

    fn int(&mut self, value: &Value) -> Result<Int> {
        match self.read(value.clone()) {
            Value::Int(int) => Ok(int),
            Value::Truth(text) => Ok(self.script.choose(&text, &self.script.int(1), &self.script.int(0))),
            _ => Err("a float as an integer".into()),
        }
    }

    fn same(&self, a: &Value, b: &Value) -> Result<String> {
        match (a, b) {
            (Value::Int(a), Value::Int(b)) => Ok(self.script.compare(Op::Eq, a, b)),
            (Value::Truth(a), Value::Truth(b)) => Ok(format!("(= {a} {b})")),
            (Value::Float(a, from), Value::Float(b, to)) if from == to => Ok(format!("(= {a} {b})")),
            _ => Err("a change from one kind of type to another".into()),
        }
    }

    /// That `b` is as near to `a` as the mode demands.
    fn near(&self, a: &Value, b: &Value, math: Math) -> Result<String> {
        let same = self.same(a, b)?;
        let (Value::Float(a, dtype), Value::Float(b, _), true) = (a, b, math > Math::Strict) else { return Ok(same) };
        let special = format!("(fp.isNaN {a}) (fp.isNaN {b}) (fp.isInfinite {a}) (fp.isInfinite {b})");
        let signs_differ = format!("(xor (fp.isNegative {a}) (fp.isNegative {b}))");
        let [ulps, span] = [MOST_ULPS, 2 * MOST_ULPS].map(|count| format!("(_ bv{count} {})", dtype.bits()));
        let is_close = format!("(bvule (bvadd (bvsub (fp.to_ieee_bv {a}) (fp.to_ieee_bv {b})) {ulps}) {span})");
        Ok(format!("(or {same} (and (not (or {special} {signs_differ})) {is_close}))"))
    }

    fn float(&mut self, expression: String, dtype: DType) -> Result<Value> {
        match self.script.theory {
            Theory::Bits => {
                Ok(Value::Float(self.script.define(expression, &format!("(_ FloatingPoint {})", format(dtype))), dtype))
            }
            Theory::Integers => Err("floats".into()),
        }
    }

    fn constant(&mut self, dtype: DType, bits: u64) -> Result<Value> {
        match Number::from_bits(dtype, bits) {
            Number::Bool(value) => Ok(Value::Truth(value.to_string())),
            Number::Int(value) => Ok(Value::Int(self.script.int(value))),
            _ => self.float(format!("((_ to_fp {}) (_ bv{bits} {}))", format(dtype), dtype.bits()), dtype),
        }
    }

    fn unknown(&mut self, name: &str, dtype: DType) -> Result<Value> {
        if let Some(known) = self.names.get(name) {
            return Ok(known.clone());
        }
        let (value, symbol) = match self.fixed.iter().find(|fixed| fixed.0 == name) {
            Some((_, value)) => (Value::Int(self.script.int(*value)), format!("(+ 0 {value})")),
            None if dtype == DType::Bool => {
                (Value::Truth(self.script.declare(name, "Bool").0), self.script.declare(name, "Bool").0)
            }
            None if dtype.is_float() => {
                let bits = self.script.declare(name, &format!("(_ BitVec {})", dtype.bits())).0;
                (self.float(format!("((_ to_fp {}) {bits})", format(dtype)), dtype)?, bits)
            }
            None => {
                let (int, symbol) = self.script.unknown(name, dtype);
                (Value::Int(int), symbol)
            }
        };
        self.symbols.push((name.into(), symbol));
        self.names.insert(name.into(), value.clone());
        Ok(value)
    }

    fn term(&mut self, term: &Term) -> Result<Value> {
        let dtype = self.dtypes[term.class];
        let op = match &term.kind {
            Kind::Name(name) | Kind::Constant(name) => return self.unknown(name, dtype),
            Kind::Limit(_) => return self.term(&term.args[0]),
            Kind::Bind(name) | Kind::Let(name) => {
                let value = self.term(&term.args[0])?;
                if let Some(earlier) = self.names.insert(name.clone(), value.clone()) {
                    let (earlier, value) = (self.read(earlier), self.read(value.clone()));
                    self.preconditions.push(self.same(&earlier, &value)?);
                }
                self.lets.extend(term.args.get(1).map(|_| name.clone()));
                self.ops.extend(if let Kind::Op(op) = term.core().kind { Some((name.clone(), op)) } else { None });
                return term.args.get(1).map_or(Ok(value), |body| self.term(body));
            }
            Kind::If => return self.branch(term),
            Kind::Op(op) => *op,
            Kind::Again(name) => *self.ops.get(name).ok_or("a bound op")?,
            Kind::Own(number) => {
                let operands = term.args.iter().map(|arg| Ok((self.term(arg)?, self.dtypes[arg.class])));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                return self.own(self.own_ops[*number], operands, 0);
            }
            _ => return self.exact(term).and_then(|exact| self.typed(exact, dtype)),
        };
        let operands = term.args.iter().map(|arg| self.term(arg)).collect::<Result<Vec<_>>>()?;
        self.op(op, dtype, self.dtypes[term.args[0].class], &operands)
    }

    fn op(&mut self, op: Op, to: DType, from: DType, operands: &[Value]) -> Result<Value> {
        let (first, last) = (&operands[0], &operands[operands.len() - 1]);
        match (op, first, last) {
            (Op::Rounded, ..) => Ok(first.clone()),
            (Op::Select, ..) => self.select(&truth(first)?, &operands[1], last),
            (Op::Cast, ..) => self.cast(to, from, first),
            (Op::RawCast, Value::Float(text, _), _) if to.is_int() => {
                let fits = self.float_fits(text, from, to)?;
                self.preconditions.push(fits);
                self.cast(to, from, first)
            }
            (Op::RawCast, ..) => self.cast(to, from, first),
            (Op::Bitcast, ..) => self.bitcast(to, first),
            (_, Value::Float(..), _) => self.open_float_op(op, from, operands),
            (_, Value::Truth(a), Value::Truth(b)) => Ok(Value::Truth(self.script.define(on_truths(op, a, b)?, "Bool"))),
            _ => self.on_integers(op, Some(from), operands),
        }
    }

    fn select(&mut self, condition: &str, a: &Value, b: &Value) -> Result<Value> {
        match (a, b) {
            (Value::Truth(a), Value::Truth(b)) => {
                Ok(Value::Truth(self.script.define(format!("(ite {condition} {a} {b})"), "Bool")))
            }
            (Value::Float(a, dtype), Value::Float(b, _)) => self.float(format!("(ite {condition} {a} {b})"), *dtype),
            _ => {
                let (a, b) = (self.int(a)?, self.int(b)?);
                Ok(Value::Int(self.script.pick(condition, &a, &b)))
            }
        }
    }

    /// Whether the integer part of a float is a value of `to`.
    fn float_fits(&mut self, text: &str, from: DType, to: DType) -> Result<String> {
        let whole = format!("((_ to_fp 11 53) RNE {})", rounded("RTZ", text, from));
        let [lo, past] = [to.limits().0, to.limits().1 + 1]
            .map(|limit| format!("((_ to_fp 11 53) (_ bv{} 64))", (limit as f64).to_bits()));
        Ok(self.script.define(format!("(and (fp.leq {lo} {whole}) (fp.lt {whole} {past}))"), "Bool"))
    }

    fn cast(&mut self, to: DType, from: DType, value: &Value) -> Result<Value> {
        match value {
            Value::Float(..) if from == to => Ok(value.clone()),
            Value::Float(text, _) if to == DType::Bool => Ok(Value::Truth(format!("(not (fp.isZero {text}))"))),
            Value::Float(text, _) if to.is_float() => self.float(format!("((_ to_fp {}) RNE {text})", format(to)), to),
            Value::Float(text, _) => {
                let (fits, script) = (self.float_fits(text, from, to)?, &mut self.script);
                let whole = script.named(format!("((_ fp.to_sbv {}) RTZ {text})", to.bits() + 1), to.bits() + 1);
                let limit = script.choose(
                    &format!("(fp.isNegative {text})"),
                    &script.int(to.limits().0),
                    &script.int(to.limits().1),
                );
                let limit = script.choose(&format!("(fp.isNaN {text})"), &script.int(0), &limit);
                Ok(Value::Int(script.choose(&fits, &whole, &limit)))
            }
            Value::Unwrapped(int, _) if to.is_int() && to != DType::Index && to.bits() <= from.bits() => {
                Ok(Value::Unwrapped(int.clone(), to))
            }
            _ => match self.int(value)? {
                int if to == DType::Bool => Ok(Value::Truth(self.script.is(&int, Op::Ne, 0))),
                int if to.is_float() => self.float(
                    format!("((_ to_fp {}) RNE {})", format(to), self.script.at(&int, Script::width(&int) + 1)),
                    to,
                ),
                int if from != DType::Index && from.limits().0 >= to.limits().0 && from.limits().1 <= to.limits().1 => {
                    Ok(Value::Int(int))
                }
                int if to == DType::Index => Ok(Value::Int(self.script.wrap(&int, DType::I64))),
                int => Ok(Value::Unwrapped(int, to)),
            },
        }
    }

    fn bitcast(&mut self, to: DType, value: &Value) -> Result<Value> {
        let bits = match value {
            Value::Float(text, from) => self.float_bits(text, *from),
            _ => self.int(value)?,
        };
        if to.is_float() {
            self.float(format!("((_ to_fp {}) {})", format(to), self.script.at(&bits, to.bits())), to)
        } else {
            Ok(Value::Unwrapped(bits, to))
        }
    }

    /// A function of which the solver knows nothing.
    fn function(&mut self, op: Op, operands: &str, dtype: DType) -> Result<Value> {
        let sort = format!("(_ FloatingPoint {})", format(dtype));
        let unknown = self.script.declare(&format!("{}({operands})", op.name()), &sort).0;
        self.float(unknown, dtype)
    }

    fn on_floats(&mut self, op: Op, dtype: DType, operands: &[Value]) -> Result<Value> {
        let texts = operands.iter().map(|operand| {
            if let Value::Float(text, _) = operand {
                Ok(text.as_str())
            } else {
                Err("floats with integers".to_string())
            }
        });
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let (a, b, all) = (texts[0], texts[texts.len() - 1], texts.join(" "));
        let expression = match op {
            Op::Lt | Op::Le | Op::Eq => {
                return Ok(Value::Truth(format!("(fp.{} {all})", if op == Op::Le { "leq" } else { op.name() })));
            }
            Op::Ne => return Ok(Value::Truth(format!("(not (fp.eq {all}))"))),
            Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Sqrt | Op::Fma => format!("(fp.{} RNE {all})", op.name()),
            Op::Neg | Op::Abs => format!("(fp.{} {a})", op.name()),
            Op::Floor => rounded("RTN", a, dtype),
            Op::Ceil => rounded("RTP", a, dtype),
            Op::Round => rounded("RNE", a, dtype),
            Op::Trunc => rounded("RTZ", a, dtype),
            Op::Max => format!("(ite (or (fp.isNaN {a}) (fp.gt {all})) {a} {b})"),
            Op::Min => format!("(ite (or (fp.isNaN {a}) (fp.lt {all})) {a} {b})"),
            Op::RawMax => format!("(ite (fp.gt {all}) {a} {b})"),
            Op::RawMin => format!("(ite (fp.lt {all}) {a} {b})"),
            // All that is said of these is that equal operands give equal results, which proves no approximation.
            Op::Sin | Op::Cos if self.is_exact => return self.function(op, &all, dtype),
            Op::FarSin | Op::FarCos if self.is_exact => {
                let far = self.function(if op == Op::FarSin { Op::Sin } else { Op::Cos }, b, dtype)?;
                let size = self.on_floats(Op::Abs, dtype, &operands[1..])?;
                let limit = self.constant(dtype, crate::eval::from_f64(dtype, crate::eval::FAR_ANGLE))?;
                let is_far = self.on_floats(Op::Lt, dtype, &[limit, size])?;
                return self.select(&truth(&is_far)?, &far, &operands[0]);
            }
            _ => return Err(format!("`{}` on floats", op.label())),
        };
        self.float(expression, dtype)
    }

    /// An op on integers of `dtype`, or with none on those of the guards' language.
    fn on_integers(&mut self, op: Op, dtype: Option<DType>, operands: &[Value]) -> Result<Value> {
        let sized = dtype.filter(|dtype| *dtype != DType::Index);
        let (low, wrapped) = (sized.map(DType::bits), |int: Int| {
            sized.map_or(Value::Int(int.clone()), |dtype| Value::Unwrapped(int, dtype))
        });
        let is_ring = matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Neg | Op::Not);
        let mut operand = |value: &Value| match value {
            Value::Unwrapped(int, _) if is_ring => Ok(int.clone()),
            _ => self.int(value),
        };
        let ints = operands.iter().map(&mut operand).collect::<Result<Vec<_>>>()?;
        let (a, b, script) = (&ints[0], &ints[ints.len() - 1], &mut self.script);
        Ok(match op {
            Op::Add | Op::Sub | Op::Mul => wrapped(script.ring(op, a, b, low)),
            Op::Neg | Op::Not => wrapped(script.ring(Op::Sub, &script.int(-i128::from(op == Op::Not)), a, low)),
            Op::Lt | Op::Le | Op::Eq | Op::Ne => {
                script.products.gaps.extend(a.polynomial.minus(&b.polynomial));
                Value::Truth(script.compare(op, a, b))
            }
            Op::Max => Value::Int(script.pick(&script.compare(Op::Lt, a, b), b, a)),
            Op::Min => Value::Int(script.pick(&script.compare(Op::Lt, a, b), a, b)),
            Op::Abs => {
                let negated = script.ring(Op::Sub, &script.int(0), a, None);
                wrapped(script.choose(&script.is(a, Op::Lt, 0), &negated, a))
            }
            Op::And | Op::Or | Op::Xor => Value::Int(script.bitwise(op, a, b)?),
            Op::Within => {
                self.preconditions.push(format!(
                    "(and {} {})",
                    script.compare(Op::Le, &ints[1], a),
                    script.compare(Op::Le, a, b)
                ));
                Value::Int(a.clone())
            }
            Op::Div | Op::Rem | Op::FloorDiv | Op::FloorMod | Op::RawDiv | Op::RawRem => {
                let (by_zero, (quotient, rest)) =
                    (script.is(b, Op::Eq, 0), script.divide(a, b, matches!(op, Op::FloorDiv | Op::FloorMod)));
                let overflows = dtype.map_or("false".into(), |dtype| {
                    format!("(and {} {})", script.is(a, Op::Eq, dtype.limits().0), script.is(b, Op::Eq, -1))
                });
                self.preconditions
                    .extend(matches!(op, Op::RawDiv | Op::RawRem).then(|| format!("(not (or {by_zero} {overflows}))")));
                let is_quotient = matches!(op, Op::Div | Op::FloorDiv | Op::RawDiv);
                // In the theory of integers the two are named so that a divisor of 0 is right already.
                let value = match (script.theory, is_quotient) {
                    (Theory::Integers, _) => {
                        if is_quotient {
                            quotient
                        } else {
                            rest
                        }
                    }
                    (_, true) => script.choose(&by_zero, &script.int(0), &quotient),
                    (_, false) => script.choose(&by_zero, a, &rest),
                };
                if is_quotient && sized.is_some_and(DType::is_signed) { wrapped(value) } else { Value::Int(value) }
            }
            Op::Shl | Op::Shr | Op::RawShl | Op::RawShr => {
                let most = dtype.map_or(126, |dtype| dtype.bits() - 1);
                self.preconditions
                    .extend(matches!(op, Op::RawShl | Op::RawShr).then(|| script.between(b, 0, most.into())));
                let count = match (dtype, b.known) {
                    (None, _) => b.clone(),
                    (_, Some(count)) => script.int(count & i128::from(most)),
                    _ => script.bitwise(Op::And, b, &script.int(most.into()))?,
                };
                let is_left = matches!(op, Op::Shl | Op::RawShl);
                let value = script.shift(is_left, a, &count, most, low);
                if is_left { wrapped(value) } else { Value::Int(value) }
            }
            _ => wrapped(script.on_bits(op, a, b, sized.ok_or_else(|| format!("`{}` on integers", op.label()))?)?),
        })
    }
}

fn on_truths(op: Op, a: &str, b: &str) -> Result<String> {
    Ok(match op {
        Op::Not => format!("(not {a})"),
        Op::And | Op::Min => format!("(and {a} {b})"),
        Op::Or | Op::Max => format!("(or {a} {b})"),
        Op::Xor | Op::Ne => format!("(xor {a} {b})"),
        Op::Eq => format!("(= {a} {b})"),
        Op::Lt => format!("(and (not {a}) {b})"),
        Op::Le => format!("(=> {a} {b})"),
        _ => return Err(format!("`{}` on truths", op.label())),
    })
}

#[cfg(test)]
mod tests;
