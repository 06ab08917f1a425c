//! The greedy driver: at each node the first rule that matches fires, until none does.

use super::set::Part;
use super::{Apply, Kind, Log, Matcher, Math, Piece, Refusal, RuleRef, RuleSet, Step};
use crate::{Error, Graph, Id, Op, Result};
use smallvec::SmallVec;
use std::any::Any;
use std::time::Instant;

/// How many rewrites may wait on one another, beyond one for each node of the input.
const LONGEST_CHAIN: usize = 5_000;
/// How many terms of sums the matcher may try at one node.
const FUEL_AT_A_NODE: usize = 1 << 18;
/// How many additions are treated as one sum, under `#[whole_sums]`.
const WHOLE_SUM: u32 = 32;

enum Frame {
    Enter(Id),
    Rebuild(Id),
    /// This node was rebuilt on new operands as the `before` of the last waiting step, and will be what its `after` becomes.
    Finish(Id),
}

const NEW: u32 = 0;
const ACTIVE: u32 = 1;

/// Runs a set's rules on one graph, and remembers its results from call to call.
pub struct Rewriter<'a> {
    parts: &'a [Part],
    math: Math,
    pub context: Option<&'a mut dyn Any>,
    pub log: Option<&'a mut Log>,
    /// How many more rules may fire.
    pub fuel: usize,
    /// After an error for rules that never finish, those rules.
    pub(crate) endless: Vec<RuleRef>,
    /// How many terms of sums its steps have looked at.
    pub(super) terms_tried: usize,
    pub(super) matcher: Matcher,
    /// The text that the last `spell` or `check` rule gave.
    pub pieces: Vec<Piece>,
    /// For each node `NEW`, `ACTIVE`, or 2 more than the id that it became.
    state: Vec<u32>,
    whole_sums: bool,
    top_down: bool,
}

impl<'a> Rewriter<'a> {
    pub fn new<C>(rules: &'a RuleSet<C>, math: Math) -> Self {
        let any = |test: fn(&Part) -> bool| rules.parts.iter().any(test);
        // `lower` rules match sums only as written, so they must see each addition.
        let whole_sums = any(|part| part.set.whole_sums) && !any(|part| part.set.kind == Kind::Lower);
        let (context, log, matcher, pieces, state) = Default::default();
        let top_down = any(|part| part.set.top_down);
        Rewriter {
            parts: &rules.parts,
            math,
            context,
            log,
            fuel: usize::MAX,
            endless: Vec::new(),
            terms_tried: 0,
            matcher,
            pieces,
            state,
            whole_sums,
            top_down,
        }
    }

    /// Offers `visit` the result of each match at `root`, of the sets that `takes`, until it gives a value.
    #[inline]
    pub fn each<T>(
        &mut self,
        graph: &mut Graph,
        root: Id,
        takes: impl Fn(&super::Set) -> bool,
        visit: impl FnMut(RuleRef, Id) -> Option<T>,
    ) -> Option<T> {
        self.each_of(graph, root, takes, |rule| rule.roots == 1, visit)
    }

    /// [`Rewriter::each`], for the rules that `runs`.
    #[inline]
    pub(crate) fn each_of<T>(
        &mut self,
        graph: &mut Graph,
        root: Id,
        takes: impl Fn(&super::Set) -> bool,
        runs: impl Fn(RuleRef) -> bool,
        mut visit: impl FnMut(RuleRef, Id) -> Option<T>,
    ) -> Option<T> {
        for Part { set, is_on, .. } in self.parts.iter().filter(|part| takes(part.set)) {
            for place in 0..self.matcher.search(graph, set, root) {
                let found = self.matcher.found[place];
                let rule = RuleRef { set, number: set.cases[found.case].0 };
                if !is_on[rule.number] || rule.math > self.math || !runs(rule) {
                    continue;
                }
                let start = self.log.is_some().then(Instant::now);
                let context = self.context.as_deref_mut();
                let result = Apply::new(graph, &mut self.matcher, context, &mut self.pieces, root, found).run(set);
                if let (Some(log), Some(start)) = (&mut self.log, start) {
                    log.tries.push((rule, start.elapsed()));
                }
                if let Some(value) = result.and_then(|result| visit(rule, result)) {
                    return Some(value);
                }
            }
        }
        None
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.matcher.refusal
    }

    pub(crate) fn has_met_unfit_constant(&self) -> bool {
        self.matcher.has_met_unfit_constant
    }

    /// The first rule that changes `id` itself, and its result.
    pub fn step(&mut self, graph: &mut Graph, id: Id) -> Option<(RuleRef, Id)> {
        self.matcher.fuel = FUEL_AT_A_NODE;
        let step = self.each(
            graph,
            id,
            |set| matches!(set.kind, Kind::Rules | Kind::Lower),
            |rule, new| (new != id).then_some((rule, new)),
        );
        self.terms_tried += FUEL_AT_A_NODE - self.matcher.fuel;
        step
    }

    /// The first `spell` or `check` rule that matches `id`. Its text is left in [`Rewriter::pieces`].
    pub fn describe(&mut self, graph: &mut Graph, id: Id, kind: Kind) -> Option<RuleRef> {
        self.each(graph, id, |set| set.kind == kind, |rule, _| Some(rule))
    }

    /// An error for the first node under `root` that a `check` rule denies.
    pub fn check(&mut self, graph: &mut Graph, root: Id) -> Result<()> {
        if self.parts.iter().all(|part| part.set.kind != Kind::Check) {
            return Ok(());
        }
        for id in graph.postorder(&[root]) {
            if let (Some(rule), [Piece::Text(reason)]) = (self.describe(graph, id, Kind::Check), &self.pieces[..]) {
                let term = crate::print::excerpt(graph, id);
                return Err(graph.blame(id, Error::new(format_args!("{reason}: `{term}` (check `{}`)", rule.name))));
            }
        }
        Ok(())
    }

    fn state(&self, id: Id) -> u32 {
        self.state.get(id.index()).copied().unwrap_or(NEW)
    }

    fn set(&mut self, id: Id, state: u32) {
        if id.index() >= self.state.len() {
            self.state.resize(id.index() + 1, NEW);
        }
        self.state[id.index()] = state;
    }

    /// Takes the first `count` nodes as rewritten already, and forgets all else.
    pub(super) fn restart(&mut self, count: usize) {
        self.state.clear();
        self.state.extend(2..count as u32 + 2);
    }

    fn result(&self, id: Id) -> Id {
        Id(self.state(id) - 2)
    }

    pub fn rewrite(&mut self, graph: &mut Graph, root: Id) -> Result<Id> {
        let mut root = self.rewrite_each_node(graph, root)?;
        let mut steps = Vec::new();
        while self.parts.iter().any(|part| part.set.has_roots && part.set.kind != Kind::Explore) {
            let Some((step, new)) = self.step_at_roots(graph, root) else { break };
            self.log.iter_mut().for_each(|log| log.steps.push(step));
            let is_back = steps.iter().any(|earlier: &Step| earlier.before == step.before);
            steps.push(step);
            if is_back || steps.len() > LONGEST_CHAIN.min(self.fuel) {
                return Err(self.cycle(graph, &steps, step.before));
            }
            root = self.rewrite_each_node(graph, new)?;
        }
        Ok(root)
    }

    fn rewrite_each_node(&mut self, graph: &mut Graph, root: Id) -> Result<Id> {
        let (mut stack, mut waiting, limit) =
            (vec![Frame::Enter(root)], Vec::<Step>::new(), LONGEST_CHAIN + graph.size());
        while let Some(frame) = stack.pop() {
            let (original, before, change) = match frame {
                Frame::Enter(id) if self.state(id) == ACTIVE => {
                    self.give_way(graph, &mut stack, &mut waiting, id)?;
                    continue;
                }
                Frame::Enter(id) if self.state(id) != NEW => continue,
                Frame::Enter(id) => match self.top_down.then(|| self.change(graph, id)).flatten() {
                    None => {
                        if let Some(log) = &mut self.log
                            && matches!(graph.op(id), Op::Define | Op::EachPoint | Op::StoredIn)
                        {
                            log.enter(id);
                        }
                        stack.push(Frame::Rebuild(id));
                        let first = stack.len();
                        self.parts_of(graph, id, &mut WHOLE_SUM.clone(), &mut |part| stack.push(Frame::Enter(part)));
                        stack[first..].reverse();
                        continue;
                    }
                    change => (id, id, change),
                },
                Frame::Rebuild(id) => match self.rebuild(graph, id, &mut WHOLE_SUM.clone())? {
                    new if self.state(new) == ACTIVE => {
                        self.give_way(graph, &mut stack, &mut waiting, new)?;
                        continue;
                    }
                    new if self.state(new) != NEW => {
                        self.set(id, self.state(new));
                        continue;
                    }
                    new => (id, new, self.change(graph, new)),
                },
                Frame::Finish(original) => {
                    let step = waiting.pop().expect("each of these frames has a step");
                    [original, step.before].into_iter().for_each(|id| self.set(id, self.state(step.after)));
                    continue;
                }
            };
            let Some((rule, after)) = change else {
                [original, before].into_iter().for_each(|id| self.set(id, before.0 + 2));
                continue;
            };
            let step = Step { rule, before, after };
            self.log.iter_mut().for_each(|log| log.steps.push(step));
            self.set(before, ACTIVE);
            stack.extend([Frame::Finish(original), Frame::Enter(after)]);
            waiting.push(step);
            self.fuel = self.fuel.saturating_sub(1);
            if waiting.len() > limit || self.fuel == 0 {
                return Err(self.cycle(graph, &waiting, Id::NONE));
            }
        }
        Ok(self.result(root))
    }

    fn change(&mut self, graph: &mut Graph, id: Id) -> Option<(Option<RuleRef>, Id)> {
        graph.follow_origin(id);
        graph
            .fold(id)
            .map(|constant| (None, constant))
            .or_else(|| self.step(graph, id).map(|(rule, new)| (Some(rule), new)))
    }

    /// Whether `operand` is rewritten as a part of the sum `id`, and not by itself.
    #[inline]
    fn absorbs(&self, graph: &Graph, id: Id, operand: Id, budget: &mut u32) -> bool {
        let absorbs = self.whole_sums && *budget > 0 && graph.node(id).is_sum() && graph.node(operand).is_sum();
        *budget -= u32::from(absorbs);
        absorbs
    }

    fn parts_of(&self, graph: &Graph, id: Id, budget: &mut u32, visit: &mut impl FnMut(Id)) {
        for &operand in graph.operands(id) {
            if self.absorbs(graph, id, operand, budget) {
                self.parts_of(graph, operand, budget, visit);
            } else if self.state(operand) <= ACTIVE {
                visit(operand);
            }
        }
    }

    fn rebuild(&self, graph: &mut Graph, id: Id, budget: &mut u32) -> Result<Id> {
        let mut srcs = SmallVec::<[Id; 4]>::from_slice(graph.operands(id));
        for src in &mut srcs {
            *src = if self.absorbs(graph, id, *src, budget) {
                self.rebuild(graph, *src, budget)?
            } else {
                self.result(*src)
            };
        }
        graph.again(id, &srcs).ok_or_else(|| {
            let types: Vec<_> = srcs.iter().map(|src| graph.dtype(*src).name()).collect();
            let op = if graph.op(id).is_own() { graph.op_name(id) } else { graph.op(id).label() };
            Error::new(format_args!("a `lower` rule changed a type, and `{op}` does not take {}", types.join(" and ")))
        })
    }

    /// Where a rule of the pipeline's or of a target's undoes what a user's did, the user's wins: that step is taken back.
    /// Any other way back to `again` is an error.
    fn give_way(&mut self, graph: &Graph, stack: &mut Vec<Frame>, waiting: &mut Vec<Step>, again: Id) -> Result<()> {
        let start = waiting.iter().position(|step| step.before == again).unwrap_or(0);
        let is_of =
            |part: &Part, place: usize| waiting[place].rule.is_some_and(|rule| std::ptr::eq(rule.set, part.set));
        let gives_way = |place: &usize| self.parts.iter().any(|part| part.gives_way && is_of(part, *place));
        let Some(place) =
            (start..waiting.len()).find(gives_way).filter(|_| self.parts.iter().any(|part| !part.gives_way))
        else {
            return Err(self.cycle(graph, waiting, again));
        };
        while waiting.len() > place {
            if let Some(Frame::Finish(original)) = stack.pop() {
                let before = waiting.pop().expect("each of these frames has a step").before;
                let state = if waiting.len() == place { before.0 + 2 } else { NEW };
                [original, before].into_iter().for_each(|id| self.set(id, state));
            }
        }
        Ok(())
    }

    /// Names the rules that led back to `again`, or else the latest ones of a chain that has no end.
    fn cycle(&mut self, graph: &Graph, steps: &[Step], again: Id) -> Error {
        let start = steps.iter().position(|step| step.before == again).unwrap_or(steps.len().saturating_sub(100));
        self.endless.clear();
        for rule in steps[start..].iter().filter_map(|step| step.rule) {
            self.endless.extend((!self.endless.contains(&rule)).then_some(rule));
        }
        let name = |rule: &RuleRef| format!("`{}` ({}:{})", rule.name, rule.set.file, rule.line);
        let names: Vec<String> = self.endless.iter().map(name).collect();
        self.state.clear();
        let term = crate::print::excerpt(graph, steps[start].before);
        let message = format!("these rules never finish with `{term}`: {}", names.join(", then "));
        graph.blame(steps[start].before, Error::new(message))
    }
}
