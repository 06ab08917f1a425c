//! All that the page shows, as one value that becomes JSON.
//!
//! Its parts refer to each other by their places in these lists. A *run* is one of the steps of a call, each of which
//! runs a kernel. The page keeps the word *step* for one firing of a rule.

use super::actions::{self, Action};
use super::formulas::Formulas;
use super::graphs::{self, Drawing};
use super::lines::{Marks, Text};
use super::rewrites::{Rewrites, Rule, Rules};
use super::terms::{NodeNames, Terms};
use super::timing::Cost;
use super::{Trace, formulas};
use crate::Stage;
use serde::Serialize;
use upat_engine::print::Listing;
use upat_engine::{Graph, Site};

#[derive(Serialize)]
pub struct Data {
    name: String,
    target: String,
    /// The text that the program was read from, or else the program in the notation.
    program: String,
    statistics: String,
    origins: Vec<Origin>,
    /// The origins and the buffers of a line.
    marks: Vec<[Vec<u32>; 2]>,
    formulas: Vec<formulas::Formula>,
    runs: Vec<Run>,
    /// The name of each kernel in the source code.
    kernels: Vec<String>,
    /// Those of each nest.
    actions: Vec<Vec<Action>>,
    /// The device's most GFLOP/s, if the program has been timed.
    peak: Option<f64>,
    rules: Vec<Rule>,
    /// See [`Terms`].
    strings: Vec<String>,
    nodes: Vec<usize>,
    graphs: Vec<Drawing>,
    stages: Vec<StageData>,
}

#[derive(Serialize)]
struct Origin {
    label: String,
    layer: String,
    /// In a text, its line from 1 and the UTF-16 units before it in that.
    place: Option<[u32; 2]>,
}

#[derive(Serialize)]
struct Run {
    kernel: Option<usize>,
    /// Which of the distinct nests of loops it repeats.
    nest: usize,
    formulas: Vec<usize>,
    schedule: Vec<String>,
    cost: Option<Cost>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StageData {
    name: &'static str,
    graph: usize,
    #[serde(flatten)]
    text: Text,
    #[serde(flatten)]
    rewrites: Rewrites,
    names: NodeNames,
    /// For each formula, the names that hold only there.
    formula_names: Vec<NodeNames>,
}

/// For each byte of a text that starts a character, the UTF-16 units before it in its line.
fn columns(text: &str) -> Vec<u32> {
    let mut columns = vec![0; text.len() + 1];
    let mut column = 0;
    for (offset, character) in text.char_indices() {
        columns[offset] = column;
        column = if character == '\n' { 0 } else { column + character.len_utf16() as u32 };
    }
    columns
}

fn origins(graph: &Graph) -> Vec<Origin> {
    // A program has one text.
    let mut of_text = None;
    let mut origins = Vec::new();
    for origin in graph.origins() {
        let layer = origin.layer.to_string();
        origins.push(match &origin.site {
            Site::Node { name, operator } => Origin { label: format!("{name} ({operator})"), layer, place: None },
            Site::Text { file, line, offset } => {
                let column = of_text.get_or_insert_with(|| columns(&file.text))[*offset as usize];
                let label = origin.label().unwrap_or_else(|| format!("line {line}"));
                Origin { label, layer, place: Some([*line, column]) }
            }
        });
    }
    origins
}

fn program_text(trace: &Trace) -> String {
    match trace.lowered.graph.origins().first().map(|origin| &origin.site) {
        Some(Site::Text { file, .. }) => file.text.clone(),
        _ => trace.program.to_string(),
    }
}

fn runs(trace: &Trace) -> Vec<Run> {
    let lowered = &trace.lowered;
    let run = |(number, (step, schedule)): (usize, (&upat_planner::Repeat, &Vec<String>))| Run {
        kernel: trace.rendered.as_ref().ok().map(|rendered| rendered.kernels[number]),
        nest: step.of,
        formulas: step.formulas.clone().collect(),
        schedule: schedule.clone(),
        cost: trace.timing.as_ref().map(|timing| timing.cost(number)),
    };
    lowered.steps.iter().zip(&lowered.schedules).enumerate().map(run).collect()
}

pub fn gather(trace: &Trace) -> Data {
    let Trace { compiler, program, logs, .. } = trace;
    compiler.options.report(format_args!("drawing `{}`", program.name()));
    let mut lowered = trace.lowered.clone();
    lowered.graph.start_marking();
    let marked = compiler.backend.render(&mut lowered, &compiler.options);
    let list = |(stage, root)| lowered.listing(&program.0, stage, root);
    let listings: Vec<Listing> = trace.lowered.stages.iter().copied().map(list).collect();
    let formulas = Formulas::new(&mut lowered);
    let actions = actions::tidied(&mut lowered, logs);

    let mut terms = Terms::new(&lowered.graph);
    let mut rules = Rules::default();
    let mut marks = Marks::default();
    let rewrites = |stage: &Stage| Rewrites::new(*stage, logs, &formulas, &mut terms, &mut rules);
    let rewrites: Vec<Rewrites> = Stage::ALL.iter().map(rewrites).collect();
    let mut stages = Vec::new();
    for (&stage, rewrites) in Stage::ALL.iter().zip(rewrites) {
        let listing = listings.get(stage as usize);
        let text = match (listing, &trace.rendered) {
            (Some(listing), _) => marks.of_listing(&listing.text),
            (None, Ok(rendered)) => marks.of_source(rendered, marked.as_ref().ok()),
            (None, Err(error)) => marks.of_listing(&error.to_string()),
        };
        let (names, formula_names) =
            listing.map(|listing| formulas.names(stage, listing, logs, &terms)).unwrap_or_default();
        // From the loops on, the stages have the same kernels.
        let graph = stage.min(Stage::Loops) as usize;
        stages.push(StageData { name: stage.name(), graph, text, rewrites, names, formula_names });
    }

    let actions = actions::as_changes(&actions, &listings[Stage::Loops as usize].names, &mut terms);
    let kernels = trace.rendered.iter().flat_map(|rendered| &rendered.source.kernels);
    Data {
        name: program.name().into(),
        target: compiler.backend.target().name.clone(),
        program: program_text(trace),
        statistics: trace.statistics().to_string(),
        origins: origins(&lowered.graph),
        marks: marks.all,
        runs: runs(trace),
        kernels: kernels.map(|kernel| kernel.name.clone()).collect(),
        actions,
        peak: trace.timing.as_ref().map(|timing| timing.peak()),
        rules: rules.all,
        graphs: graphs::draw(&lowered, &listings, &formulas, trace.rendered.as_ref().ok()),
        formulas: formulas.all,
        strings: terms.strings,
        nodes: terms.nodes,
        stages,
    }
}
