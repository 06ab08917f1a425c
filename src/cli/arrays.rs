//! Files of arrays: `.npy`, `.npz` and safetensors. Each is known by its first bytes.

use crate::npy;
use safetensors::tensor::Metadata;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use upat::{Buffer, DType, Device, Error, Result};
use upat_engine::bail;

pub enum Arrays {
    /// With its length, unless it is a pipe.
    One(Box<dyn Read>, Option<u64>),
    Zip(zip::ZipArchive<BufReader<File>>),
    /// With the range of the file in which its data lies.
    Tensors(BufReader<File>, Metadata, std::ops::Range<u64>),
}

/// A file of which `start` has been read, and its length. What comes through a pipe goes to a temporary file.
fn seekable(mut file: File, start: &[u8]) -> std::io::Result<(BufReader<File>, u64)> {
    if !file.metadata()?.is_file() {
        let mut copy = tempfile::tempfile()?;
        std::io::copy(&mut start.chain(file), &mut copy)?;
        file = copy;
    }
    let length = file.metadata()?.len();
    Ok((BufReader::new(file), length))
}

impl Arrays {
    pub fn open(path: &Path) -> Result<Arrays> {
        let mut file = File::open(path).map_err(Error::of)?;
        let mut start = Vec::new();
        (&mut file).take(9).read_to_end(&mut start).map_err(Error::of)?;
        let header = match start[..] {
            [b'P', b'K', 3 | 5, 4 | 6, ..] => None,
            [a, b, c, d, 0, 0, 0, 0, b'{'] => Some(u64::from(u32::from_le_bytes([a, b, c, d]))),
            _ => {
                let length = file.metadata().ok().filter(|data| data.is_file()).map(|data| data.len());
                return Ok(Arrays::One(Box::new(std::io::Cursor::new(start).chain(BufReader::new(file))), length));
            }
        };
        let (mut reader, length) =
            seekable(file, &start).map_err(|error| Error::because("cannot copy it to the temporary folder", error))?;
        let Some(header) = header else {
            let zip = zip::ZipArchive::new(reader);
            return zip.map(Arrays::Zip).map_err(|error| Error::because("it is a damaged .npz file", error));
        };
        reader.seek(SeekFrom::Start(8)).map_err(Error::of)?;
        let tensors = serde_json::from_reader((&mut reader).take(header))
            .map_err(|error| Error::because("it is a damaged safetensors file", error))?;
        Ok(Arrays::Tensors(reader, tensors, 8 + header..length))
    }

    /// Empty for a `.npy` file.
    pub fn names(&self) -> Vec<String> {
        let mut names = match self {
            Arrays::One(..) => Vec::new(),
            Arrays::Zip(zip) => (0..zip.len())
                .filter_map(|at| Some(zip.name_for_index(at)?.ok()?.strip_suffix(".npy")?.into()))
                .collect(),
            Arrays::Tensors(_, tensors, _) => tensors.offset_keys(),
        };
        names.sort();
        names
    }

    /// The name of the array for a parameter: its own, or else one that has other signs where it has `_`.
    pub fn find(&self, param: &str) -> Result<Option<String>> {
        let mut names = self.names();
        if names.iter().any(|name| name == param) {
            return Ok(Some(param.into()));
        }
        names.retain(|name| name.replace(|c: char| !c.is_alphanumeric(), "_") == param);
        match &names[..] {
            [first, second, ..] => {
                bail!("both `{first}` and `{second}` suit it; name one, as in --input {param}=FILE:{first}")
            }
            _ => Ok(names.pop()),
        }
    }

    /// The array for this name, or else the only one.
    pub fn read(&mut self, device: &Device, name: &str, is_exact: bool, wanted: Option<DType>) -> Result<Buffer> {
        let names = self.names();
        let found = self.find(name)?;
        let name = found.as_deref().unwrap_or(name);
        let name = match &names[..] {
            [] if is_exact && matches!(self, Arrays::One(..)) => {
                bail!("only an .npz or a safetensors file has arrays by name")
            }
            [] if !matches!(self, Arrays::One(..)) => {
                bail!("it has no arrays; if `torch.save` wrote it, save it as safetensors")
            }
            [only] if !is_exact => only,
            _ if names.iter().any(|known| known == name) || names.is_empty() => name,
            _ => bail!(
                "it has no array `{name}`; choose one as in FILE:NAME, among {:?}{}",
                &names[..names.len().min(20)],
                if names.len() > 20 { " and more" } else { "" }
            ),
        };
        match self {
            Arrays::One(reader, length) => npy::read(device, reader, *length, wanted),
            Arrays::Zip(zip) => {
                let mut entry = zip.by_name(&format!("{name}.npy")).map_err(Error::of)?;
                // Its length is only a claim.
                let buffer = npy::read(device, &mut entry, None, wanted)?;
                // Its checksum is tested at its end.
                std::io::copy(&mut entry, &mut std::io::sink()).map(|_| buffer).map_err(Error::of)
            }
            Arrays::Tensors(reader, tensors, data) => {
                let info = tensors.info(name).expect("it has this name");
                let (code, (start, end)) = (format!("{:?}", info.dtype).to_lowercase(), info.data_offsets);
                let Some(dtype) = DType::named(&code.replace('_', "")) else {
                    bail!("`{name}` holds {code}, which no program takes")
                };
                if data.start.saturating_add(end as u64) > data.end {
                    bail!("it is cut short: `{name}` ends past its {} bytes", data.end);
                }
                reader.seek(SeekFrom::Start(data.start + start as u64)).map_err(Error::of)?;
                device.read_bytes(dtype, &info.shape, reader)
            }
        }
    }
}
