//! The form of PTX's instructions: each is `assign(register, op(operands..))`, and each local is a register.
//!
//! An access has no mask. Its buffer is `after(buffer, space)`, where `space` is a string such as `shared`.

use crate::flatten::{Flattener, Form, flatten};
use crate::gpu::space;
use upat_engine::{DType, Facts, Graph, Id, Op, Role, Space};

/// The most iterations of a loop that is unrolled, and the most UOps that it may then have.
const MOST_ITERATIONS: i128 = 64;
const MOST_UNROLLED: i128 = 8192;

pub fn prepare(graph: &mut Graph, root: Id) -> Id {
    let root = graph.transform(root, |graph, id, _| unrolled(graph, id));
    let commands: Vec<Id> =
        graph.operands(root).to_vec().into_iter().map(|command| name_spaces(graph, command)).collect();
    let root = graph.make(Op::Seq, &commands);
    flatten(graph, root, &Form { value, assign, condition: in_new_register, effect })
}

/// A short innermost loop as copies of its body. PTX cannot ask for that, and the assembler seldom does it unasked.
fn unrolled(graph: &mut Graph, id: Id) -> Option<Id> {
    let (Op::Loop, &[counter, start, end, step, body]) = (graph.op(id), graph.operands(id)) else { return None };
    let counts_from_zero = graph.int(start) == Some(0) && graph.int(step) == Some(1);
    let count = graph.int(end).filter(|count| counts_from_zero && (1..=MOST_ITERATIONS).contains(count))?;
    let inside = graph.postorder(&[body]);
    let has_loops = inside.iter().any(|own| matches!(graph.op(*own), Op::Loop | Op::While));
    if has_loops || count * inside.len() as i128 > MOST_UNROLLED {
        return None;
    }
    let mut statements = Vec::new();
    for iteration in 0..count as u64 {
        let number = graph.bits(graph.ty(counter), iteration);
        statements.extend([graph.make(Op::Assign, &[counter, number]), body]);
    }
    Some(graph.make(Op::Seq, &statements))
}

/// Gives each buffer of a kernel its state space. One that the kernel only reads may come through the read-only cache.
fn name_spaces(graph: &mut Graph, command: Id) -> Id {
    let written = graph.written(command);
    graph.transform(command, |graph, id, _| {
        if graph.op(id) != Op::Var || graph.dims(id).is_empty() {
            return None;
        }
        let name = match space(graph, id) {
            Space::Group => "shared",
            Space::Private => "local",
            Space::Global if written.contains(&id) => "global",
            Space::Global => "global.nc",
        };
        let string = graph.declare(name, DType::Void.into(), Role::Function { public: false }, Facts::NONE);
        Some(graph.make(Op::After, &[id, string]))
    })
}

fn in_new_register(flat: &mut Flattener, id: Id) -> Id {
    let register = flat.temporary(id);
    assign(flat, register, id);
    register
}

fn value(flat: &mut Flattener, id: Id) -> Id {
    match (flat.graph.op(id), flat.graph.operands(id)) {
        (Op::Var | Op::After, _) => id,
        (Op::Const, _) if flat.graph.lanes(id) == 1 => id,
        (Op::Load, &[_, _, mask, _]) if !flat.graph.is_true(mask) => flat.load_if(of_each_lane(flat.graph, mask), id),
        _ => in_new_register(flat, id),
    }
}

/// On a GPU the lanes of an access share their mask.
fn of_each_lane(graph: &Graph, mask: Id) -> Id {
    if graph.op(mask) == Op::Splat { graph.operands(mask)[0] } else { mask }
}

/// A position keeps a constant offset, which the assembler moves into the access, unless the sum may wrap around.
fn position(flat: &mut Flattener, id: Id) -> Id {
    let is_offset = |start: Id, offset: Id| {
        let facts = flat.graph.facts(start);
        let (least, greatest) = flat.graph.dtype(id).limits();
        let offset = flat.graph.int(offset).filter(|offset| offset.abs() < 1 << 24);
        offset.is_some_and(|offset| least <= facts.lo + offset && facts.hi + offset <= greatest)
    };
    let operands = match (flat.graph.op(id), flat.graph.operands(id)) {
        (Op::Ramp, &[first, stride]) => [position(flat, first), stride],
        (Op::Add, &[start, offset]) if is_offset(start, offset) => [value(flat, start), offset],
        _ => return value(flat, id),
    };
    flat.graph.again(id, &operands).expect("a register has its value's type")
}

fn assign(flat: &mut Flattener, register: Id, id: Id) {
    let instruction = match (flat.graph.op(id), &flat.graph.operands(id).to_vec()[..]) {
        (Op::Var | Op::Const, _) => id,
        (Op::Load, &[_, _, mask, _]) if !flat.graph.is_true(mask) => value(flat, id),
        (Op::Load, &[buffer, at, mask, fill]) => {
            let at = position(flat, at);
            flat.graph.make(Op::Load, &[buffer, at, mask, fill])
        }
        // Each argument is passed under the name of its register, so no two may share one.
        (Op::Call, [function, arguments @ ..]) => {
            let mut operands = vec![*function];
            operands.extend(arguments.iter().map(|argument| in_new_register(flat, *argument)));
            flat.graph.make(Op::Call, &operands)
        }
        _ => flat.on_operands(id),
    };
    flat.emit(Op::Assign, &[register, instruction]);
}

fn effect(flat: &mut Flattener, id: Id) {
    match (flat.graph.op(id), &flat.graph.operands(id).to_vec()[..]) {
        (Op::Store, &[_, _, _, mask]) if !flat.graph.is_true(mask) => flat.store_if(of_each_lane(flat.graph, mask), id),
        (Op::Store, &[buffer, at, new, mask]) => {
            let operands = [buffer, position(flat, at), value(flat, new), mask];
            flat.emit(Op::Store, &operands);
        }
        (Op::StartCopy, &[to, at, from, source, mask, bytes]) => {
            let operands = [to, position(flat, at), from, position(flat, source), value(flat, mask), bytes];
            flat.emit(Op::StartCopy, &operands);
        }
        (Op::Atomic, _) => atomic(flat, id),
        _ => {
            let instruction = flat.on_operands(id);
            flat.push(instruction);
        }
    }
}

/// The new value stays one op, which a rule may find an instruction for.
fn atomic(flat: &mut Flattener, id: Id) {
    let [old, buffer, at, mut new, statements] = flat.graph.srcs(id);
    // Only what is assigned gets a register.
    let zero = flat.graph.bits(flat.graph.ty(old), 0);
    flat.emit(Op::Assign, &[old, zero]);
    let at = position(flat, at);
    let is_direct = |operand: &Id| *operand == old || !flat.graph.reaches(*operand, old);
    let is_one_op = flat.graph.operands(statements).is_empty() && flat.graph.operands(new).iter().all(is_direct);
    if is_one_op && flat.graph.op(new).is_elementwise() {
        let new = flat.on_operands(new);
        return flat.emit(Op::Atomic, &[old, buffer, at, new, statements]);
    }
    let statements = flat.block(|flat| {
        flat.statement(statements);
        new = value(flat, new);
    });
    flat.emit(Op::Atomic, &[old, buffer, at, new, statements]);
}
