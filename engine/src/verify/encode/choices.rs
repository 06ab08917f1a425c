//! What the meaning leaves open: which zero `max` and `min` give, the bits of a NaN, and whether a product is fused.
//!
//! The solver makes these choices for a rule's result, against the rule. The pattern is written out once for each way
//! of making them, and the result must equal one of those.

use super::super::arithmetic::Int;
use super::{Encoder, Result, Value, all, format};
use crate::{DType, Math, Op};
use std::collections::HashMap;
use upat_ops::rule::{Kind, Term};

/// A pattern's later choices are taken as the interpreter takes them.
const MOST_CHOICES: usize = 4;

#[derive(Default)]
pub struct Choices {
    /// A bit for each choice; with none the solver chooses.
    pub mask: Option<u32>,
    may_fuse: bool,
    /// What each choice so far was about.
    made: Vec<String>,
    /// The factors of each product.
    products: HashMap<String, [Value; 2]>,
}

impl Encoder<'_> {
    /// For each way of making the choices of a pattern, the claim that `result` is what it then gives.
    pub(super) fn other_meanings(&mut self, pattern: &Term, result: &Value, math: Math) -> Result<Vec<String>> {
        let names = self.names.clone();
        let preconditions = std::mem::take(&mut self.preconditions);
        let mut claims = Vec::new();
        let mut count = 0;
        while claims.len() < 1 << count.min(MOST_CHOICES) {
            self.choices =
                Choices { mask: Some(claims.len() as u32), may_fuse: math > Math::Strict, ..Choices::default() };
            pattern.walk(&mut |term| {
                if let Kind::Bind(name) = &term.kind {
                    self.names.remove(name);
                }
            });
            let value = self.term(pattern)?;
            let value = self.read(value);
            let is_defined = all(&std::mem::take(&mut self.preconditions));
            claims.push(format!("(and {is_defined} {})", self.near(&value, result, math)?));
            count = count.max(self.choices.made.len());
        }
        self.names = names;
        self.preconditions = preconditions;
        Ok(claims)
    }

    /// A truth that is the same each time that it is asked of one subject.
    fn choice(&mut self, subject: String) -> String {
        let Choices { mask: Some(mask), made, .. } = &mut self.choices else {
            return self.script.declare(&format!("choice {subject}"), "Bool").0;
        };
        let place = made.iter().position(|known| *known == subject).unwrap_or_else(|| {
            made.push(subject);
            made.len() - 1
        });
        (place < MOST_CHOICES && *mask >> place & 1 == 1).to_string()
    }

    fn fuses(&mut self, subject: String) -> bool {
        self.choices.may_fuse && self.choice(subject) == "true"
    }

    pub(super) fn open_float_op(&mut self, op: Op, dtype: DType, operands: &[Value]) -> Result<Value> {
        let usual = self.on_floats(op, dtype, operands)?;
        let (Value::Float(text, _), [Value::Float(a, _), Value::Float(b, _), ..]) = (&usual, operands) else {
            return Ok(usual);
        };
        match op {
            Op::Max | Op::Min => {
                let takes_first = self.choice(text.clone());
                return self.select(
                    &format!("(and {takes_first} (fp.isZero {a}) (fp.isZero {b}))"),
                    &operands[0],
                    &usual,
                );
            }
            Op::Mul => _ = self.choices.products.insert(text.clone(), [operands[0].clone(), operands[1].clone()]),
            Op::Fma if self.fuses(text.clone()) => {
                let product = self.on_floats(Op::Mul, dtype, &operands[..2])?;
                return self.on_floats(Op::Add, dtype, &[product, operands[2].clone()]);
            }
            Op::Add | Op::Sub => {
                for (place, term) in [a, b].into_iter().enumerate() {
                    if let Some([first, second]) = self.choices.products.get(term).cloned()
                        && self.fuses(format!("{text} {place}"))
                    {
                        let mut fused = [first, second, operands[1 - place].clone()];
                        if op == Op::Sub {
                            let subtracted = &mut fused[if place == 0 { 2 } else { 0 }];
                            *subtracted = self.on_floats(Op::Neg, dtype, std::slice::from_ref(subtracted))?;
                        }
                        return self.on_floats(Op::Fma, dtype, &fused);
                    }
                }
            }
            _ => {}
        }
        Ok(usual)
    }

    /// The bits of a float. Each NaN has any of a NaN's.
    pub(super) fn float_bits(&mut self, text: &str, dtype: DType) -> Int {
        let (open, is_new) = self.script.declare(&format!("bits {text}"), &format!("(_ BitVec {})", dtype.bits()));
        if is_new {
            self.script.assert(&format!("(fp.isNaN ((_ to_fp {}) {open}))", format(dtype)));
        }
        self.script.named(format!("(ite (fp.isNaN {text}) {open} (fp.to_ieee_bv {text}))"), dtype.bits())
    }
}
