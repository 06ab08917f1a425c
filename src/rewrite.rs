//! Runs a set of rules by itself, for a rule author's tests and questions.

use crate::{Math, Program, Result, RuleSet, Source, Statistics, TensorOp};
use std::any::Any;
use std::fmt;
use std::sync::Arc;
use upat_engine::print::{excerpt, term};
use upat_engine::rewrite::{self, Fuel, Kind, Log, Miss, RuleRef};
use upat_engine::{Graph, Group, Id, bail};
use upat_planner::Options;

/// How many rules a failed assertion speaks of.
const NEAR_MISSES: usize = 5;

/// One set of rules with no others, and how to run it.
///
/// ```
/// upat::upat! {
///     rules shifts {
///         double: (x: int) * 2 => x << 1;
///     }
/// }
///
/// let rewriter = upat::Rewriter::new(shifts());
/// rewriter.assert_rewrites("a: i32, b: i32", "2 * (a + b)", "(a + b) << 1");
/// assert_eq!(rewriter.explain("a: u8", "a * 2", "a << 1")?.rules(), ["double"]);
/// # Ok::<(), upat::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Rewriter<C = ()> {
    rules: RuleSet<C>,
    options: Options,
    saturates: bool,
}

/// The rules that join two terms. It prints a line for each step.
#[derive(Clone, Debug)]
pub struct Explanation(Vec<(&'static str, String)>);

impl<C: Any> Rewriter<C> {
    /// Greedy, in the default math mode.
    pub fn new(rules: RuleSet<C>) -> Self {
        Rewriter { rules, options: Options::default(), saturates: false }
    }

    /// The loosest rules that may fire.
    pub fn math(mut self, math: Math) -> Self {
        self.options.math = math;
        self
    }

    /// How long saturation may go on.
    pub fn fuel(mut self, fuel: Fuel) -> Self {
        self.options.fuel = Some(fuel);
        self
    }

    /// As [`Compiler::tensor_cost`](crate::Compiler::tensor_cost).
    pub fn tensor_cost(mut self, cost: impl Fn(&TensorOp) -> Option<u64> + Send + Sync + 'static) -> Self {
        self.options.tensor_cost = Some(Arc::new(cost));
        self
    }

    /// Whether saturation follows, with the `explore` rules too, and the cheapest term is taken. It has no context.
    pub fn saturate(self, saturates: bool) -> Self {
        Rewriter { saturates, ..self }
    }

    fn run(&self, graph: &mut Graph, root: Id, context: &mut C, mut log: Option<&mut Log>) -> Result<Id> {
        self.rules.validate()?;
        let math = self.options.math;
        let mut rewriter = rewrite::Rewriter::new(&self.rules, math);
        rewriter.context = Some(context as &mut dyn Any);
        rewriter.log = log.as_deref_mut();
        let has_composites = graph.postorder(&[root]).iter().any(|id| graph.op(*id).group() == Group::Composite);
        let root = match has_composites && !self.rules.knows_composites() {
            true => rewriter.rewrite_through_composites(graph, root)?,
            false => rewriter.rewrite(graph, root)?,
        };
        rewriter.check(graph, root)?;
        if !self.saturates {
            return Ok(root);
        }
        let rules = self.rules.clone().retyped();
        let root = self.options.saturate_tensors(graph, root, &rules, log.as_deref_mut())?;
        let fuel = self.options.fuel.unwrap_or(Fuel::FOR_SCALARS);
        rewrite::saturate(graph, root, &rules, math, &upat_planner::usual_costs, fuel, log)
    }

    /// `program` rewritten. The set's `rust { }` blocks get `context`.
    pub fn rewrite_with(&self, program: &Program, context: &mut C) -> Result<Program> {
        let mut program = (*program.0).clone();
        program.root = self.run(&mut program.graph, program.root, context, None)?;
        Ok(Program(Arc::new(program)))
    }
}

impl Rewriter {
    /// `program` rewritten.
    pub fn rewrite(&self, program: &Program) -> Result<Program> {
        self.rewrite_with(program, &mut ())
    }

    /// How often each rule matches and fires on `program`, and the time that it takes.
    pub fn statistics(&self, program: &Program) -> Result<Statistics> {
        let mut log = Log::default();
        self.run(&mut program.0.graph.clone(), program.0.root, &mut (), Some(&mut log))?;
        Ok(Statistics::new([&log]))
    }

    fn parse(&self, params: &str, body: &str) -> Result<Program> {
        let text = format!("fn main({params}) {{\n{body}\n}}");
        self.rules.own_ops().into_iter().fold(Source::new(&text), Source::op).parse()
    }

    /// Two terms or tuples over `params` in one graph. A literal in the second takes the type of the first.
    fn terms(&self, params: &str, a: &str, b: &str) -> Result<(Graph, Id, Id)> {
        let count = self.parse(params, a)?.result_count();
        if count > 1 {
            let [firsts, seconds] =
                ["a", "b"].map(|side| (0..count).map(|n| format!("`{side} {n}`")).collect::<Vec<_>>().join(", "));
            let program =
                self.parse(params, &format!("let ({firsts}) = {a};\nlet ({seconds}) = {b};\n({firsts}, {seconds})"))?;
            let mut graph = program.0.graph.clone();
            let [a, b] = [0, count].map(|start| graph.list(&program.0.results()[start..start + count]));
            return Ok((graph, a, b));
        }
        let program = self.parse(params, &format!("({a},\n{b})"))?;
        let has_no_type = self.parse(params, b).is_ok_and(|alone| alone.0.graph.dims(alone.0.results()[0]).is_empty());
        match self.parse(params, &format!("({a}, select(true, {b}, {a}))")) {
            Ok(alike) if has_no_type => {
                let &[a, chosen] = alike.0.results() else { unreachable!("it was written with two results") };
                Ok((alike.0.graph.clone(), a, *alike.0.graph.operands(chosen).get(1).unwrap_or(&chosen)))
            }
            _ => Ok((program.0.graph.clone(), program.0.results()[0], program.0.results()[1])),
        }
    }

    /// Panics unless the term `from` is rewritten to `to`, in either order of commutative operands. The message says
    /// why the rules that came closest did not fire.
    ///
    /// `params` is a list of parameters in the notation, such as `"x: f32, i: index in 0..=9"`. The terms may be tuples.
    #[track_caller]
    pub fn assert_rewrites(&self, params: &str, from: &str, to: &str) {
        let run = || {
            let (mut graph, from, to) = self.terms(params, from, to)?;
            let found = self.run(&mut graph, from, &mut (), None)?;
            let [expanded, wanted] = [found, to].map(|id| graph.expand_composites(id, None).map(|id| graph.sorted(id)));
            let is_alike =
                graph.sorted(found) == graph.sorted(to) || !self.rules.knows_composites() && expanded? == wanted?;
            Ok::<_, crate::Error>((!is_alike).then(|| (term(&graph, found), self.near_misses(&mut graph, found))))
        };
        match run() {
            Ok(None) => {}
            Ok(Some((found, misses))) => panic!("`{from}` is rewritten to `{found}`, not to `{to}`{misses}"),
            Err(error) => panic!("{error}"),
        }
    }

    /// A line for each of the few rules that come closest to changing a term.
    fn near_misses(&self, graph: &mut Graph, root: Id) -> String {
        let rewrites = |rule: &RuleRef| matches!(rule.set.kind, Kind::Rules | Kind::Explore | Kind::Lower);
        let mut misses: Vec<_> =
            self.rules.rules().filter(rewrites).map(|rule| (self.miss(graph, root, rule), rule)).collect();
        misses.sort_by_key(|(miss, _)| std::cmp::Reverse(miss.progress));
        misses.iter().take(NEAR_MISSES).map(|(miss, rule)| format!("\n  `{}`: {}", rule.name, miss.reason)).collect()
    }

    fn miss(&self, graph: &mut Graph, root: Id, rule: RuleRef) -> Miss {
        rewrite::why_not(graph, root, rule, self.options.math).unwrap_or_else(|| {
            let reason = match (rule.set.kind, self.saturates) {
                (Kind::Explore, false) => "it would fire, but an `explore` set runs only with `saturate(true)`",
                (Kind::Explore, true) => "it fires, and its result is taken where that is cheaper",
                _ => "it fires",
            };
            Miss { progress: usize::MAX, reason: reason.into() }
        })
    }

    /// Why the rule called `rule` does not fire anywhere in `term`, over `params`: the part of its pattern that
    /// differs, its guard with the values that it read, the constant that does not fit, or its math mode. If it does
    /// fire, the text says so.
    ///
    /// ```
    /// upat::upat! {
    ///     rules shifts {
    ///         halve: (x: i32) / C => x >> ilog2(C) if is_pow2(C) && lo(x) >= 0;
    ///     }
    /// }
    ///
    /// let why = upat::Rewriter::new(shifts()).why_not("halve", "a: i32 in -5..=5", "a / 2")?;
    /// assert_eq!(why, "at `a / 2`, its guard `0 <= lo(x)` is false, with lo(x) = -5");
    /// # Ok::<(), upat::Error>(())
    /// ```
    pub fn why_not(&self, rule: &str, params: &str, term: &str) -> Result<String> {
        self.why_not_in(rule, &self.parse(params, term)?)
    }

    /// As [`Rewriter::why_not`], for a whole program as it is written.
    pub fn why_not_in(&self, rule: &str, program: &Program) -> Result<String> {
        let others = self.rules.clone().without(rule)?;
        let named = self.rules.rules().filter(|own| others.rules().all(|other| other != *own));
        let mut graph = program.0.graph.clone();
        let misses = named.map(|rule| self.miss(&mut graph, program.0.root, rule));
        Ok(misses.max_by_key(|miss| miss.progress).map(|miss| miss.reason).unwrap_or_default())
    }

    /// A chain of rules that joins the terms `a` and `b`, over `params`. `explore` rules are used too.
    pub fn explain(&self, params: &str, a: &str, b: &str) -> Result<Explanation> {
        let (mut graph, first, second) = self.terms(params, a, b)?;
        let Some([forward, back]) = rewrite::explain(&mut graph, first, second, &self.rules, self.options.math)? else {
            bail!("no chain of these rules was found that joins `{a}` and `{b}`");
        };
        let line = |step: &rewrite::Step, is_back: bool| {
            let [before, after] = [step.before, step.after].map(|id| excerpt(&graph, id));
            (step.name(), if is_back { format!("{after} <= {before}") } else { format!("{before} => {after}") })
        };
        Ok(Explanation(
            forward
                .iter()
                .map(|step| line(step, false))
                .chain(back.iter().rev().map(|step| line(step, true)))
                .collect(),
        ))
    }
}

impl<C: fmt::Debug> fmt::Debug for Rewriter<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Rewriter");
        fields
            .field("rules", &self.rules)
            .field("math", &self.options.math)
            .field("saturates", &self.saturates)
            .finish()
    }
}

impl Explanation {
    /// The name of each step's rule, from the first term to the second. `fold` is arithmetic on constants.
    pub fn rules(&self) -> Vec<&'static str> {
        self.0.iter().map(|step| step.0).collect()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(rule, change)| writeln!(f, "{rule}: {change}"))
    }
}
