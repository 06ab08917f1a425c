//! Compiled code on disk, under a hash of all that went into it.
//!
//! An entry is its content followed by the content's SHA-256, so one that is cut short or corrupt is a miss. Loaders
//! of shared libraries ignore the extra bytes. A cache that cannot be written only makes the next start slower.

use super::leftovers::Leftover;
use sha2::{Digest, Sha256};
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Entries of another format lie in another folder.
const FORMAT: &str = "v1";
const DIGEST_BYTES: usize = 32;
/// An entry has this name until it is whole. One that is still there after an hour was left by a process that died.
const UNFINISHED: &str = ".unfinished";
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    pub most_bytes: u64,
}

impl Cache {
    pub fn new(root: &Path, most_bytes: u64) -> Cache {
        Cache { folder: root.join(FORMAT), most_bytes }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whoever can write to it can have this process run their code, so it is used only if it is this user's alone.
    fn is_private(&self) -> bool {
        // SAFETY: this call cannot fail.
        self.folder.metadata().is_ok_and(|data| data.uid() == unsafe { libc::geteuid() } && data.mode() & 0o022 == 0)
    }

    pub fn key(parts: &[&[u8]]) -> String {
        let hash = parts
            .iter()
            .fold(Sha256::new(), |hash, part| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part));
        hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The path and the content of an entry that is whole. That counts as a use of it.
    pub fn find(&self, key: &str) -> Option<(PathBuf, Vec<u8>)> {
        let path = self.is_private().then(|| self.folder.join(key))?;
        let mut bytes = std::fs::read(&path).ok()?;
        let digest = bytes.split_off(bytes.len().checked_sub(DIGEST_BYTES)?);
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (Sha256::digest(&bytes)[..] == digest).then_some((path, bytes))
    }

    /// The content that was written for a description.
    pub fn read(&self, what: &str) -> Option<Vec<u8>> {
        self.find(&Cache::key(&[what.as_bytes()])).map(|entry| entry.1)
    }

    pub fn write(&self, what: &str, content: &[u8]) -> io::Result<()> {
        self.insert(&Cache::key(&[what.as_bytes()]), content)
    }

    /// A new file in its folder, if it can be used.
    pub fn prepare(&self) -> io::Result<tempfile::NamedTempFile> {
        std::fs::DirBuilder::new().mode(0o700).recursive(true).create(&self.folder)?;
        if !self.is_private() {
            return Err(io::Error::other("another user can write to it, and so it is not used"));
        }
        tempfile::NamedTempFile::with_prefix_in(UNFINISHED, &self.folder)
    }

    /// Other processes see all of the entry or none of it.
    pub fn insert(&self, key: &str, content: &[u8]) -> io::Result<()> {
        let (mut file, _noted) = Leftover::make(|| self.prepare(), |file| Leftover::Path(file.path().into()))?;
        let room = self.most_bytes.checked_sub((content.len() + DIGEST_BYTES) as u64);
        self.shrink(room.ok_or(io::ErrorKind::StorageFull)?)?;
        file.write_all(content)?;
        file.write_all(&Sha256::digest(content))?;
        file.persist(self.folder.join(key)).map(drop).map_err(|error| error.error)
    }

    /// Its own files, the one that was used last first. It leaves any others in its folder alone.
    pub fn entries(&self) -> Vec<(PathBuf, Metadata)> {
        let is_own = |entry: &std::fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_stale = || {
                entry
                    .metadata()
                    .and_then(|data| data.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > HOUR))
            };
            name.len() == 2 * DIGEST_BYTES && name.bytes().all(|byte| byte.is_ascii_hexdigit())
                || name.starts_with(UNFINISHED) && is_stale()
        };
        let all = std::fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(is_own);
        let mut entries: Vec<_> = all.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.1.modified().ok()));
        entries
    }

    /// Removes the entries that were used longest ago, until the rest take less than so many bytes.
    pub fn shrink(&self, bytes: u64) -> io::Result<()> {
        let mut total = 0;
        self.entries().into_iter().try_for_each(|(path, data)| {
            total += data.len();
            match (total >= bytes).then(|| std::fs::remove_file(path)) {
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => Ok(()),
            }
        })
    }
}
