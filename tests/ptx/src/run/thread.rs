//! One thread, and the instructions that it runs alone.

use super::memory::{Memory, little_endian};
use crate::Result;
use crate::kernel::{Action, Address, GARBAGE, Kernel, Register};
use crate::types::{Space, Type};
use std::collections::VecDeque;

/// After so many jumps others get a turn, in case it is waiting for one of them.
const JUMPS_IN_A_TURN: u32 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Ready,
    WaitsForWarp,
    WaitsForGroup,
    Done,
}

/// An asynchronous copy that has not landed.
struct Transfer {
    to: u64,
    bytes: Vec<u8>,
}

pub struct Thread<'a> {
    kernel: &'a Kernel,
    pub state: State,
    /// The instruction after the one that it ran last, or waits at.
    pub next: usize,
    pub registers: Vec<u64>,
    own: Vec<u8>,
    /// Where each open call returns to.
    calls: Vec<usize>,
    uncommitted: Vec<Transfer>,
    /// The groups of copies, the oldest first.
    committed: VecDeque<Vec<Transfer>>,
}

impl<'a> Thread<'a> {
    pub fn new(kernel: &'a Kernel) -> Thread<'a> {
        Thread {
            kernel,
            state: State::Done,
            next: 0,
            registers: Vec::new(),
            own: Vec::new(),
            calls: Vec::new(),
            uncommitted: Vec::new(),
            committed: VecDeque::new(),
        }
    }

    /// Makes it a thread of the next group, whose own memory starts as `own`.
    pub fn restart(&mut self, own: &[u8]) {
        self.state = State::Ready;
        self.next = 0;
        self.registers.clone_from(&self.kernel.registers);
        own.clone_into(&mut self.own);
        self.calls.clear();
        self.uncommitted.clear();
        self.committed.clear();
    }

    /// What it ran last, or waits at.
    pub fn action(&self) -> &'a Action {
        &self.kernel.instructions[self.next - 1].action
    }

    pub fn blame(&self, error: &str) -> String {
        format!("line {}: {error}, in thread {:?}", self.kernel.instructions[self.next - 1].line, &self.registers[..3])
    }

    pub fn set(&mut self, register: Register, value: u64) {
        self.registers[register] = value & self.kernel.masks[register];
    }

    pub fn address(&self, address: &Address) -> u64 {
        self.registers[address.base].wrapping_add(address.offset)
    }

    fn get(&self, [a, b, c, d]: [Register; 4]) -> [u64; 4] {
        [self.registers[a], self.registers[b], self.registers[c], self.registers[d]]
    }

    /// Runs until it must wait, is done, or has had its turn.
    pub fn run(&mut self, memory: &mut Memory) -> Result<()> {
        let mut jumps = 0;
        while self.state == State::Ready && jumps < JUMPS_IN_A_TURN {
            let instruction = &self.kernel.instructions[self.next];
            self.next += 1;
            if self.registers[instruction.guard] == instruction.skips_on {
                continue;
            }
            match &instruction.action {
                Action::Compute { result, sources, function } => self.set(*result, function(self.get(*sources))),
                Action::ComputeSeveral { results, sources } => {
                    let values = self.get(*sources);
                    results.iter().for_each(|(result, function)| self.set(*result, function(values)));
                }
                Action::Load { results, ty, address } => self.load(memory, results, *ty, address)?,
                Action::Store { values, ty, address } => self.store(memory, values, *ty, address)?,
                Action::Atomic { result, ty, address, sources: [b, c], function } => {
                    let at = self.address(address);
                    let bytes = memory.write(&mut self.own, address.space, at, ty.bytes())?;
                    let old = little_endian(bytes);
                    let new = function([old, self.registers[*b], self.registers[*c], 0]);
                    bytes.copy_from_slice(&new.to_le_bytes()[..ty.bytes()]);
                    self.set(*result, old);
                }
                Action::StartCopy { to, from, bytes, read } => self.start_copy(memory, to, from, *bytes, *read)?,
                Action::CommitCopies => self.committed.push_back(std::mem::take(&mut self.uncommitted)),
                Action::WaitForCopies(latest) => self.land_copies(memory, *latest)?,
                Action::Pass { from, to } => self.own.copy_within(from.clone(), *to),
                Action::Jump(target) => {
                    self.next = *target;
                    jumps += 1;
                }
                Action::Call(_) if self.calls.contains(&self.next) => {
                    return Err("the interpreter has no recursion".into());
                }
                Action::Call(target) => self.calls.push(std::mem::replace(&mut self.next, *target)),
                Action::Return => match self.calls.pop() {
                    Some(back) => self.next = back,
                    None => self.state = State::Done,
                },
                Action::Exit => self.state = State::Done,
                Action::Trap => return Err("it traps".into()),
                Action::Barrier => self.state = State::WaitsForGroup,
                Action::Together { .. } => self.state = State::WaitsForWarp,
            }
        }
        Ok(())
    }

    fn load(&mut self, memory: &Memory, results: &[Register], ty: Type, address: &Address) -> Result<()> {
        let bytes = memory.read(&self.own, address.space, self.address(address), results.len() * ty.bytes())?;
        for (result, element) in results.iter().zip(bytes.chunks(ty.bytes())) {
            self.registers[*result] = ty.extend(little_endian(element)) & self.kernel.masks[*result];
        }
        Ok(())
    }

    fn store(&mut self, memory: &mut Memory, values: &[Register], ty: Type, address: &Address) -> Result<()> {
        let at = self.address(address);
        let bytes = memory.write(&mut self.own, address.space, at, values.len() * ty.bytes())?;
        for (value, element) in values.iter().zip(bytes.chunks_mut(ty.bytes())) {
            element.copy_from_slice(&self.registers[*value].to_le_bytes()[..ty.bytes()]);
        }
        Ok(())
    }

    /// A GPU may write the destination at any time until the wait, so from now on it holds neither old nor new values.
    fn start_copy(
        &mut self,
        memory: &mut Memory,
        to: &Address,
        from: &Address,
        width: usize,
        read: Register,
    ) -> Result<()> {
        let mut bytes = match self.registers[read] as usize {
            0 => Vec::new(),
            read if read <= width => memory.read_part(&[], from.space, self.address(from), read, width)?.to_vec(),
            read => return Err(format!("a copy of {width} bytes cannot read {read}")),
        };
        bytes.resize(width, 0);
        let to = self.address(to);
        memory.write(&mut [], Space::Shared, to, width)?.fill(GARBAGE);
        self.uncommitted.push(Transfer { to, bytes });
        Ok(())
    }

    fn land_copies(&mut self, memory: &mut Memory, latest: usize) -> Result<()> {
        let count = self.committed.len().saturating_sub(latest);
        for Transfer { to, bytes } in self.committed.drain(..count).flatten() {
            memory.write(&mut [], Space::Shared, to, bytes.len())?.copy_from_slice(&bytes);
        }
        Ok(())
    }
}
