//! Where each value of a kernel is needed. A position is a place in its list of items.

use super::code::{Code, Item, Usage, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A use one loop further in counts as so many.
const LOOP_WEIGHT: f32 = 8.0;
/// Stands for a distance beyond the end of a loop.
const FAR: usize = 1 << 24;

#[derive(Clone, Copy)]
struct Access {
    position: usize,
    usage: Usage,
}

#[derive(Clone, Default)]
pub struct Life {
    /// Where it is first set; 0 for a constant or an argument.
    pub start: usize,
    /// Its last access, or the end of the outermost loop that takes it from outside.
    pub end: usize,
    /// In order. At one position the reads come first.
    accesses: SmallVec<[Access; 3]>,
    /// The variable that it ends up in, whose register it should have.
    pub heir: Option<Value>,
}

/// What a loop asks of registers.
#[derive(Default)]
pub struct Demand {
    /// The values that it takes from outside, those that most need a register first.
    pub wanted: Vec<Value>,
    /// For each class, the most of its own values that are live at once.
    pub own: [usize; 3],
    pub is_innermost: bool,
}

pub struct Liveness {
    pub lives: Vec<Life>,
    /// For the position of each `Enter`, that of its `Leave`.
    pub leaves: FxHashMap<usize, usize>,
    /// For each position, a number that changes at the ends of regions.
    blocks: Vec<usize>,
    /// For each position, how many loops are around it.
    depths: Vec<i32>,
}

fn accesses_of(item: &Item) -> SmallVec<[(Value, Usage); 8]> {
    let mut accesses = SmallVec::new();
    match item {
        Item::Instruction(instruction) => {
            accesses.extend(instruction.values().filter(|own| own.1 != Usage::Written));
            accesses.extend(instruction.values().filter(|own| own.1 == Usage::Written));
            accesses.extend(instruction.result.map(|result| (result, Usage::Written)));
        }
        Item::Copy { to, from } => accesses.extend([(*from, Usage::Read), (*to, Usage::Written)]),
        Item::Enter { .. } | Item::Leave => {}
    }
    accesses
}

impl Liveness {
    pub fn of(code: &Code) -> Liveness {
        let mut leaves = FxHashMap::default();
        let mut open = Vec::new();
        for (position, item) in code.items.iter().enumerate() {
            match item {
                Item::Enter { .. } => open.push(position),
                Item::Leave => _ = leaves.insert(open.pop().expect("a region is open"), position),
                _ => {}
            }
        }
        let mut lives = vec![Life::default(); code.values.len()];
        let mut blocks = Vec::with_capacity(code.items.len());
        let mut depths = Vec::with_capacity(code.items.len());
        let mut block = 0;
        let mut loops: Vec<(usize, usize)> = Vec::new();
        for (position, item) in code.items.iter().enumerate() {
            block += usize::from(matches!(item, Item::Enter { .. } | Item::Leave));
            loops.pop_if(|innermost| innermost.1 == position);
            loops.extend(matches!(item, Item::Enter { is_loop: true }).then(|| (position, leaves[&position])));
            blocks.push(block);
            depths.push(loops.len() as i32);
            for (value, usage) in accesses_of(item) {
                let life = &mut lives[value];
                if life.accesses.is_empty() && !code.values[value].is_given() {
                    life.start = position;
                }
                let entered = loops.iter().find(|own| own.0 >= life.start);
                life.end = life.end.max(entered.map_or(position, |own| own.1));
                life.accesses.push(Access { position, usage });
            }
        }
        for item in code.items.iter().rev() {
            let (to, from) = match item {
                Item::Copy { to, from } => (Some(*to), Some(*from)),
                Item::Instruction(instruction) => (instruction.result, instruction.tied()),
                Item::Enter { .. } | Item::Leave => continue,
            };
            let is_temporary = |value: &Value| !code.values[*value].is_variable() && !code.values[*value].is_given();
            if let Some((to, from)) = to.zip(from.filter(is_temporary)) {
                let heir = if code.values[to].is_variable() { Some(to) } else { lives[to].heir };
                lives[from].heir = lives[from].heir.or(heir);
            }
        }
        Liveness { lives, leaves, blocks, depths }
    }

    fn first_access_after(&self, value: Value, position: usize) -> Option<Access> {
        let accesses = &self.lives[value].accesses;
        accesses.get(accesses.partition_point(|access| access.position <= position)).copied()
    }

    /// Whether nothing after this position reads what the value holds there.
    pub fn is_dead(&self, value: Value, position: usize) -> bool {
        let is_overwritten =
            |next: Access| next.usage == Usage::Written && self.blocks[next.position] == self.blocks[position];
        self.lives[value].end <= position || self.first_access_after(value, position).is_some_and(is_overwritten)
    }

    pub fn is_written_within(&self, value: Value, start: usize, end: usize) -> bool {
        let accesses = &self.lives[value].accesses;
        let later = &accesses[accesses.partition_point(|access| access.position <= start)..];
        later.iter().take_while(|access| access.position < end).any(|access| access.usage == Usage::Written)
    }

    /// About how many instructions run before the value is next needed. `loops` are those around the position.
    pub fn distance(&self, value: Value, position: usize, loops: &[(usize, usize)]) -> usize {
        let next = self.first_access_after(value, position).map_or(usize::MAX, |access| access.position);
        for (left, &(start, end)) in loops.iter().rev().enumerate() {
            if next < end {
                return left * FAR + next - position;
            }
            let again = self.first_access_after(value, start).filter(|access| access.position < end);
            if let Some(access) = again.filter(|_| self.lives[value].start <= start) {
                return left * FAR + end - position + access.position - start;
            }
        }
        loops.len() * FAR + (next - position).min(FAR)
    }

    /// Of the loop that starts at this position.
    pub fn demand(&self, code: &Code, start: usize) -> Demand {
        let end = self.leaves[&start];
        let mut demand = Demand { is_innermost: true, ..Demand::default() };
        let mut weights: FxHashMap<Value, (bool, f32)> = FxHashMap::default();
        let mut changes = vec![[0isize; 3]; end - start + 1];
        for position in start + 1..end {
            demand.is_innermost &= self.depths[position] == self.depths[start];
            let mut counted = SmallVec::<[Value; 4]>::new();
            for (value, usage) in accesses_of(&code.items[position]) {
                let life = &self.lives[value];
                if life.start <= start {
                    let (is_written, weight) = weights.entry(value).or_default();
                    *is_written |= usage == Usage::Written;
                    // An operand in memory costs less than a load of its own.
                    let share = if usage == Usage::ReadAnywhere { 0.25 } else { 1.0 };
                    *weight += share * LOOP_WEIGHT.powi(self.depths[position] - self.depths[start]);
                    continue;
                }
                let has_own_register = life.heir.is_none_or(|heir| self.lives[heir].start > start);
                if life.start == position && has_own_register && !counted.contains(&value) {
                    counted.push(value);
                    let class = code.values[value].kind.class as usize;
                    changes[position - start][class] += 1;
                    changes[life.end.max(position + 1) - start][class] -= 1;
                }
            }
        }
        let mut live = [0; 3];
        for change in changes {
            for class in 0..live.len() {
                live[class] += change[class];
                demand.own[class] = demand.own[class].max(live[class] as usize);
            }
        }
        demand.wanted = weights.keys().copied().collect();
        let rank = |value: &Value| (weights[value].0, weights[value].1.to_bits(), *value);
        demand.wanted.sort_by_key(|value| std::cmp::Reverse(rank(value)));
        demand
    }
}
