//! The ops that count or rotate the bits of an integer with a width.

use super::super::arithmetic::{Int, Script, Theory};
use super::Result;
use crate::{DType, Op};
use upat_ops::TypeFn;

impl Script {
    /// A number that equals the result modulo the size of `dtype`.
    pub(super) fn on_bits(&mut self, op: Op, a: &Int, b: &Int, dtype: DType) -> Result<Int> {
        let width = dtype.bits();
        if op == Op::MulHigh {
            let product = self.ring(Op::Mul, a, b, None);
            return Ok(self.divide(&product, &self.int(1 << width), true).0);
        }
        let unsupported = || format!("`{}` on integers", op.label());
        let unsigned = TypeFn::Unsigned.apply(dtype).filter(|_| self.theory == Theory::Bits).ok_or_else(unsupported)?;
        let bits = self.wrap(a, unsigned);
        let is_set = |place: u32| format!("(= ((_ extract {place} {place}) {}) #b1)", bits.text);
        match op {
            Op::Clz => Ok(self.first_of((0..width).rev().map(is_set).zip(0..).collect(), width.into())),
            Op::Ctz => Ok(self.first_of((0..width).map(is_set).zip(0..).collect(), width.into())),
            Op::Popcount => Ok((0..width).fold(self.int(0), |count, place| {
                let bit = self.choose(&is_set(place), &self.int(1), &self.int(0));
                self.ring(Op::Add, &count, &bit, Some(8))
            })),
            Op::Rotl => {
                let count = self.bitwise(Op::And, b, &self.int((width - 1).into()))?;
                let rest = self.ring(Op::Sub, &self.int(width.into()), &count, None);
                let high = self.shift(true, &bits, &count, width, Some(width + 1));
                let low = self.shift(false, &bits, &rest, width, None);
                self.bitwise(Op::Or, &high, &low)
            }
            _ => Err(unsupported()),
        }
    }
}
