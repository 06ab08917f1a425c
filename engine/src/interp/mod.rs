//! The interpreters: of tensor programs as they are written, of the form of loops, and of statements.

mod control;
mod kernels;
mod loops;
mod ordered;
mod tensors;
mod view;
mod watch;

pub use kernels::run_kernels;
pub use loops::run_loops;
pub use tensors::run;
pub use watch::Traffic;

use crate::{Result, bail};

/// `count` copies of `value`, or an error if the memory cannot be had.
pub fn filled<T: Clone>(count: usize, value: T) -> Result<Vec<T>> {
    let mut items = Vec::new();
    if items.try_reserve_exact(count).is_err() {
        bail!("cannot allocate {} bytes", count.saturating_mul(size_of::<T>()));
    }
    items.resize(count, value);
    Ok(items)
}
