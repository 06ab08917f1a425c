//! How long saturation may go on, and why it stopped.

use std::fmt;

/// Limits on saturation. They count work, never time, so that a result is the same on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fuel {
    pub(super) rounds: usize,
    pub(super) nodes: usize,
    /// How many terms of sums the matcher may try.
    pub(super) terms: usize,
}

impl Fuel {
    #[doc(hidden)]
    pub const FOR_SCALARS: Fuel = Fuel::new(4, 600);

    /// Each rule is tried at each value at most `rounds` times, and at most `nodes` are added to the e-graph.
    pub const fn new(rounds: usize, nodes: usize) -> Fuel {
        let terms = nodes.saturating_mul(300);
        Fuel { rounds, nodes, terms: if terms < 200_000 { 200_000 } else { terms } }
    }

    /// The usual fuel for a program with so many tensors.
    pub(super) fn for_tensors(count: usize) -> Fuel {
        Fuel::new(16, 4_000 + 2 * count)
    }
}

/// Why saturation stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stop {
    /// No rule had anything to add.
    Saturated,
    /// The [`Fuel`] allowed no more rounds.
    Rounds,
    /// The [`Fuel`] allowed no more nodes, or one value had too many forms.
    Nodes,
    /// The matcher had tried too many terms of sums.
    Terms,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Stop::Saturated => "no rule had anything to add",
            Stop::Rounds => "it ran out of rounds",
            Stop::Nodes => "it ran out of nodes",
            Stop::Terms => "it had tried too many terms of sums",
        })
    }
}
