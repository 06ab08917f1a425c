//! Makes a program's arguments and constants from `--input`, `--inputs`, `--dim` and a seed.

use crate::arrays::Arrays;
use crate::npy::numpy_name;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use upat::{Buffer, Compiler, DType, Device, Dim, Error, Number, Param, Program, Result};
use upat_engine::{bail, eval};

#[derive(clap::Args)]
pub struct Inputs {
    /// A parameter's .npy, .npz or safetensors file (FILE:ARRAY names one array), or the value of each element. Others are random
    #[arg(long, value_name = "NAME=x.npy", value_parser = pair)]
    input: Vec<String>,
    /// An .npz or safetensors file that has each other parameter by its name; give it again for more files
    #[arg(long, value_name = "FILE")]
    inputs: Vec<String>,
    /// The size of a symbolic dimension that no input file gives
    #[arg(long, value_name = "NAME=N", value_parser = pair)]
    dim: Vec<String>,
    /// The seed of the random inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// What the flags say of one program.
pub struct Given {
    /// The text after each name of `--input`.
    texts: HashMap<String, String>,
    /// The files of `--inputs`.
    files: Vec<Arrays>,
    pub dims: HashMap<String, usize>,
    /// The arguments that have been read already.
    pub buffers: HashMap<String, Buffer>,
    /// Where they lie.
    host: Device,
}

fn pair(text: &str) -> Result<String, &'static str> {
    if text.contains('=') { Ok(text.into()) } else { Err("expected NAME=VALUE") }
}

/// The longest of `names` that `text` starts with, and what follows it after a `=`. A name may hold a `=` too.
pub fn named_value<'t>(text: &'t str, names: &[impl AsRef<str>]) -> Option<(&'t str, &'t str)> {
    let splits = text.rmatch_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits.into_iter().find(|(name, _)| names.iter().any(|known| known.as_ref() == *name))
}

/// The value of each name, which must be one of `known` and stand only once.
fn by_name(flag: &str, what: &str, given: &[String], known: &[&str]) -> Result<HashMap<String, String>> {
    let mut values = HashMap::new();
    for text in given {
        let Some((name, value)) = named_value(text, known) else {
            let name = text.split('=').next().unwrap_or_default();
            let known = if known.is_empty() { "none".into() } else { known[..known.len().min(30)].join(", ") };
            bail!("{flag} {name}: the program has no {what} `{name}`; it has {known}");
        };
        if values.insert(name.into(), value.into()).is_some() {
            bail!("{flag} {name} is given twice");
        }
    }
    Ok(values)
}

fn named(dim: &Dim) -> Option<&str> {
    if let Dim::Named(name) = dim { Some(name) } else { None }
}

impl Inputs {
    /// Each path that the flags may mean. A name and a path may both hold a `=`, and a path and an array's name a `:`.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self.inputs.iter().map(Into::into).collect();
        for value in self.input.iter().flat_map(|text| text.match_indices('=').map(|(at, _)| &text[at + 1..])) {
            paths.extend(value.match_indices(':').map(|(at, _)| &value[..at]).chain([value]).map(Into::into));
        }
        paths
    }

    /// Checks the names in the flags against those of these parameters.
    pub fn given(&self, params: &[Param]) -> Result<Given> {
        let names: Vec<&str> = params.iter().map(|param| param.name.as_str()).collect();
        let texts = by_name("--input", "parameter", &self.input, &names)?;
        let open = |file: &String| match Arrays::open(Path::new(file)) {
            Ok(Arrays::One(..)) => bail!("--inputs {file}: only an .npz or a safetensors file has arrays by name"),
            opened => opened.map_err(|error| Error::because(format_args!("--inputs {file}"), error)),
        };
        let files = self.inputs.iter().map(open).collect::<Result<_>>()?;
        let mut dims: Vec<&str> = params.iter().flat_map(|param| &param.dims).filter_map(named).collect();
        dims.sort();
        dims.dedup();
        let size = |(name, text): (String, String)| match text.parse() {
            Ok(size) => Ok((name, size)),
            Err(_) => bail!("--dim {name}: `{text}` is not a size"),
        };
        let dims = by_name("--dim", "dimension", &self.dim, &dims)?.into_iter().map(size).collect::<Result<_>>()?;
        Ok(Given { texts, files, dims, buffers: HashMap::new(), host: Device::open("interp")? })
    }

    /// The value that a flag gives a parameter, on the host.
    pub fn read(&self, param: &Param, given: &mut Given) -> Result<Option<Buffer>> {
        if let Some(text) = given.texts.get(&param.name) {
            // One number fills a tensor, once its sizes are known.
            let is_number = text.parse::<f64>().is_ok() && !Path::new(text).exists();
            if is_number && !param.dims.is_empty() {
                return Ok(None);
            }
            let in_context = |error| Error::because(format_args!("--input {}={text}", param.name), error);
            return load(&given.host, param, text).map(Some).map_err(in_context);
        }
        for (arrays, file) in given.files.iter_mut().zip(&self.inputs) {
            let in_context = |error| Error::because(format_args!("--inputs {file}: `{}`", param.name), error);
            if let Some(name) = arrays.find(&param.name).map_err(in_context)? {
                let buffer =
                    arrays.read(&given.host, &name, true, Some(param.dtype)).and_then(|buffer| suiting(buffer, param));
                return buffer.map(Some).map_err(in_context);
            }
        }
        Ok(None)
    }

    /// The generator for a parameter that no flag gives. With `--inputs` there must be none.
    fn random_for(&self, param: &Param, number: usize, given: &Given) -> Result<fastrand::Rng> {
        if !self.inputs.is_empty() {
            let names: Vec<String> = given.files.iter().flat_map(Arrays::names).collect();
            let more = if names.len() > 20 { " and more" } else { "" };
            let files = self.inputs.join(", ");
            bail!(
                "--inputs {files}: it has no array `{}`, but only {:?}{more}",
                param.name,
                &names[..names.len().min(20)]
            );
        }
        Ok(fastrand::Rng::with_seed(self.seed.wrapping_mul(1 << 20).wrapping_add(number as u64)))
    }

    /// A tensor that no file gives: full of the flag's number, or else random.
    fn made(&self, device: &Device, param: &Param, shape: Vec<usize>, number: usize, given: &Given) -> Result<Buffer> {
        let Some(text) = given.texts.get(&param.name) else {
            return random(device, param, shape, self.random_for(param, number, given)?);
        };
        let in_context = |error| Error::because(format_args!("--input {}={text}", param.name), error);
        let mut bytes = Vec::new();
        scalar(param.dtype, text).map_err(in_context)?.write_bytes(&mut bytes).map_err(Error::new)?;
        let element = Number::from_bits(param.dtype, eval::read(param.dtype, &bytes, 0));
        device.read_bytes(param.dtype, shape, &mut Numbers(param.dtype, || element)).map_err(in_context)
    }

    /// The program with random values for the constants that have none.
    pub fn completed(&self, mut program: Program, given: &Given) -> Result<Program> {
        let first = program.params().len();
        for (number, constant) in program.constants().iter().enumerate() {
            let shape = constant.dims.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 0 }).collect();
            let buffer = self.made(&given.host, constant, shape, first + number, given)?;
            program = program.with_constant(&constant.name, &buffer)?;
        }
        Ok(program)
    }

    /// The arguments of a kernel that leaves some types open. A number has the type that Rust would give it, or `f32`.
    pub fn untyped(&self, device: &Device, params: &[(String, Option<DType>)]) -> Result<Vec<Buffer>> {
        let names: Vec<&str> = params.iter().map(|param| param.0.as_str()).collect();
        let texts = by_name("--input", "parameter", &self.input, &names)?;
        let argument = |(name, dtype): &(String, Option<DType>)| {
            let Some(text) = texts.get(name) else {
                bail!("the kernel leaves some types open, so each parameter needs an --input, and `{name}` has none");
            };
            let usual = match text.as_str() {
                "true" | "false" => DType::Bool,
                _ if text.parse::<i128>().is_ok() => DType::I32,
                _ => DType::F32,
            };
            let buffer = match is_literal(text) {
                true => scalar(dtype.unwrap_or(usual), text),
                false => load_array(device, name, *dtype, text),
            };
            buffer.map_err(|error| Error::because(format_args!("--input {name}={text}"), error))
        };
        params.iter().map(argument).collect()
    }

    /// The arguments of a call.
    pub fn buffers(&self, device: &Device, program: &Program, mut given: Given) -> Result<Vec<Buffer>> {
        let params = program.params();
        let mut sizes = given.dims.clone();
        let mut buffers = Vec::new();
        for param in &params {
            let buffer = given
                .buffers
                .remove(&param.name)
                .map_or_else(|| self.read(param, &mut given), |read| Ok(Some(read)))?;
            for (dim, size) in param.dims.iter().zip(buffer.iter().flat_map(Buffer::shape)) {
                let Some(name) = named(dim) else { continue };
                if let Some(stated) = given.dims.get(name).filter(|stated| *stated != size) {
                    bail!("--dim {name}={stated} does not agree with --input {}, where `{name}` is {size}", param.name);
                }
                sizes.entry(name.into()).or_insert(*size);
            }
            let in_context = |error| Error::because(format_args!("--input {}", param.name), error);
            buffers.push(buffer.map(|buffer| device.adopt(buffer)).transpose().map_err(in_context)?);
        }
        let complete = |(number, (param, buffer)): (usize, (&Param, Option<Buffer>))| {
            let size = |name: &str| match sizes.get(name) {
                Some(size) => Ok(*size),
                None => bail!(
                    "the size of `{name}` is not known; give it with --dim {name}=N, or give --input {}",
                    param.name
                ),
            };
            match buffer {
                Some(buffer) => Ok(buffer),
                None => self.made(device, param, program.param_shape(number, size)?, number, &given),
            }
        };
        params.iter().zip(buffers).enumerate().map(complete).collect()
    }
}

fn is_literal(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
        && ![".npy", ".npz", ".safetensors"].iter().any(|end| text.ends_with(end))
        && !Path::new(text).is_file()
}

fn load(device: &Device, param: &Param, text: &str) -> Result<Buffer> {
    if param.dims.is_empty() && is_literal(text) {
        return scalar(param.dtype, text);
    }
    suiting(load_array(device, &param.name, Some(param.dtype), text)?, param)
}

fn load_array(device: &Device, param: &str, dtype: Option<DType>, text: &str) -> Result<Buffer> {
    let named = text
        .match_indices(':')
        .map(|(at, _)| (&text[..at], &text[at + 1..]))
        .find(|own| Path::new(own.0).metadata().is_ok_and(|data| !data.is_dir()));
    let named = named.filter(|_| !Path::new(text).exists());
    let (path, name) = named.unwrap_or((text, param));
    Arrays::open(Path::new(path))?.read(device, name, named.is_some(), dtype)
}

/// A number as the notation, Python or JavaScript prints it.
fn scalar(dtype: DType, text: &str) -> Result<Buffer> {
    let text = text.strip_prefix('+').unwrap_or(text).to_ascii_lowercase().replace("infinity", "inf");
    let text = match text.replacen("-.", "-0.", 1) {
        text if text.is_empty() => bail!("expected a value or a .npy file"),
        text if text == "-0" && dtype.is_real() => "-0.0".into(),
        text if text.starts_with('.') => format!("0{text}"),
        text => text,
    };
    let evaluate = |dtype: DType| {
        let program =
            Program::parse(&format!("fn main() {{ {dtype}({text}) }}")).map_err(|error| Error::new(error.message()))?;
        Ok(Compiler::new(&Device::open("interp")?).compile(&program)?.call().results()?.remove(0))
    };
    let value = evaluate(dtype)?;
    // A cast would make a truth of any number, and cut off a fraction.
    match evaluate(DType::F64)?.to_vec::<f64>()?[0] {
        real if dtype == DType::Bool && real != 0.0 && real != 1.0 => bail!("a bool is true or false, or 1 or 0"),
        real if dtype.is_int()
            && (real.fract() != 0.0 || !(dtype.limits().0..=dtype.limits().1 + 1).contains(&(real as i128))) =>
        {
            bail!("{text} is no {dtype}")
        }
        _ => Ok(value),
    }
}

/// The buffer, if it has the parameter's dtype.
fn suiting(buffer: Buffer, param: &Param) -> Result<Buffer> {
    let wanted = if param.dtype == DType::Index { DType::I64 } else { param.dtype };
    if buffer.dtype() != wanted {
        let module = if wanted == DType::BF16 || wanted.is_float8() { "ml_dtypes" } else { "np" };
        let name = if wanted == DType::Bool { "bool".into() } else { format!("{module}.{}", numpy_name(wanted)) };
        bail!(
            "it holds {}, but `{}` takes {}; save it with `.astype({name})`",
            buffer.dtype(),
            param.name,
            param.dtype
        );
    }
    Ok(buffer)
}

/// Floats are normal. Integers lie in their stated range, or else within 100 of 0.
fn random(device: &Device, param: &Param, shape: Vec<usize>, mut rng: fastrand::Rng) -> Result<Buffer> {
    let dtype = param.dtype;
    let (lo, hi) = param.range.clone().map_or((0, 1), |range| range.into_inner());
    let range = if hi - lo > 1 << 16 && lo <= 0 && hi > 0 || (lo, hi) == dtype.limits() {
        lo.max(-100)..=hi.min(100)
    } else {
        lo..=hi
    };
    let next = move || match dtype.is_real() {
        true => {
            Number::Float(((-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos()).into())
        }
        false => Number::Int(rng.i128(range.clone())),
    };
    device
        .read_bytes(dtype, shape, &mut Numbers(dtype, next))
        .map_err(|error| Error::because(format_args!("`{}`", param.name), error))
}

/// An endless stream of elements.
struct Numbers<F>(DType, F);

impl<F: FnMut() -> Number> std::io::Read for Numbers<F> {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        (0..bytes.len() / self.0.bytes())
            .for_each(|at| eval::write(self.0, bytes, at, self.1().to_bits(self.0).unwrap_or(0)));
        Ok(bytes.len())
    }
}
