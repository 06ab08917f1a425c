//! Writes polynomials in SMT-LIB.

use super::{Atom, Function, Poly, Rational};
use num_traits::Signed;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Script {
    pub text: String,
    /// The symbols of the unknown sizes and integers, in order.
    pub unknowns: Vec<(Rc<Atom>, String)>,
    atoms: BTreeMap<Rc<Atom>, String>,
    /// The symbol of each function, by its name and its signature.
    functions: BTreeMap<String, String>,
}

fn sort(is_real: bool) -> &'static str {
    if is_real { "Real" } else { "Int" }
}

fn number(value: &Rational, is_real: bool) -> String {
    let size = match is_real {
        true => format!("(/ {}.0 {}.0)", value.numer().abs(), value.denom()),
        false => value.numer().abs().to_string(),
    };
    if value.is_negative() { format!("(- {size})") } else { size }
}

fn call(function: &str, args: &[String]) -> String {
    if args.is_empty() { function.into() } else { format!("({function} {})", args.join(" ")) }
}

/// A sum or a product, or `empty` if it has no operands.
fn fold(op: &str, operands: &[String], empty: i128, is_real: bool) -> String {
    match operands {
        [] => number(&Rational::from_integer(empty.into()), is_real),
        [only] => only.clone(),
        _ => call(op, operands),
    }
}

impl Script {
    pub fn assume(&mut self, truth: &Poly) {
        let text = self.is_zero(&truth.not());
        self.assert(&text);
    }

    pub fn assume_zero(&mut self, value: &Poly) {
        let text = self.is_zero(value);
        self.assert(&text);
    }

    pub fn deny_zero(&mut self, value: &Poly) {
        let text = self.is_zero(value);
        self.assert(&format!("(not {text})"));
    }

    fn assert(&mut self, condition: &str) {
        self.text += &format!("(assert {condition})\n");
    }

    fn is_zero(&mut self, value: &Poly) -> String {
        self.compare("=", value)
    }

    fn compare(&mut self, op: &str, value: &Poly) -> String {
        let is_real = !value.is_integer();
        format!("({op} {} {})", self.term(value, is_real), fold("+", &[], 0, is_real))
    }

    fn term(&mut self, value: &Poly, is_real: bool) -> String {
        let mut terms = Vec::new();
        let zero = fold("+", &[], 0, is_real);
        for (monomial, coefficient) in value.terms() {
            let mut conditions = Vec::new();
            let mut factors = vec![number(coefficient, is_real)];
            for (atom, power) in monomial {
                let mut symbol = self.atom(atom);
                if atom.is_truth() {
                    conditions.push(symbol);
                    continue;
                }
                if is_real && !atom.is_real() {
                    symbol = format!("(to_real {symbol})");
                }
                if *power < 0 {
                    symbol = format!("(/ 1.0 {symbol})");
                }
                factors.extend(vec![symbol; power.unsigned_abs() as usize]);
            }
            let product = fold("*", &factors, 1, is_real);
            terms.push(match conditions.is_empty() {
                true => product,
                false => format!("(ite (and true {}) {product} {zero})", conditions.join(" ")),
            });
        }
        fold("+", &terms, 0, is_real)
    }

    fn atom(&mut self, atom: &Rc<Atom>) -> String {
        if let Some(symbol) = self.atoms.get(atom) {
            return symbol.clone();
        }
        let definition = match &**atom {
            Atom::Positive(value) => Some(self.compare(">", value)),
            Atom::Zero(value) => Some(self.is_zero(value)),
            Atom::Quotient(a, b) => Some(format!("(div {} {})", self.term(a, false), self.term(b, false))),
            Atom::Apply(function, args) => Some(self.apply(function, args)),
            Atom::Sum { level, ends, body } => {
                let mut holes = ends.clone();
                let name = format!("sum {} of {}", ends.len(), skeleton(body, &[*level], &mut holes));
                Some(self.apply(&Function { is_real: atom.is_real(), ..Function::named(name) }, &holes))
            }
            _ => None,
        };
        let symbol = format!("a{}", self.atoms.len());
        let sort = if atom.is_truth() { "Bool" } else { sort(atom.is_real()) };
        self.text += &match definition {
            Some(definition) => format!("(define-fun {symbol} () {sort} {definition})\n"),
            None => format!("(declare-const {symbol} {sort})\n"),
        };
        self.atoms.insert(atom.clone(), symbol.clone());
        self.state_facts(atom, &symbol);
        symbol
    }

    fn apply(&mut self, function: &Function, args: &[Poly]) -> String {
        // A function of reals may be given a whole number.
        let takes_reals = args.iter().any(|arg| !arg.is_integer());
        let mut texts: Vec<String> = args.iter().map(|arg| self.term(arg, takes_reals)).collect();
        if let ([a, b, ..], true) = (&mut texts[..], function.commutes) {
            let ordered = ["<", ">"].map(|op| format!("(ite ({op} {a} {b}) {a} {b})"));
            [*a, *b] = ordered;
        }
        let signature = format!("({}) {}", vec![sort(takes_reals); args.len()].join(" "), sort(function.is_real));
        let fresh = format!("f{}", self.functions.len());
        let symbol = self.functions.entry(format!("{} {signature}", function.name)).or_insert_with(|| {
            self.text += &format!("(declare-fun {fresh} {signature})\n");
            fresh
        });
        call(symbol, &texts)
    }

    fn state_facts(&mut self, atom: &Rc<Atom>, symbol: &str) {
        let value = Poly::from(atom.clone());
        let condition = match &**atom {
            Atom::Size(_) | Atom::Integer(_) => {
                self.unknowns.push((atom.clone(), symbol.into()));
                if let Atom::Size(_) = **atom { self.compare(">=", &value) } else { return }
            }
            Atom::Counter(_, end) => format!("(and (<= 0 {symbol}) (< {symbol} {}))", self.term(end, false)),
            Atom::Sum { ends, body, .. } => {
                let ends: Vec<String> = ends.iter().map(|end| self.term(end, false)).collect();
                let each = |op: &str| ends.iter().map(|end| format!(" ({op} {end} 0)")).collect::<String>();
                let is_positive = body.atoms().all(|factor| factor.is_call_of(Function::EXP));
                let empty = format!("(=> (or false{}) {})", each("="), self.is_zero(&value));
                format!("(and {empty} (=> (and {is_positive}{}) {}))", each(">"), self.compare(">", &value))
            }
            Atom::Apply(function, args) => match (&*function.name, &function.bounds[..]) {
                (Function::EXP, _) => self.compare(">", &value),
                (Function::INVERSE, _) => {
                    format!("(or {} {})", self.is_zero(&args[0]), self.is_zero(&(&value * &args[0]).not()))
                }
                (Function::SQRT, _) => {
                    let squares = self.is_zero(&(value.power(2) - &args[0]));
                    format!("(=> {} (and {squares} {}))", self.compare(">=", &args[0]), self.compare(">=", &value))
                }
                (name, [least, greatest]) if name.starts_with(Function::WRAP) => {
                    let unwrapped = &args[0];
                    let limit = unwrapped.magnitude().map_or("true".into(), |bound| {
                        format!(
                            "(and {} {})",
                            self.compare(">=", &(&bound - unwrapped)),
                            self.compare(">=", &(&bound + unwrapped))
                        )
                    });
                    let [fits, is_in_range] = [unwrapped, &value].map(|own| {
                        format!(
                            "(and {} {})",
                            self.compare(">=", &(own - least)),
                            self.compare(">=", &(greatest - own))
                        )
                    });
                    format!("(and {limit} {is_in_range} (=> {fits} {}))", self.is_zero(&(&value - unwrapped)))
                }
                (_, [least, greatest]) => {
                    let sides = [greatest - least, &value - least, greatest - &value];
                    let [is_possible, above, below] = sides.map(|side| self.compare(">=", &side));
                    format!("(=> {is_possible} (and {above} {below}))")
                }
                _ => return,
            },
            _ => return,
        };
        self.assert(&condition);
    }
}

/// The text of a sum's body, with a hole for each part that depends on no variable of the sums at these `levels`.
fn skeleton(body: &Poly, levels: &[usize], holes: &mut Vec<Poly>) -> String {
    let varies = |atom: &Atom| atom.any(&|part| matches!(part, Atom::Bound(level, _) if levels.contains(level)));
    let (varying, rest) = body.partition(|monomial| monomial.iter().any(|factor| varies(&factor.0)));
    holes.push(rest);
    let mut text = "(_".to_string();
    for (monomial, coefficient) in varying.terms() {
        let (inside, outside) = monomial.iter().cloned().partition::<Vec<_>, _>(|factor| varies(&factor.0));
        holes.push(Poly::term(outside, coefficient.clone()));
        text += " + _";
        for (atom, power) in inside {
            let mut levels = levels.to_vec();
            let head = match &*atom {
                Atom::Apply(function, _) => format!("`{}`", function.name),
                Atom::Bound(level, place) => format!("k{level}.{place}"),
                Atom::Sum { level, .. } => {
                    levels.push(*level);
                    format!("sum{level}")
                }
                other => format!("{:?}", std::mem::discriminant(other)),
            };
            let parts: String = atom.parts().map(|part| skeleton(part, &levels, holes)).collect();
            text += &format!(" {head}[{parts}]^{power}");
        }
    }
    text + ")"
}
