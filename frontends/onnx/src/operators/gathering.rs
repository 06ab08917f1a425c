//! The operators that pick elements by indices. One that is out of range gives 0.

use super::{Operator, one};
use crate::node::{Node, axis, eval, only};
use upat_engine::{DType, Id, Result, bail};

pub const OPERATORS: &[Operator] = &[
    one("Gather", gather),
    one("GatherElements", |node| {
        let [x, indices] = node.inputs()?;
        node.gather_elements(x, indices, node.axis(x, 0)?)
    }),
    one("GatherND", gather_points),
    one("OneHot", one_hot),
    one("ReverseSequence", reverse_sequence),
];

impl Node<'_, '_> {
    /// Indices that may count from the end of an axis of this length, as `i64` that do not.
    pub fn unwrapped(&mut self, indices: Id, length: Id) -> Result<Id> {
        if !self.dtype(indices).is_int() {
            bail!("indices must be integers, and these are {}", self.dtype(indices));
        }
        let indices = eval!(self, "let i = i64(indices); select(i < 0, i + i64(length), i)", indices, length)?;
        let importer = &mut *self.importer;
        importer.folder.simplest(&mut importer.typer, indices)
    }

    /// The row-major positions of some coordinates in a tensor of these sizes; -1 where one is out of range.
    pub fn positions(&mut self, coordinates: &[Id], sizes: &[Id]) -> Result<Id> {
        let mut position = eval!(self, "i64(0)")?;
        let mut inside = eval!(self, "true")?;
        for (i, n) in coordinates.iter().zip(sizes) {
            position = eval!(self, "position * i64(n) + i", position, n, i)?;
            inside = eval!(self, "inside & (0 <= i) & (i < i64(n))", inside, n, i)?;
        }
        eval!(self, "select(inside, position, -1)", inside, position)
    }

    /// For each index, the position in `x` that has it in place of its own coordinate along an axis.
    pub fn element_positions(&mut self, x: Id, indices: Id, axis: usize) -> Result<Id> {
        let dims = self.dims(x);
        if self.rank(indices) != dims.len() {
            bail!("its indices must have as many axes as its data");
        }
        let mut coordinates = (0..dims.len()).map(|own| self.places(indices, own)).collect::<Result<Vec<_>>>()?;
        coordinates[axis] = self.unwrapped(indices, dims[axis])?;
        self.positions(&coordinates, &dims)
    }

    pub fn gather_elements(&mut self, x: Id, indices: Id, axis: usize) -> Result<Id> {
        let positions = self.element_positions(x, indices, axis)?;
        eval!(self, "take(elements, positions, 0)", elements = self.as_rows(x, self.rank(x))?, positions)
    }

    /// `x` with its first so many axes as one.
    pub fn as_rows(&mut self, x: Id, axes: usize) -> Result<Id> {
        let count = self.product(&self.dims(x)[..axes]);
        self.regroup(x, 0..axes, &[count])
    }

    /// For the points in the last axis of `indices`, their positions in some first axes of `x`, and how many axes
    /// those are. The first `batch` axes of both belong together.
    pub fn point_positions(&mut self, x: Id, indices: Id, batch: i64) -> Result<(Id, usize)> {
        let dims = self.dims(x);
        let last = axis(-1, self.rank(indices))?;
        let batch = axis(batch, last + 1)?;
        let depth = self.fixed(self.dims(indices)[last])? as usize;
        if depth == 0 || batch + depth > dims.len() {
            bail!("each of its points has {depth} coordinates, which do not suit its data");
        }
        let mut coordinates = Vec::new();
        for place in 0..depth {
            let own = eval!(self, "take(indices, place, last)", indices, place, last)?;
            coordinates.push(self.unwrapped(own, dims[batch + place])?);
        }
        let batches = (0..batch).map(|own| self.places(coordinates[0], own)).collect::<Result<Vec<_>>>()?;
        Ok((self.positions(&[batches, coordinates].concat(), &dims)?, batch + depth))
    }
}

fn gather(node: &mut Node) -> Result<Id> {
    let [x, indices] = node.inputs()?;
    let axis = node.axis(x, 0)?;
    let indices = node.unwrapped(indices, node.dims(x)[axis])?;
    eval!(node, "take(x, indices, axis)", x, indices, axis)
}

fn gather_points(node: &mut Node) -> Result<Id> {
    let [x, indices] = node.inputs()?;
    let (positions, axes) = node.point_positions(x, indices, node.int("batch_dims", 0)?)?;
    eval!(node, "take(rows, positions, 0)", rows = node.as_rows(x, axes)?, positions)
}

fn one_hot(node: &mut Node) -> Result<Id> {
    let [indices, depth, values] = node.inputs()?;
    let depth = node.cast(depth, DType::I64);
    let depth = only(node.sizes(depth)?)?;
    let rank = node.rank(indices) + 1;
    let axis = axis(node.int("axis", -1)?, rank)?;
    let indices = node.cast(indices, DType::I64);
    let indices = node.unwrapped(indices, depth)?;
    let one = node.size(1);
    let indices = node.regroup(indices, axis..axis, &[one])?;
    let classes = eval!(node, "i64(iota(depth))", depth)?;
    let classes = node.along(classes, axis, rank)?;
    eval!(node, "select(indices == classes, take(values, 1, 0), take(values, 0, 0))", indices, classes, values)
}

fn reverse_sequence(node: &mut Node) -> Result<Id> {
    let [x, lengths] = node.inputs()?;
    let rank = node.rank(x);
    let time = axis(node.int("time_axis", 0)?, rank)?;
    let lengths = node.along(lengths, axis(node.int("batch_axis", 1)?, rank)?, rank)?;
    let t = node.places(x, time)?;
    let indices =
        eval!(node, "expand(select(t < lengths, lengths - 1 - t, t), dims)", t, lengths, dims = node.dims(x))?;
    node.gather_elements(x, indices, time)
}
