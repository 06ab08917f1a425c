//! The `upat` command.

mod arrays;
mod export;
mod files;
mod inputs;
mod npy;
mod outputs;
mod program;
mod rgp;
mod run;
mod signals;
mod trace;

use clap::{CommandFactory, Parser};
use program::{File, Writes, with_progress};
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use upat::{Artifact, Compiler, Device, DeviceOptions, Error, Result, Stage, Verifier};

/// Compiles and runs tensor programs, by rewrite rules.
#[derive(Parser)]
#[command(name = "upat", version)]
enum Command {
    /// Compile a program and run it once
    Run(run::Run),
    /// Time a program's calls and its compilation
    Bench {
        #[command(flatten)]
        run: run::Run,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// Time so many calls at once, with no wait between them, by the device's clock if it has one
        #[arg(long, value_name = "CALLS", value_parser = clap::value_parser!(u32).range(1..))]
        batch: Option<u32>,
    },
    /// Print a program's source code for a target, or an earlier stage
    Emit {
        #[command(flatten)]
        file: File,
        /// A device's name, alone or as in cpu:avx2, x86:avx512, cuda:sm_90, amd:gfx1100 and llvm:sm_90
        #[arg(long, default_value = "cpu")]
        target: String,
        /// tensor, fuse, simplify, schedule, lower or source; or, from its compiler, ptx, cubin, sass, asm or object
        #[arg(long, default_value = "source", value_parser = stage)]
        stage: (Stage, Option<Artifact>),
        /// Write to this file
        #[arg(short, long, value_name = "PATH")]
        output: Option<PathBuf>,
    },
    /// Write a program as C++ that needs nothing of upat's
    Export(export::Export),
    /// Print the schedule that `run` would use
    Schedule(run::Run),
    /// Print each function of a file, simplified
    Simplify(File),
    /// Prove or test each shipped rule
    Verify {
        /// Only the rules or sets with these names
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// The z3 to run
        #[arg(long, value_name = "PATH", default_value = "z3")]
        solver: PathBuf,
        /// The most work for one question, by z3's own count
        #[arg(long, value_name = "COUNT", default_value_t = upat_engine::verify::USUAL_WORK)]
        solver_work: u32,
    },
    /// Print what each rule did to a program, and write a page that steps through it
    Trace(trace::Trace),
    /// Run a program with and without a rule, and show which kernels change, how, and by how much time
    Compare(trace::Compare),
    /// Count a program's global sectors and bank conflicts, as scheduled for a GPU
    Traffic {
        #[command(flatten)]
        file: File,
        /// A GPU's target, as for `emit`
        #[arg(long, default_value = "opencl")]
        target: String,
    },
    /// Check that a device gives right results
    Selftest {
        /// As for `run`
        #[arg(long)]
        device: Option<String>,
        /// Run only the cases whose names start with this
        #[arg(long, value_name = "START", default_value = "")]
        only: String,
    },
    /// Read, change and make files of AMD's Radeon GPU Profiler
    Rgp(rgp::Rgp),
    /// List the devices, and what each one is or lacks
    Devices,
    /// Say where the cache of compiled code and tuned schedules is, and how full
    Cache {
        /// Empty it first
        #[arg(long)]
        clear: bool,
    },
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

fn stage(name: &str) -> Result<(Stage, Option<Artifact>), String> {
    let artifact = name.parse().map(|artifact| (Stage::Source, Some(artifact)));
    artifact
        .or(name.parse().map(|stage| (stage, None)))
        .map_err(|error: Error| format!("{error}, ptx, cubin, sass, asm, object"))
}

fn open_device(options: DeviceOptions, name: Option<&str>) -> Result<Device> {
    match name {
        Some(name) => options.open(name),
        None => options.host(),
    }
}

fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    output(|out| out.write_all(text.as_ref()))
}

/// Writes to standard error, which may be closed or full.
fn remark(text: impl std::fmt::Display) {
    _ = write!(std::io::stderr(), "{text}");
}

fn show(value: &impl std::fmt::Display) -> Result<()> {
    output(|out| write!(out, "{value}"))
}

/// A reader that has gone away is no error.
fn output(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::because("cannot write the output", error))
        }
        _ => Ok(()),
    }
}

fn cache(clear: bool) -> Result<()> {
    let Some(cache) = upat_backends::Settings::from_environment()?.cache() else {
        return print("there is none; set UPAT_CACHE\n");
    };
    let folder = cache.folder().display();
    clear
        .then(|| cache.shrink(0))
        .transpose()
        .map_err(|error| Error::because(format_args!("cannot clear {folder}"), error))?;
    let (entries, note) =
        (cache.entries(), cache.prepare().err().map(|error| format!("; nothing is added, since {error}")));
    let bytes: u64 = entries.iter().map(|entry| entry.1.len()).sum();
    print(&format!(
        "{folder}: {} entries, {bytes} of at most {} bytes{}\n",
        entries.len(),
        cache.most_bytes,
        note.unwrap_or_default()
    ))
}

fn verify(names: &[String], verifier: &Verifier) -> Result<()> {
    let mut rules = upat::shipped_rules();
    let mut others = rules.clone();
    for name in names {
        if rules.rules().any(|rule| rule.set.name == name) {
            others.retain(|rule| rule.set.name != name);
        } else {
            rules.clone().without(name)?;
        }
        others.switch_off(name);
    }
    rules.retain(|rule| names.is_empty() || others.rules().all(|other| other != rule));
    let report = verifier.verify(&rules);
    print(&format!("{report}\n"))?;
    if report.is_ok() { Ok(()) } else { Err(Error::new("some rules are refuted or untested")) }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(run) => run.once(),
        Command::Bench { run, json, batch } => run.bench(json, batch),
        Command::Export(export) => export.write(),
        Command::Rgp(rgp) => rgp.run(),
        Command::Schedule(run) => run.schedule(),
        Command::Emit { file, target, stage: (stage, artifact), output } => {
            file.spare_sources(output.as_slice(), Writes::Other)?;
            let compiler = file.configure(Compiler::for_target(&target)?)?;
            let text = with_progress(compiler.clone(), |compiler| match file.is_model() {
                true => compiler.emit(&file.program()?, stage),
                false => file.read(|source| match source.is_kernel()? {
                    true => compiler.emit_kernel(&source.kernel()?, stage),
                    false => compiler.emit(&file.with_constants(source.parse()?)?.0, stage),
                }),
            })?;
            if output.is_none()
                && matches!(artifact, Some(Artifact::Cubin | Artifact::Object))
                && std::io::stdout().is_terminal()
            {
                return Err(Error::new("that is binary; name a file with -o"));
            }
            let bytes =
                artifact.map_or_else(|| Ok(text.clone().into()), |artifact| compiler.assemble(&text, artifact))?;
            output.map_or_else(
                || print(&bytes),
                |path| upat_backends::write_all(&[path], |_, file| file.write_all(&bytes)),
            )
        }
        Command::Simplify(file) => {
            let compiler = file.configure(Compiler::for_target("cpu:portable")?)?;
            let programs = match file.is_model() || file.entry.is_some() {
                true => vec![file.program()?],
                false => file.read(|source| source.parse_all())?,
            };
            let texts = upat_engine::parallel::map(
                programs,
                || (),
                |(), program| compiler.simplify(program).map(|own| own.to_string()),
            );
            print(&texts.into_iter().collect::<Result<Vec<_>>>()?.join("\n"))
        }
        Command::Verify { names, solver, solver_work } => {
            verify(&names, &Verifier::new().solver(Some(solver)).solver_work(solver_work))
        }
        Command::Trace(trace) => trace.run(),
        Command::Compare(compare) => compare.run(),
        Command::Traffic { file, target } => {
            let device = Device::open(&format!("interp:schedule:{target}"))?;
            let (program, given) = file.load()?;
            let program = file.inputs.completed(program, &given)?;
            let compiled = file.configure(Compiler::new(&device))?.compile(&program)?;
            let inputs = file.inputs.buffers(&device, &program, given)?;
            print(&compiled.call().args(&inputs).traffic()?.to_string())
        }
        Command::Selftest { device, only } => {
            let device = open_device(Device::options(), device.as_deref())?;
            let bar = indicatif::ProgressBar::new_spinner();
            print(&format!("{}: {}\n", device.name(), device.describe()?))?;
            let found = upat::Conformance::of_some(&device, &only, |name| bar.set_message(name.to_owned()));
            bar.finish_and_clear();
            print(&found.to_string())?;
            if found.is_ok() { Ok(()) } else { Err(Error::new("some cases failed, or there is none of that name")) }
        }
        Command::Cache { clear } => cache(clear),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "upat", &mut script);
            print(&script)
        }
        Command::Devices => Device::names().try_for_each(|name| {
            let line = Device::open(name).and_then(|device| device.describe());
            print(&format!("{name:8}{}\n", line.unwrap_or_else(|error| format!("unavailable: {error}"))))
        }),
    }
}

fn main() -> ExitCode {
    match signals::clean_up_on_signals().and_then(|()| execute(Command::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            remark(format_args!("error: {error}\n"));
            ExitCode::FAILURE
        }
    }
}
