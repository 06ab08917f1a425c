//! Decides whether a contraction uses a dot-product instruction, which takes the terms that fit a word at once.

use super::Scheduler;
use super::cpu::plan::Schedule;
use super::formula::{Formula, length};
use crate::Instruction;
use upat_engine::{DType, Graph, Id, Op, Result, bail};

/// With fewer words in a sum, packing them does not pay.
const FEWEST_WORDS: i64 = 4;

/// A factor as a value of this dtype, if that loses nothing.
fn narrowed(graph: &mut Graph, factor: Id, dtype: DType) -> Option<Id> {
    match graph.operands(factor) {
        &[narrow] if graph.op(factor) == Op::Cast && graph.dtype(narrow) == dtype => Some(narrow),
        _ if dtype.is_int() && graph.dtype(factor).is_int() && graph.facts(factor).fits(dtype) => {
            Some(graph.cast(factor, dtype))
        }
        _ => None,
    }
}

impl Scheduler<'_> {
    /// An error if the user's schedule lists a dot product that the target lacks.
    pub(super) fn check_listed_instructions(&self) -> Result<()> {
        let name = |instruction: &&Instruction| match instruction {
            Instruction::DotProduct { op, .. } => Some(op.name()),
            _ => None,
        };
        let known: Vec<&str> = self.instructions.iter().filter_map(name).collect();
        let mut listed = self.options.choices().and_then(|choices| choices.instructions.as_ref()).into_iter().flatten();
        match listed.find(|name| !known.contains(&name.as_str())) {
            Some(name) => bail!("the schedule was made with the instruction `{name}`, and this target has {known:?}"),
            None => Ok(()),
        }
    }

    pub(super) fn use_dot_product(&mut self, formula: &mut Formula) -> Result<()> {
        let Some(reduction) = formula.reduction(self.graph) else { return Ok(()) };
        let is_sum_of_products = reduction.op == Op::Add && self.graph.op(reduction.term) == Op::Mul;
        if !is_sum_of_products {
            return Ok(());
        }
        let Some(&axis) = reduction.axes.iter().rev().max_by_key(|axis| length(self.graph, **axis)) else {
            return Ok(());
        };
        let [a, b] = self.graph.srcs(reduction.term);
        for instruction in self.instructions.clone() {
            let &Instruction::DotProduct { op, operands: [left, right], total, math } = instruction else { continue };
            let words = length(self.graph, axis) * i64::from(left.bits()) / 32;
            let is_allowed = self.math >= math && self.options.allows_instruction(op.name());
            if !is_allowed || self.graph.dtype(reduction.id) != total || words < FEWEST_WORDS {
                continue;
            }
            let mut narrow = |(a, b): (Id, Id)| narrowed(self.graph, a, left).zip(narrowed(self.graph, b, right));
            let Some((a, b)) = narrow((a, b)).or_else(|| narrow((b, a))) else { continue };
            if Schedule::choose(self.graph, self.machine, formula).rows.is_none() {
                break;
            }
            let word = self.graph.bits(DType::U32.into(), 0);
            let operands = [reduction.id, word, word].map(|like| self.placeholder("operand", like));
            let product = self.graph.own(op, &operands).expect("the description has checked its types");
            let sum = self.built(Op::InWords, &[&reduction.id, &axis, &a, &b, &product])?;
            let value = self.replace(formula.value, &[(reduction.id, sum)]);
            formula.value = self.simple(value);
            self.dot_products.insert(op.name());
            break;
        }
        Ok(())
    }
}
