//! The simplifier: exact identities, one topic a file.

mod div_mod;
mod logic;
mod sums;

pub use sums::tidy;
use upat_engine::RuleSet;

pub fn all() -> RuleSet {
    sums::sums() + div_mod::div_mod() + logic::logic()
}
