//! Which bits of an integer are known.

use crate::{DType, Facts, Graph, Id, Op};
use rustc_hash::FxHashMap;

/// Two masks, each a value of the integer's own type.
#[derive(Clone, Copy, Debug, Default)]
pub struct KnownBits {
    pub zeros: u64,
    pub ones: u64,
}

/// A mask as wide as any value, so that a sign or a zero extends it.
#[derive(Clone, Copy, Default)]
struct Wide {
    zeros: i128,
    ones: i128,
}

impl Wide {
    fn new(dtype: DType, bits: KnownBits) -> Wide {
        let [zeros, ones] = [bits.zeros, bits.ones].map(|mask| crate::eval::to_int(dtype, mask));
        Wide { zeros: if dtype.is_signed() { zeros } else { zeros | !dtype.limits().1 }, ones }
    }

    /// The bounds give the high bits, and the remainder the low ones.
    fn of_facts(facts: &Facts) -> Wide {
        if !facts.is_bounded() {
            return Wide::default();
        }
        let high = (-1i128).checked_shl(128 - (facts.lo ^ facts.hi).leading_zeros()).unwrap_or(0);
        let low = (1 << facts.modulus.trailing_zeros()) - 1;
        let value = facts.lo & high | i128::from(facts.residue) & low;
        Wide { zeros: !value & (high | low), ones: value }
    }

    fn either(self, other: Wide) -> Wide {
        Wide { zeros: self.zeros & other.zeros, ones: self.ones & other.ones }
    }
}

fn step(graph: &Graph, id: Id, known: &FxHashMap<Id, KnownBits>) -> KnownBits {
    let dtype = graph.dtype(id);
    // An `index` that may outgrow 64 bits has no mask.
    if !dtype.is_int() || !graph.facts(id).fits(dtype) {
        return KnownBits::default();
    }
    let srcs = graph.operands(id);
    let of = |place: usize| match graph.dtype(srcs[place]) {
        dtype if dtype.is_int() => Wide::new(dtype, known[&srcs[place]]),
        _ => Wide::default(),
    };
    let count = srcs.last().and_then(|count| graph.int(*count)).map(|count| count & i128::from(dtype.bits() - 1));
    let by_op = match (graph.op(id), count) {
        (Op::Not, _) => Wide { zeros: of(0).ones, ones: of(0).zeros },
        (Op::And, _) => Wide { zeros: of(0).zeros | of(1).zeros, ones: of(0).ones & of(1).ones },
        (Op::Or, _) => Wide { zeros: of(0).zeros & of(1).zeros, ones: of(0).ones | of(1).ones },
        (Op::Xor, _) => Wide {
            zeros: of(0).zeros & of(1).zeros | of(0).ones & of(1).ones,
            ones: of(0).zeros & of(1).ones | of(0).ones & of(1).zeros,
        },
        (Op::Shl | Op::RawShl, Some(count)) => Wide { zeros: !(!of(0).zeros << count), ones: of(0).ones << count },
        (Op::Shr | Op::RawShr, Some(count)) => Wide { zeros: of(0).zeros >> count, ones: of(0).ones >> count },
        (Op::Select, _) => of(1).either(of(2)),
        (Op::Max | Op::Min | Op::Concat, _) => of(0).either(of(1)),
        (Op::Cast | Op::Bitcast | Op::Splat | Op::Reshape | Op::Permute | Op::Expand | Op::Flip | Op::Shrink, _) => {
            of(0)
        }
        _ => Wide::default(),
    };
    let by_facts = Wide::of_facts(graph.facts(id));
    let [zeros, ones] = [by_op.zeros | by_facts.zeros, by_op.ones | by_facts.ones].map(|mask| dtype.wrap(mask) as u64);
    KnownBits { zeros, ones }
}

impl Graph {
    #[doc(hidden)]
    pub fn known_bits(&mut self, root: Id) -> KnownBits {
        self.analyse(root, |answers| &mut answers.bits, step)
    }
}
