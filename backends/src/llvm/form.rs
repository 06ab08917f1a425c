//! The form of LLVM IR's instructions: each local lies in memory, and an address is computed apart from its access.
//!
//! `declare` defines a temporary, once, and `assign` stores to a local. The optimiser finds the phi nodes.

use crate::flatten::{Flattener, Form, flatten};
use upat_engine::{DType, Graph, Id, Op, Role};

pub fn prepare(graph: &mut Graph, root: Id) -> Id {
    flatten(graph, root, &Form { value, assign, condition, effect })
}

fn define(flat: &mut Flattener, value: Id) -> Id {
    let temporary = flat.temporary(value);
    flat.emit(Op::Declare, &[temporary, value]);
    temporary
}

fn define_op(flat: &mut Flattener, op: Op, operands: &[Id]) -> Id {
    let value = flat.graph.make(op, operands);
    define(flat, value)
}

fn condition(flat: &mut Flattener, condition: Id) -> Id {
    let operands = [value(flat, condition), flat.graph.truth(true)];
    define_op(flat, Op::And, &operands)
}

fn assign(flat: &mut Flattener, local: Id, new: Id) {
    let new = value(flat, new);
    flat.emit(Op::Assign, &[local, new]);
}

/// The address of an element, or of each lane's. A run of lanes has only its first.
fn address(flat: &mut Flattener, buffer: Id, position: Id) -> Id {
    let position = match (flat.graph.op(position), flat.graph.operands(position)) {
        (Op::Ramp, &[first, stride]) if flat.graph.int(stride) == Some(1) => first,
        _ => position,
    };
    let position = value(flat, position);
    define_op(flat, Op::Address, &[buffer, position])
}

/// The position of an access, all of which is in its address.
fn zero(flat: &mut Flattener) -> Id {
    flat.graph.bits(DType::I32.into(), 0)
}

fn value(flat: &mut Flattener, id: Id) -> Id {
    match (flat.graph.op(id), &flat.graph.operands(id).to_vec()[..]) {
        (Op::Var, _) if flat.graph.variable(id).role == Role::Local => define(flat, id),
        (Op::Var | Op::Const, _) => id,
        (Op::Vector, lanes) if lanes.iter().all(|lane| flat.graph.op(*lane) == Op::Const) => {
            let typed: Vec<Id> = lanes.iter().map(|lane| flat.graph.make(Op::Parameter, &[*lane])).collect();
            flat.graph.make(Op::Vector, &typed)
        }
        (Op::Load, &[_, _, mask, _]) if flat.graph.lanes(id) == 1 && !flat.graph.is_true(mask) => {
            let local = flat.load_if(mask, id);
            define(flat, local)
        }
        (Op::Load, &[buffer, position, mask, fill]) => {
            let operands = [address(flat, buffer, position), zero(flat), value(flat, mask), value(flat, fill)];
            define_op(flat, Op::Load, &operands)
        }
        _ => {
            let instruction = flat.on_operands(id);
            define(flat, instruction)
        }
    }
}

fn effect(flat: &mut Flattener, id: Id) {
    match (flat.graph.op(id), &flat.graph.operands(id).to_vec()[..]) {
        (Op::Store, &[_, _, new, mask]) if flat.graph.lanes(new) == 1 && !flat.graph.is_true(mask) => {
            flat.store_if(mask, id)
        }
        (Op::Store, &[buffer, position, new, mask]) => {
            let operands = [address(flat, buffer, position), zero(flat), value(flat, new), value(flat, mask)];
            flat.emit(Op::Store, &operands);
        }
        (Op::Atomic, &[old, buffer, position, mut new, statements]) => {
            let address = address(flat, buffer, position);
            let seen = flat.temporary(old);
            let statements = flat.block(|flat| {
                flat.emit(Op::Assign, &[old, seen]);
                flat.statement(statements);
                new = value(flat, new);
            });
            let zero = zero(flat);
            flat.emit(Op::Atomic, &[seen, address, zero, new, statements]);
        }
        _ => {
            let instruction = flat.on_operands(id);
            flat.push(instruction);
        }
    }
}
