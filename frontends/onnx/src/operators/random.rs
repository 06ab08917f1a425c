//! Random numbers, from `threefry` of each element's position. A program has no state, so each call draws the same.

use super::{Operator, one};
use crate::node::{Node, eval};
use crate::tensor;
use upat_engine::{DType, Id, Result};

pub const OPERATORS: &[Operator] = &[
    one("RandomUniform", |node| uniform(node, None)),
    one("RandomUniformLike", |node| uniform(node, Some(node.input(0)?))),
    one("RandomNormal", |node| normal(node, None)),
    one("RandomNormalLike", |node| normal(node, Some(node.input(0)?))),
    one("Bernoulli", |node| {
        let chances = node.input(0)?;
        let (dims, dtype) = shape_and_type(node, Some(chances))?;
        eval!(node, "T(u < f32(chances))", u = node.fractions(&dims, 0)?, chances, T = dtype)
    }),
    one("Multinomial", multinomial),
];

impl Node<'_, '_> {
    /// `f32` from 0 up to 1, out of one of the two words of each draw. Nodes with no seed differ, and so do iterations.
    pub fn fractions(&mut self, dims: &[Id], word: usize) -> Result<Id> {
        // A seed is a float or an integer.
        let given = self.attribute("seed").map(|seed| u64::from(seed.float.to_bits()) ^ seed.int as u64);
        let seed = given.unwrap_or((self.importer.steps as u64) << 32);
        let mut key = self.graph().bits(DType::U64.into(), seed);
        for t in self.importer.counters.clone() {
            key = eval!(self, "threefry(u64(t), key)", t, key)?;
        }
        let text = "let bits = threefry(u64(reshape(iota(count), dims)), key);
                    f32(i32(u32(bits >> 32 * word) >> 8)) / 16777216.0";
        eval!(self, text, count = self.product(dims), dims, key, word)
    }
}

fn shape_and_type(node: &mut Node, like: Option<Id>) -> Result<(Vec<Id>, DType)> {
    let usual = like.map_or(DType::F32, |like| node.dtype(like));
    let dtype = node.optional_int("dtype")?.map_or(Ok(usual), tensor::dtype)?;
    let dims = match like {
        Some(like) => node.dims(like),
        None => node.ints("shape")?.unwrap_or_default().into_iter().map(|size| node.size(size)).collect(),
    };
    Ok((dims, dtype))
}

fn uniform(node: &mut Node, like: Option<Id>) -> Result<Id> {
    let (dims, dtype) = shape_and_type(node, like)?;
    let [low, high] = [node.float("low", 0.0)?, node.float("high", 1.0)?];
    eval!(node, "T(low + u * (high - low))", u = node.fractions(&dims, 0)?, low, high, T = dtype)
}

/// By Box and Muller's transform.
fn normal(node: &mut Node, like: Option<Id>) -> Result<Id> {
    let (dims, dtype) = shape_and_type(node, like)?;
    let [mean, scale] = [node.float("mean", 0.0)?, node.float("scale", 1.0)?];
    let text = "T(mean + scale * sqrt(-2.0 * log(1.0 - u)) * cos(6.283185307179586 * v))";
    eval!(node, text, u = node.fractions(&dims, 0)?, v = node.fractions(&dims, 1)?, mean, scale, T = dtype)
}

/// Each sample is the first class whose running total passes a random share of the whole.
fn multinomial(node: &mut Node) -> Result<Id> {
    let logits = node.input(0)?;
    let [batch, classes] = node.shape(logits)?;
    let samples = node.int("sample_size", 1)?;
    let dims = [batch, node.size(samples), node.size(1)];
    let text = "let weights = exp(x - reduce_max(x, [1]));
                let totals = reshape(scan_add(weights, 1), [batch, 1, classes]);
                reshape(T(argmax(i32(totals > u * reduce_max(totals, [2])), 2)), [batch, samples])";
    let dtype = tensor::dtype(node.int("dtype", 6)?)?;
    eval!(
        node,
        text,
        x = node.cast(logits, DType::F32),
        u = node.fractions(&dims, 0)?,
        batch,
        classes,
        samples,
        T = dtype
    )
}
