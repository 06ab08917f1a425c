//! A program in each form that the pipeline has given it.

use crate::{Choices, Repeat, Stage, repeats};
use std::time::Duration;
use upat_engine::rewrite::{Log, Rewriter};
use upat_engine::{Graph, Id, Math, Op, Program, RuleSet, order, print};
use upat_rules::scalar;

/// A program on its way through the pipeline.
#[derive(Clone)]
pub struct Lowered {
    pub name: String,
    pub graph: Graph,
    /// The root after each stage so far. From [`Stage::Loops`] on it is a list of commands.
    pub stages: Vec<(Stage, Id)>,
    /// How long each took.
    pub times: Vec<Duration>,
    /// What each parameter past the program's own must be given: a constant, or what depends only on constants.
    pub constants: Vec<Id>,
    /// What its schedule says of the whole program.
    pub choices: Choices,
    /// What a call runs, from [`Stage::Loops`] on. Each step repeats one of the root's kernels.
    pub steps: Vec<Repeat>,
    /// The schedule of each step, as text.
    pub schedules: Vec<Vec<String>>,
    /// With a log, each stage and what its rules did.
    pub logs: Vec<(Stage, Log)>,
}

impl Lowered {
    pub(crate) fn new(program: &Program) -> Lowered {
        Lowered {
            name: program.name.clone(),
            graph: program.graph.clone(),
            stages: Vec::new(),
            times: Vec::new(),
            constants: Vec::new(),
            choices: Choices::none_yet(),
            steps: Vec::new(),
            schedules: Vec::new(),
            logs: Vec::new(),
        }
    }

    pub fn root(&self) -> Id {
        self.stages.last().expect("there is a first stage").1
    }

    /// A list of commands with one for each step, where it has one for all that repeat each other.
    pub fn written_out(&mut self, commands: Id) -> Id {
        let commands_only = self.graph.operands(commands).to_vec();
        // A hand-written kernel has one step, and its functions stand before it.
        match commands_only.first().map(|first| self.graph.op(*first)) {
            Some(Op::Function | Op::External) | None => commands,
            _ => repeats::written_out(&mut self.graph, &commands_only, &self.steps),
        }
    }

    /// Loops with their values as people would write them. Actions leave that to the lowering.
    pub fn tidied(&mut self, loops: Id) -> Id {
        let tidy = |loops: Id, rules: RuleSet| {
            Rewriter::new(&rules, Math::Strict).rewrite(&mut self.graph, loops).unwrap_or(loops)
        };
        [scalar::all(), scalar::tidy()].into_iter().fold(loops, tidy)
    }

    /// The form that `root` has at `stage`, as text.
    pub fn listing(&mut self, program: &Program, stage: Stage, root: Id) -> print::Listing {
        match stage {
            Stage::Tensor if !program.is_kernel() => print::function(program, &self.graph, root),
            Stage::Fuse | Stage::Simplify if !program.is_kernel() => print::statements(&self.graph, root),
            _ => {
                let commands = self.written_out(root);
                let has_loops = stage == Stage::Loops && !program.is_kernel();
                let ordered = if has_loops { self.tidied(commands) } else { order(&mut self.graph, commands) };
                let schedules = self.schedules.iter().flatten().map(|schedule| format!("// {schedule}\n"));
                let listing = print::statements(&self.graph, ordered);
                print::Listing { text: schedules.collect::<String>() + &listing.text, ..listing }
            }
        }
    }
}
