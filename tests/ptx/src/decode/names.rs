//! Declares names in their scopes, and resolves operands to registers and addresses.

use super::{Decoder, misfit};
use crate::Result;
use crate::floats::{Rounding, rounded};
use crate::kernel::{Action, Address, GARBAGE, LANE, Register, SINK, SPACING, SPECIAL, Variable};
use crate::syntax::{Declaration, Extent, Operand};
use crate::types::{Space, Type};
use std::collections::HashMap;
use std::ops::Range;

const MOST_REGISTERS: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Meaning {
    Register(Register),
    Variable(usize),
    Label(usize),
}

pub type Scope = HashMap<String, Meaning>;

fn special(name: &str) -> Option<Register> {
    match name.split_once('.') {
        Some((stem, axis)) => {
            let first = SPECIAL.iter().position(|own| *own == stem)? * 3;
            Some(first + ["x", "y", "z"].iter().position(|own| *own == axis)?)
        }
        None if name == "%laneid" => Some(LANE),
        None => (name == "_").then_some(SINK),
    }
}

/// Takes so many more bytes of a memory that has `used`.
fn reserve(used: &mut usize, bytes: usize) -> Range<usize> {
    *used += bytes;
    *used - bytes..*used
}

impl Decoder<'_> {
    pub fn new_register(&mut self, mask: u64) -> Register {
        self.kernel.registers.push(u64::from_le_bytes([GARBAGE; 8]) & mask);
        self.kernel.masks.push(mask);
        self.kernel.masks.len() - 1
    }

    pub fn literal(&mut self, bits: u64) -> Register {
        if let Some(known) = self.literals.get(&bits) {
            return *known;
        }
        let register = self.new_register(u64::MAX);
        self.kernel.registers[register] = bits;
        self.literals.insert(bits, register);
        register
    }

    pub fn define(&mut self, name: String, meaning: Meaning) -> Result<()> {
        let scope = self.scopes.last_mut().expect("the module's scope stays open");
        if scope.contains_key(&name) {
            return Err(format!("`{name}` is declared twice"));
        }
        scope.insert(name, meaning);
        Ok(())
    }

    pub fn declare(&mut self, declaration: &Declaration) -> Result<()> {
        let name = declaration.name;
        let names = match (declaration.space, declaration.extent) {
            (Some(space), _) => return self.declare_variable(declaration, space),
            (None, Extent::One) => vec![name.to_string()],
            (None, Extent::Numbered(count @ ..MOST_REGISTERS)) => (0..count).map(|at| format!("{name}{at}")).collect(),
            (None, _) => return Err(format!("`{name}` is an array of registers, or too many of them")),
        };
        for name in names {
            let register = self.new_register(declaration.ty.mask());
            self.define(name, Meaning::Register(register))?;
        }
        Ok(())
    }

    fn declare_variable(&mut self, declaration: &Declaration, space: Space) -> Result<()> {
        let Declaration { name, ty, extent, values, .. } = declaration;
        let count = match extent {
            Extent::One => 1,
            Extent::Array(count) | Extent::Numbered(count) => *count,
            Extent::Open => values.len() as u64,
        };
        let bytes = count.saturating_mul(ty.bytes() as u64);
        let number = self.kernel.variables.len();
        if bytes > SPACING / 2 || (number as u64 + 2) * SPACING > 1 << 32 {
            return Err(format!("the interpreter has no room for `{name}`"));
        }
        let bytes = bytes as usize;
        let kernel = &mut self.kernel;
        let place = match space {
            Space::Shared if matches!(extent, Extent::Open) => None,
            Space::Shared => Some(reserve(&mut kernel.shared_bytes, bytes)),
            Space::Local | Space::Parameter => Some(reserve(&mut kernel.own_bytes, bytes)),
            _ => {
                let start = kernel.tables.len();
                kernel.tables.extend(values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(ty.bytes())));
                kernel.tables.resize(start + bytes, 0);
                Some(start..start + bytes)
            }
        };
        kernel.variables.push(Variable { name: name.to_string(), space, place });
        self.define(name.to_string(), Meaning::Variable(number))
    }

    fn meaning(&self, name: &str) -> Result<Meaning> {
        let declared = self.scopes.iter().rev().find_map(|scope| scope.get(name).copied());
        declared.or_else(|| special(name).map(Meaning::Register)).ok_or_else(|| format!("`{name}` is not declared"))
    }

    pub fn register(&self, name: &str) -> Result<Register> {
        match self.meaning(name)? {
            Meaning::Register(register) => Ok(register),
            _ => Err(format!("`{name}` is no register")),
        }
    }

    pub fn label(&self, name: &str) -> Result<usize> {
        match self.meaning(name)? {
            Meaning::Label(label) => Ok(label),
            _ => Err(format!("`{name}` is no label")),
        }
    }

    /// Where a `.param` variable lies in a thread's own memory.
    pub fn parameter(&self, name: &str) -> Result<Range<usize>> {
        if let Meaning::Variable(number) = self.meaning(name)?
            && let Variable { space: Space::Parameter, place: Some(place), .. } = &self.kernel.variables[number]
        {
            return Ok(place.clone());
        }
        Err(format!("`{name}` is no `.param`"))
    }

    pub fn result(&self, operand: &Operand) -> Result<Register> {
        if let Operand::Name(name) = operand { self.register(name) } else { misfit() }
    }

    pub fn results(&self, operand: &Operand) -> Result<Vec<Register>> {
        match operand {
            Operand::List(items) => items.iter().map(|item| self.result(item)).collect(),
            _ => Ok(vec![self.result(operand)?]),
        }
    }

    /// The register that holds an operand. A variable stands for its address, and a decimal is taken as a `ty`.
    pub fn source(&mut self, operand: &Operand, ty: Type) -> Result<Register> {
        match operand {
            Operand::Bits(bits) => Ok(self.literal(*bits)),
            Operand::Decimal(value) if !ty.is_integer() => Ok(self.literal(rounded(ty, *value, Rounding::NearestEven))),
            Operand::Name(name) => match self.meaning(name)? {
                Meaning::Variable(number) => Ok(self.literal((number as u64 + 1) * SPACING)),
                _ => self.register(name),
            },
            Operand::Not(name) => {
                let result = self.new_register(1);
                let sources = [self.register(name)?; 4];
                self.emit(Action::Compute { result, sources, function: Box::new(|[truth, ..]| !truth) });
                Ok(result)
            }
            _ => misfit(),
        }
    }

    pub fn sources(&mut self, operand: &Operand, ty: Type) -> Result<Vec<Register>> {
        match operand {
            Operand::List(items) => items.iter().map(|item| self.source(item, ty)).collect(),
            _ => Ok(vec![self.source(operand, ty)?]),
        }
    }

    pub fn address(&mut self, operand: &Operand, space: Space) -> Result<Address> {
        let Operand::Address(base, offset) = operand else { return misfit() };
        Ok(Address { space, base: self.source(base, crate::types::S32)?, offset: *offset })
    }
}
