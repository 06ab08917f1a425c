//! The inputs that a model declares.

use crate::proto;
use crate::tensor::{self, Tensor};
use rustc_hash::FxHashSet;
use upat_engine::{DType, Error, Result, bail};

pub struct Input {
    pub name: String,
    pub dtype: DType,
    /// None if even its rank is left open.
    pub shape: Option<Vec<Length>>,
    /// Whether the file has a value for it. It is a constant then.
    pub has_default: bool,
}

pub enum Length {
    Fixed(usize),
    Named(String),
}

pub fn inputs(graph: &proto::Graph) -> Result<Vec<Input>> {
    let stored: FxHashSet<&str> = graph.initializers.iter().map(|tensor| &*tensor.name).collect();
    let names: FxHashSet<&str> = graph.inputs.iter().map(|input| &*input.name).collect();
    let mut inputs = Vec::new();
    for info in &graph.inputs {
        let has_default = stored.contains(&*info.name);
        let ty = match tensor_type(info) {
            Err(_) if has_default => continue,
            ty => ty.map_err(|error| Error::because(format_args!("the input `{}`", info.name), error))?,
        };
        let length = |(axis, dim): (usize, &proto::Dim)| match (dim.value.map(usize::try_from), &*dim.name) {
            (Some(Ok(size)), _) => Length::Fixed(size),
            (_, "" | "?" | "None") => Length::Named(format!("{}_{axis}", info.name)),
            (_, name) if names.contains(name) => Length::Named(format!("{name}_size")),
            (_, name) => Length::Named(name.into()),
        };
        let shape = ty.1.map(|shape| shape.dims.iter().enumerate().map(length).collect());
        inputs.push(Input { name: info.name.clone(), dtype: ty.0, shape, has_default });
    }
    Ok(inputs)
}

pub fn tensor_type(info: &proto::ValueInfo) -> Result<(DType, Option<&proto::Shape>)> {
    match info.ty.as_ref().and_then(|ty| ty.tensor.as_ref()) {
        Some(ty) => Ok((tensor::dtype(ty.data_type.into())?, ty.shape.as_ref())),
        None => bail!("only tensors can be passed, and no sequence, map or optional"),
    }
}

impl Input {
    /// An error unless it takes this value.
    pub fn check(&self, value: &Tensor) -> Result<()> {
        let suits = |(length, size): (&Length, &usize)| !matches!(length, Length::Fixed(fixed) if fixed != size);
        let has_shape =
            |shape: &Vec<Length>| shape.len() == value.shape.len() && shape.iter().zip(&value.shape).all(suits);
        if value.dtype == self.dtype && self.shape.as_ref().is_none_or(has_shape) {
            return Ok(());
        }
        let text = |length: &Length| match length {
            Length::Fixed(size) => size.to_string(),
            Length::Named(name) => name.clone(),
        };
        let sizes = self.shape.iter().flatten().map(text).collect::<Vec<_>>().join(", ");
        bail!("`{}` takes {}[{sizes}], but is given {}{:?}", self.name, self.dtype, value.dtype, value.shape)
    }
}
