//! Reads programs in the notation, and gives them their types. The Rust builder and ONNX use the same typing.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod arrays;
mod body;
mod complex;
mod elaborate;
mod kernels;
mod lexer;
mod literals;
mod parser;
mod sizes;
mod tensor_ops;
mod typer;

pub use body::Exit;
pub use elaborate::Module;
pub use typer::{Size, Typer, Value};

pub const MOST_SOURCE_BYTES: usize = 64 << 20;
