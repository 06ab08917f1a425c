//! Makes a model's tensors literals or `const` parameters of its program.

use crate::fold::SMALL;
use crate::importer::Importer;
use crate::node::eval;
use crate::proto;
use crate::tensor::{self, Tensor};
use upat_engine::{Id, Result};
use upat_notation::Size;

/// The integers of so many bits in each byte of the last axis, the lowest first.
pub fn unpacked(importer: &mut Importer, bytes: Id, bits: u32) -> Result<Id> {
    let mut dims = importer.typer.graph.dims(bytes).to_vec();
    let dtype = importer.typer.graph.dtype(bytes);
    dims.push(importer.typer.graph.index(1));
    let text = "reshape(bytes, dims) << T(8 - bits - iota(8 / bits) * bits) >> (8 - bits)";
    let values = eval!(importer, text, bytes, dims, bits, T = dtype)?;
    dims.truncate(dims.len().saturating_sub(2));
    dims.push(eval!(importer, "size(bytes, -1) * (8 / bits)", bytes, bits)?);
    eval!(importer, "reshape(values, dims)", values, dims)
}

impl Importer<'_> {
    /// A constant. Rules can read a lone float only if it `is_literal`, but layers that differ in one share no code.
    pub fn constant(&mut self, name: &str, tensor: Tensor, is_literal: bool) -> Result<Id> {
        let count = tensor.elements.bytes().len() / tensor.dtype.bytes();
        let is_small = if tensor.dtype.is_float() { count == 0 || count == 1 && is_literal } else { count <= SMALL };
        if is_small {
            let literal = self.typer.tensor_literal(tensor.dtype, &tensor.shape, tensor.elements.bytes().to_vec());
            return self.typer.limit_size(literal);
        }
        self.parameter(name, tensor)
    }

    /// A `const` parameter with this value, and with this name unless that is taken.
    pub fn parameter(&mut self, name: &str, tensor: Tensor) -> Result<Id> {
        let is_free = !name.is_empty() && !self.typer.is_declared(name);
        let name = if is_free { name.into() } else { format!("{name}#{}", self.typer.graph.constants().len()) };
        // With no axis each kernel would get it as a number, and equal layers would differ.
        let shape = if tensor.shape.is_empty() { &[1] } else { &tensor.shape[..] };
        let sizes: Vec<Size> = shape.iter().map(|size| Size::Fixed(*size as i128)).collect();
        let constant = self.typer.constant_param(&name, tensor.dtype, &sizes, None)?;
        self.typer.graph.give(constant, tensor.dtype, shape, tensor.elements)?;
        if tensor.shape.is_empty() { eval!(self, "reshape(constant, [])", constant) } else { Ok(constant) }
    }

    /// A tensor of the file.
    pub fn stored(&mut self, name: &str, stored: &proto::Tensor, is_literal: bool) -> Result<Id> {
        let (tensor, element) = tensor::read(&self.model.file, stored)?;
        if !element.is_packed() {
            return self.constant(name, tensor, is_literal);
        }
        let shape = vec![tensor.elements.bytes().len()];
        let bytes = self.parameter(name, Tensor { shape, elements: tensor.elements, ..tensor })?;
        self.packed.insert(bytes, element.bits);
        let all = unpacked(self, bytes, element.bits)?;
        let count: usize = tensor.shape.iter().product();
        eval!(self, "reshape(shrink(all, [[0, count]]), shape)", all, count, shape = tensor.shape)
    }
}
