//! Builds C or LLVM IR into a shared library with the system's compiler, and loads it.

use super::level::Level;
use crate::runtime::{Artifact, Cache, Clang, Settings, convert, locate, stamp};
use libloading::Library;
use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use upat_engine::{Error, Result, bail};

/// Only our rules fuse a product into a sum, so the compiler may not.
pub const C_FLAGS: [&str; 6] = ["-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-w", "-Wno-psabi"];
const LIBRARY: [&str; 2] = ["-fPIC", "-shared"];

pub struct Toolchain {
    compiler: PathBuf,
    flags: Vec<String>,
    /// The name of a source file, which says its language.
    file: &'static str,
}

impl Toolchain {
    pub fn for_llvm(settings: &Settings, level: Level) -> Result<Toolchain> {
        let flags = C_FLAGS[1..].iter().chain(&LIBRARY).chain(level.flags()).map(|flag| flag.to_string()).collect();
        Ok(Toolchain { compiler: Clang::find(settings.clang.as_deref())?, flags, file: "kernels.ll" })
    }

    pub fn find(settings: &Settings, level: Level) -> Result<Toolchain> {
        let chosen = settings.c_compiler.as_ref().map(|command| command.to_string_lossy());
        let words: Vec<&str> = match chosen.as_deref() {
            Some(whole) if locate(whole).is_some() => vec![whole],
            chosen => chosen.unwrap_or("").split_whitespace().collect(),
        };
        let compiler = match words.first() {
            Some(name) => {
                locate(name).ok_or_else(|| format!("the C compiler `{name}` was not found; correct or unset CC"))
            }
            None => ["cc", "gcc", "clang"]
                .into_iter()
                .find_map(locate)
                .ok_or("no C compiler was found; install gcc or clang, or name one in CC".into()),
        };
        let flags = words
            .iter()
            .skip(1)
            .chain(&C_FLAGS)
            .chain(&LIBRARY)
            .chain(level.flags())
            .map(|flag| flag.to_string())
            .collect();
        Ok(Toolchain { compiler: compiler.map_err(Error::new)?, flags, file: "kernels.c" })
    }

    pub fn build(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        if !matches!(artifact, Artifact::Asm | Artifact::Object) {
            bail!("only NVIDIA's targets have `{}`; choose asm or object", artifact.name());
        }
        let bytes = convert(self.file, source.as_bytes(), |input, output| {
            let mut command = Command::new(&self.compiler);
            command.args(&self.flags).arg(input).arg("-o").arg(output).arg(if artifact == Artifact::Asm {
                "-S"
            } else {
                "-lm"
            });
            command
        })?;
        if bytes.is_empty() { bail!("`{self}` succeeded but wrote no library; is it a C compiler?") } else { Ok(bytes) }
    }

    pub fn load(&self, source: &str, cache: Option<Cache>) -> Result<Library> {
        let key = Cache::key(&[
            source.as_bytes(),
            format!("{} {:?} {}", stamp(&self.compiler), self.flags, std::env::consts::ARCH).as_bytes(),
        ]);
        if let Some(Ok(library)) = cache.as_ref().and_then(|cache| cache.find(&key)).map(|entry| open(&entry.0)) {
            return Ok(library);
        }
        let bytes = self.build(source, Artifact::Object)?;
        // The temporary folder may forbid running code, where the cache's does not.
        let cached = cache.and_then(|cache| cache.insert(&key, &bytes).ok().and_then(|()| cache.find(&key)));
        cached.and_then(|entry| open(&entry.0).ok()).map_or_else(
            || {
                let write = || {
                    tempfile::Builder::new()
                        .prefix("upat")
                        .tempfile()
                        .and_then(|mut file| file.write_all(&bytes).map(|()| file))
                };
                open(
                    write()
                        .map_err(|error| {
                            Error::new(format_args!("cannot write to {}: {error}", std::env::temp_dir().display()))
                        })?
                        .path(),
                )
            },
            Ok,
        )
    }
}

fn open(path: &Path) -> Result<Library> {
    // SAFETY: the library was built from our own source, which has no initialisers.
    unsafe { Library::new(path) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Error::new(format_args!("cannot load the compiled kernels: {cause}"))
    })
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.compiler.display().fmt(f)
    }
}
