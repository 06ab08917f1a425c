//! Finds the formulas that share a kernel, so that what one hands to the next is never stored.

pub mod chain;
pub mod masks;
pub mod online;
pub mod rows;
pub mod scores;

use super::Scheduler;
use rustc_hash::FxHashMap;
use upat_engine::{Id, Op};

impl Scheduler<'_> {
    /// For each buffer, the place of the last of these formulas that has it. If another statement does, it is past them.
    pub fn last_readers(&self, defines: &[Id]) -> FxHashMap<Id, usize> {
        let mut found = FxHashMap::<Id, (usize, usize)>::default();
        for (place, define) in defines.iter().enumerate() {
            for buffer in self.graph.find(*define, Op::Var) {
                let (last, count) = found.entry(buffer).or_default();
                (*last, *count) = (place, *count + 1);
            }
        }
        let last =
            |(buffer, (last, count))| (buffer, if count < self.mentions[&buffer] { defines.len() } else { last });
        found.into_iter().map(last).collect()
    }
}
