//! Feeds a reader damaged input, and holds it to its memory.

use crate::devices::is_thorough;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// What this thread has allocated and not freed, and the most of that.
    static BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(change: isize) {
    BYTES.with(|bytes| bytes.set((bytes.get().0 + change, bytes.get().1.max(bytes.get().0 + change))));
}

// SAFETY: it passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises hold.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.realloc(start, layout, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most memory that this thread takes for `work`.
pub fn peak_memory(work: impl FnOnce()) -> usize {
    BYTES.set((0, 0));
    work();
    BYTES.get().1 as usize
}

fn mutate(rng: &mut fastrand::Rng, samples: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = rng.choice(samples).unwrap().clone();
    for _ in 0..1 << rng.u8(..3) {
        let (other, at) = (rng.choice(samples).unwrap(), rng.usize(..=bytes.len()));
        let (from, length) = (rng.usize(..other.len()), 1 << rng.u8(..6));
        let piece = &other[from..other.len().min(from + length)];
        let digits =
            [0, 1, 2, 3, 7, 64, 65, 1 << 31, (1 << 31) - 1, 1 << 32, 1 << 62, u64::MAX][rng.usize(..12)].to_string();
        let (removed, new): (usize, Vec<u8>) = match rng.u8(..12) {
            0 => (usize::MAX / 2, Vec::new()),
            1 | 2 => (1, vec![rng.u8(..)]),
            3 => (1, vec![bytes.get(at).unwrap_or(&0) ^ 1 << rng.u8(..8)]),
            4 => (4, [0, 1, 16, i32::MAX, -1, i32::MIN][rng.usize(..6)].to_le_bytes().into()),
            5 => (length, Vec::new()),
            6 => (0, piece.repeat(1 << rng.u8(..5))),
            7 | 8 => (piece.len(), piece.into()),
            _ => {
                let at = at + bytes[at..].iter().position(u8::is_ascii_digit).unwrap_or(0);
                bytes.splice(
                    at..at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count(),
                    digits.bytes(),
                );
                continue;
            }
        };
        bytes.splice(at..bytes.len().min(at + removed), new);
    }
    bytes
}

/// `read` says whether it took its input. It may use `memory` bytes for one of each length.
///
/// With `UPAT_MUTATE_SECONDS` it goes on for so long, and not for a count.
pub fn survive(samples: &[Vec<u8>], count: u64, memory: fn(usize) -> usize, read: impl Fn(&[u8]) -> bool) {
    assert!(samples.iter().all(|sample| read(sample)));
    let seconds = std::env::var("UPAT_MUTATE_SECONDS").ok().map(|text| Duration::from_secs(text.parse().unwrap()));
    let (start, count, mut outcomes) = (Instant::now(), if is_thorough() { 10 * count } else { count }, [0; 2]);
    for seed in (0..).take_while(|seed| seconds.map_or(*seed < count, |seconds| start.elapsed() < seconds)) {
        let bytes = mutate(&mut fastrand::Rng::with_seed(seed), samples);
        let work = std::panic::AssertUnwindSafe(|| peak_memory(|| outcomes[usize::from(read(&bytes))] += 1));
        let peak = std::panic::catch_unwind(work).unwrap_or(usize::MAX);
        assert!(
            peak <= memory(bytes.len()),
            "seed {seed} panics or takes {peak} bytes:\n{}",
            String::from_utf8_lossy(&bytes[..bytes.len().min(3000)])
        );
    }
    eprintln!("{} refused, {} read", outcomes[0], outcomes[1]);
    assert!(outcomes[0] > 0 && outcomes[1] > 0);
}
