//! From kernels whose instructions are selected to assembly. Nothing here is of one processor.
//!
//! Each kernel is ordered, and its `spell` rules lay it out as instructions on any number of values (`layout.rs`).
//! Those then get registers (`allocate.rs`), and are printed (`print.rs`). A processor gives its rules, and an [`Isa`].

mod allocate;
mod code;
mod executable;
mod layout;
mod liveness;
mod print;
mod template;

use crate::runtime::{Arg, Command, Commands, Names, Rendered, Signature, Source, variables_of};
pub use code::{Class, Kind};
pub use executable::Executable;
use layout::Layout;
pub use print::{DATA, write};
use rustc_hash::FxHashMap;
use upat_engine::{DType, Facts, Graph, Id, Op, Result, Role, RuleSet, order_body};
use upat_planner::{Lowered, Options, Target};

/// A processor's registers, and how its assembly says what no rule does.
pub trait Isa: Sync {
    /// How a register holds a value.
    fn kind(&self, dtype: DType, lanes: u16) -> Kind;

    /// Whether a register is that wide.
    fn fits(&self, kind: Kind) -> bool;

    /// A bit for each register that values may have. Spellings can use the others as they like.
    fn registers(&self, class: Class) -> u32;

    /// Whether an operand can be one element in memory that serves for each lane.
    fn broadcasts(&self, kind: Kind) -> bool;

    /// Whether an instruction can hold this number.
    fn is_immediate(&self, number: i64) -> bool;

    /// How many bytes at the start of a frame spellings can use as they like.
    fn scratch_bytes(&self) -> usize;

    fn write_operand(&self, text: &mut String, operand: Location);

    /// An instruction that copies a value, and leaves the flags alone.
    fn write_move(&self, text: &mut String, to: Location, from: Location);

    /// The start of a function `(arguments, first, last)`, which puts those in the frame.
    fn write_entry(&self, text: &mut String, frame: &Frame);

    fn write_exit(&self, text: &mut String, frame: &Frame);
}

/// An operand, once registers are allocated.
#[derive(Clone, Copy)]
pub enum Location {
    Register(Kind, u8),
    Memory(Address, Extent),
    Immediate(i128),
}

#[derive(Clone, Copy)]
pub enum Address {
    /// The index has a scale.
    Registers { base: u8, index: Option<(u8, u8)>, offset: i64 },
    /// So far into the frame.
    Frame(usize),
    /// The kernel's constant with this number.
    Constant(usize),
}

/// How much of memory an operand reads or writes.
#[derive(Clone, Copy)]
pub enum Extent {
    /// The other operands say.
    Implied,
    Whole(Kind),
    /// One lane.
    Broadcast(Kind),
}

/// A kernel's part of the stack.
pub struct Frame {
    pub bytes: usize,
    /// Where each argument that it uses is to lie.
    pub arguments: Vec<(Argument, usize)>,
}

#[derive(Clone, Copy)]
pub enum Argument {
    /// The pointer at this place in the list.
    Buffer(usize),
    /// What the pointer at this place points to.
    Scalar(usize),
    FirstTask,
    /// One past the last task to run.
    LastTask,
}

/// The label of a kernel's constant.
pub fn write_constant_label(text: &mut String, number: usize) {
    write(text, format_args!(".L{}_c{number}", Signature::NAME));
}

/// The assembly of a lowered program, without a head.
pub fn render(lowered: &mut Lowered, target: &Target, isa: &dyn Isa, options: &Options) -> Result<Rendered> {
    let root = lowered.root();
    let mut commands = Commands::new(&mut lowered.graph, root, &lowered.steps);
    commands.share_work(lowered);
    let rules = options.rules_for(None, target.spell.clone())?;
    let compiler = Compiler { source: &lowered.graph, functions: &commands.functions, rules: &rules, target, isa };

    let mut distinct: Vec<&Command> = commands.kernels.iter().collect();
    distinct.sort_by_key(|command| command.id);
    distinct.dedup_by_key(|command| command.id);
    let compile = |templates: &mut _, command: &Command| Ok((command.id, compiler.kernel(command, templates)?));
    let texts = upat_engine::parallel::map(distinct, Default::default, compile);
    let mut texts: FxHashMap<Id, String> = texts.into_iter().collect::<Result<_>>()?;

    let mut names = Names::new(&lowered.name, "#");
    let mut numbers = FxHashMap::default();
    let mut kernels = Vec::new();
    for (command, schedule) in commands.kernels.iter().zip(&lowered.schedules) {
        if let Some(text) = texts.remove(&command.id) {
            numbers.insert(command.id, names.add(text, command, schedule, None));
        }
        kernels.push(numbers[&command.id]);
    }
    Ok(Rendered { source: Source { head: String::new(), kernels: names.kernels }, commands, kernels })
}

pub struct Compiler<'a> {
    pub source: &'a Graph,
    pub functions: &'a [Id],
    pub rules: &'a RuleSet,
    pub target: &'a Target,
    pub isa: &'a dyn Isa,
}

impl Compiler<'_> {
    /// It has a graph of its own, so that kernels can be compiled at once.
    pub fn kernel(&self, command: &Command, templates: &mut template::Templates) -> Result<String> {
        let mut graph = Graph::default();
        let mut copies = FxHashMap::default();
        let mut copy = |graph: &mut Graph, id: Id| graph.import_with_variables(self.source, id, &mut copies);
        let task = copy(&mut graph, self.source.operands(command.id)[0]);
        let body = copy(&mut graph, command.body);

        let mut arguments = Vec::new();
        for (place, (variable, (_, arg))) in
            variables_of(self.source, command.id).into_iter().zip(&command.args).enumerate()
        {
            let argument = if matches!(arg, Arg::Scalar) { Argument::Scalar(place) } else { Argument::Buffer(place) };
            arguments.push((copy(&mut graph, variable), argument));
        }
        let mut bound = |name: &str, argument: Argument| {
            let variable = graph.declare(name, DType::I64.into(), Role::Local, Facts::stored(DType::I64));
            arguments.push((variable, argument));
            variable
        };
        let first = bound("first", Argument::FirstTask);
        let last = bound("last", Argument::LastTask);
        let one = graph.bits(DType::I64.into(), 1);
        let tasks = graph.make(Op::Loop, &[task, first, last, one, body]);
        let tasks = order_body(&mut graph, tasks, layout::is_address, true);

        let mut functions = Vec::new();
        for function in self.functions {
            let function = copy(&mut graph, *function);
            let mut operands = graph.operands(function).to_vec();
            operands[1] = order_body(&mut graph, operands[1], layout::is_address, true);
            functions.push(graph.make(Op::Function, &operands));
        }

        let layout = Layout::new(&mut graph, self.rules, &self.target.name, self.isa, templates);
        let code = layout.kernel(tasks, &arguments, &functions)?;
        let liveness = liveness::Liveness::of(&code);
        let allocation = allocate::allocate(&code, &liveness, self.isa);
        Ok(print::kernel(&graph, &code, &liveness, &allocation, self.isa))
    }
}
