//! The sliding windows that convolutions and pools share: their attributes, their padding, and the view that has them.

use crate::node::{Node, eval};
use upat_engine::{Id, Result, bail};

/// How windows run along one axis.
#[derive(Clone, Copy)]
pub struct Window {
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    /// Before and after the axis.
    pub pads: [Id; 2],
}

/// No attribute of a window is larger, so that no product of two overflows.
const MOST: i64 = 1 << 30;

impl Window {
    /// How far a window reaches.
    pub fn span(&self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }
}

impl Node<'_, '_> {
    /// A list of so many integers that are at least `usual`, which is what they are unless they are given.
    pub fn for_each_axis(&self, name: &str, count: usize, usual: i64) -> Result<Vec<i64>> {
        let values = self.ints(name)?.filter(|values| !values.is_empty()).unwrap_or_else(|| vec![usual; count]);
        if values.len() != count || values.iter().any(|value| !(usual..=MOST).contains(value)) {
            bail!("its `{name}` must be {count} numbers from {usual} to {MOST}, and is {values:?}");
        }
        Ok(values)
    }

    /// The windows along each axis of `x` after its batch and its channels, with the padding that is stated.
    pub fn stated_windows(&mut self, x: Id, taps: &[i64]) -> Result<Vec<Window>> {
        let count = taps.len();
        if self.rank(x) != count + 2 || taps.iter().any(|taps| !(1..=MOST).contains(taps)) {
            bail!("a kernel of {taps:?} does not suit a tensor of {} axes", self.rank(x));
        }
        let strides = self.for_each_axis("strides", count, 1)?;
        let dilations = self.for_each_axis("dilations", count, 1)?;
        let pads = self.for_each_axis("pads", 2 * count, 0)?;
        let is_stated = self.auto_pad()? == "NOTSET";
        let window = |axis: usize| Window {
            taps: taps[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            pads: [pads[axis], pads[axis + count]].map(|width| self.size(if is_stated { width } else { 0 })),
        };
        Ok((0..count).map(window).collect())
    }

    pub fn auto_pad(&self) -> Result<&'static str> {
        let choice = self.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
        Ok(if choice.is_empty() { "NOTSET" } else { choice })
    }

    /// A padding in two halves. The odd element goes after the axis only under `SAME_UPPER`.
    pub fn halves(&mut self, total: Id) -> Result<[Id; 2]> {
        let less = eval!(self, "floordiv(total, 2)", total)?;
        let more = eval!(self, "total - less", total, less)?;
        Ok(if self.auto_pad()? == "SAME_UPPER" { [less, more] } else { [more, less] })
    }

    /// [`Node::stated_windows`], with the padding that `auto_pad` asks for.
    pub fn windows(&mut self, x: Id, taps: &[i64]) -> Result<Vec<Window>> {
        let mut windows = self.stated_windows(x, taps)?;
        if self.auto_pad()?.starts_with("SAME") {
            for (window, n) in windows.iter_mut().zip(&self.dims(x)[2..]) {
                let text = "max(floordiv(n - 1, stride) * stride + span - n, 0)";
                let total = eval!(self, text, n, stride = window.stride, span = window.span())?;
                window.pads = self.halves(total)?;
            }
        }
        Ok(windows)
    }

    /// `x` with its windows' padding.
    pub fn padded(&mut self, x: Id, windows: &[Window], fill: Id) -> Result<Id> {
        let none = [self.size(0); 2];
        let widths: Vec<[Id; 2]> = [none; 2].into_iter().chain(windows.iter().map(|window| window.pads)).collect();
        self.pad(x, &widths, fill)
    }

    /// `[batch, channels, places..]` as `[batch, channels, windows.., taps..]`.
    pub fn unfolded(&mut self, x: Id, windows: &[Window], fill: Id) -> Result<Id> {
        let mut x = self.padded(x, windows, fill)?;
        for (place, window) in windows.iter().enumerate() {
            x = eval!(
                self,
                "unfold(x, axis, span, stride)",
                x,
                axis = place + 2,
                span = window.span(),
                stride = window.stride
            )?;
            if window.dilation > 1 {
                let taps = eval!(self, "unfold(x, -1, 1, dilation)", x, dilation = window.dilation)?;
                x = self.squeeze(taps, &[self.rank(x)])?;
            }
        }
        Ok(x)
    }
}
