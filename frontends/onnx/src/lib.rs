//! Reads ONNX models as tensor programs.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

mod constants;
mod file;
mod fold;
mod import;
mod importer;
mod node;
mod operators;
pub mod proto;
mod signature;
mod survey;
mod tensor;

use file::ModelFile;
use importer::Importer;
pub use operators::operator_page;
use rustc_hash::{FxHashMap, FxHashSet};
pub use signature::{Input, Length};
use std::path::Path;
pub use tensor::Tensor;
use upat_engine::{Place, Program, Result, bail};

/// A model's file, and what its user has said of its inputs.
pub struct Model {
    file: ModelFile,
    place: Place,
    inputs: Vec<Input>,
    offered: Offered,
}

/// What is known of the calls to come. It is used only where a model cannot be compiled without it.
#[derive(Default)]
struct Offered {
    values: FxHashMap<String, Tensor>,
    shapes: FxHashMap<String, Vec<usize>>,
    dims: FxHashMap<String, usize>,
}

/// The inputs and dimensions that decide a shape, an axis or a branch, and so are taken as constants.
#[derive(Clone, Default, PartialEq)]
struct Fixed {
    inputs: FxHashSet<String>,
    dims: FxHashSet<String>,
}

impl Model {
    /// Reads a file, and checks that each of its operators is supported.
    pub fn open(path: &Path) -> Result<Model> {
        let place = Place { file: path.to_string_lossy().into(), line: 0, column: 0 };
        let read = || {
            let file = ModelFile::open(path)?;
            survey::check(&file.model)?;
            let inputs = signature::inputs(file.graph())?;
            Ok(Model { file, place: place.clone(), inputs, offered: Offered::default() })
        };
        read().map_err(|error: upat_engine::Error| error.at(&place))
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    pub fn data_files(&self) -> Vec<std::path::PathBuf> {
        let graph = self.file.graph();
        let attributes = graph.nodes.iter().flat_map(|node| &node.attributes);
        let tensors = graph.initializers.iter().chain(attributes.filter_map(|attribute| attribute.tensor.as_deref()));
        let locations = tensors.flat_map(|tensor| &tensor.external_data).filter(|pair| pair.key == "location");
        locations.map(|pair| Path::new(&*self.place.file).with_file_name(&pair.value)).collect()
    }

    /// Says what shape an input will have, and perhaps what value.
    pub fn offer(&mut self, name: &str, shape: &[usize], value: Option<Tensor>) -> Result<()> {
        let Some(input) = self.inputs.iter().find(|input| input.name == name) else {
            let names: Vec<&str> =
                self.inputs.iter().filter(|input| !input.has_default).map(|input| &*input.name).collect();
            bail!("{} has no input `{name}`; it has: {}", self.place, names.join(", "));
        };
        if let Some(value) = value {
            input.check(&value).map_err(|error| error.at(&self.place))?;
            self.offered.values.insert(name.into(), value);
        }
        for (length, size) in input.shape.iter().flatten().zip(shape) {
            if let Length::Named(dim) = length {
                self.offered.dims.entry(dim.clone()).or_insert(*size);
            }
        }
        self.offered.shapes.insert(name.into(), shape.to_vec());
        Ok(())
    }

    /// Says what size a named dimension will have.
    pub fn offer_dim(&mut self, name: &str, size: usize) {
        self.offered.dims.insert(name.into(), size);
    }

    /// It as a program. Each attempt that needs the value of an input or a dimension is followed by one that has it.
    pub fn program(&self) -> Result<Program> {
        let mut fixed = Fixed::default();
        loop {
            let mut needed = fixed.clone();
            match Importer::run(self, &fixed, &mut needed) {
                Err(_) if needed != fixed => fixed = needed,
                outcome => return outcome.map_err(|error| error.at(&self.place)),
            }
        }
    }
}
