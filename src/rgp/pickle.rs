//! Reads a Python pickle as data: nothing that it names is imported or called.
//!
//! A value is known by the offset of the opcode that made it, so only what holds other values takes memory.

use crate::Result;
use upat_engine::bail;

/// The opcodes that make a value from nothing on the stack.
const ATOMS: &[u8] = b"NJKMGXBCc]})\x88\x89\x8a\x8b\x8c\x8d\x8e\x8f\x96";
const TEXTS: &[u8] = &[0x8c, b'X', 0x8d];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(u32);

pub struct Pickle<'a> {
    bytes: &'a [u8],
    items: Vec<Value>,
    /// A value, and the start and the end of some of its items. They are sorted once all is read.
    runs: Vec<[u32; 3]>,
    pub root: Value,
}

/// The operand of an opcode, and the offset of the next.
fn operand(bytes: &[u8], at: usize) -> Option<(&[u8], usize)> {
    let rest = bytes.get(at + 1..)?;
    let counted = |width: usize| Some((width, usize::try_from(unsigned(rest.get(..width)?)).ok()?));
    let (skipped, length) = match bytes[at] {
        0x80 | b'K' | b'h' | b'q' => (0, 1),
        b'M' => (0, 2),
        b'J' | b'j' | b'r' => (0, 4),
        0x95 | b'G' => (0, 8),
        0x8c | b'C' | 0x8a => counted(1)?,
        b'X' | b'B' | 0x8b => counted(4)?,
        0x8d | 0x8e | 0x96 => counted(8)?,
        b'c' => (0, rest.iter().enumerate().filter(|byte| *byte.1 == b'\n').nth(1)?.0 + 1),
        _ => (0, 0),
    };
    Some((rest[skipped..].get(..length)?, at + 1 + skipped + length))
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Pickle<'a>> {
        if !matches!(bytes, [0x80, 3..=5, ..]) || u32::try_from(bytes.len()).is_err() {
            bail!("it is no pickle of protocol 3 to 5 and under 4 GB, as tinygrad's profile.pkl is");
        }
        let (mut pickle, mut at) = (Pickle { bytes, items: Vec::new(), runs: Vec::new(), root: Value(0) }, 0);
        let (mut stack, mut marks, mut memo) = (Vec::<Value>::new(), Vec::<u32>::new(), Vec::<Value>::new());
        loop {
            let Some((operand, next)) = operand(bytes, at) else { bail!("the pickle is cut short at offset {at}") };
            let (opcode, own) = (bytes[at], Value(at as u32));
            let mut step = || {
                // Where the items that the opcode takes start on the stack, and whether they go to the value below them.
                let mut marked = || marks.pop().map(|mark| mark as usize);
                let (start, adds) = match opcode {
                    0x80 | 0x95 => return Some(()),
                    b'(' => {
                        marks.push(stack.len() as u32);
                        return Some(());
                    }
                    b'0' => return stack.pop().map(drop),
                    b'1' => return marked().map(|mark| stack.truncate(mark)),
                    b'2' => return stack.last().copied().map(|top| stack.push(top)),
                    // Python numbers what it remembers in order.
                    0x94 | b'q' | b'r' if opcode == 0x94 || unsigned(operand) == memo.len() as u64 => {
                        return stack.last().map(|top| memo.push(*top));
                    }
                    b'h' | b'j' => return memo.get(unsigned(operand) as usize).map(|known| stack.push(*known)),
                    _ if ATOMS.contains(&opcode) => {
                        stack.push(own);
                        return Some(());
                    }
                    b'.' => return stack.pop().map(|root| pickle.root = root),
                    b'a' | b'b' => (stack.len().checked_sub(1)?, true),
                    b's' => (stack.len().checked_sub(2)?, true),
                    b'e' | b'u' | 0x90 => (marked()?, true),
                    b't' | 0x91 => (marked()?, false),
                    0x85 => (stack.len().checked_sub(1)?, false),
                    0x86 | 0x81 | 0x93 | b'R' => (stack.len().checked_sub(2)?, false),
                    0x87 | 0x92 => (stack.len().checked_sub(3)?, false),
                    _ => return None,
                };
                let (first, holder) =
                    (pickle.items.len() as u32, if adds { *stack.get(start.checked_sub(1)?)? } else { own });
                pickle.items.extend(stack.get(start..)?);
                pickle.runs.push([holder.0, first, pickle.items.len() as u32]);
                stack.truncate(start);
                stack.extend((!adds).then_some(own));
                Some(())
            };
            if step().is_none() {
                bail!("the pickle's opcode {opcode:#04x} at offset {at} is unknown, or lacks what it takes");
            }
            if stack.len() + marks.len() + memo.len() + pickle.items.len() + 3 * pickle.runs.len()
                > bytes.len() + (1 << 14)
            {
                bail!("the pickle has more values than a profile of its size can");
            }
            if opcode == b'.' {
                pickle.runs.sort_unstable();
                return Ok(pickle);
            }
            at = next;
        }
    }

    /// The operand of a value that one of these opcodes made.
    fn made_by(&self, value: Value, opcodes: &[u8]) -> Option<&'a [u8]> {
        opcodes
            .contains(&self.bytes[value.0 as usize])
            .then(|| operand(self.bytes, value.0 as usize))?
            .map(|found| found.0)
    }

    /// Those of a list; a dictionary's keys and values in turn; an object's class, arguments and state.
    pub fn items(&self, value: Value) -> impl Iterator<Item = Value> {
        let runs = self.runs[self.runs.partition_point(|run| run[0] < value.0)..]
            .iter()
            .take_while(move |run| run[0] == value.0);
        runs.map(|run| &self.items[run[1] as usize..run[2] as usize])
            .take_while(|items| !items.is_empty())
            .flatten()
            .copied()
    }

    pub fn bytes(&self, value: Value) -> Option<&'a [u8]> {
        self.made_by(value, &[b'B', b'C', 0x8e, 0x96])
    }

    /// Only a short one, as names are.
    pub fn text(&self, value: Value) -> Option<&'a str> {
        str::from_utf8(self.made_by(value, TEXTS).filter(|bytes| bytes.len() <= 512)?).ok()
    }

    /// An integer that is not negative, or a truth.
    pub fn number(&self, value: Value) -> Option<u64> {
        match self.made_by(value, &[b'J', 0x8a]) {
            Some(signed @ ([] | [.., ..0x80])) if signed.iter().skip(8).all(|byte| *byte == 0) => {
                Some(unsigned(signed))
            }
            _ => self
                .made_by(value, &[0x88])
                .map(|_| 1)
                .or_else(|| self.made_by(value, &[b'K', b'M', 0x89]).map(unsigned)),
        }
    }

    /// The name of an object's class, and the dictionary of its fields.
    pub fn object(&self, value: Value) -> Option<(&'a str, Value)> {
        let mut parts = self.made_by(value, &[0x81, b'R']).map(|_| self.items(value))?;
        let (class, state) = (parts.next()?, parts.nth(1)?);
        let line = |lines: &'a [u8]| str::from_utf8(lines).ok()?.lines().nth(1);
        // The lines of a name are short, so a search for their end is too.
        let is_short = self.bytes[class.0 as usize..].iter().take(512).filter(|byte| **byte == b'\n').count() >= 2;
        let name = self
            .items(class)
            .nth(1)
            .and_then(|name| self.text(name))
            .or_else(|| line(is_short.then(|| self.made_by(class, b"c"))??));
        Some((name?, state))
    }

    /// A value among the first of a dictionary.
    pub fn get(&self, dictionary: Value, key: &str) -> Option<Value> {
        let mut items = self.items(dictionary).take(128);
        std::iter::from_fn(|| items.next().zip(items.next()))
            .find(|pair| self.made_by(pair.0, TEXTS) == Some(key.as_bytes()))
            .map(|pair| pair.1)
    }
}
