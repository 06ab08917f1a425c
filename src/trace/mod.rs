//! Records each rewrite of a compilation, and writes it as one web page.

mod statistics;

use crate::{Compiler, Program, Result, Stage};
pub use statistics::Statistics;
use std::collections::HashMap;
use upat_engine::print::{label, type_text};
use upat_engine::rewrite::{Class, RuleRef, Step};
use upat_engine::{Graph, Id};
use upat_planner::Lowered;

/// All that the rules did to one program.
pub struct Trace {
    program: Program,
    lowered: Lowered,
    /// The text after each stage, or why there is none.
    texts: Vec<(Stage, String)>,
    error: Option<crate::Error>,
}

impl Compiler {
    /// Lowers `program`, and records each rewrite on the way.
    pub fn trace(&self, program: &Program) -> Result<Trace> {
        let mut lowered = upat_planner::lower(&program.0, self.backend.target(), &self.options, Stage::Lower, true)?;
        let mut texts: Vec<(Stage, String)> = lowered
            .stages
            .clone()
            .into_iter()
            .map(|(stage, root)| (stage, lowered.text(&program.0, stage, root)))
            .collect();
        let source = self.backend.render(&mut lowered, &self.options).map(|rendered| rendered.source.text());
        texts.push((Stage::Source, source.clone().unwrap_or_else(|error| error.to_string())));
        Ok(Trace { program: program.clone(), lowered, texts, error: source.err() })
    }
}

/// A JSON string that is also safe inside a `<script>` element.
fn string(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() || "\"\\<>&\u{2028}\u{2029}".contains(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.into()
        }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn array(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}

/// The nodes that the steps show, and the number of each.
fn nodes(graph: &Graph, steps: &[&Step]) -> (String, HashMap<Id, usize>) {
    let order = graph.postorder(&steps.iter().flat_map(|step| [step.before, step.after]).collect::<Vec<_>>());
    let numbers: HashMap<Id, usize> = order.iter().enumerate().map(|(number, id)| (*id, number)).collect();
    let node = |id: &Id| {
        array([
            string(&label(graph, *id)),
            string(&type_text(graph, *id)),
            array(graph.operands(*id).iter().map(|src| numbers[src])),
        ])
    };
    (array(order.iter().map(node)), numbers)
}

impl Trace {
    /// How often each rule matched and fired, and the time that it took.
    pub fn statistics(&self) -> Statistics {
        Statistics::new(self.lowered.logs.iter().map(|log| &log.1))
    }

    /// Why the last stage has no source code, if it has none. The page shows the stages before it all the same.
    pub fn error(&self) -> Option<&crate::Error> {
        self.error.as_ref()
    }

    pub(crate) fn fired(&self) -> impl Iterator<Item = RuleRef> {
        self.lowered.logs.iter().flat_map(|log| log.1.fired())
    }

    /// A page that needs nothing else, to step through the stages, the rewrites and the e-classes.
    pub fn html(&self) -> String {
        let logs = &self.lowered.logs;
        let (nodes, numbers) =
            nodes(&self.lowered.graph, &logs.iter().flat_map(|log| &log.1.steps).collect::<Vec<_>>());
        let mut rules: Vec<Option<RuleRef>> = Vec::new();
        let mut step = |step: &Step| {
            let rule = rules.iter().position(|known| *known == step.rule).unwrap_or(rules.len());
            rules.extend((rule == rules.len()).then_some(step.rule));
            array([rule, numbers[&step.before], numbers[&step.after]])
        };
        let class = |class: &Class| {
            let members = class.members.iter().map(|(text, cost)| array([string(text), cost.to_string()]));
            array([string(&class.name), class.chosen.map_or("-1".into(), |chosen| chosen.to_string()), array(members)])
        };
        let stages = self.texts.iter().map(|(stage, text)| {
            let own = || logs.iter().filter(|log| log.0 == *stage).map(|log| &log.1);
            let (steps, classes) = (
                array(own().flat_map(|log| &log.steps).map(&mut step)),
                array(own().flat_map(|log| &log.classes).map(class)),
            );
            format!(
                "{{\"name\":{},\"text\":{},\"steps\":{steps},\"classes\":{classes}}}",
                string(stage.name()),
                string(text)
            )
        });
        let stages = array(stages);
        let rule = |rule: &Option<RuleRef>| match rule {
            Some(rule) => array([rule.name, rule.text, &format!("{}:{}", rule.set.file, rule.line)].map(string)),
            None => array(["fold", "An op on constants is evaluated.", "built in"].map(string)),
        };
        let [name, program, statistics] =
            [self.program.name(), &self.program.to_string(), &self.statistics().to_string()].map(string);
        let rules = array(rules.iter().map(rule));
        let data = format!(
            "{{\"name\":{name},\"program\":{program},\"statistics\":{statistics},\"rules\":{rules},\"nodes\":{nodes},\"stages\":{stages}}}"
        );
        include_str!("page.html").replace("/*SCRIPT*/", include_str!("page.js")).replace("/*DATA*/", &data)
    }
}
