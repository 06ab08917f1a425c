//! Where results go: each to an `.npy` file, or several to one `.npz` or safetensors file.

use crate::inputs::named_value;
use crate::npy;
use safetensors::tensor::TensorView;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use upat::{Buffer, Program, Result};
use upat_engine::bail;

/// One `--output`.
pub struct Output {
    pub path: PathBuf,
    /// The name and the number of each result that it holds.
    results: Vec<(String, usize)>,
}

#[derive(PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
}

fn format(path: &Path) -> Format {
    match path.extension().map(|end| end.to_ascii_lowercase()) {
        Some(end) if end == "npz" => Format::Npz,
        Some(end) if end == "safetensors" => Format::Safetensors,
        _ => Format::Npy,
    }
}

pub fn outputs(flags: &[PathBuf], program: &Program) -> Result<Vec<Output>> {
    let names = program.result_names();
    let result =
        |name: &str| (name.to_string(), names.iter().position(|known| known == name).expect("it is one of them"));
    let mut outputs = Vec::new();
    let mut in_order = 0;
    for flag in flags {
        outputs.push(match flag.to_str().and_then(|text| named_value(text, &names)) {
            Some((name, path)) => Output { path: path.into(), results: vec![result(name)] },
            None if format(flag) == Format::Npy => {
                in_order += 1;
                Output { path: flag.clone(), results: vec![(String::new(), in_order - 1)] }
            }
            None => {
                let distinct = names.iter().enumerate().filter(|(number, name)| result(name).1 == *number);
                Output { path: flag.clone(), results: distinct.map(|(_, name)| result(name)).collect() }
            }
        });
    }
    if in_order != 0 && in_order != names.len() {
        bail!(
            "--output is given {in_order} time(s), but `{}` has {} result(s); name one as in `--output NAME=y.npy`, or write \
             all to an .npz file. They are: {}",
            program.name(),
            names.len(),
            names.join(", ")
        );
    }
    Ok(outputs)
}

impl Output {
    pub fn write(&self, results: &[Buffer], file: &mut impl Write) -> io::Result<()> {
        let own = self.results.iter().map(|(name, number)| (name, &results[*number]));
        match format(&self.path) {
            Format::Npy => npy::write(&results[self.results[0].1], file),
            Format::Npz => {
                let mut zip = zip::ZipWriter::new_stream(io::BufWriter::new(file));
                let options = zip::write::SimpleFileOptions::default()
                    .compression_method(zip::CompressionMethod::Stored)
                    .large_file(true);
                for (name, buffer) in own {
                    zip.start_file(format!("{name}.npy"), options)?;
                    npy::write(buffer, &mut zip)?;
                }
                zip.finish()?.flush()
            }
            Format::Safetensors => {
                let mut contents = Vec::new();
                for (name, buffer) in own {
                    let mut bytes = Vec::new();
                    buffer.write_bytes(&mut bytes)?;
                    contents.push((name, buffer, bytes));
                }
                let mut views = Vec::new();
                for (name, buffer, bytes) in &contents {
                    let dtype =
                        serde_json::from_value(buffer.dtype().name().to_uppercase().replace("F8", "F8_").into())?;
                    views.push((
                        name,
                        TensorView::new(dtype, buffer.shape().to_vec(), bytes).map_err(io::Error::other)?,
                    ));
                }
                file.write_all(&safetensors::serialize(views, None).map_err(io::Error::other)?)
            }
        }
    }
}
