//! Records a compilation, and writes it as one web page.
//!
//! `data.rs` gathers what the page shows from the other modules here. The files in `page/` show it.

mod actions;
mod compare;
mod data;
mod folding;
mod formulas;
mod graphs;
mod layout;
mod lines;
mod rewrites;
mod statistics;
mod terms;
mod timing;

use crate::{Buffer, Compiler, Program, Result, Stage};
pub use compare::Comparison;
pub use statistics::Statistics;
use timing::Timing;
use upat_backends::Rendered;
use upat_engine::rewrite::{Log, RuleRef};
use upat_planner::Lowered;

/// The parts of the page's script, which share one scope.
const SCRIPT: [&str; 12] = [
    include_str!("page/data.js"),
    include_str!("page/widgets.js"),
    include_str!("page/terms.js"),
    include_str!("page/origins.js"),
    include_str!("page/panel.js"),
    include_str!("page/graph.js"),
    include_str!("page/text.js"),
    include_str!("page/rewrite.js"),
    include_str!("page/classes.js"),
    include_str!("page/kernels.js"),
    include_str!("page/steps.js"),
    include_str!("page/main.js"),
];

/// All that the rules did to one program.
pub struct Trace {
    compiler: Compiler,
    program: Program,
    lowered: Lowered,
    logs: Vec<(Stage, Log)>,
    rendered: Result<Rendered>,
    timing: Option<Timing>,
}

impl Compiler {
    /// Lowers `program` as compiling does, and records each rewrite on the way.
    pub fn trace(&self, program: &Program) -> Result<Trace> {
        let mut lowered = upat_planner::lower(&program.0, self.backend.target(), &self.options, Stage::Lower, true)?;
        let logs = std::mem::take(&mut lowered.logs);
        let rendered = self.backend.render(&mut lowered, &self.options).map_err(|error| error.at(&program.0.place));
        Ok(Trace { compiler: self.clone(), program: program.clone(), lowered, logs, rendered, timing: None })
    }
}

impl Trace {
    /// How often each rule matched and fired, and the time that it took.
    pub fn statistics(&self) -> Statistics {
        Statistics::new(self.logs.iter().map(|log| &log.1))
    }

    /// Why the last stage has no source code, if it has none. The page shows the stages before it all the same.
    pub fn error(&self) -> Option<&crate::Error> {
        self.rendered.as_ref().err()
    }

    pub(crate) fn fired(&self) -> impl Iterator<Item = RuleRef> {
        self.logs.iter().flat_map(|log| log.1.fired())
    }

    /// Runs the program on these arguments for a moment, and measures the limits of the compiler's device. The page
    /// then has each kernel's time and its share of those limits.
    pub fn timed(self, inputs: &[Buffer]) -> Result<Trace> {
        let timing = Timing::new(&self.compiler, &self.program, inputs)?;
        Ok(Trace { timing: Some(timing), ..self })
    }

    /// A page that needs nothing else, with each stage's graph and text, the rewrites, the e-classes and the kernels.
    pub fn html(&self) -> String {
        let data = serde_json::to_string(&data::gather(self)).expect("its keys are strings and numbers");
        // With no `<`, nothing in it can end its element.
        let data = data.replace('<', "\\u003c");
        include_str!("page/page.html")
            .replace("/*STYLE*/", include_str!("page/page.css"))
            .replace("/*SCRIPT*/", &SCRIPT.concat())
            .replace("/*DATA*/", &data)
    }
}
