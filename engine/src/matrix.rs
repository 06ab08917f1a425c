//! How the matrix instructions of GPUs spread their operands over the threads of a subgroup.

use crate::{DType, Facts, Graph, Id, Op, Result, Role, Type, bail, eval};

/// One coordinate of an element, as a sum of bit fields of its thread's number and of its place in that thread's vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coordinate {
    #[doc(hidden)]
    pub thread: &'static [[i64; 3]],
    #[doc(hidden)]
    pub lane: &'static [[i64; 3]],
}

/// Where a matrix lies in a subgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fragment {
    #[doc(hidden)]
    pub lanes: u16,
    /// The row and the column.
    #[doc(hidden)]
    pub place: [Coordinate; 2],
}

/// An instruction for `a * b + c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixUnit {
    /// The rows, the columns and the terms.
    #[doc(hidden)]
    pub sizes: [i64; 3],
    #[doc(hidden)]
    pub operands: [Fragment; 2],
    #[doc(hidden)]
    pub result: Fragment,
    rounds_to_tf32: bool,
}

fn fields(fields: &[[i64; 3]], number: i64) -> i64 {
    fields.iter().map(|[divisor, count, weight]| number / divisor % count * weight).sum()
}

impl Fragment {
    /// Each thread has `lanes` elements, with these coordinates.
    pub const fn new(lanes: u16, row: Coordinate, column: Coordinate) -> Fragment {
        Fragment { lanes, place: [row, column] }
    }

    /// The row and the column of one element.
    fn at(&self, thread: i64, lane: i64) -> [usize; 2] {
        self.place.each_ref().map(|own| (fields(own.thread, thread) + fields(own.lane, lane)) as usize)
    }
}

macro_rules! fragment {
    ($lanes:literal: $($thread:tt $lane:tt),*) => { Fragment { lanes: $lanes, place: [$(Coordinate { thread: &$thread, lane: &$lane }),*] } };
}

const NVIDIA_16X8: Fragment = fragment!(4: [[4, 8, 1]] [[2, 2, 8]], [[1, 4, 2]] [[1, 2, 1]]);

/// NVIDIA's `mma.m16n8k16`.
pub static M16N8K16: MatrixUnit = MatrixUnit::new(
    [16, 8, 16],
    [
        fragment!(8: [[4, 8, 1]] [[2, 2, 8]], [[1, 4, 2]] [[1, 2, 1], [4, 2, 8]]),
        fragment!(4: [[4, 8, 1]] [], [[1, 4, 2]] [[1, 2, 1], [2, 2, 8]]),
    ],
    NVIDIA_16X8,
);

/// NVIDIA's `mma.m16n8k8`.
pub static M16N8K8: MatrixUnit =
    MatrixUnit::new([16, 8, 8], [NVIDIA_16X8, fragment!(2: [[4, 8, 1]] [], [[1, 4, 2]] [[1, 2, 1]])], NVIDIA_16X8);

/// NVIDIA's `mma.m16n8k32`, on bytes.
pub static M16N8K32: MatrixUnit = MatrixUnit::new(
    [16, 8, 32],
    [
        fragment!(16: [[4, 8, 1]] [[4, 2, 8]], [[1, 4, 4]] [[1, 4, 1], [8, 2, 16]]),
        fragment!(8: [[4, 8, 1]] [], [[1, 4, 4]] [[1, 4, 1], [4, 2, 16]]),
    ],
    NVIDIA_16X8,
);

/// NVIDIA's `mma.m16n8k8` on TF32, which is an `f32` with 11 bits.
pub static M16N8K8_WORDS: MatrixUnit = MatrixUnit::new(
    [16, 8, 8],
    [
        fragment!(4: [[4, 8, 1]] [[1, 2, 8]], [[1, 4, 1]] [[2, 2, 4]]),
        fragment!(2: [[4, 8, 1]] [], [[1, 4, 1]] [[1, 2, 4]]),
    ],
    NVIDIA_16X8,
)
.rounding_to_tf32();

/// The MFMA of AMD's gfx9, on 64 threads. Its operands change places, so that a thread's totals lie in one row.
pub static MFMA: MatrixUnit = MatrixUnit::new([16, 16, 16], [FOURS, FOURS], FOURS);

const FOURS: Fragment = fragment!(4: [[1, 16, 1]] [], [[16, 4, 4]] [[1, 4, 1]]);

/// The WMMA of AMD's gfx12. Its operands change places too.
pub static WMMA_12: MatrixUnit = MatrixUnit::new([16, 16, 16], [EIGHTS, EIGHTS], EIGHTS);

const EIGHTS: Fragment = fragment!(8: [[1, 16, 1]] [], [[16, 2, 8]] [[1, 8, 1]]);

/// The WMMA of AMD's gfx11, where both halves of a wave hold the operands.
pub static WMMA: MatrixUnit = MatrixUnit::new(
    [16, 16, 16],
    [fragment!(16: [[1, 16, 1]] [], [] [[1, 16, 1]]), fragment!(16: [[1, 16, 1]] [], [] [[1, 16, 1]])],
    fragment!(8: [[16, 2, 1]] [[1, 8, 2]], [[1, 16, 1]] []),
);

/// Apple's `simdgroup_matrix`.
pub static SIMDGROUP: MatrixUnit = MatrixUnit::new(
    [8, 8, 8],
    [APPLE_8X8, fragment!(2: [[1, 2, 2], [8, 2, 4]] [[1, 2, 1]], [[2, 4, 1], [16, 2, 4]] [])],
    APPLE_8X8,
);

const APPLE_8X8: Fragment = fragment!(2: [[2, 4, 1], [16, 2, 4]] [], [[1, 2, 2], [8, 2, 4]] [[1, 2, 1]]);

impl Coordinate {
    /// From the fields of the thread's number and of the lane's. Each is `[divisor, count, weight]`, and stands for
    /// `number / divisor % count * weight`.
    pub const fn new(thread: &'static [[i64; 3]], lane: &'static [[i64; 3]]) -> Coordinate {
        Coordinate { thread, lane }
    }

    /// Whether its fields are the digits of the numbers below `size`, and powers of two.
    fn counts_to(&self, size: i64) -> bool {
        let mut fields = [self.thread, self.lane].concat();
        fields.sort_by_key(|[_, _, weight]| *weight);
        let digit =
            |reach: i64, [_, count, weight]: &[i64; 3]| (*weight == reach).then(|| reach.saturating_mul(*count));
        fields.as_flattened().iter().all(|number| *number > 0 && number.count_ones() == 1)
            && fields.iter().try_fold(1, digit) == Some(size)
    }
}

/// The bits of an `f32` that is rounded to 11 bits, with ties away from 0.
fn as_tf32(bits: u64) -> u64 {
    if f32::from_bits(bits as u32).is_nan() { bits } else { (bits + 0x1000) & 0xffff_e000 }
}

impl MatrixUnit {
    /// `sizes` are the rows, the columns and the terms. `operands` are `a` and the transpose of `b`, so both have the
    /// terms as columns. `result` is the layout of `c` too.
    pub const fn new(sizes: [i64; 3], operands: [Fragment; 2], result: Fragment) -> MatrixUnit {
        MatrixUnit { sizes, operands, result, rounds_to_tf32: false }
    }

    /// Has it round factors of `f32` to 11 bits, with ties away from 0.
    pub const fn rounding_to_tf32(self) -> MatrixUnit {
        MatrixUnit { rounds_to_tf32: true, ..self }
    }

    /// How many threads make one product together.
    #[doc(hidden)]
    pub fn threads(&self) -> i64 {
        self.sizes[0].saturating_mul(self.sizes[1]) / i64::from(self.result.lanes.max(1))
    }

    /// An error unless the threads hold each element of each matrix, and each of the result's only once.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        let [rows, columns, terms] = self.sizes;
        let [left, right] = &self.operands;
        let threads = if self.threads() == 64 { 64 } else { 32 };
        for (name, fragment, sizes) in
            [("a", left, [rows, terms]), ("b", right, [columns, terms]), ("c", &self.result, [rows, columns])]
        {
            if !fragment.place.iter().zip(sizes).all(|(coordinate, size)| size <= 64 && coordinate.counts_to(size)) {
                bail!("the fields of `{name}` must be powers of two that count to {sizes:?}, and to at most 64");
            }
            let lanes = i64::from(fragment.lanes);
            let held: std::collections::HashSet<_> =
                (0..threads * lanes).map(|at| fragment.at(at / lanes, at % lanes)).collect();
            let is_once = name != "c" || threads * lanes == rows * columns;
            if held.len() as i64 != sizes[0] * sizes[1] || !is_once || !fragment.lanes.is_power_of_two() || lanes < 2 {
                bail!("{threads} threads with {lanes} lanes each do not hold the {sizes:?} elements of `{name}`");
            }
        }
        Ok(())
    }

    /// The instruction, on variables of these dtypes that stand for its three operands.
    #[doc(hidden)]
    pub fn product(&'static self, graph: &mut Graph, dtypes: [DType; 3]) -> Option<Id> {
        let fragments = [&self.operands[0], &self.operands[1], &self.result];
        let variables = [0, 1, 2].map(|at| {
            graph.declare(
                "fragment",
                Type { lanes: fragments[at].lanes, ..dtypes[at].into() },
                Role::Local,
                Facts::NONE,
            )
        });
        graph.matrix_units.push(self);
        graph.build(Op::MatrixProduct, &variables, None, graph.matrix_units.len() as u64, 1)
    }

    /// Adds the product to `c`. Each slice has the bits of all lanes of all the subgroup's threads.
    pub(crate) fn multiply(&self, dtypes: [DType; 3], operands: [&[u64]; 2], c: &mut [u64]) {
        let [a, b] = [0, 1].map(|side| {
            let fragment = &self.operands[side];
            let mut matrix = vec![vec![0; self.sizes[2] as usize]; self.sizes[side] as usize];
            for (at, bits) in (0..).zip(operands[side]) {
                let [row, term] = fragment.at(at / i64::from(fragment.lanes), at % i64::from(fragment.lanes));
                matrix[row][term] =
                    if self.rounds_to_tf32 && dtypes[side] == DType::F32 { as_tf32(*bits) } else { *bits };
            }
            matrix
        });
        let step = |total: u64, (a, b): (&u64, &u64)| {
            if dtypes[2].is_int() {
                let product = dtypes[0].wrap((*a).into()).wrapping_mul(dtypes[1].wrap((*b).into()));
                return dtypes[2].wrap(product.wrapping_add(total.into())) as u64;
            }
            let [a, b, total] = [(0, *a), (1, *b), (2, total)].map(|(at, bits)| eval::to_f64(dtypes[at], bits) as f32);
            a.mul_add(b, total).to_bits().into()
        };
        for (at, total) in (0..).zip(c) {
            let [row, column] = self.result.at(at / i64::from(self.result.lanes), at % i64::from(self.result.lanes));
            *total = a[row].iter().zip(&b[column]).fold(*total, step);
        }
    }
}
