//! Facts that another crate defines with rules.

use crate::rewrite::{Kind, Piece, Rewriter, Set};
use crate::{Graph, Id, Math, Number, RuleSet};

/// An analysis that `upat! { fact .. }` declares, for guards to read.
pub struct Fact(&'static Set);

impl Fact {
    #[doc(hidden)]
    pub const fn __new(rules: &'static Set) -> Fact {
        Fact(rules)
    }

    /// What its first rule that applies to a value gives, or [`Number::Undefined`] if none does.
    pub fn of(&self, graph: &mut Graph, value: Id) -> Number {
        let key = |id: Id| (std::ptr::from_ref(self.0).addr(), id);
        if let Some(known) = graph.answers.own.get(&key(value)) {
            return *known;
        }
        let rules: RuleSet = RuleSet::__new(self.0);
        let mut rewriter = Rewriter::new(&rules, Math::Strict);
        // Operands come first, so that a rule which asks of them does not recurse.
        for id in graph.postorder_within(&[value], |id| !graph.answers.own.contains_key(&key(id))) {
            if graph.answers.own.contains_key(&key(id)) {
                continue;
            }
            graph.answers.own.insert(key(id), Number::Undefined);
            if let (Some(_), [Piece::Number(answer, _)]) =
                (rewriter.describe(graph, id, Kind::Fact), &rewriter.pieces[..])
            {
                graph.answers.own.insert(key(id), *answer);
            }
        }
        graph.answers.own[&key(value)]
    }
}

impl std::fmt::Debug for Fact {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.name)
    }
}
