//! `Scan` and `Loop`. Each becomes a `for` loop, whose body is compiled once.

use super::{Operator, many};
use crate::node::{Node, axis, eval, only};
use upat_engine::{DType, Id, Result, bail};
use upat_notation::Value;

/// Exporters write a loop that only its condition ends with a far greater count.
const MOST_TRIPS: i64 = 1 << 20;

pub const OPERATORS: &[Operator] = &[many("Scan", scan), many("Loop", counted_loop)];

impl Node<'_, '_> {
    /// A loop of `count` iterations. `body` takes the counter and the carried tensors, and gives their next values and
    /// then any others. This gives the last values, and then each of those others stacked along a new first axis.
    pub fn iterate(
        &mut self,
        count: Id,
        firsts: &[Id],
        body: impl FnOnce(&mut Self, Id, &[Id]) -> Result<Vec<Id>>,
    ) -> Result<Vec<Id>> {
        let range = [self.size(0), count].map(Value::Node);
        let firsts: Vec<_> = firsts.iter().map(|first| ("state", Value::Node(*first))).collect();
        let (t, carried) = self.importer.typer.begin_loop("t", range.each_ref(), &firsts)?;
        self.importer.counters.push(t);
        let mut nexts = body(self, t, &carried)?;
        self.importer.counters.pop();
        for item in nexts.iter_mut().skip(carried.len()) {
            let dims = [vec![count], self.dims(*item)].concat();
            if dims.iter().any(|size| self.graph().reaches(*size, t)) {
                bail!("the shape of an output changes from one iteration to the next");
            }
            let zeros = eval!(self, "expand(zero, dims)", zero = self.zero(*item), dims)?;
            let stack = self.importer.typer.carry("stack", &Value::Node(zeros))?;
            *item = eval!(self, "scatter(stack, t, item, 0)", stack, t, item = *item)?;
        }
        self.importer.typer.end_tensor_loop(&nexts.into_iter().map(Value::Node).collect::<Vec<_>>())
    }

    /// The outputs of the node's `body`, of which there must be at least so many.
    fn body(&mut self, inputs: &[Id], least: usize) -> Result<Vec<Id>> {
        let Some(graph) = self.attribute("body").and_then(|own| own.graph.as_deref()) else { bail!("it needs a body") };
        let outputs = (self.importer.subgraph)(self.importer, graph, self.scope, inputs)?;
        if outputs.len() < least || outputs.iter().any(|output| self.dtype(*output) == DType::Void) {
            bail!("its body must give at least {least} outputs, and no sequence");
        }
        Ok(outputs)
    }

    /// An attribute with a number for each of so many tensors, which is 0 unless it is given.
    fn for_each(&self, name: &str, count: usize) -> Result<Vec<i64>> {
        match self.ints(name)? {
            Some(values) if values.len() != count => bail!("its `{name}` must have {count} number(s)"),
            values => Ok(values.unwrap_or_else(|| vec![0; count])),
        }
    }
}

fn scan(node: &mut Node) -> Result<Vec<Id>> {
    if node.opset() > 8 {
        return scan_of(node, &node.all_inputs()?, "scan_input_directions");
    }
    // The first version has a batch in the first axis of each tensor.
    if node.any_input(0).is_some() {
        bail!("its `sequence_lens` is not supported");
    }
    let inputs = node.inputs_from(1)?;
    let batch = eval!(node, "size(x, 0)", x = node.input(1)?)?;
    node.iterate(batch, &[], |node, b, _| {
        let own: Result<Vec<Id>> = inputs.iter().map(|x| eval!(node, "take(x, b, 0)", x, b)).collect();
        scan_of(node, &own?, "directions")
    })
}

fn scan_of(node: &mut Node, inputs: &[Id], directions: &str) -> Result<Vec<Id>> {
    let scanned = usize::try_from(node.needed_int("num_scan_inputs")?).unwrap_or(0);
    if !(1..=inputs.len()).contains(&scanned) {
        bail!("its `num_scan_inputs` must be from 1 to {}", inputs.len());
    }
    let (states, inputs) = inputs.split_at(inputs.len() - scanned);
    let places = node.for_each("scan_input_axes", scanned)?;
    let directions = node.for_each(directions, scanned)?;
    let mut sequences = Vec::new();
    let mut length = None;
    for ((&x, place), direction) in inputs.iter().zip(places).zip(directions) {
        let axis = axis(place, node.rank(x))?;
        let mut dims = node.dims(x);
        dims[axis] = *length.get_or_insert(dims[axis]);
        let x = node.reshape(x, &dims)?;
        sequences.push((node.flip_if(direction != 0, x, axis)?, axis));
    }
    let mut outputs = node.iterate(length.expect("it scans an input"), states, |node, t, carried| {
        let items: Result<Vec<Id>> =
            sequences.iter().map(|(x, axis)| eval!(node, "take(x, t, axis)", x, t, axis)).collect();
        node.body(&[carried, &items?].concat(), carried.len())
    })?;
    let stacks = &mut outputs[states.len()..];
    let places = node.for_each("scan_output_axes", stacks.len())?;
    let directions = node.for_each("scan_output_directions", stacks.len())?;
    for ((stack, place), direction) in stacks.iter_mut().zip(places).zip(directions) {
        let ordered = node.flip_if(direction != 0, *stack, 0)?;
        *stack = node.move_first_axis(ordered, axis(place, node.rank(ordered))?)?;
    }
    Ok(outputs)
}

/// It always runs for its trip count. Once its condition fails, its states keep their values.
fn counted_loop(node: &mut Node) -> Result<Vec<Id>> {
    let Some(trips) = node.optional(0)? else { bail!("a loop with no trip count is not supported") };
    let count = eval!(node, "max(trips, 0)", trips = only(node.sizes(trips)?)?)?;
    if node.known(count).is_some_and(|count| count > MOST_TRIPS) {
        bail!(
            "a loop always takes its whole trip count, which may be at most {MOST_TRIPS}; a `while` is not supported"
        );
    }
    let states = node.inputs_from(2)?;
    let always = eval!(node, "true")?;
    let condition = node.optional(1)?;
    let starts = condition.map_or(Ok(always), |condition| node.scalar(condition))?;
    let firsts = [&[starts], &states[..]].concat();
    let mut outputs = node.iterate(count, &firsts, |node, t, carried| {
        let iteration = node.cast(t, DType::I64);
        let mut nexts = node.body(&[&[iteration, always], &carried[1..]].concat(), carried.len())?;
        let goes_on = if condition.is_some() { node.scalar(nexts[0])? } else { always };
        let has_stacks = nexts.len() > carried.len();
        if has_stacks && !(only(node.numbers(starts)?)?.holds() && only(node.numbers(goes_on)?)?.holds()) {
            bail!("its condition can fail, and so decides the length of its outputs");
        }
        nexts[0] = carried[0];
        if !has_stacks && [starts, goes_on] != [always; 2] {
            let is_running = carried[0];
            nexts[0] = goes_on;
            for (next, old) in nexts.iter_mut().zip(carried) {
                if node.rank(*next) != node.rank(*old) {
                    bail!("a state changes its number of axes");
                }
                let new = node.reshape(*next, &node.dims(*old))?;
                *next = eval!(node, "select(is_running, new, old)", is_running, new, old)?;
            }
        }
        Ok(nexts)
    })?;
    outputs.remove(0);
    Ok(outputs)
}
