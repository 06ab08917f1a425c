//! Writes files whole or not at all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use upat_engine::{Error, Result};

/// Has `write` fill the file for each path, by its number. No path changes unless all were filled.
pub fn write_all(paths: &[PathBuf], write: impl Fn(usize, &mut File) -> io::Result<()>) -> Result<()> {
    let failed = |path: &Path, error: io::Error| Error::new(format_args!("cannot write {}: {error}", path.display()));
    let mut filled = Vec::new();
    for (number, path) in paths.iter().enumerate() {
        let mut fill = || {
            // A pipe or a terminal is written in place, and a link is followed.
            if path.metadata().is_ok_and(|data| !data.is_file()) {
                return write(number, &mut File::options().write(true).open(path)?);
            }
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let target = path
                .canonicalize()
                .or_else(|_| folder.canonicalize().map(|folder| folder.join(path.file_name().unwrap_or_default())))?;
            if filled.iter().any(|(_, earlier)| *earlier == target) {
                return Err(io::Error::other("it is given twice, and one result would be lost"));
            }
            let folder = target.parent().unwrap_or(folder);
            let mut file = tempfile::Builder::new().prefix(".upat").make_in(folder, |path| File::create_new(path))?;
            write(number, file.as_file_mut())?;
            filled.push((file, target));
            Ok(())
        };
        fill().map_err(|error| failed(path, error))?;
    }
    filled
        .into_iter()
        .try_for_each(|(file, path)| file.persist(&path).map(drop).map_err(|error| failed(&path, error.error)))
}
