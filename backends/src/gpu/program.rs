//! A loaded program: turns its commands and the arguments of one call into dispatches.

use super::{Allocation, Dispatch, Driver, Handle, Queue, Value};
use crate::runtime::{Arg, Call, Command, Data, Executable, Recorder, Rendered, lock};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use upat_engine::interp::Traffic;
use upat_engine::{Bindings, Error, Graph, Id, Op, Result};

pub struct Loaded {
    pub graph: Graph,
    pub rendered: Rendered,
    pub module: Handle,
    pub driver: Arc<dyn Driver>,
    /// Of one dispatch.
    pub most_groups: [usize; 3],
    /// Whether its results are read too, or written only in part.
    pub updates: bool,
    /// Sets of scratch buffers that no call is using.
    pub spare: Mutex<Vec<Vec<Arc<Allocation>>>>,
}

/// The memory of one call. What lies elsewhere is copied when a kernel first needs it.
struct Buffers {
    inputs: Vec<Option<Arc<Allocation>>>,
    outputs: Vec<Option<Arc<Allocation>>>,
    scratch: Vec<Arc<Allocation>>,
}

impl Loaded {
    fn about(&self, buffer: Id) -> impl Fn(Error) -> Error {
        move |error| Error::because(format_args!("`{}`", self.graph.variable(buffer).name), error)
    }

    fn is_here(&self, data: Data) -> bool {
        matches!(data, Data::Device(allocation) if Arc::ptr_eq(&allocation.driver, &self.driver))
    }

    fn bring(&self, data: Data, is_read: bool, recorder: Option<&Recorder>) -> Result<Arc<Allocation>> {
        match data {
            Data::Device(allocation) if self.is_here(data) => Ok(allocation.clone()),
            _ if is_read => {
                Recorder::copy([None, recorder], data.size(), || Allocation::with(&self.driver, &data.read()?))
            }
            _ => Allocation::new(&self.driver, data.size()),
        }
    }

    fn scratch(&self, bindings: &Bindings) -> Result<Vec<Arc<Allocation>>> {
        let mut spare = lock(&self.spare).pop().unwrap_or_default().into_iter();
        let slot = |bytes: Result<usize>| {
            let bytes = bytes?;
            let allocate = || {
                Allocation::new(&self.driver, bytes)
                    .map_err(|error| Error::because("a tensor between two kernels", error))
            };
            spare.next().filter(|old| old.size >= bytes).map_or_else(allocate, Ok)
        };
        self.rendered.slot_bytes(&self.graph, bindings).map(slot).collect()
    }

    /// Runs dispatches by themselves, and times them by the device's clock if it has one.
    fn time(&self, queue: Option<&Arc<Queue>>, dispatches: &[Dispatch]) -> Result<Duration> {
        let (queue, began) = (queue.map(|queue| &queue.handle), Instant::now());
        let start = self.driver.event(queue)?;
        let end = self.driver.submit(queue, &self.module, dispatches).and_then(|()| self.driver.event(queue));
        self.driver
            .finish(queue)
            .and(end)
            .and_then(|end| self.driver.elapsed(&start, &end))
            .map(|time| time.min(began.elapsed()))
    }

    fn dispatch(
        &self,
        command: &Command,
        kernel: &usize,
        call: &Call,
        buffers: &mut Buffers,
        all: &mut Vec<Dispatch>,
    ) -> Result<()> {
        let ([groups, threads], most) = (command.sizes(&self.graph, call.bindings)?, self.most_groups);
        let (mut args, mut firsts) = (Vec::new(), Vec::new());
        for &(id, arg) in &command.args {
            let (place, data, is_read) = match arg {
                Arg::Own(_) if self.graph.op(command.id) == Op::Launch => continue,
                Arg::Own(_) => {
                    args.push(Value::Room(call.bindings.bytes(&self.graph, id)?));
                    continue;
                }
                Arg::Input(number) => (&mut buffers.inputs[number], call.inputs[number], true),
                Arg::Output(number) => (&mut buffers.outputs[number], call.outputs[number].shared(), self.updates),
                Arg::Shared(slot) => (&mut Some(buffers.scratch[slot].clone()), Data::Host(&[]), false),
                Arg::Scalar | Arg::FirstGroup(_) => {
                    firsts.extend(if let Arg::FirstGroup(axis) = arg { Some((args.len(), axis)) } else { None });
                    args.push(Value::Scalar {
                        bytes: self.graph.dtype(id).bytes(),
                        bits: call.bindings.value(&self.graph, id).unwrap_or(0),
                    });
                    continue;
                }
            };
            let allocation =
                place.take().map_or_else(|| self.bring(data, is_read, call.recorder).map_err(self.about(id)), Ok)?;
            allocation.pass_to(call.queue)?;
            args.push(Value::Buffer(place.insert(allocation).memory.clone()));
        }
        let starts = |axis: usize| (0..groups[axis]).step_by(most[axis]);
        for first in starts(2).flat_map(|z| starts(1).flat_map(move |y| starts(0).map(move |x| [x, y, z]))) {
            for &(place, axis) in &firsts {
                if let Value::Scalar { bits, .. } = &mut args[place] {
                    *bits = first[axis] as u64;
                }
            }
            all.push(Dispatch {
                kernel: *kernel,
                groups: [0, 1, 2].map(|axis| (groups[axis] - first[axis]).min(most[axis])),
                threads,
                args: args.clone(),
            });
        }
        Ok(())
    }
}

impl Executable for Loaded {
    fn run(&self, call: Call) -> Result<Option<Traffic>> {
        let mut buffers = Buffers {
            inputs: vec![None; call.inputs.len()],
            outputs: vec![None; call.outputs.len()],
            scratch: self.scratch(call.bindings)?,
        };
        let mut dispatches = Vec::new();
        for (number, (command, kernel)) in self.rendered.commands.kernels.iter().zip(&self.rendered.kernels).enumerate()
        {
            self.dispatch(command, kernel, &call, &mut buffers, &mut dispatches)?;
            if let Some(recorder) = call.recorder {
                let (start, length) = (Instant::now(), self.time(call.queue, &std::mem::take(&mut dispatches))?);
                recorder.kernel(self.rendered.launch(&self.graph, number, call.bindings)?, start, length);
            }
        }
        match call.queue {
            Some(queue) => {
                let mut held = lock(&queue.held);
                let used = buffers.inputs.iter().chain(&buffers.outputs).flatten().chain(&buffers.scratch);
                held.extend(used.map(|allocation| allocation.memory.clone()).chain([self.module.clone()]));
                self.driver.submit(Some(&queue.handle), &self.module, &dispatches)?;
                drop(held);
                // Meanwhile another thread may have read an input, and found this queue idle.
                buffers.inputs.iter().flatten().try_for_each(|input| input.pass_to(call.queue))?;
            }
            // Some kernels may have started before an error.
            None => self.driver.submit(None, &self.module, &dispatches).and(self.driver.finish(None))?,
        }
        for (output, copy) in call.outputs.iter_mut().zip(&buffers.outputs) {
            if let Some(copy) = copy.as_ref().filter(|_| !self.is_here(output.shared())) {
                Recorder::copy([call.recorder, None], copy.size, || output.copy(Data::Device(copy)))?;
            }
        }
        lock(&self.spare).push(buffers.scratch);
        Ok(None)
    }
}
