//! Fits kernels to a machine that runs groups of threads.
//!
//! Each kind of kernel sees its formula's axes as a few flat dimensions, each of which becomes one axis.

mod aligned;
mod attention;
mod contract;
mod jobs;
mod layouts;
mod matrices;
mod passes;
mod rows;
mod tiles;
mod transpose;

use super::Scheduler;
use super::costs::Costs;
use super::formula::{Dependence, Formula, Reduction, loads, volume};
use super::fusion::chain::{Chain, Lifetime};
use super::nest::{Digit, Step, term};
use crate::Gpu;
pub use contract::Contraction;
pub use matrices::Product;
use upat_engine::rewrite::Rewriter;
use upat_engine::{DType, Facts, Id, Op, Result, Role, Space, Type, bail};

/// The usual size of a group.
const GROUP: i64 = 256;
/// The most terms that one float accumulator takes before it is added to another. It bounds the rounding error.
const LONGEST_CHAIN: i64 = 1024;

/// The value of each of some axes.
pub type Point = Vec<(Id, Id)>;

/// Some axes, taken as one in row-major order.
#[derive(Clone)]
pub struct Dimension {
    pub axes: Vec<Id>,
    size: Id,
    /// Its estimated size.
    pub length: i64,
}

/// The threads that share a row, and how they join their totals.
struct Sharing {
    /// How many they are, and how far apart their numbers lie.
    count: i64,
    stride: i64,
    /// The axis of the rows, how many a thread has, and the size of the group.
    rows: Id,
    slots: i64,
    threads: i64,
    /// The memory that its joins have used so far.
    buffers: Vec<Id>,
}

/// A formula whose terms have one axis.
struct Terms {
    formula: Formula,
    axis: Id,
    /// The values of the axes that it had.
    point: Point,
    /// If it is split among groups, the span over its chunks and the formula that finishes it.
    spans: Vec<Id>,
    rest: Option<Formula>,
}

/// The digits of a tile in which each of some threads has so many runs of neighbouring points.
fn runs(copies: i64, count: i64, stride: i64, lanes: i64) -> [Digit; 3] {
    [Digit::Unrolled(copies), Digit::Threaded { count, stride }, Digit::Vectorised(lanes)]
}

/// The least power of two that is no less.
fn rounded_up(count: i64) -> i64 {
    (count.clamp(1, 1 << 40) as u64).next_power_of_two() as i64
}

fn check_group(gpu: Gpu, threads: i64, local_bytes: i64) -> Result<()> {
    if threads > gpu.group_threads as i64 {
        bail!("a group would have {threads} threads, and the device allows {}", gpu.group_threads);
    }
    if local_bytes > gpu.local_bytes as i64 {
        bail!("a group would need {local_bytes} bytes of local memory, and the device has {}", gpu.local_bytes);
    }
    Ok(())
}

impl<'a> Scheduler<'a> {
    pub fn plan_groups(&mut self, defines: &[Id]) -> Result<()> {
        let rules = self.options.rules_for(None, upat_rules::loops::scaled_sums())?;
        let mut rewriter = Rewriter::new(&rules, self.math);
        let defines = defines.iter().map(|define| rewriter.rewrite(self.graph, *define)).collect::<Result<Vec<_>>>()?;
        let defines = &defines[..];
        let last_reader = self.last_readers(defines);
        let mut start = 0;
        while start < defines.len() {
            let rest = &defines[start..];
            let rest = &rest[..rest.len().min(self.most_formulas(self.fusion.len()))];
            // How many of the formulas from here on reach a tensor's last reader; none if another program may read it.
            let lifetime = |this: &Self, tensor: Id| {
                (this.graph.variable(tensor).role == Role::Scratch(Space::Global))
                    .then(|| last_reader[&tensor] + 1 - start)
            };
            let attention = self.find_attention(rest, &lifetime).map_or(0, |found| found.count);
            let chain = self.find_chain(rest, &lifetime).map_or(0, |chain| chain.steps.len());
            let formulas = &rest[..attention.max(chain).max(1)];
            let lifetimes = formulas.iter().map(|define| lifetime(self, self.graph.operands(*define)[0]));
            let lifetimes = lifetimes.map(|end| end.unwrap_or(usize::MAX).min(formulas.len() + 1));
            let context = lifetimes.chain([attention, chain]).collect();
            start += self.once(formulas, context, |this| this.first_kernels(rest, &lifetime))?;
        }
        Ok(())
    }

    /// The kernels that compute the first of `defines`, and how many of those they compute.
    fn first_kernels(&mut self, defines: &[Id], lifetime: Lifetime<'_, 'a>) -> Result<(Vec<Id>, usize)> {
        if let Some(attention) = self.find_attention(defines, lifetime)
            && let Some(kernel) = self.in_passes(&attention)?
        {
            return Ok((vec![kernel], attention.count));
        }
        let mut formula = self.flatten(defines[0], 0)?;
        self.split_axes(&mut formula)?;
        self.merge_axes(&mut formula)?;
        if let Some(contraction) = self.contraction(&formula) {
            let contraction = self.pack_weights(&mut formula, contraction)?;
            return Ok((self.contract_in_variants(&formula, &contraction)?, 1));
        }
        if let Some(kernel) = self.transpose(&formula)? {
            return Ok((vec![kernel], 1));
        }
        let chain = self.find_chain(defines, lifetime).filter(|_| self.plan_for_rows(&formula).chunks == 1);
        let chain = chain.unwrap_or_else(|| Chain::of(formula));
        Ok((self.rows(&chain, true)?, chain.steps.len()))
    }

    fn gpu(&self) -> Gpu {
        self.machine.gpu.expect("only a GPU has launches")
    }

    fn costs(&self) -> Costs {
        Costs::of(self.machine, 1)
    }

    fn group_size(&self) -> i64 {
        GROUP.min(1 << self.gpu().group_threads.ilog2())
    }

    /// Whether a kernel may have all the buffers of these formulas.
    pub fn has_room_for<'f>(&self, formulas: impl IntoIterator<Item = &'f Formula>) -> bool {
        let roots: Vec<Id> = formulas.into_iter().flat_map(|formula| [formula.buffer, formula.value]).collect();
        self.graph.postorder(&roots).iter().filter(|id| !self.graph.dims(**id).is_empty()).count() <= self.gpu().buffers
    }

    pub fn dimension(&mut self, axes: &[Id]) -> Dimension {
        let one = self.graph.index(1);
        let size = axes.iter().fold(one, |size, axis| self.op(Op::Mul, size, self.size(*axis)));
        Dimension { axes: axes.to_vec(), size: self.graph.bounded(size), length: volume(self.graph, axes) }
    }

    /// The one axis of a dimension. The values of its own axes are added to `point`.
    fn one_axis(&mut self, dimension: &Dimension, point: &mut Point) -> Result<Id> {
        let axis = match dimension.axes[..] {
            [] => return Ok(self.graph.new_axis(dimension.size, 1)),
            [only] => only,
            [first, ..] => self.axis_like(first, dimension.size),
        };
        let pairs = self.built(Op::DigitsOf, &[&axis, &&dimension.axes[..]])?;
        let pairs = self.simple(pairs);
        point.extend(self.graph.operands(pairs).iter().map(|pair| <(Id, Id)>::from(self.graph.srcs(*pair))));
        Ok(axis)
    }

    fn one_axis_each<const N: usize>(&mut self, dimensions: [&Dimension; N], point: &mut Point) -> Result<[Id; N]> {
        let mut axes = [Id::NONE; N];
        for (axis, dimension) in axes.iter_mut().zip(dimensions) {
            *axis = self.one_axis(dimension, point)?;
        }
        Ok(axes)
    }

    /// A formula at `point`, as one over these axes. Its reduction is then over `terms`.
    fn over(&mut self, formula: &Formula, point: &[(Id, Id)], axes: &[Id], terms: Id) -> Formula {
        let mut point = point.to_vec();
        if let Some(reduction) = formula.reduction(self.graph) {
            point.push((self.graph.operands(reduction.id)[1], self.graph.list(&[terms])));
        }
        let [position, value] = [formula.position, formula.value].map(|root| self.replace(root, &point));
        Formula { position, value, axes: axes.to_vec(), ..*formula }
    }

    /// Gives a formula's terms one axis, and splits it among so many groups in multiples of `grain`.
    fn split_terms(&mut self, formula: &Formula, terms: &Dimension, chunks: i64, grain: i64) -> Result<Terms> {
        let mut point = Point::new();
        let axis = self.one_axis(terms, &mut point)?;
        let formula = self.over(formula, &point, &formula.axes, axis);
        let Some(reduction) = formula.reduction(self.graph).filter(|_| chunks > 1) else {
            return Ok(Terms { formula, axis, point, spans: Vec::new(), rest: None });
        };
        let count = self.graph.index(chunks);
        let grains = self.ceil_div(terms.size, chunks * grain);
        let length = self.with(Op::Mul, grains, grain);
        let chunked = self.in_chunks(&formula, &reduction, count, length)?;
        let mut spans = Vec::new();
        self.bind(chunked.first.axes[0], &mut spans);
        point.iter_mut().for_each(|pair| pair.1 = self.replace(pair.1, &[(axis, chunked.term)]));
        let axis = chunked.first.reduction(self.graph).expect("each chunk has a total").axes[0];
        Ok(Terms { formula: chunked.first, axis, point, spans, rest: Some(chunked.second) })
    }

    /// The kernel that runs `body` on groups of so many threads, and the one that finishes a split reduction.
    fn kernels_for(&mut self, threads: i64, spans: &[Id], body: Id, rest: Option<Formula>) -> Result<Vec<Id>> {
        let mut kernels = vec![term(self.graph, Op::Kernel, &[&threads, &spans, &body])];
        if let Some(rest) = rest {
            kernels.extend(self.rows(&Chain::of(rest), false)?);
        }
        Ok(kernels)
    }

    /// Has a long float sum along `axis` added in blocks, where so many threads share its terms.
    fn bound_chain(&mut self, loops: &mut Id, reduction: &Reduction, axis: Id, threads: i64, grain: i64) -> Result<()> {
        let length = (LONGEST_CHAIN * threads / grain).max(1) * grain;
        if self.needs_blocks(reduction, self.size(axis), threads) {
            self.add_in_blocks(loops, axis, length)?;
        }
        Ok(())
    }

    /// Whether a sum of so many terms is too long for one accumulator, where each step takes some `at_once`.
    fn needs_blocks(&self, reduction: &Reduction, terms: Id, at_once: i64) -> bool {
        reduction.rounds(self.graph) && self.graph.facts(terms).hi > (2 * LONGEST_CHAIN * at_once).into()
    }

    /// Gives each thread that shares a row a total of its own along `axis`, and has them joined.
    fn share_terms(&mut self, loops: &mut Id, axis: Id, sharing: &mut Sharing) -> Result<()> {
        let Sharing { count, stride, rows, slots, threads, .. } = *sharing;
        let dtypes: Vec<DType> = self
            .graph
            .find(*loops, Op::State)
            .iter()
            .map(|state| self.graph.dtype(self.graph.operands(*state)[0]))
            .collect();
        let mut buffers = Vec::new();
        for &dtype in &dtypes {
            let is_free = |buffer: &Id| self.graph.dtype(*buffer) == dtype && !buffers.contains(buffer);
            buffers.push(sharing.buffers.iter().copied().find(is_free).unwrap_or_else(|| {
                let length = self.graph.index(slots * threads);
                let ty = Type { shape: self.graph.shape(&[length]), ..dtype.into() };
                self.graph.declare("totals", ty, Role::Scratch(Space::Group), Facts::stored(dtype))
            }));
        }
        sharing.buffers.extend(&buffers);
        let can_exchange = dtypes.iter().all(|dtype| matches!(dtype, DType::F32 | DType::I32 | DType::U32));
        let subgroup = if can_exchange { self.gpu().subgroup as i64 } else { 1 };
        self.act(loops, Step::AcrossThreads { axis, rows, slots, count, stride, subgroup, buffers: &buffers })
    }

    /// What the loads in `root` cost with neighbouring threads along a dimension. A short last axis spreads them.
    fn scatter(&self, root: Id, dimension: &Dimension) -> f64 {
        let Some(axis) = dimension.axes.last().map(std::slice::from_ref) else { return f64::INFINITY };
        let dependence = Dependence::new(self.graph, axis, &[root]);
        let spread = 8 / volume(self.graph, axis).min(8);
        let stride =
            |load: Id| dependence.stride(self.graph.operands(load)[1], 0).map(|stride| stride.saturating_mul(spread));
        loads(self.graph, root).into_iter().map(|load| self.costs().access(stride(load))).sum()
    }

    /// The most lanes with which each load in `roots` is an aligned run along a dimension, or the same for all.
    fn widest(&mut self, roots: &[Id], dimension: &Dimension) -> i64 {
        self.widest_of(roots, dimension, 4)
    }

    /// As [`Scheduler::widest`], where a lane takes at least so many bytes.
    fn widest_of(&mut self, roots: &[Id], dimension: &Dimension, least_bytes: usize) -> i64 {
        let Some(&axis) = dimension.axes.last() else { return 1 };
        let loads: Vec<Id> = roots.iter().flat_map(|root| loads(self.graph, *root)).collect();
        let bytes = loads.iter().chain(roots).map(|id| self.graph.dtype(*id).bytes()).fold(least_bytes, usize::max);
        let (lanes, zero) = ((self.machine.vector_bytes / bytes).max(1) as i64, self.graph.index(0));
        let mut starts = vec![self.size(axis)];
        for position in loads.into_iter().map(|load| self.graph.operands(load)[1]).collect::<Vec<_>>() {
            match Dependence::new(self.graph, &[axis], &[position]).stride(position, 0) {
                Some(0) => {}
                Some(1) => starts.push(self.replace(position, &[(axis, zero)])),
                _ => return 1,
            }
        }
        let starts: Vec<Id> = starts.into_iter().map(|start| self.simple(start)).collect();
        [16, 8, 4, 2]
            .into_iter()
            .find(|most| {
                *most <= lanes && starts.iter().all(|start| self.graph.facts(*start).is_multiple_of((*most).into()))
            })
            .unwrap_or(1)
    }
}
