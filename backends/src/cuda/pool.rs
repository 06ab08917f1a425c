//! A caching allocator for a card's memory.
//!
//! A block that is dropped is handed out again at once, though kernels on the device's own stream may still use it.
//! That is safe, since its next user is on that stream too, or on a queue that follows it. A queue holds the blocks of
//! its own launches until it has been waited for.

use super::context::{Owned, Stream};
use super::driver::{self, Object, call, status};
use crate::gpu::lock;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use upat_engine::Result;

pub struct Pool {
    stream: Arc<Stream>,
    most_idle_bytes: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    by_size: BTreeMap<usize, Vec<Owned>>,
    bytes: usize,
}

pub struct Block {
    pool: Arc<Pool>,
    /// It is there until the block is dropped.
    memory: Option<Owned>,
    size: usize,
}

/// The size of the block that holds so many bytes. Near sizes share one, which wastes at most an eighth, or 2 MB.
fn size_class(bytes: usize) -> usize {
    let step = (bytes.next_power_of_two() / 16).clamp(512, 2 << 20);
    bytes.next_multiple_of(step)
}

impl Pool {
    pub fn new(stream: &Arc<Stream>, card_bytes: usize) -> Arc<Pool> {
        // Other libraries and processes use the card too.
        Arc::new(Pool { stream: stream.clone(), most_idle_bytes: card_bytes / 4, idle: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Block> {
        let size = size_class(bytes);
        let memory = self.reuse(size).map_or_else(|| self.allocate(size), Ok)?;
        Ok(Block { pool: self.clone(), memory: Some(memory), size })
    }

    fn reuse(&self, size: usize) -> Option<Owned> {
        let mut idle = lock(&self.idle);
        let memory = idle.by_size.get_mut(&size)?.pop()?;
        idle.bytes -= size;
        Some(memory)
    }

    fn allocate(&self, size: usize) -> Result<Owned> {
        let allocate = |memory| match status!(cuMemAlloc_v2(memory, size))? {
            driver::OUT_OF_MEMORY => self.release().and_then(|()| call!(cuMemAlloc_v2(memory, size))),
            status => driver::functions()?.check("cuMemAlloc_v2", status),
        };
        self.stream.context().own(allocate, |memory| call!(cuMemFree_v2(memory)))
    }

    /// Gives all idle blocks back to the driver, which need not wait for the kernels that use them.
    fn release(&self) -> Result<()> {
        let idle = std::mem::take(&mut *lock(&self.idle));
        let outcome = self.stream.wait();
        drop(idle);
        outcome
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        _ = self.release();
    }
}

impl Block {
    pub fn address(&self) -> Object {
        self.memory.as_ref().map_or(0, |memory| memory.handle)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut idle = lock(&self.pool.idle);
        idle.by_size.entry(self.size).or_default().extend(self.memory.take());
        idle.bytes += self.size;
        let is_full = idle.bytes > self.pool.most_idle_bytes;
        drop(idle);
        if is_full {
            // The next wait gives the error.
            _ = self.pool.release();
        }
    }
}
