//! Schedules that a user can read, keep and pass in.

use crate::{Compiler, Error, Program, Result, Stage};
use std::fmt;
use upat_engine::bail;
use upat_planner::{Given, Lowered};

pub(crate) const HEADER: &str = "upat schedule";
/// Version 1 is of the program as release 0.1 fused it. Version 2 says how its tensors are rewritten and fused.
const VERSION: u32 = 2;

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
    pub(crate) lines: Vec<String>,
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

impl Compiler {
    /// Uses this schedule in place of the heuristic's. It must be one of the program that is then compiled.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.options.schedule = Some(Given::parse(schedule.version, &schedule.lines).expect("it was read or made so"));
        self
    }

    /// The schedule that `program` gets.
    pub fn schedule_of(&self, program: &Program) -> Result<Schedule> {
        self.planned(program).map(|lowered| self.schedule_in(&lowered))
    }

    pub(crate) fn planned(&self, program: &Program) -> Result<Lowered> {
        upat_planner::lower(&program.0, self.backend.target(), &self.options, Stage::Loops, false)
    }

    pub(crate) fn schedule_in(&self, lowered: &Lowered) -> Schedule {
        let mut choices = lowered.choices.clone();
        // A schedule keeps its version.
        choices.is_version_1 &= self.options.schedule.as_ref().is_none_or(|given| given.choices.is_version_1);
        let version = if choices.is_version_1 { 1 } else { VERSION };
        Schedule { version, lines: [choices.lines(), lowered.schedules.concat()].concat() }
    }
}
