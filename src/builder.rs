//! Builds a program in Rust, with operators.

use crate::{DType, Error, Id, Number, Op, OwnOp, Program, Result};
use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::Arc;
use upat_engine::Place;
use upat_notation::{Size, Typer, Value};

/// Makes the parameters of a program that [`Program::build`] builds.
pub struct Builder(pub(crate) RefCell<State>);

pub(crate) struct State {
    pub typer: Typer,
    /// Each with the loop, or the block of a kernel, in which it was made.
    values: Vec<(Value, usize)>,
    /// The first mistake. What follows it is not built.
    pub error: Option<Error>,
}

/// A value of a program that is being built. Its operators and methods are those of the notation.
#[derive(Clone, Copy)]
pub struct Tensor<'b> {
    pub(crate) builder: &'b Builder,
    pub(crate) number: usize,
}

/// A [`Tensor`], a literal, or a list of these.
#[derive(Clone)]
pub struct Operand<'b>(Form<'b>);

#[derive(Clone)]
enum Form<'b> {
    Tensor(Tensor<'b>),
    Literal(Number),
    List(Vec<Operand<'b>>),
    Type(DType),
}

/// What a program gives: one [`Tensor`], or an array or `Vec` of them.
pub struct Results<'b>(Vec<Tensor<'b>>);

pub(crate) fn place(location: &Location) -> Place {
    Place { file: location.file().into(), line: location.line(), column: location.column() }
}

impl Program {
    /// Builds a program in Rust. A mistake is reported with the line of the operation that made it.
    ///
    /// ```
    /// use upat::{DType, Program};
    ///
    /// let softmax = Program::build("softmax", |b| {
    ///     let x = b.param("x", DType::F32, [b.dim("rows"), b.literal(1024)]);
    ///     let e = (x - x.reduce_max([1])).exp();
    ///     (e / e.reduce_add([1])).into()
    /// })?;
    /// assert!(softmax.to_string().starts_with("fn softmax(x: f32[rows, 1024])"));
    /// # Ok::<(), upat::Error>(())
    /// ```
    #[track_caller]
    pub fn build(name: &str, body: impl for<'b> FnOnce(&'b Builder) -> Results<'b>) -> Result<Program> {
        let (builder, place) = (Builder::new(Typer::new(&[])), place(Location::caller()));
        let results: Vec<usize> = body(&builder).0.iter().map(|tensor| tensor.number).collect();
        let mut state = builder.0.into_inner();
        state.error.take().map_or(Ok(()), Err)?;
        let results: Result<Vec<Value>> = results.into_iter().map(|number| state.made(number)).collect();
        let program =
            results.and_then(Value::tuple).and_then(|results| state.typer.finish(name, results, place.clone()));
        program.map(|program| Program(Arc::new(program))).map_err(|error| error.at(&place))
    }
}

impl State {
    pub fn get(&self, tensor: Tensor) -> Result<Value> {
        self.made(tensor.number)
    }

    fn made(&self, number: usize) -> Result<Value> {
        match &self.values[number] {
            (value, block) if self.typer.is_open(*block) => Ok(value.clone()),
            _ if !self.typer.is_kernel() => Err(Error::new("this value was made in a loop that has ended; carry it")),
            _ => Err(Error::new("this value was made in a block that has ended; keep it in a `mutable`")),
        }
    }

    fn value(&mut self, operand: &Operand) -> Result<Value> {
        match &operand.0 {
            Form::Tensor(tensor) => self.get(*tensor).map(|value| self.typer.current(value)),
            Form::Literal(number) => Ok(self.typer.literal(*number)),
            Form::List(items) => {
                let items = items.iter().map(|item| self.value(item)).collect::<Result<_>>()?;
                self.typer.list(items)
            }
            Form::Type(dtype) => Ok(Value::Type(*dtype)),
        }
    }
}

impl Builder {
    pub(crate) fn new(typer: Typer) -> Builder {
        Builder(RefCell::new(State { typer, values: Vec::new(), error: None }))
    }

    #[track_caller]
    pub(crate) fn make<'b>(
        &'b self,
        operands: &[Operand<'b>],
        make: impl FnOnce(&mut Typer, &[Value]) -> Result<Value>,
    ) -> Tensor<'b> {
        let (state, location) = (&mut *self.0.borrow_mut(), Location::caller());
        if state.error.is_none() {
            state.typer.locate(|| place(location));
            let values = operands.iter().map(|operand| state.value(operand)).collect::<Result<Vec<_>>>();
            match values.and_then(|values| make(&mut state.typer, &values)) {
                Ok(value) => state.values.push((value, state.typer.open_block())),
                Err(error) => state.error = Some(error.at(&place(location))),
            }
            state.typer.place_requirements(|| place(location));
        }
        Tensor { builder: self, number: state.values.len().saturating_sub(1) }
    }

    #[track_caller]
    pub(crate) fn call<'b>(&'b self, name: &str, operands: &[Operand<'b>]) -> Tensor<'b> {
        self.make(operands, |typer, values| typer.call(name, values, std::iter::empty()))
    }

    /// A tensor parameter. Each size is a number, a [`Builder::dim`], or an expression of those that each call checks.
    #[track_caller]
    pub fn param<'b>(
        &'b self,
        name: &str,
        dtype: DType,
        sizes: impl IntoIterator<Item = impl Into<Operand<'b>>>,
    ) -> Tensor<'b> {
        self.make(&sizes.into_iter().map(Into::into).collect::<Vec<_>>(), |typer, sizes| {
            let ids = sizes.iter().map(|size| typer.typed(size, Some(DType::Index))).collect::<Result<Vec<_>>>()?;
            let sizes: Vec<Size> =
                ids.into_iter().map(|id| typer.graph.int(id).map_or(Size::Value(id), Size::Fixed)).collect();
            typer.param(name, dtype, &sizes, None).map(Value::Node)
        })
    }

    /// A `const` parameter, whose value [`Program::with_constant`] gives.
    #[track_caller]
    pub fn constant(&self, name: &str, dtype: DType, shape: impl AsRef<[usize]>) -> Tensor<'_> {
        let sizes: Vec<Size> = shape.as_ref().iter().map(|size| Size::Fixed(*size as i128)).collect();
        self.make(&[], |typer, _| typer.constant_param(name, dtype, &sizes, None).map(Value::Node))
    }

    /// A tensor literal, from nested arrays of numbers. It takes the type of its neighbour.
    #[track_caller]
    pub fn array<'b>(&'b self, rows: impl Into<Operand<'b>>) -> Tensor<'b> {
        self.make(&[rows.into()], |_, rows| Ok(rows[0].clone()))
    }

    /// A scalar parameter.
    #[track_caller]
    pub fn scalar(&self, name: &str, dtype: DType) -> Tensor<'_> {
        self.make(&[], |typer, _| typer.param(name, dtype, &[], None).map(Value::Node))
    }

    /// A scalar `index` parameter with these bounds.
    #[track_caller]
    pub fn index(&self, name: &str, range: RangeInclusive<i64>) -> Tensor<'_> {
        self.make(&[], |typer, _| {
            typer.param(name, DType::Index, &[], Some((*range.start()).into()..=(*range.end()).into())).map(Value::Node)
        })
    }

    /// A symbolic dimension, which each call binds.
    #[track_caller]
    pub fn dim(&self, name: &str) -> Tensor<'_> {
        self.make(&[], |typer, _| typer.dim(name, None).map(Value::Node))
    }

    /// A literal, which takes the type of its neighbour.
    #[track_caller]
    pub fn literal(&self, value: impl Into<Number>) -> Tensor<'_> {
        self.make(&[], |typer, _| Ok(typer.literal(value.into())))
    }

    /// `0, 1, .. size - 1`, as `index`.
    #[track_caller]
    pub fn iota<'b>(&'b self, size: impl Into<Operand<'b>>) -> Tensor<'b> {
        self.call("iota", &[size.into()])
    }

    /// Joins tensors along an axis.
    #[track_caller]
    pub fn concat<'b>(&'b self, parts: impl Into<Operand<'b>>, axis: usize) -> Tensor<'b> {
        self.call("concat", &[parts.into(), axis.into()])
    }

    /// A loop over `start..end`. `body` is called once, with the counter and the carried tensors, and gives their next values.
    ///
    /// ```
    /// use upat::{DType, Program};
    ///
    /// let power = Program::build("power", |b| {
    ///     let x = b.param("x", DType::F32, [4, 4]);
    ///     b.for_loop(1, b.index("n", 1..=99), [x], |_, [product]| [product.matmul(x)]).into()
    /// })?;
    /// assert!(power.to_string().contains("for t in 1..n {"));
    /// # Ok::<(), upat::Error>(())
    /// ```
    #[track_caller]
    pub fn for_loop<'b, const N: usize>(
        &'b self,
        start: impl Into<Operand<'b>>,
        end: impl Into<Operand<'b>>,
        firsts: [Tensor<'b>; N],
        body: impl FnOnce(Tensor<'b>, [Tensor<'b>; N]) -> [Tensor<'b>; N],
    ) -> [Tensor<'b>; N] {
        let operands: Vec<Operand> = [start.into(), end.into()].into_iter().chain(firsts.map(Into::into)).collect();
        let mut carried = Vec::new();
        let counter = self.make(&operands, |typer, values| {
            let firsts: Vec<_> = values[2..].iter().map(|first| ("carried", first.clone())).collect();
            let (counter, inside) = typer.begin_loop("t", [&values[0], &values[1]], &firsts)?;
            carried = inside;
            Ok(Value::Node(counter))
        });
        let nexts = body(counter, self.tensors(&carried));
        self.make(&nexts.map(Into::into), |typer, nexts| {
            carried = typer.end_tensor_loop(nexts)?;
            Ok(Value::Nothing)
        });
        self.tensors(&carried)
    }

    fn tensors<const N: usize>(&self, ids: &[Id]) -> [Tensor<'_>; N] {
        std::array::from_fn(|number| self.make(&[], |_, _| Ok(Value::Node(ids[number]))))
    }

    /// An op that `upat!` declared.
    #[track_caller]
    pub fn own<'b>(
        &'b self,
        op: &'static OwnOp,
        operands: impl IntoIterator<Item = impl Into<Operand<'b>>>,
    ) -> Tensor<'b> {
        self.make(&operands.into_iter().map(Into::into).collect::<Vec<_>>(), |typer, values| typer.own(op, values))
    }
}

macro_rules! methods {
    ($($name:ident($($arg:ident),*))*) => {
        impl<'b> Tensor<'b> {$(
            #[doc = concat!("The notation's `", stringify!($name), "(self", $(", ", stringify!($arg),)* ")`.")]
            #[track_caller]
            #[must_use]
            pub fn $name(self, $($arg: impl Into<Operand<'b>>),*) -> Tensor<'b> {
                self.builder.call(stringify!($name), &[self.into(), $($arg.into()),*])
            }
        )*}
    };
}

methods! {
    abs() exp() exp2() log() log2() sin() cos() tanh() erf() sqrt() floor() trunc()
    round() ceil() rsqrt() log1p() expm1() tan() asin() acos() atan() atan2(x)
    rotl(count) popcount() clz() ctz() mul_high(other)
    max(other) min(other) pow(exponent) floordiv(divisor) floormod(divisor) select(if_true, if_false) matmul(other)
    reshape(sizes) permute(axes) expand(sizes) flip(axes) pad(widths, fill) shrink(spans) unfold(axis, size, step)
    take(indices, axis) reduce_add(axes) reduce_mul(axes) reduce_max(axes) reduce_min(axes)
    argmax(axis) argmin(axis) bitcast(dtype) threefry(key) overwrite(value)
    scan_add(axis) scan_mul(axis) scan_max(axis) scan_min(axis) sort(axis) argsort(axis)
    scatter(indices, updates, axis) scatter_add(indices, updates, axis) scatter_mul(indices, updates, axis)
    scatter_max(indices, updates, axis) scatter_min(indices, updates, axis)
}

macro_rules! comparisons {
    ($($name:ident $symbol:literal)*) => {
        impl<'b> Tensor<'b> {$(
            #[doc = concat!("`self ", $symbol, " other`, for each element.")]
            #[track_caller]
            #[must_use]
            pub fn $name(self, other: impl Into<Operand<'b>>) -> Tensor<'b> {
                let (op, _, swapped) = Op::from_symbol($symbol).expect("it is a comparison");
                self.builder.make(&if swapped { [other.into(), self.into()] } else { [self.into(), other.into()] }, |typer, values| typer.elementwise(op, values))
            }
        )*}
    };
}

comparisons! { lt "<" le "<=" gt ">" ge ">=" eq "==" ne "!=" }

impl<'b> Tensor<'b> {
    /// The `k` greatest along an axis, descending, and their places.
    #[track_caller]
    #[must_use]
    pub fn top_k(self, k: impl Into<Operand<'b>>, axis: impl Into<Operand<'b>>) -> (Self, Self) {
        let operands = [self.into(), k.into(), axis.into()];
        (self.builder.call("top_values", &operands), self.builder.call("top_places", &operands))
    }

    /// Each element converted to `dtype`.
    #[track_caller]
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        self.builder.call(dtype.name(), &[self.into()])
    }
}

macro_rules! operators {
    ($literals:tt $($trait:ident $method:ident $op:ident)*) => {$(
        impl<'b, T: Into<Operand<'b>>> std::ops::$trait<T> for Tensor<'b> {
            type Output = Tensor<'b>;

            #[track_caller]
            fn $method(self, other: T) -> Tensor<'b> {
                self.builder.make(&[self.into(), other.into()], |typer, values| typer.elementwise(Op::$op, values))
            }
        }
        operators!(@left $trait $method $op $literals);
    )*};
    (@left $trait:ident $method:ident $op:ident [$($literal:ty)*]) => {$(
        impl<'b> std::ops::$trait<Tensor<'b>> for $literal {
            type Output = Tensor<'b>;

            #[track_caller]
            fn $method(self, other: Tensor<'b>) -> Tensor<'b> {
                other.builder.make(&[self.into(), other.into()], |typer, values| typer.elementwise(Op::$op, values))
            }
        }
    )*};
}

operators! { [i32 f64] Add add Add  Sub sub Sub  Mul mul Mul  Div div Div  Rem rem Rem }
operators! { [i32] BitAnd bitand And  BitOr bitor Or  BitXor bitxor Xor  Shl shl Shl  Shr shr Shr }

impl std::ops::Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.builder.make(&[self.into()], |typer, values| typer.elementwise(Op::Neg, values))
    }
}

impl std::ops::Not for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.builder.make(&[self.into()], |typer, values| typer.elementwise(Op::Not, values))
    }
}

macro_rules! conversions {
    ($($from:ty => |$value:ident| $form:expr;)*) => {$(
        impl<'b> From<$from> for Operand<'b> {
            fn from($value: $from) -> Self {
                Operand($form)
            }
        }
    )*};
}

conversions! {
    Tensor<'b> => |tensor| Form::Tensor(tensor);
    DType => |dtype| Form::Type(dtype);
    bool => |value| Form::Literal(value.into());
    i32 => |value| Form::Literal(value.into());
    i64 => |value| Form::Literal(value.into());
    u64 => |value| Form::Literal(value.into());
    usize => |value| Form::Literal((value as u64).into());
    f32 => |value| Form::Literal(value.into());
    f64 => |value| Form::Literal(value.into());
}

impl<'b, T: Into<Operand<'b>>, const N: usize> From<[T; N]> for Operand<'b> {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<'b, T: Into<Operand<'b>>> From<Vec<T>> for Operand<'b> {
    fn from(items: Vec<T>) -> Self {
        Operand(Form::List(items.into_iter().map(Into::into).collect()))
    }
}

impl<'b> From<Tensor<'b>> for Results<'b> {
    fn from(tensor: Tensor<'b>) -> Self {
        Results(vec![tensor])
    }
}

impl<'b, const N: usize> From<[Tensor<'b>; N]> for Results<'b> {
    fn from(tensors: [Tensor<'b>; N]) -> Self {
        Results(tensors.into())
    }
}

impl<'b> From<Vec<Tensor<'b>>> for Results<'b> {
    fn from(tensors: Vec<Tensor<'b>>) -> Self {
        Results(tensors)
    }
}
