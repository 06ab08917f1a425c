//! Evaluates a tensor program as it was written, with no rule applied.
//!
//! Movement ops only change views, and short elementwise terms are computed in runs when they are needed. So a
//! product that feeds a reduction is never stored. Float sums and products accumulate in `f64`.

use super::filled;
use super::ordered::{self, Lines};
use super::view::{Layout, View};
use crate::{Bindings, DType, Graph, Group, Id, Nesting, Op, Program, Result, Role, bail, eval};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// How many elements are computed at a time.
const RUN: usize = 512;
/// A longer term is stored.
const MOST_STEPS: usize = 24;

#[derive(Clone)]
pub(super) enum Step<'a> {
    Read(View<'a>),
    /// An elementwise op on the values at the top of the stack.
    Apply(Id),
}

/// A tensor, as postfix code over views of one shape.
type Tensor<'a> = Vec<Step<'a>>;

/// Writes the results of `program` on `inputs`, whose sizes `bindings` has checked.
pub fn run(program: &Program, bindings: &Bindings, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
    let program = &*prepared(program)?;
    let graph = &program.graph;
    let mut order = graph.postorder_within(&[program.root], |id| id == program.root || graph.op(id) != Op::List);
    order.retain(|id| graph.op(*id) != Op::List || *id == program.root);
    let nesting = Nesting::new(graph, &[program.root]);
    let mut blocks = FxHashMap::<Option<u64>, Vec<Id>>::default();
    order.iter().for_each(|id| blocks.entry(nesting.home(*id)).or_default().push(*id));
    // A value that a loop or a launch reads is kept to the end.
    let mut uses = graph.uses(&order);
    for id in order.iter().filter(|id| nesting.home(**id).is_some() || graph.op(**id).group() == Group::Control) {
        graph.operands(*id).iter().for_each(|src| _ = uses.remove(src));
    }
    program.results().iter().for_each(|result| _ = uses.remove(result));

    let bindings = bindings.clone();
    let mut machine = Machine { program, graph, bindings, inputs, blocks: &blocks, uses, values: FxHashMap::default() };
    machine.run_block(None).map_err(|error| error.at(&program.place))?;
    for (result, output) in program.results().iter().zip(outputs) {
        let layout = Layout::row_major(&machine.bindings.shape(graph, *result)?);
        machine
            .write(&machine.values[result], graph.dtype(*result), output, &layout)
            .map_err(|error| error.at(&program.place))?;
    }
    Ok(())
}

/// The program with no composite op, and with the statements of its kernels in order.
fn prepared(program: &Program) -> Result<Cow<'_, Program>> {
    let mut program = Cow::Borrowed(program);
    if program.graph.nodes.iter().any(|node| node.op.group() == Group::Composite) {
        let Program { graph, root, place, .. } = program.to_mut();
        *root = graph.expand_composites(*root, None).map_err(|error| error.at(place))?;
    }
    for number in 0..program.graph.launches.len() {
        let graph = &mut program.to_mut().graph;
        let commands = graph.make(Op::Seq, &[graph.launches[number].code]);
        graph.launches[number].code = crate::order(graph, commands);
    }
    Ok(program)
}

pub(super) struct Machine<'a> {
    pub program: &'a Program,
    pub graph: &'a Graph,
    pub bindings: Bindings,
    inputs: &'a [&'a [u8]],
    /// The values of each loop's body, and those outside all loops.
    blocks: &'a FxHashMap<Option<u64>, Vec<Id>>,
    /// How many more ops read a value.
    uses: FxHashMap<Id, u32>,
    pub values: FxHashMap<Id, Tensor<'a>>,
}

fn views<'t, 'a>(tensor: &'t Tensor<'a>) -> impl Iterator<Item = &'t View<'a>> {
    tensor.iter().filter_map(|step| if let Step::Read(view) = step { Some(view) } else { None })
}

fn rearranged<'a>(mut tensor: Tensor<'a>, change: impl Fn(&mut View<'a>)) -> Tensor<'a> {
    tensor.iter_mut().for_each(|step| {
        if let Step::Read(view) = step {
            change(view)
        }
    });
    tensor
}

impl<'a> Machine<'a> {
    pub(super) fn run_block(&mut self, home: Option<u64>) -> Result<()> {
        let graph = self.graph;
        for &id in self.blocks.get(&home).into_iter().flatten() {
            match graph.op(id) {
                Op::ForLoop => self.run_loop(id)?,
                Op::Launched => self.run_launch(id)?,
                Op::Var if matches!(graph.variable(id).role, Role::Carried(_) | Role::Scratch(_)) => {}
                Op::Carried | Op::List => {}
                _ => _ = self.values.insert(id, self.evaluate(id)?),
            }
            for src in graph.operands(id) {
                if self.uses.get_mut(src).is_some_and(|left| std::mem::replace(left, *left - 1) == 1) {
                    self.values.remove(src);
                }
            }
        }
        Ok(())
    }

    fn size(&self, id: Id) -> Result<usize> {
        self.bindings.size(self.graph, id)
    }

    /// The first of each pair in a list of pairs.
    fn firsts(&self, pairs: Id) -> Result<Vec<usize>> {
        self.graph.operands(pairs).iter().map(|pair| self.size(self.graph.operands(*pair)[0])).collect()
    }

    fn evaluate(&self, id: Id) -> Result<Tensor<'a>> {
        let (graph, shape) = (self.graph, self.bindings.shape(self.graph, id)?);
        let (op, srcs, dtype) = (graph.op(id), graph.operands(id), graph.dtype(id));
        let source = |place: usize| self.values[&srcs[place]].clone();
        let axes = || graph.axes(srcs[1]).expect("axes are constants");
        let tensor = match op {
            Op::Outcome => source(0),
            Op::Var if !matches!(graph.variable(id).role, Role::Dim | Role::Counter) => {
                let bytes = match graph.variable(id).role {
                    Role::Param(number) => self.inputs[number],
                    _ => graph.elements(id)?.bytes(),
                };
                vec![Step::Read(View::new(dtype, &shape, Cow::Borrowed(bytes)))]
            }
            Op::Var | Op::Const => {
                let mut bytes = vec![0; 8];
                eval::write(dtype, &mut bytes, 0, self.bindings.value(graph, id).expect("each dimension is bound"));
                rearranged(vec![Step::Read(View::new(dtype, &[], bytes.into()))], |view| view.layout.expand(&shape))
            }
            Op::Reshape => rearranged(source(0), |view| *view = view.reshape(&shape)),
            Op::Permute => rearranged(source(0), |view| view.layout.permute(&axes())),
            Op::Flip => rearranged(source(0), |view| axes().into_iter().for_each(|axis| view.layout.flip(axis))),
            Op::Shrink => {
                let starts = self.firsts(srcs[1])?;
                rearranged(source(0), |view| {
                    (0..shape.len()).for_each(|axis| view.layout.narrow(axis, starts[axis], shape[axis]))
                })
            }
            Op::Expand => rearranged(self.repeatable(srcs[0])?, |view| view.layout.expand(&shape)),
            Op::Unfold => {
                let (axis, step) = (self.size(srcs[1])?, self.size(srcs[3])?);
                rearranged(self.repeatable(srcs[0])?, |view| view.layout.unfold(axis, step, &shape))
            }
            _ if op.is_elementwise() => (0..srcs.len()).flat_map(source).chain([Step::Apply(id)]).collect(),
            _ => {
                let (mut bytes, layout) = (filled(self.bindings.bytes(graph, id)?, 0)?, Layout::row_major(&shape));
                self.produce(id, &mut bytes, layout)?;
                vec![Step::Read(View::new(dtype, &shape, bytes.into()))]
            }
        };
        if tensor.len() > MOST_STEPS || views(&tensor).any(|view| view.depth() > 4) {
            self.stored(id, &tensor)
        } else {
            Ok(tensor)
        }
    }

    fn stored(&self, id: Id, tensor: &Tensor<'a>) -> Result<Tensor<'a>> {
        self.tensor(id, self.bytes(id, tensor)?)
    }

    /// The row-major bytes of a tensor with the type of `like`.
    pub(super) fn bytes(&self, like: Id, tensor: &Tensor<'a>) -> Result<Vec<u8>> {
        let layout = Layout::row_major(&self.bindings.shape(self.graph, like)?);
        let mut bytes = filled(self.bindings.bytes(self.graph, like)?, 0)?;
        self.write(tensor, self.graph.dtype(like), &mut bytes, &layout).map(|()| bytes)
    }

    /// The tensor with the type of `like` that has these bytes.
    pub(super) fn tensor(&self, like: Id, bytes: Vec<u8>) -> Result<Tensor<'a>> {
        let shape = self.bindings.shape(self.graph, like)?;
        Ok(vec![Step::Read(View::new(self.graph.dtype(like), &shape, bytes.into()))])
    }

    fn elements(&self, id: Id) -> Result<Vec<u64>> {
        let dtype = self.graph.dtype(id);
        let bytes = self.bytes(id, &self.values[&id])?;
        let mut elements = filled(bytes.len() / dtype.bytes(), 0)?;
        elements.iter_mut().enumerate().for_each(|(at, element)| *element = eval::read(dtype, &bytes, at));
        Ok(elements)
    }

    /// A tensor whose elements are cheap to read many times.
    pub(super) fn repeatable(&self, id: Id) -> Result<Tensor<'a>> {
        match &self.values[&id][..] {
            [Step::Read(view)] if view.depth() == 0 => Ok(self.values[&id].clone()),
            _ => self.stored(id, &self.values[&id]),
        }
    }

    /// Evaluates an op that no view can express.
    fn produce(&self, id: Id, bytes: &mut [u8], mut layout: Layout) -> Result<()> {
        let (graph, srcs, dtype) = (self.graph, self.graph.operands(id), self.graph.dtype(id));
        let (first, sizes) = (&self.values[&srcs[0]], self.bindings.shape(graph, srcs[0])?);
        match graph.op(id) {
            Op::Iota => (0..layout.count()).for_each(|at| eval::write(dtype, bytes, at, at as u64)),
            Op::Pad => {
                let fill = rearranged(self.repeatable(srcs[2])?, |view| view.layout.expand(&layout.shape));
                self.write(&fill, dtype, bytes, &layout)?;
                self.firsts(srcs[1])?
                    .into_iter()
                    .enumerate()
                    .for_each(|(axis, start)| layout.narrow(axis, start, sizes[axis]));
                self.write(first, dtype, bytes, &layout)?;
            }
            Op::Concat => {
                let (axis, mut second) = (self.size(srcs[2])?, layout.clone());
                second.narrow(axis, sizes[axis], layout.shape[axis] - sizes[axis]);
                layout.narrow(axis, 0, sizes[axis]);
                self.write(first, dtype, bytes, &layout)?;
                self.write(&self.values[&srcs[1]], dtype, bytes, &second)?;
            }
            Op::Take => self.take(id, bytes, &sizes)?,
            op if op.group() == Group::Reduction => self.reduce(id, bytes, layout, &sizes)?,
            op if op.group() == Group::Ordered => {
                let elements = self.in_order(id, &sizes)?;
                elements.into_iter().enumerate().for_each(|(at, bits)| eval::write(dtype, bytes, at, bits));
            }
            op => bail!("the interpreter cannot run `{}` on tensors", op.name()),
        }
        Ok(())
    }

    /// The elements of a scan, a scatter or a sort, whose first operand has these sizes.
    fn in_order(&self, id: Id, sizes: &[usize]) -> Result<Vec<u64>> {
        let graph = self.graph;
        let op = graph.op(id);
        let srcs = graph.operands(id);
        let dtype = graph.dtype(srcs[0]);
        let axis = if op == Op::SortedBy { 1 } else { self.size(srcs[srcs.len() - 1])? };
        let lines = Lines::new(sizes, axis);
        let mut elements = self.elements(srcs[0])?;
        let fits = if op.is_scatter() {
            let places = self.elements(srcs[1])?.into_iter().map(|bits| eval::to_int(graph.dtype(srcs[1]), bits));
            let places: Vec<i128> = places.collect();
            ordered::scatter(op.joiner(), dtype, lines, &mut elements, &places, &self.elements(srcs[2])?)
        } else if let Some(joiner) = op.joiner() {
            ordered::scan(joiner, dtype, lines, &mut elements)
        } else if op == Op::SortedBy {
            let mut places = elements.clone();
            ordered::sort(Op::ArgSort, graph.dtype(srcs[1]), lines, sizes[1], &self.elements(srcs[1])?, &mut places);
            let item = |(at, place): (usize, u64)| elements[at - at % sizes[1] + place as usize];
            return Ok(places.into_iter().enumerate().map(item).collect());
        } else {
            let shape = self.bindings.shape(graph, id)?;
            let mut sorted = filled(shape.iter().product(), 0)?;
            ordered::sort(op, dtype, lines, shape[axis], &elements, &mut sorted);
            return Ok(sorted);
        };
        fits.map_or_else(|| self.overflow(id), |()| Ok(elements))
    }

    fn take(&self, id: Id, bytes: &mut [u8], sizes: &[usize]) -> Result<()> {
        let ([from, indices, axis], dtype) = (self.graph.srcs(id), self.graph.dtype(id));
        let (axis, index_type, from) = (self.size(axis)?, self.graph.dtype(indices), self.repeatable(from)?);
        let from = views(&from).next().expect("a repeatable tensor is one view").reshape(&[sizes.iter().product()]);
        let (outer, inner): (usize, usize) = (sizes[..axis].iter().product(), sizes[axis + 1..].iter().product());
        let (layout, mut row) = (Layout::row_major(&self.bindings.shape(self.graph, indices)?), filled(inner, 0)?);
        self.runs(&self.values[&indices], &layout, |values, start, stride| {
            for (at, value) in values
                .iter()
                .enumerate()
                .filter(|value| (0..sizes[axis] as i128).contains(&eval::to_int(index_type, *value.1)))
            {
                for block in 0..outer {
                    let source = from.layout.position(&[(block * sizes[axis] + *value as usize) * inner]);
                    from.read(source, from.layout.strides[0], &mut row);
                    let target = (block * layout.count() + (start + at as isize * stride) as usize) * inner;
                    row.iter().enumerate().for_each(|(at, bits)| eval::write(dtype, bytes, target + at, *bits));
                }
            }
            Ok(())
        })
    }

    fn reduce(&self, id: Id, bytes: &mut [u8], mut layout: Layout, sizes: &[usize]) -> Result<()> {
        let (dtype, op) = (self.graph.dtype(id), self.graph.op(id).combiner().expect("it is a reduction"));
        let wide = if dtype.is_float() { DType::F64 } else { dtype };
        let mut totals = filled(layout.count(), eval::identity(op, wide))?;
        layout.expand(sizes);
        self.runs(&self.values[&self.graph.operands(id)[0]], &layout, |values, start, stride| {
            let places = values.iter().enumerate().map(|(at, value)| ((start + at as isize * stride) as usize, *value));
            if (op, dtype) == (Op::Add, DType::F32) {
                places.for_each(|(at, value)| {
                    totals[at] = (f64::from_bits(totals[at]) + eval::to_f64(DType::F32, value)).to_bits()
                });
                return Ok(());
            }
            for (at, value) in places {
                let value = if dtype.is_float() { eval::to_f64(dtype, value).to_bits() } else { value };
                totals[at] =
                    eval::scalar(op, wide, wide, &[totals[at], value]).map_or_else(|| self.overflow(id), Ok)?;
            }
            Ok(())
        })?;
        for (at, total) in totals.into_iter().enumerate() {
            eval::write(
                dtype,
                bytes,
                at,
                if dtype.is_float() { eval::from_f64(dtype, f64::from_bits(total)) } else { total },
            );
        }
        Ok(())
    }

    fn overflow<T>(&self, id: Id) -> Result<T> {
        let why = if self.graph.op(id) == Op::Own { "has no value of its type" } else { "does not fit 64 bits" };
        bail!("`{}` {why}", crate::print::excerpt(self.graph, id))
    }

    fn write(&self, tensor: &Tensor<'a>, dtype: DType, bytes: &mut [u8], layout: &Layout) -> Result<()> {
        self.runs(tensor, layout, |values, start, stride| {
            values
                .iter()
                .enumerate()
                .for_each(|(at, bits)| eval::write(dtype, bytes, (start + at as isize * stride) as usize, *bits));
            Ok(())
        })
    }

    /// Computes all of `tensor`, and gives `sink` each run with its start and stride in `target`.
    fn runs(
        &self,
        tensor: &Tensor<'a>,
        target: &Layout,
        mut sink: impl FnMut(&[u64], isize, isize) -> Result<()>,
    ) -> Result<()> {
        let (shape, mut stack) = (&target.shape, vec![vec![0; RUN.min(target.count())]; tensor.len()]);
        let layouts = || views(tensor).map(|view| &view.layout).chain([target]);
        let effort = |axis: &usize| {
            100 / shape[*axis].max(1) + layouts().filter(|layout| layout.strides[*axis].abs() > 1).count() * 2
        };
        let axis = (0..shape.len()).rev().min_by_key(effort);
        let stride = |layout: &Layout| axis.map_or(0, |axis| layout.strides[axis]);
        let (mut at, mut is_done) = (vec![0; shape.len()], target.count() == 0);
        while !is_done {
            let (count, mut top) = (axis.map_or(1, |axis| RUN.min(shape[axis] - at[axis])), 0);
            for step in tensor {
                match step {
                    Step::Read(view) => {
                        view.read(view.layout.position(&at), stride(&view.layout), &mut stack[top][..count])
                    }
                    Step::Apply(id) => {
                        top -= self.graph.operands(*id).len();
                        self.apply(*id, &mut stack[top..], count)?;
                    }
                }
                top += 1;
            }
            sink(&stack[0][..count], target.position(&at), stride(target))?;
            is_done = (0..shape.len()).rev().all(|next| {
                at[next] += if Some(next) == axis { count } else { 1 };
                at[next] %= shape[next];
                at[next] == 0
            });
        }
        Ok(())
    }

    /// Applies an elementwise op to the first `count` values of its operands, and leaves the result in the first.
    fn apply(&self, id: Id, operands: &mut [Vec<u64>], count: usize) -> Result<()> {
        let (node, (first, others)) = (self.graph.node(id), operands.split_first_mut().expect("an op has operands"));
        if (node.op, node.ty.dtype) == (Op::Mul, DType::F32) {
            let product = |a: u64, b: u64| (f32::from_bits(a as u32) * f32::from_bits(b as u32)).to_bits().into();
            first[..count].iter_mut().zip(&others[0]).for_each(|(a, b)| *a = product(*a, *b));
            return Ok(());
        }
        let mut values = vec![0; node.srcs.len()];
        for at in 0..count {
            values[0] = first[at];
            values[1..].iter_mut().zip(&*others).for_each(|(value, other)| *value = other[at]);
            first[at] = self.graph.evaluate(node, &values).map_or_else(|| self.overflow(id), Ok)?;
        }
        Ok(())
    }
}
