//! Lets the lanes of a warp meet, and runs shuffles and votes.

use super::memory::Memory;
use super::thread::{State, Thread};
use super::{WARP, matrices};
use crate::Result;
use crate::kernel::{Action, Collective, GARBAGE, Shuffle, Vote};

/// The lanes that pass a test, as a mask.
fn mask_of(warp: &[Thread], test: impl Fn(&Thread) -> bool) -> u32 {
    warp.iter().rfold(0, |higher, thread| higher << 1 | u32::from(test(thread)))
}

fn lanes_of(mask: u32) -> impl Iterator<Item = usize> {
    (0..WARP).filter(move |lane| mask >> lane & 1 == 1)
}

/// Runs each instruction at which all its members wait, but for those that are done. It gives whether there was one.
pub fn run_collectives(warp: &mut [Thread], memory: &Memory) -> Result<bool> {
    let mut has_run = false;
    for lane in 0..warp.len() {
        let thread = &warp[lane];
        let (State::WaitsForWarp, Action::Together { members, what }) = (thread.state, thread.action()) else {
            continue;
        };
        let named = thread.registers[*members] as u32;
        if named >> lane & 1 == 0 {
            return Err(thread.blame("its own lane is not among the members"));
        }
        let members = named & mask_of(warp, |other| other.state != State::Done);
        let arrived = mask_of(warp, |other| other.state == State::WaitsForWarp && other.next == thread.next);
        if members & !arrived != 0 {
            continue;
        }
        run(what, warp, members, memory).map_err(|error| warp[lane].blame(&error))?;
        lanes_of(members).for_each(|member| warp[member].state = State::Ready);
        has_run = true;
    }
    Ok(has_run)
}

fn run(what: &Collective, warp: &mut [Thread], members: u32, memory: &Memory) -> Result<()> {
    match what {
        Collective::Meet => {}
        Collective::Shuffle { mode, result, is_valid, value, lane, limits } => {
            let mut offered = [u64::from_le_bytes([GARBAGE; 8]); WARP];
            lanes_of(members).for_each(|member| offered[member] = warp[member].registers[*value]);
            for member in lanes_of(members) {
                let thread = &mut warp[member];
                let source =
                    source_lane(*mode, member as i64, thread.registers[*lane] as i64, thread.registers[*limits] as i64);
                thread.set(*result, offered[source.unwrap_or(member)]);
                thread.set(*is_valid, source.is_some().into());
            }
        }
        Collective::Vote { mode, result, value } => {
            let ayes = members & mask_of(warp, |thread| thread.registers[*value] & 1 == 1);
            let outcome = match mode {
                Vote::All => (ayes == members).into(),
                Vote::Any => (ayes != 0).into(),
                Vote::Uniform => (ayes == 0 || ayes == members).into(),
                Vote::Ballot => ayes.into(),
            };
            lanes_of(members).for_each(|member| warp[member].set(*result, outcome));
        }
        _ if members != u32::MAX => return Err("a matrix instruction needs all 32 lanes of a warp".into()),
        Collective::LoadMatrices { results, address, transposes } => {
            matrices::load(warp, memory, results, address, *transposes)?
        }
        Collective::Multiply(product) => matrices::multiply(warp, product),
    }
    Ok(())
}

/// The lane that a shuffle reads, unless it is out of range. `limits` has a last lane, and above it a mask of segments.
fn source_lane(mode: Shuffle, lane: i64, operand: i64, limits: i64) -> Option<usize> {
    let operand = operand & 31;
    let segments = limits >> 8 & 31;
    let first = lane & segments;
    let limit = first | limits & 31 & !segments;
    let source = match mode {
        Shuffle::Up => return (lane - operand >= limit).then_some((lane - operand) as usize),
        Shuffle::Down => lane + operand,
        Shuffle::Butterfly => lane ^ operand,
        Shuffle::Index => first | operand & !segments,
    };
    (source <= limit).then_some(source as usize)
}
