//! Files of AMD's Radeon GPU Profiler: read, changed, written, and made from thread traces.
//!
//! ```
//! use upat::rgp::{Capture, File};
//!
//! let mut capture = Capture::new("gfx1100")?;
//! capture.code_object("square", b"\x7fELF and so on".to_vec(), 0x1000).trace(0, &[1, 2, 3, 4], true);
//! let mut bytes = Vec::new();
//! capture.to_file()?.write(&mut bytes)?;
//!
//! let file = File::parse(bytes)?;
//! let trace = file.chunks().iter().find(|chunk| chunk.kind() == "sqtt_data").unwrap();
//! assert_eq!(trace.head().payload(), [1, 2, 3, 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod capture;
mod cards;
mod chunk;
mod layout;
mod pickle;
mod print;
mod tinygrad;

use crate::{Error, Result};
pub use capture::Capture;
use chunk::HEADER_BYTES;
pub use chunk::{Chunk, Record};
pub use layout::Value;
use std::io;
use std::sync::Arc;
use upat_engine::bail;

const MAGIC: u32 = 0x5030_3042;

/// An `.rgp` file. One that is not changed is written back byte for byte.
#[derive(Clone)]
pub struct File {
    header: Vec<u8>,
    chunks: Vec<Chunk>,
}

impl File {
    /// Whether these bytes start as such a file does.
    pub fn has_magic(bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC.to_le_bytes())
    }

    /// Reads a whole file, from a `Vec` or a mapping, with no copy. An error names the chunk and the offset at which it is damaged.
    pub fn parse(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<File> {
        let source = Arc::new(bytes);
        let bytes = (*source).as_ref();
        let mut next = Record { layouts: [layout::FILE, ""], bytes, start: 0 }.number("chunk_offset");
        if !File::has_magic(bytes) {
            bail!(
                "it is no RGP file, which starts with `B00P`{}",
                if bytes.starts_with(&[0x80]) { "; `create` reads a pickle" } else { "" }
            );
        }
        if !(layout::size(layout::FILE)..=bytes.len()).contains(&next) {
            bail!("its header is cut short, or puts the first chunk outside its {} bytes", bytes.len());
        }
        let mut file = File { header: bytes[..next].to_vec(), chunks: Vec::new() };
        while next < bytes.len() {
            let (mut chunk, left) =
                (Chunk { source: source.clone(), range: next..bytes.len(), origin: next }, bytes.len() - next);
            let outcome = match chunk.head().get("size_in_bytes") {
                Some(Value::Int(size)) if (HEADER_BYTES as i128..=left as i128).contains(&size) => {
                    chunk.range.end = next + size as usize;
                    chunk.check()
                }
                Some(size) => {
                    Err(Error::new(format_args!("its size is {size}, and must lie in {HEADER_BYTES}..={left}")))
                }
                None => Err(Error::new("its header is cut short")),
            };
            outcome.map_err(|error| {
                Error::because(format_args!("chunk {} ({}) at offset {next}", file.chunks.len(), chunk.kind()), error)
            })?;
            next = chunk.range.end;
            file.chunks.push(chunk);
        }
        Ok(file)
    }

    /// Its header.
    pub fn header(&self) -> Record<'_> {
        Record { layouts: [layout::FILE, ""], bytes: &self.header, start: 0 }
    }

    /// Sets a field of its header, from text as it prints.
    pub fn set(&mut self, field: &str, text: &str) -> Result<()> {
        if ["magic_number", "chunk_offset"].contains(&field) {
            bail!("`{field}` cannot change");
        }
        self.header().field(field)?.write(&mut self.header, text)
    }

    /// Its chunks, in order.
    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    /// Its chunks, to change or reorder.
    pub fn chunks_mut(&mut self) -> &mut [Chunk] {
        &mut self.chunks
    }

    /// Takes out the chunk with this number, if there is one.
    pub fn remove(&mut self, number: usize) -> Option<Chunk> {
        (number < self.chunks.len()).then(|| self.chunks.remove(number))
    }

    /// Each chunk, and where it is written.
    fn placed(&self) -> impl Iterator<Item = (usize, &Chunk)> {
        self.chunks
            .iter()
            .scan(self.header.len(), |end, chunk| Some((std::mem::replace(end, *end + chunk.range.len()), chunk)))
    }

    /// Writes it. A chunk that has moved gets its `offset` field moved too.
    pub fn write(&self, writer: &mut impl io::Write) -> io::Result<()> {
        writer.write_all(&self.header)?;
        for (place, chunk) in self.placed() {
            let (head, mut rest) = (chunk.head(), chunk.bytes());
            if let (Ok(field), Some(Value::Int(offset)), true) =
                (head.field("offset"), head.get("offset"), place != chunk.origin)
            {
                let (mut start, moved) = (rest[..field.end()].to_vec(), offset + place as i128 - chunk.origin as i128);
                field.write(&mut start, &moved.to_string()).map_err(io::Error::other)?;
                writer.write_all(&start)?;
                rest = &rest[field.end()..];
            }
            writer.write_all(rest)?;
        }
        Ok(())
    }
}
