//! Compiles one program in two ways, and says which kernels differ, how, and by how much time.
//!
//! A kernel of one side is matched with those of the other that compute the same op, so that a rule which adds or
//! removes kernels leaves the others in pairs.

use super::formulas::{unique, written};
use super::timing::{Measured, Stopwatch, measure};
use crate::{Buffer, Compiler, Program, Result, Stage};
use similar::{Algorithm, DiffTag, TextDiff};
use std::collections::BTreeMap;
use std::fmt;
use upat_backends::{Rendered, Spent};

/// The difference between two compilations of one program. It prints as a table of the kernels that have changed, and
/// then a unified diff of their source code.
///
/// ```
/// use upat::{Compiler, Program, Stage};
///
/// upat::upat! {
///     rules mine {
///         double: (x: float) * 2.0 => x + x;
///     }
/// }
///
/// let program = Program::parse("fn f(x: f32[64], y: f32[8]) { (x * 2.0, y + 1.0) }")?;
/// let usual = Compiler::for_target("cpu:avx2")?;
/// let comparison = usual.compare(&usual.clone().rules(Stage::Simplify, mine()), &program)?;
/// assert!(comparison.to_string().starts_with("1 of 2 kernels changed"));
/// # Ok::<(), upat::Error>(())
/// ```
pub struct Comparison {
    program: Program,
    /// Before and after.
    sides: [Side; 2],
    changes: Vec<Change>,
    /// Once it is timed, whether the results agree, or how they differ.
    verdict: Option<Result<(), String>>,
}

struct Side {
    compiler: Compiler,
    rendered: Rendered,
    /// For each step of a call, the origin that its last formula is known by.
    origins: Vec<Option<usize>>,
    spent: Vec<Spent>,
}

/// Kernels that have become others.
struct Change {
    kernels: [Vec<usize>; 2],
    /// The steps of each side, wherever a call has this change.
    places: Vec<[Vec<usize>; 2]>,
}

impl Side {
    fn new(compiler: &Compiler, program: &Program) -> Result<Side> {
        let target = compiler.backend.target();
        let mut lowered = upat_planner::lower(&program.0, target, &compiler.options, Stage::Lower, false)?;
        let rendered = compiler.backend.render(&mut lowered, &compiler.options);
        let rendered = rendered.map_err(|error| error.at(&program.0.place))?;
        let formulas = upat_planner::unnested(&mut lowered.graph, lowered.stages[Stage::Simplify as usize].1);
        let graph = &lowered.graph;
        let origin = |step: &upat_planner::Repeat| {
            graph.origin_number(*written(graph, formulas[step.formulas.end - 1].0).first()?)
        };
        let origins = lowered.steps.iter().map(origin).collect();
        Ok(Side { compiler: compiler.clone(), rendered, origins, spent: Vec::new() })
    }

    /// The text of these kernels. Their names are left out, since one more kernel renumbers all that follow.
    fn text(&self, kernels: &[usize]) -> String {
        let kernels = kernels.iter().map(|number| &self.rendered.source.kernels[*number]);
        kernels.map(|kernel| kernel.text.replace(&kernel.name, "kernel")).collect()
    }

    /// That of one step without comments, which name the first layer that has its kernel.
    fn code(&self, step: usize) -> String {
        let is_comment = |line: &str| ["//", "# ", "; "].iter().any(|start| line.starts_with(start));
        self.text(&[self.rendered.kernels[step]]).split_inclusive('\n').filter(|line| !is_comment(line)).collect()
    }

    fn names(&self, kernels: &[usize]) -> String {
        let names: Vec<&str> = kernels.iter().map(|number| &*self.rendered.source.kernels[*number].name).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    fn microseconds(&self, steps: impl Iterator<Item = usize>) -> f64 {
        steps.filter_map(|step| self.spent.get(step)).fold(0.0, |total, spent| total + spent.time.as_secs_f64() * 1e6)
    }
}

/// The steps of each side that have become each other, for all whose code differs.
fn changed_steps(sides: &[Side; 2]) -> Vec<[Vec<usize>; 2]> {
    let mut of_origins = BTreeMap::<Option<usize>, [Vec<usize>; 2]>::new();
    for (number, side) in sides.iter().enumerate() {
        for (step, origin) in side.origins.iter().enumerate() {
            of_origins.entry(*origin).or_default()[number].push(step);
        }
    }
    let mut pairs = Vec::new();
    for steps in of_origins.into_values() {
        let codes = |side: usize| steps[side].iter().map(|step| sides[side].code(*step)).collect::<Vec<_>>();
        for operation in similar::capture_diff_slices(Algorithm::Myers, &codes(0), &codes(1)) {
            let (tag, old, new) = operation.as_tag_tuple();
            let old = &steps[0][old];
            let new = &steps[1][new];
            match tag {
                DiffTag::Equal => {}
                _ if old.len() == new.len() => pairs.extend(old.iter().zip(new).map(|(a, b)| [vec![*a], vec![*b]])),
                _ => pairs.push([old.to_vec(), new.to_vec()]),
            }
        }
    }
    without_moves(sides, pairs)
}

/// Leaves out the kernels that have left one origin and come to another with the same code.
fn without_moves(sides: &[Side; 2], pairs: Vec<[Vec<usize>; 2]>) -> Vec<[Vec<usize>; 2]> {
    let code = |side: usize, steps: &[usize]| steps.iter().map(|step| sides[side].code(*step)).collect::<String>();
    let (mut added, mut others): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|[old, _]| old.is_empty());
    others.retain(|[old, new]| {
        let removed = new.is_empty().then(|| code(0, old));
        let twin = removed.and_then(|removed| added.iter().position(|[_, new]| code(1, new) == removed));
        twin.map(|place| added.remove(place)).is_none()
    });
    others.extend(added);
    others
}

impl Compiler {
    /// What changes in the source code of `program` if `after` compiles it in place of this compiler.
    pub fn compare(&self, after: &Compiler, program: &Program) -> Result<Comparison> {
        let sides = [Side::new(self, program)?, Side::new(after, program)?];
        let mut changes: Vec<Change> = Vec::new();
        for steps in changed_steps(&sides) {
            let kernels =
                [0, 1].map(|side| steps[side].iter().map(|step| sides[side].rendered.kernels[*step]).collect());
            match changes.iter_mut().find(|change| change.kernels == kernels) {
                Some(change) => change.places.push(steps),
                None => changes.push(Change { kernels, places: vec![steps] }),
            }
        }
        Ok(Comparison { program: program.clone(), sides, changes, verdict: None })
    }
}

impl Comparison {
    /// Runs both sides in turn on these arguments for a moment. It then prints their times too, and whether their
    /// results agree.
    pub fn timed(mut self, inputs: &[Buffer]) -> Result<Comparison> {
        let [before, after] = self.sides.each_ref().map(|side| Stopwatch::new(&side.compiler, &self.program));
        let measured = measure(&[before?, after?], inputs)?;
        let [before, after] = self.sides.each_ref().map(|side| &side.compiler);
        let mut pairs = measured[0].results.iter().zip(&measured[1].results).enumerate();
        self.verdict = Some(pairs.try_for_each(|(number, (old, new))| {
            // Either side may be the one that rounds more.
            let outcome = after.check(new, old).or_else(|_| before.check(new, old));
            outcome.map(drop).map_err(|error| format!("result {number} differs: {error}"))
        }));
        self.sides.iter_mut().zip(measured).for_each(|(side, Measured { steps, .. })| side.spent = steps);
        Ok(self)
    }

    /// Whether both sides have the same source code, but for comments.
    pub fn is_same(&self) -> bool {
        self.changes.is_empty() && self.sides[0].rendered.source.head == self.sides[1].rendered.source.head
    }

    /// Whether the results agree as closely as `upat run --check` asks. It is known once the comparison is timed.
    pub fn results_agree(&self) -> Option<bool> {
        self.verdict.as_ref().map(Result::is_ok)
    }

    fn row(&self, change: &Change) -> Vec<String> {
        let mut row = Vec::from([0, 1].map(|side| self.sides[side].names(&change.kernels[side])));
        row.push(change.places.len().to_string());
        let steps = |side: usize| change.places.iter().flat_map(move |steps| &steps[side]).copied();
        let time = |side: usize| self.sides[side].microseconds(steps(side));
        row.extend(self.verdict.iter().flat_map(|_| [0, 1]).map(|side| format!("{:.1}", time(side))));
        let commands = |side: usize| steps(side).map(move |step| &self.sides[side].rendered.commands.kernels[step]);
        let origins = commands(0).chain(commands(1)).flat_map(|command| command.origin.split_terminator(", "));
        row.push(unique(origins).join(", ").escape_debug().to_string());
        row
    }

    fn write_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = self.verdict.iter().flat_map(|_| ["us before", "us after"]);
        let head = ["before", "after", "places"].into_iter().chain(times).chain(["origin"]).map(String::from).collect();
        let rows: Vec<Vec<String>> = [head].into_iter().chain(self.changes.iter().map(|own| self.row(own))).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        writeln!(f)?;
        for row in &rows {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column).min(48)));
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

fn write_diff(f: &mut fmt::Formatter<'_>, names: [String; 2], [old, new]: [String; 2]) -> fmt::Result {
    write!(f, "\n{}", TextDiff::from_lines(&old, &new).unified_diff().header(&names[0], &names[1]))
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = self.sides.each_ref().map(|side| side.rendered.kernels.len());
        let changed: usize = self.changes.iter().flat_map(|change| &change.places).map(|steps| steps[0].len()).sum();
        writeln!(f, "{changed} of {before} kernels changed, and there are now {after}")?;
        if let Some(verdict) = &self.verdict {
            let verdict = verdict.as_ref().err().map_or("the results agree", String::as_str);
            let [old, new] = self.sides.each_ref().map(|side| side.microseconds(0..side.spent.len()));
            writeln!(f, "all kernels take {old:.1} us before and {new:.1} us after; {verdict}")?;
        }
        if !self.changes.is_empty() {
            self.write_table(f)?;
        }
        let heads = self.sides.each_ref().map(|side| side.rendered.source.head.clone());
        if heads[0] != heads[1] {
            write_diff(f, ["what the kernels share"; 2].map(String::from), heads)?;
        }
        self.changes.iter().try_for_each(|Change { kernels, .. }| {
            let names = [0, 1].map(|side| self.sides[side].names(&kernels[side]));
            write_diff(f, names, [0, 1].map(|side| self.sides[side].text(&kernels[side])))
        })
    }
}

impl fmt::Debug for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
