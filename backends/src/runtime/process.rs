//! Runs a compiler in a folder of its own, and stops it if it hangs.

use super::Cache;
use super::leftovers::{Leftover, Noted};
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;
use upat_engine::{Error, ErrorKind, Result, bail};

const USUAL_SECONDS: usize = 300;
/// How much of a failed tool's log an error shows.
const LOG_LINES: usize = 30;

/// A temporary folder.
pub struct Workshop {
    folder: TempDir,
    _noted: Noted,
}

impl Workshop {
    /// It lies in the system's temporary folder, or in the cache's if that cannot be written.
    pub fn new(cache: Option<&Cache>) -> Result<Workshop> {
        let inside = |parent: &Path| tempfile::Builder::new().prefix("upat").tempdir_in(parent);
        let cache = || cache.filter(|cache| cache.prepare().is_ok()).map(Cache::folder);
        let system = std::env::temp_dir();
        let made = Leftover::make(|| inside(&system), |folder| Leftover::Path(folder.path().into())).or_else(|error| {
            let parent = cache().ok_or(error)?;
            Leftover::make(|| inside(parent), |folder| Leftover::Path(folder.path().into()))
        });
        made.map(|(folder, _noted)| Workshop { folder, _noted })
            .map_err(|error| Error::in_file("compile in", &system, error))
    }

    /// A file in it, with this content.
    pub fn file(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).map_err(|error| Error::in_file("write", &path, error))?;
        Ok(path)
    }

    /// What a tool writes to the path that `command` gives it, or else prints, from a file with this name and content.
    pub fn convert(
        &self,
        name: &str,
        content: &[u8],
        command: impl FnOnce(&Path, &Path) -> Command,
    ) -> Result<Vec<u8>> {
        let output = self.folder.path().join("output");
        let printed = self.run(&mut command(&self.file(name, content)?, &output));
        let printed = printed.map_err(|error| error.with_kind(ErrorKind::Toolchain))?;
        Ok(std::fs::read(output).unwrap_or(printed))
    }

    fn run(&self, command: &mut Command) -> Result<Vec<u8>> {
        let name = command.get_program().to_string_lossy().into_owned();
        let failed = |error: io::Error| Error::because(format_args!("cannot run `{name}`"), error);
        let log_path = self.folder.path().join("log");
        let log = File::create(&log_path).map_err(failed)?;
        command
            .env("TMPDIR", self.folder.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone().map_err(failed)?)
            .stderr(log);
        let patience = Duration::from_secs(super::count_in("UPAT_COMPILE_SECONDS")?.unwrap_or(USUAL_SECONDS) as u64);
        // In a group of its own, it can be stopped with all that it has started.
        let spawn = || command.process_group(0).spawn();
        let (mut child, _noted) = Leftover::make(spawn, |child| Leftover::Group(child.id())).map_err(failed)?;
        let start = Instant::now();
        let status = loop {
            match child.try_wait().map_err(failed)? {
                Some(status) => break status,
                None if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(1)),
                None => {
                    Leftover::Group(child.id()).remove();
                    child.wait().map_err(failed)?;
                    let seconds = patience.as_secs();
                    bail!("`{name}` did not finish in {seconds} s, and was stopped; UPAT_COMPILE_SECONDS sets that");
                }
            }
        };
        let text = std::fs::read(log_path).map_err(failed)?;
        if !status.success() {
            let text = String::from_utf8_lossy(&text);
            bail!("`{name}` failed ({status}):\n{}", text.lines().take(LOG_LINES).collect::<Vec<_>>().join("\n"));
        }
        Ok(text)
    }
}
