//! Puts ordered statements in the form of LLVM IR: one op an instruction, and each local in memory.
//!
//! Afterwards `declare` defines a temporary, once, and `assign` stores to a local. A local that is declared as itself gets
//! its memory. The optimiser finds the phi nodes.

use upat_engine::{DType, Graph, Id, Op, Role};

struct Flattener<'a> {
    graph: &'a mut Graph,
    statements: Vec<Id>,
}

pub fn flatten(graph: &mut Graph, root: Id) -> Id {
    let mut flattener = Flattener { graph, statements: Vec::new() };
    for command in flattener.graph.operands(root).to_vec() {
        let (op, mut operands) = (flattener.graph.op(command), flattener.graph.operands(command).to_vec());
        let (place, mut given) = (if op == Op::Function { 1 } else { 2 }, Vec::new());
        for operand in
            if op == Op::Function { &mut operands[2..] } else { &mut operands[..usize::from(op == Op::Exec)] }
        {
            let local = *flattener.graph.operands(*operand).first().unwrap_or(operand);
            given.push([local, flattener.temporary(local)]);
            *operand = if op == Op::Function {
                flattener.graph.make(Op::Parameter, &given[given.len() - 1][1..])
            } else {
                given[0][1]
            };
        }
        let body = flattener.block(|this| {
            given.iter().for_each(|pair| this.emit(Op::Assign, pair));
            this.statement(operands[place]);
        });
        let mut locals: Vec<Id> =
            flattener.graph.find(body, Op::Assign).into_iter().map(|id| flattener.graph.operands(id)[0]).collect();
        locals.sort();
        locals.dedup();
        operands[place] = flattener.block(|this| {
            locals.iter().for_each(|local| this.emit(Op::Declare, &[*local, *local]));
            this.statements.push(body);
        });
        flattener.emit(op, &operands);
    }
    flattener.graph.make(Op::Seq, &flattener.statements)
}

impl Flattener<'_> {
    fn emit(&mut self, op: Op, operands: &[Id]) {
        self.statements.push(self.graph.make(op, operands));
    }

    fn block(&mut self, fill: impl FnOnce(&mut Self)) -> Id {
        let outer = std::mem::take(&mut self.statements);
        fill(self);
        let inner = std::mem::replace(&mut self.statements, outer);
        self.graph.make(Op::Seq, &inner)
    }

    /// The position of an access, all of which is in its address.
    fn zero(&mut self) -> Id {
        self.graph.bits(DType::I32.into(), 0)
    }

    fn temporary(&mut self, like: Id) -> Id {
        self.graph.declare("t", self.graph.ty(like), Role::Local, *self.graph.facts(like))
    }

    fn define(&mut self, value: Id) -> Id {
        let temporary = self.temporary(value);
        self.emit(Op::Declare, &[temporary, value]);
        temporary
    }

    fn op(&mut self, op: Op, operands: &[Id]) -> Id {
        let value = self.graph.make(op, operands);
        self.define(value)
    }

    /// A condition in a temporary of its own, after which its labels are named.
    fn condition(&mut self, condition: Id) -> Id {
        let (value, always) = (self.value(condition), self.graph.truth(true));
        self.op(Op::And, &[value, always])
    }

    fn when(&mut self, condition: Id, fill: impl FnOnce(&mut Self)) {
        let operands = [self.condition(condition), self.block(fill)];
        self.emit(Op::If, &operands);
    }

    /// The loop tests its condition at its end.
    fn repeat(&mut self, condition: Id, fill: impl FnOnce(&mut Self)) {
        self.when(condition, |this| {
            let mut again = condition;
            let body = this.block(|this| {
                fill(this);
                again = this.condition(condition);
            });
            this.emit(Op::While, &[again, body]);
        });
    }

    fn assign(&mut self, local: Id, value: Id) {
        let value = self.value(value);
        self.emit(Op::Assign, &[local, value]);
    }

    /// The address of an element, or of each lane's. A run of lanes has only its first.
    fn address(&mut self, buffer: Id, mut position: Id) -> Id {
        if self.graph.op(position) == Op::Ramp && self.graph.int(self.graph.operands(position)[1]) == Some(1) {
            position = self.graph.operands(position)[0];
        }
        let position = self.value(position);
        let address = self.graph.make(Op::Address, &[buffer, position]);
        self.define(address)
    }

    fn value(&mut self, id: Id) -> Id {
        let (op, srcs, ty) = (self.graph.op(id), self.graph.operands(id).to_vec(), self.graph.ty(id));
        match op {
            Op::Var if self.graph.variable(id).role == Role::Local => self.define(id),
            Op::Var | Op::Const => id,
            Op::Vector if srcs.iter().all(|src| self.graph.op(*src) == Op::Const) => {
                let typed: Vec<Id> = srcs.iter().map(|src| self.graph.make(Op::Parameter, &[*src])).collect();
                self.graph.make(Op::Vector, &typed)
            }
            Op::Load if ty.lanes == 1 && !self.graph.is_true(srcs[2]) => {
                let (local, always) = (self.temporary(id), self.graph.truth(true));
                let load = self.graph.make(Op::Load, &[srcs[0], srcs[1], always, srcs[3]]);
                self.assign(local, srcs[3]);
                self.when(srcs[2], |this| this.assign(local, load));
                self.define(local)
            }
            Op::Load => {
                let operands = [self.address(srcs[0], srcs[1]), self.zero(), self.value(srcs[2]), self.value(srcs[3])];
                self.op(op, &operands)
            }
            _ => {
                let operands: Vec<Id> = srcs.into_iter().map(|src| self.value(src)).collect();
                let value = self.graph.again(id, &operands).expect("a temporary has its value's type");
                self.define(value)
            }
        }
    }

    fn statement(&mut self, id: Id) {
        let srcs = self.graph.operands(id).to_vec();
        match self.graph.op(id) {
            Op::Seq => srcs.into_iter().for_each(|statement| self.statement(statement)),
            Op::Declare | Op::Assign => self.assign(srcs[0], srcs[1]),
            Op::If => self.when(srcs[0], |this| this.statement(srcs[1])),
            Op::While => self.repeat(srcs[0], |this| this.statement(srcs[1])),
            Op::Loop => {
                let (more, next) =
                    (self.graph.make(Op::Lt, &[srcs[0], srcs[2]]), self.graph.make(Op::Add, &[srcs[0], srcs[3]]));
                self.assign(srcs[0], srcs[1]);
                self.repeat(more, |this| {
                    this.statement(srcs[4]);
                    this.assign(srcs[0], next);
                });
            }
            Op::Store if self.graph.lanes(srcs[2]) == 1 && !self.graph.is_true(srcs[3]) => {
                let always = self.graph.truth(true);
                let store = self.graph.make(Op::Store, &[srcs[0], srcs[1], srcs[2], always]);
                self.when(srcs[3], |this| this.statement(store));
            }
            Op::Store => {
                let operands = [self.address(srcs[0], srcs[1]), self.zero(), self.value(srcs[2]), self.value(srcs[3])];
                self.emit(Op::Store, &operands);
            }
            Op::Atomic => {
                let (address, seen, mut new) = (self.address(srcs[1], srcs[2]), self.temporary(srcs[0]), srcs[3]);
                let statements = self.block(|this| {
                    this.emit(Op::Assign, &[srcs[0], seen]);
                    this.statement(srcs[4]);
                    new = this.value(new);
                });
                let zero = self.zero();
                self.emit(Op::Atomic, &[seen, address, zero, new, statements]);
            }
            op => {
                let operands: Vec<Id> = srcs.into_iter().map(|src| self.value(src)).collect();
                self.emit(op, &operands);
            }
        }
    }
}
