//! The record of one saturation, for a trace: what each rule added, and what each form would have cost.
//!
//! It has terms of its own. Building them in the program's graph would renumber later nodes, and so change the code.

use super::{RuleRef, Stop};
use crate::print::{label, type_text};
use crate::{Graph, Id};
use rustc_hash::FxHashMap;

#[derive(Clone)]
pub struct Search {
    /// What was saturated.
    pub root: Id,
    /// How many greedy steps its log had by then.
    pub steps_before: usize,
    /// Each stands after its operands.
    pub terms: Vec<Term>,
    pub unions: Vec<Union>,
    pub classes: Vec<Class>,
    pub stop: Stop,
    /// Whether what was extracted took the place of the root.
    pub is_taken: bool,
}

#[derive(Clone)]
pub enum Term {
    /// A value of the program's graph.
    Outside(Id),
    Op {
        label: String,
        ty: String,
        operands: Vec<usize>,
    },
}

/// One firing, which made two terms equal. It has no rule where constants were folded.
#[derive(Clone)]
pub struct Union {
    pub rule: Option<RuleRef>,
    pub before: usize,
    pub after: usize,
}

#[derive(Clone)]
pub struct Class {
    /// The term of the first stands for the class wherever that is an operand.
    pub forms: Vec<Form>,
    pub is_root: bool,
}

#[derive(Clone)]
pub struct Form {
    pub term: usize,
    /// The union that added it, unless it was there from the start.
    pub union: Option<usize>,
    pub outcome: Outcome,
}

/// What extraction made of one form.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub is_extracted: bool,
    /// What its op costs, without the operands.
    pub cost: f64,
    /// What the whole result costs with this form in place of the extracted one. There is none for a value that is not
    /// paid for, or for a form that would then contain itself.
    pub total: Option<f64>,
}

/// How the nodes of one graph become terms.
pub(super) struct Reader<'a> {
    pub graph: &'a Graph,
    /// The value of the program's graph that a node is, if it is one.
    pub outside: &'a dyn Fn(Id) -> Option<Id>,
    /// What to read in place of an operand.
    pub stand_in: &'a dyn Fn(Id) -> Id,
}

impl Search {
    pub(super) fn new(root: Id, steps_before: usize) -> Search {
        let stop = Stop::Saturated;
        Search { root, steps_before, terms: Vec::new(), unions: Vec::new(), classes: Vec::new(), stop, is_taken: true }
    }

    /// The term of a node. `done` has those of the nodes that were read before.
    pub(super) fn term(&mut self, reader: &Reader, root: Id, done: &mut FxHashMap<Id, usize>) -> usize {
        let mut stack = vec![root];
        while let Some(&id) = stack.last() {
            if done.contains_key(&id) {
                stack.pop();
                continue;
            }
            let operands: Vec<Id> = reader.graph.operands(id).iter().map(|src| (reader.stand_in)(*src)).collect();
            let term = match (reader.outside)(id) {
                Some(value) => Term::Outside(value),
                None if operands.iter().all(|operand| done.contains_key(operand)) => Term::Op {
                    label: label(reader.graph, id),
                    ty: type_text(reader.graph, id),
                    operands: operands.iter().map(|operand| done[operand]).collect(),
                },
                None => {
                    stack.extend(operands);
                    continue;
                }
            };
            done.insert(id, self.terms.len());
            self.terms.push(term);
        }
        done[&root]
    }

    /// Notes the classes of a layout, in which the forms of each stand together.
    pub(super) fn note_classes(
        &mut self,
        reader: &Reader,
        members: impl IntoIterator<Item = (Id, Outcome)>,
        roots: &[Id],
        union_of: impl Fn(Id) -> Option<usize>,
        done: &mut FxHashMap<Id, usize>,
    ) {
        for (member, outcome) in members {
            if reader.graph.class(member) == member {
                self.classes.push(Class { forms: Vec::new(), is_root: roots.contains(&member) });
            }
            let form = Form { term: self.term(reader, member, done), union: union_of(member), outcome };
            self.classes.last_mut().expect("a layout starts with a class").forms.push(form);
        }
    }
}
