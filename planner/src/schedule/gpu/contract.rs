//! Finds a contraction from what its loads depend on, and picks its tiles.

use super::matrices::{Matrices, Product};
use super::tiles::{PADDING, Side, Tile};
use super::{Dimension, check_group, rounded_up};
use crate::schedule::Scheduler;
use crate::schedule::action::Part;
use crate::schedule::formula::{Dependence, Formula, Reduction, loads, volume};
use crate::schedule::nest::Step;
use upat_engine::{Id, Result, bail};

/// With fewer rows, columns or terms, local memory does not pay.
const SHORTEST: i64 = 8;
const MOST_OPERANDS: usize = 4;
/// The most tiles across a band of groups.
const WIDEST_BAND: i64 = 8;

/// A reduction in which no load varies along both the rows and the columns.
pub struct Contraction {
    pub batch: Dimension,
    pub sides: [Dimension; 2],
    pub terms: Dimension,
    pub reduction: Reduction,
    /// The parts of the term that are staged, each with its side.
    pub operands: Vec<(Id, usize)>,
    /// The bytes of each side's operands at one point, and of the widest value.
    pub bytes: [i64; 2],
    pub widest: usize,
}

/// What is chosen of a contraction's kernel.
pub struct Shape {
    pub sides: [Side; 2],
    pub threads: i64,
    pub depth: i64,
    pub chunks: i64,
    pub matrices: Option<Matrices>,
}

impl Contraction {
    /// The local memory for tiles of this size.
    pub fn local_bytes(&self, extents: [i64; 2], depth: i64) -> i64 {
        2 * depth * (self.bytes[0] * (extents[0] + PADDING) + self.bytes[1] * (extents[1] + PADDING))
    }
}

impl Scheduler<'_> {
    pub fn contraction(&mut self, formula: &Formula) -> Option<Contraction> {
        let (graph, own) = (&*self.graph, formula.axes.len());
        let (reduction, axes) =
            (formula.reduction(graph).filter(|own| !own.is_search(graph))?, formula.all_axes(graph));
        let (dependence, loads) = (Dependence::new(graph, &axes, &[reduction.term]), loads(graph, reduction.term));
        let meet = |a: usize, b: usize| !dependence.are_apart(&loads, a, b);
        let apart_from = |others: &[usize]| {
            (0..own)
                .filter(|axis| meet(*axis, *axis) && others.iter().all(|other| !meet(*axis, *other)))
                .collect::<Vec<_>>()
        };
        let ids = |places: &[usize]| places.iter().map(|place| axes[*place]).collect::<Vec<_>>();
        let split = |axis: usize| [apart_from(&[axis]), apart_from(&apart_from(&[axis]))];
        // The last axis is among the columns if it can be, so that stores run on.
        let narrowest = |sides: &[Vec<usize>; 2]| sides.iter().map(|side| volume(graph, &ids(side)).min(128)).min();
        let sides = (0..own).filter(|axis| meet(*axis, *axis)).map(split).max_by_key(narrowest)?;
        (narrowest(&sides)? >= SHORTEST && volume(graph, &reduction.axes) >= SHORTEST).then_some(())?;
        let mut operands = Vec::new();
        for side in 0..2 {
            let found = dependence.operands(reduction.term, &sides[side], &sides[1 - side]).into_iter();
            operands
                .extend(found.filter(|id| (own..axes.len()).any(|axis| dependence.on(*id, axis))).map(|id| (id, side)));
        }
        let width = |id: Id| graph.dtype(id).bytes().max(4);
        let bytes = [0, 1].map(|side| {
            operands.iter().filter(|operand| operand.1 == side).map(|operand| width(operand.0) as i64).sum()
        });
        let widest = operands.iter().map(|operand| width(operand.0)).fold(width(reduction.id), usize::max);
        (1..=MOST_OPERANDS).contains(&operands.len()).then_some(())?;
        let batch: Vec<usize> = (0..own).filter(|axis| !sides.concat().contains(axis)).collect();
        let [batch, rows, columns, terms] =
            [ids(&batch), ids(&sides[0]), ids(&sides[1]), reduction.axes.clone()].map(|axes| self.dimension(&axes));
        Some(Contraction { batch, sides: [rows, columns], terms, reduction, operands, bytes, widest })
    }

    /// The tile with which the slowest compute unit is done first, and how many groups it gives. A sum that
    /// `is_long` needs two sets of totals, which leaves no registers for the largest.
    pub(super) fn best_tile(&self, contraction: &Contraction, is_long: bool) -> ([i64; 2], i64) {
        let lengths = contraction.sides.each_ref().map(|side| side.length);
        let choices = [[128, 128], [128, 64], [64, 128], [64, 64]].into_iter().skip(if contraction.widest > 4 {
            3
        } else {
            usize::from(is_long)
        });
        let priced = |most: [i64; 2]| {
            let [rows, columns] =
                [0, 1].map(|side| most[side].min(rounded_up(lengths[side])).min(self.group_size() / 2));
            let groups = ((lengths[0] - 1) / rows + 1)
                .saturating_mul((lengths[1] - 1) / columns + 1)
                .saturating_mul(contraction.batch.length);
            (self.costs().tiles(groups, [rows, columns]), ([rows, columns], groups))
        };
        choices.map(priced).min_by_key(|choice| choice.0).expect("there is a smallest tile").1
    }

    pub(super) fn contract(&mut self, formula: &Formula, contraction: &Contraction) -> Result<Vec<Id>> {
        let product = self.matrix_product(contraction)?;
        let shape = match &product {
            Some(product) => self.shape_for_matrices(formula, contraction, product),
            None => self.shape_for_threads(formula, contraction),
        };
        let mut split = self.split_terms(formula, &contraction.terms, shape.chunks, shape.depth)?;
        let mut point = Vec::new();
        let batch = self.one_axis(&contraction.batch, &mut point)?;
        self.bind(batch, &mut split.spans);
        let axes = self.one_axis_each(contraction.sides.each_ref(), &mut point)?;
        let blocks = [0, 1].map(|side| self.cut(axes[side], shape.sides[side].extent, &mut split.spans));
        let formula = self.over(&split.formula, &point, &axes, split.axis);
        point.extend(split.point);
        let dimensions = |side: usize| [&contraction.sides[side], &contraction.terms];
        let operands: Vec<_> = match product {
            Some(Product { factors, .. }) => (0..2)
                .map(|side| {
                    self.copied_operand(factors[side], side, dimensions(side), [axes[side], split.axis], &point)
                })
                .collect(),
            None => contraction
                .operands
                .iter()
                .map(|&(value, side)| self.operand(value, side, dimensions(side), &point))
                .collect(),
        };
        let band = self.band(contraction, shape.sides.each_ref().map(|side| side.extent));
        let Shape { sides, threads, depth, matrices, .. } = shape;
        let loops = self.contract_in_tiles(&formula, &Tile { blocks, sides, threads, depth, matrices }, &operands)?;
        let mut kernels = self.kernels_for(threads, &split.spans, loops, split.rest)?;
        if let Some(width) = band {
            self.act(&mut kernels[0], Step::InBands(width))?;
        }
        Ok(kernels)
    }

    /// How many tiles wide a band of groups should be, where those that run at once would else cover only a few rows.
    fn band(&self, contraction: &Contraction, extents: [i64; 2]) -> Option<i64> {
        let [rows, columns] = &contraction.sides;
        let across = (self.graph.int(columns.size)? as i64 - 1) / extents[1] + 1;
        let has_rows = self.graph.facts(rows.size).hi > (WIDEST_BAND * extents[0]).into();
        (4..=WIDEST_BAND).rev().find(|width| has_rows && across >= 3 * WIDEST_BAND && across % width == 0)
    }

    fn shape_for_threads(&mut self, formula: &Formula, contraction: &Contraction) -> Shape {
        let (extents, groups) = self.best_tile(contraction, self.graph.facts(contraction.terms.size).hi > 2048);
        let gpu = self.gpu();
        let terms = &contraction.terms;
        let threads = extents.map(|extent| (extent / 4).clamp(8, 16).min(1 << (self.group_size().ilog2() / 2)));
        let depth = [16, 8, 4, 2].into_iter().find(|depth| {
            *depth <= rounded_up(terms.length) && contraction.local_bytes(extents, *depth) <= gpu.local_bytes as i64
        });
        let usual = [
            (Part::RowThreads, threads[0]),
            (Part::ColumnThreads, threads[1]),
            (Part::RowsEach, extents[0] / threads[0]),
            (Part::ColumnsEach, extents[1] / threads[1]),
            (Part::Depth, depth.unwrap_or(1)),
            (Part::Chunks, self.usual_chunks(terms, groups.saturating_mul(threads[0] * threads[1]))),
        ];
        let check = |[rows, columns, high, wide, depth, _]: [i64; 6]| -> Result<()> {
            if high * wide > 128 || (rows * high).max(columns * wide) * depth > 32 * rows * columns {
                bail!("a thread may have 128 totals, and load 32 elements of an operand at a time");
            }
            check_group(gpu, rows * columns, contraction.local_bytes([rows * high, columns * wide], depth))
        };
        let [rows, columns, high, wide, depth, chunks] = self.plan_numbers(formula, usual, check);
        let sides = self.sides_of_threads([rows, columns], [high, wide], contraction.widest);
        Shape { sides, threads: rows * columns, depth, chunks, matrices: None }
    }

    /// Among how many groups the terms are split, where there would be only so many threads.
    pub(super) fn usual_chunks(&self, terms: &Dimension, threads: i64) -> i64 {
        rounded_up((self.costs().units * super::GROUP - 1) / threads + 1)
            .min(1 << (terms.length / 256).clamp(1, 256).ilog2())
    }
}
