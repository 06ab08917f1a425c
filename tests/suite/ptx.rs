//! Runs PTX in the interpreter of `tests/ptx`: our own, and what NVRTC makes of our CUDA C. So each checks the other.

use crate::conformance::check;
use crate::devices::{agrees, is_thorough, small_inputs};
use crate::host::has_compiler;
use crate::matrices::products;
use ptx_interpreter::{Launch, Module};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use upat::{Artifact, Compiler, Conformance, Device, Error, Math, Program, Result, Stage};
use upat_backends::gpu::{Dispatch, Driver, Handle, Source, Value, lock, pack};

/// Makes the PTX that is to run, of a target's source.
type Translate = Box<dyn Fn(&str) -> Result<String> + Send + Sync>;

/// A driver whose memory is the host's, and whose kernels the interpreter runs.
struct Interpreter(Translate);

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Line(#[expect(dead_code, reason = "it is reached through its address")] [u8; 16]);

type Lines = Mutex<Vec<Line>>;

fn addresses(memory: &Handle) -> Range<u64> {
    let lines = lock(memory.get::<Lines>()).as_mut_ptr_range();
    lines.start as u64..lines.end as u64
}

impl Driver for Interpreter {
    fn describe(&self) -> String {
        "the interpreter of PTX".into()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        Ok(Handle::new(Lines::new(vec![Line([0xcd; 16]); bytes / 16])))
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        // SAFETY: the runtime copies no more than it allocated.
        unsafe { (addresses(memory).start as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { (addresses(memory).start as *mut u8).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn load(&self, source: &Source, _: &[u8]) -> Result<Handle> {
        let module = Module::parse(&self.0(&source.text())?).map_err(Error::new)?;
        Ok(Handle::new((module, source.clone())))
    }

    fn submit(&self, _: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let (module, source) = module.get::<(Module, Source)>();
        for Dispatch { kernel, groups, threads, args } in dispatches {
            let kernel = &source.kernels[*kernel];
            let (block, places) = pack(args.iter().map(|arg| arg.packed(|memory| addresses(memory).start)));
            let arguments: Vec<&[u8]> = places.into_iter().map(|place| &block[place]).collect();
            let buffer = |arg: &Value| if let Value::Buffer(memory) = arg { Some(addresses(memory)) } else { None };
            let launch = Launch {
                groups: groups.map(|count| count as u32),
                threads: threads.map(|count| count as u32),
                shared_bytes: kernel.shared_bytes,
                arguments: &arguments,
                buffers: &args.iter().filter_map(buffer).collect::<Vec<_>>(),
            };
            // SAFETY: the dispatch keeps its buffers alive, and the runtime leaves them alone until it is done.
            unsafe { module.run(&kernel.name, &launch) }.map_err(Error::new)?;
        }
        Ok(())
    }
}

/// A device that runs a target's PTX, once `edit` has had its source.
fn edited(target: &str, edit: impl Fn(&str) -> Result<String> + Send + Sync + 'static) -> Device {
    let compiler = Compiler::for_target(target).unwrap();
    let translate =
        move |source: &str| String::from_utf8(compiler.assemble(&edit(source)?, Artifact::Ptx)?).map_err(Error::new);
    let mut backend = upat_backends::gpu_backend(target, &Default::default(), false).unwrap();
    backend.toolchain = None;
    backend.driver = Some(Arc::new(Interpreter(Box::new(translate))));
    Device::of_backend(target, Arc::new(backend))
}

fn device(target: &str) -> Device {
    edited(target, |source| Ok(source.into()))
}

/// Our own PTX, which NVIDIA's assembler must accept first if it is installed.
fn assembled(capability: u32) -> Device {
    let target = format!("ptx:sm_{capability}");
    let assembler = has_compiler("cuda:sm_90").then(|| Compiler::for_target(&target).unwrap());
    edited(&target, move |source| {
        assert!(source.contains(&format!(".target sm_{capability}\n")));
        if let Some(assembler) = &assembler {
            assert!(assembler.assemble(source, Artifact::Cubin)?.starts_with(b"\x7fELF"));
        }
        Ok(source.into())
    })
}

fn parts<'a>(quick: &'a [&'a str]) -> &'a [&'a str] {
    if is_thorough() { &[""] } else { quick }
}

#[test]
fn the_selftest_passes_on_our_own() {
    check(
        &device("ptx:sm_90"),
        parts(&["kernels", "ops", "functions/f32", "schedules", "random/2", "ordered/la"]),
        &[],
    );
    check(&device("ptx:sm_75"), &["schedules/halves"], &[]);
}

#[test]
fn the_selftest_passes_on_that_of_nvrtc() {
    if has_compiler("cuda:sm_90") {
        check(&device("cuda:sm_90"), parts(&["kernels", "ops/i8", "ops/f32", "functions/f32", "schedules/h"]), &[]);
        check(&device("cuda:sm_75"), &["schedules/halves"], &[]);
    }
}

#[test]
fn nvidias_assembler_accepts_our_own() {
    if !has_compiler("cuda:sm_90") {
        return;
    }
    for capability in [75, 80, 86, 89, 90, 100, 120] {
        let quick: &[&str] = match capability {
            90 => &["kernels", "ops/i8", "ops/bool", "ops/u64", "ops/f16", "schedules/halves", "schedules/softmax"],
            _ => &["kernels/atomics", "schedules/halves"],
        };
        check(&assembled(capability), if [75, 120].contains(&capability) { parts(quick) } else { quick }, &[]);
    }
}

#[test]
fn functions_take_and_give_truths_and_narrow_numbers() {
    let text = "fn pick(c: bool, a: i8, b: i8, h: f16) { if c { a < b } else { f16(a) < h } }
        fn doubled(h: f16, a: i8) { h * 2.0 + f16(a) }
        kernel fn f(x: i8[n], out: bool[n]) {
            let a = x[global_id(0)];
            out[global_id(0)] = pick(global_id(0) < 2, a, -a, doubled(f16(-1.5), i8(-1)));
        }";
    let mut out = [false; 4];
    let kernel = upat::Kernel::parse(text).unwrap();
    kernel.forall(&assembled(90), 4).run((&[-2i8, 2, -5, -4][..], &mut out[..])).unwrap();
    assert_eq!(out, [true, false, true, false]);
}

/// With `__restrict__` on a buffer that threads share, NVRTC keeps a value that it loaded before a barrier.
#[test]
fn a_wrong_restrict_is_caught() {
    if has_compiler("cuda:sm_90") {
        let restricted = edited("cuda:sm_90", |source| Ok(source.replace("int32_t *x", "int32_t *__restrict__ x")));
        let found = Conformance::of_some(&restricted, "kernels/barrier_orders_memory", |_| ());
        assert!(found.to_string().contains("element 1 is 0, not 5"), "{found}");
    }
}

#[test]
fn a_missing_wait_for_copies_is_caught() {
    for target in
        ["ptx:sm_90", "cuda:sm_90"].into_iter().filter(|target| *target == "ptx:sm_90" || has_compiler(target))
    {
        // A 9 before its count lets each wait leave all copies under way.
        let hasty = edited(target, |source| Ok(source.replace("cp.async.wait_group ", "cp.async.wait_group 9")));
        let found = Conformance::of_some(&hasty, "schedules/halves_staged", |_| ()).to_string();
        assert!(found.contains("FAILED") && found.to_lowercase().contains("nan"), "{target}: {found}");
    }
}

/// Both sources of PTX for sm_90, as far as their tools are installed.
fn both() -> Vec<Device> {
    [assembled(90)].into_iter().chain(has_compiler("cuda:sm_90").then(|| device("cuda:sm_90"))).collect()
}

/// It must give what the program means, and PTX of our own must have `mark`.
fn check_product(compiler: &Compiler, program: &Program, mark: &str) {
    let source = compiler.emit(program, Stage::Source).unwrap();
    assert!(!source.starts_with(".version") || source.contains(mark), "{mark}: {program}");
    agrees(compiler, program, &small_inputs(program, 1, |_| 40)).unwrap_or_else(|error| panic!("{program}{error}"));
}

#[test]
fn each_matrix_instruction_gives_the_product() {
    for device in both() {
        let compiler = Compiler::new(&device).math(Math::Fast);
        for (dtype, sizes, mark) in [
            ("bf16", ["20", "36", "70"], ".bf16.bf16"),
            ("f16", ["m", "k", "n"], "cp.async"),
            ("f32", ["32", "208", "48"], ".tf32.tf32"),
            ("i8", ["32", "208", "48"], ".s8.s8"),
        ] {
            let layouts = if is_thorough() { 4 } else { 1 };
            products(dtype, sizes).iter().take(layouts).for_each(|program| check_product(&compiler, program, mark));
        }
    }
}

#[test]
fn a_vector_of_32_bytes_is_read_and_written_in_halves() {
    let compiler = Compiler::new(&assembled(90));
    for (text, mark) in [
        ("fn f(a: f16[32, 64], b: f16[64, 32], c: f64[32, 32]) { matmul(a, b) + f16(c) }", "ld.global.nc.v2.b64"),
        ("fn f(a: f64[256, 64], b: f32[64, 256]) { f64(matmul(f32(a), b)) }", "st.global.v2.b64"),
    ] {
        check_product(&compiler, &Program::parse(text).unwrap(), mark);
    }
}

#[test]
fn the_tile_of_a_large_product_runs_in_dynamic_shared_memory() {
    for device in both() {
        let compiler = Compiler::new(&device);
        let large = compiler.emit(&products("f16", ["4096"; 3])[0], Stage::Loops).unwrap();
        let actions = large.lines().next().unwrap().split_once(':').unwrap().1;
        let schedule = format!("upat schedule 1\nout[128, 128; 320]:{actions}\n");
        let compiler = compiler.schedule(schedule.parse().unwrap());
        check_product(&compiler, &products("f16", ["128", "320", "128"])[0], ".extern .shared");
    }
}

#[test]
fn a_missing_barrier_is_caught() {
    let hasty = edited("ptx:sm_90", |source| Ok(source.replace("bar.sync 0;", "")));
    let found = Conformance::of_some(&hasty, "kernels/tiled_product", |_| ());
    assert!(found.to_string().contains("FAILED kernels/tiled_product: element 0 is NaN"), "{found}");
}

#[test]
fn only_buffers_that_a_kernel_leaves_alone_come_through_the_read_only_cache() {
    let kernel = upat::Kernel::parse("kernel fn f(x: f32[n], y: i32[n]) { y[global_id(0)] += i32(x[global_id(0)]); }");
    let source = Compiler::for_target("ptx").unwrap().emit_kernel(&kernel.unwrap(), Stage::Source).unwrap();
    assert_eq!(["ld.global.nc.b32", "ld.global.s32"].map(|load| source.matches(load).count()), [1, 1], "{source}");
}

#[test]
fn products_are_unrolled_as_nvrtc_does_and_do_not_spill() {
    if !has_compiler("cuda:sm_90") {
        return;
    }
    for (dtype, instruction) in [("bf16", "HMMA.16816.F32.BF16"), ("f32", "FFMA")] {
        let program =
            Program::parse(&format!("fn f(a: {dtype}[2048, 2048], b: {dtype}[2048, 2048]) {{ matmul(a, b) }}"))
                .unwrap();
        let [ours, theirs] = ["ptx:sm_90", "cuda:sm_90"].map(|target| {
            let compiler = Compiler::for_target(target).unwrap();
            let source = compiler.emit(&program, Stage::Source).unwrap();
            String::from_utf8(compiler.assemble(&source, Artifact::Sass).unwrap()).unwrap()
        });
        let count = |sass: &str| sass.matches(instruction).count();
        assert!(count(&ours) >= count(&theirs).max(1) && !ours.contains("STL"), "{dtype}: {ours}");
    }
}
