//! A program's text together with the names that it gives to values, so that a trace can use them in each view.

use super::statements::Writer;
use super::{ATOM, Printer, Text};
use crate::{Graph, Id, Op};

pub type Names = Vec<(Id, String)>;

/// It has names only if its graph is marking.
#[derive(Default)]
pub struct Listing {
    pub text: String,
    /// Those that hold at its end.
    pub names: Names,
    /// For each formula or kernel, the names that hold only there.
    pub sections: Vec<Names>,
}

impl Printer<'_> {
    fn is_named(&self, id: Id) -> bool {
        // A padded buffer only prints as its buffer does.
        self.graph.op(id) != Op::Padded && self.texts.get(&id).is_some_and(|own| self.taken.contains(&own.text))
    }

    /// The names so far of the values that `wanted` takes.
    pub(super) fn names(&self, wanted: impl Fn(Op) -> bool) -> Names {
        if !self.graph.is_marking() {
            return Vec::new();
        }
        let named = self.texts.iter().filter(|(id, _)| wanted(self.graph.op(**id)) && self.is_named(**id));
        named.map(|(id, own)| (*id, own.text.clone())).collect()
    }

    /// The mark of a line that has these values. A part with a name has a line of its own.
    pub(super) fn mark(&self, roots: &[Id]) -> String {
        self.graph.mark(roots, |id| !self.is_named(id))
    }
}

/// The text of a nest in the form of loops, where `name` says what each variable and axis is called.
pub fn nest(graph: &Graph, root: Id, mut name: impl FnMut(Id) -> String) -> String {
    let mut writer = Writer::new(graph);
    for id in graph.postorder(&[root]).into_iter().filter(|id| matches!(graph.op(*id), Op::Var | Op::Axis)) {
        let text = name(id);
        writer.printer.taken.insert(text.clone());
        writer.printer.texts.insert(id, Text { text, level: ATOM, is_untyped: false });
    }
    writer.loops(root);
    writer.listing.text
}
