//! Ops that other crates declare.

use crate::rewrite::{Rewriter, RuleRef, Set};
use crate::{DType, DTypes, Graph, Id, Math, Node, Number, Op, RuleSet};
use std::fmt;
use upat_ops::TypeFn;
use upat_ops::rule::Case;

/// How deep own ops may expand to others.
pub const DEEPEST_EXPANSION: usize = 16;

/// The type of one operand, or of the result.
pub struct OwnSlot {
    pub class: usize,
    pub dtypes: DTypes,
    pub from: Option<(TypeFn, usize)>,
}

/// An operand in a rule's result. A number gets its type from the op.
#[derive(Clone, Copy)]
pub enum OwnOperand {
    Value(Id),
    Number(Number),
}

type Evaluation = fn(&[Number]) -> Number;

/// An op that `upat! { op .. }` declares: the rules for its type and its shape, its evaluation and its default expansion.
pub struct OwnOp {
    name: &'static str,
    /// The operands, and then the result.
    signature: &'static [OwnSlot],
    expansion: &'static Set,
    /// Unless it is elementwise, one rule from the list of its operands to the list of its sizes.
    shape: Option<&'static Set>,
    evaluation: Option<Evaluation>,
}

impl OwnOp {
    /// The name by which programs call it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    #[doc(hidden)]
    pub const fn __new(
        name: &'static str,
        signature: &'static [OwnSlot],
        expansion: &'static Set,
        shape: Option<&'static Set>,
        evaluation: Option<Evaluation>,
    ) -> Self {
        OwnOp { name, signature, expansion, shape, evaluation }
    }

    #[doc(hidden)]
    pub fn is_on_tensors(&self) -> bool {
        self.shape.is_some()
    }

    pub(crate) fn shape(&self, graph: &mut Graph, operands: &[Id]) -> Option<Id> {
        let rules: RuleSet = RuleSet::__new(self.shape?);
        let operands = graph.list(operands);
        let sizes = Rewriter::new(&rules, Math::Strict).each(graph, operands, |_| true, |_, sizes| Some(sizes))?;
        let mut dims = graph.operands(sizes).to_vec();
        for dim in &mut dims {
            let is_size = graph.dtype(*dim) == DType::Index && graph.is_size(*dim) && graph.facts(*dim).hi >= 0;
            *dim = is_size.then(|| graph.normal_size(*dim))?;
        }
        Some(graph.shape(&dims))
    }

    /// Whether operands and a result among these sets of dtypes can suit the op.
    #[doc(hidden)]
    pub const fn __accepts(&self, dtypes: &[u32]) -> bool {
        let mut place = 0;
        while place < dtypes.len()
            && place < self.signature.len()
            && self.signature[place].dtypes.0 & dtypes[place] != 0
        {
            place += 1;
        }
        place == dtypes.len() && place == self.signature.len()
    }

    #[doc(hidden)]
    pub fn operands(&self) -> &'static [OwnSlot] {
        &self.signature[..self.signature.len() - 1]
    }

    #[doc(hidden)]
    pub fn expansion(&self) -> RuleSet {
        RuleSet::__new(self.expansion)
    }

    /// The one rule of its expansion.
    pub(crate) fn rule(&self) -> RuleRef {
        RuleRef { set: self.expansion, number: 0 }
    }

    pub(crate) fn cases(&self) -> Vec<Case> {
        self.expansion.decode().concat()
    }

    pub(crate) fn shape_cases(&self) -> Vec<Case> {
        self.shape.iter().flat_map(|shape| shape.decode().concat()).collect()
    }

    pub(crate) fn has_evaluation(&self) -> bool {
        self.evaluation.is_some()
    }

    /// The dtype of a number at this place, beside operands that have these dtypes or are numbers too.
    pub(crate) fn dtype_of_number(&self, place: usize, number: Number, others: &[Option<DType>]) -> Option<DType> {
        let slot = self.operands().get(place)?;
        let of_class =
            |class| self.operands().iter().zip(others).find_map(|(own, dtype)| dtype.filter(|_| own.class == class));
        let mut usual = [DType::Index, DType::F32].into_iter().chain(slot.dtypes.iter());
        match slot.from {
            Some((function, from)) => function.apply(of_class(from)?),
            None => of_class(slot.class)
                .or_else(|| usual.find(|dtype| slot.dtypes.has(*dtype) && number.to_bits(*dtype).is_some())),
        }
    }

    pub(crate) fn result(&self, operands: impl ExactSizeIterator<Item = DType>) -> Option<DType> {
        let (result, slots) = self.signature.split_last().filter(|(_, slots)| slots.len() == operands.len())?;
        let given: Vec<(&OwnSlot, DType)> = slots.iter().zip(operands).collect();
        let of_class = |class| given.iter().find(|(slot, _)| slot.class == class).map(|given| given.1);
        let expected = |slot: &OwnSlot| match slot.from {
            Some((function, from)) => function.apply(of_class(from)?),
            None => slot.dtypes.only().or_else(|| of_class(slot.class)),
        };
        given
            .iter()
            .all(|(slot, dtype)| slot.dtypes.has(*dtype) && expected(slot) == Some(*dtype))
            .then(|| expected(result))?
    }

    pub(crate) fn evaluate(&'static self, operands: impl Iterator<Item = (DType, u64)>, to: DType) -> Option<u64> {
        if let Some(evaluation) = self.evaluation {
            let value = evaluation(&operands.map(|(dtype, bits)| Number::from_bits(dtype, bits)).collect::<Vec<_>>());
            return if to.is_float() { Some(crate::eval::from_f64(to, value.as_f64())) } else { value.to_bits(to) };
        }
        let mut graph = Graph::default();
        let constants: Vec<Id> = operands.map(|(dtype, bits)| graph.bits(dtype.into(), bits)).collect();
        let (call, rules) = (graph.own(self, &constants)?, self.expansion());
        let mut rewriter = Rewriter::new(&rules, Math::Strict);
        let expanded = rewriter.step(&mut graph, call)?.1;
        let folded = rewriter.rewrite(&mut graph, expanded).ok()?;
        graph.number(folded).map(|_| graph.node(folded).arg)
    }
}

impl fmt::Debug for OwnOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[doc(hidden)]
impl Graph {
    pub fn own(&mut self, op: &'static OwnOp, operands: &[Id]) -> Option<Id> {
        let number = self.own_ops.iter().position(|known| std::ptr::eq(*known, op)).unwrap_or_else(|| {
            self.own_ops.push(op);
            self.own_ops.len() - 1
        });
        self.build(if op.is_on_tensors() { Op::OwnTensor } else { Op::Own }, operands, None, number as u64, 1)
    }

    #[inline]
    pub fn is_own(&self, node: &Node, op: &OwnOp) -> bool {
        node.op.is_own() && std::ptr::eq(self.own_ops[node.arg as usize], op)
    }

    /// A term with each elementwise own op that has no `rust` block expanded, so that it shows what it means.
    pub fn with_own_ops_expanded(&mut self, mut root: Id) -> Id {
        for _ in 0..if self.own_ops.is_empty() { 0 } else { DEEPEST_EXPANSION } {
            let before = root;
            root = self.transform(root, |graph, id, operands| {
                let op = (graph.op(id) == Op::Own).then(|| graph.own_ops[graph.node(id).arg as usize])?;
                let call = graph.again(id, operands).filter(|_| !op.has_evaluation())?;
                Rewriter::new(&op.expansion(), Math::Strict).step(graph, call).map(|step| step.1)
            });
            if root == before {
                break;
            }
        }
        root
    }

    /// The own ops that this graph has met.
    pub fn own_ops(&self) -> &[&'static OwnOp] {
        &self.own_ops
    }

    /// The name by which the op of `id` is called.
    pub fn op_name(&self, id: Id) -> &'static str {
        let node = self.node(id);
        if node.op.is_own() { self.own_ops[node.arg as usize].name } else { node.op.name() }
    }
}
