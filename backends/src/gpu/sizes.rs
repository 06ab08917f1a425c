//! The sizes of one call's launches and scratch buffers. A call with the dimensions of the one before reuses them.

use crate::runtime::{Rendered, lock};
use std::sync::{Arc, Mutex};
use upat_engine::{Bindings, Graph, Id, Op, Result};

pub struct Sizes {
    /// The values of the variables that they follow from.
    key: Vec<Option<u64>>,
    pub slot_bytes: Vec<usize>,
    /// The groups and the threads of each launch, in the order in which they run.
    pub launches: Vec<[[usize; 3]; 2]>,
}

pub struct LastSizes {
    variables: Vec<Id>,
    last: Mutex<Option<Arc<Sizes>>>,
}

impl LastSizes {
    pub fn new(graph: &Graph, rendered: &Rendered) -> LastSizes {
        let mut terms = Vec::new();
        for command in &rendered.commands.kernels {
            // All but its body.
            terms.extend(&graph.operands(command.id)[..2]);
            terms.extend(&command.loops);
        }
        terms.extend(rendered.commands.slots.iter().flatten().flat_map(|buffer| graph.dims(*buffer)));
        let mut variables = graph.postorder(&terms);
        variables.retain(|id| graph.operands(*id).is_empty() && graph.op(*id) != Op::Const);
        LastSizes { variables, last: Mutex::default() }
    }

    pub fn of_call(&self, graph: &Graph, rendered: &Rendered, bindings: &Bindings) -> Result<Arc<Sizes>> {
        let key: Vec<Option<u64>> = self.variables.iter().map(|variable| bindings.value(graph, *variable)).collect();
        if let Some(last) = lock(&self.last).as_ref().filter(|last| last.key == key) {
            return Ok(last.clone());
        }
        let slot_bytes = rendered.slot_bytes(graph, bindings).collect::<Result<_>>()?;
        let mut launches = Vec::new();
        rendered.commands.replay(graph, bindings, |number, bindings| {
            launches.push(rendered.commands.kernels[number].sizes(graph, bindings)?);
            Ok(())
        })?;
        let sizes = Arc::new(Sizes { key, slot_bytes, launches });
        *lock(&self.last) = Some(sizes.clone());
        Ok(sizes)
    }
}
