//! What the process would leave behind if a signal ended it: compilers that run, and files that are not whole.

use super::lock;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

static ALL: Mutex<Vec<Leftover>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
pub enum Leftover {
    /// The number of a process group.
    Group(u32),
    /// A file, or a folder with all that is in it.
    Path(PathBuf),
}

/// While it lives, [`remove_leftovers`] knows of something.
pub struct Noted(Leftover);

impl Leftover {
    /// Makes something and notes it, with no moment between.
    pub fn make<T>(make: impl FnOnce() -> io::Result<T>, what: impl FnOnce(&T) -> Leftover) -> io::Result<(T, Noted)> {
        let mut all = lock(&ALL);
        let made = make()?;
        let leftover = what(&made);
        all.push(leftover.clone());
        Ok((made, Noted(leftover)))
    }

    pub fn remove(&self) {
        match self {
            // SAFETY: this only sends a signal, to a group that this process has started.
            Leftover::Group(group) => _ = unsafe { libc::killpg(*group as libc::pid_t, libc::SIGKILL) },
            Leftover::Path(path) if path.is_dir() => _ = std::fs::remove_dir_all(path),
            Leftover::Path(path) => _ = std::fs::remove_file(path),
        }
    }
}

impl Drop for Noted {
    fn drop(&mut self) {
        lock(&ALL).retain(|known| *known != self.0);
    }
}

/// While its result lives, [`remove_leftovers`] waits. No [`Noted`] may be made or dropped meanwhile.
pub fn uninterrupted() -> MutexGuard<'static, impl Sized> {
    lock(&ALL)
}

/// Stops the compilers and removes the files. The process must then end, since no thread can make another.
pub fn remove_leftovers() {
    let all = lock(&ALL);
    all.iter().rev().for_each(Leftover::remove);
    std::mem::forget(all);
}
