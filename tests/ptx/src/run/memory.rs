//! Finds the bytes at an address, if all lie in one buffer or variable of its space and are aligned.

use crate::kernel::{GARBAGE, Kernel, SPACING};
use crate::types::Space;
use crate::{Launch, Result};
use std::ops::Range;

pub struct Memory<'a> {
    kernel: &'a Kernel,
    buffers: &'a [Range<u64>],
    /// The variables that state a size, and then the array that the launch gives one.
    pub shared: Vec<u8>,
}

/// Where some bytes lie.
enum Place {
    Global(u64),
    Shared(usize),
    /// In the thread's own memory.
    Own(usize),
    Table(usize),
}

/// An integer of up to 8 bytes.
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |high, low| high << 8 | u64::from(*low))
}

impl<'a> Memory<'a> {
    /// # Safety
    /// As for [`crate::Module::run`], while this lives.
    pub unsafe fn new(kernel: &'a Kernel, launch: &Launch<'a>) -> Memory<'a> {
        Memory { kernel, buffers: launch.buffers, shared: vec![GARBAGE; kernel.shared_bytes + launch.shared_bytes] }
    }

    /// `bytes` from an address that must be a multiple of `alignment`.
    fn locate(&self, space: Space, address: u64, bytes: usize, alignment: usize) -> Result<Place> {
        let (space, address) = match space {
            Space::Generic => {
                let windows = [Space::Constant, Space::Shared, Space::Local];
                let found =
                    windows.into_iter().find(|own| own.window() >> 60 == address >> 60).unwrap_or(Space::Global);
                (found, address - found.window())
            }
            Space::Global => (space, address),
            _ => (space, address & 0xffff_ffff),
        };
        if address & (alignment as u64 - 1) != 0 {
            return Err(format!("an access at {address:#x} is not aligned to {alignment} bytes"));
        }
        let holds = |buffer: &Range<u64>| buffer.contains(&address) && bytes as u64 <= buffer.end - address;
        if space == Space::Global && self.buffers.iter().any(holds) {
            return Ok(Place::Global(address));
        }
        let variable = self.kernel.variables.get(((address / SPACING) as usize).wrapping_sub(1));
        let Some(variable) = variable.filter(|variable| variable.space == space) else {
            return Err(format!("{bytes} bytes at {address:#x} lie outside all {space:?} memory"));
        };
        let place = variable.place.clone().unwrap_or(self.kernel.shared_bytes..self.shared.len());
        let offset = (address % SPACING) as usize;
        if offset + bytes > place.len() {
            return Err(format!(
                "{bytes} bytes at {offset} lie outside `{}`, which has {}",
                variable.name,
                place.len()
            ));
        }
        Ok(match space {
            Space::Shared => Place::Shared(place.start + offset),
            Space::Local | Space::Parameter => Place::Own(place.start + offset),
            _ => Place::Table(place.start + offset),
        })
    }

    /// The first `bytes` at an address that is aligned for an access of `width`.
    pub fn read_part<'b>(
        &'b self,
        own: &'b [u8],
        space: Space,
        address: u64,
        bytes: usize,
        width: usize,
    ) -> Result<&'b [u8]> {
        Ok(match self.locate(space, address, bytes, width)? {
            // SAFETY: they lie in one of the launch's buffers.
            Place::Global(start) => unsafe { std::slice::from_raw_parts(start as *const u8, bytes) },
            Place::Shared(start) => &self.shared[start..][..bytes],
            Place::Own(start) => &own[start..][..bytes],
            Place::Table(start) => &self.kernel.tables[start..][..bytes],
        })
    }

    pub fn read<'b>(&'b self, own: &'b [u8], space: Space, address: u64, bytes: usize) -> Result<&'b [u8]> {
        self.read_part(own, space, address, bytes, bytes)
    }

    pub fn write<'b>(
        &'b mut self,
        own: &'b mut [u8],
        space: Space,
        address: u64,
        bytes: usize,
    ) -> Result<&'b mut [u8]> {
        Ok(match self.locate(space, address, bytes, bytes)? {
            // SAFETY: they lie in one of the launch's buffers.
            Place::Global(start) => unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes) },
            Place::Shared(start) => &mut self.shared[start..][..bytes],
            Place::Own(start) => &mut own[start..][..bytes],
            Place::Table(_) => return Err("the interpreter only reads a module's variables".into()),
        })
    }
}
