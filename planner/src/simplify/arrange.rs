//! Orders and brackets the terms of all sums in a value, so that they share what they can.

use rustc_hash::FxHashMap;
use upat_engine::eval::gcd;
use upat_engine::linear::{self, Term};
use upat_engine::{DType, Graph, Id, Op};

/// Beyond this many terms, sums are left in their normal form.
const MOST_TERMS: usize = 200;
const MOST_CONDITIONS: usize = 64;

/// An atom of the graph, or a sum that several others share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Atom {
    Value(Id),
    Shared(usize),
}

#[derive(Clone, Default)]
struct Sum {
    terms: Vec<(Atom, i64)>,
    constant: i64,
}

fn is_linear(graph: &Graph, id: Id) -> bool {
    let is_scaled = graph.op(id) == Op::Mul && graph.operands(id).iter().any(|src| graph.op(*src) == Op::Const);
    graph.ty(id) == DType::Index.into() && (is_scaled || matches!(graph.op(id), Op::Add | Op::Sub | Op::Neg))
}

/// Two terms without their common factor, and that factor.
fn pair((a, m): (Atom, i64), (b, n): (Atom, i64)) -> ([(Atom, i64); 2], i64) {
    let ((a, m), (b, n)) = if a < b { ((a, m), (b, n)) } else { ((b, n), (a, m)) };
    let factor =
        gcd(m.unsigned_abs().into(), n.unsigned_abs().into()) as i64 * if m < 0 && (n < 0 || m != -1) { -1 } else { 1 };
    ([(a, m / factor), (b, n / factor)], factor)
}

/// The additions and products that a sum takes. Terms whose coefficients have one size share a product.
fn price(terms: &[(Atom, i64)]) -> usize {
    let sizes = terms
        .iter()
        .enumerate()
        .filter(|(at, term)| term.1.abs() > 1 && terms[..*at].iter().all(|other| other.1.abs() != term.1.abs()));
    terms.len().saturating_sub(1) + 2 * sizes.count()
}

impl Sum {
    /// The sum with `shared` in place of a pair of its terms, if it has that pair.
    fn with(&self, wanted: [(Atom, i64); 2], shared: Atom) -> Option<Sum> {
        let [a, b] = wanted.map(|(atom, _)| self.terms.iter().copied().find(|term| term.0 == atom));
        let (found, factor) = pair(a?, b?);
        let sign = if found == wanted {
            1
        } else {
            Some(-1).filter(|_| found.map(|(atom, scale)| (atom, -scale)) == wanted)?
        };
        let others = self.terms.iter().copied().filter(|term| wanted.iter().all(|taken| taken.0 != term.0));
        Some(Sum { terms: [(shared, factor * sign)].into_iter().chain(others).collect(), ..*self })
    }
}

/// Takes out the pair of terms that saves most, for as long as one saves anything.
fn share(sums: &mut Vec<Sum>) {
    loop {
        let mut counts: FxHashMap<[(Atom, i64); 2], usize> = FxHashMap::default();
        for Sum { terms, .. } in sums.iter() {
            let pairs = terms.iter().enumerate().flat_map(|(at, a)| terms[..at].iter().map(|b| pair(*a, *b).0));
            pairs.for_each(|pair| {
                *counts
                    .entry(if pair[0].1 < 0 { pair.map(|(atom, scale)| (atom, -scale)) } else { pair })
                    .or_default() += 1
            });
        }
        let shared = Atom::Shared(sums.len());
        let saving = |pair: [(Atom, i64); 2]| {
            let saved: usize = sums
                .iter()
                .filter_map(|sum| price(&sum.terms).checked_sub(price(&sum.with(pair, shared)?.terms)))
                .sum();
            (saved.saturating_sub(price(&pair)), std::cmp::Reverse(pair))
        };
        let Some((1.., std::cmp::Reverse(best))) =
            counts.into_iter().filter(|pair| pair.1 > 1).map(|pair| saving(pair.0)).max()
        else {
            return;
        };
        for sum in sums.iter_mut() {
            *sum = sum
                .with(best, shared)
                .filter(|new| price(&new.terms) <= price(&sum.terms))
                .unwrap_or_else(|| sum.clone());
        }
        sums.push(Sum { terms: best.into(), constant: 0 });
    }
}

struct Writer<'a> {
    graph: &'a mut Graph,
    sums: Vec<Sum>,
    done: FxHashMap<Id, Id>,
}

impl Writer<'_> {
    fn atom(&mut self, atom: Atom) -> Id {
        match atom {
            Atom::Value(id) => self.done[&id],
            Atom::Shared(number) => self.sum(&self.sums[number].clone()),
        }
    }

    /// The values that are added less those that are not.
    fn signed(&mut self, mut values: Vec<(Id, bool)>) -> (Id, bool) {
        values.sort_by_key(|value| !value.1);
        let sign = values[0].1;
        (
            values[1..].iter().fold(values[0].0, |total, (value, own)| {
                self.graph.make(if *own == sign { Op::Add } else { Op::Sub }, &[total, *value])
            }),
            sign,
        )
    }

    fn sum(&mut self, Sum { terms, constant }: &Sum) -> Id {
        let mut sizes: Vec<i64> = terms.iter().map(|term| term.1.abs()).collect();
        sizes.sort_by(|a, b| b.cmp(a));
        sizes.dedup();
        let (mut parts, mut has_plus) = (Vec::new(), *constant > 0 || terms.iter().any(|term| term.1 > 0));
        for size in sizes {
            let members =
                terms.iter().filter(|term| term.1.abs() == size).map(|term| (self.atom(term.0), term.1 > 0)).collect();
            let (value, is_added) = self.signed(members);
            // With nothing to subtract from, one product takes the sign.
            let scale = if size > 1 && !std::mem::replace(&mut has_plus, true) { -size } else { size };
            let scale = (size > 1).then(|| self.graph.index(scale));
            parts.push((
                scale.map_or(value, |scale| self.graph.make(Op::Mul, &[value, scale])),
                is_added || scale.is_some_and(|scale| self.graph.int(scale) < Some(0)),
            ));
        }
        if *constant != 0 || parts.is_empty() {
            let leads = parts.iter().all(|part| !part.1) && *constant <= 0;
            parts.push((self.graph.index(if leads { *constant } else { constant.abs() }), leads || *constant > 0));
        }
        let (value, is_added) = self.signed(parts);
        if is_added { value } else { self.graph.make(Op::Neg, &[value]) }
    }

    /// A chain of `&` in which comparisons with one limit are neighbours.
    fn conjunction(&mut self, operands: &[Id]) -> Id {
        let operands = [operands[0], operands[1]].map(|operand| self.done[&operand]);
        let (graph, is_and) = (&mut *self.graph, |graph: &Graph, id: Id| graph.op(id) == Op::And);
        let mut parts = graph.postorder_within(&operands, |id| is_and(graph, id));
        if parts.len() > MOST_CONDITIONS {
            return graph.make(Op::And, &operands);
        }
        parts.retain(|id| !is_and(graph, *id));
        parts.sort_by_key(|id| {
            graph
                .operands(*id)
                .iter()
                .find_map(|side| Some((graph.int(*side)? - i128::from(graph.op(*id) == Op::Lt), graph.op(*id))))
        });
        parts.into_iter().reduce(|a, b| graph.make(Op::And, &[a, b])).expect("there are two operands")
    }

    /// `sum op limit`, with the terms that are subtracted on the other side where that saves an op.
    fn comparison(&mut self, op: Op, sum: &Sum, limit: i64) -> Id {
        let side = |sign: i64| Sum {
            terms: sum.terms.iter().filter(|term| term.1.signum() == sign).map(|term| (term.0, term.1.abs())).collect(),
            constant: 0,
        };
        let (plus, minus) = (side(1), side(-1));
        let (op, sides) = match (plus.terms.is_empty(), minus.terms.is_empty(), limit) {
            (true, ..) if op == Op::Lt => (Op::Le, [Sum { constant: 1 - limit, ..plus }, minus]),
            (true, ..) => (op, [minus, Sum { constant: -limit, ..plus }]),
            (_, false, 0) => (op, [plus, minus]),
            (_, false, 1) if op == Op::Lt => (Op::Le, [plus, minus]),
            _ => (op, [sum.clone(), Sum { terms: Vec::new(), constant: limit }]),
        };
        let sides = sides.map(|side| self.sum(&side));
        self.graph.make(op, &sides)
    }
}

pub fn arrange(graph: &mut Graph, root: Id) -> Id {
    let (order, mut numbers, mut sums) = (graph.postorder(&[root]), FxHashMap::default(), Vec::new());
    for id in order
        .iter()
        .filter(|id| !is_linear(graph, **id))
        .flat_map(|id| graph.operands(*id))
        .filter(|id| is_linear(graph, **id))
    {
        let Some(terms) =
            linear::terms(graph, *id).filter(|terms| terms.iter().all(|term| term.coefficient != i64::MIN))
        else {
            return root;
        };
        numbers.entry(*id).or_insert_with(|| {
            let (constant, atoms): (Vec<Term>, Vec<Term>) = terms.into_iter().partition(|term| term.atom == Id::NONE);
            sums.push(Sum {
                terms: atoms.iter().map(|term| (Atom::Value(term.atom), term.coefficient)).collect(),
                constant: constant.first().map_or(0, |term| term.coefficient),
            });
            sums.len() - 1
        });
        if sums.len() > MOST_TERMS || sums.iter().map(|sum| sum.terms.len()).sum::<usize>() > MOST_TERMS {
            return root;
        }
    }
    share(&mut sums);
    let mut writer = Writer { graph, sums, done: FxHashMap::default() };
    for id in order {
        let (op, operands) = (writer.graph.op(id), writer.graph.operands(id).to_vec());
        let compared = operands
            .first()
            .and_then(|sum| numbers.get(sum))
            .map(|number| writer.sums[*number].clone())
            .filter(|sum| sum.constant == 0);
        let limit = operands.get(1).and_then(|limit| writer.graph.int(*limit)).filter(|limit| limit.abs() < 1 << 62);
        let new = match (numbers.get(&id), compared.zip(limit)) {
            (Some(number), _) => writer.sum(&writer.sums[*number].clone()),
            _ if is_linear(writer.graph, id) => continue,
            (_, Some((sum, limit))) if matches!(op, Op::Lt | Op::Eq | Op::Ne) => {
                writer.comparison(op, &sum, limit as i64)
            }
            _ if op == Op::And && writer.graph.dtype(id) == DType::Bool => writer.conjunction(&operands),
            _ => writer
                .graph
                .again(id, &operands.iter().map(|src| writer.done[src]).collect::<Vec<_>>())
                .expect("a sum keeps its type"),
        };
        writer.done.insert(id, new);
    }
    writer.done[&root]
}
