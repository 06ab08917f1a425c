//! Reads source files.

use std::path::Path;
use upat::{Error, Result};

pub fn read_text(path: &Path) -> Result<String> {
    let bytes =
        std::fs::read(path).map_err(|error| Error::new(format_args!("cannot read {}: {error}", path.display())))?;
    String::from_utf8(bytes).map_err(|error| {
        let good = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        let (line, column) =
            (good.split('\n').count(), good.rsplit('\n').next().map_or(0, |line| line.chars().count()) + 1);
        Error::new(format_args!("{}:{line}:{column}: this is not UTF-8 text; save the file as UTF-8", path.display()))
    })
}
