//! A tensor program's launch of a hand-written kernel. The kernel works on copies of the arrays that it writes, and
//! those are the launch's value.

use super::body::Body;
use super::tensor_ops::items;
use super::{Typer, Value};
use upat_engine::kernel::{Array, Grid, Launch, MOST_GROUP_THREADS, MOST_THREADS};
use upat_engine::{DType, Facts, Id, Op, Place, Result, Role, bail};

/// The size of the groups of `forall`.
const GROUP: i64 = 64;

/// A launch whose kernel's body is being built.
pub(crate) struct OpenLaunch {
    /// Its sizes, and then its arguments.
    operands: Vec<Id>,
    buffers: Vec<(usize, Id)>,
    is_for_all: bool,
}

impl Typer {
    fn three_sizes(&mut self, sizes: &Value) -> Result<[Id; 3]> {
        if !(1..=3).contains(&items(sizes, "sizes")?.len()) {
            bail!("a launch has one to three axes");
        }
        let sizes = self.sizes(sizes)?;
        let one = self.graph.index(1);
        Ok([0, 1, 2].map(|axis| sizes.get(axis).copied().unwrap_or(one)))
    }

    /// `sizes` is a count of threads, or a list of groups and one of threads. It gives them as operands too.
    fn grid(&mut self, sizes: &[Value]) -> Result<(Grid, Vec<Id>)> {
        let [one, spare, group] = [1, GROUP - 1, GROUP].map(|size| self.graph.index(size));
        let (grid, operands) = if let [groups, threads] = sizes {
            let groups = self.three_sizes(groups)?;
            let local = self.three_sizes(threads)?;
            let threads = self.graph.product(&local);
            if self.graph.int(threads).is_none_or(|count| !(1..=MOST_GROUP_THREADS as i128).contains(&count)) {
                bail!("a group has a fixed size, of 1 to {MOST_GROUP_THREADS} threads");
            }
            let global = [0, 1, 2].map(|axis| self.graph.size_op(Op::Mul, groups[axis], local[axis]));
            (Grid { global, local, groups }, vec![self.graph.list(&groups), self.graph.list(&local)])
        } else {
            let count = self.at_least(&sizes[0], 0, "a count of threads")?;
            let padded = self.graph.size_op(Op::Add, count, spare);
            let groups = self.graph.size_op(Op::FloorDiv, padded, group);
            (Grid { global: [count, one, one], local: [group, one, one], groups: [groups, one, one] }, vec![count])
        };
        let most = self.graph.index(MOST_THREADS as i64);
        for (groups, local) in grid.groups.into_iter().zip(grid.local) {
            let threads = self.graph.size_op(Op::Mul, groups, local);
            self.require(threads, Op::Le, most, |_| {
                format!("a launch has at most {MOST_THREADS} threads along an axis")
            })?;
        }
        let [global, groups] = [grid.global, grid.groups].map(|sizes| sizes.map(|size| self.graph.bounded(size)));
        Ok((Grid { global, groups, ..grid }, operands))
    }

    /// Starts on a kernel's body. It gives the arguments as the kernel sees them. A literal takes its parameter's dtype.
    pub(crate) fn begin_launch(
        &mut self,
        sizes: &[Value],
        args: &[(&str, Option<DType>, Value)],
        place: Place,
    ) -> Result<(OpenLaunch, Vec<Value>)> {
        let (grid, operands) = self.grid(sizes)?;
        let mut open = OpenLaunch { operands, buffers: Vec::new(), is_for_all: sizes.len() == 1 };
        let mut arrays = Vec::new();
        for (name, dtype, arg) in args {
            let id = self.typed(arg, *dtype)?;
            let sizes = self.graph.dims(id).to_vec();
            if self.graph.dtype(id).is_float8() {
                bail!("a kernel has no 8-bit floats; cast `{name}` first");
            }
            if sizes.is_empty() && !self.graph.is_size(id) {
                bail!(
                    "a kernel's scalar cannot depend on a tensor's data; give `{name}` as an array, with `reshape(.., [1])`"
                );
            }
            if !sizes.is_empty() {
                let length = self.graph.product(&sizes);
                let buffer = self.buffer(name, self.graph.dtype(id), length, Role::Param(open.buffers.len()));
                let strides = (1..=sizes.len()).map(|axis| self.graph.product(&sizes[axis..])).collect::<Vec<_>>();
                let strides = strides.into_iter().map(|stride| self.graph.bounded(stride)).collect();
                let sizes = sizes.into_iter().map(|size| self.graph.bounded(size)).collect();
                let offset = self.graph.index(0);
                arrays.push(Array { buffer, is_complex: false, offset, sizes, strides, is_written: false });
                open.buffers.push((open.operands.len(), buffer));
            }
            open.operands.push(id);
        }
        let one = self.graph.index(1);
        let faults = self.buffer("fault", DType::I32, one, Role::Result(open.buffers.len()));
        let mut body = Body::new(place, grid, faults);
        body.is_in_program = true;
        body.sites = std::mem::take(&mut self.sites);
        self.body = Some(body);
        self.begin_function()?;

        let mut arrays = arrays.into_iter();
        let value = |id: &Id| match self.graph.dims(*id).is_empty() {
            true => Value::Node(*id),
            false => self.add_array(arrays.next().expect("each tensor has an array")),
        };
        let values = open.operands[sizes.len()..].iter().map(value).collect();
        Ok((open, values))
    }

    /// The arrays that the kernel has written: one, or a tuple.
    pub(crate) fn end_launch(&mut self, name: &str, open: OpenLaunch, result: &Value) -> Result<Value> {
        let OpenLaunch { mut operands, buffers, is_for_all } = open;
        let (code, Body { sites, faults, .. }) = self.close_kernel(result)?;
        self.sites = sites;
        let written = self.graph.written(code);
        let mut variables = Vec::new();
        for (number, &(place, buffer)) in buffers.iter().enumerate().filter(|own| written.contains(&own.1.1)) {
            self.graph.variable_mut(buffer).role = Role::Result(number);
            let first = operands[place];
            let own_name = self.graph.variable(buffer).name.clone();
            let ty = self.graph.ty(first);
            let role = Role::Scratch(upat_engine::Space::Global);
            let variable = self.graph.declare(&own_name, ty, role, Facts::stored(ty.dtype));
            operands[place] = self.graph.make(Op::Carried, &[variable, first, first]);
            variables.push(variable);
        }
        let launched = self.graph.launched(Launch { name: name.into(), code, buffers, faults, is_for_all }, &operands);
        let outcome = |variable: Id| Value::Node(self.graph.make(Op::Outcome, &[variable, launched]));
        let mut outcomes: Vec<Value> = variables.into_iter().map(outcome).collect();
        match outcomes.len() {
            0 => bail!("`{name}` writes to none of its arguments, so its launch has no value"),
            1 => Ok(outcomes.remove(0)),
            _ => Value::tuple(outcomes),
        }
    }
}
