//! The table of all terms that the page can show.

use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use upat_engine::print::{label, name_text, type_text};
use upat_engine::rewrite::search::Term;
use upat_engine::{Graph, Id, Op, Role};

/// What a stage's result calls some nodes of the table.
pub type NodeNames = BTreeMap<usize, String>;

/// A variable stays the same one when its type is narrowed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Leaf {
    Variable(u64),
    Axis(Id),
}

pub struct Terms<'a> {
    pub graph: &'a Graph,
    pub strings: Vec<String>,
    /// For each node in turn: its label and its type as places in `strings`, the number of its operands, and how many
    /// nodes back each of those lies.
    pub nodes: Vec<usize>,
    string_places: FxHashMap<String, usize>,
    /// The number of the node with this label, type and operands.
    numbers: FxHashMap<Vec<usize>, usize>,
    of_values: FxHashMap<Id, usize>,
    /// The label of each variable and axis, and the nodes that it is.
    leaves: FxHashMap<Leaf, (String, Vec<usize>)>,
    /// How many labels have each stem.
    stems: FxHashMap<String, usize>,
}

impl<'a> Terms<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Terms {
            graph,
            strings: Vec::new(),
            nodes: Vec::new(),
            string_places: FxHashMap::default(),
            numbers: FxHashMap::default(),
            of_values: FxHashMap::default(),
            leaves: FxHashMap::default(),
            stems: FxHashMap::default(),
        }
    }

    fn string(&mut self, text: String) -> usize {
        *self.string_places.entry(text).or_insert_with_key(|text| {
            self.strings.push(text.clone());
            self.strings.len() - 1
        })
    }

    fn node(&mut self, label: String, ty: String, operands: Vec<usize>) -> usize {
        let head = [self.string(label), self.string(ty), operands.len()];
        let next = self.numbers.len();
        *self.numbers.entry([&head[..], &operands].concat()).or_insert_with(|| {
            self.nodes.extend(head);
            self.nodes.extend(operands.iter().map(|operand| next - operand));
            next
        })
    }

    fn leaf(&self, id: Id) -> Option<Leaf> {
        match self.graph.op(id) {
            Op::Var => Some(Leaf::Variable(self.graph.node(id).arg)),
            Op::Axis => Some(Leaf::Axis(id)),
            _ => None,
        }
    }

    /// What a variable or an axis is called where a stage's result has no name for it. A prime, as in `i′3`, keeps it
    /// apart from all that have one.
    pub fn spare_name(&mut self, id: Id) -> String {
        let leaf = self.leaf(id).expect("only variables and axes have names");
        let variable = (self.graph.op(id) == Op::Var).then(|| self.graph.variable(id));
        let named = self.leaves.entry(leaf).or_insert_with(|| {
            let stem = variable.map_or("i".into(), |variable| name_text(&variable.name));
            let is_numbered = variable.is_none_or(|variable| matches!(variable.role, Role::Local | Role::Scratch(_)));
            let count = self.stems.entry(stem.clone()).or_default();
            *count += 1;
            (if is_numbered || *count > 1 { format!("{stem}′{count}") } else { stem }, Vec::new())
        });
        named.0.clone()
    }

    /// The number of a value of the program's graph.
    pub fn of_value(&mut self, root: Id) -> usize {
        let graph = self.graph;
        for id in graph.postorder_within(&[root], |id| !self.of_values.contains_key(&id) && graph.op(id) != Op::Axis) {
            if self.of_values.contains_key(&id) {
                continue;
            }
            let ty = type_text(graph, id);
            let number = if let Some(leaf) = self.leaf(id) {
                let name = self.spare_name(id);
                let number = self.node(name, ty, Vec::new());
                self.leaves.entry(leaf).and_modify(|named| named.1.push(number));
                number
            } else {
                let operands = graph.operands(id).iter().map(|operand| self.of_values[operand]).collect();
                self.node(label(graph, id), ty, operands)
            };
            self.of_values.insert(id, number);
        }
        self.of_values[&root]
    }

    /// The number of each of a saturation's terms.
    pub fn of_terms(&mut self, terms: &[Term]) -> Vec<usize> {
        let mut numbers: Vec<usize> = Vec::new();
        for term in terms {
            numbers.push(match term {
                Term::Outside(value) => self.of_value(*value),
                Term::Op { label, ty, operands } => {
                    self.node(label.clone(), ty.clone(), operands.iter().map(|operand| numbers[*operand]).collect())
                }
            });
        }
        numbers
    }

    /// The names of those of these values that are in the table.
    pub fn named(&self, names: impl IntoIterator<Item = (Id, String)>) -> NodeNames {
        let mut named = NodeNames::new();
        for (id, name) in names {
            let numbers = match self.leaf(id) {
                Some(leaf) => self.leaves.get(&leaf).map_or(&[][..], |own| &own.1),
                None => self.of_values.get(&id).map_or(&[][..], std::slice::from_ref),
            };
            named.extend(numbers.iter().map(|number| (*number, name.clone())));
        }
        named
    }
}
