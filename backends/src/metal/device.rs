//! A GPU on macOS. Its buffers lie in memory that the host shares.

use super::{Binding, bindings};
use crate::gpu::{Dispatch, Driver, Handle, Opened, Source, lock};
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2_foundation::NSString;
use objc2_metal::{
    MTLBuffer, MTLCommandBuffer, MTLCommandEncoder, MTLCommandQueue, MTLCompileOptions, MTLComputeCommandEncoder,
    MTLComputePipelineState, MTLCopyAllDevices, MTLDevice, MTLGPUFamily, MTLLanguageVersion, MTLLibrary,
    MTLResourceOptions, MTLSize,
};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use upat_engine::{Error, Result, bail};

struct Object<T: ?Sized>(Retained<ProtocolObject<T>>);

// SAFETY: any thread may use Metal's devices, queues, buffers and pipelines, and wait for a committed command buffer.
unsafe impl<T: ?Sized> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized> Sync for Object<T> {}

type Memory = Object<dyn MTLBuffer>;
type Pipelines = Vec<Object<dyn MTLComputePipelineState>>;

struct Queue {
    own: Object<dyn MTLCommandQueue>,
    committed: Mutex<Vec<Object<dyn MTLCommandBuffer>>>,
}

struct Metal {
    device: Object<dyn MTLDevice>,
    queue: Queue,
}

fn made<T: ?Sized>(object: Option<Retained<ProtocolObject<T>>>, what: &str) -> Result<Object<T>> {
    object.map_or_else(|| bail!("Metal cannot make {what}"), |object| Ok(Object(object)))
}

fn queue(device: &Object<dyn MTLDevice>) -> Result<Queue> {
    Ok(Queue { own: made(device.0.newCommandQueue(), "a queue")?, committed: Mutex::default() })
}

pub fn open(ordinal: Option<usize>) -> Result<Opened> {
    let all = MTLCopyAllDevices();
    let Some(device) = all.iter().nth(ordinal.unwrap_or(0)).map(Object) else {
        bail!("Metal has {} device(s), numbered from 0", all.len())
    };
    let mut target = super::target(device.0.supportsFamily(MTLGPUFamily::Apple7));
    target.leeway = upat_planner::Leeway { flushes_subnormals: true, division_ulps: 1 };
    Ok((target, Arc::new(Metal { queue: queue(&device)?, device })))
}

fn contents(memory: &Handle) -> *mut u8 {
    memory.get::<Memory>().0.contents().as_ptr().cast()
}

impl Driver for Metal {
    fn describe(&self) -> String {
        self.device.0.name().to_string()
    }

    fn admits(&self, bytes: usize) -> Result<()> {
        match self.device.0.maxBufferLength() {
            most if bytes > most => {
                bail!("a buffer of {bytes} bytes is past the device's limit of {most} (maxBufferLength)")
            }
            _ => Ok(()),
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        made(self.device.0.newBufferWithLength_options(bytes, MTLResourceOptions::StorageModeShared), "a buffer")
            .map(Handle::new)
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        // SAFETY: the runtime copies no more than it allocated, and not while a kernel uses the buffer.
        unsafe { contents(memory).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { contents(memory).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { contents(to.0).add(to.1).copy_from(contents(from.0).add(from.1), bytes) };
        Ok(())
    }

    fn load(&self, source: &Source, _: &[u8]) -> Result<Handle> {
        let failed = |error| Error::new(format_args!("Metal cannot build the kernels: {error}"));
        autoreleasepool(|_| {
            let options = MTLCompileOptions::new();
            options.setLanguageVersion(MTLLanguageVersion::Version3_1);
            #[allow(deprecated, reason = "its successor needs macOS 15")]
            options.setFastMathEnabled(false);
            let (device, text) = (&self.device.0, NSString::from_str(&source.text()));
            let library = device.newLibraryWithSource_options_error(&text, Some(&options)).map_err(failed)?;
            let pipeline = |kernel: &crate::runtime::Kernel| {
                let function = made(library.newFunctionWithName(&NSString::from_str(&kernel.name)), "a function")?;
                device.newComputePipelineStateWithFunction_error(&function.0).map(Object).map_err(failed)
            };
            source.kernels.iter().map(pipeline).collect::<Result<Pipelines>>().map(Handle::new)
        })
    }

    fn queue(&self) -> Result<Handle> {
        queue(&self.device).map(Handle::new)
    }

    fn submit(&self, queue: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let is_shared = queue.is_none();
        let (queue, size) = (queue.map_or(&self.queue, Handle::get), |[width, height, depth]: [usize; 3]| MTLSize {
            width,
            height,
            depth,
        });
        autoreleasepool(|_| {
            let commands = made(queue.own.0.commandBuffer(), "a command buffer")?;
            // It runs its dispatches one after the other.
            let encoder = made(commands.0.computeCommandEncoder(), "an encoder")?.0;
            for Dispatch { kernel, groups, threads, args } in dispatches {
                encoder.setComputePipelineState(&module.get::<Pipelines>()[*kernel].0);
                for (index, binding) in bindings(args).iter().enumerate() {
                    // SAFETY: the kernel takes this at this index, and Metal copies the bytes.
                    unsafe {
                        match binding {
                            Binding::Buffer(memory) => {
                                encoder.setBuffer_offset_atIndex(Some(&memory.get::<Memory>().0), 0, index)
                            }
                            Binding::Bytes(bytes) => {
                                encoder.setBytes_length_atIndex(NonNull::from(&bytes[..]).cast(), bytes.len(), index)
                            }
                        }
                    }
                }
                encoder.dispatchThreadgroups_threadsPerThreadgroup(size(*groups), size(*threads));
            }
            encoder.endEncoding();
            commands.0.commit();
            // Several threads share the device's own queue, and each must learn of its own failure.
            if is_shared {
                wait(vec![commands])
            } else {
                lock(&queue.committed).push(commands);
                Ok(())
            }
        })
    }

    fn finish(&self, queue: Option<&Handle>) -> Result<()> {
        let mut committed = lock(&queue.map_or(&self.queue, Handle::get).committed);
        wait(std::mem::take(&mut committed))
    }
}

fn wait(committed: Vec<Object<dyn MTLCommandBuffer>>) -> Result<()> {
    committed.iter().for_each(|commands| commands.0.waitUntilCompleted());
    committed
        .iter()
        .find_map(|commands| commands.0.error())
        .map_or(Ok(()), |error| bail!("a Metal kernel failed: {error}"))
}
