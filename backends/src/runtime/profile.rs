//! A record of where time goes, as a trace for Perfetto and as a table.

use super::Launch;
use super::lock;
use serde_json::json;
use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// It keeps no more spans than this; its table counts all kernels.
const MOST_SPANS: usize = 1 << 20;

/// The compilations, kernels and copies of the devices that were opened with it. A clone is the same profile.
///
/// It prints as a table with the time, the rates, the shape and the origin of each kernel.
#[derive(Clone, Debug)]
pub struct Profile(Arc<(Instant, Mutex<Record>)>);

#[derive(Debug, Default)]
struct Record {
    devices: Vec<Arc<str>>,
    spans: Vec<Span>,
    totals: Vec<Total>,
}

#[derive(Debug)]
struct Span {
    device: usize,
    engine: &'static str,
    name: Arc<str>,
    start: Duration,
    length: Duration,
    launch: Option<Launch>,
    bytes: u64,
}

#[derive(Debug)]
struct Total {
    device: usize,
    name: Arc<str>,
    /// Those of its first call.
    shape: String,
    origin: Arc<str>,
    /// The other origins that it has run for, as a model's layers share kernels.
    other_origins: HashSet<Arc<str>>,
    calls: u64,
    time: Duration,
    flops: f64,
    bytes: f64,
}

/// What one of a program's steps has taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub time: Duration,
    pub flops: f64,
    pub bytes: f64,
    /// Inside a loop, it is launched in each iteration.
    pub launches: usize,
}

/// As in `[128, 3072; 768]`, with the reduced sizes last. A kernel that is no formula has none.
fn shape_text(launch: &Launch) -> String {
    let list = |sizes: &Vec<u64>| sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
    let lists: Vec<String> = launch.shape.iter().filter(|sizes| !sizes.is_empty()).map(list).collect();
    if lists.is_empty() { String::new() } else { format!("[{}]", lists.join("; ")) }
}

impl Default for Profile {
    fn default() -> Self {
        Profile(Arc::new((Instant::now(), Mutex::default())))
    }
}

impl Profile {
    /// An empty profile, whose times count from now.
    pub fn new() -> Profile {
        Profile::default()
    }

    /// Drops the kernels that have run so far, such as those of a first call that warms up.
    pub fn forget_kernels(&self) {
        let mut record = lock(&self.0.1);
        record.spans.retain(|span| span.engine != "compute");
        record.totals.clear();
    }

    /// The time that each of a program's steps has taken, by its number. It forgets all that it has noted.
    #[doc(hidden)]
    pub fn take_steps(&self) -> Vec<Duration> {
        self.take_spent().iter().map(|spent| spent.time).collect()
    }

    /// As [`Profile::take_steps`], with the work that each has done.
    #[doc(hidden)]
    pub fn take_spent(&self) -> Vec<Spent> {
        let mut steps = Vec::new();
        for Span { launch, length, .. } in lock(&self.0.1).spans.drain(..) {
            if let Some(Launch { step, flops, bytes, .. }) = launch {
                steps.resize(steps.len().max(step + 1), Spent::default());
                steps[step].time += length;
                steps[step].flops += flops;
                steps[step].bytes += bytes as f64;
                steps[step].launches += 1;
            }
        }
        steps
    }

    /// It in the JSON format of Chrome's traces. Each device is a process, with tracks for compiling, computing and copying.
    pub fn to_json(&self) -> String {
        let (record, micros) = (lock(&self.0.1), |time: Duration| time.as_nanos() as f64 / 1e3);
        let named = |what: &str, device: usize, track: usize, name: &str| json!({"ph": "M", "name": what, "pid": device + 1, "tid": track + 1, "args": {"name": name}});
        let mut events: Vec<_> =
            record.devices.iter().enumerate().map(|(device, name)| named("process_name", device, 0, name)).collect();
        let (mut spans, mut tracks) = (record.spans.iter().collect::<Vec<_>>(), Vec::<(usize, &str, Duration)>::new());
        spans.sort_by_key(|span| span.start);
        for &Span { device, engine, ref name, start, length, ref launch, bytes } in spans {
            // The spans of a track may not overlap, so what runs at the same time gets another.
            let track = tracks
                .iter()
                .position(|track| (track.0, track.1) == (device, engine) && track.2 <= start)
                .unwrap_or_else(|| {
                    events.push(named(
                        "thread_name",
                        device,
                        tracks.len(),
                        &format!("{} {engine}", record.devices[device]),
                    ));
                    tracks.push((device, engine, start));
                    tracks.len() - 1
                });
            tracks[track].2 = start + length;
            let args = match launch {
                Some(launch) => {
                    let mut args = json!({"groups": launch.groups, "threads": launch.threads, "flops": launch.flops, "bytes": bytes});
                    for (key, text) in [("shape", &*shape_text(launch)), ("origin", &launch.origin)] {
                        if !text.is_empty() {
                            args[key] = json!(text);
                        }
                    }
                    args
                }
                None if engine == "copy" => json!({"bytes": bytes}),
                None => json!({}),
            };
            let (ts, dur) = (micros(start), micros(length));
            events.push(json!({"ph": "X", "name": **name, "cat": engine, "pid": device + 1, "tid": track + 1, "ts": ts, "dur": dur, "args": args}));
        }
        json!({"displayTimeUnit": "ns", "traceEvents": events}).to_string()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = lock(&self.0.1);
        let names: Vec<String> =
            record.totals.iter().map(|total| format!("{} {}", record.devices[total.device], total.name)).collect();
        let width = names.iter().map(String::len).fold(6, usize::max);
        let shapes = record.totals.iter().map(|total| total.shape.len()).fold(5, usize::max);
        write!(f, "{:width$} {:>7} {:>12} {:>10} {:>10}", "kernel", "calls", "us each", "GFLOP/s", "GB/s")?;
        writeln!(f, "  {:shapes$}  origin", "shape")?;
        for (Total { shape, origin, other_origins, calls, time, flops, bytes, .. }, name) in
            record.totals.iter().zip(names)
        {
            let nanos = time.as_nanos().max(1) as f64;
            let each = nanos / 1e3 / *calls as f64;
            let mut row =
                format!("{name:width$} {calls:>7} {each:>12.1} {:>10.1} {:>10.1}", flops / nanos, bytes / nanos);
            row += &format!("  {shape:shapes$}  {}", origin.escape_debug());
            if !other_origins.is_empty() {
                row += &format!(" and {} more", other_origins.len());
            }
            writeln!(f, "{}", row.trim_end())?;
        }
        Ok(())
    }
}

/// One device's part of a profile.
#[derive(Clone, Debug)]
pub struct Recorder {
    profile: Profile,
    device: usize,
    name: Arc<str>,
}

impl Recorder {
    pub fn new(profile: &Profile, name: &str) -> Recorder {
        let devices = &mut lock(&profile.0.1).devices;
        let device = devices.iter().position(|known| **known == *name).unwrap_or(devices.len());
        devices.extend((device == devices.len()).then(|| name.into()));
        Recorder { profile: profile.clone(), device, name: name.into() }
    }

    fn add(
        &self,
        engine: &'static str,
        name: Arc<str>,
        (start, length): (Instant, Duration),
        launch: Option<Launch>,
        bytes: u64,
    ) {
        let (device, start, mut record) =
            (self.device, start.saturating_duration_since(self.profile.0.0), lock(&self.profile.0.1));
        if engine == "compute" {
            let totals = &mut record.totals;
            let place =
                totals.iter().position(|total| total.device == device && total.name == name).unwrap_or_else(|| {
                    totals.push(Total {
                        device,
                        name: name.clone(),
                        shape: launch.as_ref().map(shape_text).unwrap_or_default(),
                        other_origins: HashSet::new(),
                        origin: launch.as_ref().map(|launch| launch.origin.clone()).unwrap_or_default(),
                        calls: 0,
                        time: Duration::ZERO,
                        flops: 0.0,
                        bytes: 0.0,
                    });
                    totals.len() - 1
                });
            let (total, flops) = (&mut totals[place], launch.as_ref().map_or(0.0, |launch| launch.flops));
            (total.calls, total.time) = (total.calls + 1, total.time + length);
            (total.flops, total.bytes) = (total.flops + flops, total.bytes + bytes as f64);
            let other = launch.as_ref().map(|launch| launch.origin.clone()).filter(|origin| *origin != total.origin);
            total.other_origins.extend(other);
        }
        if record.spans.len() < MOST_SPANS {
            record.spans.push(Span { device, engine, name, start, length, launch, bytes });
        }
    }

    pub fn span(&self, engine: &'static str, name: &str, start: Instant, length: Duration) {
        self.add(engine, name.into(), (start, length), None, 0);
    }

    pub fn kernel(&self, launch: Launch, start: Instant, length: Duration) {
        self.add("compute", launch.name.clone(), (start, length), Some(launch.clone()), launch.bytes);
    }

    /// Notes a copy on this device's engine.
    pub fn copied(&self, from: &str, to: &str, bytes: usize, start: Instant, length: Duration) {
        self.add("copy", format!("{from} -> {to}").into(), (start, length), None, bytes as u64);
    }

    /// Times a copy from one side to the other, of which one is the host.
    pub fn copy<T>(sides: [Option<&Recorder>; 2], bytes: usize, work: impl FnOnce() -> T) -> T {
        let Some(own) = sides[0].or(sides[1]) else { return work() };
        let ([from, to], start, outcome) =
            (sides.map(|side| side.map_or("host", |side| &side.name)), Instant::now(), work());
        own.copied(from, to, bytes, start, start.elapsed());
        outcome
    }
}
