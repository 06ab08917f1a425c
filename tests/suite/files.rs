//! The command's inputs as people save and pipe them, and outputs that lose nothing.
#![cfg(feature = "cli")]

use crate::command::Folder;

fn folder() -> Folder {
    let folder = Folder::with("fn main(x: f32[n]) { x + 1.0 }");
    folder.npy("x.npy", "<f4", "False", "(1,)", &1f32.to_le_bytes());
    folder
}

#[test]
fn no_output_destroys_what_is_read() {
    let folder = folder();
    let before = folder.shell("upat schedule a.uop -o s.txt; ln -s a.uop link; cksum *");
    for line in [
        "emit a.uop -o a.uop",
        "emit link -o ./a.uop",
        "trace a.uop -o link",
        "schedule a.uop -o a.uop",
        "run a.uop --dim n=1 -o a.uop",
        "run a.uop --input x=x.npy --profile x.npy",
        "emit a.uop --schedule s.txt -o s.txt",
    ] {
        assert!(folder.run(line).unwrap_err().contains("would destroy"), "{line}");
    }
    assert_eq!(folder.shell("cksum *"), before);
    assert_eq!(
        folder.shell("upat run a.uop --input x=x.npy -o x.npy; upat run a.uop --input x=x.npy"),
        "f32[1] = [3.0]\n"
    );
}

#[test]
fn an_output_stays_what_it_was() {
    let folder = folder();
    assert_eq!(
        folder.shell("echo first >log; upat schedule a.uop -o /dev/stdout >>log; head -2 log"),
        "first\nupat schedule 1\n"
    );
    assert_eq!(folder.shell("upat schedule a.uop -o /proc/thread-self/fd/1 >>log; head -1 log"), "first\n");
    assert_eq!(folder.shell("chmod 600 log; upat emit a.uop -o log; stat -c %a log"), "600\n");
    assert_eq!(
        folder.shell("ln -s real link; upat schedule a.uop -o link; readlink link; head -1 real"),
        "real\nupat schedule 1\n"
    );
    assert!(
        folder.run("emit a.uop -o new/").unwrap_err().contains("names a folder") && !folder.path().join("new").exists()
    );
}

#[test]
fn after_an_error_no_output_has_changed() {
    let folder = folder();
    for line in ["run a.uop --dim n=1 --check -o y", "bench a.uop --dim n=1 -o y", "trace a.uop -o y"] {
        let printed = folder.shell(&format!("echo old >y; upat {line} >/dev/full; cat y; ls -A"));
        assert!(printed.starts_with("error: ") && printed.ends_with("\nold\na.uop\nx.npy\ny\n"), "{line}: {printed}");
    }
    let paths = ["y", "new", "last"].map(|name| folder.path().join(name));
    let staged = upat_backends::Staged::new(&paths, |_, file| std::io::Write::write_all(file, b"new")).unwrap();
    std::fs::create_dir(&paths[2]).unwrap();
    let error = staged.commit().unwrap_err();
    assert_eq!((error.kind(), error.file()), (upat::ErrorKind::Io, Some(&*paths[2])));
    assert_eq!(folder.shell("cat y; ls -A"), "old\na.uop\nlast\nx.npy\ny\n");
    assert_eq!(folder.shell("upat bench a.uop --dim n=1 --check 2>&1 | true; echo ${PIPESTATUS[0]}"), "0\n");
}

#[test]
fn arrays_come_through_pipes_and_with_older_headers() {
    let folder = folder();
    folder.run("run a.uop --input x=x.npy -o y.npy -o y.npz -o y.safetensors").unwrap();
    for name in ["y.npy", "y.npz", "y.safetensors"] {
        assert_eq!(folder.shell(&format!("cat {name} | upat run a.uop --input x=/dev/stdin")), "f32[1] = [3.0]\n");
    }
    for (dtype, shape) in [("<f4", "(1L,)"), ("=f4", "(1,)"), ("|f4", "(1,)"), ("f4", "(1,)"), ("float32", "(1,)")] {
        folder.npy("x.npy", dtype, "False", shape, &4f32.to_le_bytes());
        assert_eq!(folder.run("run a.uop --input x=x.npy").unwrap(), "f32[1] = [5.0]\n", "{dtype} {shape}");
    }
}

#[test]
fn one_number_fills_a_tensor() {
    let folder = Folder::with("fn main(x: i8[n]) { x * 2 }");
    assert_eq!(folder.run("run a.uop --device interp --dim n=3 --input x=-4").unwrap(), "i8[3] = [-8, -8, -8]\n");
    assert!(folder.run("run a.uop --device interp --dim n=3 --input x=0.5").unwrap_err().contains("but i8 is needed"));
}

#[test]
fn a_scalar_is_read_as_other_languages_print_it() {
    let read = |dtype: &str, text: &str| {
        let printed = Folder::with(&format!("fn main(x: {dtype}) {{ x }}"))
            .run(&format!("run a.uop --device interp --input x={text}"));
        printed.map_or("refused".into(), |line| line.split_once(" = ").unwrap().1.trim().to_string())
    };
    assert_eq!(["NaN", "-Infinity", "1E3", ".5"].map(|text| read("f32", text)), ["nan", "-inf", "1000.0", "0.5"]);
    assert_eq!(["True", "0", "0.5", "2"].map(|text| read("bool", text)), ["true", "false", "refused", "refused"]);
    assert_eq!(["0xFF", "2.5", "nan", "1e9"].map(|text| read("u8", text)), ["255", "refused", "refused", "refused"]);
    assert_eq!(read("u64", "18446744073709551615"), "18446744073709551615");
}
