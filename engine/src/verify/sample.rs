//! Values to try a rule on: small ones, the edges of each type, and those that its own numbers suggest.

use super::instance::{Instance, Sample, Unknown, Value};
use crate::analysis::FloatBounds;
use crate::{DType, Facts, Number, eval};
use fastrand::Rng;
use upat_ops::rule::Case;

pub struct Sampler {
    rng: Rng,
    unknowns: Vec<Unknown>,
    literals: Vec<Number>,
    /// The numbers of lanes to choose among.
    lanes: Vec<u16>,
    reads_analyses: bool,
}

impl Sampler {
    pub fn new(instance: &Instance, seed: u64) -> Self {
        let lanes = match instance.lanes {
            Some(lanes) => vec![lanes],
            None if instance.reads_lanes() || instance.rule.has_rust => vec![1, 1, 2, 4, 8, 16, 64],
            None => vec![1],
        };
        Sampler {
            unknowns: instance.unknowns.clone(),
            lanes,
            reads_analyses: instance.reads_analyses,
            ..Sampler::of_numbers(&instance.case, seed)
        }
    }

    /// One that gives only single numbers.
    pub fn of_numbers(case: &Case, seed: u64) -> Self {
        let mut literals = vec![Number::Int(0)];
        case.terms().for_each(|root| root.walk(&mut |term| literals.extend(Number::of_literal(term))));
        Sampler { rng: Rng::with_seed(seed), unknowns: Vec::new(), literals, lanes: vec![1], reads_analyses: false }
    }

    /// Every choice of values, if the unknowns are no more than two bytes.
    pub fn all_bytes(&self) -> Option<impl Iterator<Item = Sample> + use<>> {
        let dtypes: Vec<DType> = self.unknowns.iter().map(|unknown| unknown.dtype).collect();
        let is_small = dtypes.len() <= 2 && dtypes.iter().all(|dtype| dtype.is_int() && dtype.bits() == 8);
        let lanes = self.lanes[0];
        let point = |dtype: DType, bits: i128| {
            Value::new(dtype.wrap(bits) as u64, Facts::between(dtype.wrap(bits), dtype.wrap(bits)))
        };
        is_small.then(|| {
            (0..1 << (8 * dtypes.len())).map(move |bits| {
                let values = dtypes.iter().enumerate().map(|(at, dtype)| point(*dtype, bits >> (8 * at)));
                Sample { values: values.collect(), lanes }
            })
        })
    }

    /// A new sample. Half of them keep a part of one of the `hits`, so that a guard that seldom holds is met often.
    pub fn next(&mut self, hits: &[Sample]) -> Sample {
        let hit = self.rng.choice(hits).filter(|_| self.rng.bool());
        let is_small = self.rng.u8(..3) > u8::from(hit.is_some());
        let mut integers = vec![1];
        let mut floats = vec![1.0];
        let mut values = Vec::new();
        for (place, Unknown { dtype, is_constant, .. }) in self.unknowns.clone().into_iter().enumerate() {
            let depth = self.pick(&[0, 0, 1, 2, 5]);
            let value = match hit.filter(|_| self.rng.u8(..4) < if is_constant { 3 } else { 1 }) {
                Some(hit) => hit.values[place],
                None if dtype.is_float() => {
                    let bits = self.float(dtype, &floats);
                    self.analysed(dtype, Value::new(bits, Facts { depth, ..Facts::NONE }))
                }
                None => {
                    let value = self.integer(dtype, is_small, is_constant, &integers);
                    let facts = Facts { depth, ..self.facts(dtype, value) };
                    self.analysed(dtype, Value::new(value as u64, facts))
                }
            };
            match Number::from_bits(dtype, value.bits) {
                Number::Float(float) => floats.push(float),
                Number::Int(integer) if is_constant => integers.push(integer),
                _ => {}
            }
            values.push(value);
        }
        let lanes = self.pick(&self.lanes.clone());
        Sample { values, lanes: hit.map_or(lanes, |hit| hit.lanes) }
    }

    /// A value, with some of what the other analyses could know of it.
    fn analysed(&mut self, dtype: DType, mut value: Value) -> Value {
        if !self.reads_analyses {
            return value;
        }
        value.is_constant = self.rng.bool();
        value.known_bits = self.rng.u64(..) | self.pick(&[0, !value.bits, u64::MAX]);
        if dtype.is_float() && self.rng.u8(..4) > 0 {
            let other = self.float(dtype, &[1.0]);
            let [own, other] = [value.bits, other].map(|bits| eval::to_f64(dtype, bits));
            let bounds = FloatBounds::exactly(self.pick(&[own, other]));
            value.float_bounds = match own.is_nan() {
                true => FloatBounds { may_be_nan: true, ..bounds },
                false => bounds.either(FloatBounds::exactly(own)),
            };
        }
        value
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    pub fn integer(&mut self, dtype: DType, is_small: bool, is_constant: bool, earlier: &[i128]) -> i128 {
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

    pub fn float(&mut self, dtype: DType, earlier: &[f64]) -> u64 {
        let (sign, all) = (self.pick(&[1.0, -1.0]), u64::MAX >> (64 - dtype.bits()));
        let infinity = eval::from_f64(dtype, f64::INFINITY);
        match self.rng.u8(..12) {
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
            // The greatest float, the least normal one and the least of all; and any power of two.
            6 => {
                let bits = self.pick(&[infinity - 1, infinity & infinity.wrapping_neg(), 1]);
                eval::from_f64(dtype, sign * eval::to_f64(dtype, bits))
            }
            7 => eval::from_f64(dtype, sign * eval::to_f64(dtype, self.rng.u64(..) & infinity)),
            8 | 9 => {
                let [a, b] = [self.pick(earlier), earlier[earlier.len() - 1]];
                eval::from_f64(dtype, self.pick(&[1.0 / b, 1.0 / b, -b, a, -a * b, a * b, 1.0 - b]))
            }
            _ => self.rng.u64(..) & all,
        }
    }
}
