//! The simplifier's identities, one topic a file.
//!
//! Greedy rules bring a term to a normal form: an integer sum is a list of terms with coefficients, and a comparison
//! of indices is `sum < C` or `sum == C`. `tidy` writes those forms as people would, last of all.

mod bits;
mod cases;
mod compare;
mod div_mod;
mod floats;
mod logic;
mod sums;

pub use cases::cases;
pub use sums::tidy;
use upat_engine::RuleSet;

pub fn all() -> RuleSet {
    sums::sums()
        + div_mod::div_mod()
        + compare::compare()
        + logic::logic()
        + bits::bits()
        + floats::floats()
        + div_mod::trades()
        + compare::shorter()
}
