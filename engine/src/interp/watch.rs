//! Watches the accesses of a launch: finds races, and counts what a GPU's memory would have to do.

use crate::Space;
use std::fmt;

/// How many threads make their accesses together.
const WARP: usize = 32;
const SECTOR_BYTES: u64 = 32;
const BANKS: u64 = 32;

/// What a GPU with warps of 32 threads would do for one call, with no cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The 32-byte sectors of global memory that each warp's loads and stores touch, in all.
    pub sectors: u64,
    /// The elements that threads load from global memory.
    pub elements_loaded: u64,
    /// The extra turns that local memory needs because several words of one access lie in one of its 32 banks.
    pub bank_conflicts: u64,
    /// Fused multiply-adds.
    pub multiply_adds: u64,
    /// The threads of the largest launch.
    pub threads: u64,
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "global sectors   {} ({} bytes)", self.sectors, self.sectors * SECTOR_BYTES)?;
        writeln!(f, "elements loaded  {}", self.elements_loaded)?;
        writeln!(f, "bank conflicts   {}", self.bank_conflicts)?;
        writeln!(f, "multiply-adds    {}", self.multiply_adds)?;
        writeln!(f, "most threads     {}", self.threads)
    }
}

impl Traffic {
    /// Counts one statement's access: each thread's number and an address, in order. A thread takes `width` bytes.
    pub(super) fn count(&mut self, space: Space, width: usize, addresses: &[(usize, u64)]) {
        // Local memory serves 128 bytes at a time, so a warp of wide accesses takes several turns.
        let (together, unit) =
            if space == Space::Global { (WARP, SECTOR_BYTES) } else { (WARP / width.div_ceil(4).min(WARP), 4) };
        for run in addresses.chunk_by(|a, b| a.0 / together == b.0 / together).filter(|_| space != Space::Private) {
            let mut units: Vec<u64> = run.iter().map(|access| access.1 / unit).collect();
            units.sort_by_key(|unit| (unit % BANKS, *unit));
            units.dedup();
            match space {
                Space::Global => self.sectors += units.len() as u64,
                _ => {
                    self.bank_conflicts +=
                        units.chunk_by(|a, b| a % BANKS == b % BANKS).map(<[u64]>::len).max().unwrap_or(1) as u64 - 1
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub group: u32,
    /// How many barriers its group had passed.
    pub epoch: u32,
    pub site: u32,
    pub thread: u16,
    pub kind: Kind,
}

/// The accesses to one element that a later one could race with. Groups run one after another, so of each kind the
/// first and those of the last two threads stand for all.
#[derive(Clone, Copy, Default)]
pub struct History([[Option<Access>; 3]; 3]);

impl History {
    /// Notes an access, and gives an earlier one that nothing orders before it.
    pub fn note(&mut self, new: Access) -> Option<Access> {
        let races = |old: &Access| {
            (old.kind != new.kind || new.kind == Kind::Write)
                && (old.group != new.group || old.thread != new.thread && old.epoch == new.epoch)
        };
        let rival = self.0.iter().flatten().flatten().copied().find(races);
        let [first, before, last] = &mut self.0[new.kind as usize];
        first.get_or_insert(new);
        if let Some(old) = last.replace(new).filter(|old| old.thread != new.thread) {
            *before = Some(old);
        }
        rival
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["reads", "writes", "atomically changes"][*self as usize])
    }
}
