//! Times each kernel of a program where it runs, and measures what the device could do at best.
//!
//! The limit is a roofline. A kernel needs at least the time of its float operations at the device's peak, and that of
//! one read of its buffers at the rate which the device has for so many bytes.

use crate::{Buffer, Compiled, Compiler, Device, Profile, Program, Result};
use serde::Serialize;
use std::time::{Duration, Instant};
use upat_backends::Spent;
use upat_engine::bail;

/// A program is called at least so often and for so long, and a probe for a tenth of that.
const FEWEST_CALLS: usize = 7;
const LEAST_TIME: Duration = Duration::from_millis(400);
/// The probes take rows of so many floats.
const ROW: usize = 4096;
/// The probe of memory starts with the first number of rows, and ends with the second at the latest.
const READ_ROWS: [usize; 2] = [16, 16 << 10];
/// The probe of arithmetic grows until a call takes so long, or has so many rows.
const LONG_CALL: Duration = Duration::from_millis(2);
const MOST_ROWS: usize = 1 << 20;

/// A program on a device that notes the time of each kernel.
pub struct Stopwatch {
    compiled: Compiled,
    profile: Profile,
}

impl Stopwatch {
    pub fn new(compiler: &Compiler, program: &Program) -> Result<Stopwatch> {
        let Some(device) = compiler.device.as_ref() else {
            bail!("this compiler has a target but no device, so nothing can be timed; make it with `Compiler::new`");
        };
        if device.backend.is_null() {
            bail!("a null device runs nothing, so nothing can be timed; give its target instead");
        }
        let profile = Profile::new();
        let mut compiler = compiler.clone();
        compiler.device = Some(Device::new(device.name(), device.backend.clone(), Some(&profile))?);
        Ok(Stopwatch { compiled: compiler.compile(program)?, profile })
    }

    fn call(&self, inputs: &[Buffer], results: &mut [Buffer]) -> Result<Vec<Spent>> {
        self.profile.take_spent();
        let call = self.compiled.call().args(inputs);
        results.iter_mut().fold(call, |call, result| call.out(result)).run()?;
        Ok(self.profile.take_spent())
    }
}

/// What a program gives, and the median of each of its steps.
pub struct Measured {
    pub results: Vec<Buffer>,
    pub steps: Vec<Spent>,
}

/// Calls these programs in turn, so that each meets the same noise.
pub fn measure(watches: &[Stopwatch], inputs: &[Buffer]) -> Result<Vec<Measured>> {
    let mut results = watches.iter().map(|watch| watch.compiled.run(inputs)).collect::<Result<Vec<_>>>()?;
    let mut calls = vec![Vec::new(); watches.len()];
    let start = Instant::now();
    while calls[0].len() < FEWEST_CALLS || start.elapsed() < LEAST_TIME {
        for ((watch, results), calls) in watches.iter().zip(&mut results).zip(&mut calls) {
            calls.push(watch.call(inputs, results)?);
        }
    }
    let medians = |calls: &[Vec<Spent>]| {
        let median = |step: usize| {
            let mut all: Vec<Spent> = calls.iter().filter_map(|call| call.get(step).copied()).collect();
            all.sort_by_key(|spent| spent.time);
            all[all.len() / 2]
        };
        (0..calls[0].len()).map(median).collect()
    };
    Ok(results.into_iter().zip(calls).map(|(results, calls)| Measured { results, steps: medians(&calls) }).collect())
}

/// The quickest call of a probe on `x: f32[rows, n]`, with all its steps as one.
fn quickest(probe: &Stopwatch, shape: [usize; 2]) -> Result<Spent> {
    let inputs = [probe.compiled.device.upload(&vec![0.5f32; shape[0] * shape[1]], shape)?];
    let mut results = probe.compiled.run(&inputs)?;
    let mut calls = Vec::new();
    let start = Instant::now();
    while calls.len() < FEWEST_CALLS || start.elapsed() < LEAST_TIME / 10 {
        let steps = probe.call(&inputs, &mut results)?;
        let time = steps.iter().map(|step| step.time).sum();
        let flops = steps.iter().map(|step| step.flops).sum();
        calls.push(Spent { time, flops, bytes: (size_of::<f32>() * shape[0] * shape[1]) as f64, launches: 1 });
    }
    Ok(calls.into_iter().min_by_key(|call| call.time).unwrap_or_default())
}

fn nanoseconds(time: Duration) -> f64 {
    time.as_nanos().max(1) as f64
}

/// Fused multiply-adds in many short chains, on values that stay in registers.
fn peak(compiler: &Compiler) -> Result<f64> {
    let chain = |number: usize| format!("(((v * {number}.5 + v) * v + v) * v + v) * v + v");
    let term = (1..16).fold(chain(0), |rest, number| format!("({rest}) * v + ({})", chain(number)));
    let text = format!("fn peak(x: f32[rows, 1]) {{ let v = x + f32(iota({ROW})) * 1e-6; reduce_add({term}, [1]) }}");
    let probe = Stopwatch::new(compiler, &Program::parse(&text)?)?;
    let mut rows = 64;
    loop {
        let call = quickest(&probe, [rows, 1])?;
        if call.time >= LONG_CALL || rows >= MOST_ROWS {
            return Ok(call.flops / nanoseconds(call.time));
        }
        rows *= 4;
    }
}

/// Sizes up to about `most` bytes, each with the bytes that are read of it in a nanosecond.
fn read_rates(compiler: &Compiler, most: f64) -> Result<Vec<[f64; 2]>> {
    let text = format!("fn read(x: f32[rows, {ROW}]) {{ reduce_add(x, [1]) }}");
    let probe = Stopwatch::new(compiler, &Program::parse(&text)?)?;
    let mut rates = Vec::new();
    let mut rows = READ_ROWS[0];
    loop {
        let call = quickest(&probe, [rows, ROW])?;
        rates.push([call.bytes, call.bytes / nanoseconds(call.time)]);
        rows *= 2;
        if call.bytes >= most || rows > READ_ROWS[1] {
            return Ok(rates);
        }
    }
}

pub struct Timing {
    steps: Vec<Spent>,
    /// In GFLOP/s.
    peak: f64,
    read_rates: Vec<[f64; 2]>,
}

/// What one run takes, and the least that its arithmetic and its memory could. Times are in nanoseconds.
#[derive(Serialize)]
pub struct Cost {
    time: f64,
    flops: f64,
    bytes: f64,
    arithmetic: f64,
    memory: f64,
}

/// The bytes of one launch, which decide the cache that they lie in.
fn bytes_at_once(spent: &Spent) -> f64 {
    spent.bytes / spent.launches.max(1) as f64
}

impl Timing {
    pub fn new(compiler: &Compiler, program: &Program, inputs: &[Buffer]) -> Result<Timing> {
        let watch = Stopwatch::new(compiler, program)?;
        // The user's rules and schedule have no part in the probes.
        let plain = Compiler::new(&watch.compiled.device);
        let steps = measure(&[watch], inputs)?.remove(0).steps;
        if steps.is_empty() {
            bail!("this device has timed no kernel of `{}`", program.name());
        }
        let most_bytes = steps.iter().map(bytes_at_once).fold(0.0, f64::max);
        Ok(Timing { steps, peak: peak(&plain)?, read_rates: read_rates(&plain, most_bytes)? })
    }

    pub fn peak(&self) -> f64 {
        self.peak
    }

    pub fn cost(&self, step: usize) -> Cost {
        let spent = self.steps.get(step).copied().unwrap_or_default();
        let Spent { time, flops, bytes, .. } = spent;
        // Fewer bytes are read no slower than more are, though a short probe is mostly the start of its kernel.
        let first = self.read_rates.partition_point(|rate| rate[0] <= bytes_at_once(&spent)).saturating_sub(1);
        let rate = self.read_rates[first..].iter().map(|rate| rate[1]).fold(0.0, f64::max);
        Cost { time: time.as_nanos() as f64, flops, bytes, arithmetic: flops / self.peak, memory: bytes / rate }
    }
}
