//! Decides whether a rule's result is right on given values, by what its math mode promises.

use super::intervals;
use crate::{DType, Graph, Id, Math, Number, Op, eval};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// How far `default` lets a float stray, in units of the last place.
pub const MOST_ULPS: u64 = 4;
/// All combinations of at most so many open choices are tried.
const MOST_CHOICES: u32 = 6;

/// The bits of each variable.
pub type Leaves = FxHashMap<Id, u64>;

pub enum Judgement {
    /// It is so many units of the last place from a value of the pattern.
    Near(u64),
    /// It is further, but the same over the real numbers.
    SameReal,
    /// What the pattern gives, and what the result does.
    Wrong([String; 2]),
    /// The mode promises nothing here.
    Open,
}

/// Why a term has no value.
enum Failure {
    Precondition(Id),
    /// An `index` outgrows 64 bits.
    Overflow,
}

/// The choices that the meaning leaves open, one for each bit of a mask.
struct Choices {
    mask: u32,
    made: u32,
}

impl Choices {
    fn next(&mut self) -> bool {
        self.made += 1;
        self.made <= MOST_CHOICES && self.mask >> (self.made - 1) & 1 == 1
    }
}

/// Each value that `result` may have must be one that `pattern` could have, or near one if the mode allows that.
pub fn judge(graph: &Graph, pattern: Id, result: Id, leaves: &Leaves, math: Math) -> Judgement {
    let Ok(allowed) = possible(graph, pattern, leaves, math > Math::Strict) else { return Judgement::Open };
    let dtype = graph.dtype(pattern);
    let wrong = |found: String| {
        let mut texts: Vec<String> = allowed.iter().map(|wanted| wanted.text(dtype)).collect();
        texts.dedup();
        Judgement::Wrong([format!("gives {}", texts.join(" or ")), found])
    };
    let found = match possible(graph, result, leaves, false) {
        Ok(found) => found,
        Err(Failure::Overflow) => return Judgement::Open,
        Err(Failure::Precondition(id)) if graph.op(id) == Op::Own => {
            return wrong(format!("has no value of the type of `{}`", graph.op_name(id)));
        }
        Err(Failure::Precondition(id)) => return wrong(format!("breaks the precondition of `{}`", graph.op_name(id))),
    };
    let limit = if math == Math::Strict { 0 } else { MOST_ULPS };
    let mut worst = 0;
    for value in found {
        match allowed.iter().filter_map(|wanted| ulps(dtype, *wanted, value)).min().filter(|ulps| *ulps <= limit) {
            Some(ulps) => worst = worst.max(ulps),
            None => {
                let is_equal =
                    if math == Math::Fast { intervals::equal(graph, pattern, result, leaves) } else { Some(false) };
                return match is_equal {
                    Some(true) => Judgement::SameReal,
                    Some(false) => wrong(format!("gives {}", value.text(graph.dtype(result)))),
                    None => Judgement::Open,
                };
            }
        }
    }
    Judgement::Near(worst)
}

/// Each value that a term may have.
fn possible(graph: &Graph, root: Id, leaves: &Leaves, may_fuse: bool) -> Result<Vec<Number>, Failure> {
    let mut values = Vec::new();
    let mut count = 0;
    while values.len() < 1 << count.min(MOST_CHOICES) {
        let mut choices = Choices { mask: values.len() as u32, made: 0 };
        values.push(Number::from_bits(graph.dtype(root), evaluate(graph, root, leaves, may_fuse, &mut choices)?));
        count = count.max(choices.made);
    }
    Ok(values)
}

fn evaluate(graph: &Graph, root: Id, leaves: &Leaves, may_fuse: bool, choices: &mut Choices) -> Result<u64, Failure> {
    // The graph is small, and holds little but the two sides.
    let mut values = vec![0; graph.size()];
    for id in graph.postorder(&[root]) {
        let node = graph.node(id);
        let dtype = node.ty.dtype;
        let operands: SmallVec<[u64; 4]> = node.srcs.iter().map(|src| values[src.index()]).collect();
        let is_zero = |bits: &u64| dtype.is_float() && eval::to_f64(dtype, *bits) == 0.0;
        let value = match node.op {
            Op::Const => Some(node.arg),
            Op::Splat => Some(operands[0]),
            Op::Within => {
                Some(operands[0]).filter(|value| (operands[1] as i64..=operands[2] as i64).contains(&(*value as i64)))
            }
            // Which of two zeros they give is open.
            Op::Max | Op::Min if operands.iter().all(is_zero) && choices.next() => Some(operands[0]),
            op if op.is_elementwise() => {
                let other =
                    (may_fuse && dtype.is_float()).then(|| other_rounding(graph, id, &values, choices)).flatten();
                other.or_else(|| graph.evaluate(node, &operands))
            }
            _ => leaves.get(&id).copied(),
        };
        let has_precondition =
            (Op::Within..=Op::Scale).contains(&node.op) || node.op == Op::Own && dtype != DType::Index;
        values[id.index()] =
            value.ok_or(if has_precondition { Failure::Precondition(id) } else { Failure::Overflow })?;
    }
    Ok(values[root.index()])
}

/// The value of a sum with a product fused into it, or of an `fma` in two steps, if the next choices say so.
fn other_rounding(graph: &Graph, id: Id, values: &[u64], choices: &mut Choices) -> Option<u64> {
    let apply = |op: Op, operands: &[u64]| eval::scalar(op, graph.dtype(id), graph.dtype(id), operands);
    match (graph.op(id), graph.operands(id)) {
        (Op::Fma, [a, b, c]) if choices.next() => {
            apply(Op::Add, &[apply(Op::Mul, &[values[a.index()], values[b.index()]])?, values[c.index()]])
        }
        (op @ (Op::Add | Op::Sub), terms) => {
            let place = terms.iter().position(|term| graph.op(*term) == Op::Mul && choices.next())?;
            let signed =
                |bits: u64, at: usize| if op == Op::Sub && at == 1 { apply(Op::Neg, &[bits]) } else { Some(bits) };
            let [a, b] = graph.srcs(terms[place]).map(|factor| values[factor.index()]);
            apply(Op::Fma, &[signed(a, place)?, b, signed(values[terms[1 - place].index()], 1 - place)?])
        }
        _ => None,
    }
}

/// How many values of `dtype` two numbers lie apart; none if they differ in sign, or in being finite or NaN.
pub fn ulps(dtype: DType, wanted: Number, found: Number) -> Option<u64> {
    match (wanted, found) {
        (Number::Float(a), Number::Float(b)) if a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan() => Some(0),
        (Number::Float(a), Number::Float(b)) => {
            let is_alike = a.is_finite() && b.is_finite() && a.is_sign_negative() == b.is_sign_negative();
            is_alike.then(|| eval::from_f64(dtype, a).abs_diff(eval::from_f64(dtype, b)).max(1))
        }
        _ => (wanted == found).then_some(0),
    }
}
