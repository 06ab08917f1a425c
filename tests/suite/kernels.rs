//! Hand-written kernels: what the interpreter reports, and the mistakes that are caught before a launch.

use crate::devices::{self, cpu};
use upat::{Compiler, DType, Device, Kernel, Source, Stage, View};

fn interp() -> Device {
    Device::open("interp").unwrap()
}

/// The error that a body gives on two groups of four threads.
fn fault(body: &str) -> String {
    let text = format!(
        "fn twice(v) {{ v + v }}\nkernel fn f(x, y) {{\nlet i = local_id(0); let s = local(f32, [4]);\n{body}\n}}"
    );
    let run = || {
        Source::new(&text).file("k.uop").kernel()?.groups(&interp(), [2], [4]).run((&mut [0f32; 8][..], &[0f32; 8][..]))
    };
    format!("{body}\n  -> {}\n", run().map_or_else(|error| error.to_string(), |()| "no error".into()))
}

#[test]
fn the_interpreter_reports_each_fault_with_its_line() {
    let bodies = [
        "s[i] = 1.0;\nx[global_id(0)] = s[3 - i];",
        "s[i] = 1.0; barrier(); let v = s[3 - i];\ns[i] = v;",
        "s[i] = 1.0; barrier(); x[global_id(0)] = s[3 - i];",
        "x[i] = 1.0;",
        "if i == 0 { x[group_id(0)] = 1.0; } barrier();\nlet v = x[1];",
        "atomic_add(x, 0, 1.0);\nlet v = x[0];",
        "if i < 2 {\n barrier(); }",
        "for turn in 0..i { barrier(); }",
        "if i == 3 { return; }\nbarrier();",
        "x[global_id(0)] = y[global_id(0) + 1];",
        "s[i - 1] = 0.0;",
        "x[global_id(0)] = s[i];",
    ];
    insta::assert_snapshot!(bodies.map(fault).concat());
}

#[test]
fn each_mistake_has_a_place_and_a_cause() {
    let bodies = [
        "y[0] = 1.0;",
        "x[0] = i;",
        "x[0, 1] = 1.0;",
        "x[0.5] = 1.0;",
        "x[0] = x;",
        "i = 3;",
        "x[0] + 1.0",
        "break;",
        "return 1;",
        "3 = 4;",
        "if i { }",
        "let v = if i < 1 { 1.0 };",
        "let v = if i < 1 { i } else { x[0] };",
        "for j in 0..4 step 0 { }",
        "for j in 0.0..4.0 { }",
        "if i < 1 { let v = 1.0; } x[0] = v;",
        "let t = local(f32, [i]);",
        "let t = private(f32, [100, 100]);",
        "global_id(3);",
        "size(x, 1);",
        "reduce_add(i, [0]);",
        "atomic_or(x, 0, 1.0);",
        "atomic_add(local(u8, [1]), 0, 1);",
        "x[0] = complex(1, 2);",
        "complex(1, 2) < complex(2, 1);",
        "f(x, y);",
        "twice(x);",
        "barier();",
    ];
    let tensors = [
        "fn f(x: f32[3]) { x[0] }",
        "fn f(x: c64) { x }",
        "fn f(x: f32) { barrier() }",
        "fn f(x: f32) { if x < 0.0 { x } else { x } }",
        "kernel fn f() { }",
    ];
    let tensors = tensors.map(|text| format!("{text}\n  -> {}\n", upat::Program::parse(text).unwrap_err()));
    insta::assert_snapshot!(bodies.map(fault).concat() + &tensors.concat());
    for deep in ["if true {".repeat(5000), "if i < 1 { return; }".repeat(5000)] {
        assert!(fault(&deep).contains("nested more than"));
    }
}

#[test]
fn a_bad_launch_writes_nothing() {
    let (kernel, device) = (
        Kernel::parse("kernel fn f(x: f32[n, 2], y: f32[n], k: u8 in 1..=9) { y[global_id(0)] = 1.0; }").unwrap(),
        cpu(),
    );
    let (x, mut y, launcher) = ([0f32; 6], [0f32; 3], kernel.forall(&device, 3));
    let view = || View::from((&x[..], [3, 2]));
    let errors = [
        launcher.run((view(), &mut y[..])),
        launcher.run((view(), &mut y[..], 1i32)),
        launcher.run((view(), &mut y[..], 0u8)),
        launcher.run((view(), &mut y[..2], 1u8)),
        launcher.run((view(), &y[..], 1u8)),
        launcher.run((&x[..], &mut y[..], 1u8)),
        launcher.run(((&x[..], [4, 2]), &mut y[..], 1u8)),
        launcher.run((view().permute([1, 1]), &mut y[..], 1u8)),
        launcher.run((view().slice(0, 2..4), &mut y[..], 1u8)),
        launcher.run((view().flip(2), &mut y[..], 1u8)),
        launcher.run((view().complex(), &mut y[..], 1u8)),
        launcher.local([0]).run((view(), &mut y[..], 1u8)),
        launcher.local([2000]).run((view(), &mut y[..], 1u8)),
        launcher.local([1, 2]).run((view(), &mut y[..], 1u8)),
        launcher.queue(&interp().queue().unwrap()).run((view(), &mut y[..], 1u8)),
        kernel.global(&device, [3]).local([2]).run((view(), &mut y[..], 1u8)),
        kernel.global(&device, [1, 1, 1, 1]).run((view(), &mut y[..], 1u8)),
        kernel.groups(&device, [usize::MAX], [2]).run((view(), &mut y[..], 1u8)),
    ];
    insta::assert_snapshot!(errors.map(|outcome| format!("{}\n", outcome.unwrap_err())).concat());
    assert_eq!(y, [0.0; 3]);
    launcher.run((view(), &mut y[..], 1u8)).unwrap();
    assert_eq!(y, [1.0; 3]);
}

#[test]
fn what_a_device_lacks_is_refused_by_name() {
    let emit = |text: &str| {
        Compiler::for_target("webgpu").unwrap().emit_kernel(&Kernel::parse(text).unwrap(), Stage::Source).unwrap_err()
    };
    let arrays: Vec<String> = (0..9).map(|at| format!("x{at}: f32[n]")).collect();
    let reads: Vec<String> = (0..9).map(|at| format!("x{at}[0]")).collect();
    for (text, cause) in [
        (
            "kernel fn f(x: f32[n]) { let s = local(f32, [5000]); s[0] = 1.0; }".into(),
            "20000 bytes of local memory, and `webgpu` has 16384",
        ),
        (
            format!("kernel fn f({}) {{ x0[0] = {}; }}", arrays.join(", "), reads.join(" + ")),
            "10 buffers, and `webgpu` allows 8",
        ),
        (
            "extern fn g(x: f32) -> f32; kernel fn f(x: f32[n]) { x[0] = g(1.0); }".into(),
            "only a CUDA library can link",
        ),
    ] {
        assert!(emit(&text).message().contains(cause) && emit(&text).is_refusal(), "{}", emit(&text));
    }
}

#[test]
fn a_template_is_made_once_for_each_list_of_types() {
    let text = "fn cube(v) { v * v * v } fn both(a, b) { cube(a) + cube(b) }
        kernel fn f(x: f32[n], y: i32[n]) { x[0] = both(x[0], x[1]) + cube(x[2]); y[0] = both(y[0], y[1]); }";
    let source =
        Compiler::for_target("opencl").unwrap().emit_kernel(&Kernel::parse(text).unwrap(), Stage::Source).unwrap();
    assert_eq!(
        ["_cube(", "_both("]
            .map(|name| source.lines().filter(|line| line.starts_with("static") && line.contains(name)).count()),
        [2, 2]
    );
}

#[test]
fn the_builder_names_the_line_of_a_mistake() {
    let line = line!() + 4;
    let kernel = Kernel::build("f", ["x"], |k, [x]| {
        let mut leaked = k.literal(0);
        k.when(k.global_id(0).lt(1), || leaked = x.get(0));
        x.set(0, leaked + k.literal(1).cast(DType::I32));
    });
    let error = kernel.forall(&cpu(), 1).run((&mut [0][..],)).unwrap_err();
    assert!(
        error.line_and_column().unwrap().0 == line && error.message().contains("a block that has ended"),
        "{error}"
    );
}

#[test]
fn a_report_shows_strides_and_bank_conflicts() {
    let text =
        "kernel fn f(x, by) { let s = local(f32, [1024]); s[local_id(0) * index(by)] = x[global_id(0) * index(by)]; }";
    let counts = [1, 2, 32]
        .map(|by| Kernel::parse(text).unwrap().forall(&interp(), 32).traffic((&[0f32; 1024][..], by)).unwrap());
    assert_eq!(counts.map(|traffic| (traffic.sectors, traffic.bank_conflicts)), [(4, 0), (8, 1), (32, 31)]);
}

#[test]
#[cfg(feature = "ndarray")]
fn ndarray_views_with_any_strides() {
    use ndarray::{Array2, s};
    let kernel =
        Kernel::parse("kernel fn f(from, to) { let (i, j) = (global_id(0), global_id(1)); to[i, j] += from[i, j]; }")
            .unwrap();
    for device in devices::gpus().into_iter().chain([cpu(), interp()]) {
        let mut x = Array2::from_shape_fn((4, 8), |(i, j)| (i * 8 + j) as u16);
        let mut wanted = x.clone();
        wanted.slice_mut(s![..;-1, 1..;2]).zip_mut_with(&x.slice(s![.., ..;2]).t(), |to, from| *to += from);
        // The two views interleave in one array.
        let (even, odd) = x.multi_slice_mut((s![.., ..;2], s![..;-1, 1..;2]));
        kernel.global(&device, [4, 4]).run((even.t(), odd)).unwrap();
        assert_eq!(x, wanted, "{device:?}");
    }
}

#[test]
fn a_built_kernel_leaves_loops_and_is_emitted() {
    let kernel = Kernel::build("f", ["x", "out"], |k, [x, out]| {
        let seen = k.private(DType::I32, [1]);
        seen.set([0], 0);
        k.when(k.global_id(0).eq(2), || k.finish());
        k.each(0, x.size(0), 1, |at| {
            k.when(x.get([at]).lt(0), || k.continue_loop());
            k.when(x.get([at]).eq(0), || k.break_loop());
            seen.set([0], seen.get([0]) + x.get([at]));
        });
        out.atomic_add([0], seen.get([0]));
        out.atomic_max([1], k.group_count(0).cast(DType::I32));
    });
    let (x, mut out) = ([3, -1, 4, 0, 9], [0; 2]);
    kernel.groups(&cpu(), [4], [1]).run((&x[..], &mut out[..])).unwrap();
    assert_eq!(out, [21, 4]);

    upat::upat! { spell marked { barrier: barrier(_) => statement "/* here */"; } }
    let emit = |kernel: &Kernel| upat::Compiler::for_target("opencl").unwrap().emit_kernel(kernel, upat::Stage::Source);
    assert!(emit(&kernel).unwrap_err().message().contains("Kernel::typed"));
    assert!(emit(&kernel.typed((&x[..], &mut out[..])).unwrap()).unwrap().contains("atomic_max"));
    let waits = Kernel::parse("kernel fn f(x: i32[n]) { x[0] = 1; barrier(); x[1] = 2; }").unwrap();
    assert!(emit(&waits.rules(upat::Stage::Source, marked())).unwrap().contains("/* here */"));
}

#[test]
fn a_barrier_that_only_some_threads_reach_is_named() {
    let leaves = "if i >= n { return; } s[i] = x[i];\n barrier(); y[i] = s[0] + x[i];";
    let turns = "for j in i..n step 64 { s[i] = x[j];\n barrier(); }";
    for body in [leaves, turns] {
        let text =
            format!("kernel fn k(x: f32[n], y: f32[n]) {{ let s = local(f32, [64]); let i = global_id(0); {body} }}");
        let launcher = upat::Kernel::parse(&text).unwrap().groups(&crate::devices::cpu(), [1], [64]);
        let error = launcher.run((&[1.0f32; 40][..], &mut [0.0f32; 40][..])).unwrap_err();
        assert!(error.message().contains("reach this barrier") && error.line_and_column() == Some((2, 2)), "{error}");
        launcher.run((&[1.0f32; 64][..], &mut [0.0f32; 64][..])).unwrap();
    }
}
