//! Makes a program's arguments from `--input`, `--dim` and a seed.

use crate::arrays::Arrays;
use std::collections::HashMap;
use std::path::Path;
use upat::{Buffer, Compiler, DType, Device, Dim, Error, Number, Param, Program, Result};
use upat_engine::{bail, eval};

#[derive(clap::Args)]
pub struct Inputs {
    /// A parameter's .npy, .npz or safetensors file (FILE:ARRAY names one array), or a scalar's value. Others are random
    #[arg(long, value_name = "NAME=x.npy", value_parser = pair)]
    input: Vec<(String, String)>,
    /// An .npz or safetensors file that has each other parameter by its name
    #[arg(long, value_name = "FILE")]
    inputs: Option<String>,
    /// The size of a symbolic dimension that no input file gives
    #[arg(long, value_name = "NAME=N", value_parser = pair)]
    dim: Vec<(String, String)>,
    /// The seed of the random inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

/// An error unless each of `given` names one of `known`, and only once.
fn check_names(flag: &str, what: &str, given: &[(String, String)], known: &[&str]) -> Result<()> {
    for (place, (name, _)) in given.iter().enumerate() {
        if !known.contains(&name.as_str()) {
            bail!(
                "{flag} {name}: the program has no {what} `{name}`; it has {}",
                if known.is_empty() { "none".into() } else { known.join(", ") }
            );
        }
        if given[..place].iter().any(|earlier| earlier.0 == *name) {
            bail!("{flag} {name} is given twice");
        }
    }
    Ok(())
}

fn named(dim: &Dim) -> Option<&str> {
    if let Dim::Named(name) = dim { Some(name) } else { None }
}

impl Inputs {
    pub fn buffers(&self, device: &Device, program: &Program) -> Result<Vec<Buffer>> {
        let params = program.params();
        let mut dims: Vec<&str> = params.iter().flat_map(|param| &param.dims).filter_map(named).collect();
        dims.sort();
        dims.dedup();
        check_names(
            "--input",
            "parameter",
            &self.input,
            &params.iter().map(|param| param.name.as_str()).collect::<Vec<_>>(),
        )?;
        if let Some(file) = &self.inputs {
            Arrays::open(Path::new(file)).map_err(|error| Error::new(format_args!("--inputs {file}: {error}")))?;
        }
        check_names("--dim", "dimension", &self.dim, &dims)?;
        let size = |(name, text): &(String, String)| {
            text.parse().map_err(|_| Error::new(format_args!("--dim {name}: `{text}` is not a size")))
        };
        let stated =
            self.dim.iter().map(|dim| Ok((dim.0.as_str(), size(dim)?))).collect::<Result<HashMap<&str, usize>>>()?;
        let (mut sizes, mut given) = (stated.clone(), Vec::new());
        for param in &params {
            let text = self.input.iter().find(|input| input.0 == param.name).map(|input| input.1.clone());
            let text = &text.or_else(|| self.inputs.as_ref().map(|file| format!("{file}:{}", param.name)));
            let in_context = |text, error| Error::new(format_args!("--input {}={text}: {error}", param.name));
            let buffer = text
                .as_ref()
                .map(|text| load(device, param, text).map_err(|error| in_context(text, error)))
                .transpose()?;
            for (dim, size) in param.dims.iter().zip(buffer.iter().flat_map(Buffer::shape)) {
                let Some(name) = named(dim) else { continue };
                if stated.get(name).is_some_and(|stated| stated != size) {
                    bail!(
                        "--dim {name}={} does not agree with --input {}, where `{name}` is {size}",
                        stated[name],
                        param.name
                    );
                }
                sizes.entry(name).or_insert(*size);
            }
            given.push(buffer);
        }
        let complete = |(number, (param, buffer)): (usize, (&Param, Option<Buffer>))| match buffer {
            Some(buffer) => Ok(buffer),
            None => random(
                device,
                param,
                &sizes,
                fastrand::Rng::with_seed(self.seed.wrapping_mul(1 << 20).wrapping_add(number as u64)),
            ),
        };
        params.iter().zip(given).enumerate().map(complete).collect()
    }
}

fn load(device: &Device, param: &Param, text: &str) -> Result<Buffer> {
    let is_literal = text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
        && ![".npy", ".npz", ".safetensors"].iter().any(|end| text.ends_with(end));
    if param.dims.is_empty() && is_literal && !Path::new(text).is_file() {
        let text = match text.strip_prefix('+').unwrap_or(text).replacen("-.", "-0.", 1) {
            text if text.is_empty() => bail!("expected a value or a .npy file"),
            text if text.starts_with('.') => format!("0{text}"),
            text => text,
        };
        let program = Program::parse(&format!("fn main() {{ {}({text}) }}", param.dtype))
            .map_err(|error| Error::new(error.message()))?;
        return Ok(Compiler::new(&Device::open("interp")?).compile(&program)?.call().results()?.remove(0));
    }
    let named =
        text.match_indices(':').map(|(at, _)| (&text[..at], &text[at + 1..])).find(|own| Path::new(own.0).is_file());
    let named = named.filter(|_| !Path::new(text).exists());
    let (path, name) = named.unwrap_or((text, &param.name));
    let buffer = Arrays::open(Path::new(path))?.read(device, name, named.is_some())?;
    let wanted = if param.dtype == DType::Index { DType::I64 } else { param.dtype };
    if buffer.dtype() != wanted {
        let name = match wanted.name().split_at(1) {
            ("f", bits) => format!("np.float{bits}"),
            ("i", bits) => format!("np.int{bits}"),
            ("u", bits) => format!("np.uint{bits}"),
            _ => (if wanted == DType::Bool { "bool" } else { "ml_dtypes.bfloat16" }).into(),
        };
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
fn random(device: &Device, param: &Param, sizes: &HashMap<&str, usize>, mut rng: fastrand::Rng) -> Result<Buffer> {
    let size = |dim: &Dim| match (dim, named(dim).unwrap_or("")) {
        (Dim::Fixed(size), _) => Ok(*size),
        (_, name) if sizes.contains_key(name) => Ok(sizes[name]),
        (_, name) => {
            bail!("the size of `{name}` is not known; give it with --dim {name}=N, or give --input {}", param.name)
        }
    };
    let (dtype, shape) = (param.dtype, param.dims.iter().map(size).collect::<Result<Vec<_>>>()?);
    let (lo, hi) = param.range.clone().map_or((0, 1), |range| range.into_inner());
    let range = if hi - lo > 1 << 16 && lo <= 0 && hi > 0 || (lo, hi) == dtype.limits() {
        lo.max(-100)..=hi.min(100)
    } else {
        lo..=hi
    };
    let next = move || match dtype.is_float() {
        true => {
            Number::Float(((-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos()).into())
        }
        false => Number::Int(rng.i128(range.clone())),
    };
    device
        .read_bytes(dtype, shape, &mut Numbers(dtype, next))
        .map_err(|error| Error::new(format_args!("`{}`: {error}", param.name)))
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
