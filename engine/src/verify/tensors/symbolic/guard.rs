//! The guards' language on unknowns. A condition is not evaluated but assumed to have an outcome.
//!
//! It is always safe to assume less. So a condition whose meaning is not known here may have either outcome.

use super::super::algebra::Poly;
use super::{Family, Flow, Halt, Match, Node, Part, Reader, Value, only_if, scalars, unsupported};
use crate::{Op, Slot};
use upat_ops::rule::{Case, Func, Kind, Term};

/// A condition, with the name that a loop binds for it.
type Condition<'a> = (&'a Term, Option<(&'a String, Value)>);

pub fn is_condition(term: &Term) -> bool {
    match term.kind {
        Kind::Bool(_) => true,
        Kind::Call(function) => function.is_test(),
        Kind::Op(Op::Not | Op::And | Op::Or | Op::Xor) => is_condition(&term.args[0]),
        Kind::Op(op) => op.info().result == Slot::Bool,
        _ => false,
    }
}

impl Match {
    pub fn assume_guard(&mut self, case: &Case) -> Flow<()> {
        case.guard.iter().try_for_each(|guard| self.assume(guard, true))
    }

    pub(super) fn decide(&mut self, condition: &Term) -> Flow<bool> {
        let outcome = match [true, false].into_iter().find(|outcome| self.is_certain(condition, *outcome)) {
            Some(outcome) => return Ok(outcome),
            None => self.choices.among([true, false])?,
        };
        self.assume(condition, outcome).map(|()| outcome)
    }

    fn is_certain(&mut self, condition: &Term, outcome: bool) -> bool {
        self.for_certain(|this| this.assume(condition, outcome)).is_some()
    }

    fn assume(&mut self, condition: &Term, outcome: bool) -> Flow<()> {
        match self.assume_meaning(condition, outcome) {
            Err(Halt::Unsupported(_)) => self.assume_nothing(),
            other => other,
        }
    }

    fn assume_nothing(&self) -> Flow<()> {
        if self.choices.are_closed { Err(Halt::Undecided) } else { Ok(()) }
    }

    fn assume_meaning(&mut self, condition: &Term, outcome: bool) -> Flow<()> {
        let args = &condition.args;
        match &condition.kind {
            Kind::Bool(value) => only_if(*value == outcome),
            Kind::Exact => self.assume(&args[0], outcome),
            Kind::Op(Op::Not) => self.assume(&args[0], !outcome),
            Kind::Call(Func::Both | Func::OneOf) | Kind::Op(Op::And | Op::Or) => {
                let decides = matches!(condition.kind, Kind::Call(Func::OneOf) | Kind::Op(Op::Or));
                self.assume_of_parts(args.iter().map(|arg| (arg, None)).collect(), outcome, outcome == decides)
            }
            Kind::Call(function @ (Func::All | Func::Any)) => {
                let Kind::Each(name) = &args[0].kind else { unreachable!("inference has checked that it is a loop") };
                let mut parts = Vec::new();
                let note = |this: &mut Match, _: &Term| {
                    this.named(name).map(|item| parts.push((&args[0].args[0], Some((name, item)))))
                };
                let one_decides = outcome == (*function == Func::Any);
                match self.each(&args[0], note) {
                    // The compiled loop may have stopped before the item whose condition fails.
                    Err(Halt::Never) if one_decides && !parts.is_empty() => self.assume_nothing(),
                    listed => listed.and_then(|()| self.assume_of_parts(parts, outcome, one_decides)),
                }
            }
            Kind::If | Kind::Op(Op::Select) => {
                let holds = self.decide(&args[0])?;
                self.assume(&args[if holds { 1 } else { 2 }], outcome)
            }
            Kind::Call(Func::Known) => self.assume_known(&args[0], outcome),
            Kind::Call(Func::IsConstant) => {
                self.assume_nothing()?;
                let value = self.value(&args[0])?;
                self.constants.extend(value.tensor().map(|tensor| (tensor.clone(), outcome)));
                Ok(())
            }
            Kind::Call(Func::IsPow2) if outcome => {
                self.assume_nothing()?;
                let value = self.number(&args[0])?;
                self.assume_relation(Op::Lt, &0.into(), value.int()?)
            }
            Kind::Call(Func::MultipleOf) if outcome => {
                self.assume_nothing()?;
                let value = self.value(&args[0])?;
                let factor = self.number(&args[1])?;
                self.assume_multiple(value.int()?, factor.int()?)
            }
            Kind::Op(op @ (Op::Lt | Op::Le | Op::Eq | Op::Ne)) if !args.iter().any(is_condition) => {
                let a = self.number(&args[0])?;
                let b = self.number(&args[1])?;
                match (op, outcome) {
                    (Op::Lt, false) => self.assume_comparison(Op::Le, &b, &a),
                    (Op::Le, false) => self.assume_comparison(Op::Lt, &b, &a),
                    (Op::Eq, false) => self.assume_comparison(Op::Ne, &a, &b),
                    (Op::Ne, false) | (Op::Eq, true) => {
                        self.assume_remainder(&args[0], &b)?;
                        self.assume_comparison(Op::Eq, &a, &b)
                    }
                    _ => self.assume_comparison(*op, &a, &b),
                }
            }
            _ => self.assume_nothing(),
        }
    }

    /// What is true need not be known. But the same comparison always gets the same answer.
    fn assume_known(&mut self, condition: &Term, outcome: bool) -> Flow<()> {
        let question = self.for_certain(|this| match (&condition.kind, &condition.args[..]) {
            (Kind::Op(op), [a, b]) => Ok((*op, this.number(a)?.int()?.clone(), this.number(b)?.int()?.clone())),
            _ => Err(Halt::Undecided),
        });
        if let Some(earlier) = question.as_ref().and_then(|question| self.answers.get(question)) {
            return only_if(*earlier == outcome);
        }
        // A compiled rule sees less far into a quotient or a maximum than the polynomials here do.
        let opaque = [Op::Div, Op::Rem, Op::FloorDiv, Op::FloorMod, Op::Shr, Op::Max, Op::Min, Op::Abs];
        let is_opaque = |term: &Term| matches!(term.kind, Kind::Op(op) if opaque.contains(&op));
        if outcome {
            if condition.any(&is_opaque) {
                self.assume_nothing()?;
            }
            self.assume(condition, true)?;
        } else if !self.is_certain(condition, false) {
            only_if(condition.any(&is_opaque) || !self.is_certain(condition, true))?;
            self.assume_nothing()?;
        }
        self.answers.extend(question.map(|question| (question, outcome)));
        Ok(())
    }

    /// That all parts have this outcome, or if `one_decides` that some part has.
    fn assume_of_parts(&mut self, parts: Vec<Condition>, outcome: bool, one_decides: bool) -> Flow<()> {
        let assume = |this: &mut Match, (condition, item): &Condition, outcome: bool| {
            this.scope.names.extend(item.clone().map(|(name, value)| (name.clone(), value)));
            this.assume(condition, outcome)
        };
        if !one_decides {
            return parts.iter().try_for_each(|part| assume(self, part, outcome));
        }
        let mut open = Vec::new();
        for part in &parts {
            if self.for_certain(|this| assume(this, part, outcome)).is_some() {
                return Ok(());
            }
            open.extend(self.for_certain(|this| assume(this, part, !outcome)).is_none().then_some(part));
        }
        let part = self.choices.among(open)?;
        assume(self, part, outcome)
    }

    fn assume_comparison(&mut self, op: Op, a: &Value, b: &Value) -> Flow<()> {
        match (a, b, op) {
            (Value::Int(a) | Value::Real(a), Value::Int(b) | Value::Real(b), _) => self.assume_relation(op, a, b),
            (Value::List(a), Value::List(b), Op::Eq) => {
                only_if(a.len() == b.len())?;
                a.iter().zip(b.iter()).try_for_each(|(a, b)| self.assume_comparison(op, a, b))
            }
            (Value::List(a), Value::List(b), Op::Ne) => {
                let pairs: Vec<(&Value, &Value)> = a.iter().zip(b.iter()).collect();
                let mut is_certain =
                    |op, (a, b): (&Value, &Value)| self.for_certain(|this| this.assume_comparison(op, a, b));
                if a.len() != b.len() || pairs.iter().any(|pair| is_certain(Op::Ne, *pair).is_some()) {
                    return Ok(());
                }
                let open: Vec<_> = pairs.into_iter().filter(|pair| is_certain(Op::Eq, *pair).is_none()).collect();
                let (a, b) = self.choices.among(open)?;
                self.assume_comparison(op, a, b)
            }
            _ => unsupported("this comparison"),
        }
    }

    /// `n % d == r` makes `n` into `d * times + r`.
    fn assume_remainder(&mut self, term: &Term, remainder: &Value) -> Flow<()> {
        if !matches!(term.kind, Kind::Op(Op::Rem | Op::FloorMod)) || self.choices.are_closed {
            return Ok(());
        }
        let dividend = self.number(&term.args[0])?;
        let divisor = self.number(&term.args[1])?;
        self.assume_multiple(&(dividend.int()? - remainder.int()?), divisor.int()?)
    }

    fn assume_multiple(&mut self, value: &Poly, factor: &Poly) -> Flow<()> {
        let is_natural = [value, factor].iter().all(|side| self.sizes.resolve(side).is_natural());
        let times = if is_natural { self.sizes.size() } else { self.sizes.integer() };
        self.assume_equal(value, &(times * factor))
    }

    /// A number of the guards' language, or a list.
    pub(super) fn number(&mut self, term: &Term) -> Flow<Value> {
        let args = &term.args;
        match &term.kind {
            Kind::Int(value) => Ok(Value::Int((*value).into())),
            Kind::Float(value) if self.meaning.is_over_reals => Poly::decimal(*value)
                .map_or_else(|| unsupported(format!("`{term}` as a real")), |real| Ok(Value::Real(real))),
            Kind::Exact | Kind::Limit(_) => self.number(&args[0]),
            Kind::Constant(name) | Kind::Name(name) => self.as_number(self.named(name)?),
            Kind::If | Kind::Op(Op::Select) => self.branch(term, Match::number),
            Kind::Op(Op::List) | Kind::Item | Kind::Slice | Kind::Shape | Kind::Total(_) | Kind::Fold(_) => {
                self.value(term).and_then(|value| self.as_number(value))
            }
            Kind::Op(op) => {
                let operands = args.iter().map(|arg| self.number(arg)).collect::<Flow<Vec<_>>>()?;
                self.arithmetic(*op, &operands)
            }
            Kind::Call(Func::Len) => {
                let lengths = args.iter().map(|list| Ok(self.value(list)?.items()?.len())).collect::<Flow<Vec<_>>>()?;
                only_if(lengths.iter().all(|length| *length == lengths[0])).map(|()| Value::number(lengths[0]))
            }
            Kind::Call(Func::Position) => {
                let items = self.value(&args[0])?.ints()?;
                let wanted = self.value(&args[1])?;
                let gaps = items.iter().map(|item| Ok((item - wanted.int()?).as_int())).collect::<Flow<Vec<_>>>()?;
                let place = gaps.iter().position(|gap| gap.is_none_or(|gap| gap == 0)).ok_or(Halt::Never)?;
                gaps[place].map_or_else(|| unsupported("`position` among sizes"), |_| Ok(Value::number(place)))
            }
            Kind::Call(side @ (Func::Lo | Func::Hi)) => self.bound(&args[0], *side == Func::Hi).map(Value::Int),
            _ => unsupported(format!("`{term}`")),
        }
    }

    fn as_number(&mut self, value: Value) -> Flow<Value> {
        let Value::Tensor(tensor) = &value else { return Ok(value) };
        match self.family(tensor.ty)? {
            Family::Float if self.meaning.is_over_reals => self.integer(&value).map(Value::Real),
            Family::Float | Family::Bool => unsupported("arithmetic on a constant that is no integer"),
            _ => self.integer(&value).map(Value::Int),
        }
    }

    /// The value of a scalar or of a constant.
    pub(super) fn integer(&mut self, value: &Value) -> Flow<Poly> {
        match value {
            Value::Int(value) => Ok(value.clone()),
            Value::Tensor(tensor) if tensor.dims.is_empty() || tensor.is_constant() => {
                let scalar = if tensor.dims.is_empty() { tensor.clone() } else { tensor.scalar() };
                Reader::new(self).exact_element(&scalar, &[])
            }
            _ => unsupported("a tensor as a number"),
        }
    }

    fn arithmetic(&mut self, op: Op, operands: &[Value]) -> Flow<Value> {
        let number = |operand: &Value| match operand {
            Value::Int(value) | Value::Real(value) => Ok(value.clone()),
            _ => Err(Halt::Never),
        };
        let numbers = operands.iter().map(number).collect::<Flow<Vec<_>>>()?;
        let value = match (op, &numbers[..]) {
            _ if operands.iter().all(|operand| operand.int().is_ok()) => {
                scalars::on_integers(op, &numbers).map(Value::Int)
            }
            // A quotient by 0 is an infinity, which a guard may compare.
            (Op::Div, [a, b]) if self.part == Part::Result || b.is_zero().is(0) => {
                self.require(Op::Ne, b, &0.into())?;
                Some(Value::Real(a * b.power(-1)))
            }
            (Op::Add | Op::Sub | Op::Mul | Op::Neg | Op::Abs | Op::Max | Op::Min, _) => {
                scalars::on_integers(op, &numbers).map(Value::Real)
            }
            _ => None,
        };
        let value = value.filter(|_| !numbers.iter().any(Poly::is_large));
        value.map_or_else(|| unsupported(format!("`{}` on constants", op.label())), Ok)
    }

    /// `lo` or `hi`: any bound that could be known.
    fn bound(&mut self, term: &Term, is_upper: bool) -> Flow<Poly> {
        self.assume_nothing()?;
        let value = self.value(term)?;
        if let Value::Tensor(tensor) = &value {
            let (Node::Leaf(leaf), Family::Word | Family::Index) = (&tensor.node, self.family(tensor.ty)?) else {
                return unsupported(format!("the bounds of `{term}`"));
            };
            let bounds = self.bounds.entry(*leaf).or_insert_with(|| [(); 2].map(|()| self.sizes.integer()));
            return Ok(bounds[usize::from(is_upper)].clone());
        }
        let slack = self.sizes.size();
        Ok(if is_upper { value.int()? + slack } else { value.int()? - slack })
    }
}
