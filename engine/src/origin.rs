//! Which part of a model, or of a source text, each value comes from.
//!
//! A new node takes the graph's present origin. A front end sets that, and rebuilding or rewriting a node sets it to
//! that node's, so origins survive each pass with no help from it. Equal nodes are one, and keep the first origin.

use crate::{Error, Graph, Id, Place};
use std::path::Path;
use std::sync::Arc;

/// What errors call a text that is in no file.
pub const UNNAMED_FILE: &str = "<source>";

#[derive(Debug)]
pub struct SourceFile {
    pub name: Arc<str>,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub site: Site,
    /// The modules of a model, or the calls of functions, that it lies in: the outermost first, between slashes.
    pub layer: Arc<str>,
}

#[derive(Clone, Debug)]
pub enum Site {
    /// A node of a model.
    Node { name: String, operator: String },
    /// An operator or a call in the notation, which starts so many bytes into the file.
    Text { file: Arc<SourceFile>, line: u32, offset: u32 },
}

impl Origin {
    /// What profiles and comments call it: a node's name, or as in `mlp.uop:6`. A text that is in no file has none.
    pub fn label(&self) -> Option<String> {
        match &self.site {
            Site::Node { name, .. } => Some(name.clone()),
            Site::Text { file, .. } if *file.name == *UNNAMED_FILE => None,
            Site::Text { file, line, .. } => Some(format!("{}:{line}", Path::new(&*file.name).file_name()?.display())),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Origins {
    all: Arc<Vec<Origin>>,
    /// For each node, one more than the place of its origin in `all`, or 0. It ends at the last node that has one.
    of_nodes: Vec<u32>,
    pub present: u32,
    /// Whether a front end has set the present origin, so that the sizes that it simplifies leave that alone.
    is_fixed: bool,
    /// How many nodes there were when the last origin began.
    nodes_before_last: usize,
    /// Whether each line of text starts with its [`Mark`](crate::Mark).
    pub is_marking: bool,
}

impl Origins {
    #[inline]
    pub fn note(&mut self, new: Id) {
        if self.present != 0 {
            self.of_nodes.resize(new.index(), 0);
            self.of_nodes.push(self.present);
        }
    }

    #[inline]
    pub fn of(&self, id: Id) -> u32 {
        self.of_nodes.get(id.index()).copied().unwrap_or(0)
    }
}

#[doc(hidden)]
impl Graph {
    /// Has new nodes come from `origin`, until [`Graph::end_origin`].
    pub fn begin_origin(&mut self, origin: Origin) {
        let nodes = self.size();
        let all = Arc::make_mut(&mut self.origins.all);
        if std::mem::replace(&mut self.origins.nodes_before_last, nodes) == nodes {
            // Nothing came from the last one.
            all.pop();
        }
        all.push(origin);
        self.origins.present = all.len() as u32;
        self.origins.is_fixed = true;
    }

    pub fn end_origin(&mut self) {
        self.origins.is_fixed = false;
    }

    /// Has new nodes come from where `id` does, or from nowhere if that is [`Id::NONE`].
    #[inline]
    pub fn follow_origin(&mut self, id: Id) {
        if !self.origins.is_fixed {
            self.origins.present = self.origins.of(id);
        }
    }

    /// What `work` gives. New nodes then come from where they did before it.
    pub(crate) fn keeping_origin<T>(&mut self, work: impl FnOnce(&mut Graph) -> T) -> T {
        let present = self.origins.present;
        let value = work(self);
        self.origins.present = present;
        value
    }

    pub fn origins(&self) -> &[Origin] {
        &self.origins.all
    }

    /// The place of a node's origin in [`Graph::origins`].
    pub fn origin_number(&self, id: Id) -> Option<usize> {
        (self.origins.of(id) as usize).checked_sub(1).filter(|number| *number < self.origins.all.len())
    }

    pub fn origin(&self, id: Id) -> Option<&Origin> {
        self.origin_number(id).map(|number| &self.origins.all[number])
    }

    /// An error about the value `id`, which then says where that comes from.
    pub fn blame(&self, id: Id, error: Error) -> Error {
        match self.origin(id).map(|origin| &origin.site) {
            Some(Site::Node { name, operator }) => error.note(format_args!("in the node `{name}` ({operator})")),
            Some(Site::Text { file, line, offset }) => {
                let column = file.text[..*offset as usize].chars().rev().take_while(|c| *c != '\n').count() + 1;
                error.at(&Place { file: file.name.clone(), line: *line, column: column as u32 })
            }
            None => error,
        }
    }
}
