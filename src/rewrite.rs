//! Runs a set of rules by itself, for a rule author's tests and questions.

use crate::{Math, Program, Result, RuleSet, Source, Statistics};
use std::any::Any;
use std::fmt;
use std::sync::Arc;
use upat_engine::notation::{excerpt, term};
use upat_engine::rewrite::{self, Fuel, Log};
use upat_engine::{Graph, Id, bail};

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
#[derive(Clone, Debug)]
#[must_use]
pub struct Rewriter<C = ()> {
    rules: RuleSet<C>,
    math: Math,
    saturates: bool,
}

/// The rules that join two terms. It prints a line for each step.
#[derive(Clone, Debug)]
pub struct Explanation(Vec<(&'static str, String)>);

impl<C: Any> Rewriter<C> {
    /// Greedy, in the default math mode.
    pub fn new(rules: RuleSet<C>) -> Self {
        Rewriter { rules, math: Math::Default, saturates: false }
    }

    /// The loosest rules that may fire.
    pub fn math(self, math: Math) -> Self {
        Rewriter { math, ..self }
    }

    /// Whether saturation follows, with the `explore` rules too, and the cheapest term is taken. It has no context.
    pub fn saturate(self, saturates: bool) -> Self {
        Rewriter { saturates, ..self }
    }

    fn run(&self, graph: &mut Graph, root: Id, context: &mut C, mut log: Option<&mut Log>) -> Result<Id> {
        self.rules.validate()?;
        let mut rewriter = rewrite::Rewriter::new(&self.rules, self.math);
        (rewriter.context, rewriter.log) = (Some(context as &mut dyn Any), log.as_deref_mut());
        let mut root = rewriter.rewrite(graph, root)?;
        rewriter.check(graph, root)?;
        if self.saturates {
            root = rewrite::saturate(
                graph,
                root,
                &self.rules.clone().retyped(),
                self.math,
                &upat_rules::usual_costs,
                Fuel::default(),
                log,
            )?;
        }
        Ok(root)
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

    /// Two terms over `params` in one graph. A literal in the second takes the type of the first.
    fn terms(&self, params: &str, a: &str, b: &str) -> Result<(Graph, Id, Id)> {
        let parse = |text: String| self.rules.own_ops().into_iter().fold(Source::new(&text), Source::op).parse();
        let program = parse(format!("fn main({params}) {{ (\n{a},\n{b}\n) }}"))?;
        let alike = parse(format!("fn main({params}) {{ ({a}, select(true, {b}, {a})) }}")).ok();
        let (graph, results) = alike.map_or_else(
            || (program.0.graph.clone(), program.0.results().to_vec()),
            |alike| {
                let (graph, results) = (&alike.0.graph, alike.0.results());
                (graph.clone(), vec![results[0], *graph.operands(results[1]).get(1).unwrap_or(&results[1])])
            },
        );
        Ok((graph, results[0], results[1]))
    }

    /// Panics unless the term `from` is rewritten to `to`, in either order of commutative operands.
    ///
    /// `params` is a list of parameters in the notation, such as `"x: f32, i: index in 0..=9"`.
    #[track_caller]
    pub fn assert_rewrites(&self, params: &str, from: &str, to: &str) {
        let run = || {
            let (mut graph, from, to) = self.terms(params, from, to)?;
            let found = self.run(&mut graph, from, &mut (), None)?;
            Ok::<_, crate::Error>((graph.sorted(found) != graph.sorted(to)).then(|| term(&graph, found)))
        };
        match run() {
            Ok(None) => {}
            Ok(Some(found)) => panic!("`{from}` is rewritten to `{found}`, not to `{to}`"),
            Err(error) => panic!("{error}"),
        }
    }

    /// A chain of rules that joins the terms `a` and `b`, over `params`. `explore` rules are used too.
    pub fn explain(&self, params: &str, a: &str, b: &str) -> Result<Explanation> {
        let (mut graph, first, second) = self.terms(params, a, b)?;
        let Some([forward, back]) = rewrite::explain(&mut graph, first, second, &self.rules, self.math)? else {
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
