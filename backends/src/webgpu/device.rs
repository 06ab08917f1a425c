//! A WebGPU device, through wgpu: on Vulkan, and on macOS on Metal.

use crate::gpu::{Dispatch, Driver, Handle, Opened, Source, Value, lock, pack};
use pollster::block_on;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use upat_engine::{Error, Result, bail};
use upat_planner::{Gpu, Leeway};
use wgpu::{Buffer, BufferUsages, ComputePipeline, ErrorFilter, Features};

struct WebGpu {
    description: String,
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// lavapipe gives all of a thread's loops 65,535 turns, and from then on silently leaves each after one.
    cuts_loops: bool,
}

/// The kernel with a last loop, which sets a word of one more buffer if it is cut short. The driver may peel some turns off.
fn watched(kernel: &str, binding: usize) -> String {
    format!(
        "@group(0) @binding({binding}) var<storage, read_write> cut_t: atomic<u32>;\n{}\
         var turn_t = 0u; loop {{ turn_t++; if (turn_t >= 8u + zero_t) {{ break; }} }}\n\
         if (turn_t < 8u) {{ atomicStore(&cut_t, 1u); }}\n}}",
        kernel.trim_end().strip_suffix('}').expect("it ends with its function")
    )
}

struct Module {
    /// Each shader, and whether each of its buffers is read-only.
    shaders: Vec<(wgpu::ShaderModule, Vec<bool>)>,
    /// For each kernel and size of its groups.
    pipelines: Mutex<HashMap<(usize, [usize; 3]), ComputePipeline>>,
}

fn failed(action: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(format_args!("WebGPU cannot {action}: {cause}"))
}

/// The adapter with this number, or else the most capable.
fn find(ordinal: Option<usize>) -> Result<wgpu::Adapter> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let mut all = block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    let kinds = [wgpu::DeviceType::DiscreteGpu, wgpu::DeviceType::IntegratedGpu];
    all.sort_by_key(|adapter| {
        kinds.iter().position(|kind| *kind == adapter.get_info().device_type).unwrap_or(kinds.len())
    });
    match ordinal.unwrap_or(0) {
        number if number < all.len() => Ok(all.swap_remove(number)),
        _ if all.is_empty() => bail!(
            "no Vulkan driver was found; install your GPU's, or lavapipe for the CPU (Debian: mesa-vulkan-drivers)"
        ),
        _ => bail!("WebGPU has only {} device(s), numbered from 0", all.len()),
    }
}

/// One that `is_portable` runs the code that a browser would get.
pub fn open(ordinal: Option<usize>, is_portable: bool) -> Result<Opened> {
    let adapter = find(ordinal)?;
    let (info, limits, features) = (
        adapter.get_info(),
        adapter.limits(),
        adapter.features() & (Features::SHADER_F64 | Features::SHADER_INT64 | Features::SUBGROUP),
    );
    let descriptor =
        wgpu::DeviceDescriptor { required_features: features, required_limits: limits.clone(), ..Default::default() };
    let (device, queue) =
        block_on(adapter.request_device(&descriptor)).map_err(|error| failed("open the device", error))?;
    // Only where the size is fixed are a subgroup's threads known to be neighbours.
    let has_subgroups = features.contains(Features::SUBGROUP) && info.subgroup_min_size == info.subgroup_max_size;
    let cuts_loops = info.driver == "llvmpipe";
    let gpu = Gpu {
        group_threads: limits.max_compute_invocations_per_workgroup as usize,
        group_size: [
            limits.max_compute_workgroup_size_x,
            limits.max_compute_workgroup_size_y,
            limits.max_compute_workgroup_size_z,
        ]
        .map(|size| size as usize),
        groups: [limits.max_compute_workgroups_per_dimension as usize; 3],
        local_bytes: limits.max_compute_workgroup_storage_size as usize,
        subgroup: if has_subgroups { info.subgroup_min_size as usize } else { 1 },
        buffers: limits
            .max_storage_buffers_per_shader_stage
            .min(limits.max_buffers_and_acceleration_structures_per_shader_stage - 1)
            .min(128) as usize
            - usize::from(cuts_loops),
    };
    let has_longs = features.contains(Features::SHADER_INT64);
    let has_doubles = has_longs && features.contains(Features::SHADER_F64);
    let gpu =
        if is_portable { Gpu { buffers: gpu.buffers.min(super::PORTABLE.buffers), ..super::PORTABLE } } else { gpu };
    let mut target = super::target(gpu, has_doubles, is_portable || !has_longs);
    // A CPU's arithmetic is exact, whatever the standard allows.
    if info.device_type != wgpu::DeviceType::Cpu {
        target.leeway = Leeway { flushes_subnormals: true, division_ulps: 3 };
    }
    Ok((
        target,
        Arc::new(WebGpu {
            description: format!("{}, {} {}", info.name, info.driver, info.driver_info),
            device,
            queue,
            cuts_loops,
        }),
    ))
}

impl WebGpu {
    /// Turns what wgpu would panic on into an error.
    fn checked<T>(&self, action: &str, work: impl FnOnce() -> T) -> Result<T> {
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
            .map(|filter| self.device.push_error_scope(filter));
        let value = work();
        let errors: Vec<wgpu::Error> = scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        errors.first().map_or(Ok(value), |error| Err(failed(action, error)))
    }

    fn buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage: usage | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        })
    }

    fn pipeline(
        &self,
        (shader, read_only): &(wgpu::ShaderModule, Vec<bool>),
        threads: [usize; 3],
        is_sized: bool,
    ) -> ComputePipeline {
        let kinds = [wgpu::BufferBindingType::Uniform]
            .into_iter()
            .chain(read_only.iter().map(|&read_only| wgpu::BufferBindingType::Storage { read_only }));
        let entry = |(binding, ty)| {
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        };
        let group = self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &(0..).zip(kinds).map(entry).collect::<Vec<_>>(),
        });
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&group)],
            immediate_size: 0,
        });
        let sizes = [("size_x", threads[0] as f64), ("size_y", threads[1] as f64), ("size_z", threads[2] as f64)];
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: shader,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: if is_sized { &[] } else { &sizes },
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        })
    }

    fn bind(&self, pipeline: &ComputePipeline, args: &[Value]) -> wgpu::BindGroup {
        let scalars = args.iter().filter_map(|arg| {
            if let Value::Scalar { bytes, bits } = arg { Some(((*bytes).max(4), *bits)) } else { None }
        });
        let bytes = pack([(4, 0)].into_iter().chain(scalars)).0;
        let uniform = self.buffer(bytes.len().next_multiple_of(16), BufferUsages::UNIFORM);
        self.queue.write_buffer(&uniform, 0, &bytes);
        let buffers = args
            .iter()
            .filter_map(|arg| if let Value::Buffer(memory) = arg { Some(memory.get::<Buffer>()) } else { None });
        let entry = |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
        let entries: Vec<_> = (0..).zip([&uniform].into_iter().chain(buffers)).map(entry).collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries,
        })
    }
}

impl Driver for WebGpu {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn admits(&self, bytes: usize) -> Result<()> {
        // Positions in packed buffers are 32-bit.
        let most = self
            .device
            .limits()
            .max_storage_buffer_binding_size
            .min(self.device.limits().max_buffer_size)
            .min(u32::MAX.into())
            / 16
            * 16;
        if bytes as u64 > most {
            bail!(
                "a buffer of {bytes} bytes is past the device's binding limit of {most} (max_storage_buffer_binding_size)"
            );
        }
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        self.checked("allocate a buffer", || {
            Handle::new(self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC))
        })
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        let (words, tail) = bytes.split_at(bytes.len() / 4 * 4);
        self.checked("write a buffer", || {
            self.queue.write_buffer(memory.get(), 0, words);
            self.queue.write_buffer(
                memory.get(),
                words.len() as u64,
                &[tail, &[0; 3]].concat()[..tail.len().next_multiple_of(4)],
            );
            self.queue.submit([]);
        })
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let copy = self.checked("read a buffer", || {
            let (copy, mut encoder) = (
                self.buffer(bytes.len().next_multiple_of(4), BufferUsages::MAP_READ),
                self.device.create_command_encoder(&Default::default()),
            );
            encoder.copy_buffer_to_buffer(memory.get(), 0, &copy, 0, copy.size());
            self.queue.submit([encoder.finish()]);
            copy.map_async(wgpu::MapMode::Read, .., move |outcome| _ = sender.send(outcome));
            copy
        })?;
        self.finish(None)?;
        receiver
            .recv()
            .map_err(|error| failed("read a buffer", error))?
            .map_err(|error| failed("read a buffer", error))?;
        bytes.copy_from_slice(
            &copy.get_mapped_range(..).map_err(|error| failed("read a buffer", error))?[..bytes.len()],
        );
        Ok(())
    }

    fn copy(&self, to: (&Handle, usize), from: (&Handle, usize), bytes: usize) -> Result<()> {
        if !(to.1 | from.1 | bytes).is_multiple_of(4) {
            return crate::gpu::copy_through_host(self, to, from, bytes);
        }
        self.checked("copy a buffer", || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(from.0.get(), from.1 as u64, to.0.get(), to.1 as u64, bytes as u64);
            self.queue.submit([encoder.finish()]);
        })
        .and_then(|()| self.finish(None))
    }

    fn load(&self, source: &Source, _: &[u8]) -> Result<Handle> {
        let (mut shaders, mut pipelines) = (Vec::new(), HashMap::new());
        for (number, kernel) in source.kernels.iter().enumerate() {
            let (mut shader, mut text, mut read_only) = (None, kernel.text.clone(), kernel.read_only.clone());
            if self.cuts_loops {
                read_only.push(false);
                text = watched(&text, read_only.len());
            }
            let descriptor = wgpu::ShaderModuleDescriptor {
                label: Some(&kernel.name),
                source: wgpu::ShaderSource::Wgsl((source.head.clone() + &text).into()),
            };
            let checks =
                wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
            let outcome = self.checked("build a kernel", || {
                // SAFETY: bounds are still checked, and only a hand-written kernel can have a loop with no end.
                shader = Some(unsafe { self.device.create_shader_module_trusted(descriptor, checks) });
            });
            let shader = shader.expect("it was just made");
            if let (Err(error), messages) = (outcome, block_on(shader.get_compilation_info()).messages) {
                return Err(messages.first().map_or(error, |first| failed("build a kernel", &first.message)));
            }
            shaders.push((shader, read_only));
            if let Some(threads) = kernel.threads.map(|threads| [threads, 1, 1]) {
                pipelines.insert(
                    (number, threads),
                    self.checked("build a kernel", || self.pipeline(&shaders[number], threads, true))?,
                );
            }
        }
        Ok(Handle::new(Module { shaders, pipelines: pipelines.into() }))
    }

    /// A device has one queue, which serves for all.
    fn queue(&self) -> Result<Handle> {
        Ok(Handle::new(()))
    }

    fn submit(&self, _: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let (module, mut encoder) = (
            module.get::<Module>(),
            self.checked("launch a kernel", || self.device.create_command_encoder(&Default::default()))?,
        );
        // wgpu fills a new buffer with zeros.
        let cut = self.cuts_loops.then(|| self.allocate(16)).transpose()?;
        for Dispatch { kernel, groups, threads, args } in dispatches {
            let args = &args.iter().cloned().chain(cut.clone().map(Value::Buffer)).collect::<Vec<_>>();
            let pipeline = match lock(&module.pipelines).entry((*kernel, *threads)) {
                Entry::Occupied(entry) => entry.get().clone(),
                Entry::Vacant(entry) => entry
                    .insert(
                        self.checked("build a kernel", || self.pipeline(&module.shaders[*kernel], *threads, false))?,
                    )
                    .clone(),
            };
            self.checked("launch a kernel", || {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &self.bind(&pipeline, args), &[]);
                pass.dispatch_workgroups(groups[0] as u32, groups[1] as u32, groups[2] as u32);
            })?;
        }
        self.checked("launch a kernel", || _ = self.queue.submit([encoder.finish()]))?;
        let mut word = [0; 4];
        cut.map_or(Ok(()), |cut| self.read(&cut, &mut word))?;
        if word != [0; 4] {
            return Err(
                Error::new("a thread's loops need more than the 65,535 turns that lavapipe gives them").refusal()
            );
        }
        Ok(())
    }

    fn finish(&self, _: Option<&Handle>) -> Result<()> {
        // wgpu panics if it finds that the device is lost.
        match catch_unwind(AssertUnwindSafe(|| self.device.poll(wgpu::PollType::wait_indefinitely()))) {
            Ok(outcome) => outcome.map(drop).map_err(|error| failed("finish a kernel", error)),
            Err(_) => Err(failed("finish a kernel", "the device is lost")),
        }
    }
}
