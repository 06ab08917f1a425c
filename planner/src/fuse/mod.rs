//! Decides which tensors are stored. All others are computed where they are used.
//!
//! A stored tensor's formula holds at most one reduction, with elementwise work before and after it.

mod borders;
mod joins;
mod statements;

use crate::schedule::estimate;
use joins::Joins;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;
use upat_engine::{DType, Graph, Group, Id, Nesting, Op, Overwrite, Slot};

/// A value that costs no more is computed again, rather than stored.
const CHEAP: u32 = 5;
/// The same, for a value that reads only constants.
const WIDENING: u32 = 40;
/// The most that the ops on one path through a formula may cost. A reshape costs divisions of the coordinates.
const DEEPEST: u32 = 400;
const RESHAPE: u32 = 40;
/// A value of no more elements may be stored, even if it is larger than what it reads.
const FEW_ELEMENTS: i64 = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Inline {
    /// Of one element, counted as a tree.
    cost: u32,
    /// The reduction that computing an element would run.
    reduction: Option<Id>,
    reads_memory: bool,
    /// Whether it reads anything but constants.
    varies: bool,
    /// Whether it reads elements of 64 bits, of which a vector has only half as many.
    reads_wide: bool,
}

impl Inline {
    /// Constants that are left to the kernels are narrow weights, which are widened where they are read.
    fn is_worth_storing(&self) -> bool {
        self.cost > if self.reads_memory && !self.varies { WIDENING } else { CHEAP }
    }
}

/// A tensor that lies in memory.
const LOADED: Inline = Inline { cost: 1, reduction: None, reads_memory: true, varies: true, reads_wide: false };

struct Fuser<'a> {
    graph: &'a Graph,
    nesting: &'a Nesting,
    joins: Joins,
    stored: FxHashSet<Id>,
    inline: FxHashMap<Id, Inline>,
    /// For a view, the tensor that it shows.
    bases: FxHashMap<Id, Id>,
    /// Whether a 16-bit float is stored before it is widened, so that a matrix instruction can read it.
    keeps_halves: bool,
    /// Whether a broadcast that is narrowed from 64 bits is stored, so that its readers get whole vectors.
    keeps_narrowed: bool,
    /// Whether a tensor was stored for either reason, which version 1 never did.
    has_kept: bool,
}

/// Whether it is data of 64 bits. An `index` does not count, since a schedule's lanes ignore it.
fn is_wide(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::U64 | DType::F64)
}

pub fn is_view(op: Op) -> bool {
    matches!(op, Op::Reshape | Op::Permute | Op::Flip | Op::Shrink | Op::Expand | Op::Unfold)
}

/// About how many it has, and at least 1.
fn elements(graph: &Graph, id: Id) -> i64 {
    graph.dims(id).iter().map(|size| estimate(graph, *size)).fold(1, i64::saturating_mul)
}

/// The sizes other than 1.
fn squeezed(graph: &Graph, id: Id) -> Vec<Id> {
    graph.dims(id).iter().copied().filter(|dim| graph.int(*dim) != Some(1)).collect()
}

/// The operands that are tensors, and not sizes or axes.
pub fn tensor_operands(graph: &Graph, id: Id) -> impl Iterator<Item = Id> {
    let is_data = move |place: &usize| {
        let is_argument = matches!(graph.op(id).info().operand(*place), Some(Slot::Void | Slot::Index));
        !is_argument && graph.op(graph.operands(id)[*place]) != Op::List || graph.op(id) == Op::Within
    };
    (0..graph.operands(id).len()).filter(is_data).map(move |place| graph.operands(id)[place])
}

/// Whether statements of their own fill its buffer, and no formula.
fn is_job(op: Op) -> bool {
    op.is_scatter() || op == Op::SortedBy
}

impl Fuser<'_> {
    fn base(&self, id: Id) -> Id {
        if self.stored.contains(&id) { id } else { self.bases.get(&id).copied().unwrap_or(id) }
    }

    fn inline(&self, id: Id) -> Inline {
        match self.base(id) {
            base if self.stored.contains(&base) => LOADED,
            base => Inline {
                reduction: self.inline[&base].reduction.filter(|id| !self.stored.contains(id)),
                ..self.inline[&base]
            },
        }
    }

    /// Stores what a value shows. Of a value that is widened, the narrow one is stored.
    fn store(&mut self, id: Id) {
        let graph = self.graph;
        let base = self.base(id);
        match *graph.operands(base) {
            [narrow]
                if graph.op(base) == Op::Cast
                    && graph.op(narrow).is_elementwise()
                    && ([base, narrow].iter().all(|id| graph.dtype(*id).is_int())
                        || self.keeps_halves && matches!(graph.dtype(narrow), DType::F16 | DType::BF16))
                    && graph.dtype(narrow).bits() < graph.dtype(base).bits() =>
            {
                self.has_kept |= graph.dtype(narrow).is_float();
                self.stored.insert(narrow);
                self.inline.insert(base, Inline { cost: 2, ..LOADED });
            }
            _ => _ = self.stored.insert(base),
        }
    }

    /// Whether a tensor of narrower elements is computed from some of 64 bits, as an attention mask often is.
    fn is_narrowed(&self, id: Id) -> bool {
        self.inline(id).reads_wide && self.graph.dtype(id).bytes() < 8 && !self.graph.dims(id).is_empty()
    }

    /// Stores the operands that `id` would compute too often, and notes what is left of its cost.
    fn visit(&mut self, id: Id) {
        let graph = self.graph;
        let op = self.graph.op(id);
        if op.group() == Group::Control {
            // Each is then computed once, in its own shape, and in the loop that it belongs in.
            for operand in tensor_operands(graph, id).filter(|operand| !graph.dims(*operand).is_empty()) {
                if self.inline(operand).is_worth_storing() {
                    self.stored.insert(self.base(operand));
                }
            }
            self.inline.insert(id, LOADED);
            return;
        }
        let mut total = Inline { reads_memory: op == Op::Var && !graph.dims(id).is_empty(), ..Inline::default() };
        total.varies = op == Op::Var && !graph.variable(id).is_prepared;
        for (place, operand) in tensor_operands(graph, id).enumerate() {
            let inline = self.inline(operand);
            let is_one_to_one = match op {
                Op::Reshape => squeezed(graph, id) == squeezed(graph, operand),
                // A scan runs forward over the whole of its axis.
                Op::Flip | Op::Shrink => !inline.reduction.is_some_and(|reduction| graph.op(reduction).is_scan()),
                _ => op.is_elementwise() || op == Op::Permute,
            };
            let is_uniform = graph.dims(operand).is_empty() && !inline.reads_memory;
            let reads_again = match op {
                _ if self.nesting.home(operand) < self.nesting.home(id) => true,
                Op::Expand | Op::Unfold | Op::Take => place == 0,
                Op::SortedBy => place == 1,
                _ => false,
            };
            let repeats = reads_again && !is_uniform;
            let clashes = inline.reduction.is_some()
                && (!is_one_to_one || total.reduction.is_some_and(|first| Some(first) != inline.reduction));
            if clashes || repeats && inline.is_worth_storing() {
                self.store(operand);
            } else if self.keeps_narrowed && op == Op::Expand && self.is_narrowed(operand) {
                self.has_kept = true;
                self.stored.insert(self.base(operand));
            }
            let inline = self.inline(operand);
            total.reads_wide |= inline.reads_wide || inline.reads_memory && is_wide(graph.dtype(operand));
            total.cost = total.cost.saturating_add(inline.cost);
            total.reduction = total.reduction.or(inline.reduction);
            total.reads_memory |= inline.reads_memory;
            total.varies |= inline.varies;
        }
        if is_job(op) || self.joins.roots.contains(&id) {
            self.stored.insert(id);
            self.inline.insert(id, LOADED);
            return;
        }
        let reduces = op.group() == Group::Reduction || op.gives_place() || op.is_scan();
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
            let op = self.graph.op(id);
            let mut reader = readers.get(&id).copied().flatten();
            let inline = self.inline[&id];
            if reader.is_none()
                && !is_view(op)
                && inline.is_worth_storing()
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

    /// Cuts the chains that would take a compiler long, and says whether there was one.
    fn store_deep(&mut self, order: &[Id]) -> bool {
        let graph = self.graph;
        let before = self.stored.len();
        // The cost of the dearest path to each value, and the most elements of a buffer that it reads.
        let mut paths = FxHashMap::<Id, (u32, i64)>::default();
        for &id in order {
            let op = graph.op(id);
            let elements = elements(graph, id);
            let operands = || tensor_operands(graph, id).map(|operand| paths[&operand]);
            let own = match op {
                Op::Reshape if squeezed(graph, id) != squeezed(graph, graph.operands(id)[0]) => RESHAPE,
                _ => crate::usual_costs(graph, graph.node(id)),
            };
            let depth = operands().map(|path| path.0).max().unwrap_or(0).saturating_add(own);
            let largest = operands().map(|path| path.1).max().unwrap_or(0);
            // The terms of a product are too many to store.
            if depth > DEEPEST && own > 0 && !graph.dims(id).is_empty() && elements <= largest.max(FEW_ELEMENTS) {
                self.stored.insert(id);
            }
            let is_buffer = self.stored.contains(&id) || matches!(op.group(), Group::Leaf | Group::Control);
            paths.insert(id, if is_buffer && op != Op::Const { (0, elements) } else { (depth, largest) });
        }
        self.stored.len() > before
    }

    /// Stores operands until no formula has more than `most` buffers, and says whether it stored any.
    fn store_wide(&mut self, order: &[Id], most: usize) -> bool {
        let graph = self.graph;
        let mut reads = FxHashMap::<Id, Vec<Id>>::default();
        let before = self.stored.len();
        for &id in order.iter().filter(|id| graph.op(**id).group() != Group::Control) {
            let read = loop {
                if self.joins.members.contains(&id) {
                    break Vec::new();
                }
                let of = |operand: Id| match self.base(operand) {
                    base if self.stored.contains(&base)
                        || graph.op(base) == Op::Var && !graph.dims(base).is_empty() =>
                    {
                        vec![base]
                    }
                    base if graph.op(base) == Op::Outcome => vec![base],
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

/// What else decides which tensors are stored.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Of one kernel, on a GPU.
    pub most_buffers: Option<usize>,
    /// Whether to store what version 1 of schedules has stored.
    pub is_version_1: bool,
}

pub struct Fused {
    /// Those that fill each stored tensor, in an order that they can run in. They still hold `at` on tensors.
    pub statements: Id,
    /// Each buffer that holds an overwritten argument, and the result that it is.
    pub overwritten: Vec<[Id; 2]>,
    pub is_version_1: bool,
}

pub fn fuse(graph: &mut Graph, results: Id, overwrites: &[(Id, Overwrite)], limits: Limits) -> Fused {
    let mut results = graph.operands(results).to_vec();
    let overwrites_with = |number: usize| overwrites.iter().any(|own| own.1.result == number);
    for (_, result) in results.iter_mut().enumerate().filter(|result| !overwrites_with(result.0)) {
        while graph.op(*result) == Op::Reshape {
            *result = graph.operands(*result)[0];
        }
    }
    let mut order = graph.postorder_within(&results, |id| graph.op(id) != Op::List);
    order.retain(|id| graph.op(*id) != Op::List);
    // A result that lies in another buffer already, or that stands twice, is a copy.
    let owns = |number: usize| {
        let is_made = !matches!(graph.op(results[number]).group(), Group::Leaf | Group::Control);
        is_made && !results[..number].contains(&results[number]) && !overwrites_with(number)
    };
    let (owners, copies): (Vec<usize>, Vec<usize>) = (0..results.len()).partition(|number| owns(*number));
    let mut stored: FxHashSet<Id> = owners.iter().map(|number| results[*number]).collect();
    if limits.most_buffers.is_none() {
        stored.extend(borders::padded_inputs(graph, &order));
    }
    let nesting = Nesting::new(graph, &results);
    let joins = if limits.is_version_1 { Joins::default() } else { Joins::find(graph, &order, &results) };
    let mut fuser = Fuser {
        graph,
        nesting: &nesting,
        joins,
        stored,
        inline: FxHashMap::default(),
        bases: FxHashMap::default(),
        keeps_halves: limits.most_buffers.is_some() && !limits.is_version_1,
        keeps_narrowed: limits.most_buffers.is_none() && !limits.is_version_1,
        has_kept: false,
    };
    order.iter().for_each(|id| fuser.visit(*id));
    fuser.store_shared(&order, &copies.iter().map(|number| results[*number]).collect::<Vec<_>>());
    let is_version_1 =
        limits.is_version_1 || !fuser.store_deep(&order) && fuser.joins.roots.is_empty() && !fuser.has_kept;
    while limits.most_buffers.is_some_and(|most| fuser.store_wide(&order, most)) {}

    let Fuser { stored, inline, joins, .. } = fuser;
    let mut writer = statements::Writer::new(graph, &nesting, overwrites);
    for id in order {
        if !stored.contains(&id) {
            writer.pass(id);
            continue;
        }
        // A formula is known by its reduction, which does most of its work.
        let origin = inline[&id].reduction.filter(|own| *own == id || !stored.contains(own)).unwrap_or(id);
        let result = owners.iter().copied().find(|number| results[*number] == id);
        writer.store(id, origin, result, joins.roots.contains(&id));
    }
    for number in copies.into_iter().filter(|number| !overwrites_with(*number)) {
        writer.copy_result(results[number], number);
    }
    let (statements, overwritten) = writer.finish(&results);
    Fused { statements, overwritten, is_version_1 }
}
