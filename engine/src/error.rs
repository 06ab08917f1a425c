//! The one error type: what went wrong, and where.

use std::fmt;
use std::path::{Path, PathBuf};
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

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A mistake in a program, a model or a kernel, or in the rules and options that it is compiled with.
    Program,
    /// What a call or a launch is given does not suit it.
    Argument,
    /// The program is sound, but needs something that the device lacks.
    Refusal,
    /// A compiler is missing, or has failed.
    Toolchain,
    /// A device is missing, or has failed.
    Device,
    /// A file could not be read or written.
    Io,
    /// Anything else. A later release may give such an error a kind of its own.
    Other,
}

/// Why a program could not be read, compiled or run. It prints as `file:line:column: cause`.
///
/// Its message tells the whole story. [`source`](std::error::Error::source) gives the error that led to it, if any.
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    place: Option<Place>,
    /// The file that it is about, where its message names that and it has no place.
    file: Option<PathBuf>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The result of anything in this library that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with this cause and no place.
    pub fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Error(Box::new(Inner { kind: ErrorKind::Other, message, place: None, file: None, source: None }))
    }

    /// An error that reads `context: cause`, with the cause as its source. It keeps the kind and the file of a cause
    /// that is an `Error` too.
    pub fn because(context: impl fmt::Display, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Error::new(format_args!("{context}: {cause}")).with_source(cause)
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file that it is about: a program's, a model's, or one that could not be read or written.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref().or(self.0.place.as_ref().map(|place| Path::new(&*place.file)))
    }

    /// The line and column in the program's source, counted from 1.
    pub fn line_and_column(&self) -> Option<(u32, u32)> {
        self.0.place.as_ref().filter(|place| place.line > 0).map(|place| (place.line, place.column))
    }

    /// Whether the program is sound, but needs something that the device lacks.
    pub fn is_refusal(&self) -> bool {
        self.0.kind == ErrorKind::Refusal
    }
}

#[doc(hidden)]
impl Error {
    /// One that reads as its cause does.
    pub fn of(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Error::new(&cause).with_source(cause)
    }

    /// One that reads `cannot ACTION PATH: cause`.
    pub fn in_file(action: &str, path: &Path, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        let mut error = Error::because(format_args!("cannot {action} {}", path.display()), cause);
        error.0.file = Some(path.into());
        error
    }

    fn with_source(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        let cause: Arc<dyn std::error::Error + Send + Sync> = Arc::new(cause);
        if let Some(inner) = cause.downcast_ref::<Error>() {
            self.0.kind = inner.kind();
            self.0.file = inner.file().map(Into::into);
        } else if cause.is::<std::io::Error>() {
            self.0.kind = ErrorKind::Io;
        }
        self.0.source = Some(cause);
        self
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Gives it a kind, unless it has one.
    pub fn or_kind(self, kind: ErrorKind) -> Self {
        if self.kind() == ErrorKind::Other { self.with_kind(kind) } else { self }
    }

    pub fn refusal(self) -> Self {
        self.with_kind(ErrorKind::Refusal)
    }

    /// Gives the error a place in a program, unless it has one.
    pub fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self.or_kind(ErrorKind::Program)
    }

    pub fn note(mut self, note: impl fmt::Display) -> Self {
        self.0.message += &format!("\n  {note}");
        self
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Error) -> bool {
        self.0.place == other.0.place && self.message() == other.message() && self.is_refusal() == other.is_refusal()
    }
}

impl Eq for Error {}

// Nothing can change its source.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.place {
            Some(place) => write!(f, "{place}: {}", self.message()),
            None => f.write_str(self.message()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Returns an [`Error`] with a formatted message, and with a kind if that starts as in `Argument: "..."`.
#[macro_export]
#[doc(hidden)]
macro_rules! bail {
    ($kind:ident: $($message:tt)*) => {
        return Err($crate::Error::new(format_args!($($message)*)).with_kind($crate::ErrorKind::$kind))
    };
    ($($message:tt)*) => { return Err($crate::Error::new(format_args!($($message)*))) };
}
