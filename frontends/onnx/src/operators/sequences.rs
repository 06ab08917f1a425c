//! Sequences of tensors, whose lengths are known when compiling. Each is a list, and leaves no trace in the program.

use super::{Operator, one};
use crate::node::{Node, axis, eval, only};
use upat_engine::{Id, Op, Result, bail};

/// The most tensors that a sequence is cut into.
const LONGEST: i64 = 1 << 12;

pub const OPERATORS: &[Operator] = &[
    one("SequenceEmpty", |node| {
        node.attribute("dtype");
        Ok(node.graph().list(&[]))
    }),
    one("SequenceConstruct", |node| {
        let items = node.all_inputs()?;
        Ok(node.graph().list(&items))
    }),
    one("SequenceLength", |node| eval!(node, "i64(count)", count = items(node)?.len())),
    one("SequenceAt", |node| {
        let items = items(node)?;
        let place = only(node.integers(node.input(1)?)?)?;
        axis(place, items.len()).map(|place| items[place]).or_else(|_| bail!("its sequence has no place {place}"))
    }),
    one("SequenceInsert", insert),
    one("SplitToSequence", split),
    one("ConcatFromSequence", concat),
];

fn items(node: &mut Node) -> Result<Vec<Id>> {
    match node.any_input(0).filter(|input| node.graph().op(*input) == Op::List) {
        Some(sequence) => Ok(node.graph().operands(sequence).to_vec()),
        None => bail!("its first input must be a sequence"),
    }
}

fn insert(node: &mut Node) -> Result<Id> {
    let mut items = items(node)?;
    let count = items.len() as i64;
    let place = node.optional(2)?.map_or(Ok(count), |place| only(node.integers(place)?))?;
    if !(-count..=count).contains(&place) || count >= LONGEST {
        bail!("its sequence has no place {place}, or is longer than {LONGEST}");
    }
    items.insert(if place < 0 { place + count } else { place } as usize, node.input(1)?);
    Ok(node.graph().list(&items))
}

fn split(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let axis = node.axis(x, 0)?;
    let given = node.optional(1)?;
    let lengths = match given {
        Some(lengths) if node.rank(lengths) > 0 => node.sizes(lengths)?,
        _ => {
            let each = given.map_or(Ok(1), |each| only(node.integers(each)?))?;
            let whole = node.fixed(node.dims(x)[axis])?;
            if each < 1 || whole / each > LONGEST {
                bail!("it cannot cut {whole} into at most {LONGEST} parts of {each}");
            }
            (0..whole).step_by(each as usize).map(|start| node.size(each.min(whole - start))).collect()
        }
    };
    let mut parts = node.split(x, axis, &lengths)?;
    if !node.flag("keepdims", true)? && given.is_none() {
        parts = parts.into_iter().map(|part| node.squeeze(part, &[axis])).collect::<Result<_>>()?;
    }
    Ok(node.graph().list(&parts))
}

fn concat(node: &mut Node) -> Result<Id> {
    let mut parts = items(node)?;
    let place = node.needed_int("axis")?;
    if node.flag("new_axis", false)? {
        for part in &mut parts {
            let axis = axis(place, node.rank(*part) + 1)?;
            let one = node.size(1);
            *part = node.regroup(*part, axis..axis, &[one])?;
        }
    }
    eval!(node, "concat(parts, place)", parts, place)
}
