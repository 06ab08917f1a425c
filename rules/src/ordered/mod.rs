//! Scans, scatters and sorts, from tensors to loops.
//!
//! A scan is a formula. The other two are jobs: `each_point([axes], job)` is a kernel whose points write apart, and
//! `job_loops(job, [ranges])` gives its loops over a block of those axes. The planner then makes tiles of them as of any.

mod merges;
mod scans;
mod scatters;
mod sorts;

pub use scans::wide_scans;
pub use sorts::sorts;
use upat_engine::RuleSet;

/// Those that make formulas and jobs of tensors.
pub fn statements() -> RuleSet {
    scans::running_totals() + scatters::scatters() + merges::merge_sort()
}

/// Those that give jobs their loops, and act on those.
pub fn loops() -> RuleSet {
    scans::scan_loops() + scatters::store_loops() + merges::merge_loops()
}
