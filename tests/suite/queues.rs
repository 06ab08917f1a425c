//! Lists of commands, the null device and profiles.

use crate::devices::{self, cpu};
use serde_json::Value as Json;
use std::collections::HashMap;
use std::time::Duration;
use upat::queue::{CommandList, Packet, Shared, Slot, Value};
use upat::{Compiled, Compiler, Device, Profile, Program};

const CENTRE: &str = "fn centre(x: f32[n, 4], by: f32) { x * by - reduce_add(x, [0]) }";

fn compile(device: &Device, text: &str) -> Compiled {
    Compiler::new(device).compile(&Program::parse(text).unwrap()).unwrap()
}

fn zeros(device: &Device, rows: usize) -> Shared {
    device.zeros::<f32>([rows, 4]).unwrap().share()
}

/// Sends rows from `source` on a copy queue, computes, and brings the result back. The compute queue is told first.
fn round_trip(source: &Device, device: &Device, rows: &[usize]) -> Vec<Shared> {
    let (centre, turn, clock) = (compile(device, CENTRE), device.signal().unwrap(), device.signal().unwrap());
    let ([x, y, from, back, by, sent, done], [mut copies, mut work]) =
        ([0, 1, 2, 3, 4, 5, 6].map(Slot), [(); 2].map(|()| CommandList::new()));
    copies.copy(x, from).signal(&turn, sent).wait_equal(&turn, done).copy(back, y).timestamp(&clock);
    work.wait(&turn, sent).exec(&centre, [x, by], [y]).signal(&turn, done);
    let (copy_queue, queue, mut results) = (device.copy_queue().unwrap(), device.queue().unwrap(), Vec::new());
    for (round, &rows) in (0u64..).zip(rows) {
        let buffers = [
            zeros(device, rows),
            zeros(device, rows),
            source.upload(&vec![1f32; rows * 4], [rows, 4]).unwrap().share(),
            zeros(source, rows),
        ];
        let values: Vec<Value> = buffers
            .iter()
            .map(Into::into)
            .chain([(round as f32).into(), (2 * round + 1).into(), (2 * round + 2).into()])
            .collect();
        queue.submit(&work, values.clone()).unwrap();
        assert_eq!(device.timeline().value(), 2 * round);
        device.timeline().wait(copy_queue.submit(&copies, values).unwrap()).unwrap();
        results.push(buffers[3].clone());
    }
    assert!(clock.timestamp().is_some_and(|time| time > Duration::ZERO));
    results
}

#[test]
fn a_list_is_replayed_with_new_buffers_and_sizes() {
    for device in [cpu(), Device::open("interp").unwrap()].into_iter().chain(devices::gpus()) {
        for ((round, rows), result) in (0..).zip([3, 3, 700]).zip(round_trip(&cpu(), &device, &[3, 3, 700])) {
            assert_eq!(
                result.read().to_vec::<f32>().unwrap(),
                vec![(round - rows) as f32; rows as usize * 4],
                "{device:?}"
            );
        }
    }
}

#[test]
fn a_copy_overlaps_with_an_exec() {
    // The exec cannot end while the host holds its result's buffer.
    let (device, [mut work, mut copies]) = (cpu(), [(); 2].map(|()| CommandList::new()));
    let ([x, y, z], queue, copy_queue) =
        ([(); 3].map(|()| zeros(&device, 2)), device.queue().unwrap(), device.copy_queue().unwrap());
    let held = y.read();
    queue
        .submit(
            work.exec(&compile(&device, CENTRE), [Slot(0), Slot(2)], [Slot(1)]),
            [(&x).into(), (&y).into(), 1f32.into()],
        )
        .unwrap();
    copy_queue
        .submit(copies.copy(Slot(0), Slot(1)), [(&z).into(), (&x).into()])
        .and_then(|_| copy_queue.wait())
        .unwrap();
    assert_eq!(device.timeline().value(), 0);
    // While it waits it holds nothing, not even what it reads.
    copy_queue.submit(&copies, [(&x).into(), (&z).into()]).and_then(|_| copy_queue.wait()).unwrap();
    drop(held);
    queue.wait().unwrap();
    assert_eq!(device.timeline().value(), 3);
}

#[test]
fn mistakes_are_refused_and_failures_are_kept() {
    let (device, mut exec) = (cpu(), CommandList::new());
    let (queue, [x, y, short]) = (device.queue().unwrap(), [2, 2, 1].map(|rows| Value::from(&zeros(&device, rows))));
    exec.exec(&compile(&device, CENTRE), [Slot(0), Slot(1)], [Slot(2)]);
    for (values, cause) in [
        (vec![x.clone(), 1f32.into()], "command 0: it uses slot 2"),
        (vec![x.clone(), 1f64.into(), y.clone()], "`by` takes f32"),
        (vec![x.clone(), 1f32.into(), short], "result 0 is f32[2, 4]"),
        (vec![x.clone(), 1f32.into(), x.clone()], "also an argument"),
    ] {
        assert!(queue.submit(&exec, values).unwrap_err().message().contains(cause), "{cause}");
    }
    assert!(
        device
            .copy_queue()
            .unwrap()
            .submit(&exec, [x, 1f32.into(), y])
            .unwrap_err()
            .message()
            .contains("runs no kernel")
    );

    let (mut list, never, [x, y]) = (
        CommandList::new(),
        device.signal().unwrap(),
        [9, 0].map(|value| device.upload(&[value], [1]).unwrap().share()),
    );
    list.exec(&compile(&device, "fn f(x: i32[1] in 0..=3) { x }"), [Slot(0)], [Slot(1)]).signal(&never, 1);
    queue.submit(&list, [(&x).into(), (&y).into()]).unwrap();
    assert_eq!(never.wait(1).unwrap_err().message(), "command 0: `x` must lie in 0..=3, but is given 9");
    assert!(queue.submit(&list, [(&y).into(), (&x).into()]).is_err() && device.take_error().is_some());
    queue.submit(&list, [(&y).into(), (&x).into()]).and_then(|_| never.wait(1)).unwrap();
}

#[test]
fn the_null_stream_is_pinned() {
    let [source, device] = ["null:100", "null:101:cuda:sm_90"].map(|name| Device::open(name).unwrap());
    let result = round_trip(&source, &device, &[5]);
    assert!(result[0].read().to_vec::<f32>().unwrap_err().message().contains("no data to copy out"));
    let stream = device.take_stream().unwrap();
    let packets: Vec<Packet> =
        stream.words().chunks(4).map(|words| Packet::decode(words.try_into().unwrap()).unwrap()).collect();
    assert!(stream.arguments(packets[1]).unwrap().contains(&5) && Packet::decode([5, 0, 0, 0]).is_err());
    let words: String = stream.words().chunks(4).map(|words| format!("{words:x?}\n")).collect();
    insta::assert_snapshot!(format!("{words}\n{stream}\n{}", stream.report()));
}

#[test]
fn null_time_and_waits() {
    let (device, mut list) = (Device::options().null_reads(true).open("null").unwrap(), CommandList::new());
    let ([start, end, gate], queue, [x, y]) =
        ([(); 3].map(|()| device.signal().unwrap()), device.queue().unwrap(), [(); 2].map(|()| zeros(&device, 9)));
    let twice = compile(&device, "fn twice(x: f32[n, 4]) { x + x }");
    list.timestamp(&start).copy(Slot(1), Slot(0)).wait_equal(&gate, 2);
    (0..1000).for_each(|_| _ = list.exec(&twice, [Slot(0)], [Slot(1)]));
    queue.submit(list.timestamp(&end), [(&x).into(), (&y).into()]).unwrap();
    gate.set(3);
    assert!(
        queue
            .wait()
            .unwrap_err()
            .message()
            .contains("can never end: command 2 of a list waits for a signal to be exactly 2")
    );
    gate.set(2);
    queue.wait().unwrap();
    assert_eq!(end.timestamp().unwrap() - start.timestamp().unwrap(), Duration::from_micros(1001));
    assert_eq!(twice.run([(&[1f32; 4][..], [1, 4])]).unwrap()[0].to_vec::<f32>().unwrap(), [0.0; 4]);
}

#[test]
fn plain_null_takes_each_op_and_kernel() {
    let device = Device::options().null_reads(true).open("null").unwrap();
    for seed in 0..300 {
        let program = Program::parse(&crate::samples::program(seed)).unwrap();
        let inputs = devices::small_inputs(&program, seed, crate::samples::dim);
        Compiler::new(&device).compile(&program).and_then(|compiled| compiled.run(&inputs)).unwrap();
    }
    let found = upat::Conformance::of_some(&device, "kernels", |_| ()).to_string();
    assert!(found.contains("FAILED") && !found.contains("no rule"), "{found}");
}

#[test]
#[cfg(feature = "cli")]
fn null_needs_no_memory() {
    let folder =
        crate::command::Folder::with("fn big(a: f32[100000, 100000], b: f32[100000, 100000]) { matmul(a, b) }");
    for target in ["", ":cpu:avx2", ":llvm", ":opencl", ":cuda:sm_90", ":amd:gfx942", ":metal", ":llvm:sm_90"] {
        let mut command = std::process::Command::new("sh");
        let script = format!("ulimit -d 200000 && exec \"$0\" run a.uop --device null{target}");
        let output =
            command.current_dir(folder.path()).args(["-c", &script, env!("CARGO_BIN_EXE_upat")]).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            text.ends_with("2000000000000000 FLOPs, 120000000000 bytes moved, peak memory 120000000000 bytes\n"),
            "{target}: {text}"
        );
    }
    assert!(folder.run("run a.uop --device null -o y.npy").unwrap_err().contains("--allow-reads"));
    assert!(folder.run("run a.uop --device null --allow-reads").unwrap().starts_with("f32[100000, 100000] = [0.0, "));
    assert!(folder.run("run a.uop --device null --allow-reads --check").unwrap_err().contains("nothing to check"));
    assert!(folder.run("CC=false run a.uop --device null:cpu --compile").unwrap_err().contains("failed"));
}

#[test]
fn a_profile_keeps_the_rules_of_chromes_format() {
    let (profile, names) = (Profile::new(), ["cpu", "null:110", "null:111:amd", "opencl"]);
    // A program that is found in the cache is not scheduled again, and would have no span for that.
    let empty_cache = tempfile::tempdir().unwrap();
    let open = |name: &&str| Device::options().cache(empty_cache.path()).profile(&profile).open(name).unwrap();
    let all: Vec<Device> = names[..3 + usize::from(devices::gpu("opencl").is_some())].iter().map(open).collect();
    all.iter().enumerate().for_each(|(number, device)| {
        drop(round_trip(&all[usize::from(number == 1 || number == 2)], device, &[3, 500]))
    });

    let trace: Json = serde_json::from_str(&profile.to_json()).unwrap();
    let (mut tracks, mut ends, mut seen) = (HashMap::new(), HashMap::new(), Vec::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        let (track, name) =
            ([&event["pid"], &event["tid"]].map(|id| id.as_u64().unwrap()), event["name"].as_str().unwrap());
        if event["ph"] == "M" {
            assert!(
                name == "process_name"
                    || name == "thread_name" && tracks.insert(track, event["args"]["name"].as_str().unwrap()).is_none()
            );
            continue;
        }
        let [start, length] = [&event["ts"], &event["dur"]].map(|time| time.as_f64().unwrap());
        assert!(
            event["ph"] == "X"
                && length >= 0.0
                && ends.insert(track, start + length).is_none_or(|end| end <= start + 1e-4),
            "{event}"
        );
        seen.push(format!("{}: {name}", tracks[&track]));
    }
    let wanted = |device: &Device| {
        ["compile: centre: schedule", "compute: centre_k1"].map(|span| format!("{} {span}", device.name()))
    };
    let copies = ["null:111:amd copy: null:110 -> null:111:amd".into(), "opencl copy: opencl -> cpu".into()];
    for span in all.iter().flat_map(wanted).chain(copies.into_iter().take(all.len() - 2)) {
        assert!(seen.contains(&span), "{span} in {seen:?}");
    }
    let table = profile.to_string();
    let row = table.lines().find(|line| line.starts_with("null:110 centre_k")).unwrap();
    assert!(row.split_whitespace().skip(2).take(2).eq(["2", "1.0"]), "{table}");
}

#[test]
fn rows_of_a_buffer_are_read_and_updated() {
    for device in [cpu()].into_iter().chain(devices::gpus()) {
        let (next, x) = (
            compile(&device, "fn f(x: u8[n, 3]) { x + 1 }"),
            device.upload(&(0..12).collect::<Vec<u8>>(), [4, 3]).unwrap(),
        );
        let mut all = device.upload(&[9u8; 15], [5, 3]).unwrap();
        for (from, to) in [(0..1, 3..4), (3..4, 1..2), (2..2, 5..5)] {
            next.call().arg("x", x.rows(from).unwrap()).out(all.rows_mut(to).unwrap()).run().unwrap();
        }
        assert_eq!(all.to_vec::<u8>().unwrap(), [9, 9, 9, 10, 11, 12, 9, 9, 9, 1, 2, 3, 9, 9, 9], "{device:?}");
        assert!(x.rows(3..5).is_err_and(|error| error.message() == "u8[4, 3] has no rows 3..5"));
    }
}
