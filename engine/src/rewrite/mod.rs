//! Rule sets, the runtime of their compiled matchers, and the drivers.

mod apply;
mod explain;
mod extract;
mod greedy;
mod matcher;
mod saturate;
mod set;

pub use apply::{Apply, Piece, Side};
pub use explain::explain;
pub use extract::{Class, Costs, cost};
pub use greedy::{Log, Rewriter, Step};
pub use matcher::{Bound, Factor, Matcher};
pub use saturate::{ENode, Fuel, Saturation, saturate};
pub use set::{Kind, Math, Rule, RuleRef, RuleSet, Set};
