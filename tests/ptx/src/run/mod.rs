//! Runs a launch: one group after another, and in a group each warp as far as it gets before the next.

mod matrices;
mod memory;
mod thread;
mod warp;

use crate::kernel::{GARBAGE, Kernel, LANE};
use crate::{Launch, Result};
use memory::Memory;
use thread::{State, Thread};

const WARP: usize = 32;
const MOST_THREADS: u64 = 1024;
/// That of a group on sm_90, which has the most.
const MOST_SHARED_BYTES: usize = 227 << 10;

/// Each point of a grid, with `x` changing fastest.
fn points([wide, high, deep]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..deep).flat_map(move |z| (0..high).flat_map(move |y| (0..wide).map(move |x| [x, y, z])))
}

fn check(kernel: &Kernel, launch: &Launch) -> Result<()> {
    let threads = launch.threads.iter().fold(1u64, |product, size| product.saturating_mul((*size).into()));
    let most = kernel.most_threads.map_or(MOST_THREADS, |most| most.min(MOST_THREADS));
    if !(1..=most).contains(&threads) {
        return Err(format!("a group has 1 to {most} threads, not {threads}"));
    }
    if launch.shared_bytes.saturating_add(kernel.shared_bytes) > MOST_SHARED_BYTES {
        return Err(format!("a group has at most {MOST_SHARED_BYTES} bytes of shared memory"));
    }
    let wanted: Vec<usize> = kernel.parameters.iter().map(|place| place.len()).collect();
    let given: Vec<usize> = launch.arguments.iter().map(|bytes| bytes.len()).collect();
    if wanted != given {
        return Err(format!("its parameters have {wanted:?} bytes, and the arguments {given:?}"));
    }
    Ok(())
}

/// # Safety
/// As for [`crate::Module::run`].
pub unsafe fn launch(kernel: &Kernel, launch: &Launch) -> Result<()> {
    check(kernel, launch)?;
    let mut own = vec![GARBAGE; kernel.own_bytes];
    for (place, bytes) in kernel.parameters.iter().zip(launch.arguments) {
        own[place.clone()].copy_from_slice(bytes);
    }
    // SAFETY: the caller vouches for the buffers.
    let mut memory = unsafe { Memory::new(kernel, launch) };
    let mut threads: Vec<Thread> = points(launch.threads).map(|_| Thread::new(kernel)).collect();
    for group in points(launch.groups) {
        memory.shared.fill(GARBAGE);
        for (number, (thread, point)) in threads.iter_mut().zip(points(launch.threads)).enumerate() {
            thread.restart(&own);
            let special = [point, launch.threads, group, launch.groups];
            for (register, value) in thread.registers.iter_mut().zip(special.as_flattened()) {
                *register = (*value).into();
            }
            thread.registers[LANE] = (number % WARP) as u64;
        }
        run_group(&mut threads, &mut memory).map_err(|error| format!("{error} of group {group:?}"))?;
    }
    Ok(())
}

fn run_group(threads: &mut [Thread], memory: &mut Memory) -> Result<()> {
    loop {
        for warp in threads.chunks_mut(WARP) {
            run_warp(warp, memory)?;
        }
        if threads.iter().all(|thread| thread.state == State::Done) {
            return Ok(());
        }
        if threads.iter().all(|thread| thread.state != State::Ready) {
            pass_barrier(threads)?;
        }
    }
}

/// Runs a warp until each thread waits for another warp, is done, or has had its turn.
fn run_warp(warp: &mut [Thread], memory: &mut Memory) -> Result<()> {
    loop {
        for thread in warp.iter_mut().filter(|thread| thread.state == State::Ready) {
            thread.run(memory).map_err(|error| thread.blame(&error))?;
        }
        if !warp::run_collectives(warp, memory)? {
            return Ok(());
        }
    }
}

/// No thread can run, so all that are left must be at a barrier.
fn pass_barrier(threads: &mut [Thread]) -> Result<()> {
    if let Some(stuck) = threads.iter().find(|thread| thread.state == State::WaitsForWarp) {
        return Err(stuck.blame("it waits for lanes of its warp that never come"));
    }
    for warp in threads.chunks_mut(WARP) {
        let mut first = None;
        for thread in warp.iter_mut().filter(|thread| thread.state == State::WaitsForGroup) {
            if *first.get_or_insert(thread.next) != thread.next {
                return Err(thread.blame("the lanes of its warp are at different barriers"));
            }
            thread.state = State::Ready;
        }
    }
    Ok(())
}
