//! A loaded program: replays its commands on the arguments of each call.

use super::pool;
use crate::runtime::{Arg, Call, Executable, Given, Homes, Memory, Rendered};
use smallvec::SmallVec;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use upat_engine::interp::Traffic;
use upat_engine::{Bindings, Graph, Result};

/// A kernel, which runs the tasks `first..last`.
pub type Entry = unsafe extern "C" fn(args: *const *mut u8, first: i64, last: i64);

/// Scratch buffers start on a cache line, and those of two threads share none.
const ALIGNMENT: usize = 128;

pub struct Loaded {
    graph: Graph,
    rendered: Rendered,
    entries: Vec<Entry>,
    threads: usize,
    /// Scratch memory that no call is using.
    spare: Mutex<Vec<Memory>>,
    _code: Box<dyn Send + Sync>,
}

/// One argument for all threads: its address for the first, and how much further on it lies for each next one.
struct Address(*mut u8, usize);

// SAFETY: only kernels follow it. Scheduled ones write disjoint parts; a hand-written one answers for its own races.
unsafe impl Sync for Address {}

impl Loaded {
    /// `entries` has one for each command, and `code` holds them.
    pub fn new(
        graph: Graph,
        rendered: Rendered,
        entries: Vec<Entry>,
        code: Box<dyn Send + Sync>,
        threads: usize,
    ) -> Loaded {
        Loaded { graph, rendered, entries, threads, spare: Mutex::default(), _code: code }
    }

    fn room(&self, bindings: &Bindings, buffer: upat_engine::Id) -> Result<usize> {
        bindings.bytes(&self.graph, buffer).map(|bytes| bytes.next_multiple_of(ALIGNMENT))
    }

    /// How much memory each thread has to itself.
    fn private_bytes(&self, bindings: &Bindings) -> Result<usize> {
        let mut private = 0;
        for exec in &self.rendered.commands.kernels {
            let mut own = exec.args.iter().filter(|arg| matches!(arg.1, Arg::Own(_)));
            private = own
                .try_fold(0, |total, arg| self.room(bindings, arg.0).map(|room| room.saturating_add(total)))?
                .max(private);
        }
        Ok(private)
    }
}

impl Executable for Loaded {
    fn run(&self, call: Call) -> Result<Option<Traffic>> {
        call.on_host(|call| self.replay(call)).map(|()| None)
    }
}

impl Loaded {
    fn replay(&self, Call { bindings, inputs, outputs, recorder, .. }: Call) -> Result<()> {
        let graph = &self.graph;
        let (starts, own_start) = self.rendered.slot_starts(graph, bindings, ALIGNMENT)?;
        let private = self.private_bytes(bindings)?;
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let mut memory = match own_start.saturating_add(private.saturating_mul(self.threads)) {
            0 => None,
            bytes => {
                Some(spare().pop().filter(|memory| memory.len() >= bytes).map_or_else(|| Memory::zeroed(bytes), Ok)?)
            }
        };
        let scratch = memory.as_mut().map_or(std::ptr::null_mut(), |memory| memory.as_mut_ptr());
        let homes = Homes {
            inputs: inputs.iter().map(|input| input.pointer().cast_mut()).collect(),
            outputs: outputs.iter_mut().map(|output| output.pointer()).collect(),
            slots: starts.into_iter().map(|start| scratch.wrapping_add(start)).collect(),
        };
        self.rendered.commands.replay(graph, bindings, |number, bindings| {
            let (exec, entry, start) =
                (&self.rendered.commands.kernels[number], self.entries[number], recorder.map(|_| Instant::now()));
            let tasks = bindings.size(graph, graph.operands(exec.id)[1])?;
            let dims: SmallVec<[u64; 8]> = exec
                .args
                .iter()
                .map(|arg| matches!(arg.1, Arg::Scalar).then(|| bindings.value(graph, arg.0)).flatten().unwrap_or(0))
                .collect();
            let (mut addresses, mut own) = (SmallVec::<[Address; 8]>::new(), own_start);
            for ((id, given), dim) in exec.bind(graph, &homes).zip(&dims) {
                addresses.push(match given {
                    Given::Buffer(address) => Address(*address, 0),
                    Given::Scalar | Given::FirstGroup(_) => Address(std::ptr::from_ref(dim).cast_mut().cast(), 0),
                    Given::Room => {
                        let next = own + self.room(bindings, id)?;
                        Address(scratch.wrapping_add(std::mem::replace(&mut own, next)), private)
                    }
                });
            }
            pool::run(tasks, self.threads, &|thread, tasks| {
                let args: SmallVec<[*mut u8; 8]> =
                    addresses.iter().map(|address| address.0.wrapping_add(thread * address.1)).collect();
                // SAFETY: each buffer has the size that `bindings` gives it, and a kernel stays inside those.
                unsafe { entry(args.as_ptr(), tasks.start as i64, tasks.end as i64) };
                // Streaming stores are not ordered as others are.
                std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            });
            if let Some((recorder, start)) = recorder.zip(start) {
                let length = start.elapsed();
                recorder.kernel(self.rendered.launch(graph, number, bindings)?, start, length);
            }
            Ok(())
        })?;
        if let Some(memory) = memory {
            spare().push(memory);
        }
        Ok(())
    }
}
