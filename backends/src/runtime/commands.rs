//! A program's commands as a list to replay, with its scratch buffers planned.

use std::collections::HashMap;
use upat_engine::{Bindings, Graph, Id, Op, Result, Role, Space};
use upat_planner::Repeat;

/// Where a kernel's argument comes from.
#[derive(Clone, Copy, Debug)]
pub enum Arg {
    Input(usize),
    Output(usize),
    /// A dimension or a scalar parameter.
    Scalar,
    /// The first group of a dispatch along this axis.
    FirstGroup(usize),
    /// A slot of scratch memory that all tasks share.
    Shared(usize),
    /// Scratch memory that a task, a group or a thread has to itself.
    Own(Space),
}

#[derive(Clone)]
pub struct Command {
    /// An `exec` or a `launch`.
    pub id: Id,
    pub body: Id,
    /// The variables that the body reads or writes: the program's first, in their order.
    pub args: Vec<(Id, Arg)>,
    /// The `repeat`s that the host runs around it, the outermost first.
    pub loops: Vec<Id>,
    /// If it changes a part of a buffer: that buffer's place among its arguments, and the most elements that it touches.
    pub amends: Option<(usize, Id)>,
    pub work: Vec<super::work::Work>,
    /// The labels of what it computes, between commas.
    pub origin: std::sync::Arc<str>,
}

#[derive(Clone)]
pub struct Commands {
    /// The functions that kernels call.
    pub functions: Vec<Id>,
    pub kernels: Vec<Command>,
    /// The buffers that take turns in each slot.
    pub slots: Vec<Vec<Id>>,
}

impl Arg {
    pub fn of(graph: &Graph, variable: Id, slot: impl FnOnce() -> usize) -> Arg {
        match graph.variable(variable).role {
            Role::Param(number) if !graph.dims(variable).is_empty() => Arg::Input(number),
            Role::Result(number) => Arg::Output(number),
            Role::Scratch(Space::Global) => Arg::Shared(slot()),
            Role::Scratch(space) => Arg::Own(space),
            Role::FirstGroup(axis) => Arg::FirstGroup(axis),
            _ => Arg::Scalar,
        }
    }
}

/// Where a call has each of a program's buffers, in a backend's own terms.
pub struct Homes<Buffer> {
    pub inputs: Vec<Buffer>,
    pub outputs: Vec<Buffer>,
    pub slots: Vec<Buffer>,
}

/// What a kernel is given for a variable.
pub enum Given<Buffer> {
    Buffer(Buffer),
    /// The variable's value.
    Scalar,
    FirstGroup(usize),
    /// Memory of the variable's size, for each task.
    Room,
}

impl Command {
    /// Its arguments in order, each with its variable. A launch declares its own memory, and so is given none.
    pub fn bind<'h, Buffer>(
        &self,
        graph: &Graph,
        homes: &'h Homes<Buffer>,
    ) -> impl Iterator<Item = (Id, Given<&'h Buffer>)> {
        let is_launch = graph.op(self.id) == Op::Launch;
        self.args.iter().filter_map(move |&(variable, arg)| {
            let given = match arg {
                Arg::Input(number) => Given::Buffer(&homes.inputs[number]),
                Arg::Output(number) => Given::Buffer(&homes.outputs[number]),
                Arg::Shared(slot) => Given::Buffer(&homes.slots[slot]),
                Arg::Scalar => Given::Scalar,
                Arg::FirstGroup(axis) => Given::FirstGroup(axis),
                Arg::Own(_) if is_launch => return None,
                Arg::Own(_) => Given::Room,
            };
            Some((variable, given))
        })
    }
}

/// The variables of an `exec` or a `launch`, as its body names them. A command's arguments take their places.
pub fn variables_of(graph: &Graph, kernel: Id) -> Vec<Id> {
    let mut found = graph.find(graph.operands(kernel)[2], Op::Var);
    found.retain(|id| !matches!(graph.variable(*id).role, Role::Local | Role::Function { .. }));
    found.sort_by_key(|id| graph.node(*id).arg);
    found
}

/// For each variable, the last step that needs it. One that a loop takes from outside is needed until that loop ends.
fn last_uses(steps: &[Repeat], variables: &[Vec<Id>]) -> HashMap<Id, usize> {
    let mut firsts = HashMap::new();
    let mut lasts = HashMap::new();
    for (step, id) in variables.iter().enumerate().flat_map(|(step, ids)| ids.iter().map(move |id| (step, *id))) {
        let first = *firsts.entry(id).or_insert(step);
        let inside = |own: &Repeat, depth: usize| own.loops.get(..=depth) == steps[step].loops.get(..=depth);
        let entered =
            (0..steps[step].loops.len()).find(|depth| !steps[first..step].iter().all(|own| inside(own, *depth)));
        let more = entered.map_or(0, |depth| steps[step + 1..].iter().take_while(|own| inside(own, depth)).count());
        lasts.entry(id).and_modify(|last: &mut usize| *last = (*last).max(step + more)).or_insert(step + more);
    }
    lasts
}

impl Commands {
    /// Calls `run` with the number of each command that one call runs, in order. Its bindings have the loops' counters.
    pub fn replay(
        &self,
        graph: &Graph,
        bindings: &Bindings,
        mut run: impl FnMut(usize, &Bindings) -> Result<()>,
    ) -> Result<()> {
        self.replay_within(graph, 0..self.kernels.len(), 0, &mut bindings.clone(), &mut run)
    }

    fn replay_within(
        &self,
        graph: &Graph,
        mut numbers: std::ops::Range<usize>,
        depth: usize,
        bindings: &mut Bindings,
        run: &mut dyn FnMut(usize, &Bindings) -> Result<()>,
    ) -> Result<()> {
        while let Some(first) = numbers.next() {
            let Some(around) = self.kernels[first].loops.get(depth) else {
                run(first, bindings)?;
                continue;
            };
            let is_inside = |number: &usize| self.kernels[*number].loops.get(depth) == Some(around);
            numbers.start += numbers.clone().take_while(is_inside).count();
            let body = first..numbers.start;
            bindings.each_iteration(graph, &[*around], &mut |own| {
                self.replay_within(graph, body.clone(), depth + 1, own, run)
            })?;
        }
        Ok(())
    }

    /// One for each step. Those that repeat a kernel have its body, and their own arguments in its order.
    pub fn new(graph: &mut Graph, root: Id, steps: &[Repeat]) -> Commands {
        let (kernels, functions): (Vec<Id>, _) =
            graph.operands(root).iter().partition(|id| matches!(graph.op(**id), Op::Exec | Op::Launch));
        let own: Vec<Vec<Id>> = kernels.iter().map(|kernel| variables_of(graph, *kernel)).collect();
        // A library of functions has no kernel.
        let steps = if kernels.is_empty() { &[] } else { steps };
        let renamed = |step: &Repeat| own[step.of].iter().map(|id| step.renaming.apply(graph, *id)).collect();
        let variables: Vec<Vec<Id>> = steps.iter().map(renamed).collect();
        let last_use = last_uses(steps, &variables);
        let (mut commands, mut slot_of) =
            (Commands { functions, kernels: Vec::new(), slots: Vec::new() }, HashMap::new());
        for (step, (repeat, variables)) in steps.iter().zip(variables).enumerate() {
            let kernel = kernels[repeat.of];
            let place = |buffer: Id| own[repeat.of].iter().position(|id| graph.node(*id).arg == graph.node(buffer).arg);
            let mut arg = |id: Id| {
                Arg::of(graph, id, || {
                    *slot_of.entry(id).or_insert_with(|| commands.take_slot(graph, id, |held| last_use[&held] < step))
                })
            };
            let args = variables.into_iter().map(|id| (id, arg(id))).collect();
            commands.kernels.push(Command {
                id: kernel,
                body: graph.operands(kernel)[2],
                args,
                loops: repeat.loops.clone(),
                amends: repeat.amends.and_then(|[buffer, count]| Some((place(buffer)?, count))),
                work: Vec::new(),
                origin: Default::default(),
            });
        }
        commands
    }

    /// More than the number of any input or output that a kernel has.
    pub fn buffer_count(&self) -> usize {
        let count = |arg: &(Id, Arg)| if let Arg::Input(number) | Arg::Output(number) = arg.1 { number + 1 } else { 0 };
        self.kernels.iter().flat_map(|kernel| &kernel.args).map(count).max().unwrap_or(0)
    }

    /// A free slot for `buffer`, if possible one that held a buffer of its shape.
    fn take_slot(&mut self, graph: &Graph, buffer: Id, is_dead: impl Fn(Id) -> bool) -> usize {
        let held = |slot: &usize| self.slots[*slot][self.slots[*slot].len() - 1];
        let free = (0..self.slots.len()).filter(|slot| is_dead(held(slot)));
        let slot = free.min_by_key(|slot| graph.ty(held(slot)) != graph.ty(buffer)).unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), Vec::new());
        self.slots[slot].push(buffer);
        slot
    }
}
