//! Strided views of the interpreter's buffers.

use crate::{DType, eval};
use std::borrow::Cow;
use std::rc::Rc;

#[derive(Clone)]
pub enum Storage<'a> {
    Bytes(Rc<Cow<'a, [u8]>>),
    /// Positions are those of this view's elements in row-major order, for a reshape that strides cannot express.
    View(Rc<View<'a>>),
}

/// Where each element of a tensor lies.
#[derive(Clone)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: isize,
}

#[derive(Clone)]
pub struct View<'a> {
    pub dtype: DType,
    pub storage: Storage<'a>,
    pub layout: Layout,
}

impl Layout {
    pub fn row_major(shape: &[usize]) -> Layout {
        let mut strides = vec![1isize; shape.len()];
        (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as isize));
        Layout { shape: shape.to_vec(), strides, offset: 0 }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, size| count.saturating_mul(*size))
    }

    pub fn position(&self, at: &[usize]) -> isize {
        at.iter().zip(&self.strides).fold(self.offset, |position, (at, stride)| position + *at as isize * stride)
    }

    pub fn expand(&mut self, shape: &[usize]) {
        let kept = self.shape.iter().zip(&self.strides).map(|(size, stride)| if *size == 1 { 0 } else { *stride });
        self.strides = std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(kept).collect();
        self.shape = shape.to_vec();
    }

    pub fn permute(&mut self, axes: &[usize]) {
        (self.shape, self.strides) = axes.iter().map(|axis| (self.shape[*axis], self.strides[*axis])).unzip();
    }

    pub fn flip(&mut self, axis: usize) {
        self.offset += self.strides[axis] * (self.shape[axis] as isize - 1);
        self.strides[axis] *= -1;
    }

    pub fn narrow(&mut self, axis: usize, start: usize, size: usize) {
        self.offset += self.strides[axis] * start as isize;
        self.shape[axis] = size;
    }

    pub fn unfold(&mut self, axis: usize, step: usize, shape: &[usize]) {
        self.strides.push(self.strides[axis]);
        self.strides[axis] = self.strides[axis].wrapping_mul(step as isize);
        self.shape = shape.to_vec();
    }

    /// The same elements in another shape, if strides can express it.
    fn reshape(&self, shape: &[usize]) -> Option<Layout> {
        let mut old = self.shape.iter().zip(&self.strides).filter(|axis| *axis.0 != 1).rev();
        let (mut new, mut left, mut stride) = (Layout { offset: self.offset, ..Layout::row_major(shape) }, 1, 0);
        for axis in (0..shape.len()).rev().filter(|_| self.count() > 0) {
            while left % shape[axis] != 0 {
                let (size, next) = old.next().filter(|(_, next)| left == 1 || **next == stride * left as isize)?;
                (stride, left) = (if left == 1 { *next } else { stride }, left * size);
            }
            (new.strides[axis], stride, left) = (stride, stride * shape[axis] as isize, left / shape[axis]);
        }
        Some(new)
    }
}

impl<'a> View<'a> {
    pub fn new(dtype: DType, shape: &[usize], bytes: Cow<'a, [u8]>) -> Self {
        View { dtype, storage: Storage::Bytes(Rc::new(bytes)), layout: Layout::row_major(shape) }
    }

    pub fn reshape(&self, shape: &[usize]) -> Self {
        match self.layout.reshape(shape) {
            Some(layout) => View { layout, ..self.clone() },
            None => View {
                dtype: self.dtype,
                storage: Storage::View(Rc::new(self.clone())),
                layout: Layout::row_major(shape),
            },
        }
    }

    /// How many views lie between this one and its bytes.
    pub fn depth(&self) -> usize {
        if let Storage::View(inner) = &self.storage { inner.depth() + 1 } else { 0 }
    }

    /// Reads elements from `start` on, `stride` apart.
    pub fn read(&self, start: isize, stride: isize, into: &mut [u64]) {
        let positions = into.iter_mut().enumerate().map(|(at, slot)| (slot, (start + at as isize * stride) as usize));
        match &self.storage {
            Storage::Bytes(bytes) if self.dtype == DType::F32 => {
                let bytes: &[u8] = bytes;
                positions.for_each(|(slot, position)| *slot = eval::read(DType::F32, bytes, position));
            }
            Storage::Bytes(bytes) => {
                positions.for_each(|(slot, position)| *slot = eval::read(self.dtype, bytes, position))
            }
            Storage::View(inner) => positions.for_each(|(slot, mut flat)| {
                let mut position = inner.layout.offset;
                for (size, stride) in inner.layout.shape.iter().zip(&inner.layout.strides).rev() {
                    (position, flat) = (position + (flat % size) as isize * stride, flat / size);
                }
                inner.read(position, 0, std::slice::from_mut(slot));
            }),
        }
    }
}
