//! A program as source code and commands, and its entry in the cache, with which it need not be lowered again.

use super::{Arg, Backend, Cache, Command, Commands, Rendered, Source, stamp};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use upat_engine::stored::{StoredNode, StoredVariable, Storer, restore};
use upat_engine::{Graph, Id, Op, Program, Result};
use upat_planner::{Options, Stage, Target};

/// The version of [`Entry`]. It is a part of each key, so an entry of another is never read.
const FORMAT: &str = "upat translation 3";

pub struct Translation {
    pub graph: Graph,
    pub rendered: Rendered,
    /// What each input past the program's parameters must be.
    pub constants: Vec<Id>,
    /// How long each stage took; none if it came from the cache.
    pub times: Vec<Duration>,
}

/// Each `u32` is the place of a node, but for the counts of operations.
#[derive(Serialize, Deserialize)]
struct Entry {
    nodes: Vec<StoredNode>,
    variables: Vec<StoredVariable>,
    source: Source,
    commands: Vec<StoredCommand>,
    slots: Vec<Vec<u32>>,
    constants: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
struct StoredCommand {
    /// An `exec` or a `launch`, with no body.
    command: u32,
    kernel: usize,
    /// Each with its slot, if it is scratch memory.
    args: Vec<(u32, usize)>,
    loops: Vec<u32>,
    amends: Option<(usize, u32)>,
    work: Vec<(u32, Vec<u32>)>,
    origin: String,
}

/// A hash of all that a program's translation depends on, which its constants' values are not.
///
/// Rules are code, so there is none with a user's. Ours are known by the version and the running file.
fn key(program: &Program, target: &Target, options: &Options) -> Option<String> {
    let graph = &program.graph;
    let rules = target.rules();
    let has_own_code = !options.rules.is_empty() || options.tensor_cost.is_some() || !options.instructions.is_empty();
    let is_ours = !has_own_code && graph.own_ops().is_empty() && rules.rules().all(|rule| rule.set.is_shipped);
    if program.is_kernel() || graph.has_launches() || !is_ours {
        return None;
    }
    let build = (FORMAT, env!("CARGO_PKG_VERSION"), stamp(&std::env::current_exe().ok()?));
    let Options { math, greedy, off, schedule, fuel, costs, rules: _, instructions: _, tensor_cost: _, progress: _ } =
        options;
    let choices = (math, greedy, off, schedule, fuel, costs);
    let rule_names: Vec<&str> = rules.names().collect();
    let hardware = (&target.name, target.machine, target.instructions.len(), rule_names);
    let origins: Vec<_> = graph.postorder(&[program.root]).into_iter().map(|id| graph.origin(id)?.label()).collect();
    let settings = format!("{:?}", (build, hardware, choices, &program.name, &program.overwrites, origins));
    let mut storer = Storer::with_variables(graph);
    let root = storer.add(graph, program.root);
    let body = postcard::to_allocvec(&(storer.nodes, storer.variables, root)).ok()?;
    Some(Cache::key(&[settings.as_bytes(), &body]))
}

impl Translation {
    pub fn new(
        backend: &(impl Backend + ?Sized),
        program: &Program,
        options: &Options,
        cache: Option<Cache>,
    ) -> Result<Self> {
        let place = cache.and_then(|cache| Some((cache, key(program, backend.target(), options)?)));
        if let Some(known) = place.as_ref().and_then(|(cache, key)| Translation::read(&cache.find(key)?.1)) {
            return Ok(known);
        }
        let mut lowered = upat_planner::lower(program, backend.target(), options, Stage::Lower, false)?;
        let start = Instant::now();
        let rendered = backend.render(&mut lowered, options).map_err(|error| error.at(&program.place))?;
        lowered.times.push(start.elapsed());
        let mut new =
            Translation { graph: lowered.graph, rendered, constants: lowered.constants, times: lowered.times };
        if let Some((cache, key)) = place
            && let Ok(bytes) = postcard::to_allocvec(&new.entry(program))
        {
            // A cache that cannot be written only makes the next start slower.
            _ = cache.insert(&key, &bytes);
        }
        Ok(new)
    }

    fn entry(&mut self, program: &Program) -> Entry {
        let Translation { graph, rendered, constants, .. } = self;
        let mut storer = Storer::with_variables(&program.graph);
        let nothing = graph.make(Op::Seq, &[]);
        let mut commands = Vec::new();
        for (command, &kernel) in rendered.commands.kernels.iter().zip(&rendered.kernels) {
            let [first, count, _] = graph.srcs(command.id);
            let op = graph.op(command.id);
            let bodiless = graph.make(op, &[if op == Op::Exec { count } else { first }, count, nothing]);
            let mut add = |id: &Id| storer.add(graph, *id);
            let slot = |arg: &Arg| if let Arg::Shared(slot) = arg { *slot } else { 0 };
            commands.push(StoredCommand {
                command: add(&bodiless),
                kernel,
                args: command.args.iter().map(|(id, arg)| (add(id), slot(arg))).collect(),
                loops: command.loops.iter().map(&mut add).collect(),
                amends: command.amends.map(|(place, count)| (place, add(&count))),
                work: command
                    .work
                    .iter()
                    .map(|(count, sizes)| (*count, sizes.iter().map(&mut add).collect()))
                    .collect(),
                origin: command.origin.to_string(),
            });
        }
        let mut add_all = |ids: &Vec<Id>| ids.iter().map(|id| storer.add(graph, *id)).collect();
        let slots = rendered.commands.slots.iter().map(&mut add_all).collect();
        let constants = add_all(constants);
        Entry {
            nodes: storer.nodes,
            variables: storer.variables,
            source: rendered.source.clone(),
            commands,
            slots,
            constants,
        }
    }

    /// The cache has checked that the bytes are whole.
    fn read(bytes: &[u8]) -> Option<Translation> {
        let entry: Entry = postcard::from_bytes(bytes).ok()?;
        let (graph, ids) = restore(&entry.nodes, &entry.variables).ok()?;
        let id = |place: u32| ids[place as usize];
        let all = |places: &Vec<u32>| places.iter().copied().map(id).collect::<Vec<_>>();
        let command = |stored: &StoredCommand| Command {
            id: id(stored.command),
            body: graph.operands(id(stored.command))[2],
            args: stored.args.iter().map(|&(place, slot)| (id(place), Arg::of(&graph, id(place), || slot))).collect(),
            loops: all(&stored.loops),
            amends: stored.amends.map(|(place, count)| (place, id(count))),
            work: stored.work.iter().map(|(count, sizes)| (*count, all(sizes))).collect(),
            origin: stored.origin.as_str().into(),
        };
        let commands = Commands {
            functions: Vec::new(),
            kernels: entry.commands.iter().map(command).collect(),
            slots: entry.slots.iter().map(all).collect(),
        };
        let kernels = entry.commands.iter().map(|stored| stored.kernel).collect();
        let rendered = Rendered { source: entry.source, commands, kernels };
        Some(Translation { constants: all(&entry.constants), graph, rendered, times: Vec::new() })
    }
}
