//! Lays out a program's kernels as source code, in the parts that no dialect changes.

use crate::runtime::{Arg, Commands};
use std::collections::HashMap;
use upat_engine::render::Renderer;
use upat_engine::{DType, Facts, Graph, Id, Op, Result, Role, order};
use upat_rules::{Gpu, Lowered, Options, Stage, Target};

#[derive(Clone, Copy)]
pub struct Dialect {
    /// What each file starts with.
    pub head: &'static str,
    pub kernel: fn(&mut Renderer, &Signature) -> Result<String>,
}

pub struct Param {
    pub id: Id,
    pub arg: Arg,
    /// Its name, and the type of it or its elements, as they are spelled.
    pub name: String,
    pub ty: String,
    pub is_written: bool,
    /// Of a buffer, if that is fixed.
    pub length: Option<i128>,
}

pub struct Signature {
    /// A kernel's arguments in order, and the buffers that it declares.
    pub params: Vec<Param>,
    /// The size of its groups, if that is fixed.
    pub threads: Option<usize>,
    pub body: Id,
}

impl Signature {
    /// Stands for the kernel's name.
    pub const NAME: char = '\u{2}';
}

#[derive(Clone)]
pub struct Source {
    /// What all kernels need.
    pub head: String,
    pub kernels: Vec<Kernel>,
}

#[derive(Clone)]
pub struct Kernel {
    pub name: String,
    pub text: String,
    /// The size of its groups, if that is fixed.
    pub threads: Option<usize>,
    /// For each buffer among its arguments, whether that is one of the program's inputs.
    pub read_only: Vec<bool>,
}

impl Source {
    pub fn text(&self) -> String {
        self.kernels.iter().fold(self.head.clone(), |text, kernel| text + "\n" + &kernel.text)
    }
}

pub struct Rendered {
    pub source: Source,
    pub commands: Commands,
    /// The kernel that runs each command, where equal ones share one.
    pub kernels: Vec<usize>,
}

/// A user's name as an identifier that is no language's keyword, type or macro.
fn legal(name: &str) -> String {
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

pub fn render(lowered: &mut Lowered, target: &Target, dialect: &Dialect, options: &Options) -> Result<Rendered> {
    let root = lowered.root();
    let root = number_groups(&mut lowered.graph, root, &target.machine.gpu.expect("a GPU's target has its limits"));
    let root = order(&mut lowered.graph, root);
    let (commands, rules) =
        (Commands::new(&lowered.graph, root), options.rules_for(Some(Stage::Source), target.spell.clone())?);
    let mut renderer = Renderer::new(&mut lowered.graph, &rules, &target.name, options.math);
    let (mut functions, mut texts, mut numbers, mut kernels) = (String::new(), Vec::new(), HashMap::new(), Vec::new());
    for function in &commands.functions {
        let function = renderer.text(*function)?;
        functions += &format!("\n{}\n", renderer.name(&function, legal));
    }
    for (command, schedule) in commands.kernels.iter().zip(&lowered.schedules) {
        let (written, mut params) = (renderer.graph().written(command.body), Vec::new());
        for &(id, arg) in &command.args {
            let graph = renderer.graph();
            let (dtype, length): (DType, _) =
                (graph.dtype(id), graph.dims(id).first().and_then(|size| graph.int(*size)));
            params.push(Param {
                id,
                arg,
                name: renderer.text(id)?,
                ty: renderer.ty(dtype, 1)?,
                is_written: written.contains(&id),
                length,
            });
        }
        let graph = renderer.graph();
        let threads =
            graph.operands(graph.operands(command.id)[1]).iter().map(|size| Some(graph.int(*size)? as usize)).product();
        let text = (dialect.kernel)(&mut renderer, &Signature { params, threads, body: command.body })?;
        let number = *numbers.entry(renderer.name(&text, legal)).or_insert_with_key(|text| {
            let name = format!("{}_k{}", legal(&lowered.name).trim_end_matches('_'), texts.len());
            let text = crate::c::comments(schedule) + &text.replace(Signature::NAME, &name) + "\n";
            let buffers =
                command.args.iter().filter(|arg| matches!(arg.1, Arg::Input(_) | Arg::Output(_) | Arg::Shared(_)));
            texts.push(Kernel {
                name,
                text,
                threads,
                read_only: buffers.map(|arg| matches!(arg.1, Arg::Input(_))).collect(),
            });
            texts.len() - 1
        });
        kernels.push(number);
    }
    let (first, later): (Vec<&String>, Vec<_>) =
        renderer.needs().iter().partition(|need| need.starts_with('#') || need.starts_with("enable "));
    let lines = |needs: Vec<&String>| needs.into_iter().map(|need| format!("{need}\n")).collect::<String>();
    Ok(Rendered {
        source: Source { head: lines(first) + dialect.head + &lines(later) + &functions, kernels: texts },
        commands,
        kernels,
    })
}
