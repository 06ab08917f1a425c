//! The bounds of a sum of indices, where terms cancel, and where one term is bounded by another.
//!
//! For a coordinate `r` that runs over `0..n`, the bounds of `r` and of `n` say little of `r - n`. But `r` is at most
//! `n - 1`, so `r - n` is at most -1.

use crate::linear::{self, Term};
use crate::{DType, Graph, Id, Op};

/// How many terms may be replaced by their bounds, one after another.
const DEEPEST: usize = 3;
const MOST_TERMS: usize = 8;

impl Graph {
    /// The least and the greatest value of an `index`, as far as they are known.
    #[doc(hidden)]
    pub fn sum_bounds(&self, sum: Id) -> [Option<i128>; 2] {
        let facts = self.facts(sum);
        let greatest = |sign: i64, plain: i128| {
            let mut terms = Vec::new();
            let closer = linear::flatten(self, sum, sign, &mut terms).and_then(|()| self.greatest(terms, DEEPEST));
            closer.into_iter().chain(facts.is_bounded().then_some(plain)).min()
        };
        [greatest(-1, -facts.lo).map(|bound| -bound), greatest(1, facts.hi)]
    }

    /// As [`Graph::sum_bounds`], of `a - b`.
    pub(crate) fn difference_bounds(&self, a: Id, b: Id) -> [Option<i128>; 2] {
        let Some(terms) = linear::difference(self, a, b) else { return [None; 2] };
        let negated = terms.iter().map(|term| Some(Term { coefficient: term.coefficient.checked_neg()?, ..*term }));
        let least = negated.collect::<Option<_>>().and_then(|terms| self.greatest(terms, DEEPEST)).map(|bound| -bound);
        [least, self.greatest(terms, DEEPEST)]
    }

    fn greatest(&self, mut terms: Vec<Term>, depth: usize) -> Option<i128> {
        linear::merge(self, DType::Index, &mut terms)?;
        let mut best = linear::bounds(self, terms.iter().copied()).map(|bounds| bounds.1);
        for (place, term) in terms.iter().enumerate().filter(|_| depth > 0 && terms.len() <= MOST_TERMS) {
            for (limit, offset) in self.limits(*term) {
                let mut others = terms.clone();
                others[place] = Term { atom: Id::NONE, coefficient: term.coefficient * offset };
                let bound = linear::flatten(self, limit, term.coefficient, &mut others);
                best = best.into_iter().chain(bound.and_then(|()| self.greatest(others, depth - 1))).min();
            }
        }
        best
    }

    /// Values, each with an offset, that can stand for a term's atom and make the term no smaller.
    fn limits(&self, Term { atom, coefficient }: Term) -> Vec<(Id, i64)> {
        if atom == Id::NONE {
            return Vec::new();
        }
        match (self.op(atom), self.operands(atom), coefficient > 0) {
            (Op::Axis | Op::Iota, &[size], true) => vec![(size, -1)],
            (Op::FloorMod, &[_, divisor], true) if self.facts(divisor).lo > 0 => vec![(divisor, -1)],
            (Op::Min, &[a, b], true) | (Op::Max, &[a, b], false) => vec![(a, 0), (b, 0)],
            (Op::Expand, &[value, _], _) if self.dims(value).is_empty() => vec![(value, 0)],
            _ => Vec::new(),
        }
    }
}
