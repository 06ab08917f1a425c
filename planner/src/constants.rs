//! Takes what depends only on constants out of a program. It is computed once, and each call gets it as an input.
//!
//! ```text
//! fn main(x, const w, const scale) { matmul(x, w * scale) }
//! ```
//!
//! becomes `fn main(x, w) { matmul(x, w) }`, and `w * scale` is what the second parameter must be given.

use rustc_hash::{FxHashMap, FxHashSet};
use upat_engine::{Facts, Graph, Group, Id, Op, Role, Type};

/// A value that takes no more is kept, however small its constants are.
const SMALL_BYTES: i128 = 64 << 10;
/// A value that is dear to compute is kept unless it takes more than this, and more than its constants.
const LARGE_BYTES: i128 = 64 << 20;
/// The cost of a transcendental function.
const DEAR: u32 = 16;

/// What a value depends on.
#[derive(Clone, Copy, Default)]
struct Sources {
    /// Whether it differs from call to call.
    varies: bool,
    /// The largest constant that goes into it, and the bytes of that and of all that are joined to it.
    largest: Option<(i128, Id)>,
    /// Whether each element costs a reduction or a transcendental function.
    is_dear: bool,
}

pub fn bytes(graph: &Graph, id: Id) -> i128 {
    let sizes = graph.dims(id).iter().filter_map(|dim| graph.int(*dim));
    sizes.fold(graph.dtype(id).bytes() as i128, i128::saturating_mul)
}

fn sources(graph: &Graph, id: Id, known: &FxHashMap<Id, Sources>) -> Sources {
    let op = graph.op(id);
    if op == Op::Var {
        let is_constant = graph.as_constant(id).is_some();
        return Sources { varies: !is_constant, largest: is_constant.then(|| (bytes(graph, id), id)), is_dear: false };
    }
    let operands = || graph.operands(id).iter().map(|operand| known[operand]);
    let mut largest = operands().filter_map(|operand| operand.largest).max();
    if let (Op::Concat, Some((bytes, _))) = (op, &mut largest) {
        *bytes = operands().filter_map(|operand| Some(operand.largest?.0)).fold(0, i128::saturating_add);
    }
    Sources {
        varies: operands().any(|operand| operand.varies) || graph.dims(id).iter().any(|dim| graph.int(*dim).is_none()),
        largest,
        is_dear: matches!(op.group(), Group::Reduction | Group::Ordered | Group::Composite)
            || crate::usual_costs(graph, graph.node(id)) >= DEAR
            || op.is_elementwise() && operands().any(|operand| operand.is_dear),
    }
}

/// Whether a kernel reads this as quickly as its operand.
fn is_free(graph: &Graph, id: Id) -> bool {
    match graph.op(id) {
        Op::Permute => {
            let [source, axes] = graph.srcs(id);
            let axes = graph.axes(axes).unwrap_or_default();
            axes.into_iter().filter(|axis| graph.int(graph.dims(source)[*axis]) != Some(1)).is_sorted()
        }
        op => matches!(op, Op::Reshape | Op::Expand | Op::Unfold | Op::Shrink | Op::List),
    }
}

/// The largest constant in a value that is best computed once.
///
/// One that is much larger than its constants, and cheap, is left to the kernels that read it. So 8-bit weights stay
/// 8-bit in memory. With `keeps_narrow` even a few do, as a matrix instruction wants them.
fn kept(graph: &Graph, id: Id, sources: Sources, keeps_narrow: bool) -> Option<Id> {
    let (source_bytes, constant) = sources.largest.filter(|_| !sources.varies)?;
    let small_bytes = if keeps_narrow && graph.dtype(constant).bytes() <= 2 { 0 } else { SMALL_BYTES };
    let pays = bytes(graph, id) <= source_bytes.max(if sources.is_dear { LARGE_BYTES } else { small_bytes });
    (pays && !is_free(graph, id) && !graph.is_size(id)).then_some(constant)
}

fn all_sources(graph: &Graph, roots: &[Id]) -> FxHashMap<Id, Sources> {
    let mut known = FxHashMap::default();
    for id in graph.postorder(roots) {
        known.insert(id, sources(graph, id, &known));
    }
    known
}

/// For each value, whether it would be computed once.
pub fn are_kept(graph: &Graph, values: &[Id]) -> Vec<bool> {
    let known = all_sources(graph, values);
    values.iter().map(|id| kept(graph, *id, known[id], false).is_some()).collect()
}

/// A parameter that follows the program's own, and the tensor that it is given.
#[derive(Clone, Copy)]
pub struct Prepared {
    pub param: Id,
    pub value: Id,
}

impl Prepared {
    pub fn new(graph: &mut Graph, name: &str, ty: Type, value: Id) -> Prepared {
        let param = graph.declare(name, ty, Role::Param(0), Facts { depth: 0, ..*graph.facts(value) });
        graph.variable_mut(param).is_prepared = true;
        Prepared { param, value }
    }
}

/// Numbers these parameters from `first` on, and gives their values.
pub fn numbered(graph: &mut Graph, prepared: &[Prepared], first: usize) -> Vec<Id> {
    for (number, own) in (first..).zip(prepared) {
        graph.variable_mut(own.param).role = Role::Param(number);
    }
    prepared.iter().map(|own| own.value).collect()
}

/// The results with a new parameter in place of each value that is computed once, and those parameters.
pub fn split(graph: &mut Graph, results: Id, keeps_narrow: bool) -> (Id, Vec<Prepared>) {
    if graph.constants().is_empty() {
        return (results, Vec::new());
    }
    let known = all_sources(graph, &[results]);
    let reached = graph.postorder_within(&[results], |id| kept(graph, id, known[&id], keeps_narrow).is_none());
    let reached: FxHashSet<Id> = reached.into_iter().collect();
    let mut prepared = Vec::new();
    let root = graph.transform(results, |graph, id, _| {
        let constant = kept(graph, id, known[&id], keeps_narrow).filter(|_| reached.contains(&id))?;
        let name = graph.variable(constant).name.clone();
        let mut ty = graph.ty(id);
        // With no axis it would be a scalar, which is not passed in memory.
        let is_scalar = graph.dims(id).is_empty();
        if is_scalar {
            let one = graph.index(1);
            ty.shape = graph.shape(&[one]);
        }
        let own = Prepared::new(graph, &name, ty, id);
        prepared.push(own);
        let no_sizes = graph.list(&[]);
        Some(if is_scalar { graph.make(Op::Reshape, &[own.param, no_sizes]) } else { own.param })
    });
    (root, prepared)
}
