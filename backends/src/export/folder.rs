//! Writes an export's files. Each ends with a hash of the rest, by which a later export knows what it may replace.

use crate::runtime::{Cache, write_all};
use std::io::Write;
use std::path::{Path, PathBuf};
use upat_engine::{Error, Result, bail};

fn seal(name: &str, content: &[u8]) -> String {
    let comment = if name.ends_with(".txt") { "#" } else { "//" };
    format!(
        "{comment} Written by upat export, which replaces it unless it is edited. {}\n",
        &Cache::key(&[content])[..16]
    )
}

fn is_ours(name: &str, path: &Path) -> bool {
    let mut content = path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    if !name.ends_with(".weights") {
        // A checkout may have changed the ends of its lines.
        content = String::from_utf8_lossy(&content).replace("\r\n", "\n").into_bytes();
    }
    let last_line = content.trim_ascii_end().iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let (rest, last) = content.split_at(last_line);
    last == seal(name, rest).as_bytes()
}

/// Writes all of the files or none.
pub fn write(folder: &Path, files: &[(String, Vec<u8>)]) -> Result<Vec<PathBuf>> {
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
    let outcome =
        std::fs::create_dir_all(folder).map_err(|error| Error::in_file("make", folder, error)).and_then(|()| {
            write_all(&paths, |number, file| {
                let (name, content) = &files[number];
                file.write_all(content)?;
                file.write_all(seal(name, content).as_bytes())
            })
        });
    missing.into_iter().filter(|_| outcome.is_err()).for_each(|folder| _ = std::fs::remove_dir(folder));
    outcome.map(|()| paths)
}
