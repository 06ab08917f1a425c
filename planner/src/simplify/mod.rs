//! The simplifier: greedy rules, and then the steps that must try a form to see whether it pays.

mod arrange;
mod masks;

use crate::{Options, Stage, usual_costs};
use std::sync::Arc;
use upat_engine::rewrite::{Costs, Fuel, Kind, Log, Rewriter, cost, saturate};
use upat_engine::{DType, Graph, Id, Op, Program, Result, RuleSet};
use upat_rules::{scalar, tensor};

/// The steps that are written in Rust, which can be switched off as rules can.
pub const STEPS: [&str; 1] = ["under_mask"];
/// How many rewrites one attempt to decide a comparison may take, and how many all attempts in one term.
const FUEL_FOR_ONE: usize = 6_000;
const FUEL_FOR_ALL: usize = 30_000;
const MOST_ROUNDS: usize = 4;
/// A larger term is only rewritten greedily.
const MOST_NODES: usize = 5_000;

pub struct Simplifier<'a> {
    options: &'a Options,
    rules: &'a RuleSet,
    costs: &'a Costs,
    /// `rules`, and those that split a comparison into cases.
    cases: Option<RuleSet>,
    /// Whether there are `explore` rules beside the shipped ones, which are all about divisions and comparisons of indices.
    explores_all: bool,
}

fn divides(op: Op) -> bool {
    matches!(op, Op::FloorDiv | Op::FloorMod)
}

/// Whether bounds see less of this op's value than an analysis by cases does.
fn has_cases(graph: &Graph, id: Id) -> bool {
    graph.dtype(id) == DType::Index && (divides(graph.op(id)) || matches!(graph.op(id), Op::Min | Op::Max | Op::Select))
}

impl<'a> Simplifier<'a> {
    pub fn new(options: &'a Options, rules: &'a RuleSet, costs: &'a Costs) -> Result<Self> {
        let cases = if options.greedy { None } else { Some(rules.clone() + options.rules_for(None, scalar::cases())?) };
        let explores_all = rules.rules().any(|rule| rule.set.kind == Kind::Explore && !rule.set.is_shipped);
        Ok(Simplifier { options, rules, costs, cases, explores_all })
    }

    fn rewriter(&self) -> Rewriter<'a> {
        Rewriter::new(self.rules, self.options.math)
    }

    /// A term that the greedy rules are done with, made cheaper if that can be done.
    pub fn improve(&self, graph: &mut Graph, root: Id, mut log: Option<&mut Log>) -> Result<Id> {
        let first_step = log.as_ref().map_or(0, |log| log.steps.len());
        log.iter_mut().for_each(|log| log.enter(root));
        let root = self.settle(graph, root, log.as_deref_mut())?;
        log.iter_mut().for_each(|log| log.trials.push(first_step..log.steps.len()));
        self.explore(graph, root, log)
    }

    /// Uses what masks say, and what an analysis by cases finds.
    fn settle(&self, graph: &mut Graph, mut root: Id, mut log: Option<&mut Log>) -> Result<Id> {
        let parts = graph.postorder(&[root]);
        if parts.len() > MOST_NODES {
            return Ok(root);
        }
        if self.options.is_on("under_mask")
            && parts.iter().any(|id| matches!(graph.op(*id), Op::Select | Op::At | Op::And))
        {
            let mut rewriter = Rewriter::new(self.rules, self.options.math);
            rewriter.log = log.as_deref_mut();
            root = masks::use_masks(graph, root, &mut rewriter, self.costs)?;
        }
        let joins_truths = |id: Id| matches!(graph.op(id), Op::And | Op::Or) && graph.dtype(id) == DType::Bool;
        match &self.cases {
            Some(cases) if parts.iter().any(|id| has_cases(graph, *id) || joins_truths(*id)) => {
                self.decide(graph, root, cases, log)
            }
            _ => Ok(root),
        }
    }

    fn explore(&self, graph: &mut Graph, root: Id, log: Option<&mut Log>) -> Result<Id> {
        let parts = graph.postorder(&[root]);
        let may_pay = self.explores_all
            || parts.iter().any(|id| {
                divides(graph.op(*id)) || graph.op(*id) == Op::Lt && graph.dtype(graph.operands(*id)[0]) == DType::Index
            });
        if self.options.greedy || !may_pay || parts.len() > MOST_NODES {
            return Ok(root);
        }
        saturate(
            graph,
            root,
            self.rules,
            self.options.math,
            self.costs,
            self.options.fuel.unwrap_or(Fuel::FOR_SCALARS),
            log,
        )
    }

    /// Replaces each truth that is the same in all cases, and each `min` and `max` that always picks one side.
    fn decide(&self, graph: &mut Graph, root: Id, cases: &RuleSet, mut log: Option<&mut Log>) -> Result<Id> {
        let mut splits = Log::default();
        let mut splitter = Rewriter::new(cases, self.options.math);
        splitter.log = log.is_some().then_some(&mut splits);
        let mut rewriter = Rewriter::new(self.rules, self.options.math);
        rewriter.log = log.as_deref_mut();
        let mut fuel = FUEL_FOR_ALL;
        let mut truth = |graph: &mut Graph, condition: Id| {
            let given = fuel.min(FUEL_FOR_ONE);
            splitter.fuel = Some(given).filter(|given| *given > 0)?;
            let split = splitter.rewrite(graph, condition);
            fuel -= given - splitter.fuel;
            masks::constant(graph, split.ok()?)
        };
        let mut outcome = Ok(());
        let decided = graph.transform(root, |graph, id, operands| {
            let may_decide = matches!(graph.op(id), Op::Lt | Op::Eq | Op::Ne | Op::And | Op::Or | Op::Min | Op::Max);
            let id = graph.again(id, operands).filter(|id| may_decide && graph.ty(*id).shape == Id::NONE)?;
            let id = rewriter.rewrite(graph, id).map_err(|error| outcome = Err(error)).ok()?;
            let sides = graph.operands(id).to_vec();
            let decided = match graph.op(id) {
                Op::Lt | Op::Eq | Op::Ne if graph.dtype(sides[0]) == DType::Index => {
                    truth(graph, id).map(|value| graph.truth(value))
                }
                Op::And | Op::Or if graph.dtype(id) == DType::Bool => truth(graph, id).map(|value| graph.truth(value)),
                op @ (Op::Min | Op::Max) if graph.dtype(id) == DType::Index => [0, 1].into_iter().find_map(|first| {
                    let ordered = graph.make(Op::Le, &[sides[first], sides[1 - first]]);
                    (truth(graph, ordered) == Some(true))
                        .then_some(sides[if op == Op::Min { first } else { 1 - first }])
                }),
                _ => None,
            };
            decided.or(Some(id))
        });
        outcome?;
        let decided = if decided == root { root } else { rewriter.rewrite(graph, decided)? };
        if let Some(log) = log {
            log.steps.append(&mut splits.steps);
            log.tries.append(&mut splits.tries);
        }
        Ok(decided)
    }
}

/// The program in its simplest form that holds only ops of the notation, for no target.
pub fn simplify(mut program: Program, options: &Options) -> Result<Program> {
    options.check_names(&program.graph, None)?;
    let (rules, tidy) =
        (options.rules_for(Some(Stage::Simplify), scalar::all())?, options.rules_for(None, scalar::tidy())?);
    let costs = options.costs(Arc::new(usual_costs));
    let (simplifier, graph) = (Simplifier::new(options, &rules, &*costs)?, &mut program.graph);
    let run = |graph: &mut Graph| {
        let fixed = program
            .params
            .iter()
            .filter(|id| graph.dims(**id).is_empty() && graph.facts(**id).lo == graph.facts(**id).hi)
            .copied()
            .collect::<Vec<_>>();
        let fixed: Vec<(Id, Id)> = fixed
            .into_iter()
            .filter_map(|id| Some((id, graph.constant(graph.dtype(id), graph.facts(id).lo)?)))
            .collect();
        let root = if fixed.is_empty() { program.root } else { graph.substitute(program.root, &fixed) };
        let forms = options.rules_for(Some(Stage::Tensor), tensor::forms())?;
        let root = if options.greedy { root } else { options.saturate_tensors(graph, root, &forms, None)? };
        let greedy = match options.rules.is_empty() || rules.knows_composites() {
            true => simplifier.rewriter().rewrite(graph, root)?,
            false => simplifier.rewriter().rewrite_through_composites(graph, root)?,
        };
        let settled = simplifier.settle(graph, greedy, None)?;
        let mut forms = vec![settled];
        // A cheaper form may have a mask that says more, or bounds that do.
        while let Some(&last) = forms.last().filter(|_| forms.len() <= MOST_ROUNDS) {
            let explored = simplifier.explore(graph, last, None)?;
            if forms.contains(&explored) {
                break;
            }
            let greedy = simplifier.rewriter().rewrite(graph, explored)?;
            forms.extend([explored, simplifier.settle(graph, greedy, None)?]);
        }
        forms.dedup();
        for form in &mut forms {
            let arranged = arrange::arrange(graph, *form);
            *form = Rewriter::new(&tidy, options.math).rewrite(graph, arranged)?;
        }
        // Collecting terms can undo sharing that the input had. A user's rules are taken at their word.
        forms.extend(options.rules.is_empty().then_some(root));
        Ok::<_, upat_engine::Error>(forms.into_iter().min_by_key(|form| cost(graph, *form, &*costs)).unwrap_or(root))
    };
    program.root = run(graph).map_err(|error| error.at(&program.place))?;
    Ok(program)
}
