//! What the `cuda` device asks of its driver, on the double: graphs, cached memory, staging, and when the host waits.
//!
//! The ignored tests run in a process that has the double.
#![cfg(feature = "cuda")]

use crate::devices::{interpret, is_thorough, small_inputs};
use crate::doubles::Double;
use crate::host::{build_for_host, outlast_queue_threads};
use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::sync::Arc;
use upat::queue::{CommandList, Slot};
use upat::{Artifact, Buffer, Compiled, Compiler, Device, Kernel, Program, Result};
use upat_backends::gpu::{self, Dispatch, Source};
use upat_backends::{Cache, Settings, Toolchain};

/// Its loop makes many launches of few kernels.
const PROGRAM: &str = "fn f(x: f32[n, 8], by: f32) {
    let mut y = x * by;
    for t in 0..10 { y = y * 0.5 + flip(y, [0]) * 0.25 + f32(t); }
    y + x
}";

/// Builds kernels for the host, and gives the double their path.
struct ForHost;

impl Toolchain for ForHost {
    fn build(&self, source: &str, _: Artifact) -> Result<Vec<u8>> {
        let folder = PathBuf::from(std::env::var_os("UPAT_CACHE").unwrap());
        let library = folder.join(format!("{}.so", Cache::key(&[source.as_bytes()])));
        build_for_host("cuda:sm_90", source, &library)?;
        Ok(format!("host:{}", library.display()).into())
    }

    fn identity(&self) -> Result<String> {
        Ok("for the host".into())
    }
}

fn backend() -> gpu::GpuBackend {
    let backend = upat_backends::gpu_backend("cuda", &Settings::from_environment().unwrap(), true).unwrap();
    gpu::GpuBackend { toolchain: Some(Arc::new(ForHost)), ..backend }
}

fn open() -> Device {
    Device::of_backend("cuda", Arc::new(backend()))
}

/// What `work` gives, and the driver's functions that it calls, but for those that switch the context.
fn traced<T>(work: impl FnOnce() -> Result<T>) -> (T, Vec<String>) {
    // SAFETY: the double is loaded already, and its function gives a string that lasts until the next call.
    let take = || unsafe {
        let double = libloading::Library::new("libcuda.so.1").unwrap();
        let function = double.get::<unsafe extern "C" fn() -> *const c_char>(b"double_take_trace").unwrap();
        CStr::from_ptr(function()).to_string_lossy().into_owned()
    };
    take();
    let value = work().unwrap();
    (value, take().split_whitespace().filter(|name| !name.starts_with("cuCtx")).map(Into::into).collect())
}

fn count(calls: &[String], start: &str) -> usize {
    calls.iter().filter(|name| name.starts_with(start)).count()
}

/// [`PROGRAM`] on the double.
struct Case {
    device: Device,
    program: Program,
    compiled: Compiled,
}

impl Case {
    fn new() -> Case {
        let device = open();
        let program = Program::parse(PROGRAM).unwrap();
        let compiled = Compiler::new(&device).compile(&program).unwrap();
        Case { device, program, compiled }
    }

    /// On the host.
    fn inputs(&self, seed: u64, rows: usize) -> Vec<Buffer> {
        small_inputs(&self.program, seed, |_| rows)
    }

    fn check(&self, results: &[Buffer], inputs: &[Buffer]) {
        results[0].check_against(&interpret(&self.program, inputs).unwrap()[0]).unwrap();
    }
}

#[test]
#[ignore = "it needs the double"]
fn a_second_call_is_one_graph_launch() {
    let case = Case::new();
    let on_card =
        |seed| case.inputs(seed, 9).into_iter().map(|own| case.device.adopt(own).unwrap()).collect::<Vec<_>>();
    let inputs = on_card(0);
    let (_, calls) = traced(|| case.compiled.run(&inputs));
    assert!(count(&calls, "cuGraphAddKernelNode") > 10, "{calls:?}");
    let (second, calls) = traced(|| case.compiled.run(&inputs));
    assert_eq!(calls, ["cuGraphLaunch"]);

    // The replays before it have not run yet, and keep their own buffers and scalars.
    let others = on_card(1);
    let (third, calls) = traced(|| case.compiled.run(&others));
    assert_eq!([count(&calls, "cuGraphLaunch"), count(&calls, "cuGraphCreate")], [1, 0]);
    assert!((1..5).contains(&count(&calls, "cuGraphExecKernelNodeSetParams")), "{calls:?}");
    let (_, calls) = traced(|| second[0].to_vec::<f32>());
    assert_eq!(calls, ["cuMemcpyDtoHAsync_v2", "cuEventRecord", "cuEventSynchronize"]);
    case.check(&second, &inputs);
    case.check(&third, &others);

    // An argument on the host adds only its copy.
    let on_host = case.inputs(2, 9);
    case.compiled.run(&on_host).unwrap();
    let (results, mut calls) = traced(|| case.compiled.run(&on_host));
    calls.retain(|name| !name.starts_with("cuGraphExecKernelNodeSetParams"));
    assert_eq!(calls, ["cuMemcpyHtoDAsync_v2", "cuGraphLaunch"]);
    case.check(&results, &on_host);
}

#[test]
#[ignore = "it needs the double"]
fn the_cache_of_graphs_is_bounded() {
    let case = Case::new();
    let all: Vec<_> = (1..=24).chain([24, 1]).map(|step| case.inputs(step as u64, 130 * step)).collect();
    let (results, calls) = traced(|| all.iter().map(|inputs| case.compiled.run(inputs)).collect::<Result<Vec<_>>>());
    assert_eq!(count(&calls, "cuGraphLaunch"), all.len());
    assert_eq!(count(&calls, "cuGraphCreate") - count(&calls, "cuGraphDestroy"), 8);
    results.iter().zip(&all).for_each(|(own, inputs)| case.check(own, inputs));
}

#[test]
#[ignore = "it needs the double"]
fn threads_share_a_program_and_results_outlive_it() {
    let case = Case::new();
    let calls = |thread: u64| -> Vec<_> {
        let call = |inputs: Vec<Buffer>| (case.compiled.run(&inputs).unwrap(), inputs);
        (0..20).map(|turn| call(case.inputs(20 * thread + turn, 3 + turn as usize % 2))).collect()
    };
    let outcomes = std::thread::scope(|scope| {
        [0, 1, 2].map(|thread| scope.spawn(move || calls(thread))).map(|thread| thread.join().unwrap())
    });
    let Case { program, device, compiled } = case;
    drop((device, compiled));
    for (results, inputs) in outcomes.iter().flatten() {
        results[0].check_against(&interpret(&program, inputs).unwrap()[0]).unwrap();
    }
}

#[test]
#[ignore = "it needs the double"]
fn launches_allocate_nothing_and_queues_keep_their_order() {
    let case = Case::new();
    let device = &case.device;
    let add = Kernel::parse("kernel fn add(x: f32[n, 8], y: f32[m, 8]) { x[global_id(0), 0] += y[global_id(0), 0]; }");
    let add = add.unwrap();
    let ones = || device.upload(&[1f32; 72], [9, 8]).unwrap();
    let queue = device.queue().unwrap();
    let queued = add.forall(device, 9).queue(&queue);

    // The launch follows the call, and its dropped argument is not handed out while the queue may read it.
    let inputs = case.inputs(0, 9);
    let mut x = case.compiled.run(&inputs).unwrap().remove(0);
    queued.run((&mut x, &ones())).unwrap();
    let zeros = device.zeros::<f32>([9, 8]).unwrap();
    assert_eq!(zeros.to_vec::<f32>().unwrap(), [0.0; 72]);
    let before = interpret(&case.program, &inputs).unwrap()[0].to_vec::<f32>().unwrap()[0];
    assert!((x.to_vec::<f32>().unwrap()[0] - before - 1.0).abs() < 1e-4);
    queue.wait().unwrap();

    let y = ones();
    let (_, calls) = traced(|| (0..2).try_for_each(|_| queued.run((&mut x, &y))));
    assert_eq!(calls, ["cuEventRecord", "cuStreamWaitEvent", "cuLaunchKernel"].repeat(2));
    queue.wait().unwrap();
    // The first launch with no queue takes the buffers over from it.
    add.forall(device, 9).run((&mut x, &y)).unwrap();
    let (_, calls) = traced(|| add.forall(device, 9).run((&mut x, &y)));
    assert_eq!(calls, ["cuLaunchKernel", "cuMemcpyDtoHAsync_v2", "cuEventRecord", "cuEventSynchronize"]);

    // A fault is neither hidden by a later launch nor reported twice.
    add.forall(device, 10).queue(&queue).run((&mut x, &y)).and_then(|()| queued.run((&mut x, &y))).unwrap();
    assert!(queue.wait().unwrap_err().message().contains("an index lies outside"));
    queued.run((&mut x, &y)).and_then(|()| queue.wait()).unwrap();
    assert!(add.forall(device, 10).run((&mut x, &y)).is_err());
    add.forall(device, 9).run((&mut x, &y)).unwrap();
}

#[test]
#[ignore = "it needs the double"]
fn a_list_replays_the_graph_after_a_call() {
    let case = Case::new();
    let inputs = case.inputs(0, 9);
    let first = case.compiled.run(&inputs).unwrap().remove(0).share();
    let second = case.device.zeros::<f32>([9, 8]).unwrap().share();
    let queue = case.device.queue().unwrap();
    let mut list = CommandList::new();
    list.exec(&case.compiled, [Slot(0), Slot(1)], [Slot(2)]).copy(Slot(0), Slot(2));
    let values = [(&first).into(), 2f32.into(), (&second).into()];
    let (_, calls) = traced(|| queue.submit(&list, values).and_then(|_| queue.wait()));
    outlast_queue_threads();
    assert_eq!([count(&calls, "cuGraphLaunch"), count(&calls, "cuGraphCreate")], [1, 0]);

    let x = interpret(&case.program, &inputs).unwrap().remove(0);
    let by = case.device.upload(&[2f32], []).unwrap();
    first.read().check_against(&interpret(&case.program, &[x, by]).unwrap()[0]).unwrap();
}

#[test]
#[ignore = "it needs the double"]
fn copies_larger_than_the_pinned_areas_arrive() {
    let device = open();
    let words = |count: u64| (0..count).map(|word| word ^ count).collect::<Vec<_>>();
    let all = [3, 1_700_001, 300_000, 300_001, 1 << 19, 5].map(words);
    let (buffers, calls) = traced(|| all.iter().map(|own| device.upload(own, [own.len()])).collect::<Result<Vec<_>>>());
    assert_eq!(count(&calls, "pageable"), 0);
    assert!(buffers.iter().zip(&all).all(|(buffer, own)| buffer.to_vec::<u64>().unwrap() == *own));
}

#[test]
#[ignore = "it needs the double, with a card of 4 MB"]
fn idle_memory_goes_back_to_the_driver() {
    let device = open();
    let kilobytes = |count: usize| device.zeros::<u8>([count << 10]);
    let (_, calls) = traced(|| [900, 890].into_iter().try_for_each(|count| kilobytes(count).map(drop)));
    assert_eq!([count(&calls, "cuMemAlloc"), count(&calls, "cuMemFree")], [2, 2], "over a quarter was idle");
    let (_, calls) = traced(|| [890, 880].into_iter().try_for_each(|count| kilobytes(count).map(drop)));
    assert_eq!([count(&calls, "cuMemAlloc"), count(&calls, "cuMemFree")], [1, 0], "near sizes share a block");
    let (_large, calls) = traced(|| kilobytes(3500));
    assert_eq!(count(&calls, "cuMemFree"), 1, "the idle block made room");
    assert!(kilobytes(3500).unwrap_err().message().contains("CUDA_ERROR_OUT_OF_MEMORY"));
}

#[test]
#[ignore = "it needs the double, whose first wait for a stream fails"]
fn an_error_that_a_destructor_meets_is_kept() {
    let case = Case::new();
    let results = case.compiled.run(&case.inputs(0, 9)).unwrap();
    drop(case.compiled);
    for error in [results[0].to_vec::<f32>().unwrap_err(), case.device.wait().unwrap_err()] {
        assert!(
            error.to_string().contains("CUDA_ERROR_ILLEGAL_ADDRESS") && error.to_string().contains("an earlier one")
        );
    }
}

/// The double demands that each launch and node has the size that was asked for.
#[test]
#[ignore = "it needs the double"]
fn dynamic_shared_memory_is_asked_for_and_given() {
    let driver = backend().driver.unwrap();
    let text = "extern \"C\" __global__ void large(int unused) {}";
    let object = ForHost.build(text, Artifact::Object).unwrap();
    let load = |shared_bytes| {
        let kernel =
            gpu::Kernel { name: "large".into(), text: text.into(), threads: None, read_only: Vec::new(), shared_bytes };
        driver.load(&Source { head: String::new(), kernels: vec![kernel] }, &object)
    };
    let module = load(100 << 10).unwrap();
    for (launches, bits) in [(1, 0), (2, 0), (2, 1)] {
        let args = || vec![gpu::Value::Scalar { bytes: 4, bits }];
        let dispatch = |_| Dispatch { kernel: 0, groups: [1; 3], threads: [1; 3], args: args() };
        driver.submit(None, &module, &(0..launches).map(dispatch).collect::<Vec<_>>()).unwrap();
    }
    assert!(load(300 << 10).is_err_and(|error| error.message().contains("cuFuncSetAttribute")));
}

fn double() -> Option<Double> {
    Double::with_kernels("libcuda.cpp", "libcuda.so.1", "cuda:sm_90", &[])
}

#[test]
fn the_host_stays_out_of_the_way() {
    let Some(double) = double() else { return };
    double.run_test("replays::a_second_call_is_one_graph_launch", &[]);
    double.run_test("replays::the_cache_of_graphs_is_bounded", &[]);
    double.run_test("replays::threads_share_a_program_and_results_outlive_it", &[]);
    double.run_test("replays::launches_allocate_nothing_and_queues_keep_their_order", &[]);
    double.run_test("replays::a_list_replays_the_graph_after_a_call", &[]);
    double.run_test("replays::copies_larger_than_the_pinned_areas_arrive", &[]);
    double.run_test("replays::dynamic_shared_memory_is_asked_for_and_given", &[]);
    double.run_test("replays::idle_memory_goes_back_to_the_driver", &[("DOUBLE_MEMORY", "4000000")]);
    double.run_test("replays::an_error_that_a_destructor_meets_is_kept", &[("DOUBLE_FAILS", "cuStreamSynchronize:1")]);
}

fn minilm_file() -> PathBuf {
    PathBuf::from(std::env::var_os("HOME").unwrap_or_default()).join(".cache/upat-models/minilm/model.onnx")
}

#[test]
#[ignore = "it needs the double"]
fn minilm_with_the_double() {
    let program = upat::Model::open(minilm_file()).unwrap().program().unwrap();
    let inputs = |device: &Device, ids: [i64; 6]| [ids, [1; 6], [0; 6]].map(|own| device.upload(&own, [1, 6]).unwrap());
    let ids = [101, 2023, 2003, 1037, 3231, 102];
    let device = open();
    let compiled = Compiler::new(&device).compile(&program).unwrap();
    let on_card = inputs(&device, ids);
    let (_, calls) = traced(|| compiled.run(&on_card));
    println!("the first call builds a graph of {} launches", count(&calls, "cuGraphAddKernelNode"));
    let (results, calls) = traced(|| compiled.run(&on_card));
    assert_eq!(calls, ["cuGraphLaunch"]);

    let host = Device::host().unwrap();
    let wanted = Compiler::new(&host).compile(&program).unwrap().run(&inputs(&host, ids)).unwrap();
    results[0].check_against(&wanted[0]).unwrap();
}

#[test]
fn a_second_call_of_minilm_is_one_graph_launch() {
    if !is_thorough() || !minilm_file().exists() {
        return eprintln!("skipped: it is a slow test, and needs the model that scripts/check_models.py fetches");
    }
    let Some(double) = double() else { return };
    print!("{}", double.run_test("replays::minilm_with_the_double", &[]).0);
}
