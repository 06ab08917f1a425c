//! Finds formulas that differ only in their buffers, as those of a model's layers do, so that they are lowered once.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use upat_engine::{Facts, Graph, Id, Node, Op, Role, Type};

/// Some formulas, without the identity of their buffers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Outline(Vec<Part>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    /// The role of any parameter is that of the first.
    Buffer(Type, Role, Facts),
    /// An op, its type and its word, and the places of its operands in the outline.
    Node(Op, Type, u64, SmallVec<[usize; 4]>),
}

/// The outline of some formulas, and their buffers in the order in which it has them.
pub fn outline(graph: &Graph, formulas: &[Id]) -> (Outline, Vec<Id>) {
    let mut places = FxHashMap::default();
    let mut parts = Vec::new();
    let mut buffers = Vec::new();
    for id in graph.postorder(formulas) {
        let node = graph.node(id);
        places.insert(id, parts.len());
        if node.op == Op::Var && !graph.dims(id).is_empty() {
            let role = graph.variable(id).role;
            parts.push(Part::Buffer(
                node.ty,
                if let Role::Param(_) = role { Role::Param(0) } else { role },
                *graph.facts(id),
            ));
            buffers.push(id);
        } else {
            parts.push(Part::Node(node.op, node.ty, node.arg, node.srcs.iter().map(|src| places[src]).collect()));
        }
    }
    (Outline(parts), buffers)
}

/// Buffers that take the place of others. It goes by their numbers, so it holds after their types are narrowed too.
#[derive(Clone, Default)]
pub struct Renaming(FxHashMap<u64, u64>);

impl Renaming {
    pub(crate) fn new(graph: &Graph, old: &[Id], new: &[Id]) -> Renaming {
        let numbers = old.iter().zip(new).map(|(old, new)| (graph.node(*old).arg, graph.node(*new).arg));
        Renaming(numbers.filter(|(old, new)| old != new).collect())
    }

    pub fn apply(&self, graph: &mut Graph, root: Id) -> Id {
        if self.0.is_empty() {
            return root;
        }
        graph.transform(root, |graph, id, _| {
            let node = graph.node(id);
            let number = *self.0.get(&node.arg).filter(|_| node.op == Op::Var)?;
            Some(graph.intern(Node { arg: number, ..node.clone() }))
        })
    }
}

/// One of a list of formulas or commands that have been lowered, on other buffers.
#[derive(Clone, Default)]
pub struct Repeat {
    /// Its place in that list.
    pub of: usize,
    pub renaming: Renaming,
}

/// The formulas that repeat no earlier one, and each formula as a repeat of one of those.
pub fn distinct(graph: &Graph, formulas: &[Id]) -> (Vec<Id>, Vec<Repeat>) {
    let mut firsts = Vec::new();
    let mut known = FxHashMap::<Outline, (usize, Vec<Id>)>::default();
    let mut repeats = Vec::new();
    for &formula in formulas {
        let (outline, buffers) = outline(graph, &[formula]);
        let (of, first_buffers) = known.entry(outline).or_insert_with(|| {
            firsts.push(formula);
            (firsts.len() - 1, buffers.clone())
        });
        repeats.push(Repeat { of: *of, renaming: Renaming::new(graph, first_buffers, &buffers) });
    }
    (firsts, repeats)
}

/// The sequence in which each repeat is written out.
pub fn written_out(graph: &mut Graph, firsts: &[Id], repeats: &[Repeat]) -> Id {
    let all: Vec<Id> = repeats.iter().map(|repeat| repeat.renaming.apply(graph, firsts[repeat.of])).collect();
    graph.make(Op::Seq, &all)
}
