//! An AMD card, through HSA: dispatches are packets that are written to a ring, after which its doorbell is rung.

use super::hsa::{self, Object, Packet, Ring, Runtime, hsa};
use crate::gpu::{self, Dispatch, Driver, Handle, Opened, Source, lock, pack};
use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use upat_engine::{Result, bail};

const MOST_PACKETS: u32 = 1024;
/// A queue's memory for arguments. It grows if one submission needs more.
const ARGUMENT_BYTES: usize = 256 << 10;
/// A queue's signal counts down from here.
const FIRST_GOAL: i64 = 1 << 62;
/// How long a wait lasts, in the runtime's ticks, before it looks for a failure.
const PATIENCE: u64 = 10_000_000;

/// Something of the runtime's, which `free` ends.
struct Owned {
    runtime: Arc<Runtime>,
    object: Object,
    free: unsafe extern "C" fn(Object) -> u32,
}

#[derive(Clone, Copy)]
struct Kernel {
    object: u64,
    /// The bytes of its arguments, its groups' memory and its threads'.
    bytes: [u32; 3],
}

/// Each field outlives those before it.
struct Module {
    kernels: Vec<Kernel>,
    _executable: Owned,
    _reader: Owned,
    _code: Vec<u8>,
}

struct Queue {
    ring: Owned,
    /// The last packet of each submission lowers it by 1. The host only reads it, since its own change could race with
    /// the card's.
    signal: Owned,
    /// Whoever has the lock may write packets.
    pending: Mutex<Pending>,
    /// The status with which the runtime has stopped it.
    failure: Box<AtomicU32>,
}

/// The submissions that may not be done.
struct Pending {
    /// The value of the queue's signal once they are.
    goal: i64,
    /// Their arguments take the first `used` of its `size` bytes.
    arguments: Owned,
    size: usize,
    used: usize,
}

struct Agent {
    runtime: Arc<Runtime>,
    object: Object,
    /// The pool for buffers, and the region for arguments.
    memory: Object,
    kernarg: Object,
}

struct Hsa {
    description: String,
    queue: Queue,
    agent: Agent,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object is live, and so is its runtime.
        unsafe { (self.free)(self.object) };
    }
}

extern "C" fn collect(object: Object, all: *mut c_void) -> u32 {
    // SAFETY: `listed` passes this vector.
    unsafe { &mut *all.cast::<Vec<Object>>() }.push(object);
    0
}

extern "C" fn note_failure(status: u32, _: *mut Ring, failure: *mut c_void) {
    // SAFETY: a queue's `failure` outlives its ring.
    unsafe { &*failure.cast::<AtomicU32>() }.store(status, Ordering::SeqCst);
}

fn listed(iterate: impl FnOnce(*mut c_void) -> Result<()>) -> Result<Vec<Object>> {
    let mut all = Vec::new();
    iterate((&raw mut all).cast()).map(|()| all)
}

/// What one of the `get_info` functions writes, which takes at most 64 bytes.
fn info(get: impl FnOnce(*mut c_void) -> Result<()>) -> Result<[u64; 8]> {
    let mut words = [0; 8];
    get(words.as_mut_ptr().cast()).map(|()| words)
}

/// Those of some regions or pools that have global memory to allocate, each with its flags.
fn flags_of(all: Vec<Object>, get: impl Fn(Object, u32, *mut c_void) -> Result<()>) -> Result<Vec<(Object, u32)>> {
    let mut found = Vec::new();
    for object in all {
        let ask = |what: u32| info(|out| get(object, what, out)).map(|words| words[0] as u32);
        if ask(hsa::REGION_SEGMENT)? == hsa::SEGMENT_GLOBAL && ask(hsa::REGION_ALLOWS_ALLOCATION)? != 0 {
            found.push((object, ask(hsa::REGION_FLAGS)?));
        }
    }
    Ok(found)
}

fn own(
    runtime: &Arc<Runtime>,
    free: unsafe extern "C" fn(Object) -> u32,
    make: impl FnOnce(*mut Object) -> Result<()>,
) -> Result<Owned> {
    let mut object = 0;
    make(&mut object).map(|()| Owned { runtime: runtime.clone(), object, free })
}

/// The card with this number or processor, else the first.
pub fn open(ordinal: Option<usize>, wanted: Option<&str>) -> Result<Opened> {
    let runtime = Arc::new(Runtime::start()?);
    let (ask, mut cards) =
        (|agent: Object, what: u32| info(|out| hsa!(runtime, hsa_agent_get_info(agent, what, out)?)), Vec::new());
    for agent in listed(|all| hsa!(runtime, hsa_iterate_agents(collect, all)?))? {
        let name: Vec<u8> =
            ask(agent, hsa::AGENT_NAME)?.into_iter().flat_map(u64::to_le_bytes).take_while(|byte| *byte != 0).collect();
        cards.extend(
            (ask(agent, hsa::AGENT_DEVICE)?[0] == u64::from(hsa::DEVICE_GPU))
                .then(|| (agent, String::from_utf8_lossy(&name).into_owned())),
        );
    }
    let number = wanted.map_or(Some(ordinal.unwrap_or(0)), |wanted| cards.iter().position(|card| card.1 == wanted));
    let Some((object, name)) = number.and_then(|number| cards.get(number)) else {
        let list: Vec<String> =
            cards.iter().enumerate().map(|(number, card)| format!("amd:{number} is {}", card.1)).collect();
        bail!(
            "there is no such card; {}",
            if list.is_empty() { "the runtime has none".into() } else { list.join(", ") }
        );
    };
    gpu::opened(("amd", number), || {
        // The runtime lists a card's own memory as a region only for the first card, but as a pool for each.
        let pools = listed(|all| hsa!(runtime, hsa_amd_agent_iterate_memory_pools(*object, collect, all)?))?;
        let pools = flags_of(pools, |pool, what, out| hsa!(runtime, hsa_amd_memory_pool_get_info(pool, what, out)?))?;
        let regions = listed(|all| hsa!(runtime, hsa_agent_iterate_regions(*object, collect, all)?))?;
        let regions = flags_of(regions, |region, what, out| hsa!(runtime, hsa_region_get_info(region, what, out)?))?;
        let with = |all: &[(Object, u32)], flag: u32| all.iter().find(|own| own.1 & flag != 0).map(|own| own.0);
        let memory = with(&pools, hsa::FLAG_COARSE).or(with(&pools, hsa::FLAG_FINE));
        let Some((memory, kernarg)) = memory.zip(with(&regions, hsa::FLAG_KERNARG)) else {
            bail!("{name} has no memory for buffers or for arguments")
        };
        let (agent, units) = (
            Agent { runtime: runtime.clone(), object: *object, memory, kernarg },
            ask(*object, hsa::AGENT_COMPUTE_UNITS)?[0] as usize,
        );
        Ok((
            super::target(name, units)?,
            Arc::new(Hsa { description: format!("{name}, {units} compute units"), queue: agent.queue()?, agent }),
        ))
    })
}

impl Agent {
    fn ask(&self, what: u32) -> Result<u32> {
        info(|out| hsa!(self.runtime, hsa_agent_get_info(self.object, what, out)?)).map(|words| words[0] as u32)
    }

    fn argument_memory(&self, bytes: usize) -> Result<Owned> {
        let runtime = &self.runtime;
        own(runtime, runtime.0.hsa_memory_free, |out| hsa!(runtime, hsa_memory_allocate(self.kernarg, bytes, out)?))
    }

    fn queue(&self) -> Result<Queue> {
        let (runtime, failure, size) =
            (&self.runtime, Box::new(AtomicU32::new(0)), self.ask(hsa::AGENT_QUEUE_MAX_SIZE)?.min(MOST_PACKETS));
        let data = (&raw const *failure).cast();
        let ring = own(runtime, runtime.0.hsa_queue_destroy, |out| {
            hsa!(
                runtime,
                hsa_queue_create(self.object, size, hsa::QUEUE_SINGLE, note_failure, data, u32::MAX, u32::MAX, out)?
            )
        })?;
        let create = |out| hsa!(runtime, hsa_signal_create(FIRST_GOAL, 0, null(), out)?);
        let signal = own(runtime, runtime.0.hsa_signal_destroy, create)?;
        let arguments = self.argument_memory(ARGUMENT_BYTES)?;
        let pending = Pending { goal: FIRST_GOAL, arguments, size: ARGUMENT_BYTES, used: 0 };
        Ok(Queue { ring, signal, pending: pending.into(), failure })
    }
}

impl Queue {
    fn check(&self) -> Result<()> {
        self.ring.runtime.check("queue", self.failure.load(Ordering::SeqCst))
    }

    /// Waits for all submissions, whose argument memory is then free.
    fn wait(&self, pending: &mut Pending) -> Result<()> {
        let runtime = &self.ring.runtime;
        let signal = self.signal.object;
        let goal = pending.goal;
        while hsa!(runtime, hsa_signal_wait_scacquire(signal, hsa::CONDITION_EQUAL, goal, PATIENCE, hsa::WAIT_BLOCKED))
            != goal
        {
            self.check()?;
        }
        self.check()?;
        pending.used = 0;
        Ok(())
    }

    /// Copies a submission's arguments to where the card reads them, and gives their address.
    fn place(&self, agent: &Agent, pending: &mut Pending, block: &[u8]) -> Result<u64> {
        if pending.used + block.len() > pending.size {
            self.wait(pending)?;
        }
        if block.len() > pending.size {
            let size = block.len().next_power_of_two();
            pending.arguments = agent.argument_memory(size)?;
            pending.size = size;
        }
        let address = pending.arguments.object + pending.used as u64;
        pending.used += block.len();
        // SAFETY: the host can write this region, the memory has room, and no packet names this part of it.
        unsafe { (address as *mut u8).copy_from(block.as_ptr(), block.len()) };
        Ok(address)
    }

    /// The caller has the lock on `pending`.
    fn send(&self, packet: Packet) -> Result<()> {
        let (runtime, address) = (&self.ring.runtime, self.ring.object);
        // SAFETY: the ring lives as long as this queue, and these fields never change.
        let Ring { packets, doorbell, size, .. } = *unsafe { &*(address as *const Ring) };
        let index = hsa!(runtime, hsa_queue_add_write_index_screlease(address, 1));
        while index - hsa!(runtime, hsa_queue_load_read_index_scacquire(address)) >= size.into() {
            self.check().map(|()| std::thread::yield_now())?;
        }
        // SAFETY: the card is done with this place, and does not read the rest of a packet until its header is valid.
        unsafe {
            let place = packets.add((index % u64::from(size)) as usize).cast::<u32>();
            place.add(1).copy_from((&raw const packet).cast::<u32>().add(1), size_of::<Packet>() / 4 - 1);
            AtomicU32::from_ptr(place).store(packet.header, Ordering::Release);
        }
        hsa!(runtime, hsa_signal_store_screlease(doorbell, index as i64));
        Ok(())
    }
}

fn address(memory: &Handle) -> u64 {
    memory.get::<Owned>().object
}

impl Driver for Hsa {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let Agent { runtime, memory, .. } = &self.agent;
        let allocate = |out| hsa!(runtime, hsa_amd_memory_pool_allocate(*memory, bytes, 0, out)?);
        own(runtime, runtime.0.hsa_amd_memory_pool_free, allocate).map(Handle::new)
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        hsa!(self.agent.runtime, hsa_memory_copy(address(memory), bytes.as_ptr() as u64, bytes.len())?)
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        hsa!(self.agent.runtime, hsa_memory_copy(bytes.as_mut_ptr() as u64, address(memory), bytes.len())?)
    }

    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        let [to, from] = [to, from].map(|(memory, offset)| address(memory) + offset as u64);
        hsa!(self.agent.runtime, hsa_memory_copy(to, from, bytes)?)
    }

    fn load(&self, source: &Source, object: &[u8]) -> Result<Handle> {
        let (Agent { runtime, object: agent, .. }, code, profile) =
            (&self.agent, object.to_vec(), self.agent.ask(hsa::AGENT_PROFILE)?);
        let reader = own(runtime, runtime.0.hsa_code_object_reader_destroy, |out| {
            hsa!(runtime, hsa_code_object_reader_create_from_memory(code.as_ptr(), code.len(), out)?)
        })?;
        let executable = own(runtime, runtime.0.hsa_executable_destroy, |out| {
            hsa!(runtime, hsa_executable_create_alt(profile, 0, null(), out)?)
        })?;
        hsa!(
            runtime,
            hsa_executable_load_agent_code_object(executable.object, *agent, reader.object, null(), null_mut())?
        )?;
        hsa!(runtime, hsa_executable_freeze(executable.object, null())?)?;
        let find = |kernel: &crate::runtime::Kernel| {
            let (name, mut symbol) = (CString::new(format!("{}.kd", kernel.name)).unwrap_or_default(), 0);
            hsa!(runtime, hsa_executable_get_symbol_by_name(executable.object, name.as_ptr(), agent, &mut symbol)?)?;
            let ask = |what: u32| {
                info(|out| hsa!(runtime, hsa_executable_symbol_get_info(symbol, what, out)?)).map(|words| words[0])
            };
            let bytes =
                [ask(hsa::SYMBOL_KERNARG_BYTES)?, ask(hsa::SYMBOL_GROUP_BYTES)?, ask(hsa::SYMBOL_PRIVATE_BYTES)?]
                    .map(|bytes| bytes as u32);
            Ok(Kernel { object: ask(hsa::SYMBOL_KERNEL_OBJECT)?, bytes })
        };
        let kernels = source.kernels.iter().map(find).collect::<Result<_>>()?;
        Ok(Handle::new(Module { kernels, _executable: executable, _reader: reader, _code: code }))
    }

    fn queue(&self) -> Result<Handle> {
        self.agent.queue().map(Handle::new)
    }

    fn submit(&self, queue: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let (queue, kernels) = (queue.map_or(&self.queue, Handle::get), &module.get::<Module>().kernels);
        // One block holds all arguments. Each kernel's start on a cache line, with zeros for any hidden ones.
        let (mut block, mut starts) = (Vec::new(), Vec::new());
        for Dispatch { kernel, args, .. } in dispatches {
            starts.push(block.len());
            block.extend(pack(args.iter().map(|arg| arg.packed(address))).0);
            block.resize(
                block
                    .len()
                    .max(starts[starts.len() - 1] + kernels[*kernel].bytes[0].max(1) as usize)
                    .next_multiple_of(64),
                0,
            );
        }
        if dispatches.is_empty() {
            return Ok(());
        }
        let mut pending = lock(&queue.pending);
        let first = queue.place(&self.agent, &mut pending, &block)?;
        pending.goal -= 1;
        for (number, Dispatch { kernel, groups, threads, .. }) in dispatches.iter().enumerate() {
            let Kernel { object, bytes: [_, group_bytes, private_bytes] } = kernels[*kernel];
            queue.check()?;
            queue.send(Packet {
                header: hsa::DISPATCH_HEADER,
                group: threads.map(|count| count as u16),
                grid: [0, 1, 2].map(|axis| (groups[axis] * threads[axis]) as u32),
                private_bytes,
                group_bytes,
                kernel: object,
                arguments: first + starts[number] as u64,
                signal: if number + 1 == dispatches.len() { queue.signal.object } else { 0 },
                ..Packet::default()
            })?;
        }
        Ok(())
    }

    fn finish(&self, queue: Option<&Handle>) -> Result<()> {
        let queue = queue.map_or(&self.queue, Handle::get);
        queue.wait(&mut lock(&queue.pending))
    }
}
