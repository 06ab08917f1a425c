//! Writes the statements that fill the stored tensors, each in the loop that it belongs in.
//!
//! No statement here overwrites what another needs: a scatter, a loop and a kernel each get a copy of what they change.
//! `sharing.rs` later drops the copies that nothing needs.

use super::{is_job, joins, tensor_operands};
use rustc_hash::FxHashMap;
use upat_engine::{DType, Facts, Graph, Id, MOST_ELEMENTS, Nesting, Op, Overwrite, Role, Space, Type};

const SCRATCH: Role = Role::Scratch(Space::Global);

/// A loop by the number of its counter, or else the whole program.
type Block = Option<u64>;

pub struct Writer<'a> {
    graph: &'a mut Graph,
    nesting: &'a Nesting,
    /// Each value so far, with views of buffers in place of what is stored.
    seen: FxHashMap<Id, Id>,
    /// The buffer of each carried variable and of each overwritten parameter.
    buffers: FxHashMap<Id, Id>,
    overwrites: &'a [(Id, Overwrite)],
    blocks: FxHashMap<Block, Vec<Id>>,
    /// The counter of the passes of each sort.
    sort_counter: Option<Id>,
    /// Where a part of a `concat` starts.
    part_start: Option<Id>,
}

impl<'a> Writer<'a> {
    /// `overwrites` pairs each overwritten parameter with the result that takes its place.
    pub fn new(graph: &'a mut Graph, nesting: &'a Nesting, overwrites: &'a [(Id, Overwrite)]) -> Self {
        let mut writer = Writer {
            graph,
            nesting,
            seen: FxHashMap::default(),
            buffers: FxHashMap::default(),
            overwrites,
            blocks: FxHashMap::default(),
            sort_counter: None,
            part_start: None,
        };
        overwrites.iter().for_each(|own| _ = writer.variable(own.0));
        writer
    }

    fn push(&mut self, block: Block, statement: Id) {
        self.blocks.entry(block).or_default().push(statement);
    }

    /// The sizes of a tensor's buffer, which has room for it in each iteration of the loops around it.
    fn room_for(&mut self, tensor: Id) -> Vec<Id> {
        self.graph.dims(tensor).to_vec().into_iter().map(|size| self.graph.greatest_size(size)).collect()
    }

    /// A new buffer for a tensor. It lacks the axes of size 1, but has at least one.
    fn buffer(&mut self, tensor: Id, name: &str, role: Role) -> Id {
        let one = self.graph.index(1);
        let dims = self.graph.dims(tensor).to_vec();
        let mut sizes: Vec<Id> =
            dims.iter().zip(self.room_for(tensor)).filter(|own| *own.0 != one).map(|own| own.1).collect();
        sizes.extend(sizes.is_empty().then_some(one));
        let ty = Type { shape: self.graph.shape(&sizes), ..self.graph.ty(tensor) };
        self.graph.declare(name, ty, role, *self.graph.facts(tensor))
    }

    fn result_buffer(&mut self, tensor: Id, number: usize) -> Id {
        let name = if number == 0 { "out".into() } else { format!("out{number}") };
        self.buffer(tensor, &name, Role::Result(number))
    }

    /// A tensor like this one, as a view of its buffer.
    fn view(&mut self, buffer: Id, like: Id) -> Id {
        let dims = self.graph.dims(like).to_vec();
        let room = self.room_for(like);
        let sizes = self.graph.list(&room);
        let whole = self.graph.make(Op::Reshape, &[buffer, sizes]);
        if room == dims {
            return whole;
        }
        let zero = self.graph.index(0);
        let spans: Vec<Id> = dims.into_iter().map(|size| self.graph.list(&[zero, size])).collect();
        let spans = self.graph.list(&spans);
        self.graph.make(Op::Shrink, &[whole, spans])
    }

    /// The buffer of a variable that statements change.
    fn variable(&mut self, variable: Id) -> Id {
        if !self.buffers.contains_key(&variable) {
            let name = self.graph.variable(variable).name.clone();
            self.graph.follow_origin(variable);
            let buffer = self.buffer(variable, &name, SCRATCH);
            let view = self.view(buffer, variable);
            self.buffers.insert(variable, buffer);
            self.seen.insert(variable, view);
        }
        self.buffers[&variable]
    }

    fn is_empty(&self, tensor: Id) -> bool {
        self.graph.dims(tensor).iter().any(|size| self.graph.int(*size) == Some(0))
    }

    fn define(&mut self, block: Block, buffer: Id, tensor: Id) {
        let graph = &mut *self.graph;
        let zero = graph.index(0);
        let one = graph.index(1);
        let dims = graph.dims(tensor).to_vec();
        let mut axes = Vec::new();
        let coordinate = |dim: Id| {
            let size = graph.bounded(dim);
            axes.extend((dim != one).then(|| graph.axis(size, 0, axes.len() + 1)));
            if dim == one { zero } else { axes[axes.len() - 1] }
        };
        let coordinates: Vec<Id> = dims.into_iter().map(coordinate).collect();
        axes.extend(axes.is_empty().then_some(zero));
        let coordinates = graph.list(&coordinates);
        let axes = graph.list(&axes);
        let always = graph.truth(true);
        let value = graph.make(Op::At, &[tensor, coordinates, always]);
        let define = graph.make(Op::Define, &[buffer, axes, value]);
        if !self.is_empty(tensor) {
            self.push(block, define);
        }
    }

    /// The buffer that holds just this tensor, if that has the type of `like` and is ours to change.
    fn whole(&self, mut tensor: Id, like: Id) -> Option<Id> {
        while self.graph.op(tensor) == Op::Reshape {
            tensor = self.graph.operands(tensor)[0];
        }
        let is_ours =
            self.graph.op(tensor) == Op::Var && matches!(self.graph.variable(tensor).role, SCRATCH | Role::Result(_));
        (is_ours && self.graph.ty(tensor) == self.graph.ty(like)).then_some(tensor)
    }

    fn hand_over(&mut self, block: Block, to: Id, from: Id) {
        if to != from && !self.is_empty(to) {
            let copy = self.graph.make(Op::HandOver, &[to, from]);
            self.push(block, copy);
        }
    }

    fn fill(&mut self, block: Block, buffer: Id, tensor: Id) {
        match self.whole(tensor, buffer) {
            Some(from) => self.hand_over(block, buffer, from),
            None => self.define(block, buffer, tensor),
        }
    }

    /// Gives each buffer its tensor, all at once.
    fn replace_all(&mut self, block: Block, pairs: &[(Id, Id)]) {
        let mut sources = Vec::new();
        for &(buffer, tensor) in pairs {
            let stays = |from: &Id| *from == buffer || pairs.iter().all(|pair| pair.0 != *from);
            sources.push(self.whole(tensor, buffer).filter(stays).unwrap_or_else(|| {
                self.graph.follow_origin(tensor);
                let spare = self.buffer(tensor, "t", SCRATCH);
                self.define(block, spare, tensor);
                spare
            }));
        }
        for (&(buffer, tensor), from) in pairs.iter().zip(sources) {
            // A buffer with room to spare has elements that nothing has written.
            if self.room_for(tensor) == self.graph.dims(tensor) {
                self.hand_over(block, buffer, from);
            } else if from != buffer {
                let part = self.view(from, tensor);
                self.define(block, buffer, part);
            }
        }
    }

    /// The op of `id`, on what stands for its operands.
    fn again(&mut self, id: Id) -> Id {
        let data: Vec<Id> = tensor_operands(self.graph, id).collect();
        let operands: Vec<Id> =
            self.graph.operands(id).iter().map(|src| if data.contains(src) { self.seen[src] } else { *src }).collect();
        self.graph.again(id, &operands).expect("a buffer has its tensor's type")
    }

    /// Takes a value that has no buffer of its own.
    pub fn pass(&mut self, id: Id) {
        let value = match self.graph.op(id) {
            _ if self.seen.contains_key(&id) => return,
            Op::Var if matches!(self.graph.variable(id).role, Role::Carried(_) | SCRATCH) => {
                self.variable(id);
                return;
            }
            Op::Carried => return,
            Op::ForLoop => return self.repeat(id),
            Op::Launched => return self.launch(id),
            Op::Outcome => self.seen[&self.graph.operands(id)[0]],
            _ => self.again(id),
        };
        self.seen.insert(id, value);
    }

    /// Takes a value that is stored, perhaps as one of the results.
    pub fn store(&mut self, id: Id, origin: Id, result: Option<usize>, is_by_parts: bool) {
        let block = self.nesting.home(id);
        let value = self.again(id);
        self.graph.follow_origin(origin);
        let buffer = match result {
            Some(number) => self.result_buffer(value, number),
            None => self.buffer(value, "t", SCRATCH),
        };
        if is_job(self.graph.op(id)) {
            self.job(block, buffer, value)
        } else if is_by_parts {
            self.each_part(block, buffer, value)
        } else {
            self.define(block, buffer, value)
        }
        let view = self.view(buffer, value);
        self.seen.insert(id, view);
    }

    /// Rules make the statements of a scatter or a sort.
    fn job(&mut self, block: Block, buffer: Id, value: Id) {
        let room = self.room_for(value);
        let mut operands = vec![buffer, self.graph.list(&room), value];
        if self.graph.op(value) == Op::SortedBy {
            let counter = || self.graph.declare("pass", DType::Index.into(), Role::Counter, Facts::between(0, 63));
            operands.push(*self.sort_counter.get_or_insert_with(counter));
        } else {
            self.fill(block, buffer, self.graph.operands(value)[0]);
        }
        if !tensor_operands(self.graph, value).any(|operand| self.is_empty(operand)) {
            let statement = self.graph.make(Op::StoredIn, &operands);
            self.push(block, statement);
        }
    }

    /// Each part's start is the counter of a loop with one iteration, so that like parts share their kernel.
    fn each_part(&mut self, block: Block, buffer: Id, whole: Id) {
        let axis = self.graph.operands(whole)[2];
        let place = self.graph.int(axis).expect("an axis is a constant") as usize;
        let room = self.room_for(whole);
        let room = self.graph.list(&room);
        let facts = Facts::between(0, MOST_ELEMENTS.into());
        let counter = *self
            .part_start
            .get_or_insert_with(|| self.graph.declare("start", DType::Index.into(), Role::Counter, facts));
        let mut start = self.graph.index(0);
        let one = self.graph.index(1);
        for part in joins::parts(self.graph, whole, |_| true) {
            if !self.is_empty(part) {
                let statement = self.graph.make(Op::StoredIn, &[buffer, room, part, axis, counter]);
                let body = self.graph.make(Op::Seq, &[statement]);
                let first = self.graph.bounded(start);
                let end = self.graph.make(Op::Add, &[first, one]);
                let once = self.graph.make(Op::Loop, &[counter, first, end, one, body]);
                self.push(block, once);
            }
            start = self.graph.size_op(Op::Add, start, self.graph.dims(part)[place]);
        }
    }

    fn repeat(&mut self, id: Id) {
        let block = self.nesting.home(id);
        let operands = self.graph.operands(id).to_vec();
        let mut nexts = Vec::new();
        for &carried in &operands[3..] {
            let [variable, first, next] = self.graph.srcs(carried);
            self.fill(block, self.buffers[&variable], self.seen[&first]);
            nexts.push((self.buffers[&variable], self.seen[&next]));
        }
        let inner = Some(self.graph.node(operands[0]).arg);
        self.replace_all(inner, &nexts);
        let body = self.graph.make(Op::Seq, &self.blocks.remove(&inner).unwrap_or_default());
        let one = self.graph.index(1);
        let [start, end] = [operands[1], operands[2]].map(|bound| self.graph.bounded(bound));
        let repeat = self.graph.make(Op::Loop, &[operands[0], start, end, one, body]);
        self.push(block, repeat);
    }

    /// The statement has a buffer for each of the kernel's arrays in order, and one for its faults.
    fn launch(&mut self, id: Id) {
        let block = self.nesting.home(id);
        let mut buffers = Vec::new();
        for (place, _) in self.graph.launch_of(id).buffers.clone() {
            let argument = self.graph.operands(id)[place];
            let (variable, tensor) = match self.graph.op(argument) {
                Op::Carried => (Some(self.graph.operands(argument)[0]), self.graph.operands(argument)[1]),
                _ => (None, argument),
            };
            buffers.push(self.array(block, variable, self.seen[&tensor]));
        }
        buffers.push(self.buffer(self.graph.launch_of(id).faults, "fault", SCRATCH));
        let launch = self.graph.with_operands(id, &buffers).expect("it takes any operands");
        self.push(block, launch);
    }

    /// A buffer in which a tensor's elements follow each other. A kernel that writes it does so to a `variable`.
    fn array(&mut self, block: Block, variable: Option<Id>, tensor: Id) -> Id {
        let dims = self.graph.dims(tensor).to_vec();
        let count = self.graph.product(&dims);
        let is_dense = self.room_for(tensor) == dims;
        let mut base = tensor;
        while self.graph.op(base) == Op::Reshape {
            base = self.graph.operands(base)[0];
        }
        match variable {
            None if self.graph.op(base) == Op::Var && !self.graph.dims(base).is_empty() => base,
            Some(variable) if is_dense => {
                self.fill(block, self.buffers[&variable], tensor);
                self.buffers[&variable]
            }
            _ => {
                let [count, dims] = [&[count][..], &dims].map(|sizes| self.graph.list(sizes));
                let flat = self.graph.make(Op::Reshape, &[tensor, count]);
                let buffer = self.buffer(flat, "t", SCRATCH);
                self.define(block, buffer, flat);
                let view = self.view(buffer, flat);
                let view = self.graph.make(Op::Reshape, &[view, dims]);
                self.seen.extend(variable.map(|variable| (variable, view)));
                buffer
            }
        }
    }

    pub fn copy_result(&mut self, id: Id, number: usize) {
        let value = self.seen[&id];
        self.graph.follow_origin(id);
        let buffer = self.result_buffer(value, number);
        match self.graph.op(id) {
            Op::Outcome => self.fill(None, buffer, value),
            _ => self.define(None, buffer, value),
        }
    }

    /// All the statements, and each overwritten parameter's buffer with the result that it is.
    pub fn finish(mut self, results: &[Id]) -> (Id, Vec<[Id; 2]>) {
        let mut lasts = Vec::new();
        let mut homes = Vec::new();
        for &(param, Overwrite { result, .. }) in self.overwrites {
            lasts.push((self.buffers[&param], self.seen[&results[result]]));
            homes.push([self.buffers[&param], self.result_buffer(results[result], result)]);
        }
        self.replace_all(None, &lasts);
        (self.graph.make(Op::Seq, &self.blocks.remove(&None).unwrap_or_default()), homes)
    }
}
