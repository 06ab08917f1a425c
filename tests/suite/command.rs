//! The `upat` command, as a user runs it.
#![cfg(feature = "cli")]

use std::path::Path;
use std::process::Command;

/// A folder to run the command in.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(program: &str) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("a.uop"), program).unwrap();
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Standard output if it succeeds, else standard error. Leading `NAME=VALUE` words set the environment.
    pub fn run(&self, line: &str) -> Result<String, String> {
        let words: Vec<&str> = line.split(' ').collect();
        let (settings, args) = words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        let mut command = Command::new(env!("CARGO_BIN_EXE_upat"));
        command.current_dir(self.path()).env("UPAT_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
        let output = command.envs(settings.iter().filter_map(|word| word.split_once('='))).args(args).output().unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!error.contains("panicked"), "{error}");
        if output.status.success() { Ok(out) } else { Err(error) }
    }

    /// Writes a shell script. Another thread's child would hold a file that this process writes, which then cannot be run.
    pub fn script(&self, name: &str, text: &str) {
        let write = "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$0\" && chmod +x \"$0\"";
        assert!(
            Command::new("sh").current_dir(self.path()).args(["-c", write, name, text]).status().unwrap().success()
        );
    }

    /// What a shell prints for a line in which `upat` is the command.
    pub fn shell(&self, line: &str) -> String {
        let mut command = Command::new("bash");
        command.current_dir(self.path()).env("UPAT_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
        let line = format!("exec 2>&1; upat() {{ \"$0\" \"$@\"; }}; {line}");
        String::from_utf8(command.args(["-c", &line, env!("CARGO_BIN_EXE_upat")]).output().unwrap().stdout).unwrap()
    }

    pub fn npy(&self, name: &str, descr: &str, fortran: &str, shape: &str, data: &[u8]) {
        let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        std::fs::write(
            self.path().join(name),
            [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), data].concat(),
        )
        .unwrap();
    }
}

#[test]
fn each_example_agrees_with_the_interpreter() {
    let examples =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> =
        examples.filter(|path| path.extension().is_some_and(|extension| extension == "uop")).collect();
    assert!(examples.len() >= 16);
    // The interpreter is slow on large products.
    let is_quick = |path: &std::path::PathBuf| {
        ["attention", "conv3x3", "matmul", "matmul_odd", "mlp"].iter().all(|name| path.file_stem().unwrap() != *name)
    };
    for path in examples.into_iter().filter(|path| crate::devices::is_thorough() || is_quick(path)) {
        let output = Folder::with(&std::fs::read_to_string(&path).unwrap()).run("run a.uop --check");
        assert!(
            output.as_ref().is_ok_and(|output| output.contains("agrees with the interpreter")),
            "{}: {output:?}",
            path.display()
        );
    }
}

#[test]
fn npy_files_go_in_and_out() {
    let folder =
        Folder::with("fn main(x: i16[n, 3], by: i16) { (x * by, reduce_add(x, [0, 1])) } fn show(x: i16[n, m]) { x }");
    folder.npy("x.npy", ">i2", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]);
    assert_eq!(folder.run("run a.uop --input x=x.npy --input by=-2 --output y.npy --output z.npy").unwrap(), "");
    assert_eq!(
        folder.run("run a.uop --entry show --input x=y.npy").unwrap(),
        "i16[2, 3] = [-2, -4, -6, -8, -10, -12]\n"
    );
    assert!(folder.run("run a.uop --dim n=1 -o same.npy -o ./same.npy").unwrap_err().contains("given twice"));
    assert_eq!(folder.run("run a.uop --entry show --input x=z.npy").unwrap(), "i16[1, 1] = [21]\n");
    assert_eq!(std::fs::read(folder.path().join("z.npy")).unwrap().len(), 130);
}

#[test]
fn bad_input_gets_an_error_and_no_output() {
    let folder = Folder::with("fn main(x: f32[n, 2], s: u8) { x * f32(s) }");
    folder.npy("double.npy", "<f8", "False", "(1, 2)", &[0; 16]);
    folder.npy("wide.npy", "<f4", "False", "(1, 3)", &[0; 12]);
    folder.npy("short.npy", "<f4", "False", "(1000000000000, 2)", &[0; 12]);
    folder.npy("complex.npy", "<c8", "False", "(1, 2)", &[0; 16]);
    let lines = [
        "run b.uop",
        "run a.uop",
        "run a.uop --dim m=3",
        "run a.uop --dim n=three",
        "run a.uop --input z=wide.npy",
        "run a.uop --input x=none.npy",
        "run a.uop --input x=a.uop",
        "run a.uop --input x=double.npy",
        "run a.uop --input x=wide.npy",
        "run a.uop --input x=short.npy",
        "run a.uop --input x=complex.npy",
        "run a.uop --dim n=1 --input s=300",
        "run a.uop --dim n=1 --output z.npy",
        "run a.uop --dim n=1 --device gpu",
        "run a.uop --dim n=1 --without colect",
        "CC=no-such-cc run a.uop --dim n=1",
        "CC= PATH=/nowhere run a.uop --dim n=1 --device cpu",
        "UPAT_THREADS=many run a.uop --dim n=1",
        "emit a.uop --target cpu:avx1024",
    ];
    let report =
        lines.map(|line| format!("{line}\n{}\n", folder.run(&format!("{line} --output y.npy")).expect_err(line)));
    assert!(folder.run("run a.uop --dim n=1 --output none/y.npy").unwrap_err().contains("cannot write none/y.npy"));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 5);
    insta::assert_snapshot!(report.concat());
}

#[test]
fn bench_prints_one_object() {
    let output = Folder::with("fn main(x: f32[64]) { x + x }").run("bench a.uop --json").unwrap();
    let fields = output.trim().trim_matches(['{', '}']).split(", ").map(|field| field.split_once(": ").unwrap());
    let keys: Vec<&str> =
        fields.filter(|field| field.1.parse::<f64>().unwrap() > 0.0).map(|field| field.0.trim_matches('"')).collect();
    assert_eq!(keys, ["median_us", "lower_ms", "toolchain_ms", "kernels", "runs"]);
}

#[test]
fn simplify_prints_each_function() {
    let folder = Folder::with(
        "fn offset(i: index in 0..=9, j: index in 0..=3) { floordiv(i * 4 + j, 4) } fn small(i: u8) { i32(i) < 256 }",
    );
    let wanted = "fn offset(i: index in 0..=9, j: index in 0..=3) {\n    i\n}\n\nfn small(i: u8) {\n    true\n}\n";
    assert_eq!(folder.run("simplify a.uop").unwrap(), wanted);
    assert_eq!(folder.run("simplify a.uop --greedy").unwrap(), wanted);
}

#[test]
fn devices_say_what_they_lack() {
    let output = Folder::with("").run("CC=no-such-cc devices").unwrap();
    assert!(
        output.starts_with("cpu     unavailable: the C compiler `no-such-cc`") && output.contains("\ninterp "),
        "{output}"
    );
}
