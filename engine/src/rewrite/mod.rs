//! Rule sets, the runtime of their compiled matchers, and the drivers.

mod apply;
mod builders;
mod explain;
mod extract;
mod fuel;
mod greedy;
mod guards;
mod log;
mod matcher;
mod roots;
mod saturate;
pub mod search;
mod set;
mod tensors;
mod why_not;

pub use apply::{Apply, Piece, Refusal, Side};
pub use explain::explain;
pub use extract::{Costs, cost};
pub use fuel::{Fuel, Stop};
pub use greedy::Rewriter;
pub use log::{Action, Log, Step};
pub use matcher::{Bound, Factor, Matcher};
pub use saturate::{ENode, Saturation, saturate};
pub use set::{Kind, Math, Rule, RuleRef, RuleSet, Set};
pub use tensors::{Price, Prices, Work, saturate_tensors};
pub use why_not::{Miss, why_not};
