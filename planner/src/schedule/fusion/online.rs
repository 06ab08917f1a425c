//! Decides whether a row's maximum and the sum of its weights can be kept in one pass: an online softmax.

use super::scores::Fold;
use crate::schedule::Scheduler;
use crate::schedule::formula::parts;
use upat_engine::rewrite::Rewriter;
use upat_engine::{Id, Math, Op, RuleSet};
use upat_rules::loops::{rescaling, shares, softmax_forms, unrounded_halves};

/// What the last contraction multiplies its values by.
#[derive(Clone, Copy, PartialEq)]
pub enum Factor {
    Weight,
    /// The weight over the sum of the row's weights.
    Share,
    /// Anything else, which needs the finished row and so a pass of its own.
    Other,
}

pub struct Online {
    /// The variables for a row's greatest score, and for the sum of its weights.
    pub most: Id,
    pub sum: Id,
    /// A function of the score and `most`, for which the law of rescaling holds.
    pub weight: Id,
    /// Whether a score of `-inf` is known to weigh 0. A scale whose sign is unknown leaves that open.
    pub vanishes: bool,
    pub factor: Factor,
}

impl Online {
    /// Whether the last contraction is done in the same pass.
    pub fn weighs_values(&self) -> bool {
        self.factor != Factor::Other
    }

    /// Whether that pass multiplies by weights from 0 to 1, which fit any float.
    pub fn has_small_weights(&self) -> bool {
        self.weighs_values() && self.vanishes
    }
}

impl Scheduler<'_> {
    fn rewritten(&mut self, rules: RuleSet, math: Math, term: Id) -> Option<Id> {
        let rules = self.options.rules_for(None, rules).ok()?;
        Rewriter::new(&rules, math).rewrite(self.graph, term).ok()
    }

    /// The folds and the factor without their roundings to 16 bits, if the mode allows that and one pass then does.
    pub(super) fn unrounded(&mut self, score: Id, folds: &[Fold], factor: Id) -> Option<(Vec<Fold>, Id)> {
        let mut wide_folds = folds.to_vec();
        for fold in &mut wide_folds {
            fold.reduction.term = self.rewritten(unrounded_halves(), self.math, fold.reduction.term)?;
        }
        // The factor has each weight that a fold has, so it changes whenever one of them does.
        let wide_factor = self.rewritten(unrounded_halves(), self.math, factor).filter(|wide| *wide != factor)?;
        self.online(score, &wide_folds, wide_factor)?.has_small_weights().then_some((wide_folds, wide_factor))
    }

    /// The online form of `folds`, if they are a maximum of the scores and a sum that can be rescaled.
    pub(super) fn online(&mut self, score: Id, folds: &[Fold], factor: Id) -> Option<Online> {
        let [greatest, total] = folds else { return None };
        let is_softmax = greatest.reduction.op == Op::Max
            && greatest.reduction.term == score
            && total.reduction.op == Op::Add
            && self.graph.dtype(total.variable) == self.graph.dtype(score);
        if !is_softmax {
            return None;
        }
        let most = greatest.variable;
        let sum = total.variable;
        let weight = self.rewritten(softmax_forms(), self.math, total.reduction.term)?;
        let varies_with_key = parts(self.graph, weight).iter().any(|part| total.reduction.axes.contains(part));
        if varies_with_key || !self.can_be_rescaled(weight, score, most) {
            return None;
        }
        let any_weight = self.placeholder("weight", weight);
        let factor = self.replace(factor, &[(total.reduction.term, any_weight)]);
        let factor = match self.rewritten(shares(), Math::Fast, factor)? {
            factor if factor == any_weight => Factor::Weight,
            factor if Some(factor) == self.graph.apply(Op::Div, &[any_weight, sum]) => Factor::Share,
            _ => Factor::Other,
        };
        Some(Online { most, sum, weight, vanishes: self.vanishes(weight, score, most), factor })
    }

    /// Whether rules show that `weight(score, old) * weight(old, new)` is `weight(score, new)`.
    fn can_be_rescaled(&mut self, weight: Id, score: Id, old: Id) -> bool {
        let new = self.placeholder("new", old);
        let scale = self.replace(weight, &[(score, old), (old, new)]);
        let rescaled = self.graph.make(Op::Mul, &[weight, scale]);
        let wanted = self.replace(weight, &[(old, new)]);
        self.rewritten(rescaling(), Math::Fast, rescaled) == Some(wanted)
    }

    fn vanishes(&mut self, weight: Id, score: Id, most: Id) -> bool {
        let lowest = self.float(score, f64::NEG_INFINITY);
        let nought = self.float(score, 0.0);
        let masked = self.replace(weight, &[(score, lowest), (most, nought)]);
        self.simple(masked) == nought
    }

    /// A constant with the dtype of `like`.
    pub fn float(&mut self, like: Id, value: f64) -> Id {
        self.graph.constant(self.graph.dtype(like), value).expect("it is a float")
    }
}
