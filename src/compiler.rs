//! Compiles programs, and shows the stages on the way.

use crate::{Buffer, Call, Device, Fuel, Math, Program, Result, RuleSet, Stage, TensorOp};
use std::sync::Arc;
use std::time::{Duration, Instant};
use upat_backends::{Backend, Built, Settings};
use upat_engine::bail;
use upat_planner::Options;

/// The pipeline for one target, with its options.
///
/// ```
/// use upat::{Compiler, Device, Program, Stage};
///
/// let program = Program::parse("fn twice(x: f32[n]) { x + x }")?;
/// let twice = Compiler::new(&Device::open("cpu")?).compile(&program)?;
/// assert_eq!(twice.run([(&[1.5f32][..], [1])])?[0].to_vec::<f32>()?, [3.0]);
/// assert!(Compiler::for_target("cuda:sm_90")?.emit(&program, Stage::Source)?.contains("__global__"));
/// # Ok::<(), upat::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Compiler {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) options: Options,
    pub(crate) device: Option<Device>,
    uses_cache: bool,
}

/// A program that is ready to run. It is `Send + Sync`, and calls from several threads at once are safe. A clone
/// shares its code.
#[derive(Clone)]
pub struct Compiled {
    pub(crate) program: Program,
    pub(crate) built: Arc<Built>,
    pub(crate) device: Device,
}

impl Compiler {
    /// Compares a result with the interpreter's. Under fast math, a matrix instruction may round its factors.
    #[doc(hidden)]
    pub fn check(&self, result: &Buffer, reference: &Buffer) -> Result<f64> {
        let has_matrices = self.backend.target().has_matrices();
        let may_round = has_matrices && self.options.math == Math::Fast && result.dtype() == crate::DType::F32;
        result.check_within(reference, if may_round { 1.0 / 256.0 } else { 0.0 })
    }

    /// A compiler for this device.
    pub fn new(device: &Device) -> Compiler {
        Compiler {
            backend: device.backend.clone(),
            options: Options::default(),
            device: Some(device.clone()),
            uses_cache: true,
        }
    }

    /// A compiler that only emits, for a target such as `cpu:neon` that this machine need not have.
    pub fn for_target(name: &str) -> Result<Compiler> {
        let backend = upat_backends::open(name, &Settings::from_environment()?, false)?;
        Ok(Compiler { backend, options: Options::default(), device: None, uses_cache: true })
    }

    /// Adds rules to a stage. They come before the shipped ones, and after those that were added earlier. A set of a
    /// kind that the stage does not run gets a warning on standard error.
    ///
    /// They are trusted as the shipped ones are: a wrong rule can give code that leaves its buffers, and a spelling is
    /// compiled as it stands. [`verify`](crate::verify) finds wrong rules.
    pub fn rules(mut self, stage: Stage, rules: RuleSet) -> Self {
        self.options.add_rules(stage, rules, false);
        self.backend = backend_for(&self.backend, &self.options);
        self
    }

    /// Adds an instruction, which comes before the target's own. Its spelling goes to [`Stage::Source`].
    pub fn instruction(mut self, instruction: crate::backend::Instruction) -> Self {
        self.options.instructions.push(instruction.0);
        self
    }

    /// Switches off the rule called `name`, or `set::name`. It is an error when compiling if there is none, or if the
    /// target needs it.
    pub fn without(mut self, name: &str) -> Self {
        self.options.off.push(name.into());
        self
    }

    /// What the op called `name` costs when saturation chooses between equal terms. An addition costs 1. On tensors
    /// it is the cost for each element of the result.
    pub fn cost(mut self, name: &'static str, cost: u32) -> Self {
        self.options.costs.push((name, cost));
        self
    }

    /// What an op on tensors costs when saturation chooses between equal forms. Where `cost` gives none, the usual cost
    /// holds: 1 for each addition of two elements, and for each term of a `matmul`.
    ///
    /// ```
    /// # let compiler = upat::Compiler::for_target("cpu")?;
    /// // On this machine a transpose is a copy.
    /// let compiler = compiler.tensor_cost(|op| (op.name() == "permute").then(|| 4 * op.shape().iter().product::<u64>()));
    /// # Ok::<(), upat::Error>(())
    /// ```
    pub fn tensor_cost(mut self, cost: impl Fn(&TensorOp) -> Option<u64> + Send + Sync + 'static) -> Self {
        self.options.tensor_cost = Some(Arc::new(cost));
        self
    }

    /// How long each saturation may go on. [`Statistics::stops`](crate::Statistics::stops) says if it ran out.
    pub fn fuel(mut self, fuel: Fuel) -> Self {
        self.options.fuel = Some(fuel);
        self
    }

    /// How far float results may stray from the program as written.
    pub fn math(mut self, math: Math) -> Self {
        self.options.math = math;
        self
    }

    /// Whether to leave out saturation, and only rewrite greedily.
    pub fn greedy(mut self, greedy: bool) -> Self {
        self.options.greedy = greedy;
        self
    }

    /// Whether to look in the disk cache and add to it. It is used unless this says otherwise.
    pub fn cache(self, uses_cache: bool) -> Self {
        Compiler { uses_cache, ..self }
    }

    /// Has `report` called with a few words as each step of a compilation starts, such as `compiling 57 kernels`.
    pub fn progress(mut self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.options.progress = Some(Arc::new(report));
        self
    }

    /// Takes `program` through all stages, and loads it on the device with its constants.
    pub fn compile(&self, program: &Program) -> Result<Compiled> {
        let Some(device) = self.device.clone() else {
            bail!("this compiler has a target but no device; make it with `Compiler::new`");
        };
        Ok(Compiled {
            program: program.clone(),
            built: device.build(&program.0, &self.options, self.uses_cache)?.into(),
            device,
        })
    }

    /// The text of `program` after `stage`. For a target with a named level it is the same on every machine.
    pub fn emit(&self, program: &Program, stage: Stage) -> Result<String> {
        let mut lowered = upat_planner::lower(&program.0, self.backend.target(), &self.options, stage, false)?;
        match stage {
            Stage::Source => {
                let rendered = self.backend.render(&mut lowered, &self.options);
                rendered.map(|rendered| rendered.source.text()).map_err(|error| error.at(&program.0.place))
            }
            _ => Ok(lowered.listing(&program.0, stage, lowered.root()).text),
        }
    }

    /// As [`Compiler::emit`], for a kernel whose parameters all have types. Its own rules and math mode hold too.
    pub fn emit_kernel(&self, kernel: &crate::Kernel, stage: Stage) -> Result<String> {
        let (mut compiler, own) = (self.clone(), kernel.options());
        compiler.options.rules.splice(..0, own.rules.clone());
        compiler.backend = backend_for(&compiler.backend, &compiler.options);
        if own.math != Math::default() {
            compiler.options.math = own.math;
        }
        compiler.emit(&Program(kernel.as_typed()?.program), stage)
    }

    /// What the target's compiler makes of the text that [`Stage::Source`] gives. It needs no GPU.
    pub fn assemble(&self, source: &str, artifact: crate::Artifact) -> Result<Vec<u8>> {
        self.backend.artifact(source, artifact).map_err(|error| error.or_kind(crate::ErrorKind::Toolchain))
    }

    /// `program` in its simplest form that holds only ops of the notation. The target plays no part.
    pub fn simplify(&self, program: Program) -> Result<Program> {
        upat_planner::simplify(Arc::unwrap_or_clone(program.0), &self.options).map(|program| Program(Arc::new(program)))
    }
}

/// A user's spellings may need another backend for the same device.
fn backend_for(backend: &Arc<dyn Backend>, options: &Options) -> Arc<dyn Backend> {
    backend.for_own_spellings().filter(|_| options.has_spellings()).unwrap_or_else(|| backend.clone())
}

impl Device {
    pub(crate) fn build(
        &self,
        program: &Arc<upat_engine::Program>,
        options: &Options,
        uses_cache: bool,
    ) -> Result<Built> {
        let mut start = Instant::now();
        let built = upat_backends::compile(&*backend_for(&self.backend, options), program, options, uses_cache)?;
        if let Some(recorder) = self.recorder() {
            let stages = Stage::ALL.iter().map(|stage| stage.name()).zip(&built.times);
            for (stage, time) in stages.chain([("toolchain", &built.toolchain_time)]) {
                recorder.span("compile", &format!("{}: {stage}", program.name), start, *time);
                start += *time;
            }
        }
        Ok(built)
    }
}

impl Compiled {
    /// Starts a call, which takes each argument by name.
    pub fn call(&self) -> Call<'_> {
        Call::new(self)
    }

    /// Runs on these arguments, in the parameters' order, and gives the results in new buffers.
    pub fn run<'a>(
        &'a self,
        args: impl IntoIterator<Item = impl Into<crate::Input<'a>>>,
    ) -> Result<Vec<crate::Buffer>> {
        self.call().args(args).results()
    }

    /// The program that was compiled.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// How many kernels one call runs.
    pub fn kernels(&self) -> usize {
        self.built.kernels
    }

    /// How long it took from the program to its source code.
    pub fn lower_time(&self) -> Duration {
        self.built.times.iter().sum()
    }

    /// How long it took from the source code to loaded code and prepared constants.
    pub fn toolchain_time(&self) -> Duration {
        self.built.toolchain_time
    }
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Compiled").field(&self.program.name()).finish()
    }
}
