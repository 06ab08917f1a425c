//! The file of a saved library: a line with the format's version, the content in postcard's encoding, and its SHA-256.
//!
//! Each build carries the sizes and arguments of its launches, so it runs as it was built whatever the rules become.
//! The types here are the format: a change to one is a new version.

use super::Capability;
use super::library::{Build, Code, Library, State};
use crate::gpu::lock;
use crate::runtime::{Arg, Command, Commands, Kernel as Entry, Rendered, Settings, Source};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::sync::{Arc, OnceLock};
use upat_engine::kernel::{Argument, Array, Grid, Kernel};
use upat_engine::stored::{StoredNode, StoredVariable, Storer, restore};
use upat_engine::{Facts, Id, Op, Overwrite, Place, Program, Requirement, Result, Role, bail};

const HEADER: &str = "upat cuda library ";
const VERSION: u32 = 3;

type StoredPlace = (String, u32, u32);
/// A kernel's name, its groups, its threads, and its arguments with the slots of those that are scratch.
type StoredLaunch = (String, u32, u32, Vec<(u32, Option<usize>)>);

#[derive(Serialize, Deserialize)]
struct File {
    name: String,
    builds: Vec<SavedBuild>,
}

/// Each `u32` but the first is the place of a node.
#[derive(Serialize, Deserialize)]
struct SavedBuild {
    capability: u32,
    source: String,
    ptx: String,
    cubin: Vec<u8>,
    log: String,
    nodes: Vec<StoredNode>,
    variables: Vec<StoredVariable>,
    place: StoredPlace,
    params: Vec<u32>,
    requirements: Vec<(u32, String, Option<StoredPlace>)>,
    sites: Vec<(StoredPlace, String)>,
    kind: Kind,
    launches: Vec<StoredLaunch>,
}

/// From version 2 on, a list of these follows the [`File`], with one for each build.
#[derive(Default, Serialize, Deserialize)]
struct Control {
    /// The loops around each requirement, and around each launch.
    requirements: Vec<Vec<u32>>,
    launches: Vec<Vec<u32>>,
    /// A parameter, and the result that takes over its buffer.
    overwrites: Vec<(usize, usize)>,
}

/// From version 3 on, a list of these follows, with one for each build: each launch's dynamic shared memory.
type SharedBytes = Vec<usize>;

#[derive(Serialize, Deserialize)]
enum Kind {
    Functions,
    Program { results: Vec<u32> },
    Kernel { grid: [[u32; 3]; 3], arguments: Vec<SavedArgument> },
}

#[derive(Serialize, Deserialize)]
enum SavedArgument {
    Real,
    Complex { imaginary: u32 },
    Array { buffer: u32, is_complex: bool, offset: u32, strides: Vec<u32> },
}

fn store(library: &Arc<Library>, capability: Capability) -> Result<(SavedBuild, Control)> {
    let (build, ptx, (cubin, log)) =
        (library.build(capability)?, library.ptx(capability)?, library.linked(capability)?);
    let (program, mut graph, mut storer) = (build.code.program(), build.graph.clone(), Storer::default());
    // Only the types of the results are kept.
    let results = if let Code::Program(_) = build.code { program.results() } else { &[] };
    let results: Vec<Id> =
        results.iter().map(|result| graph.declare("result", graph.ty(*result), Role::Dim, Facts::NONE)).collect();
    let (mut add, place) =
        (|id: &Id| storer.add(&graph, *id), |place: &Place| (place.file.to_string(), place.line, place.column));
    let kind = match &build.code {
        Code::Functions(_) => Kind::Functions,
        Code::Program(_) => Kind::Program { results: results.iter().map(&mut add).collect() },
        Code::Kernel(Kernel { arguments, grid, .. }) => Kind::Kernel {
            grid: [grid.global, grid.local, grid.groups].map(|sizes| sizes.each_ref().map(&mut add)),
            arguments: Vec::from_iter(arguments.iter().map(|argument| match argument {
                Argument::Real => SavedArgument::Real,
                Argument::Complex { imaginary } => SavedArgument::Complex { imaginary: add(imaginary) },
                Argument::Array(Array { buffer, is_complex, offset, strides, .. }) => SavedArgument::Array {
                    buffer: add(buffer),
                    is_complex: *is_complex,
                    offset: add(offset),
                    strides: strides.iter().map(&mut add).collect(),
                },
            })),
        },
    };
    let params = program.params.iter().map(&mut add).collect();
    let requirements = program
        .requirements
        .iter()
        .map(|own| (add(&own.condition), own.failure.clone(), own.place.as_ref().map(place)))
        .collect();
    let launch = |(command, kernel): (&Command, &usize)| {
        let ([groups, threads], given) = (
            [0, 1].map(|at| add(&graph.operands(command.id)[at])),
            command.args.iter().filter(|arg| !matches!(arg.1, Arg::Own(_))),
        );
        let args =
            given.map(|(id, arg)| (add(id), if let Arg::Shared(slot) = arg { Some(*slot) } else { None })).collect();
        (build.rendered.source.kernels[*kernel].name.clone(), groups, threads, args)
    };
    let launches = build.rendered.commands.kernels.iter().zip(&build.rendered.kernels).map(launch).collect();
    let mut loops = |loops: &[Id]| loops.iter().map(&mut add).collect();
    let control = Control {
        requirements: program.requirements.iter().map(|own| loops(&own.loops)).collect(),
        launches: build.rendered.commands.kernels.iter().map(|own| loops(&own.loops)).collect(),
        overwrites: program.overwrites.iter().map(|own| (own.param, own.result)).collect(),
    };
    let (sites, Storer { nodes, variables, .. }) =
        (program.sites.iter().map(|site| (place(&site.0), site.1.clone())).collect(), storer);
    let (capability, source, place) = (capability.0, build.source.clone(), place(&program.place));
    let saved = SavedBuild {
        capability,
        source,
        ptx,
        cubin,
        log,
        nodes,
        variables,
        place,
        params,
        requirements,
        sites,
        kind,
        launches,
    };
    Ok((saved, control))
}

fn shared_bytes(build: &Build) -> SharedBytes {
    let Rendered { source, kernels, .. } = &build.rendered;
    kernels.iter().map(|kernel| source.kernels[*kernel].shared_bytes).collect()
}

fn read(name: &str, saved: SavedBuild, control: Control, shared_bytes: &[usize]) -> Result<Build> {
    let (mut graph, ids) = restore(&saved.nodes, &saved.variables)?;
    let id = |place: &u32| ids.get(*place as usize).copied().map_or_else(|| bail!("it has no node {place}"), Ok);
    let (all, place) = (
        |places: &[u32]| places.iter().map(id).collect::<Result<Vec<_>>>(),
        |(file, line, column): StoredPlace| Place { file: file.into(), line, column },
    );
    let (nothing, params) = (graph.make(Op::Seq, &[]), all(&saved.params)?);
    let mut rendered = Rendered {
        source: Source { head: String::new(), kernels: Vec::new() },
        commands: Commands { functions: Vec::new(), kernels: Vec::new(), slots: Vec::new() },
        kernels: Vec::new(),
    };
    let loops = |lists: &[Vec<u32>], number: usize| lists.get(number).map_or(Ok(Vec::new()), |places| all(places));
    let argument_count: usize = saved.launches.iter().map(|(.., arguments)| arguments.len()).sum();
    for (number, (name, groups, threads, stored)) in saved.launches.into_iter().enumerate() {
        let (Some(launch), mut args) = (graph.apply(Op::Launch, &[id(&groups)?, id(&threads)?, nothing]), Vec::new())
        else {
            bail!("a launch has no sizes")
        };
        for (variable, slot) in stored {
            let variable = id(&variable)?;
            let slots = &mut rendered.commands.slots;
            if let Some(slot) = slot {
                if slot >= argument_count {
                    bail!("it has more slots of scratch memory than arguments");
                }
                slots.resize(slots.len().max(slot + 1), Vec::new());
                slots[slot].push(variable);
            }
            args.push((variable, Arg::of(&graph, variable, || slot.unwrap_or(0))));
        }
        rendered.commands.kernels.push(Command {
            id: launch,
            body: nothing,
            args,
            loops: loops(&control.launches, number)?,
            amends: None,
            work: Vec::new(),
            origin: Default::default(),
        });
        rendered.kernels.push(rendered.kernels.len());
        rendered.source.kernels.push(Entry {
            name,
            text: String::new(),
            threads: None,
            read_only: Vec::new(),
            shared_bytes: shared_bytes.get(number).copied().unwrap_or(0),
        });
    }
    let root = if let Kind::Program { results } = &saved.kind { graph.list(&all(results)?) } else { nothing };
    let requirement = |(number, (condition, failure, at)): (usize, (u32, String, Option<StoredPlace>))| {
        let loops = loops(&control.requirements, number)?;
        Ok(Requirement { condition: id(&condition)?, failure, place: at.map(place), loops })
    };
    let (requirements, sites) = (
        saved.requirements.into_iter().enumerate().map(requirement).collect::<Result<_>>()?,
        saved.sites.into_iter().map(|site| (place(site.0), site.1)).collect(),
    );
    let program = Arc::new(Program {
        graph: graph.clone(),
        name: name.into(),
        place: place(saved.place),
        params: params.clone(),
        result_names: Vec::new(),
        root,
        requirements,
        sites,
        calls: Vec::new(),
        overwrites: control.overwrites.iter().map(|&(param, result)| Overwrite { param, result }).collect(),
    });
    let argument = |(saved, param): (SavedArgument, Id)| match saved {
        SavedArgument::Real => Ok(Argument::Real),
        SavedArgument::Complex { imaginary } => Ok(Argument::Complex { imaginary: id(&imaginary)? }),
        SavedArgument::Array { buffer, is_complex, offset, strides } => {
            let (buffer, sizes) = (id(&buffer)?, graph.dims(param).to_vec());
            let is_written = matches!(graph.variable(buffer).role, Role::Result(_));
            Ok(Argument::Array(Array {
                buffer,
                is_complex,
                offset: id(&offset)?,
                sizes,
                strides: all(&strides)?,
                is_written,
            }))
        }
    };
    let code = match saved.kind {
        Kind::Functions => Code::Functions(program),
        Kind::Program { .. } => Code::Program(program),
        Kind::Kernel { grid, arguments } => {
            let [global, local, groups] =
                grid.map(|[x, y, z]| Ok::<_, upat_engine::Error>([id(&x)?, id(&y)?, id(&z)?]));
            let (grid, arguments) = (
                Grid { global: global?, local: local?, groups: groups? },
                arguments.into_iter().zip(params).map(argument).collect::<Result<_>>()?,
            );
            Code::Kernel(Kernel { program, arguments, grid })
        }
    };
    Ok(Build {
        code,
        graph,
        rendered,
        source: saved.source,
        ptx: Ok(saved.ptx).into(),
        linked: Ok((saved.cubin, saved.log)).into(),
        sass: OnceLock::new(),
    })
}

impl Library {
    /// The file for all capabilities that it has been built for. Each cubin has what the library links.
    pub fn to_bytes(self: &Arc<Self>) -> Result<Vec<u8>> {
        let has_links =
            Some(lock(&self.state)).is_some_and(|state| !state.libraries.is_empty() || !state.files.is_empty());
        if has_links && matches!(self.code(), Code::Functions(_)) {
            bail!(
                "`{}` has device functions and links more, which its PTX does not carry; save the library with the kernel",
                self.name
            );
        }
        let (builds, controls): (Vec<_>, Vec<_>) =
            self.capabilities().into_iter().map(|capability| store(self, capability)).collect::<Result<_>>()?;
        if builds.is_empty() {
            bail!("the library `{}` has not been built for any capability; ask for a cubin first", self.name);
        }
        let shared_of = |saved: &SavedBuild| self.build(Capability(saved.capability)).map(|build| shared_bytes(&build));
        let shared = builds.iter().map(shared_of).collect::<Result<Vec<_>>>()?;
        let content = (File { name: self.name.clone(), builds }, controls, shared);
        let header = format!("{HEADER}{VERSION}\n").into_bytes();
        let bytes = postcard::to_extend(&content, header).map_err(upat_engine::Error::new)?;
        Ok([&bytes[..], &Sha256::digest(&bytes)].concat())
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Library> {
        let line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let digits = line.strip_prefix(HEADER.as_bytes());
        let version = match digits.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok()) {
            Some(version @ 1..=VERSION) => version,
            Some(version) => bail!("it is in version {version}; this upat reads up to {VERSION}"),
            None => bail!("it is not a saved library"),
        };
        let whole =
            bytes.split_last_chunk::<32>().filter(|(content, digest)| Sha256::digest(content)[..] == digest[..]);
        let decode = |content: &[u8]| match version {
            1 => postcard::from_bytes(content).map(|file| (file, Vec::new(), Vec::new())),
            2 => postcard::from_bytes(content).map(|(file, controls)| (file, controls, Vec::new())),
            _ => postcard::from_bytes::<(File, Vec<Control>, Vec<SharedBytes>)>(content),
        };
        let content = whole.and_then(|whole| decode(whole.0.get(line.len() + 1..)?).ok());
        let Some((File { name, builds }, controls, shared)) = content.filter(|content| !content.0.builds.is_empty())
        else {
            bail!("it is cut short or corrupt")
        };
        let builds = builds
            .into_iter()
            .zip(controls.into_iter().chain(std::iter::repeat_with(Control::default)))
            .zip(shared.into_iter().chain(std::iter::repeat_with(SharedBytes::new)))
            .map(|((saved, control), shared)| {
                Ok((Capability(saved.capability), Arc::new(read(&name, saved, control, &shared)?)))
            })
            .collect::<Result<_>>()?;
        Ok(Library {
            name,
            recipe: None,
            settings: Settings::from_environment()?,
            state: State { is_final: true, builds, ..State::default() }.into(),
        })
    }
}
