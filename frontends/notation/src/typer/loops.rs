//! The `for` loops of a tensor program, and the tensors that they carry.

use super::{Typer, Value};
use crate::syntax::parser::DEEPEST_BLOCK;
use rustc_hash::FxHashMap;
use upat_engine::{DType, Facts, Graph, Id, Op, Result, Role, Type, bail};

/// Each loop doubles the work of finding which buffers can be shared.
const DEEPEST_LOOP: usize = DEEPEST_BLOCK / 4;

struct Carried {
    name: String,
    /// It has at least one axis, since only a tensor lies in memory.
    variable: Id,
    /// The variable as the body sees it.
    value: Id,
    first: Id,
}

pub(crate) struct OpenLoop {
    counter: Id,
    range: [Id; 2],
    carried: Vec<Carried>,
    first_requirement: usize,
    /// Whether it is known to have no iteration, so that nothing is required of its body's sizes.
    pub is_empty: bool,
}

/// Whether a size is at most linear in a counter.
fn is_linear(graph: &Graph, size: Id, counter: Id) -> bool {
    let mut degrees = FxHashMap::<Id, u32>::default();
    for id in graph.postorder(&[size]) {
        let operands = graph.operands(id).iter().map(|src| degrees[src]);
        let degree = match graph.op(id) {
            Op::Add | Op::Sub | Op::Neg | Op::Le | Op::Lt | Op::Eq => operands.max().unwrap_or(0),
            Op::Mul => operands.sum(),
            _ => u32::from(id == counter) + 2 * operands.max().unwrap_or(0),
        };
        degrees.insert(id, degree.min(2));
    }
    degrees[&size] <= 1
}

impl Typer {
    /// A number above 0 for each open loop, which no other loop has.
    pub(crate) fn loop_serials(&self) -> impl Iterator<Item = usize> {
        self.loops.iter().map(|open| self.graph.node(open.counter).arg as usize + 1)
    }

    /// A `let mut` name of a tensor program.
    pub(crate) fn new_variable(&mut self, first: Value) -> Value {
        self.variables.push(first);
        Value::Mutable(self.variables.len() - 1)
    }

    /// Once a `let mut` name has a type, it keeps it.
    pub(crate) fn set_variable(&mut self, name: &str, target: &Value, value: Value) -> Result<()> {
        let Value::Mutable(number) = *target else { bail!("`{name}` cannot change; declare it with `let mut`") };
        self.variables[number] = match self.variables[number] {
            Value::Node(old) => Value::Node(self.typed_as(&value, old, name)?),
            _ => value,
        };
        Ok(())
    }

    /// `value`, which must have the type of the tensor with this name.
    pub(crate) fn typed_as(&mut self, value: &Value, like: Id, name: &str) -> Result<Id> {
        let id = self.typed(value, Some(self.graph.dtype(like)))?;
        let failure = |this: &Self| format!("`{name}` is {}, and cannot become {}", this.text(like), this.text(id));
        let wanted = self.graph.dims(like).to_vec();
        let given = self.graph.dims(id).to_vec();
        if self.graph.dtype(id) != self.graph.dtype(like) || given.len() != wanted.len() {
            bail!("{}", failure(self));
        }
        for (own, size) in given.iter().zip(&wanted) {
            self.equate(*own, *size, failure)?;
        }
        if given == wanted {
            return Ok(id);
        }
        let bits = self.plain_bits(id);
        let resized = self.with_list(Op::Reshape, bits, &wanted);
        Ok(self.with_bits(resized, self.graph.dtype(id)))
    }

    /// The bits of a tensor, with at least one axis.
    fn in_memory(&mut self, value: Id) -> Id {
        let bits = self.plain_bits(value);
        let one = self.graph.index(1);
        if self.graph.dims(bits).is_empty() { self.with_list(Op::Reshape, bits, &[one]) } else { bits }
    }

    /// The inverse of [`Typer::in_memory`], for a tensor of the type of `like`.
    fn out_of_memory(&mut self, bits: Id, like: Id) -> Id {
        let bits = if self.graph.dims(like).is_empty() { self.with_list(Op::Reshape, bits, &[]) } else { bits };
        self.with_bits(bits, self.graph.dtype(like))
    }

    /// Opens a loop over `start..end`. It gives its counter, and what its body sees of each named tensor.
    pub fn begin_loop(
        &mut self,
        name: &str,
        [start, end]: [&Value; 2],
        firsts: &[(&str, Value)],
    ) -> Result<(Id, Vec<Id>)> {
        if self.loops.len() == DEEPEST_LOOP {
            bail!("loops over tensors are nested more than {DEEPEST_LOOP} deep");
        }
        let range = [self.size(start)?, self.size(end)?];
        let counter = self.graph.new_counter(name, range[0], range[1]);
        let is_empty = self.graph.compare(Op::Le, range[1], range[0]) == Some(true);
        let first_requirement = self.requirements.len();
        self.loops.push(OpenLoop { counter, range, carried: Vec::new(), first_requirement, is_empty });
        let values = firsts.iter().map(|(name, first)| self.carry(name, first)).collect::<Result<_>>()?;
        Ok((counter, values))
    }

    /// Has the innermost loop carry one more tensor, whose first value must not depend on that loop.
    pub fn carry(&mut self, name: &str, first: &Value) -> Result<Id> {
        let innermost = self.loops.len() - 1;
        let role = Role::Carried(self.graph.node(self.loops[innermost].counter).arg as usize);
        let like = self.typed(first, None)?;
        if matches!(first, Value::Untyped(_)) && self.graph.dtype(like) == DType::Index {
            bail!("`{name}` changes in a loop, so its first value needs a type, as `i32(0)` and `0.0` have");
        }
        let first = self.in_memory(like);
        let ty: Type = self.graph.ty(first);
        let variable = self.graph.declare(name, ty, role, Facts::stored(ty.dtype));
        let value = self.out_of_memory(variable, like);
        self.loops[innermost].carried.push(Carried { name: name.to_string(), variable, value, first });
        Ok(value)
    }

    /// Closes the innermost loop, whose body hands on these values. It gives what the loop leaves of each.
    pub fn end_tensor_loop(&mut self, nexts: &[Value]) -> Result<Vec<Id>> {
        let open = self.loops.last().expect("each end follows a start");
        let wanted: Vec<(String, Id)> = open.carried.iter().map(|own| (own.name.clone(), own.value)).collect();
        if nexts.len() != wanted.len() {
            bail!("the loop carries {} tensor(s), but its body gives {}", wanted.len(), nexts.len());
        }
        let typed = |((name, like), next): (&(String, Id), &Value)| self.typed_as(next, *like, name);
        let nexts = wanted.iter().zip(nexts).map(typed).collect::<Result<Vec<_>>>()?;

        let open = self.loops.pop().expect("it is still open");
        self.require_throughout(&open);
        let mut operands = vec![open.counter, open.range[0], open.range[1]];
        for (own, next) in open.carried.iter().zip(nexts) {
            let next = if next == own.value { own.variable } else { self.in_memory(next) };
            operands.push(self.graph.make(Op::Carried, &[own.variable, own.first, next]));
        }
        let whole = self.graph.make(Op::ForLoop, &operands);
        let last = |own: &Carried| {
            let bits = if open.is_empty { own.first } else { self.graph.make(Op::Outcome, &[own.variable, whole]) };
            self.out_of_memory(bits, own.value)
        };
        Ok(open.carried.iter().map(last).collect())
    }

    /// What the body requires of its counter must hold in each iteration. Where that is linear, the first and the last
    /// stand for all.
    fn require_throughout(&mut self, open: &OpenLoop) {
        let graph = &mut self.graph;
        let one = graph.index(1);
        let length = graph.size_op(Op::Sub, open.range[1], open.range[0]);
        let gap = graph.size_op(Op::Sub, length, one);
        let to_last = graph.size_op(Op::Max, gap, one);
        let may_be_empty = graph.facts(length).lo < 1;
        for requirement in &mut self.requirements[open.first_requirement..] {
            let bounds_a_loop = requirement.loops.iter().any(|inner| graph.reaches(*inner, open.counter));
            if may_be_empty || bounds_a_loop || graph.reaches(requirement.condition, open.counter) {
                let needs_all = bounds_a_loop || !is_linear(graph, requirement.condition, open.counter);
                requirement.loops.insert(0, graph.iterations(open.counter, if needs_all { one } else { to_last }));
            }
        }
    }
}
