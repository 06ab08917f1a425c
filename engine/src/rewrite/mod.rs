//! Rule sets, the runtime of their compiled matchers, and the drivers.

mod apply;
mod builders;
mod explain;
mod extract;
mod fuel;
mod greedy;
mod guards;
mod matcher;
mod roots;
mod saturate;
mod set;
mod tensors;
mod why_not;

pub use apply::{Apply, Piece, Refusal, Side};
pub use explain::explain;
pub use extract::{Class, Costs, cost};
pub use fuel::{Fuel, Stop};
pub use greedy::{Log, Rewriter, Step};
pub use matcher::{Bound, Factor, Matcher};
pub use saturate::{ENode, Saturation, saturate};
pub use set::{Kind, Math, Rule, RuleRef, RuleSet, Set};
pub use tensors::{Price, Prices, Work, saturate_tensors};
pub use why_not::{Miss, why_not};
