//! Reads text files, and keeps outputs from replacing what is read.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use upat::{Error, Result};
use upat_engine::bail;
use upat_notation::MOST_SOURCE_BYTES;

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let outcome =
        std::fs::File::open(path).and_then(|file| file.take(MOST_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if outcome.map_err(|error| Error::in_file("read", path, error))? > MOST_SOURCE_BYTES {
        bail!("{} is longer than {} MiB, which no source may be", path.display(), MOST_SOURCE_BYTES >> 20);
    }
    String::from_utf8(bytes).map_err(|error| {
        let good = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        let (line, column) =
            (good.split('\n').count(), good.rsplit('\n').next().map_or(0, |line| line.chars().count()) + 1);
        Error::new(format_args!("{}:{line}:{column}: this is not UTF-8 text; save the file as UTF-8", path.display()))
    })
}

/// An error if an output is one of the files that the command reads, by whatever name.
pub fn spare(sources: &[PathBuf], outputs: &[PathBuf]) -> Result<()> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|data| data.is_file()).map(|data| (data.dev(), data.ino()));
    for output in outputs.iter().filter(|output| identity(output).is_some()) {
        if let Some(source) = sources.iter().find(|source| identity(source) == identity(output)) {
            bail!("writing {} would destroy {}, which this command reads", output.display(), source.display());
        }
    }
    Ok(())
}
