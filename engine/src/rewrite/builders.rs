//! What a rule's result calls to make variables, and to put values in their place.

use super::Apply;
use crate::{DType, Facts, Id, Number, Op, Role, Space, Type};

/// Each takes the name of the `let` that it stands in, and its arguments.
impl Apply<'_> {
    pub fn replace(&mut self, _: &str, [term, pairs]: [Id; 2]) -> Option<Id> {
        let pair = |pair: &Id| <[Id; 2]>::try_from(self.graph.operands(*pair)).ok().map(|[old, new]| (old, new));
        let pairs: Vec<(Id, Id)> = self.graph.operands(pairs).iter().map(pair).collect::<Option<_>>()?;
        self.graph.replace(term, &pairs)
    }

    pub fn zero_like(&mut self, _: &str, [like]: [Id; 1]) -> Option<Id> {
        Some(self.graph.bits(self.graph.dtype(like).into(), 0))
    }

    pub fn new_local(&mut self, name: &str, [like]: [Id; 1]) -> Option<Id> {
        let dtype = self.graph.dtype(like);
        Some(self.graph.declare(name, dtype.into(), Role::Local, Facts::stored(dtype)))
    }

    pub fn new_axis(&mut self, _: &str, [size, depth]: [Id; 2]) -> Option<Id> {
        let depth = u8::try_from(self.graph.known_int(depth)?).ok()?;
        (self.graph.ty(size) == DType::Index.into()).then(|| self.graph.new_axis(size, depth))
    }

    /// The counter of a loop from `start` on, whose values lie in `least..=greatest`.
    pub fn new_counter(&mut self, name: &str, [start, step, least, greatest, depth]: [Id; 5]) -> Option<Id> {
        let [step, least, greatest, depth] = [step, least, greatest, depth].map(|number| self.graph.known_int(number));
        let facts =
            Facts::counter(self.graph.facts(start), &Facts::between(0, greatest? + 1), step?, depth?.try_into().ok()?);
        let facts = facts.at_least(least?);
        Some(self.graph.declare(name, DType::Index.into(), Role::Local, facts))
    }

    fn buffer(&mut self, name: &str, [like, sizes]: [Id; 2], space: Space) -> Option<Id> {
        let mut sizes = self.items(sizes)?;
        for size in &mut sizes {
            let known = self.graph.known_int(*size).and_then(|known| known.try_into().ok());
            *size = match known {
                Some(known) => self.graph.index(known),
                None => self.graph.greatest_size(*size),
            };
        }
        let ty = Type { shape: self.graph.shape(&sizes), ..self.graph.dtype(like).into() };
        let facts = match space {
            Space::Private => Facts { depth: 0, ..*self.graph.facts(like) },
            _ => Facts::stored(ty.dtype),
        };
        Some(self.graph.declare(name, ty, Role::Scratch(space), facts))
    }

    pub fn private_buffer(&mut self, name: &str, args: [Id; 2]) -> Option<Id> {
        self.buffer(name, args, Space::Private)
    }

    pub fn group_buffer(&mut self, name: &str, args: [Id; 2]) -> Option<Id> {
        self.buffer(name, args, Space::Group)
    }

    pub fn global_buffer(&mut self, name: &str, args: [Id; 2]) -> Option<Id> {
        self.buffer(name, args, Space::Global)
    }

    pub fn operands_of(&self, op: Op, value: Id) -> Option<Vec<Id>> {
        (self.graph.op(value) == op).then(|| self.graph.operands(value).to_vec())
    }

    /// The size of an axis is no part of a term that has the axis.
    pub fn depends(&self, whole: Id, part: Id) -> Number {
        let graph = &*self.graph;
        Number::Bool(graph.postorder_within(&[whole], |id| id > part && graph.op(id) != Op::Axis).contains(&part))
    }
}
