//! Turns our assembly into machine code. Of an instruction's encodings it takes the shortest that the level has.

use super::parse::{self, Line, Operand};
use crate::machine::DATA;
use iced_x86::{Code, CpuidFeature, Encoder, Instruction, Mnemonic, OpCodeOperandKind, OpKind, Register};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::LazyLock;
use upat_engine::{Result, bail};

/// Other names of conditional jumps.
const SYNONYMS: [(&str, Mnemonic); 6] = [
    ("jz", Mnemonic::Je),
    ("jnz", Mnemonic::Jne),
    ("jnl", Mnemonic::Jge),
    ("jnle", Mnemonic::Jg),
    ("jnb", Mnemonic::Jae),
    ("jnbe", Mnemonic::Ja),
];
/// The instruction that does nothing, with prefixes that make it longer.
const PADDING: [u8; 4] = [0x66, 0x66, 0x66, 0x90];

static MNEMONICS: LazyLock<FxHashMap<String, Mnemonic>> = LazyLock::new(|| {
    let names = Mnemonic::values().map(|mnemonic| (format!("{mnemonic:?}").to_ascii_lowercase(), mnemonic));
    names.chain(SYNONYMS.map(|(name, mnemonic)| (name.into(), mnemonic))).collect()
});

pub struct Assembled<'a> {
    pub code: Vec<u8>,
    /// Where each label lies.
    pub labels: FxHashMap<&'a str, usize>,
}

/// All of a line that decides which encodings can take it: its mnemonic, and a number for each operand and its mask.
type Shape<'a> = (&'a str, SmallVec<[u16; 6]>);

struct Assembler<'a> {
    features: &'a [CpuidFeature],
    encoder: Encoder,
    length: usize,
    labels: FxHashMap<&'a str, usize>,
    /// Where each jump ends, and its label. Its last four bytes are the distance between the two.
    jumps: Vec<(usize, &'a str)>,
    encodings: FxHashMap<Shape<'a>, Code>,
}

pub fn assemble<'a>(text: &'a str, features: &'a [CpuidFeature]) -> Result<Assembled<'a>> {
    let mut assembler = Assembler {
        features,
        encoder: Encoder::new(64),
        length: 0,
        labels: FxHashMap::default(),
        jumps: Vec::new(),
        encodings: FxHashMap::default(),
    };
    for (number, line) in text.lines().map(str::trim_ascii).enumerate() {
        if assembler.line(line).is_none() {
            bail!("line {} of the assembly: this level of x86 has no instruction `{line}`", number + 1);
        }
    }
    let mut code = assembler.encoder.take_buffer();
    for (end, label) in assembler.jumps {
        let Some(target) = assembler.labels.get(label) else { bail!("the assembly has no label `{label}`") };
        code[end - 4..end].copy_from_slice(&(target.wrapping_sub(end) as u32).to_le_bytes());
    }
    Ok(Assembled { code, labels: assembler.labels })
}

fn shape<'a>(line: &Line<'a>) -> Shape<'a> {
    let of_register = |register: Register| match register {
        Register::None => 0,
        _ if register.is_k() => 1,
        _ => 2 + 2 * register.size().ilog2() as u16 + u16::from(register.number() >= 16),
    };
    let of_operand = |operand: &Operand| match *operand {
        Operand::Register(register) => of_register(register),
        Operand::Label(_) => 16,
        Operand::Number(number) => {
            let limits = [-1 << 31, -1 << 15, -1 << 7, 1 << 7, 1 << 8, 1 << 16, 1 << 31, 1 << 32];
            17 + limits.partition_point(|limit| *limit <= number) as u16
        }
        Operand::Memory(memory) => {
            let [bytes, lanes] =
                [memory.bytes, memory.lanes].map(|count| count.checked_ilog2().map_or(0, |log| log as u16 + 1));
            1 << 15 | of_register(memory.index) << 8 | bytes << 4 | lanes
        }
    };
    let masking = u16::from(line.mask != Register::None) + 2 * u16::from(line.is_zeroing);
    (line.mnemonic, line.operands.iter().map(of_operand).chain([masking]).collect())
}

/// How an encoding holds a number, if it does.
fn immediate(kind: OpCodeOperandKind, number: i128) -> Option<OpKind> {
    let (held, range) = match kind {
        OpCodeOperandKind::imm8 => (OpKind::Immediate8, -1 << 7..1 << 8),
        OpCodeOperandKind::imm8sex16 => (OpKind::Immediate8to16, -1 << 7..1 << 7),
        OpCodeOperandKind::imm8sex32 => (OpKind::Immediate8to32, -1 << 7..1 << 7),
        OpCodeOperandKind::imm8sex64 => (OpKind::Immediate8to64, -1 << 7..1 << 7),
        OpCodeOperandKind::imm16 => (OpKind::Immediate16, -1 << 15..1 << 16),
        OpCodeOperandKind::imm32 => (OpKind::Immediate32, -1 << 31..1 << 32),
        OpCodeOperandKind::imm32sex64 => (OpKind::Immediate32to64, -1 << 31..1 << 31),
        OpCodeOperandKind::imm64 => (OpKind::Immediate64, -1 << 63..1 << 64),
        _ => return None,
    };
    range.contains(&number).then_some(held)
}

/// Whether an encoding has a line's masks and sizes. It must suit each line of that shape, so it names no one register.
fn suits(code: Code, line: &Line) -> bool {
    use OpCodeOperandKind::{al, ax, br64_4, cl, eax, mem_offs, rax};
    let info = code.op_code();
    let suits_operand = |(operand, kind): (&Operand, &OpCodeOperandKind)| match operand {
        _ if [al, ax, eax, rax, cl, mem_offs].contains(kind) => false,
        Operand::Label(_) => *kind == br64_4,
        Operand::Memory(memory) if memory.lanes > 0 => {
            info.broadcast_memory_size().size() == memory.bytes
                && info.memory_size().size() == memory.bytes * memory.lanes
        }
        Operand::Memory(memory) => memory.bytes == 0 || info.memory_size().size() == memory.bytes,
        Operand::Register(_) | Operand::Number(_) => true,
    };
    info.mode64()
        && info.op_kinds().len() == line.operands.len()
        && (line.mask == Register::None || info.can_use_op_mask_register())
        && (!line.is_zeroing || info.can_use_zeroing_masking())
        && line.operands.iter().zip(info.op_kinds()).all(suits_operand)
}

impl<'a> Assembler<'a> {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.encoder.write_u8(*byte));
        self.length += bytes.len();
    }

    fn line(&mut self, text: &'a str) -> Option<()> {
        if text.is_empty() || text.starts_with('#') {
            return Some(());
        }
        if let Some(label) = text.strip_suffix(':') {
            self.labels.insert(label, self.length);
            return Some(());
        }
        if text.starts_with('.') {
            return self.directive(text);
        }
        let line = Line::read(text)?;
        let shape = shape(&line);
        let code = match self.encodings.get(&shape) {
            Some(code) => *code,
            None => {
                let code = self.shortest(&line)?;
                self.encodings.insert(shape, code);
                code
            }
        };
        let instruction = self.instruction(code, &line)?;
        self.length += self.encoder.encode(&instruction, self.length as u64).ok()?;
        if let [Operand::Label(label)] = line.operands[..] {
            self.jumps.push((self.length, label));
        }
        Some(())
    }

    fn directive(&mut self, text: &str) -> Option<()> {
        let (name, rest) = text.split_once(' ').unwrap_or((text, ""));
        if name == ".p2align" {
            let end = self.length.next_multiple_of(1 << rest.parse::<u8>().ok().filter(|power| *power <= 12)?);
            while self.length < end {
                self.write(&PADDING[PADDING.len().saturating_sub(end - self.length)..]);
            }
        } else if let Some(size) = DATA.iter().position(|own| *own == name) {
            for number in rest.split(',') {
                self.write(&parse::number(number.trim_ascii())?.to_le_bytes()[..1 << size]);
            }
        } else if ![".intel_syntax", ".globl"].contains(&name) {
            return None;
        }
        Some(())
    }

    fn shortest(&self, line: &Line) -> Option<Code> {
        let mnemonic = *MNEMONICS.get(line.mnemonic)?;
        let is_there = |code: &Code| code.cpuid_features().iter().all(|feature| self.features.contains(feature));
        let length = |code: Code| Encoder::new(64).encode(&self.instruction(code, line)?, self.length as u64).ok();
        let codes = Code::values().filter(|code| code.mnemonic() == mnemonic).filter(is_there);
        let lengths = codes.filter(|code| suits(*code, line)).filter_map(|code| Some((length(code)?, code)));
        lengths.min().map(|(_, code)| code)
    }

    fn instruction(&self, code: Code, line: &Line) -> Option<Instruction> {
        let mut instruction = Instruction::new();
        instruction.set_code(code);
        instruction.set_has_lock_prefix(line.is_locked);
        instruction.set_op_mask(line.mask);
        instruction.set_zeroing_masking(line.is_zeroing);
        for (place, operand) in (0..).zip(&line.operands) {
            match *operand {
                Operand::Register(register) => instruction.set_op_register(place, register),
                Operand::Number(number) => {
                    instruction.set_op_kind(place, immediate(code.op_code().op_kind(place), number)?);
                    instruction.set_immediate_u64(place, number as u64);
                }
                Operand::Label(_) => instruction.set_op_kind(place, OpKind::NearBranch64),
                Operand::Memory(memory) => {
                    // Constants stand before the code that reads them.
                    let start = memory.label.map_or(Some(0), |label| self.labels.get(label).copied())?;
                    instruction.set_op_kind(place, OpKind::Memory);
                    instruction.set_memory_base(memory.base);
                    instruction.set_memory_index(memory.index);
                    instruction.set_memory_index_scale(memory.scale);
                    instruction.set_memory_displacement64((start as i64 + memory.offset) as u64);
                    instruction.set_memory_displ_size(u32::from(memory.offset != 0));
                    instruction.set_is_broadcast(memory.lanes > 0);
                }
            }
        }
        Some(instruction)
    }
}
