//! Puts a kernel in static single assignment form, once its loops are lowered.
//!
//! ```text
//! reset(acc, 0.0); repeat(k, .., update(set(acc, acc + rows[k]))); store(out, 0, acc)
//! ```
//!
//! Here `acc` becomes a value that the loop carries. A load of what the kernel writes gets the `fence` that it comes
//! after, and a barrier that has no access to order is dropped.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use upat_engine::{DType, Facts, Graph, Id, Op, Result, Role, Space, bail, print};

/// A register's name, its slots, and its lanes.
type Key = (Id, SmallVec<[i64; 4]>, u16);
type Buffers = SmallVec<[Id; 2]>;

/// What a register holds. It is computed where it is first needed, but before one of these buffers changes.
#[derive(Clone)]
struct Held {
    value: Id,
    reads: Buffers,
}

/// What some statements do.
#[derive(Default)]
struct Effects {
    updated: Vec<Id>,
    reset: FxHashSet<Id>,
    written: FxHashSet<Id>,
    has_barrier: bool,
}

struct Promoter<'a> {
    graph: &'a mut Graph,
    held: BTreeMap<Key, Held>,
    /// The value of each name's registers until they are set.
    firsts: FxHashMap<Id, Id>,
    /// For each buffer that the kernel writes, the fence since which it has not changed, if there is one.
    versions: FxHashMap<Id, Option<Id>>,
    /// The values that stay as they are.
    plain: FxHashSet<Id>,
    /// Whether the group's memory may have been touched since the last barrier.
    is_unordered: bool,
    depth: u8,
    statements: Vec<Id>,
}

pub fn promote(graph: &mut Graph, commands: Id) -> Result<Id> {
    let mut promoted = Vec::new();
    for command in graph.operands(commands).to_vec() {
        if graph.op(command) == Op::Launched {
            promoted.push(command);
            continue;
        }
        if let Some(left) = graph
            .operands(command)
            .iter()
            .chain([&command])
            .find(|id| graph.op(**id).group() == upat_engine::Group::Loops)
        {
            bail!("no rule lowers `{}`", print::excerpt(graph, *left));
        }
        let [first, second, body] = graph.srcs(command);
        let mut promoter = Promoter {
            versions: effects(graph, body).written.into_iter().map(|buffer| (buffer, None)).collect(),
            graph,
            held: BTreeMap::new(),
            firsts: FxHashMap::default(),
            plain: FxHashSet::default(),
            is_unordered: false,
            depth: 0,
            statements: Vec::new(),
        };
        let body = promoter.block(body)?;
        promoted.push(graph.again(command, &[first, second, body]).expect("a body is a statement"));
    }
    Ok(graph.make(Op::Seq, &promoted))
}

fn unpadded(graph: &Graph, buffer: Id) -> Id {
    if graph.op(buffer) == Op::Padded { graph.operands(buffer)[0] } else { buffer }
}

fn effects(graph: &Graph, body: Id) -> Effects {
    let mut effects = Effects::default();
    let holds_statements = |id: Id| matches!(graph.op(id), Op::Seq | Op::Loop | Op::Now | Op::Update);
    for id in graph.postorder_within(&[body], holds_statements) {
        match (graph.op(id), graph.operands(id)) {
            (Op::Set, &[register, _]) => effects.updated.push(register),
            (Op::Reset, &[name, _]) => _ = effects.reset.insert(name),
            (Op::Store | Op::StartCopy, &[buffer, ..]) => _ = effects.written.insert(unpadded(graph, buffer)),
            (Op::Barrier, _) => effects.has_barrier = true,
            _ => {}
        }
    }
    effects
}

fn is_of_group(graph: &Graph, buffer: Id) -> bool {
    graph.variable(buffer).role == Role::Scratch(Space::Group)
}

impl Promoter<'_> {
    fn emit(&mut self, op: Op, operands: &[Id]) {
        let statement = self.graph.make(op, operands);
        self.statements.push(statement);
    }

    fn local(&mut self, name: &str, like: Id, facts: Facts) -> Id {
        self.graph.declare(name, self.graph.ty(like), Role::Local, Facts { depth: self.depth, ..facts })
    }

    fn key(&self, register: Id) -> Result<Key> {
        let graph = &*self.graph;
        let (Op::Register, &[name, slots, part]) = (graph.op(register), graph.operands(register)) else {
            bail!("`{}` is set, but is no register", print::excerpt(graph, register));
        };
        let number = |slot: &Id| match graph.op(*slot) {
            // No tile is over this axis, so it has one point at a time.
            Op::Slot => Some(0),
            Op::Ramp => graph.int(graph.operands(*slot)[0]),
            _ => graph.known_int(*slot),
        };
        match graph.operands(slots).iter().chain([&part]).map(|slot| number(slot).map(|own| own as i64)).collect() {
            Some(numbers) => Ok((name, numbers, graph.lanes(register))),
            None => bail!("the slots of `{}` are not constants", print::excerpt(graph, register)),
        }
    }

    fn read(&mut self, register: Id) -> Result<Held> {
        let key = self.key(register)?;
        if let Some(held) = self.held.get(&key) {
            return Ok(held.clone());
        }
        match self.firsts.get(&key.0).and_then(|first| self.graph.spread(*first, self.graph.ty(register))) {
            Some(value) => Ok(Held { value, reads: Buffers::new() }),
            None => bail!("`{}` is read before it is set", print::excerpt(self.graph, register)),
        }
    }

    /// Gives each buffer that has changed a new version.
    fn fence(&mut self) {
        if self.versions.values().any(Option::is_none) {
            let version = self.graph.declare(
                "version",
                DType::Void.into(),
                Role::Local,
                Facts { depth: self.depth, ..Facts::NONE },
            );
            self.emit(Op::Fence, &[version]);
            self.versions.values_mut().for_each(|own| _ = own.get_or_insert(version));
        }
    }

    /// `roots` as they are at this statement, and the buffers that may change which they read.
    fn values(&mut self, roots: &[Id]) -> Result<(Vec<Id>, Buffers)> {
        let mut done = FxHashMap::<Id, Id>::default();
        let mut reads = Buffers::new();
        let is_leaf = |id: Id| matches!(self.graph.op(id), Op::Register | Op::Padded) || self.plain.contains(&id);
        for id in self.graph.postorder_within(roots, |id| !is_leaf(id)) {
            let buffer = unpadded(self.graph, id);
            let new = if self.plain.contains(&id) {
                continue;
            } else if self.graph.op(id) == Op::Register {
                let held = self.read(id)?;
                reads.extend(held.reads.into_iter().filter(|buffer| !reads.contains(buffer)).collect::<Buffers>());
                held.value
            } else if let Some(version) = self.versions.get(&buffer) {
                if version.is_none() {
                    self.fence();
                }
                reads.extend((!reads.contains(&buffer)).then_some(buffer));
                self.is_unordered |= is_of_group(self.graph, buffer);
                self.graph.make(Op::After, &[buffer, self.versions[&buffer].expect("it has a fence")])
            } else if self.graph.op(id) == Op::Packed {
                let [vector] = self.graph.srcs(id);
                *done.get(&vector).unwrap_or(&vector)
            } else if self.graph.operands(id).iter().any(|src| done.contains_key(src)) {
                let srcs: SmallVec<[Id; 4]> =
                    self.graph.operands(id).iter().map(|src| *done.get(src).unwrap_or(src)).collect();
                self.graph.again(id, &srcs).expect("a register's value has its type")
            } else if buffer != id {
                buffer
            } else {
                self.plain.insert(id);
                continue;
            };
            done.insert(id, new);
        }
        Ok((roots.iter().map(|root| *done.get(root).unwrap_or(root)).collect(), reads))
    }

    /// Computes a value here.
    fn pinned(&mut self, value: Id) -> Held {
        if matches!(self.graph.op(value), Op::Var | Op::Const) {
            return Held { value, reads: Buffers::new() };
        }
        let local = self.local("v", value, *self.graph.facts(value));
        self.emit(Op::Declare, &[local, value]);
        Held { value: local, reads: Buffers::new() }
    }

    /// Comes before a change to some buffers. The registers whose values read one are computed.
    fn overwrite(&mut self, changes: impl Fn(&Graph, Id) -> bool) {
        let is_at_risk = |held: &Held| held.reads.iter().any(|buffer| changes(self.graph, *buffer));
        let at_risk: Vec<(Key, Id)> =
            self.held.iter().filter(|own| is_at_risk(own.1)).map(|(key, held)| (key.clone(), held.value)).collect();
        for (key, value) in at_risk {
            let held = self.pinned(value);
            self.held.insert(key, held);
        }
        self.versions.iter_mut().filter(|own| changes(self.graph, *own.0)).for_each(|own| *own.1 = None);
    }

    fn block(&mut self, body: Id) -> Result<Id> {
        let outer = std::mem::take(&mut self.statements);
        self.statement(body, false)?;
        let inner = std::mem::replace(&mut self.statements, outer);
        Ok(self.graph.make(Op::Seq, &inner))
    }

    fn statement(&mut self, id: Id, is_now: bool) -> Result<()> {
        let srcs = self.graph.operands(id).to_vec();
        match self.graph.op(id) {
            op @ (Op::Seq | Op::Now) => {
                srcs.iter().try_for_each(|part| self.statement(*part, is_now || op == Op::Now))?
            }
            Op::Reset => {
                self.held.retain(|key, _| key.0 != srcs[0]);
                self.firsts.insert(srcs[0], srcs[1]);
            }
            Op::Update => {
                let (registers, values): (Vec<Id>, Vec<Id>) =
                    srcs.iter().map(|set| self.graph.srcs::<2>(*set)).map(|[a, b]| (a, b)).unzip();
                let (values, reads) = self.values(&values)?;
                for (register, value) in registers.into_iter().zip(values) {
                    let held = if is_now { self.pinned(value) } else { Held { value, reads: reads.clone() } };
                    self.held.insert(self.key(register)?, held);
                }
            }
            op @ (Op::Store | Op::StartCopy) => {
                let buffer = unpadded(self.graph, srcs[0]);
                let (values, _) = self.values(&srcs[1..])?;
                self.overwrite(|_, other| other == buffer);
                self.is_unordered |= is_of_group(self.graph, buffer);
                self.emit(op, &[&[buffer], &values[..]].concat());
            }
            Op::CommitCopies => self.statements.push(id),
            Op::AwaitCopies => {
                self.is_unordered = true;
                self.statements.push(id);
            }
            Op::Barrier if !self.is_unordered => {}
            Op::Barrier => {
                self.overwrite(is_of_group);
                self.is_unordered = false;
                self.statements.push(id);
            }
            Op::Loop => self.repeat(srcs)?,
            _ => bail!("no rule lowers `{}`", print::excerpt(self.graph, id)),
        }
        Ok(())
    }

    fn repeat(&mut self, mut operands: Vec<Id>) -> Result<()> {
        let effects = effects(self.graph, operands[4]);
        let changes = |graph: &Graph, buffer: Id| {
            effects.written.contains(&buffer) || effects.has_barrier && is_of_group(graph, buffer)
        };
        // The loop carries the registers of the folds around it. Any other lives within one iteration.
        let mut carried = Vec::new();
        let mut keys = FxHashSet::default();
        for &register in &effects.updated {
            let key = self.key(register)?;
            if self.firsts.contains_key(&key.0) && !effects.reset.contains(&key.0) && keys.insert(key.clone()) {
                let first = self.read(register)?.value;
                self.held.remove(&key);
                carried.push((key, first));
            }
        }
        // What the loop leaves alone gets its version outside, so that loads of it can be hoisted.
        self.fence();
        self.overwrite(changes);

        let held = self.held.clone();
        let versions = self.versions.clone();
        let depth = self.depth;
        let was_unordered = self.is_unordered;
        self.is_unordered |= effects.has_barrier;
        self.depth = self.graph.facts(operands[0]).depth;
        let insides: Vec<Id> = carried.iter().map(|(key, first)| self.carried(key, *first)).collect();
        operands[4] = self.block(operands[4])?;
        let nexts: Vec<Id> = carried.iter().map(|(key, _)| self.held[key].value).collect();
        self.held = held;
        // To read what the loop has set and not carried is an error.
        for &register in &effects.updated {
            self.held.remove(&self.key(register)?);
        }
        self.firsts.retain(|name, _| !effects.reset.contains(name));
        self.versions = versions;
        self.depth = depth;
        self.is_unordered |= was_unordered;
        for (place, (key, first)) in carried.iter().enumerate() {
            let outside = self.carried(key, *first);
            operands.push(self.graph.make(Op::Carry, &[insides[place], *first, nexts[place], outside]));
        }
        self.emit(Op::Loop, &operands);
        Ok(())
    }

    /// A new local that a register holds from now on.
    fn carried(&mut self, key: &Key, like: Id) -> Id {
        let value = self.local("acc", like, Facts::stored(self.graph.dtype(like)));
        self.held.insert(key.clone(), Held { value, reads: Buffers::new() });
        value
    }
}
