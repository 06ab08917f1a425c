//! Lays out a program's kernels as source code, in the parts that no dialect changes.

use super::{Arg, Command, Commands};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use upat_engine::print::name_text;
use upat_engine::render::Renderer;
use upat_engine::{Facts, Graph, Id, Op, Result, Role, Space, order};
use upat_planner::{Gpu, Lowered, Options, Stage, Target};

#[derive(Clone, Copy)]
pub struct Dialect {
    /// What each file starts with.
    pub head: &'static str,
    /// What a line of comment starts with.
    pub comment: &'static str,
    /// What stands before each `static` function.
    pub qualifier: &'static str,
    /// A user's name as an identifier.
    pub legal: fn(&str) -> String,
    /// The ordered statements in the form that its rules spell.
    pub prepare: fn(&mut Graph, Id) -> Id,
    pub kernel: fn(&mut Renderer, &Signature) -> Result<String>,
    /// The last touch to each function's text.
    pub finish: fn(String) -> String,
    /// The most local memory that a kernel may declare. One that needs more gets it all from its launch.
    pub static_local_bytes: usize,
}

impl Dialect {
    pub const fn new(head: &'static str, kernel: fn(&mut Renderer, &Signature) -> Result<String>) -> Dialect {
        Dialect {
            head,
            comment: "//",
            qualifier: "",
            legal,
            prepare: |_, root| root,
            kernel,
            finish: |text| text,
            static_local_bytes: usize::MAX,
        }
    }
}

pub struct Param {
    pub id: Id,
    pub arg: Arg,
    /// Its name, and the type of it or its elements, as they are spelled.
    pub name: String,
    pub ty: String,
    pub is_written: bool,
    /// Whether other threads may change it between two of a thread's reads, as they may across a barrier.
    pub is_shared: bool,
    /// Of a buffer, if that is fixed.
    pub length: Option<i128>,
    /// Where it starts, if it lies in the local memory that the launch gives.
    pub offset: Option<usize>,
}

pub struct Signature {
    /// A kernel's arguments in order, and its own buffers.
    pub params: Vec<Param>,
    /// The size of its groups, if it has them and that is fixed.
    pub threads: Option<usize>,
    pub command: Id,
    pub body: Id,
}

impl Signature {
    /// Stands for the kernel's name.
    pub const NAME: char = '\u{2}';
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    /// What all kernels need.
    pub head: String,
    pub kernels: Vec<Kernel>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub text: String,
    /// The size of its groups, if that is fixed.
    pub threads: Option<usize>,
    /// For each buffer among its arguments, whether that is one of the program's inputs.
    pub read_only: Vec<bool>,
    /// The dynamic shared memory that a launch must give each of its groups.
    pub shared_bytes: usize,
}

impl Source {
    /// Its text as at most so many files, which can be compiled at once. Kernel `k` is in file `k` modulo their number.
    pub fn files(&self, most: usize) -> Vec<String> {
        // Each file costs a compiler's start.
        const FEWEST_KERNELS: usize = 4;
        let count = (self.kernels.len() / FEWEST_KERNELS).clamp(1, most);
        let file = |first| {
            self.kernels
                .iter()
                .skip(first)
                .step_by(count)
                .fold(self.head.clone(), |text, kernel| text + "\n" + &kernel.text)
        };
        (0..count).map(file).collect()
    }

    pub fn text(&self) -> String {
        self.files(1).remove(0)
    }
}

#[derive(Clone)]
pub struct Rendered {
    pub source: Source,
    pub commands: Commands,
    /// The kernel that runs each command, where equal ones share one.
    pub kernels: Vec<usize>,
}

/// Names a program's kernels. Those with equal text are one.
pub struct Names {
    stem: String,
    /// What a line of comment starts with.
    comment: &'static str,
    numbers: HashMap<String, usize>,
    pub kernels: Vec<Kernel>,
}

impl Names {
    pub fn new(program: &str, comment: &'static str) -> Names {
        let stem = legal(program).trim_end_matches('_').into();
        Names { stem, comment, numbers: HashMap::new(), kernels: Vec::new() }
    }

    /// The number of the kernel with this text, in which [`Signature::NAME`] stands for its name.
    pub fn add(&mut self, text: String, command: &Command, schedule: &[String], threads: Option<usize>) -> usize {
        *self.numbers.entry(text).or_insert_with_key(|text| {
            let name = format!("{}_k{}", self.stem, self.kernels.len());
            let origin = (!command.origin.is_empty()).then(|| name_text(&command.origin));
            let comments: String =
                origin.iter().chain(schedule).map(|line| format!("{} {line}\n", self.comment)).collect();
            let buffers =
                command.args.iter().filter(|arg| matches!(arg.1, Arg::Input(_) | Arg::Output(_) | Arg::Shared(_)));
            self.kernels.push(Kernel {
                text: comments + &text.replace(Signature::NAME, &name),
                name,
                threads,
                read_only: buffers.map(|arg| matches!(arg.1, Arg::Input(_))).collect(),
                shared_bytes: 0,
            });
            self.kernels.len() - 1
        })
    }
}

/// A user's name as an identifier that is no language's keyword, type or macro.
pub fn legal(name: &str) -> String {
    let is_plain = name.len() == 1 && name.starts_with(|c: char| c.is_ascii_lowercase())
        || ["acc", "tile", "totals", "partial"].contains(&name);
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem = words.join("_");
    match () {
        () if is_plain => stem,
        () if stem.starts_with(|c: char| c.is_ascii_lowercase()) => stem + "_",
        () => format!("arg{stem}_"),
    }
}

/// Where a launch may have more groups than a dispatch, each dispatch is told which is its first.
fn number_groups(graph: &mut Graph, root: Id, gpu: &Gpu) -> Id {
    graph.transform(root, |graph, id, operands| {
        let (axis, facts) =
            (graph.int(*operands.first().filter(|_| graph.op(id) == Op::GroupId)?)? as usize, *graph.facts(id));
        (facts.hi >= gpu.groups[axis] as i128).then_some(())?;
        let first = graph.declare(
            ["first_x", "first_y", "first_z"][axis],
            graph.ty(id),
            Role::FirstGroup(axis),
            Facts::between(0, facts.hi),
        );
        Some(graph.make(Op::Add, &[first, id]))
    })
}

/// Whether some statements have a barrier that orders global memory.
pub fn orders_all_memory(graph: &Graph, statements: Id) -> bool {
    graph.find(statements, Op::Barrier).into_iter().any(|barrier| graph.is_true(graph.operands(barrier)[0]))
}

/// If a kernel's local buffers take more than it may declare, gives each a place in one block, and says how large that is.
fn place_in_launch(graph: &Graph, params: &mut [Param], most_declared: usize) -> usize {
    let bytes = |param: &Param| match (param.arg, param.length) {
        (Arg::Own(Space::Group), Some(length)) => {
            (length as usize * graph.dtype(param.id).bytes()).next_multiple_of(32)
        }
        _ => 0,
    };
    if params.iter().map(bytes).sum::<usize>() <= most_declared {
        return 0;
    }
    let mut end = 0;
    for param in params.iter_mut().filter(|param| matches!(param.arg, Arg::Own(Space::Group))) {
        param.offset = Some(end);
        end += bytes(param);
    }
    end
}

pub fn render(lowered: &mut Lowered, target: &Target, dialect: &Dialect, options: &Options) -> Result<Rendered> {
    let (root, graph) = (lowered.root(), &mut lowered.graph);
    let root = target.machine.gpu.map_or(root, |gpu| number_groups(graph, root, &gpu));
    let root = order(graph, root);
    // A dialect's own form may hide which buffer a store goes to.
    let shared = if orders_all_memory(graph, root) { graph.written(root) } else { Default::default() };
    let root = (dialect.prepare)(graph, root);
    let (mut commands, rules) =
        (Commands::new(graph, root, &lowered.steps), options.rules_for(Some(Stage::Source), target.spell.clone())?);
    commands.share_work(lowered);
    let mut renderer = Renderer::new(&mut lowered.graph, &rules, &target.name, options.math);
    let qualified = |text: &str| text.replacen("static ", &format!("{}static ", dialect.qualifier), 1) + "\n";
    let mut functions = String::new();
    let mut names = Names::new(&lowered.name, dialect.comment);
    let mut kernels = Vec::new();
    for function in &commands.functions {
        let function = renderer.text(*function)?;
        functions += &format!("\n{}", qualified(&(dialect.finish)(renderer.name(&function, dialect.legal))));
    }
    let mut spelled = HashMap::new();
    for (command, schedule) in commands.kernels.iter().zip(&lowered.schedules) {
        if let Some(number) = spelled.get(&command.id) {
            kernels.push(*number);
            continue;
        }
        let (written, mut params) = (renderer.graph().written(command.body), Vec::new());
        for (id, &(_, arg)) in
            super::commands::variables_of(renderer.graph(), command.id).into_iter().zip(&command.args)
        {
            let graph = renderer.graph();
            let (dtype, length) = (graph.dtype(id), graph.dims(id).first().and_then(|size| graph.int(*size)));
            params.push(Param {
                id,
                arg,
                name: renderer.text(id)?,
                ty: renderer.ty(dtype, 1)?,
                is_written: written.contains(&id),
                is_shared: shared.contains(&id),
                length,
                offset: None,
            });
        }
        let shared_bytes = place_in_launch(renderer.graph(), &mut params, dialect.static_local_bytes);
        let graph = renderer.graph();
        let sizes = graph.operands(graph.operands(command.id)[1]).iter().map(|size| Some(graph.int(*size)? as usize));
        let threads = target.machine.gpu.and_then(|_| sizes.product());
        let text =
            (dialect.kernel)(&mut renderer, &Signature { params, threads, command: command.id, body: command.body })?;
        let text = (dialect.finish)(renderer.name(&text, dialect.legal)) + "\n";
        let number = names.add(text, command, schedule, threads);
        names.kernels[number].shared_bytes = shared_bytes;
        spelled.insert(command.id, number);
        kernels.push(number);
    }
    let (first, later): (Vec<&str>, Vec<&str>) = renderer
        .needs()
        .iter()
        .map(String::as_str)
        .partition(|need| need.starts_with('#') || need.starts_with("enable "));
    let lines = |needs: Vec<&str>| needs.into_iter().map(qualified).collect::<String>();
    Ok(Rendered {
        source: Source { head: lines(first) + dialect.head + &lines(later) + &functions, kernels: names.kernels },
        commands,
        kernels,
    })
}
