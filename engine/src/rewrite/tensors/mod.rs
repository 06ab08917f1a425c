//! Equality saturation of whole tensors.
//!
//! ```text
//! matmul(matmul(a, b), v)    with a, b: f32[1000, 1000] and v: f32[1000, 1]
//! ```
//!
//! becomes `matmul(a, matmul(b, v))`: a rule says that the two are equal, and the second takes 500 times less work.

mod extract;
mod forms;

use super::search::{Outcome, Reader, Search, Union};
use super::{Fuel, Kind, Log, Math, Rewriter, RuleRef, RuleSet, Set, Step, Stop};
use crate::{Graph, Id, Op, Result};
pub use extract::{Price, Work};
use forms::Forms;

/// A value that has so many forms gets no more. Each one multiplies the matches of the rules around it.
const MOST_FORMS: usize = 48;
/// Rules with several roots run in so many rounds. Later they would join each new form of a value with each other's.
const ROUNDS_AT_ROOTS: usize = 3;

/// Gives the price of each of these nodes. Their operands lead to the oldest form of each value.
pub type Prices<'a> = dyn Fn(&mut Graph, &[Id]) -> Result<Vec<Price>> + 'a;

struct Saturation<'a> {
    forms: Forms,
    rewriter: Rewriter<'a>,
    most_nodes: usize,
    /// The values that a rule with several roots has had. It takes each once, or it would join them without end.
    spent: Vec<(RuleRef, Id)>,
    /// For each firing of such a rule, its results. They pay only together.
    joint: Vec<Vec<Id>>,
    is_cut_short: bool,
    /// Each step that made a union, after the number of nodes that had been added before it.
    unions: Vec<(usize, Step)>,
}

fn saturates(set: &Set) -> bool {
    matches!(set.kind, Kind::Rules | Kind::Explore)
}

impl Saturation<'_> {
    /// The steps at each value near which something has changed.
    fn search(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        let distances = self.forms.distances_to_changes();
        let graph = &mut self.forms.graph;
        let most_nodes = graph.size().saturating_add(self.most_nodes.saturating_mul(8));
        for &(before, distance) in &distances {
            let note = |rule, after| {
                steps.push(Step { rule: Some(rule), before, after });
                (after.index() > most_nodes).then_some(())
            };
            let takes = |set: &Set| saturates(set) && distance < set.depth.max(1);
            if self.rewriter.each(graph, before, takes, note).is_some() {
                self.is_cut_short = true;
                break;
            }
        }
        steps
    }

    fn search_at_roots(&mut self) -> Vec<Step> {
        let heads = self.forms.heads();
        let key = |rule: RuleRef, head: Id| (std::ptr::from_ref(rule.set), rule.number, head);
        let spent: rustc_hash::FxHashSet<_> =
            self.spent.iter().map(|(rule, id)| key(*rule, self.forms.head(*id))).collect();
        let is_spent = |rule, head| spent.contains(&key(rule, head));
        self.rewriter.steps_at_roots(&mut self.forms.graph, &heads, saturates, is_spent, |_, _| true)
    }

    fn equate(&mut self, step @ Step { rule, before, after }: Step) {
        let added = self.forms.count_added(None);
        if self.forms.size() >= self.most_nodes || self.forms.count_of_forms(before) >= MOST_FORMS {
            self.is_cut_short |= self.forms.is_new(after);
        } else if self.forms.equate(before, after) {
            self.rewriter.log.iter_mut().for_each(|log| log.unions.extend(rule));
            self.unions.push((added, step));
        }
    }

    fn run(&mut self, rounds: usize) -> Stop {
        for round in 0..rounds {
            self.search().into_iter().for_each(|step| self.equate(step));
            let steps = if round < ROUNDS_AT_ROOTS { self.search_at_roots() } else { Vec::new() };
            for step in steps {
                let [roots, results] = [step.before, step.after].map(|list| self.forms.graph.operands(list).to_vec());
                self.spent.extend(roots.iter().filter_map(|root| Some((step.rule?, *root))));
                roots.iter().zip(&results).for_each(|(&before, &after)| self.equate(Step { before, after, ..step }));
                self.joint.push(results);
            }
            if !self.forms.lay_out() {
                return match self.is_cut_short {
                    true => Stop::Nodes,
                    false if self.rewriter.matcher.fuel == 0 => Stop::Terms,
                    false => Stop::Saturated,
                };
            }
        }
        Stop::Rounds
    }
}

/// Fills in the record of a saturation. The nodes below `known` are those of the program's graph.
fn record(
    search: &mut Search,
    forms: &Forms,
    unions: &[(usize, Step)],
    roots: &[Id],
    outcomes: Vec<Outcome>,
    known: usize,
) {
    let graph = &forms.graph;
    let outside = |id: Id| (id.index() < known && graph.op(id) == Op::Var).then_some(id);
    let reader = Reader { graph, outside: &outside, stand_in: &|id| forms.successor(id) };
    let mut terms = Default::default();
    for &(_, Step { rule, before, after }) in unions {
        let [before, after] = [before, after].map(|id| search.term(&reader, id, &mut terms));
        search.unions.push(Union { rule, before, after });
    }
    let union_of = |member| unions.partition_point(|union| union.0 <= forms.count_added(Some(member))).checked_sub(1);
    search.note_classes(&reader, forms.members().into_iter().zip(outcomes), roots, union_of, &mut terms);
}

/// The cheapest form of a tensor, or of a list of them, that saturation finds. It is never dearer than `root`.
pub fn saturate_tensors(
    graph: &mut Graph,
    root: Id,
    rules: &RuleSet,
    math: Math,
    prices: &Prices,
    fuel: Option<Fuel>,
    mut log: Option<&mut Log>,
) -> Result<Id> {
    let is_list = graph.op(root) == Op::List;
    let results = if is_list { graph.operands(root).to_vec() } else { vec![root] };
    if graph.postorder(&results).iter().all(|id| graph.dims(*id).is_empty()) {
        return Ok(root);
    }
    let forms = Forms::new(graph, &results);
    let fuel = fuel.unwrap_or(Fuel::for_tensors(forms.size()));
    let mut rewriter = Rewriter::new(rules, math);
    rewriter.matcher.fuel = fuel.terms;
    rewriter.log = log.as_deref_mut();
    let most_nodes = forms.size().saturating_add(fuel.nodes);
    let mut saturation = Saturation {
        forms,
        rewriter,
        most_nodes,
        spent: Vec::new(),
        joint: Vec::new(),
        is_cut_short: false,
        unions: Vec::new(),
    };
    let stop = saturation.run(fuel.rounds);
    let Saturation { mut forms, joint, unions, .. } = saturation;
    log.iter_mut().for_each(|log| log.stops.push(stop));

    let members = forms.members();
    let prices = prices(&mut forms.graph, &members)?;
    let heads: Vec<Id> = results.iter().map(|result| forms.head(*result)).collect();
    let joint: Vec<Vec<Id>> = joint.iter().map(|ids| ids.iter().filter_map(|id| forms.member(*id)).collect()).collect();
    let search = log.as_ref().and_then(|log| log.new_search(root));
    let mut outcomes = Vec::new();
    let choice =
        extract::choose(&forms.graph, &members, prices, &heads, &joint, search.as_ref().map(|_| &mut outcomes));
    if let Some((log, mut search)) = log.zip(search) {
        record(&mut search, &forms, &unions, &heads, outcomes, graph.size());
        log.searches.push(Search { stop, ..search });
    }
    let chosen = forms.build(&heads, |head| choice.get(&head).copied(), graph);
    Ok(if is_list { graph.list(&chosen) } else { chosen[0] })
}
