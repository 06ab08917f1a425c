//! Runs a launch on a CPU: each group becomes a task, with a loop over its threads from one barrier to the next.
//!
//! A local that lives across a barrier is kept in a buffer with an element for each thread. Conditions and loops that
//! hold a barrier must be the same for all threads. Where they are not, they are skipped and the barrier is reported.

use rustc_hash::{FxHashMap, FxHashSet};
use upat_engine::kernel::MOST_GROUP_THREADS;
use upat_engine::{DType, Facts, Graph, Id, Op, Role, Space, Type};

struct Splitter<'a> {
    graph: &'a mut Graph,
    /// The counter and the size of each axis of a group, the innermost first.
    axes: [(Id, Id); 3],
    thread: Id,
    threads: Id,
    faults: Id,
    /// The statements that hold a barrier.
    waits: FxHashSet<Id>,
    /// In how many stretches and conditions each variable stands.
    uses: FxHashMap<Id, usize>,
    homes: FxHashMap<Id, Id>,
}

/// The `exec` command that does what `launch` does.
pub fn launch_as_tasks(graph: &mut Graph, launch: Id, faults: Id) -> Id {
    let [groups, sizes, body] = graph.srcs(launch);
    let (groups, sizes) = (graph.srcs::<3>(groups), graph.srcs::<3>(sizes));
    let (threads, tasks) = (graph.product(&sizes), graph.product(&groups));
    let tasks = graph.bounded(tasks);
    let mut counter =
        |name: &str, most: i128| graph.declare(name, DType::Index.into(), Role::Local, Facts::between(0, most - 1));
    let (task, axes) =
        (counter("task", 1 << 60), sizes.map(|size| (counter("thread", MOST_GROUP_THREADS as i128), size)));
    let thread = graph.flat(&[axes[2].0, axes[1].0, axes[0].0], &[sizes[2], sizes[1], sizes[0]]);

    let body = graph.transform(body, |graph, id, operands| {
        (graph.op(id) == Op::Loop && has_own_counters(graph, operands)).then(|| as_while(graph, operands))
    });
    let (has_barrier, mut buffers) = (!graph.find(body, Op::Barrier).is_empty(), FxHashMap::default());
    let body = graph.transform(body, |graph, id, operands| match graph.op(id) {
        Op::LocalId => Some(axes[graph.int(operands[0])? as usize].0),
        Op::GroupId => {
            let axis = graph.int(operands[0])? as usize;
            let outer = groups[..axis].iter().fold(task, |number, count| graph.make(Op::FloorDiv, &[number, *count]));
            Some(graph.make(Op::FloorMod, &[outer, groups[axis]]))
        }
        Op::Var => {
            let Role::Scratch(space @ (Space::Private | Space::Group)) = graph.variable(id).role else { return None };
            let (name, length) = (graph.variable(id).name.clone(), graph.dims(id)[0]);
            let is_split = has_barrier && space == Space::Private;
            let buffer = private(graph, &name, id, &if is_split { vec![threads, length] } else { vec![length] });
            buffers.extend(is_split.then_some((buffer, length)));
            Some(buffer)
        }
        Op::Load | Op::Store => {
            let length = *buffers.get(graph.operands(operands[0]).first().unwrap_or(&operands[0]))?;
            let position = graph.flat(&[thread, operands[1]], &[threads, length]);
            graph.again(id, &[&[operands[0], position], &operands[2..]].concat())
        }
        _ => None,
    });
    let mut waits = FxHashSet::default();
    for id in graph.postorder(&[body]) {
        if graph.op(id) == Op::Barrier || graph.operands(id).iter().any(|src| waits.contains(src)) {
            waits.insert(id);
        }
    }
    let mut splitter = Splitter {
        graph,
        axes,
        thread,
        threads,
        faults,
        waits,
        uses: FxHashMap::default(),
        homes: FxHashMap::default(),
    };
    splitter.count(body);
    let body = splitter.block(body);
    graph.make(Op::Exec, &[task, tasks, body])
}

/// Whether a loop with these operands holds a barrier, and may start or end elsewhere for each thread.
fn has_own_counters(graph: &Graph, operands: &[Id]) -> bool {
    let is_own =
        |id: &Id| graph.op(*id) == Op::LocalId || graph.op(*id) == Op::Var && graph.variable(*id).role == Role::Local;
    !graph.find(operands[4], Op::Barrier).is_empty() && graph.postorder(&operands[1..4]).iter().any(is_own)
}

/// A loop as a `repeat_while`, whose counter is a local like any other.
fn as_while(graph: &mut Graph, operands: &[Id]) -> Id {
    let &[counter, start, end, step, body] = operands else { unreachable!("a kernel's loop carries nothing") };
    let mut local = |name: &str, dtype: DType| graph.declare(name, dtype.into(), Role::Local, Facts::stored(dtype));
    let cursor = local("next", DType::I64);
    let go = local("go", DType::Bool);
    let version = local("version", DType::Void);
    let present = graph.make(Op::After, &[cursor, version]);
    let next = graph.make(Op::Add, &[counter, step]);
    let turn = [
        (Op::Declare, [counter, graph.cast(present, DType::Index)]),
        (Op::Assign, [cursor, graph.cast(next, DType::I64)]),
        (Op::Assign, [go, graph.make(Op::Lt, &[next, end])]),
    ];
    let mut turn = turn.map(|(op, operands)| graph.make(op, &operands)).to_vec();
    turn.insert(0, graph.make(Op::Fence, &[version]));
    turn.push(body);
    let statements = [
        (Op::Declare, [cursor, graph.cast(start, DType::I64)]),
        (Op::Declare, [go, graph.make(Op::Lt, &[start, end])]),
        (Op::While, [go, graph.make(Op::Seq, &turn)]),
    ];
    let statements = statements.map(|(op, operands)| graph.make(op, &operands));
    graph.make(Op::Seq, &statements)
}

fn private(graph: &mut Graph, name: &str, like: Id, sizes: &[Id]) -> Id {
    let ty = Type { shape: graph.shape(sizes), ..graph.dtype(like).into() };
    graph.declare(name, ty, Role::Scratch(Space::Private), Facts::stored(ty.dtype))
}

impl Splitter<'_> {
    /// A block as runs of statements with no barrier, and single statements with one.
    fn stretches(&self, block: Id) -> Vec<Vec<Id>> {
        let (mut stack, mut statements) = (vec![block], Vec::new());
        while let Some(id) = stack.pop() {
            if self.graph.op(id) == Op::Seq {
                stack.extend(self.graph.operands(id).iter().rev())
            } else {
                statements.push(id)
            }
        }
        statements.chunk_by(|a, b| !self.waits.contains(a) && !self.waits.contains(b)).map(<[Id]>::to_vec).collect()
    }

    fn variables(&self, roots: &[Id]) -> Vec<Id> {
        self.graph.postorder(roots).into_iter().filter(|id| self.graph.op(*id) == Op::Var).collect()
    }

    fn count(&mut self, block: Id) {
        for mut stretch in self.stretches(block) {
            if self.waits.contains(&stretch[0]) && self.graph.op(stretch[0]) != Op::Barrier {
                stretch = self.graph.operands(stretch[0]).to_vec();
                stretch.pop().into_iter().for_each(|body| self.count(body));
            }
            self.variables(&stretch).into_iter().for_each(|variable| *self.uses.entry(variable).or_default() += 1);
        }
    }

    fn present(&mut self, variable: Id, statements: &mut Vec<Id>) -> Id {
        let version = self.graph.declare("version", DType::Void.into(), Role::Local, Facts::NONE);
        statements.push(self.graph.make(Op::Fence, &[version]));
        self.graph.make(Op::After, &[variable, version])
    }

    /// Declares a local with what the current thread has kept of it.
    fn restore(&mut self, local: Id, statements: &mut Vec<Id>) {
        let operands = [
            self.present(self.homes[&local], statements),
            self.thread,
            self.graph.truth(true),
            self.graph.bits(self.graph.ty(local), 0),
        ];
        let load = self.graph.make(Op::Load, &operands);
        statements.push(self.graph.make(Op::Declare, &[local, load]));
    }

    fn for_each_thread(&mut self, stretch: &[Id]) -> Id {
        let targets = |op: Op, ids: &[Id]| -> Vec<Id> {
            ids.iter().filter(|id| self.graph.op(**id) == op).map(|id| self.graph.operands(*id)[0]).collect()
        };
        let (declared, assigned) = (targets(Op::Declare, stretch), targets(Op::Assign, &self.graph.postorder(stretch)));
        let (variables, mut statements) = (self.variables(stretch), Vec::new());
        for variable in variables.iter().filter(|variable| self.homes.contains_key(variable)).collect::<Vec<_>>() {
            self.restore(*variable, &mut statements);
        }
        statements.extend(stretch);
        for variable in variables {
            if declared.contains(&variable) && self.uses[&variable] > 1 {
                self.homes.insert(variable, private(self.graph, "kept", variable, &[self.threads]));
            }
            if let Some(&home) =
                self.homes.get(&variable).filter(|_| declared.contains(&variable) || assigned.contains(&variable))
            {
                let operands = [home, self.thread, self.present(variable, &mut statements), self.graph.truth(true)];
                statements.push(self.graph.make(Op::Store, &operands));
            }
        }
        let (zero, one, body) = (self.graph.index(0), self.graph.index(1), self.graph.make(Op::Seq, &statements));
        self.axes
            .iter()
            .fold(body, |body, (counter, size)| self.graph.make(Op::Loop, &[*counter, zero, *size, one, body]))
    }

    /// Whether a condition holds for all threads. Where it holds for only some, `barrier` is reported.
    fn holds_for_all(&mut self, condition: Id, barrier: Id, statements: &mut Vec<Id>) -> Id {
        let [all, any] = [("all", true), ("any", false)].map(|(name, first)| {
            let local = self.graph.declare(name, DType::Bool.into(), Role::Local, Facts::stored(DType::Bool));
            let first = self.graph.truth(first);
            statements.push(self.graph.make(Op::Declare, &[local, first]));
            local
        });
        let [no, yes] = [false, true].map(|truth| self.graph.truth(truth));
        let fails = self.graph.make(Op::Not, &[condition]);
        let votes = [(fails, [all, no]), (condition, [any, yes])].map(|(test, vote)| {
            let vote = self.graph.make(Op::Assign, &vote);
            self.graph.make(Op::If, &[test, vote])
        });
        statements.push(self.for_each_thread(&votes));
        let [all, any] = [all, any].map(|local| self.present(local, statements));
        let site = self.graph.bits(DType::I32.into(), self.graph.node(barrier).arg.wrapping_neg());
        let report = [self.faults, self.graph.index(0), site, self.graph.make(Op::Ne, &[all, any])];
        statements.push(self.graph.make(Op::Store, &report));
        all
    }

    fn block(&mut self, block: Id) -> Id {
        let mut statements = Vec::new();
        for stretch in self.stretches(block) {
            let op = self.graph.op(stretch[0]);
            let mut operands = self.graph.operands(stretch[0]).to_vec();
            if !self.waits.contains(&stretch[0]) {
                statements.push(self.for_each_thread(&stretch));
            } else if let Some(body) = operands.pop().filter(|_| op != Op::Barrier) {
                let barrier = self.graph.find(body, Op::Barrier)[0];
                let condition = operands[0];
                // A counted loop that is left has the same bounds for all threads.
                if op != Op::Loop {
                    let holds = self.holds_for_all(condition, barrier, &mut statements);
                    operands[0] = self.graph.declare("go", DType::Bool.into(), Role::Local, Facts::stored(DType::Bool));
                    statements.push(self.graph.make(Op::Declare, &[operands[0], holds]));
                }
                let mut body = vec![self.block(body)];
                if op == Op::While {
                    let holds = self.holds_for_all(condition, barrier, &mut body);
                    body.push(self.graph.make(Op::Assign, &[operands[0], holds]));
                }
                operands.push(self.graph.make(Op::Seq, &body));
                statements.push(self.graph.make(op, &operands));
            }
        }
        self.graph.make(Op::Seq, &statements)
    }
}
