//! UOps, their meaning, facts, their text, both rewrite drivers and the renderer.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod analysis;
mod composite;
mod constant;
mod control;
mod error;
pub mod eval;
mod facts;
mod graph;
pub mod interp;
pub mod kernel;
pub mod linear;
mod mark;
pub mod matrix;
mod number;
mod order;
mod origin;
mod own;
pub mod parallel;
mod position;
pub mod print;
mod program;
pub mod render;
pub mod rewrite;
mod shape;
pub mod stored;
mod tensor_op;
pub mod verify;
mod walk;

pub use analysis::{Fact, FloatBounds};
pub use composite::composites;
pub use constant::{Constant, Elements};
pub use control::Nesting;
pub use error::{Error, ErrorKind, Place, Result};
pub use facts::Facts;
pub use graph::{Graph, Id, Node, Role, Space, Type, Variable};
pub use mark::Mark;
pub use number::Number;
pub use order::{order, order_body};
pub use origin::{Origin, Site, SourceFile, UNNAMED_FILE};
pub use own::OwnOp;
pub use position::{MOST_DIM, MOST_ELEMENTS};
pub use program::{Bindings, Inlined, Overwrite, Program, Requirement};
pub use rewrite::{Math, RuleSet};
pub use tensor_op::Misfit;
pub use upat_ops::{DType, DTypes, Group, Op, Slot, nearest};

/// Defines sets of rewrite rules, each as a function that gives a `RuleSet`.
#[macro_export]
macro_rules! upat {
    ($($text:tt)*) => { $crate::__private::expand! { $crate; $($text)* } };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __shipped {
    ($($text:tt)*) => { $crate::__private::expand_shipped! { $crate; $($text)* } };
}

/// `upat!` for upat's own rules. The lowered form of a program is cached only if all its rules are such.
pub mod shipped {
    pub use crate::__shipped as upat;
}

/// What the code that `upat!` emits refers to.
#[doc(hidden)]
pub mod __private {
    pub use crate::own::{OwnOperand, OwnSlot};
    pub use crate::rewrite::{Apply, Bound, Factor, Kind, Matcher, Piece, Rule, Set, Side};
    pub use crate::{DType, DTypes, Graph, Id, Math, Node, Number, Op};
    pub use upat_macros::{expand, expand_shipped};
    pub use upat_ops::TypeFn;
}
