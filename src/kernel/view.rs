//! Arrays with any strides, as a kernel's arguments.

use super::Scalar;
use crate::buffer::byte_count;
use crate::{Buffer, DType, Error};
use std::marker::PhantomData;
use std::ops::Range;
use upat_backends::{Data, DataMut};

/// Some elements of a [`Buffer`] or a slice, in any order. Making one copies nothing, and a mistake is reported when
/// it is used. One that was made from `&mut` may be written.
///
/// ```
/// use upat::{Device, Kernel, View};
///
/// let device = Device::open("cpu")?;
/// let (x, mut y) = (device.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?, [0; 2]);
/// let first_row = Kernel::parse("kernel fn first_row(x, y) { y[global_id(0)] = x[0, global_id(0)]; }")?;
/// first_row.forall(&device, 2).run((View::from(&x).flip(1).permute([1, 0]), &mut y[..]))?;
/// assert_eq!(y, [3, 6]);
/// # Ok::<(), upat::Error>(())
/// ```
#[must_use]
pub struct View<'a> {
    pub(super) dtype: DType,
    pub(super) is_complex: bool,
    pub(super) layout: Layout,
    pub(super) source: Origin<'a>,
    pub(super) error: Option<Error>,
}

/// All in elements.
#[derive(Clone)]
pub(super) struct Layout {
    pub offset: isize,
    pub sizes: Vec<usize>,
    pub strides: Vec<isize>,
}

pub(super) enum Origin<'a> {
    Shared(Data<'a>),
    Unique(DataMut<'a>),
    /// Host memory from the lowest element on. What lies between the elements may be another's.
    #[cfg_attr(not(feature = "ndarray"), expect(dead_code))]
    Scattered {
        start: *mut u8,
        is_unique: bool,
        borrow: PhantomData<&'a mut [u8]>,
    },
}

impl Layout {
    pub fn dense(sizes: &[usize]) -> Layout {
        let stride =
            |axis: usize| sizes[axis + 1..].iter().fold(1isize, |stride, size| stride.wrapping_mul(*size as isize));
        Layout { offset: 0, sizes: sizes.to_vec(), strides: (0..sizes.len()).map(stride).collect() }
    }

    /// The place of each element, in row-major order.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        let axes = || self.sizes.iter().zip(&self.strides).rev();
        let place = move |number: usize| {
            axes().fold((self.offset, number), |(place, left), (size, stride)| {
                (place + (left % size) as isize * stride, left / size)
            })
        };
        (0..self.sizes.iter().product()).map(move |number| place(number).0 as usize)
    }
}

impl<'a> View<'a> {
    fn of_slice<T: Scalar>(source: Origin<'a>, length: usize, shape: &[usize]) -> View<'a> {
        let fills = byte_count(DType::U8, shape).is_ok_and(|count| count == length);
        let error = (!fills).then(|| Error::new(format_args!("{length} elements do not fill the shape {shape:?}")));
        View { dtype: T::DTYPE, is_complex: T::IS_COMPLEX, layout: Layout::dense(shape), source, error }
    }

    fn change(
        mut self,
        axis: usize,
        change: impl FnOnce(&mut isize, &mut usize, &mut isize) -> Result<(), String>,
    ) -> Self {
        let Layout { offset, sizes, strides } = &mut self.layout;
        let outcome = match sizes.get_mut(axis).zip(strides.get_mut(axis)) {
            _ if self.error.is_some() => Ok(()),
            Some((size, stride)) => change(offset, size, stride),
            None => Err(format!("a view of the shape {sizes:?} has no axis {axis}")),
        };
        self.error = self.error.or(outcome.err().map(Error::new));
        self
    }

    /// The part of an axis that lies in `range`.
    pub fn slice(self, axis: usize, range: Range<usize>) -> Self {
        self.change(axis, |offset, size, stride| {
            if range.start > range.end || range.end > *size {
                return Err(format!("{range:?} does not lie in axis {axis}, whose size is {size}"));
            }
            (*offset, *size) = (offset.wrapping_add(stride.wrapping_mul(range.start as isize)), range.len());
            Ok(())
        })
    }

    /// Every `step`th element of an axis.
    pub fn step_by(self, axis: usize, step: usize) -> Self {
        self.change(axis, |_, size, stride| {
            (*size, *stride) = (size.div_ceil(step.max(1)), stride.wrapping_mul(step as isize));
            if step == 0 { Err("a view's step must be at least 1".into()) } else { Ok(()) }
        })
    }

    /// An axis in reverse.
    pub fn flip(self, axis: usize) -> Self {
        self.change(axis, |offset, size, stride| {
            (*offset, *stride) =
                (offset.wrapping_add(stride.wrapping_mul(size.saturating_sub(1) as isize)), stride.wrapping_neg());
            Ok(())
        })
    }

    /// Its axes in this order; `[1, 0]` transposes a matrix.
    pub fn permute(mut self, axes: impl AsRef<[usize]>) -> Self {
        let (axes, Layout { sizes, strides, .. }) = (axes.as_ref(), &mut self.layout);
        if axes.len() == sizes.len() && (0..sizes.len()).all(|axis| axes.contains(&axis)) {
            (*sizes, *strides) = axes.iter().map(|axis| (sizes[*axis], strides[*axis])).unzip();
        } else {
            self.error
                .get_or_insert(Error::new(format_args!("{axes:?} is not an order of a view's {} axes", sizes.len())));
        }
        self
    }

    /// The pairs in its last axis as complex numbers, which is how a [`Buffer`] holds them.
    pub fn complex(mut self) -> Self {
        let Layout { offset, sizes, strides } = &mut self.layout;
        let is_paired = (sizes.pop(), strides.pop()) == (Some(2), Some(1))
            && strides.iter().chain([&*offset]).all(|step| step % 2 == 0);
        if !is_paired || sizes.is_empty() || self.is_complex || !matches!(self.dtype, DType::F32 | DType::F64) {
            self.error.get_or_insert(Error::new(
                "a complex view needs f32 or f64, in two axes or more, the last of which has two neighbours",
            ));
        }
        strides.iter_mut().chain([offset]).for_each(|step| *step /= 2);
        View { is_complex: true, ..self }
    }
}

impl<'a> From<&'a Buffer> for View<'a> {
    fn from(Buffer { dtype, shape, storage, .. }: &'a Buffer) -> Self {
        View {
            dtype: *dtype,
            is_complex: false,
            layout: Layout::dense(shape),
            source: Origin::Shared(storage.data()),
            error: None,
        }
    }
}

impl<'a> From<&'a mut Buffer> for View<'a> {
    fn from(Buffer { dtype, shape, storage, .. }: &'a mut Buffer) -> Self {
        View {
            dtype: *dtype,
            is_complex: false,
            layout: Layout::dense(shape),
            source: Origin::Unique(storage.data_mut()),
            error: None,
        }
    }
}

impl<'a, T: Scalar, S: AsRef<[usize]>> From<(&'a [T], S)> for View<'a> {
    fn from((elements, shape): (&'a [T], S)) -> Self {
        // SAFETY: no scalar has padding.
        let bytes = unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        View::of_slice::<T>(Origin::Shared(Data::Host(bytes)), elements.len(), shape.as_ref())
    }
}

impl<'a, T: Scalar, S: AsRef<[usize]>> From<(&'a mut [T], S)> for View<'a> {
    fn from((elements, shape): (&'a mut [T], S)) -> Self {
        let length = elements.len();
        // SAFETY: no scalar has padding, and a kernel writes only valid values of the type that it was made for.
        let bytes = unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
        View::of_slice::<T>(Origin::Unique(DataMut::Host(bytes)), length, shape.as_ref())
    }
}

impl<'a, T: Scalar> From<&'a [T]> for View<'a> {
    fn from(elements: &'a [T]) -> Self {
        (elements, [elements.len()]).into()
    }
}

impl<'a, T: Scalar> From<&'a mut [T]> for View<'a> {
    fn from(elements: &'a mut [T]) -> Self {
        let shape = [elements.len()];
        (elements, shape).into()
    }
}

#[cfg(feature = "ndarray")]
mod arrays {
    use super::{Layout, Origin, PhantomData, Scalar, View};
    use ndarray::{ArrayView, ArrayViewMut, Dimension};

    fn scattered<'a, T: Scalar>(first: *mut T, sizes: &[usize], strides: &[isize], is_unique: bool) -> View<'a> {
        let below = sizes
            .iter()
            .zip(strides)
            .map(|(size, stride)| size.saturating_sub(1) as isize * stride.min(&0))
            .sum::<isize>();
        let source = Origin::Scattered { start: first.wrapping_offset(below).cast(), is_unique, borrow: PhantomData };
        View {
            dtype: T::DTYPE,
            is_complex: T::IS_COMPLEX,
            layout: Layout { offset: -below, sizes: sizes.into(), strides: strides.into() },
            source,
            error: None,
        }
    }

    impl<'a, T: Scalar, D: Dimension> From<ArrayView<'a, T, D>> for View<'a> {
        fn from(view: ArrayView<'a, T, D>) -> Self {
            scattered(view.as_ptr().cast_mut(), view.shape(), view.strides(), false)
        }
    }

    impl<'a, T: Scalar, D: Dimension> From<ArrayViewMut<'a, T, D>> for View<'a> {
        fn from(mut view: ArrayViewMut<'a, T, D>) -> Self {
            scattered(view.as_mut_ptr(), view.shape(), view.strides(), true)
        }
    }
}
