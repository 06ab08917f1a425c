//! The choices of one run, from which the next run's follow.

use super::{Flow, Halt, Match};
use fastrand::Rng;

#[derive(Clone, Default)]
pub struct Choices {
    /// Each choice, and among how many it was.
    made: Vec<(usize, usize)>,
    next: usize,
    /// With none, a new choice is the first.
    rng: Option<Rng>,
    /// Whether a run must do without choices and assumptions.
    pub(super) are_closed: bool,
}

impl Choices {
    pub fn random(seed: u64) -> Choices {
        Choices { rng: Some(Rng::with_seed(seed)), ..Choices::default() }
    }

    /// The first `count` of these, and then random ones.
    pub fn random_after(&self, count: usize, seed: u64) -> Choices {
        Choices { made: self.made[..count].to_vec(), ..Choices::random(seed) }
    }

    pub fn count(&self) -> usize {
        self.next
    }

    pub(super) fn below(&mut self, count: usize) -> Flow<usize> {
        match count {
            0 => return Err(Halt::Never),
            1 => return Ok(0),
            _ if self.are_closed => return Err(Halt::Undecided),
            _ => {}
        }
        if self.next == self.made.len() {
            self.made.push((self.rng.as_mut().map_or(0, |rng| rng.usize(..count)), count));
        }
        self.next += 1;
        Ok(self.made[self.next - 1].0)
    }

    pub(super) fn among<T>(&mut self, options: impl IntoIterator<Item = T>) -> Flow<T> {
        let mut options: Vec<T> = options.into_iter().collect();
        self.below(options.len()).map(|place| options.swap_remove(place))
    }

    /// The next sequence in order, if there is one.
    fn following(&self) -> Option<Choices> {
        let last = self.made.iter().rposition(|(choice, count)| choice + 1 < *count)?;
        let mut made = self.made[..=last].to_vec();
        made[last].0 += 1;
        Some(Choices { made, ..Choices::default() })
    }
}

impl Match {
    /// What `step` makes of this match, with each sequence of choices.
    pub fn branches<T>(&self, step: impl Fn(&mut Match) -> Flow<T>) -> impl Iterator<Item = Flow<(Match, T)>> {
        let mut next = Some(Choices::default());
        std::iter::from_fn(move || {
            let mut branch = Match { choices: next.take()?, ..self.clone() };
            let outcome = step(&mut branch);
            next = branch.choices.following();
            Some(outcome.map(|value| (branch, value)))
        })
    }

    /// What `step` gives, if it needs no choice and no assumption.
    pub(super) fn for_certain<T>(&mut self, step: impl FnOnce(&mut Match) -> Flow<T>) -> Option<T> {
        let were_closed = std::mem::replace(&mut self.choices.are_closed, true);
        let outcome = step(self);
        self.choices.are_closed = were_closed;
        outcome.ok()
    }
}
