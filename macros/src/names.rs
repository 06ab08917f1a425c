//! What a name that is called stands for, and the error if it is nothing.

use crate::items::File;
use crate::terms::unknown;
use upat_ops::Op;
use upat_ops::rule::{Builder, Func, Kind};

/// The functions that stand for other terms, and their numbers of arguments. A helper may take their names.
pub const SHORTHANDS: [(&str, usize); 7] =
    [("rank", 1), ("size", 2), ("shape", 1), ("sum", 1), ("product", 1), ("contains", 2), ("reindex", 3)];

/// The file's own op of this name, or else the built-in one.
pub fn named_op(file: &File, name: &str) -> Option<Kind> {
    match file.ops.iter().find(|op| op.expansion.name == name) {
        Some(op) => Some(op.expansion.rules[0].pattern.core().kind.clone()),
        None => Op::named(name).map(Kind::Op),
    }
}

pub fn unknown_op(file: &File, name: &str, at: u32) -> syn::Error {
    let helpers = file.helpers.iter().map(|helper| helper.name.as_str());
    let functions = Func::NAMED.iter().chain(&Func::SHADOWABLE).map(|row| row.0).chain(SHORTHANDS.map(|row| row.0));
    let known = Op::ALL.iter().map(|op| op.name()).chain(functions).chain(Builder::ALL.map(|row| row.0)).chain(helpers);
    unknown(name, file.terms.spans[at as usize], "op", known)
}
