//! Values to try a rule on: small ones, the edges of each type, and those that its own numbers suggest.

use super::instance::{Instance, Unknown, Value, literal};
use crate::{DType, Facts, Number, eval};
use fastrand::Rng;

pub struct Sampler {
    rng: Rng,
    unknowns: Vec<Unknown>,
    literals: Vec<Number>,
}

impl Sampler {
    pub fn new(instance: &Instance, seed: u64) -> Self {
        let mut literals = vec![Number::Int(0)];
        instance.case.terms().for_each(|root| root.walk(&mut |term| literals.extend(literal(term))));
        Sampler { rng: Rng::with_seed(seed), unknowns: instance.unknowns.clone(), literals }
    }

    /// Every choice of values, if the unknowns are no more than two bytes.
    pub fn all_bytes(&self) -> Option<impl Iterator<Item = Vec<Value>> + use<>> {
        let dtypes: Vec<DType> = self.unknowns.iter().map(|unknown| unknown.dtype).collect();
        let is_small = dtypes.len() <= 2 && dtypes.iter().all(|dtype| dtype.is_int() && dtype.bits() == 8);
        let point = |dtype: DType, bits: i128| Value {
            bits: dtype.wrap(bits) as u64,
            facts: Facts::between(dtype.wrap(bits), dtype.wrap(bits)),
        };
        is_small.then(|| {
            (0..1 << (8 * dtypes.len()))
                .map(move |bits| dtypes.iter().enumerate().map(|(at, dtype)| point(*dtype, bits >> (8 * at))).collect())
        })
    }

    pub fn next(&mut self) -> Vec<Value> {
        let (is_small, mut earlier) = (self.rng.u8(..3) > 0, vec![1]);
        let mut values = Vec::new();
        for Unknown { dtype, is_constant, .. } in self.unknowns.clone() {
            if dtype.is_float() {
                values.push(Value { bits: self.float(dtype), facts: Facts::NONE });
                continue;
            }
            let value = self.integer(dtype, is_small, is_constant, &earlier);
            earlier.extend(is_constant.then_some(value));
            values.push(Value { bits: value as u64, facts: self.facts(dtype, value) });
        }
        values
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn integer(&mut self, dtype: DType, is_small: bool, is_constant: bool, earlier: &[i128]) -> i128 {
        let ((lo, hi), near) = (dtype.limits(), self.rng.i128(-1..=1));
        let value = match self.rng.u8(..if is_small { 5 } else { 10 }) {
            _ if dtype == DType::Bool => return self.rng.i128(0..=1),
            0 | 1 if is_constant => self.rng.i128(1..9),
            2 if is_constant => self.pick(earlier).wrapping_mul(self.pick(earlier)),
            3 if is_constant => self.pick(earlier).wrapping_mul(self.rng.i128(-1..5)),
            0..=2 => self.rng.i128(0..6),
            3 | 4 => self.rng.i128(-20..40),
            5 => self.pick(&[lo, hi]) + near,
            6 | 7 => (1 << self.rng.u32(..dtype.bits())) * self.pick(&[1, 1, -1]) + near * i128::from(self.rng.bool()),
            8 => self.pick(&self.literals.clone()).as_int().unwrap_or(0) + near,
            _ => self.rng.i128(..),
        };
        if dtype.is_signed() || !is_small { dtype.wrap(value) } else { dtype.wrap(value.wrapping_abs()) }
    }

    fn facts(&mut self, dtype: DType, value: i128) -> Facts {
        let (lo, hi) = dtype.limits();
        let (below, above, step) = match self.rng.u8(..6) {
            0 | 1 => (0, 0, 1),
            2 => return Facts::stored(dtype),
            3 => (self.rng.i128(0..3), self.rng.i128(0..3), self.pick(&[2, 3, 4, 8])),
            _ => (self.rng.i128(0..4), self.rng.i128(0..4), 1),
        };
        let start = value - below.min((value - lo) / step) * step;
        let end = (value + above * step).min(hi) + 1;
        Facts::counter(&Facts::between(start, start), &Facts::between(end, end), step, 0)
    }

    fn float(&mut self, dtype: DType) -> u64 {
        let (sign, all) = (self.pick(&[1.0, -1.0]), u64::MAX >> (64 - dtype.bits()));
        match self.rng.u8(..8) {
            0 | 1 => eval::from_f64(dtype, sign * self.pick(&[0.0, 0.0, 1.0, 2.0, 0.5, f64::INFINITY, f64::NAN])),
            2 => {
                eval::from_f64(dtype, self.pick(&self.literals.clone()).as_f64())
                    .wrapping_add(self.rng.i64(-1..=1) as u64)
                    & all
            }
            // Just beside a tie between two values of a narrower type.
            3 => eval::from_f64(
                dtype,
                sign * (1.0
                    + 0.5f64.powi(self.pick(&[8, 11, 24]))
                    + self.pick(&[0.0, 1.0, -1.0]) * 0.5f64.powi(self.pick(&[23, 30, 50]))),
            ),
            4 => eval::from_f64(dtype, self.rng.i32(-300..300).into()),
            5 => eval::from_f64(dtype, sign * self.rng.f64() * self.pick(&[1.0, 10.0, 100.0])),
            _ => self.rng.u64(..) & all,
        }
    }
}
