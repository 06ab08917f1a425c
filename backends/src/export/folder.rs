//! Writes an export's files. Each ends with a hash of the rest, by which a later export knows what it may replace.

use crate::runtime::{Cache, write_all};
use std::io::Write;
use std::path::{Path, PathBuf};
use upat_engine::{Error, Result, bail};

fn seal(name: &str, text: &str) -> String {
    let comment = if name.ends_with(".txt") { "#" } else { "//" };
    format!(
        "{comment} Written by upat export, which replaces it unless it is edited. {}\n",
        &Cache::key(&[text.as_bytes()])[..16]
    )
}

fn is_ours(name: &str, path: &Path) -> bool {
    // A checkout may have changed the ends of its lines.
    let text =
        path.is_file().then(|| std::fs::read_to_string(path).ok()).flatten().unwrap_or_default().replace("\r\n", "\n");
    let (rest, last) = text.split_at(text.trim_end().rfind('\n').map_or(0, |end| end + 1));
    last == seal(name, rest)
}

/// Writes all of the files or none.
pub fn write(folder: &Path, files: &[(String, String)]) -> Result<Vec<PathBuf>> {
    let paths: Vec<PathBuf> = files.iter().map(|file| folder.join(&file.0)).collect();
    if let Some((path, _)) =
        paths.iter().zip(files).find(|(path, file)| path.symlink_metadata().is_ok() && !is_ours(&file.0, path))
    {
        bail!(
            "{} was not written by an export, or has been edited since; move it, or name another folder",
            path.display()
        );
    }
    let missing: Vec<&Path> =
        folder.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).collect();
    let outcome = std::fs::create_dir_all(folder)
        .map_err(|error| Error::new(format_args!("cannot make {}: {error}", folder.display())))
        .and_then(|()| {
            write_all(&paths, |number, file| {
                write!(file, "{}{}", files[number].1, seal(&files[number].0, &files[number].1))
            })
        });
    missing.into_iter().filter(|_| outcome.is_err()).for_each(|folder| _ = std::fs::remove_dir(folder));
    outcome.map(|()| paths)
}
