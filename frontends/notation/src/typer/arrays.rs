//! What a `kernel` function has beyond arithmetic: its arguments, its place in the launch, arrays, barriers and atomics.

use super::body::Body;
use super::{Size, Typer, Value, arguments};
use std::ops::RangeInclusive;
use std::sync::Arc;
use upat_engine::MOST_DIM;
use upat_engine::kernel::{Argument, ArgumentType, Array, Grid, Kernel, MOST_GROUP_THREADS, MOST_THREADS};
use upat_engine::{DType, DTypes, Facts, Id, Op, OwnOp, Place, Result, Role, Space, Type, bail};

/// The most elements of an array that a group or a thread has to itself.
const MOST_LOCAL: i128 = 1 << 16;
const MOST_PRIVATE: i128 = 1 << 10;

/// Each function's name, and how it is called.
pub const USAGE: [(&str, &str); 22] = [
    ("global_id", "axis"),
    ("local_id", "axis"),
    ("group_id", "axis"),
    ("global_size", "axis"),
    ("local_size", "axis"),
    ("group_count", "axis"),
    ("size", "array, axis"),
    ("local", "type, [sizes]"),
    ("private", "type, [sizes]"),
    ("barrier", ""),
    ("atomic_add", "array, [indices], value"),
    ("atomic_max", "array, [indices], value"),
    ("atomic_min", "array, [indices], value"),
    ("atomic_and", "array, [indices], value"),
    ("atomic_or", "array, [indices], value"),
    ("atomic_xor", "array, [indices], value"),
    ("atomic_swap", "array, [indices], value"),
    ("atomic_cas", "array, [indices], expected, value"),
    ("complex", "real, imaginary"),
    ("real", "z"),
    ("imag", "z"),
    ("conj", "z"),
];

/// One checked access.
struct Access {
    array: Array,
    /// Of each part of the element.
    positions: Vec<Id>,
    inside: Id,
    site: usize,
}

impl Typer {
    /// A typer for a kernel with `count` arguments, which [`Typer::argument`] then declares.
    pub fn for_kernel(own_ops: &[&'static OwnOp], place: Place, count: usize) -> Result<Typer> {
        let mut typer = Typer::new(own_ops);
        let mut sizes = |name: &str, least: i128, most: usize| {
            ["x", "y", "z"]
                .map(|axis| typer.bound(&format!("{name}_{axis}"), DType::Index, Facts::between(least, most as i128)))
        };
        let grid = Grid {
            global: sizes("global", 1, MOST_THREADS),
            local: sizes("local", 1, MOST_GROUP_THREADS),
            groups: sizes("groups", 1, MOST_THREADS),
        };
        let one = typer.graph.index(1);
        let faults = typer.buffer("fault", DType::I32, one, Role::Result(count));
        typer.body = Some(Body::new(place, grid, faults));
        typer.begin_function().map(|()| typer)
    }

    fn bound(&mut self, name: &str, dtype: DType, facts: Facts) -> Id {
        self.graph.declare(name, dtype.into(), Role::Dim, facts)
    }

    pub(super) fn buffer(&mut self, name: &str, dtype: DType, length: Id, role: Role) -> Id {
        let ty = Type { shape: self.graph.shape(&[length]), ..dtype.into() };
        self.graph.declare(name, ty, role, Facts::stored(dtype))
    }

    pub(super) fn add_array(&mut self, array: Array) -> Value {
        self.body().arrays.push(array);
        Value::Array(self.body().arrays.len() - 1)
    }

    /// The next argument. Sizes that are not given are its own.
    pub fn argument(
        &mut self,
        name: &str,
        ty: ArgumentType,
        mut sizes: Vec<Size>,
        range: Option<RangeInclusive<i128>>,
    ) -> Result<Value> {
        let (ArgumentType { dtype, is_complex, rank }, number) = (ty, self.body().arguments.len());
        if range.is_some() && rank > 0 {
            bail!("a kernel's array cannot have a range");
        }
        for axis in sizes.len()..rank {
            sizes.push(Size::Value(self.bound(
                &format!("{name}_size{axis}"),
                DType::Index,
                Facts::between(0, MOST_DIM),
            )));
        }
        let param = self.param(name, dtype, &sizes, range)?;
        let (argument, value) = if rank > 0 {
            let length = self.bound(&format!("{name}_length"), DType::Index, Facts::between(0, 1 << 60));
            let (buffer, sizes) =
                (self.buffer(name, dtype, length, Role::Param(number)), self.graph.dims(param).to_vec());
            let mut word = |what: String| self.bound(&format!("{name}_{what}"), DType::I64, Facts::stored(DType::I64));
            let (offset, strides) =
                (word("offset".into()), (0..rank).map(|axis| word(format!("stride{axis}"))).collect());
            let array = Array { buffer, is_complex, offset, sizes, strides, is_written: false };
            (Argument::Array(array.clone()), self.add_array(array))
        } else if is_complex {
            let imaginary = self.bound(&format!("{name}_imag"), dtype, Facts::NONE);
            (Argument::Complex { imaginary }, Value::Complex(param, imaginary))
        } else {
            (Argument::Real, Value::Node(param))
        };
        self.body().arguments.push(argument);
        Ok(value)
    }

    /// The `launch` of the kernel whose function has given `result`, and what else its body has found.
    pub(super) fn close_kernel(&mut self, result: &Value) -> Result<(Id, Body)> {
        if !matches!(result, Value::Nothing) {
            bail!("a kernel has no value; store this in an array");
        }
        let (mut statements, grid) = (self.end_function(result)?, self.body().grid);
        // Where threads need not meet, those with which `forall` fills its last group do nothing.
        if !self.body().has_barrier {
            let id = self.global_id(0);
            let is_wanted = self.graph.make(Op::Lt, &[id, grid.global[0]]);
            statements = self.graph.make(Op::If, &[is_wanted, statements]);
        }
        let operands = [self.graph.list(&grid.groups), self.graph.list(&grid.local), statements];
        Ok((self.graph.make(Op::Launch, &operands), self.body.take().expect("this is a kernel")))
    }

    pub fn finish_kernel(mut self, name: &str, result: &Value, place: Place) -> Result<Kernel> {
        let (launch, Body { mut arguments, mut functions, sites, grid, .. }) = self.close_kernel(result)?;
        functions.push(launch);
        let written = self.graph.written(launch);
        for (number, argument) in arguments.iter_mut().enumerate() {
            if let Argument::Array(array) = argument
                && written.contains(&array.buffer)
            {
                array.is_written = true;
                self.graph.variable_mut(array.buffer).role = Role::Result(number);
            }
        }
        let root = self.graph.make(Op::Seq, &functions);
        Ok(Kernel { program: Arc::new(self.into_program(name, root, place, sites)), arguments, grid })
    }

    fn global_id(&mut self, axis: usize) -> Id {
        let ([group, thread], size) = (self.ids(axis), self.body().grid.local[axis]);
        let start = self.graph.make(Op::Mul, &[group, size]);
        let operands = [
            self.graph.make(Op::Add, &[start, thread]),
            self.graph.index(0),
            self.graph.index(MOST_THREADS as i64 - 1),
        ];
        self.graph.make(Op::Within, &operands)
    }

    fn ids(&mut self, axis: usize) -> [Id; 2] {
        [(Op::GroupId, MOST_THREADS), (Op::LocalId, MOST_GROUP_THREADS)]
            .map(|(op, most)| self.graph.thread_id(op, axis, most as i128))
    }

    fn fixed(&mut self, value: &Value, range: RangeInclusive<i128>, what: &str) -> Result<i128> {
        let id = self.typed(value, Some(DType::Index))?;
        let id = self.graph.normal_size(id);
        self.graph
            .int(id)
            .filter(|value| range.contains(value))
            .map_or_else(|| bail!("{what} must be a constant in {range:?}"), Ok)
    }

    pub(crate) fn array(&mut self, value: &Value) -> Result<Array> {
        if let Value::Array(number) = value {
            Ok(self.body().arrays[*number].clone())
        } else {
            bail!("this is not an array")
        }
    }

    /// Gives a local or a private array the name that it is bound to.
    pub(crate) fn name_array(&mut self, name: &str, value: &Value) {
        let Value::Array(number) = value else { return };
        let buffer = self.body().arrays[*number].buffer;
        if let variable @ upat_engine::Variable { role: Role::Scratch(_), .. } = self.graph.variable_mut(buffer) {
            variable.name = name.into();
        }
    }

    fn own_array(&mut self, space: Space, ty: &Value, sizes: &Value) -> Result<Value> {
        let (&(Value::Type(dtype) | Value::ComplexType(dtype)), Value::List(sizes)) = (ty, sizes) else {
            bail!("expected a type and a list of sizes, as in `f32, [16, 16]`")
        };
        let (is_complex, most) =
            (matches!(ty, Value::ComplexType(_)), if space == Space::Group { MOST_LOCAL } else { MOST_PRIVATE });
        let (mut count, mut ids, mut strides) = (1, Vec::new(), Vec::new());
        for size in sizes.iter().rev() {
            let size = self.fixed(size, 1..=most, "a size")?;
            ids.insert(0, self.graph.index(size as i64));
            strides.insert(0, self.graph.index(count as i64));
            count *= size;
            if count > most {
                bail!("such an array has at most {most} elements");
            }
        }
        let (length, offset) = (self.graph.index((count as i64) << u32::from(is_complex)), self.graph.index(0));
        let buffer =
            self.buffer(if space == Space::Group { "shared" } else { "own" }, dtype, length, Role::Scratch(space));
        Ok(self.add_array(Array { buffer, is_complex, offset, sizes: ids, strides, is_written: true }))
    }

    /// `name` is what the source calls the array here.
    fn access(&mut self, name: Option<&str>, array: &Value, indices: &[Value]) -> Result<Access> {
        let array = self.array(array)?;
        let name = name.map_or_else(|| self.graph.variable(array.buffer).name.clone(), Into::into);
        if indices.len() != array.sizes.len() {
            bail!("`{name}` has {} axes, but is given {} indices", array.sizes.len(), indices.len());
        }
        let (mut position, mut inside, zero, mut ids) =
            (array.offset, self.graph.truth(true), self.graph.index(0), Vec::new());
        for ((index, size), stride) in indices.iter().zip(&array.sizes).zip(&array.strides) {
            let index = self.typed(index, Some(DType::Index))?;
            if !self.graph.dtype(index).is_int() {
                bail!("an index is an integer, not {}", self.graph.dtype(index));
            }
            let index = self.graph.cast(index, DType::Index);
            for side in [self.graph.make(Op::Le, &[zero, index]), self.graph.make(Op::Lt, &[index, *size])] {
                inside = self.graph.make(Op::And, &[inside, side]);
            }
            let factor = self.graph.cast(index, self.graph.dtype(*stride));
            let step = self.checked(Op::Mul, &[factor, *stride])?;
            position = self.checked(Op::Add, &[position, step])?;
            ids.push(index);
        }
        let mut positions = vec![position];
        if array.is_complex {
            let (real, one) =
                (self.checked(Op::Add, &[position, position])?, self.graph.bits(self.graph.ty(position), 1));
            positions = vec![real, self.checked(Op::Add, &[real, one])?];
        }
        let (site, faults) = (self.body().site(&name), self.body().faults);
        let operands = [
            inside,
            faults,
            self.graph.bits(DType::I32.into(), site as u64 + 1),
            self.graph.list(&ids),
            self.graph.list(&array.sizes),
        ];
        self.emit(Op::Require, &operands);
        Ok(Access { array, positions, inside, site })
    }

    pub fn element(&mut self, name: Option<&str>, array: &Value, indices: &[Value]) -> Result<Value> {
        let Access { array, positions, inside, site } = self.access(name, array, indices)?;
        let (buffer, fill) = (self.present(array.buffer), self.graph.bits(self.graph.dtype(array.buffer).into(), 0));
        let load = |position: Id| {
            let load = self.graph.make_at(Op::Load, &[buffer, position, inside, fill], site);
            self.pin(load)
        };
        Ok(Value::of_parts(&positions.into_iter().map(load).collect::<Vec<_>>()))
    }

    pub fn store(&mut self, name: Option<&str>, array: &Value, indices: &[Value], value: &Value) -> Result<()> {
        let Access { array, positions, inside, site } = self.access(name, array, indices)?;
        for (position, part) in
            positions.into_iter().zip(self.parts_like(value, self.graph.dtype(array.buffer), array.is_complex)?)
        {
            let store = self.graph.make_at(Op::Store, &[array.buffer, position, part, inside], site);
            self.push(store);
        }
        Ok(())
    }

    /// Gives what the element was before.
    fn atomic(&mut self, action: &str, args: &[Value]) -> Result<Value> {
        let indices = if let Value::List(items) = &args[1] { &items[..] } else { &args[1..2] };
        let Access { array, positions, inside, site } = self.access(None, &args[0], indices)?;
        let dtype = self.graph.dtype(array.buffer);
        if array.is_complex || !DTypes::SIZED.has(dtype) || dtype.bits() < 32 {
            bail!("an atomic takes an array of real numbers of 32 or 64 bits");
        }
        if self.graph.variable(array.buffer).role == Role::Scratch(Space::Private) {
            bail!("a private array needs no atomic; assign to it");
        }
        let mut operands = Vec::new();
        for arg in &args[2..] {
            let operand = self.parts_like(arg, dtype, false)?[0];
            operands.push(if self.graph.op(operand) == Op::Const { operand } else { self.pin(operand) });
        }
        let (old, zero) = (self.local("old", dtype, Facts::stored(dtype)), self.graph.bits(dtype.into(), 0));
        let new = match (action, Op::named(action).or(Op::named(&format!("bit_{action}")))) {
            (_, Some(op)) => self.checked(op, &[old, operands[0]])?,
            ("swap", _) => operands[0],
            _ => {
                let is_expected = self.graph.make(Op::Eq, &[old, operands[0]]);
                self.graph.make(Op::Select, &[is_expected, operands[1], old])
            }
        };
        let nothing = self.graph.make(Op::Seq, &[]);
        self.graph.variable_mut(array.buffer).is_atomic = true;
        let update = self.graph.make_at(Op::Atomic, &[old, array.buffer, positions[0], new, nothing], site);
        self.begin_if(&Value::Node(inside))?;
        self.push(update);
        self.begin_else(Value::Node(old))?;
        self.end_if(Value::Node(zero))
    }

    /// A function that only kernels have; none if there is no such name.
    pub(crate) fn kernel_call(&mut self, name: &str, args: &[Value]) -> Result<Option<Value>> {
        let Some((_, usage)) = USAGE.iter().find(|usage| usage.0 == name) else { return Ok(None) };
        if self.body.is_none() && name == "size" {
            return Ok(None);
        }
        if self.body.is_none() {
            bail!("`{name}` is only for a `kernel` function");
        }
        let count = usage.split_terminator(", ").count();
        if args.len() != count {
            bail!("`{name}` takes {}, but is given {}: `{name}({usage})`", arguments(count), args.len());
        }
        self.body().effects += usize::from(!matches!(name, "complex" | "real" | "imag" | "conj"));
        let value = match name {
            _ if *usage == "axis" => {
                let (axis, grid) = (self.fixed(&args[0], 0..=2, "the axis")? as usize, self.body().grid);
                let ([group, thread], global) = (self.ids(axis), self.global_id(axis));
                let values = [global, thread, group, grid.global[axis], grid.local[axis], grid.groups[axis]];
                Value::Node(USAGE.iter().zip(values).find(|pair| pair.0.0 == name).expect("they stand in this order").1)
            }
            "size" => {
                let sizes = self.array(&args[0])?.sizes;
                let rank = sizes.len() as i128;
                Value::Node(sizes[self.fixed(&args[1], -rank..=rank - 1, "the axis")?.rem_euclid(rank as _) as usize])
            }
            "local" => self.own_array(Space::Group, &args[0], &args[1])?,
            "private" => self.own_array(Space::Private, &args[0], &args[1])?,
            "barrier" => {
                let (site, orders_all) = (self.body().site(name), self.graph.truth(true));
                let barrier = self.graph.make_at(Op::Barrier, &[orders_all], site);
                self.push(barrier);
                self.body().has_barrier = true;
                Value::Nothing
            }
            _ => match name.strip_prefix("atomic_") {
                Some(action) => self.atomic(action, args)?,
                None => self.complex_call(name, args)?,
            },
        };
        Ok(Some(value))
    }
}
