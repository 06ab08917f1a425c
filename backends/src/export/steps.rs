//! Cuts a program into parts that take turns on the device and on the CPU.

use std::collections::{HashMap, HashSet};
use upat_engine::{Group, Id, Op, Program, Result, Role, bail};
use upat_planner::tensor_operands;

/// A program of its own, which runs on one side.
pub struct Part {
    pub program: Program,
    pub on_cpu: bool,
    /// The value of the whole program that each of its parameters and results is.
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
}

/// The values that the calls of these functions compute.
fn inside(program: &Program, functions: &[String]) -> Result<HashSet<Id>> {
    let (graph, mut found) = (&program.graph, HashSet::new());
    for name in functions {
        if program.calls.iter().all(|call| call.name != *name) {
            let mut known: Vec<&str> = program.calls.iter().map(|call| call.name.as_str()).collect();
            known.sort();
            known.dedup();
            bail!("`{}` calls no function `{name}` to place on the CPU; it calls [{}]", program.name, known.join(", "));
        }
        for call in program.calls.iter().filter(|call| call.name == *name) {
            found.extend(
                graph
                    .postorder_within(&call.results, |id| !call.args.contains(&id))
                    .into_iter()
                    .filter(|id| !call.args.contains(id)),
            );
        }
    }
    Ok(found)
}

/// The parts in the order in which they run.
pub fn split(program: &Program, functions: &[String]) -> Result<Vec<Part>> {
    let (graph, inside) = (&program.graph, inside(program, functions)?);
    let has_control = graph.postorder(&[program.root]).iter().any(|id| graph.op(*id).group() == Group::Control);
    if has_control || !program.overwrites.is_empty() {
        if !inside.is_empty() {
            bail!(
                "a program with loops, launches or `overwrite` runs on one device, so no function of it can be on the CPU"
            );
        }
        let inputs = program.params.clone();
        let outputs = program.results().to_vec();
        return Ok(vec![Part { program: program.clone(), on_cpu: false, inputs, outputs }]);
    }
    // The even turns are the device's. Each part makes the leaves that it needs.
    let (mut turns, mut order) =
        (HashMap::<Id, usize>::new(), graph.postorder_within(program.results(), |id| graph.op(id) != Op::List));
    order.retain(|id| graph.op(*id) != Op::List && graph.op(*id).group() != Group::Leaf);
    for &id in &order {
        let earliest = tensor_operands(graph, id).filter_map(|operand| turns.get(&operand).copied()).max().unwrap_or(0);
        turns.insert(id, earliest + usize::from(inside.contains(&id) != (earliest % 2 == 1)));
    }
    let (turn_of, mut parts) = (|id: &Id| turns.get(id).copied().unwrap_or(0), Vec::new());
    let mut wanted = program.results().to_vec();
    for turn in (0..=turns.values().copied().max().unwrap_or(0)).rev() {
        let mut outputs = Vec::new();
        wanted
            .iter()
            .filter(|id| turn_of(id) == turn)
            .for_each(|id| outputs.extend((!outputs.contains(id)).then_some(*id)));
        if !outputs.is_empty() {
            parts.push(part(program, outputs, turn % 2 == 1, |id| turns.get(&id).is_some_and(|own| *own < turn)));
            wanted.extend(&parts[parts.len() - 1].inputs[program.params.len()..]);
        }
    }
    parts.reverse();
    Ok(parts)
}

fn part(whole: &Program, outputs: Vec<Id>, on_cpu: bool, is_earlier: impl Fn(Id) -> bool) -> Part {
    let (mut program, mut inputs) = (Program { calls: Vec::new(), ..whole.clone() }, whole.params.clone());
    let (graph, mut done, mut stack) = (&mut program.graph, HashMap::new(), outputs.clone());
    while let Some(&id) = stack.last() {
        let data: Vec<Id> = tensor_operands(graph, id).filter(|_| !is_earlier(id)).collect();
        if data.iter().any(|operand| !done.contains_key(operand)) {
            stack.extend(data.iter().filter(|operand| !done.contains_key(*operand)));
            continue;
        }
        stack.pop();
        if done.contains_key(&id) {
            continue;
        }
        let value = if is_earlier(id) {
            // With no axis it would be a scalar, which is not passed in memory.
            let (mut sizes, one) = (graph.dims(id).to_vec(), graph.index(1));
            let shape = graph.list(&sizes);
            sizes.extend(sizes.is_empty().then_some(one));
            let ty = upat_engine::Type { shape: graph.shape(&sizes), ..graph.ty(id) };
            program.params.push(graph.declare("given", ty, Role::Param(inputs.len()), *graph.facts(id)));
            inputs.push(id);
            graph.make(Op::Reshape, &[program.params[inputs.len() - 1], shape])
        } else {
            let operands: Vec<Id> =
                graph.operands(id).iter().map(|src| if data.contains(src) { done[src] } else { *src }).collect();
            graph.again(id, &operands).expect("a parameter has its value's type")
        };
        done.insert(id, value);
    }
    program.root = graph.list(&outputs.iter().map(|id| done[id]).collect::<Vec<_>>());
    Part { program, on_cpu, inputs, outputs }
}
