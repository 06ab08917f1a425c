//! What chooses: which rules run when, which tensors are stored, and how each kernel is scheduled.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod choices;
mod constants;
mod float8;
mod fuse;
mod instruction;
mod layouts;
mod limits;
mod lowered;
mod marks;
mod narrow;
mod options;
mod own_ops;
mod pipeline;
mod prices;
mod registers;
mod repeats;
mod schedule;
mod sharing;
mod simplify;
mod stage;
mod target;
mod threads;
mod wide;

pub use choices::{Choices, Given};
pub use fuse::tensor_operands;
pub use instruction::Instruction;
pub use lowered::Lowered;
pub use options::Options;
pub use pipeline::lower;
pub use prices::{TensorCost, TensorOp, cost};
pub use repeats::{Repeat, distinct, unnested};
pub use schedule::neighbours;
pub use simplify::simplify;
pub use stage::Stage;
pub use target::{Gpu, Leeway, Machine, Target, costs_by_name, usual_costs};
