//! Picks how the operands of a contraction lie in local memory, and how many blocks of them it holds.

use super::Contraction;
use super::matrices::Matrices;
use super::tiles::{Operand, PADDING, Tile};
use crate::Instruction;
use crate::schedule::Scheduler;
use crate::schedule::formula::Formula;
use upat_engine::{Error, Id, Op, Result};

/// The bytes of one row of a `load_matrices`, and of all the banks of local memory.
const ROW_BYTES: i64 = 16;
const BANK_BYTES: i64 = 128;
pub const NO_SWIZZLE: [i64; 3] = [1, 1, 1];
/// The most blocks of terms that local memory holds while copies run ahead.
const MOST_STAGES: i64 = 4;

/// How a block of an operand lies in local memory.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Whether a row has the terms of one point, or else the points of one term.
    pub is_along_terms: bool,
    /// How far apart the rows are, and how many elements all take.
    pub stride: i64,
    pub length: i64,
    /// The length of the runs that change places in a row, how many rows are alike, and how many patterns there are.
    pub swizzle: [i64; 3],
    pub has_matrix_loads: bool,
}

impl Scheduler<'_> {
    /// Has a matrix instruction's constant operands read from tables, where they could not be copied as they lie. It
    /// gives the contraction as it then is.
    pub(super) fn pack_weights(&mut self, formula: &mut Formula, contraction: Contraction) -> Result<Contraction> {
        let Some(product) = self.matrix_product(&contraction)? else { return Ok(contraction) };
        let as_written = formula.value;
        let terms = &contraction.terms;
        for (side, factor) in product.factors.into_iter().enumerate() {
            let is_along_terms = self.operand(factor, side, [&contraction.sides[side], terms], &[]).is_along_terms;
            let can_be_turned = self.graph.dtype(factor).bytes() == 2;
            if self.graph.op(factor) == Op::Load && terms.axes.len() == 1 && (is_along_terms || can_be_turned) {
                continue;
            }
            let axes = [&contraction.batch.axes[..], &contraction.sides[side].axes, &terms.axes].concat();
            if let Some(read) = self.table_of_rows(factor, axes)? {
                formula.value = self.replace(formula.value, &[(factor, read)]);
            }
        }
        if formula.value == as_written {
            return Ok(contraction);
        }
        self.contraction(formula).ok_or_else(|| Error::new("a table of weights has left the formula no contraction"))
    }

    /// How an operand of a matrix instruction lies in local memory.
    fn layout_for_matrices(&self, tile: &Tile, matrices: &Matrices, operand: &Operand) -> Layout {
        let extent = tile.sides[operand.side].extent;
        let bytes = self.graph.dtype(operand.value).bytes() as i64;
        let has_loads = self.instructions.iter().any(|own| matches!(own, Instruction::MatrixLoads))
            && bytes <= 4
            && matrices.suits_matrix_loads(operand.side, 4 / bytes);
        let padded = |is_along_terms: bool, width: i64, rows: i64| Layout {
            is_along_terms,
            stride: width + 2 * PADDING,
            length: rows * (width + 2 * PADDING),
            swizzle: NO_SWIZZLE,
            has_matrix_loads: false,
        };
        // Only 16-bit elements can be turned as they are read. Words are then read one by one, and bytes turned as they are written.
        let is_along_terms = operand.is_along_terms || bytes == 1;
        if !has_loads {
            return padded(true, tile.depth, extent);
        } else if !is_along_terms && bytes == 4 {
            return padded(false, extent, tile.depth);
        }
        let stride = if is_along_terms { tile.depth } else { extent };
        let period = (BANK_BYTES / (stride * bytes)).max(1);
        let swizzle = [ROW_BYTES / bytes, period, BANK_BYTES / ROW_BYTES / period];
        Layout { is_along_terms, stride, length: extent * tile.depth, swizzle, has_matrix_loads: true }
    }

    pub(super) fn layout(&self, tile: &Tile, operand: &Operand) -> Layout {
        let stride = tile.sides[operand.side].extent + PADDING;
        match &tile.matrices {
            Some(matrices) => self.layout_for_matrices(tile, matrices, operand),
            // A thread takes neighbouring points.
            None => Layout {
                is_along_terms: false,
                stride,
                length: tile.depth * stride,
                swizzle: NO_SWIZZLE,
                has_matrix_loads: false,
            },
        }
    }

    /// How many blocks of terms local memory should hold, if the operands can be copied there ahead of their use.
    pub(super) fn stages_ahead(&self, tile: &Tile, operands: &[Operand], terms: Id) -> Option<i64> {
        let mut stage_bytes = 0;
        for operand in operands {
            let layout = self.layout(tile, operand);
            let bytes = self.graph.dtype(operand.value).bytes() as i64;
            let is_run = layout.is_along_terms == operand.is_along_terms && operand.lanes * bytes >= 4;
            (is_run && operand.lanes > 1 && self.graph.op(operand.value) == Op::Load).then_some(())?;
            stage_bytes += layout.length * bytes;
        }
        let blocks = (self.graph.facts(terms).hi - 1) / i128::from(tile.depth) + 1;
        let stages = (self.gpu().local_bytes as i64 / stage_bytes).min(blocks.min(MOST_STAGES.into()) as i64);
        (self.has_copies_ahead() && tile.matrices.is_some() && stages > 1).then_some(stages)
    }
}
