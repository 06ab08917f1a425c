//! `upat run` and `upat bench`.

mod launch;

use crate::outputs::{Output, outputs};
use crate::{File, Writes, open_device, print, remark, with_progress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use upat::queue::Stream;
use upat::{Buffer, Compiled, Compiler, Device, Error, Profile, Program, Result};
use upat_backends::Staged;
use upat_engine::bail;

/// How long and how often, at least, a benchmark calls its program.
const BENCH_TIME: Duration = Duration::from_millis(600);
const BENCH_RUNS: usize = 7;
const WARM_UP_RUNS: usize = 5;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    file: File,
    /// One that `upat devices` lists [default: x86 where it runs and CC is not set, else cpu]
    #[arg(long)]
    device: Option<String>,
    /// An .npy file for each result in turn, NAME=y.npy for one of them, or an .npz or safetensors file for all
    #[arg(long, short, value_name = "y.npy")]
    output: Vec<PathBuf>,
    /// For a `kernel` function: how many threads to launch, along one to three axes
    #[arg(long, value_name = "X,Y,Z", value_delimiter = ',', conflicts_with = "tune")]
    threads: Vec<usize>,
    /// How many of those threads make a group
    #[arg(long, value_name = "X,Y,Z", value_delimiter = ',', requires = "threads")]
    group: Vec<usize>,
    /// Compare the results with the interpreter's
    #[arg(long)]
    check: bool,
    /// Search for a faster schedule, or use the one that an earlier search kept
    #[arg(long)]
    tune: bool,
    /// How long that search may take
    #[arg(long, value_name = "SECONDS", default_value_t = 30, requires = "tune")]
    budget: u32,
    /// Write a trace for Perfetto to this file, and print the time of each kernel
    #[arg(long, value_name = "t.json", conflicts_with = "tune")]
    profile: Option<PathBuf>,
    /// On a null device, run the target's compiler too
    #[arg(long)]
    compile: bool,
    /// On a null device, let the results be read, as zeros
    #[arg(long)]
    allow_reads: bool,
    /// On a null device, print its commands
    #[arg(long)]
    stream: bool,
}

/// A program after its first call.
struct Session {
    device: Device,
    profile: Profile,
    compiled: Compiled,
    parse_time: Duration,
    inputs: Vec<Buffer>,
    results: Vec<Buffer>,
    outputs: Vec<Output>,
    /// What `--check` found.
    verdict: String,
}

/// What `--check` says, if the results agree with the interpreter's.
fn compare(compiler: &Compiler, results: &[Buffer], references: Result<Vec<Buffer>>) -> Result<String> {
    let references = references.map_err(|error| Error::because("the interpreter cannot check this", error))?;
    let mut worst = 0.0f64;
    for (number, (result, reference)) in results.iter().zip(&references).enumerate() {
        let differs =
            |error| Error::because(format_args!("result {number} does not agree with the interpreter"), error);
        worst = worst.max(compiler.check(result, reference).map_err(differs)?);
    }
    Ok(format!("check: agrees with the interpreter (relative error {worst:.1e})\n"))
}

impl Run {
    fn compiler(&self, device: &Device, program: &Program, inputs: &[Buffer]) -> Result<Compiler> {
        let compiler = self.file.configure(Compiler::new(device))?;
        if !self.tune {
            return Ok(compiler);
        }
        let style = ProgressStyle::with_template("tuning {wide_bar} {pos}/{len} s").map_err(Error::new)?;
        let bar = ProgressBar::new(self.budget.into()).with_style(style).with_finish(ProgressFinish::AndClear);
        let schedule = compiler.tune(program, inputs, Duration::from_secs(self.budget.into()), |spent| {
            bar.set_position(spent.as_secs())
        })?;
        Ok(compiler.schedule(schedule))
    }

    pub fn schedule(&self) -> Result<()> {
        if self.check || self.profile.is_some() || self.compile || self.allow_reads || self.stream {
            bail!("`schedule` runs nothing; --check, --profile, --compile, --allow-reads and --stream are for `run`");
        }
        self.file.spare_sources(&self.output, Writes::Schedule)?;
        let device = open_device(Device::options(), self.device.as_deref())?;
        let (mut program, given) = self.file.load()?;
        let mut inputs = Vec::new();
        if self.tune {
            program = self.file.inputs.completed(program, &given)?;
            inputs = self.file.inputs.buffers(&device, &program, given)?;
        }
        let text = self.compiler(&device, &program, &inputs)?.schedule_of(&program)?.to_string();
        if self.output.is_empty() {
            print(&text)
        } else {
            upat_backends::write_all(&self.output, |_, file| file.write_all(text.as_bytes()))
        }
    }

    /// The device, its profile, and whether it is a null device.
    fn open(&self) -> Result<(Device, Profile, bool)> {
        let (profile, options) =
            (Profile::new(), Device::options().null_compiles(self.compile).null_reads(self.allow_reads));
        let device = open_device(
            if self.profile.is_some() { options.profile(&profile) } else { options },
            self.device.as_deref(),
        )?;
        let is_null = device.take_stream().is_ok();
        if is_null && self.check {
            bail!("a null device runs nothing, so there is nothing to check");
        }
        if (self.compile || self.allow_reads || self.stream) && !is_null {
            bail!(
                "--compile, --allow-reads and --stream are for a null device, such as `--device null:{}`",
                device.name()
            );
        }
        Ok((device, profile, is_null))
    }

    fn outputs(&self, program: &Program) -> Result<Vec<Output>> {
        let outputs = outputs(&self.output, program)?;
        let paths: Vec<PathBuf> = outputs.iter().map(|output| output.path.clone()).collect();
        self.file.spare_sources(&paths, Writes::Arrays)?;
        self.file.spare_sources(self.profile.as_slice(), Writes::Other)?;
        Ok(outputs)
    }

    fn start(&self, uses_cache: bool) -> Result<Session> {
        if !self.threads.is_empty() {
            bail!("--threads is for `upat run` of a `kernel` function");
        }
        let (device, profile, is_null) = self.open()?;
        let start = Instant::now();
        let (mut program, given) = self.file.load()?;
        let parse_time = start.elapsed();
        let outputs = self.outputs(&program)?;
        // A null device reads no tensor, so its constants may be larger than this machine's memory.
        if !is_null || program.constants().iter().any(|constant| constant.dims.is_empty()) {
            program = self.file.inputs.completed(program, &given)?;
        }
        let inputs = self.file.inputs.buffers(&device, &program, given)?;
        let compiler = self.compiler(&device, &program, &inputs)?.cache(uses_cache);
        let compiled = with_progress(compiler.clone(), |compiler| compiler.compile(&program))?;
        if self.profile.is_some() && !is_null {
            // A driver may compile a kernel at its first launch.
            compiled.run(&inputs).map(|_| profile.forget_kernels())?;
        }
        let results = compiled.run(&inputs)?;
        device.wait()?;
        let mut verdict = String::new();
        if self.check {
            let references = Compiler::new(&Device::open("interp")?).compile(&program)?.run(&inputs);
            verdict = compare(&compiler, &results, references)?;
        }
        Ok(Session { device, profile, compiled, parse_time, inputs, results, outputs, verdict })
    }

    /// Writes the results and the profile, and prints `text`. No file changes unless all of that succeeds.
    fn finish(&self, outputs: &[Output], results: &[Buffer], profile: &Profile, text: &str) -> Result<()> {
        let paths: Vec<PathBuf> = outputs.iter().map(|output| &output.path).chain(&self.profile).cloned().collect();
        let staged = Staged::new(&paths, |number, file| match outputs.get(number) {
            Some(output) => output.write(results, file),
            None => file.write_all(profile.to_json().as_bytes()),
        })?;
        print(text)?;
        staged.commit()
    }

    fn table(&self, profile: &Profile) -> String {
        self.profile.iter().map(|_| profile.to_string()).collect()
    }

    /// The results with their labels, unless they go to files, and what a null device was given.
    fn report(&self, device: &Device, names: &[String], results: &[Buffer]) -> String {
        let stream = device.take_stream().ok();
        let mut text = String::new();
        if self.output.is_empty() && (stream.is_none() || self.allow_reads) {
            let has_names = self.file.is_model() || !self.threads.is_empty();
            for (name, result) in names.iter().zip(results) {
                let label = if has_names { format!("{}: ", name.escape_debug()) } else { String::new() };
                text += &format!("{label}{result}\n");
            }
        }
        text.extend(stream.iter().filter(|_| self.stream).map(ToString::to_string));
        text.extend(stream.as_ref().map(Stream::report));
        text
    }

    pub fn once(&self) -> Result<()> {
        if !self.threads.is_empty() {
            return self.launch();
        }
        let Session { device, profile, compiled, results, outputs, verdict, .. } = self.start(true)?;
        let text = self.report(&device, &compiled.program().result_names(), &results);
        self.finish(&outputs, &results, &profile, &(text + &verdict + &self.table(&profile)))
    }

    pub fn bench(&self, json: bool, batch: Option<u32>) -> Result<()> {
        let Session { device, profile, compiled, parse_time, inputs, mut results, outputs, verdict } =
            self.start(false)?;
        remark(verdict);
        let mut call = || {
            let call = compiled.call().args(&inputs);
            results.iter_mut().fold(call, |call, result| call.out(result)).run()
        };
        let batch = batch.map(|calls| device.queue().map(|clock| (calls, clock))).transpose()?;
        let mut time = || match &batch {
            Some((calls, clock)) => {
                let start = clock.event()?;
                (0..*calls).try_for_each(|_| call())?;
                Ok(clock.event()?.since(&start)? / *calls)
            }
            None => {
                let start = Instant::now();
                call().and_then(|()| device.wait()).map(|()| start.elapsed())
            }
        };
        (0..WARM_UP_RUNS).try_for_each(|_| time().map(drop))?;
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < BENCH_RUNS || start.elapsed() < BENCH_TIME {
            times.push(time()?);
        }
        remark(self.table(&profile));
        times.sort();
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        let (median, runs, kernels) = (milliseconds(times[times.len() / 2]) * 1e3, times.len(), compiled.kernels());
        let (lower, toolchain) =
            (milliseconds(parse_time + compiled.lower_time()), milliseconds(compiled.toolchain_time()));
        let text = match json {
            true => format!(
                "{{\"median_us\": {median:.3}, \"lower_ms\": {lower:.2}, \"toolchain_ms\": {toolchain:.1}, \"kernels\": {kernels}, \"runs\": {runs}}}\n"
            ),
            false => format!(
                "{median:.1} us a call (median of {runs}); {kernels} kernel(s), lowered in {lower:.1} ms, built in {toolchain:.0} ms\n"
            ),
        };
        self.finish(&outputs, &results, &profile, &text)
    }
}
