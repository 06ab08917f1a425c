//! Makes a file from code objects and thread traces.

use super::cards::{self, Card};
use super::chunk::filled;
use super::{Chunk, File, MAGIC, layout};
use crate::Result;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use upat_engine::bail;

/// The format has a mask of 32 bits for them.
const MOST_ENGINES: u32 = 32;

/// What ran on one card: its code objects, and the thread trace of each shader engine.
#[derive(Clone, Debug)]
pub struct Capture {
    card: Card,
    /// Each code object once, with its first name and its hash.
    objects: Vec<(String, Arc<[u8]>, u64)>,
    /// Each hash by the address of the bytes that were given, which are kept so that no others get it.
    hashes: HashMap<usize, (Arc<[u8]>, u64)>,
    /// Each load's hash and address, and their order.
    loads: BTreeMap<(u64, u64), usize>,
    traces: BTreeMap<u32, Vec<u8>>,
    with_instructions: BTreeSet<u32>,
}

impl Capture {
    /// An empty capture of the usual card with a processor such as `gfx1100`.
    pub fn new(processor: &str) -> Result<Capture> {
        Card::named(processor).map(Capture::of_card)
    }

    pub(super) fn of_card(card: Card) -> Capture {
        let (objects, hashes, loads, traces, with_instructions) = Default::default();
        Capture { card, objects, hashes, loads, traces, with_instructions }
    }

    /// Notes that a code object, as [`Artifact::Object`](crate::Artifact::Object) is for `amd`, was loaded at an address.
    pub fn code_object(&mut self, name: &str, code: impl Into<Arc<[u8]>>, address: u64) -> &mut Self {
        let (code, count) = (code.into(), self.loads.len());
        let digest = || Sha256::digest(&code)[..8].iter().rev().fold(0, |hash, byte| hash << 8 | u64::from(*byte));
        let hash = self.hashes.entry(code.as_ptr() as usize).or_insert_with(|| (code.clone(), digest())).1;
        if self.loads.range((hash, 0)..=(hash, u64::MAX)).next().is_none() {
            self.objects.push((cards::shortened(name, 64).into(), code, hash));
        }
        self.loads.entry((hash, address)).or_insert(count);
        self
    }

    /// Adds to the trace of a shader engine, and says whether it has the time of each instruction.
    pub fn trace(&mut self, engine: u32, bytes: &[u8], has_instructions: bool) -> &mut Self {
        self.traces.entry(engine).or_default().extend(bytes);
        self.with_instructions.extend(has_instructions.then_some(engine));
        self
    }

    /// The file, dated now. Its CPU chunk describes this machine.
    pub fn to_file(&self) -> Result<File> {
        if let Some(engine) = self.traces.keys().find(|engine| **engine >= MOST_ENGINES) {
            bail!("there is a trace of shader engine {engine}, but the format has only {MOST_ENGINES}");
        }
        let mask = self.with_instructions.iter().fold(0u32, |mask, engine| mask | 1 << engine);
        let api: [(&str, &dyn Display); 3] =
            [("api_type", &"HIP"), ("instruction_trace_mode", &u8::from(mask != 0)), ("instruction_trace_data", &mask)];
        let mut chunks = vec![cards::host()?, self.card.chunk()?, Chunk::new("api_info", &api, &[])?];
        for (index, (engine, trace)) in self.traces.iter().enumerate() {
            let (index, version): ((&str, &dyn Display), _) = (("index", &index), self.card.trace_version());
            let descriptor = [
                index,
                ("shader_engine_index", engine),
                ("sqtt_version", &version),
                ("instrumentation_spec_version", &1),
            ];
            chunks.push(Chunk::new("sqtt_desc", &descriptor, &[])?);
            chunks.push(Chunk::new("sqtt_data", &[index, ("offset", &24), ("size", &trace.len())], &[trace])?);
        }
        chunks.extend(self.code_chunks()?);

        let now = time::OffsetDateTime::now_utc();
        let header: &[(&str, &dyn Display)] = &[
            ("magic_number", &MAGIC),
            ("version_major", &1),
            ("version_minor", &5),
            ("flags", &1),
            ("chunk_offset", &layout::size(layout::FILE)),
            ("second", &now.second()),
            ("minute", &now.minute()),
            ("hour", &now.hour()),
            ("day_in_month", &now.day()),
            // These count as in C's `struct tm`.
            ("month", &(u8::from(now.month()) - 1)),
            ("year", &(now.year() - 1900)),
            ("day_in_week", &now.weekday().number_days_from_sunday()),
            ("day_in_year", &(now.ordinal() - 1)),
        ];
        // Read back, its chunks know where they lie.
        let (file, mut bytes) = (File { header: filled([layout::FILE, ""], header)?, chunks }, Vec::new());
        bytes.reserve_exact(file.placed().last().map_or(0, |(place, chunk)| place + chunk.range.len()));
        file.write(&mut bytes).map_err(|error| crate::Error::because("the format holds at most 2 GB", error))?;
        File::parse(bytes)
    }

    fn code_chunks(&self) -> Result<[Chunk; 3]> {
        let sizes: Vec<[u8; 4]> =
            self.objects.iter().map(|object| (object.1.len().next_multiple_of(4) as u32).to_le_bytes()).collect();
        let records = self
            .objects
            .iter()
            .zip(&sizes)
            .flat_map(|((_, code, _), size)| [size, &code[..], &[0; 3][..code.len().wrapping_neg() % 4]]);
        let records: Vec<&[u8]> = records.collect();
        let size = 32 + records.iter().map(|part| part.len()).sum::<usize>();
        let database =
            Chunk::new("code_object_database", &[("size", &size), ("record_count", &sizes.len())], &records)?;

        let table = |kind, layout, records: Result<Vec<Vec<u8>>>| {
            let (records, size) = (records?, layout::size(layout));
            Chunk::new(kind, &[("record_size", &size), ("record_count", &records.len())], &[&records.concat()])
        };
        let (mut loads, twice) = (self.loads.iter().collect::<Vec<_>>(), |hash: &u64| format!("{hash} {hash}"));
        loads.sort_by_key(|load| load.1);
        let load = |((hash, address), _): (&(u64, u64), _)| {
            filled([layout::LOADER_EVENT, ""], &[("base_address", address), ("code_object_hash", &twice(hash))])
        };
        let pipeline = |(name, _, hash): &(String, _, u64)| {
            filled(
                [layout::PIPELINE, ""],
                &[("api_pso_hash", hash), ("pipeline_hash", &twice(hash)), ("api_level_obj_name", name)],
            )
        };
        let loads = table("code_object_loader_events", layout::LOADER_EVENT, loads.into_iter().map(load).collect())?;
        Ok([database, loads, table("pso_correlation", layout::PIPELINE, self.objects.iter().map(pipeline).collect())?])
    }
}
