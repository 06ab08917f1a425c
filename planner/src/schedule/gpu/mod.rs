//! Turns formulas into launches of groups of threads, for any GPU.
//!
//! Each kind of kernel sees its formula's axes as a few flat dimensions. A thread past the end of one that is not
//! reduced works on the last point again, and stores nothing.

mod attend;
mod attention;
mod chain;
mod contract;
mod join;
mod matrices;
mod online;
mod rows;
mod tiles;
mod transpose;

use super::Scheduler;
use super::formula::{Dependence, Formula, parts, volume};
use crate::Gpu;
use chain::Chain;
use rustc_hash::FxHashMap;
use upat_engine::{DType, Facts, Id, Op, Result, Role, Space, Type, bail};

/// The usual size of a group.
const GROUP: i64 = 256;
/// Fewer compute units count as so many, which keeps the kernels of small devices like those of large ones.
const FEWEST_UNITS: usize = 64;

/// The value of each of some axes.
type Point = Vec<(Id, Id)>;

/// Some axes, taken as one in row-major order.
#[derive(Clone)]
struct Dimension {
    axes: Vec<Id>,
    size: Id,
    /// Its estimated size.
    length: i64,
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

impl Scheduler<'_> {
    pub fn launches(&mut self, defines: &[Id]) {
        let mut last_reader = FxHashMap::default();
        for (place, define) in defines.iter().enumerate() {
            last_reader.extend(self.graph.find(*define, Op::Var).into_iter().map(|buffer| (buffer, place)));
        }
        let mut start = 0;
        while start < defines.len() {
            let rest = &defines[start..];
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
            start += self.once(formulas, context, |this| this.first_launches(rest, &lifetime));
        }
    }

    /// The launches that compute the first of `defines`, and how many of those they compute.
    fn first_launches(&mut self, defines: &[Id], lifetime: &dyn Fn(&Self, Id) -> Option<usize>) -> (Vec<Id>, usize) {
        if let Some((count, launch)) = self.attention(defines, lifetime) {
            return (vec![launch], count);
        }
        let mut launches = Vec::new();
        let mut formula = self.flatten(defines[0], 0, &[]);
        self.split_axes(&mut formula);
        self.merge_axes(&mut formula);
        if let Some(contraction) = self.contraction(&formula) {
            self.contract(&formula, &contraction, &mut launches);
        } else if let Some(launch) = self.transpose(&formula) {
            launches.push(launch);
        } else if let Some(chain) =
            self.find_chain(defines, lifetime).filter(|_| self.plan_for_rows(&formula).chunks == 1)
        {
            self.rows(&chain, true, &mut launches);
            return (launches, chain.steps.len());
        } else {
            self.rows(&Chain::of(formula), true, &mut launches);
        }
        (launches, 1)
    }

    fn gpu(&self) -> Gpu {
        self.machine.gpu.expect("only a GPU has launches")
    }

    fn units(&self) -> i64 {
        self.machine.threads.max(FEWEST_UNITS) as i64
    }

    fn group_size(&self) -> i64 {
        GROUP.min(1 << self.gpu().group_threads.ilog2())
    }

    /// Whether a kernel may have all the buffers of these formulas.
    fn has_room_for<'f>(&self, formulas: impl IntoIterator<Item = &'f Formula>) -> bool {
        let roots: Vec<Id> = formulas.into_iter().flat_map(|formula| [formula.buffer, formula.value]).collect();
        self.graph.postorder(&roots).iter().filter(|id| !self.graph.dims(**id).is_empty()).count() <= self.gpu().buffers
    }

    fn dimension(&mut self, axes: &[Id]) -> Dimension {
        let one = self.graph.index(1);
        let size = axes.iter().fold(one, |size, axis| self.op(Op::Mul, size, self.size(*axis)));
        Dimension { axes: axes.to_vec(), size: self.graph.bounded(size), length: volume(self.graph, axes) }
    }

    /// A number's digits, where each but the first counts to its size.
    fn digits(&mut self, mut number: Id, sizes: &[Id]) -> Vec<Id> {
        let (mut digits, one) = (vec![self.graph.index(0); sizes.len()], self.graph.index(1));
        let first = sizes.iter().position(|size| *size != one).unwrap_or(sizes.len());
        for place in (first..sizes.len()).rev() {
            digits[place] = if place == first { number } else { self.op(Op::FloorMod, number, sizes[place]) };
            number = self.op(Op::FloorDiv, number, sizes[place]);
        }
        digits
    }

    /// The quotient and the remainder.
    fn divide(&mut self, number: Id, by: i64) -> [Id; 2] {
        [Op::FloorDiv, Op::FloorMod].map(|op| self.with(op, number, by))
    }

    /// `a * scale + b`
    fn scaled(&mut self, a: Id, scale: i64, b: Id) -> Id {
        let product = self.with(Op::Mul, a, scale);
        self.op(Op::Add, product, b)
    }

    fn ramp(&mut self, start: Id, lanes: i64) -> Id {
        let one = self.graph.index(1);
        self.graph.build(Op::Ramp, &[start, one], None, 0, lanes as u16).expect("it is a scalar index")
    }

    /// The axes at a place in a dimension, with the last one running over so many lanes.
    fn point(&mut self, dimension: &Dimension, place: Id, lanes: i64) -> Point {
        let sizes: Vec<Id> = dimension.axes.iter().map(|axis| self.size(*axis)).collect();
        let mut digits = self.digits(place, &sizes);
        digits.last_mut().into_iter().for_each(|last| *last = self.ramp(*last, lanes));
        dimension.axes.iter().copied().zip(digits).collect()
    }

    /// Whether a place lies in a dimension that is covered in whole steps, if `step` is not 0.
    fn inside(&mut self, dimension: &Dimension, place: Id, step: i64) -> Id {
        if self.graph.facts(dimension.size).is_multiple_of(step.into()) {
            self.graph.truth(true)
        } else {
            self.op(Op::Lt, place, dimension.size)
        }
    }

    /// The point at a place, or the last if that lies past the end; and whether it does not.
    fn held_point(&mut self, dimension: &Dimension, mut place: Id, lanes: i64, step: i64) -> (Point, Id) {
        let inside = self.inside(dimension, place, step);
        if !self.graph.is_true(inside) {
            let last = self.with(Op::Sub, dimension.size, lanes);
            let last = self.with(Op::Max, last, 0);
            place = self.op(Op::Min, place, last);
        }
        (self.point(dimension, place, lanes), inside)
    }

    /// `root` with these replacements, reading memory only where `mask` holds.
    fn masked(&mut self, root: Id, pairs: &[(Id, Id)], mask: Id) -> Id {
        self.rebuild(root, &mut pairs.iter().copied().collect(), |this, id, operands| {
            let &[buffer, position, own, fill] = operands.get(..4).filter(|_| this.graph.op(id) == Op::Load)? else {
                return None;
            };
            let mask = this.graph.make(Op::And, &[own, mask]);
            Some(this.graph.make(Op::Load, &[buffer, position, mask, fill]))
        })
    }

    /// The scalar in each of so many lanes.
    fn lanes_of(&mut self, value: Id, lanes: i64) -> Vec<Id> {
        let lane = |lane: i64| {
            let number = self.graph.index(lane);
            if self.graph.lanes(value) > 1 { self.graph.make(Op::Lane, &[value, number]) } else { value }
        };
        (0..lanes).map(lane).collect()
    }

    fn vector(&mut self, lanes: &[Id]) -> Id {
        if let [only] = lanes { *only } else { self.graph.make(Op::Vector, lanes) }
    }

    fn loads(&self, root: Id) -> Vec<Id> {
        parts(self.graph, root).into_iter().filter(|id| self.graph.op(*id) == Op::Load).collect()
    }

    /// How many sectors a warp's loads in `root` touch with neighbouring threads along a dimension, where 1 is a full run.
    fn scatter(&self, root: Id, dimension: &Dimension) -> i64 {
        let Some(axis) = dimension.axes.last().map(std::slice::from_ref) else { return i64::MAX };
        let (dependence, run) = (Dependence::new(self.graph, axis, &[root]), 8 / volume(self.graph, axis).min(8));
        let cost = |load: &Id| {
            dependence
                .stride(self.graph.operands(*load)[1], 0)
                .map_or(8, |stride| stride.saturating_abs().saturating_mul(run).min(8))
        };
        self.loads(root).iter().map(cost).sum()
    }

    /// The most lanes with which each load in `roots` is an aligned run along a dimension, or the same for all.
    fn widest(&mut self, roots: &[Id], dimension: &Dimension) -> i64 {
        let Some(&axis) = dimension.axes.last() else { return 1 };
        let loads: Vec<Id> = roots.iter().flat_map(|root| self.loads(*root)).collect();
        let bytes = loads.iter().chain(roots).map(|id| self.graph.dtype(*id).bytes()).fold(4, usize::max);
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
        [4, 2]
            .into_iter()
            .find(|most| {
                *most <= lanes && starts.iter().all(|start| self.graph.facts(*start).is_multiple_of((*most).into()))
            })
            .unwrap_or(1)
    }

    /// A launch with a group for each point of a grid. `body` gets the group's place in it, and the thread's number.
    fn launch(&mut self, grid: &[Id], threads: i64, body: impl FnOnce(&mut Self, &[Id], Id)) -> Id {
        let one = self.graph.index(1);
        let count = grid.iter().fold(one, |count, size| self.op(Op::Mul, count, *size));
        let count = self.graph.bounded(count);
        let group = self.graph.thread_id(Op::GroupId, 0, self.graph.facts(count).hi);
        let (place, thread) = (self.digits(group, grid), self.graph.thread_id(Op::LocalId, 0, threads.into()));
        self.joins.clear();
        let ((body, ()), threads) = (self.block(|this| body(this, &place, thread)), self.graph.index(threads));
        let operands = [self.graph.list(&[count, one, one]), self.graph.list(&[threads, one, one]), body];
        self.graph.make(Op::Launch, &operands)
    }

    /// A buffer in local memory.
    fn shared(&mut self, name: &str, dtype: DType, length: i64) -> Id {
        let length = self.graph.index(length);
        let ty = Type { shape: self.graph.shape(&[length]), ..dtype.into() };
        self.graph.declare(name, ty, Role::Scratch(Space::Group), Facts::stored(dtype))
    }

    /// Waits for the group, and names the state of memory then.
    fn barrier(&mut self) -> Id {
        let only_local = self.graph.truth(false);
        self.emit(Op::Barrier, &[only_local]);
        self.fence()
    }

    fn read_shared(&mut self, buffer: Id, version: Id, position: Id) -> Id {
        let (always, fill) = (self.graph.truth(true), self.graph.bits(self.graph.dtype(buffer).into(), 0));
        let buffer = self.graph.make(Op::After, &[buffer, version]);
        self.graph.make(Op::Load, &[buffer, position, always, fill])
    }

    /// Computes scalars here and no later, as those that read local memory must be before it changes.
    fn pin(&mut self, values: Vec<Id>) -> Vec<Id> {
        let pin = |value: Id| {
            if matches!(self.graph.op(value), Op::Var | Op::Const) {
                return value;
            }
            let local = self.local("v", self.graph.ty(value), *self.graph.facts(value));
            self.emit(Op::Declare, &[local, value]);
            local
        };
        values.into_iter().map(pin).collect()
    }

    /// A reduction that is split among groups: the formula for one `chunk`, and the one that joins those and finishes.
    fn in_chunks(&mut self, formula: &Formula, chunks: i64, chunk: Id) -> (Formula, Option<Formula>) {
        let Some(reduction) = formula.reduction(self.graph).filter(|_| chunks > 1) else {
            return (formula.clone(), None);
        };
        let (count, dtype) = (self.graph.index(chunks), self.graph.dtype(reduction.id));
        let sizes: Vec<Id> = [count].into_iter().chain(formula.axes.iter().map(|axis| self.size(*axis))).collect();
        let ty = Type { shape: self.graph.shape(&sizes), ..dtype.into() };
        let buffer = self.graph.declare("partial", ty, Role::Scratch(Space::Global), Facts::stored(dtype));
        let again = self.axis_like(reduction.axes[0], count);
        let [written, read] =
            [chunk, again].map(|first| self.graph.flat(&[&[first], &formula.axes[..]].concat(), &sizes));
        let (always, fill) = (self.graph.truth(true), self.graph.bits(dtype.into(), 0));
        let operands = [self.graph.make(Op::Load, &[buffer, read, always, fill]), self.graph.list(&[again])];
        let total = self.graph.make(self.graph.op(reduction.id), &operands);
        let value = self.replace(formula.value, &[(reduction.id, total)]);
        let first = Formula { buffer, position: self.simple(written), value: reduction.id, ..formula.clone() };
        (first, Some(Formula { value: self.simple(value), ..formula.clone() }))
    }

    /// A variable that stands for a value until that is known.
    fn placeholder(&mut self, dtype: DType) -> Id {
        let facts = if dtype == DType::Index { Facts::between(0, 1 << 60) } else { Facts::stored(dtype) };
        self.graph.declare("later", dtype.into(), Role::Local, facts)
    }
}
