//! One case of a rule at one choice of types, and its compiled code run on given values.

use super::arithmetic::Theory;
use crate::rewrite::{Rewriter, RuleRef};
use crate::{DType, Facts, Graph, Id, Math, Number, Op, Role, RuleSet, Type, eval};
use std::collections::HashMap;
use upat_ops::rule::{Case, Func, Kind, Lanes, Term};

/// A name in a pattern.
#[derive(Clone)]
pub struct Unknown {
    pub name: String,
    pub dtype: DType,
    pub is_constant: bool,
}

/// The value of an [`Unknown`], and what the rule is told of it.
#[derive(Clone, Copy)]
pub struct Value {
    pub bits: u64,
    pub facts: Facts,
}

pub enum Outcome {
    /// The rule did not fire, or its pattern has no value here.
    Idle,
    Right,
    Wrong {
        error: f64,
        text: String,
    },
}

pub struct Instance {
    pub rule: RuleRef,
    /// Each `_` in it has a name.
    pub case: Case,
    /// The dtype of each class.
    pub dtypes: Vec<DType>,
    pub unknowns: Vec<Unknown>,
    lanes: u16,
    rules: RuleSet,
}

fn is_scalar(term: &Term) -> bool {
    let is_known = match &term.kind {
        Kind::Op(op) => op.is_elementwise(),
        Kind::Elementwise => return matches!(&term.args[..], [only] if only.kind == Kind::Spread("_".into())),
        Kind::Spread(_) | Kind::Each(_) => false,
        _ => true,
    };
    is_known && term.args.iter().all(is_scalar)
}

/// Names each `_`. Any value is a maximum, so that serves for `elementwise(..)`.
fn name_all(term: &mut Term, count: &mut usize) {
    if term.kind == Kind::Elementwise {
        (term.kind, term.args) = (Kind::Op(Op::Max), vec![Term { kind: Kind::Any, args: Vec::new(), ..*term }; 2]);
    }
    if term.kind == Kind::Any {
        *count += 1;
        term.kind = Kind::Name(format!("_{count}"));
    }
    term.args.iter_mut().for_each(|arg| name_all(arg, count));
}

impl Instance {
    /// The case at each choice of types where it applies; none if it is not on scalars.
    pub fn all(rule: RuleRef, case: &Case) -> Vec<Instance> {
        let mut case = case.clone();
        if !case.terms().all(is_scalar) {
            return Vec::new();
        }
        name_all(&mut case.pattern, &mut 0);
        let mut choices = vec![Vec::new()];
        for class in &case.classes {
            let is_free = class.matched || class.from.is_some();
            let own = (class.dtypes & crate::DTypes::VALUE).iter().take(if is_free { usize::MAX } else { 1 });
            choices = choices
                .iter()
                .flat_map(|chosen| own.clone().map(move |dtype| [&chosen[..], &[dtype]].concat()))
                .collect();
        }
        let follows = |dtypes: &Vec<DType>| {
            case.classes.iter().zip(dtypes).all(|(class, dtype)| {
                class.from.is_none_or(|(function, from)| function.apply(dtypes[from]) == Some(*dtype))
            })
        };
        choices.into_iter().filter(follows).filter_map(|dtypes| Instance::new(rule, case.clone(), dtypes)).collect()
    }

    fn new(rule: RuleRef, case: Case, dtypes: Vec<DType>) -> Option<Instance> {
        let (mut unknowns, mut lanes) = (Vec::<Unknown>::new(), 1);
        case.pattern.walk(&mut |term| match &term.kind {
            Kind::Name(name) | Kind::Constant(name) if unknowns.iter().all(|known| known.name != *name) => {
                unknowns.push(Unknown {
                    name: name.clone(),
                    dtype: dtypes[term.class],
                    is_constant: matches!(term.kind, Kind::Constant(_)),
                });
            }
            Kind::Limit(limit) => {
                lanes = limit
                    .lanes
                    .as_ref()
                    .map_or(lanes, |lanes| if let Lanes::Exactly(count) = lanes { *count } else { 4 })
            }
            _ => {}
        });
        if case.guard.as_ref().is_some_and(|guard| guard.any(&|term| term.kind == Kind::Call(Func::Lanes))) {
            lanes = 4;
        }
        let mut rules = RuleSet::__new(rule.set);
        rules.retain(|other| other.number == rule.number);
        let instance = Instance { rule, case, dtypes, unknowns, lanes, rules };
        let zeros = vec![Value { bits: 0, facts: Facts::between(0, 0) }; instance.unknowns.len()];
        instance.build(&mut Graph::default(), &zeros).map(|_| instance)
    }

    /// The pattern on these values; none if it is not well typed, or holds a cast that does nothing and so never occurs.
    fn build(&self, graph: &mut Graph, values: &[Value]) -> Option<(Id, Vec<Id>)> {
        let leaf = |(unknown, value): (&Unknown, &Value)| match (Type { lanes: self.lanes, ..unknown.dtype.into() }) {
            ty if unknown.is_constant => graph.bits(ty, value.bits),
            ty => graph.declare(&unknown.name, ty, Role::Local, value.facts),
        };
        let leaves: Vec<Id> = self.unknowns.iter().zip(values).map(leaf).collect();
        Some((self.term(graph, &self.case.pattern, &leaves)?, leaves))
    }

    fn term(&self, graph: &mut Graph, term: &Term, leaves: &[Id]) -> Option<Id> {
        let (term, dtype) = (term.core(), self.dtypes[term.class]);
        let operands = term.args.iter().map(|arg| self.term(graph, arg, leaves)).collect::<Option<Vec<_>>>()?;
        let id = match &term.kind {
            Kind::Name(name) | Kind::Constant(name) => {
                return Some(leaves[self.unknowns.iter().position(|unknown| unknown.name == *name)?]);
            }
            Kind::Op(op) => graph.build(*op, &operands, Some(dtype), 0, 1)?,
            Kind::Own(number) => graph.own((self.rule.set.own_ops)()[*number], &operands)?,
            _ => graph.bits(Type { lanes: self.lanes, ..dtype.into() }, literal(term)?.to_bits(dtype)?),
        };
        (graph.dtype(id) == dtype && !operands.contains(&id)).then_some(id)
    }

    /// Fires the rule on these values, in each way that it matches, and evaluates both sides.
    pub fn run(&self, values: &[Value]) -> Outcome {
        let mut graph = Graph::default();
        let Some((root, leaves)) = self.build(&mut graph, values) else { return Outcome::Idle };
        let mut results = Vec::new();
        Rewriter::new(&self.rules, Math::Fast).each(
            &mut graph,
            root,
            |_| true,
            |_, new| {
                results.push(new);
                None::<()>
            },
        );
        let leaf = |id: Id| leaves.iter().position(|leaf| *leaf == id).map(|place| values[place].bits);
        let Some(Ok(wanted)) = results.first().map(|_| evaluate(&graph, root, &leaf)) else { return Outcome::Idle };
        let wanted = Number::from_bits(graph.dtype(root), wanted);
        for result in results {
            let (error, found) = match evaluate(&graph, result, &leaf) {
                Ok(bits) => {
                    let found = Number::from_bits(graph.dtype(result), bits);
                    (
                        distance(graph.dtype(root), wanted, found, graph.op(root)),
                        format!("gives {}", found.text(graph.dtype(result))),
                    )
                }
                Err(Some(op)) => (f64::INFINITY, format!("breaks the precondition of `{}`", op.name())),
                Err(None) => return Outcome::Idle,
            };
            if error > 0.0 {
                return Outcome::Wrong {
                    error,
                    text: format!("the pattern gives {}, but the result {found}", wanted.text(graph.dtype(root))),
                };
            }
        }
        Outcome::Right
    }

    /// Moves the values of a counterexample towards 0 while it stays one, and describes it.
    pub fn smallest(&self, values: &mut [Value]) -> String {
        let mut shrank = true;
        while std::mem::take(&mut shrank) {
            for (place, unknown) in self.unknowns.iter().enumerate().filter(|unknown| unknown.1.dtype.is_int()) {
                let (before, value) = (values[place], eval::to_int(unknown.dtype, values[place].bits));
                let nearer = [0, 1, -1, 2, value / 2, value - value / 16, value - value.signum()]
                    .into_iter()
                    .filter(|near| near.abs() < value.abs() && *near >= unknown.dtype.limits().0);
                let mut try_at = |near: i128| {
                    values[place] = Value {
                        bits: near as u64,
                        facts: Facts::between(before.facts.lo.min(near), before.facts.hi.max(near)),
                    };
                    matches!(self.run(values), Outcome::Wrong { .. })
                };
                if nearer.take(if value.abs() < 300 { 7 } else { 5 }).any(&mut try_at) {
                    shrank = true
                } else {
                    values[place] = before
                }
            }
        }
        let reads_facts =
            self.case.terms().any(|term| term.any(&|term| matches!(term.kind, Kind::Call(Func::Lo | Func::Hi))));
        let describe = |(Unknown { name, dtype, is_constant }, value): (&Unknown, &Value)| {
            let bounds = if reads_facts && dtype.is_int() && !is_constant {
                format!(" in {}..={}", value.facts.lo, value.facts.hi)
            } else {
                String::new()
            };
            format!("{name}: {dtype}{bounds} = {}", Number::from_bits(*dtype, value.bits).text(*dtype))
        };
        let Outcome::Wrong { text, .. } = self.run(values) else { unreachable!("it stayed a counterexample") };
        format!("with {}, {text}", self.unknowns.iter().zip(&*values).map(describe).collect::<Vec<_>>().join(", "))
    }

    /// The values that a solver's model gives.
    pub fn values(&self, model: &HashMap<String, i128>) -> Vec<Value> {
        let value = |Unknown { name, dtype, .. }: &Unknown| {
            let value = model.get(name).map_or(0, |value| if dtype.is_int() { dtype.wrap(*value) } else { *value });
            let bound = |side: &str| model.get(&format!("{side}({name})")).map(|bound| dtype.wrap(*bound));
            let facts =
                Facts::between(bound("lo").unwrap_or(value).min(value), bound("hi").unwrap_or(value).max(value));
            Value {
                bits: value as u64 & if dtype.is_float() { u64::MAX >> (64 - dtype.bits()) } else { u64::MAX },
                facts: if dtype.is_float() { Facts::NONE } else { facts },
            }
        };
        self.unknowns.iter().map(value).collect()
    }

    /// The theories to try, the likelier first.
    pub fn theories(&self) -> [Theory; 2] {
        let divides = |term: &Term| {
            matches!(
                term.kind,
                Kind::Op(Op::Div | Op::Rem | Op::FloorDiv | Op::FloorMod | Op::RawDiv | Op::RawRem | Op::Mul)
            )
        };
        let likes_integers = self.dtypes.contains(&DType::Index) || self.case.terms().any(|term| term.any(&divides));
        if likes_integers { [Theory::Integers, Theory::Bits] } else { [Theory::Bits, Theory::Integers] }
    }

    /// One query for each value of a constant that is a power of two or the count of a shift, and one for all others.
    pub fn splits(&self) -> Vec<Vec<(String, i128)>> {
        let mut cases: Vec<(String, i128)> = Vec::new();
        let mut note = |term: &Term, values: &dyn Fn(u32) -> i128| match (&term.kind, self.dtypes[term.class]) {
            (Kind::Constant(name), dtype) if dtype.is_int() && cases.is_empty() => {
                cases = (0..dtype.bits())
                    .map(values)
                    .filter(|value| *value <= dtype.limits().1)
                    .map(|value| (name.clone(), value))
                    .collect();
            }
            _ => {}
        };
        self.case.terms().for_each(|root| {
            root.walk(&mut |term| match (&term.kind, &term.args[..]) {
                (Kind::Call(Func::IsPow2), [sum]) if sum.kind == Kind::Op(Op::Add) => {
                    note(&sum.args[0], &|power| (1 << power) - 1)
                }
                (Kind::Call(Func::IsPow2), [constant]) => note(constant, &|power| 1 << power),
                (Kind::Op(Op::Shl | Op::Shr), [_, count]) if self.dtypes.contains(&DType::Index) => {
                    note(count, &|count| count.into())
                }
                _ => {}
            })
        });
        cases.chunks(1).map(Vec::from).chain([cases.clone()]).collect()
    }
}

pub fn literal(term: &Term) -> Option<Number> {
    match term.kind {
        Kind::Int(value) => Some(Number::Int(value)),
        Kind::Float(value) => Some(Number::Float(value)),
        Kind::Bool(value) => Some(Number::Bool(value)),
        _ => None,
    }
}

/// The value of a term; or the op whose precondition fails, or none if an index outgrows 64 bits.
fn evaluate(graph: &Graph, root: Id, leaf: &impl Fn(Id) -> Option<u64>) -> Result<u64, Option<Op>> {
    let mut values = rustc_hash::FxHashMap::default();
    for id in graph.postorder(&[root]) {
        let node = graph.node(id);
        let operands: Vec<u64> = node.srcs.iter().map(|src| values[src]).collect();
        let has_precondition = (Op::Within..=Op::Scale).contains(&node.op);
        let value = match node.op {
            Op::Const => Some(node.arg),
            Op::Within => {
                Some(operands[0]).filter(|value| (operands[1] as i64..=operands[2] as i64).contains(&(*value as i64)))
            }
            op if op.is_elementwise() => graph.evaluate(node, &operands),
            _ => leaf(id),
        };
        values.insert(id, value.ok_or(has_precondition.then_some(node.op))?);
    }
    Ok(values[&root])
}

/// How many units of the last place `found` is off.
fn distance(dtype: DType, wanted: Number, found: Number, op: Op) -> f64 {
    match (wanted, found) {
        // Which zero `max` and `min` give is open.
        (Number::Float(a), Number::Float(b))
            if a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan() || a == b && matches!(op, Op::Max | Op::Min) =>
        {
            0.0
        }
        (Number::Float(a), Number::Float(b)) if a.is_finite() && b.is_finite() => {
            let size = eval::from_f64(dtype, a.abs()).max(1);
            ((a - b).abs() / (eval::to_f64(dtype, size) - eval::to_f64(dtype, size - 1)))
                .clamp(f64::MIN_POSITIVE, f64::MAX)
        }
        (Number::Float(_), _) => f64::INFINITY,
        _ if wanted == found => 0.0,
        _ => f64::INFINITY,
    }
}
