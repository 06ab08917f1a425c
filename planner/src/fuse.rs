//! Decides which tensors are stored. All others are computed where they are used.
//!
//! A stored tensor's formula holds at most one reduction, with elementwise work before and after it.

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;
use upat_engine::{Graph, Group, Id, Op, Role, Slot, Space, Type};

/// A value that costs no more is computed again, rather than stored.
const CHEAP: u32 = 5;

#[derive(Clone, Copy, Default)]
struct Inline {
    /// Of one element, counted as a tree.
    cost: u32,
    /// The reduction that computing an element would run.
    reduction: Option<Id>,
    reads_memory: bool,
}

struct Fuser<'a> {
    graph: &'a Graph,
    stored: FxHashSet<Id>,
    inline: FxHashMap<Id, Inline>,
    /// For a view, the tensor that it shows.
    bases: FxHashMap<Id, Id>,
}

pub fn is_view(op: Op) -> bool {
    matches!(op, Op::Reshape | Op::Permute | Op::Flip | Op::Shrink | Op::Expand | Op::Unfold)
}

/// The sizes other than 1.
fn squeezed(graph: &Graph, id: Id) -> Vec<Id> {
    graph.dims(id).iter().copied().filter(|dim| graph.int(*dim) != Some(1)).collect()
}

/// The operands that are tensors, and not sizes or axes.
pub fn tensor_operands(graph: &Graph, id: Id) -> impl Iterator<Item = Id> {
    let is_data = move |place: &usize| {
        !matches!(graph.op(id).info().operand(*place), Some(Slot::Void | Slot::Index)) || graph.op(id) == Op::Within
    };
    (0..graph.operands(id).len()).filter(is_data).map(move |place| graph.operands(id)[place])
}

impl Fuser<'_> {
    fn base(&self, id: Id) -> Id {
        if self.stored.contains(&id) { id } else { self.bases.get(&id).copied().unwrap_or(id) }
    }

    fn inline(&self, id: Id) -> Inline {
        match self.base(id) {
            base if self.stored.contains(&base) => Inline { cost: 1, reduction: None, reads_memory: true },
            base => Inline {
                reduction: self.inline[&base].reduction.filter(|id| !self.stored.contains(id)),
                ..self.inline[&base]
            },
        }
    }

    /// Stores the operands that `id` would compute too often, and notes what is left of its cost.
    fn visit(&mut self, id: Id) {
        let (graph, op) = (self.graph, self.graph.op(id));
        let mut total = Inline { reads_memory: op == Op::Var && !graph.dims(id).is_empty(), ..Inline::default() };
        for (place, operand) in tensor_operands(graph, id).enumerate() {
            let inline = self.inline(operand);
            let is_one_to_one = match op {
                Op::Reshape => squeezed(graph, id) == squeezed(graph, operand),
                _ => op.is_elementwise() || matches!(op, Op::Permute | Op::Flip | Op::Shrink),
            };
            let is_uniform = graph.dims(operand).is_empty() && !inline.reads_memory;
            let repeats = matches!(op, Op::Expand | Op::Unfold | Op::Take) && place == 0 && !is_uniform;
            let clashes = inline.reduction.is_some()
                && (!is_one_to_one || total.reduction.is_some_and(|first| Some(first) != inline.reduction));
            if clashes || repeats && inline.cost > CHEAP {
                self.stored.insert(self.base(operand));
            }
            let inline = self.inline(operand);
            total.cost = total.cost.saturating_add(inline.cost);
            total.reduction = total.reduction.or(inline.reduction);
            total.reads_memory |= inline.reads_memory;
        }
        let reduces = op.group() == Group::Reduction || op.gives_place();
        total.cost = total.cost.saturating_add(match op.group() {
            Group::Leaf => total.reads_memory.into(),
            _ if reduces => u32::MAX,
            _ if matches!(op, Op::Rounded | Op::Iota) => 0,
            _ => crate::usual_costs(graph, graph.node(id)).max(1),
        });
        total.reduction = if reduces { Some(id) } else { total.reduction };
        if is_view(op) {
            self.bases.insert(id, self.base(graph.operands(id)[0]));
        }
        self.inline.insert(id, total);
    }

    /// Stores each dear value that is read by several formulas, or by one at several places.
    fn store_shared(&mut self, order: &[Id], copied: &[Id]) {
        // A hash of the reader and the way from it; none where there are several.
        let mut readers: FxHashMap<Id, Option<u64>> = copied.iter().map(|id| (*id, None)).collect();
        for &id in order.iter().rev() {
            let (op, mut reader) = (self.graph.op(id), readers.get(&id).copied().flatten());
            let inline = self.inline[&id];
            if reader.is_none()
                && !is_view(op)
                && inline.cost > CHEAP
                && (inline.reads_memory || !self.graph.dims(id).is_empty())
            {
                self.stored.insert(id);
            }
            if self.stored.contains(&id) {
                reader = Some(FxBuildHasher.hash_one(id));
            }
            for (place, operand) in tensor_operands(self.graph, id).enumerate() {
                let way =
                    reader.map(|way| if op.is_elementwise() { way } else { FxBuildHasher.hash_one((way, id, place)) });
                readers
                    .entry(operand)
                    .and_modify(|known| *known = known.filter(|known| Some(*known) == way))
                    .or_insert(way);
            }
        }
    }

    /// Stores operands until no formula has more than `most` buffers, and says whether it stored any.
    fn store_wide(&mut self, order: &[Id], most: usize) -> bool {
        let (graph, mut reads, before) = (self.graph, FxHashMap::<Id, Vec<Id>>::default(), self.stored.len());
        for &id in order {
            let read = loop {
                let of = |operand: Id| match self.base(operand) {
                    base if self.stored.contains(&base)
                        || graph.op(base) == Op::Var && !graph.dims(base).is_empty() =>
                    {
                        vec![base]
                    }
                    base => reads[&base].clone(),
                };
                let mut read: Vec<Id> = tensor_operands(graph, id).flat_map(of).collect();
                read.sort();
                read.dedup();
                match tensor_operands(graph, id).max_by_key(|operand| of(*operand).len()) {
                    Some(widest) if read.len() >= most && of(widest).len() > 1 => self.stored.insert(self.base(widest)),
                    _ => break read,
                };
            };
            reads.insert(id, read);
        }
        self.stored.len() > before
    }
}

/// A `define` for each stored tensor, in an order that they can run in. Their formulas still hold `at` on tensors.
pub fn fuse(graph: &mut Graph, results: Id, most_buffers: Option<usize>) -> Id {
    let mut results = graph.operands(results).to_vec();
    for result in &mut results {
        while graph.op(*result) == Op::Reshape {
            *result = graph.operands(*result)[0];
        }
    }
    let mut order = graph.postorder_within(&results, |id| graph.op(id) != Op::List);
    order.retain(|id| graph.op(*id) != Op::List);
    // A result that is a parameter, or that stands twice, is a copy.
    let owns = |number: usize| {
        graph.op(results[number]).group() != Group::Leaf && !results[..number].contains(&results[number])
    };
    let (owners, copies): (Vec<usize>, Vec<usize>) = (0..results.len()).partition(|number| owns(*number));
    let stored = owners.iter().map(|number| results[*number]).collect();
    let mut fuser = Fuser { graph, stored, inline: FxHashMap::default(), bases: FxHashMap::default() };
    order.iter().for_each(|id| fuser.visit(*id));
    fuser.store_shared(&order, &copies.iter().map(|number| results[*number]).collect::<Vec<_>>());
    while most_buffers.is_some_and(|most| fuser.store_wide(&order, most)) {}

    let Fuser { stored, inline, .. } = fuser;
    let mut seen = FxHashMap::default();
    let mut defines = Vec::new();
    for id in order {
        let data: Vec<Id> = tensor_operands(graph, id).collect();
        let operands: Vec<Id> =
            graph.operands(id).iter().map(|src| if data.contains(src) { seen[src] } else { *src }).collect();
        let mut value = graph.again(id, &operands).expect("a buffer has its tensor's type");
        if stored.contains(&id) {
            let number = owners.iter().copied().find(|number| results[*number] == id);
            // A formula is known by its reduction, which does most of its work.
            graph.follow_origin(inline[&id].reduction.filter(|own| *own == id || !stored.contains(own)).unwrap_or(id));
            value = define(graph, value, number.map_or(Role::Scratch(Space::Global), Role::Result), &mut defines);
        }
        seen.insert(id, value);
    }
    for number in copies {
        define(graph, seen[&results[number]], Role::Result(number), &mut defines);
    }
    graph.make(Op::Seq, &defines)
}

/// Defines a buffer that holds `tensor`, and gives the tensor as a view of it.
fn define(graph: &mut Graph, tensor: Id, role: Role, defines: &mut Vec<Id>) -> Id {
    let (dims, zero, one) = (graph.dims(tensor).to_vec(), graph.index(0), graph.index(1));
    let mut axes = Vec::new();
    let mut coordinate = |graph: &mut Graph, dim: Id| {
        let size = graph.bounded(dim);
        axes.extend((dim != one).then(|| graph.axis(size, 0, axes.len() + 1)));
        if dim == one { zero } else { axes[axes.len() - 1] }
    };
    let coordinates: Vec<Id> = dims.iter().map(|dim| coordinate(graph, *dim)).collect();
    let (sizes, axes) = if axes.is_empty() { (vec![one], vec![zero]) } else { (squeezed(graph, tensor), axes) };
    let name = match role {
        Role::Result(0) => "out".into(),
        Role::Result(number) => format!("out{number}"),
        _ => "t".into(),
    };
    let ty = Type { shape: graph.shape(&sizes), ..graph.ty(tensor) };
    let buffer = graph.declare(&name, ty, role, *graph.facts(tensor));
    if sizes.iter().all(|size| graph.int(*size) != Some(0)) {
        let (coordinates, axes, always) = (graph.list(&coordinates), graph.list(&axes), graph.truth(true));
        let value = graph.make(Op::At, &[tensor, coordinates, always]);
        defines.push(graph.make(Op::Define, &[buffer, axes, value]));
    }
    let dims = graph.list(&dims);
    graph.make(Op::Reshape, &[buffer, dims])
}
