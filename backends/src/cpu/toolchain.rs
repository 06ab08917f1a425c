//! Builds C or LLVM IR into a shared library with the system's compiler, and loads it.

use super::level::Level;
use crate::runtime::{Artifact, Cache, Clang, Settings, Workshop, locate, stamp};
use libloading::Library;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use upat_engine::{Error, ErrorKind, Result, bail};

/// Only our rules fuse a product into a sum, so the compiler may not.
pub const C_FLAGS: [&str; 6] = ["-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-w", "-Wno-psabi"];
const LIBRARY: [&str; 2] = ["-fPIC", "-shared"];

pub struct Toolchain {
    compiler: PathBuf,
    flags: Vec<String>,
    /// The name of a source file, which says its language.
    file: &'static str,
    /// Its folder serves where the temporary one does not.
    cache: Option<Cache>,
}

impl Toolchain {
    pub fn for_llvm(settings: &Settings, level: Level) -> Result<Toolchain> {
        let flags = C_FLAGS[1..].iter().chain(&LIBRARY).chain(&level.flags()).map(|flag| flag.to_string()).collect();
        Ok(Toolchain {
            compiler: Clang::find(settings.clang.as_deref())?,
            flags,
            file: "kernels.ll",
            cache: settings.cache(),
        })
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
            .chain(&level.flags())
            .map(|flag| flag.to_string())
            .collect();
        Ok(Toolchain {
            compiler: compiler.map_err(|cause| Error::new(cause).with_kind(ErrorKind::Toolchain))?,
            flags,
            file: "kernels.c",
            cache: settings.cache(),
        })
    }

    pub fn build(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        if !matches!(artifact, Artifact::Asm | Artifact::Object) {
            bail!("only NVIDIA's targets have `{}`; choose asm or object", artifact.name());
        }
        let bytes = Workshop::new(self.cache.as_ref())?.convert(self.file, source.as_bytes(), |input, output| {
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
        let find = || cache.as_ref()?.find(&key);
        let (path, bytes) = match find() {
            Some((path, bytes)) => (Some(path), bytes),
            None => {
                let bytes = self.build(source, Artifact::Object)?;
                cache.iter().for_each(|cache| _ = cache.insert(&key, &bytes));
                (find().map(|entry| entry.0), bytes)
            }
        };
        // Either the cache's folder or the temporary one may forbid running code.
        match path.map(|path| open(&path)) {
            Some(Ok(library)) => Ok(library),
            _ => open(&Workshop::new(self.cache.as_ref())?.file("kernels.so", &bytes)?),
        }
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
