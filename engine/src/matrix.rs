//! How the matrix instructions of GPUs spread their operands over the threads of a subgroup.

/// One coordinate of an element, as a sum of bit fields of its thread's number and of its place in that thread's vector.
#[derive(Debug, PartialEq, Eq)]
pub struct Coordinate {
    /// Each field is `number / divisor % count * weight`.
    pub thread: &'static [[i64; 3]],
    pub lane: &'static [[i64; 3]],
}

/// Where a matrix lies: the row and the column of each lane of each thread.
#[derive(Debug, PartialEq, Eq)]
pub struct Fragment {
    pub lanes: u16,
    pub place: [Coordinate; 2],
}

/// An instruction for `a * b + c`. The right operand is described as its transpose, so both have the terms as columns.
#[derive(Debug, PartialEq, Eq)]
pub struct MatrixUnit {
    /// The rows, the columns and the terms.
    pub sizes: [i64; 3],
    pub operands: [Fragment; 2],
    pub result: Fragment,
}

/// The threads that make one product together.
pub const THREADS: i64 = 32;

pub fn fields(fields: &[[i64; 3]], number: i64) -> i64 {
    fields.iter().map(|[divisor, count, weight]| number / divisor % count * weight).sum()
}

impl Fragment {
    /// The row and the column of one element.
    pub fn at(&self, thread: i64, lane: i64) -> [usize; 2] {
        self.place.each_ref().map(|own| (fields(own.thread, thread) + fields(own.lane, lane)) as usize)
    }
}

macro_rules! fragment {
    ($lanes:literal: $($thread:tt $lane:tt),*) => { Fragment { lanes: $lanes, place: [$(Coordinate { thread: &$thread, lane: &$lane }),*] } };
}

const NVIDIA_16X8: Fragment = fragment!(4: [[4, 8, 1]] [[2, 2, 8]], [[1, 4, 2]] [[1, 2, 1]]);

/// NVIDIA's `mma.m16n8k16`.
pub static M16N8K16: MatrixUnit = MatrixUnit {
    sizes: [16, 8, 16],
    operands: [
        fragment!(8: [[4, 8, 1]] [[2, 2, 8]], [[1, 4, 2]] [[1, 2, 1], [4, 2, 8]]),
        fragment!(4: [[4, 8, 1]] [], [[1, 4, 2]] [[1, 2, 1], [2, 2, 8]]),
    ],
    result: NVIDIA_16X8,
};

/// NVIDIA's `mma.m16n8k8`.
pub static M16N8K8: MatrixUnit = MatrixUnit {
    sizes: [16, 8, 8],
    operands: [NVIDIA_16X8, fragment!(2: [[4, 8, 1]] [], [[1, 4, 2]] [[1, 2, 1]])],
    result: NVIDIA_16X8,
};

/// The WMMA of AMD's gfx11, where both halves of a wave hold the operands.
pub static WMMA: MatrixUnit = MatrixUnit {
    sizes: [16, 16, 16],
    operands: [fragment!(16: [[1, 16, 1]] [], [] [[1, 16, 1]]), fragment!(16: [[1, 16, 1]] [], [] [[1, 16, 1]])],
    result: fragment!(8: [[16, 2, 1]] [[1, 8, 2]], [[1, 16, 1]] []),
};

/// Apple's `simdgroup_matrix`.
pub static SIMDGROUP: MatrixUnit = MatrixUnit {
    sizes: [8, 8, 8],
    operands: [APPLE_8X8, fragment!(2: [[1, 2, 2], [8, 2, 4]] [[1, 2, 1]], [[2, 4, 1], [16, 2, 4]] [])],
    result: APPLE_8X8,
};

const APPLE_8X8: Fragment = fragment!(2: [[2, 4, 1], [16, 2, 4]] [], [[1, 2, 2], [8, 2, 4]] [[1, 2, 1]]);

impl MatrixUnit {
    /// The one whose left operand has so many lanes.
    pub fn with_lanes(lanes: u16) -> Option<&'static MatrixUnit> {
        [&M16N8K16, &M16N8K8, &WMMA, &SIMDGROUP].into_iter().find(|unit| unit.operands[0].lanes == lanes)
    }

    /// Adds the product to `c`. Each slice has all lanes of all the subgroup's threads.
    pub fn multiply(&self, operands: [&[f32]; 2], c: &mut [f32]) {
        let [a, b] = [0, 1].map(|side| {
            let (fragment, mut matrix) = (&self.operands[side], [[0.0; 16]; 16]);
            for (at, value) in (0..).zip(operands[side]) {
                let [row, term] = fragment.at(at / i64::from(fragment.lanes), at % i64::from(fragment.lanes));
                matrix[row][term] = *value;
            }
            matrix
        });
        for (at, total) in (0..).zip(c) {
            let [row, column] = self.result.at(at / i64::from(self.result.lanes), at % i64::from(self.result.lanes));
            *total =
                (0..self.sizes[2] as usize).fold(*total, |total, term| a[row][term].mul_add(b[column][term], total));
        }
    }
}
