//! From text to functions without types.

pub mod lexer;
pub mod parser;
