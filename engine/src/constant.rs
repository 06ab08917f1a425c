//! Constants: tensors whose elements are known when compiling.
//!
//! In a graph a constant is one leaf, so no pass takes longer for a larger one.

use crate::print::type_text;
use crate::{Bindings, DType, Facts, Graph, Id, Op, Result, Role, bail, eval};
use std::sync::Arc;

/// The bytes of a constant, in row-major order. They need not be aligned.
pub trait Elements: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// Says that they have been copied, and are not likely to be read again. A mapped file gives its pages back.
    fn release(&self) {}
}

impl Elements for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// The value of the variable whose role is [`Role::Constant`] with its number.
#[derive(Clone)]
pub struct Constant {
    pub variable: Id,
    /// None until a `const` parameter is given its value.
    pub elements: Option<Arc<dyn Elements>>,
    /// Whether it stands in the program's text, and is no parameter.
    pub is_literal: bool,
}

impl std::fmt::Debug for Constant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Constant").field(&self.variable).finish()
    }
}

/// An error unless each of a parameter's elements lies in the range that it states.
pub(crate) fn check_range(graph: &Graph, param: Id, bytes: &[u8]) -> Result<()> {
    let dtype = graph.dtype(param);
    let Facts { lo, hi, .. } = *graph.facts(param);
    if !dtype.is_int() || (lo, hi) == dtype.limits() {
        return Ok(());
    }
    let mut values = (0..bytes.len() / dtype.bytes()).map(|at| eval::to_int(dtype, eval::read(dtype, bytes, at)));
    match values.find(|value| !(lo..=hi).contains(value)) {
        Some(value) => bail!("`{}` must lie in {lo}..={hi}, but is given {value}", graph.variable(param).name),
        None => Ok(()),
    }
}

#[doc(hidden)]
impl Graph {
    pub fn constants(&self) -> &[Constant] {
        &self.constants
    }

    /// Adds a constant, whose variable has the next number as its role.
    pub fn add_constant(&mut self, constant: Constant) {
        self.constants.push(constant);
    }

    /// What is known of `id`, if it is a `const` parameter or a tensor literal.
    pub fn as_constant(&self, id: Id) -> Option<&Constant> {
        match self.variable(id).role {
            Role::Constant(number) if self.op(id) == Op::Var => self.constants.get(number),
            _ => None,
        }
    }

    /// The elements of a constant, or an error if it has not been given any.
    pub fn elements(&self, constant: Id) -> Result<&Arc<dyn Elements>> {
        match self.as_constant(constant).and_then(|constant| constant.elements.as_ref()) {
            Some(elements) => Ok(elements),
            None => {
                let name = &self.variable(constant).name;
                bail!("no value is given for the constant `{name}`: {}", type_text(self, constant))
            }
        }
    }

    /// Gives a `const` parameter its value.
    pub fn give(&mut self, constant: Id, dtype: DType, shape: &[usize], elements: Arc<dyn Elements>) -> Result<()> {
        let wanted = self.dtype(constant);
        let has_dtype = dtype == wanted || (dtype, wanted) == (DType::I64, DType::Index);
        if !has_dtype || Bindings::default().shape(self, constant)?[..] != *shape {
            let name = &self.variable(constant).name;
            bail!("`{name}` takes {}, but is given {dtype}{shape:?}", type_text(self, constant));
        }
        check_range(self, constant, elements.bytes())?;
        if let Role::Constant(number) = self.variable(constant).role {
            self.constants[number].elements = Some(elements);
        }
        Ok(())
    }

    /// The constants that have no axes, which kernels get as they get dimensions, and the bits of each.
    pub fn scalar_constants(&self) -> impl Iterator<Item = Result<(Id, u64)>> {
        let variables = self.constants.iter().map(|constant| constant.variable);
        variables
            .filter(|id| self.dims(*id).is_empty())
            .map(|id| Ok((id, eval::read(self.dtype(id), self.elements(id)?.bytes(), 0))))
    }
}
