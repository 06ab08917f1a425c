//! Finds the formulas that follow a reduction row by row, as in a softmax, and writes them over its axes.

use crate::schedule::Scheduler;
use crate::schedule::formula::{Formula, parts};
use upat_engine::{Group, Id, Op, Role};

pub const MOST_STEPS: usize = 8;

/// How many formulas there are up to the last reader of a tensor; none if it must be stored in any case.
pub type Lifetime<'l, 'a> = &'l dyn Fn(&Scheduler<'a>, Id) -> Option<usize>;

pub struct Step {
    pub formula: Formula,
    /// Its axes as the tensor's coordinates.
    coordinates: Id,
    /// For a value of a whole row, the variable by which later steps read it. They compute the other values again.
    pub variable: Option<Id>,
    pub is_stored: bool,
}

/// The first step has the rows as its axes. Each other one has those too, and may have or reduce its reduced axes.
pub struct Chain {
    pub steps: Vec<Step>,
}

impl Chain {
    pub fn of(formula: Formula) -> Chain {
        Chain { steps: vec![Step { formula, coordinates: Id::NONE, variable: None, is_stored: true }] }
    }
}

fn is_same_set(a: &[Id], b: &[Id]) -> bool {
    a.len() == b.len() && a.iter().all(|axis| b.contains(axis))
}

impl<'a> Scheduler<'a> {
    /// A `define` that reads the chain, over the chain's axes; any further ones are its own.
    pub(super) fn follow(&mut self, chain: &Chain, define: Id) -> Option<Step> {
        let (graph, [_, _, value]) = (&*self.graph, self.graph.srcs(define));
        let step_of = |id: Id| chain.steps.iter().find(|step| graph.operands(id).first() == Some(&step.formula.buffer));
        let reads: Vec<(Id, &Step)> =
            parts(graph, value).into_iter().filter_map(|id| Some((id, step_of(id)?))).collect();
        let mut pairs = Vec::new();
        for (read, step) in &reads {
            (graph.op(*read) == Op::At).then_some(())?;
            for (own, other) in graph.operands(graph.operands(*read)[1]).iter().zip(graph.operands(step.coordinates)) {
                let clashes = pairs.iter().any(|pair: &(Id, Id)| (pair.0 == *own) != (pair.1 == *other));
                if graph.op(*other) == Op::Axis {
                    (graph.op(*own) == Op::Axis && !clashes && self.size(*own) == self.size(*other)).then_some(())?;
                    pairs.push((*own, *other));
                }
            }
        }
        // The axes that it reads no step along are the chain's others, in order, as far as they suit.
        let reduced = parts(graph, value).into_iter().filter(|id| graph.op(*id).group() == Group::Reduction);
        let reduced: Vec<Id> = reduced.flat_map(|id| graph.operands(graph.operands(id)[1])).copied().collect();
        let (mut left, mut others) = ([self.axes(define), reduced].concat(), chain.steps[0].formula.all_axes(graph));
        left.retain(|axis| pairs.iter().all(|pair| pair.0 != *axis));
        others.retain(|axis| pairs.iter().all(|pair| pair.1 != *axis));
        (!reads.is_empty()).then_some(())?;
        for (place, axis) in left.into_iter().enumerate() {
            let other = others.get(place).copied().filter(|other| self.size(*other) == self.size(axis));
            pairs.push((axis, other.unwrap_or_else(|| self.axis_like(axis, self.size(axis)))));
        }
        pairs.extend(reads.into_iter().map(|(read, step)| (read, step.variable.unwrap_or(step.formula.value))));
        let define = self.replace(define, &pairs);
        self.step(define)
    }

    fn step(&mut self, define: Id) -> Option<Step> {
        Some(Step {
            formula: self.flatten(define, 0).ok()?,
            coordinates: self.graph.operands(define)[1],
            variable: None,
            is_stored: true,
        })
    }

    /// The longest chain that starts with the first of `defines`, if it has several steps.
    pub fn find_chain(&mut self, defines: &[Id], lifetime: Lifetime<'_, 'a>) -> Option<Chain> {
        let mut step = self.step(*defines.first()?)?;
        let (rows, terms) = (step.formula.axes.clone(), step.formula.reduction(self.graph)?.axes);
        let (all, mut chain) = ([&rows[..], &terms].concat(), Chain { steps: Vec::new() });
        loop {
            let (is_row, reduction) = (is_same_set(&step.formula.axes, &rows), step.formula.reduction(self.graph));
            let suits = reduction.map_or(is_row || is_same_set(&step.formula.axes, &all), |own| {
                is_row && is_same_set(&own.axes, &terms)
            });
            if !suits || !self.has_room_for(chain.steps.iter().chain([&step]).map(|step| &step.formula)) {
                break;
            }
            let (dtype, facts) = (self.graph.dtype(step.formula.value), *self.graph.facts(step.formula.buffer));
            step.variable = is_row.then(|| self.graph.declare("row", dtype.into(), Role::Local, facts));
            chain.steps.push(step);
            let next = defines.get(chain.steps.len()).filter(|_| chain.steps.len() < MOST_STEPS);
            let Some(next) = next.and_then(|next| self.follow(&chain, *next)) else { break };
            step = next;
        }
        let count = chain.steps.len();
        chain
            .steps
            .iter_mut()
            .for_each(|step| step.is_stored = lifetime(self, step.formula.buffer).is_none_or(|end| end > count));
        (count > 1).then_some(chain)
    }
}
