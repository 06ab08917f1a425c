//! Zeroed host memory that is aligned for any vector.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use upat_engine::{Result, bail};

const HUGE_PAGE: usize = 2 << 20;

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
        let layout = Layout::from_size_align(len.max(1), if is_large { HUGE_PAGE } else { 64 }).ok();
        // SAFETY: the size is not 0.
        let Some((start, layout)) =
            layout.and_then(|layout| Some((NonNull::new(unsafe { alloc::alloc(layout) })?, layout)))
        else {
            bail!("cannot allocate {len} bytes");
        };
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
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
