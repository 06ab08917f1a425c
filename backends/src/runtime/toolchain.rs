//! The forms that a compiler makes of source code, and the search for one.

use super::{Cache, Settings, Workshop};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use upat_engine::{Error, Result, bail};

/// What a vendor's compiler makes of a target's source code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Artifact {
    /// NVIDIA's portable assembly.
    Ptx,
    /// NVIDIA's machine code.
    Cubin,
    /// That code, as text.
    Sass,
    /// The target's assembly, as text.
    Asm,
    /// The binary that a device loads: a shared library, a code object or a cubin.
    Object,
}

const NAMES: [(&str, Artifact); 5] = [
    ("ptx", Artifact::Ptx),
    ("cubin", Artifact::Cubin),
    ("sass", Artifact::Sass),
    ("asm", Artifact::Asm),
    ("object", Artifact::Object),
];

impl Artifact {
    /// The name on the command line.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].0
    }
}

impl std::str::FromStr for Artifact {
    type Err = Error;

    fn from_str(name: &str) -> Result<Artifact> {
        NAMES.iter().find(|row| row.0 == name).map_or_else(
            || bail!("unknown form `{name}`; choose {}", NAMES.map(|row| row.0).join(", ")),
            |row| Ok(row.1),
        )
    }
}

pub trait Toolchain: Send + Sync {
    fn build(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>>;

    /// All but the source that its output depends on.
    fn identity(&self) -> Result<String>;

    /// The binary that a device loads.
    fn object(&self, source: &str, cache: Option<Cache>) -> Result<Vec<u8>> {
        let what = format!("{}\n{source}", self.identity()?);
        if let Some(bytes) = cache.as_ref().and_then(|cache| cache.read(&what)) {
            return Ok(bytes);
        }
        self.build(source, Artifact::Object)
            .inspect(|bytes| cache.into_iter().for_each(|cache| _ = cache.write(&what, bytes)))
    }
}

/// A program on the `PATH`, or at a path.
pub fn locate(name: &str) -> Option<PathBuf> {
    let folders = if name.contains('/') {
        vec![PathBuf::new()]
    } else {
        std::env::split_paths(&std::env::var_os("PATH")?).collect()
    };
    folders.into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// A tool is known by its file, so that a hit in the cache starts no process.
pub fn stamp(tool: &Path) -> String {
    format!("{:?} {:?}", tool.canonicalize().ok(), tool.metadata().ok().map(|data| (data.len(), data.modified().ok())))
}

/// clang, on one language for one target.
pub struct Clang {
    pub settings: Settings,
    pub file: &'static str,
    pub flags: Vec<String>,
}

impl Clang {
    pub fn find(chosen: Option<&Path>) -> Result<PathBuf> {
        let Some(chosen) = chosen else {
            let found =
                ["clang-19", "clang-20", "clang-21", "/opt/rocm/llvm/bin/clang", "clang"].into_iter().find_map(locate);
            return found.map_or_else(|| bail!("clang was not found; install version 19 or later with lld (Debian: clang-19 lld-19), or name one in UPAT_CLANG"), Ok);
        };
        locate(&chosen.to_string_lossy())
            .map_or_else(|| bail!("`{}` was not found; correct or unset UPAT_CLANG", chosen.display()), Ok)
    }
}

impl Toolchain for Clang {
    fn build(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        let (clang, more): (_, &[&str]) = match artifact {
            Artifact::Asm => (Clang::find(self.settings.clang.as_deref())?, &["-S"]),
            Artifact::Object => (Clang::find(self.settings.clang.as_deref())?, &[]),
            _ => bail!("only NVIDIA's targets have `{}`; choose asm or object", artifact.name()),
        };
        Workshop::new(self.settings.cache().as_ref())?.convert(self.file, source.as_bytes(), |input, output| {
            let mut command = Command::new(clang);
            // From its own folder, so that no temporary path reaches the output.
            command.current_dir(input.parent().unwrap_or(input)).args(&self.flags).args(more).args([
                OsStr::new(self.file),
                OsStr::new("-o"),
                output.as_os_str(),
            ]);
            command
        })
    }

    fn identity(&self) -> Result<String> {
        Ok(format!("{} {:?}", stamp(&Clang::find(self.settings.clang.as_deref())?), self.flags))
    }
}
