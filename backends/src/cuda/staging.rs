//! Copies between the host and a card, through pinned memory.
//!
//! A copy from or to ordinary memory may wait for the stream. Each direction has two pinned areas, so that the host
//! works on one while the card works on the other.

use super::context::{Event, Owned, Stream};
use super::driver::{self, Object, call};
use crate::gpu::lock;
use std::sync::{Arc, Mutex};
use upat_engine::Result;

const AREA_BYTES: usize = 4 << 20;
/// Each upload starts on a line of the cache.
const ALIGNMENT: usize = 64;

struct Area {
    memory: Owned,
    /// It follows the copies that use the area.
    done: Event,
}

/// Uploads fill one area from its start, and then the other.
struct Uploads {
    current: Area,
    used: usize,
    other: Area,
}

pub struct Staging {
    stream: Arc<Stream>,
    uploads: Mutex<Uploads>,
    downloads: Mutex<[Area; 2]>,
}

impl Area {
    fn new(stream: &Stream) -> Result<Area> {
        let context = stream.context();
        let allocate = |memory| call!(cuMemAllocHost_v2(memory, AREA_BYTES));
        let memory = context.own(allocate, |memory| call!(cuMemFreeHost(memory)))?;
        Ok(Area { memory, done: context.event(driver::DISABLE_TIMING)? })
    }

    fn start(&self) -> *mut u8 {
        self.memory.handle as *mut u8
    }
}

impl Staging {
    pub fn new(stream: &Arc<Stream>) -> Result<Staging> {
        let uploads = Uploads { current: Area::new(stream)?, used: 0, other: Area::new(stream)? };
        let downloads = [Area::new(stream)?, Area::new(stream)?];
        Ok(Staging { stream: stream.clone(), uploads: uploads.into(), downloads: downloads.into() })
    }

    /// It waits only if the card has not yet taken the bytes of two areas.
    pub fn write(&self, to: Object, bytes: &[u8]) -> Result<()> {
        let uploads = &mut *lock(&self.uploads);
        for (number, piece) in bytes.chunks(AREA_BYTES).enumerate() {
            if uploads.used + piece.len() > AREA_BYTES {
                self.stream.record(&uploads.current.done)?;
                uploads.other.done.wait()?;
                std::mem::swap(&mut uploads.current, &mut uploads.other);
                uploads.used = 0;
            }
            let pinned = uploads.current.start().wrapping_add(uploads.used);
            uploads.used += piece.len().next_multiple_of(ALIGNMENT);
            // SAFETY: the piece fits the rest of the area, from which no copy is under way.
            unsafe { pinned.copy_from(piece.as_ptr(), piece.len()) };
            let place = to + number * AREA_BYTES;
            let copy = || call!(cuMemcpyHtoDAsync_v2(place, pinned, piece.len(), self.stream.handle()));
            self.stream.context().with(copy)?;
        }
        Ok(())
    }

    /// It waits for all that the stream has been given.
    pub fn read(&self, from: Object, bytes: &mut [u8]) -> Result<()> {
        let areas = lock(&self.downloads);
        let total = bytes.len();
        let fetch = |number: usize| {
            let offset = number * AREA_BYTES;
            if offset >= total {
                return Ok(());
            }
            let area = &areas[number % 2];
            let length = (total - offset).min(AREA_BYTES);
            let copy = || call!(cuMemcpyDtoHAsync_v2(area.start(), from + offset, length, self.stream.handle()));
            self.stream.context().with(copy)?;
            self.stream.record(&area.done)
        };
        fetch(0)?;
        for (number, piece) in bytes.chunks_mut(AREA_BYTES).enumerate() {
            fetch(number + 1)?;
            let area = &areas[number % 2];
            area.done.wait()?;
            // SAFETY: the card has written this piece to the area, and no other copy to it is under way.
            unsafe { area.start().copy_to(piece.as_mut_ptr(), piece.len()) };
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        _ = self.stream.wait();
    }
}
