//! Reads programs in the notation, and gives them their types. The Rust builder and ONNX use the same typing.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod elaborate;
mod syntax;
mod typer;

pub use elaborate::Module;
pub use syntax::parser::Exit;
pub use typer::{Size, Typer, Value};

pub const MOST_SOURCE_BYTES: usize = 64 << 20;
