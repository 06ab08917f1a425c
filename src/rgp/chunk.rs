//! One chunk: its fields, its records, and the checks that hold them inside it.

use super::layout::{self, Field, KINDS, Layout, Value, fields};
use crate::Result;
use std::ops::Range;
use std::sync::Arc;
use upat_engine::bail;

pub(super) const HEADER_BYTES: usize = 16;

/// A struct of the format: a file's header, the start of a chunk, or one of a chunk's records.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) layouts: [Layout; 2],
    pub(super) bytes: &'a [u8],
    /// Where it starts in its chunk.
    pub(super) start: usize,
}

impl<'a> Record<'a> {
    fn all(self) -> impl Iterator<Item = Field> {
        let [first, second] = self.layouts;
        fields(first, 0)
            .chain(fields(second, HEADER_BYTES))
            .filter(move |field| field.name != "_" && field.end() <= self.bytes.len())
    }

    /// Its fields in order, by the format's names.
    pub fn fields(self) -> impl Iterator<Item = (&'static str, Value)> + 'a {
        self.all().filter_map(move |field| Some((field.name, field.read(self.bytes)?)))
    }

    /// The field with this name.
    pub fn get(self, name: &str) -> Option<Value> {
        self.field(name).ok()?.read(self.bytes)
    }

    /// What follows its fields: the trace of a `sqtt_data` chunk, or a code object with its padding.
    pub fn payload(self) -> &'a [u8] {
        self.bytes.get(self.layouts.map(layout::size).iter().sum()..).unwrap_or(&[])
    }

    pub(super) fn field(self, name: &str) -> Result<Field> {
        self.all().find(|field| field.name == name).map_or_else(
            || {
                bail!(
                    "there is no field `{name}`; choose among {}",
                    self.all().map(|field| field.name).collect::<Vec<_>>().join(", ")
                )
            },
            Ok,
        )
    }

    /// A negative or missing one is past any size.
    pub(super) fn number(self, name: &str) -> usize {
        if let Some(Value::Int(number)) = self.get(name) { number.try_into().unwrap_or(usize::MAX) } else { usize::MAX }
    }
}

/// A chunk of a [`File`](super::File). One of an unknown type is kept as it is.
#[derive(Clone)]
pub struct Chunk {
    /// It lies in the bytes of the file that it was read from, until it is changed.
    pub(super) source: Arc<dyn AsRef<[u8]> + Send + Sync>,
    pub(super) range: Range<usize>,
    /// The place in a file from which its `offset` field counts.
    pub(super) origin: usize,
}

impl Chunk {
    /// A chunk of this kind with these fields, and then the payload. It lies at 0.
    pub(super) fn new(kind: &str, values: &[(&str, &dyn std::fmt::Display)], payload: &[&[u8]]) -> Result<Chunk> {
        let (_, ty, [major, minor], layout) =
            *KINDS.iter().find(|known| known.0 == kind).expect("the caller names a kind");
        let size = HEADER_BYTES + layout::size(layout) + payload.iter().map(|part| part.len()).sum::<usize>();
        let header: [(&str, &dyn std::fmt::Display); 4] =
            [("type", &ty), ("major_version", &major), ("minor_version", &minor), ("size_in_bytes", &size)];
        let bytes = [&[&filled([layout::CHUNK, layout], &[&header, values].concat())?[..]], payload].concat().concat();
        Ok(Chunk { source: Arc::new(bytes), range: 0..size, origin: 0 })
    }

    /// All of it, with its header.
    pub fn bytes(&self) -> &[u8] {
        &(*self.source).as_ref()[self.range.clone()]
    }

    /// The name of its type, such as `asic_info`, or `unknown`.
    pub fn kind(&self) -> &'static str {
        KINDS.iter().find(|known| known.1 == self.bytes()[0]).map_or("unknown", |known| known.0)
    }

    /// Its header and its own fields.
    pub fn head(&self) -> Record<'_> {
        let own = KINDS.iter().find(|known| known.1 == self.bytes()[0]).map_or("", |known| known.3);
        Record { layouts: [layout::CHUNK, own], bytes: self.bytes(), start: 0 }
    }

    /// Its code objects, loader events, pipelines, or queues and then their events.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.walk().map_while(Result::ok)
    }

    fn walk(&self) -> impl Iterator<Item = Result<Record<'_>>> {
        let (head, bytes) = (self.head(), self.bytes());
        let table = |layout, count, size| (layout, head.number(count), size);
        let tables = match self.kind() {
            "code_object_database" => vec![table(layout::CODE_OBJECT, "record_count", None)],
            "code_object_loader_events" => {
                vec![table(layout::LOADER_EVENT, "record_count", Some(head.number("record_size")))]
            }
            "pso_correlation" => vec![table(layout::PIPELINE, "record_count", Some(head.number("record_size")))],
            "queue_event_timings" => [
                (layout::QUEUE, "queue_info_table_record_count"),
                (layout::QUEUE_EVENT, "queue_event_table_record_count"),
            ]
            .map(|(layout, count)| table(layout, count, Some(layout::size(layout))))
            .into(),
            _ => Vec::new(),
        };
        let each = tables.into_iter().flat_map(|(layout, count, size)| std::iter::repeat_n((layout, size), count));
        each.enumerate().scan(bytes.len() - head.payload().len(), move |end, (number, (layout, size))| {
            let (start, rest) = (*end, Record { layouts: [layout, ""], bytes: &bytes[*end..], start: *end });
            let (size, at) = (size.unwrap_or_else(|| rest.number("size").saturating_add(4)), self.origin + start);
            if !(layout::size(layout)..=rest.bytes.len()).contains(&size) {
                let size = if size == usize::MAX { "more".into() } else { size.to_string() };
                return Some(Err(crate::Error::new(format_args!(
                    "its record {number} at offset {at} cannot have {size} bytes, where {} are left",
                    rest.bytes.len()
                ))));
            }
            *end += size;
            Some(Ok(Record { bytes: &bytes[start..*end], ..rest }))
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let head = self.head();
        if self.kind() == "sqtt_data" && head.number("size") > head.payload().len() {
            bail!("its trace is longer than the {} bytes that it has", head.payload().len());
        }
        self.walk().try_for_each(|record| record.map(drop))
    }

    /// Sets one of its fields, or one of a record's, from text as it prints. Those that say where things lie are refused.
    pub fn set(&mut self, record: Option<usize>, field: &str, text: &str) -> Result<()> {
        let place = match record {
            None => self.head(),
            Some(number) => {
                self.records().nth(number).map_or_else(|| bail!("it has {} record(s)", self.records().count()), Ok)?
            }
        };
        let (found, mut bytes) = (place.field(field)?, self.bytes().to_vec());
        if ["type", "size_in_bytes", "offset", "size"].contains(&field)
            || field.contains("record_")
            || field.ends_with("table_size")
        {
            bail!("`{field}` says where things lie, and follows from them");
        }
        found.write(&mut bytes[place.start..], text)?;
        self.range = 0..bytes.len();
        self.source = Arc::new(bytes);
        Ok(())
    }
}

/// A struct with these fields, and zeros in the others.
pub(super) fn filled(layouts: [Layout; 2], values: &[(&str, &dyn std::fmt::Display)]) -> Result<Vec<u8>> {
    let mut bytes = vec![0; layouts.map(layout::size).iter().sum()];
    for (name, value) in values {
        Record { layouts, bytes: &bytes, start: 0 }.field(name)?.write(&mut bytes, &value.to_string())?;
    }
    Ok(bytes)
}
