//! A formula with flat positions, and what the heuristics ask of it.

use super::Scheduler;
use rustc_hash::FxHashMap;
use upat_engine::{DType, Graph, Group, Id, Op, Result, linear};

/// The size that is assumed for a symbolic axis.
pub const USUAL_SIZE: i128 = 1024;

/// `buffer[position] = value`, for each point of `axes`. The buffer may be a register, which needs no position.
#[derive(Clone)]
pub struct Formula {
    pub buffer: Id,
    pub position: Id,
    pub value: Id,
    pub axes: Vec<Id>,
    /// How many leading axes are shared with the kernel's other formulas.
    pub shared: usize,
}

#[derive(Clone)]
pub struct Reduction {
    pub id: Id,
    /// The op that combines two terms.
    pub op: Op,
    pub term: Id,
    pub axes: Vec<Id>,
}

pub fn estimate(graph: &Graph, size: Id) -> i64 {
    let facts = graph.facts(size);
    graph.int(size).unwrap_or(USUAL_SIZE.clamp(facts.lo, facts.hi)).max(1) as i64
}

/// The estimated length of an axis.
pub fn length(graph: &Graph, axis: Id) -> i64 {
    estimate(graph, graph.operands(axis)[0])
}

pub fn volume(graph: &Graph, axes: &[Id]) -> i64 {
    axes.iter().fold(1, |volume, axis| volume.saturating_mul(length(graph, *axis)))
}

/// All that `root` reaches, without the sizes of its axes.
pub fn parts(graph: &Graph, root: Id) -> Vec<Id> {
    graph.postorder_within(&[root], |id| graph.op(id) != Op::Axis)
}

pub fn loads(graph: &Graph, root: Id) -> Vec<Id> {
    parts(graph, root).into_iter().filter(|id| graph.op(*id) == Op::Load).collect()
}

pub fn read(graph: &mut Graph, buffer: Id, position: Id) -> Id {
    let always = graph.truth(true);
    let fill = graph.bits(graph.dtype(buffer).into(), 0);
    graph.make(Op::Load, &[buffer, position, always, fill])
}

impl Reduction {
    /// Whether it gives a place, as `argmax` does. Its fold is over a pair, and along one axis.
    pub fn is_search(&self, graph: &Graph) -> bool {
        graph.op(self.id).gives_place()
    }

    /// Whether each term adds a rounding error.
    pub fn rounds(&self, graph: &Graph) -> bool {
        self.op == Op::Add && graph.dtype(self.id).is_float()
    }
}

impl Formula {
    /// The register that it sets, or a load of the element that it stores.
    pub fn target(&self, graph: &mut Graph) -> Id {
        if graph.op(self.buffer) == Op::Register { self.buffer } else { read(graph, self.buffer, self.position) }
    }

    pub fn reduction(&self, graph: &Graph) -> Option<Reduction> {
        let id = parts(graph, self.value).into_iter().find(|id| graph.op(*id).group() == Group::Reduction)?;
        let [term, axes] = graph.srcs(id);
        Some(Reduction { id, op: graph.op(id).combiner()?, term, axes: graph.operands(axes).to_vec() })
    }

    /// Its own axes and then those of its reduction.
    pub fn all_axes(&self, graph: &Graph) -> Vec<Id> {
        self.axes
            .iter()
            .copied()
            .chain(self.reduction(graph).into_iter().flat_map(|reduction| reduction.axes))
            .collect()
    }
}

/// Which of some axes each part of a term depends on.
pub struct Dependence<'a> {
    graph: &'a Graph,
    axes: &'a [Id],
    masks: FxHashMap<Id, u128>,
}

impl<'a> Dependence<'a> {
    const READS_MEMORY: u128 = 1 << 127;

    pub fn new(graph: &'a Graph, axes: &'a [Id], roots: &[Id]) -> Self {
        let mut masks = FxHashMap::default();
        for id in graph.postorder_within(roots, |id| graph.op(id) != Op::Axis) {
            let own = if graph.op(id) == Op::Load { Self::READS_MEMORY } else { 0 };
            let mask = match axes.iter().position(|axis| *axis == id) {
                Some(place) => 1 << place,
                None => graph.operands(id).iter().filter_map(|src| masks.get(src)).fold(own, |all, mask| all | mask),
            };
            masks.insert(id, mask);
        }
        Dependence { graph, axes, masks }
    }

    pub fn on(&self, id: Id, axis: usize) -> bool {
        self.masks.get(&id).is_some_and(|mask| mask >> axis & 1 == 1)
    }

    /// How far a position moves with one step of an axis; none if that is not a constant.
    pub fn stride(&self, position: Id, axis: usize) -> Option<i64> {
        if !self.on(position, axis) {
            return Some(0);
        }
        let terms = linear::terms(self.graph, position)?;
        let mut moving = terms.iter().filter(|term| term.atom != Id::NONE && self.on(term.atom, axis));
        moving
            .next()
            .filter(|term| term.atom == self.axes[axis] && moving.next().is_none())
            .map(|term| term.coefficient)
    }

    /// Whether no load varies along both axes. A reduction with two such axes is a contraction.
    pub fn are_apart(&self, loads: &[Id], a: usize, b: usize) -> bool {
        !loads.iter().any(|load| self.on(*load, a) && self.on(*load, b))
    }

    /// The greatest parts of `root` that read memory and vary along some of `with` but none of `without`.
    pub fn operands(&self, root: Id, with: &[usize], without: &[usize]) -> Vec<Id> {
        let is_operand = |id: Id| {
            let (is_value, on) =
                (!matches!(self.graph.dtype(id), DType::Index | DType::Void), |axis: &usize| self.on(id, *axis));
            is_value && with.iter().any(on) && !without.iter().any(on) && self.masks[&id] & Self::READS_MEMORY != 0
        };
        let parts = self.graph.postorder_within(&[root], |id| !is_operand(id) && self.graph.op(id) != Op::Axis);
        parts.into_iter().filter(|id| is_operand(*id)).collect()
    }
}

impl Scheduler<'_> {
    pub fn size(&self, axis: Id) -> Id {
        self.graph.operands(axis)[0]
    }

    pub fn axes(&self, define: Id) -> Vec<Id> {
        let coordinates = self.graph.operands(self.graph.operands(define)[1]);
        coordinates.iter().copied().filter(|id| self.graph.op(*id) == Op::Axis).collect()
    }

    /// A `define` with flat positions, and its axes as they are.
    pub fn flatten(&mut self, define: Id, shared: usize) -> Result<Formula> {
        let [tensor, coordinates, value] = self.graph.srcs(define);
        let always = self.graph.truth(true);
        let element = self.graph.make(Op::At, &[tensor, coordinates, always]);
        let element = self.carry_out(element)?;
        let [buffer, position, ..] = self.graph.srcs::<4>(element);
        let value = self.carry_out(value)?;
        Ok(self.simplified(&Formula { buffer, position, value, axes: self.axes(define), shared }))
    }

    pub fn simplified(&mut self, formula: &Formula) -> Formula {
        let axes = formula.axes.iter().map(|axis| self.simple(*axis)).collect();
        Formula { position: self.simple(formula.position), value: self.simple(formula.value), axes, ..*formula }
    }

    pub fn replace(&mut self, root: Id, pairs: &[(Id, Id)]) -> Id {
        self.graph.replace(root, pairs).expect("replacements keep their dtypes")
    }
}
