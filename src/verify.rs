//! Proves rules, or tests them.

use crate::selftest::{inputs, programs, samples};
use crate::{Compiler, Device, Kernel, Math, Program, Result, RuleSet, Stage, Verdict};
use std::fmt;
use std::path::PathBuf;
use upat_backends::{Cache, Settings};
use upat_engine::rewrite::{Kind, RuleRef};
use upat_engine::verify as engine;

/// The interpreter runs lowered kernels for these targets, which between them use each shipped rule.
const DEVICES: [(&str, Math); 4] = [
    ("interp:lower:x86:avx512bf16", Math::Fast),
    ("interp:lower:x86:avx2", Math::Default),
    ("interp:lower:sse2", Math::Strict),
    ("interp:lower:opencl", Math::Fast),
];
/// It runs the families for this one too, which has subgroups and a matrix instruction.
const WITH_MATRICES: (&str, Math) = ("interp:schedule:cuda:sm_90", Math::Default);

/// Checks each rule of a set against the meaning of its ops, with the `z3` on the `PATH`. [`Verifier`] has options.
///
/// ```
/// upat::upat! {
///     rules halving {
///         wrong: (x: int) / 2 => x >> 1;
///     }
/// }
///
/// let report = upat::verify(&halving());
/// assert!(report.to_string().starts_with("wrong: refuted with x: i8 = -1"));
/// ```
pub fn verify<C>(rules: &RuleSet<C>) -> Report {
    Verifier::new().verify(rules)
}

/// All rules that `upat` ships, but for those that only spell.
pub fn shipped_rules() -> RuleSet {
    upat_rules::shipped() + upat_backends::shipped()
}

/// How to check rules.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verifier {
    solver: Option<PathBuf>,
    solver_work: u32,
    programs: Vec<Program>,
    uses_cache: bool,
}

/// The cache, for the answers of one solver.
struct Answers {
    cache: Cache,
    solver: String,
}

impl engine::Store for Answers {
    fn read(&self, key: &str) -> Option<Vec<u8>> {
        self.cache.read(&format!("{}\n{key}", self.solver))
    }

    fn write(&self, key: &str, answers: &[u8]) {
        _ = self.cache.write(&format!("{}\n{key}", self.solver), answers);
    }
}

/// What is known of each rule of a set. It prints a line for each, and then the counts.
#[must_use]
pub struct Report {
    findings: Vec<engine::Finding>,
    warnings: Vec<String>,
    has_solver: bool,
}

impl Default for Verifier {
    fn default() -> Self {
        Verifier { solver: Some("z3".into()), solver_work: engine::USUAL_WORK, programs: Vec::new(), uses_cache: true }
    }
}

impl Verifier {
    /// With the `z3` on the `PATH`.
    pub fn new() -> Self {
        Verifier::default()
    }

    /// The z3 to run; with none, rules are only tested.
    pub fn solver(self, program: Option<PathBuf>) -> Self {
        Verifier { solver: program, ..self }
    }

    /// How much work the solver may spend on one question, by z3's own count, which is the same on each machine. The
    /// usual 5,000,000 take some seconds. A rule that needs more is tested.
    pub fn solver_work(self, most: u32) -> Self {
        Verifier { solver_work: most, ..self }
    }

    /// Whether to keep the solver's answers in the disk cache, and use those that are there. They are unless this says
    /// otherwise. A rule's compiled code is run each time.
    pub fn cache(self, uses_cache: bool) -> Self {
        Verifier { uses_cache, ..self }
    }

    /// Adds a program to those that test the rules on tensors, vectors and memory.
    pub fn program(mut self, program: Program) -> Self {
        self.programs.push(program);
        self
    }

    /// Checks each rule that rewrites.
    pub fn verify<C>(&self, rules: &RuleSet<C>) -> Report {
        let rules = rules.clone().retyped();
        let version = self.solver.as_deref().and_then(engine::solver_version);
        let solver = self.solver.as_deref().filter(|_| version.is_some());
        let cache = Settings::from_environment().ok().and_then(|settings| settings.cache()).filter(|_| self.uses_cache);
        let answers = cache.map(|cache| Answers { cache, solver: format!("{solver:?} {version:?}") });
        let mut findings =
            engine::verify(&rules, solver, self.solver_work, answers.as_ref().map(|answers| answers as _));
        let is_open = |finding: &&mut engine::Finding| match finding.verdict {
            Verdict::Untested => !finding.has_fired || !finding.is_on_scalars,
            Verdict::Tested => !finding.is_on_scalars,
            Verdict::Proved => !finding.has_fired && !finding.is_on_scalars,
            _ => false,
        };
        let mut open: Vec<&mut engine::Finding> = findings.iter_mut().filter(is_open).collect();
        if !open.is_empty() {
            self.test_in_programs(&rules, &mut open);
        }
        Report { warnings: engine::loops(&rules, &findings), findings, has_solver: solver.is_some() }
    }

    /// Compiles programs with the rules that are not on scalars or that no sample fired, and holds the kernels to the interpreter.
    fn test_in_programs(&self, rules: &RuleSet, open: &mut [&mut engine::Finding]) {
        let (mut added, shipped) = (rules.clone(), shipped_rules());
        added.retain(|rule| open.iter().any(|finding| finding.rule == rule) && shipped.rules().all(|own| own != rule));
        let of_kind = |is_lower: bool| {
            let mut part = added.clone();
            part.retain(|rule| (rule.set.kind == Kind::Lower) == is_lower);
            part
        };
        let mut on_tensors = of_kind(false);
        on_tensors.retain(|rule| open.iter().any(|finding| finding.rule == rule && !finding.is_on_scalars));
        let parse = |text: &str| Program::parse(text).expect("the samples are well formed");
        let texts = samples::CHOSEN.into_iter().chain(samples::FAMILIES).chain(samples::random());
        let kernel =
            Kernel::parse(samples::KERNEL).and_then(|kernel| kernel.as_typed()).map(|typed| Program(typed.program));
        let programs = self.programs.iter().cloned().chain(texts.map(parse)).chain(kernel);
        let on_each_device = |program: Program| DEVICES.map(|device| (program.clone(), device));
        let families = samples::FAMILIES.iter().map(|text| (parse(text), WITH_MATRICES));
        let usual = programs.flat_map(on_each_device).chain(families).map(|trial| (trial, usize::MAX));
        // These take long, so they serve only the rules that no other has tested.
        let long = programs::ordered()
            .chain(programs::layers())
            .map(|own| own.1)
            .chain([samples::WIDE, samples::SYMMETRIC].map(String::from));
        let long = long.map(|text| parse(&text)).flat_map(on_each_device).map(|trial| (trial, 1));
        let mut counts = vec![0; open.len()];
        for ((program, (device, math)), enough) in usual.chain(long) {
            if counts.iter().all(|count| *count >= enough) {
                break;
            }
            let device = Device::open(device).expect("the interpreter is always there");
            let compiler = Compiler::new(&device)
                .math(math)
                .rules(Stage::Tensor, on_tensors.clone())
                .rules(Stage::Simplify, of_kind(false))
                .rules(Stage::Lower, of_kind(true));
            let Ok(trace) = compiler.trace(&program) else { continue };
            let fired: Vec<RuleRef> = trace.fired().collect();
            let places: Vec<usize> = (0..open.len()).filter(|place| fired.contains(&open[*place].rule)).collect();
            if places.iter().all(|place| counts[*place] >= enough) {
                continue;
            }
            let Err(error) = agrees(&compiler, &program) else {
                places.into_iter().for_each(|place| counts[place] += 1);
                continue;
            };
            // A rule is to blame if the program is right without it. If that finds none, all that fired may be.
            let mends = |place: &usize| agrees(&compiler.clone().without(open[*place].rule.name), &program).is_ok();
            let blamed: Vec<usize> = places.iter().copied().filter(mends).collect();
            for place in if blamed.is_empty() { places } else { blamed } {
                if open[place].verdict != Verdict::Refuted {
                    let text = if program.0.is_kernel() { samples::KERNEL.into() } else { program.to_string() };
                    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
                    (open[place].verdict, open[place].detail) =
                        (Verdict::Refuted, format!("in `{text}`: {}", error.message()));
                }
            }
        }
        for (finding, count) in open.iter_mut().zip(counts) {
            finding.has_fired |= count > 0;
            if finding.verdict != Verdict::Untested {
                continue;
            }
            if count > 0 {
                finding.verdict = Verdict::Tested;
                finding.detail = format!("in {count} compiled programs that agree with the interpreter");
            } else {
                finding.detail += "; give `Verifier::program` a program that does";
            }
        }
    }
}

fn agrees(compiler: &Compiler, program: &Program) -> Result<()> {
    if !program.0.is_kernel() {
        return inputs::agrees(compiler, program, &inputs::small_inputs(program, 0, samples::dim));
    }
    // With the longer count, one thread leaves its array.
    let outcomes = |kernel: Kernel, device: Device| {
        [6, 7].map(|count| {
            let mut x = [3, 1, 4, 1, 5, 9];
            kernel.forall(&device, count).run((&mut x[..],)).map(|()| x).ok()
        })
    };
    let (kernel, device) = (Kernel::parse(samples::KERNEL)?, Device::of_backend("interp", compiler.backend.clone()));
    match outcomes(kernel.with(|options| options.clone_from(&compiler.options)), device)
        == outcomes(kernel, Device::open("interp")?)
    {
        true => Ok(()),
        false => Err(crate::Error::new("the kernel's results differ")),
    }
}

impl Report {
    /// Each rule's name and verdict, in order. After them, an own op of theirs is refuted if its expansion disagrees
    /// with its `rust` block.
    pub fn verdicts(&self) -> impl Iterator<Item = (&'static str, Verdict)> {
        self.findings.iter().map(|finding| (finding.rule.set.rules[finding.rule.number].name, finding.verdict))
    }

    /// How many rules have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.verdicts().filter(|found| found.1 == verdict).count()
    }

    /// A message for each group of greedy rules that never finish, with a term that shows it.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether each rule was proved or tested.
    pub fn is_ok(&self) -> bool {
        self.count(Verdict::Refuted) + self.count(Verdict::Untested) == 0
    }

    #[doc(hidden)]
    pub fn findings(&self) -> &[engine::Finding] {
        &self.findings
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for engine::Finding { rule, verdict, detail, .. } in &self.findings {
            let colon = if *verdict == Verdict::Untested || detail.starts_with("it ") { ":" } else { "" };
            writeln!(f, "{}: {}{colon} {detail}", rule.name, format!("{verdict:?}").to_lowercase())?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        if !self.has_solver {
            writeln!(
                f,
                "z3 was not run, so nothing is proved. Get it with `apt install z3`, `brew install z3` or `pip install z3-solver`."
            )?;
        }
        if self.count(Verdict::Untested) > 0 {
            writeln!(f, "{} untested", self.count(Verdict::Untested))?;
        }
        let [proved, tested, refuted] =
            [Verdict::Proved, Verdict::Tested, Verdict::Refuted].map(|verdict| self.count(verdict));
        write!(f, "{proved} proved, {tested} tested, {refuted} refuted")
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
