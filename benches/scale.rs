//! How rewriting scales, what it gains on the index corpus, and what a call, a replay and a large file cost.

use std::time::{Duration, Instant};
use upat::queue::{CommandList, Slot};
use upat::{Compiler, Device, Program, Source};
use upat_engine::rewrite::Rewriter;
use upat_engine::{DType, Facts, Graph, Math, Op, Role};

fn best(runs: usize, mut run: impl FnMut() -> Duration) -> Duration {
    (0..runs).map(|_| run()).min().unwrap()
}

/// A chain in which each link has something to simplify, and reads an earlier link at random.
fn greedy(nodes: usize) -> Duration {
    let (mut graph, mut rng) = (Graph::default(), fastrand::Rng::with_seed(0));
    let mut values: Vec<_> =
        (0..8).map(|_| graph.declare("v", DType::Index.into(), Role::Local, Facts::between(0, 1 << 20))).collect();
    while graph.size() < nodes {
        let (last, other, leaf) = (values[values.len() - 1], values[rng.usize(..values.len())], values[rng.usize(..8)]);
        let [zero, scale] = [0, rng.i64(2..9)].map(|value| graph.index(value));
        let steps = [(Op::Mul, scale), (Op::Add, zero), (Op::FloorDiv, scale), (Op::Xor, other), (Op::Min, leaf)];
        values.push(steps.into_iter().fold(last, |value, (op, operand)| graph.make(op, &[value, operand])));
    }
    let (rules, start) = (upat_rules::scalar::all(), Instant::now());
    Rewriter::new(&rules, Math::Default).rewrite(&mut graph, values[values.len() - 1]).unwrap();
    start.elapsed()
}

/// The time to read and write an RGP file of 500 MB, and to copy it.
fn large_capture() -> Result<[Duration; 2], Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let [from, to] = ["from.rgp", "to.rgp"].map(|name| folder.path().join(name));
    let mut capture = upat::rgp::Capture::new("gfx1100")?;
    (0..5).for_each(|engine| _ = capture.trace(engine, &vec![7; 100_000_000], true));
    capture.to_file()?.write(&mut std::fs::File::create(&from)?)?;
    let rewrite = ["rgp".as_ref(), "print".as_ref(), from.as_os_str(), "-o".as_ref(), to.as_os_str()];
    Ok([(env!("CARGO_BIN_EXE_upat"), &rewrite[..]), ("cp", &[rewrite[2], rewrite[4]])].map(|(program, args)| {
        best(3, || {
            let start = Instant::now();
            assert!(std::process::Command::new(program).args(args).output().unwrap().status.success());
            let time = start.elapsed();
            std::fs::remove_file(&to).map(|()| time).unwrap()
        })
    }))
}

fn main() {
    let [small, large] = [100_000, 1_000_000].map(|nodes| best(5, || greedy(nodes)));
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    println!(
        "greedy: 100,000 nodes in {small:.0?}, 1,000,000 in {large:.0?} ({:.1}x); peak memory {peak}",
        large.as_secs_f64() / small.as_secs_f64()
    );

    let params: Vec<String> = (0..200).map(|number| format!("v{number}: index in 0..=99")).collect();
    let term = |number: usize| {
        [
            format!("v{number} * {}", number + 2),
            format!("floormod(v{number}, 7) * 3"),
            format!("floordiv(v{}, 7) * 5", number.max(1) - 1),
        ][number % 3]
            .clone()
    };
    let sum = Program::parse(&format!(
        "fn f({}) {{ {} }}",
        params.join(", "),
        (0..200).map(term).collect::<Vec<_>>().join(" + ")
    ))
    .unwrap();
    let compiler = Compiler::for_target("cpu").unwrap();
    let time = best(5, || {
        Some(Instant::now()).map(|start| (compiler.simplify(sum.clone()).unwrap(), start.elapsed()).1).unwrap()
    });
    println!("a sum of 200 terms saturates in {time:.1?}");

    let [cases, peers] = [include_str!("../tests/data/index.uop"), include_str!("../tests/data/index_peer.uop")]
        .map(|text| Source::new(text).parse_all().unwrap());
    let peers: u64 = peers.iter().map(Program::cost).sum();
    for (name, compiler) in [
        ("saturated", compiler.clone()),
        ("greedy", compiler.clone().greedy(true)),
        ("without under_mask", compiler.without("under_mask")),
    ] {
        let start = Instant::now();
        let cost: u64 = cases.iter().map(|case| compiler.simplify(case.clone()).unwrap().cost()).sum();
        println!(
            "the corpus, {name}: {:.3} of tinygrad's cost, in {:.0?} on one thread",
            cost as f64 / peers as f64,
            start.elapsed()
        );
    }

    let device = Device::open("cpu").unwrap();
    let compiled = Compiler::new(&device)
        .compile(&Program::parse("fn f(x: f32[16], y: f32[16]) { x * y + 1.0 }").unwrap())
        .unwrap();
    let (x, mut out) = (device.zeros::<f32>([16]).unwrap(), device.zeros::<f32>([16]).unwrap());
    let calls = best(5, || {
        let start = Instant::now();
        (0..100_000).for_each(|_| compiled.call().arg("x", &x).arg("y", &x).out(&mut out).run().unwrap());
        start.elapsed()
    });
    println!("a call on 16 elements takes {:?}", calls / 100_000);

    let null = Device::open("null:cuda:sm_90").unwrap();
    let (compiled, mut list) = (Compiler::new(&null).compile(compiled.program()).unwrap(), CommandList::new());
    (0..1000).for_each(|step| _ = list.exec(&compiled, [Slot(step), Slot(0)], [Slot(step + 1)]));
    let (queue, buffers) = (null.queue().unwrap(), || (0..=1000).map(|_| null.zeros::<f32>([16]).unwrap().share()));
    let replay = best(20, || {
        let (buffers, start) = (buffers().collect::<Vec<_>>(), Instant::now());
        queue
            .submit(&list, buffers.iter().map(Into::into))
            .and_then(|_| queue.wait())
            .map(|()| start.elapsed())
            .unwrap()
    });
    println!("1,000 kernels replay on new buffers of the null device in {replay:.0?}");

    let [rewrite, copy] = large_capture().unwrap();
    println!("an RGP file of 500 MB is rewritten in {rewrite:.0?}, and copied in {copy:.0?}");
}
