//! Says why a rule does not fire on a term.

use super::{Apply, Matcher, Math, Refusal, RuleRef};
use crate::print::{excerpt, type_text};
use crate::{DType, Graph, Id, Misfit, Number, Op, OwnOp};
use upat_ops::rule::{Case, Func, Kind, Need, Term};

/// How far a rule got, and what stopped it. The rule's author most likely meant the place where it got furthest.
#[derive(Clone)]
pub struct Miss {
    pub progress: usize,
    pub reason: String,
}

/// More than any part of a pattern.
const MATCHED: usize = usize::MAX - 1;

/// What keeps a rule from firing anywhere in `root`; none if it does fire.
pub fn why_not(graph: &mut Graph, root: Id, rule: RuleRef, math: Math) -> Option<Miss> {
    let cases = rule.set.decode().into_iter().nth(rule.number).unwrap_or_default();
    let mut best = Miss { progress: 0, reason: "no part of the term starts as its pattern does".into() };
    for place in places(graph, root, rule.roots) {
        let mut misses = refusals(graph, place, rule, &cases, math)?;
        if misses.is_empty() {
            misses.extend(cases.iter().filter_map(|case| difference(graph, place, rule, case)));
        }
        for Miss { progress, reason } in misses {
            if progress > best.progress {
                best = Miss { progress, reason: format!("at `{}`, {reason}", excerpt(graph, place)) };
            }
        }
    }
    Some(best)
}

/// The values of a term from the top down; for a rule with several roots, some lists of them.
fn places(graph: &mut Graph, root: Id, roots: usize) -> Vec<Id> {
    let mut values = graph.postorder_within(&[root], |id| id == root || graph.op(id) != Op::List);
    values.retain(|id| graph.op(*id) != Op::List);
    values.reverse();
    if roots == 1 {
        return values;
    }
    let mut lists = vec![Vec::new()];
    for _ in 0..roots {
        let longer = lists.iter().flat_map(|list: &Vec<Id>| {
            values.iter().rev().filter(|value| !list.contains(value)).map(|value| [&list[..], &[*value]].concat())
        });
        lists = longer.take(1 << 16).collect();
    }
    lists.iter().map(|list| graph.list(list)).collect()
}

/// A miss for each match of the compiled pattern at `place`; none if one of them fires.
fn refusals(graph: &mut Graph, place: Id, rule: RuleRef, cases: &[Case], math: Math) -> Option<Vec<Miss>> {
    let mut matcher = Matcher::default();
    let mut pieces = Vec::new();
    let mut misses = Vec::new();
    let first = rule.set.cases.iter().position(|case| case.0 == rule.number).unwrap_or(0);
    let stride = if rule.roots > 1 { rule.roots + 1 } else { 1 };
    matcher.search(graph, rule.set, place);
    for found in matcher.found.clone() {
        if rule.set.cases[found.case].0 != rule.number || !(found.case - first).is_multiple_of(stride) {
            continue;
        }
        matcher.refusal = None;
        let mut apply = Apply::new(graph, &mut matcher, None, &mut pieces, place, found);
        let reason = match apply.run(rule.set) {
            Some(result) if result == place => "its result is the same term".into(),
            Some(_) if rule.math <= math => return None,
            Some(_) => format!("it needs the math mode `{:?}`, and this is `{math:?}`", rule.math).to_lowercase(),
            None => refusal(&mut apply, cases.get((found.case - first) / stride)),
        };
        misses.push(Miss { progress: MATCHED, reason });
    }
    Some(misses)
}

fn refusal(apply: &mut Apply, case: Option<&Case>) -> String {
    match (apply.matcher.refusal, case) {
        (Some(Refusal::Guard(place, outcome)), Some(case @ Case { guard: Some(guard), .. })) => {
            let condition = guard.conditions()[place];
            let mut values = Vec::new();
            describe_values(apply, case, condition, &mut values);
            let outcome = if outcome == Number::Bool(false) { "is false" } else { "is not known to hold" };
            let values = if values.is_empty() { String::new() } else { format!(", with {}", values.join(", ")) };
            format!("its guard `{condition}` {outcome}{values}")
        }
        (Some(Refusal::Guard(..)), _) => "its guard does not hold".into(),
        (Some(Refusal::Undecided), _) => "the condition of an `if` is not known to be true or false".into(),
        (Some(Refusal::Constant(Number::Undefined, _)), _) => "a constant of its result is undefined".into(),
        (Some(Refusal::Constant(value, dtype)), _) => {
            format!("the constant {value} of its result does not fit {dtype}")
        }
        (Some(Refusal::Op(op, Misfit::Unknown(why) | Misfit::IllFormed(why))), _) => {
            format!(
                "{} in its result cannot be built: {why}",
                if op.is_own() { "an op".into() } else { format!("`{}`", op.label()) }
            )
        }
        (Some(Refusal::Result(result)), _) => {
            let [found, wanted] = [result, apply.root()].map(|id| type_text(apply.graph, id));
            format!("its result would be {found}, and not {wanted}")
        }
        (None, _) => "its result has no value: a list has no such item, or a `rust` block gave none".into(),
    }
}

/// Adds what a part of a guard read of the match.
fn describe_values(apply: &mut Apply, case: &Case, term: &Term, values: &mut Vec<String>) {
    let slot = |need: Need| case.slots.iter().position(|own| *own == need);
    let subject = match term.args.first().map(|arg| &arg.kind) {
        Some(Kind::Name(name)) => slot(Need::Value(name.clone())).map(|slot| apply.value(slot)),
        _ => None,
    };
    let value = match (&term.kind, subject) {
        (Kind::Constant(name), _) => slot(Need::Number(name.clone())).map(|own| {
            let witness = slot(Need::Type(term.class)).map(|witness| apply.dtype(witness));
            let dtype = case.classes[term.class].dtypes.only().or(witness).unwrap_or(DType::Index);
            apply.number(own, dtype).text(dtype)
        }),
        (Kind::Name(name) | Kind::Spread(name), _) => {
            match (slot(Need::Value(name.clone())), slot(Need::Operands(name.clone()))) {
                (Some(own), _) => Some(apply.value(own)),
                (_, Some(own)) => Some(apply.operands(own)).map(|items| apply.graph.list(&items)),
                _ => None,
            }
            .map(|id| excerpt(apply.graph, id))
        }
        (Kind::Shape, Some(id)) => {
            let dims = apply.graph.dims(id).to_vec();
            let list = apply.graph.list(&dims);
            Some(excerpt(apply.graph, list))
        }
        (Kind::Call(Func::Lo), Some(id)) => Some(apply.lo(id).to_string()),
        (Kind::Call(Func::Hi), Some(id)) => Some(apply.hi(id).to_string()),
        (Kind::Call(Func::Lanes), Some(id)) => Some(apply.lanes(id).to_string()),
        (Kind::Call(Func::Depth), Some(id)) => Some(apply.depth(id).to_string()),
        (Kind::Call(Func::KnownZeros), Some(id)) => Some(apply.known_zeros(id).to_string()),
        (Kind::Call(Func::KnownOnes), Some(id)) => Some(apply.known_ones(id).to_string()),
        _ => None,
    };
    match value.map(|value| format!("{term} = {value}")) {
        Some(text) => values.extend((!values.contains(&text)).then_some(text)),
        None => term.args.iter().for_each(|arg| describe_values(apply, case, arg, values)),
    }
}

fn difference(graph: &mut Graph, place: Id, rule: RuleRef, case: &Case) -> Option<Miss> {
    let mut walk =
        Walk { graph, case, own_ops: (rule.set.own_ops)(), names: Vec::new(), types: Vec::new(), progress: 0 };
    let reason = walk.part(&case.pattern, place).err();
    let reason = reason.unwrap_or_else(|| "its operands do not broadcast, or their lanes differ".into());
    (walk.progress > 0).then_some(Miss { progress: walk.progress, reason })
}

/// Goes down a pattern and a term together, until they differ.
struct Walk<'a> {
    graph: &'a mut Graph,
    case: &'a Case,
    own_ops: Vec<&'static OwnOp>,
    names: Vec<(&'a str, Id)>,
    types: Vec<(usize, DType)>,
    /// How many parts have matched.
    progress: usize,
}

type Difference = Result<(), String>;

impl<'a> Walk<'a> {
    fn differs(&self, term: &Term, id: Id) -> Difference {
        Err(format!("`{}` does not match `{term}`", excerpt(self.graph, id)))
    }

    fn bind(&mut self, name: &'a str, id: Id) -> Difference {
        let is_same =
            |other: Id| other == id || self.graph.number(id).is_some_and(|own| self.graph.number(other) == Some(own));
        if let Some((_, other)) = self.names.iter().find(|known| known.0 == name && name != "_" && !is_same(known.1)) {
            return Err(format!(
                "`{name}` would be both `{}` and `{}`",
                excerpt(self.graph, *other),
                excerpt(self.graph, id)
            ));
        }
        self.names.push((name, id));
        Ok(())
    }

    fn typed(&mut self, term: &Term, id: Id) -> Difference {
        let dtype = self.graph.dtype(id);
        let earlier = self.types.iter().find(|known| known.0 == term.class).map(|known| known.1.into());
        let wanted = earlier.unwrap_or(self.case.classes[term.class].dtypes);
        self.types.push((term.class, dtype));
        match wanted.has(dtype) {
            true => Ok(()),
            false => Err(format!("`{}` is {dtype}, but `{term}` must be {wanted}", excerpt(self.graph, id))),
        }
    }

    fn part(&mut self, term: &'a Term, id: Id) -> Difference {
        let node = self.graph.node(id).clone();
        let has_head = match &term.kind {
            Kind::Limit(_) => return self.part(&term.args[0], id),
            Kind::Bind(name) => return self.bind(name, id).and_then(|()| self.part(&term.args[0], id)),
            Kind::Broadcast => {
                let sources: Vec<Id> = self.graph.unbroadcast(id).collect();
                return self.best(sources.into_iter(), |this, source| this.part(&term.args[0], source));
            }
            Kind::Shaped => {
                self.part(&term.args[0], id)?;
                let dims = self.graph.dims(id).to_vec();
                let found = format!("`{}` is {}", excerpt(self.graph, id), type_text(self.graph, id));
                return self
                    .operands(&term.args[1], &dims)
                    .map_err(|why| format!("{found}, not `{}`: {why}", term.args[1]));
            }
            Kind::Name(name) => return self.bind(name, id).and_then(|()| self.typed(term, id)),
            Kind::Constant(name) if node.op != Op::Const => {
                return Err(format!("`{name}` matches only a constant, and `{}` is none", excerpt(self.graph, id)));
            }
            Kind::Constant(name) => self.bind(name, id).map(|()| true)?,
            Kind::Any => return self.typed(term, id),
            Kind::Op(op) => node.op == *op,
            Kind::Roots => node.op == Op::List,
            Kind::Elementwise => node.op.is_elementwise(),
            Kind::Own(number) => self.graph.is_own(&node, self.own_ops[*number]),
            _ => {
                node.op == Op::Const
                    && Number::of_literal(term).and_then(|own| own.to_bits(node.ty.dtype)) == Some(node.arg)
            }
        };
        if !has_head {
            return self.differs(term, id);
        }
        self.progress += usize::from(term.kind != Kind::Roots);
        let mut swapped = node.srcs.clone();
        swapped.get_mut(..2).filter(|_| node.op.commutes()).into_iter().for_each(|pair| pair.swap(0, 1));
        self.best([node.srcs, swapped].into_iter(), |this, srcs| this.operands(term, &srcs))?;
        self.typed(term, id)
    }

    fn operands(&mut self, term: &'a Term, ids: &[Id]) -> Difference {
        let (first, spread, last) = term.around_spread();
        let count = first.len() + last.len();
        if ids.len() < count || ids.len() > count && spread.is_none() {
            return Err(format!("`{term}` has {count} items, where the term has {}", ids.len()));
        }
        let (ids, ends) = ids.split_at(ids.len() - last.len());
        first.iter().zip(ids).chain(last.iter().zip(ends)).try_for_each(|(arg, id)| self.part(arg, *id))?;
        let rest = self.graph.list(&ids[first.len()..]);
        spread.map_or(Ok(()), |name| self.bind(name, rest))
    }

    /// The first way that matches, or else the difference of the one that got furthest.
    fn best<T>(&mut self, ways: impl Iterator<Item = T>, walk: impl Fn(&mut Self, T) -> Difference) -> Difference {
        let start = (self.progress, self.names.len(), self.types.len());
        let mut furthest: Option<Miss> = None;
        for way in ways {
            self.progress = start.0;
            self.names.truncate(start.1);
            self.types.truncate(start.2);
            let Err(reason) = walk(self, way) else { return Ok(()) };
            furthest = furthest
                .filter(|miss| miss.progress >= self.progress)
                .or(Some(Miss { progress: self.progress, reason }));
        }
        furthest.map_or(Ok(()), |miss| {
            self.progress = miss.progress;
            Err(miss.reason)
        })
    }
}
