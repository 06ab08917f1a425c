//! Says of each printed line what it computes and which buffers it touches, so that a trace can link the stages.
//!
//! While a graph is marking, the printers and the renderers put a mark in front of each simple statement. It travels
//! with the text through whatever indents or joins that, and [`Mark::take`] then removes it. Compiling never marks.

use crate::{DType, Graph, Group, Id, Op};

const OPEN: char = '\u{3}';
const CLOSE: char = '\u{4}';
/// In a copy of a kernel, a buffer has this bit and its number in the whole program in place of an origin.
const BUFFER: u32 = 1 << 31;

/// What a line of text does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mark {
    /// Those of its arithmetic, as places in [`Graph::origins`].
    pub origins: Vec<u32>,
    /// The numbers of the variables that it loads from or stores to.
    pub buffers: Vec<u32>,
}

impl Mark {
    /// Stands on the first line of each formula and of each kernel.
    pub const SECTION: char = '\u{5}';

    /// A line without its marks, and all that those say.
    pub fn take(line: &str) -> (String, Mark) {
        let mut mark = Mark::default();
        let mut parts = line.split(OPEN);
        let mut text = parts.next().unwrap_or("").to_string();
        for part in parts {
            let (numbers, rest) = part.split_once(CLOSE).unwrap_or(("", part));
            for number in numbers.split('_').filter_map(|number| number.parse::<u32>().ok()) {
                match number & BUFFER {
                    0 => mark.origins.push(number.saturating_sub(1)),
                    _ => mark.buffers.push(number & !BUFFER),
                }
            }
            text += rest;
        }
        text.retain(|c| c != Mark::SECTION);
        (text, mark)
    }
}

#[doc(hidden)]
impl Graph {
    pub fn start_marking(&mut self) {
        self.origins.is_marking = true;
    }

    #[inline]
    pub fn is_marking(&self) -> bool {
        self.origins.is_marking
    }

    /// Whether a node is a part of what a program computes. Loads, indices and masks are not: many ops share them, so
    /// their origins say little.
    pub fn is_arithmetic(&self, id: Id) -> bool {
        let node = self.node(id);
        // Machine code computes its addresses as scalars of `i64`.
        let may_be_address = node.ty.dtype == DType::I64 && node.ty.lanes == 1;
        let is_data = !matches!(node.ty.dtype, DType::Index | DType::Bool | DType::Void) && !may_be_address;
        match node.op.group() {
            Group::Leaf | Group::Statement | Group::Loops => false,
            Group::Value => node.op == Op::MatrixProduct,
            Group::Elementwise => is_data || node.ty.shape != Id::NONE,
            Group::Movement | Group::Reduction | Group::Ordered | Group::Composite | Group::Control => true,
        }
    }

    fn buffer_number(&self, id: Id) -> Option<u32> {
        let node = self.node(id);
        let is_buffer = node.op == Op::Var && node.ty.shape != Id::NONE;
        let copied = Some(self.origins.of(id)).filter(|number| number & BUFFER != 0);
        is_buffer.then(|| copied.unwrap_or(node.arg as u32 | BUFFER))
    }

    /// The mark of a line that spells `roots` as far as `is_spelled` says. It is empty unless the graph is marking.
    pub fn mark(&self, roots: &[Id], is_spelled: impl Fn(Id) -> bool) -> String {
        if !self.is_marking() {
            return String::new();
        }
        let origin = |id: Id| Some(self.origins.of(id)).filter(|number| (1..BUFFER).contains(number));
        let number =
            |id: Id| self.buffer_number(id).or(origin(id).filter(|_| self.is_arithmetic(id) && is_spelled(id)));
        let mut numbers: Vec<u32> = self.postorder_within(roots, &is_spelled).into_iter().filter_map(number).collect();
        numbers.sort();
        numbers.dedup();
        let numbers: Vec<String> = numbers.iter().map(u32::to_string).collect();
        format!("{OPEN}{}{CLOSE}", numbers.join("_"))
    }

    /// Has the next node, a copy of one in `source`, be marked as that is.
    #[inline]
    pub(crate) fn mark_like(&mut self, source: &Graph, id: Id) {
        if source.is_marking() {
            self.origins.is_marking = true;
            self.origins.present = source.buffer_number(id).unwrap_or(source.origins.of(id));
        }
    }
}
