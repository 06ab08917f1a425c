//! The stages of the pipeline, as users name them.

use upat_engine::{Result, bail};

/// A step of the pipeline, and the form that a program has after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Whole tensors, with movement ops and reductions.
    Tensor,
    /// One formula for each tensor that is stored, over explicit indices.
    Fuse,
    /// The same formulas, simplified. Rules for this stage also see tensors and vectors.
    Simplify,
    /// Kernels in the form of loops, as the schedule's actions have left them: tiles, folds and stages.
    Loops,
    /// Statements on vectors and memory.
    Schedule,
    /// Only ops that the target has.
    Lower,
    /// The target's source code.
    Source,
}

impl Stage {
    /// All stages, in order.
    pub const ALL: &[Stage] =
        &[Stage::Tensor, Stage::Fuse, Stage::Simplify, Stage::Loops, Stage::Schedule, Stage::Lower, Stage::Source];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        ["tensor", "fuse", "simplify", "loops", "schedule", "lower", "source"][self as usize]
    }
}

impl std::str::FromStr for Stage {
    type Err = upat_engine::Error;

    fn from_str(name: &str) -> Result<Stage> {
        match Stage::ALL.iter().find(|stage| stage.name() == name) {
            Some(stage) => Ok(*stage),
            None => bail!(
                "unknown stage `{name}`; choose {}",
                Stage::ALL.iter().map(|stage| stage.name()).collect::<Vec<_>>().join(", ")
            ),
        }
    }
}
