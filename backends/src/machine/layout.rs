//! Lays out ordered statements as instructions, by their `spell` rules.
//!
//! A load that has one use is still an operand of that use here, and goes into the instruction if the spelling allows.

use super::code::{Code, Constant, Info, Instruction, Item, Operand, Origin, Usage, Value};
use super::template::{Form, LABELS, NUMBER, Section, Slot, Source, TEMPORARIES, Template, Templates, VALUE};
use super::{Argument, Class, Extent, Isa, Kind};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::rc::Rc;
use upat_engine::render::no_spelling;
use upat_engine::rewrite::{self, Piece, Rewriter};
use upat_engine::{DType, Graph, Id, Math, Node, Op, Result, RuleSet, Type, bail};
use upat_rules::lower;

/// Functions are inlined, so a short text can stand for a very long kernel.
const MOST_ITEMS: usize = 1 << 22;
/// The least size of a vector register. An instruction on narrower vectors would read past their memory.
const REGISTER_BITS: u16 = 128;

pub struct Layout<'a> {
    graph: &'a mut Graph,
    rewriter: Rewriter<'a>,
    target: &'a str,
    isa: &'a dyn Isa,
    templates: &'a mut Templates,
    types: FxHashMap<(DType, u16), &'static str>,
    code: Code,
    labels: usize,
    /// The value of each local, argument and constant.
    values: FxHashMap<Id, Value>,
    /// For each local of the open scopes, the value that its name had before.
    hidden: Vec<(Id, Option<Value>)>,
    /// The locals that change.
    variables: FxHashSet<Id>,
    constants: FxHashMap<Constant, usize>,
    functions: FxHashMap<Id, Id>,
}

/// One use of a template.
struct Spelled {
    id: Id,
    template: Rc<Template>,
    holes: SmallVec<[Id; 8]>,
    numbers: SmallVec<[i128; 4]>,
    /// The holes that have been computed, so that one which stands twice is computed once.
    computed: SmallVec<[(Id, Value); 4]>,
    labels: usize,
}

pub fn is_address(graph: &Graph, id: Id) -> bool {
    graph.is_own(graph.node(id), &lower::place)
}

impl<'a> Layout<'a> {
    pub fn new(
        graph: &'a mut Graph,
        rules: &'a RuleSet,
        target: &'a str,
        isa: &'a dyn Isa,
        templates: &'a mut Templates,
    ) -> Self {
        Layout {
            graph,
            rewriter: Rewriter::new(rules, Math::Strict),
            target,
            isa,
            templates,
            types: FxHashMap::default(),
            code: Code::default(),
            labels: 0,
            values: FxHashMap::default(),
            hidden: Vec::new(),
            variables: FxHashSet::default(),
            constants: FxHashMap::default(),
            functions: FxHashMap::default(),
        }
    }

    pub fn kernel(mut self, body: Id, arguments: &[(Id, Argument)], functions: &[Id]) -> Result<Code> {
        let graph = &*self.graph;
        let is_statement = |id: Id| graph.dtype(id) == DType::Void;
        let statements = graph.postorder_within(&[&[body], functions].concat(), is_statement);
        let changes = statements.into_iter().filter(|id| matches!(graph.op(*id), Op::Assign | Op::Loop | Op::Atomic));
        self.variables = changes.map(|id| graph.operands(id)[0]).collect();
        self.functions = functions.iter().map(|function| (graph.operands(*function)[0], *function)).collect();
        for &(variable, argument) in arguments {
            let is_pointer = matches!(argument, Argument::Buffer(_));
            let kind = if is_pointer { self.isa.kind(DType::U64, 1) } else { self.kind(variable) };
            let value = self.new_value(kind, Origin::Argument(argument));
            self.values.insert(variable, value);
        }
        self.statement(body)?;
        Ok(self.code)
    }

    fn kind(&self, id: Id) -> Kind {
        self.isa.kind(self.graph.dtype(id), self.graph.lanes(id))
    }

    fn new_value(&mut self, kind: Kind, origin: Origin) -> Value {
        self.code.values.push(Info { kind, origin });
        self.code.values.len() - 1
    }

    fn declare(&mut self, local: Id, from: Value) {
        let is_variable = self.variables.contains(&local);
        let mut value = from;
        if is_variable || self.code.values[from].is_variable() {
            value = self.new_value(self.kind(local), if is_variable { Origin::Variable } else { Origin::Result });
            self.code.items.push(Item::Copy { to: value, from });
        }
        self.hidden.push((local, self.values.insert(local, value)));
    }

    fn in_scope<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.hidden.len();
        let outcome = work(self);
        let hidden = self.hidden.drain(outer..).rev();
        self.values.extend(hidden.filter_map(|(local, value)| Some((local, value?))));
        outcome
    }

    fn statement(&mut self, id: Id) -> Result<()> {
        match (self.graph.op(id), self.graph.operands(id)) {
            (Op::Seq, statements) => {
                let statements = statements.to_vec();
                self.in_scope(|this| statements.into_iter().try_for_each(|statement| this.statement(statement)))
            }
            (Op::Declare, &[local, value]) => self.value(value).map(|from| self.declare(local, from)),
            (Op::Assign, &[local, value]) => {
                let from = self.value(value)?;
                let to = self.values[&local];
                self.code.items.extend((to != from).then_some(Item::Copy { to, from }));
                Ok(())
            }
            _ => self.spelled(id).map(drop),
        }
    }

    fn value(&mut self, id: Id) -> Result<Value> {
        if let Some(value) = self.values.get(&id) {
            return Ok(*value);
        }
        if !self.isa.fits(self.kind(id)) {
            return Err(no_spelling(self.graph, self.target, id));
        }
        if let Some(lanes) = self.literal(id) {
            let value = self.constant(id, lanes);
            self.values.insert(id, value);
            return Ok(value);
        }
        if self.graph.op(id) == Op::Call {
            return self.inlined(id);
        }
        Ok(self.spelled(id)?.expect("the spelling of a value gives one"))
    }

    fn inlined(&mut self, call: Id) -> Result<Value> {
        if self.code.items.len() > MOST_ITEMS {
            bail!(
                "with its functions inlined, the kernel has more than {MOST_ITEMS} instructions; use the device `cpu`"
            );
        }
        let operands = self.graph.operands(call).to_vec();
        let arguments = operands[1..].iter().map(|argument| self.value(*argument)).collect::<Result<Vec<_>>>()?;
        let function = self.graph.operands(self.functions[&operands[0]]).to_vec();
        let mut statements = self.graph.operands(function[1]).to_vec();
        let give = statements.pop().expect("a function ends by giving its result");
        self.in_scope(|this| {
            for (parameter, argument) in function[2..].iter().zip(arguments) {
                this.declare(this.graph.operands(*parameter)[0], argument);
            }
            statements.into_iter().try_for_each(|statement| this.statement(statement))?;
            this.value(this.graph.operands(give)[0])
        })
    }

    /// The bits of each lane, if all are constants.
    fn literal(&self, id: Id) -> Option<Vec<u64>> {
        let bits = |id: &Id| (self.graph.op(*id) == Op::Const).then(|| self.graph.node(*id).arg);
        match self.graph.op(id) {
            Op::Vector => self.graph.operands(id).iter().map(bits).collect(),
            _ => Some(vec![bits(&id)?; self.graph.lanes(id).into()]),
        }
    }

    fn constant(&mut self, id: Id, mut lanes: Vec<u64>) -> Value {
        let kind = self.kind(id);
        let is_uniform = lanes.iter().all(|lane| *lane == lanes[0]);
        if kind.class == Class::General || kind.class == Class::Vector && is_uniform && lanes[0] == 0 {
            return self.new_value(kind, Origin::Immediate(sign_extended(lanes[0], kind.bits)));
        }
        let mut lane_bits = kind.lane_bits;
        if kind.class == Class::Mask {
            lanes = vec![lanes.iter().rev().fold(0, |bits, lane| bits << 1 | lane)];
            lane_bits = kind.bits;
        } else if self.graph.dtype(id) == DType::Bool {
            lanes.iter_mut().for_each(|lane| *lane = lane.wrapping_neg());
        }
        let is_broadcast = is_uniform && self.isa.broadcasts(kind);
        lanes.truncate(if is_broadcast { 1 } else { lanes.len() });
        lanes.iter_mut().for_each(|lane| *lane &= u64::MAX >> (64 - lane_bits));
        let number = *self.constants.entry(Constant { lane_bits, lanes }).or_insert_with_key(|constant| {
            self.code.constants.push(constant.clone());
            self.code.constants.len() - 1
        });
        self.new_value(kind, Origin::Constant { number, is_broadcast })
    }

    fn pieces(&mut self, id: Id) -> Result<Vec<Piece>> {
        match self.rewriter.describe(self.graph, id, rewrite::Kind::Spell) {
            Some(_) => Ok(std::mem::take(&mut self.rewriter.pieces)),
            None => Err(no_spelling(self.graph, self.target, id)),
        }
    }

    fn type_text(&mut self, dtype: DType, lanes: u16) -> Result<&'static str> {
        if let Some(text) = self.types.get(&(dtype, lanes)) {
            return Ok(text);
        }
        let ty = Type { lanes, ..dtype.into() };
        let id = self.graph.intern(Node { op: Op::Type, ty, srcs: SmallVec::new(), arg: 0 });
        let [Piece::Text(text)] = self.pieces(id)?[..] else { unreachable!("a type is spelled as a word") };
        self.types.insert((dtype, lanes), text);
        Ok(text)
    }

    fn spell(&mut self, id: Id) -> Result<Spelled> {
        let mut text = String::with_capacity(64);
        let mut holes = SmallVec::new();
        let mut numbers = SmallVec::new();
        let pieces = self.pieces(id)?;
        for piece in &pieces {
            match *piece {
                Piece::Text(own) => text.push_str(own),
                Piece::Type(dtype, lanes) => text.push_str(self.type_text(dtype, lanes)?),
                Piece::Value(value, _) => {
                    text.push(VALUE);
                    holes.push(value);
                }
                Piece::Number(number, _) => {
                    text.push(NUMBER);
                    numbers.push(number.as_int().expect("an instruction holds only whole numbers"));
                }
                Piece::Values(_) | Piece::Needs => unreachable!("no instruction is spelled so"),
            }
        }
        self.rewriter.pieces = pieces;
        let template = self.templates.entry(text).or_insert_with_key(|text| Rc::new(Template::read(text))).clone();
        let labels = self.labels;
        self.labels += if template.has_labels { LABELS.len() } else { 0 };
        Ok(Spelled { id, template, holes, numbers, computed: SmallVec::new(), labels })
    }

    /// Lays out a statement, or gives a value.
    fn spelled(&mut self, id: Id) -> Result<Option<Value>> {
        let mut spelled = self.spell(id)?;
        let mut result = None;
        for section in &spelled.template.clone().sections {
            match *section {
                Section::Code(ref form) => result = self.instruction(form, &mut spelled)?,
                Section::Hole(hole) if self.graph.dtype(id) == DType::Void => self.statement(spelled.holes[hole])?,
                Section::Hole(hole) => result = Some(self.value(spelled.holes[hole])?),
                Section::Enter { is_loop } => self.code.items.push(Item::Enter { is_loop }),
                Section::Leave => self.code.items.push(Item::Leave),
            }
        }
        Ok(result)
    }

    fn instruction(&mut self, form: &Rc<Form>, spelled: &mut Spelled) -> Result<Option<Value>> {
        for slot in form.slots.iter().filter(|slot| slot.commutes) {
            if let Source::Value(hole) = slot.source
                && self.suits_last_place(spelled.holes[hole]) > self.suits_last_place(spelled.holes[hole + 1])
            {
                spelled.holes.swap(hole, hole + 1);
            }
        }
        let kinds = spelled.holes.iter().chain([&spelled.id]).map(|id| self.kind(*id));
        let widest = kinds.filter(|kind| kind.class == Class::Vector).map(|kind| kind.bits).max().unwrap_or(0);

        let mut operands: SmallVec<[Operand; 4]> = SmallVec::new();
        for slot in &form.slots {
            operands.push(match slot.source {
                Source::Value(hole) => self.operand(spelled.holes[hole], slot, widest, spelled)?,
                Source::Number(hole) => Operand::Number(spelled.numbers[hole]),
                // These get their values below, which are then younger than the operands'.
                Source::Result | Source::Temporary(_) => Operand::Number(0),
            });
        }
        let mut instruction =
            Instruction { form: form.clone(), operands, result: None, labels: spelled.labels, of: spelled.id };
        instruction.result = match self.graph.dtype(spelled.id) {
            DType::Void => instruction.tied(),
            _ => Some(self.new_value(self.kind(spelled.id), Origin::Result)),
        };
        let mut temporaries = [None; TEMPORARIES.len()];
        for (slot, operand) in form.slots.iter().zip(&mut instruction.operands) {
            let value = match slot.source {
                Source::Result => instruction.result.expect("only a value or a tied operand is `$out`"),
                Source::Temporary(number) => *temporaries[number].get_or_insert_with(|| {
                    self.new_value(Kind { class: TEMPORARIES[number].1, bits: widest, lane_bits: 8 }, Origin::Result)
                }),
                _ => continue,
            };
            *operand =
                Operand::Value { value, view: viewed(self.code.values[value].kind, slot), usage: Usage::Written };
        }
        let result = instruction.result;
        self.code.items.push(Item::Instruction(instruction));
        Ok(result)
    }

    /// The last operand may be in memory, and the first may be overwritten.
    fn suits_last_place(&self, id: Id) -> u8 {
        let loaded = if self.graph.op(id) == Op::Splat { self.graph.operands(id)[0] } else { id };
        match self.graph.op(id) {
            _ if self.address_read(loaded).is_some() => 3,
            Op::Const => 2,
            Op::Var => 1,
            _ => 0,
        }
    }

    /// The address that a value is read from, if it has no mask.
    fn address_read(&self, id: Id) -> Option<Id> {
        match (self.graph.op(id), self.graph.operands(id)) {
            (Op::ReadAt, &[_, address, mask, _]) if self.graph.is_true(mask) => Some(address),
            _ => None,
        }
    }

    /// `widest` is the size of the instruction's widest vector.
    fn operand(&mut self, id: Id, slot: &Slot, widest: u16, spelled: &mut Spelled) -> Result<Operand> {
        if is_address(self.graph, id) {
            return self.memory(id, Extent::Implied, spelled);
        }
        let kind = self.kind(id);
        let view = viewed(kind, slot);
        if slot.may_be_immediate && self.graph.op(id) == Op::Const {
            let number = sign_extended(self.graph.node(id).arg, kind.bits);
            if self.isa.is_immediate(number) {
                return Ok(Operand::Number(number.into()));
            }
        }
        let may_be_memory =
            slot.may_be_memory && view == kind && (self.graph.lanes(id) == 1 || widest >= REGISTER_BITS);
        let may_be_broadcast = may_be_memory && slot.may_be_broadcast && self.isa.broadcasts(kind);
        if may_be_memory && let Some(address) = self.address_read(id) {
            return self.memory(address, Extent::Whole(kind), spelled);
        }
        if may_be_broadcast
            && self.graph.op(id) == Op::Splat
            && let Some(address) = self.address_read(self.graph.operands(id)[0])
        {
            return self.memory(address, Extent::Broadcast(kind), spelled);
        }
        let value = self.computed(id, spelled)?;
        let is_anywhere = match self.code.values[value] {
            Info { origin: Origin::Immediate(_), .. } => false,
            Info { origin: Origin::Constant { is_broadcast: true, .. }, .. } => may_be_broadcast,
            _ => may_be_memory,
        };
        let usage = match (slot.is_tied, is_anywhere) {
            (true, _) => Usage::Tied,
            (_, true) => Usage::ReadAnywhere,
            _ => Usage::Read,
        };
        Ok(Operand::Value { value, view, usage })
    }

    fn computed(&mut self, id: Id, spelled: &mut Spelled) -> Result<Value> {
        if let Some((_, value)) = spelled.computed.iter().find(|known| known.0 == id) {
            return Ok(*value);
        }
        let value = self.value(id)?;
        spelled.computed.push((id, value));
        Ok(value)
    }

    fn memory(&mut self, address: Id, extent: Extent, spelled: &mut Spelled) -> Result<Operand> {
        let [base, index, scale, offset] = self.graph.srcs(address);
        let [scale, offset] = [scale, offset].map(|id| self.graph.int(id).expect("rules give a `place` these numbers"));
        let base = self.computed(base, spelled)?;
        let index = match self.graph.int(index) {
            Some(0) => None,
            _ => Some((self.computed(index, spelled)?, scale as u8)),
        };
        Ok(Operand::Memory { base, index, offset: offset as i64, extent })
    }
}

fn sign_extended(word: u64, bits: u16) -> i64 {
    (word as i64) << (64 - bits.min(64)) >> (64 - bits.min(64))
}

fn viewed(kind: Kind, slot: &Slot) -> Kind {
    Kind { bits: slot.bits.unwrap_or(kind.bits.max(slot.least_bits)), ..kind }
}
