//! Scans, scatters, sorts, loops, launches and updates in place. The conformance suite holds each device to the
//! interpreter on them.

use crate::conformance::check;
use crate::devices::{agrees, cpu, gpus, interpret, is_thorough, small_inputs};
use upat::queue::{CommandList, Slot};
use upat::{Compiled, Compiler, DType, Device, Kernel, Program, Stage};

const DECODE: &str = "fn decode(cache: f32[8, 4096, 64], at: i32[1], x: f32[8, 1, 64]) {
    overwrite(cache, scatter(cache, at, x * 2.0, 1))
}";
/// Both counters are `t`, so the second is printed under another name.
pub const TWO_COUNTERS: &str = "fn two_counters(x: f32[n, 4]) {
    let mut s = expand(0.0, [1, 4]);
    for t in 0..n { s = s + reduce_add(shrink(x, [[0, t], [0, 4]]), [0]); }
    for t in 0..n { s = s + reduce_add(concat([shrink(x, [[0, t], [0, 4]]), expand(1.0, [t, 4])], 0), [0]); }
    s
}";
const PUT: &str = "fn put(log: i32[n], at: i32[1], x: i32[1]) {
    let new = scatter_add(log, at, x, 0);
    (reduce_add(new, [0]), overwrite(log, new))
}";

fn compile(device: &Device, text: &str) -> Compiled {
    Compiler::new(device).compile(&Program::parse(text).unwrap()).unwrap()
}

fn programs() -> impl Iterator<Item = &'static str> {
    include_str!("../../src/selftest/ordered.uop").split("\n\n").skip(1)
}

/// The name and the text of each of those programs.
pub fn named_programs() -> impl Iterator<Item = (&'static str, &'static str)> {
    programs().map(|text| {
        let signature = text.lines().find_map(|line| line.strip_prefix("fn ")).unwrap();
        (signature.split_once('(').unwrap().0, text)
    })
}

/// The conformance suite gives these loops few turns, since a simulated GPU takes up to a second for each.
#[test]
fn spans_change_in_a_long_loop() {
    let texts: Vec<&str> = named_programs().filter(|(name, _)| name.ends_with("_spans")).map(|case| case.1).collect();
    assert_eq!(texts.len(), 2);
    let mut devices = gpus();
    devices.push(cpu());
    devices.extend(Device::open("x86"));
    for text in texts {
        let program = Program::parse(text).unwrap();
        let inputs = small_inputs(&program, 0, |_| if is_thorough() { 300 } else { 37 });
        for device in &devices {
            agrees(&Compiler::new(device), &program, &inputs).unwrap();
        }
    }
}

#[test]
fn each_form_is_right_and_has_no_race() {
    let launches = ["ordered/launched_for_all", "ordered/launched_in_groups"];
    let quick = ["ordered/sca", "ordered/sorted", "ordered/best", "ordered/la", "ordered/old"];
    let parts: &[&str] = if is_thorough() { &["ordered"] } else { &quick };
    check(&Device::open("interp:loops").unwrap(), &parts[..1], &launches);
    check(&Device::open("interp:schedule:opencl").unwrap(), parts, &[]);
}

#[test]
fn long_ones_give_what_plain_loops_do() {
    const LENGTH: usize = 100_003;
    let mut rng = fastrand::Rng::with_seed(1);
    let x: Vec<i32> = (0..LENGTH).map(|_| rng.i32(-2000..2000)).collect();
    let terms: Vec<f32> = (0..LENGTH).map(|_| rng.f32() * 1000.0).collect();

    let add = |total: &mut i32, term: &i32| {
        *total += term;
        Some(*total)
    };
    let totals: Vec<i32> = x.iter().scan(0, add).collect();
    let mut ascending: Vec<i64> = (0..LENGTH as i64).collect();
    let mut descending = ascending.clone();
    ascending.sort_by_key(|place| x[*place as usize]);
    descending.sort_by_key(|place| -x[*place as usize]);
    let mut sums = [0f32; 100];
    for (place, term) in x.iter().zip(&terms).filter(|pair| (0..100).contains(pair.0)) {
        sums[*place as usize] += term;
    }

    let text = "fn f(x: i32[n], terms: f32[n]) {
        let (best, places) = top_k(x, 90, 0);
        (scan_add(x, 0), argsort(x, 0), places, scatter_add(expand(0.0, [100]), x, terms, 0))
    }";
    for device in [cpu(), Device::open("interp").unwrap()] {
        let compiled = compile(&device, text);
        let results =
            compiled.call().arg("x", (&x[..], [LENGTH])).arg("terms", (&terms[..], [LENGTH])).results().unwrap();
        assert!(results[0].to_vec::<i32>().unwrap() == totals);
        assert!(results[1].to_vec::<i64>().unwrap() == ascending);
        assert_eq!(results[2].to_vec::<i64>().unwrap(), descending[..90]);
        assert_eq!(results[3].to_vec::<f32>().unwrap(), sums);
    }
}

#[test]
fn a_program_reads_back_as_it_prints() {
    for text in programs().filter(|text| !text.contains("kernel fn")).chain([TWO_COUNTERS]) {
        let program = Program::parse(text).unwrap();
        let printed = program.to_string();
        let again = Program::parse(&printed).expect(&printed);
        assert_eq!(printed.matches("overwrite(").count(), text.matches("overwrite(").count(), "{printed}");
        let inputs = small_inputs(&program, 0, |_| 7);
        for (own, wanted) in interpret(&again, &inputs).unwrap().iter().zip(interpret(&program, &inputs).unwrap()) {
            own.check_against(&wanted).expect(&printed);
        }
    }
}

#[test]
fn a_bound_is_printed_with_the_names_around_it() {
    let compiler = Compiler::for_target("cpu:avx2").unwrap();
    let formulas = |text: &str| compiler.emit(&Program::parse(text).unwrap(), Stage::Simplify).unwrap();
    let scan = formulas("fn f(x: f32[8, 16]) { scan_add(x, 1) }");
    assert!(scan.contains("reduce_add(x[i0, i2] for i2 in 0..i1 + 1)"), "{scan}");
    let loops = formulas(TWO_COUNTERS);
    assert!(loops.split_once("for t0 in").unwrap().1.contains("for i1 in 0..t0 * 2"), "{loops}");
    let clash = formulas(
        "fn g(y) {
            let mut s = expand(0.0, [1]);
            for n in 0..4 { s = s + reduce_add(shrink(y, [[0, n]]), [0]); }
            s
        }
        fn main(y: f32[4], x: f32[n]) { sort(x * g(y), 0) }",
    );
    assert!(clash.contains("for n0 in 0..4") && clash.contains("[i0 in 0..n] ="), "{clash}");
}

#[test]
fn the_builder_has_them() {
    let program = Program::build("f", |b| {
        let x = b.param("x", DType::I32, [4]);
        let [sums] = b.for_loop(0, 2, [x.sort(0)], |_, [sums]| [sums.scan_add(0)]);
        let (best, places) = x.top_k(2, 0);
        sums.scatter_add(places, best, 0).into()
    });
    let results = Compiler::new(&cpu()).compile(&program.unwrap()).unwrap().run([(&[4, 1, 3, 2][..], [4])]).unwrap();
    assert_eq!(results[0].to_vec::<i32>().unwrap(), [1 + 4, 4, 10 + 3, 20]);

    let escaped = Program::build("f", |b| {
        let mut inside = b.param("x", DType::I32, [4]);
        _ = b.for_loop(0, 2, [inside], |_, [x]| {
            inside = x + 1;
            [inside]
        });
        inside.into()
    });
    assert!(escaped.unwrap_err().message().contains("made in a loop that has ended"));
}

#[test]
fn a_body_is_compiled_once_without_what_does_not_change() {
    let text = "fn f(x: f32[n, 8], w: f32[8, 8]) {
        let mut h = expand(0.0, [1, 8]);
        for t in 0..n { h = tanh(shrink(x, [[t, t + 1], [0, 8]]) + matmul(h, matmul(w, w))); }
        h
    }";
    let compiler = Compiler::for_target("cpu:avx2").unwrap();
    let program = Program::parse(text).unwrap();
    insta::assert_snapshot!(
        compiler.emit(&program, Stage::Simplify).unwrap() + &compiler.emit(&program, Stage::Loops).unwrap()
    );
}

#[test]
fn scans_and_scatters_as_loops() {
    let text = "fn f(x: f32[64], at: i32[5], rows: f32[5, 16]) {
        (scan_add(x * x, 0) + 1.0, scatter_add(expand(0.0, [9, 16]), at, -rows, 0))
    }";
    let compiler = Compiler::for_target("cpu:avx2").unwrap();
    insta::assert_snapshot!(compiler.emit(&Program::parse(text).unwrap(), Stage::Loops).unwrap());
}

#[test]
fn a_decoding_step_writes_only_its_rows() {
    for name in ["null:cpu:avx2", "null:cuda:sm_90"] {
        let device = Device::open(name).unwrap();
        let mut cache = device.zeros::<f32>([8, 4096, 64]).unwrap();
        let at = device.zeros::<i32>([1]).unwrap();
        let x = device.zeros::<f32>([8, 1, 64]).unwrap();
        let decode = compile(&device, DECODE);
        device.take_stream().unwrap();
        decode.call().update("cache", &mut cache).args([&at, &x]).run().unwrap();
        let stream = device.take_stream().unwrap();
        // One command, which reads a place and a row of each head, and writes those rows.
        assert_eq!(stream.words().len(), 4, "{stream}");
        assert!(stream.report().contains(&format!(" {} bytes moved", 4 + 2 * 8 * 64 * 4)), "{}", stream.report());
    }
}

#[test]
fn an_argument_changes_only_if_it_is_given_for_that() {
    fn add_ten(put: &Compiled) -> upat::Call<'_> {
        put.call().arg("at", (&[1][..], [1])).arg("x", (&[10][..], [1]))
    }
    for device in [cpu(), Device::open("interp").unwrap()].into_iter().chain(gpus()) {
        let put = compile(&device, PUT);
        let mut log = device.upload(&[1, 2, 3], [3]).unwrap();
        assert_eq!(add_ten(&put).arg("log", &log).results().unwrap()[1].to_vec::<i32>().unwrap(), [1, 12, 3]);
        assert_eq!(log.to_vec::<i32>().unwrap(), [1, 2, 3]);

        let results = add_ten(&put).update("log", &mut log).results().unwrap();
        assert_eq!((results.len(), results[0].to_vec::<i32>().unwrap()), (1, vec![16]));
        add_ten(&put).update("log", log.rows_mut(1..3).unwrap()).results().unwrap();
        assert_eq!(log.to_vec::<i32>().unwrap(), [1, 12, 13]);

        let mut on_host = [5, 5];
        add_ten(&put).update("log", (&mut on_host[..], [2])).results().unwrap();
        assert_eq!(on_host, [5, 15]);
        let error = put.call().update("at", (&mut [0][..], [1])).args([&log, &log]).results().unwrap_err();
        assert!(error.message().contains("does not overwrite `at`"), "{error}");
    }
}

#[test]
fn a_list_replays_loops_launches_and_updates() {
    let text = "fn double(x: i32[n], times: index in 0..=9) {
        let mut y = x;
        for t in 0..times { y = y + y; }
        overwrite(x, y)
    }";
    let kernel = Kernel::parse("kernel fn bump(x, by) { x[global_id(0)] += by; }").unwrap();
    for device in [cpu()].into_iter().chain(gpus()) {
        let [x, times, by] = [0, 1, 2].map(Slot);
        let mut list = CommandList::new();
        list.exec(&compile(&device, text), [x, times], [x]).launch(&kernel.forall(&device, 2), [x, by]);
        let queue = device.queue().unwrap();
        let buffer = device.upload(&[1, 2, 3], [3]).unwrap().share();
        for times in [3i64, 0, 1] {
            queue.submit(&list, [(&buffer).into(), times.into(), 100.into()]).unwrap();
        }
        queue.wait().unwrap();
        assert_eq!(buffer.read().to_vec::<i32>().unwrap(), [516, 532, 48], "{device:?}");
    }
}

#[test]
fn a_size_that_fails_in_some_iteration_is_an_error_before_any() {
    let window = compile(
        &cpu(),
        "fn f(x: i32[n], steps: index in 0..=99) {
            let mut y = x;
            for t in 0..steps { y = y + shrink(x, [[t, t + 1]]); }
            overwrite(x, y)
        }",
    );
    let mut x = [1, 2, 3];
    let error = window.call().update("x", (&mut x[..], [3])).arg("steps", 4i64).run().unwrap_err();
    assert_eq!((error.line_and_column().map(|place| place.0), x), (Some(3), [1, 2, 3]), "{error}");
    window.call().update("x", (&mut x[..], [3])).arg("steps", 3i64).run().unwrap();
    assert_eq!(x, [7, 8, 9]);

    let best = compile(&cpu(), "fn f(x: i32[n]) { let (values, places) = top_k(x, 4, 0); values }");
    let error = best.run([(&x[..], [3])]).unwrap_err();
    assert!(error.message().contains("cannot take the top 4") && error.line_and_column().is_some(), "{error}");
}

#[test]
#[cfg(feature = "cli")]
fn results_do_not_depend_on_the_threads() {
    let folder = crate::command::Folder::with(
        "fn f(x: f32[300000], at: i32[4000] in 0..=50, rows: f32[4000, 256]) {
            (scan_add(x, 0), scatter_add(expand(0.0, [50, 256]), at, rows, 0))
        }",
    );
    let [one, two] = [1, 2].map(|threads| {
        folder.run(&format!("UPAT_THREADS={threads} run a.uop -o all.safetensors")).unwrap();
        std::fs::read(folder.path().join("all.safetensors")).unwrap()
    });
    assert!(one == two);
}

#[test]
#[cfg(feature = "cli")]
fn the_command_launches_a_kernel() {
    let folder = crate::command::Folder::with(
        "kernel fn number(x: i32[2, 4], by: i32) { x[global_id(1), global_id(0)] = i32(group_id(0) + 10 * global_id(1)) * by; }",
    );
    let printed = folder.run("run a.uop --threads 4,2 --group 2,1 --input by=3 --check").unwrap();
    insta::assert_snapshot!(printed);
    assert!(folder.run("run a.uop --threads 5,2 --input by=3").unwrap_err().contains("a.uop:1:"));
    assert!(folder.run("run a.uop").unwrap_err().contains("--threads"));
}
