//! Counts and time for each rule.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;
use upat_engine::rewrite::{Log, RuleRef};

/// How often each rule matched and fired, and the time that its guard and result took. It prints as a table.
#[derive(Clone, Debug, Default)]
pub struct Statistics(BTreeMap<(&'static str, &'static str), Row>);

#[derive(Clone, Copy, Debug, Default)]
struct Row {
    matches: usize,
    firings: usize,
    time: Duration,
}

impl Statistics {
    pub(crate) fn new<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Self {
        let (mut rows, key) =
            (BTreeMap::<_, Row>::new(), |rule: RuleRef| (rule.set.name, rule.set.rules[rule.number].name));
        for log in logs {
            for (rule, time) in &log.tries {
                let row = rows.entry(key(*rule)).or_default();
                (row.matches, row.time) = (row.matches + 1, row.time + *time);
            }
            log.fired().for_each(|rule| rows.entry(key(rule)).or_default().firings += 1);
        }
        Statistics(rows)
    }

    /// How often the rules called `name` fired.
    pub fn firings(&self, name: &str) -> usize {
        self.0.iter().filter(|row| row.0.1 == name).map(|row| row.1.firings).sum()
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.1.time));
        writeln!(f, "{:40}{:>10}{:>10}{:>10}", "rule", "matched", "fired", "time, us")?;
        rows.into_iter().try_for_each(|((set, name), Row { matches, firings, time })| {
            writeln!(f, "{:40}{matches:10}{firings:10}{:10}", format!("{set}::{name}"), time.as_micros())
        })
    }
}
