//! Turns a kernel's statements into instructions that run, and lays out its registers and variables.
//!
//! No function may call itself, so each has registers and variables of its own, and a thread needs no frames.

mod accesses;
mod collectives;
mod control;
mod conversions;
mod integers;
mod names;
mod opcode;
mod reals;
mod values;

use crate::Result;
use crate::kernel::{Action, Instruction, Kernel, SINK, TRUE};
use crate::syntax::{Definition, Statement, Unit, Written};
use names::{Meaning, Scope};
use opcode::Opcode;
use std::collections::HashMap;
use std::ops::Range;

/// A function whose parameters have their places.
#[derive(Clone)]
struct Callee {
    label: usize,
    results: Vec<Range<usize>>,
    parameters: Vec<Range<usize>>,
}

struct Decoder<'a> {
    unit: &'a Unit<'a>,
    kernel: Kernel,
    /// The module's scope, and then each open one.
    scopes: Vec<Scope>,
    /// The register that holds each literal.
    literals: HashMap<u64, usize>,
    /// The instruction at each label. Until all are known, jumps hold the numbers of labels.
    labels: Vec<usize>,
    callees: HashMap<&'a str, Callee>,
    /// The functions that are still to be decoded, each with its label and the scope of its parameters.
    waiting: Vec<(&'a Definition<'a>, usize, Scope)>,
    /// The guard and the line of the statement at hand.
    guard: (usize, u64),
    line: usize,
}

pub fn kernel<'a>(unit: &'a Unit<'a>, entry: &'a Definition<'a>) -> Result<Kernel> {
    let mut decoder = Decoder {
        unit,
        kernel: Kernel { most_threads: entry.most_threads, ..Kernel::default() },
        scopes: vec![Scope::new()],
        literals: HashMap::new(),
        labels: Vec::new(),
        callees: HashMap::new(),
        waiting: Vec::new(),
        guard: (TRUE, 0),
        line: 0,
    };
    for _ in 0..=SINK {
        decoder.new_register(u64::MAX);
    }
    decoder.kernel.registers[TRUE] = 1;
    for variable in &unit.variables {
        decoder.declare(variable)?;
    }
    decoder.kernel.parameters = decoder.callee(entry)?.parameters;
    while let Some((function, label, parameters)) = decoder.waiting.pop() {
        decoder.labels[label] = decoder.kernel.instructions.len();
        decoder.scopes.push(parameters);
        decoder.block(&function.body)?;
        decoder.scopes.pop();
        decoder.guard = (TRUE, 0);
        decoder.emit(Action::Return);
    }
    for instruction in &mut decoder.kernel.instructions {
        if let Action::Jump(target) | Action::Call(target) = &mut instruction.action {
            *target = decoder.labels[*target];
        }
    }
    Ok(decoder.kernel)
}

impl<'a> Decoder<'a> {
    fn emit(&mut self, action: Action) {
        let (guard, skips_on) = self.guard;
        self.kernel.instructions.push(Instruction { guard, skips_on, action, line: self.line });
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    /// When a function is first met, its parameters get their places and its body is queued.
    fn callee(&mut self, function: &'a Definition<'a>) -> Result<Callee> {
        if let Some(known) = self.callees.get(function.name) {
            return Ok(known.clone());
        }
        self.scopes.push(Scope::new());
        let mut places = Vec::new();
        for declaration in function.results.iter().chain(&function.parameters) {
            self.declare(declaration)?;
            places.push(self.parameter(declaration.name)?);
        }
        let parameters = places.split_off(function.results.len());
        let callee = Callee { label: self.new_label(), results: places, parameters };
        self.waiting.push((function, callee.label, self.scopes.pop().unwrap_or_default()));
        self.callees.insert(function.name, callee.clone());
        Ok(callee)
    }

    fn block(&mut self, statements: &[Statement]) -> Result<()> {
        self.scopes.push(Scope::new());
        for statement in statements {
            if let Statement::Label(name) = statement {
                let label = self.new_label();
                self.define(name.to_string(), Meaning::Label(label))?;
            }
        }
        for statement in statements {
            match statement {
                Statement::Declare(declaration) => self.declare(declaration)?,
                Statement::Block(inner) => self.block(inner)?,
                Statement::Label(name) => {
                    let label = self.label(name)?;
                    self.labels[label] = self.kernel.instructions.len();
                }
                Statement::Instruction(written) => {
                    self.instruction(written)
                        .map_err(|error| format!("line {}: `{}`: {error}", written.line, written.opcode))?;
                }
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn instruction(&mut self, written: &Written) -> Result<()> {
        self.line = written.line;
        self.guard = match written.guard {
            Some((name, is_negated)) => (self.register(name)?, is_negated.into()),
            None => (TRUE, 0),
        };
        let opcode = &mut Opcode::new(written.opcode);
        let operands = &written.operands[..];
        let action = match opcode.name {
            "bra" | "call" | "ret" | "exit" | "trap" | "bar" | "barrier" => self.control(opcode, operands)?,
            "ld" | "st" => self.load_or_store(opcode, operands)?,
            "atom" | "red" => self.atomic(opcode, operands)?,
            "cp" => self.copy(opcode, operands)?,
            "shfl" => self.shuffle(opcode, operands)?,
            "vote" => self.vote(opcode, operands)?,
            "ldmatrix" => self.load_matrices(opcode, operands)?,
            "mma" => self.product(opcode, operands)?,
            _ => self.value(opcode, operands)?,
        };
        self.emit(action);
        opcode.finish()
    }
}

/// The error for operands that an instruction does not take.
fn misfit<T>() -> Result<T> {
    Err("it does not take these operands".into())
}

fn unknown<T>() -> Result<T> {
    Err("the interpreter does not know this instruction".into())
}
