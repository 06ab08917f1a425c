//! `LinearAttention`: a recurrence on one matrix for each head.

use crate::node::{Node, eval};
use upat_engine::{DType, Id, Result, bail};

/// An input `[batch, steps, heads * width]` in `f32`, as `[batch, steps, all, width]` with each head repeated.
fn by_heads(node: &mut Node, place: usize, heads: i64, all: i64) -> Result<Id> {
    let x = node.input(place)?;
    let [batch, steps, packed] = node.shape(x)?;
    let text = "let width = packed / heads;
                let apart = reshape(f32(x), [batch, steps, heads, 1, width]);
                reshape(expand(apart, [batch, steps, heads, all / heads, width]), [batch, steps, all, width])";
    eval!(node, text, x, batch, steps, packed, heads, all)
}

pub fn translate(node: &mut Node) -> Result<Vec<Id>> {
    let query_heads = node.needed_int("q_num_heads")?;
    let key_heads = node.needed_int("kv_num_heads")?;
    let heads = Some(node.int("v_num_heads", 0)?).filter(|heads| *heads != 0).unwrap_or(key_heads);
    let output_heads = query_heads.max(heads);
    if query_heads.min(key_heads).min(heads) < 1 || heads % key_heads != 0 || output_heads % heads != 0 {
        bail!("its numbers of heads must be positive, and each a multiple of `kv_num_heads`");
    }
    let rule = node.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    node.attribute("chunk_size");
    let q = by_heads(node, 0, query_heads, output_heads)?;
    let k = by_heads(node, 1, key_heads, heads)?;
    let v = by_heads(node, 2, heads, heads)?;
    let decay = rule.contains("gated").then(|| by_heads(node, 4, heads, heads)).transpose()?;
    let rates = rule.contains("delta").then(|| node.input(5)).transpose()?;
    let [batch, steps, _, depth] = node.shape(k)?;
    let [_, _, _, width] = node.shape(v)?;
    let scale = match node.float("scale", 0.0)? {
        0.0 => eval!(node, "1.0 / sqrt(f32(depth))", depth)?,
        scale => eval!(node, "f32(scale)", scale)?,
    };
    let dtype = node.dtype(node.input(0)?);
    let past = node.optional(3)?;
    let state_type = past.map_or(dtype, |past| node.dtype(past));
    let first = match past {
        Some(past) => node.cast(past, DType::F32),
        None => eval!(node, "expand(0.0, [batch, heads, depth, width])", batch, heads, depth, width)?,
    };
    let outputs = node.iterate(steps, &[first], |node, t, carried| {
        let mut state = carried[0];
        if let Some(decay) = decay {
            let text = "state * exp(reshape(take(decay, t, 1), [batch, heads, size(decay, 3), 1]))";
            state = eval!(node, text, state, decay, t, batch, heads)?;
        }
        let k = eval!(node, "reshape(take(k, t, 1), [batch, heads, depth, 1])", k, t, batch, heads, depth)?;
        let mut v = eval!(node, "reshape(take(v, t, 1), [batch, heads, 1, width])", v, t, batch, heads, width)?;
        if let Some(rates) = rates {
            let text =
                "reshape(f32(take(rates, t, 1)), [batch, size(rates, 2), 1, 1]) * (v - reduce_add(state * k, [2]))";
            v = eval!(node, text, rates, t, batch, v, state, k)?;
        }
        state = eval!(node, "state + k * v", state, k, v)?;
        let text = "let queries = reshape(take(q, t, 1), [batch, heads, all / heads, depth]);
                    reshape(T(matmul(queries, state) * scale), [batch, all * width])";
        let output = eval!(node, text, q, t, batch, heads, all = output_heads, depth, width, state, scale, T = dtype)?;
        let snapshot = node.wants(2).then(|| node.cast(state, state_type));
        Ok([state, output].into_iter().chain(snapshot).collect())
    })?;
    let mut results = vec![node.move_first_axis(outputs[1], 1)?, node.cast(outputs[0], state_type)];
    results.extend(outputs.get(2).map(|states| node.move_first_axis(*states, 1)).transpose()?);
    Ok(results)
}
