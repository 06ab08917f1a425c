//! The file that a command works on, which is a program or a model, and the flags that say how to compile it.

use crate::files;
use crate::inputs::{Given, Inputs};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::PathBuf;
use std::time::Duration;
use upat::{Compiler, Error, Fuel, Kernel, Math, Model, Program, Result, Source};
use upat_engine::bail;

/// A compilation that takes longer shows its progress.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct File {
    /// A .uop or an .onnx file
    pub file: PathBuf,
    /// The function to use, instead of `main` or the last one
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    #[command(flatten)]
    pub inputs: Inputs,
    /// strict, default or fast
    #[arg(long, default_value = "default")]
    math: Math,
    /// Rewrite greedily only, with no saturation
    #[arg(long)]
    greedy: bool,
    /// Limit each saturation to so many rounds and new nodes
    #[arg(long, value_name = "ROUNDS,NODES", value_parser = fuel, conflicts_with = "greedy")]
    fuel: Option<Fuel>,
    /// Switch off the rule with this name
    #[arg(long, value_name = "RULE")]
    pub without: Vec<String>,
    /// Use the schedule in this file, as `upat schedule` prints it
    #[arg(long, value_name = "PATH")]
    schedule: Option<PathBuf>,
}

fn fuel(text: &str) -> std::result::Result<Fuel, &'static str> {
    let counts = text.split_once(',').and_then(|(rounds, nodes)| rounds.parse().ok().zip(nodes.parse().ok()));
    counts.map(|(rounds, nodes)| Fuel::new(rounds, nodes)).ok_or("expected two counts, as in `16,4000`")
}

/// What an output holds. It may replace a file of its own kind that has been read.
#[derive(Clone, Copy, PartialEq)]
pub enum Writes {
    Arrays,
    Schedule,
    Other,
}

impl File {
    /// An error if an output would replace a file that is read.
    pub fn spare_sources(&self, outputs: &[PathBuf], writes: Writes) -> Result<()> {
        let mut sources = vec![self.file.clone()];
        sources.extend(self.schedule.clone().filter(|_| writes != Writes::Schedule));
        if writes != Writes::Arrays {
            sources.extend(self.inputs.paths());
        }
        if self.is_model() && outputs.iter().any(|output| output.exists()) {
            sources.extend(Model::open(&self.file)?.data_files());
        }
        files::spare(&sources, outputs)
    }

    pub fn is_model(&self) -> bool {
        self.file.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"))
    }

    /// What `parse` makes of a file in the notation.
    pub fn read<T>(&self, parse: impl FnOnce(Source) -> Result<T>) -> Result<T> {
        let text = files::read_text(&self.file)?;
        let name = self.file.to_string_lossy();
        let source = Source::new(&text).file(&name);
        parse(if let Some(entry) = &self.entry { source.entry(entry) } else { source })
    }

    /// The program with the constants that the flags give, and the arguments that they give.
    pub fn load(&self) -> Result<(Program, Given)> {
        if !self.is_model() {
            return self.with_constants(self.read(|source| match source.is_kernel()? {
                true => bail!(
                    "the entry of {} is a `kernel` function; `upat run --threads N` launches one",
                    self.file.display()
                ),
                false => source.parse(),
            })?);
        }
        if self.entry.is_some() {
            bail!("--entry names a function of a .uop file, and a model has only its graph");
        }
        let mut model = Model::open(&self.file)?;
        let inputs = model.inputs();
        let mut given = self.inputs.given(&inputs)?;
        for (name, size) in &given.dims {
            model = model.dim(name, *size);
        }
        for param in &inputs {
            if let Some(buffer) = self.inputs.read(param, &mut given)? {
                model = model.input(&param.name, &buffer)?;
                given.buffers.insert(param.name.clone(), buffer);
            }
        }
        Ok((model.program()?, given))
    }

    pub fn with_constants(&self, mut program: Program) -> Result<(Program, Given)> {
        let mut given = self.inputs.given(&[program.params(), program.constants()].concat())?;
        for constant in program.constants() {
            if let Some(buffer) = self.inputs.read(&constant, &mut given)? {
                program = program.with_constant(&constant.name, &buffer)?;
            }
        }
        Ok((program, given))
    }

    pub fn kernel(&self) -> Result<Kernel> {
        if self.is_model() || self.greedy || self.fuel.is_some() || !self.without.is_empty() || self.schedule.is_some()
        {
            bail!("--threads launches a `kernel` function, with no --greedy, --fuel, --without or --schedule");
        }
        Ok(self.read(|source| source.kernel())?.math(self.math))
    }

    pub fn program(&self) -> Result<Program> {
        Ok(self.load()?.0)
    }

    pub fn configure(&self, mut compiler: Compiler) -> Result<Compiler> {
        if let Some(path) = &self.schedule {
            let in_context = |error| Error::because(path.display(), error);
            compiler = compiler.schedule(files::read_text(path)?.parse().map_err(in_context)?);
        }
        compiler = compiler.math(self.math).greedy(self.greedy);
        compiler = self.fuel.into_iter().fold(compiler, Compiler::fuel);
        Ok(self.without.iter().fold(compiler, |compiler, name| compiler.without(name)))
    }
}

/// Has `work` use a compiler that shows its steps on a terminal, once it has taken a while.
pub fn with_progress<T>(compiler: Compiler, work: impl FnOnce(Compiler) -> T) -> T {
    let line = |state: &indicatif::ProgressState, text: &mut dyn std::fmt::Write| {
        _ = write!(text, "{:.1} s", state.elapsed().as_secs_f64());
    };
    let style =
        ProgressStyle::with_template("{spinner} {time} {wide_msg}").expect("it is well formed").with_key("time", line);
    let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
    let (done, waiting) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let shown = bar.clone();
        scope.spawn(move || {
            if waiting.recv_timeout(PATIENCE) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                shown.set_draw_target(indicatif::ProgressDrawTarget::stderr());
                shown.enable_steady_tick(Duration::from_millis(100));
            }
        });
        let told = bar.clone();
        let outcome = work(compiler.progress(move |step| told.set_message(step.escape_debug().to_string())));
        drop(done);
        outcome
    })
}
