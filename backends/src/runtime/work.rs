//! What each kernel does in one call: its launch, its arithmetic and its memory.

use super::{Arg, Command, Commands, Rendered};
use std::collections::HashMap;
use std::sync::Arc;
use upat_engine::{Bindings, Graph, Group, Id, Op, Result};
use upat_planner::{Lowered, Stage};

/// One run of a kernel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Launch {
    /// Its name in the source code.
    pub name: Arc<str>,
    /// The names of the model's nodes that it computes, between commas. Empty unless the program is a model's.
    pub origin: Arc<str>,
    /// Along each axis. A CPU's tasks count as groups of one thread.
    pub groups: [usize; 3],
    /// Those of a group.
    pub threads: [usize; 3],
    /// The float operations that its formulas state, a function as one. They are not counted in a hand-written kernel.
    pub flops: f64,
    /// The size of its buffers in global memory, each counted once. Of one that a scatter changes, only the updates count.
    pub bytes: u64,
}

/// So many operations at each point of these sizes.
pub type Work = (u32, Vec<Id>);

/// The float operations in a value, and its reduction.
fn operations(graph: &Graph, value: Id) -> (u32, Option<Id>) {
    let parts = graph.postorder_within(&[value], |id| graph.op(id).is_elementwise());
    let count = |id: &Id| match graph.op(*id) {
        Op::Cast | Op::Bitcast | Op::Select | Op::Rounded => 0,
        op => u32::from(op.is_elementwise() && graph.dtype(*id).is_float()) * (1 + u32::from(op == Op::Fma)),
    };
    (parts.iter().map(count).sum(), parts.into_iter().find(|id| graph.op(*id).group() == Group::Reduction))
}

impl Commands {
    /// Gives the work and the origin of each formula to the kernel that does it.
    pub(super) fn share_work(&mut self, lowered: &mut Lowered) {
        let formulas = upat_planner::unnested(&mut lowered.graph, lowered.stages[Stage::Simplify as usize].1);
        let graph = &lowered.graph;
        // The first kernel that has a buffer writes it. Where buffers are shared, steps know them by other names.
        let mut writers = HashMap::new();
        for (number, step) in lowered.steps.iter().enumerate().take(self.kernels.len()).rev() {
            writers.extend(step.buffers.iter().map(|buffer| (*buffer, number)));
        }
        let mut waiting = Vec::new();
        let mut origins = Vec::<&str>::new();
        let mut next = 0;
        for (formula, _) in formulas.into_iter().filter(|own| graph.op(own.0) == Op::Define) {
            let [buffer, _, value] = graph.srcs(formula);
            let ((outer, reduction), sizes) = (operations(graph, value), graph.dims(buffer));
            waiting.push((outer, sizes.to_vec()));
            origins.extend(graph.origin(buffer).map(|name| &**name));
            if let Some([term, axes]) = reduction.map(|id| graph.srcs(id)) {
                let lengths = graph.operands(axes).iter().map(|axis| graph.operands(*axis)[0]);
                // A scan adds one term for each element.
                let lengths = lengths.filter(|length| graph.find(*length, Op::Axis).is_empty());
                let count = operations(graph, term).0 + u32::from(graph.dtype(term).is_float());
                waiting.push((count, sizes.iter().copied().chain(lengths).collect()));
            }
            // A formula that no kernel stores is part of the next that does. Of the kernels of a split reduction, the
            // first does nearly all.
            if let Some(&writer) = writers.get(&graph.node(buffer).arg) {
                self.kernels[writer.min(next)].work.append(&mut waiting);
                for command in &mut self.kernels[writer.min(next)..=writer] {
                    let mut names: Vec<&str> =
                        command.origin.split_terminator(", ").chain(origins.iter().copied()).collect();
                    names.dedup();
                    command.origin = names.join(", ").into();
                }
                origins.clear();
                next = next.max(writer + 1);
                next += lowered.steps[next..].iter().take_while(|step| step.after_usual > 0).count();
            }
        }
        for (number, pair) in (1..self.kernels.len()).zip(lowered.steps.windows(2)) {
            if pair[1].after_usual > pair[0].after_usual {
                let Command { work, origin, .. } = self.kernels[number - pair[1].after_usual].clone();
                self.kernels[number].work = work;
                self.kernels[number].origin = origin;
            }
        }
    }
}

impl Command {
    /// Its groups, and the threads of each.
    pub fn sizes(&self, graph: &Graph, bindings: &Bindings) -> Result<[[usize; 3]; 2]> {
        if graph.op(self.id) == Op::Exec {
            return Ok([[bindings.size(graph, graph.operands(self.id)[1])?, 1, 1], [1; 3]]);
        }
        let [groups, threads] = [0, 1].map(|place| -> Result<[usize; 3]> {
            let [x, y, z] = graph.srcs(graph.operands(self.id)[place]).map(|size| bindings.size(graph, size));
            Ok([x?, y?, z?])
        });
        Ok([groups?, threads?])
    }
}

impl Rendered {
    /// What the command with this number does.
    pub fn launch(&self, graph: &Graph, number: usize, bindings: &Bindings) -> Result<Launch> {
        let (command, mut bytes) = (&self.commands.kernels[number], 0u64);
        let [groups, threads] = command.sizes(graph, bindings)?;
        for (place, &(buffer, arg)) in command.args.iter().enumerate() {
            let mut own = match arg {
                Arg::Input(_) | Arg::Output(_) | Arg::Shared(_) => bindings.bytes(graph, buffer)?,
                _ => 0,
            };
            if let Some((_, count)) = command.amends.filter(|amended| amended.0 == place) {
                own = own.min(bindings.size(graph, count)?.saturating_mul(graph.dtype(buffer).bytes()));
            }
            bytes = bytes.saturating_add(own as u64);
        }
        let points =
            |sizes: &[Id]| sizes.iter().map(|size| bindings.value(graph, *size).unwrap_or(0) as f64).product::<f64>();
        let flops = command.work.iter().fold(0.0, |all, (count, sizes)| all + f64::from(*count) * points(sizes));
        Ok(Launch {
            name: self.source.kernels[self.kernels[number]].name.as_str().into(),
            origin: command.origin.clone(),
            groups,
            threads,
            flops,
            bytes,
        })
    }

    /// The bytes of each slot of scratch memory.
    pub fn slot_bytes(&self, graph: &Graph, bindings: &Bindings) -> impl Iterator<Item = Result<usize>> {
        let most = |slot: &Vec<Id>| {
            slot.iter().try_fold(0, |most, buffer| bindings.bytes(graph, *buffer).map(|bytes| bytes.max(most)))
        };
        self.commands.slots.iter().map(most)
    }

    /// Where each slot starts if they lie in one block of memory, and where that ends.
    pub fn slot_starts(&self, graph: &Graph, bindings: &Bindings, alignment: usize) -> Result<(Vec<usize>, usize)> {
        let mut starts = Vec::new();
        let mut end = 0usize;
        for bytes in self.slot_bytes(graph, bindings) {
            starts.push(end);
            end = end.saturating_add(bytes?.next_multiple_of(alignment));
        }
        Ok((starts, end))
    }
}

/// A kernel's argument.
#[derive(Clone, Copy)]
pub enum Operand {
    Input(usize),
    Output(usize),
    /// This far into the call's scratch memory.
    Scratch(u64),
    Bits(u64),
}

/// The kernels of one call.
pub struct Listing {
    pub kernels: Vec<(Launch, Vec<Operand>)>,
    pub scratch_bytes: usize,
}
