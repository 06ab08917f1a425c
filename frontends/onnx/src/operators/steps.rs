//! The steps that operators of several topics take, on tensors of any rank.

use crate::node::{Node, eval};
use upat_engine::{DType, Id, Result, bail};

impl Node<'_, '_> {
    pub fn cast(&mut self, x: Id, dtype: DType) -> Id {
        self.graph().cast(x, dtype)
    }

    /// A 16-bit float as an `f32`, so that a formula of several ops rounds only once.
    pub fn widened(&mut self, x: Id) -> Id {
        if matches!(self.dtype(x), DType::F16 | DType::BF16) { self.cast(x, DType::F32) } else { x }
    }

    pub fn reshape(&mut self, x: Id, sizes: &[Id]) -> Result<Id> {
        if self.dims(x) == sizes { Ok(x) } else { eval!(self, "reshape(x, sizes)", x, sizes) }
    }

    /// The only element of a tensor.
    pub fn scalar(&mut self, x: Id) -> Result<Id> {
        match self.graph().number(x).filter(|_| self.dims(x).iter().all(|size| self.known(*size) == Some(1))) {
            Some(_) => {
                let (dtype, bits) = (self.dtype(x), self.graph().node(x).arg);
                Ok(self.graph().bits(dtype.into(), bits))
            }
            None => self.reshape(x, &[]),
        }
    }

    pub fn permute(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        if axes.iter().copied().eq(0..self.rank(x)) { Ok(x) } else { eval!(self, "permute(x, axes)", x, axes) }
    }

    /// `x` with its first axis at this place.
    pub fn move_first_axis(&mut self, x: Id, place: usize) -> Result<Id> {
        let mut axes: Vec<usize> = (1..self.rank(x)).collect();
        axes.insert(place, 0);
        self.permute(x, &axes)
    }

    pub fn flip_if(&mut self, flips: bool, x: Id, axis: usize) -> Result<Id> {
        if flips { eval!(self, "flip(x, [axis])", x, axis) } else { Ok(x) }
    }

    /// `x` with axes of size 1 after its own, so that its first is `axis` of a tensor with this rank.
    pub fn along(&mut self, x: Id, axis: usize, rank: usize) -> Result<Id> {
        let mut sizes = self.dims(x);
        let Some(count) = rank.checked_sub(axis).filter(|count| *count >= sizes.len()) else {
            bail!("a tensor of {} axes does not fit from axis {axis} of {rank} on", sizes.len())
        };
        sizes.resize(count, self.size(1));
        self.reshape(x, &sizes)
    }

    /// The places along one axis of `like`, as `i64` that broadcast against it.
    pub fn places(&mut self, like: Id, axis: usize) -> Result<Id> {
        let places = eval!(self, "i64(iota(size(like, axis)))", like, axis)?;
        self.along(places, axis, self.rank(like))
    }

    /// `x` with the axes in `range` replaced by these sizes.
    pub fn regroup(&mut self, x: Id, range: std::ops::Range<usize>, sizes: &[Id]) -> Result<Id> {
        let mut dims = self.dims(x);
        if range.end > dims.len() {
            bail!("it needs a tensor of at least {} axes, and has one of {}", range.end, dims.len());
        }
        dims.splice(range, sizes.iter().copied());
        self.reshape(x, &dims)
    }

    /// `x` without these axes, which have the size 1.
    pub fn squeeze(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        let dims = self.dims(x);
        let kept: Vec<Id> = (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect();
        self.reshape(x, &kept)
    }

    /// A span of one axis.
    pub fn narrow(&mut self, x: Id, axis: usize, start: Id, end: Id) -> Result<Id> {
        let zero = self.size(0);
        let mut spans: Vec<[Id; 2]> = self.dims(x).into_iter().map(|size| [zero, size]).collect();
        match spans.get_mut(axis) {
            Some(span) if *span == [start, end] => return Ok(x),
            Some(span) => *span = [start, end],
            None => bail!("a tensor of {} axes has no axis {axis}", spans.len()),
        }
        eval!(self, "shrink(x, spans)", x, spans)
    }

    /// `x` with so many elements of `fill` before and after each axis. A negative number cuts elements off.
    pub fn pad(&mut self, mut x: Id, widths: &[[Id; 2]], fill: Id) -> Result<Id> {
        let mut added = Vec::new();
        for [before, after] in widths {
            added.push([eval!(self, "max(before, 0)", before)?, eval!(self, "max(after, 0)", after)?]);
        }
        if added.iter().flatten().any(|width| self.known(*width) != Some(0)) {
            x = eval!(self, "pad(x, added, fill)", x, added, fill)?;
        }
        for (axis, [before, after]) in widths.iter().enumerate() {
            let start = eval!(self, "max(-before, 0)", before)?;
            let end = eval!(self, "size(x, axis) + min(after, 0)", x, axis, after)?;
            x = self.narrow(x, axis, start, end)?;
        }
        Ok(x)
    }

    /// [`Node::pad`], along one axis.
    pub fn pad_axis(&mut self, x: Id, axis: usize, width: [Id; 2], fill: Id) -> Result<Id> {
        let none = [self.size(0); 2];
        let widths: Vec<[Id; 2]> =
            (0..self.rank(x).max(axis + 1)).map(|own| if own == axis { width } else { none }).collect();
        self.pad(x, &widths, fill)
    }

    /// The scalar 0 of the dtype of `like`.
    pub fn zero(&mut self, like: Id) -> Id {
        let dtype = self.dtype(like);
        self.graph().bits(dtype.into(), 0)
    }

    /// The mean over some axes, which are kept.
    pub fn mean(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        let dims = self.dims(x);
        let count = self.product(&axes.iter().filter_map(|axis| dims.get(*axis).copied()).collect::<Vec<_>>());
        eval!(self, "reduce_add(x, axes) / T(count)", x, axes, count, T = self.dtype(x))
    }

    pub fn softmax(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        eval!(self, "let e = exp(x - reduce_max(x, axes)); e / reduce_add(e, axes)", x, axes)
    }

    /// The greatest term of the sum is 1, which is left out so that the others keep their digits.
    pub fn log_softmax(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        let text = "let shifted = x - reduce_max(x, axes);
                    let ties = reduce_add(T(shifted == 0.0), axes) - 1.0;
                    shifted - log1p(reduce_add(select(shifted == 0.0, 0.0, exp(shifted)), axes) + ties)";
        eval!(self, text, x, axes, T = self.dtype(x))
    }

    /// `x` plus a bias for each of its channels, if the node has that input.
    pub fn with_bias(&mut self, x: Id, place: usize) -> Result<Id> {
        let Some(bias) = self.optional(place)? else { return Ok(x) };
        let bias = self.along(bias, 1, self.rank(x))?;
        eval!(self, "x + T(bias)", x, bias, T = self.dtype(x))
    }
}
