//! What the C family shares: how scalars and statements are spelled, GNU C's vectors, and legal names.

mod device;
mod scalars;
mod vectors;

pub(crate) use device::integer_types;
pub use device::{Keywords, device};
pub use scalars::scalars;
use upat_engine::shipped::upat;
pub use vectors::vectors;

upat! {
    /// Selects among the forms that C has for one op.
    pub lower lower {
        vector_max: max(a: signed or unsigned, b) => select(a < b, b, a) if lanes(a) > 1;
        vector_min: min(a: signed or unsigned, b) => select(a < b, a, b) if lanes(a) > 1;
    }
}

/// Keywords, and the lower-case macros of compilers and their headers.
const RESERVED: &str = "alignas alignof asm auto bool break case char complex const constexpr continue default do double else \
    enum errno extern false float for goto i386 if inline int linux long nullptr register restrict return short signed \
    sizeof static static_assert stderr stdin stdout struct switch thread_local true typedef typeof union unix unsigned \
    void volatile while";

/// A user's name as an identifier that no header can have taken.
pub fn legal(name: &str) -> String {
    let ascii: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let is_lower = ascii.starts_with(|c: char| c.is_ascii_lowercase()) && !ascii.ends_with("_t");
    let is_letter = matches!(ascii.as_bytes(), [letter] if letter.is_ascii_alphabetic() && *letter != b'I');
    match is_letter || is_lower && !RESERVED.split(' ').any(|word| word == ascii) {
        true => ascii,
        false => format!("arg_{ascii}_"),
    }
}
