//! Evaluates a result: its lists, loops and constants.

use super::super::algebra::Poly;
use super::{Flow, Halt, Match, Node, Part, Scope, Tensor, Type, Value, only_if, unsupported};
use crate::own::DEEPEST_EXPANSION;
use crate::{DType, Number, Op, OwnOp};
use std::rc::Rc;
use upat_ops::rule::{Case, Func, Kind, Term};

/// The most iterations of a loop that are followed.
const MOST_ITERATIONS: i128 = 256;

impl Match {
    pub fn build_result(&mut self, case: &Case) -> Flow<()> {
        self.part = Part::Result;
        let result = self.value(&case.result)?;
        let results = if case.roots().len() > 1 { result.items()?.to_vec() } else { vec![result] };
        for (root, result) in self.roots.clone().iter().zip(results) {
            let result = self.as_tensor(result)?;
            if self.types.find(result.ty) != self.types.find(root.ty) && !self.keeps_types {
                return unsupported("a change of type");
            }
            self.types.unify(root.ty, result.ty)?;
            self.results.push(result);
        }
        Ok(())
    }

    /// The truths that say that each result has its root's shape, or one that broadcasts to that.
    pub fn shape_claims(&self) -> Vec<Poly> {
        let mut claims = Vec::new();
        for (root, result) in self.roots.iter().zip(&self.results) {
            claims.push(i128::from(result.dims.len() <= root.dims.len()).into());
            for (found, wanted) in result.dims.iter().rev().zip(root.dims.iter().rev()).filter(|pair| pair.0 != pair.1)
            {
                let differs = |other: &Poly| self.sizes.resolve(&(found - other)).is_zero().not();
                claims.push((differs(wanted) * differs(&1.into())).not());
            }
        }
        claims
    }

    /// Goes on only where the results fit, and gives them their roots' shapes.
    pub fn fit_results(&mut self, case: &Case) -> Flow<()> {
        for (place, root) in self.roots.clone().iter().enumerate() {
            let result = self.results[place].clone();
            if result.dims.is_empty() || case.broadcasts_result() {
                self.results[place] = self.broadcast_to(&result, &root.dims)?;
            } else {
                self.assume_same_sizes(&result.dims, &root.dims)?;
            }
        }
        Ok(())
    }

    pub(super) fn as_tensor(&mut self, value: Value) -> Flow<Rc<Tensor>> {
        match value {
            Value::Tensor(tensor) => Ok(tensor),
            Value::Int(value) => Ok(Tensor::new(&[], self.types.among(DType::Index.into()), Node::Computed(value))),
            _ => Err(Halt::Never),
        }
    }

    pub(super) fn named(&self, name: &str) -> Flow<Value> {
        self.scope.names.get(name).cloned().map_or_else(|| unsupported(format!("`{name}`")), Ok)
    }

    pub(super) fn value(&mut self, term: &Term) -> Flow<Value> {
        let args = &term.args;
        match &term.kind {
            Kind::Name(name) => self.named(name),
            Kind::Limit(_) => self.value(&args[0]),
            Kind::Let(name) => {
                let value = self.value(&args[0])?;
                self.scope.names.insert(name.clone(), value);
                self.value(&args[1])
            }
            Kind::Op(Op::List) | Kind::Roots => Ok(Value::List(self.values(args)?.into())),
            Kind::Op(op) => {
                let operands = self.values(args)?;
                let ty = self.type_of(term);
                self.op(*op, operands, ty)
            }
            Kind::Own(number) => {
                let operands = self.values(args)?;
                let ty = self.type_of(term);
                self.own(self.scope.own_ops[*number], operands, ty).map(Value::Tensor)
            }
            Kind::Again(name) => {
                let operands = self.values(args)?;
                self.again(self.named(name)?.tensor()?, operands)
            }
            Kind::Shape => {
                let value = self.value(&args[0])?;
                Ok(Value::sizes(value.tensor().map_or(&[], |tensor| &tensor.dims)))
            }
            Kind::Item => {
                let list = self.value(&args[0])?;
                let place = self.place(&args[1], list.items()?.len())?;
                list.items()?.get(place).cloned().ok_or(Halt::Never)
            }
            Kind::Slice => {
                let list = self.value(&args[0])?;
                let items = list.items()?;
                let range = self.place(&args[1], items.len())?..self.place(&args[2], items.len())?;
                items.get(range).map(|items| Value::List(items.into())).ok_or(Halt::Never)
            }
            Kind::Total(op) => {
                let items = self.value(&args[0])?.ints()?.into_iter();
                Ok(Value::Int(if *op == Op::Mul { items.product() } else { items.sum() }))
            }
            Kind::Reindex => {
                let lists = self.values(args)?.iter().map(Value::ints).collect::<Flow<Vec<_>>>()?;
                self.reindex(&lists[0], &lists[1], &lists[2])
            }
            Kind::If => self.branch(term, Match::value),
            Kind::Fold(name) => {
                let mut total = self.value(&args[0])?;
                self.scope.names.insert(name.clone(), total.clone());
                self.each(&args[1], |this, next| {
                    total = this.value(next)?;
                    this.scope.names.insert(name.clone(), total.clone());
                    Ok(())
                })?;
                Ok(total)
            }
            _ => self.constant(term),
        }
    }

    fn values(&mut self, terms: &[Term]) -> Flow<Vec<Value>> {
        let mut values = Vec::new();
        for term in terms {
            match &term.kind {
                Kind::Spread(name) => values.extend_from_slice(self.named(name)?.items()?),
                Kind::Splice => values.extend_from_slice(self.value(&term.args[0])?.items()?),
                Kind::Each(_) => self.each(term, |this, body| this.value(body).map(|value| values.push(value)))?,
                _ => values.push(self.value(term)?),
            }
        }
        Ok(values)
    }

    /// Takes one branch of an `if`, or of a `select` in a guard.
    pub(super) fn branch(&mut self, term: &Term, evaluate: fn(&mut Match, &Term) -> Flow<Value>) -> Flow<Value> {
        // Where both give the same, as `bounded(n)` does, the condition does not matter.
        if term.args[2].kind == Kind::Op(Op::Within) {
            let both = self.for_certain(|this| Ok((evaluate(this, &term.args[1])?, evaluate(this, &term.args[2])?)));
            if let Some((Value::Int(first), Value::Int(second))) = both
                && first == second
            {
                return Ok(Value::Int(first));
            }
        }
        let holds = self.decide(&term.args[0])?;
        evaluate(self, &term.args[if holds { 1 } else { 2 }])
    }

    /// Calls `step` with the body of a loop, for each item that meets its condition.
    pub(super) fn each(&mut self, each: &Term, mut step: impl FnMut(&mut Match, &Term) -> Flow<()>) -> Flow<()> {
        let Kind::Each(name) = &each.kind else { unreachable!("inference has checked that it is a loop") };
        let source = &each.args[1];
        let items = match source.kind {
            Kind::Range => {
                let range = self.fixed(&source.args[0])?..self.fixed(&source.args[1])?;
                if range.end - range.start > MOST_ITERATIONS {
                    return unsupported("so long a loop");
                }
                range.map(|item| Value::Int(item.into())).collect()
            }
            _ => self.value(source)?.items()?.to_vec(),
        };
        for item in items {
            self.scope.names.insert(name.clone(), item);
            if each.args.get(2).map_or(Ok(true), |condition| self.decide(condition))? {
                step(self, &each.args[0])?;
            }
        }
        Ok(())
    }

    /// An integer that the choices so far decide.
    fn fixed(&mut self, term: &Term) -> Flow<i128> {
        let number = self.number(term)?;
        let value = self.sizes.resolve(number.int()?).as_int();
        value.map_or_else(|| unsupported(format!("a list that depends on `{term}`")), Ok)
    }

    /// A negative place counts from the end.
    fn place(&mut self, term: &Term, length: usize) -> Flow<usize> {
        let place = self.fixed(term)?;
        usize::try_from(if place < 0 { place + length as i128 } else { place }).map_err(|_| Halt::Never)
    }

    fn constant(&mut self, term: &Term) -> Flow<Value> {
        let ty = self.type_of(term);
        let is_index = self.types.dtypes(ty) == DType::Index.into();
        let inner = if term.kind == Kind::Exact { &term.args[0] } else { term };
        let matched = match &inner.kind {
            Kind::Constant(name) => self.named(name)?.tensor().ok().cloned(),
            _ => None,
        };
        let is_own_type = |this: &mut Match| {
            let named = this.type_of(&inner.args[0]);
            matches!(inner.args[0].kind, Kind::Type(_)) && this.types.find(named) == this.types.find(ty)
        };
        let node = match (&inner.kind, matched) {
            (_, Some(constant)) if !is_index && self.types.find(constant.ty) == self.types.find(ty) => {
                return Ok(Value::Tensor(constant.scalar()));
            }
            (Kind::Call(Func::Least), _) if is_own_type(self) => Node::Identity(Op::ReduceMax),
            (Kind::Call(Func::Greatest), _) if is_own_type(self) => Node::Identity(Op::ReduceMin),
            _ if inner.is_literal() && !is_index => Node::Literal(Number::of_literal(inner).ok_or(Halt::Never)?),
            _ if super::guard::is_condition(inner) => Node::Literal(Number::Bool(self.decide(inner)?)),
            _ => match self.number(inner)? {
                Value::Int(value) if is_index => return Ok(Value::Int(value)),
                Value::Int(value) | Value::Real(value) => Node::Computed(value),
                _ => return Err(Halt::Never),
            },
        };
        Ok(Value::Tensor(Tensor::new(&[], ty, node)))
    }

    /// The op that `like` matched, on other operands.
    fn again(&mut self, like: &Rc<Tensor>, operands: Vec<Value>) -> Flow<Value> {
        match &like.node {
            Node::Op(op, _) => {
                let ty = if op.info().result == crate::Slot::U { like.ty } else { self.types.any() };
                self.op(*op, operands, ty)
            }
            Node::Own(op, ..) => {
                let ty = self.types.any();
                self.own(op, operands, ty).map(Value::Tensor)
            }
            Node::AnyOp(number, earlier) => {
                let (dims, operands) = self.aligned(operands)?;
                let ty = |value: &Value| value.tensor().ok().map(|tensor| self.types.find(tensor.ty));
                if !operands.iter().map(ty).eq(earlier.iter().map(ty)) {
                    return unsupported("`elementwise` on operands of other types");
                }
                Ok(Value::Tensor(Tensor::new(&dims, like.ty, Node::AnyOp(*number, operands))))
            }
            _ => unsupported("a leaf as an op"),
        }
    }

    /// An own op means what its expansion does. If it has a `rust` block, it is only some function.
    pub(super) fn own(&mut self, op: &'static OwnOp, mut operands: Vec<Value>, ty: Type) -> Flow<Rc<Tensor>> {
        let mut dims = Vec::new();
        if !op.is_on_tensors() {
            (dims, operands) = self.aligned(operands)?;
        }
        let cases = op.cases();
        let case = self.choices.among(&cases)?;
        if self.scope.depth == DEEPEST_EXPANSION || case.has_rust() {
            return unsupported(format!("`{}`", op.name()));
        }
        let inner = Scope::new(op.rule(), case, &mut self.types, self.scope.depth + 1);
        let outer = std::mem::replace(&mut self.scope, inner);
        let expansion = self.expansion(op, case, &operands, ty);
        self.scope = outer;
        let expansion = match expansion? {
            Some(expansion) if op.is_on_tensors() && expansion.dims.is_empty() && !gives_scalar(op) => {
                return unsupported(format!("the shape of `{}`", op.name()));
            }
            Some(expansion) if op.is_on_tensors() => {
                dims.clone_from(&expansion.dims);
                Some(expansion)
            }
            expansion => expansion.map(|expansion| expansion.expanded(&dims)),
        };
        Ok(Tensor::new(&dims, ty, Node::Own(op, operands, expansion)))
    }

    fn expansion(&mut self, op: &OwnOp, case: &Case, operands: &[Value], ty: Type) -> Flow<Option<Rc<Tensor>>> {
        let params = &case.pattern.core().args;
        only_if(params.len() == operands.len())?;
        params.iter().zip(operands).try_for_each(|(param, operand)| self.bind(param, operand))?;
        let stated = self.type_of(&case.pattern);
        self.types.unify(ty, stated)?;
        self.assume_guard(case)?;
        if op.has_evaluation() {
            return Ok(None);
        }
        let result = self.value(&case.result)?;
        let result = self.as_tensor(result)?;
        self.types.unify(ty, result.ty).map(|()| Some(result))
    }
}

/// Whether an own op on tensors states `[]` as its shape. If not, an expansion that is a scalar is spread.
fn gives_scalar(op: &OwnOp) -> bool {
    op.shape_cases().iter().all(|case| case.result.kind == Kind::Op(Op::List) && case.result.args.is_empty())
}

impl Tensor {
    /// The one value of a constant.
    pub(super) fn scalar(&self) -> Rc<Tensor> {
        match &self.node {
            Node::Op(Op::Expand, operands) => operands[0].tensor().expect("it expands a tensor").scalar(),
            node => Tensor::new(&[], self.ty, node.clone()),
        }
    }
}
