//! The search for a fast schedule.
//!
//! Each round changes one number or one action in each of a program's distinct kernels, and compiles all at once. Each
//! kernel is then timed where it runs, with the caches as its neighbours leave them, and keeps its change if that wins.

use crate::schedule::HEADER;
use crate::{Buffer, Compiled, Compiler, Device, Profile, Program, Result, Schedule, Stage};
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};
use upat_engine::bail;
use upat_planner::Lowered;

/// A change must be this much faster in each of several trials, so that noise does not choose.
const MARGIN: f64 = 0.97;
const TRIALS: usize = 3;
const TRIAL_TIME: Duration = Duration::from_millis(15);

/// The lines of one kernel's schedule.
type Lines = Vec<String>;

/// The search for one kernel, which several steps may repeat.
#[derive(Default)]
struct Kernel {
    /// For each step, the place of its first line in the schedule.
    places: Vec<usize>,
    best: Lines,
    untried: Vec<Lines>,
    seen: HashSet<Lines>,
}

impl Kernel {
    /// Has the search go on from these lines.
    fn settle_on(&mut self, best: Lines) {
        self.untried.clear();
        for (place, line) in best.iter().enumerate() {
            let with = |neighbour: String| [&best[..place], &[neighbour], &best[place + 1..]].concat();
            self.untried.extend(upat_planner::neighbours(line).into_iter().map(with));
        }
        fastrand::Rng::with_seed(self.seen.len() as u64).shuffle(&mut self.untried);
        self.seen.insert(best.clone());
        self.best = best;
    }

    fn next(&mut self) -> Option<Lines> {
        std::iter::from_fn(|| self.untried.pop()).find(|lines| self.seen.insert(lines.clone()))
    }

    fn lines_in<'a>(&self, schedule: &'a Schedule) -> Option<&'a [String]> {
        schedule.lines.get(self.places[0]..)?.get(..self.best.len())
    }

    fn write(&self, lines: &[String], schedule: &mut Schedule) {
        self.places.iter().for_each(|first| schedule.lines[*first..][..lines.len()].clone_from_slice(lines));
    }
}

/// A schedule's code, and for each of its steps the place of the first line that it follows.
#[derive(Clone)]
struct Candidate {
    compiled: Compiled,
    places: Vec<usize>,
}

/// A step with no line counts to the one before it, as the kernel that finishes a split reduction must.
fn places_of(lowered: &Lowered, schedule: &Schedule) -> Vec<usize> {
    let mut next = schedule.lines.len() - lowered.schedules.concat().len();
    let mut place = usize::MAX;
    let mut places = Vec::new();
    for lines in &lowered.schedules {
        if !lines.is_empty() {
            place = next;
        }
        next += lines.len();
        places.push(place);
    }
    places
}

struct Search<'a> {
    compiler: Compiler,
    profile: Profile,
    program: &'a Program,
    inputs: &'a [Buffer],
    kernels: Vec<Kernel>,
    best: Schedule,
    leader: Candidate,
    references: Vec<Buffer>,
    results: Vec<Buffer>,
}

impl<'a> Search<'a> {
    fn new(compiler: &Compiler, program: &'a Program, inputs: &'a [Buffer]) -> Result<Search<'a>> {
        let profile = Profile::new();
        let mut compiler = compiler.clone().cache(false);
        if let Some(device) = &mut compiler.device {
            *device = Device::new(device.name(), device.backend.clone(), Some(&profile))?;
        }
        let lowered = compiler.planned(program)?;
        let best = compiler.schedule_in(&lowered);
        let mut kernels: Vec<Kernel> = Vec::new();
        let places = places_of(&lowered, &best);
        for ((step, lines), place) in lowered.steps.iter().zip(&lowered.schedules).zip(&places) {
            kernels.resize_with(kernels.len().max(step.of + 1), Kernel::default);
            if kernels[step.of].places.is_empty() {
                kernels[step.of].settle_on(lines.clone());
            }
            kernels[step.of].places.push(*place);
        }
        let leader = Candidate { compiled: compiler.compile(program)?, places };
        let references = leader.compiled.run(inputs)?;
        let results = leader.compiled.run(inputs)?;
        Ok(Search { compiler, profile, program, inputs, kernels, best, leader, references, results })
    }

    /// The least time of each kernel in a call, over a short while.
    fn times(&mut self, candidate: &Candidate) -> Result<Vec<Duration>> {
        let start = Instant::now();
        let mut least = vec![Duration::MAX; self.kernels.len()];
        loop {
            self.profile.take_steps();
            let call = candidate.compiled.call().args(self.inputs);
            self.results.iter_mut().fold(call, |call, result| call.out(result)).run()?;
            let mut times = HashMap::<usize, Duration>::new();
            for (place, time) in candidate.places.iter().zip(self.profile.take_steps()) {
                *times.entry(*place).or_default() += time;
            }
            for (least, kernel) in least.iter_mut().zip(&self.kernels) {
                *least = (*least).min(kernel.places.iter().filter_map(|place| times.get(place)).sum());
            }
            if start.elapsed() >= TRIAL_TIME {
                return Ok(least);
            }
        }
    }

    /// The code for these changes, and those of them that are legal. None if its results differ.
    fn rival(&self, changes: &[(usize, Lines)]) -> Option<(Candidate, Vec<(usize, Lines)>)> {
        let mut wish = self.best.clone();
        changes.iter().for_each(|(kernel, lines)| self.kernels[*kernel].write(lines, &mut wish));
        let mut compiler = self.compiler.clone().schedule(wish);
        compiler.options.schedule.as_mut()?.is_a_wish = true;
        let lowered = compiler.planned(self.program).ok()?;
        let granted = compiler.schedule_in(&lowered);
        let legal = changes.iter().filter_map(|(number, _)| {
            let kernel = &self.kernels[*number];
            kernel.lines_in(&granted).filter(|lines| **lines != kernel.best).map(|lines| (*number, lines.to_vec()))
        });
        let legal = Some(legal.collect::<Vec<_>>()).filter(|legal| !legal.is_empty())?;
        // A GPU may lack the registers or the memory for it.
        let rival = compiler.compile(self.program).ok()?;
        let outcome = rival.run(self.inputs).ok()?;
        let agrees =
            outcome.iter().zip(&self.references).all(|(own, reference)| compiler.check(own, reference).is_ok());
        agrees.then_some((Candidate { compiled: rival, places: places_of(&lowered, &granted) }, legal))
    }

    /// False once each change has been tried.
    fn round(&mut self) -> Result<bool> {
        let changes = self.kernels.iter_mut().enumerate().filter_map(|(number, kernel)| Some((number, kernel.next()?)));
        let changes: Vec<(usize, Lines)> = changes.collect();
        let Some((rival, mut winners)) = self.rival(&changes) else { return Ok(!changes.is_empty()) };
        for _ in 0..TRIALS {
            let usual = self.times(&self.leader.clone())?;
            let changed = self.times(&rival)?;
            winners.retain(|(kernel, _)| changed[*kernel] < usual[*kernel].mul_f64(MARGIN));
            if winners.is_empty() {
                return Ok(true);
            }
        }
        for (kernel, lines) in winners {
            self.kernels[kernel].write(&lines, &mut self.best);
            self.kernels[kernel].settle_on(lines);
        }
        let compiler = self.compiler.clone().schedule(self.best.clone());
        let places = places_of(&compiler.planned(self.program)?, &self.best);
        self.leader = Candidate { compiled: compiler.compile(self.program)?, places };
        Ok(true)
    }
}

impl Compiler {
    /// The fastest schedule on these inputs that a search finds within `budget`. `progress` gets the time spent so far.
    ///
    /// Each candidate must give the results of the first schedule. The winner is kept in the device's cache, and is
    /// the answer from then on for this program and these shapes.
    pub fn tune(
        &self,
        program: &Program,
        inputs: &[Buffer],
        budget: Duration,
        mut progress: impl FnMut(Duration),
    ) -> Result<Schedule> {
        if self.backend.is_null() {
            bail!("a null device runs nothing, so it has no time to tune by");
        }
        let start = Instant::now();
        let shapes: Vec<&[usize]> = inputs.iter().map(Buffer::shape).collect();
        let formulas = self.emit(program, Stage::Simplify)?;
        let what = format!("{HEADER} {} {shapes:?} {:?}\n{formulas}", self.backend.describe()?, self.options.math);
        let cache = self.backend.cache();
        let stored =
            cache.as_ref().and_then(|cache| String::from_utf8(cache.read(&what)?).ok()?.parse::<Schedule>().ok());
        if let Some(stored) = stored.filter(|stored| self.clone().schedule(stored.clone()).schedule_of(program).is_ok())
        {
            return Ok(stored);
        }
        let mut search = Search::new(self, program, inputs)?;
        while start.elapsed() < budget && search.round()? {
            progress(start.elapsed());
        }
        // A cache that cannot be written only means that the search runs again.
        cache.into_iter().for_each(|cache| _ = cache.write(&what, search.best.to_string().as_bytes()));
        Ok(search.best)
    }
}
