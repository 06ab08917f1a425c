//! Turns one pattern into the list of tests that match it.
//!
//! Registers are numbered in the order of the tests, so patterns that start alike have equal tests, which `tree` shares.

use std::collections::{HashMap, VecDeque};
use upat_ops::rule::{Case, Kind, Lanes, Need, Term};
use upat_ops::{DTypes, Op, Slot};

pub type Register = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Head {
    Op(Op),
    Own(usize),
    Elementwise,
    /// An integer `+` or `-`.
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    Int(i128),
    Float(u64),
    Bool(bool),
}

/// What multiplies a term of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factor {
    Is(i64),
    /// Any factor; it goes into the register, times the sign.
    Into(Register, i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// For each node of the class in `of`: its id goes `into`, and its first `count` operands after that.
    Node {
        of: Register,
        head: Head,
        into: Register,
        count: usize,
        exactly: bool,
    },
    /// As `Node`, for the list of a value's sizes.
    Sizes {
        of: Register,
        into: Register,
        count: usize,
        exactly: bool,
    },
    /// The last `count` items of a list that has `before` others, at least.
    Last {
        list: Register,
        before: usize,
        into: Register,
        count: usize,
    },
    /// For the value in `of`, and for each that it is a broadcast of.
    Unbroadcast {
        of: Register,
        into: Register,
    },
    /// Whether the node has the shape that these values broadcast to.
    Broadcasts(Register, Vec<Register>),
    SameOperands(Bound, Bound),
    /// Both orders of this register and the next.
    Swap(Register),
    Constant {
        of: Register,
        into: Register,
    },
    Literal(Register, Literal),
    Same(Register, Register),
    Types(Register, DTypes),
    SameType(Register, Register),
    Lanes(Register, u16),
    CountLanes {
        of: Register,
        into: Register,
    },
    /// Lists the terms of the sum in `of`.
    Open {
        of: Register,
        into: Register,
    },
    /// For each term that is left, or with no `into` each constant one.
    Pick {
        sum: Register,
        into: Option<Register>,
        factor: Factor,
    },
    /// Takes out all the terms of a value, or with a `sign` all that another sum has left.
    Take {
        sum: Register,
        value: Register,
        sign: Option<i64>,
        factor: Factor,
    },
    /// Whether the sum has terms left.
    Left(Register, bool),
    Found {
        case: usize,
        kept: Option<Register>,
        bound: Vec<Bound>,
        in_sums: bool,
    },
}

/// Where a match keeps something that its rule needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bound {
    In(Register),
    /// The terms that a sum has left, times a sign.
    Rest(Register, i64),
    /// The operands of a node, without so many at the start and so many at the end.
    Operands(Register, usize, usize),
}

/// Whether a pattern has an integer sum, whose terms may also lie anywhere in a longer one.
pub fn has_sum(case: &Case) -> bool {
    let names_root = matches!(case.pattern.unlimited().kind, Kind::Bind(_)) && is_sum(case.pattern.core(), case);
    let has_shapes = case.pattern.any(&|term| matches!(term.kind, Kind::Shaped | Kind::Broadcast | Kind::Roots));
    !names_root && !has_shapes && case.pattern.any(&|term| is_sum(term, case))
}

fn is_sum(term: &Term, case: &Case) -> bool {
    matches!(term.kind, Kind::Op(Op::Add | Op::Sub))
        && !(case.classes[term.class].dtypes & DTypes::INT).is_empty()
        && !term.args.iter().any(|arg| matches!(arg.kind, Kind::Spread(_)))
}

/// The tests for `case`, and the number of registers that they use.
pub fn plan(case: &Case, number: usize, needs: &[Need], commutes: bool, in_sums: bool) -> (Vec<Test>, usize) {
    let mut planner = Planner {
        case,
        commutes,
        in_sums,
        tests: Vec::new(),
        last: Vec::new(),
        registers: 1,
        bound: HashMap::new(),
        queue: VecDeque::from([(&case.pattern, 0, true)]),
        sums: Vec::new(),
        kept: None,
    };
    while let Some((term, register, is_free)) = planner.queue.pop_front() {
        planner.witness(term, register, is_free);
        planner.visit(term, register);
    }
    for sum in std::mem::take(&mut planner.sums) {
        planner.finish_sum(sum);
    }
    let Planner { mut tests, last, bound, kept, registers, .. } = planner;
    tests.extend(last);
    tests.push(Test::Found { case: number, kept, bound: needs.iter().map(|need| bound[need]).collect(), in_sums });
    (tests, registers)
}

/// One term of a pattern's sum: `sign * term * factor`.
struct Addend<'a> {
    term: &'a Term,
    sign: i64,
    factor: Option<&'a Term>,
}

/// A sum whose plain names are still to be matched. They come last, when the rest of the pattern has bound what it can.
struct Sum<'a> {
    node: Register,
    terms: Register,
    names: Vec<Addend<'a>>,
}

struct Planner<'a> {
    case: &'a Case,
    commutes: bool,
    in_sums: bool,
    tests: Vec<Test>,
    /// Tests of types, which seldom fail and would split the tree early.
    last: Vec<Test>,
    registers: usize,
    bound: HashMap<Need, Bound>,
    /// Each with its register, and whether its parent leaves its type free.
    queue: VecDeque<(&'a Term, Register, bool)>,
    sums: Vec<Sum<'a>>,
    kept: Option<Register>,
}

impl<'a> Planner<'a> {
    fn fresh(&mut self, count: usize) -> Register {
        self.registers += count;
        self.registers - count
    }

    /// Tests the type of the first term of each class, and that the others agree with it.
    fn witness(&mut self, term: &Term, register: Register, is_free: bool) {
        let dtypes = self.case.classes[term.class].dtypes;
        match self.bound.get(&Need::Type(term.class)) {
            Some(Bound::In(first)) if is_free => self.last.push(Test::SameType(*first, register)),
            Some(_) => {}
            None => {
                self.bound.insert(Need::Type(term.class), Bound::In(register));
                let tests = if register == 0 { &mut self.tests } else { &mut self.last };
                tests.extend((dtypes != DTypes::ANY).then_some(Test::Types(register, dtypes)));
            }
        }
    }

    fn bind(&mut self, need: Need, register: Register) {
        match self.bound.get(&need) {
            Some(Bound::In(first)) => self.tests.push(Test::Same(*first, register)),
            _ => drop(self.bound.insert(need, Bound::In(register))),
        }
    }

    fn visit(&mut self, term: &'a Term, of: Register) {
        let head = match &term.kind {
            Kind::Name(name) => return self.bind(Need::Value(name.clone()), of),
            Kind::Constant(name) => {
                let into = self.fresh(1);
                self.tests.push(Test::Constant { of, into });
                return self.bind(Need::Number(name.clone()), into);
            }
            Kind::Int(value) => return self.tests.push(Test::Literal(of, Literal::Int(*value))),
            Kind::Float(value) => return self.tests.push(Test::Literal(of, Literal::Float(value.to_bits()))),
            Kind::Bool(value) => return self.tests.push(Test::Literal(of, Literal::Bool(*value))),
            Kind::Limit(_) => {
                self.lanes(term, of);
                return self.visit(term.unlimited(), of);
            }
            Kind::Bind(name) => {
                self.bind(Need::Value(name.clone()), of);
                let before = self.tests.len();
                self.visit(&term.args[0], of);
                if let Some(Test::Node { into, .. }) =
                    self.tests[before..].iter().find(|t| matches!(t, Test::Node { .. }))
                {
                    self.bound.insert(Need::Node(name.clone()), Bound::In(*into));
                }
                return;
            }
            Kind::Shaped => {
                let (first, spread, _) = term.args[1].around_spread();
                let into = self.fresh(first.len() + 1);
                self.tests.push(Test::Sizes { of, into, count: first.len(), exactly: spread.is_none() });
                self.operands(&term.args[1], Head::Op(Op::List), into);
                return self.visit(&term.args[0], of);
            }
            Kind::Op(_) if self.in_sums && is_sum(term, self.case) => return self.sum(term, of),
            Kind::Op(op) => Head::Op(*op),
            Kind::Roots => Head::Op(Op::List),
            Kind::Own(number) => Head::Own(*number),
            Kind::Elementwise => Head::Elementwise,
            _ => return,
        };
        let (first, spread, _) = term.around_spread();
        let count = first.len();
        let into = self.fresh(count + 1);
        self.tests.push(Test::Node { of, head, into, count, exactly: spread.is_none() });
        if self.commutes && count > 1 && matches!(head, Head::Op(op) if op.commutes()) {
            self.tests.push(Test::Swap(into + 1));
        }
        self.operands(term, head, into);
    }

    /// Queues the operands of the node in `node`. Those before its spread are in the next registers already.
    fn operands(&mut self, term: &'a Term, head: Head, node: Register) {
        let (first, spread, last) = term.around_spread();
        let mut is_tied = matches!(head, Head::Op(op) if op.info().result == Slot::T);
        let mut shaped = Vec::new();
        for (place, mut arg) in first.iter().enumerate() {
            let is_t = matches!(head, Head::Op(op) if op.info().operand(place) == Some(Slot::T));
            let mut register = node + 1 + place;
            if arg.kind == Kind::Broadcast {
                let into = self.fresh(1);
                self.tests.push(Test::Unbroadcast { of: register, into });
                register = into;
                arg = &arg.args[0];
            }

            shaped.extend((!arg.is_constant()).then_some(register));
            self.queue.push_back((arg, register, !(is_t && is_tied)));
            is_tied |= is_t;
        }
        if first.iter().any(|arg| arg.kind == Kind::Broadcast) {
            self.tests.push(Test::Broadcasts(node, shaped));
        }
        if !last.is_empty() {
            let into = self.fresh(last.len());
            self.tests.push(Test::Last { list: node, before: first.len(), into, count: last.len() });
            self.queue.extend(last.iter().enumerate().map(|(place, arg)| (arg, into + place, true)));
        }
        if let Some(name) = spread.filter(|name| *name != "_") {
            let own = Bound::Operands(node, first.len(), last.len());
            let earlier = *self.bound.entry(Need::Operands(name.into())).or_insert(own);
            self.tests.extend((earlier != own).then_some(Test::SameOperands(earlier, own)));
        }
    }

    /// Tests the lanes that the limits around `term` state.
    fn lanes(&mut self, mut term: &Term, of: Register) {
        while let Kind::Limit(limit) = &term.kind {
            match &limit.lanes {
                Some(Lanes::Exactly(count)) => self.last.push(Test::Lanes(of, *count)),
                Some(Lanes::Named(name)) => {
                    let into = self.fresh(1);
                    self.tests.push(Test::CountLanes { of, into });
                    self.bind(Need::Number(name.clone()), into);
                }
                None => {}
            }
            term = &term.args[0];
        }
    }

    fn addends(&mut self, term: &'a Term, sign: i64, node: Register, found: &mut Vec<Addend<'a>>) {
        self.lanes(term, node);
        let term = term.unlimited();
        let is_factor = |term: &Term| matches!(term.unlimited().kind, Kind::Constant(_) | Kind::Int(_));
        match (&term.kind, &term.args[..]) {
            (Kind::Op(op @ (Op::Add | Op::Sub)), [a, b]) if is_sum(term, self.case) => {
                self.addends(a, sign, node, found);
                self.addends(b, if *op == Op::Add { sign } else { -sign }, node, found);
            }
            (Kind::Op(Op::Neg), [a]) => self.addends(a, -sign, node, found),
            (Kind::Op(Op::Mul), [a, b]) if is_factor(a) != is_factor(b) => {
                let (term, factor) = if is_factor(b) { (a, b) } else { (b, a) };
                [term, factor].into_iter().for_each(|part| self.lanes(part, node));
                found.push(Addend { term: term.unlimited(), sign, factor: Some(factor.unlimited()) });
            }
            _ => found.push(Addend { term, sign, factor: None }),
        }
    }

    /// Pushes the test that `make` builds for this factor, and binds the factor's name.
    fn with_factor(&mut self, factor: Option<&Term>, sign: i64, make: impl FnOnce(Factor) -> Test) {
        match factor.map(|factor| &factor.kind) {
            Some(Kind::Constant(name)) => {
                let into = self.fresh(1);
                self.tests.push(make(Factor::Into(into, sign)));
                self.bind(Need::Number(name.clone()), into);
            }
            Some(Kind::Int(value)) => self.tests.push(make(Factor::Is((*value as i64).wrapping_mul(sign)))),
            _ => self.tests.push(make(Factor::Is(sign))),
        }
    }

    fn sum(&mut self, term: &'a Term, of: Register) {
        let (node, terms) = (self.fresh(1), self.fresh(1));
        self.tests.push(Test::Node { of, head: Head::Sum, into: node, count: 0, exactly: false });
        self.tests.push(Test::Open { of: node, into: terms });
        if of == 0 {
            self.kept = Some(terms);
        }
        let (mut addends, mut names) = (Vec::new(), Vec::new());
        self.addends(term, 1, node, &mut addends);
        for addend in addends {
            match addend.term.kind {
                Kind::Name(_) | Kind::Any => names.push(addend),
                Kind::Constant(_) | Kind::Int(_) => {
                    self.with_factor(Some(addend.term), addend.sign, |factor| Test::Pick {
                        sum: terms,
                        into: None,
                        factor,
                    });
                }
                _ => self.pick(terms, &addend),
            }
        }
        self.sums.push(Sum { node, terms, names });
    }

    fn pick(&mut self, sum: Register, addend: &Addend<'a>) {
        let into = self.fresh(1);
        self.with_factor(addend.factor, addend.sign, |factor| Test::Pick { sum, into: Some(into), factor });
        self.visit(addend.term, into);
    }

    fn finish_sum(&mut self, Sum { node, terms: sum, mut names }: Sum<'a>) {
        let value = |addend: &Addend| {
            if let Kind::Name(name) = &addend.term.kind { Some(Need::Value(name.clone())) } else { None }
        };
        let is_alone = |addend: &Addend| match value(addend) {
            Some(need) => {
                !self.bound.contains_key(&need)
                    && names.iter().filter(|other| value(other) == Some(need.clone())).count() == 1
            }
            None => true,
        };
        let is_root = self.kept == Some(sum);
        let rest = names.iter().rposition(|addend| !is_root && addend.factor.is_none() && is_alone(addend));
        let rest = rest.map(|place| names.remove(place));
        for addend in &names {
            let (value, sign) = match value(addend).and_then(|need| self.bound.get(&need)) {
                Some(Bound::In(value)) => (*value, None),
                Some(Bound::Rest(other, sign)) => (*other, Some(*sign)),
                _ => {
                    self.pick(sum, addend);
                    continue;
                }
            };
            self.last.extend(sign.is_none().then_some(Test::SameType(node, value)));
            self.with_factor(addend.factor, addend.sign, |factor| Test::Take { sum, value, sign, factor });
        }
        if !is_root {
            self.tests.push(Test::Left(sum, rest.is_some()));
        }
        if let Some((need, addend)) = rest.and_then(|addend| Some((value(&addend)?, addend))) {
            self.bound.insert(need, Bound::Rest(sum, addend.sign));
        }
    }
}
