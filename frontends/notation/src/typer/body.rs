//! Builds the statements of a `kernel` function: blocks, conditions, loops and mutable locals.
//!
//! Whatever can change is copied to a new local as it is read, so all other values stay pure. `break`, `continue` and
//! `return` clear a flag that guards the statements after them, so the result is a plain tree.

use super::{Typer, Value};
use crate::syntax::parser::Exit;
use upat_engine::kernel::{Argument, Array, Grid};
use upat_engine::{DType, Facts, Id, Op, Place, Result, Role, bail};

/// How deep blocks may nest once functions are inlined. Each early exit opens one.
const DEEPEST: usize = 120;

#[derive(Default)]
pub(crate) struct Block {
    serial: usize,
    statements: Vec<Id>,
    /// From each of these places on, the statements run only if the flag is still set.
    guards: Vec<(usize, Id)>,
}

enum Frame {
    If {
        condition: Id,
        first: Option<(Block, Value)>,
    },
    /// `go` says whether there is another turn, and `live` whether this one goes on.
    Loop {
        go: Id,
        live: Id,
        is_cut: bool,
        range: Option<[Id; 4]>,
    },
    Function {
        live: Id,
    },
}

pub(crate) struct Body {
    blocks: Vec<Block>,
    frames: Vec<Frame>,
    serials: usize,
    pub arguments: Vec<Argument>,
    pub arrays: Vec<Array>,
    /// The locals of each mutable name: two for a complex number.
    mutables: Vec<Vec<Id>>,
    pub functions: Vec<Id>,
    pub sites: Vec<(Place, String)>,
    /// Where the next statement stands.
    pub place: Place,
    pub grid: Grid,
    pub faults: Id,
    pub has_barrier: bool,
    /// Whether a tensor program launches it. Then all that it calls is inlined.
    pub is_in_program: bool,
    /// How often it has touched memory or asked about its launch.
    pub effects: usize,
}

impl Body {
    pub fn new(place: Place, grid: Grid, faults: Id) -> Body {
        let (frames, arguments, arrays, mutables, functions, sites) = Default::default();
        Body {
            blocks: vec![Block::default()],
            frames,
            serials: 0,
            arguments,
            arrays,
            mutables,
            functions,
            sites,
            place,
            grid,
            faults,
            has_barrier: false,
            is_in_program: false,
            effects: 0,
        }
    }

    fn block(&mut self) -> &mut Block {
        self.blocks.last_mut().expect("the kernel's own block is always open")
    }

    fn guard(&mut self, flag: Id) {
        let block = self.block();
        block.guards.push((block.statements.len(), flag));
    }

    /// A new site, here.
    pub fn site(&mut self, name: &str) -> usize {
        self.effects += 1;
        self.sites.push((self.place.clone(), name.into()));
        self.sites.len() - 1
    }
}

impl Typer {
    pub(crate) fn body(&mut self) -> &mut Body {
        self.body.as_mut().expect("only a kernel has statements")
    }

    /// Says where the next statement stands, if this is a kernel.
    pub fn locate(&mut self, place: impl FnOnce() -> Place) {
        if let Some(body) = &mut self.body {
            body.place = place();
        }
    }

    /// Names the innermost open block.
    pub fn open_block(&self) -> usize {
        match &self.body {
            Some(body) => body.blocks.last().map_or(0, |block| block.serial),
            None => self.loop_serials().last().unwrap_or(0),
        }
    }

    pub fn is_open(&self, serial: usize) -> bool {
        match &self.body {
            Some(body) => body.blocks.iter().any(|block| block.serial == serial),
            None => serial == 0 || self.loop_serials().any(|open| open == serial),
        }
    }

    pub fn is_kernel(&self) -> bool {
        self.body.is_some()
    }

    pub(crate) fn push(&mut self, statement: Id) {
        self.body().block().statements.push(statement);
    }

    pub(crate) fn emit(&mut self, op: Op, operands: &[Id]) {
        let statement = self.graph.make(op, operands);
        self.push(statement);
    }

    pub(crate) fn local(&mut self, name: &str, dtype: DType, facts: Facts) -> Id {
        let depth = self.body().blocks.len() as u8;
        self.graph.declare(name, dtype.into(), Role::Local, Facts { depth, ..facts })
    }

    /// A new local that holds `value` as it is now.
    pub(crate) fn pin(&mut self, value: Id) -> Id {
        let local = self.local("v", self.graph.dtype(value), *self.graph.facts(value));
        self.emit(Op::Declare, &[local, value]);
        local
    }

    /// A buffer or a mutable local, as the statements so far have left it.
    pub(crate) fn present(&mut self, variable: Id) -> Id {
        let version = self.local("version", DType::Void, Facts::NONE);
        self.emit(Op::Fence, &[version]);
        self.graph.make(Op::After, &[variable, version])
    }

    fn snapshot(&mut self, variable: Id) -> Id {
        let present = self.present(variable);
        self.pin(present)
    }

    fn flag(&mut self, name: &str) -> Id {
        self.local(name, DType::Bool, Facts::stored(DType::Bool))
    }

    fn set_flag(&mut self, op: Op, flag: Id, value: bool) -> Id {
        let value = self.graph.truth(value);
        self.graph.make(op, &[flag, value])
    }

    fn open(&mut self, frame: Frame) -> Result<()> {
        let body = self.body();
        if body.blocks.iter().map(|block| 1 + block.guards.len()).sum::<usize>() > DEEPEST {
            bail!("blocks, calls and early exits are nested more than {DEEPEST} deep");
        }
        body.serials += 1;
        body.frames.push(frame);
        body.blocks.push(Block { serial: body.serials, ..Block::default() });
        Ok(())
    }

    fn close(&mut self) -> (Frame, Block) {
        let body = self.body();
        body.frames.pop().zip(body.blocks.pop()).expect("the parser matches each end with a start")
    }

    /// A block as one statement, which declares `own` if it needs it. Also the other flags that it may clear.
    fn seal(&mut self, mut block: Block, own: &[Id]) -> (Id, Vec<Id>) {
        let guards = std::mem::take(&mut block.guards);
        self.body().blocks.push(block);
        for &(place, flag) in guards.iter().rev() {
            let rest = self.body().block().statements.split_off(place);
            if !rest.is_empty() {
                let operands = [self.snapshot(flag), self.graph.make(Op::Seq, &rest)];
                self.emit(Op::If, &operands);
            }
        }
        let mut statements = self.body().blocks.pop().expect("it was just pushed").statements;
        let mut flags: Vec<Id> = guards.into_iter().map(|guard| guard.1).collect();
        flags.sort();
        flags.dedup();
        statements.splice(
            ..0,
            own.first().filter(|live| flags.contains(live)).map(|live| self.set_flag(Op::Declare, *live, true)),
        );
        flags.retain(|flag| !own.contains(flag));
        (self.graph.make(Op::Seq, &statements), flags)
    }

    fn condition(&mut self, value: &Value) -> Result<Id> {
        let id = self.typed(value, Some(DType::Bool))?;
        if self.graph.dtype(id) == DType::Bool {
            Ok(id)
        } else {
            bail!("a condition is a bool, not {}", self.graph.dtype(id))
        }
    }

    pub fn begin_if(&mut self, condition: &Value) -> Result<()> {
        let condition = self.condition(condition)?;
        self.open(Frame::If { condition, first: None })
    }

    pub fn begin_else(&mut self, value: Value) -> Result<()> {
        let (Frame::If { condition, .. }, block) = self.close() else { unreachable!("an `else` follows an `if`") };
        self.open(Frame::If { condition, first: Some((block, value)) })
    }

    /// The value of the branch that ran.
    pub fn end_if(&mut self, second: Value) -> Result<Value> {
        let (Frame::If { condition, first: Some((block, first)) }, other) = self.close() else {
            unreachable!("each `if` has an `else`")
        };
        let (mut blocks, mut result) = ([block, other], Value::Nothing);
        match [&first, &second].map(|value| matches!(value, Value::Nothing)) {
            [true, true] => {}
            [false, false] => {
                let picked = self.elementwise(Op::Select, &[Value::Node(condition), first, second])?;
                if blocks.iter().all(|block| block.statements.is_empty()) {
                    return Ok(picked);
                }
                let parts = self.parts(&picked, None)?;
                let zeros: Vec<Id> = parts.iter().map(|part| self.graph.bits(self.graph.ty(*part), 0)).collect();
                result = self.mutable("picked", &Value::of_parts(&zeros))?;
                for (local, part) in self.body().mutables.last().cloned().into_iter().flatten().zip(parts) {
                    for (block, value) in blocks.iter_mut().zip(self.graph.operands(part)[1..].to_vec()) {
                        block.statements.push(self.graph.make(Op::Assign, &[local, value]));
                    }
                }
            }
            _ => bail!("only one branch of this `if` has a value; add an `else`, or end the branch with `;`"),
        }
        let (conditions, mut flags) = ([condition, self.graph.make(Op::Not, &[condition])], Vec::new());
        for (block, condition) in blocks.into_iter().zip(conditions).filter(|pair| !pair.0.statements.is_empty()) {
            let (statements, cleared) = self.seal(block, &[]);
            self.emit(Op::If, &[condition, statements]);
            flags.extend(cleared);
        }
        flags.into_iter().for_each(|flag| self.body().guard(flag));
        Ok(self.current(result))
    }

    /// Opens a loop, and gives its counter. A step below 1 counts as 1.
    pub fn begin_for(&mut self, name: &str, range: &[Value]) -> Result<Value> {
        let (dtype, mut bounds) = (self.common(range.iter()), Vec::new());
        for (bound, (lo, hi)) in range.iter().zip([(-1i64 << 62, 1i64 << 62), (-1 << 62, 1 << 62), (1, 1 << 61)]) {
            let id = self.typed(bound, Some(dtype))?;
            if self.graph.dtype(id) != dtype || !dtype.is_int() {
                bail!("a loop runs over integers of one type, and this has {}", self.graph.dtype(id));
            }
            if self.graph.facts(id).hi < lo.into() {
                bail!("a loop's step must be positive");
            }
            let limited = [(Op::Min, hi), (Op::Max, lo)].into_iter().fold(id, |id, (op, limit)| {
                match self.graph.constant(self.graph.dtype(id), limit) {
                    Some(limit) => self.graph.make(op, &[id, limit]),
                    None => id,
                }
            });
            bounds.push(self.graph.cast(limited, DType::Index));
        }
        let facts = Facts::between(self.graph.facts(bounds[0]).lo, self.graph.facts(bounds[1]).hi - 1);
        let (go, live, counter) = (self.flag("go"), self.flag("live"), self.local(name, DType::Index, facts));
        self.open(Frame::Loop { go, live, is_cut: false, range: Some([counter, bounds[0], bounds[1], bounds[2]]) })?;
        Ok(Value::Node(self.graph.cast(counter, dtype)))
    }

    /// Opens a loop that runs until [`Typer::proceed`] or a `break` ends it.
    pub fn begin_while(&mut self) -> Result<()> {
        let (go, live) = (self.flag("go"), self.flag("live"));
        self.open(Frame::Loop { go, live, is_cut: true, range: None })
    }

    pub fn proceed(&mut self, condition: &Value) -> Result<()> {
        let condition = self.condition(condition)?;
        let Some(&Frame::Loop { go, .. }) = self.body().frames.last() else {
            unreachable!("a condition follows `while`")
        };
        self.emit(Op::Assign, &[go, condition]);
        self.body().guard(go);
        Ok(())
    }

    pub fn end_loop(&mut self) {
        let (Frame::Loop { go, live, is_cut, range }, block) = self.close() else { unreachable!("a loop is open") };
        let (mut body, flags) = self.seal(block, &[live, go]);
        let mut first = self.graph.truth(true);
        match range {
            Some(range) if !is_cut => self.emit(Op::Loop, &[&range[..], &[body]].concat()),
            _ => {
                if let Some([counter, start, end, step]) = range {
                    let (cursor, next) = (
                        self.local("next", DType::I64, Facts::stored(DType::I64)),
                        self.graph.make(Op::Add, &[counter, step]),
                    );
                    let ([from, to], more) = (
                        [start, next].map(|index| self.graph.cast(index, DType::I64)),
                        self.graph.make(Op::Lt, &[next, end]),
                    );
                    self.emit(Op::Declare, &[cursor, from]);
                    self.body().blocks.push(Block::default());
                    let present = self.snapshot(cursor);
                    let present = self.graph.cast(present, DType::Index);
                    [(Op::Declare, [counter, present]), (Op::Assign, [cursor, to]), (Op::Assign, [go, more])]
                        .iter()
                        .for_each(|(op, operands)| self.emit(*op, operands));
                    self.push(body);
                    let block = self.body().blocks.pop().expect("it was just pushed");
                    (body, first) = (self.seal(block, &[]).0, self.graph.make(Op::Lt, &[start, end]));
                }
                self.emit(Op::Declare, &[go, first]);
                self.emit(Op::While, &[go, body]);
            }
        }
        flags.into_iter().for_each(|flag| self.body().guard(flag));
    }

    pub fn begin_function(&mut self) -> Result<()> {
        let live = self.flag("live");
        self.open(Frame::Function { live })
    }

    /// The statements of a function whose value is `result`.
    pub(crate) fn end_function(&mut self, result: &Value) -> Result<Id> {
        let (Frame::Function { live }, block) = self.close() else { unreachable!("a function is open") };
        if !block.guards.is_empty() && !matches!(result, Value::Nothing) {
            bail!("a function that has a value cannot `return` early");
        }
        Ok(self.seal(block, &[live]).0)
    }

    pub fn exit(&mut self, exit: Exit) -> Result<()> {
        let mut flags = Vec::new();
        for frame in self.body().frames.iter_mut().rev() {
            match frame {
                Frame::If { .. } => continue,
                Frame::Function { .. } if exit != Exit::Return => bail!("there is no loop here to leave"),
                Frame::Function { live } => flags.push(*live),
                Frame::Loop { go, live, is_cut, .. } => {
                    *is_cut |= exit != Exit::Continue;
                    flags.extend((exit != Exit::Continue).then_some(*go));
                    if exit == Exit::Return {
                        continue;
                    }
                    flags.push(*live);
                }
            }
            break;
        }
        for flag in &flags {
            let statement = self.set_flag(Op::Assign, *flag, false);
            self.push(statement);
        }
        self.body().guard(flags[flags.len() - 1]);
        Ok(())
    }

    pub fn mutable(&mut self, name: &str, first: &Value) -> Result<Value> {
        let mut locals = Vec::new();
        for part in self.parts(first, None)? {
            let dtype = self.graph.dtype(part);
            locals.push(self.local(name, dtype, Facts::stored(dtype)));
            self.emit(Op::Declare, &[locals[locals.len() - 1], part]);
        }
        self.body().mutables.push(locals);
        Ok(Value::Mutable(self.body().mutables.len() - 1))
    }

    /// What a mutable local holds now; any other value as it is.
    pub fn current(&mut self, value: Value) -> Value {
        let Value::Mutable(number) = value else { return value };
        if self.body.is_none() {
            return self.variables[number].clone();
        }
        let parts: Vec<Id> =
            self.body().mutables[number].clone().into_iter().map(|local| self.snapshot(local)).collect();
        Value::of_parts(&parts)
    }

    pub fn assign(&mut self, target: &Value, value: &Value) -> Result<()> {
        let Value::Mutable(number) = target else { bail!("this cannot change; declare it with `let mut`") };
        let locals = self.body().mutables[*number].clone();
        for (local, part) in locals.iter().zip(self.parts_like(value, self.graph.dtype(locals[0]), locals.len() > 1)?) {
            self.emit(Op::Assign, &[*local, part]);
        }
        Ok(())
    }
}
