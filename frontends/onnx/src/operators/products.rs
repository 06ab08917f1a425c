//! Products of matrices, and Einstein sums.

use super::{Operator, one};
use crate::node::{Node, eval};
use upat_engine::{Id, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("MatMul", |node| node.matmul(node.input(0)?, node.input(1)?)),
    one("Gemm", gemm),
    one("GroupedMatMul", grouped),
    one("Einsum", einsum),
];

impl Node<'_, '_> {
    /// NumPy's, in which a vector is a row on the left and a column on the right.
    pub fn matmul(&mut self, a: Id, b: Id) -> Result<Id> {
        let one = self.size(1);
        let rows = if self.rank(a) == 1 { self.regroup(a, 0..0, &[one])? } else { a };
        let columns = if self.rank(b) == 1 { self.regroup(b, 1..1, &[one])? } else { b };
        let product = eval!(self, "matmul(rows, columns)", rows, columns)?;
        let rank = self.rank(product);
        let added: Vec<usize> =
            [(a, rank - 2), (b, rank - 1)].iter().filter(|own| self.rank(own.0) == 1).map(|own| own.1).collect();
        self.squeeze(product, &added)
    }

    /// `x` with its last two axes swapped, if this attribute is set.
    pub fn transposed_if(&mut self, x: Id, attribute: &str) -> Result<Id> {
        let mut axes: Vec<usize> = (0..self.rank(x)).collect();
        if let ([.., rows, columns], true) = (&mut axes[..], self.flag(attribute, false)?) {
            std::mem::swap(rows, columns);
        }
        self.permute(x, &axes)
    }
}

/// Integers are scaled as `f64`.
fn scaled(node: &mut Node, x: Id, factor: f64) -> Result<Id> {
    match node.dtype(x).is_float() {
        _ if factor == 1.0 => Ok(x),
        true => eval!(node, "x * factor", x, factor),
        false => eval!(node, "T(f64(x) * factor)", x, factor, T = node.dtype(x)),
    }
}

fn gemm(node: &mut Node) -> Result<Id> {
    let [a, b] = node.inputs()?;
    let dtype = node.dtype(a);
    let [a, b] = [a, b].map(|x| node.widened(x));
    let a = node.transposed_if(a, "transA")?;
    let b = node.transposed_if(b, "transB")?;
    let product = node.matmul(a, b)?;
    let product = scaled(node, product, node.float("alpha", 1.0)?)?;
    let beta = node.float("beta", 1.0)?;
    let Some(bias) = node.optional(2)?.filter(|_| beta != 0.0) else { return Ok(node.cast(product, dtype)) };
    let bias = node.widened(bias);
    eval!(node, "T(product + bias)", product, bias = scaled(node, bias, beta)?, T = dtype)
}

fn grouped(node: &mut Node) -> Result<Id> {
    let [x, weights, groups] = node.inputs()?;
    let [m, k] = node.shape(x)?;
    let weights = node.transposed_if(weights, "transB")?;
    let rows = eval!(node, "matmul(reshape(x, [m, 1, 1, k]), take(weights, groups, 0))", x, m, k, weights, groups)?;
    let rows = node.squeeze(rows, &[2])?;
    match node.optional(3)? {
        Some(bias) => eval!(node, "rows + take(bias, groups, 0)", rows, bias, groups),
        None => Ok(rows),
    }
}

/// A letter, or the place of an axis among those of `...`, counted from the last.
type Label = u32;

/// The labels of a term of an equation, whose `...` stands for so many axes.
fn labels(term: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    if !before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()) {
        bail!("the term `{term}` may have only letters and one `...`");
    }
    let unnamed = (0..if term.contains("...") { unnamed as Label } else { 0 }).rev();
    Ok(before.chars().map(Label::from).chain(unnamed).chain(after.chars().map(Label::from)).collect())
}

/// `x` with an axis for each of `all`. Of two axes with one label it has the diagonal.
fn aligned(node: &mut Node, mut x: Id, mut own: Vec<Label>, all: &[Label]) -> Result<Id> {
    while let Some(second) = (0..own.len()).find(|place| own[..*place].contains(&own[*place])) {
        let first = own.iter().position(|label| *label == own[second]).expect("it stands twice");
        let mut dims = node.dims(x);
        dims[second] = node.size(1);
        let diagonal = eval!(node, "expand(places, dims)", places = node.places(x, first)?, dims)?;
        x = node.gather_elements(x, diagonal, second)?;
        x = node.squeeze(x, &[second])?;
        own.remove(second);
    }
    let place = |label: &Label| own.iter().position(|known| known == label);
    let dims = node.dims(x);
    let sizes: Vec<Id> = all.iter().map(|label| place(label).map_or_else(|| node.size(1), |axis| dims[axis])).collect();
    let x = node.permute(x, &all.iter().filter_map(place).collect::<Vec<_>>())?;
    node.reshape(x, &sizes)
}

fn einsum(node: &mut Node) -> Result<Id> {
    let inputs = node.all_inputs()?;
    let equation = node.text("equation")?.unwrap_or_default().replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let mut terms = Vec::new();
    for (term, input) in left.split(',').zip(&inputs) {
        terms.push(labels(term, (node.rank(*input) + 3).saturating_sub(term.len()))?);
    }
    if left.split(',').count() != inputs.len() || terms.iter().zip(&inputs).any(|(term, x)| term.len() != node.rank(*x))
    {
        bail!("the equation `{equation}` does not suit its inputs");
    }
    let used = terms.concat();
    let unnamed = used.iter().filter(|label| **label < 'A'.into()).max().map_or(0, |last| *last as usize + 1);
    let once = ('A'..='z').filter(|letter| used.iter().filter(|label| **label == Label::from(*letter)).count() == 1);
    let result = labels(&right.map_or_else(|| "...".chars().chain(once).collect(), String::from), unnamed)?;
    let mut all = Vec::new();
    result.iter().chain(&used).for_each(|label| all.extend((!all.contains(label)).then_some(*label)));
    if !all.starts_with(&result) || result.iter().any(|label| !used.contains(label)) {
        bail!("the result of `{equation}` must name axes of its inputs, each once");
    }
    let dtype = node.dtype(inputs[0]);
    let mut total = None;
    for (place, input) in inputs.iter().enumerate() {
        let wide = node.widened(*input);
        let x = aligned(node, wide, terms[place].clone(), &all)?;
        let x = total.map_or(Ok(x), |total| eval!(node, "total * x", total, x))?;
        // An axis is summed as soon as no later term has it.
        let is_done = |axis: &usize| terms[place + 1..].iter().all(|term| !term.contains(&all[*axis]));
        let axes: Vec<usize> = (result.len()..all.len())
            .filter(is_done)
            .filter(|axis| node.known(node.dims(x)[*axis]) != Some(1))
            .collect();
        total = Some(eval!(node, "reduce_add(x, axes)", x, axes)?);
    }
    let total = node.cast(total.expect("there is an input"), dtype);
    node.squeeze(total, &(result.len()..all.len()).collect::<Vec<_>>())
}
