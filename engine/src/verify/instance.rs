//! One case of a rule at one choice of types, and its compiled code run on given values.

use super::arithmetic::Theory;
use super::judge::{Judgement, Leaves, judge};
use crate::analysis::{FloatBounds, KnownBits};
use crate::rewrite::{Rewriter, RuleRef};
use crate::{DType, DTypes, Facts, Graph, Id, Math, Number, Op, Role, RuleSet, Type, eval};
use std::collections::HashMap;
use upat_ops::rule::{Case, Func, Kind, Lanes, Term};

/// The name by which a solver's model gives the lanes.
pub const LANES: &str = "lanes()";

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
    /// A mask of the bits that are known beyond those that `facts` give.
    pub known_bits: u64,
    pub float_bounds: FloatBounds,
    pub is_constant: bool,
}

impl Value {
    /// One of which the rule is told only `facts`.
    pub fn new(bits: u64, facts: Facts) -> Value {
        Value { bits, facts, known_bits: 0, float_bounds: FloatBounds::NONE, is_constant: false }
    }
}

/// What a rule is tried on.
#[derive(Clone)]
pub struct Sample {
    /// One for each [`Unknown`].
    pub values: Vec<Value>,
    pub lanes: u16,
}

pub enum Outcome {
    /// The rule did not match, or its guard did not hold.
    Idle,
    /// It would have fired, but a new constant did not fit its type.
    Unfit,
    Fired(Judgement),
}

pub struct Instance {
    pub rule: RuleRef,
    /// Each `_` in it has a name.
    pub case: Case,
    /// The dtype of each class.
    pub dtypes: Vec<DType>,
    pub unknowns: Vec<Unknown>,
    /// Those that the pattern states.
    pub lanes: Option<u16>,
    /// Whether the rule is an own op's expansion, which is held to the op's `rust` block.
    pub is_expansion: bool,
    /// Some samples on which it has fired.
    pub hits: Vec<Sample>,
    /// How many of its terms have been kept.
    pub terms_kept: usize,
    /// Whether it asks for more than the [`Facts`] of a value.
    pub reads_analyses: bool,
    rules: RuleSet,
    /// What each sample gives, if the rule can read nothing of one.
    same_for_all: Option<Firing>,
}

/// A pattern, and what the rule has made of it.
struct Firing {
    graph: Graph,
    pattern: Id,
    /// One for each [`Unknown`].
    leaves: Vec<Id>,
    results: Vec<Id>,
    has_unfit_constant: bool,
}

pub fn is_on_scalars(rule: RuleRef, case: &Case) -> bool {
    let is_own_tensor =
        |term: &Term| matches!(term.kind, Kind::Own(number) if (rule.set.own_ops)()[number].is_on_tensors());
    case.terms().all(is_scalar) && !case.is_on_loops() && !case.any(is_own_tensor)
}

/// The result of each match at `root`, and whether a match failed only for a constant that did not fit.
fn fire(rules: &RuleSet, graph: &mut Graph, root: Id) -> (Vec<Id>, bool) {
    let mut results = Vec::new();
    let mut rewriter = Rewriter::new(rules, Math::Fast);
    let keep = |_, result| {
        results.push(result);
        None::<()>
    };
    rewriter.each(graph, root, |_| true, keep);
    (results, rewriter.has_met_unfit_constant())
}

fn is_scalar(term: &Term) -> bool {
    let is_known = match &term.kind {
        Kind::Op(op) => op.is_elementwise(),
        Kind::Elementwise => return matches!(&term.args[..], [only] if only.kind == Kind::Spread("_".into())),
        Kind::Spread(_) | Kind::Each(_) | Kind::Splice | Kind::Item | Kind::Slice | Kind::Total(_) => false,
        Kind::Shaped | Kind::Shape | Kind::Broadcast | Kind::Roots | Kind::Reindex => false,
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
        if !is_on_scalars(rule, &case) {
            return Vec::new();
        }
        name_all(&mut case.pattern, &mut 0);
        // Each call of an own op, with the classes of its operands and then of its result.
        let mut calls = Vec::new();
        for root in case.terms() {
            root.walk(&mut |term| {
                if let Kind::Own(number) = term.kind {
                    let classes: Vec<usize> = term.args.iter().chain([term]).map(|term| term.class).collect();
                    calls.push(((rule.set.own_ops)()[number], classes));
                }
            });
        }
        let suits_calls = |dtypes: &Vec<DType>| {
            calls.iter().all(|(op, classes)| {
                let chosen: Option<Vec<DType>> = classes.iter().map(|class| dtypes.get(*class).copied()).collect();
                chosen.is_none_or(|mut chosen| chosen.pop() == op.result(chosen.into_iter()))
            })
        };
        let mut choices = vec![Vec::new()];
        for (number, class) in case.classes.iter().enumerate() {
            let is_free = class.matched || class.from.is_some() || calls.iter().any(|call| call.1.contains(&number));
            let own = (class.dtypes & DTypes::VALUE).iter().take(if is_free { usize::MAX } else { 1 });
            let longer =
                choices.iter().flat_map(|chosen| own.clone().map(move |dtype| [&chosen[..], &[dtype]].concat()));
            choices = longer.filter(suits_calls).collect();
        }
        let follows = |dtypes: &Vec<DType>| {
            case.classes.iter().zip(dtypes).all(|(class, dtype)| {
                class.from.is_none_or(|(function, from)| function.apply(dtypes[from]) == Some(*dtype))
            })
        };
        choices.into_iter().filter(follows).filter_map(|dtypes| Instance::new(rule, case.clone(), dtypes)).collect()
    }

    fn new(rule: RuleRef, case: Case, dtypes: Vec<DType>) -> Option<Instance> {
        let mut unknowns = Vec::<Unknown>::new();
        let mut lanes = None;
        case.pattern.walk(&mut |term| match &term.kind {
            Kind::Name(name) | Kind::Constant(name) if unknowns.iter().all(|known| known.name != *name) => {
                unknowns.push(Unknown {
                    name: name.clone(),
                    dtype: dtypes[term.class],
                    is_constant: matches!(term.kind, Kind::Constant(_)),
                });
            }
            Kind::Limit(limit) => {
                if let Some(Lanes::Exactly(count)) = limit.lanes {
                    lanes = Some(count);
                }
            }
            _ => {}
        });
        let values = unknowns.iter().map(|unknown| Value::new(0, Facts::stored(unknown.dtype))).collect();
        let reads_samples = |term: &Term| match term.kind {
            Kind::Call(function) => function.reads_value(),
            ref kind => matches!(kind, Kind::Constant(_) | Kind::Rust(_) | Kind::Fact(_)),
        };
        let is_blind = !case.terms().any(|root| root.any(&reads_samples));
        let reads_analyses = case.any(|term| match term.kind {
            Kind::Call(Func::Lo | Func::Hi) => dtypes[term.args[0].class].is_float(),
            Kind::Call(function) => {
                matches!(function, Func::KnownZeros | Func::KnownOnes | Func::NeverNan | Func::IsConstant)
            }
            _ => false,
        });
        let mut instance = Instance {
            rule,
            reads_analyses,
            case,
            dtypes,
            unknowns,
            lanes,
            is_expansion: false,
            hits: Vec::new(),
            terms_kept: 0,
            rules: rule.alone(),
            same_for_all: None,
        };
        let firing = instance.fire(&Sample { values, lanes: lanes.unwrap_or(1) }, is_blind)?;
        instance.same_for_all = is_blind.then_some(firing);
        Some(instance)
    }

    /// Builds the pattern, and if it `fires` runs the rule on it.
    fn fire(&self, sample: &Sample, fires: bool) -> Option<Firing> {
        let mut graph = Graph::default();
        let (pattern, leaves) = self.build(&mut graph, sample)?;
        let (results, has_unfit_constant) =
            if fires { fire(&self.rules, &mut graph, pattern) } else { (Vec::new(), false) };
        let results = results.into_iter().map(|result| graph.with_own_ops_expanded(result)).collect();
        let pattern = graph.with_own_ops_expanded(pattern);
        Some(Firing { graph, pattern, leaves, results, has_unfit_constant })
    }

    /// Its pattern on a sample, in a graph of its own.
    pub fn pattern(&self, sample: &Sample) -> Option<(Graph, Id)> {
        let mut graph = Graph::default();
        self.build(&mut graph, sample).map(|(pattern, _)| (graph, pattern))
    }

    fn calls(&self, functions: &[Func]) -> bool {
        self.case.terms().any(|root| root.any(&|term| matches!(term.kind, Kind::Call(own) if functions.contains(&own))))
    }

    /// The names that the pattern gives its number of lanes.
    pub fn names_of_lanes(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.case.pattern.walk(&mut |term| {
            if let Kind::Limit(limit) = &term.kind
                && let Some(Lanes::Named(name)) = &limit.lanes
            {
                names.push(name.clone());
            }
        });
        names
    }

    pub fn reads_lanes(&self) -> bool {
        self.calls(&[Func::Lanes]) || !self.names_of_lanes().is_empty()
    }

    /// Its dtypes, for a message.
    pub fn types(&self) -> String {
        self.dtypes.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ")
    }

    /// The pattern on these values; none if it is not well typed, or holds a cast that does nothing and so never occurs.
    fn build(&self, graph: &mut Graph, sample: &Sample) -> Option<(Id, Vec<Id>)> {
        let lanes = sample.lanes;
        let leaf = |(unknown, value): (&Unknown, &Value)| match (Type { lanes, ..unknown.dtype.into() }) {
            ty if unknown.is_constant => graph.bits(ty, value.bits),
            ty => graph.declare(&unknown.name, ty, Role::Local, value.facts),
        };
        let leaves: Vec<Id> = self.unknowns.iter().zip(&sample.values).map(leaf).collect();
        for (leaf, value) in leaves.iter().zip(&sample.values).filter(|_| self.reads_analyses) {
            if graph.op(*leaf) == Op::Var {
                let known = graph.known_bits(*leaf);
                let mask = if graph.dtype(*leaf).is_int() {
                    graph.dtype(*leaf).wrap(value.known_bits.into()) as u64
                } else {
                    0
                };
                let zeros = known.zeros | graph.dtype(*leaf).wrap((mask & !value.bits).into()) as u64;
                graph.answers.bits.insert(*leaf, KnownBits { zeros, ones: known.ones | mask & value.bits });
                graph.answers.floats.insert(*leaf, value.float_bounds);
                graph.answers.is_constant.insert(*leaf, value.is_constant);
            }
        }
        Some((self.term(graph, &self.case.pattern, &leaves, lanes)?, leaves))
    }

    fn term(&self, graph: &mut Graph, term: &Term, leaves: &[Id], lanes: u16) -> Option<Id> {
        let dtype = self.dtypes[term.class];
        let term = term.core();
        let operands = term.args.iter().map(|arg| self.term(graph, arg, leaves, lanes)).collect::<Option<Vec<_>>>()?;
        let id = match &term.kind {
            Kind::Name(name) | Kind::Constant(name) => {
                return Some(leaves[self.unknowns.iter().position(|unknown| unknown.name == *name)?]);
            }
            Kind::Op(op) => graph.build(*op, &operands, Some(dtype), 0, 1)?,
            Kind::Own(number) => graph.own((self.rule.set.own_ops)()[*number], &operands)?,
            _ => graph.bits(Type { lanes, ..dtype.into() }, Number::of_literal(term)?.to_bits(dtype)?),
        };
        (graph.dtype(id) == dtype && !operands.contains(&id)).then_some(id)
    }

    /// Fires the rule on a sample, in each way that it matches, and evaluates both sides.
    pub fn run(&self, sample: &Sample) -> Outcome {
        let own = self.same_for_all.is_none().then(|| self.fire(sample, true)).flatten();
        let Some(firing) = self.same_for_all.as_ref().or(own.as_ref()) else { return Outcome::Idle };
        let leaves: Leaves = firing.leaves.iter().copied().zip(sample.values.iter().map(|value| value.bits)).collect();
        let mut outcome = if firing.has_unfit_constant { Outcome::Unfit } else { Outcome::Idle };
        for &result in &firing.results {
            outcome = Outcome::Fired(match self.is_expansion {
                true => judge_expansion(&firing.graph, firing.pattern, result, &leaves),
                false => judge(&firing.graph, firing.pattern, result, &leaves, self.rule.math),
            });
            if matches!(outcome, Outcome::Fired(Judgement::Wrong(_))) {
                break;
            }
        }
        outcome
    }

    /// Moves the values of a counterexample towards 0 while it stays one, and describes it.
    pub fn smallest(&self, mut sample: Sample, mut sides: [String; 2]) -> String {
        let mut shrank = true;
        while std::mem::take(&mut shrank) {
            for (place, unknown) in self.unknowns.iter().enumerate().filter(|unknown| unknown.1.dtype.is_int()) {
                let Value { bits, facts, .. } = sample.values[place];
                let value = eval::to_int(unknown.dtype, bits);
                let nearer = [0, 1, -1, 2, value / 2, value - value / 16, value - value.signum()]
                    .into_iter()
                    .filter(|near| near.abs() < value.abs() && *near >= unknown.dtype.limits().0);
                for near in nearer.take(if value.abs() < 300 { 7 } else { 5 }) {
                    let mut smaller = sample.clone();
                    let facts = Facts { depth: facts.depth, ..Facts::between(facts.lo.min(near), facts.hi.max(near)) };
                    smaller.values[place] = Value { bits: near as u64, facts, ..sample.values[place] };
                    if let Outcome::Fired(Judgement::Wrong(texts)) = self.run(&smaller) {
                        (sample, sides, shrank) = (smaller, texts, true);
                        break;
                    }
                }
            }
        }
        let [wanted, found] = sides;
        match self.is_expansion {
            true => format!("with {}, its `rust` block {wanted}, but its expansion {found}", self.describe(&sample)),
            false => format!("with {}, the pattern {wanted}, but the result {found}", self.describe(&sample)),
        }
    }

    /// A sample, with the facts that the rule reads.
    fn describe(&self, sample: &Sample) -> String {
        let mut parts = Vec::new();
        for (Unknown { name, dtype, is_constant }, value) in self.unknowns.iter().zip(&sample.values) {
            let Value { bits, facts, known_bits, float_bounds, .. } = value;
            let mut known = String::new();
            if self.calls(&[Func::Lo, Func::Hi]) && dtype.is_float() && !is_constant {
                known += &format!(" in {:?}..={:?}", float_bounds.lo, float_bounds.hi);
            }
            if self.calls(&[Func::KnownZeros, Func::KnownOnes]) && dtype.is_int() && !is_constant {
                known += &format!(" with the bits {:#x} known", known_bits & u64::MAX >> (64 - dtype.bits()));
            }
            if self.calls(&[Func::Lo, Func::Hi]) && dtype.is_int() && !is_constant {
                known += &format!(" in {}..={}", facts.lo, facts.hi);
            }
            if self.calls(&[Func::Depth]) && !is_constant {
                known += &format!(" at depth {}", facts.depth);
            }
            let lanes = if sample.lanes > 1 { format!("<{}>", sample.lanes) } else { String::new() };
            parts.push(format!("{name}: {dtype}{lanes}{known} = {}", Number::from_bits(*dtype, *bits).text(*dtype)));
        }
        parts.join(", ")
    }

    /// The sample that a solver's model gives: with its bounds, and with all known of each value.
    pub fn samples(&self, model: &HashMap<String, i128>) -> [Sample; 2] {
        let lanes = self.lanes.unwrap_or(model.get(LANES).map_or(1, |lanes| *lanes as u16));
        // A part of the pattern is as deep as its deepest name.
        let deepest = model.iter().filter(|fact| fact.0.starts_with("depth(")).map(|fact| *fact.1).max();
        [true, false].map(|has_bounds| {
            let value = |Unknown { name, dtype, .. }: &Unknown| {
                let fact = |function: &str| model.get(&format!("{function}({name})")).copied();
                let depth = fact("depth").or(deepest.filter(|_| has_bounds)).unwrap_or(0) as u8;
                let value = model.get(name).copied().unwrap_or(0);
                let is_constant = fact("is_constant") == Some(1);
                if dtype.is_float() {
                    let exact = FloatBounds::exactly(eval::to_f64(*dtype, value as u64));
                    let bound =
                        |side: &str| fact(side).filter(|_| has_bounds).map(|bits| eval::to_f64(*dtype, bits as u64));
                    let float_bounds = FloatBounds {
                        lo: bound("lo").unwrap_or(exact.lo),
                        hi: bound("hi").unwrap_or(exact.hi),
                        ..exact
                    };
                    return Value {
                        float_bounds,
                        is_constant,
                        ..Value::new(value as u64, Facts { depth, ..Facts::NONE })
                    };
                }
                let masks = [fact("known_zeros"), fact("known_ones")].into_iter().flatten();
                let known_bits = masks.fold(0, |all, mask| all | mask as u64);
                let value = dtype.wrap(value);
                let bound = |side: &str| fact(side).filter(|_| has_bounds).map_or(value, |bound| dtype.wrap(bound));
                let facts = match known_bits != 0 && has_bounds && fact("lo").or(fact("hi")).is_none() {
                    true => Facts::stored(*dtype),
                    false => Facts::between(bound("lo").min(value), bound("hi").max(value)),
                };
                Value { known_bits, is_constant, ..Value::new(value as u64, Facts { depth, ..facts }) }
            };
            Sample { values: self.unknowns.iter().map(value).collect(), lanes }
        })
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

/// An expansion must give what its op's `rust` block does. Floats may round and overflow differently on the way.
fn judge_expansion(graph: &Graph, call: Id, expansion: Id, leaves: &Leaves) -> Judgement {
    let is_finite = |(id, bits): (&Id, &u64)| Number::from_bits(graph.dtype(*id), *bits).as_f64().is_finite();
    let math = if leaves.iter().all(is_finite) { Math::Fast } else { Math::Default };
    match judge(graph, expansion, call, leaves, math) {
        Judgement::Wrong([expanded, evaluated]) => Judgement::Wrong([evaluated, expanded]),
        _ => judge(graph, call, expansion, leaves, math),
    }
}
