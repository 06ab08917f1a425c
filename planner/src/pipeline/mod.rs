//! The passes that take a tensor program, or a hand-written kernel, to ordered kernels for one target.

mod formulas;
mod launches;
mod loops;
mod machine;
mod tensors;

use crate::constants::{self, Prepared};
use crate::{Lowered, Options, Stage, Target};
use std::time::Instant;
use upat_engine::rewrite::{Kind, Log, Rewriter};
use upat_engine::{Id, Math, Program, Result, RuleSet};
use upat_rules::scalar;

/// What a pass runs on.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Tensors,
    /// Hand-written kernels.
    Kernels,
    Both,
}

/// Takes the root of a program to its next form.
type Pass = fn(&mut Pipeline, Id) -> Result<Id>;

const PASSES: &[(Stage, Takes, Pass)] = &[
    (Stage::Tensor, Takes::Tensors, tensors::take_floats_as_bytes),
    (Stage::Tensor, Takes::Tensors, tensors::choose_forms),
    (Stage::Fuse, Takes::Tensors, tensors::take_out_offsets),
    (Stage::Fuse, Takes::Tensors, tensors::multiply_less),
    (Stage::Fuse, Takes::Tensors, tensors::expand_composites),
    (Stage::Fuse, Takes::Tensors, tensors::bound_counts),
    (Stage::Fuse, Takes::Tensors, tensors::expand_sorts),
    (Stage::Fuse, Takes::Tensors, tensors::take_out_constants),
    (Stage::Fuse, Takes::Both, tensors::fuse_products),
    (Stage::Fuse, Takes::Tensors, formulas::choose_stored),
    (Stage::Fuse, Takes::Tensors, formulas::index_elements),
    (Stage::Simplify, Takes::Tensors, formulas::simplify),
    (Stage::Simplify, Takes::Tensors, formulas::choose_layouts),
    (Stage::Simplify, Takes::Kernels, launches::simplify_statements),
    (Stage::Loops, Takes::Tensors, loops::schedule),
    (Stage::Loops, Takes::Tensors, loops::share_buffers),
    (Stage::Loops, Takes::Tensors, loops::drop_unread_constants),
    (Stage::Loops, Takes::Tensors, loops::apply_own_rules),
    (Stage::Schedule, Takes::Tensors, loops::lower_kinds),
    (Stage::Schedule, Takes::Tensors, loops::finish_statements),
    (Stage::Schedule, Takes::Tensors, launches::insert_code),
    (Stage::Schedule, Takes::Kernels, launches::run_threads),
    (Stage::Lower, Takes::Both, machine::tidy),
    (Stage::Lower, Takes::Both, machine::check_limits),
    (Stage::Lower, Takes::Both, machine::narrow_indices),
    (Stage::Lower, Takes::Both, machine::select_ops),
    (Stage::Lower, Takes::Both, machine::check_expanded),
    (Stage::Lower, Takes::Both, machine::halve_wide_vectors),
    (Stage::Lower, Takes::Both, machine::select_instructions),
];

struct Pipeline<'a> {
    program: &'a Program,
    target: &'a Target,
    options: &'a Options,
    lowered: Lowered,
    /// The options' mode, until a target must expand what it cannot spell.
    math: Math,
    keeps_logs: bool,
    /// The buffer of each overwritten argument, and the result that it is.
    overwritten: Vec<[Id; 2]>,
    prepared: Vec<Prepared>,
}

impl Pipeline<'_> {
    /// The user's rules for [`Stage::Simplify`], and the shipped rules on scalars.
    fn algebra_and_checks(&self) -> Result<RuleSet> {
        self.options.rules_for(Some(Stage::Simplify), scalar::all())
    }

    /// Those that rewrite. They run at the stages around theirs too.
    fn algebra(&self) -> Result<RuleSet> {
        self.algebra_and_checks().map(without_checks)
    }

    fn number_prepared(&mut self) {
        self.lowered.constants =
            constants::numbered(&mut self.lowered.graph, &self.prepared, self.program.params.len());
    }

    fn note(&mut self, stage: Stage, log: Log) {
        self.lowered.logs.extend(self.keeps_logs.then_some((stage, log)));
    }

    /// Rewrites greedily, and then applies the `check` rules among `rules`.
    fn rewrite(&mut self, stage: Stage, rules: &RuleSet, root: Id) -> Result<Id> {
        let mut log = Log::default();
        let mut rewriter = Rewriter::new(rules, self.math);
        rewriter.log = self.keeps_logs.then_some(&mut log);
        let new = rewriter.rewrite(&mut self.lowered.graph, root)?;
        rewriter.check(&mut self.lowered.graph, new)?;
        self.note(stage, log);
        Ok(new)
    }
}

fn without_checks(mut rules: RuleSet) -> RuleSet {
    rules.retain(|rule| rule.set.kind != Kind::Check);
    rules
}

/// Takes `program` through the stages up to `last`, or up to [`Stage::Lower`].
pub fn lower(program: &Program, target: &Target, options: &Options, last: Stage, keeps_logs: bool) -> Result<Lowered> {
    options.check_names(&program.graph, Some(target))?;
    let lowered = Lowered::new(program);
    let mut pipeline = Pipeline {
        program,
        target,
        options,
        lowered,
        math: options.math,
        keeps_logs,
        overwritten: Vec::new(),
        prepared: Vec::new(),
    };
    let kind = if program.is_kernel() { Takes::Kernels } else { Takes::Tensors };
    let mut root = program.root;
    for &stage in Stage::ALL.iter().filter(|stage| **stage <= last.min(Stage::Lower)) {
        options.report(format_args!("lowering `{}`: {}", program.name, stage.name()));
        let start = Instant::now();
        for (_, _, pass) in PASSES.iter().filter(|(own, takes, _)| *own == stage && [kind, Takes::Both].contains(takes))
        {
            root = pass(&mut pipeline, root).map_err(|error| error.at(&program.place))?;
        }
        pipeline.lowered.stages.push((stage, root));
        pipeline.lowered.times.push(start.elapsed());
    }
    Ok(pipeline.lowered)
}
