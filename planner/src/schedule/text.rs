//! Schedules as text: a line for each formula and for each block of shared rows.
//!
//! `out[64, 20; 300]: split i0 by 12, vectorise i1 by 8, unroll i0 by 6` names a formula by its buffer and the lengths
//! of its axes, reduced ones last, and then lists actions.

use super::Scheduler;
use super::action::{Action, Part};
use super::cpu::plan::Schedule;
use super::formula::{Formula, length};
use super::nest::WHOLE;
use upat_engine::{Graph, Id, Result, bail};

/// More copies of a formula than this would only slow the compiler.
const MOST_COPIES: i64 = 256;
/// The label of the line for a block of shared rows.
pub const SHARED: &str = "shared";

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
    fn actions(&self, shared: usize) -> Vec<Action> {
        let mut actions = Vec::new();
        for (axis, &block) in self.block.iter().enumerate().skip(shared) {
            actions.extend((block != WHOLE).then_some(Action::Split { axis, block }));
        }
        actions.extend(self.vector.map(|axis| Action::Vectorise { axis, lanes: self.lanes.into() }));
        for (axis, &copies) in self.unroll.iter().enumerate() {
            actions.extend((copies > 1 && Some(axis) != self.turned).then_some(Action::Unroll { axis, copies }));
        }
        actions.extend(self.turned.map(|axis| Action::Transpose { axis }));
        actions.extend(self.rows.map(|axis| Action::Pack { axis }));
        actions.extend(self.in_memory.then_some(Action::AccumulateInMemory));
        actions
    }

    /// What `actions` make of a formula with so many axes.
    fn after(actions: &[Action], axes: usize) -> Result<Schedule> {
        let mut schedule = Schedule::plain(axes);
        for &action in actions {
            if let Some(axis) = action.axis().filter(|axis| *axis >= axes) {
                bail!("`i{axis}` is not one of its {axes} axes");
            }
            match action {
                Action::Split { axis, block } => schedule.block[axis] = block,
                Action::Unroll { axis, copies } => schedule.unroll[axis] = copies,
                Action::Vectorise { axis, lanes } => {
                    schedule.vector = Some(axis);
                    schedule.lanes = lanes.min(1 << 15) as u16;
                }
                Action::Transpose { axis } => schedule.turned = Some(axis),
                Action::Pack { axis } => schedule.rows = Some(axis),
                Action::AccumulateInMemory => schedule.in_memory = true,
                Action::Size(..) => bail!("`{action}` is an action for a GPU"),
            }
        }
        schedule.turned.into_iter().for_each(|axis| schedule.unroll[axis] = schedule.lanes.into());
        Ok(schedule)
    }
}

impl Scheduler<'_> {
    /// What the user's line for `label` says, if there is a schedule of theirs.
    fn given<T>(&mut self, label: &str, apply: impl FnOnce(&Self, &[Action]) -> Result<T>) -> Option<T> {
        let given = self.options.schedule.as_ref()?;
        let number = self.lines.iter().map(Vec::len).sum::<usize>();
        let parsed = match given.kernels.get(number).and_then(|line| line.split_once(':')) {
            Some((own, actions)) if own.trim() == label => {
                Action::parse_list(actions).and_then(|actions| apply(self, &actions))
            }
            _ => Err(upat_engine::Error::new("this line is not there; the schedule is of another program")),
        };
        if given.is_a_wish {
            return parsed.ok();
        }
        let in_context = |error| {
            upat_engine::Error::because(
                format_args!("line {} of the schedule, `{label}`", number + given.first_line),
                error,
            )
        };
        parsed.map_err(|error| _ = self.error.get_or_insert(in_context(error))).ok()
    }

    /// Whether the next line of the user's schedule gives one of these parts a size.
    pub fn is_given_next(&self, parts: &[Part]) -> bool {
        let number = self.lines.iter().map(Vec::len).sum::<usize>();
        let line = self.options.schedule.as_ref().and_then(|given| given.kernels.get(number));
        let actions = line.and_then(|line| Action::parse_list(line.split_once(':')?.1).ok());
        actions.unwrap_or_default().iter().any(|action| matches!(action, Action::Size(own, _) if parts.contains(own)))
    }

    fn note(&mut self, label: &str, actions: &[Action]) {
        let line = format!("{label}: {}", Action::list_text(actions));
        self.lines.last_mut().expect("a kernel is open").push(line);
    }

    /// The user's schedule for a formula, or else the heuristic's.
    pub fn plan(&mut self, formula: &Formula) -> Schedule {
        let label = label(self.graph, formula);
        let given = self.given(&label, |this, actions| {
            let schedule = Schedule::after(actions, formula.all_axes(this.graph).len())?;
            if schedule.unroll.iter().fold(1i64, |copies, by| copies.saturating_mul(*by)) > MOST_COPIES {
                bail!("it unrolls to more than {MOST_COPIES} copies");
            }
            schedule.validate(this.graph, this.machine, formula).map(|()| schedule)
        });
        let schedule = given.unwrap_or_else(|| Schedule::choose(self.graph, self.machine, formula));
        self.note(&label, &schedule.actions(formula.shared));
        schedule
    }

    /// The sizes of the parts of a GPU kernel: the user's, or else the usual ones.
    pub fn plan_numbers<const N: usize>(
        &mut self,
        formula: &Formula,
        usual: [(Part, i64); N],
        check: impl Fn([i64; N]) -> Result<()>,
    ) -> [i64; N] {
        self.lines.push(Vec::new());
        let label = label(self.graph, formula);
        let given = self.given(&label, |_, actions| {
            let mut numbers = usual.map(|pair| pair.1);
            for &action in actions {
                let place = usual.iter().position(|pair| matches!(action, Action::Size(part, _) if part == pair.0));
                let (Some(place), Action::Size(_, size)) = (place, action) else {
                    bail!("`{action}` is not one of its actions: {}", usual.map(|pair| pair.0.name()).join(", "))
                };
                numbers[place] = size;
            }
            check(numbers).map(|()| numbers)
        });
        let numbers = given.unwrap_or(usual.map(|pair| pair.1));
        let actions: Vec<Action> = usual.iter().zip(numbers).map(|(pair, size)| Action::Size(pair.0, size)).collect();
        self.note(&label, &actions);
        numbers
    }

    /// How many rows of the last shared axis a task takes.
    pub fn plan_rows(&mut self, axis: usize, usual: i64) -> i64 {
        let apply = |_: &Self, actions: &[Action]| {
            Schedule::after(actions, axis + 1).map(|schedule| schedule.block[axis].min(1 << 20))
        };
        let block = self.given(SHARED, apply).unwrap_or(usual);
        self.note(SHARED, &[Action::Split { axis, block }]);
        block
    }
}
