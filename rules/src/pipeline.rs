//! The stages that take a tensor program to ordered kernels for one target.

use crate::own_ops::Expander;
use crate::{
    Repeat, Target, TensorCost, algebra, checks, constants, fuse, indexing, kernels, narrow, prices, repeats, schedule,
    simplify, tensors, threads, vectors,
};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};
use upat_engine::rewrite::{Costs, Fuel, Kind, Log, Rewriter, Set, saturate_tensors};
use upat_engine::{Graph, Id, Math, Op, Program, Result, RuleSet, bail, notation, order};

const DEEPEST_EXPANSION: usize = 64;

/// A step of the pipeline, and the form that a program has after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Whole tensors, with movement ops and reductions.
    Tensor,
    /// One formula for each tensor that is stored, over explicit indices.
    Fuse,
    /// The same formulas, simplified. Rules for this stage also see tensors and vectors.
    Simplify,
    /// Loops, vectors and memory.
    Schedule,
    /// Only ops that the target has.
    Lower,
    /// The target's source code.
    Source,
}

impl Stage {
    /// All stages, in order.
    pub const ALL: &[Stage] =
        &[Stage::Tensor, Stage::Fuse, Stage::Simplify, Stage::Schedule, Stage::Lower, Stage::Source];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        ["tensor", "fuse", "simplify", "schedule", "lower", "source"][self as usize]
    }
}

impl std::str::FromStr for Stage {
    type Err = upat_engine::Error;

    fn from_str(name: &str) -> Result<Stage> {
        match Stage::ALL.iter().find(|stage| stage.name() == name) {
            Some(stage) => Ok(*stage),
            None => bail!(
                "unknown stage `{name}`; choose {}",
                Stage::ALL.iter().map(|stage| stage.name()).collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

/// What a user may change about the pipeline.
#[derive(Clone, Default)]
pub struct Options {
    pub math: Math,
    /// Leaves out saturation.
    pub greedy: bool,
    /// Each comes before the shipped rules of its stage.
    pub rules: Vec<(Stage, RuleSet)>,
    /// The names of rules that are switched off.
    pub off: Vec<String>,
    /// The lines of a schedule that takes the place of the heuristic's.
    pub schedule: Option<Vec<String>>,
    /// Whether that schedule is of the program as written, so that its tensors must keep their forms.
    pub is_as_written: bool,
    /// What takes the place of the usual fuel, in each saturation.
    pub fuel: Option<Fuel>,
    pub tensor_cost: Option<TensorCost>,
    /// Costs that take the place of the target's.
    pub costs: Vec<(&'static str, u32)>,
    /// Is told of each step of a compilation as it starts.
    pub progress: Option<Progress>,
}

pub type Progress = Arc<dyn Fn(&str) + Send + Sync>;

/// All rule sets of no particular hardware.
pub fn shipped() -> RuleSet {
    let early = algebra::all()
        + algebra::cases()
        + algebra::tidy()
        + tensors::forms()
        + tensors::reductions()
        + tensors::contract()
        + upat_engine::composites()
        + indexing::elements();
    let late = vectors::vectors() + kernels::statements() + kernels::aligned_runs() + kernels::scalars();
    early + late + crate::lower::all() + checks::indexed() + checks::scheduled() + checks::lowered()
}

impl Options {
    /// Adds a user's rules, with a warning on standard error for each set of a kind that the stage does not run.
    /// That is no error, since it was none in release 0.1.
    pub fn add_rules(&mut self, stage: Stage, rules: RuleSet, is_kernel: bool) {
        let mut sets: Vec<&Set> = rules.rules().map(|rule| rule.set).collect();
        sets.dedup_by(|a, b| std::ptr::eq(*a, *b));
        for Set { file, name, kind, .. } in sets {
            let advice = match (kind, stage) {
                (Kind::Spell, Stage::Source) => continue,
                (Kind::Fact, _) => "guards ask a `fact` by its name",
                (Kind::Spell, _) => "a `spell` set belongs at `Stage::Source`",
                (Kind::Explore, _) if is_kernel => "a kernel is only rewritten greedily",
                (Kind::Explore, Stage::Tensor | Stage::Simplify) => continue,
                (Kind::Explore, _) => "an `explore` set belongs at `Stage::Tensor` or `Stage::Simplify`",
                (_, Stage::Source) => "that stage runs only `spell` sets",
                (_, Stage::Tensor | Stage::Fuse) if is_kernel => "a kernel starts at `Stage::Simplify`",
                _ => continue,
            };
            _ = writeln!(
                std::io::stderr(),
                "warning: {file}: the set `{name}` does nothing at `Stage::{stage:?}`; {advice}"
            );
        }
        self.rules.push((stage, rules));
    }

    /// The user's rules for `stage` and then `shipped`, without those that are switched off.
    pub fn rules_for(&self, stage: Option<Stage>, shipped: RuleSet) -> Result<RuleSet> {
        let own = self.rules.iter().filter(|own| Some(own.0) == stage).map(|own| own.1.clone());
        let mut rules = own.fold(RuleSet::default(), |all, own| all + own) + shipped;
        self.off.iter().for_each(|name| _ = rules.switch_off(name));
        rules.validate().map(|()| rules)
    }

    /// The cheapest form of the tensors under `root` that `rules` lead to.
    pub fn saturate_tensors(&self, graph: &mut Graph, root: Id, rules: &RuleSet, log: Option<&mut Log>) -> Result<Id> {
        let prices = |graph: &mut Graph, members: &[Id]| prices::prices(graph, members, self);
        saturate_tensors(graph, root, rules, self.math, &prices, self.fuel, log)
    }

    pub fn report(&self, step: std::fmt::Arguments) {
        self.progress.iter().for_each(|progress| progress(&step.to_string()));
    }

    pub(crate) fn is_on(&self, step: &str) -> bool {
        self.off.iter().all(|name| name != step)
    }

    pub(crate) fn check_names(&self, graph: &Graph, target: Option<&Target>) -> Result<()> {
        let own_ops: Vec<_> =
            self.rules.iter().flat_map(|own| own.1.own_ops()).chain(graph.own_ops().iter().copied()).collect();
        let is_op = |name: &str| Op::named(name).is_some() || own_ops.iter().any(|op| op.name() == name);
        if let Some((name, _)) = self.costs.iter().find(|cost| !is_op(cost.0)) {
            bail!("there is no op `{name}` to give a cost");
        }
        if !self.off.is_empty() {
            let own = self.rules.iter().map(|own| own.1.clone()).chain(target.map(|target| {
                target.lower.clone()
                    + target.spell.clone()
                    + target.matrices.clone().map(|own| own.1).unwrap_or_default()
            }));
            let all = own.fold(shipped(), |all, own| all + own);
            self.off
                .iter()
                .filter(|name| !simplify::STEPS.contains(&name.as_str()))
                .try_for_each(|name| all.clone().without(name).map(drop))?;
        }
        Ok(())
    }

    pub(crate) fn costs(&self, target: Arc<Costs>) -> Arc<Costs> {
        let own = self.costs.clone();
        let find = move |graph: &Graph, node: &upat_engine::Node| {
            let name = if node.op.is_own() { graph.own_ops()[node.arg as usize].name() } else { node.op.name() };
            own.iter().rfind(|cost| cost.0 == name).map_or_else(|| target(graph, node), |cost| cost.1)
        };
        Arc::new(find)
    }
}

/// A program on its way through the pipeline.
pub struct Lowered {
    pub name: String,
    pub graph: Graph,
    /// The root after each stage so far. From [`Stage::Schedule`] on it is a list of commands.
    pub stages: Vec<(Stage, Id)>,
    /// How long each took.
    pub times: Vec<Duration>,
    /// What each parameter past the program's own must be given: a constant, or what depends only on constants.
    pub constants: Vec<Id>,
    /// Whether saturation has left the tensors as they were.
    pub is_as_written: bool,
    /// What a call runs, from [`Stage::Schedule`] on. Each step repeats one of the root's kernels.
    pub steps: Vec<Repeat>,
    /// The schedule of each step, as text.
    pub schedules: Vec<Vec<String>>,
    /// With a log, each stage and what its rules did.
    pub logs: Vec<(Stage, Log)>,
}

impl Lowered {
    pub fn root(&self) -> Id {
        self.stages.last().expect("there is a first stage").1
    }

    /// A list of commands with one for each step, where it has one for all that repeat each other.
    pub fn written_out(&mut self, commands: Id) -> Id {
        let commands_only = self.graph.operands(commands).to_vec();
        match self.steps.len() > commands_only.len() {
            true => repeats::written_out(&mut self.graph, &commands_only, &self.steps),
            false => commands,
        }
    }

    /// The form that `root` has at `stage`, as text.
    pub fn text(&mut self, program: &Program, stage: Stage, root: Id) -> String {
        match stage {
            Stage::Tensor if !program.is_kernel() => notation::function(program, &self.graph, root),
            Stage::Fuse | Stage::Simplify if !program.is_kernel() => notation::statements(&self.graph, root),
            _ => {
                let commands = self.written_out(root);
                let ordered = order(&mut self.graph, commands);
                let schedules = self.schedules.iter().flatten().map(|schedule| format!("// {schedule}\n"));
                schedules.collect::<String>() + &notation::statements(&self.graph, ordered)
            }
        }
    }
}

struct Pipeline<'a> {
    lowered: Lowered,
    options: &'a Options,
    math: Math,
    logs: bool,
    is_kernel: bool,
    /// Of a kernel, the buffer in which it reports a fault.
    faults: Option<Id>,
    /// How many parameters the program has.
    params: usize,
}

impl Pipeline<'_> {
    /// Rewrites greedily, and then applies the `check` rules among `rules`.
    fn rewrite(&mut self, stage: Stage, rules: &RuleSet, root: Id) -> Result<Id> {
        let (mut log, graph) = (Log::default(), &mut self.lowered.graph);
        let mut rewriter = Rewriter::new(rules, self.math);
        rewriter.log = self.logs.then_some(&mut log);
        let new = rewriter.rewrite(graph, root)?;
        rewriter.check(graph, new)?;
        self.lowered.logs.extend(self.logs.then_some((stage, log)));
        Ok(new)
    }

    /// Spellings count on the exact expansions, so what a switched-off one would have taken may not be left.
    fn check_expanded(&mut self, root: Id, target: &Target) -> Result<()> {
        for name in &self.options.off {
            let (mut needed, mut others) = (target.lower.clone(), target.lower.clone());
            others.switch_off(name);
            needed.retain(|rule| {
                rule.set.is_shipped && rule.set.kind == Kind::Lower && others.rules().all(|other| other != rule)
            });
            if Rewriter::new(&needed, Math::Strict).rewrite(&mut self.lowered.graph, root)? != root {
                bail!("`{}` needs the rule `{name}` for this program, or another in its place", target.name);
            }
        }
        Ok(())
    }

    /// Greedy rules run before saturation, and again on what it has chosen.
    fn choose_forms(&mut self, root: Id, greedy: &RuleSet) -> Result<Id> {
        let mut own = greedy.clone();
        own.retain(|rule| !rule.set.is_shipped && rule.set.kind != Kind::Check);
        let root = self.rewrite(Stage::Tensor, greedy, root)?;
        let mut chosen = root;
        if !self.options.greedy && !self.options.is_as_written {
            let mut log = Log::default();
            let rules = self.options.rules_for(Some(Stage::Tensor), tensors::forms())?;
            chosen =
                self.options.saturate_tensors(&mut self.lowered.graph, root, &rules, self.logs.then_some(&mut log))?;
            self.lowered.logs.extend(self.logs.then_some((Stage::Tensor, log)));
        }
        self.lowered.is_as_written = chosen == root;
        if chosen != root {
            chosen = self.rewrite(Stage::Tensor, greedy, chosen)?;
        }
        match own.rules().next() {
            Some(_) if !own.knows_composites() => {
                Rewriter::new(&own, self.math).rewrite_through_composites(&mut self.lowered.graph, chosen)
            }
            _ => Ok(chosen),
        }
    }

    /// `rules` have rewritten all else, and now see what the expansions bring.
    fn expand_composites(&mut self, root: Id, rules: &RuleSet) -> Result<Id> {
        let mut log = Log::default();
        let expanded = self.lowered.graph.expand_composites(root, Some(&mut log))?;
        self.lowered.logs.extend(self.logs.then_some((Stage::Fuse, log)));
        if expanded == root { Ok(root) } else { self.rewrite(Stage::Fuse, rules, expanded) }
    }

    fn contract(&mut self, root: Id, target: &Target) -> Result<Id> {
        if !target.machine.has_fma || self.math == Math::Strict {
            return Ok(root);
        }
        let root = tensors::mark_shared_products(&mut self.lowered.graph, root);
        self.rewrite(Stage::Tensor, &self.options.rules_for(None, tensors::contract())?, root)
    }

    fn stage(&mut self, stage: Stage, root: Id, target: &Target) -> Result<Id> {
        let options = self.options;
        let mut algebra = options.rules_for(Some(Stage::Simplify), algebra::all())?;
        let checks = algebra.clone();
        algebra.retain(|rule| rule.set.kind != Kind::Check);
        let with = |shipped: RuleSet| options.rules_for(Some(stage), shipped);
        match stage {
            Stage::Tensor if self.is_kernel => Ok(root),
            Stage::Fuse if self.is_kernel => self.contract(root, target),
            Stage::Simplify if self.is_kernel => {
                let statements = options.rules_for(None, kernels::statements() + vectors::vectors())?;
                self.rewrite(stage, &(checks + statements), root)
            }
            Stage::Schedule if self.is_kernel => {
                let (graph, is_cpu) = (&mut self.lowered.graph, target.machine.gpu.is_none());
                let commands = graph.transform(root, |graph, id, _| {
                    let faults = self.faults.filter(|_| is_cpu && graph.op(id) == Op::Launch)?;
                    Some(threads::launch_as_tasks(graph, id, faults))
                });
                self.lowered.schedules.push(Vec::new());
                self.lowered.steps.push(Repeat::default());
                self.rewrite(stage, &with(algebra)?, commands)
            }
            Stage::Tensor => self.choose_forms(root, &with(tensors::reductions() + algebra)?),
            Stage::Fuse => {
                let root = self.expand_composites(
                    root,
                    &options.rules_for(Some(Stage::Tensor), tensors::reductions() + algebra)?,
                )?;
                let root = tensors::bound_counts(&mut self.lowered.graph, root);
                let (root, values) = constants::split(&mut self.lowered.graph, root, self.params);
                self.lowered.constants = values;
                let root = self.contract(root, target)?;
                let defined = fuse::fuse(&mut self.lowered.graph, root, target.machine.gpu.map(|gpu| gpu.buffers));
                self.rewrite(stage, &with(indexing::elements())?, defined)
            }
            Stage::Simplify => {
                let graph = &mut self.lowered.graph;
                let (firsts, formulas) = repeats::distinct(graph, graph.operands(root));
                let root = graph.make(Op::Seq, &firsts);
                let simple = self.rewrite(stage, &(checks + options.rules_for(None, checks::indexed())?), root)?;
                let (graph, costs) = (&mut self.lowered.graph, options.costs(target.costs.clone()));
                let (mut defines, mut log) = (graph.operands(simple).to_vec(), Log::default());
                let simplifier = simplify::Simplifier::new(options, &algebra, &*costs)?;
                for (define, written) in defines.iter_mut().zip(firsts) {
                    // An equal form can have wider bounds on the way, so the simplest one that fits is taken.
                    let forms = [simplifier.improve(graph, *define, self.logs.then_some(&mut log))?, *define, written];
                    let fitting = forms.into_iter().find(|form| checks::indices_fit(graph, *form).is_ok());
                    *define = fitting.map_or_else(|| checks::indices_fit(graph, *define).map(|()| written), Ok)?;
                }
                let root = repeats::written_out(graph, &defines, &formulas);
                self.lowered.logs.push((stage, log));
                Ok(root)
            }
            Stage::Schedule => {
                let mut vectors = vectors::vectors();
                if target.machine.gpu.is_some() {
                    // These trade loads for shuffles of lanes, which only a CPU has.
                    vectors.retain(|rule| !matches!(rule.name, "reversed_load" | "every_other" | "every_other_masked"));
                    vectors = kernels::aligned_runs() + vectors;
                }
                let rules = options.rules_for(None, vectors)? + algebra;
                let mut log = Log::default();
                let mut rewriter = Rewriter::new(&rules, options.math);
                rewriter.log = self.logs.then_some(&mut log);
                let scheduled = schedule::schedule(&mut self.lowered.graph, root, target, options, rewriter)?;
                let mut commands = scheduled.commands;
                self.lowered.steps = scheduled.steps;
                self.lowered.schedules = scheduled.lines;
                self.lowered.logs.push((stage, log));
                if target.machine.gpu.is_some() {
                    commands = self.rewrite(stage, &rules, commands)?;
                    commands = self.rewrite(
                        stage,
                        &options.rules_for(None, kernels::scalars() + crate::lower::lanes())?,
                        commands,
                    )?;
                }
                self.rewrite(stage, &with(rules + checks::scheduled())?, commands)
            }
            _ => {
                let tidy = self.rewrite(stage, &options.rules_for(None, algebra::tidy())?, root)?;
                let shipped = &target.lower;
                checks::within_limits(&self.lowered.graph, tidy, target).map_err(upat_engine::Error::refusal)?;
                let mut root = narrow::narrow(&mut self.lowered.graph, tidy, &target.machine);
                let mut rules = with(shipped.clone() + checks::lowered())?;
                if !target.has_library && self.math == Math::Strict {
                    // The user's rules see the strict mode, and then the target's expand what it cannot spell.
                    rules.retain(|rule| rule.set.kind != Kind::Check);
                    root = self.lower(&rules, root, target)?;
                    self.math = Math::Default;
                    rules = options.rules_for(None, shipped.clone() + checks::lowered())?;
                }
                self.lower(&rules, root, target)
            }
        }
    }

    /// Rewrites, and expands the own ops that are then left and have no spelling, until there are none.
    fn lower(&mut self, rules: &RuleSet, mut root: Id, target: &Target) -> Result<Id> {
        let mut rewrites = rules.clone();
        rewrites.retain(|rule| rule.set.kind != Kind::Check);
        let spell = self.options.rules_for(Some(Stage::Source), target.spell.clone())?;
        let expander = Expander::new(&self.lowered.graph, root, spell);
        for _ in 0..DEEPEST_EXPANSION {
            root = self.rewrite(Stage::Lower, &rewrites, root)?;
            let mut log = Log::default();
            let expanded = expander.expand(&mut self.lowered.graph, root, &mut log);
            if expanded == root {
                // Once a program is lowered, what is denied is what the target lacks.
                let checked = Rewriter::new(rules, self.math).check(&mut self.lowered.graph, root);
                return checked.map(|()| root).map_err(upat_engine::Error::refusal);
            }
            self.lowered.logs.extend(self.logs.then_some((Stage::Lower, log)));
            root = expanded;
        }
        bail!("own ops still expand to others after {DEEPEST_EXPANSION} rounds")
    }
}

/// Takes `program` through the stages up to `last`, or up to [`Stage::Lower`].
pub fn lower(program: &Program, target: &Target, options: &Options, last: Stage, logs: bool) -> Result<Lowered> {
    options.check_names(&program.graph, Some(target))?;
    let lowered = Lowered {
        name: program.name.clone(),
        graph: program.graph.clone(),
        stages: Vec::new(),
        times: Vec::new(),
        constants: Vec::new(),
        is_as_written: true,
        steps: Vec::new(),
        schedules: Vec::new(),
        logs: Vec::new(),
    };
    let mut pipeline = Pipeline {
        lowered,
        options,
        math: options.math,
        logs,
        is_kernel: program.is_kernel(),
        faults: program.is_kernel().then(|| upat_engine::kernel::faults(program)).flatten(),
        params: program.params.len(),
    };
    let mut root = program.root;
    for &stage in Stage::ALL.iter().filter(|stage| **stage <= last.min(Stage::Lower)) {
        options.report(format_args!("lowering `{}`: {}", program.name, stage.name()));
        let start = Instant::now();
        root = pipeline.stage(stage, root, target).map_err(|error| error.at(&program.place))?;
        if stage == Stage::Lower {
            pipeline.check_expanded(root, target)?;
        }
        pipeline.lowered.stages.push((stage, root));
        pipeline.lowered.times.push(start.elapsed());
    }
    Ok(pipeline.lowered)
}
