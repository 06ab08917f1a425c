//! A queue's commands as packets of four 64-bit words, the opcode first.

use std::fmt;
use upat_engine::rewrite::Rewriter;
use upat_engine::shipped::upat;
use upat_engine::{DType, Facts, Graph, Id, Math, Op, Result, Role, bail};

upat! {
    lower packets {
        exec: run(arguments: u64, count, event) => list(u64(0), arguments, count, event);
        copy: copy(to: u64, from: u64, event: u64) => list(u64(1), to, from, event);
        wait: wait(signal: u64, value, false) => list(u64(2), signal, value, u64(0));
        wait_equal: wait(signal: u64, value, true) => list(u64(2), signal, value, u64(1));
        signal: signal(signal: u64, value) => list(u64(3), signal, value, u64(0));
        timestamp: timestamp(signal: u64) => list(u64(4), signal, u64(0), u64(0));
    }
}

/// A word that is fixed when a list is recorded, or that each replay fills in.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    Fixed(u64),
    /// The address of the buffer in this slot, or its scalar's bits.
    Slot(usize),
    /// The address of the packed argument with this number.
    Argument(usize),
}

/// Commands as UOps.
#[derive(Clone, Default)]
pub struct Encoder {
    graph: Graph,
    commands: Vec<Id>,
    /// What each variable stands for.
    open: Vec<Word>,
}

impl Encoder {
    /// Adds a `run`, `copy`, `wait`, `signal` or `timestamp`.
    pub fn push(&mut self, op: Op, words: &[Word]) {
        let operand = |(place, word): (usize, &Word)| match *word {
            Word::Fixed(bits) if op == Op::Wait && place == 2 => self.graph.truth(bits != 0),
            Word::Fixed(bits) => self.graph.bits(DType::U64.into(), bits),
            _ => {
                self.open.push(*word);
                self.graph.declare("word", DType::U64.into(), Role::Dim, Facts::between(0, u64::MAX.into()))
            }
        };
        let operands: Vec<Id> = words.iter().enumerate().map(operand).collect();
        self.commands.push(self.graph.make(op, &operands));
    }

    pub fn encode(mut self) -> Result<Vec<Word>> {
        let (rules, mut words) = (packets(), Vec::new());
        let mut rewriter = Rewriter::new(&rules, Math::Strict);
        for command in self.commands {
            let packet = rewriter.rewrite(&mut self.graph, command)?;
            let word = |id| (self.graph.op(id) == Op::Const, self.graph.node(id).arg);
            words.extend(
                self.graph
                    .srcs::<4>(packet)
                    .map(word)
                    .map(|(is_fixed, arg)| if is_fixed { Word::Fixed(arg) } else { self.open[arg as usize] }),
            );
        }
        Ok(words)
    }
}

/// One command of a null device's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's own text names its fields")]
pub enum Packet {
    /// Runs the kernel that `event` names, on `count` arguments of 8 bytes, which lie at the address `arguments`.
    Exec { arguments: u64, count: u64, event: u64 },
    /// Copies `to` one address `from` another, as many bytes as `event` says.
    Copy { to: u64, from: u64, event: u64 },
    /// Waits until the `signal` at this address is at least `value`, or if `is_exact` until it is just that.
    Wait { signal: u64, value: u64, is_exact: bool },
    /// Sets a `signal` to a `value`.
    Signal { signal: u64, value: u64 },
    /// Notes the time in a `signal`.
    Timestamp { signal: u64 },
}

impl Packet {
    /// The packet that these words are.
    pub fn decode(words: [u64; 4]) -> Result<Packet> {
        Ok(match words {
            [0, arguments, count, event] => Packet::Exec { arguments, count, event },
            [1, to, from, event] => Packet::Copy { to, from, event },
            [2, signal, value, exact @ (0 | 1)] => Packet::Wait { signal, value, is_exact: exact == 1 },
            [3, signal, value, 0] => Packet::Signal { signal, value },
            [4, signal, 0, 0] => Packet::Timestamp { signal },
            _ => bail!("{words:x?} is no packet"),
        })
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Packet::Exec { arguments, count, event } => write!(f, "exec {count} at {arguments:#x}, event {event}"),
            Packet::Copy { to, from, event } => write!(f, "copy {from:#x} to {to:#x}, event {event}"),
            Packet::Wait { signal, value, is_exact } => {
                write!(f, "wait {signal:#x} {} {value}", if is_exact { "==" } else { ">=" })
            }
            Packet::Signal { signal, value } => write!(f, "signal {signal:#x} = {value}"),
            Packet::Timestamp { signal } => write!(f, "timestamp {signal:#x}"),
        }
    }
}
