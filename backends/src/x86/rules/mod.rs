//! The instructions of x86: what each means, the rules that select it, and its assembly.
//!
//! `machine/template.rs` says how to read a spelling. Those may use `rax`, `rdx`, `k0` and 192 bytes from `rsp` on.

mod addresses;
mod avx2;
mod avx512;
mod conversions;
mod floats;
mod integers;
mod lanes;
mod library;
mod statements;
mod vectors;

use upat_engine::RuleSet;
use upat_rules::lower;
pub use vectors::division;

/// The first rule that matches wins, and scalars come first. So the later ones need not say that they are for vectors.
pub fn selection(has_avx512: bool) -> RuleSet {
    let of_level = if has_avx512 { avx512::select() } else { avx2::select() };
    let scalars = addresses::select() + integers::select();
    let any = floats::select() + conversions::select() + vectors::select() + library::select();
    scalars + of_level + any + lower::accesses() + lower::lanes() + lower::halves_of() + lower::lanes_in_registers()
}

/// Those of any level that rewrite.
pub fn shipped() -> RuleSet {
    let any = floats::select() + conversions::select() + vectors::select() + library::select();
    addresses::select() + integers::select() + avx512::select() + avx2::select() + any + division()
}

pub fn spellings(has_avx512: bool, has_vnni: bool) -> RuleSet {
    let of_level = if has_avx512 { avx512::spelled() } else { avx2::spelled() };
    let dot_products = if has_vnni { avx512::dot_products() } else { RuleSet::default() };
    let values =
        floats::spelled() + integers::spelled() + vectors::spelled() + conversions::spelled() + lanes::spelled();
    dot_products + of_level + values + addresses::spelled() + library::spelled() + statements::spelled()
}
