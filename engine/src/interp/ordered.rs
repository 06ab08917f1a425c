//! The meaning of scans, scatters and sorts, on row-major elements.

use crate::{DType, Op, eval};
use std::cmp::Ordering;

/// A tensor as its elements before one axis, along it, and after it.
#[derive(Clone, Copy)]
pub struct Lines {
    outer: usize,
    length: usize,
    inner: usize,
}

impl Lines {
    pub fn new(shape: &[usize], axis: usize) -> Lines {
        Lines { outer: shape[..axis].iter().product(), length: shape[axis], inner: shape[axis + 1..].iter().product() }
    }

    fn count(self) -> usize {
        if self.length == 0 { 0 } else { self.outer * self.inner }
    }

    /// The position of an element of a line.
    fn at(self, line: usize, place: usize) -> usize {
        (line / self.inner * self.length + place) * self.inner + line % self.inner
    }
}

/// Floats accumulate in `f64`. It gives none if an `index` outgrows 64 bits.
pub fn scan(joiner: Op, dtype: DType, lines: Lines, elements: &mut [u64]) -> Option<()> {
    let wide = if dtype.is_float() { DType::F64 } else { dtype };
    for line in 0..lines.count() {
        let mut total = eval::identity(joiner, wide);
        for place in 0..lines.length {
            let element = &mut elements[lines.at(line, place)];
            total = eval::scalar(joiner, wide, wide, &[total, eval::scalar(Op::Cast, wide, dtype, &[*element])?])?;
            *element = eval::scalar(Op::Cast, dtype, wide, &[total])?;
        }
    }
    Some(())
}

/// Without a `joiner` an update takes the element's place.
pub fn scatter(
    joiner: Option<Op>,
    dtype: DType,
    lines: Lines,
    elements: &mut [u64],
    places: &[i128],
    updates: &[u64],
) -> Option<()> {
    let update_lines = Lines { length: places.len(), ..lines };
    for (number, &place) in places.iter().enumerate().filter(|place| (0..lines.length as i128).contains(place.1)) {
        for line in 0..lines.count() {
            let update = updates[update_lines.at(line, number)];
            let element = &mut elements[lines.at(line, place as usize)];
            *element = joiner.map_or(Some(update), |joiner| eval::scalar(joiner, dtype, dtype, &[*element, update]))?;
        }
    }
    Some(())
}

/// All NaNs are equal and greatest, and the two zeros are equal.
fn compare(dtype: DType, a: u64, b: u64) -> Ordering {
    if !dtype.is_float() {
        return eval::to_int(dtype, a).cmp(&eval::to_int(dtype, b));
    }
    let [a, b] = [a, b].map(|bits| eval::to_f64(dtype, bits));
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Fills `sorted` with what one of the four sorting ops gives: the first `kept` of each line.
pub fn sort(op: Op, dtype: DType, lines: Lines, kept: usize, elements: &[u64], sorted: &mut [u64]) {
    let descends = matches!(op, Op::TopValues | Op::TopPlaces);
    let gives_places = matches!(op, Op::ArgSort | Op::TopPlaces);
    for line in 0..lines.count() {
        let element = |place: usize| elements[lines.at(line, place)];
        let mut places: Vec<usize> = (0..lines.length).collect();
        places.sort_by(|a, b| {
            let ascending = compare(dtype, element(*a), element(*b));
            if descends { ascending.reverse() } else { ascending }
        });
        for (rank, &place) in places[..kept].iter().enumerate() {
            sorted[Lines { length: kept, ..lines }.at(line, rank)] =
                if gives_places { place as u64 } else { element(place) };
        }
    }
}
