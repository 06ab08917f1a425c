//! The one error type: what went wrong, and where.

use std::fmt;
use std::sync::Arc;

/// A place in a source file. In a file that has no lines, the line is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}:{}", self.file, self.column),
        }
    }
}

/// Why a program could not be read, compiled or run. It prints as `file:line:column: cause`.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(Option<Place>, String, bool)>);

/// The result of anything in this library that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with this cause and no place.
    pub fn new(message: impl fmt::Display) -> Self {
        Error(Box::new((None, message.to_string(), false)))
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// The line and column in the program's source, counted from 1.
    pub fn line_and_column(&self) -> Option<(u32, u32)> {
        self.0.0.as_ref().filter(|place| place.line > 0).map(|place| (place.line, place.column))
    }

    /// Whether the program is sound, but needs something that the device lacks.
    pub fn is_refusal(&self) -> bool {
        self.0.2
    }

    #[doc(hidden)]
    pub fn refusal(mut self) -> Self {
        self.0.2 = true;
        self
    }

    /// Gives the error a place, unless it has one.
    #[doc(hidden)]
    pub fn at(mut self, place: &Place) -> Self {
        self.0.0.get_or_insert_with(|| place.clone());
        self
    }

    #[doc(hidden)]
    pub fn note(mut self, note: impl fmt::Display) -> Self {
        self.0.1 += &format!("\n  {note}");
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.0 {
            Some(place) => write!(f, "{place}: {}", self.0.1),
            None => f.write_str(&self.0.1),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
#[doc(hidden)]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::new(format_args!($($message)*))) };
}
