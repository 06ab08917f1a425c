//! States all that a wrapper does as UOps: its checks, its memory, its kernels and the copies between them.

use super::interface::{Abi, literal};
use super::{Built, Export};
use crate::runtime::{Arg, Given, Homes};
use std::collections::HashMap;
use std::ops::Range;
use upat_engine::print::type_text;
use upat_engine::{DType, Facts, Graph, Id, Node, Op, Program, Result, Role, bail};

/// Slots and each thread's own buffers start on a cache line.
const ALIGNMENT: i64 = 128;

pub struct Wrapper<'a> {
    pub graph: Graph,
    statements: Vec<Id>,
    program: &'a Program,
    export: &'a Export,
    /// Each dimension and scalar parameter, by its variable's number.
    scalars: HashMap<u64, Id>,
    /// The buffer that holds each value of the program, on the device and on the CPU.
    buffers: [HashMap<Id, Id>; 2],
    /// The one to which a part wrote it.
    made: HashMap<Id, Id>,
}

/// The named dimensions, in the order in which the parameters have them, each with its first parameter and axis.
pub fn dimensions(program: &Program) -> Vec<(Id, usize, usize)> {
    let (graph, mut found) = (&program.graph, Vec::<(Id, usize, usize)>::new());
    for (number, param) in program.params.iter().enumerate() {
        for (axis, dim) in graph.dims(*param).iter().enumerate() {
            if graph.op(*dim) == Op::Var
                && graph.variable(*dim).role == Role::Dim
                && found.iter().all(|known| known.0 != *dim)
            {
                found.push((*dim, number, axis));
            }
        }
    }
    found
}

impl<'a> Wrapper<'a> {
    /// The statements of the function `run`. `names` are those of its dimensions, parameters and results in C.
    pub fn build(program: &'a Program, export: &'a Export, names: &[String], parts: &[Built]) -> Result<(Graph, Id)> {
        let (graph, statements, scalars, buffers, made) = Default::default();
        let mut this = Wrapper { graph, statements, program, export, scalars, buffers, made };
        let (dims, source) = (dimensions(program), &program.graph);
        let (params, results) = names[dims.len()..].split_at(program.params.len());
        for (&(dim, number, axis), name) in dims.iter().zip(names) {
            let given = match export.abi {
                Abi::C => this.word(name, DType::Index),
                Abi::Aoti => this.word(&format!("size({}, {axis})", params[number]), DType::Index),
            };
            this.scalar(dim, given);
        }
        let (tensors, scalars): (Vec<_>, Vec<_>) =
            program.params.iter().zip(params).partition(|param| !source.dims(*param.0).is_empty());
        for (param, name) in scalars {
            let given = this.word(name, source.dtype(*param));
            this.scalar(*param, given);
        }
        for constant in source.scalar_constants() {
            let (variable, bits) = constant?;
            let value = this.graph.bits(source.dtype(variable).into(), bits);
            this.scalars.insert(source.node(variable).arg, value);
        }
        for requirement in &program.requirements {
            this.in_loops(source, &requirement.loops, &mut |this| {
                let operands = [this.import(source, requirement.condition)?, this.string(&requirement.failure)];
                this.emit(Op::Demand, &operands);
                Ok(())
            })?;
        }
        for &(param, name) in &tensors {
            let buffer = this.bind(Op::Accept, *param, name, &source.variable(*param).name)?;
            this.buffers[0].insert(*param, buffer);
        }
        let mut outputs = Vec::new();
        for (result, name) in program.results().iter().zip(results) {
            outputs.push((*result, this.bind(Op::Produce, *result, name, name.trim_end_matches('_'))?));
        }
        let homes = parts.iter().map(|part| this.reserve_for(part, &outputs)).collect::<Result<Vec<_>>>()?;

        let plan = std::mem::take(&mut this.statements);
        tensors.iter().try_for_each(|param| this.demand_range(*param.0))?;
        for own in &program.overwrites {
            let param = program.params[own.param];
            this.copy(outputs[own.result].1, this.buffers[0][&param], param)?;
        }
        parts.iter().zip(homes).try_for_each(|(part, homes)| this.run(part, homes))?;
        for (result, output) in outputs.into_iter().filter(|_| program.overwrites.is_empty()) {
            this.copy(output, this.made[&result], result)?;
        }
        let operands = [this.word("call.runs", DType::Bool), this.graph.make(Op::Seq, &this.statements)];
        let work = this.graph.make(Op::If, &operands);
        let root = this.graph.make(Op::Seq, &[plan, vec![work]].concat());
        Ok((this.graph, root))
    }

    fn emit(&mut self, op: Op, operands: &[Id]) {
        self.statements.push(self.graph.make(op, operands));
    }

    /// Puts what `body` emits into some `repeat`s of another graph, the outermost first.
    fn in_loops(&mut self, source: &Graph, loops: &[Id], body: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let Some((&outer, inner)) = loops.split_first() else { return body(self) };
        let [counter, start, end, step, _] = source.srcs(outer);
        let own = self.graph.declare(
            &source.variable(counter).name,
            DType::Index.into(),
            Role::Local,
            *source.facts(counter),
        );
        let range = self.sizes(source, &[start, end, step])?;
        self.scalars.insert(source.node(counter).arg, own);
        let before = std::mem::take(&mut self.statements);
        self.in_loops(source, inner, body)?;
        let statements = std::mem::replace(&mut self.statements, before);
        let statements = self.graph.make(Op::Seq, &statements);
        self.emit(Op::Loop, &[&[own], &range[..], &[statements]].concat());
        Ok(())
    }

    /// A value that is written as this text.
    fn word(&mut self, text: &str, dtype: DType) -> Id {
        let (lo, hi) = if dtype == DType::Index { DType::I64 } else { dtype }.limits();
        self.graph.declare(text, dtype.into(), Role::Function { public: false }, Facts::between(lo, hi))
    }

    fn string(&mut self, text: &str) -> Id {
        self.word(&literal(text), DType::U8)
    }

    fn buffer(&mut self, name: &str, dtype: DType) -> Id {
        self.graph.declare(name, dtype.into(), Role::Local, Facts::NONE)
    }

    /// Binds a dimension or a scalar parameter. Nothing relies on its range before that is checked.
    fn scalar(&mut self, variable: Id, given: Id) {
        let (source, mut value) = (&self.program.graph, given);
        let (dtype, facts, name) = (source.dtype(variable), *source.facts(variable), &source.variable(variable).name);
        if let Some([lo, hi]) = self.range(variable) {
            let sides = [self.graph.make(Op::Le, &[lo, given]), self.graph.make(Op::Le, &[given, hi])];
            let operands = [
                self.graph.make(Op::And, &sides),
                self.string(&format!("`{name}` must lie in {}..={}", facts.lo, facts.hi)),
            ];
            self.emit(Op::Demand, &operands);
            value = self.graph.declare(name, dtype.into(), Role::Local, facts);
            self.emit(Op::Declare, &[value, given]);
        }
        self.scalars.insert(source.node(variable).arg, value);
    }

    fn range(&mut self, variable: Id) -> Option<[Id; 2]> {
        let (dtype, Facts { lo, hi, .. }) = (self.program.graph.dtype(variable), *self.program.graph.facts(variable));
        let (least, most) = if dtype == DType::Index { DType::I64 } else { dtype }.limits();
        (dtype.is_int() && (least < lo || hi < most))
            .then(|| [lo.max(least), hi.min(most)].map(|bound| self.graph.bits(dtype.into(), bound as u64)))
    }

    fn demand_range(&mut self, param: Id) -> Result<()> {
        let (source, Some([lo, hi])) = (&self.program.graph, self.range(param)) else { return Ok(()) };
        let (facts, name) = (source.facts(param), &source.variable(param).name);
        let (count, message) = (
            self.product(source, param, 1)?,
            self.string(&format!("`{name}` must lie in {}..={}", facts.lo, facts.hi)),
        );
        self.emit(Op::DemandAll, &[self.buffers[0][&param], count, lo, hi, message]);
        Ok(())
    }

    /// An expression of dimensions and scalar parameters, from another graph.
    fn import(&mut self, source: &Graph, root: Id) -> Result<Id> {
        let mut done = HashMap::new();
        for id in source.postorder(&[root]) {
            let Node { op, ty, ref srcs, arg } = *source.node(id);
            let operands: Vec<Id> = srcs.iter().map(|src| done[src]).collect();
            let value = match op {
                Op::Var => self.scalars.get(&arg).map(|scalar| self.graph.cast(*scalar, ty.dtype)),
                Op::Const => Some(self.graph.bits(ty, arg)),
                Op::Within => Some(operands[0]),
                Op::Own => None,
                _ => self.graph.build(op, &operands, Some(ty.dtype), arg, 1),
            };
            let Some(value) = value else {
                bail!("a wrapper cannot compute the size `{}`", upat_engine::print::excerpt(source, root))
            };
            done.insert(id, value);
        }
        Ok(done[&root])
    }

    fn sizes(&mut self, source: &Graph, sizes: &[Id]) -> Result<Vec<Id>> {
        sizes.iter().map(|size| self.import(source, *size)).collect()
    }

    fn op(&mut self, op: Op, a: Id, b: Id) -> Id {
        let id = self.graph.make(op, &[a, b]);
        self.graph.fold(id).unwrap_or(id)
    }

    fn product(&mut self, source: &Graph, tensor: Id, first: usize) -> Result<Id> {
        let first = self.graph.index(first as i64);
        Ok(self.sizes(source, source.dims(tensor))?.into_iter().fold(first, |all, size| self.op(Op::Mul, all, size)))
    }

    fn bytes(&mut self, source: &Graph, tensor: Id) -> Result<Id> {
        self.product(source, tensor, source.dtype(tensor).bytes())
    }

    fn bind(&mut self, op: Op, tensor: Id, given: &str, name: &str) -> Result<Id> {
        let source = &self.program.graph;
        let dtype = match source.dtype(tensor) {
            DType::Index if op == Op::Produce => DType::I64,
            dtype if dtype.is_float8() => DType::U8,
            dtype => dtype,
        };
        if dtype == DType::F64 && self.export.is_metal() {
            bail!("the wrapper cannot pass `{name}`: it is {}, and Metal has no f64", type_text(source, tensor));
        }
        let buffer = self.buffer(name, dtype);
        let operands =
            [vec![buffer, self.word(given, DType::U8), self.string(name)], self.sizes(source, source.dims(tensor))?];
        self.emit(op, &operands.concat());
        Ok(buffer)
    }

    /// Memory in which these tensors take turns.
    fn reserve(&mut self, source: &Graph, tensors: &[Id], on_cpu: bool) -> Result<Id> {
        let mut bytes = self.bytes(source, tensors[0])?;
        for tensor in &tensors[1..] {
            let own = self.bytes(source, *tensor)?;
            bytes = if own == bytes { own } else { self.op(Op::Max, bytes, own) };
        }
        let operands = [self.buffer("slot", DType::U8), bytes, self.graph.truth(on_cpu)];
        self.emit(Op::Reserve, &operands);
        Ok(operands[0])
    }

    /// A part's slots, and the buffers of its inputs and outputs that are not there before it runs.
    fn reserve_for(
        &mut self,
        Built { part, lowered, rendered, .. }: &Built,
        results: &[(Id, Id)],
    ) -> Result<PartMemory> {
        let (source, side) = (&self.program.graph, usize::from(part.on_cpu));
        let slots = rendered
            .commands
            .slots
            .iter()
            .map(|slot| self.reserve(&lowered.graph, slot, part.on_cpu))
            .collect::<Result<_>>()?;
        let mut homes = PartMemory { slots, copies: Vec::new() };
        for &(_, arg) in rendered.commands.kernels.iter().flat_map(|command| &command.args) {
            let Arg::Input(number) = arg else { continue };
            if let Some(&value) = part.inputs.get(number).filter(|value| !self.buffers[side].contains_key(value)) {
                let buffer = self.reserve(source, &[value], part.on_cpu)?;
                self.buffers[side].insert(value, buffer);
                homes.copies.push((buffer, self.buffers[1 - side][&value], value));
            }
        }
        for (number, &value) in part.outputs.iter().enumerate() {
            // A program that overwrites arguments is one part, with all its results.
            let result = match self.program.overwrites.is_empty() {
                true => results.iter().find(|result| result.0 == value && !part.on_cpu).map(|result| result.1),
                false => Some(results[number].1),
            };
            let buffer = result.map_or_else(|| self.reserve(source, &[value], part.on_cpu), Ok)?;
            self.buffers[side].entry(value).or_insert(buffer);
            self.made.insert(value, buffer);
            homes.slots.push(buffer);
        }
        Ok(homes)
    }

    /// A buffer with these bytes of the weights.
    fn weights(&mut self, place: &Range<usize>, on_cpu: bool) -> Id {
        let [start, bytes] = [place.start, place.len()].map(|count| self.graph.index(count as i64));
        let operands =
            [self.buffer("constant", DType::U8), start, bytes, self.graph.truth(on_cpu || !self.export.is_gpu())];
        self.emit(Op::Weights, &operands);
        operands[0]
    }

    fn copy(&mut self, to: Id, from: Id, value: Id) -> Result<()> {
        if to != from {
            let bytes = self.bytes(&self.program.graph, value)?;
            self.emit(Op::Copy, &[to, from, bytes]);
        }
        Ok(())
    }

    fn run(&mut self, built @ Built { part, rendered, .. }: &Built, memory: PartMemory) -> Result<()> {
        let constants: Vec<Id> = built.constants.iter().map(|place| self.weights(place, part.on_cpu)).collect();
        let (slots, outputs) = memory.slots.split_at(rendered.commands.slots.len());
        // An input that no kernel reads may have no buffer on this side.
        let buffer = |input: &Id| self.buffers[usize::from(part.on_cpu)].get(input).copied().unwrap_or(Id::NONE);
        let inputs = part.inputs.iter().map(buffer).chain(constants).collect();
        let homes = Homes { inputs, outputs: outputs.to_vec(), slots: slots.to_vec() };
        memory.copies.iter().try_for_each(|&(to, from, value)| self.copy(to, from, value))?;
        self.commands(built, &homes, 0..rendered.kernels.len(), 0)
    }

    /// The commands with these numbers, which lie in `depth` loops.
    fn commands(&mut self, built: &Built, homes: &Homes<Id>, numbers: Range<usize>, depth: usize) -> Result<()> {
        let around = |number: usize| built.rendered.commands.kernels[number].loops.get(depth).copied();
        let numbers: Vec<usize> = numbers.collect();
        for run in numbers.chunk_by(|a, b| around(*a) == around(*b)) {
            match around(run[0]) {
                Some(repeat) => self.in_loops(&built.lowered.graph, &[repeat], &mut |this| {
                    this.commands(built, homes, run[0]..run[0] + run.len(), depth + 1)
                })?,
                None => run.iter().try_for_each(|number| self.command(built, homes, *number))?,
            }
        }
        Ok(())
    }

    fn command(
        &mut self,
        built @ Built { part, lowered, rendered, .. }: &Built,
        homes: &Homes<Id>,
        number: usize,
    ) -> Result<()> {
        let source = &lowered.graph;
        // These still have their sizes as indices.
        let scheduled =
            source.operands(lowered.stages[upat_planner::Stage::Schedule as usize].1)[lowered.steps[number].of];
        let args: Vec<(Id, Given<&Id>)> = rendered.commands.kernels[number].bind(source, homes).collect();
        let name = &rendered.source.kernels[rendered.kernels[number]].name;
        self.show("before", name, built, &args)?;
        match part.on_cpu || !self.export.is_gpu() {
            true => self.tasks(source, name, source.operands(scheduled)[1], &args)?,
            false => self.dispatch(built, name, scheduled, &args)?,
        }
        self.show("after", name, built, &args)
    }

    fn show(&mut self, when: &str, kernel: &str, built: &Built, args: &[(Id, Given<&Id>)]) -> Result<()> {
        if !self.export.prints.as_ref().is_some_and(|names| names.is_empty() || names.iter().any(|name| name == kernel))
        {
            return Ok(());
        }
        let source = &built.lowered.graph;
        for &(id, ref given) in args {
            let &Given::Buffer(buffer) = given else { continue };
            let arg = Arg::of(source, id, || 0);
            let tensor = match arg {
                Arg::Input(number) => {
                    *built.part.inputs.iter().chain(&built.lowered.constants).nth(number).unwrap_or(&id)
                }
                Arg::Output(number) => built.part.outputs[number],
                _ => id,
            };
            let dtype = if source.dtype(tensor).is_float8() { DType::U8 } else { source.dtype(tensor) };
            let like = self.graph.bits(dtype.into(), 0);
            // A part numbers its results by itself.
            let name =
                &if matches!(arg, Arg::Output(_)) { self.graph.variable(*buffer) } else { source.variable(id) }.name;
            let label = self.string(&format!("{when} {kernel}: {name}"));
            let operands = [vec![*buffer, like, label], self.sizes(source, source.dims(tensor))?];
            self.emit(Op::Show, &operands.concat());
        }
        Ok(())
    }

    fn tasks(&mut self, source: &Graph, kernel: &str, count: Id, bound: &[(Id, Given<&Id>)]) -> Result<()> {
        let (mut args, mut end) = (Vec::new(), self.graph.index(0));
        for &(id, ref given) in bound {
            args.push(match given {
                Given::Room => {
                    let ([spare, line], own) =
                        ([ALIGNMENT - 1, -ALIGNMENT].map(|value| self.graph.index(value)), self.word("Own", DType::U8));
                    let (address, bytes) = (self.graph.make(Op::Address, &[own, end]), self.bytes(source, id)?);
                    end = [(Op::Add, bytes), (Op::Add, spare), (Op::And, line)]
                        .into_iter()
                        .fold(end, |end, (op, other)| self.op(op, end, other));
                    address
                }
                Given::Buffer(buffer) => **buffer,
                Given::Scalar | Given::FirstGroup(_) => self.import(source, id)?,
            });
        }
        let operands = [vec![self.word(kernel, DType::U8), self.import(source, count)?, end], args];
        self.emit(Op::Tasks, &operands.concat());
        Ok(())
    }

    fn dispatch(&mut self, built: &Built, kernel: &str, launch: Id, bound: &[(Id, Given<&Id>)]) -> Result<()> {
        let (source, zero) = (&built.lowered.graph, self.graph.index(0));
        let list = |place: usize| source.operands(source.operands(launch)[place]);
        let (all, threads) = (self.sizes(source, list(0))?, self.sizes(source, list(1))?);
        let (mut groups, mut args, mut loops) = (all.clone(), Vec::new(), Vec::new());
        for &(id, ref given) in bound {
            if self.export.is_metal() && args.len() == crate::metal::MOST_ARGUMENTS {
                bail!(
                    "the wrapper cannot pass `{}` to `{kernel}`, which has {} arguments before it",
                    source.variable(id).name,
                    args.len()
                );
            }
            let value = match *given {
                Given::Buffer(buffer) => self.graph.make(Op::Address, &[*buffer, zero]),
                Given::FirstGroup(axis) => {
                    let first =
                        self.graph.declare("first", DType::Index.into(), Role::Local, Facts::between(0, 1 << 62));
                    let (most, left) =
                        (self.graph.index(built.most_groups[axis] as i64), self.op(Op::Sub, all[axis], first));
                    groups[axis] = self.op(Op::Min, left, most);
                    loops.push([first, zero, all[axis], most]);
                    self.graph.cast(first, source.dtype(id))
                }
                _ => self.import(source, id)?,
            };
            let number = self.graph.index(args.len() as i64);
            args.push(self.graph.make(Op::Argument, &[number, value]));
        }
        let operands = [vec![self.word(kernel, DType::U8)], groups, threads, args].concat();
        let mut statement = self.graph.make(Op::Dispatch, &operands);
        for bounds in loops {
            statement = self.graph.make(Op::Loop, &[&bounds[..], &[statement]].concat());
        }
        for count in all.into_iter().filter(|count| self.graph.facts(*count).lo <= 0).collect::<Vec<_>>() {
            let some = self.graph.make(Op::Lt, &[zero, count]);
            statement = self.graph.make(Op::If, &[some, statement]);
        }
        self.statements.push(statement);
        Ok(())
    }
}

struct PartMemory {
    /// A part's slots, and then its outputs.
    slots: Vec<Id>,
    /// Where each input that comes from the other side goes, where it lies, and which value it is.
    copies: Vec<(Id, Id, Id)>,
}
