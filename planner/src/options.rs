//! What a user may choose of a compilation.

use crate::{Choices, Given, Instruction, Stage, Target, TensorCost, prices, simplify};
use std::io::Write;
use std::sync::Arc;
use upat_engine::rewrite::{Costs, Fuel, Kind, Log, Set, saturate_tensors};
use upat_engine::{Graph, Id, Math, Op, Result, RuleSet, bail};

/// What a user may change about the pipeline.
#[derive(Clone, Default)]
pub struct Options {
    pub math: Math,
    /// Leaves out saturation.
    pub greedy: bool,
    /// Each comes before the shipped rules of its stage.
    pub rules: Vec<(Stage, RuleSet)>,
    /// They come before the target's.
    pub instructions: Vec<Instruction>,
    /// The names of rules that are switched off.
    pub off: Vec<String>,
    pub schedule: Option<Given>,
    /// What takes the place of the usual fuel, in each saturation.
    pub fuel: Option<Fuel>,
    pub tensor_cost: Option<TensorCost>,
    /// Costs that take the place of the target's.
    pub costs: Vec<(&'static str, u32)>,
    /// Is told of each step of a compilation as it starts.
    pub progress: Option<Progress>,
}

pub type Progress = Arc<dyn Fn(&str) + Send + Sync>;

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
                (_, Stage::Loops) if is_kernel => "a kernel is written as statements",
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
        let mut rules = own.fold(RuleSet::default(), |all, own| all + own) + shipped.giving_way();
        self.off.iter().for_each(|name| _ = rules.switch_off(name));
        rules.validate().map(|()| rules)
    }

    /// The cheapest form of the tensors under `root` that `rules` lead to.
    pub fn saturate_tensors(&self, graph: &mut Graph, root: Id, rules: &RuleSet, log: Option<&mut Log>) -> Result<Id> {
        let prices = |graph: &mut Graph, members: &[Id]| prices::prices(graph, members, self);
        saturate_tensors(graph, root, rules, self.math, &prices, self.fuel, log)
    }

    /// Whether the user has rules that spell.
    pub fn has_spellings(&self) -> bool {
        let at_source = self.rules.iter().filter(|own| own.0 == Stage::Source);
        at_source.flat_map(|own| own.1.rules()).any(|rule| rule.set.kind == Kind::Spell)
    }

    pub fn report(&self, step: std::fmt::Arguments) {
        self.progress.iter().for_each(|progress| progress(&step.to_string()));
    }

    /// What the user's schedule says of the whole program.
    pub(crate) fn choices(&self) -> Option<&Choices> {
        self.schedule.as_ref().map(|given| &given.choices)
    }

    pub(crate) fn follows_version_1(&self) -> bool {
        self.choices().is_some_and(|choices| choices.is_version_1)
    }

    /// Whether the user's schedule, if there is one, lets contractions use this dot product.
    pub(crate) fn allows_instruction(&self, name: &str) -> bool {
        let listed = self.choices().and_then(|choices| choices.instructions.as_ref());
        !self.follows_version_1() && listed.is_none_or(|names| names.iter().any(|own| own == name))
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
                target.instructions.iter().chain(&self.instructions).fold(target.rules(), |all, own| all + own.rules())
            }));
            let all = own.fold(upat_rules::shipped(), |all, own| all + own).except(&upat_rules::structural());
            for name in self.off.iter().filter(|name| !simplify::STEPS.contains(&name.as_str())) {
                if !all.clone().switch_off(name) && upat_rules::structural().switch_off(name) {
                    bail!("no kernel can be made without the rule `{name}`");
                }
                all.clone().without(name)?;
            }
        }
        Ok(())
    }

    pub(crate) fn costs(&self, target: Arc<Costs>) -> Arc<Costs> {
        crate::target::costs_by_name(self.costs.clone(), target)
    }
}
