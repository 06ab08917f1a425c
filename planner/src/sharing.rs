//! Lets two buffers be one where a `hand_over` copies one to the other and they are never needed at once.
//!
//! ```text
//! hand_over(t, cache); each [c] { t[row, c] = new[c] }; hand_over(cache, t)
//! ```
//!
//! becomes the store alone, to `cache`. This is a register allocator's coalescing of moves. It is done on kernels, so
//! that no kernel has one buffer under two names.

use crate::Repeat;
use crate::repeats::Renaming;
use rustc_hash::{FxHashMap, FxHashSet};
use upat_engine::{Graph, Id, Op, Role};

/// A buffer, by the number of its variable.
type Buffer = u64;

/// What one step does to buffers.
struct Use {
    touched: FxHashSet<Buffer>,
    written: FxHashSet<Buffer>,
    /// To which and from which, if it is only a copy.
    copy: Option<[Buffer; 2]>,
}

/// Buffers that are one.
struct Class {
    members: Vec<Buffer>,
    /// After each step, whether a later one reads what it holds.
    is_live: Vec<bool>,
    /// The result whose buffer it is.
    result: Option<Buffer>,
}

fn use_of(graph: &Graph, kernel: Id, step: &Repeat) -> Use {
    let number = |id: Id| step.renaming.number(graph.node(id).arg);
    let touched: FxHashSet<Buffer> = step.buffers.iter().copied().collect();
    let written = match graph.op(kernel) {
        Op::Launched => touched.clone(),
        _ => graph.written(kernel).into_iter().filter(|id| graph.op(*id) == Op::Var).map(number).collect(),
    };
    Use { touched, written, copy: step.copies.map(|pair| pair.map(number)) }
}

/// How one buffer is used: for each step, whether it reads it, or else writes all of it.
struct Liveness<'a> {
    steps: &'a [Repeat],
    reads: Vec<Option<bool>>,
    is_live: Vec<bool>,
}

impl Liveness<'_> {
    /// Goes back through the steps from `first` to `end`, which lie in `depth` loops. It gives whether the buffer is
    /// live before them.
    fn flow(&mut self, first: usize, mut end: usize, depth: usize, mut is_live: bool) -> bool {
        while end > first {
            let around = self.steps[end - 1].loops.get(depth);
            if around.is_none() {
                end -= 1;
                self.is_live[end] = is_live;
                is_live = self.reads[end].unwrap_or(is_live);
                continue;
            }
            let start =
                (first..end).rfind(|step| self.steps[*step].loops.get(depth) != around).map_or(first, |step| step + 1);
            // A loop may have no iteration, and its end leads to its start.
            if self.flow(start, end, depth + 1, is_live) && !is_live {
                is_live = self.flow(start, end, depth + 1, true);
            }
            end = start;
        }
        is_live
    }
}

impl Class {
    fn of(buffer: Buffer, result: Option<Buffer>, is_given: bool, steps: &[Repeat], uses: &[Use]) -> Class {
        let birth = uses.iter().position(|own| own.touched.contains(&buffer)).filter(|_| !is_given);
        let reads = |(step, own): (usize, &Use)| {
            let is_replaced = Some(step) == birth || own.copy.is_some_and(|copy| copy[0] == buffer);
            own.touched.contains(&buffer).then_some(!is_replaced)
        };
        let mut liveness =
            Liveness { steps, reads: uses.iter().enumerate().map(reads).collect(), is_live: vec![false; steps.len()] };
        liveness.flow(0, steps.len(), 0, result.is_some());
        Class { members: vec![buffer], is_live: liveness.is_live, result }
    }

    fn has_any(&self, buffers: &FxHashSet<Buffer>) -> bool {
        self.members.iter().any(|member| buffers.contains(member))
    }

    fn interferes(&self, other: &Class, uses: &[Use]) -> bool {
        let clashes = |(step, own): (usize, &Use)| {
            let has_both = self.has_any(&own.touched) && other.has_any(&own.touched);
            let overwrites = |a: &Class, b: &Class| a.has_any(&own.written) && b.is_live[step];
            if has_both { own.copy.is_none() } else { overwrites(self, other) || overwrites(other, self) }
        };
        self.result.is_some() && other.result.is_some() || uses.iter().enumerate().any(clashes)
    }
}

/// Renames the buffers of the steps, and says which steps are still needed. `given` has the buffer of each overwritten
/// argument, with the result that it is.
pub fn share_buffers(graph: &Graph, kernels: &[Id], steps: &mut [Repeat], given: &[[Id; 2]]) -> Vec<bool> {
    if given.is_empty() && steps.iter().all(|step| step.copies.is_none()) {
        return vec![true; steps.len()];
    }
    let uses: Vec<Use> = steps.iter().map(|step| use_of(graph, kernels[step.of], step)).collect();
    let given: FxHashMap<Buffer, Buffer> = given.iter().map(|pair| pair.map(|id| graph.node(id).arg).into()).collect();
    let class_of = |buffer: Buffer| {
        let is_result = matches!(graph.role_of(buffer), Role::Result(_));
        let result = given.get(&buffer).copied().or(is_result.then_some(buffer));
        Class::of(buffer, result, given.contains_key(&buffer), steps, &uses)
    };
    let mut classes: Vec<Class> = given.keys().copied().map(class_of).collect();
    // The copies in the deepest loops cost most.
    let mut copies: Vec<usize> = (0..steps.len()).filter(|step| uses[*step].copy.is_some()).collect();
    copies.sort_by_key(|step| std::cmp::Reverse(steps[*step].loops.len()));
    for pair in copies.into_iter().filter_map(|step| uses[step].copy) {
        let [to, from] = pair.map(|buffer| {
            classes.iter().position(|class| class.members.contains(&buffer)).unwrap_or_else(|| {
                classes.push(class_of(buffer));
                classes.len() - 1
            })
        });
        if to != from && !classes[to].interferes(&classes[from], &uses) {
            let joined = classes.remove(to.max(from));
            let class = &mut classes[to.min(from)];
            class.members.extend(joined.members);
            class.is_live.iter_mut().zip(joined.is_live).for_each(|(own, other)| *own |= other);
            class.result = class.result.or(joined.result);
        }
    }
    let homes = |class: &Class| {
        let home = class.result.or(class.members.iter().copied().min()).expect("a class has members");
        class.members.iter().map(move |member| (*member, home)).collect::<Vec<_>>()
    };
    let homes: Renaming = classes.iter().flat_map(homes).collect();
    steps.iter_mut().for_each(|step| step.renaming = step.renaming.then(&homes));
    uses.iter().map(|own| own.copy.is_none_or(|[to, from]| homes.number(to) != homes.number(from))).collect()
}
