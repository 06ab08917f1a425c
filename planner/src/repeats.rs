//! Finds formulas that differ only in their buffers, as those of a model's layers do, so that they are lowered once.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use upat_engine::{Facts, Graph, Id, Node, Op, Role, Type, Variable};

/// Some formulas, without the identity of their buffers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Outline(Vec<Part>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    /// The role of any parameter is that of the first, or if it is prepared that of the first constant.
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
            let role = match graph.variable(id) {
                variable if variable.is_prepared => Role::Constant(0),
                Variable { role: Role::Param(_), .. } => Role::Param(0),
                variable => variable.role,
            };
            parts.push(Part::Buffer(node.ty, role, *graph.facts(id)));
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

impl FromIterator<(u64, u64)> for Renaming {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(pairs: I) -> Self {
        Renaming(pairs.into_iter().filter(|(old, new)| old != new).collect())
    }
}

impl Renaming {
    pub(crate) fn new(graph: &Graph, old: &[Id], new: &[Id]) -> Renaming {
        old.iter().zip(new).map(|(old, new)| (graph.node(*old).arg, graph.node(*new).arg)).collect()
    }

    pub fn number(&self, old: u64) -> u64 {
        *self.0.get(&old).unwrap_or(&old)
    }

    /// This one, and then `next`.
    pub(crate) fn then(&self, next: &Renaming) -> Renaming {
        self.0.keys().chain(next.0.keys()).map(|old| (*old, next.number(self.number(*old)))).collect()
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
    /// The places of the formulas that it computes, or has a part in, among the program's statements.
    pub formulas: std::ops::Range<usize>,
    /// The numbers of its kernel's variables, as the program's statements have them.
    pub buffers: Vec<u64>,
    /// The `repeat`s that the host runs around it, the outermost first. They have no bodies.
    pub loops: Vec<Id>,
    /// If it is part of a variant for small sizes: how many steps after the usual one that variant starts.
    pub after_usual: usize,
    /// To which buffer and from which, before the renaming, if it is a `hand_over`.
    pub copies: Option<[Id; 2]>,
    /// If it changes a part of a buffer: that buffer, before the renaming, and the most elements that it touches.
    pub amends: Option<[Id; 2]>,
}

/// Each statement of a sequence that is no loop, in order, and the loops around it.
pub fn unnested(graph: &mut Graph, sequence: Id) -> Vec<(Id, Vec<Id>)> {
    let mut found = Vec::new();
    for statement in graph.operands(sequence).to_vec() {
        match *graph.operands(statement) {
            _ if graph.op(statement) == Op::Seq => found.extend(unnested(graph, statement)),
            [counter, start, end, step, body] if graph.op(statement) == Op::Loop => {
                let nothing = graph.make(Op::Seq, &[]);
                let around = graph.make(Op::Loop, &[counter, start, end, step, nothing]);
                found.extend(
                    unnested(graph, body).into_iter().map(|(own, inner)| (own, [vec![around], inner].concat())),
                );
            }
            _ => found.push((statement, Vec::new())),
        }
    }
    found
}

/// The inverse of [`unnested`], for the loops from `depth` on.
fn nested(graph: &mut Graph, statements: &[(Id, &[Id])], depth: usize) -> Id {
    let mut parts = Vec::new();
    for run in statements.chunk_by(|a, b| a.1.get(depth) == b.1.get(depth)) {
        if let Some(&around) = run[0].1.get(depth) {
            let mut operands = graph.srcs::<5>(around);
            operands[4] = nested(graph, run, depth + 1);
            parts.push(graph.make(Op::Loop, &operands));
        } else {
            parts.extend(run.iter().map(|own| own.0));
        }
    }
    graph.make(Op::Seq, &parts)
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
        repeats.push(Repeat { of: *of, renaming: Renaming::new(graph, first_buffers, &buffers), ..Repeat::default() });
    }
    (firsts, repeats)
}

/// The sequence in which each repeat is written out.
pub fn written_out(graph: &mut Graph, firsts: &[Id], repeats: &[Repeat]) -> Id {
    let all: Vec<(Id, &[Id])> =
        repeats.iter().map(|repeat| (repeat.renaming.apply(graph, firsts[repeat.of]), &repeat.loops[..])).collect();
    nested(graph, &all, 0)
}
