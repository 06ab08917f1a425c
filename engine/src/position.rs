//! Row-major positions, and the coordinates that they stand for.

use crate::{DType, Graph, Id, Op};

/// No tensor has more elements.
pub const MOST_ELEMENTS: i64 = 1 << 60;
/// The greatest named dimension.
pub const MOST_DIM: i128 = (1 << 31) - 1;

#[doc(hidden)]
impl Graph {
    /// A size or a position, with bounds that say that it fits.
    pub fn bounded(&mut self, value: Id) -> Id {
        let facts = self.facts(value);
        if facts.lo.abs().max(facts.hi.abs()) <= 1 << 62 {
            return value;
        }
        let [lo, hi] = [0, MOST_ELEMENTS].map(|bound| self.index(bound));
        self.make(Op::Within, &[value, lo, hi])
    }

    /// The position of `coordinates` in a tensor with these sizes.
    pub fn flat(&mut self, coordinates: &[Id], sizes: &[Id]) -> Id {
        let Some(&first) = coordinates.first() else { return self.index(0) };
        coordinates.iter().zip(sizes).skip(1).fold(first, |outer, (coordinate, size)| {
            let start = self.make(Op::Mul, &[outer, *size]);
            self.make(Op::Add, &[start, *coordinate])
        })
    }

    /// The place and size of each axis whose size is not 1.
    fn long_axes(&mut self, sizes: &[Id]) -> (Vec<usize>, Vec<Id>) {
        let sizes: Vec<Id> = sizes.iter().map(|size| self.normal_size(*size)).collect();
        sizes.into_iter().enumerate().filter(|axis| self.int(axis.1) != Some(1)).unzip()
    }

    /// The coordinates in the shape `to` that have the position of `coordinates` in the shape `from`.
    ///
    /// Runs of axes with one product are matched up, so that a division stays within its run.
    pub fn reindex(&mut self, coordinates: &[Id], from: &[Id], to: &[Id]) -> Option<Vec<Id>> {
        let mut all = coordinates.iter().chain(from).chain(to);
        if coordinates.len() != from.len() || all.any(|id| self.ty(*id) != DType::Index.into()) {
            return None;
        }
        let mut found = vec![self.index(0); to.len()];
        let (from_places, from) = self.long_axes(from);
        let (to_places, to) = self.long_axes(to);
        let mut from_start = 0;
        let mut to_start = 0;
        for from_end in (1..=from.len()).filter(|_| !to.is_empty()) {
            let count = self.product(&from[from_start..from_end]);
            let to_end = match from_end == from.len() {
                true => Some(to.len()),
                false => (to_start + 1..to.len()).find(|end| self.product(&to[to_start..*end]) == count),
            };
            let Some(to_end) = to_end else { continue };
            let run: Vec<Id> = from_places[from_start..from_end].iter().map(|place| coordinates[*place]).collect();
            let position = self.flat(&run, &from[from_start..from_end]);
            let mut position = self.bounded(position);
            for axis in (to_start + 1..to_end).rev() {
                let size = self.bounded(to[axis]);
                found[to_places[axis]] = self.make(Op::FloorMod, &[position, size]);
                position = self.make(Op::FloorDiv, &[position, size]);
            }
            found[to_places[to_start]] = position;
            from_start = from_end;
            to_start = to_end;
        }
        Some(found)
    }
}
