//! Encloses the value that a term has over the real numbers, to test `fast` rules.
//!
//! Each op is evaluated at the ends of its operands' intervals, and its own is widened for the rounding. Two terms
//! differ over the reals if their intervals lie apart.

use super::judge::{Leaves, MOST_ULPS};
use crate::{DType, Graph, Id, Node, Number, Op, eval};
use rustc_hash::FxHashMap;

/// The ends of a wider interval say nothing of what a periodic function does between them.
const NARROW: f64 = 1e-2;

#[derive(Clone, Copy)]
enum Real {
    /// The bits of a lower bound, of the value as it is computed, and of an upper bound. Only floats have three.
    Between([u64; 3]),
    /// It is no real number, as after a division by zero.
    Undefined,
    /// It overflows, or lies too near a jump.
    Unknown,
}

/// Whether two terms are equal over the reals; none if that cannot be told, or if the pattern is undefined.
pub fn equal(graph: &Graph, pattern: Id, result: Id, leaves: &Leaves) -> Option<bool> {
    // A constant of the result may have been rounded, even to one of the pattern's.
    let sides = [(pattern, 0), (result, MOST_ULPS)].map(|(root, constant_ulps)| {
        let mut reals = FxHashMap::default();
        for id in graph.postorder(&[root]) {
            reals.insert(id, real(graph, id, leaves, &reals, constant_ulps));
        }
        reals[&root]
    });
    let numbers = |id: Id, bounds: [u64; 3]| bounds.map(|bits| Number::from_bits(graph.dtype(id), bits));
    match sides.into() {
        (Real::Between(wanted), Real::Between(found)) => {
            Some(match (numbers(pattern, wanted), numbers(result, found)) {
                ([Number::Float(lo), _, Number::Float(hi)], [from, _, to]) => lo <= to.as_f64() && from.as_f64() <= hi,
                (wanted, found) => wanted == found,
            })
        }
        (Real::Between(_), Real::Undefined) => Some(false),
        _ => None,
    }
}

fn real(graph: &Graph, id: Id, leaves: &Leaves, reals: &FxHashMap<Id, Real>, constant_ulps: u64) -> Real {
    let node = graph.node(id);
    let dtype = node.ty.dtype;
    let operand = |place: usize| reals[&node.srcs[place]];
    match node.op {
        Op::Var => hull(dtype, &[leaves[&id]], 0),
        Op::Const => hull(dtype, &[node.arg], constant_ulps),
        Op::Splat => operand(0),
        Op::Select => match operand(0) {
            Real::Between([truth, ..]) => operand(if truth == 0 { 2 } else { 1 }),
            other => other,
        },
        _ => {
            let mut bounds = Vec::new();
            for place in 0..node.srcs.len() {
                match operand(place) {
                    Real::Between(own) => bounds.push(own),
                    other => return other,
                }
            }
            of_op(graph, node, &bounds).unwrap_or(Real::Unknown)
        }
    }
}

fn of_op(graph: &Graph, node: &Node, bounds: &[[u64; 3]]) -> Option<Real> {
    let dtype = node.ty.dtype;
    let mut corners = vec![Vec::new()];
    let mut ends = Vec::new();
    for (src, &[lo, computed, hi]) in node.srcs.iter().zip(bounds) {
        let [from, to] = [lo, hi].map(|bits| Number::from_bits(graph.dtype(*src), bits).as_f64());
        let mut points = vec![computed, lo, hi];
        points.extend((from < 0.0 && 0.0 < to).then_some(0));
        points.dedup();
        corners =
            corners.iter().flat_map(|chosen| points.iter().map(|point| [&chosen[..], &[*point]].concat())).collect();
        ends.push((from, to));
    }
    let width: f64 = ends.iter().map(|(from, to)| to - from).sum();
    let is_periodic = matches!(node.op, Op::Sin | Op::Cos | Op::Tan | Op::Rem | Op::Own);
    let may_be_equal = || ends[0].0 <= ends[1].1 && ends[1].0 <= ends[0].1;
    if is_periodic && width > NARROW || matches!(node.op, Op::Eq | Op::Ne) && width > 0.0 && may_be_equal() {
        return None;
    }
    let mut values = Vec::new();
    for corner in &corners {
        let value = graph.evaluate(node, corner)?;
        let is_pole = match node.op {
            Op::Div if dtype.is_float() => eval::to_f64(dtype, corner[1]) == 0.0,
            Op::Log | Op::Log2 | Op::Log1p | Op::Rsqrt => eval::to_f64(dtype, value).is_infinite(),
            _ => false,
        };
        values.push(if is_pole { eval::from_f64(dtype, f64::NAN) } else { value });
    }
    if is_periodic && dtype.is_float() {
        // It may turn between the ends.
        let computed = eval::to_f64(dtype, values[0]);
        values.extend([computed - width, computed + width].map(|value| eval::from_f64(dtype, value)));
    }
    use Op::*;
    let is_exact = matches!(node.op, Neg | Abs | Max | Min | RawMax | RawMin | Floor | Ceil | Round | Trunc | Bitcast);
    Some(hull(dtype, &values, if is_exact { 0 } else { MOST_ULPS }))
}

/// The interval around some values, of which the first is the one that is computed, widened by so many ulps.
fn hull(dtype: DType, values: &[u64], ulps: u64) -> Real {
    if !dtype.is_float() {
        return if values.iter().all(|value| *value == values[0]) {
            Real::Between([values[0]; 3])
        } else {
            Real::Unknown
        };
    }
    if values.iter().all(|value| eval::to_f64(dtype, *value).is_nan()) {
        return Real::Undefined;
    }
    // Floats are in the order of these integers.
    let sign = 1u64 << (dtype.bits() - 1);
    let ranks = values.iter().map(|bits| i128::from(bits & !sign) * if bits & sign == 0 { 1 } else { -1 });
    let lo = ranks.clone().min().unwrap_or(0) - i128::from(ulps);
    let hi = ranks.max().unwrap_or(0) + i128::from(ulps);
    if lo.abs().max(hi.abs()) >= eval::from_f64(dtype, f64::INFINITY).into() {
        return Real::Unknown;
    }
    let bits = |rank: i128| rank.unsigned_abs() as u64 | if rank < 0 { sign } else { 0 };
    Real::Between([bits(lo), values[0], bits(hi)])
}
