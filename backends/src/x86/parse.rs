//! Reads a line of the assembly that we print.

use super::isa::{GENERAL, SIZES, VECTORS};
use iced_x86::Register;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Register(Register),
    Memory(Memory<'a>),
    Number(i128),
    Label(&'a str),
}

#[derive(Clone, Copy, Default)]
pub struct Memory<'a> {
    pub base: Register,
    pub index: Register,
    pub scale: u32,
    pub offset: i64,
    pub label: Option<&'a str>,
    /// 0 if the other operands say.
    pub bytes: usize,
    /// How many lanes it is broadcast to, or 0.
    pub lanes: usize,
}

#[derive(Default)]
pub struct Line<'a> {
    pub is_locked: bool,
    pub mnemonic: &'a str,
    pub operands: SmallVec<[Operand<'a>; 4]>,
    pub mask: Register,
    pub is_zeroing: bool,
}

static REGISTERS: LazyLock<FxHashMap<String, Register>> = LazyLock::new(|| {
    let mut registers = FxHashMap::from_iter([("rip".into(), Register::RIP)]);
    for (names, first) in GENERAL.iter().zip([Register::AL, Register::AX, Register::EAX, Register::RAX]) {
        // `ah` and its kin stand between `bl` and `spl`.
        let skipped = |number: u32| if first == Register::AL && number >= 4 { 4 } else { 0 };
        registers.extend((0..).zip(names).map(|(number, name)| (name.to_string(), first + (number + skipped(number)))));
    }
    for (stem, first) in VECTORS.iter().zip([Register::XMM0, Register::YMM0, Register::ZMM0]) {
        registers.extend((0..32u32).map(|number| (format!("{stem}{number}"), first + number)));
    }
    registers.extend((0..8u32).map(|number| (format!("k{number}"), Register::K0 + number)));
    registers
});

pub fn number(text: &str) -> Option<i128> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| i128::from_str_radix(digits, 16).ok())
}

/// As `str::split_once`, which takes far longer to start than these few bytes take to scan.
fn cut(text: &str, mark: u8) -> Option<(&str, &str)> {
    text.bytes().position(|byte| byte == mark).map(|place| (&text[..place], &text[place + 1..]))
}

fn first_and_rest(text: &str, mark: u8) -> (&str, &str) {
    cut(text, mark).unwrap_or((text, ""))
}

fn memory<'a>(size: &str, mut terms: &'a str) -> Option<Memory<'a>> {
    let mut memory = Memory { scale: 1, ..Memory::default() };
    if !size.is_empty() {
        memory.bytes = 1 << SIZES.iter().position(|name| *name == first_and_rest(size, b' ').0)?;
    }
    let mut sign = 1;
    while !terms.is_empty() {
        let term;
        (term, terms) = first_and_rest(terms, b' ');
        let (name, scale) = first_and_rest(term, b'*');
        match term.as_bytes().first()? {
            b'+' | b'-' if term.len() == 1 => sign = if term == "+" { 1 } else { -1 },
            b'-' | b'0'..=b'9' => memory.offset += i64::from(i32::try_from(sign * number(term)?).ok()?),
            b'.' => memory.label = Some(term),
            _ if memory.base == Register::None => memory.base = *REGISTERS.get(term)?,
            _ => {
                memory.index = *REGISTERS.get(name)?;
                memory.scale =
                    if scale.is_empty() { 1 } else { scale.parse().ok().filter(|own| [1, 2, 4, 8].contains(own))? };
            }
        }
    }
    Some(memory)
}

impl<'a> Line<'a> {
    pub fn read(text: &'a str) -> Option<Line<'a>> {
        let unlocked = text.strip_prefix("lock ");
        let (mnemonic, mut rest) = first_and_rest(unlocked.unwrap_or(text), b' ');
        let mut line = Line { is_locked: unlocked.is_some(), mnemonic, ..Line::default() };
        while !rest.is_empty() {
            let operand;
            (operand, rest) = first_and_rest(rest, b',');
            line.operand(operand.trim_ascii())?;
        }
        Some(line)
    }

    fn operand(&mut self, text: &'a str) -> Option<()> {
        let (text, mut decorations) = first_and_rest(text, b'{');
        let mut operand = if let Some((size, terms)) = cut(text, b'[') {
            Operand::Memory(memory(size, terms.strip_suffix(']')?)?)
        } else if let Some(register) = REGISTERS.get(text) {
            Operand::Register(*register)
        } else if let Some(name) = text.strip_prefix("offset ") {
            Operand::Number(super::library::symbol(name)?)
        } else {
            number(text).map_or(Operand::Label(text), Operand::Number)
        };
        while !decorations.is_empty() {
            let decoration;
            (decoration, decorations) = first_and_rest(decorations, b'{');
            match (decoration.strip_suffix('}')?, &mut operand) {
                ("z", _) => self.is_zeroing = true,
                (lanes, Operand::Memory(memory)) if lanes.starts_with("1to") => {
                    memory.lanes = lanes[3..].parse().ok()?
                }
                (mask, _) => self.mask = *REGISTERS.get(mask).filter(|register| register.is_k())?,
            }
        }
        self.operands.push(operand);
        Some(())
    }
}
