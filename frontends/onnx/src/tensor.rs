//! ONNX's element types, and the tensors that a file holds.

use crate::file::ModelFile;
use crate::proto;
use std::sync::Arc;
use upat_engine::{DType, Elements, Result, bail};

/// A tensor whose elements are known.
#[derive(Clone)]
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Arc<dyn Elements>,
}

/// An element type of ONNX's.
#[derive(Clone, Copy)]
pub struct Element {
    pub dtype: DType,
    /// Fewer than the dtype has, for the integers that are packed into bytes.
    pub bits: u32,
}

impl Element {
    pub fn of_code(code: i64) -> Result<Element> {
        use DType::*;
        const PLAIN: [(i64, DType); 13] = [
            (1, F32),
            (2, U8),
            (3, I8),
            (4, U16),
            (5, I16),
            (6, I32),
            (7, I64),
            (9, Bool),
            (10, F16),
            (11, F64),
            (12, U32),
            (13, U64),
            (16, BF16),
        ];
        if let Some(&(_, dtype)) = PLAIN.iter().find(|row| row.0 == code) {
            return Ok(Element { dtype, bits: dtype.bits() });
        }
        match code {
            21 => Ok(Element { dtype: U8, bits: 4 }),
            22 => Ok(Element { dtype: I8, bits: 4 }),
            25 => Ok(Element { dtype: U8, bits: 2 }),
            26 => Ok(Element { dtype: I8, bits: 2 }),
            8 => bail!("strings are not supported"),
            14 | 15 => bail!("complex numbers are not supported"),
            17..=20 | 23 | 24 | 27 | 28 => bail!("floats of 8 bits or fewer are not supported"),
            _ => bail!("the element type {code} is not known"),
        }
    }

    pub fn is_packed(self) -> bool {
        self.bits < 8
    }
}

/// The dtype of a value that is passed or computed, and not only stored.
pub fn dtype(code: i64) -> Result<DType> {
    match Element::of_code(code)? {
        element if element.is_packed() => {
            bail!("integers of {} bits are supported only as quantised values inside a model", element.bits)
        }
        element => Ok(element.dtype),
    }
}

/// A tensor of the file, and its element type. The bytes of packed integers stay packed.
pub fn read(file: &ModelFile, stored: &proto::Tensor) -> Result<(Tensor, Element)> {
    let element = Element::of_code(stored.data_type.into())?;
    let shape: Option<Vec<usize>> = stored.dims.iter().map(|size| usize::try_from(*size).ok()).collect();
    let bits = shape
        .as_ref()
        .and_then(|shape| shape.iter().try_fold(element.bits as usize, |bits, size| bits.checked_mul(*size)));
    let (Some(shape), Some(bits)) = (shape, bits) else { bail!("its shape {:?} is damaged", stored.dims) };
    let wanted = bits.div_ceil(8);
    let mut elements = match stored.data_location {
        1 => external(file, stored, wanted)?,
        _ => embedded(file, stored, element.dtype.bytes()),
    };
    if elements.bytes().len() != wanted {
        bail!("{}{shape:?} takes {wanted} bytes, and it has {}", element.dtype, elements.bytes().len());
    }
    if element.dtype == DType::Bool && elements.bytes().iter().any(|byte| *byte > 1) {
        elements = Arc::new(elements.bytes().iter().map(|byte| u8::from(*byte != 0)).collect::<Vec<_>>());
    }
    Ok((Tensor { dtype: element.dtype, shape, elements }, element))
}

fn external(file: &ModelFile, stored: &proto::Tensor, wanted: usize) -> Result<Arc<dyn Elements>> {
    let text = |key: &str| stored.external_data.iter().find(|pair| pair.key == key).map(|pair| &*pair.value);
    let number = |key: &str, usual: usize| match text(key) {
        Some(text) => text.parse().or_else(|_| bail!("the {key} of its external data is `{text}`, and no count")),
        None => Ok(usual),
    };
    let Some(location) = text("location") else { bail!("its data is external, but it names no file") };
    Ok(Arc::new(file.external(location, number("offset", 0)?, number("length", wanted)?)?))
}

/// Each integer of the typed fields has one element of `width` bytes in its low ones.
fn embedded(file: &ModelFile, stored: &proto::Tensor, width: usize) -> Arc<dyn Elements> {
    let runs = [&stored.raw_data].into_iter().chain(&stored.float_data).chain(&stored.double_data);
    let runs: Vec<_> = runs.filter(|run| !run.is_empty()).collect();
    if let [run] = runs[..] {
        return Arc::new(file.embedded(run));
    }
    let short = stored.int32_data.iter().map(|value| *value as u64);
    let long = stored.int64_data.iter().map(|value| *value as u64);
    let words = short.chain(long).chain(stored.uint64_data.iter().copied());
    let integers = words.flat_map(|word| word.to_le_bytes().into_iter().take(width));
    Arc::new(runs.into_iter().flatten().copied().chain(integers).collect::<Vec<u8>>())
}
