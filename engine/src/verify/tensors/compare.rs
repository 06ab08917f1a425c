//! Interprets both sides of a rule on tensors, and compares them as far as their meaning is not open.

use super::super::judge::{MOST_ULPS, ulps};
use super::example::Example;
use super::{is_loose, numbers};
use crate::rewrite::Rewriter;
use crate::shipped::upat;
use crate::{Bindings, DType, Graph, Id, Math, Number, Place, Program, RuleSet, eval, interp};
use rustc_hash::FxHashMap;

/// How far sums in another order, and `fast` rules, may stray: in units of the last place of the largest value on the way.
const LOOSE_ULPS: f64 = 16.0;

/// The first difference between a pattern and its result, as text; none if they have no elements to compare.
pub fn compare(example: &mut Example, sides: [Id; 2], math: Math) -> Option<Result<(), String>> {
    let graph = &mut example.graph;
    let dtype = graph.dtype(sides[0]);
    let parts = graph.postorder(&sides);
    let is_loose = math == Math::Fast || parts.iter().any(|id| is_loose(graph.op(*id), math));
    let of_pattern = graph.postorder(&sides[..1]).into_iter().filter(|id| graph.dtype(*id).is_float()).count();
    let floats: Vec<Id> = parts.into_iter().filter(|id| is_loose && graph.dtype(*id).is_float()).collect();
    let epsilon = |dtype: DType| eval::to_f64(dtype, eval::from_f64(dtype, 1.0) + 1) - 1.0;
    let epsilon = floats.iter().map(|id| epsilon(graph.dtype(*id))).fold(0.0, f64::max);

    let mut roots = Vec::new();
    for side in sides {
        roots.extend([side, rewritten(graph, side, &positive_zeros())?, rewritten(graph, side, &negative_zeros())?]);
    }
    let values = interpret(example, &[roots, floats].concat())?;
    let (wanted, found, on_the_way) = (&values[..3], &values[3..6], &values[6..]);
    let sizes = || on_the_way.iter().flatten().map(|number| number.as_f64().abs());
    // The pattern's parts come first. Where one is no real number, `fast` promises nothing.
    let has_nan = || on_the_way[..of_pattern].iter().flatten().any(|number| number.as_f64().is_nan());
    if wanted[0].is_empty() || math == Math::Fast && (has_nan() || sizes().any(f64::is_infinite)) {
        return None;
    }
    let tolerance = LOOSE_ULPS * epsilon * sizes().filter(|size| size.is_finite()).fold(1.0, f64::max);
    let most_ulps = if math == Math::Strict { 0 } else { MOST_ULPS };
    let allows = |wanted: Number, found: Number| match (wanted, found) {
        (Number::Float(a), Number::Float(b)) if is_loose && (a - b).abs() <= tolerance => true,
        _ => ulps(dtype, wanted, found).is_some_and(|ulps| ulps <= most_ulps),
    };
    for at in 0..wanted[0].len() {
        let is_wrong = |found: &Number| !wanted.iter().any(|wanted| allows(wanted[at], *found));
        if let Some(found) = found.iter().map(|found| found[at]).find(is_wrong) {
            let [wanted, found] = [wanted[0][at], found].map(|number| number.text(dtype));
            return Some(Err(format!("element {at} of the pattern is {wanted}, but of the result {found}")));
        }
    }
    Some(Ok(()))
}

upat! {
    fn signs_of_zeros(x, others) { select(x == 0.0, 1.0 / x, others) }

    /// Each maximum and minimum gives the zero of this sign wherever it may.
    lower positive_zeros {
        of_two: f @ (max or min)(a: float, b) => select((a == 0.0) & (b == 0.0), a + b, f);
        of_many: r @ (reduce_max or reduce_min)(x: float, axes)
            => select(r == 0.0, 1.0 / reduce_max(signs_of_zeros(x, -inf), axes), r);
    }

    lower negative_zeros {
        of_two: f @ (max or min)(a: float, b) => select((a == 0.0) & (b == 0.0), -(-a - b), f);
        of_many: r @ (reduce_max or reduce_min)(x: float, axes)
            => select(r == 0.0, 1.0 / reduce_min(signs_of_zeros(x, inf), axes), r);
    }
}

/// A term with `rules` applied once to each of its parts.
fn rewritten(graph: &mut Graph, root: Id, rules: &RuleSet) -> Option<Id> {
    let mut rewriter = Rewriter::new(rules, Math::Strict);
    let mut changed = FxHashMap::default();
    for id in graph.postorder(&[root]) {
        let operands: Vec<Id> = graph.operands(id).iter().map(|src| changed[src]).collect();
        let usual = graph.again(id, &operands)?;
        changed.insert(id, rewriter.step(graph, usual).map_or(usual, |step| step.1));
    }
    Some(changed[&root])
}

/// The elements of each root.
fn interpret(example: &mut Example, roots: &[Id]) -> Option<Vec<Vec<Number>>> {
    let program = Program {
        root: example.graph.list(roots),
        graph: example.graph.clone(),
        name: "rule".into(),
        place: Place { file: "".into(), line: 0, column: 0 },
        params: example.params.clone(),
        result_names: Vec::new(),
        requirements: Vec::new(),
        sites: Vec::new(),
        calls: Vec::new(),
        overwrites: Vec::new(),
    };
    let bindings = Bindings::default();
    let room = |root: &Id| Some(vec![0; bindings.bytes(&program.graph, *root).ok()?]);
    let mut outputs = roots.iter().map(room).collect::<Option<Vec<_>>>()?;
    let inputs: Vec<&[u8]> = example.inputs.iter().map(Vec::as_slice).collect();
    interp::run(&program, &bindings, &inputs, &mut outputs.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>())
        .ok()?;
    Some(roots.iter().zip(&outputs).map(|(root, bytes)| numbers(program.graph.dtype(*root), bytes)).collect())
}
