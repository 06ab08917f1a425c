//! A file as text and as JSON. Both are written as they are made, since they can be much longer than the file.

use super::layout::meaning;
use super::{Chunk, File, Record, Value};
use serde_json::json;
use std::fmt;

impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fields().try_for_each(|(name, value)| {
            write!(f, "{:1$}{name}: ", "", f.width().unwrap_or(0))?;
            match (meaning(name, &value), &value) {
                (Some(meaning), _) => writeln!(f, "{value} ({meaning})"),
                (_, Value::Int(number @ 0..))
                    if ["_address", "_hash", "_id", "_number"].iter().any(|end| name.ends_with(end)) =>
                {
                    writeln!(f, "{number:#x}")
                }
                _ => writeln!(f, "{value}"),
            }
        })
    }
}

impl fmt::Display for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:2}", self.head())?;
        self.records().enumerate().try_for_each(|(number, record)| write!(f, "  record {number}\n{record:4}"))
    }
}

/// Its header, and each chunk and record.
impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "header\n{:2}", self.header())?;
        let mut chunks = self.placed().enumerate();
        chunks.try_for_each(|(number, (place, chunk))| {
            write!(f, "chunk {number}: {} at offset {place}\n{chunk}", chunk.kind())
        })
    }
}

fn object(record: Record) -> serde_json::Value {
    let value = |value| match value {
        Value::Int(number) => u64::try_from(number).map_or(json!(number as i64), |number| json!(number)),
        Value::Float(number) => json!(number),
        Value::Text(text) => json!(text),
        Value::List(items) => json!(items),
    };
    record.fields().map(|field| (field.0, value(field.1))).collect()
}

struct Json<'a>(&'a File);

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |number: usize| if number == 0 { "" } else { "," };
        write!(f, "{{\"header\":{},\"chunks\":[", object(self.0.header()))?;
        for (number, (place, chunk)) in self.0.placed().enumerate() {
            write!(
                f,
                "{}\n{{\"kind\":\"{}\",\"offset\":{place},\"fields\":{},\"records\":[",
                comma(number),
                chunk.kind(),
                object(chunk.head())
            )?;
            chunk
                .records()
                .enumerate()
                .try_for_each(|(number, record)| write!(f, "{}{}", comma(number), object(record)))?;
            f.write_str("]}")?;
        }
        f.write_str("]}\n")
    }
}

impl File {
    /// It as one JSON object, with `header` and `chunks`. Each chunk has its `kind`, `offset`, `fields` and `records`.
    pub fn json(&self) -> impl fmt::Display {
        Json(self)
    }
}
