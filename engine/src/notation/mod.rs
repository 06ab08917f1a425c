//! The text form of programs: reading it, typing it, and printing any stage in it.

mod arrays;
mod body;
mod complex;
mod elaborate;
mod kernels;
mod lexer;
mod literals;
mod parser;
mod print;
mod sizes;
mod statements;
mod tensor_ops;
mod typer;

pub use body::Exit;
pub use elaborate::Module;
pub use print::{excerpt, function, label, name_text, term, type_text};
pub use statements::statements;
pub use typer::{Size, Typer, Value};

pub const MOST_SOURCE_BYTES: usize = 64 << 20;
