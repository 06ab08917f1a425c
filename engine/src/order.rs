//! Gives each value of a kernel its place among the statements: outside as many loops as it can be.
//!
//! Afterwards a value that is shared or hoisted is a local that `declare` sets, each other one is an operand of just
//! one statement, and a loop's carried values are locals that `assign` changes.

use crate::{Facts, Graph, Id, Op, Role};
use rustc_hash::FxHashMap;

/// A value of more ops gets a name, so that lines stay short.
const MOST_OPS: u32 = 7;

/// Orders each kernel in a list of commands.
pub fn order(graph: &mut Graph, commands: Id) -> Id {
    let ordered: Vec<Id> =
        graph.operands(commands).to_vec().into_iter().map(|command| order_kernel(graph, command)).collect();
    graph.make(Op::Seq, &ordered)
}

/// Whether a value is written out at each use, where the rules for its user can see it.
type IsSpelledOut = fn(&Graph, Id) -> bool;

fn order_kernel(graph: &mut Graph, command: Id) -> Id {
    let (mut operands, place) = match graph.op(command) {
        Op::External => return command,
        Op::Loop => {
            let [counter, start, end, step, commands] = graph.srcs(command);
            let commands = order(graph, commands);
            return graph.make(Op::Loop, &[counter, start, end, step, commands]);
        }
        op => (graph.operands(command).to_vec(), if op == Op::Function { 1 } else { 2 }),
    };
    let is_for_cpu = graph.op(command) == Op::Exec;
    operands[place] = order_body(graph, operands[place], is_spelled_out, is_for_cpu);
    graph.make(graph.op(command), &operands)
}

/// Orders the statements of one kernel or function. `interleaves` is for a CPU, whose registers are few: see
/// [`Orderer::interleave`].
pub fn order_body(graph: &mut Graph, body: Id, is_spelled_out: IsSpelledOut, interleaves: bool) -> Id {
    let all = graph.postorder(&[body]);
    let mut uses = graph.uses(&all);
    for ramp in all.into_iter().filter(|id| is_spelled_out(graph, *id)) {
        let more = uses[&ramp] - 1;
        graph.operands(ramp).iter().for_each(|src| *uses.entry(*src).or_default() += more);
    }
    let mut orderer =
        Orderer { graph, is_spelled_out, interleaves, uses, placed: FxHashMap::default(), scopes: Vec::new() };
    orderer.scope(false, |this| this.statement(body))
}

/// In source code, that is a ramp, an argument or a uniform mask.
fn is_spelled_out(graph: &Graph, id: Id) -> bool {
    matches!(graph.op(id), Op::Ramp | Op::Argument | Op::Address)
        || graph.op(id) == Op::Splat && graph.dtype(id) == crate::DType::Bool
}

#[derive(Clone, Copy)]
struct Placed {
    value: Id,
    /// The outermost scope in which it can be computed.
    level: usize,
    /// How many ops it holds that have no name.
    ops: u32,
}

struct Scope {
    statements: Vec<Id>,
    /// The values to forget when it closes.
    values: Vec<Id>,
    /// Whether it may run no time, so that no load or call may leave it.
    may_skip: bool,
}

struct Orderer<'a> {
    graph: &'a mut Graph,
    is_spelled_out: IsSpelledOut,
    interleaves: bool,
    uses: FxHashMap<Id, u32>,
    placed: FxHashMap<Id, Placed>,
    scopes: Vec<Scope>,
}

impl Orderer<'_> {
    fn scope(&mut self, may_skip: bool, fill: impl FnOnce(&mut Self)) -> Id {
        self.scopes.push(Scope { statements: Vec::new(), values: Vec::new(), may_skip });
        fill(self);
        let scope = self.scopes.pop().expect("it was just opened");
        scope.values.iter().for_each(|value| _ = self.placed.remove(value));
        self.graph.make(Op::Seq, &scope.statements)
    }

    fn level(&self) -> usize {
        self.scopes.len() - 1
    }

    fn emit(&mut self, level: usize, op: Op, operands: &[Id]) {
        let statement = self.graph.make(op, operands);
        self.scopes[level].statements.push(statement);
    }

    fn place(&mut self, id: Id, placed: Placed) {
        self.scopes[placed.level].values.push(id);
        self.placed.insert(id, placed);
    }

    fn bind(&mut self, id: Id, value: Id) {
        self.place(id, Placed { value, level: self.level(), ops: 0 });
    }

    fn name(&mut self, placed: Placed) -> Placed {
        let facts: Facts = *self.graph.facts(placed.value);
        let local = self.graph.declare("v", self.graph.ty(placed.value), Role::Local, facts);
        self.emit(placed.level, Op::Declare, &[local, placed.value]);
        Placed { value: local, ops: 0, ..placed }
    }

    /// A placed value as an operand of something at `level`.
    fn operand(&mut self, id: Id, level: usize) -> Placed {
        let mut placed = self.placed[&id];
        if (self.is_spelled_out)(self.graph, id) {
            let operands: Vec<Id> =
                self.graph.operands(id).to_vec().into_iter().map(|src| self.operand(src, level).value).collect();
            placed.value = self.graph.again(id, &operands).expect("a name has its value's type");
        } else if placed.ops > 0 && placed.level < level && !self.is_offset(id) {
            placed = self.name(placed);
            self.placed.insert(id, placed);
        }
        placed
    }

    /// Whether this is a name plus a constant, which an address holds at no cost.
    fn is_offset(&self, id: Id) -> bool {
        let node = self.graph.node(id);
        node.is_sum() && node.ty.lanes == 1 && self.placed[&id].ops == 1 && self.graph.op(node.srcs[1]) == Op::Const
    }

    fn value(&mut self, root: Id) -> Id {
        for id in self.graph.postorder_within(&[root], |id| !self.placed.contains_key(&id)) {
            if self.placed.contains_key(&id) {
                continue;
            }
            let (op, srcs) = (self.graph.op(id), self.graph.operands(id).to_vec());
            let floor = if matches!(op, Op::Load | Op::ReadAt | Op::ReadLanes | Op::LoadMatrices | Op::Call) {
                self.scopes.iter().rposition(|scope| scope.may_skip).unwrap_or(0)
            } else {
                0
            };
            let level = srcs.iter().map(|src| self.placed[src].level).fold(floor, usize::max);
            let operands: Vec<Placed> = srcs.iter().map(|src| self.operand(*src, level)).collect();
            let values: Vec<Id> = operands.iter().map(|operand| operand.value).collect();
            let ops = operands.iter().map(|operand| operand.ops).sum::<u32>() + u32::from(!srcs.is_empty());
            let placed = match op {
                Op::After => Placed { value: values[0], level, ops: 0 },
                _ => Placed { value: self.graph.again(id, &values).expect("a name has its value's type"), level, ops },
            };
            let is_shared = self.uses.get(&id).is_some_and(|uses| *uses > 1);
            let is_named =
                placed.ops > 0 && !(self.is_spelled_out)(self.graph, id) && (is_shared || placed.ops > MOST_OPS);
            let placed = if is_named { self.name(placed) } else { placed };
            self.place(id, placed);
        }
        self.operand(root, self.level()).value
    }

    fn statement(&mut self, id: Id) {
        let srcs = self.graph.operands(id).to_vec();
        match self.graph.op(id) {
            Op::Seq => srcs.into_iter().for_each(|statement| self.statement(statement)),
            Op::Fence => self.bind(srcs[0], srcs[0]),
            op @ (Op::If | Op::While) => {
                let condition = self.value(srcs[0]);
                let body = self.scope(true, |this| this.statement(srcs[1]));
                self.emit(self.level(), op, &[condition, body]);
            }
            Op::Loop => self.repeat(&srcs),
            Op::Declare => {
                let value = self.value(srcs[1]);
                self.emit(self.level(), Op::Declare, &[srcs[0], value]);
                self.bind(srcs[0], srcs[0]);
            }
            Op::Atomic => {
                let (position, mut new) = (self.value(srcs[2]), srcs[3]);
                let statements = self.scope(false, |this| {
                    this.bind(srcs[0], srcs[0]);
                    new = this.value(new);
                });
                self.emit_like(id, &[srcs[0], srcs[1], position, new, statements]);
                self.bind(srcs[0], srcs[0]);
            }
            Op::Require => {
                let inside = self.value(srcs[0]);
                let lists = [srcs[3], srcs[4]].map(|list| {
                    let items: Vec<Id> =
                        self.graph.operands(list).to_vec().into_iter().map(|item| self.value(item)).collect();
                    self.graph.list(&items)
                });
                self.emit_like(id, &[inside, srcs[1], srcs[2], lists[0], lists[1]]);
            }
            _ => {
                let operands: Vec<Id> = srcs.into_iter().map(|src| self.value(src)).collect();
                self.emit_like(id, &operands);
            }
        }
    }

    fn emit_like(&mut self, like: Id, operands: &[Id]) {
        let (statement, level) = (self.graph.again(like, operands).expect("a name has its value's type"), self.level());
        self.scopes[level].statements.push(statement);
    }

    /// The partial totals between a carried value and its next one, in order, if nothing else reads them.
    fn partial_totals(&self, inside: Id, next: Id) -> Vec<Id> {
        let graph = &*self.graph;
        let is_alike = |id: Id| (graph.op(id), graph.node(id).arg) == (graph.op(next), graph.node(next).arg);
        let is_partial = |id: Id| is_alike(id) && graph.ty(id) == graph.ty(inside) && self.uses.get(&id) == Some(&1);
        let mut totals = Vec::new();
        let mut total = next;
        while !graph.operands(total).contains(&inside) {
            let earlier = graph.operands(total).iter().find(|src| is_partial(**src) && graph.reaches(**src, inside));
            let Some(&earlier) = earlier else { return Vec::new() };
            totals.push(earlier);
            total = earlier;
        }
        totals.reverse();
        // One use is the loop's own, and the other is the first step.
        if self.uses.get(&inside) == Some(&2) && self.uses.get(&next) == Some(&1) { totals } else { Vec::new() }
    }

    /// Where an iteration adds several terms to each total, all totals get their first term before any gets its second.
    /// The operands that they share then need registers for only one term at a time.
    ///
    /// ```text
    /// a = a + x * u + y * v;        a = a + x * u;  b = b + x * w;
    /// b = b + x * w + y * z;   =>   a = a + y * v;  b = b + y * z;
    /// ```
    fn interleave(&mut self, carries: &[[Id; 4]]) {
        let chains: Vec<Vec<Id>> =
            carries.iter().map(|&[inside, _, next, _]| self.partial_totals(inside, next)).collect();
        for step in 0..chains.iter().map(Vec::len).max().unwrap_or(0) {
            for (&[inside, ..], chain) in carries.iter().zip(&chains) {
                let Some(&total) = chain.get(step) else { continue };
                let value = self.value(total);
                self.emit(self.level(), Op::Assign, &[inside, value]);
                self.bind(total, inside);
            }
        }
    }

    fn repeat(&mut self, srcs: &[Id]) {
        let (counter, carries) =
            (srcs[0], srcs[5..].iter().map(|carry| self.graph.srcs(*carry)).collect::<Vec<[Id; 4]>>());
        let [start, mut end, step] = [srcs[1], srcs[2], srcs[3]].map(|bound| self.value(bound));
        if self.placed[&srcs[2]].ops > 1 {
            let named = self.name(self.placed[&srcs[2]]);
            self.placed.insert(srcs[2], named);
            end = named.value;
        }
        for [inside, first, ..] in &carries {
            let first = self.value(*first);
            self.emit(self.level(), Op::Declare, &[*inside, first]);
        }
        let body = self.scope(self.graph.facts(start).hi >= self.graph.facts(end).lo, |this| {
            [counter].into_iter().chain(carries.iter().map(|carry| carry[0])).for_each(|local| this.bind(local, local));
            this.statement(srcs[4]);
            if this.interleaves {
                this.interleave(&carries);
            }
            // All change at once, so one that a later one reads is assigned last. The others are assigned as soon as
            // they are computed, which keeps few values alive.
            let nexts: Vec<Id> = carries.iter().map(|carry| carry[2]).collect();
            let mut deferred = Vec::new();
            for (place, &[inside, _, next, _]) in carries.iter().enumerate() {
                let value = this.value(next);
                if this.graph.postorder_within(&nexts[place + 1..], |id| id > inside).contains(&inside) {
                    deferred.push([inside, this.name(Placed { value, level: this.level(), ops: 1 }).value]);
                } else {
                    this.emit(this.level(), Op::Assign, &[inside, value]);
                }
            }
            deferred.iter().for_each(|assignment| this.emit(this.level(), Op::Assign, assignment));
        });
        self.emit(self.level(), Op::Loop, &[counter, start, end, step, body]);
        carries.into_iter().for_each(|[inside, _, _, outside]| self.bind(outside, inside));
    }
}
