//! Attention, and the rotary embedding of its positions.

use super::{Operator, many, one};
use crate::node::{Node, eval};
use upat_engine::{DType, Id, Result, bail};

pub const OPERATORS: &[Operator] = &[many("Attention", attention), one("RotaryEmbedding", rotary)];

/// `x` as `[batch, heads, places, features]`. With three axes, this attribute says how many heads it has.
fn by_heads(node: &mut Node, x: Id, attribute: &str) -> Result<Id> {
    node.attribute(attribute);
    let [batch, places, all] = node.dims(x)[..] else { return node.shape::<4>(x).map(|_| x) };
    let heads = node.needed_int(attribute)?;
    eval!(node, "permute(reshape(x, [batch, places, heads, all / heads]), [0, 2, 1, 3])", x, batch, places, heads, all)
}

/// `x` with its heads joined again, if `like` has three axes.
fn joined(node: &mut Node, x: Id, like: Id) -> Result<Id> {
    let [batch, heads, places, features] = node.shape(x)?;
    match node.rank(like) {
        3 => eval!(
            node,
            "reshape(permute(x, [0, 2, 1, 3]), [batch, places, heads * features])",
            x,
            batch,
            places,
            heads,
            features
        ),
        _ => Ok(x),
    }
}

/// The keys or the values, after those of the past.
fn with_past(node: &mut Node, place: usize) -> Result<Id> {
    let new = by_heads(node, node.input(place)?, "kv_num_heads")?;
    match node.optional(place + 3)? {
        Some(past) => eval!(node, "concat([past, new], 2)", past, new),
        None => Ok(new),
    }
}

/// What is added to the scores: the mask, and `-inf` for each key that a query may not see. None if it would be 0.
fn bias(node: &mut Node, scores: Id) -> Result<Option<Id>> {
    let [_, _, queries, keys] = node.shape(scores)?;
    let dtype = node.dtype(scores);
    let j = node.places(scores, 3)?;
    let mut conditions = Vec::new();
    let mut offset = match node.optional(4)? {
        Some(past) => eval!(node, "i64(size(past, 2))", past)?,
        None => eval!(node, "i64(0)")?,
    };
    if let Some(lengths) = node.optional(6)? {
        let lengths = node.along(lengths, 0, 4)?;
        conditions.push(eval!(node, "j < lengths", j, lengths)?);
        offset = eval!(node, "lengths - i64(queries)", lengths, queries)?;
    }
    let i = eval!(node, "own + offset", own = node.places(scores, 2)?, offset)?;
    let right = node.int("right_window_size", -1)?;
    let right = if node.flag("is_causal", false)? { 0 } else { right };
    for (reach, text) in [(right, "j - i <= reach"), (node.int("left_window_size", -1)?, "i - j <= reach")] {
        if reach >= 0 {
            conditions.push(eval!(node, text, i, j, reach)?);
        }
    }
    let mut bias = None;
    if let Some(mask) = node.optional(3)? {
        let text = if node.dtype(mask) == DType::Bool { "select(mask, T(0), -inf)" } else { "T(mask)" };
        let mut mask = eval!(node, text, mask, T = dtype)?;
        // A mask that is shorter than the keys hides the rest.
        if let Some(&length) = node.dims(mask).last() {
            let widths = [node.size(0), eval!(node, "keys - length", keys, length)?];
            let hidden = eval!(node, "T(-inf)", T = dtype)?;
            mask = node.pad_axis(mask, node.rank(mask) - 1, widths, hidden)?;
        }
        bias = Some(mask);
    }
    for sees in conditions {
        bias = Some(eval!(node, "select(sees, bias, -inf)", sees, bias = bias.unwrap_or(node.zero(scores)))?);
    }
    Ok(bias)
}

fn attention(node: &mut Node) -> Result<Vec<Id>> {
    let input = node.input(0)?;
    let dtype = node.dtype(input);
    let queries = by_heads(node, input, "q_num_heads")?;
    let keys = with_past(node, 1)?;
    let values = with_past(node, 2)?;
    let share = eval!(node, "size(queries, 1) / size(keys, 1)", queries, keys)?;
    let [q, k, v] = [queries, keys, values].map(|x| node.widened(x));
    let k = node.repeat(k, 1, share, false)?;
    let v = node.repeat(v, 1, share, false)?;
    let wide = node.dtype(q);
    let scale = match node.optional_float("scale")? {
        Some(scale) => eval!(node, "T(scale)", scale, T = wide)?,
        None => eval!(node, "rsqrt(T(size(q, 3)))", q, T = wide)?,
    };
    let scores = eval!(node, "matmul(q, permute(k, [0, 1, 3, 2])) * scale", q, k, scale)?;
    let cap = node.float("softcap", 0.0)?;
    let capped = if cap > 0.0 { eval!(node, "cap * tanh(scores / cap)", cap, scores)? } else { scores };
    let bias = bias(node, scores)?;
    let biased = bias.map_or(Ok(capped), |bias| eval!(node, "capped + bias", capped, bias))?;
    // Less than `f32` is never used.
    let precision = if node.int("softmax_precision", 1)? == 11 { DType::F64 } else { wide };
    let precise = node.cast(biased, precision);
    let weights = node.softmax(precise, &[3])?;
    let mut weights = node.cast(weights, wide);
    if let Some(bias) = bias.filter(|bias| node.rank(*bias) > 0) {
        weights = eval!(node, "select(reduce_max(bias, [-1]) == -inf, 0.0, weights)", bias, weights)?;
    }
    let result = eval!(node, "T(matmul(weights, W(v)))", weights, v, W = wide, T = dtype)?;
    let shown = match node.int("qk_matmul_output_mode", 0)? {
        mode @ 0..=3 => [scores, capped, biased, weights][mode as usize],
        mode => bail!("its `qk_matmul_output_mode` is {mode}, and must be 0 to 3"),
    };
    Ok(vec![joined(node, result, input)?, keys, values, node.cast(shown, dtype)])
}

fn rotary(node: &mut Node) -> Result<Id> {
    let [input, cosines, sines] = node.inputs()?;
    let x = by_heads(node, input, "num_heads")?;
    let [batch, heads, places, features] = node.shape(x)?;
    let turned = match node.int("rotary_embedding_dim", 0)? {
        0 => features,
        turned => node.size(turned),
    };
    let half = eval!(node, "turned / 2", turned)?;
    let mut angles = [cosines, sines];
    for table in &mut angles {
        if let Some(positions) = node.optional(3)? {
            *table = eval!(node, "take(table, positions, 0)", table = *table, positions)?;
        }
        *table = eval!(node, "reshape(table, [size(table, 0), 1, places, half])", table = *table, places, half)?;
    }
    let rest = eval!(node, "features - turned", features, turned)?;
    let parts = node.split(x, 3, &[turned, rest])?;
    // The axis of length 2 has the real and the imaginary part of each pair.
    let two = node.size(2);
    let (axis, pairs) = if node.flag("interleaved", false)? { (4usize, [half, two]) } else { (3, [two, half]) };
    let pairs = node.regroup(parts[0], 3..4, &pairs)?;
    let one = node.size(1);
    let [c, s] = angles.map(|table| node.regroup(table, axis..axis, &[one]));
    let signs = eval!(node, "T([-1, 1])", T = node.dtype(x))?;
    let signs = node.along(signs, axis, 5)?;
    let text = "reshape(pairs * c + flip(pairs, [axis]) * signs * s, [batch, heads, places, turned])";
    let mut result = eval!(node, text, pairs, c = c?, s = s?, axis, signs, batch, heads, places, turned)?;
    if node.known(rest) != Some(0) {
        result = eval!(node, "concat([result, kept], 3)", result, kept = parts[1])?;
    }
    joined(node, result, input)
}
