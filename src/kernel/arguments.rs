//! The arguments of a launch, and what a kernel needs of them.

use super::view::{Layout, Origin, View};
use crate::{Buffer, Complex, DType, Element, Result, bf16, f16};
use upat_backends::{AssemblyArgument, Data, DataMut, Memory};
use upat_engine::kernel::{ArgumentType, Array};
use upat_engine::{Bindings, Graph, bail};

mod sealed {
    pub trait Sealed: Copy + Send + Sync + 'static {
        const DTYPE: crate::DType;
        const IS_COMPLEX: bool;
    }
}

/// A Rust type that a kernel takes, by itself or in an array: an [`Element`], or a [`Complex`] of `f32` or `f64`.
pub trait Scalar: sealed::Sealed {}

/// One argument of a kernel: a [`Scalar`], a [`View`], or anything that a view is made from.
pub struct Argument<'a> {
    view: View<'a>,
    /// The bytes of a scalar.
    scalar: Vec<u8>,
    /// The elements of a scattered view, for a device that cannot work on them where they lie.
    gathered: Option<Memory>,
}

/// The arguments of a launch: a tuple of things that become an [`Argument`], or a `Vec` of those.
pub trait Arguments<'a> {
    /// Each one, in order.
    fn into_vec(self) -> Vec<Argument<'a>>;
}

macro_rules! scalars {
    ($($ty:ty: $part:ty),*) => {$(
        impl Scalar for $ty {}

        impl sealed::Sealed for $ty {
            const DTYPE: DType = <$part as Element>::DTYPE;
            const IS_COMPLEX: bool = size_of::<$ty>() > size_of::<$part>();
        }

        impl From<$ty> for Argument<'_> {
            fn from(value: $ty) -> Self {
                let values = [value];
                let View { dtype, is_complex, source: Origin::Shared(data), .. } = View::from(&values[..]) else { unreachable!("it is a slice") };
                let view = View { dtype, is_complex, layout: Layout::dense(&[]), source: Origin::Shared(Data::Host(&[])), error: None };
                Argument { view, scalar: data.bytes().into(), gathered: None }
            }
        }
    )*};
}

scalars!(
    bool: bool, i8: i8, i16: i16, i32: i32, i64: i64, u8: u8, u16: u16, u32: u32, u64: u64, f16: f16, bf16: bf16, f32: f32, f64: f64,
    Complex<f32>: f32, Complex<f64>: f64
);

macro_rules! arrays {
    ($($(#[$only:meta])? [$($generics:tt)*] $ty:ty;)*) => {$(
        $(#[$only])?
        impl<'a, $($generics)*> From<$ty> for Argument<'a> {
            fn from(array: $ty) -> Self {
                Argument { view: array.into(), scalar: Vec::new(), gathered: None }
            }
        }
    )*};
}

arrays! {
    [] View<'a>;
    [] &'a Buffer;
    [] &'a mut Buffer;
    [T: Scalar] &'a [T];
    [T: Scalar] &'a mut [T];
    [T: Scalar, S: AsRef<[usize]>] (&'a [T], S);
    [T: Scalar, S: AsRef<[usize]>] (&'a mut [T], S);
    #[cfg(feature = "ndarray")] [T: Scalar, D: ndarray::Dimension] ndarray::ArrayView<'a, T, D>;
    #[cfg(feature = "ndarray")] [T: Scalar, D: ndarray::Dimension] ndarray::ArrayViewMut<'a, T, D>;
}

impl<'a> Arguments<'a> for Vec<Argument<'a>> {
    fn into_vec(self) -> Vec<Argument<'a>> {
        self
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<'a, $first: Into<Argument<'a>>, $($rest: Into<Argument<'a>>),*> Arguments<'a> for ($first, $($rest),*) {
            #[expect(non_snake_case)]
            fn into_vec(self) -> Vec<Argument<'a>> {
                let ($first, $($rest),*) = self;
                vec![$first.into(), $($rest.into()),*]
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

impl Argument<'_> {
    pub(crate) fn of_bits(dtype: DType, bits: u64) -> Self {
        Argument { scalar: bits.to_ne_bytes()[..dtype.bytes()].into(), ..Argument::of_shape(dtype, &[]) }
    }

    /// An array that has no memory, and only serves to check a launch.
    pub(crate) fn of_shape(dtype: DType, shape: &[usize]) -> Self {
        let source = Origin::Unique(DataMut::Host(&mut []));
        View { dtype, is_complex: false, layout: Layout::dense(shape), source, error: None }.into()
    }

    pub(super) fn count(&self) -> usize {
        self.view.layout.sizes.iter().product()
    }

    fn width(&self) -> usize {
        self.view.dtype.bytes() << u32::from(self.view.is_complex)
    }

    /// Its type. An array with no axes is the scalar that it holds.
    pub(super) fn resolve(&mut self) -> Result<ArgumentType> {
        self.view.error.take().map_or(Ok(()), Err)?;
        if self.view.layout.sizes.is_empty() && self.scalar.is_empty() {
            self.scalar = match &self.view.source {
                Origin::Shared(data) => data.read()?.into(),
                Origin::Unique(data) => data.shared().read()?.into(),
                Origin::Scattered { .. } => self.gather()?.to_vec(),
            };
        }
        Ok(ArgumentType {
            dtype: self.view.dtype,
            is_complex: self.view.is_complex,
            rank: self.view.layout.sizes.len(),
        })
    }

    /// It as assembly takes it: a real scalar, or a whole buffer on a GPU.
    pub(crate) fn for_assembly(&mut self) -> Result<AssemblyArgument<'_>> {
        let ArgumentType { dtype, is_complex, rank } = self.resolve()?;
        if rank == 0 && !is_complex {
            let bits = upat_engine::eval::read(dtype, &self.scalar, 0);
            return Ok(AssemblyArgument::Scalar { bytes: dtype.bytes(), bits });
        }
        let layout = &self.view.layout;
        let is_dense = layout.offset == 0 && layout.strides == Layout::dense(&layout.sizes).strides;
        match self.view.source {
            Origin::Shared(Data::Device(buffer)) | Origin::Unique(DataMut::Device(buffer)) if is_dense => {
                Ok(AssemblyArgument::Buffer(buffer))
            }
            _ => bail!("assembly takes only real scalars, and whole buffers that lie on the device"),
        }
    }

    /// Its dtype, its shape, and the bytes of a scalar's first part.
    pub(super) fn for_binding(&self) -> (DType, &[usize], &[u8]) {
        (self.view.dtype, &self.view.layout.sizes, self.scalar.get(..self.view.dtype.bytes()).unwrap_or(&[]))
    }

    pub(super) fn imaginary(&self) -> u64 {
        upat_engine::eval::read(self.view.dtype, &self.scalar, 1)
    }

    /// The address of each element of a scattered view.
    fn addresses(&self) -> impl Iterator<Item = *mut u8> {
        let start = if let Origin::Scattered { start, .. } = self.view.source { Some(start) } else { None };
        start
            .into_iter()
            .flat_map(move |start| self.view.layout.places().map(move |place| start.wrapping_add(place * self.width())))
    }

    fn gather(&self) -> Result<Memory> {
        let mut memory = Memory::zeroed(self.view.layout.sizes.iter().product::<usize>().saturating_mul(self.width()))?;
        for (element, address) in memory.chunks_mut(self.width()).zip(self.addresses()) {
            // SAFETY: the view borrows this element.
            unsafe { element.as_mut_ptr().copy_from(address, element.len()) };
        }
        Ok(memory)
    }

    /// Writes back the elements that were gathered for a kernel that changes them.
    pub(super) fn scatter(&self) {
        for (element, address) in
            self.gathered.iter().flat_map(|memory| memory.chunks(self.width())).zip(self.addresses())
        {
            // SAFETY: `bind` has checked that the view borrows this element uniquely.
            unsafe { address.copy_from(element.as_ptr(), element.len()) };
        }
    }

    /// Binds an array's layout, and gives its memory as an input or as an output.
    pub(super) fn bind(
        &mut self,
        graph: &Graph,
        array: &Array,
        bindings: &mut Bindings,
        in_place: bool,
    ) -> Result<(Data<'_>, DataMut<'_>)> {
        let is_unique = matches!(self.view.source, Origin::Unique(_) | Origin::Scattered { is_unique: true, .. });
        if array.is_written && !is_unique {
            bail!("the kernel writes to it, so it must be given as `&mut`");
        }
        let mut layout = self.view.layout.clone();
        if matches!(self.view.source, Origin::Scattered { .. }) && !in_place {
            (self.gathered, layout) = (Some(self.gather()?), Layout::dense(&layout.sizes));
        }
        bindings.set(graph, array.offset, layout.offset as u64);
        array
            .strides
            .iter()
            .zip(layout.strides)
            .for_each(|(variable, stride)| bindings.set(graph, *variable, stride as u64));
        let data = match (&mut self.gathered, &mut self.view.source) {
            (Some(memory), _) => DataMut::Host(memory),
            (_, Origin::Unique(data)) => data.reborrow(),
            (_, Origin::Scattered { start, .. }) => DataMut::Scattered(*start),
            (_, Origin::Shared(data)) => {
                bindings.set(graph, graph.dims(array.buffer)[0], (data.size() / self.view.dtype.bytes()) as u64);
                return Ok((*data, DataMut::Host(&mut [])));
            }
        };
        let bytes = if matches!(data, DataMut::Scattered(_)) { 0 } else { data.shared().size() };
        bindings.set(graph, graph.dims(array.buffer)[0], (bytes / self.view.dtype.bytes()) as u64);
        Ok(if array.is_written { (Data::Host(&[]), data) } else { (data.into_shared(), DataMut::Host(&mut [])) })
    }
}
