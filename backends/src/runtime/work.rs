//! What each kernel does in one call: its launch, its arithmetic and its memory.

use super::{Arg, Command, Commands, Rendered};
use std::sync::Arc;
use upat_engine::{Bindings, Graph, Group, Id, Op, Result};
use upat_planner::{Lowered, Repeat, Stage};

/// One run of a kernel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Launch {
    /// Its name in the source code.
    pub name: Arc<str>,
    /// What it computes, between commas: the names of a model's nodes, or lines as in `mlp.uop:6`. Empty for a program
    /// that is in no file.
    pub origin: Arc<str>,
    /// Along each axis. A CPU's tasks count as groups of one thread.
    pub groups: [usize; 3],
    /// Those of a group.
    pub threads: [usize; 3],
    /// The float operations that its formulas state, a function as one. They are not counted in a hand-written kernel.
    pub flops: f64,
    /// The size of its buffers in global memory, each counted once. Of one that a scatter changes, only the updates count.
    pub bytes: u64,
    /// Which of the program's steps it is.
    pub(crate) step: usize,
    /// The sizes of its largest formula, and those that it reduces.
    pub(crate) shape: [Vec<u64>; 2],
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

/// The work of a formula, and then that of its reduction.
fn work_of(graph: &Graph, formula: Id) -> Vec<Work> {
    let (Op::Define, &[buffer, _, value]) = (graph.op(formula), graph.operands(formula)) else { return Vec::new() };
    let (outer, reduction) = operations(graph, value);
    let sizes = graph.dims(buffer);
    let mut work = vec![(outer, sizes.to_vec())];
    if let Some([term, axes]) = reduction.map(|id| graph.srcs(id)) {
        let lengths = graph.operands(axes).iter().map(|axis| graph.operands(*axis)[0]);
        // A scan adds one term for each element.
        let lengths = lengths.filter(|length| graph.find(*length, Op::Axis).is_empty());
        let count = operations(graph, term).0 + u32::from(graph.dtype(term).is_float());
        work.push((count, sizes.iter().copied().chain(lengths).collect()));
    }
    work
}

impl Commands {
    /// Gives the work and the origin of each formula to the kernel that does it.
    pub(crate) fn share_work(&mut self, lowered: &mut Lowered) {
        // Like formulas are simplified once, so only before that has each its own origin.
        let [fused, formulas] = [Stage::Fuse, Stage::Simplify]
            .map(|stage| upat_planner::unnested(&mut lowered.graph, lowered.stages[stage as usize].1));
        let graph = &lowered.graph;
        let label = |&(formula, _): &(Id, _)| {
            let fills_buffer = matches!(graph.op(formula), Op::Define | Op::HandOver);
            graph.origin(if fills_buffer { graph.operands(formula)[0] } else { formula })?.label()
        };
        let mut last: Option<&Repeat> = None;
        for (command, step) in self.kernels.iter_mut().zip(&lowered.steps) {
            let mut labels: Vec<String> = fused[step.formulas.clone()].iter().filter_map(label).collect();
            labels.dedup();
            command.origin = labels.join(", ").into();
            // Of the kernels of a split reduction, the first does nearly all. Each variant has a first of its own.
            if last.is_none_or(|last| last.formulas != step.formulas || last.after_usual < step.after_usual) {
                command.work = formulas[step.formulas.clone()].iter().flat_map(|own| work_of(graph, own.0)).collect();
            }
            last = Some(step);
        }
    }
}

impl Command {
    /// The sizes of its largest formula, and those that it reduces.
    fn shape(&self, graph: &Graph, bindings: &Bindings) -> [Vec<u64>; 2] {
        let values = |work: &Work| work.1.iter().map(|size| bindings.value(graph, *size).unwrap_or(0)).collect();
        let all: Vec<Vec<u64>> = self.work.iter().map(values).collect();
        let points = |place: &usize| all[*place].iter().fold(1, |count: u64, size| count.saturating_mul(*size));
        let Some(largest) = (0..all.len()).rev().max_by_key(points) else { return Default::default() };
        // The work of a reduction follows that of its formula, and has its sizes first.
        let formula = all[..largest].last().filter(|sizes| all[largest].starts_with(sizes)).unwrap_or(&all[largest]);
        [formula.clone(), all[largest][formula.len()..].to_vec()]
    }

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
            step: number,
            shape: command.shape(graph, bindings),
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
