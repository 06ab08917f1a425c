//! Exact integers in SMT-LIB, in either of two theories.
//!
//! Bit-vectors here grow as wide as their values need, so both theories state the same arithmetic. Integers suit
//! division, and bit-vectors suit bitwise ops and floats.

use super::products::{Polynomial, Products};
use crate::{DType, Op};
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theory {
    Integers,
    Bits,
}

/// What the theory cannot state.
pub type Unsupported = String;

#[derive(Clone)]
pub struct Int {
    pub text: String,
    /// Of a bit-vector, which is read as signed.
    width: u32,
    pub known: Option<i128>,
    /// In the theory of integers.
    pub polynomial: Polynomial,
}

impl Int {
    fn symbol(text: String, width: u32) -> Int {
        Int { polynomial: Polynomial::term(vec![text.clone()], 1), text, width, known: None }
    }
}

pub struct Script {
    pub theory: Theory,
    pub text: String,
    pub products: Products,
    /// The symbol for each expression that has one, and for each quotient, remainder and wrapped value.
    symbols: HashMap<String, String>,
}

impl Script {
    pub fn new(theory: Theory) -> Script {
        Script { theory, text: String::new(), products: Products::default(), symbols: HashMap::new() }
    }

    pub fn assert(&mut self, condition: &str) {
        self.text += &format!("(assert {condition})\n");
    }

    /// The symbol that stands for `key`, and whether this declared it.
    pub fn declare(&mut self, key: &str, sort: &str) -> (String, bool) {
        let (count, mut is_new) = (self.symbols.len(), false);
        let symbol = self.symbols.entry(key.into()).or_insert_with(|| {
            (is_new, self.text) = (true, format!("{}(declare-const s{count} {sort})\n", self.text));
            format!("s{count}")
        });
        (symbol.clone(), is_new)
    }

    /// A name for an expression, so that sharing keeps the script small.
    pub fn define(&mut self, expression: String, sort: &str) -> String {
        let count = self.symbols.len();
        let define = |expression: &String| {
            self.text += &format!("(define-fun s{count} () {sort} {expression})\n");
            format!("s{count}")
        };
        self.symbols.entry(expression).or_insert_with_key(define).clone()
    }

    fn sort(&self, width: u32) -> String {
        if self.theory == Theory::Bits { format!("(_ BitVec {width})") } else { "Int".into() }
    }

    pub fn named(&mut self, expression: String, width: u32) -> Int {
        Int::symbol(self.define(expression, &self.sort(width)), width)
    }

    /// `a + b * c`, in the theory of integers.
    fn sum(&mut self, a: &Int, b: &Int, c: &Int) -> Int {
        match a.polynomial.plus(&b.polynomial, &c.polynomial).and_then(|sum| self.products.reduce(&sum)) {
            Some(polynomial) => self.polynomial(polynomial),
            None => self.named(format!("(+ {} (* {} {}))", a.text, b.text, c.text), 0),
        }
    }

    pub fn polynomial(&mut self, polynomial: Polynomial) -> Int {
        let text = self.linear(&polynomial);
        Int { polynomial, ..self.named(text, 0) }
    }

    pub fn int(&self, value: i128) -> Int {
        let width = 129 - if value < 0 { !value } else { value }.leading_zeros();
        let text = match self.theory {
            Theory::Bits => format!("(_ bv{} {width})", value as u128 & u128::MAX >> (128 - width)),
            Theory::Integers if value < 0 => format!("(- {})", value.unsigned_abs()),
            Theory::Integers => value.to_string(),
        };
        Int { text, width, known: Some(value), polynomial: Polynomial::term(Vec::new(), value) }
    }

    /// Any value of `dtype`. An `index` is any integer at all, or in bit-vectors any that a buffer can hold.
    pub fn unknown(&mut self, key: &str, dtype: DType) -> (Int, String) {
        let (symbol, is_new) = self.declare(key, &self.sort(dtype.bits()));
        let value = Int::symbol(symbol.clone(), dtype.bits());
        if self.theory == Theory::Bits {
            return (self.wrap(&value, dtype), symbol);
        }
        if is_new && dtype != DType::Index {
            self.assert(&self.fits(&value, dtype));
        }
        (value, symbol)
    }

    /// The text of a bit-vector at another width: its low bits, or extended by its sign.
    pub fn at(&self, value: &Int, width: u32) -> String {
        match width.checked_sub(value.width) {
            _ if self.theory == Theory::Integers || width == value.width => value.text.clone(),
            Some(more) => format!("((_ sign_extend {more}) {})", value.text),
            None => format!("((_ extract {} 0) {})", width - 1, value.text),
        }
    }

    pub fn width(value: &Int) -> u32 {
        value.width
    }

    fn binary(&mut self, name: &str, a: &Int, b: &Int, width: u32) -> Int {
        self.named(format!("({name} {} {})", self.at(a, width), self.at(b, width)), width)
    }

    /// `+`, `-` or `*`. Given `low`, only that many low bits of the result need be right.
    pub fn ring(&mut self, op: Op, a: &Int, b: &Int, low: Option<u32>) -> Int {
        match op {
            Op::Mul if self.theory == Theory::Integers => self.sum(&self.int(0), a, b),
            _ if self.theory == Theory::Integers => self.sum(a, b, &self.int(if op == Op::Add { 1 } else { -1 })),
            Op::Add => self.binary("bvadd", a, b, low.unwrap_or(a.width.max(b.width) + 1)),
            Op::Sub => self.binary("bvsub", a, b, low.unwrap_or(a.width.max(b.width) + 1)),
            _ => self.binary("bvmul", a, b, low.unwrap_or(a.width + b.width)),
        }
    }

    pub fn compare(&self, op: Op, a: &Int, b: &Int) -> String {
        let names = [(Op::Lt, ["<", "bvslt"]), (Op::Le, ["<=", "bvsle"]), (Op::Eq, ["=", "="])];
        let (name, width) = (
            names.iter().find(|row| row.0 == op).map_or("distinct", |row| row.1[self.theory as usize]),
            a.width.max(b.width),
        );
        format!("({name} {} {})", self.at(a, width), self.at(b, width))
    }

    pub fn is(&self, a: &Int, op: Op, b: i128) -> String {
        self.compare(op, a, &self.int(b))
    }

    pub fn between(&self, value: &Int, lo: i128, hi: i128) -> String {
        format!("(and (not {}) {})", self.is(value, Op::Lt, lo), self.is(value, Op::Le, hi))
    }

    pub fn fits(&self, value: &Int, dtype: DType) -> String {
        self.between(value, dtype.limits().0, dtype.limits().1)
    }

    pub fn choose(&mut self, condition: &str, a: &Int, b: &Int) -> Int {
        let width = a.width.max(b.width);
        self.named(format!("(ite {condition} {} {})", self.at(a, width), self.at(b, width)), width)
    }

    /// The number of the first condition that holds. It is one expression, since z3 takes long to read a chain of
    /// definitions, and does not count that as work.
    pub fn first_of(&mut self, cases: Vec<(String, i128)>, otherwise: i128) -> Int {
        let width =
            cases.iter().map(|case| case.1).chain([otherwise]).map(|value| self.int(value).width).max().unwrap_or(1);
        let text = |value: i128| self.at(&self.int(value), width);
        let opened: String =
            cases.iter().map(|(condition, value)| format!("(ite {condition} {} ", text(*value))).collect();
        self.named(opened + &text(otherwise) + &")".repeat(cases.len()), width)
    }

    /// [`Script::choose`], for a value that a product may hold.
    pub fn pick(&mut self, condition: &str, a: &Int, b: &Int) -> Int {
        let chosen = self.choose(condition, a, b);
        self.products
            .gaps
            .extend([(&chosen, a), (&chosen, b), (a, b)].iter().filter_map(|(x, y)| x.polynomial.minus(&y.polynomial)));
        chosen
    }

    /// The value of `dtype` with the low bits of `value`.
    pub fn wrap(&mut self, value: &Int, dtype: DType) -> Int {
        let bits = dtype.bits();
        match self.theory {
            Theory::Bits if dtype.is_signed() => self.named(self.at(value, bits), bits),
            Theory::Bits => self.named(format!("((_ zero_extend 1) {})", self.at(value, bits)), bits + 1),
            Theory::Integers => {
                let (turns, is_new) = self.declare(&format!("wrap {} {dtype}", value.text), "Int");
                let wrapped = self.sum(value, &Int::symbol(turns, 0), &self.int(-1 << bits));
                if is_new {
                    self.assert(&self.fits(&wrapped, dtype));
                }
                wrapped
            }
        }
    }

    /// The quotient and the remainder, for a divisor that is not 0.
    pub fn divide(&mut self, a: &Int, b: &Int, floors: bool) -> (Int, Int) {
        if let (Theory::Bits, Some(divisor @ 1..), true) = (self.theory, b.known, floors)
            && divisor.count_ones() == 1
        {
            let width = a.width.max(b.width).max(8);
            let quotient = self.binary("bvashr", a, &self.int(divisor.ilog2().into()), width);
            return (quotient, self.binary("bvand", a, &self.int(divisor - 1), b.width));
        }
        let (quotient, rest) = match self.theory {
            Theory::Bits => ["bvsdiv", "bvsrem"].map(|name| self.binary(name, a, b, a.width.max(b.width) + 1)).into(),
            // The solver does far better with a quotient that has a name than with its own `div`.
            Theory::Integers => {
                let (q, is_new) = self.declare(&format!("quotient {} {} {floors}", a.text, b.text), "Int");
                let (quotient, negated) = (Int::symbol(q.clone(), 0), self.ring(Op::Sub, &self.int(0), b, None));
                let rest = self.sum(a, &quotient, &negated);
                self.products.divisions.push([&quotient, &rest, b].map(|int| int.polynomial.clone()));
                let (a, b, r) = (&a.text, &b.text, &rest.text);
                let bounds = match floors {
                    true => format!("(ite (> {b} 0) (and (<= 0 {r}) (< {r} {b})) (and (< {b} {r}) (<= {r} 0)))"),
                    false => format!("(and (< (- (abs {b})) {r} (abs {b})) (ite (< {a} 0) (<= {r} 0) (>= {r} 0)))"),
                };
                if is_new {
                    self.assert(&format!("(ite (= {b} 0) (and (= {q} 0) (= {r} {a})) {bounds})"));
                }
                return (quotient, rest);
            }
        };
        if !floors {
            return (quotient, rest);
        }
        let rounded_up = format!(
            "(and {} (xor {} {}))",
            self.is(&rest, Op::Ne, 0),
            self.is(&rest, Op::Lt, 0),
            self.is(b, Op::Lt, 0)
        );
        let (less, more) = (self.ring(Op::Sub, &quotient, &self.int(1), None), self.ring(Op::Add, &rest, b, None));
        (self.choose(&rounded_up, &less, &quotient), self.choose(&rounded_up, &more, &rest))
    }

    pub fn bitwise(&mut self, op: Op, a: &Int, b: &Int) -> Result<Int, Unsupported> {
        let low_ones =
            |mask: &Int| mask.known.filter(|mask| *mask >= 0 && (mask + 1).count_ones() == 1 && op == Op::And);
        match (self.theory, low_ones(b)) {
            (Theory::Bits, _) => {
                let name = if op == Op::And {
                    "bvand"
                } else if op == Op::Or {
                    "bvor"
                } else {
                    "bvxor"
                };
                Ok(self.binary(name, a, b, a.width.max(b.width)))
            }
            (_, Some(mask)) => Ok(self.divide(a, &self.int(mask + 1), true).1),
            _ => Err(format!("`{}` on integers", op.label())),
        }
    }

    /// A shift by a count in `0..=most`.
    pub fn shift(&mut self, is_left: bool, a: &Int, count: &Int, most: u32, low: Option<u32>) -> Int {
        if self.theory == Theory::Bits {
            let width = if is_left { low.unwrap_or(a.width + most) } else { a.width.max(8) };
            return self.binary(if is_left { "bvshl" } else { "bvashr" }, a, count, width);
        }
        let power = match count.known.filter(|count| (0..=most.into()).contains(count)) {
            Some(count) => self.int(1 << count),
            None => {
                let powers = (1..=most).map(|power| (self.is(count, Op::Eq, power.into()), 1 << power)).collect();
                self.first_of(powers, 1)
            }
        };
        if is_left { self.ring(Op::Mul, a, &power, None) } else { self.divide(a, &power, true).0 }
    }
}
