//! Evaluates `for` loops over tensors, and the launches of hand-written kernels.

use super::run_kernels;
use super::tensors::Machine;
use crate::{Id, Op, Result};

impl Machine<'_> {
    /// Leaves each carried tensor's last value in its variable.
    pub(super) fn run_loop(&mut self, id: Id) -> Result<()> {
        let graph = self.graph;
        let counter = graph.operands(id)[0];
        let carried: Vec<[Id; 3]> = graph.operands(id)[3..].iter().map(|own| graph.srcs(*own)).collect();
        for [variable, first, _] in &carried {
            self.values.insert(*variable, self.values[first].clone());
        }
        for count in self.bindings.counts(graph, id)? {
            self.bindings.set(graph, counter, count);
            self.run_block(Some(graph.node(counter).arg))?;
            let nexts = carried.iter().map(|[_, _, next]| self.repeatable(*next)).collect::<Result<Vec<_>>>()?;
            self.values.extend(carried.iter().map(|own| own[0]).zip(nexts));
        }
        Ok(())
    }

    /// Leaves each array that the kernel writes in its variable.
    pub(super) fn run_launch(&mut self, id: Id) -> Result<()> {
        let graph = self.graph;
        let launch = graph.launch_of(id);
        let mut arrays = Vec::new();
        for &(place, _) in &launch.buffers {
            let argument = graph.operands(id)[place];
            let value = if graph.op(argument) == Op::Carried { graph.operands(argument)[1] } else { argument };
            arrays.push(self.bytes(value, &self.values[&value])?);
        }
        let mut written = arrays.clone();
        written.push(vec![0; 4]);
        let inputs: Vec<&[u8]> = arrays.iter().map(Vec::as_slice).collect();
        let mut outputs: Vec<&mut [u8]> = written.iter_mut().map(Vec::as_mut_slice).collect();
        run_kernels(self.program, (graph, launch.code), &self.bindings, &inputs, &mut outputs)?;
        for (&(place, _), bytes) in launch.buffers.iter().zip(written) {
            if let (Op::Carried, &[variable, ..]) =
                (graph.op(graph.operands(id)[place]), graph.operands(graph.operands(id)[place]))
            {
                self.values.insert(variable, self.tensor(variable, bytes)?);
            }
        }
        Ok(())
    }
}
