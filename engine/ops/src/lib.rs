//! What the macro and the engine both read: dtypes, the op table, and rules as data.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod dtype;
mod infer;
mod op;
mod print;
pub mod rule;
mod shapes;

pub use dtype::{DType, DTypes, TypeFn};
pub use infer::{Mistake, infer};
pub use op::{Argument, Group, Op, OpInfo, Slot};
pub use shapes::check_shapes;

/// The candidate that is closest to a misspelt `name`, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let limit = (name.chars().count() / 3).max(1) + 1;
    let scored = candidates.into_iter().map(|candidate| (edit_distance(name, candidate), candidate));
    scored.filter(|(distance, _)| *distance <= limit).min_by_key(|(distance, _)| *distance).map(|(_, found)| found)
}

fn edit_distance(a: &str, b: &str) -> usize {
    let mut row: Vec<usize> = (0..=b.chars().count()).collect();
    for (i, x) in a.chars().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, y) in b.chars().enumerate() {
            let best = (diagonal + usize::from(x != y)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[row.len() - 1]
}
