//! Gives values registers, in one pass from the first instruction to the last.
//!
//! Where none is free, the value that is needed furthest ahead gives up its own (Belady's rule). At the start of a loop,
//! the values that it changes or uses most get those registers that its own values leave, and keep them throughout.

use super::code::{Code, Instruction, Item, Usage, Value};
use super::liveness::Liveness;
use super::{Class, Isa};
use smallvec::SmallVec;

/// A register, or none for a value's place in memory.
pub type Place = Option<u8>;

pub enum Line {
    /// The item at this position, with a place for each value that it names.
    Instruction(usize, SmallVec<[Place; 8]>),
    Move {
        value: Value,
        to: Place,
        from: Place,
    },
    /// A value that never changes has been computed. If it is ever spilled it is stored here, and so only once.
    Computed {
        value: Value,
        register: u8,
    },
}

pub struct Allocation {
    pub lines: Vec<Line>,
    /// For each value, whether it has been in memory.
    pub is_spilled: Vec<bool>,
}

/// Where values must lie at the end of a region.
struct Region {
    is_loop: bool,
    /// The values in registers, each with its register and whether memory has it too.
    held: Vec<(Value, u8, bool)>,
    /// For each class, those registers.
    reserved: [u32; 3],
}

struct Allocator<'a> {
    code: &'a Code,
    liveness: &'a Liveness,
    /// For each class, a bit for each register that there is, that holds a value, and that the instruction in hand needs.
    usable: [u32; 3],
    taken: [u32; 3],
    locked: [u32; 3],
    holders: [[Value; 32]; 3],
    registers: Vec<Place>,
    /// The register that each value had at the start of the last region that it entered in one.
    homes: Vec<Place>,
    /// For each variable, whether memory has its present value.
    is_stored: Vec<bool>,
    regions: Vec<Region>,
    loops: Vec<(usize, usize)>,
    position: usize,
    allocation: Allocation,
}

pub fn allocate(code: &Code, liveness: &Liveness, isa: &dyn Isa) -> Allocation {
    let count = code.values.len();
    let mut allocator = Allocator {
        code,
        liveness,
        usable: Class::ALL.map(|class| isa.registers(class)),
        taken: [0; 3],
        locked: [0; 3],
        holders: [[0; 32]; 3],
        registers: vec![None; count],
        homes: vec![None; count],
        is_stored: vec![false; count],
        regions: Vec::new(),
        loops: Vec::new(),
        position: 0,
        allocation: Allocation { lines: Vec::with_capacity(2 * code.items.len()), is_spilled: vec![false; count] },
    };
    for (position, item) in code.items.iter().enumerate() {
        allocator.position = position;
        allocator.locked = [0; 3];
        match *item {
            Item::Instruction(ref instruction) => allocator.instruction(instruction),
            Item::Copy { to, from } => allocator.copy(to, from),
            Item::Enter { is_loop } => allocator.enter(is_loop),
            Item::Leave => allocator.leave(),
        }
    }
    allocator.allocation
}

fn bits(set: u32) -> impl Iterator<Item = u8> {
    (0..32).filter(move |bit| set >> bit & 1 == 1)
}

impl Allocator<'_> {
    fn class(&self, value: Value) -> usize {
        self.code.values[value].kind.class as usize
    }

    fn held(&self, class: usize) -> Vec<Value> {
        bits(self.taken[class]).map(|register| self.holders[class][usize::from(register)]).collect()
    }

    fn is_dead(&self, value: Value) -> bool {
        self.liveness.is_dead(value, self.position)
    }

    fn distance(&self, value: Value) -> usize {
        // A constant costs no store.
        let ease = if self.code.values[value].is_given() { 2 } else { 1 };
        ease * self.liveness.distance(value, self.position, &self.loops)
    }

    fn hold(&mut self, value: Value, register: u8) {
        let class = self.class(value);
        self.release(value);
        self.holders[class][usize::from(register)] = value;
        self.taken[class] |= 1 << register;
        self.registers[value] = Some(register);
    }

    fn release(&mut self, value: Value) {
        if let Some(register) = self.registers[value].take() {
            self.taken[self.class(value)] &= !(1 << register);
        }
    }

    fn lock(&mut self, value: Value) {
        self.locked[self.class(value)] |= self.registers[value].map_or(0, |register| 1 << register);
    }

    fn spill(&mut self, value: Value) {
        self.allocation.is_spilled[value] = true;
        if self.code.values[value].is_variable() && !std::mem::replace(&mut self.is_stored[value], true) {
            self.allocation.lines.push(Line::Move { value, to: None, from: self.registers[value] });
        }
        self.release(value);
    }

    /// A free register for a value, which is locked from now on.
    fn vacate(&mut self, value: Value) -> u8 {
        let class = self.class(value);
        if self.usable[class] & !self.taken[class] & !self.locked[class] == 0 {
            let others = bits(self.taken[class] & !self.locked[class]).map(|own| self.holders[class][usize::from(own)]);
            let furthest = others.max_by_key(|other| self.distance(*other));
            self.spill(furthest.expect("no instruction needs all registers"));
        }
        let free = self.usable[class] & !self.taken[class] & !self.locked[class];
        let home = self.homes[self.liveness.lives[value].heir.unwrap_or(value)].map_or(0, |register| 1 << register);
        let reserved = self.regions.last().map_or(0, |region| region.reserved[class]);
        let best = [free & home, free & !reserved].into_iter().find(|set| *set != 0).unwrap_or(free);
        let register = best.trailing_zeros() as u8;
        self.locked[class] |= 1 << register;
        register
    }

    fn move_to(&mut self, value: Value, register: u8) {
        self.allocation.lines.push(Line::Move { value, to: Some(register), from: self.registers[value] });
    }

    fn load(&mut self, value: Value) {
        if self.registers[value].is_none() {
            let register = self.vacate(value);
            self.move_to(value, register);
            self.hold(value, register);
        }
    }

    /// A register with a copy of `from`, for `to`. That is its own, if it `may_take` it.
    fn copy_of(&mut self, from: Value, to: Value, may_take: bool) -> u8 {
        self.registers[from].filter(|_| may_take).unwrap_or_else(|| {
            let register = self.vacate(to);
            self.move_to(from, register);
            register
        })
    }

    fn define(&mut self, value: Value, register: u8) {
        self.hold(value, register);
        self.is_stored[value] = false;
        if self.is_dead(value) {
            self.release(value);
        } else if !self.code.values[value].is_variable() {
            self.allocation.lines.push(Line::Computed { value, register });
        }
    }

    fn copy(&mut self, to: Value, from: Value) {
        self.release(to);
        self.lock(from);
        let register = self.copy_of(from, to, self.is_dead(from));
        if self.is_dead(from) {
            self.release(from);
        }
        self.define(to, register);
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let values: SmallVec<[(Value, Usage); 8]> = instruction.values().collect();
        let read = || values.iter().filter(|own| own.1 != Usage::Written);
        read().for_each(|own| self.lock(own.0));
        read().filter(|own| own.1 == Usage::Read).for_each(|own| self.load(own.0));

        let is_one_line = instruction.form.lines == 1;
        let mut result = None;
        if let Some((tied, to)) = instruction.tied().zip(instruction.result) {
            let is_read_later = !is_one_line && read().any(|own| own.0 == tied && own.1 != Usage::Tied);
            result = Some(self.copy_of(tied, to, tied == to || self.is_dead(tied) && !is_read_later));
        }
        let mut places: SmallVec<[Place; 8]> = values.iter().map(|own| self.registers[own.0]).collect();
        for &(value, _) in read() {
            if let Some(register) = self.registers[value].filter(|_| self.is_dead(value)) {
                self.release(value);
                if is_one_line && result.is_none() {
                    self.locked[self.class(value)] &= !(1 << register);
                }
            }
        }
        let result = result.or_else(|| instruction.result.map(|value| self.vacate(value)));

        let mut temporaries = SmallVec::<[(Value, u8); 4]>::new();
        for (&(value, usage), place) in values.iter().zip(&mut places) {
            if usage == Usage::Tied || usage == Usage::Written && Some(value) == instruction.result {
                *place = result;
            } else if usage == Usage::Written {
                let known = temporaries.iter().find(|own| own.0 == value).map(|own| own.1);
                let register = known.unwrap_or_else(|| self.vacate(value));
                temporaries.push((value, register));
                *place = Some(register);
            }
        }
        self.allocation.lines.push(Line::Instruction(self.position, places));
        if let Some((value, register)) = instruction.result.zip(result) {
            self.define(value, register);
        }
    }

    /// Has the registers hold what a loop should keep in them.
    fn prepare_loop(&mut self, end: usize) {
        let demand = self.liveness.demand(self.code, self.position);
        for class in 0..Class::ALL.len() {
            let count = self.usable[class].count_ones() as usize;
            let mut kept: Vec<Value> = demand.wanted.iter().copied().filter(|own| self.class(*own) == class).collect();
            let changed = kept.iter().filter(|own| self.liveness.is_written_within(**own, self.position, end)).count();
            let mut room = count.saturating_sub(demand.own[class]);
            if kept.len() > room {
                // One register is left for loading the others. What the loop changes is dearer to spill than what it computes.
                let least = changed.min(if demand.is_innermost { room.max(count / 2) } else { room });
                room = room.saturating_sub(1).max(least);
            }
            let spare = room.saturating_sub(kept.len());
            kept.truncate(room);

            let mut others = self.held(class);
            others.retain(|value| !kept.contains(value));
            others.sort_by_key(|value| self.distance(*value));
            others.into_iter().skip(spare).for_each(|value| self.spill(value));
            kept.into_iter().for_each(|value| self.load(value));
        }
    }

    fn enter(&mut self, is_loop: bool) {
        let end = self.liveness.leaves[&self.position];
        if is_loop {
            self.prepare_loop(end);
            self.loops.push((self.position, end));
        }
        let mut held = Vec::new();
        for value in (0..Class::ALL.len()).flat_map(|class| self.held(class)).collect::<Vec<_>>() {
            self.is_stored[value] &= !self.liveness.is_written_within(value, self.position, end);
            self.homes[value] = self.registers[value];
            held.extend(self.registers[value].map(|register| (value, register, self.is_stored[value])));
        }
        self.regions.push(Region { is_loop, held, reserved: self.taken });
    }

    /// Puts values back where they were at the region's start.
    fn leave(&mut self) {
        let Region { is_loop, mut held, .. } = self.regions.pop().expect("a region is open");
        self.loops.pop_if(|_| is_loop);
        let is_needed = |this: &Self, value: Value| this.liveness.lives[value].end >= this.position;
        held.retain(|own| is_needed(self, own.0));
        for value in (0..Class::ALL.len()).flat_map(|class| self.held(class)).collect::<Vec<_>>() {
            if !is_needed(self, value) {
                self.release(value);
            } else if held.iter().all(|own| own.0 != value) {
                self.spill(value);
            }
        }
        let mut waiting: Vec<_> = held.iter().filter(|own| self.registers[own.0] != Some(own.1)).collect();
        while let Some(&&(blocked, wanted, _)) = waiting.first() {
            match waiting.iter().position(|own| self.taken[self.class(own.0)] >> own.1 & 1 == 0) {
                Some(ready) => {
                    let &(value, register, _) = waiting.remove(ready);
                    self.move_to(value, register);
                    self.hold(value, register);
                }
                // They wait for each other in a circle, which one leaves through memory.
                None => self.spill(self.holders[self.class(blocked)][usize::from(wanted)]),
            }
        }
        for (value, register, is_stored) in held {
            self.is_stored[value] = is_stored;
            self.homes[value] = Some(register);
            if self.is_dead(value) {
                self.release(value);
            }
        }
    }
}
