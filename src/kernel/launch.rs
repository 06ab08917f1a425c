//! Launches of a kernel: their sizes and their checks.

use super::{Argument, Arguments, Form, Kernel};
use crate::{Device, Error, ErrorKind, Queue, Result, Traffic};
use std::sync::Arc;
use upat_backends::gpu::{self, lock};
use upat_backends::null::Listing;
use upat_backends::{Call, Data, Memory, Storage};
use upat_engine::kernel::{self as typed, MOST_GROUP_THREADS, MOST_THREADS};
use upat_engine::{Bindings, DType, bail};

/// The size of a group, where the user gives none.
const USUAL_GROUP: usize = 64;

/// A [`Kernel`] with a device and the sizes of a launch. A mistake in those is reported when it runs.
#[derive(Clone, Debug)]
#[must_use = "a launcher does nothing until it is run"]
pub struct Launcher {
    kernel: Kernel,
    device: Device,
    extent: Extent,
    local: Option<Vec<usize>>,
    queue: Option<Queue>,
}

#[derive(Clone, Debug)]
enum Extent {
    Threads(Vec<usize>),
    Groups(Vec<usize>),
    Any(usize),
}

impl Form {
    /// The word in which the kernel reports an access outside an array.
    fn fault_word(&self) -> Result<Storage> {
        let clear = lock(&self.clear_words).pop();
        clear.map_or_else(|| Storage::new(Memory::zeroed(4)?, self.backend.driver()), Ok)
    }

    /// Waits for the launches that were given this word, and gives their fault.
    pub fn check(&self, fault: Storage) -> Result<()> {
        if fault.data().virtual_address().is_some() {
            return Ok(());
        }
        let word = upat_engine::eval::read(DType::I32, &fault.data().read()?, 0) as i32;
        if word == 0 {
            lock(&self.clear_words).push(fault);
        }
        let Some((place, name)) = self.kernel.program.sites.get((word.unsigned_abs() as usize).wrapping_sub(1)) else {
            return Ok(());
        };
        let message = match word < 0 {
            true => "only some threads of a group reach this barrier; the device `interp` says which".into(),
            false => format!("an index lies outside `{name}`; the device `interp` says which"),
        };
        Err(Error::new(message).at(place))
    }
}

impl Kernel {
    fn launcher(&self, device: &Device, extent: Extent) -> Launcher {
        Launcher { kernel: self.clone(), device: device.clone(), extent, local: None, queue: None }
    }

    /// A launch of so many threads along one to three axes. The size of its groups must divide that.
    pub fn global(&self, device: &Device, threads: impl AsRef<[usize]>) -> Launcher {
        self.launcher(device, Extent::Threads(threads.as_ref().into()))
    }

    /// A launch of so many groups of so many threads.
    pub fn groups(&self, device: &Device, groups: impl AsRef<[usize]>, threads: impl AsRef<[usize]>) -> Launcher {
        self.launcher(device, Extent::Groups(groups.as_ref().into())).local(threads)
    }

    /// A launch of `count` threads, in groups of `min(count, 64)` unless told.
    ///
    /// If the kernel has a barrier, its last group is filled up, and it must compare `global_id(0)` with `global_size(0)`.
    pub fn forall(&self, device: &Device, count: usize) -> Launcher {
        self.launcher(device, Extent::Any(count))
    }
}

fn as_argument(error: Error) -> Error {
    error.with_kind(ErrorKind::Argument)
}

fn three(sizes: &[usize], what: &str) -> Result<[usize; 3]> {
    if !(1..=3).contains(&sizes.len()) {
        bail!("the {what} {sizes:?} must have one to three axes");
    }
    Ok([0, 1, 2].map(|axis| sizes.get(axis).copied().unwrap_or(1)))
}

impl Launcher {
    /// A launcher like this, with groups of this size.
    pub fn local(&self, threads: impl AsRef<[usize]>) -> Launcher {
        Launcher { local: Some(threads.as_ref().into()), ..self.clone() }
    }

    /// A launcher like this, whose launches go to a queue. [`Queue::wait`] reports their errors on the device.
    pub fn queue(&self, queue: &Queue) -> Launcher {
        Launcher { queue: Some(queue.clone()), ..self.clone() }
    }

    /// The global size, the local size and the number of groups.
    fn sizes(&self) -> Result<[[usize; 3]; 3]> {
        let (given, gpu) = (
            self.local.as_deref().map(|local| three(local, "local size")).transpose()?,
            self.device.backend.target().machine.gpu,
        );
        let (most, sides) = gpu.map_or((MOST_GROUP_THREADS, [MOST_GROUP_THREADS; 3]), |gpu| {
            (gpu.group_threads.min(MOST_GROUP_THREADS), gpu.group_size)
        });
        if let Some(local) = given {
            if local.contains(&0) {
                bail!("the local size {local:?} has no threads");
            }
            if (0..3).any(|axis| local[axis] > sides[axis])
                || local.iter().fold(1, |all: usize, size| all.saturating_mul(*size)) > most
            {
                bail!(
                    "the local size {local:?} is past the limit of `{}`: {most} threads, and {sides:?} along its axes",
                    self.device.name()
                );
            }
        }
        let (global, local) = match &self.extent {
            Extent::Any(_) if given.is_some_and(|local| local[1..] != [1, 1]) => {
                bail!("the local size of `forall` has one axis")
            }
            Extent::Any(count) => ([*count, 1, 1], given.unwrap_or([USUAL_GROUP.min(most).min(*count).max(1), 1, 1])),
            Extent::Groups(groups) => {
                let (groups, local) = (three(groups, "number of groups")?, given.unwrap_or([1; 3]));
                ([0, 1, 2].map(|axis| groups[axis].saturating_mul(local[axis])), local)
            }
            Extent::Threads(threads) => {
                let (global, mut room) = (three(threads, "global size")?, USUAL_GROUP.min(most));
                let usual = [0, 1, 2].map(|axis| {
                    (1..=room.min(sides[axis]))
                        .rfind(|size| global[axis] % size == 0)
                        .inspect(|size| room /= size)
                        .unwrap_or(1)
                });
                let local = given.unwrap_or(usual);
                if (0..3).any(|axis| global[axis] % local[axis] != 0) {
                    bail!(
                        "the local size {local:?} does not divide the global size {global:?}; in Rust, `forall` takes any count"
                    );
                }
                (global, local)
            }
        };
        let groups = [0, 1, 2].map(|axis| global[axis].div_ceil(local[axis]));
        if (0..3).any(|axis| groups[axis].saturating_mul(local[axis]) > MOST_THREADS)
            || groups.iter().fold(1, |all: usize, count| all.saturating_mul(*count)) > 1 << 40
        {
            bail!(
                "the global size {global:?} is too large: an axis has at most {MOST_THREADS} threads, and a launch 2^40 groups"
            );
        }
        Ok([global, local, groups])
    }

    /// The kernel's form for these arguments, with the sizes of its arrays and of the launch.
    fn prepare(&self, args: &mut [Argument]) -> Result<(Arc<Form>, Bindings)> {
        let sizes = self.sizes().map_err(as_argument)?;
        let form = self.kernel.form(&self.device, self.kernel.types(args).map_err(as_argument)?)?;
        let typed::Kernel { program, grid, .. } = &form.kernel;
        let mut bindings = program.bind(args.iter().map(Argument::for_binding)).map_err(as_argument)?;
        let variables = [grid.global, grid.local, grid.groups];
        for (variable, size) in variables.as_flattened().iter().zip(sizes.as_flattened()) {
            bindings.set(&program.graph, *variable, *size as u64);
        }
        Ok((form, bindings))
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// For each argument, whether the kernel writes to it.
    pub(crate) fn written(&self, args: &mut [Argument]) -> Result<Vec<bool>> {
        Ok(self.prepare(args)?.0.kernel.arguments.iter().map(typed::Argument::is_written).collect())
    }

    /// What a null device would run on dense arrays.
    pub(crate) fn listing(&self, args: &mut [Argument]) -> Result<Listing> {
        let (form, mut bindings) = self.prepare(args)?;
        let graph = &form.kernel.program.graph;
        for (arg, wanted) in args.iter_mut().zip(&form.kernel.arguments) {
            if let typed::Argument::Array(array) = wanted {
                arg.bind(graph, array, &mut bindings, true)?;
                bindings.set(graph, graph.dims(array.buffer)[0], arg.count() as u64);
            }
        }
        form.built.executable.listing(&bindings)
    }

    fn launch(&self, mut args: Vec<Argument>) -> Result<Option<Traffic>> {
        let Some(queue) = &self.queue else { return self.run_and_check(args, None) };
        let own = queue.for_launch(&self.device)?;
        let (form, bindings) = self.prepare(&mut args)?;
        // Until the queue is waited for, all launches of one form share a word.
        let mut faults = lock(&queue.0.faults);
        let place = faults.iter().position(|known| Arc::ptr_eq(&known.0, &form)).unwrap_or(faults.len());
        if place == faults.len() {
            faults.push((form.clone(), form.fault_word()?));
        }
        self.start(&form, bindings, args, &mut faults[place].1, own)
    }

    /// Runs it and waits, as a command of a list does.
    pub(crate) fn run_and_check(
        &self,
        mut args: Vec<Argument>,
        queue: Option<&Arc<gpu::Queue>>,
    ) -> Result<Option<Traffic>> {
        let (form, bindings) = self.prepare(&mut args)?;
        let mut fault = form.fault_word()?;
        let traffic = self.start(&form, bindings, args, &mut fault, queue)?;
        form.check(fault).map(|()| traffic)
    }

    fn start(
        &self,
        form: &Form,
        mut bindings: Bindings,
        mut args: Vec<Argument>,
        fault: &mut Storage,
        queue: Option<&Arc<gpu::Queue>>,
    ) -> Result<Option<Traffic>> {
        let backend = &self.device.backend;
        let typed::Kernel { program, arguments, grid } = &form.kernel;
        let graph = &program.graph;
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for ((arg, wanted), (name, _)) in args.iter_mut().zip(arguments).zip(self.kernel.params.iter()) {
            let mut data = (Data::Host(&[]), upat_backends::DataMut::Host(&mut []));
            match wanted {
                typed::Argument::Real => {}
                typed::Argument::Complex { imaginary } => bindings.set(graph, *imaginary, arg.imaginary()),
                typed::Argument::Array(array) => {
                    data = arg
                        .bind(graph, array, &mut bindings, backend.in_place())
                        .map_err(|error| as_argument(Error::because(format_args!("`{name}`"), error)))?;
                }
            }
            inputs.push(data.0);
            outputs.push(data.1);
        }
        if grid.global.iter().any(|size| bindings.value(graph, *size) == Some(0)) {
            return Ok(Some(Traffic::default()));
        }
        outputs.push(fault.data_mut());
        let traffic = form
            .built
            .executable
            .run(Call {
                bindings: &bindings,
                inputs: &inputs,
                outputs: &mut outputs,
                queue,
                recorder: self.device.recorder(),
            })
            .map_err(|error| error.or_kind(ErrorKind::Device))?;
        args.iter().zip(arguments).filter(|pair| pair.1.is_written()).for_each(|pair| pair.0.scatter());
        Ok(traffic)
    }

    /// Runs the kernel. The arguments and sizes are checked before anything is written.
    pub fn run<'a>(&self, args: impl Arguments<'a>) -> Result<()> {
        self.launch(args.into_vec()).map(drop)
    }

    /// Runs the kernel on `interp`, which counts what a GPU's memory would do.
    pub fn traffic<'a>(&self, args: impl Arguments<'a>) -> Result<Traffic> {
        if !self.device.name().starts_with("interp") {
            bail!("only the device `interp` counts traffic");
        }
        self.launch(args.into_vec()).map(Option::unwrap_or_default)
    }
}
