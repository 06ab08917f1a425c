//! The packets that a device is sent.

use super::Machine;
use crate::runtime::{Launch, Packet, Word};
use std::fmt;
use std::sync::Arc;
use upat_engine::Result;

/// What an exec or a copy has beyond its packet.
#[derive(Clone, Debug)]
pub enum Event {
    Kernel(Launch),
    Copy { from: Arc<str>, to: Arc<str>, bytes: usize },
}

/// The packets of one submission.
#[derive(Debug)]
pub struct Batch {
    pub words: Vec<u64>,
    /// Those of its kernels, and the address of the first.
    arguments: (Vec<u64>, u64),
    pub events: Arc<[Event]>,
}

impl Batch {
    /// Fills in the open words. A null device notes the batch.
    pub fn new(
        machine: Option<&Arc<Machine>>,
        words: &[Word],
        arguments: &[Word],
        events: Arc<[Event]>,
        slot: impl Fn(usize) -> u64,
    ) -> Result<Arc<Batch>> {
        let start = machine.map_or(Ok(0), |machine| machine.addresses(8 * arguments.len()))?;
        let fill = |word: &Word| match *word {
            Word::Fixed(bits) => bits,
            Word::Slot(number) => slot(number),
            Word::Argument(number) => start + 8 * number as u64,
        };
        let batch = Arc::new(Batch {
            words: words.iter().map(fill).collect(),
            arguments: (arguments.iter().map(fill).collect(), start),
            events,
        });
        machine.inspect(|machine| machine.note(&batch));
        Ok(batch)
    }

    pub fn packet(&self, number: usize) -> Option<Packet> {
        Packet::decode(self.words.get(4 * number..4 * number + 4)?.try_into().ok()?).ok()
    }

    pub(super) fn size(&self) -> usize {
        self.words.len() + self.arguments.0.len() + 1
    }
}

/// What a null device has been sent, in the order of submission. It prints with a line for each packet.
#[derive(Clone, Debug)]
pub struct Stream {
    pub(super) batches: Vec<Arc<Batch>>,
    pub(super) peak: u64,
}

impl Stream {
    /// Four for each command, which [`Packet::decode`] reads. Events are numbered from 0 in each submission.
    pub fn words(&self) -> Vec<u64> {
        self.batches.iter().flat_map(|batch| &batch.words).copied().collect()
    }

    /// The packed arguments of an exec.
    pub fn arguments(&self, exec: Packet) -> Option<&[u64]> {
        let Packet::Exec { arguments: address, count, .. } = exec else { return None };
        self.batches.iter().find_map(|batch| {
            batch.arguments.0.get((address.checked_sub(batch.arguments.1)? / 8) as usize..)?.get(..count as usize)
        })
    }

    /// Its kernels.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        let events = self.batches.iter().flat_map(|batch| &*batch.events);
        events.filter_map(|event| if let Event::Kernel(launch) = event { Some(launch) } else { None })
    }

    /// The most bytes that the device's buffers and scratch memory have taken at once.
    pub fn peak_memory(&self) -> u64 {
        self.peak
    }

    /// A table of its kernels, and their totals.
    pub fn report(&self) -> String {
        let (width, sizes) =
            (self.launches().map(|launch| launch.name.len()).fold(6, usize::max), |[x, y, z]: [usize; 3]| {
                format!("{x}x{y}x{z}")
            });
        let row = |cells: [&dyn fmt::Display; 5]| {
            format!("{:width$} {:>16} {:>10} {:>18} {:>16}\n", cells[0], cells[1], cells[2], cells[3], cells[4])
        };
        let rows: String = self
            .launches()
            .map(|own| row([&own.name, &sizes(own.groups), &sizes(own.threads), &own.flops, &own.bytes]))
            .collect();
        let (count, flops, bytes) =
            self.launches().fold((0, 0.0, 0), |all, own| (all.0 + 1, all.1 + own.flops, all.2 + u128::from(own.bytes)));
        let head = row([&"kernel", &"groups", &"threads", &"FLOPs", &"bytes"]);
        format!("{head}{rows}{count} kernel(s), {flops} FLOPs, {bytes} bytes moved, peak memory {} bytes\n", self.peak)
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for batch in &self.batches {
            for packet in (0..).map_while(|number| batch.packet(number)) {
                let event = if let Packet::Exec { event, .. } | Packet::Copy { event, .. } = packet {
                    batch.events.get(event as usize)
                } else {
                    None
                };
                match (event, packet) {
                    (Some(Event::Kernel(launch)), Packet::Exec { arguments, count, .. }) => {
                        let words = batch.arguments.0[((arguments - batch.arguments.1) / 8) as usize..]
                            [..count as usize]
                            .iter();
                        writeln!(
                            f,
                            "{packet}: {}({})",
                            launch.name,
                            words.map(|word| format!("{word:#x}")).collect::<Vec<_>>().join(", ")
                        )?
                    }
                    (Some(Event::Copy { from, to, bytes }), _) => {
                        writeln!(f, "{packet}: {from} -> {to}, {bytes} bytes")?
                    }
                    _ => writeln!(f, "{packet}")?,
                }
            }
        }
        Ok(())
    }
}
