//! Branches, calls and barriers.

use super::{Decoder, Opcode, misfit};
use crate::Result;
use crate::kernel::{Action, Collective};
use crate::syntax::Operand;
use crate::types::S32;
use std::ops::Range;

impl Decoder<'_> {
    pub fn control(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result<Action> {
        opcode.ignore(&["uni", "aligned", "cta"]);
        match (opcode.name, operands) {
            ("bra", [Operand::Name(label)]) => Ok(Action::Jump(self.label(label)?)),
            ("ret", []) => Ok(Action::Return),
            ("exit", []) => Ok(Action::Exit),
            ("trap", []) => Ok(Action::Trap),
            ("bar", [members]) if opcode.has("warp") => {
                opcode.demand(&["sync"])?;
                Ok(Action::Together { members: self.source(members, S32)?, what: Box::new(Collective::Meet) })
            }
            ("bar" | "barrier", [Operand::Bits(0)]) => opcode.demand(&["sync"]).map(|()| Action::Barrier),
            ("call", [Operand::List(results), Operand::Name(name), Operand::List(arguments)]) => {
                self.call(results, name, arguments)
            }
            ("call", [Operand::List(results), Operand::Name(name)]) => self.call(results, name, &[]),
            ("call", [Operand::Name(name), Operand::List(arguments)]) => self.call(&[], name, arguments),
            ("call", [Operand::Name(name)]) => self.call(&[], name, &[]),
            _ => misfit(),
        }
    }

    /// The places of the caller's `.param` variables, which must be as large as the callee's.
    fn matching(&self, operands: &[Operand], theirs: &[Range<usize>]) -> Result<Vec<Range<usize>>> {
        let place = |operand: &Operand| if let Operand::Name(name) = operand { self.parameter(name) } else { misfit() };
        let ours = operands.iter().map(place).collect::<Result<Vec<_>>>()?;
        if ours.iter().map(Range::len).eq(theirs.iter().map(Range::len)) { Ok(ours) } else { misfit() }
    }

    /// Emits all of a call but its last action.
    fn call(&mut self, results: &[Operand], name: &str, arguments: &[Operand]) -> Result<Action> {
        let function = self.unit.functions.iter().find(|function| function.name == name && !function.is_entry);
        let callee = self.callee(function.ok_or_else(|| format!("`{name}` is not defined"))?)?;
        for (from, to) in self.matching(arguments, &callee.parameters)?.into_iter().zip(&callee.parameters) {
            self.emit(Action::Pass { from, to: to.start });
        }
        let mut last = Action::Call(callee.label);
        for (to, from) in self.matching(results, &callee.results)?.into_iter().zip(callee.results) {
            self.emit(std::mem::replace(&mut last, Action::Pass { from, to: to.start }));
        }
        Ok(last)
    }
}
