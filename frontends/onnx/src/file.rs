//! Maps a model's file, and the files of its external data.

use crate::proto;
use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};
use prost::Message;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use upat_engine::{Elements, Error, Result, bail};

/// Protobuf's own limit. A larger model keeps its weights in other files.
const MOST_BYTES: usize = i32::MAX as usize;
/// The system maps pages in runs of up to so many bytes, so reading a tensor brings in some of its neighbours.
const READ_AHEAD: usize = 2 << 20;

/// A part of a mapped file.
#[derive(Clone)]
pub struct Mapped {
    map: Arc<Mmap>,
    range: Range<usize>,
}

impl Mapped {
    fn open(path: &Path) -> std::io::Result<Mapped> {
        // Opening a pipe could wait for ever.
        if !path.metadata()?.is_file() {
            return Err(std::io::Error::other("it is not a plain file"));
        }
        // SAFETY: `upat::Model` says that a model's files must not be changed in place while it is in use.
        let map = unsafe { Mmap::map(&std::fs::File::open(path)?) }?;
        Ok(Mapped { range: 0..map.len(), map: Arc::new(map) })
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

impl Elements for Mapped {
    fn bytes(&self) -> &[u8] {
        self.as_ref()
    }

    fn release(&self) {
        let start = self.range.start.saturating_sub(READ_AHEAD);
        let end = self.map.len().min(self.range.end + READ_AHEAD);
        // SAFETY: nothing writes to the map, so a page that is dropped comes back from the file as it was.
        _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
    }
}

pub struct ModelFile {
    pub model: proto::Model,
    path: PathBuf,
    whole: Mapped,
    external: Mutex<FxHashMap<String, Mapped>>,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<ModelFile> {
        let whole = Mapped::open(path).map_err(|error| Error::because("cannot read it", error))?;
        match whole.bytes() {
            bytes if bytes.len() > MOST_BYTES => bail!("it is longer than 2 GiB, which no ONNX file may be"),
            bytes if bytes.starts_with(b"version https://git-lfs") => {
                bail!("it is a Git LFS pointer, and not the model; fetch that with `git lfs pull`")
            }
            _ => {}
        }
        let model = match proto::Model::decode(Bytes::from_owner(whole.clone())) {
            Ok(model) if model.graph.is_some() && !model.opsets.is_empty() => model,
            Ok(_) => bail!("it is cut short, or no ONNX model: it lacks a graph or an opset"),
            Err(error) => {
                let text = error.to_string();
                bail!("it is damaged, cut short, or no ONNX model: {}", text.rsplit(": ").next().unwrap_or_default())
            }
        };
        whole.release();
        Ok(ModelFile { model, path: path.into(), whole, external: Mutex::default() })
    }

    pub fn graph(&self) -> &proto::Graph {
        self.model.graph.as_ref().expect("opening checked that there is one")
    }

    /// Bytes of one of its messages, which are not empty.
    pub fn embedded(&self, bytes: &Bytes) -> Mapped {
        let start = bytes.as_ptr().addr() - self.whole.map.as_ptr().addr();
        Mapped { map: self.whole.map.clone(), range: start..start + bytes.len() }
    }

    /// So many bytes of a data file, from `offset` on.
    pub fn external(&self, location: &str, offset: usize, length: usize) -> Result<Mapped> {
        let mut known = self.external.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(location) {
            known.insert(location.into(), self.map_data(location)?);
        }
        let map = known[location].map.clone();
        match offset.checked_add(length).filter(|end| *end <= map.len()) {
            Some(end) => Ok(Mapped { map, range: offset..end }),
            None => bail!(
                "its data file `{location}` is cut short: it has {} bytes, and {length} are needed from {offset} on",
                map.len()
            ),
        }
    }

    /// A link may lead to the folder of the model's real file too, as those in Hugging Face's cache do.
    fn map_data(&self, location: &str) -> Result<Mapped> {
        let outside = || Error::new(format_args!("its data file `{location}` lies outside the model's folder"));
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let path = self.path.with_file_name(location);
        let unreadable = |error| Error::in_file("read its data file", &path, error);
        let real = path.canonicalize().map_err(unreadable)?;
        let folder = self.path.with_file_name(".").canonicalize().map_err(unreadable)?;
        let real_folder = self.path.canonicalize().map_err(unreadable)?.with_file_name("");
        if !real.starts_with(folder) && !real.starts_with(real_folder) {
            return Err(outside());
        }
        Mapped::open(&real).map_err(unreadable)
    }
}
