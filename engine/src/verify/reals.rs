//! Proves a `fast` rule over the real numbers: wherever its pattern is defined, its result is too, and is equal.

use super::evidence::{Counterexample, Evidence};
use super::instance::Instance;
use super::solver::{Answer, Solver};
use crate::{DType, Op, eval};
use std::collections::HashMap;
use upat_ops::rule::{Func, Kind, Term};

/// A model gives each real as a whole number of these parts of 1.
const PARTS: u32 = 1 << 20;
/// The laws of powers are stated for each three of a rule's, so their number is bounded.
const MOST_POWERS: usize = 8;

#[derive(Clone)]
struct Real {
    text: String,
    /// The condition under which it has a value.
    defined: String,
    /// Whether it may be an integer of the guards' language, whose division rounds.
    is_whole: bool,
}

/// An `exp` or an `exp2`, which is one more unknown to the solver.
struct Power {
    op: Op,
    exponent: String,
    name: String,
}

struct Encoder<'a> {
    dtypes: &'a [DType],
    script: String,
    names: HashMap<String, Real>,
    /// The name of each unknown, and the expression that a model is to give for it.
    symbols: Vec<(String, String)>,
    powers: Vec<Power>,
    count: usize,
}

pub fn prove(instance: &mut Instance, evidence: &mut Evidence, solver: &mut Solver) -> Result<bool, Counterexample> {
    let mut encoder = Encoder {
        dtypes: &instance.dtypes,
        script: String::new(),
        names: HashMap::new(),
        symbols: Vec::new(),
        powers: Vec::new(),
        count: 0,
    };
    let Some(goal) = encoder.goal(instance) else { return Ok(false) };
    let Encoder { script, symbols, .. } = encoder;
    // A guard may hold only for NaN, which leaves nothing to prove.
    if !matches!(solver.ask(&script, &[]), Answer::Model(_)) {
        return Ok(false);
    }
    match solver.ask(&format!("{script}(assert (not {goal}))\n"), &symbols) {
        Answer::Model(mut model) => {
            for unknown in instance.unknowns.iter().filter(|unknown| unknown.dtype.is_float()) {
                let bits = |parts: i128| eval::from_f64(unknown.dtype, parts as f64 / f64::from(PARTS)).into();
                model.entry(unknown.name.clone()).and_modify(|value| *value = bits(*value));
            }
            evidence.add_model(instance, &model).map(|()| false)
        }
        answer => Ok(answer == Answer::Never),
    }
}

fn total(text: String) -> Real {
    Real { text, defined: "true".into(), is_whole: false }
}

/// A literal is the decimal that its author wrote.
fn decimal(value: f64) -> Option<Real> {
    let digits = format!("{}{}", value.abs(), if value.fract() == 0.0 { ".0" } else { "" });
    value.is_finite().then(|| total(if value < 0.0 { format!("(- {digits})") } else { digits }))
}

impl Encoder<'_> {
    /// None if the rule has what the reals do not.
    fn goal(&mut self, instance: &Instance) -> Option<String> {
        let case = &instance.case;
        let pattern = self.term(&case.pattern)?;
        let guard = case.guard.as_ref().map_or(Some(total("true".into())), |guard| self.term(guard))?;
        let result = self.term(&case.result)?;
        self.state_laws_of_powers()?;
        self.script += &format!("(assert (and {} {}))\n", pattern.defined, guard.text);
        Some(format!("(and {} (= {} {}))", result.defined, pattern.text, result.text))
    }

    /// A power is positive, grows with its exponent, is 1 at 0, and turns a sum of exponents into a product.
    fn state_laws_of_powers(&mut self) -> Option<()> {
        if self.powers.len() > MOST_POWERS {
            return None;
        }
        let mut laws = Vec::new();
        for Power { op, exponent: a, name: p } in &self.powers {
            laws.push(format!("(> {p} 0.0)"));
            laws.push(format!("(= (= {a} 0.0) (= {p} 1.0))"));
            let of_same_base = || self.powers.iter().filter(|other| other.op == *op);
            for Power { exponent: b, name: q, .. } in of_same_base() {
                laws.push(format!("(= (< {a} {b}) (< {p} {q}))"));
                laws.push(format!("(=> (= (+ {a} {b}) 0.0) (= (* {p} {q}) 1.0))"));
                for Power { exponent: c, name: r, .. } in of_same_base() {
                    laws.push(format!("(=> (= (+ {a} {b}) {c}) (= (* {p} {q}) {r}))"));
                }
            }
        }
        self.script.extend(laws.iter().map(|law| format!("(assert {law})\n")));
        Some(())
    }

    fn declare(&mut self, sort: &str) -> String {
        self.count += 1;
        self.script += &format!("(declare-const r{} {sort})\n", self.count);
        format!("r{}", self.count)
    }

    fn unknown(&mut self, name: &str, dtype: DType) -> Option<Real> {
        if !self.names.contains_key(name) {
            let symbol = self.declare(if dtype.is_float() { "Real" } else { "Bool" });
            let shown = if dtype.is_float() { format!("(to_int (* {symbol} {PARTS}.0))") } else { symbol.clone() };
            self.symbols.push((name.into(), shown));
            self.names.insert(name.into(), total(symbol));
        }
        self.names.get(name).cloned().filter(|_| !dtype.is_int())
    }

    fn term(&mut self, term: &Term) -> Option<Real> {
        match &term.kind {
            Kind::Name(name) | Kind::Constant(name) => self.unknown(name, self.dtypes[term.class]),
            Kind::Int(value) => decimal(*value as f64).map(|real| Real { is_whole: true, ..real }),
            Kind::Float(value) => decimal(*value),
            Kind::Bool(value) => Some(total(value.to_string())),
            // Integers wrap, and reals do not.
            _ if self.dtypes[term.class].is_int() => None,
            Kind::Limit(_) | Kind::Exact => self.term(&term.args[0]),
            Kind::Bind(name) | Kind::Let(name) => {
                let value = self.term(&term.args[0])?;
                self.names.insert(name.clone(), value.clone());
                term.args.get(1).map_or(Some(value), |body| self.term(body))
            }
            Kind::Op(Op::Cast)
                if !self.dtypes[term.class].is_float() || !self.dtypes[term.args[0].class].is_float() =>
            {
                None
            }
            Kind::Op(op) => self.op(*op, &term.args),
            Kind::Call(Func::Both) => self.op(Op::And, &term.args),
            Kind::Call(Func::OneOf) => self.op(Op::Or, &term.args),
            _ => None,
        }
    }

    fn op(&mut self, op: Op, args: &[Term]) -> Option<Real> {
        let operands = args.iter().map(|arg| self.term(arg)).collect::<Option<Vec<_>>>()?;
        let texts: Vec<&str> = operands.iter().map(|operand| &*operand.text).collect();
        let mut defined: Vec<String> = operands.iter().map(|operand| operand.defined.clone()).collect();
        let mut is_whole = operands.iter().all(|operand| operand.is_whole);
        let all = texts.join(" ");
        let text = match (op, &texts[..]) {
            (Op::Add | Op::Sub | Op::Mul | Op::Neg | Op::Lt | Op::Le, _) => format!("({} {all})", op.label()),
            (Op::Eq, _) => format!("(= {all})"),
            (Op::Ne, _) => format!("(distinct {all})"),
            (Op::Not, _) if !is_whole => format!("(not {all})"),
            (Op::And, _) if !is_whole => format!("(and {all})"),
            (Op::Or, _) if !is_whole => format!("(or {all})"),
            (Op::Cast | Op::Rounded, _) => all,
            (Op::Abs, [a]) => format!("(ite (< {a} 0.0) (- {a}) {a})"),
            (Op::Max | Op::RawMax, _) => format!("(ite (> {all}) {all})"),
            (Op::Min | Op::RawMin, _) => format!("(ite (< {all}) {all})"),
            (Op::Fma, [a, b, c]) => format!("(+ (* {a} {b}) {c})"),
            (Op::Select, [condition, ..]) => {
                defined = vec![defined[0].clone(), format!("(ite {condition} {} {})", defined[1], defined[2])];
                is_whole = operands[1].is_whole || operands[2].is_whole;
                format!("(ite {all})")
            }
            (Op::Div, [_, b]) if !is_whole => {
                defined.push(format!("(distinct {b} 0.0)"));
                format!("(/ {all})")
            }
            (Op::Exp | Op::Exp2, _) => {
                let name = self.declare("Real");
                self.powers.push(Power { op, exponent: all, name: name.clone() });
                name
            }
            (Op::Sqrt | Op::Rsqrt, [a]) => {
                let root = self.declare("Real");
                self.script += &format!("(assert (=> (>= {a} 0.0) (and (>= {root} 0.0) (= (* {root} {root}) {a}))))\n");
                defined.push(format!("({} {a} 0.0)", if op == Op::Sqrt { ">=" } else { ">" }));
                if op == Op::Sqrt { root } else { format!("(/ 1.0 {root})") }
            }
            _ => return None,
        };
        Some(Real { text, defined: format!("(and true {})", defined.join(" ")), is_whole })
    }
}
