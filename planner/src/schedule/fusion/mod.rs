//! Finds the formulas that share a kernel, so that what one hands to the next is never stored.

pub mod chain;
pub mod masks;
pub mod online;
pub mod rows;
pub mod scores;

use rustc_hash::FxHashMap;
use upat_engine::{Graph, Id, Op};

/// For each buffer, the place of the last formula that has it.
pub fn last_readers(graph: &Graph, defines: &[Id]) -> FxHashMap<Id, usize> {
    let mut last_reader = FxHashMap::default();
    for (place, define) in defines.iter().enumerate() {
        last_reader.extend(graph.find(*define, Op::Var).into_iter().map(|buffer| (buffer, place)));
    }
    last_reader
}
