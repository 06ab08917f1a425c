//! Skips the terms of a sum that are the zeros between spread-out elements, as in a transposed convolution.

use super::Scheduler;
use super::formula::{Formula, Reduction};
use upat_engine::{Graph, Id, Math, Op, Result, linear};

/// A value without its casts, which keep a 0.
pub fn uncast(graph: &Graph, mut value: Id) -> Id {
    while graph.op(value) == Op::Cast {
        value = graph.operands(value)[0];
    }
    value
}

/// The conditions that must all hold for a factor to be other than 0.
pub fn conditions(graph: &Graph, factor: Id) -> Vec<Id> {
    let factor = uncast(graph, factor);
    let (mask, fill) = match *graph.operands(factor) {
        [mask, _, fill] if graph.op(factor) == Op::Select => (mask, fill),
        [_, _, mask, fill] if graph.op(factor) == Op::Load => (mask, fill),
        _ => return Vec::new(),
    };
    if graph.number(fill).is_none_or(|fill| fill.as_f64() != 0.0) {
        return Vec::new();
    }
    graph.postorder_within(&[mask], |id| graph.op(id) == Op::And)
}

/// A reduced axis that a condition `floormod(axis + rest, stride) < 1` thins out, the stride, and that sum.
fn thinned_axis(graph: &Graph, reduction: &Reduction, condition: Id) -> Option<(Id, i64, Id)> {
    let (Op::Lt, &[remainder, limit]) = (graph.op(condition), graph.operands(condition)) else { return None };
    let (Op::FloorMod, &[sum, stride]) = (graph.op(remainder), graph.operands(remainder)) else { return None };
    let stride = graph.int(stride).filter(|stride| *stride > 1 && graph.int(limit) == Some(1))?;
    let terms = linear::terms(graph, sum)?;
    let mut reduced = terms
        .iter()
        .filter(|term| term.atom != Id::NONE && reduction.axes.iter().any(|axis| graph.reaches(term.atom, *axis)));
    let only = reduced.next().filter(|term| term.coefficient == 1 && reduction.axes.contains(&term.atom))?;
    let is_fixed = reduction.axes.iter().all(|axis| graph.find(graph.operands(*axis)[0], Op::Axis).is_empty());
    (reduced.next().is_none() && is_fixed).then_some((only.atom, stride as i64, sum))
}

impl Scheduler<'_> {
    /// Whether it is a sum of products from which those with a factor of 0 may be left out.
    pub fn may_skip_zeros(&self, reduction: &Reduction) -> bool {
        let is_sum_of_products = reduction.op == Op::Add && self.graph.op(reduction.term) == Op::Mul;
        let may_skip = self.math > Math::Strict || !reduction.rounds(self.graph);
        is_sum_of_products && may_skip && !self.options.follows_version_1()
    }

    pub fn skip_gaps(&mut self, formula: &mut Formula) -> Result<()> {
        while let Some(reduction) = formula.reduction(self.graph) {
            if !self.may_skip_zeros(&reduction) {
                break;
            }
            let graph = &*self.graph;
            let mut all = graph.operands(reduction.term).iter().flat_map(|factor| conditions(graph, *factor));
            let Some((axis, stride, sum)) = all.find_map(|condition| thinned_axis(graph, &reduction, condition)) else {
                break;
            };
            let missing = self.op(Op::Sub, axis, sum);
            let first = self.with(Op::FloorMod, missing, stride);
            let thinned = self.built(Op::InPhase, &[&reduction.id, &axis, &stride, &first])?;
            let value = self.replace(formula.value, &[(reduction.id, thinned)]);
            formula.value = self.simple(value);
            self.fuses_as_version_1 = false;
        }
        Ok(())
    }
}
