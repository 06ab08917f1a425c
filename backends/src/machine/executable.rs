//! Machine code in memory that can be run, and never written.

use memmap2::{Mmap, MmapMut};
use std::io::Write;
use std::ops::Range;
use upat_engine::{Error, Result};

/// It is unmapped when this is dropped.
pub struct Executable(Mmap);

impl Executable {
    pub fn new(code: &[u8]) -> Result<Executable> {
        let load = || {
            let mut memory = MmapMut::map_anon(code.len().max(1))?;
            memory[..code.len()].copy_from_slice(code);
            memory.make_exec()
        };
        let refused =
            |error| Error::because("this system gives no memory that code can run from; use the device `cpu`", error);
        load().map(Executable).map_err(refused)
    }

    pub fn address(&self, offset: usize) -> *const u8 {
        self.0[offset..].as_ptr()
    }

    /// Names some of its bytes in the file in which `perf` looks for this process's code.
    pub fn tell_perf(&self, name: &str, bytes: &Range<usize>) -> Result<()> {
        let path = format!("/tmp/perf-{}.map", std::process::id());
        let line = format!("{:x} {:x} {name}\n", self.address(bytes.start).addr(), bytes.len());
        let mut options = std::fs::OpenOptions::new();
        // Anyone can put a link in that folder.
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW);
        let file = options.create(true).append(true).open(&path);
        let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
        written.map_err(|error| Error::because(format_args!("cannot write {path}"), error))
    }
}
