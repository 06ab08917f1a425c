//! The conformance suite: what each device must get right.

mod hazards;
pub mod inputs;
mod kernels;
mod ops;
pub mod programs;
pub mod samples;

use crate::{Compiler, Device, Math, Program, Result};
use std::fmt;

const RANDOM_PROGRAMS: u64 = 30;

type Test = Box<dyn Fn(&Device) -> Result<()>>;
/// A test, and its name.
type Case = (String, Test);

/// What the conformance suite found on one device. It prints as a table, and then each case that did not pass.
///
/// ```
/// let found = upat::Conformance::of_some(&upat::Device::open("interp")?, "kernels", |_| ());
/// assert!(found.is_ok(), "{found}");
/// # Ok::<(), upat::Error>(())
/// ```
#[must_use]
pub struct Conformance(Vec<(&'static str, String, Outcome)>);

enum Outcome {
    Passed,
    /// The device lacks something, and says so.
    Refused(String),
    Failed(String),
}

fn program(text: String, seed: u64) -> Test {
    Box::new(move |device| {
        let (program, math) = (Program::parse(&text)?, if seed % 5 == 4 { Math::Strict } else { Math::Default });
        inputs::agrees(&Compiler::new(device).math(math), &program, &inputs::small_inputs(&program, seed, samples::dim))
    })
}

/// `benches/race/card.py` lists their names too.
fn groups() -> [(&'static str, Vec<Case>); 8] {
    let name = |text: &str| text["fn ".len()..].split('(').next().unwrap_or(text).to_string();
    [
        ("hazards", hazards::cases()),
        ("ops", ops::exact()),
        ("functions", ops::functions()),
        ("schedules", samples::FAMILIES.iter().map(|text| (name(text), program(text.to_string(), 0))).collect()),
        (
            "random",
            (0..RANDOM_PROGRAMS)
                .zip(samples::random())
                .map(|(seed, text)| (seed.to_string(), program(text.into(), seed)))
                .collect(),
        ),
        ("ordered", programs::cases(programs::ordered())),
        ("layers", programs::cases(programs::layers())),
        ("kernels", kernels::cases()),
    ]
}

impl Conformance {
    /// Runs the whole suite.
    pub fn of(device: &Device) -> Conformance {
        Conformance::of_some(device, "", |_| ())
    }

    /// Runs the cases whose names, as in `hazards/wrapping_sum`, start with `start`. `progress` gets each before it runs.
    pub fn of_some(device: &Device, start: &str, mut progress: impl FnMut(&str)) -> Conformance {
        let mut found = Vec::new();
        for (group, cases) in groups() {
            for (name, test) in cases
                .into_iter()
                .map(|case| (format!("{group}/{}", case.0), case.1))
                .filter(|case| case.0.starts_with(start))
            {
                progress(&name);
                let outcome = match test(device) {
                    Ok(()) => Outcome::Passed,
                    Err(error) if error.is_refusal() => {
                        Outcome::Refused(error.message().split(": `").next().unwrap_or_default().into())
                    }
                    Err(error) => Outcome::Failed(error.to_string()),
                };
                found.push((group, name, outcome));
            }
        }
        Conformance(found)
    }

    /// Whether some case ran, and none failed.
    pub fn is_ok(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|case| !matches!(case.2, Outcome::Failed(_)))
    }

    /// The cases that need something which the device lacks.
    pub fn refused(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|case| matches!(case.2, Outcome::Refused(_))).map(|case| case.1.as_str())
    }
}

impl fmt::Display for Conformance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:12}{:>8}{:>9}{:>8}", "", "passed", "refused", "failed")?;
        for group in self.0.chunk_by(|a, b| a.0 == b.0).chain([&self.0[..]]).enumerate() {
            let count = |test: fn(&Outcome) -> bool| group.1.iter().filter(|case| test(&case.2)).count();
            let (passed, failed) = (
                count(|outcome| matches!(outcome, Outcome::Passed)),
                count(|outcome| matches!(outcome, Outcome::Failed(_))),
            );
            let is_total = group.0 == self.0.chunk_by(|a, b| a.0 == b.0).count();
            writeln!(
                f,
                "{:12}{passed:8}{:9}{failed:8}",
                if is_total { "all" } else { group.1[0].0 },
                group.1.len() - passed - failed
            )?;
        }
        self.0.iter().try_for_each(|(_, name, outcome)| match outcome {
            Outcome::Passed => Ok(()),
            Outcome::Refused(reason) => writeln!(f, "refused {name}: {reason}"),
            Outcome::Failed(cause) => writeln!(f, "FAILED {name}: {cause}"),
        })
    }
}

impl fmt::Debug for Conformance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
