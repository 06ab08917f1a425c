//! `upat trace` and `upat compare`.

use crate::{File, Writes, open_device, print, with_progress};
use std::io::Write;
use std::path::PathBuf;
use upat::{Buffer, Compiler, Device, Program, Result};
use upat_backends::Staged;
use upat_engine::bail;

/// The program, and what to compile it for.
#[derive(clap::Args)]
struct Subject {
    #[command(flatten)]
    file: File,
    /// As for `run`
    #[arg(long)]
    device: Option<String>,
    /// As for `emit`, in place of a device. Nothing then runs
    #[arg(long, conflicts_with = "device")]
    target: Option<String>,
}

#[derive(clap::Args)]
pub struct Trace {
    #[command(flatten)]
    subject: Subject,
    /// Write the page to this file
    #[arg(short, long, value_name = "trace.html")]
    output: Option<PathBuf>,
    /// Run the program too, so that the page has each kernel's time and its share of the device's limit
    #[arg(long, conflicts_with = "target", requires = "output")]
    time: bool,
}

#[derive(clap::Args)]
pub struct Compare {
    #[command(flatten)]
    subject: Subject,
    /// The rule to do without, as NAME or SET::NAME; give it again for more
    #[arg(long, value_name = "RULE", required = true)]
    rule: Vec<String>,
}

impl Subject {
    /// The compiler and the program, and the arguments of a call if that is wanted and there is a device.
    fn load(&self, wants_call: bool) -> Result<(Compiler, Program, Option<Vec<Buffer>>)> {
        let file = &self.file;
        if let Some(target) = &self.target {
            return Ok((file.configure(Compiler::for_target(target)?)?, file.program()?, None));
        }
        let device = open_device(Device::options(), self.device.as_deref())?;
        let compiler = file.configure(Compiler::new(&device))?;
        let (program, given) = file.load()?;
        if !wants_call {
            return Ok((compiler, program, None));
        }
        let program = file.inputs.completed(program, &given)?;
        let inputs = file.inputs.buffers(&device, &program, given)?;
        Ok((compiler, program, Some(inputs)))
    }
}

impl Trace {
    pub fn run(&self) -> Result<()> {
        self.subject.file.spare_sources(self.output.as_slice(), Writes::Other)?;
        let (compiler, program, inputs) = self.subject.load(self.time)?;
        let (trace, page) = with_progress(compiler, |compiler| {
            let mut trace = compiler.trace(&program)?;
            trace.error().cloned().map_or(Ok(()), Err)?;
            if let Some(inputs) = &inputs {
                trace = trace.timed(inputs)?;
            }
            Staged::new(self.output.as_slice(), |_, file| file.write_all(trace.html().as_bytes()))
                .map(|page| (trace, page))
        })?;
        print(&trace.statistics().to_string())?;
        page.commit()
    }
}

/// Each name may have its set before it or not.
fn may_be_one_rule(a: &str, b: &str) -> bool {
    a == b || a.ends_with(&format!("::{b}")) || b.ends_with(&format!("::{a}"))
}

impl Compare {
    pub fn run(&self) -> Result<()> {
        let is_off = |rule: &&String| self.subject.file.without.iter().any(|off| may_be_one_rule(off, rule));
        if let Some(rule) = self.rule.iter().find(is_off) {
            bail!(Argument: "--without switches `{rule}` off on both sides, so --rule has nothing to compare");
        }
        let (compiler, program, inputs) = self.subject.load(true)?;
        let comparison = with_progress(compiler, |with| {
            let without = self.rule.iter().fold(with.clone(), |compiler, rule| compiler.without(rule));
            let comparison = without.compare(&with, &program)?;
            match &inputs {
                Some(inputs) => comparison.timed(inputs),
                None => Ok(comparison),
            }
        })?;
        print(&format!("before: without {0}\nafter: with {0}\n{comparison}", self.rule.join(", ")))
    }
}
