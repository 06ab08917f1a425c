//! A loaded program: turns its commands and the arguments of one call into dispatches.

use super::sizes::{LastSizes, Sizes};
use super::{Allocation, Dispatch, Driver, Handle, Queue, Value};
use crate::runtime::{Call, Data, Executable, Given, Homes, Recorder, Rendered, lock};
use std::cell::OnceCell;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use upat_engine::interp::Traffic;
use upat_engine::{Bindings, Error, Graph, Id, Result};

pub struct Loaded {
    pub graph: Graph,
    pub rendered: Rendered,
    pub sizes: LastSizes,
    pub module: Handle,
    pub driver: Arc<dyn Driver>,
    /// Of one dispatch.
    pub most_groups: [usize; 3],
    /// For each result, whether all of it is written and none read. That does not hold of any past these.
    pub writes_whole: Vec<bool>,
    /// Sets of scratch buffers that no call is using.
    pub spare: Mutex<Vec<Vec<Arc<Allocation>>>>,
}

/// One buffer of a call. If it lies elsewhere, it is copied when a kernel first needs it.
struct Home<'a> {
    data: Data<'a>,
    is_read: bool,
    here: OnceCell<Arc<Allocation>>,
}

impl<'a> Home<'a> {
    fn of(data: Data<'a>, is_read: bool) -> Self {
        Home { data, is_read, here: OnceCell::new() }
    }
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
            _ if is_read => Recorder::copy([None, recorder], data.size(), || {
                let copy = Allocation::with(&self.driver, &data.read()?)?;
                recorder.map_or(Ok(()), |_| copy.settle()).map(|()| copy)
            }),
            _ => Allocation::new(&self.driver, data.size()),
        }
    }

    fn scratch(&self, sizes: &Sizes) -> Result<Vec<Arc<Allocation>>> {
        let mut spare = lock(&self.spare).pop().unwrap_or_default().into_iter();
        let slot = |&bytes: &usize| {
            let allocate = || {
                Allocation::new(&self.driver, bytes)
                    .map_err(|error| Error::because("a tensor between two kernels", error))
            };
            spare.next().filter(|old| old.size >= bytes).map_or_else(allocate, Ok)
        };
        sizes.slot_bytes.iter().map(slot).collect()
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
        number: usize,
        [groups, threads]: [[usize; 3]; 2],
        call: &Call,
        bindings: &Bindings,
        homes: &Homes<Home>,
        all: &mut Vec<Dispatch>,
    ) -> Result<()> {
        let command = &self.rendered.commands.kernels[number];
        let most = self.most_groups;
        let mut args = Vec::new();
        let mut firsts = Vec::new();
        for (id, given) in command.bind(&self.graph, homes) {
            firsts.extend(if let Given::FirstGroup(axis) = given { Some((args.len(), axis)) } else { None });
            args.push(match given {
                Given::Room => Value::Room(bindings.bytes(&self.graph, id)?),
                Given::Scalar | Given::FirstGroup(_) => Value::Scalar {
                    bytes: self.graph.dtype(id).bytes(),
                    bits: bindings.value(&self.graph, id).unwrap_or(0),
                },
                Given::Buffer(Home { data, is_read, here }) => {
                    let bring = || self.bring(*data, *is_read, call.recorder).map_err(self.about(id));
                    let allocation = here.get().cloned().map_or_else(bring, Ok)?;
                    allocation.pass_to(call.queue)?;
                    Value::Buffer(here.get_or_init(|| allocation).memory.clone())
                }
            });
        }
        let starts = |axis: usize| (0..groups[axis]).step_by(most[axis]);
        for first in starts(2).flat_map(|z| starts(1).flat_map(move |y| starts(0).map(move |x| [x, y, z]))) {
            for &(place, axis) in &firsts {
                if let Value::Scalar { bits, .. } = &mut args[place] {
                    *bits = first[axis] as u64;
                }
            }
            all.push(Dispatch {
                kernel: self.rendered.kernels[number],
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
        let sizes = self.sizes.of_call(&self.graph, &self.rendered, call.bindings)?;
        let scratch = self.scratch(&sizes)?;
        let is_read = |result: usize| self.writes_whole.get(result) != Some(&true);
        let homes = Homes {
            inputs: call.inputs.iter().map(|input| Home::of(*input, true)).collect(),
            outputs: call
                .outputs
                .iter()
                .enumerate()
                .map(|(number, output)| Home::of(output.shared(), is_read(number)))
                .collect(),
            slots: scratch.iter().map(|slot| Home::of(Data::Device(slot), false)).collect(),
        };
        let mut dispatches = Vec::new();
        let mut launches = sizes.launches.iter();
        self.rendered.commands.replay(&self.graph, call.bindings, |number, bindings| {
            let launch = *launches.next().expect("the sizes are those of the same replay");
            self.dispatch(number, launch, &call, bindings, &homes, &mut dispatches)?;
            if let Some(recorder) = call.recorder {
                let (start, length) = (Instant::now(), self.time(call.queue, &std::mem::take(&mut dispatches))?);
                recorder.kernel(self.rendered.launch(&self.graph, number, bindings)?, start, length);
            }
            Ok(())
        })?;
        let [inputs, outputs]: [Vec<_>; 2] =
            [homes.inputs, homes.outputs].map(|homes| homes.into_iter().map(|home| home.here.into_inner()).collect());
        match call.queue {
            Some(queue) => {
                let mut held = lock(&queue.held);
                let used = inputs.iter().chain(&outputs).flatten().chain(&scratch);
                held.extend(used.map(|allocation| allocation.memory.clone()).chain([self.module.clone()]));
                self.driver.submit(Some(&queue.handle), &self.module, &dispatches)?;
                drop(held);
                // Meanwhile another thread may have read an input, and found this queue idle.
                inputs.iter().flatten().try_for_each(|input| input.pass_to(call.queue))?;
            }
            None if self.driver.runs_behind() => self.driver.submit(None, &self.module, &dispatches)?,
            // Some kernels may have started before an error.
            None => self.driver.submit(None, &self.module, &dispatches).and(self.driver.finish(None))?,
        }
        for (output, copy) in call.outputs.iter_mut().zip(&outputs) {
            if let Some(copy) = copy.as_ref().filter(|_| !self.is_here(output.shared())) {
                Recorder::copy([call.recorder, None], copy.size, || output.copy(Data::Device(copy)))?;
            }
        }
        lock(&self.spare).push(scratch);
        Ok(None)
    }
}
