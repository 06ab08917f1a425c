//! Finds attention: a contraction, reductions along the rows of its scores, and a contraction of what follows from them.
//!
//! ```text
//! s[i, j] = sum(q[i, d] * k[j, d])      the scores
//! m[i]    = max(s[i, j])                a fold
//! l[i]    = sum(exp(s[i, j] - m[i]))    a fold that reads the first
//! o[i, f] = sum(exp(s[i, j] - m[i]) / l[i] * v[j, f])
//! ```
//!
//! One kernel computes it all and stores no scores. It makes a pass over the keys for each reduction, and computes the
//! scores again in each. An online softmax merges those passes.

use super::chain::{Chain, Lifetime, MOST_STEPS};
use super::online::Online;
use crate::schedule::Scheduler;
use crate::schedule::formula::{Formula, Reduction, parts};
use crate::schedule::gpu::{Contraction, Dimension, Point, Product};
use upat_engine::{DType, Id, Math, Op};

/// With fewer scores, storing them is cheaper than a pass for each fold.
const MANY_SCORES: i64 = 1 << 24;
/// So it is unless a row of scores is this many times as long as a row of an operand.
const LONG_ROW: i64 = 8;

/// A reduction along a row of scores.
#[derive(Clone)]
pub struct Fold {
    /// By which later terms read its total.
    pub variable: Id,
    pub reduction: Reduction,
}

/// All its formulas are over the axes of the folds.
pub struct Attention {
    /// How many of the program's formulas it stands for.
    pub count: usize,
    pub scores: Formula,
    pub first: Contraction,
    /// The variable by which the other terms read one score.
    pub score: Id,
    pub folds: Vec<Fold>,
    pub online: Option<Online>,
    pub result: Formula,
    pub second: Reduction,
    /// The operands of the second contraction: what follows from a score, and what that multiplies.
    pub factor: Id,
    pub values: Id,
    /// The axes that only the values have.
    pub features: Dimension,
    /// Both contractions as one matrix instruction takes them, if there is one.
    pub products: Option<[Product; 2]>,
    /// Whether version 1 of schedules has it as one kernel.
    pub is_in_version_1: bool,
}

impl Attention {
    /// How many times the scores are computed.
    pub fn passes(&self) -> i64 {
        match &self.online {
            Some(online) if online.weighs_values() => 1,
            Some(_) => 2,
            None => self.folds.len() as i64 + 1,
        }
    }

    fn pays(&self) -> bool {
        let [rows, keys] = &self.first.sides;
        let scores = self.first.batch.length.saturating_mul(rows.length).saturating_mul(keys.length);
        let widest_operand = self.first.terms.length.max(self.features.length);
        self.online.is_some()
            || self.products.is_some()
            || scores >= MANY_SCORES && keys.length / LONG_ROW >= widest_operand
    }
}

impl<'a> Scheduler<'a> {
    /// The attention that the first of `defines` starts.
    pub fn find_attention(&mut self, defines: &[Id], lifetime: Lifetime<'_, 'a>) -> Option<Attention> {
        let tensor = self.graph.operands(defines[0])[0];
        if self.math == Math::Strict || !self.reduces(defines[0]) || !self.graph.dtype(tensor).is_float() {
            return None;
        }
        // The first fold may read a copy of the scores, as when they are widened for it.
        let copy = defines.get(1).copied().filter(|next| !self.reduces(*next) && self.reads_any(*next, &[tensor]));
        let start = 1 + usize::from(copy.is_some());
        let mut later: Vec<Id> = defines[start..].iter().copied().take(MOST_STEPS + 1).collect();
        if let Some(copy) = copy {
            later.iter_mut().for_each(|define| *define = self.inlined(copy, *define));
        }
        let read = self.only_read(*later.first()?, tensor, Op::At)?;
        let chain = self.find_chain(&later, &|_, _| None)?;
        let mut result = self.follow(&chain, *later.get(chain.steps.len())?)?.formula;
        let count = start + chain.steps.len() + 1;
        let unstored: Vec<Id> = defines[..count - 1].iter().map(|define| self.graph.operands(*define)[0]).collect();
        if unstored.iter().any(|tensor| lifetime(self, *tensor).is_none_or(|end| end > count)) {
            return None;
        }

        let row = &chain.steps[0].formula;
        let axes = row.all_axes(self.graph);
        let keys = row.reduction(self.graph)?.axes;
        let (mut scores, first) = self.scores_over(defines[0], read, &axes, &keys)?;
        let load = self.only_read(row.value, tensor, Op::Load)?;
        // A 16-bit score is kept widened, as the folds read it.
        let dtype = self.graph.dtype(load);
        let wide = if matches!(dtype, DType::F16 | DType::BF16) { self.graph.cast(load, DType::F32) } else { load };
        scores.value = self.graph.cast(scores.value, self.graph.dtype(wide));
        let score = self.placeholder("score", wide);
        let narrow = self.graph.cast(score, dtype);
        let (folds, meanings) = self.folds(&chain, vec![(wide, score), (load, narrow)]);
        result.value = self.replace(result.value, &meanings);

        let second = result.reduction(self.graph)?;
        let features: Vec<Id> = result.axes.iter().copied().filter(|axis| !axes.contains(axis)).collect();
        let is_product = second.op == Op::Add && self.graph.op(second.term) == Op::Mul;
        if !is_product || second.axes != keys || result.axes.len() + 1 != axes.len() + features.len() {
            return None;
        }
        let of_rows: Vec<Id> = folds.iter().map(|fold| fold.variable).chain(first.sides[0].axes.clone()).collect();
        let [a, b] = self.graph.srcs(second.term);
        let (factor, values) = [(a, b), (b, a)].into_iter().find(|&(factor, values)| {
            !self.reads_any(factor, &features) && !self.reads_any(values, &of_rows) && !self.reads_any(values, &[score])
        })?;

        // Each term may read the score at its own place, and no other.
        let dtype = self.graph.dtype(second.id);
        let total = self.placeholder("total", second.id);
        let epilogue = self.replace(result.value, &[(second.id, total)]);
        let mut terms: Vec<Id> = folds.iter().map(|fold| fold.reduction.term).collect();
        terms.push(result.value);
        let reads_others = terms.iter().any(|term| self.reads_any(*term, &unstored));
        let has_one_dtype = dtype.is_float() && folds.iter().all(|fold| self.graph.dtype(fold.variable) == dtype);
        let all_terms = Formula { value: self.graph.list(&terms), ..result.clone() };
        if reads_others
            || self.reads_any(epilogue, &[score])
            || !has_one_dtype
            || !self.has_room_for([&scores, &all_terms])
        {
            return None;
        }

        let unrounded = self.unrounded(score, &folds, factor).filter(|_| !self.options.follows_version_1());
        let is_as_written = wide == load && unrounded.is_none();
        let (folds, factor) = unrounded.unwrap_or((folds, factor));
        let online = self.online(score, &folds, factor);
        let is_in_version_1 =
            copy.is_none() && is_as_written && online.is_some() && self.is_in_version_1(&chain, &folds, score, factor);
        // The factor must use the very weights that were summed.
        let same_weights = online.as_ref().map(|online| (folds[1].reduction.term, online.weight));
        let factor = self.replace(factor, same_weights.as_slice());
        let features = self.dimension(&features);
        let is_bounded = online.as_ref().is_some_and(Online::has_small_weights);
        let products = self.products_of_attention(&first, [factor, values], is_bounded);
        let attention = Attention {
            count,
            scores,
            first,
            score,
            folds,
            online,
            result,
            second,
            factor,
            values,
            features,
            products,
            is_in_version_1,
        };
        (attention.pays() && (is_in_version_1 || !self.options.follows_version_1())).then_some(attention)
    }

    fn reduces(&self, define: Id) -> bool {
        parts(self.graph, define).into_iter().any(|part| self.graph.op(part).combiner().is_some())
    }

    /// `define`, computing the elements of `other` where it read them under no mask.
    fn inlined(&mut self, other: Id, define: Id) -> Id {
        let [tensor, axes, value] = self.graph.srcs(other);
        self.graph.transform(define, |graph, id, operands| {
            let &[read, coordinates, mask] = operands else { return None };
            if graph.op(id) != Op::At || read != tensor || !graph.is_true(mask) {
                return None;
            }
            let places = graph.operands(coordinates).iter().copied();
            let point: Point = graph.operands(axes).iter().copied().zip(places).collect();
            graph.replace(value, &point)
        })
    }

    fn reads_any(&self, term: Id, others: &[Id]) -> bool {
        parts(self.graph, term).iter().any(|part| others.contains(part))
    }

    /// The one `op` by which `root` reads `tensor`, under no mask.
    fn only_read(&self, root: Id, tensor: Id, op: Op) -> Option<Id> {
        let mut reads = parts(self.graph, root);
        reads.retain(|part| self.graph.operands(*part).first() == Some(&tensor));
        let &[read] = &reads[..] else { return None };
        (self.graph.op(read) == op && self.graph.is_true(self.graph.operands(read)[2])).then_some(read)
    }

    /// The formula of the scores over `axes`, if `read` takes each once, and its contraction with `keys` as the columns.
    fn scores_over(&mut self, define: Id, read: Id, axes: &[Id], keys: &[Id]) -> Option<(Formula, Contraction)> {
        let places = self.graph.operands(self.graph.operands(read)[1]).to_vec();
        let mut pairs: Point = self.axes(define).into_iter().zip(places.clone()).collect();
        let is_each_axis = places.len() == axes.len() && axes.iter().all(|axis| places.contains(axis));
        if !is_each_axis || pairs.len() != axes.len() || pairs.iter().any(|pair| self.size(pair.0) != self.size(pair.1))
        {
            return None;
        }
        for axis in self.flatten(define, 0).ok()?.reduction(self.graph)?.axes {
            pairs.push((axis, self.axis_like(axis, self.size(axis))));
        }
        let define = self.replace(define, &pairs);
        let formula = self.flatten(define, 0).ok()?;
        let mut first = self.contraction(&formula)?;
        if first.sides[0].axes == keys {
            first.sides.reverse();
            first.bytes.reverse();
            first.operands.iter_mut().for_each(|operand| operand.1 = 1 - operand.1);
        }
        (first.sides[1].axes == keys).then_some((formula, first))
    }

    /// The reductions of a chain, and `meanings` with what its variables are in terms of their totals.
    fn folds(&mut self, chain: &Chain, mut meanings: Point) -> (Vec<Fold>, Point) {
        let mut folds = Vec::new();
        for step in &chain.steps {
            let Some(variable) = step.variable else { continue };
            let mut value = self.replace(step.formula.value, &meanings);
            if let Some(reduction) = (Formula { value, ..step.formula.clone() }).reduction(self.graph) {
                let total = self.placeholder("total", reduction.id);
                value = self.replace(value, &[(reduction.id, total)]);
                folds.push(Fold { variable: total, reduction });
            }
            meanings.push((variable, value));
        }
        (folds, meanings)
    }

    /// Whether the weights are `exp(score - most)`, and perhaps divided by their sum, to the letter.
    fn is_in_version_1(&mut self, chain: &Chain, folds: &[Fold], score: Id, factor: Id) -> bool {
        let mut of_rows = chain.steps.iter().filter(|step| step.variable.is_some());
        let are_bare = of_rows.all(|step| self.graph.op(step.formula.value).combiner().is_some());
        let shifted = self.graph.make(Op::Sub, &[score, folds[0].variable]);
        let weight = self.graph.make(Op::Exp, &[shifted]);
        let share = self.graph.make(Op::Div, &[weight, folds[1].variable]);
        are_bare && folds[1].reduction.term == weight && [weight, share].contains(&factor)
    }
}
