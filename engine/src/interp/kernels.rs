//! Runs kernels one statement at a time, and reports what a device would do silently.
//!
//! The threads of a group run in step. A value holds each lane of each thread that is active, in order.

mod together;

use super::filled;
use super::watch::{Access, History, Kind, Traffic};
use crate::print::excerpt;
use crate::{Bindings, Error, Graph, Id, Op, Program, Result, Role, Space, bail, eval};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

type Lanes = SmallVec<[u64; 16]>;

/// Runs the commands that `program` has become, whose kernels are in [`order`](crate::order).
///
/// It is an error to touch memory outside a buffer, to race, to leave a result unwritten, to break a machine op's
/// precondition, or to reach a barrier with only some of a group's threads.
pub fn run_kernels(
    program: &Program,
    (graph, root): (&Graph, Id),
    bindings: &Bindings,
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
) -> Result<Traffic> {
    let (locals, buffers, functions, traffic) = Default::default();
    let mut machine = Machine {
        program,
        graph,
        bindings: bindings.clone(),
        locals,
        buffers,
        functions,
        traffic,
        grid: None,
        threads: 1,
        epochs: [0; 2],
        copies: together::Copies::default(),
    };
    let variables = graph.find(root, Op::Var);
    let is_hand_written = graph.launches.iter().any(|launch| launch.code == root);
    let is_given = |result: usize| is_hand_written || !program.writes_whole(result);
    for &id in variables.iter().filter(|id| !graph.dims(**id).is_empty()) {
        let (dtype, role) = (graph.dtype(id), graph.variable(id).role);
        let length = bindings.bytes(graph, id)? / dtype.bytes();
        let (mut elements, space) =
            (filled(length, None)?, if let Role::Scratch(space) = role { space } else { Space::Global });
        let given = match role {
            Role::Param(number) => inputs[number],
            Role::Result(number) if is_given(number) => outputs[number],
            _ => &[],
        };
        (0..given.len() / dtype.bytes()).for_each(|at| elements[at] = Some(eval::read(dtype, given, at)));
        machine.buffers.insert(id, Memory { space, length, elements, histories: Vec::new() });
    }
    machine.statement(root, &[0])?;
    for id in variables {
        let Role::Result(number) = graph.variable(id).role else { continue };
        for (at, element) in machine.buffers[&id].elements.iter().enumerate() {
            let Some(bits) = element else { bail!("no kernel writes element {at} of result {number}") };
            eval::write(graph.dtype(id), outputs[number], at, *bits);
        }
    }
    Ok(machine.traffic)
}

struct Memory {
    space: Space,
    length: usize,
    /// None for an element that has not been written. A private buffer has a run for each thread.
    elements: Vec<Option<u64>>,
    /// Empty unless the present launch writes to it.
    histories: Vec<History>,
}

#[derive(Clone, Copy)]
struct Grid {
    groups: [usize; 3],
    size: [usize; 3],
    /// The one that is running.
    group: usize,
}

fn coordinates(number: usize, [x, y, _]: [usize; 3]) -> [usize; 3] {
    [number % x, number / x % y, number / x / y]
}

struct Machine<'a> {
    program: &'a Program,
    graph: &'a Graph,
    bindings: Bindings,
    /// Each has a value for all of the group's threads.
    locals: FxHashMap<Id, Lanes>,
    buffers: FxHashMap<Id, Memory>,
    functions: FxHashMap<Id, Id>,
    traffic: Traffic,
    grid: Option<Grid>,
    threads: usize,
    /// How many barriers have ordered global and group memory.
    epochs: [u32; 2],
    copies: together::Copies,
}

impl Machine<'_> {
    fn thread_name(&self, group: usize, thread: usize) -> String {
        self.grid.map_or("a task".into(), |grid| {
            let rank = (0..3).rfind(|axis| grid.groups[*axis] * grid.size[*axis] > 1).unwrap_or(0) + 1;
            format!(
                "thread {:?} of group {:?}",
                &coordinates(thread, grid.size)[..rank],
                &coordinates(group, grid.groups)[..rank]
            )
        })
    }

    fn who(&self, thread: usize) -> String {
        self.thread_name(self.grid.map_or(0, |grid| grid.group), thread)
    }

    fn fault<T>(&self, site: u64, message: std::fmt::Arguments) -> Result<T> {
        let place = site.checked_sub(1).map_or(&self.program.place, |site| &self.program.sites[site as usize].0);
        Err(Error::new(message).at(place))
    }

    fn set(&mut self, local: Id, value: &[u64], active: &[usize]) {
        let lanes = usize::from(self.graph.lanes(local));
        let all = self.locals.entry(local).or_default();
        all.resize(self.threads * lanes, 0);
        active
            .iter()
            .zip(value.chunks(lanes))
            .for_each(|(thread, own)| all[thread * lanes..][..lanes].copy_from_slice(own));
    }

    /// The active threads for which a condition holds.
    fn those(&mut self, condition: Id, active: &[usize]) -> Result<Vec<usize>> {
        Ok(active.iter().zip(self.value(condition, active)?).filter(|pair| pair.1 != 0).map(|pair| *pair.0).collect())
    }

    /// Forgets what one task or group left in its own memory.
    fn clear(&mut self) -> Result<()> {
        self.copies = together::Copies::default();
        for memory in self.buffers.values_mut().filter(|memory| memory.space != Space::Global) {
            memory.elements =
                filled(memory.length * if memory.space == Space::Private { self.threads } else { 1 }, None)?;
            memory.histories.fill(History::default());
        }
        Ok(())
    }

    fn launch(&mut self, [groups, size, body]: [Id; 3]) -> Result<()> {
        let graph = self.graph;
        let sizes = |list: Id| -> Result<[usize; 3]> {
            let [x, y, z] = graph.srcs(list).map(|size| self.bindings.size(graph, size));
            Ok([x?, y?, z?])
        };
        let (groups, size) = (sizes(groups)?, sizes(size)?);
        let (written, count) = (graph.written(body), groups.iter().product::<usize>());
        for (id, memory) in self.buffers.iter_mut().filter(|buffer| buffer.1.space != Space::Private) {
            memory.histories = filled(if written.contains(id) { memory.length } else { 0 }, History::default())?;
        }
        self.threads = size.iter().product();
        self.traffic.threads = self.traffic.threads.max((count * self.threads) as u64);
        let all: Vec<usize> = (0..self.threads).collect();
        for group in 0..count {
            self.grid = Some(Grid { groups, size, group });
            self.clear()?;
            self.statement(body, &all)?;
        }
        Ok(())
    }

    fn statement(&mut self, id: Id, active: &[usize]) -> Result<()> {
        let (graph, site) = (self.graph, self.graph.node(id).arg);
        match (graph.op(id), graph.operands(id)) {
            _ if active.is_empty() => {}
            (Op::Seq, statements) => statements.iter().try_for_each(|statement| self.statement(*statement, active))?,
            (Op::Function | Op::External, &[name, ..]) => drop(self.functions.insert(name, id)),
            (Op::Return, &[value]) => drop(self.value(value, active).map(|value| self.locals.insert(Id::NONE, value))?),
            (Op::Launch, _) => self.launch(graph.srcs(id))?,
            (Op::Exec, &[task, tasks, body]) => {
                for number in 0..self.value(tasks, active)?[0] as i64 {
                    self.clear()?;
                    self.set(task, &[number as u64], active);
                    self.statement(body, active)?;
                }
            }
            (Op::Loop, &[counter, .., body]) if graph.is_host_loop(id) => {
                for count in self.bindings.counts(graph, id)? {
                    self.bindings.set(graph, counter, count);
                    self.statement(body, active)?;
                }
            }
            (Op::Loop, &[counter, start, end, step, body]) => {
                let (start, end, step) =
                    (self.value(start, active)?, self.value(end, active)?, self.value(step, active)?);
                for turn in 0.. {
                    let at =
                        |place: usize| (start[place] as i64).saturating_add((step[place] as i64).saturating_mul(turn));
                    let going = (0..active.len()).filter(|place| at(*place) < end[*place] as i64);
                    let (threads, counts): (SmallVec<[usize; 4]>, Lanes) =
                        going.map(|place| (active[place], at(place) as u64)).unzip();
                    if threads.is_empty() {
                        break;
                    }
                    self.set(counter, &counts, &threads);
                    self.statement(body, &threads)?;
                }
            }
            (Op::While, &[condition, body]) => {
                let mut going = self.those(condition, active)?;
                while !going.is_empty() {
                    self.statement(body, &going)?;
                    going = self.those(condition, &going)?;
                }
            }
            (Op::If, &[condition, body]) => {
                let threads = self.those(condition, active)?;
                self.statement(body, &threads)?;
            }
            (Op::Declare | Op::Assign, &[local, value]) => {
                let value = self.value(value, active)?;
                self.set(local, &value, active);
            }
            (Op::Barrier, &[is_global]) => {
                if let Some(absent) = (0..self.threads).find(|thread| active.get(*thread) != Some(thread)) {
                    let (count, absent) = (active.len(), self.who(absent));
                    return self.fault(
                        site,
                        format_args!("only {count} of {} threads reach this barrier; {absent} does not", self.threads),
                    );
                }
                self.epochs = [self.epochs[0] + u32::from(graph.is_true(is_global)), self.epochs[1] + 1];
            }
            (Op::Require, &[inside, _, site, indices, sizes]) => {
                if let Some(place) = self.value(inside, active)?.iter().position(|inside| *inside == 0) {
                    let mut list = |list: Id| -> Result<Vec<i64>> {
                        graph
                            .operands(list)
                            .iter()
                            .map(|item| Ok(self.value(*item, &[active[place]])?[0] as i64))
                            .collect()
                    };
                    let (indices, sizes, site) = (list(indices)?, list(sizes)?, graph.node(site).arg);
                    let (name, who) = (&self.program.sites[site as usize - 1].1, self.who(active[place]));
                    return self.fault(
                        site,
                        format_args!("the index {indices:?} lies outside `{name}`, which is {sizes:?}, in {who}"),
                    );
                }
            }
            (Op::Store, &[buffer, positions, values, mask]) => {
                let (positions, values, mask) =
                    (self.value(positions, active)?, self.value(values, active)?, self.value(mask, active)?);
                let places = self.access(Kind::Write, buffer, site, active, &positions, &mask)?;
                let elements = &mut self.buffers.get_mut(&buffer).expect("it was just accessed").elements;
                places.into_iter().for_each(|(lane, at)| elements[at] = Some(values[lane]));
            }
            (Op::StartCopy, _) => self.start_copy(id, active)?,
            (Op::CommitCopies, _) => self.copies.commit(),
            (Op::AwaitCopies, &[left]) => self.await_copies(graph.node(left).arg as usize)?,
            (Op::Atomic, &[old, buffer, positions, new, statements]) => {
                let (positions, all): (_, Lanes) = (self.value(positions, active)?, smallvec![1; active.len()]);
                for (place, at) in self.access(Kind::Atomic, buffer, site, active, &positions, &all)? {
                    let thread = [active[place]];
                    self.set(old, &[self.element(buffer, at, site, thread[0])?], &thread);
                    self.statement(statements, &thread)?;
                    let new = self.value(new, &thread)?[0];
                    self.buffers.get_mut(&buffer).expect("it was just accessed").elements[at] = Some(new);
                }
            }
            (op, _) => bail!("the interpreter cannot run the statement `{}`", op.name()),
        }
        Ok(())
    }

    /// Checks and counts an access. It gives each lane that is not masked, with the place of its element.
    fn access(
        &mut self,
        kind: Kind,
        buffer: Id,
        site: u64,
        active: &[usize],
        positions: &[u64],
        mask: &[u64],
    ) -> Result<SmallVec<[(usize, usize); 16]>> {
        let (lanes, bytes, name) =
            (positions.len() / active.len(), self.graph.dtype(buffer).bytes(), &self.graph.variable(buffer).name);
        let memory = self.buffers.get_mut(&buffer).expect("each buffer was allocated");
        let (space, mut places, mut addresses) = (memory.space, SmallVec::new(), Vec::new());
        for lane in (0..positions.len()).filter(|lane| mask[*lane] != 0) {
            let (thread, at) = (active[lane / lanes], positions[lane] as usize);
            if at >= memory.length {
                return self.fault(site, format_args!("position {} lies outside `{name}`", at as i64));
            }
            places.push((lane, if space == Space::Private { thread * memory.length + at } else { at }));
            let Some(Grid { group, .. }) = self.grid else { continue };
            if lanes > 1 && lane % lanes == 0 && at % lanes != 0 {
                return self.fault(site, format_args!("a vector of {lanes} starts at position {at} of `{name}`"));
            }
            addresses.push((thread, (at * bytes) as u64));
            let access = Access {
                group: group as u32,
                epoch: self.epochs[usize::from(space == Space::Group)],
                site: site as u32,
                thread: thread as u16,
                kind,
            };
            if let Some(rival) = memory.histories.get_mut(at).and_then(|history| history.note(access)) {
                let line = rival
                    .site
                    .checked_sub(1)
                    .map_or(String::new(), |site| format!(" on line {}", self.program.sites[site as usize].0.line));
                let (who, other) = (self.who(thread), self.thread_name(rival.group as usize, rival.thread.into()));
                let advice = if rival.group == access.group {
                    "with no barrier between"
                } else {
                    "and nothing orders two groups"
                };
                return self.fault(
                    site,
                    format_args!(
                        "a race: {who} {kind} position {at} of `{name}`, which {other} {}{line}, {advice}",
                        rival.kind
                    ),
                );
            }
        }
        self.traffic.count(space, lanes * bytes, &addresses);
        self.traffic.elements_loaded +=
            if (kind, space) == (Kind::Read, Space::Global) { addresses.len() as u64 } else { 0 };
        Ok(places)
    }

    fn element(&self, buffer: Id, at: usize, site: u64, thread: usize) -> Result<u64> {
        match self.buffers[&buffer].elements[at] {
            Some(bits) => Ok(bits),
            // A CPU's vectors may run on into padding, which reads as a pattern that no test expects.
            None if self.grid.is_none() => Ok(eval::read(self.graph.dtype(buffer), &[0x7f; 8], 0)),
            None => {
                let (who, name, at) =
                    (self.who(thread), &self.graph.variable(buffer).name, at % self.buffers[&buffer].length);
                self.fault(site, format_args!("{who} reads position {at} of `{name}`, which nothing has written"))
            }
        }
    }

    fn variable(&self, id: Id, active: &[usize]) -> Result<Lanes> {
        let (graph, lanes) = (self.graph, usize::from(self.graph.lanes(id)));
        if let Some(all) = self.locals.get(&id) {
            return Ok(active.iter().flat_map(|thread| &all[thread * lanes..][..lanes]).copied().collect());
        }
        match self.bindings.value(graph, id) {
            Some(value) => Ok(smallvec![value; active.len()]),
            None if graph.variable(id).role == Role::Local => {
                bail!("`{}` is read before it is set", excerpt(graph, id))
            }
            None => bail!("the buffer `{}` is read as a value", excerpt(graph, id)),
        }
    }

    fn value(&mut self, id: Id, active: &[usize]) -> Result<Lanes> {
        let (graph, node) = (self.graph, self.graph.node(id));
        let (lanes, skipped) =
            (usize::from(node.ty.lanes), usize::from(matches!(node.op, Op::Load | Op::LoadMatrices | Op::Call)));
        let operands = node.srcs[skipped..]
            .iter()
            .map(|src| self.value(*src, active))
            .collect::<Result<SmallVec<[Lanes; 3]>>>()?;
        let all = 0..active.len() * lanes;
        // One thread's lanes of an operand.
        let own = |operand: usize, at: usize| {
            let width = operands[operand].len() / active.len();
            &operands[operand][at / lanes * width..][..width]
        };
        Ok(match node.op {
            Op::Const => smallvec![node.arg; all.len()],
            Op::Var => self.variable(id, active)?,
            Op::Splat => all.map(|at| own(0, at)[0]).collect(),
            Op::Ramp => all
                .map(|at| {
                    node.ty.dtype.wrap(i128::from(own(0, at)[0]) + i128::from(own(1, at)[0]) * (at % lanes) as i128)
                        as u64
                })
                .collect(),
            Op::Vector => all.map(|at| own(at % lanes, at)[0]).collect(),
            Op::Lane => all.map(|at| own(0, at)[own(1, at)[0] as usize]).collect(),
            Op::Shuffle => all
                .map(|at| {
                    own(0, at).iter().chain(own(1, at)).nth(own(2 + at % lanes, at)[0] as usize).copied().unwrap_or(0)
                })
                .collect(),
            op @ (Op::GroupId | Op::LocalId) => {
                let Some(grid) = self.grid else { bail!("`{}` stands outside a launch", op.name()) };
                let ids = |thread: usize| {
                    if op == Op::GroupId {
                        coordinates(grid.group, grid.groups)
                    } else {
                        coordinates(thread, grid.size)
                    }
                };
                active.iter().map(|thread| ids(*thread)[operands[0][0] as usize] as u64).collect()
            }
            Op::Exchange | Op::MatrixProduct | Op::LoadMatrices if active.len() < self.threads => {
                bail!("only some threads reach `{}`", excerpt(graph, id))
            }
            Op::Exchange => all.map(|at| operands[0][at ^ operands[1][at] as usize]).collect(),
            Op::MatrixProduct => self.matrix_product(id, &operands)?,
            Op::LoadMatrices => self.load_matrices(id, &operands[0])?,
            Op::Call => {
                let function = self.functions[&node.srcs[0]];
                if graph.op(function) == Op::External {
                    bail!(
                        "`{}` is external, so only a device that links it can run this",
                        graph.variable(node.srcs[0]).name
                    );
                }
                graph.operands(function)[2..]
                    .iter()
                    .zip(&operands)
                    .for_each(|(param, value)| self.set(graph.operands(*param)[0], value, active));
                self.statement(graph.operands(function)[1], active)?;
                self.locals.remove(&Id::NONE).expect("a function ends with its result")
            }
            Op::Load => {
                let mut values = operands[2].clone();
                for (lane, at) in self.access(Kind::Read, node.srcs[0], node.arg, active, &operands[0], &operands[1])? {
                    values[lane] = self.element(node.srcs[0], at, node.arg, active[lane / lanes])?;
                }
                values
            }
            op if op.is_elementwise() => {
                self.traffic.multiply_adds += if op == Op::Fma { all.len() as u64 } else { 0 };
                let each = |at: usize| {
                    graph.evaluate(node, &operands.iter().map(|operand| operand[at]).collect::<SmallVec<[u64; 4]>>())
                };
                let Some(value) = all.map(each).collect() else {
                    bail!("`{}` breaks a precondition", excerpt(graph, id))
                };
                value
            }
            op => bail!("the interpreter cannot run `{}` in a kernel", op.name()),
        })
    }
}
