//! The moves of the search for a fast schedule: each changes one number or one action.

use super::action::Action;
use super::formula::USUAL_SIZE;
use super::text::SHARED;

const MOST_COPIES: i64 = 16;

/// The lines that are one move from `line`. Some are not legal.
pub fn neighbours(line: &str) -> Vec<String> {
    let Some((label, Ok(actions))) = line.split_once(':').map(|(label, rest)| (label, Action::parse_list(rest))) else {
        return Vec::new();
    };
    let mut lists = Vec::new();
    for (place, action) in actions.iter().enumerate() {
        for changed in changes(*action) {
            let mut list = actions.clone();
            list[place] = changed;
            lists.push(list);
        }
    }
    let is_for_gpu = actions.iter().any(|action| matches!(action, Action::Size(..)));
    if !is_for_gpu && label != SHARED {
        let lengths = lengths(label);
        lists.extend(additions(&actions, &lengths).into_iter().map(|added| [&actions[..], &[added]].concat()));
        lists.retain(|list| list.iter().all(|action| actions.contains(action) || suits(*action, &lengths)));
        let mut toggled = actions.clone();
        toggled.retain(|action| *action != Action::AccumulateInMemory);
        toggled.extend((toggled.len() == actions.len()).then_some(Action::AccumulateInMemory));
        lists.push(toggled);
    }
    lists.iter().map(|list| format!("{label}: {}", Action::list_text(list))).collect()
}

/// The lengths of the axes in a label such as `out[64, ?; 300]`.
fn lengths(label: &str) -> Vec<i64> {
    let length = |word: &str| if word == "?" { Some(USUAL_SIZE as i64) } else { word.parse().ok() };
    label.split(['[', ']', ',', ';']).map(str::trim).filter_map(length).collect()
}

/// An action with another number.
fn changes(action: Action) -> Vec<Action> {
    let each = |numbers: &[i64], with: &dyn Fn(i64) -> Action| {
        numbers.iter().copied().filter(|number| *number > 0).map(with).collect()
    };
    match action {
        Action::Split { axis, block } => {
            each(&[block * 2, block / 2, block * 4, block / 4], &|block| Action::Split { axis, block })
        }
        Action::Unroll { axis, copies } => {
            each(&[copies * 2, copies / 2, copies + 1, copies - 1], &|copies| Action::Unroll { axis, copies })
        }
        Action::Size(part, size) => each(&[size * 2, size / 2], &|size| Action::Size(part, size)),
        _ => Vec::new(),
    }
}

/// Splits of the axes that are whole, and unrollings of those that have one copy.
fn additions(actions: &[Action], lengths: &[i64]) -> Vec<Action> {
    let mut added = Vec::new();
    for (axis, &length) in lengths.iter().enumerate() {
        let own = || actions.iter().filter(|action| action.axis() == Some(axis));
        if !own().any(|action| matches!(action, Action::Split { .. })) {
            added.extend(changes(Action::Split { axis, block: length }));
        }
        if !own().any(|action| matches!(action, Action::Unroll { .. })) {
            added.push(Action::Unroll { axis, copies: 2 });
        }
    }
    added
}

/// Whether an action's number is of use on its axis.
fn suits(action: Action, lengths: &[i64]) -> bool {
    let length = action.axis().and_then(|axis| lengths.get(axis)).copied().unwrap_or(0);
    match action {
        Action::Split { block, .. } => block < 2 * length,
        Action::Unroll { copies, .. } => copies <= length.min(MOST_COPIES),
        _ => true,
    }
}
