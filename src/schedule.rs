//! Schedules that a user can read, keep and pass in, and the search for a fast one.

use crate::{Buffer, Compiled, Compiler, Error, Program, Result, Stage};
use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};
use upat_engine::bail;
use upat_planner::Given;

const HEADER: &str = "upat schedule";
/// Version 1 is of the program as release 0.1 fused it. Version 2 says how its tensors are rewritten and fused.
const VERSION: u32 = 2;
/// A candidate must be this much faster in each of several trials, so that noise does not choose.
const MARGIN: f64 = 0.97;
const TRIALS: usize = 3;
const TRIAL_TIME: Duration = Duration::from_millis(25);

/// How each kernel of one program is cut into tasks, tiles and vectors. It prints as text, and parses from it.
///
/// ```
/// let program = upat::Program::parse("fn f(x: f32[4096]) { x + 1.0 }")?;
/// let compiler = upat::Compiler::new(&upat::Device::open("cpu")?);
/// let text = compiler.schedule_of(&program)?.to_string();
/// compiler.schedule(text.parse()?).compile(&program)?;
/// # Ok::<(), upat::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    version: u32,
    lines: Vec<String>,
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER} {}", self.version)?;
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl std::str::FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Schedule> {
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
        match lines.next().and_then(|line| line.strip_prefix(HEADER)?.trim().parse::<u32>().ok()) {
            Some(version @ 1..=VERSION) => {
                let lines: Vec<String> = lines.map(Into::into).collect();
                Given::parse(version, &lines).map(|_| Schedule { version, lines })
            }
            Some(version) => bail!("the schedule is in version {version}; this upat reads up to {VERSION}"),
            None => bail!("a schedule starts with the line `{HEADER} 1`, or a later version"),
        }
    }
}

impl Schedule {
    /// The schedules that differ from this in one number or one action. Some are not legal.
    #[doc(hidden)]
    pub fn neighbours(&self) -> Vec<Schedule> {
        let mut found = Vec::new();
        for (place, line) in self.lines.iter().enumerate() {
            for neighbour in upat_planner::neighbours(line) {
                let mut lines = self.lines.clone();
                lines[place] = neighbour;
                found.push(Schedule { lines, ..*self });
            }
        }
        found
    }
}

/// The least time of a call, over a short while.
fn time(compiled: &Compiled, inputs: &[Buffer], results: &mut [Buffer]) -> Result<Duration> {
    let (start, mut best, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < 2 || start.elapsed() < TRIAL_TIME {
        let call = compiled.call().args(inputs);
        let (call, begin) = (results.iter_mut().fold(call, |call, result| call.out(result)), Instant::now());
        call.run()?;
        (best, runs) = (best.min(begin.elapsed()), runs + 1);
    }
    Ok(best)
}

impl Compiler {
    /// Uses this schedule in place of the heuristic's. It must be one of the program that is then compiled.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.options.schedule = Some(Given::parse(schedule.version, &schedule.lines).expect("it was read or made so"));
        self
    }

    /// The schedule that `program` gets.
    pub fn schedule_of(&self, program: &Program) -> Result<Schedule> {
        let lowered = upat_planner::lower(&program.0, self.backend.target(), &self.options, Stage::Loops, false)?;
        let mut choices = lowered.choices;
        // A schedule keeps its version.
        choices.is_version_1 &= self.options.schedule.as_ref().is_none_or(|given| given.choices.is_version_1);
        let version = if choices.is_version_1 { 1 } else { VERSION };
        Ok(Schedule { version, lines: [choices.lines(), lowered.schedules.concat()].concat() })
    }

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
            upat_engine::bail!("a null device runs nothing, so it has no time to tune by");
        }
        let (start, compiler) = (Instant::now(), self.clone().cache(false));
        let shapes: Vec<&[usize]> = inputs.iter().map(Buffer::shape).collect();
        let what = format!(
            "{HEADER} {} {shapes:?} {:?}\n{}",
            self.backend.describe()?,
            self.options.math,
            self.emit(program, Stage::Simplify)?
        );
        let (cache, mut best) = (self.backend.cache(), self.schedule_of(program)?);
        let stored =
            cache.as_ref().and_then(|cache| String::from_utf8(cache.read(&what)?).ok()?.parse::<Schedule>().ok());
        if let Some(stored) = stored.filter(|stored| self.clone().schedule(stored.clone()).schedule_of(program).is_ok())
        {
            return Ok(stored);
        }
        let mut leader = compiler.compile(program)?;
        let (references, mut results) = (leader.run(inputs)?, leader.run(inputs)?);
        let (mut seen, mut queue) = (HashSet::from([best.clone()]), best.neighbours());
        fastrand::Rng::with_seed(0).shuffle(&mut queue);
        while let Some(candidate) = queue.pop().filter(|_| start.elapsed() < budget) {
            progress(start.elapsed());
            let compiler = compiler.clone().schedule(candidate);
            let Some(candidate) = compiler.schedule_of(program).ok().filter(|candidate| seen.insert(candidate.clone()))
            else {
                continue;
            };
            // A GPU may lack the registers or the memory for it.
            let Ok((outcome, rival)) = compiler.compile(program).and_then(|rival| Ok((rival.run(inputs)?, rival)))
            else {
                continue;
            };
            let mut wins =
                outcome.iter().zip(&references).all(|(result, reference)| result.check_against(reference).is_ok());
            for _ in 0..TRIALS {
                wins =
                    wins && time(&rival, inputs, &mut results)? < time(&leader, inputs, &mut results)?.mul_f64(MARGIN);
            }
            if wins {
                (queue, best, leader) = (candidate.neighbours(), candidate, rival);
                fastrand::Rng::with_seed(seen.len() as u64).shuffle(&mut queue);
            }
        }
        // A cache that cannot be written only means that the search runs again.
        cache.into_iter().for_each(|cache| _ = cache.write(&what, best.to_string().as_bytes()));
        Ok(best)
    }
}
