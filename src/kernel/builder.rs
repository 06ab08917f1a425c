//! Builds a kernel in Rust, with operators and closures.

use super::Kernel;
use crate::builder::place;
use crate::{Builder, DType, Number, Operand, Result, Tensor};
use std::panic::Location;
use std::sync::Arc;
use upat_engine::kernel::ArgumentType;
use upat_notation::{Exit, Typer, Value};

/// Makes the statements of a kernel that [`Kernel::build`] builds. Its methods are the notation's functions.
pub struct KernelBuilder(Builder);

impl Kernel {
    /// A kernel with these parameters. `body` runs once for each list of types, and a mistake is reported with its line.
    ///
    /// ```
    /// use upat::{Device, Kernel};
    ///
    /// let row_sums = Kernel::build("row_sums", ["x", "sums"], |k, [x, sums]| {
    ///     let (row, total) = (k.global_id(0), k.mutable(0.0));
    ///     k.each(0, x.size(1), 1, |column| total.assign(total + x.get([row, column])));
    ///     sums.set([row], total);
    /// });
    /// let mut sums = [0.0f32; 2];
    /// row_sums.forall(&Device::open("cpu")?, 2).run(((&[1.0f32, 2.0, 3.0, 4.0][..], [2, 2]), &mut sums[..]))?;
    /// assert_eq!(sums, [3.0, 7.0]);
    /// # Ok::<(), upat::Error>(())
    /// ```
    #[track_caller]
    pub fn build<const N: usize>(
        name: &str,
        params: [&str; N],
        body: impl for<'b> Fn(&'b KernelBuilder, [Tensor<'b>; N]) + Send + Sync + 'static,
    ) -> Kernel {
        let (own, names, place) = (name.to_owned(), params.map(str::to_owned), place(Location::caller()));
        let make = move |types: &[ArgumentType]| {
            let mut typer = Typer::for_kernel(&[], place.clone(), N)?;
            let declare = |(name, ty): (&String, &ArgumentType)| {
                typer.argument(name, *ty, Vec::new(), None).map_err(|error| error.at(&place))
            };
            let (values, builder) =
                (names.iter().zip(types).map(declare).collect::<Result<Vec<_>>>()?, KernelBuilder(Builder::new(typer)));
            body(&builder, std::array::from_fn(|at| builder.0.make(&[], |_, _| Ok(values[at].clone()))));
            let state = builder.0.0.into_inner();
            state.error.map_or(Ok(()), Err)?;
            state.typer.finish_kernel(&own, &Value::Nothing, place.clone())
        };
        Kernel::new(name, params.map(|name| (name.into(), None)).into(), Arc::new(make))
    }
}

macro_rules! places {
    ($($name:ident)*) => {$(
        #[doc = concat!("The notation's `", stringify!($name), "(axis)`.")]
        #[track_caller]
        pub fn $name(&self, axis: usize) -> Tensor<'_> {
            self.0.call(stringify!($name), &[axis.into()])
        }
    )*};
}

impl KernelBuilder {
    places! { global_id local_id group_id global_size local_size group_count }

    #[track_caller]
    fn statement<'b>(&'b self, operands: &[Operand<'b>], make: impl FnOnce(&mut Typer, &[Value]) -> Result<()>) {
        self.0.make(operands, |typer, values| make(typer, values).map(|()| Value::Nothing));
    }

    /// A literal, which takes the type of its neighbour.
    #[track_caller]
    pub fn literal(&self, value: impl Into<Number>) -> Tensor<'_> {
        self.0.literal(value)
    }

    /// A complex number.
    #[track_caller]
    pub fn complex<'b>(&'b self, real: impl Into<Operand<'b>>, imaginary: impl Into<Operand<'b>>) -> Tensor<'b> {
        self.0.call("complex", &[real.into(), imaginary.into()])
    }

    /// A local that [`Tensor::assign`] changes. As an operand it is what it holds at that moment.
    #[track_caller]
    pub fn mutable<'b>(&'b self, first: impl Into<Operand<'b>>) -> Tensor<'b> {
        self.0.make(&[first.into()], |typer, values| typer.mutable("m", &values[0]))
    }

    /// An array in local memory, which the threads of a group share.
    #[track_caller]
    pub fn local<'b>(&'b self, dtype: DType, sizes: impl Into<Operand<'b>>) -> Tensor<'b> {
        self.0.call("local", &[dtype.into(), sizes.into()])
    }

    /// An array that each thread has to itself.
    #[track_caller]
    pub fn private<'b>(&'b self, dtype: DType, sizes: impl Into<Operand<'b>>) -> Tensor<'b> {
        self.0.call("private", &[dtype.into(), sizes.into()])
    }

    /// Waits for all threads of the group.
    #[track_caller]
    pub fn barrier(&self) {
        self.0.call("barrier", &[]);
    }

    /// `if condition { then }`
    #[track_caller]
    pub fn when<'b>(&'b self, condition: Tensor<'b>, then: impl FnOnce()) {
        self.either(condition, then, || ());
    }

    /// `if condition { then } else { otherwise }`
    #[track_caller]
    pub fn either<'b>(&'b self, condition: Tensor<'b>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        self.statement(&[condition.into()], |typer, values| typer.begin_if(&values[0]));
        then();
        self.statement(&[], |typer, _| typer.begin_else(Value::Nothing));
        otherwise();
        self.statement(&[], |typer, _| typer.end_if(Value::Nothing).map(drop));
    }

    /// `for i in start..end step step { body(i) }`
    #[track_caller]
    pub fn each<'b>(
        &'b self,
        start: impl Into<Operand<'b>>,
        end: impl Into<Operand<'b>>,
        step: impl Into<Operand<'b>>,
        body: impl FnOnce(Tensor<'b>),
    ) {
        body(self.0.make(&[start.into(), end.into(), step.into()], |typer, range| typer.begin_for("i", range)));
        self.end_loop();
    }

    /// `while condition() { body }`
    #[track_caller]
    pub fn repeat_while<'b>(&'b self, condition: impl FnOnce() -> Tensor<'b>, body: impl FnOnce()) {
        self.statement(&[], |typer, _| typer.begin_while());
        self.statement(&[condition().into()], |typer, values| typer.proceed(&values[0]));
        body();
        self.end_loop();
    }

    #[track_caller]
    fn end_loop(&self) {
        self.0.make(&[], |typer, _| {
            typer.end_loop();
            Ok(Value::Nothing)
        });
    }

    /// `break`
    #[track_caller]
    pub fn break_loop(&self) {
        self.statement(&[], |typer, _| typer.exit(Exit::Break));
    }

    /// `continue`
    #[track_caller]
    pub fn continue_loop(&self) {
        self.statement(&[], |typer, _| typer.exit(Exit::Continue));
    }

    /// `return`
    #[track_caller]
    pub fn finish(&self) {
        self.statement(&[], |typer, _| typer.exit(Exit::Return));
    }
}

fn indices(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { std::slice::from_ref(value) }
}

macro_rules! methods {
    ($($name:ident($($arg:ident),*))*) => {$(
        #[doc = concat!("In a kernel, the notation's `", stringify!($name), "(self", $(", ", stringify!($arg),)* ")`.")]
        #[track_caller]
        pub fn $name(self, $($arg: impl Into<Operand<'b>>),*) -> Tensor<'b> {
            self.builder.call(stringify!($name), &[self.into(), $($arg.into()),*])
        }
    )*};
}

/// In a kernel a `Tensor` is a scalar, an array or a mutable local.
impl<'b> Tensor<'b> {
    methods! {
        size(axis) real() imag() conj()
        atomic_add(indices, value) atomic_max(indices, value) atomic_min(indices, value) atomic_and(indices, value)
        atomic_or(indices, value) atomic_xor(indices, value) atomic_swap(indices, value) atomic_cas(indices, expected, value)
    }

    /// In a kernel, `self[indices]`.
    #[track_caller]
    #[must_use]
    pub fn get(self, at: impl Into<Operand<'b>>) -> Tensor<'b> {
        self.builder
            .make(&[self.into(), at.into()], |typer, values| typer.element(None, &values[0], indices(&values[1])))
    }

    /// In a kernel, `self[indices] = value`.
    #[track_caller]
    pub fn set(self, at: impl Into<Operand<'b>>, value: impl Into<Operand<'b>>) {
        let store =
            |typer: &mut Typer, values: &[Value]| typer.store(None, &values[0], indices(&values[1]), &values[2]);
        self.builder.make(&[self.into(), at.into(), value.into()], |typer, values| {
            store(typer, values).map(|()| Value::Nothing)
        });
    }

    /// Changes a [`KernelBuilder::mutable`].
    #[track_caller]
    pub fn assign(self, value: impl Into<Operand<'b>>) {
        let target = Some(self.builder.0.borrow())
            .filter(|state| state.error.is_none())
            .map_or(Ok(Value::Nothing), |state| state.get(self));
        self.builder.make(&[value.into()], |typer, values| typer.assign(&target?, &values[0]).map(|()| Value::Nothing));
    }
}
