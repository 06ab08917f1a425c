//! Files as people save them, as earlier versions stored them, and damaged. What is in `tests/stored` never changes.
#![cfg(feature = "cli")]

#[path = "../../src/cli/npy.rs"]
mod npy;

use crate::command::Folder;
use crate::devices::{agrees, cpu, small_inputs};
use crate::mutants::survive;
use sha2::Digest;
use upat::cuda::Library;
use upat::{Compiler, Device, Program, Schedule, Source};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{STORED}/{name}")).unwrap()
}

fn text(name: &str) -> String {
    String::from_utf8(stored(name)).unwrap()
}

#[test]
fn version_1_of_each_format_opens() {
    let program = Program::parse(&text("version1.uop")).unwrap();
    let inputs = small_inputs(&program, 0, |_| 5);
    agrees(&Compiler::new(&cpu()), &program, &inputs).unwrap();
    insta::assert_snapshot!(program.to_string());
    for (name, device) in [("cpu", "cpu:portable"), ("gpu", "interp:schedule:opencl")] {
        let schedule: Schedule = text(&format!("version1_{name}.schedule")).parse().unwrap();
        let compiler = Compiler::new(&Device::open(device).unwrap()).schedule(schedule.clone());
        assert!(agrees(&compiler, &program, &inputs).is_ok() && compiler.schedule_of(&program).unwrap() == schedule);
    }
    let (library, capability) =
        (Library::load(format!("{STORED}/version1_kernel.upatlib")).unwrap(), "sm_90".parse().ok());
    assert!(
        library.cubin(capability).unwrap().starts_with(b"\x7fELF")
            && library.ptx(capability).unwrap().contains(".entry step_k0")
    );
    assert_eq!(library.kernel().unwrap().name(), "step");
    assert!(
        Library::load(format!("{STORED}/version1_program.upatlib"))
            .unwrap()
            .log(capability)
            .unwrap()
            .contains("registers")
    );
}

#[test]
fn later_versions_of_a_library_open() {
    for version in [2, 3] {
        let library = Library::load(format!("{STORED}/version{version}_kernel.upatlib")).unwrap();
        assert_eq!(library.kernel().unwrap().name(), "step");
    }
}

#[test]
fn a_source_may_be_saved_in_any_style() {
    let text = "\u{feff}/* a /* nested */ comment */\r\nfn größe(\r\n\t变量: i32[2,],\r\n) {\r\n\t// so\r\n\t(reshape(变量, [2, 1,],) * 0 + 7,)\r\n}\r\n";
    assert_eq!(Folder::with(text).run("run a.uop").unwrap(), "i32[2, 1] = [7, 7]\n");
    assert!(
        Folder::with(&text.replace("+ 7", "+ é"))
            .run("run a.uop")
            .unwrap_err()
            .starts_with("error: a.uop:6:31: unknown name `é`")
    );
}

#[test]
fn arrays_are_read_as_numpy_and_safetensors_wrote_them() {
    let folder =
        Folder::with("fn main(x: i16[m, n]) { x } fn both(x: i16[m, n], by: i16) { x * by } fn one(by: i16) { by }");
    let run = |line: &str| folder.run(&format!("run a.uop {}", line.replace('@', &format!("{STORED}/"))));
    for name in
        ["version1.npy", "version2_fortran.npy", "version3_big.npy", "arrays.npz", "packed.npz", "arrays.safetensors:x"]
    {
        assert_eq!(run(&format!("--input x=@{name}")).unwrap(), "i16[2, 3] = [1, 2, 3, 4, 5, 6]\n", "{name}");
    }
    for name in ["arrays.npz", "arrays.safetensors"] {
        assert_eq!(run(&format!("--entry both --inputs @{name}")).unwrap(), "i16[2, 3] = [2, 4, 6, 8, 10, 12]\n");
        assert_eq!(run(&format!("--input x=@{name}:empty")).unwrap(), "i16[0, 3] = []\n");
        assert_eq!(run(&format!("--entry one --input by=@{name}")).unwrap(), "i16 = 2\n");
        assert!(run(&format!("--input x=@{name}:y")).unwrap_err().contains(r#"among ["by", "doubles", "empty", "x"]"#));
        assert!(run(&format!("--input x=@{name}:doubles")).unwrap_err().contains("save it with `.astype(np.int16)`"));
        let bytes = stored(name);
        std::fs::write(folder.path().join("short"), &bytes[..bytes.len() - 13]).unwrap();
        assert!(run("--input x=short").is_err());
    }
}

#[test]
fn the_parser_survives_damage() {
    let examples =
        crate::gpus::examples().into_iter().map(|example| example.1).chain((0..30).map(crate::samples::program));
    let kernels =
        ["tiled", "histogram"].map(|name| format!("{}/examples/kernels/{name}.uop", env!("CARGO_MANIFEST_DIR")));
    let texts =
        examples.chain([text("version1.uop")]).chain(kernels.iter().map(|path| std::fs::read_to_string(path).unwrap()));
    survive(
        &texts.map(String::into_bytes).collect::<Vec<_>>(),
        20_000,
        |_| 64 << 20,
        |bytes| {
            let text = String::from_utf8_lossy(bytes);
            Source::new(&text).parse().map(|program| program.to_string()).is_ok() || Source::new(&text).kernel().is_ok()
        },
    );
}

#[test]
fn the_npy_reader_survives_damage() {
    let (samples, device) = (["version1.npy", "version2_fortran.npy", "version3_big.npy"].map(stored), cpu());
    survive(
        &samples,
        10_000,
        |_| 4 << 20,
        |bytes| {
            npy::read(&device, bytes, Some(bytes.len() as u64), None)
                .is_ok_and(|buffer| npy::write(&buffer, &mut std::io::sink()).is_ok())
        },
    );
}

#[test]
fn the_schedule_reader_survives_damage() {
    let program = Program::parse(&text("version1.uop")).unwrap();
    let compilers = ["cpu:portable", "opencl"].map(|target| Compiler::for_target(target).unwrap());
    survive(
        &["version1_cpu.schedule", "version1_gpu.schedule"].map(stored),
        500,
        |_| 1 << 30,
        |bytes| {
            let Ok(schedule) = String::from_utf8_lossy(bytes).parse::<Schedule>() else { return false };
            compilers
                .iter()
                .any(|compiler| compiler.clone().schedule(schedule.clone()).emit(&program, upat::Stage::Source).is_ok())
        },
    );
}

#[test]
fn the_library_reader_survives_damage() {
    // Each gets a right checksum, so that the damage reaches the reader. Most of a file is code, which it only copies.
    let samples = ["version1_kernel.upatlib", "version1_program.upatlib"]
        .map(|name| stored(name).split_last_chunk::<32>().unwrap().0.to_vec());
    survive(
        &samples,
        20_000,
        |length| 8 * length + (4 << 20),
        |bytes| upat_backends::cuda::Library::from_bytes(&[bytes, &sha2::Sha256::digest(bytes)[..]].concat()).is_ok(),
    );
}
