//! A stage's firings, greedy or in saturation, in the order in which they happened; and its e-classes.

use super::formulas::Formulas;
use super::terms::Terms;
use crate::Stage;
use serde::Serialize;
use upat_engine::rewrite::search::{Form, Search};
use upat_engine::rewrite::{Log, RuleRef};

#[derive(Serialize)]
pub struct Rule {
    /// As the statistics print it.
    name: String,
    text: &'static str,
    place: String,
}

#[derive(Default)]
pub struct Rules {
    pub all: Vec<Rule>,
    known: Vec<Option<RuleRef>>,
}

impl Rules {
    fn number(&mut self, rule: Option<RuleRef>) -> usize {
        self.known.iter().position(|known| *known == rule).unwrap_or_else(|| {
            self.known.push(rule);
            self.all.push(match rule {
                Some(rule) => Rule {
                    name: format!("{}::{}", rule.set.name, rule.name),
                    text: rule.text,
                    place: format!("{}:{}", rule.set.file, rule.line),
                },
                None => {
                    Rule { name: "fold".into(), text: "An op on constants is evaluated.", place: "built in".into() }
                }
            });
            self.all.len() - 1
        })
    }
}

#[derive(Default, Serialize)]
pub struct Rewrites {
    /// For each step in turn: its rule, and the nodes before and after it.
    steps: Vec<usize>,
    /// Each setting, after the first step that has it.
    settings: Vec<(usize, Setting)>,
    egraphs: Vec<EGraph>,
}

/// Where a step happened.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Setting {
    formula: Option<usize>,
    egraph: Option<usize>,
    is_trial: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EGraph {
    formula: Option<usize>,
    stop: String,
    is_taken: bool,
    classes: Vec<Class>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Class {
    is_root: bool,
    extracted: Option<usize>,
    forms: Vec<FormRow>,
}

/// A form's node, the step that added it, its own cost, and the result's with it.
type FormRow = (usize, Option<usize>, f64, Option<f64>);

impl Rewrites {
    pub fn new(stage: Stage, logs: &[(Stage, Log)], formulas: &Formulas, terms: &mut Terms, rules: &mut Rules) -> Self {
        let mut rewrites = Rewrites::default();
        let graph = terms.graph;
        for (_, log) in logs.iter().filter(|log| log.0 == stage) {
            let mut searches = log.searches.iter().peekable();
            for place in 0..=log.steps.len() {
                while let Some(search) = searches.next_if(|search| search.steps_before == place) {
                    rewrites.add_search(search, formulas.place_of(graph, search.root), terms, rules);
                }
                let Some(step) = log.steps.get(place) else { break };
                let entered = &log.formulas[..log.formulas.partition_point(|entered| entered.0 <= place)];
                let formula = entered.last().and_then(|entered| formulas.place_of(graph, entered.1));
                let is_trial = log.trials.iter().any(|trial| trial.contains(&place));
                let nodes = [step.before, step.after].map(|value| terms.of_value(value));
                rewrites.add_step(rules.number(step.rule), nodes, Setting { formula, egraph: None, is_trial });
            }
        }
        rewrites
    }

    fn count(&self) -> usize {
        self.steps.len() / 3
    }

    fn add_step(&mut self, rule: usize, [before, after]: [usize; 2], setting: Setting) {
        if self.settings.last().is_none_or(|last| last.1 != setting) {
            self.settings.push((self.count(), setting));
        }
        self.steps.extend([rule, before, after]);
    }

    fn add_search(&mut self, search: &Search, formula: Option<usize>, terms: &mut Terms, rules: &mut Rules) {
        let nodes = terms.of_terms(&search.terms);
        let first_step = self.count();
        let setting = Setting { formula, egraph: Some(self.egraphs.len()), is_trial: false };
        for union in &search.unions {
            self.add_step(rules.number(union.rule), [nodes[union.before], nodes[union.after]], setting);
        }
        let row = |Form { term, union, outcome }: &Form| {
            (nodes[*term], union.map(|union| first_step + union), outcome.cost, outcome.total)
        };
        let classes = search.classes.iter().map(|class| Class {
            is_root: class.is_root,
            extracted: class.forms.iter().position(|form| form.outcome.is_extracted),
            forms: class.forms.iter().map(row).collect(),
        });
        let stop = search.stop.to_string();
        self.egraphs.push(EGraph { formula, stop, is_taken: search.is_taken, classes: classes.collect() });
    }
}
