//! Simplifies a value with what its mask says. A union would make that true everywhere, so a copy is simplified, in
//! which each bounded term is a new variable with narrower bounds.

use upat_engine::linear::{self, Term};
use upat_engine::rewrite::{Costs, Rewriter, cost};
use upat_engine::{DType, Facts, Graph, Id, Op, Result, Role};

const MOST_CONDITIONS: usize = 16;
/// How many steps the search for a case that escapes all conditions may take.
const SEARCH_FUEL: usize = 20_000;

/// What some conditions say of one sum, which has no constant and starts with a positive term.
#[derive(Clone)]
struct Bound {
    terms: Vec<Term>,
    lo: i128,
    hi: i128,
}

/// The operands of a tree of `op`.
fn joined(graph: &Graph, root: Id, op: Op) -> Vec<Id> {
    let mut parts = graph.postorder_within(&[root], |id| graph.op(id) == op);
    parts.retain(|id| graph.op(*id) != op);
    parts
}

/// Narrows `bounds` by a condition that `holds` or does not, and says whether any value is left.
fn learn(graph: &Graph, bounds: &mut Vec<Bound>, condition: Id, holds: bool) -> Option<bool> {
    let &[sum, limit] = graph.operands(condition) else { return None };
    let (limit, mut terms) =
        (graph.int(limit).filter(|_| graph.dtype(sum) == DType::Index)?, linear::terms(graph, sum)?);
    let (mut lo, mut hi) = match (graph.op(condition), holds) {
        (Op::Lt, true) => (-i128::MAX, limit - 1),
        (Op::Lt, false) => (limit, i128::MAX),
        (Op::Eq, true) | (Op::Ne, false) => (limit, limit),
        _ => return None,
    };
    if terms.first()?.coefficient < 0 {
        terms
            .iter_mut()
            .try_for_each(|term| term.coefficient.checked_neg().map(|negated| term.coefficient = negated))?;
        (lo, hi) = (-hi, -lo);
    }
    let (least, most) =
        linear::bounds(graph, terms.iter().copied()).filter(|_| terms.iter().all(|term| term.atom != Id::NONE))?;
    let place = bounds.iter().position(|bound| bound.terms == terms).unwrap_or(bounds.len());
    bounds.extend((place == bounds.len()).then_some(Bound { terms, lo: least, hi: most }));
    let bound = &mut bounds[place];
    (bound.lo, bound.hi) = (bound.lo.max(lo), bound.hi.min(hi));
    Some(bound.lo <= bound.hi)
}

/// The value that a tree of `&` and `|` has in every case, if the bounds that its comparisons give each other show it.
pub fn constant(graph: &Graph, root: Id) -> Option<bool> {
    [true, false].into_iter().find(|value| !can_be(graph, vec![root], !value, Vec::new(), &mut SEARCH_FUEL.clone()))
}

/// False only if `wanted` cannot all have this value at once.
fn can_be(graph: &Graph, mut wanted: Vec<Id>, value: bool, mut bounds: Vec<Bound>, fuel: &mut usize) -> bool {
    let (all, any) = if value { (Op::And, Op::Or) } else { (Op::Or, Op::And) };
    let mut choices = Vec::new();
    while let Some(id) = wanted.pop() {
        *fuel = fuel.saturating_sub(1);
        match graph.op(id) {
            _ if *fuel == 0 => return true,
            Op::Const if graph.is_true(id) != value => return false,
            op if op == all => wanted.extend(graph.operands(id)),
            op if op == any => choices.push(id),
            _ if learn(graph, &mut bounds, id, value) == Some(false) => return false,
            _ => {}
        }
    }
    let Some(choice) = choices.pop().filter(|_| choices.len() < 200) else { return true };
    joined(graph, choice, any)
        .into_iter()
        .any(|one| can_be(graph, [&choices[..], &[one]].concat(), value, bounds.clone(), fuel))
}

struct Masker<'a, 'r> {
    rewriter: &'a mut Rewriter<'r>,
    costs: &'a Costs,
}

/// Simplifies each branch of a `select`, each masked element's coordinates, and each condition beside others.
pub fn use_masks(graph: &mut Graph, root: Id, rewriter: &mut Rewriter, costs: &Costs) -> Result<Id> {
    let (mut masker, mut outcome) = (Masker { rewriter, costs }, Ok(()));
    let new = graph.transform(root, |graph, id, operands| {
        masker.visit(graph, id, operands).unwrap_or_else(|error| {
            outcome = Err(error);
            None
        })
    });
    outcome.and_then(|()| masker.rewriter.rewrite(graph, new))
}

impl Masker<'_, '_> {
    fn visit(&mut self, graph: &mut Graph, id: Id, operands: &[Id]) -> Result<Option<Id>> {
        let operands = match (graph.op(id), operands) {
            _ if graph.ty(id).shape != Id::NONE => return Ok(None),
            (Op::Select, &[mask, a, b]) if graph.dtype(id) == DType::Index => {
                vec![
                    mask,
                    self.under(graph, a, &joined(graph, mask, Op::And), true)?,
                    self.under(graph, b, &joined(graph, mask, Op::Or), false)?,
                ]
            }
            (Op::At, &[tensor, at, mask]) => {
                vec![tensor, self.under(graph, at, &joined(graph, mask, Op::And), true)?, mask]
            }
            (Op::And, &[a, b]) if graph.dtype(id) == DType::Bool => {
                let b = self.under(graph, b, &joined(graph, a, Op::And), true)?;
                vec![self.under(graph, a, &joined(graph, b, Op::And), true)?, b]
            }
            _ => return Ok(None),
        };
        graph.again(id, &operands).map(|new| self.rewriter.rewrite(graph, new)).transpose()
    }

    /// A term that equals `value` where all `conditions` have the value `holds`.
    fn under(&mut self, graph: &mut Graph, mut value: Id, conditions: &[Id], holds: bool) -> Result<Id> {
        let mut bounds = Vec::new();
        conditions.iter().take(MOST_CONDITIONS).for_each(|condition| _ = learn(graph, &mut bounds, *condition, holds));
        bounds.retain(|bound| bound.lo <= bound.hi);
        let (single, sums): (Vec<&Bound>, Vec<&Bound>) = bounds.iter().partition(|bound| bound.terms.len() == 1);
        // All the sums at once, and then each by itself, since two may share a term.
        let alone = sums.chunks(1).filter(|_| sums.len() > 1).chain([&[][..]].into_iter().filter(|_| !sums.is_empty()));
        for sums in [&sums[..]].into_iter().chain(alone) {
            // Only an index is looked into, so that no load leaves the mask that it has.
            let parts =
                graph.postorder_within(&[value], |id| graph.op(id).is_elementwise() || graph.op(id) == Op::List);
            let is_linear = parts.iter().all(|id| !super::has_cases(graph, *id) && graph.dtype(*id) != DType::Bool);
            let is_plain = parts
                .iter()
                .all(|id| !matches!(graph.op(*id), Op::At | Op::Load) && graph.op(*id).combiner().is_none());
            let mut used: Vec<&Bound> = sums
                .iter()
                .chain(&single)
                .copied()
                .filter(|bound| bound.terms.iter().any(|term| parts.contains(&term.atom)))
                .collect();
            // A term is replaced before the terms inside it are, which would change it.
            used.sort_by_key(|bound| std::cmp::Reverse(bound.terms.iter().map(|term| term.atom).max()));
            if is_plain && !used.is_empty() && (!is_linear || used.iter().any(|bound| bound.lo == bound.hi)) {
                let new = self.narrowed(graph, value, &used)?;
                value = if cost(graph, new, self.costs) < cost(graph, value, self.costs) { new } else { value };
            }
        }
        Ok(value)
    }

    fn narrowed(&mut self, graph: &mut Graph, mut value: Id, bounds: &[&Bound]) -> Result<Id> {
        let (ty, mut back) = (DType::Index.into(), Vec::new());
        for Bound { terms, lo, hi } in bounds {
            // One term of the sum is written as the new variable less the others.
            let Some(Term { atom, coefficient }) = terms.iter().copied().find(|term| term.coefficient.abs() == 1)
            else {
                continue;
            };
            let sum = linear::join(graph, ty, terms);
            let variable = match graph.constant(DType::Index, *lo).filter(|_| lo == hi) {
                Some(constant) => constant,
                None => graph.declare(
                    "bounded",
                    ty,
                    Role::Local,
                    Facts { depth: graph.facts(sum).depth, ..Facts::between(*lo, *hi) },
                ),
            };
            back.extend((graph.op(variable) == Op::Var).then_some((variable, sum)));
            let others = terms
                .iter()
                .filter(|term| term.atom != atom)
                .map(|term| Term { coefficient: term.coefficient.saturating_mul(-coefficient), ..*term });
            let solved =
                linear::join(graph, ty, &others.chain([Term { atom: variable, coefficient }]).collect::<Vec<_>>());
            value = self.replace(graph, value, atom, solved);
        }
        value = self.rewriter.rewrite(graph, value)?;
        for (variable, sum) in back.into_iter().rev() {
            value = self.replace(graph, value, variable, sum);
        }
        self.rewriter.rewrite(graph, value)
    }

    /// An axis keeps its size, which may be the very term that is replaced.
    fn replace(&self, graph: &mut Graph, root: Id, old: Id, new: Id) -> Id {
        graph.transform(
            root,
            |graph, id, _| if id == old { Some(new) } else { (graph.op(id) == Op::Axis).then_some(id) },
        )
    }
}
