//! A program's commands as a list to replay, with its scratch buffers planned.

use std::collections::HashMap;
use upat_engine::{Graph, Id, Op, Role, Space};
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
    pub work: Vec<super::work::Work>,
    /// The names of the model's nodes that it computes, between commas.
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

impl Commands {
    /// One for each step. Those that repeat a kernel have its body, and their own arguments in its order.
    pub fn new(graph: &mut Graph, root: Id, steps: &[Repeat]) -> Commands {
        let variables = |exec: &Id| {
            let mut found = graph.find(graph.operands(*exec)[2], Op::Var);
            found.retain(|id| !matches!(graph.variable(*id).role, Role::Local | Role::Function { .. }));
            found.sort_by_key(|id| graph.node(*id).arg);
            found
        };
        let (kernels, functions): (Vec<Id>, _) =
            graph.operands(root).iter().partition(|id| matches!(graph.op(**id), Op::Exec | Op::Launch));
        let own: Vec<Vec<Id>> = kernels.iter().map(variables).collect();
        // A library of functions has no kernel.
        let steps = if kernels.is_empty() { &[] } else { steps };
        let renamed = |step: &Repeat| own[step.of].iter().map(|id| step.renaming.apply(graph, *id)).collect();
        let variables: Vec<Vec<Id>> = steps.iter().map(renamed).collect();
        let last_use: HashMap<Id, usize> =
            variables.iter().enumerate().flat_map(|(step, ids)| ids.iter().map(move |id| (*id, step))).collect();
        let (mut commands, mut slot_of) =
            (Commands { functions, kernels: Vec::new(), slots: Vec::new() }, HashMap::new());
        for (step, (kernel, variables)) in steps.iter().map(|step| kernels[step.of]).zip(variables).enumerate() {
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
