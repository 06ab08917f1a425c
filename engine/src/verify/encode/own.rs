//! An own op means what its expansion does.

use super::{Encoder, Result, Value};
use crate::own::DEEPEST_EXPANSION;
use crate::rewrite::Rewriter;
use crate::{DType, Facts, Graph, Id, Math, Op, OwnOp, Role};
use rustc_hash::FxHashMap;
use upat_ops::rule::{Kind, Term};

impl Encoder<'_> {
    pub(super) fn own(&mut self, op: &'static OwnOp, operands: Vec<(Value, DType)>, depth: usize) -> Result<Value> {
        let unsupported = || format!("`{}`", op.name());
        let mut graph = Graph::default();
        let mut values = FxHashMap::default();
        let mut params = Vec::new();
        for (value, dtype) in operands {
            let param = graph.declare("operand", dtype.into(), Role::Local, Facts::stored(dtype));
            params.push(param);
            values.insert(param, value);
        }
        let call = graph.own(op, &params).ok_or_else(unsupported)?;
        // Such an expansion may differ from call to call, and a `rust` block's floats may round otherwise.
        let varies = |term: &Term| match term.kind {
            Kind::Call(function) => function.reads_value(),
            ref kind => matches!(kind, Kind::Rust(_)),
        };
        let has_other_floats =
            op.has_evaluation() && params.iter().chain([&call]).any(|id| graph.dtype(*id).is_float());
        if depth == DEEPEST_EXPANSION || has_other_floats || op.cases().iter().any(|case| case.result.any(&varies)) {
            return Err(unsupported());
        }
        let (_, root) = Rewriter::new(&op.expansion(), Math::Strict).step(&mut graph, call).ok_or_else(unsupported)?;
        for id in graph.postorder(&[root]) {
            let node = graph.node(id);
            let operands =
                |values: &FxHashMap<Id, Value>| node.srcs.iter().map(|src| values[src].clone()).collect::<Vec<_>>();
            let value = match node.op {
                Op::Var => continue,
                Op::Const => self.constant(node.ty.dtype, node.arg)?,
                Op::Own => {
                    let typed = operands(&values).into_iter().zip(node.srcs.iter().map(|src| graph.dtype(*src)));
                    self.own(graph.own_ops()[node.arg as usize], typed.collect(), depth + 1)?
                }
                op if op.is_elementwise() => {
                    self.op(op, node.ty.dtype, graph.dtype(node.srcs[0]), &operands(&values))?
                }
                _ => return Err(unsupported()),
            };
            values.insert(id, value);
        }
        Ok(values[&root].clone())
    }
}
