//! Interprets both sides of a rule on tensors, and compares them as far as their meaning is not open.

use super::super::judge::{MOST_ULPS, ulps};
use super::{is_loose, numbers};
use crate::notation::{Typer, Value};
use crate::{Bindings, DType, Id, Math, Number, Op, Place, eval, interp};
use rustc_hash::FxHashMap;

/// How far sums in another order, and `fast` rules, may stray: in units of the last place of the largest value on the way.
const LOOSE_ULPS: f64 = 16.0;

/// The first difference between a pattern and its result, as text; none if they have no elements to compare.
pub fn compare(mut typer: Typer, inputs: &[Vec<u8>], sides: [Id; 2], math: Math) -> Option<Result<(), String>> {
    let graph = &typer.graph;
    let dtype = graph.dtype(sides[0]);
    let parts = graph.postorder(&sides);
    let is_loose = math == Math::Fast || parts.iter().any(|id| is_loose(graph.op(*id), math));
    let of_pattern = graph.postorder(&sides[..1]).into_iter().filter(|id| graph.dtype(*id).is_float()).count();
    let floats: Vec<Id> = parts.into_iter().filter(|id| is_loose && graph.dtype(*id).is_float()).collect();
    let epsilon = |dtype: DType| eval::to_f64(dtype, eval::from_f64(dtype, 1.0) + 1) - 1.0;
    let epsilon = floats.iter().map(|id| epsilon(graph.dtype(*id))).fold(0.0, f64::max);

    let mut roots = Vec::new();
    for side in sides {
        roots.extend([side, with_zeros(&mut typer, side, false)?, with_zeros(&mut typer, side, true)?]);
    }
    let values = interpret(typer, &[roots, floats].concat(), inputs)?;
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

/// A term in which each maximum and minimum gives the zero of this sign wherever it may.
fn with_zeros(typer: &mut Typer, root: Id, is_negative: bool) -> Option<Id> {
    let mut changed = FxHashMap::default();
    for id in typer.graph.postorder(&[root]) {
        let operands: Vec<Id> = typer.graph.operands(id).iter().map(|src| changed[src]).collect();
        let usual = typer.graph.again(id, &operands)?;
        let formula = match (typer.graph.op(id), is_negative) {
            _ if !typer.graph.dtype(id).is_float() => None,
            (Op::Max | Op::Min, false) => Some("select((a == 0.0) & (b == 0.0), a + b, usual)"),
            (Op::Max | Op::Min, true) => Some("select((a == 0.0) & (b == 0.0), -(-a - b), usual)"),
            (Op::ReduceMax | Op::ReduceMin, false) => {
                Some("select(usual == 0.0, 1.0 / reduce_max(select(a == 0.0, 1.0 / a, -inf), b), usual)")
            }
            (Op::ReduceMax | Op::ReduceMin, true) => {
                Some("select(usual == 0.0, 1.0 / reduce_min(select(a == 0.0, 1.0 / a, inf), b), usual)")
            }
            _ => None,
        };
        let Some(formula) = formula else {
            changed.insert(id, usual);
            continue;
        };
        let names =
            [("a", operands[0]), ("b", operands[1]), ("usual", usual)].map(|(name, id)| (name, typer.value_of(id)));
        let chosen = typer.formula(formula, names).ok()?;
        changed.insert(id, typer.typed(&chosen, None).ok()?);
    }
    Some(changed[&root])
}

/// The elements of each root.
fn interpret(typer: Typer, roots: &[Id], inputs: &[Vec<u8>]) -> Option<Vec<Vec<Number>>> {
    let results = Value::tuple(roots.iter().copied().map(Value::Node).collect()).ok()?;
    let program = typer.finish("rule", results, Place { file: "".into(), line: 0, column: 0 }).ok()?;
    let bindings = Bindings::default();
    let room = |root: &Id| Some(vec![0; bindings.bytes(&program.graph, *root).ok()?]);
    let mut outputs = roots.iter().map(room).collect::<Option<Vec<_>>>()?;
    let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    interp::run(&program, &bindings, &inputs, &mut outputs.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>())
        .ok()?;
    Some(roots.iter().zip(&outputs).map(|(root, bytes)| numbers(program.graph.dtype(*root), bytes)).collect())
}
