//! Writes files whole or not at all.

use super::leftovers::{Leftover, Noted, uninterrupted};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};
use upat_engine::{Error, Result};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Where a path leads.
enum Destination {
    /// A plain file, or no file yet. It is replaced.
    File(PathBuf),
    /// A pipe, a terminal, or what this process has open already. It is written as it is.
    Stream(File),
}

/// A file that is whole, under a hidden name beside the one that it is to replace.
struct Filled {
    file: NamedTempFile,
    target: PathBuf,
    /// What the user called it.
    path: PathBuf,
    _noted: Noted,
}

/// Files that are written, but not yet in their places.
#[must_use]
pub struct Staged(Vec<Filled>);

/// Has `write` fill the file for each path, by its number. No path changes unless all were filled.
pub fn write_all(paths: &[PathBuf], write: impl Fn(usize, &mut File) -> io::Result<()>) -> Result<()> {
    Staged::new(paths, write)?.commit()
}

/// Follows links by hand, since the last may dangle, or be one of `/dev/fd`.
fn destination(path: &Path) -> io::Result<Destination> {
    let identity = |data: io::Result<Metadata>| data.ok().map(|data| (data.dev(), data.ino()));
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        let stream = File::from(stream.try_clone_to_owned()?);
        if path.is_file() && identity(path.metadata()) == identity(stream.metadata()) {
            return Ok(Destination::Stream(stream));
        }
    }
    let mut path = path.to_path_buf();
    for _ in 0..MOST_LINKS {
        let ends_in_name =
            |name: &&std::ffi::OsStr| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes());
        let Some(name) = path.file_name().filter(ends_in_name).filter(|_| !path.is_dir()) else {
            return Err(io::Error::other("it names a folder; name a file in it"));
        };
        let folder = path.with_file_name(".").canonicalize()?;
        let descriptor = name.to_str().and_then(|name| name.parse::<RawFd>().ok()).filter(|_| path.exists());
        if let Some(descriptor) =
            descriptor.filter(|_| Path::new("/dev/fd").canonicalize().is_ok_and(|own| own == folder))
        {
            // SAFETY: its entry exists, so it is open. A copy shares its position, and whether it appends.
            return Ok(Destination::Stream(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?.into()));
        }
        if path.metadata().is_ok_and(|data| !data.is_file()) {
            return File::options().write(true).open(path).map(Destination::Stream);
        }
        match path.read_link() {
            Ok(link) => path = folder.join(link),
            Err(_) => return Ok(Destination::File(folder.join(name))),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

fn beside<T>(target: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".upat").make_in(target.with_file_name(""), make)
}

impl Filled {
    /// It has the owner and the mode of the file that it replaces, before anything is written to it.
    fn new(path: &Path, target: PathBuf) -> io::Result<Filled> {
        let make = || beside(&target, |path| File::create_new(path));
        let (file, _noted) = Leftover::make(make, |file| Leftover::Path(file.path().into()))?;
        if let Ok(old) = target.metadata() {
            // Only root may give a file away, and some file systems have no modes.
            _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
            _ = file.as_file().set_permissions(old.permissions());
        }
        Ok(Filled { file, target, path: path.into(), _noted })
    }

    /// Gives a second name of the file that it has replaced, if there was one and it `may_be_undone`.
    fn replace(&mut self, may_be_undone: bool) -> io::Result<Option<TempPath>> {
        let keep = |name: &Path| {
            std::fs::hard_link(&self.target, name).or_else(|_| std::fs::copy(&self.target, name).map(drop))
        };
        let old = (may_be_undone && self.target.exists()).then(|| beside(&self.target, keep)).transpose()?;
        std::fs::rename(self.file.path(), &self.target)?;
        self.file.disable_cleanup(true);
        Ok(old.map(NamedTempFile::into_temp_path))
    }
}

impl Staged {
    /// Streams cannot be taken back, so they are written last.
    pub fn new(paths: &[PathBuf], write: impl Fn(usize, &mut File) -> io::Result<()>) -> Result<Staged> {
        let mut all = Vec::<Filled>::new();
        let mut streams = Vec::new();
        for (number, path) in paths.iter().enumerate() {
            let mut fill = || {
                match destination(path)? {
                    Destination::Stream(file) => streams.push((number, file)),
                    Destination::File(target) if all.iter().any(|earlier| earlier.target == target) => {
                        return Err(io::Error::other("it is given twice, and one result would be lost"));
                    }
                    Destination::File(target) => {
                        let mut filled = Filled::new(path, target)?;
                        write(number, filled.file.as_file_mut())?;
                        all.push(filled);
                    }
                }
                Ok(())
            };
            fill().map_err(|error| Error::in_file("write", path, error))?;
        }
        for (number, mut file) in streams {
            write(number, &mut file).map_err(|error| Error::in_file("write", &paths[number], error))?;
        }
        Ok(Staged(all))
    }

    /// Puts all files in their places. If one cannot be, those before it are put back.
    pub fn commit(mut self) -> Result<()> {
        let _signals_wait = uninterrupted();
        let count = self.0.len();
        let mut replaced = Vec::new();
        for (number, filled) in self.0.iter_mut().enumerate() {
            match filled.replace(number + 1 < count) {
                Ok(old) => replaced.push((&filled.target, old)),
                Err(error) => {
                    for (target, old) in replaced {
                        _ = old.map_or_else(|| std::fs::remove_file(target), |old| Ok(old.persist(target)?));
                    }
                    return Err(Error::in_file("write", &filled.path, error));
                }
            }
        }
        Ok(())
    }
}
