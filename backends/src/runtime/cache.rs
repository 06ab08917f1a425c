//! Compiled code on disk, under a hash of all that went into it.
//!
//! An entry is its content followed by the content's SHA-256, so one that is cut short or corrupt is a miss. Loaders
//! of shared libraries ignore the extra bytes. A cache that cannot be written only makes the next start slower.

use sha2::{Digest, Sha256};
use std::io::Write;
use std::path::{Path, PathBuf};

/// Entries of another format lie in another folder.
const FORMAT: &str = "v1";
const DIGEST_BYTES: usize = 32;

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn new(root: &Path) -> Cache {
        Cache { folder: root.join(FORMAT) }
    }

    pub fn key(parts: &[&[u8]]) -> String {
        let hash = parts
            .iter()
            .fold(Sha256::new(), |hash, part| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part));
        hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The path of an entry that is whole.
    pub fn find(&self, key: &str) -> Option<PathBuf> {
        let path = self.folder.join(key);
        let bytes = std::fs::read(&path).ok()?;
        let (content, digest) = bytes.split_at(bytes.len().checked_sub(DIGEST_BYTES)?);
        (Sha256::digest(content)[..] == *digest).then_some(path)
    }

    /// The content that was written for a description.
    pub fn read(&self, what: &str) -> Option<Vec<u8>> {
        let mut bytes = std::fs::read(self.find(&Cache::key(&[what.as_bytes()]))?).ok()?;
        bytes.truncate(bytes.len().checked_sub(DIGEST_BYTES)?);
        Some(bytes)
    }

    pub fn write(&self, what: &str, content: &[u8]) -> std::io::Result<()> {
        self.insert(&Cache::key(&[what.as_bytes()]), content)
    }

    /// Other processes see all of the entry or none of it.
    pub fn insert(&self, key: &str, content: &[u8]) -> std::io::Result<()> {
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(content)?;
        file.write_all(&Sha256::digest(content))?;
        file.persist(self.folder.join(key)).map(drop).map_err(|error| error.error)
    }
}
