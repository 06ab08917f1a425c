//! Models, from their ONNX files.

use crate::{Dim, Input, Param, Program, Result};
use std::path::Path;
use std::sync::Arc;
use upat_onnx::{Length, Tensor};

/// The value of an input that takes more is never needed when compiling.
const MOST_DECIDING_BYTES: usize = 1 << 20;

/// An ONNX model. Its weights become a program's constants, and its inputs and outputs keep their names.
///
/// Its files are mapped and not copied, so they must not be changed in place while it or anything made from it is in use.
///
/// ```no_run
/// use upat::{Compiler, Device, Model};
///
/// let program = Model::open("resnet18.onnx")?.program()?;
/// let resnet = Compiler::new(&Device::open("cpu")?).compile(&program)?;
/// let image = vec![0.5f32; 3 * 224 * 224];
/// let logits = resnet.call().arg("image", (&image[..], [1, 3, 224, 224])).result("logits")?;
/// # Ok::<(), upat::Error>(())
/// ```
#[must_use]
pub struct Model(upat_onnx::Model);

impl Model {
    /// Reads a file. The error for operators that are not supported names them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Model> {
        upat_onnx::Model::open(path.as_ref()).map(Model)
    }

    /// Offers the value of an input. The input becomes a constant with this value if it decides a shape, an axis or a
    /// branch, or if the file has a default for it. Otherwise it stays a parameter.
    pub fn input<'a>(mut self, name: &str, value: impl Into<Input<'a>>) -> Result<Model> {
        let value = value.into();
        let has_default = self.0.inputs().iter().any(|input| input.name == name && input.has_default);
        let tensor = match has_default || value.bytes() <= MOST_DECIDING_BYTES {
            true => Some(Tensor { dtype: value.dtype, shape: value.shape.to_vec(), elements: value.copied(name)? }),
            false => None,
        };
        self.0.offer(name, &value.shape, tensor).map(|()| self)
    }

    /// Offers the size of a named dimension. It stays symbolic unless the model cannot be compiled so.
    pub fn dim(mut self, name: &str, size: usize) -> Model {
        self.0.offer_dim(name, size);
        self
    }

    /// It as a program, whose parameters are the inputs that have not become constants.
    pub fn program(&self) -> Result<Program> {
        self.0.program().map(|program| Program(Arc::new(program)))
    }

    /// The files of its external data.
    #[doc(hidden)]
    pub fn data_files(&self) -> Vec<std::path::PathBuf> {
        self.0.data_files()
    }

    /// Its inputs, with those that have a default.
    #[doc(hidden)]
    pub fn inputs(&self) -> Vec<Param> {
        let dim = |length: &Length| match length {
            Length::Fixed(size) => Dim::Fixed(*size),
            Length::Named(name) => Dim::Named(name.clone()),
        };
        let param = |input: &upat_onnx::Input| Param {
            name: input.name.clone(),
            dtype: input.dtype,
            dims: input.shape.iter().flatten().map(dim).collect(),
            range: None,
        };
        self.0.inputs().iter().map(param).collect()
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Model").field(&self.0.inputs().iter().map(|input| &input.name).collect::<Vec<_>>()).finish()
    }
}
