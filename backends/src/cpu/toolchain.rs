//! Builds C into a shared library with the system's compiler, and loads it.

use super::level::Level;
use crate::runtime::{Cache, Settings, run_tool};
use libloading::Library;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use upat_engine::{Error, Result, bail};

/// Only our rules fuse a product into a sum, so the compiler may not.
const FLAGS: [&str; 7] = ["-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fPIC", "-shared", "-w"];

pub struct Toolchain {
    compiler: PathBuf,
    flags: Vec<String>,
}

fn locate(name: &str) -> Option<PathBuf> {
    let folders = if name.contains('/') {
        vec![PathBuf::new()]
    } else {
        std::env::split_paths(&std::env::var_os("PATH")?).collect()
    };
    folders.into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

impl Toolchain {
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
        let flags = words.iter().skip(1).chain(&FLAGS).chain(level.flags()).map(|flag| flag.to_string()).collect();
        Ok(Toolchain { compiler: compiler.map_err(Error::new)?, flags })
    }

    /// The compiler is known by its file, so that a hit starts no process.
    fn key(&self, source: &str) -> String {
        let file = self.compiler.canonicalize().ok();
        let stamp = self.compiler.metadata().ok().map(|data| (data.len(), data.modified().ok()));
        Cache::key(&[
            source.as_bytes(),
            format!("{file:?} {stamp:?} {:?} {}", self.flags, std::env::consts::ARCH).as_bytes(),
        ])
    }

    pub fn load(&self, source: &str, cache: Option<Cache>) -> Result<Library> {
        let key = self.key(source);
        if let Some(Ok(library)) = cache.as_ref().and_then(|cache| cache.find(&key)).map(|path| open(&path)) {
            return Ok(library);
        }
        let failed = |error: std::io::Error| {
            Error::new(format_args!("cannot compile in {}: {error}", std::env::temp_dir().display()))
        };
        let folder = tempfile::Builder::new().prefix("upat").tempdir().map_err(failed)?;
        let (input, output) = (folder.path().join("kernels.c"), folder.path().join("kernels.so"));
        std::fs::write(&input, source).map_err(failed)?;
        run_tool(Command::new(&self.compiler).args(&self.flags).arg(&input).arg("-o").arg(&output).arg("-lm"))?;
        let Ok(bytes) = std::fs::read(&output) else {
            bail!("`{self}` succeeded but wrote no library; is it a C compiler?")
        };
        // The temporary folder may forbid running code, where the cache's does not.
        let cached = cache.and_then(|cache| cache.insert(&key, &bytes).ok().and_then(|()| cache.find(&key)));
        open(&output).or_else(|error| cached.map_or(Err(error), |path| open(&path)))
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
