//! Where a call's arguments come from, and where its results go.

use crate::buffer::{byte_count, bytes_of};
use crate::{Buffer, DType, Element, Result};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use upat_backends::gpu::Allocation;
use upat_backends::{Data, DataMut, Memory, Storage};
use upat_engine::{Elements, bail};

type Shape = SmallVec<[usize; 4]>;

/// An argument: a `&Buffer`, a scalar, or a slice with its shape, as in `(&data[..], [2, 3])`.
///
/// It is copied only if it lies in another memory than the device's.
pub struct Input<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    /// None for a scalar that lies in `scalar`.
    data: Option<Data<'a>>,
    scalar: [u64; 1],
    /// Some rows of a buffer on a GPU, which take the place of `data`.
    part: Option<Arc<Allocation>>,
}

/// Where a result goes: a `&mut Buffer`, or a mutable slice with its shape.
pub struct Output<'a> {
    pub(super) dtype: DType,
    pub(super) shape: Shape,
    data: DataMut<'a>,
    /// For some rows of a buffer on a GPU, where the result lies first, and the byte at which it then goes.
    part: Option<(Arc<Allocation>, usize)>,
}

impl Buffer {
    /// The shape and the bytes of a range of its first axis.
    fn span(&self, rows: Range<usize>) -> Result<(Shape, Range<usize>)> {
        let mut shape = Shape::from_slice(&self.shape);
        if shape.first().is_none_or(|count| rows.start > rows.end || rows.end > *count) {
            bail!(Argument: "{}{:?} has no rows {rows:?}", self.dtype, self.shape);
        }
        let row = self.storage.data().size() / std::mem::replace(&mut shape[0], rows.len()).max(1);
        Ok((shape, rows.start * row..rows.end * row))
    }

    /// A range of its first axis, as an argument. A GPU copies it, unless it starts at 0.
    pub fn rows(&self, rows: Range<usize>) -> Result<Input<'_>> {
        let (shape, bytes) = self.span(rows)?;
        Ok(match &self.storage {
            Storage::Host(memory) => Input { shape, data: Some(Data::Host(&memory[bytes])), ..self.into() },
            Storage::Device(whole) => Input { shape, part: Some(whole.part(bytes)?), ..self.into() },
        })
    }

    /// A range of its first axis, as the place for a result. So a call updates a part of it, and keeps the rest.
    ///
    /// ```
    /// use upat::{Compiler, Device, Program};
    ///
    /// let device = Device::open("cpu")?;
    /// let twice = Compiler::new(&device).compile(&Program::parse("fn f(x: i32[n]) { x * 2 }")?)?;
    /// let (x, mut all) = (device.upload(&[1, 2, 3], [3])?, device.zeros::<i32>([4])?);
    /// twice.call().arg("x", x.rows(1..3)?).out(all.rows_mut(2..4)?).run()?;
    /// assert_eq!(all.to_vec::<i32>()?, [0, 0, 4, 6]);
    /// # Ok::<(), upat::Error>(())
    /// ```
    pub fn rows_mut(&mut self, rows: Range<usize>) -> Result<Output<'_>> {
        let ((shape, bytes), dtype) = (self.span(rows)?, self.dtype);
        Ok(match &mut self.storage {
            Storage::Host(memory) => Output { dtype, shape, data: DataMut::Host(&mut memory[bytes]), part: None },
            Storage::Device(whole) => Output {
                dtype,
                shape,
                part: Some((whole.another(bytes.len())?, bytes.start)),
                data: DataMut::Device(whole),
            },
        })
    }
}

impl<'a> From<&'a Buffer> for Input<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Input {
            dtype: buffer.dtype,
            shape: Shape::from_slice(&buffer.shape),
            data: Some(buffer.storage.data()),
            scalar: [0],
            part: None,
        }
    }
}

impl<'a, T: Element, S: AsRef<[usize]>> From<(&'a [T], S)> for Input<'a> {
    fn from((elements, shape): (&'a [T], S)) -> Self {
        Input {
            dtype: T::DTYPE,
            shape: shape.as_ref().into(),
            data: Some(Data::Host(bytes_of(elements))),
            scalar: [0],
            part: None,
        }
    }
}

impl<T: Element> From<T> for Input<'_> {
    fn from(value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytes_of(&[value]));
        Input { dtype: T::DTYPE, shape: Shape::new(), data: None, scalar: [u64::from_ne_bytes(bytes)], part: None }
    }
}

impl<'a> From<&'a mut Buffer> for Output<'a> {
    fn from(buffer: &'a mut Buffer) -> Self {
        Output {
            dtype: buffer.dtype,
            shape: Shape::from_slice(&buffer.shape),
            data: buffer.storage.data_mut(),
            part: None,
        }
    }
}

impl<'a, T: Element, S: AsRef<[usize]>> From<(&'a mut [T], S)> for Output<'a> {
    fn from((elements, shape): (&'a mut [T], S)) -> Self {
        // SAFETY: no element has padding, and a program writes only valid values of the dtype that is checked.
        let bytes = unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
        Output { dtype: T::DTYPE, shape: shape.as_ref().into(), data: DataMut::Host(bytes), part: None }
    }
}

impl Input<'_> {
    pub(super) fn reborrow(&self) -> Input<'_> {
        Input { dtype: self.dtype, shape: self.shape.clone(), data: Some(self.data()), scalar: [0], part: None }
    }

    pub(super) fn data(&self) -> Data<'_> {
        let given = self.part.as_ref().map(Data::Device).or(self.data);
        given.unwrap_or_else(|| Data::Host(&bytes_of(&self.scalar)[..self.dtype.bytes()]))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.data().size()
    }

    pub(super) fn check_filled(&self, name: &str) -> Result<()> {
        if byte_count(self.dtype, &self.shape)? != self.bytes() {
            bail!(
                Argument: "`{name}` is given {} elements, which do not fill the shape {:?}",
                self.bytes() / self.dtype.bytes(),
                self.shape
            );
        }
        Ok(())
    }

    /// A copy of it on the host, as the value of a constant.
    pub(crate) fn copied(&self, name: &str) -> Result<Arc<dyn Elements>> {
        self.check_filled(name)?;
        let mut memory = Memory::zeroed(self.bytes())?;
        DataMut::Host(&mut memory).copy(self.data())?;
        Ok(Arc::new(memory))
    }

    pub(crate) fn scalar(dtype: DType, bits: u64) -> Self {
        Input { dtype, ..bits.into() }
    }
}

impl Output<'_> {
    pub(super) fn data(&mut self) -> DataMut<'_> {
        self.part.as_ref().map_or_else(|| self.data.reborrow(), |part| DataMut::Device(&part.0))
    }

    /// What it holds, as an argument.
    pub(super) fn as_input(&self) -> Input<'_> {
        let data = self.part.as_ref().map_or_else(|| self.data.shared(), |part| Data::Device(&part.0));
        Input { dtype: self.dtype, shape: self.shape.clone(), data: Some(data), scalar: [0], part: None }
    }

    /// Brings some rows of a buffer on a GPU to where the kernels find them.
    pub(super) fn fetch(&self) -> Result<()> {
        match (&self.data, &self.part) {
            (DataMut::Device(whole), Some((part, start))) => part.copy(0, whole, *start..start + part.size),
            _ => Ok(()),
        }
    }

    /// The inverse of [`Output::fetch`].
    pub(super) fn put_back(&self) -> Result<()> {
        match (&self.data, &self.part) {
            (DataMut::Device(whole), Some((part, start))) => whole.copy(*start, part, 0..part.size),
            _ => Ok(()),
        }
    }
}
