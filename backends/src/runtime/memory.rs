//! Zeroed host memory that is aligned for any vector.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use upat_engine::{Result, bail};

const HUGE_PAGE: usize = 2 << 20;

/// The bytes of all large buffers. A system that promises more than it has ends the process that touches them.
static TAKEN: AtomicUsize = AtomicUsize::new(0);
static CAPACITY: LazyLock<usize> = LazyLock::new(|| {
    // SAFETY: these calls only read the system's settings.
    let [pages, size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) } as usize);
    let allowed = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    pages.saturating_mul(size).min(allowed.unwrap_or(usize::MAX))
});

pub struct Memory {
    start: NonNull<u8>,
    layout: Layout,
    len: usize,
}

// SAFETY: it owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Memory {}
// SAFETY: as above; shared references only read.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn zeroed(len: usize) -> Result<Memory> {
        let is_large = len >= HUGE_PAGE;
        let taken = if is_large { TAKEN.load(Relaxed) } else { 0 };
        if is_large && taken.saturating_add(len) > *CAPACITY {
            bail!("cannot allocate {len} bytes: this machine has {}, of which other buffers take {taken}", *CAPACITY);
        }
        let layout = Layout::from_size_align(len.max(1), if is_large { HUGE_PAGE } else { 64 }).ok();
        // SAFETY: the size is not 0.
        let Some((start, layout)) =
            layout.and_then(|layout| Some((NonNull::new(unsafe { alloc::alloc(layout) })?, layout)))
        else {
            bail!("cannot allocate {len} bytes");
        };
        TAKEN.fetch_add(if is_large { len } else { 0 }, Relaxed);
        #[cfg(target_os = "linux")]
        if is_large {
            // SAFETY: the range is ours and starts on a page. This is only advice, so its failure does not matter.
            unsafe { libc::madvise(start.as_ptr().cast(), len / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        // SAFETY: the allocation has `len` bytes.
        unsafe { start.write_bytes(0, len) };
        Ok(Memory { start, layout, len })
    }
}

impl std::ops::Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: these bytes are ours, and were written when they were allocated.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        TAKEN.fetch_sub(if self.len >= HUGE_PAGE { self.len } else { 0 }, Relaxed);
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

impl upat_engine::Elements for Memory {
    fn bytes(&self) -> &[u8] {
        self
    }
}
