//! The registers of x86-64, its moves, and a function's frame under System V, in Intel's syntax.

use crate::machine::{Address, Argument, Class, Extent, Frame, Isa, Kind, Location, write, write_constant_label};
use upat_engine::DType;

pub struct X86 {
    pub has_avx512: bool,
}

/// The general registers with 8, 16, 32 and 64 bits, by their numbers.
pub const GENERAL: [[&str; 16]; 4] = [
    ["al", "cl", "dl", "bl", "spl", "bpl", "sil", "dil", "r8b", "r9b", "r10b", "r11b", "r12b", "r13b", "r14b", "r15b"],
    ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di", "r8w", "r9w", "r10w", "r11w", "r12w", "r13w", "r14w", "r15w"],
    [
        "eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "r8d", "r9d", "r10d", "r11d", "r12d", "r13d", "r14d",
        "r15d",
    ],
    ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"],
];
/// The vector registers with 128, 256 and 512 bits.
pub const VECTORS: [&str; 3] = ["xmm", "ymm", "zmm"];
/// Memory of 1, 2, 4 and up to 64 bytes.
pub const SIZES: [&str; 7] = ["byte", "word", "dword", "qword", "xmmword", "ymmword", "zmmword"];

/// Those that a function must leave as it found them.
const KEPT: [&str; 6] = ["rbx", "rbp", "r12", "r13", "r14", "r15"];
/// The stack ends at a page that must be touched before any past it is.
const PAGE_BYTES: usize = 4096;

fn size_number(bits: u16) -> usize {
    (bits / 8).ilog2() as usize
}

fn resized(location: Location, bits: u16) -> Location {
    match location {
        Location::Register(kind, number) => Location::Register(Kind { bits, ..kind }, number),
        other => other,
    }
}

fn write_number(text: &mut String, number: u8) {
    text.extend((number >= 10).then(|| char::from(b'0' + number / 10)));
    text.push(char::from(b'0' + number % 10));
}

fn write_address(text: &mut String, address: Address) {
    text.push('[');
    let offset = match address {
        Address::Registers { base, index, offset } => {
            text.push_str(GENERAL[3][usize::from(base)]);
            if let Some((index, scale)) = index {
                text.extend([" + ", GENERAL[3][usize::from(index)], "*"]);
                write_number(text, scale);
            }
            offset
        }
        Address::Frame(offset) => {
            text.push_str("rsp");
            offset as i64
        }
        Address::Constant(number) => {
            text.push_str("rip + ");
            write_constant_label(text, number);
            0
        }
    };
    if offset != 0 {
        write(text, format_args!(" {} {}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs()));
    }
    text.push(']');
}

impl X86 {
    fn write_line(&self, text: &mut String, mnemonic: &str, operands: &[Location]) {
        text.extend(["    ", mnemonic]);
        for (place, operand) in operands.iter().enumerate() {
            text.push_str(if place == 0 { " " } else { ", " });
            self.write_operand(text, *operand);
        }
        text.push('\n');
    }

    /// A load or a store of a value of this kind.
    fn write_access(&self, text: &mut String, register: Location, kind: Kind, address: Address, is_load: bool) {
        let memory = Location::Memory(address, Extent::Whole(kind));
        let mnemonic = match (kind.class, kind.bits) {
            (Class::General, ..32) if is_load => {
                return self.write_line(text, "movzx", &[resized(register, 32), memory]);
            }
            (Class::General, _) => "mov",
            (Class::Mask, _) => "kmovw",
            (Class::Vector, 16) if is_load => "vpbroadcastw",
            (Class::Vector, 16) => {
                return self.write_line(text, "vpextrw", &[memory, register, Location::Immediate(0)]);
            }
            (Class::Vector, 32) => "vmovss",
            (Class::Vector, 64) => "vmovsd",
            (Class::Vector, _) => "vmovups",
        };
        self.write_line(text, mnemonic, &if is_load { [register, memory] } else { [memory, register] });
    }
}

impl Isa for X86 {
    fn kind(&self, dtype: DType, lanes: u16) -> Kind {
        let bits = dtype.bits() as u16;
        let (class, bits, lane_bits) = match dtype {
            DType::F32 | DType::F64 => (Class::Vector, lanes * bits, bits),
            _ if lanes == 1 => (Class::General, bits, bits),
            DType::Bool if self.has_avx512 => (Class::Mask, 16, 1),
            DType::Bool => (Class::Vector, lanes * 32, 32),
            _ => (Class::Vector, lanes * bits, bits),
        };
        Kind { class, bits, lane_bits }
    }

    fn fits(&self, kind: Kind) -> bool {
        kind.bits.is_power_of_two() && kind.bits <= if self.has_avx512 { 512 } else { 256 }
    }

    fn registers(&self, class: Class) -> u32 {
        match class {
            // All but `rax`, `rdx` and `rsp`.
            Class::General => 0xffea,
            Class::Vector if self.has_avx512 => u32::MAX,
            Class::Vector => 0xffff,
            // `k0` cannot mask an instruction.
            Class::Mask => 0xfe,
        }
    }

    fn broadcasts(&self, kind: Kind) -> bool {
        self.has_avx512 && kind.class == Class::Vector && kind.lane_bits >= 32 && kind.bits >= 128
    }

    fn is_immediate(&self, number: i64) -> bool {
        i32::try_from(number).is_ok()
    }

    fn scratch_bytes(&self) -> usize {
        super::library::ROOM_BYTES
    }

    fn write_operand(&self, text: &mut String, operand: Location) {
        match operand {
            Location::Register(Kind { class: Class::General, bits, .. }, number) => {
                text.push_str(GENERAL[size_number(bits)][usize::from(number)]);
            }
            Location::Register(Kind { class, bits, .. }, number) => {
                text.push_str(if class == Class::Mask { "k" } else { VECTORS[size_number(bits.max(128)) - 4] });
                write_number(text, number);
            }
            Location::Memory(address, Extent::Implied) => write_address(text, address),
            Location::Memory(address, Extent::Whole(kind)) => {
                text.extend([SIZES[size_number(kind.bits)], " ptr "]);
                write_address(text, address);
            }
            Location::Memory(address, Extent::Broadcast(kind)) => {
                text.extend([SIZES[size_number(kind.lane_bits)], " ptr "]);
                write_address(text, address);
                text.push_str("{1to");
                write_number(text, (kind.bits / kind.lane_bits) as u8);
                text.push('}');
            }
            Location::Immediate(number) => write(text, format_args!("{}", number as i64)),
        }
    }

    fn write_move(&self, text: &mut String, to: Location, from: Location) {
        match (to, from) {
            (Location::Register(kind, _), Location::Register(..) | Location::Immediate(_)) => {
                match (kind.class, from) {
                    (Class::General, _) => {
                        let bits = kind.bits.max(32);
                        self.write_line(text, "mov", &[resized(to, bits), resized(from, bits)]);
                    }
                    // The only such number is 0.
                    (_, Location::Immediate(_)) => self.write_line(text, "vxorps", &[resized(to, 128); 3]),
                    (Class::Vector, _) => self.write_line(text, "vmovaps", &[to, from]),
                    (Class::Mask, _) => self.write_line(text, "kmovw", &[to, from]),
                }
            }
            (Location::Register(..), Location::Memory(address, Extent::Broadcast(kind))) => {
                let lane = Location::Memory(address, Extent::Whole(Kind { bits: kind.lane_bits, ..kind }));
                self.write_line(text, if kind.lane_bits == 32 { "vbroadcastss" } else { "vpbroadcastq" }, &[to, lane]);
            }
            (Location::Register(kind, _), Location::Memory(address, _)) => {
                self.write_access(text, to, kind, address, true)
            }
            (Location::Memory(address, _), Location::Register(kind, _)) => {
                self.write_access(text, from, kind, address, false)
            }
            _ => unreachable!("a move has a register"),
        }
    }

    fn write_entry(&self, text: &mut String, frame: &Frame) {
        KEPT.iter().for_each(|register| write(text, format_args!("    push {register}\n")));
        text.push_str("    mov rax, rsp\n    and rsp, -64\n");
        let bytes = (frame.bytes + 8).next_multiple_of(64);
        for _ in 0..bytes / PAGE_BYTES {
            write(text, format_args!("    sub rsp, {PAGE_BYTES}\n    mov [rsp], rax\n"));
        }
        write(text, format_args!("    sub rsp, {}\n    mov [rsp + {}], rax\n", bytes % PAGE_BYTES, frame.bytes));
        for &(argument, offset) in &frame.arguments {
            let register = match argument {
                Argument::FirstTask => "rsi",
                Argument::LastTask => "rdx",
                Argument::Buffer(place) | Argument::Scalar(place) => {
                    write(text, format_args!("    mov rax, [rdi + {}]\n", 8 * place));
                    text.push_str(if matches!(argument, Argument::Scalar(_)) { "    mov rax, [rax]\n" } else { "" });
                    "rax"
                }
            };
            write(text, format_args!("    mov [rsp + {offset}], {register}\n"));
        }
    }

    fn write_exit(&self, text: &mut String, frame: &Frame) {
        write(text, format_args!("    mov rsp, [rsp + {}]\n", frame.bytes));
        KEPT.iter().rev().for_each(|register| write(text, format_args!("    pop {register}\n")));
        text.push_str("    vzeroupper\n    ret\n");
    }
}
