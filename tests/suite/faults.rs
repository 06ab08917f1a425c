//! What goes wrong around a run: the cache, the compiler, the output, and programs past the limits.
#![cfg(feature = "cli")]

use crate::command::Folder;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

const RUN: &str = "UPAT_CACHE=cache run a.uop --input x=20 --device cpu";

fn folder() -> Folder {
    Folder::with("fn main(x: i32) { x * 2 + 2 }")
}

fn entries(folder: &Folder) -> Vec<PathBuf> {
    std::fs::read_dir(folder.path().join("cache/v1")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The entries that hold machine code. The others hold lowered programs.
fn libraries(folder: &Folder) -> Vec<PathBuf> {
    entries(folder).into_iter().filter(|path| std::fs::read(path).unwrap().starts_with(b"\x7fELF")).collect()
}

/// A compiler that runs this script first.
fn compiler(folder: &Folder, script: &str) {
    folder.script("mine", &format!("{script}\nexec cc \"$@\""));
}

#[test]
fn a_damaged_entry_is_built_again() {
    let folder = folder();
    compiler(&folder, "echo >>builds");
    let builds = || {
        (
            assert_eq!(folder.run(&format!("CC=./mine {RUN}")).unwrap(), "i32 = 42\n"),
            std::fs::read(folder.path().join("builds")).unwrap().len(),
        )
            .1
    };
    assert_eq!([builds(), builds()], [1, 1]);
    let (path, whole) = libraries(&folder).pop().map(|path| (path.clone(), std::fs::read(path).unwrap())).unwrap();
    let flipped = [&whole[..5000], &[!whole[5000]], &whole[5001..]].concat();
    for (damaged, count) in [&whole[..0], &whole[..whole.len() / 2], &flipped].into_iter().zip(2..) {
        std::fs::write(&path, damaged).unwrap();
        assert_eq!([builds(), builds()], [count; 2]);
    }
    let lowered = entries(&folder).into_iter().find(|entry| *entry != path).unwrap();
    let program = std::fs::read(&lowered).unwrap();
    std::fs::write(&lowered, &program[..program.len() / 2]).unwrap();
    assert!(builds() == 4 && std::fs::read(&lowered).unwrap() == program);
    assert_eq!(path.parent().unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    std::fs::set_permissions(path.parent().unwrap(), PermissionsExt::from_mode(0o777)).unwrap();
    assert!([builds(), builds()] == [5, 6] && folder.run("UPAT_CACHE=cache cache").unwrap().contains("it is not used"));
}

#[test]
fn eight_processes_share_a_cold_cache_and_one_dies() {
    let folder = folder();
    // The system ends this one once it has written a part of its entry.
    compiler(&folder, "ulimit -S -f unlimited");
    let script = format!("ulimit -S -f 8; CC=./mine {}", RUN.replace("run", "\"$0\" run"));
    let status = Command::new("sh")
        .current_dir(folder.path())
        .args(["-c", &script, env!("CARGO_BIN_EXE_upat")])
        .output()
        .unwrap()
        .status;
    assert!(!status.success() && libraries(&folder).len() == 1);
    std::thread::scope(|scope| {
        (0..8).for_each(|_| {
            drop(scope.spawn(|| assert_eq!(folder.run(&format!("CC=./mine {RUN}")).unwrap(), "i32 = 42\n")))
        })
    });
    assert_eq!(libraries(&folder).len(), 2);
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    for place in ["a.uop", "/proc/upat", "/dev/full"] {
        assert_eq!(folder().run(&RUN.replace("=cache", &format!("={place}"))).unwrap(), "i32 = 42\n");
        assert!(folder().run(&format!("UPAT_CACHE={place} cache")).unwrap().contains("nothing is added"));
    }
}

#[test]
fn the_cache_is_bounded_and_can_be_cleared() {
    let folder = folder();
    folder.run(RUN).unwrap();
    let [old, mine] = ["0".repeat(64), "notes".into()].map(|name| folder.path().join("cache/v1").join(name));
    [&old, &mine].iter().for_each(|path| std::fs::write(path, vec![0; 990_000]).unwrap());
    std::fs::File::open(&old).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    folder.run(&format!("UPAT_CACHE_MB=1 {RUN}:portable")).unwrap();
    // Each device has a lowered program and a library.
    assert!(!old.exists() && folder.run("UPAT_CACHE=cache cache").unwrap().contains("v1: 4 entries"));
    assert!(
        folder.run("UPAT_CACHE=cache cache --clear").unwrap().contains("v1: 0 entries") && entries(&folder) == [mine]
    );
}

#[test]
fn a_compiler_that_hangs_is_stopped_with_its_children() {
    let folder = folder();
    compiler(&folder, "sleep 1000 & echo $! >child; wait");
    assert!(
        folder.run(&format!("UPAT_COMPILE_SECONDS=2 CC=./mine {RUN}")).unwrap_err().contains("did not finish in 2 s")
    );
    assert!(ends(&folder, "child"));
}

/// Whether the process whose number is in this file wakes from its sleep.
fn ends(folder: &Folder, file: &str) -> bool {
    let status = format!("/proc/{}/status", std::fs::read_to_string(folder.path().join(file)).unwrap().trim());
    let is_asleep = || std::fs::read_to_string(&status).is_ok_and(|status| status.contains("sleeping"));
    (0..1000).any(|_| !is_asleep() || (std::thread::sleep(std::time::Duration::from_millis(10)), false).1)
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = folder();
    for line in ["emit a.uop", "run a.uop", "devices", "completions bash", "simplify a.uop", "--help"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_upat"));
        command
            .current_dir(folder.path())
            .env("UPAT_CACHE", "cache")
            .env("XDG_RUNTIME_DIR", folder.path())
            .args(line.split(' '));
        let output = command.stdout(std::io::pipe().unwrap().1).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
    assert!(folder.run("run a.uop -o /dev/full").unwrap_err().contains("cannot write /dev/full"));
    assert!(
        folder.run("completions zsh").unwrap().contains("--debug-print")
            && folder.run("--version").unwrap().starts_with("upat 0.")
    );
}

#[test]
fn each_limit_is_refused_by_name() {
    let doubling: String = (0..40).map(|level| format!("fn f{}(x) {{ f{level}(f{level}(x)) }}\n", level + 1)).collect();
    let chain: String = (0..200).map(|level| format!("fn f{}(x) {{ f{level}(x) }}\n", level + 1)).collect();
    for (text, cause) in [
        (" ".repeat((64 << 20) + 1), "longer than 64 MiB"),
        (
            format!("fn f0(x) {{ x + 1 }} {doubling} fn main(x: i32) {{ f40(x) }}"),
            "operations once its functions are inlined",
        ),
        (format!("fn f0(x) {{ x }} {chain} fn main(x: i32) {{ f200(x) }}"), "nested more than 100 deep"),
        (format!("kernel fn f(x: i32[1]) {{ {} {} }}", "if true {".repeat(999), "}".repeat(999)), "nest"),
        (format!("fn main(x: i32[{}]) {{ x }}", "1, ".repeat(33)), "at most 32 axes"),
        ("fn g(x) { main(x) } fn main(x: i32) { g(x) }".into(), "calls itself"),
        ("fn main(x: u8[2000000000, 2000000000, 2000000000]) { x }".into(), "more than 2^60 elements"),
        ("fn main(x: u8[1000000000, 1000000]) { x }".into(), "this machine has"),
    ] {
        let outcome = Folder::with(&text).run("run a.uop");
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{cause}: {outcome:?}");
    }
    assert!(folder().run("emit /dev/zero").unwrap_err().contains("longer than 64 MiB"));
}

#[test]
fn an_interrupt_stops_the_compiler_and_leaves_nothing() {
    let folder = folder();
    compiler(&folder, "sleep 1000 & echo $! >child; kill -INT $PPID; wait");
    // A shell ignores that signal in a job that it runs in the background, as these tests may be.
    let run = RUN.replace("run", "env --default-signal=INT \"$0\" run");
    let printed = folder.shell(&format!("mkdir tmp; TMPDIR=tmp CC=./mine {run}; echo $?; ls -A tmp"));
    assert_eq!(printed, "130\n");
    assert!(ends(&folder, "child"));
    // It waits for a reader of the pipe, with its other output written.
    let line =
        "mkfifo pipe; \"$0\" run a.uop -o y.npy --profile pipe & until ls .upat* >/dev/null 2>&1; do sleep 0.05; done";
    assert_eq!(folder.shell(&format!("{line}; kill $!; wait; ls -A | grep -c 'upat\\|npy'")).lines().last(), Some("0"));
}

#[test]
fn the_cache_serves_where_the_temporary_folder_does_not() {
    assert_eq!(folder().run(&format!("TMPDIR=/nowhere {RUN}")).unwrap(), "i32 = 42\n");
}

#[test]
fn a_child_of_fork_has_threads_of_its_own() {
    let device = upat::Device::options().threads(2).open("cpu").unwrap();
    let program = upat::Program::parse("fn f() { f32(iota(4000000)) }").unwrap();
    let compiled = upat::Compiler::new(&device).compile(&program).unwrap();
    compiled.call().results().unwrap();
    let mut status = 0;
    // SAFETY: the child takes no lock that another test could hold, and ends without running any handler.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                compiled.call().results().map_or(0, |_| std::fs::read_dir("/proc/self/task").unwrap().count() as i32),
            ),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(libc::WEXITSTATUS(status), 2);
}
