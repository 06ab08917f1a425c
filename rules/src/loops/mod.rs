//! Rules on the loops, statements and vectors of kernels.

mod softmax;
mod statements;
mod vectors;

pub use softmax::{rescaling, shares, softmax_forms};
pub use statements::{aligned_runs, scalars, statements};
use upat_engine::shipped::upat;
pub use vectors::{shuffled_loads, vectors};

upat! {
    pub check scheduled {
        formulas: (define or at or axis or reduce_add or reduce_mul or reduce_max or reduce_min)(..)
            => deny "a formula was not scheduled";
    }
}
