//! Contractions by a GPU's matrix instruction: each subgroup has some small matrices of a group's tile.

use super::check_group;
use super::contract::{Contraction, Shape};
use super::layouts::Layout;
use super::tiles::{PADDING, Side, Tile};
use crate::Instruction;
use crate::schedule::Scheduler;
use crate::schedule::action::Part;
use crate::schedule::formula::Formula;
use crate::schedule::nest::{Block, Digit, Step, term};
use std::cmp::Reverse;
use upat_engine::matrix::{Coordinate, M16N8K8, M16N8K16, MatrixUnit, SIMDGROUP, WMMA};
use upat_engine::rewrite::{Kind, Rewriter};
use upat_engine::{Id, Math, Op, Result, RuleSet, bail};

/// The most neighbours that a thread reads or writes at once.
const LONGEST_RUN: i64 = 4;
/// The parts that only a schedule with such an instruction has, and those that only one without has.
pub const MATRIX_PARTS: [Part; 4] =
    [Part::RowSubgroups, Part::ColumnSubgroups, Part::RowMatrices, Part::ColumnMatrices];
const THREAD_PARTS: [Part; 5] =
    [Part::RowThreads, Part::ColumnThreads, Part::RowsEach, Part::ColumnsEach, Part::FeaturesEach];

/// The small matrices of a group's tile.
#[derive(Clone)]
pub struct Matrices {
    pub unit: &'static MatrixUnit,
    /// Along each side, how many subgroups there are, and how many matrices each has.
    pub subgroups: [i64; 2],
    pub each: [i64; 2],
}

/// An instruction, and the two operands of a term as it takes them.
pub struct Product {
    pub unit: &'static MatrixUnit,
    pub factors: [Id; 2],
}

/// The digits of a coordinate, the greatest first and the lanes last.
pub fn digits_of(coordinate: &Coordinate) -> Vec<Digit> {
    let of_thread =
        coordinate.thread.iter().map(|&[stride, count, weight]| (weight, Digit::Threaded { count, stride }));
    let of_lane = coordinate.lane.iter().map(|&[_, count, weight]| (weight, Digit::Unrolled(count)));
    let mut fields: Vec<(i64, Digit)> = of_thread.chain(of_lane).collect();
    fields.sort_by_key(|field| Reverse(field.0));
    let mut digits: Vec<Digit> = fields.into_iter().map(|field| field.1).collect();
    match digits.pop() {
        Some(Digit::Unrolled(lanes @ ..=LONGEST_RUN)) => digits.push(Digit::Vectorised(lanes)),
        Some(Digit::Unrolled(lanes)) => {
            digits.extend([Digit::Unrolled(lanes / LONGEST_RUN), Digit::Vectorised(LONGEST_RUN)]);
        }
        last => digits.extend(last.into_iter().chain([Digit::Vectorised(1)])),
    }
    digits
}

/// The fields that give a lane's slot along a coordinate, and how many slots there are.
fn slots(coordinate: &Coordinate) -> (Vec<[i64; 3]>, i64) {
    let mut fields = coordinate.lane.to_vec();
    fields.sort_by_key(|[_, _, weight]| *weight);
    let mut slots = 1;
    for [_, count, weight] in &mut fields {
        *weight = slots;
        slots *= *count;
    }
    (fields, slots)
}

impl Matrices {
    pub fn threads(&self) -> i64 {
        self.subgroups[0] * self.subgroups[1] * self.unit.threads()
    }

    /// How many points along a side each thread has.
    pub fn slots(&self, side: usize) -> i64 {
        self.each[side] * slots(&self.unit.result.place[side]).1
    }

    /// The digits of a matrix's number along a side.
    fn numbering(&self, side: usize) -> [Digit; 2] {
        let stride = self.unit.threads() * if side == 0 { self.subgroups[1] } else { 1 };
        [Digit::Threaded { count: self.subgroups[side], stride }, Digit::Unrolled(self.each[side])]
    }

    pub fn side(&self, side: usize) -> Side {
        Side {
            extent: self.subgroups[side] * self.each[side] * self.unit.sizes[side],
            digits: self.numbering(side).into_iter().chain(digits_of(&self.unit.result.place[side])).collect(),
        }
    }

    /// Whether each word of an operand's fragment, with so many elements, lies where `load_matrices` puts it.
    pub fn suits_matrix_loads(&self, side: usize, word: i64) -> bool {
        let fragment = &self.unit.operands[side];
        let [rows, terms] = &fragment.place;
        rows.thread == [[4, 8, 1]]
            && terms.thread == [[1, 4, word]]
            && (word == 1 || terms.lane.contains(&[1, word, 1]))
            && i64::from(fragment.lanes) <= 4 * word
    }
}

impl Scheduler<'_> {
    fn allows(&mut self, terms: &RuleSet, product: Id) -> Result<bool> {
        let rules = self.options.rules_for(None, terms.clone())?;
        let mut rewriter = Rewriter::new(&rules, self.math);
        Ok(rewriter.describe(self.graph, product, Kind::Check).is_some() && rewriter.pieces.is_empty())
    }

    /// The first instruction whose rules allow the product of these as a term of a sum.
    pub(super) fn product_of(&mut self, factors: [Id; 2]) -> Result<Option<Product>> {
        let is_exact = self.graph.dtype(factors[0]).is_int();
        if self.math == Math::Strict && !is_exact || self.is_given_next(&THREAD_PARTS) {
            return Ok(None);
        }
        let product = self.graph.make(Op::Mul, &factors);
        let any_factors = factors.map(|factor| self.placeholder("factor", factor));
        let any_product = self.graph.make(Op::Mul, &any_factors);
        for instruction in self.instructions.clone() {
            let Instruction::Matrices { unit, terms } = instruction else { continue };
            let is_in_version_1 = [&M16N8K16, &M16N8K8, &WMMA, &SIMDGROUP].contains(unit);
            let is_meant = is_in_version_1 || !self.options.follows_version_1() || self.is_given_next(&MATRIX_PARTS);
            let has_threads = unit.threads() <= self.gpu().subgroup.max(32) as i64;
            if !is_meant || !has_threads || !self.allows(terms, product)? {
                continue;
            }
            // One that wants its factors widened takes them as they were before.
            let is_as_written = self.allows(terms, any_product)?;
            let graph = &*self.graph;
            let factors = factors
                .map(|own| if graph.op(own) == Op::Cast && !is_as_written { graph.operands(own)[0] } else { own });
            let [left, right] = factors.map(|own| graph.dtype(own));
            if left == right || is_exact && left.bits() == right.bits() {
                return Ok(Some(Product { unit, factors }));
            }
        }
        Ok(None)
    }

    pub(super) fn matrix_product(&mut self, contraction: &Contraction) -> Result<Option<Product>> {
        let reduction = &contraction.reduction;
        let (&[(left, 0), (right, 1)] | &[(right, 1), (left, 0)]) = &contraction.operands[..] else { return Ok(None) };
        let is_product = reduction.op == Op::Add
            && self.graph.op(reduction.term) == Op::Mul
            && [left, right].iter().all(|operand| self.graph.operands(reduction.term).contains(operand));
        if is_product { self.product_of([left, right]) } else { Ok(None) }
    }

    pub(super) fn has_copies_ahead(&self) -> bool {
        self.instructions.iter().any(|own| matches!(own, Instruction::CopiesAhead))
    }

    pub(super) fn shape_for_matrices(
        &mut self,
        formula: &Formula,
        contraction: &Contraction,
        product: &Product,
    ) -> Shape {
        let unit = product.unit;
        let [high, wide, deep] = unit.sizes;
        // Sums in blocks need two sets of totals. Copies ahead leave a thread the registers for more of them.
        let is_blocked = self.needs_blocks(&contraction.reduction, contraction.terms.size, deep);
        let has_room = self.has_copies_ahead();
        let (extents, groups) = self.best_tile(contraction, is_blocked && !has_room);
        let gpu = self.gpu();
        let bytes = self.graph.dtype(product.factors[0]).bytes() as i64;
        let check = |[rows, columns, down, across, depth, _]: [i64; 6]| -> Result<()> {
            let threads = rows * columns * unit.threads();
            let extents = [rows * down * high, columns * across * wide];
            if depth < deep
                || down * across * i64::from(unit.result.lanes) > 128
                || extents[0].max(extents[1]) * depth * bytes.min(2) > 64 * threads
            {
                bail!(
                    "the depth is at least {deep}; a thread may have 128 totals, and load 32 elements or 64 bytes of an operand at a time"
                );
            }
            check_group(gpu, threads, 2 * (extents[0] + extents[1]) * (depth + 2 * PADDING) * bytes)
        };
        let most_columns = if has_room && !is_blocked || unit.threads() > 32 { 2 } else { 4 };
        let rows = (extents[0] / 32).clamp(1, 2);
        let columns = (extents[1] / 32).clamp(1, most_columns);
        let chunks = self.usual_chunks(&contraction.terms, groups.saturating_mul(super::GROUP));
        let numbers = |depth: i64| {
            [rows, columns, (extents[0] / rows / high).max(1), (extents[1] / columns / wide).max(1), depth, chunks]
        };
        let depths = [64 / bytes, 32 / bytes];
        let usual = numbers(depths.into_iter().find(|depth| check(numbers(*depth)).is_ok()).unwrap_or(deep));
        let parts = [
            Part::RowSubgroups,
            Part::ColumnSubgroups,
            Part::RowMatrices,
            Part::ColumnMatrices,
            Part::Depth,
            Part::Chunks,
        ];
        let [rows, columns, down, across, depth, chunks] =
            self.plan_numbers(formula, std::array::from_fn(|at| (parts[at], usual[at])), check);
        let matrices = Matrices { unit, subgroups: [rows, columns], each: [down, across] };
        let sides = [0, 1].map(|side| matrices.side(side));
        Shape { sides, threads: matrices.threads(), depth, chunks, matrices: Some(matrices) }
    }

    /// How the rules read one operand. Without a layout, `read` reads registers.
    fn fragment(&mut self, matrices: &Matrices, side: usize, read: Id, layout: Option<Layout>) -> Id {
        let fragment = &matrices.unit.operands[side];
        let lanes = i64::from(fragment.lanes);
        let neighbours = fragment.place[1].lane.iter().find(|[divisor, _, weight]| (*divisor, *weight) == (1, 1));
        let (run, loads) = match layout {
            Some(Layout { has_matrix_loads: true, is_along_terms, .. }) => {
                let word = 4 / self.graph.dtype(read).bytes() as i64;
                (word, [(4 * word / lanes).min(matrices.each[side]), i64::from(!is_along_terms)])
            }
            Some(Layout { is_along_terms: true, .. }) => {
                (neighbours.map_or(1, |[_, count, _]| LONGEST_RUN.min(*count)), [0, 0])
            }
            _ => (1, [0, 0]),
        };
        let [rows, terms] = fragment.place.each_ref().map(|coordinate| [coordinate.thread, coordinate.lane]);
        let [(row_fields, row_slots), (term_fields, term_slots)] = fragment.place.each_ref().map(slots);
        let slots = term(self.graph, Op::List, &[&row_slots, &&row_fields[..], &term_slots, &&term_fields[..]]);
        term(self.graph, Op::List, &[&read, &rows, &terms, &lanes, &run, &slots, &loads])
    }

    /// Puts the instruction in place of the loops over a block of terms, whose factors these reads give.
    pub(super) fn use_matrices(
        &mut self,
        loops: &mut Id,
        matrices: &Matrices,
        terms: Block,
        reads: [(Id, Option<Layout>); 2],
        total: Id,
    ) -> Result<()> {
        let unit = matrices.unit;
        let sides = [0, 1].map(|side| {
            let operand = self.fragment(matrices, side, reads[side].0, reads[side].1);
            let [subgroups, each] = matrices.numbering(side);
            let digits = [subgroups, each, Digit::Vectorised(1)];
            let count = matrices.subgroups[side] * matrices.each[side];
            let (fields, slots) = slots(&unit.result.place[side]);
            term(self.graph, Op::List, &[&digits, &count, &unit.sizes[side], &slots, &&fields[..], &operand])
        });
        let dtypes = [reads[0].0, reads[1].0, total].map(|value| self.graph.dtype(value));
        let Some(product) = unit.product(self.graph, dtypes) else {
            bail!("a matrix instruction takes numbers, not {} and {}", dtypes[0], dtypes[2]);
        };
        self.act(
            loops,
            Step::UseMatrices { axis: terms.axis, product, deep: unit.sizes[2], depth: terms.length, sides },
        )
    }

    /// Where threads have pairs of narrow results, has each store four.
    pub(super) fn widen_stores(&mut self, loops: &mut Id, tile: &Tile, formula: &Formula) -> Result<()> {
        let Some(matrices) = &tile.matrices else { return Ok(()) };
        let has_pairs = matrices.unit.result.place[1] == Coordinate::new(&[[1, 4, 2]], &[[1, 2, 1]]);
        let is_narrow = self.graph.op(formula.buffer) != Op::Register && self.graph.dtype(formula.value).bytes() <= 2;
        if !has_pairs || !is_narrow || matrices.each[1] < 2 || self.gpu().subgroup < 2 {
            return Ok(());
        }
        let digits = [
            matrices.numbering(1)[0],
            Digit::Unrolled(matrices.each[1] / 2),
            Digit::Threaded { count: 2, stride: 1 },
            Digit::Threaded { count: 2, stride: 2 },
            Digit::Vectorised(4),
        ];
        let slots = [0, 1].map(|side| matrices.slots(side));
        self.act(loops, Step::PairColumns { axis: tile.blocks[1].axis, digits: &digits, slots })
    }
}
