//! Shaped buffers, and the Rust types that they can hold.

use crate::{DType, Number, Result, bf16, f16};
use std::fmt;
use upat_backends::{Data, Recorder, Storage};
use upat_engine::{bail, eval};

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync + 'static {}
}

/// A Rust type that is the element of a dtype. `i64` also serves for `index`.
pub trait Element: sealed::Sealed {
    /// The dtype that it stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($ty:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $ty {}
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(bool: Bool, i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f16: F16, bf16: BF16, f32: F32, f64: F64);

pub(crate) fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    bytemuck::cast_slice(elements)
}

/// The dtype that holds values of `dtype` in memory.
pub(crate) fn stored(dtype: DType) -> DType {
    if dtype == DType::Index { DType::I64 } else { dtype }
}

/// The bytes that a tensor takes.
pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    match shape.iter().try_fold(dtype.bytes(), |bytes, size| bytes.checked_mul(*size)) {
        _ if shape.contains(&0) => Ok(0),
        Some(bytes) => Ok(bytes),
        None => bail!("{dtype}{shape:?} is too large to allocate"),
    }
}

fn numbers(dtype: DType, bytes: &[u8]) -> impl ExactSizeIterator<Item = Number> {
    (0..bytes.len() / dtype.bytes()).map(move |at| Number::from_bits(dtype, eval::read(dtype, bytes, at)))
}

/// A row-major tensor on a [`Device`](crate::Device).
pub struct Buffer {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// A scalar lies on the host, which reads it at each call.
    pub(crate) storage: Storage,
    pub(crate) device: std::sync::Arc<crate::device::State>,
}

impl Buffer {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its sizes.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The same elements in another shape, with at least one axis.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Buffer> {
        let shape = shape.as_ref().to_vec();
        if shape.is_empty() || byte_count(self.dtype, &shape)? != self.storage.data().size() {
            bail!(Argument: "cannot reshape a buffer of {}{:?} to {shape:?}", self.dtype, self.shape);
        }
        Ok(Buffer { shape, ..self })
    }

    fn bytes(&self) -> Result<std::borrow::Cow<'_, [u8]>> {
        let data = self.storage.data();
        let is_copied = matches!(self.storage, Storage::Device(_)) && data.virtual_address().is_none();
        Recorder::copy([self.device.recorder.as_ref().filter(|_| is_copied), None], data.size(), || data.read())
    }

    /// A copy of its elements, which must be of the type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype {
            bail!(Argument: "the buffer holds {}, not {}", self.dtype, T::DTYPE);
        }
        let bytes = self.bytes()?;
        let element = |(at, chunk): (usize, &[u8])| match bytemuck::checked::try_pod_read_unaligned(chunk) {
            Ok(element) => Ok(element),
            Err(_) => bail!(Device: "element {at} of the buffer is no {}: its bytes are {chunk:?}", self.dtype),
        };
        bytes.chunks_exact(size_of::<T>()).enumerate().map(element).collect()
    }

    /// Writes its elements as bytes, in this machine's order.
    pub fn write_bytes(&self, writer: &mut impl std::io::Write) -> std::io::Result<()> {
        writer.write_all(&self.bytes().map_err(std::io::Error::other)?)
    }

    /// Compares it with a reference, and gives the norm of the difference over the reference's norm.
    ///
    /// Integers, NaN and infinities must match. Other `f32` values may differ by 2e-5 of the norm, and other floats
    /// in proportion to their precision.
    pub fn check_against(&self, reference: &Buffer) -> Result<f64> {
        self.check_within(reference, 0.0)
    }

    /// As [`Buffer::check_against`], with an error of at least this share of the norm allowed.
    pub(crate) fn check_within(&self, reference: &Buffer, allowed: f64) -> Result<f64> {
        if (self.dtype, &self.shape) != (reference.dtype, &reference.shape) {
            bail!("it is {}{:?}, but should be {}{:?}", self.dtype, self.shape, reference.dtype, reference.shape);
        }
        let finite = |number: Number| Some(number.as_f64()).filter(|value| self.dtype.is_real() && value.is_finite());
        let (own, other) = (self.storage.data().read()?, reference.storage.data().read()?);
        let scale =
            numbers(self.dtype, &other).filter_map(finite).fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
        let (mut error, mut norm, mut worst) = (0.0, 0.0, (0.0, String::new()));
        for (at, (found, wanted)) in numbers(self.dtype, &own).zip(numbers(self.dtype, &other)).enumerate() {
            let differs =
                || format!("element {at} is {}, but should be {}", found.text(self.dtype), wanted.text(self.dtype));
            if let Some((found, wanted)) = finite(found).zip(finite(wanted)) {
                let difference = (found / scale - wanted / scale).abs();
                (error, norm) = (error + difference.powi(2), norm + (wanted / scale).powi(2));
                worst = if difference > worst.0 { (difference, differs()) } else { worst };
            } else if found != wanted && !(found.as_f64().is_nan() && wanted.as_f64().is_nan()) {
                bail!("{}", differs());
            }
        }
        let digits = [(DType::F8E5M2, 3), (DType::F8E4M3, 4), (DType::F16, 11), (DType::BF16, 8), (DType::F64, 53)]
            .iter()
            .find(|row| row.0 == self.dtype)
            .map_or(24, |row| row.1);
        // In proportion, a narrow float would be allowed to be all wrong. A few of its last digits are enough.
        let slack = if self.dtype.is_float8() { -1 } else { 3 };
        let tolerance = (2e-5 * 2f64.powi(24 - digits)).min(2f64.powi(slack - digits).max(2e-5)).max(allowed);
        match if error == 0.0 { 0.0 } else { (error / norm).sqrt() } {
            error if error <= tolerance => Ok(error),
            error => bail!("its error is {error:.1e} of the norm, over the limit of {tolerance:.1e}; {}", worst.1),
        }
    }
}

/// Its type and its first elements.
impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let count = self.storage.data().size() / self.dtype.bytes();
        let start = match &self.storage {
            Storage::Device(all) => all
                .part(0..count.min(SHOWN) * self.dtype.bytes())
                .and_then(|part| Ok(Data::Device(&part).read()?.into_owned().into())),
            own => own.data().read(),
        };
        let bytes = match start {
            Ok(bytes) => bytes,
            Err(error) => return write!(f, "{}{:?}, which cannot be read: {error}", self.dtype, self.shape),
        };
        let first: Vec<String> = numbers(self.dtype, &bytes)
            .take(if count > SHOWN { 6 } else { SHOWN })
            .map(|number| number.text(self.dtype))
            .collect();
        match self.shape.is_empty() {
            true => write!(f, "{} = {}", self.dtype, first[0]),
            false => write!(
                f,
                "{}{:?} = [{}{}]",
                self.dtype,
                self.shape,
                first.join(", "),
                if count > SHOWN { ", .." } else { "" }
            ),
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
