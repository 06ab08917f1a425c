//! Gives each op of ordered statements an instruction of its own, for a language that has no expressions.
//!
//! ```text
//! for i in 0..n { sum = sum + x[i] * 2.0; }
//! ```
//! becomes, with a loop that tests at its end:
//! ```text
//! i = 0; t0 = i < n;
//! when t0 { repeat { t1 = x[i]; t2 = t1 * 2.0; sum = sum + t2; i = i + 1; t3 = i < n; } while t3 }
//! ```
//!
//! Each local that is assigned is first declared as itself, which gives it room. A [`Form`] says what an instruction holds.

use upat_engine::{Graph, Id, Op, Role};

/// How a language takes values apart. Each function emits the instructions that it needs.
pub struct Form {
    /// Gives an operand that holds a value.
    pub value: fn(&mut Flattener, Id) -> Id,
    /// Sets a local to a value.
    pub assign: fn(&mut Flattener, Id, Id),
    /// Gives a temporary that holds a condition and nothing else, so that labels can be named after it.
    pub condition: fn(&mut Flattener, Id) -> Id,
    /// Does a store, an atomic, or another statement that neither assigns nor branches.
    pub effect: fn(&mut Flattener, Id),
}

pub struct Flattener<'a> {
    pub graph: &'a mut Graph,
    form: &'a Form,
    statements: Vec<Id>,
}

pub fn flatten(graph: &mut Graph, root: Id, form: &Form) -> Id {
    let commands = graph.operands(root).to_vec();
    let mut flattener = Flattener { graph, form, statements: Vec::new() };
    flattener.block(|this| commands.into_iter().for_each(|command| this.command(command)))
}

impl Flattener<'_> {
    /// A kernel or a function. What it is given arrives in temporaries, and is then assigned to its locals.
    fn command(&mut self, command: Id) {
        let op = self.graph.op(command);
        let mut operands = self.graph.operands(command).to_vec();
        let (place_of_body, inputs) = match op {
            Op::Function => (1, 2..operands.len()),
            Op::Exec => (2, 0..1),
            _ => (2, 0..0),
        };
        let mut given = Vec::new();
        for input in &mut operands[inputs] {
            let local = *self.graph.operands(*input).first().unwrap_or(input);
            let temporary = self.temporary(local);
            given.push([local, temporary]);
            *input = if op == Op::Function { self.graph.make(Op::Parameter, &[temporary]) } else { temporary };
        }
        let body = self.block(|this| {
            given.iter().for_each(|pair| this.emit(Op::Assign, pair));
            this.statement(operands[place_of_body]);
        });
        let mut locals: Vec<Id> =
            self.graph.find(body, Op::Assign).into_iter().map(|id| self.graph.operands(id)[0]).collect();
        locals.sort();
        locals.dedup();
        operands[place_of_body] = self.block(|this| {
            locals.iter().for_each(|local| this.emit(Op::Declare, &[*local, *local]));
            this.push(body);
        });
        self.emit(op, &operands);
    }

    pub fn push(&mut self, statement: Id) {
        self.statements.push(statement);
    }

    pub fn emit(&mut self, op: Op, operands: &[Id]) {
        self.statements.push(self.graph.make(op, operands));
    }

    /// What `fill` emits, as one statement.
    pub fn block(&mut self, fill: impl FnOnce(&mut Self)) -> Id {
        let outer = std::mem::take(&mut self.statements);
        fill(self);
        let inner = std::mem::replace(&mut self.statements, outer);
        self.graph.make(Op::Seq, &inner)
    }

    pub fn temporary(&mut self, like: Id) -> Id {
        self.graph.declare("t", self.graph.ty(like), Role::Local, *self.graph.facts(like))
    }

    /// The op of `id`, on operands that hold the values of its own.
    pub fn on_operands(&mut self, id: Id) -> Id {
        let values = self.graph.operands(id).to_vec();
        let operands: Vec<Id> = values.into_iter().map(|value| (self.form.value)(self, value)).collect();
        self.graph.again(id, &operands).expect("a temporary has its value's type")
    }

    /// Branches around a load whose lanes share one mask, and gives the local that has its value.
    pub fn load_if(&mut self, mask: Id, load: Id) -> Id {
        let [buffer, position, _, fill] = self.graph.srcs(load);
        let local = self.temporary(load);
        let always = self.graph.truth(true);
        let unmasked = self.graph.make(Op::Load, &[buffer, position, always, fill]);
        (self.form.assign)(self, local, fill);
        self.when(mask, |this| (this.form.assign)(this, local, unmasked));
        local
    }

    /// Branches around a store whose lanes share one mask.
    pub fn store_if(&mut self, mask: Id, store: Id) {
        let [buffer, position, value, _] = self.graph.srcs(store);
        let always = self.graph.truth(true);
        let unmasked = self.graph.make(Op::Store, &[buffer, position, value, always]);
        self.when(mask, |this| this.statement(unmasked));
    }

    fn when(&mut self, condition: Id, fill: impl FnOnce(&mut Self)) {
        let operands = [(self.form.condition)(self, condition), self.block(fill)];
        self.emit(Op::If, &operands);
    }

    /// The loop tests its condition at its end.
    fn repeat(&mut self, condition: Id, fill: impl FnOnce(&mut Self)) {
        self.when(condition, |this| {
            let mut again = condition;
            let body = this.block(|this| {
                fill(this);
                again = (this.form.condition)(this, condition);
            });
            this.emit(Op::While, &[again, body]);
        });
    }

    pub fn statement(&mut self, id: Id) {
        match (self.graph.op(id), &self.graph.operands(id).to_vec()[..]) {
            (Op::Seq, statements) => statements.iter().for_each(|statement| self.statement(*statement)),
            (Op::Declare | Op::Assign, &[local, value]) => (self.form.assign)(self, local, value),
            (Op::If, &[condition, body]) => self.when(condition, |this| this.statement(body)),
            (Op::While, &[condition, body]) => self.repeat(condition, |this| this.statement(body)),
            (Op::Loop, &[counter, start, end, step, body]) => {
                let more = self.graph.make(Op::Lt, &[counter, end]);
                let next = self.graph.make(Op::Add, &[counter, step]);
                (self.form.assign)(self, counter, start);
                self.repeat(more, |this| {
                    this.statement(body);
                    (this.form.assign)(this, counter, next);
                });
            }
            _ => (self.form.effect)(self, id),
        }
    }
}
