//! Finds a model's files, and reads its weights to a device.

use crate::Result;
use safetensors::tensor::Metadata;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;
use upat::{Buffer, DType, Device};

/// `model` if that is a folder. Otherwise it is a name on Hugging Face, and `curl` fetches it once.
pub fn folder(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let is_word = |word: &str| {
        !word.starts_with('.')
            && !word.is_empty()
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if model.split('/').count() != 2 || !model.split('/').all(is_word) {
        return Err(format!("`{model}` is no folder, and no name such as openai-community/gpt2").into());
    }
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(std::env::home_dir().map(|home| home.join(".cache")));
    let folder = cache.ok_or("there is no home folder to keep the model in")?.join("upat-models").join(model);
    for name in
        ["config.json", "tokenizer.json", "model.safetensors"].into_iter().filter(|name| !folder.join(name).exists())
    {
        let (url, part) =
            (format!("https://huggingface.co/{model}/resolve/main/{name}"), format!("{name}.{}", std::process::id()));
        eprintln!("fetching {url}");
        let status = Command::new("curl").args(["-fsSL", "--create-dirs", &url, "-o"]).arg(folder.join(&part)).status();
        if !status.is_ok_and(|status| status.success()) {
            _ = std::fs::remove_file(folder.join(part));
            return Err(format!("curl cannot fetch {url}; name a folder that has the model with --model").into());
        }
        std::fs::rename(folder.join(part), folder.join(name))?;
    }
    Ok(folder)
}

/// A safetensors file of `f32`.
pub struct Weights {
    path: PathBuf,
    tensors: Metadata,
    start: u64,
}

impl Weights {
    pub fn open(path: PathBuf) -> Result<Weights> {
        let read = || -> Result<_> {
            let (mut file, mut length) = (File::open(&path)?, [0; 8]);
            file.read_exact(&mut length)?;
            let length = u64::from_le_bytes(length);
            Ok((serde_json::from_reader(std::io::BufReader::new(file.take(length)))?, 8 + length))
        };
        let (tensors, start) = read().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Weights { path, tensors, start })
    }

    /// The tensor with this name, in a shape that has as many elements.
    pub fn read(&self, device: &Device, name: &str, shape: &[usize]) -> Result<Buffer> {
        let info = self.tensors.info(name).or_else(|| self.tensors.info(&format!("transformer.{name}")));
        let info = info.filter(|info| {
            info.dtype == safetensors::Dtype::F32
                && info.shape.iter().product::<usize>() == shape.iter().product::<usize>()
        });
        let info = info.ok_or_else(|| format!("{} has no `{name}` of f32{shape:?}", self.path.display()))?;
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.start + info.data_offsets.0 as u64))?;
        Ok(device.read_bytes(DType::F32, shape, &mut file)?)
    }
}
