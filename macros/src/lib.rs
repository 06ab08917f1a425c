//! The procedural macro behind `upat!`: parse, check, build one decision tree for each set, emit Rust.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod apply;
mod cases;
mod emit;
mod inline;
mod items;
mod lints;
mod lists;
mod names;
mod patterns;
mod plan;
mod template;
mod terms;
mod tokens;
mod tree;

/// Takes the engine's path, a `;`, and the text that was given to `upat!`.
#[proc_macro]
pub fn expand(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand_as(input, false)
}

/// The same, for rules that upat ships.
#[proc_macro]
pub fn expand_shipped(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand_as(input, true)
}

fn expand_as(input: proc_macro::TokenStream, is_shipped: bool) -> proc_macro::TokenStream {
    let mut tokens = proc_macro2::TokenStream::from(input).into_iter();
    let is_end = |token: &_| matches!(token, proc_macro2::TokenTree::Punct(punct) if punct.as_char() == ';');
    let engine = tokens.by_ref().take_while(|token| !is_end(token)).collect();
    emit::file(&engine, items::parse(tokens.collect(), is_shipped)).into()
}
