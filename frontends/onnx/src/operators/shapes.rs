//! The operators that read a shape, or give the same elements another.

use super::{Operator, one};
use crate::node::{Node, axis, eval};
use upat_engine::{Id, Op, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("Identity", |node| node.any_input(0).map_or_else(|| node.input(0), Ok)),
    one("Shape", shape),
    one("Size", |node| eval!(node, "i64(count)", count = node.product(&node.dims(node.input(0)?)))),
    one("Reshape", reshape),
    one("Flatten", flatten),
    one("Squeeze", squeeze),
    one("Unsqueeze", unsqueeze),
];

fn shape(node: &mut Node) -> Result<Id> {
    let dims = node.dims(node.input(0)?);
    let rank = dims.len() as i64;
    let place = |at: i64| if at < 0 { (at + rank).max(0) } else { at.min(rank) } as usize;
    let range = place(node.int("start", 0)?)..place(node.int("end", rank)?);
    let sizes = dims.get(range).unwrap_or_default().iter().map(|size| eval!(node, "reshape(i64(size), [1])", size));
    match sizes.collect::<Result<Vec<_>>>()? {
        sizes if sizes.is_empty() => eval!(node, "i64([])"),
        sizes => eval!(node, "concat(sizes, 0)", sizes),
    }
}

/// A size of 0 stands for the input's. A symbolic one may be 0 only where the input's is too.
fn reshape(node: &mut Node) -> Result<Id> {
    let [x, shape] = node.inputs()?;
    let dims = node.dims(x);
    let mut sizes = node.sizes(shape)?;
    if !node.flag("allowzero", false)? {
        for (axis, (size, own)) in sizes.iter_mut().zip(dims).enumerate() {
            match node.known(*size) {
                Some(0) => *size = own,
                None if *size != own => {
                    let least = eval!(node, "min(own, 1)", own)?;
                    let failure = format!("size {axis} is 0, which would stand for the input's size");
                    node.importer.typer.require(least, Op::Le, *size, |_| failure)?;
                }
                _ => {}
            }
        }
    }
    node.reshape(x, &sizes)
}

fn flatten(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let dims = node.dims(x);
    let place = match node.int("axis", 1)? {
        place if place == dims.len() as i64 => dims.len(),
        place => axis(place, dims.len())?,
    };
    let sizes = [node.product(&dims[..place]), node.product(&dims[place..])];
    node.reshape(x, &sizes)
}

fn squeeze(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let dims = node.dims(x);
    let axes = match node.axes(1, dims.len())? {
        Some(axes) if !axes.is_empty() => axes,
        _ => {
            let sizes = dims.iter().map(|size| node.fixed(*size)).collect::<Result<Vec<_>>>()?;
            (0..dims.len()).filter(|axis| sizes[*axis] == 1).collect()
        }
    };
    if let Some(axis) = axes.iter().find(|axis| node.known(dims[**axis]).is_some_and(|size| size != 1)) {
        bail!("the size of axis {axis} is not 1");
    }
    node.squeeze(x, &axes)
}

fn unsqueeze(node: &mut Node) -> Result<Id> {
    let x = node.input(0)?;
    let mut dims = node.dims(x);
    let Some(given) = node.attribute_or_input("axes", 1)? else { bail!("it needs axes") };
    let mut axes = node.axes(1, dims.len() + given.len().min(64))?.unwrap_or_default();
    axes.sort();
    axes.into_iter().for_each(|axis| dims.insert(axis.min(dims.len()), node.size(1)));
    node.reshape(x, &dims)
}
