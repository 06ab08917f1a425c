//! Schedules as text: a line for each formula and for each block of shared rows.
//!
//! `out[64, 20; 300]: split i0 by 12, vectorise i1 by 8, unroll i0 by 6` names a formula by its buffer and the lengths
//! of its axes, reduced ones last, and then lists actions.

use super::Scheduler;
use super::formula::{Formula, length};
use super::plan::{Schedule, WHOLE};
use upat_engine::{Graph, Id, Result, bail};

/// More copies of a formula than this would only slow the compiler.
const MOST_COPIES: i64 = 256;

fn label(graph: &Graph, formula: &Formula) -> String {
    let size = |axis: &Id| {
        if graph.int(graph.operands(*axis)[0]).is_some() { length(graph, *axis).to_string() } else { "?".into() }
    };
    let (all, list) = (formula.all_axes(graph), |axes: &[Id]| axes.iter().map(size).collect::<Vec<_>>().join(", "));
    let (own, reduced) = all.split_at(formula.axes.len());
    format!(
        "{}[{}{}{}]",
        graph.variable(formula.buffer).name,
        list(own),
        if reduced.is_empty() { "" } else { "; " },
        list(reduced)
    )
}

impl Schedule {
    fn actions(&self, shared: usize) -> String {
        let blocks = self.block.iter().enumerate().filter(|block| *block.1 != WHOLE && block.0 >= shared);
        let mut actions: Vec<String> = blocks.map(|(axis, block)| format!("split i{axis} by {block}")).collect();
        actions.extend(self.vector.map(|axis| format!("vectorise i{axis} by {}", self.lanes)));
        let unrolled = self.unroll.iter().enumerate().filter(|unroll| *unroll.1 > 1 && Some(unroll.0) != self.turned);
        actions.extend(unrolled.map(|(axis, by)| format!("unroll i{axis} by {by}")));
        actions.extend(self.turned.map(|axis| format!("transpose i{axis}")));
        actions.extend(self.rows.map(|axis| format!("pack for i{axis}")));
        actions.extend(self.in_memory.then(|| "accumulate in memory".into()));
        if actions.is_empty() { "as written".into() } else { actions.join(", ") }
    }

    fn parse(actions: &str, axes: usize) -> Result<Schedule> {
        let mut schedule = Schedule::plain(axes);
        let axis = |word: &str| match word.strip_prefix('i').and_then(|number| number.parse().ok()) {
            Some(axis) if axis < axes => Ok(axis),
            _ => bail!("`{word}` is not one of its {axes} axes"),
        };
        let count = |word: &str| {
            word.parse::<i32>()
                .ok()
                .filter(|count| *count > 0)
                .map_or_else(|| bail!("`{word}` is not a count"), |count| Ok(i64::from(count)))
        };
        for action in actions.split(',') {
            match action.split_whitespace().collect::<Vec<_>>()[..] {
                ["split", which, "by", block] => schedule.block[axis(which)?] = count(block)?,
                ["unroll", which, "by", copies] => schedule.unroll[axis(which)?] = count(copies)?,
                ["vectorise", which, "by", lanes] => {
                    (schedule.vector, schedule.lanes) = (Some(axis(which)?), count(lanes)?.min(1 << 15) as u16)
                }
                ["transpose", which] => schedule.turned = Some(axis(which)?),
                ["pack", "for", which] => schedule.rows = Some(axis(which)?),
                ["accumulate", "in", "memory"] => schedule.in_memory = true,
                ["as", "written"] => {}
                _ => bail!("`{}` is not an action", action.trim()),
            }
        }
        schedule.turned.into_iter().for_each(|axis| schedule.unroll[axis] = schedule.lanes.into());
        Ok(schedule)
    }
}

impl Scheduler<'_> {
    /// What the user's line for `label` says, if there is a schedule of theirs.
    fn given<T>(&mut self, label: &str, parse: impl FnOnce(&Self, &str) -> Result<T>) -> Option<T> {
        let (number, lines) = (self.lines.iter().map(Vec::len).sum::<usize>(), self.given?);
        let parsed = match lines.get(number).and_then(|line| line.split_once(':')) {
            Some((own, actions)) if own.trim() == label => parse(self, actions),
            _ => Err(upat_engine::Error::new("this line is not there; the schedule is of another program")),
        };
        let in_context =
            |error| upat_engine::Error::because(format_args!("line {} of the schedule, `{label}`", number + 2), error);
        parsed.map_err(|error| _ = self.error.get_or_insert(in_context(error))).ok()
    }

    fn note(&mut self, line: String) {
        self.lines.last_mut().expect("a kernel is open").push(line);
    }

    /// The user's schedule for a formula, or else the heuristic's.
    pub fn plan(&mut self, formula: &Formula) -> Schedule {
        let label = label(self.graph, formula);
        let given = self.given(&label, |this, actions| {
            let schedule = Schedule::parse(actions, formula.all_axes(this.graph).len())?;
            if schedule.unroll.iter().fold(1i64, |copies, by| copies.saturating_mul(*by)) > MOST_COPIES {
                bail!("it unrolls to more than {MOST_COPIES} copies");
            }
            schedule.validate(this.graph, this.machine, formula).map(|()| schedule)
        });
        let schedule = given.unwrap_or_else(|| Schedule::choose(self.graph, self.machine, formula));
        self.note(format!("{label}: {}", schedule.actions(formula.shared)));
        schedule
    }

    /// The numbers of a GPU kernel, each a power of two with a name: the user's, or else the usual ones.
    pub fn plan_numbers<const N: usize>(
        &mut self,
        formula: &Formula,
        usual: [(&str, i64); N],
        check: impl Fn([i64; N]) -> Result<()>,
    ) -> [i64; N] {
        self.lines.push(Vec::new());
        let label = label(self.graph, formula);
        let given = self.given(&label, |_, actions| {
            let mut numbers = usual.map(|pair| pair.1);
            for action in actions.split(',').map(str::trim) {
                let (name, number) = action.rsplit_once(' ').unwrap_or((action, ""));
                let Some(place) = usual.iter().position(|pair| pair.0 == name) else {
                    bail!("`{action}` is not one of its actions: {}", usual.map(|pair| pair.0).join(", "))
                };
                let number = number.parse::<u16>().ok().filter(|number| number.is_power_of_two() && *number <= 4096);
                numbers[place] = number.map_or_else(|| bail!("`{action}` needs a power of two up to 4096"), Ok)?.into();
            }
            check(numbers).map(|()| numbers)
        });
        let numbers = given.unwrap_or(usual.map(|pair| pair.1));
        let actions: Vec<String> =
            usual.iter().zip(numbers).map(|(pair, number)| format!("{} {number}", pair.0)).collect();
        self.note(format!("{label}: {}", actions.join(", ")));
        numbers
    }

    /// How many rows of the last shared axis a task takes.
    pub fn plan_rows(&mut self, axis: usize, usual: i64) -> i64 {
        let parse = |_: &Self, actions: &str| {
            Schedule::parse(actions, axis + 1).map(|schedule| schedule.block[axis].min(1 << 20))
        };
        let block = self.given("shared", parse).unwrap_or(usual);
        self.note(format!("shared: split i{axis} by {block}"));
        block
    }
}
