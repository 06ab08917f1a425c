//! Which part of a model each value comes from.
//!
//! A new node takes the graph's present origin. A front end sets that, and rebuilding or rewriting a node sets it to
//! that node's, so origins survive each pass with no help from it.

use crate::{Graph, Id};
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub(crate) struct Origins {
    names: Vec<Arc<str>>,
    /// For each node, one more than the place of its origin in `names`, or 0. It ends at the last node that has one.
    of_nodes: Vec<u32>,
    present: u32,
    /// Whether a front end has set the present origin, so that the sizes that it simplifies leave that alone.
    is_fixed: bool,
}

impl Origins {
    #[inline]
    pub fn note(&mut self, new: Id) {
        if self.present != 0 {
            self.of_nodes.resize(new.index(), 0);
            self.of_nodes.push(self.present);
        }
    }
}

#[doc(hidden)]
impl Graph {
    /// Has new nodes come from the part of a model with this name, until [`Graph::end_origin`].
    pub fn begin_origin(&mut self, name: &str) {
        self.origins.names.push(name.into());
        self.origins.present = self.origins.names.len() as u32;
        self.origins.is_fixed = true;
    }

    pub fn end_origin(&mut self) {
        self.origins.is_fixed = false;
    }

    /// Has new nodes come from where `id` does.
    #[inline]
    pub fn follow_origin(&mut self, id: Id) {
        if !self.origins.is_fixed {
            self.origins.present = self.origins.of_nodes.get(id.index()).copied().unwrap_or(0);
        }
    }

    /// What `work` gives. New nodes then come from where they did before it.
    pub(crate) fn keeping_origin<T>(&mut self, work: impl FnOnce(&mut Graph) -> T) -> T {
        let present = self.origins.present;
        let value = work(self);
        self.origins.present = present;
        value
    }

    pub fn origin(&self, id: Id) -> Option<&Arc<str>> {
        let number = *self.origins.of_nodes.get(id.index())? as usize;
        self.origins.names.get(number.checked_sub(1)?)
    }
}
