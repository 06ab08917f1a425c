//! The null device: it lowers and renders as another target does, and then only pretends to run.

mod machine;
mod rules;
mod stream;

use crate::gpu::{self, Driver, GpuBackend};
use crate::runtime::{
    Arg, Artifact, Backend, Call, Data, Dialect, Encoder, Executable, Given, Homes, Rendered, Settings, Signature, Word,
};
pub use crate::runtime::{Listing, Operand};
pub use machine::{Machine, Region};
use std::sync::Arc;
pub use stream::{Batch, Event, Stream};
use upat_engine::interp::Traffic;
use upat_engine::{Bindings, Graph, Op, Program, Result, bail};
use upat_planner::{Gpu, Lowered, Options, Target};

const PLAIN: Dialect = Dialect::new("", |renderer, signature| {
    let param = |param: &crate::runtime::Param| {
        format!(
            "{}: {}{}",
            param.name,
            param.ty,
            if matches!(param.arg, Arg::Scalar | Arg::FirstGroup(_)) { "" } else { "[]" }
        )
    };
    let (params, body) = (signature.params.iter().map(param).collect::<Vec<_>>(), renderer.text(signature.body)?);
    Ok(format!("kernel {}({}) {{\n    {}\n}}", Signature::NAME, params.join(", "), body.replace('\n', "\n    ")))
});

pub struct Null {
    inner: Arc<dyn Backend>,
    machine: Arc<Machine>,
    driver: Arc<dyn Driver>,
    compiles: bool,
}

/// `variant` is a number, a target, or both.
pub fn open(variant: Option<&str>, settings: &Settings) -> Result<Null> {
    let (first, rest) = variant.map_or(("", None), crate::split);
    let (number, target) = first.parse().map_or((None, variant), |number| (Some(number), rest));
    let inner = match target {
        Some(name) if name.starts_with("null") || name.starts_with("interp") => {
            bail!("`{name}` is no target for a null device")
        }
        Some(name) => crate::open(name, settings, false)?,
        None => {
            let limits = Gpu {
                group_threads: 1024,
                group_size: [1024; 3],
                groups: [1 << 62; 3],
                local_bytes: 1 << 30,
                subgroup: 1,
                buffers: 1 << 30,
            };
            let mut target = gpu::target("null".into(), limits, gpu::USUAL_UNITS, Default::default(), rules::plain());
            (target.lower, target.has_library, target.machine.vector_bytes) = (Default::default(), true, 1);
            Arc::new(GpuBackend { target, dialect: PLAIN, toolchain: None, driver: None, settings: settings.clone() })
        }
    };
    let machine = Machine::new(number, settings.null_reads)?;
    Ok(Null { inner, driver: machine.clone(), machine, compiles: settings.null_compiles })
}

impl dyn Backend {
    pub fn as_null(&self) -> Option<&Arc<Machine>> {
        (self as &dyn std::any::Any).downcast_ref::<Null>().map(|null| &null.machine)
    }
}

impl gpu::Allocation {
    /// Its address, if it is a null device's.
    pub fn virtual_address(&self) -> Option<u64> {
        self.memory_as::<Region>().map(|region| region.address)
    }
}

impl Backend for Null {
    fn describe(&self) -> Result<String> {
        Ok(format!("{}, with code for `{}`", self.machine.describe(), self.target().name))
    }

    fn target(&self) -> &Target {
        self.inner.target()
    }

    fn render(&self, lowered: &mut Lowered, options: &Options) -> Result<Rendered> {
        self.inner.render(lowered, options)
    }

    fn artifact(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        self.inner.artifact(source, artifact)
    }

    fn is_null(&self) -> bool {
        true
    }

    fn driver(&self) -> Option<&Arc<dyn Driver>> {
        Some(&self.driver)
    }

    fn load(&self, _: &Program, graph: Graph, rendered: Rendered, _: bool) -> Result<Box<dyn Executable>> {
        if self.compiles {
            if self.inner.as_gpu().is_some_and(|inner| inner.toolchain.is_none()) {
                bail!("`{}` has no compiler that a null device could run", self.target().name);
            }
            self.artifact(&rendered.source.text(), Artifact::Object)?;
        }
        Ok(Box::new(Loaded { graph, rendered, machine: self.machine.clone() }))
    }
}

struct Loaded {
    graph: Graph,
    rendered: Rendered,
    machine: Arc<Machine>,
}

impl Executable for Loaded {
    fn listing(&self, bindings: &Bindings) -> Result<Listing> {
        let graph = &self.graph;
        let (starts, scratch_bytes) = self.rendered.slot_starts(graph, bindings, 256)?;
        let homes = Homes {
            inputs: (0..self.rendered.commands.buffer_count()).map(Operand::Input).collect(),
            outputs: (0..self.rendered.commands.buffer_count()).map(Operand::Output).collect(),
            slots: starts.into_iter().map(|start| Operand::Scratch(start as u64)).collect(),
        };
        let commands = &self.rendered.commands;
        let mut kernels = Vec::new();
        commands.replay(graph, bindings, |number, bindings| {
            let operand = |(id, given): (_, Given<&Operand>)| match given {
                Given::Buffer(operand) => Some(*operand),
                Given::Scalar | Given::FirstGroup(_) => Some(Operand::Bits(bindings.value(graph, id).unwrap_or(0))),
                Given::Room => None,
            };
            let operands = commands.kernels[number].bind(graph, &homes).filter_map(operand).collect();
            kernels.push((self.rendered.launch(graph, number, bindings)?, operands));
            Ok(())
        })?;
        Ok(Listing { kernels, scratch_bytes })
    }

    fn run(&self, call: Call) -> Result<Option<Traffic>> {
        let (Listing { kernels, scratch_bytes }, machine) = (self.listing(call.bindings)?, &self.machine);
        // What lies elsewhere would be copied in.
        let mut held = vec![machine.region(scratch_bytes)?];
        let mut address = |data: Data| {
            data.virtual_address()
                .map_or_else(|| machine.region(data.size()).map(|own| (own.address, held.push(own)).0), Ok)
        };
        let inputs = call.inputs.iter().map(|input| address(*input)).collect::<Result<Vec<_>>>()?;
        let outputs = call.outputs.iter().map(|output| address(output.shared())).collect::<Result<Vec<_>>>()?;
        let mut elsewhere: Vec<_> =
            call.outputs.iter_mut().filter(|output| output.shared().virtual_address().is_none()).collect();
        elsewhere.retain(|output| output.shared().size() > 0);
        elsewhere.first().map_or(Ok(()), |_| machine.may_read())?;

        let (mut encoder, mut arguments, mut events) = (Encoder::default(), Vec::new(), Vec::new());
        for (launch, operands) in kernels {
            encoder.push(
                Op::Run,
                &[
                    Word::Argument(arguments.len()),
                    Word::Fixed(operands.len() as u64),
                    Word::Fixed(events.len() as u64),
                ],
            );
            arguments.extend(operands.into_iter().map(|operand| match operand {
                Operand::Input(number) => Word::Fixed(inputs[number]),
                Operand::Output(number) => Word::Fixed(outputs[number]),
                Operand::Scratch(offset) => Word::Fixed(held[0].address + offset),
                Operand::Bits(bits) => Word::Fixed(bits),
            }));
            events.push(Event::Kernel(launch));
        }
        let batch = Batch::new(Some(machine), &encoder.encode()?, &arguments, events.into(), |_| 0)?;
        batch.events.iter().for_each(|event| machine.pass(event, call.recorder));
        for output in elsewhere {
            let size = output.shared().size();
            output.write(&upat_engine::interp::filled(size, 0)?)?;
        }
        Ok(None)
    }
}
