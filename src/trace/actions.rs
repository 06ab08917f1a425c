//! The actions of each kernel's schedule, one at a time, as changes to the text of its loops.

use super::terms::Terms;
use crate::Stage;
use rustc_hash::FxHashMap;
use serde::Serialize;
use similar::{Algorithm, ChangeTag};
use upat_engine::print::{self, Names};
use upat_engine::rewrite::{self, Log};
use upat_engine::{Id, Mark};
use upat_planner::Lowered;

#[derive(Serialize)]
pub struct Action {
    /// Its node in the table of terms.
    node: usize,
    /// The nest, with `-`, `+` or a space before each line.
    change: String,
}

/// All actions, with their nests as the stage `loops` would print them.
pub fn tidied(lowered: &mut Lowered, logs: &[(Stage, Log)]) -> Vec<rewrite::Action> {
    let mut actions: Vec<rewrite::Action> = logs.iter().flat_map(|log| &log.1.actions).copied().collect();
    let nests: Vec<Id> = actions.iter().flat_map(|action| [action.before, action.after]).collect();
    let nests = lowered.graph.list(&nests);
    let nests = lowered.tidied(nests);
    for (action, pair) in actions.iter_mut().zip(lowered.graph.operands(nests).chunks(2)) {
        action.before = pair[0];
        action.after = pair[1];
    }
    actions
}

/// A line that is only indented otherwise has not changed.
fn change(before: &str, after: &str) -> String {
    let [before, after]: [Vec<String>; 2] =
        [before, after].map(|text| text.lines().map(|line| Mark::take(line).0).collect());
    let [old, new] = [&before, &after].map(|lines| lines.iter().map(|line| line.trim()).collect::<Vec<_>>());
    let mut text = String::new();
    for operation in similar::capture_diff_slices(Algorithm::Myers, &old, &new) {
        for line in operation.iter_changes(&before, &after) {
            let shown = line.new_index().map_or(line.value(), |place| after[place].clone());
            let sign = match line.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            text += &format!("{sign}{shown}\n");
        }
    }
    text
}

/// The actions of each nest. `names` are those of the stage's result.
pub fn as_changes(actions: &[rewrite::Action], names: &Names, terms: &mut Terms) -> Vec<Vec<Action>> {
    let names: FxHashMap<Id, &String> = names.iter().map(|(id, name)| (*id, name)).collect();
    let graph = terms.graph;
    let mut nests: Vec<Vec<Action>> = Vec::new();
    for action in actions {
        let mut name = |id: Id| names.get(&id).map_or_else(|| terms.spare_name(id), |name| name.to_string());
        let [before, after] = [action.before, action.after].map(|nest| print::nest(graph, nest, &mut name));
        nests.resize_with(nests.len().max(action.kernel + 1), Vec::new);
        nests[action.kernel].push(Action { node: terms.of_value(action.action), change: change(&before, &after) });
    }
    nests
}
