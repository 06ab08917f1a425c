//! What a subgroup's threads do together, and the copies that land only when they are awaited.

use super::{Kind, Lanes, Machine};
use crate::print::excerpt;
use crate::{Id, Result, bail};
use smallvec::smallvec;
use std::collections::VecDeque;

/// The threads of a `load_matrices`, and the rows of one of its matrices.
const WARP: usize = 32;
const ROWS: usize = 8;

/// What some threads have read, and not yet written.
struct Started {
    buffer: Id,
    threads: Vec<usize>,
    positions: Lanes,
    values: Lanes,
}

#[derive(Default)]
pub struct Copies {
    open: Vec<Started>,
    batches: VecDeque<Vec<Started>>,
}

impl Copies {
    pub fn commit(&mut self) {
        self.batches.push_back(std::mem::take(&mut self.open));
    }
}

/// The positions of a run of so many elements from each start.
fn runs(starts: &[u64], lanes: usize) -> Lanes {
    starts.iter().flat_map(|start| (0..lanes as u64).map(move |lane| start.wrapping_add(lane))).collect()
}

impl Machine<'_> {
    pub(super) fn matrix_product(&mut self, id: Id, operands: &[Lanes]) -> Result<Lanes> {
        let graph = self.graph;
        let Some(unit) = graph.matrix_units.get((graph.node(id).arg as usize).wrapping_sub(1)) else {
            bail!("no GPU has `{}`", excerpt(graph, id))
        };
        let dtypes = graph.srcs(id).map(|operand| graph.dtype(operand));
        let subgroups = self.threads / unit.threads() as usize;
        let [a, b] = [0, 1].map(|side| operands[side].chunks(operands[side].len() / subgroups));
        let mut totals = operands[2].clone();
        for ((a, b), c) in a.zip(b).zip(totals.chunks_mut(operands[2].len() / subgroups)) {
            unit.multiply(dtypes, [a, b], c);
        }
        self.traffic.multiply_adds += subgroups as u64 * unit.sizes.iter().product::<i64>() as u64;
        Ok(totals)
    }

    /// The elements at these positions, with 0 where the mask is.
    fn read(&mut self, buffer: Id, threads: &[usize], positions: &[u64], mask: &[u64]) -> Result<Lanes> {
        let lanes = positions.len() / threads.len();
        let mut values: Lanes = smallvec![0; positions.len()];
        for (lane, at) in self.access(Kind::Read, buffer, 0, threads, positions, mask)? {
            values[lane] = self.element(buffer, at, 0, threads[lane / lanes])?;
        }
        Ok(values)
    }

    pub(super) fn load_matrices(&mut self, id: Id, starts: &[u64]) -> Result<Lanes> {
        let graph = self.graph;
        let [buffer, _, count, is_turned] = graph.srcs(id);
        let count = graph.node(count).arg as usize;
        let word = 4 / graph.dtype(id).bytes();
        let row = 4 * word;
        let threads: Vec<usize> = (0..self.threads).collect();
        let positions = runs(starts, row);
        let mask: Lanes = (0..positions.len()).map(|at| u64::from(at / row % WARP < ROWS * count)).collect();
        let rows = self.read(buffer, &threads, &positions, &mask)?;

        let mut values = Lanes::new();
        for thread in threads {
            for lane in 0..count * word {
                let place = [thread % WARP / 4, thread % 4 * word + lane % word];
                let [down, across] = if graph.is_true(is_turned) { [place[1], place[0]] } else { place };
                values.push(rows[(thread / WARP * WARP + lane / word * ROWS + down) * row + across]);
            }
        }
        Ok(values)
    }

    /// Until the copy is awaited, its place counts as never written.
    pub(super) fn start_copy(&mut self, id: Id, threads: &[usize]) -> Result<()> {
        let [buffer, to, source, from, mask, bytes] = self.graph.srcs(id);
        let lanes = self.graph.node(bytes).arg as usize / self.graph.dtype(buffer).bytes();
        let mask: Lanes = self.value(mask, threads)?.iter().flat_map(|own| std::iter::repeat_n(*own, lanes)).collect();
        let from = runs(&self.value(from, threads)?, lanes);
        let values = self.read(source, threads, &from, &mask)?;
        let positions = runs(&self.value(to, threads)?, lanes);
        let copy = Started { buffer, threads: threads.to_vec(), positions, values };
        self.write_copy(&copy, false)?;
        self.copies.open.push(copy);
        Ok(())
    }

    pub(super) fn await_copies(&mut self, left: usize) -> Result<()> {
        // Each was counted when it started.
        let traffic = self.traffic;
        let landing: Vec<_> = self.copies.batches.drain(..self.copies.batches.len().saturating_sub(left)).collect();
        landing.iter().flatten().try_for_each(|copy| self.write_copy(copy, true))?;
        self.traffic = traffic;
        Ok(())
    }

    fn write_copy(&mut self, copy: &Started, has_landed: bool) -> Result<()> {
        let all: Lanes = smallvec![1; copy.positions.len()];
        let places = self.access(Kind::Write, copy.buffer, 0, &copy.threads, &copy.positions, &all)?;
        let elements = &mut self.buffers.get_mut(&copy.buffer).expect("it was just accessed").elements;
        places.into_iter().for_each(|(lane, at)| elements[at] = has_landed.then_some(copy.values[lane]));
        Ok(())
    }
}
