//! The rules of no particular hardware, and the pipeline that takes a program through them.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

pub mod algebra;
mod checks;
mod constants;
mod fuse;
mod indexing;
mod kernels;
pub mod lower;
mod narrow;
mod own_ops;
mod pipeline;
mod prices;
mod repeats;
mod schedule;
mod simplify;
mod target;
mod tensors;
mod threads;
mod vectors;

pub use fuse::tensor_operands;
pub use pipeline::{Lowered, Options, Stage, lower, shipped};
pub use prices::{TensorCost, TensorOp, cost};
pub use repeats::Repeat;
pub use simplify::simplify;
pub use target::{Gpu, Leeway, Machine, Target, usual_costs};
