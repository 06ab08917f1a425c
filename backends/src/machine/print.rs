//! Prints a kernel whose registers are allocated, in the syntax of the GNU assembler.

use super::allocate::{Allocation, Line, Place};
use super::code::{Code, Constant, Instruction, Item, Operand, Origin, Value};
use super::liveness::Liveness;
use super::template::Part;
use super::{Address, Extent, Frame, Isa, Kind, Location, write_constant_label};
use crate::runtime::Signature;
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt::{Arguments, Write};
use upat_engine::Graph;

/// The directives for numbers of 1, 2, 4 and 8 bytes.
pub const DATA: [&str; 4] = [".byte", ".short", ".long", ".quad"];

pub fn write(text: &mut String, arguments: Arguments) {
    text.write_fmt(arguments).expect("a string takes any text");
}

struct Printer<'a> {
    code: &'a Code,
    isa: &'a dyn Isa,
    /// Where each value that is ever in the frame lies there.
    offsets: Vec<usize>,
    text: String,
}

/// Values whose lives do not meet share a place.
fn plan_frame(code: &Code, liveness: &Liveness, allocation: &Allocation, isa: &dyn Isa) -> (Frame, Vec<usize>) {
    let mut frame = Frame { bytes: isa.scratch_bytes(), arguments: Vec::new() };
    let mut offsets = vec![0; code.values.len()];
    // For each size, its places and until when they are in use.
    let mut places = BTreeMap::<usize, BinaryHeap<Reverse<(usize, usize)>>>::new();
    for (value, info) in code.values.iter().enumerate() {
        let life = &liveness.lives[value];
        let is_argument = matches!(info.origin, Origin::Argument(_));
        if !is_argument && (info.is_given() || !allocation.is_spilled[value]) {
            continue;
        }
        let bytes = usize::from(info.kind.bits / 8).max(8);
        let places = places.entry(bytes).or_default();
        offsets[value] = match places.peek() {
            Some(&Reverse((end, offset))) if end < life.start => {
                places.pop();
                offset
            }
            _ => {
                frame.bytes = frame.bytes.next_multiple_of(bytes) + bytes;
                frame.bytes - bytes
            }
        };
        places.push(Reverse((life.end, offsets[value])));
        if let Origin::Argument(argument) = info.origin {
            frame.arguments.push((argument, offsets[value]));
        }
    }
    (frame, offsets)
}

/// [`Signature::NAME`] stands for its name.
pub fn kernel(graph: &Graph, code: &Code, liveness: &Liveness, allocation: &Allocation, isa: &dyn Isa) -> String {
    let (frame, offsets) = plan_frame(code, liveness, allocation, isa);
    let mut printer = Printer { code, isa, offsets, text: String::with_capacity(40 * allocation.lines.len()) };
    printer.constants();
    write(&mut printer.text, format_args!("    .p2align 6\n    .globl {0}\n{0}:\n", Signature::NAME));
    isa.write_entry(&mut printer.text, &frame);
    for line in &allocation.lines {
        match *line {
            Line::Instruction(position, ref places) => {
                let Item::Instruction(instruction) = &code.items[position] else { unreachable!("it is one") };
                let is_spelled = |id| id == instruction.of || !graph.is_arithmetic(id);
                printer.text += &graph.mark(&[instruction.of], is_spelled);
                printer.instruction(instruction, places);
            }
            Line::Move { value, to, from } => printer.copy(value, to, from),
            Line::Computed { value, register } if allocation.is_spilled[value] => {
                printer.copy(value, None, Some(register))
            }
            Line::Computed { .. } => {}
        }
    }
    isa.write_exit(&mut printer.text, &frame);
    printer.text
}

impl Printer<'_> {
    /// Their sizes are powers of two, so with the largest first each is aligned.
    fn constants(&mut self) {
        let mut constants: Vec<(usize, &Constant)> = self.code.constants.iter().enumerate().collect();
        constants.sort_by_key(|(_, constant)| Reverse(constant.lanes.len() * usize::from(constant.lane_bits)));
        self.text.push_str(if constants.is_empty() { "" } else { "    .p2align 6\n" });
        for (number, Constant { lane_bits, lanes }) in constants {
            write_constant_label(&mut self.text, number);
            let directive = DATA[(lane_bits / 8).ilog2() as usize];
            write(&mut self.text, format_args!(":\n    {directive} "));
            for (place, lane) in lanes.iter().enumerate() {
                write(&mut self.text, format_args!("{}{lane:#x}", if place == 0 { "" } else { ", " }));
            }
            self.text.push('\n');
        }
    }

    fn location(&self, value: Value, view: Kind, place: Place) -> Location {
        match (place, &self.code.values[value].origin) {
            (Some(register), _) => Location::Register(view, register),
            (_, &Origin::Immediate(number)) => Location::Immediate(number.into()),
            (_, &Origin::Constant { number, is_broadcast }) => {
                let extent = if is_broadcast { Extent::Broadcast(view) } else { Extent::Whole(view) };
                Location::Memory(Address::Constant(number), extent)
            }
            _ => Location::Memory(Address::Frame(self.offsets[value]), Extent::Whole(view)),
        }
    }

    fn copy(&mut self, value: Value, to: Place, from: Place) {
        let [to, from] = [to, from].map(|place| self.location(value, self.code.values[value].kind, place));
        self.isa.write_move(&mut self.text, to, from);
    }

    fn instruction(&mut self, instruction: &Instruction, places: &[Place]) {
        let mut places = places.iter().copied();
        let mut next = || places.next().expect("each value has a place");
        let locate = |operand: &Operand| match *operand {
            Operand::Value { value, view, .. } => self.location(value, view, next()),
            Operand::Memory { index, offset, extent, .. } => {
                let mut register = || next().expect("an address is in registers");
                let base = register();
                let index = index.map(|(_, scale)| (register(), scale));
                Location::Memory(Address::Registers { base, index, offset }, extent)
            }
            Operand::Number(number) => Location::Immediate(number),
        };
        let locations: SmallVec<[Location; 8]> = instruction.operands.iter().map(locate).collect();
        for part in &instruction.form.parts {
            match *part {
                Part::Text(ref text) => self.text.push_str(text),
                Part::Operand(place) => self.isa.write_operand(&mut self.text, locations[place]),
                Part::Label(label) => {
                    write(&mut self.text, format_args!(".L{}_{}", Signature::NAME, instruction.labels + label));
                }
                Part::Move(place) => self.isa.write_move(&mut self.text, locations[place], locations[place + 1]),
            }
        }
    }
}
