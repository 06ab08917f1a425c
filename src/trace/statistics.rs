//! Counts and time for each rule.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;
use upat_engine::rewrite::{Log, RuleRef, Stop};

/// How often each rule matched and fired, and the time that its guard and result took. It prints as a table.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    rows: BTreeMap<(&'static str, &'static str), Row>,
    stops: Vec<Stop>,
}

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
        let mut stops = Vec::new();
        for log in logs {
            stops.extend(&log.stops);
            for (rule, time) in &log.tries {
                let row = rows.entry(key(*rule)).or_default();
                (row.matches, row.time) = (row.matches + 1, row.time + *time);
            }
            log.fired().for_each(|rule| rows.entry(key(rule)).or_default().firings += 1);
        }
        Statistics { rows, stops }
    }

    /// Why each saturation stopped: first that of the tensors, if there are any, and then those of scalars.
    pub fn stops(&self) -> &[Stop] {
        &self.stops
    }

    /// How often the rules called `name`, or `set::name`, fired.
    pub fn firings(&self, name: &str) -> usize {
        let is_named = |(set, own): &(&str, &str)| *own == name || name.split_once("::") == Some((set, own));
        self.rows.iter().filter(|row| is_named(row.0)).map(|row| row.1.firings).sum()
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.1.time));
        writeln!(f, "{:40}{:>10}{:>10}{:>10}", "rule", "matched", "fired", "time, us")?;
        rows.into_iter().try_for_each(|((set, name), Row { matches, firings, time })| {
            writeln!(f, "{:40}{matches:10}{firings:10}{:10}", format!("{set}::{name}"), time.as_micros())
        })?;
        let mut counts = BTreeMap::<Stop, usize>::new();
        self.stops.iter().for_each(|stop| *counts.entry(*stop).or_default() += 1);
        counts.into_iter().try_for_each(|(stop, count)| {
            writeln!(f, "saturation stopped {count} of {} times because {stop}", self.stops.len())
        })
    }
}
