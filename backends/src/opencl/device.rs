//! An OpenCL device, through whichever driver the system's loader finds.

use crate::gpu::{Dispatch, Driver, Handle, Opened, Source, lock, pack};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, CL_FP_DENORM, Device,
};
use opencl3::error_codes::ClError;
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};
use upat_engine::{Error, Result, bail};
use upat_planner::{Gpu, Leeway};

type Memory = Mutex<Buffer<u8>>;
/// A kernel keeps its arguments, so one thread at a time may set them.
type Kernels = Mutex<Vec<Kernel>>;

struct OpenCl {
    description: String,
    most_bytes: usize,
    flags: &'static str,
    queue: CommandQueue,
    context: Context,
}

fn failed<E: Into<ClError>>(action: &str) -> impl Fn(E) -> Error {
    move |error| Error::new(format_args!("OpenCL cannot {action}: {}", error.into()))
}

/// The device with this number, or else the first GPU, or else the first.
fn find(ordinal: Option<usize>) -> Result<Device> {
    let platforms = opencl3::platform::get_platforms().unwrap_or_default();
    let all: Vec<Device> = platforms
        .iter()
        .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default())
        .map(Device::new)
        .collect();
    let first_gpu = all.iter().position(|device| device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0));
    match all.get(ordinal.or(first_gpu).unwrap_or(0)) {
        Some(device) => Ok(*device),
        None if all.is_empty() => {
            bail!("no OpenCL driver was found; install your GPU's, or PoCL for the CPU (Debian: pocl-opencl-icd)")
        }
        None => bail!("OpenCL has only {} device(s), numbered from 0", all.len()),
    }
}

pub fn open(ordinal: Option<usize>) -> Result<Opened> {
    let device = find(ordinal)?;
    let open = || -> std::result::Result<Opened, ClError> {
        let (sizes, extensions, context) =
            (device.max_work_item_sizes()?, device.extensions()?, Context::from_device(&device)?);
        let limits = Gpu {
            group_threads: device.max_work_group_size()?,
            group_size: [0, 1, 2].map(|axis| sizes.get(axis).copied().unwrap_or(1)),
            // Some drivers keep a few bytes for themselves.
            local_bytes: (device.local_mem_size()? as usize).min(48 << 10).saturating_sub(64),
            buffers: (device.max_parameter_size()? / 16).max(4),
            ..crate::gpu::USUAL
        };
        let rounds = device.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
        let driver = OpenCl {
            description: format!("{}, {}", device.name()?.trim(), device.version()?.trim()),
            most_bytes: device.max_mem_alloc_size()? as usize,
            flags: if rounds { "-w -cl-fp32-correctly-rounded-divide-sqrt" } else { "-w" },
            queue: CommandQueue::create_default(&context, 0)?,
            context,
        };
        let mut target = super::target(limits, device.max_compute_units()? as usize, |name| !extensions.contains(name));
        let flushes_subnormals = device.single_fp_config()? & CL_FP_DENORM == 0;
        target.leeway = Leeway { flushes_subnormals, division_ulps: if rounds { 0 } else { 3 } };
        Ok((target, Arc::new(driver)))
    };
    open().map_err(failed("open the device"))
}

impl OpenCl {
    /// A kernel that needs many registers may allow fewer threads in a group than its device does.
    fn admits_groups(&self, kernel: &Kernel, threads: usize) -> Result<()> {
        let most = kernel.get_work_group_size(self.context.default_device()).map_err(failed("ask about a kernel"))?;
        if threads > most {
            bail!(
                Refusal: "a kernel has groups of {threads} threads, and the device allows it {most} (CL_KERNEL_WORK_GROUP_SIZE); \
                 give it smaller ones, in its launch or its schedule"
            );
        }
        Ok(())
    }
}

impl Driver for OpenCl {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn admits(&self, bytes: usize) -> Result<()> {
        if bytes > self.most_bytes {
            bail!(
                "a buffer of {bytes} bytes is past the device's limit of {} (CL_DEVICE_MAX_MEM_ALLOC_SIZE)",
                self.most_bytes
            );
        }
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: no host memory is given.
        let buffer = unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, bytes, null_mut()) };
        Ok(Handle::new(Memory::new(buffer.map_err(failed("allocate a buffer"))?)))
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        // SAFETY: the copy blocks, and the driver checks its size.
        let copy =
            unsafe { self.queue.enqueue_write_buffer(&mut lock(memory.get::<Memory>()), CL_BLOCKING, 0, bytes, &[]) };
        copy.and_then(|event| event.wait()).map_err(failed("write a buffer"))
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { self.queue.enqueue_read_buffer(&lock(memory.get::<Memory>()), CL_BLOCKING, 0, bytes, &[]) }
            .map(drop)
            .map_err(failed("read a buffer"))
    }

    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        let [target, source] = [to.0, from.0].map(|memory| lock(memory.get::<Memory>()).get());
        let [mut target, source] = [target, source].map(|memory| ManuallyDrop::new(Buffer::<u8>::new(memory)));
        // SAFETY: the buffers outlive the copy, and the driver checks its size.
        let copy = unsafe { self.queue.enqueue_copy_buffer(&source, &mut target, from.1, to.1, bytes, &[]) };
        copy.and_then(|event| event.wait()).map_err(failed("copy a buffer"))
    }

    fn load(&self, source: &Source, _: &[u8]) -> Result<Handle> {
        let program = Program::create_and_build_from_source(&self.context, &source.text(), self.flags);
        let program = program.map_err(|log| Error::new(format_args!("OpenCL cannot build the kernels: {log}")))?;
        let kernels =
            source.kernels.iter().map(|kernel| Kernel::create(&program, &kernel.name)).collect::<Result<_, _>>();
        Ok(Handle::new(Kernels::new(kernels.map_err(failed("find a kernel"))?)))
    }

    fn queue(&self) -> Result<Handle> {
        CommandQueue::create_default(&self.context, 0).map(Handle::new).map_err(failed("make a queue"))
    }

    fn submit(&self, queue: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let (queue, kernels) = (queue.map_or(&self.queue, Handle::get), lock(module.get::<Kernels>()));
        for Dispatch { kernel, groups, threads, args } in dispatches {
            self.admits_groups(&kernels[*kernel], threads.iter().product())?;
            let (bytes, places) =
                pack(args.iter().map(|arg| arg.packed(|memory| lock(memory.get::<Memory>()).get() as u64)));
            let (kernel, global) = (kernels[*kernel].get(), [0, 1, 2].map(|axis| groups[axis] * threads[axis]));
            for (number, place) in (0..).zip(places) {
                // SAFETY: the value has the type of that parameter, and the driver copies it.
                unsafe { set_kernel_arg(kernel, number, place.len(), bytes[place].as_ptr().cast()) }
                    .map_err(failed("set an argument"))?;
            }
            // SAFETY: both sizes have three axes, and a kernel stays inside its buffers.
            unsafe { queue.enqueue_nd_range_kernel(kernel, 3, null(), global.as_ptr(), threads.as_ptr(), &[]) }
                .map_err(failed("launch a kernel"))?;
        }
        queue.flush().map_err(failed("launch a kernel"))
    }

    fn finish(&self, queue: Option<&Handle>) -> Result<()> {
        queue.map_or(&self.queue, Handle::get).finish().map_err(failed("finish a kernel"))
    }
}
